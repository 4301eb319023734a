/* SPDX-License-Identifier: BSD-3-Clause */
#include "mem/hooks.h"

#include <dlfcn.h>
#include <errno.h>
#include <gnu/libc-version.h>
#include <malloc.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <unistd.h>

#include "base/gate.h"
#include "mem/imports.h"
#include "mem/rights.h"

#define THREAD_HEAP_SIZE (UINT64_C(64) << 20)

static const struct plv_memory_hooks *_Atomic hooks;
static uintptr_t page_size;
static bool allocator_is_glibcs;

static struct {
	typeof(munmap) *munmap;
	typeof(mmap) *mmap;
	typeof(mremap) *mremap;
	typeof(shmdt) *shmdt;
	typeof(malloc_trim) *malloc_trim;
	void (*free)(void *block);
	void *(*realloc)(void *block, size_t size);
} real;

/* The kernel refuses an address that is not aligned, and rounds the length up. */
static void
announce(void *addr, size_t length)
{
	const uintptr_t start = (uintptr_t)addr, end = RTE_ALIGN_CEIL(start + length, page_size);
	const int saved = errno;

	if (start % page_size == 0 && start < end)
		plv_load(&hooks)->unmapping(start, end);
	errno = saved;
}

static void
announce_tail(char *start, size_t old_length, size_t new_length)
{
	char *cut = RTE_PTR_ALIGN_CEIL(start + new_length, page_size);

	if (new_length < old_length && cut < start + old_length)
		announce(cut, start + old_length - cut);
}

static int
hook_munmap(void *addr, size_t length)
{
	announce(addr, length);
	return real.munmap(addr, length);
}

static void *
hook_mmap(void *addr, size_t length, int protection, int flags, int fd, off_t offset)
{
	if (flags & MAP_FIXED && !(flags & MAP_FIXED_NOREPLACE))
		announce(addr, length);
	return real.mmap(addr, length, protection, flags, fd, offset);
}

static void *
hook_mremap(void *addr, size_t old_length, size_t new_length, int flags, ...)
{
	void *target = NULL;

	if (flags & (MREMAP_FIXED | MREMAP_DONTUNMAP)) {
		va_list arguments;

		va_start(arguments, flags);
		target = va_arg(arguments, void *);
		va_end(arguments);
		announce(target, flags & MREMAP_FIXED ? new_length : 0);
		announce(addr, old_length);
	} else if (flags == MREMAP_MAYMOVE && old_length && new_length > old_length) {
		/* As the kernel would, move only what cannot grow in place. */
		void *grown = real.mremap(addr, old_length, new_length, 0);

		if (grown != MAP_FAILED || errno != ENOMEM)
			return grown;
		announce(addr, old_length);
	} else if (new_length) {
		announce_tail(addr, old_length, new_length);
	}
	return real.mremap(addr, old_length, new_length, flags, target);
}

static int
hook_shmdt(const void *addr)
{
	announce((void *)addr, plv_mapping_length(addr));
	return real.shmdt(addr);
}

static inline size_t
glibcs_size(void *block)
{
	return block ? malloc_usable_size(block) : 0;
}

/* Whether glibc has mapped the block by itself. Only those end at the end of a page. */
static inline bool
is_mapped(const void *block, size_t size)
{
	return size && !(((uintptr_t)block + size) & (page_size - 1));
}

static inline bool
heap_changing(const void *block, size_t size)
{
	return unlikely(size >= page_size) && plv_load(&hooks)->heap_changing(block, size);
}

/* glibc unmaps the heap of another arena than the first, whole, when its last block is freed. */
static void
check_thread_heap(uintptr_t freed)
{
	const uintptr_t start = RTE_ALIGN_FLOOR(freed, THREAD_HEAP_SIZE);
	const int saved = errno;

	if (plv_load(&hooks)->is_watched(start, start + THREAD_HEAP_SIZE) &&
	    madvise((void *)start, page_size, MADV_NORMAL) < 0 && errno == ENOMEM)
		announce((void *)start, THREAD_HEAP_SIZE);
	errno = saved;
}

static void
hook_free(void *block)
{
	const size_t size = glibcs_size(block);

	if (unlikely(is_mapped(block, size))) {
		char *start = RTE_PTR_ALIGN_FLOOR((char *)block, page_size);

		announce(start, (char *)block + size - start);
	}

	const bool is_held = heap_changing(block, size);
	const bool is_in_thread_heap = unlikely(size >= page_size) && !is_mapped(block, size) &&
				       (uintptr_t)block > plv_program_break();

	real.free(block);
	plv_load(&hooks)->heap_changed(is_held);
	if (is_in_thread_heap)
		check_thread_heap((uintptr_t)block);
}

/* Whether glibc would move a mapping cannot be known beforehand, so one that is watched moves. */
static void *
hook_realloc(void *block, size_t size)
{
	const size_t old_size = glibcs_size(block);

	if (is_mapped(block, old_size) && (!size || size > old_size) &&
	    plv_load(&hooks)->is_watched((uintptr_t)block, (uintptr_t)block + old_size)) {
		void *moved = size ? real.realloc(NULL, size) : NULL;

		if (moved)
			memcpy(moved, block, old_size);
		if (moved || !size)
			hook_free(block);
		return moved;
	}
	if (is_mapped(block, old_size))
		announce_tail(block, old_size, size);

	const bool is_held = heap_changing(block, old_size);
	void *resized = real.realloc(block, size);

	plv_load(&hooks)->heap_changed(is_held);
	return resized;
}

static int
hook_malloc_trim(size_t pad)
{
	const bool is_held = plv_load(&hooks)->heap_changing(NULL, 0);
	const int released = real.malloc_trim(pad);

	plv_load(&hooks)->heap_changed(is_held);
	return released;
}

#define IMPORT(name, function)                                                                     \
	{                                                                                          \
		name, (void *)hook_##function, (void **)&real.function                             \
	}

/* The last three are only for glibc's allocator. Others do call munmap(). */
#define ALLOCATOR_IMPORTS 3
static const struct plv_import imports[] = {
	IMPORT("munmap", munmap), IMPORT("mmap", mmap),	      IMPORT("mmap64", mmap),
	IMPORT("mremap", mremap), IMPORT("shmdt", shmdt),     IMPORT("malloc_trim", malloc_trim),
	IMPORT("free", free),	  IMPORT("realloc", realloc),
};

/* Before any thread that could come to a hook. */
static __attribute__((constructor(101))) void
prepare(void)
{
	Dl_info allocator, libc;

	page_size = getpagesize();
	plv_resolve_imports(imports, RTE_DIM(imports));
	allocator_is_glibcs = dladdr((void *)real.free, &allocator) &&
			      dladdr(gnu_get_libc_version(), &libc) &&
			      allocator.dli_fbase == libc.dli_fbase;
}

void
plv_memory_hooks_install(const struct plv_memory_hooks *chosen)
{
	static _Atomic bool is_seen_by_all;

	/* A thread that comes through a redirected entry has no barrier before it loads `hooks`. */
	if (!plv_load_acquire(&is_seen_by_all)) {
		plv_store(&hooks, chosen);
		plv_fence_threads();
		plv_store_release(&is_seen_by_all, true);
	}
	plv_redirect_imports(imports,
			     RTE_DIM(imports) - (allocator_is_glibcs ? 0 : ALLOCATOR_IMPORTS));
}
