/* SPDX-License-Identifier: BSD-3-Clause */
/* A CM against a scripted peer, which loses, repeats and garbles exactly the messages chosen. */

#include "cm/internal.h"
#include "node.h"
#include "support/heap.h"

#define PEER_QP 0x77
#define PEER_ID 0x5000
#define BARRIER_ID 0xba771e7

static struct node ours, theirs;
static struct gsi wire;
static struct plv_cm_id *listener;

static int
set_up(void **state __rte_unused)
{
	node_open(&ours, "shm", PLV_POLLER_CALLER, PLV_POLLER_F_NO_THREAD);
	node_open(&theirs, "shm", PLV_POLLER_CALLER, PLV_POLLER_F_NO_THREAD);
	ok(plv_cm_destroy(theirs.cm));
	theirs.cm = NULL;
	ok(gsi_open(&wire, theirs.device, theirs.poller));
	listener = node_listen(&ours, PLV_CM_TCP, 4);
	return 0;
}

static int
tear_down(void **state __rte_unused)
{
	ok(plv_cm_close(listener));
	gsi_close(&wire);
	node_close(&ours);
	node_close(&theirs);
	return 0;
}

static void
say_on(struct gsi *gsi, struct cm_message message)
{
	ok(gsi_send(gsi, &(struct gsi_route){ .av.dgid = ours.addr.ip }, &message));
	for (uint64_t deadline = deadline_from_now(); gsi_reap(gsi); keep_waiting(deadline))
		plv_poller_progress(ours.poller);
}

static void
say(struct cm_message message)
{
	say_on(&wire, message);
}

static struct cm_message
hear_any(void)
{
	struct cm_message message;
	struct gsi_route from;

	for (uint64_t deadline = deadline_from_now(); gsi_receive(&wire, &from, &message) != 1;
	     keep_waiting(deadline))
		ok(plv_cm_arm(ours.cm));
	return message;
}

/* Other types are skipped: timers may repeat earlier messages at any moment. */
static struct cm_message
hear(enum cm_type type)
{
	for (uint64_t deadline = deadline_from_now();; keep_waiting(deadline)) {
		struct cm_message message = hear_any();

		if (message.type == type)
			return message;
	}
}

/* Discard what the CM has sent, up to its answer to a DREQ for no connection. */
static void
barrier(void)
{
	say((struct cm_message){ .type = CM_DREQ, .sender_id = BARRIER_ID });
	while (hear(CM_DREP).receiver_id != BARRIER_ID)
		continue;
}

static void
assert_no_event(void)
{
	struct plv_cm_event event;

	barrier();
	assert_int_equal(plv_cm_next_event(ours.cm, &event), 0);
}

static struct cm_message
request(uint32_t id, uint32_t qp_num)
{
	struct cm_message m = { .type = CM_REQ,
				.transaction = id,
				.sender_id = id,
				.service_id = CM_SERVICE_TCP << 16 | PORT,
				.qp_num = qp_num,
				.pkey = 0xffff,
				.mtu_code = 3,
				.sender_gid = theirs.addr.ip,
				.receiver_gid = ours.addr.ip };

	cm_set_ip_header(&m, &theirs.addr, &ours.addr.ip);
	return m;
}

static struct cm_message
answer(const struct cm_message *to, enum cm_type type, uint32_t reason)
{
	return (struct cm_message){ .type = type,
				    .transaction = to->transaction,
				    .sender_id = to->receiver_id ?: PEER_ID,
				    .receiver_id = to->sender_id,
				    .qp_num = type == CM_DREQ ? to->qp_num : PEER_QP,
				    .reason = reason };
}

static struct plv_cm_id *
connect_out(uint32_t timeout_ms, struct cm_message *req)
{
	struct plv_cm_id *id =
		node_connect(&ours, PLV_CM_TCP, &theirs.addr,
			     PARAM(.qp = node_qp(&ours, PLV_QPT_RC), .timeout_ms = timeout_ms,
				   .private_data = "hello", .private_data_len = 5));

	*req = hear(CM_REQ);
	return id;
}

static struct plv_cm_id *
accept_in(struct cm_message req, uint32_t timeout_ms, struct cm_message *rep)
{
	say(req);

	struct plv_cm_id *id = expect(&ours, NULL, PLV_CM_EVENT_REQUEST).id;

	ok(plv_cm_accept(id, PARAM(.qp = node_qp(&ours, PLV_QPT_RC), .timeout_ms = timeout_ms)));
	/* Older connections are probed with copies of their replies. */
	do
		*rep = hear(CM_REP);
	while (rep->receiver_id != req.sender_id);
	assert_int_equal(rep->transaction, req.transaction);
	return id;
}

/* The peer disconnects the connection that our `offer`, a REQ or a REP, belongs to. */
static void
finish(struct plv_cm_id *id, const struct cm_message *offer)
{
	say(answer(offer, CM_DREQ, 0));
	assert_ptr_equal(expect(&ours, NULL, PLV_CM_EVENT_DISCONNECTED).id, id);
	ok(plv_cm_close(id));
}

static void
test_lost_req_rtu_and_dreq_are_repeated(void **state __rte_unused)
{
	struct cm_message req;
	struct plv_cm_id *id = connect_out(0, &req);

	assert_int_equal(hear(CM_REQ).sender_id, req.sender_id);
	for (int copy = 0; copy < 2; copy++) {
		say(answer(&req, CM_REP, 0));
		assert_int_equal(hear(CM_RTU).transaction, req.transaction);
	}
	expect(&ours, NULL, PLV_CM_EVENT_ESTABLISHED);
	assert_no_event();
	ok(plv_cm_close(id));
	hear(CM_DREQ);

	struct cm_message dreq = hear(CM_DREQ);

	assert_int_equal(dreq.qp_num, PEER_QP);
	say(answer(&dreq, CM_DREP, 0));
}

/* A server may hand the numbers to rdma_accept(), which refuses more than its card can do. */
static void
test_default_req_offers_a_standard_peer_16_reads(void **state __rte_unused)
{
	struct cm_message req;
	struct plv_cm_id *id = connect_out(0, &req);
	struct cm_message rep = answer(&req, CM_REP, 0);

	assert_true(req.responder_resources == 16 && req.initiator_depth == 16);
	rep.responder_resources = rep.initiator_depth = 16;
	say(rep);
	expect(&ours, NULL, PLV_CM_EVENT_ESTABLISHED);
	assert_true(info_of(id).responder_resources == 16 && info_of(id).initiator_depth == 16);
	finish(id, &req);
}

static void
test_req_offers_the_depths_that_were_asked_for(void **state __rte_unused)
{
	struct plv_cm_id *id =
		node_connect(&ours, PLV_CM_TCP, &theirs.addr,
			     PARAM(.qp = node_qp(&ours, PLV_QPT_RC), .responder_resources = 100,
				   .initiator_depth = 3));
	const struct cm_message req = hear(CM_REQ);

	assert_true(req.responder_resources == 100 && req.initiator_depth == 3);
	assert_int_equal(req.depths_version, 0);
	ok(plv_cm_close(id));
}

static void
test_copies_of_a_req_make_one_request_in_every_state(void **state __rte_unused)
{
	const struct cm_message req = request(PEER_ID, PEER_QP);

	say(req);
	say(req);
	assert_int_equal(hear(CM_MRA).receiver_id, PEER_ID);

	struct cm_message rep;
	struct plv_cm_id *id = accept_in(req, 0, &rep);

	assert_int_equal(hear(CM_REP).sender_id, rep.sender_id);
	say(req);
	say(answer(&rep, CM_RTU, 0));
	say(answer(&rep, CM_RTU, 0));
	say(req);
	expect(&ours, NULL, PLV_CM_EVENT_ESTABLISHED);
	finish(id, &rep);
	barrier();
	say(answer(&rep, CM_DREQ, 0));
	hear(CM_DREP);
	say(req);
	hear(CM_REJ);
	assert_no_event();
}

static void
test_lost_rejection_is_repeated_with_its_data_after_close(void **state __rte_unused)
{
	say(request(PEER_ID, PEER_QP));

	struct plv_cm_id *id = expect(&ours, NULL, PLV_CM_EVENT_REQUEST).id;

	ok(plv_cm_reject(id, "full", 4));
	ok(plv_cm_close(id));
	barrier();
	say(request(PEER_ID, PEER_QP));
	assert_string_equal((char *)hear(CM_REJ).data, "full");
	assert_no_event();
}

static void
test_lost_rtu_is_made_up_for_by_a_dreq_or_by_establish(void **state __rte_unused)
{
	struct cm_message rep;
	struct plv_cm_id *id = accept_in(request(PEER_ID, PEER_QP), 0, &rep);

	say(answer(&rep, CM_DREQ, 0));
	expect(&ours, NULL, PLV_CM_EVENT_ESTABLISHED);
	finish(id, &rep);
	barrier();
	id = accept_in(request(PEER_ID + 1, PEER_QP), 0, &rep);
	ok(plv_cm_establish(id));
	expect(&ours, NULL, PLV_CM_EVENT_ESTABLISHED);
	finish(id, &rep);
}

static void
return_to_sender(const struct cm_message *message)
{
	cm_enter(ours.cm);
	cm_on_returned(ours.cm, &(struct gsi_route){ .av.dgid = theirs.addr.ip }, message);
	cm_leave(ours.cm, 0);
}

static void
test_returned_reply_may_overtake_the_rtu_but_not_twice(void **state __rte_unused)
{
	struct cm_message rep;
	struct plv_cm_id *id = accept_in(request(PEER_ID, PEER_QP), 0, &rep);

	return_to_sender(&rep);
	say(answer(&rep, CM_RTU, 0));
	expect(&ours, NULL, PLV_CM_EVENT_ESTABLISHED);
	finish(id, &rep);
	barrier();
	id = accept_in(request(PEER_ID + 1, PEER_QP), 0, &rep);
	return_to_sender(&rep);
	return_to_sender(&rep);
	assert_int_equal(expect(&ours, NULL, PLV_CM_EVENT_FAILED).status, -ECONNRESET);
	ok(plv_cm_close(id));
}

static void
test_silent_listener_times_out_and_its_late_reply_is_refused(void **state __rte_unused)
{
	struct cm_message req;
	struct plv_cm_id *id = connect_out(30, &req);

	assert_fails(expect(&ours, NULL, PLV_CM_EVENT_FAILED).status, ETIMEDOUT,
		     ":7471 did not answer in 30 ms");
	assert_int_equal(hear(CM_REJ).reason, CM_REJ_TIMEOUT);
	assert_int_equal(attr_of(ours.qps[0]).state, PLV_QPS_INIT);
	ok(plv_cm_close(id));
	say(answer(&req, CM_REP, 0));
	assert_int_equal(hear(CM_REJ).receiver_id, PEER_ID);
}

static void
test_silent_requester_gets_the_time_that_it_announced(void **state __rte_unused)
{
	struct cm_message req = request(PEER_ID, PEER_QP), rep;
	const uint64_t start = plv_now_ns();

	req.response_time = 13; /* 33 ms */
	req.cm_retries = 3;

	struct plv_cm_id *id = accept_in(req, 1, &rep);

	assert_int_equal(expect(&ours, NULL, PLV_CM_EVENT_FAILED).status, -ETIMEDOUT);
	assert_true(plv_now_ns() - start > 4 * 33 * PLV_MS);
	assert_int_equal(attr_of(ours.qps[0]).state, PLV_QPS_ERR);
	ok(plv_cm_close(id));
}

static void
test_mra_extends_the_wait_once(void **state __rte_unused)
{
	struct plv_cm_id *id =
		node_connect(&ours, PLV_CM_TCP, &theirs.addr, PARAM(.qp_num = 9, .timeout_ms = 20));
	const uint64_t start = plv_now_ns();
	struct cm_message req;
	struct gsi_route from;

	/* The CM is not served here, so it cannot time out before the MRAs reach it. */
	for (uint64_t deadline = deadline_from_now(); gsi_receive(&wire, &from, &req) != 1;
	     keep_waiting(deadline))
		plv_poller_progress(ours.poller);

	struct cm_message mra = answer(&req, CM_MRA, 0);

	mra.response_time = 15; /* 134 ms */
	say(mra);
	mra.response_time = 31;
	say(mra);
	assert_fails(expect(&ours, NULL, PLV_CM_EVENT_FAILED).status, ETIMEDOUT,
		     "neither accepted");
	assert_true(plv_now_ns() - start > 134 * PLV_MS);
	ok(plv_cm_close(id));
}

static void
test_undecided_response_gets_an_mra_and_can_be_rejected(void **state __rte_unused)
{
	struct plv_cm_id *id = node_connect(&ours, PLV_CM_TCP, &theirs.addr, PARAM(.qp_num = 9));
	struct cm_message req = hear(CM_REQ);

	say(answer(&req, CM_REP, 0));
	say(answer(&req, CM_REP, 0));
	assert_int_equal(hear(CM_MRA).subject, CM_ABOUT_REP);
	expect(&ours, NULL, PLV_CM_EVENT_RESPONSE);
	ok(plv_cm_reject(id, "no", 2));
	assert_string_equal((char *)hear(CM_REJ).data, "no");
	ok(plv_cm_close(id));
}

/* Reject `req` twice over, and return the request that replaces it. */
static struct cm_message
reject_for_next(struct cm_message req, uint32_t reason)
{
	struct cm_message next;

	say(answer(&req, CM_REJ, reason));
	say(answer(&req, CM_REJ, reason));
	do
		next = hear(CM_REQ);
	while (next.sender_id == req.sender_id);
	assert_string_equal((char *)next.data, "hello");
	return next;
}

static void
test_rejections_for_mtu_or_staleness_are_retried_within_bounds(void **state __rte_unused)
{
	struct cm_message req;
	struct plv_cm_id *id = connect_out(0, &req);

	for (int i = 0; i < 4; i++)
		req = reject_for_next(req, CM_REJ_STALE);
	say(answer(&req, CM_REJ, CM_REJ_STALE));
	assert_fails(expect(&ours, NULL, PLV_CM_EVENT_FAILED).status, ECONNREFUSED,
		     "older connection");
	ok(plv_cm_close(id));
	barrier();
	id = connect_out(0, &req);
	for (uint32_t code = 5; code > 1; code--) {
		assert_int_equal(req.mtu_code, code);
		req = reject_for_next(req, CM_REJ_BAD_MTU);
	}
	say(answer(&req, CM_REJ, CM_REJ_BAD_MTU));
	assert_fails(expect(&ours, NULL, PLV_CM_EVENT_FAILED).status, ECONNREFUSED, "MTU");
	ok(plv_cm_close(id));
}

static void
assert_old_connection_ends(struct plv_cm_id *old)
{
	struct cm_message dreq = hear(CM_DREQ);

	say(answer(&dreq, CM_DREP, 0));
	assert_ptr_equal(expect(&ours, NULL, PLV_CM_EVENT_DISCONNECTED).id, old);
	assert_int_equal(attr_of(ours.qps[0]).state, PLV_QPS_ERR);
	ok(plv_cm_close(old));
}

static void
test_request_from_a_connected_qp_ends_the_stale_connection(void **state __rte_unused)
{
	struct cm_message rep;
	struct plv_cm_id *id = accept_in(request(PEER_ID, PEER_QP), 0, &rep);

	say(answer(&rep, CM_RTU, 0));
	expect(&ours, NULL, PLV_CM_EVENT_ESTABLISHED);
	for (int copy = 0; copy < 2; copy++) {
		say(request(PEER_ID + 1, PEER_QP));
		assert_int_equal(hear(CM_REJ).reason, CM_REJ_STALE);
	}
	assert_old_connection_ends(id);
	say(request(PEER_ID + 2, PEER_QP));
	ok(plv_cm_close(expect(&ours, NULL, PLV_CM_EVENT_REQUEST).id));
}

static void
test_reply_from_a_connected_qp_replaces_the_stale_connection(void **state __rte_unused)
{
	struct plv_cm_id *ids[2];
	struct cm_message req;

	for (int i = 0; i < 2; i++) {
		barrier();
		ids[i] = connect_out(0, &req);
		say(answer(&req, CM_REP, 0));
		if (i)
			assert_old_connection_ends(ids[0]);
		assert_ptr_equal(expect(&ours, NULL, PLV_CM_EVENT_ESTABLISHED).id, ids[i]);
	}
	finish(ids[1], &req);
}

static void
test_withdrawn_request_vanishes_if_unseen_and_fails_if_seen(void **state __rte_unused)
{
	struct cm_message rej = { .type = CM_REJ, .sender_id = PEER_ID, .reason = CM_REJ_TIMEOUT };

	say(request(PEER_ID, PEER_QP));
	say(rej);
	assert_no_event();
	say(request(++rej.sender_id, PEER_QP));

	struct plv_cm_id *id = expect(&ours, NULL, PLV_CM_EVENT_REQUEST).id;

	say(rej);
	expect(&ours, NULL, PLV_CM_EVENT_FAILED);
	assert_fails(plv_cm_accept(id, PARAM(.qp_num = 9)), ECONNREFUSED, "stopped waiting");
	ok(plv_cm_close(id));
}

static void
test_closing_a_listener_refuses_only_unseen_requests(void **state __rte_unused)
{
	say(request(PEER_ID, PEER_QP));

	struct plv_cm_id *seen = expect(&ours, NULL, PLV_CM_EVENT_REQUEST).id;

	say(request(PEER_ID + 1, PEER_QP + 1));
	barrier();
	ok(plv_cm_close(listener));
	listener = NULL;
	assert_int_equal(hear(CM_REJ).receiver_id, PEER_ID + 1);
	assert_no_event();
	ok(plv_cm_accept(seen, PARAM(.qp_num = 9)));
	ok(plv_cm_close(seen));
}

#define ASSERT_REFUSED(change, why)                                                                \
	do {                                                                                       \
		struct cm_message m = request(PEER_ID, PEER_QP);                                   \
                                                                                                   \
		m.change;                                                                          \
		say(m);                                                                            \
		assert_int_equal(hear(CM_REJ).reason, why);                                        \
	} while (0)

static void
test_request_with_a_bad_field_is_refused(void **state __rte_unused)
{
	ASSERT_REFUSED(service_id |= UINT64_C(1) << 40, CM_REJ_NO_LISTENER);
	ASSERT_REFUSED(header_version = 1, CM_REJ_UNSUPPORTED);
	ASSERT_REFUSED(ip_version = 5, CM_REJ_UNSUPPORTED);
	ASSERT_REFUSED(source_ip.raw[15]++, CM_REJ_UNSUPPORTED);
	ASSERT_REFUSED(destination_ip.raw[15]++, CM_REJ_UNSUPPORTED);
	ASSERT_REFUSED(pkey = 0x8123, CM_REJ_UNSUPPORTED);
	ASSERT_REFUSED(qp_num = 1, CM_REJ_UNSUPPORTED);
	ASSERT_REFUSED(qp_num = 0xffffff, CM_REJ_UNSUPPORTED);
	ASSERT_REFUSED(sender_gid.raw[15]++, CM_REJ_BAD_GID);
	ASSERT_REFUSED(receiver_gid.raw[15]++, CM_REJ_BAD_GID);
	ASSERT_REFUSED(qp_type = 2, CM_REJ_BAD_TRANSPORT);
	ASSERT_REFUSED(extended_type = 1, CM_REJ_BAD_TRANSPORT);
	ASSERT_REFUSED(mtu_code = 0, CM_REJ_BAD_MTU);
	ASSERT_REFUSED(mtu_code = 15, CM_REJ_BAD_MTU);
	assert_no_event();
}

static void
test_dreq_with_another_id_qp_or_address_leaves_the_connection(void **state __rte_unused)
{
	struct cm_message rep, dreq;
	struct plv_cm_id *id = accept_in(request(PEER_ID, PEER_QP), 0, &rep);
	struct node third;
	struct gsi stranger;

	say(answer(&rep, CM_RTU, 0));
	expect(&ours, NULL, PLV_CM_EVENT_ESTABLISHED);
	dreq = answer(&rep, CM_DREQ, 0);
	dreq.qp_num++;
	say(dreq);
	dreq = answer(&rep, CM_DREQ, 0);
	dreq.sender_id++;
	say(dreq);
	node_open(&third, "shm", PLV_POLLER_CALLER, PLV_POLLER_F_NO_THREAD);
	ok(plv_cm_destroy(third.cm));
	third.cm = NULL;
	ok(gsi_open(&stranger, third.device, third.poller));
	say_on(&stranger, answer(&rep, CM_DREQ, 0));
	assert_no_event();
	gsi_close(&stranger);
	node_close(&third);
	finish(id, &rep);
}

static void
test_flood_stops_at_the_backlog_and_at_the_time_wait_limit(void **state __rte_unused)
{
	const size_t before = heap_in_use();
	struct plv_cm_event event;
	int requests = 0;

	for (uint32_t i = 0; i < 100; i++)
		say(request(PEER_ID + i, PEER_QP + i));
	barrier();
	for (; plv_cm_next_event(ours.cm, &event) == 1; requests++)
		ok(plv_cm_close(event.id));
	assert_int_equal(requests, 4);
	for (uint32_t i = 100; i < 30000; i++) {
		say(request(PEER_ID + i, PEER_QP));
		ok(plv_cm_close(expect(&ours, NULL, PLV_CM_EVENT_REQUEST).id));
		hear_any();
	}
	assert_true(heap_in_use() < before + (16 << 20));
}

static void
test_lookup_is_repeated_and_its_copies_make_one_request(void **state __rte_unused)
{
	struct plv_cm_id *service = node_listen(&ours, PLV_CM_UDP, 0);
	struct plv_cm_id *id = node_connect(&ours, PLV_CM_UDP, &theirs.addr, PARAM(.qp_num = 9));
	struct cm_message lookup = hear(CM_SIDR_REQ);

	assert_int_equal(hear(CM_SIDR_REQ).sender_id, lookup.sender_id);
	say(answer(&lookup, CM_SIDR_REP, CM_SIDR_REJECTED));
	assert_fails(expect(&ours, NULL, PLV_CM_EVENT_FAILED).status, ECONNREFUSED, "refused");
	ok(plv_cm_close(id));
	cm_set_ip_header(&lookup, &theirs.addr, &ours.addr.ip);
	say(lookup);
	say(lookup);
	id = expect(&ours, NULL, PLV_CM_EVENT_REQUEST).id;
	ok(plv_cm_accept(id, PARAM(.qp_num = 9)));
	ok(plv_cm_close(id));
	barrier();
	say(lookup);
	assert_int_equal(hear(CM_SIDR_REP).qp_num, 9);
	assert_no_event();
	ok(plv_cm_close(service));
}

static void
test_failed_gsi_qp_is_replaced(void **state __rte_unused)
{
	struct plv_qp_attr error = { .size = sizeof(error), .state = PLV_QPS_ERR };

	ok(plv_qp_modify(ours.cm->gsi.qp, &error, PLV_QP_STATE));
	ok(plv_cm_arm(ours.cm));
	say(request(PEER_ID, PEER_QP));
	ok(plv_cm_close(expect(&ours, NULL, PLV_CM_EVENT_REQUEST).id));
	assert_int_equal(hear(CM_REJ).reason, CM_REJ_CONSUMER);
}

static void
test_connected_peer_hears_at_once_that_nothing_listens(void **state __rte_unused)
{
	struct cm_message rep;
	struct plv_cm_id *first = accept_in(request(PEER_ID, PEER_QP), 0, &rep);

	ok(plv_cm_establish(first));
	expect(&ours, NULL, PLV_CM_EVENT_ESTABLISHED);
	ok(plv_cm_close(listener));
	listener = NULL;
	say(request(PEER_ID + 1, PEER_QP + 1));
	assert_int_equal(hear(CM_REJ).reason, CM_REJ_NO_LISTENER);
	finish(first, &rep);
}

static void
test_closed_request_says_whether_its_listener_is_left(void **state __rte_unused)
{
	struct plv_cm_id *seen[2];

	for (int i = 0; i < 2; i++) {
		say(request(PEER_ID + i, PEER_QP + i));
		seen[i] = expect(&ours, NULL, PLV_CM_EVENT_REQUEST).id;
	}
	ok(plv_cm_close(seen[0]));
	assert_int_equal(hear(CM_REJ).reason, CM_REJ_CONSUMER);
	ok(plv_cm_close(listener));
	listener = NULL;
	ok(plv_cm_close(seen[1]));
	assert_int_equal(hear(CM_REJ).reason, CM_REJ_NO_LISTENER);
}

static void
test_refusal_by_a_port_that_has_our_connection_is_final(void **state __rte_unused)
{
	struct cm_message req, next;
	struct plv_cm_id *first = connect_out(0, &req);

	say(answer(&req, CM_REP, 0));
	expect(&ours, NULL, PLV_CM_EVENT_ESTABLISHED);
	barrier();

	struct plv_cm_id *second = connect_out(0, &next);

	say(answer(&next, CM_REJ, CM_REJ_NO_LISTENER));
	assert_fails(expect(&ours, NULL, PLV_CM_EVENT_FAILED).status, ECONNREFUSED,
		     "nothing listens");
	ok(plv_cm_close(second));
	finish(first, &req);
}

static void
test_awaited_listener_gets_the_same_request_again(void **state __rte_unused)
{
	struct plv_cm_id *id =
		node_connect(&ours, PLV_CM_TCP, &theirs.addr,
			     PARAM(.qp = node_qp(&ours, PLV_QPT_RC), .timeout_ms = DEADLINE_MS,
				   .await_listener_ms = DEADLINE_MS));
	struct cm_message req = hear(CM_REQ);

	say(answer(&req, CM_REJ, CM_REJ_NO_LISTENER));
	assert_no_event();
	assert_int_equal(hear(CM_REQ).sender_id, req.sender_id);
	say(answer(&req, CM_REP, 0));
	expect(&ours, NULL, PLV_CM_EVENT_ESTABLISHED);
	finish(id, &req);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int
main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(test_lost_req_rtu_and_dreq_are_repeated),
		TEST(test_default_req_offers_a_standard_peer_16_reads),
		TEST(test_req_offers_the_depths_that_were_asked_for),
		TEST(test_copies_of_a_req_make_one_request_in_every_state),
		TEST(test_lost_rejection_is_repeated_with_its_data_after_close),
		TEST(test_lost_rtu_is_made_up_for_by_a_dreq_or_by_establish),
		TEST(test_returned_reply_may_overtake_the_rtu_but_not_twice),
		TEST(test_silent_listener_times_out_and_its_late_reply_is_refused),
		TEST(test_silent_requester_gets_the_time_that_it_announced),
		TEST(test_mra_extends_the_wait_once),
		TEST(test_undecided_response_gets_an_mra_and_can_be_rejected),
		TEST(test_rejections_for_mtu_or_staleness_are_retried_within_bounds),
		TEST(test_request_from_a_connected_qp_ends_the_stale_connection),
		TEST(test_reply_from_a_connected_qp_replaces_the_stale_connection),
		TEST(test_withdrawn_request_vanishes_if_unseen_and_fails_if_seen),
		TEST(test_closing_a_listener_refuses_only_unseen_requests),
		TEST(test_request_with_a_bad_field_is_refused),
		TEST(test_dreq_with_another_id_qp_or_address_leaves_the_connection),
		TEST(test_flood_stops_at_the_backlog_and_at_the_time_wait_limit),
		TEST(test_connected_peer_hears_at_once_that_nothing_listens),
		TEST(test_closed_request_says_whether_its_listener_is_left),
		TEST(test_refusal_by_a_port_that_has_our_connection_is_final),
		TEST(test_awaited_listener_gets_the_same_request_again),
		TEST(test_failed_gsi_qp_is_replaced),
		TEST(test_lookup_is_repeated_and_its_copies_make_one_request),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
