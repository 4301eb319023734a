/* SPDX-License-Identifier: BSD-3-Clause */
/* Shared by the core's files, and by no transport. Each file calls only those listed after it. */
#ifndef PLV_SOFT_INTERNAL_H
#define PLV_SOFT_INTERNAL_H

#include "soft/core/core.h"

/* qp.c */
int soft_qp_create(struct plv_qp *qp);
int soft_qp_destroy(struct plv_qp *qp);
int soft_qp_modify(struct plv_qp *qp, const struct plv_qp_attr *attr, uint64_t mask);
void soft_qp_modified(struct plv_qp *qp);
void soft_qp_observe(struct plv_qp *qp, struct plv_qp_attr *attr);
int soft_srq_create(struct plv_srq *srq);
void soft_srq_destroy(struct plv_srq *srq);
int soft_srq_resize(struct plv_srq *srq, uint32_t max_wr);
int soft_srq_arm(struct plv_srq *srq, uint32_t limit);

/* mr.c */
int soft_mr_reg(struct plv_mr *mr, const struct plv_mr_layout *layout);
int soft_mr_alloc(struct plv_mr *mr);
int soft_mr_map(struct plv_mr *mr, const struct plv_mr_layout *layout);
int soft_mw_create(struct plv_mr *mr);
struct plv_mr *soft_mr_find(struct plv_device *dev, uint32_t key);
int soft_mr_dereg(struct plv_mr *mr);

/* on_demand.c */
int soft_on_demand_init(struct soft_mr *mr);

/* cq.c */
int soft_cq_create(struct plv_cq *cq);
int soft_cq_resize(struct plv_cq *base, uint32_t depth);
int soft_cq_destroy(struct plv_cq *cq);
int soft_cq_arm(struct plv_cq *cq, uint32_t flags);
/* -EOVERFLOW once the CQ has overflowed. */
int soft_cq_check(const struct plv_cq *base) __attribute__((cold));

/* poller.c */
int soft_poller_create(struct plv_poller *poller);
void soft_poller_destroy(struct plv_poller *poller);
int soft_progress(struct plv_poller *poller);
bool soft_prepare_sleep(struct plv_poller *poller);
void soft_forget_doorbells(struct soft_qp *qp);

/* responder.c */
plv_post_recv_fn soft_post_recv;
plv_post_srq_fn soft_post_srq;

/* requester.c */
uint32_t soft_send_room(struct plv_qp *qp);
/* From the application: make the engine look at the QP's queues. Returns `posted`. */
int soft_qp_notify(struct soft_qp *qp, int posted);
void soft_sq_check_drained(struct soft_qp *qp);
void soft_sq_flush(struct soft_qp *qp);
void soft_qp_flush(struct soft_qp *qp);

/* halt.c. A QP that fails is halted, then the cause is reported, then soft_qp_flush() follows. */
void soft_qp_halt(struct soft_qp *qp);
/* Its two steps, for a control operation that waits in between. */
void soft_qp_stop(struct soft_qp *qp);
void soft_qp_enter_error(struct soft_qp *qp);

/* explain.c. Each makes its failure the QP's last error, before that is reported. */
void soft_explain_fatality(struct soft_qp *qp, enum soft_fatality cause);
/* Of the oldest request. `why` may be NULL. */
void soft_explain_request(struct soft_qp *qp, enum plv_wc_status status, const char *why);
/* Of the receive in use. */
void soft_explain_receive(struct soft_qp *qp, enum plv_wc_status status, enum soft_fault fault);
/* Of the peer's request. `range` is what it needed `rights` to, with its rkey; or NULL. */
void soft_explain_refusal(struct soft_qp *qp, bool is_access_error, enum soft_fault fault,
			  const struct plv_sge *range, uint32_t rights);

/* dc.c */
struct soft_throttle *soft_session_throttle(const struct soft_qp *session);

/* admission.c */
/* Bring qp->admits up to date. */
void soft_qp_review_admission(struct soft_qp *qp);
/* While this is false no key may be looked at, or a right one would show. */
bool soft_throttle_allows(const struct soft_qp *qp, const struct soft_throttle *throttle);
void soft_throttle_charge(const struct soft_qp *qp, struct soft_throttle *throttle);

/* rnr.c */
/* Receives have been posted or given back. */
void soft_rq_distribute(struct soft_rq *rq);
/* Whether the QP may take one from an RQ that has waiters, and is not empty. */
bool soft_rnr_may_take(struct soft_qp *qp);
/* Its peer is being refused. */
void soft_rnr_wait_begin(struct soft_qp *qp);
void soft_rnr_wait_end(struct soft_qp *qp);
/* Drop the message that is arriving, and give its receive back to the SRQ. */
void soft_return_receive(struct soft_qp *qp);

/* turns.c */
/* The request of poller->awaiting_answer has completed. */
void soft_turns_stay(struct soft_poller *poller);

/* A plain WRITE has arrived. It is an answer if the QP has posted one request since the last. */
static inline void
soft_turns_note_write(struct soft_qp *qp)
{
	struct soft_turns *turns = &qp->turns;
	const uint32_t posted = plv_load(&qp->sq.posted);
	const bool is_answer = posted == turns->answered + 1;

	turns->answered = posted;
	soft_poller_of(qp)->awaiting_answer = is_answer && !turns->to_skip ? qp : NULL;
	turns->to_skip -= is_answer && turns->to_skip;
}

/* complete.c */
void soft_rq_flush(struct soft_qp *qp);

/* orphans.c. These run with the engine excluded. */
void soft_qp_next_generation(struct soft_qp *qp);
/* The QP is being reset or destroyed. Its SRQ gets back the places of its unpolled receives. */
void soft_orphan_completions(struct soft_qp *qp);
/* Remove all orphans, or those that a poll would come to first. */
void soft_cq_sweep(struct soft_cq *cq);
void soft_cq_skip_orphans(struct soft_cq *cq);

static inline uint32_t
soft_cq_waiting(const struct soft_cq *cq)
{
	return plv_load_acquire(&cq->produced) - plv_load(&cq->consumed);
}

static inline struct soft_cqe *
soft_cqe_at(const struct soft_cq *cq, uint32_t index)
{
	return &cq->ring[index & cq->mask];
}

static inline void
soft_cqe_to_wc(const struct soft_cqe *cqe, struct plv_wc *wc)
{
	const size_t alike = offsetof(struct soft_cqe, freed);

	memcpy(wc, cqe, alike);
	memset((char *)wc + alike, 0, sizeof(*wc) - alike);
}

/* For a CQ that has stamps. */
static inline void
soft_stamp_to_wc(const struct soft_cq *cq, uint32_t index, struct plv_wc *wc)
{
	wc->timestamp = cq->stamps[index & cq->mask].timestamp;
	wc->wall_clock = cq->stamps[index & cq->mask].wall_clock;
}

/* Memory for a queue, not zeroed. `allocator` may be NULL. */
static inline void *
soft_ring_alloc(const struct plv_allocator *allocator, size_t entries, size_t stride)
{
	const size_t size = RTE_ALIGN_CEIL(entries * stride, PLV_CACHE_LINE);

	return allocator ? allocator->allocate(allocator->context, size, PLV_CACHE_LINE)
			 : aligned_alloc(PLV_CACHE_LINE, size);
}

/* How much of a queue is in memory before its first use. */
#define SOFT_RING_RESIDENT ((size_t)64 << 10)

/* The same, for one whose first lap should take no page fault. */
static inline void *
soft_ring_alloc_resident(const struct plv_allocator *allocator, size_t entries, size_t stride)
{
	uint8_t *ring = soft_ring_alloc(allocator, entries, stride);

	return ring ? memset(ring, 0, RTE_MIN(entries * stride, SOFT_RING_RESIDENT)) : NULL;
}

static inline void
soft_ring_free(const struct plv_allocator *allocator, void *ring)
{
	if (!allocator)
		free(ring);
	else if (ring)
		allocator->release(allocator->context, ring);
}

/* A poll that can be answered from the ring still makes progress this often. */
#define SOFT_POLLS_PER_PROGRESS 16

/* Raise a QP's event, unless it is a session or a stream, which the application does not know. */
static inline void
soft_qp_raise(struct soft_qp *qp, enum plv_event_type type, uint32_t vendor_err)
{
	if (!qp->dct && !qp->base.owner)
		plv_raise_event(&qp->dev->base, type, qp, vendor_err);
}

/* Whether completions have been lost, so that the QP must not go on. */
static inline bool
soft_qp_lost_its_cq(const struct soft_qp *qp)
{
	return plv_load(&((struct soft_cq *)qp->base.init.send_cq)->overflowed) ||
	       plv_load(&((struct soft_cq *)qp->base.init.recv_cq)->overflowed);
}

/* Take the QP out of every queue, and out of the transport's hands. */
static inline void
soft_qp_detach(struct soft_qp *qp)
{
	soft_rnr_wait_end(qp);
	qp->dev->transport->qp_stop(qp);
	soft_qp_stop_waiting(qp);
}

/* Do what the QP's queues call for. */
static inline void
soft_qp_run(struct soft_qp *qp)
{
	if (unlikely(plv_load(&qp->base.state) == PLV_QPS_ERR)) {
		soft_sq_flush(qp);
		soft_rq_flush(qp);
	} else if (!qp->waiting_in) {
		qp->dev->transport->transmit(qp);
	}
}

/* The same after a post, which may have been of receives that others wait for. */
static inline void
soft_qp_answer_doorbell(struct soft_qp *qp)
{
	if (unlikely(plv_load(&qp->rq->doorbell_qp)))
		soft_rq_distribute(qp->rq);
	if (plv_can_send(plv_load(&qp->base.state)))
		soft_qp_run(qp);
}

#endif
