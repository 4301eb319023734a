/* SPDX-License-Identifier: BSD-3-Clause */
/* The function as its host sees it: registers, reset, and one round of work. */
#include "emu/mlx5/internal.h"
#include "emu/mlx5/model.h"
#include "mlx5/hw/registers.h"

#define CLASS_ETHERNET 0x0200
#define MSIX_BAR 2
#define VECTORS 32
#define FIRMWARE_MAJOR 20 /* as on a ConnectX-6 */
#define REGISTERS_END (CX_REG_HEARTBEAT + sizeof(uint32_t))
#define QUEUE_SHAPE                                                                                \
	(VF_LOG_SLOTS << CX_QUEUE_LOG_SLOTS_SHIFT | rte_log2_u32(sizeof(struct cx_slot)))
/* Rounds between the looks at what rarely changes. */
#define HOUSEKEEPING_ROUNDS 64

static _Atomic uint32_t *
register_at(const struct emu *emu, uint64_t offset)
{
	return (_Atomic uint32_t *)(emu->bar + offset);
}

static uint32_t
get32(const struct emu *emu, uint32_t offset)
{
	return vf_load_be32(register_at(emu, offset));
}

static void
set32(struct emu *emu, uint32_t offset, uint32_t value)
{
	plv_store_release(register_at(emu, offset), rte_cpu_to_be_32(value));
}

static void
reset(struct emu *emu)
{
	struct vf *vf = (struct vf *)emu;

	vf_free_all(vf);
	vf->now = (struct vf_session){ .phase = VF_DISABLED };
	set32(emu, CX_REG_FIRMWARE, FIRMWARE_MAJOR);
	set32(emu, CX_REG_INTERFACE, CX_COMMAND_INTERFACE << 16);
	set32(emu, CX_REG_QUEUE_HIGH, 0);
	set32(emu, CX_REG_QUEUE_LOW, QUEUE_SHAPE);
	set32(emu, CX_REG_COMMAND_DOORBELL, 0);
}

static void
tick(struct emu *emu)
{
	uint64_t now = plv_now_ns();

	set32(emu, CX_REG_CLOCK_HIGH, (uint32_t)(now >> 32));
	set32(emu, CX_REG_CLOCK_LOW, (uint32_t)now);
	set32(emu, CX_REG_HEARTBEAT, (get32(emu, CX_REG_HEARTBEAT) + 1) & CX_INDEX_MASK);
}

static uint64_t
bar_read(struct emu *emu, uint64_t offset, unsigned int size)
{
	uint64_t value = 0;

	if (size > sizeof(uint32_t) || offset >= REGISTERS_END || offset % RTE_MAX(size, 1u)) {
		emu_report_fault(emu, EMU_FAULT_REGISTER, "%u bytes read at %#" PRIx64, size,
				 offset);
		return UINT64_MAX;
	}
	if (!emu->stalled)
		tick(emu);
	memcpy(&value, emu->bar + offset, size);
	return rte_le_to_cpu_64(value);
}

static bool
write_register(struct emu *emu, uint64_t offset, uint32_t value)
{
	if (offset == CX_REG_QUEUE_HIGH)
		set32(emu, CX_REG_QUEUE_HIGH, value);
	else if (offset == CX_REG_QUEUE_LOW && value % CX_PAGE_SIZE == 0)
		set32(emu, CX_REG_QUEUE_LOW, value | QUEUE_SHAPE);
	else if (offset == CX_REG_COMMAND_DOORBELL)
		set32(emu, CX_REG_COMMAND_DOORBELL, get32(emu, CX_REG_COMMAND_DOORBELL) | value);
	else
		return false;
	return true;
}

static void
bar_write(struct emu *emu, uint64_t offset, uint64_t value, unsigned int size)
{
	rte_le64_t bytes = rte_cpu_to_le_64(value);

	if (offset >= REGISTERS_END && offset < VF_BAR_SIZE) {
		if (!emu->stalled)
			vf_uar_write((struct vf *)emu, (uint32_t)offset, (uint8_t *)&bytes, size);
	} else if (size != sizeof(uint32_t) ||
		   !write_register(emu, offset, cx_get(&bytes, CX_FIELD(0, 32)))) {
		emu_report_fault(emu, EMU_FAULT_REGISTER, "%u bytes written at %#" PRIx64, size,
				 offset);
	}
}

static bool
serve_commands(struct vf *vf)
{
	struct emu *emu = &vf->emu;
	_Atomic uint32_t *doorbell = register_at(emu, CX_REG_COMMAND_DOORBELL);
	const uint32_t resumed =
		vf->now.page_count == RTE_DIM(vf->now.pages) ? vf->now.waiting_slots : 0;
	uint32_t slots, low;
	uint64_t iova;

	if (!plv_load(doorbell) && !resumed)
		return false;
	vf->now.waiting_slots &= ~resumed;
	slots = rte_be_to_cpu_32(atomic_exchange(doorbell, 0)) | resumed;
	low = get32(emu, CX_REG_QUEUE_LOW);
	iova = (uint64_t)get32(emu, CX_REG_QUEUE_HIGH) << 32 | (low & ~(CX_PAGE_SIZE - 1));
	/* Without traps, the driver's write has taken the shape away. */
	if (low % CX_PAGE_SIZE == 0)
		write_register(emu, CX_REG_QUEUE_LOW, low);
	if (iova)
		vf_serve_commands(vf, iova, slots);
	else
		emu_report_fault(emu, EMU_FAULT_REGISTER, "a command was rung before its queue");
	return true;
}

/*
 * A receive that was posted before a send must be there when that send arrives. So the SQs'
 * indices are taken first, then the receives, and only then do sends run.
 */
static bool
serve_queues(struct vf *vf)
{
	struct vf_object *each;
	bool worked = false;

	if (!vf->emu.host->traps)
		vf_scan_records(vf);
	VF_FOREACH(each, vf, VF_SRQ)
		worked |= vf_feed_srq((struct vf_srq *)each);
	VF_FOREACH(each, vf, VF_QP)
		worked |= vf_feed_receives((struct vf_qp *)each);
	VF_FOREACH(each, vf, VF_QP)
		worked |= vf_feed_sends((struct vf_qp *)each);
	VF_FOREACH(each, vf, VF_SQ)
		worked |= vf_feed_sends((struct vf_qp *)each);
	return worked;
}

static bool
run(struct emu *emu)
{
	struct vf *vf = (struct vf *)emu;
	bool worked = serve_queues(vf);

	worked |= plv_poller_progress(emu->poller) > 0;
	worked |= vf_reap(vf);
	if (++emu->rounds % HOUSEKEEPING_ROUNDS == 0) {
		worked |= vf_forward_events(vf);
		tick(emu);
	}
	return serve_commands(vf) || worked;
}

static uint32_t
rounds_per_lap(const struct emu *emu __rte_unused)
{
	return 1;
}

static bool
any_awaits_receives(const struct vf *vf, enum vf_kind kind)
{
	const struct vf_object *each;

	VF_FOREACH(each, vf, kind)
		if (vf_awaits_receives((const struct vf_qp *)each))
			return true;
	return false;
}

static bool
prepare_sleep(struct emu *emu)
{
	struct vf *vf = (struct vf *)emu;

	emu->watches_memory = any_awaits_receives(vf, VF_QP) || any_awaits_receives(vf, VF_DCT);
	plv_cq_arm(vf->soft_cq, 0);
	return plv_poller_arm(emu->poller) == 0 && !vf_forward_events(vf);
}

static int
init(struct emu *emu)
{
	struct vf *vf = (struct vf *)emu;
	int err;

	vf->soft_port.size = sizeof(vf->soft_port);
	err = vf_objects_init(vf) ?: plv_port_query(emu->soft, &vf->soft_port);
	err = err ?: plv_cq_create(emu->poller, NULL, &vf->soft_cq);
	if (!err)
		reset(emu);
	return err;
}

static void
fini(struct emu *emu)
{
	struct vf *vf = (struct vf *)emu;

	vf_free_all(vf);
	plv_cq_destroy(vf->soft_cq);
	vf_objects_fini(vf);
	free(vf->scratch);
}

const struct emu_model emu_mlx5_model = {
	.name = "mlx5",
	.vendor = CX_PCI_VENDOR,
	.device = CX_PCI_CONNECTX6_VF,
	.class_code = CLASS_ETHERNET,
	.bar_size = VF_BAR_SIZE,
	.msix_bar = MSIX_BAR,
	.max_vectors = VECTORS,
	.start_register = CX_REG_QUEUE_LOW,
	.size = sizeof(struct vf),
	.init = init,
	.fini = fini,
	.reset = reset,
	.bar_read = bar_read,
	.bar_write = bar_write,
	.run = run,
	.rounds_per_lap = rounds_per_lap,
	.prepare_sleep = prepare_sleep,
};
