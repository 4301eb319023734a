/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Usage: exchange DEVICE SIDE [wire]
 * Two of these, with SIDE 0 and 1 and each one's output piped to the other's input, move
 * data both ways by every operation. Each checks every byte of its own region.
 * With `wire`, the areas are smaller, and plain SENDs and datagrams follow.
 */
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "end.h"
#include "must.h"

/* Longer than a hugepage, and than one leaf table of 4 KiB pages reaches. */
#define AREA ((size_t)3 << 20)
#define WIRE_AREA ((size_t)384 << 10)
#define GRH 40
#define DATAGRAM_SLOT 2048
#define DATAGRAM_COPIES 8 /* so that one survives a lossy wire */
#define WAIT_TICKS 300000
#define TICK_US 200
#define ADDEND UINT64_C(0x0102030405060708)
#define SWAPPED UINT64_C(0xf1e2d3c4b5a69788)

enum {
	SOURCE = 0,
	WRITTEN = AREA,
	FETCHED = 2 * AREA,
	RECEIVED = 3 * AREA,
	COUNTER = 4 * AREA,
	RESULT = COUNTER + 8,
	REGION_SIZE = RESULT + 8,
};

/* An area is moved in these pieces, and then the rest in one. */
static const uint32_t lengths[] = { 1, 8, 33, 64, 65, 1023, 1025, 4096, 65537, 300000 };
#define PIECES (sizeof(lengths) / sizeof(lengths[0]) + 1)

static size_t area_used = AREA;
static uint8_t *region;
static struct {
	size_t offset;
	uint32_t length;
} pieces[PIECES];

static void
cut_pieces(void)
{
	size_t offset = 0;

	for (size_t i = 0; i < PIECES; offset += pieces[i++].length) {
		pieces[i].offset = offset;
		pieces[i].length = i + 1 < PIECES ? lengths[i] : (uint32_t)(area_used - offset);
	}
}

/* No two words of either side are alike, so a page in the wrong place shows. */
static uint64_t
pattern(bool side, size_t offset)
{
	return (offset + 1 + side) * UINT64_C(0x9e3779b97f4a7c15);
}

static uint64_t *
word(size_t offset)
{
	return (uint64_t *)(region + offset);
}

static void
check_area(const char *name, size_t area, bool side)
{
	for (size_t at = 0; at < area_used; at += 8)
		if (*word(area + at) != pattern(side, at))
			errx(EXIT_FAILURE, "the %s area is wrong at byte %zu", name, at);
}

static void
swap_with_peer(const void *ours, void *theirs, size_t length)
{
	MUST(write(STDOUT_FILENO, ours, length) == (ssize_t)length);
	while (poll(&(struct pollfd){ STDIN_FILENO, POLLIN, 0 }, 1, 1) == 0)
		end_serve();
	if (read(STDIN_FILENO, theirs, length) != (ssize_t)length)
		errx(EXIT_FAILURE, "the peer has gone");
}

static void
meet_peer(void)
{
	char token = 0;

	swap_with_peer(&token, &token, 1);
}

static struct end_completion
await(bool receive)
{
	struct end_completion completion;

	for (int tick = 0; !end_poll(receive, &completion); tick++) {
		if (tick == WAIT_TICKS)
			errx(EXIT_FAILURE, "a %s never completed", receive ? "receive" : "send");
		usleep(TICK_US);
	}
	return completion;
}

static uint32_t
immediate(size_t piece)
{
	return 0xa1b2c300 + (uint32_t)piece;
}

static void
move_area(enum end_op op, size_t local, size_t remote)
{
	for (size_t i = 0; i < PIECES; i++)
		end_post_send(&(struct end_request){ .op = op,
						     .local = local + pieces[i].offset,
						     .remote = remote + pieces[i].offset,
						     .length = pieces[i].length,
						     .imm = immediate(i) });
	for (size_t i = 0; i < PIECES; i++)
		await(false);
}

/* The peer's move_area(), by an operation that consumes receives. */
static void
receive_area(void)
{
	for (size_t i = 0; i < PIECES; i++) {
		struct end_completion completion = await(true);

		if (completion.length != pieces[i].length || completion.imm != immediate(i))
			errx(EXIT_FAILURE, "receive %zu has length %u and immediate %#x", i,
			     completion.length, completion.imm);
	}
}

static uint64_t
atomic(enum end_op op, uint64_t compare_add, uint64_t swap)
{
	end_post_send(&(struct end_request){ .op = op,
					     .local = RESULT,
					     .remote = COUNTER,
					     .length = 8,
					     .compare_add = compare_add,
					     .swap = swap });
	await(false);
	return *word(RESULT);
}

static void
exchange(bool side)
{
	for (size_t i = 0; i < 2 * PIECES; i++)
		end_post_recv(false, RECEIVED + pieces[i % PIECES].offset,
			      pieces[i % PIECES].length);
	meet_peer();

	move_area(END_SEND_IMM, SOURCE, 0);
	receive_area();
	move_area(END_WRITE_IMM, SOURCE, WRITTEN);
	receive_area();
	check_area("written with immediates", WRITTEN, !side);
	memset(region + WRITTEN, 0, area_used);
	meet_peer();

	move_area(END_WRITE, SOURCE, WRITTEN);
	move_area(END_READ, FETCHED, SOURCE);
	MUST(atomic(END_FETCH_ADD, ADDEND, 0) == 0);
	MUST(atomic(END_COMPARE_SWAP, ADDEND + 1, 1) == ADDEND);
	MUST(atomic(END_COMPARE_SWAP, ADDEND, SWAPPED) == ADDEND);
	meet_peer();

	check_area("source", SOURCE, side);
	check_area("written", WRITTEN, !side);
	check_area("read", FETCHED, !side);
	check_area("received", RECEIVED, !side);
	MUST(*word(COUNTER) == SWAPPED);
}

static void
exchange_plain_sends(bool side)
{
	memset(region + RECEIVED, 0, area_used);
	for (size_t i = 0; i < PIECES; i++)
		end_post_recv(false, RECEIVED + pieces[i].offset, pieces[i].length);
	/* The peer may not be ready, which exercises RNR. */
	move_area(END_SEND, SOURCE, 0);
	for (size_t i = 0; i < PIECES; i++)
		MUST(await(true).length == pieces[i].length);
	meet_peer();
	check_area("received without immediates", RECEIVED, !side);
}

static void
exchange_datagrams(void)
{
	static const uint32_t sizes[] = { 0, 1, 101, 1024 };
	const size_t kinds = sizeof(sizes) / sizeof(sizes[0]), count = kinds * DATAGRAM_COPIES;
	unsigned int missing = (1u << kinds) - 1;

	memset(region + WRITTEN, 0, area_used);
	for (size_t i = 0; i < count; i++)
		end_post_recv(true, WRITTEN + i * DATAGRAM_SLOT, DATAGRAM_SLOT);
	meet_peer();
	for (uint32_t i = 0; i < count; i++) {
		end_post_send(&(struct end_request){
			.op = END_DATAGRAM, .length = sizes[i % kinds], .imm = i % kinds });
		await(false);
	}
	for (size_t slot = WRITTEN; missing; slot += DATAGRAM_SLOT) {
		struct end_completion got = await(true);

		MUST(got.imm < kinds && got.length == GRH + sizes[got.imm]);
		MUST(memcmp(region + slot + GRH, region + FETCHED, sizes[got.imm]) == 0);
		missing &= ~(1u << got.imm);
	}
	meet_peer();
}

int
main(int argc, char **argv)
{
	struct end_record self, peer;

	bool wire = argc == 4 && strcmp(argv[3], "wire") == 0;

	if (argc != 3 + wire)
		errx(2, "usage: %s DEVICE 0|1 [wire]", argv[0]);

	bool side = argv[2][0] == '1';

	area_used = wire ? WIRE_AREA : AREA;
	cut_pieces();
	region = end_open(argv[1], REGION_SIZE, &self);
	if (wire)
		end_add_datagrams(&self);
	for (size_t at = 0; at < area_used; at += 8)
		*word(SOURCE + at) = pattern(side, at);
	swap_with_peer(&self, &peer, sizeof(self));
	end_connect(&peer);
	exchange(side);
	if (wire) {
		exchange_plain_sends(side);
		exchange_datagrams();
	}
	end_close();
	fprintf(stderr, "checked %zu bytes\n", 4 * area_used);
	return 0;
}
