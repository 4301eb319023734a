/* SPDX-License-Identifier: BSD-3-Clause */
/* The lifetime, states and failure of queue pairs. */
#include "erdma/objects.h"

/* The largest pages that Linux gives a user's rings. */
static const struct plv_mtt_rules ring_rules = {
	.page_sizes = ERDMA_BITS(ERDMA_QP_MAX_PAGE_SHIFT - 1, ERDMA_PAGE_SHIFT),
	.inline_pages = ERDMA_INLINE_PAGES,
};

static struct erdma_device *
device_of(const struct erdma_qp *qp)
{
	return erdma_device_of(qp->base.pd->dev);
}

static void
describe_queue(struct erdma_cmd_create_qp *cmd, const struct erdma_qp *qp,
	       enum erdma_queue_type queue)
{
	const struct erdma_ring *ring = &qp->memory[queue];
	const struct plv_mtt_shape *shape = &ring->mtt.shape;
	const uint64_t offset = shape->start % ERDMA_BIT(shape->page_shift);
	const bool sends = queue == ERDMA_QUEUE_SQ;
	struct plv_cq *cq = sends ? qp->base.init.send_cq : qp->base.init.recv_cq;
	const uint32_t depth = (sends ? qp->sq.mask : qp->rq.mask) + 1;

	cmd->size[queue] =
		rte_cpu_to_le_32(ERDMA_PUT(ERDMA_QP_LOG_DEPTH, rte_log2_u32(depth)) |
				 (sends ? qp->base.num : erdma_pd_of(qp->base.pd)->number));
	cmd->cq[queue] = rte_cpu_to_le_32(
		ERDMA_PUT(ERDMA_QP_PAGE_SHIFT, shape->page_shift - ERDMA_PAGE_SHIFT) |
		ERDMA_PUT(ERDMA_QP_EXTENDED_DB, sends && erdma_poller_of(cq->poller)->has_pages) |
		ERDMA_PUT(ERDMA_QP_CQN, erdma_cq_of(cq)->number));
	cmd->addr[queue] = rte_cpu_to_le_64(shape->level ? shape->root : shape->pages[0]);
	cmd->table[queue] =
		rte_cpu_to_le_32(ERDMA_PUT(ERDMA_QP_FIRST_OFFSET, offset / ERDMA_PAGE_SIZE) |
				 ERDMA_PUT(ERDMA_QP_PAGES, shape->page_count) |
				 ERDMA_PUT(ERDMA_QP_LEVEL, shape->level));
	cmd->record[queue] = rte_cpu_to_le_64(ring->record.iova);
	for (size_t page = 1; !shape->level && page < shape->page_count; page++)
		cmd->more_pages[queue][page - 1] = rte_cpu_to_le_64(shape->pages[page]);
}

static int
create_in_adapter(struct erdma_qp *qp)
{
	const struct erdma_poller *poller = erdma_poller_of(qp->base.poller);
	union erdma_cmd cmd = ERDMA_BLANK_CMD;

	describe_queue(&cmd.create_qp, qp, ERDMA_QUEUE_SQ);
	describe_queue(&cmd.create_qp, qp, ERDMA_QUEUE_RQ);
	cmd.create_qp.doorbell_pages =
		rte_cpu_to_le_32(ERDMA_PUT(ERDMA_QP_SQ_PAGE, poller->sq_page) |
				 ERDMA_PUT(ERDMA_QP_RQ_PAGE, poller->rq_page));
	cmd.create_qp.type =
		rte_cpu_to_le_32(plv_qp_is_datagram(&qp->base) ? ERDMA_QP_UD : ERDMA_QP_RC);

	int err = erdma_command(device_of(qp), ERDMA_CMD_CREATE_QP, &cmd, NULL);

	qp->exists = !err;
	return err;
}

static void
free_queues(struct erdma_qp *qp)
{
	erdma_ring_free(device_of(qp), &qp->memory[ERDMA_QUEUE_SQ]);
	erdma_ring_free(device_of(qp), &qp->memory[ERDMA_QUEUE_RQ]);
	free(qp->sq.slots);
	free(qp->rq.wr_ids);
}

static void
rewind_queues(struct erdma_qp *qp)
{
	for (uint32_t block = 0; block <= qp->sq.mask; block++)
		qp->sq.slots[block].tag = erdma_tag_of_none(block);
	qp->sq.posted = qp->sq.completed = qp->sq.pi = 0;
	qp->rq.pi = qp->rq.ci = 0;
	plv_store_release(qp->sq.doorbell.record, 0);
	plv_store_release(qp->rq.doorbell.record, 0);
}

static int
alloc_queues(struct erdma_qp *qp)
{
	struct erdma_device *dev = device_of(qp);
	const struct erdma_poller *poller = erdma_poller_of(qp->base.poller);
	const struct plv_qp_init *init = &qp->base.init;
	const size_t blocks = rte_align32pow2(init->max_send_wr * ERDMA_WQE_MAX_BLOCKS);
	const size_t entries = rte_align32pow2(init->max_recv_wr);
	struct erdma_ring *sq = &qp->memory[ERDMA_QUEUE_SQ], *rq = &qp->memory[ERDMA_QUEUE_RQ];
	const uint32_t spread = poller->spread ? qp->base.num : 0;

	qp->sq.slots = plv_zalloc(blocks * sizeof(*qp->sq.slots));
	qp->rq.wr_ids = plv_zalloc(entries * sizeof(*qp->rq.wr_ids));
	if (!qp->sq.slots || !qp->rq.wr_ids)
		return plv_fail(ENOMEM, "no memory for a QP's queues");

	int err = erdma_ring_alloc(dev, blocks * ERDMA_BLOCK_SIZE, &ring_rules, sq);

	if (!err)
		err = erdma_ring_alloc(dev, entries * sizeof(*qp->rq.ring), &ring_rules, rq);
	if (err)
		return err;
	qp->sq.ring = sq->entries.addr;
	qp->sq.mask = (uint32_t)blocks - 1;
	qp->sq.header = ERDMA_PUT(ERDMA_SQE_QPN, qp->base.num) |
			(init->flags & PLV_QP_F_SIGNAL_ALL ? ERDMA_SQE_SIGNALED : 0);
	qp->sq.doorbell =
		erdma_doorbell_of(dev, sq, poller->sq_doorbells + ERDMA_SQ_DOORBELL_OFFSET(spread));
	qp->rq.ring = rq->entries.addr;
	qp->rq.mask = (uint32_t)entries - 1;
	qp->rq.in_bursts = dev->options.recv_bursts;
	qp->rq.doorbell =
		erdma_doorbell_of(dev, rq, poller->rq_doorbells + ERDMA_RQ_DOORBELL_OFFSET(spread));
	rewind_queues(qp);
	return 0;
}

int
erdma_qp_create(struct plv_qp *base)
{
	struct erdma_qp *qp = erdma_qp_of(base);
	struct erdma_device *dev = device_of(qp);
	int err = base->init.type == PLV_QPT_GSI ? 0 : erdma_table_add(&dev->qps, NULL, &base->num);

	if (!err)
		err = alloc_queues(qp) ?: create_in_adapter(qp);
	if (err) {
		free_queues(qp);
		return err;
	}
	base->post_send = erdma_post_send;
	base->post_recv = erdma_post_recv;
	erdma_table_set(&dev->qps, base->num, qp);
	return 0;
}

static rte_le32_t
target_of(const struct erdma_qp *qp, uint32_t state)
{
	return rte_cpu_to_le_32(ERDMA_PUT(ERDMA_MODIFY_STATE, state) | qp->base.num);
}

static int
enter_error(struct erdma_qp *qp)
{
	struct erdma_device *dev = device_of(qp);
	union erdma_cmd cmd = ERDMA_BLANK_CMD;

	if (dev->roce) {
		cmd.modify_roce.target = target_of(qp, ERDMA_ROCE_ERROR);
		cmd.modify_roce.present = rte_cpu_to_le_32(ERDMA_HAS_STATE);
	} else {
		cmd.modify_iwarp.target = target_of(qp, ERDMA_IWARP_ERROR);
	}
	return erdma_command(dev, ERDMA_CMD_MODIFY_QP, &cmd, NULL);
}

static void
mark_failed(struct erdma_qp *qp)
{
	plv_store(&qp->failed, true);
	plv_store_release(&qp->base.state, PLV_QPS_ERR);
}

/* The records hold the last PIs rung, and unlike the queues' own may be read by any thread. */
static int
reflush(struct erdma_qp *qp)
{
	const uint64_t sq = rte_le_to_cpu_64(plv_load_acquire(qp->sq.doorbell.record));
	const uint64_t rq = rte_le_to_cpu_64(plv_load_acquire(qp->rq.doorbell.record));
	union erdma_cmd cmd = ERDMA_BLANK_CMD;

	cmd.reflush.qpn = rte_cpu_to_le_32(qp->base.num);
	cmd.reflush.sq_pi = rte_cpu_to_le_32(ERDMA_GET(ERDMA_SQ_DB_PI, sq));
	cmd.reflush.rq_pi = rte_cpu_to_le_32(ERDMA_GET(ERDMA_RQ_DB_PI, rq));
	erdma_count(device_of(qp), ERDMA_COUNT_REFLUSHES);
	return erdma_command(device_of(qp), ERDMA_CMD_REFLUSH, &cmd, NULL);
}

/* A dead adapter is reported by polls and an event. A refusal would go unnoticed. */
static int
log_refusal(const struct erdma_qp *qp, int err)
{
	if (err == -EIO)
		plv_log(PLV_LOG_ERROR, "QP %u may not be flushed: %s", qp->base.num,
			plv_last_error());
	return err;
}

int
erdma_qp_fail(struct erdma_qp *qp)
{
	if (plv_load(&qp->failed))
		return 0;
	mark_failed(qp);
	plv_qp_failed(&qp->base);

	/* The adapter may refuse to stop a QP that it has stopped itself, and must still flush. */
	int err = enter_error(qp);

	if (err && err != -EIO)
		return err;
	/* A post on another thread now either sees `failed`, or has stored its record. */
	plv_fence_threads();
	return log_refusal(qp, reflush(qp));
}

void
erdma_qp_reflush(struct erdma_qp *qp)
{
	struct erdma_device *dev = device_of(qp);

	GUARD_MUTEX(&dev->event_lock);
	log_refusal(qp, reflush(qp));
}

/* Under event_lock. Afterwards the QP counts as failed, and the adapter leaves it alone. */
static int
destroy_in_adapter(struct erdma_qp *qp)
{
	int err = 0;

	if (qp->exists && !plv_load(&qp->failed))
		enter_error(qp);
	mark_failed(qp);
	if (qp->exists)
		err = erdma_command_word(device_of(qp), ERDMA_CMD_DESTROY_QP, qp->base.num, NULL);
	qp->exists = err != 0;
	return err;
}

/* Consume what the adapter has said about a QP, before its number is used afresh. */
static void
forget_reports(struct erdma_qp *qp)
{
	erdma_drain_aeq_locked(device_of(qp));
	plv_orphan_completions(&qp->base);
}

int
erdma_qp_destroy(struct plv_qp *base)
{
	struct erdma_qp *qp = erdma_qp_of(base);
	struct erdma_device *dev = device_of(qp);
	int err;

	pthread_mutex_lock(&dev->event_lock);
	err = erdma_released(destroy_in_adapter(qp));
	if (!err) {
		forget_reports(qp);
		erdma_table_set(&dev->qps, base->num, NULL);
	}
	pthread_mutex_unlock(&dev->event_lock);
	if (!err)
		free_queues(qp);
	return err;
}

static int
modify_roce(struct erdma_qp *qp, const struct plv_qp_attr *attr, uint64_t mask)
{
	static_assert((int)PLV_QPS_RESET == ERDMA_ROCE_RESET && (int)PLV_QPS_RTS == ERDMA_ROCE_RTS,
		      "the adapter numbers states as verbs does");
	union erdma_cmd cmd = ERDMA_BLANK_CMD;
	struct erdma_cmd_modify_roce *modify = &cmd.modify_roce;
	const struct {
		uint64_t bit;
		uint32_t present;
		uint32_t value;
		rte_le32_t *field;
	} words[] = {
		{ PLV_QP_QKEY, ERDMA_HAS_QKEY, attr->qkey, &modify->qkey },
		{ PLV_QP_SQ_PSN, ERDMA_HAS_SEND_PSN, attr->sq_psn, &modify->send_psn },
		{ PLV_QP_RQ_PSN, ERDMA_HAS_RECV_PSN, attr->rq_psn, &modify->recv_psn },
		{ PLV_QP_DEST_QPN, ERDMA_HAS_PEER, attr->dest_qpn, &modify->peer },
	};
	uint32_t present = ERDMA_HAS_STATE;

	for (size_t i = 0; i < RTE_DIM(words); i++)
		if (mask & words[i].bit) {
			present |= words[i].present;
			*words[i].field = rte_cpu_to_le_32(words[i].value);
		}
	if (mask & PLV_QP_AV) {
		int err = erdma_route_roce(&qp->base, attr, &modify->av);

		if (err)
			return err;
		present |= ERDMA_HAS_AV;
	}
	modify->target = target_of(qp, attr->state);
	modify->present = rte_cpu_to_le_32(present);
	return erdma_command(device_of(qp), ERDMA_CMD_MODIFY_QP, &cmd, NULL);
}

/* The adapter has one step, from idle to connected. It is taken at RTR, when the peer is known. */
static int
modify_iwarp(struct erdma_qp *qp, const struct plv_qp_attr *attr)
{
	struct erdma_device *dev = device_of(qp);
	union erdma_cmd cmd = ERDMA_BLANK_CMD;

	if (attr->state != PLV_QPS_RTR)
		return 0;
	cmd.modify_iwarp.target =
		target_of(qp, ERDMA_IWARP_RTS) |
		rte_cpu_to_le_32(ERDMA_PUT(ERDMA_MODIFY_CONGESTION, dev->congestion));
	return erdma_route_iwarp(&qp->base, attr, &cmd.modify_iwarp)
		       ?: erdma_command(dev, ERDMA_CMD_MODIFY_QP, &cmd, NULL);
}

/*
 * Under iWARP a stopped QP never connects again, so it is replaced by one with its number. That is
 * made on leaving RESET, where a refusal changes nothing and no request can be waiting.
 */
static int
reset(struct erdma_qp *qp, const struct plv_qp_attr *attr)
{
	if (plv_load(&qp->base.state) == PLV_QPS_RESET)
		return 0;

	int err = device_of(qp)->roce ? modify_roce(qp, attr, 0) : destroy_in_adapter(qp);

	if (err)
		return err;
	mark_failed(qp);
	forget_reports(qp);
	rewind_queues(qp);
	plv_store(&qp->failed, false);
	return 0;
}

int
erdma_qp_modify(struct plv_qp *base, const struct plv_qp_attr *attr, uint64_t mask)
{
	struct erdma_qp *qp = erdma_qp_of(base);

	GUARD_MUTEX(&device_of(qp)->event_lock);
	if (attr->state == PLV_QPS_RESET)
		return reset(qp, attr);

	int err = qp->exists ? 0 : create_in_adapter(qp);

	if (err)
		return err;
	if (attr->state == PLV_QPS_ERR)
		return erdma_qp_fail(qp);
	if (plv_load(&qp->failed))
		return plv_fail(EINVAL, "QP %u has just failed: reset it", qp->base.num);
	if (attr->dest_qpn > ERDMA_MAX(ERDMA_PEER_QPN))
		return plv_fail(EINVAL, "dest_qpn %u has more than the 20 bits that %s takes",
				attr->dest_qpn, qp->base.pd->dev->info.name);
	return device_of(qp)->roce ? modify_roce(qp, attr, mask) : modify_iwarp(qp, attr);
}

/* Another thread may have seen the QP fail before the new state was stored over that. */
void
erdma_qp_modified(struct plv_qp *base)
{
	struct erdma_qp *qp = erdma_qp_of(base);

	GUARD_MUTEX(&device_of(qp)->event_lock);
	if (plv_load(&qp->failed))
		mark_failed(qp);
}

/* Only RoCEv2 firmware can be asked. Under iWARP an unpolled error completion goes unseen. */
void
erdma_qp_refresh(struct plv_qp *base)
{
	struct erdma_device *dev = erdma_device_of(base->pd->dev);
	uint64_t results[2];

	GUARD_MUTEX(&dev->event_lock);
	erdma_drain_aeq_locked(dev);

	const uint32_t state = plv_load(&base->state);

	if (dev->roce && (state == PLV_QPS_RTR || state == PLV_QPS_RTS) &&
	    !erdma_command_word(dev, ERDMA_CMD_QUERY_QP, base->num, results) &&
	    ERDMA_GET(ERDMA_QUERY_STATE, results[0]) >= ERDMA_ROCE_SQ_ERROR)
		erdma_qp_fail(erdma_qp_of(base));
}

void
erdma_qp_observe(struct plv_qp *base, struct plv_qp_attr *attr)
{
	struct erdma_device *dev = erdma_device_of(base->pd->dev);
	uint64_t results[2];

	GUARD_MUTEX(&dev->event_lock);
	if (!dev->roce || erdma_command_word(dev, ERDMA_CMD_QUERY_QP, base->num, results))
		return;
	attr->next_rq_psn = ERDMA_GET(ERDMA_QUERY_RECV_PSN, results[0]);
	attr->next_sq_psn = ERDMA_GET(ERDMA_QUERY_SEND_PSN, results[0]);
	attr->sq_draining = ERDMA_GET(ERDMA_QUERY_DRAINING, results[0]);
}
