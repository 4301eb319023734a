/* SPDX-License-Identifier: BSD-3-Clause */
/* The format of docs/internals/protocols.md#channels, and every check of what a peer sends. */
#ifndef PLV_CHANNEL_WIRE_H
#define PLV_CHANNEL_WIRE_H

#include <endian.h>

#include "base/util.h"

#define CHANNEL_VERSION 1
#define HELLO_SIZE 12
#define LARGEST_MESSAGE (1u << 30)
#define FRAME_SIZE 4096u
#define FRAME_WINDOW 64u
#define RECORD_HEADER 8u
#define LARGE_FRAME_SIZE 16u
#define GAP_FRAME_SIZE 8u

/* A frame's header is its immediate. The counts in it wrap. */
#define KIND_SHIFT 29
#define SEQUENCE_SHIFT 23
#define SEQUENCE_MASK 0x3fu
#define CONSUMED_SHIFT 16
#define CONSUMED_MASK 0x7fu
#define TAKEN_MASK 0xffffu

static_assert(FRAME_WINDOW <= CONSUMED_MASK, "a window of frames must not wrap the count");
static_assert(FRAME_WINDOW * (FRAME_SIZE / RECORD_HEADER) <= TAKEN_MASK, "nor its messages");

enum frame_kind {
	FRAME_CREDIT = 0,
	FRAME_CLOSE = 1,
	/* Each of the rest costs a credit. */
	FRAME_MESSAGE = 2,
	FRAME_BATCH = 3,
	FRAME_LARGE = 4,
	FRAME_GAP = 5,
};

/* One direction of a channel. The receiver's copy has only what it has told the sender. */
struct flow {
	uint64_t messages; /* in the frames so far; the receiver does not count them */
	uint64_t taken;
	uint32_t sequence;
	uint32_t frames; /* that cost a credit */
	uint32_t consumed;
	bool is_closed;
};

struct flows {
	struct flow out, in;
	uint32_t max_message;
};

/* What FRAME_LARGE carries. */
struct large {
	uint64_t addr;
	uint32_t key;
	uint32_t length;
};

static inline uint64_t
get64(const uint8_t *bytes)
{
	uint64_t value;

	memcpy(&value, bytes, sizeof(value));
	return le64toh(value);
}

static inline void
put64(uint8_t *bytes, uint64_t value)
{
	value = htole64(value);
	memcpy(bytes, &value, sizeof(value));
}

static inline struct large
large_decode(const uint8_t *bytes)
{
	const uint64_t word = get64(bytes + 8);

	return (struct large){ get64(bytes), (uint32_t)word, (uint32_t)(word >> 32) };
}

static inline void
large_encode(uint8_t *bytes, struct large large)
{
	put64(bytes, large.addr);
	put64(bytes + 8, (uint64_t)large.length << 32 | large.key);
}

static inline uint32_t
record_size(uint32_t length)
{
	return RECORD_HEADER + RTE_ALIGN_CEIL(length, 8);
}

/* Write a record but for its message, and return where that goes. */
static inline uint8_t *
record_begin(uint8_t *record, uint32_t length)
{
	/* The padding must not show what the buffer held for another peer. */
	put64(record + record_size(length) - 8, 0);
	put64(record, length);
	return record + RECORD_HEADER;
}

static inline enum frame_kind
frame_kind_of(uint32_t header)
{
	return header >> KIND_SHIFT;
}

/* Count a frame as sent, and return its header, which tells all that `in` has. */
static inline uint32_t
frame_header(struct flows *flows, enum frame_kind kind, uint32_t messages)
{
	flows->out.frames += kind >= FRAME_MESSAGE;
	flows->out.messages += messages;
	return (uint32_t)kind << KIND_SHIFT |
	       (flows->out.sequence++ & SEQUENCE_MASK) << SEQUENCE_SHIFT |
	       (flows->in.consumed & CONSUMED_MASK) << CONSUMED_SHIFT |
	       (uint32_t)(flows->in.taken & TAKEN_MASK);
}

void hello_encode(uint8_t bytes[HELLO_SIZE], uint32_t max_message);

bool frame_has_sound_body(const struct flows *flows, enum frame_kind kind, const uint8_t *bytes,
			  uint32_t length);

/* These two return NULL, or else what the peer did wrong, and then change nothing. */

/* Lower `max_message` to the peer's. */
const char *hello_accept(const uint8_t *bytes, size_t length, uint32_t *max_message);

/* Check the next frame, of at most FRAME_SIZE bytes, and count it and what its header tells. */
static __rte_always_inline const char *
frame_accept(struct flows *flows, uint32_t header, const uint8_t *bytes, uint32_t length)
{
	struct flow *in = &flows->in, *out = &flows->out;
	const enum frame_kind kind = frame_kind_of(header);
	const uint32_t consumed = ((header >> CONSUMED_SHIFT) - out->consumed) & CONSUMED_MASK;
	const uint32_t taken = (header - (uint32_t)out->taken) & TAKEN_MASK;

	/* A QP can survive a failed request, and then sends those behind it. */
	if (unlikely(((header >> SEQUENCE_SHIFT) - in->sequence) & SEQUENCE_MASK))
		return "left out a frame";
	if (unlikely(consumed > out->frames - out->consumed || taken > out->messages - out->taken))
		return "confirmed more than it was sent";
	if (unlikely(in->is_closed) && kind != FRAME_CREDIT)
		return "went on sending after it had closed";
	if (unlikely(in->frames - in->consumed == FRAME_WINDOW) && kind >= FRAME_MESSAGE)
		return "sent a frame without credit";
	if (kind != FRAME_MESSAGE && !frame_has_sound_body(flows, kind, bytes, length))
		return "sent a malformed frame";
	in->sequence++;
	in->frames += kind >= FRAME_MESSAGE;
	in->is_closed |= kind == FRAME_CLOSE;
	out->consumed += consumed;
	out->taken += taken;
	return NULL;
}

#endif
