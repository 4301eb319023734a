/* SPDX-License-Identifier: BSD-3-Clause */
/* Compare-and-swap and fetch-and-add. */
#include "harness/objects.h"

static uint64_t
word_at(const struct buffer *buffer, size_t offset)
{
	uint64_t word;

	memcpy(&word, buffer->data + offset, sizeof(word));
	return word;
}

/* The responder's word goes from `before` to `after`, and the requester gets `before`. */
static void
apply(uint8_t opcode, uint64_t before, uint64_t compare_add, uint64_t swap, uint64_t after)
{
	struct plv_qp *qp = connected_qp();
	struct buffer buffer = buffer_new(64);
	struct plv_sge result = piece(&buffer, 3, 8); /* only the remote word must be aligned */
	struct plv_send_wr wr;

	if (!self.is_requester)
		memcpy(buffer.data + 24, &before, 8);
	wr = request(1, opcode, &result, beyond(share(&buffer), 24));
	wr.compare_add = compare_add;
	wr.swap = swap;
	if (self.is_requester) {
		struct plv_wc wc;

		post(qp, wr);
		wc = expect_send(1, PLV_WC_SUCCESS);
		check_eq(wc.opcode,
			 opcode == PLV_WR_FETCH_ADD ? PLV_WC_FETCH_ADD : PLV_WC_COMPARE_SWAP);
		check_eq(wc.byte_len, 8);
		check_holds_only(&buffer, 3, &before, 8);
	}
	barrier();
	if (!self.is_requester)
		check_holds_only(&buffer, 24, &after, 8);
}

TEST(fetch_add_carries_through_a_host_order_word, .needs = PLV_CAP_ATOMIC)
{
	apply(PLV_WR_FETCH_ADD, 0x01020304ffffffff, 0x1000000002, 0, 0x0102031500000001);
}

TEST(fetch_add_wraps_around, .needs = PLV_CAP_ATOMIC)
{
	apply(PLV_WR_FETCH_ADD, 5, UINT64_MAX, 0, 4);
}

TEST(compare_swap_that_matches_swaps, .needs = PLV_CAP_ATOMIC)
{
	apply(PLV_WR_COMPARE_SWAP, 0x0102030405060708, 0x0102030405060708, 0xa1a2a3a4a5a6a7a8,
	      0xa1a2a3a4a5a6a7a8);
}

TEST(compare_swap_that_differs_in_the_top_bit_changes_nothing, .needs = PLV_CAP_ATOMIC)
{
	apply(PLV_WR_COMPARE_SWAP, 7, 0x8000000000000007, 9, 7);
}

/* On a lossy link this also shows that a repeated request does not run again. */
TEST(fetch_adds_from_two_qps_each_run_exactly_once, .needs = PLV_CAP_ATOMIC)
{
	enum {
		EACH = 128
	};
	struct plv_cq *cqs[] = { cq_new(0), cq_new(0) };
	struct plv_qp *qps[2];
	struct buffer buffer = buffer_new(2 * EACH * 8);
	struct remote peer;
	bool seen[2 * EACH] = { false };

	for (int i = 0; i < 2; i++)
		qps[i] = connected_qp(.send_cq = cqs[i], .max_send_wr = EACH);
	memset(buffer.data, 0, 8);
	peer = share(&buffer);
	for (size_t i = 0; self.is_requester && i < COUNT(seen); i++) {
		struct plv_sge result = piece(&buffer, i * 8, 8);
		struct plv_send_wr wr = request(i, PLV_WR_FETCH_ADD, &result, peer);

		wr.compare_add = 1;
		post(qps[i % 2], wr);
	}
	for (size_t i = 0; self.is_requester && i < COUNT(seen); i++) {
		uint64_t old;

		expect_on(cqs[i % 2], i, PLV_WC_SUCCESS);
		old = word_at(&buffer, i * 8);
		check(old < COUNT(seen) && !seen[old]);
		seen[old] = true;
	}
	barrier();
	if (!self.is_requester)
		check_eq(word_at(&buffer, 0), COUNT(seen));
}

TEST(misaligned_atomic_fails_and_changes_nothing, .needs = PLV_CAP_ATOMIC)
{
	struct plv_qp *qp = connected_qp();
	struct buffer buffer = buffer_new(64);
	struct plv_sge result = piece(&buffer, 0, 8);
	struct plv_send_wr wr = request(1, PLV_WR_FETCH_ADD, &result, beyond(share(&buffer), 4));

	wr.compare_add = 1;
	if (self.is_requester) {
		int posted = plv_post_send(qp, &wr, 1);

		/* The post may refuse it, or the responder. */
		if (posted == 1)
			expect_send(1, status_or(PLV_WC_REM_INV_REQ_ERR, SOME_ERROR));
		else
			check_eq(posted, -EINVAL);
	}
	barrier();
	check_untouched(&buffer);
}

TEST(atomic_is_refused_without_the_capability_or_an_8_byte_piece)
{
	struct plv_qp *qp = connected_qp();
	struct buffer buffer = buffer_new(64);
	struct plv_sge result = piece(&buffer, 0, has(PLV_CAP_ATOMIC) ? 4 : 8);
	struct plv_send_wr wr = request(1, PLV_WR_FETCH_ADD, &result, share(&buffer));

	check_fails(plv_post_send(qp, &wr, 1), has(PLV_CAP_ATOMIC) ? EINVAL : ENOTSUP);
}
