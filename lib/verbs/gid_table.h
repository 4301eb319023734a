/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A device's addresses, by sgid_index. Most devices have just those of their port. A wildcard
 * device has all of the host's, which may be many and may come later, so it numbers each at its
 * first use. Entries never change, and are read without a lock.
 */
#ifndef PLV_VERBS_GID_TABLE_H
#define PLV_VERBS_GID_TABLE_H

#include "verbs/driver.h"

#define PLV_MAX_HOST_GIDS 256 /* what an sgid_index can name */

struct plv_host_gids {
	pthread_mutex_t lock; /* to add one */
	bool has_warned;
	_Atomic uint32_t count;
	struct plv_gid gids[PLV_MAX_HOST_GIDS];
};

/* A table that starts with `gids`, for plv_device.host_gids, which is freed with the device. */
struct plv_host_gids *plv_host_gids_new(const struct plv_gid *gids, uint32_t count);

static inline uint32_t
plv_gid_count(const struct plv_device *dev)
{
	return dev->host_gids ? plv_load_acquire(&dev->host_gids->count) : dev->port.gid_count;
}

static inline const struct plv_gid *
plv_gid_at(const struct plv_device *dev, uint32_t index)
{
	return dev->host_gids ? &dev->host_gids->gids[index] : &dev->port.gids[index];
}

/*
 * As plv_gid_index(), but for the data path too: it sets no error text, and takes a lock and asks
 * the kernel only for an address that it has not seen.
 */
int plv_gid_find(const struct plv_device *dev, const struct plv_gid *gid);

#endif
