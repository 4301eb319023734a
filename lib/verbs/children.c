/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The process's devices, at fork() and at exit().
 *
 * A child shares its parent's rings. Control calls check the device's owner.
 * The data path has no time for that, so the child replaces its entry points.
 */
#include <unistd.h>

#include "verbs/internal.h"

#define EXIT_WAIT_NS (100 * PLV_MS)

/* Held across fork(). */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, plv_device) devices;

static int
refuse_send(struct plv_qp *qp, const struct plv_send_wr *wrs __rte_unused,
	    unsigned int count __rte_unused)
{
	return plv_refuse_child(qp->pd->dev->owner);
}

static int
refuse_recv(struct plv_qp *qp, const struct plv_recv_wr *wrs __rte_unused,
	    unsigned int count __rte_unused)
{
	return plv_refuse_child(qp->pd->dev->owner);
}

static int
refuse_srq_recv(struct plv_srq *srq, const struct plv_recv_wr *wrs __rte_unused,
		unsigned int count __rte_unused)
{
	return plv_refuse_child(srq->pd->dev->owner);
}

static int
refuse_poll(struct plv_cq *cq, struct plv_wc *wcs __rte_unused, unsigned int count __rte_unused)
{
	return plv_refuse_child(cq->poller->dev->owner);
}

/* An object leaves its list before it is freed, so another thread's half-made call does no harm. */
static void
shut_data_path(struct plv_device *dev)
{
	struct plv_poller *poller;
	struct plv_srq *srq;
	struct plv_cq *cq;
	struct plv_qp *qp;

	/* As if it had a thread of its own: plv_poller_progress() does nothing. */
	LIST_FOREACH(poller, &dev->pollers, link)
		poller->mode = PLV_POLLER_CORE;
	LIST_FOREACH(cq, &dev->cqs, link)
		cq->poll = refuse_poll;
	LIST_FOREACH(qp, &dev->qps, link) {
		qp->post_send = refuse_send;
		qp->post_recv = refuse_recv;
	}
	LIST_FOREACH(srq, &dev->srqs, link)
		srq->post = refuse_srq_recv;
}

static void
before_fork(void)
{
	pthread_mutex_lock(&lock);
}

static void
in_parent(void)
{
	pthread_mutex_unlock(&lock);
}

static void
in_child(void)
{
	struct plv_device *dev;

	LIST_FOREACH(dev, &devices, in_process)
		shut_data_path(dev);
	LIST_INIT(&devices);
	pthread_mutex_unlock(&lock);
}

static __attribute__((constructor)) void
watch_forks(void)
{
	pthread_atfork(before_fork, in_parent, in_child);
}

static void
flush_pollers(struct plv_device *dev, uint64_t deadline)
{
	struct plv_poller *poller;

	LIST_FOREACH(poller, &dev->pollers, link) {
		if (plv_gate_lock_until(&poller->gate, deadline)) {
			dev->ops->flush(poller);
			if (dev->ops->linger)
				dev->ops->linger(poller);
			plv_gate_unlock(&poller->gate);
		}
	}
}

/*
 * What the application has received must not fail at its sender for want of an ACK. A signal
 * handler may have called exit() from under any of these locks.
 */
static __attribute__((destructor)) void
flush_at_exit(void)
{
	NO_CANCEL;
	const uint64_t deadline = plv_now_ns() + EXIT_WAIT_NS;
	const struct timespec until = plv_timespec(plv_clock_ns(CLOCK_REALTIME) + EXIT_WAIT_NS);
	struct plv_device *dev;

	if (plv_pid != getpid() || pthread_mutex_timedlock(&lock, &until) != 0)
		return;
	LIST_FOREACH(dev, &devices, in_process) {
		if (pthread_mutex_timedlock(&dev->lock, &until) != 0)
			continue;
		if (dev->count.pollers && dev->ops->flush)
			flush_pollers(dev, deadline);
		pthread_mutex_unlock(&dev->lock);
	}
	pthread_mutex_unlock(&lock);
}

void
plv_device_own(struct plv_device *dev)
{
	dev->owner = plv_pid;
	GUARD_MUTEX(&lock);
	LIST_INSERT_HEAD(&devices, dev, in_process);
}

void
plv_device_disown(struct plv_device *dev)
{
	GUARD_MUTEX(&lock);
	LIST_REMOVE(dev, in_process);
}
