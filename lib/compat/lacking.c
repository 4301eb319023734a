/* SPDX-License-Identifier: BSD-3-Clause */
/* What the drop-in lacks. Left undefined, these would reach the system's libraries. */
#include <rdma/rdma_cma.h>
#include <rdma/rsocket.h>

#include "compat/adapter.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

#define LACKING(type, failure, name, ...)                                                          \
	type name(__VA_ARGS__)                                                                     \
	{                                                                                          \
		refuse(EOPNOTSUPP, "%s is not supported", #name);                                  \
		return failure;                                                                    \
	}

LACKING(int, EOPNOTSUPP, ibv_query_ece, struct ibv_qp *qp, struct ibv_ece *ece)
LACKING(int, EOPNOTSUPP, ibv_set_ece, struct ibv_qp *qp, struct ibv_ece *ece)
LACKING(int, -EOPNOTSUPP, ibv_resolve_eth_l2_from_gid, struct ibv_context *context,
	struct ibv_ah_attr *attr, uint8_t mac[ETHERNET_LL_SIZE], uint16_t *vlan)
LACKING(struct ibv_mr *, NULL, ibv_reg_dmabuf_mr, struct ibv_pd *pd, uint64_t offset, size_t length,
	uint64_t iova, int fd, int access)
LACKING(struct ibv_context *, NULL, ibv_import_device, int fd)
LACKING(struct ibv_pd *, NULL, ibv_import_pd, struct ibv_context *context, uint32_t handle)
LACKING(struct ibv_mr *, NULL, ibv_import_mr, struct ibv_pd *pd, uint32_t handle)
LACKING(struct ibv_dm *, NULL, ibv_import_dm, struct ibv_context *context, uint32_t handle)
LACKING(void, , ibv_unimport_pd, struct ibv_pd *pd)
LACKING(void, , ibv_unimport_mr, struct ibv_mr *mr)
LACKING(void, , ibv_unimport_dm, struct ibv_dm *dm)

/* The system's rsockets would make ids through this library, and then read private fields. */
LACKING(int, -1, rsocket, int domain, int type, int protocol)
