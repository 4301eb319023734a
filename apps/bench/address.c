/* SPDX-License-Identifier: BSD-3-Clause */
#include "address.h"

#include <ifaddrs.h>
#include <stdio.h>

#include "base/util.h"

#define IPV4_OFFSET 12 /* in a GID, which holds an IPv4 address as ::ffff:a.b.c.d */
#define PLACE_TEXT_SIZE 40

enum medium
medium_of(const struct plv_device_info *info)
{
	static const char *const names[] = {
		[MEDIUM_SHM] = "shm", [MEDIUM_UDP] = "udp", [MEDIUM_ETH] = "eth"
	};
	const char *kind = info->name, *via = strstr(kind, ",via=");

	if (strncmp(kind, "emu,", strlen("emu,")) == 0)
		kind = via ? via + strlen(",via=") : "shm";
	for (size_t i = 0; i < RTE_DIM(names); i++)
		if (strncasecmp(kind, names[i], strlen(names[i])) == 0)
			return (enum medium)i;
	return MEDIUM_ADAPTER;
}

static bool
is_ipv4(const struct plv_gid *ip)
{
	static const uint8_t prefix[IPV4_OFFSET] = { [10] = 0xff, [11] = 0xff };

	return memcmp(ip->raw, prefix, sizeof(prefix)) == 0;
}

bool
address_equal(const struct plv_gid *a, const struct plv_gid *b)
{
	return memcmp(a->raw, b->raw, sizeof(a->raw)) == 0;
}

bool
address_is_loopback(const struct plv_gid *ip)
{
	return is_ipv4(ip) ? ip->raw[IPV4_OFFSET] == IN_LOOPBACKNET
			   : memcmp(ip->raw, &in6addr_loopback, sizeof(ip->raw)) == 0;
}

bool
address_is_unicast(const struct plv_gid *ip)
{
	const uint8_t first = ip->raw[IPV4_OFFSET];

	if (is_ipv4(ip))
		return first != 0 && (first < 224 || (first >= 240 && first < 255));
	return ip->raw[0] != 0xff && memcmp(ip->raw, &in6addr_any, sizeof(ip->raw)) != 0;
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
place_to_socket(const struct place *place, union socket_address *address)
{
	if (is_ipv4(&place->ip)) {
		address->v4 = (struct sockaddr_in){ .sin_family = AF_INET,
						    .sin_port = htons(place->port) };
		memcpy(&address->v4.sin_addr, place->ip.raw + IPV4_OFFSET, sizeof(struct in_addr));
		return sizeof(address->v4);
	}
	address->v6 =
		(struct sockaddr_in6){ .sin6_family = AF_INET6, .sin6_port = htons(place->port) };
	memcpy(&address->v6.sin6_addr, place->ip.raw, sizeof(place->ip.raw));
	address->v6.sin6_scope_id = scope_of(&address->v6.sin6_addr);
	return sizeof(address->v6);
}

struct place
place_from_socket(const union socket_address *address)
{
	struct place place = { .ip.raw = { [10] = 0xff, [11] = 0xff } };

	if (address->any.sa_family == AF_INET) {
		memcpy(place.ip.raw + IPV4_OFFSET, &address->v4.sin_addr, sizeof(struct in_addr));
		place.port = ntohs(address->v4.sin_port);
	} else {
		memcpy(place.ip.raw, &address->v6.sin6_addr, sizeof(place.ip.raw));
		place.port = ntohs(address->v6.sin6_port);
	}
	return place;
}

/* As the tables in /proc/net write it. */
static bool
is_listed_as(const struct place *place, bool ipv6, const char *listed)
{
	char text[PLACE_TEXT_SIZE];
	uint32_t words[4];

	memcpy(words, place->ip.raw, sizeof(words));
	snprintf(text, sizeof(text), "%08X%08X%08X%08X:%04X", words[0], words[1], words[2],
		 words[3], place->port);
	return strcmp(listed, ipv6 ? text : text + (size_t)2 * IPV4_OFFSET) == 0;
}

static uid_t
search_table(const char *protocol, bool ipv6, const struct place *local, const struct place *remote)
{
	char path[32], line[256], near[PLACE_TEXT_SIZE], far[PLACE_TEXT_SIZE], user[16], inode[24];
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
place_owner(const char *protocol, const struct place *local, const struct place *remote)
{
	uid_t owner = is_ipv4(&local->ip) ? search_table(protocol, false, local, remote) : NO_OWNER;

	/* An IPv6 socket may have an IPv4 address too. */
	return owner == NO_OWNER ? search_table(protocol, true, local, remote) : owner;
}
