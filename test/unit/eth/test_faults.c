/* SPDX-License-Identifier: BSD-3-Clause */
/* The fault link on a link that delivers numbered packets; both wrappers on real devices. */
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#include "node.h"
#include "soft/roce/taps/taps.h"

#define PACKETS 20000u
#define LENGTH 32

struct outcome {
	unsigned int count, damaged, late, repeated;
	uint64_t digest;
	uint64_t counters[SOFT_MAX_COUNTERS];
};

static uint32_t delivered;
static uint64_t clock_ns;

static unsigned int
deliver(struct roce_queue *queue __rte_unused, struct roce_packet *packets)
{
	static uint8_t memory[ROCE_BURST][ROCE_IPV4_HEADERS + LENGTH];
	unsigned int count = 0;

	for (; count < ROCE_BURST && delivered < PACKETS; count++, delivered++) {
		memset(memory[count], 0, sizeof(memory[count]));
		memory[count][0] = 0x45;
		packets[count] = (struct roce_packet){ .ip = memory[count],
						       .data = memory[count] + ROCE_IPV4_HEADERS,
						       .length = LENGTH };
		memcpy(packets[count].data + 12, &delivered, sizeof(delivered));
		roce_icrc_seal(&packets[count]);
	}
	return count;
}

static int
open_queue(struct roce_link *link, struct soft_poller *poller, struct roce_queue **queue)
{
	static struct roce_queue only;

	only = (struct roce_queue){ link->ops, link, poller };
	*queue = &only;
	return 0;
}

static void
close_queue(struct roce_queue *queue __rte_unused)
{
}

static void
close_link(struct roce_link *link __rte_unused)
{
}

static uint64_t
read_clock(struct soft_device *dev __rte_unused)
{
	return clock_ns += PLV_MS;
}

static void
tally(struct outcome *outcome, struct roce_packet *packet, uint32_t *last)
{
	uint32_t number;

	outcome->count++;
	if (!roce_icrc_check(packet)) {
		outcome->damaged++;
		return;
	}
	memcpy(&number, packet->data + 12, sizeof(number));
	outcome->late += outcome->count > 1 && number < *last;
	outcome->repeated += outcome->count > 1 && number == *last;
	outcome->digest = outcome->digest * 31 + number;
	*last = number;
}

static struct outcome
run(const char *name)
{
	static const struct roce_link_ops ops = { .close = close_link,
						  .queue_open = open_queue,
						  .queue_close = close_queue,
						  .receive = deliver };
	struct roce_link bottom = { .ops = &ops }, *link = &bottom;
	struct soft_device dev = { .clock = read_clock };
	struct soft_poller poller = { .dev = &dev };
	struct roce_packet packets[ROCE_BURST];
	struct outcome outcome = { 0 };
	struct roce_queue *queue;
	struct plv_devargs args;
	uint32_t last = 0;

	assert_ok(plv_devargs_parse(name, &args));
	assert_ok(roce_fault_wrap(&args, &link));
	plv_devargs_free(&args);
	assert_ok(link->ops->queue_open(link, &poller, &queue));
	delivered = 0;
	for (unsigned int round = 0; round < PACKETS; round++) {
		unsigned int count = queue->ops->receive(queue, packets);

		assert_true(count <= ROCE_BURST);
		for (unsigned int i = 0; i < count; i++)
			tally(&outcome, &packets[i], &last);
	}
	queue->ops->queue_close(queue);
	link->ops->close(link);
	for (size_t i = 0; i < SOFT_MAX_COUNTERS; i++)
		outcome.counters[i] = poller.counters[i];
	return outcome;
}

static void
test_loss_drops_its_share_however_it_is_typed(void **state __rte_unused)
{
	struct outcome five = run("x,loss=5");

	assert_in_range(PACKETS - five.count, 880, 1120);
	assert_int_equal(five.counters[ROCE_FAULT_DROPS], PACKETS - five.count);
	assert_int_equal(run("x, LOSS = 5 %").digest, five.digest);
	assert_in_range(PACKETS - run("x,loss=0.5").count, 60, 140);
	assert_int_equal(run("x,loss=0").count, PACKETS);
	assert_int_equal(run("x,loss=100%").count, 0);
}

static void
test_seed_decides_the_faults(void **state __rte_unused)
{
	uint64_t digest = run("x,loss=5,reorder=5,duplicate=5,seed=7").digest;

	assert_int_equal(run("x,loss=5,reorder=5,duplicate=5,seed=7").digest, digest);
	assert_true(run("x,loss=5,reorder=5,duplicate=5,seed=8").digest != digest);
}

static void
test_duplicates_follow_their_originals_even_in_full_bursts(void **state __rte_unused)
{
	struct outcome all = run("x,duplicate=100");

	assert_int_equal(all.count, 2 * PACKETS);
	assert_int_equal(all.repeated, PACKETS);
	assert_int_equal(all.counters[ROCE_FAULT_DUPLICATES], PACKETS);
}

static void
test_reordering_loses_nothing(void **state __rte_unused)
{
	struct outcome some = run("x,reorder=10");

	assert_int_equal(some.count, PACKETS);
	assert_in_range(some.late, 1600, 2000);
	assert_in_range(some.counters[ROCE_FAULT_REORDERS], some.late, some.late + 1);
}

static void
test_every_corruption_fails_the_icrc(void **state __rte_unused)
{
	struct outcome half = run("x,corrupt=50");

	assert_in_range(half.damaged, 9600, 10400);
	assert_int_equal(half.counters[ROCE_FAULT_CORRUPTIONS], half.damaged);
}

static void
test_bad_options_are_named(void **state __rte_unused)
{
	static const char *const names[] = { "udp,loss=101", "udp,loss=-1", "udp,corrupt=nan",
					     "udp,reorder=5x", "udp,duplicate=%" };
	struct plv_device *dev;

	for (size_t i = 0; i < RTE_DIM(names); i++)
		assert_refused(plv_device_open(names[i], &dev), EINVAL, "is not a percentage");
	assert_refused(plv_device_open("udp,seed=x", &dev), EINVAL, "seed");
	assert_refused(plv_device_open("udp,capture=/none/x", &dev), ENOENT, "/none/x");
	assert_refused(plv_device_open("udp,capture=/dev/null", &dev), EINVAL, "regular file");
}

static void
write_both_ways(struct plv_device *first, struct plv_device *second)
{
	struct node a, b;

	node_open(&a, first, PLV_POLLER_CALLER);
	node_open(&b, second, PLV_POLLER_CALLER);
	node_connect(&a, &b);
	for (int i = 0; i < 4; i++) {
		node_check_write(&a, &b);
		node_check_write(&b, &a);
	}
	node_close(&a);
	node_close(&b);
}

static void
test_data_survives_all_faults_together(void **state __rte_unused)
{
	const char *name = "udp,loss=3,duplicate=5,reorder=5,corrupt=5";
	struct plv_device *first, *second;

	assert_ok(plv_device_open(name, &first));
	assert_ok(plv_device_open(name, &second));
	write_both_ways(first, second);
	assert_true(device_counter(second, "icrc_errors") > 0);
	assert_ok(plv_device_close(first));
	assert_ok(plv_device_close(second));
}

static void
test_capture_has_one_writer_and_a_full_disk_stops_only_the_capture(void **state __rte_unused)
{
	char name[] = "udp,capture=/tmp/plv-capture-XXXXXX", *path = strchr(name, '/');
	struct plv_device *first, *second;
	struct rlimit before, small;

	close(mkstemp(path));
	assert_ok(plv_device_open(name, &first));
	assert_refused(plv_device_open(name, &second), EBUSY, "%p");
	unlink(path);
	assert_ok(plv_device_open("udp", &second));
	getrlimit(RLIMIT_FSIZE, &before);
	small = (struct rlimit){ NODE_BUFFER, before.rlim_max };
	signal(SIGXFSZ, SIG_IGN);
	setrlimit(RLIMIT_FSIZE, &small);
	write_both_ways(first, second);
	setrlimit(RLIMIT_FSIZE, &before);
	assert_true(device_counter(first, "capture_drops") > 0);
	assert_ok(plv_device_close(first));
	assert_ok(plv_device_close(second));
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_loss_drops_its_share_however_it_is_typed),
		cmocka_unit_test(test_seed_decides_the_faults),
		cmocka_unit_test(test_duplicates_follow_their_originals_even_in_full_bursts),
		cmocka_unit_test(test_reordering_loses_nothing),
		cmocka_unit_test(test_every_corruption_fails_the_icrc),
		cmocka_unit_test(test_bad_options_are_named),
		cmocka_unit_test(test_data_survives_all_faults_together),
		cmocka_unit_test(
			test_capture_has_one_writer_and_a_full_disk_stops_only_the_capture),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
