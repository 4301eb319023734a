/* SPDX-License-Identifier: BSD-3-Clause */
/* A poller's round of its links, its housekeeping, and its sleep. */
#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "soft/shm/shm.h"

#define POLLS_PER_CLOCK 8
/* A few microseconds of empty polls. */
#define PATIENCE 256
/* How long a poller that ends waits for peers to pick up its first datagrams. */
#define LINGER_NS (100 * PLV_MS)

/* A reply acknowledges what it replies to. Unless awaited, that is taken a round later. */
static __attribute__((noinline)) int
take_carried_ack(struct shm_link *link)
{
	uint32_t ack = link->carried_ack;

	link->has_carried_ack = false;
	if (!shm_link_carries_acks(link))
		return 0;
	/* They keep answering, and at most our answer to that is outstanding: a conversation. */
	link->patience = ack != link->previous_ack && link->requests.head - ack <= 1 ? PATIENCE : 0;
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

static __rte_always_inline int
poll_link(struct shm_link *link)
{
	int work = link->has_carried_ack ? take_carried_ack(link) : 0;

	/* It is our turn in a conversation: a look at the next slot could only cost a miss. */
	if (work && link->patience && link->requests.head == link->requests.tail)
		return work;
	if (link->in && !shm_is_empty(&link->in->requests, link->requests_taken) &&
	    likely(!link->broken)) {
		work += shm_serve(link);
		if (link->patience && link->has_carried_ack && ack_is_awaited(link))
			work += take_carried_ack(link);
	}
	if (link->requests.head == link->requests.tail || unlikely(link->broken))
		return work;
	/* Reading `consumed` would make the peer fetch that line before it can reply. */
	if (link->patience) {
		link->patience--;
		return work;
	}
	return work + shm_acknowledge(link, plv_load_acquire(&link->out->requests.consumed));
}

static void
cut_off(struct shm_qp *qp, bool orderly)
{
	struct soft_qp *soft = &qp->soft;

	if (!orderly && plv_qp_is_reliable(&soft->base) && soft->sq.done != soft->sq.started) {
		soft_sq_fail(soft, PLV_WC_RETRY_EXC_ERR);
	} else if (!orderly && plv_qp_is_connected(&soft->base)) {
		soft_qp_fatal(soft);
	} else {
		/* As on a network: only a QP with work to do finds out. */
		shm_rewind(qp);
		soft_qp_stop_waiting(soft);
		if (soft->sq.done != soft->sq.started)
			soft_qp_schedule(soft);
	}
	qp->link = NULL;
	qp->peer = NULL;
}

static void
end_link(struct shm_link *link, bool crashed)
{
	struct shm_poller *poller = link->poller;
	struct soft_qp *soft;

	/* What they sent or acknowledged before they went still counts. */
	link->patience = 0;
	for (unsigned int i = 0; i < SHM_SLOTS && !shm_link_is_broken(link) && poll_link(link); i++)
		link->patience = 0;

	bool broken = shm_link_is_broken(link);

	if (broken) {
		shm_link_break(link);
		soft_count(&poller->soft, SHM_BROKEN_LINKS, 1);
	}
	LIST_FOREACH(soft, &poller->soft.qps, link) {
		shm_sessions_end((struct shm_qp *)soft, link);
		if (((struct shm_qp *)soft)->link == link)
			cut_off((struct shm_qp *)soft, !crashed && !broken);
	}
	shm_link_free(link);
}

static void
end_peer(struct shm_poller *poller, struct shm_peer *peer)
{
	bool crashed = !plv_load_acquire(&peer->dir->closed);
	struct shm_link *next;
	struct soft_qp *soft;

	for (struct shm_link *link = LIST_FIRST(&poller->links); link; link = next) {
		next = LIST_NEXT(link, link);
		if (link->peer == peer)
			end_link(link, crashed);
	}
	LIST_FOREACH(soft, &poller->soft.qps, link)
		if (((struct shm_qp *)soft)->peer == peer)
			cut_off((struct shm_qp *)soft, !crashed);
	soft_count(&poller->soft, SHM_DEAD_PEERS, crashed);
	shm_peer_free(poller, peer);
}

/* Callers only wanted our pid. */
static void
empty_backlog(int listener)
{
	for (int i = 0, fd;
	     i < SOMAXCONN && (fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC)) >= 0; i++)
		close(fd);
}

static void
read_kernel_events(struct shm_poller *poller)
{
	struct epoll_event events[64];
	int count = epoll_wait(poller->soft.base.engine_fd, events, RTE_DIM(events), 0);
	struct shm_peer *peer;
	char wakes[256];

	for (int i = 0; i < count; i++) {
		if (events[i].data.fd == poller->wake_pipe[0]) {
			(void)!read(poller->wake_pipe[0], wakes, sizeof(wakes));
			plv_store(&poller->entry->sleeping, 0);
		}
		if (events[i].data.fd == shm_device_of(poller)->listener)
			empty_backlog(events[i].data.fd);
		LIST_FOREACH(peer, &poller->peers, link) {
			if (peer->lifeline == events[i].data.fd) {
				peer->dead = true;
				poller->next_housekeeping = 0;
			}
		}
	}
}

static __attribute__((noinline)) int
keep_house(struct shm_poller *poller)
{
	NO_CANCEL;
	uint32_t knocks = plv_load_acquire(&poller->entry->knocks);
	struct shm_peer *next_peer;
	struct shm_link *next_link;
	int work = knocks != poller->knocks;

	poller->knocks = knocks;
	if (work)
		shm_accept_lanes(poller);
	read_kernel_events(poller);
	poller->next_housekeeping = poller->tick + SHM_HOUSEKEEPING_NS;
	for (struct shm_peer *peer = LIST_FIRST(&poller->peers); peer; peer = next_peer) {
		next_peer = LIST_NEXT(peer, link);
		if (shm_peer_is_gone(peer)) {
			end_peer(poller, peer);
			work++;
		} else {
			shm_peer_drop_unused_memory(peer);
		}
	}
	for (struct shm_link *link = LIST_FIRST(&poller->links); link; link = next_link) {
		next_link = LIST_NEXT(link, link);
		if (link->out_fd >= 0 && !plv_load(&link->visitor->offer)) {
			close(link->out_fd);
			link->out_fd = -1;
		}
		if (shm_link_is_broken(link) ||
		    plv_load_acquire(&link->their_poller->generation) != link->generation) {
			end_link(link, false);
			work++;
		}
	}
	return work;
}

/* Patience is counted in polls, so time must end it for an application that polls rarely. */
static void
lose_patience(struct shm_poller *poller)
{
	struct shm_link *link;

	LIST_FOREACH(link, &poller->links, link) {
		link->patience = 0;
		link->previous_ack = link->carried_ack;
	}
}

int
shm_receive(struct soft_poller *soft)
{
	struct shm_poller *poller = (struct shm_poller *)soft;
	struct shm_link *link;
	int work = 0;

	if (++poller->polls % POLLS_PER_CLOCK == 0) {
		uint64_t tick = plv_clock_ns(CLOCK_MONOTONIC_COARSE);

		if (unlikely(tick != poller->tick))
			lose_patience(poller);
		poller->tick = tick;
	}
	if (unlikely(poller->tick >= poller->next_housekeeping ||
		     plv_load(&poller->entry->knocks) != poller->knocks))
		work = keep_house(poller);
	LIST_FOREACH(link, &poller->links, link)
		work += poll_link(link);
	return work;
}

bool
shm_prepare_sleep(struct soft_poller *soft)
{
	struct shm_poller *poller = (struct shm_poller *)soft;

	read_kernel_events(poller);
	/* A peer either sees this, or has published what the round below finds. */
	plv_store_release(&poller->entry->sleeping, ++poller->sleeps << 1 | 1);
	shm_fence_all();
	lose_patience(poller);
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
close_descriptors(const struct shm_poller *poller)
{
	close(poller->wake_pipe[0]);
	close(poller->wake_pipe[1]);
	close(poller->spare_fd);
}

int
shm_poller_create(struct soft_poller *soft)
{
	struct shm_poller *poller = (struct shm_poller *)soft;
	struct shm_device *dev = shm_device_of(poller);
	/* By the edge: without a free descriptor the backlog cannot be emptied. */
	struct epoll_event caller = { .events = EPOLLIN | EPOLLET, .data.fd = dev->listener };
	int err = dev->presence || !plv_poller_allows_threads(&soft->base)
			  ? 0
			  : shm_presence_start(dev);

	if (err)
		return err;
	if (pipe2(poller->wake_pipe, O_NONBLOCK | O_CLOEXEC) < 0)
		return plv_fail_errno("cannot make the poller's pipe");
	poller->spare_fd = eventfd(0, EFD_CLOEXEC);
	if (poller->spare_fd < 0 ||
	    epoll_ctl(soft->base.engine_fd, EPOLL_CTL_ADD, dev->listener, &caller) < 0)
		err = plv_fail_errno("cannot make the poller's descriptors");
	err = err ?: plv_watch(soft->base.engine_fd, poller->wake_pipe[0]);
	if (err) {
		close_descriptors(poller);
		return err;
	}
	poller->retry_offers.expire = retry_offers;
	poller->entry = &dev->dir->pollers[soft->base.index];
	poller->knocks = plv_load(&poller->entry->knocks);
	poller->entry->wake_fd = poller->wake_pipe[0];
	plv_store(&poller->entry->sleeping, 0);
	plv_store_release(&poller->entry->generation, ++dev->last_generation);
	return 0;
}

/* A lane can be picked up only while we hold it, and its datagrams have already completed. */
static void
linger(const struct shm_link *link, uint64_t deadline)
{
	while (link->requests.head && link->peer->pid != getpid() &&
	       plv_load(&link->visitor->offer) && plv_now_ns() < deadline)
		usleep(200);
}

void
shm_poller_destroy(struct soft_poller *soft)
{
	struct shm_poller *poller = (struct shm_poller *)soft;
	uint64_t deadline = plv_now_ns() + LINGER_NS;
	struct shm_link *link;

	LIST_FOREACH(link, &poller->links, link)
		linger(link, deadline);
	plv_store_release(&poller->entry->generation, 0);
	while (!LIST_EMPTY(&poller->links))
		shm_link_free(LIST_FIRST(&poller->links));
	while (!LIST_EMPTY(&poller->peers))
		shm_peer_free(poller, LIST_FIRST(&poller->peers));
	close_descriptors(poller);
}
