/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A market-data feed. Once SUBSCRIBERS have joined, the publisher sends 10,000 numbered ticks a
 * second to each. One that falls behind misses ticks and is told how many; nobody waits for it.
 *
 * Usage: feed publish DEVICE SUBSCRIBERS TICKS
 *        feed subscribe DEVICE PUBLISHER:7471 MICROSECONDS-FOR-EACH-TICK
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "example.h"

#define MOST_SUBSCRIBERS 1024
#define TICKS_PER_SECOND 10000

struct tick {
	uint64_t number;
	uint32_t prices[62];
};

static struct plv_channel *subscribers[MOST_SUBSCRIBERS];
static unsigned long count;
static struct plv_hub *hub;

static void
serve(int timeout_ms)
{
	struct plv_channel_event e;

	for (; check(plv_hub_poll(hub, &e, timeout_ms)); timeout_ms = 0) {
		if (e.type == PLV_CHANNEL_OPEN)
			subscribers[count++] = e.channel;
		if (e.type != PLV_CHANNEL_END)
			continue;
		for (unsigned long i = 0; i < count; i++)
			if (subscribers[i] == e.channel)
				subscribers[i] = subscribers[--count];
		plv_channel_close(e.channel);
	}
}

static void
publish(const char *device, unsigned long wanted, uint64_t ticks)
{
	struct tick tick = { 0 };

	check(plv_hub_open(device, 7471, PLV_SIZED(plv_hub_attr, .max_channels = MOST_SUBSCRIBERS),
			   &hub));
	puts("listening");
	fflush(stdout);
	while (count < wanted)
		serve(1000);
	for (const double start = now(); tick.number < ticks; serve(1)) {
		for (; tick.number < ticks &&
		       tick.number < (uint64_t)((now() - start) * TICKS_PER_SECOND);
		     tick.number++) {
			tick.prices[tick.number % 62]++;
			/* A subscriber that has gone gives -EPIPE, and then its event. */
			for (unsigned long i = 0; i < count; i++)
				plv_channel_send(subscribers[i], &tick, sizeof(tick),
						 PLV_CHANNEL_F_SKIP);
		}
	}
}

static void
subscribe(const char *device, const char *publisher, unsigned long delay_us)
{
	uint64_t first = 0, received = 0, missed = 0;
	struct plv_channel_event e = { 0 };
	struct plv_channel *channel;

	check(plv_hub_open(device, 0, NULL, &hub));
	check(plv_channel_dial(hub, publisher, NULL, &channel));
	while (e.type != PLV_CHANNEL_END) {
		if (!check(plv_hub_poll(hub, &e, 1000)))
			continue;
		missed += e.missed;
		if (e.type != PLV_CHANNEL_MESSAGE)
			continue;

		const struct tick *tick = e.data;

		if (e.length != sizeof(*tick))
			errx(1, "that is not a tick");
		first = received ? first : tick->number - missed;
		if (tick->number != first + received++ + missed)
			errx(1, "tick %" PRIu64 " is out of turn", tick->number);
		if (delay_us)
			usleep(delay_us);
	}
	check(e.status);
	printf("%" PRIu64 " ticks received, %" PRIu64 " missed\n", received, missed);
}

int
main(int argc, char **argv)
{
	if (argc == 5 && strcmp(argv[1], "publish") == 0)
		publish(argv[2], strtoul(argv[3], NULL, 10), strtoull(argv[4], NULL, 10));
	else if (argc == 5 && strcmp(argv[1], "subscribe") == 0)
		subscribe(argv[2], argv[3], strtoul(argv[4], NULL, 10));
	else
		errx(2, "usage: publish DEVICE SUBSCRIBERS TICKS, or subscribe DEVICE "
			"PUBLISHER:7471 MICROSECONDS-FOR-EACH-TICK");
	return check(plv_hub_close(hub, 60000));
}
