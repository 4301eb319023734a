/* SPDX-License-Identifier: BSD-3-Clause */
/* Flow labels and UDP source ports, which spread QPs over a network's paths. Both are as Linux's.
 */
#ifndef PLV_BASE_FLOW_H
#define PLV_BASE_FLOW_H

#include <stdint.h>

#define PLV_FLOW_LABEL_BITS 20
#define PLV_FLOW_LABEL_MASK ((1u << PLV_FLOW_LABEL_BITS) - 1)
#define PLV_FIRST_SOURCE_PORT 0xc000u
#define PLV_SOURCE_PORT_BITS 14

/* For a connection that has been given none. Both of its ends get the same. */
static inline uint32_t
plv_flow_label_of(uint32_t qpn, uint32_t peer_qpn)
{
	uint64_t product = (uint64_t)qpn * peer_qpn;

	product ^= product >> PLV_FLOW_LABEL_BITS;
	product ^= product >> 2 * PLV_FLOW_LABEL_BITS;
	return product & PLV_FLOW_LABEL_MASK;
}

static inline uint16_t
plv_source_port(uint32_t label)
{
	label &= PLV_FLOW_LABEL_MASK;
	return PLV_FIRST_SOURCE_PORT |
	       (label ^ label >> PLV_SOURCE_PORT_BITS) % (1u << PLV_SOURCE_PORT_BITS);
}

#endif
