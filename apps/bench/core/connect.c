/* SPDX-License-Identifier: BSD-3-Clause */
/* From two open ends to connected QPs. */
#include <unistd.h>

#include "base/util.h"
#include "cycles.h"
#include "session.h"

#define PROTOCOL_VERSION 1
#define HELLO "sI sI sI sI sI"
#define IDLE_RECEIVES 128

static int
send_hello(struct side *side)
{
	const struct end *end = &side->end;
	uint64_t credits = RTE_MIN(end_round_limit(end, 1), (uint64_t)UINT32_MAX);
	json_t *hello = json_pack(
		"{si so " HELLO " so*}", "version", PROTOCOL_VERSION, "options",
		options_shared(end->options), "outbox", (json_int_t)(uintptr_t)end->outbox, "inbox",
		(json_int_t)(uintptr_t)end->inbox, "rkey", (json_int_t)plv_mr_rkey(end->mr),
		"max_size", (json_int_t)end->max_size, "window",
		end->preposts ? (json_int_t)credits : 0, "address", peer_offer(side));

	return control_send(&side->control, "hello", hello);
}

static int
compare_options(const struct options *options, const json_t *theirs)
{
	json_auto_t *ours = options_shared(options);
	const char *name;
	json_t *value;

	json_object_foreach(ours, name, value) {
		const json_t *other = json_object_get(theirs, name);

		if (json_equal(value, other))
			continue;

		char *here = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(9));
		char *there = json_dumps(other, JSON_ENCODE_ANY | JSON_ENSURE_ASCII |
							JSON_REAL_PRECISION(9));

		app_set_error("the ends' options differ: %s is %s here and %s at the peer", name,
			      here, there ? there : "unknown");
		free(here);
		free(there);
		return -1;
	}
	return 0;
}

static int
take_hello(struct session *session, struct side *side, json_t **offer)
{
	json_int_t outbox, inbox, rkey, max_size, credits;
	json_auto_t *options = NULL;
	int version;

	if (control_take(&side->control, "hello", "{si sO " HELLO " s?O}", "version", &version,
			 "options", &options, "outbox", &outbox, "inbox", &inbox, "rkey", &rkey,
			 "max_size", &max_size, "window", &credits, "address", offer) < 0)
		return -1;
	if (version != PROTOCOL_VERSION)
		return app_fail("the peer speaks version %d of the control protocol, not %d",
				version, PROTOCOL_VERSION);

	/* With -a the ends' limits may differ. Addresses and keys are the peer's device's to judge.
	 */
	const struct options *o = session->options;

	if (compare_options(o, options) < 0 || control_check("outbox", outbox, 0, INT64_MAX) < 0 ||
	    control_check("inbox", inbox, 0, INT64_MAX) < 0 ||
	    control_check("rkey", rkey, 0, UINT32_MAX) < 0 ||
	    control_check("max_size", max_size, o->all_sizes ? 2 : o->size, MAX_SIZE) < 0 ||
	    control_check("window", credits, 0, UINT32_MAX) < 0)
		return -1;
	side->end.remote = (struct boxes){ (uint64_t)outbox, (uint64_t)inbox, (uint32_t)rkey };
	session->max_size = RTE_MIN(side->end.max_size, (uint32_t)max_size);
	session->peer_credits = (uint32_t)credits;
	return 0;
}

/* A virtual link comes up only once the other end has opened its port. */
static int
await_link(struct end *end)
{
	uint64_t start = cycles_now();

	while (!end->port.link_up) {
		if (interrupted)
			return app_fail("interrupted");
		if (seconds_since(start) > end->options->timeout)
			return app_fail("the link of %s is down", end->info.name);
		usleep(1000);
		plv_poller_progress(end->poller);
		if (app_call(plv_port_query(end->device, &end->port), "query the port") < 0)
			return -1;
	}
	return 0;
}

int
session_greet(struct session *session)
{
	FOR_EACH_SIDE(side, session)
		if (send_hello(side) < 0)
			return -1;
	FOR_EACH_SIDE(side, session) {
		json_auto_t *offer = NULL;

		if (session_await(session, side) < 0 || take_hello(session, side, &offer) < 0 ||
		    await_link(&side->end) < 0 || peer_identify(session, side, offer) < 0)
			return -1;
	}
	return 0;
}

static int
connect_conn(struct side *side, struct conn *conn, const struct plv_endpoint *peer)
{
	struct end *end = &side->end;
	struct plv_endpoint_info info = { .size = sizeof(info) };

	if (options_dc(end->options) && !end->sends)
		return 0;
	if (app_call(plv_endpoint_parse(peer, &info), "read the peer's endpoint record") < 0 ||
	    peer_check(side, &info.av.dgid, info.av.dmac) < 0 ||
	    (end_conn_owns_qp(end, conn) &&
	     app_call(plv_qp_connect(conn->qp, peer), "connect a QP") < 0))
		return -1;
	return end_aim_conn(end, conn, info.qp_num, info.qkey, &info.av);
}

/* An idle QP of a real program waits with a full receive queue. */
static int
stock_idle_conn(const struct end *end, struct conn *conn)
{
	const struct plv_sge sge = { (uintptr_t)end->inbox, end->grh + 1, end->lkey };
	const struct plv_recv_wr wr = { .sg_list = &sge, .num_sge = 1 };

	for (int i = 0; i < IDLE_RECEIVES && !end->srq; i++)
		if (app_call(plv_post_recv(conn->qp, &wr, 1), "post a receive") < 0)
			return -1;
	return 0;
}

/* Connect each side's QP number @index by swapping endpoint records. */
static int
connect_by_record(struct session *session, uint32_t index)
{
	struct plv_endpoint peer;

	FOR_EACH_SIDE(side, session) {
		const struct conn *conn = &side->end.conns[index];

		if (control_send_endpoint(&side->control,
					  options_dc(session->options) ? conn->dct : conn->qp) < 0)
			return -1;
	}
	FOR_EACH_SIDE(side, session)
		if (session_await(session, side) < 0 ||
		    control_take_endpoint(&side->control, &peer) < 0 ||
		    connect_conn(side, &side->end.conns[index], &peer) < 0)
			return -1;
	return 0;
}

int
session_connect(struct session *session)
{
	const struct options *o = session->options;

	cm_disconnect(session);
	FOR_EACH_SIDE(side, session)
		if (end_create_qps(&side->end) < 0)
			return -1;
	if (o->rdma_cm && cm_connect(session) < 0)
		return -1;
	for (uint32_t i = 0; !o->rdma_cm && i < o->qps + o->idle_qps; i++)
		if (connect_by_record(session, i) < 0)
			return -1;
	FOR_EACH_SIDE(side, session)
		for (uint32_t i = o->qps; i < o->qps + o->idle_qps; i++)
			if (stock_idle_conn(&side->end, &side->end.conns[i]) < 0)
				return -1;
	return 0;
}
