/* SPDX-License-Identifier: BSD-3-Clause */
/* A channel's life: dialling and accepting, and the end of its connection. */
#include <netdb.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/names.h"
#include "channel/internal.h"

#define REFUSED_BY_PROGRAM 28

static int
make_qp(struct plv_channel *ch)
{
	struct plv_hub *hub = ch->hub;

	return plv_qp_create(hub->pd,
			     PLV_SIZED(plv_qp_init, .send_cq = hub->cq, .srq = hub->srq,
				       .context = ch, .max_send_wr = SQ_DEPTH,
				       .max_recv_wr = hub->srq ? 0 : MOST_RECEIVES,
				       .max_inline = INLINE_SIZE),
			     &ch->qp)
		       ?: plv_qp_modify(ch->qp,
					PLV_SIZED(plv_qp_attr, .state = PLV_QPS_INIT, .port = 1,
						  .access = PLV_ACCESS_REMOTE_READ),
					PLV_QP_STATE | PLV_QP_PKEY_INDEX | PLV_QP_PORT |
						PLV_QP_ACCESS);
}

void
connection_free(struct plv_channel *ch)
{
	for (int queue = 0; queue < QUEUES; queue++)
		leave(ch, queue);
	ch->hub->channel_count--;
	free(ch->cause);
	free(ch);
}

/*
 * Make a channel of `id`, and connect it to `peer` or accept it from there. If that fails, the id
 * is still the caller's.
 */
static int
start(struct plv_hub *hub, struct plv_cm_id *id, const struct plv_cm_addr *peer, bool dials,
      struct plv_channel **channel)
{
	char ip[PLV_GID_TEXT_SIZE];
	uint8_t hello[HELLO_SIZE];

	if (hub->channel_count == hub->attr.max_channels)
		return plv_fail(ENOSPC, "the hub has reached its limit max_channels of %u",
				hub->attr.max_channels);

	struct plv_channel *ch = plv_zalloc(sizeof(*ch));

	if (!ch)
		return plv_fail(ENOMEM, "out of memory");
	ch->hub = hub;
	ch->id = id;
	ch->is_known = dials;
	ch->flows.max_message = hub->attr.max_message;
	ch->receives_wanted = hub->srq ? 0 : FEWEST_RECEIVES;
	STAILQ_INIT(&ch->waiting);
	STAILQ_INIT(&ch->sending);
	STAILQ_INIT(&ch->arrived);
	STAILQ_INIT(&ch->receives);
	TAILQ_INIT(&ch->lent);
	TAILQ_INIT(&ch->idle_blocks);
	snprintf(ch->peer, sizeof(ch->peer), plv_gid_is_ipv4(&peer->ip) ? "%s:%u" : "[%s]:%u",
		 plv_gid_format(&peer->ip, ip), peer->port);
	hello_encode(hello, hub->attr.max_message);

	int err = make_qp(ch) ?: plv_cm_set_context(id, ch);
	const struct plv_cm_param param = { .size = sizeof(param),
					    .qp = ch->qp,
					    .private_data = hello,
					    .private_data_len = sizeof(hello),
					    .timeout_ms = hub->attr.timeout_ms,
					    .keep_alive_ms = hub->attr.timeout_ms };

	err = err ?: dials ? plv_cm_connect(id, peer, &param) : plv_cm_accept(id, &param);
	if (err) {
		plv_qp_destroy(ch->qp);
		free(ch);
		return err;
	}
	hub->channel_count++;
	join(ch, QUEUE_ALL);
	join(ch, QUEUE_WORK);
	*channel = ch;
	return 0;
}

static int
look_up(struct plv_hub *hub, const char *host, struct plv_gid *ip)
{
	struct plv_port_info port = { .size = sizeof(port) };
	const int err = plv_port_query(hub->device, &port);

	return err
		       ?: RTE_MIN(plv_look_up(host, plv_gid_is_ipv4(port.gids) ? AF_INET : AF_INET6,
					      ip, 1),
				  0);
}

static int
resolve(struct plv_hub *hub, const char *text, struct plv_cm_addr *addr)
{
	const char *start = text + strspn(text, " \t");
	const size_t length = strcspn(start, ": \t[");
	char host[NI_MAXHOST];

	if (plv_cm_addr_parse(text, addr) == 0)
		return 0;
	if (start[length] != ':' || !plv_is_host_name(start, length) ||
	    strchr(start + length + 1, ':') || plv_cm_addr_parse(start + length, addr) < 0)
		return plv_fail(EINVAL,
				"\"%s\" is not a host and a port, such as example.org:7471, "
				"192.0.2.1:7471 or [2001:db8::1]:7471",
				text);
	snprintf(host, sizeof(host), "%.*s", (int)length, start);
	return look_up(hub, host, &addr->ip);
}

int
plv_channel_dial(struct plv_hub *hub, const char *peer, void *context, struct plv_channel **channel)
{
	struct plv_cm_id *id = NULL;
	struct plv_cm_addr addr;

	PLV_REQUIRE(hub);
	PLV_REQUIRE(peer);
	PLV_REQUIRE(channel);

	int err = resolve(hub, peer, &addr) ?: plv_cm_bind(hub->cm, PLV_CM_TCP, NULL, &id);

	err = err ?: start(hub, id, &addr, true, channel);
	if (err)
		plv_cm_close(id);
	else
		(*channel)->context = context;
	return err;
}

/* A rejection has our hello too, so that the caller can tell why. */
static void
answer(struct plv_hub *hub, struct plv_cm_id *id)
{
	struct plv_cm_info info = { .size = sizeof(info) };
	uint32_t max_message = hub->attr.max_message;
	uint8_t hello[HELLO_SIZE];
	struct plv_channel *ch;

	if (plv_cm_query(id, &info) == 0 && info.qp_type == PLV_QPT_RC &&
	    !hello_accept(info.private_data, info.private_data_len, &max_message) &&
	    start(hub, id, &info.peer, false, &ch) == 0)
		return;
	hello_encode(hello, hub->attr.max_message);
	plv_cm_reject(id, hello, sizeof(hello));
	plv_cm_close(id);
}

/* NULL if the peer's request, reply or rejection has a hello that suits us. */
static const char *
read_hello(struct plv_channel *ch, struct plv_cm_info *info)
{
	*info = (struct plv_cm_info){ .size = sizeof(*info) };
	plv_cm_query(ch->id, info);
	return hello_accept(info->private_data, info->private_data_len, &ch->flows.max_message);
}

void
connection_open(struct plv_channel *ch)
{
	struct plv_cm_info info;

	if (ch->state != CHANNEL_CONNECTING)
		return;

	const char *fault = read_hello(ch, &info);

	if (fault) {
		connection_end(ch, -EPROTO, "%s", fault);
		return;
	}
	/* A frame may have come before the caller's confirmation. */
	plv_cm_establish(ch->id);
	ch->state = CHANNEL_OPEN;
	ch->can_send = ch->is_known = ch->owes_open = true;
	join(ch, QUEUE_WORK);
	join(ch, QUEUE_EVENTS);
}

/* True if a completion will tell when the QP has made its last. It may hold the SRQ's buffers. */
static bool
start_draining(struct plv_channel *ch)
{
	const struct plv_send_wr last = { .wr_id = LAST_REQUEST,
					  .opcode = PLV_WR_SEND,
					  .flags = PLV_SEND_SIGNALED };
	struct plv_qp_attr attr = { .size = sizeof(attr) };

	/* That takes the QP to ERR, if it was ever connected. */
	plv_cm_close(ch->id);
	ch->id = NULL;
	return plv_qp_query(ch->qp, &attr, NULL) == 0 && attr.state == PLV_QPS_ERR &&
	       plv_post_send(ch->qp, &last, 1) == 1;
}

void
connection_end(struct plv_channel *ch, int status, const char *format, ...)
{
	char text[512];
	va_list arguments;

	if (ch->state >= CHANNEL_DRAINING && !ch->has_vague_cause)
		return;

	const int used = snprintf(text, sizeof(text), "%s ", ch->peer);

	va_start(arguments, format);
	vsnprintf(text + used, sizeof(text) - used, format, arguments);
	va_end(arguments);
	free(ch->cause);
	ch->cause = strdup(text);
	ch->status = status;
	ch->has_vague_cause = false;
	if (ch->state >= CHANNEL_DRAINING)
		return;
	ch->ignores_frames |= ch->state == CHANNEL_CONNECTING;
	ch->can_send = false;
	ch->batch = NULL;
	ch->state = start_draining(ch) ? CHANNEL_DRAINING : CHANNEL_DRAINED;
	join(ch, QUEUE_WORK);
}

void
connection_fail(struct plv_channel *ch, int err)
{
	connection_end(ch, err, "was dropped: %s", plv_last_error());
}

static void
lose(struct plv_channel *ch)
{
	if (ch->state >= CHANNEL_DRAINING)
		return;
	connection_end(
		ch, -ECONNRESET,
		"went without closing the channel: it died, gave up, or was silent for %u ms",
		ch->hub->attr.timeout_ms);
	ch->has_vague_cause = true;
}

void
connection_on_error(struct plv_channel *ch, const struct plv_wc *wc)
{
	if (wc->status == PLV_WC_WR_FLUSH_ERR)
		lose(ch);
	else if (wc->status == PLV_WC_RETRY_EXC_ERR)
		connection_end(ch, -ECONNRESET, "has died, or cannot be reached");
	else if (wc->opcode & PLV_WC_RECV)
		connection_end(ch, -EPROTO, "sent a frame that is too long or broken (%s)",
			       plv_wc_status_name(wc->status));
	else if (wc->status == PLV_WC_REM_ACCESS_ERR)
		connection_end(ch, -EPROTO, "offered a large message that cannot be read");
	else
		connection_end(ch, -ECONNRESET, "was lost: a request failed with %s",
			       plv_wc_status_name(wc->status));
}

static void
on_failure(struct plv_channel *ch, int status)
{
	char cause[256];
	struct plv_cm_info info;

	snprintf(cause, sizeof(cause), "%s", plv_last_error());

	const char *fault = read_hello(ch, &info);

	if (info.reject_reason == REFUSED_BY_PROGRAM)
		connection_end(ch, status, "refused the channel: it %s",
			       fault ?: "has reached max_channels, or lacks memory");
	else
		connection_end(ch, status, "did not open the channel: %s", cause);
}

void
connection_on_event(struct plv_hub *hub, const struct plv_cm_event *event)
{
	if (event->type == PLV_CM_EVENT_REQUEST)
		answer(hub, event->id);
	else if (event->type == PLV_CM_EVENT_ESTABLISHED)
		connection_open(event->context);
	else if (event->type == PLV_CM_EVENT_FAILED)
		on_failure(event->context, event->status);
	else if (event->type == PLV_CM_EVENT_DISCONNECTED)
		lose(event->context);
}
