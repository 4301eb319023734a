/* SPDX-License-Identifier: BSD-3-Clause */
/* The end that data flows from: a WRITE's requester or a READ's responder. */
#include "soft/roce/tid/tid.h"

#define FIRST_TIMEOUT PLV_MS

static struct tid_outbound *
outbound_at(const struct roce_qp *qp, enum tid_direction dir, uint32_t segment)
{
	return &tid_of(qp)->sources[dir].slots[segment % TID_SLOTS];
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
	const uint64_t now = roce_now(tid->qp);

	tid->interval = tid_interval(tid->qp, FIRST_TIMEOUT, tid->backoff, tid->waited);
	tid->heard = false;
	roce_timer_set(tid->qp, &tid->timer, now + tid->interval);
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
		if (tid->waited >= roce_retry_timeout(tid->qp)) {
			soft_sq_fail(&tid->qp->soft, PLV_WC_RETRY_EXC_ERR);
			return;
		}
		roce_path_on_silence(tid->qp, tid->waited);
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
	struct tid_qp *tid = tid_of(qp);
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
	struct tid_qp *tid = tid_of(qp);
	struct roce_packet packet;
	struct tid_request_header *request;

	for (; tid->announced != tid->opened &&
	       (request = tid_begin(qp, &packet, ROCE_TID_WRITE_REQUEST, 0, sizeof(*request), 0));
	     tid->announced++) {
		tid_request_put(request, tid->announced,
				&outbound_at(qp, TID_WRITES, tid->announced)->range);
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
	struct tid_qp *tid = tid_of(qp);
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
	struct tid_qp *tid = tid_of(qp);
	const struct tid_sink *reads = &tid->sinks[TID_READS];
	const struct tid_ack_header *ack = roce_next_header(frame->bth);
	uint32_t done = be32toh(ack->done);
	uint8_t syndrome = ack->syndrome;

	if (ack->dir == TID_WRITES ? !retire_writes(qp, done) || done == tid->opened
				   : done != reads->done || done == reads->opened)
		return;
	if (syndrome == ROCE_SYNDROME_ACK)
		tid->heard |= !ack->stalled;
	else
		soft_sq_fail(&qp->soft, syndrome == ROCE_SYNDROME_ACCESS ? PLV_WC_REM_ACCESS_ERR
									 : PLV_WC_REM_INV_REQ_ERR);
}

/* Whether a grant's packets and entries fit its segment exactly. */
static bool
is_sound(const struct roce_qp *qp, const struct roce_frame *frame, const struct tid_range *range)
{
	const struct tid_grant_header *grant = roce_next_header(frame->bth);
	const size_t size = sizeof(*grant->entries);
	uint32_t pages = 0;

	if (frame->length % size || frame->length > TID_SEGMENT_PAGES * size)
		return false;
	for (uint32_t i = 0; i < frame->length / size; i++)
		pages += be16toh(grant->entries[i].pages);
	return pages == tid_length_of(qp, range) / TID_PAGE &&
	       !(be64toh(grant->packets) & ~tid_packets_of(qp, range));
}

/* The segment that a grant is for, or NULL. */
static struct tid_outbound *
find_granted(struct roce_qp *qp, enum tid_direction dir, const struct tid_grant_header *grant)
{
	uint32_t number = be32toh(grant->request.segment);
	uint32_t done = be32toh(grant->done);
	struct tid_outbound *segment = outbound_at(qp, dir, number);
	struct tid_range range;

	if (dir == TID_WRITES)
		return retire_writes(qp, done) && number - done < tid_of(qp)->opened - done
			       ? segment
			       : NULL;
	if (number - done >= tid_of(qp)->params.segments[dir] ||
	    !tid_range_get(&grant->request.reth, &range))
		return NULL;
	tid_of(qp)->sources[dir].done = done;
	if (segment->number != number || !segment->range.rest) {
		if (number == done && !tid_admit(qp, dir))
			return NULL;
		reuse(segment, number, &range);
	}
	return segment;
}

void
tid_on_grant(struct roce_qp *qp, enum tid_direction dir, const struct roce_frame *frame)
{
	struct tid_source *source = &tid_of(qp)->sources[dir];
	const struct tid_grant_header *grant = roce_next_header(frame->bth);
	uint32_t serial = roce_psn_near(frame->psn, source->serial);
	uint32_t generation = be32toh(grant->generation);
	struct tid_outbound *segment;

	if (!roce_psn_before(source->serial, serial) || !(segment = find_granted(qp, dir, grant))) {
		tid_drop_stale(qp);
		return;
	}
	if (!is_sound(qp, frame, &segment->range)) {
		roce_qp_drop(qp, ROCE_MALFORMED);
		return;
	}
	source->serial = serial;
	/* The peer has given up waiting for data that we sent. */
	if (generation != segment->generation && segment->sent)
		roce_path_move(qp);
	if (generation != segment->generation)
		segment->granted = 0;
	segment->generation = generation;
	segment->flow = be32toh(grant->flow);
	segment->granted |= be64toh(grant->packets);
	memcpy(segment->entries, grant->entries, frame->length);
	if (frame->bth->opcode == ROCE_TID_GRANT)
		note_progress(tid_of(qp));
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
	if (unlikely(fault) && segment->number == tid_of(qp)->sources[TID_READS].done)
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
send_packet(struct roce_qp *qp, enum tid_direction dir, struct tid_outbound *segment)
{
	uint8_t opcode = dir == TID_WRITES ? ROCE_TID_WRITE_DATA : ROCE_TID_READ_DATA;
	uint32_t sequence = __builtin_ctzll(segment->granted);
	uint32_t offset = sequence << qp->mtu_shift, within = offset;
	const struct tid_wire_entry *entry = segment->entries;
	struct roce_packet packet;
	struct tid_data_header *data =
		tid_begin(qp, &packet, opcode, sequence, sizeof(*data), qp->mtu);

	if (!data)
		return false;
	for (; within >= be16toh(entry->pages) * TID_PAGE; entry++)
		within -= be16toh(entry->pages) * TID_PAGE;
	data->generation = htobe32(segment->generation);
	data->flow = htobe16(segment->flow);
	data->entry = entry->index;
	data->offset = htobe32(within);
	if (unlikely(dir == TID_WRITES ? !fetch_for_write(qp, segment, offset, data->payload)
				       : !fetch_for_read(qp, segment, offset, data->payload))) {
		segment->granted = 0;
		return false;
	}
	roce_commit(qp, &packet, qp->mtu);
	if (segment->sent >> sequence & 1)
		soft_count_retransmit(&qp->soft);
	segment->sent |= UINT64_C(1) << sequence;
	segment->granted &= segment->granted - 1;
	return true;
}

void
tid_source_send(struct roce_qp *qp, enum tid_direction dir)
{
	uint32_t done = tid_of(qp)->sources[dir].done, turn = ROCE_QUANTUM;

	for (uint32_t n = done; n != done + tid_of(qp)->params.segments[dir]; n++) {
		struct tid_outbound *segment = outbound_at(qp, dir, n);

		while (segment->granted && segment->number == n) {
			if (!turn--) {
				soft_qp_schedule(&qp->soft);
				return;
			}
			if (!send_packet(qp, dir, segment))
				return;
		}
	}
}
