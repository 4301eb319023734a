/* SPDX-License-Identifier: BSD-3-Clause */
#include "soft/core/timer.h"

#define SORTS_PER_ROUND 64
#define SORTS_PER_EXPIRY 4
/* Retries of stuck work are this far apart, so that they take a few percent of a core at most. */
#define RETRY_GAP_NS (200 * PLV_US)
#define CHECK_GAP_NS (2 * PLV_MS)
/* What is newly stuck may only have lost a packet, and does not queue behind the long dead. */
#define LONG_STUCK_NS (100 * PLV_MS)

void
soft_timers_review(struct soft_timers *timers)
{
	timers->next = SOFT_NEVER;
	for (uint64_t rest = timers->in_use; rest; rest &= rest - 1) {
		struct soft_timer_level *level = &timers->levels[__builtin_ctzll(rest)];

		if (LIST_EMPTY(&level->filed))
			level->earliest = 0;
		if (!LIST_EMPTY(&level->unsorted))
			timers->next = RTE_MIN(timers->next, timers->now);
		else if (level->earliest)
			timers->next = RTE_MIN(timers->next, level->earliest);
		else
			timers->in_use &= ~(rest & -rest);
	}
}

static int
run_level(struct soft_timers *timers, struct soft_timer_level *level, uint64_t now)
{
	struct soft_timer *timer = LIST_FIRST(&level->filed);
	int expired = 0;

	if (timer && level->earliest <= now && LIST_EMPTY(&level->unsorted)) {
		LIST_FIRST(&level->unsorted) = timer;
		timer->link.le_prev = &LIST_FIRST(&level->unsorted);
		LIST_INIT(&level->filed);
		level->earliest = 0;
	}
	for (int sorts = 0; (timer = LIST_FIRST(&level->unsorted)); sorts++) {
		if (sorts + expired * SORTS_PER_EXPIRY >= SORTS_PER_ROUND)
			return 1;

		const uint64_t deadline = timer->deadline;

		soft_timer_cancel(timer);
		if (deadline > now) {
			soft_timers_file(timers, timer, deadline);
		} else {
			timer->expire(timer);
			expired++;
		}
	}
	return expired;
}

int
soft_timers_run(struct soft_timers *timers)
{
	const uint64_t now = timers->now;
	int work = 0;

	for (uint64_t rest = timers->in_use; rest; rest &= rest - 1)
		work += run_level(timers, &timers->levels[__builtin_ctzll(rest)], now);
	soft_timers_review(timers);
	return work;
}

static uint64_t
take_turn(uint64_t *turn, uint64_t gap, uint64_t now, uint64_t delay, uint64_t longest)
{
	const uint64_t queue = RTE_MAX(*turn, now) - now;

	if (delay + queue >= longest)
		return longest;
	*turn = now + queue + gap;
	return delay + queue;
}

uint64_t
soft_timers_pace(struct soft_timers *timers, uint64_t waited, uint64_t delay, uint64_t longest)
{
	if (waited < SOFT_STUCK_NS)
		return RTE_MIN(delay, longest);
	return take_turn(&timers->turns[waited >= LONG_STUCK_NS], RETRY_GAP_NS, timers->now, delay,
			 longest);
}

uint64_t
soft_timers_pace_check(struct soft_timers *timers, uint64_t delay, uint64_t longest)
{
	return take_turn(&timers->turns[2], CHECK_GAP_NS, timers->now, delay, longest);
}

uint64_t
soft_rnr_delay_ns(uint8_t code)
{
	unsigned int n = code ?: 32;

	if (n == 1)
		return 10 * PLV_US;
	return (n % 2 ? 15 : 10) * PLV_US << n / 2;
}
