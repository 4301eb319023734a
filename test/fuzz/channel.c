/* SPDX-License-Identifier: BSD-3-Clause */
/* The channel format: steps build frames and hellos, spoil them, and give them to the parser. */
#include "channel/wire.h"
#include "fuzz.h"

#define MAX_MESSAGE (1u << 20)

enum op {
	BUILD,	     /* a frame of kind `a`; `x` and `y` are its lengths, or its fields */
	EDIT_BODY,   /* see fuzz_edit() */
	EDIT_HEADER, /* likewise */
	RESIZE,	     /* to `x` bytes */
	DELIVER,     /* 1 + `a` times, with the next sequence number each time */
	CONSUME, /* all that has been delivered, and answer with `a` messages, which are taken */
	HELLO,	 /* with one edit, and cut short by `a` bytes */
	OPS,
};

static struct flows ours, theirs;
static uint8_t body[FRAME_SIZE];
static uint32_t kind, length, header_change;

static void
build(const struct fuzz_step *step)
{
	kind = step->a % 8;
	length = header_change = 0;
	if (kind == FRAME_MESSAGE) {
		length = step->x % (FRAME_SIZE + 1);
	} else if (kind == FRAME_BATCH) {
		for (uint64_t sizes = step->y; sizes; sizes >>= 8) {
			record_begin(body + length,
				     (uint8_t)sizes - 1u < 255 ? (uint8_t)sizes - 1 : 0);
			length += record_size(get64(body + length));
		}
	} else if (kind == FRAME_LARGE) {
		large_encode(body, (struct large){ step->y, step->b, step->x });
		length = LARGE_FRAME_SIZE;
	} else if (kind == FRAME_GAP) {
		put64(body, step->y);
		length = GAP_FRAME_SIZE;
	}
}

/* Read an accepted frame as a channel does, in memory that ends where the frame does. */
static void
check_body(enum frame_kind accepted, const uint8_t *bytes)
{
	if (accepted == FRAME_BATCH) {
		uint64_t at = 0;

		do {
			const uint64_t size = get64(bytes + at);

			check(size <= FRAME_SIZE && at + RECORD_HEADER + size <= length);
			at += record_size(size);
		} while (at < length);
		check(at == length);
	} else if (accepted == FRAME_LARGE) {
		check(large_decode(bytes).length > FRAME_SIZE);
		check(large_decode(bytes).length <= MAX_MESSAGE);
	} else if (accepted == FRAME_GAP) {
		check(get64(bytes) > 0);
	} else {
		check(accepted == FRAME_MESSAGE || (accepted <= FRAME_CLOSE && !length));
	}
}

static bool
deliver(void)
{
	const uint32_t header = frame_header(&theirs, kind, 0) ^ header_change;
	uint8_t *exact = malloc(length ?: 1);
	struct flows before;

	check(exact);
	memcpy(exact, body, length);
	memcpy(&before, &ours, sizeof(before));

	const char *fault = frame_accept(&ours, header, exact, length);

	if (fault) {
		check(*fault && before.in.sequence == ours.in.sequence);
		check(before.out.taken == ours.out.taken && before.in.frames == ours.in.frames);
		theirs.out.sequence--;
	} else {
		check_body(frame_kind_of(header), exact);
		check(!before.in.is_closed || frame_kind_of(header) == FRAME_CREDIT);
	}
	check(ours.in.frames - ours.in.consumed <= FRAME_WINDOW);
	check(ours.out.taken >= before.out.taken && ours.out.taken <= ours.out.messages);
	check(ours.out.consumed >= before.out.consumed && ours.out.consumed <= ours.out.frames);
	free(exact);
	return !fault;
}

static bool
greet(const struct fuzz_step *step)
{
	const size_t size = HELLO_SIZE - step->a % HELLO_SIZE;
	uint8_t hello[HELLO_SIZE], *exact = malloc(size);
	uint32_t limit = MAX_MESSAGE;

	check(exact);
	hello_encode(hello, step->x);
	fuzz_edit(hello, sizeof(hello), step);

	const char *fault = hello_accept(memcpy(exact, hello, size), size, &limit);

	check(fault ? limit == MAX_MESSAGE : limit >= FRAME_SIZE && limit <= MAX_MESSAGE);
	free(exact);
	return !fault;
}

static bool
run(const void *input, size_t count)
{
	const struct fuzz_step *steps = input;
	bool went_well = true;

	ours = theirs = (struct flows){ .max_message = MAX_MESSAGE };
	memset(body, 0, sizeof(body));
	kind = length = header_change = 0;
	for (const struct fuzz_step *step = steps; step < steps + count; step++) {
		switch (step->op % OPS) {
		case BUILD:
			build(step);
			break;
		case EDIT_BODY:
			fuzz_edit(body, length, step);
			break;
		case EDIT_HEADER:
			fuzz_edit(&header_change, sizeof(header_change), step);
			break;
		case RESIZE:
			length = step->x % (FRAME_SIZE + 1);
			break;
		case DELIVER:
			for (int n = 0; n <= step->a; n++)
				went_well &= deliver();
			break;
		case CONSUME:
			ours.in.consumed = ours.in.frames;
			frame_header(&ours, FRAME_BATCH, step->a);
			theirs.in.consumed = ours.out.frames;
			theirs.in.taken = ours.out.messages;
			break;
		default:
			went_well &= greet(step);
		}
	}
	return went_well;
}

static void
start(void)
{
	for (int first = FRAME_MESSAGE; first <= FRAME_GAP; first++) {
		SEED_STEP(HELLO, .x = FRAME_SIZE);
		for (int next = first; next <= FRAME_GAP; next++) {
			SEED_STEP(BUILD, next, .x = FRAME_SIZE + (next == FRAME_LARGE),
				  .y = 0x0901ff0211);
			SEED_STEP(EDIT_BODY, .b = 3 | FUZZ_LITTLE_ENDIAN);
			SEED_STEP(EDIT_HEADER, .b = 2 | FUZZ_LITTLE_ENDIAN);
			SEED_STEP(DELIVER, next == first ? FRAME_WINDOW - 1 : 0);
			SEED_STEP(CONSUME, 5);
		}
		SEED_STEP(BUILD, FRAME_CLOSE);
		SEED_STEP(RESIZE);
		SEED_STEP(DELIVER);
		SEED_STEP(BUILD, FRAME_CREDIT);
		SEED_STEP(DELIVER);
		fuzz_end_seed();
	}
}

const struct fuzz_target fuzz_target = { sizeof(struct fuzz_step), start, run };
