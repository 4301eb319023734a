/* SPDX-License-Identifier: BSD-3-Clause */
/* What the user asks for, what the adapter can do, and its port and statistics. */
#include <stdio.h>
#include <unistd.h>

#include "card/next_hop.h"
#include "erdma/objects.h"
#include "verbs/gid.h"

#define DEFAULT_TIMEOUT_MS 15000
#define MAX_TIMEOUT_MS 3600000
#define DEFAULT_MTU 1500
#define MIN_MTU 336
/* Each watches the AEQ through two epoll sets, and Linux allows a file 500 such paths. */
#define MAX_POLLERS 384
#define MAX_MESSAGE (1u << 31)
#define NUMBER_BITS 20	       /* of QPNs, CQNs and MR indices in commands */
#define MAX_LOG_RQ_DEPTH 15    /* indices have 16 bits */
#define MAX_LOG_CQ_DEPTH 22    /* in 4 KiB pages, whose count has 16 bits */
#define MAX_LOG_MR_SIZE 57     /* three table levels of 1 GiB pages */
#define FIRST_QPN 2	       /* 1 is the GSI QP's */
#define TCP_RETRANSMISSIONS 24 /* the vendor's choice */

/* Without MTT_VA the page count has 20 bits, and an unaligned region touches one page more. */
#define MAX_FLAT_MR_SIZE ((ERDMA_MAX(ERDMA_MR_PAGES) - 1) * ERDMA_PAGE_SIZE)

int
erdma_read_options(const struct plv_devargs *args, struct erdma_options *options)
{
	static const char *const sinks[] = { [ERDMA_READ_SINK_ALIAS] = "alias",
					     [ERDMA_READ_SINK_STRICT] = "strict",
					     [ERDMA_READ_SINK_WRITABLE] = "writable",
					     NULL };
	static const char *const doorbells[] = { "each", "burst", NULL };
	const struct {
		const char *key;
		uint64_t min, max, fallback, *value;
	} numbers[] = {
		{ "max_page_shift", ERDMA_PAGE_SHIFT, ERDMA_MR_MAX_PAGE_SHIFT,
		  ERDMA_MR_MAX_PAGE_SHIFT, &options->max_page_shift },
		{ "cmd_timeout_ms", 1, MAX_TIMEOUT_MS, DEFAULT_TIMEOUT_MS, &options->timeout_ms },
		{ "mtu", MIN_MTU, UINT16_MAX, 0, &options->link_mtu },
		{ "port_base", 1, UINT16_MAX + 1 - ERDMA_IWARP_PORTS, ERDMA_IWARP_PORT_BASE,
		  &options->port_base },
	};
	unsigned int bursts = 0;

	for (size_t i = 0; i < RTE_DIM(numbers); i++) {
		*numbers[i].value = numbers[i].fallback;
		if (plv_devargs_uint(args, numbers[i].key, numbers[i].min, numbers[i].max,
				     numbers[i].value) < 0)
			return -EINVAL;
	}
	if (plv_devargs_choice(args, "read_sink", sinks, &options->read_sink) < 0 ||
	    plv_devargs_choice(args, "recv_doorbell", doorbells, &bursts) < 0)
		return -EINVAL;
	options->recv_bursts = bursts;
	return plv_read_next_hop(args, options->next_hop);
}

static uint64_t
power_of(uint64_t log, uint64_t max_log)
{
	return ERDMA_BIT(RTE_MIN(log, max_log));
}

static void
describe_features(struct erdma_device *dev)
{
	struct plv_device_info *info = &dev->base.info;

	info->protocol = dev->roce ? PLV_PROTOCOL_ROCE_V2 : PLV_PROTOCOL_IWARP;
	info->capabilities = PLV_CAP_OFFLOAD | PLV_CAP_FAST_REG | PLV_CAP_QP_REUSE |
			     (dev->flags & ERDMA_CAP_ATOMIC ? PLV_CAP_ATOMIC : 0) |
			     (dev->roce ? PLV_CAP_UD | PLV_CAP_GSI : 0) |
			     (dev->roce || PLV_WITH_UDP ? PLV_CAP_CM : 0);
	/* No command carries these. */
	info->unenforced_attrs = PLV_QP_ACCESS | PLV_QP_PATH_MTU | PLV_QP_TIMEOUT |
				 PLV_QP_RETRY_COUNT | PLV_QP_RNR_RETRY | PLV_QP_MIN_RNR_TIMER |
				 PLV_QP_MAX_RD_ATOMIC | PLV_QP_MAX_DEST_RD_ATOMIC |
				 (dev->roce ? 0 : PLV_QP_SQ_PSN | PLV_QP_RQ_PSN);
	info->page_sizes = PLV_MTT_PAGE_SIZES;
	info->max_message_size = MAX_MESSAGE;
	info->max_pollers = MAX_POLLERS;
	info->max_send_wr = ERDMA_MAX_SEND_WR;
	info->max_send_sge = ERDMA_MAX_SEND_SGE;
	info->max_read_sge = info->max_recv_sge = 1;
	info->max_inline = ERDMA_MAX_INLINE;
	info->max_rd_atomic = ERDMA_MAX_RD_ATOMIC;
	info->max_fast_reg_pages = ERDMA_MAX_FAST_REG_PAGES;
	info->numa_node = dev->pci->node;
}

/*
 * Under iWARP a QPN's low half is one of its flow's TCP ports. That must be neither 0 nor one of
 * those at the other end, or two flows could be the same. Returns how many QPNs that costs.
 */
static uint32_t
reserve_bad_ports(struct erdma_device *dev)
{
	uint32_t reserved = 0;

	for (uint32_t high = 0; high < dev->qps.limit; high += UINT16_MAX + 1) {
		reserved += erdma_table_reserve(&dev->qps, high);
		for (uint32_t i = 0; i < ERDMA_IWARP_PORTS; i++)
			reserved +=
				erdma_table_reserve(&dev->qps, high + dev->options.port_base + i);
	}
	return reserved;
}

static int
make_tables(struct erdma_device *dev, uint32_t blocks, uint32_t ahs, uint32_t dma_key)
{
	struct plv_device_info *info = &dev->base.info;
	const uint32_t qps = RTE_MIN(blocks * ERDMA_QPS_PER_BLOCK, 1u << NUMBER_BITS);
	const uint32_t twice = RTE_MIN(2 * qps, 1u << NUMBER_BITS);
	const struct {
		struct erdma_table *table;
		uint32_t first, limit, *max;
	} tables[] = {
		{ &dev->qps, FIRST_QPN, qps, &info->max_qp },
		{ &dev->cqs, 1, twice, &info->max_cq },
		{ &dev->mrs, 1, twice, &info->max_mr },
		{ &dev->pds, 1, ERDMA_MAX_PD, &info->max_pd },
		{ &dev->ahs, 1, ahs, &info->max_ah },
	};

	for (size_t i = 0; i < RTE_DIM(tables); i++) {
		int err = erdma_table_init(tables[i].table, tables[i].first, tables[i].limit);

		if (err)
			return err;
		*tables[i].max = tables[i].limit - tables[i].first;
	}

	/* Peers see these, and must not guess them or meet them again after a restart. */
	int err = erdma_table_randomize(&dev->qps) ?: erdma_table_randomize(&dev->mrs);

	if (err)
		return err;
	/* The local DMA key reaches all mapped memory, so no region may get its index. */
	info->max_mr -= erdma_table_reserve(&dev->mrs, dma_key >> 8);
	if (dev->roce)
		return 0;
	info->max_qp -= reserve_bad_ports(dev);
	if (dev->options.read_sink != ERDMA_READ_SINK_ALIAS)
		return 0;
	dev->sinks = calloc(dev->mrs.limit, sizeof(*dev->sinks));
	return dev->sinks ? 0
			  : plv_fail(ENOMEM, "no memory for a table of %u keys", dev->mrs.limit);
}

static int
query_device(struct erdma_device *dev)
{
	struct plv_device_info *info = &dev->base.info;
	uint64_t r[2];
	int err = erdma_command_word(dev, ERDMA_CMD_QUERY_DEVICE, 0, r);

	if (err)
		return err;

	const uint32_t blocks = ERDMA_GET(ERDMA_DEV1_QP_BLOCKS, r[1]);
	const uint32_t eqs = RTE_MIN(blocks * ERDMA_EQS_PER_BLOCK, (uint32_t)ERDMA_MAX_VECTORS);

	if (!blocks)
		return plv_fail(ENODEV, "%s reports that it has no QPs", info->name);
	dev->flags = ERDMA_GET(ERDMA_DEV0_FLAGS, r[0]);
	dev->congestion = ERDMA_GET(ERDMA_DEV1_CONGESTION, r[1]);
	dev->ceq_count = RTE_MIN(eqs, dev->pci->vector_count) - 1;
	describe_features(dev);
	info->max_recv_wr = power_of(ERDMA_GET(ERDMA_DEV0_RQ_DEPTH, r[0]), MAX_LOG_RQ_DEPTH);
	info->max_cq_depth = power_of(ERDMA_GET(ERDMA_DEV0_CQ_DEPTH, r[0]), MAX_LOG_CQ_DEPTH);
	info->max_mr_size = power_of(ERDMA_GET(ERDMA_DEV0_MR_SIZE, r[0]), MAX_LOG_MR_SIZE);
	if (!(dev->flags & ERDMA_CAP_MTT_VA))
		info->max_mr_size = RTE_MIN(info->max_mr_size, MAX_FLAT_MR_SIZE);
	return make_tables(dev, blocks,
			   dev->roce ? power_of(ERDMA_GET(ERDMA_DEV0_AH_COUNT, r[0]), NUMBER_BITS)
				     : 1,
			   ERDMA_GET(ERDMA_DEV1_DMA_KEY, r[1]));
}

static int
query_firmware(struct erdma_device *dev)
{
	struct plv_device_info *info = &dev->base.info;
	uint64_t r[2];
	int err = erdma_command_word(dev, ERDMA_CMD_QUERY_FW_INFO, 0, r);

	if (!err)
		snprintf(info->firmware, sizeof(info->firmware), "%u.%u.%u flags=0x%02x",
			 (uint8_t)ERDMA_GET(ERDMA_FW_MAJOR, r[0]),
			 (uint8_t)ERDMA_GET(ERDMA_FW_MIDDLE, r[0]),
			 (uint8_t)ERDMA_GET(ERDMA_FW_MINOR, r[0]), dev->flags);
	return err;
}

/* ALLOC_DB counts in the host's pages. */
static int
set_page_size(struct erdma_device *dev)
{
	if (!(dev->flags & ERDMA_CAP_EXTEND_DB))
		return 0;
	return erdma_command_word(dev, ERDMA_CMD_CONF_DEVICE,
				  ERDMA_CONF_PAGE_VALID | rte_log2_u32((uint32_t)getpagesize()),
				  NULL);
}

int
erdma_set_mtu(struct plv_device *base, uint32_t link_mtu)
{
	int err = erdma_command_word(erdma_device_of(base), ERDMA_CMD_CONF_MTU, link_mtu, NULL);

	if (!err) {
		base->port.link_mtu = link_mtu;
		base->port.path_mtu = plv_path_mtu_of_link(link_mtu);
	}
	return err;
}

static int
start_roce(struct erdma_device *dev, const struct plv_gid *ip)
{
	union erdma_cmd cmd = ERDMA_BLANK_CMD;

	cmd.set_gid.entry = rte_cpu_to_le_32(ERDMA_PUT(ERDMA_GID_IPV6, !plv_gid_is_ipv4(ip)));
	memcpy(cmd.set_gid.gid, ip->raw, sizeof(cmd.set_gid.gid));
	return erdma_command(dev, ERDMA_CMD_SET_GID, &cmd, NULL);
}

static int
start_iwarp(struct erdma_device *dev, const struct plv_gid *ip)
{
	union erdma_cmd no_delay = ERDMA_BLANK_CMD;

	if (!plv_gid_is_ipv4(ip) && !(dev->flags & ERDMA_CAP_IWARP_IPV6))
		return plv_fail(ENOTSUP, "%s has no IPv6 under iWARP: give it an IPv4 address",
				dev->base.info.name);
	/* Tuning, as the vendor's driver does it. Firmware may refuse either. */
	no_delay.ext_attr.mask = rte_cpu_to_le_32(ERDMA_EXT_DELAYED_ACKS);
	erdma_command(dev, ERDMA_CMD_SET_EXT_ATTR, &no_delay, NULL);
	erdma_command_word(dev, ERDMA_CMD_SET_RETRANS_NUM, TCP_RETRANSMISSIONS, NULL);
	erdma_reserve_ports(dev);
	return 0;
}

static int
refuse_without_address(const struct erdma_device *dev)
{
	const uint8_t *mac = dev->base.port.mac;
	const char *name = dev->base.info.name;

	if (dev->interface.index)
		return plv_fail(EADDRNOTAVAIL,
				"%s uses the address of %s, which has none; give it one", name,
				dev->interface.name);
	return plv_fail(ENODEV,
			"no interface in this network namespace has the adapter's MAC address, "
			"%02x:%02x:%02x:%02x:%02x:%02x; name its IP address: \"%s,ip=ADDR\"",
			mac[0], mac[1], mac[2], mac[3], mac[4], mac[5], name);
}

int
erdma_find_port(struct erdma_device *dev, const struct plv_gid *ip)
{
	struct plv_port_info *port = &dev->base.port;
	const rte_be16_t high = rte_cpu_to_be_16((uint16_t)erdma_read32(dev, ERDMA_REG_MAC_HIGH));
	const rte_be32_t low = rte_cpu_to_be_32(erdma_read32(dev, ERDMA_REG_MAC_LOW));

	*port = (struct plv_port_info){
		.link_up = 1, .gid_count = 1, .pkey_count = 1, .pkeys = { 0xffff }
	};
	memcpy(mempcpy(port->mac, &high, sizeof(high)), &low, sizeof(low));

	const int err = erdma_find_interface(port->mac, ip, &dev->interface);

	if (err)
		return err;
	port->gids[0] = ip ? *ip : dev->interface.ip;
	return ip || !plv_gid_is_any(&port->gids[0]) ? 0 : refuse_without_address(dev);
}

static int
start_port(struct erdma_device *dev)
{
	const struct plv_gid *ip = &dev->base.port.gids[0];
	const uint32_t mtu = dev->options.link_mtu ?: dev->interface.mtu ?: DEFAULT_MTU;

	if (mtu < MIN_MTU)
		return plv_fail(EINVAL, "the MTU of %s is %u, and RDMA needs %u",
				dev->interface.name, mtu, MIN_MTU);
	return erdma_set_mtu(&dev->base, RTE_MIN(mtu, (uint32_t)UINT16_MAX))
		       ?: (dev->roce ? start_roce(dev, ip) : start_iwarp(dev, ip));
}

static int
read_statistics(struct erdma_device *dev, uint64_t values[ERDMA_STAT_COUNT])
{
	struct erdma_response_stats response;
	int err = erdma_query(dev, ERDMA_CMD_GET_STATS, 0, &response, sizeof(response));

	for (size_t i = 0; !err && i < ERDMA_STAT_COUNT; i++)
		values[i] = rte_le_to_cpu_64(response.values[i]);
	return err;
}

int
erdma_configure(struct erdma_device *dev)
{
	int err = query_device(dev) ?: query_firmware(dev);

	if (!err)
		err = set_page_size(dev) ?: start_port(dev);
	return err ?: read_statistics(dev, dev->statistics_at_open);
}

int
erdma_counters(struct plv_device *base, struct plv_counters *counters)
{
	static const char *const statistics[ERDMA_STAT_COUNT] = {
		[ERDMA_STAT_TX_REQUESTS] = "tx_requests",
		[ERDMA_STAT_TX_PACKETS] = "tx_packets",
		[ERDMA_STAT_TX_BYTES] = "tx_bytes",
		[ERDMA_STAT_TX_DROPS] = "tx_drops",
		[ERDMA_STAT_TX_BYTE_RATE_DROPS] = "tx_byte_rate_drops",
		[ERDMA_STAT_TX_PACKET_RATE_DROPS] = "tx_packet_rate_drops",
		[ERDMA_STAT_RX_PACKETS] = "rx_packets",
		[ERDMA_STAT_RX_BYTES] = "rx_bytes",
		[ERDMA_STAT_RX_DROPS] = "rx_drops",
		[ERDMA_STAT_RX_BYTE_RATE_DROPS] = "rx_byte_rate_drops",
		[ERDMA_STAT_RX_PACKET_RATE_DROPS] = "rx_packet_rate_drops",
	};
	static const char *const counts[ERDMA_COUNTS] = {
		[ERDMA_COUNT_COMMANDS] = "commands",
		[ERDMA_COUNT_REFLUSHES] = "reflushes",
		[ERDMA_COUNT_CQ_EVENTS] = "cq_events",
		[ERDMA_COUNT_ASYNC_EVENTS] = "async_events",
		[ERDMA_COUNT_BAD_COMPLETIONS] = "bad_completions",
	};
	struct erdma_device *dev = erdma_device_of(base);
	uint64_t values[ERDMA_STAT_COUNT];
	int err = read_statistics(dev, values);

	if (err)
		return err;
	for (size_t i = 0; i < ERDMA_STAT_COUNT; i++)
		plv_counters_add(counters, statistics[i], values[i] - dev->statistics_at_open[i]);
	for (size_t i = 0; i < ERDMA_COUNTS; i++)
		plv_counters_add(counters, counts[i], plv_load(&dev->counts[i]));
	return 0;
}
