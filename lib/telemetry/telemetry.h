/* SPDX-License-Identifier: BSD-3-Clause */
/* The /pollverbs/ commands of DPDK's telemetry. */
#ifndef PLV_TELEMETRY_H
#define PLV_TELEMETRY_H

struct plv_device;

/* Calls `visit` for each open device, which cannot be closed meanwhile. */
typedef void plv_device_walk_fn(void (*visit)(struct plv_device *dev, void *context),
				void *context);

/* Call once. It starts nothing: the commands answer if and when the process has an EAL. */
void plv_telemetry_register(plv_device_walk_fn *walk);

/* Part of that: a child's exit() is to leave its parent's telemetry sockets in place. */
void plv_telemetry_outlive_children(void);

#endif
