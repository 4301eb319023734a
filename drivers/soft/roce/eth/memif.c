/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Tending the descriptors of DPDK's memif driver, which has no interface for that. It
 * logs each step of a connection, so its log lines stand in for callbacks.
 */
#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <rte_alarm.h>

#include "base/fork.h"
#include "mem/descriptors.h"
#include "soft/roce/eth/port.h"

#define LONGEST_HANDSHAKE (2 * PLV_SECOND)

/* These belong to EAL's interrupt thread. */
static struct plv_census census;
static uint64_t census_time;
static unsigned int handshakes;

static bool
is_named_in(int fd, const char *line)
{
	struct sockaddr_un ours = { 0 }, theirs = { 0 };
	socklen_t size = sizeof(int);
	int type;

	if (getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &size) < 0 || type != SOCK_SEQPACKET ||
	    getsockname(fd, &ours, &(socklen_t){ sizeof(ours) - 1 }) < 0 ||
	    ours.sun_family != AF_UNIX)
		return false;
	getpeername(fd, &theirs, &(socklen_t){ sizeof(theirs) - 1 });

	/* The first byte of an abstract name is zero. */
	return (ours.sun_path[1] && strstr(line, ours.sun_path + 1)) ||
	       (theirs.sun_path[1] && strstr(line, theirs.sun_path + 1));
}

static void
close_later(void *fd)
{
	close((int)(intptr_t)fd);
}

/*
 * If it cannot greet a client, the driver closes the socket but leaves it with EAL, which
 * then aborts the process. So one that has hung up already, as happens when the server is
 * slow, is replaced by a socket that takes the greeting and says nothing.
 */
static void
stand_in_if_gone(int fd)
{
	int pair[2];

	if (poll(&(struct pollfd){ .fd = fd }, 1, 0) != 1 ||
	    socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
		return;
	dup3(pair[0], fd, O_CLOEXEC);
	close(pair[0]);
	/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
	if (rte_eal_alarm_set(1, close_later, (void *)(intptr_t)pair[1]) < 0)
		shutdown(pair[1], SHUT_WR);
}

static void
tend_socket(int fd, void *line)
{
	if (!is_named_in(fd, line))
		return;
	fcntl(fd, F_SETFD, FD_CLOEXEC);
	if (strstr(line, " accepted."))
		stand_in_if_gone(fd);
	plv_withhold_foreign(fd);
}

/* One that fails never says so, and its descriptors are gone. */
static void
begin_handshake(void)
{
	const uint64_t now = plv_now_ns();

	if (handshakes++ && now - census_time < LONGEST_HANDSHAKE)
		return;
	plv_census_take(&census);
	census_time = now;
	handshakes = 1;
}

static void
end_handshake(void)
{
	static const char *const kinds[] = { "anon_inode:[eventfd]", "/memfd:memif", NULL };

	plv_census_mark_new(&census, kinds);
	if (handshakes && !--handshakes)
		census.taken = false;
}

void
eth_memif_follow(const char *line)
{
	const bool begins = strstr(line, " accepted.") || strstr(line, "Memif socket: ");

	if (begins && rte_thread_is_intr())
		begin_handshake();
	else if (strstr(line, ": Connected.") && rte_thread_is_intr())
		end_handshake();
	/* Last, to leave a client the least time to hang up unseen. */
	if (begins || strstr(line, "Memif listener socket "))
		plv_each_inheritable(tend_socket, (void *)line);
}
