/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Finding a device, and reaching its memory.
 *
 * A device holds its address as an abstract UNIX socket, which vanishes with its
 * process and tells a caller that process's pid and user. Nothing is ever sent on
 * it. All else is opened through /proc/PID/fd, so the owner need not be running,
 * and the kernel keeps other users out.
 */
#include <dirent.h>
#include <fcntl.h>
#include <linux/membarrier.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include "mem/region.h"
#include "soft/shm/shm.h"

#define NAME_SIZE 96
#define SOCKET_TYPE (SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC)
#define MEMFD_FLAGS (MFD_CLOEXEC | MFD_ALLOW_SEALING)

int
shm_fence_init(void)
{
	if (syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED, 0, 0) < 0)
		return plv_fail_errno("shm needs the membarrier system call");
	return 0;
}

void
shm_fence_all(void)
{
	while (syscall(SYS_membarrier, MEMBARRIER_CMD_GLOBAL_EXPEDITED, 0, 0) < 0 &&
	       errno == ENOMEM)
		sched_yield();
}

static int
fail_to(const char *action, size_t size)
{
	plv_set_error("cannot %s %zu bytes of shared memory: %m%s", action, size,
		      plv_limit_remedy(errno));
	return plv_negative_errno();
}

/* A child of fork() has no use for these, and would keep their memory from being freed. */
static int
map(int fd, int protection, size_t size, void **memory)
{
	const int flags = MAP_SHARED | MAP_NORESERVE | (*memory ? MAP_FIXED : 0) |
			  (fd < 0 ? MAP_ANONYMOUS : 0);
	void *mapped = mmap(*memory, size, protection, flags, fd, 0);

	if (mapped == MAP_FAILED)
		return fail_to("map", size);
	(void)madvise(mapped, size, MADV_DONTFORK);
	*memory = mapped;
	return 0;
}

/* On tmpfs this maps for writing too. Before Linux 5.14 it fails, and the faults come later. */
void
shm_populate(const void *memory, size_t size)
{
	char *start = RTE_PTR_ALIGN_FLOOR((char *)(uintptr_t)memory, getpagesize());

	(void)madvise(start, (const char *)memory + size - start, MADV_POPULATE_READ);
}

void *
shm_reserve_space(size_t size)
{
	void *memory = NULL;

	map(-1, PROT_NONE, size, &memory);
	return memory;
}

/* `fd` is a new memfd, or -1 with errno. */
static int
fill_file(int fd, size_t size, void **memory)
{
	if (fd < 0 || plv_size_file(fd, size) < 0 || fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK) < 0)
		return fail_to("create", size);
	return map(fd, PROT_READ | PROT_WRITE, size, memory);
}

int
shm_file_create(const char *name, size_t size, void **memory)
{
	const int fd = memfd_create(name, MEMFD_FLAGS), err = fill_file(fd, size, memory);

	if (err && fd >= 0)
		close(fd);
	return err ?: fd;
}

/* Closes `fd`. */
static int
map_file(int fd, uint64_t inode, size_t *size, void **memory)
{
	struct stat st;
	int seals = fcntl(fd, F_GET_SEALS), err;

	/* A file that could shrink could give us SIGBUS. */
	if ((seals < 0 && errno != EINVAL) || fstat(fd, &st) < 0) {
		err = plv_fail_errno("cannot examine a peer's shared memory");
	} else if (seals < 0 || !(seals & F_SEAL_SHRINK) || (inode && inode != st.st_ino) ||
		   (*size && *size != (size_t)st.st_size)) {
		err = plv_fail(
			EPROTO,
			"a peer's shared memory is not what this release of pollverbs expects");
	} else {
		*size = st.st_size;
		err = map(fd, PROT_READ | PROT_WRITE, *size, memory);
	}
	close(fd);
	return err;
}

int
shm_map_theirs(struct shm_poller *poller, pid_t pid, int their_fd, uint64_t inode, size_t *size,
	       void **memory)
{
	NO_CANCEL;
	int fd = shm_open_theirs(pid, their_fd, O_RDWR);

	if ((fd == -EMFILE || fd == -ENFILE) && poller->spare_fd >= 0) {
		close(poller->spare_fd);
		poller->spare_fd = -1;
		fd = shm_open_theirs(pid, their_fd, O_RDWR);
	}

	const int err = fd < 0 ? fd : map_file(fd, inode, size, memory);

	if (poller->spare_fd < 0)
		poller->spare_fd = eventfd(0, EFD_CLOEXEC);
	return err;
}

/* The name of both the socket and the directory's memfd. */
static const char *
name_of(const struct plv_gid *gid, char name[NAME_SIZE])
{
	char text[PLV_GID_TEXT_SIZE];

	snprintf(name, NAME_SIZE, "pollverbs-shm:%u:%s", geteuid(), plv_gid_format(gid, text));
	return name;
}

/* Returns the length. */
static socklen_t
abstract_address(const char *name, struct sockaddr_un *address)
{
	*address = (struct sockaddr_un){ .sun_family = AF_UNIX };
	return offsetof(struct sockaddr_un, sun_path) + 1 +
	       snprintf(address->sun_path + 1, NAME_SIZE, "%s", name);
}

int
shm_claim_name(const char *name, const char *what)
{
	const int fd = plv_withhold(socket(AF_UNIX, SOCKET_TYPE, 0));
	struct sockaddr_un address;

	if (fd >= 0 && bind(fd, &address, abstract_address(name, &address)) == 0)
		return fd;

	const int err = plv_fail_errno("cannot claim the shm address %s", what);

	plv_close_withheld(fd);
	return err;
}

int
shm_bind_address(struct shm_device *dev, const struct plv_gid *gid)
{
	char name[NAME_SIZE], text[PLV_GID_TEXT_SIZE];
	const int fd = shm_claim_name(name_of(gid, name), plv_gid_format(gid, text));

	dev->listener = RTE_MAX(fd, -1);
	if (fd < 0)
		return fd;
	/* Peers find it by its name, which a child that takes over the address would have twice. */
	dev->dir_fd = plv_withhold(memfd_create(name, MEMFD_FLAGS));

	int err = fill_file(dev->dir_fd, sizeof(*dev->dir), (void **)&dev->dir);

	if (!dev->dir) {
		plv_close_withheld(dev->dir_fd);
		return err;
	}
	err = shm_liveness_pipe_create(&dev->liveness_pipe);
	if (err)
		return err;
	dev->dir->liveness_pipe = dev->liveness_pipe;
	dev->dir->version = SHM_VERSION;
	dev->dir->has_doorbells = dev->dir->reads_private = true;
	arc4random_buf(&dev->dir->id, sizeof(dev->dir->id));
	return listen(dev->listener, SOMAXCONN) < 0 ? plv_fail_errno("cannot listen for shm peers")
						    : 0;
}

int
shm_watch_listener(const struct plv_poller *poller, int listener)
{
	/* By the edge: without a free descriptor the backlog cannot be emptied. */
	struct epoll_event caller = { .events = EPOLLIN | EPOLLET, .data.u64 = listener };

	if (epoll_ctl(poller->engine_fd, EPOLL_CTL_ADD, listener, &caller) < 0)
		return plv_fail_errno("cannot make the poller's descriptors");
	return 0;
}

int
shm_find_listener(const char *name, const char *address, pid_t *pid)
{
	const int fd = socket(AF_UNIX, SOCKET_TYPE, 0);
	struct sockaddr_un to;
	struct ucred owner = { 0 };
	int err = 0;

	if (fd < 0 || connect(fd, &to, abstract_address(name, &to)) < 0)
		err = errno == ECONNREFUSED
			      ? plv_fail(EHOSTUNREACH, "no shm device of this user answers at %s",
					 address)
			      : plv_fail_errno("cannot look for the shm device at %s", address);
	else if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &owner, &(socklen_t){ sizeof(owner) }) < 0)
		err = plv_fail_errno("cannot identify the shm device at %s", address);
	close(fd);
	if (err)
		return err;
	if (owner.uid != geteuid())
		return plv_fail(EACCES, "the shm address %s is held by another user (%u)", address,
				owner.uid);
	*pid = owner.pid;
	return shm_check_namespace(owner.pid, address);
}

int
shm_find_owner(const struct plv_gid *gid, pid_t *pid)
{
	char name[NAME_SIZE], address[PLV_GID_TEXT_SIZE];

	name_of(gid, name);
	return shm_find_listener(name, plv_gid_format(gid, address), pid);
}

/* Open the memfd of this name that a process holds. */
static int
open_by_name(pid_t pid, const char *name)
{
	char path[NAME_SIZE], wanted[2 * NAME_SIZE], target[2 * NAME_SIZE];
	int length = snprintf(wanted, sizeof(wanted), "/memfd:%s (deleted)", name);
	int found = -1, denied = 0;

	snprintf(path, sizeof(path), "/proc/%d/fd", shm_thread_of(pid));

	DIR *fds = opendir(path);

	if (!fds && errno != ENOENT && errno != ESRCH)
		denied = errno;
	for (struct dirent *entry; fds && found < 0 && (entry = readdir(fds));) {
		ssize_t got = readlinkat(dirfd(fds), entry->d_name, target, sizeof(target));

		if (got < 0 && errno != ENOENT && errno != ESRCH && errno != EINVAL)
			denied = errno;
		if (got == length && memcmp(target, wanted, length) == 0)
			found = (int)strtol(entry->d_name, NULL, 10);
	}
	if (fds)
		closedir(fds);
	if (found >= 0)
		return shm_open_theirs(pid, found, O_RDWR);
	if (denied && denied != EACCES && denied != EPERM)
		return plv_fail(denied, "cannot read %s: %s", path, strerror(denied));
	if (denied && !shm_process_is_gone(pid))
		return plv_fail(denied,
				"cannot read %s: %s. An shm peer needs our user and group, no more "
				"capabilities than ours, and PR_SET_DUMPABLE",
				path, strerror(denied));
	return plv_fail(EHOSTUNREACH, "process %d has closed its shm device", pid);
}

int
shm_file_share(pid_t pid, const char *name, size_t size, void **memory)
{
	const int fd = pid ? open_by_name(pid, name) : shm_file_create(name, size, memory);

	if (fd < 0)
		return fd;

	const int kept = plv_withhold(fcntl(fd, F_DUPFD_CLOEXEC, 0));
	int err = kept < 0 ? plv_fail_errno("cannot keep shared memory open") : 0;

	if (!err && pid)
		err = map_file(fd, 0, &size, memory);
	else
		close(fd);
	if (!err)
		return kept;
	if (!pid)
		munmap(*memory, size);
	*memory = NULL;
	plv_close_withheld(kept);
	return err;
}

int
shm_find_device(const struct plv_gid *gid, pid_t *pid, struct shm_directory **dir)
{
	char name[NAME_SIZE], text[PLV_GID_TEXT_SIZE];
	size_t size = sizeof(**dir);

	int fd = shm_find_owner(gid, pid) ?: open_by_name(*pid, name_of(gid, name));
	uint32_t version;

	if (fd < 0)
		return fd;
	/* Every format starts with its version, whatever its size. */
	if (pread(fd, &version, sizeof(version), 0) == sizeof(version) && version != SHM_VERSION) {
		close(fd);
		return plv_fail(EPROTO, "the shm device at %s has format %u; ours is %u",
				plv_gid_format(gid, text), version, SHM_VERSION);
	}
	return map_file(fd, 0, &size, (void **)dir);
}
