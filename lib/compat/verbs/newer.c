/* SPDX-License-Identifier: BSD-3-Clause */
/* Verbs that are newer than the oldest headers that this builds with, so it declares them itself.
 */
#include "compat/verbs/objects.h"

#define SPEED_UNITS_PER_GBIT 10

enum {
	REGION_HAS_IOVA = 1 << 0,
	REGION_HAS_ADDR = 1 << 1,
};

/* The start of struct ibv_mr_init_attr. The rest is for dma-bufs and vendors' buffers. */
struct region_attr {
	size_t length;
	int access;
	uint64_t comp_mask;
	uint64_t iova;
	void *addr;
};

int query_port_speed(struct ibv_context *context, uint32_t port,
		     uint64_t *speed) __asm__("ibv_query_port_speed");
struct ibv_mr *reg_mr_ex(struct ibv_pd *pd, struct region_attr *attr) __asm__("ibv_reg_mr_ex");

int
query_port_speed(struct ibv_context *context, uint32_t port, uint64_t *speed)
{
	struct ibv_port_attr attr;
	const int err =
		query_port(context, RTE_MIN(port, (uint32_t)UINT8_MAX), &attr, sizeof(attr));

	if (!err)
		*speed = attr.state == IBV_PORT_ACTIVE ? NOMINAL_GBITS * SPEED_UNITS_PER_GBIT : 0;
	return err;
}

struct ibv_mr *
reg_mr_ex(struct ibv_pd *pd, struct region_attr *attr)
{
	if (attr->comp_mask & ~(uint64_t)(REGION_HAS_IOVA | REGION_HAS_ADDR))
		return refuse_null(EOPNOTSUPP, "only memory at an address can be registered");
	if (!(attr->comp_mask & REGION_HAS_ADDR))
		return refuse_null(EINVAL, "the region has no address");
	return ibv_reg_mr_iova2(pd, attr->addr, attr->length,
				attr->comp_mask & REGION_HAS_IOVA ? attr->iova
								  : (uintptr_t)attr->addr,
				attr->access);
}
