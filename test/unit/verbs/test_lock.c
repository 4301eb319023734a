/* SPDX-License-Identifier: BSD-3-Clause */
/* The biased lock: it excludes while its bias moves between threads. */
#include "base/gate.h"
#include "support/test.h"

#define THREADS (PLV_LOCK_SLOTS + 2)
#define TURNS 20000

static struct plv_biased_lock lock;
static volatile uint64_t total;
static _Atomic bool stop;

static void
add_one(_Atomic bool *mark)
{
	total = total + 1;
	plv_biased_unlock(mark);
}

static bool
is_biased(void)
{
	_Atomic bool *mark = plv_biased_lock_quickly(&lock);

	if (mark)
		plv_biased_unlock(mark);
	return mark;
}

static void *
take_turns(void *biased)
{
	for (int i = 0; i < TURNS; i++)
		add_one(plv_biased_lock(&lock));
	*(bool *)biased = is_biased();
	return NULL;
}

static void *
add_until_stopped(void *count)
{
	for (; !plv_load(&stop); ++*(uint64_t *)count)
		add_one(plv_biased_lock(&lock));
	return NULL;
}

static int
set_up(void **state __rte_unused)
{
	memset(&lock, 0, sizeof(lock));
	total = 0;
	return plv_fence_init();
}

static void
test_bias_goes_to_a_steady_caller_and_not_to_a_brief_one(void **state __rte_unused)
{
	pthread_t thread;
	bool biased;

	for (int i = 0; i < TURNS; i++)
		add_one(plv_biased_lock_briefly(&lock));
	assert_false(is_biased());
	take_turns(&biased);
	assert_true(biased);
	assert_int_equal(pthread_create(&thread, NULL, take_turns, &biased), 0);
	assert_int_equal(pthread_join(thread, NULL), 0);
	assert_true(biased);
	assert_false(is_biased());
}

static void
test_ending_a_busy_threads_bias_loses_no_update(void **state __rte_unused)
{
	const uint64_t enough = plv_now_ns() + 200 * PLV_MS;
	uint64_t theirs = 0, ours = 0;
	pthread_t thread;

	assert_int_equal(pthread_create(&thread, NULL, add_until_stopped, &theirs), 0);
	while (!ours || plv_now_ns() < enough) {
		if (plv_load(&lock.biased)) {
			add_one(plv_biased_lock(&lock));
			ours++;
		}
	}
	plv_store(&stop, true);
	assert_int_equal(pthread_join(thread, NULL), 0);
	assert_int_equal(total, ours + theirs);
}

static void
test_more_threads_than_slots_lose_no_update(void **state __rte_unused)
{
	pthread_t threads[THREADS];
	bool biased[THREADS];

	for (int i = 0; i < THREADS; i++)
		assert_int_equal(pthread_create(&threads[i], NULL, take_turns, &biased[i]), 0);
	for (int i = 0; i < THREADS; i++)
		assert_int_equal(pthread_join(threads[i], NULL), 0);
	assert_int_equal(total, THREADS * TURNS);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup(test_bias_goes_to_a_steady_caller_and_not_to_a_brief_one,
				       set_up),
		cmocka_unit_test_setup(test_ending_a_busy_threads_bias_loses_no_update, set_up),
		cmocka_unit_test_setup(test_more_threads_than_slots_lose_no_update, set_up),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
