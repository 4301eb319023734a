/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Probes for what Linux has and qemu-user lacks. Each asks the system, never the library, and gives
 * the reason to skip a test, or NULL.
 */
#ifndef PLV_TEST_SUPPORT_LACKS_H
#define PLV_TEST_SUPPORT_LACKS_H

#include <errno.h>
#include <linux/if_packet.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

/* For meson, from a program that skips as a whole. Its last line is the reason. */
#define EXIT_SKIPPED 77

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

static inline const char *
lacks_shared_addresses(void)
{
	return lacks_socket_option(SO_PEEK_OFF)
		       ? "the system has no SO_PEEK_OFF, by which processes share a udp address"
		       : NULL;
}

/* Linux gives EBADF. */
static inline const char *
lacks_packet_rings(void)
{
	const int version = TPACKET_V2;

	return setsockopt(-1, SOL_PACKET, PACKET_VERSION, &version, sizeof(version)) &&
			       errno == ENOPROTOOPT
		       ? "the system has no packet rings, for DPDK's af_packet"
		       : NULL;
}

static inline const char *
lacks_a_real_processor(void)
{
	FILE *file = fopen("/proc/sys/kernel/arch", "re");
	struct utsname ours;
	char kernels[sizeof(ours.machine)];
	const bool differs = file && fscanf(file, "%64s", kernels) == 1 && !uname(&ours) &&
			     strcmp(kernels, ours.machine) != 0;

	if (file)
		fclose(file);
	return differs ? "an emulator runs the program, with its own memory and loader" : NULL;
}

#endif
