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
 * Arguments. The object comes first, then inputs, then outputs, and a wait's
 * timeout last. NULL is -EINVAL unless a function says otherwise; posts, polls and
 * functions that cannot fail do not look.
 *
 * Growth. A struct whose first field is `size` may grow. Zero it, set `size` to
 * its sizeof, then set what you need. A library that is older than the program
 * refuses a field that it does not know with -ENOTSUP unless it is zero, and
 * gives such a field back as zero. It refuses a flag or an enum value that it does
 * not know with -EINVAL. Reserved bytes are zero. Later releases may add to any
 * enum: expect results and events that you do not know.
 *
 * Threads. Calls on a device, PD, MR or AH are thread-safe. Calls on a poller
 * and on its CQs, QPs and SRQs are for one thread at a time, unless the poller
 * has PLV_POLLER_F_THREAD_SAFE.
 */
#ifndef POLLVERBS_H
#define POLLVERBS_H

#include <pollverbs/base.h>
#include <pollverbs/channel.h>
#include <pollverbs/cm.h>
#include <pollverbs/connect.h>
#include <pollverbs/cq.h>
#include <pollverbs/device.h>
#include <pollverbs/memory.h>
#include <pollverbs/multicast.h>
#include <pollverbs/poller.h>
#include <pollverbs/qp.h>
#include <pollverbs/work.h>

#endif
