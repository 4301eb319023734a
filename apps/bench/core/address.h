/* SPDX-License-Identifier: BSD-3-Clause */
/* Who can reach a device, and what the kernel knows of an address. */
#ifndef BENCH_ADDRESS_H
#define BENCH_ADDRESS_H

#include <sys/types.h>

#include "base/gid.h"
#include "options.h"

#define NO_OWNER ((uid_t)-1)

/* What carries a device's traffic. The model's is carried by the device behind it. */
enum medium {
	MEDIUM_SHM,
	MEDIUM_UDP,
	MEDIUM_ETH,
	MEDIUM_ADAPTER,
};

union socket_address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

enum medium medium_of(const struct plv_device_info *info);

bool address_is_loopback(const struct plv_gid *ip);
bool address_is_unicast(const struct plv_gid *ip);

/* Returns the length of @address. */
socklen_t address_for_bind(const struct plv_gid *ip, uint16_t port, union socket_address *address);

/* The user of this host's "tcp" or "udp" socket at @local, or NO_OWNER. @remote may be NULL. */
uid_t socket_owner(const char *protocol, const struct plv_cm_addr *local,
		   const struct plv_cm_addr *remote);

#endif
