/* SPDX-License-Identifier: BSD-3-Clause */
/* The way to a peer, for an adapter whose driver gives it the MAC address and the UDP port. */
#ifndef PLV_CARD_NEXT_HOP_H
#define PLV_CARD_NEXT_HOP_H

#include <net/ethernet.h>

#include "base/flow.h"
#include "verbs/devargs.h"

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

#endif
