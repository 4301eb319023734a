/* SPDX-License-Identifier: BSD-3-Clause */
#include "base/error.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "base/cancel.h"

#define TEXT_SIZE 512

static _Thread_local char last_error[TEXT_SIZE];

static pthread_mutex_t sink_lock = PTHREAD_MUTEX_INITIALIZER;
static plv_log_fn *sink;
static void *sink_context;
static plv_host_log_fn *host_log;

/* Another thread may have been logging. */
static void
free_lock_in_child(void)
{
	pthread_mutex_init(&sink_lock, NULL);
}

static __attribute__((constructor)) void
watch_forks(void)
{
	pthread_atfork(NULL, NULL, free_lock_in_child);
}

const char *
plv_version(void)
{
	return PLV_VERSION;
}

const char *
plv_last_error(void)
{
	return last_error;
}

void
plv_set_error(const char *format, ...)
{
	int saved = errno;
	char text[TEXT_SIZE];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	memcpy(last_error, text, strlen(text) + 1);
	errno = saved;
}

void
plv_log_set_sink(plv_log_fn *new_sink, void *context)
{
	pthread_mutex_lock(&sink_lock);
	sink = new_sink;
	sink_context = context;
	pthread_mutex_unlock(&sink_lock);
}

void
plv_log_offer_to(plv_host_log_fn *host)
{
	host_log = host;
}

static __attribute__((format(printf, 3, 0))) void
log_line(enum plv_log_level level, bool is_for_stderr, const char *format, va_list args)
{
	NO_CANCEL;
	char text[TEXT_SIZE];

	vsnprintf(text, sizeof(text), format, args);
	pthread_mutex_lock(&sink_lock);
	if (sink)
		sink(sink_context, level, text);
	else if (!(host_log && host_log(level, is_for_stderr, text)) && is_for_stderr)
		fprintf(stderr, "pollverbs: %s\n", text);
	pthread_mutex_unlock(&sink_lock);
}

void
plv_log(enum plv_log_level level, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	log_line(level, level <= PLV_LOG_WARNING, format, args);
	va_end(args);
}

void
plv_log_notice(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	log_line(PLV_LOG_INFO, true, format, args);
	va_end(args);
}
