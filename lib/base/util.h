/* SPDX-License-Identifier: BSD-3-Clause */
/* Small inline helpers. Bit and alignment arithmetic comes from DPDK's headers. */
#ifndef PLV_BASE_UTIL_H
#define PLV_BASE_UTIL_H

#include <assert.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <rte_bitops.h>
#include <rte_branch_prediction.h>
#include <rte_common.h>

#define PLV_CACHE_LINE 64

#define PLV_US UINT64_C(1000)
#define PLV_MS UINT64_C(1000000)
#define PLV_SECOND UINT64_C(1000000000)

#define plv_load(p) atomic_load_explicit(p, memory_order_relaxed)
#define plv_load_acquire(p) atomic_load_explicit(p, memory_order_acquire)
#define plv_store(p, value) atomic_store_explicit(p, value, memory_order_relaxed)
#define plv_store_release(p, value) atomic_store_explicit(p, value, memory_order_release)

static inline void
plv_mutex_release(pthread_mutex_t *const *mutex)
{
	pthread_mutex_unlock(*mutex);
}

/* Hold a mutex until the end of the block, like Linux's guard(). */
#define GUARD_MUTEX(mutex)                                                                         \
	__attribute__((cleanup(plv_mutex_release))) pthread_mutex_t *const guarded_mutex =         \
		(mutex);                                                                           \
	pthread_mutex_lock(guarded_mutex)

static inline uint64_t
plv_clock_ns(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return (uint64_t)now.tv_sec * PLV_SECOND + (uint64_t)now.tv_nsec;
}

static inline uint64_t
plv_now_ns(void)
{
	return plv_clock_ns(CLOCK_MONOTONIC);
}

static inline struct timespec
plv_timespec(uint64_t ns)
{
	return (struct timespec){ (time_t)(ns / PLV_SECOND), (long)(ns % PLV_SECOND) };
}

/* Rounded up, for poll(). The deadline is at most INT_MAX milliseconds away. */
static inline int
plv_ms_until(uint64_t deadline)
{
	const uint64_t now = plv_now_ns();

	return deadline > now ? (int)((deadline - now + PLV_MS - 1) / PLV_MS) : 0;
}

/* Whether `length` bytes at `addr` lie within `size` bytes at `start`. */
static inline bool
plv_in_range(uint64_t addr, uint64_t length, uint64_t start, uint64_t size)
{
	return addr >= start && length <= size && addr - start <= size - length;
}

/* Zeroed, on cache lines of its own; released by free(). */
static inline void *
plv_zalloc(size_t size)
{
	size_t whole = RTE_ALIGN_CEIL(size, PLV_CACHE_LINE);
	void *memory = aligned_alloc(PLV_CACHE_LINE, whole);

	return memory ? memset(memory, 0, whole) : NULL;
}

/* To gcc a function that only prefetches has no effect, and without the asm it drops the calls. */
#define plv_prefetch(...)                                                                          \
	do {                                                                                       \
		__builtin_prefetch(__VA_ARGS__);                                                   \
		__asm__ volatile("");                                                              \
	} while (0)
#define plv_prefetch_to_write(address) plv_prefetch(address, 1)

#endif
