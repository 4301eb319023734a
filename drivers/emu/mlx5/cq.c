/* SPDX-License-Identifier: BSD-3-Clause */
/* Creating event queues and completion queues. */
#include "emu/mlx5/internal.h"

#define RING_FIELDS CX_RING_PAGE_OFFSET, CX_RING_LOG_DEPTH, CX_RING_UAR, CX_RING_LOG_PAGE

static int
place(const struct vf_call *call, struct emu_ring *ring, uint32_t entry_size, const char *name)
{
	const struct vf_object *object = call->object;
	uint32_t log_depth = cx_get(call->context, CX_RING_LOG_DEPTH);

	if (log_depth > VF_LOG_CQ_DEPTH)
		return vf_bad_parameter(call->vf, "2^%u entries", log_depth);
	*ring = emu_ring_at(0, 1u << log_depth, entry_size, true, name, object->number);
	return vf_ring_place(call, ring,
			     (struct vf_place){ cx_get(call->context, CX_RING_LOG_PAGE),
						cx_get(call->context, CX_RING_PAGE_OFFSET), 0 });
}

static void
release_eq(struct vf_object *object)
{
	free(((struct vf_eq *)object)->ring.list);
}

static int
create_eq(const struct vf_call *call)
{
	uint64_t events = cx_get64(call->in, CX_EQ_EVENTS);
	struct vf_eq *eq = call->object;
	struct vf_object *other;

	eq->object.release = release_eq;
	eq->vector = cx_get(call->context, CX_EQC_VECTOR);
	if (eq->vector >= call->vf->emu.config.vectors)
		return vf_bad_parameter(call->vf, "there is no vector %u", eq->vector);
	VF_FOREACH(other, call->vf, VF_EQ)
		if (((struct vf_eq *)other)->events & events)
			return vf_bad_parameter(call->vf, "EQ %u takes some of those events",
						other->number);
	eq->events = events;
	eq->uar = vf_need_uar(call->vf, cx_get(call->context, CX_RING_UAR));
	return eq->uar ? place(call, &eq->ring, sizeof(struct cx_eqe), "EQ") : CX_BAD_RESOURCE;
}

static void
release_cq(struct vf_object *object)
{
	free(((struct vf_cq *)object)->ring.list);
}

static int
create_cq(const struct vf_call *call)
{
	uint32_t entry_size = sizeof(struct cx_cqe) << cx_get(call->context, CX_CQC_WIDE);
	struct vf_cq *cq = call->object;

	cq->object.release = release_cq;
	cq->ignores_overrun = cx_get(call->context, CX_CQC_IGNORE_OVERRUN);
	cq->eq = vf_use(&cq->object, VF_EQ, cx_get(call->context, CX_CQC_EQ));
	cq->uar = vf_need_uar(call->vf, cx_get(call->context, CX_RING_UAR));
	if (!cq->eq || !cq->uar)
		return CX_BAD_RESOURCE;
	return place(call, &cq->ring, entry_size, "CQ")
		       ?: vf_record_place(call->vf, &cq->record,
					  cx_get64(call->context, CX_CQC_RECORD), "record of CQ",
					  cq->object.number);
}

const struct vf_command vf_cq_commands[] = {
	VF_COMMAND(CREATE_EQ, create_eq, VF_MAKES(VF_EQ, vf_eq), .in_size = CX_LONG_SIZE,
		   .has_tail = true, .fields = VF_FIELDS(CX_EQ_EVENTS), .context = CX_DATA,
		   .context_fields = VF_FIELDS(RING_FIELDS, CX_EQC_VECTOR)),
	VF_COMMAND(DESTROY_EQ, vf_destroy, VF_NAMES(VF_EQ)),
	VF_COMMAND(CREATE_CQ, create_cq, VF_MAKES(VF_CQ, vf_cq), .in_size = CX_LONG_SIZE,
		   .has_tail = true, .context = CX_DATA,
		   .context_fields =
			   VF_FIELDS(RING_FIELDS, CX_CQC_WIDE, CX_CQC_IGNORE_OVERRUN, CX_CQC_PERIOD,
				     CX_CQC_COUNT, CX_CQC_EQ, CX_CQC_RECORD)),
	/* Moderation only permits a delay. */
	VF_COMMAND(MODIFY_CQ, NULL, VF_NAMES(VF_CQ), .in_size = CX_LONG_SIZE,
		   .fields = VF_FIELDS(CX_CQ_CHANGES), .context = CX_DATA,
		   .context_fields = VF_FIELDS(CX_CQC_PERIOD, CX_CQC_COUNT)),
	VF_COMMAND(DESTROY_CQ, vf_destroy, VF_NAMES(VF_CQ)),
	{ 0 },
};
