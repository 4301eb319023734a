/* SPDX-License-Identifier: BSD-3-Clause */
/* Receives, of a QP or of an SRQ. Those of an SRQ complete in any order. */
#include "compare.h"

struct receive {
	struct plv_sge pieces[MAX_PIECES];
	struct ibv_sge their_pieces[MAX_PIECES];
	uint32_t used;	     /* pieces that are not empty */
	uint32_t indices[2]; /* theirs, and ours */
};

static void
post(struct twins *twins, struct receive *receive)
{
	const struct plv_recv_wr ours = { .wr_id = draw(),
					  .sg_list = receive->pieces,
					  .num_sge = (uint8_t)below(MAX_PIECES + 1) };
	struct ibv_recv_wr theirs = { .wr_id = ours.wr_id, .sg_list = receive->their_pieces }, *bad;

	receive->used = 0;
	for (size_t i = 0; i < ours.num_sge; i++) {
		const struct plv_sge piece = { draw(), below(8) ? below(CX_LONGEST_POINTER) : 0,
					       (uint32_t)draw() };

		receive->pieces[i] = piece;
		receive->used += piece.length > 0;
		if (piece.length || !twins->srq)
			receive->their_pieces[theirs.num_sge++] =
				(struct ibv_sge){ piece.addr, piece.length, piece.lkey };
		else
			differences[EMPTY_SHARED_PIECE]++;
	}
	if (twins->srq)
		MUST(ibv_post_srq_recv(twins->srq, &theirs, &bad) == 0 &&
		     plv_post_srq_recv(&twins->ours->srq.base, &ours, 1) == 1);
	else
		MUST(ibv_post_recv(twins->qp, &theirs, &bad) == 0 &&
		     plv_post_recv(&twins->ours->qp.base, &ours, 1) == 1);
}

/* The pieces of the next receive, found as an adapter finds them. */
static const uint8_t *
fetch(struct twins *twins, struct receive *receive, bool is_ours)
{
	const uint8_t *srq = is_ours ? twins->ours->srq.ring : twins->srq_ring.buf;
	const uint8_t *rq = is_ours ? (void *)twins->ours->qp.rq.ring : twins->rings.rq.buf;

	receive->indices[is_ours] = twins->srq ? twins->next_slots[is_ours] : twins->receives;
	if (!twins->srq)
		return rq +
		       (size_t)(twins->receives % twins->rings.rq.wqe_cnt) * twins->rings.rq.stride;

	const struct cx_srq_link *link =
		(const void *)(srq + (size_t)receive->indices[is_ours] * twins->srq_ring.stride);

	twins->next_slots[is_ours] = rte_be_to_cpu_16(link->next);
	return (const uint8_t *)(link + 1);
}

void
compare_receives(struct twins *twins)
{
	const uint32_t count = 1 + below(MAX_LIST),
		       room = twins->srq ? twins->srq_ring.stride / CX_SEGMENT_SIZE - 1
					 : twins->rings.rq.stride / CX_SEGMENT_SIZE;
	struct receive receives[MAX_LIST];

	for (uint32_t i = 0; i < count; i++, twins->receives++) {
		post(twins, &receives[i]);
		must_equal(fetch(twins, &receives[i], true), fetch(twins, &receives[i], false),
			   RTE_MIN(receives[i].used + 1, room) * sizeof(struct cx_pointer),
			   "a receive");
		tally(twins->srq ? "shared receive" : "receive");
	}
	must_equal(twins->srq ? &twins->ours->srq_record : &twins->ours->record,
		   twins->srq ? twins->srq_ring.dbrec : twins->rings.dbrec, sizeof(rte_be32_t),
		   "a record of receives");
	for (uint32_t i = 0; i < count; i++) {
		struct receive *chosen = &receives[twins->srq ? i + below(count - i) : i];

		complete_both(
			twins,
			draw_cqe(twins, CX_CQE_GOT_WRITE_IMM + below(4), CX_CQE_RECEIVE_ERROR, 0),
			chosen->indices[0], chosen->indices[1]);
		*chosen = receives[i];
	}
	compare_completions(twins, (int)count);
}
