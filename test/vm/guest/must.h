/* SPDX-License-Identifier: BSD-3-Clause */
/* The guest's programs end at their first failure, and say what it was. */
#ifndef VM_MUST_H
#define VM_MUST_H

#include <err.h>
#include <stdlib.h>

#define MUST(condition) ((condition) ? (void)0 : err(EXIT_FAILURE, "not true: %s", #condition))
#define MUST_PLV(call)                                                                             \
	((call) >= 0 ? (void)0 : errx(EXIT_FAILURE, "%s: %s", #call, plv_last_error()))

#endif
