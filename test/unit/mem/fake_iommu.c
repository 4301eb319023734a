/* SPDX-License-Identifier: BSD-3-Clause */
#include "fake_iommu.h"

#include <search.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/error.h"
#include "base/util.h"
#include "mem/region.h"

static bool hugepages_denied;

/* Takes the place of the C library's. */
int
memfd_create(const char *name, unsigned int flags)
{
	if (!hugepages_denied || !(flags & MFD_HUGETLB))
		return (int)syscall(SYS_memfd_create, name, flags);
	errno = EINVAL;
	return -1;
}

int
deny_hugepages(void **state __rte_unused)
{
	hugepages_denied = true;
	return 0;
}

/* Mappings that overlap are equal. */
static int
compare(const void *left, const void *right)
{
	const struct fake_mapping *a = left;
	const struct fake_mapping *b = right;

	return (a->iova >= b->iova + b->length) - (b->iova >= a->iova + a->length);
}

static struct fake_mapping *
overlapping(const struct fake_iommu *iommu, uint64_t iova, uint64_t length)
{
	struct fake_mapping key = { .iova = iova, .length = length };
	struct fake_mapping **found = tfind(&key, &iommu->mappings, compare);

	return found ? *found : NULL;
}

static bool
is_valid(const struct plv_dma_backend *limits, uint64_t iova, size_t length)
{
	for (uint32_t i = 0; i < limits->iova_range_count; i++)
		if (iova >= limits->iova_ranges[i].first &&
		    iova + length - 1 <= limits->iova_ranges[i].last)
			return true;
	return !limits->iova_range_count;
}

static int
map(void *context, void *addr, uint64_t iova, size_t length, bool writable)
{
	struct fake_iommu *iommu = context;
	struct fake_mapping *mapping;

	assert_true(length && ((uintptr_t)addr | iova | length) % (size_t)getpagesize() == 0);
	assert_true(is_valid(&iommu->limits, iova, length));
	assert_null(overlapping(iommu, iova, length));
	assert_true(!iommu->limits.max_mappings || iommu->count < iommu->limits.max_mappings);
	if (++iommu->calls == iommu->failing_call)
		return plv_fail(ENOMEM, "the planned failure");
	if (writable && (uintptr_t)addr < (uintptr_t)iommu->read_only + iommu->read_only_length &&
	    (uintptr_t)addr + length > (uintptr_t)iommu->read_only)
		return plv_fail(EFAULT, "read-only");
	mapping = malloc(sizeof(*mapping));
	assert_non_null(mapping);
	*mapping = (struct fake_mapping){ iova, length, addr, iommu->calls, writable };
	assert_non_null(tsearch(mapping, &iommu->mappings, compare));
	iommu->count++;
	return 0;
}

static void
unmap(void *context, uint64_t iova, size_t length)
{
	struct fake_iommu *iommu = context;
	struct fake_mapping *mapping = overlapping(iommu, iova, length);

	assert_true(mapping && mapping->iova == iova && mapping->length == length);
	tdelete(mapping, &iommu->mappings, compare);
	free(mapping);
	iommu->count--;
	iommu->calls++;
}

void
fake_open(struct fake_iommu *iommu)
{
	struct plv_dma_backend backend = iommu->limits;

	backend.map = map;
	backend.unmap = unmap;
	backend.context = iommu;
	backend.node = PLV_ANY_NODE;
	assert_int_equal(plv_dma_space_create(&backend, &iommu->space), 0);
}

void
fake_close(struct fake_iommu *iommu)
{
	assert_int_equal(iommu->count, 0);
	plv_dma_space_destroy(iommu->space);
}

const struct fake_mapping *
fake_find(const struct fake_iommu *iommu, uint64_t iova)
{
	return overlapping(iommu, iova, 1);
}

char *
fake_translate(const struct fake_iommu *iommu, uint64_t iova)
{
	const struct fake_mapping *mapping = fake_find(iommu, iova);

	return mapping ? mapping->addr + (iova - mapping->iova) : NULL;
}

/* Flipping this bit swaps each 2 MiB page with its neighbour. */
#define SCATTER_BIT (2 * MIB)

/* Three hugepages at most, so that a long range needs several. A leak shows under ASan. */
static int
pin(void *context __rte_unused, void *addr, size_t *length, bool writable __rte_unused,
    void **result)
{
	struct fake_mapping *pages = malloc(sizeof(*pages));

	assert_non_null(pages);
	*length = RTE_MIN(*length, 3 * SCATTER_BIT);
	*pages = (struct fake_mapping){ .addr = addr, .length = *length };
	*result = pages;
	return 0;
}

static uint64_t
resolve(const void *pinned, const void *addr, size_t *length)
{
	const struct fake_mapping *pages = pinned;

	assert_true(*length <= pages->length &&
		    RTE_PTR_DIFF(addr, pages->addr) <= pages->length - *length);
	*length = RTE_MIN(*length, SCATTER_BIT - (uintptr_t)addr % SCATTER_BIT);
	return (uintptr_t)addr ^ SCATTER_BIT;
}

struct plv_dma_space *
scattered_space(void)
{
	struct plv_dma_backend backend = {
		.pin = pin, .resolve = resolve, .unpin = free, .node = PLV_ANY_NODE
	};
	struct plv_dma_space *space;

	assert_int_equal(plv_dma_space_create(&backend, &space), 0);
	return space;
}

char *
scattered_address(uint64_t physical)
{
	return (char *)(uintptr_t)(physical ^ SCATTER_BIT); /* NOLINT(performance-no-int-to-ptr) */
}

char *
address_space(void)
{
	/* Far from where Linux puts anything, and never dereferenced. */
	return (char *)((uintptr_t)1 << 44); /* NOLINT(performance-no-int-to-ptr) */
}

uint64_t
random_below(uint64_t *seed, uint64_t limit)
{
	*seed = *seed * UINT64_C(6364136223846793005) + 1;
	return ((*seed ^ (*seed >> 29)) * UINT64_C(0xbf58476d1ce4e5b9) >> 16) % limit;
}
