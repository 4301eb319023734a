/* SPDX-License-Identifier: BSD-3-Clause */
/* A software device: its operations, limits and counters. */
#include "soft/core/internal.h"

static const char *const core_counter_names[SOFT_CORE_COUNTERS] = {
	[SOFT_TX_PACKETS] = "tx_packets",
	[SOFT_TX_BYTES] = "tx_bytes",
	[SOFT_RX_PACKETS] = "rx_packets",
	[SOFT_RX_BYTES] = "rx_bytes",
	[SOFT_RX_DROPS] = "rx_drops",
	[SOFT_RNR_NAKS_SENT] = "rnr_naks_sent",
	[SOFT_RNR_NAKS_RECEIVED] = "rnr_naks_received",
	[SOFT_RETRANSMITS] = "retransmits",
	[SOFT_ACCESS_VIOLATIONS] = "access_violations",
	[SOFT_QKEY_VIOLATIONS] = "qkey_violations",
	[SOFT_QP_ERRORS] = "qp_errors",
	[SOFT_CQ_OVERFLOWS] = "cq_overflows",
	[SOFT_GENERAL_ERRORS] = "general_errors",
	[SOFT_DC_RETARGETS] = "dc_retargets",
	[SOFT_DC_CONNECTS] = "dc_connects",
	[SOFT_DC_KEY_VIOLATIONS] = "dc_key_violations",
	[SOFT_DC_THROTTLED] = "dc_throttled",
	[SOFT_DC_RECLAIMS] = "dc_reclaims",
};

static int
read_counters(struct plv_device *base, struct plv_counters *counters)
{
	struct soft_device *dev = (struct soft_device *)base;

	for (unsigned int i = 0; i < SOFT_MAX_COUNTERS; i++) {
		const char *name = i < SOFT_CORE_COUNTERS
					   ? core_counter_names[i]
					   : dev->transport->counter_names[i - SOFT_CORE_COUNTERS];
		uint64_t total = dev->past_counters[i];
		struct plv_poller *poller;

		if (!name)
			break;
		LIST_FOREACH(poller, &base->pollers, link)
			total += plv_load(&((struct soft_poller *)poller)->counters[i]);
		plv_counters_add(counters, name, total);
	}
	return 0;
}

static void
close_device(struct plv_device *base)
{
	struct soft_device *dev = (struct soft_device *)base;

	dev->transport->close(dev);
	soft_device_free(dev);
}

static void
refresh_port(struct plv_device *base)
{
	struct soft_device *dev = (struct soft_device *)base;

	if (dev->transport->port_refresh)
		dev->transport->port_refresh(dev);
}

static void
leave(struct plv_device *base)
{
	struct soft_device *dev = (struct soft_device *)base;

	if (dev->transport->leave)
		dev->transport->leave(dev);
}

static int
set_mtu(struct plv_device *base, uint32_t link_mtu)
{
	struct soft_device *dev = (struct soft_device *)base;

	return dev->transport->set_mtu(dev, link_mtu);
}

static uint64_t
read_clock(struct plv_device *base)
{
	struct soft_device *dev = (struct soft_device *)base;

	return dev->clock(dev);
}

static int
create_ah(struct plv_ah *ah)
{
	struct soft_device *dev = (struct soft_device *)ah->pd->dev;

	return dev->transport->prepare_route ? dev->transport->prepare_route(dev, &ah->av) : 0;
}

static void
flush(struct plv_poller *base)
{
	struct soft_poller *poller = (struct soft_poller *)base;

	if (poller->transport->send_deferred)
		poller->transport->send_deferred(poller);
}

static const struct plv_ops soft_ops = {
	.mr_size = sizeof(struct soft_mr),
	.cq_size = sizeof(struct soft_cq),
	.srq_size = sizeof(struct soft_srq),
	.close = close_device,
	.leave = leave,
	.port_refresh = refresh_port,
	.counters = read_counters,
	.clock = read_clock,
	.poller_create = soft_poller_create,
	.poller_destroy = soft_poller_destroy,
	.progress = soft_progress,
	.prepare_sleep = soft_prepare_sleep,
	.flush = flush,
	.mr_reg = soft_mr_reg,
	.mr_alloc = soft_mr_alloc,
	.mr_map = soft_mr_map,
	.mw_create = soft_mw_create,
	.mr_find = soft_mr_find,
	.mr_dereg = soft_mr_dereg,
	.cq_create = soft_cq_create,
	.cq_resize = soft_cq_resize,
	.cq_destroy = soft_cq_destroy,
	.cq_arm = soft_cq_arm,
	.qp_create = soft_qp_create,
	.qp_destroy = soft_qp_destroy,
	.qp_modify = soft_qp_modify,
	.qp_modified = soft_qp_modified,
	.qp_observe = soft_qp_observe,
	.send_room = soft_send_room,
	.srq_create = soft_srq_create,
	.srq_destroy = soft_srq_destroy,
	.srq_resize = soft_srq_resize,
	.srq_arm = soft_srq_arm,
	.ah_create = create_ah,
};

static const struct plv_device_info soft_info = {
	.driver = "soft",
	.firmware = PLV_VERSION,
	.capabilities = PLV_CAP_ATOMIC | PLV_CAP_UC | PLV_CAP_UD | PLV_CAP_GSI | PLV_CAP_SRQ |
			PLV_CAP_FAST_REG | PLV_CAP_SQ_DRAIN | PLV_CAP_IN_ORDER |
			PLV_CAP_CQ_OVERFLOW | PLV_CAP_EXACT_STATUS | PLV_CAP_QP_REUSE |
			PLV_CAP_GENERAL_ERR | PLV_CAP_MW | PLV_CAP_ON_DEMAND | PLV_CAP_TIMESTAMP |
			PLV_CAP_SRQ_RESIZE | PLV_CAP_ALLOCATOR | PLV_CAP_CM,
	.max_mr_size = UINT64_C(1) << 47,
	.page_sizes = 0x7ffff000, /* 4 KiB to 1 GiB */
	.max_message_size = SOFT_MAX_MESSAGE,
	.max_pollers = SOFT_MAX_POLLERS,
	.max_pd = SOFT_MAX_PD,
	.max_mr = SOFT_MAX_MR - 1,
	.max_cq = SOFT_MAX_CQ,
	.max_qp = SOFT_MAX_QP - 2,
	.max_srq = SOFT_MAX_SRQ,
	.max_ah = SOFT_MAX_AH,
	.max_cq_depth = SOFT_MAX_CQ_DEPTH,
	.max_send_wr = SOFT_MAX_WR,
	.max_recv_wr = SOFT_MAX_WR,
	.max_send_sge = SOFT_MAX_SGE,
	.max_read_sge = SOFT_MAX_SGE,
	.max_recv_sge = SOFT_MAX_SGE,
	.max_inline = SOFT_MAX_INLINE,
	.max_rd_atomic = SOFT_MAX_RD_ATOMIC,
	.max_fast_reg_pages = SOFT_MAX_FAST_REG_PAGES,
	.numa_node = -1,
};

static uint64_t
monotonic_clock(struct soft_device *dev __rte_unused)
{
	return plv_now_ns();
}

int
soft_device_create(const struct soft_transport *transport, size_t size,
		   struct soft_device **created)
{
	struct soft_device *dev = plv_zalloc(size);

	if (!dev)
		return plv_fail(ENOMEM, "out of memory");

	int err = plv_device_init(&dev->base, &dev->ops);

	if (err) {
		free(dev);
		return err;
	}
	dev->transport = transport;
	dev->ops = soft_ops;
	dev->ops.poller_size = transport->poller_size;
	dev->ops.qp_size = transport->qp_size;
	dev->ops.set_mtu = transport->set_mtu ? set_mtu : NULL;
	dev->clock = monotonic_clock;
	dev->base.info = soft_info;
	dev->base.qp_counts = PLV_COUNTS_TRAFFIC | PLV_COUNTS_RETRIES;
	if (transport->retarget)
		dev->base.info.capabilities |= PLV_CAP_DC;
	dev->base.port = (struct plv_port_info){
		.link_up = 1, .path_mtu = 4096, .gid_count = 1, .pkey_count = 1, .pkeys = { 0xffff }
	};
	dev->next_qp_slot = arc4random();
	arc4random_buf(&dev->keys, sizeof(dev->keys));
	dev->mrs = calloc(SOFT_MAX_MR, sizeof(*dev->mrs));
	dev->qps = calloc(SOFT_MAX_QP, sizeof(void *));
	dev->qp_owners = calloc(SOFT_MAX_QP, sizeof(*dev->qp_owners));
	if (!dev->mrs || !dev->qps || !dev->qp_owners) {
		soft_device_free(dev);
		return plv_fail(ENOMEM, "no memory for the device's tables");
	}
	*created = dev;
	return 0;
}

void
soft_device_add_multicast(struct soft_device *dev, int (*join)(struct plv_group *group),
			  void (*leave)(struct plv_group *group))
{
	dev->ops.group_join = join;
	dev->ops.group_leave = leave;
	dev->base.info.capabilities |= PLV_CAP_MULTICAST;
	dev->base.info.max_mcast_groups = SOFT_MAX_MCAST_GROUPS;
	dev->base.info.max_mcast_qps = SOFT_MAX_MCAST_QPS;
}

void
soft_device_free(struct soft_device *dev)
{
	free((void *)dev->mrs);
	free(dev->qps);
	free((void *)dev->qp_owners);
	plv_device_fini(&dev->base);
	free(dev);
}
