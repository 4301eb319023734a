/* SPDX-License-Identifier: BSD-3-Clause */
/* What a lane shows of its sender's memory, and requests from a device that is not the peer. */
#include "ends.h"
#include "support/poison.h"

static struct end ends[3];

static void
connect_first_two(enum plv_qp_type type)
{
	struct plv_endpoint records[2];

	for (int i = 0; i < 2; i++) {
		struct end *end = &ends[i];

		end_open(end, "shm", NULL);
		require(!plv_qp_destroy(end->qp));
		require(!plv_qp_create(
			end->pd,
			PLV_SIZED(plv_qp_init, .type = type, .send_cq = end->cq, .max_inline = 128),
			&end->qp));
		require(!plv_qp_export(end->qp, &records[i]));
	}
	for (int i = 0; i < 2; i++) {
		require(!plv_qp_connect(ends[i].qp, &records[!i]));
		ends[i].peer = (struct card){ records[!i], (uintptr_t)ends[!i].buffer,
					      plv_mr_rkey(ends[!i].mr) };
	}
}

static void
perform(struct plv_send_wr *wr)
{
	const uint64_t deadline = plv_now_ns() + DEADLINE_NS;
	const bool is_received = wr->opcode == PLV_WR_SEND || wr->opcode == PLV_WR_WRITE_IMM;
	struct plv_wc wc;

	if (is_received)
		post_receive(&ends[1], 4096);
	poison_stack();
	assert_int_equal(plv_post_send(ends[0].qp, wr, 1), 1);
	do {
		require(plv_now_ns() < deadline);
		poison_stack();
		plv_poller_progress(ends[1].poller);
	} while (!plv_cq_poll(ends[0].cq, &wc, 1));
	assert_int_equal(wc.status, PLV_WC_SUCCESS);
	if (is_received)
		assert_int_equal(next_completion(&ends[1]).status, PLV_WC_SUCCESS);
}

/* Each message is zeros in the midst of poison. Ordinary memory makes it take the lane. */
static void
send_every_short_length(const uint8_t *opcodes, size_t count, struct plv_ah *ah)
{
	static _Alignas(8) uint8_t memory[2][256];
	struct plv_endpoint_info peer = { .size = sizeof(peer) };
	struct plv_mr *mrs[2];

	require(!plv_endpoint_parse(&ends[0].peer.endpoint, &peer));
	for (int i = 0; i < 2; i++)
		require(!plv_mr_reg(ends[i].pd, memory[i], sizeof(memory[i]),
				    PLV_ACCESS_LOCAL_WRITE | PLV_ACCESS_REMOTE, &mrs[i]));
	for (uint32_t i = 0; i < 2 * 70 * count; i++) {
		const uint8_t opcode = opcodes[i / 2 / 70];
		const bool is_inline = i % 2 && opcode != PLV_WR_READ;
		struct plv_sge sge = { (uintptr_t)memory[0] + 64, i / 2 % 70, plv_mr_lkey(mrs[0]) };

		memset(memory, POISON, sizeof(memory));
		memset(memory[0] + 64, 0, sge.length);
		memset(memory[1] + 64, 0, sge.length);
		perform(&(struct plv_send_wr){ .sg_list = &sge,
					       .num_sge = 1,
					       .opcode = opcode,
					       .flags = PLV_SEND_SIGNALED |
							(is_inline ? PLV_SEND_INLINE : 0),
					       .remote_addr = (uintptr_t)memory[1] + 64,
					       .rkey = plv_mr_rkey(mrs[1]),
					       .ah = ah,
					       .remote_qpn = peer.qp_num,
					       .remote_qkey = peer.qkey });
	}
	for (int i = 0; i < 2; i++)
		require(!plv_mr_dereg(mrs[i]));
}

/* Keys, PSNs and addresses hold the poison's value by chance, but not in four bytes running. */
static void
assert_lane_is_clean(void)
{
	const struct shm_link *link = LIST_FIRST(&((struct shm_poller *)ends[0].poller)->links);
	const uint8_t stale[] = { POISON, POISON, POISON, POISON };

	assert_in_range(link->requests.head, 100, SHM_SLOTS);
	assert_null(memmem(link->out, sizeof(*link->out), stale, sizeof(stale)));
	for (uint32_t i = 0; i < link->requests.head; i++) {
		const struct shm_body *body = &link->out->requests.slots[i].body;

		if (shm_is_plain_send(body->opcode) && body->flags == (SHM_FIRST | SHM_LAST))
			assert_null(memchr(body->plain, POISON, sizeof(body->plain)));
	}
}

static void
test_lane_holds_nothing_from_around_a_message(void **state __rte_unused)
{
	static const uint8_t opcodes[] = { PLV_WR_SEND, PLV_WR_WRITE, PLV_WR_WRITE_IMM,
					   PLV_WR_READ };

	poison_heap();
	connect_first_two(PLV_QPT_RC);
	send_every_short_length(opcodes, RTE_DIM(opcodes), NULL);
	assert_lane_is_clean();
	for (int i = 0; i < 2; i++)
		end_close(&ends[i]);
}

static void
test_datagram_and_its_grh_hold_nothing_stale(void **state __rte_unused)
{
	static const uint8_t zeros[PLV_GRH_SIZE - 20];
	struct plv_ah *ah;

	poison_heap();
	connect_first_two(PLV_QPT_UD);
	require(!plv_ah_create(ends[0].pd, &(struct plv_av){ .dgid = ends[1].dev->port.gids[0] },
			       &ah));
	memset(ends[1].buffer, POISON, PLV_GRH_SIZE);
	send_every_short_length((uint8_t[]){ PLV_WR_SEND }, 1, ah);
	assert_lane_is_clean();
	assert_memory_equal(ends[1].buffer, zeros, sizeof(zeros));
	require(!plv_ah_destroy(ah));
	for (int i = 0; i < 2; i++)
		end_close(&ends[i]);
}

static void
test_request_of_a_third_device_is_dropped_and_counted(void **state __rte_unused)
{
	const uint64_t deadline = plv_now_ns() + DEADLINE_NS;
	struct end *stranger = &ends[2];
	struct plv_endpoint unused;
	struct plv_wc wc;

	connect_first_two(PLV_QPT_RC);
	end_open(stranger, "shm", NULL);
	require(!plv_qp_export(stranger->qp, &unused));
	require(!plv_qp_connect(stranger->qp, &ends[0].peer.endpoint));

	/* A sender holds back by itself. This one passes for the peer in all but its address. */
	struct shm_qp *qp = (struct shm_qp *)stranger->qp;
	const struct shm_qp *real = (struct shm_qp *)ends[0].qp;
	const uint32_t own_number = stranger->qp->num;

	qp->expected_connection = real->expected_connection;
	qp->send_psn = real->send_psn;
	stranger->qp->num = ends[0].qp->num;
	post_receive(&ends[1], 8);
	assert_int_equal(post(stranger, PLV_WR_SEND, 8, 0), 1);
	stranger->qp->num = own_number;
	while (!counter(&ends[1], "rx_drops")) {
		require(plv_now_ns() < deadline);
		assert_int_equal(plv_cq_poll(ends[1].cq, &wc, 1), 0);
	}
	assert_int_equal(post(&ends[0], PLV_WR_SEND, 3, 0), 1);
	assert_int_equal(next_completion(&ends[1]).byte_len, 3);
	for (int i = 0; i < 3; i++)
		end_close(&ends[i]);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_lane_holds_nothing_from_around_a_message),
		cmocka_unit_test(test_datagram_and_its_grh_hold_nothing_stale),
		cmocka_unit_test(test_request_of_a_third_device_is_dropped_and_counted),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
