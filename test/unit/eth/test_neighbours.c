/* SPDX-License-Identifier: BSD-3-Clause */
/* The neighbour table, on a clock of the test's own. */
#include "node.h"
#include "soft/roce/eth/common/neighbour.h"
#include "verbs/gid.h"

#define START (1000 * PLV_SECOND)

static struct eth_neighbours table;
static struct rte_ether_addr found;
static bool asked;

static struct plv_gid
host(uint32_t number)
{
	rte_be32_t address = rte_cpu_to_be_32(0x0a000000 + number);

	return plv_gid_of_ipv4(&address);
}

static enum roce_tx
find(uint32_t number, uint64_t at)
{
	struct plv_gid address = host(number);

	return eth_neighbour_find(&table, &address, START + at, &found, &asked);
}

static void
learn(uint32_t number, uint8_t mac, bool add, uint64_t at)
{
	struct plv_gid address = host(number);

	eth_neighbour_learn(&table, &address, &(struct rte_ether_addr){ { 2, [5] = mac } }, add,
			    START + at);
}

static int
clear(void **state __rte_unused)
{
	memset(&table, 0, sizeof(table));
	return 0;
}

static void
test_silent_host_is_asked_ever_less_and_then_unreachable(void **state __rte_unused)
{
	unsigned int requests = 0;

	for (uint64_t at = 0; at < 2 * PLV_SECOND; at += PLV_MS) {
		assert_int_equal(find(1, at), at < ETH_NEIGHBOUR_WAIT_NS ? ROCE_TX_RESOLVING
									 : ROCE_TX_UNREACHABLE);
		requests += asked;
	}
	assert_in_range(requests, 8, 16);
	/* Much later it gets a new chance. */
	assert_int_equal(find(1, 60 * PLV_SECOND), ROCE_TX_RESOLVING);
	assert_true(asked);
}

static void
test_answer_ends_the_wait_and_a_new_mac_outdates_paths(void **state __rte_unused)
{
	find(1, 0);
	learn(1, 7, false, 1);
	assert_int_equal(find(1, 2), ROCE_TX_OK);
	assert_true(found.addr_bytes[5] == 7 && !asked);

	uint32_t version = table.version;

	learn(1, 7, false, 3);
	assert_int_equal(table.version, version);
	learn(1, 8, false, 4);
	assert_true(table.version != version);
	assert_true(find(1, 5) == ROCE_TX_OK && found.addr_bytes[5] == 8);
}

static void
test_overheard_host_is_not_added(void **state __rte_unused)
{
	learn(1, 7, false, 0);
	assert_int_equal(find(1, 1), ROCE_TX_RESOLVING);
}

static void
test_old_answer_serves_while_it_is_checked_and_then_expires(void **state __rte_unused)
{
	learn(1, 7, true, 0);
	for (uint64_t at = 0; at < ETH_NEIGHBOUR_PROBE_NS; at += PLV_SECOND)
		assert_true(find(1, ETH_NEIGHBOUR_REACHABLE_NS + at) == ROCE_TX_OK && asked);
	assert_int_equal(find(1, ETH_NEIGHBOUR_REACHABLE_NS + ETH_NEIGHBOUR_PROBE_NS),
			 ROCE_TX_UNREACHABLE);
}

static void
test_renewal_keeps_answers_unless_told_to_forget(void **state __rte_unused)
{
	learn(1, 7, true, 0);
	eth_neighbours_renew(&table, false);
	assert_int_equal(find(1, 1), ROCE_TX_OK);
	eth_neighbours_renew(&table, true);
	assert_int_equal(find(1, 2), ROCE_TX_RESOLVING);
}

static void
test_overfull_table_keeps_the_latest_hosts(void **state __rte_unused)
{
	const uint32_t hosts = 100000, kept = 2048;

	for (uint32_t i = 1; i <= hosts; i++)
		learn(i, (uint8_t)i, true, i);
	for (uint32_t i = hosts; i > hosts - kept; i--)
		assert_true(find(i, hosts) == ROCE_TX_OK && found.addr_bytes[5] == (uint8_t)i);
	assert_int_equal(find(1, hosts), ROCE_TX_RESOLVING);
}

static void
test_floods_displace_neither_a_host_in_use_nor_an_awaited_one(void **state __rte_unused)
{
	learn(1, 7, true, 0);
	assert_int_equal(find(1, 1), ROCE_TX_OK);
	find(2, 1);
	for (uint32_t i = 3; i < 100000; i++)
		learn(i, 9, true, i);
	learn(2, 8, false, PLV_MS);
	assert_true(find(2, PLV_MS) == ROCE_TX_OK && found.addr_bytes[5] == 8);
	/* Answers to forged addresses. */
	for (uint32_t i = 100000; i < 200000; i++)
		find(i, PLV_MS + i);
	assert_true(find(1, 2 * PLV_MS) == ROCE_TX_OK && found.addr_bytes[5] == 7);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup(test_silent_host_is_asked_ever_less_and_then_unreachable,
				       clear),
		cmocka_unit_test_setup(test_answer_ends_the_wait_and_a_new_mac_outdates_paths,
				       clear),
		cmocka_unit_test_setup(test_overheard_host_is_not_added, clear),
		cmocka_unit_test_setup(test_old_answer_serves_while_it_is_checked_and_then_expires,
				       clear),
		cmocka_unit_test_setup(test_renewal_keeps_answers_unless_told_to_forget, clear),
		cmocka_unit_test_setup(test_overfull_table_keeps_the_latest_hosts, clear),
		cmocka_unit_test_setup(
			test_floods_displace_neither_a_host_in_use_nor_an_awaited_one, clear),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
