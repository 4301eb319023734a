/* SPDX-License-Identifier: BSD-3-Clause */
/* Two threads that never stop polling, and their two background pollers, on too few cores. */
#include <pthread.h>
#include <sched.h>

#include "../shm/ends.h"

#define ROUNDS 300
/*
 * A thread that does not yield burns a time slice, of a millisecond or more, for each message.
 * This is processor time, so other load on the machine does not count.
 */
#define CPU_NS_PER_ROUND PLV_MS

struct player {
	struct end end;
	bool serves;
	uint64_t rounds; /* that brought the right number */
};

static bool
spin_for_message(struct end *end, uint64_t deadline)
{
	struct plv_wc wc;

	while (plv_now_ns() < deadline)
		if (plv_cq_poll(end->cq, &wc, 1) == 1 && (wc.status || wc.opcode == PLV_WC_RECV))
			return !wc.status;
	return false;
}

static bool
send_number(struct end *end, uint64_t number)
{
	struct plv_sge sge = { (uintptr_t)&number, sizeof(number), 0 };

	return plv_post_send(end->qp,
			     &(struct plv_send_wr){ .sg_list = &sge,
						    .num_sge = 1,
						    .opcode = PLV_WR_SEND,
						    .flags = PLV_SEND_INLINE | PLV_SEND_SIGNALED },
			     1) == 1;
}

static void *
play(void *argument)
{
	struct player *player = argument;
	struct end *end = &player->end;
	uint64_t deadline = plv_now_ns() + DEADLINE_NS;

	for (uint64_t round = 1; round <= ROUNDS; player->rounds = round++) {
		post_receive(end, sizeof(round));
		if ((player->serves && !send_number(end, round)) ||
		    !spin_for_message(end, deadline) ||
		    memcmp(end->buffer, &round, sizeof(round)) != 0 ||
		    (!player->serves && !send_number(end, round)))
			break;
	}
	return NULL;
}

/* Threads that start after this inherit it. */
static void
keep_to_cores(const cpu_set_t *allowed, int count)
{
	cpu_set_t few;

	CPU_ZERO(&few);
	for (int cpu = 0; cpu < CPU_SETSIZE && CPU_COUNT(&few) < count; cpu++)
		if (CPU_ISSET(cpu, allowed))
			CPU_SET(cpu, &few);
	require(!sched_setaffinity(0, sizeof(few), &few));
}

static void
play_on_cores(int cores)
{
	struct plv_poller_attr attr = { .size = sizeof(attr), .mode = PLV_POLLER_CORE };
	struct player players[2] = { { .serves = true } };
	struct plv_endpoint records[2];
	cpu_set_t allowed;
	pthread_t other;

	require(!sched_getaffinity(0, sizeof(allowed), &allowed));
	keep_to_cores(&allowed, cores);
	for (int i = 0; i < 2; i++) {
		end_open(&players[i].end, "shm", &attr);
		require(!plv_qp_export(players[i].end.qp, &records[i]));
	}
	for (int i = 0; i < 2; i++)
		require(!plv_qp_connect(players[i].end.qp, &records[!i]));

	uint64_t start = plv_clock_ns(CLOCK_PROCESS_CPUTIME_ID);

	require(!pthread_create(&other, NULL, play, &players[1]));
	play(&players[0]);
	require(!pthread_join(other, NULL));

	uint64_t used = plv_clock_ns(CLOCK_PROCESS_CPUTIME_ID) - start;

	for (int i = 0; i < 2; i++)
		end_close(&players[i].end);
	require(!sched_setaffinity(0, sizeof(allowed), &allowed));
	assert_int_equal(players[0].rounds, ROUNDS);
	assert_int_equal(players[1].rounds, ROUNDS);
	assert_in_range(used / ROUNDS, 1, CPU_NS_PER_ROUND);
}

static void
test_four_busy_threads_on_two_cores_make_steady_progress(void **state __rte_unused)
{
	play_on_cores(2);
}

static void
test_four_busy_threads_on_one_core_make_steady_progress(void **state __rte_unused)
{
	play_on_cores(1);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_four_busy_threads_on_two_cores_make_steady_progress),
		cmocka_unit_test(test_four_busy_threads_on_one_core_make_steady_progress),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
