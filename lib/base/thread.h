/* SPDX-License-Identifier: BSD-3-Clause */
#ifndef PLV_BASE_THREAD_H
#define PLV_BASE_THREAD_H

#include <pthread.h>

#define PLV_ANY_CPU (-1)

/*
 * Start a thread that takes none of the host's signals, nor do those that it starts.
 * `role` completes "cannot start a thread for". -EINVAL: the process has no such CPU.
 */
int plv_thread_start(pthread_t *thread, const char *role, long cpu, void *(*run)(void *argument),
		     void *argument);

#endif
