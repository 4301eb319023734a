/* SPDX-License-Identifier: BSD-3-Clause */
/* Asking the kernel's routing table. */
#ifndef PLV_BASE_ROUTE_H
#define PLV_BASE_ROUTE_H

#include <sys/socket.h>
#include <unistd.h>

#include "base/cancel.h"
#include "base/gid.h"

/* The source that the kernel would choose for `peer`. Connecting a UDP socket sends nothing. */
static inline bool
plv_route_source(const struct plv_gid *peer, uint16_t port, struct plv_gid *source)
{
	NO_CANCEL;
	struct sockaddr_storage address;
	socklen_t size = plv_gid_to_socket(peer, port, &address);
	const int fd = socket(address.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	const bool found = fd >= 0 && connect(fd, (struct sockaddr *)&address, size) == 0 &&
			   getsockname(fd, (struct sockaddr *)&address, &size) == 0;

	if (found)
		*source = plv_gid_of_socket(&address, &(uint16_t){ 0 });
	close(fd);
	return found;
}

/* The MTU that the kernel knows for a route, also from ICMP. 0 if `source` is not its address. */
static inline uint32_t
plv_route_mtu(const struct plv_gid *source, const struct plv_gid *peer)
{
	NO_CANCEL;
	struct sockaddr_storage from, to;
	const socklen_t size = plv_gid_to_socket(source, 0, &from);
	const int fd = socket(from.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	const bool v4 = from.ss_family == AF_INET;
	int mtu = 0;

	if (fd >= 0 && bind(fd, (struct sockaddr *)&from, size) == 0 &&
	    connect(fd, (struct sockaddr *)&to, plv_gid_to_socket(peer, 1, &to)) == 0)
		getsockopt(fd, v4 ? SOL_IP : SOL_IPV6, v4 ? IP_MTU : IPV6_MTU, &mtu,
			   &(socklen_t){ sizeof(mtu) });
	close(fd);
	return mtu;
}

#endif
