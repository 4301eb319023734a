/* SPDX-License-Identifier: BSD-3-Clause */
/* Pinning without an IOMMU, on this kernel's io_uring and on imitations of older ones. */
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include <linux/io_uring.h>

#include "base/error.h"
#include "base/util.h"
#include "mem/region.h"
#include "pci/physical.h"
#include "support/test.h"

#define PAGE ((size_t)getpagesize())
#define PAGES 300 /* more pins than a ring holds */

static enum kernel {
	AS_IT_IS,
	LINUX_5_10,
	LINUX_5_4,
	FORBIDDEN
} kernel;
static struct plv_physical physical;
static struct plv_dma_space *space;

long __real_syscall(long number, ...);

__attribute__((no_sanitize_address)) long
__wrap_syscall(long number, ...)
{
	void *a[6];
	va_list list;

	va_start(list, number);
	for (size_t i = 0; i < RTE_DIM(a); i++)
		a[i] = va_arg(list, void *);
	va_end(list);
	if (number == SYS_io_uring_setup && kernel == FORBIDDEN)
		return errno = EPERM, -1;
	if (number == SYS_io_uring_register && kernel == LINUX_5_10) {
		assert_int_equal((unsigned int)(uintptr_t)a[1], IORING_REGISTER_BUFFERS);
		if (!((struct iovec *)a[2])->iov_base)
			return errno = EFAULT, -1;
	}

	const long result = __real_syscall(number, a[0], a[1], a[2], a[3], a[4], a[5]);

	if (number == SYS_io_uring_setup && kernel == LINUX_5_4)
		((struct io_uring_params *)a[1])->features = IORING_FEAT_SINGLE_MMAP;
	return result;
}

static uint64_t
physical_address(const void *page)
{
	uint64_t entry;

	assert_int_equal(pread(physical.pagemap, &entry, sizeof(entry),
			       (off_t)((uintptr_t)page / PAGE * sizeof(entry))),
			 sizeof(entry));
	return entry % (UINT64_C(1) << 55) * PAGE;
}

static void
open_space(enum kernel imitated)
{
	struct plv_dma_backend backend = { .node = PLV_ANY_NODE };
	const int ring = (int)__real_syscall(SYS_io_uring_setup, 1, &(struct io_uring_params){ 0 });

	if (ring < 0)
		skip_because("this system has no io_uring");
	close(ring);
	if (plv_physical_open(&physical, &backend) || !physical_address(&backend))
		skip_because("physical addresses need root");
	kernel = imitated;
	assert_int_equal(plv_dma_space_create(&backend, &space), 0);
}

static void
close_space(void)
{
	plv_dma_space_destroy(space);
	plv_physical_close(&physical);
}

static char *
map(size_t length, int rights, int flags)
{
	return mmap(NULL, length, rights, flags | MAP_ANONYMOUS, -1, 0);
}

static char *
map_small_pages(void)
{
	char *memory = map(PAGES * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE);

	madvise(memory, PAGES * PAGE, MADV_NOHUGEPAGE);
	return memory;
}

/* While the child lives, a write to a page that is not pinned moves the parent to a copy. */
static void
write_beside_a_child(char *memory, size_t length)
{
	int life[2];
	char byte;

	assert_int_equal(pipe(life), 0);
	if (fork() == 0)
		_exit(close(life[1]) || read(life[0], &byte, 1));
	memset(memory, 1, length);
	close(life[0]);
	close(life[1]);
	assert_true(wait(NULL) > 0);
}

static void
check_pages_stay(enum kernel imitated)
{
	struct plv_dma_range *ranges[PAGES];

	open_space(imitated);

	char *memory = map_small_pages();

	for (size_t i = 0; i < PAGES; i++)
		assert_int_equal(plv_dma_map(space, memory + i * PAGE + 5, 9, true, &ranges[i]), 0);
	write_beside_a_child(memory, PAGES * PAGE);
	for (size_t i = 0; i < PAGES; i++) {
		assert_int_equal(plv_dma_run(ranges[i], 0).iova,
				 physical_address(memory + i * PAGE) + 5);
		plv_dma_unmap(ranges[i]);
	}
	munmap(memory, PAGES * PAGE);
	close_space();
}

static void
test_private_pages_stay_through_a_fork(void **state __rte_unused)
{
	check_pages_stay(AS_IT_IS);
}

static void
test_they_stay_where_a_ring_holds_one_buffer(void **state __rte_unused)
{
	check_pages_stay(LINUX_5_10);
}

static void
test_each_page_of_a_range_is_found_and_unmapping_releases_it(void **state __rte_unused)
{
	struct plv_dma_range *range;
	size_t moved = 0;
	uint64_t iovas[PAGES];

	open_space(AS_IT_IS);

	char *memory = map_small_pages();

	assert_int_equal(plv_dma_map(space, memory, PAGES * PAGE, false, &range), 0);
	write_beside_a_child(memory, PAGES * PAGE);
	for (size_t i = 0; i < PAGES; i++) {
		iovas[i] = plv_dma_run(range, i * PAGE).iova;
		assert_int_equal(iovas[i], physical_address(memory + i * PAGE));
	}
	plv_dma_unmap(range);
	write_beside_a_child(memory, PAGES * PAGE);
	for (size_t i = 0; i < PAGES; i++)
		moved += iovas[i] != physical_address(memory + i * PAGE);
	assert_true(moved > 0);
	munmap(memory, PAGES * PAGE);
	close_space();
}

static void
expect_refusal(void *addr, int error, const char *cause)
{
	struct plv_dma_range *range;

	assert_int_equal(plv_dma_map(space, addr, PAGE, false, &range), -error);
	assert_non_null(strstr(plv_last_error(), cause));
}

static void
test_memory_that_cannot_be_pinned_is_refused_with_the_cause(void **state __rte_unused)
{
	open_space(FORBIDDEN);

	char *memory = map(PAGE, PROT_READ | PROT_WRITE, MAP_SHARED);

	expect_refusal(memory, ENOTSUP, "io_uring_disabled");
	kernel = LINUX_5_4;
	expect_refusal(memory, ENOTSUP, "Linux 5.9");
	kernel = AS_IT_IS;
	mprotect(memory, PAGE, PROT_READ);
	expect_refusal(memory, EFAULT, "read-only");
	munmap(memory, PAGE);
	expect_refusal(NULL, EFAULT, "not mapped");
	close_space();
}

static void
test_without_io_uring_hugepages_will_do_if_they_are_shared(void **state __rte_unused)
{
	const int huge = MAP_HUGETLB | 21 << MAP_HUGE_SHIFT;
	struct plv_dma_range *range;

	open_space(FORBIDDEN);

	char *shared = map(PLV_HUGEPAGE_2M, PROT_READ | PROT_WRITE, MAP_SHARED | huge);
	char *private = map(PLV_HUGEPAGE_2M, PROT_READ | PROT_WRITE, MAP_PRIVATE | huge);

	if (shared == MAP_FAILED || private == MAP_FAILED) {
		close_space();
		skip_because("no two hugepages are free");
	}
	*shared = *private = 1;
	assert_int_equal(plv_dma_map(space, shared, PLV_HUGEPAGE_2M, true, &range), 0);
	assert_int_equal(plv_dma_run(range, 0).iova, physical_address(shared));
	assert_int_equal(plv_dma_run(range, 0).length, PLV_HUGEPAGE_2M);
	plv_dma_unmap(range);
	expect_refusal(private, ENOTSUP, "plv_mem_alloc");
	munmap(shared, PLV_HUGEPAGE_2M);
	munmap(private, PLV_HUGEPAGE_2M);
	close_space();
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_private_pages_stay_through_a_fork),
		cmocka_unit_test(test_they_stay_where_a_ring_holds_one_buffer),
		cmocka_unit_test(test_each_page_of_a_range_is_found_and_unmapping_releases_it),
		cmocka_unit_test(test_memory_that_cannot_be_pinned_is_refused_with_the_cause),
		cmocka_unit_test(test_without_io_uring_hugepages_will_do_if_they_are_shared),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
