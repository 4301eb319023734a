/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The paired network interface. It has the adapter's MAC address and stays with the kernel, which
 * therefore knows the adapter's IP address, its MTU and its neighbours.
 */
#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/ether.h>
#include <netpacket/packet.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <linux/neighbour.h>
#include <linux/rtnetlink.h>

#include "base/netlink.h"
#include "erdma/device.h"

#define DISCARD_PORT 9
#define PATIENCE_NS PLV_SECOND /* as Linux's */
/* For a host that has already failed to answer, so that the CM is not held up at each retry. */
#define SHORT_PATIENCE_NS (50 * PLV_MS)
#define NAP_US 500

static bool
is_of_family(const struct ifaddrs *entry, int family)
{
	return entry->ifa_addr && entry->ifa_addr->sa_family == family;
}

/* An IPv4 address may have a label, as in "eth0:1". */
static bool
is_on(const struct ifaddrs *entry, const char *name)
{
	return strcspn(entry->ifa_name, ":") == strlen(name) &&
	       strncmp(entry->ifa_name, name, strlen(name)) == 0;
}

/* How well an interface's best address, *ip, suits: from 0 for none to 3 for the wanted one. */
static int
best_address(const struct ifaddrs *all, const char *name, const struct plv_gid *wanted,
	     struct plv_gid *ip)
{
	int best = 0;
	uint16_t port;

	for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
		if (!is_on(entry, name) ||
		    !(is_of_family(entry, AF_INET) || is_of_family(entry, AF_INET6)))
			continue;

		const struct plv_gid gid = plv_gid_of_socket(entry->ifa_addr, &port);
		const int merit = wanted && plv_gid_equal(&gid, wanted) ? 3
				  : plv_gid_is_ipv4(&gid)		? 2
							  : !plv_gid_is_link_local(&gid);

		if (merit > best) {
			best = merit;
			*ip = gid;
		}
	}
	return best;
}

static int
read_mtu(struct erdma_interface *interface)
{
	const int fd = plv_netlink_socket();
	struct ifreq request = { 0 };
	int err = 0;

	memcpy(request.ifr_name, interface->name, sizeof(interface->name));
	if (fd < 0 || ioctl(fd, SIOCGIFMTU, &request))
		err = plv_fail_errno("cannot read the MTU of %s", interface->name);
	if (fd >= 0)
		close(fd);
	interface->mtu = (uint32_t)request.ifr_mtu;
	return err;
}

/* A bond or a VLAN shares the MAC address, so the interface with the best address counts. */
int
erdma_find_interface(const uint8_t mac[ETHER_ADDR_LEN], const struct plv_gid *wanted,
		     struct erdma_interface *interface)
{
	struct ifaddrs *all;
	int best = -1;

	*interface = (struct erdma_interface){ 0 };
	if (getifaddrs(&all))
		return plv_fail_errno("cannot list the network interfaces");
	for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
		const struct sockaddr_ll *link = (const struct sockaddr_ll *)entry->ifa_addr;
		struct erdma_interface found = { 0 };

		if (!is_of_family(entry, AF_PACKET) || entry->ifa_flags & IFF_LOOPBACK ||
		    link->sll_halen != ETHER_ADDR_LEN ||
		    memcmp(link->sll_addr, mac, ETHER_ADDR_LEN) != 0)
			continue;

		const int merit = best_address(all, entry->ifa_name, wanted, &found.ip);

		if (merit > best) {
			best = merit;
			found.index = (uint32_t)link->sll_ifindex;
			strncpy(found.name, entry->ifa_name, sizeof(found.name) - 1);
			*interface = found;
		}
	}
	freeifaddrs(all);
	return interface->index ? read_mtu(interface) : 0;
}

/* Have the kernel ask for a neighbour. Telling it to over netlink would need a privilege. */
static void
solicit(const struct plv_route *route)
{
	struct sockaddr_in6 to;
	const socklen_t length = plv_gid_to_socket(&route->hop, DISCARD_PORT, &to);
	const int fd = socket(to.sin6_family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	const uint32_t index = htonl(route->interface);

	if (fd < 0)
		return;
	if (plv_gid_is_ipv4(&route->hop)) {
		setsockopt(fd, IPPROTO_IP, IP_UNICAST_IF, &index, sizeof(index));
	} else {
		setsockopt(fd, IPPROTO_IPV6, IPV6_UNICAST_IF, &index, sizeof(index));
		to.sin6_scope_id = route->interface;
	}
	sendto(fd, "", 0, 0, (const struct sockaddr *)&to, length);
	close(fd);
}

static bool
await_neighbour(struct plv_netlink *netlink, const struct plv_route *route,
		struct plv_neighbour *neighbour)
{
	plv_netlink_neighbour(netlink, route, neighbour);
	if (plv_neighbour_is_known(neighbour))
		return true;

	const uint64_t patience = neighbour->state == NUD_NONE ? PATIENCE_NS : SHORT_PATIENCE_NS;

	solicit(route);

	const uint64_t deadline = plv_now_ns() + patience;

	for (bool is_last = false; !is_last && !plv_neighbour_is_known(neighbour);) {
		is_last = plv_now_ns() > deadline;
		usleep(NAP_US);
		plv_netlink_neighbour(netlink, route, neighbour);
	}
	return plv_neighbour_is_known(neighbour);
}

static int
ask_kernel(const struct erdma_device *dev, struct plv_netlink *netlink, const struct plv_gid *peer,
	   uint8_t mac[ETHER_ADDR_LEN])
{
	const struct erdma_interface *interface = &dev->interface;
	const struct plv_port_info *port = &dev->base.port;
	char host[PLV_GID_TEXT_SIZE], other[PLV_GID_TEXT_SIZE];
	struct plv_neighbour neighbour;
	struct plv_route route;
	const int err = plv_netlink_route(netlink, &port->gids[0], peer, interface->index, &route);

	plv_gid_format(peer, host);
	if (err || (route.type != RTN_UNICAST && route.type != RTN_LOCAL))
		return plv_fail(ENETUNREACH, "the kernel has no route from %s to %s through %s",
				plv_gid_format(&port->gids[0], other), host, interface->name);
	if (route.type == RTN_UNICAST && !await_neighbour(netlink, &route, &neighbour))
		return plv_fail(EHOSTUNREACH, "cannot reach %s: its next hop, %s, is silent on %s",
				host, plv_gid_format(&route.hop, other), interface->name);
	memcpy(mac, route.type == RTN_LOCAL ? port->mac : neighbour.mac, ETHER_ADDR_LEN);
	return 0;
}

static int
look_up(const struct erdma_device *dev, const struct plv_gid *peer, uint8_t mac[ETHER_ADDR_LEN])
{
	NO_CANCEL;
	char text[PLV_GID_TEXT_SIZE];

	if (!dev->interface.index)
		return plv_fail(ENETUNREACH,
				"cannot find the next hop to %s, as no interface here has the MAC "
				"address of %s; add next_hop=MAC to the device string",
				plv_gid_format(peer, text), dev->base.info.name);

	struct plv_netlink netlink = { .fd = plv_netlink_socket() };

	if (netlink.fd < 0)
		return plv_fail_errno("cannot make a netlink socket");

	const int err = ask_kernel(dev, &netlink, peer, mac);

	close(netlink.fd);
	return err;
}

static bool
take(uint8_t mac[ETHER_ADDR_LEN], const uint8_t from[ETHER_ADDR_LEN])
{
	static const uint8_t none[ETHER_ADDR_LEN];

	memcpy(mac, from, ETHER_ADDR_LEN);
	return memcmp(from, none, ETHER_ADDR_LEN) != 0;
}

/* The vector's own MAC address comes last: it is the peer's, which is wrong beyond a router. */
int
erdma_next_hop(const struct erdma_device *dev, const struct plv_av *av, uint8_t mac[ETHER_ADDR_LEN])
{
	const struct plv_port_info *port = &dev->base.port;

	if (take(mac, dev->options.next_hop) ||
	    (plv_gid_equal(&av->dgid, &port->gids[0]) && take(mac, port->mac)))
		return 0;

	const int err = look_up(dev, &av->dgid, mac);

	return err && take(mac, av->dmac) ? 0 : err;
}
