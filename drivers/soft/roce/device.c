/* SPDX-License-Identifier: BSD-3-Clause */
/* A RoCEv2 device on a link: opening it, its pollers, and its QPs' parameters. */
#include <stdio.h>

#include "base/route.h"
#include "soft/roce/common/pieces.h"
#include "soft/roce/internal.h"
#include "soft/roce/taps/taps.h"

#define NAME(counter) [(counter)-SOFT_CORE_COUNTERS]
static const char *const counter_names[] = {
	NAME(ROCE_LINK_TX_ERRORS) = "link_tx_errors",
	NAME(ROCE_FAULT_DROPS) = "fault_drops",
	NAME(ROCE_FAULT_DUPLICATES) = "fault_duplicates",
	NAME(ROCE_FAULT_REORDERS) = "fault_reorders",
	NAME(ROCE_FAULT_CORRUPTIONS) = "fault_corruptions",
	NAME(ROCE_CAPTURE_DROPS) = "capture_drops",
	NAME(ROCE_ICRC_ERRORS) = "icrc_errors",
	NAME(ROCE_MALFORMED) = "malformed_packets",
	NAME(ROCE_UNKNOWN_QP) = "unknown_qp_packets",
	NAME(ROCE_WRONG_SOURCE) = "wrong_source_packets",
	NAME(ROCE_PKEY_VIOLATIONS) = "pkey_violations",
	NAME(ROCE_DUPLICATES) = "duplicate_requests",
	NAME(ROCE_OUT_OF_ORDER) = "out_of_order_requests",
	NAME(ROCE_OUT_OF_ORDER_DROPS) = "out_of_order_drops",
	NAME(ROCE_SEQUENCE_NAKS_SENT) = "sequence_naks_sent",
	NAME(ROCE_SEQUENCE_NAKS_RECEIVED) = "sequence_naks_received",
	NAME(ROCE_SACKS_SENT) = "sacks_sent",
	NAME(ROCE_SACKS_RECEIVED) = "sacks_received",
	NAME(ROCE_PROBES) = "loss_probes",
	NAME(ROCE_GO_BACK_N) = "go_back_n",
	NAME(ROCE_ECN_MARKS) = "ecn_marks",
	NAME(ROCE_CNPS_SENT) = "cnps_sent",
	NAME(ROCE_CNPS_RECEIVED) = "cnps_received",
	NAME(ROCE_UNREACHABLE) = "unreachable_packets",
	NAME(ROCE_RETURNED) = "returned_packets",
	NAME(ROCE_FORWARDED) = "forwarded_packets",
	NAME(ROCE_FORWARD_DROPS) = "forward_drops",
	NAME(ROCE_CREDIT_WAITS) = "credit_waits",
	NAME(ROCE_CREDIT_TIMEOUTS) = "credit_timeouts",
	NAME(ROCE_MTU_PROBES) = "mtu_probes",
	NAME(ROCE_MTU_REDUCTIONS) = "mtu_reductions",
	NAME(ROCE_PACKETS_CUT) = "packets_cut",
	NAME(ROCE_TOO_BIG) = "packets_too_big",
	NAME(ROCE_PATH_MOVES) = "path_moves",
	NAME(ROCE_NAT_PACKETS) = "nat_packets",
	NAME(ROCE_BUNDLES_SENT) = "bundles_sent",
};
static_assert(RTE_DIM(counter_names) == ROCE_LINK_COUNTERS - SOFT_CORE_COUNTERS,
	      "the core's list ends at the first gap");

static struct roce_link *
link_of(const struct soft_device *dev)
{
	return ((const struct roce_device *)dev)->link;
}

static void
close_device(struct soft_device *dev)
{
	link_of(dev)->ops->close(link_of(dev));
	roce_inboxes_free((struct roce_device *)dev);
}

static void
refresh_port(struct soft_device *dev)
{
	struct roce_link *link = link_of(dev);

	if (link->ops->refresh)
		link->ops->refresh(link, &dev->base.port);
	dev->base.port.path_mtu = plv_path_mtu_of_link(dev->base.port.link_mtu);
	plv_store(&((struct roce_device *)dev)->max_packet,
		  dev->base.port.link_mtu -
			  (plv_gid_is_ipv4(&link->gid) ? ROCE_IPV4_HEADERS : ROCE_IPV6_HEADERS));
}

static int
set_mtu(struct soft_device *dev, uint32_t link_mtu)
{
	int err = link_of(dev)->ops->set_mtu(link_of(dev), link_mtu);

	if (!err) {
		dev->base.port.link_mtu = link_mtu;
		refresh_port(dev);
	}
	return err;
}

static void
free_tables(struct roce_poller *poller)
{
	free(poller->assemblies);
	free(poller->unresolved);
	free(poller->windows);
	free(poller->hosts);
	free(poller->digests);
	free(poller->hole_pool.holes);
	roce_reorder_pool_fini(&poller->pool);
}

static int
create_poller(struct soft_poller *soft)
{
	struct roce_poller *poller = (struct roce_poller *)soft;
	struct roce_link *link = link_of(soft->dev);
	int err = roce_inbox_open(poller) ?: roce_reorder_pool_init(&poller->pool);

	if (err)
		return err;
	TAILQ_INIT(&poller->test_queue);
	TAILQ_INIT(&poller->waitq);
	poller->coalesces = plv_poller_has_alarm(&soft->base);
	TAILQ_INIT(&poller->run.held);
	poller->max_load = 2 * link->buffer_packets;
	poller->assemblies = roce_assemblies_new();
	poller->unresolved = roce_unresolved_new();
	poller->hosts = calloc(1u << ROCE_HOST_BITS, sizeof(*poller->hosts));
	poller->windows = link->needs_credits ? roce_windows_new() : NULL;
	poller->digests = roce_digests_new();
	poller->hole_pool.holes = roce_holes_new();
	TAILQ_INIT(&poller->hole_pool.free);
	err = poller->digests && poller->hole_pool.holes && poller->hosts && poller->assemblies &&
			      poller->unresolved && (poller->windows || !link->needs_credits)
		      ? link->ops->queue_open(link, soft, &poller->queue)
		      : plv_fail(ENOMEM, "out of memory");
	if (err)
		free_tables(poller);
	return err;
}

void
roce_extensions_free(struct roce_poller *poller)
{
	for (struct roce_extension_poller *state; (state = SLIST_FIRST(&poller->extensions));
	     free(state)) {
		SLIST_REMOVE_HEAD(&poller->extensions, link);
		if (state->extension->poller_fini)
			state->extension->poller_fini(state);
	}
}

static void
destroy_poller(struct soft_poller *soft)
{
	struct roce_poller *poller = (struct roce_poller *)soft;

	soft_timer_cancel(&poller->run.alarm);
	roce_extensions_free(poller);
	poller->queue->ops->queue_close(poller->queue);
	free_tables(poller);
}

/* An application that only posts would leave unread the credits that its QP has begun to need. */
static __rte_noinline void
send_unreliable(struct roce_qp *qp)
{
	const bool was_waiting = qp->awaited;

	roce_send_unreliable(qp);
	if (likely(!qp->awaited) || was_waiting)
		return;
	roce_receive(soft_poller_of(&qp->soft));
	if (qp->awaited) {
		soft_qp_stop_waiting(&qp->soft);
		roce_send_unreliable(qp);
	}
}

static void
transmit(struct soft_qp *soft)
{
	struct roce_qp *qp = (struct roce_qp *)soft;

	if (qp->service != ROCE_RC)
		send_unreliable(qp);
	else if (!roce_poller_of(qp)->run.may_hold || !roce_hold_post(qp))
		roce_transmit_rc(qp);
}

static __rte_noinline void
flush(struct roce_poller *poller)
{
	struct roce_extension_poller *state;

	if (unlikely(!TAILQ_EMPTY(&poller->run.held)))
		roce_send_held(poller);
	if (unlikely(poller->waiting))
		roce_sched_run(poller, roce_rc_send);
	SLIST_FOREACH(state, &poller->extensions, link)
		if (state->extension->end_burst)
			state->extension->end_burst(state);
	if (!LIST_EMPTY(&poller->pending_acks) && !poller->delaying_acks)
		roce_send_acks(poller);
	poller->queue->ops->flush(poller->queue);
	poller->delaying_acks = false;
	poller->run.may_hold = poller->coalesces;
	if (poller->replier)
		roce_time_reply(poller);
	if (unlikely(poller->run.is_learning))
		roce_time_post(poller);
}

static void
end_burst(struct soft_poller *soft)
{
	struct roce_poller *poller = (struct roce_poller *)soft;

	if (poller->run.has_held_post)
		poller->run.has_held_post = false;
	else
		flush(poller);
}

static bool
prepare_sleep(struct soft_poller *soft)
{
	struct roce_poller *poller = (struct roce_poller *)soft;

	end_burst(soft);
	return !roce_sched_has_work(poller) && poller->queue->ops->prepare_sleep(poller->queue) &&
	       roce_inbox_prepare_sleep(poller);
}

static void
wake(struct soft_poller *soft)
{
	struct roce_poller *poller = (struct roce_poller *)soft;

	roce_inbox_wake(poller);
	if (poller->queue->ops->wake)
		poller->queue->ops->wake(poller->queue);
}

static int
attach(struct roce_qp *qp, unsigned int slot)
{
	const struct roce_extension *extension = roce_extensions[slot];
	struct roce_poller *poller = roce_poller_of(qp);
	struct roce_extension_poller *state;

	SLIST_FOREACH(state, &poller->extensions, link)
		if (state->extension == extension)
			break;
	if (!state) {
		state = plv_zalloc(extension->poller_size);

		const int err = state ? extension->poller_init(state, poller)
				      : plv_fail(ENOMEM, "out of memory");

		if (err) {
			free(state);
			return err;
		}
		state->extension = extension;
		state->first_counter = ((struct roce_device *)qp->soft.dev)->first_counters[slot];
		SLIST_INSERT_HEAD(&poller->extensions, state, link);
	}
	qp->extension_poller = state;

	const int err = extension->qp_prepare(qp);

	qp->extension = err ? NULL : extension;
	return err;
}

/* A peer on another host needs the network. */
static int
prepare_route(struct soft_device *dev, const struct plv_av *av)
{
	struct plv_shared_address *address = dev->base.shared_address;

	if (!address || plv_gid_equal(&av->dgid, &dev->base.port.gids[0]))
		return 0;
	return address->go_online(address);
}

static int
prepare_qp(struct soft_qp *soft, const struct plv_qp_attr *attr, uint64_t mask)
{
	struct roce_qp *qp = (struct roce_qp *)soft;
	const struct plv_gid *own = &soft->dev->base.port.gids[0];
	char peer[PLV_GID_TEXT_SIZE];

	if (mask & PLV_QP_AV && plv_qp_is_connected(&soft->base) &&
	    plv_gid_is_ipv4(&attr->av.dgid) != plv_gid_is_ipv4(own))
		return plv_fail(EINVAL,
				"%s cannot reach %s: one address is IPv4 and the other IPv6",
				soft->dev->base.info.name, plv_gid_format(&attr->av.dgid, peer));

	const int err = mask & PLV_QP_AV && plv_qp_is_connected(&soft->base)
				? prepare_route(soft->dev, &attr->av)
				: 0;

	if (err)
		return err;
	if (attr->state == PLV_QPS_RTR &&
	    (soft->base.init.type == PLV_QPT_UD || soft->base.init.type == PLV_QPT_DCT))
		plv_device_await_peers(&soft->dev->base);
	for (unsigned int slot = 0; slot < ROCE_EXTENSIONS && !qp->extension; slot++)
		if (roce_extensions[slot] && roce_extensions[slot]->applies_to(&soft->base.init))
			return attach(qp, slot);
	return 0;
}

/* As when the CM has chosen it. */
static bool
follows_route(const struct roce_qp *qp)
{
	const struct plv_device *dev = &qp->soft.dev->base;
	const struct plv_av *av = &qp->path.av;

	return qp->mtu < dev->port.path_mtu &&
	       qp->mtu == plv_path_mtu_of_link(
				  plv_route_mtu(plv_gid_at(dev, av->sgid_index), &av->dgid));
}

static void
change_qp(struct soft_qp *soft, uint64_t mask)
{
	struct roce_qp *qp = (struct roce_qp *)soft;
	const struct plv_qp_attr *attr = &soft->base.attr;
	struct roce_link *link = link_of(soft->dev);

	if (attr->state == PLV_QPS_INIT) {
		qp->service = plv_qp_is_datagram(&soft->base)	   ? ROCE_UD
			      : soft->base.init.type == PLV_QPT_UC ? ROCE_UC
								   : ROCE_RC;
		TAILQ_INIT(&qp->resp.reorder);
		roce_mtu_set(qp, 4096);
		if (soft->base.num == PLV_GSI_QPN && link->ops->steer_gsi)
			link->ops->steer_gsi(link, soft->base.poller->index);
	}
	qp->pkey = soft->dev->base.port.pkeys[attr->pkey_index];
	if (mask & PLV_QP_PATH_MTU)
		roce_mtu_set(qp, attr->path_mtu);
	if (mask & PLV_QP_AV)
		roce_path_set(qp, &attr->av, attr->dest_qpn);
	if (mask & PLV_QP_PATH_MTU && soft->base.init.type == PLV_QPT_RC)
		qp->pmtu.follows_route = follows_route(qp);
	if (mask & PLV_QP_AV && plv_qp_is_reliable(&soft->base))
		roce_host_set(qp, &attr->av.dgid);
	if (mask & PLV_QP_RQ_PSN)
		qp->resp.expected = attr->rq_psn;
	if (mask & PLV_QP_SQ_PSN)
		roce_requester_start(qp);
	if (qp->extension)
		qp->extension->qp_changed(qp, mask);
}

static void
read_psns(const struct soft_qp *soft, uint32_t *rq_psn, uint32_t *sq_psn)
{
	const struct roce_qp *qp = (const struct roce_qp *)soft;

	*rq_psn = qp->resp.expected;
	*sq_psn = qp->req.next;
}

/* What the program has posted would have left by now, had it not been held. */
static void
send_held_posts(struct soft_qp *soft)
{
	struct roce_qp *qp = (struct roce_qp *)soft;

	if (qp->is_held)
		flush(roce_poller_of(qp));
}

static void
stop_qp(struct soft_qp *soft)
{
	struct roce_qp *qp = (struct roce_qp *)soft;

	if (roce_poller_of(qp)->replier == qp)
		roce_poller_of(qp)->replier = NULL;
	roce_stop_holding(qp);
	soft_timer_cancel(&qp->req.timer);
	soft_timer_cancel(&qp->pmtu.timer);
	roce_assemblies_forget(qp);
	roce_selective_reset(qp);
	roce_sched_stop(qp);
	roce_credit_stop_waiting(qp);
	roce_host_set(qp, NULL);
	roce_responder_stop(qp);
	if (qp->extension && qp->extension->qp_stop)
		qp->extension->qp_stop(qp);
	soft_timer_cancel(&qp->next_hop);
}

static void
release_qp(struct soft_qp *soft)
{
	struct roce_qp *qp = (struct roce_qp *)soft;
	struct roce_link *link = link_of(soft->dev);

	if (soft->base.num == PLV_GSI_QPN && link->ops->steer_gsi)
		link->ops->steer_gsi(link, ROCE_NO_POLLER);
	if (qp->extension)
		qp->extension->qp_release(qp);
	memset(soft + 1, 0, soft->dev->transport->qp_size - sizeof(*soft));
}

static bool
forget_region(struct soft_poller *soft, const struct soft_mr *mr)
{
	struct roce_extension_poller *state;
	bool has_work = false;

	SLIST_FOREACH(state, &((struct roce_poller *)soft)->extensions, link)
		has_work |= state->extension->mr_forget && state->extension->mr_forget(state, mr);
	return has_work;
}

static const struct soft_transport roce_transport = {
	.poller_size = sizeof(struct roce_poller),
	.qp_size = sizeof(struct roce_qp),
	.close = close_device,
	.port_refresh = refresh_port,
	.set_mtu = set_mtu,
	.prepare_route = prepare_route,
	.poller_create = create_poller,
	.poller_destroy = destroy_poller,
	.receive = roce_receive,
	.transmit = transmit,
	.end_burst = end_burst,
	.send_deferred = end_burst,
	.prepare_sleep = prepare_sleep,
	.wake = wake,
	.qp_prepare = prepare_qp,
	.qp_changed = change_qp,
	.qp_psns = read_psns,
	.qp_stop = stop_qp,
	.qp_collect = send_held_posts,
	.qp_release = release_qp,
	.notify_ready = roce_send_ready_ack,
	.mr_forget = forget_region,
};

/* Such as "0xffff:0x8001". */
static int
read_pkeys(const char *text, struct plv_port_info *port)
{
	const char *const separators = ": ";
	const char *at = text + strspn(text, separators);
	char *end;

	port->pkey_count = 0;
	do {
		unsigned long pkey = strtoul(at, &end, 16);

		if (end == at || pkey > UINT16_MAX || !(pkey & ~ROCE_PKEY_FULL) ||
		    (*end && !strchr(separators, *end)))
			return plv_fail(
				EINVAL,
				"pkeys=%s: give hexadecimal P_Keys with colons between them, "
				"such as ffff:8001; 0 and 8000 are not valid",
				text);
		if (port->pkey_count == PLV_MAX_PKEYS)
			return plv_fail(EINVAL, "pkeys=%s: the table has room for %d", text,
					PLV_MAX_PKEYS);
		port->pkeys[port->pkey_count++] = pkey;
		at = end + strspn(end, separators);
	} while (*at);
	return 0;
}

/* Returns the index of the first. */
static uint32_t
add_counters(struct roce_device *dev, const char *const *names)
{
	uint32_t first = 0;

	while (dev->counter_names[first])
		first++;
	for (uint32_t i = first; names && *names && i + 1 < RTE_DIM(dev->counter_names); i++)
		dev->counter_names[i] = *names++;
	return SOFT_CORE_COUNTERS + first;
}

static void
add_extensions(struct roce_device *dev)
{
	for (unsigned int slot = 0; slot < ROCE_EXTENSIONS; slot++) {
		const struct roce_extension *extension = roce_extensions[slot];

		if (!extension)
			continue;
		dev->first_counters[slot] = add_counters(dev, extension->counter_names);
		dev->transport.qp_size = RTE_MAX(dev->transport.qp_size, extension->qp_size);
		dev->transport.retarget = dev->transport.retarget ?: extension->retarget;
		dev->soft.base.info.capabilities |= extension->capability;
	}
	dev->soft.ops.qp_size = dev->transport.qp_size;
}

static void
adopt_link(struct roce_device *dev, struct roce_link *link)
{
	struct plv_device *base = &dev->soft.base;

	dev->link = link;
	dev->transport = roce_transport;
	dev->transport.counter_names = dev->counter_names;
	dev->soft.transport = &dev->transport;
	memcpy((void *)dev->counter_names, (const void *)counter_names, sizeof(counter_names));
	add_counters(dev, link->counter_names);
	add_extensions(dev);
	if (link->ops->group_join && !link->lacks_groups)
		soft_device_add_multicast(&dev->soft, roce_group_join, roce_group_leave);
	if (!link->ops->set_mtu)
		dev->soft.ops.set_mtu = NULL;
	snprintf(base->info.name, sizeof(base->info.name), "%s", link->name);
	base->info.protocol = PLV_PROTOCOL_ROCE_V2;
	base->info.max_pollers = RTE_MIN(base->info.max_pollers, link->max_queues);
	base->info.numa_node = link->numa_node;
	base->qp_counts |= PLV_COUNTS_PATH;
	base->port.gids[0] = link->gid;
	base->port.link_mtu = link->link_mtu;
	refresh_port(&dev->soft);
}

int
roce_device_open(struct roce_link *link, const struct plv_devargs *args, struct plv_device **opened)
{
	const char *pkeys = plv_devargs_get(args, "pkeys");
	struct soft_device *dev = NULL;
	int err = soft_device_create(&roce_transport, sizeof(struct roce_device), &dev);

	if (!err && pkeys)
		err = read_pkeys(pkeys, &dev->base.port);
	if (!err && !plv_path_mtu_of_link(link->link_mtu))
		err = plv_fail(EINVAL, "%s has an MTU of %u, too small for RoCE", link->name,
			       link->link_mtu);
	err = err ?: roce_capture_wrap(args, &link) ?: roce_fault_wrap(args, &link);
	if (err) {
		link->ops->close(link);
		if (dev)
			soft_device_free(dev);
		return err;
	}
	adopt_link((struct roce_device *)dev, link);
	*opened = &dev->base;
	return 0;
}
