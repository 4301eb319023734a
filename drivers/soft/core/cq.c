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

static __rte_always_inline int
take(struct plv_cq *base, struct plv_wc *wcs, unsigned int count, bool has_stamps)
{
	struct soft_cq *cq = (struct soft_cq *)base;
	bool overflowed = plv_load_acquire(&cq->overflowed);
	uint32_t first = plv_load(&cq->consumed), available = soft_cq_waiting(cq);

	if (!available)
		return unlikely(overflowed) ? soft_cq_check(base) : 0;
	count = RTE_MIN(count, available);

	const struct soft_cqe *ring = cq->ring;
	const uint32_t mask = cq->mask;
	/* A queue's counter is raised once for a run, as each store would wait for the last. */
	uint32_t *freed = ring[first & mask].freed, frees = 0;

	for (unsigned int i = 0; i < count; i++) {
		const struct soft_cqe *cqe = &ring[(first + i) & mask];

		soft_cqe_to_wc(cqe, &wcs[i]);
		if (has_stamps)
			soft_stamp_to_wc(cq, first + i, &wcs[i]);
		if (cqe->freed != freed) {
			*freed += frees;
			freed = cqe->freed;
			frees = 0;
		}
		frees += cqe->frees;
	}
	*freed += frees;
	plv_store_release(&cq->consumed, first + count);
	return (int)count;
}

static __rte_always_inline void
progress_for(struct plv_cq *base, unsigned int count)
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
}

static int
poll_ring(struct plv_cq *base, struct plv_wc *wcs, unsigned int count)
{
	return take(base, wcs, count, false);
}

static int
poll_with_progress(struct plv_cq *base, struct plv_wc *wcs, unsigned int count)
{
	progress_for(base, count);
	return take(base, wcs, count, false);
}

static int
poll_with_stamps(struct plv_cq *base, struct plv_wc *wcs, unsigned int count)
{
	if (plv_cq_runs_engine(base))
		progress_for(base, count);
	return take(base, wcs, count, true);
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
	base->poll = base->flags		? poll_with_stamps
		     : plv_cq_runs_engine(base) ? poll_with_progress
						: poll_ring;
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

	const size_t stamp_size = base->flags ? sizeof(struct soft_stamp) : 0;
	struct soft_cqe *ring =
		soft_ring_alloc_resident(base->allocator, mask + 1ul, sizeof(*ring) + stamp_size);

	if (!ring)
		return plv_fail(ENOMEM, "no memory for a CQ of depth %u", depth);

	struct soft_stamp *stamps = stamp_size ? (struct soft_stamp *)(ring + mask + 1) : NULL;

	cq->known_consumed = plv_load(&cq->consumed);
	for (uint32_t i = cq->known_consumed; i != plv_load(&cq->produced); i++) {
		ring[i & mask] = cq->ring[i & cq->mask];
		if (stamps)
			stamps[i & mask] = cq->stamps[i & cq->mask];
	}
	soft_ring_free(base->allocator, cq->ring);
	cq->ring = ring;
	cq->stamps = stamps;
	cq->quick_depth = stamps ? 0 : mask + 1;
	cq->mask = mask;
	base->depth = mask + 1;
	return 0;
}

int
soft_cq_destroy(struct plv_cq *cq)
{
	soft_ring_free(cq->allocator, ((struct soft_cq *)cq)->ring);
	return 0;
}
