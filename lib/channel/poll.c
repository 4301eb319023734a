/* SPDX-License-Identifier: BSD-3-Clause */
/* A hub's round: completions, the channels' turns, the CM, timers and sleep. */
#include <poll.h>
#include <sys/timerfd.h>

#include "channel/internal.h"

#define BURST 32
#define CM_EVENTS_PER_ROUND 64
/* Empty polls look at the clock too, unless the last tick had so many polls. */
#define POLLS_PER_CLOCK 32
#define SPINNING_POLLS 1024
/* Going to sleep and being woken take about this long. */
#define SPIN_NS (20 * PLV_US)
/* Each try to destroy a QP that a stopped peer is using blocks for a second. */
#define STUCK_NS (60 * PLV_SECOND)
#define TIMER_NOW 1

static void
hand_out(const struct plv_wc *wcs, int count)
{
	for (int i = 0; i < count; i++) {
		if (wcs[i].opcode & PLV_WC_RECV)
			inbound_on_receive(wcs[i].qp_context, &wcs[i]);
		else
			outbound_on_completion(wcs[i].qp_context, &wcs[i]);
	}
}

int
hub_take_completions(struct plv_hub *hub)
{
	struct plv_wc wcs[BURST];
	const int count = plv_cq_poll(hub->cq, wcs, BURST);

	hand_out(wcs, count);
	return count;
}

/* What has arrived stays until the application closes the channel. */
static void
clean_up(struct plv_channel *ch)
{
	struct plv_hub *hub = ch->hub;

	join(ch, QUEUE_EVENTS);
	if (ch->qp && plv_qp_destroy(ch->qp) == -EBUSY) {
		ch->deadline = hub->tick + STUCK_NS;
		join(ch, QUEUE_CLOSED);
		return;
	}
	ch->qp = NULL;
	outbound_discard(ch);
	if (ch->is_known && !ch->is_closed) {
		leave(ch, QUEUE_CLOSED);
		return;
	}
	hub->undelivered += !ch->has_told_end && ch->flows.out.taken != ch->sent;
	inbound_discard(ch);
	connection_free(ch);
}

static __rte_noinline void
give_turns(struct plv_hub *hub)
{
	struct plv_channel *ch;

	while ((ch = first_in(hub, QUEUE_WORK))) {
		leave(ch, QUEUE_WORK);
		inbound_work(ch);
		if (ch->state == CHANNEL_OPEN)
			outbound_work(ch);
		else if (ch->state == CHANNEL_DRAINED)
			clean_up(ch);
	}
}

static void
pay_credits(struct plv_hub *hub)
{
	struct plv_channel *ch;

	while ((ch = first_in(hub, QUEUE_OWING))) {
		leave(ch, QUEUE_OWING);
		if (ch->state == CHANNEL_OPEN &&
		    (ch->taken != ch->flows.in.taken || ch->consumed != ch->flows.in.consumed)) {
			ch->owes_credit = true;
			join(ch, QUEUE_WORK);
		}
	}
}

static void
check_deadline(struct plv_channel *ch)
{
	const struct plv_hub *hub = ch->hub;

	if (ch->state == CHANNEL_OPEN && ch->taken_at_deadline != ch->flows.out.taken) {
		ch->taken_at_deadline = ch->flows.out.taken;
		ch->deadline = hub->tick + hub->attr.timeout_ms * PLV_MS;
	} else if (hub->tick >= ch->deadline) {
		connection_end(ch, -ETIMEDOUT, "took nothing from a closed channel");
		join(ch, QUEUE_WORK);
	}
}

static void
end_second(struct plv_hub *hub)
{
	struct plv_channel *ch;

	hub->next_second = hub->tick + PLV_SECOND;
	memory_age(&hub->memory);
	hub->fetched_bytes = 0;
	inbound_resume_fetches(hub);
	outbound_end_laziness(hub);
	TAILQ_FOREACH(ch, &hub->queues[QUEUE_CLOSED], links[QUEUE_CLOSED])
		check_deadline(ch);
}

static bool
needs_seconds(const struct plv_hub *hub)
{
	return first_in(hub, QUEUE_CLOSED) || first_in(hub, QUEUE_FETCHING) ||
	       !TAILQ_EMPTY(&hub->memory.idle) || !TAILQ_EMPTY(&hub->memory.stuck);
}

/* All that can wait for the next tick of the coarse clock, or for a sleep. */
static __rte_noinline int
keep_house(struct plv_hub *hub, uint64_t now)
{
	struct plv_cm_event event;
	int result = 1;

	hub->is_spinning = hub->round - hub->round_at_tick > SPINNING_POLLS;
	hub->round_at_tick = hub->round;
	hub->tick = now;
	for (int n = 0; n < CM_EVENTS_PER_ROUND && result == 1; n++) {
		result = plv_cm_next_event(hub->cm, &event);
		if (result == 1)
			connection_on_event(hub, &event);
	}
	hub->has_cm_work = result == 1;
	/* However many events wait, credit must go out, and closed channels must see theirs come.
	 */
	if (result >= 0 && first_in(hub, QUEUE_CLOSED))
		result = inbound_fill_srq(hub);
	if (result >= 0)
		result = hub_take_completions(hub);
	if (now >= hub->next_second)
		end_second(hub);
	pay_credits(hub);
	give_turns(hub);
	return RTE_MIN(result, 0);
}

static inline int
look_at_clock(struct plv_hub *hub)
{
	const uint64_t now = plv_clock_ns(CLOCK_MONOTONIC_COARSE);

	return unlikely(now != hub->tick || hub->has_cm_work) ? keep_house(hub, now) : 0;
}

static inline bool
next_event(struct plv_hub *hub, struct plv_channel_event *event)
{
	if (first_in(hub, QUEUE_WORK))
		give_turns(hub);
	return first_in(hub, QUEUE_EVENTS) && inbound_next_event(hub, event);
}

/*
 * The SRQ is filled when every frame that can be has become an event. So an application that
 * falls behind its peers makes them wait, and its memory does not grow.
 */
static __rte_always_inline int
run_round(struct plv_hub *hub, struct plv_channel_event *event)
{
	struct plv_wc wcs[BURST];

	if (next_event(hub, event))
		return 1;

	int result = srq_needs_filling(hub) ? inbound_fill_srq(hub) : 0;

	result = result ?: plv_cq_poll(hub->cq, wcs, BURST);
	if (result == 1 && inbound_tell_at_once(hub, wcs, event))
		return 1;
	if (result > 0)
		hand_out(wcs, result);
	else if (result == 0 && !hub->is_spinning)
		result = look_at_clock(hub);
	return unlikely(result < 0) ? result : next_event(hub, event);
}

static void
set_timer(struct plv_hub *hub, uint64_t at)
{
	if (hub->timer_at != at)
		timerfd_settime(hub->timer, TFD_TIMER_ABSTIME,
				&(struct itimerspec){ .it_value = plv_timespec(at) }, NULL);
	hub->timer_at = at;
}

void
hub_wake(struct plv_hub *hub)
{
	if (!hub->is_armed)
		return;
	hub->is_armed = false;
	/* Even if it has expired already, as EPOLLET needs a new edge. */
	hub->timer_at = 0;
	set_timer(hub, TIMER_NOW);
}

/* 0 if there is nothing to do until the descriptor is readable. */
static int
arm(struct plv_hub *hub)
{
	/* The coarse clock lags, and the timer must not find that its second is not over. */
	const uint64_t slack = 20 * PLV_MS;
	int result = keep_house(hub, plv_clock_ns(CLOCK_MONOTONIC_COARSE));

	if (result || first_in(hub, QUEUE_EVENTS) || hub->has_cm_work)
		return result ?: 1;
	result = inbound_fill_srq(hub);
	while (plv_poller_next_cq(hub->poller, NULL) == 1)
		continue;
	result = result ?: plv_cq_arm(hub->cq, 0) ?: plv_cm_arm(hub->cm);
	if (result == 0)
		set_timer(hub, needs_seconds(hub) ? hub->next_second + slack : 0);
	return result;
}

static bool
is_finished(const struct plv_hub *hub, const struct plv_channel_event *event)
{
	return !event && !hub->channel_count;
}

int
hub_run(struct plv_hub *hub, struct plv_channel_event *event, int timeout_ms)
{
	struct pollfd readable = { .fd = hub->fd, .events = POLLIN };
	const uint64_t start = plv_now_ns(), deadline = start + (uint64_t)timeout_ms * PLV_MS;

	for (uint64_t now = start, sleep_at = RTE_MIN(start + SPIN_NS, deadline);;
	     now = plv_now_ns()) {
		int result = run_round(hub, event) ?: is_finished(hub, event);

		if (result)
			return result;
		if (now < sleep_at)
			continue;
		result = arm(hub);
		if (result < 0)
			return result;
		if (next_event(hub, event) || is_finished(hub, event))
			return 1;
		if (now >= deadline ||
		    (!result && poll(&readable, 1, plv_ms_until(deadline)) < 0)) {
			hub->is_armed = hub->attr.fd;
			if (result)
				hub_wake(hub);
			return 0;
		}
		hub->has_cm_work = true;
		hub->is_spinning = false;
	}
}

int
plv_hub_poll(struct plv_hub *hub, struct plv_channel_event *event, int timeout_ms)
{
	if (unlikely(timeout_ms < 0))
		return plv_fail(EINVAL, "timeout_ms is %d: a wait needs a deadline", timeout_ms);
	hub->is_armed = false;

	/* The application may have spent any time on its message. */
	const bool is_clock_due = ++hub->round % POLLS_PER_CLOCK == 0 || hub->current;

	if (hub->current)
		inbound_take(hub);

	int result = is_clock_due ? look_at_clock(hub) : 0;

	result = result ?: run_round(hub, event);
	return result || (!timeout_ms && !hub->attr.fd) ? result : hub_run(hub, event, timeout_ms);
}
