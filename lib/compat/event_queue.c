/* SPDX-License-Identifier: BSD-3-Clause */
#include "compat/event_queue.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/cancel.h"
#include "base/util.h"

#define KEPT_QUEUES 64

static pthread_mutex_t unacked_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t unacked_changed = PTHREAD_COND_INITIALIZER;

int
event_queue_open(struct event_queue *queue)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return -errno;
	queue->fd = ends[0];
	queue->writer = ends[1];
	queue->closed = false;
	pthread_mutex_init(&queue->lock, NULL);
	TAILQ_INIT(&queue->entries);
	return 0;
}

void *
event_queue_new_holder(size_t size, size_t offset)
{
	char *holder = calloc(1, size);
	const int err =
		holder ? event_queue_open((struct event_queue *)(holder + offset)) : -ENOMEM;

	if (!err)
		return holder;
	free(holder);
	errno = -err;
	return NULL;
}

/*
 * Programs such as rping destroy a channel while a thread of theirs is in, or on its way
 * to, the next read. So the memory is kept for a while, and tells that thread to sleep.
 */
void
event_queue_close(struct event_queue *queue, void *holder)
{
	NO_CANCEL;

	static void *_Atomic kept[KEPT_QUEUES];
	static _Atomic unsigned int turn;

	queue->closed = true;
	close(queue->fd);
	close(queue->writer);
	free(atomic_exchange(&kept[turn++ % KEPT_QUEUES], holder));
}

void
event_queue_post(struct event_queue *queue, struct event_entry *entry)
{
	NO_CANCEL;

	GUARD_MUTEX(&queue->lock);
	/* One byte waits while there are entries. A new one gives edge-triggered epoll its edge. */
	send(queue->writer, "", 1, MSG_NOSIGNAL);
	if (!TAILQ_EMPTY(&queue->entries))
		recv(queue->fd, &(char){ 0 }, 1, MSG_DONTWAIT);
	if (!entry->copies++)
		TAILQ_INSERT_TAIL(&queue->entries, entry, link);
}

static void
unlink_entry(struct event_queue *queue, struct event_entry *entry)
{
	entry->copies = 0;
	TAILQ_REMOVE(&queue->entries, entry, link);
	if (TAILQ_EMPTY(&queue->entries))
		recv(queue->fd, &(char){ 0 }, 1, MSG_DONTWAIT);
}

void
unacked_add(struct unacked *unacked, int64_t change)
{
	GUARD_MUTEX(&unacked_lock);
	unacked->count += change;
	if (unacked->count <= 0)
		pthread_cond_broadcast(&unacked_changed);
}

static struct event_entry *
take_now(struct event_queue *queue)
{
	NO_CANCEL;

	GUARD_MUTEX(&queue->lock);

	struct event_entry *entry = TAILQ_FIRST(&queue->entries);

	if (entry && entry->owner)
		unacked_add(entry->owner, 1);
	if (entry && !--entry->copies)
		unlink_entry(queue, entry);
	return entry;
}

struct event_entry *
event_queue_take(struct event_queue *queue)
{
	for (char byte; !queue->closed;) {
		struct event_entry *entry = take_now(queue);

		if (entry)
			return entry;

		const ssize_t got = recv(queue->fd, &byte, 1, MSG_PEEK);

		if (got == 0)
			break;
		if (got < 0 && !queue->closed)
			return NULL;
	}
	/* The kernel leaves the reader of a closed descriptor asleep. */
	pause();
	return NULL;
}

struct event_entry *
event_queue_recall(struct event_queue *queue, const struct unacked *owner)
{
	NO_CANCEL;
	struct event_entry *entry;

	GUARD_MUTEX(&queue->lock);
	TAILQ_FOREACH(entry, &queue->entries, link) {
		if (entry->owner == owner) {
			unlink_entry(queue, entry);
			break;
		}
	}
	return entry;
}

void
unacked_await(struct unacked *unacked)
{
	NO_CANCEL;

	GUARD_MUTEX(&unacked_lock);
	while (unacked->count > 0)
		pthread_cond_wait(&unacked_changed, &unacked_lock);
}

void
unacked_after_fork(void)
{
	pthread_mutex_init(&unacked_lock, NULL);
	pthread_cond_init(&unacked_changed, NULL);
}
