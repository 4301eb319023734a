/* SPDX-License-Identifier: BSD-3-Clause */
#include "mem/region.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/memfd.h>
#include <linux/mempolicy.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/queue.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/error.h"
#include "base/util.h"
#include "mem/interval.h"

#define SHARED_FILE_SIZE PLV_HUGEPAGE_2M
#define MAX_SHARED_LENGTH (SHARED_FILE_SIZE / 2)
#define MAX_SLOTS (SHARED_FILE_SIZE / 4096)
#define MAX_LENGTH ((size_t)1 << 56)
#define MAX_NODES 1024

struct file {
	struct plv_interval span;
	struct plv_backing backing;
	const struct plv_heap *heap; /* that was asked first, or NULL */
	int node;
	pid_t owner;
	size_t sole_length; /* of the allocation that has the file to itself; 0 if it is shared */

	/* A shared file is divided into slots of one host page. */
	LIST_ENTRY(file) link;
	uint32_t allocations;
	uint32_t clean_from;	   /* slots from here on were never handed out */
	uint32_t no_room_for;	   /* a search for this many failed, and nothing was freed since */
	uint16_t taken[MAX_SLOTS]; /* at an allocation's first slot, how many it has */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct plv_interval *files;
static LIST_HEAD(, file) shared_files;

static void
take_lock(void)
{
	pthread_mutex_lock(&lock);
}

static void
drop_lock(void)
{
	pthread_mutex_unlock(&lock);
}

static __attribute__((constructor)) void
guard_fork(void)
{
	pthread_atfork(take_lock, drop_lock, drop_lock);
}

static size_t
host_page(void)
{
	return (size_t)getpagesize();
}

/* Only a preference: remote memory beats none, and containers often forbid the call. */
static void
prefer_node(const struct plv_backing *backing, int node)
{
	unsigned long mask[MAX_NODES / LONG_BIT] = { 0 };

	if (node < 0 || node >= MAX_NODES)
		return;
	mask[node / LONG_BIT] = 1UL << (node % LONG_BIT);
	syscall(SYS_mbind, backing->base, backing->length, MPOL_PREFERRED, mask, MAX_NODES + 1, 0);
}

/*
 * A cgroup can refuse a hugepage that mmap() has reserved. So the kernel touches each
 * first, by copying a zero into it: its fault is an error where ours would be SIGBUS.
 */
static bool
claim_hugepages(const struct plv_backing *backing)
{
	for (size_t at = 0; at < backing->length; at += backing->page_size)
		if (pread(backing->fd, (char *)backing->base + at, 1, (off_t)at) != 1)
			return false;
	return true;
}

static void
close_backing(const struct plv_backing *backing)
{
	if (backing->base != MAP_FAILED)
		munmap(backing->base, backing->length);
	close(backing->fd);
}

int
plv_size_file(int fd, size_t length)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_FSIZE, &limit))
		return -1;
	if (length <= limit.rlim_cur)
		return ftruncate(fd, (off_t)length);
	errno = EFBIG;
	return -1;
}

const char *
plv_limit_remedy(int error)
{
	return error == EMFILE	 ? "; raise ulimit -n"
	       : error == EFBIG	 ? "; raise ulimit -f"
	       : error == EAGAIN ? "; raise ulimit -l, as this process locks its memory"
				 : "";
}

/* Returns 0 or an errno. */
static int
open_backing(size_t length, size_t page_size, int node, struct plv_backing *backing)
{
	bool huge = page_size > host_page();
	unsigned int flags = MFD_CLOEXEC | MFD_ALLOW_SEALING;
	struct stat status;
	int error;

	if (huge)
		flags |= MFD_HUGETLB | (unsigned int)__builtin_ctzl(page_size) << MFD_HUGE_SHIFT;
	*backing = (struct plv_backing){ .base = MAP_FAILED,
					 .length = RTE_ALIGN_CEIL(length, page_size),
					 .page_size = page_size,
					 .fd = memfd_create("pollverbs", flags) };
	if (backing->fd < 0)
		return errno;
	if (plv_size_file(backing->fd, backing->length) ||
	    fcntl(backing->fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) ||
	    fstat(backing->fd, &status))
		goto fail;
	backing->inode = status.st_ino;
	backing->base =
		mmap(NULL, backing->length, PROT_READ | PROT_WRITE, MAP_SHARED, backing->fd, 0);
	if (backing->base == MAP_FAILED)
		goto fail;
	prefer_node(backing, node);
	if (!huge || claim_hugepages(backing))
		return 0;
	errno = ENOMEM;
fail:
	error = errno;
	close_backing(backing);
	return error;
}

static int
open_best_backing(size_t length, int node, struct plv_backing *backing)
{
	size_t waste = RTE_ALIGN_CEIL(length, PLV_HUGEPAGE_1G) - length;
	int error;

	if (waste <= length / 8 && !open_backing(length, PLV_HUGEPAGE_1G, node, backing))
		return 0;
	if (!open_backing(length, PLV_HUGEPAGE_2M, node, backing))
		return 0;
	error = open_backing(length, host_page(), node, backing);
	if (!error)
		return 0;
	return plv_fail(error, "cannot allocate %zu bytes of shared memory: %s%s", length,
			strerror(error), plv_limit_remedy(error));
}

static bool
take_from_heap(const struct plv_heap *heap, size_t length, int node, struct plv_backing *backing)
{
	/* Far above any file's number. */
	static _Atomic uint64_t next_inode = UINT64_C(1) << 63;

	*backing = (struct plv_backing){ .length = RTE_ALIGN_CEIL(length, PLV_HUGEPAGE_2M),
					 .fd = -1,
					 .inode = next_inode++ };
	backing->base = heap->alloc(backing->length, node, &backing->page_size);
	return backing->base;
}

/* Called without the lock: clearing gigabytes of hugepages takes seconds. */
static int
create_file(const struct plv_heap *heap, size_t length, int node, struct file **result)
{
	struct file *file = calloc(1, sizeof(*file));
	int rc;

	if (!file)
		return plv_fail(ENOMEM, "out of memory");
	rc = heap && take_from_heap(heap, length, node, &file->backing)
		     ? 0
		     : open_best_backing(length, node, &file->backing);
	if (rc) {
		free(file);
		return rc;
	}
	file->span.start = (uintptr_t)file->backing.base;
	file->span.end = file->span.start + file->backing.length;
	file->heap = heap;
	file->node = node;
	file->owner = getpid();
	file->no_room_for = UINT32_MAX;
	*result = file;
	return 0;
}

static void
destroy_file(struct file *file)
{
	const struct plv_backing *backing = &file->backing;

	if (file->owner == getpid() && backing->fd < 0)
		file->heap->free(backing->base);
	else if (file->owner == getpid())
		fallocate(backing->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0,
			  (off_t)backing->length);
	if (backing->fd >= 0)
		close_backing(backing);
	free(file);
}

static void *
claim_slots(struct file *file, uint32_t first, uint32_t count)
{
	char *addr = (char *)file->backing.base + first * host_page();

	/* Not by punching a hole: a device may have the file's pages pinned. */
	if (first < file->clean_from)
		memset(addr, 0, RTE_MIN(count, file->clean_from - first) * host_page());
	file->clean_from = RTE_MAX(file->clean_from, first + count);
	file->taken[first] = (uint16_t)count;
	file->allocations++;
	return addr;
}

static void *
first_fit(struct file *file, uint32_t count)
{
	uint32_t slots = SHARED_FILE_SIZE / host_page();
	uint32_t first = 0;

	for (uint32_t at = 0; at < slots;) {
		if (file->taken[at]) {
			at += file->taken[at];
			first = at;
		} else if (++at - first == count) {
			return claim_slots(file, first, count);
		}
	}
	file->no_room_for = count;
	return NULL;
}

static void *
take_from_shared(const struct plv_heap *heap, uint32_t count, int node)
{
	const pid_t self = getpid();
	struct file *file;
	void *addr;

	GUARD_MUTEX(&lock);
	/* The free slots of a file inherited through fork() are the parent's. */
	LIST_FOREACH(file, &shared_files, link)
		if (count < file->no_room_for && file->heap == heap && file->node == node &&
		    file->owner == self && (addr = first_fit(file, count)))
			return addr;
	return NULL;
}

int
plv_region_alloc_from(const struct plv_heap *heap, size_t length, int node, void **addr)
{
	bool shared = length <= MAX_SHARED_LENGTH;
	struct file *file;
	uint32_t slots;
	int rc;

	if (!length)
		return plv_fail(EINVAL, "cannot allocate 0 bytes");
	if (length > MAX_LENGTH)
		return plv_fail(ENOMEM, "cannot allocate %zu bytes: no address space is that large",
				length);
	length = RTE_ALIGN_CEIL(length, host_page());
	slots = shared ? length / host_page() : 0;
	*addr = shared ? take_from_shared(heap, slots, node) : NULL;
	if (*addr)
		return 0;

	rc = create_file(heap, shared ? SHARED_FILE_SIZE : length, node, &file);
	if (rc)
		return rc;
	*addr = file->backing.base;
	GUARD_MUTEX(&lock);
	plv_interval_insert(&files, &file->span);
	if (shared) {
		LIST_INSERT_HEAD(&shared_files, file, link);
		claim_slots(file, 0, slots);
	} else {
		file->sole_length = length;
	}
	return 0;
}

int
plv_region_alloc(size_t length, int node, void **addr)
{
	return plv_region_alloc_from(NULL, length, node, addr);
}

static struct file *
file_at(const void *addr)
{
	struct plv_interval *span = plv_interval_find(files, (uintptr_t)addr, (uintptr_t)addr + 1);

	return span ? container_of(span, struct file, span) : NULL;
}

static size_t
length_at(const struct file *file, const void *addr)
{
	size_t offset;

	if (!file)
		return 0;
	offset = (uintptr_t)addr - file->span.start;
	if (file->sole_length)
		return offset ? 0 : file->sole_length;
	return offset % host_page() ? 0 : file->taken[offset / host_page()] * host_page();
}

/* Returns whether that was the file's last allocation. */
static bool
release(struct file *file, const void *addr)
{
	if (!file->sole_length) {
		file->taken[((uintptr_t)addr - file->span.start) / host_page()] = 0;
		file->no_room_for = UINT32_MAX;
		if (--file->allocations)
			return false;
		LIST_REMOVE(file, link);
	}
	plv_interval_remove(&files, &file->span);
	return true;
}

void
plv_region_free(void *addr)
{
	struct file *file;
	bool empty;

	take_lock();
	file = file_at(addr);
	empty = length_at(file, addr) && release(file, addr);
	drop_lock();
	if (empty)
		destroy_file(file);
}

bool
plv_region_find(const void *addr, size_t length, struct plv_backing *backing)
{
	GUARD_MUTEX(&lock);
	const struct file *file = file_at(addr);

	if (!file || length > file->span.end - (uintptr_t)addr)
		return false;
	*backing = file->backing;
	return true;
}
