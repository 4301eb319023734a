/* SPDX-License-Identifier: BSD-3-Clause */
#include "verbs/gid.h"

#include <arpa/inet.h>

#include "verbs/internal.h"

int
plv_gid_parse(const char *text, struct plv_gid *gid)
{
	struct in_addr v4;

	PLV_REQUIRE(text);
	PLV_REQUIRE(gid);
	if (inet_pton(AF_INET, text, &v4) == 1)
		*gid = plv_gid_of_ipv4(&v4);
	else if (inet_pton(AF_INET6, text, gid->raw) != 1)
		return plv_fail(EINVAL, "\"%s\" is not an IPv4 or IPv6 address", text);
	return 0;
}

const char *
plv_gid_format(const struct plv_gid *gid, char text[PLV_GID_TEXT_SIZE])
{
	if (plv_gid_is_ipv4(gid))
		return inet_ntop(AF_INET, gid->raw + PLV_GID_IPV4_OFFSET, text, PLV_GID_TEXT_SIZE);
	return inet_ntop(AF_INET6, gid->raw, text, PLV_GID_TEXT_SIZE);
}

struct plv_gid
plv_gid_loopback(uint32_t attempt)
{
	uint32_t address = htonl(INADDR_LOOPBACK + attempt);

	return plv_gid_of_ipv4(&address);
}
