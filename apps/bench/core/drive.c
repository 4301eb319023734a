/* SPDX-License-Identifier: BSD-3-Clause */
/* The two waits: for a control message, and for a round to end. Both keep serving the peer. */
#include <inttypes.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>

#include "base/util.h"
#include "cycles.h"
#include "session.h"

#define STEPS_PER_READ 256   /* at the clock */
#define STEPS_PER_YIELD 4096 /* idle ones in a row: the peer may be waiting for this CPU */
#define SPIN_SECONDS 0.002   /* that a control message gets before the wait starts to sleep */
#define TICK_MS 53 /* prime, so that its system calls do not keep meeting paced messages */
#define TICK_SECONDS (TICK_MS / 1e3)
#define LINGER_TICKS 4 /* for late SENDs. Not a time, which could pass while we are off the CPU */
#define HEARTBEAT_SECONDS 1.0
#define REPORT_SECONDS 2.0

/* The state of one session_drive(). Times are in cycles. */
struct watch {
	uint64_t started;
	uint64_t next_tick;
	uint64_t last_heartbeat;
	uint64_t last_change;
	uint64_t messages;	  /* completed and received, at last_change */
	unsigned int quiet_ticks; /* since then, and since the peer was done */
};

static int
peer_is_silent(const struct session *session, const struct side *side, uint64_t since)
{
	double timeout = session->options->timeout;

	if (seconds_since(RTE_MAX(since, side->control.heard)) > timeout)
		return app_fail("the peer has not answered for %g s", timeout);
	return 0;
}

int
session_await(struct session *session, struct side *waiter)
{
	struct pollfd control = { .fd = waiter->control.fd, .events = POLLIN };
	uint64_t start = cycles_now();

	for (;;) {
		if (interrupted)
			return app_fail("interrupted");
		if (control_poll(&waiter->control) < 0)
			return -1;
		if (waiter->control.message)
			return 0;
		if (peer_is_silent(session, waiter, start) < 0)
			return -1;
		FOR_EACH_SIDE(side, session)
			plv_poller_progress(side->end.poller);
		if (seconds_since(start) > SPIN_SECONDS)
			poll(&control, 1, 1);
		else
			sched_yield();
	}
}

static bool
side_has_finished(const struct side *side)
{
	return traffic_all_sent(&side->traffic) &&
	       (traffic_all_received(&side->traffic) || side->gave_up);
}

static void
report_progress(struct session *session)
{
	const struct options *o = session->options;
	const struct side *side = session->sides;
	uint64_t messages = session->measured + side->traffic.completed;

	if (!side->end.client || !session->size_started ||
	    seconds_since(RTE_MAX(session->size_started, session->last_report)) < REPORT_SECONDS)
		return;
	session->last_report = cycles_now();

	double seconds = seconds_since(session->size_started);
	double share = o->iterations ? (double)messages / (double)(o->iterations * o->qps)
				     : seconds / o->duration;

	fprintf(stderr, "%s, %u B: %.0f%% done, %" PRIu64 " messages in %.0f s\n", o->test,
		side->traffic.round.size, 100 * RTE_MIN(share, 1.0), messages, seconds);
}

static int
attend_to_control(struct side *side)
{
	if (side->end.sends && !side->said_done && traffic_all_sent(&side->traffic)) {
		side->said_done = true;
		if (control_send(&side->control, "done", json_object()) < 0)
			return -1;
	}
	if (control_poll(&side->control) < 0)
		return -1;
	if (side->peer_done || !side->control.message)
		return 0;
	side->peer_done = true;
	return control_take(&side->control, "done", "{}");
}

/* Polls alone do not learn of it on a card that Linux drives. */
static bool
has_died(struct plv_device *device)
{
	struct plv_event event;

	while (plv_device_next_event(device, &event) > 0)
		if (event.type == PLV_EVENT_DEVICE_FATAL)
			return true;
	return false;
}

/* A side with work left answers for its own progress; one without relies on the peer's. */
static int
check_deadlines(struct session *session, struct side *side, const struct watch *watch)
{
	const struct options *o = session->options;
	const struct traffic *t = &side->traffic;
	double quiet = seconds_since(watch->last_change);

	if (quiet > o->timeout && has_died(side->end.device))
		return app_fail("%s has had a fatal error, of which the kernel's log may tell",
				side->end.info.name);
	if (side->end.preposts && !options_reliable(o) && side->peer_done &&
	    watch->quiet_ticks >= LINGER_TICKS)
		side->gave_up = true;
	if (side_has_finished(side))
		return session->side_count == 1 ? peer_is_silent(session, side, watch->started) : 0;
	if (quiet > o->timeout && t->awaits_writes && side->peer_done && !traffic_all_received(t))
		return app_fail("data was lost: %" PRIu64 " of %" PRIu64 " WRITEs of %u bytes have "
				"not arrived after %g s. UC does not resend what the path or a "
				"full receive buffer drops",
				verify_missing_writes(t), t->to_receive, t->round.size, o->timeout);
	if (quiet > o->timeout)
		return app_fail("no progress for %g s: %" PRIu64 " of %" PRIu64
				" requests have completed, and %" PRIu64 " of %" PRIu64
				" messages have arrived",
				o->timeout, t->completed, t->to_send, t->received, t->to_receive);
	return 0;
}

/* All that needs a system call. Returns 1 when the round is over. */
static int
tick(struct session *session, struct watch *watch)
{
	double period = RTE_MIN(HEARTBEAT_SECONDS, session->options->timeout / 4);
	bool heartbeat = seconds_since(watch->last_heartbeat) > period;
	bool finished = true, over = true;
	uint64_t messages = 0, now = cycles_now();

	FOR_EACH_SIDE(side, session)
		messages += side->traffic.completed + side->traffic.received;
	if (messages != watch->messages) {
		watch->messages = messages;
		session->moved = watch->last_change = now;
		watch->quiet_ticks = 0;
	}
	if (heartbeat)
		watch->last_heartbeat = now;
	FOR_EACH_SIDE(side, session) {
		if (attend_to_control(side) < 0 || check_deadlines(session, side, watch) < 0)
			return -1;
		if (heartbeat && !side_has_finished(side) &&
		    control_send(&side->control, "alive", json_object()) < 0)
			return -1;
		finished &= side_has_finished(side);
		over &= side->peer_done;
	}
	watch->quiet_ticks = over ? watch->quiet_ticks + 1 : 0;
	report_progress(session);

	/* A side that only waits looks often at first, so that a short round ends promptly. */
	uint64_t interval = cycles_from_seconds(TICK_SECONDS);

	watch->next_tick =
		now + (finished ? RTE_MIN((now - watch->started) / 4, interval) : interval);
	return finished && over;
}

/* Sleep until a poller or the control connection has something, or for one tick. */
static int
sleep_until_work(struct session *session, struct watch *watch)
{
	struct pollfd fds[2 * RTE_DIM(session->sides)];
	nfds_t count = 0;
	struct plv_cq *cq;

	FOR_EACH_SIDE(side, session) {
		struct plv_poller *poller = side->end.poller;
		int fd = app_call(plv_poller_fd(poller), "get the poller's descriptor");

		while (plv_poller_next_cq(poller, &cq) > 0)
			continue;
		if (fd < 0 || app_call(plv_cq_arm(side->end.cq, 0), "arm the CQ") < 0)
			return -1;

		int busy = app_call(plv_poller_arm(poller), "arm the poller");

		if (busy)
			return busy < 0 ? -1 : 0;
		fds[count++] = (struct pollfd){ .fd = fd, .events = POLLIN };
		/* A message that waits for the round to end would keep this readable. */
		if (!side->peer_done)
			fds[count++] = (struct pollfd){ .fd = side->control.fd, .events = POLLIN };
	}
	poll(fds, count, TICK_MS);
	for (nfds_t i = 0; i < count; i++)
		FOR_EACH_SIDE(side, session)
			if (fds[i].revents && fds[i].fd == side->control.fd)
				watch->next_tick = 0;
	return 0;
}

/* Step every side once. A side that has just finished brings the next tick forward. */
static __rte_always_inline int
step_sides(struct session *session, struct watch *watch)
{
	int work = 0;

	FOR_EACH_SIDE(side, session) {
		struct traffic *t = &side->traffic;
		uint64_t before = t->completed + t->received;
		int result = t->step(t);

		if (unlikely(result < 0))
			return -1;
		work |= result;
		if (unlikely(side_has_finished(side)) && t->completed + t->received != before)
			watch->next_tick = 0;
	}
	return work;
}

int
session_drive(struct session *session)
{
	const struct options *o = session->options;
	const uint32_t yield_after = session->crowded ? 1 : STEPS_PER_YIELD;
	const bool sleeps = o->events;
	uint64_t now = cycles_now();
	struct watch watch = { .started = now, .last_heartbeat = now, .last_change = now };
	uint32_t idle = 0;

	watch.next_tick =
		now + (side_has_finished(session->sides) ? 1 : cycles_from_seconds(TICK_SECONDS));
	report_progress(session);
	FOR_EACH_SIDE(side, session) {
		side->said_done = side->gave_up = false;
		side->peer_done = !side->end.serves;
		traffic_start(&side->traffic);
	}
	for (uint32_t steps = 1; !interrupted; steps++) {
		int work = step_sides(session, &watch);
		bool paused = false;

		if (unlikely(work < 0))
			return -1;
		idle = work ? 0 : idle + 1;
		if (unlikely(idle >= yield_after || (idle && sleeps)) && watch.next_tick) {
			if (sleeps ? sleep_until_work(session, &watch) < 0 : sched_yield() < 0)
				return -1;
			idle = 0;
			paused = true;
		}
		if (likely(steps % STEPS_PER_READ && watch.next_tick && !paused) ||
		    cycles_now() < watch.next_tick)
			continue;

		int over = tick(session, &watch);

		if (over)
			return over < 0 ? -1 : 0;
	}
	return app_fail("interrupted");
}
