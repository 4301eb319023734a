/* SPDX-License-Identifier: BSD-3-Clause */
/**
 * @file
 * Pollers: who does a device's work, and how to sleep until there is some.
 */
#ifndef POLLVERBS_POLLER_H
#define POLLVERBS_POLLER_H

#include <pollverbs/base.h>

#ifdef __cplusplus
extern "C" {
#endif

/** Who runs a software device. With PLV_CAP_OFFLOAD the adapter does: see plv_poller_query(). */
enum plv_poller_mode {
	/** The caller, inside post, poll and progress; and a thread while the caller does not. */
	PLV_POLLER_CALLER = 0,
	/** A thread of the library. Post and poll touch only lock-free queues. */
	PLV_POLLER_CORE = 1,
	/** As PLV_POLLER_CORE, on one thread of yours that calls plv_poller_progress(). */
	PLV_POLLER_EXTERNAL = 2,
	/** The same as PLV_POLLER_CALLER with PLV_POLLER_F_THREAD_SAFE. */
	PLV_POLLER_ASSISTED = 3,
};

enum plv_poller_flag {
	/** Several threads may use the poller and its queues. Each call takes a lock. */
	PLV_POLLER_F_THREAD_SAFE = 1 << 0,
	/** PLV_POLLER_CORE: the thread spins on `cpu`. Without this it yields, and sleeps when
	 * idle. */
	PLV_POLLER_F_PINNED = 1 << 1,
	/**
	 * PLV_POLLER_CALLER and PLV_POLLER_EXTERNAL: start no thread, for the poller or for a CM on
	 * it. Peers are then served only inside your calls.
	 */
	PLV_POLLER_F_NO_THREAD = 1 << 2,
};

struct plv_poller_attr {
	uint32_t size;
	uint32_t mode;	/**< enum plv_poller_mode */
	uint32_t flags; /**< enum plv_poller_flag */
	uint32_t cpu;	/**< Ignored without PLV_POLLER_F_PINNED. */
};

/** @param attr NULL for PLV_POLLER_CALLER. */
PLV_API int plv_poller_create(struct plv_device *device, const struct plv_poller_attr *attr,
			      struct plv_poller **poller);
PLV_API int plv_poller_destroy(struct plv_poller *poller);

/**
 * What is in effect. With PLV_CAP_OFFLOAD there is nothing for a thread to run, so the mode is
 * PLV_POLLER_CALLER and PLV_POLLER_F_PINNED is clear, whatever was asked for. PLV_POLLER_EXTERNAL
 * becomes PLV_POLLER_F_THREAD_SAFE.
 */
PLV_API int plv_poller_query(struct plv_poller *poller, struct plv_poller_attr *attr);

/**
 * Serve peers, timers and queued requests once. Never blocks. Does nothing in
 * PLV_POLLER_CORE mode.
 *
 * @return Above zero if there was work.
 */
PLV_API int plv_poller_progress(struct plv_poller *poller);

/**
 * Take a CQ that has fired since plv_cq_arm(). Never blocks.
 *
 * @param cq  Receives the CQ; may be NULL.
 * @return 1, or 0 if there is none.
 */
PLV_API int plv_poller_next_cq(struct plv_poller *poller, struct plv_cq **cq);

/**
 * Sleep, serving peers and timers, until an armed CQ fires, and take it.
 *
 * @param timeout_ms  The deadline; must not be negative.
 * @param cq          Receives the CQ; may be NULL.
 * @retval -ETIMEDOUT None fired in time.
 * @return After PLV_EVENT_DEVICE_FATAL, at once, the error that empty polls give.
 */
PLV_API int plv_poller_wait(struct plv_poller *poller, struct plv_cq **cq, int timeout_ms);

/**
 * The one descriptor to sleep on in your own event loop; it covers timers too.
 * The poller owns it. Call plv_poller_arm() before each sleep.
 */
PLV_API int plv_poller_fd(struct plv_poller *poller);

/** Why not to sleep. */
enum plv_ready {
	PLV_READY_NONE = 0,  /**< Sleep now. */
	PLV_READY_WORK = 1,  /**< There is more work, and a CQ may have fired. */
	PLV_READY_FIRED = 2, /**< There is no work, but a CQ has fired. */
};

/**
 * Make progress, then ask for the descriptor to turn readable at the next work.
 *
 * @return An enum plv_ready. If it is above 0, call plv_poller_next_cq() and try again.
 *         After PLV_EVENT_DEVICE_FATAL, the error that empty polls give.
 */
PLV_API int plv_poller_arm(struct plv_poller *poller);

#ifdef __cplusplus
}
#endif

#endif
