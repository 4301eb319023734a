/* SPDX-License-Identifier: BSD-3-Clause */
/* One end's state in one round: traffic.c advances it, and verify.c checks it. */
#ifndef BENCH_ROUND_H
#define BENCH_ROUND_H

#include "end.h"
#include "histogram.h"

#define RECV_BURST 32
#define POLL_BURST 64

struct round {
	uint32_t size;
	uint64_t count; /* for each QP */
	uint64_t seed;	/* of the data that --verify sends */
};

struct traffic {
	/* Returns above zero if there was work, and -1 on failure. */
	int (*step)(struct traffic *traffic);
	struct end *end;
	struct round round;
	size_t stride;
	bool verify;
	bool awaits_writes; /* to check them: on UC and standard iWARP, they complete before they
			       land */
	bool uniform;	    /* the prebuilt requests serve as they are */
	bool scatters;	    /* but each post gives them another DC target */
	bool posts_singly;  /* those, one a call, on one QP or stream */

	uint64_t to_send; /* over all QPs, as are the four that follow */
	uint64_t to_receive;
	uint64_t sent;
	uint64_t completed;
	uint64_t received;
	uint64_t checked;
	uint64_t next_place; /* in the inbox, for the next receive */
	uint64_t started;    /* in cycles */
	uint64_t stopped;    /* when the last request completed; 0 until then */

	struct conn *next_conn;
	uint32_t refill_at; /* repost receives once a queue has this much room */
	uint32_t recv_length;
	uint32_t read_length; /* of each message, for --read-data */

	/* Latency. */
	struct histogram *histogram;
	uint64_t asked_at; /* when this round trip began */
	bool asking;	   /* its message is posted */
	const uint8_t *watched;
	uint8_t stale; /* what *watched holds until the next WRITE lands */

	/* Request i is signalled if i + 1 is a multiple of cq_mod; a burst starts at its phase. */
	struct plv_send_wr *wrs;
	uint32_t *phases; /* i % cq_mod */
	struct plv_sge sge;
	/* For a burst that differs from the prebuilt one. */
	struct plv_send_wr *custom_wrs;
	struct plv_sge *custom_sges;

	struct plv_recv_wr recv_wrs[RECV_BURST];
	struct plv_sge recv_sges[RECV_BURST];
	struct plv_wc wcs[POLL_BURST] __attribute__((aligned(64)));

	/* Pacing, in cycles. Fractions count: an interval may be only a few ticks of the clock. */
	double pause; /* --rate's interval, or --gap */
	double due;   /* the next message's time, counted from `started` */
	double lead;  /* how far off that was at the last answer; below zero if overdue */
};

/* Write this round's data into the outbox, and clear the inbox. */
void verify_prepare(struct traffic *traffic);

/* Point the first @count custom requests, or receives, at the next places. */
void verify_aim_requests(struct traffic *traffic, const struct conn *conn, uint32_t count);
void verify_aim_receives(struct traffic *traffic, uint32_t count);

/* Check a SEND, as it completes. */
int verify_receive(struct traffic *traffic, const struct plv_wc *wc);

/* Count as received the WRITEs that have landed, up to the first that has not. */
void verify_note_writes(struct traffic *traffic);
uint64_t verify_missing_writes(const struct traffic *traffic);

/* Check WRITEs, READs and atomics, once both ends' requests have completed and landed. */
int verify_round(struct traffic *traffic);

#endif
