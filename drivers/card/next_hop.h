/* SPDX-License-Identifier: BSD-3-Clause */
/* The way to a peer, for an adapter whose driver gives it the MAC address and the UDP port. */
#ifndef PLV_CARD_NEXT_HOP_H
#define PLV_CARD_NEXT_HOP_H

#include <net/ethernet.h>

#include "verbs/devargs.h"

#define PLV_FIRST_SOURCE_PORT 0xc000u
#define PLV_SOURCE_PORT_BITS 14
#define PLV_FLOW_LABEL_BITS 20

struct plv_hop_rules {
	const uint8_t *fixed; /* for every peer, unless it is all zero */
	/* The kernel's interface whose routes and neighbours count, or 0. */
	uint32_t interface;
	const char *name;
	struct plv_gid source;
	const uint8_t *local_mac; /* for an address of the kernel's own */
	const char *lack;	  /* "why there is no interface; the remedy" */
};

/* Read next_hop=MAC, if the string has it. */
int plv_read_next_hop(const struct plv_devargs *args, uint8_t fixed[ETHER_ADDR_LEN]);
/* -EINVAL unless the peer's address has the family of the device's. */
int plv_check_family(const struct plv_device *dev, const struct plv_gid *peer);
/* The MAC address to which packets for a peer go. It may wait a second. */
int plv_next_hop(const struct plv_device *dev, const struct plv_hop_rules *rules,
		 const struct plv_av *av, uint8_t mac[ETHER_ADDR_LEN]);

/* A product, so that both directions of a connection get the same. */
static inline uint32_t
plv_entropy_of(uint32_t qpn, uint32_t peer_qpn)
{
	const uint64_t product = (uint64_t)qpn * peer_qpn;

	return (uint32_t)(product ^ product >> PLV_FLOW_LABEL_BITS);
}

/* `entropy` spreads flows over the network's paths where there is no flow label. */
static inline uint16_t
plv_source_port(const struct plv_av *av, uint32_t entropy)
{
	const uint32_t label = av->flow_label ?: entropy % (1u << PLV_FLOW_LABEL_BITS);

	return PLV_FIRST_SOURCE_PORT |
	       (label ^ label >> PLV_SOURCE_PORT_BITS) % (1u << PLV_SOURCE_PORT_BITS);
}

#endif
