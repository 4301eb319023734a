/* SPDX-License-Identifier: BSD-3-Clause */
/* The end that data flows from: a WRITE's requester or a READ's responder. */
#include "soft/roce/tid/tid.h"

#define FIRST_TIMEOUT PLV_MS

static struct tid_outbound *
outbound_at(const struct roce_qp *qp, enum tid_lane lane, uint32_t segment)
{
	return &qp->tid->sources[lane].window[segment % TID_WINDOW];
}

static void
reuse(struct tid_outbound *segment, uint32_t number, const struct tid_range *range)
{
	segment->number = number;
	segment->range = *range;
	segment->granted = segment->sent = 0;
}

static void
set_timer(struct tid_qp *tid)
{
	const uint64_t now = tid_now(tid->qp);

	tid->interval = tid_interval(tid->qp, FIRST_TIMEOUT, tid->backoff, tid->waited);
	tid->heard = false;
	soft_timer_set(soft_poller_of(&tid->qp->soft), &tid->timer, now + tid->interval);
}

/* The sink recovers lost data. This recovers lost requests and ACKs, and finds a dead peer. */
static void
expire(struct soft_timer *timer)
{
	struct tid_qp *tid = container_of(timer, struct tid_qp, timer);

	if (tid->heard) {
		tid->waited = 0;
	} else {
		tid->waited += tid->interval;
		if (tid->waited >= roce_patience(tid->qp)) {
			soft_sq_fail(&tid->qp->soft, PLV_WC_RETRY_EXC_ERR);
			return;
		}
	}
	if (!tid->moved) {
		tid->backoff += tid->backoff < UINT8_MAX;
		tid->announced = tid->sources[TID_WRITES].done;
		roce_count(tid->qp, ROCE_PROBES);
		soft_qp_schedule(&tid->qp->soft);
	}
	tid->moved = false;
	set_timer(tid);
}

void
tid_source_init(struct tid_qp *tid)
{
	tid->timer.expire = expire;
}

void
tid_source_open_write(struct roce_qp *qp, const struct tid_range *range)
{
	struct tid_qp *tid = qp->tid;
	struct tid_outbound *segment = outbound_at(qp, TID_WRITES, tid->opened);

	reuse(segment, tid->opened++, range);
	segment->wqe = qp->soft.sq.next;
	if (!tid->timer.deadline) {
		tid->waited = tid->backoff = 0;
		set_timer(tid);
	}
}

void
tid_source_announce(struct roce_qp *qp)
{
	struct tid_qp *tid = qp->tid;
	struct roce_packet packet;

	while (tid->announced != tid->opened &&
	       tid_begin(qp, &packet, ROCE_TID_WRITE_REQUEST, 0, 0)) {
		roce_put32(packet.data + TID_SEGMENT, tid->announced);
		tid_range_put(packet.data, &outbound_at(qp, TID_WRITES, tid->announced++)->range);
		roce_commit(qp, &packet, 0);
	}
}

static void
note_progress(struct tid_qp *tid)
{
	tid->heard = tid->moved = true;
	tid->backoff = 0;
}

/* The WRITE segments before `done` have landed. False if that is old or impossible. */
static bool
retire_writes(struct roce_qp *qp, uint32_t done)
{
	struct tid_qp *tid = qp->tid;
	struct tid_source *source = &tid->sources[TID_WRITES];

	if (done - source->done > tid->opened - source->done)
		return false;
	if (done == source->done)
		return true;
	while (source->done != done)
		if (tid_ends_request(qp, &outbound_at(qp, TID_WRITES, source->done++)->range))
			soft_sq_retire(&qp->soft);
	if (roce_psn_before(tid->announced, done))
		tid->announced = done;
	if (done == tid->opened)
		soft_timer_cancel(&tid->timer);
	note_progress(tid);
	soft_qp_schedule(&qp->soft);
	return true;
}

void
tid_on_ack(struct roce_qp *qp, const struct roce_frame *frame)
{
	struct tid_qp *tid = qp->tid;
	const struct tid_sink *reads = &tid->sinks[TID_READS];
	uint32_t done = roce_get32(frame->bth + TID_SEGMENT);
	uint8_t syndrome = frame->bth[TID_ACK_SYNDROME];

	if (frame->bth[TID_ACK_LANE] == TID_WRITES ? !retire_writes(qp, done) || done == tid->opened
						   : done != reads->done || done == reads->opened)
		return;
	if (syndrome == ROCE_SYNDROME_ACK)
		tid->heard |= !frame->bth[TID_ACK_STALLED];
	else
		soft_sq_fail(&qp->soft, syndrome == ROCE_SYNDROME_ACCESS ? PLV_WC_REM_ACCESS_ERR
									 : PLV_WC_REM_INV_REQ_ERR);
}

/* Whether a grant's packets and entries fit its segment exactly. */
static bool
is_sound(const struct roce_qp *qp, const struct roce_frame *frame, const struct tid_range *range)
{
	uint32_t pages = 0;

	if (frame->length % 4 || frame->length > TID_SEGMENT_PAGES * 4)
		return false;
	for (uint32_t at = 0; at < frame->length; at += 4)
		pages += roce_get16(frame->payload + at + 2);
	return pages == tid_length_of(qp, range) / TID_PAGE &&
	       !(roce_get64(frame->bth + TID_GRANT_PACKETS) & ~tid_packets_of(qp, range));
}

/* The segment that a grant is for, or NULL. */
static struct tid_outbound *
find_granted(struct roce_qp *qp, enum tid_lane lane, const struct roce_frame *frame)
{
	uint32_t number = roce_get32(frame->bth + TID_SEGMENT);
	uint32_t done = roce_get32(frame->bth + TID_GRANT_DONE);
	struct tid_outbound *segment = outbound_at(qp, lane, number);
	struct tid_range range;

	if (lane == TID_WRITES)
		return retire_writes(qp, done) && number - done < qp->tid->opened - done ? segment
											 : NULL;
	if (number - done >= qp->tid->terms.segments[lane] || !tid_range_get(frame->bth, &range))
		return NULL;
	qp->tid->sources[lane].done = done;
	if (segment->number != number || !segment->range.rest) {
		if (number == done && !tid_admit(qp, lane))
			return NULL;
		reuse(segment, number, &range);
	}
	return segment;
}

void
tid_on_grant(struct roce_qp *qp, enum tid_lane lane, const struct roce_frame *frame)
{
	struct tid_source *source = &qp->tid->sources[lane];
	uint32_t serial = roce_psn_near(frame->psn, source->serial);
	uint32_t generation = roce_get32(frame->bth + TID_GRANT_GENERATION);
	struct tid_outbound *segment;

	if (!roce_psn_before(source->serial, serial) ||
	    !(segment = find_granted(qp, lane, frame))) {
		tid_drop(qp, ROCE_TID_STALE);
		return;
	}
	if (!is_sound(qp, frame, &segment->range)) {
		tid_drop(qp, ROCE_MALFORMED);
		return;
	}
	source->serial = serial;
	if (generation != segment->generation)
		segment->granted = 0;
	segment->generation = generation;
	segment->flow = roce_get32(frame->bth + TID_GRANT_FLOW);
	segment->granted |= roce_get64(frame->bth + TID_GRANT_PACKETS);
	for (uint32_t at = 0; at < frame->length; at += 4)
		segment->entries[at / 4] = roce_get32(frame->payload + at);
	if (frame->bth[0] == ROCE_TID_GRANT)
		note_progress(qp->tid);
	soft_qp_schedule(&qp->soft);
}

static bool
fetch_for_read(struct roce_qp *qp, const struct tid_outbound *segment, uint32_t offset, uint8_t *to)
{
	const struct soft_mr *mr;
	enum soft_fault fault =
		tid_check(qp, TID_READS, &segment->range, &mr)
			?: soft_mr_read(mr, segment->range.addr + offset, to, qp->mtu);

	/*
	 * Earlier READs finish first: the peer will ask again. And a needless repeat may
	 * outlive its region, so only a packet that has never left fails the QP.
	 */
	if (unlikely(fault) && segment->number == qp->tid->sources[TID_READS].done)
		tid_refuse(qp, TID_READS, fault, segment->granted & ~segment->sent);
	return !fault;
}

static bool
fetch_for_write(struct roce_qp *qp, const struct tid_outbound *segment, uint32_t offset,
		uint8_t *to)
{
	struct soft_wqe *wqe = soft_wqe_at(&qp->soft, segment->wqe);

	return soft_wqe_gather(&qp->soft, wqe, wqe->length - segment->range.rest + offset, to,
			       qp->mtu);
}

static bool
send_packet(struct roce_qp *qp, enum tid_lane lane, struct tid_outbound *segment)
{
	uint8_t opcode = lane == TID_WRITES ? ROCE_TID_WRITE_DATA : ROCE_TID_READ_DATA;
	uint32_t sequence = __builtin_ctzll(segment->granted);
	uint32_t offset = sequence << qp->mtu_shift, within = offset;
	const uint32_t *entry = segment->entries;
	struct roce_packet packet;

	for (; within >= (*entry & UINT16_MAX) * TID_PAGE; entry++)
		within -= (*entry & UINT16_MAX) * TID_PAGE;
	if (!tid_begin(qp, &packet, opcode, sequence, qp->mtu))
		return false;
	roce_put32(packet.data + TID_DATA_GENERATION, segment->generation);
	roce_put32(packet.data + TID_DATA_PLACE, segment->flow << 16 | *entry >> 16);
	roce_put32(packet.data + TID_DATA_OFFSET, within);

	uint8_t *payload = packet.data + roce_formats[opcode].size;

	if (unlikely(lane == TID_WRITES ? !fetch_for_write(qp, segment, offset, payload)
					: !fetch_for_read(qp, segment, offset, payload))) {
		segment->granted = 0;
		return false;
	}
	roce_commit(qp, &packet, qp->mtu);
	if (segment->sent >> sequence & 1)
		roce_count(qp, SOFT_RETRANSMITS);
	segment->sent |= UINT64_C(1) << sequence;
	segment->granted &= segment->granted - 1;
	return true;
}

void
tid_source_send(struct roce_qp *qp, enum tid_lane lane)
{
	uint32_t done = qp->tid->sources[lane].done, turn = ROCE_TURN;

	for (uint32_t n = done; n != done + qp->tid->terms.segments[lane]; n++) {
		struct tid_outbound *segment = outbound_at(qp, lane, n);

		while (segment->granted && segment->number == n) {
			if (!turn--) {
				soft_qp_schedule(&qp->soft);
				return;
			}
			if (!send_packet(qp, lane, segment))
				return;
		}
	}
}
