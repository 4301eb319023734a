/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A TCP flow with CUBIC's window (RFC 9438), no ECN and perfect selective acknowledgement: it
 * learns each segment's fate a round trip later. It shares no code with the driver.
 */
#include <math.h>

#include "shapes.h"

#define C 0.4
#define BETA 0.7
#define TCP_IP_HEADERS 52
#define MAX_SEGMENTS (1u << 16)

static struct {
	double window, threshold, plateau, reno;
	uint64_t epoch;
	uint32_t sent, answered, recovered;
	struct segment {
		uint64_t answered_at;
		bool lost;
	} segments[MAX_SEGMENTS];
} tcp;

void
cubic_start(void)
{
	tcp.window = 10;
	tcp.threshold = INFINITY;
	tcp.plateau = 0;
	tcp.sent = tcp.answered = tcp.recovered = 0;
}

static void
on_loss(void)
{
	tcp.plateau = tcp.window < tcp.plateau ? tcp.window * (1 + BETA) / 2 : tcp.window;
	tcp.window = tcp.threshold = tcp.reno = fmax(tcp.window * BETA, 2);
	tcp.epoch = net.now;
	tcp.recovered = tcp.sent;
}

static void
on_ack(void)
{
	if (tcp.window < tcp.threshold) {
		tcp.window++;
		return;
	}

	const double t = (double)(net.now - tcp.epoch) / PLV_SECOND;
	const double k = cbrt((tcp.plateau - tcp.threshold) / C);
	const double target = fmin(C * pow(t - k, 3) + tcp.plateau, 1.5 * tcp.window);

	tcp.reno += (tcp.reno < tcp.plateau ? 3 * (1 - BETA) / (1 + BETA) : 1) / tcp.window;
	tcp.window = fmax(tcp.window + fmax(target - tcp.window, 0) / tcp.window, tcp.reno);
}

uint64_t
cubic_run(uint64_t *bytes)
{
	const struct shape *shape = bottleneck.shape;
	const struct segment *oldest;

	while (tcp.answered != tcp.sent &&
	       (oldest = &tcp.segments[tcp.answered % MAX_SEGMENTS])->answered_at <= net.now) {
		*bytes += oldest->lost ? 0 : shape->link_mtu - TCP_IP_HEADERS;
		if (tcp.answered++ < tcp.recovered)
			continue;
		if (oldest->lost)
			on_loss();
		else
			on_ack();
	}
	while (tcp.sent - tcp.answered < fmin(floor(tcp.window), MAX_SEGMENTS)) {
		const bool lost = !bottleneck_pass(shape->link_mtu + 14);

		/* Without a little jitter, one flow would always come just as there is room. */
		tcp.segments[tcp.sent++ % MAX_SEGMENTS] = (struct segment){
			RTE_MAX(bottleneck.free_at, net.now) + shape->rtt_us * PLV_US +
				random_below(2 * time_on_link(shape->link_mtu, shape->mbit)),
			lost
		};
	}
	return tcp.segments[tcp.answered % MAX_SEGMENTS].answered_at;
}
