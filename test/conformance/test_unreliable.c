/* SPDX-License-Identifier: BSD-3-Clause */
/* UC, UD and the GSI QP. */
#include "harness/objects.h"

#define GSI_QKEY 0x80010000u
#define LOSSY_ATTEMPTS 20

/* Both ends: deliver a message into a posted receive. Only a lossy link may need several tries. */
static struct plv_wc
deliver(struct plv_qp *qp, bool is_sender, struct plv_send_wr wr)
{
	struct plv_wc wc = { 0 };

	for (int attempt = 0; attempt < LOSSY_ATTEMPTS; attempt++) {
		bool arrived = false, theirs;

		barrier();
		if (is_sender) {
			post(qp, wr);
			expect_send(wr.wr_id, PLV_WC_SUCCESS);
		}
		barrier();
		/* A late copy would take the receive of the next message. */
		if (options.lossy)
			await_stragglers();
		if (!is_sender)
			wait_until((arrived = plv_cq_poll(self.recv_cq, &wc, 1) == 1) ||
				   options.lossy);
		theirs = arrived;
		exchange(&theirs);
		if (arrived)
			check_completion(&wc, 1, PLV_WC_SUCCESS);
		if (arrived || theirs)
			return wc;
	}
	fail_test("the message was lost %d times", LOSSY_ATTEMPTS);
}

/* Both ends: the requester's message succeeds there, and does not arrive. */
static void
send_into_the_void(struct plv_qp *qp, struct plv_send_wr wr)
{
	barrier();
	if (self.is_requester) {
		post(qp, wr);
		expect_send(wr.wr_id, PLV_WC_SUCCESS);
	}
	await_stragglers();
	expect_nothing(self.recv_cq);
	check_eq(qp_state(qp), PLV_QPS_RTS);
}

TEST(uc_sends_and_writes_arrive, .needs = PLV_CAP_UC)
{
	const size_t sizes[] = { 0, 1, 1025, options.lossy ? 4100 : 30001 };
	struct plv_qp *qp = connected_qp(.type = PLV_QPT_UC);
	struct buffer buffer = buffer_new(32 * KIB);
	struct remote peer = share(&buffer);

	for (unsigned int i = 0; i < 2 * COUNT(sizes); i++) {
		struct plv_sge local = piece(&buffer, 0, sizes[i / 2]);
		struct plv_send_wr wr =
			request(1, i % 2 ? PLV_WR_WRITE_IMM : PLV_WR_SEND_IMM, &local, peer);
		struct plv_wc wc;

		note("opcode %u, %u bytes", wr.opcode, local.length);
		wr.imm = i;
		if (self.is_requester)
			memcpy(buffer.data, pattern(i), local.length);
		else
			post_receive(qp, 1, whole(&buffer));
		wc = deliver(qp, self.is_requester, wr);
		check(self.is_requester || (wc.byte_len == local.length && wc.imm == i));
		check_holds_only(&buffer, 0, pattern(i), local.length);
	}
}

TEST(uc_drops_what_it_cannot_place_and_lives_on, .needs = PLV_CAP_UC)
{
	struct plv_qp *qp = connected_qp(.type = PLV_QPT_UC);
	struct buffer buffer = buffer_new(64);
	struct plv_sge local = whole(&buffer);
	struct remote peer = share(&buffer);
	struct plv_send_wr read = request(1, PLV_WR_READ, &local, peer);

	check_fails(plv_post_send(qp, &read, 1), EINVAL);
	if (self.is_requester)
		memcpy(buffer.data, pattern(1), buffer.length);
	send_into_the_void(qp, request(1, PLV_WR_SEND, &local, NOWHERE));
	send_into_the_void(qp, request(1, PLV_WR_WRITE, &local, beyond(peer, 1)));
	if (!self.is_requester)
		check_untouched(&buffer);
	post_receive(qp, 1, local);
	check_eq(deliver(qp, self.is_requester, request(1, PLV_WR_SEND, NULL, NOWHERE)).byte_len,
		 0);
}

struct mailbox {
	struct plv_qp *qp;
	struct buffer out, in;
	struct plv_endpoint_info peer;
	struct plv_sge piece;
	struct plv_send_wr wr; /* a SEND of `piece` to the peer */
};

static void
mailbox_open_with(struct mailbox *box, struct plv_qp *qp)
{
	box->qp = qp;
	box->out = buffer_new(2 * PAGE);
	box->in = buffer_new(PAGE + PLV_GRH_SIZE);
	box->peer = meet(box->qp);
	check_ok(plv_qp_connect(box->qp, NULL));
	memcpy(box->out.data, pattern(1), box->out.length);
	box->piece = piece(&box->out, 0, 256);
	box->wr = request(1, PLV_WR_SEND, &box->piece, NOWHERE);
	box->wr.ah = ah_new(&box->peer.av);
	box->wr.remote_qpn = box->peer.qp_num;
	box->wr.remote_qkey = box->peer.qkey;
}

static void
mailbox_open(struct mailbox *box, uint32_t type)
{
	mailbox_open_with(box, qp_new(.type = type));
}

static struct plv_wc
mail(struct mailbox *box, bool is_sender)
{
	const size_t length = box->piece.length;
	struct plv_wc wc;

	if (!is_sender) {
		memset(box->in.data, BLANK, box->in.length);
		post_receive(box->qp, 1, piece(&box->in, 0, PLV_GRH_SIZE + length));
	}
	wc = deliver(box->qp, is_sender, box->wr);
	if (!is_sender) {
		check(wc.opcode == PLV_WC_RECV && (wc.flags & PLV_WC_GRH));
		check_eq(wc.byte_len, PLV_GRH_SIZE + length);
		check_eq(wc.src_qp, box->peer.qp_num);
		check_eq(wc.pkey_index, 0);
		check_bytes(box->in.data + PLV_GRH_SIZE, pattern(1), length);
		check_blank(box->in.data + PLV_GRH_SIZE + length, PAGE);
	}
	return wc;
}

static void
set_qkey(struct plv_qp *qp, uint32_t qkey)
{
	struct plv_qp_attr attr = { .size = sizeof(attr), .qkey = qkey };

	check_ok(plv_qp_modify(qp, &attr, PLV_QP_QKEY));
}

TEST(datagrams_up_to_the_path_mtu_arrive_after_a_grh, .needs = PLV_CAP_UD)
{
	struct mailbox box;

	mailbox_open(&box, PLV_QPT_UD);
	for (unsigned int i = 0; i < 8; i++) {
		const uint32_t sizes[] = { 0, 1, 63, MIN(self.port.path_mtu, box.peer.path_mtu) };
		struct plv_wc wc;

		box.piece.length = sizes[i / 2];
		box.wr.opcode = i % 2 ? PLV_WR_SEND_IMM : PLV_WR_SEND;
		box.wr.flags = PLV_SEND_SIGNALED | (i / 2 == 2 ? PLV_SEND_INLINE : 0);
		box.wr.imm = 0x01020304;
		note("opcode %u, %u bytes", box.wr.opcode, box.piece.length);
		wc = mail(&box, self.is_requester);
		if (!self.is_requester)
			check_eq(wc.flags & PLV_WC_WITH_IMM ? wc.imm : 0, i % 2 ? box.wr.imm : 0);
	}
}

TEST(datagram_may_use_an_mtu_that_was_raised_after_its_qp_was_made, .needs = PLV_CAP_UD)
{
	struct mailbox box;
	struct plv_qp *qp;

	if (self.port.path_mtu < 1024 || !self.port.link_mtu)
		skip_test("the device has no link MTU to lower");
	barrier();

	const int lowered = self.is_requester ? plv_port_set_mtu(self.dev, 700) : 0;

	if (lowered == -ENOTSUP)
		skip_test("%s", plv_last_error());
	qp = qp_new(.type = PLV_QPT_UD);
	if (self.is_requester)
		check_ok(lowered ?: plv_port_set_mtu(self.dev, self.port.link_mtu));
	barrier();
	mailbox_open_with(&box, qp);
	box.piece.length = 1024;
	mail(&box, self.is_requester);
}

TEST(grh_shows_the_way_back, .needs = PLV_CAP_UD)
{
	struct mailbox box;
	struct plv_av av;

	mailbox_open(&box, PLV_QPT_UD);
	mail(&box, self.is_requester);
	if (!self.is_requester) {
		check_ok(plv_av_from_grh(self.dev, box.in.data, &av));
		check_bytes(&av.dgid, &box.peer.av.dgid, sizeof(av.dgid));
		box.wr.ah = ah_new(&av);
	}
	mail(&box, !self.is_requester);
	check_fails(plv_av_from_grh(self.dev, (uint8_t[PLV_GRH_SIZE]){ 0 }, &av), EINVAL);
}

TEST(datagram_needs_the_qkey_and_bit_31_sends_the_own_one, .needs = PLV_CAP_UD)
{
	struct mailbox box;

	mailbox_open(&box, PLV_QPT_UD);
	set_qkey(box.qp, 0x4321);
	post_receive(box.qp, 1, whole(&box.in));
	box.wr.remote_qkey = 0x4320;
	send_into_the_void(box.qp, box.wr);
	check_untouched(&box.in);
	box.wr.remote_qkey = 0x80000000;
	deliver(box.qp, self.is_requester, box.wr);
}

TEST(datagram_without_a_receive_or_a_qp_is_dropped, .needs = PLV_CAP_UD)
{
	struct mailbox box;
	struct plv_send_wr astray;

	mailbox_open(&box, PLV_QPT_UD);
	astray = box.wr;
	astray.remote_qpn = 0xabcde;
	send_into_the_void(box.qp, astray);
	send_into_the_void(box.qp, box.wr);
	box.piece.length = 5;
	mail(&box, self.is_requester);
}

TEST(datagram_longer_than_the_receive_writes_nothing_past_it, .needs = PLV_CAP_UD)
{
	const size_t room = PLV_GRH_SIZE + 255;
	struct mailbox box;
	struct plv_wc wc;

	mailbox_open(&box, PLV_QPT_UD);
	post_receive(box.qp, 1, piece(&box.in, 0, room));
	barrier();
	if (self.is_requester) {
		post(box.qp, box.wr);
		expect_send(1, PLV_WC_SUCCESS);
	}
	barrier();
	linger();
	/* Adapters differ: some drop the datagram, and some fail the receive. */
	if (plv_cq_poll(self.recv_cq, &wc, 1) == 1)
		check_completion(&wc, 1, status_or(PLV_WC_LOC_LEN_ERR, SOME_ERROR));
	check_blank(box.in.data + room, PAGE);
}

TEST(datagram_with_a_bad_key_fails_its_qp, .needs = PLV_CAP_UD)
{
	struct mailbox box;

	mailbox_open(&box, PLV_QPT_UD);
	box.piece.lkey ^= 0x7fff0000;
	post(box.qp, box.wr);
	expect_send(1, status_or(PLV_WC_LOC_PROT_ERR, PLV_WC_LOC_ACCESS_ERR));
	wait_until(qp_state(box.qp) == PLV_QPS_ERR);
}

TEST(datagram_takes_a_shared_receive, .needs = PLV_CAP_UD | PLV_CAP_SRQ)
{
	struct plv_srq *srq = srq_new((struct plv_srq_attr){ 0 });
	struct mailbox box;
	struct plv_sge slot;
	const struct plv_recv_wr receive = { .wr_id = 1, .sg_list = &slot, .num_sge = 1 };

	mailbox_open_with(&box, qp_new(.type = PLV_QPT_UD, .srq = srq));
	slot = whole(&box.in);
	check_eq(plv_post_srq_recv(srq, &receive, 1), 1);
	deliver(box.qp, self.is_requester, box.wr);
	if (!self.is_requester)
		check_bytes(box.in.data + PLV_GRH_SIZE, pattern(1), box.piece.length);
}

TEST(datagram_qp_refuses_what_a_datagram_cannot_be, .needs = PLV_CAP_UD)
{
	struct mailbox box;
	struct plv_send_wr wr;

	mailbox_open(&box, PLV_QPT_UD);
	wr = box.wr, wr.opcode = PLV_WR_WRITE;
	check_fails(plv_post_send(box.qp, &wr, 1), EINVAL);
	wr = box.wr, wr.ah = NULL;
	check_fails(plv_post_send(box.qp, &wr, 1), EINVAL);
	box.piece.length = self.port.path_mtu + 1;
	check_fails(plv_post_send(box.qp, &box.wr, 1), EMSGSIZE);
}

TEST(gsi_qp_is_number_1_and_the_only_one, .needs = PLV_CAP_GSI, .alone = true)
{
	struct plv_qp_init init = { .size = sizeof(init),
				    .type = PLV_QPT_GSI,
				    .send_cq = self.send_cq };
	struct plv_qp *qp = qp_new_with(init), *second;

	check_eq(plv_qp_num(qp), 1);
	check_fails(plv_qp_create(self.pd, &init, &second), EBUSY);
	destroy(qp);
	qp_new_with(init);
}

TEST(gsi_qp_exchanges_management_datagrams, .needs = PLV_CAP_GSI)
{
	struct mailbox box;
	struct plv_gid peer = self.port.gids[0];

	exchange(&peer);
	if (!options.shared && !memcmp(&peer, self.port.gids, sizeof(peer)))
		skip_test("only the CM's messages tell the QP1s of one address apart");
	/* A device has one GSI QP, so where the ends share it, one of them stands in with UD. */
	mailbox_open(&box, self.is_requester || !options.shared ? PLV_QPT_GSI : PLV_QPT_UD);
	set_qkey(box.qp, GSI_QKEY);
	box.wr.remote_qkey = GSI_QKEY;
	mail(&box, self.is_requester);
	mail(&box, !self.is_requester);
}

/* Else a peer could try all keys, and send a message to ask which one was right. */
TEST(uc_ignores_even_the_right_key_for_a_while_after_many_wrong_ones, .needs = PLV_CAP_UC)
{
	struct plv_qp *qp = connected_qp(.type = PLV_QPT_UC, .max_send_wr = 512);
	struct buffer buffer = buffer_new(8);
	struct plv_sge local = whole(&buffer);
	struct remote peer = share(&buffer);
	const uint64_t start = now_ms();
	int arrived = 0;

	if (options.lossy)
		skip_test("a lost WRITE looks like one that was ignored");
	if (has(PLV_CAP_OFFLOAD))
		skip_test("an adapter need not limit guesses");
	for (int i = 0; i < 16 && !self.is_requester; i++)
		post_receive(qp, 1, local);
	barrier();
	for (int i = 0; i < 16 * 17 && self.is_requester; i++) {
		const bool is_right = i >= 16 * 16;

		perform(qp, is_right ? PLV_WR_WRITE_IMM : PLV_WR_WRITE, local,
			(struct remote){ peer.addr, peer.rkey ^ !is_right << 8 });
	}
	await_stragglers();
	for (struct plv_wc wc; plv_cq_poll(self.recv_cq, &wc, 1) == 1;)
		arrived++;
	check(!arrived || now_ms() - start >= 100);
	post_receive(qp, 1, local);

	const uint64_t quiet_since = now_ms();

	wait_until(now_ms() - quiet_since > 120);
	deliver(qp, self.is_requester, request(1, PLV_WR_WRITE_IMM, &local, peer));
}
