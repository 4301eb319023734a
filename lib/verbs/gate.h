/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Excluding a poller's data path without making it pay.
 *
 * The one thread on the data path marks itself busy with a plain store, then
 * looks whether the gate is closed. A control call closes the gate, runs
 * membarrier() in place of the fence that the other side left out, and waits
 * for the mark to clear.
 */
#ifndef PLV_VERBS_GATE_H
#define PLV_VERBS_GATE_H

#include <pthread.h>

#include "base/util.h"

struct plv_gate {
	_Atomic bool busy;
	_Atomic bool closed;
	pthread_mutex_t closer;
};

/* Register the process for plv_fence_threads(). */
int plv_fence_init(void);

/* Act as a full memory barrier in every running thread of the process. */
void plv_fence_threads(void);

void plv_gate_close(struct plv_gate *gate);
void plv_gate_open(struct plv_gate *gate);
void plv_gate_wait(struct plv_gate *gate) __attribute__((cold));

static inline void
plv_gate_enter(struct plv_gate *gate)
{
	plv_store(&gate->busy, true);
	/* The store above must precede the load below; plv_gate_close() sees to the CPU. */
	atomic_signal_fence(memory_order_seq_cst);
	if (unlikely(plv_load_acquire(&gate->closed)))
		plv_gate_wait(gate);
}

static inline void
plv_gate_leave(struct plv_gate *gate)
{
	plv_store_release(&gate->busy, false);
}

/* The lock of a thread-safe poller: it spins briefly, then yields. */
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

#endif
