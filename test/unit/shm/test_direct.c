/* SPDX-License-Identifier: BSD-3-Clause */
/* Direct access: it needs nobody at the target, keeps order, and ends at deregistration. */
#include <sched.h>
#include <signal.h>
#include <unistd.h>

#include "ends.h"

static void
await_change(struct end *end, const uint8_t *byte, uint8_t old)
{
	uint64_t deadline = plv_now_ns() + DEADLINE_NS;

	for (unsigned int spins = 1; __atomic_load_n(byte, __ATOMIC_ACQUIRE) == old; spins++) {
		if (spins % 1024)
			continue;
		require(plv_now_ns() < deadline);
		plv_poller_progress(end->poller);
		sched_yield();
	}
}

static void
test_write_read_and_atomics_complete_while_the_target_is_stopped(void **state __rte_unused)
{
	struct end end;
	uint64_t word = 41;

	end_open(&end, "shm", NULL);
	start_child(&end, "shm", sleep_for_ever);
	stop_child(&end);
	memcpy(end.buffer, &word, sizeof(word));
	for (const int *op = (const int[]){ PLV_WR_WRITE, PLV_WR_FETCH_ADD, PLV_WR_READ, -1 };
	     *op >= 0; op++) {
		assert_int_equal(post(&end, *op, 8, 4096), 1);
		assert_int_equal(next_completion(&end).status, PLV_WC_SUCCESS);
	}
	memcpy(&word, end.buffer, sizeof(word));
	assert_int_equal(word, 42);
	assert_int_equal(counter(&end, "direct_requests"), 3);
	end_close(&end);
}

static void
send_then_write(struct end *end)
{
	end->buffer[0] = 7;
	require(post(end, PLV_WR_SEND, 1, 0) == 1);
	require(post(end, PLV_WR_WRITE, 1, 100) == 1);
	send_bytes(end, "", 1);
	require(!next_completion(end).status && !next_completion(end).status);
	sleep_for_ever(end);
}

static void
test_direct_write_waits_behind_a_send_that_has_no_receive(void **state __rte_unused)
{
	struct end end;
	char posted;

	end_open(&end, "shm", NULL);
	start_child(&end, "shm", send_then_write);
	receive_bytes(&end, &posted, 1);
	for (uint64_t deadline = plv_now_ns() + DEADLINE_NS; !counter(&end, "rnr_naks_sent");
	     sched_yield()) {
		assert_true(plv_now_ns() < deadline);
		plv_poller_progress(end.poller);
	}
	usleep(20000);
	assert_int_equal(counter(&end, "rnr_naks_sent"), 1);
	assert_int_equal(end.buffer[100], 0);
	post_receive(&end, 1);
	await_change(&end, &end.buffer[100], 0);
	assert_int_equal(end.buffer[0], 7);
	end_close(&end);
}

static void
send_large(struct end *end)
{
	memset(end->buffer, 9, BUFFER_SIZE);
	require(post(end, PLV_WR_SEND, BUFFER_SIZE, 0) == 1);
	require(!next_completion(end).status);
	sleep_for_ever(end);
}

static void
test_large_send_is_copied_once_by_the_receiver(void **state __rte_unused)
{
	struct end end;

	/* A thread could see the message before its receive is posted, and pull it again later. */
	end_open(&end, "shm", PLV_SIZED(plv_poller_attr, .flags = PLV_POLLER_F_NO_THREAD));
	start_child(&end, "shm", send_large);
	post_receive(&end, BUFFER_SIZE);
	assert_int_equal(next_completion(&end).byte_len, BUFFER_SIZE);
	assert_int_equal(end.buffer[BUFFER_SIZE - 1], 9);
	assert_int_equal(counter(&end, "pulls"), 2);
	end_close(&end);
}

static void
abandon_large_send(struct end *end)
{
	require(post(end, PLV_WR_SEND, BUFFER_SIZE, 0) == 1);
	require(!plv_qp_modify(
		end->qp,
		&(struct plv_qp_attr){ .size = sizeof(struct plv_qp_attr), .state = PLV_QPS_ERR },
		PLV_QP_STATE));
	require(next_completion(end).status == PLV_WC_WR_FLUSH_ERR);
	memset(end->buffer, 0xee, BUFFER_SIZE);
	send_bytes(end, "", 1);
	sleep_for_ever(end);
}

static void
test_flushed_send_is_not_pulled_from_its_reused_buffer(void **state __rte_unused)
{
	struct plv_wc wc;
	struct end end;
	char flushed;

	/* A thread could take the message before it is flushed. */
	end_open(&end, "shm", PLV_SIZED(plv_poller_attr, .flags = PLV_POLLER_F_NO_THREAD));
	start_child(&end, "shm", abandon_large_send);
	post_receive(&end, BUFFER_SIZE);
	receive_bytes(&end, &flushed, 1);
	for (int i = 0; i < 100; i++)
		assert_int_equal(plv_cq_poll(end.cq, &wc, 1), 0);
	assert_int_equal(counter(&end, "rx_packets"), 2);
	assert_int_equal(end.buffer[0], 0);
	end_close(&end);
}

#define ROUNDS 600

static uint32_t
size_of_round(unsigned int round)
{
	static const uint32_t sizes[] = { 8, 9, 17, 100, 4097, 70000, 1 << 20, 5 << 20 };

	return sizes[round % RTE_DIM(sizes)];
}

static void
write_rounds(struct end *end)
{
	for (unsigned int round = 0; round < ROUNDS; round++) {
		char seen;

		memset(end->buffer, 1 + (int)round % 255, size_of_round(round));
		require(post(end, PLV_WR_WRITE, size_of_round(round),
			     BUFFER_SIZE - size_of_round(round)) == 1);
		require(!next_completion(end).status);
		receive_bytes(end, &seen, 1);
	}
	require(counter(end, "direct_requests") == ROUNDS);
}

static void
test_reader_of_the_last_byte_never_sees_stale_data(void **state __rte_unused)
{
	struct end end;
	uint8_t old = 0;

	end_open(&end, "shm", NULL);
	start_child(&end, "shm", write_rounds);
	for (unsigned int round = 0; round < ROUNDS; round++) {
		uint8_t *last = end.buffer + BUFFER_SIZE - 1;

		await_change(&end, last, old);
		old = 1 + round % 255;
		/* Backwards, as what was written last is the likeliest to lag. */
		for (uint32_t back = 0; back < size_of_round(round); back += 1 + back / 64)
			require(last[-(ptrdiff_t)back] == old);
		send_bytes(&end, "", 1);
	}
	end_close(&end);
}

static void
test_memory_never_changes_after_deregistration_under_a_stream_of_writes(void **state __rte_unused)
{
	for (unsigned int round = 0; round < 20; round++) {
		struct end end;

		end_open(&end, "shm", NULL);
		start_child(&end, "shm", write_for_ever);
		await_change(&end, &end.buffer[BUFFER_SIZE - 1], 0);
		usleep(round * 37);
		assert_int_equal(plv_mr_dereg(end.mr), 0);
		end.mr = NULL;
		/* From the end, which a copy that is still running has yet to reach. */
		for (size_t at = BUFFER_SIZE; at; at -= 4096)
			memset(end.buffer + at - 4096, 0xa5, 4096);
		for (uint64_t deadline = plv_now_ns() + DEADLINE_NS;
		     !counter(&end, "access_violations"); sched_yield()) {
			assert_true(plv_now_ns() < deadline);
			plv_poller_progress(end.poller);
		}
		assert_int_equal(end.buffer[0], 0xa5);
		assert_int_equal(memcmp(end.buffer, end.buffer + 1, BUFFER_SIZE - 1), 0);
		end_close(&end);
	}
}

static void
test_peer_stopped_in_a_copy_gives_ebusy_until_it_ends(void **state __rte_unused)
{
	struct plv_mr *other;
	struct end end;

	end_open(&end, "shm", NULL);
	start_child(&end, "shm", write_for_ever);
	stop_child_in_a_copy(&end);
	assert_int_equal(plv_mr_reg(end.pd, end.buffer, 100, 0, &other), 0);
	assert_int_equal(plv_mr_dereg(other), 0);
	assert_int_equal(plv_mr_dereg(end.mr), -EBUSY);
	assert_non_null(strstr(plv_last_error(), "has stopped"));
	assert_int_equal(plv_mem_free(end.dev, end.buffer), -EBUSY);
	assert_int_equal(plv_qp_destroy(end.qp), -EBUSY);
	end_close(&end);
}

/* Words of the target's buffer, with a cache line each. */
enum {
	WRITTEN = 0,
	STORED = 64,
	SEEN = 128, /* and in the requester's, what each READ brought */
	RACES = 200000,
};

/* Round n WRITEs n, and READs the word that the target stores. */
static void
write_then_read(struct end *end)
{
	uint64_t *words = (uint64_t *)end->buffer;

	for (uint64_t n = 1; n <= RACES; n++) {
		const struct plv_sge from = { (uintptr_t)words, 8, plv_mr_lkey(end->mr) },
				     to = { (uintptr_t)&words[SEEN + n], 8, from.lkey };
		struct plv_send_wr wrs[2] = { { .opcode = PLV_WR_WRITE,
						.sg_list = &from,
						.num_sge = 1,
						.remote_addr = end->peer.addr + 8 * WRITTEN,
						.rkey = end->peer.key } };

		wrs[1] = wrs[0];
		wrs[1].opcode = PLV_WR_READ;
		wrs[1].flags = PLV_SEND_SIGNALED;
		wrs[1].sg_list = &to;
		wrs[1].remote_addr = end->peer.addr + 8 * STORED;
		words[0] = n;
		require(plv_post_send(end->qp, wrs, 2) == 2 && !next_completion(end).status);
	}
	send_bytes(end, &words[SEEN], 8 * (RACES + 1));
	sleep_for_ever(end);
}

/* As in Dekker's lock: of two ends that each store and then load, one sees the other's store. */
static void
test_read_does_not_pass_the_write_before_it(void **state __rte_unused)
{
	static uint64_t loaded[RACES + 1], read[RACES + 1];
	const uint64_t deadline = plv_now_ns() + DEADLINE_NS;
	struct end end;

	end_open(&end, "shm", NULL);

	volatile uint64_t *words = memset(end.buffer, 0, 8 * SEEN);

	start_child(&end, "shm", write_then_read);
	for (uint64_t n = 1; n <= RACES; n++) {
		while (words[WRITTEN] < n - 1)
			require(plv_now_ns() < deadline);
		words[STORED] = n;
		rte_smp_mb();
		loaded[n] = words[WRITTEN];
	}
	receive_bytes(&end, read, sizeof(read));
	/* A READ that missed a store came before it, and so did its WRITE. */
	for (uint64_t n = 1; n <= RACES; n++)
		if (read[n] < RACES)
			assert_in_range(loaded[read[n] + 1], n, RACES);
	end_close(&end);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_write_read_and_atomics_complete_while_the_target_is_stopped),
		cmocka_unit_test(test_direct_write_waits_behind_a_send_that_has_no_receive),
		cmocka_unit_test(test_read_does_not_pass_the_write_before_it),
		cmocka_unit_test(test_large_send_is_copied_once_by_the_receiver),
		cmocka_unit_test(test_flushed_send_is_not_pulled_from_its_reused_buffer),
		cmocka_unit_test(test_reader_of_the_last_byte_never_sees_stale_data),
		cmocka_unit_test(
			test_memory_never_changes_after_deregistration_under_a_stream_of_writes),
		cmocka_unit_test(test_peer_stopped_in_a_copy_gives_ebusy_until_it_ends),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
