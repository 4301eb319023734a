/* SPDX-License-Identifier: BSD-3-Clause */
/* Keys and QP numbers are random. No check here fails by chance more often than once in 2^40. */
#include "model.h"

#define DRAWS 512
#define LARGEST_TABLE (1u << 20)

static int
compare(const void *a, const void *b)
{
	return (*(const uint32_t *)a > *(const uint32_t *)b) -
	       (*(const uint32_t *)a < *(const uint32_t *)b);
}

/* Each of the low `bits` is set about half of the time, and steps between values vary. */
static void
check_random(const uint32_t values[DRAWS], unsigned int bits)
{
	uint32_t steps[DRAWS - 1];
	unsigned int kinds = 1;

	for (unsigned int bit = 0; bit < bits; bit++) {
		unsigned int set = 0;

		for (int i = 0; i < DRAWS; i++)
			set += values[i] >> bit & 1;
		assert_in_range(set, DRAWS / 4, 3 * DRAWS / 4);
	}
	for (int i = 0; i < DRAWS - 1; i++)
		steps[i] = values[i + 1] - values[i];
	qsort(steps, RTE_DIM(steps), sizeof(steps[0]), compare);
	for (size_t i = 1; i < RTE_DIM(steps); i++)
		kinds += steps[i] != steps[i - 1];
	assert_true(kinds > DRAWS / 4);
}

/* Nothing comes again within `distance`, but for its low `shift` bits. */
static void
check_rested(const uint32_t values[DRAWS], int distance, unsigned int shift)
{
	for (int i = 0; i < DRAWS; i++)
		for (int j = RTE_MAX(i - distance, 0); j < i; j++)
			assert_int_not_equal(values[i] >> shift, values[j] >> shift);
}

static uint32_t
passing_key(struct rig *rig)
{
	struct plv_mr *mr;

	OK(plv_mr_reg(rig->pd, rig->buffer, 1, 0, &mr));

	const uint32_t key = plv_mr_rkey(mr);

	OK(plv_mr_dereg(mr));
	return key;
}

static uint32_t
passing_qpn(struct rig *rig)
{
	struct end end = end_create(rig, rig->poller, PLV_QPT_RC, 1);
	const uint32_t qpn = plv_qp_num(end.qp);

	end_destroy(&end);
	return qpn;
}

static void
test_keys_and_qp_numbers_use_every_bit_and_rest_when_dead(void **state)
{
	uint32_t keys[DRAWS], qpns[DRAWS];

	for (int i = 0; i < DRAWS; i++) {
		keys[i] = passing_key(*state);
		qpns[i] = passing_qpn(*state);
	}
	check_random(keys, 25);
	check_random(qpns, 16);
	check_rested(keys, DRAWS, 8);
	check_rested(qpns, DRAWS, 0);
}

static void
test_an_adapter_that_is_opened_again_gives_other_numbers(void **state __rte_unused)
{
	uint32_t keys[2][4], qpns[2][4];

	for (int life = 0; life < 2; life++) {
		struct rig rig;

		rig_open(&rig, "emu");
		for (int i = 0; i < 4; i++) {
			keys[life][i] = passing_key(&rig);
			qpns[life][i] = passing_qpn(&rig);
		}
		rig_close(&rig);
	}
	assert_true(memcmp(keys[0], keys[1], sizeof(keys[0])) != 0);
	assert_true(memcmp(qpns[0], qpns[1], sizeof(qpns[0])) != 0);
}

static void
test_each_mapping_draws_a_key_unlike_the_regions_recent_ones(void **state)
{
	struct rig *rig = *state;
	const struct plv_mr_layout layout = { .size = sizeof(layout),
					      .addr = rig->buffer,
					      .length = 1 };
	uint32_t keys[DRAWS];
	struct plv_mr *mr;

	OK(plv_mr_alloc(rig->pd, 1, &mr));
	for (int i = 0; i < DRAWS; i++) {
		keys[i] = plv_mr_rkey(mr);
		assert_int_equal(keys[i] >> 8, keys[0] >> 8);
		OK(plv_mr_map(mr, &layout));
	}
	check_random(keys, 8);
	check_rested(keys, ERDMA_RECENT_KEYS, 0);
	OK(plv_mr_dereg(mr));
}

static void
test_the_last_free_index_gets_no_recent_key_again(void **state)
{
	struct rig *rig = *state;
	const uint32_t others = rig->dev->info.max_mr - 2;
	struct plv_mr **mrs = calloc(others, sizeof(struct plv_mr *));
	uint32_t keys[DRAWS];

	assert_non_null(mrs);
	for (uint32_t i = 0; i < others; i++)
		OK(plv_mr_reg(rig->pd, rig->buffer, 1, 0, &mrs[i]));
	for (int i = 0; i < DRAWS; i++) {
		keys[i] = passing_key(rig);
		assert_int_equal(keys[i] >> 8, keys[0] >> 8);
	}
	check_rested(keys, ERDMA_RECENT_KEYS, 0);
	for (uint32_t i = 0; i < others; i++)
		OK(plv_mr_dereg(mrs[i]));
	free((void *)mrs);
}

static void
test_no_qp_number_makes_a_port_of_the_other_end(void **state)
{
	struct rig *rig = *state;
	struct erdma_table *table = &erdma_device_of(rig->dev)->qps;
	uint32_t number, count = 0;

	while (erdma_table_add(table, rig, &number) == 0) {
		assert_true(number >= 2 && (number < 500 || number >= 500 + ERDMA_IWARP_PORTS));
		count++;
	}
	assert_int_equal(count, rig->dev->info.max_qp);
	for (number = 0; number < table->limit; number++)
		if (erdma_table_get(table, number) == rig)
			erdma_table_set(table, number, NULL);
}

static void
test_a_freed_number_rests_for_an_eighth_of_the_table(void **state __rte_unused)
{
	enum {
		LIMIT = 1000
	};
	uint32_t freed_at[LIMIT] = { 0 }, number;
	struct erdma_table table;

	OK(erdma_table_init(&table, 1, LIMIT) ?: erdma_table_randomize(&table));
	for (uint32_t now = 1; now < 100 * LIMIT; now++) {
		OK(erdma_table_add(&table, &table, &number));
		assert_in_range(number, 1, LIMIT - 1);
		assert_true(!freed_at[number] || now - freed_at[number] > LIMIT / 8);
		erdma_table_set(&table, number, NULL);
		freed_at[number] = now;
	}
	for (number = 1; number < LIMIT; number++)
		assert_int_not_equal(freed_at[number], 0);
	erdma_table_fini(&table);
}

static void
test_the_largest_table_gives_each_number_once_and_then_the_freed(void **state __rte_unused)
{
	struct erdma_table table;
	uint32_t number;

	OK(erdma_table_init(&table, 2, LARGEST_TABLE) ?: erdma_table_randomize(&table));
	for (uint32_t i = 2; i < LARGEST_TABLE; i++) {
		OK(erdma_table_add(&table, NULL, &number));
		assert_true(number >= 2 && !erdma_table_get(&table, number));
		erdma_table_set(&table, number, &table);
	}
	/* The GSI QP comes and goes with a number that is never drawn. */
	erdma_table_set(&table, 1, &table);
	erdma_table_set(&table, 1, NULL);
	assert_int_equal(erdma_table_add(&table, &table, &number), -ENOSPC);
	for (uint32_t freed = 2; freed < LARGEST_TABLE; freed += 1021) {
		erdma_table_set(&table, freed, NULL);
		OK(erdma_table_add(&table, &table, &number));
		assert_int_equal(number, freed);
	}
	erdma_table_fini(&table);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		ON_BOTH(test_keys_and_qp_numbers_use_every_bit_and_rest_when_dead),
		cmocka_unit_test(test_an_adapter_that_is_opened_again_gives_other_numbers),
		ON("mtt_va=on", test_each_mapping_draws_a_key_unlike_the_regions_recent_ones),
		ON("qp_blocks=1", test_the_last_free_index_gets_no_recent_key_again),
		ON("personality=iwarp,port_base=500",
		   test_no_qp_number_makes_a_port_of_the_other_end),
		cmocka_unit_test(test_a_freed_number_rests_for_an_eighth_of_the_table),
		cmocka_unit_test(test_the_largest_table_gives_each_number_once_and_then_the_freed),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
