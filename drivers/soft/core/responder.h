/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Executing a peer's requests. The transport has checked that they are in
 * sequence, from the right peer, and that soft_qp_can_receive().
 */
#ifndef PLV_SOFT_RESPONDER_H
#define PLV_SOFT_RESPONDER_H

#include "soft/core/complete.h"
#include "soft/core/keys.h"

/*
 * With the last three an RC QP has failed, with the completions and events that
 * the standard asks for, and the transport owes the peer that NAK. An unreliable
 * QP never answers; after any verdict but SOFT_OK its message is dropped.
 */
enum soft_verdict {
	SOFT_OK,
	SOFT_NOT_READY, /* no receive is posted; nothing has changed */
	SOFT_INVALID_REQUEST,
	SOFT_ACCESS_ERROR,
	SOFT_OPERATION_ERROR,
};

/* What the requester reports for each of those three. */
static inline enum plv_wc_status
soft_status_of_verdict(enum soft_verdict verdict)
{
	return verdict == SOFT_INVALID_REQUEST ? PLV_WC_REM_INV_REQ_ERR
	       : verdict == SOFT_ACCESS_ERROR  ? PLV_WC_REM_ACCESS_ERR
					       : PLV_WC_REM_OP_ERR;
}

/* A piece of a SEND or WRITE. */
struct soft_fragment {
	const void *data;
	uint32_t length;
	/* The plain opcode will do before the last piece. WRITE_IMM takes a receive when first
	 * seen. */
	uint8_t opcode;
	bool first, last, solicited;
	uint32_t imm; /* of the last piece; or the key to invalidate */
	/* Of a WRITE's first piece. */
	uint32_t total;
	uint32_t key;
	uint64_t addr;
};

enum soft_verdict soft_respond(struct soft_qp *qp, const struct soft_fragment *fragment);
/* The same, compiled for a plain WRITE in one piece. */
enum soft_verdict soft_respond_to_write(struct soft_qp *qp, uint32_t key, uint64_t addr,
					const void *data, uint32_t length);

/* The memory of a receive that is one good, contiguous piece; else NULL. */
static __rte_always_inline uint8_t *
soft_plain_buffer(const struct soft_qp *qp, const struct soft_rqe *rqe)
{
	const struct plv_sge *sge = rqe->sges;
	const struct soft_mr *mr;

	if (unlikely(rqe->num_sge != 1 || soft_key_check(qp, qp->rq->pd, sge->lkey, sge->addr,
							 sge->length, PLV_ACCESS_LOCAL_WRITE, &mr)))
		return NULL;
	return soft_mr_plain(mr, sge->addr);
}

/* Whether soft_respond_fast() may be used. That stays so for as long as it succeeds. */
static inline bool
soft_can_respond_fast(const struct soft_qp *qp)
{
	return PLV_FAST_PATHS && soft_qp_admits(qp, SOFT_ADMIT_SEND) && !qp->in.rqe &&
	       !(qp->rq->limit | qp->rq->waiters);
}

static __rte_always_inline struct soft_arrival
soft_arrival_of_send(const struct soft_qp *qp, uint32_t length, uint16_t flags, uint32_t imm)
{
	return (struct soft_arrival){ .opcode = PLV_WC_RECV,
				      .flags = flags,
				      .length = length,
				      .imm = imm,
				      .src_qp = qp->base.attr.dest_qpn };
}

/*
 * The common case of soft_respond(), inline: a whole SEND that nothing stands in
 * the way of. `flags` may be PLV_WC_WITH_IMM and PLV_WC_SOLICITED. False means
 * only that soft_respond() must decide.
 */
static __rte_always_inline bool
soft_respond_fast(struct soft_qp *qp, const void *data, uint32_t length, uint16_t flags,
		  uint32_t imm)
{
	struct soft_rq *rq = qp->rq;

	if (unlikely(soft_rq_is_empty(rq)))
		return false;

	const struct soft_rqe *rqe = soft_rqe_at(rq, rq->taken);
	uint8_t *buffer = soft_plain_buffer(qp, rqe);

	if (unlikely(!buffer || length > rqe->length))
		return false;
	soft_copy(buffer, data, length);
	if (unlikely(!soft_complete_receive(qp, rqe, soft_arrival_of_send(qp, length, flags, imm))))
		return false;
	rq->taken++;
	return true;
}

/* Whether a WRITE is arriving, and has more than so many bytes to come. */
static inline bool
soft_write_has_more(const struct soft_qp *qp, uint64_t bytes)
{
	return qp->in.open == PLV_OPS_WRITE && bytes < qp->in.total - qp->in.offset;
}

/* Store a piece of it that comes `gap` bytes early. False if that has to wait for its turn. */
static inline bool
soft_write_ahead(struct soft_qp *qp, uint64_t gap, const void *data, uint32_t length)
{
	const uint64_t addr = qp->in.addr + qp->in.offset + gap;
	const struct soft_mr *mr;

	if (!soft_write_has_more(qp, gap + length) ||
	    soft_key_check(qp, qp->base.pd, qp->in.key, addr, length, PLV_ACCESS_REMOTE_WRITE, &mr))
		return false;

	uint8_t *memory = soft_mr_plain(mr, addr);

	if (memory)
		soft_copy_arrival(memory, data, length);
	return memory;
}

/* Go on after such pieces, when all before them has come. */
static inline bool
soft_write_skip(struct soft_qp *qp, uint64_t bytes)
{
	if (!soft_write_has_more(qp, bytes))
		return false;
	qp->in.offset += bytes;
	return true;
}

/*
 * soft_respond_fast() for a run of SENDs to one QP. The queues' positions stay in registers, and
 * receives in one region share its key check.
 */
struct soft_receive_run {
	const uint8_t *rqes;
	struct soft_cqe *cqes;
	uint32_t rq_mask, stride, cq_mask;
	uint32_t taken, produced;
	const struct soft_mr *mr; /* of the first receive */
	uint32_t key;
	uint8_t *memory;
};

/* After soft_can_respond_fast(). Returns how many of `count` it may hold. */
static __rte_always_inline uint32_t
soft_receive_run_begin(const struct soft_qp *qp, struct soft_receive_run *run, uint32_t count)
{
	const struct soft_rq *rq = qp->rq;
	const struct soft_cq *cq = (const struct soft_cq *)qp->base.init.recv_cq;
	const struct soft_rqe *rqe = soft_rqe_at(rq, rq->taken);
	const struct soft_mr *mr;

	count = RTE_MIN(count, plv_load_acquire(&rq->posted) - rq->taken);
	if (unlikely(!count || !soft_cq_has_room(cq, count) || rqe->num_sge != 1 ||
		     soft_key_check(qp, rq->pd, rqe->sges->lkey, rqe->sges->addr, rqe->sges->length,
				    PLV_ACCESS_LOCAL_WRITE, &mr)))
		return 0;
	*run = (struct soft_receive_run){ .rqes = rq->ring,
					  .cqes = cq->ring,
					  .rq_mask = rq->mask,
					  .stride = rq->stride,
					  .cq_mask = cq->mask,
					  .taken = rq->taken,
					  .produced = plv_load(&cq->produced),
					  .mr = mr,
					  .key = rqe->sges->lkey,
					  .memory = soft_mr_plain(mr, mr->iova) };
	return likely(run->memory) ? count : 0;
}

/* False ends the run before this message. */
static __rte_always_inline bool
soft_receive_run_add(const struct soft_qp *qp, struct soft_receive_run *run, const void *data,
		     uint32_t length, uint16_t flags, uint32_t imm)
{
	const struct soft_rqe *rqe =
		(const void *)(run->rqes + (size_t)(run->taken & run->rq_mask) * run->stride);
	const struct plv_sge *sge = rqe->sges;

	if (unlikely(rqe->num_sge != 1 || sge->lkey != run->key || length > sge->length ||
		     !plv_in_range(sge->addr, sge->length, run->mr->iova, run->mr->length)))
		return false;

	uint8_t *buffer = run->memory + (sge->addr - run->mr->iova);

	soft_cqe_of_receive(&run->cqes[run->produced++ & run->cq_mask], qp, rqe,
			    soft_arrival_of_send(qp, length, flags, imm));
	run->taken++;
	soft_copy(buffer, data, length);
	return true;
}

static __rte_always_inline void
soft_receive_run_end(struct soft_qp *qp, const struct soft_receive_run *run, uint64_t bytes)
{
	plv_qp_count_traffic(&qp->base, PLV_STAT_RX_MESSAGES, run->taken - qp->rq->taken, bytes);
	qp->rq->taken = run->taken;
	plv_store_release(&((struct soft_cq *)qp->base.init.recv_cq)->produced, run->produced);
}

/*
 * Where the next `length` bytes of the message that is arriving go, for a transport that puts them
 * there itself. They then count as arrived. NULL: they must go through soft_respond().
 */
uint8_t *soft_inbound_claim(struct soft_qp *qp, uint32_t length);

/* Check a whole READ before answering any of it. */
enum soft_verdict soft_read_begin(struct soft_qp *qp, uint32_t key, uint64_t addr, uint32_t length);
/* Copy out a part of it, checking again: the region may have gone since. */
enum soft_verdict soft_read(struct soft_qp *qp, uint32_t key, uint64_t addr, void *to,
			    uint32_t length);

/* The same bytes in place, if they are one good, contiguous piece. NULL: soft_read() must decide.
 */
static inline const uint8_t *
soft_plain_source(const struct soft_qp *qp, uint32_t key, uint64_t addr, uint32_t length)
{
	const struct soft_mr *mr;

	if (!(qp->admits & PLV_ACCESS_REMOTE_READ) ||
	    soft_key_check(qp, qp->base.pd, key, addr, length, PLV_ACCESS_REMOTE_READ, &mr))
		return NULL;
	return soft_mr_plain(mr, addr);
}

static inline bool
soft_qp_may_repeat_reads(const struct soft_qp *qp)
{
	return (qp->admits | qp->repeats) & PLV_ACCESS_REMOTE_READ;
}

/* soft_read() for a READ that has been answered before. A failure leaves the QP as it is. */
bool soft_read_again(struct soft_qp *qp, uint32_t key, uint64_t addr, void *to, uint32_t length);

enum soft_verdict soft_atomic(struct soft_qp *qp, const struct soft_atomic *atomic,
			      uint64_t *old_value);

/* Refuse a request for a fault that the transport found. Returns `verdict`. */
enum soft_verdict soft_reject(struct soft_qp *qp, enum soft_verdict verdict, enum soft_fault fault);

/* The peer has named a key or a right that it lacks. Too many of those lose it all its rights. */
void soft_count_violation(struct soft_qp *qp) __attribute__((cold));

/* UC, after a gap: drop the message that is arriving, and keep its receive for the next. */
static inline void
soft_abandon_message(struct soft_qp *qp)
{
	qp->in.open = 0;
}

/* Whether the QP's peer has been refused for lack of a receive, and is yet to be notified. */
static inline bool
soft_qp_awaits_receive(const struct soft_qp *qp)
{
	return qp->rnr_wait.queue == &qp->rq->refused;
}

struct soft_datagram {
	const uint8_t *grh; /* PLV_GRH_SIZE bytes */
	const void *data;
	uint32_t length;
	uint32_t qkey, src_qp, imm;
	uint16_t flags;	     /* PLV_WC_WITH_IMM, PLV_WC_SOLICITED */
	uint16_t pkey_index; /* 0 but for the GSI QP */
	uint8_t sl;
};

/* Deliver a datagram, or drop and count it. */
void soft_deliver(struct soft_qp *qp, const struct soft_datagram *datagram);

#define SOFT_RETURNED_BYTES 256

/* Whether the QP wants to hear of datagrams that found no process; see PLV_WC_RETURNED. */
static inline bool
soft_takes_returns(const struct soft_qp *qp)
{
	return qp->base.init.type == PLV_QPT_GSI && plv_load(&qp->base.holders) &&
	       soft_qp_can_receive(qp);
}

/* `data` is the start of what such a QP sent to `host`. */
void soft_return_datagram(struct soft_qp *qp, const struct plv_gid *host, const void *data,
			  uint32_t length, uint16_t flags);

#endif
