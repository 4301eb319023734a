/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Keeping the next message's way in the cache. A poll that finds nothing touches little of it, and
 * within a millisecond interrupts and the core's other thread have pushed the rest out.
 */
#include "soft/shm/shm.h"

/* NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names. */
extern const char __start_plv_shm_hot[] __attribute__((visibility("hidden"))),
	__stop_plv_shm_hot[] __attribute__((visibility("hidden")));

#define CODE_PER_STEP (16 * PLV_CACHE_LINE)

static inline void
touch(const void *start, size_t length)
{
	for (size_t at = 0; at < length; at += PLV_CACHE_LINE)
		plv_prefetch((const char *)start + at);
}

static void
warm_receive(const struct soft_qp *qp)
{
	const struct soft_cq *cq = (const struct soft_cq *)qp->base.init.recv_cq;

	touch(&cq->ring[plv_load(&cq->produced) & cq->mask], 2 * sizeof(*cq->ring));
	if (soft_rq_is_empty(qp->rq))
		return;

	const struct soft_rqe *rqe = soft_rqe_at(qp->rq, qp->rq->taken);

	plv_prefetch(soft_plain_buffer(qp, rqe));
}

static void
warm_send(const struct shm_link *link, const struct shm_qp *qp)
{
	const uint32_t at = link->requests.head % SHM_SLOTS;

	touch(soft_wqe_at(&qp->soft, qp->soft.sq.next), 1);
	touch(shm_qp_entry(link->peer->dir, qp->soft.base.attr.dest_qpn), 1);
	touch(&link->out->requests.slots[at], 1);
	touch(&link->out->responses.slots[link->responses_taken % SHM_SLOTS], 1);
	touch(&link->out->requests.consumed, 1);
	touch(&link->sent[at], 1);
	touch(&link->requests.bulk_marks[at], 1);
	touch(link->out, 1);
}

/* The QP that the link's last request was for, or else from. */
static const struct shm_qp *
last_qp(const struct shm_link *link)
{
	uint32_t qpn;

	if (link->requests_taken)
		qpn = link->in->requests.slots[(link->requests_taken - 1) % SHM_SLOTS]
			      .body.dest_qpn;
	else if (link->out)
		qpn = link->out->requests.slots[(link->requests.head - 1) % SHM_SLOTS].body.src_qpn;
	else
		return NULL;

	const struct shm_qp *qp = (struct shm_qp *)soft_qp_find(&link->poller->soft, qpn);

	return qp && qp->link == link ? qp : NULL;
}

void
shm_keep_warm(struct shm_link *link, uint32_t step)
{
	const size_t code = __stop_plv_shm_hot - __start_plv_shm_hot;
	const size_t at = (size_t)step * CODE_PER_STEP %
			  (RTE_ALIGN_CEIL(code, CODE_PER_STEP) + CODE_PER_STEP);

	if (at < code) {
		for (size_t line = 0; line < CODE_PER_STEP; line += PLV_CACHE_LINE)
			plv_prefetch(__start_plv_shm_hot + at + line, 0, 2);
		return;
	}

	const struct shm_qp *qp = last_qp(link);

	if (!qp)
		return;
	touch(qp, sizeof(*qp));
	touch(link, offsetof(struct shm_link, requests.bulk_marks));
	touch(&link->responses, 1);
	touch(link->peer, offsetof(struct shm_peer, links));
	touch(link->their_poller, 1);
	touch(link->poller->soft.counters, 1);
	if (link->in) {
		touch(link->in, 1);
		touch(&link->in->requests.consumed, 1);
		warm_receive(&qp->soft);
	}
	if (link->out)
		warm_send(link, qp);
}
