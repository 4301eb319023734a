/* SPDX-License-Identifier: BSD-3-Clause */
/* Completion queues, event queues and interrupts. */
#include "emu/internal.h"

#define MAX_LOG_EQ_DEPTH 15 /* drivers keep 16 bits of an EQ's index */

/* Entries of both kinds of ring have the owner bit in their first word. */
static inline void
publish(void *slot, const void *entry, size_t size, uint32_t owner)
{
	uint32_t words[2];
	uint64_t first;

	memcpy(words, entry, sizeof(words));
	words[0] |= owner;
	memcpy(&first, words, sizeof(first));
	memcpy((char *)slot + sizeof(first), (const char *)entry + sizeof(first),
	       size - sizeof(first));
	/* The rest of the entry, and the data that it announces, must be visible first. */
	plv_store_release((_Atomic uint64_t *)slot, first);
}

static void
eq_signal(struct emu *emu, struct emu_eq *eq)
{
	if (!eq->armed || (uint16_t)eq->pi == eq->ci)
		return;
	eq->armed = false;
	emu->stats.interrupts++;
	emu->host->interrupt(emu->host, eq->vector);
}

/* False if the EQ is full. The entry is then owed until the driver makes room. */
static bool
eq_push(struct emu *emu, struct emu_eq *eq, uint32_t header, uint32_t data)
{
	struct erdma_eqe entry = { .header = rte_cpu_to_le_32(header),
				   .data = rte_cpu_to_le_32(data) };
	void *slot;

	if ((uint16_t)(eq->pi - eq->ci) >= eq->ring.depth) {
		eq->was_full = true;
		return false;
	}
	slot = emu_ring_entry(emu, &eq->ring, eq->pi);
	if (!slot)
		return true;
	publish(slot, &entry, sizeof(entry),
		emu_ring_owner(&eq->ring, eq->pi) ? RTE_LE32(ERDMA_EQE_OWNER) : 0);
	eq->pi++;
	eq_signal(emu, eq);
	return true;
}

static void
cq_fire(struct emu *emu, struct emu_cq *cq)
{
	cq->armed = false;
	cq->owes_event = !eq_push(emu, cq->eq, ERDMA_PUT(ERDMA_CEQE_CQN, cq->ring.number),
				  ERDMA_PUT(ERDMA_CEQE_DATA_PI, cq->pi));
}

static void
cq_error(struct emu *emu, struct emu_cq *cq)
{
	cq->owes_error =
		!eq_push(emu, &emu->now.aeq, ERDMA_PUT(ERDMA_AEQE_TYPE, ERDMA_EVENT_CQ_ERROR),
			 cq->ring.number);
}

void
emu_qp_event(struct emu_qp *qp, enum erdma_event_type type)
{
	qp->event_type = type;
	qp->owes_event =
		!eq_push(qp->emu, &qp->emu->now.aeq, ERDMA_PUT(ERDMA_AEQE_TYPE, type), qp->num);
}

static void
pay_owed_entries(struct emu *emu)
{
	struct emu_cq *cq;
	struct emu_qp *qp;

	if (emu->now.command_cq.owes_event)
		cq_fire(emu, &emu->now.command_cq);
	LIST_FOREACH(cq, &emu->now.cqs, link) {
		if (cq->owes_event)
			cq_fire(emu, cq);
		if (cq->owes_error)
			cq_error(emu, cq);
	}
	LIST_FOREACH(qp, &emu->now.qps, link)
		if (qp->owes_event)
			emu_qp_event(qp, qp->event_type);
}

void
emu_eq_rung(struct emu *emu, struct emu_eq *eq, uint64_t value)
{
	uint16_t ci = ERDMA_GET(ERDMA_EQ_DB_CI, value);

	if (!(value & ERDMA_EQ_DB_ARM) || (uint16_t)(ci - eq->ci) > (uint16_t)(eq->pi - eq->ci)) {
		emu_report_fault(emu, EMU_FAULT_DOORBELL,
				 "%s %u: %#" PRIx64 " does not arm at an index from %u to %u",
				 eq->ring.name, eq->ring.number, value, eq->ci, (uint16_t)eq->pi);
		return;
	}
	eq->ci = ci;
	eq->armed = true;
	if (eq->was_full) {
		eq->was_full = false;
		pay_owed_entries(emu);
	}
	eq_signal(emu, eq);
}

void
emu_cq_rung(struct emu *emu, struct emu_cq *cq, uint64_t value)
{
	uint32_t unpolled = (cq->pi - (uint32_t)value) & ERDMA_CQ_DB_CI;

	emu->stats.doorbells += cq != &emu->now.command_cq;
	if (!(value & ERDMA_CQ_DB_ARM) || ERDMA_GET(ERDMA_CQ_DB_CQN, value) != cq->ring.number ||
	    unpolled > ERDMA_CQ_DB_CI / 2) {
		emu_report_fault(emu, EMU_FAULT_DOORBELL,
				 "%s %u: %#" PRIx64 " does not arm it at an index up to %u",
				 cq->ring.name, cq->ring.number, value, cq->pi);
		return;
	}
	/* Arming for every completion outranks arming for the solicited ones. */
	cq->solicited_only = (value & ERDMA_CQ_DB_SOLICITED) && (!cq->armed || cq->solicited_only);
	cq->armed = true;
	if (unpolled > (cq->solicited_only ? cq->pi - cq->solicited_pi : 0))
		cq_fire(emu, cq);
}

/* The adapter learns the CI only on arming, so it can neither wait for room nor see overflow. */
void
emu_cq_push(struct emu *emu, struct emu_cq *cq, const void *entry, bool solicited)
{
	bool was_broken = cq->ring.broken;
	void *slot = emu_ring_entry(emu, &cq->ring, cq->pi);

	if (unlikely(!slot)) {
		if (!was_broken)
			cq_error(emu, cq);
		return;
	}
	publish(slot, entry, sizeof(struct erdma_cqe),
		emu_ring_owner(&cq->ring, cq->pi) ? RTE_BE32(ERDMA_CQE_OWNER) : 0);
	cq->pi++;
	if (solicited)
		cq->solicited_pi = cq->pi;
	if (unlikely(cq->armed) && (solicited || !cq->solicited_only))
		cq_fire(emu, cq);
}

static struct emu_eq *
completion_eq(struct emu *emu, uint32_t eqn)
{
	return eqn > 0 && eqn < emu->config.vectors ? &emu->now.eqs[eqn] : NULL;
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
	emu->objects->cqs[cq->ring.number] = cq;
	LIST_INSERT_HEAD(&emu->now.cqs, cq, link);
	emu_poll_list_join(&emu->now.cq_list, &cq->entry);
	return 0;
}

void
emu_cq_free(struct emu *emu, struct emu_cq *cq)
{
	LIST_REMOVE(cq, link);
	emu_poll_list_remove(&emu->now.cq_list, &cq->entry);
	emu->objects->cqs[cq->ring.number] = NULL;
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
