/* SPDX-License-Identifier: BSD-3-Clause */
/* What a requester checks before it touches its target's memory itself. */
#ifndef PLV_SHM_TARGET_H
#define PLV_SHM_TARGET_H

#include "soft/shm/shm.h"

/* The kernel marks a process's end here before anybody can learn of it by waiting for it. */
static inline bool
peer_is_running(const struct shm_peer *peer)
{
	return plv_load(&peer->dir->liveness) - 1 < FUTEX_TID_MASK;
}

/* What has been checked of the target's region for one burst. The busy word keeps it true. */
struct target {
	uint32_t key;
	uint32_t rights; /* 0 if requests with `key` must take the lane */
	uint64_t iova, length;
	uint8_t *memory;
};

/* For an access that has begun, to a peer that is alive. */
static __rte_always_inline struct target
check_target(const struct shm_qp *qp, const struct shm_remote_mr *remote, uint32_t key)
{
	const struct shm_qp_entry *entry = shm_qp_entry(qp->peer->dir, qp->soft.base.attr.dest_qpn);

	if (likely(shm_accepts(qp->peer, qp) && remote->pd == plv_load(&entry->pd)))
		return (struct target){ key, remote->access & plv_load(&entry->admits),
					remote->iova, remote->length, remote->memory };
	return (struct target){ .key = key };
}

static __rte_always_inline struct target
open_target(struct shm_qp *qp, uint32_t key)
{
	const struct shm_remote_mr *remote =
		shm_access_begin(qp->link, qp->soft.base.attr.dest_qpn, key);

	if (remote && (likely(peer_is_running(qp->peer)) || shm_peer_seems_alive(qp->peer)))
		return check_target(qp, remote, key);
	return (struct target){ .key = key };
}

#endif
