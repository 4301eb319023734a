/* SPDX-License-Identifier: BSD-3-Clause */
#ifndef PLV_TEST_COMPAT_BEHAVIOUR_H
#define PLV_TEST_COMPAT_BEHAVIOUR_H

#include <poll.h>
#include <stdbool.h>
#include <stdio.h>

#include <infiniband/verbs.h>

#include "support/test.h"

#define TIMEOUT_MS 20000

/* ThreadSanitizer cannot follow a threaded process's child that starts threads of its own. */
#ifdef __SANITIZE_THREAD__
#define CAN_FORK false
#else
#define CAN_FORK true
#endif

#define assert_ok(call) assert_int_equal(call, 0)

static inline bool
is_readable(int fd, int timeout_ms)
{
	return poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, timeout_ms) == 1;
}

/* These return how many failed. */
int run_optional_tests(void);
int run_cm_tests(void);
int run_slow_cm_tests(void);

#endif
