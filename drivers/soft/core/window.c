/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A window has a slot among the regions, and passes each access on to the region that it is bound
 * to. Any poller may bind or invalidate it while others use it, and an engine cannot wait for
 * another's gate. So each window has a lock, which is also held while bytes move: once a bind or an
 * invalidation completes, nothing more happens under the old key. Transports never get a pointer
 * through a window, and so cannot keep one.
 */
#include "soft/core/window.h"

#define CLOSED UINT32_MAX /* in soft_mr.windows */

struct window {
	struct plv_lock lock;
	uint32_t key;
	uint32_t access;
	uint64_t binding;	/* rises with each change */
	struct soft_mr *region; /* NULL while it is not bound */
	uint64_t start;		/* as the region names it */
	uint64_t iova, length;	/* as peers name it */
	uint64_t qp_serial;	/* of the QP that bound it */
};

static void
unlock(struct window *const *window)
{
	plv_unlock(&(*window)->lock);
}

/* Declare `window`, and hold its lock until the end of the block. */
#define GUARD_WINDOW(mr)                                                                           \
	__attribute__((cleanup(unlock))) struct window *const window = (mr)->context;              \
	plv_lock(&window->lock)

static bool
serves(const struct soft_mr *mr, const struct window *window, const struct soft_qp *qp)
{
	return mr->base.window_type == PLV_MW_TYPE_1 || window->qp_serial == qp->serial;
}

static struct soft_resolved
resolve(const struct soft_qp *qp, const struct soft_mr *mr, uint32_t key, uint32_t rights)
{
	struct soft_window_view *view = &soft_poller_of(qp)->window_view;
	GUARD_WINDOW(mr);

	/* A window's key is never a local key. */
	if (!window->region || window->key != key || !(rights & PLV_ACCESS_REMOTE))
		return (struct soft_resolved){ .fault = SOFT_FAULT_KEY };
	if (mr->base.pd != qp->base.pd || !serves(mr, window, qp))
		return (struct soft_resolved){ .fault = SOFT_FAULT_PD };
	view->mr.indirect = mr->indirect;
	view->mr.context = window;
	view->mr.access = window->access;
	view->mr.iova = window->iova;
	view->mr.length = window->length;
	view->binding = window->binding;
	return (struct soft_resolved){ .mr = &view->mr };
}

/* Turn *addr into the region's name for that byte. False if the view is out of date. */
static bool
look_through(const struct soft_mr *view, const struct window *window, uint64_t *addr)
{
	*addr += window->start - window->iova;
	return ((const struct soft_window_view *)view)->binding == window->binding;
}

static enum soft_fault
read_through(const struct soft_mr *view, uint64_t addr, void *to, uint32_t length)
{
	GUARD_WINDOW(view);

	return look_through(view, window, &addr) ? soft_mr_read(window->region, addr, to, length)
						 : SOFT_FAULT_KEY;
}

static enum soft_fault
write_through(const struct soft_mr *view, uint64_t addr, const void *from, uint32_t length)
{
	GUARD_WINDOW(view);

	return look_through(view, window, &addr) ? soft_mr_write(window->region, addr, from, length)
						 : SOFT_FAULT_KEY;
}

static enum soft_fault
atomic_through(const struct soft_mr *view, uint64_t addr, const struct soft_atomic *atomic,
	       uint64_t *old_value)
{
	GUARD_WINDOW(view);

	return look_through(view, window, &addr)
		       ? soft_mr_atomic(window->region, addr, atomic, old_value)
		       : SOFT_FAULT_KEY;
}

static bool
hold_region(struct soft_mr *region)
{
	uint32_t windows = plv_load(&region->windows);

	while (windows != CLOSED &&
	       !atomic_compare_exchange_weak(&region->windows, &windows, windows + 1))
		;
	return windows != CLOSED;
}

static void
release_region(struct soft_mr *region)
{
	if (region)
		atomic_fetch_sub(&region->windows, 1);
}

int
soft_region_close_to_windows(struct soft_mr *mr)
{
	uint32_t windows = 0;

	if (atomic_compare_exchange_strong(&mr->windows, &windows, CLOSED) || windows == CLOSED)
		return 0;
	return plv_fail(EBUSY, "%u windows are bound to the region: unbind or destroy them first",
			windows);
}

static void
unbind(struct soft_mr *mr, struct window *window)
{
	plv_store(&mr->live_key, 0);
	release_region(window->region);
	window->region = NULL;
	window->binding++;
}

int
soft_window_init(struct soft_mr *mr)
{
	static const struct soft_indirect through = { resolve, read_through, write_through,
						      atomic_through };

	mr->indirect = &through;
	mr->context = plv_zalloc(sizeof(struct window));
	return mr->context ? 0 : plv_fail(ENOMEM, "out of memory");
}

void
soft_window_fini(struct soft_mr *mr)
{
	unbind(mr, mr->context);
	free(mr->context);
}

static enum soft_fault
check_type(const struct soft_mr *mr, const struct window *window, uint32_t access, uint64_t length)
{
	if (mr->base.window_type == PLV_MW_TYPE_1)
		return access & PLV_ACCESS_ZERO_BASED ? SOFT_FAULT_RIGHTS : SOFT_FAULT_NONE;
	return window->region ? SOFT_FAULT_KEY : length ? SOFT_FAULT_NONE : SOFT_FAULT_BOUNDS;
}

/* The region's own remote rights do not matter. */
static enum soft_fault
acquire_region(const struct soft_qp *qp, const struct soft_wqe *wqe,
	       const struct soft_wqe_extra *extra, struct soft_mr **region)
{
	const bool peers_change_it =
		wqe->imm & (PLV_ACCESS_REMOTE_WRITE | PLV_ACCESS_REMOTE_ATOMIC);
	const struct soft_mr *found;
	const enum soft_fault fault = soft_key_check(
		qp, qp->base.pd, extra->region_key, wqe->remote_addr, extra->bind_length,
		PLV_ACCESS_MW_BIND | (peers_change_it ? PLV_ACCESS_LOCAL_WRITE : 0), &found);

	if (fault)
		return fault;
	*region = (struct soft_mr *)found;
	return hold_region(*region) ? SOFT_FAULT_NONE : SOFT_FAULT_KEY;
}

enum soft_fault
soft_window_bind(const struct soft_qp *qp, const struct soft_wqe *wqe,
		 const struct soft_wqe_extra *extra)
{
	struct soft_mr *mr = soft_key_owner(qp->dev, wqe->rkey), *region = NULL;

	if (!mr || !mr->base.window_type)
		return SOFT_FAULT_KEY;
	if (mr->base.pd != qp->base.pd)
		return SOFT_FAULT_PD;

	/* Before the lock: the region may have gone, and its key now be a window's. */
	enum soft_fault fault =
		extra->bind_length ? acquire_region(qp, wqe, extra, &region) : SOFT_FAULT_NONE;

	if (fault)
		return fault;
	GUARD_WINDOW(mr);
	fault = check_type(mr, window, wqe->imm, extra->bind_length);
	if (fault) {
		release_region(region);
		return fault;
	}
	unbind(mr, window);
	window->key = wqe->rkey;
	window->access = wqe->imm & PLV_ACCESS_REMOTE;
	window->region = region;
	window->start = wqe->remote_addr;
	window->iova = wqe->imm & PLV_ACCESS_ZERO_BASED ? 0 : wqe->remote_addr;
	window->length = extra->bind_length;
	window->qp_serial = qp->serial;
	plv_store_release(&mr->live_key, wqe->rkey | SOFT_KEY_LIVE);
	return SOFT_FAULT_NONE;
}

static enum soft_fault
invalidate_window(const struct soft_qp *qp, struct soft_mr *mr, uint32_t key,
		  enum soft_invalidator who)
{
	GUARD_WINDOW(mr);

	if (mr->base.window_type != PLV_MW_TYPE_2 || (window->region && window->key != key))
		return SOFT_FAULT_KEY;
	if (mr->base.pd != qp->base.pd ||
	    (window->region && who != SOFT_BY_QP && !serves(mr, window, qp)))
		return SOFT_FAULT_PD;
	if (who != SOFT_PEER_ASKS)
		unbind(mr, window);
	return SOFT_FAULT_NONE;
}

enum soft_fault
soft_invalidate(const struct soft_qp *qp, uint32_t key, enum soft_invalidator who)
{
	struct soft_mr *mr = soft_key_owner(qp->dev, key);

	if (mr && mr->base.window_type)
		return invalidate_window(qp, mr, key, who);

	const enum soft_fault fault = soft_fast_mr_find(qp, key, &mr);

	if (!fault && who != SOFT_PEER_ASKS)
		plv_store_release(&mr->live_key, 0);
	return fault;
}
