/* SPDX-License-Identifier: BSD-3-Clause */
/* EAL needs memory for each alarm, and a port is watched and released through alarms. */
#include <unistd.h>

#include <rte_alarm.h>

#include "node.h"

#define DEVICE "eth,ip=192.0.2.1/24,port=net_null"

static _Atomic bool starved, gave_up;

__typeof__(rte_eal_alarm_set) __real_rte_eal_alarm_set, __wrap_rte_eal_alarm_set;

int
__wrap_rte_eal_alarm_set(uint64_t us, rte_eal_alarm_callback callback, void *argument)
{
	return starved ? -ENOMEM : __real_rte_eal_alarm_set(us, callback, argument);
}

static void
hear(void *context, enum plv_log_level level, const char *text)
{
	if (level == PLV_LOG_ERROR && strstr(text, context))
		gave_up = true;
}

static struct plv_device *
open_and_starve(const char *name, char *complaint)
{
	struct plv_device *dev;

	gave_up = false;
	plv_log_set_sink(hear, complaint);
	assert_ok(plv_device_open(name, &dev));
	starved = true;
	return dev;
}

static void
test_watching_ends_with_a_message_and_frees_the_interrupt_thread(void **state __rte_unused)
{
	struct plv_device *dev = open_and_starve(DEVICE "0", "no memory to watch");

	for (int waited_ms = 0; !gave_up; waited_ms += 10) {
		assert_true(waited_ms < 20000);
		usleep(10000);
	}
	starved = false;
	assert_ok(plv_device_close(dev));
	assert_ok(plv_device_open(DEVICE "0", &dev));
	assert_ok(plv_device_close(dev));
}

static void
test_close_returns_and_says_that_the_port_stays_open(void **state __rte_unused)
{
	assert_ok(plv_device_close(open_and_starve(DEVICE "1", "no memory to release")));
	starved = false;
	assert_true(gave_up);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_watching_ends_with_a_message_and_frees_the_interrupt_thread),
		cmocka_unit_test(test_close_returns_and_says_that_the_port_stays_open),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
