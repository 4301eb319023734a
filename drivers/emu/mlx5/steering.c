/* SPDX-License-Identifier: BSD-3-Clause */
/* What would steer received frames. None arrives, so only the objects that they name are checked.
 */
#include "emu/mlx5/internal.h"
#include "mlx5/hw/ethernet.h"

struct vf_rqt {
	struct vf_object object;
	uint32_t capacity;
};

/* A flow table, a group or an entry: the indices that it covers. */
struct vf_flows {
	struct vf_object object;
	const struct vf_flows *table;
	uint32_t first, last;
};

static int
check_rqs(const struct vf_call *call)
{
	uint32_t count = cx_get(call->context, CX_RQTC_COUNT);
	const struct vf_rqt *rqt = call->object;

	if (count > rqt->capacity || call->tail_length != count * sizeof(uint32_t))
		return vf_bad_parameter(call->vf, "%u RQs in %zu bytes, for a table of %u", count,
					call->tail_length, rqt->capacity);
	for (size_t at = 0; at < call->tail_length; at += sizeof(uint32_t))
		if (!vf_need(call->vf, VF_RQ, cx_get(call->tail + at, CX_FIELD(0, 32))))
			return CX_BAD_RESOURCE;
	return CX_OK;
}

static int
create_rqt(const struct vf_call *call)
{
	struct vf_rqt *rqt = call->object;

	rqt->capacity = cx_get(call->context, CX_RQTC_CAPACITY);
	if (rqt->capacity > 1u << VF_LOG_RQT_SIZE)
		return vf_bad_parameter(call->vf, "a table of %u", rqt->capacity);
	return check_rqs(call);
}

static int
create_tir(const struct vf_call *call)
{
	bool indirect = cx_get(call->context, CX_TIRC_INDIRECT);

	if (!vf_use(call->object, VF_TRANSPORT_DOMAIN,
		    cx_get(call->context, CX_TRANSPORT_DOMAIN)) ||
	    !vf_use(call->object, indirect ? VF_RQT : VF_RQ,
		    cx_get(call->context, indirect ? CX_TIRC_RQT : CX_TIRC_RQ)))
		return CX_BAD_RESOURCE;
	return CX_OK;
}

static int
check_miss(const struct vf_call *call)
{
	if (cx_get(call->in, CX_FLOW_HAS_MISS_TABLE) &&
	    !vf_need(call->vf, VF_FLOW_TABLE, cx_get(call->in, CX_FLOW_MISS_TABLE)))
		return CX_BAD_RESOURCE;
	return CX_OK;
}

static int
create_table(const struct vf_call *call)
{
	uint32_t log_size = cx_get(call->in, CX_FLOW_LOG_SIZE);
	struct vf_flows *table = call->object;

	if (log_size > VF_LOG_FLOW_TABLE_SIZE)
		return vf_bad_parameter(call->vf, "2^%u entries", log_size);
	table->last = (1u << log_size) - 1;
	return check_miss(call);
}

static int
set_root(const struct vf_call *call)
{
	/* With a modifier of 1 there is no root any more. */
	return call->modifier || vf_need(call->vf, VF_FLOW_TABLE, cx_get(call->in, CX_FLOW_TABLE))
		       ? CX_OK
		       : CX_BAD_RESOURCE;
}

static int
create_group(const struct vf_call *call)
{
	struct vf_flows *group = call->object;

	group->table = vf_use(&group->object, VF_FLOW_TABLE, cx_get(call->in, CX_FLOW_TABLE));
	group->first = cx_get(call->in, CX_GROUP_FIRST);
	group->last = cx_get(call->in, CX_GROUP_LAST);
	if (!group->table)
		return CX_BAD_RESOURCE;
	if (group->first > group->last || group->last > group->table->last)
		return vf_bad_parameter(call->vf, "entries %u to %u are not in the table",
					group->first, group->last);
	return CX_OK;
}

static struct vf_flows *
find_entry(const struct vf_call *call)
{
	struct vf_object *each;

	VF_FOREACH(each, call->vf, VF_FLOW_ENTRY) {
		struct vf_flows *entry = (struct vf_flows *)each;

		if (entry->table == call->object &&
		    entry->first == cx_get(call->in, CX_ENTRY_INDEX))
			return entry;
	}
	return NULL;
}

static int
check_destinations(const struct vf_call *call)
{
	if (call->tail_length !=
	    (size_t)cx_get(call->in, CX_ENTRY_DESTINATIONS) * CX_DESTINATION_SIZE)
		return vf_refuse(call->vf, CX_BAD_INPUT_LENGTH, "%zu bytes of destinations",
				 call->tail_length);
	for (size_t at = 0; at < call->tail_length; at += CX_DESTINATION_SIZE) {
		uint32_t type = cx_get(call->tail + at, CX_DESTINATION_TYPE);

		if (type != CX_TO_FLOW_TABLE && type != CX_TO_TIR)
			return vf_bad_parameter(call->vf, "a destination of type %#x", type);
		if (!vf_need(call->vf, type == CX_TO_TIR ? VF_TIR : VF_FLOW_TABLE,
			     cx_get(call->tail + at, CX_DESTINATION_NUMBER)))
			return CX_BAD_RESOURCE;
	}
	return CX_OK;
}

/* With a modifier of 1 it changes an entry that exists. */
static int
set_entry(const struct vf_call *call)
{
	const struct vf_flows *group =
		vf_need(call->vf, VF_FLOW_GROUP, cx_get(call->in, CX_ENTRY_GROUP));
	uint32_t index = cx_get(call->in, CX_ENTRY_INDEX);
	struct vf_flows *entry = find_entry(call);
	int status;

	if (!group)
		return CX_BAD_RESOURCE;
	if (group->table != call->object || index < group->first || index > group->last ||
	    call->modifier != (entry != NULL))
		return vf_bad_parameter(call->vf, "entry %u is %s, or not of that group", index,
					entry ? "in use" : "empty");
	status = check_destinations(call);
	if (status || entry)
		return status;

	struct vf_object *made;

	status = vf_create(call->vf, VF_FLOW_ENTRY, sizeof(*entry), &made);
	if (status)
		return status;
	entry = (struct vf_flows *)made;
	entry->table = group->table;
	entry->first = entry->last = index;
	vf_use(&entry->object, VF_FLOW_GROUP, group->object.number);
	return CX_OK;
}

static int
delete_entry(const struct vf_call *call)
{
	struct vf_flows *entry = find_entry(call);

	if (!entry)
		return vf_refuse(call->vf, CX_BAD_RESOURCE, "entry %u is empty",
				 cx_get(call->in, CX_ENTRY_INDEX));
	vf_free(&entry->object);
	return CX_OK;
}

#define HASH_FIELDS                                                                                \
	CX_TIRC_SYMMETRIC, CX_TIRC_HASH, CX_TIRC_BLOCK_LOOPBACK, CX_TIRC_HASH_KEY,                 \
		CX_TIRC_HASH_FIELDS
#define WITH_CONTEXT .in_size = CX_LONG_SIZE, .context = CX_WQ_DATA
#define NAMES_TABLE .kind = VF_FLOW_TABLE, .names = CX_FLOW_TABLE

const struct vf_command vf_steering_commands[] = {
	VF_COMMAND(CREATE_RQT, create_rqt, VF_MAKES(VF_RQT, vf_rqt), WITH_CONTEXT, .has_tail = true,
		   .context_fields = VF_FIELDS(CX_RQTC_CAPACITY, CX_RQTC_COUNT)),
	VF_COMMAND(MODIFY_RQT, check_rqs, VF_NAMES(VF_RQT), WITH_CONTEXT, .has_tail = true,
		   .fields = VF_FIELDS(CX_RQT_CHANGE_LIST),
		   .context_fields = VF_FIELDS(CX_RQTC_COUNT)),
	VF_COMMAND(DESTROY_RQT, vf_destroy, VF_NAMES(VF_RQT)),
	VF_COMMAND(CREATE_TIR, create_tir, VF_MAKES(VF_TIR, vf_object), WITH_CONTEXT,
		   .context_fields = VF_FIELDS(CX_TRANSPORT_DOMAIN, CX_TIRC_INDIRECT, CX_TIRC_RQ,
					       CX_TIRC_RQT, HASH_FIELDS)),
	VF_COMMAND(MODIFY_TIR, NULL, VF_NAMES(VF_TIR), WITH_CONTEXT,
		   .fields = VF_FIELDS(CX_TIR_CHANGE_LOOPBACK, CX_TIR_CHANGE_HASH),
		   .context_fields = VF_FIELDS(HASH_FIELDS)),
	VF_COMMAND(DESTROY_TIR, vf_destroy, VF_NAMES(VF_TIR)),
	VF_COMMAND(CREATE_FLOW_TABLE, create_table, VF_MAKES(VF_FLOW_TABLE, vf_flows),
		   .in_size = CX_FLOW_COMMAND_SIZE,
		   .fields = VF_FIELDS(CX_FLOW_LEVEL, CX_FLOW_LOG_SIZE, CX_FLOW_HAS_MISS_TABLE,
				       CX_FLOW_MISS_TABLE)),
	VF_COMMAND(MODIFY_FLOW_TABLE, check_miss, NAMES_TABLE, .in_size = CX_FLOW_COMMAND_SIZE,
		   .fields = VF_FIELDS(CX_FLOW_CHANGE_MISS, CX_FLOW_HAS_MISS_TABLE,
				       CX_FLOW_MISS_TABLE)),
	VF_COMMAND(SET_FLOW_TABLE_ROOT, set_root, .last_modifier = 1,
		   .in_size = CX_FLOW_COMMAND_SIZE, .fields = VF_FIELDS(CX_FLOW_TABLE)),
	VF_COMMAND(DESTROY_FLOW_TABLE, vf_destroy, NAMES_TABLE, .in_size = CX_FLOW_COMMAND_SIZE),
	VF_COMMAND(CREATE_FLOW_GROUP, create_group, VF_MAKES(VF_FLOW_GROUP, vf_flows),
		   .in_size = CX_CREATE_FLOW_GROUP_SIZE,
		   .fields = VF_FIELDS(CX_FLOW_TABLE, CX_GROUP_FIRST, CX_GROUP_LAST,
				       CX_GROUP_HEADERS, CX_GROUP_MASK)),
	VF_COMMAND(DESTROY_FLOW_GROUP, vf_destroy, .kind = VF_FLOW_GROUP, .names = CX_GROUP_NUMBER,
		   .in_size = CX_FLOW_COMMAND_SIZE, .fields = VF_FIELDS(CX_FLOW_TABLE)),
	VF_COMMAND(SET_FLOW_TABLE_ENTRY, set_entry, NAMES_TABLE, .last_modifier = 1,
		   .in_size = CX_SET_FLOW_ENTRY_SIZE, .has_tail = true,
		   .fields =
			   VF_FIELDS(CX_ENTRY_CHANGES, CX_ENTRY_INDEX, CX_ENTRY_GROUP, CX_ENTRY_TAG,
				     CX_ENTRY_ACTION, CX_ENTRY_DESTINATIONS, CX_ENTRY_MATCH)),
	VF_COMMAND(DELETE_FLOW_TABLE_ENTRY, delete_entry, NAMES_TABLE,
		   .in_size = CX_FLOW_COMMAND_SIZE, .fields = VF_FIELDS(CX_ENTRY_INDEX)),
	{ 0 },
};
