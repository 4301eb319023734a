/* SPDX-License-Identifier: BSD-3-Clause */
/* Ids: their lifetime, the ways to find them, and their events. */
#include <search.h>
#include <stdio.h>
#include <sys/eventfd.h>

#include "base/probe.h"
#include "cm/internal.h"

/* Beyond this many in time-wait, the oldest goes early. */
#define MAX_CLOSED 8192

static int
compare_keys(const void *a, const void *b)
{
	return memcmp(a, b, offsetof(struct cm_key, owner));
}

static struct cm_key
key_of(enum cm_index index, uint32_t space, uint32_t number, const struct plv_gid *ip)
{
	static const struct plv_gid none;

	return (struct cm_key){ index, space, number, *(ip ?: &none), NULL };
}

struct plv_cm_id *
cm_find(struct plv_cm *cm, enum cm_index index, uint32_t space, uint32_t number,
	const struct plv_gid *ip)
{
	struct cm_key key = key_of(index, space, number, ip);
	struct cm_key **found = tfind(&key, &cm->tree, compare_keys);

	return found ? (*found)->owner : NULL;
}

uint32_t
cm_service_of(uint32_t space, uint16_t port)
{
	return (space == PLV_CM_UDP ? CM_SERVICE_UDP : CM_SERVICE_TCP) << 16 | port;
}

static void
unindex(struct plv_cm_id *id, enum cm_index index)
{
	struct plv_shared_address *shared = id->cm->shared;

	if (!id->keys[index].owner)
		return;
	if (index == CM_BY_PORT && shared)
		shared->release(shared, cm_service_of(id->info.space, id->keys[index].number));
	tdelete(&id->keys[index], &id->cm->tree, compare_keys);
	id->keys[index].owner = NULL;
}

int
cm_index(struct plv_cm_id *id, enum cm_index index, uint32_t number, const struct plv_gid *ip)
{
	unindex(id, index);
	id->keys[index] = key_of(index, id->info.space, number, ip);
	if (!tsearch(&id->keys[index], &id->cm->tree, compare_keys))
		return plv_fail(ENOMEM, "out of memory");
	id->keys[index].owner = id;
	return 0;
}

void
cm_join_port(struct plv_cm_id *id, struct plv_cm_id *bound)
{
	id->info.local.port = bound->info.local.port;
	id->previous_on_port = bound;
	id->next_on_port = bound->next_on_port;
	bound->next_on_port = id->next_on_port->previous_on_port = id;
}

static void
leave_port(struct plv_cm_id *id)
{
	struct plv_cm_id *heir = id->next_on_port;

	heir->previous_on_port = id->previous_on_port;
	id->previous_on_port->next_on_port = heir;
	if (heir != id && id->keys[CM_BY_PORT].owner) {
		/* In the tree's own node, as an allocation could fail. */
		struct cm_key **node = tfind(&id->keys[CM_BY_PORT], &id->cm->tree, compare_keys);

		heir->keys[CM_BY_PORT] = **node;
		heir->keys[CM_BY_PORT].owner = heir;
		*node = &heir->keys[CM_BY_PORT];
		id->keys[CM_BY_PORT].owner = NULL;
	}
	unindex(id, CM_BY_PORT);
}

/* At random, so that the messages of an earlier process at this address match nothing. */
int
cm_choose_local_id(struct plv_cm_id *id)
{
	const struct plv_shared_address *shared = id->cm->shared;

	do
		id->local_id = shared ? (uint32_t)shared->gsi_process << PLV_CM_ID_PROCESS_SHIFT |
						(arc4random() & CM_24_BITS)
				      : arc4random();
	while (!(id->local_id & CM_24_BITS) ||
	       cm_find(id->cm, CM_BY_LOCAL_ID, id->info.space, id->local_id, NULL));
	return cm_index(id, CM_BY_LOCAL_ID, id->local_id, NULL);
}

struct plv_cm_id *
cm_id_new(struct plv_cm *cm, enum plv_cm_space space)
{
	struct plv_cm_id *id = calloc(1, sizeof(*id));

	if (!id) {
		plv_set_error("out of memory");
		return NULL;
	}
	id->cm = cm;
	id->announcement = -1;
	id->next_on_port = id->previous_on_port = id;
	id->info.space = space;
	id->info.qp_type = space == PLV_CM_UDP ? PLV_QPT_UD : PLV_QPT_RC;
	id->psn = arc4random() & CM_24_BITS;
	TAILQ_INIT(&id->requests);
	cm->open_count++;
	return id;
}

void
cm_set_state(struct plv_cm_id *id, enum cm_state state)
{
	cm_stop_timer(id);
	if (id->listener) {
		TAILQ_REMOVE(&id->listener->requests, id, request_link);
		id->listener->request_count--;
		id->listener = NULL;
	}
	if (state >= CM_DREQ_SENT) {
		unindex(id, CM_BY_PEER_QP);
		cm_flush_qp(id);
		cm_peer_leave(id);
	}
	if (state == CM_ESTABLISHED && id->peer)
		cm_watch(id);
	id->state = state;
}

static void
drop_events(struct plv_cm_id *id, uint32_t events)
{
	struct plv_cm *cm = id->cm;

	if (id->events && !(id->events & ~events)) {
		TAILQ_REMOVE(&cm->with_events, id, event_link);
		if (TAILQ_EMPTY(&cm->with_events))
			eventfd_read(cm->event_signal, &(eventfd_t){ 0 });
	}
	id->events &= ~events;
}

static void
free_id(struct plv_cm_id *id)
{
	cm_stop_timer(id);
	for (enum cm_index index = 0; index < CM_INDEXES; index++)
		unindex(id, index);
	free(id->failure);
	free(id);
}

void
cm_expire_timewait(struct plv_cm *cm, uint64_t now)
{
	struct plv_cm_id *id = TAILQ_FIRST(&cm->closed), *next;

	for (; id && (id->timewait_ends <= now || cm->closed_count > MAX_CLOSED); id = next) {
		next = TAILQ_NEXT(id, closed_link);
		TAILQ_REMOVE(&cm->closed, id, closed_link);
		cm->closed_count--;
		free_id(id);
	}
}

void
cm_id_release(struct plv_cm_id *id)
{
	struct plv_cm *cm = id->cm;

	cm_flush_qp(id);
	cm_peer_leave(id);
	drop_events(id, UINT32_MAX);
	cm_withdraw(id);
	leave_port(id);
	cm->open_count--;
	if (!cm->protocol->release(id)) {
		free_id(id);
		return;
	}
	id->closed = true;
	id->timewait_ends = plv_now_ns() + CM_LONGEST_WAIT_NS;
	TAILQ_INSERT_TAIL(&cm->closed, id, closed_link);
	cm->closed_count++;
}

void
cm_raise(struct plv_cm_id *id, enum plv_cm_event_type type)
{
	struct plv_cm *cm = id->cm;

	if (id->closed)
		return;
	if (TAILQ_EMPTY(&cm->with_events))
		eventfd_write(cm->event_signal, 1);
	if (!id->events)
		TAILQ_INSERT_TAIL(&cm->with_events, id, event_link);
	id->events |= 1u << type;
	PLV_PROBE(cm_event, (uint32_t)type, (uint32_t)id->info.local.port,
		  (uint32_t)id->info.peer.port, id->status);
	plv_waiters_wake(&cm->waiters, cm);
}

static void
raise_disconnected(struct plv_cm_id *id)
{
	if (!id->raised_disconnected)
		cm_raise(id, PLV_CM_EVENT_DISCONNECTED);
	id->raised_disconnected = true;
}

void
cm_disconnected(struct plv_cm_id *id)
{
	cm_set_state(id, CM_TIMEWAIT);
	raise_disconnected(id);
}

void
cm_abort(struct plv_cm_id *id)
{
	id->cm->protocol->disconnect(id);
	raise_disconnected(id);
}

void
cm_admit(struct plv_cm_id *listener, struct plv_cm_id *id)
{
	cm_set_state(id, CM_REQ_RCVD);
	id->context = listener->context;
	id->listener = listener;
	TAILQ_INSERT_TAIL(&listener->requests, id, request_link);
	listener->request_count++;
	cm_raise(id, PLV_CM_EVENT_REQUEST);
}

void
cm_accepted(struct plv_cm_id *id, int err)
{
	if (!err && id->qp)
		err = cm_start_qp(id);
	if (err) {
		id->cm->protocol->reject(id, CM_REJ_NO_RESOURCES, NULL, 0);
		cm_fail(id, err);
	} else if (id->qp) {
		id->cm->protocol->confirm(id);
	} else {
		cm_set_state(id, CM_REP_RCVD);
		cm_raise(id, PLV_CM_EVENT_RESPONSE);
	}
}

void
cm_established(struct plv_cm_id *id)
{
	cm_set_state(id, id->info.space == PLV_CM_UDP ? CM_TIMEWAIT : CM_ESTABLISHED);
	cm_raise(id, PLV_CM_EVENT_ESTABLISHED);
}

bool
cm_is_unseen(const struct plv_cm_id *id)
{
	return id->events & 1u << PLV_CM_EVENT_REQUEST;
}

void
cm_fail(struct plv_cm_id *id, int status)
{
	id->status = status;
	id->failure = strdup(plv_last_error());
	cm_set_state(id, CM_TIMEWAIT);
	if (cm_is_unseen(id))
		cm_id_release(id);
	else
		cm_raise(id, PLV_CM_EVENT_FAILED);
}

static const char *
reason_text(const struct plv_cm_info *info)
{
	static const char *const texts[] = {
		[CM_REJ_NO_QP] = "it has no QP",
		[CM_REJ_NO_RESOURCES] = "it lacks resources",
		[CM_REJ_TIMEOUT] = "it has stopped waiting",
		[CM_REJ_UNSUPPORTED] = "it does not support the request",
		[CM_REJ_BAD_ID] = "it no longer knows the request",
		[CM_REJ_NO_LISTENER] = "nothing listens on that port",
		[CM_REJ_BAD_TRANSPORT] = "it does not support the QP's type",
		[CM_REJ_STALE] = "it has an older connection to this QP",
		[CM_REJ_BAD_GID] = "the addresses are not those that it sees",
		[CM_REJ_BAD_MTU] = "it does not support the MTU",
		[CM_REJ_RESPONDER_RESOURCES] = "it cannot serve that many READs at once",
		[CM_REJ_CONSUMER] = "the application refused",
	};
	uint32_t reason = info->reject_reason;

	if (info->space == PLV_CM_UDP)
		reason = reason == CM_SIDR_UNSUPPORTED ? CM_REJ_NO_LISTENER
			 : reason == CM_SIDR_REJECTED  ? CM_REJ_CONSUMER
						       : 0;
	return (reason < RTE_DIM(texts) ? texts[reason] : NULL) ?: "see the reason's code";
}

void
cm_fail_rejected(struct plv_cm_id *id)
{
	cm_fail_by_peer(id, ECONNREFUSED, "rejected the connection: %s (reason %u)",
			reason_text(&id->info), id->info.reject_reason);
}

static struct plv_cm_id *
next_with_events(struct plv_cm *cm, struct plv_cm_id *only)
{
	struct plv_cm_id *request;

	if (!only)
		return TAILQ_FIRST(&cm->with_events);
	TAILQ_FOREACH(request, &only->requests, request_link)
		if (cm_is_unseen(request))
			return request;
	return only->events ? only : NULL;
}

bool
cm_take_event(struct plv_cm *cm, struct plv_cm_id *only, struct plv_cm_event *event)
{
	struct plv_cm_id *id = next_with_events(cm, only);

	if (!id)
		return false;
	*event = (struct plv_cm_event){ .type = __builtin_ctz(id->events),
					.id = id,
					.context = id->context };
	if (event->type == PLV_CM_EVENT_FAILED)
		event->status = plv_fail(-id->status, "%s", id->failure ?: strerror(-id->status));
	drop_events(id, 1u << event->type);
	return true;
}

const char *
cm_addr_format(const struct plv_cm_addr *addr, char text[CM_ADDR_TEXT_SIZE])
{
	char ip[PLV_GID_TEXT_SIZE];

	snprintf(text, CM_ADDR_TEXT_SIZE, plv_gid_is_ipv4(&addr->ip) ? "%s:%u" : "[%s]:%u",
		 plv_gid_format(&addr->ip, ip), addr->port);
	return text;
}
