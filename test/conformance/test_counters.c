/* SPDX-License-Identifier: BSD-3-Clause */
/* Each QP's counters. */
#include <stdio.h>

#include "dc.h"

#define ABSENT (-1)

static int64_t
qp_counter(struct plv_qp *qp, const char *name)
{
	struct plv_counter counters[32];
	const int count = plv_qp_counters(qp, counters, COUNT(counters));

	check(count > 0 && count <= (int)COUNT(counters));
	for (int i = 0; i < count; i++)
		if (strcmp(counters[i].name, name) == 0)
			return (int64_t)counters[i].value;
	return ABSENT;
}

static void
need_traffic_counters(struct plv_qp *qp)
{
	if (qp_counter(qp, "tx_messages") == ABSENT)
		skip_test("the device does not count a QP's traffic");
}

TEST(qp_counts_messages_and_bytes_on_every_path)
{
	static const uint32_t sizes[] = { 0, 8, 8, 8, 40, 64, 1000, 100000, 8, 8 };
	struct plv_qp *qp = connected_qp(), *idle = connected_qp();
	struct buffer buffer = buffer_new(100000);
	const struct remote peer = share(&buffer);
	struct plv_send_wr wrs[COUNT(sizes)];
	struct plv_sge pieces[COUNT(sizes)];
	int64_t total = 0;

	need_traffic_counters(qp);
	for (size_t i = 0; i < COUNT(sizes); i++) {
		pieces[i] = piece(&buffer, 0, sizes[i]);
		wrs[i] = request(i, PLV_WR_SEND, &pieces[i], peer);
		wrs[i].flags |= sizes[i] <= 64 ? PLV_SEND_INLINE : 0;
		total += sizes[i];
	}
	for (size_t i = 0; i < 2 * COUNT(sizes) + 3 && !self.is_requester; i++)
		post_receive(qp, i, whole(&buffer));
	barrier();
	/* One at a time, and then as a burst. */
	for (size_t i = 0; i < 2 * COUNT(sizes); i++) {
		if (self.is_requester && i < COUNT(sizes))
			post(qp, wrs[i]);
		if (self.is_requester && i == COUNT(sizes))
			check_eq(plv_post_send(qp, wrs, COUNT(wrs)), COUNT(wrs));
		if (self.is_requester)
			expect_send(i % COUNT(sizes), PLV_WC_SUCCESS);
		else
			expect_receive(i, PLV_WC_SUCCESS);
	}
	barrier();
	if (self.is_requester) {
		perform(qp, PLV_WR_WRITE, piece(&buffer, 0, 8), peer);
		perform(qp, PLV_WR_WRITE, piece(&buffer, 0, 5000), peer);
		perform(qp, PLV_WR_READ, piece(&buffer, 0, 300), peer);
	}
	barrier();
	check_eq(qp_counter(qp, "tx_messages"), self.is_requester ? 2 * COUNT(sizes) + 3 : 0);
	check_eq(qp_counter(qp, "tx_bytes"), self.is_requester ? 2 * total + 5008 : 0);
	check_eq(qp_counter(qp, "read_bytes"), self.is_requester ? 300 : 0);
	check_eq(qp_counter(qp, "rx_messages"), self.is_requester ? 0 : 2 * COUNT(sizes));
	check_eq(qp_counter(qp, "rx_bytes"), self.is_requester ? 0 : 2 * total);
	check_eq(qp_counter(qp, "send_queue"), 0);
	check_eq(qp_counter(qp, "recv_queue"), self.is_requester ? 0 : 3);
	check_eq(qp_counter(qp, "errors"), 0);
	check_eq(qp_counter(idle, "tx_messages") + qp_counter(idle, "rx_messages"), 0);
	if (self.is_requester && qp_counter(qp, "window_packets") != ABSENT)
		check(qp_counter(qp, "window_packets") > 0 &&
		      (options.lossy || qp_counter(qp, "rtt_ns") > 0));
}

TEST(qp_queue_use_ends_with_a_flush_or_a_reset)
{
	struct plv_qp *flushed = connected_qp(), *reset = connected_qp();
	struct buffer buffer = buffer_new(8);
	const struct plv_sge local = whole(&buffer);
	struct plv_send_wr unsignalled = request(0, PLV_WR_WRITE, &local, share(&buffer));

	need_traffic_counters(reset);
	unsignalled.flags = 0;
	post(reset, unsignalled);
	post_receive(reset, 1, local);
	post_receive(flushed, 2, local);
	check_eq(qp_counter(reset, "send_queue"), 1);
	check_eq(qp_counter(flushed, "recv_queue"), 1);
	barrier();
	qp_move(reset, PLV_QPS_RESET);
	qp_move(flushed, PLV_QPS_ERR);
	expect_receive(2, PLV_WC_WR_FLUSH_ERR);
	check_eq(qp_counter(reset, "send_queue") + qp_counter(reset, "recv_queue"), 0);
	check_eq(qp_counter(reset, "tx_messages"), 1);
	check_eq(qp_counter(flushed, "recv_queue") + qp_counter(flushed, "rx_messages"), 0);
}

TEST(qp_shows_that_it_waits_for_a_receive)
{
	struct plv_qp *qp = connected_qp();
	struct buffer buffer = buffer_new(8);

	if (qp_counter(qp, "rnr_waits") == ABSENT)
		skip_test("the adapter does not tell of RNR waits");
	if (self.is_requester) {
		post_one(qp, 1, PLV_WR_SEND, whole(&buffer), NOWHERE);
		wait_until(qp_counter(qp, "rnr_waiting") == 1);
		check(qp_counter(qp, "rnr_waits") > 0);
		check_eq(qp_counter(qp, "send_queue"), 1);
	}
	barrier();
	if (self.is_requester) {
		expect_send(1, PLV_WC_SUCCESS);
		/* A polling core clears it just after it has written the completion. */
		wait_until(qp_counter(qp, "rnr_waiting") == 0);
	} else {
		post_receive(qp, 2, whole(&buffer));
		expect_receive(2, PLV_WC_SUCCESS);
		check(qp_counter(qp, "rnr_naks_sent") > 0);
	}
}

TEST(dci_counts_for_its_streams_and_each_dct_for_itself, .needs = PLV_CAP_DC)
{
	struct plv_qp *dci = qp_new(.type = PLV_QPT_DCI, .dci_streams = 2);
	struct target targets[] = { target_new(1), target_new(2) };
	struct buffer buffer = buffer_new(100);
	const struct plv_sge local = whole(&buffer);
	char words[32];

	check_ok(plv_qp_connect(dci, NULL));
	for (uint64_t i = 0; i < 16; i++)
		check_eq(plv_post_srq_recv(targets[i % 2].srq,
					   &(struct plv_recv_wr){ i, &local, 1, { 0 } }, 1),
			 1);
	barrier();
	for (uint64_t i = 0; i < 16; i++) {
		targets[i % 2].stream = i / 8;
		if (self.is_requester) {
			post(dci,
			     addressed(targets[i % 2], request(i, PLV_WR_SEND, &local, NOWHERE)));
			expect_send(i, PLV_WC_SUCCESS);
		} else {
			expect_receive(i, PLV_WC_SUCCESS);
		}
	}
	check_eq(qp_counter(dci, "tx_bytes"), self.is_requester ? 1600 : 0);
	for (size_t i = 0; i < COUNT(targets); i++)
		check_eq(qp_counter(targets[i].qp, "rx_bytes"), self.is_requester ? 0 : 800);
	if (!self.is_requester)
		return;
	/* The request behind the one that fails is for another target. */
	post(dci, addressed(targets[0], request(1, PLV_WR_WRITE, &local, NOWHERE)));
	post(dci, addressed(targets[1], request(2, PLV_WR_WRITE, &local, NOWHERE)));

	const struct plv_wc wc = expect_send(1, PLV_WC_REM_ACCESS_ERR);

	expect_send(2, PLV_WC_WR_FLUSH_ERR);
	snprintf(words, sizeof(words), " to QP %u of ", targets[0].number);
	check(strstr(plv_wc_explain(dci, &wc), words));
	check_eq(qp_counter(dci, "errors"), 1);
	check_eq(qp_counter(dci, "send_queue"), 0);
}

TEST(new_qp_inherits_no_count, .alone = true)
{
	struct plv_qp *qp = qp_new();

	plv_qp_report_backlog(qp, 7, 2);
	plv_qp_report_backlog(qp, 5, 1);
	check_eq(qp_counter(qp, "backlog"), 5);
	check_eq(qp_counter(qp, "refusals"), 3);
	check_fails(plv_qp_counters(qp, NULL, 1), EINVAL);
	destroy(qp);
	qp = qp_new();
	check_eq(qp_counter(qp, "backlog") + qp_counter(qp, "refusals"), 0);
}
