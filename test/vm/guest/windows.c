/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Usage: windows DEVICE SIDE
 * Two of these, with SIDE 0 and 1 and each one's output piped to the other's input, bind windows of
 * both types and use each other's. At the end side 0 tries a key that side 1 has invalidated.
 */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "end_verbs.h"
#include "must.h"

#define LENGTH 5000
#define RIGHTS (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC)
#define WAIT_TICKS 300000
#define TICK_US 200

static struct {
	uint8_t source[LENGTH], fetched[LENGTH];
	_Alignas(8) uint8_t lent[3 * LENGTH]; /* windows open the middle third */
} * memory;
static struct ibv_qp *qp;
static struct ibv_mr *mr; /* it has no remote rights */
static bool side;

struct lease {
	uint64_t addr, key;
};

static void
swap_with_peer(void *data, ssize_t length)
{
	MUST(write(STDOUT_FILENO, data, length) == length &&
	     read(STDIN_FILENO, data, length) == length);
}

static struct lease
trade(struct lease lease)
{
	swap_with_peer(&lease, sizeof(lease));
	return lease;
}

static void
meet_peer(void)
{
	trade((struct lease){ 0 });
}

static struct ibv_wc
next_completion(struct ibv_cq *cq, enum ibv_wc_status status)
{
	struct ibv_wc wc;

	for (int tick = 0; ibv_poll_cq(cq, 1, &wc) != 1; tick++)
		MUST(tick < WAIT_TICKS && usleep(TICK_US) == 0);
	if (wc.status != status)
		errx(EXIT_FAILURE, "request %d ended with: %s", (int)wc.wr_id,
		     ibv_wc_status_str(wc.status));
	return wc;
}

static void
perform(struct ibv_send_wr wr, void *local, uint32_t length, enum ibv_wc_status status)
{
	struct ibv_sge sge = { (uintptr_t)local, length, mr->lkey };
	struct ibv_send_wr *bad;

	wr.wr_id = wr.opcode;
	wr.sg_list = &sge;
	wr.num_sge = length > 0;
	wr.send_flags = IBV_SEND_SIGNALED;
	MUST(ibv_post_send(qp, &wr, &bad) == 0);
	next_completion(qp->send_cq, status);
}

static void
transfer(enum ibv_wr_opcode opcode, void *local, struct lease peer, enum ibv_wc_status status)
{
	perform((struct ibv_send_wr){ .opcode = opcode, .wr.rdma = { peer.addr, peer.key } }, local,
		LENGTH, status);
}

static void
invalidate(enum ibv_wr_opcode opcode, uint32_t key)
{
	perform((struct ibv_send_wr){ .opcode = opcode, .invalidate_rkey = key }, NULL, 0,
		IBV_WC_SUCCESS);
}

static struct lease
lend(struct ibv_mw *mw, unsigned int flags)
{
	const struct ibv_mw_bind_info info = { mr, (uintptr_t)memory->lent + LENGTH, LENGTH,
					       RIGHTS | flags };

	if (mw->type == IBV_MW_TYPE_1) {
		MUST(ibv_bind_mw(qp, mw, &(struct ibv_mw_bind){ 0, IBV_SEND_SIGNALED, info }) == 0);
		MUST(next_completion(qp->send_cq, IBV_WC_SUCCESS).opcode == IBV_WC_BIND_MW);
	} else {
		perform((struct ibv_send_wr){ .opcode = IBV_WR_BIND_MW,
					      .bind_mw = { mw, ibv_inc_rkey(mw->rkey), info } },
			NULL, 0, IBV_WC_SUCCESS);
		mw->rkey = ibv_inc_rkey(mw->rkey);
	}
	return (struct lease){ flags & IBV_ACCESS_ZERO_BASED ? 0 : info.addr, mw->rkey };
}

static uint8_t
pattern(bool of_side, size_t offset)
{
	return offset * 7 + offset / 251 + of_side + 1;
}

static void
check_lent(bool is_written)
{
	for (size_t at = 0; at < sizeof(memory->lent); at++)
		MUST(memory->lent[at] ==
		     (is_written && at / LENGTH == 1 ? pattern(!side, at - LENGTH) : 0));
	memset(memory->lent, 0, sizeof(memory->lent));
}

/* The atomic sets the first word, which the WRITE then replaces. */
static struct lease
use(struct lease own)
{
	const struct lease peer = trade(own);
	const struct ibv_send_wr add = { .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
					 .wr.atomic = { peer.addr, 9, 0, peer.key } };

	for (uint64_t expected = 0; expected < 18; expected += 9) {
		perform(add, memory->fetched, sizeof(expected), IBV_WC_SUCCESS);
		MUST(memcmp(memory->fetched, &expected, sizeof(expected)) == 0);
	}
	transfer(IBV_WR_RDMA_WRITE, memory->source, peer, IBV_WC_SUCCESS);
	memset(memory->fetched, 0, LENGTH);
	transfer(IBV_WR_RDMA_READ, memory->fetched, peer, IBV_WC_SUCCESS);
	MUST(memcmp(memory->fetched, memory->source, LENGTH) == 0);
	meet_peer();
	check_lent(true);
	return peer;
}

int
main(int argc, char **argv)
{
	struct end_record record;

	if (argc != 3)
		errx(2, "usage: %s DEVICE 0|1", argv[0]);
	side = argv[2][0] == '1';
	memory = (void *)end_open(argv[1], sizeof(*memory), &record);
	qp = end_verbs_qp();
	MUST(mr = ibv_reg_mr(qp->pd, memory, sizeof(*memory),
			     IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND));
	for (size_t at = 0; at < LENGTH; at++)
		memory->source[at] = pattern(side, at);
	swap_with_peer(&record, sizeof(record));
	end_connect(&record);
	end_post_recv(false, 0, 0);

	struct ibv_mw *one = ibv_alloc_mw(qp->pd, IBV_MW_TYPE_1),
		      *two = ibv_alloc_mw(qp->pd, IBV_MW_TYPE_2);

	MUST(one && two);
	use(lend(one, 0));
	use(lend(one, 0));
	invalidate(IBV_WR_SEND_WITH_INV, use(lend(two, 0)).key);

	const struct ibv_wc wc = next_completion(qp->recv_cq, IBV_WC_SUCCESS);

	/* Soft-RoCE passes on the kernel's own bit for IBV_WC_WITH_INV, which is the one below. */
	MUST(wc.wc_flags & IBV_WC_WITH_INV >> (strncmp(argv[1], "rxe", 3) == 0));
	MUST(wc.invalidated_rkey == two->rkey);

	const struct lease dead = use(lend(two, IBV_ACCESS_ZERO_BASED));

	invalidate(IBV_WR_LOCAL_INV, two->rkey);
	meet_peer();
	if (!side)
		transfer(IBV_WR_RDMA_WRITE, memory->source, dead, IBV_WC_REM_ACCESS_ERR);
	meet_peer();
	check_lent(false);
	MUST(ibv_dereg_mr(mr) != 0);
	MUST(ibv_dealloc_mw(one) == 0 && ibv_dealloc_mw(two) == 0 && ibv_dereg_mr(mr) == 0);
	end_close();
	fprintf(stderr, "checked both types\n");
	return 0;
}
