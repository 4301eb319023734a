/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Excluding a poller's data path without making it pay.
 *
 * A gate has one owner at a time, which marks itself busy with a plain store and then looks
 * whether the gate is closed. Any other thread locks the gate: it closes it, runs membarrier() in
 * place of the fence that the owner left out, and waits for the mark to clear. The gate then stays
 * closed, and the owner uses the lock too, until it has come many times with nobody in between.
 */
#ifndef PLV_BASE_GATE_H
#define PLV_BASE_GATE_H

#include <pthread.h>

#include "base/util.h"

struct plv_gate {
	_Atomic bool busy;
	_Atomic bool closed;
	_Atomic uint32_t waiters;
	pthread_mutex_t lock;
	const void *_Atomic locker; /* the thread that is between plv_gate_lock() and the unlock */
	/* Under `lock`. */
	uint32_t streak; /* of the owner's entries */
	int sleeper;	 /* an eventfd that its next entry writes to, or -1 */
};

/* Register the process for plv_fence_threads(). */
int plv_fence_init(void);

/* Act as a full memory barrier in every running thread of the process. */
void plv_fence_threads(void);

void plv_gate_init(struct plv_gate *gate);
void plv_gate_fini(struct plv_gate *gate);

void plv_gate_lock(struct plv_gate *gate);
/* False after the deadline. For a thread that may itself be inside, under a signal handler. */
bool plv_gate_lock_until(struct plv_gate *gate, uint64_t deadline);
void plv_gate_unlock(struct plv_gate *gate);
/* Wait for whoever is inside and has passed a full barrier there. No other thread is interrupted.
 */
void plv_gate_synchronize(struct plv_gate *gate);
/* With the gate locked: wake its sleeper, if any. */
void plv_gate_wake(struct plv_gate *gate);
/* For a thread that locks the gate in a tight loop: call it between turns, lest others starve. */
void plv_gate_give_way(struct plv_gate *gate);

void plv_gate_enter_closed(struct plv_gate *gate) __attribute__((cold));

static inline bool
plv_gate_is_locked_here(const struct plv_gate *gate)
{
	return plv_load(&gate->locker) == __builtin_thread_pointer();
}

/* If this fails, leave, or call plv_gate_enter_closed(). */
static inline bool
plv_gate_try(struct plv_gate *gate)
{
	plv_store(&gate->busy, true);
	/* The store above must precede the load below; plv_gate_lock() sees to the CPU. */
	atomic_signal_fence(memory_order_seq_cst);
	return !plv_load_acquire(&gate->closed);
}

static inline void
plv_gate_enter(struct plv_gate *gate)
{
	if (unlikely(!plv_gate_try(gate)))
		plv_gate_enter_closed(gate);
}

static inline void
plv_gate_leave(struct plv_gate *gate)
{
	plv_store_release(&gate->busy, false);
}

/* It spins briefly, then yields. */
struct plv_lock {
	_Atomic bool held;
	_Atomic uint32_t waiters;
};

void plv_lock_wait(struct plv_lock *lock) __attribute__((cold));

/* For a thread that takes the lock in a tight loop: call it between turns, lest others starve. */
void plv_lock_give_way(struct plv_lock *lock);

static inline bool
plv_lock_try(struct plv_lock *lock)
{
	return !atomic_exchange_explicit(&lock->held, true, memory_order_acquire);
}

static inline void
plv_lock(struct plv_lock *lock)
{
	if (unlikely(!plv_lock_try(lock)))
		plv_lock_wait(lock);
}

static inline void
plv_unlock(struct plv_lock *lock)
{
	plv_store_release(&lock->held, false);
}

/*
 * The lock of a thread-safe poller, which mostly has one caller.
 *
 * A thread that takes it many times in a row has the bias, and from then on only marks itself
 * busy, as at a gate. Anyone else takes the plain lock, revokes the bias, and pays for the fence.
 * A slot is never given to another thread: its owner may have been stopped just before marking
 * it, and would later clear a mark that is not its own. Threads without one use the plain lock.
 */
#define PLV_LOCK_SLOTS 16

struct plv_lock_slot {
	const void *thread;
	_Atomic bool busy;
};

struct plv_biased_lock {
	struct plv_lock_slot *_Atomic biased;
	struct plv_lock plain;
	/* Under `plain`. */
	const void *last_thread;
	uint32_t streak;
	struct plv_lock_slot slots[PLV_LOCK_SLOTS];
};

/* These return the mark that plv_biased_unlock() takes. This one never earns the bias. */
_Atomic bool *plv_biased_lock_briefly(struct plv_biased_lock *lock);
_Atomic bool *plv_biased_lock_slowly(struct plv_biased_lock *lock);

/* NULL unless this thread has the bias. */
static inline _Atomic bool *
plv_biased_lock_quickly(struct plv_biased_lock *lock)
{
	struct plv_lock_slot *slot = plv_load_acquire(&lock->biased);

	if (unlikely(!slot || slot->thread != __builtin_thread_pointer()))
		return NULL;
	plv_store(&slot->busy, true);
	/* The store above must precede the load below; whoever revokes the bias sees to the CPU. */
	atomic_signal_fence(memory_order_seq_cst);
	if (likely(plv_load_acquire(&lock->biased) == slot))
		return &slot->busy;
	plv_store_release(&slot->busy, false);
	return NULL;
}

static inline _Atomic bool *
plv_biased_lock(struct plv_biased_lock *lock)
{
	return plv_biased_lock_quickly(lock) ?: plv_biased_lock_slowly(lock);
}

static inline void
plv_biased_unlock(_Atomic bool *mark)
{
	plv_store_release(mark, false);
}

#endif
