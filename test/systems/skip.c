/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * In a cross build the linker puts this before cmocka, to skip the cases of limits.py.
 * Each line of $PLV_SKIP is a pattern for "PROGRAM ARGUMENTS: CASE", a tab and the reason.
 */
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/test.h"

#define LONGEST_LINE 500

static char command[LONGEST_LINE];

static __attribute__((constructor)) void
note_command(int argc, char **argv)
{
	for (int i = 0; i < argc; i++) {
		const size_t used = strlen(command);

		snprintf(command + used, sizeof(command) - used, i ? " %s" : "%s",
			 i ? argv[i] : basename(argv[0]));
	}
}

/* The rest of the first line that matches, or NULL. */
static const char *
reason_for(const char *name)
{
	const char *line = getenv("PLV_SKIP") ?: "", *tab;
	char subject[2 * LONGEST_LINE], pattern[LONGEST_LINE];

	snprintf(subject, sizeof(subject), "%s: %s", command, name);
	for (; (tab = strchr(line, '\t')); line = strchrnul(tab, '\n')) {
		line += *line == '\n';
		snprintf(pattern, sizeof(pattern), "%.*s", (int)(tab - line), line);
		if (fnmatch(pattern, subject, 0) == 0)
			return tab + 1;
	}
	return NULL;
}

static void
skip_case(void **reason)
{
	skip_because("%.*s", (int)strcspn(*reason, "\n"), (const char *)*reason);
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names. */
typeof(_cmocka_run_group_tests) __real__cmocka_run_group_tests, __wrap__cmocka_run_group_tests;

int
__wrap__cmocka_run_group_tests(const char *group, const struct CMUnitTest *const tests,
			       const size_t count, CMFixtureFunction set_up,
			       CMFixtureFunction tear_down)
{
	struct CMUnitTest chosen[count + 1];
	size_t skipped = 0;

	for (size_t i = 0; i < count; i++) {
		const char *reason = tests[i].name ? reason_for(tests[i].name) : NULL;

		chosen[i] = reason ? (struct CMUnitTest){ .name = tests[i].name,
							  .test_func = skip_case,
							  .initial_state = (void *)reason }
				   : tests[i];
		skipped += reason != NULL;
	}
	if (skipped == count)
		set_up = tear_down = NULL;
	return __real__cmocka_run_group_tests(group, chosen, count, set_up, tear_down);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
