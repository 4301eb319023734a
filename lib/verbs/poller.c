/* SPDX-License-Identifier: BSD-3-Clause */
/* Pollers: their lifetime and progress. */
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "verbs/internal.h"

static int
check_attr(const struct plv_poller_attr *attr)
{
	if (attr->mode > PLV_POLLER_ASSISTED)
		return plv_fail(EINVAL, "poller mode %u is unknown", attr->mode);
	if (attr->flags & ~(PLV_POLLER_F_THREAD_SAFE | PLV_POLLER_F_PINNED))
		return plv_fail(EINVAL, "poller flags %#x have unknown bits", attr->flags);
	if (attr->flags & PLV_POLLER_F_PINNED && attr->mode != PLV_POLLER_CORE)
		return plv_fail(EINVAL, "PLV_POLLER_F_PINNED needs the mode PLV_POLLER_CORE");
	return 0;
}

/* The list is sorted by index. */
static void
link_at_free_index(struct plv_device *dev, struct plv_poller *poller)
{
	struct plv_poller *before = NULL, *other;

	LIST_FOREACH(other, &dev->pollers, link) {
		if (other->index != poller->index)
			break;
		poller->index++;
		before = other;
	}
	if (before)
		LIST_INSERT_AFTER(before, poller, link);
	else
		LIST_INSERT_HEAD(&dev->pollers, poller, link);
	dev->count.pollers++;
}

static void
unlink_poller(struct plv_poller *poller)
{
	LIST_REMOVE(poller, link);
	poller->dev->count.pollers--;
}

static int
attach(struct plv_poller *poller)
{
	struct plv_device *dev = poller->dev;

	plv_device_lock(dev);

	int err = plv_check_room(dev, "max_pollers", dev->count.pollers, dev->info.max_pollers);

	if (!err) {
		link_at_free_index(dev, poller);
		err = dev->ops->poller_create(poller);
		if (err)
			unlink_poller(poller);
	}
	plv_device_unlock(dev);
	return err;
}

static void
detach(struct plv_poller *poller)
{
	struct plv_device *dev = poller->dev;

	plv_device_lock(dev);
	dev->ops->poller_destroy(poller);
	unlink_poller(poller);
	plv_device_unlock(dev);
}

static void
free_poller(struct plv_poller *poller)
{
	close(poller->fd);
	close(poller->kick_signal);
	close(poller->fired_signal);
	pthread_mutex_destroy(&poller->fired_lock);
	pthread_mutex_destroy(&poller->gate.closer);
	free(poller);
}

static int
start(struct plv_poller *poller, const struct plv_poller_attr *attr)
{
	if (poller->mode == PLV_POLLER_CALLER)
		return plv_watch(poller->fd, poller->engine_fd)
			       ?: plv_watch(poller->fd, poller->kick_signal);
	return poller->mode == PLV_POLLER_EXTERNAL ? 0 : plv_runner_start(poller, attr);
}

int
plv_poller_create(struct plv_device *device, const struct plv_poller_attr *attr,
		  struct plv_poller **poller)
{
	NO_CANCEL;
	struct plv_poller_attr a;

	PLV_REQUIRE(device);
	PLV_REQUIRE(poller);
	PLV_REQUIRE_OWNER(device);

	int err = plv_sized_in(&a, sizeof(a), attr, "plv_poller_attr") ?: check_attr(&a);

	if (err)
		return err;

	struct plv_poller *p = plv_object_alloc(device->ops->poller_size, sizeof(*p));

	if (!p)
		return -ENOMEM;
	p->dev = device;
	p->mode = device->info.capabilities & PLV_CAP_OFFLOAD ? PLV_POLLER_CALLER : a.mode;
	p->engine_is_elsewhere = a.mode == PLV_POLLER_CORE || a.mode == PLV_POLLER_EXTERNAL;
	p->thread_safe = a.flags & PLV_POLLER_F_THREAD_SAFE || a.mode == PLV_POLLER_ASSISTED;
	p->shares_core = p->mode == PLV_POLLER_ASSISTED ||
			 (p->mode == PLV_POLLER_CORE && !(a.flags & PLV_POLLER_F_PINNED));
	pthread_mutex_init(&p->gate.closer, NULL);
	pthread_mutex_init(&p->fired_lock, NULL);
	TAILQ_INIT(&p->fired);
	p->fired_signal = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	p->kick_signal = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	p->fd = epoll_create1(EPOLL_CLOEXEC);
	if (p->fired_signal < 0 || p->kick_signal < 0 || p->fd < 0)
		err = plv_fail_errno("cannot make the poller's descriptors");
	else
		err = plv_watch(p->fd, p->fired_signal) ?: attach(p);
	if (!err) {
		err = start(p, &a);
		if (err)
			detach(p);
	}
	if (err) {
		free_poller(p);
		return err;
	}
	*poller = p;
	return 0;
}

int
plv_poller_destroy(struct plv_poller *poller)
{
	NO_CANCEL;

	if (!poller)
		return 0;
	PLV_REQUIRE_OWNER(poller->dev);
	if (poller->users)
		return plv_fail(EBUSY, "the poller still has %u CQs and SRQs: destroy them first",
				poller->users);
	if (poller->runner)
		plv_runner_stop(poller);
	detach(poller);
	free_poller(poller);
	return 0;
}

void
plv_poller_pause(struct plv_poller *poller)
{
	if (poller->thread_safe)
		poller->pause_mark = plv_biased_lock_briefly(&poller->lock);
	if (plv_poller_is_remote(poller))
		plv_gate_close(&poller->gate);
}

void
plv_poller_resume(struct plv_poller *poller)
{
	if (plv_poller_is_remote(poller))
		plv_gate_open(&poller->gate);
	if (poller->thread_safe)
		plv_biased_unlock(poller->pause_mark);
}

void
plv_control_begin(struct plv_poller *poller)
{
	plv_device_lock(poller->dev);
	plv_poller_pause(poller);
}

void
plv_control_end(struct plv_poller *poller)
{
	plv_poller_resume(poller);
	/* The operation may have started a timer or released queued work. */
	plv_poller_wake(poller);
	plv_device_unlock(poller->dev);
}

void
plv_device_quiesce(struct plv_device *dev)
{
	struct plv_poller *poller;

	LIST_FOREACH(poller, &dev->pollers, link) {
		plv_gate_close(&poller->gate);
		plv_gate_open(&poller->gate);
	}
}

void
plv_poller_kick(struct plv_poller *poller)
{
	NO_CANCEL;

	plv_store(&poller->asleep, false);
	eventfd_write(poller->kick_signal, 1);
}

int
plv_engine_step(struct plv_poller *poller)
{
	plv_gate_enter(&poller->gate);

	int work = poller->dev->ops->progress(poller);

	plv_gate_leave(&poller->gate);
	return work;
}

bool
plv_engine_may_sleep(struct plv_poller *poller)
{
	const struct plv_ops *ops = poller->dev->ops;
	eventfd_t ignored;

	if (poller->thread_safe || poller->runner) {
		eventfd_read(poller->kick_signal, &ignored);
		plv_store(&poller->asleep, true);
	}
	/* A post either sees `asleep`, or has rung a doorbell that the step below sees. */
	if (plv_poller_is_remote(poller))
		plv_fence_threads();
	plv_gate_enter(&poller->gate);

	bool idle = !ops->progress(poller) && ops->prepare_sleep(poller);

	plv_gate_leave(&poller->gate);
	return idle;
}

int
plv_poller_progress(struct plv_poller *poller)
{
	if (likely(!poller->thread_safe && !poller->engine_is_elsewhere) ||
	    poller->mode == PLV_POLLER_EXTERNAL)
		return plv_engine_step(poller);
	if (poller->engine_is_elsewhere)
		return 0;

	_Atomic bool *mark = plv_biased_lock(&poller->lock);

	plv_store(&poller->calls, plv_load(&poller->calls) + 1);

	int work = plv_engine_step(poller);

	plv_biased_unlock(mark);
	plv_poller_wake(poller);
	return work;
}
