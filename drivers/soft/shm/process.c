/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A peer's process: its descriptors, and whether it is still there.
 *
 * A pid outlives exec(), but a device does not. So each device holds the only write end
 * of its liveness pipe, which hangs up however the device ends.
 */
#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/pidfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include "soft/shm/shm.h"

#define PATH_SIZE 48

static bool
thread_is_running(pid_t thread)
{
	char path[PATH_SIZE], byte;

	snprintf(path, sizeof(path), "/proc/%d/exe", thread);
	return readlink(path, &byte, 1) >= 0;
}

pid_t
shm_thread_of(pid_t pid)
{
	char path[PATH_SIZE];
	pid_t found = 0;

	if (pid == getpid())
		return gettid();
	if (thread_is_running(pid))
		return pid;
	snprintf(path, sizeof(path), "/proc/%d/task", pid);

	DIR *threads = opendir(path);

	for (struct dirent *entry; threads && !found && (entry = readdir(threads));) {
		const pid_t thread = (pid_t)strtol(entry->d_name, NULL, 10);

		found = thread_is_running(thread) ? thread : 0;
	}
	if (threads)
		closedir(threads);
	return found ?: pid;
}

static int
open_through(pid_t thread, int fd, int flags)
{
	char path[PATH_SIZE];

	snprintf(path, sizeof(path), "/proc/%d/fd/%d", thread, fd);

	int ours = open(path, flags | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);

	if (ours < 0 && (errno == ENOENT || errno == ESRCH))
		return plv_fail(EHOSTUNREACH, "%s has gone", path);
	return ours < 0 ? plv_fail_errno("cannot open %s", path) : ours;
}

int
shm_open_theirs(pid_t pid, int fd, int flags)
{
	return open_through(shm_thread_of(pid), fd, flags);
}

/* 0 if it cannot be told. */
static ino_t
namespace_of(const char *path)
{
	struct stat st;

	return stat(path, &st) == 0 ? st.st_ino : 0;
}

int
shm_check_namespace(pid_t pid, const char *address)
{
	char path[PATH_SIZE] = "";

	if (readlink("/proc/self", path, sizeof(path) - 1) < 0 && errno != ENOENT)
		return plv_fail_errno("cannot read /proc/self");
	if (strtol(path, NULL, 10) != getpid())
		return plv_fail(EACCES, "shm needs /proc to be that of this PID namespace: mount "
					"it again, or use udp");
	snprintf(path, sizeof(path), "/proc/%d/ns/pid", pid);

	const ino_t theirs = namespace_of(path), ours = namespace_of("/proc/thread-self/ns/pid");

	/* An outer namespace sees an inner one, but could get no answer from it. */
	if (!pid || (theirs && ours && theirs != ours))
		return plv_fail(
			EACCES,
			"the shm device at %s is in another PID namespace: share one, or use udp",
			address);
	return 0;
}

bool
shm_process_is_gone(pid_t pid)
{
	if (pid == getpid())
		return false;

	struct pollfd exited = { .fd = pidfd_open(pid, 0), .events = POLLIN };

	if (exited.fd < 0)
		return errno == ESRCH || errno == EINVAL;

	bool gone = poll(&exited, 1, 0) > 0;

	close(exited.fd);
	return gone;
}

static int
write_end_of_new_pipe(void)
{
	int ends[2];

	if (pipe2(ends, O_CLOEXEC) < 0)
		return -1;
	close(ends[0]);
	return ends[1];
}

int
shm_liveness_pipe_create(struct shm_liveness_pipe *liveness_pipe)
{
	struct stat st;

	liveness_pipe->fd = plv_withhold(write_end_of_new_pipe());
	if (liveness_pipe->fd < 0 || fstat(liveness_pipe->fd, &st) < 0)
		return plv_fail_errno("cannot make the shm device's pipe");
	liveness_pipe->inode = st.st_ino;
	return 0;
}

/* Its number may have passed to another file, which O_PATH does not really open. */
static int
find_liveness_pipe(pid_t thread, struct shm_liveness_pipe liveness_pipe)
{
	int fd = open_through(thread, liveness_pipe.fd, O_PATH), err;
	struct stat st;

	if (fd < 0)
		return fd;
	if (fstat(fd, &st) < 0)
		err = plv_fail_errno("cannot examine the peer's pipe");
	else if (!S_ISFIFO(st.st_mode) || st.st_ino != liveness_pipe.inode)
		err = plv_fail(EHOSTUNREACH, "the peer's shm device has gone");
	else
		return fd;
	close(fd);
	return err;
}

int
shm_liveness_pipe_open(pid_t pid, struct shm_liveness_pipe liveness_pipe)
{
	const int found = find_liveness_pipe(shm_thread_of(pid), liveness_pipe);

	if (found < 0)
		return found;

	const int fd = open_through(gettid(), found, O_RDONLY);

	close(found);
	return fd;
}

bool
shm_liveness_pipe_is_closed(pid_t pid, struct shm_liveness_pipe liveness_pipe)
{
	const pid_t thread = shm_thread_of(pid);
	const int fd = find_liveness_pipe(thread, liveness_pipe);

	if (fd >= 0) {
		close(fd);
		return false;
	}
	/* A thread that has just ended shows no descriptors, though the others go on. */
	return (fd == -EHOSTUNREACH && thread_is_running(thread)) || shm_process_is_gone(pid);
}
