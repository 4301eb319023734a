/* SPDX-License-Identifier: BSD-3-Clause */
/* The lifetime of slots. */
#include "queues.h"

static int
create(struct verbs_ring *ring, struct verbs_qp *qp, struct plv_cq *cq, uint32_t depth,
       size_t stride)
{
	*ring = (struct verbs_ring){ .qp = qp, .cq = VERBS_OF(cq, cq), .stride = stride };
	ring->head = ring->first = calloc(depth + 1, stride);
	if (!ring->first)
		return plv_fail(ENOMEM, "out of memory");
	ring->done = (char *)ring->first + depth * stride;
	ring->end = (char *)ring->done + stride;
	for (char *at = ring->first; at != ring->end; at += stride) {
		struct verbs_recv *slot = (void *)at, *next = verbs_slot_after(ring, at);

		static_assert(offsetof(struct verbs_send, wr.next) ==
				      offsetof(struct verbs_recv, wr.next),
			      "both kinds of slot are linked alike");
		slot->slot = (struct verbs_slot){ .context = qp->base.init.context, .ring = ring };
		slot->wr = (struct ibv_recv_wr){ .wr_id = (uintptr_t)slot, .next = &next->wr };
	}
	return 0;
}

int
verbs_rings_create(struct verbs_qp *qp)
{
	const struct plv_qp_init *init = &qp->base.init;

	qp->sender.pieces = malloc(((size_t)init->max_send_wr + 1) * init->max_send_sge *
				   sizeof(struct ibv_sge));
	if (!qp->sender.pieces)
		return plv_fail(ENOMEM, "out of memory");
	return create(&qp->sq, qp, init->send_cq, init->max_send_wr, sizeof(struct verbs_send))
		       ?: create(&qp->rq, qp, init->recv_cq, init->max_recv_wr,
				 sizeof(struct verbs_recv));
}

static void
reset(struct verbs_ring *ring)
{
	if (ring->is_flushing)
		LIST_REMOVE(ring, flush_link);
	ring->cq->backlog.cut_off_rings -= ring->is_cut_off;
	ring->head = verbs_slot_after(ring, ring->done);
	ring->backlogged = ring->kept = 0;
	ring->is_cut_off = ring->is_flushing = false;
}

void
verbs_rings_reset(struct verbs_qp *qp)
{
	GUARD_MUTEX(&VERBS_OF(poller, qp->base.poller)->lock);
	reset(&qp->sq);
	reset(&qp->rq);
	verbs_free_blocks(&SLIST_FIRST(&qp->sender.copies));
	qp->sender.held_since = 0;
	plv_store(&qp->is_open, false);
	plv_store(&qp->failed_at, 0);
}

void
verbs_rings_destroy(struct verbs_qp *qp)
{
	free(qp->sender.pieces);
	free(qp->sq.first);
	free(qp->rq.first);
}

int
verbs_pool_grow(struct verbs_pool *pool, uint32_t size)
{
	if (size <= pool->size)
		return 0;

	struct verbs_block *block =
		calloc(1, sizeof(*block) + (size - pool->size) * sizeof(struct verbs_recv));

	if (!block)
		return plv_fail(ENOMEM, "out of memory");
	SLIST_INSERT_HEAD(&pool->blocks, block, link);
	pool->ring.pool = pool;
	for (struct verbs_recv *recv = (void *)block->data; pool->size < size; recv++) {
		recv->slot.ring = &pool->ring;
		recv->wr.wr_id = (uintptr_t)recv;
		pool->size++;
		pool->used++;
		verbs_pool_put(pool, &recv->slot);
	}
	return 0;
}

void
verbs_free_blocks(struct verbs_block **first)
{
	for (struct verbs_block *block; (block = *first); free(block))
		*first = SLIST_NEXT(block, link);
}
