/* SPDX-License-Identifier: BSD-3-Clause */
#include "dpdk/descriptors.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/util.h"

#define LINK_SIZE 32

const char *const plv_dpdk_fd_kinds[] = { "anon_inode:", "pipe:",	 "socket:", "/memfd:",
					  "/dev/vfio/",	 "/dev/net/tun", NULL };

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

static bool
is_of_its_kinds(const struct plv_fd_snapshot *snapshot, int fd, char target[LINK_SIZE])
{
	read_link(fd, target);
	for (const char *const *kind = snapshot->kinds; *kind; kind++)
		if (strncmp(target, *kind, strlen(*kind)) == 0)
			return fd < PLV_FD_LIMIT;
	return false;
}

static void
record(int fd, void *context)
{
	struct plv_fd_snapshot *snapshot = context;
	char target[LINK_SIZE];

	if (is_of_its_kinds(snapshot, fd, target))
		snapshot->bits[is_epoll(target)][fd / 8] |= 1u << fd % 8;
}

void
plv_fd_snapshot_take(struct plv_fd_snapshot *snapshot, const char *const *kinds)
{
	memset(snapshot, 0, sizeof(*snapshot));
	snapshot->kinds = kinds;
	snapshot->taken = plv_each_inheritable(record, snapshot);
}

static void
mark_if_new(int fd, void *context)
{
	const struct plv_fd_snapshot *snapshot = context;
	char target[LINK_SIZE];

	if (is_of_its_kinds(snapshot, fd, target) &&
	    !(snapshot->bits[is_epoll(target)][fd / 8] >> fd % 8 & 1))
		fcntl(fd, F_SETFD, FD_CLOEXEC);
}

void
plv_cloexec_new(struct plv_fd_snapshot *snapshot)
{
	if (snapshot->taken)
		plv_each_inheritable(mark_if_new, snapshot);
	snapshot->taken = false;
}
