/* SPDX-License-Identifier: BSD-3-Clause */
/* What a card can do. Where libibverbs has no query, the card is asked to do it. */
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "card.h"

#define MAX_POLLERS 1024
#define INLINE_STEP 16u
#define MOST_INLINE 1024u

#define VENDOR_HUAWEI 0x19e5
#define VENDOR_ALIBABA 0x1ded
#define VENDOR_SOFT_IWARP 0x626d74
#define VENDOR_SOFT_ROCE 0xffffff

#define ERDMA_SEND_PIECES 6
#define SOFT_IWARP_TRAITS                                                                          \
	(VERBS_READS_FALL_BEHIND | VERBS_RECEIVE_NEEDS_PIECE | VERBS_IGNORES_IOVA |                \
	 VERBS_OMITS_LAST_WQE)
#define NOT_ON_TCP                                                                                 \
	(PLV_QP_PATH_MTU | PLV_QP_TIMEOUT | PLV_QP_RETRY_COUNT | PLV_QP_RNR_RETRY |                \
	 PLV_QP_MIN_RNR_TIMER | PLV_QP_MAX_DEST_RD_ATOMIC | PLV_QP_ACCESS)
#define ODP_OPERATIONS                                                                             \
	(IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_WRITE | IBV_ODP_SUPPORT_READ)

struct probe {
	struct ibv_pd *pd;
	struct ibv_cq *cq;
};

static bool
makes_qp(const struct probe *probe, enum ibv_qp_type type, uint32_t max_inline)
{
	struct ibv_qp_init_attr attr = { .send_cq = probe->cq,
					 .recv_cq = probe->cq,
					 .cap = { 1, 1, 1, 1, max_inline },
					 .qp_type = type };
	struct ibv_qp *qp = CALL(ibv_create_qp, probe->pd, &attr);

	if (qp)
		CALL(ibv_destroy_qp, qp);
	return qp && attr.cap.max_inline_data >= max_inline;
}

static uint32_t
find_max_inline(const struct probe *probe, enum ibv_qp_type type)
{
	uint32_t most = 0;

	for (uint32_t step = MOST_INLINE / 2; step >= INLINE_STEP; step /= 2)
		most += makes_qp(probe, type, most + step) ? step : 0;
	return most;
}

static int
try_queues(struct verbs_device *dev, const struct probe *probe)
{
	struct plv_device_info *info = &dev->base.info;
	const bool is_iwarp = verbs_is_iwarp(&dev->base);
	const bool has_ud = !is_iwarp && makes_qp(probe, IBV_QPT_UD, 0);
	const bool has_rc = makes_qp(probe, IBV_QPT_RC, 0);

	if (!has_rc && !has_ud)
		return verbs_check_made(&dev->base, NULL, "make an RC or UD QP");
	info->capabilities |= (has_ud ? PLV_CAP_UD : 0) | (has_rc ? 0 : PLV_CAP_UD_ONLY) |
			      (!is_iwarp && makes_qp(probe, IBV_QPT_UC, 0) ? PLV_CAP_UC : 0);
	info->max_inline = find_max_inline(probe, has_rc ? IBV_QPT_RC : IBV_QPT_UD);
	if (CALL(ibv_resize_cq, probe->cq, 2 * probe->cq->cqe + 1) != 0)
		dev->ops.cq_resize = NULL;
	return 0;
}

static int
probe_queues(struct verbs_device *dev)
{
	struct probe probe = { CALL(ibv_alloc_pd, dev->context), NULL };

	if (!probe.pd)
		return verbs_check_made(&dev->base, NULL, "make a PD");
	probe.cq = CALL(ibv_create_cq, dev->context, 4, NULL, NULL, 0);

	const int err = probe.cq ? try_queues(dev, &probe)
				 : verbs_check_made(&dev->base, NULL, "make a CQ");

	if (probe.cq)
		CALL(ibv_destroy_cq, probe.cq);
	CALL(ibv_dealloc_pd, probe.pd);
	return err;
}

/* Ours includes the region of the whole address space. */
static bool
pages_on_demand(struct ibv_context *context)
{
	const struct verbs_context *extended = verbs_get_ctx_op(context, query_device_ex);
	struct ibv_device_attr_ex attr = { 0 };

	return extended && extended->query_device_ex(context, NULL, &attr, sizeof(attr)) == 0 &&
	       attr.odp_caps.general_caps & IBV_ODP_SUPPORT_IMPLICIT &&
	       (attr.odp_caps.per_transport_caps.rc_odp_caps & ODP_OPERATIONS) == ODP_OPERATIONS;
}

static int32_t
numa_node_of(const struct ibv_device *card)
{
	char path[sizeof(card->ibdev_path) + sizeof("/device/numa_node")], text[16] = "";

	snprintf(path, sizeof(path), "%s/device/numa_node", card->ibdev_path);

	const int fd = open(path, O_RDONLY | O_CLOEXEC);
	const bool is_known = fd >= 0 && read(fd, text, sizeof(text) - 1) > 0;

	close(fd);
	return is_known ? (int32_t)strtol(text, NULL, 10) : -1;
}

static void
note_limits(struct plv_device_info *info, const struct ibv_device_attr *attr,
	    const struct ibv_port_attr *port)
{
	const bool has_srq = info->capabilities & PLV_CAP_SRQ;

	info->max_mr_size = RTE_MIN(attr->max_mr_size, UINT64_C(1) << 56);
	info->max_message_size = RTE_MIN(port->max_msg_sz, 1u << 31);
	info->max_pollers = MAX_POLLERS;
	info->max_pd = attr->max_pd;
	info->max_mr = attr->max_mr;
	info->max_cq = attr->max_cq;
	info->max_qp = attr->max_qp;
	info->max_srq = has_srq ? attr->max_srq : 0;
	info->max_ah = attr->max_ah;
	info->max_cq_depth = attr->max_cqe;
	info->max_send_wr = info->max_recv_wr = attr->max_qp_wr;
	info->max_send_sge = info->max_recv_sge = RTE_MIN(attr->max_sge, UINT8_MAX);
	info->max_read_sge = RTE_MIN(attr->max_sge_rd, UINT8_MAX);
	info->max_rd_atomic =
		RTE_MIN(RTE_MIN(attr->max_qp_rd_atom, attr->max_qp_init_rd_atom), 128);
	if (info->capabilities & PLV_CAP_MULTICAST) {
		info->max_mcast_groups = attr->max_mcast_grp;
		info->max_mcast_qps = attr->max_mcast_qp_attach;
	}
}

static uint64_t
capabilities_of(const struct verbs_device *dev, const struct ibv_device_attr *attr)
{
	const uint32_t windows = IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B;
	const struct plv_device_info *info = &dev->base.info;
	/* On InfiniBand a group would have to be joined through the subnet's administrator. */
	const bool has_groups = info->protocol == PLV_PROTOCOL_ROCE_V2 &&
				info->capabilities & PLV_CAP_UD && attr->max_mcast_grp > 0 &&
				attr->max_mcast_qp_attach > 0;
	const bool resizes = attr->max_srq > 0 && attr->device_cap_flags & IBV_DEVICE_SRQ_RESIZE;

	return PLV_CAP_OFFLOAD | (verbs_is_iwarp(&dev->base) ? 0 : PLV_CAP_QP_REUSE) |
	       (attr->atomic_cap != IBV_ATOMIC_NONE ? PLV_CAP_ATOMIC : 0) |
	       (attr->max_srq > 0 ? PLV_CAP_SRQ : 0) | (resizes ? PLV_CAP_SRQ_RESIZE : 0) |
	       ((attr->device_cap_flags & windows) == windows ? PLV_CAP_MW : 0) |
	       (pages_on_demand(dev->context) ? PLV_CAP_ON_DEMAND : 0) |
	       (has_groups ? PLV_CAP_MULTICAST : 0);
}

static void
note_maker(struct verbs_device *dev, uint32_t vendor)
{
	struct plv_device_info *info = &dev->base.info;

	if (vendor == VENDOR_HUAWEI)
		dev->traits |= VERBS_GENERAL_ERR_SPARES;
	/* Its windows let peers reach the whole region, and keep their QPs from being destroyed. */
	if (vendor == VENDOR_SOFT_ROCE) {
		info->capabilities &= ~(uint64_t)PLV_CAP_MW;
		dev->traits |= VERBS_RETRIES_FOR_EVER;
	}
	/* libibverbs gives only the smaller of the limits for sends and for receives. */
	if (vendor == VENDOR_ALIBABA)
		info->max_send_sge = ERDMA_SEND_PIECES;
	if (vendor == VENDOR_ALIBABA || verbs_is_iwarp(&dev->base))
		info->unenforced_attrs = NOT_ON_TCP;
	if (!verbs_is_iwarp(&dev->base))
		return;
	info->max_read_sge = 1;
	dev->traits |= vendor == VENDOR_SOFT_IWARP ? SOFT_IWARP_TRAITS : VERBS_SINK_IS_REMOTE;
	if (vendor != VENDOR_ALIBABA)
		info->capabilities |= PLV_CAP_NO_IMMEDIATE;
}

int
verbs_describe(struct verbs_device *dev)
{
	struct plv_device_info *info = &dev->base.info;
	struct ibv_device_attr attr;
	struct ibv_port_attr port;
	const int err = verbs_check(&dev->base,
				    CALL(ibv_query_device, dev->context, &attr)
					    ?: verbs_query_port(dev->context, dev->port, &port),
				    "describe itself")
				?: probe_queues(dev);

	if (err)
		return err;
	snprintf(info->driver, sizeof(info->driver), "verbs");
	snprintf(info->firmware, sizeof(info->firmware), "%.31s", attr.fw_ver);
	info->numa_node = numa_node_of(dev->context->device);
	info->capabilities |= capabilities_of(dev, &attr);
	note_limits(info, &attr, &port);
	dev->vendor = attr.vendor_id;
	note_maker(dev, attr.vendor_id);
	/* Without librdmacm the rest still works; plv_cm_create() then says what is missing. */
	if (info->protocol != PLV_PROTOCOL_EFA)
		dev->base.connector = &verbs_connector_ops;
	if (dev->base.connector && !plv_gid_is_any(&dev->ip) && verbs_load_rdmacm() == 0)
		info->capabilities |= PLV_CAP_CM;
	return 0;
}
