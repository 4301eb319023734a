/* SPDX-License-Identifier: BSD-3-Clause */
/* Taking a QP to its error state. */
#include "emu/mlx5/internal.h"

void
vf_qp_fail(struct vf_qp *qp)
{
	const struct plv_qp_attr attr = { .size = sizeof(attr), .state = PLV_QPS_ERR };

	/* In RESET the software QP holds nothing, and has no way to ERR. */
	if (qp->soft && qp->state != CX_QP_RESET && qp->state != CX_QP_ERROR)
		plv_qp_modify(qp->soft, &attr, PLV_QP_STATE);
	qp->state = CX_QP_ERROR;
	qp->sends.failing = false;
}

void
vf_qp_break(struct vf_qp *qp)
{
	if (qp->state == CX_QP_ERROR)
		return;
	vf_qp_fail(qp);
	if (qp->object.kind == VF_QP)
		vf_event(&qp->object, CX_EVENT_QP_FATAL);
}
