/* SPDX-License-Identifier: BSD-3-Clause */
#include "compat/mailbox.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/cancel.h"

#define KEPT_BOXES 64

static pthread_mutex_t receipts_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t receipts_changed = PTHREAD_COND_INITIALIZER;

int
mailbox_open(struct mailbox *box)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return -errno;
	box->fd = ends[0];
	box->writer = ends[1];
	box->closed = false;
	pthread_mutex_init(&box->lock, NULL);
	TAILQ_INIT(&box->letters);
	return 0;
}

void *
mailbox_new_holder(size_t size, size_t offset)
{
	char *holder = calloc(1, size);
	const int err = holder ? mailbox_open((struct mailbox *)(holder + offset)) : -ENOMEM;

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
mailbox_close(struct mailbox *box, void *holder)
{
	NO_CANCEL;

	static void *_Atomic kept[KEPT_BOXES];
	static _Atomic unsigned int turn;

	box->closed = true;
	close(box->fd);
	close(box->writer);
	free(atomic_exchange(&kept[turn++ % KEPT_BOXES], holder));
}

void
mailbox_post(struct mailbox *box, struct letter *letter)
{
	NO_CANCEL;

	LOCKED(&box->lock);
	/* One byte waits while there are letters. A new one gives edge-triggered epoll its edge. */
	send(box->writer, "", 1, MSG_NOSIGNAL);
	if (!TAILQ_EMPTY(&box->letters))
		recv(box->fd, &(char){ 0 }, 1, MSG_DONTWAIT);
	if (!letter->copies++)
		TAILQ_INSERT_TAIL(&box->letters, letter, link);
}

static void
unlink_letter(struct mailbox *box, struct letter *letter)
{
	char byte;

	letter->copies = 0;
	TAILQ_REMOVE(&box->letters, letter, link);
	if (TAILQ_EMPTY(&box->letters))
		recv(box->fd, &byte, 1, MSG_DONTWAIT);
}

static void
owe(struct receipts *receipts, int64_t change)
{
	LOCKED(&receipts_lock);
	receipts->owed += change;
	if (receipts->owed <= 0)
		pthread_cond_broadcast(&receipts_changed);
}

static struct letter *
take_now(struct mailbox *box)
{
	NO_CANCEL;

	LOCKED(&box->lock);

	struct letter *letter = TAILQ_FIRST(&box->letters);

	if (letter && letter->owner)
		owe(letter->owner, 1);
	if (letter && !--letter->copies)
		unlink_letter(box, letter);
	return letter;
}

struct letter *
mailbox_take(struct mailbox *box)
{
	for (char byte; !box->closed;) {
		struct letter *letter = take_now(box);

		if (letter)
			return letter;

		const ssize_t got = recv(box->fd, &byte, 1, MSG_PEEK);

		if (got == 0)
			break;
		if (got < 0 && !box->closed)
			return NULL;
	}
	/* The kernel leaves the reader of a closed descriptor asleep. */
	pause();
	return NULL;
}

void
mailbox_recall(struct mailbox *box, const struct receipts *owner, struct letters *out)
{
	NO_CANCEL;
	struct letter *next;

	TAILQ_INIT(out);
	LOCKED(&box->lock);
	for (struct letter *letter = TAILQ_FIRST(&box->letters); letter; letter = next) {
		next = TAILQ_NEXT(letter, link);
		if (letter->owner != owner)
			continue;
		unlink_letter(box, letter);
		TAILQ_INSERT_TAIL(out, letter, link);
	}
}

void
receipts_acknowledge(struct receipts *receipts, unsigned int count)
{
	owe(receipts, -(int64_t)count);
}

void
receipts_await(struct receipts *receipts)
{
	NO_CANCEL;

	LOCKED(&receipts_lock);
	while (receipts->owed > 0)
		pthread_cond_wait(&receipts_changed, &receipts_lock);
}

void
receipts_after_fork(void)
{
	pthread_mutex_init(&receipts_lock, NULL);
	pthread_cond_init(&receipts_changed, NULL);
}
