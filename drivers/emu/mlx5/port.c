/* SPDX-License-Identifier: BSD-3-Clause */
/* The port: its addresses, its registers, and counters that stay at zero. Its link is always up. */
#include "emu/mlx5/internal.h"
#include "verbs/gid.h"

#define DEFAULT_MTU 1522
#define MAX_MTU 10000
#define LIST_ENTRY_SIZE 8
#define DESCRIPTION "pollverbs ConnectX model"

void
vf_port_reset(struct vf *vf)
{
	vf->now.port = (struct vf_port){ .mtu = DEFAULT_MTU,
					 .wanted_state = CX_PORT_UP,
					 .description = DESCRIPTION };
}

bool
vf_gid_is_set(const struct vf *vf, uint32_t index)
{
	return index < VF_GIDS && !plv_gid_equal(&vf->now.port.gids[index], &(struct plv_gid){ 0 });
}

struct plv_gid
vf_destination(const struct vf *vf, const uint8_t *gid)
{
	struct plv_gid result;

	memcpy(result.raw, gid, sizeof(result));
	for (uint32_t i = 0; i < VF_GIDS; i++)
		if (plv_gid_equal(&vf->now.port.gids[i], &result) && vf_gid_is_set(vf, i))
			return vf->emu.address;
	return result;
}

static int
set_gid(const struct vf_call *call)
{
	uint32_t index = cx_get(call->in, CX_GID_INDEX);
	struct vf *vf = call->vf;
	struct plv_gid gid;

	memcpy(gid.raw, cx_at(call->in, CX_GID), sizeof(gid));
	if (index >= VF_GIDS || cx_get(call->in, CX_GID_VERSION) != CX_ROCE_V2)
		return vf_bad_parameter(vf, "GID %u is beyond the table, or not for RoCEv2", index);
	if (!plv_gid_equal(&gid, &(struct plv_gid){ 0 }) &&
	    cx_get(call->in, CX_GID_IPV6) == plv_gid_is_ipv4(&gid))
		return vf_bad_parameter(vf, "GID %u is not of the type that it is given", index);
	vf->now.port.gids[index] = gid;
	return CX_OK;
}

static int
query_pkey(const struct vf_call *call)
{
	const struct plv_port_info *port = &call->vf->soft_port;
	uint32_t index = cx_get(call->in, CX_PKEY_INDEX);

	cx_set(call->out, CX_PKEY, index < port->pkey_count ? port->pkeys[index] : 0);
	return CX_OK;
}

static int
query_state(const struct vf_call *call)
{
	cx_set(call->out, CX_VPORT_ADMIN_STATE, CX_PORT_UP);
	cx_set(call->out, CX_VPORT_STATE, CX_PORT_UP);
	return CX_OK;
}

static int
query_vport(const struct vf_call *call)
{
	const uint8_t *mac = call->vf->emu.config.mac;
	const uint8_t guid[] = { mac[0], mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5] };
	uint8_t *vport = cx_at(call->out, CX_DATA);

	cx_set(vport, CX_VPORT_ROCE, call->vf->now.port.roce);
	cx_set(vport, CX_VPORT_MTU, call->vf->now.port.mtu);
	memcpy(cx_at(vport, CX_VPORT_SYSTEM_GUID), guid, sizeof(guid));
	memcpy(cx_at(vport, CX_VPORT_NODE_GUID), guid, sizeof(guid));
	memcpy(cx_at(vport, CX_VPORT_MAC), mac, sizeof(call->vf->emu.config.mac));
	return CX_OK;
}

static int
set_mtu(struct vf *vf, uint32_t mtu)
{
	if (mtu > MAX_MTU)
		return vf_bad_parameter(vf, "an MTU of %u", mtu);
	vf->now.port.mtu = (uint16_t)mtu;
	return CX_OK;
}

static int
modify_vport(const struct vf_call *call)
{
	uint32_t count = cx_get(call->context, CX_VPORT_LIST_SIZE);

	if (call->tail_length != (size_t)count * LIST_ENTRY_SIZE)
		return vf_refuse(call->vf, CX_BAD_INPUT_LENGTH, "%u addresses in %zu bytes", count,
				 call->tail_length);
	if (cx_get(call->in, CX_VPORT_CHANGE_ROCE))
		call->vf->now.port.roce = cx_get(call->context, CX_VPORT_ROCE);
	if (cx_get(call->in, CX_VPORT_CHANGE_MTU))
		return set_mtu(call->vf, cx_get(call->context, CX_VPORT_MTU));
	return CX_OK;
}

/* Each of these gets the driver's copy of its register, and turns it into the answer. */

static int
access_mtu(struct vf *vf, uint8_t *data, bool write)
{
	int status = write ? set_mtu(vf, cx_get(data, CX_PMTU_WANTED)) : CX_OK;

	cx_set(data, CX_PMTU_MOST, MAX_MTU);
	cx_set(data, CX_PMTU_WANTED, vf->now.port.mtu);
	cx_set(data, CX_PMTU_PRESENT, vf->now.port.mtu);
	return status;
}

static int
access_speed(struct vf *vf, uint8_t *data, bool write)
{
	cx_set(data, CX_PTYS_POSSIBLE, CX_100GBASE_CR4);
	cx_set(data, CX_PTYS_WANTED, CX_100GBASE_CR4);
	cx_set(data, CX_PTYS_PRESENT, CX_100GBASE_CR4);
	return write ? vf_bad_parameter(vf, "the port's speed is fixed") : CX_OK;
}

static int
access_state(struct vf *vf, uint8_t *data, bool write)
{
	if (write && cx_get(data, CX_PAOS_CHANGE))
		vf->now.port.wanted_state = (uint8_t)cx_get(data, CX_PAOS_WANTED);
	cx_set(data, CX_PAOS_WANTED, vf->now.port.wanted_state);
	cx_set(data, CX_PAOS_PRESENT, CX_PORT_UP);
	return CX_OK;
}

static int
access_counters(struct vf *vf, uint8_t *data __rte_unused, bool write)
{
	return write ? vf_bad_parameter(vf, "counters cannot be written") : CX_OK;
}

static int
access_description(struct vf *vf, uint8_t *data, bool write)
{
	uint8_t *ours = vf->now.port.description;

	memcpy(write ? ours : data, write ? data : ours, CX_NODE_DESCRIPTION_SIZE);
	return CX_OK;
}

static const struct port_register {
	enum cx_register id;
	size_t size;
	int (*access)(struct vf *vf, uint8_t *data, bool write);
	const uint32_t *fields;
} registers[] = {
	{ CX_PMTU, CX_PMTU_SIZE, access_mtu, VF_FIELDS(CX_LOCAL_PORT, CX_PMTU_WANTED) },
	{ CX_PTYS, CX_PTYS_SIZE, access_speed, VF_FIELDS(CX_LOCAL_PORT, CX_PTYS_ETHERNET) },
	{ CX_PAOS, CX_PAOS_SIZE, access_state,
	  VF_FIELDS(CX_LOCAL_PORT, CX_PAOS_WANTED, CX_PAOS_CHANGE) },
	{ CX_PPCNT, CX_PPCNT_SIZE, access_counters,
	  VF_FIELDS(CX_LOCAL_PORT, CX_PPCNT_GROUP, CX_PPCNT_PRIORITY) },
	{ CX_NODE_DESCRIPTION, CX_NODE_DESCRIPTION_SIZE, access_description,
	  VF_FIELDS(CX_FIELD(0, 8 * CX_NODE_DESCRIPTION_SIZE)) },
};

static int
access_register(const struct vf_call *call)
{
	uint32_t id = cx_get(call->in, CX_REGISTER_ID);
	const struct port_register *reg = registers;
	uint8_t *data = cx_at(call->out, CX_DATA);
	int status;

	while (reg->id != id)
		if (++reg == registers + RTE_DIM(registers))
			return vf_bad_parameter(call->vf, "there is no register %#x", id);
	if (call->tail_length != reg->size || call->out_length < CX_SHORT_SIZE + reg->size)
		return vf_refuse(call->vf, CX_BAD_INPUT_LENGTH, "register %#x has %zu bytes", id,
				 reg->size);
	memcpy(data, call->tail, reg->size);
	vf_clear_fields(data, 0, reg->fields);
	status = vf_check_zero(call->vf, data, reg->size, "of the register is reserved");
	memcpy(data, call->tail, reg->size);
	return status ?: reg->access(call->vf, data, call->modifier == CX_WRITE_REGISTER);
}

const struct vf_command vf_port_commands[] = {
	VF_COMMAND(SET_ROCE_ADDRESS, set_gid, .in_size = CX_SET_GID_SIZE,
		   .fields = VF_FIELDS(CX_GID_INDEX, CX_GID, CX_GID_VLAN, CX_GID_MAC, CX_GID_IPV6,
				       CX_GID_VERSION)),
	VF_COMMAND(QUERY_HCA_VPORT_PKEY, query_pkey, .out_size = CX_SHORT_SIZE + sizeof(uint32_t),
		   .fields = VF_FIELDS(CX_PKEY_INDEX)),
	VF_COMMAND(QUERY_VPORT_STATE, query_state),
	VF_COMMAND(QUERY_NIC_VPORT_CONTEXT, query_vport, .out_size = CX_LONG_SIZE),
	VF_COMMAND(MODIFY_NIC_VPORT_CONTEXT, modify_vport, .in_size = CX_MODIFY_VPORT_SIZE,
		   .has_tail = true,
		   .fields = VF_FIELDS(CX_VPORT_CHANGE_MTU, CX_VPORT_CHANGE_PROMISCUOUS,
				       CX_VPORT_CHANGE_LIST, CX_VPORT_CHANGE_ROCE),
		   .context = CX_MODIFY_VPORT_DATA,
		   .context_fields = VF_FIELDS(CX_VPORT_ROCE, CX_VPORT_MTU, CX_VPORT_PROMISCUOUS,
					       CX_VPORT_LIST_TYPE, CX_VPORT_LIST_SIZE)),
	VF_COMMAND(ACCESS_REG, access_register, .last_modifier = CX_READ_REGISTER, .has_tail = true,
		   .fields = VF_FIELDS(CX_REGISTER_ID)),
	VF_COMMAND(QUERY_VPORT_COUNTER, NULL, .in_size = CX_QUERY_COUNTER_SIZE,
		   .out_size = CX_VPORT_COUNTERS_SIZE),
	VF_COMMAND(ALLOC_Q_COUNTER, NULL, VF_MAKES(VF_Q_COUNTER, vf_object)),
	VF_COMMAND(DEALLOC_Q_COUNTER, vf_destroy, VF_NAMES(VF_Q_COUNTER)),
	VF_COMMAND(QUERY_Q_COUNTER, NULL, .kind = VF_Q_COUNTER, .names = CX_Q_COUNTER_NUMBER,
		   .in_size = CX_QUERY_COUNTER_SIZE, .out_size = CX_Q_COUNTERS_SIZE),
	{ 0 },
};
