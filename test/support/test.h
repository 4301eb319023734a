/* SPDX-License-Identifier: BSD-3-Clause */
/* cmocka, with the headers that it needs first, and skips that give their reason. */
#ifndef PLV_TEST_SUPPORT_TEST_H
#define PLV_TEST_SUPPORT_TEST_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

/* Skip the running test; takes a format and its arguments. run_tests.py reads the line. */
#define skip_because(...)                                                                          \
	do {                                                                                       \
		print_message("[  REASON  ] " __VA_ARGS__);                                        \
		print_message("\n");                                                               \
		skip();                                                                            \
	} while (0)

#ifdef __clang_analyzer__
/* cmocka does not declare that a failed assertion never returns. */
#undef assert_true
#undef assert_false
#undef assert_non_null
#undef assert_int_equal
#undef fail
#undef skip
#define assert_true(c) ((c) ? (void)0 : __builtin_trap())
#define assert_false(c) assert_true(!(c))
#define assert_non_null(p) assert_true((p) != NULL)
#define assert_int_equal(a, b) assert_true((uintmax_t)(a) == (uintmax_t)(b))
#define fail() __builtin_trap()
#define skip() __builtin_trap()
#endif

#endif
