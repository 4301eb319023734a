/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * --verify. Each message of a round has its own place in both boxes, and data
 * that follows from the round's seed, the end that holds it and its number.
 */
#ifndef BENCH_VERIFY_H
#define BENCH_VERIFY_H

#include "round.h"

/* Write this round's data into the outbox, and clear the inbox. */
void verify_prepare(struct traffic *traffic);

/* Point the first @count custom requests, or receives, at the next places. */
void verify_aim_requests(struct traffic *traffic, const struct lane *lane, uint32_t count);
void verify_aim_receives(struct traffic *traffic, uint32_t count);

/* Check a SEND, as it completes. */
int verify_receive(struct traffic *traffic, const struct plv_wc *wc);

/* Check WRITEs, READs and atomics, once both ends' requests have completed. */
int verify_round(struct traffic *traffic);

#endif
