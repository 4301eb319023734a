/* SPDX-License-Identifier: BSD-3-Clause */
/* Reset, start, and the command queue. */
#include <inttypes.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/await.h"
#include "erdma/device.h"

/* For what the adapter should do, but that no driver depends on. */
#define COURTESY_MS 1000
/* Arming the command EQ costs an interrupt, which wakes every sleeper, so it is done seldom. */
#define EVENTS_PER_INTERRUPT (ERDMA_CMD_EQ_DEPTH / 2)

uint32_t
erdma_read32(const struct erdma_device *dev, enum erdma_register reg)
{
	volatile _Atomic uint32_t *word = RTE_PTR_ADD(dev->pci->bars[ERDMA_BAR].addr, reg);
	const uint32_t value = rte_le_to_cpu_32(plv_load_acquire(word));

	rte_io_rmb();
	return value;
}

static void
write32(struct erdma_device *dev, enum erdma_register reg, uint32_t value)
{
	volatile _Atomic uint32_t *word = RTE_PTR_ADD(dev->pci->bars[ERDMA_BAR].addr, reg);

	rte_io_wmb();
	plv_store_release(word, rte_cpu_to_le_32(value));
}

static bool
await(const struct erdma_device *dev, bool (*done)(const void *dev))
{
	return plv_await(dev->options.timeout_ms, done, dev);
}

static bool
is_started(const void *dev)
{
	return erdma_read32(dev, ERDMA_REG_STATUS) & ERDMA_STATUS_INIT_DONE;
}

static bool
is_stopped(const void *dev)
{
	return !is_started(dev);
}

static bool
is_reset(const void *dev)
{
	const uint32_t status = erdma_read32(dev, ERDMA_REG_STATUS);

	return status != UINT32_MAX && status & ERDMA_STATUS_RESET_DONE;
}

static int
time_out(const struct erdma_device *dev, const char *what)
{
	return plv_fail(ETIMEDOUT,
			"%s timed out: the adapter did not %s within %" PRIu64
			" ms (cmd_timeout_ms)",
			dev->base.info.name, what, dev->options.timeout_ms);
}

/* That a reset clears INIT_DONE is an inference, so that is not insisted on. */
static int
reset(struct erdma_device *dev)
{
	write32(dev, ERDMA_REG_CTRL, ERDMA_CTRL_RESET);
	if (dev->confirms_reset && !await(dev, is_reset))
		return time_out(dev, "reset");
	if (!plv_await(RTE_MIN(dev->options.timeout_ms, (uint64_t)COURTESY_MS), is_stopped, dev))
		plv_log(PLV_LOG_INFO, "%s: STATUS still shows init done after a reset",
			dev->base.info.name);
	return 0;
}

/* End the adapter's DMA, so that all its memory may be freed. A reset alone may not have. */
static void
halt(struct erdma_device *dev)
{
	if (!dev->started)
		return;
	if (reset(dev))
		plv_log(PLV_LOG_WARNING, "%s", plv_last_error());
	if (dev->pci->stop)
		dev->pci->stop(dev->pci);
	dev->started = false;
}

static void
announce(struct erdma_device *dev, const struct erdma_ring *ring, enum erdma_register low,
	 enum erdma_register record)
{
	volatile _Atomic uint64_t *word = RTE_PTR_ADD(dev->pci->bars[ERDMA_BAR].addr, record);

	write32(dev, low + sizeof(uint32_t), (uint32_t)(ring->entries.iova >> 32));
	write32(dev, low, (uint32_t)ring->entries.iova);
	plv_store_release(word, rte_cpu_to_le_64(ring->record.iova));
}

static int
alloc_rings(struct erdma_device *dev)
{
	struct erdma_cmdq *cmdq = &dev->cmdq;
	const struct {
		struct erdma_ring *ring;
		size_t bytes;
	} rings[] = {
		{ &cmdq->sq, (size_t)ERDMA_CMD_DEPTH * ERDMA_BLOCK_SIZE },
		{ &cmdq->cq, ERDMA_CMD_DEPTH * sizeof(struct erdma_cmd_cqe) },
		{ &cmdq->eq, ERDMA_CMD_EQ_DEPTH * sizeof(struct erdma_eqe) },
		{ &dev->aeq.memory, ERDMA_EQ_DEPTH * sizeof(struct erdma_eqe) },
	};
	int err = 0;

	for (size_t i = 0; !err && i < RTE_DIM(rings); i++)
		err = erdma_ring_alloc(dev, rings[i].bytes, NULL, rings[i].ring);
	return err;
}

static void
arm_cq(struct erdma_cmdq *cmdq)
{
	erdma_ring_doorbell(&cmdq->cq_doorbell,
			    ERDMA_PUT(ERDMA_CQ_DB_COUNTER, cmdq->events) | ERDMA_CQ_DB_ARM |
				    ERDMA_PUT(ERDMA_CQ_DB_SEQUENCE, cmdq->events) |
				    ERDMA_PUT(ERDMA_CQ_DB_CI, cmdq->count));
}

int
erdma_start(struct erdma_device *dev)
{
	struct erdma_cmdq *cmdq = &dev->cmdq;
	struct erdma_eq *aeq = &dev->aeq;
	/* Other drivers reset no other version, unless to stop it: but a process can be killed. */
	int err = dev->confirms_reset || is_started(dev) ? reset(dev) : 0;

	err = err ?: alloc_rings(dev);
	if (err)
		return err;
	aeq->ring = aeq->memory.entries.addr;
	aeq->fd = dev->pci->vector_fds[0];
	aeq->doorbell = erdma_doorbell_of(dev, &aeq->memory, ERDMA_REG_AEQ_DOORBELL);
	cmdq->doorbell = erdma_doorbell_of(dev, &cmdq->sq, ERDMA_REG_CMD_SQ_DOORBELL);
	cmdq->cq_doorbell = erdma_doorbell_of(dev, &cmdq->cq, ERDMA_REG_CMD_CQ_DOORBELL);
	cmdq->eq_doorbell = erdma_doorbell_of(dev, &cmdq->eq, ERDMA_REG_EQ_DOORBELL);
	cmdq->eq_armed = true;
	*(rte_le64_t *)cmdq->cq.record.addr = rte_cpu_to_le_64(ERDMA_CQ_DB_INITIAL);

	announce(dev, &aeq->memory, ERDMA_REG_AEQ_LOW, ERDMA_REG_AEQ_RECORD);
	write32(dev, ERDMA_REG_AEQ_DEPTH, ERDMA_EQ_DEPTH);
	announce(dev, &cmdq->sq, ERDMA_REG_CMD_SQ_LOW, ERDMA_REG_CMD_SQ_RECORD);
	write32(dev, ERDMA_REG_CMD_DEPTH, ERDMA_CMD_DEPTH);
	announce(dev, &cmdq->cq, ERDMA_REG_CMD_CQ_LOW, ERDMA_REG_CMD_CQ_RECORD);
	announce(dev, &cmdq->eq, ERDMA_REG_CMD_EQ_LOW, ERDMA_REG_CMD_EQ_RECORD);
	write32(dev, ERDMA_REG_CMD_EQ_DEPTH, ERDMA_CMD_EQ_DEPTH);

	dev->started = true;
	write32(dev, ERDMA_REG_CTRL, ERDMA_CTRL_INIT);
	if (!await(dev, is_started))
		return time_out(dev, "start");
	arm_cq(cmdq);
	return 0;
}

void
erdma_stop(struct erdma_device *dev)
{
	halt(dev);
	erdma_ring_free(dev, &dev->aeq.memory);
	erdma_ring_free(dev, &dev->cmdq.eq);
	erdma_ring_free(dev, &dev->cmdq.cq);
	erdma_ring_free(dev, &dev->cmdq.sq);
}

static const struct erdma_cmd_cqe *
next_cqe(const struct erdma_device *dev)
{
	const struct erdma_cmd_cqe *ring = dev->cmdq.cq.entries.addr;

	return &ring[dev->cmdq.count % ERDMA_CMD_DEPTH];
}

static bool
is_answered(const void *context)
{
	const struct erdma_device *dev = context;
	const rte_be32_t header = plv_load_acquire((const _Atomic uint32_t *)next_cqe(dev));

	/* The results, and a response buffer, are read after the owner bit. */
	rte_io_rmb();
	return !(rte_be_to_cpu_32(header) & ERDMA_CQE_OWNER) ==
	       !!(dev->cmdq.count & ERDMA_CMD_DEPTH);
}

static bool
has_event(const struct erdma_cmdq *cmdq)
{
	return erdma_eqe_is_new(cmdq->eq.entries.addr, ERDMA_CMD_EQ_DEPTH, cmdq->events);
}

/* Vector 0 as it was before a command. */
struct vector {
	struct erdma_device *dev;
	uint32_t interrupts;
	uint32_t aeq_ci;
};

/* The vector is the AEQ's too, so an interrupt that may have been for that is put back. */
static bool
take_interrupt(const void *context)
{
	const struct vector *before = context;
	struct erdma_device *dev = before->dev;
	eventfd_t count;

	if (!has_event(&dev->cmdq))
		return false;
	if (eventfd_read(dev->aeq.fd, &count))
		return plv_load(&dev->async_interrupts) != before->interrupts;
	if (count > 1 || erdma_eq_has_entry(&dev->aeq) || plv_load(&dev->aeq.ci) != before->aeq_ci)
		eventfd_write(dev->aeq.fd, 1);
	return true;
}

/*
 * Answers are polled for, but the CQ and its EQ are armed as other drivers arm them: only so does
 * the adapter learn what has been consumed. An event that is late is taken after the next command.
 * An interrupt is taken at once, or the application would see the device's descriptor readable.
 */
static void
acknowledge(struct erdma_cmdq *cmdq, const struct vector *before)
{
	NO_CANCEL;

	if (cmdq->eq_armed)
		plv_await(COURTESY_MS, take_interrupt, before);
	cmdq->eq_armed = false;
	if (!has_event(cmdq))
		return;
	cmdq->events++;
	arm_cq(cmdq);
	cmdq->eq_armed = cmdq->events % EVENTS_PER_INTERRUPT == 0;
	if (cmdq->eq_armed)
		erdma_ring_doorbell(&cmdq->eq_doorbell, ERDMA_EQ_DB_ARM | (uint16_t)cmdq->events);
}

/* The command may yet run, on memory that its caller is about to free, so the adapter must stop. */
static int
give_up(struct erdma_device *dev, enum erdma_command command)
{
	halt(dev);
	plv_device_die(&dev->base, ETIMEDOUT, command);
	return plv_fail(ETIMEDOUT,
			"%s timed out: the adapter did not answer command %#05x within %" PRIu64
			" ms (cmd_timeout_ms); close it and open it again",
			dev->base.info.name, command, dev->options.timeout_ms);
}

static int
execute(struct erdma_device *dev, enum erdma_command command, union erdma_cmd *cmd,
	uint64_t results[2])
{
	struct erdma_cmdq *cmdq = &dev->cmdq;
	union erdma_cmd *ring = cmdq->sq.entries.addr;
	const uint32_t slot = cmdq->count % (ERDMA_CMD_DEPTH / ERDMA_CMD_BLOCKS);
	const uint16_t pi = (uint16_t)((cmdq->count + 1) * ERDMA_CMD_BLOCKS);
	const struct erdma_cmd_cqe *cqe = next_cqe(dev);
	const struct vector before = { dev, plv_load(&dev->async_interrupts),
				       plv_load(&dev->aeq.ci) };

	cmd->header = rte_cpu_to_le_64(ERDMA_PUT(ERDMA_CMD_HDR_BLOCKS, ERDMA_CMD_BLOCKS - 1) |
				       ERDMA_PUT(ERDMA_CMD_HDR_TAG, slot) |
				       ERDMA_PUT(ERDMA_CMD_HDR_COMMAND, command) | pi);
	ring[slot] = *cmd;
	erdma_ring_doorbell(&cmdq->doorbell, pi);
	/* An answer to another command is no answer to this one. */
	if (!await(dev, is_answered) ||
	    rte_be_to_cpu_32(cqe->index) % ERDMA_CMD_DEPTH != slot * ERDMA_CMD_BLOCKS)
		return give_up(dev, command);
	cmdq->count++;
	acknowledge(cmdq, &before);
	erdma_count(dev, ERDMA_COUNT_COMMANDS);

	const unsigned int status = ERDMA_GET(ERDMA_CQE_STATUS, rte_be_to_cpu_32(cqe->header));

	if (status)
		return plv_fail(EIO, "%s refused command %#05x with status %u", dev->base.info.name,
				command, status);
	for (size_t i = 0; results && i < 2; i++)
		results[i] = (uint64_t)rte_be_to_cpu_32(cqe->result[2 * i + 1]) << 32 |
			     rte_be_to_cpu_32(cqe->result[2 * i]);
	return 0;
}

int
erdma_command(struct erdma_device *dev, enum erdma_command command, union erdma_cmd *cmd,
	      uint64_t results[2])
{
	GUARD_MUTEX(&dev->cmdq.lock);
	return plv_check_alive(&dev->base) ?: execute(dev, command, cmd, results);
}

int
erdma_command_word(struct erdma_device *dev, enum erdma_command command, uint32_t value,
		   uint64_t results[2])
{
	union erdma_cmd cmd = ERDMA_BLANK_CMD;

	cmd.word.value = rte_cpu_to_le_32(value);
	return erdma_command(dev, command, &cmd, results);
}

int
erdma_query(struct erdma_device *dev, enum erdma_command command, uint32_t index, void *response,
	    size_t size)
{
	union erdma_cmd cmd = ERDMA_BLANK_CMD;
	struct plv_dma_buffer buffer;
	/* Small buffers come from a pool, zeroed and aligned to their size. */
	int err = plv_dma_alloc(dev->pci->dma, ERDMA_RESPONSE_SIZE, true, &buffer);

	if (err)
		return err;

	const struct erdma_response *head = buffer.addr;

	cmd.query.index = rte_cpu_to_le_32(index);
	cmd.query.buffer = rte_cpu_to_le_64(buffer.iova);
	cmd.query.length = rte_cpu_to_le_32(ERDMA_RESPONSE_SIZE);
	err = erdma_command(dev, command, &cmd, NULL);
	if (!err && rte_le_to_cpu_16(head->magic) != ERDMA_RESPONSE_MAGIC)
		err = plv_fail(EIO, "%s wrote no response to command %#05x", dev->base.info.name,
			       command);
	if (!err)
		memcpy(response, head, size);
	plv_dma_free(dev->pci->dma, &buffer);
	return err;
}
