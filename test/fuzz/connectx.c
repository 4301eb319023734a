/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The ConnectX model's commands, descriptors and registers, which a guest writes. Each input gets
 * a running function with a QP of each kind. Its script makes correct requests, and edits them.
 */
#include "fuzz.h"
#include "unit/mlx5/rig.h"

#define LENGTH 40
#define FAST_START 0x7000000
#define DATA_PAGES 2

/* The first step's `op` says in bit 0 whether writes to BAR0 trap. Edits start at byte x. */
enum op {
	EDIT,	 /* the command or WQE before it, too */
	COMMAND, /* an enum template */
	WQE,	 /* an enum request */
	RECEIVE, /* on QP `a` */
	POKE,	 /* edit page `a` */
	WRITE,	 /* y to offset x of BAR0, or with b of the UAR */
	WAIT,	 /* x milliseconds */
	OPS,
};

enum qp {
	RC, /* connected to itself */
	UD,
	DCI,
	SRQ,
	DCT,
	QPS,
};

enum template {
	NEW_KEY,
	NEW_CQ,
	NEW_QP,
	ARM_SRQ,
	QUERY,
	STOP,
	RESET,
	TO_INIT,
	TO_RTR,
	TO_RTS,
	DRAIN_DCT,
	DESTROY_QP,
	DESTROY_KEY,
	BARE, /* of opcode x, with `c` words of zeroes */
	TEMPLATES,
};

enum request {
	REGISTER_PAGES,
	REGISTER_PIECES,
	WRITE_PAGES,
	READ_PIECES,
	ADD,
	SEND,
	SEND_INLINE,
	SEND_INV,
	DATAGRAM,
	DC_SEND,
	DC_WRITE,
	REQUESTS,
};

static struct run {
	struct rig *rig;
	struct rig_qp qps[QPS], spare;
	uint32_t pages_key, pieces_key;
	uint8_t *data;
	struct command commands[BARE];
	unsigned int requests;
} now;

static void
make_commands(struct rig *rig)
{
	const struct rig_qp *rc = &now.qps[RC];
	struct command *all = now.commands;
	struct rig_cq cq;

	all[NEW_KEY] = rig_describe_key(rig, CX_KEY_PAGES);
	all[NEW_CQ] = rig_describe_cq(rig, &cq);
	all[NEW_QP] = rig_describe_qp(rig, &now.spare, CX_QP_RC);
	all[ARM_SRQ] = command_of(CX_CMD_MODIFY_RMP, CX_LONG_SIZE, now.qps[SRQ].number);
	cx_set(all[ARM_SRQ].in, CX_WQ_OLD_STATE, CX_WQ_READY);
	cx_set(all[ARM_SRQ].in, CX_SRQ_CHANGE_LIMIT, 1);
	cx_set(all[ARM_SRQ].in, CX_WQ_DATA + CX_WQC_STATE, CX_WQ_READY);
	cx_set(all[ARM_SRQ].in, CX_WQ_DATA + CX_WQC_LIMIT, 1);
	all[QUERY] = command_of(CX_CMD_QUERY_QP, CX_SHORT_SIZE, rc->number);
	all[STOP] = command_of(CX_CMD_2ERR_QP, CX_SHORT_SIZE, rc->number);
	all[RESET] = command_of(CX_CMD_2RST_QP, CX_SHORT_SIZE, rc->number);
	for (int i = 0; i <= TO_RTS - TO_INIT; i++)
		all[TO_INIT + i] = rig_describe_move(rig, CX_CMD_RST2INIT_QP + i, rc, rc->number);
	all[DRAIN_DCT] = command_of(CX_CMD_DRAIN_DCT, CX_SHORT_SIZE, now.qps[DCT].number);
	all[DESTROY_QP] = command_of(CX_CMD_DESTROY_QP, CX_SHORT_SIZE, rc->number);
	all[DESTROY_KEY] = command_of(CX_CMD_DESTROY_MKEY, CX_SHORT_SIZE, now.pages_key >> 8);
}

static void
set_up(bool traps)
{
	struct rig *rig = rig_open(&(void *){ &traps });
	struct command pages = rig_describe_key(rig, CX_KEY_PAGES);
	struct command pieces = rig_describe_key(rig, CX_KEY_INDIRECT);

	now = (struct run){ .rig = rig, .data = rig_alloc(rig, DATA_PAGES) };
	now.pages_key = rig_run(rig, &pages) << 8;
	now.pieces_key = rig_run(rig, &pieces) << 8;
	now.qps[RC] = rig_loop(rig);
	now.qps[UD] = rig_qp(rig, CX_QP_UD);
	now.qps[DCI] = rig_qp(rig, CX_QP_DCI);
	now.qps[SRQ] = rig_srq(rig);
	now.qps[DCT] = rig_dct(rig, &now.qps[SRQ]);
	rig_connect(rig, &now.qps[UD], 0);
	rig_connect(rig, &now.qps[DCI], 0);
	make_commands(rig);
	fuzz_guard(rig->memory + rig->used, CX_PAGE_SIZE);
}

static struct wqe
registration(struct rig *rig, const struct rig_qp *qp, bool of_pages)
{
	const struct cx_pointer pieces[4] = { rig_pointer(rig, now.data + 500, LENGTH / 2),
					      rig_pointer(rig, now.data, LENGTH / 2) };
	const rte_be64_t pages[8] = { rte_cpu_to_be_64(rig_iova(rig, now.data) | CX_PAGE_RIGHTS) };
	struct wqe wqe = umr_of(qp, of_pages ? now.pages_key : now.pieces_key, CX_UMR_INLINE,
				RIG_REGISTRATION, FAST_START, LENGTH);

	wqe_add(&wqe, of_pages ? (const void *)pages : pieces, CX_BLOCK_SIZE);
	return wqe;
}

static struct wqe
request_of(struct rig *rig, const struct rig_qp *qp, enum request request)
{
	static const uint8_t opcodes[] = {
		[WRITE_PAGES] = CX_OP_WRITE, [READ_PIECES] = CX_OP_READ,
		[ADD] = CX_OP_FETCH_ADD,     [SEND] = CX_OP_SEND_IMM,
		[SEND_INLINE] = CX_OP_SEND,  [SEND_INV] = CX_OP_SEND_INV,
		[DATAGRAM] = CX_OP_SEND,     [DC_SEND] = CX_OP_SEND,
		[DC_WRITE] = CX_OP_WRITE,
	};
	const rte_be32_t inline_data[5] = { RTE_BE32(CX_INLINE | 16) };
	struct wqe wqe = wqe_of(qp, opcodes[request]);

	if (request <= REGISTER_PIECES)
		return registration(rig, qp, request == REGISTER_PAGES);
	if (request == SEND_INV)
		wqe.control.imm = rte_cpu_to_be_32(now.pages_key);
	if (request == DATAGRAM)
		wqe_add_av(rig, &wqe, qp->number, (uint64_t)RIG_QKEY << 32);
	if (request >= DC_SEND)
		wqe_add_av(rig, &wqe, now.qps[DCT].number, RIG_DC_KEY);
	if (request == WRITE_PAGES || request == READ_PIECES)
		wqe_add_remote(&wqe, FAST_START,
			       request == WRITE_PAGES ? now.pages_key : now.pieces_key);
	if (request == ADD || request == DC_WRITE)
		wqe_add_remote(&wqe, rig_iova(rig, now.data), rig->key);
	if (request == ADD)
		wqe_add(&wqe, &(struct cx_operands){ 0 }, sizeof(struct cx_operands));
	if (request == SEND_INLINE)
		wqe_add(&wqe, inline_data, sizeof(inline_data));
	else
		wqe_add_data(rig, &wqe, now.data + CX_PAGE_SIZE, request == ADD ? 8 : LENGTH);
	return wqe;
}

static void
edit(void *bytes, size_t size, const struct fuzz_step *step)
{
	fuzz_edit((uint8_t *)bytes + step->x % size, size - step->x % size, step);
}

/* With this step and the EDITs that follow it. */
static void
edit_all(void *bytes, size_t size, const struct fuzz_step *step, const struct fuzz_step *end)
{
	do
		edit(bytes, size, step);
	while (++step != end && step->op % OPS == EDIT);
}

static void
send_command(struct rig *rig, const struct fuzz_step *step, const struct fuzz_step *end)
{
	const enum template template = step->a % TEMPLATES;
	struct command command =
		template == BARE ? command_of((uint16_t)step->x, CX_SHORT_SIZE + step->c * 8u, 0)
				 : now.commands[template];

	edit_all(command.in, command.in_length, step, end);
	rig_load(rig, &command);
	rig_write32(rig, CX_REG_COMMAND_DOORBELL, 1);
}

static void
send_request(struct rig *rig, const struct fuzz_step *step, const struct fuzz_step *end)
{
	const enum request request = step->a % REQUESTS;
	struct rig_qp *qp = &now.qps[request >= DC_SEND ? DCI : request == DATAGRAM ? UD : RC];
	struct wqe wqe = request_of(rig, qp, request);

	edit_all(wqe.bytes, wqe.length, step, end);
	rig_post(rig, qp, &wqe);
	now.requests++;
}

static void
post_receive(struct rig *rig, enum qp which)
{
	struct rig_qp *qp = &now.qps[which];

	if (which < DCI)
		rig_post_receive(rig, qp, now.data, PLV_GRH_SIZE + LENGTH);
	else if (which == SRQ)
		rig_post_shared(rig, qp, qp->receive_pi % RIG_DEPTH,
				(qp->receive_pi + 1) % RIG_DEPTH, now.data);
}

static void
perform(struct rig *rig, const struct fuzz_step *step, const struct fuzz_step *end)
{
	const enum op op = step->op % OPS;

	if (op == COMMAND)
		send_command(rig, step, end);
	else if (op == WQE)
		send_request(rig, step, end);
	else if (op == RECEIVE)
		post_receive(rig, step->a % QPS);
	else if (op == POKE)
		edit(rig->memory + (size_t)step->a * CX_PAGE_SIZE % rig->used, CX_PAGE_SIZE, step);
	else if (op == WRITE && step->b)
		rig_write_uar(rig, step->x % CX_PAGE_SIZE & ~7u, &step->y, sizeof(step->y));
	else if (op == WRITE && rig->host.traps)
		emu_bar_write(rig->emu, step->x, step->y, step->c & 1 ? 4 : 8);
	else if (op == WAIT)
		fuzz_now += step->x % (1u << 14) * PLV_MS;
	rig_settle(rig);
}

static unsigned int
count_successes(void)
{
	unsigned int count = 0;

	for (enum qp qp = RC; qp <= DCI; qp++)
		for (uint32_t i = 0; i < RIG_DEPTH; i++)
			count += now.qps[qp].cq.entries[i].kind_owner >> CX_CQE_KIND_SHIFT ==
				 CX_CQE_SENT;
	return count;
}

static bool
run(const void *input, size_t count)
{
	const struct fuzz_step *steps = input;

	set_up(steps->op & 1);

	struct rig *rig = now.rig;

	for (size_t i = 1; i < count; i++)
		perform(rig, &steps[i], &steps[count]);

	const bool went_well = !emu_stats(rig->emu)->faults && count_successes() == now.requests;

	emu_reset(rig->emu);
	rig_settle(rig);
	fuzz_check_guard(rig->memory + rig->used, CX_PAGE_SIZE);
	rig->expected_faults = emu_stats(rig->emu)->faults;
	/* The device under the model closes only if every object has gone. */
	rig_close(rig);
	return went_well;
}

static void
make_seed(uint8_t traps, enum request first, enum request end, enum template commands)
{
	SEED_STEP(traps);
	for (int i = 0; i < 3; i++)
		SEED_STEP(RECEIVE, RC);
	SEED_STEP(RECEIVE, UD);
	SEED_STEP(RECEIVE, SRQ);
	SEED_STEP(POKE);
	for (enum request request = first; request < end; request++) {
		SEED_STEP(WQE, request);
		SEED_STEP(EDIT);
	}
	SEED_STEP(WAIT);
	for (enum template template = NEW_KEY; template <commands; template ++)
		SEED_STEP(COMMAND, template);
	SEED_STEP(COMMAND, BARE, .x = CX_CMD_QUERY_VPORT_STATE);
	SEED_STEP(EDIT);
	fuzz_end_seed();
}

static void
start(void)
{
	for (uint8_t traps = 0; traps < 2; traps++) {
		make_seed(traps, REGISTER_PAGES, DATAGRAM, STOP);
		make_seed(traps, DATAGRAM, REQUESTS, BARE);
	}
}

const struct fuzz_target fuzz_target = { sizeof(struct fuzz_step), start, run };
