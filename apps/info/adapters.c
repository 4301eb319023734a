/* SPDX-License-Identifier: BSD-3-Clause */
#include "adapters.h"

#include <arpa/inet.h>
#include <glob.h>
#include <ifaddrs.h>
#include <limits.h>
#include <netpacket/packet.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include <pollverbs.h>

#include "app.h"

/* Opening needs some address, but sends nothing. */
#define STAND_IN_IP "127.0.0.254"

static bool
is_erdma(const char *modalias_path)
{
	static const char ids[] = "pci:v00001DEDd0000107F";
	FILE *file = fopen(modalias_path, "re");
	char text[sizeof(ids)];
	bool found = file && fgets(text, sizeof(text), file) && strcmp(text, ids) == 0;

	if (file)
		fclose(file);
	return found;
}

static bool
is_bound(const char *function_path)
{
	char link[PATH_MAX], driver[PATH_MAX] = "";

	snprintf(link, sizeof(link), "%s/driver", function_path);
	return readlink(link, driver, sizeof(driver) - 1) > 0 &&
	       strcmp(basename(driver), "vfio-pci") == 0;
}

size_t
adapters_find(const char *directory, struct adapter found[MAX_ADAPTERS])
{
	char pattern[PATH_MAX];
	glob_t paths = { 0 };
	size_t count = 0;

	snprintf(pattern, sizeof(pattern), "%s/*/modalias", directory);
	glob(pattern, 0, NULL, &paths);
	for (size_t i = 0; i < paths.gl_pathc && count < MAX_ADAPTERS; i++) {
		char *path = paths.gl_pathv[i];

		if (!is_erdma(path))
			continue;
		*strrchr(path, '/') = '\0';
		snprintf(found[count].address, sizeof(found->address), "%s", basename(path));
		found[count++].bound = is_bound(path);
	}
	globfree(&paths);
	return count;
}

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
