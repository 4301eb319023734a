/* SPDX-License-Identifier: BSD-3-Clause */
/* Keys, PSNs and session values: what has been seen does not tell what comes next. */
#include "pair.h"
#include "pattern.h"
#include "soft/roce/tid/tid.h"

#define ok(call) assert_int_equal(call, 0)
/* Among this many random keys, 18 pairs would be equal. */
#define MANY 400000

static uint32_t values[MANY];

static int
compare(const void *left, const void *right)
{
	uint32_t x = *(const uint32_t *)left, y = *(const uint32_t *)right;

	return (x > y) - (x < y);
}

static void
assert_all_differ(void)
{
	qsort(values, MANY, sizeof(*values), compare);
	for (size_t i = 1; i < MANY; i++)
		assert_true(values[i] != values[i - 1]);
}

static void
map(struct plv_mr *mr)
{
	ok(plv_mr_map(mr, &(struct plv_mr_layout){ .size = sizeof(struct plv_mr_layout),
						   .addr = a->memory,
						   .length = 8 }));
}

static void
reset(struct plv_qp *qp)
{
	struct plv_qp_attr attr = { .size = sizeof(attr), .state = PLV_QPS_RESET };

	ok(plv_qp_modify(qp, &attr, PLV_QP_STATE));
}

/* The key schedule and the test vector are those of the cipher's authors. */
TEST(shuffle_is_speck)
{
	struct soft_speck speck = { .counter = 0x6574694c, .round_keys = { 0x0100 } };
	uint16_t l[SOFT_SPECK_ROUNDS + 2] = { 0x0908, 0x1110, 0x1918 }, *k = speck.round_keys;

	for (int i = 0; i < SOFT_SPECK_ROUNDS - 1; i++) {
		l[i + 3] = (uint16_t)(k[i] + (l[i] >> 7 | l[i] << 9)) ^ i;
		k[i + 1] = (uint16_t)(k[i] << 2 | k[i] >> 14) ^ l[i + 3];
	}
	assert_int_equal(soft_speck_next(&speck), 0xa86842f2);
}

TEST(keys_of_regions_have_no_pattern_and_do_not_come_again)
{
	struct plv_mr *mr;
	void *page;

	a = node_new("192.0.2.1", 9000, "");
	page = a->memory;
	for (size_t i = 0; i < MANY; i++) {
		ok(plv_mr_reg_layout(a->pd,
				     &(struct plv_mr_layout){ .size = sizeof(struct plv_mr_layout),
							      .pages = &page,
							      .page_count = 1,
							      .length = 8 },
				     0, &mr));
		values[i] = plv_mr_rkey(mr);
		ok(plv_mr_dereg(mr));
	}
	assert_no_pattern(values, 32);
	assert_all_differ();
}

TEST(keys_of_one_fast_region_have_no_pattern_and_do_not_come_again)
{
	struct plv_mr *mr;

	a = node_new("192.0.2.1", 9000, "");
	ok(plv_mr_alloc(a->pd, 1, &mr));
	/* There are more keys here than slots, so each must give its slot back. */
	for (size_t i = 0; i < MANY; i++) {
		map(mr);
		values[i] = plv_mr_rkey(mr);
	}
	ok(plv_mr_dereg(mr));
	assert_no_pattern(values, 32);
	assert_all_differ();
}

TEST(devices_have_different_keys)
{
	struct plv_mr *of_a, *of_b;

	make_nodes("", "", PLV_QPT_RC);
	ok(plv_mr_alloc(a->pd, 1, &of_a) ?: plv_mr_alloc(b->pd, 1, &of_b));
	assert_true(plv_mr_rkey(a->mr) != plv_mr_rkey(b->mr) ||
		    plv_mr_rkey(of_a) != plv_mr_rkey(of_b));
	ok(plv_mr_dereg(of_a) ?: plv_mr_dereg(of_b));
}

TEST(first_psns_of_one_qp_have_no_pattern)
{
	struct plv_endpoint_info info = { .size = sizeof(info) };
	struct plv_endpoint record;

	make_nodes("", "", PLV_QPT_RC);
	for (size_t i = 0; i < PATTERN_SAMPLES; i++) {
		ok(plv_qp_export(a->qp, &record) ?: plv_endpoint_parse(&record, &info));
		values[i] = info.psn;
		reset(a->qp);
	}
	assert_no_pattern(values, 24);
}

TEST(tid_job_keys_and_generations_have_no_pattern)
{
	net.qp_flags = PLV_QP_F_TID_RDMA;
	make_nodes("", "", PLV_QPT_RC);
	for (size_t i = 0; i < PATTERN_SAMPLES; i++) {
		net_connect_as(a, b, usual);
		values[i] = tid_of((struct roce_qp *)a->qp)->job_key;
		reset(a->qp);
	}
	assert_no_pattern(values, 32);
	for (size_t i = 0; i < PATTERN_SAMPLES;) {
		struct tid_pool *pool = calloc(1, sizeof(*pool));

		assert_non_null(pool);
		ok(tid_extension.poller_init(&pool->base, (struct roce_poller *)a->poller));
		for (size_t flow = 0; flow < TID_FLOWS; flow++)
			values[i++] = pool->flows[flow].generation;
		free(pool);
	}
	assert_no_pattern(values, 32);
}

TEST(dc_incarnations_have_no_pattern)
{
	a = node_new("192.0.2.1", 9000, "");
	for (size_t i = 0; i < PATTERN_SAMPLES; i++) {
		struct dc_poller dc = { 0 };

		ok(dc_extension.poller_init(&dc.base, (struct roce_poller *)a->poller));
		values[i] = dc.incarnation;
	}
	assert_no_pattern(values, 32);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(shuffle_is_speck),
		NET_TEST(keys_of_regions_have_no_pattern_and_do_not_come_again),
		NET_TEST(keys_of_one_fast_region_have_no_pattern_and_do_not_come_again),
		NET_TEST(devices_have_different_keys),
		NET_TEST(first_psns_of_one_qp_have_no_pattern),
		NET_TEST(tid_job_keys_and_generations_have_no_pattern),
		NET_TEST(dc_incarnations_have_no_pattern),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
