/* SPDX-License-Identifier: BSD-3-Clause */
/* An IOMMU with VFIO's rules, which fails the test when one is broken; and other shared aids. */
#ifndef PLV_TEST_FAKE_IOMMU_H
#define PLV_TEST_FAKE_IOMMU_H

#include "mem/dma.h"
#include "support/test.h"

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)

struct fake_mapping {
	uint64_t iova;
	uint64_t length;
	char *addr;
	uint64_t serial; /* the value of `calls` when it was made */
	bool writable;
};

/* It never touches the memory that it maps. Set the first group of fields, then open it. */
struct fake_iommu {
	struct plv_dma_backend limits;
	const char *read_only; /* with read_only_length: memory that cannot be mapped writable */
	size_t read_only_length;
	uint64_t failing_call; /* the map with this number fails */

	struct plv_dma_space *space;
	void *mappings;
	uint64_t count;
	uint64_t calls;
};

void fake_open(struct fake_iommu *iommu);
/* Checks that nothing is still mapped. */
void fake_close(struct fake_iommu *iommu);
const struct fake_mapping *fake_find(const struct fake_iommu *iommu, uint64_t iova);
/* The address behind an IOVA, or NULL. */
char *fake_translate(const struct fake_iommu *iommu, uint64_t iova);

/* A space with no IOMMU, in which no two 2 MiB pages are neighbours. */
struct plv_dma_space *scattered_space(void);
char *scattered_address(uint64_t physical);

/* The start of terabytes of addresses that nothing uses, aligned to 1 GiB. */
char *address_space(void);

/* A repeatable sequence; `seed` is its state. */
uint64_t random_below(uint64_t *seed, uint64_t limit);

/* A cmocka group set-up: from now on the system seems to have no hugepages. */
int deny_hugepages(void **state);

/* Run the tests on the best memory that the system has, then on ordinary pages. */
#define run_on_both_kinds_of_memory(tests)                                                         \
	(cmocka_run_group_tests_name("best pages", tests, NULL, NULL) ||                           \
	 cmocka_run_group_tests_name("ordinary pages", tests, deny_hugepages, NULL))

#endif
