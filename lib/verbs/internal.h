/* SPDX-License-Identifier: BSD-3-Clause */
/* Shared by the files of the verbs layer, and by nobody else. */
#ifndef PLV_VERBS_INTERNAL_H
#define PLV_VERBS_INTERNAL_H

#include "base/args.h"
#include "verbs/driver.h"

#define PLV_DEFAULT_QUEUE_DEPTH 128

/* -EINVAL if `value` is above the device's `limit`. */
int plv_check_limit(const struct plv_device *dev, const char *what, uint64_t value, uint64_t limit);
/* -ENOSPC if the device already has `limit` of these. */
int plv_check_room(const struct plv_device *dev, const char *what, uint32_t count, uint32_t limit);
int plv_check_capability(const struct plv_device *dev, uint64_t capability, const char *what);
/* Reserved bytes that were let through could never be given a meaning. */
int plv_check_zero(const char *what, const void *bytes, size_t length);
int plv_check_av(const struct plv_device *dev, const struct plv_av *av);
int plv_check_access(const struct plv_device *dev, uint32_t access);
int plv_check_allocator(const struct plv_device *dev, const struct plv_allocator *allocator);

/* A zeroed object of the driver's size, or NULL with the error text set. */
void *plv_object_alloc(size_t driver_size, size_t public_size);

/* Tie a device to this process, so that its children cannot use it; and undo that. */
void plv_device_own(struct plv_device *dev);
void plv_device_disown(struct plv_device *dev);

/* Hold the device's lock until the end of the block. Its holder cannot be cancelled. */
#define GUARD_DEVICE(dev)                                                                          \
	NO_CANCEL;                                                                                 \
	GUARD_MUTEX(&(dev)->lock)

struct plv_pause {
	struct plv_poller *poller;
	_Atomic bool *mark;
};

struct plv_pause plv_poller_pause(struct plv_poller *poller);
void plv_poller_resume(const struct plv_pause *pause);

/* The same, with the poller's data path excluded as well: for a control operation. */
#define GUARD_POLLER(poller)                                                                       \
	GUARD_DEVICE((poller)->dev);                                                               \
	__attribute__((cleanup(plv_poller_resume), unused)) const struct plv_pause paused =        \
		plv_poller_pause(poller)

/* Rows of the status table, which start zeroed. Under the device's lock. */
int plv_row_take(struct plv_device *dev, struct plv_row **row);
void plv_row_release(struct plv_device *dev, struct plv_row *row);
void plv_table_close(struct plv_device *dev);

struct plv_row *plv_row_begin(struct plv_row *row);
void plv_row_end(struct plv_row *const *row);

/* Hold event_lock until the end of the block, and have readers of the row wait for that. */
#define GUARD_ROW(dev, row)                                                                        \
	GUARD_MUTEX(&(dev)->event_lock);                                                           \
	__attribute__((cleanup(plv_row_end), unused)) struct plv_row *const guarded_row =          \
		plv_row_begin(row)

/* Bring a row up to date. A QP `is_fresh` as it enters or leaves RESET. */
void plv_poller_publish(struct plv_poller *poller);
void plv_qp_publish(struct plv_qp *qp, bool is_fresh);

/* Have the driver make a transition that has been checked, and store its result. */
int plv_qp_change(struct plv_qp *qp, const struct plv_qp_attr *next, uint64_t mask);

/* For a DCI that has dci_streams. */
int plv_streams_create(struct plv_qp *qp);
/* They must be in RESET. */
void plv_streams_destroy(struct plv_qp *qp);
/* plv_qp_change() for the DCI and its streams. */
int plv_streams_change(struct plv_qp *qp, const struct plv_qp_attr *next, uint64_t mask);
/* How many requests fit the stream of these, or an error unless they have just one. */
int plv_streams_room(struct plv_qp *qp, const struct plv_send_wr *wrs, unsigned int count);

/* The text of a stream's failure, which follows the driver's QP: the row has only the latest. */
static inline char *
plv_stream_error(struct plv_qp *stream)
{
	return (char *)stream + stream->pd->dev->ops->qp_size;
}

/* Run the data path once, as the owner of the gate. */
int plv_engine_step(struct plv_poller *poller);
/* Inside the gate: run it once, then prepare to sleep on engine_fd. False if there is work. */
bool plv_engine_may_sleep(struct plv_poller *poller);
/* Before that: have plv_poller_wake() make kick_signal readable. */
void plv_poller_expect_kick(struct plv_poller *poller);

int plv_runner_start(struct plv_poller *poller, long cpu);
void plv_runner_stop(struct plv_poller *poller);
/* The application is going to sleep, and leaves the work to the thread. */
void plv_runner_delegate(struct plv_poller *poller);

/* The mark for plv_poller_unlock(); NULL if the poller has no lock. */
static inline _Atomic bool *
plv_poller_lock(struct plv_poller *poller)
{
	return plv_poller_is_thread_safe(poller) ? plv_biased_lock_briefly(&poller->lock) : NULL;
}

static inline void
plv_poller_unlock(_Atomic bool *mark)
{
	if (mark)
		plv_biased_unlock(mark);
}

/*
 * Whether an application that sleeps leaves the engine to another thread. Doing the work itself
 * spares it a second wake-up, but with several threads on the poller each call would wake it.
 */
static inline bool
plv_poller_delegates(const struct plv_poller *poller)
{
	return plv_poller_is_remote(poller) ||
	       (plv_poller_is_thread_safe(poller) && plv_poller_allows_threads(poller) &&
		!(poller->dev->info.capabilities & PLV_CAP_OFFLOAD));
}

/* Put the poller's lock, or its yielding, around a new object's data path. */
void plv_wrap_cq(struct plv_cq *cq);
void plv_wrap_qp(struct plv_qp *qp);
void plv_wrap_srq(struct plv_srq *srq);

/* A firing that only this has asked for goes to the CQ's waiters alone. */
int plv_cq_arm_driver(struct plv_cq *cq, uint32_t flags);

/* Count a new QP's queues in its CQs, which must be able to hold them; and undo that. */
int plv_cqs_reserve(const struct plv_qp_init *init);
void plv_cqs_release(const struct plv_qp_init *init);
/* Count `change` more places of an SRQ in the CQs of its QPs. A failure counts none. */
int plv_cqs_follow_srq(const struct plv_srq *srq, int64_t change);

void plv_forget_events(struct plv_device *dev, struct plv_own_events *events);
void plv_forget_firing(struct plv_cq *cq);

/* Keep the plv_mem_alloc() memory under a region from being freed. Under the device's lock. */
int plv_allocations_hold(struct plv_mr *mr, const struct plv_mr_layout *layout);
void plv_allocations_release(struct plv_mr *mr);

/* Check a transition and its mask against the tables. */
int plv_check_transition(const struct plv_qp *qp, uint32_t from, uint32_t to, uint64_t mask);
uint64_t plv_required_mask(const struct plv_qp *qp, uint32_t from, uint32_t to);

#endif
