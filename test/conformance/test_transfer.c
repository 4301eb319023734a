/* SPDX-License-Identifier: BSD-3-Clause */
/* SEND, WRITE and READ move exactly the bytes that they name. */
#include "harness/objects.h"

#define IMMEDIATE 0x01a2b3c4u
#define SLACK 64

static bool
is_send(uint8_t opcode)
{
	return opcode == PLV_WR_SEND || opcode == PLV_WR_SEND_IMM;
}

static bool
has_immediate(uint8_t opcode)
{
	return opcode == PLV_WR_SEND_IMM || opcode == PLV_WR_WRITE_IMM;
}

static void
check_sent(struct plv_qp *qp, uint8_t opcode, uint64_t id, size_t length)
{
	struct plv_wc wc = expect_send(id, PLV_WC_SUCCESS);

	check_eq(wc.qp_num, plv_qp_num(qp));
	check(wc.qp_context == &self);
	if (opcode == PLV_WR_READ) {
		check_eq(wc.opcode, PLV_WC_READ);
		check_eq(wc.byte_len, length);
	} else {
		check_eq(wc.opcode, is_send(opcode) ? PLV_WC_SEND : PLV_WC_WRITE);
	}
}

static void
check_received(struct plv_qp *qp, uint8_t opcode, uint64_t id, size_t length)
{
	struct plv_wc wc = expect_receive(id, PLV_WC_SUCCESS);

	check_eq(wc.opcode, is_send(opcode) ? PLV_WC_RECV : PLV_WC_RECV_WRITE_IMM);
	check_eq(wc.byte_len, length);
	check_eq(wc.qp_num, plv_qp_num(qp));
	check(wc.qp_context == &self);
	check_eq(wc.pkey_index, 0);
	check_eq(wc.flags, has_immediate(opcode) ? PLV_WC_WITH_IMM : 0);
	if (has_immediate(opcode))
		check_eq(wc.imm, IMMEDIATE);
}

/* One message from or to an odd offset, which differs between the ends and the rounds. */
static void
move_message(struct plv_qp *qp, const struct buffer *buffer, struct remote peer, uint8_t opcode,
	     size_t length, unsigned int round)
{
	const uint64_t id = UINT64_MAX - round;
	const size_t requester_offset = round * 7 % SLACK, responder_offset = round * 13 % SLACK;
	const size_t offset = self.is_requester ? requester_offset : responder_offset;
	const bool uses_receive = is_send(opcode) || has_immediate(opcode);
	struct buffer used = { buffer->data, length + 2 * SLACK, buffer->mr };
	struct plv_sge local = piece(buffer, offset, length);
	struct plv_send_wr wr = request(id, opcode, &local, beyond(peer, responder_offset));

	note("%zu bytes", length);
	if (self.is_requester != (opcode == PLV_WR_READ))
		memcpy(buffer->data + offset, pattern(round), length);
	/* A WRITE must leave its receive's buffer alone, so that is where nothing else goes. */
	if (!self.is_requester && uses_receive)
		post_receive(qp, id,
			     is_send(opcode) ? piece(buffer, offset, length + SLACK)
					     : piece(buffer, length + SLACK, SLACK));
	barrier();
	wr.imm = IMMEDIATE;
	if (self.is_requester) {
		post(qp, wr);
		check_sent(qp, opcode, id, length);
	} else if (uses_receive) {
		check_received(qp, opcode, id, length);
	}
	if (!uses_receive)
		barrier();
	check_holds_only(&used, offset, pattern(round), length);
	memset(buffer->data + offset, BLANK, length);
}

static void
move_every_size(uint8_t opcode)
{
	static const size_t sizes[] = { 0,    1,    2,	  3,	7,     8,     9,      31,
					33,   64,   97,	  255,	256,   257,   1023,   1024,
					1025, 4095, 4096, 4097, 12289, 65536, 262147, 3 * MIB + 5 };
	struct plv_qp *qp = connected_qp(.context = &self);
	struct buffer buffer = buffer_new(4 * MIB);
	struct remote peer = share(&buffer);

	for (unsigned int i = 0; i < COUNT(sizes); i++)
		move_message(qp, &buffer, peer, opcode, sizes[i], i);
	expect_nothing(self.recv_cq);
}

TEST(send_of_any_size_and_alignment_arrives)
{
	move_every_size(PLV_WR_SEND);
}

TEST(send_with_immediate_of_any_size_and_alignment_arrives)
{
	move_every_size(PLV_WR_SEND_IMM);
}

TEST(write_of_any_size_and_alignment_arrives)
{
	move_every_size(PLV_WR_WRITE);
}

TEST(write_with_immediate_of_any_size_and_alignment_arrives)
{
	move_every_size(PLV_WR_WRITE_IMM);
}

TEST(read_of_any_size_and_alignment_arrives)
{
	move_every_size(PLV_WR_READ);
}

TEST(messages_are_cut_right_at_the_smallest_path_mtu)
{
	static const uint8_t opcodes[] = { PLV_WR_SEND_IMM, PLV_WR_WRITE_IMM, PLV_WR_READ };
	static const size_t sizes[] = { 255, 256, 257, 512, 513, 20001 };
	struct plv_qp *qp = qp_new(.context = &self);
	struct plv_qp_attr attr = attributes_for_peer(qp);
	struct buffer buffer = buffer_new(64 * KIB);
	struct remote peer = share(&buffer);

	attr.path_mtu = 256;
	qp_start(qp, attr);
	for (unsigned int i = 0; i < COUNT(opcodes) * COUNT(sizes); i++)
		move_message(qp, &buffer, peer, opcodes[i / COUNT(sizes)], sizes[i % COUNT(sizes)],
			     i);
}

TEST(sequence_numbers_wrap_inside_a_message)
{
	static const uint8_t opcodes[] = { PLV_WR_SEND, PLV_WR_WRITE, PLV_WR_READ };
	struct buffer buffer = buffer_new(128 * KIB);
	struct remote peer = share(&buffer);

	for (unsigned int i = 0; i < COUNT(opcodes); i++) {
		struct plv_qp *qp = qp_new(.context = &self);
		struct plv_qp_attr attr = attributes_for_peer(qp);

		attr.sq_psn = 0xabfffffd; /* only the low 24 bits count */
		attr.rq_psn = 0x00fffffd;
		qp_start(qp, attr);
		move_message(qp, &buffer, peer, opcodes[i], 64 * KIB, i);
		move_message(qp, &buffer, peer, opcodes[i], 100, i + 1);
		barrier(); /* a lost ACK is repeated only by a QP that still exists */
		destroy(qp);
	}
}

TEST(requests_without_pieces_need_no_key)
{
	static const uint8_t opcodes[] = { PLV_WR_WRITE, PLV_WR_READ, PLV_WR_SEND,
					   PLV_WR_WRITE_IMM };
	const struct plv_recv_wr receives[] = { { .wr_id = 2 }, { .wr_id = 3 } };
	struct plv_qp *qp = connected_qp();

	check_eq(plv_post_recv(qp, receives, 2), 2);
	barrier();
	for (unsigned int i = 0; i < COUNT(opcodes); i++) {
		post(qp, request(i, opcodes[i], NULL, NOWHERE));
		expect_send(i, PLV_WC_SUCCESS);
	}
	check_eq(expect_receive(2, PLV_WC_SUCCESS).byte_len, 0);
	check_eq(expect_receive(3, PLV_WC_SUCCESS).byte_len, 0);
}

TEST(inline_data_of_every_size_is_copied_during_the_post)
{
	uint32_t theirs = self.info.max_inline;

	exchange(&theirs);

	const uint32_t most = MIN(MIN(self.info.max_inline, theirs), 1024);
	struct plv_qp *qp = connected_qp(.max_inline = most, .max_send_sge = 2);
	struct buffer buffer = buffer_new(2 * KIB);
	struct remote peer = share(&buffer);
	uint8_t data[1024];

	for (uint32_t length = 0; length <= most; length += length < 130 ? 1 : 149) {
		const uint32_t head = length % 2 ? length : length / 3;
		const struct plv_sge pieces[] = { { (uintptr_t)data, head, 0xbad },
						  { (uintptr_t)data + head, length - head,
						    0xbad } };
		struct plv_send_wr wr =
			request(length, length & 2 ? PLV_WR_SEND : PLV_WR_WRITE_IMM, pieces, peer);

		note("%u bytes", length);
		wr.num_sge = head == length ? 1 : 2;
		wr.flags |= PLV_SEND_INLINE;
		if (!self.is_requester)
			post_receive(qp, length, whole(&buffer));
		barrier();
		if (self.is_requester) {
			memcpy(data, pattern(length), length);
			post(qp, wr);
			memset(data, 0, sizeof(data));
			expect_send(length, PLV_WC_SUCCESS);
		} else {
			check_eq(expect_receive(length, PLV_WC_SUCCESS).byte_len, length);
			check_holds_only(&buffer, 0, pattern(length), length);
		}
	}
}

#define MAX_PIECES 16
#define PIECE_STRIDE (16 * KIB)

/* Cut `length` bytes into uneven pieces that lie in the buffer in reverse order. */
static void
cut(const struct buffer *buffer, size_t length, struct plv_sge *pieces, unsigned int count)
{
	for (unsigned int i = 0; i < count; i++) {
		size_t size = i + 1 == count ? length : MIN(length, i % 3 == 1 ? 0 : 1 + i * 701);

		pieces[i] = piece(buffer, (count - 1 - i) * PIECE_STRIDE + i, size);
		length -= size;
	}
}

static void
move_pieces(uint8_t opcode, unsigned int requester_count, unsigned int responder_count)
{
	const size_t length = 15000;
	const unsigned int count =
		MIN(self.is_requester ? requester_count : responder_count, MAX_PIECES);
	const bool is_source = self.is_requester != (opcode == PLV_WR_READ);
	struct plv_qp *qp = connected_qp(.max_send_sge = MIN(self.info.max_send_sge, MAX_PIECES),
					 .max_recv_sge = MIN(self.info.max_recv_sge, MAX_PIECES));
	struct buffer buffer = buffer_new(MAX_PIECES * PIECE_STRIDE);
	struct plv_sge pieces[MAX_PIECES];
	struct plv_recv_wr receive = { .wr_id = 1, .sg_list = pieces, .num_sge = count };
	struct plv_send_wr wr;

	cut(&buffer, length, pieces, count);
	for (size_t i = 0, done = 0; is_source && i < count; done += pieces[i++].length)
		memcpy((void *)(uintptr_t)pieces[i].addr, pattern(1) + done, pieces[i].length);
	if (!self.is_requester && opcode == PLV_WR_SEND)
		check_eq(plv_post_recv(qp, &receive, 1), 1);
	wr = request(1, opcode, pieces, share(&buffer));
	wr.num_sge = count;
	if (self.is_requester) {
		post(qp, wr);
		expect_send(1, PLV_WC_SUCCESS);
	} else if (opcode == PLV_WR_SEND) {
		check_eq(expect_receive(1, PLV_WC_SUCCESS).byte_len, length);
	}
	barrier();
	for (size_t i = 0, done = 0; i < count; done += pieces[i++].length) {
		check_bytes((void *)(uintptr_t)pieces[i].addr, pattern(1) + done, pieces[i].length);
		memset((void *)(uintptr_t)pieces[i].addr, BLANK, pieces[i].length);
	}
	check_untouched(&buffer);
}

TEST(send_gathers_and_receive_scatters)
{
	move_pieces(PLV_WR_SEND, self.info.max_send_sge, MIN(self.info.max_recv_sge, 5));
}

TEST(write_gathers)
{
	move_pieces(PLV_WR_WRITE, self.info.max_send_sge, 1);
}

TEST(read_scatters)
{
	if (self.info.max_read_sge < 2)
		skip_test("a READ has one piece on this device");
	move_pieces(PLV_WR_READ, self.info.max_read_sge, 1);
}

TEST(large_transfers_in_both_directions_at_once_all_arrive)
{
	const size_t length = MIB;
	struct plv_qp *qp = connected_qp();
	struct buffer buffer = buffer_new(4 * length);
	struct remote peer;

	memcpy(buffer.data, pattern(self.is_requester), length);
	post_receive(qp, 0, piece(&buffer, length, length));
	peer = share(&buffer);
	post_one(qp, 1, PLV_WR_READ, piece(&buffer, 2 * length, length), peer);
	post_one(qp, 2, PLV_WR_WRITE, piece(&buffer, 0, length), beyond(peer, 3 * length));
	post_one(qp, 3, PLV_WR_SEND, piece(&buffer, 0, length), NOWHERE);
	for (int id = 1; id <= 3; id++)
		expect_send(id, PLV_WC_SUCCESS);
	expect_receive(0, PLV_WC_SUCCESS);
	for (int part = 1; part <= 3; part++)
		check_bytes(buffer.data + part * length, pattern(!self.is_requester), length);
}

TEST(many_qps_on_one_cq_keep_their_messages_apart)
{
	enum {
		QPS = 24,
		LENGTH = 3000
	};
	struct plv_qp *qps[QPS];
	struct buffer out = buffer_new(QPS * LENGTH), in = buffer_new(QPS * LENGTH);
	struct plv_wc wc;
	uint32_t seen = 0;

	memcpy(out.data, pattern(self.is_requester), out.length);
	for (size_t i = 0; i < QPS; i++) {
		qps[i] = connected_qp(.max_send_wr = 1, .max_recv_wr = 1, .context = &qps[i]);
		post_receive(qps[i], i, piece(&in, i * LENGTH, LENGTH));
	}
	barrier();
	for (size_t i = QPS; i-- > 0;)
		post_one(qps[i], i, PLV_WR_SEND, piece(&out, i * LENGTH, LENGTH), NOWHERE);
	for (int i = 0; i < QPS; i++) {
		wait_until(plv_cq_poll(self.recv_cq, &wc, 1) == 1);
		check(wc.status == PLV_WC_SUCCESS && wc.wr_id < QPS);
		check(wc.qp_context == &qps[wc.wr_id]);
		check_eq(wc.qp_num, plv_qp_num(qps[wc.wr_id]));
		seen |= 1u << wc.wr_id;
	}
	check_eq(seen, (1u << QPS) - 1);
	check_holds_only(&in, 0, pattern(!self.is_requester), in.length);
}

TEST(two_qps_of_one_poller_reach_each_other, .alone = true)
{
	struct plv_qp *qps[] = { qp_new(), qp_new() };
	struct buffer out = buffer_new(9000), in = buffer_new(9000);
	struct plv_endpoint records[2];

	for (int i = 0; i < 2; i++)
		check_ok(plv_qp_export(qps[i], &records[i]));
	for (int i = 0; i < 2; i++)
		check_ok(plv_qp_connect(qps[i], &records[!i]));
	memcpy(out.data, pattern(1), out.length);
	post_receive(qps[1], 1, whole(&in));
	perform(qps[0], PLV_WR_SEND, whole(&out), NOWHERE);
	expect_receive(1, PLV_WC_SUCCESS);
	check_holds_only(&in, 0, pattern(1), in.length);
}
