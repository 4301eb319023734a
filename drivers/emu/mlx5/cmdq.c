/* SPDX-License-Identifier: BSD-3-Clause */
/* The command queue: slots, their chains of mailboxes, and the event that ends a command. */
#include "emu/mlx5/internal.h"

#define MIN_LENGTH 8u
#define MAX_LENGTH (CX_LONG_SIZE + (CX_SEGMENT_SIZE << VF_LOG_KEY_TABLE))

/* Report a fault of the slot with that index, and yield `status`. */
#define undelivered(emu, status, index, format, ...)                                               \
	(emu_report_fault(emu, EMU_FAULT_COMMAND, "slot %u: " format, index, ##__VA_ARGS__), status)

/* Copy all but the first CX_SLOT_DATA bytes of the input from its chain, or of the output to its.
 */
static int
copy_chain(struct emu *emu, const struct cx_slot *slot, uint32_t index, uint8_t *data, bool output)
{
	uint64_t iova = rte_be_to_cpu_64(output ? slot->out_mailbox : slot->in_mailbox);
	size_t length = rte_be_to_cpu_32(output ? slot->out_length : slot->in_length);
	int bad_pointer = output ? CX_BAD_OUT_POINTER : CX_BAD_IN_POINTER;
	uint32_t number = 0;

	for (size_t at = CX_SLOT_DATA; at < length; at += CX_MAILBOX_DATA, number++) {
		size_t piece = RTE_MIN(length - at, (size_t)CX_MAILBOX_DATA);
		struct cx_mailbox *box;
		uint64_t run;

		if (!iova || iova % CX_MAILBOX_ALIGNMENT)
			return undelivered(emu, bad_pointer, index, "mailbox %u is at %#" PRIx64,
					   number, iova);
		box = emu_map(emu, iova, output, sizeof(*box), &run, "mailbox", number);
		if (!box)
			return bad_pointer;
		if (rte_be_to_cpu_32(box->number) != number)
			return undelivered(emu, CX_BAD_MAILBOX_NUMBER, index,
					   "mailbox %u has the number %u", number,
					   rte_be_to_cpu_32(box->number));
		if (box->token != slot->token)
			return undelivered(emu, CX_BAD_TOKEN, index,
					   "mailbox %u has another command's token", number);
		memcpy(output ? box->data : data + at, output ? data + at : box->data, piece);
		iova = rte_be_to_cpu_64(box->next);
	}
	return CX_DELIVERED;
}

static int
check_slot(struct emu *emu, const struct cx_slot *slot, uint32_t index)
{
	uint32_t in_length = rte_be_to_cpu_32(slot->in_length);
	uint32_t out_length = rte_be_to_cpu_32(slot->out_length);

	if (slot->type != CX_SLOT_TYPE)
		return undelivered(emu, CX_BAD_SLOT_TYPE, index, "type %u", slot->type);
	if (slot->reserved0[0] || slot->reserved0[1] || slot->reserved0[2] || slot->reserved1)
		return undelivered(emu, CX_RESERVED_NOT_ZERO, index, "reserved bits are set");
	if (in_length < MIN_LENGTH || in_length > MAX_LENGTH)
		return undelivered(emu, CX_BAD_IN_LENGTH, index, "%u bytes of input", in_length);
	if (out_length < MIN_LENGTH || out_length > MAX_LENGTH)
		return undelivered(emu, CX_BAD_OUT_LENGTH, index, "%u bytes of output", out_length);
	return CX_DELIVERED;
}

/* `slot` is a private copy, which gets the start of the output. */
static int
deliver(struct vf *vf, struct cx_slot *slot, uint32_t index)
{
	size_t in_length = rte_be_to_cpu_32(slot->in_length);
	size_t out_length = rte_be_to_cpu_32(slot->out_length);
	const size_t size = in_length + CX_SLOT_DATA + out_length + CX_SLOT_DATA;

	if (size > vf->scratch_size) {
		free(vf->scratch);
		vf->scratch = malloc(size);
		vf->scratch_size = vf->scratch ? size : 0;
	}
	if (!vf->scratch) {
		cx_set(slot->out, CX_OUT_STATUS, vf_out_of_memory());
		return CX_DELIVERED;
	}

	uint8_t *in = memset(vf->scratch, 0, size), *out = in + in_length + CX_SLOT_DATA;
	int status = copy_chain(&vf->emu, slot, index, in, false);

	if (!status) {
		memcpy(in, slot->in, CX_SLOT_DATA);
		vf_execute(vf, in, in_length, out, out_length);
		memcpy(slot->out, out, CX_SLOT_DATA);
		status = copy_chain(&vf->emu, slot, index, out, true);
	}
	return status;
}

/* As a card's firmware does, it asks for memory when it first needs it, and the command waits. */
static bool
awaits_pages(struct vf *vf, const struct cx_slot *slot, uint32_t index)
{
	const uint32_t missing = RTE_DIM(vf->now.pages) - vf->now.page_count;
	struct vf_eq *eq = vf_eq_for(vf, CX_EVENT_PAGE_REQUEST);

	if (!missing || vf->now.phase != VF_RUNNING ||
	    cx_get(slot->in, CX_IN_OPCODE) != CX_CMD_CREATE_QP)
		return false;
	if (!eq)
		emu_report_fault(&vf->emu, EMU_FAULT_COMMAND,
				 "CREATE_QP needs pages, but no EQ takes such requests");
	else if (!vf->now.waiting_slots)
		vf_eq_push(eq, &(struct cx_eqe){ .type = CX_EVENT_PAGE_REQUEST,
						 .pages = rte_cpu_to_be_32(missing) });
	vf->now.waiting_slots |= eq ? 1u << index : 0;
	return eq;
}

static void
serve(struct vf *vf, struct cx_slot *slot, uint32_t index)
{
	/* The command that creates or destroys this EQ is itself awaited by polling. */
	bool had_eq = vf_eq_for(vf, CX_EVENT_COMMAND);
	struct cx_slot copy = *slot;
	int status = check_slot(&vf->emu, &copy, index) ?: deliver(vf, &copy, index);
	struct vf_eq *eq = vf_eq_for(vf, CX_EVENT_COMMAND);

	memcpy(slot->out, copy.out, CX_SLOT_DATA);
	plv_store_release((_Atomic uint8_t *)&slot->status_owner, (uint8_t)(status << 1));
	if (had_eq && eq)
		vf_eq_push(eq, &(struct cx_eqe){ .type = CX_EVENT_COMMAND,
						 .subject = rte_cpu_to_be_32(1u << index) });
	if (++vf->emu.stats.commands == vf->emu.config.stall_after)
		vf->emu.stalled = true;
}

void
vf_serve_commands(struct vf *vf, uint64_t iova, uint32_t slots)
{
	struct emu *emu = &vf->emu;
	struct emu_ring ring = emu_ring_at(iova, 1u << VF_LOG_SLOTS, sizeof(struct cx_slot), true,
					   "command queue", 0);

	/* Without traps, one doorbell may have overwritten another. */
	if (!emu->host->traps)
		slots = UINT32_MAX;
	for (uint32_t index = 0; index < ring.depth && !emu->stalled; index++) {
		struct cx_slot *slot =
			slots >> index & 1 ? emu_ring_entry(emu, &ring, index) : NULL;

		if (!slot)
			continue;
		if (plv_load_acquire((_Atomic uint8_t *)&slot->status_owner) & CX_SLOT_BUSY) {
			if (!awaits_pages(vf, slot, index))
				serve(vf, slot, index);
		} else if (emu->host->traps) {
			emu_report_fault(emu, EMU_FAULT_DOORBELL,
					 "slot %u was rung, but not handed over", index);
		}
	}
}
