/* SPDX-License-Identifier: BSD-3-Clause */
#include "base/gate.h"

#include <linux/membarrier.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <rte_pause.h>

#include "base/cancel.h"
#include "base/error.h"

#define SPINS_BEFORE_YIELD 64
#define SPINS_BEFORE_SLEEP 256
#define YIELDS_TO_WAITERS 64
/* So many turns through the lock cost about as much as the fence that closes a gate. */
#define STREAK_TO_OPEN 64
/* So many atomic exchanges cost about as much as the fence that revokes a bias. */
#define STREAK_FOR_BIAS 1024

int
plv_fence_init(void)
{
	if (syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0) < 0)
		return plv_fail_errno("pollverbs needs the membarrier system call");
	return 0;
}

void
plv_fence_threads(void)
{
	/* The kernel allocates a mask of CPUs for this. Going on without the fence is not safe. */
	while (syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0) < 0 &&
	       errno == ENOMEM)
		sched_yield();
}

/* The other side is a thread of ours that holds the flag for bounded work. */
static void
await_clear(_Atomic bool *flag)
{
	for (unsigned int spins = 0; plv_load_acquire(flag); spins++) {
		if (spins < SPINS_BEFORE_YIELD)
			rte_pause();
		else
			sched_yield();
	}
}

void
plv_gate_init(struct plv_gate *gate)
{
	*gate = (struct plv_gate){ .lock = PTHREAD_MUTEX_INITIALIZER, .sleeper = -1 };
}

void
plv_gate_fini(struct plv_gate *gate)
{
	pthread_mutex_destroy(&gate->lock);
}

/* Most holders are done sooner than a sleeper would wake. */
static void
take_lock(struct plv_gate *gate)
{
	if (pthread_mutex_trylock(&gate->lock) == 0)
		return;
	atomic_fetch_add_explicit(&gate->waiters, 1, memory_order_relaxed);
	for (unsigned int spins = 0; pthread_mutex_trylock(&gate->lock) != 0; spins++) {
		if (spins == SPINS_BEFORE_SLEEP) {
			pthread_mutex_lock(&gate->lock);
			break;
		}
		rte_pause();
	}
	atomic_fetch_sub_explicit(&gate->waiters, 1, memory_order_relaxed);
}

static void
close_gate(struct plv_gate *gate)
{
	gate->streak = 0;
	if (plv_load(&gate->closed))
		return;
	plv_store(&gate->closed, true);
	plv_fence_threads();
}

void
plv_gate_lock(struct plv_gate *gate)
{
	take_lock(gate);
	plv_store(&gate->locker, __builtin_thread_pointer());
	close_gate(gate);
	await_clear(&gate->busy);
}

bool
plv_gate_lock_until(struct plv_gate *gate, uint64_t deadline)
{
	bool has_lock;

	atomic_fetch_add_explicit(&gate->waiters, 1, memory_order_relaxed);
	while (!(has_lock = pthread_mutex_trylock(&gate->lock) == 0) && plv_now_ns() < deadline)
		sched_yield();
	atomic_fetch_sub_explicit(&gate->waiters, 1, memory_order_relaxed);
	if (!has_lock)
		return false;
	close_gate(gate);
	while (plv_load_acquire(&gate->busy)) {
		if (plv_now_ns() >= deadline) {
			plv_gate_unlock(gate);
			return false;
		}
		sched_yield();
	}
	return true;
}

void
plv_gate_unlock(struct plv_gate *gate)
{
	plv_store(&gate->locker, NULL);
	pthread_mutex_unlock(&gate->lock);
}

void
plv_gate_synchronize(struct plv_gate *gate)
{
	take_lock(gate);
	if (plv_load_acquire(&gate->busy)) {
		/* Or the owner could be back each time that we look. */
		const bool was_closed = atomic_exchange(&gate->closed, true);

		await_clear(&gate->busy);
		plv_store(&gate->closed, was_closed);
	}
	plv_gate_unlock(gate);
}

void
plv_gate_wake(struct plv_gate *gate)
{
	if (gate->sleeper < 0)
		return;

	NO_CANCEL;

	eventfd_write(gate->sleeper, 1);
	gate->sleeper = -1;
}

void
plv_gate_give_way(struct plv_gate *gate)
{
	for (int turn = 0; turn < YIELDS_TO_WAITERS && plv_load(&gate->waiters); turn++)
		sched_yield();
}

void
plv_gate_enter_closed(struct plv_gate *gate)
{
	plv_gate_leave(gate);
	take_lock(gate);
	/* Whoever takes the lock next sees the mark. */
	plv_store(&gate->busy, true);
	if (++gate->streak >= STREAK_TO_OPEN)
		plv_store(&gate->closed, false);
	plv_gate_wake(gate);
	plv_gate_unlock(gate);
}

void
plv_lock_wait(struct plv_lock *lock)
{
	atomic_fetch_add_explicit(&lock->waiters, 1, memory_order_relaxed);
	do
		await_clear(&lock->held);
	while (!plv_lock_try(lock));
	atomic_fetch_sub_explicit(&lock->waiters, 1, memory_order_relaxed);
}

void
plv_lock_give_way(struct plv_lock *lock)
{
	if (plv_load(&lock->waiters))
		sched_yield();
}

_Atomic bool *
plv_biased_lock_briefly(struct plv_biased_lock *lock)
{
	const void *self = __builtin_thread_pointer();
	_Atomic bool *mark = plv_biased_lock_quickly(lock);

	if (mark)
		return mark;
	plv_lock(&lock->plain);

	struct plv_lock_slot *slot = plv_load(&lock->biased);

	if (slot) {
		plv_store(&lock->biased, NULL);
		plv_fence_threads();
		await_clear(&slot->busy);
	}
	if (lock->last_thread != self)
		lock->streak = 0;
	lock->last_thread = self;
	return &lock->plain.held;
}

_Atomic bool *
plv_biased_lock_slowly(struct plv_biased_lock *lock)
{
	const void *self = __builtin_thread_pointer();
	_Atomic bool *mark = plv_biased_lock_briefly(lock);

	if (++lock->streak % STREAK_FOR_BIAS)
		return mark;
	for (struct plv_lock_slot *slot = lock->slots; slot < lock->slots + PLV_LOCK_SLOTS;
	     slot++) {
		if (!slot->thread)
			slot->thread = self;
		if (slot->thread == self) {
			plv_store_release(&lock->biased, slot);
			break;
		}
	}
	return mark;
}
