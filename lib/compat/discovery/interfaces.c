/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Programs find a card's address by binding an RDMA-CM id to that of each interface but lo. If the
 * device's address is on none of those, getifaddrs() shows one more.
 */
#include <ifaddrs.h>
#include <stdio.h>

#include "compat/discovery/discovery.h"
#include "compat/discovery/next.h"
#include "compat/loader/takeover.h"

#define LOOPBACK_NAME "lo"

struct added_interface {
	struct ifaddrs ifaddrs;
	struct sockaddr_in6 address, mask;
};

static char added_name[] = DEVICE_NAME;

DEFINE_NEXT(getifaddrs)
DEFINE_NEXT(freeifaddrs)
DEFINE_NEXT(if_nametoindex)

static bool
read_address(const struct sockaddr *socket, struct plv_gid *address)
{
	uint16_t port;

	if (!socket || (socket->sa_family != AF_INET && socket->sa_family != AF_INET6))
		return false;
	*address = plv_gid_of_socket(socket, &port);
	return true;
}

static bool
has_address(const struct ifaddrs *interface, const struct plv_gid *address)
{
	struct plv_gid own;

	return read_address(interface->ifa_addr, &own) && plv_gid_equal(&own, address);
}

static bool
has_subnet_of(const struct ifaddrs *interface, const struct plv_gid *address)
{
	struct plv_gid own, mask;

	if (!read_address(interface->ifa_addr, &own) ||
	    !read_address(interface->ifa_netmask, &mask) ||
	    plv_gid_is_ipv4(&own) != plv_gid_is_ipv4(address))
		return false;
	for (size_t i = 0; i < sizeof(own.raw); i++)
		if ((own.raw[i] ^ address->raw[i]) & mask.raw[i])
			return false;
	return true;
}

static const struct ifaddrs *
find(const struct ifaddrs *list, const struct plv_gid *address,
     bool (*matches)(const struct ifaddrs *interface, const struct plv_gid *address))
{
	while (list && !matches(list, address))
		list = list->ifa_next;
	return list;
}

void
interface_of(const struct plv_gid *address, char name[IF_NAMESIZE])
{
	struct ifaddrs *list;

	if (next_getifaddrs()(&list))
		list = NULL;

	const struct ifaddrs *found =
		find(list, address, has_address) ?: find(list, address, has_subnet_of);
	const char *label = found ? found->ifa_name : LOOPBACK_NAME;

	snprintf(name, IF_NAMESIZE, "%.*s", (int)strcspn(label, ":"), label);
	next_freeifaddrs()(list);
}

/* Its mask has every bit, so that no program routes other traffic by it. */
static struct ifaddrs *
new_interface(const struct plv_gid *address)
{
	struct added_interface *added = calloc(1, sizeof(*added));
	struct plv_gid mask;

	if (!added)
		return NULL;
	memset(&mask, UINT8_MAX, sizeof(mask));
	if (plv_gid_is_ipv4(address))
		mask = plv_gid_of_ipv4(&mask);
	plv_gid_to_socket(address, 0, &added->address);
	plv_gid_to_socket(&mask, 0, &added->mask);
	added->ifaddrs = (struct ifaddrs){ .ifa_name = added_name,
					   .ifa_flags = IFF_UP | IFF_RUNNING,
					   .ifa_addr = (struct sockaddr *)&added->address,
					   .ifa_netmask = (struct sockaddr *)&added->mask };
	return &added->ifaddrs;
}

/* libpollverbs itself must see the host as it is. */
static bool
is_in_library(void *code)
{
	struct dl_find_object found, library;

	return _dl_find_object(code, &found) == 0 &&
	       _dl_find_object((void *)plv_version(), &library) == 0 &&
	       found.dlfo_link_map == library.dlfo_link_map;
}

/* Programs without verbs, such as ssh, could only be misled. Ours is last, for the same reason. */
int
getifaddrs(struct ifaddrs **list)
{
	NO_CANCEL;
	struct description description;

	if (next_getifaddrs()(list))
		return -1;
	if (adapter_is_opening || is_in_library(__builtin_return_address(0)) ||
	    !(adapter_is_running() || has_loaded_verbs()))
		return 0;
	describe_device(&description);

	const struct ifaddrs *real = find(*list, &description.gids[0], has_address);
	struct ifaddrs **end = list;

	if (!description.is_known || (real && !(real->ifa_flags & IFF_LOOPBACK)))
		return 0;
	while (*end)
		end = &(*end)->ifa_next;
	*end = new_interface(&description.gids[0]);
	if (*end)
		return 0;
	next_freeifaddrs()(*list);
	return minus_one_if(ENOMEM);
}

void
freeifaddrs(struct ifaddrs *list)
{
	for (struct ifaddrs **link = &list; *link; link = &(*link)->ifa_next) {
		struct ifaddrs *entry = *link;

		if (entry->ifa_name == added_name) {
			*link = entry->ifa_next;
			free(entry);
			break;
		}
	}
	next_freeifaddrs()(list);
}

unsigned int
if_nametoindex(const char *name)
{
	const unsigned int index = next_if_nametoindex()(name);

	return index || strcmp(name, added_name) != 0 ? index
						      : next_if_nametoindex()(LOOPBACK_NAME);
}
