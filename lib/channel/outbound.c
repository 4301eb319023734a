/* SPDX-License-Identifier: BSD-3-Clause */
/* A channel's send queue: frames wait for credit, are posted, and give their buffers back. */
#include "channel/internal.h"

#define MOST_WAITING_FRAMES 4
#define REQUESTS_PER_SIGNAL 16
#define MOST_LAZY_CHANNELS 32
/* Up to this round trip, half of CHANNEL_LARGE_BYTES covers what a core can send. */
#define NEAR_NS 250000u
#define BYTES_PER_LOOK (256u << 10) /* so much is worth a look at the round trip */

static_assert(REQUESTS_PER_SIGNAL < SQ_FOR_FRAMES, "a full queue must have a completion coming");
static_assert(SQ_DEPTH <= SEQUENCE_MASK, "frames that fail in a row must not wrap the sequence");

static __rte_always_inline void
post(struct plv_channel *ch, struct plv_send_wr *wr)
{
	wr->wr_id = ++ch->posted;
	if (wr->flags & PLV_SEND_SIGNALED || ch->posted - ch->signalled == REQUESTS_PER_SIGNAL) {
		wr->flags |= PLV_SEND_SIGNALED;
		ch->signalled = ch->posted;
	}

	const int posted = plv_post_send(ch->qp, wr, 1);

	if (unlikely(posted != 1))
		connection_fail(ch, posted ?: plv_fail(ENOBUFS, "the send queue is full"));
}

void
outbound_post(struct plv_channel *ch, struct plv_send_wr *wr)
{
	post(ch, wr);
}

static __rte_always_inline void
post_frame(struct plv_channel *ch, enum frame_kind kind, uint32_t messages,
	   const struct plv_sge *sge, uint16_t flags)
{
	/* A SEND uses no other field, and clearing them all would show in its latency. */
	struct plv_send_wr wr;

	ch->flows.in.consumed = ch->consumed;
	ch->flows.in.taken = ch->taken;
	ch->owes_credit = false;
	wr.sg_list = sge;
	wr.opcode = PLV_WR_SEND_IMM;
	wr.num_sge = 1;
	wr.flags = flags;
	wr.imm = frame_header(&ch->flows, kind, messages);
	wr.remote_addr = wr.rkey = wr.remote_qpn = 0;
	post(ch, &wr);
}

void
outbound_post_inline(struct plv_channel *ch, const void *message, uint32_t length)
{
	post_frame(ch, FRAME_MESSAGE, 1, &(struct plv_sge){ (uintptr_t)message, length, 0 },
		   PLV_SEND_INLINE);
}

/*
 * On a network a signalled request is acknowledged at once, which delays the reply. But a buffer
 * comes back only with a completion, so only a few channels may go without.
 */
static inline bool
may_be_lazy(struct plv_channel *ch)
{
	if (ch->queues & 1u << QUEUE_LAZY)
		return true;
	if (ch->hub->lazy_count == MOST_LAZY_CHANNELS)
		return false;
	ch->hub->lazy_count++;
	join(ch, QUEUE_LAZY);
	return true;
}

void
outbound_end_laziness(struct plv_hub *hub)
{
	struct plv_channel *ch;

	while ((ch = first_in(hub, QUEUE_LAZY))) {
		leave(ch, QUEUE_LAZY);
		ch->owes_credit |= !STAILQ_EMPTY(&ch->sending);
		join(ch, QUEUE_WORK);
	}
	hub->lazy_count = 0;
}

static void
post_control(struct plv_channel *ch, enum frame_kind kind)
{
	const bool is_signalled = kind == FRAME_CLOSE || !STAILQ_EMPTY(&ch->sending);

	post_frame(ch, kind, 0, &(struct plv_sge){ (uintptr_t) "", 0, 0 },
		   PLV_SEND_INLINE | (is_signalled ? PLV_SEND_SIGNALED : 0));
}

static __rte_always_inline void
post_buffer(struct plv_channel *ch, struct buffer *frame)
{
	struct plv_sge sge = { (uintptr_t)frame->bytes, frame->length, frame->lkey };
	enum frame_kind kind = frame->kind;

	/* A batch starts with the record header before `bytes`. A message by itself needs none. */
	if (kind == FRAME_BATCH && frame->messages == 1) {
		kind = FRAME_MESSAGE;
		sge.length = get64(frame->bytes - RECORD_HEADER);
	} else if (kind == FRAME_BATCH) {
		sge.addr -= RECORD_HEADER;
	}

	const bool is_inline = sge.length <= INLINE_SIZE;
	const bool is_signalled = !is_inline && (kind == FRAME_BATCH || !may_be_lazy(ch));

	frame->request = ch->posted;
	post_frame(ch, kind, frame->messages, &sge,
		   is_inline	  ? PLV_SEND_INLINE
		   : is_signalled ? PLV_SEND_SIGNALED
				  : 0);
	if (is_inline)
		buffer_put(&ch->hub->memory, frame);
	else
		STAILQ_INSERT_TAIL(&ch->sending, frame, link);
}

void
outbound_post_message(struct plv_channel *ch, struct buffer *frame, uint32_t length)
{
	frame->kind = FRAME_MESSAGE;
	frame->length = length;
	frame->messages = 1;
	post_buffer(ch, frame);
}

void
outbound_flush(struct plv_channel *ch, bool all)
{
	while (ch->waiting_count && ch->state == CHANNEL_OPEN) {
		const bool is_open = STAILQ_FIRST(&ch->waiting) == ch->batch;

		if ((is_open && !all) || !may_post_frame(ch, !is_open))
			return;
		if (is_open)
			ch->batch = NULL;
		ch->waiting_count--;
		post_buffer(ch, buffers_pop(&ch->waiting));
	}
}

/* With nothing lent there is always room, so a channel waits only for its own peer. */
bool
outbound_has_room(const struct plv_channel *ch, uint32_t length)
{
	const struct plv_hub *hub = ch->hub;
	/* Where no more is needed, the blocks then stay in the cache. */
	const size_t most = CHANNEL_LARGE_BYTES / (hub->reads_at_once || ch->is_near ? 2 : 1);

	return ch->waiting_count < MOST_WAITING_FRAMES &&
	       (length <= FRAME_SIZE || !ch->lent_bytes ||
		(ch->lent_bytes + length <= most && hub->lent_bytes + length <= HUB_LARGE_BYTES));
}

void
outbound_append(struct plv_channel *ch, struct buffer *frame)
{
	STAILQ_INSERT_TAIL(&ch->waiting, frame, link);
	ch->waiting_count++;
	ch->batch = frame->kind == FRAME_BATCH ? frame : NULL;
}

int
outbound_append_gap(struct plv_channel *ch)
{
	struct buffer *frame;
	const int err = buffer_get(&ch->hub->memory, POOL_SEND, &frame);

	if (err)
		return err;
	frame->kind = FRAME_GAP;
	frame->length = GAP_FRAME_SIZE;
	frame->messages = 0;
	put64(frame->bytes, ch->skipped);
	ch->skipped = 0;
	outbound_append(ch, frame);
	return 0;
}

static void
drop_waiting(struct plv_channel *ch)
{
	buffers_put(&ch->hub->memory, &ch->waiting);
	ch->waiting_count = 0;
	ch->skipped = 0;
	ch->batch = NULL;
}

static void
finish_closing(struct plv_channel *ch)
{
	struct flow *out = &ch->flows.out;

	if (!out->is_closed && !ch->waiting_count && !ch->skipped &&
	    requests_in_use(ch) < SQ_FOR_CREDITS) {
		out->is_closed = true;
		post_control(ch, FRAME_CLOSE);
	}
	if (out->is_closed && ch->completed == ch->signalled &&
	    (out->taken == ch->sent || ch->flows.in.is_closed))
		connection_end(ch, 0, "was closed");
}

void
outbound_work(struct plv_channel *ch)
{
	if (ch->flows.in.is_closed)
		drop_waiting(ch);
	outbound_flush(ch, true);
	if (ch->skipped && outbound_has_room(ch, 0)) {
		const int err = outbound_append_gap(ch);

		if (err)
			connection_fail(ch, err);
		outbound_flush(ch, true);
	}
	if (ch->wants_ready &&
	    (ch->flows.in.is_closed || outbound_has_room(ch, ch->refused_length))) {
		ch->wants_ready = false;
		ch->owes_ready = true;
		join(ch, QUEUE_EVENTS);
	}
	if (ch->is_closed && ch->state == CHANNEL_OPEN)
		finish_closing(ch);
	if (ch->owes_credit && ch->state == CHANNEL_OPEN && requests_in_use(ch) < SQ_FOR_CREDITS)
		post_control(ch, FRAME_CREDIT);
	ch->is_stalled = ch->waiting_count || ch->wants_ready || ch->owes_credit || ch->is_closed ||
			 ch->unfetched;
}

void
outbound_on_completion(struct plv_channel *ch, const struct plv_wc *wc)
{
	if (unlikely(wc->wr_id == LAST_REQUEST)) {
		ch->state = CHANNEL_DRAINED;
		join(ch, QUEUE_WORK);
		return;
	}
	if (unlikely(wc->status)) {
		ch->ignores_requests = true;
		connection_on_error(ch, wc);
	}
	if (unlikely(ch->ignores_requests))
		return;
	ch->completed = wc->wr_id;
	while (!STAILQ_EMPTY(&ch->sending) &&
	       has_completed(ch, STAILQ_FIRST(&ch->sending)->request))
		buffer_put(&ch->hub->memory, buffers_pop(&ch->sending));
	if (wc->opcode == PLV_WC_READ)
		join(ch, QUEUE_EVENTS);
	if (ch->is_stalled)
		join(ch, QUEUE_WORK);
}

void
outbound_report_backlog(struct plv_channel *ch, uint32_t refusals)
{
	const uint64_t taken = ch->flows.out.taken;

	if (ch->state != CHANNEL_OPEN)
		return;
	if (refusals)
		ch->behind_until = ch->sent;
	if (taken >= ch->behind_until)
		ch->behind_until = 0;
	plv_qp_report_backlog(ch->qp, ch->behind_until ? ch->sent - taken : 0, refusals);
}

/* Only a software device tells the round trip, and only there does a core copy the data. */
static bool
is_near(struct plv_qp *qp)
{
	struct plv_counter counters[32];
	const int count = plv_qp_counters(qp, counters, RTE_DIM(counters));

	for (int i = 0; i < RTE_MIN(count, (int)RTE_DIM(counters)); i++)
		if (strcmp(counters[i].name, "rtt_ns") == 0)
			return counters[i].value && counters[i].value <= NEAR_NS;
	return false;
}

static void
reclaim_blocks(struct plv_channel *ch, uint64_t taken)
{
	struct block *block;

	while ((block = TAILQ_FIRST(&ch->lent)) && block->message < taken) {
		TAILQ_REMOVE(&ch->lent, block, link);
		ch->lent_bytes -= block->size;
		ch->hub->lent_bytes -= block->size;
		block_put(&ch->hub->memory, block);
	}
}

void
outbound_reclaim_blocks(struct plv_channel *ch)
{
	const size_t before = ch->lent_bytes;

	reclaim_blocks(ch, ch->flows.out.taken);
	if (before - ch->lent_bytes >= BYTES_PER_LOOK)
		ch->is_near = is_near(ch->qp);
}

void
outbound_drop_claim(struct plv_channel *ch)
{
	if (ch->claim.buffer)
		buffer_put(&ch->hub->memory, ch->claim.buffer);
	if (ch->claim.block)
		block_put(&ch->hub->memory, ch->claim.block);
	memset(&ch->claim, 0, sizeof(ch->claim));
}

void
outbound_discard(struct plv_channel *ch)
{
	drop_waiting(ch);
	buffers_put(&ch->hub->memory, &ch->sending);
	reclaim_blocks(ch, UINT64_MAX);
	blocks_free(&ch->hub->memory, &ch->idle_blocks);
}
