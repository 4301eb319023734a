/* SPDX-License-Identifier: BSD-3-Clause */
/* TID RDMA changes how large requests travel, and nothing that an application sees. */
#include "harness/objects.h"

#define LARGE (512 * KIB)

/* Any traffic helps the ends to agree, where the first attempt was lost. */
static struct plv_qp *
agreed_qp(void)
{
	uint64_t before = counter("tid_negotiations");
	struct plv_qp *qp = connected_qp(.flags = PLV_QP_F_TID_RDMA, .max_send_sge = 2);

	for (bool both = false; !both;) {
		check_traffic_flows(qp);

		bool own = counter("tid_negotiations") != before, other = own;

		exchange(&other);
		both = own && other;
	}
	return qp;
}

TEST(tid_carries_writes_and_reads_both_ways_at_once, .needs = PLV_CAP_TID_RDMA)
{
	const size_t length = MIB + 3 * PAGE;
	struct plv_qp *qp = agreed_qp();
	struct buffer own = buffer_new(length), target = buffer_new(length);
	struct buffer head = buffer_new(5 * PAGE), tail = buffer_new(length - head.length);
	struct plv_sge pieces[] = { whole(&head), whole(&tail) };
	struct remote peer = share(&target);
	struct plv_send_wr read = request(2, PLV_WR_READ, pieces, peer);
	const uint8_t *data = pattern(self.is_requester);
	uint64_t before = counter("tid_requests");

	memcpy(own.data, data, length);
	read.num_sge = 2;
	post_one(qp, 1, PLV_WR_WRITE, whole(&own), peer);
	post(qp, read);
	expect_send(1, PLV_WC_SUCCESS);
	check_eq(expect_send(2, PLV_WC_SUCCESS).byte_len, length);
	barrier();
	check_holds_only(&target, 0, pattern(!self.is_requester), length);
	check_holds_only(&head, 0, data, head.length);
	check_holds_only(&tail, 0, data + head.length, tail.length);
	check_eq(counter("tid_requests") - before, 2);
}

TEST(tid_leaves_ineligible_requests_to_rc_in_order, .needs = PLV_CAP_TID_RDMA)
{
	static const struct {
		size_t offset, length;
	} writes[] = { { 0, LARGE },
		       { 8, LARGE - PAGE },
		       { PAGE, 300 * KIB },
		       { 0, 256 * KIB },
		       { PAGE, PAGE } };
	struct plv_qp *qp = agreed_qp();
	struct buffer buffer = buffer_new(2 * LARGE), expected = buffer_new(LARGE);
	struct remote peer = share(&buffer);
	uint64_t before = counter("tid_requests");

	if (self.is_requester) {
		memcpy(buffer.data, pattern(1), buffer.length);
		for (size_t i = 0; i < COUNT(writes); i++)
			post_one(qp, i, PLV_WR_WRITE, piece(&buffer, i, writes[i].length),
				 beyond(peer, (int64_t)writes[i].offset));
		for (size_t i = 0; i < COUNT(writes); i++)
			expect_send(i, PLV_WC_SUCCESS);
		check_eq(counter("tid_requests") - before, 3);
	}
	barrier();
	for (size_t i = 0; i < COUNT(writes); i++)
		memcpy(expected.data + writes[i].offset, pattern(1) + i, writes[i].length);
	if (!self.is_requester)
		check_holds_only(&buffer, 0, expected.data, LARGE);
}

/* The second request would fit but for its last page. */
static void
overrun(uint8_t opcode)
{
	struct plv_qp *qp = agreed_qp();
	struct buffer buffer = buffer_new(2 * LARGE);
	bool is_source = self.is_requester == (opcode == PLV_WR_WRITE);

	if (is_source)
		memcpy(buffer.data, pattern(1), buffer.length);

	struct remote peer = share(&buffer);

	if (self.is_requester) {
		post_one(qp, 1, opcode, piece(&buffer, 0, LARGE), peer);
		post_one(qp, 2, opcode, piece(&buffer, LARGE, LARGE), beyond(peer, LARGE + PAGE));
		expect_send(1, PLV_WC_SUCCESS);
		expect_send(2, PLV_WC_REM_ACCESS_ERR);
	} else {
		expect_event(PLV_EVENT_QP_ACCESS_ERR, qp);
	}
	barrier();
	if (!is_source)
		check_holds_only(&buffer, 0, pattern(1), LARGE);
}

TEST(tid_write_out_of_bounds_stores_nothing_and_spares_the_one_before, .needs = PLV_CAP_TID_RDMA)
{
	overrun(PLV_WR_WRITE);
}

TEST(tid_read_out_of_bounds_fetches_nothing_and_spares_the_one_before, .needs = PLV_CAP_TID_RDMA)
{
	overrun(PLV_WR_READ);
}

/* Keep requests outstanding until one fails. */
static void
stream_until_refused(struct plv_qp *qp, uint8_t opcode, struct plv_sge local, struct remote peer)
{
	struct plv_wc wc = { .status = PLV_WC_SUCCESS };

	for (int i = 0; i < 2; i++)
		post_one(qp, 1, opcode, local, peer);
	for (struct wait wait = { 0 }; wc.status == PLV_WC_SUCCESS;) {
		if (plv_cq_poll(self.send_cq, &wc, 1) == 1)
			post_one(qp, 1, opcode, local, peer);
		keep_waiting(&wait, "a request to fail");
	}
	/* The refusal itself may be lost. */
	check_completion(&wc, 1, options.lossy ? SOME_ERROR : PLV_WC_REM_ACCESS_ERR);
}

/* The owner reuses the memory at once, so ThreadSanitizer too sees a late store. */
static void
deregister_midway(uint8_t opcode)
{
	struct plv_qp *qp = agreed_qp();
	struct buffer buffer = buffer_new(LARGE);
	const char *packets = opcode == PLV_WR_WRITE ? "rx_packets" : "tx_packets";
	const uint64_t requests = counter("tid_requests");

	memset(buffer.data, 1, LARGE);

	struct remote peer = share(&buffer);

	if (self.is_requester) {
		perform(qp, opcode, whole(&buffer), peer);
		check_eq(counter("tid_requests") - requests, 1);
	}
	barrier();

	const uint64_t under_way = counter(packets) + 32;

	barrier();
	if (self.is_requester) {
		stream_until_refused(qp, opcode, whole(&buffer), peer);
	} else {
		wait_until(counter(packets) >= under_way);
		destroy(buffer.mr);
		memset(buffer.data, BLANK, LARGE);
	}
	barrier();
	if (self.is_requester)
		check(!memchr(buffer.data, BLANK, LARGE));
	else
		check_untouched(&buffer);
}

TEST(tid_write_stores_nothing_after_deregistration_midway, .needs = PLV_CAP_TID_RDMA)
{
	deregister_midway(PLV_WR_WRITE);
}

TEST(tid_read_fetches_nothing_after_deregistration_midway, .needs = PLV_CAP_TID_RDMA)
{
	deregister_midway(PLV_WR_READ);
}

TEST(tid_goes_through_a_window_on_an_on_demand_region_until_it_is_gone,
     .needs = PLV_CAP_TID_RDMA | PLV_CAP_MW | PLV_CAP_ON_DEMAND)
{
	struct plv_qp *qp = agreed_qp();
	const uint32_t access = PLV_ACCESS_LOCAL_WRITE | PLV_ACCESS_MW_BIND | PLV_ACCESS_ON_DEMAND;
	struct buffer own = buffer_new_in(self.pd, LARGE, access),
		      target = buffer_new_in(self.pd, LARGE + PAGE, access);
	struct plv_mw *mw = mw_new(self.pd, PLV_MW_TYPE_2);
	struct remote peer = share_remote(bind_window(
		qp, bind_request(mw, &target, 100, LARGE, ACCESS_REMOTE | PLV_ACCESS_ZERO_BASED)));
	uint64_t before = counter("tid_requests");

	memcpy(own.data, pattern(1), LARGE);
	perform(qp, PLV_WR_WRITE, whole(&own), peer);
	memset(own.data, BLANK, LARGE);
	perform(qp, PLV_WR_READ, whole(&own), peer);
	check_holds_only(&own, 0, pattern(1), LARGE);
	check_eq(counter("tid_requests") - before, 2);
	barrier();
	check_holds_only(&target, 100, pattern(1), LARGE);

	/* Segments may have been granted when the window goes. */
	for (int id = 0; self.is_requester && id < 8; id++)
		post_one(qp, id, PLV_WR_WRITE, whole(&own), peer);
	barrier();
	destroy(mw);
	memset(target.data, BLANK, target.length);
	barrier();
	if (self.is_requester) {
		post_one(qp, 8, PLV_WR_WRITE, whole(&own), peer);
		wait_until(qp_state(qp) == PLV_QPS_ERR);
	}
	barrier();
	check_untouched(&target);
}
