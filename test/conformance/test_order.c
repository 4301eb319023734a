/* SPDX-License-Identifier: BSD-3-Clause */
/* The order in which requests take effect. */
#include "harness/objects.h"

TEST(read_sees_the_write_before_it)
{
	const size_t length = 200 * KIB;
	struct plv_qp *qp = connected_qp();
	struct buffer buffer = buffer_new(2 * length);
	struct remote peer = share(&buffer);

	if (!self.is_requester)
		return;
	memcpy(buffer.data, pattern(1), length);
	post_one(qp, 1, PLV_WR_WRITE, piece(&buffer, 0, length), peer);
	post_one(qp, 2, PLV_WR_READ, piece(&buffer, length, length), peer);
	expect_send(1, PLV_WC_SUCCESS);
	expect_send(2, PLV_WC_SUCCESS);
	check_bytes(buffer.data + length, pattern(1), length);
}

/* How many of 20 replies were received before their requests completed. */
static int
count_early_replies(struct plv_qp *qp, struct plv_cq *cq, struct plv_sge in, struct plv_sge out)
{
	int early = 0;

	for (int round = 0; round < 20; round++) {
		post_receive(qp, 0, in);
		barrier();
		if (!self.is_requester)
			expect_on(cq, 0, PLV_WC_SUCCESS);
		post_one(qp, 0, PLV_WR_SEND, out, NOWHERE);
		early += expect_on(cq, 0, PLV_WC_SUCCESS).opcode == PLV_WC_RECV;
		if (self.is_requester)
			expect_on(cq, 0, PLV_WC_SUCCESS);
	}
	return early;
}

TEST(send_completes_before_its_reply_arrives_if_acks_go_first)
{
	static const size_t lengths[] = { 0, 1, 8, 1024, 5000, 70000 };
	struct plv_cq *cq = cq_new(256);
	struct plv_qp *qp = connected_qp(.flags = PLV_QP_F_ACK_FIRST, .send_cq = cq, .recv_cq = cq);
	struct buffer in = buffer_new(70000), out = buffer_new(70000);

	if (options.lossy)
		skip_test("a lost ACK lets the reply come first");
	/* The kernel can reorder what two threads send. */
	for (size_t i = 0; i < COUNT(lengths); i++)
		check(count_early_replies(qp, cq, whole(&in), piece(&out, 0, lengths[i])) <= 2);
}

TEST(fenced_write_waits_for_the_read_before_it)
{
	const size_t length = 300 * KIB;
	struct plv_qp *qp = connected_qp();
	struct buffer buffer = buffer_new(2 * length);
	struct plv_sge fetched = piece(&buffer, length, length), own = piece(&buffer, 0, length);
	struct plv_send_wr wrs[3];
	struct remote peer;

	memcpy(buffer.data, pattern(self.is_requester), length);
	peer = share(&buffer);
	/* The second sends back what the first fetches; the third overwrites its source. */
	wrs[0] = request(0, PLV_WR_READ, &fetched, peer);
	wrs[1] = request(1, PLV_WR_WRITE, &fetched, beyond(peer, length));
	wrs[2] = request(2, PLV_WR_WRITE, &own, peer);
	wrs[1].flags |= PLV_SEND_FENCE;
	if (self.is_requester) {
		check_eq(plv_post_send(qp, wrs, 3), 3);
		for (int id = 0; id < 3; id++)
			expect_send(id, PLV_WC_SUCCESS);
	}
	barrier();
	check_bytes(buffer.data, pattern(true), length);
	check_bytes(buffer.data + length, pattern(false), length);
}

TEST(reads_beyond_the_limit_in_flight_wait_their_turn)
{
	enum {
		READS = 40,
		LENGTH = 1500
	};
	struct plv_qp *qp = qp_new();
	struct plv_qp_attr attr = attributes_for_peer(qp);
	struct buffer buffer = buffer_new(READS * LENGTH);
	struct remote peer;

	attr.max_rd_atomic = attr.max_dest_rd_atomic = 1;
	qp_start(qp, attr);
	if (!self.is_requester)
		memcpy(buffer.data, pattern(1), buffer.length);
	peer = share(&buffer);
	if (!self.is_requester)
		return;
	for (size_t i = 0; i < READS; i++)
		post_one(qp, i, PLV_WR_READ, piece(&buffer, i * LENGTH, LENGTH),
			 beyond(peer, i * LENGTH));
	for (int i = 0; i < READS; i++)
		expect_send(i, PLV_WC_SUCCESS);
	check_holds_only(&buffer, 0, pattern(1), buffer.length);
}

TEST(write_does_not_overtake_a_send_that_waits, .needs = PLV_CAP_IN_ORDER)
{
	struct plv_qp *qp = connected_qp();
	struct buffer buffer = buffer_new(200);
	struct remote peer = share(&buffer);

	if (self.is_requester) {
		memcpy(buffer.data, pattern(1), 200);
		/* The first WRITE lets the device learn any short cut to this region. */
		perform(qp, PLV_WR_WRITE, piece(&buffer, 0, 1), beyond(peer, 199));
		post_one(qp, 1, PLV_WR_SEND, piece(&buffer, 0, 100), NOWHERE);
		post_one(qp, 2, PLV_WR_WRITE, piece(&buffer, 100, 100), peer);
		expect_nothing(self.send_cq);
	}
	barrier();
	if (self.is_requester) {
		expect_send(1, PLV_WC_SUCCESS);
		expect_send(2, PLV_WC_SUCCESS);
	} else {
		check_blank(buffer.data, 100);
		post_receive(qp, 1, piece(&buffer, 0, 100));
		expect_receive(1, PLV_WC_SUCCESS);
	}
	barrier();
	if (!self.is_requester)
		check_bytes(buffer.data, pattern(1) + 100, 100);
}

TEST(last_byte_of_a_write_lands_last, .needs = PLV_CAP_IN_ORDER)
{
	static const size_t sizes[] = { 2, 9, 65, 1000, 4097, 70001, 600001 };
	struct plv_qp *qp = connected_qp();
	struct buffer buffer = buffer_new(MIB);
	struct remote peer = share(&buffer);

	for (unsigned int round = 1; round <= 4 * COUNT(sizes); round++) {
		const size_t last = sizes[round % COUNT(sizes)] - 1;

		note("%zu bytes", last + 1);
		buffer.data[last] = self.is_requester;
		barrier();
		if (self.is_requester) {
			memcpy(buffer.data, pattern(round), last);
			perform(qp, PLV_WR_WRITE, piece(&buffer, 0, last + 1), peer);
		} else {
			wait_until(__atomic_load_n(&buffer.data[last], __ATOMIC_ACQUIRE));
			/* The end first: it is what a copy that is still running would lack. */
			check_eq(buffer.data[last - 1], pattern(round)[last - 1]);
			check_bytes(buffer.data, pattern(round), last);
		}
	}
}

TEST(memory_never_changes_after_deregistration_under_a_stream_of_writes)
{
	struct plv_qp *qp = connected_qp();
	struct buffer buffer = buffer_new(32 * KIB);
	struct remote peer = share(&buffer);
	struct plv_wc wc = { .status = PLV_WC_SUCCESS };
	struct wait wait = { 0 };

	if (self.is_requester) {
		memset(buffer.data, 1, buffer.length);
		perform(qp, PLV_WR_WRITE, whole(&buffer), peer);
		for (int i = 0; i < 4; i++)
			post_one(qp, 1, PLV_WR_WRITE, whole(&buffer), peer);
	}
	barrier();
	if (self.is_requester) {
		while (wc.status == PLV_WC_SUCCESS) {
			if (plv_cq_poll(self.send_cq, &wc, 1) == 1)
				post_one(qp, 1, PLV_WR_WRITE, whole(&buffer), peer);
			keep_waiting(&wait, "a WRITE to fail");
		}
		check_completion(&wc, 1, PLV_WC_REM_ACCESS_ERR);
	} else {
		destroy(buffer.mr);
		memset(buffer.data, BLANK, buffer.length);
	}
	barrier();
	linger();
	if (!self.is_requester)
		check_untouched(&buffer);
}
