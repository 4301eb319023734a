/* SPDX-License-Identifier: BSD-3-Clause */
/* Creating and destroying completion queues and their event queues. */
#include "emu/erdma/internal.h"

#define MAX_LOG_EQ_DEPTH 15 /* drivers keep 16 bits of an EQ's index */

static struct emu_eq *
completion_eq(struct emu *emu, uint32_t eqn)
{
	return eqn > 0 && eqn < emu->config.vectors ? &emu_erdma(emu)->now.eqs[eqn] : NULL;
}

int
emu_cmd_create_eq(struct emu *emu, const union erdma_cmd *cmd, uint64_t result[2] __rte_unused)
{
	const struct erdma_cmd_eq *in = &cmd->eq;
	struct emu_eq *place = completion_eq(emu, in->eqn);
	struct emu_eq eq = { .vector = in->vector, .exists = true, .armed = true };

	if (!place || place->exists || in->vector != in->eqn || in->type != ERDMA_EQ_TYPE_CEQ ||
	    in->log_depth > MAX_LOG_EQ_DEPTH)
		return emu_bad_command(emu,
				       "cannot create EQ %u of type %u and depth 2^%u on vector %u",
				       in->eqn, in->type, in->log_depth, in->vector);
	eq.ring = emu_ring_at(rte_le_to_cpu_64(in->ring), 1u << in->log_depth,
			      sizeof(struct erdma_eqe), true, "EQ", in->eqn);
	eq.record =
		emu_record_at(emu_join(in->record_low, in->record_high), "record of EQ", in->eqn);
	if (emu_ring_check(emu, &eq.ring, 1) || emu_ring_check(emu, &eq.record, 1))
		return -EFAULT;
	*place = eq;
	return 0;
}

int
emu_cmd_destroy_eq(struct emu *emu, const union erdma_cmd *cmd, uint64_t result[2] __rte_unused)
{
	struct emu_eq *eq = completion_eq(emu, cmd->eq.eqn);

	if (!eq || !eq->exists || eq->users)
		return emu_bad_command(emu, "EQ %u does not exist, or CQs use it", cmd->eq.eqn);
	eq->exists = false;
	return 0;
}

static int
describe_cq(struct emu *emu, const struct erdma_cmd_create_cq *in, struct emu_cq *cq)
{
	uint32_t cqn = EMU_GET(ERDMA_CQ_CQN, in->queue);
	uint32_t log_depth = EMU_GET(ERDMA_CQ_LOG_DEPTH, in->queue);
	uint32_t page_shift = EMU_GET(ERDMA_CQ_PAGE_SHIFT, in->queue) + ERDMA_PAGE_SHIFT;
	uint32_t pages = EMU_GET(ERDMA_CQ_PAGES, in->table);

	if (cqn == 0 || cqn >= EMU_MAX_CQ || emu_find_cq(emu, cqn))
		return emu_bad_command(emu, "CQ number %u is out of range or in use", cqn);
	if (log_depth > EMU_LOG_MAX_CQ_DEPTH || page_shift > ERDMA_CQ_MAX_PAGE_SHIFT)
		return emu_bad_command(emu, "CQ %u: depth 2^%u in pages of 2^%u bytes", cqn,
				       log_depth, page_shift);
	cq->eq = completion_eq(emu, EMU_GET(ERDMA_CQ_EQN, in->table));
	if (!cq->eq || !cq->eq->exists)
		return emu_bad_command(emu, "CQ %u: there is no completion EQ %u", cqn,
				       EMU_GET(ERDMA_CQ_EQN, in->table));
	cq->page_set = EMU_FIXED_PAGES;
	if (EMU_GET(ERDMA_CQ_EXTENDED_DB, in->table)) {
		cq->page_set = emu_page_set_of(emu, EMU_GET(ERDMA_CQ_DB_PAGE, in->doorbell_page),
					       EMU_PAGE_CQ);
		if (cq->page_set < 0)
			return cq->page_set;
	}
	cq->ring = emu_ring_at(emu_join(in->addr_low, in->addr_high), 1u << log_depth,
			       sizeof(struct erdma_cqe), true, "CQ", cqn);
	cq->ring.page_shift = (uint8_t)page_shift;
	cq->ring.has_table = EMU_GET(ERDMA_CQ_LEVEL, in->table);
	cq->ring.first_offset = rte_le_to_cpu_32(in->first_offset);
	cq->record = emu_record_at(rte_le_to_cpu_64(in->record), "record of CQ", cqn);
	if (!cq->ring.has_table && pages != 1)
		return emu_fault(emu, EMU_FAULT_TABLE, "CQ %u: %u pages without a table", cqn,
				 pages);
	return emu_ring_check(emu, &cq->ring, pages) ?: emu_ring_check(emu, &cq->record, 1);
}

int
emu_cmd_create_cq(struct emu *emu, const union erdma_cmd *cmd, uint64_t result[2] __rte_unused)
{
	struct emu_cq *cq = plv_zalloc(sizeof(*cq));
	int err = cq ? describe_cq(emu, &cmd->create_cq, cq) : -ENOMEM;

	if (err) {
		free(cq);
		return err;
	}
	cq->eq->users++;
	emu_page_set_count(emu, cq->page_set, 1);
	emu_erdma(emu)->objects->cqs[cq->ring.number] = cq;
	LIST_INSERT_HEAD(&emu_erdma(emu)->now.cqs, cq, link);
	emu_poll_list_join(&emu_erdma(emu)->now.cq_list, &cq->entry);
	return 0;
}

void
emu_cq_free(struct emu *emu, struct emu_cq *cq)
{
	LIST_REMOVE(cq, link);
	emu_poll_list_remove(&emu_erdma(emu)->now.cq_list, &cq->entry);
	emu_erdma(emu)->objects->cqs[cq->ring.number] = NULL;
	emu_page_set_count(emu, cq->page_set, -1);
	cq->eq->users--;
	free(cq);
}

int
emu_cmd_destroy_cq(struct emu *emu, const union erdma_cmd *cmd, uint64_t result[2] __rte_unused)
{
	uint32_t cqn = rte_le_to_cpu_32(cmd->word.value);
	struct emu_cq *cq = emu_find_cq(emu, cqn);

	if (!cq || cq->users)
		return emu_bad_command(emu, "CQ %u does not exist, or QPs use it", cqn);
	emu_audit_doorbells(emu);
	emu_cq_free(emu, cq);
	return 0;
}
