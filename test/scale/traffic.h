/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The soak's traffic. Both ends derive both plans of a round from its seed, so
 * each knows every byte that its memory must hold afterwards.
 */
#ifndef PLV_TEST_SCALE_TRAFFIC_H
#define PLV_TEST_SCALE_TRAFFIC_H

#include "end.h"

#define MAX_STEPS 48
#define HALF MIB /* of a region: the first for its own requests, the second for the peer's */

struct step {
	uint8_t opcode;
	uint16_t flags;
	uint32_t length;
	uint32_t offset; /* in the requester's first half, and the responder's second */
	uint32_t imm;
	const uint8_t *data;
};

struct plan {
	struct step steps[MAX_STEPS];
	unsigned int count;
	unsigned int next; /* the first step whose completion may still come */
};

/* What an end tells its peer of a new connection. */
struct greeting {
	struct plv_endpoint endpoint;
	uint64_t addr;
	uint32_t rkey;
};

/* A QP, whose context this is, and its region. */
struct connection {
	struct plv_qp *qp;
	struct plv_mr *mr;
	uint8_t *memory;
	struct greeting peer;
	struct plan out, in;
};

struct totals {
	uint64_t messages, bytes;
};

void traffic_init(void);

/* Plan a round, lay out its data and post its receives. Returns the completions to expect. */
unsigned int traffic_prepare(struct connection *c, uint64_t own_seed, uint64_t peer_seed);
void traffic_post(struct connection *c);
void traffic_complete(const struct plv_wc *wc);

/* Once both ends have all their completions. Adds this end's requests to @totals. */
void traffic_verify(const struct connection *c, struct totals *totals);

#endif
