/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The kernel's routes and neighbours, by rtnetlink. No call waits, sets the last-error text or is a
 * cancellation point, so a poller may make them. Errors are negative errnos.
 */
#ifndef PLV_BASE_NETLINK_H
#define PLV_BASE_NETLINK_H

#include <net/ethernet.h>

#include "base/gid.h"

/* For one thread at a time. */
struct plv_netlink {
	int fd;
	uint32_t sequence;
};

struct plv_route {
	uint8_t type; /* RTN_* */
	uint32_t interface;
	struct plv_gid hop; /* the gateway, or else the host itself */
};

struct plv_neighbour {
	uint16_t state; /* NUD_* */
	uint8_t mac[ETHER_ADDR_LEN];
};

/* What a notification is about. */
struct plv_net_change {
	enum {
		PLV_NET_ROUTING, /* an interface, an address, a route or a rule */
		PLV_NET_NEIGHBOUR,
		PLV_NET_ANYTHING, /* notifications were lost */
	} kind;
	uint32_t interface; /* the neighbour's */
	struct plv_gid neighbour;
};

/* A socket for questions, or -1 and errno. */
int plv_netlink_socket(void);

/* With an `interface` other than 0, only routes through that one count. */
int plv_netlink_route(struct plv_netlink *netlink, const struct plv_gid *source,
		      const struct plv_gid *host, uint32_t interface, struct plv_route *route);
/* -ENOENT if the kernel has no entry. */
int plv_netlink_neighbour(struct plv_netlink *netlink, const struct plv_route *route,
			  struct plv_neighbour *neighbour);
/* Whether the kernel would send to it without waiting. */
bool plv_neighbour_is_known(const struct plv_neighbour *neighbour);

/* Have a new socket hear of all that may change those answers, for the family of `own`. */
int plv_netlink_subscribe(int fd, const struct plv_gid *own);
/* False if none waits. */
bool plv_netlink_next_change(int fd, struct plv_net_change *change);

#endif
