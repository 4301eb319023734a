/* SPDX-License-Identifier: BSD-3-Clause */
#include "base/waiter.h"

#include <sys/eventfd.h>
#include <unistd.h>

#include "base/cancel.h"
#include "base/error.h"

int
plv_waiter_join(struct plv_waiter *waiter, struct plv_waiters *list, pthread_mutex_t *lock)
{
	waiter->lock = lock;
	waiter->signal = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	if (waiter->signal < 0)
		return plv_fail_errno("cannot make a descriptor to sleep on");
	pthread_mutex_lock(lock);
	LIST_INSERT_HEAD(list, waiter, link);
	pthread_mutex_unlock(lock);
	return 0;
}

/* Being cancelled in close() would lose whatever the wait has taken. */
void
plv_waiter_leave(void *argument)
{
	NO_CANCEL;
	struct plv_waiter *waiter = argument;

	pthread_mutex_lock(waiter->lock);
	LIST_REMOVE(waiter, link);
	pthread_mutex_unlock(waiter->lock);
	close(waiter->signal);
}

void
plv_waiters_wake(const struct plv_waiters *list)
{
	const struct plv_waiter *waiter;

	LIST_FOREACH(waiter, list, link)
		eventfd_write(waiter->signal, 1);
}
