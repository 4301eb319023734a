/* SPDX-License-Identifier: BSD-3-Clause */
/* The library's thread behind a poller. */
#include <poll.h>
#include <sched.h>
#include <sys/eventfd.h>

#include "base/thread.h"
#include "verbs/internal.h"

/* An unpinned thread yields for this long without work before it sleeps. */
#define LINGER_NS (100 * PLV_US)
/* How often an assistant looks whether the application still polls. */
#define STANDBY_MIN_NS (20 * PLV_US)
#define STANDBY_MAX_NS (2 * PLV_MS)
/* Nothing depends on this wake-up: it only bounds the wait. */
#define LONGEST_SLEEP_MS 1000

struct plv_runner {
	pthread_t thread;
	_Atomic bool stop;
};

static bool
running(struct plv_poller *poller)
{
	return !plv_load_acquire(&poller->runner->stop);
}

static void
sleep_until_work(struct plv_poller *poller)
{
	struct pollfd fds[] = {
		{ .fd = poller->engine_fd, .events = POLLIN },
		{ .fd = poller->kick_signal, .events = POLLIN },
	};

	if (running(poller))
		poll(fds, RTE_DIM(fds), LONGEST_SLEEP_MS);
}

static void *
run_pinned(void *arg)
{
	struct plv_poller *poller = arg;

	while (running(poller))
		plv_engine_step(poller);
	return NULL;
}

/* Run one of the engine's two calls, under the lock if the application runs the engine too. */
static bool
engine_is_idle(struct plv_poller *poller, bool for_sleep)
{
	_Atomic bool *mark = NULL;

	if (poller->mode == PLV_POLLER_ASSISTED) {
		plv_lock_give_way(&poller->lock.plain);
		mark = plv_biased_lock_briefly(&poller->lock);
	}

	bool idle = for_sleep ? plv_engine_may_sleep(poller) : !plv_engine_step(poller);

	if (mark)
		plv_biased_unlock(mark);
	return idle;
}

/* Work, yield or sleep, as the time since the last work suggests. True if there was work. */
static bool
take_turn(struct plv_poller *poller, uint64_t *idle_since)
{
	if (!engine_is_idle(poller, false)) {
		*idle_since = 0;
		return true;
	}

	uint64_t now = plv_now_ns();

	if (!*idle_since)
		*idle_since = now;
	if (now - *idle_since < LINGER_NS) {
		sched_yield();
		return false;
	}
	if (engine_is_idle(poller, true))
		sleep_until_work(poller);
	else
		*idle_since = 0;
	plv_store(&poller->asleep, false);
	return false;
}

static void *
run_unpinned(void *arg)
{
	struct plv_poller *poller = arg;
	uint64_t idle_since = 0;

	while (running(poller))
		take_turn(poller, &idle_since);
	return NULL;
}

/* Only a kick ends this early, as when the application arms a CQ. */
static void
stand_by(struct plv_poller *poller, uint64_t ns)
{
	struct pollfd kick = { .fd = poller->kick_signal, .events = POLLIN };
	eventfd_t ignored;

	if (ppoll(&kick, 1, &(struct timespec){ .tv_nsec = (long)ns }, NULL) > 0)
		eventfd_read(poller->kick_signal, &ignored);
}

/*
 * Keep out of the way of an application that polls. One that polls and then
 * waits on memory leaves work undone, and is checked on more often.
 */
static void *
run_assistant(void *arg)
{
	struct plv_poller *poller = arg;
	uint64_t standby_ns = STANDBY_MAX_NS, idle_since = 0;
	uint32_t seen = 0;

	while (running(poller)) {
		uint32_t calls = plv_load(&poller->calls);

		if (calls != seen && !plv_load(&poller->handed_over)) {
			seen = calls;
			stand_by(poller, standby_ns);
			standby_ns = RTE_MIN(standby_ns + standby_ns / 4, STANDBY_MAX_NS);
			idle_since = 0;
		} else if (take_turn(poller, &idle_since)) {
			standby_ns = RTE_MAX(standby_ns / 2, STANDBY_MIN_NS);
		}
	}
	return NULL;
}

static int
spawn(struct plv_poller *poller, const struct plv_poller_attr *attr)
{
	void *(*run)(void *) = attr->mode == PLV_POLLER_ASSISTED ? run_assistant : run_unpinned;
	const bool pinned = attr->flags & PLV_POLLER_F_PINNED;
	int err = plv_thread_start(&poller->runner->thread, "the poller",
				   pinned ? (long)attr->cpu : PLV_ANY_CPU,
				   pinned ? run_pinned : run, poller);

	if (!err)
		pthread_setname_np(poller->runner->thread, "plv-poller");
	return err;
}

int
plv_runner_start(struct plv_poller *poller, const struct plv_poller_attr *attr)
{
	poller->runner = plv_object_alloc(0, sizeof(*poller->runner));
	if (!poller->runner)
		return -ENOMEM;

	int err = spawn(poller, attr);

	if (err)
		free(poller->runner);
	return err;
}

void
plv_runner_stop(struct plv_poller *poller)
{
	plv_store_release(&poller->runner->stop, true);
	plv_poller_kick(poller);
	pthread_join(poller->runner->thread, NULL);
	free(poller->runner);
}
