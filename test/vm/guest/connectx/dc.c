/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Usage: connectx-dc OUR-DEVICE LINUXS-DEVICE
 * Our DCI reaches rdma-core's DCT, and then its DCI ours, by each operation. Every byte is checked.
 */
#include <unistd.h>

#include <pollverbs.h>

#include "provider.h"

#define LENGTH 5000
#define IMMEDIATE 0x01020304u
#define ADDEND UINT64_C(0x0102030405060708)
#define WAIT_TICKS 300000
#define TICK_US 200

/* One at each end, each with its own `source`. */
static struct area {
	uint64_t word, old;
	uint8_t source[LENGTH], written[LENGTH], fetched[LENGTH], received[LENGTH];
} ours, theirs;

static struct plv_cq *our_cq;
static struct ibv_cq *their_cq;

static struct plv_wc
our_completion(void)
{
	struct plv_wc wc;

	MUST_PLV(plv_cq_wait(our_cq, &wc, 1, WAIT_TICKS * TICK_US / 1000));
	if (wc.status)
		errx(1, "%s", plv_wc_explain(NULL, &wc));
	return wc;
}

static struct ibv_wc
their_completion(void)
{
	struct ibv_wc wc;

	for (int tick = 0; ibv_poll_cq(their_cq, 1, &wc) != 1; tick++) {
		MUST(tick < WAIT_TICKS);
		usleep(TICK_US);
	}
	MUST(wc.status == IBV_WC_SUCCESS);
	return wc;
}

static void
send_ours(struct plv_qp *dci, struct plv_send_wr common, uint32_t lkey)
{
	const struct plv_sge sges[] = { { (uintptr_t)ours.source, LENGTH, lkey },
					{ (uintptr_t)ours.fetched, LENGTH, lkey },
					{ (uintptr_t)&ours.old, sizeof(ours.old), lkey },
					{ (uintptr_t)ours.source, LENGTH, lkey } };
	const uint8_t opcodes[] = { PLV_WR_WRITE, PLV_WR_READ, PLV_WR_FETCH_ADD, PLV_WR_SEND_IMM };
	const void *targets[] = { theirs.written, theirs.source, &theirs.word, NULL };

	for (size_t i = 0; i < sizeof(opcodes); i++) {
		common.opcode = opcodes[i];
		common.sg_list = &sges[i];
		common.remote_addr = (uintptr_t)targets[i];
		MUST(plv_post_send(dci, &common, 1) == 1);
		our_completion();
	}

	const struct ibv_wc wc = their_completion();

	MUST(wc.byte_len == LENGTH && be32toh(wc.imm_data) == IMMEDIATE &&
	     wc.src_qp == plv_qp_num(dci));
}

static void
send_theirs(struct ibv_qp *dci, struct ibv_ah *ah, uint32_t dct, uint32_t lkey, uint32_t rkey)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(dci);
	const void *locals[] = { theirs.source, theirs.fetched, &theirs.old, theirs.source };

	for (int i = 0; i < 4; i++) {
		ibv_wr_start(qp);
		if (i == 0)
			ibv_wr_rdma_write(qp, rkey, (uintptr_t)ours.written);
		else if (i == 1)
			ibv_wr_rdma_read(qp, rkey, (uintptr_t)ours.source);
		else if (i == 2)
			ibv_wr_atomic_fetch_add(qp, rkey, (uintptr_t)&ours.word, ADDEND);
		else
			ibv_wr_send_imm(qp, htobe32(IMMEDIATE));
		mlx5dv_wr_set_dc_addr(mlx5dv_qp_ex_from_ibv_qp_ex(qp), ah, dct, PROVIDER_DC_KEY);
		ibv_wr_set_sge(qp, lkey, (uintptr_t)locals[i],
			       i == 2 ? sizeof(theirs.old) : LENGTH);
		MUST(ibv_wr_complete(qp) == 0);
		their_completion();
	}

	const struct plv_wc wc = our_completion();

	MUST(wc.byte_len == LENGTH && wc.imm == IMMEDIATE && wc.src_qp == dci->qp_num &&
	     wc.qp_num == dct);
}

static void
check(const struct area *area, const struct area *peer, uint64_t word, uint64_t peers_word)
{
	MUST(memcmp(area->written, peer->source, LENGTH) == 0);
	MUST(memcmp(area->fetched, peer->source, LENGTH) == 0);
	MUST(memcmp(area->received, peer->source, LENGTH) == 0);
	MUST(area->word == word + ADDEND && area->old == peers_word);
}

int
main(int argc, char **argv)
{
	struct plv_port_info port = { .size = sizeof(port) };
	struct plv_av av = { 0 };
	struct plv_device *dev;
	struct plv_poller *poller;
	struct plv_qp *dci, *dct;
	struct plv_srq *srq;
	struct plv_pd *pd;
	struct plv_mr *mr;
	struct plv_ah *ah;

	if (argc != 3)
		errx(2, "usage: %s OUR-DEVICE LINUXS-DEVICE", argv[0]);
	for (size_t i = 0; i < LENGTH; i++) {
		ours.source[i] = i % 251 + 1;
		theirs.source[i] = i % 241 + 7;
	}
	ours.word = 11;
	theirs.word = 22;
	provider_open(argv[2]);
	memcpy(&av.dgid, &provider.gid, sizeof(av.dgid));
	MUST_PLV(plv_device_open(argv[1], &dev));
	MUST_PLV(plv_port_query(dev, &port) ?: plv_poller_create(dev, NULL, &poller));
	MUST_PLV(plv_pd_create(dev, &pd) ?: plv_cq_create(poller, NULL, &our_cq));
	MUST_PLV(plv_mr_reg(pd, &ours, sizeof(ours), PROVIDER_RIGHTS, &mr)
			 ?: plv_ah_create(pd, &av, &ah));
	MUST_PLV(plv_srq_create(pd, poller, NULL, &srq));
	MUST_PLV(plv_qp_create(pd, PLV_SIZED(plv_qp_init, .type = PLV_QPT_DCI, .send_cq = our_cq),
			       &dci));
	MUST_PLV(plv_qp_create(pd,
			       PLV_SIZED(plv_qp_init, .type = PLV_QPT_DCT, .recv_cq = our_cq,
					 .srq = srq, .dc_key = PROVIDER_DC_KEY),
			       &dct));
	MUST_PLV(plv_qp_connect(dci, NULL) ?: plv_qp_connect(dct, NULL));
	MUST(plv_post_srq_recv(
		     srq,
		     &(struct plv_recv_wr){ .sg_list = &(struct plv_sge){ (uintptr_t)ours.received,
									  LENGTH, plv_mr_lkey(mr) },
					    .num_sge = 1 },
		     1) == 1);

	struct ibv_ah_attr path = provider_path(port.gids);
	struct ibv_ah *their_ah = ibv_create_ah(provider.pd, &path);
	struct ibv_mr *their_mr = ibv_reg_mr(provider.pd, &theirs, sizeof(theirs), PROVIDER_RIGHTS);
	struct ibv_srq *their_srq =
		ibv_create_srq(provider.pd, &(struct ibv_srq_init_attr){ .attr = { 4, 1, 0 } });

	MUST(their_ah && their_mr && their_srq);
	their_cq = ibv_cq_ex_to_cq(provider_cq(16));

	struct ibv_qp *their_dci = provider_qp(IBV_QPT_DRIVER, their_cq, NULL,
					       (struct ibv_qp_cap){ 4, 0, 1, 0, 0 }, true);
	struct ibv_recv_wr receive = { .sg_list = &(struct ibv_sge){ (uintptr_t)theirs.received,
								     LENGTH, their_mr->lkey },
				       .num_sge = 1 },
			   *bad;

	provider_start(their_dci);
	MUST(ibv_post_srq_recv(their_srq, &receive, &bad) == 0);
	send_ours(dci,
		  (struct plv_send_wr){ .num_sge = 1,
					.flags = PLV_SEND_SIGNALED,
					.imm = IMMEDIATE,
					.rkey = their_mr->rkey,
					.compare_add = ADDEND,
					.ah = ah,
					.remote_qpn = provider_dct(their_cq, their_srq)->qp_num,
					.dc_key = PROVIDER_DC_KEY },
		  plv_mr_lkey(mr));
	send_theirs(their_dci, their_ah, plv_qp_num(dct), their_mr->lkey, plv_mr_rkey(mr));
	check(&ours, &theirs, 11, 22);
	check(&theirs, &ours, 22, 11);
	MUST_PLV(plv_qp_destroy(dci) ?: plv_qp_destroy(dct) ?: plv_srq_destroy(srq));
	MUST_PLV(plv_ah_destroy(ah) ?: plv_mr_dereg(mr) ?: plv_cq_destroy(our_cq));
	MUST_PLV(plv_pd_destroy(pd) ?: plv_poller_destroy(poller) ?: plv_device_close(dev));
	puts("checked");
	return 0;
}
