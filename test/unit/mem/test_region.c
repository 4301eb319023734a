/* SPDX-License-Identifier: BSD-3-Clause */
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/error.h"
#include "base/util.h"
#include "fake_iommu.h"
#include "mem/region.h"

static char *
alloc(size_t length)
{
	static void *addr; /* were it automatic, gcc 12 would take the result for dangling */

	assert_int_equal(plv_region_alloc(length, PLV_ANY_NODE, &addr), 0);
	return addr;
}

static struct plv_backing
backing_of(const void *addr)
{
	struct plv_backing backing;

	assert_true(plv_region_find(addr, 1, &backing));
	return backing;
}

static bool
is_all(const char *addr, size_t length, char value)
{
	return addr[0] == value && !memcmp(addr, addr + 1, length - 1);
}

static void
test_impossible_lengths_are_refused(void **state __rte_unused)
{
	void *addr;

	assert_int_equal(plv_region_alloc(0, PLV_ANY_NODE, &addr), -EINVAL);
	assert_int_equal(plv_region_alloc(SIZE_MAX, PLV_ANY_NODE, &addr), -ENOMEM);
	assert_int_equal(plv_region_alloc((size_t)1 << 56, PLV_ANY_NODE, &addr), -ENOMEM);
}

static void
test_hugepages_are_used_where_one_can_be_had(void **state __rte_unused)
{
	int fd = memfd_create("probe", MFD_HUGETLB | 21u << MAP_HUGE_SHIFT);
	bool available = fd >= 0 && !posix_fallocate(fd, 0, 16 * MIB);
	char *addr;

	close(fd);
	addr = alloc(3 * MIB);
	if (available)
		assert_int_equal(backing_of(addr).page_size, 2 * MIB);
	else if (fd < 0)
		assert_int_equal(backing_of(addr).page_size, getpagesize());
	assert_true(is_all(addr, 3 * MIB, 0));
	plv_region_free(addr);
}

static void
test_more_than_memory_holds_is_sparse(void **state __rte_unused)
{
	char *addr = alloc(64 * GIB);
	struct stat status;

	addr[0] = addr[64 * GIB - 1] = 1;
	assert_int_equal(fstat(backing_of(addr).fd, &status), 0);
	if (backing_of(addr).page_size == (size_t)getpagesize())
		assert_in_range(status.st_blocks * 512, 1, 4 * MIB);
	plv_region_free(addr);
}

static void
test_absent_node_still_gives_memory(void **state __rte_unused)
{
	char *anywhere = alloc(1);
	void *addr;

	assert_int_equal(plv_region_alloc(1, 999, &addr), 0);
	assert_true(is_all(addr, 4 * KIB, 0));
	assert_int_not_equal(backing_of(addr).inode, backing_of(anywhere).inode);
	plv_region_free(addr);
	plv_region_free(anywhere);
}

static void
test_ten_thousand_rings_share_few_files(void **state __rte_unused)
{
	static char *rings[10000];
	size_t page = (size_t)getpagesize();
	size_t files = 0;

	for (size_t i = 0; i < RTE_DIM(rings); i++) {
		rings[i] = alloc(page);
		files += backing_of(rings[i]).base == rings[i];
	}
	assert_int_equal(files, RTE_DIM(rings) * page / (2 * MIB) + 1);
	for (size_t i = 0; i < RTE_DIM(rings); i++)
		plv_region_free(rings[i]);
}

/* Returns NULL if every allocation came zeroed and kept its contents. */
static void *
churn(void *seed)
{
	char *held[32] = { 0 };
	size_t lengths[32];
	bool good = true;

	for (size_t step = 0; step < 1000 + RTE_DIM(held); step++) {
		size_t i = step < 1000 ? random_below(seed, RTE_DIM(held)) : step - 1000;

		if (held[i]) {
			good &= is_all(held[i], lengths[i], (char)(i + 1));
			plv_region_free(held[i]);
			held[i] = NULL;
		} else if (step < 1000) {
			lengths[i] = 1 + random_below(seed, step % 50 ? 100 * KIB : 2 * MIB);
			if (plv_region_alloc(lengths[i], PLV_ANY_NODE, (void **)&held[i]))
				abort();
			good &= is_all(held[i], lengths[i], 0);
			memset(held[i], (char)(i + 1), lengths[i]);
		}
	}
	return good ? NULL : seed;
}

static void
test_recycled_memory_is_zeroed_and_never_shared_between_threads(void **state __rte_unused)
{
	uint64_t seeds[] = { 1, 2 };
	pthread_t thread;
	void *result;

	assert_int_equal(pthread_create(&thread, NULL, churn, &seeds[0]), 0);
	assert_null(churn(&seeds[1]));
	pthread_join(thread, &result);
	assert_null(result);
}

static void
test_find_knows_the_edges(void **state __rte_unused)
{
	char *addr = alloc(4 * MIB - 1);
	struct plv_backing backing;

	assert_true(plv_region_find(addr + 1, 4 * MIB - 1, &backing));
	assert_false(plv_region_find(addr + 1, 4 * MIB, &backing));
	assert_false(plv_region_find(addr + 1, SIZE_MAX, &backing));
	assert_false(plv_region_find(&backing, 1, &backing));
	plv_region_free(addr);
	assert_false(plv_region_find(addr, 1, &backing));
}

static void
test_freeing_a_stray_pointer_changes_nothing(void **state __rte_unused)
{
	char *kept = alloc(128 * KIB);
	char *freed = alloc(1);

	plv_region_free(freed);
	plv_region_free(freed);
	plv_region_free(NULL);
	plv_region_free(kept + 1);
	plv_region_free(kept + 64 * KIB);

	char *next = alloc(64 * KIB);

	assert_true(next >= kept + 128 * KIB || next + 64 * KIB <= kept);
	plv_region_free(next);
	plv_region_free(kept);
}

static void
test_freed_file_keeps_no_pages_for_another_mapping(void **state __rte_unused)
{
	char *addr = memset(alloc(4 * MIB), 7, 4 * MIB);
	int fd = dup(backing_of(addr).fd);
	char *other = mmap(NULL, 4 * MIB, PROT_READ, MAP_SHARED, fd, 0);
	struct stat status;

	assert_true(is_all(other, 4 * MIB, 7));
	assert_int_equal(ftruncate(fd, 0), -1);
	plv_region_free(addr);
	assert_int_equal(fstat(fd, &status), 0);
	assert_int_equal(status.st_blocks, 0);
	munmap(other, 4 * MIB);
	close(fd);
}

static void
test_child_of_fork_leaves_the_parents_memory_alone(void **state __rte_unused)
{
	char *kept = memset(alloc(4 * KIB), 7, 4 * KIB);
	pid_t child = fork();
	char *later;
	int status;

	if (!child) {
		void *own;

		if (plv_region_alloc(4 * KIB, PLV_ANY_NODE, &own))
			_exit(1);
		memset(own, 9, 4 * KIB);
		plv_region_free(own);
		plv_region_free(kept);
		_exit(0);
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
	later = alloc(4 * KIB);
	assert_true(is_all(kept, 4 * KIB, 7) && is_all(later, 4 * KIB, 0));
	plv_region_free(kept);
	plv_region_free(later);
}

static void
test_no_descriptors_left_names_the_limit(void **state __rte_unused)
{
	struct rlimit limit;
	void *addr;
	int rc;

	getrlimit(RLIMIT_NOFILE, &limit);
	setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 0, limit.rlim_max });
	rc = plv_region_alloc(4 * MIB, PLV_ANY_NODE, &addr);
	setrlimit(RLIMIT_NOFILE, &limit);
	assert_int_equal(rc, -EMFILE);
	assert_non_null(strstr(plv_last_error(), "ulimit -n"));
}

static int blocks_left;

static void *
take_block(size_t length, int node __rte_unused, size_t *page_size)
{
	if (!blocks_left)
		return NULL;
	blocks_left--;
	*page_size = PLV_HUGEPAGE_2M;
	return memset(aligned_alloc(PLV_HUGEPAGE_2M, length), 0, length);
}

static void
return_block(void *block)
{
	blocks_left++;
	free(block);
}

static void
test_a_heap_serves_only_those_who_name_it_and_only_while_it_has_room(void **state __rte_unused)
{
	static const struct plv_heap heap = { take_block, return_block };
	static void *small[2], *large;

	blocks_left = 1;
	for (int i = 0; i < 2; i++) {
		assert_int_equal(plv_region_alloc_from(&heap, 100, PLV_ANY_NODE, &small[i]), 0);
		assert_int_equal(backing_of(small[i]).fd, -1);
	}

	char *ordinary = alloc(100);

	assert_int_equal(plv_region_alloc_from(&heap, 3 * MIB, PLV_ANY_NODE, &large), 0);
	assert_true(backing_of(ordinary).fd >= 0 && backing_of(large).fd >= 0);
	plv_region_free(ordinary);
	plv_region_free(large);
	plv_region_free(small[0]);
	assert_int_equal(blocks_left, 0);
	plv_region_free(small[1]);
	assert_int_equal(blocks_left, 1);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_impossible_lengths_are_refused),
		cmocka_unit_test(test_hugepages_are_used_where_one_can_be_had),
		cmocka_unit_test(test_more_than_memory_holds_is_sparse),
		cmocka_unit_test(test_absent_node_still_gives_memory),
		cmocka_unit_test(test_ten_thousand_rings_share_few_files),
		cmocka_unit_test(test_recycled_memory_is_zeroed_and_never_shared_between_threads),
		cmocka_unit_test(test_find_knows_the_edges),
		cmocka_unit_test(test_freeing_a_stray_pointer_changes_nothing),
		cmocka_unit_test(test_freed_file_keeps_no_pages_for_another_mapping),
		cmocka_unit_test(test_child_of_fork_leaves_the_parents_memory_alone),
		cmocka_unit_test(
			test_a_heap_serves_only_those_who_name_it_and_only_while_it_has_room),
		cmocka_unit_test(test_no_descriptors_left_names_the_limit),
	};

	return run_on_both_kinds_of_memory(tests);
}
