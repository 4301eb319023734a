/* SPDX-License-Identifier: BSD-3-Clause */
/* The lifetime of pollers. */
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/thread.h"
#include "verbs/internal.h"

static int
check_attr(const struct plv_poller_attr *attr)
{
	if (attr->mode > PLV_POLLER_ASSISTED)
		return plv_fail(EINVAL, "poller mode %u is unknown", attr->mode);
	if (attr->flags &
	    ~(PLV_POLLER_F_THREAD_SAFE | PLV_POLLER_F_PINNED | PLV_POLLER_F_NO_THREAD))
		return plv_fail(EINVAL, "poller flags %#x have unknown bits", attr->flags);
	if (attr->flags & PLV_POLLER_F_PINNED && attr->mode != PLV_POLLER_CORE)
		return plv_fail(EINVAL, "PLV_POLLER_F_PINNED needs the mode PLV_POLLER_CORE");
	if (attr->flags & PLV_POLLER_F_NO_THREAD && attr->mode != PLV_POLLER_CALLER &&
	    attr->mode != PLV_POLLER_EXTERNAL)
		return plv_fail(EINVAL, "PLV_POLLER_F_NO_THREAD needs the mode PLV_POLLER_CALLER "
					"or PLV_POLLER_EXTERNAL");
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
	plv_row_release(poller->dev, poller->row);
}

static int
attach(struct plv_poller *poller)
{
	struct plv_device *dev = poller->dev;
	GUARD_DEVICE(dev);
	int err = plv_check_room(dev, "max_pollers", dev->count.pollers, dev->info.max_pollers)
			  ?: plv_row_take(dev, &poller->row);

	if (err)
		return err;
	link_at_free_index(dev, poller);
	err = dev->ops->poller_create(poller);
	if (err)
		unlink_poller(poller);
	else
		plv_poller_publish(poller);
	return err;
}

static void
detach(struct plv_poller *poller)
{
	GUARD_DEVICE(poller->dev);
	poller->dev->ops->poller_destroy(poller);
	unlink_poller(poller);
}

static void
free_poller(struct plv_poller *poller)
{
	close(poller->fd);
	close(poller->kick_signal);
	close(poller->fired_signal);
	pthread_mutex_destroy(&poller->fired_lock);
	plv_waiters_fini(&poller->waiters);
	plv_gate_fini(&poller->gate);
	free(poller);
}

/* An adapter does its own work, so a thread would have none. */
static void
take_attr(struct plv_poller *poller, const struct plv_poller_attr *attr)
{
	const struct plv_device_info *info = &poller->dev->info;

	poller->mode = attr->mode;
	poller->flags =
		attr->flags | (attr->mode == PLV_POLLER_ASSISTED ? PLV_POLLER_F_THREAD_SAFE : 0);
	if (info->capabilities & PLV_CAP_OFFLOAD) {
		if (attr->mode == PLV_POLLER_CORE)
			plv_log(PLV_LOG_WARNING,
				"%s does its own work, so the poller gets no polling core",
				info->name);
		/* The application's own thread still calls plv_poller_progress(). */
		if (attr->mode == PLV_POLLER_EXTERNAL)
			poller->flags |= PLV_POLLER_F_THREAD_SAFE;
		poller->mode = PLV_POLLER_CALLER;
		poller->flags &= ~PLV_POLLER_F_PINNED;
	}
	poller->cpu = poller->flags & PLV_POLLER_F_PINNED ? attr->cpu : 0;
}

static int
start(struct plv_poller *poller)
{
	const int err = plv_poller_delegates(poller)
				? 0
				: plv_watch(poller->fd, poller->engine_fd) ?: plv_watch(poller->fd, poller->kick_signal);

	if (err || poller->mode == PLV_POLLER_EXTERNAL || !plv_poller_allows_threads(poller) ||
	    poller->dev->info.capabilities & PLV_CAP_OFFLOAD)
		return err;
	return plv_runner_start(poller, poller->flags & PLV_POLLER_F_PINNED ? (long)poller->cpu
									    : PLV_ANY_CPU);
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
	take_attr(p, &a);
	plv_gate_init(&p->gate);
	pthread_mutex_init(&p->fired_lock, NULL);
	TAILQ_INIT(&p->fired);
	p->waiters.signal = -1;
	p->fired_signal = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	p->kick_signal = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	p->fd = epoll_create1(EPOLL_CLOEXEC);
	if (p->fired_signal < 0 || p->kick_signal < 0 || p->fd < 0)
		err = plv_fail_errno("cannot make the poller's descriptors");
	else
		err = plv_waiters_init(&p->waiters, &p->fired_lock) ?: plv_watch(p->fd, p->fired_signal) ?: attach(p);
	if (!err) {
		err = start(p);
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
plv_poller_query(struct plv_poller *poller, struct plv_poller_attr *attr)
{
	PLV_REQUIRE(poller);
	PLV_REQUIRE(attr);
	PLV_REQUIRE_OWNER(poller->dev);

	const struct plv_poller_attr ours = { .mode = poller->mode,
					      .flags = poller->flags,
					      .cpu = poller->cpu };

	return plv_sized_out(attr, &ours, sizeof(ours), "plv_poller_attr");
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
