/* SPDX-License-Identifier: BSD-3-Clause */
/* cmocka's assertions on what a call of the library returns, and on its error text. */
#ifndef PLV_TEST_SUPPORT_OUTCOME_H
#define PLV_TEST_SUPPORT_OUTCOME_H

#include <string.h>

#include <pollverbs.h>

#include "support/test.h"

static inline void
assert_error_has(const char *text)
{
	if (!strstr(plv_last_error(), text))
		fail_msg("\"%s\" lacks \"%s\"", plv_last_error(), text);
}

#define ok(call)                                                                                   \
	do {                                                                                       \
		if ((call) < 0)                                                                    \
			fail_msg("%s: %s", #call, plv_last_error());                               \
	} while (0)

#define assert_fails(call, code, text)                                                             \
	do {                                                                                       \
		assert_int_equal(call, -(code));                                                   \
		assert_error_has(text);                                                            \
	} while (0)

#endif
