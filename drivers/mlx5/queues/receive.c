/* SPDX-License-Identifier: BSD-3-Clause */
/* Posting receives, to a QP or to an SRQ. Neither has a doorbell: the adapter reads the record. */
#include "mlx5/queues/queues.h"
#include "verbs/check.h"

static const struct cx_pointer end_of_list = { .key = RTE_BE32(CX_END_OF_LIST_KEY) };

static inline void
put_pieces(struct cx_pointer *to, uint32_t room, const struct plv_recv_wr *wr)
{
	const struct cx_pointer *const end = to + room;

	for (unsigned int i = 0; i < wr->num_sge; i++) {
		const struct plv_sge *sge = &wr->sg_list[i];

		if (likely((int32_t)sge->length > 0))
			cx_put_pointer(to++, sge);
		else if (sge->length) /* a length of 0 is the longest, and holds any message */
			cx_put_pointer(to++, &(struct plv_sge){ sge->addr, 0, sge->lkey });
	}
	if (to != end)
		*to = end_of_list;
}

static __rte_cold int
refuse_receive(const struct plv_qp *qp)
{
	if (qp->init.srq)
		return plv_fail(EINVAL, "QP %u takes its receives from an SRQ: post them there",
				qp->num);
	if (qp->init.type == PLV_QPT_DCI)
		return plv_fail(EINVAL, "QP %u is a DCI, which takes no receives", qp->num);
	return plv_refuse_state(qp, "a receive");
}

int
cx_post_recv(struct plv_qp *base, const struct plv_recv_wr *wrs, unsigned int count)
{
	struct cx_rq *rq = &CX_OF(qp, base)->rq;
	const uint32_t max_sge = base->init.max_recv_sge, segments = rq->segments, mask = rq->mask;
	uint32_t pi = rq->pi;
	unsigned int done;

	if (unlikely(!max_sge || plv_load(&base->state) == PLV_QPS_RESET))
		return refuse_receive(base);
	count = RTE_MIN(count, base->init.max_recv_wr - (pi - rq->ci));
	for (done = 0; done < count && wrs[done].num_sge <= max_sge; done++, pi++) {
		put_pieces(rq->ring + (size_t)(pi & mask) * segments, segments, &wrs[done]);
		rq->wr_ids[pi & mask] = wrs[done].wr_id;
	}
	if (unlikely(!done))
		return count ? plv_refuse_recv_sges(wrs, max_sge) : 0;
	rq->pi = pi;
	cx_set_record(rq->record, (uint16_t)pi);
	plv_qp_count(base, PLV_STAT_RECVS_POSTED, done);
	return (int)done;
}

static inline struct cx_pointer *
pointers_of(const struct cx_srq *srq, uint32_t slot)
{
	return (struct cx_pointer *)(srq->ring + (size_t)slot * srq->stride +
				     sizeof(struct cx_srq_link));
}

/* Take the first free WQE. Returns where its pieces go. */
static inline struct cx_pointer *
claim(struct cx_srq *srq, uint64_t wr_id)
{
	const uint32_t head = srq->head;
	struct cx_srq_slot *slot = &srq->slots[head];

	slot->wr_id = wr_id;
	slot->is_posted = true;
	srq->head = slot->next;
	srq->used++;
	srq->pi++;
	return pointers_of(srq, head);
}

static int
post_shared(struct plv_srq *base, const struct plv_recv_wr *wrs, unsigned int count)
{
	struct cx_srq *srq = CX_OF(srq, base);
	const uint32_t room = srq->stride / CX_SEGMENT_SIZE - 1;
	unsigned int done;

	count = RTE_MIN(count, base->attr.max_wr - srq->used);
	for (done = 0; done < count && wrs[done].num_sge <= base->attr.max_sge; done++)
		put_pieces(claim(srq, wrs[done].wr_id), room, &wrs[done]);
	if (unlikely(!done))
		return count ? plv_refuse_recv_sges(wrs, base->attr.max_sge) : 0;
	cx_set_record(srq->record, srq->pi);
	return (int)done;
}

void
cx_srq_repost(struct cx_srq *srq, uint32_t slot)
{
	/* It is now the last of the free ones, so its pieces stay for the kernel to read. */
	cx_srq_release(srq, slot);
	memcpy(claim(srq, srq->slots[slot].wr_id), pointers_of(srq, slot),
	       srq->stride - sizeof(struct cx_srq_link));
	cx_set_record(srq->record, srq->pi);
}

int
cx_srq_start(struct cx_srq *srq)
{
	srq->slots = calloc(srq->size, sizeof(*srq->slots));
	if (!srq->slots)
		return plv_fail(ENOMEM, "out of memory");
	srq->used = srq->size - 1;
	for (uint32_t slot = 1; slot < srq->size; slot++)
		cx_srq_release(srq, slot);
	srq->base.post = post_shared;
	return 0;
}

void
cx_srq_end(struct cx_srq *srq)
{
	struct plv_cq *cq;

	LIST_FOREACH(cq, &srq->base.pd->dev->cqs, link)
		if (cq->poller == srq->base.poller && cq->leftover_cqes)
			cx_cq_forget_srq(CX_OF(cq, cq), srq);
	free(srq->slots);
}
