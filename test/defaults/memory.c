/* SPDX-License-Identifier: BSD-3-Clause */
/* Steps that get, fill, check and lose memory. None of them calls the library. */
#include <fcntl.h>
#include <inttypes.h>
#include <malloc.h>
#include <poll.h>
#include <pthread.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <linux/userfaultfd.h>

#include "actor.h"

#define WRITABLE (PROT_READ | PROT_WRITE)
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)

/* The high half of each byte is the seed, so that a single stray one shows. */
static uint8_t
pattern(uint8_t seed, size_t offset)
{
	return seed << 4 | (uint32_t)(offset * 2654435761u) >> 28;
}

size_t
traces_of(uint8_t seed, const uint8_t *bytes, size_t length)
{
	size_t count = 0;

	for (size_t i = 0; i < length; i++)
		count += bytes[i] >> 4 == seed;
	return count;
}

static void
step_fill(void)
{
	uint8_t *bytes = address();
	const size_t length = number();
	const uint8_t seed = number();

	for (size_t i = 0; i < length; i++)
		bytes[i] = pattern(seed, i);
}

static void
step_differences(void)
{
	const uint8_t *bytes = address();
	const size_t length = number();
	const uint8_t seed = number();
	size_t count = 0;

	for (size_t i = 0; i < length; i++)
		count += bytes[i] != pattern(seed, i);
	say("%zu", count);
}

static void
step_traces(void)
{
	const uint8_t *bytes = address();
	const size_t length = number();

	say("%zu", traces_of(number(), bytes, length));
}

static void
step_load(void)
{
	say("%" PRIu64, *(uint64_t *)address());
}

static void
say_address(void *memory)
{
	static void *volatile latest; /* or the analyzer takes it for a leak */

	latest = memory;
	require(memory && memory != MAP_FAILED);
	say("%" PRIuPTR, (uintptr_t)latest);
}

static void
step_mmap(void)
{
	say_address(mmap(NULL, number(), WRITABLE, ANONYMOUS, -1, 0));
}

/* This replaces nothing, so it tells the library nothing that the unmapping did not. */
static void
step_mmap_in_hole(void)
{
	void *start = address();

	require(mmap(start, number(), WRITABLE, ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == start);
}

static void
step_mmap_over(void)
{
	void *start = address();

	require(mmap(start, number(), WRITABLE, ANONYMOUS | MAP_FIXED, -1, 0) == start);
}

static void
step_munmap(void)
{
	void *start = address();

	require(munmap(start, number()) == 0);
}

static void
step_mremap(void)
{
	void *start = address();
	const size_t old_length = number(), length = number();
	void *target = address();

	say_address(mremap(start, old_length, length, MREMAP_MAYMOVE | (target ? MREMAP_FIXED : 0),
			   target));
}

static void
step_shmat(void)
{
	const int id = shmget(IPC_PRIVATE, number(), 0600);
	void *memory = shmat(id, NULL, 0);

	require(shmctl(id, IPC_RMID, NULL) == 0);
	say_address(memory);
}

static void
step_shmdt(void)
{
	require(shmdt(address()) == 0);
}

static void
step_realloc(void)
{
	void *block = address();

	say_address(realloc(block, number()));
}

static void
step_free(void)
{
	free(address());
}

static void
step_free_by_pointer(void)
{
	static void (*volatile destructor)(void *) = free;

	destructor(address());
}

/* A block at the top of the heap, with room below it for what the library allocates later. */
static void
step_malloc_at_break(void)
{
	const size_t length = number();

	require(mallopt(M_MMAP_MAX, 0) && mallopt(M_TRIM_THRESHOLD, (int)number()));

	void *volatile room = malloc(16 * length);

	say_address(malloc(length));
	free(room);
}

static void
step_malloc_trim(void)
{
	malloc_trim(0);
}

static void
step_break(void)
{
	say_address(sbrk(0));
}

static int faults = -1;

/* The answer is 0, or the errno of a kernel that offers no userfaultfd. */
static void
step_userfaultfd(void)
{
	struct uffdio_api api = { .api = UFFD_API, .features = UFFD_FEATURE_EVENT_UNMAP };
	struct uffdio_register watch = { .mode = UFFDIO_REGISTER_MODE_MISSING };

	watch.range.start = number();
	watch.range.len = number();
	faults = (int)syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY);
	say("%d", faults < 0 ? errno : 0);
	require(faults < 0 || (ioctl(faults, UFFDIO_API, &api) == 0 &&
			       ioctl(faults, UFFDIO_REGISTER, &watch) == 0));
}

static void *
read_event(void *message)
{
	require(poll(&(struct pollfd){ .fd = faults, .events = POLLIN }, 1, LONGEST_WAIT_MS) == 1);
	require(read(faults, message, sizeof(struct uffd_msg)) == sizeof(struct uffd_msg));
	return NULL;
}

static void
step_supply_page(void)
{
	struct uffdio_zeropage zeroes = { .range.len = getpagesize() };
	struct uffd_msg message;

	read_event(&message);
	require(message.event == UFFD_EVENT_PAGEFAULT);
	zeroes.range.start = message.arg.pagefault.address;
	require(ioctl(faults, UFFDIO_ZEROPAGE, &zeroes) == 0);
	say("%llu", zeroes.range.start);
}

/* The answer is the range that the program's userfaultfd reports. */
static void
step_munmap_watched(void)
{
	struct uffd_msg message;
	pthread_t reader;

	require(pthread_create(&reader, NULL, read_event, &message) == 0);
	step_munmap();
	require(pthread_join(reader, NULL) == 0 && message.event == UFFD_EVENT_UNMAP);
	say("%llu %llu", message.arg.remove.start, message.arg.remove.end);
}

const struct step memory_steps[] = {
	{ "fill", step_fill },
	{ "differences", step_differences },
	{ "traces", step_traces },
	{ "load", step_load },
	{ "mmap", step_mmap },
	{ "mmap_in_hole", step_mmap_in_hole },
	{ "mmap_over", step_mmap_over },
	{ "munmap", step_munmap },
	{ "mremap", step_mremap },
	{ "shmat", step_shmat },
	{ "shmdt", step_shmdt },
	{ "realloc", step_realloc },
	{ "free", step_free },
	{ "free_by_pointer", step_free_by_pointer },
	{ "malloc_at_break", step_malloc_at_break },
	{ "malloc_trim", step_malloc_trim },
	{ "break", step_break },
	{ "userfaultfd", step_userfaultfd },
	{ "supply_page", step_supply_page },
	{ "munmap_watched", step_munmap_watched },
	{ 0 },
};
