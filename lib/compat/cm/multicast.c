/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Joining groups. On RoCE there is nobody to ask, so the event follows at once. The id's QP is
 * attached when the program takes that event, and the device then tells the network.
 */
#include "compat/cm/id.h"

#define GROUP_HOP_LIMIT 64 /* what Linux gives a RoCEv2 group */

static int
group_from_socket(const struct sockaddr *socket, struct plv_cm_addr *group)
{
	if (addr_from_socket(socket, group) || plv_gid_is_any(&group->ip))
		return refuse(EINVAL, "a group is an IPv4 or IPv6 multicast address");
	return 0;
}

static union ibv_gid
gid_of(const struct join *join)
{
	union ibv_gid gid;

	memcpy(&gid, &join->group.ip, sizeof(gid));
	return gid;
}

static int
check_joiner(const struct id *id)
{
	if (!id->rdma.verbs || id->is_listening || id->rdma.route.num_paths)
		return refuse(EINVAL, "to join, an id must have been bound to the device or have "
				      "resolved an address, and have gone no further");
	if (id->rdma.qp_type != IBV_QPT_UD)
		return refuse(EINVAL, "multicast needs an id of the UDP port space");
	if (!adapter_can(id->manager->adapter, PLV_CAP_MULTICAST))
		return refuse(EOPNOTSUPP, "%s has no multicast", id->manager->adapter->info.name);
	return context_check_owner(id->manager->context);
}

static int
add_join(struct id *id, const struct plv_cm_addr *group, bool is_send_only, void *context)
{
	const struct rdma_ud_param param = {
		.private_data = context,
		.ah_attr = av_to_ibv(
			&(struct plv_av){ .dgid = group->ip, .hop_limit = GROUP_HOP_LIMIT }),
		.qp_num = PLV_MULTICAST_QPN,
		.qkey = PLV_CM_UDP_QKEY,
	};
	struct join *join = calloc(1, sizeof(*join));

	if (!join)
		return ENOMEM;
	join->group = *group;
	join->is_send_only = is_send_only;
	GUARD_MUTEX(&id->manager->lock);

	const int err = post_join_event(id, join, &param);

	if (err)
		free(join);
	else
		LIST_INSERT_HEAD(&id->joins, join, link);
	return err;
}

static int
join_group(struct id *id, const struct sockaddr *addr, bool is_send_only, void *context)
{
	struct plv_cm_addr group;
	const int err = group_from_socket(addr, &group) ?: check_joiner(id);

	return minus_one_if(err ?: add_join(id, &group, is_send_only, context) ?: await_outcome(id));
}

int
rdma_join_multicast(struct rdma_cm_id *id, struct sockaddr *addr, void *context)
{
	return join_group(id_of(id), addr, false, context);
}

int
rdma_join_multicast_ex(struct rdma_cm_id *id, struct rdma_cm_join_mc_attr_ex *attr, void *context)
{
	if (attr->comp_mask >= RDMA_CM_JOIN_MC_ATTR_RESERVED)
		return minus_one_if(
			refuse(ENOTSUP, "comp_mask %#x has unknown bits", attr->comp_mask));
	if (attr->comp_mask != (RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS) ||
	    attr->join_flags >= RDMA_MC_JOIN_FLAG_RESERVED)
		return minus_one_if(refuse(EINVAL, "a join needs an address and known join_flags"));
	return join_group(id_of(id), attr->addr,
			  attr->join_flags == RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER, context);
}

void
finish_join(const struct join *join, struct rdma_cm_event *event)
{
	const union ibv_gid gid = gid_of(join);

	if (event->id->qp && !join->is_send_only)
		event->status = -ibv_attach_mcast(event->id->qp, &gid, 0);
	if (event->status)
		event->event = RDMA_CM_EVENT_MULTICAST_ERROR;
}

/* Unlist the id's latest join of that group, or with NULL of any, and see its event off. */
static struct join *
take_join(struct id *id, const struct plv_cm_addr *group)
{
	struct join *join;

	pthread_mutex_lock(&id->manager->lock);
	LIST_FOREACH(join, &id->joins, link)
		if (!group ||
		    (plv_gid_equal(&join->group.ip, &group->ip) && join->group.port == group->port))
			break;
	if (join)
		LIST_REMOVE(join, link);
	pthread_mutex_unlock(&id->manager->lock);
	if (!join)
		return NULL;
	if (id->is_synchronous)
		acknowledge_kept_event(id);
	discard_cm_events(id, &join->events);
	unacked_await(&join->events);
	return join;
}

int
rdma_leave_multicast(struct rdma_cm_id *rdma, struct sockaddr *addr)
{
	NO_CANCEL;
	struct id *id = id_of(rdma);
	struct plv_cm_addr group;

	if (context_check_owner(id->manager->context) || group_from_socket(addr, &group))
		return -1;

	struct join *join = take_join(id, &group);

	if (!join)
		return minus_one_if(refuse(EADDRNOTAVAIL, "the id has not joined that group"));

	const union ibv_gid gid = gid_of(join);

	if (rdma->qp && !join->is_send_only)
		ibv_detach_mcast(rdma->qp, &gid, 0);
	free(join);
	return 0;
}

void
forget_joins(struct id *id)
{
	for (struct join *join; (join = take_join(id, NULL));)
		free(join);
}
