/* SPDX-License-Identifier: BSD-3-Clause */
/* A poller's timers. None costs more because others are set. */
#ifndef PLV_SOFT_TIMER_H
#define PLV_SOFT_TIMER_H

#include <sys/queue.h>

#include "base/util.h"

#define SOFT_NEVER UINT64_MAX
#define SOFT_TIMER_LEVELS 64

struct soft_timer {
	uint64_t deadline; /* 0 while it is not set */
	void (*expire)(struct soft_timer *timer);
	LIST_ENTRY(soft_timer) link;
};

/*
 * Level n has the timers that were about 2^n ns from their deadlines when they were filed. It is
 * sorted again when its earliest may be due, so at most once in that time, and a few in a round.
 */
struct soft_timer_level {
	LIST_HEAD(, soft_timer) filed, unsorted;
	uint64_t earliest; /* none that is filed is due before this; 0 if there is none */
};

struct soft_timers {
	uint64_t now;	   /* the clock's last reading */
	uint64_t next;	   /* no timer is due before this */
	uint64_t in_use;   /* bit n: level n may have timers */
	uint64_t turns[3]; /* see soft_timers_pace() */
	struct soft_timer_level levels[SOFT_TIMER_LEVELS];
};

/* Expire a bounded number of those that are due. Returns above zero if there was work. */
int soft_timers_run(struct soft_timers *timers);
/* Raise `next` past timers that have been cancelled. This also starts zeroed timers. */
void soft_timers_review(struct soft_timers *timers);

/* An answer that has not come in this time is not just queued somewhere. */
#define SOFT_STUCK_NS (2 * PLV_MS)

/*
 * How long to pause before a retry of what has been stuck for `waited`: `delay`, and then until
 * its turn among the poller's other such retries, but at most `longest` in all.
 */
uint64_t soft_timers_pace(struct soft_timers *timers, uint64_t waited, uint64_t delay,
			  uint64_t longest);
/* The same, more slowly, for a check on what is parked and needs no retry. */
uint64_t soft_timers_pace_check(struct soft_timers *timers, uint64_t delay, uint64_t longest);

/* The standard's encodings, in nanoseconds. A timeout of 0 gives SOFT_NEVER. */
static inline uint64_t
soft_ack_timeout_ns(uint8_t timeout)
{
	return timeout ? UINT64_C(4096) << timeout : SOFT_NEVER;
}

uint64_t soft_rnr_delay_ns(uint8_t code);
#define SOFT_RNR_RETRY_FOR_EVER 7

static inline void
soft_timer_cancel(struct soft_timer *timer)
{
	if (timer->deadline)
		LIST_REMOVE(timer, link);
	timer->deadline = 0;
}

/* For a timer that is not set. `deadline` is not 0. */
static inline void
soft_timers_file(struct soft_timers *timers, struct soft_timer *timer, uint64_t deadline)
{
	const unsigned int n =
		63 - __builtin_clzll((deadline - RTE_MIN(timers->now, deadline)) | 1);
	struct soft_timer_level *level = &timers->levels[n];

	timer->deadline = deadline;
	LIST_INSERT_HEAD(&level->filed, timer, link);
	if (deadline - 1 >= level->earliest - 1)
		return;
	level->earliest = deadline;
	timers->in_use |= UINT64_C(1) << n;
	timers->next = RTE_MIN(timers->next, deadline);
}

#endif
