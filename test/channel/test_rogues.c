/* SPDX-License-Identifier: BSD-3-Clause */
/* A peer on plain verbs, which writes the documented format by hand and then breaks it. */
#include "ends.h"

#define HEADER(kind, sequence, consumed, taken)                                                    \
	((uint32_t)(kind) << 29 | (sequence) << 23 | (consumed) << 16 | (taken))

enum kind {
	CREDIT,
	CLOSE,
	MESSAGE,
	BATCH,
	LARGE,
	GAP,
	UNKNOWN
};

static const uint8_t good_hello[12] = { 'P', 'L', 'V', 'C', 1, 1, 0, 0, 0, 0, 1, 0 };

static struct {
	struct plv_device *device;
	struct plv_poller *poller;
	struct plv_pd *pd;
	struct plv_cq *cq;
	struct plv_mr *mr;
	struct plv_cm *cm;
	struct plv_qp *qp;
	struct plv_cm_id *id;
	uint64_t memory[1024];
} rogue;

static int
open_rogue(void **state)
{
	(void)state;
	must(plv_device_open(device_of(THIRD), &rogue.device));
	must(plv_poller_create(rogue.device, NULL, &rogue.poller));
	must(plv_cm_create(rogue.device, rogue.poller, &rogue.cm));
	must(plv_cq_create(rogue.poller, NULL, &rogue.cq));
	must(plv_pd_create(rogue.device, &rogue.pd));
	must(plv_mr_reg(rogue.pd, rogue.memory, sizeof(rogue.memory), PLV_ACCESS_LOCAL_WRITE,
			&rogue.mr));
	return 0;
}

static int
close_rogue(void **state)
{
	(void)state;
	must(plv_mr_dereg(rogue.mr));
	must(plv_pd_destroy(rogue.pd));
	must(plv_cq_destroy(rogue.cq));
	must(plv_cm_destroy(rogue.cm));
	must(plv_poller_destroy(rogue.poller));
	must(plv_device_close(rogue.device));
	return 0;
}

static void
call(const uint8_t *hello)
{
	struct plv_cm_addr server;

	last_accepted = NULL;
	must(plv_cm_addr_parse(address_of(SERVER), &server));
	must(plv_qp_create(rogue.pd, PLV_SIZED(plv_qp_init, .send_cq = rogue.cq), &rogue.qp));
	must(plv_cm_bind(rogue.cm, PLV_CM_TCP, NULL, &rogue.id));
	must(plv_cm_connect(rogue.id, &server,
			    PLV_SIZED(plv_cm_param, .qp = rogue.qp, .private_data = hello,
				      .private_data_len = sizeof(good_hello),
				      .timeout_ms = PATIENCE_MS)));
}

/* Returns the server's end, which holds every message: the rogue's are not of any stream. */
static struct end *
get_in(void)
{
	struct plv_cm_event event;

	call(good_hello);
	pump_until(last_accepted);
	must(plv_cm_wait(rogue.cm, rogue.id, &event, PATIENCE_MS));
	must(plv_channel_hold(last_accepted->channel, 1));
	return last_accepted;
}

static void
hang_up(void)
{
	must(plv_cm_close(rogue.id));
	must(plv_qp_destroy(rogue.qp));
}

static void
post(uint8_t opcode, uint32_t header, uint32_t length)
{
	const struct plv_sge sge = { (uintptr_t)rogue.memory, length, plv_mr_lkey(rogue.mr) };
	const struct plv_send_wr wr = {
		.opcode = opcode, .imm = header, .sg_list = &sge, .num_sge = length != 0
	};

	assert_int_equal(plv_post_send(rogue.qp, &wr, 1), 1);
	/* Its thread does the rest. */
	must(plv_cq_arm(rogue.cq, 0));
}

static void
expect_end(struct end *end, const char *cause)
{
	pump_until(end->has_ended);
	if (!strstr(end->cause, cause) || end->status != -EPROTO)
		fail_msg("\"%s\" (%d) does not say \"%s\"", end->cause, end->status, cause);
	close_end(end);
	hang_up();
}

static void
test_each_violation_ends_only_its_own_channel(void **state)
{
	static const struct {
		uint32_t header, length;
		uint64_t words[2];
		const char *cause;
	} cases[] = {
		{ HEADER(UNKNOWN, 0, 0, 0), 0, { 0 }, "malformed" },
		{ HEADER(CREDIT, 0, 0, 0), 8, { 0 }, "malformed" },
		{ HEADER(MESSAGE, 1, 0, 0), 8, { 0 }, "left out" },
		{ HEADER(CREDIT, 0, 1, 0), 0, { 0 }, "more than it was sent" },
		{ HEADER(CREDIT, 0, 0, 1), 0, { 0 }, "more than it was sent" },
		{ HEADER(BATCH, 0, 0, 0), 0, { 0 }, "malformed" },
		{ HEADER(BATCH, 0, 0, 0), 12, { 4 }, "malformed" },
		{ HEADER(BATCH, 0, 0, 0), 16, { 9 }, "malformed" },
		{ HEADER(BATCH, 0, 0, 0), 16, { 0, UINT64_MAX - 7 }, "malformed" },
		{ HEADER(GAP, 0, 0, 0), 8, { 0 }, "malformed" },
		{ HEADER(LARGE, 0, 0, 0), 16, { 0, UINT64_C(65537) << 32 }, "malformed" },
		{ HEADER(LARGE, 0, 0, 0), 16, { 0, UINT64_C(8) << 32 }, "malformed" },
		{ HEADER(MESSAGE, 0, 0, 0), 4097, { 0 }, "too long" },
	};
	struct end *client, *server, *end;

	(void)state;
	connect_ends(&client, &server);
	for (size_t i = 0; i < RTE_DIM(cases); i++) {
		end = get_in();
		client->to_send = server->to_send += 200;
		must(plv_channel_hold(end->channel, 0));
		memcpy(rogue.memory, cases[i].words, sizeof(cases[i].words));
		post(PLV_WR_SEND_IMM, cases[i].header, cases[i].length);
		expect_end(end, cases[i].cause);
	}

	end = get_in();
	post(PLV_WR_SEND, 0, 8);
	expect_end(end, "other than a frame");

	end = get_in();
	post(PLV_WR_SEND_IMM, HEADER(MESSAGE, 0, 0, 0), 8);
	post(PLV_WR_SEND_IMM, HEADER(CLOSE, 1, 0, 0), 0);
	post(PLV_WR_SEND_IMM, HEADER(MESSAGE, 2, 0, 0), 8);
	expect_end(end, "after it had closed");

	/* More frames in all than the hub has receives, none of which may be lost. */
	for (int i = 0; i < 3; i++) {
		end = get_in();
		for (uint32_t frame = 0; frame < 100; frame++)
			post(PLV_WR_SEND_IMM, HEADER(MESSAGE, frame % 64, 0, 0), 8);
		expect_end(end, "without credit");
	}
	pump_until(client->taken == client->to_send && server->taken == server->to_send);
	check_hubs_work();
}

/*
 * Only the rogue's NAK tells this cause, and its CM disconnects before a lost one is repeated. So a
 * lossy link may need several tries.
 */
static void
test_unreadable_large_message_ends_only_its_own_channel(void **state)
{
	const uint64_t large[] = { 4096, UINT64_C(65536) << 32 | 77 };
	struct end *client, *server, *end;

	(void)state;
	connect_ends(&client, &server);
	for (int tries = strstr(device_kind, "loss=") ? 20 : 1;; hang_up()) {
		end = get_in();
		client->to_send = server->to_send += 200;
		must(plv_channel_hold(end->channel, 0));
		memcpy(rogue.memory, large, sizeof(large));
		post(PLV_WR_SEND_IMM, HEADER(LARGE, 0, 0, 0), sizeof(large));
		pump_until(end->has_ended);
		if (end->status != -ECONNRESET || !--tries)
			break;
		close_end(end);
	}
	expect_end(end, "cannot be read");
	pump_until(client->taken == client->to_send && server->taken == server->to_send);
	check_hubs_work();
}

static void
test_frames_written_from_the_manual_are_understood(void **state)
{
	struct plv_channel_event event;
	struct end *end = get_in();

	(void)state;
	must(plv_channel_hold(end->channel, 0));
	memcpy(rogue.memory, "\3\0\0\0\0\0\0\0one\0\0\0\0\0\0\0\0\0\0\0\0", 24);
	post(PLV_WR_SEND_IMM, HEADER(BATCH, 0, 0, 0), 24);
	post(PLV_WR_SEND_IMM, HEADER(GAP, 1, 0, 0), 8);
	post(PLV_WR_SEND_IMM, HEADER(CLOSE, 2, 0, 0), 0);
	assert_int_equal(plv_hub_poll(hubs[SERVER], &event, PATIENCE_MS), 1);
	assert_int_equal(event.length, 3);
	assert_memory_equal(event.data, "one", 3);
	assert_int_equal(plv_hub_poll(hubs[SERVER], &event, PATIENCE_MS), 1);
	assert_true(event.type == PLV_CHANNEL_MESSAGE && event.length == 0);
	pump_until(end->has_ended);
	assert_true(end->missed == 3 && end->status == 0);
	hang_up();
}

static void
test_other_protocols_and_versions_are_refused(void **state)
{
	static const uint8_t hellos[][12] = {
		{ 0 },
		{ 'P', 'L', 'V', 'C', 2, 3, 0, 0, 0, 0, 1, 0 },
		{ 'P', 'L', 'V', 'C', 1, 1, 0, 0, 1, 0, 0, 0 },
	};
	struct plv_cm_info info = { .size = sizeof(info) };
	struct plv_channel_event none;
	struct plv_cm_event event;

	(void)state;
	for (size_t i = 0; i < RTE_DIM(hellos); i++) {
		call(hellos[i]);
		while (plv_cm_next_event(rogue.cm, &event) == 0)
			assert_int_equal(plv_hub_poll(hubs[SERVER], &none, 1), 0);
		assert_int_equal(event.status, -ECONNREFUSED);
		must(plv_cm_query(rogue.id, &info));
		assert_memory_equal(info.private_data, good_hello, 8);
		hang_up();
	}
	call((const uint8_t[]){ 'P', 'L', 'V', 'C', 1, 9, 7, 7, 0, 0, 1, 0 });
	pump_until(last_accepted);
	hang_up();
}

int
run_rogues(void)
{
	const struct CMUnitTest tests[] = {
		CASE(test_each_violation_ends_only_its_own_channel),
		CASE(test_unreadable_large_message_ends_only_its_own_channel),
		CASE(test_frames_written_from_the_manual_are_understood),
		CASE(test_other_protocols_and_versions_are_refused),
	};

	return cmocka_run_group_tests_name("rogues", tests, open_rogue, close_rogue);
}
