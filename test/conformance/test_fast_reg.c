/* SPDX-License-Identifier: BSD-3-Clause */
/* Registration by work request, and local and remote invalidation. */
#include <sys/mman.h>
#include <unistd.h>

#include "harness/objects.h"
#include "support/lacks.h"

#define ADDRESS 0x500000123
#define MAX_PAGES 40
#define WRITABLE (PLV_ACCESS_LOCAL_WRITE | PLV_ACCESS_REMOTE_WRITE)

struct window {
	struct plv_qp *qp;
	struct plv_mr *mr;
	struct buffer buffer;
	size_t length;
	struct remote peer;
};

static struct window
window_new(void)
{
	return (struct window){ .qp = connected_qp(),
				.mr = mr_new_empty(MAX_PAGES),
				.buffer = buffer_new(MAX_PAGES * PAGE) };
}

static void
map_pages(struct window *window, size_t count)
{
	void *pages[MAX_PAGES];
	struct plv_mr_layout layout = { .size = sizeof(layout),
					.iova = ADDRESS,
					.length = count * PAGE - ADDRESS % PAGE - 1,
					.pages = pages,
					.page_count = count };

	for (size_t i = 0; i < count; i++)
		pages[i] = window->buffer.data + i * PAGE;
	check_ok(plv_mr_map(window->mr, &layout));
	window->length = layout.length;
	window->peer = share_at(ADDRESS, plv_mr_rkey(window->mr));
}

static struct plv_send_wr
registration(struct plv_mr *mr, uint32_t access)
{
	struct plv_send_wr wr = request(1, PLV_WR_REG_MR, NULL, NOWHERE);

	wr.mr = mr;
	wr.access = access;
	return wr;
}

static struct plv_send_wr
invalidation(uint8_t opcode, uint32_t key)
{
	struct plv_send_wr wr = request(2, opcode, NULL, NOWHERE);

	wr.invalidate_key = key;
	return wr;
}

static void
expose(struct window *window, size_t count, uint32_t access)
{
	map_pages(window, count);
	post(window->qp, registration(window->mr, access));
	check_eq(expect_send(1, PLV_WC_SUCCESS).opcode, PLV_WC_REG_MR);
	barrier();
}

static void
invalidate(struct window *window)
{
	post(window->qp, invalidation(PLV_WR_LOCAL_INV, plv_mr_rkey(window->mr)));
	check_eq(expect_send(2, PLV_WC_SUCCESS).opcode, PLV_WC_LOCAL_INV);
	barrier();
}

/* The requester WRITEs the whole window, which takes all of it or none. */
static void
write_window(struct window *window, struct remote peer, int status)
{
	if (self.is_requester) {
		memcpy(window->buffer.data, pattern(1), window->length);
		post_one(window->qp, 3, PLV_WR_WRITE, piece(&window->buffer, 0, window->length),
			 peer);
		expect_send(3, status);
	}
	barrier();
	if (!self.is_requester)
		check_holds_only(&window->buffer, ADDRESS % PAGE, pattern(1),
				 status == PLV_WC_SUCCESS ? window->length : 0);
	memset(window->buffer.data, BLANK, window->buffer.length);
}

TEST(fast_region_is_reused_under_new_keys_and_old_ones_are_dead, .needs = PLV_CAP_FAST_REG)
{
	static const size_t counts[] = { 1, 2, 4, 5, MAX_PAGES, 3 };
	struct window window = window_new();
	struct remote old = { 0 };

	for (size_t i = 0; i < COUNT(counts); i++) {
		note("%zu pages", counts[i]);
		if (i > 0)
			invalidate(&window);
		old = window.peer;
		expose(&window, counts[i], WRITABLE);
		check(window.peer.rkey != old.rkey);
		write_window(&window, window.peer, PLV_WC_SUCCESS);
	}
	write_window(&window, old, PLV_WC_REM_ACCESS_ERR);
}

TEST(mapped_region_is_closed_until_its_request_runs, .needs = PLV_CAP_FAST_REG)
{
	struct window window = window_new();

	map_pages(&window, 2);
	write_window(&window, window.peer, PLV_WC_REM_ACCESS_ERR);
}

TEST(fast_region_has_only_the_rights_of_its_request, .needs = PLV_CAP_FAST_REG)
{
	struct window window = window_new();

	expose(&window, 2, PLV_ACCESS_LOCAL_WRITE | PLV_ACCESS_REMOTE_READ);
	write_window(&window, window.peer, PLV_WC_REM_ACCESS_ERR);
}

TEST(fast_region_ends_at_its_length, .needs = PLV_CAP_FAST_REG)
{
	struct window window = window_new();

	expose(&window, 2, WRITABLE);
	write_window(&window, beyond(window.peer, 1), PLV_WC_REM_ACCESS_ERR);
}

TEST(local_invalidation_kills_the_key, .needs = PLV_CAP_FAST_REG)
{
	struct window window = window_new();

	expose(&window, 2, WRITABLE);
	write_window(&window, window.peer, PLV_WC_SUCCESS);
	invalidate(&window);
	write_window(&window, window.peer, PLV_WC_REM_ACCESS_ERR);
}

TEST(send_with_invalidate_kills_the_key_and_names_it, .needs = PLV_CAP_FAST_REG)
{
	struct window window = window_new();

	expose(&window, 2, WRITABLE);
	write_window(&window, window.peer, PLV_WC_SUCCESS);
	if (self.is_requester) {
		post(window.qp, invalidation(PLV_WR_SEND_INV, window.peer.rkey));
		check_eq(expect_send(2, PLV_WC_SUCCESS).opcode, PLV_WC_SEND);
	} else {
		struct plv_wc wc;

		post_receive(window.qp, 4, whole(&window.buffer));
		wc = expect_receive(4, PLV_WC_SUCCESS);
		check(wc.opcode == PLV_WC_RECV && wc.flags == PLV_WC_WITH_INV);
		check_eq(wc.invalidated_key, plv_mr_rkey(window.mr));
	}
	barrier();
	write_window(&window, window.peer, PLV_WC_REM_ACCESS_ERR);
}

TEST(one_post_registers_uses_and_invalidates_a_key, .needs = PLV_CAP_FAST_REG)
{
	struct window window = window_new();
	struct buffer in = buffer_new(MAX_PAGES * PAGE);
	struct plv_sge local;
	struct plv_send_wr wrs[3];

	post_receive(window.qp, 4, whole(&in));
	map_pages(&window, MAX_PAGES);
	memcpy(window.buffer.data + ADDRESS % PAGE, pattern(self.is_requester), window.length);
	local = (struct plv_sge){ ADDRESS, window.length, plv_mr_lkey(window.mr) };
	wrs[0] = registration(window.mr, 0);
	wrs[1] = request(3, PLV_WR_SEND, &local, NOWHERE);
	wrs[2] = invalidation(PLV_WR_LOCAL_INV, local.lkey);
	wrs[2].flags |= PLV_SEND_FENCE;
	check_eq(plv_post_send(window.qp, wrs, 3), 3);
	for (int i = 0; i < 3; i++)
		expect_send(wrs[i].wr_id, PLV_WC_SUCCESS);
	expect_receive(4, PLV_WC_SUCCESS);
	check_holds_only(&in, 0, pattern(!self.is_requester), window.length);
}

TEST(fast_region_cannot_open_read_only_memory_to_writing, .needs = PLV_CAP_FAST_REG)
{
	static const uint8_t constant[4 * PAGE] = { 1 };
	struct plv_qp *qp = connected_qp();
	struct plv_mr *mr = mr_new_empty(MAX_PAGES);
	struct plv_send_wr wr = registration(mr, WRITABLE);

	if (has(PLV_CAP_OFFLOAD))
		skip_test("an adapter leaves that to the IOMMU");
	if (lacks_madvise())
		skip_test("%s", lacks_madvise());
	check_ok(
		plv_mr_map(mr, PLV_SIZED(plv_mr_layout, .addr = (void *)constant,
					 .iova = (uintptr_t)constant, .length = sizeof(constant))));
	check_fails(plv_post_send(qp, &wr, 1), EFAULT);
	post(qp, registration(mr, PLV_ACCESS_REMOTE_READ));
	expect_send(1, PLV_WC_SUCCESS);
}

TEST(fast_region_for_reading_dirties_no_page, .needs = PLV_CAP_FAST_REG)
{
	struct plv_qp *qp = connected_qp();
	struct plv_mr *mr = mr_new_empty(MAX_PAGES);

	if (has(PLV_CAP_OFFLOAD))
		skip_test("an adapter's pages are pinned, which may copy them");

	/* A private page follows its file until it is dirtied. */
	const int file = memfd_create("served", MFD_CLOEXEC);

	check_eq(ftruncate(file, PAGE), 0);

	char *page = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, 0);

	check(page != MAP_FAILED);
	check_ok(plv_mr_map(mr, PLV_SIZED(plv_mr_layout, .addr = page, .length = PAGE)));
	post(qp, registration(mr, PLV_ACCESS_REMOTE_READ));
	expect_send(1, PLV_WC_SUCCESS);
	check_eq(write(file, "new", 3), 3);
	check_bytes(page, "new", 3);
	destroy(mr);
	munmap(page, PAGE);
	close(file);
}

TEST(ordinary_region_cannot_be_mapped_or_invalidated, .needs = PLV_CAP_FAST_REG)
{
	struct window window = window_new();
	struct plv_mr_layout layout = { .size = sizeof(layout),
					.length = (MAX_PAGES + 1) * PAGE,
					.addr = window.buffer.data };

	check_fails(plv_mr_map(window.mr, &layout), EINVAL); /* a page too many */
	layout.length = PAGE;
	check_fails(plv_mr_map(window.buffer.mr, &layout), EINVAL);
	post(window.qp, invalidation(PLV_WR_LOCAL_INV, plv_mr_rkey(window.buffer.mr)));
	expect_send(2, SOME_ERROR);
}
