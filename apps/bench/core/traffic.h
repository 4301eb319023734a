/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The traffic of one end in one round: a known number of messages of one size.
 *
 * It advances by steps that never block and know nothing of the control
 * connection, so one thread can run several ends, and any thread can run one.
 */
#ifndef BENCH_TRAFFIC_H
#define BENCH_TRAFFIC_H

#include "round.h"

/* After a failure too, call traffic_close(). */
int traffic_open(struct traffic *traffic, struct end *end);
void traffic_close(struct traffic *traffic);

/* Fill the buffers and post the first receives. Both ends must do so before either starts. */
int traffic_prepare(struct traffic *traffic, const struct round *round);

/* Drop the latencies so far, and any backlog of paced messages. */
void traffic_forget(struct traffic *traffic);

/* Start the clock. Call traffic->step() until all is sent and received, and the peer is done. */
void traffic_start(struct traffic *traffic);

static inline bool
traffic_all_sent(const struct traffic *traffic)
{
	return traffic->completed == traffic->to_send;
}

static inline bool
traffic_all_received(const struct traffic *traffic)
{
	return traffic->received == traffic->to_receive;
}

#endif
