/* SPDX-License-Identifier: BSD-3-Clause */
/* Failed, reset, drained and destroyed QPs, and what becomes of their requests. */
#include "harness/objects.h"

/* SENDs that stay queued, as the peer has no receives. Every other one is unsignalled. */
static void
post_sends(struct plv_qp *qp, int first, int count)
{
	for (int id = first; id < first + count; id++) {
		struct plv_send_wr wr = request(id, PLV_WR_SEND, NULL, NOWHERE);

		wr.flags = id % 2 ? 0 : PLV_SEND_SIGNALED;
		post(qp, wr);
	}
}

static void
post_receives(struct plv_qp *qp, int first, int count)
{
	for (int id = first; id < first + count; id++)
		check_eq(plv_post_recv(qp, &(struct plv_recv_wr){ .wr_id = id }, 1), 1);
}

static void
expect_flushes(struct plv_qp *qp, struct plv_cq *cq, int first, int count)
{
	for (int id = first; id < first + count; id++) {
		struct plv_wc wc = expect_on(cq, id, PLV_WC_WR_FLUSH_ERR);

		check_eq(wc.qp_num, plv_qp_num(qp));
		check_eq(wc.opcode & PLV_WC_RECV, cq == self.recv_cq ? PLV_WC_RECV : 0);
	}
	expect_nothing(cq);
}

TEST(eight_posted_before_the_failure_and_two_after_give_ten_flushes_on_each_queue)
{
	struct plv_qp *qp = connected_qp();

	if (!self.is_requester)
		return;
	post_sends(qp, 0, 8);
	post_receives(qp, 0, 8);
	linger();
	qp_move(qp, PLV_QPS_ERR);
	post_sends(qp, 8, 2);
	post_receives(qp, 8, 2);
	expect_flushes(qp, self.send_cq, 0, 10);
	expect_flushes(qp, self.recv_cq, 0, 10);
}

TEST(requests_after_a_failed_one_are_flushed_and_never_run)
{
	struct plv_qp *qp = connected_qp();
	struct buffer buffer = buffer_new(64);
	struct remote peer = share(&buffer);
	const struct plv_sge local = piece(&buffer, 0, 8);
	struct plv_send_wr wrs[8];

	if (self.is_requester) {
		memcpy(buffer.data, pattern(1), 8);
		for (int id = 0; id < 8; id++)
			wrs[id] = request(id, PLV_WR_WRITE, &local, beyond(peer, (int64_t)id * 8));
		wrs[1].rkey ^= 0x7fff0000;
		post_receives(qp, 0, 8);
		check_eq(plv_post_send(qp, wrs, 8), 8);
		expect_send(0, PLV_WC_SUCCESS);
		expect_send(1, PLV_WC_REM_ACCESS_ERR);
		post_sends(qp, 8, 2);
		post_receives(qp, 8, 2);
		expect_flushes(qp, self.send_cq, 2, 8);
		expect_flushes(qp, self.recv_cq, 0, 10);
	}
	barrier();
	if (!self.is_requester)
		check_holds_only(&buffer, 0, pattern(1), 8);
}

TEST(failed_qp_keeps_flushing_lap_after_lap)
{
	struct plv_qp *qp = connected_qp(.max_send_wr = 4, .max_recv_wr = 4);

	qp_move(qp, PLV_QPS_ERR);
	for (int id = 0; id < 40; id++) {
		post_sends(qp, id, 1);
		expect_send(id, PLV_WC_WR_FLUSH_ERR);
		post_receives(qp, id, 1);
		expect_receive(id, PLV_WC_WR_FLUSH_ERR);
	}
}

TEST(qp_that_fails_before_it_connects_flushes_its_receives, .alone = true)
{
	struct plv_qp *qp = qp_new();
	struct plv_endpoint record;

	check_ok(plv_qp_export(qp, &record));
	post_receives(qp, 0, 3);
	qp_move(qp, PLV_QPS_ERR);
	expect_flushes(qp, self.recv_cq, 0, 3);
}

TEST(failure_of_one_qp_leaves_its_neighbour_alone)
{
	struct plv_qp *failing = connected_qp(), *neighbour = connected_qp();

	post_receives(failing, 0, 2);
	qp_move(failing, PLV_QPS_ERR);
	expect_flushes(failing, self.recv_cq, 0, 2);
	check_traffic_flows(neighbour);
}

TEST(destroying_a_qp_takes_its_unpolled_completions_and_no_others)
{
	struct plv_qp *doomed = connected_qp(), *survivor = connected_qp();

	for (int id = 0; id < 6; id++) {
		post(id % 2 ? survivor : doomed, request(id, PLV_WR_WRITE, NULL, NOWHERE));
		linger();
	}
	barrier();
	destroy(doomed);
	/* A new QP may get the same number or memory, and must not inherit them. */
	qp_new();
	for (int id = 1; id < 6; id += 2)
		expect_send(id, PLV_WC_SUCCESS);
	expect_nothing(self.send_cq);
}

static struct plv_qp *
qp_with_receives_for_flushing(struct plv_cq *cq, uint32_t count)
{
	struct plv_qp *qp = qp_new(.send_cq = cq, .max_send_wr = 1, .max_recv_wr = count);
	struct plv_endpoint endpoint;

	check_ok(plv_qp_export(qp, &endpoint));
	for (uint32_t id = 0; id < count; id++)
		check_eq(plv_post_recv(qp, &(struct plv_recv_wr){ .wr_id = id }, 1), 1);
	return qp;
}

TEST(completions_of_a_destroyed_qp_take_no_room_and_fire_nothing, .alone = true)
{
	struct plv_cq *cq = cq_new(64);
	const uint32_t depth = plv_cq_depth(cq),
		       share = has(PLV_CAP_CQ_OVERFLOW) ? depth : depth / 2 - 1;
	struct plv_qp *first = qp_with_receives_for_flushing(cq, share);
	struct plv_qp *second = qp_with_receives_for_flushing(cq, share);

	qp_move(first, PLV_QPS_ERR);
	linger();
	destroy(first);
	qp_move(second, PLV_QPS_ERR);
	for (uint32_t id = 0; id < share; id++)
		check_eq(expect_on(cq, id, PLV_WC_WR_FLUSH_ERR).qp_num, plv_qp_num(second));
	check_eq(plv_post_recv(second, &(struct plv_recv_wr){ 0 }, 1), 1);
	linger();
	destroy(second);
	check_ok(plv_cq_arm(cq, 0));
	linger();
	check_eq(plv_poller_next_cq(self.poller, NULL), 0);
	expect_nothing(cq);
}

TEST(reset_discards_requests_and_completions_and_allows_a_new_connection, .needs = PLV_CAP_QP_REUSE)
{
	struct plv_qp *qp = connected_qp(.max_send_wr = 4, .max_recv_wr = 4);

	for (int round = 0; round < 4; round++) {
		note("round %d", round);
		if (self.is_requester) {
			post(qp, request(0, PLV_WR_WRITE, NULL, NOWHERE));
			post_sends(qp, 1, 3);
			post_receives(qp, 0, 4);
			linger();
		}
		barrier();
		if (round % 2)
			qp_move(qp, PLV_QPS_ERR);
		qp_move(qp, PLV_QPS_RESET);
		expect_nothing(self.send_cq);
		expect_nothing(self.recv_cq);
		barrier();
		check_traffic_flows(qp_connect(qp));
	}
}

TEST(drained_send_queue_holds_new_requests_but_still_receives, .needs = PLV_CAP_SQ_DRAIN)
{
	struct plv_qp *qp = connected_qp(.context = &self);
	struct plv_qp_attr attr = { .size = sizeof(attr), .state = PLV_QPS_SQD, .sqd_notify = 1 };

	post_receives(qp, 0, 1);
	if (self.is_requester) {
		check_ok(plv_qp_modify(qp, &attr, PLV_QP_STATE | PLV_QP_SQD_NOTIFY));
		check(expect_event(PLV_EVENT_SQ_DRAINED, qp).context == &self);
	}
	barrier();
	post_sends(qp, 0, 1);
	expect_on(self.is_requester ? self.recv_cq : self.send_cq, 0, PLV_WC_SUCCESS);
	expect_nothing(self.is_requester ? self.send_cq : self.recv_cq);
	barrier();
	if (self.is_requester)
		qp_move(qp, PLV_QPS_RTS);
	expect_on(self.is_requester ? self.send_cq : self.recv_cq, 0, PLV_WC_SUCCESS);
}

TEST(drain_is_reported_only_when_that_change_asks_for_it, .needs = PLV_CAP_SQ_DRAIN)
{
	struct plv_qp *qp = connected_qp();
	struct plv_qp_attr attr = { .size = sizeof(attr), .state = PLV_QPS_SQD, .sqd_notify = 1 };
	struct plv_event event;

	check_ok(plv_qp_modify(qp, &attr, PLV_QP_STATE | PLV_QP_SQD_NOTIFY));
	expect_event(PLV_EVENT_SQ_DRAINED, qp);
	qp_move(qp, PLV_QPS_RTS);
	qp_move(qp, PLV_QPS_SQD);
	linger();
	check(!take_event(PLV_EVENT_SQ_DRAINED, qp, &event));
}

TEST(drain_is_reported_only_after_started_sends_finish, .needs = PLV_CAP_SQ_DRAIN)
{
	struct plv_qp *qp = connected_qp();
	struct plv_qp_attr attr = { .size = sizeof(attr), .state = PLV_QPS_SQD, .sqd_notify = 1 };
	struct plv_event event;

	if (self.is_requester) {
		/* When the WRITE has completed, the SEND that came with it has started. */
		const struct plv_send_wr wrs[] = { request(1, PLV_WR_WRITE, NULL, NOWHERE),
						   request(0, PLV_WR_SEND, NULL, NOWHERE) };

		check_eq(plv_post_send(qp, wrs, 2), 2);
		expect_send(1, PLV_WC_SUCCESS);
		linger();
		check_ok(plv_qp_modify(qp, &attr, PLV_QP_STATE | PLV_QP_SQD_NOTIFY));
		linger();
		check(!take_event(PLV_EVENT_SQ_DRAINED, qp, &event));
	}
	barrier();
	if (self.is_requester) {
		expect_event(PLV_EVENT_SQ_DRAINED, qp);
		expect_send(0, PLV_WC_SUCCESS);
	} else {
		post_receives(qp, 0, 1);
	}
}
