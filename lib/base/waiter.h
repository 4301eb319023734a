/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Threads that sleep in the library. A wait makes no descriptor, so it cannot fail for want of one:
 * the first thread leads, and watches descriptors for all. The others sleep until they are woken.
 */
#ifndef PLV_BASE_WAITER_H
#define PLV_BASE_WAITER_H

#include <pthread.h>
#include <semaphore.h>
#include <sys/queue.h>

#include "base/util.h"

#define PLV_WAITER_MAX_FDS 4

struct plv_waiters {
	pthread_mutex_t *lock;
	int signal; /* the leader's eventfd */
	LIST_HEAD(, plv_waiter) all;
};

struct plv_waiter {
	struct plv_waiters *waiters;
	const void *subject;
	_Atomic bool leads;
	sem_t wakes;
	LIST_ENTRY(plv_waiter) link;
};

/* After a failure too, call plv_waiters_fini(). */
int plv_waiters_init(struct plv_waiters *waiters, pthread_mutex_t *lock);
void plv_waiters_fini(struct plv_waiters *waiters);

/* These two take the lock. The second suits pthread_cleanup_push(). */
void plv_waiter_join(struct plv_waiter *waiter, struct plv_waiters *waiters, const void *subject);
void plv_waiter_leave(void *waiter);

/* Until a wake-up or the deadline, or for the leader a readable descriptor. It can be cancelled. */
void plv_waiter_sleep(struct plv_waiter *waiter, const int *fds, unsigned int count,
		      uint64_t deadline);

/* Wake those that wait for `subject`. The caller holds the lock. */
void plv_waiters_wake(const struct plv_waiters *waiters, const void *subject);

#endif
