/* SPDX-License-Identifier: BSD-3-Clause */
/* Channels between ends that behave. */
#include <poll.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "ends.h"

static void
release(struct end *end)
{
	end->hold_at = UINT64_MAX;
	end->is_held = false;
	must(plv_channel_hold(end->channel, 0));
}

/* Until the sender has had -EAGAIN, and a later channel's traffic has brought it no room. */
static void
fill_up(struct end *sender, struct end *receiver)
{
	uint64_t before;

	receiver->hold_at = receiver->received;
	sender->to_send = UINT64_MAX;
	do {
		before = sender->offered;
		pump_until(sender->is_blocked && receiver->is_held);
		check_hubs_work();
	} while (sender->offered != before);
	sender->to_send = sender->offered;
}

static void
test_messages_of_all_lengths_arrive_once_and_in_order(void **state)
{
	struct end *ends[6];
	const uint64_t count = 5000;

	(void)state;
	for (size_t i = 0; i < RTE_DIM(ends); i += 2)
		connect_ends(&ends[i], &ends[i + 1]);
	for (size_t i = 0; i < RTE_DIM(ends); i++)
		ends[i]->to_send = count;
	for (size_t i = 0; i < RTE_DIM(ends); i++) {
		while (ends[i]->received + 500 < count) {
			ends[i]->hold_at = ends[i]->received + random_below(500);
			pump_until(ends[i]->is_held);
			release(ends[i]);
		}
	}
	for (size_t i = 0; i < RTE_DIM(ends); i++)
		pump_until(ends[i]->taken == count && ends[i]->received == count);
}

static void
test_counts_go_past_what_a_header_holds(void **state)
{
	struct end *client, *server;

	(void)state;
	connect_ends(&client, &server);
	client->fixed_length = server->fixed_length = 8;
	client->to_send = 140000;
	pump_until(client->taken == client->to_send);
	assert_int_equal(server->received, client->to_send);
}

static void
test_slow_receiver_stops_only_its_own_sender(void **state)
{
	static const uint32_t lengths[] = { 8, 3000, 1 << 20 };
	struct end *client, *server;

	(void)state;
	for (size_t i = 0; i < RTE_DIM(lengths); i++) {
		connect_ends(&client, &server);
		client->fixed_length = server->fixed_length = lengths[i];
		fill_up(client, server);
		assert_in_range(client->offered * lengths[i], 1,
				lengths[i] > 4096 ? 4 << 20 : 69 * 4096);
		assert_int_equal(client->taken, 0);
		release(server);
		client->to_send += 3;
		pump_until(client->taken == client->to_send);
	}
}

/* Longer than any tick. The coarse clock may stand still while the CPU that keeps it is held up. */
static void
await_tick(void)
{
	const uint64_t before = plv_clock_ns(CLOCK_MONOTONIC_COARSE);

	do
		usleep(21000);
	while (plv_clock_ns(CLOCK_MONOTONIC_COARSE) == before);
}

/* They all arrive together, and they are more than a send queue has room to report. */
static void
test_each_message_of_a_slow_taker_is_reported_in_time(void **state)
{
	struct plv_channel_event event, report = { 0 };
	struct end *client, *server;

	(void)state;
	connect_ends(&client, &server);
	client->fixed_length = 8;
	for (int i = 0; i < 50; i++)
		must(offer(client, 0));
	must(plv_hub_poll(hubs[CLIENT], &report, 0));
	for (uint64_t taken = 0; taken < 50; taken++) {
		assert_int_equal(plv_hub_poll(hubs[SERVER], &event, PATIENCE_MS), 1);
		assert_int_equal(event.type, PLV_CHANNEL_MESSAGE);
		while (report.taken < taken)
			assert_int_equal(plv_hub_poll(hubs[CLIENT], &report, PATIENCE_MS), 1);
		await_tick();
	}
}

static void
test_close_delivers_everything_and_the_count_is_exact(void **state)
{
	struct end *client, *server;

	(void)state;
	connect_ends(&client, &server);
	client->hold_at = 7;
	server->to_send = 50;
	pump_until(client->is_held);
	fill_up(client, server);
	close_end(client);
	release(server);
	pump_until(server->has_ended);
	assert_int_equal(server->status, 0);
	assert_int_equal(server->received, client->offered);
	assert_int_equal(server->taken, 7);
	assert_int_equal(offer(server, 0), -EPIPE);
}

static void
test_blocked_sender_hears_that_its_peer_has_closed(void **state)
{
	struct end *client, *server;

	(void)state;
	connect_ends(&client, &server);
	fill_up(client, server);
	close_end(server);
	pump_until(client->has_ended);
	assert_int_equal(client->status, 0);
	assert_int_equal(client->taken, 0);
}

/* The server has room for one channel, so another shows that the first is gone. */
static void
test_ends_that_close_with_full_windows_both_finish(void **state)
{
	struct end *client, *server, *other;

	(void)state;
	close_hub(SERVER, 0);
	open_hub(SERVER, (struct plv_hub_attr){ .max_channels = 1 });
	connect_ends(&client, &server);
	other = dial(CLIENT, address_of(SERVER));
	pump_until(other->has_ended);
	assert_int_equal(other->status, -ECONNREFUSED);
	assert_non_null(strstr(other->cause, "max_channels"));

	client->hold_at = server->hold_at = 0;
	client->fixed_length = server->fixed_length = 3000;
	client->to_send = server->to_send = UINT64_MAX;
	pump_until(client->is_blocked && server->is_blocked && client->offered > 64 &&
		   server->offered > 64);
	close_end(client);
	close_end(server);
	for (uint64_t end = plv_now_ns() + PATIENCE_MS / 2 * PLV_MS; !other->is_open;) {
		assert_true(plv_now_ns() < end);
		close_end(other);
		other = dial(CLIENT, address_of(SERVER));
		pump_until(other->has_ended || other->is_open);
	}
}

static void
test_slow_subscriber_is_told_exactly_what_it_missed(void **state)
{
	struct end *to_fast, *fast, *to_slow, *slow;

	(void)state;
	connect_ends(&fast, &to_fast);
	connect_ends(&slow, &to_slow);
	for (int round = 0; round < 2; round++) {
		const uint64_t before = to_slow->skipped;

		slow->hold_at = slow->received;
		while (to_slow->skipped < before + 100) {
			for (int i = 0; i < 3; i++) {
				assert_int_equal(offer(to_fast, PLV_CHANNEL_F_SKIP), 0);
				must(offer(to_slow, PLV_CHANNEL_F_SKIP));
			}
			pump_until(to_fast->taken == to_fast->offered);
		}
		/* The last gap is told although no message follows it. */
		release(slow);
		pump_until(slow->received + slow->missed == to_slow->offered);
		assert_int_equal(slow->missed, to_slow->skipped);
	}
	assert_int_equal(fast->received, to_fast->offered);
}

static void
test_claim_outlasts_polls_and_other_messages(void **state)
{
	struct plv_channel_event event;
	struct end *client, *server;
	char *space;

	(void)state;
	connect_ends(&client, &server);
	must(plv_channel_claim(client->channel, 6, 0, (void **)&space));
	memcpy(space, "later", 6);
	check_hubs_work();
	assert_int_equal(plv_channel_send(client->channel, space, 7, 0), -EMSGSIZE);
	must(plv_channel_send(client->channel, NULL, 0, 0));
	must(plv_channel_send(client->channel, space, 6, 0));
	must(plv_hub_poll(hubs[CLIENT], &event, 0));
	for (size_t length = 0; length <= 6; length += 6) {
		do
			assert_int_equal(plv_hub_poll(hubs[SERVER], &event, PATIENCE_MS), 1);
		while (event.type != PLV_CHANNEL_MESSAGE);
		assert_int_equal(event.length, length);
	}
	assert_string_equal(event.data, "later");
}

static void
test_descriptor_asks_for_the_poll_that_packed_messages_need(void **state)
{
	struct plv_channel_event event;
	struct plv_channel *channel;
	struct pollfd readable = { .events = POLLIN };
	struct plv_hub *hub;

	(void)state;
	must(plv_hub_open(device_of(THIRD), 0,
			  PLV_SIZED(plv_hub_attr, .max_channels = 1, .fd = &readable.fd), &hub));
	must(plv_channel_dial(hub, address_of(SERVER), NULL, &channel));
	pump_until(last_accepted);
	assert_int_equal(plv_hub_poll(hub, &event, PATIENCE_MS), 1);
	assert_int_equal(event.type, PLV_CHANNEL_OPEN);
	assert_string_equal(event.data, address_of(SERVER));
	assert_int_equal(plv_hub_poll(hub, &event, 0), 0);
	must(plv_channel_send(channel, "1", 1, 0));
	must(plv_channel_send(channel, "2", 1, 0));
	assert_int_equal(poll(&readable, 1, 0), 1);
	assert_int_equal(plv_hub_close(hub, 0), -EPIPE);
}

/* Frames for held channels make more work than one poll does, but no event. */
static void
test_poll_that_leaves_work_makes_a_new_edge(void **state)
{
	static const uint8_t message[4096];
	struct epoll_event edge = { .events = EPOLLIN | EPOLLET };
	struct pollfd readable = { .events = POLLIN };
	const int epoll = epoll_create1(EPOLL_CLOEXEC);
	struct plv_channel *senders[24], *channel;
	struct plv_channel_event event;
	struct plv_hub *hub;
	int missed = 0;

	(void)state;
	must(plv_hub_open(device_of(THIRD), 0,
			  PLV_SIZED(plv_hub_attr, .max_channels = RTE_DIM(senders),
				    .timeout_ms = 10 * PATIENCE_MS, .fd = &readable.fd),
			  &hub));
	for (size_t i = 0; i < RTE_DIM(senders); i++) {
		last_accepted = NULL;
		must(plv_channel_dial(hub, address_of(SERVER), NULL, &channel));
		must(plv_channel_hold(channel, 1));
		pump_until(last_accepted);
		senders[i] = last_accepted->channel;
		assert_int_equal(plv_hub_poll(hub, &event, PATIENCE_MS), 1);
	}
	for (size_t i = 0; i < RTE_DIM(senders); i++)
		for (int n = 0; n < 24; n++)
			must(plv_channel_send(senders[i], message, sizeof(message), 0));
	assert_int_equal(epoll_ctl(epoll, EPOLL_CTL_ADD, readable.fd, &edge), 0);
	for (int n = 0; n < 8; n++) {
		assert_int_equal(plv_hub_poll(hub, &event, 0), 0);
		missed += poll(&readable, 1, 0) && !epoll_wait(epoll, &edge, 1, 0) &&
			  poll(&readable, 1, 0);
	}
	/* Another CPU may be between making it readable and passing on the edge. */
	assert_in_range(missed, 0, 1);
	close(epoll);
	must(plv_hub_close(hub, 0));
}

static void
test_bad_requests_are_refused_with_their_cause(void **state)
{
	static const char *const peers[] = { "",	   "7471",	 "host",
					     "host:",	   "1.2.3:7471", "::1:7471",
					     "host:70000", ":7471",	 "127.0.0.1:0" };
	struct plv_channel_event event;
	struct plv_channel *channel;
	struct end *client, *server;
	struct plv_hub *hub;
	void *space;

	(void)state;
	for (size_t i = 0; i < RTE_DIM(peers); i++)
		assert_int_equal(plv_channel_dial(hubs[CLIENT], peers[i], NULL, &channel), -EINVAL);
	assert_int_equal(plv_hub_open(device_of(SERVER), 0, NULL, &hub), -EBUSY);
	assert_int_equal(plv_hub_open(device_of(THIRD), 65536, NULL, &hub), -EINVAL);
	assert_int_equal(
		plv_hub_open(device_of(THIRD), 0, PLV_SIZED(plv_hub_attr, .max_message = 9), &hub),
		-EINVAL);
	assert_int_equal(plv_hub_poll(hubs[CLIENT], &event, -1), -EINVAL);

	client = dial(SERVER, address_of(CLIENT));
	assert_int_equal(offer(client, 0), -EAGAIN);
	pump_until(client->has_ended);
	assert_int_equal(client->status, -ECONNREFUSED);

	close_hub(SERVER, 0);
	open_hub(SERVER, (struct plv_hub_attr){ .max_message = 10000 });
	connect_ends(&client, &server);
	assert_int_equal(plv_channel_claim(client->channel, 10001, 0, &space), -EMSGSIZE);
	assert_non_null(strstr(plv_last_error(), "10000"));
	assert_int_equal(plv_channel_send(client->channel, "", SIZE_MAX, 0), -EMSGSIZE);
	assert_int_equal(plv_channel_send(client->channel, "", 0, 2), -EINVAL);
	assert_int_equal(plv_channel_send(client->channel, NULL, 1, 0), -EINVAL);
	client->fixed_length = server->fixed_length = 10000;
	client->to_send = 1;
	pump_until(client->taken == 1);
}

/* Together they hold more than a hub fetches at a time. */
static void
test_held_large_messages_let_others_pass_in_time(void **state)
{
	struct end *clients[13], *servers[13];

	(void)state;
	for (size_t i = 0; i < RTE_DIM(clients); i++) {
		connect_ends(&clients[i], &servers[i]);
		clients[i]->fixed_length = servers[i]->fixed_length = 6 << 20;
		servers[i]->hold_at = 0;
	}
	for (size_t i = 0; i < RTE_DIM(clients); i++)
		clients[i]->to_send = 1;
	for (size_t i = 0; i < RTE_DIM(clients); i++)
		pump_until(servers[i]->is_held);
}

int
run_messages(void)
{
	const struct CMUnitTest tests[] = {
		CASE(test_messages_of_all_lengths_arrive_once_and_in_order),
		CASE(test_counts_go_past_what_a_header_holds),
		CASE(test_slow_receiver_stops_only_its_own_sender),
		CASE(test_each_message_of_a_slow_taker_is_reported_in_time),
		CASE(test_close_delivers_everything_and_the_count_is_exact),
		CASE(test_blocked_sender_hears_that_its_peer_has_closed),
		CASE(test_ends_that_close_with_full_windows_both_finish),
		CASE(test_slow_subscriber_is_told_exactly_what_it_missed),
		CASE(test_claim_outlasts_polls_and_other_messages),
		CASE(test_descriptor_asks_for_the_poll_that_packed_messages_need),
		CASE(test_poll_that_leaves_work_makes_a_new_edge),
		CASE(test_bad_requests_are_refused_with_their_cause),
		CASE(test_held_large_messages_let_others_pass_in_time),
	};

	return cmocka_run_group_tests_name("messages", tests, NULL, NULL);
}
