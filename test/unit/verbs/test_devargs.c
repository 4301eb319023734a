/* SPDX-License-Identifier: BSD-3-Clause */
/* Device strings that have been misread. */
#include <stdio.h>

#include "support/test.h"
#include "verbs/devargs.h"

static void
test_brackets_and_equals_signs_in_a_value_are_text(void **state __rte_unused)
{
	static const char *const values[] = { "run[1.pcap",   "[", "]", "[a].pcap",
					      "size=64.pcap", "=" };
	struct plv_devargs args;
	char text[64];

	for (size_t i = 0; i < RTE_DIM(values); i++) {
		snprintf(text, sizeof(text), "udp,capture=%s,loss=5", values[i]);
		assert_int_equal(plv_devargs_parse(text, &args), 0);
		assert_string_equal(plv_devargs_get(&args, "capture"), values[i]);
		assert_string_equal(plv_devargs_get(&args, "loss"), "5");
		plv_devargs_free(&args);
	}
}

static void
test_one_key_too_many_is_refused_with_the_limit(void **state __rte_unused)
{
	struct plv_devargs args;
	char text[512] = "shm";

	for (int i = 0; i <= PLV_DEVARGS_MAX_KEYS; i++) {
		assert_int_equal(plv_devargs_parse(text, &args), 0);
		assert_int_equal(args.count, i);
		plv_devargs_free(&args);
		snprintf(text + strlen(text), sizeof(text) - strlen(text), ",k%d=1", i);
	}
	assert_int_equal(plv_devargs_parse(text, &args), -EINVAL);
	assert_non_null(strstr(plv_last_error(), "more than 32 keys"));
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_brackets_and_equals_signs_in_a_value_are_text),
		cmocka_unit_test(test_one_key_too_many_is_refused_with_the_limit),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
