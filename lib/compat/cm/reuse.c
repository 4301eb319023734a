/* SPDX-License-Identifier: BSD-3-Clause */
/* RDMA_OPTION_ID_REUSEADDR: ids share a port if all of them have it, and none listens. */
#include "compat/cm/id.h"

bool
reuse_port(struct id *id, const struct plv_cm_addr *local)
{
	const struct id *other, *holder = NULL;

	if (!id->reuses_address || !local->port)
		return false;
	LIST_FOREACH(other, &id->manager->ids, link) {
		if (!other->plv || other->is_passive || other->rdma.ps != id->rdma.ps ||
		    info_of(other).local.port != local->port)
			continue;
		if (!other->reuses_address || other->is_listening)
			return false;
		holder = other;
	}
	return holder && plv_cm_share_port(holder->plv, &local->ip, &id->plv) == 0;
}
