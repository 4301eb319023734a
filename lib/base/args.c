/* SPDX-License-Identifier: BSD-3-Clause */
#include "base/args.h"

#include "base/util.h"

/* None has ever been smaller, and a pointer, whose sizeof is an easy slip, is. */
#define SMALLEST_SIZED_STRUCT 16
#define LARGEST_SIZED_STRUCT 4096

static int
size_of_theirs(const void *theirs, const char *type)
{
	uint32_t size = *(const uint32_t *)theirs;

	if (size < SMALLEST_SIZED_STRUCT || size > LARGEST_SIZED_STRUCT)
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
