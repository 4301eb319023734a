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

/* A zeroed object of the driver's size, or NULL with the error text set. */
void *plv_object_alloc(size_t driver_size, size_t public_size);

/* Tie a device to this process, so that its children cannot use it; and undo that. */
void plv_device_own(struct plv_device *dev);
void plv_device_disown(struct plv_device *dev);

/* The holder of a device's lock cannot be cancelled. */
void plv_device_lock(struct plv_device *dev);
void plv_device_unlock(struct plv_device *dev);

/* Exclude the poller's data path, whoever runs it. */
void plv_poller_pause(struct plv_poller *poller);
void plv_poller_resume(struct plv_poller *poller);

/* Take the device's lock and pause the poller, for a control operation. */
void plv_control_begin(struct plv_poller *poller);
void plv_control_end(struct plv_poller *poller);

/* Run the data path once, as the poller's engine. */
int plv_engine_step(struct plv_poller *poller);
/* Run it once, then prepare to sleep on engine_fd and kick_signal. False if there is work. */
bool plv_engine_may_sleep(struct plv_poller *poller);

int plv_runner_start(struct plv_poller *poller, const struct plv_poller_attr *attr);
void plv_runner_stop(struct plv_poller *poller);

/* Put the poller's lock, or its yielding, around a new object's data path. */
void plv_wrap_cq(struct plv_cq *cq);
void plv_wrap_qp(struct plv_qp *qp);
void plv_wrap_srq(struct plv_srq *srq);

/* A firing that only this has asked for goes to the CQ's waiters alone. */
int plv_cq_arm_driver(struct plv_cq *cq, uint32_t flags);

void plv_forget_events(struct plv_device *dev, struct plv_own_events *events);
void plv_forget_firing(struct plv_cq *cq);

/* Keep the plv_mem_alloc() memory under a region from being freed. Under the device's lock. */
int plv_allocations_hold(struct plv_mr *mr, const struct plv_mr_layout *layout);
void plv_allocations_release(struct plv_mr *mr);

/* Check a transition and its mask against the tables. */
int plv_check_transition(const struct plv_qp *qp, uint32_t from, uint32_t to, uint64_t mask);
uint64_t plv_required_mask(const struct plv_qp *qp, uint32_t from, uint32_t to);

#endif
