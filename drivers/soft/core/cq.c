/* SPDX-License-Identifier: BSD-3-Clause */
/* Completion queues: one ring from the engine to the application. */
#include "soft/core/internal.h"

#define ALIKE(field)                                                                               \
	static_assert(offsetof(struct soft_cqe, field) == offsetof(struct plv_wc, field),          \
		      "a CQE starts as a completion")
ALIKE(qp_context);
ALIKE(status);
ALIKE(opcode);
ALIKE(flags);
ALIKE(byte_len);
ALIKE(imm);
ALIKE(qp_num);
ALIKE(src_qp);
ALIKE(vendor_err);
ALIKE(pkey_index);
ALIKE(sl);

static inline int
poll_ring(struct plv_cq *base, struct plv_wc *wcs, unsigned int count)
{
	struct soft_cq *cq = (struct soft_cq *)base;
	bool overflowed = plv_load_acquire(&cq->overflowed);
	uint32_t first = plv_load(&cq->consumed), available = soft_cq_waiting(cq);

	if (!available)
		return unlikely(overflowed) ? soft_cq_check(base) : 0;
	count = RTE_MIN(count, available);
	for (unsigned int i = 0; i < count; i++) {
		const struct soft_cqe *cqe = soft_cqe_at(cq, first + i);

		soft_cqe_to_wc(cqe, &wcs[i]);
		*cqe->freed += cqe->frees;
	}
	plv_store_release(&cq->consumed, first + count);
	return (int)count;
}

static int
poll_with_progress(struct plv_cq *base, struct plv_wc *wcs, unsigned int count)
{
	struct soft_cq *cq = (struct soft_cq *)base;
	struct plv_poller *poller = base->poller;

	if (soft_cq_waiting(cq) < count || ++cq->polls % SOFT_POLLS_PER_PROGRESS == 0) {
		plv_poller_enter(poller);
		/*
		 * Both ends of the ring are ours here, so an empty one can start over, and stay in
		 * cache. One that has overflowed must go on looking full to the engine.
		 */
		if (!soft_cq_waiting(cq) && likely(!plv_load(&cq->overflowed))) {
			plv_store(&cq->produced, 0);
			plv_store(&cq->consumed, 0);
			cq->known_consumed = 0;
		}
		((struct soft_poller *)poller)->polled = base;
		soft_progress(poller);
		plv_gate_leave(&poller->gate);
	}
	return poll_ring(base, wcs, count);
}

int
soft_cq_check(const struct plv_cq *base)
{
	if (!plv_load(&((const struct soft_cq *)base)->overflowed))
		return 0;
	return plv_fail(
		EOVERFLOW,
		"the CQ overflowed its depth of %u: replace it with one as deep as its QPs' "
		"queues together",
		base->depth);
}

int
soft_cq_arm(struct plv_cq *base, uint32_t flags)
{
	struct soft_cq *cq = (struct soft_cq *)base;
	const bool solicited_only = flags & PLV_ARM_SOLICITED;
	const uint32_t known = !!(flags & PLV_ARM_PAST_OLDEST);

	soft_cq_skip_orphans(cq);
	if (!solicited_only && soft_cq_waiting(cq) > known) {
		cq->arming = SOFT_UNARMED;
		plv_cq_fire(base);
	} else if (cq->arming != SOFT_ARMED) {
		cq->arming = solicited_only ? SOFT_ARMED_SOLICITED : SOFT_ARMED;
	}
	return 0;
}

int
soft_cq_create(struct plv_cq *base)
{
	base->poll = plv_cq_runs_engine(base) ? poll_with_progress : poll_ring;
	return soft_cq_resize(base, rte_align32pow2(base->depth));
}

int
soft_cq_resize(struct plv_cq *base, uint32_t depth)
{
	struct soft_cq *cq = (struct soft_cq *)base;
	const uint32_t mask = rte_align32pow2(depth) - 1;

	if (soft_cq_check(base))
		return -EOVERFLOW;
	soft_cq_sweep(cq);
	if (soft_cq_waiting(cq) > depth)
		return plv_fail(EINVAL, "%u completions wait in the CQ, more than a depth of %u",
				soft_cq_waiting(cq), depth);

	struct soft_cqe *ring = aligned_alloc(PLV_CACHE_LINE, (mask + 1ul) * sizeof(*ring));

	if (!ring)
		return plv_fail(ENOMEM, "no memory for a CQ of depth %u", depth);
	cq->known_consumed = plv_load(&cq->consumed);
	for (uint32_t i = cq->known_consumed; i != plv_load(&cq->produced); i++)
		ring[i & mask] = cq->ring[i & cq->mask];
	free(cq->ring);
	cq->ring = ring;
	cq->mask = mask;
	base->depth = mask + 1;
	return 0;
}

int
soft_cq_destroy(struct plv_cq *cq)
{
	free(((struct soft_cq *)cq)->ring);
	return 0;
}
