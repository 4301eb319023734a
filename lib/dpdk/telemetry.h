/* SPDX-License-Identifier: BSD-3-Clause */
#ifndef PLV_DPDK_TELEMETRY_H
#define PLV_DPDK_TELEMETRY_H

#include <rte_telemetry.h>
#include <rte_version.h>

/* Call once: a child's exit() is to leave its parent's telemetry sockets in place. */
void plv_telemetry_outlive_children(void);

static inline void
plv_tel_add_uint(struct rte_tel_data *dict, const char *name, uint64_t value)
{
#if RTE_VERSION >= RTE_VERSION_NUM(23, 3, 0, 0)
	rte_tel_data_add_dict_uint(dict, name, value);
#else
	rte_tel_data_add_dict_u64(dict, name, value);
#endif
}

#endif
