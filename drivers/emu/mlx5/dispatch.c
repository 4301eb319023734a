/* SPDX-License-Identifier: BSD-3-Clause */
/* Finding a command, and the checks that all of them share. */
#include "emu/mlx5/internal.h"

#define LARGEST_INPUT 0x1010 /* without its tail: SET_HCA_CAP */

static const struct vf_command *
find_command(uint32_t opcode)
{
	static const struct vf_command *const tables[] = {
		vf_hca_commands,      vf_capability_commands, vf_port_commands, vf_cq_commands,
		vf_mkey_commands,     vf_srq_commands,	      vf_qp_commands,	vf_state_commands,
		vf_ethernet_commands, vf_steering_commands,
	};

	for (size_t i = 0; i < RTE_DIM(tables); i++)
		for (const struct vf_command *command = tables[i]; command->name; command++)
			if (command->opcode == opcode)
				return command;
	return NULL;
}

static int
check_phase(struct vf *vf, const struct vf_command *command)
{
	static const char *const descriptions[] = {
		[VF_DISABLED] = "before ENABLE_HCA",
		[VF_ENABLED] = "between ENABLE_HCA and INIT_HCA",
		[VF_RUNNING] = "after INIT_HCA",
	};

	if ((command->phases ?: VF_RUNNING) & vf->now.phase)
		return CX_OK;
	return vf_refuse(vf, CX_BAD_SYSTEM_STATE, "it cannot come %s", descriptions[vf->now.phase]);
}

static int
check_input(struct vf *vf, const struct vf_command *command, const uint8_t *in, size_t size)
{
	uint32_t modifier = cx_get(in, CX_IN_MODIFIER), user = cx_get(in, CX_IN_USER);
	uint8_t rest[LARGEST_INPUT];

	if (modifier > command->last_modifier)
		return vf_bad_parameter(vf, "modifier %#x", modifier);
	if (user && user != CX_SHARED_USER && !vf_need(vf, VF_USER, user))
		return CX_BAD_RESOURCE;
	memcpy(rest, in, size);
	vf_clear_fields(rest, 0,
			VF_FIELDS(CX_IN_OPCODE, CX_IN_USER, CX_IN_MODIFIER, command->names));
	vf_clear_fields(rest, 0, command->fields);
	vf_clear_fields(rest, command->context, command->context_fields);
	return vf_check_zero(vf, rest, size, "is reserved");
}

static int
call_handler(const struct vf_command *command, struct vf_call *call)
{
	struct vf_object *made = NULL;
	int status;

	if (command->names) {
		call->object = vf_need(call->vf, command->kind, cx_get(call->in, command->names));
		if (!call->object)
			return CX_BAD_RESOURCE;
	} else if (command->makes) {
		status = vf_create(call->vf, command->kind, command->makes, &made);
		if (status)
			return status;
		call->object = made;
	}
	status = command->handler ? command->handler(call) : CX_OK;
	if (made && status)
		vf_free(made);
	else if (made)
		cx_set(call->out, CX_NUMBER, made->number);
	return status;
}

static int
run(struct vf_call *call, size_t in_length)
{
	const struct vf_command *command = find_command(cx_get(call->in, CX_IN_OPCODE));
	struct vf *vf = call->vf;
	size_t size;

	vf->command = command ? command->name : "unknown command";
	if (!command)
		return vf_refuse(vf, CX_BAD_OPCODE, "%#x", cx_get(call->in, CX_IN_OPCODE));
	size = command->in_size ?: CX_SHORT_SIZE;
	if (in_length < size || (in_length > size && !command->has_tail))
		return vf_refuse(vf, CX_BAD_INPUT_LENGTH, "%zu bytes of input, not %zu", in_length,
				 size);
	if (call->out_length < (command->out_size ?: CX_SHORT_SIZE))
		return vf_refuse(vf, CX_BAD_OUTPUT_LENGTH, "room for only %zu bytes of output",
				 call->out_length);
	call->context = cx_at(call->in, command->context);
	call->tail = call->in + size;
	call->tail_length = in_length - size;
	call->modifier = cx_get(call->in, CX_IN_MODIFIER);
	return check_phase(vf, command)	      ?:
	       check_input(vf, command, call->in, size) ?:
							 call_handler(command, call);
}

void
vf_execute(struct vf *vf, const uint8_t *in, size_t in_length, uint8_t *out, size_t out_length)
{
	struct vf_call call = { .vf = vf, .in = in, .out = out, .out_length = out_length };

	/* A command sees every QP as it is, and nothing of an old state comes after it. */
	vf_forward_events(vf);
	cx_set(out, CX_OUT_STATUS, (uint32_t)run(&call, in_length));
}
