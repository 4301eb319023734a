/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Which queues a round looks at. Those that had work lately are watched, and looked
 * at in every round. The rest take turns, a few in each, so that the cost of a round
 * does not grow with their number.
 */
#ifndef PLV_EMU_ROSTER_H
#define PLV_EMU_ROSTER_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

#define EMU_ALWAYS_WATCHED 32u /* so many stay watched however idle */
#define EMU_WATCH_ROUNDS 128u
#define EMU_TURNS_PER_ROUND 4u /* each is a few cache misses, which any work then waits behind */

struct emu_member {
	LIST_ENTRY(emu_member) link;
	uint32_t active_round;
	bool watched;
};

struct emu_roster {
	LIST_HEAD(, emu_member) watched, resting;
	struct emu_member *turn; /* the next of `resting`; NULL starts a new lap */
	uint32_t watched_count, resting_count;
};

static inline void
emu_roster_add(struct emu_roster *roster, struct emu_member *member, bool watched)
{
	member->watched = watched;
	if (watched)
		LIST_INSERT_HEAD(&roster->watched, member, link);
	else
		LIST_INSERT_HEAD(&roster->resting, member, link);
	++*(watched ? &roster->watched_count : &roster->resting_count);
}

static inline void
emu_roster_remove(struct emu_roster *roster, struct emu_member *member)
{
	if (roster->turn == member)
		roster->turn = LIST_NEXT(member, link);
	LIST_REMOVE(member, link);
	--*(member->watched ? &roster->watched_count : &roster->resting_count);
}

static inline void
emu_roster_join(struct emu_roster *roster, struct emu_member *member)
{
	emu_roster_add(roster, member, roster->watched_count < EMU_ALWAYS_WATCHED);
}

static inline void
emu_roster_watch(struct emu_roster *roster, struct emu_member *member, uint32_t round)
{
	member->active_round = round;
	if (member->watched)
		return;
	emu_roster_remove(roster, member);
	emu_roster_add(roster, member, true);
}

/* For a watched member that has nothing to do. */
static inline void
emu_roster_idle(struct emu_roster *roster, struct emu_member *member, uint32_t round)
{
	if (roster->watched_count <= EMU_ALWAYS_WATCHED ||
	    round - member->active_round < EMU_WATCH_ROUNDS)
		return;
	emu_roster_remove(roster, member);
	emu_roster_add(roster, member, false);
}

/* The resting member whose turn it is. There must be one. */
static inline struct emu_member *
emu_roster_next_turn(struct emu_roster *roster)
{
	struct emu_member *member = roster->turn ? roster->turn : LIST_FIRST(&roster->resting);

	roster->turn = LIST_NEXT(member, link);
	return member;
}

#endif
