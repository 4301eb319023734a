/* SPDX-License-Identifier: BSD-3-Clause */
#include "pair.h"

#include <stdlib.h>

struct end a, b;

double
seconds(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

bool
is_card(void)
{
	return strncmp(getenv("PLV_RUN_DEVICE") ?: "", "emu", 3) == 0;
}

void
open_end(struct end *e, uint64_t extra_ops)
{
	struct ibv_device **list = ibv_get_device_list(NULL);

	*e = (struct end){ .context = ibv_open_device(list[0]) };
	ibv_free_device_list(list);
	assert_non_null(e->context);
	e->pd = ibv_alloc_pd(e->context);
	e->mr = ibv_reg_mr(e->pd, e->words, sizeof(e->words), RIGHTS);
	e->channel = ibv_create_comp_channel(e->context);
	e->cq = ibv_create_cq(e->context, DEPTH, e, e->channel, 0);

	struct ibv_qp_init_attr_ex init = {
		.send_cq = e->cq,
		.recv_cq = e->cq,
		.cap = { DEPTH, DEPTH, 1, 1, 16 },
		.qp_type = IBV_QPT_RC,
		.sq_sig_all = 1,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = e->pd,
		.send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE | extra_ops,
	};

	e->qp = ibv_create_qp_ex(e->context, &init);
	assert_non_null(e->qp);
	e->address = (struct address){ { { 0 } }, (uintptr_t)e->words, e->qp->qp_num, e->mr->rkey };
	assert_ok(ibv_query_gid(e->context, 1, 0, &e->address.gid));
}

void
connect_end(struct end *e, const struct address *peer)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT,
		.qp_access_flags = RIGHTS,
		.port_num = 1,
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = peer->qp_num,
		.ah_attr = { .is_global = 1, .grh.dgid = peer->gid, .port_num = 1 },
		.min_rnr_timer = 1,
		.timeout = 18,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};

	assert_ok(ibv_modify_qp(e->qp, &attr,
				IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
					IBV_QP_ACCESS_FLAGS));
	attr.qp_state = IBV_QPS_RTR;
	assert_ok(ibv_modify_qp(e->qp, &attr,
				IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
					IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
					IBV_QP_MIN_RNR_TIMER));
	attr.qp_state = IBV_QPS_RTS;
	assert_ok(ibv_modify_qp(e->qp, &attr,
				IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
					IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
					IBV_QP_MAX_QP_RD_ATOMIC));
}

void
open_pair(uint64_t extra_ops)
{
	open_end(&a, extra_ops);
	open_end(&b, 0);
	connect_end(&a, &b.address);
	connect_end(&b, &a.address);
}

int
set_up(void **state)
{
	(void)state;
	open_pair(0);
	return 0;
}

int
tear_down(void **state)
{
	(void)state;
	return ibv_close_device(a.context) || ibv_close_device(b.context) ||
	       ibv_destroy_comp_channel(a.channel) || ibv_destroy_comp_channel(b.channel);
}

int
post(struct end *e, enum ibv_wr_opcode opcode, const struct address *peer, uint64_t id)
{
	struct ibv_sge sge = { (uintptr_t)&id, sizeof(id), 0 };
	struct ibv_send_wr *bad, wr = { .wr_id = id,
					.sg_list = &sge,
					.num_sge = 1,
					.opcode = opcode,
					.send_flags = IBV_SEND_INLINE,
					.wr.rdma = { peer->addr + id * sizeof(id), peer->rkey } };

	return ibv_post_send(e->qp, &wr, &bad);
}

struct ibv_wc
completion(struct end *e)
{
	struct ibv_wc wc;

	AWAIT(ibv_poll_cq(e->cq, 1, &wc) == 1);
	return wc;
}

uint64_t
word(const struct end *e, int index)
{
	return __atomic_load_n(&e->words[index], __ATOMIC_ACQUIRE);
}
