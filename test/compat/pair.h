/* SPDX-License-Identifier: BSD-3-Clause */
/* Two contexts with a connected QP each, on libibverbs alone. */
#ifndef PLV_TEST_COMPAT_PAIR_H
#define PLV_TEST_COMPAT_PAIR_H

#include <sched.h>
#include <time.h>

#include "behaviour.h"

#define DEPTH 256
#define RIGHTS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ)

struct address {
	union ibv_gid gid;
	uint64_t addr;
	uint32_t qp_num, rkey;
};

/* Teardown closes only the context, which must take all the rest with it. */
extern struct end {
	struct ibv_context *context;
	struct ibv_comp_channel *channel;
	struct ibv_pd *pd;
	struct ibv_mr *mr;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct address address;
	uint64_t words[DEPTH];
} a, b;

#define AWAIT(condition)                                                                           \
	for (double end = seconds(CLOCK_MONOTONIC) + TIMEOUT_MS / 1e3; !(condition);               \
	     sched_yield())                                                                        \
	assert_true(seconds(CLOCK_MONOTONIC) < end)

double seconds(clockid_t clock);
bool is_card(void);
void open_end(struct end *e, uint64_t extra_ops);
void connect_end(struct end *e, const struct address *peer);
void open_pair(uint64_t extra_ops);
int set_up(void **state);
int tear_down(void **state);
/* Send or write the value `id`, to the peer's word of that index. */
int post(struct end *e, enum ibv_wr_opcode opcode, const struct address *peer, uint64_t id);
struct ibv_wc completion(struct end *e);
uint64_t word(const struct end *e, int index);

#endif
