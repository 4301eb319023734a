/* SPDX-License-Identifier: BSD-3-Clause */
/* Posting and polling: signalling, full queues, bad requests, and rings that wrap. */
#include "harness/objects.h"

static struct plv_send_wr
empty_write(uint64_t id, bool signalled)
{
	struct plv_send_wr wr = request(id, PLV_WR_WRITE, NULL, NOWHERE);

	wr.flags = signalled ? PLV_SEND_SIGNALED : 0;
	return wr;
}

TEST(only_signalled_requests_complete_and_they_free_those_before)
{
	struct plv_qp *qp = connected_qp(.max_send_wr = 5);

	for (int id = 0; id < 50; id++) {
		post(qp, empty_write(id, id % 5 == 4));
		if (id % 5 == 4)
			expect_send(id, PLV_WC_SUCCESS);
	}
	expect_nothing(self.send_cq);
}

TEST(signal_all_completes_unsignalled_requests)
{
	struct plv_qp *qp = connected_qp(.flags = PLV_QP_F_SIGNAL_ALL);

	for (int id = 0; id < 3; id++)
		post(qp, empty_write(id, false));
	for (int id = 0; id < 3; id++)
		expect_send(id, PLV_WC_SUCCESS);
}

TEST(full_send_queue_gives_a_short_count_until_a_completion_is_polled)
{
	struct plv_qp *qp = connected_qp(.max_send_wr = 7);
	struct plv_send_wr wrs[10];

	for (unsigned int id = 0; id < COUNT(wrs); id++)
		wrs[id] = empty_write(id, true);
	check_eq(plv_post_send(qp, wrs, 0), 0);
	check_eq(plv_post_send(qp, wrs, 10), 7);
	linger();
	check_eq(plv_post_send(qp, wrs + 7, 3), 0);
	expect_send(0, PLV_WC_SUCCESS);
	check_eq(plv_post_send(qp, wrs + 7, 3), 1);
	for (int id = 1; id < 8; id++)
		expect_send(id, PLV_WC_SUCCESS);
	expect_nothing(self.send_cq);
}

TEST(bulk_post_takes_all_of_its_requests_or_none)
{
	struct plv_qp *qp = connected_qp(.max_send_wr = 7);
	struct plv_send_wr wrs[8];

	for (unsigned int id = 0; id < COUNT(wrs); id++)
		wrs[id] = empty_write(id, true);
	check_eq(plv_post_send_bulk(qp, wrs, 0), 0);
	check_fails(plv_post_send_bulk(qp, wrs, 8), EINVAL);
	check_eq(plv_post_send_bulk(qp, wrs, 4), 4);
	check_fails(plv_post_send_bulk(qp, wrs + 4, 4), ENOBUFS);
	wrs[6].opcode = 99;
	check_fails(plv_post_send_bulk(qp, wrs + 4, 3), EINVAL);
	wrs[6].opcode = PLV_WR_WRITE;
	check_eq(plv_post_send_bulk(qp, wrs + 4, 3), 3);
	for (int id = 0; id < 7; id++)
		expect_send(id, PLV_WC_SUCCESS);
	expect_nothing(self.send_cq);
}

TEST(send_queue_holds_its_depth_of_the_largest_requests)
{
	enum {
		DEPTH = 33
	};
	const uint32_t length = MIN(self.info.max_inline, 1024);
	struct plv_qp *qp = connected_qp(.max_send_wr = DEPTH, .max_inline = length);
	struct buffer buffer = buffer_new((size_t)DEPTH * length);
	struct remote peer = share(&buffer);

	/* Several laps, so that some request straddles the end of the ring. */
	for (int lap = 0; lap < 9; lap++) {
		for (size_t id = 0; id < DEPTH; id++) {
			struct plv_sge data = { (uintptr_t)pattern(lap) + id * length, length, 0 };
			struct plv_send_wr wr =
				request(id, PLV_WR_WRITE, &data, beyond(peer, id * length));

			wr.flags |= PLV_SEND_INLINE;
			post(qp, wr);
		}
		for (int id = 0; id < DEPTH; id++)
			expect_send(id, PLV_WC_SUCCESS);
		barrier();
		check_holds_only(&buffer, 0, pattern(lap), buffer.length);
		barrier();
	}
}

TEST(full_receive_queue_gives_a_short_count_until_a_completion_is_polled)
{
	struct plv_qp *qp = connected_qp(.max_recv_wr = 5);
	struct plv_recv_wr wrs[8] = { 0 };

	check_eq(plv_post_recv(qp, wrs, 8), 5);
	check_eq(plv_post_recv(qp, wrs, 8), 0);
	barrier();
	post(qp, request(1, PLV_WR_SEND, NULL, NOWHERE));
	expect_receive(0, PLV_WC_SUCCESS);
	check_eq(plv_post_recv(qp, wrs, 8), 1);
}

/* Alone, `bad` gives the error; after a good request it gives a short count. */
static void
check_refused(struct plv_qp *qp, struct plv_send_wr bad, int error)
{
	const struct plv_send_wr wrs[] = { empty_write(1, true), bad, empty_write(3, true) };

	check_fails(plv_post_send(qp, wrs + 1, 2), error);
	check_eq(plv_post_send(qp, wrs, 3), 1);
	expect_send(1, PLV_WC_SUCCESS);
}

TEST(post_stops_before_a_bad_request_and_the_qp_lives_on)
{
	struct plv_qp *qp = connected_qp(.max_inline = 32, .max_send_sge = 2);
	struct buffer buffer = buffer_new(64);
	const struct plv_sge pieces[] = { piece(&buffer, 0, 33), piece(&buffer, 0, 1),
					  piece(&buffer, 0, 1) };
	const struct plv_sge huge[] = { piece(&buffer, 0, UINT32_MAX), piece(&buffer, 0, 2) };
	const struct plv_send_wr good = request(2, PLV_WR_WRITE, pieces, share(&buffer));
	struct plv_send_wr wr;

	note("unknown opcode");
	wr = good, wr.opcode = 200;
	check_refused(qp, wr, EINVAL);
	note("unknown flag");
	wr = good, wr.flags |= 1 << 15;
	check_refused(qp, wr, EINVAL);
	note("too many pieces");
	wr = good, wr.num_sge = 3;
	check_refused(qp, wr, EINVAL);
	note("too much inline data");
	wr = good, wr.flags |= PLV_SEND_INLINE;
	check_refused(qp, wr, EMSGSIZE);
	note("inline READ");
	wr = good, wr.opcode = PLV_WR_READ, wr.sg_list = pieces + 1, wr.flags |= PLV_SEND_INLINE;
	check_refused(qp, wr, EINVAL);
	note("message too long");
	wr = good, wr.sg_list = huge;
	check_refused(qp, wr, EMSGSIZE);
	note("length that wraps 32 bits");
	wr.num_sge = 2;
	check_refused(qp, wr, EMSGSIZE);
	expect_nothing(self.send_cq);
	check_traffic_flows(qp);
}

TEST(post_stops_before_a_receive_with_too_many_pieces)
{
	struct plv_qp *qp = connected_qp();
	struct buffer buffer = buffer_new(64);
	const struct plv_sge pieces[] = { piece(&buffer, 0, 8), piece(&buffer, 8, 8) };
	const struct plv_recv_wr wrs[] = { { .sg_list = pieces, .num_sge = 1 },
					   { .sg_list = pieces, .num_sge = 2 } };

	check_fails(plv_post_recv(qp, wrs + 1, 1), EINVAL);
	check_eq(plv_post_recv(qp, wrs, 2), 1);
}

TEST(poll_takes_no_more_than_it_is_asked_for)
{
	struct plv_qp *qp = connected_qp();
	struct plv_wc wcs[4];

	for (int id = 0; id < 8; id++)
		post(qp, empty_write(id, true));
	linger();
	check_eq(plv_cq_poll(self.send_cq, wcs, 0), 0);
	for (int id = 0, polled; id < 8; id += polled) {
		memset(wcs, BLANK, sizeof(wcs));
		wait_until((polled = plv_cq_poll(self.send_cq, wcs, 3)) != 0);
		check(polled > 0 && polled <= 3);
		for (int i = 0; i < polled; i++)
			check_completion(&wcs[i], id + i, PLV_WC_SUCCESS);
		check_blank(&wcs[3], sizeof(wcs[3]));
	}
}

TEST(one_cq_serves_both_queues)
{
	struct plv_cq *cq = cq_new(0);
	struct plv_qp *qp = connected_qp(.send_cq = cq);

	check_eq(plv_post_recv(qp, &(struct plv_recv_wr){ .wr_id = 1 }, 1), 1);
	barrier();
	if (self.is_requester) {
		post(qp, request(2, PLV_WR_SEND, NULL, NOWHERE));
		check_eq(expect_on(cq, 2, PLV_WC_SUCCESS).opcode, PLV_WC_SEND);
	} else {
		check_eq(expect_on(cq, 1, PLV_WC_SUCCESS).opcode, PLV_WC_RECV);
	}
}

#define STREAM_DEPTH 500
#define BURST 100

/* Poll a burst, whose ids count up from *done. */
static void
reap(struct plv_cq *cq, uint64_t *done, struct wait *wait)
{
	struct plv_wc wcs[BURST];
	int polled = plv_cq_poll(cq, wcs, BURST);

	check(polled >= 0);
	for (int i = 0; i < polled; i++)
		check_completion(&wcs[i], (*done)++, PLV_WC_SUCCESS);
	if (polled)
		*wait = (struct wait){ 0 };
	else
		keep_waiting(wait, "the stream to move");
}

/* Message n carries the number n, and the receiver has a slot for each. */
static void
post_burst(struct plv_qp *qp, const struct buffer *slots, uint64_t first)
{
	struct plv_sge pieces[BURST];
	struct plv_send_wr sends[BURST];
	struct plv_recv_wr receives[BURST];

	for (int i = 0; i < BURST; i++) {
		uint64_t id = first + i;

		pieces[i] = piece(slots, id * sizeof(id), sizeof(id));
		sends[i] = request(id, PLV_WR_SEND, &pieces[i], NOWHERE);
		sends[i].flags |= id % 3 ? PLV_SEND_INLINE : 0;
		receives[i] =
			(struct plv_recv_wr){ .wr_id = id, .sg_list = &pieces[i], .num_sge = 1 };
	}
	if (self.is_requester)
		check_eq(plv_post_send(qp, sends, BURST), BURST);
	else
		check_eq(plv_post_recv(qp, receives, BURST), BURST);
}

TEST(stream_stays_in_order_as_rings_and_16_bit_indices_wrap)
{
	const uint64_t total = options.lossy ? 5000 : 67000;
	struct plv_qp *qp = connected_qp(.max_send_wr = STREAM_DEPTH, .max_recv_wr = STREAM_DEPTH);
	struct buffer slots = buffer_new(total * sizeof(uint64_t));
	uint64_t *numbers = (void *)slots.data;
	struct wait wait = { 0 };

	for (uint64_t id = 0; self.is_requester && id < total; id++)
		numbers[id] = id;
	for (uint64_t posted = 0, done = 0; done < total;) {
		for (; posted < total && posted + BURST - done <= STREAM_DEPTH; posted += BURST)
			post_burst(qp, &slots, posted);
		reap(self.is_requester ? self.send_cq : self.recv_cq, &done, &wait);
	}
	for (uint64_t id = 0; id < total; id++)
		if (numbers[id] != id)
			check_eq(numbers[id], id);
}

TEST(cq_holds_its_whole_depth)
{
	struct plv_cq *cq = cq_new(50);
	const uint32_t depth = plv_cq_depth(cq);
	struct plv_qp *qp =
		connected_qp(.send_cq = cq, .recv_cq = self.recv_cq, .max_send_wr = depth);

	check(depth >= 50);
	for (uint32_t id = 0; id < depth; id++)
		post(qp, empty_write(id, true));
	linger();
	for (uint32_t id = 0; id < depth; id++)
		expect_on(cq, id, PLV_WC_SUCCESS);
}

TEST(overflowed_cq_gives_what_fitted_then_an_error, .needs = PLV_CAP_CQ_OVERFLOW, .may_log = true)
{
	struct plv_cq *cq =
		cq_new_on(self.poller, (struct plv_cq_attr){ .depth = 8, .context = &self });
	const uint32_t depth = plv_cq_depth(cq);
	struct plv_qp *qp =
		connected_qp(.send_cq = cq, .recv_cq = self.recv_cq, .max_send_wr = depth + 1);
	struct plv_wc wc;

	if (!self.is_requester)
		return;
	for (uint32_t id = 0; id <= depth; id++)
		post(qp, empty_write(id, true));
	check(expect_event(PLV_EVENT_CQ_ERR, cq).context == &self);
	expect_event(PLV_EVENT_QP_FATAL, qp);
	check_eq(qp_state(qp), PLV_QPS_ERR);
	for (uint32_t id = 0; id < depth; id++)
		expect_on(cq, id, PLV_WC_SUCCESS);
	check_fails(plv_cq_poll(cq, &wc, 1), EOVERFLOW);
	/* A later flush must not pass for the next completion: one before it is missing. */
	post(qp, empty_write(depth + 1, true));
	linger();
	check_fails(plv_cq_poll(cq, &wc, 1), EOVERFLOW);
	check_fails(plv_cq_resize(cq, 4 * depth), EOVERFLOW);
	check_fails(plv_qp_create(self.pd, PLV_SIZED(plv_qp_init, .send_cq = cq), &qp), EOVERFLOW);
}

TEST(qps_reserve_cq_room_where_overflow_cannot_be_seen, .alone = true)
{
	struct plv_cq *cq = cq_new(64);
	struct plv_qp_init init = { .size = sizeof(init), .send_cq = cq };
	struct plv_qp *first, *second;

	if (has(PLV_CAP_CQ_OVERFLOW))
		skip_test("the device detects CQ overflow, so it reserves nothing");
	init.max_send_wr = plv_cq_depth(cq) - 10;
	init.max_recv_wr = 11;
	check_fails(plv_qp_create(self.pd, &init, &first), ENOSPC);
	init.max_recv_wr = 10;
	first = qp_new_with(init);
	init.max_send_wr = init.max_recv_wr = 1;
	check_fails(plv_qp_create(self.pd, &init, &second), ENOSPC);
	destroy(first);
	qp_new_with(init);
}

TEST(cq_of_default_size_holds_all_that_its_qps_can_flush, .alone = true)
{
	enum {
		QPS = 12,
		RECEIVES = 256
	};
	struct plv_cq *cq = cq_new(0);
	struct plv_qp_init init = { .size = sizeof(init), .send_cq = cq, .max_recv_wr = RECEIVES };
	const uint32_t first_depth = plv_cq_depth(cq);
	struct plv_endpoint record;
	uint64_t posted = 0;

	for (int i = 0; i < QPS; i++) {
		struct plv_qp *qp;

		/* An adapter's CQ cannot grow, so there the QP is refused. */
		if (!has(PLV_CAP_CQ_OVERFLOW) && (i + 1) * 2 * RECEIVES > (int)first_depth)
			break;
		qp = qp_new_with(init);
		check_ok(plv_qp_export(qp, &record));
		for (int n = 0; n < RECEIVES; n++)
			check_eq(plv_post_recv(qp, &(struct plv_recv_wr){ .wr_id = posted++ }, 1),
				 1);
		qp_move(qp, PLV_QPS_ERR);
		if (!has(PLV_CAP_CQ_OVERFLOW))
			linger();
	}
	check(posted > first_depth || !has(PLV_CAP_CQ_OVERFLOW));
	for (uint64_t id = 0; id < posted; id++)
		expect_on(cq, id, PLV_WC_WR_FLUSH_ERR);
}
