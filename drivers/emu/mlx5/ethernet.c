/* SPDX-License-Identifier: BSD-3-Clause */
/* The queues of Linux's network interface. Frames that it sends are dropped, and none arrives. */
#include "mlx5/hw/ethernet.h"

#include "emu/mlx5/internal.h"

struct vf_rq {
	struct vf_object object;
	struct emu_ring ring, record;
	enum cx_wq_state state;
};

static bool
use_field(const struct vf_call *call, enum vf_kind kind, uint32_t field)
{
	return vf_use(call->object, kind, cx_get(call->context, field));
}

static int
create_tis(const struct vf_call *call)
{
	return use_field(call, VF_TRANSPORT_DOMAIN, CX_TRANSPORT_DOMAIN) ? CX_OK : CX_BAD_RESOURCE;
}

static int
check_cyclic(const struct vf_call *call)
{
	return cx_get(call->context, CX_WQC_CYCLIC)
		       ? CX_OK
		       : vf_bad_parameter(call->vf, "its ring is not cyclic");
}

/* From reset to ready, from there to error, and from any state to reset. */
static int
check_move(const struct vf_call *call, enum cx_wq_state from)
{
	uint32_t to = cx_get(call->context, CX_WQC_STATE);

	if (cx_get(call->in, CX_WQ_OLD_STATE) == from &&
	    (to == CX_WQ_RESET || (to == CX_WQ_READY && from != CX_WQ_ERROR) ||
	     (to == CX_WQ_ERROR && from == CX_WQ_READY)))
		return CX_OK;
	return vf_refuse(call->vf, CX_BAD_RESOURCE_STATE, "from state %u to %u, while in %u",
			 cx_get(call->in, CX_WQ_OLD_STATE), to, from);
}

static void
release_sq(struct vf_object *object)
{
	vf_sends_fini((struct vf_qp *)object);
}

static int
create_sq(const struct vf_call *call)
{
	struct vf_qp *sq = call->object;

	sq->object.release = release_sq;
	sq->type = CX_QP_ETHERNET;
	sq->user_index = cx_get(call->context, CX_WQC_USER_INDEX);
	sq->uar = vf_need_uar(call->vf, cx_get(call->context, CX_WQC_UAR));
	sq->send_cq = vf_use(&sq->object, VF_CQ, cx_get(call->context, CX_WQC_CQ));
	if (!sq->uar || !sq->send_cq || !use_field(call, VF_PD, CX_WQC_PD) ||
	    (cx_get(call->context, CX_SQC_TIS_COUNT) && !use_field(call, VF_TIS, CX_SQC_TIS)))
		return CX_BAD_RESOURCE;
	if (1u << cx_get(call->context, CX_WQC_LOG_STRIDE) != CX_BLOCK_SIZE)
		return vf_bad_parameter(call->vf, "its stride is not a block");
	return check_cyclic(call)							     ?:
	       vf_work_queue_place(call, &sq->sends.ring, &sq->sends.record, "SQ") ?:
										     vf_sends_init(sq);
}

static int
modify_sq(const struct vf_call *call)
{
	uint32_t to = cx_get(call->context, CX_WQC_STATE);
	struct vf_qp *sq = call->object;
	int status = check_move(call, sq->state == CX_QP_RESET ? CX_WQ_RESET
				      : sq->state == CX_QP_RTS ? CX_WQ_READY
							       : CX_WQ_ERROR);

	if (status)
		return status;
	if (to == CX_WQ_RESET)
		vf_sends_reset(sq);
	sq->state = to == CX_WQ_RESET ? CX_QP_RESET : to == CX_WQ_READY ? CX_QP_RTS : CX_QP_ERROR;
	return CX_OK;
}

static void
release_rq(struct vf_object *object)
{
	free(((struct vf_rq *)object)->ring.list);
}

/* Linux's queue for unwanted frames has neither a PD nor any receives. */
static int
create_rq(const struct vf_call *call)
{
	struct vf_rq *rq = call->object;

	rq->object.release = release_rq;
	if (!use_field(call, VF_CQ, CX_WQC_CQ) ||
	    (cx_get(call->context, CX_WQC_PD) && !use_field(call, VF_PD, CX_WQC_PD)) ||
	    (cx_get(call->context, CX_RQC_COUNTER) &&
	     !use_field(call, VF_Q_COUNTER, CX_RQC_COUNTER)))
		return CX_BAD_RESOURCE;
	return check_cyclic(call) ?: vf_work_queue_place(call, &rq->ring, &rq->record, "RQ");
}

static int
modify_rq(const struct vf_call *call)
{
	struct vf_rq *rq = call->object;
	int status = check_move(call, rq->state);

	if (!status)
		rq->state = cx_get(call->context, CX_WQC_STATE);
	return status;
}

#define QUEUE_FIELDS VF_WORK_QUEUE_FIELDS, CX_WQC_CYCLIC, CX_WQC_USER_INDEX, CX_WQC_CQ
#define CREATE .in_size = CX_LONG_SIZE, .has_tail = true, .context = CX_WQ_DATA
#define MODIFY                                                                                     \
	.in_size = CX_LONG_SIZE, .fields = VF_FIELDS(CX_WQ_OLD_STATE), .context = CX_WQ_DATA,      \
	.context_fields = VF_FIELDS(CX_WQC_STATE)

const struct vf_command vf_ethernet_commands[] = {
	VF_COMMAND(ALLOC_TRANSPORT_DOMAIN, NULL, VF_MAKES(VF_TRANSPORT_DOMAIN, vf_object)),
	VF_COMMAND(DEALLOC_TRANSPORT_DOMAIN, vf_destroy, VF_NAMES(VF_TRANSPORT_DOMAIN)),
	VF_COMMAND(CREATE_TIS, create_tis, VF_MAKES(VF_TIS, vf_object),
		   .in_size = CX_CREATE_TIS_SIZE, .context = CX_WQ_DATA,
		   .context_fields = VF_FIELDS(CX_TISC_PRIORITY, CX_TRANSPORT_DOMAIN)),
	VF_COMMAND(DESTROY_TIS, vf_destroy, VF_NAMES(VF_TIS)),
	VF_COMMAND(CREATE_SQ, create_sq, VF_MAKES(VF_SQ, vf_qp), CREATE,
		   .context_fields = VF_FIELDS(QUEUE_FIELDS, CX_WQC_UAR, CX_SQC_FLUSH_IN_ERROR,
					       CX_SQC_TIS_COUNT, CX_SQC_TIS)),
	VF_COMMAND(MODIFY_SQ, modify_sq, VF_NAMES(VF_SQ), MODIFY),
	VF_COMMAND(DESTROY_SQ, vf_destroy, VF_NAMES(VF_SQ)),
	VF_COMMAND(CREATE_RQ, create_rq, VF_MAKES(VF_RQ, vf_rq), CREATE,
		   .context_fields = VF_FIELDS(QUEUE_FIELDS, CX_RQC_KEEP_VLAN, CX_RQC_COUNTER,
					       CX_RQC_PADDING)),
	VF_COMMAND(MODIFY_RQ, modify_rq, VF_NAMES(VF_RQ), MODIFY),
	VF_COMMAND(DESTROY_RQ, vf_destroy, VF_NAMES(VF_RQ)),
	{ 0 },
};
