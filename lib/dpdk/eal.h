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
#include <stdint.h>

struct rte_device;

bool plv_eal_is_running(void);
/* The application has started it, and not the library. */
bool plv_eal_is_hosts(void);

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

/* Hot-plug a device by its devargs, and remove it. These return 0 or a negative errno. */
int plv_eal_probe(const char *devargs);
int plv_eal_remove(struct rte_device *device);
/* What most likely helps if that PCI function could not be probed. */
const char *plv_eal_pci_remedy(const char *address);
/* What followed the name in a device's devargs, or NULL. */
const char *plv_eal_arguments(const struct rte_device *device);

/* Clear an interrupt of those that DPDK has added to an epoll set. */
void plv_eal_clear_interrupt(int epoll_fd);

/* Have EAL's interrupt thread run `work` once, after a delay. False if there is no memory. */
bool plv_eal_alarm_set(uint64_t us, void (*work)(void *context), void *context);
void plv_eal_alarm_cancel(void (*work)(void *context), void *context);

/* Run `work` on that thread, between its other callbacks, and wait for it. */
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
