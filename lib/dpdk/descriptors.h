/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * DPDK opens descriptors without close-on-exec and does not tell their numbers. They
 * are found by comparing the process's descriptors before and after. This is best
 * effort: without /proc, they stay as they are.
 */
#ifndef PLV_DPDK_DESCRIPTORS_H
#define PLV_DPDK_DESCRIPTORS_H

#include <stdbool.h>
#include <stdint.h>

#define PLV_FD_LIMIT 65536 /* higher descriptors are left alone */

/* The descriptors that exec would pass on. */
struct plv_fd_snapshot {
	bool taken;
	const char *const *kinds;
	/* Epoll sets are apart: EAL keeps making its own anew, and a driver may get the old number.
	 */
	uint8_t bits[2][PLV_FD_LIMIT / 8];
};

/* Call `visit` for each descriptor that exec would pass on. False if they cannot be listed. */
bool plv_each_inheritable(void (*visit)(int fd, void *context), void *context);

/* The same for every descriptor. Without /proc, it tries each number below the limit. */
void plv_each_descriptor(void (*visit)(int fd, void *context), void *context);

/* All the kinds that EAL and its drivers open. */
extern const char *const plv_dpdk_fd_kinds[];

/*
 * Record those whose link in /proc starts with one of `kinds`, which ends with NULL. One of another
 * kind, such as a file that libc has open for a moment, may leave its number to one of these.
 */
void plv_fd_snapshot_take(struct plv_fd_snapshot *snapshot, const char *const *kinds);

/*
 * Set close-on-exec on those that have come since, and end the snapshot. Another thread's cannot
 * be told from DPDK's.
 */
void plv_cloexec_new(struct plv_fd_snapshot *snapshot);

#endif
