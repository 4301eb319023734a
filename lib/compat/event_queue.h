/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A queue of events behind a descriptor, as the kernel gives one for completions,
 * asynchronous events and RDMA-CM.
 *
 * The descriptor is a socket that holds one byte while the queue is not empty. A
 * reader sleeps by peeking at it, so O_NONBLOCK, SA_RESTART and cancellation act
 * as they do on the kernel's descriptors.
 */
#ifndef PLV_COMPAT_EVENT_QUEUE_H
#define PLV_COMPAT_EVENT_QUEUE_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

#pragma GCC visibility push(hidden)

/* How many of an object's events the program has taken and not acknowledged. */
struct unacked {
	int64_t count;
};

struct event_entry {
	TAILQ_ENTRY(event_entry) link;
	struct unacked *owner;
	uint32_t copies; /* in the queue */
};

struct event_queue {
	int fd; /* the program's */
	int writer;
	_Atomic bool closed;
	pthread_mutex_t lock;
	TAILQ_HEAD(, event_entry) entries;
};

/* Returns 0 or a negative errno. */
int event_queue_open(struct event_queue *queue);

/* A zeroed holder of `size` bytes, with an open queue at `offset`. NULL comes with errno. */
void *event_queue_new_holder(size_t size, size_t offset);

/* Also frees `holder`, the allocation that the queue is in. */
void event_queue_close(struct event_queue *queue, void *holder);

/* An entry that is already queued will be taken once more. */
void event_queue_post(struct event_queue *queue, struct event_entry *entry);

/* Take the oldest entry and count it against its owner, if any. NULL comes with errno. */
struct event_entry *event_queue_take(struct event_queue *queue);

/* Remove the oldest entry of `owner`, with all its copies. NULL if there is none. */
struct event_entry *event_queue_recall(struct event_queue *queue, const struct unacked *owner);

void unacked_add(struct unacked *unacked, int64_t change);

/* The standard lets a program block a destroy call for as long as it holds an event. */
void unacked_await(struct unacked *unacked);

/* For the child of fork(), in which the thread that held the lock may be gone. */
void unacked_after_fork(void);

#pragma GCC visibility pop

#endif
