/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A queue of events behind a descriptor, as the kernel gives one for completions,
 * asynchronous events and RDMA-CM.
 *
 * The descriptor is a socket that holds one byte while the queue is not empty. A
 * reader sleeps by peeking at it, so O_NONBLOCK, SA_RESTART and cancellation act
 * as they do on the kernel's descriptors.
 */
#ifndef PLV_COMPAT_MAILBOX_H
#define PLV_COMPAT_MAILBOX_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

#pragma GCC visibility push(hidden)

/* How many of an object's events the program has taken and not acknowledged. */
struct receipts {
	int64_t owed;
};

struct letter {
	TAILQ_ENTRY(letter) link;
	struct receipts *owner;
	uint32_t copies; /* in the queue */
};

TAILQ_HEAD(letters, letter);

struct mailbox {
	int fd; /* the program's */
	int writer;
	_Atomic bool closed;
	pthread_mutex_t lock;
	struct letters letters;
};

/* Returns 0 or a negative errno. */
int mailbox_open(struct mailbox *box);

/* A zeroed holder of `size` bytes, with an open box at `offset`. NULL comes with errno. */
void *mailbox_new_holder(size_t size, size_t offset);

/* Also frees `holder`, the allocation that the box is in. */
void mailbox_close(struct mailbox *box, void *holder);

/* A letter that is already queued will be taken once more. */
void mailbox_post(struct mailbox *box, struct letter *letter);

/* Take the oldest letter and count it against its owner, if any. NULL comes with errno. */
struct letter *mailbox_take(struct mailbox *box);

/* Move the letters of `owner`, in order, to `out`, which need not be initialised. */
void mailbox_recall(struct mailbox *box, const struct receipts *owner, struct letters *out);

void receipts_acknowledge(struct receipts *receipts, unsigned int count);

/* The standard lets a program block a destroy call for as long as it holds an event. */
void receipts_await(struct receipts *receipts);

/* For the child of fork(), in which the thread that held the lock may be gone. */
void receipts_after_fork(void);

#pragma GCC visibility pop

#endif
