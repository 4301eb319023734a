/* SPDX-License-Identifier: BSD-3-Clause */
#include "traffic.h"

#include <string.h>
#include <sys/param.h>

#define MAX_LENGTH_BITS 19
#define GUARD 8 /* bytes on each side of a buffer that must stay BLANK */
#define BLANK 0xa5
#define INLINE_BYTES 64

/* Every message is a stretch of this. */
static uint64_t noise[MIB / sizeof(uint64_t)];

void
traffic_init(void)
{
	uint64_t state = 0;

	for (size_t i = 0; i < sizeof(noise) / sizeof(*noise); i++)
		noise[i] = draw(&state);
}

static bool
is_atomic(const struct step *step)
{
	return step->opcode == PLV_WR_COMPARE_SWAP || step->opcode == PLV_WR_FETCH_ADD;
}

static bool
fetches(const struct step *step)
{
	return step->opcode == PLV_WR_READ || is_atomic(step);
}

static bool
takes_receive(const struct step *step)
{
	return step->opcode != PLV_WR_WRITE && !fetches(step);
}

static uint64_t
old_word(const struct step *step)
{
	uint64_t word;

	memcpy(&word, step->data, sizeof(word));
	return word;
}

/* Lengths have every order of magnitude, the small ones more often. */
static struct step
draw_step(uint64_t *seed, uint32_t after)
{
	unsigned int first = draw(seed) % MAX_LENGTH_BITS, second = draw(seed) % MAX_LENGTH_BITS;
	struct step step = { .opcode = draw(seed) % (PLV_WR_FETCH_ADD + 1) };

	step.length = 1 + draw(seed) % (2u << MIN(first, second));
	step.offset = after + GUARD + draw(seed) % 64;
	step.imm = (uint32_t)draw(seed);
	if (is_atomic(&step)) {
		step.length = sizeof(uint64_t);
		step.offset = roundup(step.offset, sizeof(uint64_t));
	}
	step.data = (const uint8_t *)noise + draw(seed) % (sizeof(noise) - step.length);
	if (draw(seed) % 2)
		step.flags |= PLV_SEND_SIGNALED;
	if (draw(seed) % 2 && !fetches(&step) && step.length <= INLINE_BYTES)
		step.flags |= PLV_SEND_INLINE;
	return step;
}

static void
draw_plan(struct plan *plan, uint64_t seed)
{
	unsigned int wanted = 1 + draw(&seed) % MAX_STEPS;
	uint32_t used = 0;

	plan->count = plan->next = 0;
	while (plan->count < wanted) {
		struct step step = draw_step(&seed, used);

		used = step.offset + step.length + GUARD;
		if (used > HALF)
			break;
		plan->steps[plan->count++] = step;
	}
	plan->steps[plan->count - 1].flags |= PLV_SEND_SIGNALED;
}

static void
lay_out(uint8_t *half, const struct step *step, bool is_source)
{
	memset(half + step->offset - GUARD, BLANK, step->length + 2 * GUARD);
	if (is_source)
		memcpy(half + step->offset, step->data, step->length);
}

unsigned int
traffic_prepare(struct connection *c, uint64_t own_seed, uint64_t peer_seed)
{
	unsigned int completions = 0;

	draw_plan(&c->out, own_seed);
	draw_plan(&c->in, peer_seed);
	for (unsigned int i = 0; i < c->out.count; i++) {
		const struct step *step = &c->out.steps[i];

		lay_out(c->memory, step, !fetches(step));
		completions += !!(step->flags & PLV_SEND_SIGNALED);
	}
	for (unsigned int i = 0; i < c->in.count; i++) {
		const struct step *step = &c->in.steps[i];
		struct plv_sge sge = { (uintptr_t)c->memory + HALF + step->offset, step->length,
				       plv_mr_lkey(c->mr) };
		struct plv_recv_wr wr = { .wr_id = i, .sg_list = &sge, .num_sge = 1 };

		lay_out(c->memory + HALF, step, fetches(step));
		if (!takes_receive(step))
			continue;
		require(plv_post_recv(c->qp, &wr, 1) == 1, "no receive: %s", plv_last_error());
		completions++;
	}
	return completions;
}

void
traffic_post(struct connection *c)
{
	struct plv_send_wr wrs[MAX_STEPS];
	struct plv_sge sges[MAX_STEPS][2];

	for (unsigned int i = 0; i < c->out.count; i++) {
		const struct step *step = &c->out.steps[i];
		uint64_t addr = (uintptr_t)c->memory + step->offset;
		uint32_t tail = fetches(step) || step->imm % 4 ? 0 : step->imm % step->length;
		uint32_t head = step->length - tail;

		sges[i][0] = (struct plv_sge){ addr, head, plv_mr_lkey(c->mr) };
		sges[i][1] = (struct plv_sge){ addr + head, tail, plv_mr_lkey(c->mr) };
		wrs[i] = (struct plv_send_wr){
			.wr_id = i,
			.sg_list = sges[i],
			.opcode = step->opcode,
			.num_sge = tail ? 2 : 1,
			.flags = step->flags,
			.imm = step->imm,
			.remote_addr = c->peer.addr + HALF + step->offset,
			.rkey = c->peer.rkey,
			.compare_add =
				step->opcode == PLV_WR_COMPARE_SWAP ? old_word(step) : step->imm,
			.swap = is_atomic(step) ? old_word(step) + step->imm : 0,
		};
	}
	require(plv_post_send(c->qp, wrs, c->out.count) == (int)c->out.count,
		"a post stopped short: %s", plv_last_error());
}

void
traffic_complete(const struct plv_wc *wc)
{
	struct connection *c = wc->qp_context;
	bool received = wc->opcode & PLV_WC_RECV;
	struct plan *plan = received ? &c->in : &c->out;
	const struct step *step;

	require(wc->status == PLV_WC_SUCCESS, "a request of QP %u ended with %s", wc->qp_num,
		plv_wc_status_name(wc->status));
	do {
		require(plan->next < plan->count, "QP %u has a completion too many", wc->qp_num);
		step = &plan->steps[plan->next++];
	} while (received ? !takes_receive(step) : !(step->flags & PLV_SEND_SIGNALED));
	require(wc->wr_id == plan->next - 1, "QP %u completed out of order", wc->qp_num);
	if (received)
		require(wc->byte_len == step->length &&
				(step->opcode == PLV_WR_SEND || wc->imm == step->imm),
			"a receive of QP %u has a wrong length or immediate", wc->qp_num);
}

static void
check_holds(const uint8_t *half, const struct step *step, const void *expected)
{
	const uint8_t *at = half + step->offset;

	require(memcmp(at, expected, step->length) == 0, "wrong data after opcode %u of %u bytes",
		step->opcode, step->length);
	for (int i = 0; i < GUARD; i++)
		require(at[-1 - i] == BLANK && at[step->length + i] == BLANK,
			"opcode %u of %u bytes wrote outside its buffer", step->opcode,
			step->length);
}

void
traffic_verify(const struct connection *c, struct totals *totals)
{
	for (unsigned int i = 0; i < c->out.count; i++) {
		const struct step *step = &c->out.steps[i];

		check_holds(c->memory, step, step->data);
		totals->messages++;
		totals->bytes += step->length;
	}
	for (unsigned int i = 0; i < c->in.count; i++) {
		const struct step *step = &c->in.steps[i];
		uint64_t sum = is_atomic(step) ? old_word(step) + step->imm : 0;

		check_holds(c->memory + HALF, step, is_atomic(step) ? (void *)&sum : step->data);
	}
}
