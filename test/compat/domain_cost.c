/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Usage: plv-run -d shm valgrind --tool=callgrind --toggle-collect=measured compat-domain-cost [td]
 * One thread sends MESSAGES of 8 bytes to and fro between two QPs, with or without a thread domain.
 */
#include "pair.h"

#define MESSAGES 100000
#define MAX_POLLS 10000000

static void
make_queues(struct end *e, struct ibv_pd *domain)
{
	struct ibv_cq_init_attr_ex attr = { .cqe = DEPTH,
					    .comp_mask = IBV_CQ_INIT_ATTR_MASK_PD,
					    .parent_domain = domain };

	e->cq = ibv_cq_ex_to_cq(ibv_create_cq_ex(domain->context, &attr));
	e->qp = ibv_create_qp(domain, &(struct ibv_qp_init_attr){ .send_cq = e->cq,
								  .recv_cq = e->cq,
								  .cap = { DEPTH, DEPTH, 1, 1, 16 },
								  .qp_type = IBV_QPT_RC,
								  .sq_sig_all = 1 });
	assert_non_null(e->qp);
	e->address.qp_num = e->qp->qp_num;
}

/* The completion of this end's last SEND comes first. */
static inline void
await_receive(struct ibv_cq *cq)
{
	struct ibv_wc wc;

	for (int polls = 0; polls < MAX_POLLS; polls++)
		if (ibv_poll_cq(cq, 1, &wc) == 1 && !wc.status && wc.opcode == IBV_WC_RECV)
			return;
	fail();
}

static __attribute__((noinline)) void
measured(void)
{
	struct ibv_sge sge = { (uintptr_t)a.words, 8, a.mr->lkey };
	struct ibv_recv_wr *bad, receive = { .sg_list = &sge, .num_sge = 1 };

	for (int i = 0; i < MESSAGES; i++) {
		struct end *from = i % 2 ? &a : &b, *to = i % 2 ? &b : &a;

		if (ibv_post_recv(to->qp, &receive, &bad) ||
		    post(from, IBV_WR_SEND, &to->address, i))
			fail();
		await_receive(to->cq);
	}
}

int
main(int argc, char **argv __attribute__((unused)))
{
	open_end(&a, 0);
	b = a;

	struct ibv_td *td =
		argc > 1 ? ibv_alloc_td(a.context, &(struct ibv_td_init_attr){ 0 }) : NULL;
	struct ibv_pd *domain = ibv_alloc_parent_domain(
		a.context, &(struct ibv_parent_domain_init_attr){ .pd = a.pd, .td = td });

	make_queues(&a, domain);
	make_queues(&b, domain);
	connect_end(&a, &b.address);
	connect_end(&b, &a.address);
	measured();
	return ibv_close_device(a.context);
}
