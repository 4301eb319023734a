/* SPDX-License-Identifier: BSD-3-Clause */
#ifndef PLV_BASE_THREAD_H
#define PLV_BASE_THREAD_H

#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>

#include "base/cancel.h"

#define PLV_ANY_CPU (-1)

/*
 * The signal mask of our threads, which those that they start inherit. A fault that is blocked
 * kills the process, whatever handler the host or EAL has. Linux never sends SIGSTKFLT, so no
 * program has a reason to block all but that: leaving it out marks the thread as ours.
 */
static inline void
plv_thread_mask(sigset_t *blocked)
{
	sigfillset(blocked);
	sigdelset(blocked, SIGBUS);
	sigdelset(blocked, SIGSEGV);
	sigdelset(blocked, SIGSTKFLT);
}

struct plv_thread_entry {
	void *(*run)(void *argument), *argument;
	sem_t has_started;
};

static inline void *
plv_thread_enter(void *argument)
{
	struct plv_thread_entry *entry = argument;
	const struct plv_thread_entry own = { .run = entry->run, .argument = entry->argument };

	sem_post(&entry->has_started);
	return own.run(own.argument);
}

/*
 * As pthread_create(), for a thread that takes none of the host's signals, nor do those that it
 * starts. It is running when this returns: under AddressSanitizer, a thread that is still
 * starting holds the allocator's locks, and a child of fork() would wait for them for ever.
 */
static inline int
plv_thread_create(pthread_t *thread, long cpu, void *(*run)(void *argument), void *argument)
{
	NO_CANCEL;
	struct plv_thread_entry entry = { .run = run, .argument = argument };
	pthread_attr_t attr;
	sigset_t blocked;
	cpu_set_t cpus;

	plv_thread_mask(&blocked);
	pthread_attr_init(&attr);
	sem_init(&entry.has_started, 0, 0);

	int err = pthread_attr_setsigmask_np(&attr, &blocked);

	if (!err && cpu != PLV_ANY_CPU) {
		CPU_ZERO(&cpus);
		CPU_SET(cpu, &cpus);
		err = pthread_attr_setaffinity_np(&attr, sizeof(cpus), &cpus);
	}
	err = err ?: pthread_create(thread, &attr, plv_thread_enter, &entry);
	while (!err && sem_wait(&entry.has_started) < 0)
		;
	sem_destroy(&entry.has_started);
	pthread_attr_destroy(&attr);
	return err;
}

/* The same, with an error text. `role` completes "cannot start a thread for". */
int plv_thread_start(pthread_t *thread, const char *role, long cpu, void *(*run)(void *argument),
		     void *argument);

#endif
