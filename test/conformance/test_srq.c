/* SPDX-License-Identifier: BSD-3-Clause */
/* Shared receive queues. */
#include "harness/objects.h"

static int
post_shared(struct plv_srq *srq, uint64_t id, const struct plv_sge *local)
{
	struct plv_recv_wr wr = { .wr_id = id, .sg_list = local, .num_sge = local != NULL };

	return plv_post_srq_recv(srq, &wr, 1);
}

/* Both ends: an empty SEND from the requester takes the responder's receive `id`. */
static void
consume(struct plv_qp *qp, uint64_t id)
{
	barrier();
	if (self.is_requester)
		post(qp, request(id, PLV_WR_SEND, NULL, NOWHERE));
	expect_on(self.is_requester ? self.send_cq : self.recv_cq, id, PLV_WC_SUCCESS);
}

TEST(qps_take_shared_receives_in_order_and_wait_when_there_is_none, .needs = PLV_CAP_SRQ)
{
	const size_t length = 10000;
	struct plv_srq *srq = srq_new((struct plv_srq_attr){ .max_wr = 3 });
	struct plv_qp *qps[2];
	struct buffer buffer = buffer_new(20 * length);

	for (int i = 0; i < 2; i++)
		qps[i] = connected_qp(.srq = srq);
	if (self.is_requester)
		memcpy(buffer.data, pattern(1), buffer.length);
	for (size_t id = 0; id < 20; id++) {
		struct plv_sge slot = piece(&buffer, id * length, length);

		if (self.is_requester) {
			perform(qps[id % 2], PLV_WR_SEND, slot, NOWHERE);
			continue;
		}
		if (id % 7 == 0)
			linger();
		check_eq(post_shared(srq, id, &slot), 1);
		check_eq(expect_receive(id, PLV_WC_SUCCESS).qp_num, plv_qp_num(qps[id % 2]));
	}
	check_holds_only(&buffer, 0, pattern(1), buffer.length);
}

TEST(srq_has_its_limits_and_its_qps_have_no_receive_queue, .needs = PLV_CAP_SRQ)
{
	struct plv_srq *srq = srq_new((struct plv_srq_attr){ .max_wr = 3 });
	struct plv_qp *qp = connected_qp(.srq = srq);
	const struct plv_sge pieces[2] = { 0 };
	struct plv_recv_wr wrs[5] = { [4] = { .sg_list = pieces, .num_sge = 2 } };

	check_fails(plv_post_recv(qp, wrs, 1), EINVAL);
	check_fails(plv_post_srq_recv(srq, wrs + 4, 1), EINVAL);
	check_eq(plv_post_srq_recv(srq, wrs, 4), 3);
	check_eq(plv_post_srq_recv(srq, wrs, 4), 0);
	check_fails(plv_srq_arm(srq, 4), EINVAL);
	check_fails(plv_srq_destroy(srq), EBUSY);
}

TEST(srq_limit_fires_once_when_fewer_receives_remain, .needs = PLV_CAP_SRQ)
{
	struct plv_srq *srq = srq_new((struct plv_srq_attr){ .context = &self });
	struct plv_qp *qp = connected_qp(.srq = srq);
	struct plv_event event;

	for (int id = 0; id < 5; id++)
		check_eq(post_shared(srq, id, NULL), 1);
	check_ok(plv_srq_arm(srq, 3));
	for (int id = 0; id < 5; id++) {
		note("message %d", id);
		consume(qp, id);
		if (id == 2 && !self.is_requester)
			check(expect_event(PLV_EVENT_SRQ_LIMIT_REACHED, srq).context == &self);
		check(!take_event(PLV_EVENT_SRQ_LIMIT_REACHED, srq, &event));
	}
}

TEST(failed_qp_reports_its_last_request_and_leaves_the_srq_alone, .needs = PLV_CAP_SRQ)
{
	struct plv_srq *srq = srq_new((struct plv_srq_attr){ 0 });
	struct plv_qp *failing = connected_qp(.srq = srq), *other = connected_qp(.srq = srq);

	check_eq(post_shared(srq, 1, NULL), 1);
	qp_move(failing, PLV_QPS_ERR);
	expect_event(PLV_EVENT_QP_LAST_WQE_REACHED, failing);
	expect_nothing(self.recv_cq);
	consume(other, 1);
}

TEST(srq_gets_back_the_places_whose_completions_overflowed,
     .needs = PLV_CAP_SRQ | PLV_CAP_CQ_OVERFLOW, .may_log = true)
{
	struct plv_cq *cq = cq_new(2);
	const uint32_t depth = plv_cq_depth(cq), places = depth + 4;
	struct plv_srq *srq = srq_new((struct plv_srq_attr){ .max_wr = places });
	struct plv_qp *qp = connected_qp(.send_cq = self.send_cq, .recv_cq = cq, .srq = srq);
	uint32_t taken = 0;

	for (uint32_t id = 0; id < places; id++)
		check_eq(post_shared(srq, id, NULL), 1);
	barrier();
	for (uint32_t id = 0; id <= depth && self.is_requester; id++)
		post(qp, request(id, PLV_WR_SEND, NULL, NOWHERE));
	if (!self.is_requester) {
		expect_event(PLV_EVENT_QP_FATAL, qp);
		destroy(qp);
		while (post_shared(srq, 0, NULL) == 1)
			taken++;
		check_eq(taken, depth + 1);
	}
	barrier();
}

TEST(events_make_the_descriptor_readable_and_die_with_their_object, .needs = PLV_CAP_SRQ,
     .alone = true)
{
	struct plv_srq *srq = srq_new((struct plv_srq_attr){ 0 });
	struct plv_qp *qps[] = { qp_new(.srq = srq), qp_new(.srq = srq), qp_new(.srq = srq) };
	const int fd = plv_device_event_fd(self.dev);
	struct plv_endpoint record;
	struct plv_event event;

	check_eq(plv_device_next_event(self.dev, &event), 0);
	for (size_t i = 0; i < COUNT(qps); i++) {
		check_ok(plv_qp_export(qps[i], &record));
		qp_move(qps[i], PLV_QPS_ERR);
		qp_move(qps[i], PLV_QPS_ERR);
		linger();
	}
	destroy(qps[1]);
	for (int i = 0; i <= 2; i += 2) {
		check(is_readable(fd, 0));
		check_eq(plv_device_next_event(self.dev, &event), 1);
		check(event.type == PLV_EVENT_QP_LAST_WQE_REACHED && event.qp == qps[i]);
	}
	check_eq(plv_device_next_event(self.dev, &event), 0);
	check(!is_readable(fd, 0));
}

TEST(each_qp_that_goes_gives_back_the_places_of_its_own_unpolled_receives, .needs = PLV_CAP_SRQ)
{
	struct plv_srq *srq = srq_new((struct plv_srq_attr){ .max_wr = 10 });
	struct buffer buffer = buffer_new(1);
	struct plv_qp *qps[4];

	for (uint64_t id = 0; id < 10; id++)
		check_eq(post_shared(srq, id, NULL), 1);
	for (int i = 0; i < 4; i++)
		qps[i] = connected_qp(.srq = srq);
	/* QP i gets i + 1 messages. */
	for (int round = 0; round < 4 && self.is_requester; round++)
		for (int i = round; i < 4; i++)
			perform(qps[i], PLV_WR_SEND, piece(&buffer, 0, 0), NOWHERE);
	barrier();
	if (self.is_requester)
		return;
	for (int i = 3; i >= 0; i--) {
		/* A poll between two of them takes the oldest, which is QP 0's. */
		if (i == 1)
			expect_receive(0, PLV_WC_SUCCESS);
		destroy(qps[i]);
		for (int n = 0; n < (i == 1 ? 3 : i ? i + 1 : 0); n++)
			check_eq(post_shared(srq, 99, NULL), 1);
		check_eq(post_shared(srq, 99, NULL), 0);
	}
	expect_nothing(self.recv_cq);
}

TEST(resized_srq_keeps_its_receives_in_order, .needs = PLV_CAP_SRQ_RESIZE)
{
	static const uint32_t sizes[] = { 4, 9, 7, 5, 3 };
	struct plv_srq *srq = srq_new((struct plv_srq_attr){ .max_wr = 3 });
	struct plv_qp *qp = connected_qp(.srq = srq);
	uint64_t posted = 0, used = 0;

	/* Each round leaves two free places, and so wraps around the ring at another point. */
	for (size_t i = 0; i < COUNT(sizes); i++) {
		const bool receives = !self.is_requester;

		note("size %u", sizes[i]);
		check_ok(plv_srq_resize(srq, sizes[i]));
		while (receives && post_shared(srq, posted, NULL) == 1)
			posted++;
		if (receives) {
			check_eq(posted - used, sizes[i]);
			check_fails(plv_srq_resize(srq, sizes[i] - 1), EINVAL);
		}
		consume(qp, used++);
		consume(qp, used++);
	}
}

TEST(srq_resize_has_limits_and_makes_default_cqs_grow, .needs = PLV_CAP_SRQ_RESIZE, .alone = true)
{
	struct plv_srq *srq = srq_new((struct plv_srq_attr){ .max_wr = 8 });
	struct plv_cq *cq = cq_new(0);

	qp_new(.send_cq = cq, .srq = srq);
	check_ok(plv_srq_arm(srq, 5));
	check_fails(plv_srq_resize(srq, 4), EINVAL);
	check_fails(plv_srq_resize(srq, 0), EINVAL);
	check_fails(plv_srq_resize(srq, self.info.max_recv_wr + 1), EINVAL);
	check_ok(plv_srq_resize(srq, 5000));
	check(plv_cq_depth(cq) > 5000);

	/* Places that it has given up no longer count. */
	const uint32_t depth = plv_cq_depth(cq);

	check_ok(plv_srq_resize(srq, 8));
	qp_new(.send_cq = cq, .max_send_wr = 5000);
	check_eq(plv_cq_depth(cq), depth);
}
