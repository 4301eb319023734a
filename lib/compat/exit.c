/* SPDX-License-Identifier: BSD-3-Clause */
/* The ways in which a process ends. */
#include <dirent.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "compat/adapter.h"
#include "compat/exit.h"

#define SCAN_INTERVAL_MS 50

void (*before_abrupt_exit)(void);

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
	if (before_abrupt_exit)
		before_abrupt_exit();
	for (;;)
		syscall(SYS_exit_group, status);
}

void
_Exit(int status) /* NOLINT(bugprone-reserved-identifier) */
{
	_exit(status);
}

/* Whether the thread is alive, and lacks the caller's signal mask: see plv_thread_mask(). */
static bool
is_programs(const char *thread_id)
{
	char path[PATH_MAX], line[256], state = 'Z', mask[17] = "";
	sigset_t ours;

	snprintf(path, sizeof(path), "/proc/self/task/%s/status", thread_id);

	FILE *file = fopen(path, "re");

	if (!file)
		return errno != ENOENT && errno != ESRCH;
	while (fgets(line, sizeof(line), file) && sscanf(line, "SigBlk: %16s", mask) != 1)
		sscanf(line, "State: %c", &state);
	fclose(file);
	pthread_sigmask(SIG_BLOCK, NULL, &ours);
	for (int number = 1; number <= SIGSYS && state != 'Z'; number++)
		if (sigismember(&ours, number) !=
		    (int)(strtoull(mask, NULL, 16) >> (number - 1) & 1))
			return true;
	return false;
}

static void *
exit_after_last_thread(void *argument __rte_unused)
{
	DIR *threads = opendir("/proc/self/task");
	const struct dirent *thread;

	if (!threads)
		return NULL;
	/* Twice in a row, as a thread may start another and end while the list is read. */
	for (int empty = 0; empty < 2; empty++) {
		poll(NULL, 0, SCAN_INTERVAL_MS);
		for (rewinddir(threads); (thread = readdir(threads));)
			for (; thread->d_name[0] != '.' && is_programs(thread->d_name); empty = -1)
				poll(NULL, 0, SCAN_INTERVAL_MS);
	}
	closedir(threads);
	exit(0);
}

/* After pthread_exit() in main(), the process ends with its last thread. Ours must not count. */
static void
main_thread_ends(void *argument __rte_unused)
{
	pthread_t thread;

	start_helper(&thread, "plv-exit", exit_after_last_thread, NULL);
}

__attribute__((constructor)) static void
watch_endings(void)
{
	static pthread_key_t key;

	at_quick_exit(adapter_leave);
	if (pthread_key_create(&key, main_thread_ends) == 0)
		pthread_setspecific(key, &key);
}
