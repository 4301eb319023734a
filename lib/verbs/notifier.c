/* SPDX-License-Identifier: BSD-3-Clause */
#include "verbs/notifier.h"

#include "mem/hooks.h"

#define HOLD_TIMEOUT_NS PLV_SECOND

/* Taken inside gates too, so its holder never waits. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct plv_interval *notifiers;
static _Atomic uintptr_t heap_top; /* no notifier below the program break ends above this */

static pthread_mutex_t users_lock = PTHREAD_MUTEX_INITIALIZER;
/* Oldest first: a model's gate comes before those that its thread enters from inside it. */
static TAILQ_HEAD(, plv_memory_user) users = TAILQ_HEAD_INITIALIZER(users);

struct unmapping {
	uintptr_t start, end;
	bool changed;
};

/* False if the notifier had such a hole already. */
static bool
punch(struct plv_notifier *notifier, uintptr_t start, uintptr_t end)
{
	const uint32_t count = plv_load(&notifier->hole_count);
	uintptr_t least_gap = UINTPTR_MAX;
	uint32_t nearest = 0;

	for (uint32_t i = 0; i < count; i++) {
		const uintptr_t from = plv_load(&notifier->holes[i].start);
		const uintptr_t to = plv_load(&notifier->holes[i].end);
		const uintptr_t gap = from > end ? from - end : start > to ? start - to : 0;

		if (from <= start && end <= to)
			return false;
		nearest = gap < least_gap ? i : nearest;
		least_gap = RTE_MIN(gap, least_gap);
	}
	if (least_gap && count < PLV_NOTIFIER_HOLES) {
		nearest = count;
	} else {
		start = RTE_MIN(start, plv_load(&notifier->holes[nearest].start));
		end = RTE_MAX(end, plv_load(&notifier->holes[nearest].end));
	}
	plv_store(&notifier->holes[nearest].start, start);
	plv_store(&notifier->holes[nearest].end, end);
	plv_store_release(&notifier->hole_count, RTE_MAX(count, nearest + 1));
	return true;
}

static void
notify(struct plv_interval *range, void *context)
{
	struct plv_notifier *notifier = container_of(range, struct plv_notifier, range);
	struct unmapping *unmapping = context;
	const uintptr_t start = RTE_MAX(unmapping->start, range->start);
	const uintptr_t end = RTE_MIN(unmapping->end, range->end);

	if ((notifier->ops->covers && !notifier->ops->covers(notifier, start, end)) ||
	    !punch(notifier, start, end))
		return;
	notifier->ops->invalidate(notifier);
	unmapping->changed = true;
}

static void
on_unmapping(uintptr_t start, uintptr_t end)
{
	struct unmapping unmapping = { start, end, false };
	struct plv_memory_user *user;

	pthread_mutex_lock(&lock);
	plv_interval_each(notifiers, start, end, notify, &unmapping);
	pthread_mutex_unlock(&lock);
	if (!unmapping.changed)
		return;
	GUARD_MUTEX(&users_lock);
	TAILQ_FOREACH(user, &users, link) {
		plv_gate_lock(user->gate);
		plv_gate_unlock(user->gate);
	}
}

static bool
is_watched(uintptr_t start, uintptr_t end)
{
	GUARD_MUTEX(&lock);
	return plv_interval_find(notifiers, start, end);
}

static void
note_freeing(struct plv_interval *range, void *changed)
{
	struct plv_notifier *notifier = container_of(range, struct plv_notifier, range);

	*(bool *)changed |= !notifier->was_freed;
	notifier->was_freed = true;
}

/* Only the first time counts: later blocks there may be the library's, freed inside a gate. */
static bool
frees_a_region(uintptr_t start, uintptr_t end)
{
	bool changed = false;

	GUARD_MUTEX(&lock);
	plv_interval_each(notifiers, start, end, note_freeing, &changed);
	return changed;
}

/* Under `users_lock`. */
static bool
is_in_a_control_call(void)
{
	const struct plv_memory_user *user;

	TAILQ_FOREACH(user, &users, link)
		if (plv_gate_is_locked_here(user->gate))
			return true;
	return false;
}

/*
 * Whether the heap will shrink cannot be known beforehand, and a region must outlive a free() that
 * keeps its pages. So all users stand still until that is known. The caller may be inside a gate.
 */
static bool
before_heap_change(const void *block, size_t size)
{
	const uintptr_t start = (uintptr_t)block;
	struct plv_memory_user *user;

	if (start >= plv_load(&heap_top) || (block && !frees_a_region(start, start + size)))
		return false;

	const struct timespec until = plv_timespec(plv_clock_ns(CLOCK_REALTIME) + HOLD_TIMEOUT_NS);

	if (pthread_mutex_timedlock(&users_lock, &until) != 0)
		return false;
	/* The block is then the library's, and only shares a page with a model's mapping. */
	if (is_in_a_control_call()) {
		pthread_mutex_unlock(&users_lock);
		return false;
	}
	TAILQ_FOREACH(user, &users, link)
		user->is_held = plv_gate_lock_until(user->gate, plv_now_ns() + HOLD_TIMEOUT_NS);
	return true;
}

static void
note_lower_break(void)
{
	GUARD_MUTEX(&lock);
	struct unmapping unmapping = { plv_program_break(), plv_load(&heap_top), false };

	if (unmapping.start < unmapping.end) {
		plv_interval_each(notifiers, unmapping.start, unmapping.end, notify, &unmapping);
		plv_store(&heap_top, unmapping.start);
	}
}

static void
on_heap_change(bool is_held)
{
	struct plv_memory_user *user;

	if (unlikely(plv_load(&heap_top) && plv_program_break() < plv_load(&heap_top)))
		note_lower_break();
	if (likely(!is_held))
		return;
	TAILQ_FOREACH(user, &users, link)
		if (user->is_held)
			plv_gate_unlock(user->gate);
	pthread_mutex_unlock(&users_lock);
}

/* The parent's regions are not the child's. */
static void
in_child(void)
{
	notifiers = NULL;
	plv_store(&heap_top, 0);
	TAILQ_INIT(&users);
	pthread_mutex_init(&lock, NULL);
	pthread_mutex_init(&users_lock, NULL);
}

/* Before the handlers of others, which may free memory. */
static __attribute__((constructor(101))) void
watch_forks(void)
{
	pthread_atfork(NULL, NULL, in_child);
}

void
plv_notifier_add(struct plv_notifier *notifier, const struct plv_notifier_ops *ops, uintptr_t start,
		 uintptr_t end)
{
	static const struct plv_memory_hooks hooks = { on_unmapping, is_watched, before_heap_change,
						       on_heap_change };

	plv_memory_hooks_install(&hooks);
	notifier->range = (struct plv_interval){ .start = start, .end = end };
	notifier->ops = ops;
	notifier->was_freed = false;
	plv_store(&notifier->hole_count, 0);
	GUARD_MUTEX(&lock);
	plv_interval_insert(&notifiers, &notifier->range);

	const uintptr_t program_break = plv_program_break();

	if (start < program_break)
		plv_store(&heap_top, RTE_MAX(plv_load(&heap_top), RTE_MIN(end, program_break)));
}

void
plv_notifier_remove(struct plv_notifier *notifier)
{
	if (!notifier->ops)
		return;
	GUARD_MUTEX(&lock);
	plv_interval_remove(&notifiers, &notifier->range);
	notifier->ops = NULL;
}

void *
plv_notifier_run(const struct plv_notifier *notifier, void *bytes, uint64_t *run)
{
	const uintptr_t at = (uintptr_t)bytes;

	for (uint32_t i = plv_load_acquire(&notifier->hole_count); i--;) {
		const uintptr_t start = plv_load(&notifier->holes[i].start);

		if (at < start)
			*run = RTE_MIN(*run, start - at);
		else if (at < plv_load(&notifier->holes[i].end))
			return NULL;
	}
	return bytes;
}

void
plv_memory_user_add(struct plv_memory_user *user, struct plv_gate *gate)
{
	user->gate = gate;
	GUARD_MUTEX(&users_lock);
	TAILQ_INSERT_TAIL(&users, user, link);
}

void
plv_memory_user_remove(struct plv_memory_user *user)
{
	GUARD_MUTEX(&users_lock);
	TAILQ_REMOVE(&users, user, link);
}
