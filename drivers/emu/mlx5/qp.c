/* SPDX-License-Identifier: BSD-3-Clause */
/* Creating and destroying QPs and DCTs. */
#include "emu/mlx5/internal.h"
#include "soft/soft.h"

static void
release(struct vf_object *object)
{
	struct vf_qp *qp = (struct vf_qp *)object;

	plv_qp_destroy(qp->soft);
	vf_sends_fini(qp);
	free(qp->receives.ring.list);
}

static struct vf_place
place_of(const struct vf_qp *qp, uint64_t skip)
{
	return (struct vf_place){ cx_get(qp->context, CX_QPC_LOG_PAGE),
				  cx_get(qp->context, CX_QPC_PAGE_OFFSET), skip };
}

static int
place_record(struct vf_qp *qp, struct emu_ring *record)
{
	return vf_record_place(qp->object.vf, record, cx_get64(qp->context, CX_QPC_RECORD),
			       "record of QP", qp->object.number);
}

static int
describe_receives(const struct vf_call *call, struct vf_qp *qp)
{
	uint32_t type = cx_get(qp->context, CX_QPC_RQ_TYPE);
	uint32_t segments = 1u << cx_get(qp->context, CX_QPC_LOG_RQ_SEGMENTS);
	struct vf_receives *queue = &qp->receives;

	/* Linux gives a DCI some SRQ, which is never used. */
	if (type == CX_RQ_NONE || (type == CX_RQ_SHARED && qp->type == CX_QP_DCI))
		return CX_OK;
	if (type > CX_RQ_SHARED || segments > VF_MAX_SGE || qp->type == CX_QP_DCI ||
	    qp->type == CX_QP_UMR)
		return vf_bad_parameter(call->vf, "an RQ of type %u, with %u segments in each WQE",
					type, segments);
	qp->receive_cq = vf_use(&qp->object, VF_CQ, cx_get(qp->context, CX_QPC_RECEIVE_CQ));
	if (!qp->receive_cq)
		return CX_BAD_RESOURCE;
	if (type == CX_RQ_SHARED) {
		qp->srq = vf_use(&qp->object, VF_SRQ, cx_get(qp->context, CX_QPC_SRQ));
		return qp->srq ? CX_OK : CX_BAD_RESOURCE;
	}
	queue->ring = emu_ring_at(0, 1u << cx_get(qp->context, CX_QPC_LOG_RQ_DEPTH),
				  segments * CX_SEGMENT_SIZE, false, "RQ", qp->object.number);
	return vf_ring_place(call, &queue->ring, place_of(qp, 0))
		       ?: place_record(qp, &queue->record);
}

static int
describe_sends(const struct vf_call *call, struct vf_qp *qp)
{
	uint32_t log_streams = RTE_MAX(cx_get(qp->context, CX_QPC_LOG_STREAMS),
				       cx_get(qp->context, CX_QPC_LOG_FAILED_STREAMS));
	uint64_t rq_size = (uint64_t)qp->receives.ring.depth * qp->receives.ring.entry_size;
	struct vf_sends *queue = &qp->sends;

	if (log_streams > (qp->type == CX_QP_DCI ? VF_LOG_STREAMS : 0))
		return vf_bad_parameter(call->vf, "2^%u streams", log_streams);
	if (cx_get(qp->context, CX_QPC_NO_SQ))
		return CX_OK;
	qp->uar = vf_need_uar(call->vf, cx_get(qp->context, CX_QPC_UAR));
	qp->send_cq = vf_use(&qp->object, VF_CQ, cx_get(qp->context, CX_QPC_SEND_CQ));
	if (!qp->uar || !qp->send_cq)
		return CX_BAD_RESOURCE;
	queue->ring = emu_ring_at(0, 1u << cx_get(qp->context, CX_QPC_LOG_SQ_DEPTH), CX_BLOCK_SIZE,
				  false, "SQ", qp->object.number);
	return vf_ring_place(call, &queue->ring, place_of(qp, rq_size)) ?:
	       place_record(qp, &queue->record)				 ?:
									   vf_sends_init(qp);
}

static int
create_soft(struct vf_qp *qp, struct plv_qp_init *init)
{
	struct vf *vf = qp->object.vf;
	int err;

	if (!vf->now.port.roce)
		return vf_refuse(vf, CX_BAD_SYSTEM_STATE, "RoCE has not been enabled on the port");
	init->size = sizeof(*init);
	init->send_cq = init->recv_cq = vf->soft_cq;
	init->srq = qp->srq ? qp->srq->soft : NULL;
	init->context = qp;
	err = plv_qp_create(qp->pd->soft, init, &qp->soft);
	if (err)
		return vf_status_of(vf, err);
	soft_qp_on_rq_empty(qp->soft, vf_refill);
	qp->sends.ring.number = qp->receives.ring.number = plv_qp_num(qp->soft);
	qp->sends.record.number = qp->receives.record.number = plv_qp_num(qp->soft);
	return vf_status_of(vf, vf_renumber(&qp->object, plv_qp_num(qp->soft)));
}

static int
create_qp(const struct vf_call *call)
{
	struct vf_qp *qp = call->object;
	struct plv_qp_init init = { .max_send_sge = VF_MAX_SGE, .max_inline = VF_MAX_WQE_SIZE };
	int status;

	qp->object.release = release;
	memcpy(qp->context, call->context, sizeof(qp->context));
	qp->type = cx_get(qp->context, CX_QPC_TYPE);
	qp->user_index = cx_get(qp->context, CX_QPC_USER_INDEX);
	if (qp->type == CX_QP_RC)
		init.flags = PLV_QP_F_ACK_FIRST;
	else if (qp->type == CX_QP_UC)
		init.type = PLV_QPT_UC;
	else if (vf_qp_is_datagram(qp))
		init.type = qp->type == CX_QP_GSI ? PLV_QPT_GSI : PLV_QPT_UD;
	else if (qp->type == CX_QP_DCI)
		init.type = PLV_QPT_DCI;
	else if (qp->type != CX_QP_UMR)
		return vf_bad_parameter(call->vf, "there is no type %#x", qp->type);
	if (!cx_get(qp->context, CX_QPC_CLOCK))
		return vf_bad_parameter(call->vf, "no free-running clock is advertised");
	status = describe_receives(call, qp) ?: describe_sends(call, qp);
	/* A QP for UMRs is told its PD only on the way to INIT. */
	if (status || qp->type == CX_QP_UMR)
		return status;
	qp->pd = vf_use(&qp->object, VF_PD, cx_get(qp->context, CX_QPC_PD));
	if (!qp->pd)
		return CX_BAD_RESOURCE;
	if (qp->type == CX_QP_GSI && vf_find(call->vf, VF_QP, PLV_GSI_QPN))
		return vf_refuse(call->vf, CX_RESOURCE_BUSY, "the port already has its QP1");
	init.max_send_wr = qp->sends.lane_depth ?: 1;
	init.max_recv_wr = qp->receives.ring.depth;
	init.max_recv_sge = qp->receives.ring.entry_size / CX_SEGMENT_SIZE;
	init.dci_streams = qp->sends.has_streams ? qp->sends.lane_count : 0;
	return create_soft(qp, &init);
}

static int
create_dct(const struct vf_call *call)
{
	struct plv_qp_init init = { .type = PLV_QPT_DCT,
				    .dc_key = cx_get64(call->context, CX_DCTC_KEY) };
	struct vf_qp *dct = call->object;

	dct->object.release = release;
	memcpy(dct->context, call->context, CX_DCTC_SIZE);
	dct->type = CX_QP_DCT;
	dct->user_index = cx_get(dct->context, CX_DCTC_USER_INDEX);
	dct->pd = vf_use(&dct->object, VF_PD, cx_get(dct->context, CX_DCTC_PD));
	dct->receive_cq = vf_use(&dct->object, VF_CQ, cx_get(dct->context, CX_DCTC_CQ));
	dct->srq = vf_use(&dct->object, VF_SRQ, cx_get(dct->context, CX_DCTC_SRQ));
	if (!dct->pd || !dct->receive_cq || !dct->srq)
		return CX_BAD_RESOURCE;
	return create_soft(dct, &init) ?: vf_dct_start(dct);
}

static int
drain_dct(const struct vf_call *call)
{
	struct vf_qp *dct = call->object;

	vf_qp_fail(dct);
	vf_forward_events(call->vf);
	cx_set(dct->context, CX_DCTC_STATE, CX_DCT_DRAINED);
	vf_event(&dct->object, CX_EVENT_DCT_DRAINED);
	return CX_OK;
}

static int
query_dct(const struct vf_call *call)
{
	const struct vf_qp *dct = call->object;

	memcpy(cx_at(call->out, CX_DATA), dct->context, CX_DCTC_SIZE);
	return CX_OK;
}

static int
destroy_dct(const struct vf_call *call)
{
	const struct vf_qp *dct = call->object;

	if (dct->state != CX_QP_ERROR)
		return vf_refuse(call->vf, CX_BAD_RESOURCE_STATE, "DCT %#x has not been drained",
				 dct->object.number);
	return vf_destroy(call);
}

const struct vf_command vf_qp_commands[] = {
	VF_COMMAND(CREATE_QP, create_qp, VF_MAKES(VF_QP, vf_qp), .in_size = CX_LONG_SIZE,
		   .has_tail = true, .context = CX_QP_DATA,
		   .context_fields = VF_FIELDS(
			   CX_QPC_TYPE, CX_QPC_MIGRATION, CX_QPC_LATENCY_SENSITIVE, CX_QPC_PD,
			   CX_QPC_LOG_RQ_DEPTH, CX_QPC_LOG_RQ_SEGMENTS, CX_QPC_NO_SQ,
			   CX_QPC_LOG_SQ_DEPTH, CX_QPC_RESERVED_LKEY, CX_QPC_UAR, CX_QPC_USER_INDEX,
			   CX_QPC_LOG_PAGE, CX_QPC_FAST_REGISTRATION, CX_QPC_LOG_STREAMS,
			   CX_QPC_SEND_CQ, CX_QPC_LOG_FAILED_STREAMS, CX_QPC_PAGE_OFFSET,
			   CX_QPC_RECEIVE_CQ, CX_QPC_RECORD, CX_QPC_RQ_TYPE, CX_QPC_SRQ,
			   CX_QPC_CLOCK)),
	VF_COMMAND(DESTROY_QP, vf_destroy, VF_NAMES(VF_QP)),
	VF_COMMAND(CREATE_DCT, create_dct, VF_MAKES(VF_DCT, vf_qp), .in_size = CX_DCT_COMMAND_SIZE,
		   .context = CX_DATA,
		   .context_fields = VF_FIELDS(
			   CX_DCTC_USER_INDEX, CX_DCTC_CQ, CX_DCTC_ATOMIC_MODE, CX_DCTC_REMOTE_READ,
			   CX_DCTC_REMOTE_WRITE, CX_DCTC_ATOMIC, CX_DCTC_RNR_TIMER, CX_DCTC_SRQ,
			   CX_DCTC_PD, CX_DCTC_TRAFFIC_CLASS, CX_DCTC_FLOW_LABEL, CX_DCTC_KEY,
			   CX_DCTC_MTU, CX_DCTC_PORT, CX_DCTC_PKEY_INDEX, CX_DCTC_GID_INDEX,
			   CX_DCTC_HOP_LIMIT, CX_DCTC_PRIORITY)),
	VF_COMMAND(DRAIN_DCT, drain_dct, VF_NAMES(VF_DCT)),
	VF_COMMAND(QUERY_DCT, query_dct, VF_NAMES(VF_DCT), .out_size = CX_DCT_COMMAND_SIZE),
	VF_COMMAND(DESTROY_DCT, destroy_dct, VF_NAMES(VF_DCT)),
	{ 0 },
};
