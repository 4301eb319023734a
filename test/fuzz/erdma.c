/* SPDX-License-Identifier: BSD-3-Clause */
/* Completions, events and answers to commands, as the PMD reads them from a model that lies. */
#include "adapter.h"
#include "erdma/objects.h"
#include "ledger.h"
#include "unit/erdma/rig.h"

#define AREA (4 * LEDGER_PAGE)
#define HISTORY 16
#define MAX_LIES 16
#define START_UP 15 /* one first step in sixteen, as opening an adapter is slow */

/* Bit 0 of `a` is the end. The first step: `op` is START_UP or not, `a` the kind of QP. */
enum op {
	EDIT, /* the next entry that the model writes, or the one a / 2 later */
	RUN,
	SEND,
	RECEIVE,
	POLL,
	DROP,	/* as EDIT */
	REPLAY, /* a recent completion, edited, x more times */
	EVENT,	/* of type x, edited; with bit 1 of `a`, on the completion EQ */
	ARM,
	FAIL,
	OPS,
};

static const char *const names[2] = { "emu,personality=iwarp,cmd_timeout_ms=1",
				      "emu,personality=roce,cmd_timeout_ms=1" };
static struct adapter {
	struct rig rig;
	struct emu *emu;
	struct ledger ends[2];
} adapters[2], *adapter;

static struct {
	bool are_for_commands;
	struct {
		const struct fuzz_step *step;
		uint32_t entry;
	} lies[MAX_LIES];
	struct erdma_cqe history[HISTORY];
	uint32_t lie_count, entries;
	bool has_lied;
	bool approves_all;
} liar;

static void
edit(void *entry, size_t size, const struct fuzz_step *step)
{
	liar.has_lied |= step->y || step->b & FUZZ_SET;
	fuzz_edit(entry, size, step);
}

WRAP(void, emu_cq_push, (struct emu * emu, struct emu_cq *cq, const void *entry, bool solicited))
{
	struct erdma_cqe cqe;
	bool is_lost = false;

	memcpy(&cqe, entry, sizeof(cqe));
	if ((cq == &emu_erdma(emu)->now.command_cq) == liar.are_for_commands) {
		liar.history[liar.entries % HISTORY] = cqe;
		for (uint32_t i = 0; i < liar.lie_count; i++) {
			if (liar.lies[i].entry != liar.entries)
				continue;
			is_lost |= liar.lies[i].step->op % OPS == DROP;
			edit(&cqe, sizeof(cqe), liar.lies[i].step);
		}
		liar.entries++;
	}
	liar.has_lied |= is_lost;
	if (liar.approves_all)
		cqe.header &= ~RTE_BE32(ERDMA_CQE_STATUS);
	/* An entry that is not new is merely late, and the ring would never recover. */
	cqe.header &= ~RTE_BE32(ERDMA_CQE_OWNER);
	if (!is_lost)
		__real_emu_cq_push(emu, cq, &cqe, solicited);
}

static void
plan_lie(const struct fuzz_step *step)
{
	if (liar.lie_count == MAX_LIES)
		return;
	liar.lies[liar.lie_count].step = step;
	liar.lies[liar.lie_count++].entry = liar.entries + step->a / 2;
}

static void
replay(const struct ledger *end, const struct fuzz_step *step)
{
	struct emu_cq *cq = emu_find_cq(adapter->emu, erdma_cq_of(end->cq)->number);
	struct erdma_cqe cqe = liar.history[(liar.entries - 1 - step->a / 2) % HISTORY];

	liar.has_lied = true;
	for (uint32_t i = 0; i <= step->x % (2 * ERDMA_MIN_CQ_DEPTH); i++) {
		edit(&cqe, sizeof(cqe), step);
		cqe.header &= ~RTE_BE32(ERDMA_CQE_OWNER);
		__real_emu_cq_push(adapter->emu, cq, &cqe, true);
	}
}

static void
forge_event(const struct ledger *end, const struct fuzz_step *step)
{
	const uint32_t cqn = erdma_cq_of(end->cq)->number, type = step->x % (ERDMA_EVENT_OTHER + 2);
	struct emu_eq *eq = step->a & 2 ? &emu_erdma(adapter->emu)->now.eqs[1]
					: &emu_erdma(adapter->emu)->now.aeq;
	struct erdma_eqe entry = {
		.header = rte_cpu_to_le_32(step->a & 2 ? cqn : ERDMA_PUT(ERDMA_AEQE_TYPE, type)),
		.data = rte_cpu_to_le_32(type == ERDMA_EVENT_CQ_ERROR ? cqn : plv_qp_num(end->qp)),
	};

	edit(&entry, sizeof(entry), step);
	liar.has_lied |= !(step->a & 2);
	entry.header &= ~RTE_LE32(ERDMA_EQE_OWNER);
	entry.header |= emu_ring_owner(&eq->ring, eq->pi) ? RTE_LE32(ERDMA_EQE_OWNER) : 0;
	memcpy(emu_ring_entry(adapter->emu, &eq->ring, eq->pi++), &entry, sizeof(entry));
}

/* Events and firings name objects that exist, and of the right kind. */
static void
take_events(void)
{
	const struct ledger *a = &adapter->ends[0], *b = &adapter->ends[1];
	struct plv_event event;
	struct plv_cq *cq;

	must(plv_poller_progress(a->poller));
	while (plv_poller_next_cq(a->poller, &cq) == 1)
		check(cq == a->cq || cq == b->cq);
	while (plv_device_next_event(adapter->rig.dev, &event) == 1)
		check(event.type == PLV_EVENT_CQ_ERR ? event.cq == a->cq || event.cq == b->cq
						     : event.qp == a->qp || event.qp == b->qp);
}

static void
perform(const struct fuzz_step *step)
{
	struct ledger *end = &adapter->ends[step->a & 1];

	switch (step->op % OPS) {
	case RUN:
		for (uint32_t i = 0; i <= step->x % 4; i++)
			adapter_run();
		break;
	case SEND:
		ledger_send(end, step);
		break;
	case RECEIVE:
		ledger_receive(end, step->x);
		break;
	case POLL:
		ledger_poll(end);
		take_events();
		break;
	case REPLAY:
		replay(end, step);
		break;
	case EVENT:
		forge_event(end, step);
		break;
	case ARM:
		explained(plv_cq_arm(end->cq, step->b & (PLV_ARM_SOLICITED | PLV_ARM_PAST_OLDEST)));
		break;
	case FAIL:
		must(plv_qp_modify(end->qp, PLV_SIZED(plv_qp_attr, .state = PLV_QPS_ERR),
				   PLV_QP_STATE));
		break;
	default:
		plan_lie(step);
	}
}

static bool
run_traffic(const struct fuzz_step *steps, size_t count)
{
	adapter = &adapters[steps->a % 3 != 0];

	struct erdma_device *dev = erdma_device_of(adapter->rig.dev);
	struct ledger *a = &adapter->ends[0], *b = &adapter->ends[1];

	dev->qps.next = dev->qps.first;
	dev->cqs.next = dev->cqs.first;
	ledger_begin(a, b, steps->a % 3 == 2 ? PLV_QPT_UD : PLV_QPT_RC, 0);
	ledger_connect(a, b, 1024, 0, 4);
	for (size_t i = 1; i < count; i++)
		perform(&steps[i]);
	while (adapter_run())
		continue;
	ledger_poll(a);
	take_events();

	bool went_well = a->successes && !a->failures;

	liar.lie_count = 0;
	if (!liar.has_lied) {
		ledger_flush(a);
		ledger_flush(b);
	}
	ledger_end(a);
	ledger_end(b);
	return went_well;
}

/* Whatever the adapter answers, a call works or says why not, and all can be closed again. */
static bool
use_briefly(struct plv_device *dev)
{
	static uint8_t memory[3 * LEDGER_PAGE];
	struct plv_counter counters[4];
	struct plv_endpoint record;
	struct plv_poller *poller = NULL;
	struct plv_pd *pd = NULL;
	struct plv_mr *mr = NULL;
	struct plv_cq *cq = NULL;
	struct plv_qp *qp = NULL;
	bool works =
		explained(plv_poller_create(dev, NULL, &poller)) == 0 &&
		explained(plv_pd_create(dev, &pd)) == 0 &&
		explained(plv_mr_reg(pd, memory, sizeof(memory), RIG_RIGHTS, &mr)) == 0 &&
		explained(plv_cq_create(poller, NULL, &cq)) == 0 &&
		explained(plv_qp_create(pd, PLV_SIZED(plv_qp_init, .send_cq = cq), &qp)) == 0 &&
		explained(plv_qp_export(qp, &record)) == 0 &&
		explained(plv_qp_connect(qp, &record)) == 0 &&
		explained(plv_post_recv(qp, &(struct plv_recv_wr){ 0 }, 1)) == 1 &&
		explained(plv_post_send(qp, &(struct plv_send_wr){ .opcode = PLV_WR_SEND }, 1)) ==
			1 &&
		explained(plv_cq_arm(cq, 0)) == 0 &&
		explained(plv_qp_query(qp, PLV_SIZED(plv_qp_attr), NULL)) == 0 &&
		explained(plv_device_counters(dev, counters, RTE_DIM(counters))) > 0;

	/* The model holds what it was said to have refused, and lacks the opposite. */
	liar.lie_count = 0;
	liar.approves_all = true;
	must(plv_qp_destroy(qp));
	must(plv_cq_destroy(cq));
	must(plv_mr_dereg(mr));
	must(plv_pd_destroy(pd));
	must(plv_poller_destroy(poller));
	must(plv_device_close(dev));
	return works;
}

static bool
run(const void *input, size_t count)
{
	const struct fuzz_step *steps = input;
	struct plv_device *dev;

	memset(&liar, 0, sizeof(liar));
	if (steps->op % (START_UP + 1) != START_UP)
		return run_traffic(steps, count);
	liar.are_for_commands = true;
	for (size_t i = 1; i < count; i++)
		plan_lie(&steps[i]);
	return explained(plv_device_open(names[steps->a & 1], &dev)) == 0 && use_briefly(dev);
}

static void
make_seed(uint8_t kind, uint8_t opcode)
{
	SEED_STEP(0, kind);
	SEED_STEP(ARM, 1);
	if (opcode == PLV_WR_SEND_INV) {
		SEED_SEND(SEND, 1, PLV_WR_REG_MR, 0);
		SEED_STEP(RUN, .x = 3);
	}
	SEED_SEND(SEND, 0, opcode, 100);
	SEED_STEP(SEND, 0, PLV_WR_SEND, PLV_SEND_SIGNALED | PLV_SEND_INLINE, 8);
	SEED_SEND(SEND, 0, PLV_WR_SEND, 8);
	for (int i = 0; i < 4; i++)
		SEED_STEP(EDIT, 2 * i);
	SEED_STEP(RUN, .x = 3);
	SEED_STEP(EVENT, 2);
	SEED_STEP(POLL, 0);
	SEED_STEP(RECEIVE, 1, .x = 50);
	SEED_STEP(opcode % 2 ? REPLAY : POLL, 1);
	if (opcode % 3 == 0)
		SEED_STEP(EVENT, 1, .x = opcode);
	SEED_STEP(POLL, 1);
	fuzz_end_seed();
}

static void
start(void)
{
	for (int i = 0; i < 2; i++) {
		struct rig *rig = &adapters[i].rig;

		rig_open(rig, names[i]);
		adapters[i].emu = adapter_latest;
		for (struct ledger *end = adapters[i].ends; end < adapters[i].ends + 2; end++) {
			ledger_open(end, rig->dev, rig->poller,
				    aligned_alloc(LEDGER_PAGE, LEDGER_MEMORY(AREA)), AREA);
			end->trusts_adapter = true;
		}
		for (int opcode = 0; opcode <= PLV_WR_SEND_INV; opcode++)
			if (opcode != PLV_WR_LOCAL_INV)
				make_seed(i, opcode);
		make_seed(2, PLV_WR_SEND + i);
		SEED_STEP(START_UP, i);
		for (uint8_t entry = 0; entry < 8; entry++)
			SEED_STEP(EDIT, 2 * entry, 2, 8 + entry % 4 * 4);
		fuzz_end_seed();
	}
}

const struct fuzz_target fuzz_target = { sizeof(struct fuzz_step), start, run };
