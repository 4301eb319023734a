/* SPDX-License-Identifier: BSD-3-Clause */
/* Producing completions. Not for transports to call. */
#ifndef PLV_SOFT_COMPLETE_H
#define PLV_SOFT_COMPLETE_H

#include "soft/core/core.h"

/* Make room for the next completion if need be, and stamp it. False if the CQ overflows. */
bool soft_cq_prepare(struct soft_cq *cq);

/*
 * The next completion, zeroed, to be filled in place and then committed. NULL if
 * the CQ overflows instead; its QPs then fail in the next progress.
 */
static inline struct soft_cqe *
soft_cq_reserve(struct soft_cq *cq)
{
	uint32_t produced = plv_load(&cq->produced);

	if (unlikely(produced - cq->known_consumed >= cq->quick_depth) && !soft_cq_prepare(cq))
		return NULL;

	struct soft_cqe *cqe = &cq->ring[produced & cq->mask];

	memset(&cqe->status, 0,
	       offsetof(struct soft_cqe, freed) - offsetof(struct soft_cqe, status));
	return cqe;
}

static inline void
soft_cq_commit(struct soft_cq *cq, bool solicited_or_failed)
{
	plv_store_release(&cq->produced, plv_load(&cq->produced) + 1);
	if (unlikely(cq->arming) && (cq->arming == SOFT_ARMED || solicited_or_failed)) {
		cq->arming = SOFT_UNARMED;
		plv_cq_fire(&cq->base);
	}
}

/* What the completion of a receive says about its message. */
struct soft_arrival {
	uint8_t status, opcode, sl, fault;
	uint16_t flags, pkey_index;
	uint32_t length, imm, src_qp;
};

/* False if the CQ has overflowed. */
static __rte_always_inline bool
soft_complete_receive(struct soft_qp *qp, const struct soft_rqe *rqe, struct soft_arrival arrival)
{
	struct soft_cq *cq = (struct soft_cq *)qp->base.init.recv_cq;
	struct soft_cqe *cqe = soft_cq_reserve(cq);

	if (unlikely(!cqe))
		return false;
	cqe->wr_id = rqe->wr_id;
	cqe->qp_context = qp->base.init.context;
	cqe->status = arrival.status;
	cqe->opcode = arrival.opcode;
	cqe->flags = arrival.flags;
	cqe->byte_len = arrival.length;
	cqe->qp_num = qp->base.num;
	cqe->src_qp = arrival.src_qp;
	if (arrival.flags & (PLV_WC_WITH_IMM | PLV_WC_WITH_INV))
		cqe->imm = arrival.imm;
	if (arrival.fault || arrival.pkey_index || arrival.sl) {
		cqe->vendor_err = arrival.fault;
		cqe->pkey_index = arrival.pkey_index;
		cqe->sl = arrival.sl;
	}
	cqe->freed = &qp->rq->freed;
	cqe->frees = 1;
	cqe->generation = qp->generation;
	soft_cq_commit(cq, arrival.status || arrival.flags & PLV_WC_SOLICITED);
	return true;
}

/* Complete the receive in use. */
static __rte_always_inline void
soft_end_receive(struct soft_qp *qp, struct soft_arrival arrival)
{
	if (unlikely(!soft_complete_receive(qp, qp->in.rqe, arrival)))
		(qp->dct ?: qp)->lost_receives++;
	qp->in.rqe = NULL;
}

static inline void
soft_end_receive_in_error(struct soft_qp *qp, enum plv_wc_status status, enum soft_fault fault)
{
	soft_end_receive(qp, (struct soft_arrival){
				     .status = status, .opcode = PLV_WC_RECV, .fault = fault });
}

#endif
