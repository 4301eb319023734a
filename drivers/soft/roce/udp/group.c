/* SPDX-License-Identifier: BSD-3-Clause */
#include "soft/roce/udp/group.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "mem/region.h"

#define VAULT_BUFFER (1 << 20)
#define NAP_US 500
/* The sockets of a group whose last member is dying outlast its listener by a moment. */
#define LINGER_NS (20 * PLV_MS)

union one_descriptor {
	struct cmsghdr header;
	uint8_t bytes[CMSG_SPACE(sizeof(int))];
};

static int
send_descriptor(int to, int fd)
{
	union one_descriptor control = { .header = { .cmsg_len = CMSG_LEN(sizeof(fd)),
						     .cmsg_level = SOL_SOCKET,
						     .cmsg_type = SCM_RIGHTS } };
	const struct msghdr message = { .msg_iov = &(struct iovec){ "", 1 },
					.msg_iovlen = 1,
					.msg_control = &control,
					.msg_controllen = sizeof(control) };

	memcpy(CMSG_DATA(&control.header), &fd, sizeof(fd));
	return sendmsg(to, &message, MSG_DONTWAIT | MSG_NOSIGNAL) == 1 ? 0 : -1;
}

static int
receive_descriptor(int from, int flags)
{
	union one_descriptor control = { 0 };
	struct msghdr message = { .msg_iov = &(struct iovec){ &(char){ 0 }, 1 },
				  .msg_iovlen = 1,
				  .msg_control = &control,
				  .msg_controllen = sizeof(control) };
	const ssize_t length = recvmsg(from, &message, flags | MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
	int fd = -1;

	if (length == 1 && message.msg_controllen)
		memcpy(&fd, CMSG_DATA(&control.header), sizeof(fd));
	else if (length >= 0)
		errno = length ? EMFILE : ECONNRESET;
	return fd;
}

static bool
is_our_user(int fd)
{
	struct ucred peer;

	return !getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof(peer) }) &&
	       peer.uid == geteuid();
}

static socklen_t
name_of(struct plv_gid bound, struct sockaddr_un *name)
{
	char text[PLV_GID_TEXT_SIZE];

	*name = (struct sockaddr_un){ .sun_family = AF_UNIX };
	return offsetof(struct sockaddr_un, sun_path) + 1 +
	       snprintf(name->sun_path + 1, sizeof(name->sun_path) - 1, "pollverbs/udp%d/%u/%s",
			UDP_GROUP_VERSION, geteuid(), plv_gid_format(&bound, text));
}

bool
udp_wildcard_group_exists(const struct udp_link *link)
{
	struct sockaddr_un name;
	const socklen_t size = name_of(plv_gid_any(link->is_ipv4), &name);
	const int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (fd < 0)
		return false;

	const bool exists = connect(fd, &name, size) == 0 && is_our_user(fd);

	close(fd);
	return exists;
}

static void
close_shared(struct udp_group *group)
{
	for (int i = 0; i < UDP_SHARED_FDS; i++) {
		plv_close_withheld(group->fds[i]);
		group->fds[i] = -1;
	}
}

static int
fail_to_share(const struct udp_group *group)
{
	const int error = -plv_negative_errno();

	return plv_fail(error, "cannot make what the processes of %s share: %m%s",
			group->link->base.name, plv_limit_remedy(error));
}

/* The listener is bound. */
static int
found(struct udp_group *group)
{
	int *fds = group->fds, vault[2] = { -1, -1 };

	fds[UDP_VAULT_IN] = plv_withhold(
		socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, vault) ?: vault[0]);
	fds[UDP_VAULT_OUT] = plv_withhold(vault[1]);
	fds[UDP_MEMORY] = plv_withhold(memfd_create("pollverbs-udp", MFD_CLOEXEC));
	fds[UDP_TIMER] = plv_withhold(timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC));
	if (fds[UDP_VAULT_IN] < 0 || fds[UDP_VAULT_OUT] < 0 || fds[UDP_MEMORY] < 0 ||
	    fds[UDP_TIMER] < 0 || plv_size_file(fds[UDP_MEMORY], UDP_TABLE_SIZE) < 0 ||
	    setsockopt(fds[UDP_VAULT_IN], SOL_SOCKET, SO_SNDBUF, &(int){ VAULT_BUFFER },
		       sizeof(int)) < 0 ||
	    listen(fds[UDP_LISTENER], SOMAXCONN) < 0)
		return fail_to_share(group);
	return 0;
}

/* -EAGAIN if the group has ended, or has not quite begun. */
static int
join(struct udp_group *group, int connection, uint64_t deadline)
{
	const char *device = group->link->base.name;
	struct sockaddr_un name;
	const socklen_t size = name_of(udp_bound_gid(group->link), &name);

	if (connect(connection, &name, size) < 0)
		return errno == ECONNREFUSED || errno == EAGAIN
			       ? -EAGAIN
			       : plv_fail_errno("cannot reach the other processes of %s", device);
	if (!is_our_user(connection))
		return plv_fail(EADDRINUSE, "another user has the socket @%s, which %s needs",
				name.sun_path + 1, device);
	for (int i = 0; i < UDP_SHARED_FDS; i++) {
		struct pollfd readable = { .fd = connection, .events = POLLIN };

		if (TEMP_FAILURE_RETRY(poll(&readable, 1, plv_ms_until(deadline))) < 1)
			return -EAGAIN;
		group->fds[i] = plv_withhold(receive_descriptor(connection, 0));
		if (group->fds[i] < 0)
			return errno == ECONNRESET
				       ? -EAGAIN
				       : plv_fail_errno("cannot join the processes of %s", device);
	}
	return 0;
}

static int
found_or_join(struct udp_group *group, uint64_t deadline)
{
	struct sockaddr_un name;
	const socklen_t size = name_of(udp_bound_gid(group->link), &name);
	const int fd =
		plv_withhold(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));

	if (fd < 0)
		return plv_fail_errno("cannot make the descriptors of %s", group->link->base.name);
	if (bind(fd, &name, size) == 0) {
		group->fds[UDP_LISTENER] = fd;
		return found(group);
	}

	const int err = join(group, fd, deadline);

	plv_close_withheld(fd);
	return err;
}

static int
lock_byte(const struct udp_group *group, uint32_t byte, short type)
{
	return fcntl(group->locks, F_OFD_SETLK,
		     &(struct flock){ .l_type = type, .l_start = byte, .l_len = 1 });
}

int
udp_group_enter(struct udp_group *group)
{
	const uint64_t deadline = plv_now_ns() + UDP_GROUP_WAIT_NS;
	const char *device = group->link->base.name;
	char path[sizeof("/proc/thread-self/fd/2147483647")];
	int err;

	memset(group->fds, -1, sizeof(group->fds));
	group->locks = -1;
	pthread_mutex_init(&group->mutex, NULL);
	while ((err = found_or_join(group, deadline)) == -EAGAIN) {
		close_shared(group);
		if (plv_now_ns() >= deadline)
			return plv_fail(ETIMEDOUT,
					"none of the processes that have %s answers: they are "
					"stopped, or forbid threads and do not poll",
					device);
		usleep(NAP_US);
	}
	if (err)
		return err;

	void *table = mmap(NULL, UDP_TABLE_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED,
			   group->fds[UDP_MEMORY], 0);

	if (table == MAP_FAILED)
		return fail_to_share(group);
	madvise(table, UDP_TABLE_SIZE, MADV_DONTFORK);
	group->table = table;
	group->member = ++group->table->last_member;
	snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", group->fds[UDP_MEMORY]);
	group->locks = plv_withhold(open(path, O_RDWR | O_CLOEXEC));
	if (group->locks < 0 || lock_byte(group, group->member, F_WRLCK) < 0)
		return plv_fail_errno("cannot open and lock %s, to share %s", path, device);
	return 0;
}

void
udp_group_leave(struct udp_group *group)
{
	if (group->table)
		munmap(group->table, UDP_TABLE_SIZE);
	plv_close_withheld(group->locks);
	close_shared(group);
	pthread_mutex_destroy(&group->mutex);
}

void
udp_group_admit(struct udp_group *group)
{
	const int fd = plv_withhold(accept4(group->fds[UDP_LISTENER], NULL, NULL, SOCK_CLOEXEC));

	/* Without a free descriptor the request stays, for another member. */
	if (fd < 0 && errno != EAGAIN)
		usleep(NAP_US);
	if (fd >= 0 && is_our_user(fd))
		for (int i = 0; i < UDP_SHARED_FDS && !send_descriptor(fd, group->fds[i]); i++)
			;
	plv_close_withheld(fd);
}

int
udp_group_lock(struct udp_group *group, uint64_t timeout)
{
	const uint64_t deadline = plv_now_ns() + timeout;

	for (;; usleep(NAP_US)) {
		pthread_mutex_lock(&group->mutex);
		if (lock_byte(group, 0, F_WRLCK) == 0)
			return 0;
		pthread_mutex_unlock(&group->mutex);
		if (plv_now_ns() >= deadline)
			return plv_fail(ETIMEDOUT,
					"another process has stopped while changing %s: continue "
					"or end it",
					group->link->base.name);
	}
}

void
udp_group_unlock(struct udp_group *group)
{
	lock_byte(group, 0, F_UNLCK);
	pthread_mutex_unlock(&group->mutex);
}

bool
udp_is_alive(const struct udp_group *group, uint32_t member)
{
	struct flock lock = { .l_type = F_WRLCK, .l_start = member, .l_len = 1 };

	return member && (member == group->member || fcntl(group->locks, F_OFD_GETLK, &lock) < 0 ||
			  lock.l_type != F_UNLCK);
}

/* Each is a message of one byte. The table alone would miss one whose maker has just died. */
uint32_t
udp_socket_count(const struct udp_group *group)
{
	int bytes;

	if (ioctl(group->fds[UDP_VAULT_OUT], FIONREAD, &bytes) == 0)
		group->table->socket_count = bytes;
	return group->table->socket_count;
}

static int
peek_socket(struct udp_group *group, int slot)
{
	const int vault = group->fds[UDP_VAULT_OUT];
	const int fd = setsockopt(vault, SOL_SOCKET, SO_PEEK_OFF, &slot, sizeof(slot))
			       ?: plv_withhold(receive_descriptor(vault, MSG_PEEK));

	return fd < 0 ? plv_fail_errno("cannot get a socket of %s", group->link->base.name) : fd;
}

/* A socket that is bound without sharing fails if anybody else has the address. */
static int
check_unclaimed(const struct udp_link *link)
{
	const uint64_t deadline = plv_now_ns() + LINGER_NS;
	const int fd = udp_socket_new(link);
	int err = RTE_MIN(fd, 0);

	while (fd >= 0 && (err = udp_socket_bind(link, fd, -1)) == -EADDRINUSE &&
	       plv_now_ns() < deadline)
		usleep(NAP_US);
	plv_close_withheld(fd);
	return err;
}

static int
keep_apart(struct udp_group *group, int fd)
{
	const int first = peek_socket(group, 0);
	const int err = first < 0 ? first : udp_socket_keep_apart(group->link, first) ?: udp_socket_keep_apart(group->link, fd);

	plv_close_withheld(first);
	return err;
}

/* Should this process die on the way, the socket that closes is the last, so no other moves. */
static int
add_socket(struct udp_group *group, uint32_t index)
{
	const int fd = udp_socket_new(group->link);
	int err = fd < 0 ? fd : index ? keep_apart(group, fd) : 0;

	err = err ?: udp_socket_bind(group->link, fd, fd);
	if (!err && send_descriptor(group->fds[UDP_VAULT_IN], fd) < 0)
		err = plv_fail_errno("cannot keep a socket of %s for its other processes",
				     group->link->base.name);
	group->table->socket_count += !err;
	plv_close_withheld(fd);
	return err;
}

int
udp_socket_of(struct udp_group *group, uint32_t slot)
{
	uint32_t count = udp_socket_count(group);
	int err = count ? 0 : check_unclaimed(group->link);

	for (; count <= slot && !err; count++)
		err = add_socket(group, count);
	return err ?: peek_socket(group, (int)slot);
}

void
udp_ring_doorbell(int fd, const struct udp_slot *slot)
{
	struct sockaddr_un name = { .sun_family = AF_UNIX };

	memcpy(name.sun_path + 1, slot->doorbell, sizeof(slot->doorbell));
	syscall(SYS_sendto, fd, "", 0, MSG_DONTWAIT, &name,
		offsetof(struct sockaddr_un, sun_path) + 1 + strlen(name.sun_path + 1));
}
