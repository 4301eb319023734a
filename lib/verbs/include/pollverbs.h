/* SPDX-License-Identifier: BSD-3-Clause */
/**
 * @file
 * pollverbs: poll-mode RDMA verbs.
 *
 * Errors. A function that can fail returns a negative errno, and
 * plv_last_error() then names the cause. What a device lacks is -ENOTSUP.
 * An object that others still depend on cannot be destroyed: -EBUSY.
 * Destroying NULL succeeds.
 *
 * Sized structs. A struct whose first field is `size` may grow. Zero it, set
 * `size` to its sizeof, then set what you need: zero selects the default.
 *
 * Threads. Calls on a device, PD, MR or AH are thread-safe. Calls on a poller
 * and on its CQs, QPs and SRQs are for one thread at a time, unless the poller
 * has PLV_POLLER_THREAD_SAFE.
 */
#ifndef POLLVERBS_H
#define POLLVERBS_H

#include <pollverbs/base.h>
#include <pollverbs/cm.h>
#include <pollverbs/connect.h>
#include <pollverbs/cq.h>
#include <pollverbs/device.h>
#include <pollverbs/memory.h>
#include <pollverbs/poller.h>
#include <pollverbs/qp.h>
#include <pollverbs/work.h>

#endif
