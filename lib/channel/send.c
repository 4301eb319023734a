/* SPDX-License-Identifier: BSD-3-Clause */
/* Taking the application's messages: each is posted at once, joins a batch, or is lent. */
#include "channel/internal.h"

/* A claimed message up to this long is cheaper to copy into a batch than to send by itself. */
#define WORTH_PACKING 256u
/* A peer that stays behind must not cost each send a poll of the device. */
#define REFUSALS_PER_LOOK 256u
#define SKIPPED 1

static inline bool
fits_batch(const struct plv_channel *ch, size_t length)
{
	return ch->batch && length <= FRAME_SIZE &&
	       ch->batch->length + record_size(length) <= FRAME_SIZE;
}

static inline void
pack(struct plv_channel *ch, const void *data, uint32_t length)
{
	struct buffer *batch = ch->batch;
	uint8_t *to = record_begin(batch->bytes - RECORD_HEADER + batch->length, length);

	batch->length += record_size(length);
	batch->messages++;
	ch->sent++;
	if (length >= 8 && length <= 16) {
		memcpy(to, data, 8);
		memcpy(to + length - 8, (const uint8_t *)data + length - 8, 8);
	} else if (length) {
		memcpy(to, data, length);
	}
}

static void
ask_for_turn(struct plv_channel *ch)
{
	join(ch, QUEUE_WORK);
	hub_wake(ch->hub);
}

static int
refuse_ended(const struct plv_channel *ch)
{
	if (ch->flows.in.is_closed)
		return plv_fail(EPIPE, "%s has closed the channel", ch->peer);
	return plv_fail(EPIPE, "%s", ch->cause ?: "the connection was lost");
}

/* Credit may have come since the last poll. */
static __rte_noinline bool
finds_room(struct plv_channel *ch, uint32_t length)
{
	if (ch->state != CHANNEL_OPEN || ch->refusals++ % REFUSALS_PER_LOOK)
		return false;
	if (hub_take_completions(ch->hub) > 0)
		hub_wake(ch->hub);
	outbound_flush(ch, false);
	return ch->can_send && outbound_has_room(ch, length);
}

static __rte_noinline int
refuse(struct plv_channel *ch, uint32_t length, uint32_t flags)
{
	if (!ch->can_send && ch->state != CHANNEL_CONNECTING)
		return refuse_ended(ch);
	if (!ch->is_stalled)
		ask_for_turn(ch);
	outbound_report_backlog(ch, 1);
	if (flags & PLV_CHANNEL_F_SKIP) {
		ch->skipped++;
		ch->batch = NULL;
		return SKIPPED;
	}
	ch->wants_ready = ch->state == CHANNEL_OPEN;
	ch->refused_length = length;
	return plv_fail(EAGAIN, "the channel has no room now: poll, and try again");
}

/* 0 if a message of this length may be added. */
static inline int
admit(struct plv_channel *ch, size_t length, uint32_t flags)
{
	if (unlikely(flags & ~PLV_CHANNEL_F_SKIP))
		return plv_fail(EINVAL, "channel flags %#x have unknown bits", flags);
	if (unlikely(length > ch->flows.max_message))
		return plv_fail(EMSGSIZE,
				"a message of %zu bytes is above the channel's max_message of %u",
				length, ch->flows.max_message);
	if (unlikely(!ch->can_send || !outbound_has_room(ch, length)) && !finds_room(ch, length))
		return refuse(ch, length, flags);
	ch->refusals = 0;
	return 0;
}

static inline int
get_space(struct plv_channel *ch, uint32_t length, struct buffer **buffer, struct block **block)
{
	struct memory *memory = &ch->hub->memory;
	int err = buffer_get(memory, POOL_SEND, buffer);

	*block = NULL;
	if (err || length <= FRAME_SIZE)
		return err;
	err = block_get(memory, &ch->idle_blocks, length, PLV_ACCESS_REMOTE_READ, block);
	if (err)
		buffer_put(memory, *buffer);
	return err;
}

static void
lend(struct plv_channel *ch, struct buffer *frame, struct block *block, uint32_t length)
{
	frame->kind = FRAME_LARGE;
	frame->length = LARGE_FRAME_SIZE;
	large_encode(frame->bytes,
		     (struct large){ (uintptr_t)block->bytes, plv_mr_rkey(block->mr), length });
	block->message = ch->sent;
	TAILQ_INSERT_TAIL(&ch->lent, block, link);
	ch->lent_bytes += block->size;
	ch->hub->lent_bytes += block->size;
}

/* Whether a small message can be posted now, by itself. */
static inline bool
goes_at_once(const struct plv_channel *ch)
{
	return ch->round != ch->hub->round && !ch->waiting_count &&
	       likely(ch->can_send && !ch->skipped && may_post_frame(ch, false));
}

static inline void
count_sent(struct plv_channel *ch)
{
	ch->sent++;
	ch->round = ch->hub->round;
	if (ch->waiting_count || unlikely(ch->state != CHANNEL_OPEN))
		ask_for_turn(ch);
}

static __rte_noinline void
enqueue(struct plv_channel *ch, struct buffer *frame, struct block *block, uint32_t length)
{
	const bool is_first = ch->round != ch->hub->round;

	if (block) {
		lend(ch, frame, block, length);
	} else {
		frame->kind = FRAME_BATCH;
		frame->length = record_size(length);
		put64(frame->bytes - RECORD_HEADER, length);
		if (length % 8)
			memset(frame->bytes + length, 0, 8 - length % 8);
	}
	frame->messages = 1;
	outbound_append(ch, frame);
	outbound_flush(ch, is_first);
}

/* Send the message that is in `block`, or without one in `frame`. */
static inline void
commit(struct plv_channel *ch, struct buffer *frame, struct block *block, uint32_t length)
{
	if (!block && goes_at_once(ch))
		outbound_post_message(ch, frame, length);
	else
		enqueue(ch, frame, block, length);
	count_sent(ch);
}

static inline int
tell_gap(struct plv_channel *ch)
{
	return unlikely(ch->skipped) ? outbound_append_gap(ch) : 0;
}

static __rte_noinline int
send_copy(struct plv_channel *ch, const void *data, size_t length, uint32_t flags)
{
	struct buffer *frame;
	struct block *block;

	if (length)
		PLV_REQUIRE(data);

	const int result =
		admit(ch, length, flags) ?: tell_gap(ch) ?: get_space(ch, length, &frame, &block);

	if (result)
		return result;
	if (length)
		memcpy(block ? block->bytes : frame->bytes, data, length);
	commit(ch, frame, block, length);
	return 0;
}

static __rte_noinline int
send_claim(struct plv_channel *ch, size_t length)
{
	if (unlikely(length > ch->claim.length))
		return plv_fail(EMSGSIZE, "a message of %zu bytes is longer than its claim of %u",
				length, ch->claim.length);

	const int err = likely(ch->can_send) ? tell_gap(ch) : refuse_ended(ch);

	if (unlikely(err))
		return err;
	if (length <= WORTH_PACKING && fits_batch(ch, length)) {
		pack(ch, ch->claim.space, length);
	} else if (length > FRAME_SIZE || !ch->claim.block) {
		commit(ch, ch->claim.buffer, ch->claim.block, length);
		memset(&ch->claim, 0, sizeof(ch->claim));
		return 0;
	} else {
		memcpy(ch->claim.buffer->bytes, ch->claim.space, length);
		commit(ch, ch->claim.buffer, NULL, length);
		ch->claim.buffer = NULL;
	}
	outbound_drop_claim(ch);
	return 0;
}

int
plv_channel_send(struct plv_channel *ch, const void *data, size_t length, uint32_t flags)
{
	if (unlikely(!data || flags & ~PLV_CHANNEL_F_SKIP))
		return send_copy(ch, data, length, flags);
	if (data == ch->claim.space)
		return send_claim(ch, length);
	if (fits_batch(ch, length)) {
		pack(ch, data, length);
		return 0;
	}
	if (length > INLINE_SIZE || !goes_at_once(ch))
		return send_copy(ch, data, length, flags);
	outbound_post_inline(ch, data, length);
	count_sent(ch);
	return 0;
}

int
plv_channel_claim(struct plv_channel *ch, size_t length, uint32_t flags, void **space)
{
	struct buffer *buffer;
	struct block *block;

	PLV_REQUIRE(ch);
	PLV_REQUIRE(space);
	*space = NULL;
	if (ch->claim.space)
		outbound_drop_claim(ch);

	const int result = admit(ch, length, flags) ?: get_space(ch, length, &buffer, &block);

	if (result)
		return result;
	ch->claim.buffer = buffer;
	ch->claim.block = block;
	ch->claim.length = length;
	*space = ch->claim.space = block ? block->bytes : buffer->bytes;
	return 0;
}
