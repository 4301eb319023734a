/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Programs written for cards post a stream of short requests one at a time. Where each flush is a
 * system call, that call is nearly all of the cost. So once posts have come back to back, with no
 * poll between them, their packets wait in the link and leave together.
 *
 * The next poll sends them, as does a post after a pause. If neither comes, the poller's thread
 * does.
 */
#include "soft/roce/internal.h"

#define POSTS_BEFORE_HOLDING 4
#define POSTS_OF_A_STREAM 32 /* after such a run, the next is held from its second post */
#define MOST_HELD 64
#define BACK_TO_BACK_NS 1500
#define COSTLY_FLUSH_NS 1000
#define LONGEST_HOLD_NS (200 * PLV_US)

static void
end_run(struct roce_poller *poller)
{
	struct roce_run *run = &poller->run;

	if (run->has_alarm)
		plv_poller_set_alarm(&poller->soft.base, 0);
	if (run->posts)
		run->follows_stream = run->posts > POSTS_OF_A_STREAM;
	run->posts = run->held = 0;
	run->has_alarm = false;
}

void
roce_flush_or_hold(struct roce_poller *poller)
{
	struct roce_run *run = &poller->run;
	struct roce_queue *queue = poller->queue;
	/* ACKs are being delayed only in a progress. */
	const bool is_rc_post = run->has_rc_packets && !poller->delaying_acks;

	run->has_rc_packets = false;
	/* A request that follows a poll is the one whose latency counts: it reads no clock. */
	if (!is_rc_post || ++run->posts == 1) {
		queue->ops->flush(queue);
		if (!is_rc_post)
			end_run(poller);
		return;
	}

	const uint64_t now = soft_now(&poller->soft);

	if (run->posts > 2 && now - run->last_post > BACK_TO_BACK_NS) {
		run->posts = 2;
		run->follows_stream = false;
	}
	run->last_post = now;
	if ((run->posts > POSTS_BEFORE_HOLDING || run->follows_stream) && run->is_flush_costly &&
	    ++run->held < MOST_HELD) {
		if (run->has_alarm)
			return;
		plv_poller_set_alarm(&poller->soft.base, LONGEST_HOLD_NS);
		run->has_alarm = true;
		run->last_post = soft_now(&poller->soft);
		return;
	}
	queue->ops->flush(queue);
	run->held = 0;
	run->last_post = soft_now(&poller->soft);
	run->is_flush_costly = run->last_post - now >= COSTLY_FLUSH_NS;
}
