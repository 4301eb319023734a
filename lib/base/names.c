/* SPDX-License-Identifier: BSD-3-Clause */
#include "base/names.h"

#include <netdb.h>

#include "base/error.h"

bool
plv_is_host_name(const char *text, size_t length)
{
	return length < NI_MAXHOST && strspn(text, "0123456789.") < length &&
	       strcspn(text, " \t:[]/%") >= length;
}

int
plv_look_up(const char *host, int family, struct plv_gid *gids, unsigned int capacity)
{
	const struct addrinfo hints = { .ai_family = family, .ai_socktype = SOCK_DGRAM };
	struct addrinfo *all;
	const int err = getaddrinfo(host, NULL, &hints, &all);
	unsigned int count = 0;

	if (err == EAI_MEMORY)
		return plv_fail(ENOMEM, "no memory to look up \"%s\"", host);
	if (err)
		return plv_fail(EHOSTUNREACH, "cannot find an %saddress of \"%s\": %s",
				family == AF_INET    ? "IPv4 "
				: family == AF_INET6 ? "IPv6 "
						     : "",
				host, gai_strerror(err));
	for (const struct addrinfo *each = all; each && count < capacity; each = each->ai_next)
		gids[count++] = plv_gid_of_socket(each->ai_addr, &(uint16_t){ 0 });
	freeaddrinfo(all);
	return (int)count;
}
