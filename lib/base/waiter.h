/* SPDX-License-Identifier: BSD-3-Clause */
/* Threads that sleep for the same thing. Each has a descriptor, so none takes another's wake-up. */
#ifndef PLV_BASE_WAITER_H
#define PLV_BASE_WAITER_H

#include <pthread.h>
#include <sys/queue.h>

struct plv_waiter {
	int signal;	       /* an eventfd */
	pthread_mutex_t *lock; /* of the list */
	LIST_ENTRY(plv_waiter) link;
};

LIST_HEAD(plv_waiters, plv_waiter);

/* These two take the lock. The second suits pthread_cleanup_push(). */
int plv_waiter_join(struct plv_waiter *waiter, struct plv_waiters *list, pthread_mutex_t *lock);
void plv_waiter_leave(void *argument);
/* The caller holds the lock. */
void plv_waiters_wake(const struct plv_waiters *list);

#endif
