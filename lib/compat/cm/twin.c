/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Servers bind one port in each family, which works if the IPv6 id has AFONLY. A device has one
 * family, so one of such twins holds the port and gets every call: the first that listens.
 */
#include "compat/cm/id.h"

bool
twin_join(struct id *id, const struct plv_cm_addr *asked)
{
	const bool is_v4 = plv_gid_is_ipv4(&asked->ip);
	struct plv_cm_addr theirs;
	struct id *other;

	LOCKED(&id->manager->lock);
	LIST_FOREACH(other, &id->manager->ids, link) {
		const struct rdma_addr *addrs = &other->rdma.route.addr;

		if (other->plv && !other->twin && other->rdma.ps == id->rdma.ps &&
		    !addrs->dst_addr.sa_family && !addr_from_socket(&addrs->src_addr, &theirs) &&
		    theirs.port == asked->port && plv_gid_is_ipv4(&theirs.ip) != is_v4 &&
		    (is_v4 ? other : id)->is_af_only) {
			other->twin = id;
			id->twin = other;
			break;
		}
	}
	return id->twin;
}

static int
bind_again(struct id *id)
{
	struct plv_cm_addr local;

	return addr_from_socket(&id->rdma.route.addr.src_addr, &local) ?: take_port(id, &local);
}

int
twin_take_over(struct id *id)
{
	struct id *holder = id->twin;

	if (holder->rdma.route.addr.dst_addr.sa_family)
		return refuse(EADDRINUSE, "the id of the other family calls from that port");
	release_port(holder);
	return bind_again(id);
}

void
twin_leave(struct id *id)
{
	struct id *heir = id->twin;

	if (!heir)
		return;
	heir->twin = NULL;
	if (!heir->plv && !bind_again(heir) && heir->is_listening)
		rdma_listen(&heir->rdma, heir->backlog);
}
