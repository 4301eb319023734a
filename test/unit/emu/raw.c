/* SPDX-License-Identifier: BSD-3-Clause */
#include "raw.h"

#include <stdio.h>

#include "verbs/gid.h"

#define BUS_BASE UINT64_C(0x4000000000) /* so that no bus address is a pointer */
#define DEADLINE (20 * PLV_SECOND)
#define QUIET_ROUNDS 8

/* The tests write descriptors in host order. */
static_assert(RTE_BYTE_ORDER == RTE_LITTLE_ENDIAN, "the adapter is little-endian");

bool raw_trapped = true, raw_untrapped = false;

static void *
host_map(struct emu_host *host, uint64_t iova, bool write __rte_unused, uint64_t *run)
{
	struct raw *raw = container_of(host, struct raw, host);
	uint64_t offset = iova - BUS_BASE;
	uint64_t end = offset / ERDMA_PAGE_SIZE;

	raw->maps++;
	while (end < raw->used_pages && !raw->unmapped[end])
		end++;
	if (end == offset / ERDMA_PAGE_SIZE)
		return NULL;
	*run = end * ERDMA_PAGE_SIZE - offset;
	return raw->memory + offset;
}

static void
host_interrupt(struct emu_host *host, unsigned int vector)
{
	container_of(host, struct raw, host)->interrupts[vector]++;
}

static char last_line[512];

static void
take_log(void *context, enum plv_log_level level, const char *text)
{
	((struct raw *)context)->logged += level == PLV_LOG_ERROR;
	snprintf(last_line, sizeof(last_line), "%s", text);
}

void *
raw_alloc(struct raw *raw, size_t pages)
{
	raw->used_pages += pages;
	assert_true(raw->used_pages <= RAW_PAGES);
	return memset(raw->memory + (raw->used_pages - pages) * ERDMA_PAGE_SIZE, 0,
		      pages * ERDMA_PAGE_SIZE);
}

uint64_t
raw_iova(const struct raw *raw, const void *memory)
{
	return BUS_BASE + RTE_PTR_DIFF(memory, raw->memory);
}

void
raw_unmap(struct raw *raw, const void *page)
{
	raw->unmapped[RTE_PTR_DIFF(page, raw->memory) / ERDMA_PAGE_SIZE] = true;
	emu_forget_mappings(raw->emu);
}

void
raw_write(struct raw *raw, uint32_t offset, uint64_t value, unsigned int size)
{
	if (raw->host.traps)
		emu_bar_write(raw->emu, offset, value, size);
	else
		memcpy((char *)emu_bar(raw->emu) + offset, &value, size);
}

void
raw_ring(struct raw *raw, struct raw_ring *ring, uint64_t value)
{
	*ring->record = value;
	raw_write(raw, ring->doorbell, value, sizeof(value));
}

void
raw_settle(struct raw *raw)
{
	int fd;

	for (int quiet = 0; quiet < QUIET_ROUNDS;)
		quiet = emu_run(raw->emu) || !emu_prepare_sleep(raw->emu, &fd) ? 0 : quiet + 1;
}

static struct raw_ring
make_ring(struct raw *raw, uint32_t doorbell)
{
	void *entries = raw_alloc(raw, 1);

	return (struct raw_ring){ entries, raw_alloc(raw, 1), 0, doorbell };
}

static const struct erdma_cqe *
peek(const struct raw_ring *cq)
{
	const struct erdma_cqe *cqe = (struct erdma_cqe *)cq->entries + cq->index % RAW_DEPTH;

	return rte_be_to_cpu_32(cqe->header) >> 31 != cq->index / RAW_DEPTH % 2 ? cqe : NULL;
}

static const struct erdma_cqe *
await(struct raw *raw, struct raw_ring *cq)
{
	uint64_t deadline = plv_now_ns() + DEADLINE;
	const struct erdma_cqe *cqe;

	while (!(cqe = peek(cq))) {
		assert_true(plv_now_ns() < deadline);
		emu_run(raw->emu);
	}
	cq->index++;
	return cqe;
}

int
raw_command(struct raw *raw, enum erdma_command code, union erdma_cmd cmd)
{
	uint32_t index = raw->commands.index;
	struct erdma_cmd_cqe answer;

	raw->commands.index += ERDMA_CMD_BLOCKS;
	cmd.header ^= ERDMA_PUT(ERDMA_CMD_HDR_BLOCKS, ERDMA_CMD_BLOCKS - 1) |
		      ERDMA_PUT(ERDMA_CMD_HDR_COMMAND, code) |
		      ERDMA_PUT(ERDMA_CMD_HDR_PI, raw->commands.index);
	((union erdma_cmd *)raw->commands.entries)[index % RAW_DEPTH / ERDMA_CMD_BLOCKS] = cmd;
	raw_ring(raw, &raw->commands, (uint16_t)raw->commands.index);
	memcpy(&answer, await(raw, &raw->answers), sizeof(answer));
	assert_int_equal(rte_be_to_cpu_32(answer.index), (uint16_t)index);
	if (raw->answers.index % (RAW_DEPTH / 2) == 0 && !raw->never_arms)
		raw_ring(raw, &raw->answers, ERDMA_CQ_DB_ARM | raw->answers.index);
	for (size_t i = 0; i < RTE_DIM(raw->result); i++)
		raw->result[i] = (uint64_t)rte_be_to_cpu_32(answer.result[2 * i + 1]) << 32 |
				 rte_be_to_cpu_32(answer.result[2 * i]);
	return (int)ERDMA_GET(ERDMA_CQE_STATUS, rte_be_to_cpu_32(answer.header));
}

int
raw_word_command(struct raw *raw, enum erdma_command code, uint32_t value)
{
	return raw_command(raw, code, (union erdma_cmd){ .word.value = value });
}

static void
install_ring(struct raw *raw, const struct raw_ring *ring, uint32_t address, uint32_t record)
{
	raw_write(raw, address, (uint32_t)raw_iova(raw, ring->entries), 4);
	raw_write(raw, address + 4, raw_iova(raw, ring->entries) >> 32, 4);
	raw_write(raw, record, raw_iova(raw, ring->record), 8);
}

static void
start(struct raw *raw)
{
	struct raw_ring command_eq = make_ring(raw, ERDMA_REG_EQ_DOORBELL);
	union erdma_cmd eq = { .eq = { .vector = 1, .eqn = 1, .type = ERDMA_EQ_TYPE_CEQ } };
	union erdma_cmd gid = { 0 };

	raw->commands = make_ring(raw, ERDMA_REG_CMD_SQ_DOORBELL);
	raw->answers = make_ring(raw, ERDMA_REG_CMD_CQ_DOORBELL);
	raw->aeq = make_ring(raw, ERDMA_REG_AEQ_DOORBELL);
	raw->ceq = make_ring(raw, ERDMA_REG_EQ_DOORBELL + 8);
	install_ring(raw, &raw->commands, ERDMA_REG_CMD_SQ_LOW, ERDMA_REG_CMD_SQ_RECORD);
	install_ring(raw, &raw->answers, ERDMA_REG_CMD_CQ_LOW, ERDMA_REG_CMD_CQ_RECORD);
	install_ring(raw, &command_eq, ERDMA_REG_CMD_EQ_LOW, ERDMA_REG_CMD_EQ_RECORD);
	install_ring(raw, &raw->aeq, ERDMA_REG_AEQ_LOW, ERDMA_REG_AEQ_RECORD);
	raw_write(raw, ERDMA_REG_CMD_DEPTH, RAW_DEPTH, 4);
	raw_write(raw, ERDMA_REG_CMD_EQ_DEPTH, RAW_EQ_DEPTH, 4);
	raw_write(raw, ERDMA_REG_AEQ_DEPTH, RAW_EQ_DEPTH, 4);
	raw_write(raw, ERDMA_REG_CTRL, ERDMA_CTRL_INIT, 4);
	raw_settle(raw);
	assert_int_equal(emu_bar_read(raw->emu, ERDMA_REG_STATUS, 4), ERDMA_STATUS_INIT_DONE);
	eq.eq.ring = raw_iova(raw, raw->ceq.entries);
	eq.eq.log_depth = rte_log2_u32(RAW_EQ_DEPTH);
	eq.eq.record_low = (uint32_t)raw_iova(raw, raw->ceq.record);
	eq.eq.record_high = raw_iova(raw, raw->ceq.record) >> 32;
	assert_int_equal(raw_command(raw, ERDMA_CMD_CREATE_EQ, eq), 0);
	memcpy(gid.set_gid.gid, &raw->soft->port.gids[0], sizeof(gid.set_gid.gid));
	if (raw->roce)
		assert_int_equal(raw_command(raw, ERDMA_CMD_SET_GID, gid), 0);
}

void
raw_restart(struct raw *raw)
{
	emu_reset(raw->emu);
	emu_forget_mappings(raw->emu);
	memset(raw->unmapped, 0, sizeof(raw->unmapped));
	raw->used_pages = 0;
	raw->page_set = 0;
	start(raw);
}

struct raw *
raw_open(void **state, const char *options)
{
	struct raw *raw = calloc(1, sizeof(*raw));
	struct emu_config config;
	struct plv_devargs args;
	char name[128];

	assert_non_null(raw);
	raw->host = (struct emu_host){ host_map, host_interrupt, *(bool *)*state };
	raw->memory = aligned_alloc(ERDMA_PAGE_SIZE, (size_t)RAW_PAGES * ERDMA_PAGE_SIZE);
	snprintf(name, sizeof(name), "emu,%s", options);
	assert_int_equal(plv_devargs_parse(name, &args), 0);
	assert_int_equal(emu_config_parse(&args, &config), 0);
	plv_devargs_free(&args);
	assert_int_equal(plv_device_open("shm", &raw->soft), 0);
	assert_int_equal(emu_create(&config, &raw->host, raw->soft, &raw->emu), 0);
	plv_log_set_sink(take_log, raw);
	raw->roce = config.personality == ERDMA_PROTO_ROCE;
	start(raw);
	return raw;
}

void
raw_close(struct raw *raw)
{
	raw_settle(raw);
	emu_audit_doorbells(raw->emu);
	if (emu_stats(raw->emu)->faults != raw->expected_faults)
		fail_msg("%s", last_line);
	emu_destroy(raw->emu);
	plv_log_set_sink(NULL, NULL);
	assert_int_equal(plv_device_close(raw->soft), 0);
	free(raw->memory);
	free(raw);
}

void
raw_expect_fault(struct raw *raw, enum emu_fault kind, const char *text)
{
	const struct emu_stats *stats = emu_stats(raw->emu);

	raw_settle(raw);
	emu_audit_doorbells(raw->emu);
	assert_int_equal(stats->faults, ++raw->expected_faults);
	assert_int_equal(raw->logged, stats->faults);
	assert_true(stats->faults_by_kind[kind] > 0);
	if (!strstr(last_line, emu_fault_names[kind]) || !strstr(last_line, text))
		fail_msg("\"%s\" is no %s fault about \"%s\"", last_line, emu_fault_names[kind],
			 text);
}

union erdma_cmd
raw_region(struct raw *raw, uint32_t key, uint32_t level, const uint64_t *pages, uint32_t count)
{
	union erdma_cmd cmd = { 0 };
	struct erdma_cmd_reg_mr *mr = &cmd.reg_mr;

	mr->key = ERDMA_MR_VALID | ERDMA_PUT(ERDMA_MR_VERSION, level >= 2) |
		  ERDMA_PUT(ERDMA_MR_KEY_BYTE, key) | key >> 8;
	mr->access = ERDMA_PUT(ERDMA_MR_PD, RAW_PD) | ERDMA_PUT(ERDMA_MR_RIGHTS, RAW_ALL_RIGHTS);
	mr->start = RAW_START;
	mr->length_low = count * ERDMA_PAGE_SIZE;
	mr->layout = ERDMA_PUT(ERDMA_MR_PAGE_SHIFT, ERDMA_PAGE_SHIFT) |
		     ERDMA_PUT(ERDMA_MR_LEVEL, level) | count;
	if (level)
		mr->table = raw_iova(raw, pages);
	else
		memcpy(mr->pages, pages, count * sizeof(*pages));
	return cmd;
}

uint8_t *
raw_register_page(struct raw *raw, uint32_t key)
{
	uint8_t *page = raw_alloc(raw, 1);
	uint64_t iova = raw_iova(raw, page);

	assert_int_equal(raw_command(raw, ERDMA_CMD_REG_MR, raw_region(raw, key, 0, &iova, 1)), 0);
	return page;
}

static uint32_t
doorbell_page(const struct raw *raw, uint64_t field, uint32_t fixed)
{
	return raw->page_set ? ERDMA_GET(field, raw->page_set) * ERDMA_PAGE_SIZE : fixed;
}

static void
create_cq(struct raw *raw, const struct raw_ring *ring, uint32_t num)
{
	union erdma_cmd cmd = { 0 };

	cmd.create_cq = (struct erdma_cmd_create_cq){
		.queue = ERDMA_PUT(ERDMA_CQ_LOG_DEPTH, RAW_LOG_DEPTH) | num,
		.addr_low = (uint32_t)raw_iova(raw, ring->entries),
		.addr_high = raw_iova(raw, ring->entries) >> 32,
		.table = ERDMA_PUT(ERDMA_CQ_PAGES, 1) | ERDMA_PUT(ERDMA_CQ_EQN, 1) |
			 ERDMA_PUT(ERDMA_CQ_EXTENDED_DB, raw->page_set != 0),
		.record = raw_iova(raw, ring->record),
		.doorbell_page = ERDMA_GET(ERDMA_DB_CQ_PAGE, raw->page_set),
	};
	assert_int_equal(raw_command(raw, ERDMA_CMD_CREATE_CQ, cmd), 0);
}

void
raw_create_qp(struct raw *raw, struct raw_qp *qp, uint32_t num, enum erdma_qp_type type)
{
	const uint32_t depth = ERDMA_PUT(ERDMA_QP_LOG_DEPTH, RAW_LOG_DEPTH);
	union erdma_cmd cmd = { 0 };

	*qp = (struct raw_qp){ .num = num };
	qp->sq = make_ring(raw, doorbell_page(raw, ERDMA_DB_SQ_PAGE, ERDMA_SQ_SPACE) +
					ERDMA_SQ_DOORBELL_OFFSET(num));
	qp->rq = make_ring(raw, doorbell_page(raw, ERDMA_DB_RQ_PAGE, ERDMA_RQ_SPACE) +
					ERDMA_RQ_DOORBELL_OFFSET(num));
	qp->cq = make_ring(raw, doorbell_page(raw, ERDMA_DB_CQ_PAGE, ERDMA_CQ_SPACE) +
					ERDMA_CQ_DOORBELL_OFFSET(num));
	create_cq(raw, &qp->cq, num);
	cmd.create_qp = (struct erdma_cmd_create_qp){
		.size = { depth | num, depth | RAW_PD },
		.cq = { num | ERDMA_PUT(ERDMA_QP_EXTENDED_DB, raw->page_set != 0), num },
		.addr = { raw_iova(raw, qp->sq.entries), raw_iova(raw, qp->rq.entries) },
		.table = { ERDMA_PUT(ERDMA_QP_PAGES, 1), ERDMA_PUT(ERDMA_QP_PAGES, 1) },
		.record = { raw_iova(raw, qp->sq.record), raw_iova(raw, qp->rq.record) },
		.doorbell_pages =
			ERDMA_PUT(ERDMA_QP_SQ_PAGE, ERDMA_GET(ERDMA_DB_SQ_PAGE, raw->page_set)) |
			ERDMA_PUT(ERDMA_QP_RQ_PAGE, ERDMA_GET(ERDMA_DB_RQ_PAGE, raw->page_set)),
		.type = type,
	};
	assert_int_equal(raw_command(raw, ERDMA_CMD_CREATE_QP, cmd), 0);
}

static union erdma_cmd
transition(const struct raw_qp *qp, uint32_t state)
{
	return (union erdma_cmd){ .modify_roce = {
					  .target = ERDMA_PUT(ERDMA_MODIFY_STATE, state) | qp->num,
					  .present = ERDMA_HAS_STATE,
				  } };
}

int
raw_set_state(struct raw *raw, const struct raw_qp *qp, uint32_t state)
{
	return raw_command(raw, ERDMA_CMD_MODIFY_QP, transition(qp, state));
}

int
raw_reflush(struct raw *raw, const struct raw_qp *qp)
{
	union erdma_cmd cmd = { .reflush = { 0, qp->num, (uint16_t)qp->sq.index,
					     (uint16_t)qp->rq.index } };

	return raw_command(raw, ERDMA_CMD_REFLUSH, cmd);
}

struct erdma_av
raw_own_av(const struct raw *raw)
{
	struct erdma_av av = { .dest_mac = { 2 } };

	memcpy(av.dest_gid, &raw->soft->port.gids[0], sizeof(av.dest_gid));
	return av;
}

/* Without a peer, it is a datagram QP. */
static void
connect_roce(struct raw *raw, const struct raw_qp *qp, const struct raw_qp *peer)
{
	union erdma_cmd rtr = transition(qp, ERDMA_ROCE_RTR), rts = transition(qp, ERDMA_ROCE_RTS);

	if (peer) {
		rtr.modify_roce.present |= ERDMA_HAS_AV | ERDMA_HAS_PEER | ERDMA_HAS_RECV_PSN;
		rtr.modify_roce.av = raw_own_av(raw);
		rtr.modify_roce.peer = peer->num;
	}
	rts.modify_roce.present |= ERDMA_HAS_SEND_PSN;
	assert_int_equal(raw_set_state(raw, qp, ERDMA_ROCE_INIT), 0);
	assert_int_equal(raw_command(raw, ERDMA_CMD_MODIFY_QP, rtr), 0);
	assert_int_equal(raw_command(raw, ERDMA_CMD_MODIFY_QP, rts), 0);
}

union erdma_cmd
raw_iwarp_connection(const struct raw *raw, const struct raw_qp *qp, const struct raw_qp *peer)
{
	union erdma_cmd cmd = transition(qp, ERDMA_IWARP_RTS);
	struct erdma_cmd_modify_iwarp *iwarp = &cmd.modify_iwarp;

	iwarp->peer = peer->num;
	memcpy(&iwarp->local_ipv4, raw->soft->port.gids[0].raw + PLV_GID_IPV4_OFFSET, 4);
	iwarp->remote_ipv4 = iwarp->local_ipv4;
	iwarp->local_port = rte_cpu_to_be_16(qp->num);
	iwarp->remote_port = rte_cpu_to_be_16(peer->num);
	iwarp->send_next = 1000 * qp->num;
	iwarp->recv_next = 1000 * peer->num;
	return cmd;
}

void
raw_connect(struct raw *raw, const struct raw_qp *qp, const struct raw_qp *peer)
{
	if (raw->roce)
		connect_roce(raw, qp, peer);
	else
		assert_int_equal(
			raw_command(raw, ERDMA_CMD_MODIFY_QP, raw_iwarp_connection(raw, qp, peer)),
			0);
}

void
raw_pair(struct raw *raw, struct raw_qp *a, struct raw_qp *b)
{
	raw_create_qp(raw, a, 2, ERDMA_QP_RC);
	raw_create_qp(raw, b, 3, ERDMA_QP_RC);
	raw_connect(raw, a, b);
	raw_connect(raw, b, a);
}

void
raw_queue(struct raw_qp *qp, const void *wqe, size_t size)
{
	uint32_t blocks = (size + ERDMA_BLOCK_SIZE - 1) / ERDMA_BLOCK_SIZE;
	uint64_t words[ERDMA_WQE_MAX_BLOCKS][ERDMA_BLOCK_SIZE / 8] = { 0 };

	memcpy(words, wqe, size);
	words[0][0] ^= ERDMA_PUT(ERDMA_SQE_BLOCKS, blocks - 1) | ERDMA_PUT(ERDMA_SQE_QPN, qp->num) |
		       ERDMA_PUT(ERDMA_SQE_PI, qp->sq.index + blocks);
	for (uint32_t i = 0; i < blocks; i++)
		memcpy((char *)qp->sq.entries + qp->sq.index++ % RAW_DEPTH * sizeof(words[i]),
		       words[i], sizeof(words[i]));
}

void
raw_ring_sq(struct raw *raw, struct raw_qp *qp)
{
	raw_ring(raw, &qp->sq, ERDMA_PUT(ERDMA_SQ_DB_QPN, qp->num) | (uint16_t)qp->sq.index);
}

void
raw_post_write(struct raw *raw, struct raw_qp *qp, uint32_t lkey, uint32_t rkey, uint64_t to,
	       uint32_t length)
{
	struct {
		struct erdma_sqe_write write;
		struct erdma_sge sge;
	} wqe = { { ERDMA_SQE_SIGNALED | ERDMA_PUT(ERDMA_SQE_COUNT, 1), 0, length, rkey,
		    (uint32_t)to, to >> 32, 0 },
		  { RAW_START, length, lkey } };

	raw_queue(qp, &wqe, sizeof(wqe));
	raw_ring_sq(raw, qp);
}

void
raw_post_send(struct raw *raw, struct raw_qp *qp, uint64_t flags)
{
	struct erdma_sqe_send wqe = {
		.header = (ERDMA_SQE_SIGNALED | ERDMA_PUT(ERDMA_SQE_OPCODE, ERDMA_OP_SEND)) ^ flags,
	};

	raw_queue(qp, &wqe, sizeof(wqe));
	raw_ring_sq(raw, qp);
}

void
raw_post_recv(struct raw *raw, struct raw_qp *qp, uint32_t key, uint32_t length)
{
	struct erdma_rqe *rqe = (struct erdma_rqe *)qp->rq.entries + qp->rq.index++ % RAW_DEPTH;

	rqe->header = ERDMA_PUT(ERDMA_RQ_DB_QPN, qp->num) | (uint16_t)qp->rq.index;
	rqe->sge = (struct erdma_sge){ RAW_START, length, key };
	raw_ring(raw, &qp->rq, rqe->header);
}

void
raw_arm(struct raw *raw, struct raw_qp *qp, uint64_t flags)
{
	raw_ring(raw, &qp->cq,
		 ERDMA_PUT(ERDMA_CQ_DB_COUNTER, qp->arms++) | ERDMA_PUT(ERDMA_CQ_DB_CQN, qp->num) |
			 ERDMA_CQ_DB_ARM | flags | ERDMA_PUT(ERDMA_CQ_DB_CI, qp->cq.index));
	raw_settle(raw);
}

struct raw_completion
raw_expect(struct raw *raw, struct raw_qp *qp, enum erdma_status status)
{
	const struct erdma_cqe *cqe = await(raw, &qp->cq);
	uint32_t header = rte_be_to_cpu_32(cqe->header);

	assert_int_equal(ERDMA_GET(ERDMA_CQE_STATUS, header), status);
	assert_int_equal(rte_be_to_cpu_32(cqe->qpn), qp->num);
	return (struct raw_completion){
		.status = status,
		.opcode = ERDMA_GET(ERDMA_CQE_OPCODE, header),
		.queue = ERDMA_GET(ERDMA_CQE_QUEUE, header),
		.index = rte_be_to_cpu_32(cqe->index),
		.length = rte_be_to_cpu_32(cqe->length),
		.raw = *cqe,
	};
}

void
raw_expect_nothing(struct raw *raw, struct raw_qp *qp)
{
	raw_settle(raw);
	assert_null(peek(&qp->cq));
}

const struct erdma_eqe *
raw_next_event(struct raw *raw, struct raw_ring *eq)
{
	const struct erdma_eqe *eqe = (struct erdma_eqe *)eq->entries + eq->index % RAW_EQ_DEPTH;

	raw_settle(raw);
	if (eqe->header >> 31 == eq->index / RAW_EQ_DEPTH % 2)
		return NULL;
	eq->index++;
	return eqe;
}

void
raw_expect_event(struct raw *raw, enum erdma_event_type type, uint32_t number)
{
	const struct erdma_eqe *eqe = raw_next_event(raw, &raw->aeq);

	assert_non_null(eqe);
	assert_int_equal(ERDMA_GET(ERDMA_AEQE_TYPE, eqe->header), type);
	assert_int_equal(eqe->data, number);
	raw_ring(raw, &raw->aeq, ERDMA_EQ_DB_ARM | raw->aeq.index);
}

bool
raw_has_completion(const struct raw_qp *qp)
{
	return peek(&qp->cq) != NULL;
}
