/* SPDX-License-Identifier: BSD-3-Clause */
/* The kernel's interface that `iface=` names, and its address. */
#ifndef PLV_ROCE_INTERFACE_H
#define PLV_ROCE_INTERFACE_H

#include <net/if.h>

#include "base/gid.h"

struct roce_survey {
	unsigned int index;
	char name[IF_NAMESIZE]; /* its main one */
	unsigned int flags, type;
	unsigned int rank; /* of `address`; 0 if there is none */
	struct plv_gid address;
};

/*
 * Without `wanted`: its first IPv4 address, or else an IPv6 one, link-local if there is no other.
 * With -EADDRNOTAVAIL, all but the address is filled in.
 */
int roce_survey_interface(const char *name, const struct plv_gid *wanted,
			  struct roce_survey *survey);

#endif
