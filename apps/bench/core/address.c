/* SPDX-License-Identifier: BSD-3-Clause */
#include "address.h"

#include <ifaddrs.h>
#include <stdio.h>

#include "base/util.h"

#define ADDR_TEXT_SIZE 40

enum medium
medium_of(const struct plv_device_info *info)
{
	static const char *const names[] = {
		[MEDIUM_SHM] = "shm", [MEDIUM_UDP] = "udp", [MEDIUM_ETH] = "eth"
	};
	const char *kind = info->name, *via = strstr(kind, ",via=");

	if (strncmp(kind, "emu,", strlen("emu,")) == 0)
		kind = via ? via + strlen(",via=") : "shm";
	/* Its address and its network are the kernel's too. */
	if (strncmp(kind, "eth,iface=", strlen("eth,iface=")) == 0)
		return MEDIUM_UDP;
	for (size_t i = 0; i < RTE_DIM(names); i++)
		if (strncasecmp(kind, names[i], strlen(names[i])) == 0)
			return (enum medium)i;
	return MEDIUM_ADAPTER;
}

bool
address_is_loopback(const struct plv_gid *ip)
{
	return plv_gid_is_loopback(ip) || memcmp(ip, &in6addr_loopback, sizeof(*ip)) == 0;
}

bool
address_is_unicast(const struct plv_gid *ip)
{
	const uint8_t first = ip->raw[PLV_GID_IPV4_OFFSET];

	if (plv_gid_is_ipv4(ip))
		return first != 0 && (first < 224 || (first >= 240 && first < 255));
	return ip->raw[0] != 0xff && !plv_gid_is_any(ip);
}

/* The interface that has a link-local address, without which it cannot be bound. */
static uint32_t
scope_of(const struct in6_addr *ip)
{
	struct ifaddrs *list;
	uint32_t scope = 0;

	if (!IN6_IS_ADDR_LINKLOCAL(ip) || getifaddrs(&list) < 0)
		return 0;
	for (const struct ifaddrs *entry = list; entry && !scope; entry = entry->ifa_next) {
		const struct sockaddr_in6 *own = (const struct sockaddr_in6 *)entry->ifa_addr;

		if (own && own->sin6_family == AF_INET6 && IN6_ARE_ADDR_EQUAL(&own->sin6_addr, ip))
			scope = own->sin6_scope_id;
	}
	freeifaddrs(list);
	return scope;
}

socklen_t
address_for_bind(const struct plv_gid *ip, uint16_t port, union socket_address *address)
{
	const socklen_t length = plv_gid_to_socket(ip, port, address);

	if (!plv_gid_is_ipv4(ip))
		address->v6.sin6_scope_id = scope_of(&address->v6.sin6_addr);
	return length;
}

/* As the tables in /proc/net write it. */
static bool
is_listed_as(const struct plv_cm_addr *addr, bool ipv6, const char *listed)
{
	char text[ADDR_TEXT_SIZE];
	uint32_t words[4];

	memcpy(words, addr->ip.raw, sizeof(words));
	snprintf(text, sizeof(text), "%08X%08X%08X%08X:%04X", words[0], words[1], words[2],
		 words[3], addr->port);
	return strcmp(listed, ipv6 ? text : text + (size_t)2 * PLV_GID_IPV4_OFFSET) == 0;
}

static uid_t
search_table(const char *protocol, bool ipv6, const struct plv_cm_addr *local,
	     const struct plv_cm_addr *remote)
{
	char path[32], line[256], near[ADDR_TEXT_SIZE], far[ADDR_TEXT_SIZE], user[16], inode[24];
	uid_t owner = NO_OWNER;

	snprintf(path, sizeof(path), "/proc/net/%s%s", protocol, ipv6 ? "6" : "");

	FILE *table = fopen(path, "re");

	if (!table)
		return NO_OWNER;
	/* A socket that has been closed has no inode, and shows as root's. */
	while (owner == NO_OWNER && fgets(line, sizeof(line), table))
		if (sscanf(line, "%*s %39s %39s %*s %*s %*s %*s %15s %*s %23s", near, far, user,
			   inode) == 4 &&
		    strcmp(inode, "0") != 0 && is_listed_as(local, ipv6, near) &&
		    (!remote || is_listed_as(remote, ipv6, far)))
			owner = (uid_t)strtoul(user, NULL, 10);
	fclose(table);
	return owner;
}

uid_t
socket_owner(const char *protocol, const struct plv_cm_addr *local,
	     const struct plv_cm_addr *remote)
{
	uid_t owner = plv_gid_is_ipv4(&local->ip) ? search_table(protocol, false, local, remote)
						  : NO_OWNER;

	/* An IPv6 socket may have an IPv4 address too. */
	return owner == NO_OWNER ? search_table(protocol, true, local, remote) : owner;
}
