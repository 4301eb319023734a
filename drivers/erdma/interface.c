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

#include "base/netlink.h"
#include "card/next_hop.h"
#include "erdma/device.h"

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

int
erdma_next_hop(const struct erdma_device *dev, const struct plv_av *av, uint8_t mac[ETHER_ADDR_LEN])
{
	const struct plv_hop_rules rules = {
		.fixed = dev->options.next_hop,
		.interface = dev->interface.index,
		.name = dev->interface.name,
		.source = dev->base.port.gids[0],
		.local_mac = dev->base.port.mac,
		.lack = "no interface here has its MAC address; add next_hop=MAC to the device "
			"string",
	};

	return plv_next_hop(&dev->base, &rules, av, mac);
}
