/* SPDX-License-Identifier: BSD-3-Clause */
/* What the device and its port say of themselves. */
#include <stdio.h>

#include "compat/verbs/objects.h"

#define NO_VENDOR 0xffffff /* as soft-RoCE reports */
#define SMALLEST_MTU 256
#define WIDTH_1X 1
#define SPEED_25_GBIT 32 /* nominal: the field has no value for "unknown" */
#define PHYS_DISABLED 3
#define PHYS_LINK_UP 5
#define SYSFS_GID_TYPE_ROCE_V2 1
#define CLOCK_KHZ 1000000 /* a tick is a nanosecond */

/* Private to rdma-core, but ibv_devinfo and pyverbs call it. */
int ibv_query_gid_type(struct ibv_context *context, uint8_t port, unsigned int index, int *type);

enum ibv_mtu
mtu_code(uint32_t bytes)
{
	return bytes < SMALLEST_MTU ? 0 : IBV_MTU_256 + __builtin_ctz(bytes / SMALLEST_MTU);
}

/* A program's struct may be older or newer than ours. */
static void
copy_out(void *theirs, size_t their_size, const void *ours, size_t our_size)
{
	memset(theirs, 0, their_size);
	memcpy(theirs, ours, RTE_MIN(their_size, our_size));
}

static int
as_int(uint64_t limit)
{
	return (int)RTE_MIN(limit, (uint64_t)INT32_MAX);
}

static int
read_port(struct ibv_context *context, uint32_t number, struct plv_port_info *port)
{
	*port = (struct plv_port_info){ .size = sizeof(*port) };
	if (number != PORT_NUMBER)
		return refuse(EINVAL, "there is no port %u: the device has only port 1", number);
	return passed(plv_port_query(adapter_of(context)->device, port));
}

int
ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
	const struct adapter *adapter = adapter_of(context);
	const struct plv_device_info *info = &adapter->info;
	const bool srq = adapter_can(adapter, PLV_CAP_SRQ);
	const bool windows = adapter_can(adapter, PLV_CAP_MW);
	struct plv_port_info port;
	int err = read_port(context, PORT_NUMBER, &port);

	*attr = (struct ibv_device_attr){
		.node_guid = plv_gid_guid(&adapter->address),
		.sys_image_guid = plv_gid_guid(&adapter->address),
		.max_mr_size = info->max_mr_size,
		.page_size_cap = info->page_sizes,
		.vendor_id = NO_VENDOR,
		.max_qp = as_int(info->max_qp),
		.max_qp_wr = as_int(RTE_MIN(info->max_send_wr, info->max_recv_wr)),
		.device_cap_flags =
			IBV_DEVICE_CURR_QP_STATE_MOD | IBV_DEVICE_SYS_IMAGE_GUID |
			IBV_DEVICE_RC_RNR_NAK_GEN |
			(windows ? IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B : 0) |
			(adapter_can(adapter, PLV_CAP_SRQ_RESIZE) ? IBV_DEVICE_SRQ_RESIZE : 0),
		.max_sge = as_int(RTE_MIN(info->max_send_sge, info->max_recv_sge)),
		.max_sge_rd = as_int(info->max_read_sge),
		.max_cq = as_int(info->max_cq),
		.max_cqe = as_int(info->max_cq_depth),
		.max_mr = as_int(info->max_mr),
		.max_mw = windows ? as_int(info->max_mr) : 0,
		.max_pd = as_int(info->max_pd),
		.max_qp_rd_atom = as_int(info->max_rd_atomic),
		.max_qp_init_rd_atom = as_int(info->max_rd_atomic),
		.max_res_rd_atom = as_int((uint64_t)info->max_rd_atomic * info->max_qp),
		.atomic_cap =
			adapter_can(adapter, PLV_CAP_ATOMIC) ? IBV_ATOMIC_HCA : IBV_ATOMIC_NONE,
		.max_mcast_grp = as_int(info->max_mcast_groups),
		.max_mcast_qp_attach = as_int(info->max_mcast_qps),
		.max_total_mcast_qp_attach =
			as_int((uint64_t)info->max_mcast_groups * info->max_mcast_qps),
		.max_ah = as_int(info->max_ah),
		.max_srq = as_int(info->max_srq),
		.max_srq_wr = srq ? as_int(info->max_recv_wr) : 0,
		.max_srq_sge = srq ? as_int(info->max_recv_sge) : 0,
		.max_pkeys = port.pkey_count,
		.phys_port_cnt = 1,
	};
	snprintf(attr->fw_ver, sizeof(attr->fw_ver), "%s %s", info->driver, info->firmware);
	return err;
}

static struct ibv_odp_caps
on_demand_caps(void)
{
	const uint32_t ud = IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_SRQ_RECV;
	const uint32_t uc = ud | IBV_ODP_SUPPORT_WRITE;

	return (struct ibv_odp_caps){
		.general_caps = IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT,
		.per_transport_caps = { .rc_odp_caps =
						uc | IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_ATOMIC,
					.uc_odp_caps = uc,
					.ud_odp_caps = ud },
	};
}

int
query_device_ex(struct ibv_context *context,
		const struct ibv_query_device_ex_input *input __rte_unused,
		struct ibv_device_attr_ex *attr, size_t size)
{
	struct ibv_device_attr_ex ours = { .phys_port_cnt_ex = 1 };
	int err = ibv_query_device(context, &ours.orig_attr);

	ours.device_cap_flags_ex = ours.orig_attr.device_cap_flags;
	if (adapter_can(adapter_of(context), PLV_CAP_ON_DEMAND))
		ours.odp_caps = on_demand_caps();
	if (adapter_can(adapter_of(context), PLV_CAP_TIMESTAMP)) {
		ours.completion_timestamp_mask = UINT64_MAX;
		ours.hca_core_clock = CLOCK_KHZ;
	}
	copy_out(attr, size, &ours, sizeof(ours));
	return err;
}

/* As mlx5 does, this gives all the ticks in tv_nsec. Programs read that alone, or add both. */
int
query_rt_values(struct ibv_context *context, struct ibv_values_ex *values)
{
	uint64_t ticks;

	if (values->comp_mask & ~IBV_VALUES_MASK_RAW_CLOCK)
		return refuse(EINVAL, "comp_mask %#x has unknown bits", values->comp_mask);

	const int err = passed(plv_device_clock(adapter_of(context)->device, &ticks));

	if (!err && values->comp_mask)
		values->raw_clock = (struct timespec){ .tv_nsec = (long)ticks };
	return err;
}

int
query_port(struct ibv_context *context, uint8_t number, struct ibv_port_attr *attr, size_t size)
{
	const struct adapter *adapter = adapter_of(context);
	struct plv_port_info port;
	int err = read_port(context, number, &port);

	if (err)
		return err;

	const struct ibv_port_attr ours = {
		.state = port.link_up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN,
		.max_mtu = IBV_MTU_4096,
		.active_mtu = mtu_code(port.path_mtu),
		.gid_tbl_len = PLV_MAX_GIDS,
		.port_cap_flags = IBV_PORT_IP_BASED_GIDS |
				  (adapter_can(adapter, PLV_CAP_CM) ? IBV_PORT_CM_SUP : 0),
		.max_msg_sz = adapter->info.max_message_size,
		.pkey_tbl_len = port.pkey_count,
		.lid = own_lid(adapter),
		.max_vl_num = 1,
		.active_width = WIDTH_1X,
		.active_speed = SPEED_25_GBIT,
		.phys_state = port.link_up ? PHYS_LINK_UP : PHYS_DISABLED,
		.link_layer = IBV_LINK_LAYER_ETHERNET,
		.flags = IBV_QPF_GRH_REQUIRED,
	};

	copy_out(attr, size, &ours, sizeof(ours));
	return 0;
}

/* The struct of old programs ends with `flags`. */
int
ibv_query_port(struct ibv_context *context, uint8_t number, struct _compat_ibv_port_attr *attr)
{
	return query_port(context, number, (struct ibv_port_attr *)attr,
			  offsetof(struct ibv_port_attr, port_cap_flags2));
}

int
_ibv_query_gid_ex(struct ibv_context *context, uint32_t number, uint32_t index,
		  struct ibv_gid_entry *entry, uint32_t flags, size_t size)
{
	struct ibv_gid_entry ours = { .gid_index = index,
				      .port_num = number,
				      .gid_type = IBV_GID_TYPE_ROCE_V2 };
	struct plv_port_info port;
	int err = read_port(context, number, &port);

	if (err)
		return err;
	if (flags || index >= PLV_MAX_GIDS)
		return refuse(EINVAL, "GID index %u or flags %#x are out of range", index, flags);
	if (index >= port.gid_count)
		return ENODATA;
	memcpy(&ours.gid, &port.gids[index], sizeof(ours.gid));
	copy_out(entry, size, &ours, sizeof(ours));
	return 0;
}

ssize_t
_ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries, size_t capacity,
		     uint32_t flags, size_t size)
{
	struct plv_port_info port;
	int err = read_port(context, PORT_NUMBER, &port);

	if (!err && capacity < port.gid_count)
		err = refuse(EINVAL, "the port has %u GIDs, more than %zu", port.gid_count,
			     capacity);
	for (uint32_t i = 0; !err && i < port.gid_count; i++)
		err = _ibv_query_gid_ex(context, PORT_NUMBER, i,
					(void *)((char *)entries + i * size), flags, size);
	return err ? -err : (ssize_t)port.gid_count;
}

/* An empty entry reads as zeroes. */
int
ibv_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid)
{
	struct ibv_gid_entry entry = { 0 };
	int err = _ibv_query_gid_ex(context, port, index, &entry, 0, sizeof(entry));

	*gid = entry.gid;
	return minus_one_if(err == ENODATA ? 0 : err);
}

int
ibv_query_gid_type(struct ibv_context *context, uint8_t port, unsigned int index, int *type)
{
	struct ibv_gid_entry entry;
	int err = _ibv_query_gid_ex(context, port, index, &entry, 0, sizeof(entry));

	*type = err ? 0 : SYSFS_GID_TYPE_ROCE_V2;
	return minus_one_if(err == ENODATA ? 0 : err);
}

int
ibv_query_pkey(struct ibv_context *context, uint8_t number, int index, __be16 *pkey)
{
	struct plv_port_info port;
	int err = read_port(context, number, &port);

	if (!err && (uint32_t)index >= port.pkey_count)
		err = refuse(EINVAL, "there is no P_Key %d: the port has %u", index,
			     port.pkey_count);
	else if (!err)
		*pkey = htons(port.pkeys[index]);
	return minus_one_if(err);
}

int
ibv_get_pkey_index(struct ibv_context *context, uint8_t number, __be16 pkey)
{
	struct plv_port_info port;

	if (read_port(context, number, &port))
		return -1;
	for (uint32_t i = 0; i < port.pkey_count; i++)
		if (port.pkeys[i] == ntohs(pkey))
			return (int)i;
	return minus_one_if(refuse(ENOENT, "the port has no P_Key %#x", ntohs(pkey)));
}
