/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Ending links and peers, and freeing what they held. A peer whose check is scheduled comes first,
 * and a few of the others follow in turn, so that no round costs more as there are more of them.
 */
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "soft/core/dc.h"
#include "soft/shm/shm.h"

#define PEERS_PER_ROUND 32
#define ENDINGS_PER_ROUND 4

static void
disconnect(struct shm_qp *qp, bool orderly)
{
	struct soft_qp *soft = &qp->soft;
	const enum soft_fatality cause =
		qp->link && qp->link->broken ? SOFT_LINK_BROKEN : SOFT_PEER_ENDED;

	if (soft->dct) {
		soft_session_end(soft);
	} else if (!orderly && plv_qp_is_reliable(&soft->base) &&
		   soft->sq.done != soft->sq.started) {
		soft_sq_fail_because(soft, PLV_WC_RETRY_EXC_ERR, soft_why(cause));
	} else if (!orderly && plv_qp_is_connected(&soft->base)) {
		soft_qp_fatal(soft, cause);
	} else {
		/* As on a network: only a QP with work to do finds out. */
		shm_rewind(qp);
		soft_qp_stop_waiting(soft);
		shm_unpark(qp);
	}
	shm_qp_attach(qp, NULL, NULL);
}

/* With NULL, of every link or none. */
static void
disconnect_qps(struct shm_peer *peer, const struct shm_link *link, bool orderly)
{
	for (struct shm_qp *qp = LIST_FIRST(&peer->qps), *next; qp; qp = next) {
		next = LIST_NEXT(qp, peer_link);
		if (!link || qp->link == link)
			disconnect(qp, orderly);
	}
}

static void
end_link(struct shm_link *link, bool crashed)
{
	/* What they sent or acknowledged before they went still counts. */
	for (unsigned int i = 0; i < SHM_SLOTS && !shm_link_is_broken(link) && shm_link_poll(link);)
		i++;

	const bool broken = shm_link_is_broken(link);

	if (broken) {
		shm_link_break(link);
		soft_count(&link->poller->soft, SHM_BROKEN_LINKS, 1);
	}
	disconnect_qps(link->peer, link, !crashed && !broken);
	shm_link_free(link);
}

/* Whether it has ended anything. */
static bool
check_peer(struct shm_poller *poller, struct shm_peer *peer)
{
	const bool is_gone = shm_peer_is_gone(peer);
	const bool crashed = is_gone && !plv_load_acquire(&peer->dir->closed);
	bool ended = is_gone;

	soft_count(&poller->soft, SHM_DEAD_PEERS, crashed);
	for (struct shm_link *link = LIST_FIRST(&peer->all_links), *next; link; link = next) {
		next = LIST_NEXT(link, peer_link);
		if (is_gone || shm_link_is_over(link)) {
			end_link(link, crashed);
			ended = true;
		} else if (link->out_fd >= 0 && !plv_load(&link->client->offer)) {
			close(link->out_fd);
			link->out_fd = -1;
		}
	}
	if (is_gone) {
		disconnect_qps(peer, NULL, !crashed);
		shm_peer_close(peer);
	} else {
		shm_peer_drop_unused_memory(peer);
	}
	return ended;
}

/* Callers only wanted our pid. */
static void
empty_backlog(int listener)
{
	for (int i = 0, fd;
	     i < SOMAXCONN && (fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC)) >= 0; i++)
		close(fd);
}

void
shm_read_kernel_events(struct shm_poller *poller)
{
	struct epoll_event events[64];
	const int count = epoll_wait(poller->soft.base.engine_fd, events, RTE_DIM(events), 0);
	char wakes[256];

	for (int i = 0; i < count; i++) {
		if (events[i].data.u64 & SHM_PEER_EVENT) {
			struct shm_peer *peer =
				(void *)(uintptr_t)(events[i].data.u64 ^ SHM_PEER_EVENT);

			peer->dead = true;
			shm_peer_schedule_check(peer);
		} else if (events[i].data.fd == poller->wake_pipe[0]) {
			(void)!read(poller->wake_pipe[0], wakes, sizeof(wakes));
			plv_store(&poller->entry->sleeping, 0);
		} else if (events[i].data.fd == shm_device_of(poller)->listener ||
			   events[i].data.fd == plv_load(&shm_device_of(poller)->member_listener)) {
			empty_backlog(events[i].data.fd);
		}
	}
}

int
shm_housekeep(struct shm_poller *poller)
{
	NO_CANCEL;
	const uint32_t link_events = plv_load_acquire(&poller->entry->link_events);
	const bool has_events = link_events != poller->link_events;
	const bool is_asked =
		!poller->next_housekeeping || poller->tick < poller->next_housekeeping;
	const struct shm_peer *first_seen = NULL;
	struct shm_peer *peer;
	struct shm_link *link;
	int endings = 0;

	poller->link_events = link_events;
	if (has_events) {
		shm_accept_lanes(poller);
		LIST_FOREACH(link, &poller->links, link)
			if (shm_link_is_over(link))
				shm_peer_schedule_check(link->peer);
	}
	if (has_events || is_asked || poller->tick >= plv_load(&poller->soft.base.fd_quiet_until))
		shm_read_kernel_events(poller);
	poller->next_housekeeping = poller->tick + SHM_HOUSEKEEPING_NS;
	for (int seen = 0; seen < PEERS_PER_ROUND && endings < ENDINGS_PER_ROUND &&
			   (peer = TAILQ_FIRST(&poller->peers)) && peer != first_seen;
	     seen++) {
		TAILQ_REMOVE(&poller->peers, peer, link);
		TAILQ_INSERT_TAIL(&poller->peers, peer, link);
		if (check_peer(poller, peer))
			endings++;
		else
			first_seen = first_seen ?: peer;
	}
	if (endings)
		poller->next_housekeeping = 0;
	return has_events + endings;
}
