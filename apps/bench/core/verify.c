/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * --verify. Each message of a round has its own place in both boxes, and data
 * that follows from the round's seed, the end that holds it and its number.
 */
#include <endian.h>
#include <inttypes.h>

#include "base/util.h"
#include "round.h"

#define GOLDEN UINT64_C(0x9e3779b97f4a7c15)
#define WORD sizeof(uint64_t)

/* SplitMix64's finaliser: neighbouring messages and rounds share no pattern. */
static uint64_t
key_of(const struct traffic *t, bool client, uint64_t message)
{
	uint64_t key = t->round.seed * GOLDEN + 2 * message + client;

	key = (key ^ key >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
	key = (key ^ key >> 27) * UINT64_C(0x94d049bb133111eb);
	return key ^ key >> 31;
}

/* The last byte is never zero, so even one byte differs from a cleared inbox. */
static uint8_t
byte_at(uint64_t key, uint32_t size, uint64_t offset)
{
	uint8_t byte = (uint8_t)((key + offset / WORD * GOLDEN) >> offset % WORD * 8);

	if (offset >= size)
		return 0;
	return offset == size - 1 && byte == 0 ? 1 : byte;
}

static void
fill(uint8_t *place, uint64_t key, uint32_t size)
{
	uint64_t words = (size - 1) / WORD;

	for (uint64_t i = 0; i < words; i++) {
		uint64_t word = htole64(key + i * GOLDEN);

		memcpy(place + i * WORD, &word, WORD);
	}
	for (uint64_t offset = words * WORD; offset < size; offset++)
		place[offset] = byte_at(key, size, offset);
}

static uint64_t
load_word(const uint8_t *place)
{
	uint64_t word;

	memcpy(&word, place, WORD);
	return word;
}

/* Check the peer's @message, and the guard after it. */
static int
check(struct traffic *t, const uint8_t *place, uint64_t message)
{
	uint64_t key = key_of(t, !t->end->client, message);
	uint32_t size = t->round.size;
	uint64_t words = (size - 1) / WORD, differences = 0;

	for (uint64_t i = 0; i < words; i++)
		differences |= le64toh(load_word(place + i * WORD)) ^ (key + i * GOLDEN);
	for (uint64_t at = differences ? 0 : words * WORD; at < (uint64_t)size + GUARD_BYTES; at++)
		if (place[at] != byte_at(key, size, at))
			return app_fail("data mismatch: byte %" PRIu64 " of a %u-byte message is "
					"0x%02x, not 0x%02x",
					at, size, place[at], byte_at(key, size, at));
	if (differences)
		return app_fail("data mismatch: a %u-byte message changed after it had landed",
				size);
	t->checked++;
	return 0;
}

static uint64_t
message_count(const struct traffic *t)
{
	return t->round.count * t->end->options->qps;
}

void
verify_prepare(struct traffic *t)
{
	const struct end *end = t->end;
	bool pushes = end->options->op <= OP_WRITE;

	if (pushes ? end->serves : end->sends)
		memset(end->inbox, 0, message_count(t) * t->stride);
	if (!(pushes ? end->sends : end->serves))
		return;
	for (uint64_t message = 0; message < message_count(t); message++) {
		uint8_t *place = end->outbox + message * t->stride;
		uint64_t key = key_of(t, end->client, message);

		if (end->options->op == OP_ATOMIC)
			memcpy(place, &key, WORD);
		else
			fill(place, key, t->round.size);
	}
}

void
verify_aim_requests(struct traffic *t, const struct conn *conn, uint32_t count)
{
	const struct end *end = t->end;
	const struct options *o = end->options;
	const uint8_t *box = o->op <= OP_WRITE ? end->outbox : end->inbox;
	uint64_t message =
		(uint64_t)(conn - end->conns + 1) * (t->to_send / options_senders(o)) - conn->left;

	for (uint32_t i = 0; i < count; i++, message++) {
		struct plv_send_wr *wr = &t->custom_wrs[i];

		t->custom_sges[i] = t->sge;
		t->custom_sges[i].addr = (uintptr_t)(box + message * t->stride);
		wr->sg_list = &t->custom_sges[i];
		wr->remote_addr += message * t->stride;
		wr->imm = (uint32_t)message;
		if (o->op != OP_ATOMIC)
			continue;
		/* The target's word holds its key. Add ours to it, or replace it with ours. */
		wr->swap = key_of(t, end->client, message);
		wr->compare_add = o->compare_swap ? key_of(t, !end->client, message) : wr->swap;
	}
}

void
verify_aim_receives(struct traffic *t, uint32_t count)
{
	for (uint32_t i = 0; i < count; i++) {
		t->recv_wrs[i].wr_id = (t->next_place + i) * t->stride;
		t->recv_sges[i].addr = (uintptr_t)t->end->inbox + t->recv_wrs[i].wr_id;
	}
}

int
verify_receive(struct traffic *t, const struct plv_wc *wc)
{
	const struct end *end = t->end;
	struct conn *conn = wc->qp_context;
	uint64_t message =
		(uint64_t)(conn - end->conns) * (t->to_receive / options_senders(end->options)) +
		conn->checked++;

	return check(t, end->inbox + wc->wr_id + end->grh,
		     options_reliable(end->options) ? message : wc->imm);
}

/* A WRITE's last byte lands last, and UC drops all that follows a lost packet of a message. */
static bool
has_landed(const struct traffic *t, uint64_t message)
{
	return __atomic_load_n(&t->end->inbox[message * t->stride + t->round.size - 1],
			       __ATOMIC_ACQUIRE);
}

void
verify_note_writes(struct traffic *t)
{
	while (t->received < t->to_receive && has_landed(t, t->received))
		t->received++;
}

uint64_t
verify_missing_writes(const struct traffic *t)
{
	uint64_t missing = 0;

	for (uint64_t message = t->received; message < t->to_receive; message++)
		missing += !has_landed(t, message);
	return missing;
}

static int
check_word(const char *what, const uint8_t *place, uint64_t expected)
{
	if (load_word(place) == expected)
		return 0;
	return app_fail("data mismatch: an atomic %s %#" PRIx64 ", not %#" PRIx64, what,
			load_word(place), expected);
}

static int
check_atomic(struct traffic *t, uint64_t message)
{
	const struct end *end = t->end;
	uint64_t ours = key_of(t, end->client, message), theirs = key_of(t, !end->client, message);
	size_t offset = message * t->stride;

	if (end->sends && check_word("returned", end->inbox + offset, theirs) < 0)
		return -1;
	t->checked += end->sends;
	if (!end->serves)
		return 0;
	return check_word("left", end->outbox + offset,
			  end->options->compare_swap ? theirs : ours + theirs);
}

int
verify_round(struct traffic *t)
{
	const struct end *end = t->end;
	enum operation op = end->options->op;
	bool landed_here = op == OP_WRITE ? end->serves : op == OP_READ && end->sends;

	for (uint64_t message = 0; message < message_count(t); message++) {
		if (op == OP_ATOMIC && check_atomic(t, message) < 0)
			return -1;
		if (landed_here && check(t, end->inbox + message * t->stride, message) < 0)
			return -1;
	}
	return 0;
}
