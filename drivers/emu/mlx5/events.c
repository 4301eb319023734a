/* SPDX-License-Identifier: BSD-3-Clause */
/* Writing to completion queues and event queues, arming them, and interrupts. */
#include "emu/mlx5/internal.h"

/* Entries of both kinds have the owner bit in their last byte. */
static void
publish(uint8_t *slot, const void *entry, size_t size, bool owner)
{
	memcpy(slot, entry, size - 1);
	/* The rest of the entry, and the data that it announces, must be visible first. */
	plv_store_release((_Atomic uint8_t *)slot + size - 1,
			  ((const uint8_t *)entry)[size - 1] | (owner ? CX_OWNER : 0));
}

struct vf_eq *
vf_eq_for(const struct vf *vf, enum cx_event type)
{
	struct vf_object *each;

	VF_FOREACH(each, vf, VF_EQ)
		if (((struct vf_eq *)each)->events >> type & 1)
			return (struct vf_eq *)each;
	return NULL;
}

static void
eq_signal(struct vf_eq *eq)
{
	struct emu *emu = &eq->object.vf->emu;

	if (!eq->armed || !((eq->pi - eq->ci) & CX_INDEX_MASK))
		return;
	eq->armed = false;
	emu->stats.interrupts++;
	emu->host->interrupt(emu->host, eq->vector);
}

void
vf_eq_push(struct vf_eq *eq, const struct cx_eqe *entry)
{
	struct emu *emu = &eq->object.vf->emu;
	void *slot;

	/* EQs have no records, and share their doorbell: without traps it cannot be followed. */
	if (!emu->host->traps) {
		eq->ci = eq->pi;
		eq->armed = true;
	}
	if (((eq->pi - eq->ci) & CX_INDEX_MASK) >= eq->ring.depth) {
		emu_report_fault(emu, EMU_FAULT_DOORBELL, "EQ %u has overrun its %u entries",
				 eq->object.number, eq->ring.depth);
		return;
	}
	slot = emu_ring_entry(emu, &eq->ring, eq->pi);
	if (!slot)
		return;
	publish(slot, entry, sizeof(*entry), eq->pi & eq->ring.depth);
	eq->pi++;
	eq_signal(eq);
}

void
vf_eq_rung(struct vf_eq *eq, uint32_t ci, bool arm)
{
	if (((ci - eq->ci) & CX_INDEX_MASK) > ((eq->pi - eq->ci) & CX_INDEX_MASK)) {
		emu_report_fault(&eq->object.vf->emu, EMU_FAULT_DOORBELL,
				 "EQ %u: index %u is not from %u to %u", eq->object.number, ci,
				 eq->ci, eq->pi);
		return;
	}
	eq->ci = ci;
	eq->armed |= arm;
	eq_signal(eq);
}

void
vf_event(const struct vf_object *object, enum cx_event type)
{
	struct vf_eq *eq = vf_eq_for(object->vf, type);

	if (eq)
		vf_eq_push(eq, &(struct cx_eqe){ .type = type,
						 .number = rte_cpu_to_be_32(object->number) });
}

static void
cq_fire(struct vf_cq *cq)
{
	cq->armed = false;
	cq->firings++;
	vf_eq_push(cq->eq, &(struct cx_eqe){ .type = CX_EVENT_COMPLETION,
					     .number = rte_cpu_to_be_32(cq->object.number) });
}

void
vf_cq_arm(struct vf_cq *cq, uint32_t value)
{
	uint32_t unpolled = (cq->pi - value) & CX_INDEX_MASK;

	if (((value >> CX_ARM_SEQUENCE_SHIFT) - cq->firings) & CX_ARM_SEQUENCE_MASK)
		return;
	if (unpolled > CX_INDEX_MASK / 2) {
		emu_report_fault(&cq->object.vf->emu, EMU_FAULT_DOORBELL,
				 "CQ %u: %#x does not arm it at an index up to %u",
				 cq->object.number, value, cq->pi);
		return;
	}
	/* Arming for every completion outranks arming for the solicited ones. */
	cq->solicited_only = (value & CX_ARM_SOLICITED) && (!cq->armed || cq->solicited_only);
	cq->armed = true;
	if (unpolled > (cq->solicited_only ? cq->pi - cq->solicited_pi : 0))
		cq_fire(cq);
}

static void
cq_fail(struct vf_cq *cq, uint8_t syndrome)
{
	struct vf_eq *eq = vf_eq_for(cq->object.vf, CX_EVENT_CQ_ERROR);

	cq->failed = true;
	if (eq)
		vf_eq_push(eq, &(struct cx_eqe){ .type = CX_EVENT_CQ_ERROR,
						 .subject = rte_cpu_to_be_32(cq->object.number),
						 .cq_syndrome = syndrome });
}

void
vf_cq_push(struct vf_cq *cq, const struct cx_cqe *entry)
{
	bool solicited = (entry->kind_owner & CX_CQE_SOLICITED) ||
			 entry->kind_owner >> CX_CQE_KIND_SHIFT >= CX_CQE_SEND_ERROR;
	struct emu *emu = &cq->object.vf->emu;
	const struct cx_cq_record *record;
	uint8_t *slot;

	if (cq->failed)
		return;
	record = emu_ring_entry(emu, &cq->record, 0);
	slot = emu_ring_entry(emu, &cq->ring, cq->pi);
	if (!record || !slot) {
		cq_fail(cq, CX_CQ_ACCESS_ERROR);
		return;
	}
	if (((cq->pi - vf_load_be32(&record->consumed)) & CX_INDEX_MASK) >= cq->ring.depth &&
	    !cq->ignores_overrun) {
		cq_fail(cq, CX_CQ_OVERRUN);
		return;
	}
	publish(slot + cq->ring.entry_size - sizeof(*entry), entry, sizeof(*entry),
		cq->pi & cq->ring.depth);
	cq->pi++;
	if (solicited)
		cq->solicited_pi = cq->pi;
	if (cq->armed && (solicited || !cq->solicited_only))
		cq_fire(cq);
}
