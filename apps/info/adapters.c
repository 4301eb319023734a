/* SPDX-License-Identifier: BSD-3-Clause */
/* Finding an ERDMA adapter's IP address. */
#include <arpa/inet.h>
#include <ifaddrs.h>
#include <netpacket/packet.h>
#include <stdio.h>
#include <string.h>

#include "info.h"

/* Opening needs some address, but sends nothing. */
#define STAND_IN_IP "127.0.0.254"

static bool
is_of_family(const struct ifaddrs *entry, int family)
{
	return entry->ifa_addr && entry->ifa_addr->sa_family == family;
}

static bool
has_mac(const struct ifaddrs *all, const char *interface, const uint8_t mac[ETH_ALEN])
{
	for (; all; all = all->ifa_next)
		if (is_of_family(all, AF_PACKET) && strcmp(all->ifa_name, interface) == 0)
			return memcmp(((const struct sockaddr_ll *)all->ifa_addr)->sll_addr, mac,
				      ETH_ALEN) == 0;
	return false;
}

bool
adapter_interface_ip(const uint8_t mac[ETH_ALEN], char ip[INET_ADDRSTRLEN])
{
	struct ifaddrs *all;
	bool found = false;

	if (getifaddrs(&all) < 0)
		return false;
	for (const struct ifaddrs *entry = all; entry && !found; entry = entry->ifa_next)
		found = is_of_family(entry, AF_INET) && has_mac(all, entry->ifa_name, mac) &&
			inet_ntop(AF_INET, &((const struct sockaddr_in *)entry->ifa_addr)->sin_addr,
				  ip, INET_ADDRSTRLEN);
	freeifaddrs(all);
	return found;
}

int
adapter_complete_name(const char *partial, char *name, size_t size)
{
	struct plv_port_info port = { .size = sizeof(port) };
	const uint8_t *mac = port.mac;
	struct plv_device *device;
	char ip[INET_ADDRSTRLEN];

	snprintf(name, size, "%s,ip=" STAND_IN_IP, partial);
	if (app_call(plv_device_open(name, &device), "open the adapter") < 0)
		return -1;

	const int queried = app_call(plv_port_query(device, &port), "query the port");

	if (app_call(plv_device_close(device), "close the adapter") < 0 || queried < 0)
		return -1;
	if (!adapter_interface_ip(mac, ip))
		return app_fail("no interface with an IPv4 address has the adapter's MAC address, "
				"%02x:%02x:%02x:%02x:%02x:%02x; use -d %s,ip=ADDR",
				mac[0], mac[1], mac[2], mac[3], mac[4], mac[5], partial);
	snprintf(name, size, "%s,ip=%s", partial, ip);
	return 0;
}
