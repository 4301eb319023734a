/* SPDX-License-Identifier: BSD-3-Clause */
/* Both ends in one thread, so that a busy machine slows them alike. */
#ifndef PLV_TEST_SCALE_PAIR_H
#define PLV_TEST_SCALE_PAIR_H

#include "end.h"

#define QUEUE_DEPTH 16

/* On an adapter both ends are the same one, whose model needs a CPU too. */
extern struct end ends[2];

/* With room for @connections. */
void pair_open(const char *device, size_t connections);
void pair_close(void);

/* A QP at each end. */
struct link {
	struct plv_qp *qps[2];
};

struct link link_open(void);
void link_close(struct link link);

struct plv_mr *region_new(int side, void *addr, size_t length);
struct plv_sge piece_of(const struct plv_mr *mr, const void *addr, size_t length);

/* Signalled. A fetch-add adds 1. */
void post_request(struct plv_qp *qp, uint8_t opcode, struct plv_sge local, struct plv_sge remote);

/* Its completion must report all of @local's bytes. */
void post_receive(struct plv_qp *qp, struct plv_sge local);

/* Run both ends until @count completions have come, which must all succeed, or all fail. */
void await_completions(size_t count, bool succeed);

/* Untouched memory that no limit on overcommitting counts. */
void *map_sparse(size_t length);

/* Bytes that depend on @seed and on their position. */
void fill(void *addr, size_t length, uint64_t seed);
void check_filled(const void *addr, size_t length, uint64_t seed);

/* Each of 0 to @count - 1 once, in an order that no list or cache foresees. */
static inline size_t
scattered(size_t i, size_t count)
{
	return i * 2654435761ull % count; /* a prime */
}

#endif
