/* SPDX-License-Identifier: BSD-3-Clause */
/* Writes to UARs, and without traps the records that stand for them. */
#include "emu/mlx5/internal.h"

#define bad_doorbell(uar, format, ...)                                                             \
	emu_report_fault(&(uar)->object.vf->emu, EMU_FAULT_DOORBELL, "UAR %u: " format,            \
			 (uar)->object.number, ##__VA_ARGS__)

#define DOORBELL_SIZE 8u

static uint32_t
word_at(const uint8_t *bytes, uint32_t offset)
{
	return cx_get(bytes + offset, CX_FIELD(0, 32));
}

static void
ring_eq(struct vf_uar *uar, uint32_t value, bool arm)
{
	uint32_t number = value >> CX_EQ_DOORBELL_EQN_SHIFT;
	struct vf_eq *eq = vf_find(uar->object.vf, VF_EQ, number);

	if (eq && eq->uar == uar->object.number)
		vf_eq_rung(eq, value & CX_INDEX_MASK, arm);
	else
		bad_doorbell(uar, "EQ %u is not one of its queues", number);
}

static void
ring_cq(struct vf_uar *uar, const uint8_t *bytes)
{
	const uint32_t known =
		CX_INDEX_MASK | CX_ARM_SOLICITED | CX_ARM_SEQUENCE_MASK << CX_ARM_SEQUENCE_SHIFT;
	uint32_t value = word_at(bytes, offsetof(struct cx_cq_doorbell, arm));
	uint32_t number = word_at(bytes, offsetof(struct cx_cq_doorbell, cqn));
	struct vf_cq *cq = vf_find(uar->object.vf, VF_CQ, number);

	uar->object.vf->emu.stats.doorbells++;
	if (!cq || cq->uar != uar->object.number)
		bad_doorbell(uar, "CQ %u is not one of its queues", number);
	else if (value & ~known)
		bad_doorbell(uar, "CQ %u: %#x has reserved bits", number, value);
	else
		vf_cq_arm(cq, value);
}

/* What the first 8 bytes of a WQE say. */
struct announcement {
	struct vf_qp *qp;
	uint32_t number;
	uint16_t index;
	uint32_t blocks;
};

static struct announcement
read_announcement(struct vf_uar *uar, const uint8_t *bytes)
{
	uint32_t second = word_at(bytes, offsetof(struct cx_control, qpn_size));
	uint32_t number = second >> CX_CONTROL_SHIFT;
	struct vf_qp *qp =
		vf_find(uar->object.vf, VF_QP, number) ?: vf_find(uar->object.vf, VF_SQ, number);

	return (struct announcement){
		.qp = qp && qp->uar == uar->object.number && qp->sends.ring.depth ? qp : NULL,
		.number = number,
		.index = (uint16_t)(word_at(bytes, 0) >> CX_CONTROL_SHIFT),
		.blocks = ((second & CX_MAX_SEGMENTS) * CX_SEGMENT_SIZE + CX_BLOCK_SIZE - 1) /
			  CX_BLOCK_SIZE,
	};
}

static void
ring_sq(struct vf_uar *uar, const struct announcement *last)
{
	struct vf_qp *qp = last->qp;

	if (!qp) {
		bad_doorbell(uar, "SQ %#x is not one of its queues", last->number);
	} else if (qp->state != CX_QP_RESET && vf_sends_rung(qp) &&
		   qp->sends.pi != (uint16_t)(last->index + last->blocks)) {
		bad_doorbell(uar, "SQ %#x: the last WQE ends at %u, but the record has %u",
			     last->number, (uint16_t)(last->index + last->blocks), qp->sends.pi);
		vf_qp_break(qp);
	}
}

/*
 * The WQE has run from the ring, since its first word could not be told from a doorbell. An
 * adapter may take either copy, so they must be equal. Linux learns whether its stores combine
 * from a NOP of which only this copy asks for a completion.
 */
static void
check_blueflame(struct vf_uar *uar, const struct announcement *head, const uint8_t *copy)
{
	const struct vf_request nop = { .opcode = CX_OP_NOP };
	struct vf_wqe wqe;

	if (!vf_wqe_fetch(head->qp, head->index, head->blocks, &wqe) ||
	    memcmp(copy, wqe.bytes, RTE_MIN(wqe.length, wqe.blocks * CX_BLOCK_SIZE)) == 0)
		return;
	wqe.control.flags |= RTE_BE32(CX_WQE_SIGNALED);
	if ((uint8_t)word_at(copy, 0) == CX_OP_NOP && memcmp(copy, wqe.bytes, CX_SEGMENT_SIZE) == 0)
		vf_report_send(head->qp, head->index, &nop);
	else
		bad_doorbell(uar, "SQ %#x at index %u: the BlueFlame copy differs from the ring's",
			     head->number, head->index);
}

static void
write_send_register(struct vf_uar *uar, uint32_t offset, const uint8_t *bytes)
{
	struct vf_blueflame *half = &uar->blueflame[offset / VF_BF_HALF];
	uint32_t at = offset % VF_BF_HALF;
	struct announcement head;

	if (at ? at != half->length : half->length > DOORBELL_SIZE) {
		bad_doorbell(uar, "a write at byte %u of a BlueFlame register that holds %u", at,
			     half->length);
		half->length = 0;
		if (at)
			return;
	}
	memcpy(half->bytes + at, bytes, DOORBELL_SIZE);
	half->length = at + DOORBELL_SIZE;
	head = read_announcement(uar, half->bytes);
	if (!at) {
		ring_sq(uar, &head);
	} else if (half->length == head.blocks * CX_BLOCK_SIZE) {
		half->length = 0;
		if (head.qp)
			check_blueflame(uar, &head, half->bytes);
	}
}

void
vf_uar_write(struct vf *vf, uint32_t offset, const uint8_t *bytes, unsigned int size)
{
	struct vf_uar *uar = vf_find(vf, VF_UAR, offset / CX_PAGE_SIZE);
	uint32_t at = offset % CX_PAGE_SIZE;

	if (!uar)
		emu_report_fault(&vf->emu, EMU_FAULT_DOORBELL, "UAR %u has not been allocated",
				 offset / CX_PAGE_SIZE);
	else if (size == sizeof(uint32_t) && (at == CX_UAR_EQ_ARM || at == CX_UAR_EQ_UPDATE))
		ring_eq(uar, word_at(bytes, 0), at == CX_UAR_EQ_ARM);
	else if (size == DOORBELL_SIZE && at == CX_UAR_CQ_ARM)
		ring_cq(uar, bytes);
	else if (size == DOORBELL_SIZE && at >= CX_UAR_SEND && at % DOORBELL_SIZE == 0)
		write_send_register(uar, at - CX_UAR_SEND, bytes);
	else
		bad_doorbell(uar, "%u bytes written at %#x", size, at);
}

static void
scan_sends(struct vf *vf, enum vf_kind kind)
{
	struct vf_object *each;

	VF_FOREACH(each, vf, kind) {
		struct vf_qp *qp = (struct vf_qp *)each;

		if (qp->sends.ring.depth && qp->state >= CX_QP_RTS)
			vf_sends_rung(qp);
	}
}

void
vf_scan_records(struct vf *vf)
{
	struct vf_object *each;

	scan_sends(vf, VF_QP);
	scan_sends(vf, VF_SQ);
	VF_FOREACH(each, vf, VF_CQ) {
		struct vf_cq *cq = (struct vf_cq *)each;
		const struct cx_cq_record *record = emu_ring_entry(&vf->emu, &cq->record, 0);

		if (record)
			vf_cq_arm(cq, vf_load_be32(&record->arm));
	}
}
