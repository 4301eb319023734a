/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A ConnectX under Linux's driver, with the data path of drivers/mlx5/queues. The kernel and
 * rdma-core make each queue, and mlx5dv tells where its ring, its record and its doorbell are.
 */
#ifndef PLV_VERBS_DIRECT_H
#define PLV_VERBS_DIRECT_H

#include "queues.h"

#define DIRECT_OF(type, object) ((struct direct_##type *)(object))

struct direct_poller {
	struct verbs_poller base;
	struct ibv_td *domain; /* it gives the poller's QPs a send register that no others have */
	struct cx_doorbell doorbell;
};

struct direct_cq {
	struct cx_cq base;
	struct ibv_cq *ibv;
	struct verbs_arming arming;
};

struct direct_srq {
	struct cx_srq base;
	struct ibv_srq *ibv;
};

struct direct_qp {
	struct cx_qp base;
	struct ibv_qp *ibv;
	struct ibv_pd *parent; /* its PD, joined to its poller's domain */
};

/* An indirect key. Its entries lead to regions of the kernel's, which back it. */
struct direct_fast_mr {
	struct cx_fast_mr base;
	struct mlx5dv_mkey *key;
	struct ibv_mr *table; /* NULL if it always fits in a WQE */
	struct direct_backing **backings;
	uint32_t backing_count;
};

/* direct/device.c */
/* If the card is a ConnectX, give the device that data path, and its limits. */
int direct_adopt(struct verbs_device *dev);

/* direct/queues.c */
int direct_poller_create(struct plv_poller *base);
void direct_poller_destroy(struct plv_poller *base);
int direct_cq_create(struct plv_cq *base);
int direct_cq_destroy(struct plv_cq *base);
int direct_cq_arm(struct plv_cq *base, uint32_t flags);
int direct_srq_create(struct plv_srq *base);
void direct_srq_destroy(struct plv_srq *base);
int direct_srq_arm(struct plv_srq *base, uint32_t limit);
int direct_ah_create(struct plv_ah *base);

/* direct/qp.c */
extern const struct cx_route_ops direct_route_ops;
int direct_qp_create(struct plv_qp *base);
/* A QP with no receive queue, as a DCI is. NULL and errno on failure. */
struct ibv_qp *direct_create_dci(struct ibv_pd *pd, struct ibv_cq *cq, uint32_t blocks,
				 void *context);

/* direct/keys.c */
/* NULL and errno on failure. */
struct mlx5dv_mkey *direct_create_key(struct ibv_pd *pd, uint32_t entries);
int direct_mr_alloc(struct plv_mr *base);
int direct_mr_map(struct plv_mr *base, const struct plv_mr_layout *layout);
int direct_mr_dereg(struct plv_mr *base);

#endif
