/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A post that does not go by way of the send queue, for soft_transport.post_send.
 *
 * The transport takes one request straight from the caller, between soft_post_begin() and one of
 * the three functions that end it. Any request that is out of the ordinary, or wrong, it declines.
 */
#ifndef PLV_SOFT_POST_H
#define PLV_SOFT_POST_H

#include "soft/core/complete.h"
#include "soft/core/requester.h"

/* Whether the request is one piece of a SEND or WRITE, and nothing stands before it. */
static __rte_always_inline bool
soft_post_begin(struct soft_qp *qp, const struct plv_send_wr *wr)
{
	const struct soft_sq *sq = &qp->sq;
	const uint32_t posted = plv_load(&sq->posted);

	return likely(plv_gate_try(&qp->base.poller->gate)) &&
	       likely(plv_send_has_plain_shape(&qp->base, wr)) &&
	       likely(!(wr->flags & PLV_SEND_FENCE)) &&
	       likely(plv_load(&qp->base.state) == PLV_QPS_RTS) && likely(posted == sq->next) &&
	       likely(!qp->waiting_in) && likely(posted - sq->freed != qp->base.init.max_send_wr);
}

/* The request's bytes. NULL if it must be declined. */
static __rte_always_inline const void *
soft_post_data(const struct soft_qp *qp, const struct plv_send_wr *wr, bool is_inline)
{
	return is_inline ? (const void *)(uintptr_t)wr->sg_list->addr
			 : soft_sge_plain(qp, wr->sg_list, 0);
}

/* Leave it to the general post. This must also follow a soft_post_begin() that fails. */
static __rte_always_inline int
soft_post_decline(struct soft_qp *qp, const struct plv_send_wr *wr)
{
	plv_gate_leave(&qp->base.poller->gate);
	return soft_post_send(&qp->base, wr, 1);
}

static __rte_always_inline int
soft_post_end(struct soft_qp *qp)
{
	const uint32_t posted = qp->sq.next + 1;

	qp->sq.next = qp->sq.started = posted;
	plv_store(&qp->sq.posted, posted);
	plv_gate_leave(&qp->base.poller->gate);
	return 1;
}

/* It has been transmitted. Its WQE is only for a retry and for the completion. */
static __rte_always_inline int
soft_post_sent(struct soft_qp *qp, const struct plv_send_wr *wr, uint32_t length, bool is_inline,
	       uint32_t psn)
{
	struct soft_wqe *wqe = soft_wqe_at(qp, qp->sq.next);

	plv_qp_count_traffic(&qp->base, PLV_STAT_TX_MESSAGES, 1, length);
	soft_wqe_fill_header(wqe, wr, length);
	if (unlikely(qp->sq.forced_flags))
		wqe->flags |= qp->sq.forced_flags;
	wqe->first_psn = psn;
	if (is_inline)
		soft_copy(wqe->sges, (const void *)(uintptr_t)wr->sg_list->addr, length);
	else
		wqe->sges[0] = *wr->sg_list;
	return soft_post_end(qp);
}

/* The part of soft_post_done() for a request that is signalled. */
int soft_post_report(struct soft_qp *qp, const struct plv_send_wr *wr, uint32_t length);

/* Whether soft_post_done() may end it. */
static __rte_always_inline bool
soft_post_may_complete(const struct soft_qp *qp)
{
	return qp->sq.done == qp->sq.next;
}

/* It has succeeded, and so needs no WQE. */
static __rte_always_inline int
soft_post_done(struct soft_qp *qp, const struct plv_send_wr *wr, uint32_t length)
{
	plv_qp_count_traffic(&qp->base, PLV_STAT_TX_MESSAGES, 1, length);
	qp->sq.done++;
	return (wr->flags | qp->sq.forced_flags) & PLV_SEND_SIGNALED
		       ? soft_post_report(qp, wr, length)
		       : soft_post_end(qp);
}

#endif
