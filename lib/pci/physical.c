/* SPDX-License-Identifier: BSD-3-Clause */
/* The formats are in Linux's Documentation/admin-guide/mm/pagemap.rst. */
#include "pci/physical.h"

#include <fcntl.h>
#include <linux/kernel-page-flags.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/error.h"
#include "base/util.h"
#include "mem/region.h"

#define PAGEMAP_PRESENT (UINT64_C(1) << 63)
#define PAGEMAP_SHARED (UINT64_C(1) << 61)
#define PAGEMAP_FRAME ((UINT64_C(1) << 55) - 1) /* reads as 0 without CAP_SYS_ADMIN */
#define BATCH (PLV_HUGEPAGE_2M / 4096)
#define NEEDS_ROOT "without an IOMMU the driver needs physical addresses; run it as root"

int
plv_physical_open(struct plv_physical *physical)
{
	int rc;

	physical->page_flags = open("/proc/kpageflags", O_RDONLY | O_CLOEXEC);
	if (physical->page_flags < 0)
		return plv_fail_errno(NEEDS_ROOT ": /proc/kpageflags");
	physical->pagemap = open("/proc/thread-self/pagemap", O_RDONLY | O_CLOEXEC);
	if (physical->pagemap >= 0)
		return 0;
	rc = plv_fail_errno(NEEDS_ROOT ": /proc/thread-self/pagemap");
	close(physical->page_flags);
	return rc;
}

void
plv_physical_close(const struct plv_physical *physical)
{
	close(physical->pagemap);
	close(physical->page_flags);
}

/* Both files are arrays of 64-bit words. Returns how many were read. */
static size_t
read_words(int fd, uint64_t first, size_t count, uint64_t *words)
{
	ssize_t bytes = pread(fd, words, count * sizeof(*words), (off_t)(first * sizeof(*words)));

	return bytes < 0 ? 0 : (size_t)bytes / sizeof(*words);
}

static int
refuse_small_pages(const void *addr)
{
	struct plv_backing backing;

	if (plv_region_find(addr, 1, &backing))
		return plv_fail(ENOMEM,
				"no hugepages are free, and without an IOMMU no other memory "
				"will do; reserve more, as in `plv-setup hugepages 1G`");
	return plv_fail(ENOTSUP,
			"the memory at %p is not in hugepages, and without an IOMMU nothing pins "
			"it; allocate it with plv_mem_alloc()",
			addr);
}

int
plv_physical_resolve(void *context, void *addr, bool writable, uint64_t *iova, size_t *length)
{
	const struct plv_physical *physical = context;
	size_t page = (size_t)getpagesize();
	size_t count = RTE_MIN(*length / page, BATCH);
	uint64_t words[BATCH];
	uint64_t frame;
	size_t run = 1;
	bool shared;

	/* EINVAL is a kernel before 5.14, where the caller must have touched the pages. */
	if (madvise(addr, count * page, writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ) &&
	    (errno != EINVAL || !madvise(addr, 0, MADV_POPULATE_READ)))
		return plv_fail(EFAULT, "the memory at %p is not mapped%s", addr,
				writable ? ", or is read-only" : "");
	count = read_words(physical->pagemap, (uintptr_t)addr / page, count, words);
	if (!count || !(words[0] & PAGEMAP_PRESENT))
		return plv_fail(EFAULT, "there is no page at %p; write to it first", addr);
	frame = words[0] & PAGEMAP_FRAME;
	if (!frame)
		return plv_fail(EPERM, NEEDS_ROOT);
	shared = words[0] & PAGEMAP_SHARED;
	while (run < count && (words[run] & (PAGEMAP_PRESENT | PAGEMAP_SHARED | PAGEMAP_FRAME)) ==
				      (PAGEMAP_PRESENT | PAGEMAP_SHARED | (frame + run)))
		run++;

	count = read_words(physical->page_flags, frame, run, words);
	for (run = 0; run < count && words[run] >> KPF_HUGE & 1;)
		run++;
	if (!run)
		return refuse_small_pages(addr);
	/* After fork(), a write would move the process to a copy, and leave the device behind. */
	if (!shared)
		return plv_fail(
			ENOTSUP,
			"the hugepages at %p are private, and without an IOMMU fork() could "
			"move them; map them with MAP_SHARED, or use plv_mem_alloc()",
			addr);
	*iova = frame * page;
	*length = run * page;
	return 0;
}
