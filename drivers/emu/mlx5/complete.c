/* SPDX-License-Identifier: BSD-3-Clause */
/* The way back: completions and events of the software device. */
#include "emu/mlx5/internal.h"

#define BATCH 64

static void
complete(struct vf *vf, const struct plv_wc *wc)
{
	struct vf_qp *qp = wc->qp_context;

	if (!(wc->opcode & PLV_WC_RECV)) {
		vf_send_finished(qp, wc);
		return;
	}
	if (wc->status == PLV_WC_SUCCESS && (wc->flags & PLV_WC_WITH_INV))
		vf_mkey_invalidated(vf, wc->invalidated_key);
	if (wc->status != PLV_WC_SUCCESS && qp->type != CX_QP_DCT)
		vf_qp_fail(qp);
	vf_report_receive(qp, wc);
}

bool
vf_reap(struct vf *vf)
{
	struct plv_wc wcs[BATCH];
	bool reaped = false;
	int count;

	do {
		count = plv_cq_poll(vf->soft_cq, wcs, BATCH);
		for (int i = 0; i < count; i++)
			complete(vf, &wcs[i]);
		reaped |= count > 0;
	} while (count == BATCH);
	return reaped;
}

static void
forward(const struct plv_event *event)
{
	static const struct {
		uint8_t from, to;
		bool fatal;
	} types[] = {
		{ PLV_EVENT_COMM_EST, CX_EVENT_ESTABLISHED, false },
		{ PLV_EVENT_QP_FATAL, CX_EVENT_QP_FATAL, true },
		{ PLV_EVENT_QP_REQ_ERR, CX_EVENT_QP_INVALID_REQUEST, true },
		{ PLV_EVENT_QP_ACCESS_ERR, CX_EVENT_QP_ACCESS_ERROR, true },
		{ PLV_EVENT_QP_LAST_WQE_REACHED, CX_EVENT_LAST_WQE, true },
		{ PLV_EVENT_SRQ_LIMIT_REACHED, CX_EVENT_SRQ_LIMIT, false },
	};
	struct vf_object *object = event->context;

	for (size_t i = 0; i < RTE_DIM(types); i++) {
		if (types[i].from != event->type || object->kind == VF_DCT)
			continue;
		if (types[i].fatal)
			vf_qp_fail((struct vf_qp *)object);
		if (object->kind == VF_SRQ)
			cx_set(((struct vf_srq *)object)->context, CX_WQC_LIMIT, 0);
		vf_event(object, types[i].to);
	}
}

bool
vf_forward_events(struct vf *vf)
{
	struct plv_event event;
	bool any = vf_reap(vf);

	while (plv_device_next_event(vf->emu.soft, &event) > 0) {
		/* An event follows the completions that came before it. */
		vf_reap(vf);
		forward(&event);
		any = true;
	}
	return any;
}
