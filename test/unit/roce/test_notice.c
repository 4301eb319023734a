/* SPDX-License-Identifier: BSD-3-Clause */
/* Death notices, as bytes on the wire: which end a QP, and which must not. */
#include "pair.h"

enum {
	HOST_GONE = 1,
	PROCESS_GONE = 2
};

struct notice {
	const struct node *from, *about;
	uint8_t version, cause;
	uint32_t qpn, psn, length;
};

static void
inject(struct notice notice)
{
	uint8_t bytes[44] = {
		0xff, 0, 0xff, 0xff, [12] = notice.version, notice.cause, [32] = ROCE_SEND_ONLY
	};

	memcpy(bytes + 16, &notice.about->link.gid, 16);
	roce_put32(bytes + 36, notice.qpn);
	roce_put32(bytes + 40, notice.psn);
	net_inject(notice.from, a, bytes, notice.length);
	net_run(2 * ROCE_DRAIN_NS);
}

static bool
has_failed(struct plv_qp *qp)
{
	return plv_load(&qp->state) == PLV_QPS_ERR;
}

/* `a` gets a QP that waits in vain for this QP of `b`, with PSN 0. */
static struct plv_qp *
await_answer_of(uint32_t qpn)
{
	node_add_qp(a, PLV_QPT_RC);
	net_connect_as(a, b, usual);
	((struct roce_qp *)a->qp)->path.dest_qpn = qpn;
	net_post(a, b, PLV_WR_SEND, 0, 0, 8);
	return a->qp;
}

static struct notice
make_silent_host(uint8_t cause)
{
	make_nodes("", "", PLV_QPT_RC);
	b->stopped = true;
	return (struct notice){ b, b, 1, cause, 0x030005, 0, 44 };
}

TEST(notice_ends_the_qps_of_that_process_alone)
{
	const struct notice notice = make_silent_host(PROCESS_GONE);
	struct plv_qp *quoted = await_answer_of(0x030005), *same = await_answer_of(0x030006);
	struct plv_qp *sibling = await_answer_of(0x040005);

	inject(notice);
	assert_true(has_failed(quoted) && has_failed(same));
	assert_false(has_failed(sibling));
}

TEST(notice_that_a_sibling_relays_may_end_all_qps_to_another_host)
{
	struct notice notice = make_silent_host(HOST_GONE);
	struct plv_qp *quoted = await_answer_of(0x030005), *sibling = await_answer_of(0x040005);

	notice.from = a;
	inject(notice);
	assert_true(has_failed(quoted) && has_failed(sibling));
}

TEST(notice_that_is_wrong_in_any_way_ends_nothing)
{
	const struct notice right = make_silent_host(PROCESS_GONE);
	struct plv_qp *qp = await_answer_of(right.qpn);
	struct notice wrong[] = { right, right, right, right, right, right };

	wrong[0].from = node_new("192.0.2.3", 9000, "");
	wrong[1].version++;
	wrong[2].cause++;
	wrong[3].length -= 4;
	wrong[4].qpn++;
	wrong[5].psn++;
	for (size_t i = 0; i < RTE_DIM(wrong); i++)
		inject(wrong[i]);
	assert_false(has_failed(qp));
	assert_int_equal(node_counter(a, "malformed_packets"), 4);
	inject(right);
	assert_true(has_failed(qp));
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		NET_TEST(notice_ends_the_qps_of_that_process_alone),
		NET_TEST(notice_that_a_sibling_relays_may_end_all_qps_to_another_host),
		NET_TEST(notice_that_is_wrong_in_any_way_ends_nothing),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
