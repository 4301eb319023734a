/* SPDX-License-Identifier: BSD-3-Clause */
/* -R: connecting the QPs through the connection manager. */
#include <arpa/inet.h>
#include <poll.h>
#include <stdio.h>

#include "base/util.h"
#include "cycles.h"
#include "session.h"

#define MAX_QP_NUM 0xffffffu
#define MAX_PENDING 128 /* connects at once, to stay within the peer's queues */

/* A request's private data, big-endian. A datagram server needs the QP number to reply. */
struct private_data {
	uint32_t conn;
	uint32_t qp_num;
};

/* The state of one cm_connect(). Either end is NULL if it is in another process. */
struct setup {
	struct plv_cm *cm;
	struct end *client;
	struct side *server;
	struct plv_cm_addr server_addr;
	uint32_t started;
	uint32_t client_ready, server_ready;
};

static enum plv_cm_space
space_of(const struct end *end)
{
	return end->options->qp_type == PLV_QPT_UD ? PLV_CM_UDP : PLV_CM_TCP;
}

static struct plv_cm_param
conn_param(const struct end *end, const struct conn *conn)
{
	return (struct plv_cm_param){ .size = sizeof(struct plv_cm_param),
				      .qp = conn->qp,
				      .timeout_ms = (uint32_t)(end->options->timeout * 1000) };
}

static int
announce(struct session *session, struct side *server)
{
	const struct end *end = &server->end;
	struct plv_cm_addr local = { .port = end->options->port };
	char ip[PLV_GID_TEXT_SIZE], text[2 * PLV_GID_TEXT_SIZE];

	if (app_call(plv_cm_bind(session->cm, space_of(end), &local, &session->listener),
		     "bind the CM's port") < 0 ||
	    app_call(plv_cm_listen(session->listener, 0), "listen") < 0)
		return -1;
	snprintf(text, sizeof(text), "[%s]:%u", plv_gid_format(&end->port.gids[0], ip), local.port);
	return control_send(&server->control, "listening", json_pack("{ss}", "address", text));
}

static int
learn_address(struct session *session, struct side *client, struct plv_cm_addr *addr)
{
	json_auto_t *text = NULL;

	if (session_take(session, client, "listening", "{sO}", "address", &text) < 0)
		return -1;
	/* The library's error would quote the text, control characters and all. */
	if (plv_cm_addr_parse(json_string_value(text) ?: "", addr) < 0)
		return app_fail("the server's address is not an IP address and a port");
	return peer_check(client, &addr->ip, NULL);
}

static int
start_connect(struct setup *s)
{
	struct conn *conn = &s->client->conns[s->started];
	struct private_data private_data = { htonl(s->started++), htonl(plv_qp_num(conn->qp)) };
	struct plv_cm_param param = conn_param(s->client, conn);

	param.private_data = &private_data;
	param.private_data_len = sizeof(private_data);
	return app_call(plv_cm_bind(s->cm, space_of(s->client), NULL, &conn->id)
				?: plv_cm_set_context(conn->id, conn)
				?: plv_cm_connect(conn->id, &s->server_addr, &param),
			"connect a QP");
}

static int
accept_request(struct side *side, struct plv_cm_id *id, const struct plv_cm_info *info)
{
	struct end *server = &side->end;
	struct private_data private_data;

	if (peer_check(side, &info->av.dgid, NULL) < 0) {
		plv_cm_close(id);
		return -1;
	}
	memcpy(&private_data, info->private_data, sizeof(private_data));

	uint32_t index = ntohl(private_data.conn);

	if (index >= server->conn_count || server->conns[index].id ||
	    ntohl(private_data.qp_num) > MAX_QP_NUM)
		return plv_cm_close(id);

	struct conn *conn = &server->conns[index];
	struct plv_cm_param param = conn_param(server, conn);

	conn->id = id;
	if (app_call(plv_cm_accept(id, &param), "accept a connection") < 0)
		return -1;
	return end_aim_conn(server, conn, ntohl(private_data.qp_num), PLV_CM_UDP_QKEY, &info->av);
}

/* Only the client's ids have a context. */
static int
handle(struct setup *s, const struct plv_cm_event *event)
{
	struct plv_cm_info info = { .size = sizeof(info) };

	if (app_call(event->status ?: plv_cm_query(event->id, &info), "connect a QP") < 0)
		return -1;
	if (s->server && event->type == PLV_CM_EVENT_REQUEST)
		return accept_request(s->server, event->id, &info);
	if (event->type != PLV_CM_EVENT_ESTABLISHED)
		return app_fail("the peer disconnected a QP");
	if (!s->client || !event->context) {
		s->server_ready++;
		return 0;
	}
	s->client_ready++;
	return end_aim_conn(s->client, event->context, info.peer_qpn, PLV_CM_UDP_QKEY, &info.av);
}

/* Returns 1 if there was an event. */
static int
step(struct session *session, struct setup *s)
{
	struct pollfd sleeper = { .fd = plv_cm_fd(s->cm), .events = POLLIN };
	struct plv_cm_event event;

	if (interrupted)
		return app_fail("interrupted");
	FOR_EACH_SIDE(side, session)
		if (control_poll(&side->control) < 0)
			return -1;
	while (s->client &&
	       s->started < RTE_MIN(s->client->conn_count, s->client_ready + MAX_PENDING))
		if (start_connect(s) < 0)
			return -1;

	int taken = app_call(plv_cm_next_event(s->cm, &event), "serve the CM");

	if (taken)
		return taken < 0 || handle(s, &event) < 0 ? -1 : 1;

	int busy = app_call(plv_cm_arm(s->cm), "arm the CM");

	if (!busy)
		poll(&sleeper, 1, 1);
	return busy < 0 ? -1 : 0;
}

/* Until this process's QPs are all connected, or with @for_peer until the peer has sent a message.
 */
static int
serve_until(struct session *session, struct setup *s, bool for_peer)
{
	const uint32_t conns = session->side_count * session->sides->end.conn_count;
	uint64_t last_event = cycles_now();

	while (for_peer ? !session->sides->control.message
			: s->client_ready + s->server_ready != conns) {
		int result = step(session, s);

		if (result < 0)
			return -1;
		if (result)
			last_event = cycles_now();
		else if (seconds_since(last_event) > session->options->timeout)
			return app_fail("the peer's CM has not answered for %g s",
					session->options->timeout);
	}
	return 0;
}

int
cm_connect(struct session *session)
{
	struct side *first = session->sides, *last = first + session->side_count - 1;

	if (!session->cm &&
	    app_call(plv_cm_create(first->end.device, first->end.poller, &session->cm), "use -R") <
		    0)
		return -1;

	struct setup s = { .cm = session->cm,
			   .client = first->end.client ? &first->end : NULL,
			   .server = last->end.client ? NULL : last };

	if ((s.server && announce(session, last) < 0) ||
	    (s.client && learn_address(session, first, &s.server_addr) < 0) ||
	    serve_until(session, &s, false) < 0)
		return -1;
	if (session->side_count == 2)
		return 0;
	/* The peer may still need this end to repeat its last message. */
	if (control_send(&first->control, "connected", json_object()) < 0 ||
	    serve_until(session, &s, true) < 0)
		return -1;
	return control_take(&first->control, "connected", "{}");
}

void
cm_disconnect(struct session *session)
{
	FOR_EACH_SIDE(side, session)
		for (uint32_t i = 0; i < side->end.conn_count; i++) {
			plv_cm_close(side->end.conns[i].id);
			side->end.conns[i].id = NULL;
		}
	plv_cm_close(session->listener);
	session->listener = NULL;
}
