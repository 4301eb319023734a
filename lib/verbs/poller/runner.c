/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The library's thread behind a poller. For PLV_POLLER_CORE it owns the gate. Otherwise the
 * application does, and this thread stands by, and takes over while the application makes no
 * progress itself.
 */
#include <poll.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "base/thread.h"
#include "verbs/internal.h"

/* An unpinned thread yields for this long without work before it sleeps. */
#define LINGER_NS (100 * PLV_US)
/* How often it looks whether the application still polls. */
#define STANDBY_MIN_NS (20 * PLV_US)
#define STANDBY_MAX_NS (4 * PLV_MS)
/* It looks again far sooner, unless it gets no CPU. */
#define FD_QUIET_NS PLV_SECOND
/* After so many polls, an application that armed a CQ is not going to sleep after all. */
#define DELEGATED_POLLS 64
/* Nothing depends on this wake-up: it only bounds the wait. */
#define LONGEST_SLEEP_MS 10000

struct plv_runner {
	struct plv_poller *poller;
	pthread_t thread;
	int signal; /* an eventfd, beside the application's kick_signal */
	int alarm;  /* a timerfd, or -1 */
	_Atomic bool stop;
	uint64_t idle_since;
};

static bool
running(struct plv_runner *runner)
{
	return !plv_load_acquire(&runner->stop);
}

static void *
run_pinned(void *arg)
{
	struct plv_runner *runner = arg;

	while (running(runner))
		plv_engine_step(runner->poller);
	return NULL;
}

/* Whether it is time to sleep. If there has been work lately, yield instead. */
static bool
has_lingered(struct plv_runner *runner, bool worked)
{
	if (worked) {
		runner->idle_since = 0;
		return false;
	}

	const uint64_t now = plv_now_ns();

	runner->idle_since = runner->idle_since ?: now;
	if (now - runner->idle_since >= LINGER_NS)
		return true;
	sched_yield();
	return false;
}

/* True if only `signal` ended the sleep. */
static bool
sleep_until_work(struct plv_runner *runner, int signal)
{
	struct pollfd fds[] = {
		{ .fd = runner->poller->engine_fd, .events = POLLIN },
		{ .fd = signal, .events = POLLIN },
	};

	return running(runner) && poll(fds, RTE_DIM(fds), LONGEST_SLEEP_MS) > 0 && !fds[0].revents;
}

static void *
run_unpinned(void *arg)
{
	struct plv_runner *runner = arg;
	struct plv_poller *poller = runner->poller;

	while (running(runner)) {
		if (!has_lingered(runner, plv_engine_step(poller)))
			continue;
		plv_poller_expect_kick(poller);
		/* A post either sees `asleep`, or has rung a doorbell that the step below sees. */
		plv_fence_threads();
		plv_gate_enter(&poller->gate);

		const bool idle = plv_engine_may_sleep(poller);

		plv_gate_leave(&poller->gate);
		if (idle)
			sleep_until_work(runner, poller->kick_signal);
		else
			runner->idle_since = 0;
		plv_store(&poller->asleep, false);
	}
	return NULL;
}

/* Only plv_runner_delegate(), the alarm or the end cuts this short. */
static void
stand_by(struct plv_runner *runner, uint64_t ns)
{
	const struct timespec length = plv_timespec(ns);
	struct pollfd fds[] = {
		{ .fd = runner->signal, .events = POLLIN },
		{ .fd = runner->alarm, .events = POLLIN },
	};
	eventfd_t ignored;

	ppoll(fds, RTE_DIM(fds), &length, NULL);
	if (fds[0].revents)
		eventfd_read(runner->signal, &ignored);
	if (fds[1].revents && read(runner->alarm, &ignored, sizeof(ignored)) > 0)
		plv_store(&runner->poller->polled, false);
}

/* Spare an application that polls the system call that would find nothing. */
static void
look_at_engine_fd(struct plv_poller *poller)
{
	const bool is_quiet =
		!poll(&(struct pollfd){ .fd = poller->engine_fd, .events = POLLIN }, 1, 0);

	plv_store(&poller->fd_quiet_until, is_quiet ? plv_now_ns() + FD_QUIET_NS : 0);
}

static bool
caller_is_at_work(const struct plv_poller *poller)
{
	return plv_load(&poller->polled) && !plv_load(&poller->delegated_polls);
}

/* False if the application has come back. It may have prepared to sleep, which progress undoes. */
static bool
take_over(struct plv_poller *poller)
{
	plv_gate_give_way(&poller->gate);
	plv_gate_lock(&poller->gate);
	poller->gate.sleeper = -1;
	if (!caller_is_at_work(poller))
		return true;
	plv_gate_unlock(&poller->gate);
	return false;
}

/* The gate stays closed, so the application's next entry wakes this thread. */
static void
sleep_behind_gate(struct plv_runner *runner)
{
	struct plv_poller *poller = runner->poller;
	eventfd_t ignored;

	eventfd_read(runner->signal, &ignored);
	if (!take_over(poller))
		return;

	const bool idle = plv_engine_may_sleep(poller);

	poller->gate.sleeper = idle ? runner->signal : -1;
	plv_gate_unlock(&poller->gate);
	if (!idle) {
		runner->idle_since = 0;
	} else if (sleep_until_work(runner, runner->signal)) {
		eventfd_read(runner->signal, &ignored);
		/* Calls come in runs. Sleeping again at once would have each of them wake us. */
		if (!plv_load(&poller->delegated_polls) && running(runner))
			stand_by(runner, STANDBY_MIN_NS);
	}
}

static void *
run_beside_caller(void *arg)
{
	struct plv_runner *runner = arg;
	struct plv_poller *poller = runner->poller;
	uint64_t standby_ns = STANDBY_MAX_NS;

	while (running(runner)) {
		if (caller_is_at_work(poller) || !take_over(poller)) {
			plv_store(&poller->polled, false);
			look_at_engine_fd(poller);
			stand_by(runner, standby_ns);
			standby_ns = RTE_MIN(standby_ns + standby_ns / 4, STANDBY_MAX_NS);
			continue;
		}

		plv_store(&poller->fd_quiet_until, 0);

		const bool worked = poller->dev->ops->progress(poller);

		plv_gate_unlock(&poller->gate);
		/* An application that polls and then waits on memory leaves work: look sooner. */
		if (worked)
			standby_ns = RTE_MAX(standby_ns / 2, STANDBY_MIN_NS);
		if (has_lingered(runner, worked))
			sleep_behind_gate(runner);
	}
	return NULL;
}

void
plv_runner_delegate(struct plv_poller *poller)
{
	if (plv_poller_is_remote(poller) || !plv_poller_delegates(poller))
		return;

	NO_CANCEL;

	if (!atomic_exchange_explicit(&poller->delegated_polls, DELEGATED_POLLS,
				      memory_order_relaxed))
		eventfd_write(poller->runner->signal, 1);
}

bool
plv_poller_has_alarm(const struct plv_poller *poller)
{
	return !plv_poller_is_remote(poller) && plv_poller_allows_threads(poller) &&
	       poller->dev->info.protocol == PLV_PROTOCOL_ROCE_V2 &&
	       !(poller->dev->info.capabilities & PLV_CAP_OFFLOAD);
}

void
plv_poller_set_alarm(struct plv_poller *poller, uint64_t ns)
{
	/* The last packets are sent after the thread has stopped. */
	if (poller->runner)
		timerfd_settime(poller->runner->alarm, 0,
				&(struct itimerspec){ .it_value = plv_timespec(ns) }, NULL);
}

int
plv_runner_start(struct plv_poller *poller, long cpu)
{
	void *(*run)(void *) = !plv_poller_is_remote(poller) ? run_beside_caller
			       : cpu == PLV_ANY_CPU	     ? run_unpinned
							     : run_pinned;
	struct plv_runner *runner = plv_object_alloc(0, sizeof(*runner));

	if (!runner)
		return -ENOMEM;
	runner->poller = poller;
	runner->signal = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	runner->alarm = plv_poller_has_alarm(poller)
				? timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC)
				: -1;

	const int err = runner->signal < 0 || (runner->alarm < 0 && plv_poller_has_alarm(poller))
				? plv_fail_errno("cannot make the poller's descriptors")
				: plv_thread_start(&runner->thread, "the poller", cpu, run, runner);

	if (err) {
		close(runner->alarm);
		close(runner->signal);
		free(runner);
		return err;
	}
	pthread_setname_np(runner->thread, "plv-poller");
	poller->runner = runner;
	return 0;
}

void
plv_runner_stop(struct plv_poller *poller)
{
	struct plv_runner *runner = poller->runner;

	plv_store_release(&runner->stop, true);
	eventfd_write(runner->signal, 1);
	plv_poller_kick(poller);
	pthread_join(runner->thread, NULL);
	plv_gate_lock(&poller->gate);
	poller->gate.sleeper = -1;
	plv_gate_unlock(&poller->gate);
	close(runner->alarm);
	close(runner->signal);
	free(runner);
	poller->runner = NULL;
}
