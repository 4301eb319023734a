/* SPDX-License-Identifier: BSD-3-Clause */
/* Two nodes with a connection, and ways to watch and lose their packets. */
#ifndef PLV_TEST_ROCE_PAIR_H
#define PLV_TEST_ROCE_PAIR_H

#include "net.h"

#define MTU 1024u
#define NET_TEST(name) cmocka_unit_test_setup_teardown(name, net_setup, net_teardown)
#define STANDARD_TEST(name) cmocka_unit_test_setup_teardown(name, net_setup_standard, net_teardown)
#define TEST(name) static void name(void **state __rte_unused)

static struct node *a, *b;

/* Both ends start at PSN 0, with the timers of plv_qp_connect(). */
static const struct plv_qp_attr usual = {
	.timeout = 14, .retry_count = 7, .rnr_retry = 7, .min_rnr_timer = 4
};

static inline void
make_nodes(const char *options_a, const char *options_b, enum plv_qp_type type)
{
	a = node_new("192.0.2.1", 9000, options_a);
	b = node_new("192.0.2.2", 9000, options_b);
	node_add_qp(a, type);
	node_add_qp(b, type);
	for (uint32_t i = 0; i < NET_MEMORY; i++)
		a->memory[i] = i % 251 + 1;
}

static inline void
connect_as(struct plv_qp_attr attr)
{
	net_connect_as(a, b, attr);
	net_connect_as(b, a, attr);
}

static inline void
make_pair(void)
{
	make_nodes("", "", PLV_QPT_RC);
	connect_as(usual);
}

/* Give `a` a DCI and `b` a DCT. Returns the DCT's SRQ. */
static inline struct plv_srq *
start_dc(uint64_t key)
{
	struct plv_qp_init dci = { .size = sizeof(dci), .type = PLV_QPT_DCI, .send_cq = a->cq };
	struct plv_qp_init dct = {
		.size = sizeof(dct), .type = PLV_QPT_DCT, .recv_cq = b->recv_cq, .dc_key = key
	};

	assert_int_equal(plv_srq_create(b->pd, b->poller, NULL, &dct.srq), 0);
	assert_int_equal(plv_qp_create(a->pd, &dci, &a->qp) ?: plv_qp_create(b->pd, &dct, &b->qp),
			 0);
	a->qps[0] = a->qp;
	assert_int_equal(
		plv_qp_connect_with(a->qp, NULL, PLV_SIZED(plv_connect_attr, .timeout_ms = 500)),
		0);
	assert_int_equal(plv_qp_connect(b->qp, NULL), 0);
	assert_int_equal(plv_ah_create(a->pd, &(struct plv_av){ .dgid = b->link.gid }, &a->ah), 0);
	return dct.srq;
}

static inline void
expect(struct plv_cq *cq, enum plv_wc_status status)
{
	assert_int_equal(net_await(cq).status, status);
}

static inline void
expect_nothing(struct plv_cq *cq)
{
	struct plv_wc wc;

	net_run(200 * PLV_US);
	assert_int_equal(plv_cq_poll(cq, &wc, 1), 0);
}

/* Returns how long it took. */
static inline uint64_t
write_and_check(uint32_t length)
{
	uint64_t start = net.now;

	memset(b->memory, 0, length);
	net_post(a, b, PLV_WR_WRITE, 0, 0, length);
	expect(a->cq, PLV_WC_SUCCESS);
	assert_memory_equal(a->memory, b->memory, length);
	return net.now - start;
}

#endif
