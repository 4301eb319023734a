/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * DPDK's environment layer: joining the host's, or starting a minimal one.
 *
 * The library uses only calls that are the same from DPDK 22.11 to 24.11. One
 * that differs between them belongs in this folder.
 */
#ifndef PLV_DPDK_EAL_H
#define PLV_DPDK_EAL_H

#include <stdbool.h>

bool plv_eal_is_running(void);

/*
 * Start EAL unless it runs. That cannot be undone. It probes no PCI device, takes
 * hugepages only if `for_dma` and the system has some to spare, and leaves the
 * caller's affinity and signals as they were. Thread-safe.
 */
int plv_eal_join(bool for_dma);

/*
 * DPDK tells why a call failed only in its log. Between these two, the errors
 * that it logs on this thread are kept instead of being reported. The second
 * returns the first of them, or else the text of `err`, a negative errno.
 */
void plv_eal_catch_errors(void);
const char *plv_eal_caught(int err);

/* Run `work` on EAL's interrupt thread, between its other callbacks, and wait for it. */
int plv_eal_call(void (*work)(void *context), void *context);

/* A descriptor for which the interrupt thread calls `ready`, after any earlier callback for it. */
struct plv_eal_source {
	int fd;
	void (*ready)(void *context);
	void *context;
	/* Zero at first. */
	struct rte_intr_handle *handle;
	void (*forgotten)(void *context);
};

/* These three are for the interrupt thread. The first returns 0, or -1 and errno. */
int plv_eal_listen(struct plv_eal_source *source);
/*
 * Stop listening, if it does. The source and its descriptor must stay until `then`, which may be
 * NULL, is called: at once, or after `ready` if that is running.
 */
void plv_eal_forget(struct plv_eal_source *source, void (*then)(void *context));
/* False if EAL has no callback for the descriptor. */
bool plv_eal_may_watch(int fd);

#endif
