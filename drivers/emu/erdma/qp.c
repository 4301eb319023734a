/* SPDX-License-Identifier: BSD-3-Clause */
/* Creating and destroying queue pairs. */
#include "emu/erdma/internal.h"
#include "soft/soft.h"

/* Sends wait in the driver's ring, so the software QP need hold only those in flight. */
#define MAX_SEND_DEPTH 256u
#define SHARED_CQ_DEPTH 8192u

static uint32_t
places_of(const struct emu_qp *qp)
{
	return qp->send_depth + qp->rq.ring.depth;
}

static int
join_shared_cq(struct emu_qp *qp)
{
	struct plv_cq_attr attr = { .size = sizeof(attr) };
	uint64_t total = 0;
	struct emu_shared_cq *shared_cq;

	LIST_FOREACH(shared_cq, &emu_erdma(qp->emu)->now.shared_cqs, link) {
		if (shared_cq->room >= places_of(qp))
			break;
		total += plv_cq_depth(shared_cq->cq);
	}
	if (!shared_cq) {
		/* Each round polls every shared CQ, so each new one doubles their room. */
		total = RTE_MIN(total, (uint64_t)qp->emu->soft->info.max_cq_depth);
		attr.depth = RTE_MAX((uint32_t)total ?: SHARED_CQ_DEPTH, places_of(qp));
		shared_cq = calloc(1, sizeof(*shared_cq));
		if (!shared_cq || plv_cq_create(qp->emu->poller, &attr, &shared_cq->cq)) {
			free(shared_cq);
			return -ENOMEM;
		}
		shared_cq->room = plv_cq_depth(shared_cq->cq);
		LIST_INSERT_HEAD(&emu_erdma(qp->emu)->now.shared_cqs, shared_cq, link);
	}
	shared_cq->room -= places_of(qp);
	shared_cq->users++;
	qp->shared_cq = shared_cq;
	return 0;
}

static void
leave_shared_cq(struct emu_qp *qp)
{
	struct emu_shared_cq *shared_cq = qp->shared_cq;

	shared_cq->room += places_of(qp);
	if (--shared_cq->users)
		return;
	LIST_REMOVE(shared_cq, link);
	plv_cq_destroy(shared_cq->cq);
	free(shared_cq);
}

static int
describe_queue(struct emu_qp *qp, const struct erdma_cmd_create_qp *in, enum erdma_queue_type type)
{
	struct emu_queue *queue = type == ERDMA_QUEUE_SQ ? &qp->sq : &qp->rq;
	const char *name = type == ERDMA_QUEUE_SQ ? "SQ" : "RQ";
	uint32_t log_depth = EMU_GET(ERDMA_QP_LOG_DEPTH, in->size[type]);
	uint32_t page_shift = EMU_GET(ERDMA_QP_PAGE_SHIFT, in->cq[type]) + ERDMA_PAGE_SHIFT;
	struct emu_ring *ring = &queue->ring;
	struct emu *emu = qp->emu;

	if (log_depth > EMU_LOG_MAX_DEPTH || page_shift > ERDMA_QP_MAX_PAGE_SHIFT)
		return emu_bad_command(emu, "%s %u: depth 2^%u in pages of 2^%u bytes", name,
				       qp->num, log_depth, page_shift);
	queue->cq = emu_find_cq(emu, EMU_GET(ERDMA_QP_CQN, in->cq[type]));
	if (!queue->cq)
		return emu_bad_command(emu, "%s %u: there is no CQ %u", name, qp->num,
				       EMU_GET(ERDMA_QP_CQN, in->cq[type]));
	*ring = emu_ring_at(rte_le_to_cpu_64(in->addr[type]), 1u << log_depth, ERDMA_BLOCK_SIZE,
			    false, name, qp->num);
	ring->page_shift = (uint8_t)page_shift;
	ring->has_table = EMU_GET(ERDMA_QP_LEVEL, in->table[type]);
	ring->first_offset = (uint64_t)EMU_GET(ERDMA_QP_FIRST_OFFSET, in->table[type])
			     << ERDMA_PAGE_SHIFT;
	for (size_t i = 1; i < ERDMA_INLINE_PAGES; i++)
		ring->pages[i] = rte_le_to_cpu_64(in->more_pages[type][i - 1]);
	queue->record =
		emu_record_at(rte_le_to_cpu_64(in->record[type]),
			      type == ERDMA_QUEUE_SQ ? "record of SQ" : "record of RQ", qp->num);
	return emu_ring_check(emu, ring, EMU_GET(ERDMA_QP_PAGES, in->table[type]))
		       ?: emu_ring_check(emu, &queue->record, 1);
}

static int
describe_pages(struct emu_qp *qp, const struct erdma_cmd_create_qp *in)
{
	int rq_set;

	qp->page_set = EMU_FIXED_PAGES;
	if (!EMU_GET(ERDMA_QP_EXTENDED_DB, in->cq[ERDMA_QUEUE_SQ]))
		return 0;
	qp->page_set = emu_page_set_of(qp->emu, EMU_GET(ERDMA_QP_SQ_PAGE, in->doorbell_pages),
				       EMU_PAGE_SQ);
	if (qp->page_set < 0)
		return qp->page_set;
	rq_set = emu_page_set_of(qp->emu, EMU_GET(ERDMA_QP_RQ_PAGE, in->doorbell_pages),
				 EMU_PAGE_RQ);
	if (rq_set < 0)
		return rq_set;
	if (rq_set != qp->page_set)
		return emu_bad_command(qp->emu, "QP %u: its pages were not allocated together",
				       qp->num);
	return 0;
}

static int
describe(struct emu_qp *qp, const struct erdma_cmd_create_qp *in)
{
	uint32_t type = emu_is_roce(qp->emu) ? EMU_GET(ERDMA_QP_TYPE, in->type) : ERDMA_QP_RC;

	qp->num = EMU_GET(ERDMA_QP_QPN, in->size[ERDMA_QUEUE_SQ]);
	qp->pd = EMU_GET(ERDMA_QP_PD, in->size[ERDMA_QUEUE_RQ]);
	qp->datagram = type == ERDMA_QP_UD;
	if (qp->num == 0 || qp->num >= EMU_MAX_QP || emu_find_qp(qp->emu, qp->num))
		return emu_bad_command(qp->emu, "QP number %u is out of range or in use", qp->num);
	if (type > ERDMA_QP_UD)
		return emu_bad_command(qp->emu, "QP %u: there is no type %u", qp->num, type);
	if (describe_queue(qp, in, ERDMA_QUEUE_SQ) || describe_queue(qp, in, ERDMA_QUEUE_RQ))
		return -EINVAL;
	qp->send_depth = (uint16_t)RTE_MIN(qp->sq.ring.depth + 1, MAX_SEND_DEPTH);
	return describe_pages(qp, in);
}

/* A message is about to find no receive, but the driver may have posted one since the last look. */
static void
refill(void *context)
{
	struct emu_qp *qp = context;
	struct emu *emu = qp->emu;
	uint64_t value;

	/* What would break the QP waits for the next scan: the software device is in mid-call. */
	if (qp->stopped || !emu_record_read(emu, &qp->rq.record, &value) ||
	    (uint16_t)(value - qp->rq.done) > qp->rq.ring.depth ||
	    (uint16_t)(value - qp->rq.pi) > qp->rq.ring.depth)
		return;
	qp->rq.pi = ERDMA_GET(ERDMA_RQ_DB_PI, value);
	emu_feed_receives(qp);
}

static int
create_soft(struct emu_qp *qp, struct plv_pd *pd)
{
	struct plv_av own = { .dgid = qp->emu->address };
	struct plv_qp_init init = {
		.size = sizeof(init),
		.type = PLV_QPT_RC,
		.send_cq = qp->shared_cq->cq,
		.context = qp,
		.flags = PLV_QP_F_ACK_FIRST,
		.max_send_wr = qp->send_depth,
		.max_recv_wr = qp->rq.ring.depth,
		.max_send_sge = ERDMA_MAX_SEND_SGE,
		.max_inline = ERDMA_MAX_INLINE,
	};
	int err;

	if (qp->datagram)
		init.type = qp->num == PLV_GSI_QPN ? PLV_QPT_GSI : PLV_QPT_UD;
	err = plv_qp_create_numbered(pd, &init, qp->num, &qp->soft);
	if (err)
		return err;
	if (!qp->emu->host->traps)
		soft_qp_on_rq_empty(qp->soft, refill);
	if (qp->datagram)
		return plv_ah_create(pd, &own, &qp->own_ah);
	/* An idle iWARP QP takes receives. */
	return emu_is_roce(qp->emu) ? 0 : emu_qp_init(qp, 0);
}

static void
count_uses(struct emu_qp *qp, int change)
{
	qp->sq.cq->users += change;
	qp->rq.cq->users += change;
	emu_page_set_count(qp->emu, qp->page_set, change);
}

void
emu_qp_free(struct emu_qp *qp)
{
	emu_flow_close(qp);
	if (qp->soft)
		plv_qp_destroy(qp->soft);
	if (qp->own_ah)
		plv_ah_destroy(qp->own_ah);
	if (qp->shared_cq)
		leave_shared_cq(qp);
	emu_pd_put(qp->emu, qp->pd);
	count_uses(qp, -1);
	emu_erdma(qp->emu)->objects->qps[qp->num] = NULL;
	LIST_REMOVE(qp, link);
	emu_poll_list_remove(&emu_erdma(qp->emu)->now.qp_list, &qp->entry);
	free(qp);
}

int
emu_cmd_create_qp(struct emu *emu, const union erdma_cmd *cmd, uint64_t result[2])
{
	struct emu_qp *qp = plv_zalloc(sizeof(*qp));
	struct plv_pd *pd;
	int err;

	if (!qp)
		return -ENOMEM;
	qp->emu = emu;
	err = describe(qp, &cmd->create_qp) ?: emu_pd_get(emu, qp->pd, &pd);
	if (err) {
		free(qp);
		return err;
	}
	count_uses(qp, 1);
	emu_erdma(emu)->objects->qps[qp->num] = qp;
	LIST_INSERT_HEAD(&emu_erdma(emu)->now.qps, qp, link);
	emu_poll_list_join(&emu_erdma(emu)->now.qp_list, &qp->entry);
	result[0] = qp->num; /* iWARP's cookie */
	err = join_shared_cq(qp) ?: create_soft(qp, pd);
	if (err) {
		plv_log(PLV_LOG_WARNING, "emu: cannot create QP %u: %s", qp->num, plv_last_error());
		emu_qp_free(qp);
	}
	return err;
}

int
emu_cmd_destroy_qp(struct emu *emu, const union erdma_cmd *cmd, uint64_t result[2] __rte_unused)
{
	struct emu_qp *qp = emu_find_qp(emu, rte_le_to_cpu_32(cmd->word.value));

	if (!qp)
		return emu_bad_command(emu, "there is no QP %u", rte_le_to_cpu_32(cmd->word.value));
	emu_audit_doorbells(emu);
	emu_qp_free(qp);
	return 0;
}

int
emu_cmd_reflush(struct emu *emu, const union erdma_cmd *cmd, uint64_t result[2] __rte_unused)
{
	const struct erdma_cmd_reflush *in = &cmd->reflush;
	struct emu_qp *qp = emu_find_qp(emu, rte_le_to_cpu_32(in->qpn));

	if (!qp)
		return emu_bad_command(emu, "there is no QP %u", rte_le_to_cpu_32(in->qpn));
	/* Linux's delayed work may send it after the QP has been reset. */
	if (!qp->stopped)
		return -EBUSY;
	emu_qp_activate(qp);
	if (!emu_queue_advance(emu, &qp->sq, (uint16_t)rte_le_to_cpu_32(in->sq_pi)) ||
	    !emu_queue_advance(emu, &qp->rq, (uint16_t)rte_le_to_cpu_32(in->rq_pi)))
		return -EINVAL;
	return 0;
}
