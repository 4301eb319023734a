/* SPDX-License-Identifier: BSD-3-Clause */
/* The model's life: registers, reset and init, and one round of work. */
#include "emu/erdma/internal.h"

#define CLASS_OTHER_NETWORK 0x0280
#define DEFAULT_LINK_MTU 1500
/* Rounds between the looks at what rarely changes. */
#define HOUSEKEEPING_ROUNDS 256

static _Atomic uint32_t *
register_at(const struct emu *emu, uint32_t offset)
{
	return (_Atomic uint32_t *)(emu->bar + offset);
}

static uint32_t
get32(const struct emu *emu, uint32_t offset)
{
	return rte_le_to_cpu_32(plv_load(register_at(emu, offset)));
}

static uint64_t
get64(const struct emu *emu, uint32_t offset)
{
	return (uint64_t)get32(emu, offset + 4) << 32 | get32(emu, offset);
}

static void
set32(struct emu *emu, uint32_t offset, uint32_t value)
{
	plv_store_release(register_at(emu, offset), rte_cpu_to_le_32(value));
}

static void
drop_objects(struct emu *emu)
{
	if (emu_erdma(emu)->now.running)
		emu_audit_doorbells(emu);
	while (!LIST_EMPTY(&emu_erdma(emu)->now.qps))
		emu_qp_free(LIST_FIRST(&emu_erdma(emu)->now.qps));
	while (!LIST_EMPTY(&emu_erdma(emu)->now.cqs))
		emu_cq_free(emu, LIST_FIRST(&emu_erdma(emu)->now.cqs));
	emu_free_handles(emu);
	emu_free_regions(emu);
	emu_erdma(emu)->now = (struct emu_session){ .host_page_shift = ERDMA_PAGE_SHIFT };
	emu_set_link_mtu(emu, DEFAULT_LINK_MTU);
}

static void
reset(struct emu *emu)
{
	drop_objects(emu);
	set32(emu, ERDMA_REG_CTRL, 0);
	set32(emu, ERDMA_REG_STATUS, 0);
}

static int
start_eq(struct emu *emu, struct emu_eq *eq, const char *name, uint32_t ring, uint32_t depth,
	 uint32_t record)
{
	eq->ring = emu_ring_at(get64(emu, ring), get32(emu, depth), sizeof(struct erdma_eqe), true,
			       name, 0);
	eq->record = emu_record_at(get64(emu, record), "record of EQ", 0);
	eq->exists = true;
	eq->armed = true;
	return emu_ring_check(emu, &eq->ring, 1) ?: emu_ring_check(emu, &eq->record, 1);
}

static int
start_rings(struct emu *emu)
{
	struct emu_queue *sq = &emu_erdma(emu)->now.commands;
	struct emu_cq *cq = &emu_erdma(emu)->now.command_cq;
	uint32_t depth = get32(emu, ERDMA_REG_CMD_DEPTH);

	if (depth < ERDMA_CMD_BLOCKS || depth > 1u << EMU_LOG_MAX_DEPTH)
		return emu_fault(emu, EMU_FAULT_REGISTER, "a command queue of %u blocks", depth);
	sq->ring = emu_ring_at(get64(emu, ERDMA_REG_CMD_SQ_LOW), depth, ERDMA_BLOCK_SIZE, false,
			       "command SQ", 0);
	sq->record = emu_record_at(get64(emu, ERDMA_REG_CMD_SQ_RECORD), "record of command SQ", 0);
	cq->ring = emu_ring_at(get64(emu, ERDMA_REG_CMD_CQ_LOW), depth,
			       sizeof(struct erdma_cmd_cqe), true, "command CQ", 0);
	cq->record = emu_record_at(get64(emu, ERDMA_REG_CMD_CQ_RECORD), "record of command CQ", 0);
	cq->eq = &emu_erdma(emu)->now.eqs[0];
	if (emu_ring_check(emu, &sq->ring, 1) || emu_ring_check(emu, &sq->record, 1) ||
	    emu_ring_check(emu, &cq->ring, 1) || emu_ring_check(emu, &cq->record, 1) ||
	    start_eq(emu, cq->eq, "command EQ", ERDMA_REG_CMD_EQ_LOW, ERDMA_REG_CMD_EQ_DEPTH,
		     ERDMA_REG_CMD_EQ_RECORD))
		return -EINVAL;
	return start_eq(emu, &emu_erdma(emu)->now.aeq, "AEQ", ERDMA_REG_AEQ_LOW,
			ERDMA_REG_AEQ_DEPTH, ERDMA_REG_AEQ_RECORD);
}

/* Linux sends init without a reset, even to an adapter that was left running. */
static bool
serve_control(struct emu *emu)
{
	_Atomic uint32_t *control = register_at(emu, ERDMA_REG_CTRL);
	uint32_t value;

	if (likely(!plv_load(control)))
		return false;
	value = rte_le_to_cpu_32(atomic_exchange(control, 0));
	drop_objects(emu);
	if (value == ERDMA_CTRL_RESET) {
		const bool confirms = emu->config.version == ERDMA_VERSION_RESET_HANDSHAKE;

		set32(emu, ERDMA_REG_STATUS, confirms ? ERDMA_STATUS_RESET_DONE : 0);
		return true;
	}
	if (value == ERDMA_CTRL_INIT)
		emu_erdma(emu)->now.running = start_rings(emu) == 0;
	else
		emu_report_fault(emu, EMU_FAULT_REGISTER, "%#x written to CTRL", value);
	set32(emu, ERDMA_REG_STATUS, emu_erdma(emu)->now.running ? ERDMA_STATUS_INIT_DONE : 0);
	return true;
}

/*
 * A receive that was posted before a send must be there when that send arrives.
 * So the SQs' records are read first, then the RQs', and only then do sends run.
 */
static bool
serve_queues(struct emu *emu)
{
	struct emu_poll_list *list = &emu_erdma(emu)->now.qp_list;
	struct emu_poll_entry *each, *next;
	struct emu_qp *senders = NULL;
	struct emu_qp *qp;
	bool worked = false;

	LIST_FOREACH(each, &list->active, link) {
		qp = container_of(each, struct emu_qp, entry);
		emu_queue_scan(qp, &qp->sq);
		if (qp->sq.head != qp->sq.pi) {
			qp->next_sender = senders;
			senders = qp;
		}
	}
	for (each = LIST_FIRST(&list->active); each; each = next) {
		next = LIST_NEXT(each, link);
		qp = container_of(each, struct emu_qp, entry);
		emu_queue_scan(qp, &qp->rq);
		if (qp->rq.head == qp->rq.pi) {
			if (qp->sq.head == qp->sq.pi)
				emu_poll_list_age(list, each, emu->rounds);
			continue;
		}
		worked |= emu_feed_receives(qp);
		if (unlikely(qp->rq.ring.broken))
			emu_qp_break(qp);
	}
	for (qp = senders; qp; qp = qp->next_sender)
		worked |= emu_feed_sends(qp);
	return worked;
}

static bool
run(struct emu *emu)
{
	bool worked = serve_control(emu);

	if (emu_erdma(emu)->now.running) {
		if (!emu->host->traps)
			worked |= emu_scan_doorbells(emu);
		worked |= serve_queues(emu);
	}
	worked |= plv_poller_progress(emu->poller) > 0;
	if (!emu_erdma(emu)->now.running)
		return worked;
	worked |= emu_reap(emu);
	if (unlikely(++emu->rounds % HOUSEKEEPING_ROUNDS == 0)) {
		worked |= emu_forward_events(emu);
		emu_audit_next_page(emu);
	}
	if (unlikely(emu_erdma(emu)->now.commands.head != emu_erdma(emu)->now.commands.pi))
		worked |= emu_serve_commands(emu);
	return worked;
}

/* Arming the poller makes progress, and what that completes must not be slept on. */
static bool
prepare_sleep(struct emu *emu)
{
	struct emu_shared_cq *shared_cq;

	LIST_FOREACH(shared_cq, &emu_erdma(emu)->now.shared_cqs, link)
		plv_cq_arm(shared_cq->cq, 0);
	return plv_poller_arm(emu->poller) == 0 && !emu_forward_events(emu);
}

static bool
is_register_access(uint64_t offset, unsigned int size)
{
	return (size == 4 || size == 8) && offset % size == 0 && offset < ERDMA_REG_EQ_DOORBELL;
}

static uint64_t
bar_read(struct emu *emu, uint64_t offset, unsigned int size)
{
	if (!is_register_access(offset, size)) {
		emu_report_fault(emu, EMU_FAULT_REGISTER, "%u bytes read at %#" PRIx64, size,
				 offset);
		return UINT64_MAX;
	}
	return size == 4 ? get32(emu, (uint32_t)offset) : get64(emu, (uint32_t)offset);
}

static bool
is_writable(uint64_t offset, unsigned int size)
{
	if (!is_register_access(offset, size))
		return false;
	if (offset >= ERDMA_REG_CMD_SQ_RECORD)
		return offset <= ERDMA_REG_AEQ_RECORD && size == 8;
	return size == 4 && (offset == ERDMA_REG_CTRL ||
			     (offset >= ERDMA_REG_CMD_SQ_LOW && offset <= ERDMA_REG_AEQ_DEPTH));
}

static void
bar_write(struct emu *emu, uint64_t offset, uint64_t value, unsigned int size)
{
	if (offset == ERDMA_REG_AEQ_DOORBELL ||
	    (offset >= ERDMA_REG_EQ_DOORBELL && offset < EMU_BAR_SIZE)) {
		if (size != 8 || offset % 8)
			emu_report_fault(emu, EMU_FAULT_DOORBELL,
					 "%u bytes written at %#" PRIx64 ", not one 64-bit word",
					 size, offset);
		else if (!emu->stalled)
			emu_doorbell_write(emu, (uint32_t)offset, value);
	} else if (is_writable(offset, size)) {
		for (unsigned int at = 0; at < size; at += 4)
			set32(emu, (uint32_t)offset + at, (uint32_t)(value >> 8 * at));
	} else {
		emu_report_fault(emu, EMU_FAULT_REGISTER, "%u bytes written at %#" PRIx64, size,
				 offset);
	}
}

static void
set_identity(struct emu *emu)
{
	const uint8_t *mac = emu->config.mac;
	rte_be32_t low;

	memcpy(&low, mac + 2, sizeof(low));
	set32(emu, ERDMA_REG_MAC_LOW, rte_be_to_cpu_32(low));
	set32(emu, ERDMA_REG_MAC_HIGH, (uint32_t)mac[0] << 8 | mac[1]);
	set32(emu, ERDMA_REG_VERSION, rte_bswap32(emu->config.version));
	set32(emu, ERDMA_REG_PROTO, emu->config.personality);
}

static int
init(struct emu *emu)
{
	emu_erdma(emu)->objects = calloc(1, sizeof(*emu_erdma(emu)->objects));
	if (!emu_erdma(emu)->objects)
		return plv_fail(ENOMEM, "no memory for the model's tables");
	set_identity(emu);
	reset(emu);
	return emu_local_dma_create(emu);
}

static void
fini(struct emu *emu)
{
	if (!emu_erdma(emu)->objects)
		return;
	drop_objects(emu);
	emu_local_dma_destroy(emu);
	free(emu_erdma(emu)->objects);
}

const struct emu_model emu_erdma_model = {
	.name = "erdma",
	.vendor = ERDMA_PCI_VENDOR,
	.device = ERDMA_PCI_DEVICE,
	.class_code = CLASS_OTHER_NETWORK,
	.bar_size = EMU_BAR_SIZE,
	.msix_bar = ERDMA_MSIX_BAR,
	.max_vectors = ERDMA_MAX_VECTORS,
	.start_register = ERDMA_REG_CTRL,
	.size = sizeof(struct emu_erdma),
	.parse = emu_erdma_parse,
	.init = init,
	.fini = fini,
	.reset = reset,
	.bar_read = bar_read,
	.bar_write = bar_write,
	.run = run,
	.rounds_per_lap = emu_scan_rounds,
	.prepare_sleep = prepare_sleep,
	.audit_doorbells = emu_audit_all_pages,
};
