/* SPDX-License-Identifier: BSD-3-Clause */
/* Data through every level of translation table. */
#include <sys/mman.h>

#include "model.h"

#define GIB ((uint64_t)1 << 30)
#define LEAF ((uint64_t)PLV_MTT_TABLE_ENTRIES)
#define PROBE ((uint32_t)200)
#define POOL_PAGES 1021 /* a prime, so that a wrong index seldom finds the right page */
#define IOVA UINT64_C(0x7000000123)

/* A region, and where the test expects its bytes. */
struct target {
	struct plv_mr_layout layout;
	struct plv_mr *mr;
};

static uint8_t *
byte_at(const struct target *target, uint64_t offset)
{
	const struct plv_mr_layout *layout = &target->layout;

	if (layout->addr)
		return (uint8_t *)layout->addr + offset;
	offset += layout->iova % RIG_PAGE;
	return (uint8_t *)layout->pages[offset / RIG_PAGE] + offset % RIG_PAGE;
}

/* WRITE at an offset, find each byte in its place, and READ them back. */
static void
probe(struct rig *rig, const struct target *target, uint64_t offset)
{
	static uint32_t seed = 1;
	struct plv_sge sge = rig_sge(rig, 0, PROBE);
	struct plv_send_wr wr = rig_write(rig, &sge, 0);

	for (uint32_t i = 0; i < PROBE; i++)
		rig->buffer[i] = (uint8_t)rand_r(&seed);
	wr.remote_addr = target->layout.iova + offset;
	wr.rkey = plv_mr_rkey(target->mr);
	assert_int_equal(rig_run(&rig->a, &wr).status, PLV_WC_SUCCESS);
	sge = rig_sge(rig, RIG_PAGE, PROBE);
	wr.opcode = PLV_WR_READ;
	assert_int_equal(rig_run(&rig->a, &wr).status, PLV_WC_SUCCESS);
	for (uint32_t i = 0; i < PROBE; i++)
		assert_int_equal(*byte_at(target, offset + i), rig->buffer[i]);
	assert_memory_equal(rig->buffer + RIG_PAGE, rig->buffer, PROBE);
}

/* Probe both ends, and across the edges of pages, of tables and of 32 bits. */
static struct plv_mr_info
exercise(struct rig *rig, struct target *target)
{
	static const uint64_t edges[] = {
		1, 3, 4, LEAF, 2 * LEAF, LEAF * LEAF, 4 * GIB / RIG_PAGE, 4 * GIB / RIG_PAGE + LEAF
	};
	const uint64_t length = target->layout.length;
	struct plv_mr_info info = { .size = sizeof(info) };

	target->layout.size = sizeof(target->layout);
	OK(plv_mr_reg_layout(rig->pd, &target->layout, RIG_RIGHTS, &target->mr));
	OK(plv_mr_query(target->mr, &info));
	probe(rig, target, 0);
	probe(rig, target, length - PROBE);
	for (size_t i = 0; i < RTE_DIM(edges); i++) {
		const uint64_t at =
			edges[i] * RIG_PAGE - target->layout.iova % RIG_PAGE - PROBE / 2;

		if (at + PROBE <= length)
			probe(rig, target, at);
	}
	OK(plv_mr_dereg(target->mr));
	return info;
}

static uint32_t
level_of_scattered(struct rig *rig, uint64_t page_count)
{
	uint8_t *pool = rig_sparse(POOL_PAGES * RIG_PAGE);
	void **pages = calloc(page_count, sizeof(*pages));
	struct target target = { .layout = { .iova = IOVA,
					     .pages = pages,
					     .page_count = page_count,
					     .length = page_count * RIG_PAGE - IOVA % RIG_PAGE -
						       7 } };

	assert_non_null(pages);
	for (uint64_t i = 0; i < page_count; i++)
		pages[i] = pool + i * 389 % POOL_PAGES * RIG_PAGE;

	const struct plv_mr_info info = exercise(rig, &target);

	free((void *)pages);
	munmap(pool, POOL_PAGES * RIG_PAGE);
	return info.table_level;
}

static struct plv_mr_info
exercise_contiguous(struct rig *rig, uint64_t alignment, uint64_t skip, uint64_t length)
{
	const size_t size = alignment + skip + length;
	uint8_t *memory = rig_sparse(size);
	uint8_t *start = RTE_PTR_ALIGN_CEIL(memory, alignment) + skip;
	struct target target = {
		.layout = { .iova = (uintptr_t)start, .addr = start, .length = length }
	};
	const struct plv_mr_info info = exercise(rig, &target);

	munmap(memory, size);
	return info;
}

static void
test_scattered_pages_carry_data_at_both_sides_of_each_level_edge(void **state)
{
	static const uint64_t cases[][2] = { { 1, 0 },
					     { 4, 0 },
					     { 5, 1 },
					     { LEAF, 1 },
					     { LEAF + 1, 2 },
					     { LEAF * LEAF, 2 },
					     { LEAF * LEAF + 1, 3 } };

	rig_pair(*state, 4);
	for (size_t i = 0; i < RTE_DIM(cases); i++)
		assert_int_equal(level_of_scattered(*state, cases[i][0]), cases[i][1]);
}

static void
test_old_firmware_gets_flat_tables_of_any_length(void **state)
{
	rig_pair(*state, 4);
	assert_int_equal(level_of_scattered(*state, 3 * LEAF + 1), 1);
}

static void
test_old_firmware_refuses_4_gib_and_takes_its_stated_maximum(void **state)
{
	struct rig *rig = *state;
	struct plv_device_info info = { .size = sizeof(info) };
	uint8_t *memory = rig_sparse(4 * GIB);
	struct plv_mr *mr;

	rig_pair(rig, 4);
	OK(plv_device_query(rig->dev, &info));
	assert_int_equal(plv_mr_reg(rig->pd, memory, 4 * GIB, 0, &mr), -EINVAL);
	assert_non_null(strstr(plv_last_error(), "max_mr_size"));
	munmap(memory, 4 * GIB);
	assert_int_equal(exercise_contiguous(rig, RIG_PAGE, 1, info.max_mr_size).table_level, 1);
}

static void
test_small_pages_beyond_4_gib_take_three_levels_of_8_bytes_a_page(void **state)
{
	rig_pair(*state, 4);

	const struct plv_mr_info info = exercise_contiguous(*state, RIG_PAGE, 77, 5 * GIB);

	assert_int_equal(info.table_level, 3);
	assert_int_equal(info.page_size, RIG_PAGE);
	assert_true(info.table_bytes * 10 <= 5 * GIB / RIG_PAGE * 81);
}

/* Five 1 GiB pages would be level 1, whose length has only 32 bits. */
static void
test_huge_pages_beyond_4_gib_still_reach_level_2(void **state)
{
	rig_pair(*state, 4);

	const struct plv_mr_info info = exercise_contiguous(*state, GIB, 0, 5 * GIB);

	assert_int_equal(info.table_level, 2);
	assert_true(info.page_size > RIG_PAGE);
}

static void
test_contiguous_memory_below_4_gib_needs_no_table(void **state)
{
	rig_pair(*state, 4);
	assert_int_equal(exercise_contiguous(*state, GIB, 5, 3 * GIB).table_bytes, 0);
}

static void
test_fast_registration_carries_data_inline_and_by_table(void **state)
{
	static const uint64_t page_counts[] = { 4, 5, LEAF, 1 };
	struct rig *rig = *state;
	uint8_t *memory = rig_sparse(2 * LEAF * RIG_PAGE);
	struct target target = { .layout = { .size = sizeof(target.layout),
					     .iova = IOVA,
					     .addr = memory + IOVA % RIG_PAGE } };

	rig_pair(rig, 4);
	assert_int_equal(plv_mr_alloc(rig->pd, LEAF + 1, &target.mr), -EINVAL);
	OK(plv_mr_alloc(rig->pd, LEAF, &target.mr));
	for (size_t i = 0; i < RTE_DIM(page_counts); i++) {
		struct plv_send_wr wr = { .opcode = PLV_WR_REG_MR,
					  .flags = PLV_SEND_SIGNALED,
					  .mr = target.mr,
					  .access = RIG_RIGHTS };

		target.layout.length = page_counts[i] * RIG_PAGE - IOVA % RIG_PAGE;
		OK(plv_mr_map(target.mr, &target.layout));
		assert_int_equal(rig_run(&rig->b, &wr).status, PLV_WC_SUCCESS);
		probe(rig, &target, 0);
		probe(rig, &target, target.layout.length - PROBE);
		wr.opcode = PLV_WR_LOCAL_INV;
		wr.invalidate_key = plv_mr_rkey(target.mr);
		assert_int_equal(rig_run(&rig->b, &wr).status, PLV_WC_SUCCESS);
	}
	OK(plv_mr_dereg(target.mr));
	munmap(memory, 2 * LEAF * RIG_PAGE);
}

/* READ the buffer's first bytes to an offset in it, under `key`. */
static enum plv_wc_status
read_into(struct rig *rig, uint32_t key, size_t offset)
{
	struct plv_sge sge = rig_sge(rig, offset, 8);
	struct plv_send_wr wr = rig_write(rig, &sge, 0);

	sge.lkey = key;
	wr.opcode = PLV_WR_READ;
	rig->buffer[0]++;
	rig->buffer[offset] = 0;

	const enum plv_wc_status status = rig_run(&rig->a, &wr).status;

	assert_int_equal(rig->buffer[offset], status ? 0 : rig->buffer[0]);
	return status;
}

static enum plv_wc_status
write_to_locally_writable_region(struct rig *rig)
{
	const struct plv_sge sge = rig_sge(rig, 0, 8);
	struct plv_send_wr wr = rig_write(rig, &sge, 8);
	struct plv_mr *mr;

	rig_pair(rig, 4);
	OK(plv_mr_reg(rig->pd, rig->buffer, RIG_PAGE, PLV_ACCESS_LOCAL_WRITE, &mr));
	assert_int_equal(read_into(rig, plv_mr_lkey(mr), 8), PLV_WC_SUCCESS);
	wr.rkey = plv_mr_rkey(mr);

	const struct plv_wc wc = rig_run(&rig->a, &wr);

	OK(plv_mr_dereg(mr));
	return wc.status;
}

static uint64_t
commands_of(const struct rig *rig)
{
	return plv_load(&erdma_device_of(rig->dev)->counts[ERDMA_COUNT_COMMANDS]);
}

static void
test_only_a_region_that_is_read_into_gets_an_alias_and_only_until_its_end(void **state)
{
	struct rig *rig = *state;
	const struct plv_sge sge = rig_sge(rig, 0, 8);
	struct plv_send_wr wr = rig_write(rig, &sge, 8);
	struct plv_mr *sink, *other;

	rig_pair(rig, 4);

	const uint64_t before = commands_of(rig);

	OK(plv_mr_reg(rig->pd, rig->buffer, RIG_PAGE, PLV_ACCESS_LOCAL_WRITE, &sink));
	OK(plv_mr_reg(rig->pd, rig->buffer, RIG_BUFFER, PLV_ACCESS_LOCAL_WRITE, &other));
	for (size_t offset = 8; offset < 64; offset += 8) {
		assert_int_equal(read_into(rig, plv_mr_lkey(sink), offset), PLV_WC_SUCCESS);
		assert_int_equal(read_into(rig, plv_mr_lkey(rig->mr), offset), PLV_WC_SUCCESS);
	}
	assert_int_equal(commands_of(rig), before + 3);
	wr.rkey = erdma_mr_of(sink)->alias;
	assert_int_equal(rig_run(&rig->b, &wr).status, PLV_WC_SUCCESS);
	OK(plv_mr_dereg(sink));
	assert_int_equal(rig_run(&rig->b, &wr).status, PLV_WC_REM_ACCESS_ERR);
	OK(plv_mr_dereg(other));
}

static void
test_a_read_that_needs_an_alias_is_refused_while_no_key_is_free(void **state)
{
	struct rig *rig = *state;
	const uint32_t count = rig->dev->info.max_mr - 1;
	struct plv_mr **mrs = calloc(count, sizeof(struct plv_mr *));
	struct plv_sge sge = rig_sge(rig, 8, 8);
	struct plv_send_wr wr = rig_write(rig, &sge, 0);

	rig_pair(rig, 4);
	assert_non_null(mrs);
	for (uint32_t i = 0; i < count; i++)
		OK(plv_mr_reg(rig->pd, rig->buffer, RIG_PAGE, PLV_ACCESS_LOCAL_WRITE, &mrs[i]));
	wr.opcode = PLV_WR_READ;
	sge.lkey = plv_mr_lkey(mrs[0]);
	assert_int_equal(plv_post_send(rig->a.qp, &wr, 1), -ENOSPC);
	for (uint32_t i = 1; i < count; i++)
		OK(plv_mr_dereg(mrs[i]));
	assert_int_equal(read_into(rig, sge.lkey, 8), PLV_WC_SUCCESS);
	OK(plv_mr_dereg(mrs[0]));
	free((void *)mrs);
}

static void
check_read_is_refused(struct rig *rig, struct plv_pd *pd, uint32_t access, uint32_t key_change)
{
	struct plv_mr *mr;

	rig_pair(rig, 4);
	OK(plv_mr_reg(pd, rig->buffer, RIG_PAGE, access, &mr));
	assert_int_equal(read_into(rig, plv_mr_lkey(mr) ^ key_change, 8), PLV_WC_LOC_ACCESS_ERR);
	assert_int_equal(erdma_mr_of(mr)->alias, 0);
	OK(plv_mr_dereg(mr));
	end_destroy(&rig->a);
	end_destroy(&rig->b);
}

static void
test_a_wrong_key_right_or_pd_gets_no_alias(void **state)
{
	struct rig *rig = *state;
	struct plv_pd *other;

	OK(plv_pd_create(rig->dev, &other));
	check_read_is_refused(rig, other, PLV_ACCESS_LOCAL_WRITE, 0);
	check_read_is_refused(rig, rig->pd, PLV_ACCESS_REMOTE_READ, 0);
	check_read_is_refused(rig, rig->pd, PLV_ACCESS_LOCAL_WRITE, 1);
	check_read_is_refused(rig, rig->pd, PLV_ACCESS_LOCAL_WRITE, 1u << 31);
	OK(plv_pd_destroy(other));
}

static void
test_without_an_alias_the_model_refuses_an_ordinary_read(void **state)
{
	struct rig *rig = *state;

	check_read_is_refused(rig, rig->pd, PLV_ACCESS_LOCAL_WRITE, 0);
}

static void
test_reads_follow_a_fast_region_until_it_is_invalidated(void **state)
{
	struct rig *rig = *state;
	struct plv_mr *mr;

	rig_pair(rig, 4);
	OK(plv_mr_alloc(rig->pd, 8, &mr));
	for (size_t pages = 1; pages <= 7; pages += 3) {
		uint8_t *start = rig->buffer + pages * RIG_PAGE;
		struct plv_send_wr wr = { .opcode = PLV_WR_REG_MR,
					  .flags = PLV_SEND_SIGNALED,
					  .mr = mr,
					  .access = PLV_ACCESS_LOCAL_WRITE };

		OK(plv_mr_map(mr, PLV_SIZED(plv_mr_layout, .addr = start, .iova = (uintptr_t)start,
					    .length = pages * RIG_PAGE)));
		assert_int_equal(rig_run(&rig->a, &wr).status, PLV_WC_SUCCESS);
		assert_int_equal(read_into(rig, plv_mr_lkey(mr), 2 * pages * RIG_PAGE - 8),
				 PLV_WC_SUCCESS);
		wr.opcode = PLV_WR_LOCAL_INV;
		wr.invalidate_key = plv_mr_lkey(mr);
		assert_int_equal(rig_run(&rig->a, &wr).status, PLV_WC_SUCCESS);
	}
	assert_int_equal(read_into(rig, plv_mr_lkey(mr), 7 * RIG_PAGE), PLV_WC_LOC_ACCESS_ERR);
	OK(plv_mr_dereg(mr));
}

static void
test_local_write_grants_peers_nothing(void **state)
{
	assert_int_equal(write_to_locally_writable_region(*state), PLV_WC_REM_ACCESS_ERR);
}

static void
test_writable_read_sinks_carry_the_remote_write_right(void **state)
{
	assert_int_equal(write_to_locally_writable_region(*state), PLV_WC_SUCCESS);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		ON("max_page_shift=12",
		   test_scattered_pages_carry_data_at_both_sides_of_each_level_edge),
		ON("mtt_va=off", test_old_firmware_gets_flat_tables_of_any_length),
		ON("mtt_va=off,max_page_shift=12",
		   test_old_firmware_refuses_4_gib_and_takes_its_stated_maximum),
		ON("personality=roce,max_page_shift=12",
		   test_small_pages_beyond_4_gib_take_three_levels_of_8_bytes_a_page),
		ON("mtt_va=on", test_huge_pages_beyond_4_gib_still_reach_level_2),
		ON("mtt_va=on", test_contiguous_memory_below_4_gib_needs_no_table),
		ON_BOTH(test_fast_registration_carries_data_inline_and_by_table),
		ON_BOTH(test_local_write_grants_peers_nothing),
		ON("personality=iwarp",
		   test_only_a_region_that_is_read_into_gets_an_alias_and_only_until_its_end),
		ON("qp_blocks=1", test_a_read_that_needs_an_alias_is_refused_while_no_key_is_free),
		ON_BOTH(test_a_wrong_key_right_or_pd_gets_no_alias),
		ON("read_sink=strict", test_without_an_alias_the_model_refuses_an_ordinary_read),
		ON_BOTH(test_reads_follow_a_fast_region_until_it_is_invalidated),
		ON("personality=roce,read_sink=writable", test_local_write_grants_peers_nothing),
		ON("read_sink=writable", test_writable_read_sinks_carry_the_remote_write_right),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
