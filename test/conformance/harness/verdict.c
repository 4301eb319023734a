/* SPDX-License-Identifier: BSD-3-Clause */
/* Checks that work at either end. cmocka's own are for one thread of one process. */
#include <inttypes.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>

#include "runner.h"

#define SPOILED "left-by-an-earlier-call"

static _Thread_local struct {
	jmp_buf escape;
	const struct test *test;
	int line; /* the last that was marked in the test's own file */
	char note[200];
	struct verdict verdict;
} step_state;

void
verdict_merge(struct verdict *verdict, const struct verdict *other)
{
	size_t used = strlen(verdict->text);

	if (other->outcome > verdict->outcome)
		*verdict = *other;
	else if (other->outcome == FAILED && used + 1 < sizeof(verdict->text))
		snprintf(verdict->text + used, sizeof(verdict->text) - used, "\n%.*s",
			 (int)(sizeof(verdict->text) - used - 2), other->text);
}

void
attempt(const struct test *test, void (*step)(void), struct verdict *verdict)
{
	memset(&step_state, 0, sizeof(step_state));
	step_state.test = test;
	if (!setjmp(step_state.escape))
		step();
	verdict_merge(verdict, &step_state.verdict);
}

static _Noreturn void
leave(enum outcome outcome)
{
	step_state.verdict.outcome = outcome;
	longjmp(step_state.escape, 1);
}

void
abandon_test(void)
{
	leave(ABANDONED);
}

void
fail_test(const char *format, ...)
{
	char text[500];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	snprintf(step_state.verdict.text, sizeof(step_state.verdict.text), "%s:%d: %s: %s%s%s",
		 basename(step_state.test->file), step_state.line,
		 self.is_requester ? "requester" : "responder", step_state.note,
		 step_state.note[0] ? ": " : "", text);
	leave(FAILED);
}

void
skip_test(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vsnprintf(step_state.verdict.text, sizeof(step_state.verdict.text), format, args);
	va_end(args);
	leave(SKIPPED);
}

void
note(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vsnprintf(step_state.note, sizeof(step_state.note), format, args);
	va_end(args);
}

void
mark_line(const char *file, int line)
{
	if (!strcmp(file, step_state.test->file))
		step_state.line = line;
}

void
compare(const char *what, int64_t actual, int64_t expected)
{
	if (actual != expected)
		fail_test("%s is %" PRId64 " (%#" PRIx64 "), not %" PRId64 "%s%s", what, actual,
			  actual, expected, actual < 0 ? "; last error: " : "",
			  actual < 0 ? plv_last_error() : "");
}

/* Leave a text that expect_errno() knows, to see whether the next call replaces it. */
void
spoil_last_error(void)
{
	struct plv_gid gid;

	if (plv_gid_parse(SPOILED, &gid) == 0 || !strstr(plv_last_error(), SPOILED))
		fail_test("the error of plv_gid_parse() does not quote its input");
}

void
expect_errno(const char *what, int result, int error)
{
	compare(what, result, -error);
	if (!plv_last_error()[0] || strstr(plv_last_error(), SPOILED))
		fail_test("%s fails without an error text", what);
}
