/* SPDX-License-Identifier: BSD-3-Clause */
/**
 * @file
 * Handles, the error text and the log.
 */
#ifndef POLLVERBS_BASE_H
#define POLLVERBS_BASE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define PLV_API __attribute__((visibility("default")))

/**
 * A pointer to a sized struct, for a call's argument: `PLV_SIZED(plv_cq_attr, .depth = 64)`. In C++
 * name the fields in their order, and the struct lasts only until the end of the statement.
 */
#ifndef __cplusplus
#define PLV_SIZED(type, ...) (&(struct type){ .size = sizeof(struct type), __VA_ARGS__ })
#else
/* Or -Wextra would warn of each field that is left out. */
#pragma GCC system_header
#define PLV_SIZED(type, ...)                                                                       \
	plv_address_of(__extension__(struct type){ .size = sizeof(struct type), __VA_ARGS__ })
extern "C++" template <typename T>
inline T *
plv_address_of(T &&temporary)
{
	return &temporary;
}
#endif

struct plv_device; /**< An adapter, real or in software. */
struct plv_poller; /**< One core's share of a device. */
struct plv_pd;	   /**< Protection domain: which QPs may use which regions. */
struct plv_mr;	   /**< Memory region. */
struct plv_mw;	   /**< Memory window: a part of a region, lent to peers under its own key. */
struct plv_cq;	   /**< Completion queue. */
struct plv_qp;	   /**< Queue pair. */
struct plv_srq;	   /**< Shared receive queue. */
struct plv_ah;	   /**< Address handle: a destination for datagrams. */

/**
 * Where the ring of a QP, CQ or SRQ comes from, with PLV_CAP_ALLOCATOR. It must outlive the
 * queue. Its functions run inside control calls, and must not call the library.
 */
struct plv_allocator {
	/** Both numbers are multiples of 64. NULL fails the call with -ENOMEM. */
	void *(*allocate)(void *context, size_t size, size_t alignment);
	void (*release)(void *context, void *memory);
	void *context;
};

/** The version of these headers. */
#define PLV_VERSION_MAJOR 0
#define PLV_VERSION_MINOR 1
#define PLV_VERSION_PATCH 0

/** The library's version, as "MAJOR.MINOR.PATCH". */
PLV_API const char *plv_version(void);

/** The cause of this thread's last failed call, and the remedy where there is one. Never NULL. */
PLV_API const char *plv_last_error(void);

enum plv_log_level {
	PLV_LOG_ERROR,
	PLV_LOG_WARNING,
	PLV_LOG_INFO,
	PLV_LOG_DEBUG,
};

/** Takes one line, without a newline, on any thread. It must not call the library. */
typedef void plv_log_fn(void *context, enum plv_log_level level, const char *text);

/**
 * Replace the log sink; NULL restores the default, which prints errors and warnings on stderr, and
 * each QP's first error, whose level is PLV_LOG_INFO. Failures that a call returns are not logged.
 * Once the program has started EAL, the default is rte_log, with the type pmd.rdma.pollverbs.
 */
PLV_API void plv_log_set_sink(plv_log_fn *sink, void *context);

#ifdef __cplusplus
}
#endif

#endif
