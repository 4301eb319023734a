/* SPDX-License-Identifier: BSD-3-Clause */
/* Agreeing on TID RDMA with the peer, choosing the requests that use it, and answering. */
#include "soft/roce/tid/tid.h"

#define PROPOSAL_GAP (200 * PLV_US)
#define MAX_INTERVAL (32 * PLV_MS)
#define MAX_DOUBLINGS 10

int
tid_qp_prepare(struct roce_qp *qp)
{
	struct roce_poller *poller = roce_poller_of(qp);

	if (!(qp->soft.base.init.flags & PLV_QP_F_TID_RDMA) || qp->tid)
		return 0;
	poller->tid = poller->tid ?: tid_pool_new(poller->queue->link);
	qp->tid = poller->tid ? plv_zalloc(sizeof(*qp->tid)) : NULL;
	if (!qp->tid)
		return plv_fail(ENOMEM, "no memory for the QP's TID RDMA flows");
	qp->tid->qp = qp;
	tid_source_init(qp->tid);
	tid_sink_init(qp, TID_WRITES);
	tid_sink_init(qp, TID_READS);
	return 0;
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

	if (!roce_begin(qp, &packet, ROCE_TID_PARAMS, 0, 0))
		return;
	roce_put32(packet.data + TID_JOB_KEY, peer_key);
	roce_put32(packet.data + TID_PARAMS_OWN_KEY, qp->tid->job_key);
	roce_put64(packet.data + TID_PARAMS_VERSION, 0);
	packet.data[TID_PARAMS_VERSION] = TID_VERSION;
	packet.data[TID_PARAMS_AGREED] = qp->tid->agreed && peer_key == qp->tid->terms.job_key;
	packet.data[TID_PARAMS_MTU_SHIFT] = qp->mtu_shift;
	packet.data[TID_PARAMS_PAGES] = own_segment_pages(qp);
	packet.data[TID_PARAMS_READS] = TID_READ_SEGMENTS;
	packet.data[TID_PARAMS_WRITES] = TID_WRITE_SEGMENTS;
	packet.data[TID_PARAMS_TIMEOUT] = qp->soft.base.attr.timeout;
	roce_commit(qp, &packet, 0);
}

void
tid_qp_changed(struct roce_qp *qp, uint64_t mask)
{
	if (mask & PLV_QP_RQ_PSN) {
		qp->tid->job_key = arc4random() ?: 1;
		qp->advert = ROCE_BTH_TID;
	}
	/* A repeated ACK is harmless to any peer, and carries the advert before any request does.
	 */
	if (mask & PLV_QP_SQ_PSN) {
		qp->resp.owed = qp->resp.owed ?: ROCE_SYNDROME_ACK;
		soft_qp_schedule(&qp->soft);
	}
}

void
tid_qp_stop(struct roce_qp *qp)
{
	struct tid_qp *tid = qp->tid;
	struct roce_queue *queue = roce_poller_of(qp)->queue;

	if (tid->owes_ack && tid_send_ack(qp, TID_WRITES, ROCE_SYNDROME_ACK))
		queue->ops->flush(queue);
	tid->agreed = tid->owes_ack = false;
	soft_timer_cancel(&tid->timer);
	tid_sink_release(&tid->sinks[TID_WRITES]);
	tid_sink_release(&tid->sinks[TID_READS]);
}

/* No timer is needed: while it matters, the peer's packets keep coming. */
void
tid_on_advert(struct roce_qp *qp)
{
	if (qp->tid->agreed || tid_now(qp) < qp->tid->next_proposal)
		return;
	qp->tid->next_proposal = tid_now(qp) + PROPOSAL_GAP;
	propose(qp, 0);
}

static void
agree(struct roce_qp *qp, const struct tid_params *terms)
{
	struct tid_qp *tid = qp->tid;

	/* Numbering starts again with a peer that has been reset. */
	memset(tid->sources, 0, sizeof(tid->sources));
	tid->announced = tid->opened = tid->taken = 0;
	for (int lane = 0; lane < TID_LANES; lane++) {
		tid_sink_release(&tid->sinks[lane]);
		tid_sink_init(qp, lane);
	}
	tid->terms = *terms;
	tid->packet_cost = tid_pool_of(qp)->max_budget / qp->long_window;
	tid->agreed = true;
	roce_count(qp, ROCE_TID_NEGOTIATIONS);
}

/* Only parameters that echo our job key count, for others may be from an earlier connection. */
static void
on_params(struct roce_qp *qp, const uint8_t *bth)
{
	struct tid_qp *tid = qp->tid;
	struct tid_params terms = {
		.job_key = roce_get32(bth + TID_PARAMS_OWN_KEY),
		.segment_size = RTE_MIN(bth[TID_PARAMS_PAGES], own_segment_pages(qp)) * TID_PAGE,
		.segments = { [TID_WRITES] = RTE_MIN(bth[TID_PARAMS_WRITES], TID_WRITE_SEGMENTS),
			      [TID_READS] = RTE_MIN(bth[TID_PARAMS_READS], TID_READ_SEGMENTS) },
		.timeout = bth[TID_PARAMS_TIMEOUT] & 31,
	};

	if (bth[TID_PARAMS_VERSION] != TID_VERSION || bth[TID_PARAMS_MTU_SHIFT] != qp->mtu_shift ||
	    !terms.segment_size || !terms.segments[TID_WRITES] || !terms.segments[TID_READS])
		return;
	if (roce_get32(bth + TID_JOB_KEY) == tid->job_key &&
	    (!tid->agreed || terms.job_key != tid->terms.job_key)) {
		if (tid_is_busy(qp)) {
			soft_sq_fail(&qp->soft, PLV_WC_RETRY_EXC_ERR);
			return;
		}
		agree(qp, &terms);
	}
	if (!bth[TID_PARAMS_AGREED])
		propose(qp, terms.job_key);
}

static void
dispatch(struct roce_qp *qp, const struct roce_frame *frame)
{
	switch (frame->bth[0]) {
	case ROCE_TID_WRITE_DATA:
		tid_on_data(&qp->tid->sinks[TID_WRITES], frame);
		break;
	case ROCE_TID_READ_DATA:
		tid_on_data(&qp->tid->sinks[TID_READS], frame);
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

void
tid_on_packet(struct roce_qp *qp, const struct roce_frame *frame, bool congested)
{
	struct tid_qp *tid = qp->tid;
	uint8_t opcode = frame->bth[0];

	if (unlikely(!frame->format.size)) {
		tid_drop(qp, ROCE_MALFORMED);
	} else if (unlikely(!soft_qp_can_receive(&qp->soft))) {
		tid_drop(qp, ROCE_UNKNOWN_QP);
		/* Were a lost NAK not repeated, the peer would report a timeout. */
		if (tid->last_word &&
		    (opcode == ROCE_TID_WRITE_REQUEST || opcode == ROCE_TID_READ_REQUEST))
			tid_send_ack(qp, tid->failed_lane, tid->last_word);
	} else if (unlikely(opcode == ROCE_TID_PARAMS)) {
		on_params(qp, frame->bth);
	} else if (unlikely(!tid->agreed || roce_get32(frame->bth + TID_JOB_KEY) != tid->job_key)) {
		tid_drop(qp, ROCE_TID_STALE);
		tid_on_advert(qp);
	} else {
		if (unlikely(congested)) {
			roce_count(qp, ROCE_ECN_MARKS);
			tid_budget_cut(qp);
		}
		dispatch(qp, frame);
	}
}

static uint32_t
segments_open(const struct tid_qp *tid, enum tid_lane lane)
{
	return lane == TID_WRITES ? tid->opened - tid->sources[lane].done
				  : tid->sinks[lane].opened - tid->sinks[lane].done;
}

bool
tid_is_midway(const struct roce_qp *qp)
{
	return qp->tid->taken;
}

bool
tid_is_busy(const struct roce_qp *qp)
{
	return segments_open(qp->tid, TID_WRITES) || segments_open(qp->tid, TID_READS);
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
fits_link(const struct roce_qp *qp)
{
	return roce_formats[ROCE_TID_READ_DATA].size + qp->mtu + ROCE_ICRC <=
	       plv_load(&((struct roce_device *)qp->soft.dev)->max_packet);
}

/* RC, TID READs and TID WRITEs have no order among them, so only one kind is ever under way. */
enum tid_choice
tid_offer(struct roce_qp *qp, const struct soft_wqe *wqe)
{
	struct tid_qp *tid = qp->tid;
	enum tid_lane lane = wqe->opcode == PLV_WR_READ ? TID_READS : TID_WRITES;

	if (!tid->agreed || !is_eligible(wqe) || (!tid->taken && !fits_link(qp)))
		return tid_is_busy(qp) ? TID_LATER : TID_PLAIN;
	if (qp->req.unacked != qp->req.next || segments_open(tid, !lane))
		return TID_LATER;
	soft_timer_cancel(&qp->req.timer);
	while (tid->taken != wqe->length && segments_open(tid, lane) < tid->terms.segments[lane]) {
		struct tid_range range = { .addr = wqe->remote_addr + tid->taken,
					   .key = wqe->rkey,
					   .rest = wqe->length - tid->taken };

		if (lane == TID_WRITES)
			tid_source_open_write(qp, &range);
		else
			tid_sink_open(&tid->sinks[lane], &range);
		tid->taken += tid_length_of(qp, &range);
	}

	bool is_whole = tid->taken == wqe->length;

	if (is_whole) {
		tid->taken = 0;
		qp->soft.sq.next++;
		roce_count(qp, ROCE_TID_REQUESTS);
	}
	tid_source_announce(qp);
	tid_advance(&tid->sinks[TID_READS]);
	return is_whole && tid->agreed ? TID_TAKEN : TID_LATER;
}

/* Any step may fail the QP, which ends the agreement. */
void
tid_transmit(struct roce_qp *qp)
{
	struct tid_qp *tid = qp->tid;

	if (tid->owes_ack)
		tid->owes_ack = !tid_send_ack(qp, TID_WRITES, ROCE_SYNDROME_ACK);
	if (tid->agreed)
		tid_source_announce(qp);
	for (int lane = 0; lane < TID_LANES && tid->agreed; lane++) {
		tid_source_send(qp, lane);
		tid_advance(&tid->sinks[lane]);
	}
}

uint64_t
tid_interval(const struct roce_qp *qp, uint64_t first, uint8_t backoff, uint64_t silence)
{
	uint64_t interval = RTE_MIN(first << RTE_MIN(backoff, MAX_DOUBLINGS), MAX_INTERVAL);

	return soft_timers_pace(&roce_poller_of(qp)->soft.timers, silence, RTE_MAX(interval, first),
				soft_ack_timeout_ns(qp->soft.base.attr.timeout));
}

bool
tid_send_ack(struct roce_qp *qp, enum tid_lane lane, uint8_t syndrome)
{
	const struct tid_sink *writes = &qp->tid->sinks[TID_WRITES];
	struct roce_packet packet;

	if (!tid_begin(qp, &packet, ROCE_TID_ACK, 0, 0))
		return false;
	roce_put32(packet.data + TID_SEGMENT,
		   lane == TID_WRITES ? writes->done : qp->tid->sources[lane].done);
	roce_put32(packet.data + TID_ACK_SYNDROME, (uint32_t)syndrome << 24);
	packet.data[TID_ACK_STALLED] =
		writes->backoff && (writes->mapped != writes->done || !writes->for_flow.queued);
	packet.data[TID_ACK_LANE] = lane;
	roce_commit(qp, &packet, 0);
	return true;
}

static uint32_t
right_for(enum tid_lane lane)
{
	return lane == TID_WRITES ? PLV_ACCESS_REMOTE_WRITE : PLV_ACCESS_REMOTE_READ;
}

static bool
qp_allows(const struct roce_qp *qp, enum tid_lane lane)
{
	const struct plv_qp_attr *attr = &qp->soft.base.attr;

	return attr->access & right_for(lane) && (lane == TID_WRITES || attr->max_dest_rd_atomic);
}

enum soft_fault
tid_check(const struct roce_qp *qp, enum tid_lane lane, const struct tid_range *range,
	  const struct soft_mr **mr)
{
	if (unlikely(!qp_allows(qp, lane)))
		return SOFT_FAULT_RIGHTS;
	return soft_key_check(&qp->soft, qp->soft.base.pd, range->key, range->addr, range->rest,
			      right_for(lane), mr);
}

static void
fail_with(struct roce_qp *qp, enum tid_lane lane, uint8_t syndrome)
{
	qp->tid->last_word = syndrome;
	qp->tid->failed_lane = lane;
	tid_send_ack(qp, lane, syndrome);
}

/* An empty request passes the same rules, and raises the same events, as a whole one. */
bool
tid_admit(struct roce_qp *qp, enum tid_lane lane)
{
	const struct soft_fragment empty = { .opcode = PLV_WR_WRITE, .first = true, .last = true };

	if (lane == TID_WRITES ? !soft_respond(&qp->soft, &empty)
			       : !soft_read_begin(&qp->soft, 0, 0, 0))
		return true;
	fail_with(qp, lane, ROCE_SYNDROME_INVALID);
	return false;
}

void
tid_refuse(struct roce_qp *qp, enum tid_lane lane, enum soft_fault fault, bool fatal)
{
	bool allowed = qp_allows(qp, lane);
	uint8_t syndrome = allowed ? ROCE_SYNDROME_ACCESS : ROCE_SYNDROME_INVALID;

	if (!fatal) {
		tid_send_ack(qp, lane, syndrome);
		return;
	}
	soft_reject(&qp->soft, allowed ? SOFT_ACCESS_ERROR : SOFT_INVALID_REQUEST, fault);
	fail_with(qp, lane, syndrome);
}
