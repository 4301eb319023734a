/* SPDX-License-Identifier: BSD-3-Clause */
/* One command's way through a slot and its mailboxes. */
#include <inttypes.h>

#include "mlx5/hca.h"
#include "mlx5/hw/registers.h"

/* The mailboxes that are kept between commands. */
#define USUAL_BYTES ((size_t)32 * CX_MAILBOX_ALIGNMENT)

static size_t
mailboxes_for(size_t length)
{
	return (length - CX_SLOT_DATA + CX_MAILBOX_DATA - 1) / CX_MAILBOX_DATA;
}

static struct cx_mailbox *
mailbox_at(const struct hca_slot *slot, size_t place)
{
	return RTE_PTR_ADD(slot->mailboxes.addr, place * CX_MAILBOX_ALIGNMENT);
}

/* Chain mailboxes from `first` on, for all but the start of a message. `data` is NULL for an
 * output. */
static rte_be64_t
make_chain(const struct hca_slot *slot, size_t first, const uint8_t *data, size_t length,
	   uint8_t token)
{
	rte_be64_t next = 0;

	for (size_t number = mailboxes_for(length); number--;) {
		const size_t at = CX_SLOT_DATA + number * CX_MAILBOX_DATA;
		struct cx_mailbox *box = mailbox_at(slot, first + number);

		*box = (struct cx_mailbox){ .next = next,
					    .number = rte_cpu_to_be_32((uint32_t)number),
					    .token = token };
		if (data)
			memcpy(box->data, data + at, RTE_MIN(length - at, sizeof(box->data)));
		next = rte_cpu_to_be_64(
			plv_dma_run(slot->mailboxes.range, (first + number) * CX_MAILBOX_ALIGNMENT)
				.iova);
	}
	return next;
}

static uint8_t
signature_of(const struct cx_slot *entry)
{
	uint8_t bytes[sizeof(*entry)], sum = UINT8_MAX;

	memcpy(bytes, entry, sizeof(bytes));
	for (size_t i = 0; i < sizeof(bytes); i++)
		sum ^= bytes[i];
	return sum;
}

int
hca_slot_start(struct hca *hca, struct hca_slot *slot, const struct hca_call *call)
{
	const size_t inputs = mailboxes_for(call->in_length);
	const size_t bytes = RTE_MAX(
		(inputs + mailboxes_for(call->out_length)) * CX_MAILBOX_ALIGNMENT, USUAL_BYTES);

	if (plv_load(&hca->base.death))
		return plv_refuse_dead(&hca->base);
	if (slot->mailboxes.length < bytes) {
		plv_dma_free(hca->pci->dma, &slot->mailboxes);

		const int err = plv_dma_alloc(hca->pci->dma, bytes, false, &slot->mailboxes);

		if (err)
			return err;
	}
	hca->token = hca->token % UINT8_MAX + 1;

	struct cx_slot entry = {
		.type = CX_SLOT_TYPE,
		.in_length = rte_cpu_to_be_32((uint32_t)call->in_length),
		.in_mailbox = make_chain(slot, 0, call->in, call->in_length, hca->token),
		.out_mailbox = make_chain(slot, inputs, NULL, call->out_length, hca->token),
		.out_length = rte_cpu_to_be_32((uint32_t)call->out_length),
		.token = hca->token,
		.status_owner = CX_SLOT_BUSY,
	};

	memcpy(entry.in, call->in, sizeof(entry.in));
	entry.signature = signature_of(&entry);
	memcpy(slot->entry, &entry, offsetof(struct cx_slot, status_owner));
	plv_store_release((_Atomic uint8_t *)&slot->entry->status_owner, CX_SLOT_BUSY);
	hca_write(hca, CX_REG_COMMAND_DOORBELL, 1u << slot->index);
	hca->commands++;
	return 0;
}

bool
hca_slot_is_done(const void *slot)
{
	const struct cx_slot *entry = ((const struct hca_slot *)slot)->entry;
	const bool is_busy =
		plv_load_acquire((const _Atomic uint8_t *)&entry->status_owner) & CX_SLOT_BUSY;

	/* The output is read after the owner bit. */
	rte_io_rmb();
	return !is_busy;
}

int
hca_slot_finish(struct hca *hca, struct hca_slot *slot, const struct hca_call *call)
{
	const uint32_t opcode = cx_get(call->in, CX_IN_OPCODE),
		       delivery = slot->entry->status_owner >> 1;
	const char *name = hca->base.info.name;
	size_t place = mailboxes_for(call->in_length);

	memcpy(call->out, slot->entry->out, CX_SLOT_DATA);
	for (size_t at = CX_SLOT_DATA; at < call->out_length; at += CX_MAILBOX_DATA)
		memcpy(call->out + at, mailbox_at(slot, place++)->data,
		       RTE_MIN(call->out_length - at, (size_t)CX_MAILBOX_DATA));
	if (slot->mailboxes.length > USUAL_BYTES)
		plv_dma_free(hca->pci->dma, &slot->mailboxes);

	const uint32_t status = cx_get(call->out, CX_OUT_STATUS);

	if (delivery != CX_DELIVERED)
		return plv_fail(EIO, "%s could not read command %#x: its code is %#x", name, opcode,
				delivery);
	if (status == CX_LIMIT_EXCEEDED || status == CX_NO_RESOURCES)
		return plv_fail(ENOSPC,
				"%s has no room for the object of command %#x: destroy some", name,
				opcode);
	if (status != CX_OK)
		return plv_fail(EIO, "%s refused command %#x with status %#x and syndrome %#x",
				name, opcode, status, cx_get(call->out, CX_OUT_SYNDROME));
	return 0;
}

int
hca_give_up(struct hca *hca, const struct hca_call *call)
{
	const uint32_t opcode = cx_get(call->in, CX_IN_OPCODE);

	hca->pci->stop(hca->pci);
	plv_device_die(&hca->base, ETIMEDOUT, opcode);
	return plv_fail(ETIMEDOUT,
			"%s timed out: its firmware did not answer command %#x within %" PRIu64
			" ms (cmd_timeout_ms); close it and open it again",
			hca->base.info.name, opcode, hca->timeout_ms);
}
