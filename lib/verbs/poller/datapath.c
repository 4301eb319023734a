/* SPDX-License-Identifier: BSD-3-Clause */
/* The data path's entry points, and what a poller's mode wraps around a driver's. */
#include <sched.h>

#include "verbs/check.h"
#include "verbs/internal.h"

/*
 * Where the poller's thread may want this core, a run of empty polls yields: once in so many, and
 * only after longer than the answer of a peer that is running takes. A poll yields before it looks,
 * or it would report a CQ as empty that may have filled a time slice ago.
 */
#define POLLS_PER_YIELD 32
#define YIELD_AFTER_NS (2 * PLV_US)
/* A yield this short found nobody, and only delayed a packet. Each doubles the wait for the next.
 */
#define VAIN_YIELD_NS (3 * PLV_US)
#define MOST_DOUBLINGS 5

static_assert(sizeof(struct plv_send_wr) == 96, "the layout is frozen");
static_assert(sizeof(struct plv_recv_wr) == 32, "the layout is frozen");
static_assert(sizeof(struct plv_wc) == 64, "the layout is frozen");

int
plv_post_send(struct plv_qp *qp, const struct plv_send_wr *wrs, unsigned int count)
{
	return qp->post_send(qp, wrs, count);
}

int
plv_post_recv(struct plv_qp *qp, const struct plv_recv_wr *wrs, unsigned int count)
{
	return qp->post_recv(qp, wrs, count);
}

int
plv_post_srq_recv(struct plv_srq *srq, const struct plv_recv_wr *wrs, unsigned int count)
{
	return srq->post(srq, wrs, count);
}

int
plv_cq_poll(struct plv_cq *cq, struct plv_wc *wcs, unsigned int count)
{
	return cq->poll(cq, wcs, count);
}

static int
post_all(struct plv_qp *qp, plv_post_send_fn *post, const struct plv_send_wr *wrs,
	 unsigned int count)
{
	if (unlikely(!plv_can_send(plv_load(&qp->state))))
		return plv_refuse_state(qp, "a send request");
	for (unsigned int i = 0; i < count; i++) {
		const int64_t length =
			plv_send_is_plain(qp, &wrs[i]) && plv_op_in(wrs[i].opcode, qp->opcodes)
				? 0
				: plv_check_send(qp, &wrs[i]);

		if (unlikely(length < 0))
			return (int)length;
	}

	const int room = unlikely(qp->streams) ? plv_streams_room(qp, wrs, count)
					       : (int)qp->poller->dev->ops->send_room(qp);

	if (unlikely(room < 0))
		return room;
	if (likely(count <= (unsigned int)room))
		return post(qp, wrs, count);
	if (count > qp->init.max_send_wr)
		return plv_fail(EINVAL,
				"%u requests never fit: QP %u was made for %u (max_send_wr)", count,
				qp->num, qp->init.max_send_wr);
	return plv_fail(ENOBUFS, "the send queue has no room for all of the requests");
}

int
plv_post_send_bulk(struct plv_qp *qp, const struct plv_send_wr *wrs, unsigned int count)
{
	PLV_REQUIRE_OWNER(qp->poller->dev);
	if (!qp->inner_post_send)
		return post_all(qp, qp->post_send, wrs, count);

	_Atomic bool *mark = plv_biased_lock(&qp->poller->lock);
	int posted = post_all(qp, qp->inner_post_send, wrs, count);

	plv_biased_unlock(mark);
	plv_poller_wake(qp->poller);
	return posted;
}

static int
locked_post_send(struct plv_qp *qp, const struct plv_send_wr *wrs, unsigned int count)
{
	_Atomic bool *mark = plv_biased_lock(&qp->poller->lock);
	int posted = qp->inner_post_send(qp, wrs, count);

	plv_biased_unlock(mark);
	plv_poller_wake(qp->poller);
	return posted;
}

static int
locked_post_recv(struct plv_qp *qp, const struct plv_recv_wr *wrs, unsigned int count)
{
	_Atomic bool *mark = plv_biased_lock(&qp->poller->lock);
	int posted = qp->inner_post_recv(qp, wrs, count);

	plv_biased_unlock(mark);
	return posted;
}

static int
locked_post_srq(struct plv_srq *srq, const struct plv_recv_wr *wrs, unsigned int count)
{
	_Atomic bool *mark = plv_biased_lock(&srq->poller->lock);
	int posted = srq->inner_post(srq, wrs, count);

	plv_biased_unlock(mark);
	return posted;
}

/* Whether the poller's thread is often at work, and has no core of its own. */
static bool
shares_core(const struct plv_poller *poller)
{
	return plv_poller_delegates(poller) && poller->runner &&
	       !(poller->flags & PLV_POLLER_F_PINNED);
}

static inline bool
may_yield(const struct plv_poller *poller)
{
	return unlikely((plv_load(&poller->empty_polls) + 1) % POLLS_PER_YIELD == 0);
}

static __rte_noinline void
yield_if_it_is_time(struct plv_poller *poller)
{
	if (!shares_core(poller))
		return;

	const uint64_t start = plv_now_ns();
	const uint32_t doublings = plv_load(&poller->vain_yields);
	const uint32_t vain = RTE_MIN(doublings + 1, (uint32_t)MOST_DOUBLINGS);

	if (plv_load(&poller->empty_polls) < POLLS_PER_YIELD)
		plv_store(&poller->yield_at, start + (YIELD_AFTER_NS << doublings));
	if (start < plv_load(&poller->yield_at))
		return;
	sched_yield();
	plv_store(&poller->vain_yields, plv_now_ns() - start < VAIN_YIELD_NS ? vain : 0);
}

static inline int
count_poll(struct plv_poller *poller, int polled)
{
	plv_store(&poller->empty_polls, polled ? 0 : plv_load(&poller->empty_polls) + 1);
	return polled;
}

static int
yielding_poll(struct plv_cq *cq, struct plv_wc *wcs, unsigned int count)
{
	struct plv_poller *poller = cq->poller;

	if (may_yield(poller))
		yield_if_it_is_time(poller);
	return count_poll(poller, cq->inner_poll(cq, wcs, count));
}

static __rte_noinline int
poll_under_any_lock(struct plv_cq *cq, struct plv_wc *wcs, unsigned int count)
{
	struct plv_poller *poller = cq->poller;

	if (may_yield(poller))
		yield_if_it_is_time(poller);
	if (plv_load(&poller->empty_polls))
		plv_lock_give_way(&poller->lock.plain);

	_Atomic bool *mark = plv_biased_lock(&poller->lock);

	if (plv_load(&poller->delegated_polls))
		atomic_fetch_sub_explicit(&poller->delegated_polls, 1, memory_order_relaxed);

	const int polled = count_poll(poller, cq->inner_poll(cq, wcs, count));

	plv_biased_unlock(mark);
	/* This poll ran the engine, and so undid what a sleeper had prepared. */
	if (!plv_poller_is_remote(poller))
		plv_poller_wake(poller);
	return polled;
}

/* The same for a thread that has the bias, and keeps polling. Latency counts each instruction. */
static int
locked_poll(struct plv_cq *cq, struct plv_wc *wcs, unsigned int count)
{
	struct plv_poller *poller = cq->poller;
	_Atomic bool *mark = likely(!plv_load(&poller->delegated_polls)) && !may_yield(poller)
				     ? plv_biased_lock_quickly(&poller->lock)
				     : NULL;

	if (unlikely(!mark))
		return poll_under_any_lock(cq, wcs, count);

	const int polled = count_poll(poller, cq->inner_poll(cq, wcs, count));

	plv_biased_unlock(mark);
	atomic_signal_fence(memory_order_seq_cst);
	if (unlikely(plv_load(&poller->asleep)) && !plv_poller_is_remote(poller))
		plv_poller_kick(poller);
	return polled;
}

void
plv_wrap_cq(struct plv_cq *cq)
{
	cq->driver_poll = cq->inner_poll = cq->poll;
	if (!cq->detached && plv_poller_is_thread_safe(cq->poller))
		cq->poll = locked_poll;
	else if (!cq->detached && shares_core(cq->poller))
		cq->poll = yielding_poll;
}

plv_poll_fn **
plv_cq_inner_entry(struct plv_cq *cq)
{
	return cq->poll == locked_poll || cq->poll == yielding_poll ? &cq->inner_poll : &cq->poll;
}

void
plv_wrap_qp(struct plv_qp *qp)
{
	if (!plv_poller_is_thread_safe(qp->poller) || qp->init.send_cq->detached)
		return;
	qp->inner_post_send = qp->post_send;
	qp->inner_post_recv = qp->post_recv;
	qp->post_send = locked_post_send;
	qp->post_recv = locked_post_recv;
}

void
plv_wrap_srq(struct plv_srq *srq)
{
	if (!plv_poller_is_thread_safe(srq->poller))
		return;
	srq->inner_post = srq->post;
	srq->post = locked_post_srq;
}
