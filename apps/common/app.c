/* SPDX-License-Identifier: BSD-3-Clause */
#include "app.h"

#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <sched.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <pollverbs.h>
#include <rte_eal.h>
#include <rte_errno.h>

static _Thread_local char error_text[1024];

void
app_set_error(const char *format, ...)
{
	char text[sizeof(error_text)] = "";
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	memcpy(error_text, text, sizeof(text));
}

const char *
app_error(void)
{
	return error_text;
}

int
app_call(int result, const char *action)
{
	return result < 0 ? app_fail("cannot %s: %s", action, plv_last_error()) : result;
}

int
app_complain(enum app_status status)
{
	fprintf(stderr, "%s: %s\n", program_invocation_short_name, error_text);
	if (status == APP_USAGE)
		fprintf(stderr, "Try '%s --help'.\n", program_invocation_short_name);
	return (int)status;
}

int
app_bad_option(int result, char **argv)
{
	const char *word = argv[optind - 1];

	if (result == ':')
		return app_fail("%s needs a value", word);
	if (optopt > 0 && optopt <= UINT8_MAX && strncmp(word, "--", 2) != 0)
		return app_fail("unknown option -%c", optopt);
	return app_fail("unknown option %s", word);
}

static const char *
skip_space(const char *text)
{
	while (isspace((unsigned char)*text))
		text++;
	return text;
}

/* Step over @word, in either case, if it comes next. */
static bool
skip_word(const char **text, const char *word)
{
	bool found = strncasecmp(*text, word, strlen(word)) == 0;

	if (found)
		*text += strlen(word);
	return found;
}

int
app_parse_amount(const char *what, const char *text, unsigned int kilo, uint64_t min, uint64_t max,
		 uint64_t *value)
{
	static const char prefixes[] = "kmg";
	char *end;
	long double number = strtold(text, &end);
	const char *rest = skip_space(end);
	const char *prefix = *rest ? strchr(prefixes, tolower((unsigned char)*rest)) : NULL;

	if (prefix) {
		rest++;
		if (skip_word(&rest, "i"))
			kilo = 1024;
		for (const char *step = prefixes; step <= prefix; step++)
			number *= kilo;
	}
	if (kilo == 1024)
		skip_word(&rest, "b");
	if (end == text || *skip_space(rest))
		return app_fail("%s: '%s' is not a number such as 100 or 64k", what, text);

	/* Going through a double drops the rounding error of a fraction such as 1.1k. */
	double amount = (double)number;

	if (!(amount >= (double)min && amount <= (double)max) || amount != (double)(uint64_t)amount)
		return app_fail("%s: '%s' is not a whole number from %" PRIu64 " to %" PRIu64, what,
				text, min, max);
	*value = (uint64_t)amount;
	return 0;
}

int
app_parse_real(const char *what, const char *text, const char *unit, double min, double max,
	       double *value)
{
	char *end;
	double number = strtod(text, &end);
	const char *rest = skip_space(end);

	skip_word(&rest, unit);
	if (end == text || *skip_space(rest) || !(number >= min && number <= max))
		return app_fail("%s: '%s' is not a number from %g to %g", what, text, min, max);
	*value = number;
	return 0;
}

int
app_parse_choice(const char *what, const char *text, const char *const *names)
{
	for (int i = 0; names[i]; i++) {
		const char *rest = skip_space(text);

		if (skip_word(&rest, names[i]) && !*skip_space(rest))
			return i;
	}
	app_set_error("%s: '%s' is not one of %s", what, text, names[0]);
	for (int i = 1; names[i]; i++)
		app_set_error("%s, %s", error_text, names[i]);
	return -1;
}

int
app_pin(int cpu)
{
	cpu_set_t set;

	if (cpu < 0)
		return 0;
	CPU_ZERO(&set);
	CPU_SET(cpu, &set);
	return sched_setaffinity(0, sizeof(set), &set) ? app_fail("cannot run on CPU %d: %m", cpu)
						       : 0;
}

int
app_eal_split(int argc, char **argv)
{
	for (int i = 1; i < argc; i++)
		if (strcmp(argv[i], "--") == 0)
			return i;
	return 0;
}

int
app_eal_start(int split, char **argv)
{
	if (!PLV_WITH_DPDK)
		return split > 0
			       ? app_fail("this build has no DPDK to take the options before '--'")
			       : 0;
	if (split > 0 && rte_eal_init(split, argv) < 0)
		return app_fail("cannot start EAL with the options before '--': %s",
				rte_strerror(rte_errno));
	return 0;
}

json_t *
app_json_text(const char *text)
{
	json_t *string = json_string(text);
	char *copy = string ? NULL : strdup(text);

	if (!copy)
		return string;
	for (char *c = copy; *c; c++)
		if (!isascii(*c))
			*c = '?';
	string = json_string(copy);
	free(copy);
	return string;
}

int
app_print_json(json_t *object)
{
	const int dumped = json_dumpf(object, stdout, JSON_REAL_PRECISION(9));

	json_decref(object);
	return dumped < 0 || putchar('\n') < 0 ? app_fail("cannot write the output: %m")
					       : app_flush();
}

int
app_flush(void)
{
	return fflush(stdout) || ferror(stdout) ? app_fail("cannot write the output: %m") : 0;
}
