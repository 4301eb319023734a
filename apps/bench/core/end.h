/* SPDX-License-Identifier: BSD-3-Clause */
/* The verbs objects and buffers of one end. */
#ifndef BENCH_END_H
#define BENCH_END_H

#include "options.h"

#define GUARD_BYTES 8 /* follow each message's place; --verify checks that they stay zero */

/* A receive queue: a QP's own, or the SRQ. */
struct rq {
	uint32_t room; /* receives that it could take now */
	uint64_t left; /* receives still to post in this round */
};

#define DC_KEY UINT64_C(0x706c762d62656e63)

/*
 * A QP, and its progress in this round. It is the QP's context. With DC, each conn stands
 * for a target at the peer. The first few also stand for the streams of the one DCI.
 */
struct conn {
	struct plv_qp *qp;
	struct plv_qp *dct;	   /* where the peer sends with DC */
	const struct conn *target; /* of a stream's next post */
	struct rq *rq;
	struct rq own_rq;
	uint64_t left;	/* requests still to post */
	uint32_t room;	/* free places in the send queue */
	uint32_t phase; /* requests since the last signalled one */
	uint64_t checked;
	uint16_t stream;
	struct plv_ah *ah;		/* one for each target, as if each were a host */
	const struct conn *next_target; /* of the same stream */
	uint32_t remote_qpn;
	uint32_t remote_qkey;
	struct plv_cm_id *id; /* with -R */
};

/* Data leaves from an outbox, which READs and atomics target too, and lands in an inbox. */
struct boxes {
	uint64_t outbox;
	uint64_t inbox;
	uint32_t rkey;
};

struct end {
	const struct options *options;
	bool client;
	bool sends; /* it posts send requests */
	bool receives;
	bool serves;   /* the peer posts send requests */
	bool preposts; /* a SEND must find a receive already posted, as nothing retries it */
	uint32_t max_size;
	uint32_t inline_size;
	uint32_t rx_depth;
	uint32_t grh; /* bytes before a received message's data */

	struct plv_device *device;
	struct plv_device_info info;
	struct plv_port_info port;
	struct plv_poller *poller;
	struct plv_pd *pd;
	struct plv_cq *cq;
	struct plv_srq *srq;
	struct plv_ah *ah;
	struct rq srq_rq;
	struct conn *conns; /* the active ones, then the idle ones */
	uint32_t conn_count;

	uint8_t *outbox;
	uint8_t *inbox;
	size_t box_size;
	struct plv_mr *mr;
	uint32_t lkey;
	struct boxes remote;
};

/* Open the device of -d, with --loss, and with @suffix after its string. */
int end_open_device(const struct options *options, const char *suffix, struct plv_device **device);

/* Make everything but the QPs. After a failure too, call end_close(). */
int end_open(struct end *end, const struct options *options, struct plv_device *device,
	     bool client);
int end_close(struct end *end);

/* Make the QPs and the SRQ, in place of any that exist. */
int end_create_qps(struct end *end);
/* With DC, all use the DCI of the first. */
bool end_conn_owns_qp(const struct end *end, const struct conn *conn);

int end_aim_conn(struct end *end, struct conn *conn, uint32_t qpn, uint32_t qkey,
		 const struct plv_av *av);

/* The distance between messages of @size in a box. */
size_t end_stride(const struct end *end, uint32_t size);

/* The most messages of @size that each QP may carry in one round. */
uint64_t end_round_limit(const struct end *end, uint32_t size);

#endif
