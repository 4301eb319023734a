/* SPDX-License-Identifier: BSD-3-Clause */
#include <endian.h>

#include "base/error.h"
#include "base/util.h"
#include "mtt/mtt.h"
#include "unit/mem/fake_iommu.h"

#define SMALL (4 * KIB)
#define LEVEL_2_PAGES ((size_t)512 * 512)

static const struct plv_mtt_rules any_size = { PLV_MTT_PAGE_SIZES, 4, true };
static const struct plv_mtt_rules small_only = { SMALL, 4, true };
static const struct plv_mtt_rules flat = { PLV_MTT_PAGE_SIZES, 4, false };

/* A region and its table, behind the fake IOMMU or on scattered physical pages. */
struct region {
	bool physical;
	struct fake_iommu iommu;
	struct plv_dma_space *space;
	struct plv_dma_range *range;
	struct plv_mtt mtt;
	struct plv_mtt_reader reader;
};

static char *
address_of(const struct region *region, uint64_t iova)
{
	return region->physical ? scattered_address(iova) : fake_translate(&region->iommu, iova);
}

static bool
read_table(void *context, uint64_t iova, void *to, size_t length)
{
	const char *from = address_of(context, iova);

	assert_true(iova % SMALL + length <= SMALL);
	if (from)
		memcpy(to, from, length);
	return from;
}

static void
open_region(struct region *region, bool physical)
{
	*region = (struct region){ .physical = physical, .reader = { read_table, region } };
	if (!physical)
		fake_open(&region->iommu);
	region->space = physical ? scattered_space() : region->iommu.space;
}

static void
clear_region(struct region *region)
{
	plv_mtt_free(region->space, &region->mtt);
	plv_dma_unmap(region->range);
	region->range = NULL;
}

static void
close_region(struct region *region)
{
	clear_region(region);
	assert_int_equal(region->iommu.count, 0);
	plv_dma_space_destroy(region->space);
}

/* Contiguous memory, `offset` bytes past a 1 GiB boundary. */
static int
build(struct region *region, size_t offset, size_t length, uint64_t start,
      const struct plv_mtt_rules *rules)
{
	clear_region(region);
	assert_int_equal(
		plv_dma_map(region->space, address_space() + offset, length, true, &region->range),
		0);
	return plv_mtt_build(region->space, region->range, start, rules, &region->mtt);
}

static void
expect_shape(const struct region *region, uint32_t page_shift, uint32_t level)
{
	assert_int_equal(plv_mtt_check(&region->mtt.shape), 0);
	assert_int_equal(region->mtt.shape.page_shift, page_shift);
	assert_int_equal(region->mtt.shape.level, level);
}

/* Where a byte lies. The run ends with its page or the region. */
static int
walk(const struct region *region, uint64_t offset, struct plv_dma_run *run)
{
	const struct plv_mtt_shape *shape = &region->mtt.shape;
	const uint64_t size = UINT64_C(1) << shape->page_shift, at = shape->start % size + offset;
	uint64_t page = 0;
	int err = plv_mtt_read_pages(shape, &region->reader, at / size, 1, &page);

	*run = (struct plv_dma_run){ page + at % size,
				     RTE_MIN(size - at % size, shape->length - offset) };
	return err;
}

/* The plain array that tables are held against. */
struct page_list {
	void **pages;
	size_t count;
	size_t page_size;
	size_t lead;
	size_t length;
};

static char *
listed_address(const struct page_list *list, size_t offset)
{
	offset += list->lead;
	return (char *)list->pages[offset / list->page_size] + offset % list->page_size;
}

static void
expect_byte(const struct region *region, const struct page_list *list, size_t offset)
{
	struct plv_dma_run run;

	assert_int_equal(walk(region, offset, &run), 0);
	assert_in_range(run.length, 1, list->length - offset);
	assert_ptr_equal(address_of(region, run.iova), listed_address(list, offset));
	assert_ptr_equal(address_of(region, run.iova + run.length - 1),
			 listed_address(list, offset + run.length - 1));
}

/* Pages in runs of random length at random places; some appear twice. */
static struct page_list
random_list(size_t count, size_t page_size, uint64_t *seed)
{
	struct page_list list = { calloc(count, sizeof(void *)), count, page_size, 0, 0 };
	uint64_t mean_run = count > 10000 ? 64 : 1 + random_below(seed, 4);
	size_t last = random_below(seed, page_size);

	assert_non_null(list.pages);
	for (size_t i = 0, page = 0; i < count; i++, page++) {
		if (!random_below(seed, mean_run))
			page = random_below(seed, 8 * count);
		list.pages[i] = address_space() + page * page_size;
	}
	list.lead = random_below(seed, 2) * random_below(seed, count == 1 ? last + 1 : page_size);
	list.length = (count - 1) * page_size + last + 1 - list.lead;
	return list;
}

/* Returns the table's level. */
static uint32_t
check_random_list(size_t count, size_t page_size, const struct plv_mtt_rules *rules, uint64_t seed)
{
	struct page_list list = random_list(count, page_size, &seed);
	uint64_t start = random_below(&seed, UINT64_C(1) << 40) * page_size + list.lead;
	struct plv_dma_run run;
	struct region region;
	uint32_t level;

	open_region(&region, rules->scattered && random_below(&seed, 2));
	assert_int_equal(plv_dma_map_pages(region.space, list.pages, page_size, list.lead,
					   list.length, true, &region.range),
			 0);
	assert_int_equal(plv_mtt_build(region.space, region.range, start, rules, &region.mtt), 0);
	assert_int_equal(plv_mtt_check(&region.mtt.shape), 0);
	expect_byte(&region, &list, 0);
	expect_byte(&region, &list, list.length - 1);
	for (size_t page = 1; page < count; page += page < 1030 ? 1 : 512 - page % 512) {
		expect_byte(&region, &list, page * page_size - list.lead - 1);
		expect_byte(&region, &list, page * page_size - list.lead);
	}
	for (int i = 0; i < 500; i++)
		expect_byte(&region, &list, random_below(&seed, list.length));

	const struct plv_mtt_shape *shape = &region.mtt.shape;
	uint64_t past;

	assert_int_equal(plv_mtt_read_pages(shape, &region.reader, shape->page_count, 1, &past),
			 -ERANGE);
	assert_int_equal(walk(&region, INT64_MAX, &run), -ERANGE);
	level = region.mtt.shape.level;
	close_region(&region);
	free(list.pages);
	return level;
}

static void
test_scattered_pages_match_a_plain_array_on_each_side_of_every_level(void **state __rte_unused)
{
	static const size_t counts[][2] = {
		{ 1, 0 },
		{ 4, 0 },
		{ 5, 1 },
		{ 512, 1 },
		{ 513, 2 },
		{ 1024, 2 },
		{ 1025, 2 },
		{ LEVEL_2_PAGES, 2 },
		{ LEVEL_2_PAGES + 1, 3 },
		{ 5 * LEVEL_2_PAGES, 3 }, /* 5 GiB */
	};

	for (size_t i = 0; i < RTE_DIM(counts); i++)
		for (uint64_t seed = 0; seed < (counts[i][0] > 10000 ? 3 : 10); seed++)
			assert_int_equal(check_random_list(counts[i][0], SMALL, &small_only, seed),
					 counts[i][1]);
}

static void
test_random_page_sizes_match_a_plain_array(void **state __rte_unused)
{
	for (uint64_t round = 0, seed = 1; round < 100; round++) {
		size_t page_size = SMALL << random_below(&seed, 10);

		check_random_list(1 + random_below(&seed, 1500), page_size,
				  round % 3 ? &any_size : &flat, round);
	}
}

static void
test_smallest_page_that_gives_the_fewest_is_picked(void **state __rte_unused)
{
	const struct plv_mtt_rules cq = { 64 * MIB - SMALL, 1, false };
	struct region region;

	open_region(&region, false);
	assert_int_equal(build(&region, 77, 3 * GIB, 77, &any_size), 0);
	expect_shape(&region, 30, 0);
	assert_int_equal(build(&region, 77, MIB, 64 * KIB + 77, &any_size), 0);
	expect_shape(&region, 16, 1);
	assert_int_equal(build(&region, 31 * MIB, MIB, 31 * MIB, &cq), 0);
	expect_shape(&region, 20, 0);
	assert_int_equal(build(&region, 77, 100, 77, &any_size), 0);
	expect_shape(&region, 12, 0);
	assert_int_equal(build(&region, 8 * KIB - 1, 2, 8 * KIB - 1, &any_size), 0);
	expect_shape(&region, 14, 0);
	assert_int_equal(build(&region, 31 * MIB, MIB + 1, 31 * MIB, &cq), 0);
	expect_shape(&region, 25, 1);
	close_region(&region);

	open_region(&region, true);
	assert_int_equal(build(&region, 77, GIB, 77, &any_size), 0);
	expect_shape(&region, 21, 2);
	close_region(&region);
}

/* Both pages have the right offset in a 1 GiB page, but not in the same one. */
static void
test_jump_inside_a_large_page_forces_small_pages(void **state __rte_unused)
{
	void *pages[] = { address_space(), address_space() + GIB + SMALL };
	struct region region;

	open_region(&region, false);
	assert_int_equal(
		plv_dma_map_pages(region.space, pages, SMALL, 0, 2 * SMALL, true, &region.range),
		0);
	assert_int_equal(plv_mtt_build(region.space, region.range, 0, &any_size, &region.mtt), 0);
	expect_shape(&region, 12, 0);
	close_region(&region);
}

static void
test_four_gib_never_gets_a_level_with_a_32_bit_length(void **state __rte_unused)
{
	struct plv_dma_run run;
	struct region region;

	open_region(&region, false);
	assert_int_equal(build(&region, 0, 4 * GIB - 1, 0, &flat), 0);
	expect_shape(&region, 30, 0);
	assert_int_equal(build(&region, 0, 4 * GIB, 0, &flat), -ENOTSUP);
	assert_int_equal(build(&region, 0, 4 * GIB, 0, &any_size), 0);
	expect_shape(&region, 22, 2);
	assert_int_equal(walk(&region, 4 * GIB - 1, &run), 0);
	assert_ptr_equal(address_of(&region, run.iova), address_space() + 4 * GIB - 1);
	close_region(&region);
}

static void
test_what_no_table_can_describe_is_refused(void **state __rte_unused)
{
	struct region region;

	open_region(&region, false);
	assert_int_equal(build(&region, 1, 100, 2, &any_size), -EINVAL);
	assert_int_equal(build(&region, 0, SMALL + 1, -SMALL, &any_size), -EINVAL);
	assert_int_equal(build(&region, 0, SMALL, -SMALL, &any_size), 0);
	assert_int_equal(build(&region, 0, 512 * GIB + 1, 0, &small_only), -E2BIG);
	close_region(&region);
}

static void
test_ten_gib_table_costs_8_1_bytes_a_page_and_needs_no_contiguous_memory(void **state __rte_unused)
{
	const size_t count = 10 * GIB / SMALL;
	uint64_t *pages = calloc(count, sizeof(*pages));
	struct region region;

	assert_non_null(pages);
	open_region(&region, true);
	assert_int_equal(build(&region, 0, GIB, 0, &small_only), 0);
	assert_true(region.mtt.table.length * 10 <= count / 10 * 81);
	assert_int_equal(build(&region, 0, 10 * GIB, 0, &small_only), 0);
	assert_true(region.mtt.table.length * 10 <= count * 81);
	assert_true(plv_dma_run(region.mtt.table.range, 0).length < region.mtt.table.length);
	assert_int_equal(plv_mtt_read_pages(&region.mtt.shape, &region.reader, 0, count, pages), 0);
	for (size_t i = 0; i < count; i++)
		assert_ptr_equal(address_of(&region, pages[i]), address_space() + i * SMALL);
	close_region(&region);
	free(pages);
}

static void
test_refill_replaces_the_pages_unless_they_do_not_fit(void **state __rte_unused)
{
	struct plv_dma_run run;
	struct region region;

	open_region(&region, false);
	assert_int_equal(plv_mtt_alloc_flat(region.space, 0, &region.mtt), -EINVAL);
	assert_int_equal(plv_mtt_alloc_flat(region.space, 600, &region.mtt), 0);
	for (size_t count = 600; count; count /= 20) {
		char *addr = address_space() + count * MIB;

		plv_dma_unmap(region.range);
		assert_int_equal(
			plv_dma_map(region.space, addr, count * SMALL, true, &region.range), 0);
		assert_int_equal(plv_mtt_refill(&region.mtt, region.range, GIB), 0);
		expect_shape(&region, 12, 1);
		assert_ptr_equal(address_of(&region, region.mtt.shape.pages[0]), addr);
		assert_int_equal(walk(&region, count * SMALL - 1, &run), 0);
		assert_ptr_equal(address_of(&region, run.iova), addr + count * SMALL - 1);
	}
	plv_dma_unmap(region.range);
	assert_int_equal(
		plv_dma_map(region.space, address_space() + 1, 600 * SMALL, true, &region.range),
		0);
	assert_int_equal(plv_mtt_refill(&region.mtt, region.range, 1), -EINVAL);
	assert_int_equal(region.mtt.shape.length, SMALL);
	close_region(&region);
}

/* Linux's flat tables start anywhere, and can be longer than a table page. */
static void
test_flat_table_across_table_pages_is_read(void **state __rte_unused)
{
	struct plv_mtt_shape shape = { 0, 1000 * SMALL, 1000, 12, 1, 0, { 0 } };
	uint64_t pages[1000];
	struct region region;

	open_region(&region, false);
	assert_int_equal(plv_dma_alloc(region.space, 3 * SMALL, true, &region.mtt.table), 0);
	for (size_t i = 0; i < 1000; i++)
		((uint64_t *)region.mtt.table.addr)[500 + i] = htole64(7 * i * SMALL);
	shape.root = region.mtt.table.iova + 500 * sizeof(uint64_t);
	assert_int_equal(plv_mtt_check(&shape), 0);
	assert_int_equal(plv_mtt_read_pages(&shape, &region.reader, 0, 1000, pages), 0);
	for (size_t i = 0; i < 1000; i++)
		assert_int_equal(pages[i], 7 * i * SMALL);
	assert_int_equal(plv_mtt_read_pages(&shape, &region.reader, 1, 1000, pages), -ERANGE);
	close_region(&region);
}

static void
test_damaged_tables_are_reported(void **state __rte_unused)
{
	struct plv_dma_run run;
	struct region region;
	uint64_t *root;

	open_region(&region, false);
	assert_int_equal(build(&region, 0, 2048 * SMALL, 0, &small_only), 0);
	root = (uint64_t *)address_of(&region, region.mtt.shape.root);
	*(uint64_t *)address_of(&region, le64toh(root[0])) |= htole64(1);
	root[1] |= htole64(8);
	root[2] = 0;
	assert_int_equal(walk(&region, 0, &run), -EINVAL);
	assert_int_equal(walk(&region, 512 * SMALL, &run), -EINVAL);
	assert_int_equal(walk(&region, 1024 * SMALL, &run), -EFAULT);
	assert_int_equal(walk(&region, 1536 * SMALL, &run), 0);
	close_region(&region);
}

static void
test_inconsistent_shapes_are_reported(void **state __rte_unused)
{
	static const struct {
		const char *text;
		struct plv_mtt_shape shape;
	} cases[] = {
		{ "level 4", { .page_shift = 12, .level = 4 } },
		{ "2^11", { .page_shift = 11 } },
		{ "2^31", { .page_shift = 31 } },
		{ "wrap", { .start = UINT64_MAX, .length = 2, .page_shift = 12 } },
		{ "4 GiB", { .length = 4 * GIB, .page_count = 4, .page_shift = 30 } },
		{ "touches 2", { .start = 1, .length = SMALL, .page_count = 1, .page_shift = 12 } },
		{ "hold 5", { .page_count = 5, .page_shift = 12 } },
		{ "hold", { .page_count = LEVEL_2_PAGES + 1, .page_shift = 12, .level = 2 } },
		{ "misaligned", { .page_shift = 12, .level = 1, .root = 4 } },
		{ "misaligned", { .page_shift = 12, .level = 2, .root = 8 } },
	};

	for (size_t i = 0; i < RTE_DIM(cases); i++) {
		assert_int_equal(plv_mtt_check(&cases[i].shape), -EINVAL);
		assert_non_null(strstr(plv_last_error(), cases[i].text));
	}
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(
			test_scattered_pages_match_a_plain_array_on_each_side_of_every_level),
		cmocka_unit_test(test_random_page_sizes_match_a_plain_array),
		cmocka_unit_test(test_smallest_page_that_gives_the_fewest_is_picked),
		cmocka_unit_test(test_jump_inside_a_large_page_forces_small_pages),
		cmocka_unit_test(test_four_gib_never_gets_a_level_with_a_32_bit_length),
		cmocka_unit_test(test_what_no_table_can_describe_is_refused),
		cmocka_unit_test(
			test_ten_gib_table_costs_8_1_bytes_a_page_and_needs_no_contiguous_memory),
		cmocka_unit_test(test_refill_replaces_the_pages_unless_they_do_not_fit),
		cmocka_unit_test(test_flat_table_across_table_pages_is_read),
		cmocka_unit_test(test_damaged_tables_are_reported),
		cmocka_unit_test(test_inconsistent_shapes_are_reported),
	};

	return run_on_both_kinds_of_memory(tests);
}
