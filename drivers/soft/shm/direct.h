/* SPDX-License-Identifier: BSD-3-Clause */
/* One-sided requests that the initiator carries out itself, in the target's memory. */
#ifndef PLV_SHM_DIRECT_H
#define PLV_SHM_DIRECT_H

#include "soft/shm/shm.h"

#define SHM_OPS_DIRECT (PLV_FAST_PATHS ? 1u << PLV_WR_WRITE | PLV_OPS_FETCH : 0)

/* What has been checked for the requests of one burst. The busy word keeps it true. */
struct shm_direct {
	const struct shm_window *window; /* NULL if `key` must take the ring */
	uint32_t key;
	uint32_t rights;
	bool entered;
	uint32_t requests;
	uint64_t bytes;
};

static __rte_always_inline void
shm_direct_enter(struct shm_direct *direct, struct shm_qp *qp, uint32_t key)
{
	uint32_t qpn = qp->soft.base.attr.dest_qpn;
	const struct shm_qp_entry *target = shm_qp_entry(qp->peer->dir, qpn);
	const struct shm_window *window = shm_window_enter(qp->link, qpn, key);

	direct->entered = true;
	direct->key = key;
	direct->window = NULL;
	if (window && (likely(shm_peer_is_present(qp->peer)) || shm_peer_seems_alive(qp->peer)) &&
	    shm_peer_accepts(qp) && window->pd == plv_load(&target->pd)) {
		direct->window = window;
		direct->rights = window->access & plv_load(&target->admits);
	}
}

/* The target's bytes, or NULL. Whatever is refused takes the ring, where its core judges it. */
static inline uint8_t *
shm_direct_target(struct shm_direct *direct, struct shm_qp *qp, const struct soft_wqe *wqe,
		  uint32_t rights)
{
	if (unlikely(!direct->entered || direct->key != wqe->rkey))
		shm_direct_enter(direct, qp, wqe->rkey);

	const struct shm_window *window = direct->window;

	if (unlikely(!window || !(direct->rights & rights) ||
		     !soft_in_range(wqe->remote_addr, wqe->length, window->iova, window->length)))
		return NULL;
	return window->memory + (wqe->remote_addr - window->iova);
}

enum shm_outcome {
	SHM_DONE,
	SHM_NEEDS_RING,
	SHM_FAILED, /* and the QP with it */
};

static inline enum shm_outcome
shm_direct_write(struct shm_direct *direct, struct shm_qp *qp, struct soft_wqe *wqe)
{
	uint8_t *target = shm_direct_target(direct, qp, wqe, PLV_ACCESS_REMOTE_WRITE);

	if (unlikely(!target))
		return SHM_NEEDS_RING;
	for (uint32_t done = 0, run; done < wqe->length; done += run) {
		run = wqe->length - done;

		const uint8_t *bytes = soft_wqe_run(&qp->soft, wqe, done, &run);

		if (unlikely(!bytes))
			return SHM_FAILED;
		soft_copy_in_order(target + done, bytes, run);
	}
	return SHM_DONE;
}

static inline enum shm_outcome
shm_direct_fetch(struct shm_direct *direct, struct shm_qp *qp, struct soft_wqe *wqe)
{
	bool reads = wqe->opcode == PLV_WR_READ;
	void *source = shm_direct_target(direct, qp, wqe,
					 reads ? PLV_ACCESS_REMOTE_READ : PLV_ACCESS_REMOTE_ATOMIC);
	uint64_t old_value;

	if (!source || (!reads && ((uintptr_t)source | wqe->remote_addr) % sizeof(old_value)))
		return SHM_NEEDS_RING;
	if (!reads) {
		const struct soft_wqe_extra *extra = soft_wqe_extra_at(&qp->soft, qp->soft.sq.next);

		old_value = soft_atomic_apply(source, wqe->opcode, extra->compare_add, extra->swap);
		source = &old_value;
	}
	return soft_wqe_scatter(&qp->soft, wqe, 0, source, wqe->length) ? SHM_DONE : SHM_FAILED;
}

/* Carry out and retire the QP's oldest request, if it can go direct. */
static inline enum shm_outcome
shm_direct_try(struct shm_direct *direct, struct shm_qp *qp, struct soft_wqe *wqe)
{
	enum shm_outcome outcome = wqe->opcode == PLV_WR_WRITE ? shm_direct_write(direct, qp, wqe)
							       : shm_direct_fetch(direct, qp, wqe);

	if (likely(outcome == SHM_DONE)) {
		direct->requests++;
		direct->bytes += wqe->length;
		soft_sq_retire(&qp->soft);
	}
	return outcome;
}

#endif
