/* SPDX-License-Identifier: BSD-3-Clause */
/* What the network does to packets. Each fault is noted on its route, as evidence for judge.c. */
#include "sim.h"

static struct {
	/* In a thousand packets. */
	uint32_t loss, bursts, duplicates, delays, corruption, refusals;
	uint32_t burst_left;
	uint32_t longest; /* packet that passes, or 0 for any */
	/* The switch port before each host. */
	uint32_t bytes_per_us, queue_bytes;
	bool marks;
	uint64_t busy_until[MAX_HOSTS];
} weather;

static bool
happens(uint32_t per_thousand)
{
	return per_thousand && roll(WEATHER) % 1000 < per_thousand;
}

static struct host *
host_of(const struct node *node)
{
	struct host *host = world.hosts;

	while (host->node != node)
		host++;
	return host;
}

/* Mostly a few packets' time; sometimes longer than a connection or a DC lease lasts. */
static uint64_t
lateness(void)
{
	uint64_t limit = happens(950) ? 30 * PLV_US : happens(800) ? 3 * PLV_MS : PLV_SECOND;

	return roll(WEATHER) % limit;
}

static const char *
note(struct route *route, enum mishap mishap)
{
	static const char *const fates[] = {
		[MISHAP_LOSS] = " lost",	   [MISHAP_DELAY] = " delayed",
		[MISHAP_PARTITION] = " cut",	   [MISHAP_CORRUPTION] = " corrupted",
		[MISHAP_OVERFLOW] = " overflowed",
	};

	totals.mishaps[mishap]++;
	route->lossy = true;
	route->disorderly |= mishap == MISHAP_DELAY;
	/* Congestion is no excuse for a timeout. */
	if (mishap != MISHAP_OVERFLOW)
		route->harmed_at = RTE_MAX(route->harmed_at, net.now);
	return fates[mishap];
}

/* False if the queue is full. */
static bool
enqueue(struct flight *packet, uint64_t *busy_until)
{
	uint64_t start = RTE_MAX(*busy_until, net.now);
	uint64_t queued = (start - net.now) * weather.bytes_per_us / PLV_US;
	unsigned int shift = roce_is_ipv4(packet->ip) ? 0 : 4;

	if (queued > weather.queue_bytes)
		return false;
	if (weather.marks && queued > weather.queue_bytes / 2 &&
	    packet->ip[1] >> shift & ROCE_ECN_MASK)
		packet->ip[1] |= ROCE_ECN_CONGESTED << shift;
	*busy_until = start + (packet->length + 64) * PLV_US / weather.bytes_per_us;
	packet->arrival += *busy_until - net.now;
	return true;
}

static void
corrupt(struct flight *packet)
{
	uint32_t at = roll(WEATHER) % (happens(500) ? packet->length : ROCE_BTH + ROCE_ICRC);

	if (happens(100))
		packet->length = at;
	else
		packet->data[at] ^= 1u << roll(WEATHER) % 8;
}

static void
duplicate(struct flight *packet, struct route *route)
{
	uint64_t arrival = packet->arrival;

	totals.mishaps[MISHAP_DUPLICATE]++;
	route->duplicating = route->disorderly = route->lossy = true;
	packet->arrival += happens(500) ? lateness() : 0;
	net_launch(packet->to, packet);
	packet->arrival = arrival;
}

static const char *
decide(struct flight *packet, struct route *route, const struct host *to)
{
	packet->copies = 0;
	if (net.now < route->cut_until)
		return note(route, MISHAP_PARTITION);
	if (happens(weather.bursts))
		weather.burst_left = roll(WEATHER) % 40;
	if (weather.burst_left || happens(weather.loss) ||
	    (weather.longest && packet->length > weather.longest)) {
		weather.burst_left -= !!weather.burst_left;
		return note(route, MISHAP_LOSS);
	}
	if (!enqueue(packet, &weather.busy_until[to->index]))
		return note(route, MISHAP_OVERFLOW);
	packet->copies = 1;
	if (happens(weather.duplicates))
		duplicate(packet, route);
	if (happens(weather.corruption)) {
		corrupt(packet);
		return note(route, MISHAP_CORRUPTION);
	}
	if (happens(weather.delays)) {
		packet->arrival += lateness();
		return note(route, MISHAP_DELAY);
	}
	return "";
}

static void
tamper(struct flight *packet)
{
	require(packet->to, "a packet is addressed to nobody");

	struct host *from = host_of(packet->from), *to = host_of(packet->to);
	uint32_t head = roce_get32(packet->data), qpn = roce_get32(packet->data + 4);
	uint32_t psn = flight_psn(packet), length = packet->length;

	/* The ICRC stands for all the bytes. */
	trace(net.now << 32 | roce_get32(packet->data + length - ROCE_ICRC));
	totals.packets++;
	totals.mishaps[MISHAP_PSN_WRAP] +=
		psn == PLV_PSN_MASK && roce_formats[head >> 24].traits & ROCE_HAS_DATA;

	const char *fate = decide(packet, route_of(from, to), to);

	say("  host %u > %u, QP %u: opcode %02x, PSN %06x, %u bytes, %08x %08x%s", from->index,
	    to->index, qpn & ROCE_QPN_MASK, head >> 24, psn, length,
	    roce_get32(packet->data + ROCE_BTH), length > 20 ? roce_get32(packet->data + 16) : 0,
	    fate);
	/* The sender's own queue is shallow too. host_serve() empties it. */
	if (happens(weather.refusals))
		packet->from->refusal = happens(800) ? ROCE_TX_FULL : ROCE_TX_RESOLVING;
}

void
weather_start(void)
{
	memset(&weather, 0, sizeof(weather));
	net.tamper = tamper;
	net.latency = between(1, 20) * PLV_US;
	weather.bytes_per_us = ONE_OF(1250, 3125, 12500);
	weather.queue_bytes = UINT32_MAX;
	weather.refusals = ONE_OF(0, 0, 10, 200);
	if (one_in(8))
		return;
	weather.queue_bytes = ONE_OF(8192, 32768, 131072, UINT32_MAX);
	weather.marks = one_in(2);
	weather.loss = ONE_OF(0, 5, 20, 50, 200);
	weather.bursts = ONE_OF(0, 0, 3);
	weather.duplicates = ONE_OF(0, 10, 50, 200);
	weather.delays = ONE_OF(0, 10, 50, 200);
	weather.corruption = ONE_OF(0, 0, 10, 50);
	if (!weather.refusals && happens(300))
		weather.longest = ROCE_MIN_LIMIT + roll(WEATHER) % 2000;
}

/* Partitions fall between two random sets of hosts, and may cut one direction only. */
void
weather_strike(void)
{
	uint64_t until = net.now + ONE_OF(100, 1000, 5000, 40000, 150000, 700000) * PLV_US;
	struct host *victim = &world.hosts[below(world.host_count)];
	bool stalls = one_in(3), both_ways = one_in(2);
	uint32_t side = 1u << victim->index | (one_in(2) ? below(1u << MAX_HOSTS) : 0);

	say("%s host %u for %.0f us", stalls ? "stall" : "partition around", victim->index,
	    (double)(until - net.now) / PLV_US);
	if (stalls)
		victim->stalled_until = until;
	EACH(a, world.hosts, world.host_count) {
		if (stalls) {
			route_of(victim, a)->harmed_at =
				RTE_MAX(route_of(victim, a)->harmed_at, until);
			continue;
		}
		EACH(b, world.hosts, world.host_count)
			if ((side >> a->index ^ side >> b->index) & 1 &&
			    (both_ways || side >> a->index & 1))
				route_of(a, b)->cut_until = until;
	}
}

/* Queues stay as shallow as they were, and what has been delayed still arrives. */
void
weather_heal(void)
{
	say("the network heals");
	weather.loss = weather.bursts = weather.burst_left = 0;
	weather.duplicates = weather.delays = weather.corruption = weather.longest = 0;
	EACH(a, world.hosts, world.host_count) {
		a->stalled_until = 0;
		EACH(b, world.hosts, world.host_count) {
			route_of(a, b)->cut_until = 0;
			route_of(a, b)->harmed_at = RTE_MIN(route_of(a, b)->harmed_at, net.now);
		}
	}
}
