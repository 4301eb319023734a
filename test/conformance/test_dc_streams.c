/* SPDX-License-Identifier: BSD-3-Clause */
/* A DCI's streams. */
#include "dc.h"

static struct plv_qp *
dci_with_streams(uint32_t streams, uint32_t depth)
{
	struct plv_qp *qp =
		qp_new(.type = PLV_QPT_DCI, .dci_streams = streams, .max_send_wr = depth);

	check_ok(plv_qp_connect(qp, NULL));
	return qp;
}

static struct target
by_stream(uint16_t stream, struct target target)
{
	target.stream = stream;
	return target;
}

TEST(only_a_dci_has_streams_and_only_those_that_it_was_made_with, DC)
{
	struct target target = target_new(KEY);
	struct plv_qp *dci = qp_new(.type = PLV_QPT_DCI, .dci_streams = 2), *plain = dci_new();
	struct plv_send_wr wr = request(1, PLV_WR_WRITE, NULL, NOWHERE);
	struct plv_send_wr wrs[] = { addressed(target, wr), addressed(by_stream(2, target), wr) };

	check_init_refused(.type = PLV_QPT_RC, .send_cq = self.send_cq, .dci_streams = 1);
	check_init_refused(.type = PLV_QPT_DCI, .send_cq = self.send_cq, .dci_streams = UINT32_MAX);
	check_fails(plv_post_send(dci, wrs, 1), ENOTCONN);
	check_fails(plv_qp_reset_stream(dci, 0), EINVAL);
	check_ok(plv_qp_connect(dci, NULL));
	check_fails(plv_post_send(dci, &wr, 1), EINVAL); /* it names no target */
	check_fails(plv_post_send(dci, &wrs[1], 1), EINVAL);
	check_fails(plv_post_send_bulk(dci, &wrs[1], 1), EINVAL);
	check_fails(plv_qp_reset_stream(dci, 2), EINVAL);
	check_fails(plv_qp_reset_stream(plain, 0), EINVAL);
	check_eq(plv_post_send(dci, wrs, 2), 1);
	check_ok(plv_qp_reset_stream(dci, 0));
	check_eq(expect_send(1, PLV_WC_SUCCESS).qp_num, plv_qp_num(dci));
	wrs[1].stream = 1;
	check_fails(plv_post_send_bulk(dci, wrs, 2), EINVAL);
	/* Without streams, the field means nothing. */
	check_eq(plv_post_send(plain, &wrs[1], 1), 1);
	expect_send(1, PLV_WC_SUCCESS);
	barrier();
}

TEST(each_stream_keeps_its_order_across_targets, DC)
{
	enum {
		STREAMS = 4,
		TARGETS = 3,
		EACH = 24,
		ALL = STREAMS * EACH
	};
	struct plv_qp *dci = dci_with_streams(STREAMS, EACH);
	struct buffer buffer = buffer_new(9000);
	struct plv_sge sges[] = { piece(&buffer, 0, 8), whole(&buffer) };
	struct target targets[TARGETS];
	struct plv_send_wr wrs[ALL];
	uint32_t next[STREAMS] = { 0 };

	for (int i = 0; i < TARGETS; i++) {
		targets[i] = target_new(KEY + i);
		for (int n = 0; n < ALL && !self.is_requester; n++)
			stock(targets[i], 0, whole(&buffer));
	}
	for (uint32_t i = 0; i < ALL; i++) {
		wrs[i] = addressed(by_stream(i % STREAMS, targets[i / 2 % TARGETS]),
				   request(i, PLV_WR_SEND_IMM, &sges[i % 5 == 0], NOWHERE));
		wrs[i].imm = i;
	}
	barrier();
	if (self.is_requester)
		check_eq(plv_post_send(dci, wrs, ALL), ALL);
	for (int i = 0; i < ALL; i++) {
		struct plv_wc wc;

		wait_until(plv_cq_poll(self.is_requester ? self.send_cq : self.recv_cq, &wc, 1));

		const uint64_t id = self.is_requester ? wc.wr_id : wc.imm;

		check_eq(wc.status, PLV_WC_SUCCESS);
		check_eq(id / STREAMS, next[id % STREAMS]++);
	}
	barrier();
}

TEST(stalled_target_holds_up_and_fills_only_its_own_stream, DC)
{
	struct target stalled = target_new(KEY), healthy = target_new(KEY);
	struct plv_qp *dci = dci_with_streams(2, 2);
	struct buffer buffer = buffer_new(8);
	struct plv_sge sge = whole(&buffer);
	struct plv_send_wr wr = addressed(stalled, request(1, PLV_WR_SEND, &sge, NOWHERE));

	if (self.is_requester) {
		post(dci, wr);
		post(dci, wr);
		check_eq(plv_post_send(dci, &wr, 1), 0);
		check_fails(plv_post_send_bulk(dci, &wr, 1), ENOBUFS);
	}
	for (int i = 0; i < 3; i++)
		check_serves(dci, by_stream(1, healthy));
	for (int i = 0; i < 2; i++) {
		if (!self.is_requester)
			stock(stalled, 1, sge);
		expect_on(self.is_requester ? self.send_cq : self.recv_cq, 1, PLV_WC_SUCCESS);
	}
	barrier();
}

TEST(dead_target_neither_holds_up_nor_fails_another_stream, DC)
{
	struct target dead = target_new(KEY), healthy = target_new(KEY);
	struct plv_qp *patient = dci_start(qp_new(.type = PLV_QPT_DCI, .dci_streams = 2), 0, 7);
	struct plv_qp *hasty = dci_start(qp_new(.type = PLV_QPT_DCI, .dci_streams = 2), 14, 7);

	destroy(dead.qp);
	barrier();
	if (self.is_requester) {
		post_to(patient, dead, 1, PLV_WR_SEND, (struct plv_sge){ 0 }, NOWHERE);
		post_to(hasty, dead, 2, PLV_WR_SEND, (struct plv_sge){ 0 }, NOWHERE);
		expect_send(2, PLV_WC_RETRY_EXC_ERR);
	}
	barrier();
	check_eq(qp_state(hasty), PLV_QPS_RTS);
	check_serves(patient, by_stream(1, healthy));
	qp_move(patient, PLV_QPS_ERR);
	if (self.is_requester)
		expect_send(1, PLV_WC_WR_FLUSH_ERR);
	check_fails(plv_qp_reset_stream(patient, 0), EINVAL);
	dci_recover(patient);
	check_serves(patient, healthy);
}

TEST(failed_stream_flushes_until_it_is_reset, DC)
{
	struct target target = target_new(KEY), wrong = target;
	struct plv_qp *dci = dci_with_streams(2, 4);
	struct buffer buffer = buffer_new(8);
	struct remote remote = share(&buffer);

	wrong.key++;
	for (int round = 0; round < 3; round++) {
		if (self.is_requester) {
			memcpy(buffer.data, pattern(1), buffer.length);
			post_to(dci, wrong, 1, PLV_WR_WRITE, whole(&buffer), remote);
			post_to(dci, target, 2, PLV_WR_WRITE, whole(&buffer), remote);
			check_eq(expect_send(1, PLV_WC_REM_ACCESS_ERR).qp_num, plv_qp_num(dci));
			check_fails(plv_qp_reset_stream(dci, 0), EBUSY);
			expect_send(2, PLV_WC_WR_FLUSH_ERR);
		}
		check_serves(dci, by_stream(1, target));
		if (self.is_requester) {
			post_to(dci, target, 3, PLV_WR_WRITE, whole(&buffer), remote);
			expect_send(3, PLV_WC_WR_FLUSH_ERR);
			check_ok(plv_qp_reset_stream(dci, 0));
		}
		check_serves(dci, target);
	}
	if (!self.is_requester)
		check_untouched(&buffer);
}

TEST(streams_that_fail_together_each_keep_their_own_sentence, DC)
{
	struct target wrong = target_new(KEY), target = by_stream(1, wrong);
	struct plv_qp *dci = dci_with_streams(2, 4);
	struct buffer buffer = buffer_new(8);
	const struct plv_sge none = { 0 };
	const char *refusal = is_connectx() ? "the peer refused its key" : "refused its dc_key";
	struct plv_sge unknown = whole(&buffer);

	wrong.key++;
	unknown.lkey ^= 1;
	if (self.is_requester) {
		post_to(dci, wrong, 1, PLV_WR_WRITE, none, NOWHERE);

		const struct plv_wc first = expect_send(1, PLV_WC_REM_ACCESS_ERR);

		post_to(dci, target, 2, PLV_WR_SEND, unknown, NOWHERE);

		const struct plv_wc second = expect_send(2, PLV_WC_LOC_PROT_ERR);

		post_to(dci, wrong, 3, PLV_WR_WRITE, none, NOWHERE);

		const struct plv_wc flushed = expect_send(3, PLV_WC_WR_FLUSH_ERR);

		check(strstr(plv_wc_explain(dci, &first), refusal));
		check(strstr(plv_wc_explain(dci, &second),
			     is_connectx() ? "of its memory is wrong" : "the lkey of sg_list[0]"));
		check(strstr(plv_wc_explain(dci, &flushed), "one of 2 that have failed"));
		check_ok(plv_qp_reset_stream(dci, 1));
		check(strstr(plv_wc_explain(dci, &flushed), refusal));
	}
	barrier();
}

TEST(completions_of_streams_go_with_their_dci, DC)
{
	struct target target = target_new(KEY);
	struct plv_qp *dci = dci_with_streams(3, 1);

	for (int round = 0; round < 2; round++) {
		for (uint16_t i = 0; i < 3; i++)
			post_to(dci, by_stream(i, target), i, PLV_WR_WRITE, (struct plv_sge){ 0 },
				NOWHERE);
		qp_move(dci, PLV_QPS_ERR);
		if (round)
			destroy(dci);
		else
			dci_recover(dci);
		expect_nothing(self.send_cq);
	}
	barrier();
}
