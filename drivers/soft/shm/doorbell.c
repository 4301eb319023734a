/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Links that cost nothing while they are quiet. A round looks only at those that are busy. The
 * others are armed: on publishing, their peers ring a doorbell, a bit in the poller's entry.
 */
#include <unistd.h>

#include "soft/shm/shm.h"

void
shm_ring_doorbell(struct shm_poller_entry *entry, uint32_t doorbell)
{
	atomic_fetch_or(&entry->doorbells[doorbell % SHM_DOORBELLS / 64], UINT64_C(1)
										  << doorbell % 64);
	plv_store_release(&entry->doorbell_pending, 1);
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
shm_link_ring(struct shm_link *link, const struct shm_doorbell_arm *arm)
{
	shm_ring_doorbell(link->their_poller, plv_load(&arm->doorbell));
	atomic_signal_fence(memory_order_seq_cst);
	if (plv_load(&link->their_poller->sleeping))
		shm_link_wake_sleeper(link);
}

static void
write_arm(struct shm_doorbell_arm *arm, const struct shm_link *link)
{
	plv_store(&arm->doorbell, link->doorbell);
	plv_store(&arm->armed, link->armed);
}

void
shm_link_set_armed(struct shm_link *link, bool armed)
{
	if (armed)
		LIST_REMOVE(link, link);
	else if (link->armed)
		LIST_INSERT_HEAD(&link->poller->links, link, link);
	link->armed = armed;
	if (link->out)
		write_arm(&link->out->requester, link);
	if (link->in)
		write_arm(&link->in->responder, link);
}

void
shm_arm_idle_links(struct shm_poller *poller)
{
	bool any = false;

	for (struct shm_link *link = LIST_FIRST(&poller->links), *next; link; link = next) {
		const uint32_t traffic = link->requests_taken + link->requests.tail;
		const bool is_quiet = traffic == link->traffic;

		next = LIST_NEXT(link, link);
		link->traffic = traffic;
		/* The last one costs nobody else anything, and is spared the doorbell's delay. */
		if (!is_quiet || !link->peer->has_doorbells || link->broken ||
		    (!next && link == LIST_FIRST(&poller->links)))
			continue;
		shm_link_set_armed(link, true);
		shm_ring_doorbell(poller->entry, link->doorbell);
		any = true;
	}
	/* A peer either sees its link armed, or has published what those doorbells will find. */
	if (any)
		shm_fence_all();
}
