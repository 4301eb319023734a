/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What the function advertises: what its RDMA objects can do, and the least for which Linux makes
 * a network interface without a warning.
 */
#include "mlx5/hw/capabilities.h"

#include "base/flow.h"
#include "emu/mlx5/internal.h"

#define NANOSECONDS_KHZ 1000000

struct capability {
	uint32_t field, value;
};

static const struct capability general[] = {
	{ CX_CAP_LOG_SRQ_DEPTH, VF_LOG_QUEUE_DEPTH },
	{ CX_CAP_LOG_QP_DEPTH, VF_LOG_QUEUE_DEPTH },
	{ CX_CAP_LOG_QPS, VF_LOG_QPS },
	{ CX_CAP_LOG_SRQS, VF_LOG_OBJECTS },
	{ CX_CAP_LOG_CQ_DEPTH, VF_LOG_CQ_DEPTH },
	{ CX_CAP_LOG_CQS, VF_LOG_OBJECTS },
	{ CX_CAP_LOG_EQ_DEPTH, VF_LOG_CQ_DEPTH },
	{ CX_CAP_LOG_KEYS, VF_LOG_KEYS },
	{ CX_CAP_LOG_EQS, VF_LOG_EQS },
	{ CX_CAP_INDIRECTION, VF_MAX_INDIRECTION },
	{ CX_CAP_LOG_KEY_LENGTH, 64 },
	{ CX_CAP_LOG_KEY_ENTRIES, 16 },
	{ CX_CAP_QP_EXTENSION, 1 },
	{ CX_CAP_LOG_DC_READS_OUT, VF_LOG_READS },
	{ CX_CAP_LOG_DC_READS_IN, VF_LOG_READS },
	{ CX_CAP_LOG_READS_OUT, VF_LOG_READS },
	{ CX_CAP_LOG_READS_IN, VF_LOG_READS },
	{ CX_CAP_VPORT_COUNTERS, 1 },
	{ CX_CAP_FLOW_TABLES, 1 },
	{ CX_CAP_ETHERNET_PORT, 1 },
	{ CX_CAP_PORTS, 1 },
	{ CX_CAP_LOG_MESSAGE, VF_LOG_MESSAGE },
	{ CX_CAP_CQE_VERSION, 1 },
	{ CX_CAP_NO_INTERLEAVED_KEYS, 1 },
	{ CX_CAP_DC, 1 },
	{ CX_CAP_ETHERNET_OFFLOADS, 1 },
	{ CX_CAP_ROCE, 1 },
	{ CX_CAP_ATOMIC, 1 },
	{ CX_CAP_CQ_MODERATION, 1 },
	{ CX_CAP_UD, 1 },
	{ CX_CAP_UC, 1 },
	{ CX_CAP_RC, 1 },
	{ CX_CAP_LEAST_PAGE_SHIFT, CX_PAGE_SHIFT },
	{ CX_CAP_BLUEFLAME, 1 },
	{ CX_CAP_LOG_BF_SIZE, VF_LOG_BF_SIZE },
	{ CX_CAP_SEND_WQE_SIZE, VF_MAX_WQE_SIZE },
	{ CX_CAP_RECEIVE_WQE_SIZE, (VF_MAX_SGE * CX_SEGMENT_SIZE) },
	{ CX_CAP_DC_WQE_SIZE, VF_MAX_WQE_SIZE },
	{ CX_CAP_LOG_TRANSPORT_DOMAINS, VF_LOG_OBJECTS },
	{ CX_CAP_LOG_PDS, VF_LOG_OBJECTS },
	{ CX_CAP_LOG_ETHERNET_SQS, VF_LOG_OBJECTS },
	{ CX_CAP_LOG_RQT_SIZE, VF_LOG_RQT_SIZE },
	{ CX_CAP_LOG_VLANS, 7 },
	{ CX_CAP_LOG_MULTICAST_MACS, 7 },
	{ CX_CAP_LOG_UNICAST_MACS, 7 },
	{ CX_CAP_LOG_USERS, VF_LOG_USERS },
	{ CX_CAP_CLOCK_KHZ, NANOSECONDS_KHZ },
	{ CX_CAP_LOG_STREAMS, VF_LOG_STREAMS },
	{ CX_CAP_LOG_FAILED_STREAMS, VF_LOG_STREAMS },
	{ 0 },
};

static const struct capability ethernet[] = {
	{ CX_ETHERNET_CAP_CHECKSUM, 1 },
	{ CX_ETHERNET_CAP_VLAN, 1 },
	{ CX_ETHERNET_CAP_LOOPBACK_SWITCH, 1 },
	{ CX_ETHERNET_CAP_LOG_LSO, 16 },
	{ CX_ETHERNET_CAP_LOG_RSS, VF_LOG_RQT_SIZE },
	{ 0 },
};

static const struct capability atomic[] = {
	{ CX_ATOMIC_CAP_HAS_HOST_ORDER, 1 },
	{ CX_ATOMIC_CAP_FETCH_ADD, 1 },
	{ CX_ATOMIC_CAP_COMPARE_SWAP, 1 },
	{ CX_ATOMIC_CAP_SIZES, sizeof(uint64_t) },
	{ CX_ATOMIC_CAP_DC_SIZES, sizeof(uint64_t) },
	{ 0 },
};

static const struct capability roce[] = {
	{ CX_ROCE_CAP_IPV4, 1 },
	{ CX_ROCE_CAP_IPV6, 1 },
	{ CX_ROCE_CAP_V2, 1 },
	{ CX_ROCE_CAP_LEAST_SOURCE_PORT, PLV_FIRST_SOURCE_PORT },
	{ CX_ROCE_CAP_GIDS, VF_GIDS },
	{ CX_ROCE_CAP_CLOCKS, 1 },
	{ 0 },
};

static const struct capability flow_table[] = {
	{ CX_FLOW_CAP_SUPPORTED, 1 },	   { CX_FLOW_CAP_MODIFY_ENTRY, 1 },
	{ CX_FLOW_CAP_MODIFY_ROOT, 1 },	   { CX_FLOW_CAP_MISS_TABLE, 1 },
	{ CX_FLOW_CAP_MODIFY_TABLE, 1 },   { CX_FLOW_CAP_LOG_SIZE, VF_LOG_FLOW_TABLE_SIZE },
	{ CX_FLOW_CAP_LEVELS, UINT8_MAX }, { 0 },
};

/* rdma-core reads this page whether or not on-demand paging is advertised. */
static const struct capability paging[] = { { 0 } };

static int
fill(const struct vf_call *call, uint8_t *caps)
{
	static const struct capability *const pages[] = {
		[CX_CAPS_GENERAL] = general, [CX_CAPS_ETHERNET] = ethernet,
		[CX_CAPS_PAGING] = paging,   [CX_CAPS_ATOMIC] = atomic,
		[CX_CAPS_ROCE] = roce,	     [CX_CAPS_FLOW_TABLE] = flow_table,
	};
	uint32_t page = call->modifier >> 1;
	struct vf *vf = call->vf;

	if (vf->now.page_count < VF_BOOT_PAGES)
		return vf_refuse(vf, CX_BAD_SYSTEM_STATE, "it cannot come before the boot pages");
	if (page >= RTE_DIM(pages) || !pages[page])
		return vf_bad_parameter(vf, "page %#x is not advertised", page);
	for (const struct capability *each = pages[page]; each->field; each++)
		cx_set(caps, each->field, each->value);
	if (page == CX_CAPS_ATOMIC)
		cx_set(caps, CX_ATOMIC_CAP_HOST_ORDER, vf->now.host_order_atomics);
	if (page == CX_CAPS_ROCE)
		cx_set(caps, CX_ROCE_CAP_CHOSEN_SOURCE_PORT,
		       vf->now.chosen_source_ports || !(call->modifier & CX_CAPS_CURRENT));
	return CX_OK;
}

/* All that is defined lies in the first 256 bytes of a page, and rdma-core may ask for only those.
 */
static int
query(const struct vf_call *call)
{
	return fill(call, cx_at(call->out, CX_DATA));
}

/* There are two choices: the order of atomics, and who picks UDP source ports. */
static int
set(const struct vf_call *call)
{
	const bool is_atomic = call->modifier >> 1 == CX_CAPS_ATOMIC;
	const bool is_roce = call->modifier >> 1 == CX_CAPS_ROCE;
	const bool chooses_ports = cx_get(call->context, CX_ROCE_CAP_CHOSEN_SOURCE_PORT);
	uint8_t caps[CX_CAPS_SIZE] = { 0 };
	int status = fill(call, caps);

	if (status)
		return status;
	if (is_atomic)
		cx_set(caps, CX_ATOMIC_CAP_HOST_ORDER, 1);
	if (is_roce)
		cx_set(caps, CX_ROCE_CAP_CHOSEN_SOURCE_PORT, chooses_ports);
	/* Linux leaves out the rest of the atomics' page. */
	for (size_t i = 0; i < sizeof(caps); i++)
		caps[i] = is_atomic ? call->context[i] & ~caps[i] : call->context[i] ^ caps[i];
	status = vf_check_zero(call->vf, caps, sizeof(caps), "of the capabilities cannot change");
	if (!status && is_atomic)
		call->vf->now.host_order_atomics = cx_get(call->context, CX_ATOMIC_CAP_HOST_ORDER);
	if (!status && is_roce)
		call->vf->now.chosen_source_ports = chooses_ports;
	return status;
}

const struct vf_command vf_capability_commands[] = {
	VF_COMMAND(QUERY_HCA_CAP, query, .phases = VF_ENABLED | VF_RUNNING,
		   .last_modifier = UINT16_MAX, .out_size = CX_LONG_SIZE),
	VF_COMMAND(SET_HCA_CAP, set, .phases = VF_ENABLED, .last_modifier = UINT16_MAX,
		   .in_size = CX_SHORT_SIZE + CX_CAPS_SIZE, .context = CX_DATA,
		   .context_fields = VF_FIELDS(CX_FIELD(0, 8u * CX_CAPS_SIZE))),
	{ 0 },
};
