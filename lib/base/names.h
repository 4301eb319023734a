/* SPDX-License-Identifier: BSD-3-Clause */
/* Host names, by the system's resolver. */
#ifndef PLV_BASE_NAMES_H
#define PLV_BASE_NAMES_H

#include "base/gid.h"

/* Whether the text could be one. A mistyped address is not, and no name server should hear of it.
 */
bool plv_is_host_name(const char *text, size_t length);

/*
 * Store up to `capacity` addresses of a host, in the resolver's order, and return how many.
 * `family` may be AF_UNSPEC. -EHOSTUNREACH if there is none.
 */
int plv_look_up(const char *host, int family, struct plv_gid *gids, unsigned int capacity);

#endif
