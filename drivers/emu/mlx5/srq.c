/* SPDX-License-Identifier: BSD-3-Clause */
/* Creating, arming and querying shared receive queues. */
#include "emu/mlx5/internal.h"

static void
release(struct vf_object *object)
{
	struct vf_srq *srq = (struct vf_srq *)object;

	plv_srq_destroy(srq->soft);
	free(srq->receives.ring.list);
}

static int
arm(struct vf_srq *srq, uint32_t limit)
{
	int status = vf_status_of(srq->object.vf, plv_srq_arm(srq->soft, limit));

	if (!status)
		cx_set(srq->context, CX_WQC_LIMIT, limit);
	return status;
}

static int
create(const struct vf_call *call)
{
	struct vf_srq *srq = call->object;
	struct vf_receives *queue = &srq->receives;
	struct plv_srq_attr attr = { .size = sizeof(attr), .context = srq };
	struct vf_pd *pd = vf_use(&srq->object, VF_PD, cx_get(call->context, CX_WQC_PD));
	int status;

	srq->object.release = release;
	memcpy(srq->context, call->context, sizeof(srq->context));
	if (!pd)
		return CX_BAD_RESOURCE;
	if (cx_get(srq->context, CX_WQC_STATE) != CX_WQ_READY)
		return vf_bad_parameter(call->vf, "a new SRQ must be ready");
	status = vf_work_queue_place(call, &queue->ring, &queue->record, "SRQ");
	if (status)
		return status;
	attr.max_wr = queue->ring.depth;
	attr.max_sge = queue->ring.entry_size / CX_SEGMENT_SIZE - 1;
	return vf_status_of(call->vf,
			    plv_srq_create(pd->soft, call->vf->emu.poller, &attr, &srq->soft))
		       ?: arm(srq, cx_get(srq->context, CX_WQC_LIMIT));
}

static int
modify(const struct vf_call *call)
{
	struct vf_srq *srq = call->object;

	if (cx_get(call->in, CX_WQ_OLD_STATE) != CX_WQ_READY ||
	    cx_get(call->context, CX_WQC_STATE) != CX_WQ_READY)
		return vf_refuse(call->vf, CX_BAD_RESOURCE_STATE, "an SRQ can only stay ready");
	if (!cx_get(call->in, CX_SRQ_CHANGE_LIMIT))
		return CX_OK;
	return arm(srq, cx_get(call->context, CX_WQC_LIMIT));
}

static int
query(const struct vf_call *call)
{
	const struct vf_srq *srq = call->object;

	memcpy(cx_at(call->out, CX_WQ_DATA), srq->context, sizeof(srq->context));
	return CX_OK;
}

const struct vf_command vf_srq_commands[] = {
	VF_COMMAND(CREATE_RMP, create, VF_MAKES(VF_SRQ, vf_srq), .in_size = CX_LONG_SIZE,
		   .has_tail = true, .context = CX_WQ_DATA,
		   .context_fields = VF_FIELDS(CX_WQC_STATE, CX_WQC_LIMIT, VF_WORK_QUEUE_FIELDS)),
	VF_COMMAND(MODIFY_RMP, modify, VF_NAMES(VF_SRQ), .in_size = CX_LONG_SIZE,
		   .fields = VF_FIELDS(CX_WQ_OLD_STATE, CX_SRQ_CHANGE_LIMIT), .context = CX_WQ_DATA,
		   .context_fields = VF_FIELDS(CX_WQC_STATE, CX_WQC_LIMIT)),
	VF_COMMAND(QUERY_RMP, query, VF_NAMES(VF_SRQ), .out_size = CX_LONG_SIZE),
	VF_COMMAND(DESTROY_RMP, vf_destroy, VF_NAMES(VF_SRQ)),
	{ 0 },
};
