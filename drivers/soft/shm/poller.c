/* SPDX-License-Identifier: BSD-3-Clause */
/* A poller's round of its links, and its sleep. */
#include <fcntl.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "soft/shm/shm.h"

#define POLLS_PER_CLOCK 8
#define POLLS_PER_WARMING 128
#define DOORBELLS_TO_DISARM 8 /* in one tick */
/* A few microseconds of empty polls. */
#define ACK_WAIT_POLLS 128
#define LOOKS_PER_POLL 64
/* How long a poller that ends waits for peers to pick up its first datagrams. */
#define LINGER_NS (100 * PLV_MS)

/* A reply acknowledges what it replies to. Unless awaited, that is taken a round later. */
static __attribute__((noinline)) SHM_HOT int
take_piggyback_ack(struct shm_link *link)
{
	uint32_t ack = link->piggyback_ack;

	link->has_piggyback_ack = false;
	link->takes_turns = false;
	if (!shm_link_carries_acks(link))
		return 0;
	/* They keep answering, and at most our answer to that is outstanding: a ping-pong. */
	link->takes_turns =
		ack != link->previous_ack && link->requests.head - ack <= 1u + link->turn_is_pair;
	link->ack_wait_polls = link->takes_turns ? ACK_WAIT_POLLS : 0;
	link->previous_ack = ack;
	return shm_is_outstanding(&link->requests, ack - 1) ? shm_acknowledge(link, ack) : 0;
}

/* Whether the application looks for a request's completion before it will look for the reply. */
static inline bool
ack_is_awaited(const struct shm_link *link)
{
	const struct shm_qp *qp = link->sent[link->requests.tail % SHM_SLOTS].qp;
	const struct plv_cq *polled = link->poller->soft.polled;

	return link->requests.head != link->requests.tail && qp &&
	       qp->soft.base.init.recv_cq != polled && qp->soft.base.init.send_cq == polled;
}

/* While an answer is due on the only busy link, most of a poll's time is spent looking for it. */
static __rte_always_inline bool
has_request(const struct shm_link *link)
{
	const struct shm_ring *ring = &link->in->requests;
	const uint32_t position = link->requests_taken;

	if (!shm_is_empty(ring, position))
		return true;
	if (!link->ack_wait_polls || LIST_NEXT(LIST_FIRST(&link->poller->links), link))
		return false;
	for (int i = 0; i < LOOKS_PER_POLL; i++) {
		if (link->turn_is_pair)
			shm_prefetch(ring, position + 1, 1, false);
		if (!shm_is_empty(ring, position))
			return true;
	}
	return false;
}

/*
 * In a ping-pong, the lines for a reply like the last can travel while we work. The peer takes back
 * a slot that is claimed too long before it is filled, so that waits until the request is read.
 */
static __rte_always_inline int
serve_turn(struct shm_link *link)
{
	const struct shm_ring *in = &link->in->requests;
	const struct shm_producer *out = &link->requests;

	if (link->turn_bytes) {
		const uint32_t data = in->slots[link->requests_taken % SHM_SLOTS].body.bulk;

		plv_prefetch(in->bulk + data % SHM_BULK_SIZE);
		shm_claim_bulk(out, 0, link->turn_bytes);
	}

	const int work = shm_serve(link);

	shm_prefetch(out->ring, out->head, 1 + link->turn_is_pair, true);
	return work;
}

static __rte_always_inline int
poll_link(struct shm_link *link)
{
	int work = link->has_piggyback_ack ? take_piggyback_ack(link) : 0;

	/* It is our turn in a ping-pong: a look at the next slot could only cost a miss. */
	if (work && link->ack_wait_polls && link->requests.head == link->requests.tail)
		return work;
	if (link->in && has_request(link) && likely(!link->broken)) {
		work += link->takes_turns ? serve_turn(link) : shm_serve(link);
		if (link->ack_wait_polls && link->has_piggyback_ack && ack_is_awaited(link))
			work += take_piggyback_ack(link);
	}
	if (link->requests.head == link->requests.tail || unlikely(link->broken))
		return work;
	/* Reading `consumed` would make the peer fetch that line before it can reply. */
	if (link->ack_wait_polls) {
		link->ack_wait_polls--;
		return work;
	}
	return work + shm_acknowledge(link, plv_load_acquire(&link->out->requests.consumed));
}

static int
answer(struct shm_link *link)
{
	struct shm_poller *poller = link->poller;
	const int work = shm_link_poll(link);

	if (unlikely(shm_link_is_over(link)))
		shm_peer_schedule_check(link->peer);
	if (!work || !link->armed)
		return work;
	link->doorbell_count = link->doorbell_tick == poller->tick ? link->doorbell_count + 1 : 1;
	link->doorbell_tick = poller->tick;
	if (link->doorbell_count >= DOORBELLS_TO_DISARM)
		shm_link_set_armed(link, false);
	else if (link->in && !shm_is_empty(&link->in->requests, link->requests_taken))
		shm_ring_doorbell(poller->entry, link->doorbell);
	return work;
}

static __rte_noinline int
answer_doorbells(struct shm_poller *poller)
{
	struct shm_poller_entry *entry = poller->entry;
	struct shm_link *link;
	int work = 0;

	atomic_exchange(&entry->doorbell_pending, 0);
	for (size_t i = 0; i < RTE_DIM(entry->doorbells); i++)
		for (uint64_t doorbells = plv_load(&entry->doorbells[i])
						  ? atomic_exchange(&entry->doorbells[i], 0)
						  : 0;
		     doorbells; doorbells &= doorbells - 1)
			LIST_FOREACH(link, &poller->doorbells[i * 64 + __builtin_ctzll(doorbells)],
				     doorbell_link)
				work += answer(link);
	return work;
}

/* The wait is counted in polls, so time must end it for an application that polls rarely. */
static void
end_ack_waits(struct shm_poller *poller)
{
	struct shm_link *link;

	LIST_FOREACH(link, &poller->links, link) {
		link->ack_wait_polls = 0;
		link->previous_ack = link->piggyback_ack;
	}
}

/* Only a link that has had no traffic since the last step. */
static __rte_noinline void
keep_warm(struct shm_poller *poller)
{
	struct shm_link *link = LIST_FIRST(&poller->links);

	if (!link)
		return;

	const uint32_t traffic = link->requests_taken + link->requests.head;

	if (traffic == poller->warm_traffic)
		shm_keep_warm(link, poller->polls / POLLS_PER_WARMING);
	poller->warm_traffic = traffic;
}

SHM_HOT int
shm_receive(struct soft_poller *soft)
{
	struct shm_poller *poller = (struct shm_poller *)soft;
	struct shm_link *link;
	int work = 0;

	if (++poller->polls % POLLS_PER_CLOCK == 0) {
		uint64_t tick = plv_clock_ns(CLOCK_MONOTONIC_COARSE);

		if (unlikely(tick != poller->tick)) {
			end_ack_waits(poller);
			shm_arm_idle_links(poller);
		}
		poller->tick = tick;
		if (poller->polls % POLLS_PER_WARMING == 0)
			keep_warm(poller);
	}
	if (unlikely(poller->tick >= poller->next_housekeeping ||
		     plv_load(&poller->entry->link_events) != poller->link_events))
		work = shm_housekeep(poller);
	if (unlikely(plv_load(&poller->entry->doorbell_pending)))
		work += answer_doorbells(poller);
	LIST_FOREACH(link, &poller->links, link)
		work += poll_link(link);
	return work;
}

bool
shm_prepare_sleep(struct soft_poller *soft)
{
	struct shm_poller *poller = (struct shm_poller *)soft;

	shm_read_kernel_events(poller);
	/* A peer either sees this, or has published what the round below finds. */
	plv_store_release(&poller->entry->sleeping, ++poller->sleeps << 1 | 1);
	shm_fence_all();
	end_ack_waits(poller);
	/* Housekeeping in that round may swallow a wake-up, which ends this sleep. */
	return !shm_receive(soft) && poller->next_housekeeping &&
	       plv_load(&poller->entry->sleeping);
}

void
shm_wake(struct soft_poller *soft)
{
	plv_store(&((struct shm_poller *)soft)->entry->sleeping, 0);
}

static void
retry_offers(struct soft_timer *timer)
{
	shm_accept_lanes(container_of(timer, struct shm_poller, retry_offers));
}

static void
release(const struct shm_poller *poller)
{
	close(poller->wake_pipe[0]);
	close(poller->wake_pipe[1]);
	close(poller->spare_fd);
	free(poller->absent);
}

int
shm_poller_create(struct soft_poller *soft)
{
	struct shm_poller *poller = (struct shm_poller *)soft;
	struct shm_device *dev = shm_device_of(poller);
	int err = plv_poller_allows_threads(&soft->base) ? shm_liveness_start(dev) : 0;

	if (err)
		return err;
	if (pipe2(poller->wake_pipe, O_NONBLOCK | O_CLOEXEC) < 0)
		return plv_fail_errno("cannot make the poller's pipe");
	poller->spare_fd = eventfd(0, EFD_CLOEXEC);
	err = poller->spare_fd < 0 ? plv_fail_errno("cannot make the poller's descriptors")
				   : shm_watch_listener(&soft->base, dev->listener);
	if (!err && dev->member)
		err = shm_watch_listener(&soft->base, dev->member_listener);
	poller->absent = calloc(1u << SHM_ABSENT_BITS, sizeof(*poller->absent));
	if (!err && !poller->absent)
		err = plv_fail(ENOMEM, "out of memory");
	err = err ?: plv_watch(soft->base.engine_fd, poller->wake_pipe[0]);
	if (err) {
		release(poller);
		return err;
	}
	TAILQ_INIT(&poller->peers);
	poller->retry_offers.expire = retry_offers;
	poller->entry = &dev->dir->pollers[soft->base.index];
	poller->link_events = plv_load(&poller->entry->link_events);
	poller->entry->wake_fd = poller->wake_pipe[0];
	plv_store(&poller->entry->sleeping, 0);
	plv_store(&poller->entry->receives_unconnected, 0);
	plv_store_release(&poller->entry->generation, ++dev->last_generation);
	return 0;
}

/* A lane can be picked up only while we hold it, and its datagrams have already completed. */
void
shm_linger(struct plv_poller *poller)
{
	const uint64_t deadline = plv_now_ns() + LINGER_NS;
	const struct shm_peer *peer;
	const struct shm_link *link;

	TAILQ_FOREACH(peer, &((struct shm_poller *)poller)->peers, link)
		LIST_FOREACH(link, &peer->all_links, peer_link)
			while (link->requests.head && peer->pid != getpid() &&
			       plv_load(&link->client->offer) && plv_now_ns() < deadline)
				usleep(200);
}

void
shm_poller_destroy(struct soft_poller *soft)
{
	struct shm_poller *poller = (struct shm_poller *)soft;

	shm_linger(&soft->base);
	plv_store_release(&poller->entry->generation, 0);
	while (!TAILQ_EMPTY(&poller->peers))
		shm_peer_close(TAILQ_FIRST(&poller->peers));
	release(poller);
}
