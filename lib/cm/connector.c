/* SPDX-License-Identifier: BSD-3-Clause */
/* The states of ids whose handshake a device's connector carries. See verbs/connector.h. */
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "cm/internal.h"

#define NEWS_AT_ONCE 1024

static int
open_connector(struct plv_cm *cm)
{
	struct epoll_event readable = { .events = EPOLLIN };

	cm->signal = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	cm->work_fd = epoll_create1(EPOLL_CLOEXEC);
	if (cm->signal < 0 || cm->work_fd < 0)
		return plv_fail_errno("cannot make the CM's descriptors");

	const int err = cm->ops->open(cm->dev, &cm->connector);

	if (!err && (epoll_ctl(cm->work_fd, EPOLL_CTL_ADD, cm->signal, &readable) < 0 ||
		     epoll_ctl(cm->work_fd, EPOLL_CTL_ADD, cm->connector->fd, &readable) < 0))
		return plv_fail_errno("cannot watch the CM's descriptors");
	return err;
}

static void
close_connector(struct plv_cm *cm)
{
	if (cm->connector)
		cm->ops->close(cm->connector);
	close(cm->work_fd);
	close(cm->signal);
}

static int
arm(struct plv_cm *cm)
{
	eventfd_read(cm->signal, &(eventfd_t){ 0 });
	return 0;
}

static uint32_t
reap(struct plv_cm *cm __rte_unused)
{
	return 0;
}

static int
bind_id(struct plv_cm_id *id, uint16_t port)
{
	const struct plv_cm_addr local = { id->info.local.ip, port };
	const int err = id->cm->ops->bind(id->cm->connector, id->info.space, &local, &id->link);

	if (!err)
		id->link->id = id;
	return err;
}

static int
listen_id(struct plv_cm_id *id, unsigned int backlog)
{
	return id->cm->ops->listen(id->link, backlog);
}

static bool
release(struct plv_cm_id *id)
{
	if (id->link)
		id->cm->ops->release(id->link);
	id->link = NULL;
	return false;
}

static struct plv_cm_param
terms_of(const struct plv_cm_id *id, const struct plv_cm_param *param)
{
	struct plv_cm_param terms = *param;

	terms.flags = id->flags;
	terms.qp_num = id->qp_num;
	terms.qp_type = id->info.qp_type;
	terms.timeout_ms = id->timeout / PLV_MS;
	terms.path_mtu = id->info.path_mtu;
	terms.responder_resources = id->info.responder_resources;
	terms.initiator_depth = id->info.initiator_depth;
	terms.retry_count = id->info.retry_count;
	terms.rnr_retry = id->given_rnr_retry;
	terms.ack_timeout = id->ack_timeout;
	if (!id->passive) {
		terms.responder_resources =
			RTE_MIN(terms.responder_resources, id->offered_resources);
		terms.initiator_depth = RTE_MIN(terms.initiator_depth, id->offered_depth);
	}
	return terms;
}

static int
connect_id(struct plv_cm_id *id, const struct plv_cm_param *param)
{
	const struct plv_cm_param terms = terms_of(id, param);
	const int err = id->cm->ops->connect(id->link, &id->info.local, &id->info.peer, &terms);

	if (!err)
		cm_await(id, CM_REQ_SENT, id->timeout);
	return err;
}

static int
accept_id(struct plv_cm_id *id, const struct plv_cm_param *param)
{
	const struct plv_cm_param terms = terms_of(id, param);
	const int err = id->cm->ops->accept(id->link, &terms);

	if (!err && id->info.space == PLV_CM_UDP)
		cm_established(id);
	else if (!err)
		cm_await(id, CM_REP_SENT, id->timeout);
	return err;
}

static void
reject(struct plv_cm_id *id, enum cm_reason reason __rte_unused, const void *data, size_t length)
{
	id->cm->ops->reject(id->link, data, length);
	cm_set_state(id, CM_TIMEWAIT);
}

static void
confirm(struct plv_cm_id *id)
{
	const int err = id->cm->ops->confirm(id->link);

	if (err)
		cm_fail(id, err);
	else
		cm_established(id);
}

/* In this order, as a flush would reset a TCP connection that still has data to deliver. */
static void
disconnect(struct plv_cm_id *id)
{
	id->cm->ops->disconnect(id->link);
	cm_await(id, CM_DREQ_SENT, id->timeout);
}

static void
take_data(struct plv_cm_id *id, const struct plv_cm_info *news, enum cm_type type)
{
	id->info.private_data_len = cm_data_limit(type);
	memset(id->info.private_data, 0, sizeof(id->info.private_data));
	memcpy(id->info.private_data, news->private_data, id->info.private_data_len);
}

static void
take_peer(struct plv_cm_id *id, const struct plv_cm_info *news, enum cm_type type)
{
	struct plv_cm_info *info = &id->info;
	const uint8_t most = cm_max_rd_atomic(id->cm);

	take_data(id, news, type);
	id->knows_peer = true;
	info->av = news->av;
	info->peer_qpn = news->peer_qpn;
	info->peer_qkey = news->peer_qkey;
	info->peer_flags = news->peer_flags;
	info->path_mtu = news->path_mtu ?: id->cm->port.path_mtu;
	info->rnr_retry = news->rnr_retry;
	info->responder_resources = RTE_MIN(news->responder_resources, most);
	info->initiator_depth =
		RTE_MIN(news->initiator_depth, id->passive ? most : info->initiator_depth);
}

static void
on_request(struct plv_cm *cm, const struct plv_cm_news *news)
{
	struct plv_cm_id *listener = news->listener->id;
	const bool has_room = listener->request_count < listener->backlog;
	struct plv_cm_id *id = has_room ? cm_id_new(cm, listener->info.space) : NULL;

	cm->counters[CM_BACKLOG_DROPS] += !has_room;
	if (!id) {
		cm->ops->reject(news->link, NULL, 0);
		cm->ops->release(news->link);
		return;
	}
	id->passive = true;
	id->link = news->link;
	id->link->id = id;
	id->ack_timeout = PLV_DEFAULT_ACK_TIMEOUT;
	id->info.local = news->info.local;
	id->info.peer = news->info.peer;
	id->info.qp_type = news->info.qp_type;
	id->info.retry_count = news->info.retry_count;
	take_peer(id, &news->info, id->info.space == PLV_CM_UDP ? CM_SIDR_REQ : CM_REQ);
	cm_admit(listener, id);
}

static void
on_failure(struct plv_cm_id *id, const struct plv_cm_news *news)
{
	if (news->status == -ECONNREFUSED) {
		/* The application may not have read an undecided request's private data yet. */
		if (id->state != CM_REQ_RCVD)
			take_data(id, &news->info,
				  id->info.space == PLV_CM_UDP ? CM_SIDR_REP : CM_REJ);
		id->info.reject_reason = news->info.reject_reason;
		cm_fail_rejected(id);
	} else if (news->type == PLV_CM_EVENT_DISCONNECTED) {
		cm_fail_by_peer(id, ECONNRESET, "disconnected before the connection was complete");
	} else {
		cm_fail(id, news->status);
	}
}

static void
on_news(struct plv_cm_id *id, const struct plv_cm_news *news)
{
	const bool is_end = news->type >= PLV_CM_EVENT_FAILED;

	if (id->state < CM_REQ_SENT || id->state == CM_TIMEWAIT)
		return;
	/* Only an established peer disconnects. */
	if (id->state == CM_REP_SENT &&
	    (news->type == PLV_CM_EVENT_ESTABLISHED || news->type == PLV_CM_EVENT_DISCONNECTED))
		cm_established(id);
	if (is_end && id->state >= CM_ESTABLISHED) {
		cm_disconnected(id);
	} else if (is_end) {
		on_failure(id, news);
	} else if (id->state == CM_REQ_SENT && id->info.space == PLV_CM_UDP) {
		take_peer(id, &news->info, CM_SIDR_REP);
		cm_established(id);
	} else if (id->state == CM_REQ_SENT && news->type == PLV_CM_EVENT_RESPONSE) {
		take_peer(id, &news->info, CM_REP);
		cm_accepted(id, 0);
	}
}

static int
receive(struct plv_cm *cm)
{
	int got = 1;

	for (int budget = NEWS_AT_ONCE; budget && got == 1; budget--) {
		struct plv_cm_news news = { 0 };

		got = cm->ops->next(cm->connector, &news);
		if (got == 1 && news.type == PLV_CM_EVENT_REQUEST)
			on_request(cm, &news);
		else if (got == 1)
			on_news(news.link->id, &news);
	}
	return RTE_MIN(got, 0);
}

const struct cm_protocol cm_connector_protocol = {
	.open = open_connector,
	.close = close_connector,
	.receive = receive,
	.arm = arm,
	.reap = reap,
	.bind = bind_id,
	.listen = listen_id,
	.connect = connect_id,
	.accept = accept_id,
	.reject = reject,
	.confirm = confirm,
	.disconnect = disconnect,
	.release = release,
};
