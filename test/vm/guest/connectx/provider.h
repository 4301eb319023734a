/* SPDX-License-Identifier: BSD-3-Clause */
/* rdma-core's mlx5 provider, by its ibv_wr_ calls and with no locks. Failures exit. */
#ifndef VM_CONNECTX_PROVIDER_H
#define VM_CONNECTX_PROVIDER_H

#include <infiniband/mlx5dv.h>

#include "../must.h"

#define PROVIDER_DC_KEY UINT64_C(0x1122334455667788)
#define PROVIDER_RIGHTS                                                                            \
	(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |               \
	 IBV_ACCESS_REMOTE_ATOMIC)

extern struct provider {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_pd *lockless; /* that PD, for one thread */
	union ibv_gid gid;
} provider;

void provider_open(const char *name);
struct ibv_cq_ex *provider_cq(uint32_t depth);
/* It takes every request of its type. IBV_QPT_DRIVER makes a DCI. */
struct ibv_qp *provider_qp(enum ibv_qp_type type, struct ibv_cq *cq, struct ibv_srq *srq,
			   struct ibv_qp_cap cap, bool signals_all);
/* It is ready. */
struct ibv_qp *provider_dct(struct ibv_cq *cq, struct ibv_srq *srq);
/* Take a DCI, or an RC QP that is its own peer, to RTS. */
void provider_start(struct ibv_qp *qp);
/* These tell only the kernel: the provider still posts, and the adapter does nothing. */
void provider_reset_unseen(struct ibv_qp *qp);
void provider_destroy_unseen(struct ibv_srq *srq);
struct ibv_ah_attr provider_path(const void *gid);

#endif
