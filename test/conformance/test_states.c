/* SPDX-License-Identifier: BSD-3-Clause */
/* Every pair of QP states with every mask bit, against the tables of the verbs standard. */
#include "harness/objects.h"

#define BIT(n) (UINT64_C(1) << (n))

#define PLACE (PLV_QP_PKEY_INDEX | PLV_QP_PORT)
#define PATH (PLV_QP_AV | PLV_QP_PATH_MTU | PLV_QP_RQ_PSN | PLV_QP_DEST_QPN)
#define RESPONDING (PLV_QP_MIN_RNR_TIMER | PLV_QP_MAX_DEST_RD_ATOMIC)
#define REQUESTING (PLV_QP_TIMEOUT | PLV_QP_RETRY_COUNT | PLV_QP_RNR_RETRY | PLV_QP_MAX_RD_ATOMIC)

struct rule {
	bool exists;
	uint64_t required, optional;
};

static bool
is_dc(uint32_t type)
{
	return type == PLV_QPT_DCI || type == PLV_QPT_DCT;
}

/* DC is not in the standard: these are mlx5's tables. */
static struct rule
dc_rule_of(uint32_t type, uint32_t from, uint32_t to)
{
	if (type == PLV_QPT_DCT && from == PLV_QPS_RESET && to == PLV_QPS_INIT)
		return (struct rule){ true, PLV_QP_ACCESS | PLACE, 0 };
	if (type == PLV_QPT_DCT)
		return (struct rule){ from == PLV_QPS_INIT && to == PLV_QPS_RTR,
				      PLV_QP_MIN_RNR_TIMER | PLV_QP_PATH_MTU | PLV_QP_AV, 0 };
	if (from == PLV_QPS_RESET && to == PLV_QPS_INIT)
		return (struct rule){ true, PLACE, 0 };
	if (from == PLV_QPS_INIT && to == PLV_QPS_INIT)
		return (struct rule){ true, 0, PLACE };
	if (from == PLV_QPS_INIT && to == PLV_QPS_RTR)
		return (struct rule){ true, PLV_QP_PATH_MTU, PLV_QP_PKEY_INDEX | PLV_QP_AV };
	if (from == PLV_QPS_RTR && to == PLV_QPS_RTS)
		return (struct rule){ true, REQUESTING | PLV_QP_SQ_PSN, PLV_QP_MIN_RNR_TIMER };
	if (from == PLV_QPS_RTS && to == PLV_QPS_RTS)
		return (struct rule){ true, 0, PLV_QP_MIN_RNR_TIMER };
	return (struct rule){ to == PLV_QPS_RESET || (to == PLV_QPS_ERR && from != PLV_QPS_RESET),
			      0, 0 };
}

static struct rule
rule_of(uint32_t type, uint32_t from, uint32_t to)
{
	const bool rc = type == PLV_QPT_RC, connected = rc || type == PLV_QPT_UC;
	const uint64_t guard = connected ? PLV_QP_ACCESS : PLV_QP_QKEY;
	const uint64_t place = type == PLV_QPT_GSI ? PLV_QP_PKEY_INDEX : PLACE;
	const uint64_t while_ready = PLV_QP_CUR_STATE | guard | (rc ? PLV_QP_MIN_RNR_TIMER : 0);

	if (is_dc(type))
		return dc_rule_of(type, from, to);
	if (to == PLV_QPS_RESET || (to == PLV_QPS_ERR && from != PLV_QPS_RESET))
		return (struct rule){ true, 0, 0 };
	if (from == PLV_QPS_RESET && to == PLV_QPS_INIT)
		return (struct rule){ true, guard | place, 0 };
	if (from == PLV_QPS_INIT && to == PLV_QPS_INIT)
		return (struct rule){ true, 0, guard | place };
	if (from == PLV_QPS_INIT && to == PLV_QPS_RTR)
		return (struct rule){ true, (connected ? PATH : 0) | (rc ? RESPONDING : 0),
				      guard | PLV_QP_PKEY_INDEX };
	if (from == PLV_QPS_RTR && to == PLV_QPS_RTS)
		return (struct rule){ true, PLV_QP_SQ_PSN | (rc ? REQUESTING : 0), while_ready };
	if ((from == PLV_QPS_RTS || from == PLV_QPS_SQD) && to == PLV_QPS_RTS)
		return (struct rule){ true, 0, while_ready };
	if (from == PLV_QPS_RTS && to == PLV_QPS_SQD)
		return (struct rule){ true, 0, PLV_QP_SQD_NOTIFY };
	if (from == PLV_QPS_SQD && to == PLV_QPS_SQD)
		return (struct rule){ true, 0,
				      guard | PLV_QP_PKEY_INDEX | (connected ? PLV_QP_AV : 0) |
					      (rc ? PLV_QP_PORT | RESPONDING | REQUESTING : 0) };
	return (struct rule){ false, 0, 0 };
}

static int
modify(struct plv_qp *qp, struct plv_qp_attr attr, uint32_t from, uint32_t to, uint64_t mask)
{
	attr.cur_state = from;
	attr.state = to;
	return plv_qp_modify(qp, &attr, mask);
}

static struct plv_qp *
qp_in_state(uint32_t type, struct plv_qp_attr attr, uint32_t state)
{
	struct plv_srq *srq =
		type == PLV_QPT_DCT ? srq_new((struct plv_srq_attr){ .max_wr = 1 }) : NULL;
	struct plv_qp *qp =
		qp_new(.type = type, .srq = srq, .max_send_wr = !srq, .max_recv_wr = !is_dc(type));

	for (uint32_t from = PLV_QPS_RESET, to; from != state; from = to) {
		to = state == PLV_QPS_ERR && from == PLV_QPS_INIT ? PLV_QPS_ERR : from + 1;
		check_ok(modify(qp, attr, from, to,
				PLV_QP_STATE | rule_of(type, from, to).required));
	}
	return qp;
}

static void
try_refused_masks(uint32_t type, struct plv_qp_attr attr, uint32_t from)
{
	struct plv_qp *qp = qp_in_state(type, attr, from);
	struct plv_qp_attr before = { .size = sizeof(before) }, after = before;

	check_ok(plv_qp_query(qp, &before, NULL));
	attr.qkey++, attr.rq_psn++, attr.sq_psn++, attr.timeout++, attr.access = 0;
	for (uint32_t to = PLV_QPS_RESET; to <= PLV_QPS_ERR + 1; to++) {
		const struct rule rule = rule_of(type, from, to);

		if (to == PLV_QPS_SQD && !has(PLV_CAP_SQ_DRAIN))
			continue;
		if (is_dc(type)) {
			note("state %u to %u without PLV_QP_STATE", from, to);
			check_fails(modify(qp, attr, from, to, rule.required), EINVAL);
			check_fails(modify(qp, attr, from, to, rule.required | rule.optional),
				    EINVAL);
		}
		/* Bit 0 is PLV_QP_STATE, so that round tries the required bits alone. */
		for (int bit = rule.exists; bit < 64; bit++) {
			const uint64_t mask = (rule.required ^ BIT(bit)) | PLV_QP_STATE;

			note("state %u to %u with mask %#lx", from, to, (unsigned long)mask);
			if (!(rule.optional & BIT(bit)))
				check_fails(modify(qp, attr, from, to, mask), EINVAL);
		}
	}
	check_ok(plv_qp_query(qp, &after, NULL));
	check_eq(after.state, from);
	check_bytes(&after, &before, sizeof(before));
	destroy(qp);
}

static void
try_allowed_mask(uint32_t type, struct plv_qp_attr attr, uint32_t from, uint32_t to, uint64_t mask)
{
	struct plv_qp *qp = qp_in_state(type, attr, from);

	note("state %u to %u with mask %#lx", from, to, (unsigned long)mask);
	if (to == PLV_QPS_SQD && !has(PLV_CAP_SQ_DRAIN)) {
		check_fails(modify(qp, attr, from, to, mask), ENOTSUP);
		to = from;
	} else {
		int result = modify(qp, attr, from, to, mask);

		if (result == -ENOTSUP && to == PLV_QPS_RESET && !has(PLV_CAP_QP_REUSE))
			to = from;
		else
			check_ok(result);
	}
	check_eq(qp_state(qp), to);
	destroy(qp);
}

static void
try_allowed_masks(uint32_t type, struct plv_qp_attr attr, uint32_t from)
{
	for (uint32_t to = PLV_QPS_RESET; to <= PLV_QPS_ERR; to++) {
		const struct rule rule = rule_of(type, from, to);

		if (!rule.exists)
			continue;
		for (int bit = 0; bit < 64; bit++)
			if ((rule.optional | PLV_QP_STATE) & BIT(bit))
				try_allowed_mask(type, attr, from, to,
						 PLV_QP_STATE | rule.required | BIT(bit));
		/* All at once; and without PLV_QP_STATE, the state stays. */
		if (rule.optional)
			try_allowed_mask(type, attr, from, to,
					 (from == to && !is_dc(type) ? 0 : PLV_QP_STATE) |
						 rule.required | rule.optional);
	}
}

static void
walk_table(uint32_t type)
{
	struct plv_qp_attr attr = attributes_for_peer(qp_new());

	for (uint32_t from = PLV_QPS_RESET; self.is_requester && from <= PLV_QPS_ERR; from++) {
		if (from == PLV_QPS_SQE || (from == PLV_QPS_SQD && !has(PLV_CAP_SQ_DRAIN)))
			continue;
		if ((is_dc(type) && from == PLV_QPS_SQD) ||
		    (type == PLV_QPT_DCT && from > PLV_QPS_RTR))
			continue;
		try_refused_masks(type, attr, from);
		try_allowed_masks(type, attr, from);
	}
}

TEST(rc_transitions_follow_the_table)
{
	walk_table(PLV_QPT_RC);
}

TEST(uc_transitions_follow_the_table, .needs = PLV_CAP_UC)
{
	walk_table(PLV_QPT_UC);
}

TEST(ud_transitions_follow_the_table, .needs = PLV_CAP_UD)
{
	walk_table(PLV_QPT_UD);
}

TEST(gsi_transitions_follow_the_table, .needs = PLV_CAP_GSI)
{
	walk_table(PLV_QPT_GSI);
}

TEST(dci_transitions_follow_the_table, .needs = PLV_CAP_DC)
{
	walk_table(PLV_QPT_DCI);
}

TEST(dct_transitions_follow_the_table, .needs = PLV_CAP_DC)
{
	walk_table(PLV_QPT_DCT);
}

#define check_value_refused(field, value, from)                                                    \
	do {                                                                                       \
		struct plv_qp_attr bad = attr;                                                     \
		bad.field = value;                                                                 \
		note(#field " = " #value);                                                         \
		refuse_step(bad, attr, from);                                                      \
	} while (0)

static void
refuse_step(struct plv_qp_attr bad, struct plv_qp_attr good, uint32_t from)
{
	struct plv_qp *qp = qp_in_state(PLV_QPT_RC, good, from);
	const uint64_t mask = PLV_QP_STATE | rule_of(PLV_QPT_RC, from, from + 1).required;

	check_fails(modify(qp, bad, from, from + 1, mask), EINVAL);
	check_ok(modify(qp, good, from, from + 1, mask));
	destroy(qp);
}

TEST(attribute_out_of_range_is_refused)
{
	const struct plv_qp_attr attr = attributes_for_peer(qp_new());

	check_value_refused(port, 2, PLV_QPS_RESET);
	check_value_refused(pkey_index, PLV_MAX_PKEYS, PLV_QPS_RESET);
	check_value_refused(access, 1u << 20, PLV_QPS_RESET);
	check_value_refused(path_mtu, 1000, PLV_QPS_INIT);
	check_value_refused(path_mtu, 8192, PLV_QPS_INIT);
	check_value_refused(dest_qpn, 1u << 24, PLV_QPS_INIT);
	check_value_refused(av.sgid_index, PLV_MAX_GIDS, PLV_QPS_INIT);
	check_value_refused(min_rnr_timer, 32, PLV_QPS_INIT);
	check_value_refused(max_dest_rd_atomic, 255, PLV_QPS_INIT);
	check_value_refused(timeout, 32, PLV_QPS_RTR);
	check_value_refused(retry_count, 8, PLV_QPS_RTR);
	check_value_refused(rnr_retry, 8, PLV_QPS_RTR);
	check_value_refused(max_rd_atomic, 255, PLV_QPS_RTR);
}

TEST(wrong_current_state_is_refused)
{
	struct plv_qp_attr attr = attributes_for_peer(qp_new());
	struct plv_qp *qp = qp_in_state(PLV_QPT_RC, attr, PLV_QPS_RTS);

	check_fails(modify(qp, attr, PLV_QPS_RTR, PLV_QPS_RTS, PLV_QP_STATE | PLV_QP_CUR_STATE),
		    EINVAL);
}

TEST(query_returns_the_attributes_as_last_set)
{
	struct plv_qp_attr set = attributes_for_peer(qp_new()), got = { .size = sizeof(got) };

	check_ok(plv_qp_query(qp_in_state(PLV_QPT_RC, set, PLV_QPS_RTS), &got, NULL));
	check_eq(got.state, PLV_QPS_RTS);
	check(got.access == set.access && got.path_mtu == set.path_mtu && got.port == 1);
	check(got.dest_qpn == set.dest_qpn && got.rq_psn == set.rq_psn && got.sq_psn == set.sq_psn);
	check(got.timeout == set.timeout && got.retry_count == set.retry_count);
	check(got.rnr_retry == set.rnr_retry && got.min_rnr_timer == set.min_rnr_timer);
	check(got.max_rd_atomic == set.max_rd_atomic);
	check(got.max_dest_rd_atomic == set.max_dest_rd_atomic);
	check_bytes(&got.av.dgid, &set.av.dgid, sizeof(got.av.dgid));
}

TEST(query_also_returns_how_far_the_psns_have_come, .needs = PLV_CAP_QP_REUSE)
{
	struct plv_qp_attr attr = { .size = sizeof(attr) };
	struct buffer buffer = buffer_new(8);
	struct plv_qp *qp = connected_qp();

	if (self.info.protocol == PLV_PROTOCOL_IWARP)
		skip_test("iWARP has no PSNs");
	post_receive(qp, 1, whole(&buffer));
	barrier();
	if (self.is_requester)
		perform(qp, PLV_WR_SEND, whole(&buffer), NOWHERE);
	else
		expect_receive(1, PLV_WC_SUCCESS);
	barrier();
	check_ok(plv_qp_query(qp, &attr, NULL));
	check_eq((attr.next_sq_psn - attr.sq_psn) & 0xffffff, self.is_requester);
	check_eq((attr.next_rq_psn - attr.rq_psn) & 0xffffff, !self.is_requester);
	check_eq(attr.sq_draining, 0);
}

TEST(receives_need_init_and_sends_need_rts)
{
	struct plv_qp_attr attr = attributes_for_peer(qp_new());
	struct plv_send_wr send = request(1, PLV_WR_SEND, NULL, NOWHERE);
	struct plv_recv_wr receive = { .wr_id = 1 };

	for (uint32_t state = PLV_QPS_RESET; state < PLV_QPS_RTS; state++) {
		struct plv_qp *qp = qp_in_state(PLV_QPT_RC, attr, state);

		note("%s", plv_qp_state_name(state));
		check_fails(plv_post_send(qp, &send, 1), ENOTCONN);
		if (state == PLV_QPS_RESET)
			check_fails(plv_post_recv(qp, &receive, 1), ENOTCONN);
		else
			check_eq(plv_post_recv(qp, &receive, 1), 1);
	}
}
