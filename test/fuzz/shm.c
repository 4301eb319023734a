/* SPDX-License-Identifier: BSD-3-Clause */
/* shm's rings: two devices make the traffic, and the script writes into the lanes between them. */
#include "ledger.h"
#include "support/poller.h"
#include "unit/shm/ends.h"

#define AREA (3 * SHM_FRAGMENT)
#define MAX_ROUNDS 1000

/*
 * Bit 0 of `a` is the end that acts or reads, bit 1 is for its responses in place of its
 * requests, and the other bits count slots from the next that it will read.
 */
enum op {
	EDIT,
	RUN,
	SEND,
	RECEIVE,
	FORGE,	   /* publish a copy of the slot that lies b before, with its PSN raised by y */
	EDIT_LANE, /* its header, or with x odd the ring's `consumed` */
	WAIT,	   /* x microseconds */
	OPS,
};

/* The first step: `op` is one of these, and bit n of `a` gives end n plv_mem_alloc() memory. */
static const enum plv_qp_type types[] = { PLV_QPT_RC, PLV_QPT_UC, PLV_QPT_UD, PLV_QPT_DCI };

static struct end devices[2];
static struct ledger all_ends[2][2], *ends[2];

static bool
run_round(void)
{
	fuzz_now += PLV_US;
	return plv_poller_progress(ends[0]->poller) + plv_poller_progress(ends[1]->poller) > 0;
}

/* Returns whether anything has changed. */
static bool
tamper(const struct fuzz_step *step)
{
	const bool is_response = step->a & 2;
	struct shm_link *reader =
		LIST_FIRST(&((struct shm_poller *)ends[step->a & 1]->poller)->links);
	struct shm_link *writer =
		LIST_FIRST(&((struct shm_poller *)ends[~step->a & 1]->poller)->links);
	struct shm_link *owner = is_response ? reader : writer;
	struct shm_lane *lane = owner ? owner->out : NULL;

	if (!lane)
		return false;

	struct shm_ring *ring = is_response ? &lane->responses : &lane->requests;
	uint32_t next = !reader	      ? 0
			: is_response ? reader->responses_taken
				      : reader->requests_taken;
	uint32_t position = next + step->a / 4;
	struct shm_slot *slot = &ring->slots[position % SHM_SLOTS];

	if (step->op % OPS == FORGE) {
		slot->body = ring->slots[(position - 1 - step->b) % SHM_SLOTS].body;
		slot->body.psn += step->y;
		plv_store(&slot->stamp, position + 1);
		return true;
	}
	if (step->op % OPS == EDIT)
		fuzz_edit(slot, sizeof(*slot), step);
	else if (step->x & 1)
		fuzz_edit((void *)&ring->consumed, sizeof(ring->consumed), step);
	else
		fuzz_edit(lane, offsetof(struct shm_lane, broken) + sizeof(lane->broken), step);
	return step->y || step->b & FUZZ_SET;
}

static bool
perform(const struct fuzz_step *step)
{
	struct ledger *end = ends[step->a & 1];

	switch (step->op % OPS) {
	case RUN:
		ledger_poll(end);
		break;
	case SEND:
		ledger_send(end, step);
		break;
	case RECEIVE:
		ledger_receive(end, step->x);
		break;
	case WAIT:
		fuzz_now += step->x % (1u << 18) * PLV_US;
		break;
	default:
		return tamper(step);
	}
	return false;
}

/* A spoilt ring may look like a stopped peer, for which requests wait. But nothing may spin. */
static void
fall_silent(void)
{
	for (int pause = 0; pause < 3; pause++) {
		for (int round = 0; run_round(); round++)
			check(round < MAX_ROUNDS);
		ledger_poll(ends[0]);
		ledger_poll(ends[1]);
		fuzz_now += PLV_SECOND;
	}
}

static bool
run(const void *input, size_t count)
{
	const struct fuzz_step *steps = input;
	bool is_spoilt = false;

	/* New pollers have new lanes. */
	for (int i = 0; i < 2; i++) {
		ends[i] = &all_ends[i][steps->a >> i & 1];
		((struct soft_device *)devices[i].dev)->next_qp_slot = 0;
		must(plv_poller_create(devices[i].dev, STEPPED_POLLER, &ends[i]->poller));
	}

	struct ledger *a = ends[0], *b = ends[1];

	ledger_begin(a, b, types[steps->op % RTE_DIM(types)], 0);
	ledger_connect(a, b, 4096, steps->x, 1 + steps->c % 4);
	for (size_t i = 1; i < count; i++)
		is_spoilt |= perform(&steps[i]);
	if (is_spoilt)
		fall_silent();
	else
		ledger_settle(a, b, run_round, &fuzz_now);

	bool went_well = ledger_went_well(a, b);

	ledger_flush(a);
	ledger_flush(b);
	ledger_end(a);
	ledger_end(b);
	must(plv_poller_destroy(a->poller));
	must(plv_poller_destroy(b->poller));
	return went_well;
}

static void
make_seed(uint8_t type, uint8_t memory, uint8_t opcode, uint32_t length)
{
	SEED_STEP(type, memory);
	if (opcode == PLV_WR_SEND_INV)
		SEED_SEND(SEND, 1, PLV_WR_REG_MR, 0);
	for (int i = 0; i < 2; i++) {
		SEED_SEND(SEND, 0, i && opcode == PLV_WR_SEND_INV ? PLV_WR_SEND : opcode, length);
		SEED_STEP(EDIT, 1, FUZZ_LITTLE_ENDIAN);
		SEED_STEP(EDIT, 5, FUZZ_LITTLE_ENDIAN);
		SEED_STEP(RUN, 1);
		SEED_STEP(EDIT, 2, FUZZ_LITTLE_ENDIAN);
		SEED_STEP(EDIT_LANE, 1, FUZZ_LITTLE_ENDIAN, .x = 1);
		SEED_STEP(RUN, 0);
		SEED_SEND(SEND, 1, PLV_WR_SEND, 8);
		SEED_STEP(EDIT, 0, FUZZ_LITTLE_ENDIAN);
		SEED_STEP(RECEIVE, 1, .x = AREA);
		SEED_STEP(WAIT, .x = 20);
	}
	fuzz_end_seed();
}

static void
start(void)
{
	for (int i = 0; i < 2; i++) {
		end_open(&devices[i], "shm", NULL);
		ledger_open(&all_ends[i][0], devices[i].dev, NULL,
			    aligned_alloc(LEDGER_PAGE, LEDGER_MEMORY(AREA)), AREA);
		ledger_open(&all_ends[i][1], devices[i].dev, NULL, devices[i].buffer, AREA);
	}
	for (size_t type = 0; type < RTE_DIM(types); type++) {
		uint8_t first = types[type] == PLV_QPT_UD ? PLV_WR_SEND : 0;
		uint8_t last = type == 0 || types[type] == PLV_QPT_DCI ? PLV_WR_FETCH_ADD
								       : PLV_WR_SEND_IMM;

		for (uint8_t opcode = first; opcode <= last; opcode++) {
			bool is_send = opcode == PLV_WR_SEND || opcode == PLV_WR_SEND_IMM;

			make_seed(type, 0, opcode, 12);
			make_seed(type, 0, opcode, is_send ? 3000 : SHM_FRAGMENT + 100);
			make_seed(type, opcode % 2 ? 3 : 1, opcode,
				  is_send ? 3000 : SHM_FRAGMENT + 100);
		}
	}
	make_seed(0, 0, PLV_WR_SEND_INV, 100);
}

const struct fuzz_target fuzz_target = { sizeof(struct fuzz_step), start, run };
