/* SPDX-License-Identifier: BSD-3-Clause */
#include <unistd.h>

#include "base/error.h"
#include "base/util.h"
#include "fake_iommu.h"
#include "mem/region.h"

#define PAGE ((size_t)getpagesize())
#define ARENA_PAGES 96

static struct plv_dma_range *
map(struct fake_iommu *iommu, char *addr, size_t length, bool writable)
{
	struct plv_dma_range *range;

	assert_int_equal(plv_dma_map(iommu->space, addr, length, writable, &range), 0);
	return range;
}

static char *
region(size_t length)
{
	static void *addr; /* were it automatic, gcc 12 would take the result for dangling */

	assert_int_equal(plv_region_alloc(length, PLV_ANY_NODE, &addr), 0);
	return addr;
}

static void
test_sparse_ten_gib_is_one_mapping_at_its_own_address(void **state __rte_unused)
{
	struct fake_iommu iommu = { 0 };
	char *addr = address_space() + 5;
	struct plv_dma_range *range;

	fake_open(&iommu);
	range = map(&iommu, addr, 10 * GIB, true);
	assert_int_equal(iommu.calls, 1);
	assert_int_equal(plv_dma_run(range, 9 * GIB).iova, (uintptr_t)addr + 9 * GIB);
	assert_int_equal(plv_dma_run(range, 9 * GIB).length, GIB);
	plv_dma_unmap(range);
	fake_close(&iommu);
}

static void
test_neighbouring_mappings_merge_into_one_run(void **state __rte_unused)
{
	struct fake_iommu iommu = { 0 };
	char *addr = region(6 * MIB);
	struct plv_dma_range *inner;
	struct plv_dma_range *outer;

	fake_open(&iommu);
	inner = map(&iommu, addr + 2 * MIB, 2 * MIB, true);
	outer = map(&iommu, addr, 6 * MIB, true);
	plv_dma_unmap(inner);
	assert_int_equal(iommu.count, 3);
	assert_int_equal(plv_dma_run(outer, 0).length, 6 * MIB);
	plv_dma_unmap(outer);
	fake_close(&iommu);
	plv_region_free(addr);
}

/* The process may have unmapped it and mapped other pages there, which the old range lacks. */
static void
test_foreign_memory_under_a_live_range_is_pinned_anew(void **state __rte_unused)
{
	struct fake_iommu iommu = { 0 };
	char *addr = address_space();
	struct plv_dma_range *old;
	struct plv_dma_range *new;
	struct plv_dma_run run;

	fake_open(&iommu);
	old = map(&iommu, addr + PAGE, PAGE, true);
	new = map(&iommu, addr, 3 * PAGE, true);
	run = plv_dma_run(new, PAGE);
	assert_int_equal(fake_find(&iommu, run.iova)->serial, 2);
	assert_int_equal(run.length, 2 * PAGE);
	plv_dma_unmap(old);
	assert_ptr_equal(fake_translate(&iommu, run.iova), addr + PAGE);
	plv_dma_unmap(new);
	fake_close(&iommu);
}

static void
test_released_part_of_a_live_mapping_is_mapped_anew(void **state __rte_unused)
{
	struct fake_iommu iommu = { 0 };
	char *addr = region(8 * MIB);
	struct plv_dma_range *whole;
	struct plv_dma_range *head;
	struct plv_dma_range *tail;
	uint64_t iova;

	fake_open(&iommu);
	whole = map(&iommu, addr, 8 * MIB, true);
	head = map(&iommu, addr, 1, true);
	plv_dma_unmap(whole);
	tail = map(&iommu, addr + 2 * MIB, 4 * MIB, true);
	iova = plv_dma_run(tail, 0).iova;
	assert_int_equal(fake_find(&iommu, iova)->serial, 2);
	assert_int_equal(iova % (4 * MIB), (uintptr_t)(addr + 2 * MIB) % (4 * MIB));
	assert_ptr_equal(fake_translate(&iommu, plv_dma_run(head, 0).iova), addr);
	plv_dma_unmap(head);
	plv_dma_unmap(tail);
	fake_close(&iommu);
	plv_region_free(addr);
}

static void
test_memory_made_writable_gets_a_writable_mapping(void **state __rte_unused)
{
	struct fake_iommu iommu = { .read_only = address_space(), .read_only_length = PAGE };
	struct plv_dma_range *reader;
	struct plv_dma_range *writer;

	fake_open(&iommu);
	reader = map(&iommu, address_space(), PAGE, false);
	assert_int_equal(plv_dma_map(iommu.space, address_space(), 1, true, &writer), -EFAULT);
	iommu.read_only_length = 0;
	writer = map(&iommu, address_space(), PAGE, true);
	assert_true(fake_find(&iommu, plv_dma_run(writer, 0).iova)->writable);
	plv_dma_unmap(writer);
	assert_ptr_equal(fake_translate(&iommu, plv_dma_run(reader, 0).iova), address_space());
	plv_dma_unmap(reader);
	fake_close(&iommu);
}

/* The plain reference: a count for each page, and when that last fell to zero. */
struct reference {
	struct fake_iommu iommu;
	char *arena;
	bool shares; /* the arena is a region */
	unsigned int users[ARENA_PAGES];
	uint64_t released[ARENA_PAGES];
	struct held {
		struct plv_dma_range *range;
		size_t offset;
		size_t length;
		bool writable;
	} held[12];
};

static void
hold(struct reference *reference, struct held *held, uint64_t *seed)
{
	uint64_t calls = reference->iommu.calls;
	size_t size = ARENA_PAGES * PAGE;
	bool covered = true;

	held->writable = random_below(seed, 2);
	held->offset = random_below(seed, size);
	size = RTE_MIN(size - held->offset, 30 * PAGE);
	held->length = 1 + random_below(seed, size);
	held->range = map(&reference->iommu, reference->arena + held->offset, held->length,
			  held->writable);
	for (size_t page = held->offset / PAGE; page * PAGE < held->offset + held->length; page++)
		covered &= reference->users[page]++ > 0;
	if (covered || !reference->shares)
		assert_int_equal(reference->iommu.calls, calls + !reference->shares);
}

static void
let_go(struct reference *reference, struct held *held)
{
	plv_dma_unmap(held->range);
	held->range = NULL;
	for (size_t page = held->offset / PAGE; page * PAGE < held->offset + held->length; page++)
		if (!--reference->users[page])
			reference->released[page] = reference->iommu.calls;
}

static void
check_held(const struct reference *reference, const struct held *held)
{
	const struct fake_iommu *iommu = &reference->iommu;

	for (size_t at = 0; at < held->length; at += PAGE - (held->offset + at) % PAGE) {
		struct plv_dma_run run = plv_dma_run(held->range, at);
		const struct fake_mapping *mapping = fake_find(iommu, run.iova);
		char *addr = reference->arena + held->offset + at;

		assert_ptr_equal(fake_translate(iommu, run.iova), addr);
		assert_in_range(run.length, 1, held->length - at);
		assert_ptr_equal(fake_translate(iommu, run.iova + run.length - 1),
				 addr + run.length - 1);
		assert_true(mapping->writable || !held->writable);
		/* Once released, the page may have been replaced; a hugepage only as a whole. */
		assert_true(mapping->serial > reference->released[(held->offset + at) / PAGE] ||
			    mapping->length == 2 * MIB);
	}
}

static void
check_reference(const struct reference *reference)
{
	for (size_t i = 0; i < RTE_DIM(reference->held); i++)
		if (reference->held[i].range)
			check_held(reference, &reference->held[i]);
}

static void
test_random_overlaps_agree_with_a_count_per_page(void **state __rte_unused)
{
	const struct plv_dma_backend narrow = {
		.iova_range_count = 2,
		.iova_ranges = { { 0, 200 * PAGE - 1 }, { 300 * PAGE, 1200 * PAGE - 1 } },
	};

	char *own = region(ARENA_PAGES * PAGE);

	for (uint64_t round = 0; round < 8; round++) {
		struct reference reference = { .shares = round >= 2 };
		uint64_t seed = round;

		reference.arena = reference.shares ? own : address_space();
		if (round % 2)
			reference.iommu.limits = narrow;
		fake_open(&reference.iommu);
		for (int step = 0; step < 1000; step++) {
			struct held *held =
				&reference.held[random_below(&seed, RTE_DIM(reference.held))];

			if (held->range)
				let_go(&reference, held);
			else
				hold(&reference, held, &seed);
			check_reference(&reference);
		}
		for (size_t i = 0; i < RTE_DIM(reference.held); i++)
			plv_dma_unmap(reference.held[i].range);
		fake_close(&reference.iommu);
	}
	plv_region_free(own);
}

/* Quadratic work would outlast the suite's time limit. */
static void
test_hundred_thousand_regions_apart_and_nested(void **state __rte_unused)
{
	static struct plv_dma_range *ranges[100000];
	const size_t count = RTE_DIM(ranges);
	struct fake_iommu iommu = { .limits = { .iova_range_count = 1,
						.iova_ranges = { { 0, 512 * GIB - 1 } } } };

	fake_open(&iommu);
	for (size_t i = 0; i < count; i++)
		ranges[i] = map(&iommu, address_space() + 2 * i * PAGE, PAGE, true);
	assert_int_equal(iommu.count, count);
	for (size_t i = 0; i < count; i++)
		plv_dma_unmap(ranges[i]);

	char *own = region(8 * MIB);

	iommu.calls = 0;
	for (size_t i = 0; i < count; i++)
		ranges[i] = map(&iommu, own + 40 * i, 8 * MIB - 80 * i, true);
	for (size_t i = 0; i < count; i++)
		plv_dma_unmap(ranges[i]);
	assert_int_equal(iommu.calls, 2);
	fake_close(&iommu);
	plv_region_free(own);
}

static void
test_failure_midway_leaves_only_what_was_there(void **state __rte_unused)
{
	struct fake_iommu iommu = { .failing_call = 3 };
	char *addr = region(6 * MIB);
	struct plv_dma_range *middle;
	struct plv_dma_range *range;

	fake_open(&iommu);
	middle = map(&iommu, addr + 2 * MIB, 1, true);
	assert_int_equal(plv_dma_map(iommu.space, addr, 6 * MIB, true, &range), -ENOMEM);
	assert_string_equal(plv_last_error(), "the planned failure");
	assert_int_equal(iommu.count, 1);
	plv_dma_unmap(middle);
	fake_close(&iommu);
	plv_region_free(addr);
}

static void
test_limits_and_bad_ranges_are_named(void **state __rte_unused)
{
	struct fake_iommu iommu = { .limits = { .max_mappings = 1,
						.iova_range_count = 1,
						.iova_ranges = { { 0, MIB - 1 } } } };
	char *addr = address_space();
	struct plv_dma_range *range;
	struct plv_dma_range *first;

	fake_open(&iommu);
	assert_int_equal(plv_dma_map(iommu.space, addr, 0, true, &range), -EINVAL);
	assert_int_equal(plv_dma_map(iommu.space, addr, SIZE_MAX, true, &range), -EFAULT);
	assert_int_equal(plv_dma_map(iommu.space, addr, 2 * MIB, true, &range), -ENOSPC);
	assert_non_null(strstr(plv_last_error(), "no free range"));
	first = map(&iommu, addr, 1, true);
	assert_int_equal(plv_dma_map(iommu.space, addr + MIB, 1, true, &range), -ENOSPC);
	assert_non_null(strstr(plv_last_error(), "dma_entry_limit"));
	plv_dma_unmap(first);
	fake_close(&iommu);
}

static void
test_buffers_are_zeroed_aligned_and_apart(void **state __rte_unused)
{
	static struct plv_dma_buffer buffers[200];
	struct fake_iommu iommu = { 0 };
	uint64_t seed = 1;

	fake_open(&iommu);
	for (int step = 0; step < 5000; step++) {
		size_t i = random_below(&seed, RTE_DIM(buffers));
		size_t length = 1 + random_below(&seed, (size_t)1 << random_below(&seed, 15));
		size_t align = rte_align64pow2(RTE_MAX(length, (size_t)64));
		struct plv_dma_buffer *buffer = &buffers[i];

		for (size_t at = 0; at < buffer->length; at++)
			assert_int_equal(((uint8_t *)buffer->addr)[at], i + 1);
		plv_dma_free(iommu.space, buffer);
		assert_int_equal(plv_dma_alloc(iommu.space, length, true, buffer), 0);
		assert_int_equal(buffer->iova % RTE_MIN(align, 4 * KIB), 0);
		assert_ptr_equal(fake_translate(&iommu, buffer->iova + length - 1),
				 (char *)buffer->addr + length - 1);
		for (size_t at = 0; at < length; at++)
			assert_int_equal(((uint8_t *)buffer->addr)[at], 0);
		memset(buffer->addr, (int)i + 1, length);
	}
	for (size_t i = 0; i < RTE_DIM(buffers); i++)
		plv_dma_free(iommu.space, &buffers[i]);
	fake_close(&iommu);
}

static void
test_many_records_take_few_mappings(void **state __rte_unused)
{
	static struct plv_dma_buffer records[6400];
	struct fake_iommu iommu = { 0 };
	struct plv_backing backing;

	fake_open(&iommu);
	for (size_t i = 0; i < RTE_DIM(records); i++)
		assert_int_equal(plv_dma_alloc(iommu.space, 8, true, &records[i]), 0);
	assert_true(plv_region_find(records[0].addr, 8, &backing));
	assert_int_equal(iommu.calls, backing.page_size == 2 * MIB ? 1 : 100);
	for (size_t i = 0; i < RTE_DIM(records); i++)
		plv_dma_free(iommu.space, &records[i]);
	fake_close(&iommu);
}

static void
test_ring_where_registered_memory_was_freed_is_mapped_anew(void **state __rte_unused)
{
	struct fake_iommu iommu = { 0 };
	struct plv_dma_buffer ring;
	struct plv_dma_range *stale;
	void *addr;

	fake_open(&iommu);
	assert_int_equal(plv_region_alloc(4 * MIB, PLV_ANY_NODE, &addr), 0);
	stale = map(&iommu, addr, 4 * MIB, true);
	plv_region_free(addr);
	assert_int_equal(plv_dma_alloc(iommu.space, 4 * MIB, true, &ring), 0);
	assert_int_equal(fake_find(&iommu, ring.iova)->serial, 2);
	plv_dma_unmap(stale);
	plv_dma_free(iommu.space, &ring);
	fake_close(&iommu);
}

static void
test_without_an_iommu_runs_end_with_each_hugepage(void **state __rte_unused)
{
	struct plv_dma_space *space = scattered_space();
	struct plv_dma_buffer buffer;

	assert_int_equal(plv_dma_alloc(space, 6 * MIB, true, &buffer), -ENOMEM);
	assert_non_null(strstr(plv_last_error(), "contiguous"));
	assert_int_equal(plv_dma_alloc(space, 6 * MIB, false, &buffer), 0);
	for (size_t at = 0; at < 6 * MIB; at += MIB) {
		struct plv_dma_run run = plv_dma_run(buffer.range, at);

		assert_ptr_equal(scattered_address(run.iova), (char *)buffer.addr + at);
		assert_in_range(run.length, 1, 2 * MIB - run.iova % (2 * MIB));
	}
	plv_dma_free(space, &buffer);
	plv_dma_space_destroy(space);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_sparse_ten_gib_is_one_mapping_at_its_own_address),
		cmocka_unit_test(test_neighbouring_mappings_merge_into_one_run),
		cmocka_unit_test(test_foreign_memory_under_a_live_range_is_pinned_anew),
		cmocka_unit_test(test_released_part_of_a_live_mapping_is_mapped_anew),
		cmocka_unit_test(test_memory_made_writable_gets_a_writable_mapping),
		cmocka_unit_test(test_random_overlaps_agree_with_a_count_per_page),
		cmocka_unit_test(test_hundred_thousand_regions_apart_and_nested),
		cmocka_unit_test(test_failure_midway_leaves_only_what_was_there),
		cmocka_unit_test(test_limits_and_bad_ranges_are_named),
		cmocka_unit_test(test_buffers_are_zeroed_aligned_and_apart),
		cmocka_unit_test(test_many_records_take_few_mappings),
		cmocka_unit_test(test_ring_where_registered_memory_was_freed_is_mapped_anew),
		cmocka_unit_test(test_without_an_iommu_runs_end_with_each_hugepage),
	};

	return run_on_both_kinds_of_memory(tests);
}
