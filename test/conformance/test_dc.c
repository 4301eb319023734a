/* SPDX-License-Identifier: BSD-3-Clause */
/* Dynamically connected QPs. */
#include "dc.h"

#define MAX_SESSIONS 1024 /* of a DCT, as documented */

/* An adapter's default CQs do not grow. */
static void
deepen_cqs(void)
{
	self.send_cq = cq_new(8000);
	self.recv_cq = cq_new(8000);
}

/* Whether the device has counted so many more than `before`. Only a software device counts these.
 */
static bool
has_counted(const char *name, uint64_t before, uint64_t more)
{
	return has(PLV_CAP_OFFLOAD) || counter(name) >= before + more;
}

static uint64_t
count_so_far(const char *name)
{
	return has(PLV_CAP_OFFLOAD) ? 0 : counter(name);
}

TEST(dci_takes_no_receives_and_dct_needs_an_srq, DC, .alone = true)
{
	struct plv_srq *srq = srq_new((struct plv_srq_attr){ 0 });
	struct plv_cq *cq = self.send_cq;
	struct plv_qp *dct = qp_new(.type = PLV_QPT_DCT, .srq = srq), *dci = dci_new();
	struct plv_send_wr send = request(1, PLV_WR_SEND, NULL, NOWHERE);

	check_init_refused(.type = PLV_QPT_DCI, .send_cq = cq, .max_recv_wr = 1);
	check_init_refused(.type = PLV_QPT_DCI, .send_cq = cq, .max_recv_sge = 1);
	check_init_refused(.type = PLV_QPT_DCI, .send_cq = cq, .srq = srq);
	check_init_refused(.type = PLV_QPT_DCT, .recv_cq = cq);
	check_init_refused(.type = PLV_QPT_DCT, .srq = srq);
	check_init_refused(.type = PLV_QPT_DCT, .recv_cq = cq, .srq = srq, .max_send_wr = 1);
	check_ok(plv_qp_connect(dct, NULL));
	check_fails(plv_post_send(dct, &send, 1), ENOTCONN);
	check_fails(plv_post_recv(dct, &(struct plv_recv_wr){ 0 }, 1), EINVAL);
	check_fails(plv_post_recv(dci, &(struct plv_recv_wr){ 0 }, 1), EINVAL);
	check_fails(plv_post_send(dci, &send, 1), EINVAL); /* it names no target */
}

TEST(local_request_on_a_dci_ignores_its_address_handle, DC, .alone = true)
{
	struct plv_send_wr wr = request(1, PLV_WR_LOCAL_INV, NULL, NOWHERE);

	wr.ah = (struct plv_ah *)sizeof(wr);
	check(plv_post_send(dci_new(), &wr, 1) == 1);
}

static void
carry(struct plv_qp *dci, struct target target, uint8_t opcode, size_t length)
{
	struct buffer buffer = buffer_new(length + 1);
	const bool with_imm = opcode == PLV_WR_SEND_IMM || opcode == PLV_WR_WRITE_IMM;
	const bool receives = with_imm || opcode == PLV_WR_SEND;
	uint32_t initiator = plv_qp_num(dci);

	note("opcode %u, %zu bytes", opcode, length);
	if (self.is_requester != (opcode == PLV_WR_READ))
		memcpy(buffer.data, pattern(opcode), length);
	if (!self.is_requester && receives)
		stock(target, 2, whole(&buffer));
	exchange(&initiator);

	struct remote remote = share(&buffer);

	if (self.is_requester) {
		post_to(dci, target, 7, opcode, piece(&buffer, 0, length), remote);
		expect_send(7, PLV_WC_SUCCESS);
	} else if (receives) {
		struct plv_wc wc = expect_receive(2, PLV_WC_SUCCESS);

		check(wc.byte_len == length && wc.qp_num == plv_qp_num(target.qp));
		check_eq(wc.src_qp, initiator);
		check_eq(wc.flags & PLV_WC_WITH_IMM ? wc.imm : 0, with_imm ? 7 : 0);
	}
	barrier();
	check_holds_only(&buffer, 0, pattern(opcode), length);
}

TEST(dc_carries_sends_writes_and_reads_of_any_length, DC)
{
	static const uint8_t opcodes[] = { PLV_WR_SEND, PLV_WR_SEND_IMM, PLV_WR_WRITE,
					   PLV_WR_WRITE_IMM, PLV_WR_READ };
	const size_t lengths[] = { 0, 1, 61, self.port.path_mtu, 300 * KIB + 3 };
	struct target target = target_new(KEY);
	struct plv_qp *dci = dci_new();

	for (size_t i = 0; i < COUNT(opcodes); i++)
		for (size_t j = 0; j < COUNT(lengths); j++)
			carry(dci, target, opcodes[i], lengths[j]);
}

TEST(dc_atomics_run_once_each_while_the_target_alternates, DC)
{
	const uint64_t count = 100;
	struct target targets[] = { target_new(1), target_new(2) };
	struct plv_qp *dci = dci_new();
	struct buffer buffer = buffer_new(8 * (count + 1));
	uint64_t *words = memset(buffer.data, 0, 8);
	struct remote remote = share(&buffer);
	struct plv_sge last = piece(&buffer, 8 * count, 8);
	struct plv_send_wr swap =
		addressed(targets[0], request(count, PLV_WR_COMPARE_SWAP, &last, remote));

	swap.compare_add = count;
	swap.swap = KEY;
	if (self.is_requester) {
		for (uint64_t i = 0; i < count; i++)
			post_to(dci, targets[i / 3 % 2], i, PLV_WR_FETCH_ADD,
				piece(&buffer, 8 * i, 8), remote);
		post(dci, swap);
		for (uint64_t i = 0; i <= count; i++) {
			expect_send(i, PLV_WC_SUCCESS);
			check_eq(words[i], i);
		}
	}
	barrier();
	check(self.is_requester || words[0] == KEY);
}

TEST(dc_send_with_invalidate_ends_a_key_that_a_dci_registered, DC)
{
	struct target target = target_new(KEY);
	struct plv_qp *dci = dci_new();
	struct buffer buffer = buffer_new(PAGE);
	struct plv_mr *mr = mr_new_empty(1);
	struct plv_send_wr wr = request(1, PLV_WR_REG_MR, NULL, NOWHERE);

	check_ok(plv_mr_map(mr, &(struct plv_mr_layout){ .size = sizeof(struct plv_mr_layout),
							 .iova = (uintptr_t)buffer.data,
							 .addr = buffer.data,
							 .length = PAGE }));
	wr.mr = mr;
	wr.access = PLV_ACCESS_LOCAL_WRITE | PLV_ACCESS_REMOTE_WRITE;
	post(dci, wr);
	expect_send(1, PLV_WC_SUCCESS);
	stock(target, 2, whole(&buffer));

	struct remote remote = share_at((uintptr_t)buffer.data, plv_mr_rkey(mr));

	if (!self.is_requester) {
		check_eq(expect_receive(2, PLV_WC_SUCCESS).invalidated_key, plv_mr_rkey(mr));
	} else {
		post_to(dci, target, 2, PLV_WR_WRITE, whole(&buffer), remote);
		wr = addressed(target, request(3, PLV_WR_SEND_INV, NULL, NOWHERE));
		wr.invalidate_key = remote.rkey;
		post(dci, wr);
		post_to(dci, target, 4, PLV_WR_WRITE, whole(&buffer), remote);
		expect_send(2, PLV_WC_SUCCESS);
		expect_send(3, PLV_WC_SUCCESS);
		expect_send(4, PLV_WC_REM_ACCESS_ERR);
	}
	barrier();
}

TEST(one_dci_reaches_many_targets_in_order, DC)
{
	struct target targets[40];
	const size_t count = 3 * COUNT(targets), length = 100;
	struct buffer buffer = buffer_new(count * length);

	deepen_cqs();

	struct plv_qp *dci = dci_new();

	for (size_t i = 0; i < COUNT(targets); i++)
		targets[i] = target_new(KEY + i);
	if (self.is_requester)
		memcpy(buffer.data, pattern(1), buffer.length);
	for (size_t i = 0; i < count; i++) {
		struct plv_sge slot = piece(&buffer, i * length, length);

		if (self.is_requester)
			post_to(dci, targets[i % COUNT(targets)], i, PLV_WR_SEND, slot, NOWHERE);
		else
			stock(targets[i % COUNT(targets)], i, slot);
	}
	for (size_t i = 0; i < count; i++) {
		if (self.is_requester)
			expect_send(i, PLV_WC_SUCCESS);
		else
			check_eq(expect_receive(i, PLV_WC_SUCCESS).qp_num,
				 plv_qp_num(targets[i % COUNT(targets)].qp));
	}
	barrier();
	check_holds_only(&buffer, 0, pattern(1), buffer.length);
}

static struct plv_wc
next_success(struct plv_cq *cq)
{
	struct plv_wc wc;

	wait_until(plv_cq_poll(cq, &wc, 1) == 1);
	check_completion(&wc, wc.wr_id, PLV_WC_SUCCESS);
	return wc;
}

TEST(long_messages_of_several_dcis_interleave_in_one_dct, DC)
{
	struct plv_qp *dcis[] = { dci_new(), dci_new(), dci_new(), dci_new() };
	const size_t count = 2 * COUNT(dcis), length = MIB + 5;
	struct target target = target_new(KEY);
	struct buffer buffer = buffer_new(count * length);
	uint32_t seen[COUNT(dcis)] = { 0 };

	for (size_t i = 0; i < count; i++) {
		if (self.is_requester)
			memcpy(buffer.data + i * length, pattern(i), length);
		else
			stock(target, i, piece(&buffer, i * length, length));
	}
	barrier();
	for (size_t i = 0; i < count && self.is_requester; i++)
		post_to(dcis[i % COUNT(dcis)], target, i, PLV_WR_SEND_IMM,
			piece(&buffer, i * length, length), NOWHERE);
	for (size_t i = 0; i < count; i++) {
		struct plv_wc wc = next_success(self.is_requester ? self.send_cq : self.recv_cq);
		uint32_t id = self.is_requester ? wc.wr_id : wc.imm;

		check_eq(id / COUNT(dcis), seen[id % COUNT(dcis)]++);
		check_bytes(buffer.data + wc.wr_id * length, pattern(id), length);
	}
	barrier();
}

TEST(dci_waits_for_a_receive_or_runs_out_of_rnr_retries, DC)
{
	struct target target = target_new(KEY);
	struct plv_qp *hasty = dci_start(qp_new(.type = PLV_QPT_DCI), 17, 0), *patient = dci_new();
	uint64_t naks;

	if (self.is_requester) {
		post(hasty, addressed(target, request(1, PLV_WR_SEND, NULL, NOWHERE)));
		expect_send(1, PLV_WC_RNR_RETRY_EXC_ERR);
	}
	barrier();
	naks = count_so_far("rnr_naks_sent");
	barrier();
	if (!self.is_requester && has(PLV_CAP_OFFLOAD))
		linger();
	else if (!self.is_requester)
		wait_until(has_counted("rnr_naks_sent", naks, 1));
	check_serves(patient, target);
}

/* Both ends: the second request fails, between a good one and one that is flushed. */
static void
fail_among_good_requests(struct plv_qp *dci, struct target good, struct target bad, uint8_t opcode,
			 int64_t offset, int status)
{
	struct buffer buffer = buffer_new(64);
	struct remote remote = share(&buffer);

	note("opcode %u", opcode);
	if (self.is_requester) {
		memcpy(buffer.data, pattern(1), 8);
		post_to(dci, good, 1, PLV_WR_WRITE, piece(&buffer, 0, 8), remote);
		post_to(dci, bad, 2, opcode, piece(&buffer, 0, 8), beyond(remote, offset));
		post_to(dci, good, 3, PLV_WR_WRITE, piece(&buffer, 0, 8), beyond(remote, 16));
		expect_send(1, PLV_WC_SUCCESS);
		expect_send(2, status);
		expect_send(3, PLV_WC_WR_FLUSH_ERR);
		dci_recover(dci);
	}
	barrier();
	check_holds_only(&buffer, 0, pattern(1), 8);
	check_serves(dci, good);
}

TEST(wrong_dc_key_is_refused_and_counted_and_the_dct_goes_on, DC)
{
	static const uint8_t opcodes[] = { PLV_WR_WRITE, PLV_WR_READ, PLV_WR_FETCH_ADD,
					   PLV_WR_SEND };
	struct target target = target_new(KEY), wrong = target;
	struct plv_qp *dci = dci_new();

	for (size_t i = 0; i < COUNT(opcodes); i++) {
		uint64_t before = count_so_far("dc_key_violations");

		wrong.key = KEY ^ UINT64_C(1) << 21 * i;
		fail_among_good_requests(dci, target, wrong, opcodes[i], 8, PLV_WC_REM_ACCESS_ERR);
		check(self.is_requester || has_counted("dc_key_violations", before, 1));
	}
}

TEST(remote_access_error_fails_the_dci_but_not_the_dct, DC)
{
	static const uint8_t opcodes[] = { PLV_WR_WRITE, PLV_WR_READ, PLV_WR_FETCH_ADD };
	struct target target = target_new(KEY);
	struct plv_qp *dci = dci_new(), *bystander = dci_new();
	struct plv_event event;

	check_serves(bystander, target);
	for (size_t i = 0; i < COUNT(opcodes); i++)
		fail_among_good_requests(dci, target, target, opcodes[i], 64,
					 PLV_WC_REM_ACCESS_ERR);
	check_serves(bystander, target);
	check(!take_event(PLV_EVENT_QP_ACCESS_ERR, target.qp, &event));
}

TEST(target_that_is_gone_or_no_dct_exhausts_the_retries, DC)
{
	struct target target = target_new(KEY), absent[] = { target_new(KEY), target };
	struct plv_qp *dci = qp_new(.type = PLV_QPT_DCI), *rc = connected_qp();
	struct buffer buffer = buffer_new(8);
	struct remote remote = share(&buffer);

	absent[1].number = plv_qp_num(rc);
	destroy(absent[0].qp);
	exchange(&absent[1].number);
	for (size_t i = 0; i < COUNT(absent) && self.is_requester; i++) {
		memset(buffer.data, 0, 8);
		dci_start(dci, 8, 7);
		post_to(dci, absent[i], 1, PLV_WR_WRITE, whole(&buffer), remote);
		post_to(dci, target, 2, PLV_WR_WRITE, whole(&buffer), remote);
		expect_send(1, PLV_WC_RETRY_EXC_ERR);
		expect_send(2, PLV_WC_WR_FLUSH_ERR);
		qp_move(dci, PLV_QPS_RESET);
	}
	barrier();
	if (!self.is_requester)
		check_untouched(&buffer);
	check_ok(plv_qp_connect(dci, NULL));
	check_serves(dci, target);
	check_traffic_flows(rc);
}

TEST(more_initiators_than_sessions_are_each_served_exactly_once, DC)
{
	deepen_cqs();

	struct plv_qp *dcis[MAX_SESSIONS + 40];
	const size_t total = 2 * COUNT(dcis), batch = 16;
	const uint64_t reclaims = count_so_far("dc_reclaims");
	struct target target = target_new(KEY);
	struct buffer buffer = buffer_new(8);
	bool seen[2 * COUNT(dcis)] = { 0 };

	for (size_t i = 0; i < COUNT(dcis) && self.is_requester; i++)
		dcis[i] = dci_start(qp_new(.type = PLV_QPT_DCI, .max_send_wr = 2), 17, 7);
	for (size_t i = 0; i < 4 * batch; i++)
		stock(target, 0, whole(&buffer));
	barrier();
	for (size_t i = 0; i < total && self.is_requester; i += batch) {
		for (size_t id = i; id < i + batch; id++)
			post_to(dcis[id % COUNT(dcis)], target, id, PLV_WR_SEND_IMM, whole(&buffer),
				NOWHERE);
		for (size_t done = 0; done < batch; done++)
			next_success(self.send_cq);
	}
	for (size_t i = 0; i < total && !self.is_requester; i++) {
		uint32_t id = next_success(self.recv_cq).imm;

		check(id < total && !seen[id]);
		seen[id] = true;
		stock(target, 0, whole(&buffer));
	}
	barrier();
	expect_nothing(self.recv_cq);
	check(self.is_requester || has_counted("dc_reclaims", reclaims, 40));
}

TEST(general_error_on_a_change_of_target_spares_the_dci, .needs = PLV_CAP_DC | PLV_CAP_GENERAL_ERR)
{
	struct target first = target_new(1), second = target_new(2);
	struct plv_send_wr wr = addressed(second, request(1, PLV_WR_SEND, NULL, NOWHERE));
	struct plv_qp *dci = dci_new();

	check_serves(dci, first);
	wr.flags |= PLV_SEND_INJECT_ERROR;
	post(dci, wr);
	check(expect_send(1, PLV_WC_GENERAL_ERR).flags & PLV_WC_QP_SURVIVED);
	check_serves(dci, second);
}

TEST(acknowledged_messages_outlive_their_dct, DC)
{
	enum {
		MESSAGES = 5
	};
	struct buffer buffer = buffer_new(8);

	for (int drains = 0; drains < 2; drains++) {
		struct target target = target_new(KEY);
		struct plv_qp *dci = dci_start(qp_new(.type = PLV_QPT_DCI), 14, 7);

		for (int id = 0; id <= MESSAGES; id++)
			stock(target, id, whole(&buffer));
		barrier();
		for (int id = 0; id < MESSAGES && self.is_requester; id++) {
			post_to(dci, target, id, PLV_WR_SEND, whole(&buffer), NOWHERE);
			expect_send(id, PLV_WC_SUCCESS);
		}
		barrier();
		if (!self.is_requester && drains) {
			qp_move(target.qp, PLV_QPS_ERR);
			expect_event(PLV_EVENT_QP_LAST_WQE_REACHED, target.qp);
		} else if (!self.is_requester) {
			destroy(target.qp);
		}
		barrier();
		if (self.is_requester) {
			post_to(dci, target, MESSAGES, PLV_WR_SEND, whole(&buffer), NOWHERE);
			expect_send(MESSAGES, PLV_WC_RETRY_EXC_ERR);
		}
		barrier();
		for (int id = 0; id < MESSAGES && !self.is_requester; id++)
			expect_receive(id, PLV_WC_SUCCESS);
		expect_nothing(self.recv_cq);
	}
}

/* The first 64 are answered at once, and then ten in a second. */
TEST(wrong_keys_are_answered_ever_more_slowly, DC)
{
	struct target target = target_new(KEY), wrong = target;
	struct plv_qp *dci = dci_new();
	struct buffer buffer = buffer_new(8);
	struct remote peer = share(&buffer);
	const uint64_t start = now_ms();

	for (int i = 0; i < 64 + 4 && self.is_requester; i++) {
		wrong.key = KEY ^ i % 2;
		post_to(dci, wrong, 1, PLV_WR_WRITE, whole(&buffer),
			(struct remote){ peer.addr, peer.rkey ^ 0x100 });
		expect_send(1, PLV_WC_REM_ACCESS_ERR);
		dci_recover(dci);
	}
	check(!self.is_requester || now_ms() - start >= 250);
	check_serves(dci, target);
}

TEST(dct_serves_windows_of_type_1_only, .needs = PLV_CAP_DC | PLV_CAP_MW)
{
	struct target target = target_new(KEY);
	struct plv_qp *binder = connected_qp(), *dci = dci_new();
	struct buffer buffer =
		buffer_new_in(self.pd, 16, PLV_ACCESS_LOCAL_WRITE | PLV_ACCESS_MW_BIND);

	if (self.is_requester)
		memcpy(buffer.data, pattern(1), buffer.length);
	for (enum plv_mw_type type = PLV_MW_TYPE_1; type <= PLV_MW_TYPE_2; type++) {
		struct plv_send_wr bind =
			bind_request(mw_new(self.pd, type), &buffer, type == PLV_MW_TYPE_1 ? 0 : 8,
				     8, ACCESS_REMOTE);
		struct remote peer = share_remote(bind_window(binder, bind));

		check_fails(plv_post_send(dci, &bind, 1), EINVAL);
		if (self.is_requester) {
			post_to(dci, target, 1, PLV_WR_WRITE, piece(&buffer, 0, 8), peer);
			expect_send(1,
				    type == PLV_MW_TYPE_1 ? PLV_WC_SUCCESS : PLV_WC_REM_ACCESS_ERR);
		}
	}
	barrier();
	if (!self.is_requester)
		check_holds_only(&buffer, 0, pattern(1), 8);
}

TEST(dci_checks_each_new_target_of_single_writes, DC)
{
	struct target targets[] = { target_new(KEY), target_new(KEY + 1) }, wrong = targets[0];
	struct plv_qp *dci = dci_new();
	struct buffer buffer = buffer_new(9);
	struct remote remote = share(&buffer);

	if (self.is_requester)
		memcpy(buffer.data, pattern(1), buffer.length);
	for (int i = 0; i < 8; i++) {
		if (self.is_requester) {
			post_to(dci, targets[i % 2], i, PLV_WR_WRITE, piece(&buffer, i, 1),
				beyond(remote, i));
			expect_send(i, PLV_WC_SUCCESS);
		}
		/* To the target that the WRITE has turned to, or back to the other. */
		if (i % 3 == 2)
			check_serves(dci, targets[0]);
	}
	if (self.is_requester) {
		struct plv_sge last = piece(&buffer, 8, 1);
		struct plv_send_wr nowhere = request(9, PLV_WR_WRITE, &last, beyond(remote, 8));

		check_fails(plv_post_send(dci, &nowhere, 1), EINVAL);
		wrong.key = targets[1].key;
		post_to(dci, wrong, 9, PLV_WR_WRITE, last, beyond(remote, 8));
		expect_send(9, PLV_WC_REM_ACCESS_ERR);
	}
	barrier();
	if (!self.is_requester)
		check_holds_only(&buffer, 0, pattern(1), 8);
}

/* Short SENDs and WRITEs, enough for a DCI to stop waiting between its targets. */
#define RUN 24

/* Request i moves the ith 8 bytes to the ith of the targets in turn. */
static void
plan_run(struct plv_send_wr wrs[RUN], struct plv_sge sges[RUN], const struct target *targets,
	 size_t count, const struct buffer *buffer, uint8_t opcode)
{
	const struct remote remote = share(buffer);

	if (self.is_requester)
		memcpy(buffer->data, pattern(1), buffer->length);
	for (size_t i = 0; i < RUN; i++) {
		sges[i] = piece(buffer, 8 * i, 8);
		wrs[i] = addressed(targets[i % count],
				   request(i, opcode, &sges[i], beyond(remote, 8 * (int64_t)i)));
	}
}

TEST(failure_amid_many_targets_follows_all_before_it_and_stops_all_after, DC)
{
	const size_t culprit = RUN - 6;
	struct target targets[] = { target_new(1), target_new(2), target_new(3) };
	struct target gone = target_new(4);
	struct plv_send_wr wrs[RUN];
	struct plv_sge sges[RUN];

	destroy(gone.qp);
	for (int fault = 0; fault < 3; fault++) {
		struct plv_qp *dci =
			dci_start(qp_new(.type = PLV_QPT_DCI), fault == 2 ? 14 : 17, 7);
		struct buffer buffer = buffer_new(8ul * RUN);

		note("fault %d", fault);
		plan_run(wrs, sges, targets, COUNT(targets), &buffer, PLV_WR_WRITE);
		if (fault == 0)
			wrs[culprit].dc_key = targets[1].key;
		else if (fault == 1)
			wrs[culprit].rkey ^= 0x100;
		else
			wrs[culprit] = addressed(gone, wrs[culprit]);
		if (self.is_requester)
			check_eq(plv_post_send(dci, wrs, RUN), RUN);
		for (size_t i = 0; i < RUN && self.is_requester; i++)
			expect_send(i, i < culprit   ? PLV_WC_SUCCESS
				       : i > culprit ? PLV_WC_WR_FLUSH_ERR
				       : fault == 2  ? PLV_WC_RETRY_EXC_ERR
						     : PLV_WC_REM_ACCESS_ERR);
		barrier();
		if (!self.is_requester)
			check_holds_only(&buffer, 0, pattern(1), 8 * culprit);
	}
}

TEST(target_without_a_receive_holds_back_later_requests_for_others, DC)
{
	const size_t stalled = RUN - 6;
	struct target targets[] = { target_new(1), target_new(2), target_new(3) };
	struct plv_qp *dci = dci_new();
	struct buffer buffer = buffer_new(8ul * RUN);
	struct plv_cq *cq = self.is_requester ? self.send_cq : self.recv_cq;
	struct plv_send_wr wrs[RUN];
	struct plv_sge sges[RUN];

	plan_run(wrs, sges, targets, COUNT(targets), &buffer, PLV_WR_SEND);
	for (size_t i = 0; i < RUN && !self.is_requester; i++)
		if (i < stalled || i % COUNT(targets) != stalled % COUNT(targets))
			stock(targets[i % COUNT(targets)], i, sges[i]);
	barrier();
	if (self.is_requester)
		check_eq(plv_post_send(dci, wrs, RUN), RUN);
	for (size_t i = 0; i < stalled; i++)
		expect_on(cq, i, PLV_WC_SUCCESS);
	expect_nothing(cq);
	barrier();
	for (size_t i = stalled; i < RUN && !self.is_requester; i += COUNT(targets))
		stock(targets[i % COUNT(targets)], i, sges[i]);
	for (size_t i = stalled; i < RUN; i++)
		expect_on(cq, i, PLV_WC_SUCCESS);
	barrier();
	check_holds_only(&buffer, 0, pattern(1), buffer.length);
}
