/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What the library gets in place of the outside world, by the linker's --wrap: a virtual clock,
 * repeatable random numbers, and no way to a network, a file, a device or another process.
 */
#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <stdio.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <rte_eal.h>

#include "fuzz.h"

#define READING_NS 20

uint64_t fuzz_now = PLV_SECOND;
void (*fuzz_on_clock)(void);
static uint64_t entropy;

uint64_t
fuzz_random(uint64_t *state)
{
	uint64_t mixed = *state += UINT64_C(0x9e3779b97f4a7c15);

	mixed = (mixed ^ mixed >> 32) * UINT64_C(0xd6e8feb86659fd93);
	mixed = (mixed ^ mixed >> 32) * UINT64_C(0xd6e8feb86659fd93);
	return mixed ^ mixed >> 32;
}

void
fuzz_rewind(void)
{
	entropy = UINT64_C(1) << 63;
}

WRAP(void, arc4random_buf, (void *bytes, size_t size))
{
	for (size_t i = 0; i < size; i++)
		((uint8_t *)bytes)[i] = fuzz_random(&entropy);
}

WRAP(uint32_t, arc4random, (void))
{
	return fuzz_random(&entropy);
}

WRAP(uint32_t, arc4random_uniform, (uint32_t limit))
{
	return fuzz_random(&entropy) % limit;
}

WRAP(ssize_t, getrandom, (void *bytes, size_t size, unsigned int flags __rte_unused))
{
	__wrap_arc4random_buf(bytes, size);
	return (ssize_t)size;
}

static void
pass_time(uint64_t ns)
{
	static bool is_inside;

	fuzz_now += ns;
	if (!fuzz_on_clock || is_inside)
		return;
	is_inside = true;
	fuzz_on_clock();
	is_inside = false;
}

WRAP(int, clock_gettime, (clockid_t clock __rte_unused, struct timespec *now))
{
	pass_time(READING_NS);
	*now = (struct timespec){ (time_t)(fuzz_now / PLV_SECOND), (long)(fuzz_now % PLV_SECOND) };
	return 0;
}

WRAP(int, usleep, (useconds_t us))
{
	pass_time(us * PLV_US);
	return 0;
}

static int
refuse(void)
{
	errno = EPERM;
	return -1;
}

WRAP(int, getaddrinfo,
     (const char *host __rte_unused, const char *service __rte_unused,
      const struct addrinfo *hints __rte_unused, struct addrinfo **found __rte_unused))
{
	return EAI_NONAME;
}

WRAP(int, socket, (int family, int type, int protocol))
{
	return family == AF_UNIX ? __real_socket(family, type, protocol) : refuse();
}

/* shm's addresses are abstract names, which get this process's id. Returns the size, or 0. */
static socklen_t
make_private(const struct sockaddr *address, socklen_t size, struct sockaddr_un *ours)
{
	const pid_t self = getpid();

	if (address->sa_family != AF_UNIX || size + sizeof(self) > sizeof(*ours) ||
	    size <= offsetof(struct sockaddr_un, sun_path) || address->sa_data[0])
		return 0;
	memcpy(ours, address, size);
	memcpy((char *)ours + size, &self, sizeof(self));
	return size + sizeof(self);
}

WRAP(int, bind, (int fd, const struct sockaddr *address, socklen_t size))
{
	struct sockaddr_un ours;

	size = make_private(address, size, &ours);
	return size ? __real_bind(fd, (struct sockaddr *)&ours, size) : refuse();
}

WRAP(int, connect, (int fd, const struct sockaddr *address, socklen_t size))
{
	struct sockaddr_un ours;

	size = make_private(address, size, &ours);
	return size ? __real_connect(fd, (struct sockaddr *)&ours, size) : refuse();
}

/* shm opens its peer's descriptors, and the peer is this process. Meson makes open() this. */
WRAP(int, open64, (const char *path, int flags, ...))
{
	char own[32];
	size_t length = snprintf(own, sizeof(own), "/proc/%d/fd/", getpid());

	if (flags & O_CREAT || strncmp(path, own, length) != 0 || strchr(path + length, '/'))
		return refuse();
	return __real_open64(path, flags);
}

WRAP(int, rte_eal_init, (int argc __rte_unused, char **argv __rte_unused))
{
	fuzz_fail("that EAL is never started", __FILE__, __LINE__);
}
