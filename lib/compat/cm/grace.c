/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * perftest -R's server closes its listener, tells the client over their first connection to make
 * more, and only then listens again, for UD in the other port space. So while two ends have a
 * connection through a port, the lack of a listener there is not final for a grace period.
 *
 * Each end applies the rule, because the other may be Linux's CM. The client repeats a request
 * that was refused. The server's listener lingers, and keeps a request for the next one.
 */
#include "compat/cm/id.h"

#define GRACE_NS (5 * PLV_SECOND)
/* Programs announce a port before they listen, and count on the time that a card takes to call. */
#define STRANGERS_GRACE_NS (50 * PLV_MS)

/* A listener without a context. Its backlog is one: senders repeat the other requests. */
struct lingering {
	struct plv_cm_id *listener, *request;
	struct plv_cm_addr local;
	struct id *successor; /* has bound the port, and has `listener`, but does not listen yet */
	uint64_t ends;
};

/* Under the manager's lock, as is all of this file. */
static struct grace {
	struct manager *manager;
	struct lingering lingers[2]; /* by enum plv_cm_space */
} grace;

const struct id *
find_connection(bool passive, uint16_t port, const struct plv_gid *peer)
{
	const struct id *id;

	LIST_FOREACH(id, &grace.manager->ids, link) {
		if (!id->is_connected || id->is_passive != passive)
			continue;

		const struct plv_cm_info info = info_of(id);

		if ((passive ? info.local : info.peer).port == port &&
		    (!peer || plv_gid_equal(peer, &info.peer.ip)))
			break;
	}
	return id;
}

/* The CM's ids never go back to being only bound, so this takes a new one. */
static int
rebind(struct id *id)
{
	struct plv_cm_id *fresh = NULL;
	const int err = plv_cm_share_port(id->plv, NULL, &fresh);

	plv_cm_close(id->plv);
	id->plv = fresh;
	return err ?: plv_cm_set_context(fresh, id);
}

/* In this order, so that the request's sender hears that nothing listens. */
static void
stop_lingering(struct lingering *linger)
{
	if (linger->successor)
		rebind(linger->successor);
	else
		plv_cm_close(linger->listener);
	plv_cm_close(linger->request);
	*linger = (struct lingering){ 0 };
}

static void
start_lingering(struct lingering *linger, struct plv_cm_id *listener, struct plv_cm_addr local)
{
	stop_lingering(linger);
	*linger = (struct lingering){ listener, .local = local, .ends = plv_now_ns() + GRACE_NS };
	plv_cm_listen(listener, 1);
	plv_cm_set_context(listener, NULL);
	timer_wake_by(grace.manager, linger->ends);
}

bool
grace_keep_listener(struct id *id)
{
	struct plv_cm_id *lookups;

	grace_cancel(id);
	if (!id->plv || !id->is_listening || is_datagram(id))
		return false;

	const struct plv_cm_addr local = info_of(id).local;

	if (!find_connection(true, local.port, NULL))
		return false;
	start_lingering(&grace.lingers[PLV_CM_TCP], id->plv, local);
	if (!grace.lingers[PLV_CM_UDP].successor)
		stop_lingering(&grace.lingers[PLV_CM_UDP]);
	if (plv_cm_bind(grace.manager->cm, PLV_CM_UDP, &local, &lookups) == 0)
		start_lingering(&grace.lingers[PLV_CM_UDP], lookups, local);
	/* Requests that have arrived still name the id. */
	take_events(grace.manager);
	return true;
}

bool
grace_pass_port(struct id *id, const struct plv_cm_addr *local)
{
	struct lingering *linger = &grace.lingers[space_of(id)];

	if (!linger->listener || linger->successor || linger->local.port != local->port)
		return false;
	if (!plv_gid_equal(&linger->local.ip, &local->ip)) {
		stop_lingering(linger);
		return false;
	}
	linger->successor = id;
	id->plv = linger->listener;
	return true;
}

void
grace_cancel(struct id *id)
{
	if (grace.lingers[space_of(id)].successor == id)
		stop_lingering(&grace.lingers[space_of(id)]);
}

void
grace_pass_request(struct id *id)
{
	struct lingering *linger = &grace.lingers[space_of(id)];

	if (linger->successor != id)
		return;
	plv_cm_set_context(id->plv, id);
	take_events(grace.manager);
	if (linger->request)
		take_request(id, linger->request);
	*linger = (struct lingering){ 0 };
}

/* A request, or its withdrawal. One from a stranger must be refused now, which ends the grace. */
void
grace_take_event(const struct plv_cm_event *event, const struct plv_cm_info *info)
{
	struct lingering *linger = &grace.lingers[info->space];

	linger->request = event->type == PLV_CM_EVENT_REQUEST ? event->id : NULL;
	if (!linger->request)
		plv_cm_close(event->id);
	else if (!find_connection(true, info->local.port, &info->peer.ip))
		stop_lingering(linger);
}

uint64_t
grace_for_request_ms(const struct plv_cm_addr *peer)
{
	return (find_connection(false, peer->port, &peer->ip) ? GRACE_NS : STRANGERS_GRACE_NS) /
	       PLV_MS;
}

void
grace_expire(void)
{
	for (size_t i = 0; i < RTE_DIM(grace.lingers); i++)
		if (grace.lingers[i].ends > plv_now_ns())
			timer_wake_by(grace.manager, grace.lingers[i].ends);
		else
			stop_lingering(&grace.lingers[i]);
}

void
grace_end(void)
{
	for (size_t i = 0; i < RTE_DIM(grace.lingers); i++)
		stop_lingering(&grace.lingers[i]);
}

void
grace_start(struct manager *manager)
{
	grace = (struct grace){ .manager = manager };
}
