/* SPDX-License-Identifier: BSD-3-Clause */
#include "soft/roce/common/path.h"

#include "base/flow.h"

#define FIRST_RESOLVE_DELAY (100 * PLV_US)
#define MAX_RESOLVE_DELAY PLV_SECOND
#define USUAL_READ_PIECE 64u
#define MOVE_GAP PLV_MS
/* A stateful firewall passes answers only if both ends send from 4791, so they keep trying it. */
#define MOVES_PER_RETURN 4

void
roce_size_window(struct roce_qp *qp, uint32_t payload)
{
	const struct roce_link *link = roce_poller_of(qp)->queue->link;
	const uint32_t batch = link->batch_bytes / (ROCE_BTH + payload + ROCE_ICRC);

	qp->mtu_turn = batch && batch < ROCE_QUANTUM ? ROCE_QUANTUM / batch * batch : ROCE_QUANTUM;
	qp->mtu_window = RTE_MAX(RTE_MIN(link->buffer_bytes / payload, link->buffer_packets), 2u);
	qp->mtu_weight = RTE_MAX(link->buffer_packets / qp->mtu_window, 1u);
}

void
roce_mtu_set(struct roce_qp *qp, uint32_t mtu)
{
	qp->mtu = mtu;
	qp->mtu_shift = __builtin_ctz(mtu);
	qp->pmtu.limit = ROCE_NO_LIMIT;
	qp->pmtu.fit_above = UINT32_MAX;
	roce_size_window(qp, mtu);
	qp->read_piece = RTE_MIN(rte_align32prevpow2(qp->mtu_window / 2), USUAL_READ_PIECE);
}

void
roce_path_set(struct roce_qp *qp, const struct plv_av *av, uint32_t dest_qpn)
{
	const uint32_t label = av->flow_label & PLV_FLOW_LABEL_MASK
				       ?: plv_flow_label_of(qp->soft.base.num, dest_qpn);

	qp->path = (struct roce_path){ .av = *av,
				       .dest_qpn = dest_qpn & ROCE_QPN_MASK,
				       .src_port = plv_source_port(label) };
	qp->path.av.hop_limit = av->hop_limit ?: PLV_DEFAULT_HOP_LIMIT;
	if (qp->service != ROCE_RC)
		return;
	/* An IPv6 router may choose its next hop by the label instead of the ports. */
	qp->path.av.flow_label = label;
	/* Only RC slows down when asked to. */
	qp->path.av.traffic_class = (av->traffic_class & ~ROCE_ECN_MASK) | ROCE_ECN_CAPABLE;
}

void
roce_path_move(struct roce_qp *qp)
{
	struct roce_path *path = &qp->path;
	const uint64_t now = roce_now(qp);

	if (now < qp->moves_after)
		return;
	qp->moves_after = now + MOVE_GAP;
	path->av.flow_label = (path->av.flow_label + 1) & PLV_FLOW_LABEL_MASK;
	path->src_port = ++path->moves % MOVES_PER_RETURN ? plv_source_port(path->av.flow_label)
							  : ROCE_UDP_PORT;
	memset(path->cache, 0, sizeof(path->cache));
	roce_count(qp, ROCE_PATH_MOVES);
}

void
roce_path_on_silence(struct roce_qp *qp, uint64_t waited)
{
	if (waited >= SOFT_STUCK_NS)
		roce_path_move(qp);
}

/* One duplicate may be an early probe. When they come round again, our answers are being lost. */
void
roce_path_on_duplicate(struct roce_qp *qp, uint32_t psn)
{
	if (!roce_psn_before(qp->newest_duplicate, psn)) {
		roce_path_move(qp);
		return;
	}
	qp->newest_duplicate = psn;
	qp->moves_after = roce_now(qp) + MOVE_GAP;
}

void
roce_host_set(struct roce_qp *qp, const struct plv_gid *peer)
{
	struct roce_host *host = peer ? roce_host_of(roce_poller_of(qp), peer) : NULL;

	if (qp->host == host)
		return;
	if (qp->host)
		LIST_REMOVE(qp, host_link);
	if (host)
		LIST_INSERT_HEAD(&host->qps, qp, host_link);
	qp->host = host;
}

uint64_t
roce_resolve_delay(struct roce_poller *poller, uint64_t waited)
{
	return soft_timers_pace(&poller->soft.timers, waited,
				RTE_MIN(FIRST_RESOLVE_DELAY + waited / 2, ROCE_MAX_PROBE_GAP),
				MAX_RESOLVE_DELAY);
}

static void
resolve_again(struct soft_timer *timer)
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

	/* A QP that comes back long after its pause, or has replied since, is resolving anew. */
	if (!qp->resolve_at || now > qp->resolve_at + ROCE_MAX_PROBE_GAP ||
	    qp->resolving_reply != qp->resp.reply.psn)
		qp->resolving_since = now;
	qp->resolving_reply = qp->resp.reply.psn;
	qp->resolve_at = now + roce_resolve_delay(poller, now - qp->resolving_since);
	qp->next_hop.expire = resolve_again;
	soft_timer_set(&poller->soft, &qp->next_hop, qp->resolve_at);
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
		poller->is_unresolved = true;
	} else {
		await_next_hop(qp);
		return false;
	}
	packet->data = poller->scratch;
	return true;
}
