/* SPDX-License-Identifier: BSD-3-Clause */
/* The ways in which a process ends. */
#include <dirent.h>
#include <poll.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/thread.h"
#include "compat/adapter.h"

#define SCAN_INTERVAL_MS 50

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

/* `blocked` is as in /proc. No thread can block SIGKILL or SIGSTOP. */
static bool
is_our_mask(uint64_t blocked)
{
	sigset_t ours;

	plv_thread_mask(&ours);
	for (int number = 1; number <= SIGSYS; number++)
		if (number != SIGKILL && number != SIGSTOP &&
		    sigismember(&ours, number) != (int)(blocked >> (number - 1) & 1))
			return false;
	return true;
}

/* Whether the thread is alive, and does not descend from one of ours as EAL's do. */
static bool
is_programs(const char *thread_id)
{
	char path[PATH_MAX], line[256], state = 'Z', blocked[17] = "";

	snprintf(path, sizeof(path), "/proc/self/task/%s/status", thread_id);

	FILE *file = fopen(path, "re");

	if (!file)
		return errno != ENOENT && errno != ESRCH;
	while (fgets(line, sizeof(line), file) && sscanf(line, "SigBlk: %16s", blocked) != 1)
		sscanf(line, "State: %c", &state);
	fclose(file);
	return state != 'Z' && !is_our_mask(strtoull(blocked, NULL, 16));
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
