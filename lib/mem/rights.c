/* SPDX-License-Identifier: BSD-3-Clause */
#include "mem/rights.h"

#include <inttypes.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/error.h"
#include "base/util.h"
#include "mem/mappings.h"
#include "mem/region.h"

/* Ranges of one size, in order. `at` is the first byte that is not known to be good. */
struct walk {
	const uintptr_t *starts;
	size_t count, size;
	uintptr_t at;
	bool writable;
};

static bool
walk_on(const struct plv_mapping *mapping, void *context)
{
	struct walk *walk = context;

	while (walk->count && walk->at < mapping->end) {
		if (mapping->start > walk->at || !mapping->readable ||
		    (walk->writable && !mapping->writable))
			return false;
		if (*walk->starts + walk->size > mapping->end)
			walk->at = mapping->end;
		else if (--walk->count)
			walk->at = *++walk->starts;
	}
	return walk->count;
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

	struct walk walk = { &at, 1, end - at, at, writable };
	int err = plv_each_mapping(walk_on, &walk);

	if (!err && walk.count)
		return plv_fail(
			EFAULT, "the %zu bytes at %p are not all mapped for %s: see the page at %p",
			length, addr, writable ? "writing" : "reading", first + (walk.at - at));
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

int
plv_populate(void *addr, size_t length, bool writable)
{
	return check(addr, length, writable, SIZE_MAX / getpagesize());
}

static int
compare_addresses(const void *left, const void *right)
{
	const uintptr_t a = *(const uintptr_t *)left, b = *(const uintptr_t *)right;

	return (a > b) - (a < b);
}

int
plv_check_pages(void *const *pages, size_t count, size_t page_size, bool writable)
{
	uintptr_t *sorted = calloc(count, sizeof(*sorted));
	struct plv_backing backing = { 0 };
	size_t foreign = 0;

	if (!sorted)
		return plv_fail(ENOMEM, "no memory to check a list of %zu pages", count);
	for (size_t i = 0; i < count; i++) {
		const uintptr_t offset = (uintptr_t)pages[i] - (uintptr_t)backing.base;

		if ((offset >= backing.length || page_size > backing.length - offset) &&
		    !plv_region_find(pages[i], page_size, &backing))
			sorted[foreign++] = (uintptr_t)pages[i];
	}
	qsort(sorted, foreign, sizeof(*sorted), compare_addresses);

	struct walk walk = { sorted, foreign, page_size, sorted[0], writable };
	int err = foreign ? plv_each_mapping(walk_on, &walk) : 0;

	if (!err && walk.count)
		err = plv_fail(EFAULT, "the list's page at %#" PRIxPTR " is not all mapped for %s",
			       *walk.starts, writable ? "writing" : "reading");
	free(sorted);
	return err;
}

static bool
find_end(const struct plv_mapping *mapping, void *context)
{
	uintptr_t *range = context;

	if (mapping->start == range[0])
		range[1] = mapping->end;
	return mapping->start < range[0];
}

size_t
plv_mapping_length(const void *start)
{
	uintptr_t range[2] = { (uintptr_t)start, (uintptr_t)start };

	plv_each_mapping(find_end, range);
	return range[1] - range[0];
}
