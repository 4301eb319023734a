/* SPDX-License-Identifier: BSD-3-Clause */
/* How TID RDMA plugs into RC: agreeing on it with the peer, and choosing its requests. */
#include "soft/roce/common/segment.h"
#include "soft/roce/tid/tid.h"

#define PROPOSAL_GAP (200 * PLV_US)

#define FORMAT(opcode, header, traits)                                                             \
	[(opcode) & ~ROCE_SERVICE_MASK] = { ROCE_BTH + sizeof(struct header), traits, 0 }

static const struct roce_format formats[32] = {
	FORMAT(ROCE_TID_PARAMS, tid_params_header, 0),
	FORMAT(ROCE_TID_WRITE_REQUEST, tid_request_header, 0),
	FORMAT(ROCE_TID_GRANT, tid_grant_header, ROCE_HAS_DATA),
	FORMAT(ROCE_TID_RESYNC, tid_grant_header, ROCE_HAS_DATA),
	FORMAT(ROCE_TID_READ_REQUEST, tid_grant_header, ROCE_HAS_DATA),
	FORMAT(ROCE_TID_WRITE_DATA, tid_data_header, ROCE_HAS_DATA),
	FORMAT(ROCE_TID_READ_DATA, tid_data_header, ROCE_HAS_DATA),
	FORMAT(ROCE_TID_ACK, tid_ack_header, 0),
};

static bool
applies_to(const struct plv_qp_init *init)
{
	return init->flags & PLV_QP_F_TID_RDMA;
}

static int
prepare_qp(struct roce_qp *qp)
{
	struct tid_qp *tid = plv_zalloc(sizeof(*tid));

	if (!tid)
		return plv_fail(ENOMEM, "no memory for the QP's TID RDMA flows");
	((struct tid_owner *)qp)->tid = tid;
	tid->qp = qp;
	tid_source_init(tid);
	tid_sink_init(qp, TID_WRITES);
	tid_sink_init(qp, TID_READS);
	return 0;
}

static void
release_qp(struct roce_qp *qp)
{
	free(tid_of(qp));
}

static uint32_t
segments_open(const struct tid_qp *tid, enum tid_direction dir)
{
	return dir == TID_WRITES ? tid->opened - tid->sources[dir].done
				 : tid->sinks[dir].opened - tid->sinks[dir].done;
}

static bool
is_busy(const struct roce_qp *qp)
{
	return segments_open(tid_of(qp), TID_WRITES) || segments_open(tid_of(qp), TID_READS);
}

static uint32_t
own_segment_pages(const struct roce_qp *qp)
{
	return qp->mtu * TID_SEGMENT_PACKETS / TID_PAGE;
}

static void
propose(struct roce_qp *qp, uint32_t peer_key)
{
	struct roce_packet packet;
	const struct tid_qp *tid = tid_of(qp);
	struct tid_params_header *header =
		tid_begin(qp, &packet, ROCE_TID_PARAMS, 0, sizeof(*header), 0);

	if (!header)
		return;
	*header = (struct tid_params_header){
		.job_key = htobe32(peer_key),
		.own_key = htobe32(tid->job_key),
		.version = TID_VERSION,
		.agreed = tid->agreed && peer_key == tid->params.job_key,
		.mtu_shift = qp->mtu_shift,
		.pages = own_segment_pages(qp),
		.reads = TID_READ_SEGMENTS,
		.writes = TID_WRITE_SEGMENTS,
		.timeout = qp->soft.base.attr.timeout,
	};
	roce_commit(qp, &packet, 0);
}

static void
change_qp(struct roce_qp *qp, uint64_t mask)
{
	if (mask & PLV_QP_RQ_PSN) {
		tid_of(qp)->job_key = arc4random() ?: 1;
		qp->bth_reserved = ROCE_BTH_TID;
		qp->offers_requests = true;
	}
	/* A repeated ACK is harmless to any peer, and carries the advert before any request. */
	if (mask & PLV_QP_SQ_PSN) {
		qp->resp.pending = qp->resp.pending ?: ROCE_SYNDROME_ACK;
		soft_qp_schedule(&qp->soft);
	}
}

static void
stop_qp(struct roce_qp *qp)
{
	struct tid_qp *tid = tid_of(qp);
	struct roce_queue *queue = roce_poller_of(qp)->queue;

	if (tid->ack_pending && tid_send_ack(qp, TID_WRITES, ROCE_SYNDROME_ACK))
		queue->ops->flush(queue);
	tid->agreed = tid->ack_pending = false;
	soft_timer_cancel(&tid->timer);
	tid_sink_release(&tid->sinks[TID_WRITES]);
	tid_sink_release(&tid->sinks[TID_READS]);
}

/* No timer is needed: while it matters, the peer's packets keep coming. */
static void
on_advert(struct roce_qp *qp)
{
	if (tid_of(qp)->agreed || roce_now(qp) < tid_of(qp)->next_proposal)
		return;
	tid_of(qp)->next_proposal = roce_now(qp) + PROPOSAL_GAP;
	propose(qp, 0);
}

static void
agree(struct roce_qp *qp, const struct tid_params *params)
{
	struct tid_qp *tid = tid_of(qp);

	/* Numbering starts again with a peer that has been reset. */
	memset(tid->sources, 0, sizeof(tid->sources));
	tid->announced = tid->opened = tid->taken = 0;
	for (int dir = 0; dir < TID_DIRECTIONS; dir++) {
		tid_sink_release(&tid->sinks[dir]);
		tid_sink_init(qp, dir);
	}
	tid->params = *params;
	tid->packet_cost = tid_pool_of(qp)->max_budget / qp->mtu_window;
	tid->agreed = true;
	tid_count(qp, TID_COUNT_NEGOTIATIONS);
}

/* Only parameters that echo our job key count, for others may be from an earlier connection. */
static void
on_params(struct roce_qp *qp, const struct tid_params_header *header)
{
	struct tid_qp *tid = tid_of(qp);
	struct tid_params params = {
		.job_key = be32toh(header->own_key),
		.segment_size = RTE_MIN(header->pages, own_segment_pages(qp)) * TID_PAGE,
		.segments = { [TID_WRITES] = RTE_MIN(header->writes, TID_WRITE_SEGMENTS),
			      [TID_READS] = RTE_MIN(header->reads, TID_READ_SEGMENTS) },
		.timeout = header->timeout & 31,
	};

	if (header->version != TID_VERSION || header->mtu_shift != qp->mtu_shift ||
	    !params.segment_size || !params.segments[TID_WRITES] || !params.segments[TID_READS])
		return;
	if (be32toh(header->job_key) == tid->job_key &&
	    (!tid->agreed || params.job_key != tid->params.job_key)) {
		if (is_busy(qp)) {
			soft_sq_fail(&qp->soft, PLV_WC_RETRY_EXC_ERR);
			return;
		}
		agree(qp, &params);
	}
	if (!header->agreed)
		propose(qp, params.job_key);
}

static void
dispatch(struct roce_qp *qp, const struct roce_frame *frame)
{
	switch (frame->bth->opcode) {
	case ROCE_TID_WRITE_DATA:
		tid_on_data(&tid_of(qp)->sinks[TID_WRITES], frame);
		break;
	case ROCE_TID_READ_DATA:
		tid_on_data(&tid_of(qp)->sinks[TID_READS], frame);
		break;
	case ROCE_TID_WRITE_REQUEST:
		tid_on_write_request(qp, frame);
		break;
	case ROCE_TID_READ_REQUEST:
		tid_on_grant(qp, TID_READS, frame);
		break;
	case ROCE_TID_ACK:
		tid_on_ack(qp, frame);
		break;
	default:
		tid_on_grant(qp, TID_WRITES, frame);
	}
}

static void
on_packet(struct roce_qp *qp, const struct roce_frame *frame, bool congested)
{
	struct tid_qp *tid = tid_of(qp);
	const struct tid_request_header *any = roce_next_header(frame->bth);
	uint8_t opcode = frame->bth->opcode;

	if (unlikely(!soft_qp_can_receive(&qp->soft))) {
		roce_qp_drop(qp, ROCE_UNKNOWN_QP);
		/* Were a lost NAK not repeated, the peer would report a timeout. */
		if (tid->fatal_syndrome &&
		    (opcode == ROCE_TID_WRITE_REQUEST || opcode == ROCE_TID_READ_REQUEST))
			tid_send_ack(qp, tid->failed_direction, tid->fatal_syndrome);
	} else if (unlikely(opcode == ROCE_TID_PARAMS)) {
		on_params(qp, roce_next_header(frame->bth));
	} else if (unlikely(!tid->agreed || be32toh(any->job_key) != tid->job_key)) {
		tid_drop_stale(qp);
		/* The peer has agreed, and no longer proposes: ours may be what is being lost. */
		if (be32toh(any->job_key) == tid->job_key)
			roce_path_move(qp);
		on_advert(qp);
	} else {
		if (unlikely(congested)) {
			roce_count(qp, ROCE_ECN_MARKS);
			tid_budget_cut(qp);
		}
		dispatch(qp, frame);
	}
}

static void
receive(struct roce_poller *poller, struct roce_packet *packet)
{
	const struct roce_format format = formats[packet->bth->opcode & ~ROCE_SERVICE_MASK];
	struct roce_qp *qp =
		(struct roce_qp *)soft_qp_find(&poller->soft, roce_bth_qpn(packet->bth));
	struct roce_frame frame;

	if (unlikely(!roce_frame_parse(packet->bth, packet->length, format, &frame) ||
		     !format.size || (qp && !applies_to(&qp->soft.base.init)))) {
		roce_drop(&poller->soft, ROCE_MALFORMED);
	} else if (unlikely(!qp || !qp->offers_requests)) {
		roce_drop(&poller->soft, ROCE_UNKNOWN_QP);
	} else if (roce_is_from_peer(qp, packet)) {
		roce_count(qp, SOFT_RX_PACKETS);
		on_packet(qp, &frame, roce_met_congestion(packet));
	}
}

static bool
admit(struct roce_qp *qp, const struct roce_packet *packet)
{
	if (!(be32toh(packet->bth->psn) & ROCE_BTH_TID) || !soft_qp_can_receive(&qp->soft))
		return true;
	if (!roce_is_from_peer(qp, packet))
		return false;
	on_advert(qp);
	return true;
}

/* The memory that receives must be whole pages, so that no packet spans two entries. */
static bool
is_eligible(const struct soft_wqe *wqe)
{
	uint64_t bits = wqe->length;

	if (wqe->length < TID_MIN_REQUEST)
		return false;
	if (wqe->opcode != PLV_WR_READ)
		return wqe->opcode == PLV_WR_WRITE && (bits | wqe->remote_addr) % TID_PAGE == 0;
	for (uint32_t i = 0; i < wqe->num_sge; i++)
		bits |= wqe->sges[i].addr | wqe->sges[i].length;
	return bits % TID_PAGE == 0;
}

/* READ DATA is longer than RC's reply, so a link whose MTU was lowered may take only that. */
static bool
data_fits_link(const struct roce_qp *qp)
{
	return ROCE_BTH + sizeof(struct tid_data_header) + qp->mtu + ROCE_ICRC <=
	       roce_link_room(qp);
}

/* RC, TID READs and TID WRITEs have no order among them, so only one kind is ever under way. */
static enum roce_offer
offer(struct roce_qp *qp, struct soft_wqe *wqe)
{
	struct tid_qp *tid = tid_of(qp);
	enum tid_direction dir = wqe->opcode == PLV_WR_READ ? TID_READS : TID_WRITES;

	if (!tid->taken && !fits_link(qp, wqe))
		return ROCE_OFFER_LATER;
	if (!tid->agreed || !is_eligible(wqe) || (!tid->taken && !data_fits_link(qp)))
		return is_busy(qp) ? ROCE_OFFER_LATER : ROCE_OFFER_DECLINED;
	if (qp->req.unacked != qp->req.next || segments_open(tid, !dir))
		return ROCE_OFFER_LATER;
	soft_timer_cancel(&qp->req.timer);
	while (tid->taken != wqe->length && segments_open(tid, dir) < tid->params.segments[dir]) {
		struct tid_range range = { .addr = wqe->remote_addr + tid->taken,
					   .key = wqe->rkey,
					   .rest = wqe->length - tid->taken };

		if (dir == TID_WRITES)
			tid_source_open_write(qp, &range);
		else
			tid_sink_open(&tid->sinks[dir], &range);
		tid->taken += tid_length_of(qp, &range);
	}

	bool is_whole = tid->taken == wqe->length;

	if (is_whole) {
		tid->taken = 0;
		qp->soft.sq.next++;
		tid_count(qp, TID_COUNT_REQUESTS);
	}
	tid_source_announce(qp);
	tid_advance(&tid->sinks[TID_READS]);
	return is_whole && tid->agreed ? ROCE_OFFER_TAKEN : ROCE_OFFER_LATER;
}

/* Any step may fail the QP, which ends the agreement. */
static void
transmit(struct roce_qp *qp)
{
	struct tid_qp *tid = tid_of(qp);

	if (tid->ack_pending)
		tid->ack_pending = !tid_send_ack(qp, TID_WRITES, ROCE_SYNDROME_ACK);
	if (tid->agreed)
		tid_source_announce(qp);
	for (int dir = 0; dir < TID_DIRECTIONS && tid->agreed; dir++) {
		tid_source_send(qp, dir);
		tid_advance(&tid->sinks[dir]);
	}
}

const struct roce_extension tid_extension = {
	.capability = PLV_CAP_TID_RDMA,
	.counter_names = (const char *const[]){ "tid_negotiations", "tid_requests", "tid_segments",
						"tid_wait", "tid_gaps", "tid_resyncs",
						"tid_stale_packets", NULL },
	.poller_size = sizeof(struct tid_pool),
	.qp_size = sizeof(struct tid_owner),
	.applies_to = applies_to,
	.poller_init = tid_pool_init,
	.qp_prepare = prepare_qp,
	.qp_changed = change_qp,
	.qp_release = release_qp,
	.receive = receive,
	.admit = admit,
	.qp_stop = stop_qp,
	.end_burst = tid_serve,
	.mr_forget = tid_forget_region,
	.offer = offer,
	.is_busy = is_busy,
	.transmit = transmit,
};
