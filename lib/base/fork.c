/* SPDX-License-Identifier: BSD-3-Clause */
#include "base/fork.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sys/queue.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/util.h"

#define CHILDREN_WAIT_MS 1000
#define MAX_FOREIGN 256

struct withheld {
	LIST_ENTRY(withheld) link;
	int fd;
};

/* Its number may have passed to another file since. */
struct foreign {
	int fd;
	ino_t inode;
};

pid_t plv_pid;

/* Held across fork(), so that no child gets a descriptor before the list has it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, withheld) descriptors;
static struct foreign sockets[MAX_FOREIGN];
/* Each child holds this pipe until it has closed them. */
static int children[2] = { -1, -1 };

int
plv_refuse_child(pid_t owner)
{
	return plv_fail(EPERM,
			"the device belongs to process %d: a child of fork() must open its own",
			owner);
}

static bool
is_still_open(const struct foreign *socket)
{
	struct stat status;

	return socket->inode && !fstat(socket->fd, &status) && S_ISSOCK(status.st_mode) &&
	       status.st_ino == socket->inode;
}

static void
forget(struct withheld *entry)
{
	LIST_REMOVE(entry, link);
	free(entry);
}

static void
end_children_pipe(int wait_ms)
{
	if (children[0] < 0)
		return;
	close(children[1]);
	while (poll(&(struct pollfd){ .fd = children[0] }, 1, wait_ms) < 0 && errno == EINTR)
		wait_ms /= 2;
	close(children[0]);
	children[0] = children[1] = -1;
}

static void
before_fork(void)
{
	pthread_mutex_lock(&lock);
	/* Without the pipe, an address may only stay taken until the child first runs. */
	if (!LIST_EMPTY(&descriptors) && children[0] < 0)
		(void)!pipe2(children, O_CLOEXEC);
}

static void
in_parent(void)
{
	pthread_mutex_unlock(&lock);
}

static void
in_child(void)
{
	struct withheld *next;

	plv_pid = getpid();
	for (struct withheld *entry = LIST_FIRST(&descriptors); entry; entry = next) {
		next = LIST_NEXT(entry, link);
		close(entry->fd);
		forget(entry);
	}
	for (size_t i = 0; i < MAX_FOREIGN; i++)
		if (is_still_open(&sockets[i]))
			close(sockets[i].fd);
	end_children_pipe(0);
	pthread_mutex_unlock(&lock);
}

/* Before the constructors of a program that links the library statically. */
static __attribute__((constructor(101))) void
watch_forks(void)
{
	plv_pid = getpid();
	pthread_atfork(before_fork, in_parent, in_child);
}

void
plv_withhold_begin(void)
{
	pthread_mutex_lock(&lock);
}

int
plv_withhold_end(int fd)
{
	struct withheld *entry = fd < 0 ? NULL : malloc(sizeof(*entry));

	if (entry) {
		entry->fd = fd;
		LIST_INSERT_HEAD(&descriptors, entry, link);
	} else if (fd >= 0) {
		close(fd);
		errno = ENOMEM;
		fd = -1;
	}
	pthread_mutex_unlock(&lock);
	return fd;
}

void
plv_close_withheld(int fd)
{
	const int saved = errno;
	struct withheld *entry;

	pthread_mutex_lock(&lock);
	LIST_FOREACH(entry, &descriptors, link)
		if (entry->fd == fd)
			break;
	if (entry) {
		close(fd);
		forget(entry);
		end_children_pipe(CHILDREN_WAIT_MS);
	}
	pthread_mutex_unlock(&lock);
	errno = saved;
}

void
plv_withhold_foreign(int fd)
{
	struct stat status;
	size_t i = 0;

	GUARD_MUTEX(&lock);
	while (i < MAX_FOREIGN && is_still_open(&sockets[i]))
		i++;
	if (i < MAX_FOREIGN && !fstat(fd, &status))
		sockets[i] = (struct foreign){ fd, status.st_ino };
}
