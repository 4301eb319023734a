/* SPDX-License-Identifier: BSD-3-Clause */
/* The ways in which a process ends. */
#include <dirent.h>
#include <poll.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "compat/adapter.h"

#define CENSUS_MS 50

static void
leave_last(int status __rte_unused, void *argument __rte_unused)
{
	adapter_leave();
}

/* Other libraries' destructors may follow this one, and need the device. The handler is last. */
__attribute__((destructor)) static void
leave_after_destructors(void)
{
	if (on_exit(leave_last, NULL))
		adapter_leave();
}

/* Forked workers end this way, which runs no destructor. */
void
_exit(int status) /* NOLINT(bugprone-reserved-identifier) */
{
	adapter_leave();
	for (;;)
		syscall(SYS_exit_group, status);
}

void
_Exit(int status) /* NOLINT(bugprone-reserved-identifier) */
{
	_exit(status);
}

/* Whether the thread is alive, and neither ours nor EAL's. */
static int
is_programs(const struct dirent *task)
{
	static const char *const helpers[] = { "plv-events", "plv-exit", "plv-model",  "plv-poller",
					       "eal-intr-",  "rte_mp_",	 "telemetry-v" };
	char path[PATH_MAX], name[16] = "", state = 0;

	if (task->d_name[0] == '.')
		return false;
	snprintf(path, sizeof(path), "/proc/self/task/%s/stat", task->d_name);

	FILE *file = fopen(path, "re");

	if (file) {
		(void)!fscanf(file, "%*s (%15[^)]) %c", name, &state);
		fclose(file);
	}
	for (size_t i = 0; i < RTE_DIM(helpers); i++)
		if (strncmp(name, helpers[i], strlen(helpers[i])) == 0)
			return false;
	return state != 'Z';
}

static void *
outlive_program(void *argument __rte_unused)
{
	struct dirent **tasks;
	int count;

	/* Twice in a row, as a thread may start another and end while the list is read. */
	for (int empty = 0; empty < 2; empty = count ? 0 : empty + 1) {
		poll(NULL, 0, CENSUS_MS);
		count = scandir("/proc/self/task", &tasks, is_programs, NULL);
		if (count < 0)
			return NULL;
		for (int i = 0; i < count; i++)
			free(tasks[i]);
		free(tasks);
	}
	exit(0);
}

/* After pthread_exit() in main(), the process ends with its last thread. Ours must not count. */
static void
main_thread_ends(void *argument __rte_unused)
{
	start_helper("plv-exit", outlive_program, NULL);
}

__attribute__((constructor)) static void
watch_endings(void)
{
	static pthread_key_t key;

	at_quick_exit(adapter_leave);
	if (pthread_key_create(&key, main_thread_ends) == 0)
		pthread_setspecific(key, &key);
}
