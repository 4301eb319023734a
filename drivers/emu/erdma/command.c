/* SPDX-License-Identifier: BSD-3-Clause */
/* The command queue, and the commands about the adapter as a whole. */
#include "emu/erdma/internal.h"

#define FIRMWARE_MIDDLE 2 /* the vendor's driver accepts only 0.2.x */
#define MAX_SOFT_COUNTERS 128

static int
query_device(struct emu *emu, const union erdma_cmd *cmd __rte_unused, uint64_t result[2])
{
	const uint32_t qps = emu->config.qp_blocks * ERDMA_QPS_PER_BLOCK;

	static_assert(EMU_MAX_QP <= 1u << EMU_LOG_MAX_AH, "there is an AH for each QP");
	result[0] = ERDMA_PUT(ERDMA_DEV0_MR_SIZE, EMU_LOG_MAX_MR_SIZE) |
		    ERDMA_PUT(ERDMA_DEV0_AH_COUNT, rte_log2_u32(qps)) |
		    ERDMA_PUT(ERDMA_DEV0_RQ_DEPTH, EMU_LOG_MAX_DEPTH) |
		    ERDMA_PUT(ERDMA_DEV0_FLAGS, emu->config.capabilities) |
		    ERDMA_PUT(ERDMA_DEV0_CQ_DEPTH, EMU_LOG_MAX_CQ_DEPTH) |
		    ERDMA_PUT(ERDMA_DEV0_GID_COUNT, EMU_LOG_MAX_GID);
	result[1] = ERDMA_PUT(ERDMA_DEV1_QP_BLOCKS, emu->config.qp_blocks) |
		    ERDMA_PUT(ERDMA_DEV1_CONGESTION, ERDMA_CC_CUBIC) |
		    ERDMA_PUT(ERDMA_DEV1_DMA_KEY, EMU_LOCAL_DMA_KEY);
	return 0;
}

static int
query_firmware(struct emu *emu __rte_unused, const union erdma_cmd *cmd __rte_unused,
	       uint64_t result[2])
{
	result[0] = ERDMA_PUT(ERDMA_FW_MIDDLE, FIRMWARE_MIDDLE);
	return 0;
}

void
emu_set_link_mtu(struct emu *emu, uint32_t link_mtu)
{
	emu_erdma(emu)->now.path_mtu = RTE_MIN(plv_path_mtu_of_link(link_mtu), emu->soft_path_mtu);
}

static int
conf_mtu(struct emu *emu, const union erdma_cmd *cmd, uint64_t result[2] __rte_unused)
{
	uint32_t link_mtu = rte_le_to_cpu_32(cmd->word.value);

	if (!plv_path_mtu_of_link(link_mtu))
		return -EINVAL;
	emu_set_link_mtu(emu, link_mtu);
	return 0;
}

static void
read_statistics(struct emu *emu, rte_le64_t values[ERDMA_STAT_COUNT])
{
	static const char *const names[ERDMA_STAT_COUNT] = {
		[ERDMA_STAT_TX_PACKETS] = "tx_packets", [ERDMA_STAT_TX_BYTES] = "tx_bytes",
		[ERDMA_STAT_TX_DROPS] = "tx_drops",	[ERDMA_STAT_RX_PACKETS] = "rx_packets",
		[ERDMA_STAT_RX_BYTES] = "rx_bytes",	[ERDMA_STAT_RX_DROPS] = "rx_drops",
	};
	struct plv_counter counters[MAX_SOFT_COUNTERS];
	int count = plv_device_counters(emu->soft, counters, MAX_SOFT_COUNTERS);

	values[ERDMA_STAT_TX_REQUESTS] = rte_cpu_to_le_64(emu_erdma(emu)->requests);
	for (int i = 0; i < RTE_MIN(count, MAX_SOFT_COUNTERS); i++)
		for (size_t stat = 0; stat < ERDMA_STAT_COUNT; stat++)
			if (names[stat] && strcmp(names[stat], counters[i].name) == 0)
				values[stat] = rte_cpu_to_le_64(counters[i].value);
}

static int
get_stats(struct emu *emu, const union erdma_cmd *cmd, uint64_t result[2] __rte_unused)
{
	struct erdma_response_stats response = {
		.head = { .magic = RTE_LE16(ERDMA_RESPONSE_MAGIC), .length = sizeof(response) },
	};
	uint64_t iova = rte_le_to_cpu_64(cmd->query.buffer);
	uint64_t run;
	void *buffer;

	if (rte_le_to_cpu_32(cmd->query.length) != ERDMA_RESPONSE_SIZE ||
	    iova % ERDMA_RESPONSE_SIZE)
		return emu_bad_command(emu,
				       "a response buffer is not %d bytes, aligned to its size",
				       ERDMA_RESPONSE_SIZE);
	buffer = emu_map(emu, iova, true, sizeof(response), &run, "response buffer", 0);
	if (!buffer)
		return -EFAULT;
	read_statistics(emu, response.values);
	memcpy(buffer, &response, sizeof(response));
	return 0;
}

/* The vendor's driver sends these to any firmware, and carries on if they fail. */
static int
decline(struct emu *emu __rte_unused, const union erdma_cmd *cmd __rte_unused,
	uint64_t result[2] __rte_unused)
{
	return -EOPNOTSUPP;
}

static const struct command {
	enum erdma_command code;
	emu_command_fn *run;
	uint32_t capability; /* that it needs */
	bool roce_only;
} commands[] = {
	{ .code = ERDMA_CMD_QUERY_DEVICE, query_device },
	{ .code = ERDMA_CMD_CREATE_QP, emu_cmd_create_qp },
	{ .code = ERDMA_CMD_DESTROY_QP, emu_cmd_destroy_qp },
	{ .code = ERDMA_CMD_MODIFY_QP, emu_cmd_modify_qp },
	{ .code = ERDMA_CMD_CREATE_CQ, emu_cmd_create_cq },
	{ .code = ERDMA_CMD_DESTROY_CQ, emu_cmd_destroy_cq },
	{ .code = ERDMA_CMD_REFLUSH, emu_cmd_reflush },
	{ .code = ERDMA_CMD_REG_MR, emu_cmd_reg_mr },
	{ .code = ERDMA_CMD_DEREG_MR, emu_cmd_dereg_mr },
	{ .code = ERDMA_CMD_SET_GID, emu_cmd_set_gid, .roce_only = true },
	{ .code = ERDMA_CMD_CREATE_AH, emu_cmd_create_ah, .roce_only = true },
	{ .code = ERDMA_CMD_DESTROY_AH, emu_cmd_destroy_ah, .roce_only = true },
	{ .code = ERDMA_CMD_QUERY_QP, emu_cmd_query_qp, .roce_only = true },
	{ .code = ERDMA_CMD_CREATE_EQ, emu_cmd_create_eq },
	{ .code = ERDMA_CMD_DESTROY_EQ, emu_cmd_destroy_eq },
	{ .code = ERDMA_CMD_QUERY_FW_INFO, query_firmware },
	{ .code = ERDMA_CMD_CONF_MTU, conf_mtu },
	{ .code = ERDMA_CMD_GET_STATS, get_stats },
	{ .code = ERDMA_CMD_CONF_DEVICE, emu_cmd_conf_device, .capability = ERDMA_CAP_EXTEND_DB },
	{ .code = ERDMA_CMD_ALLOC_DB, emu_cmd_alloc_db, .capability = ERDMA_CAP_EXTEND_DB },
	{ .code = ERDMA_CMD_FREE_DB, emu_cmd_free_db, .capability = ERDMA_CAP_EXTEND_DB },
	{ .code = ERDMA_CMD_SET_RETRANS_NUM, decline },
	{ .code = ERDMA_CMD_SET_EXT_ATTR, decline },
	{ .code = ERDMA_CMD_GET_EXT_ATTR, decline },
};

static int
execute(struct emu *emu, const union erdma_cmd *cmd, uint16_t index, uint64_t result[2])
{
	uint64_t header = rte_le_to_cpu_64(cmd->header);
	uint32_t code = ERDMA_GET(ERDMA_CMD_HDR_COMMAND, header);

	if (ERDMA_GET(ERDMA_CMD_HDR_BLOCKS, header) != ERDMA_CMD_BLOCKS - 1 ||
	    ERDMA_GET(ERDMA_CMD_HDR_PI, header) != (uint16_t)(index + ERDMA_CMD_BLOCKS))
		return emu_bad_command(emu,
				       "header %#" PRIx64 " is not that of a command at index %u",
				       header, index);
	for (size_t i = 0; i < RTE_DIM(commands); i++)
		if (commands[i].code == code && (emu_is_roce(emu) || !commands[i].roce_only) &&
		    !(commands[i].capability & ~emu->config.capabilities))
			return commands[i].run(emu, cmd, result);
	return emu_bad_command(emu, "this adapter has no command %#x", code);
}

static void
answer(struct emu *emu, const union erdma_cmd *cmd, uint16_t index, int err,
       const uint64_t result[2])
{
	uint32_t code = ERDMA_GET(ERDMA_CMD_HDR_COMMAND, rte_le_to_cpu_64(cmd->header));
	struct emu_cq *cq = &emu_erdma(emu)->now.command_cq;
	struct erdma_cmd_cqe cqe = {
		.header = rte_cpu_to_be_32(ERDMA_PUT(ERDMA_CQE_OPCODE, code) |
					   ERDMA_PUT(ERDMA_CQE_QUEUE, ERDMA_QUEUE_COMMAND) |
					   ERDMA_PUT(ERDMA_CQE_STATUS, -err)),
		.index = rte_cpu_to_be_32(index),
	};

	for (size_t i = 0; i < RTE_DIM(cqe.result); i++)
		cqe.result[i] = rte_cpu_to_be_32((uint32_t)(result[i / 2] >> (i % 2 * 32)));
	/* Every driver keeps this CQ armed, so a card may rely on the index that it learns so. */
	if (cq->pi - cq->ci == cq->ring.depth)
		emu_report_fault(emu, EMU_FAULT_DOORBELL,
				 "the command CQ has gone round without being armed");
	emu_cq_push(emu, cq, &cqe, true);
}

static bool
serve_one(struct emu *emu, struct emu_queue *queue)
{
	uint16_t index = queue->head;
	uint64_t result[2] = { 0 };
	union erdma_cmd cmd;
	int err;

	for (size_t i = 0; i < ERDMA_CMD_BLOCKS; i++) {
		const void *block = emu_ring_entry(emu, &queue->ring, index + i);

		if (!block)
			return false;
		memcpy(cmd.bytes + i * ERDMA_BLOCK_SIZE, block, ERDMA_BLOCK_SIZE);
	}
	err = execute(emu, &cmd, index, result);
	/* The driver gets only a status, which cannot say what the process has run out of. */
	if (err == -ENOMEM || err == -EMFILE || err == -ENFILE || err == -EFBIG)
		plv_log(PLV_LOG_ERROR, "the adapter model refuses a command: %s", plv_last_error());
	queue->head += ERDMA_CMD_BLOCKS;
	queue->done = queue->head;
	emu->stalled = ++emu->stats.commands == emu->config.stall_after;
	answer(emu, &cmd, index, err, result);
	return true;
}

bool
emu_serve_commands(struct emu *emu)
{
	struct emu_queue *queue = &emu_erdma(emu)->now.commands;
	bool served = false;

	while ((uint16_t)(queue->pi - queue->head) >= ERDMA_CMD_BLOCKS && !emu->stalled &&
	       serve_one(emu, queue))
		served = true;
	return served;
}
