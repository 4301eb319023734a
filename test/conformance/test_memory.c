/* SPDX-License-Identifier: BSD-3-Clause */
/* Allocation, regions at chosen addresses, page lists and overlapping regions. */
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness/objects.h"

#define MAX_PAGES 2100

/* The requester WRITEs pattern(seed) to the other end's memory, and READs it back. */
static void
write_and_read_back(struct plv_qp *qp, struct remote peer, size_t length, unsigned int seed)
{
	if (self.is_requester) {
		struct buffer buffer = buffer_new(2 * length);

		memcpy(buffer.data, pattern(seed), length);
		perform(qp, PLV_WR_WRITE, piece(&buffer, 0, length), peer);
		perform(qp, PLV_WR_READ, piece(&buffer, length, length), peer);
		check_bytes(buffer.data + length, pattern(seed), length);
		destroy(buffer.mr);
		destroy(buffer.data - PAGE);
	}
	barrier();
}

TEST(allocated_memory_is_zeroed_and_aligned_every_time, .alone = true)
{
	static const size_t sizes[] = { 1, PAGE + 1, 2 * MIB + 1, 1, PAGE + 1 };
	void *memory;

	for (size_t i = 0; i < COUNT(sizes); i++) {
		const uint8_t *bytes;

		check_ok(plv_mem_alloc(self.dev, sizes[i], &memory));
		bytes = memory;
		check((uintptr_t)bytes % PAGE == 0);
		check(plv_mem_page_size(bytes + sizes[i] - 1) >= PAGE);
		check(!bytes[0] && !memcmp(bytes, bytes + 1, sizes[i] - 1));
		memset(memory, 1, sizes[i]);
		check_ok(plv_mem_free(self.dev, memory));
	}
	check_eq(plv_mem_page_size(&memory), 0);
	check_fails(plv_mem_free(self.dev, &memory), EINVAL);
	check_fails(plv_mem_alloc(self.dev, 0, &memory), EINVAL);
	check(plv_mem_alloc(self.dev, SIZE_MAX, &memory) < 0);
}

TEST(allocated_memory_cannot_be_freed_under_a_region, .alone = true)
{
	struct plv_mr *mr;
	void *memory;

	check_ok(plv_mem_alloc(self.dev, 4 * PAGE, &memory));
	mr = mr_new(self.pd, (uint8_t *)memory + 3 * PAGE, 1, 0);
	check_fails(plv_mem_free(self.dev, memory), EBUSY);
	destroy(mr);
	if (self.info.page_sizes) {
		mr = mr_new_layout(
			(struct plv_mr_layout){ .length = 1, .pages = &memory, .page_count = 1 },
			0);
		check_fails(plv_mem_free(self.dev, memory), EBUSY);
		destroy(mr);
	}
	check_ok(plv_mem_free(self.dev, memory));
}

TEST(regions_work_after_a_fork_and_the_child_shares_allocated_memory)
{
	struct plv_qp *qp = connected_qp();
	struct buffer buffer = buffer_new(3 * PAGE);
	struct remote peer = share(&buffer);
	pid_t child = fork();
	int status;

	if (child == 0) {
		buffer.data[0] = 1;
		_exit(0);
	}
	check(child > 0 && waitpid(child, &status, 0) == child && status == 0);
	check_eq(buffer.data[0], options.use_malloc ? BLANK : 1);
	barrier();
	write_and_read_back(qp, peer, buffer.length, 1);
	if (!self.is_requester)
		check_holds_only(&buffer, 0, pattern(1), buffer.length);
}

static void
need_read_only_memory(void)
{
	if (strstr(options.devices[0], "noiommu"))
		skip_test("without an IOMMU read-only memory cannot be pinned");
}

TEST(read_only_data_and_the_stack_can_be_registered)
{
	static const char text[] = "constant, and mapped read-only";
	char received[sizeof(text)] = "";

	need_read_only_memory();

	struct plv_qp *qp = connected_qp();
	struct buffer out = { (uint8_t *)text, sizeof(text),
			      mr_new(self.pd, (void *)text, sizeof(text), 0) };
	struct buffer in = { (uint8_t *)received, sizeof(text),
			     mr_new(self.pd, received, sizeof(text), PLV_ACCESS_LOCAL_WRITE) };

	post_receive(qp, 1, whole(&in));
	barrier();
	perform(qp, PLV_WR_SEND, whole(&out), NOWHERE);
	expect_receive(1, PLV_WC_SUCCESS);
	check_bytes(received, text, sizeof(text));
	destroy(in.mr);
}

TEST(region_answers_at_the_address_chosen_for_it)
{
	static const uint64_t addresses[] = { 0, 0xfffff123, 0x7edcba9876543fff,
					      0xffffffffffff0001 };
	const size_t length = 5 * PAGE;
	struct plv_qp *qp = connected_qp();
	struct buffer buffer = buffer_new(length + PAGE);

	for (unsigned int i = 0; i < COUNT(addresses); i++) {
		const size_t offset = addresses[i] % PAGE;
		struct plv_mr_layout layout = { .iova = addresses[i],
						.length = length,
						.addr = buffer.data + offset };
		struct plv_mr *mr = mr_new_layout(layout, all_rights());
		struct plv_mr_info info = { .size = sizeof(info) };

		note("address %#lx", (unsigned long)addresses[i]);
		check_ok(plv_mr_query(mr, &info));
		check(info.iova == addresses[i] && info.length == length);
		check(info.access == all_rights() && info.table_level <= 3);
		write_and_read_back(qp, share_at(addresses[i], plv_mr_rkey(mr)), length, i);
		if (!self.is_requester)
			check_holds_only(&buffer, offset, pattern(i), length);
		memset(buffer.data, BLANK, buffer.length);
	}
}

/* Both ends use a list of pages in reverse order with gaps, which starts and ends inside a page. */
static void
move_between_page_lists(struct plv_qp *qp, uint8_t opcode, size_t page_size, size_t count)
{
	const size_t offset = self.is_requester ? 77 : page_size / 2 + 1;
	const size_t length = count * page_size - page_size / 2 - 2;
	const bool is_source = self.is_requester != (opcode == PLV_WR_READ);
	const size_t total = (2 * count + 1) * page_size;
	uint8_t *memory = memory_new(total);
	uint8_t *first = memory + -(uintptr_t)memory % page_size;
	void *pages[MAX_PAGES];
	const struct plv_mr_layout layout = { .page_size = page_size,
					      .iova = (UINT64_C(1) << 32) - page_size + offset,
					      .length = length,
					      .pages = pages,
					      .page_count = count };
	struct plv_mr *mr;
	struct remote peer;

	note("opcode %u on %zu pages of %zu bytes", opcode, count, page_size);
	for (size_t i = 0; i < count; i++)
		pages[i] = first + 2 * (count - 1 - i) * page_size;
	mr = mr_new_layout(layout, all_rights());
	for (size_t done = 0, at = offset, i = 0; is_source && done < length; at = 0, i++) {
		size_t size = MIN(page_size - at, length - done);

		memcpy((uint8_t *)pages[i] + at, pattern(1) + done, size);
		done += size;
	}
	peer = share_at(layout.iova, plv_mr_rkey(mr));
	if (self.is_requester)
		perform(qp, opcode, (struct plv_sge){ layout.iova, length, plv_mr_lkey(mr) }, peer);
	barrier();
	for (size_t done = 0, at = offset, i = 0; done < length; at = 0, i++) {
		size_t size = MIN(page_size - at, length - done);

		check_bytes((uint8_t *)pages[i] + at, pattern(1) + done, size);
		memset((uint8_t *)pages[i] + at, BLANK, size);
		done += size;
	}
	check_blank(memory, total);
	destroy(mr);
	destroy(memory);
}

TEST(scattered_pages_act_as_one_region)
{
	static const size_t counts[] = { 1, 2, 4, 5, 513 };
	struct plv_qp *qp = connected_qp();

	for (size_t i = 0; i < 2 * COUNT(counts); i++)
		move_between_page_lists(qp, i % 2 ? PLV_WR_READ : PLV_WR_WRITE, PAGE,
					counts[i / 2]);
}

TEST(scattered_large_pages_act_as_one_region)
{
	if (!(self.info.page_sizes & 64 * KIB))
		skip_test("the device has no pages of 64 KiB");
	move_between_page_lists(connected_qp(), PLV_WR_WRITE, 64 * KIB, 6);
}

TEST(offsets_beyond_4_gib_reach_the_right_page)
{
	const size_t page_size = 2 * MIB, far = 2049;
	struct plv_qp *qp = connected_qp();
	uint8_t *memory = memory_new(3 * page_size);
	uint8_t *common = memory + -(uintptr_t)memory % page_size, *special = common + page_size;
	void *pages[MAX_PAGES];
	struct plv_mr *mr;

	if (!(self.info.page_sizes & page_size))
		skip_test("the device has no pages of 2 MiB");
	if (self.info.max_mr_size < MAX_PAGES * page_size)
		skip_test("the device's regions end at 4 GiB");
	for (size_t i = 0; i < MAX_PAGES; i++)
		pages[i] = i == far ? special : common;
	mr = mr_new_layout((struct plv_mr_layout){ .page_size = page_size,
						   .length = MAX_PAGES * page_size,
						   .pages = pages,
						   .page_count = MAX_PAGES },
			   all_rights());
	write_and_read_back(qp, share_at(far * page_size - 100, plv_mr_rkey(mr)), 300, 1);
	if (!self.is_requester) {
		check_bytes(special - 100, pattern(1), 300);
		check_blank(common, page_size - 100);
	}
}

TEST(overlapping_regions_survive_each_other)
{
	static const size_t spans[][2] = {
		{ 0, 8 * PAGE }, { 0, 8 * PAGE }, { PAGE + 5, 3 * PAGE }, { 3 * PAGE, 9 * PAGE }
	};
	struct plv_qp *qp = connected_qp();
	uint8_t *memory = memory_new(12 * PAGE);
	struct plv_mr *mrs[COUNT(spans)];

	for (unsigned int kept = 0; kept < COUNT(spans); kept++) {
		uint8_t *start = memory + spans[kept][0];

		note("keeping region %u", kept);
		for (size_t i = 0; i < COUNT(spans); i++)
			mrs[i] = mr_new(self.pd, memory + spans[i][0], spans[i][1], all_rights());
		for (size_t i = 0; i < COUNT(spans); i++)
			if (i != kept)
				destroy(mrs[i]);
		write_and_read_back(qp, share_at((uintptr_t)start, plv_mr_rkey(mrs[kept])),
				    spans[kept][1], kept);
		if (!self.is_requester)
			check_bytes(start, pattern(kept), spans[kept][1]);
		destroy(mrs[kept]);
	}
}

TEST(impossible_regions_are_refused, .alone = true)
{
	uint8_t *memory = memory_new(4 * PAGE);
	void *pages[] = { memory, memory + PAGE, memory + 1 };
	const struct plv_mr_layout bad[] = {
		{ .length = PAGE },
		{ .length = PAGE, .addr = memory, .iova = 1 },
		{ .length = 2 * PAGE, .addr = memory, .iova = UINT64_MAX - PAGE + 1 },
		{ .length = PAGE, .addr = memory, .pages = pages, .page_count = 1 },
		{ .length = PAGE, .pages = pages, .page_count = 1, .iova = 1 },
		{ .length = PAGE, .pages = pages, .page_count = 2 },
		{ .length = PAGE, .pages = pages + 2, .page_count = 1 },
		{ .length = PAGE, .pages = pages, .page_count = 1, .page_size = 5000 },
	};
	struct plv_mr *mr;

	check_fails(plv_mr_reg(self.pd, memory, 1, PLV_ACCESS_REMOTE_WRITE, &mr), EINVAL);
	check_fails(plv_mr_reg(self.pd, memory, 1, 1u << 20, &mr), EINVAL);
	check_fails(plv_mr_reg(self.pd, memory, SIZE_MAX, 0, &mr), EINVAL);
	for (size_t i = 0; i < COUNT(bad); i++) {
		struct plv_mr_layout layout = bad[i];

		note("layout %zu", i);
		layout.size = sizeof(layout);
		check_fails(plv_mr_reg_layout(self.pd, &layout, 0, &mr),
			    layout.pages && !layout.addr && !self.info.page_sizes ? ENOTSUP
										  : EINVAL);
	}
}

TEST(memory_with_one_forbidden_page_anywhere_is_refused, .alone = true)
{
	need_read_only_memory();

	const size_t page = getpagesize(), pages = 5, length = pages * page;
	uint8_t *memory =
		mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct plv_mr *mr;

	check(memory != MAP_FAILED);
	for (size_t i = 0; i < pages; i++) {
		note("page %zu", i);
		check_ok(mprotect(memory + i * page, page, PROT_READ));
		check_fails(plv_mr_reg(self.pd, memory, length, PLV_ACCESS_LOCAL_WRITE, &mr),
			    EFAULT);
		check_ok(plv_mr_reg(self.pd, memory, length, PLV_ACCESS_REMOTE_READ, &mr));
		check_ok(plv_mr_dereg(mr));
		check_ok(mprotect(memory + i * page, page, PROT_NONE));
		check_fails(plv_mr_reg(self.pd, memory, length, PLV_ACCESS_REMOTE_READ, &mr),
			    EFAULT);
		check_ok(mprotect(memory + i * page, page, PROT_READ | PROT_WRITE));
	}
	munmap(memory, length);
}
