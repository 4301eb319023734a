/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Links that cost nothing while they are quiet. A round looks only at those that are busy. The
 * others doze: their peers ring a bell, which is a bit in the poller's entry, when they publish.
 */
#include <unistd.h>

#include "soft/shm/shm.h"

#define RINGS_TO_ROUSE 8 /* in one tick */

static void
ring(struct shm_poller_entry *entry, uint32_t bell)
{
	atomic_fetch_or(&entry->bells[bell % SHM_BELLS / 64], UINT64_C(1) << bell % 64);
	plv_store_release(&entry->rung, 1);
}

void
shm_link_wake_sleeper(struct shm_link *link)
{
	NO_CANCEL;
	uint32_t sleep = plv_load_acquire(&link->their_poller->sleeping);

	/* It fails only when the pipe is full, and then they are awake. */
	(void)!write(link->wake_fd, "", 1);
	/* Afterwards, so that being stopped here silences nobody; and only for the same sleep. */
	atomic_compare_exchange_strong(&link->their_poller->sleeping, &sleep, 0);
}

void
shm_link_ring(struct shm_link *link, const struct shm_ear *ear)
{
	ring(link->their_poller, plv_load(&ear->bell));
	atomic_signal_fence(memory_order_seq_cst);
	if (plv_load(&link->their_poller->sleeping))
		shm_link_wake_sleeper(link);
}

static void
set_ear(struct shm_ear *ear, const struct shm_link *link)
{
	plv_store(&ear->bell, link->bell);
	plv_store(&ear->dozes, link->dozes);
}

static void
set_dozing(struct shm_link *link, bool dozes)
{
	if (dozes)
		LIST_REMOVE(link, link);
	else if (link->dozes)
		LIST_INSERT_HEAD(&link->poller->links, link, link);
	link->dozes = dozes;
	if (link->out)
		set_ear(&link->out->requester, link);
	if (link->in)
		set_ear(&link->in->responder, link);
}

void
shm_link_rouse(struct shm_link *link)
{
	set_dozing(link, false);
}

void
shm_let_links_doze(struct shm_poller *poller)
{
	bool any = false;

	for (struct shm_link *link = LIST_FIRST(&poller->links), *next; link; link = next) {
		const uint32_t traffic = link->requests_taken + link->requests.tail;
		const bool is_quiet = traffic == link->traffic;

		next = LIST_NEXT(link, link);
		link->traffic = traffic;
		/* The last one costs nobody else anything, and is spared the bell's delay. */
		if (!is_quiet || !link->peer->has_bells || link->broken ||
		    (!next && link == LIST_FIRST(&poller->links)))
			continue;
		set_dozing(link, true);
		ring(poller->entry, link->bell);
		any = true;
	}
	/* A peer either sees its link doze, or has published what those bells will find. */
	if (any)
		shm_fence_all();
}

static int
answer(struct shm_link *link)
{
	struct shm_poller *poller = link->poller;
	const int work = shm_link_poll(link);

	if (unlikely(shm_link_is_over(link)))
		shm_peer_suspect(link->peer);
	if (!work || !link->dozes)
		return work;
	link->rings = link->rung_at == poller->tick ? link->rings + 1 : 1;
	link->rung_at = poller->tick;
	if (link->rings >= RINGS_TO_ROUSE)
		shm_link_rouse(link);
	else if (link->in && !shm_is_empty(&link->in->requests, link->requests_taken))
		ring(poller->entry, link->bell);
	return work;
}

int
shm_answer_bells(struct shm_poller *poller)
{
	struct shm_poller_entry *entry = poller->entry;
	struct shm_link *link;
	int work = 0;

	atomic_exchange(&entry->rung, 0);
	for (size_t i = 0; i < RTE_DIM(entry->bells); i++)
		for (uint64_t bells =
			     plv_load(&entry->bells[i]) ? atomic_exchange(&entry->bells[i], 0) : 0;
		     bells; bells &= bells - 1)
			LIST_FOREACH(link, &poller->bells[i * 64 + __builtin_ctzll(bells)],
				     bell_link)
				work += answer(link);
	return work;
}
