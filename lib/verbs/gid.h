/* SPDX-License-Identifier: BSD-3-Clause */
/* What devices do with GIDs, and the header that precedes a datagram's data. */
#ifndef PLV_VERBS_GID_H
#define PLV_VERBS_GID_H

#include <rte_byteorder.h>
#include <rte_common.h>

#include "base/gid.h"

/*
 * Write the header of a datagram that `source` sent along `av`: IPv6 in all 40
 * bytes, or IPv4 in the last 20. `udp_length` is the IP payload's length.
 */
void plv_grh_build(uint8_t grh[PLV_GRH_SIZE], const struct plv_gid *source, const struct plv_av *av,
		   uint32_t udp_length);

/* The loopback address that a device tries at its nth attempt, from 0: 127.0.0.1 upwards. */
struct plv_gid plv_gid_loopback(uint32_t attempt);

/* Use its high bits. */
static inline uint32_t
plv_gid_hash(const struct plv_gid *gid)
{
	uint32_t words[sizeof(*gid) / sizeof(uint32_t)], hash = 0;

	memcpy(words, gid, sizeof(words));
	for (size_t i = 0; i < RTE_DIM(words); i++)
		hash = (hash + rte_be_to_cpu_32(words[i])) * 0x9e3779b1u;
	return hash;
}

#endif
