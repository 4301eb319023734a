/* SPDX-License-Identifier: BSD-3-Clause */
/* From the words of a device string to addresses, and the interfaces that have them. */
#ifndef PLV_ROCE_UDP_ADDRESS_H
#define PLV_ROCE_UDP_ADDRESS_H

#include "soft/roce/udp/socket.h"

bool udp_is_automatic(const struct plv_devargs *args);
/* As plv_driver.find_address. It stays unknown for `auto`, and if the string names none. */
int udp_find_address(const struct plv_devargs *args, struct plv_named_address *address);
/* The default route's source, or else an interface's address, or else localhost. */
struct plv_gid udp_main_address(int family);

/* Fill in what the link needs to know of interfaces. `interface` may be empty. */
int udp_survey(struct udp_link *link, const char *interface);
/* The table that a wildcard device starts with. */
int udp_list_addresses(const struct udp_link *link, struct plv_host_gids **table);

#endif
