/* SPDX-License-Identifier: BSD-3-Clause */
/* Two threads that never stop polling, and their two background pollers, on too few cores. */
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../shm/ends.h"

#define ROUNDS 300
/*
 * A thread that does not yield burns a time slice, of a millisecond or more, for each message.
 * This is processor time, so on one core other load on the machine does not count.
 */
#define CPU_NS_PER_ROUND PLV_MS

struct player {
	struct end end;
	bool serves;
	uint64_t rounds; /* that brought the right number */
	uint64_t cpu_ns, yields;
};

static _Thread_local uint64_t yields;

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
	const uint64_t start = plv_clock_ns(CLOCK_THREAD_CPUTIME_ID);

	yields = 0;
	for (uint64_t round = 1; round <= ROUNDS; player->rounds = round++) {
		post_receive(end, sizeof(round));
		if ((player->serves && !send_number(end, round)) ||
		    !spin_for_message(end, deadline) ||
		    memcmp(end->buffer, &round, sizeof(round)) != 0 ||
		    (!player->serves && !send_number(end, round)))
			break;
	}
	player->cpu_ns = plv_clock_ns(CLOCK_THREAD_CPUTIME_ID) - start;
	player->yields = yields;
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
connect_ends(const struct end *one, const struct end *other)
{
	struct plv_endpoint records[2];

	require(!plv_qp_export(one->qp, &records[0]) && !plv_qp_export(other->qp, &records[1]));
	require(!plv_qp_connect(one->qp, &records[1]) && !plv_qp_connect(other->qp, &records[0]));
}

static void
play_on_cores(int cores)
{
	struct plv_poller_attr attr = { .size = sizeof(attr), .mode = PLV_POLLER_CORE };
	struct player players[2] = { { .serves = true } };
	cpu_set_t allowed;
	pthread_t other;

	require(!sched_getaffinity(0, sizeof(allowed), &allowed));
	keep_to_cores(&allowed, cores);
	for (int i = 0; i < 2; i++)
		end_open(&players[i].end, "shm", &attr);
	connect_ends(&players[0].end, &players[1].end);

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
	if (cores == 1)
		assert_in_range(used / ROUNDS, 1, CPU_NS_PER_ROUND);
	/* While other load holds up one core, a player on a second spins, yielding in vain. */
	assert_in_range((players[0].cpu_ns + players[1].cpu_ns) /
				(ROUNDS + players[0].yields + players[1].yields),
			1, CPU_NS_PER_ROUND);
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

/* While this is set, the thread's next yield lasts until that end's messages have arrived. */
static _Thread_local struct end *late_sender;

int
sched_yield(void)
{
	struct end *sender = late_sender;

	yields++;
	late_sender = NULL;
	/* By the second one's completion, that of the first one's receive can be polled. */
	for (int i = 0; sender && i < 2; i++)
		require(send_number(sender, 1) && !next_completion(sender).status);
	return (int)syscall(SYS_sched_yield);
}

/* libfabric takes an empty poll, and then a disconnection, to mean that no completion came. */
static void
test_poll_that_yields_reports_what_came_meanwhile(void **state __rte_unused)
{
	const struct plv_poller_attr *attrs[] = {
		PLV_SIZED(plv_poller_attr, .mode = PLV_POLLER_CORE),
		PLV_SIZED(plv_poller_attr, .mode = PLV_POLLER_CORE,
			  .flags = PLV_POLLER_F_THREAD_SAFE),
		PLV_SIZED(plv_poller_attr, .flags = PLV_POLLER_F_THREAD_SAFE),
	};

	for (size_t i = 0; i < RTE_DIM(attrs); i++) {
		const uint64_t deadline = plv_now_ns() + DEADLINE_NS;
		struct end ends[2];
		struct plv_wc wc;
		int polled = 0;

		end_open(&ends[0], "shm", attrs[i]);
		end_open(&ends[1], "shm", STEPPED_POLLER);
		connect_ends(&ends[0], &ends[1]);
		for (int n = 0; n < 2; n++)
			post_receive(&ends[0], sizeof(uint64_t));
		for (late_sender = &ends[1]; late_sender && plv_now_ns() < deadline;)
			polled = plv_cq_poll(ends[0].cq, &wc, 1);
		late_sender = NULL;
		end_close(&ends[0]);
		end_close(&ends[1]);
		assert_int_equal(polled, 1);
	}
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_four_busy_threads_on_two_cores_make_steady_progress),
		cmocka_unit_test(test_four_busy_threads_on_one_core_make_steady_progress),
		cmocka_unit_test(test_poll_that_yields_reports_what_came_meanwhile),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
