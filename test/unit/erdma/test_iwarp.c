/* SPDX-License-Identifier: BSD-3-Clause */
/* What the adapter is told about an iWARP connection. */
#include "model.h"

static uint32_t last_congestion;

__typeof__(erdma_command) __real_erdma_command, __wrap_erdma_command;

int
__wrap_erdma_command(struct erdma_device *dev, enum erdma_command command, union erdma_cmd *cmd,
		     uint64_t results[2])
{
	const uint32_t target = command == ERDMA_CMD_MODIFY_QP ? cmd->modify_iwarp.target : 0;

	if (ERDMA_GET(ERDMA_MODIFY_STATE, target) == ERDMA_IWARP_RTS)
		last_congestion = ERDMA_GET(ERDMA_MODIFY_CONGESTION, target);
	return __real_erdma_command(dev, command, cmd, results);
}

static void
test_connection_has_the_chosen_congestion_control(void **state __rte_unused)
{
	/* The numbers are Linux's, and the first is the model's default. */
	static const struct {
		const char *device;
		uint32_t number;
	} cases[] = {
		{ "emu", 1 },
		{ "emu,congestion=newreno", 0 },
		{ "emu,congestion=CUBIC", 1 },
		{ "emu,congestion=hpcc_rtt", 2 },
		{ "emu,congestion=hpcc_ecn", 3 },
		{ "emu,congestion=hpcc_int", 4 },
	};

	for (size_t i = 0; i < RTE_DIM(cases); i++) {
		void *rig = (void *)cases[i].device;

		last_congestion = UINT32_MAX;
		model_setup(&rig);
		rig_pair(rig, 4);
		assert_int_equal(last_congestion, cases[i].number);
		assert_int_equal(model_teardown(&rig), 0);
	}
}

static void
test_congestion_control_that_cannot_be_had_is_refused(void **state __rte_unused)
{
	struct plv_device *device;

	assert_int_equal(plv_device_open("emu,congestion=bbr", &device), -EINVAL);
	assert_non_null(strstr(plv_last_error(), "newreno, cubic"));
	assert_int_equal(plv_device_open("emu,personality=roce,congestion=cubic", &device),
			 -ENOTSUP);
	assert_non_null(strstr(plv_last_error(), "leave out congestion="));
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_connection_has_the_chosen_congestion_control),
		cmocka_unit_test(test_congestion_control_that_cannot_be_had_is_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
