/* SPDX-License-Identifier: BSD-3-Clause */
/* Claiming an address, and a socket on it for each poller. */
#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/udp.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <linux/filter.h>

#include "base/fork.h"
#include "soft/roce/udp/socket.h"
#include "verbs/driver_list.h"
#include "verbs/gid.h"

#define LOOPBACK_ATTEMPTS 4096
#define WANTED_BUFFER (4 << 20)	  /* the kernel grants up to net.core.rmem_max */
#define SHORT_DATAGRAM_COST 1024u /* what it charges that buffer for one */
#define MAX_BYTES_IN_FLIGHT (1u << 20)

static int
configure(int fd, int family)
{
	static const struct {
		int family, level, name, value;
	} options[] = {
		{ 0, SOL_SOCKET, SO_RCVBUF, WANTED_BUFFER },
		{ 0, SOL_SOCKET, SO_SNDBUF, WANTED_BUFFER },
		{ 0, SOL_UDP, UDP_GRO, 1 },
		/* Unconnected and with DF, the identification is known before the ICRC is. */
		{ AF_INET, SOL_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO },
		{ AF_INET, SOL_IP, IP_TOS, UDP_USUAL_CLASS },
		{ AF_INET, SOL_IP, IP_TTL, UDP_USUAL_HOP_LIMIT },
		{ AF_INET, SOL_IP, IP_RECVTOS, 1 },
		{ AF_INET, SOL_IP, IP_RECVTTL, 1 },
		{ AF_INET, SOL_IP, IP_RECVERR, 1 },
		{ AF_INET6, SOL_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_DO },
		{ AF_INET6, SOL_IPV6, IPV6_TCLASS, UDP_USUAL_CLASS },
		{ AF_INET6, SOL_IPV6, IPV6_UNICAST_HOPS, UDP_USUAL_HOP_LIMIT },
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

static int
share_port(int fd, int shared)
{
	if (setsockopt(fd, SOL_SOCKET, SO_REUSEPORT, &shared, sizeof(shared)) < 0)
		return plv_fail_errno("cannot share a UDP port between pollers");
	return 0;
}

static int
bind_socket(const struct udp_link *link, int fd)
{
	union udp_address address;
	socklen_t size = udp_address_of(link, &link->base.gid, &address);
	char text[PLV_GID_TEXT_SIZE];

	plv_gid_format(&link->base.gid, text);
	if (bind(fd, &address.any, size) == 0)
		return 0;
	if (errno == EADDRINUSE)
		return plv_fail(EADDRINUSE,
				"UDP port %d of %s belongs to another process or to the kernel's "
				"soft-RoCE: choose another address",
				ROCE_UDP_PORT, text);
	return plv_fail_errno("cannot bind UDP port %d of %s", ROCE_UDP_PORT, text);
}

/* The first socket binds without sharing, so that it fails if another process has the address. */
static int
add_socket(struct udp_link *link)
{
	int family = link->is_ipv4 ? AF_INET : AF_INET6;
	int fd = plv_withhold(socket(family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));

	if (fd < 0)
		return plv_fail_errno("cannot make a UDP socket");

	int err = configure(fd, family);

	if (!err && link->socket_count)
		err = share_port(link->sockets[0], true) ?: share_port(fd, true);
	err = err ?: bind_socket(link, fd);
	if (err)
		plv_close_withheld(fd);
	else
		link->sockets[link->socket_count++] = fd;
	return err;
}

/* Have the kernel choose each packet's socket by the QP number in its BTH. */
static int
steer(const struct udp_link *link)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct roce_bth, qpn)),
		BPF_STMT(BPF_ALU | BPF_AND | BPF_K, ROCE_QPN_MASK),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, PLV_GSI_QPN, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, link->gsi_poller),
		BPF_STMT(BPF_ALU | BPF_RSH | BPF_K, ROCE_QPN_POLLER_SHIFT),
		BPF_STMT(BPF_RET | BPF_A, 0),
	};
	struct sock_fprog program = { .len = RTE_DIM(code), .filter = code };

	if (link->socket_count > 1 &&
	    setsockopt(link->sockets[0], SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, &program,
		       sizeof(program)) < 0)
		return plv_fail_errno("cannot steer packets to their pollers");
	return 0;
}

/* If this fails, another poller passes QP1's packets on. */
static void
steer_gsi(struct roce_link *base, uint32_t poller_index)
{
	struct udp_link *link = (struct udp_link *)base;

	link->gsi_poller = poller_index;
	steer(link);
}

static int
open_queue(struct roce_link *base, struct soft_poller *poller, struct roce_queue **queue)
{
	struct udp_link *link = (struct udp_link *)base;
	uint32_t index = poller->base.index;
	int err = index == link->socket_count ? add_socket(link) : 0;

	return err ?: steer(link) ?: udp_queue_open(link, poller, link->sockets[index], queue);
}

static void
close_link(struct roce_link *base)
{
	struct udp_link *link = (struct udp_link *)base;

	for (uint32_t i = 0; i < link->socket_count; i++)
		plv_close_withheld(link->sockets[i]);
	free(link);
}

/* The interface is the system's, so this only limits what new QPs use. */
static int
set_mtu(struct roce_link *base, uint32_t link_mtu)
{
	const struct udp_link *link = (const struct udp_link *)base;

	if (link_mtu > link->interface_mtu)
		return plv_fail(EINVAL, "the interface's MTU is %u: raise it with `ip link set`",
				link->interface_mtu);
	return 0;
}

static const struct roce_link_ops udp_ops = {
	.close = close_link,
	.set_mtu = set_mtu,
	.steer_gsi = steer_gsi,
	.queue_open = open_queue,
	.queue_close = udp_queue_close,
	.begin = udp_begin,
	.commit = udp_commit,
	.flush = udp_flush,
	.receive = udp_receive,
	.prepare_sleep = udp_prepare_sleep,
};

static bool
has_address(const struct ifaddrs *entry, const struct plv_gid *gid)
{
	const struct sockaddr *address = entry->ifa_addr;

	if (!address || address->sa_family != (plv_gid_is_ipv4(gid) ? AF_INET : AF_INET6))
		return false;

	const struct plv_gid own = plv_gid_of_socket(address, &(uint16_t){ 0 });

	return plv_gid_is_loopback(gid) ? entry->ifa_flags & IFF_LOOPBACK
					: plv_gid_equal(&own, gid);
}

static int
find_interface(struct udp_link *link, char name[IFNAMSIZ])
{
	const struct plv_gid *gid = &link->base.gid;
	char text[PLV_GID_TEXT_SIZE];
	struct ifaddrs *all, *entry;

	if (getifaddrs(&all) < 0)
		return plv_fail_errno("cannot list the network interfaces");
	for (entry = all; entry && !has_address(entry, gid);)
		entry = entry->ifa_next;
	if (entry) {
		snprintf(name, IFNAMSIZ, "%s", entry->ifa_name);
		link->has_neighbours = !(entry->ifa_flags & (IFF_NOARP | IFF_POINTOPOINT));
	}
	freeifaddrs(all);
	return entry ? 0
		     : plv_fail(EADDRNOTAVAIL,
				"no network interface that is up has the address %s: see `ip "
				"address`",
				plv_gid_format(gid, text));
}

static int
claim_loopback(struct udp_link *link)
{
	for (uint32_t attempt = 0; attempt < LOOPBACK_ATTEMPTS; attempt++) {
		link->base.gid = plv_gid_loopback(attempt);

		int err = add_socket(link);

		if (err != -EADDRINUSE)
			return err;
	}
	return plv_fail(EADDRINUSE,
			"UDP port %d is taken on the first %d loopback addresses: something, such "
			"as the kernel's soft-RoCE, has it on every address",
			ROCE_UDP_PORT, LOOPBACK_ATTEMPTS);
}

static int
describe(struct udp_link *link, struct ifreq *interface)
{
	struct roce_link *base = &link->base;
	char text[PLV_GID_TEXT_SIZE];
	uint32_t buffer;
	socklen_t size = sizeof(buffer);

	if (ioctl(link->sockets[0], SIOCGIFMTU, interface) < 0 ||
	    getsockopt(link->sockets[0], SOL_SOCKET, SO_RCVBUF, &buffer, &size) < 0)
		return plv_fail_errno("cannot query %s", interface->ifr_name);
	snprintf(base->name, sizeof(base->name), "udp,ip=%s", plv_gid_format(&base->gid, text));
	base->link_mtu = link->interface_mtu = RTE_MIN(interface->ifr_mtu, UINT16_MAX);
	base->max_queues = SOFT_MAX_POLLERS;
	base->buffer_packets = buffer / SHORT_DATAGRAM_COST;
	base->buffer_bytes = RTE_MIN(buffer / 2, MAX_BYTES_IN_FLIGHT);
	base->delays_acks = true;
	base->numa_node = -1;
	return 0;
}

static int
claim(struct udp_link *link, const struct plv_devargs *args)
{
	struct ifreq interface = { 0 };

	link->base.gid = plv_gid_loopback(0);

	int chosen = plv_devargs_gid(args, "ip", &link->base.gid);
	int err = chosen < 0 ? chosen : find_interface(link, interface.ifr_name);

	if (err)
		return err;
	link->is_ipv4 = plv_gid_is_ipv4(&link->base.gid);
	link->interface = if_nametoindex(interface.ifr_name);
	if (!link->interface)
		return plv_fail_errno("cannot query %s", interface.ifr_name);
	return (chosen ? add_socket(link) : claim_loopback(link)) ?: describe(link, &interface);
}

static int
open_udp(const struct plv_devargs *args, struct plv_device **dev)
{
	struct udp_link *link = plv_zalloc(sizeof(*link));

	if (!link)
		return plv_fail(ENOMEM, "out of memory");
	link->base.ops = &udp_ops;

	int err = claim(link, args);

	if (err) {
		close_link(&link->base);
		return err;
	}
	return roce_device_open(&link->base, args, dev);
}

static const char *const keys[] = { "ip", ROCE_COMMON_KEYS, NULL };
PLV_DRIVER(udp, .keys = keys, .open = open_udp);
