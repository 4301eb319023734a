/* SPDX-License-Identifier: BSD-3-Clause */
#include "mem/rights.h"

#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/error.h"
#include "base/util.h"
#include "mem/region.h"

/* Lines such as "7f10-7f30 rw-p ..." come in order. Move *at over those that allow the access. */
static int
walk_mappings(uintptr_t *at, uintptr_t end, bool writable)
{
	FILE *maps = fopen("/proc/thread-self/maps", "re");
	char *line = NULL, *rest;
	size_t size = 0;

	if (!maps)
		return plv_fail_errno("cannot check the memory's rights in /proc/thread-self/maps");
	errno = 0;
	while (*at < end && getline(&line, &size, maps) > 0) {
		uintptr_t from = strtoul(line, &rest, 16), to = strtoul(rest + 1, &rest, 16);

		if (to <= *at)
			continue;
		if (from > *at || rest[1] != 'r' || (writable && rest[2] != 'w'))
			break;
		*at = to;
	}

	int err = *at < end && errno ? plv_fail_errno("cannot read /proc/thread-self/maps") : 0;

	free(line);
	fclose(maps);
	return err;
}

static int
check(void *addr, size_t length, bool writable, size_t most_pages)
{
	const size_t page = getpagesize();
	const int advice = writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
	char *first = RTE_PTR_ALIGN_FLOOR((char *)addr, page);
	char *last = RTE_PTR_ALIGN_FLOOR((char *)addr + length - 1, page);
	uintptr_t at = (uintptr_t)first, end = (uintptr_t)last + page;
	struct plv_backing backing;

	/* The list takes time in proportion to the process's mappings, so spare it if we can. */
	if (plv_region_find(addr, length, &backing) ||
	    (end - at <= most_pages * page && madvise(first, end - at, advice) == 0))
		return 0;

	int err = walk_mappings(&at, end, writable);

	if (!err && at < end)
		return plv_fail(EFAULT,
				"the %zu bytes at %p are not all mapped for %s: see the page at %p",
				length, addr, writable ? "writing" : "reading",
				first + (at - (uintptr_t)first));
	/* The list does not show where a file ends. Device memory gives EINVAL, and passes. */
	if (!err && madvise(last, 1, MADV_POPULATE_READ) < 0 && errno == EFAULT)
		return plv_fail(EFAULT,
				"the %zu bytes at %p go past the end of their file, or of the free "
				"hugepages",
				length, addr);
	return err;
}

int
plv_check_rights(void *addr, size_t length, bool writable)
{
	return check(addr, length, writable, 2);
}

int
plv_check_rights_for_io(void *addr, size_t length, bool writable)
{
	return check(addr, length, writable, 1024);
}
