/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Probes for what Linux has and qemu-user lacks. Each asks the system, never the library, and gives
 * the reason to skip a test, or NULL.
 */
#ifndef PLV_TEST_SUPPORT_LACKS_H
#define PLV_TEST_SUPPORT_LACKS_H

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

/* With such arguments, Linux's calls fail in another way or do nothing. */
static inline bool
lacks_system_call(long number)
{
	return syscall(number, -1L, 0L, 0L, 0L, 0L, 0L) < 0 && errno == ENOSYS;
}

static inline const char *
lacks_process_vm(void)
{
	return lacks_system_call(SYS_process_vm_readv) ? "the system has no process_vm_readv"
						       : NULL;
}

static inline const char *
lacks_robust_futexes(void)
{
	return lacks_system_call(SYS_set_robust_list) ? "the system has no robust futexes" : NULL;
}

static inline const char *
lacks_madvise(void)
{
	return madvise(NULL, 1, MADV_POPULATE_READ) == 0 ? "the system ignores madvise" : NULL;
}

static inline bool
lacks_socket_option(int name)
{
	const int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), value = 0;
	const bool lacks =
		setsockopt(fd, SOL_SOCKET, name, &value, sizeof(value)) && errno == ENOPROTOOPT;

	close(fd);
	return lacks;
}

static inline const char *
lacks_steering(void)
{
	return lacks_socket_option(SO_ATTACH_REUSEPORT_CBPF)
		       ? "the system cannot steer packets among the sockets of a UDP port"
		       : NULL;
}

static inline const char *
lacks_udp_groups(void)
{
	return lacks_socket_option(SO_BINDTOIFINDEX)
		       ? "the system cannot bind a group's socket to an interface"
		       : NULL;
}

#endif
