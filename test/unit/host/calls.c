/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * meson.build names the same functions for --wrap; the link fails if the two lists
 * differ. Variadic functions get the most arguments that the library passes.
 */
#include "calls.h"

#include <dirent.h>
#include <errno.h>
#include <ifaddrs.h>
#include <locale.h>
#include <netdb.h>
#include <poll.h>
#include <pthread.h>
#include <search.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <rte_errno.h>

/* NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses) */

/* Pointers pass through untouched, so their types do not matter. */
#define P1(A) (A a), (a)
#define P2(A, B) (A a, B b), (a, b)
#define P3(A, B, C) (A a, B b, C c), (a, b, c)
#define P4(A, B, C, D) (A a, B b, C c, D d), (a, b, c, d)
#define P5(A, B, C, D, E) (A a, B b, C c, D d, E e), (a, b, c, d, e)
#define P6(A, B, C, D, E, F) (A a, B b, C c, D d, E e, F f), (a, b, c, d, e, f)
#define P7(A, B, C, D, E, F, G) (A a, B b, C c, D d, E e, F f, G g), (a, b, c, d, e, f, g)

/* Name, errno, result type, the result of a failure, parameters. */
/* clang-format off */
#define ALLOCATING(X) \
	X(aligned_alloc, ENOMEM, void *, NULL, P2(size_t, size_t)) \
	X(calloc, ENOMEM, void *, NULL, P2(size_t, size_t)) \
	X(malloc, ENOMEM, void *, NULL, P1(size_t)) \
	X(strdup, ENOMEM, void *, NULL, P1(void *))

#define PLAIN(X) \
	X(bind, ENOBUFS, int, -1, P3(int, void *, unsigned int)) \
	X(connect, ENOBUFS, int, -1, P3(int, void *, unsigned int)) \
	X(dup3, EBUSY, int, -1, P3(int, int, int)) \
	X(epoll_create1, EMFILE, int, -1, P1(int)) \
	X(epoll_ctl, ENOSPC, int, -1, P4(int, int, int, void *)) \
	X(eventfd, EMFILE, int, -1, P2(unsigned int, int)) \
	X(flock, ENOLCK, int, -1, P2(int, int)) \
	X(fopen64, EMFILE, void *, NULL, P2(void *, void *)) \
	X(fopencookie, ENOMEM, void *, NULL, P3(void *, void *, cookie_io_functions_t)) \
	X(fstat64, ENOMEM, int, -1, P2(int, void *)) \
	X(ftruncate64, EFBIG, int, -1, P2(int, off_t)) \
	X(getaddrinfo, ENOMEM, int, EAI_MEMORY, P4(void *, void *, void *, void *)) \
	X(getifaddrs, EMFILE, int, -1, P1(void *)) \
	X(getpeername, ENOBUFS, int, -1, P3(int, void *, void *)) \
	X(getrandom, ENOSYS, ssize_t, -1, P3(void *, size_t, unsigned int)) \
	X(getrlimit64, EPERM, int, -1, P2(int, void *)) \
	X(getsockname, ENOBUFS, int, -1, P3(int, void *, void *)) \
	X(getsockopt, ENOMEM, int, -1, P5(int, int, int, void *, void *)) \
	X(if_indextoname, EMFILE, void *, NULL, P2(unsigned int, void *)) \
	X(if_nametoindex, EMFILE, unsigned int, 0, P1(void *)) \
	X(link, ENOSPC, int, -1, P2(void *, void *)) \
	X(listen, ENOMEM, int, -1, P2(int, int)) \
	X(madvise, ENOMEM, int, -1, P3(void *, size_t, int)) \
	X(mprotect, ENOMEM, int, -1, P3(void *, size_t, int)) \
	X(newlocale, ENOMEM, void *, NULL, P3(int, void *, void *)) \
	X(on_exit, ENOMEM, int, -1, P2(void *, void *)) \
	X(opendir, EMFILE, void *, NULL, P1(void *)) \
	X(pidfd_open, EMFILE, int, -1, P2(pid_t, unsigned int)) \
	X(pipe2, EMFILE, int, -1, P2(void *, int)) \
	X(pread64, EFAULT, ssize_t, -1, P4(int, void *, size_t, off_t)) \
	X(pthread_attr_setaffinity_np, ENOMEM, int, ENOMEM, P3(void *, size_t, void *)) \
	X(pthread_attr_setsigmask_np, ENOMEM, int, ENOMEM, P2(void *, void *)) \
	X(pthread_create, EAGAIN, int, EAGAIN, P4(void *, void *, void *, void *)) \
	X(pthread_setname_np, EMFILE, int, EMFILE, P2(pthread_t, void *)) \
	X(pwrite64, EIO, ssize_t, -1, P4(int, void *, size_t, off_t)) \
	X(readlink, ENOMEM, ssize_t, -1, P3(void *, void *, size_t)) \
	X(readlinkat, ENOMEM, ssize_t, -1, P4(int, void *, void *, size_t)) \
	X(setsockopt, ENOMEM, int, -1, P5(int, int, int, void *, unsigned int)) \
	X(socket, EMFILE, int, -1, P3(int, int, int)) \
	X(socketpair, EMFILE, int, -1, P4(int, int, int, void *)) \
	X(stat64, ENOMEM, int, -1, P2(void *, void *)) \
	X(timerfd_create, EMFILE, int, -1, P2(int, int)) \
	X(tsearch, ENOMEM, void *, NULL, P3(void *, void *, void *)) \
	X(unlink, EIO, int, -1, P1(void *)) \
	X(rte_dev_probe, ENOMEM, int, -ENOMEM, P1(void *)) \
	X(rte_eal_alarm_set, ENOMEM, int, -ENOMEM, P3(uint64_t, void *, void *)) \
	X(rte_eth_dev_configure, ENOMEM, int, -ENOMEM, P4(uint16_t, uint16_t, uint16_t, void *)) \
	X(rte_eth_dev_start, ENOMEM, int, -ENOMEM, P1(uint16_t)) \
	X(rte_eth_rx_queue_setup, ENOMEM, int, -ENOMEM, \
	  P6(uint16_t, uint16_t, uint16_t, unsigned int, void *, void *)) \
	X(rte_eth_tx_queue_setup, ENOMEM, int, -ENOMEM, \
	  P5(uint16_t, uint16_t, uint16_t, unsigned int, void *)) \
	X(rte_kvargs_parse, ENOMEM, void *, NULL, P2(void *, void *)) \
	X(rte_pktmbuf_pool_create_by_ops, ENOMEM, void *, (rte_errno = ENOMEM, NULL), \
	  P7(void *, unsigned int, unsigned int, uint16_t, uint16_t, int, void *)) \
	X(rte_zmalloc_socket, ENOMEM, void *, NULL, P4(void *, size_t, unsigned int, int))

#define VARIADIC(X) \
	X(fcntl64, ENOMEM, int, -1, P3(int, int, long)) \
	X(ioctl, ENOMEM, int, -1, P3(int, unsigned long, long)) \
	X(open64, EMFILE, int, -1, P3(void *, int, int)) \
	X(prctl, EPERM, int, -1, P3(int, long, long))

#define POLLED(X) \
	X(accept4, EMFILE, int, -1, P4(int, void *, void *, int)) \
	X(epoll_wait, EINTR, int, -1, P4(int, void *, int, int)) \
	X(poll, ENOMEM, int, -1, P3(void *, nfds_t, int)) \
	X(ppoll, ENOMEM, int, -1, P4(void *, nfds_t, void *, void *)) \
	X(recvmmsg, ENOMEM, int, -1, P5(int, void *, unsigned int, int, void *)) \
	X(recvmsg, ENOMEM, ssize_t, -1, P3(int, void *, int)) \
	X(sendmmsg, ENOBUFS, int, -1, P4(int, void *, unsigned int, int)) \
	X(sendmsg, ENOBUFS, ssize_t, -1, P3(int, void *, int)) \
	X(sendto, ENOBUFS, ssize_t, -1, P6(int, void *, size_t, int, void *, unsigned int)) \
	X(write, ENOSPC, ssize_t, -1, P3(int, void *, size_t))

#define BY_HAND(X) \
	X(asprintf, ENOMEM, ) \
	X(fallocate64, ENOMEM, ) \
	X(memfd_create, EMFILE, ) \
	X(mmap64, ENOMEM, ) \
	X(reallocarray, ENOMEM, ) \
	X(syscall, ENOMEM, )

#define POLLED_BY_HAND(X) X(getline, ENOMEM, ) X(polling_syscall, ENOMEM, )

#define NUMBER(name, ...) CALL_##name,
#define ENTRY(name, error, ...) [CALL_##name] = { #name, error, false, 0 },
#define POLLED_ENTRY(name, error, ...) [CALL_##name] = { #name, error, true, 0 },

#define ALL(X, POLLED_X) \
	ALLOCATING(X) PLAIN(X) VARIADIC(X) BY_HAND(X) POLLED(POLLED_X) POLLED_BY_HAND(POLLED_X)

enum { ALL(NUMBER, NUMBER) };

struct call calls[] = { ALL(ENTRY, POLLED_ENTRY) };
/* clang-format on */
const size_t call_count = RTE_DIM(calls);

static struct call *_Atomic doomed;
static _Atomic unsigned int doomed_nth;
static _Atomic bool watching;
static _Atomic enum strike strike;
static _Thread_local bool is_planner;
static _Atomic long blocks, mapped;
static _Atomic enum hugepages hugepages;
static _Thread_local int pretended_file = -1;

void
calls_plan(struct call *call, unsigned int nth)
{
	for (size_t i = 0; i < call_count; i++)
		calls[i].made = 0;
	is_planner = true;
	strike = NOT_STRUCK;
	doomed_nth = nth;
	doomed = call;
}

void
calls_watch(bool on)
{
	watching = on;
}

enum strike
calls_take_strike(void)
{
	return atomic_exchange(&strike, NOT_STRUCK);
}

long
blocks_held(void)
{
	return blocks;
}

long
bytes_mapped(void)
{
	return mapped;
}

void
pretend_hugepages(enum hugepages state)
{
	hugepages = state;
}

static bool
fails(int number)
{
	struct call *call = &calls[number];

	if (!watching || ++call->made != doomed_nth || call != doomed)
		return false;
	strike = is_planner ? STRUCK_HERE : STRUCK_ELSEWHERE;
	errno = call->error;
	return true;
}

static void *
count_block(void *block)
{
	blocks += block != NULL;
	return block;
}

#define DEFINE(name, type, failed, declared, parameters, call)                                     \
	type __real_##name declared;                                                               \
	type __wrap_##name parameters                                                              \
	{                                                                                          \
		return fails(CALL_##name) ? failed : call;                                         \
	}
#define WRAP(name, error, type, failed, parameters, arguments)                                     \
	DEFINE(name, type, failed, parameters, parameters, __real_##name arguments)
#define WRAP_ALLOCATING(name, error, type, failed, parameters, arguments)                          \
	DEFINE(name, type, failed, parameters, parameters, count_block(__real_##name arguments))
#define WRAP_VARIADIC(name, error, type, failed, parameters, arguments)                            \
	DEFINE(name, type, failed, (long, ...), parameters, __real_##name FIRST_AS_LONG arguments)
#define FIRST_AS_LONG(first, ...) ((long)first, __VA_ARGS__)
/* A second expansion splits P1() and its kin into their two lists. */
#define EXPAND(...) WRAP(__VA_ARGS__)
#define EXPAND_ALLOCATING(...) WRAP_ALLOCATING(__VA_ARGS__)
#define EXPAND_VARIADIC(...) WRAP_VARIADIC(__VA_ARGS__)

PLAIN(EXPAND)
POLLED(EXPAND)
ALLOCATING(EXPAND_ALLOCATING)
VARIADIC(EXPAND_VARIADIC)

void __real_free(void *block);
void *__real_reallocarray(void *block, size_t count, size_t size);
int __real_fallocate64(int fd, int mode, off_t offset, off_t length);
int __wrap_fallocate64(int fd, int mode, off_t offset, off_t length);
int __real_memfd_create(const char *name, unsigned int flags);
void *__real_mmap64(void *addr, size_t length, int protection, int flags, int fd, off_t offset);
ssize_t __real___getdelim(char **line, size_t *size, int delimiter, FILE *file);
int __real_munmap(void *addr, size_t length);
long __real_syscall(long number, ...);

/* An idle poller makes some of these as often as time allows. */
long
__wrap_syscall(long number, long a, long b, long c, long d, long e, long f)
{
	const bool polls = number == SYS_recvmsg || number == SYS_recvmmsg || number == SYS_ppoll ||
			   number == SYS_epoll_pwait;

	return fails(polls ? CALL_polling_syscall : CALL_syscall)
		       ? -1
		       : __real_syscall(number, a, b, c, d, e, f);
}

void
__wrap_free(void *block)
{
	blocks -= block != NULL;
	__real_free(block);
}

void *
__wrap_reallocarray(void *block, size_t count, size_t size)
{
	const bool is_new = !block;
	void *grown = fails(CALL_reallocarray) ? NULL : __real_reallocarray(block, count, size);

	return is_new ? count_block(grown) : grown;
}

__attribute__((format(printf, 2, 3))) int
__wrap_asprintf(char **text, const char *format, ...)
{
	va_list arguments;
	int length;

	va_start(arguments, format);
	length = fails(CALL_asprintf) ? -1 : vasprintf(text, format, arguments);
	va_end(arguments);
	blocks += length >= 0;
	return length;
}

ssize_t
__wrap_getline(char **line, size_t *size, FILE *file)
{
	const bool is_new = !*line;
	ssize_t length = fails(CALL_getline) ? -1 : __real___getdelim(line, size, '\n', file);

	blocks += is_new && *line;
	return length;
}

/* What an optimised build calls instead. */
ssize_t
__wrap___getdelim(char **line, size_t *size, int delimiter __rte_unused, FILE *file)
{
	return __wrap_getline(line, size, file);
}

int
__wrap_memfd_create(const char *name, unsigned int flags)
{
	const bool pretended = flags & MFD_HUGETLB && hugepages != HUGEPAGES_AS_THEY_ARE;
	int fd = -1;

	if (pretended && hugepages == HUGEPAGES_ABSENT)
		errno = EINVAL;
	else if (!fails(CALL_memfd_create))
		fd = __real_memfd_create(name, pretended ? MFD_CLOEXEC | MFD_ALLOW_SEALING : flags);
	pretended_file = pretended ? fd : -1;
	return fd;
}

int
__wrap_fallocate64(int fd, int mode, off_t offset, off_t length)
{
	if (fd == pretended_file) {
		errno = ENOSPC;
		return -1;
	}
	return fails(CALL_fallocate64) ? -1 : __real_fallocate64(fd, mode, offset, length);
}

/* Beyond the end of a file, memory acts as a hugepage does that a cgroup refuses. */
static void *
map_untouchable(size_t length, int protection)
{
	int empty = __real_memfd_create("untouchable", MFD_CLOEXEC);
	void *memory = __real_mmap64(NULL, length, protection, MAP_SHARED, empty, 0);

	close(empty);
	return memory;
}

void *
__wrap_mmap64(void *addr, size_t length, int protection, int flags, int fd, off_t offset)
{
	const bool pretended = fd < 0 ? flags & MAP_HUGETLB && hugepages != HUGEPAGES_AS_THEY_ARE
				      : fd == pretended_file;
	void *memory = MAP_FAILED;

	pretended_file = -1;
	if (pretended && hugepages == HUGEPAGES_FORBIDDEN)
		memory = map_untouchable(length, protection);
	else if (pretended)
		errno = ENOMEM;
	else if (!fails(CALL_mmap64))
		memory = __real_mmap64(addr, length, protection, flags, fd, offset);
	if (memory != MAP_FAILED && !(flags & MAP_FIXED))
		mapped += (long)length;
	return memory;
}

int
__wrap_munmap(void *addr, size_t length)
{
	mapped -= (long)length;
	return __real_munmap(addr, length);
}

/* NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses) */
