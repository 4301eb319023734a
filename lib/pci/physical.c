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
#define LOOKS_PER_PAGE 100
#define NEEDS_ROOT "without an IOMMU the driver needs physical addresses; run it as root"

/* Pages that stay where they are. */
struct pages {
	struct plv_pin pin;
	char *addr;
	uint64_t entries[]; /* of pagemap */
};

static size_t
host_page(void)
{
	return (size_t)getpagesize();
}

/* Both files are arrays of 64-bit words. Returns how many were read. */
static size_t
read_words(int fd, uint64_t first, size_t count, uint64_t *words)
{
	ssize_t bytes = pread(fd, words, count * sizeof(*words), (off_t)(first * sizeof(*words)));

	return bytes < 0 ? 0 : (size_t)bytes / sizeof(*words);
}

static size_t
read_entries(const struct plv_physical *physical, const char *addr, size_t count, uint64_t *entries)
{
	return read_words(physical->pagemap, (uintptr_t)addr / host_page(), count, entries);
}

/* How many of the leading pages, at least one, are alike and follow each other physically. */
static size_t
run_of(const uint64_t *entries, size_t count)
{
	const uint64_t mask = PAGEMAP_PRESENT | PAGEMAP_SHARED | PAGEMAP_FRAME;
	size_t run = 1;

	while (run < count && (entries[run] & mask) == (entries[0] & mask) + run)
		run++;
	return run;
}

/* The kernel unmaps even a pinned page while it tries to move or reclaim it. A touch undoes that.
 */
static int
locate_pinned(const struct plv_physical *physical, struct pages *pages, size_t count)
{
	if (read_entries(physical, pages->addr, count, pages->entries) != count)
		return plv_fail(EIO, "cannot read /proc/thread-self/pagemap");
	for (size_t i = 0; i < count; i++) {
		const char *page = pages->addr + i * host_page();

		for (int looks = 1; !(pages->entries[i] & PAGEMAP_PRESENT); looks++) {
			if (looks == LOOKS_PER_PAGE)
				return plv_fail(EAGAIN, "the kernel keeps unmapping the page at %p",
						page);
			madvise((void *)page, host_page(), MADV_POPULATE_READ);
			read_entries(physical, page, 1, &pages->entries[i]);
		}
	}
	return 0;
}

/*
 * Shared hugetlb pages stay put without a pin: nothing swaps them, and fork() copies none.
 * Returns how many of the leading pages are such.
 */
static size_t
locate_shared_hugepages(const struct plv_physical *physical, struct pages *pages, size_t count,
			bool writable)
{
	const uint64_t wanted = PAGEMAP_PRESENT | PAGEMAP_SHARED;
	uint64_t flags[BATCH];
	size_t huge = 0;

	count = RTE_MIN(count, BATCH);
	/* EINVAL is a kernel before 5.14, where the caller must have touched the pages. */
	if (madvise(pages->addr, count * host_page(),
		    writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ) &&
	    (errno != EINVAL || !madvise(pages->addr, 0, MADV_POPULATE_READ)))
		return 0;
	count = read_entries(physical, pages->addr, count, pages->entries);
	if (!count || (pages->entries[0] & wanted) != wanted)
		return 0;
	count = read_words(physical->page_flags, pages->entries[0] & PAGEMAP_FRAME,
			   run_of(pages->entries, count), flags);
	while (huge < count && flags[huge] >> KPF_HUGE & 1)
		huge++;
	return huge;
}

static void
unpin(void *pin)
{
	struct pages *pages = pin;

	plv_unpin(&pages->pin);
	free(pages);
}

static int
pin(void *context, void *addr, size_t *length, bool writable, void **result)
{
	struct plv_physical *physical = context;
	size_t count = RTE_MIN(*length, PLV_PIN_MAX_LENGTH) / host_page();
	struct pages *pages = calloc(1, sizeof(*pages) + count * sizeof(pages->entries[0]));
	int rc;

	if (!pages)
		return plv_fail(ENOMEM, "out of memory");
	pages->addr = addr;
	rc = plv_pin(&physical->pins, addr, count * host_page(), &pages->pin);
	if (!rc)
		rc = locate_pinned(physical, pages, count);
	else if ((count = locate_shared_hugepages(physical, pages, count, writable)))
		rc = 0;
	if (!rc && !(pages->entries[0] & PAGEMAP_FRAME))
		rc = plv_fail(EPERM, NEEDS_ROOT);
	if (rc) {
		unpin(pages);
		return rc;
	}
	*length = count * host_page();
	*result = pages;
	return 0;
}

static uint64_t
resolve(const void *pin, const void *addr, size_t *length)
{
	const struct pages *pages = pin;
	const uint64_t *entries = &pages->entries[RTE_PTR_DIFF(addr, pages->addr) / host_page()];

	*length = run_of(entries, *length / host_page()) * host_page();
	return (entries[0] & PAGEMAP_FRAME) * host_page();
}

int
plv_physical_open(struct plv_physical *physical, struct plv_dma_backend *backend)
{
	int rc;

	backend->pin = pin;
	backend->resolve = resolve;
	backend->unpin = unpin;
	backend->context = physical;
	*physical = (struct plv_physical){ .page_flags =
						   open("/proc/kpageflags", O_RDONLY | O_CLOEXEC) };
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
plv_physical_close(struct plv_physical *physical)
{
	plv_pins_close(&physical->pins);
	close(physical->pagemap);
	close(physical->page_flags);
}
