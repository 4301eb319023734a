/* SPDX-License-Identifier: BSD-3-Clause */
#include "dpdk/descriptors.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/util.h"

#define LINK_SIZE 32

struct marking {
	const struct plv_fd_snapshot *snapshot;
	const char *const *kinds;
};

static bool
each_listed(bool inheritable, void (*visit)(int fd, void *context), void *context)
{
	DIR *all = opendir("/proc/thread-self/fd");

	if (!all)
		return false;
	for (struct dirent *entry; (entry = readdir(all));) {
		const int fd = (int)strtol(entry->d_name, NULL, 10);

		if (!inheritable ? *entry->d_name != '.'
				 : fd > STDERR_FILENO && fcntl(fd, F_GETFD) == 0)
			visit(fd, context);
	}
	closedir(all);
	return true;
}

bool
plv_each_inheritable(void (*visit)(int fd, void *context), void *context)
{
	return each_listed(true, visit, context);
}

void
plv_each_descriptor(void (*visit)(int fd, void *context), void *context)
{
	if (each_listed(false, visit, context))
		return;
	for (int fd = 0; fd < PLV_FD_LIMIT; fd++)
		if (fcntl(fd, F_GETFD) >= 0)
			visit(fd, context);
}

/* It is empty if it cannot be read. */
static void
read_link(int fd, char target[LINK_SIZE])
{
	char path[48];

	snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", fd);
	target[RTE_MAX(readlink(path, target, LINK_SIZE - 1), 0)] = '\0';
}

static bool
is_epoll(const char *target)
{
	return strcmp(target, "anon_inode:[eventpoll]") == 0;
}

static void
record(int fd, void *context)
{
	struct plv_fd_snapshot *snapshot = context;
	char target[LINK_SIZE];

	read_link(fd, target);
	if (fd < PLV_FD_LIMIT)
		snapshot->bits[is_epoll(target)][fd / 8] |= 1u << fd % 8;
}

void
plv_fd_snapshot_take(struct plv_fd_snapshot *snapshot)
{
	memset(snapshot, 0, sizeof(*snapshot));
	snapshot->taken = plv_each_inheritable(record, snapshot);
}

static void
mark_if_new(int fd, void *context)
{
	const struct marking *marking = context;
	const struct plv_fd_snapshot *snapshot = marking->snapshot;
	char target[LINK_SIZE];

	read_link(fd, target);
	if (fd >= PLV_FD_LIMIT || snapshot->bits[is_epoll(target)][fd / 8] >> fd % 8 & 1)
		return;
	for (const char *const *kind = marking->kinds; *kind; kind++)
		if (strncmp(target, *kind, strlen(*kind)) == 0)
			fcntl(fd, F_SETFD, FD_CLOEXEC);
}

void
plv_cloexec_new(const struct plv_fd_snapshot *snapshot, const char *const *kinds)
{
	if (snapshot->taken)
		plv_each_inheritable(mark_if_new, &(struct marking){ snapshot, kinds });
}

void
plv_cloexec_dpdks(const struct plv_fd_snapshot *snapshot)
{
	static const char *const kinds[] = { "anon_inode:", "pipe:",	    "socket:", "/memfd:",
					     "/dev/vfio/",  "/dev/net/tun", NULL };

	plv_cloexec_new(snapshot, kinds);
}
