/* SPDX-License-Identifier: BSD-3-Clause */
/* Checks of arguments that several kinds of object share. */
#include <inttypes.h>

#include "verbs/internal.h"

#define LARGEST_SIZED_STRUCT 4096

static int
size_of_theirs(const void *theirs, const char *type)
{
	uint32_t size = *(const uint32_t *)theirs;

	if (size < 2 * sizeof(size) || size > LARGEST_SIZED_STRUCT)
		return plv_fail(EINVAL, "struct %s has size %u: set its size field to its sizeof",
				type, size);
	return (int)size;
}

int
plv_sized_in(void *ours, size_t our_size, const void *theirs, const char *type)
{
	memset(ours, 0, our_size);
	if (!theirs)
		return 0;

	int size = size_of_theirs(theirs, type);

	if (size < 0)
		return size;
	for (size_t i = our_size; i < (size_t)size; i++)
		if (((const uint8_t *)theirs)[i])
			return plv_fail(ENOTSUP,
					"struct %s sets a field at byte %zu, which pollverbs %s "
					"does not know",
					type, i, PLV_VERSION);
	memcpy(ours, theirs, RTE_MIN(our_size, (size_t)size));
	return 0;
}

int
plv_sized_out(void *theirs, const void *ours, size_t our_size, const char *type)
{
	const size_t skip = sizeof(uint32_t);
	int size = size_of_theirs(theirs, type);

	if (size < 0)
		return size;
	memset((char *)theirs + skip, 0, size - skip);
	memcpy((char *)theirs + skip, (const char *)ours + skip,
	       RTE_MIN(our_size, (size_t)size) - skip);
	return 0;
}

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
plv_check_av(const struct plv_device *dev, const struct plv_av *av)
{
	return plv_check_limit(dev, "av.sgid_index", av->sgid_index, dev->port.gid_count - 1)
		?: plv_check_limit(dev, "av.flow_label", av->flow_label, 0xfffff)
		?: plv_check_limit(dev, "av.sl", av->sl, 15);
}

int
plv_check_access(const struct plv_device *dev, uint32_t access)
{
	if (access & ~(PLV_ACCESS_LOCAL_WRITE | PLV_ACCESS_REMOTE))
		return plv_fail(EINVAL, "access %#x has unknown bits", access);
	if (access & (PLV_ACCESS_REMOTE_WRITE | PLV_ACCESS_REMOTE_ATOMIC) &&
	    !(access & PLV_ACCESS_LOCAL_WRITE))
		return plv_fail(EINVAL,
				"remote write and atomic access need PLV_ACCESS_LOCAL_WRITE too");
	if (access & PLV_ACCESS_REMOTE_ATOMIC)
		return plv_check_capability(dev, PLV_CAP_ATOMIC, "atomics");
	return 0;
}

void *
plv_object_alloc(size_t driver_size, size_t public_size)
{
	void *object = plv_zalloc(RTE_MAX(driver_size, public_size));

	if (!object)
		plv_set_error("out of memory");
	return object;
}
