/* SPDX-License-Identifier: BSD-3-Clause */
#ifndef PLV_BASE_THREAD_H
#define PLV_BASE_THREAD_H

#include <pthread.h>
#include <signal.h>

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

/*
 * Start a thread that takes none of the host's signals, nor do those that it starts.
 * `role` completes "cannot start a thread for". -EINVAL: the process has no such CPU.
 */
int plv_thread_start(pthread_t *thread, const char *role, long cpu, void *(*run)(void *argument),
		     void *argument);

#endif
