/* SPDX-License-Identifier: BSD-3-Clause */
#include "soft/core/post.h"

int
soft_post_report(struct soft_qp *qp, const struct plv_send_wr *wr, uint32_t length)
{
	struct soft_sq *sq = &qp->sq;
	struct soft_cq *cq = (struct soft_cq *)qp->base.init.send_cq;
	struct soft_cqe *cqe = soft_cq_reserve(cq);

	if (likely(cqe)) {
		soft_cqe_of_request(cqe, qp, wr->wr_id, wr->opcode, length,
				    soft_sq_note_reported(qp, sq->done));
		soft_cq_commit(cq, false);
	}
	return soft_post_end(qp);
}
