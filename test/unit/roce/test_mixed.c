/* SPDX-License-Identifier: BSD-3-Clause */
/* Random requests over a faulty network must do exactly what they do one after another. */
#include <stdio.h>

#include "pair.h"

#define REQUESTS 120
#define SLOT 8192u    /* of local memory for each request */
#define SHARED 32768u /* of remote memory, which they all contend for */

static uint8_t local[NET_MEMORY], remote[NET_MEMORY];
static uint32_t receives, receives_posted;
static unsigned int seed;

static uint32_t
below(uint32_t limit)
{
	return rand_r(&seed) % limit;
}

static uint32_t
place_of_receive(uint32_t number)
{
	return number * 104729 % SHARED;
}

/* Post request `i`, and apply it to the model. */
static void
post_random(uint32_t i)
{
	static const uint8_t opcodes[] = { PLV_WR_WRITE, PLV_WR_WRITE,	   PLV_WR_READ,
					   PLV_WR_READ,	 PLV_WR_FETCH_ADD, PLV_WR_SEND };
	struct plv_send_wr wr = { .wr_id = i,
				  .opcode = opcodes[below(RTE_DIM(opcodes))],
				  .flags = i % 4 == 3 ? PLV_SEND_SIGNALED : 0,
				  .remote_addr = below(SHARED) & ~7u,
				  .compare_add = i };
	uint32_t length = wr.opcode == PLV_WR_FETCH_ADD ? 8 : below(below(2) ? SLOT : 64);
	uint8_t *near = local + (size_t)i * SLOT, *far = remote + wr.remote_addr;

	if (wr.opcode == PLV_WR_SEND)
		far = remote + place_of_receive(receives++);
	if (plv_op_in(wr.opcode, PLV_OPS_FETCH))
		memcpy(near, far, length);
	else
		memcpy(far, near, length);
	if (wr.opcode == PLV_WR_FETCH_ADD)
		soft_atomic_apply(far, wr.opcode, i, 0);
	net_post_wr(a, b, wr, i * SLOT, length);
}

static void
run_once(const char *faults, unsigned int number, bool keeps)
{
	struct plv_qp_attr attr = usual;
	uint64_t deadline = net.now + PLV_SECOND;
	struct plv_wc wc;
	char options[96];

	seed = number;
	snprintf(options, sizeof(options), "%s,seed=%u", faults, number);
	make_nodes(options, options, PLV_QPT_RC);
	if (!keeps)
		node_keep_nothing(b);
	attr.path_mtu = 256u << below(3);
	attr.max_rd_atomic = 1u << below(6);
	attr.sq_psn = attr.rq_psn = PLV_PSN_MASK - below(1000);
	a->link.buffer_bytes = 4096u << below(6);
	b->link.delays_acks = below(2);
	connect_as(attr);
	memcpy(local, a->memory, NET_MEMORY);
	memset(remote, 0, NET_MEMORY);
	receives = receives_posted = 0;

	for (uint32_t posted = 0, done = 0; done < REQUESTS; net_step()) {
		assert_true(net.now < deadline);
		for (uint32_t burst = below(4); burst && posted < REQUESTS; burst--)
			post_random(posted++);
		if (receives_posted < receives && !below(100))
			net_post_receive(b, place_of_receive(receives_posted++), SLOT);
		a->refusal = below(20) ? ROCE_TX_OK : ROCE_TX_FULL;
		b->refusal = below(10) ? ROCE_TX_OK : ROCE_TX_FULL;
		for (; plv_cq_poll(a->cq, &wc, 1) == 1; done += 4) {
			assert_int_equal(wc.status, PLV_WC_SUCCESS);
			assert_int_equal(wc.wr_id, done + 3);
		}
	}
	if (memcmp(local, a->memory, NET_MEMORY) != 0 || memcmp(remote, b->memory, NET_MEMORY) != 0)
		fail_msg("memory differs from the model's with %s", options);
	for (; receives; receives--)
		assert_int_equal(plv_cq_poll(b->recv_cq, &wc, 1), 1);
}

static void
run_many(const char *faults, bool keeps)
{
	const char *wanted = getenv("PLV_TEST_SEEDS");

	for (unsigned int number = wanted ? strtoul(wanted, NULL, 10) : 15; number; number--) {
		net_teardown(NULL);
		net_setup(NULL);
		run_once(faults, number, keeps);
	}
}

TEST(mixed_requests_survive_loss)
{
	run_many("loss=5", true);
}

TEST(mixed_requests_survive_every_fault_at_once)
{
	run_many("loss=10,duplicate=10,reorder=10,corrupt=3", true);
}

TEST(mixed_requests_survive_every_fault_with_a_go_back_n_peer)
{
	run_many("loss=5,duplicate=5,reorder=5,corrupt=1", false);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		NET_TEST(mixed_requests_survive_loss),
		NET_TEST(mixed_requests_survive_every_fault_at_once),
		NET_TEST(mixed_requests_survive_every_fault_with_a_go_back_n_peer),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
