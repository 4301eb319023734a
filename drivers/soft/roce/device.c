/* SPDX-License-Identifier: BSD-3-Clause */
/* A RoCEv2 device on a link: opening it, its pollers, and its QPs' parameters. */
#include <stdio.h>

#include "soft/roce/tid/hooks.h"
#include "soft/roce/transport.h"
#include "verbs/gid.h"

#define FIRST_SEEKING_PAUSE (100 * PLV_US)
#define LONGEST_SEEKING_PAUSE PLV_SECOND
#define MAX_READ_PIECE 64u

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
	NAME(ROCE_STASH_OVERFLOWS) = "out_of_order_drops",
	NAME(ROCE_SEQUENCE_NAKS_SENT) = "sequence_naks_sent",
	NAME(ROCE_SEQUENCE_NAKS_RECEIVED) = "sequence_naks_received",
	NAME(ROCE_PROBES) = "loss_probes",
	NAME(ROCE_REWINDS) = "go_back_n",
	NAME(ROCE_ECN_MARKS) = "ecn_marks",
	NAME(ROCE_CNPS_SENT) = "cnps_sent",
	NAME(ROCE_CNPS_RECEIVED) = "cnps_received",
	NAME(ROCE_UNREACHABLE) = "unreachable_packets",
	NAME(ROCE_RETURNED) = "returned_packets",
	NAME(ROCE_FORWARDED) = "forwarded_packets",
	NAME(ROCE_FORWARD_DROPS) = "forward_drops",
	NAME(ROCE_DC_REFUSALS) = "dc_refusals",
	NAME(ROCE_DC_STALE) = "dc_stale_packets",
	NAME(ROCE_TID_NEGOTIATIONS) = "tid_negotiations",
	NAME(ROCE_TID_REQUESTS) = "tid_requests",
	NAME(ROCE_TID_SEGMENTS) = "tid_segments",
	NAME(ROCE_TID_WAIT) = "tid_wait",
	NAME(ROCE_TID_GAPS) = "tid_gaps",
	NAME(ROCE_TID_RESYNCS) = "tid_resyncs",
	NAME(ROCE_TID_STALE) = "tid_stale_packets",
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

uint64_t
roce_seeking_pause(struct roce_poller *poller, uint64_t waited)
{
	return soft_timers_pace(&poller->soft.timers, waited,
				RTE_MIN(FIRST_SEEKING_PAUSE + waited / 2, ROCE_MAX_PROBE_GAP),
				LONGEST_SEEKING_PAUSE);
}

static void
seek_again(struct soft_timer *timer)
{
	soft_qp_schedule(&container_of(timer, struct roce_qp, next_hop)->soft);
}

/* Only a timer is set: a post must get through, as a datagram may be for another host. */
static void
await_next_hop(struct roce_qp *qp)
{
	struct roce_poller *poller = roce_poller_of(qp);

	if (qp->next_hop.deadline)
		return;

	const uint64_t now = soft_now(&poller->soft);

	/* A QP that comes back long after its pause has begun a new search. */
	if (!qp->sought_at || now > qp->sought_at + ROCE_MAX_PROBE_GAP)
		qp->seeking_since = now;
	qp->sought_at = now + roce_seeking_pause(poller, now - qp->seeking_since);
	qp->next_hop.expire = seek_again;
	soft_timer_set(&poller->soft, &qp->next_hop, qp->sought_at);
}

bool
roce_begin_failed(struct roce_qp *qp, enum roce_tx status, struct roce_packet *packet)
{
	struct roce_poller *poller = roce_poller_of(qp);

	if (status == ROCE_TX_FULL) {
		soft_qp_schedule(&qp->soft);
		return false;
	}
	if (status == ROCE_TX_UNREACHABLE) {
		roce_count(qp, ROCE_UNREACHABLE);
	} else if (qp->service == ROCE_UD && !soft_datagram_may_wait(&qp->soft)) {
		poller->is_to_be_held = true;
	} else {
		await_next_hop(qp);
		return false;
	}
	packet->data = poller->nowhere;
	return true;
}

static int
create_poller(struct soft_poller *soft)
{
	struct roce_poller *poller = (struct roce_poller *)soft;
	struct roce_link *link = link_of(soft->dev);
	int err = roce_dc_poller_init(poller) ?: roce_inbox_open(poller) ?: roce_stash_pool_init(&poller->pool);

	if (err)
		return err;
	TAILQ_INIT(&poller->scout_line);
	TAILQ_INIT(&poller->line);
	poller->max_load = 2 * link->window_packets;
	poller->hold = roce_hold_new();
	poller->hosts = calloc(1u << ROCE_HOST_BITS, sizeof(*poller->hosts));
	err = poller->hosts && poller->hold ? link->ops->queue_open(link, soft, &poller->queue)
					    : plv_fail(ENOMEM, "out of memory");
	if (err) {
		free(poller->hosts);
		free(poller->hold);
		roce_stash_pool_fini(&poller->pool);
	}
	return err;
}

static void
destroy_poller(struct soft_poller *soft)
{
	struct roce_poller *poller = (struct roce_poller *)soft;

	poller->queue->ops->queue_close(poller->queue);
	free(poller->tid);
	free(poller->hold);
	free(poller->hosts);
	roce_stash_pool_fini(&poller->pool);
}

/* A lone packet can still take the ACK along, if the peer will find both and swap them. */
static bool
ack_goes_first(struct roce_qp *qp)
{
	struct soft_qp *soft = &qp->soft;

	if (likely(!(soft->base.init.flags & PLV_QP_F_ACK_FIRST)))
		return false;
	if (!roce_poller_of(qp)->queue->link->keeps_pairs ||
	    !plv_gid_is_loopback(&qp->path.av.dgid) || soft_sq_fresh(soft) != 1)
		return true;

	const uint32_t length = soft_wqe_at(soft, soft->sq.next)->length;

	return !length || length > qp->mtu;
}

static void
transmit(struct soft_qp *soft)
{
	struct roce_qp *qp = (struct roce_qp *)soft;

	if (qp->service != ROCE_RC) {
		roce_send_unreliable(qp);
		return;
	}
	if (unlikely(qp->resp.reply.packets))
		roce_resume_reply(qp);
	if (unlikely(qp->tid))
		tid_transmit(qp);
	/* A NAK is urgent. An ACK goes last if it may: a link can join it to longer packets. */
	if (qp->resp.owed && unlikely(qp->resp.owed > ROCE_SYNDROME_ACK || ack_goes_first(qp)))
		roce_send_ack(qp);
	if (likely(plv_load(&soft->base.state) != PLV_QPS_ERR))
		roce_send_reliable(qp);
	if (qp->resp.owed)
		roce_send_ack(qp);
}

static void
end_burst(struct soft_poller *soft)
{
	struct roce_poller *poller = (struct roce_poller *)soft;

	if (unlikely(poller->in_lines))
		roce_share_serve(poller);
	if (unlikely(poller->tid))
		tid_serve(poller->tid);
	if (!LIST_EMPTY(&poller->owing) && !poller->holding_acks)
		roce_send_acks(poller);
	poller->holding_acks = false;
	poller->queue->ops->flush(poller->queue);
	if (poller->speaker)
		roce_time_exchange(poller);
}

static bool
prepare_sleep(struct soft_poller *soft)
{
	struct roce_poller *poller = (struct roce_poller *)soft;

	end_burst(soft);
	return !roce_share_has_work(poller) && poller->queue->ops->prepare_sleep(poller->queue) &&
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

static void
list_with_host(struct roce_qp *qp, struct roce_host *host)
{
	if (qp->host == host)
		return;
	if (qp->host)
		LIST_REMOVE(qp, host_link);
	if (host)
		LIST_INSERT_HEAD(&host->qps, qp, host_link);
	qp->host = host;
}

void
roce_path_set(struct roce_qp *qp, const struct plv_av *av, uint32_t dest_qpn)
{
	/* As Linux does: both ends of a connection get the same port, and connections differ. */
	uint64_t mixed = (uint64_t)qp->soft.base.num * dest_qpn;

	mixed ^= mixed >> 20;
	mixed ^= mixed >> 40;

	uint32_t label = (av->flow_label ?: mixed) & 0xfffff;

	qp->path = (struct roce_path){ .av = *av,
				       .dest_qpn = dest_qpn & ROCE_QPN_MASK,
				       .src_port = 0xc000 | ((label & 0x3fff) ^ label >> 14) };
	qp->path.av.hop_limit = av->hop_limit ?: PLV_DEFAULT_HOP_LIMIT;
	if (plv_qp_is_reliable(&qp->soft.base) && !qp->soft.dct)
		list_with_host(qp, roce_host_of(roce_poller_of(qp), &av->dgid));
	/* Only RC slows down when asked to. */
	if (qp->service == ROCE_RC)
		qp->path.av.traffic_class = (av->traffic_class & ~ROCE_ECN_MASK) | ROCE_ECN_CAPABLE;
}

static int
prepare_qp(struct soft_qp *qp, const struct plv_qp_attr *attr, uint64_t mask)
{
	const struct plv_gid *own = &qp->dev->base.port.gids[0];
	char peer[PLV_GID_TEXT_SIZE];

	if (qp->base.init.type == PLV_QPT_DCT)
		return roce_dct_prepare((struct roce_qp *)qp);
	if (mask & PLV_QP_AV && plv_qp_is_connected(&qp->base) &&
	    plv_gid_is_ipv4(&attr->av.dgid) != plv_gid_is_ipv4(own))
		return plv_fail(EINVAL,
				"%s cannot reach %s: one address is IPv4 and the other IPv6",
				qp->dev->base.info.name, plv_gid_format(&attr->av.dgid, peer));
	return mask & PLV_QP_RQ_PSN ? tid_qp_prepare((struct roce_qp *)qp) : 0;
}

void
roce_mtu_set(struct roce_qp *qp, uint32_t mtu)
{
	const struct roce_link *link = link_of(qp->soft.dev);

	qp->mtu = mtu;
	qp->mtu_shift = __builtin_ctz(mtu);
	qp->long_window = RTE_MAX(RTE_MIN(link->window_bytes / mtu, link->window_packets), 2u);
	qp->long_weight = RTE_MAX(link->window_packets / qp->long_window, 1u);
	qp->read_piece = RTE_MIN(rte_align32prevpow2(qp->long_window / 2), MAX_READ_PIECE);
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
		if (soft->base.init.type == PLV_QPT_DCI || soft->base.init.type == PLV_QPT_DCT)
			qp->trailer = ROCE_DC_TRAILER;
		TAILQ_INIT(&qp->resp.stash);
		roce_mtu_set(qp, 4096);
		if (soft->base.num == PLV_GSI_QPN && link->ops->steer_gsi)
			link->ops->steer_gsi(link, soft->base.poller->index);
	}
	qp->pkey = soft->dev->base.port.pkeys[attr->pkey_index];
	if (mask & PLV_QP_PATH_MTU)
		roce_mtu_set(qp, qp->trailer ? roce_dc_mtu(qp, attr->path_mtu) : attr->path_mtu);
	if (mask & PLV_QP_AV)
		roce_path_set(qp, &attr->av, attr->dest_qpn);
	if (mask & PLV_QP_RQ_PSN)
		qp->resp.expected = attr->rq_psn;
	if (mask & PLV_QP_SQ_PSN)
		roce_requester_start(qp);
	if (qp->tid)
		tid_qp_changed(qp, mask);
}

static void
stop_qp(struct soft_qp *soft)
{
	struct roce_qp *qp = (struct roce_qp *)soft;

	if (roce_poller_of(qp)->speaker == qp)
		roce_poller_of(qp)->speaker = NULL;
	soft_timer_cancel(&qp->req.timer);
	roce_share_stop(qp);
	list_with_host(qp, NULL);
	roce_responder_stop(qp);
	if (qp->tid)
		tid_qp_stop(qp);
	soft_timer_cancel(&qp->next_hop);
}

static void
release_qp(struct soft_qp *soft)
{
	roce_dct_release((struct roce_qp *)soft);
	free(((struct roce_qp *)soft)->tid);
	memset(soft + 1, 0, sizeof(struct roce_qp) - sizeof(*soft));
}

static const struct soft_transport roce_transport = {
	.poller_size = sizeof(struct roce_poller),
	.qp_size = sizeof(struct roce_qp),
	.close = close_device,
	.port_refresh = refresh_port,
	.set_mtu = set_mtu,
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
	.qp_stop = stop_qp,
	.qp_release = release_qp,
	.invite = roce_invite,
	.retarget = roce_dc_retarget,
	.mr_forget = tid_forget_region,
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

static void
adopt_link(struct roce_device *dev, struct roce_link *link)
{
	struct plv_device *base = &dev->soft.base;

	dev->link = link;
	memcpy((void *)dev->counter_names, (const void *)counter_names, sizeof(counter_names));
	for (size_t i = 0; link->counter_names && link->counter_names[i] &&
			   i < SOFT_MAX_COUNTERS - ROCE_LINK_COUNTERS;
	     i++)
		dev->counter_names[RTE_DIM(counter_names) + i] = link->counter_names[i];
	dev->transport = roce_transport;
	dev->transport.counter_names = dev->counter_names;
	dev->soft.transport = &dev->transport;
	if (!link->ops->set_mtu)
		dev->soft.ops.set_mtu = NULL;
	snprintf(base->info.name, sizeof(base->info.name), "%s", link->name);
	base->info.protocol = PLV_PROTOCOL_ROCE_V2;
	base->info.capabilities |= PLV_CAP_TID_RDMA;
	base->info.max_pollers = RTE_MIN(base->info.max_pollers, link->max_queues);
	base->info.numa_node = link->numa_node;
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
