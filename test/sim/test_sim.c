/* SPDX-License-Identifier: BSD-3-Clause */
/* A fixed set of seeds, their replay, and the bugs that they must be able to find. */
#include <sys/wait.h>
#include <unistd.h>

#include "plants.h"
#include "sim.h"

#define TEST(name) static void name(void **state __rte_unused)
#define SEEDS_PER_TRY UINT64_C(200)

static uint64_t seed_count;

static uint64_t
counter(const char *name)
{
	EACH(counter, totals.counters, SOFT_MAX_COUNTERS)
		if (strcmp(counter->name, name) == 0)
			return counter->value;
	return 0;
}

TEST(fixed_seeds_agree_with_the_model_and_reach_every_operation_and_fault)
{
	static const char *const mechanisms[] = {
		"rnr_naks_received", "sequence_naks_received",
		"loss_probes",	     "go_back_n",
		"cnps_received",     "icrc_errors",
		"forwarded_packets", "dc_refusals",
		"dc_reclaims",	     "tid_requests",
		"tid_wait",	     "tid_gaps",
		"tid_resyncs",	     "dc_fallbacks",
	};

	for (uint64_t seed = 1; seed <= seed_count; seed++)
		sim_run(seed);
	totals_print();
	assert_true(totals.good_seeds >= totals.seeds * 8 / 10);
	assert_true(totals.outcomes[CAUSE_NONE] >= totals.posted * 3 / 4);
	EACH(count, totals.by_kind, RTE_DIM(totals.by_kind))
		assert_true(*count > 0);
	EACH(count, totals.by_opcode, RTE_DIM(totals.by_opcode))
		assert_true(*count > 0);
	EACH(count, totals.mishaps, MISHAPS)
		assert_true(*count > 0);
	EACH(name, mechanisms, RTE_DIM(mechanisms))
		if (!counter(*name))
			fail_msg("no seed has raised %s", *name);
}

TEST(seed_replays_bit_for_bit_whatever_ran_before_it)
{
	uint64_t hashes[12];

	for (size_t i = 0; i < RTE_DIM(hashes); i++) {
		hashes[i] = sim_run(i);
		assert_true(!i || hashes[i] != hashes[i - 1]);
	}
	for (size_t i = RTE_DIM(hashes); i-- > 0;)
		assert_int_equal(sim_run(i), hashes[i]);
}

struct bug {
	const char *name;
	enum plant plant;
	const char *symptoms[4]; /* the report must have one of them */
};

static const struct bug bugs[] = {
	{ "duplicate_atomic_that_runs_again_is_caught",
	  PLANT_ATOMIC_RUNS_TWICE,
	  { "memory is wrong", "fetched the wrong", "the counter of" } },
	{ "lost_completion_is_caught",
	  PLANT_COMPLETION_IS_LOST,
	  { "is missing", "never completes" } },
	{ "write_past_its_region_is_caught", PLANT_WRITE_OVERRUNS_REGION, { "outside every" } },
	{ "write_that_overtakes_earlier_requests_is_caught",
	  PLANT_EARLY_WRITE_RUNS_AT_ONCE,
	  { "memory is wrong", "fetched the wrong" } },
	{ "send_delivered_twice_is_caught",
	  PLANT_DUPLICATE_SEND_IS_DELIVERED,
	  { "nobody's next message" } },
	{ "corrupted_read_data_is_caught", PLANT_ICRC_IGNORES_THE_DATA, { "fetched the wrong" } },
	{ "key_that_outlives_its_region_is_caught",
	  PLANT_KEY_OUTLIVES_DEREGISTRATION,
	  { "is bad, but", "after its deregistration", "nobody's next message" } },
	{ "request_without_a_timer_is_caught", PLANT_TIMER_IS_NOT_STARTED, { "never completes" } },
	{ "error_without_a_cause_is_caught", PLANT_RNR_NAK_IS_FATAL, { "without a cause: RNR" } },
	{ "leak_of_tid_entries_is_caught", PLANT_TID_ENTRY_LEAKS, { "have leaked" } },
};

/* A violation ends its process, so the seeds run in a child. */
static bool
shows_its_symptom(const struct bug *bug, uint64_t first_seed)
{
	char report[1024] = "";
	int fds[2], status;

	assert_int_equal(pipe(fds), 0);
	fflush(stdout);

	pid_t child = fork();

	assert_true(child >= 0);
	if (!child) {
		dup2(fds[1], STDERR_FILENO);
		plant = bug->plant;
		for (uint64_t seed = first_seed; seed < first_seed + SEEDS_PER_TRY; seed++)
			sim_run(seed);
		_exit(EXIT_SUCCESS);
	}
	close(fds[1]);

	FILE *errors = fdopen(fds[0], "r");

	assert_non_null(errors);
	print_message("%.*s", (int)fread(report, 1, sizeof(report) - 1, errors), report);
	fclose(errors);
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_true(WIFEXITED(status));
	for (const char *const *symptom = bug->symptoms; *symptom; symptom++)
		if (strstr(report, *symptom))
			return WEXITSTATUS(status) == EXIT_FAILURE;
	return false;
}

/* A bug may first trip another check than the one that it is meant to prove. */
static void
planted_bug_is_caught(void **state)
{
	for (uint64_t seed = 1; !shows_its_symptom(*state, seed); seed += SEEDS_PER_TRY)
		assert_true(seed < 4 * SEEDS_PER_TRY);
}

int
main(int argc, char **argv)
{
	struct CMUnitTest tests[2 + RTE_DIM(bugs)] = {
		cmocka_unit_test(
			fixed_seeds_agree_with_the_model_and_reach_every_operation_and_fault),
		cmocka_unit_test(seed_replays_bit_for_bit_whatever_ran_before_it),
	};

	seed_count = argc > 1 ? strtoull(argv[1], NULL, 10) : 100;
	for (size_t i = 0; i < RTE_DIM(bugs); i++)
		tests[2 + i] = (struct CMUnitTest){ .name = bugs[i].name,
						    .test_func = planted_bug_is_caught,
						    .initial_state = (void *)&bugs[i] };
	return cmocka_run_group_tests(tests, NULL, NULL);
}
