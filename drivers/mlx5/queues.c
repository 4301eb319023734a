/* SPDX-License-Identifier: BSD-3-Clause */
/* Pollers, CQs and SRQs. */
#include "mlx5/hca.h"

/* vfio-pci maps BAR0 uncached, where BlueFlame would be slower than the adapter's own read. */
int
hca_poller_create(struct plv_poller *base)
{
	struct hca_poller *poller = HCA_OF(poller, base);
	struct hca *hca = hca_of(base->dev);
	const int err = hca_completion_eq(hca, base->index, &poller->eq)
				?: hca_uar_alloc(hca, &poller->uar);

	if (err)
		return err;
	poller->doorbell.reg = hca_uar(hca, poller->uar) + CX_UAR_SEND;
	base->engine_fd = hca->pci->vector_fds[poller->eq->vector];
	return 0;
}

void
hca_poller_destroy(struct plv_poller *base)
{
	if (hca_released(hca_command_on(hca_of(base->dev), CX_CMD_DEALLOC_UAR,
					HCA_OF(poller, base)->uar, NULL)))
		plv_log(PLV_LOG_WARNING, "%s", plv_last_error());
}

static int
create_cq(struct hca *hca, struct hca_cq *cq, const struct hca_poller *poller)
{
	HCA_INPUT(in, CX_LONG_SIZE, CREATE_CQ);

	cq->base.record->arm = RTE_BE32(CX_ARM_NEVER);
	cx_set(in, CX_DATA + CX_RING_LOG_DEPTH, cq->base.log_size);
	cx_set(in, CX_DATA + CX_RING_UAR, poller->uar);
	cx_set(in, CX_DATA + CX_CQC_EQ, poller->eq->number);
	cx_set64(in, CX_DATA + CX_CQC_RECORD, cq->ring.record.iova);

	int err = hca_ring_create(hca, &cq->ring, in, CX_DATA + CX_RING_LOG_PAGE, &cq->name.number);

	if (err)
		return err;
	cq->base.number = cq->name.number;
	err = hca_name_add(hca, &hca->cqs, &cq->name, cq);
	if (err)
		hca_ring_destroy(hca, &cq->ring, CX_CMD_DESTROY_CQ, cq->name.number);
	return err;
}

int
hca_cq_create(struct plv_cq *base)
{
	const struct hca_poller *poller = HCA_OF(poller, base->poller);
	struct hca *hca = hca_of(base->poller->dev);
	struct hca_cq *cq = HCA_OF(cq, base);

	cq->base.log_size = cx_cq_log_size(base);

	int err = hca_ring_alloc(hca, sizeof(struct cx_cqe) << cq->base.log_size, &cq->ring);

	if (err)
		return err;
	cq->base.ring = cq->ring.entries.addr;
	cq->base.record = cq->ring.record.addr;
	cq->base.uar = hca_uar(hca, poller->uar);
	cq->base.route = &hca->route;
	err = cx_cq_start(&cq->base) ?: create_cq(hca, cq, poller);
	if (err) {
		hca_ring_free(hca, &cq->ring);
		cx_cq_end(&cq->base);
	}
	return err;
}

int
hca_cq_destroy(struct plv_cq *base)
{
	struct hca_eq *eq = HCA_OF(poller, base->poller)->eq;
	struct hca *hca = hca_of(base->poller->dev);
	struct hca_cq *cq = HCA_OF(cq, base);
	const int err = hca_ring_destroy(hca, &cq->ring, CX_CMD_DESTROY_CQ, cq->name.number);

	if (err)
		return err;
	hca_name_remove(hca, &hca->cqs, &cq->name);
	cx_cq_end(&cq->base);
	/* Its last event must not be taken for that of the next CQ with this number. */
	GUARD_MUTEX(&hca->event_lock);
	hca_drain(hca, eq);
	eq->armed_cqs -= cq->is_armed;
	return 0;
}

/* Each armed CQ is owed one place in the EQ, which nothing else keeps from overflowing. */
int
hca_cq_arm(struct plv_cq *base, uint32_t flags)
{
	struct hca_eq *eq = HCA_OF(poller, base->poller)->eq;
	struct hca *hca = hca_of(base->poller->dev);
	struct hca_cq *cq = HCA_OF(cq, base);

	GUARD_MUTEX(&hca->event_lock);
	hca_drain(hca, eq);
	if (!cq->is_armed && eq->armed_cqs + 1 == 1u << eq->log_size)
		return plv_fail(ENOSPC,
				"%u CQs are armed on this poller's event queue: use more pollers, "
				"or fewer CQs",
				eq->armed_cqs);
	eq->armed_cqs += !cq->is_armed;
	cq->is_armed = true;
	cx_cq_arm(&cq->base, cq->events, flags);
	return 0;
}

static int
create_srq(struct hca *hca, struct hca_srq *srq)
{
	HCA_INPUT(in, CX_LONG_SIZE, CREATE_RMP);
	uint8_t *context = cx_at(in, CX_WQ_DATA);

	cx_set(context, CX_WQC_STATE, CX_WQ_READY);
	cx_set(context, CX_WQC_PD, HCA_OF(pd, srq->base.base.pd)->number);
	cx_set(context, CX_WQC_LOG_STRIDE, rte_log2_u32(srq->base.stride));
	cx_set(context, CX_WQC_LOG_DEPTH, rte_log2_u32(srq->base.size));
	cx_set64(context, CX_WQC_RECORD, srq->ring.record.iova);

	int err = hca_ring_create(hca, &srq->ring, in, CX_WQ_DATA + CX_WQC_LOG_PAGE,
				  &srq->name.number);

	if (err)
		return err;
	err = hca_name_add(hca, &hca->srqs, &srq->name, srq);
	if (err)
		hca_ring_destroy(hca, &srq->ring, CX_CMD_DESTROY_RMP, srq->name.number);
	return err;
}

int
hca_srq_create(struct plv_srq *base)
{
	struct hca *hca = hca_of(base->pd->dev);
	struct hca_srq *srq = HCA_OF(srq, base);

	srq->base.size = rte_align32pow2(base->attr.max_wr + 1);
	srq->base.stride = rte_align32pow2(base->attr.max_sge + 1) * CX_SEGMENT_SIZE;

	int err = hca_ring_alloc(hca, (size_t)srq->base.size * srq->base.stride, &srq->ring);

	if (err)
		return err;
	srq->base.ring = srq->ring.entries.addr;
	srq->base.record = srq->ring.record.addr;
	err = cx_srq_start(&srq->base) ?: create_srq(hca, srq);
	if (err) {
		hca_ring_free(hca, &srq->ring);
		cx_srq_end(&srq->base);
	}
	return err;
}

/* If the adapter keeps the SRQ, its memory must stay. */
void
hca_srq_destroy(struct plv_srq *base)
{
	struct hca *hca = hca_of(base->pd->dev);
	struct hca_srq *srq = HCA_OF(srq, base);

	if (hca_ring_destroy(hca, &srq->ring, CX_CMD_DESTROY_RMP, srq->name.number))
		plv_log(PLV_LOG_WARNING, "%s", plv_last_error());
	hca_name_remove(hca, &hca->srqs, &srq->name);
	cx_srq_end(&srq->base);
}

int
hca_srq_arm(struct plv_srq *base, uint32_t limit)
{
	HCA_INPUT(in, CX_LONG_SIZE, MODIFY_RMP);

	cx_set(in, CX_NUMBER, HCA_OF(srq, base)->name.number);
	cx_set(in, CX_WQ_OLD_STATE, CX_WQ_READY);
	cx_set(in, CX_SRQ_CHANGE_LIMIT, 1);
	cx_set(in, CX_WQ_DATA + CX_WQC_STATE, CX_WQ_READY);
	cx_set(in, CX_WQ_DATA + CX_WQC_LIMIT, limit);
	return hca_command(hca_of(base->pd->dev), in, sizeof(in), NULL);
}
