/* SPDX-License-Identifier: BSD-3-Clause */
#include "base/waiter.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/error.h"

int
plv_waiters_init(struct plv_waiters *waiters, pthread_mutex_t *lock)
{
	*waiters = (struct plv_waiters){ .lock = lock,
					 .signal = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC) };
	return waiters->signal < 0 ? plv_fail_errno("cannot make a descriptor to sleep on") : 0;
}

void
plv_waiters_fini(struct plv_waiters *waiters)
{
	close(waiters->signal);
}

void
plv_waiter_join(struct plv_waiter *waiter, struct plv_waiters *waiters, const void *subject)
{
	waiter->waiters = waiters;
	waiter->subject = subject;
	sem_init(&waiter->wakes, 0, 0);
	GUARD_MUTEX(waiters->lock);
	plv_store(&waiter->leads, LIST_EMPTY(&waiters->all));
	LIST_INSERT_HEAD(&waiters->all, waiter, link);
}

void
plv_waiter_leave(void *argument)
{
	struct plv_waiter *waiter = argument;

	pthread_mutex_lock(waiter->waiters->lock);
	LIST_REMOVE(waiter, link);

	struct plv_waiter *next = LIST_FIRST(&waiter->waiters->all);

	if (next && plv_load(&waiter->leads)) {
		plv_store(&next->leads, true);
		sem_post(&next->wakes);
	}
	pthread_mutex_unlock(waiter->waiters->lock);
	sem_destroy(&waiter->wakes);
}

void
plv_waiter_sleep(struct plv_waiter *waiter, const int *fds, unsigned int count, uint64_t deadline)
{
	struct pollfd watched[1 + PLV_WAITER_MAX_FDS] = { { waiter->waiters->signal, POLLIN, 0 } };
	eventfd_t ignored;

	if (!plv_load(&waiter->leads)) {
		const struct timespec until = plv_timespec(deadline);

		sem_clockwait(&waiter->wakes, CLOCK_MONOTONIC, &until);
		return;
	}
	/* It may have been woken as a follower since it last looked for what it awaits. */
	if (sem_trywait(&waiter->wakes) == 0)
		return;
	for (unsigned int i = 0; i < count; i++)
		watched[1 + i] = (struct pollfd){ .fd = fds[i], .events = POLLIN };
	if (poll(watched, 1 + count, plv_ms_until(deadline)) > 0 && watched[0].revents)
		eventfd_read(watched[0].fd, &ignored);
}

void
plv_waiters_wake(const struct plv_waiters *waiters, const void *subject)
{
	struct plv_waiter *waiter;

	LIST_FOREACH(waiter, &waiters->all, link) {
		if (waiter->subject != subject)
			continue;
		if (plv_load(&waiter->leads))
			eventfd_write(waiters->signal, 1);
		else
			sem_post(&waiter->wakes);
	}
}
