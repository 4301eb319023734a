/* SPDX-License-Identifier: BSD-3-Clause */
/* On-demand regions follow the address space, and a fault there is an error completion. */
#include <sys/mman.h>
#include <unistd.h>

#include "harness/objects.h"
#include "support/lacks.h"

#define ON_DEMAND .needs = PLV_CAP_ON_DEMAND
#define ALL (PLV_ACCESS_ON_DEMAND | PLV_ACCESS_LOCAL_WRITE | ACCESS_REMOTE)
#define LENGTH (20 * PAGE)
#define UNMAPPED 64 /* in the first page, which is never mapped */

enum state {
	FRESH,
	READ_ONLY,
	NO_ACCESS,
	PAST_END_OF_FILE, /* touching it raises SIGBUS */
};

/* NULL for new addresses. Others are replaced, lest another thread be given them meanwhile. */
static uint8_t *
map_as(uint8_t *at, enum state state)
{
	const int protection = state == NO_ACCESS   ? PROT_NONE
			       : state == READ_ONLY ? PROT_READ
						    : PROT_READ | PROT_WRITE;
	const int fd = state == PAST_END_OF_FILE ? memfd_create("empty", MFD_CLOEXEC) : -1;
	uint8_t *memory = mmap(
		at, LENGTH, protection,
		(at ? MAP_FIXED : 0) | (fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED), fd, 0);

	check(memory != MAP_FAILED);
	if (fd >= 0)
		close(fd);
	return memory;
}

static struct buffer
paged_new(bool is_implicit)
{
	uint8_t *memory = map_as(NULL, NO_ACCESS);

	return (struct buffer){ memory, LENGTH,
				mr_new(self.pd, is_implicit ? NULL : memory,
				       is_implicit ? SIZE_MAX : LENGTH, ALL) };
}

static uint64_t
atomic(struct plv_qp *qp, uint8_t opcode, const struct buffer *result, struct remote word,
       uint64_t compare_add)
{
	const struct plv_sge local = piece(result, 0, 8);
	struct plv_send_wr wr = request(4, opcode, &local, word);
	uint64_t old;

	wr.compare_add = compare_add;
	wr.swap = 100;
	post(qp, wr);
	expect_send(4, PLV_WC_SUCCESS);
	memcpy(&old, result->data, sizeof(old));
	return old;
}

TEST(on_demand_region_uses_whatever_is_mapped_at_the_time, ON_DEMAND)
{
	struct plv_qp *qp = connected_qp();

	for (int is_implicit = 0; is_implicit < 2; is_implicit++) {
		struct buffer own = paged_new(is_implicit), target = paged_new(is_implicit);
		struct remote peer = share(&target);

		for (unsigned int round = 0; round < 2; round++) {
			note("implicit %d, round %u", is_implicit, round);
			map_as(target.data, FRESH);
			memcpy(map_as(own.data, FRESH), pattern(round), LENGTH);
			post_receive(qp, 1, whole(&target));
			perform(qp, PLV_WR_SEND, whole(&own), NOWHERE);
			expect_receive(1, PLV_WC_SUCCESS);
			check_bytes(target.data, pattern(round), LENGTH);

			map_as(target.data, FRESH);
			barrier();
			perform(qp, PLV_WR_WRITE, piece(&own, 0, LENGTH - 8), peer);
			map_as(own.data, FRESH);
			perform(qp, PLV_WR_READ, whole(&own), peer);
			check_bytes(own.data, pattern(round), LENGTH - 8);

			const struct remote word = beyond(peer, LENGTH - 8);

			check_eq(atomic(qp, PLV_WR_FETCH_ADD, &own, word, 7), 0);
			check_eq(atomic(qp, PLV_WR_COMPARE_SWAP, &own, word, 8), 7);
			check_eq(atomic(qp, PLV_WR_COMPARE_SWAP, &own, word, 7), 7);
			barrier();
			check_bytes(target.data + LENGTH - 8, &(uint64_t){ 100 }, 8);
		}
		check_ok(munmap(own.data, LENGTH) || munmap(target.data, LENGTH));
	}
}

/* Both ends: the requester's request meets `piece` at its own end or at the other. */
static void
meet_fault(uint8_t opcode, bool is_local, struct plv_sge faulty, bool succeeds)
{
	struct plv_qp *qp = connected_qp();
	struct buffer sound = buffer_new(faulty.length);
	struct plv_sge local = is_local ? faulty : whole(&sound),
		       target = is_local ? whole(&sound) : faulty;
	struct remote peer = share_at(target.addr, target.lkey);
	struct plv_send_wr wr = request(1, opcode, &local, peer);
	const int remote_status = opcode == PLV_WR_SEND ? PLV_WC_REM_OP_ERR : PLV_WC_REM_ACCESS_ERR;

	wr.compare_add = 1; /* which a compare-swap does not find */
	if (self.is_requester) {
		post(qp, wr);
		expect_send(1, succeeds	  ? PLV_WC_SUCCESS
			       : is_local ? PLV_WC_LOC_PROT_ERR
					  : remote_status);
	} else if (opcode == PLV_WR_SEND) {
		post_receive(qp, 2, target);
		if (!is_local)
			expect_receive(2, PLV_WC_LOC_PROT_ERR);
	}
	barrier();
	destroy(qp);
}

TEST(page_that_cannot_be_used_gives_an_error_completion, ON_DEMAND)
{
	static const uint8_t opcodes[] = { PLV_WR_SEND, PLV_WR_WRITE, PLV_WR_READ,
					   PLV_WR_COMPARE_SWAP, PLV_WR_FETCH_ADD };
	struct buffer paged = paged_new(true);

	for (enum state state = FRESH; state <= PAST_END_OF_FILE; state++) {
		map_as(paged.data, state);
		for (size_t i = 0; i < 2 * COUNT(opcodes); i++) {
			const uint8_t opcode = opcodes[i / 2];
			const bool is_local = i % 2, only_reads = is_local ? opcode < PLV_WR_READ
									   : opcode == PLV_WR_READ;
			struct plv_sge faulty =
				piece(&paged, 0, opcode > PLV_WR_READ ? 8 : 2 * PAGE);

			note("state %d, opcode %u, local %d", state, opcode, is_local);
			if (state == FRESH)
				faulty.addr = UNMAPPED;
			meet_fault(opcode, is_local, faulty, state == READ_ONLY && only_reads);
		}
	}
	check_ok(munmap(paged.data, LENGTH));
}

static size_t
resident_pages(uint8_t *memory)
{
	unsigned char pages[LENGTH / PAGE] = { 0 };
	size_t count = 0;

	check_ok(mincore(memory, LENGTH, pages));
	for (size_t i = 0; i < COUNT(pages); i++)
		count += pages[i] & 1;
	return count;
}

TEST(prefetch_brings_pages_in_and_checks_its_pieces, ON_DEMAND, .alone = true)
{
	struct buffer paged = paged_new(false), pinned = buffer_new(8);
	struct buffer read_only = buffer_new_in(self.pd, 8, PLV_ACCESS_ON_DEMAND);
	struct plv_sge all = whole(&paged), outside = piece(&paged, 1, LENGTH);
	struct plv_sge others[] = { whole(&pinned), whole(&read_only), { all.addr, 1, ~all.lkey } };

	check_fails(plv_mr_prefetch(self.pd, &all, 1, 0), EFAULT);
	map_as(paged.data, FRESH);
	check_ok(plv_mr_prefetch(self.pd, &all, 1, PLV_PREFETCH_NO_FAULT));
	check_eq(resident_pages(paged.data), 0);
	check_ok(plv_mr_prefetch(self.pd, &all, 1, PLV_PREFETCH_WRITE));
	check_eq(resident_pages(paged.data), LENGTH / getpagesize());
	check_fails(plv_mr_prefetch(self.pd, &outside, 1, 0), EFAULT);
	check_fails(plv_mr_prefetch(pd_new(), &all, 1, 0), EPERM);
	check_fails(plv_mr_prefetch(self.pd, &all, 1, 4), EINVAL);
	check_fails(plv_mr_prefetch(self.pd, &others[0], 1, 0), EINVAL);
	check_fails(plv_mr_prefetch(self.pd, &others[1], 1, PLV_PREFETCH_WRITE), EPERM);
	check_fails(plv_mr_prefetch(self.pd, &others[2], 1, 0), EFAULT);
	check_ok(munmap(paged.data, LENGTH));
}

TEST(on_demand_paging_is_there_or_refused, .alone = true)
{
	void *page = memory_new(PAGE);
	const struct plv_mr_layout list = {
		.size = sizeof(list), .length = PAGE, .pages = &page, .page_count = 1
	};
	const bool is_there = has(PLV_CAP_ON_DEMAND);
	struct plv_mr *mr = NULL;

	check_fails(plv_mr_reg(self.pd, NULL, SIZE_MAX, 0, &mr), EINVAL);
	check_fails(plv_mr_reg_layout(self.pd, &list, PLV_ACCESS_ON_DEMAND, &mr),
		    is_there ? EINVAL : ENOTSUP);
	check_eq(plv_mr_reg(self.pd, page, PAGE, PLV_ACCESS_ON_DEMAND, &mr),
		 is_there && !lacks_process_vm() ? 0 : -ENOTSUP);
	check_eq(plv_mr_prefetch(self.pd, NULL, 0, 0), is_there ? 0 : -ENOTSUP);
	check_ok(plv_mr_dereg(mr));
}
