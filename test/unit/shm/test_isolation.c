/* SPDX-License-Identifier: BSD-3-Clause */
/* What keeps one shm peer's trouble from the others. Every end is stepped by the test. */
#include <pthread.h>
#include <unistd.h>

#include "ends.h"

#define TEST(name) static void name(void **state __rte_unused)
#define ok(call) assert_int_equal(call, 0)

static struct plv_qp *
connect_anew(struct end *ours, struct end *theirs)
{
	struct end *ends[] = { ours, theirs };
	struct plv_endpoint records[2];

	for (int i = 0; i < 2; i++) {
		ok(plv_qp_create(ends[i]->pd, PLV_SIZED(plv_qp_init, .send_cq = ends[i]->cq),
				 &ends[i]->qp));
		ok(plv_qp_export(ends[i]->qp, &records[i]));
	}
	ok(plv_qp_connect(ours->qp, &records[1]) ?: plv_qp_connect(theirs->qp, &records[0]));
	return ours->qp;
}

static void
open_stepped(struct end *end)
{
	end_open(end, "shm", STEPPED_POLLER);
	ok(plv_qp_destroy(end->qp));
	end->qp = NULL;
}

static void
close_with_all_qps(struct end *end)
{
	while (!LIST_EMPTY(&end->dev->qps))
		ok(plv_qp_destroy(LIST_FIRST(&end->dev->qps)));
	end->qp = NULL;
	end_close(end);
}

static void
settle(struct end *a, struct end *b)
{
	for (int quiet = 0; quiet < 1000; quiet++)
		if (plv_poller_progress(a->poller) + plv_poller_progress(b->poller))
			quiet = 0;
}

static unsigned int
links_that_are_polled(const struct end *end)
{
	const struct shm_link *link;
	unsigned int count = 0;

	LIST_FOREACH(link, &((struct shm_poller *)end->poller)->links, link)
		count++;
	return count;
}

TEST(quiet_links_leave_the_round_and_still_carry_every_message)
{
	enum {
		PEERS = 40
	};
	static struct end peers[PEERS];
	struct plv_qp *qps[PEERS];
	struct end hub;

	open_stepped(&hub);
	for (int i = 0; i < PEERS; i++) {
		open_stepped(&peers[i]);
		qps[i] = connect_anew(&hub, &peers[i]);
	}
	for (int lap = 0; lap < 2; lap++) {
		for (uint64_t deadline = plv_now_ns() + DEADLINE_NS;
		     links_that_are_polled(&hub) > 1;) {
			assert_true(plv_now_ns() < deadline);
			plv_poller_progress(hub.poller);
		}
		for (int i = 0; i < PEERS; i++) {
			struct end *from = lap ? &hub : &peers[i], *to = lap ? &peers[i] : &hub;

			hub.qp = qps[i];
			post_receive(to, 100);
			assert_int_equal(post(from, PLV_WR_SEND, 100, 0), 1);
			assert_int_equal(next_completion(to).byte_len, 100);
			ok(next_completion(from).status);
		}
	}
	for (int i = 0; i < PEERS; i++)
		close_with_all_qps(&peers[i]);
	for (uint64_t deadline = plv_now_ns() + DEADLINE_NS;
	     !TAILQ_EMPTY(&((struct shm_poller *)hub.poller)->peers);
	     plv_poller_progress(hub.poller))
		assert_true(plv_now_ns() < deadline);
	close_with_all_qps(&hub);
}

/* More are notified, while their poller stands still, than the ring of responses holds. */
TEST(senders_without_a_receive_send_nothing_until_all_are_notified)
{
	enum {
		QPS = SHM_SLOTS + 200
	};
	static struct plv_qp *receivers[QPS];
	struct end a, b;

	open_stepped(&a);
	open_stepped(&b);
	for (int i = 0; i < QPS; i++) {
		connect_anew(&a, &b);
		receivers[i] = b.qp;
		assert_int_equal(post(&a, PLV_WR_SEND, 8, 0), 1);
	}
	settle(&a, &b);
	usleep(5000);
	settle(&a, &b);
	assert_int_equal(counter(&a, "tx_packets"), QPS);
	for (int i = 0; i < QPS; i++) {
		b.qp = receivers[i];
		post_receive(&b, 8);
	}
	settle(&a, &b);
	for (int i = 0; i < QPS; i++)
		ok(next_completion(&a).status ?: next_completion(&b).status);
	assert_int_equal(counter(&a, "tx_packets"), 2 * QPS);
	close_with_all_qps(&a);
	close_with_all_qps(&b);
}

TEST(sender_without_a_receive_times_out_when_its_peers_qp_goes)
{
	struct end a, b;

	open_stepped(&a);
	open_stepped(&b);
	connect_anew(&a, &b);
	a.qp->attr.timeout = 8;
	assert_int_equal(post(&a, PLV_WR_SEND, 8, 0), 1);
	settle(&a, &b);
	ok(plv_qp_destroy(b.qp));
	assert_int_equal(next_completion(&a).status, PLV_WC_RETRY_EXC_ERR);
	close_with_all_qps(&a);
	close_with_all_qps(&b);
}

static void
send_part_of_a_message(struct end *from, struct end *to, struct plv_qp *dct, uint32_t length)
{
	struct plv_port_info port = { .size = sizeof(port) };
	static uint8_t data[2 * SHM_BULK_SIZE];
	struct plv_send_wr wr = { .opcode = PLV_WR_SEND,
				  .num_sge = 1,
				  .remote_qpn = plv_qp_num(dct) };
	struct plv_mr *mr;

	open_stepped(from);
	ok(plv_qp_create(from->pd, PLV_SIZED(plv_qp_init, .type = PLV_QPT_DCI, .send_cq = from->cq),
			 &from->qp));
	ok(plv_qp_connect(from->qp, NULL) ?: plv_port_query(to->dev, &port));
	ok(plv_ah_create(from->pd, &(struct plv_av){ .dgid = port.gids[0] }, &wr.ah));
	ok(plv_mr_reg(from->pd, data, sizeof(data), 0, &mr));
	wr.sg_list = &(struct plv_sge){ (uintptr_t)data, length, plv_mr_lkey(mr) };
	assert_int_equal(plv_post_send(from->qp, &wr, 1), 1);
	while (plv_poller_progress(to->poller))
		continue;
	ok(plv_ah_destroy(wr.ah) ?: plv_mr_dereg(mr));
	close_with_all_qps(from);
	settle(to, to);
}

TEST(receive_of_a_dc_initiator_that_has_gone_serves_the_next)
{
	struct end target, initiator;
	struct plv_srq *srq;

	open_stepped(&target);

	const struct plv_sge buffer = { (uintptr_t)target.buffer, BUFFER_SIZE,
					plv_mr_lkey(target.mr) };

	ok(plv_srq_create(target.pd, target.poller, NULL, &srq));
	ok(plv_qp_create(
		target.pd,
		PLV_SIZED(plv_qp_init, .type = PLV_QPT_DCT, .recv_cq = target.cq, .srq = srq),
		&target.qp));
	ok(plv_qp_connect(target.qp, NULL));
	assert_int_equal(
		plv_post_srq_recv(
			srq, &(struct plv_recv_wr){ .wr_id = 9, .sg_list = &buffer, .num_sge = 1 },
			1),
		1);
	send_part_of_a_message(&initiator, &target, target.qp, 2 * SHM_BULK_SIZE);
	assert_false(soft_rq_is_empty(&((struct soft_srq *)srq)->rq));
	send_part_of_a_message(&initiator, &target, target.qp, 8);

	const struct plv_wc wc = next_completion(&target);

	assert_true(!wc.status && wc.wr_id == 9 && wc.byte_len == 8);
	ok(plv_qp_destroy(target.qp) ?: plv_srq_destroy(srq));
	close_with_all_qps(&target);
}

static struct plv_qp *
unconnected_qp(struct end *end, struct plv_qp_init init)
{
	struct plv_qp *qp;

	init.size = sizeof(init);
	init.send_cq = init.recv_cq = end->cq;
	ok(plv_qp_create(end->pd, &init, &qp) ?: plv_qp_connect(qp, NULL));
	return qp;
}

static struct plv_send_wr
empty_send_to(struct end *from, struct plv_qp *qp)
{
	struct plv_send_wr wr = { .opcode = PLV_WR_SEND,
				  .flags = PLV_SEND_SIGNALED,
				  .remote_qpn = plv_qp_num(qp) };

	ok(plv_ah_create(from->pd, &(struct plv_av){ .dgid = qp->pd->dev->port.gids[0] }, &wr.ah));
	return wr;
}

TEST(more_dc_initiators_than_sessions_wait_for_receives_and_all_finish)
{
	enum {
		DCIS = SOFT_MAX_DC_SESSIONS + 500
	};
	const uint64_t deadline = plv_now_ns() + DEADLINE_NS;
	struct plv_srq *srq;
	struct plv_wc wc;
	struct end a, b;

	open_stepped(&a);
	open_stepped(&b);
	ok(plv_srq_create(b.pd, b.poller, PLV_SIZED(plv_srq_attr, .max_wr = DCIS), &srq));
	b.qp = unconnected_qp(&b, (struct plv_qp_init){ .type = PLV_QPT_DCT, .srq = srq });

	const struct plv_send_wr wr = empty_send_to(&a, b.qp);

	for (int i = 0; i < DCIS; i++)
		assert_int_equal(
			plv_post_send(
				unconnected_qp(&a, (struct plv_qp_init){ .type = PLV_QPT_DCI }),
				&wr, 1),
			1);
	while (counter(&b, "rnr_naks_sent") < DCIS) {
		assert_true(plv_now_ns() < deadline);
		plv_poller_progress(a.poller);
		plv_poller_progress(b.poller);
	}
	for (int i = 0; i < DCIS; i++)
		assert_int_equal(plv_post_srq_recv(srq, &(struct plv_recv_wr){ 0 }, 1), 1);
	for (int done = 0; done < DCIS; plv_poller_progress(b.poller)) {
		assert_true(plv_now_ns() < deadline);
		done += plv_cq_poll(a.cq, &wc, 1) == 1 && !wc.status;
	}
	ok(plv_ah_destroy(wr.ah) ?: plv_qp_destroy(b.qp) ?: plv_srq_destroy(srq));
	close_with_all_qps(&a);
	close_with_all_qps(&b);
}

/* To both in turn, with the first one taking each at once. False if one has to wait. */
static bool
publish(struct end *feed, struct end *prompt, const struct plv_send_wr wrs[2], uint32_t count)
{
	struct plv_wc wc;

	for (uint32_t i = 0; i < 2 * count; i++) {
		assert_int_equal(plv_post_send(feed->qp, &wrs[i % 2], 1), 1);
		plv_poller_progress(prompt->poller);
		if (plv_cq_poll(feed->cq, &wc, 1) != 1)
			return false;
	}
	return true;
}

TEST(feed_waits_for_a_subscriber_that_is_briefly_behind_but_not_for_one_that_lags)
{
	struct end feed, prompt, behind;

	open_stepped(&feed);
	open_stepped(&prompt);
	open_stepped(&behind);
	feed.qp = unconnected_qp(&feed, (struct plv_qp_init){ .type = PLV_QPT_UD });

	const struct plv_send_wr wrs[] = {
		empty_send_to(&feed,
			      unconnected_qp(&prompt, (struct plv_qp_init){ .type = PLV_QPT_UD })),
		empty_send_to(&feed,
			      unconnected_qp(&behind, (struct plv_qp_init){ .type = PLV_QPT_UD })),
	};

	/* An attempt counts only if this thread was not held up meanwhile. */
	for (uint64_t deadline = plv_now_ns() + DEADLINE_NS;
	     publish(&feed, &prompt, wrs, SHM_SLOTS + 1);) {
		assert_true(plv_now_ns() < deadline);
		settle(&feed, &behind);
	}
	ok(next_completion(&feed).status);

	const uint64_t drops = counter(&feed, "tx_drops");

	assert_true(publish(&feed, &prompt, wrs, 100));
	assert_int_equal(counter(&feed, "tx_drops"), drops + 100);
	ok(plv_ah_destroy(wrs[0].ah) ?: plv_ah_destroy(wrs[1].ah));
	close_with_all_qps(&feed);
	close_with_all_qps(&prompt);
	close_with_all_qps(&behind);
}

static struct mapping {
	struct plv_mr *mr;
	struct plv_mr_layout layout;
	_Atomic bool is_done;
} mapping;

static void *
map(void *unused)
{
	require(!plv_mr_map(mapping.mr, &mapping.layout));
	mapping.is_done = true;
	return unused;
}

static void
perform(struct end *end, struct plv_send_wr wr)
{
	wr.flags = PLV_SEND_SIGNALED;
	assert_int_equal(plv_post_send(end->qp, &wr, 1), 1);
	ok(next_completion(end).status);
}

TEST(mapping_a_region_waits_only_for_a_poller_that_has_used_it)
{
	struct plv_poller *bystander;
	struct end a, b;
	pthread_t thread;

	open_stepped(&a);
	end_open(&b, "shm", NULL);
	connect_anew(&a, &b);
	ok(plv_poller_create(a.dev, STEPPED_POLLER, &bystander)
		   ?: plv_mr_alloc(a.pd, 1, &mapping.mr));
	mapping.layout = (struct plv_mr_layout){ .size = sizeof(mapping.layout),
						 .addr = a.buffer,
						 .length = 8 };
	plv_gate_enter(&bystander->gate);
	map(NULL);
	perform(&a, (struct plv_send_wr){ .opcode = PLV_WR_REG_MR, .mr = mapping.mr });
	post_receive(&b, 8);
	perform(&a, (struct plv_send_wr){
			    .opcode = PLV_WR_SEND,
			    .num_sge = 1,
			    .sg_list = &(struct plv_sge){ 0, 8, plv_mr_lkey(mapping.mr) } });
	perform(&a, (struct plv_send_wr){ .opcode = PLV_WR_LOCAL_INV,
					  .invalidate_key = plv_mr_lkey(mapping.mr) });

	mapping.is_done = false;
	plv_gate_enter(&a.poller->gate);
	ok(pthread_create(&thread, NULL, map, NULL));
	usleep(20000);
	assert_false(mapping.is_done);
	plv_gate_leave(&a.poller->gate);
	ok(pthread_join(thread, NULL));
	plv_gate_leave(&bystander->gate);
	ok(plv_mr_dereg(mapping.mr) ?: plv_poller_destroy(bystander));
	close_with_all_qps(&a);
	close_with_all_qps(&b);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(quiet_links_leave_the_round_and_still_carry_every_message),
		cmocka_unit_test(senders_without_a_receive_send_nothing_until_all_are_notified),
		cmocka_unit_test(sender_without_a_receive_times_out_when_its_peers_qp_goes),
		cmocka_unit_test(receive_of_a_dc_initiator_that_has_gone_serves_the_next),
		cmocka_unit_test(more_dc_initiators_than_sessions_wait_for_receives_and_all_finish),
		cmocka_unit_test(
			feed_waits_for_a_subscriber_that_is_briefly_behind_but_not_for_one_that_lags),
		cmocka_unit_test(mapping_a_region_waits_only_for_a_poller_that_has_used_it),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
