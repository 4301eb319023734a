/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * An atomic write travels as an aligned WRITE of 8 bytes, which a software device
 * places with one store. Only its completion's opcode differs. Signalled requests
 * complete in order, so a ring with a mark for each tells which they were.
 */
#include "compat/verbs/objects.h"

struct atomic_writes {
	uint64_t posted, completed;
	bool marks[]; /* max_send_wr of them */
};

/* Keeps the rings in the order of the queues. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

int
atomic_writes_create(struct qp *qp)
{
	qp->atomic_writes = calloc(1, sizeof(struct atomic_writes) + qp->cap.max_send_wr);
	plv_store(&((struct cq *)qp->ibv.send_cq)->has_atomic_writes, true);
	return qp->atomic_writes ? 0 : ENOMEM;
}

int
atomic_writes_post(struct qp *qp, const struct plv_send_wr *wrs, const bool *marks,
		   unsigned int count)
{
	NO_CANCEL;
	struct atomic_writes *ring = qp->atomic_writes;

	GUARD_MUTEX(&lock);

	int posted = marks ? plv_post_send_bulk(qp->plv, wrs, count)
			   : plv_post_send(qp->plv, wrs, count);

	for (int i = 0; i < posted; i++)
		if (qp->signals_all || wrs[i].flags & PLV_SEND_SIGNALED)
			ring->marks[ring->posted++ % qp->cap.max_send_wr] = marks && marks[i];
	return posted;
}

int
atomic_writes_poll(struct cq *cq, struct plv_wc *wcs, unsigned int count)
{
	NO_CANCEL;

	GUARD_MUTEX(&lock);

	int got = plv_cq_poll(cq->plv, wcs, count);

	for (int i = 0; i < got; i++) {
		const struct qp *qp = wcs[i].qp_context;
		struct atomic_writes *ring = qp->atomic_writes;

		if (ring && !wcs[i].status && !(wcs[i].opcode & PLV_WC_RECV) &&
		    ring->marks[ring->completed++ % qp->cap.max_send_wr])
			wcs[i].opcode = IBV_WC_ATOMIC_WRITE;
	}
	return got;
}

/* After the QP's completions were discarded. Also waits for a poll that still looks at the QP. */
void
atomic_writes_reset(struct qp *qp)
{
	if (!plv_load(&((struct cq *)qp->ibv.send_cq)->has_atomic_writes) &&
	    !plv_load(&((struct cq *)qp->ibv.recv_cq)->has_atomic_writes))
		return;
	GUARD_MUTEX(&lock);
	if (qp->atomic_writes)
		qp->atomic_writes->completed = qp->atomic_writes->posted;
}
