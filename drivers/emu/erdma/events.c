/* SPDX-License-Identifier: BSD-3-Clause */
/* Writing to completion queues and event queues, arming them, and interrupts. */
#include "emu/erdma/internal.h"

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

/* False if the EQ is full. The entry then stays pending until the driver makes room. */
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
	cq->event_pending = !eq_push(emu, cq->eq, ERDMA_PUT(ERDMA_CEQE_CQN, cq->ring.number),
				     ERDMA_PUT(ERDMA_CEQE_DATA_PI, cq->pi));
}

static void
cq_error(struct emu *emu, struct emu_cq *cq)
{
	cq->error_pending =
		!eq_push(emu, &emu_erdma(emu)->now.aeq,
			 ERDMA_PUT(ERDMA_AEQE_TYPE, ERDMA_EVENT_CQ_ERROR), cq->ring.number);
}

void
emu_qp_event(struct emu_qp *qp, enum erdma_event_type type)
{
	qp->event_type = type;
	qp->event_pending = !eq_push(qp->emu, &emu_erdma(qp->emu)->now.aeq,
				     ERDMA_PUT(ERDMA_AEQE_TYPE, type), qp->num);
}

static void
push_pending_entries(struct emu *emu)
{
	struct emu_cq *cq;
	struct emu_qp *qp;

	if (emu_erdma(emu)->now.command_cq.event_pending)
		cq_fire(emu, &emu_erdma(emu)->now.command_cq);
	LIST_FOREACH(cq, &emu_erdma(emu)->now.cqs, link) {
		if (cq->event_pending)
			cq_fire(emu, cq);
		if (cq->error_pending)
			cq_error(emu, cq);
	}
	LIST_FOREACH(qp, &emu_erdma(emu)->now.qps, link)
		if (qp->event_pending)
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
		push_pending_entries(emu);
	}
	eq_signal(emu, eq);
}

void
emu_cq_rung(struct emu *emu, struct emu_cq *cq, uint64_t value)
{
	uint32_t unpolled = (cq->pi - (uint32_t)value) & ERDMA_CQ_DB_CI;

	emu->stats.doorbells += cq != &emu_erdma(emu)->now.command_cq;
	if (!(value & ERDMA_CQ_DB_ARM) || ERDMA_GET(ERDMA_CQ_DB_CQN, value) != cq->ring.number ||
	    unpolled > ERDMA_CQ_DB_CI / 2) {
		emu_report_fault(emu, EMU_FAULT_DOORBELL,
				 "%s %u: %#" PRIx64 " does not arm it at an index up to %u",
				 cq->ring.name, cq->ring.number, value, cq->pi);
		return;
	}
	cq->ci = cq->pi - unpolled;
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
