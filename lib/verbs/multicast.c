/* SPDX-License-Identifier: BSD-3-Clause */
/* Attaching QPs to multicast groups. */
#include "verbs/multicast.h"

#include "verbs/internal.h"

uint32_t
plv_group_size(const struct plv_device *dev, const struct plv_gid *gid)
{
	const struct plv_poller *poller;
	uint32_t size = 0;

	LIST_FOREACH(poller, &dev->pollers, link) {
		const struct plv_group *group = plv_group_find(poller, gid);

		size += group ? group->size : 0;
	}
	return size;
}

static int
check_group(const struct plv_qp *qp, const struct plv_gid *gid)
{
	char text[PLV_GID_TEXT_SIZE];

	PLV_REQUIRE(qp);
	PLV_REQUIRE(gid);

	const struct plv_device *dev = qp->pd->dev;

	PLV_REQUIRE_OWNER(dev);
	if (plv_check_capability(dev, PLV_CAP_MULTICAST, "multicast"))
		return -ENOTSUP;
	if (qp->init.type != PLV_QPT_UD)
		return plv_fail(EINVAL, "multicast needs a UD QP, but QP %u has type %s", qp->num,
				plv_qp_type_name(qp->init.type));
	if (!plv_gid_is_multicast(gid))
		return plv_fail(EINVAL, "%s is not a group: those are in 224.0.0.0/4 and ff00::/8",
				plv_gid_format(gid, text));
	if (plv_gid_is_ipv4(gid) != plv_gid_is_ipv4(&dev->port.gids[0]))
		return plv_fail(EINVAL, "%s cannot join %s: one address is IPv4 and the other IPv6",
				dev->info.name, plv_gid_format(gid, text));
	return 0;
}

static struct plv_group_member *
find_member(const struct plv_group *group, const struct plv_qp *qp)
{
	struct plv_group_member *member;

	if (!group)
		return NULL;
	LIST_FOREACH(member, &group->members, link)
		if (member->qp == qp)
			break;
	return member;
}

static void
free_group(struct plv_poller *poller, struct plv_group *group)
{
	free(group);
	if (poller->groups && !poller->groups->count) {
		free(poller->groups);
		poller->groups = NULL;
	}
}

static int
add_group(struct plv_poller *poller, const struct plv_gid *gid, struct plv_group **added)
{
	struct plv_group *group = malloc(sizeof(*group));
	int err = -ENOMEM;

	poller->groups = poller->groups ?: calloc(1, sizeof(*poller->groups));
	if (group && poller->groups) {
		*group = (struct plv_group){ .gid = *gid, .poller = poller };
		err = poller->dev->ops->group_join(group);
	} else {
		plv_set_error("out of memory");
	}
	if (err) {
		free_group(poller, group);
		return err;
	}
	LIST_INSERT_HEAD(&poller->groups->buckets[plv_group_bucket(gid)], group, link);
	poller->groups->count++;
	*added = group;
	return 0;
}

int
plv_mcast_attach(struct plv_qp *qp, const struct plv_gid *gid)
{
	int err = check_group(qp, gid);

	if (err)
		return err;
	GUARD_POLLER(qp->poller);

	struct plv_device *dev = qp->pd->dev;
	struct plv_group *group = plv_group_find(qp->poller, gid);
	const uint32_t size = plv_group_size(dev, gid);

	if (find_member(group, qp))
		return 0;
	err = size ? plv_check_room(dev, "max_mcast_qps", size, dev->info.max_mcast_qps)
		   : plv_check_room(dev, "max_mcast_groups", dev->count.groups,
				    dev->info.max_mcast_groups);
	if (err)
		return err;

	struct plv_group_member *member = malloc(sizeof(*member));

	if (!member)
		return plv_fail(ENOMEM, "out of memory");
	err = dev->ops->qp_attach ? dev->ops->qp_attach(qp, gid) : 0;
	if (!err && !group) {
		err = add_group(qp->poller, gid, &group);
		if (err && dev->ops->qp_detach)
			dev->ops->qp_detach(qp, gid);
	}
	if (err) {
		free(member);
		return err;
	}
	member->qp = qp;
	LIST_INSERT_HEAD(&group->members, member, link);
	group->size++;
	qp->groups++;
	dev->count.groups += !size;
	return 0;
}

int
plv_mcast_detach(struct plv_qp *qp, const struct plv_gid *gid)
{
	char text[PLV_GID_TEXT_SIZE];
	int err = check_group(qp, gid);

	if (err)
		return err;
	GUARD_POLLER(qp->poller);

	struct plv_device *dev = qp->pd->dev;
	struct plv_group *group = plv_group_find(qp->poller, gid);
	struct plv_group_member *member = find_member(group, qp);

	if (!member)
		return plv_fail(EINVAL, "QP %u is not attached to %s", qp->num,
				plv_gid_format(gid, text));
	err = dev->ops->qp_detach ? dev->ops->qp_detach(qp, gid) : 0;
	if (err)
		return err;
	LIST_REMOVE(member, link);
	free(member);
	qp->groups--;
	if (--group->size)
		return 0;
	LIST_REMOVE(group, link);
	qp->poller->groups->count--;
	dev->count.groups -= !plv_group_size(dev, gid);
	dev->ops->group_leave(group);
	free_group(qp->poller, group);
	return 0;
}

static int
make_ready(struct plv_qp *qp)
{
	const struct plv_qp_attr init = {
		.size = sizeof(init), .state = PLV_QPS_INIT, .port = 1, .qkey = PLV_CM_UDP_QKEY
	};
	const uint64_t mask = PLV_QP_STATE | plv_required_mask(qp, PLV_QPS_RESET, PLV_QPS_INIT);
	const int err = plv_load(&qp->state) == PLV_QPS_RESET ? plv_qp_modify(qp, &init, mask) : 0;

	if (err)
		return err;
	if (qp->attr.qkey != PLV_CM_UDP_QKEY)
		return plv_fail(EINVAL,
				"QP %u has the Q_Key %#x, not PLV_CM_UDP_QKEY: join before it "
				"leaves RESET, or use plv_mcast_attach",
				qp->num, qp->attr.qkey);
	return plv_load(&qp->state) == PLV_QPS_INIT ? plv_qp_connect(qp, NULL) : 0;
}

int
plv_mcast_join(struct plv_qp *qp, const struct plv_gid *gid, uint32_t flags, struct plv_ah **ah)
{
	struct plv_ah *handle = NULL;

	if (flags & ~PLV_MCAST_SEND_ONLY)
		return plv_fail(EINVAL, "multicast flags %#x have unknown bits", flags);

	int err = check_group(qp, gid) ?: make_ready(qp);

	if (!err && ah)
		err = plv_ah_create(qp->pd, &(struct plv_av){ .dgid = *gid }, &handle);
	if (!err && !(flags & PLV_MCAST_SEND_ONLY))
		err = plv_mcast_attach(qp, gid);
	if (err)
		plv_ah_destroy(handle);
	else if (ah)
		*ah = handle;
	return err;
}
