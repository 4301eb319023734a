/* SPDX-License-Identifier: BSD-3-Clause */
/* RQs and SRQs. They have no doorbells, so their records are read in each round. */
#include "emu/mlx5/internal.h"

/* How many WQEs lie beyond the head. `held` of those before it still have their slots. */
static uint16_t
count_new(struct emu *emu, struct vf_receives *queue, uint16_t held)
{
	const struct cx_queue_record *record =
		queue->ring.broken ? NULL : emu_ring_entry(emu, &queue->record, 0);
	uint16_t count;

	if (!record) {
		queue->ring.broken = true;
		return 0;
	}
	count = (uint16_t)(vf_load_be32(&record->receives) - queue->head);
	if (count <= queue->ring.depth - held)
		return count;
	emu_report_fault(emu, EMU_FAULT_DOORBELL,
			 "%s %#x: %u more receives after %u overrun its %u", queue->ring.name,
			 queue->ring.number, count, held, queue->ring.depth);
	queue->ring.broken = true;
	return 0;
}

static uint8_t
decode(const uint8_t *pointers, size_t size, struct plv_sge *sges)
{
	uint8_t count = 0;

	for (size_t at = 0; at < size; at += sizeof(struct cx_pointer)) {
		struct cx_pointer pointer;

		memcpy(&pointer, pointers + at, sizeof(pointer));
		if (pointer.key == RTE_BE32(CX_END_OF_LIST_KEY))
			break;
		sges[count++] = vf_sge_of(&pointer);
	}
	return count;
}

/* This changes no QP's state, since the software device may be in mid-call. */
static bool
post_receives(struct vf_qp *qp)
{
	struct emu *emu = &qp->object.vf->emu;
	struct vf_receives *queue = &qp->receives;
	uint16_t first = queue->head;

	for (uint16_t count = count_new(emu, queue, queue->head - queue->done); count; count--) {
		const uint8_t *wqe = emu_ring_entry(emu, &queue->ring, queue->head);
		struct plv_sge sges[VF_MAX_SGE];
		struct plv_recv_wr wr = { .wr_id = queue->head, .sg_list = sges };

		if (!wqe)
			break;
		wr.num_sge = decode(wqe, queue->ring.entry_size, sges);
		if (plv_post_recv(qp->soft, &wr, 1) < 1)
			break;
		queue->head++;
	}
	return queue->head != first;
}

/* The software QP has flushed what it had first. */
static bool
flush_receives(struct vf_qp *qp)
{
	struct vf_receives *queue = &qp->receives;
	uint16_t count = queue->head == queue->done ? count_new(&qp->object.vf->emu, queue, 0) : 0;

	for (uint16_t i = 0; i < count; i++)
		vf_report_receive(qp, &(struct plv_wc){ .wr_id = queue->head++,
							.status = PLV_WC_WR_FLUSH_ERR });
	return count;
}

bool
vf_feed_receives(struct vf_qp *qp)
{
	bool fed;

	if (!qp->receives.ring.depth || qp->state == CX_QP_RESET)
		return false;
	fed = qp->state == CX_QP_ERROR ? flush_receives(qp) : post_receives(qp);
	if (qp->receives.ring.broken)
		vf_qp_break(qp);
	return fed;
}

static bool
post_shared(struct vf_srq *srq)
{
	struct emu *emu = &srq->object.vf->emu;
	struct vf_receives *queue = &srq->receives;
	uint16_t first = queue->head;

	for (uint16_t count = count_new(emu, queue, 0); count; count--) {
		const uint8_t *wqe = emu_ring_entry(emu, &queue->ring, queue->slot);
		struct plv_sge sges[VF_MAX_SGE];
		struct plv_recv_wr wr = { .wr_id = queue->slot, .sg_list = sges };
		struct cx_srq_link link;

		if (!wqe)
			break;
		memcpy(&link, wqe, sizeof(link));
		if (rte_be_to_cpu_16(link.next) >= queue->ring.depth) {
			emu_report_fault(emu, EMU_FAULT_DESCRIPTOR,
					 "SRQ %#x: slot %u links to %u, beyond the ring",
					 srq->object.number, queue->slot,
					 rte_be_to_cpu_16(link.next));
			queue->ring.broken = true;
			break;
		}
		wr.num_sge =
			decode(wqe + sizeof(link), queue->ring.entry_size - sizeof(link), sges);
		if (plv_post_srq_recv(srq->soft, &wr, 1) < 1)
			break;
		queue->slot = rte_be_to_cpu_16(link.next);
		queue->head++;
	}
	return queue->head != first;
}

bool
vf_feed_srq(struct vf_srq *srq)
{
	bool fed = post_shared(srq);

	if (srq->receives.ring.broken && cx_get(srq->context, CX_WQC_STATE) != CX_WQ_ERROR) {
		cx_set(srq->context, CX_WQC_STATE, CX_WQ_ERROR);
		vf_event(&srq->object, CX_EVENT_SRQ_FATAL);
	}
	return fed;
}

void
vf_refill(void *context)
{
	struct vf_qp *qp = context;

	if (qp->srq)
		post_shared(qp->srq);
	else if (qp->receives.ring.depth)
		post_receives(qp);
}

bool
vf_awaits_receives(const struct vf_qp *qp)
{
	if (qp->srq)
		return qp->state == CX_QP_RTR || qp->state == CX_QP_RTS;
	return qp->state >= CX_QP_RTR && qp->receives.ring.depth &&
	       qp->receives.head == qp->receives.done;
}
