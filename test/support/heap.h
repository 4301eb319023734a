/* SPDX-License-Identifier: BSD-3-Clause */
#ifndef PLV_TEST_SUPPORT_HEAP_H
#define PLV_TEST_SUPPORT_HEAP_H

#include <malloc.h>

/* Bytes that malloc() has handed out, with the large blocks that it maps one by one. */
static inline size_t
heap_in_use(void)
{
	const struct mallinfo2 heap = mallinfo2();

	return heap.uordblks + heap.hblkhd;
}

#endif
