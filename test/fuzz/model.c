/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The adapter model's commands, descriptors, tables and registers. A session of a correct driver
 * is recorded once; a script then sends any of its commands and descriptors, edited, in any order.
 */
#include <sys/mman.h>

#include <sanitizer/asan_interface.h>

#include "emu/erdma/internal.h"
#include "fuzz.h"
#include "unit/emu/raw.h"

#define MAX_COMMANDS 64
#define MAX_ROUNDS 2000
#define DATA_PAGES 2
#define QPS 4
#define AH 3
#define LENGTH 100

/* The key of a region of each level of table, and of the other kinds. */
#define KEY(region) (((region) + 1) << 8 | 0x42)
enum region {
	LEVELS = 4,
	FAST = LEVELS,
	DMA,
};

/* The first step's `op` has the personality in bit 0, and in bit 1 whether doorbells trap. */
enum op {
	EDIT,	 /* what was queued last, before the model sees it */
	COMMAND, /* number `a`, edited */
	WQE,	 /* number `a` on QP x, edited */
	RQE,	 /* on QP x, edited */
	POKE,	 /* edit page `a`, from byte x on */
	WRITE,	 /* y to offset x of BAR0; with b, XORed with what doorbell `a` last got */
	ARM,	 /* the CQ of QP x, and the EQs */
	UNMAP,	 /* page `a` */
	WAIT,	 /* x milliseconds */
	OPS,
};

struct wqe {
	size_t size;
	union {
		uint8_t bytes[ERDMA_WQE_MAX_BLOCKS * ERDMA_BLOCK_SIZE];
		uint64_t header;
	};
};

static struct session {
	struct raw *raw;
	size_t pages;
	uint8_t *data, *guards[2];
	uint64_t *tables[LEVELS]; /* [0] has the pages, and each other points at the one before */
	struct raw_qp qps[QPS];
	union erdma_cmd commands[MAX_COMMANDS];
	uint32_t command_count, set_up_count;
	struct wqe wqes[ERDMA_OP_COUNT];
	uint32_t wqe_count;
} sessions[2], *session;

static bool is_recording;

/* Of one input. */
static struct run {
	struct raw_qp qps[QPS];
	void *queued;
	size_t queued_size;
	uint64_t commands_sent; /* a bit for each */
	uint32_t posted, completed, failed;
	bool is_wild; /* the model may have been told of work that the script has not counted */
} now;

WRAP(void, emu_bar_write, (struct emu * emu, uint64_t offset, uint64_t value, unsigned int size))
{
	if (is_recording && offset == ERDMA_REG_CMD_SQ_DOORBELL) {
		const union erdma_cmd *ring = session->raw->commands.entries;

		check(session->command_count < MAX_COMMANDS);
		session->commands[session->command_count++] =
			ring[(value - 1) % RAW_DEPTH / ERDMA_CMD_BLOCKS];
	}
	__real_emu_bar_write(emu, offset, value, size);
}

WRAP(void, emu_cq_push, (struct emu * emu, struct emu_cq *cq, const void *entry, bool solicited))
{
	const struct erdma_cqe *cqe = entry;
	const uint32_t header = rte_be_to_cpu_32(cqe->header);

	now.failed += ERDMA_GET(ERDMA_CQE_STATUS, header) != 0;
	if (cq != &emu_erdma(emu)->now.command_cq) {
		/* Linux's driver indexes tables with both. */
		check(ERDMA_GET(ERDMA_CQE_OPCODE, header) < ERDMA_OP_COUNT);
		check(ERDMA_GET(ERDMA_CQE_STATUS, header) < ERDMA_WC_COUNT);
		check(emu_find_qp(emu, rte_be_to_cpu_32(cqe->qpn)));
		check(++now.completed <= now.posted || now.is_wild);
	}
	__real_emu_cq_push(emu, cq, entry, solicited);
}

/* Reading all of BAR0 is slow, so that is left to the end of some inputs. */
WRAP(void, emu_audit_doorbells, (struct emu * emu __rte_unused))
{
}

static uint8_t *
add_guard(struct raw *raw)
{
	uint8_t *page = raw_alloc(raw, 1);

	raw_unmap(raw, page);
	fuzz_guard(page, ERDMA_PAGE_SIZE);
	return page;
}

static void
lay_out(struct session *s)
{
	struct raw *raw = s->raw;

	ASAN_UNPOISON_MEMORY_REGION(raw->memory, (s->pages ?: RAW_PAGES) * ERDMA_PAGE_SIZE);
	raw_restart(raw);
	s->guards[0] = add_guard(raw);
	s->data = raw_alloc(raw, DATA_PAGES);
	s->guards[1] = add_guard(raw);
	for (int level = 0; level < LEVELS; level++) {
		s->tables[level] = raw_alloc(raw, 1);
		s->tables[level][0] = raw_iova(raw, level ? (void *)s->tables[level - 1] : s->data);
	}
	s->tables[0][1] = raw_iova(raw, s->data + ERDMA_PAGE_SIZE);
}

static void
record(enum erdma_command code, union erdma_cmd cmd)
{
	check(raw_command(session->raw, code, cmd) == 0);
}

static void
record_word(enum erdma_command code, uint32_t value)
{
	check(raw_word_command(session->raw, code, value) == 0);
}

static void
record_regions(struct session *s)
{
	for (uint32_t region = 0; region <= DMA; region++) {
		uint32_t level = region < LEVELS ? region : 1;
		union erdma_cmd cmd = raw_region(s->raw, KEY(region), level,
						 s->tables[level ? level - 1 : 0], DATA_PAGES);

		if (region >= FAST) {
			cmd.reg_mr.key &= ~ERDMA_MR_VALID;
			cmd.reg_mr.access |= ERDMA_PUT(
				ERDMA_MR_TYPE, region == FAST ? ERDMA_MR_FAST : ERDMA_MR_DMA);
		}
		record(ERDMA_CMD_REG_MR, cmd);
	}
}

/* QPs 2 and 3 are a pair, 4 has doorbell pages of its own, and under RoCEv2 5 is for datagrams. */
static void
record_commands(struct session *s)
{
	struct raw *raw = s->raw;
	union erdma_cmd ah = { .ah = { 0, RAW_PD, AH, raw_own_av(raw) } };
	union erdma_cmd eq = { .eq = { .vector = 1, .eqn = 1, .type = ERDMA_EQ_TYPE_CEQ } };
	union erdma_cmd stats = { .query = { .buffer = raw_iova(raw, s->data),
					     .length = ERDMA_RESPONSE_SIZE } };

	record_regions(s);
	raw_pair(raw, &s->qps[0], &s->qps[1]);
	raw_create_qp(raw, &s->qps[3], 5, raw->roce ? ERDMA_QP_UD : ERDMA_QP_RC);
	if (raw->roce) {
		raw_connect(raw, &s->qps[3], NULL);
		record(ERDMA_CMD_CREATE_AH, ah);
	}
	s->set_up_count = s->command_count;

	record_word(ERDMA_CMD_CONF_DEVICE, ERDMA_CONF_PAGE_VALID | ERDMA_PAGE_SHIFT);
	record_word(ERDMA_CMD_ALLOC_DB, ERDMA_DB_ALL);
	raw->page_set = raw->result[0];
	raw_create_qp(raw, &s->qps[2], 4, ERDMA_QP_RC);
	record_word(ERDMA_CMD_QUERY_DEVICE, 0);
	record_word(ERDMA_CMD_QUERY_FW_INFO, 0);
	record_word(ERDMA_CMD_CONF_MTU, 9000);
	record(ERDMA_CMD_GET_STATS, stats);
	if (raw->roce) {
		record_word(ERDMA_CMD_QUERY_QP, 2);
		check(raw_set_state(raw, &s->qps[0], ERDMA_ROCE_SQ_DRAINED) == 0);
		record(ERDMA_CMD_DESTROY_AH, ah);
	}
	check(raw_set_state(raw, &s->qps[2], raw->roce ? ERDMA_ROCE_INIT : ERDMA_IWARP_ERROR) == 0);
	check(raw_set_state(raw, &s->qps[2], raw->roce ? ERDMA_ROCE_ERROR : ERDMA_IWARP_ERROR) ==
	      0);
	check(raw_reflush(raw, &s->qps[2]) == 0);
	for (int i = 0; i < QPS; i++) {
		record_word(ERDMA_CMD_DESTROY_QP, s->qps[i].num);
		record_word(ERDMA_CMD_DESTROY_CQ, s->qps[i].num);
	}
	record(ERDMA_CMD_FREE_DB,
	       (union erdma_cmd){ .free_db = { 0, ERDMA_DB_ALL,
					       ERDMA_GET(ERDMA_DB_RQ_PAGE, raw->page_set),
					       ERDMA_GET(ERDMA_DB_SQ_PAGE, raw->page_set), 0,
					       ERDMA_GET(ERDMA_DB_CQ_PAGE, raw->page_set) } });
	record_word(ERDMA_CMD_DEREG_MR, KEY(1) >> 8);
	record(ERDMA_CMD_DESTROY_EQ, eq);
}

/* `count` SGEs follow the `size` bytes of `head`; with `key` 0, that many bytes inline. */
static void
add_wqe(enum erdma_opcode opcode, const void *head, size_t size, uint32_t count, uint32_t key)
{
	struct wqe *wqe = &session->wqes[session->wqe_count++];
	const struct erdma_sge sge = { key == KEY(DMA) ? raw_iova(session->raw, session->data)
						       : RAW_START + ERDMA_PAGE_SIZE - 10,
				       LENGTH / (count ?: 1), key };

	memcpy(wqe->bytes, head, size);
	wqe->header = ERDMA_SQE_SIGNALED | ERDMA_PUT(ERDMA_SQE_OPCODE, opcode) |
		      ERDMA_PUT(ERDMA_SQE_COUNT, count) | (count && !key ? ERDMA_SQE_INLINE : 0);
	wqe->size = size + count * (key ? sizeof(sge) : 1);
	for (uint32_t i = 0; key && i < count; i++)
		memcpy(wqe->bytes + size + i * sizeof(sge), &sge, sizeof(sge));
}

/* They work in this order on QP 2, and the last on QP 5. */
static void
make_wqes(const struct session *s)
{
	const uint32_t low = (uint32_t)RAW_START, high = RAW_START >> 32;
	const struct erdma_sge word = { RAW_START, sizeof(uint64_t), KEY(1) };
	const struct erdma_sqe_write write = { 0, 0, LENGTH, KEY(3), low, high, 0 };
	const struct erdma_sqe_atomic atomic = { 0, 0, 1, 0, word, word };
	const struct erdma_sqe_send send = { .invalidate_key = KEY(FAST), .length = LENGTH };
	const struct erdma_sqe_datagram datagram = { .length = LENGTH, .remote_qpn = 5, .ah = AH };
	const struct erdma_sqe_read read = {
		0, KEY(FAST), LENGTH, KEY(FAST), low, high, 0, { RAW_START, LENGTH, KEY(2) }
	};
	struct erdma_sqe_reg reg = { .start = RAW_START,
				     .length = DATA_PAGES * ERDMA_PAGE_SIZE,
				     .key = KEY(FAST),
				     .attributes =
					     ERDMA_PUT(ERDMA_FAST_REG_PAGES, DATA_PAGES) |
					     ERDMA_PUT(ERDMA_FAST_REG_RIGHTS,
						       RAW_ALL_RIGHTS & ~ERDMA_RIGHT_REMOTE_ATOMIC),
				     .pages = { s->tables[0][0], s->tables[0][1] } };

	add_wqe(ERDMA_OP_WRITE, &write, sizeof(write), 2, KEY(0));
	add_wqe(ERDMA_OP_WRITE_IMM, &write, sizeof(write), 1, KEY(DMA));
	add_wqe(ERDMA_OP_SEND, &send, sizeof(send), 5, KEY(2));
	add_wqe(ERDMA_OP_SEND_IMM, &(struct erdma_sqe_send){ .length = 40 }, sizeof(send), 40, 0);
	add_wqe(ERDMA_OP_COMPARE_SWAP, &atomic, sizeof(atomic), 0, 0);
	add_wqe(ERDMA_OP_FETCH_ADD, &atomic, sizeof(atomic), 0, 0);
	add_wqe(ERDMA_OP_FAST_REG, &reg, sizeof(reg), 0, 0);
	add_wqe(ERDMA_OP_READ, &read, sizeof(read), 0, 0);
	add_wqe(ERDMA_OP_READ_INV, &read, sizeof(read), 0, 0);
	reg.attributes |= ERDMA_PUT(ERDMA_FAST_REG_MODE, ERDMA_FAST_REG_TABLE);
	add_wqe(ERDMA_OP_FAST_REG, &reg, ERDMA_BLOCK_SIZE, 0, 0);
	add_wqe(ERDMA_OP_SEND_INV, &send, sizeof(send), 1, KEY(1));
	add_wqe(ERDMA_OP_FAST_REG, &reg, ERDMA_BLOCK_SIZE, 0, 0);
	add_wqe(ERDMA_OP_LOCAL_INV, &reg, ERDMA_BLOCK_SIZE, 0, 0);
	add_wqe(ERDMA_OP_SEND, &datagram, sizeof(datagram), 1, KEY(0));
}

static void
edit(void *bytes, size_t size, const struct fuzz_step *step)
{
	struct fuzz_step little = *step;

	little.b ^= FUZZ_LITTLE_ENDIAN;
	fuzz_edit(bytes, size, &little);
}

static void
queue_command(struct raw *raw, uint32_t number)
{
	union erdma_cmd *cmd = (union erdma_cmd *)raw->commands.entries +
			       raw->commands.index % RAW_DEPTH / ERDMA_CMD_BLOCKS;

	raw->commands.index += ERDMA_CMD_BLOCKS;
	*cmd = session->commands[number];
	cmd->header = (cmd->header & ~ERDMA_CMD_HDR_PI) | (uint16_t)raw->commands.index;
	now.is_wild |= now.commands_sent >> number & 1;
	now.commands_sent |= UINT64_C(1) << number;
	now.queued = cmd;
	now.queued_size = sizeof(*cmd);
	raw_ring(raw, &raw->commands, (uint16_t)raw->commands.index);
}

static void
note_queued(const struct raw_ring *ring, uint32_t first)
{
	now.queued = (uint8_t *)ring->entries + first % RAW_DEPTH * ERDMA_BLOCK_SIZE;
	now.queued_size =
		RTE_MIN(ring->index - first, RAW_DEPTH - first % RAW_DEPTH) * ERDMA_BLOCK_SIZE;
	/* A WQE whose size is spoilt is read as one for each block. */
	now.posted += ring->index - first;
}

static void
write_bar(struct raw *raw, const struct fuzz_step *step)
{
	struct raw_qp *qp = &now.qps[step->a / 8 % QPS];
	struct raw_ring *rings[8] = { &raw->commands, &raw->answers, &raw->aeq, &raw->ceq,
				      &qp->sq,	      &qp->rq,	     &qp->cq,	&qp->sq };
	struct raw_ring *ring = rings[step->a % 8];
	unsigned int size = step->c & 1 ? 4 : 8;

	if (step->b)
		raw_ring(raw, ring, *ring->record ^ step->y);
	else if (raw->host.traps && step->c & 2)
		emu_bar_read(raw->emu, step->x, size);
	else if (raw->host.traps)
		raw_write(raw, step->x, step->y, size);
}

static void
settle(struct raw *raw)
{
	int fd;

	for (int round = 0; emu_run(raw->emu) || !emu_prepare_sleep(raw->emu, &fd); round++)
		check(round < MAX_ROUNDS);
}

static void
perform(struct raw *raw, const struct fuzz_step *step)
{
	const struct wqe *wqe = &session->wqes[step->a % session->wqe_count];
	uint8_t *page = raw->memory + step->a % session->pages * ERDMA_PAGE_SIZE;
	struct raw_qp *qp = &now.qps[step->x % QPS];
	const uint32_t sq_index = qp->sq.index, rq_index = qp->rq.index;
	const enum op op = step->op % OPS;

	if (op != EDIT)
		now.queued_size = 0;
	if (op == COMMAND) {
		queue_command(raw, step->a % session->command_count);
	} else if (op == WQE) {
		raw_queue(qp, wqe->bytes, wqe->size);
		raw_ring_sq(raw, qp);
		note_queued(&qp->sq, sq_index);
	} else if (op == RQE) {
		raw_post_recv(raw, qp, KEY(1), ERDMA_PAGE_SIZE);
		note_queued(&qp->rq, rq_index);
	} else if (op == POKE && page != session->guards[0] && page != session->guards[1]) {
		edit(page + step->x % ERDMA_PAGE_SIZE, ERDMA_PAGE_SIZE - step->x % ERDMA_PAGE_SIZE,
		     step);
	} else if (op == WRITE) {
		write_bar(raw, step);
	} else if (op == ARM) {
		raw_ring(raw, &qp->cq,
			 ERDMA_PUT(ERDMA_CQ_DB_COUNTER, qp->arms++) | ERDMA_CQ_DB_ARM |
				 ERDMA_PUT(ERDMA_CQ_DB_CQN, qp->num) |
				 (step->b ? ERDMA_CQ_DB_SOLICITED : 0));
		raw_ring(raw, &raw->ceq,
			 ERDMA_EQ_DB_ARM | (uint16_t)emu_erdma(raw->emu)->now.eqs[1].pi);
		raw_ring(raw, &raw->aeq,
			 ERDMA_EQ_DB_ARM | (uint16_t)emu_erdma(raw->emu)->now.aeq.pi);
	} else if (op == UNMAP) {
		raw_unmap(raw, page);
	} else if (op == WAIT) {
		fuzz_now += step->x % (1u << 14) * PLV_MS;
	}
	edit(now.queued, now.queued_size, step);
	now.is_wild |=
		op == WRITE || op == POKE ||
		(now.queued_size == sizeof(union erdma_cmd) && (step->y || step->b & FUZZ_SET));
}

static bool
run(const void *input, size_t count)
{
	const struct fuzz_step *steps = input;

	session = &sessions[steps->op & 1];

	struct raw *raw = session->raw;

	raw->host.traps = true;
	raw->emu->stats = (struct emu_stats){ 0 };
	now = (struct run){ 0 };
	lay_out(session);
	raw_alloc(raw, session->pages - raw->used_pages);
	memcpy(now.qps, session->qps, sizeof(now.qps));
	/* Without traps, DMA can reach the records, which are then the doorbells. */
	raw->host.traps = steps->op & 2;
	now.is_wild = !raw->host.traps;
	for (size_t i = 1; i < count; i++) {
		perform(raw, &steps[i]);
		if (i + 1 == count || steps[i + 1].op % OPS != EDIT)
			settle(raw);
	}
	if (steps->a % 8 == 1)
		__real_emu_audit_doorbells(raw->emu);

	bool went_well = !raw->emu->stats.faults && !now.failed && now.completed;

	/* A reset leaves only the model's own PD and its region for bus addresses. */
	emu_reset(raw->emu);
	check(raw->soft->count.pds == 1 && raw->soft->count.mrs == 1 && !raw->soft->count.qps &&
	      !raw->soft->count.cqs && !raw->soft->count.ahs);
	if (!raw->host.traps)
		must(madvise(raw->emu->bar + ERDMA_SQ_SPACE, EMU_BAR_SIZE - ERDMA_SQ_SPACE,
			     MADV_DONTNEED));
	memset(raw->emu->bar + ERDMA_REG_CMD_SQ_LOW, 0, ERDMA_SQ_SPACE - ERDMA_REG_CMD_SQ_LOW);
	fuzz_check_guard(session->guards[0], ERDMA_PAGE_SIZE);
	fuzz_check_guard(session->guards[1], ERDMA_PAGE_SIZE);
	return went_well;
}

static void
make_seed(const struct session *s, uint8_t first, uint32_t from, uint32_t to, bool tears_down)
{
	SEED_STEP(first, first < 2 && from);
	for (uint32_t i = 0; i < s->set_up_count; i++)
		SEED_STEP(COMMAND, i);
	SEED_STEP(ARM, .x = 1);
	SEED_STEP(POKE, RTE_PTR_DIFF(s->tables[from % LEVELS], s->raw->memory) / ERDMA_PAGE_SIZE);
	for (uint32_t i = from; i < to; i++) {
		uint32_t qp = i + 1 == s->wqe_count ? 3 : 0;

		SEED_STEP(RQE, .x = qp ?: 1);
		SEED_STEP(WQE, i, .x = qp);
		SEED_STEP(EDIT);
	}
	SEED_STEP(ARM, .x = 0);
	SEED_STEP(WRITE, 4, 1);
	SEED_STEP(WAIT);
	for (uint32_t i = s->set_up_count; tears_down && i < s->command_count; i++)
		SEED_STEP(COMMAND, i);
	fuzz_end_seed();
}

static void
start(void)
{
	for (uint8_t roce = 0; roce < 2; roce++) {
		struct session *s = session = &sessions[roce];

		s->raw = raw_open(&(void *){ &raw_trapped }, roce ? "personality=roce" : "");
		lay_out(s);
		is_recording = true;
		record_commands(s);
		is_recording = false;
		make_wqes(s);
		s->pages = s->raw->used_pages;
		ASAN_POISON_MEMORY_REGION(s->raw->memory + s->pages * ERDMA_PAGE_SIZE,
					  (RAW_PAGES - s->pages) * ERDMA_PAGE_SIZE);
		for (uint8_t first = roce; first < 4; first += 2) {
			make_seed(s, first, 0, 1, true);
			make_seed(s, first, 0, 6, false);
			make_seed(s, first, 6, s->wqe_count - !roce, false);
		}
	}
}

const struct fuzz_target fuzz_target = { sizeof(struct fuzz_step), start, run };
