/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Programs cancel their polling and event threads, and a thread that ends inside the library
 * leaves its locks held. On shm and ERDMA, post and poll enter the kernel only in their slow
 * paths, and each of those holds cancellation off, so that callers need not.
 */
#ifndef PLV_BASE_CANCEL_H
#define PLV_BASE_CANCEL_H

#include <pthread.h>
#include <stdbool.h>

static inline int
cancel_hold(bool needed)
{
	int before = PTHREAD_CANCEL_DISABLE;

	if (needed)
		pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before);
	return before;
}

static inline void
cancel_release(const int *before)
{
	if (*before != PTHREAD_CANCEL_DISABLE)
		pthread_setcancelstate(*before, NULL);
}

/* Put off cancellation until the end of the block. */
#define NO_CANCEL_IF(needed)                                                                       \
	__attribute__((cleanup(cancel_release), unused)) const int cancel_state =                  \
		cancel_hold(needed)
#define NO_CANCEL NO_CANCEL_IF(true)

#endif
