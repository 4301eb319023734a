/* SPDX-License-Identifier: BSD-3-Clause */
/* What arrives: frames queue in their buffers, become events, and are consumed once taken. */
#include "channel/internal.h"

/* So much is worth a frame of credit at once. Less waits for a frame of ours, or for a tick. */
#define FRAMES_PER_CREDIT (FRAME_WINDOW / 4)
#define BYTES_PER_CREDIT (128u << 10)

static inline int
prepare_receive(struct plv_hub *hub, struct plv_recv_wr *wr, struct plv_sge *sge)
{
	struct buffer *buffer;
	const int err = buffer_get(&hub->memory, POOL_RECEIVE, &buffer);

	if (unlikely(err))
		return err;
	*sge = (struct plv_sge){ (uintptr_t)buffer->bytes, FRAME_SIZE, buffer->lkey };
	*wr = (struct plv_recv_wr){ .wr_id = (uintptr_t)buffer, .sg_list = sge, .num_sge = 1 };
	return 0;
}

/* A lack of memory is an error only if it leaves no receive at all. */
int
inbound_fill_srq(struct plv_hub *hub)
{
	struct plv_recv_wr wrs[RECEIVES_PER_POST];
	struct plv_sge sges[RECEIVES_PER_POST];

	while (srq_needs_filling(hub)) {
		int count = 0, err = 0;

		while (count < RECEIVES_PER_POST &&
		       !(err = prepare_receive(hub, &wrs[count], &sges[count])))
			count++;

		const int posted = plv_post_srq_recv(hub->srq, wrs, count);

		hub->receive_count += RTE_MAX(posted, 0);
		for (int i = RTE_MAX(posted, 0); i < count; i++)
			buffer_put(&hub->memory, (struct buffer *)(uintptr_t)wrs[i].wr_id);
		if (posted < RECEIVES_PER_POST)
			return hub->receive_count ? 0 : err ?: posted;
	}
	return 0;
}

static void
fill_own_receives(struct plv_channel *ch)
{
	while (ch->receive_count < ch->receives_wanted && ch->state <= CHANNEL_OPEN) {
		struct plv_recv_wr wr;
		struct plv_sge sge;
		int result = prepare_receive(ch->hub, &wr, &sge);

		if (result == 0) {
			STAILQ_INSERT_TAIL(&ch->receives, (struct buffer *)(uintptr_t)wr.wr_id,
					   link);
			ch->receive_count++;
			result = plv_post_recv(ch->qp, &wr, 1)
					 ?: plv_fail(ENOBUFS, "the receive queue is full");
		}
		if (result < 0)
			connection_fail(ch, result);
	}
}

/* A channel keeps more receives while its frames come faster than they are consumed. */
static void
note_own_receive(struct plv_channel *ch, struct buffer *frame)
{
	STAILQ_REMOVE(&ch->receives, frame, buffer, link);
	ch->receive_count--;
	ch->receives_wanted = STAILQ_EMPTY(&ch->arrived)
				      ? RTE_MAX(ch->receives_wanted - 1, FEWEST_RECEIVES)
				      : RTE_MIN(ch->receives_wanted + 2, MOST_RECEIVES);
	join(ch, QUEUE_WORK);
}

static inline bool
is_sound(struct plv_channel *ch, const struct plv_wc *wc, const struct buffer *frame)
{
	if (unlikely(wc->status)) {
		ch->ignores_frames = true;
		connection_on_error(ch, wc);
	} else if (unlikely(ch->state == CHANNEL_CONNECTING)) {
		connection_open(ch);
	}
	if (unlikely(ch->ignores_frames))
		return false;

	const char *fault = likely(wc->opcode == PLV_WC_RECV && wc->flags & PLV_WC_WITH_IMM)
				    ? frame_accept(&ch->flows, wc->imm, frame->bytes, wc->byte_len)
				    : "sent something other than a frame";

	if (unlikely(fault)) {
		ch->ignores_frames = true;
		connection_end(ch, -EPROTO, "%s", fault);
	}
	return !fault;
}

void
inbound_on_receive(struct plv_channel *ch, const struct plv_wc *wc)
{
	struct buffer *frame = (struct buffer *)(uintptr_t)wc->wr_id;
	const enum frame_kind kind = frame_kind_of(wc->imm);
	struct plv_hub *hub = ch->hub;

	if (likely(hub->srq))
		hub->receive_count--;
	else
		note_own_receive(ch, frame);
	if (unlikely(!is_sound(ch, wc, frame))) {
		buffer_put(&hub->memory, frame);
		return;
	}
	if (likely(kind >= FRAME_MESSAGE)) {
		frame->kind = kind;
		frame->length = wc->byte_len;
		frame->block = NULL;
		STAILQ_INSERT_TAIL(&ch->arrived, frame, link);
	} else {
		buffer_put(&hub->memory, frame);
	}
	if (unlikely(kind == FRAME_LARGE)) {
		ch->unfetched = ch->unfetched ?: frame;
		join(ch, QUEUE_WORK);
	} else if (unlikely(kind == FRAME_CLOSE)) {
		ch->can_send = false;
		ch->batch = NULL;
	}
	if (unlikely(ch->lent_bytes))
		outbound_reclaim_blocks(ch);
	if (unlikely(ch->behind_until))
		outbound_report_backlog(ch, 0);
	if (unlikely(ch->is_stalled))
		join(ch, QUEUE_WORK);
	join(ch, QUEUE_EVENTS);
}

static struct buffer *
next_large(struct buffer *frame)
{
	do
		frame = STAILQ_NEXT(frame, link);
	while (frame && frame->kind != FRAME_LARGE);
	return frame;
}

/* Whether the hub can spare the memory now. If not, the channel waits for its turn. */
static bool
may_fetch(struct plv_channel *ch, uint32_t length)
{
	struct plv_hub *hub = ch->hub;
	const struct plv_channel *first = first_in(hub, QUEUE_FETCHING);

	if ((first && first != ch) ||
	    (hub->fetched_bytes && hub->fetched_bytes + length > HUB_LARGE_BYTES)) {
		join(ch, QUEUE_FETCHING);
		return false;
	}
	leave(ch, QUEUE_FETCHING);
	inbound_resume_fetches(hub);
	return true;
}

void
inbound_resume_fetches(struct plv_hub *hub)
{
	if (first_in(hub, QUEUE_FETCHING))
		join(first_in(hub, QUEUE_FETCHING), QUEUE_WORK);
}

static bool
wants_to_fetch(const struct plv_channel *ch)
{
	return ch->unfetched && ch->state == CHANNEL_OPEN && !ch->is_held && !ch->is_closed &&
	       requests_in_use(ch) < SQ_FOR_READS &&
	       (!ch->fetched_bytes ||
		(!ch->hub->reads_at_once &&
		 ch->fetched_bytes + large_decode(ch->unfetched->bytes).length <=
			 CHANNEL_LARGE_BYTES));
}

static void
fetch(struct plv_channel *ch)
{
	struct plv_hub *hub = ch->hub;

	while (wants_to_fetch(ch)) {
		struct buffer *frame = ch->unfetched;
		const struct large large = large_decode(frame->bytes);

		if (!may_fetch(ch, large.length))
			return;

		const int err = block_get(&hub->memory, &hub->idle_blocks, large.length,
					  PLV_ACCESS_LOCAL_WRITE, &frame->block);

		if (err) {
			connection_fail(ch, err);
			break;
		}

		const struct plv_sge sge = { (uintptr_t)frame->block->bytes, large.length,
					     plv_mr_lkey(frame->block->mr) };

		frame->block->second = hub->memory.second;
		frame->request = ch->posted;
		ch->fetched_bytes += frame->block->size;
		hub->fetched_bytes += frame->block->size;
		ch->unfetched = next_large(frame);
		outbound_post(ch, &(struct plv_send_wr){ .opcode = PLV_WR_READ,
							 .flags = PLV_SEND_SIGNALED,
							 .sg_list = &sge,
							 .num_sge = 1,
							 .remote_addr = large.addr,
							 .rkey = large.key });
	}
	if (ch->queues & 1u << QUEUE_FETCHING) {
		leave(ch, QUEUE_FETCHING);
		inbound_resume_fetches(hub);
	}
}

static void
owe_credit(struct plv_channel *ch)
{
	ch->owes_credit = true;
	join(ch, QUEUE_WORK);
}

static void
consume_large(struct plv_channel *ch, struct buffer *frame)
{
	struct plv_hub *hub = ch->hub;
	struct block *block = frame->block;

	if (frame == ch->unfetched)
		ch->unfetched = next_large(frame);
	if (!block)
		return;
	ch->fetched_bytes -= block->size;
	if (block->second == hub->memory.second)
		hub->fetched_bytes -= block->size;
	if (block->size >= BYTES_PER_CREDIT || !STAILQ_NEXT(frame, link))
		owe_credit(ch);
	if (ch->unfetched)
		join(ch, QUEUE_WORK);
	block_put(&hub->memory, block);
	inbound_resume_fetches(hub);
}

static inline void
consume_frame(struct plv_channel *ch)
{
	if (unlikely(STAILQ_FIRST(&ch->arrived)->kind == FRAME_LARGE))
		consume_large(ch, STAILQ_FIRST(&ch->arrived));
	buffer_put(&ch->hub->memory, buffers_pop(&ch->arrived));
	ch->offset = 0;
	if (unlikely(++ch->consumed - ch->flows.in.consumed >= FRAMES_PER_CREDIT))
		owe_credit(ch);
	join(ch, QUEUE_OWING);
}

static bool
is_being_fetched(const struct plv_channel *ch, const struct buffer *frame)
{
	return frame->block && !has_completed(ch, frame->request);
}

void
inbound_work(struct plv_channel *ch)
{
	fill_own_receives(ch);
	/* That gives credit but takes nothing, so a peer that is closing too can finish. */
	while (ch->is_closed && !STAILQ_EMPTY(&ch->arrived) &&
	       !is_being_fetched(ch, STAILQ_FIRST(&ch->arrived)))
		consume_frame(ch);
	fetch(ch);
}

void
inbound_discard(struct plv_channel *ch)
{
	while (!STAILQ_EMPTY(&ch->arrived))
		consume_frame(ch);
	buffers_put(&ch->hub->memory, &ch->receives);
}

static inline bool
is_idle(const struct plv_channel *ch)
{
	return STAILQ_EMPTY(&ch->arrived) && ch->can_send && !ch->owes_ready &&
	       ch->told_taken == ch->flows.out.taken;
}

void
inbound_take(struct plv_hub *hub)
{
	struct plv_channel *ch = hub->current;
	const struct buffer *frame = STAILQ_FIRST(&ch->arrived);

	hub->current = NULL;
	ch->taken++;
	if (frame->kind == FRAME_BATCH) {
		ch->offset += record_size(get64(frame->bytes + ch->offset));
		if (ch->offset < frame->length) {
			join(ch, QUEUE_OWING);
			return;
		}
	}
	consume_frame(ch);
	/* Channels take turns by the frame. */
	leave(ch, QUEUE_EVENTS);
	if (!is_idle(ch))
		join(ch, QUEUE_EVENTS);
}

static inline bool
tell(struct plv_channel *ch, struct plv_channel_event *event, enum plv_channel_event_type type,
     const void *data, size_t length)
{
	ch->told_taken = ch->flows.out.taken;
	*event = (struct plv_channel_event){ .type = type,
					     .channel = ch,
					     .context = &ch->context,
					     .data = data,
					     .length = length,
					     .taken = ch->told_taken };
	return true;
}

/* False if the first frame is a large message that is not here. */
static inline bool
tell_message(struct plv_channel *ch, const struct buffer *frame, struct plv_channel_event *event)
{
	const uint8_t *record = frame->bytes + ch->offset;

	if (frame->kind == FRAME_MESSAGE)
		tell(ch, event, PLV_CHANNEL_MESSAGE, frame->bytes, frame->length);
	else if (frame->kind == FRAME_BATCH)
		tell(ch, event, PLV_CHANNEL_MESSAGE, record + RECORD_HEADER, get64(record));
	else if (frame->block && !is_being_fetched(ch, frame))
		tell(ch, event, PLV_CHANNEL_MESSAGE, frame->block->bytes,
		     large_decode(frame->bytes).length);
	else
		return false;
	ch->hub->current = ch;
	return true;
}

static bool
tell_end(struct plv_channel *ch, struct plv_channel_event *event)
{
	const bool is_orderly = ch->flows.in.is_closed && STAILQ_EMPTY(&ch->arrived);
	const char *cause = is_orderly ? "the peer closed the channel"
				       : ch->cause ?: "the connection was lost";

	if (!is_orderly && ch->state != CHANNEL_DRAINED)
		return false;
	ch->has_told_end = true;
	tell(ch, event, PLV_CHANNEL_END, cause, strlen(cause));
	event->status = is_orderly ? 0 : plv_fail(-ch->status, "%s", cause);
	return true;
}

static __rte_noinline bool
next_event_of(struct plv_channel *ch, struct plv_channel_event *event)
{
	const struct buffer *frame = STAILQ_FIRST(&ch->arrived);

	if (ch->is_closed || ch->has_told_end || !ch->is_known)
		return false;
	if (ch->owes_open) {
		ch->owes_open = false;
		return tell(ch, event, PLV_CHANNEL_OPEN, ch->peer, strlen(ch->peer));
	}
	if (ch->owes_ready) {
		ch->owes_ready = false;
		return tell(ch, event, PLV_CHANNEL_READY, NULL, 0);
	}
	if (frame && frame->kind == FRAME_GAP) {
		tell(ch, event, PLV_CHANNEL_GAP, NULL, 0);
		event->missed = get64(frame->bytes);
		consume_frame(ch);
		return true;
	}
	if ((frame && !ch->is_held && tell_message(ch, frame, event)) || tell_end(ch, event))
		return true;
	return ch->told_taken != ch->flows.out.taken && tell(ch, event, PLV_CHANNEL_READY, NULL, 0);
}

static inline bool
messages_come_first(const struct plv_channel *ch)
{
	return !(ch->is_held | ch->is_closed | ch->has_told_end | ch->owes_open | ch->owes_ready);
}

bool
inbound_tell_at_once(struct plv_hub *hub, const struct plv_wc *wc, struct plv_channel_event *event)
{
	struct buffer *frame = (struct buffer *)(uintptr_t)wc->wr_id;
	struct plv_channel *ch = wc->qp_context;

	if (wc->status || wc->opcode != PLV_WC_RECV || !(wc->flags & PLV_WC_WITH_IMM) ||
	    frame_kind_of(wc->imm) != FRAME_MESSAGE || !hub->srq || !ch->can_send ||
	    ch->is_stalled || ch->lent_bytes | ch->behind_until || !messages_come_first(ch) ||
	    !STAILQ_EMPTY(&ch->arrived) || frame_accept(&ch->flows, wc->imm, NULL, wc->byte_len))
		return false;
	hub->receive_count--;
	hub->current = ch;
	frame->kind = FRAME_MESSAGE;
	frame->length = wc->byte_len;
	STAILQ_INSERT_HEAD(&ch->arrived, frame, link);
	return tell(ch, event, PLV_CHANNEL_MESSAGE, frame->bytes, wc->byte_len);
}

bool
inbound_next_event(struct plv_hub *hub, struct plv_channel_event *event)
{
	struct plv_channel *ch;

	while ((ch = first_in(hub, QUEUE_EVENTS))) {
		const struct buffer *frame = STAILQ_FIRST(&ch->arrived);

		if (likely(frame && frame->kind <= FRAME_BATCH && messages_come_first(ch)))
			return tell_message(ch, frame, event);
		if (next_event_of(ch, event))
			return true;
		leave(ch, QUEUE_EVENTS);
	}
	return false;
}
