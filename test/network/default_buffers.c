/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Preloaded, it stands for Linux's default net.core.rmem_max and wmem_max, which no namespace can
 * lower. The kernel does the same: it takes the lesser of the request and the limit.
 */
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

__attribute__((visibility("default"))) int
setsockopt(int fd, int level, int name, const void *value, socklen_t size)
{
	static const int most = 208 << 10;

	if (level == SOL_SOCKET && (name == SO_RCVBUF || name == SO_SNDBUF) &&
	    *(const int *)value > most)
		value = &most;
	return (int)syscall(SYS_setsockopt, fd, level, name, value, size);
}
