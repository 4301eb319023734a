/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Servers bind one port in each family, which works if the IPv6 id has AFONLY. A device has one
 * family, so one of such a pair holds the port and gets every call: the first that listens.
 */
#include "compat/cm/id.h"

bool
dual_stack_join(struct id *id, const struct plv_cm_addr *asked)
{
	const bool is_v4 = plv_gid_is_ipv4(&asked->ip);
	struct plv_cm_addr theirs;
	struct id *other;

	GUARD_MUTEX(&id->manager->lock);
	LIST_FOREACH(other, &id->manager->ids, link) {
		const struct rdma_addr *addrs = &other->rdma.route.addr;

		if (other->plv && !other->other_family && other->rdma.ps == id->rdma.ps &&
		    !addrs->dst_addr.sa_family && !addr_from_socket(&addrs->src_addr, &theirs) &&
		    theirs.port == asked->port && plv_gid_is_ipv4(&theirs.ip) != is_v4 &&
		    (is_v4 ? other : id)->is_af_only) {
			other->other_family = id;
			id->other_family = other;
			break;
		}
	}
	return id->other_family;
}

static int
bind_again(struct id *id)
{
	struct plv_cm_addr local;

	return addr_from_socket(&id->rdma.route.addr.src_addr, &local) ?: take_port(id, &local);
}

int
dual_stack_take_over(struct id *id)
{
	struct id *holder = id->other_family;

	if (holder->rdma.route.addr.dst_addr.sa_family)
		return refuse(EADDRINUSE, "the id of the other family calls from that port");
	release_port(holder);
	return bind_again(id);
}

void
dual_stack_leave(struct id *id)
{
	struct id *other = id->other_family;

	if (!other)
		return;
	other->other_family = NULL;
	if (!other->plv && !bind_again(other) && other->is_listening)
		start_listening(other);
}
