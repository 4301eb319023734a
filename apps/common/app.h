/* SPDX-License-Identifier: BSD-3-Clause */
/* What the programs share: exit statuses, error text, typed values, EAL options and JSON lines. */
#ifndef PLV_APP_H
#define PLV_APP_H

#include <stdint.h>

#include <jansson.h>

enum app_status {
	APP_OK = 0,
	APP_FAILED = 1,
	APP_USAGE = 2,
};

/* Set this thread's error text, which the arguments may include. */
void app_set_error(const char *format, ...) __attribute__((format(printf, 1, 2), cold));
const char *app_error(void);

/* Set the error text and give -1. Every function of the programs fails this way. */
#define app_fail(...) (app_set_error(__VA_ARGS__), -1)

/* Pass on a library call's result, or fail with "cannot ACTION: the library's reason". */
int app_call(int result, const char *action);

/* Print the error text on stderr, after the program's name. Returns @status. */
int app_complain(enum app_status status);

/* Set the error text, and complain of it. */
#define app_refuse(status, ...) (app_set_error(__VA_ARGS__), app_complain(status))

/* Fail for the ':' or '?' that getopt_long() has just returned. */
int app_bad_option(int result, char **argv);

/* A whole number such as "4096", "64k", "64 KiB" or "1M". @kilo is 1024 for sizes, else 1000. */
int app_parse_amount(const char *what, const char *text, unsigned int kilo, uint64_t min,
		     uint64_t max, uint64_t *value);

/* A decimal number, which @unit may follow. */
int app_parse_real(const char *what, const char *text, const char *unit, double min, double max,
		   double *value);

/* The index of @text in @names, which ends in NULL. Case does not count. */
int app_parse_choice(const char *what, const char *text, const char *const *names);

/* Keep the calling thread on one CPU. A negative @cpu leaves it where it may run. */
int app_pin(int cpu);

/* The index of the "--" that ends the EAL options, or 0 if there is none. */
int app_eal_split(int argc, char **argv);

/* Start EAL with the options before argv[split]. Does nothing if @split is 0. */
int app_eal_start(int split, char **argv);

/* @text as a JSON string; if it is not UTF-8, '?' replaces the bytes outside ASCII. */
json_t *app_json_text(const char *text);

/* Print @object, which this takes over, as one line on stdout, and flush it. */
int app_print_json(json_t *object);

/* Fail if anything printed on stdout was lost. */
int app_flush(void);

#endif
