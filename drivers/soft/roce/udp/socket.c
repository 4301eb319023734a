/* SPDX-License-Identifier: BSD-3-Clause */
/* Making a socket on port 4791, and reading its errors. */
#include "soft/roce/udp/socket.h"

#include <netinet/udp.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <linux/errqueue.h>

#define WANTED_BUFFER (4 << 20) /* the kernel grants up to net.core.rmem_max */

static int
configure(int fd, int family, int interface)
{
	const struct {
		int family, level, name, value;
	} options[] = {
		{ 0, SOL_SOCKET, SO_RCVBUF, WANTED_BUFFER },
		{ 0, SOL_SOCKET, SO_SNDBUF, WANTED_BUFFER },
		{ 0, SOL_UDP, UDP_GRO, 1 },
		/*
		 * Unconnected and with DF, the identification is known before the ICRC is. What the
		 * kernel has heard of a path's MTU must not hold back our probes for ten minutes.
		 */
		{ AF_INET, SOL_IP, IP_MTU_DISCOVER, IP_PMTUDISC_PROBE },
		{ AF_INET, SOL_IP, IP_TOS, UDP_USUAL_CLASS },
		{ AF_INET, SOL_IP, IP_TTL, UDP_USUAL_HOP_LIMIT },
		{ AF_INET, SOL_IP, IP_MULTICAST_TTL, UDP_USUAL_HOP_LIMIT },
		{ AF_INET, SOL_IP, IP_RECVTOS, 1 },
		{ AF_INET, SOL_IP, IP_RECVTTL, 1 },
		{ AF_INET, SOL_IP, IP_RECVERR, 1 },
		{ AF_INET6, SOL_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_PROBE },
		{ AF_INET6, SOL_IPV6, IPV6_TCLASS, UDP_USUAL_CLASS },
		{ AF_INET6, SOL_IPV6, IPV6_UNICAST_HOPS, UDP_USUAL_HOP_LIMIT },
		{ AF_INET6, SOL_IPV6, IPV6_MULTICAST_HOPS, UDP_USUAL_HOP_LIMIT },
		/* IPv4 sends to a group through the interface of its source address anyway. */
		{ AF_INET6, SOL_IPV6, IPV6_MULTICAST_IF, interface },
		{ AF_INET6, SOL_IPV6, IPV6_RECVTCLASS, 1 },
		{ AF_INET6, SOL_IPV6, IPV6_RECVHOPLIMIT, 1 },
		{ AF_INET6, SOL_IPV6, IPV6_RECVERR, 1 },
		/* Other implementations send no UDP checksum. */
		{ AF_INET6, SOL_UDP, UDP_NO_CHECK6_RX, 1 },
	};

	for (size_t i = 0; i < RTE_DIM(options); i++)
		if ((!options[i].family || options[i].family == family) &&
		    setsockopt(fd, options[i].level, options[i].name, &options[i].value,
			       sizeof(int)) < 0)
			return plv_fail_errno("cannot set option %d at level %d of a UDP socket",
					      options[i].name, options[i].level);
	return 0;
}

int
udp_socket_new(const struct udp_link *link)
{
	const int family = link->is_ipv4 ? AF_INET : AF_INET6;
	const int fd = plv_withhold(socket(family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));

	if (fd < 0)
		return plv_fail_errno("cannot make a UDP socket");

	const int err = configure(fd, family, (int)link->interface);

	if (err)
		plv_close_withheld(fd);
	return err ?: fd;
}

int
udp_socket_keep_apart(const struct udp_link *link, int fd)
{
	if (link->merges && setsockopt(fd, SOL_UDP, UDP_GRO, &(int){ 0 }, sizeof(int)) < 0)
		return plv_fail_errno("cannot turn off a UDP socket's GRO");
	return 0;
}

int
udp_socket_share_port(int fd)
{
	if (setsockopt(fd, SOL_SOCKET, SO_REUSEPORT, &(int){ 1 }, sizeof(int)) < 0)
		return plv_fail_errno("cannot share a UDP port between pollers");
	return 0;
}

/* It hears no group, as those have sockets of their own, and no other family. */
static int
prepare_wildcard(const struct udp_link *link, int fd)
{
	const int on = 1, off = 0;

	if (link->is_ipv4
		    ? setsockopt(fd, SOL_IP, IP_PKTINFO, &on, sizeof(on)) ||
			      setsockopt(fd, SOL_IP, IP_MULTICAST_ALL, &off, sizeof(off))
		    : setsockopt(fd, SOL_IPV6, IPV6_RECVPKTINFO, &on, sizeof(on)) ||
			      setsockopt(fd, SOL_IPV6, IPV6_MULTICAST_ALL, &off, sizeof(off)) ||
			      setsockopt(fd, SOL_IPV6, IPV6_V6ONLY, &on, sizeof(on)))
		return plv_fail_errno("cannot set the options of a socket for every address");
	return 0;
}

int
udp_socket_bind(const struct udp_link *link, int fd, int first)
{
	union udp_address address;
	const struct plv_gid gid = udp_bound_gid(link);
	const socklen_t size = udp_address_of(link, &gid, &address);
	int err = first < 0 ? 0 : udp_socket_share_port(first) ?: udp_socket_share_port(fd);
	char text[PLV_GID_TEXT_SIZE];

	plv_gid_format(&gid, text);
	if (!err && link->binds_all)
		err = prepare_wildcard(link, fd);
	if (err || bind(fd, &address.any, size) == 0)
		return err;
	if (errno != EADDRINUSE)
		return plv_fail_errno("cannot bind UDP port %d of %s", ROCE_UDP_PORT, text);
	if (link->binds_all)
		return plv_fail(EADDRINUSE,
				"UDP port %d is taken on some address of this host (see `ss -uap "
				"sport %d`): open the wildcard device first, or give those "
				"processes ip=%s too",
				ROCE_UDP_PORT, ROCE_UDP_PORT, text);
	return plv_fail(EADDRINUSE,
			"UDP port %d of %s belongs to another process that does not share "
			"it, or to the kernel's soft-RoCE: choose another address",
			ROCE_UDP_PORT, text);
}

void
udp_add_source(const struct udp_link *link, struct msghdr *message, const struct plv_gid *source)
{
	struct in6_pktinfo v6 = { .ipi6_ifindex =
					  plv_gid_is_link_local(source) ? link->interface : 0 };
	struct in_pktinfo v4 = { 0 };

	if (link->is_ipv4) {
		memcpy(&v4.ipi_spec_dst, source->raw + PLV_GID_IPV4_OFFSET,
		       sizeof(v4.ipi_spec_dst));
		udp_add_control(message, SOL_IP, IP_PKTINFO, &v4, sizeof(v4));
	} else {
		memcpy(&v6.ipi6_addr, source, sizeof(v6.ipi6_addr));
		udp_add_control(message, SOL_IPV6, IPV6_PKTINFO, &v6, sizeof(v6));
	}
}

struct plv_gid
udp_destination_of(const struct udp_link *link, struct msghdr *message)
{
	struct plv_gid gid = udp_bound_gid(link);
	struct in_pktinfo v4;

	for (struct cmsghdr *c = CMSG_FIRSTHDR(message); c; c = CMSG_NXTHDR(message, c)) {
		if (c->cmsg_level == SOL_IPV6 && c->cmsg_type == IPV6_PKTINFO) {
			memcpy(&gid, CMSG_DATA(c), sizeof(gid));
		} else if (c->cmsg_level == SOL_IP && c->cmsg_type == IP_PKTINFO) {
			memcpy(&v4, CMSG_DATA(c), sizeof(v4));
			if (v4.ipi_addr.s_addr == v4.ipi_spec_dst.s_addr)
				gid = plv_gid_of_ipv4(&v4.ipi_addr);
		}
	}
	return gid;
}

/* Other errors are about the path, and may pass. `mtu` is 0 for "port unreachable". */
static bool
is_of_use(struct msghdr *message, uint32_t *mtu, bool *is_icmp)
{
	struct sock_extended_err error;

	*is_icmp = false;
	for (struct cmsghdr *c = CMSG_FIRSTHDR(message); c; c = CMSG_NXTHDR(message, c)) {
		if (c->cmsg_type != (c->cmsg_level == SOL_IP ? IP_RECVERR : IPV6_RECVERR))
			continue;
		memcpy(&error, CMSG_DATA(c), sizeof(error));
		*is_icmp = error.ee_origin != SO_EE_ORIGIN_LOCAL;
		*mtu = error.ee_errno == EMSGSIZE ? error.ee_info : 0;
		return *mtu || error.ee_errno == ECONNREFUSED;
	}
	return false;
}

int
udp_socket_read_error(const struct udp_link *link, int fd, struct udp_error *error)
{
	union udp_address host;
	size_t controls[32];
	struct msghdr message = { .msg_name = &host,
				  .msg_namelen = sizeof(host),
				  .msg_iov =
					  &(struct iovec){ error->quoted, sizeof(error->quoted) },
				  .msg_iovlen = 1,
				  .msg_control = controls,
				  .msg_controllen = sizeof(controls) };
	const long length = syscall(SYS_recvmsg, fd, &message, MSG_ERRQUEUE);

	if (length < 0 || !is_of_use(&message, &error->mtu, &error->is_icmp))
		return length < 0 ? -errno : 0;

	const struct plv_gid source = plv_gid_of_socket(&host, &(uint16_t){ 0 });

	roce_headers_build(error->ip, &source, &(struct roce_path){ .av.dgid = link->base.gid });
	error->packet = (struct roce_packet){ .ip = error->ip,
					      .data = error->quoted,
					      .length = length,
					      .returned = ROCE_HOST_HAS_GONE };
	return 1;
}
