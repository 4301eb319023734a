/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Usage: connectx-instructions DEVICE all|last|one
 * The work of test/perf/erdma/instructions.c, by the quickest calls of rdma-core's mlx5 provider.
 */
#include <unistd.h>

#include "provider.h"

#define LIST 32
#define ROUNDS 200
#define WAIT_TICKS 60000
#define TICK_US 1000

static uint64_t words[2][LIST];

/* libibverbs' calls are inline, and Debian's provider has no symbols: callgrind needs names. */
static int
counted_post(struct ibv_qp_ex *qp, uint32_t key, int count, int first_signalled)
{
	ibv_wr_start(qp);
	for (int i = 0; i < count; i++) {
		qp->wr_id = i;
		qp->wr_flags = i >= first_signalled ? IBV_SEND_SIGNALED : 0;
		ibv_wr_rdma_write(qp, key, (uintptr_t)&words[1][i]);
		ibv_wr_set_inline_data(qp, &words[0][i], sizeof(uint64_t));
	}
	return ibv_wr_complete(qp);
}

/* It reads only the status, and stops at the last that it expects. */
static int
counted_poll(struct ibv_cq_ex *cq, int most)
{
	int count = 0;

	if (ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 }) != 0)
		return 0;
	do
		MUST(cq->status == IBV_WC_SUCCESS);
	while (++count < most && ibv_next_poll(cq) == 0);
	ibv_end_poll(cq);
	return count;
}

/* Through pointers, so that the compiler can neither inline nor specialise them. */
static __typeof__(counted_post) *volatile post = counted_post;
static __typeof__(counted_poll) *volatile poll = counted_poll;

int
main(int argc, char **argv)
{
	int polls = 0;

	if (argc != 3)
		errx(2, "usage: %s DEVICE all|last|one", argv[0]);
	provider_open(argv[1]);

	const int length = strcmp(argv[2], "one") == 0 ? 1 : LIST,
		  signalled = strcmp(argv[2], "all") == 0 ? LIST : 1;
	struct ibv_cq_ex *cq = provider_cq(4 * LIST);
	struct ibv_qp *qp = provider_qp(IBV_QPT_RC, ibv_cq_ex_to_cq(cq), NULL,
					(struct ibv_qp_cap){ 4 * LIST, 1, 1, 1, 64 }, false);
	struct ibv_mr *mr = ibv_reg_mr(provider.pd, words, sizeof(words), PROVIDER_RIGHTS);

	MUST(mr);
	provider_start(qp);
	for (int round = 1; round <= ROUNDS; round++) {
		memset(words[0], round, length * sizeof(uint64_t));
		MUST(post(ibv_qp_to_qp_ex(qp), mr->rkey, length, length - signalled) == 0);
		/* Outside the counted calls, so that a poll finds its completions ready. */
		for (int tick = 0; memcmp(words[0], words[1], sizeof(words[0])) != 0; tick++) {
			MUST(tick < WAIT_TICKS);
			usleep(TICK_US);
		}
		for (int left = signalled; left; left -= poll(cq, left)) {
			MUST(polls++ < WAIT_TICKS);
			usleep(TICK_US);
		}
	}
	printf("{\"requests\": %d, \"extra_polls\": %d}\n", ROUNDS * length, polls - ROUNDS);
	return 0;
}
