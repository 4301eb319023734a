/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A libibverbs with cards that no guest has: hns_0 (RoCE), hfi1_0 (two InfiniBand ports, the first
 * down), efa_0 and cxgb4_0 (iWARP, on the loopback interface). They note what they are given, and
 * do nothing unless the test says so.
 */
#ifndef PLV_TEST_MOCK_H
#define PLV_TEST_MOCK_H

#include <stdbool.h>

#include <infiniband/verbs.h>

#define MOCK_LID 0x2a
#define MOCK_MAX_INLINE 48
#define MOCK_QUEUE 64

struct mock {
	int objects;	/* that are alive */
	int countdown;	/* if above 0, that call which can fail does */
	int post_error; /* if set, the second request of a post is refused with it */

	struct ibv_qp *qp;	 /* the newest */
	struct ibv_qp_attr path; /* of the last change to RTR */
	struct ibv_ah_attr ah;
	unsigned int access, key;	      /* of the newest region */
	struct ibv_send_wr sends[MOCK_QUEUE]; /* ibv_bind_mw() makes an IBV_WR_DRIVER1 */
	struct ibv_sge pieces[MOCK_QUEUE];    /* the first of each */
	uint64_t receives[MOCK_QUEUE];
	int send_count, receive_count;
	bool is_solicited; /* the last arming was */
	bool is_armed;	   /* a CQ has been armed since the last event */
};

extern struct mock mock;

/* Add a completion of the newest QP to its CQ. */
void mock_complete(struct ibv_wc wc);
/* Report an event of that CQ, if it is armed. */
void mock_fire(void);
/* Its card has a fatal error. */
void mock_die(void);

#endif
