/* SPDX-License-Identifier: BSD-3-Clause */
/* Receive queues, and the way back: completions and events of the software device. */
#include "emu/erdma/internal.h"
#include "soft/soft.h"
#include "verbs/gid.h"

static void
decode_receive(struct emu_qp *qp, const struct erdma_rqe *rqe, struct plv_recv_wr *wr,
	       struct plv_sge *sge)
{
	uint64_t header = rte_le_to_cpu_64(rqe->header);
	uint16_t index = qp->rq.head;

	*sge = (struct plv_sge){ rte_le_to_cpu_64(rqe->sge.addr), rte_le_to_cpu_32(rqe->sge.length),
				 rte_le_to_cpu_32(rqe->sge.key) };
	*wr = (struct plv_recv_wr){ .wr_id = index, .sg_list = sge, .num_sge = sge->length > 0 };
	if (likely(ERDMA_GET(ERDMA_RQ_DB_PI, header) == (uint16_t)(index + 1) &&
		   ERDMA_GET(ERDMA_RQ_DB_QPN, header) == qp->num))
		return;
	emu_report_fault(qp->emu, EMU_FAULT_DESCRIPTOR,
			 "RQ %u at index %u: header %#" PRIx64 " has the wrong QPN or index",
			 qp->num, index, header);
	*sge = (struct plv_sge){ .length = UINT32_MAX, .lkey = EMU_DEAD_KEY };
	wr->num_sge = 1;
	wr->wr_id |= ERDMA_PUT(EMU_WR_STATUS, ERDMA_WC_RECV_MALFORMED);
}

/* The software RQ is as deep as the ring, and takes any single SGE, so no post falls short. */
bool
emu_feed_receives(struct emu_qp *qp)
{
	struct emu_queue *rq = &qp->rq;
	struct plv_recv_wr wrs[EMU_BATCH];
	struct plv_sge sges[EMU_BATCH];
	uint16_t first = rq->head;

	while (rq->head != rq->pi && qp->state != PLV_QPS_RESET && !rq->ring.broken) {
		unsigned int count = 0;

		for (; count < EMU_BATCH && rq->head != rq->pi; count++, rq->head++) {
			const struct erdma_rqe *rqe = emu_ring_entry(qp->emu, &rq->ring, rq->head);

			if (unlikely(!rqe))
				break;
			decode_receive(qp, rqe, &wrs[count], &sges[count]);
		}
		plv_post_recv(qp->soft, wrs, count);
	}
	return rq->head != first;
}

/* Both sides have the same run of statuses for a failed key check; `bad_key` starts it. */
static uint32_t
key_status(const struct plv_wc *wc, enum erdma_status bad_key)
{
	switch (wc->vendor_err) {
	case SOFT_FAULT_BOUNDS:
		return bad_key + ERDMA_WC_SEND_BOUNDS - ERDMA_WC_SEND_BAD_KEY;
	case SOFT_FAULT_RIGHTS:
		return bad_key + ERDMA_WC_SEND_NO_RIGHT - ERDMA_WC_SEND_BAD_KEY;
	case SOFT_FAULT_PD:
		return bad_key + ERDMA_WC_SEND_WRONG_PD - ERDMA_WC_SEND_BAD_KEY;
	default:
		return bad_key;
	}
}

static uint32_t
failure_status(const struct plv_wc *wc)
{
	bool receive = wc->opcode & PLV_WC_RECV;

	if (wc->status == PLV_WC_WR_FLUSH_ERR)
		return ERDMA_WC_FLUSHED;
	if (wc->wr_id & EMU_WR_STATUS)
		return ERDMA_GET(EMU_WR_STATUS, wc->wr_id);
	switch (wc->status) {
	case PLV_WC_LOC_PROT_ERR:
	case PLV_WC_LOC_ACCESS_ERR:
		return key_status(wc, receive ? ERDMA_WC_RECV_BAD_KEY : ERDMA_WC_SEND_BAD_KEY);
	case PLV_WC_REM_ACCESS_ERR:
		return ERDMA_WC_RECV_BAD_KEY; /* the peer does not say why */
	case PLV_WC_LOC_LEN_ERR:
		return receive ? ERDMA_WC_RECV_BOUNDS : ERDMA_WC_SEND_BOUNDS;
	case PLV_WC_LOC_QP_OP_ERR:
		return receive ? ERDMA_WC_RECV_MALFORMED : ERDMA_WC_SEND_MALFORMED;
	case PLV_WC_RETRY_EXC_ERR:
	case PLV_WC_RNR_RETRY_EXC_ERR:
		return ERDMA_WC_RETRY_EXCEEDED;
	default:
		return ERDMA_WC_GENERAL;
	}
}

static inline struct erdma_cqe
cqe_of(const struct emu_qp *qp, const struct plv_wc *wc, uint32_t queue, uint32_t opcode,
       uint32_t status)
{
	return (struct erdma_cqe){
		.header = rte_cpu_to_be_32(ERDMA_PUT(ERDMA_CQE_OPCODE, opcode) |
					   ERDMA_PUT(ERDMA_CQE_QUEUE, queue) |
					   ERDMA_PUT(ERDMA_CQE_STATUS, status)),
		.index = rte_cpu_to_be_32(ERDMA_GET(EMU_WR_INDEX, wc->wr_id)),
		.qpn = rte_cpu_to_be_32(qp->num),
		.length = status ? 0 : rte_cpu_to_be_32(wc->byte_len),
	};
}

/* The opcode that drivers map to the same verbs opcode. */
static uint32_t
plainest(uint32_t opcode)
{
	if (opcode == ERDMA_OP_SEND_IMM || opcode == ERDMA_OP_SEND_INV)
		return ERDMA_OP_SEND;
	if (opcode == ERDMA_OP_READ_INV)
		return ERDMA_OP_READ;
	return opcode == ERDMA_OP_WRITE_IMM ? ERDMA_OP_WRITE : opcode;
}

static void
complete_send(struct emu_qp *qp, const struct plv_wc *wc, uint32_t status)
{
	uint32_t opcode = ERDMA_GET(EMU_WR_OPCODE, wc->wr_id);
	const bool is_loose = qp->emu->config.loose_cqes;
	bool reported = qp->failed_read && (wc->wr_id & EMU_WR_SECOND_HALF);
	struct erdma_cqe cqe;

	qp->reaped = ERDMA_GET(EMU_WR_SEQUENCE, wc->wr_id);
	qp->sq.done = ERDMA_GET(EMU_WR_INDEX, wc->wr_id) + ERDMA_GET(EMU_WR_BLOCKS, wc->wr_id);
	qp->failed_read = status && (wc->wr_id & EMU_WR_FIRST_HALF);
	if (reported || (!status && !(wc->wr_id & EMU_WR_REPORT)))
		return;
	if (opcode >= ERDMA_OP_COUNT)
		opcode = ERDMA_OP_REQUEST_ERROR;
	cqe = cqe_of(qp, wc, ERDMA_QUEUE_SQ, is_loose ? plainest(opcode) : opcode, status);
	emu_cq_push(qp->emu, qp->sq.cq, &cqe, status != 0);
	if (unlikely(is_loose) && !status)
		emu_cq_push(qp->emu, qp->sq.cq, &cqe, false);
}

static uint32_t
receive_opcode(const struct plv_wc *wc)
{
	if (wc->opcode == PLV_WC_RECV_WRITE_IMM)
		return ERDMA_OP_RECV_WRITE_IMM;
	if (wc->flags & PLV_WC_WITH_IMM)
		return ERDMA_OP_RECV_SEND_IMM;
	return wc->flags & PLV_WC_WITH_INV ? ERDMA_OP_RECV_INV : ERDMA_OP_RECV;
}

static void
complete_receive(struct emu_qp *qp, const struct plv_wc *wc, uint32_t status)
{
	uint32_t opcode = status ? ERDMA_OP_RECV : receive_opcode(wc);
	struct erdma_cqe cqe = cqe_of(qp, wc, ERDMA_QUEUE_RQ, opcode, status);

	qp->rq.done++;
	if (opcode == ERDMA_OP_RECV_INV)
		cqe.invalidated_key = rte_cpu_to_be_32(wc->invalidated_key);
	else if (opcode != ERDMA_OP_RECV)
		cqe.imm = rte_cpu_to_le_32(wc->imm);
	if (qp->datagram)
		cqe.datagram = rte_cpu_to_be_32(
			ERDMA_PUT(ERDMA_CQE_UD_IPV6, !plv_gid_is_ipv4(&qp->emu->address)) |
			ERDMA_PUT(ERDMA_CQE_UD_SERVICE_LEVEL, wc->sl) |
			ERDMA_PUT(ERDMA_CQE_UD_SOURCE_QPN, wc->src_qp));
	emu_cq_push(qp->emu, qp->rq.cq, &cqe, status || (wc->flags & PLV_WC_SOLICITED));
}

static void
complete(const struct plv_wc *wc)
{
	struct emu_qp *qp = wc->qp_context;
	uint32_t status = ERDMA_WC_SUCCESS;

	if (unlikely(wc->status != PLV_WC_SUCCESS || (wc->wr_id & EMU_WR_STATUS))) {
		status = failure_status(wc);
		/* First, so that what the driver posts on seeing this CQE needs a REFLUSH. */
		if (!qp->stopped) {
			emu_qp_stop(qp);
			emu_forward_events(qp->emu);
		}
	}
	if (wc->opcode & PLV_WC_RECV)
		complete_receive(qp, wc, status);
	else
		complete_send(qp, wc, status);
}

bool
emu_reap(struct emu *emu)
{
	struct plv_wc wcs[EMU_BATCH];
	struct emu_shared_cq *shared_cq;
	bool reaped = false;
	int count;

	LIST_FOREACH(shared_cq, &emu_erdma(emu)->now.shared_cqs, link) {
		do {
			count = plv_cq_poll(shared_cq->cq, wcs, EMU_BATCH);
			for (int i = 0; i < count; i++)
				complete(&wcs[i]);
			reaped |= count > 0;
		} while (count == EMU_BATCH);
	}
	return reaped;
}
