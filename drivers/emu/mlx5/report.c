/* SPDX-License-Identifier: BSD-3-Clause */
/* The completion entries of sends and receives. */
#include "emu/mlx5/internal.h"
#include "verbs/gid.h"

uint8_t
vf_syndrome_of(const struct plv_wc *wc)
{
	static const uint8_t syndromes[UINT8_MAX + 1] = {
		[PLV_WC_LOC_LEN_ERR] = CX_ERR_LOCAL_LENGTH,
		[PLV_WC_LOC_PROT_ERR] = CX_ERR_LOCAL_PROTECTION,
		[PLV_WC_WR_FLUSH_ERR] = CX_ERR_FLUSHED,
		[PLV_WC_BAD_RESP_ERR] = CX_ERR_BAD_RESPONSE,
		[PLV_WC_LOC_ACCESS_ERR] = CX_ERR_LOCAL_ACCESS,
		[PLV_WC_REM_INV_REQ_ERR] = CX_ERR_REMOTE_INVALID,
		[PLV_WC_REM_ACCESS_ERR] = CX_ERR_REMOTE_ACCESS,
		[PLV_WC_REM_OP_ERR] = CX_ERR_REMOTE_OP,
		[PLV_WC_RETRY_EXC_ERR] = CX_ERR_RETRIES,
		[PLV_WC_RNR_RETRY_EXC_ERR] = CX_ERR_RNR_RETRIES,
	};

	return syndromes[wc->status] ?: CX_ERR_LOCAL_QP_OP;
}

static struct cx_cqe
cqe_of(const struct vf_qp *qp, enum cx_cqe_kind kind, uint32_t opcode, uint16_t index)
{
	return (struct cx_cqe){
		.user_index = rte_cpu_to_be_32(qp->user_index),
		.opcode_qpn = rte_cpu_to_be_32(opcode << CX_CQE_OPCODE_SHIFT | qp->object.number),
		.index = rte_cpu_to_be_16(index),
		.kind_owner = (uint8_t)(kind << CX_CQE_KIND_SHIFT),
	};
}

void
vf_report_send(struct vf_qp *qp, uint16_t index, const struct vf_request *request)
{
	struct cx_cqe cqe = cqe_of(qp, request->syndrome ? CX_CQE_SEND_ERROR : CX_CQE_SENT,
				   request->opcode, index);

	if (request->syndrome) {
		cqe.syndrome = request->syndrome;
		cqe.vendor_syndrome = request->vendor_syndrome;
	} else {
		cqe.length = rte_cpu_to_be_32(request->length);
		cqe.timestamp = rte_cpu_to_be_64(plv_now_ns());
	}
	vf_cq_push(qp->send_cq, &cqe);
}

static enum cx_cqe_kind
kind_of(const struct plv_wc *wc)
{
	if (wc->status != PLV_WC_SUCCESS)
		return CX_CQE_RECEIVE_ERROR;
	if (wc->opcode == PLV_WC_RECV_WRITE_IMM)
		return CX_CQE_GOT_WRITE_IMM;
	if (wc->flags & PLV_WC_WITH_IMM)
		return CX_CQE_GOT_SEND_IMM;
	return wc->flags & PLV_WC_WITH_INV ? CX_CQE_GOT_SEND_INV : CX_CQE_GOT_SEND;
}

static void
describe_message(const struct vf_qp *qp, const struct plv_wc *wc, struct cx_cqe *cqe)
{
	const struct vf *vf = qp->object.vf;
	uint32_t network = plv_gid_is_ipv4(&vf->emu.address) ? CX_CQE_IPV4 : CX_CQE_IPV6;

	cqe->length = rte_cpu_to_be_32(wc->byte_len);
	cqe->timestamp = rte_cpu_to_be_64(plv_now_ns());
	if (wc->flags & (PLV_WC_WITH_IMM | PLV_WC_WITH_INV))
		cqe->imm = rte_cpu_to_be_32(wc->imm);
	else if (qp->type == CX_QP_GSI)
		cqe->imm = rte_cpu_to_be_32(vf->soft_port.pkeys[wc->pkey_index]);
	if (!vf_qp_is_connected(qp))
		cqe->source = rte_cpu_to_be_32(CX_CQE_GRH | network | wc->src_qp);
	if (wc->flags & PLV_WC_SOLICITED)
		cqe->kind_owner |= CX_CQE_SOLICITED;
}

void
vf_report_receive(struct vf_qp *qp, const struct plv_wc *wc)
{
	struct cx_cqe cqe = cqe_of(qp, kind_of(wc), 0, (uint16_t)wc->wr_id);

	if (wc->status == PLV_WC_SUCCESS) {
		describe_message(qp, wc, &cqe);
	} else {
		cqe.syndrome = vf_syndrome_of(wc);
		cqe.vendor_syndrome = (uint8_t)wc->vendor_err;
	}
	if (!qp->srq)
		qp->receives.done++;
	vf_cq_push(qp->receive_cq, &cqe);
}
