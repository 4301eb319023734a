/* SPDX-License-Identifier: BSD-3-Clause */
/* A CM on the in-memory network: strangers, other partitions, floods and stale bytes. */
#include "cm/internal.h"
#include "pair.h"
#include "pattern.h"
#include "support/heap.h"
#include "support/poison.h"

#define ok(call) assert_int_equal(call, 0)
#define CM_TEST(name) cmocka_unit_test_setup_teardown(name, setup, teardown)
#define PORT 7471
#define PEER_ID 0x5000
#define BACKLOG 16
#define MAD_AT (ROCE_BTH + ROCE_DETH)

/* `b` has the CM. The test speaks for `a`, which has a connection with it, and for `c`. */
static struct node *c;
static struct plv_cm *cm;
static struct plv_cm_id *listener, *connection;
static struct cm_message heard;
static unsigned int unclean;

/* Whatever the CM sends must be all fields and zeros. Failing here would leave it locked. */
static void
watch(struct flight *packet)
{
	uint8_t clean[CM_MAD_SIZE] = { 0 };

	if (packet->from != b || packet->data[0] != (ROCE_UD | ROCE_SEND_ONLY))
		return;
	if (cm_decode(packet->data + MAD_AT, packet->length - MAD_AT - ROCE_ICRC, &heard))
		cm_encode(&heard, clean);
	unclean += memcmp(packet->data + MAD_AT, clean, sizeof(clean)) != 0;
}

static void
inject(const struct node *from, uint16_t pkey, const struct cm_message *message, uint32_t length)
{
	uint8_t bytes[MAD_AT + CM_MAD_SIZE] = { 0 };

	roce_put32(bytes, (ROCE_UD | ROCE_SEND_ONLY) << 24 | pkey);
	roce_put32(bytes + 4, PLV_GSI_QPN);
	roce_put32(bytes + ROCE_BTH, PLV_GSI_QKEY);
	roce_put32(bytes + ROCE_BTH + 4, PLV_GSI_QPN);
	cm_encode(message, bytes + MAD_AT);
	net_inject(from, b, bytes, MAD_AT + length);
}

static void
say(const struct node *from, uint16_t pkey, struct cm_message message)
{
	inject(from, pkey, &message, CM_MAD_SIZE);
	poison_stack();
	assert_true(plv_cm_arm(cm) >= 0);
}

static struct cm_message
request(const struct node *from, uint32_t id, uint32_t qp_num, uint16_t pkey)
{
	struct cm_message m = { .type = CM_REQ,
				.sender_id = id,
				.service_id = CM_SERVICE_TCP << 16 | PORT,
				.qp_num = qp_num,
				.pkey = pkey,
				.mtu_code = 3,
				.sender_gid = from->link.gid,
				.receiver_gid = b->link.gid };

	cm_set_ip_header(&m, &(struct plv_cm_addr){ .ip = from->link.gid }, &b->link.gid);
	return m;
}

static struct cm_message
about_connection(enum cm_type type)
{
	return (struct cm_message){ .type = type,
				    .sender_id = PEER_ID,
				    .receiver_id = connection->local_id,
				    .qp_num = plv_qp_num(b->qp) };
}

static struct plv_cm_id *
next_event(enum plv_cm_event_type type)
{
	struct plv_cm_event event;

	assert_int_equal(plv_cm_next_event(cm, &event), 1);
	assert_int_equal(event.type, type);
	return event.id;
}

static uint64_t
counter(const char *name)
{
	struct plv_counter counters[CM_COUNTERS];

	assert_int_equal(plv_cm_counters(cm, counters, CM_COUNTERS), CM_COUNTERS);
	for (size_t i = 0; i < CM_COUNTERS; i++)
		if (strcmp(counters[i].name, name) == 0)
			return counters[i].value;
	fail_msg("there is no counter %s", name);
	return 0;
}

static void
assert_connection_lives(void)
{
	assert_int_equal(connection->state, CM_ESTABLISHED);
	write_and_check(4 * MTU);
}

static int
setup(void **state)
{
	struct plv_cm_param param = { .size = sizeof(param) };
	struct plv_qp_attr attr = usual;

	net_setup(state);
	make_nodes("", "pkeys=ffff:8001", PLV_QPT_RC);
	c = node_new("192.0.2.3", 9000, "");
	net.tamper = watch;
	unclean = 0;
	ok(plv_cm_create(b->dev, b->poller, &cm));
	memset((void *)((struct soft_mr *)cm->gsi.mr)->memory, POISON, cm->gsi.mr->info.length);
	ok(plv_cm_bind(cm, PLV_CM_TCP, &(struct plv_cm_addr){ .port = PORT }, &listener));
	ok(plv_cm_listen(listener, BACKLOG));
	say(a, 0xffff, request(a, PEER_ID, plv_qp_num(a->qp), 0xffff));
	connection = next_event(PLV_CM_EVENT_REQUEST);
	param.qp = b->qp;
	ok(plv_cm_accept(connection, &param));
	attr.sq_psn = heard.psn;
	net_connect_as(a, b, attr);
	say(a, 0xffff, about_connection(CM_RTU));
	next_event(PLV_CM_EVENT_ESTABLISHED);
	return 0;
}

static int
teardown(void **state)
{
	say(a, 0xffff, about_connection(CM_DREQ));
	assert_ptr_equal(next_event(PLV_CM_EVENT_DISCONNECTED), connection);
	ok(plv_cm_close(connection) ?: plv_cm_close(listener) ?: plv_cm_destroy(cm));
	net_teardown(state);
	assert_int_equal(unclean, 0);
	return 0;
}

TEST(message_from_another_address_partition_or_id_is_counted_and_does_nothing)
{
	static const enum cm_type types[] = { CM_MRA, CM_REJ, CM_REP, CM_RTU, CM_DREQ, CM_DREP };

	for (size_t i = 0; i < RTE_DIM(types); i++) {
		struct cm_message message = about_connection(types[i]);

		say(c, 0xffff, message);
		assert_int_equal(counter("cm_wrong_source"), i + 1);
		say(a, 0x8001, message);
		assert_int_equal(counter("cm_pkey_violations"), i + 1);
		say(a, 0x8002, message);
		assert_int_equal(node_counter(b, "pkey_violations"), i + 1);
		message.sender_id++;
		say(a, 0xffff, message);
		assert_int_equal(counter("cm_unknown_id"), i + 1);
		assert_connection_lives();
	}
}

TEST(request_cannot_claim_a_partition_that_it_did_not_come_by)
{
	say(c, 0x8001, request(c, 1, 7, 0xffff));
	assert_int_equal(heard.type, CM_REJ);
	assert_int_equal(listener->request_count, 0);
	assert_int_equal(counter("cm_pkey_violations"), 1);
	say(c, 0x0001, request(c, 2, 7, 0x0001));
	ok(plv_cm_close(next_event(PLV_CM_EVENT_REQUEST)));
}

TEST(request_in_another_partition_neither_repeats_nor_replaces_a_connection)
{
	say(a, 0x8001, request(a, PEER_ID, plv_qp_num(a->qp), 0x8001));
	assert_int_equal(counter("cm_pkey_violations"), 1);
	say(a, 0x8001, request(a, PEER_ID + 1, plv_qp_num(a->qp), 0x8001));
	assert_connection_lives();
	ok(plv_cm_close(next_event(PLV_CM_EVENT_REQUEST)));
}

TEST(datagram_that_is_no_cm_message_is_counted)
{
	const struct cm_message dreq = about_connection(CM_DREQ);

	inject(a, 0xffff, &dreq, CM_MAD_SIZE - 4);
	assert_true(plv_cm_arm(cm) >= 0);
	assert_int_equal(counter("cm_malformed"), 1);
	assert_connection_lives();
}

TEST(flood_of_requests_takes_bounded_memory_and_spares_the_connection)
{
	const size_t before = heap_in_use();
	const uint32_t count = 20000;

	/* Requests that are withdrawn, that have no listener, and that nobody takes. */
	for (uint32_t i = 1; i <= count; i++) {
		struct cm_message m = request(c, i, 1 + i, 0xffff);

		inject(c, 0xffff, &m, CM_MAD_SIZE);
		if (i <= count - 1000)
			inject(c, 0xffff, &(struct cm_message){ .type = CM_REJ, .sender_id = i },
			       CM_MAD_SIZE);
		m.sender_id += count;
		m.service_id++;
		inject(c, 0xffff, &m, CM_MAD_SIZE);
		if (i % 200 == 0) {
			assert_connection_lives();
			assert_true(plv_cm_arm(cm) >= 0);
			net_run(3 * NET_LATENCY);
		}
	}
	assert_int_equal(counter("cm_refused_requests"), count);
	assert_int_equal(counter("cm_backlog_drops"), 1000 - BACKLOG);
	assert_int_equal(cm->open_count, 2 + BACKLOG);
	assert_true(cm->closed_count <= 8192 && heap_in_use() < before + (16 << 20));
	for (int i = 0; i < BACKLOG; i++)
		ok(plv_cm_close(next_event(PLV_CM_EVENT_REQUEST)));
}

static void
assert_heard(enum cm_type type, const char *data)
{
	uint8_t wanted[sizeof(heard.data)] = { 0 };

	memcpy(wanted, data, strlen(data) + 1);
	assert_int_equal(heard.type, type);
	assert_memory_equal(heard.data, wanted, sizeof(wanted));
}

TEST(private_data_is_padded_with_zeros)
{
	char data[CM_MAD_SIZE];
	struct plv_cm_param param = {
		.size = sizeof(param), .qp_num = 9, .private_data = data, .private_data_len = 2
	};
	struct cm_message full = request(c, 1, 7, 0xffff);
	struct plv_cm_id *id;

	memset(data, 'x', sizeof(data));
	memset(full.data, 'y', sizeof(full.data));
	say(c, 0xffff, full);
	id = next_event(PLV_CM_EVENT_REQUEST);
	poison_stack();
	ok(plv_cm_reject(id, data, 3));
	assert_heard(CM_REJ, "xxx");
	ok(plv_cm_close(id));

	full.sender_id++;
	say(c, 0xffff, full);
	id = next_event(PLV_CM_EVENT_REQUEST);
	poison_stack();
	ok(plv_cm_accept(id, &param));
	assert_heard(CM_REP, "xx");
	say(c, 0xffff, (struct cm_message){ .type = CM_REJ, .sender_id = full.sender_id });
	ok(plv_cm_close(id));

	ok(plv_cm_bind(cm, PLV_CM_TCP, NULL, &id));
	poison_stack();
	ok(plv_cm_connect(id, &(struct plv_cm_addr){ c->link.gid, PORT }, &param));
	assert_heard(CM_REQ, "xx");
	ok(plv_cm_close(id));
	assert_heard(CM_REJ, "");
}

TEST(ids_psns_and_transactions_have_no_pattern)
{
	struct plv_cm_param param = { .size = sizeof(param), .qp_num = 9 };
	static uint32_t ids[PATTERN_SAMPLES], psns[PATTERN_SAMPLES], transactions[PATTERN_SAMPLES];
	struct plv_cm_id *id;

	for (size_t i = 0; i < PATTERN_SAMPLES; i++) {
		ok(plv_cm_bind(cm, PLV_CM_TCP, NULL, &id));
		ok(plv_cm_connect(id, &(struct plv_cm_addr){ c->link.gid, PORT }, &param));
		ids[i] = heard.sender_id;
		psns[i] = heard.psn;
		transactions[i] = heard.transaction;
		ok(plv_cm_close(id));
	}
	assert_no_pattern(ids, 32);
	assert_no_pattern(psns, 24);
	assert_no_pattern(transactions, 32);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		CM_TEST(message_from_another_address_partition_or_id_is_counted_and_does_nothing),
		CM_TEST(request_cannot_claim_a_partition_that_it_did_not_come_by),
		CM_TEST(request_in_another_partition_neither_repeats_nor_replaces_a_connection),
		CM_TEST(datagram_that_is_no_cm_message_is_counted),
		CM_TEST(flood_of_requests_takes_bounded_memory_and_spares_the_connection),
		CM_TEST(private_data_is_padded_with_zeros),
		CM_TEST(ids_psns_and_transactions_have_no_pattern),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
