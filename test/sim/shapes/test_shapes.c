/* SPDX-License-Identifier: BSD-3-Clause */
/* RC's congestion control on paths of many shapes. The clock is virtual, so no figure varies. */
#include "shapes.h"

#define TEST(name) static void name(void **state __rte_unused)
#define assert_at_least(value, least) assert_in_range(1000 * (value), 1000 * (least), UINT32_MAX)
#define assert_at_most(value, most) assert_in_range(1000 * (value), 0, 1000 * (most))

static const uint32_t opcodes[] = { PLV_WR_WRITE, PLV_WR_SEND, PLV_WR_READ };

/* With a buffer of one round trip. */
static struct shape
path_of(uint32_t rtt_ms)
{
	struct shape shape = wide_area;

	shape.rtt_us = 1000 * rtt_ms;
	shape.buffer_kib = wide_area.buffer_kib * rtt_ms / 10;
	shape.ms = 1500;
	return shape;
}

TEST(every_operation_fills_a_long_path_whatever_the_peer)
{
	for (unsigned int i = 0; i < 2 * RTE_DIM(opcodes); i++) {
		struct shape shape = path_of(i % 2 ? 50 : 10);

		shape.opcode = opcodes[i / 2];
		assert_at_least(shape_run(&shape).link_share, 0.9);
		shape.go_back_n = true;
		shape.reads = 16;
		shape.message = 256 * 1024;
		assert_at_least(shape_run(&shape).link_share, 0.85);
	}
}

TEST(random_loss_does_not_empty_a_long_path)
{
	struct shape shape = path_of(10);

	shape.loss_ppm = 10000;
	assert_at_least(shape_run(&shape).link_share, 0.9);
	shape.opcode = PLV_WR_READ;
	assert_at_least(shape_run(&shape).link_share, 0.8);
}

TEST(loss_before_the_first_round_trip_is_measured_does_no_lasting_harm)
{
	struct shape shape = path_of(50);

	shape.loss_ppm = 10000;
	shape.warm_up_ms = 3000;
	for (shape.seed = 0; shape.seed < 3; shape.seed++)
		assert_at_least(shape_run(&shape).link_share, 0.7);
}

TEST(jitter_as_long_as_the_round_trip_does_not_hide_that_loss_is_random)
{
	struct shape shape = wide_area;

	shape.rtt_us = shape.jitter_us = 1000;
	shape.loss_ppm = 10000;
	shape.ms = 1000;
	assert_at_least(shape_run(&shape).link_share, 0.85);
}

TEST(packets_that_overtake_each_other_are_not_taken_for_lost)
{
	struct shape shape = wide_area;

	shape.ms = 500;
	for (unsigned int i = 0; i < 12; i++) {
		shape.opcode = i & 1 ? PLV_WR_READ : PLV_WR_WRITE;
		shape.reorder_us = i & 2 ? 2000 : 200;
		shape.seed = i / 4;

		const struct outcome outcome = shape_run(&shape);

		assert_at_least(outcome.link_share, 0.8);
		assert_at_most(outcome.resent, 0.02);
	}
}

TEST(lossy_reads_from_a_distant_standard_peer_keep_up_with_tcp)
{
	struct shape shape = path_of(50);

	shape.opcode = PLV_WR_READ;
	shape.go_back_n = true;
	shape.loss_ppm = 10000;
	shape.ms = 4000;
	assert_at_least(shape_run(&shape).link_share, 0.012);
}

TEST(many_qps_that_start_reading_together_over_a_slow_link_do_not_time_out)
{
	struct shape shape = wide_area;

	shape.opcode = PLV_WR_READ;
	shape.senders = 64;
	shape.reads = 16;
	shape.timeout = 14; /* as perftest has it */
	shape.mbit = 50;
	shape.rtt_us = shape.jitter_us = 50;
	shape.buffer_kib = 128;
	shape.warm_up_ms = 0;
	shape.ms = 3000;
	assert_at_least(shape_run(&shape).link_share, 0.75);
}

TEST(random_loss_does_not_slow_a_short_path)
{
	struct shape shape = incast;

	shape.senders = 1;
	shape.rtt_us = 4;
	shape.buffer_kib = 2000;
	shape.access_mbit = 40000;
	shape.warm_up_ms = shape.ms = 20;
	shape.loss_ppm = 50000;
	assert_at_least(shape_run(&shape).link_share, 0.9);
}

TEST(more_gaps_than_a_sack_can_name_are_repaired_soon)
{
	struct shape shape = wide_area;

	shape.mbit *= 10;
	shape.buffer_kib *= 10;
	shape.message = 1 << 20;
	shape.warm_up_ms = 400;
	shape.ms = 200;
	assert_at_least(shape_run(&shape).link_share, 0.85);
}

TEST(link_is_shared_with_cubic_without_ecn)
{
	struct shape shape = wide_area;

	shape.cubic = true;
	shape.ms = 8000;
	for (unsigned int i = 0; i < RTE_DIM(opcodes); i += 2) {
		shape.opcode = opcodes[i];

		const struct outcome outcome = shape_run(&shape);

		assert_at_least(outcome.link_share, 0.3);
		assert_at_least(outcome.cubic_share, 0.3);
	}
}

TEST(deep_buffer_is_not_filled)
{
	struct shape shape = wide_area;

	shape.buffer_kib *= 20;

	const struct outcome outcome = shape_run(&shape);

	assert_at_least(outcome.link_share, 0.9);
	assert_at_most(outcome.queue_us, 8000);
}

TEST(ecn_keeps_the_queue_short_and_nothing_is_lost)
{
	struct shape shape = wide_area;

	shape.mark_kib = 100;

	const struct outcome outcome = shape_run(&shape);

	assert_at_least(outcome.link_share, 0.9);
	assert_at_most(outcome.queue_us, 4000);
	assert_true(outcome.overflows == 0);
}

TEST(more_senders_than_the_buffer_has_places_share_it_evenly)
{
	struct shape shape = incast;

	for (unsigned int i = 0; i < RTE_DIM(opcodes); i += 2) {
		shape.opcode = opcodes[i];

		const struct outcome outcome = shape_run(&shape);

		assert_at_least(outcome.link_share, 0.9);
		assert_at_least(outcome.fairness, 0.95);
	}
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_operation_fills_a_long_path_whatever_the_peer),
		cmocka_unit_test(random_loss_does_not_empty_a_long_path),
		cmocka_unit_test(loss_before_the_first_round_trip_is_measured_does_no_lasting_harm),
		cmocka_unit_test(
			jitter_as_long_as_the_round_trip_does_not_hide_that_loss_is_random),
		cmocka_unit_test(packets_that_overtake_each_other_are_not_taken_for_lost),
		cmocka_unit_test(lossy_reads_from_a_distant_standard_peer_keep_up_with_tcp),
		cmocka_unit_test(
			many_qps_that_start_reading_together_over_a_slow_link_do_not_time_out),
		cmocka_unit_test(random_loss_does_not_slow_a_short_path),
		cmocka_unit_test(more_gaps_than_a_sack_can_name_are_repaired_soon),
		cmocka_unit_test(link_is_shared_with_cubic_without_ecn),
		cmocka_unit_test(deep_buffer_is_not_filled),
		cmocka_unit_test(ecn_keeps_the_queue_short_and_nothing_is_lost),
		cmocka_unit_test(more_senders_than_the_buffer_has_places_share_it_evenly),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
