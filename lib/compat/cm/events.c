/* SPDX-License-Identifier: BSD-3-Clause */
/* Event channels, and the way of an event from the CM to the program. */
#include "compat/cm/id.h"

#define MOST_UNDECIDED 65536

struct channel {
	struct rdma_event_channel rdma;
	struct event_queue queue;
};

/* A request is counted against its listener, so the program may destroy the new id first. */
struct event {
	struct rdma_cm_event rdma;
	struct event_entry entry;
	uint8_t private_data[PLV_CM_MAX_DATA];
};

static struct event_queue *
queue_of(struct rdma_event_channel *channel)
{
	return &((struct channel *)channel)->queue;
}

struct rdma_event_channel *
rdma_create_event_channel(void)
{
	struct channel *channel =
		event_queue_new_holder(sizeof(*channel), offsetof(struct channel, queue));

	if (!channel)
		return NULL;
	channel->rdma.fd = channel->queue.fd;
	return &channel->rdma;
}

void
rdma_destroy_event_channel(struct rdma_event_channel *channel)
{
	if (!channel)
		return;
	orphan_ids(channel);
	event_queue_close(queue_of(channel), channel);
}

static struct event
event_of(struct id *id, enum rdma_cm_event_type type)
{
	return (struct event){ .rdma = { .id = &id->rdma, .event = type } };
}

/* Under the manager's lock. */
static int
post(struct id *owner, struct event contents)
{
	struct event *event = owner->rdma.channel ? malloc(sizeof(*event)) : NULL;

	if (!event)
		return ENOMEM;
	*event = contents;
	event->entry.owner = contents.entry.owner ?: &owner->events;
	/* The datagram parameters start with the same two fields. */
	if (event->rdma.param.conn.private_data_len)
		event->rdma.param.conn.private_data = event->private_data;
	event_queue_post(queue_of(owner->rdma.channel), &event->entry);
	return 0;
}

int
post_event(struct id *id, enum rdma_cm_event_type type)
{
	return post(id, event_of(id, type));
}

int
post_local_event(struct id *id, enum rdma_cm_event_type type)
{
	pthread_mutex_lock(&id->manager->lock);

	int err = post_event(id, type);

	pthread_mutex_unlock(&id->manager->lock);
	return err ?: await_outcome(id);
}

int
post_join_event(struct id *id, struct join *join, const struct rdma_ud_param *group)
{
	struct event event = event_of(id, RDMA_CM_EVENT_MULTICAST_JOIN);

	event.rdma.param.ud = *group;
	event.entry.owner = &join->events;
	return post(id, event);
}

int
post_programs_event(const struct rdma_cm_event *event)
{
	struct id *id = id_of(event->id);

	GUARD_MUTEX(&id->manager->lock);
	return post(id, (struct event){ .rdma = *event });
}

/* An event that passes on the peer's message. As on Linux, the fields that it lacks are zero. */
static struct event
describe(struct id *id, enum rdma_cm_event_type type, const struct plv_cm_info *info)
{
	struct event event = event_of(id, type);
	const bool is_request = type == RDMA_CM_EVENT_CONNECT_REQUEST;

	if (type == RDMA_CM_EVENT_ESTABLISHED)
		event.rdma.param.ud = (struct rdma_ud_param){
			.ah_attr = av_to_ibv(&info->av),
			.qp_num = info->peer_qpn,
			.qkey = info->peer_qkey,
		};
	else if (type == RDMA_CM_EVENT_CONNECT_RESPONSE || (is_request && !is_datagram(id)))
		event.rdma.param.conn = (struct rdma_conn_param){
			.responder_resources = info->responder_resources,
			.initiator_depth = info->initiator_depth,
			.flow_control = !!(info->peer_flags & PLV_CM_F_FLOW_CONTROL),
			.retry_count = is_request ? info->retry_count : 0,
			.rnr_retry_count = info->rnr_retry,
			.srq = !!(info->peer_flags & PLV_CM_F_SRQ),
			.qp_num = info->peer_qpn,
		};
	event.rdma.param.conn.private_data_len = info->private_data_len;
	memcpy(event.private_data, info->private_data, sizeof(event.private_data));
	return event;
}

/*
 * Linux's backlog limits the requests that the program has not read, and the CM's those that it has
 * not decided. So the CM's is either as wide as can be or, while ours is full, as narrow.
 */
int
apply_backlog(struct id *listener)
{
	return plv_cm_listen(listener->plv,
			     listener->unread_requests < listener->backlog ? MOST_UNDECIDED : 1);
}

void
take_request(struct id *listener, struct plv_cm_id *plv)
{
	struct id *id = id_new(listener->manager, listener->rdma.channel, listener->rdma.context,
			       listener->rdma.ps);

	if (!id) {
		plv_cm_close(plv);
		return;
	}
	id->plv = plv;
	id->is_passive = true;
	plv_cm_set_context(plv, id);

	const struct plv_cm_info info = info_of(id);
	struct event event = describe(id, RDMA_CM_EVENT_CONNECT_REQUEST, &info);

	id->rdma.qp_type = IBV_QPT_RC + info.qp_type;
	route_from_request(id, &info);
	event.rdma.listen_id = &listener->rdma;
	if (post(listener, event)) {
		plv_cm_close(plv);
		LIST_REMOVE(id, link);
		free(id);
	} else if (++listener->unread_requests == listener->backlog) {
		apply_backlog(listener);
	}
}

static void
take_failure(struct id *id, const struct plv_cm_info *info, int status)
{
	const bool refused = status == -ECONNREFUSED;
	const enum rdma_cm_event_type type =
		refused && !is_datagram(id) ? RDMA_CM_EVENT_REJECTED : RDMA_CM_EVENT_UNREACHABLE;
	struct event event = refused ? describe(id, type, info) : event_of(id, type);

	refuse(-status, "%s", plv_last_error());
	event.rdma.status = refused ? (int)info->reject_reason : status;
	/* As on Linux, rdma_accept() reports it. The id still has its listener's context. */
	if (id->is_passive && !id->was_accepted)
		return;
	post(id, event);
}

static void
take_event(const struct plv_cm_event *ours)
{
	struct plv_cm_info info = { .size = sizeof(info) };
	struct id *id = ours->context;

	plv_cm_query(ours->id, &info);
	if (!id) {
		grace_take_event(ours, &info);
		return;
	}

	/* To a program that has the reply, a peer that disconnects now was connected. */
	const bool has_left = ours->status == -ECONNRESET && id->is_connected && !id->is_passive;

	if (ours->type != PLV_CM_EVENT_REQUEST && ours->type != PLV_CM_EVENT_ESTABLISHED)
		id->is_connected = ours->type == PLV_CM_EVENT_RESPONSE;
	id->is_established = ours->type == PLV_CM_EVENT_ESTABLISHED;
	if (ours->type == PLV_CM_EVENT_REQUEST) {
		take_request(id, ours->id);
	} else if (ours->type == PLV_CM_EVENT_DISCONNECTED || has_left) {
		post_event(id, RDMA_CM_EVENT_DISCONNECTED);
		timewait_meet(id, TIMEWAIT_DISCONNECTED);
	} else if (ours->type == PLV_CM_EVENT_FAILED) {
		take_failure(id, &info, ours->status);
	} else if (ours->type == PLV_CM_EVENT_RESPONSE) {
		post(id, describe(id, RDMA_CM_EVENT_CONNECT_RESPONSE, &info));
	} else if (id->is_passive != is_datagram(id)) {
		/* A connection's active end and a datagram's passive end are not told of this. */
		post(id, id->is_passive ? event_of(id, RDMA_CM_EVENT_ESTABLISHED)
					: describe(id, RDMA_CM_EVENT_ESTABLISHED, &info));
	}
}

void
take_events(struct manager *manager)
{
	for (struct plv_cm_event event; plv_cm_next_event(manager->cm, &event) == 1;)
		take_event(&event);
}

void
serve_cm(struct service *service)
{
	struct manager *manager = (struct manager *)service;

	GUARD_MUTEX(&manager->lock);
	do
		take_events(manager);
	while (plv_cm_arm(manager->cm) > 0 && !adapter_can(manager->adapter, PLV_CAP_OFFLOAD));
}

static void
move_events(struct rdma_event_channel *from, struct rdma_event_channel *to,
	    const struct unacked *owner)
{
	struct event_entry *entry;

	while (from && from != to && (entry = event_queue_recall(queue_of(from), owner)))
		event_queue_post(queue_of(to), entry);
}

static int
move_to_channel(struct id *id, struct rdma_event_channel *channel)
{
	struct rdma_event_channel *from = id->rdma.channel;
	struct rdma_event_channel *to = channel ?: rdma_create_event_channel();
	const struct join *join;

	if (!to)
		return errno;
	pthread_mutex_lock(&id->manager->lock);
	id->rdma.channel = to;
	move_events(from, to, &id->events);
	LIST_FOREACH(join, &id->joins, link)
		move_events(from, to, &join->events);
	pthread_mutex_unlock(&id->manager->lock);
	if (id->is_synchronous)
		rdma_destroy_event_channel(from);
	id->is_synchronous = !channel;
	return 0;
}

void
acknowledge_kept_event(struct id *id)
{
	if (id->rdma.event)
		rdma_ack_cm_event(id->rdma.event);
	id->rdma.event = NULL;
}

int
rdma_migrate_id(struct rdma_cm_id *rdma, struct rdma_event_channel *channel)
{
	struct id *id = id_of(rdma);

	if (id->is_synchronous && !channel)
		return minus_one_if(refuse(EINVAL, "the id is synchronous already"));
	if (id->is_synchronous)
		acknowledge_kept_event(id);

	const int err = move_to_channel(id, channel);

	/* After this call, no thread is still at work on an event from the old channel. */
	if (!err)
		unacked_await(&id->events);
	return minus_one_if(err);
}

static void
count_request_as_read(struct id *listener)
{
	GUARD_MUTEX(&listener->manager->lock);
	if (listener->unread_requests-- == listener->backlog && listener->plv)
		apply_backlog(listener);
}

/* The part of an event that happens on the program's thread, because it touches its QP. */
static void
act_on(struct rdma_cm_event *event)
{
	NO_CANCEL;
	struct id *id = id_of(event->id);

	if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
		struct id *listener = id_of(event->listen_id);

		count_request_as_read(listener);
		if (listener->is_synchronous || listener->rdma.channel != id->rdma.channel)
			event->status = -move_to_channel(
				id, listener->is_synchronous ? NULL : listener->rdma.channel);
	} else if (event->event == RDMA_CM_EVENT_CONNECT_RESPONSE && id->rdma.qp) {
		event->status = -confirm_reply(id);
		event->event =
			event->status ? RDMA_CM_EVENT_CONNECT_ERROR : RDMA_CM_EVENT_ESTABLISHED;
	} else if (event->event == RDMA_CM_EVENT_REJECTED) {
		modify_qp(id, IBV_QPS_ERR, NULL);
	}
	id->has_connect_error |= event->event == RDMA_CM_EVENT_CONNECT_ERROR;
	/* The status of a later kind of event is the program's own. */
	if ((event->status && event->event <= RDMA_CM_EVENT_TIMEWAIT_EXIT) ||
	    event->event == RDMA_CM_EVENT_DISCONNECTED)
		id->has_ended = true;
}

int
rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **event)
{
	if (!event)
		return minus_one_if(EINVAL);

	for (struct event_entry *entry; (entry = event_queue_take(queue_of(channel)));) {
		struct rdma_cm_event *taken = &container_of(entry, struct event, entry)->rdma;

		/* That error is the id's last event, though the peer's may have been on its way. */
		if (id_of(taken->id)->has_connect_error) {
			rdma_ack_cm_event(taken);
			continue;
		}
		if (taken->event == RDMA_CM_EVENT_MULTICAST_JOIN)
			finish_join(container_of(entry->owner, struct join, events), taken);
		else
			act_on(taken);
		*event = taken;
		return 0;
	}
	return -1;
}

int
rdma_ack_cm_event(struct rdma_cm_event *event)
{
	if (!event)
		return minus_one_if(EINVAL);
	unacked_add(((struct event *)event)->entry.owner, -1);
	free(event);
	return 0;
}

void
discard_cm_events(struct id *id, const struct unacked *owner)
{
	struct event_entry *entry;

	while (id->rdma.channel &&
	       (entry = event_queue_recall(queue_of(id->rdma.channel), owner))) {
		struct event *event = container_of(entry, struct event, entry);

		if (event->rdma.event == RDMA_CM_EVENT_CONNECT_REQUEST)
			rdma_destroy_id(event->rdma.id);
		free(event);
	}
}

int
await_outcome(struct id *id)
{
	if (!id->is_synchronous)
		return 0;
	acknowledge_kept_event(id);
	if (rdma_get_cm_event(id->rdma.channel, &id->rdma.event))
		return errno;

	const int status = id->rdma.event->status;

	return status > 0 ? ECONNREFUSED : -status;
}
