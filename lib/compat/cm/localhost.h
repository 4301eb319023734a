/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * "localhost" between processes.
 *
 * With a card, all the processes of a host share one address and one set of ports.
 * Here each has a loopback address of its own, and 127.0.0.1 goes to whichever came
 * first. So a listener claims its port for the host with an abstract UNIX socket,
 * which tells callers its real address and vanishes with the process.
 */
#ifndef PLV_COMPAT_CM_LOCALHOST_H
#define PLV_COMPAT_CM_LOCALHOST_H

#include "compat/adapter.h"

#pragma GCC visibility push(hidden)

struct claim;

/* Whether the device answers to localhost: it does unless the user chose its address. */
static inline bool
localhost_covers(const struct adapter *adapter)
{
	return !adapter->address_was_given && plv_gid_is_loopback(&adapter->address);
}

/* Returns 0 or a positive errno, such as EADDRINUSE. */
int localhost_claim(struct adapter *adapter, uint32_t space, uint16_t port, struct claim **claim);
void localhost_release(struct claim *claim);

/* Store the address of the port's listener; if there is none, leave `ip` alone. */
bool localhost_find(const struct adapter *adapter, uint32_t space, uint16_t port,
		    struct plv_gid *ip);

#pragma GCC visibility pop

#endif
