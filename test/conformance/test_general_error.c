/* SPDX-License-Identifier: BSD-3-Clause */
/* Failures that a QP survives. */
#include "harness/objects.h"

#define SPARING .needs = PLV_CAP_GENERAL_ERR

static void
expect_survival(uint64_t id, uint32_t vendor_err)
{
	struct plv_wc wc = expect_send(id, PLV_WC_GENERAL_ERR);

	check_eq(wc.vendor_err, vendor_err);
	check(wc.flags & PLV_WC_QP_SURVIVED);
}

/* Unsignalled, as a failure is reported all the same. */
static void
post_doomed(struct plv_qp *qp, struct plv_send_wr wr)
{
	wr.flags = PLV_SEND_INJECT_ERROR;
	post(qp, wr);
}

static bool
is_doomed(size_t id)
{
	return id % 7 == 0 || id % 7 == 3 || id % 7 == 4;
}

TEST(general_errors_in_mid_stream_keep_their_place_and_flush_nothing, SPARING)
{
	static const uint8_t opcodes[] = { PLV_WR_SEND, PLV_WR_WRITE, PLV_WR_READ };
	const size_t count = 64, length = 9000;
	const uint64_t errors = counter("general_errors");
	struct plv_qp *qp = connected_qp();
	struct buffer buffer = buffer_new(count * length);
	size_t doomed = 0;

	for (size_t id = 0; id < count; id++) {
		if (self.is_requester != (opcodes[id % 3] == PLV_WR_READ))
			memcpy(buffer.data + id * length, pattern(id), length);
		if (!self.is_requester && opcodes[id % 3] == PLV_WR_SEND && !is_doomed(id))
			post_receive(qp, id, piece(&buffer, id * length, length));
	}

	struct remote remote = share(&buffer);

	for (size_t id = 0; id < count && self.is_requester; id++) {
		struct plv_sge slot = piece(&buffer, id * length, length);

		(is_doomed(id) ? post_doomed : post)(
			qp, request(id, opcodes[id % 3], &slot, beyond(remote, id * length)));
	}
	for (size_t id = 0; id < count && self.is_requester; id++) {
		doomed += is_doomed(id);
		if (is_doomed(id))
			expect_survival(id, PLV_VENDOR_INJECTED);
		else
			check(!(expect_send(id, PLV_WC_SUCCESS).flags & PLV_WC_QP_SURVIVED));
	}
	barrier();
	for (size_t id = 0; id < count; id++) {
		note("request %zu", id);
		if (!self.is_requester && opcodes[id % 3] == PLV_WR_SEND && !is_doomed(id))
			expect_receive(id, PLV_WC_SUCCESS);
		if (is_doomed(id) && self.is_requester == (opcodes[id % 3] == PLV_WR_READ))
			check_blank(buffer.data + id * length, length);
		else
			check_bytes(buffer.data + id * length, pattern(id), length);
	}
	check(!self.is_requester || counter("general_errors") == errors + doomed);
	check_eq(qp_state(qp), PLV_QPS_RTS);
	check_traffic_flows(qp);
}

TEST(general_errors_give_back_their_queue_places_and_read_credits, SPARING)
{
	struct plv_qp *qp = connected_qp(.max_send_wr = 2);
	struct buffer buffer = buffer_new(8);
	struct remote remote = share(&buffer);
	struct plv_sge word = whole(&buffer);

	for (uint64_t id = 0; id < 2 * self.info.max_rd_atomic && self.is_requester; id++) {
		post_doomed(qp, request(id, PLV_WR_FETCH_ADD, &word, remote));
		expect_survival(id, PLV_VENDOR_INJECTED);
	}
	if (self.is_requester)
		perform(qp, PLV_WR_READ, word, remote);
	barrier();
	check_untouched(&buffer);
}

TEST(other_errors_stay_fatal_and_flush_a_doomed_request_too, SPARING)
{
	struct plv_qp *qp = connected_qp();
	struct buffer buffer = buffer_new(8);
	struct remote remote = share(&buffer);
	struct plv_sge word = whole(&buffer);

	if (self.is_requester) {
		post_doomed(qp, request(1, PLV_WR_WRITE, &word, remote));
		post_one(qp, 2, PLV_WR_WRITE, word, beyond(remote, 1));
		post_doomed(qp, request(3, PLV_WR_WRITE, &word, remote));
		expect_survival(1, PLV_VENDOR_INJECTED);
		check(!(expect_send(2, PLV_WC_REM_ACCESS_ERR).flags & PLV_WC_QP_SURVIVED));
		check(!(expect_send(3, PLV_WC_WR_FLUSH_ERR).flags & PLV_WC_QP_SURVIVED));
		check_eq(qp_state(qp), PLV_QPS_ERR);
	}
	barrier();
}

TEST(injection_needs_its_capability)
{
	struct plv_qp *qp = connected_qp();
	struct plv_send_wr wr = request(1, PLV_WR_SEND, NULL, NOWHERE);

	wr.flags |= PLV_SEND_INJECT_ERROR;
	if (has(PLV_CAP_GENERAL_ERR)) {
		post(qp, wr);
		expect_survival(1, PLV_VENDOR_INJECTED);
	} else {
		check_fails(plv_post_send(qp, &wr, 1), ENOTSUP);
	}
	check_traffic_flows(qp);
}

static void
refuse_frames(uint32_t type, uint8_t opcode)
{
	struct plv_qp *qp = connected_qp(.type = type);
	struct buffer buffer = buffer_new(3000);
	struct remote remote = share(&buffer);
	struct plv_wc wcs[3];
	int done = 0;

	note("QP type %u, opcode %u", type, opcode);
	if (self.is_requester) {
		int result = plv_port_set_mtu(self.dev, 700);

		if (result == -ENOTSUP)
			skip_test("%s", plv_last_error());
		check_ok(result);
		memcpy(buffer.data, pattern(1), buffer.length);
		post_one(qp, 1, PLV_WR_WRITE, piece(&buffer, 0, 500), remote);
		post_one(qp, 2, opcode, piece(&buffer, 1000, 2000), beyond(remote, 1000));
		post_one(qp, 3, PLV_WR_WRITE, piece(&buffer, 500, 500), beyond(remote, 500));
		wait_until((done += plv_cq_poll(self.send_cq, wcs + done, 3 - done)) == 3);
		/* Before any check, as later tests need it. */
		check_ok(plv_port_set_mtu(self.dev, self.port.link_mtu));
		check_completion(&wcs[0], 1, PLV_WC_SUCCESS);
		check_completion(&wcs[1], 2, PLV_WC_GENERAL_ERR);
		check_completion(&wcs[2], 3, PLV_WC_SUCCESS);
		check_eq(wcs[1].vendor_err, PLV_VENDOR_FRAME_REFUSED);
		check(wcs[1].flags & PLV_WC_QP_SURVIVED);
	}
	barrier();
	check_eq(qp_state(qp), PLV_QPS_RTS);
	if (type != PLV_QPT_RC)
		return;
	if (!self.is_requester)
		check_holds_only(&buffer, 0, pattern(1), 1000);
	check_traffic_flows(qp);
}

TEST(request_that_a_lowered_mtu_cannot_carry_fails_alone, SPARING)
{
	if (self.port.path_mtu < 1024 || !self.port.link_mtu)
		skip_test("the device has no link MTU to lower");
	refuse_frames(PLV_QPT_RC, PLV_WR_SEND);
	refuse_frames(PLV_QPT_RC, PLV_WR_WRITE_IMM);
	refuse_frames(PLV_QPT_RC, PLV_WR_READ);
	refuse_frames(PLV_QPT_UC, PLV_WR_WRITE);
}
