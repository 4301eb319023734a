/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Which queues a round looks at. Those that had work lately are active, and looked
 * at in every round. The rest take turns, a few in each, so that the cost of a round
 * does not grow with their number.
 */
#ifndef PLV_EMU_COMMON_POLL_LIST_H
#define PLV_EMU_COMMON_POLL_LIST_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

#define EMU_ALWAYS_ACTIVE 32u /* so many stay active however idle */
#define EMU_ACTIVE_ROUNDS 128u
#define EMU_TURNS_PER_ROUND 4u /* each is a few cache misses, which any work then waits behind */

struct emu_poll_entry {
	LIST_ENTRY(emu_poll_entry) link;
	uint32_t active_round;
	bool active;
};

struct emu_poll_list {
	LIST_HEAD(, emu_poll_entry) active, idle;
	struct emu_poll_entry *turn; /* the next of `idle`; NULL starts a new lap */
	uint32_t active_count, idle_count;
};

static inline void
emu_poll_list_add(struct emu_poll_list *list, struct emu_poll_entry *entry, bool active)
{
	entry->active = active;
	if (active)
		LIST_INSERT_HEAD(&list->active, entry, link);
	else
		LIST_INSERT_HEAD(&list->idle, entry, link);
	++*(active ? &list->active_count : &list->idle_count);
}

static inline void
emu_poll_list_remove(struct emu_poll_list *list, struct emu_poll_entry *entry)
{
	if (list->turn == entry)
		list->turn = LIST_NEXT(entry, link);
	LIST_REMOVE(entry, link);
	--*(entry->active ? &list->active_count : &list->idle_count);
}

static inline void
emu_poll_list_join(struct emu_poll_list *list, struct emu_poll_entry *entry)
{
	emu_poll_list_add(list, entry, list->active_count < EMU_ALWAYS_ACTIVE);
}

static inline void
emu_poll_list_activate(struct emu_poll_list *list, struct emu_poll_entry *entry, uint32_t round)
{
	entry->active_round = round;
	if (entry->active)
		return;
	emu_poll_list_remove(list, entry);
	emu_poll_list_add(list, entry, true);
}

/* For an active entry that has nothing to do. */
static inline void
emu_poll_list_age(struct emu_poll_list *list, struct emu_poll_entry *entry, uint32_t round)
{
	if (list->active_count <= EMU_ALWAYS_ACTIVE ||
	    round - entry->active_round < EMU_ACTIVE_ROUNDS)
		return;
	emu_poll_list_remove(list, entry);
	emu_poll_list_add(list, entry, false);
}

/* The idle entry whose turn it is. There must be one. */
static inline struct emu_poll_entry *
emu_poll_list_next_turn(struct emu_poll_list *list)
{
	struct emu_poll_entry *entry = list->turn ? list->turn : LIST_FIRST(&list->idle);

	list->turn = LIST_NEXT(entry, link);
	return entry;
}

#endif
