/* SPDX-License-Identifier: BSD-3-Clause */
#include "provider.h"

#include <unistd.h>

#include <rdma/ib_user_verbs.h>

#define IPV4_GID 1 /* after the link-local one */

struct provider provider;

void
provider_open(const char *name)
{
	struct ibv_device **list = ibv_get_device_list(NULL);

	MUST(list);
	for (size_t i = 0; list[i]; i++)
		if (strcmp(ibv_get_device_name(list[i]), name) == 0)
			provider.context = ibv_open_device(list[i]);
	MUST(provider.context);
	ibv_free_device_list(list);
	MUST(provider.pd = ibv_alloc_pd(provider.context));

	struct ibv_parent_domain_init_attr joint = {
		.pd = provider.pd,
		.td = ibv_alloc_td(provider.context, &(struct ibv_td_init_attr){ 0 })
	};

	MUST(joint.td && (provider.lockless = ibv_alloc_parent_domain(provider.context, &joint)));
	MUST(ibv_query_gid(provider.context, 1, IPV4_GID, &provider.gid) == 0);
}

struct ibv_cq_ex *
provider_cq(uint32_t depth)
{
	struct ibv_cq_init_attr_ex attr = { .cqe = depth,
					    .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS |
							 IBV_CQ_INIT_ATTR_MASK_PD,
					    .flags = IBV_CREATE_CQ_ATTR_SINGLE_THREADED,
					    .parent_domain = provider.lockless };
	struct ibv_cq_ex *cq = ibv_create_cq_ex(provider.context, &attr);

	MUST(cq);
	return cq;
}

static uint64_t
operations_of(enum ibv_qp_type type)
{
	const uint64_t sends = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
	const uint64_t unreliable = sends | IBV_QP_EX_WITH_RDMA_WRITE |
				    IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM | IBV_QP_EX_WITH_LOCAL_INV |
				    IBV_QP_EX_WITH_BIND_MW;

	if (type == IBV_QPT_UD || type == IBV_QPT_UC)
		return type == IBV_QPT_UD ? sends : unreliable;
	return unreliable | IBV_QP_EX_WITH_SEND_WITH_INV | IBV_QP_EX_WITH_RDMA_READ |
	       IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
}

struct ibv_qp *
provider_qp(enum ibv_qp_type type, struct ibv_cq *cq, struct ibv_srq *srq, struct ibv_qp_cap cap,
	    bool signals_all)
{
	struct ibv_qp_init_attr_ex attr = { .send_cq = cq,
					    .recv_cq = cq,
					    .srq = srq,
					    .cap = cap,
					    .qp_type = type,
					    .sq_sig_all = signals_all,
					    .comp_mask = IBV_QP_INIT_ATTR_PD |
							 IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
					    .pd = provider.lockless,
					    .send_ops_flags = operations_of(type) };
	struct mlx5dv_qp_init_attr extra = {
		.comp_mask = type == IBV_QPT_DRIVER ? MLX5DV_QP_INIT_ATTR_MASK_DC
			     : type == IBV_QPT_RC   ? MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS
						    : 0,
		.dc_init_attr.dc_type = MLX5DV_DCTYPE_DCI,
		.send_ops_flags = MLX5DV_QP_EX_WITH_MR_LIST,
	};
	struct ibv_qp *qp = mlx5dv_create_qp(provider.context, &attr, &extra);

	MUST(qp);
	return qp;
}

struct ibv_ah_attr
provider_path(const void *gid)
{
	struct ibv_ah_attr path = { .grh = { .sgid_index = IPV4_GID, .hop_limit = 64 },
				    .is_global = 1,
				    .port_num = 1 };

	memcpy(&path.grh.dgid, gid, sizeof(path.grh.dgid));
	return path;
}

static void
move(struct ibv_qp *qp, enum ibv_qp_state state, int mask)
{
	struct ibv_qp_attr attr = { .qp_state = state,
				    .path_mtu = IBV_MTU_1024,
				    .dest_qp_num = qp->qp_num,
				    .qp_access_flags = PROVIDER_RIGHTS,
				    .ah_attr = provider_path(&provider.gid),
				    .max_rd_atomic = 1,
				    .max_dest_rd_atomic = 1,
				    .min_rnr_timer = 12,
				    .port_num = 1,
				    .timeout = 20,
				    .retry_cnt = 7,
				    .rnr_retry = 7 };

	MUST(ibv_modify_qp(qp, &attr, IBV_QP_STATE | mask) == 0);
}

struct ibv_qp *
provider_dct(struct ibv_cq *cq, struct ibv_srq *srq)
{
	struct ibv_qp_init_attr_ex attr = { .send_cq = cq,
					    .recv_cq = cq,
					    .srq = srq,
					    .qp_type = IBV_QPT_DRIVER,
					    .comp_mask = IBV_QP_INIT_ATTR_PD,
					    .pd = provider.pd };
	struct mlx5dv_qp_init_attr extra = { .comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC,
					     .dc_init_attr = { MLX5DV_DCTYPE_DCT,
							       { PROVIDER_DC_KEY } } };
	struct ibv_qp *dct = mlx5dv_create_qp(provider.context, &attr, &extra);

	MUST(dct);
	move(dct, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
	move(dct, IBV_QPS_RTR, IBV_QP_MIN_RNR_TIMER | IBV_QP_AV | IBV_QP_PATH_MTU);
	return dct;
}

void
provider_start(struct ibv_qp *qp)
{
	const int path = IBV_QP_PATH_MTU | IBV_QP_AV, peer = IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
	const int retries =
		IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
	int init = 0, ready = path, send = retries;

	if (qp->qp_type == IBV_QPT_RC) {
		init = IBV_QP_ACCESS_FLAGS;
		ready |= peer | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
	} else if (qp->qp_type == IBV_QPT_UC) {
		init = IBV_QP_ACCESS_FLAGS;
		ready |= peer;
		send = 0;
	} else if (qp->qp_type == IBV_QPT_UD) {
		init = IBV_QP_QKEY;
		ready = send = 0;
	}
	move(qp, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | init);
	move(qp, IBV_QPS_RTR, ready);
	move(qp, IBV_QPS_RTS, IBV_QP_SQ_PSN | send);
}

void
provider_reset_unseen(struct ibv_qp *qp)
{
	const struct {
		struct ib_uverbs_cmd_hdr header;
		struct ib_uverbs_modify_qp body;
	} command = {
		{ .command = IB_USER_VERBS_CMD_MODIFY_QP, .in_words = sizeof(command) / 4 },
		{ .qp_handle = qp->handle, .attr_mask = IBV_QP_STATE, .qp_state = IBV_QPS_RESET }
	};

	MUST(write(qp->context->cmd_fd, &command, sizeof(command)) == sizeof(command));
}

void
provider_destroy_unseen(struct ibv_srq *srq)
{
	struct ib_uverbs_destroy_srq_resp response;
	const struct {
		struct ib_uverbs_cmd_hdr header;
		struct ib_uverbs_destroy_srq body;
	} command = { { IB_USER_VERBS_CMD_DESTROY_SRQ, sizeof(command) / 4, sizeof(response) / 4 },
		      { .response = (uintptr_t)&response, .srq_handle = srq->handle } };

	MUST(write(srq->context->cmd_fd, &command, sizeof(command)) == sizeof(command));
}
