/* SPDX-License-Identifier: BSD-3-Clause */
/* The end that data flows to: a READ's requester or a WRITE's responder. */
#include "soft/roce/tid/tid.h"

#define MAX_HOLD (64 * PLV_MS) /* of flows, while the peer is silent */

void
tid_sink_open(struct tid_sink *sink, const struct tid_range *range)
{
	*tid_inbound_at(sink, sink->opened++) =
		(struct tid_inbound){ .range = *range,
				      .wqe = sink->qp->soft.sq.next,
				      .missing = tid_packets_of(sink->qp, range) };
	if (!sink->timer.deadline)
		tid_sink_set_timer(sink);
}

/* Stop expecting these packets, so that they are asked for again. */
static void
give_up(struct tid_sink *sink, struct tid_inbound *segment, uint64_t packets)
{
	segment->retried |= packets;
	tid_set_asked(sink, segment, segment->asked & ~packets);
	sink->recovering = true;
	sink->timed_at = 0;
}

void
tid_sink_release(struct tid_sink *sink)
{
	while (sink->mapped != sink->done) {
		struct tid_inbound *segment = tid_inbound_at(sink, --sink->mapped);

		give_up(sink, segment, segment->asked);
		tid_unmap(sink, segment);
		/* Only a packet retires a segment, and this one may next be mapped as the oldest.
		 */
		segment->missing = segment->missing ?: 1;
	}
	sink->entries_needed = 0;
	sink->waited = sink->held = 0;
	tid_leave_queues(sink);
	soft_timer_cancel(&sink->timer);
}

/* Each such sink maps its segments again in the next progress, and meets the fault in its turn. */
bool
tid_forget_region(struct roce_extension_poller *state, const struct soft_mr *mr)
{
	struct tid_pool *pool = (struct tid_pool *)state;
	bool found = false;

	for (uint32_t i = 0; pool->free_entry_count < TID_ENTRIES && i < TID_ENTRIES; i++) {
		if (!pool->entries[i].flow || pool->entries[i].mr != mr)
			continue;

		struct tid_sink *sink = pool->entries[i].flow->sink;

		tid_sink_release(sink);
		tid_sink_set_timer(sink);
		soft_qp_schedule(&sink->qp->soft);
		found = true;
	}
	return found;
}

void
tid_on_write_request(struct roce_qp *qp, const struct roce_frame *frame)
{
	struct tid_sink *sink = &tid_of(qp)->sinks[TID_WRITES];
	const struct tid_request_header *request = roce_next_header(frame->bth);
	struct tid_range range;

	if (!tid_range_get(&request->reth, &range) || range.addr % TID_PAGE) {
		roce_qp_drop(qp, ROCE_MALFORMED);
		return;
	}
	if (be32toh(request->segment) == sink->opened &&
	    sink->opened - sink->done < tid_of(qp)->params.segments[TID_WRITES]) {
		if (sink->opened == sink->done && !tid_admit(qp, TID_WRITES))
			return;
		tid_sink_open(sink, &range);
	} else {
		roce_path_move(qp);
		tid_of(qp)->ack_pending = true;
		soft_qp_schedule(&qp->soft);
	}
	if (!sink->timer.deadline && sink->done != sink->opened)
		tid_sink_set_timer(sink);
	tid_advance(sink);
}

/*
 * A source sends the lowest packet first, so one that arrives shows the loss of
 * those below it. Packets that were asked for again are a sequence of their own.
 */
static void
find_gaps(struct tid_sink *sink, uint32_t number, uint64_t packet)
{
	bool is_retry = tid_inbound_at(sink, number)->retried & packet;

	for (uint32_t n = sink->done; n != number + 1; n++) {
		struct tid_inbound *segment = tid_inbound_at(sink, n);
		uint64_t lost = segment->asked & (is_retry ? segment->retried : ~segment->retried) &
				(n == number ? packet - 1 : UINT64_MAX);

		if (unlikely(lost)) {
			tid_count(sink->qp, TID_COUNT_GAPS);
			give_up(sink, segment, lost);
			tid_budget_cut(sink->qp);
		}
	}
}

/* Packets land in any order within a request, but for its last; requests land in order. */
static bool
is_early(struct tid_sink *sink, uint32_t number, uint64_t packet)
{
	const struct tid_inbound *segment = tid_inbound_at(sink, number);

	for (uint32_t n = sink->done; n != number; n++)
		if (tid_ends_request(sink->qp, &tid_inbound_at(sink, n)->range))
			return true;
	return packet == tid_final_packet(sink->qp, &segment->range) &&
	       (number != sink->done || segment->missing != packet);
}

/* A fast-registration key can become valid again, with other rights or pages. Pages can go. */
static bool
store(const struct tid_sink *sink, const struct tid_entry *entry, uint32_t offset,
      const struct roce_frame *frame)
{
	const struct soft_qp *qp = &sink->qp->soft;
	uint32_t right = sink->dir == TID_WRITES ? PLV_ACCESS_REMOTE_WRITE : PLV_ACCESS_LOCAL_WRITE;
	uint32_t run = frame->length;
	const struct soft_mr *mr;

	if (unlikely(!tid_entry_is_live(sink->qp, entry)))
		return false;
	if (unlikely(!entry->memory || entry->mr->base.max_pages ||
		     plv_notifier_has_holes(&entry->mr->notifier))) {
		if (soft_key_check(qp, qp->base.pd, entry->key, entry->addr + offset, run, right,
				   &mr))
			return false;
		if (!entry->memory)
			return !soft_mr_write(mr, entry->addr + offset, frame->payload, run);
		if (soft_mr_run(mr, entry->addr + offset, true, &run) != entry->memory + offset ||
		    run != frame->length)
			return false;
	}
	soft_copy_in_order(entry->memory + offset, frame->payload, frame->length);
	return true;
}

static void
measure(struct tid_sink *sink)
{
	uint64_t sample = roce_now(sink->qp) - sink->timed_at;

	/* Quick to rise, as a needless resync throws away all that is on the way. */
	sink->srtt = RTE_MAX(sample, (7 * sink->srtt + sample) / 8);
	sink->timed_at = 0;
}

static void
retire(struct tid_sink *sink)
{
	struct roce_qp *qp = sink->qp;
	struct tid_inbound *segment;

	while (sink->done != sink->mapped &&
	       !(segment = tid_inbound_at(sink, sink->done))->missing) {
		bool ends_request = tid_ends_request(qp, &segment->range);

		tid_unmap(sink, segment);
		sink->done++;
		sink->recovering &= !ends_request;
		tid_count(qp, TID_COUNT_SEGMENTS);
		if (sink->dir == TID_WRITES)
			tid_of(qp)->ack_pending = true;
		else if (ends_request)
			soft_sq_retire(&qp->soft);
	}
	if (sink->done == sink->opened)
		soft_timer_cancel(&sink->timer);
	soft_qp_schedule(&qp->soft);
}

static void
place(struct tid_sink *sink, const struct tid_entry *entry, uint32_t offset,
      const struct roce_frame *frame)
{
	uint32_t number = entry->flow->segment;
	struct tid_inbound *segment = tid_inbound_at(sink, number);
	uint64_t packet = UINT64_C(1) << frame->psn;

	if (unlikely(!(segment->missing & packet))) {
		roce_count(sink->qp, ROCE_DUPLICATES);
		return;
	}
	if (likely(segment->asked & packet))
		find_gaps(sink, number, packet);
	if (unlikely(is_early(sink, number, packet))) {
		roce_qp_drop(sink->qp, ROCE_OUT_OF_ORDER);
		give_up(sink, segment, packet);
		return;
	}
	if (unlikely(!store(sink, entry, offset, frame))) {
		tid_sink_fail(sink, SOFT_FAULT_KEY);
		return;
	}
	soft_count(soft_poller_of(&sink->qp->soft), SOFT_RX_BYTES, frame->length);
	segment->missing &= ~packet;
	sink->heard = true;
	sink->waited = sink->held = sink->backoff = 0;
	tid_set_asked(sink, segment, segment->asked & ~packet);
	tid_budget_grow(sink->qp);
	if (sink->timed_at && packet == sink->timed_packet && number == sink->timed_segment)
		measure(sink);
	if (!segment->missing)
		retire(sink);
}

void
tid_on_data(struct tid_sink *sink, const struct roce_frame *frame)
{
	const struct roce_qp *qp = sink->qp;
	const struct tid_pool *pool = tid_pool_of(qp);
	const struct tid_data_header *data = roce_next_header(frame->bth);
	const struct tid_flow *flow = &pool->flows[be16toh(data->flow) % TID_FLOWS];
	const struct tid_entry *entry = &pool->entries[be16toh(data->entry) % TID_ENTRIES];
	uint32_t offset = be32toh(data->offset);

	if (unlikely(flow->sink != sink || flow->generation != be32toh(data->generation))) {
		tid_drop_stale(qp);
	} else if (unlikely(entry->flow != flow || frame->length != qp->mtu ||
			    offset >= entry->length ||
			    entry->start + offset != (uint64_t)frame->psn << qp->mtu_shift)) {
		roce_qp_drop(qp, ROCE_MALFORMED);
	} else {
		place(sink, entry, offset, frame);
		tid_advance(sink);
	}
}

/* Whatever is still on the way belongs to an old generation from now on. */
static void
resync(struct tid_sink *sink)
{
	tid_count(sink->qp, TID_COUNT_RESYNCS);
	if (!sink->backoff)
		tid_budget_cut(sink->qp);
	sink->backoff += sink->backoff < UINT8_MAX;
	for (uint32_t n = sink->done; n != sink->mapped; n++) {
		struct tid_inbound *segment = tid_inbound_at(sink, n);

		segment->flow->generation++;
		give_up(sink, segment, segment->asked);
	}
}

static bool
has_lost_its_region(struct tid_sink *sink)
{
	const struct tid_flow *flow = tid_inbound_at(sink, sink->done)->flow;

	for (uint32_t i = 0; flow && i < flow->entry_count; i++)
		if (!tid_entry_is_live(sink->qp, &tid_pool_of(sink->qp)->entries[flow->entries[i]]))
			return true;
	return false;
}

static void
expire(struct soft_timer *timer)
{
	struct tid_sink *sink = container_of(timer, struct tid_sink, timer);
	struct roce_qp *qp = sink->qp;

	if (has_lost_its_region(sink)) {
		tid_sink_fail(sink, SOFT_FAULT_KEY);
		return;
	}
	/* Time in a queue is not held against the peer, but a link that takes nothing is. */
	if (!sink->heard && sink->mapped != sink->done &&
	    (sink->asked || !sink->budget_waiter.queued)) {
		sink->waited += sink->interval;
		sink->held += sink->interval;
		resync(sink);
		roce_path_on_silence(qp, sink->waited);
	}

	const uint64_t waited = sink->waited;
	const bool overdue =
		sink->held >= RTE_MIN(soft_ack_timeout_ns(tid_of(qp)->params.timeout), MAX_HOLD);

	if (sink->dir == TID_READS && waited >= roce_retry_timeout(qp)) {
		soft_sq_fail(&qp->soft, PLV_WC_RETRY_EXC_ERR);
	} else if (sink->dir == TID_WRITES && overdue) {
		/* A requester that is alive repeats its request, and so gets flows again. */
		tid_sink_release(sink);
	} else {
		/* A READ lets others have a turn at its flows, and its own timeout runs on. */
		if (overdue && !TAILQ_EMPTY(&tid_pool_of(qp)->flow_queue)) {
			tid_sink_release(sink);
			sink->waited = waited;
		}
		tid_sink_set_timer(sink);
		tid_advance(sink);
	}
}

void
tid_sink_init(struct roce_qp *qp, enum tid_direction dir)
{
	tid_of(qp)->sinks[dir] = (struct tid_sink){ .qp = qp, .dir = dir, .timer.expire = expire };
}
