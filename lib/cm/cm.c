/* SPDX-License-Identifier: BSD-3-Clause */
/* The CM's lifetime, progress and sleep. */
#include <poll.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <rte_byteorder.h>

#include "base/thread.h"
#include "cm/internal.h"

#define LINGER_NS (200 * PLV_MS)
#define NAP_MS 1
#define RETRY_MS 100
/* Nothing depends on this wake-up: it only bounds the wait. */
#define LONGEST_SLEEP_MS 10000

void
cm_enter(struct plv_cm *cm)
{
	pthread_mutex_lock(&cm->lock);
	cm->cancel_state = cancel_hold(true);
}

/* Another thread may be asleep on the descriptor, so each call leaves the timer right. */
int
cm_leave(struct plv_cm *cm, int result)
{
	const uint64_t next = cm_next_wake(cm);

	if (cm->timer_fd_at != next)
		timerfd_settime(cm->timer_fd, TFD_TIMER_ABSTIME,
				&(struct itimerspec){ .it_value = plv_timespec(next) }, NULL);
	cm->timer_fd_at = next;
	cancel_release(&cm->cancel_state);
	pthread_mutex_unlock(&cm->lock);
	return result;
}

/* Messages come before timers: an answer that has waited for this call is not late. */
static int
serve(struct plv_cm *cm)
{
	const int err = cm->protocol->receive(cm);
	const uint64_t now = plv_now_ns();

	cm_check_connections(cm, now);
	cm_run_timers(cm, now);
	cm_expire_timewait(cm, now);
	cm->protocol->reap(cm);
	return err;
}

/* Serve, and keep work_fd unreadable until there is more. */
static int
serve_and_arm(struct plv_cm *cm)
{
	const int err = serve(cm) ?: cm->protocol->arm(cm);

	/* A QP's failure sets cm->signal too, and arming may just have cleared it. */
	cm_check_connections(cm, 0);
	return err;
}

static void *
run_thread(void *argument)
{
	struct plv_cm *cm = argument;
	struct pollfd fds[] = { { .fd = cm->work_fd, .events = POLLIN },
				{ .fd = cm->timer_fd, .events = POLLIN } };

	for (;;) {
		cm_enter(cm);

		const int err = cm_leave(cm, serve_and_arm(cm));

		if (plv_load_acquire(&cm->stopping))
			return NULL;
		poll(fds, err ? 0 : RTE_DIM(fds), err ? RETRY_MS : LONGEST_SLEEP_MS);
	}
}

static int
make_descriptors(struct plv_cm *cm)
{
	cm->fd = epoll_create1(EPOLL_CLOEXEC);
	cm->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
	cm->event_signal = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	if (cm->fd < 0 || cm->timer_fd < 0 || cm->event_signal < 0)
		return plv_fail_errno("cannot make the CM's descriptors");

	/* The last two are the thread's, where there is one. */
	const int fds[] = { cm->event_signal, plv_poller_fd(cm->poller), cm->timer_fd,
			    cm->work_fd };
	struct epoll_event readable = { .events = EPOLLIN };

	for (size_t i = 0; i < RTE_DIM(fds) - (cm->has_thread ? 2 : 0); i++)
		if (epoll_ctl(cm->fd, EPOLL_CTL_ADD, fds[i], &readable) < 0)
			return plv_fail_errno("cannot watch the CM's descriptors");
	return plv_waiters_init(&cm->waiters, &cm->lock);
}

static void
free_cm(struct plv_cm *cm)
{
	cm_expire_timewait(cm, UINT64_MAX);
	cm->protocol->close(cm);
	plv_close_withheld(cm->announcement);
	close(cm->fd);
	close(cm->timer_fd);
	close(cm->event_signal);
	plv_waiters_fini(&cm->waiters);
	pthread_mutex_destroy(&cm->failed_lock);
	pthread_mutex_destroy(&cm->lock);
	free(cm);
}

int
plv_cm_create(struct plv_device *device, struct plv_poller *poller, struct plv_cm **cm)
{
	NO_CANCEL;

	PLV_REQUIRE(device);
	PLV_REQUIRE(poller);
	PLV_REQUIRE(cm);

	struct plv_cm *c = calloc(1, sizeof(*c));

	if (!c)
		return plv_fail(ENOMEM, "out of memory");
	pthread_mutex_init(&c->lock, NULL);
	c->owner = plv_pid;
	c->dev = device;
	c->ops = plv_device_connector(device);
	c->protocol = c->ops ? &cm_connector_protocol : &cm_mad_protocol;
	c->poller = poller;
	c->shared = plv_device_shared_address(device);
	c->device.size = sizeof(c->device);
	c->port.size = sizeof(c->port);
	c->announcement = c->fd = c->timer_fd = c->event_signal = c->waiters.signal = -1;
	c->has_thread = plv_poller_allows_threads(poller);
	pthread_mutex_init(&c->failed_lock, NULL);
	TAILQ_INIT(&c->failed);
	TAILQ_INIT(&c->probed[0]);
	TAILQ_INIT(&c->probed[1]);
	TAILQ_INIT(&c->timed);
	TAILQ_INIT(&c->with_events);
	TAILQ_INIT(&c->closed);

	int err = c->protocol->open(c) ?: make_descriptors(c);

	err = err ?: plv_device_query(device, &c->device) ?: plv_port_query(device, &c->port);
	c->guid = rte_be_to_cpu_64(plv_gid_guid(&c->port.gids[0]));
	if (!err && c->has_thread)
		err = plv_thread_start(&c->thread, "the CM", PLV_ANY_CPU, run_thread, c);
	if (err) {
		free_cm(c);
		return plv_fail(-err, "cannot start a CM: %s", plv_last_error());
	}
	if (c->has_thread)
		pthread_setname_np(c->thread, "plv-cm");
	*cm = c;
	return 0;
}

int
plv_cm_destroy(struct plv_cm *cm)
{
	NO_CANCEL;

	if (!cm)
		return 0;
	PLV_REQUIRE_OWNER(cm);
	cm_enter(cm);
	if (cm->open_count)
		return cm_leave(cm, plv_fail(EBUSY, "the CM still has %u ids: close them first",
					     cm->open_count));

	const uint64_t deadline = plv_now_ns() + LINGER_NS;

	while (serve(cm) == 0 && (cm->next_timer || cm->protocol->reap(cm)) &&
	       plv_now_ns() < deadline)
		poll(NULL, 0, NAP_MS);
	plv_store_release(&cm->stopping, true);
	cm_leave(cm, 0);
	if (cm->has_thread) {
		eventfd_write(cm->signal, 1);
		pthread_join(cm->thread, NULL);
	}
	free_cm(cm);
	return 0;
}

int
plv_cm_next_event(struct plv_cm *cm, struct plv_cm_event *event)
{
	PLV_REQUIRE(cm);
	PLV_REQUIRE(event);
	PLV_REQUIRE_OWNER(cm);
	cm_enter(cm);
	return cm_leave(cm, serve(cm) ?: cm_take_event(cm, NULL, event));
}

int
plv_cm_counters(struct plv_cm *cm, struct plv_counter *counters, unsigned int capacity)
{
	static const char *const names[CM_COUNTERS] = {
		[CM_MALFORMED] = "cm_malformed",
		[CM_WRONG_SOURCE] = "cm_wrong_source",
		[CM_PKEY_VIOLATIONS] = "cm_pkey_violations",
		[CM_UNKNOWN_ID] = "cm_unknown_id",
		[CM_REFUSED_REQUESTS] = "cm_refused_requests",
		[CM_BACKLOG_DROPS] = "cm_backlog_drops",
	};

	PLV_REQUIRE(cm);
	if (capacity)
		PLV_REQUIRE(counters);
	cm_enter(cm);
	for (unsigned int i = 0; i < capacity && i < CM_COUNTERS; i++) {
		counters[i] = (struct plv_counter){ .value = cm->counters[i] };
		snprintf(counters[i].name, sizeof(counters[i].name), "%s", names[i]);
	}
	return cm_leave(cm, CM_COUNTERS);
}

int
plv_cm_fd(struct plv_cm *cm)
{
	PLV_REQUIRE(cm);
	return cm->fd;
}

int
plv_cm_arm(struct plv_cm *cm)
{
	PLV_REQUIRE(cm);
	PLV_REQUIRE_OWNER(cm);
	cm_enter(cm);

	int err = cm->has_thread ? 0 : serve_and_arm(cm);

	return cm_leave(cm, err ?: !TAILQ_EMPTY(&cm->with_events)) ?: plv_poller_arm(cm->poller);
}

/*
 * This does not sleep on cm->fd, which the events of other ids keep readable. Nor
 * can it sleep on the poller while that has a fired CQ, which is the application's.
 */
static int
sleep_once(struct plv_cm *cm, struct plv_waiter *waiter, uint64_t deadline)
{
	const int poller = plv_poller_arm(cm->poller);
	const int fds[] = { poller == PLV_READY_NONE ? plv_poller_fd(cm->poller) : -1, cm->timer_fd,
			    cm->work_fd };

	pthread_testcancel();
	if (poller < 0)
		return poller;
	if (poller == PLV_READY_WORK)
		return 0;
	if (poller != PLV_READY_NONE && !cm->has_thread)
		deadline = RTE_MIN(deadline, plv_now_ns() + NAP_MS * PLV_MS);
	plv_waiter_sleep(waiter, fds, cm->has_thread ? 1 : RTE_DIM(fds), deadline);
	return 0;
}

static int
wait_for_event(struct plv_cm *cm, struct plv_cm_id *id, int timeout_ms, struct plv_waiter *waiter,
	       struct plv_cm_event *event)
{
	const uint64_t deadline = plv_now_ns() + (uint64_t)timeout_ms * PLV_MS;

	for (;;) {
		const uint64_t now = plv_now_ns();
		int err = cm->has_thread ? serve(cm) : serve_and_arm(cm);

		if (err || cm_take_event(cm, id, event))
			return err;
		if (now >= deadline)
			return plv_fail(ETIMEDOUT, "the CM had no event in %d ms", timeout_ms);
		cm_leave(cm, 0);
		err = sleep_once(cm, waiter, deadline);
		cm_enter(cm);
		if (err)
			return err;
	}
}

int
plv_cm_wait(struct plv_cm *cm, struct plv_cm_id *id, struct plv_cm_event *event, int timeout_ms)
{
	PLV_REQUIRE(cm);
	PLV_REQUIRE(event);
	PLV_REQUIRE_OWNER(cm);
	if (timeout_ms < 0)
		return plv_fail(EINVAL, "timeout_ms is %d: a wait needs a deadline", timeout_ms);
	if (id && id->cm != cm)
		return plv_fail(EINVAL, "the id belongs to another CM");

	/* Another thread may take this one's message first. */
	struct plv_waiter waiter;
	int err;

	plv_waiter_join(&waiter, &cm->waiters, cm);
	/* A wait is cancelled only in sleep_once(), which does not hold the lock. */
	pthread_cleanup_push(plv_waiter_leave, &waiter);
	cm_enter(cm);
	err = cm_leave(cm, wait_for_event(cm, id, timeout_ms, &waiter, event));
	pthread_cleanup_pop(true);
	return err;
}
