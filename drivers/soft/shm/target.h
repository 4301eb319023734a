/* SPDX-License-Identifier: BSD-3-Clause */
/* What a requester checks before it touches its target's memory itself. */
#ifndef PLV_SHM_TARGET_H
#define PLV_SHM_TARGET_H

#include "soft/core/post.h"
#include "soft/shm/fill.h"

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

/* For an access that has begun, to a live peer's QP, which must show that connection. */
static __rte_always_inline struct target
check_entry(const struct shm_qp_entry *entry, uint64_t connection,
	    const struct shm_remote_mr *remote, uint32_t key)
{
	if (likely(plv_load_acquire(&entry->connection) == connection &&
		   remote->pd == plv_load(&entry->pd)))
		return (struct target){ key, remote->access & plv_load(&entry->admits),
					remote->iova, remote->length, remote->memory };
	return (struct target){ .key = key };
}

/* The same for the QP that ours names. */
static __rte_always_inline struct target
check_target(const struct shm_qp *qp, const struct shm_remote_mr *remote, uint32_t key)
{
	return check_entry(shm_qp_entry(qp->peer->dir, qp->soft.base.attr.dest_qpn),
			   qp->expected_connection, remote, key);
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

/* Carry out a WRITE straight from its post, and close the target. False if that is not allowed. */
static __rte_always_inline bool
write_mapped(struct shm_qp *qp, const struct plv_send_wr *wr, struct target target, uint32_t length,
	     bool is_inline)
{
	struct shm_link *link = qp->link;
	const void *data = soft_post_data(&qp->soft, wr, is_inline);

	if (unlikely(!(target.rights & PLV_ACCESS_REMOTE_WRITE) || !data || !length ||
		     !plv_in_range(wr->remote_addr, length, target.iova, target.length))) {
		shm_access_end(link);
		return false;
	}
	soft_copy_in_order(target.memory + (wr->remote_addr - target.iova), data, length);
	shm_access_end(link);
	qp->stuck_since = 0;
	soft_count(&link->poller->soft, SHM_DIRECT_REQUESTS, 1);
	shm_count_sent(link, 1, length);
	return true;
}

#endif
