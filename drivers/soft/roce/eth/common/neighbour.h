/* SPDX-License-Identifier: BSD-3-Clause */
/* The MAC addresses of next hops. Any poller may ask and learn; a hit takes no lock. */
#ifndef PLV_ETH_NEIGHBOUR_H
#define PLV_ETH_NEIGHBOUR_H

#include <rte_ether.h>

#include "soft/roce/wire/link.h"

#define ETH_NEIGHBOUR_SET_BITS 9
#define ETH_NEIGHBOUR_WAYS 8 /* a full set forgets the oldest of the entries that matter least */

#define ETH_NEIGHBOUR_REACHABLE_NS (30 * PLV_SECOND)
#define ETH_NEIGHBOUR_WAIT_NS PLV_SECOND	/* packets wait this long for an answer */
#define ETH_NEIGHBOUR_PROBE_NS (3 * PLV_SECOND) /* an old answer serves this long while we ask */

struct eth_neighbour {
	_Atomic uint64_t address[2];
	_Atomic uint64_t mac; /* 0 while it is unknown */
	_Atomic uint64_t reachable_until;
	_Atomic bool wanted; /* we have looked for it, not only heard from it */
	uint64_t asking_since, ask_at, touched;
};

/* All zero is empty. */
struct eth_neighbours {
	/* Odd while an entry changes. What was looked up holds for as long as this stays. */
	_Atomic uint32_t version;
	_Alignas(PLV_CACHE_LINE) struct plv_lock lock;
	struct eth_neighbour sets[1 << ETH_NEIGHBOUR_SET_BITS][ETH_NEIGHBOUR_WAYS];
};

/* Returns ROCE_TX_OK with *mac, _RESOLVING or _UNREACHABLE. With *ask, send a request now. */
enum roce_tx eth_neighbour_find(struct eth_neighbours *table, const struct plv_gid *address,
				uint64_t now, struct rte_ether_addr *mac, bool *ask);

/*
 * Without `add`, only an address that is in the table is updated. With it, a
 * newcomer still displaces no entry that we use or wait for.
 */
void eth_neighbour_learn(struct eth_neighbours *table, const struct plv_gid *address,
			 const struct rte_ether_addr *mac, bool add, uint64_t now);

/* What we know of it may be wrong: the next lookup is to ask at once. */
void eth_neighbour_forget(struct eth_neighbours *table, const struct plv_gid *address);

/* Make every path look its neighbour up again. With `forget`, it finds none. */
void eth_neighbours_renew(struct eth_neighbours *table, bool forget);

/* RFC 1112, section 6.4, and RFC 2464, section 7. */
static inline struct rte_ether_addr
eth_group_mac(const struct plv_gid *group)
{
	const uint8_t *end = group->raw + PLV_GID_IPV4_OFFSET;

	if (plv_gid_is_ipv4(group))
		return (struct rte_ether_addr){ { 0x01, 0x00, 0x5e, end[1] & 0x7f, end[2],
						  end[3] } };
	return (struct rte_ether_addr){ { 0x33, 0x33, end[0], end[1], end[2], end[3] } };
}

#endif
