/* SPDX-License-Identifier: BSD-3-Clause */
/* Producing completions. Not for transports to call. */
#ifndef PLV_SOFT_COMPLETE_H
#define PLV_SOFT_COMPLETE_H

#include <rte_byteorder.h>

#include "soft/core/core.h"

/* Make room for the next completion if need be, and stamp it. False if the CQ overflows. */
bool soft_cq_prepare(struct soft_cq *cq);

/* Whether so many completions need only be stored, and `produced` raised. */
static inline bool
soft_cq_has_room(const struct soft_cq *cq, uint32_t count)
{
	return plv_load(&cq->produced) - cq->known_consumed + count <= cq->quick_depth &&
	       !cq->arming;
}

/* What a CQE says, beside its QP's context and generation. */
struct soft_outcome {
	uint64_t wr_id;
	uint32_t status, opcode, flags;
	uint32_t length, imm, qp_num, src_qp;
	uint32_t *freed;
	uint32_t frees;
};

/* In stores as wide as a poll's loads, which would otherwise wait until those reach the cache. */
static __rte_always_inline void
soft_cqe_fill(struct soft_cqe *cqe, const struct soft_qp *qp, struct soft_outcome outcome)
{
	typedef uint64_t halves __attribute__((vector_size(16), may_alias));
	typedef uint32_t quarters __attribute__((vector_size(16), may_alias));
	const uint32_t kind = rte_cpu_to_le_32(outcome.status | outcome.opcode << 8 |
					       (uint32_t)rte_cpu_to_le_16(outcome.flags) << 16);

	*(halves *)cqe = (halves){ outcome.wr_id, (uintptr_t)qp->base.init.context };
	((quarters *)cqe)[1] = (quarters){ kind, outcome.length, outcome.imm, outcome.qp_num };
	((quarters *)cqe)[2] = (quarters){ outcome.src_qp };
	cqe->freed = outcome.freed;
	cqe->frees = outcome.frees;
	cqe->generation = qp->generation;
}
static_assert(offsetof(struct soft_cqe, status) == 16 && offsetof(struct soft_cqe, src_qp) == 32 &&
		      offsetof(struct soft_cqe, freed) == 48,
	      "soft_cqe_fill() knows the layout");

/* The success of a send request, which frees `frees` places of its queue. */
static __rte_always_inline void
soft_cqe_of_request(struct soft_cqe *cqe, struct soft_qp *qp, uint64_t wr_id, uint8_t wr_opcode,
		    uint32_t length, uint32_t frees)
{
	soft_cqe_fill(cqe, qp,
		      (struct soft_outcome){ .wr_id = wr_id,
					     .opcode = plv_wc_opcode_of(wr_opcode),
					     .length = length,
					     .qp_num = qp->completes_as,
					     .freed = &qp->sq.freed,
					     .frees = frees });
}

/* Completions now cover the requests before `index`. Returns how many more that is. */
static __rte_always_inline uint32_t
soft_sq_note_reported(struct soft_qp *qp, uint32_t index)
{
	const uint32_t more = index - qp->sq.reported;

	plv_qp_count(&qp->base, PLV_STAT_SENDS_ENDED, more);
	qp->sq.reported = index;
	return more;
}

/*
 * The next completion, to be filled in place and then committed. NULL if
 * the CQ overflows instead; its QPs then fail in the next progress.
 */
static inline struct soft_cqe *
soft_cq_reserve(struct soft_cq *cq)
{
	uint32_t produced = plv_load(&cq->produced);

	if (unlikely(produced - cq->known_consumed >= cq->quick_depth) && !soft_cq_prepare(cq))
		return NULL;
	return &cq->ring[produced & cq->mask];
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

static __rte_always_inline void
soft_cqe_of_receive(struct soft_cqe *cqe, const struct soft_qp *qp, const struct soft_rqe *rqe,
		    struct soft_arrival arrival)
{
	const bool has_imm = arrival.flags & (PLV_WC_WITH_IMM | PLV_WC_WITH_INV);

	soft_cqe_fill(cqe, qp,
		      (struct soft_outcome){ .wr_id = rqe->wr_id,
					     .status = arrival.status,
					     .opcode = arrival.opcode,
					     .flags = arrival.flags,
					     .length = arrival.length,
					     .imm = has_imm ? arrival.imm : 0,
					     .qp_num = qp->base.num,
					     .src_qp = arrival.src_qp,
					     .freed = &qp->rq->freed,
					     .frees = 1 });
	if (arrival.fault || arrival.pkey_index || arrival.sl) {
		cqe->vendor_err = arrival.fault;
		cqe->pkey_index = arrival.pkey_index;
		cqe->sl = arrival.sl;
	}
}

/* False if the CQ has overflowed. */
static __rte_always_inline bool
soft_complete_receive(struct soft_qp *qp, const struct soft_rqe *rqe, struct soft_arrival arrival)
{
	struct soft_cq *cq = (struct soft_cq *)qp->base.init.recv_cq;
	struct soft_cqe *cqe = soft_cq_reserve(cq);

	if (unlikely(!cqe))
		return false;
	if (arrival.status)
		plv_qp_count(&qp->base, PLV_STAT_RECVS_FAILED, 1);
	else
		plv_qp_count_traffic(&qp->base, PLV_STAT_RX_MESSAGES, 1, arrival.length);
	soft_cqe_of_receive(cqe, qp, rqe, arrival);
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
