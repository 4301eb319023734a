/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Hearing of memory before the process unmaps it.
 *
 * userfaultfd tells only afterwards, too late for a poller on another thread, and takes a range
 * away from whoever else wants to watch it. So this stands in for the functions of libc that unmap.
 */
#ifndef PLV_MEM_HOOKS_H
#define PLV_MEM_HOOKS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

extern void *__curbrk; /* NOLINT(bugprone-reserved-identifier): glibc's */

/*
 * Not sbrk(0): UCX replaces that with one that sets the break to what it has just read, and so
 * takes away what malloc() on another thread has added meanwhile. This is 0 until there is a heap.
 */
static inline uintptr_t
plv_program_break(void)
{
	return (uintptr_t)__atomic_load_n(&__curbrk, __ATOMIC_RELAXED);
}

/* These run on any thread, maybe inside an allocator: they must not allocate. */
struct plv_memory_hooks {
	/* The whole pages of [start, end) go as soon as this returns. */
	void (*unmapping)(uintptr_t start, uintptr_t end);
	bool (*is_watched)(uintptr_t start, uintptr_t end);
	/* Before the heap takes back a block, or with NULL gives up what it can. */
	bool (*heap_changing)(const void *block, size_t size);
	/* The program break may have fallen. It takes the result of heap_changing. */
	void (*heap_changed)(bool is_held);
};

/* Call it again, with the same hooks, to cover the libraries that have been loaded since. */
void plv_memory_hooks_install(const struct plv_memory_hooks *hooks);

#endif
