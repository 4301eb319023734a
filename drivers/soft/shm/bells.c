/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Links that cost nothing while they are quiet. A round looks only at those that are busy. The
 * others doze: their peers ring a bell, which is a bit in the poller's entry, when they publish.
 */
#include <unistd.h>

#include "soft/shm/shm.h"

void
shm_ring_bell(struct shm_poller_entry *entry, uint32_t bell)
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
	shm_ring_bell(link->their_poller, plv_load(&ear->bell));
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
		shm_ring_bell(poller->entry, link->bell);
		any = true;
	}
	/* A peer either sees its link doze, or has published what those bells will find. */
	if (any)
		shm_fence_all();
}
