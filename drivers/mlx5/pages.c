/* SPDX-License-Identifier: BSD-3-Clause */
/* The memory in which the firmware keeps its state. What it has been lent it keeps until it stops.
 */
#include "base/await.h"
#include "mlx5/hca.h"

#define MOST_AT_ONCE (1u << 20) /* 4 GiB */
#define RECLAIMED_AT_ONCE 512u

struct hca_loan {
	struct plv_dma_buffer pages;
	SLIST_ENTRY(hca_loan) link;
};

/* These have a slot of their own, as another command may be waiting for them. */
static int
manage(struct hca *hca, uint32_t action, uint32_t count, uint8_t *in, size_t in_length,
       uint8_t *out, size_t out_length)
{
	const struct hca_call call = { in, in_length, out, out_length };

	cx_set(in, CX_IN_OPCODE, CX_CMD_MANAGE_PAGES);
	cx_set(in, CX_IN_MODIFIER, action);
	cx_set(in, CX_PAGES_COUNT, count);

	const int err = hca_slot_start(hca, &hca->page_slot, &call);

	if (err)
		return err;
	return plv_await(hca->timeout_ms, hca_slot_is_done, &hca->page_slot)
		       ? hca_slot_finish(hca, &hca->page_slot, &call)
		       : hca_give_up(hca, &call);
}

static int
give(struct hca *hca, const struct hca_loan *loan, uint32_t count)
{
	const size_t length = CX_SHORT_SIZE + count * sizeof(uint64_t);
	uint8_t *in = calloc(1, length), out[CX_SHORT_SIZE];

	if (!in)
		return plv_fail(ENOMEM, "out of memory");
	for (size_t i = 0; i < count; i++)
		cx_set64(in + CX_SHORT_SIZE + i * sizeof(uint64_t), 0,
			 plv_dma_run(loan->pages.range, i * CX_PAGE_SIZE).iova);

	const int err = manage(hca, CX_GIVE_PAGES, count, in, length, out, sizeof(out));

	free(in);
	return err;
}

int
hca_lend_pages(struct hca *hca, uint32_t count)
{
	if (!count)
		return 0;
	if (count > MOST_AT_ONCE)
		return plv_fail(EIO, "%s asks for %u pages at once, which is not credible",
				hca->base.info.name, count);

	struct hca_loan *loan = calloc(1, sizeof(*loan));
	int err = loan ? plv_dma_alloc(hca->pci->dma, (size_t)count * CX_PAGE_SIZE, false,
				       &loan->pages)
		       : plv_fail(ENOMEM, "out of memory");

	err = err ?: give(hca, loan, count);
	if (err) {
		if (loan)
			plv_dma_free(hca->pci->dma, &loan->pages);
		free(loan);
		return err;
	}
	SLIST_INSERT_HEAD(&hca->loans, loan, link);
	hca->lent_pages += count;
	return 0;
}

/* Told that it gets none, the firmware fails the command that needs them. */
int
hca_serve_page_requests(struct hca *hca)
{
	struct hca_eq *eq = &hca->page_eq;
	const struct cx_eqe *entry = hca_eq_peek(eq);
	uint8_t in[CX_SHORT_SIZE] = { 0 }, out[CX_SHORT_SIZE];

	if (!entry)
		return 0;

	const int32_t count = (int32_t)rte_be_to_cpu_32(entry->pages);

	eq->ci++;
	hca_eq_arm(hca, eq);

	const int err = count > 0 ? hca_lend_pages(hca, (uint32_t)count) : 0;

	if (!err || err == -ETIMEDOUT)
		return err;
	plv_log(PLV_LOG_WARNING, "%s gets no more memory: %s", hca->base.info.name,
		plv_last_error());
	return manage(hca, CX_CANNOT_GIVE_PAGES, 0, in, sizeof(in), out, sizeof(out));
}

int
hca_reclaim_pages(struct hca *hca)
{
	uint8_t in[CX_SHORT_SIZE] = { 0 },
		out[CX_SHORT_SIZE + RECLAIMED_AT_ONCE * sizeof(uint64_t)];

	while (hca->lent_pages) {
		const uint32_t count = RTE_MIN(hca->lent_pages, RECLAIMED_AT_ONCE);
		const int err = manage(hca, CX_TAKE_PAGES, count, in, sizeof(in), out,
				       CX_SHORT_SIZE + count * sizeof(uint64_t));

		if (err)
			return err;
		if (cx_get(out, CX_PAGES_RETURNED) - 1 >= count)
			return plv_fail(EIO, "%s keeps %u pages", hca->base.info.name,
					hca->lent_pages);
		hca->lent_pages -= cx_get(out, CX_PAGES_RETURNED);
	}
	return 0;
}

void
hca_free_pages(struct hca *hca)
{
	for (struct hca_loan *loan; (loan = SLIST_FIRST(&hca->loans)); free(loan)) {
		SLIST_REMOVE_HEAD(&hca->loans, link);
		plv_dma_free(hca->pci->dma, &loan->pages);
	}
}
