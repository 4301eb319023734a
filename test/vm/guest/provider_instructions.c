/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Usage: provider-instructions DEVICE all|last|one
 * The work of test/perf/erdma/instructions.c, on libibverbs: lists of 32 inline WRITEs of
 * 8 bytes, all or only the last signalled; or one such WRITE a call.
 */
#include <stdio.h>
#include <unistd.h>

#include "end_verbs.h"
#include "must.h"

#define LIST 32
#define ROUNDS 200
#define LIST_BYTES (LIST * sizeof(uint64_t))
#define WAIT_TICKS 60000
#define TICK_US 1000

/* libibverbs' two calls are inline, and Debian's provider has no symbols: callgrind needs names. */
static int
counted_post(struct ibv_qp *qp, struct ibv_send_wr *wrs, struct ibv_send_wr **bad)
{
	return ibv_post_send(qp, wrs, bad);
}

static int
counted_poll(struct ibv_cq *cq, int count, struct ibv_wc *wcs)
{
	return ibv_poll_cq(cq, count, wcs);
}

/* Through pointers, so that the compiler can neither inline nor specialise them. */
static __typeof__(counted_post) *volatile post = counted_post;
static __typeof__(counted_poll) *volatile poll = counted_poll;

/* Waits outside the counted calls, so that a poll finds its completions ready. */
static void
await_data(const uint8_t *source)
{
	for (int tick = 0; memcmp(source, source + LIST_BYTES, LIST_BYTES) != 0; tick++) {
		MUST(tick < WAIT_TICKS);
		usleep(TICK_US);
	}
}

/* Returns how many polls it took. */
static int
reap(struct ibv_cq *cq, int expected)
{
	struct ibv_wc wcs[LIST];
	int polls = 0;

	while (expected > 0) {
		MUST(polls++ < WAIT_TICKS);
		usleep(TICK_US);

		int count = poll(cq, LIST, wcs);

		MUST(count >= 0);
		for (int i = 0; i < count; i++)
			MUST(wcs[i].status == IBV_WC_SUCCESS);
		expected -= count;
	}
	return polls;
}

int
main(int argc, char **argv)
{
	struct ibv_send_wr wrs[LIST], *bad;
	struct ibv_sge sges[LIST];
	struct end_record self;
	int polls = 0;

	if (argc != 3)
		errx(2, "usage: %s DEVICE all|last|one", argv[0]);

	int length = strcmp(argv[2], "one") == 0 ? 1 : LIST;
	int signalled = strcmp(argv[2], "all") == 0 ? LIST : 1;
	uint8_t *region = end_open(argv[1], 2 * LIST_BYTES, &self);
	struct ibv_qp *qp = end_verbs_qp();

	memset(region, 0, 2 * LIST_BYTES);
	end_connect(&self);
	for (int i = 0; i < length; i++) {
		sges[i] = (struct ibv_sge){ self.addr + i * sizeof(uint64_t), 8, self.key };
		wrs[i] = (struct ibv_send_wr){
			.next = i + 1 < length ? &wrs[i + 1] : NULL,
			.sg_list = &sges[i],
			.num_sge = 1,
			.opcode = IBV_WR_RDMA_WRITE,
			.send_flags =
				IBV_SEND_INLINE | (length - i <= signalled ? IBV_SEND_SIGNALED : 0),
			.wr.rdma = { sges[i].addr + LIST_BYTES, self.key },
		};
	}
	for (int round = 1; round <= ROUNDS; round++) {
		memset(region, round, length * sizeof(uint64_t));
		MUST(post(qp, wrs, &bad) == 0);
		await_data(region);
		polls += reap(qp->send_cq, signalled);
	}
	end_close();
	printf("{\"requests\": %d, \"extra_polls\": %d}\n", ROUNDS * length, polls - ROUNDS);
	return 0;
}
