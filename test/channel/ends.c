/* SPDX-License-Identifier: BSD-3-Clause */
#include "ends.h"

#include <poll.h>
#include <stdio.h>

#define PATTERN_SIZE (8u << 20)

const char *device_kind, *network;
struct plv_hub *hubs[THIRD];
struct end *last_accepted;
static struct end *ends;
static int fds[THIRD] = { -1, -1, -1 };

void
assert_ok(int result, const char *text)
{
	if (result < 0)
		fail_msg("%s: %s", text, plv_last_error());
}

static uint64_t
mix(uint64_t x)
{
	x = (x ^ x >> 31) * UINT64_C(0x9e3779b97f4a7c15);
	x = (x ^ x >> 29) * UINT64_C(0xd6e8feb86659fd93);
	return x ^ x >> 32;
}

uint32_t
random_below(uint32_t limit)
{
	static uint64_t state;

	return mix(++state) % limit;
}

const char *
device_of(enum host host)
{
	static char text[128];

	snprintf(text, sizeof(text), "%s,ip=%s.%d", device_kind, network, host);
	return text;
}

const char *
address_of(enum host host)
{
	static char text[64];

	snprintf(text, sizeof(text), "%s.%d:%d", network, host, PORT);
	return text;
}

void
open_hub(enum host host, struct plv_hub_attr attr)
{
	attr.size = sizeof(attr);
	attr.fd = &fds[host];
	attr.max_channels = attr.max_channels ?: 256;
	attr.timeout_ms = attr.timeout_ms ?: PATIENCE_MS;
	must(plv_hub_open(device_of(host), host == SERVER ? PORT : 0, &attr, &hubs[host]));
}

int
close_hub(enum host host, int timeout_ms)
{
	struct plv_hub *hub = hubs[host];

	hubs[host] = NULL;
	fds[host] = -1;
	return plv_hub_close(hub, timeout_ms);
}

int
open_hubs(void **state)
{
	(void)state;
	open_hub(SERVER, (struct plv_hub_attr){ 0 });
	open_hub(CLIENT, (struct plv_hub_attr){ 0 });
	return 0;
}

int
close_hubs(void **state)
{
	(void)state;
	close_hub(CLIENT, 0);
	close_hub(SERVER, 0);
	for (struct end *next; ends; ends = next) {
		next = ends->next;
		free(ends);
	}
	last_accepted = NULL;
	return 0;
}

static struct end *
new_end(void)
{
	struct end *end = calloc(1, sizeof(*end));

	assert_non_null(end);
	end->next = ends;
	end->hold_at = UINT64_MAX;
	return ends = end;
}

struct end *
dial(enum host from, const char *peer)
{
	struct end *end = new_end();

	must(plv_channel_dial(hubs[from], peer, end, &end->channel));
	return end;
}

void
connect_ends(struct end **client, struct end **server)
{
	last_accepted = NULL;
	*client = dial(CLIENT, address_of(SERVER));
	pump_until(last_accepted && (*client)->is_open);
	*server = last_accepted;
	(*client)->out_stream = (*server)->in_stream = random_below(UINT32_MAX);
	(*client)->in_stream = (*server)->out_stream = random_below(UINT32_MAX);
}

void
close_end(struct end *end)
{
	must(plv_channel_close(end->channel));
	end->channel = NULL;
}

/* Mostly short, and often on either side of a length at which messages change their path. */
static size_t
length_of(const struct end *end, uint64_t x)
{
	static const uint32_t edges[] = { 1, 8, 16, 32, 256, 2040, 4088, 4096, 8192 };

	if (end->fixed_length)
		return end->fixed_length;
	if (x % 256 == 0)
		return (x >> 8) % LONGEST;
	if (x % 8 == 0)
		return edges[(x >> 8) % RTE_DIM(edges)] + (x >> 16) % 3 - 1;
	return (x >> 8) % 100;
}

static const uint8_t *
message_of(const struct end *end, uint64_t stream, uint64_t number, size_t *length)
{
	static uint64_t pattern[PATTERN_SIZE / sizeof(uint64_t)];
	const uint64_t x = mix(mix(stream + 1) + number);

	if (!pattern[0])
		for (size_t i = 0; i < RTE_DIM(pattern); i++)
			pattern[i] = mix(i + 1);
	*length = length_of(end, x);
	return (const uint8_t *)pattern + (x >> 32) % (PATTERN_SIZE - *length);
}

int
offer(struct end *end, uint32_t flags)
{
	size_t length;
	const uint8_t *message = message_of(end, end->out_stream, end->offered, &length);
	void *space;
	int result;

	if (random_below(3)) {
		result = plv_channel_send(end->channel, message, length, flags);
	} else {
		const size_t spare = end->fixed_length || random_below(16) ? 0 : 5000;

		result = plv_channel_claim(end->channel, length + spare, flags, &space);
		if (result == 0) {
			assert_int_equal((uintptr_t)space % 64, 0);
			result = plv_channel_send(end->channel, memcpy(space, message, length),
						  length, flags);
			assert_int_not_equal(result, -EAGAIN);
		}
	}
	end->offered += result >= 0;
	end->skipped += result == 1;
	end->is_blocked = result < 0;
	if (result != -EAGAIN && result != -EPIPE)
		must(result);
	return result;
}

static void
on_message(struct end *end, const struct plv_channel_event *event)
{
	size_t length;
	const uint8_t *message =
		message_of(end, end->in_stream, end->received + end->missed, &length);

	assert_false(end->is_held);
	assert_int_equal(event->length, length);
	assert_int_equal((uintptr_t)event->data % 8, 0);
	assert_true(memcmp(event->data, message, length) == 0);
	if (end->received == end->hold_at) {
		must(plv_channel_hold(end->channel, 1));
		end->is_held = true;
	} else {
		end->received++;
	}
}

static void
on_event(const struct plv_channel_event *event)
{
	if (!*event->context) {
		assert_int_equal(event->type, PLV_CHANNEL_OPEN);
		*event->context = last_accepted = new_end();
		last_accepted->channel = event->channel;
	}

	struct end *end = *event->context;

	assert_ptr_equal(end->channel, event->channel);
	assert_false(end->has_ended);
	assert_in_range(event->taken, end->taken, end->offered - end->skipped);
	end->taken = event->taken;
	if (event->type == PLV_CHANNEL_END) {
		end->has_ended = true;
		end->status = event->status;
		snprintf(end->cause, sizeof(end->cause), "%s", (const char *)event->data);
		return;
	}
	assert_int_equal(end->is_open, event->type != PLV_CHANNEL_OPEN);
	end->is_open = true;
	if (event->type == PLV_CHANNEL_MESSAGE)
		on_message(end, event);
	else if (event->type == PLV_CHANNEL_GAP)
		end->missed += event->missed;
	else
		end->is_blocked = false;
	end->readies += event->type == PLV_CHANNEL_READY;
}

void
pump(uint64_t deadline)
{
	struct pollfd watched[THIRD];
	struct plv_channel_event event;
	bool has_sent = false;

	if (plv_now_ns() > deadline)
		fail_msg("that did not happen in %d ms", PATIENCE_MS);
	for (struct end *end = ends; end; end = end->next)
		for (uint32_t burst = random_below(8) ? 1 : random_below(400) + 1;
		     burst && end->channel && !end->is_blocked && end->offered < end->to_send;
		     burst--, has_sent = true)
			offer(end, 0);
	for (uint32_t i = 0, first = random_below(THIRD); i < THIRD; i++) {
		const uint32_t host = (first + i) % THIRD;
		const int result = hubs[host] ? plv_hub_poll(hubs[host], &event, 0) : 0;

		must(result);
		if (result) {
			on_event(&event);
			return;
		}
		watched[i] = (struct pollfd){ .fd = fds[host], .events = POLLIN };
	}
	if (!has_sent)
		poll(watched, THIRD, plv_ms_until(deadline));
}

void
check_hubs_work(void)
{
	struct end *client, *server;

	connect_ends(&client, &server);
	client->to_send = server->to_send = 300;
	pump_until(client->taken == 300 && server->taken == 300);
}
