/* SPDX-License-Identifier: BSD-3-Clause */
/* Endpoint records, and peers that are late, not ready or gone. */
#include "harness/objects.h"

static const struct plv_recv_wr empty_receive = { .wr_id = 1 };

TEST(export_gives_init_and_connect_gives_rts)
{
	struct plv_qp *qp = qp_new();
	struct plv_endpoint record;
	struct plv_endpoint_info info = { .size = sizeof(info) };

	check_eq(qp_state(qp), PLV_QPS_RESET);
	check_ok(plv_qp_export(qp, &record));
	check_eq(qp_state(qp), PLV_QPS_INIT);
	check_ok(plv_endpoint_parse(&record, &info));
	check(info.protocol == self.info.protocol && info.qp_type == PLV_QPT_RC);
	check(info.qp_num == plv_qp_num(qp) && info.psn < 1u << 24);
	check_eq(info.path_mtu, self.port.path_mtu);
	check_bytes(&info.av.dgid, &self.port.gids[0], sizeof(info.av.dgid));

	check_eq(qp_state(qp_connect(qp)), PLV_QPS_RTS);
	check_fails(plv_qp_export(qp, &record), EISCONN);
	check_fails(plv_qp_connect(qp, &record), EISCONN);
	check_traffic_flows(qp);
}

TEST(connect_takes_a_timeout_and_a_traffic_class)
{
	struct plv_qp *qp = qp_new();
	struct plv_qp_attr *attr = PLV_SIZED(plv_qp_attr, .state = 0);
	struct plv_endpoint record;

	check_ok(plv_qp_export(qp, &record));
	exchange(&record);
	check_fails(plv_qp_connect_with(qp, &record, PLV_SIZED(plv_connect_attr, .sl = 16)),
		    EINVAL);
	check_fails(plv_qp_connect_with(qp, &record, PLV_SIZED(plv_connect_attr, .reserved[1] = 1)),
		    EINVAL);
	check_ok(plv_qp_connect_with(
		qp, &record,
		PLV_SIZED(plv_connect_attr, .timeout_ms = 5000, .traffic_class = 104)));
	check_ok(plv_qp_query(qp, attr, NULL));
	/* Eight tries of 4.096 us * 2^17 would end after 4.3 s. */
	check(attr->timeout == 18 && attr->retry_count == 7 && attr->av.traffic_class == 104);
	check_traffic_flows(qp);
	check_ok(plv_qp_query(connected_qp(), attr, NULL));
	/* 17 s in all. */
	check(attr->timeout == 19 && attr->retry_count == 7);
}

TEST(bad_endpoint_record_is_refused_and_the_qp_can_still_connect)
{
	struct plv_qp *qp = qp_new();
	struct plv_endpoint records[3] = { 0 }, good;
	struct plv_endpoint_info info = { .size = sizeof(info) };

	check_ok(plv_qp_export(qp, &good));
	exchange(&good);
	memcpy(&records[1], pattern(1), sizeof(records[1]));
	records[2] = good;
	records[2].bytes[0] ^= 0x40;
	for (size_t i = 0; i < COUNT(records); i++) {
		check_fails(plv_endpoint_parse(&records[i], &info), EINVAL);
		check_fails(plv_qp_connect(qp, &records[i]), EINVAL);
	}
	check_fails(plv_qp_connect(qp, NULL), EINVAL);
	check_fails(plv_qp_connect(qp_new(), &good), EINVAL); /* never exported */
	check_ok(plv_qp_connect(qp, &good));
	check_traffic_flows(qp);
}

TEST(record_of_another_qp_type_is_refused, .needs = PLV_CAP_UD, .alone = true)
{
	struct plv_qp *qp = qp_new();
	struct plv_endpoint record;

	check_ok(plv_qp_export(qp, &record));
	check_ok(plv_qp_export(qp_new(.type = PLV_QPT_UD), &record));
	check_fails(plv_qp_connect(qp, &record), EINVAL);
}

TEST(send_before_the_peer_has_connected_arrives_once_it_has)
{
	struct plv_qp *qp = qp_new();
	struct plv_endpoint record;

	check_ok(plv_qp_export(qp, &record));
	check_eq(plv_post_recv(qp, &empty_receive, 1), 1);
	exchange(&record);
	if (self.is_requester) {
		check_ok(plv_qp_connect(qp, &record));
		post(qp, request(1, PLV_WR_SEND, NULL, NOWHERE));
	}
	barrier();
	if (!self.is_requester) {
		expect_nothing(self.recv_cq);
		check_ok(plv_qp_connect(qp, &record));
	}
	expect_on(self.is_requester ? self.send_cq : self.recv_cq, 1, PLV_WC_SUCCESS);
}

TEST(messages_wait_for_receives_and_arrive_once_each)
{
	const size_t length = 9000;
	struct plv_qp *qp = connected_qp();
	struct buffer buffer = buffer_new(4 * length);
	struct remote peer = share(&buffer);

	if (self.is_requester) {
		memcpy(buffer.data, pattern(1), buffer.length);
		for (size_t id = 0; id < 4; id++)
			post_one(qp, id, id % 2 ? PLV_WR_WRITE_IMM : PLV_WR_SEND,
				 piece(&buffer, id * length, length), beyond(peer, id * length));
		expect_nothing(self.send_cq);
	}
	barrier();
	for (size_t id = 0; id < 4; id++) {
		if (!self.is_requester) {
			linger();
			post_receive(qp, id, piece(&buffer, id * length, length));
		}
		expect_on(self.is_requester ? self.send_cq : self.recv_cq, id, PLV_WC_SUCCESS);
	}
	check_holds_only(&buffer, 0, pattern(1), buffer.length);
	post_receive(qp, 4, whole(&buffer));
	expect_nothing(self.recv_cq);
}

static void
expect_failure_then_flush(struct plv_qp *qp, uint8_t opcode, int status)
{
	const struct plv_send_wr wrs[] = { request(1, opcode, NULL, NOWHERE),
					   request(2, opcode, NULL, NOWHERE) };

	check_eq(plv_post_send(qp, wrs, 2), 2);
	expect_send(1, status);
	expect_send(2, PLV_WC_WR_FLUSH_ERR);
	wait_until(qp_state(qp) == PLV_QPS_ERR);
}

TEST(send_without_a_receive_fails_when_rnr_retries_run_out, .enforced = PLV_QP_RNR_RETRY)
{
	for (int retries = 0; retries <= 6; retries += 6) {
		struct plv_qp *qp = qp_new();
		struct plv_qp_attr attr = attributes_for_peer(qp);

		note("%d retries", retries);
		attr.rnr_retry = retries;
		qp_start(qp, attr);
		if (self.is_requester)
			expect_failure_then_flush(qp, PLV_WR_SEND,
						  status_or(PLV_WC_RNR_RETRY_EXC_ERR, SOME_ERROR));
		barrier();
	}
}

static void
write_to_a_silent_peer(bool destroyed)
{
	struct plv_qp *qp = qp_new();
	struct plv_qp_attr attr = attributes_for_peer(qp);

	attr.timeout = 10;
	attr.retry_count = 2;
	qp_start(qp, attr);
	if (!self.is_requester && destroyed)
		destroy(qp);
	else if (!self.is_requester)
		qp_move(qp, PLV_QPS_ERR);
	barrier();
	if (self.is_requester)
		expect_failure_then_flush(qp, PLV_WR_WRITE, PLV_WC_RETRY_EXC_ERR);
}

TEST(request_to_a_destroyed_qp_runs_out_of_retries)
{
	write_to_a_silent_peer(true);
}

TEST(request_to_a_failed_qp_runs_out_of_retries)
{
	write_to_a_silent_peer(false);
}

TEST(write_to_a_qp_that_has_since_failed_writes_nothing)
{
	struct plv_qp *qp = qp_new();
	struct plv_qp_attr attr = attributes_for_peer(qp);
	struct buffer buffer = buffer_new(64);
	struct remote peer = share(&buffer);

	attr.timeout = 14;
	qp_start(qp, attr);
	if (self.is_requester)
		perform(qp, PLV_WR_WRITE, whole(&buffer), peer);
	barrier();
	if (!self.is_requester)
		qp_move(qp, PLV_QPS_ERR);
	barrier();
	if (self.is_requester) {
		memcpy(buffer.data, pattern(1), buffer.length);
		post_one(qp, 1, PLV_WR_WRITE, whole(&buffer), peer);
		expect_send(1, PLV_WC_RETRY_EXC_ERR);
	}
	barrier();
	if (!self.is_requester)
		check_untouched(&buffer);
}

TEST(qp_in_rtr_serves_and_reports_a_first_request_of_any_kind, .needs = PLV_CAP_EXACT_STATUS)
{
	static const uint8_t opcodes[] = { PLV_WR_SEND, PLV_WR_WRITE, PLV_WR_READ,
					   PLV_WR_FETCH_ADD };
	struct buffer buffer = buffer_new(8);
	struct remote peer = share(&buffer);

	for (size_t i = 0; i < COUNT(opcodes) - !has(PLV_CAP_ATOMIC); i++) {
		struct plv_qp *qp = qp_new();
		struct plv_qp_attr attr = attributes_for_peer(qp);

		note("opcode %u", opcodes[i]);
		if (self.is_requester) {
			qp_start(qp, attr);
			perform(qp, opcodes[i], whole(&buffer), peer);
			continue;
		}
		post_receive(qp, 1, whole(&buffer));
		qp_make_ready_to_receive(qp, attr);
		barrier();
		if (opcodes[i] == PLV_WR_SEND)
			expect_receive(1, PLV_WC_SUCCESS);
		expect_event(PLV_EVENT_COMM_EST, qp);
	}
}
