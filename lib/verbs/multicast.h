/* SPDX-License-Identifier: BSD-3-Clause */
/* A poller's multicast groups, as its data path reads them. They change while it is excluded. */
#ifndef PLV_VERBS_MULTICAST_H
#define PLV_VERBS_MULTICAST_H

#include "verbs/driver.h"
#include "verbs/gid.h"

#define PLV_GROUP_BUCKET_BITS 10

struct plv_group_member {
	struct plv_qp *qp;
	LIST_ENTRY(plv_group_member) link;
};

/* The QPs of one poller that are attached to a group: at least one. */
struct plv_group {
	struct plv_gid gid;
	struct plv_poller *poller;
	uint32_t size;
	int handle; /* the driver's */
	LIST_HEAD(, plv_group_member) members;
	LIST_ENTRY(plv_group) link;
};

struct plv_groups {
	uint32_t count;
	LIST_HEAD(, plv_group) buckets[1 << PLV_GROUP_BUCKET_BITS];
};

static inline uint32_t
plv_group_bucket(const struct plv_gid *gid)
{
	return plv_gid_hash(gid) >> (32 - PLV_GROUP_BUCKET_BITS);
}

static inline struct plv_group *
plv_group_find(const struct plv_poller *poller, const struct plv_gid *gid)
{
	struct plv_group *group;

	if (!poller->groups)
		return NULL;
	LIST_FOREACH(group, &poller->groups->buckets[plv_group_bucket(gid)], link)
		if (plv_gid_equal(&group->gid, gid))
			break;
	return group;
}

/* How many QPs of all its pollers are attached. Under the device's lock. */
uint32_t plv_group_size(const struct plv_device *dev, const struct plv_gid *gid);

#endif
