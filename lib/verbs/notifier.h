/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Registered memory that the process unmaps. A card has pinned the pages, so verbs programs free
 * first and deregister later. Software pins nothing, and must stop touching those addresses.
 */
#ifndef PLV_VERBS_NOTIFIER_H
#define PLV_VERBS_NOTIFIER_H

#include <sys/queue.h>

#include "base/gate.h"
#include "mem/interval.h"

/* With more, the nearest hole grows over the new one, and over what lies between them. */
#define PLV_NOTIFIER_HOLES 4

struct plv_notifier;

/* These run on any thread, under a lock of the process, and must neither block nor allocate. */
struct plv_notifier_ops {
	/* Optional: whether any of [start, end), which lies within its range, matters. */
	bool (*covers)(const struct plv_notifier *notifier, uintptr_t start, uintptr_t end);
	/* It has a new hole: from the next entry of a gate on, ask plv_notifier_run(). */
	void (*invalidate)(struct plv_notifier *notifier);
};

struct plv_notifier {
	struct plv_interval range;
	const struct plv_notifier_ops *ops; /* NULL unless it has been added */
	bool was_freed;			    /* some of it, to the heap */
	_Atomic uint32_t hole_count;
	struct {
		_Atomic uintptr_t start, end; /* it only grows */
	} holes[PLV_NOTIFIER_HOLES];
};

void plv_notifier_add(struct plv_notifier *notifier, const struct plv_notifier_ops *ops,
		      uintptr_t start, uintptr_t end);
/* One that has not been added is allowed. Its holes stay until it is added again, or cleared. */
void plv_notifier_remove(struct plv_notifier *notifier);

static inline bool
plv_notifier_has_holes(const struct plv_notifier *notifier)
{
	return plv_load_acquire(&notifier->hole_count);
}

/* `bytes`, or NULL if that has been unmapped. Lowers *run to what comes before the next hole. */
void *plv_notifier_run(const struct plv_notifier *notifier, void *bytes, uint64_t *run);

/* A gate inside which such memory is touched. Unmapping waits until it has been left. */
struct plv_memory_user {
	struct plv_gate *gate;
	bool is_held; /* while the heap changes */
	TAILQ_ENTRY(plv_memory_user) link;
};

void plv_memory_user_add(struct plv_memory_user *user, struct plv_gate *gate);
void plv_memory_user_remove(struct plv_memory_user *user);

#endif
