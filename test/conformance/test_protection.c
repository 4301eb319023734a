/* SPDX-License-Identifier: BSD-3-Clause */
/* A bad key, range or right gives the right status and writes nothing, at either end. */
#include "harness/objects.h"

#define REGION (3 * PAGE)

enum fault {
	PAST_THE_END,
	BEFORE_THE_START,
	ADDRESS_WRAPS,
	STALE_KEY,
	UNKNOWN_KEY,
	WRONG_PD,
	MISSING_RIGHT,
};

static const char *const opcode_names[] = {
	[PLV_WR_WRITE] = "WRITE",
	[PLV_WR_WRITE_IMM] = "WRITE with immediate",
	[PLV_WR_SEND] = "SEND",
	[PLV_WR_READ] = "READ",
	[PLV_WR_COMPARE_SWAP] = "compare-swap",
	[PLV_WR_FETCH_ADD] = "fetch-add",
};

static bool
is_atomic(uint8_t opcode)
{
	return opcode == PLV_WR_COMPARE_SWAP || opcode == PLV_WR_FETCH_ADD;
}

/* Messages span several packets, so that a check made too late would have let some through. */
static size_t
length_of(uint8_t opcode)
{
	return is_atomic(opcode) ? 8 : 2 * PAGE;
}

/* Make a buffer, and name `length` bytes in a way that has the fault. */
static struct plv_sge
faulty_piece(struct buffer *buffer, enum fault fault, size_t length, uint32_t needed_right)
{
	uint32_t access = all_rights();
	struct plv_sge named;

	if (fault == MISSING_RIGHT)
		access = needed_right == PLV_ACCESS_LOCAL_WRITE ? PLV_ACCESS_REMOTE_READ
								: access & ~needed_right;
	/* Making the region a byte short, or late, keeps an atomic's word aligned. */
	*buffer = buffer_new_in(fault == WRONG_PD ? pd_new() : self.pd,
				REGION - (fault == PAST_THE_END), access);
	if (fault == BEFORE_THE_START) {
		destroy(buffer->mr);
		buffer->mr = mr_new(self.pd, buffer->data + 1, REGION - 1, access);
	}
	named = piece(buffer, fault == PAST_THE_END ? REGION - length : 0, length);
	if (fault == ADDRESS_WRAPS)
		named.addr = UINT64_MAX - 7;
	if (fault == UNKNOWN_KEY)
		named.lkey ^= 0x7fff0000;
	if (fault == STALE_KEY) {
		destroy(buffer->mr);
		buffer->mr = mr_new(self.pd, buffer->data, REGION, access);
	}
	return named;
}

static struct plv_sge
sound_piece(struct buffer *buffer, size_t length)
{
	*buffer = buffer_new(REGION);
	return piece(buffer, 0, length);
}

static uint32_t
remote_right_of(uint8_t opcode)
{
	if (is_atomic(opcode))
		return PLV_ACCESS_REMOTE_ATOMIC;
	return opcode == PLV_WR_READ ? PLV_ACCESS_REMOTE_READ : PLV_ACCESS_REMOTE_WRITE;
}

/* Put data where the request would take it from. True if this end must stay blank instead. */
static bool
fill_source(struct buffer *buffer, uint8_t opcode)
{
	bool is_source = !is_atomic(opcode) && self.is_requester != (opcode == PLV_WR_READ);

	if (is_source)
		memcpy(buffer->data, pattern(1), buffer->length);
	return !is_source;
}

/* The request is unsignalled, as an error completes regardless. */
static void
post_doomed(struct plv_qp *qp, uint8_t opcode, struct plv_sge local, struct remote peer, int status)
{
	struct plv_send_wr wr = request(1, opcode, &local, peer);
	struct plv_wc wc;

	wr.flags = is_standard_iwarp() ? PLV_SEND_SIGNALED : 0;
	memset(&wr.compare_add, BLANK, sizeof(wr.compare_add));
	post(qp, wr);
	wc = expect_send(1, status);
	check_eq(wc.qp_num, plv_qp_num(qp));
	check(wc.qp_context == &self);
	check(!(wc.opcode & PLV_WC_RECV) && !(wc.flags & PLV_WC_QP_SURVIVED));
	wait_until(qp_state(qp) == PLV_QPS_ERR);
}

static void
try_remote(enum fault fault, uint8_t opcode)
{
	struct plv_qp *qp = connected_qp(.context = &self);
	struct buffer buffer;
	struct plv_sge named = self.is_requester ? sound_piece(&buffer, length_of(opcode))
						 : faulty_piece(&buffer, fault, length_of(opcode),
								remote_right_of(opcode));
	bool stays_blank = fill_source(&buffer, opcode);
	struct remote peer;

	if (!self.is_requester && opcode == PLV_WR_WRITE_IMM)
		check_eq(plv_post_recv(qp, &(struct plv_recv_wr){ .wr_id = 9 }, 1), 1);
	peer = share_at(named.addr, named.lkey);
	if (self.is_requester)
		post_doomed(qp, opcode, named, peer, PLV_WC_REM_ACCESS_ERR);
	barrier();
	/* A part of a READ that is within the region may run in place of a lost request. */
	if (options.lossy && fault == PAST_THE_END && opcode == PLV_WR_READ && stays_blank)
		memset(buffer.data, BLANK, length_of(opcode) - 1);
	if (stays_blank)
		check_untouched(&buffer);
	if (!self.is_requester && has(PLV_CAP_EXACT_STATUS)) {
		wait_until(qp_state(qp) == PLV_QPS_ERR);
		if (opcode != PLV_WR_WRITE_IMM)
			check(expect_event(PLV_EVENT_QP_ACCESS_ERR, qp).context == &self);
	}
	destroy(qp);
}

static void
try_local(enum fault fault, uint8_t opcode)
{
	struct plv_qp *qp = connected_qp(.context = &self);
	struct buffer buffer;
	struct plv_sge named = self.is_requester ? faulty_piece(&buffer, fault, length_of(opcode),
								PLV_ACCESS_LOCAL_WRITE)
						 : sound_piece(&buffer, length_of(opcode));
	bool stays_blank = fill_source(&buffer, opcode);
	struct remote peer;

	if (!self.is_requester && opcode == PLV_WR_SEND)
		post_receive(qp, 9, named);
	peer = share(&buffer);
	if (self.is_requester)
		post_doomed(qp, opcode, named, peer,
			    status_or(PLV_WC_LOC_PROT_ERR, PLV_WC_LOC_ACCESS_ERR));
	barrier();
	/* An atomic may have run before its result finds no home. */
	if (stays_blank && (self.is_requester || !is_atomic(opcode)))
		check_untouched(&buffer);
	destroy(qp);
}

static void
try_remote_requests(enum fault fault)
{
	static const uint8_t opcodes[] = { PLV_WR_WRITE, PLV_WR_WRITE_IMM, PLV_WR_READ,
					   PLV_WR_COMPARE_SWAP, PLV_WR_FETCH_ADD };

	for (size_t i = 0; i < COUNT(opcodes); i++) {
		note("%s", opcode_names[opcodes[i]]);
		if (is_atomic(opcodes[i])
			    ? has(PLV_CAP_ATOMIC)
			    : opcodes[i] != PLV_WR_WRITE_IMM || !has(PLV_CAP_NO_IMMEDIATE))
			try_remote(fault, opcodes[i]);
	}
}

static void
try_local_requests(enum fault fault)
{
	static const uint8_t opcodes[] = { PLV_WR_SEND, PLV_WR_WRITE, PLV_WR_READ,
					   PLV_WR_FETCH_ADD };

	/* Local reading needs no right, so that fault is for the last two only. */
	for (size_t i = fault == MISSING_RIGHT ? 2 : 0; i < COUNT(opcodes); i++) {
		note("%s", opcode_names[opcodes[i]]);
		if (!is_atomic(opcodes[i]) || has(PLV_CAP_ATOMIC))
			try_local(fault, opcodes[i]);
	}
}

/* A SEND of `length` bytes meets a receive that cannot take it. */
static void
send_to_bad_receive(struct buffer *buffer, struct plv_sge named, int send_status, int recv_status)
{
	struct plv_qp *qp = connected_qp(.context = &self);

	if (!fill_source(buffer, PLV_WR_SEND)) {
		barrier();
		post_doomed(qp, PLV_WR_SEND, named, NOWHERE, send_status);
		return;
	}
	post_receive(qp, 9, named);
	barrier();
	check(expect_receive(9, recv_status).opcode & PLV_WC_RECV);
	wait_until(qp_state(qp) == PLV_QPS_ERR);
}

static void
try_receive(enum fault fault)
{
	struct buffer buffer;
	struct plv_sge named =
		self.is_requester ? sound_piece(&buffer, 2 * PAGE)
				  : faulty_piece(&buffer, fault, 2 * PAGE, PLV_ACCESS_LOCAL_WRITE);

	send_to_bad_receive(&buffer, named, status_or(PLV_WC_REM_OP_ERR, SOME_ERROR),
			    status_or(PLV_WC_LOC_PROT_ERR, SOME_ERROR));
	if (!self.is_requester)
		check_untouched(&buffer);
}

#define FAULT_TESTS(name, fault)                                                                   \
	TEST(remote_access_##name##_fails_and_writes_nothing)                                      \
	{                                                                                          \
		try_remote_requests(fault);                                                        \
	}                                                                                          \
	TEST(local_piece_##name##_fails_and_writes_nothing)                                        \
	{                                                                                          \
		try_local_requests(fault);                                                         \
	}                                                                                          \
	TEST(receive_##name##_fails_and_writes_nothing)                                            \
	{                                                                                          \
		try_receive(fault);                                                                \
	}

FAULT_TESTS(one_byte_past_the_region, PAST_THE_END)
FAULT_TESTS(one_byte_before_the_region, BEFORE_THE_START)
FAULT_TESTS(whose_address_wraps, ADDRESS_WRAPS)
FAULT_TESTS(with_a_stale_key, STALE_KEY)
FAULT_TESTS(with_an_unknown_key, UNKNOWN_KEY)
FAULT_TESTS(in_another_pd, WRONG_PD)
FAULT_TESTS(without_the_right, MISSING_RIGHT)

TEST(send_one_byte_longer_than_the_receive_fails_at_both_ends)
{
	struct buffer buffer;
	struct plv_sge named = sound_piece(&buffer, 5000 + self.is_requester);

	send_to_bad_receive(&buffer, named, status_or(PLV_WC_REM_INV_REQ_ERR, SOME_ERROR),
			    status_or(PLV_WC_LOC_LEN_ERR, SOME_ERROR));
	if (!self.is_requester)
		check_blank(buffer.data + 5000, REGION - 5000);
}

TEST(key_that_has_been_used_dies_with_its_region)
{
	struct plv_qp *qp = connected_qp(.context = &self);
	struct buffer buffer = buffer_new(64);
	struct remote peer = share(&buffer);

	if (self.is_requester)
		perform(qp, PLV_WR_WRITE, whole(&buffer), peer);
	barrier();
	if (!self.is_requester) {
		destroy(buffer.mr);
		buffer.mr = mr_new(self.pd, buffer.data, buffer.length, all_rights());
	}
	barrier();
	if (!fill_source(&buffer, PLV_WR_WRITE))
		post_doomed(qp, PLV_WR_WRITE, whole(&buffer), peer, PLV_WC_REM_ACCESS_ERR);
	barrier();
	if (!self.is_requester)
		check_untouched(&buffer);
}

TEST(key_that_has_been_used_still_has_its_bounds)
{
	struct plv_qp *qp = connected_qp(.context = &self);
	struct buffer buffer = buffer_new(64);
	struct remote peer = share(&buffer);

	if (self.is_requester) {
		perform(qp, PLV_WR_WRITE, whole(&buffer), peer);
		fill_source(&buffer, PLV_WR_WRITE);
		post_doomed(qp, PLV_WR_WRITE, whole(&buffer), beyond(peer, 1),
			    PLV_WC_REM_ACCESS_ERR);
	}
	barrier();
	if (!self.is_requester)
		check_untouched(&buffer);
}

TEST(qp_without_a_remote_right_refuses_what_the_key_allows, .enforced = PLV_QP_ACCESS)
{
	static const uint8_t opcodes[] = { PLV_WR_WRITE, PLV_WR_READ, PLV_WR_FETCH_ADD };

	for (size_t i = 0; i < COUNT(opcodes) - !has(PLV_CAP_ATOMIC); i++) {
		struct plv_qp *qp = qp_new(.context = &self);
		struct plv_qp_attr attr = attributes_for_peer(qp);
		struct buffer buffer;
		struct plv_sge named = sound_piece(&buffer, 8);
		bool stays_blank = fill_source(&buffer, opcodes[i]);
		struct remote peer = share(&buffer);

		note("%s", opcode_names[opcodes[i]]);
		attr.access &= ~remote_right_of(opcodes[i]);
		qp_start(qp, attr);
		if (self.is_requester)
			post_doomed(qp, opcodes[i], named, peer,
				    status_or(PLV_WC_REM_INV_REQ_ERR, PLV_WC_REM_ACCESS_ERR));
		else if (has(PLV_CAP_EXACT_STATUS))
			expect_event(PLV_EVENT_QP_REQ_ERR, qp);
		barrier();
		if (stays_blank)
			check_untouched(&buffer);
		destroy(qp);
	}
}

TEST(qp_without_responder_resources_takes_writes_but_no_reads_or_atomics,
     .enforced = PLV_QP_MAX_DEST_RD_ATOMIC, .needs = PLV_CAP_EXACT_STATUS)
{
	static const uint8_t opcodes[] = { PLV_WR_READ, PLV_WR_FETCH_ADD };

	for (size_t i = 0; i < COUNT(opcodes); i++) {
		struct plv_qp *qp = qp_new(.context = &self);
		struct plv_qp_attr attr = attributes_for_peer(qp);
		struct buffer buffer = buffer_new(8);
		struct remote peer = share(&buffer);

		note("%s", opcode_names[opcodes[i]]);
		attr.max_dest_rd_atomic = 0;
		qp_start(qp, attr);
		if (self.is_requester) {
			perform(qp, PLV_WR_WRITE, whole(&buffer), peer);
			post_doomed(qp, opcodes[i], whole(&buffer), peer, PLV_WC_REM_INV_REQ_ERR);
		}
		barrier();
		check_untouched(&buffer);
	}
}
