/* SPDX-License-Identifier: BSD-3-Clause */
/* GIDs as IP addresses. An IPv4 address is ::ffff:a.b.c.d. */
#ifndef PLV_BASE_GID_H
#define PLV_BASE_GID_H

#include <netinet/in.h>
#include <stdbool.h>
#include <string.h>

#include <pollverbs.h>

#define PLV_GID_IPV4_OFFSET 12

static inline bool
plv_gid_equal(const struct plv_gid *a, const struct plv_gid *b)
{
	return memcmp(a, b, sizeof(*a)) == 0;
}

/* `address` is four bytes in network order. */
static inline struct plv_gid
plv_gid_of_ipv4(const void *address)
{
	struct plv_gid gid = { .raw = { [10] = 0xff, [11] = 0xff } };

	memcpy(gid.raw + PLV_GID_IPV4_OFFSET, address, 4);
	return gid;
}

static inline bool
plv_gid_is_ipv4(const struct plv_gid *gid)
{
	struct plv_gid mapped = plv_gid_of_ipv4(gid->raw + PLV_GID_IPV4_OFFSET);

	return plv_gid_equal(gid, &mapped);
}

/* In 127.0.0.0/8. */
static inline bool
plv_gid_is_loopback(const struct plv_gid *gid)
{
	return plv_gid_is_ipv4(gid) && gid->raw[PLV_GID_IPV4_OFFSET] == 127;
}

/* 127.0.0.1 or ::1. */
static inline struct plv_gid
plv_gid_localhost(bool is_ipv4)
{
	return is_ipv4 ? plv_gid_of_ipv4("\177\0\0\1") : (struct plv_gid){ { [15] = 1 } };
}

static inline bool
plv_gid_is_localhost(const struct plv_gid *gid)
{
	const struct plv_gid localhost = plv_gid_localhost(plv_gid_is_ipv4(gid));

	return plv_gid_equal(gid, &localhost);
}

/* A loopback address of either family. */
static inline bool
plv_gid_stays_on_host(const struct plv_gid *gid)
{
	return plv_gid_is_loopback(gid) || plv_gid_is_localhost(gid);
}

/* In 224.0.0.0/4 or ff00::/8. */
static inline bool
plv_gid_is_multicast(const struct plv_gid *gid)
{
	return gid->raw[0] == 0xff ||
	       (gid->raw[PLV_GID_IPV4_OFFSET] >> 4 == 0xe && plv_gid_is_ipv4(gid));
}

/* In fe80::/10, and so of use only with an interface. */
static inline bool
plv_gid_is_link_local(const struct plv_gid *gid)
{
	return gid->raw[0] == 0xfe && (gid->raw[1] & 0xc0) == 0x80;
}

/* 0.0.0.0 or ::. */
static inline struct plv_gid
plv_gid_any(bool is_ipv4)
{
	return is_ipv4 ? plv_gid_of_ipv4("\0\0\0") : (struct plv_gid){ 0 };
}

static inline bool
plv_gid_is_any(const struct plv_gid *gid)
{
	const struct plv_gid any = plv_gid_any(plv_gid_is_ipv4(gid));

	return plv_gid_equal(gid, &any);
}

/* Big-endian. Peers spot stale connections by it, so a restarted process must have the same one. */
static inline uint64_t
plv_gid_guid(const struct plv_gid *gid)
{
	uint64_t halves[2];

	memcpy(halves, gid, sizeof(halves));
	return halves[0] ^ halves[1];
}

/* `socket` is of AF_INET or AF_INET6. */
static inline struct plv_gid
plv_gid_of_socket(const void *socket, uint16_t *port)
{
	const struct sockaddr_in *v4 = socket;
	struct plv_gid gid;

	*port = ntohs(v4->sin_port); /* at the same place in both */
	if (v4->sin_family == AF_INET)
		return plv_gid_of_ipv4(&v4->sin_addr);
	memcpy(&gid, &((const struct sockaddr_in6 *)socket)->sin6_addr, sizeof(gid));
	return gid;
}

/* `socket` has room for either family. It may be of any type, hence memcpy. Returns its length. */
static inline socklen_t
plv_gid_to_socket(const struct plv_gid *gid, uint16_t port, void *socket)
{
	struct sockaddr_in v4 = { .sin_family = AF_INET, .sin_port = htons(port) };
	struct sockaddr_in6 v6 = { .sin6_family = AF_INET6, .sin6_port = v4.sin_port };

	if (plv_gid_is_ipv4(gid)) {
		memcpy(&v4.sin_addr, gid->raw + PLV_GID_IPV4_OFFSET, sizeof(v4.sin_addr));
		memcpy(memset(socket, 0, sizeof(v6)), &v4, sizeof(v4));
		return sizeof(v4);
	}
	memcpy(&v6.sin6_addr, gid, sizeof(*gid));
	memcpy(socket, &v6, sizeof(v6));
	return sizeof(v6);
}

#endif
