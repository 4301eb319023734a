/* SPDX-License-Identifier: BSD-3-Clause */
#include "verbs/gid_table.h"

#include "base/route.h"
#include "verbs/internal.h"

struct plv_host_gids *
plv_host_gids_new(const struct plv_gid *gids, uint32_t count)
{
	struct plv_host_gids *table = calloc(1, sizeof(*table));

	if (!table)
		return NULL;
	pthread_mutex_init(&table->lock, NULL);
	memcpy(table->gids, gids, count * sizeof(*gids));
	table->count = count;
	return table;
}

static int
search(const struct plv_device *dev, const struct plv_gid *gid)
{
	for (uint32_t i = 0, count = plv_gid_count(dev); i < count; i++)
		if (plv_gid_equal(gid, plv_gid_at(dev, i)))
			return (int)i;
	return -EADDRNOTAVAIL;
}

/* Only an address of the host has a route from itself to itself. */
static bool
is_of_host(const struct plv_device *dev, const struct plv_gid *gid)
{
	return plv_gid_is_ipv4(gid) == plv_gid_is_ipv4(plv_gid_at(dev, 0)) &&
	       !plv_gid_is_any(gid) && !plv_gid_is_multicast(gid) && plv_route_mtu(gid, gid);
}

static __attribute__((cold)) int
add(const struct plv_device *dev, const struct plv_gid *gid)
{
	struct plv_host_gids *table = dev->host_gids;
	char text[PLV_GID_TEXT_SIZE];

	if (!is_of_host(dev, gid))
		return -EADDRNOTAVAIL;
	GUARD_MUTEX(&table->lock);

	const int known = search(dev, gid);
	const uint32_t count = plv_load(&table->count);

	if (known >= 0)
		return known;
	/* Any user can call millions of loopback addresses, and must not shut the real ones out. */
	if (count < (plv_gid_is_loopback(gid) ? PLV_MAX_HOST_GIDS / 2 : PLV_MAX_HOST_GIDS)) {
		table->gids[count] = *gid;
		plv_store_release(&table->count, count + 1);
		return (int)count;
	}
	if (!table->has_warned)
		plv_log(PLV_LOG_WARNING,
			"%s does not answer at %s: it has used %u addresses already",
			dev->info.name, plv_gid_format(gid, text), count);
	table->has_warned = true;
	return -ENOSPC;
}

int
plv_gid_find(const struct plv_device *dev, const struct plv_gid *gid)
{
	const int index = search(dev, gid);

	return index >= 0 || !dev->host_gids ? index : add(dev, gid);
}

int
plv_gid_index(struct plv_device *device, const struct plv_gid *gid)
{
	char text[PLV_GID_TEXT_SIZE];

	PLV_REQUIRE(device);
	PLV_REQUIRE(gid);
	PLV_REQUIRE_OWNER(device);

	const int index = plv_gid_find(device, gid);

	if (index >= 0)
		return index;
	plv_gid_format(gid, text);
	if (index == -ENOSPC)
		return plv_fail(ENOSPC, "%s has no room for %s: it has used %u addresses already",
				device->info.name, text, plv_gid_count(device));
	return plv_fail(EADDRNOTAVAIL, "%s is not an address of %s", text, device->info.name);
}

int
plv_gid_query(struct plv_device *device, unsigned int index, struct plv_gid *gid)
{
	PLV_REQUIRE(device);
	PLV_REQUIRE(gid);
	if (index >= plv_gid_count(device))
		return plv_fail(ENOENT, "%s has no GID %u", device->info.name, index);
	*gid = *plv_gid_at(device, index);
	return 0;
}

uint8_t
plv_gid_index_towards(struct plv_device *device, const struct plv_gid *peer)
{
	struct plv_gid source;

	if (!device->host_gids || !plv_route_source(peer, 1, &source))
		return 0;
	return RTE_MAX(plv_gid_find(device, &source), 0);
}
