/* SPDX-License-Identifier: BSD-3-Clause */
/* Checks of arguments that several kinds of object share. */
#include <inttypes.h>

#include "verbs/gid_table.h"
#include "verbs/internal.h"

int
plv_check_limit(const struct plv_device *dev, const char *what, uint64_t value, uint64_t limit)
{
	if (value > limit)
		return plv_fail(EINVAL, "%s is %" PRIu64 ", above the limit of %" PRIu64 " on %s",
				what, value, limit, dev->info.name);
	return 0;
}

int
plv_check_room(const struct plv_device *dev, const char *what, uint32_t count, uint32_t limit)
{
	if (count >= limit)
		return plv_fail(ENOSPC, "%s has reached its limit %s of %u", dev->info.name, what,
				limit);
	return 0;
}

int
plv_check_capability(const struct plv_device *dev, uint64_t capability, const char *what)
{
	if ((dev->info.capabilities & capability) != capability)
		return plv_fail(ENOTSUP, "%s does not support %s", dev->info.name, what);
	return 0;
}

int
plv_check_zero(const char *what, const void *bytes, size_t length)
{
	for (size_t i = 0; i < length; i++)
		if (((const uint8_t *)bytes)[i])
			return plv_fail(EINVAL, "%s is not zero: zero the struct before filling it",
					what);
	return 0;
}

int
plv_check_av(const struct plv_device *dev, const struct plv_av *av)
{
	return plv_check_limit(dev, "av.sgid_index", av->sgid_index, plv_gid_count(dev) - 1)
		?: plv_check_limit(dev, "av.flow_label", av->flow_label, 0xfffff)
		?: plv_check_limit(dev, "av.sl", av->sl, 15)
		?: plv_check_zero("av.reserved", av->reserved, sizeof(av->reserved));
}

int
plv_check_access(const struct plv_device *dev, uint32_t access)
{
	if (access & ~(PLV_ACCESS_LOCAL_WRITE | PLV_ACCESS_REMOTE | PLV_ACCESS_MW_BIND |
		       PLV_ACCESS_ON_DEMAND))
		return plv_fail(EINVAL, "access %#x has bits that a region cannot have", access);
	if (access & (PLV_ACCESS_REMOTE_WRITE | PLV_ACCESS_REMOTE_ATOMIC) &&
	    !(access & PLV_ACCESS_LOCAL_WRITE))
		return plv_fail(EINVAL,
				"remote write and atomic access need PLV_ACCESS_LOCAL_WRITE too");
	return plv_check_capability(dev, access & PLV_ACCESS_REMOTE_ATOMIC ? PLV_CAP_ATOMIC : 0, "atomics")
		?: plv_check_capability(dev, access & PLV_ACCESS_MW_BIND ? PLV_CAP_MW : 0, "memory windows")
		?: plv_check_capability(dev, access & PLV_ACCESS_ON_DEMAND ? PLV_CAP_ON_DEMAND : 0, "on-demand paging");
}

int
plv_check_allocator(const struct plv_device *dev, const struct plv_allocator *allocator)
{
	if (!allocator)
		return 0;
	if (!allocator->allocate || !allocator->release)
		return plv_fail(EINVAL, "an allocator needs both of its functions");
	return plv_check_capability(dev, PLV_CAP_ALLOCATOR, "allocators for its queues");
}

void *
plv_object_alloc(size_t driver_size, size_t public_size)
{
	void *object = plv_zalloc(RTE_MAX(driver_size, public_size));

	if (!object)
		plv_set_error("out of memory");
	return object;
}
