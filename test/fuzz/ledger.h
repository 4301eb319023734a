/* SPDX-License-Identifier: BSD-3-Clause */
/* One end's requests and memory, and the checks that no peer or adapter can break. */
#ifndef PLV_TEST_FUZZ_LEDGER_H
#define PLV_TEST_FUZZ_LEDGER_H

#include "fuzz.h"

#define LEDGER_DEPTH 16	    /* of each work queue */
#define LEDGER_REQUESTS 128 /* of an input */
#define LEDGER_PAGE ((size_t)4096)
#define LEDGER_DC_KEY UINT64_C(0x1122334455667788)

enum ledger_area {
	LEDGER_SOURCE, /* what is sent; peers may read it, and nobody may write it */
	LEDGER_SINK,   /* receives and READs end where it ends; peers have no right to it */
	LEDGER_TARGET, /* peers may do anything */
	LEDGER_AREAS,
};

/* The memory that areas of `size` bytes need, with a guard page around each. */
#define LEDGER_MEMORY(size) (LEDGER_AREAS * ((size) + LEDGER_PAGE) + LEDGER_PAGE)

struct ledger {
	struct plv_poller *poller;
	struct plv_pd *pd;
	uint8_t *memory;
	uint32_t area_size;
	bool trusts_adapter; /* to say which of the outstanding sends has completed */
	struct plv_mr *mrs[LEDGER_AREAS];

	/* From here on, of one input. */
	struct plv_cq *cq;
	struct plv_srq *srq;
	struct plv_qp *qp;
	struct plv_ah *ah;
	struct plv_ah *other_ah; /* a DCI's change of target, for a step with an odd `y` */
	struct plv_mr *fast;
	bool is_mapped;
	struct plv_mw *window; /* on the target, from the first bind on */
	uint32_t window_key;   /* which the peer then uses for the target */
	struct ledger *peer;
	uint32_t type, qkey;
	struct {
		uint32_t length;
		bool is_receive, is_signalled, is_done;
	} requests[LEDGER_REQUESTS];
	uint32_t posted, successes, failures;
	uint64_t bytes;
};

void ledger_open(struct ledger *end, struct plv_device *dev, struct plv_poller *poller,
		 uint8_t *memory, uint32_t area_size);

/* Make a QP of this type at `a`, and its partner at `b`. */
void ledger_begin(struct ledger *a, struct ledger *b, enum plv_qp_type type, uint32_t flags);
/* Take both to RTS with short timers, and give each a few receives. */
void ledger_connect(struct ledger *a, struct ledger *b, uint32_t path_mtu, uint32_t psn,
		    uint8_t max_rd_atomic);

/* Post opcode `b`, with flags `c`, of `x` bytes. The QP may refuse. */
void ledger_send(struct ledger *end, const struct fuzz_step *step);
void ledger_receive(struct ledger *end, uint32_t length);
/* Append a seed's step that posts this. */
#define SEED_SEND(op, end, opcode, length) SEED_STEP(op, end, opcode, .x = (length))

/* Take and check completions and events. Returns how many completions. */
int ledger_poll(struct ledger *end);
/*
 * Left alone, the ends must fall silent, and every send must succeed or fail. `run_round` returns
 * whether anything is on its way; while nothing is, the clock at `now` jumps.
 */
void ledger_settle(struct ledger *a, struct ledger *b, bool (*run_round)(void), uint64_t *now);
bool ledger_went_well(const struct ledger *a, const struct ledger *b);
/* Fail the QP, after which every request must have completed. A DCT cannot be failed. */
void ledger_flush(struct ledger *end);
/* Destroy the input's objects, and check the memory. */
void ledger_end(struct ledger *end);

#endif
