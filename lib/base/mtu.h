/* SPDX-License-Identifier: BSD-3-Clause */
#ifndef PLV_BASE_MTU_H
#define PLV_BASE_MTU_H

#include "base/util.h"

/* The largest path MTU whose packets fit a link, or 0 if none does. */
static inline uint32_t
plv_path_mtu_of_link(uint32_t link_mtu)
{
	const uint32_t headers = 80; /* IPv6, UDP, the longest transport header with data, ICRC */

	return link_mtu < 256 + headers ? 0
					: RTE_MIN(rte_align32prevpow2(link_mtu - headers), 4096u);
}

#endif
