/* SPDX-License-Identifier: BSD-3-Clause */
/* The thread's last-error text, and the log. */
#ifndef PLV_BASE_ERROR_H
#define PLV_BASE_ERROR_H

#include <errno.h>
#include <stdbool.h>

#include <pollverbs/base.h>

/* The arguments may include plv_last_error(). Leaves errno alone. */
void plv_set_error(const char *format, ...) __attribute__((cold, format(printf, 1, 2)));

/* Set the last-error text and yield -code: `return plv_fail(EINVAL, "...")`. */
#define plv_fail(code, ...) (plv_set_error(__VA_ARGS__), -(code))

/* After a failed system call: yield -errno, with ": " and its text appended. */
#define plv_fail_errno(format, ...)                                                                \
	(plv_set_error(format ": %m", ##__VA_ARGS__), plv_negative_errno())

static inline int
plv_negative_errno(void)
{
	int negative = -errno;

	return negative < 0 ? negative : -EIO;
}

/* Takes a line for which the program has set no sink, or returns false to leave it to stderr. */
typedef bool plv_host_log_fn(enum plv_log_level level, bool is_shown_by_default, const char *text);
/* For a constructor. */
void plv_log_offer_to(plv_host_log_fn *host);

/* For what no call can return. Never on the data path, which counts instead. */
void plv_log(enum plv_log_level level, const char *format, ...)
	__attribute__((cold, format(printf, 2, 3)));

/* What the program is also told, but its user may not be: PLV_LOG_INFO, and yet on stderr. */
void plv_log_notice(const char *format, ...) __attribute__((cold, format(printf, 1, 2)));

#endif
