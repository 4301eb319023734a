/* SPDX-License-Identifier: BSD-3-Clause */
/* Placing rings and doorbell records as commands describe them. */
#include "emu/mlx5/internal.h"

int
vf_ring_place(const struct vf_call *call, struct emu_ring *ring, struct vf_place place)
{
	size_t count = call->tail_length / sizeof(uint64_t);
	struct emu *emu = &call->vf->emu;

	ring->page_shift = (uint8_t)(CX_PAGE_SHIFT + place.log_page);
	ring->first_offset =
		((uint64_t)place.page_offset << (ring->page_shift - CX_PAGE_OFFSET_SHIFT)) +
		place.skip;
	ring->list = calloc(count + 1, sizeof(*ring->list));
	if (!ring->list)
		return vf_out_of_memory();
	for (size_t i = 0; i < count; i++) {
		ring->list[i] = cx_get64(call->tail + i * sizeof(uint64_t), 0);
		if (ring->list[i] % CX_PAGE_SIZE) {
			emu_report_fault(emu, EMU_FAULT_TABLE,
					 "%s %u: page %#" PRIx64 " is not aligned", ring->name,
					 ring->number, ring->list[i]);
			return CX_BAD_PARAMETER;
		}
	}
	return emu_ring_check(emu, ring, (uint32_t)count) ? CX_BAD_PARAMETER : CX_OK;
}

int
vf_record_place(struct vf *vf, struct emu_ring *record, uint64_t iova, const char *name,
		uint32_t number)
{
	*record = emu_ring_at(iova, 1, sizeof(uint64_t), false, name, number);
	return emu_ring_check(&vf->emu, record, 1) ? CX_BAD_PARAMETER : CX_OK;
}

int
vf_work_queue_place(const struct vf_call *call, struct emu_ring *ring, struct emu_ring *record,
		    const char *name)
{
	const struct vf_object *object = call->object;
	uint32_t log_depth = cx_get(call->context, CX_WQC_LOG_DEPTH);
	uint32_t stride = 1u << cx_get(call->context, CX_WQC_LOG_STRIDE);
	const struct vf_place place = { cx_get(call->context, CX_WQC_LOG_PAGE),
					cx_get(call->context, CX_WQC_PAGE_OFFSET), 0 };

	if (log_depth > VF_LOG_QUEUE_DEPTH || stride < CX_SEGMENT_SIZE ||
	    stride > VF_MAX_SGE * CX_SEGMENT_SIZE)
		return vf_bad_parameter(call->vf, "2^%u entries of %u bytes", log_depth, stride);
	*ring = emu_ring_at(0, 1u << log_depth, stride, false, name, object->number);
	return vf_ring_place(call, ring, place)
		       ?: vf_record_place(call->vf, record, cx_get64(call->context, CX_WQC_RECORD),
					  "record of work queue", object->number);
}
