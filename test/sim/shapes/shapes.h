/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Bulk RC traffic through one bottleneck, on the virtual clock.
 *
 *   bottleneck.c  the router's port: its rate, buffer, loss and ECN marks
 *   cubic.c       a TCP flow that competes for it
 *   traffic.c     the hosts, and what they achieve
 */
#ifndef PLV_TEST_SHAPES_H
#define PLV_TEST_SHAPES_H

#include "unit/roce/net.h"

#define MAX_SENDERS 1000
#define FRAMING (14 + ROCE_IPV4_HEADERS) /* what a rate limit counts besides a UDP payload */

/* Each sender is a host with one QP to the receiver. Only their data meets the bottleneck. */
struct shape {
	uint32_t mbit, rtt_us, buffer_kib;
	uint32_t jitter_us;   /* the most that the receiver takes over an answer */
	uint32_t reorder_us;  /* the most that any packet is late by, whatever follows it */
	uint32_t access_mbit; /* of each sender's own link */
	uint32_t loss_ppm;    /* at random, in both directions */
	uint32_t mark_kib;    /* a longer queue marks packets with ECN; 0: none does */
	uint32_t senders, link_mtu, message;
	uint32_t opcode;    /* the receiver posts a READ, and the sender any other */
	uint32_t reads;	    /* max_rd_atomic */
	uint32_t timeout;   /* the QPs' attribute */
	uint32_t standard;  /* the ends do not find that they are both ours */
	uint32_t go_back_n; /* that, and responders drop early packets, as cards do */
	uint32_t cubic;	    /* one TCP flow shares the bottleneck */
	uint32_t warm_up_ms, ms;
	uint32_t seed;
	uint32_t trace_us; /* print the first QP's window this often */
};

/* After the warm-up. A share is of the link's rate, and counts only payload. */
struct outcome {
	double link_share, cubic_share;
	double fairness;  /* Jain's index of the senders: 1 for equal shares */
	double overflows; /* the part of the packets that found the buffer full */
	double queue_us;  /* the mean wait of the others */
	double resent;	  /* retransmissions for each packet that arrived */
};

/* traffic.c */
/* 200 Mbit/s with a 10 ms round trip, a buffer of as much, and 1500-byte frames. */
extern const struct shape wide_area;
/* 100 senders at 25 Gbit/s with a 10 us round trip, and a buffer for 31 jumbo frames. */
extern const struct shape incast;
struct outcome shape_run(const struct shape *shape);

/* bottleneck.c */
extern struct bottleneck {
	const struct shape *shape;
	uint64_t free_at, random;
	uint64_t packets, overflows, waited;
} bottleneck;

static inline uint64_t
time_on_link(uint64_t bytes, uint32_t mbit)
{
	return bytes * 8 * PLV_US / mbit;
}

uint32_t random_below(uint32_t limit);
bool is_lost_at_random(void);
bool bottleneck_marks(void);
/* A frame comes now. Returns when it has left, or 0 if it is dropped. */
uint64_t bottleneck_pass(uint32_t bytes);

/* cubic.c */
void cubic_start(void);
/* Do what is due. Returns when to call again, and adds the payload that has arrived. */
uint64_t cubic_run(uint64_t *bytes);

#endif
