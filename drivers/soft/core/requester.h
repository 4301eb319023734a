/* SPDX-License-Identifier: BSD-3-Clause */
/* The send queue, as a transport sees it. */
#ifndef PLV_SOFT_REQUESTER_H
#define PLV_SOFT_REQUESTER_H

#include "soft/core/keys.h"

static inline struct soft_wqe *
soft_sq_at(struct soft_sq_ring ring, uint32_t index)
{
	return (struct soft_wqe *)(ring.slots + (size_t)(index & ring.mask) * ring.stride);
}

static inline struct soft_wqe *
soft_wqe_at(const struct soft_qp *qp, uint32_t index)
{
	return soft_sq_at(qp->sq.ring, index);
}

static inline struct soft_wqe_extra *
soft_wqe_extra_at(const struct soft_qp *qp, uint32_t index)
{
	return &qp->sq.extras[index & qp->sq.ring.mask];
}

/* The general post. */
plv_post_send_fn soft_post_send;

/* From `opcode` to `remote_addr`, a request and its WQE are alike. */
#define SOFT_ALIKE_BYTES 16
static_assert(offsetof(struct plv_send_wr, rkey) - offsetof(struct plv_send_wr, opcode) ==
		      SOFT_ALIKE_BYTES,
	      "one copy");
static_assert(offsetof(struct soft_wqe, rkey) - offsetof(struct soft_wqe, opcode) ==
		      SOFT_ALIKE_BYTES,
	      "one copy");

static inline void
soft_wqe_fill_header(struct soft_wqe *wqe, const struct plv_send_wr *wr, uint32_t length)
{
	wqe->wr_id = wr->wr_id;
	memcpy((char *)wqe + offsetof(struct soft_wqe, opcode),
	       (const char *)wr + offsetof(struct plv_send_wr, opcode), SOFT_ALIKE_BYTES);
	wqe->rkey = wr->rkey;
	wqe->length = length;
	wqe->status = wqe->fault = 0;
}

/* Whether a request has no local key to check and nothing to wait for. */
static inline bool
soft_wqe_is_simple(const struct soft_wqe *wqe)
{
	return (wqe->flags & ~(PLV_SEND_SIGNALED | PLV_SEND_SOLICITED)) == PLV_SEND_INLINE;
}

/* The bytes of a piece, if it is good and contiguous; else NULL. */
static __rte_always_inline uint8_t *
soft_sge_plain(const struct soft_qp *qp, const struct plv_sge *sge, uint32_t rights)
{
	const struct soft_mr *mr;

	if (soft_key_check(qp, qp->base.pd, sge->lkey, sge->addr, sge->length, rights, &mr))
		return NULL;
	return soft_mr_plain(mr, sge->addr);
}

/* The data of a simple SEND, or of one that would be but for its one good, contiguous piece. */
static __rte_always_inline const void *
soft_wqe_plain_data(const struct soft_qp *qp, const struct soft_wqe *wqe)
{
	if (soft_wqe_is_simple(wqe))
		return wqe->sges;
	if (wqe->flags & ~(PLV_SEND_SIGNALED | PLV_SEND_SOLICITED) || wqe->num_sge != 1)
		return NULL;
	return soft_sge_plain(qp, wqe->sges, 0);
}

/* Where a READ's data goes, if that is one good, contiguous piece; else NULL. */
static __rte_always_inline uint8_t *
soft_wqe_plain_buffer(const struct soft_qp *qp, const struct soft_wqe *wqe)
{
	return wqe->num_sge == 1 ? soft_sge_plain(qp, wqe->sges, PLV_ACCESS_LOCAL_WRITE) : NULL;
}

/*
 * For a transport's innermost loop: how many new requests follow sq.next. It may
 * transmit the leading ones that are simple, or have plain data, without soft_sq_peek(), and
 * then soft_sq_sent() them.
 */
static inline uint32_t
soft_sq_unsent(const struct soft_qp *qp)
{
	const struct soft_sq *sq = &qp->sq;

	if (unlikely(!PLV_FAST_PATHS || sq->next != sq->started ||
		     plv_load(&qp->base.state) != PLV_QPS_RTS))
		return 0;
	return plv_load_acquire(&sq->posted) - sq->next;
}

static inline void
soft_sq_sent(struct soft_qp *qp, uint32_t count)
{
	qp->sq.next += count;
	qp->sq.started += count;
}

struct soft_wqe *soft_sq_peek_slow(struct soft_qp *qp);

/*
 * The request at sq.next, if it may be transmitted now, else NULL.
 *
 * Here the core checks local keys, holds requests back for a fence, for
 * max_rd_atomic and in SQD, and executes those that need no peer. It schedules
 * the QP when a hold ends. It may fail the QP. After transmitting all of a
 * request, the transport adds 1 to sq.next.
 */
static inline struct soft_wqe *
soft_sq_peek(struct soft_qp *qp)
{
	struct soft_sq *sq = &qp->sq;

	if (sq->next == plv_load_acquire(&sq->posted))
		return NULL;

	struct soft_wqe *wqe = soft_wqe_at(qp, sq->next);

	if (unlikely(!soft_sq_unsent(qp) || !soft_wqe_is_simple(wqe)))
		return soft_sq_peek_slow(qp);
	sq->started++;
	return wqe;
}

#define SOFT_DATAGRAM_RUN 64u

/*
 * Whether the datagram at sq.next may wait for its host, as that holds up no other: the QP has
 * been sending only there, and has nothing queued for another.
 */
static inline bool
soft_datagram_may_wait(const struct soft_qp *qp)
{
	const uint32_t posted = plv_load_acquire(&qp->sq.posted);
	const uint32_t first = qp->sq.next + 1 - SOFT_DATAGRAM_RUN;

	return plv_load(&qp->host_changed_at) - first >= posted - first;
}

void soft_sq_retire_slow(struct soft_qp *qp, const struct soft_wqe *wqe);

static inline bool
soft_wqe_retires_slowly(const struct soft_wqe *wqe)
{
	return wqe->flags & PLV_SEND_SIGNALED || wqe->opcode > PLV_WR_SEND_IMM;
}

/* The oldest request, which has been started, succeeded. Moves sq.next on if it was there. */
static inline void
soft_sq_retire(struct soft_qp *qp)
{
	struct soft_sq *sq = &qp->sq;
	const struct soft_wqe *wqe = soft_wqe_at(qp, sq->done);

	sq->next += sq->next == sq->done;
	sq->done++;
	if (soft_wqe_retires_slowly(wqe) || sq->held)
		soft_sq_retire_slow(qp, wqe);
}

void soft_sq_retire_run(struct soft_qp *qp, uint32_t count);

/* The oldest `count` requests, at least one, which sq.next has passed, succeeded. */
static inline void
soft_sq_retire_many(struct soft_qp *qp, uint32_t count)
{
	if (count == 1)
		soft_sq_retire(qp);
	else
		soft_sq_retire_run(qp, count);
}

/* The oldest request failed: complete it with `status`, enter ERR and flush the rest. */
void soft_sq_fail(struct soft_qp *qp, enum plv_wc_status status);
/* The same, where the status does not tell the cause. `why` is as in struct plv_failure. */
void soft_sq_fail_because(struct soft_qp *qp, enum plv_wc_status status, const char *why);

/*
 * A started request cannot go on, for a local reason. Stop transmitting: the
 * QP fails now if it is the oldest, or else once the earlier ones are complete.
 *
 * A failure that plv_failure_spares_qp() lists instead completes just that request,
 * in its turn, and schedules the QP. It must be at sq.next and have used no PSN.
 */
void soft_sq_abort(struct soft_qp *qp, struct soft_wqe *wqe, enum plv_wc_status status,
		   uint8_t fault);

/*
 * The next three reach a request's local bytes. Its region may have gone since
 * it was started; they then call soft_sq_abort(), and return NULL or false.
 */

/*
 * Byte `offset` of a SEND's or WRITE's data. Lowers *length, above 0, to what is contiguous. It may
 * be a copy, which the next call overwrites.
 */
const uint8_t *soft_wqe_run_slow(struct soft_qp *qp, struct soft_wqe *wqe, uint32_t offset,
				 uint32_t *length);

static inline const uint8_t *
soft_wqe_run(struct soft_qp *qp, struct soft_wqe *wqe, uint32_t offset, uint32_t *length)
{
	if (wqe->flags & PLV_SEND_INLINE)
		return (const uint8_t *)wqe->sges + offset;
	return soft_wqe_run_slow(qp, wqe, offset, length);
}

static inline bool
soft_wqe_gather(struct soft_qp *qp, struct soft_wqe *wqe, uint32_t offset, void *to,
		uint32_t length)
{
	for (uint32_t done = 0, run; done < length; done += run) {
		run = length - done;

		const uint8_t *bytes = soft_wqe_run(qp, wqe, offset + done, &run);

		if (unlikely(!bytes))
			return false;
		soft_copy((uint8_t *)to + done, bytes, run);
	}
	return true;
}

/* Store part of a READ's or atomic's result. The range must be within wqe->length. */
bool soft_wqe_scatter(struct soft_qp *qp, struct soft_wqe *wqe, uint32_t offset, const void *from,
		      uint32_t length);

#endif
