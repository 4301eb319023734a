/* SPDX-License-Identifier: BSD-3-Clause */
/* The command queue. */
#include <inttypes.h>

#include "base/await.h"
#include "mlx5/hca.h"
#include "mlx5/hw/registers.h"

#define MOST_PAGE_REQUESTS 1000 /* during one command */

static bool
is_ready(const void *hca)
{
	return !(hca_read(hca, CX_REG_INITIALIZING) >> 31);
}

static int
await_firmware(const struct hca *hca)
{
	if (plv_await(hca->timeout_ms, is_ready, hca))
		return 0;
	return plv_fail(ETIMEDOUT,
			"%s is not working: its firmware did not start within %" PRIu64
			" ms (cmd_timeout_ms)",
			hca->base.info.name, hca->timeout_ms);
}

static int
place_slots(struct hca *hca)
{
	const uint32_t version = hca_read(hca, CX_REG_INTERFACE) >> 16,
		       shape = hca_read(hca, CX_REG_QUEUE_LOW);
	const uint32_t log_slots = shape >> CX_QUEUE_LOG_SLOTS_SHIFT & CX_QUEUE_LOG_MASK,
		       log_stride = shape & CX_QUEUE_LOG_MASK;

	if (version != CX_COMMAND_INTERFACE)
		return plv_fail(ENODEV, "%s has version %u of the command interface, and not %u",
				hca->base.info.name, version, CX_COMMAND_INTERFACE);
	if (!log_slots || 1u << log_slots > 32 || 1u << log_stride < sizeof(struct cx_slot) ||
	    log_slots + log_stride > CX_PAGE_SHIFT)
		return plv_fail(
			ENODEV,
			"%s has a command queue of 2^%u slots of 2^%u bytes, which cannot be",
			hca->base.info.name, log_slots, log_stride);

	const int err = plv_dma_alloc(hca->pci->dma, CX_PAGE_SIZE, true, &hca->command_queue);

	/* Linux too keeps the last for pages. */
	hca->page_slot.index = (1u << log_slots) - 1;
	hca->slot.entry = hca->command_queue.addr;
	hca->page_slot.entry =
		RTE_PTR_ADD(hca->command_queue.addr, hca->page_slot.index << log_stride);
	return err;
}

int
hca_cmdq_open(struct hca *hca)
{
	const int err = await_firmware(hca) ?: place_slots(hca);

	if (err)
		return err;
	hca_write(hca, CX_REG_QUEUE_HIGH, (uint32_t)(hca->command_queue.iova >> 32));
	hca_write(hca, CX_REG_QUEUE_LOW, (uint32_t)hca->command_queue.iova);
	return await_firmware(hca);
}

void
hca_cmdq_close(struct hca *hca)
{
	plv_dma_free(hca->pci->dma, &hca->slot.mailboxes);
	plv_dma_free(hca->pci->dma, &hca->page_slot.mailboxes);
	plv_dma_free(hca->pci->dma, &hca->command_queue);
}

static bool
is_done_or_needs_pages(const void *context)
{
	const struct hca *hca = context;

	return hca_slot_is_done(&hca->slot) || hca_eq_peek(&hca->page_eq);
}

int
hca_execute(struct hca *hca, const uint8_t *in, size_t in_length, uint8_t *out, size_t out_length)
{
	NO_CANCEL;
	const struct hca_call call = { in, in_length, out, out_length };
	GUARD_MUTEX(&hca->command_lock);
	const int err = hca_slot_start(hca, &hca->slot, &call);

	if (err)
		return err;
	for (int requests = 0; !hca_slot_is_done(&hca->slot); requests++) {
		if (requests == MOST_PAGE_REQUESTS ||
		    !plv_await(hca->timeout_ms, is_done_or_needs_pages, hca))
			return hca_give_up(hca, &call);
		if (hca_serve_page_requests(hca) == -ETIMEDOUT)
			return -ETIMEDOUT;
	}
	return hca_slot_finish(hca, &hca->slot, &call);
}

int
hca_command(struct hca *hca, const uint8_t *in, size_t in_length, uint32_t *made)
{
	uint8_t out[CX_SHORT_SIZE];
	const int err = hca_execute(hca, in, in_length, out, sizeof(out));

	if (!err && made)
		*made = cx_get(out, CX_NUMBER);
	return err;
}

int
hca_command_on(struct hca *hca, enum cx_command command, uint32_t number, uint32_t *made)
{
	uint8_t in[CX_SHORT_SIZE] = { 0 };

	cx_set(in, CX_IN_OPCODE, command);
	cx_set(in, CX_NUMBER, number);
	return hca_command(hca, in, sizeof(in), made);
}

int
hca_command_with_pages(struct hca *hca, const uint8_t *in, const struct plv_dma_range *range,
		       const struct plv_mtt_shape *pages, uint32_t *made)
{
	const size_t length = CX_LONG_SIZE +
			      RTE_ALIGN_CEIL(pages->page_count * sizeof(uint64_t), CX_SEGMENT_SIZE);
	uint64_t *whole = calloc(1, length);

	if (!whole)
		return plv_fail(ENOMEM, "no memory for a list of %" PRIu64 " pages",
				pages->page_count);

	uint64_t *list = mempcpy(whole, in, CX_LONG_SIZE);

	plv_mtt_list(range, pages, list);
	for (size_t i = 0; i < pages->page_count; i++)
		list[i] = rte_bswap64(list[i]);

	const int err = hca_command(hca, (uint8_t *)whole, length, made);

	free(whole);
	return err;
}
