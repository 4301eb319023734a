/* SPDX-License-Identifier: BSD-3-Clause */
/* Making bytes that were never written show. */
#ifndef PLV_TEST_SUPPORT_POISON_H
#define PLV_TEST_SUPPORT_POISON_H

#include <malloc.h>
#include <string.h>

#define POISON 0xbe /* what AddressSanitizer's malloc() fills with too */

/* Fill the frames of the calls that the caller makes next. */
static __attribute__((noinline, unused)) void
poison_stack(void)
{
	char frames[64 * 1024];

	memset(frames, POISON, sizeof(frames));
	__asm__ volatile("" : : "r"(frames) : "memory");
}

/* Fill what malloc() returns from now on. */
static inline void
poison_heap(void)
{
	mallopt(M_PERTURB, POISON ^ 0xff);
}

#endif
