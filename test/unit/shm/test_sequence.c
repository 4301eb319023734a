/* SPDX-License-Identifier: BSD-3-Clause */
/* QPs that are connected by hand, with sequence numbers that repeat or differ. */
#include "ends.h"

static void
connect_by_hand(struct end *end, const struct end *peer, uint32_t rq_psn, uint32_t sq_psn)
{
	const bool reliable = end->qp->init.type == PLV_QPT_RC;
	struct plv_qp_attr *attr =
		PLV_SIZED(plv_qp_attr, .port = 1, .path_mtu = 4096, .dest_qpn = peer->qp->num,
			  .av.dgid = peer->dev->port.gids[0], .rq_psn = rq_psn, .sq_psn = sq_psn,
			  .timeout = 18, .retry_count = 7, .rnr_retry = 7, .min_rnr_timer = 1);
	const uint64_t masks[] = {
		[PLV_QPS_INIT] = PLV_QP_PKEY_INDEX | PLV_QP_PORT | PLV_QP_ACCESS,
		[PLV_QPS_RTR] = PLV_QP_AV | PLV_QP_PATH_MTU | PLV_QP_DEST_QPN | PLV_QP_RQ_PSN |
				(reliable ? PLV_QP_MAX_DEST_RD_ATOMIC | PLV_QP_MIN_RNR_TIMER : 0),
		[PLV_QPS_RTS] =
			PLV_QP_SQ_PSN | (reliable ? PLV_QP_TIMEOUT | PLV_QP_RETRY_COUNT |
							    PLV_QP_RNR_RETRY | PLV_QP_MAX_RD_ATOMIC
						  : 0),
	};

	for (attr->state = PLV_QPS_RESET; attr->state <= PLV_QPS_RTS; attr->state++)
		require(!plv_qp_modify(end->qp, attr, PLV_QP_STATE | masks[attr->state]));
}

static void
open_pair(struct end ends[2], enum plv_qp_type type)
{
	for (struct end *end = ends; end < ends + 2; end++) {
		end_open(end, "shm", NULL);
		require(!plv_qp_destroy(end->qp));
		require(!plv_qp_create(end->pd,
				       PLV_SIZED(plv_qp_init, .type = type, .send_cq = end->cq),
				       &end->qp));
	}
}

static void
test_send_of_an_earlier_connection_is_not_delivered_in_the_next(void **state __rte_unused)
{
	struct end ends[2];

	for (enum plv_qp_type type = PLV_QPT_RC; type <= PLV_QPT_UC; type++) {
		open_pair(ends, type);
		/* The receiver does not poll until the second connection. */
		for (uint32_t length = 1; length <= 2; length++) {
			for (int i = 0; i < 2; i++)
				connect_by_hand(&ends[i], &ends[!i], 0, 0);
			post_receive(&ends[1], 8);
			assert_int_equal(post(&ends[0], PLV_WR_SEND, length, 0), 1);
		}
		assert_int_equal(next_completion(&ends[1]).byte_len, 2);
		assert_int_equal(next_completion(&ends[0]).status, PLV_WC_SUCCESS);
		for (int i = 0; i < 2; i++)
			end_close(&ends[i]);
	}
}

static void
test_uc_starts_at_whatever_number_its_sender_chose(void **state __rte_unused)
{
	struct end ends[2];

	open_pair(ends, PLV_QPT_UC);
	for (int i = 0; i < 2; i++)
		connect_by_hand(&ends[i], &ends[!i], 5, 1000);
	for (uint32_t length = 1; length <= 2; length++) {
		post_receive(&ends[1], 8);
		assert_int_equal(post(&ends[0], PLV_WR_SEND, length, 0), 1);
		assert_int_equal(next_completion(&ends[1]).byte_len, length);
	}
	for (int i = 0; i < 2; i++)
		end_close(&ends[i]);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_send_of_an_earlier_connection_is_not_delivered_in_the_next),
		cmocka_unit_test(test_uc_starts_at_whatever_number_its_sender_chose),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
