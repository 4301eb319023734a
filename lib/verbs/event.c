/* SPDX-License-Identifier: BSD-3-Clause */
/* Asynchronous events, and CQs that have fired. Each queue has an eventfd that mirrors it. */
#include <sys/eventfd.h>

#include "verbs/internal.h"

struct plv_queued_event {
	struct plv_event event;
	TAILQ_ENTRY(plv_queued_event) link;
	LIST_ENTRY(plv_queued_event) own_link;
};

static void
clear_signal(int fd)
{
	NO_CANCEL;
	eventfd_t ignored;

	eventfd_read(fd, &ignored);
}

struct subject {
	struct plv_own_events *events;
	void *context;
};

static struct subject
subject_of(struct plv_device *dev, enum plv_event_type type, void *object)
{
	struct plv_srq *srq = object;
	struct plv_cq *cq = object;
	struct plv_qp *qp = object;

	if (!object)
		return (struct subject){ &dev->own_events, NULL };
	if (type == PLV_EVENT_CQ_ERR)
		return (struct subject){ &cq->own_events, cq->context };
	if (type == PLV_EVENT_SRQ_LIMIT_REACHED)
		return (struct subject){ &srq->own_events, srq->attr.context };
	return (struct subject){ &qp->own_events, qp->init.context };
}

void
plv_raise_event(struct plv_device *dev, enum plv_event_type type, void *object, uint32_t vendor_err)
{
	NO_CANCEL;
	struct subject subject = subject_of(dev, type, object);
	struct plv_queued_event *queued;

	pthread_mutex_lock(&dev->event_lock);
	LIST_FOREACH(queued, subject.events, own_link)
		if (queued->event.type == type)
			break;
	/* A repeat moves to the back, so that the last port event tells the link's state. */
	if (queued)
		TAILQ_REMOVE(&dev->events, queued, link);
	else if ((queued = malloc(sizeof(*queued))))
		LIST_INSERT_HEAD(subject.events, queued, own_link);
	if (queued) {
		queued->event = (struct plv_event){ .type = type,
						    .vendor_err = vendor_err,
						    .object = object,
						    .context = subject.context };
		TAILQ_INSERT_TAIL(&dev->events, queued, link);
		eventfd_write(dev->event_signal, 1);
	}
	pthread_mutex_unlock(&dev->event_lock);
	if (!queued)
		plv_log(PLV_LOG_ERROR, "%s: no memory to report %s", dev->info.name,
			plv_event_name(type));
}

void
plv_device_die(struct plv_device *dev, int cause, uint32_t vendor_err)
{
	plv_store(&dev->death, cause);
	plv_raise_event(dev, PLV_EVENT_DEVICE_FATAL, NULL, vendor_err);
}

int
plv_refuse_dead(const struct plv_device *dev)
{
	const int cause = plv_load(&dev->death);

	return plv_fail(cause, "%s %s: close it and open it again", dev->info.name,
			cause == ETIMEDOUT
				? "timed out on a command and was stopped"
				: "has had a fatal error, of which the kernel's log may tell");
}

static void
drop_event(struct plv_device *dev, struct plv_queued_event *queued)
{
	TAILQ_REMOVE(&dev->events, queued, link);
	LIST_REMOVE(queued, own_link);
	free(queued);
	if (TAILQ_EMPTY(&dev->events))
		clear_signal(dev->event_signal);
}

void
plv_forget_events(struct plv_device *dev, struct plv_own_events *events)
{
	struct plv_queued_event *next;

	GUARD_MUTEX(&dev->event_lock);
	for (struct plv_queued_event *queued = LIST_FIRST(events); queued; queued = next) {
		next = LIST_NEXT(queued, own_link);
		drop_event(dev, queued);
	}
}

int
plv_device_next_event(struct plv_device *device, struct plv_event *event)
{
	PLV_REQUIRE(device);
	PLV_REQUIRE(event);
	PLV_REQUIRE_OWNER(device);
	if (device->ops->collect_events) {
		GUARD_DEVICE(device);
		device->ops->collect_events(device);
	}
	GUARD_MUTEX(&device->event_lock);

	struct plv_queued_event *queued = TAILQ_FIRST(&device->events);

	if (!queued)
		return 0;
	*event = queued->event;
	drop_event(device, queued);
	return 1;
}

int
plv_device_event_fd(struct plv_device *device)
{
	PLV_REQUIRE(device);
	return device->event_fd;
}

void
plv_cq_fire(struct plv_cq *cq)
{
	NO_CANCEL;
	struct plv_poller *poller = cq->poller;

	pthread_mutex_lock(&poller->fired_lock);

	const bool wanted = cq->armed;

	cq->armed = false;
	plv_waiters_wake(&poller->waiters, cq);
	if (wanted && !cq->on_fire && !cq->has_fired) {
		if (TAILQ_EMPTY(&poller->fired))
			eventfd_write(poller->fired_signal, 1);
		cq->has_fired = true;
		TAILQ_INSERT_TAIL(&poller->fired, cq, fired_link);
	}
	pthread_mutex_unlock(&poller->fired_lock);
	if (wanted && cq->on_fire)
		cq->on_fire(cq->context);
}

static void
drop_firing(struct plv_cq *cq)
{
	struct plv_poller *poller = cq->poller;

	cq->has_fired = false;
	TAILQ_REMOVE(&poller->fired, cq, fired_link);
	if (TAILQ_EMPTY(&poller->fired))
		clear_signal(poller->fired_signal);
}

void
plv_forget_firing(struct plv_cq *cq)
{
	GUARD_MUTEX(&cq->poller->fired_lock);
	if (cq->has_fired)
		drop_firing(cq);
}

int
plv_poller_next_cq(struct plv_poller *poller, struct plv_cq **cq)
{
	PLV_REQUIRE(poller);
	PLV_REQUIRE_OWNER(poller->dev);
	GUARD_MUTEX(&poller->fired_lock);

	struct plv_cq *first = TAILQ_FIRST(&poller->fired);

	if (first)
		drop_firing(first);
	if (cq)
		*cq = first;
	return first != NULL;
}
