/* SPDX-License-Identifier: BSD-3-Clause */
/* The lifetime and arming of completion queues. */
#include "erdma/objects.h"

static const struct plv_mtt_rules ring_rules = {
	.page_sizes = ERDMA_BITS(ERDMA_CQ_MAX_PAGE_SHIFT, ERDMA_PAGE_SHIFT),
	.inline_pages = 1,
};

static int
create_in_adapter(struct erdma_cq *cq, const struct erdma_poller *poller)
{
	const struct plv_mtt_shape *shape = &cq->memory.mtt.shape;
	const uint64_t addr = shape->level ? shape->root : shape->pages[0];
	union erdma_cmd cmd = ERDMA_BLANK_CMD;

	cmd.create_cq = (struct erdma_cmd_create_cq){
		.queue = rte_cpu_to_le_32(
			ERDMA_PUT(ERDMA_CQ_LOG_DEPTH, rte_log2_u32(cq->base.depth)) |
			ERDMA_PUT(ERDMA_CQ_PAGE_SHIFT, shape->page_shift - ERDMA_PAGE_SHIFT) |
			ERDMA_PUT(ERDMA_CQ_CQN, cq->number)),
		.addr_low = rte_cpu_to_le_32((uint32_t)addr),
		.addr_high = rte_cpu_to_le_32((uint32_t)(addr >> 32)),
		.table = rte_cpu_to_le_32(ERDMA_PUT(ERDMA_CQ_PAGES, shape->page_count) |
					  ERDMA_PUT(ERDMA_CQ_LEVEL, shape->level) |
					  ERDMA_PUT(ERDMA_CQ_EXTENDED_DB, poller->has_pages) |
					  ERDMA_PUT(ERDMA_CQ_EQN, cq->eq - cq->dev->ceqs + 1)),
		.record = rte_cpu_to_le_64(cq->memory.record.iova),
		.first_offset = rte_cpu_to_le_32(shape->start % ERDMA_BIT(shape->page_shift)),
		.doorbell_page = rte_cpu_to_le_32(poller->cq_page),
	};
	return erdma_command(cq->dev, ERDMA_CMD_CREATE_CQ, &cmd, NULL);
}

int
erdma_cq_create(struct plv_cq *base)
{
	struct erdma_poller *poller = erdma_poller_of(base->poller);
	struct erdma_device *dev = erdma_device_of(base->poller->dev);
	struct erdma_cq *cq = erdma_cq_of(base);

	base->depth = rte_align32pow2(RTE_MAX(base->depth, (uint32_t)ERDMA_MIN_CQ_DEPTH));
	base->poll = erdma_poll;

	int err = erdma_table_add(&dev->cqs, NULL, &cq->number);

	if (!err)
		err = erdma_ring_alloc(dev, base->depth * sizeof(*cq->ring), &ring_rules,
				       &cq->memory);
	if (err)
		return err;
	cq->dev = dev;
	cq->eq = poller->eq;
	cq->ring = cq->memory.entries.addr;
	cq->mask = base->depth - 1;
	cq->doorbell = erdma_doorbell_of(
		dev, &cq->memory,
		poller->cq_doorbells + (poller->spread ? ERDMA_CQ_DOORBELL_OFFSET(cq->number) : 0));
	plv_store(cq->doorbell.record,
		  rte_cpu_to_le_64(ERDMA_CQ_DB_INITIAL | ERDMA_PUT(ERDMA_CQ_DB_CQN, cq->number)));
	err = create_in_adapter(cq, poller);
	if (err)
		erdma_ring_free(dev, &cq->memory);
	else
		erdma_table_set(&dev->cqs, cq->number, cq);
	return err;
}

int
erdma_cq_destroy(struct plv_cq *base)
{
	struct erdma_cq *cq = erdma_cq_of(base);
	struct erdma_device *dev = cq->dev;
	int err = erdma_released(erdma_command_word(dev, ERDMA_CMD_DESTROY_CQ, cq->number, NULL));

	if (err)
		return err;
	/* Its last events must not be taken for those of the next CQ with this number. */
	pthread_mutex_lock(&dev->event_lock);
	erdma_drain_aeq_locked(dev);
	pthread_mutex_lock(&cq->eq->lock);
	erdma_drain_ceq_locked(dev, cq->eq);
	cq->eq->armed_cqs -= cq->armed;
	erdma_table_set(&dev->cqs, cq->number, NULL);
	pthread_mutex_unlock(&cq->eq->lock);
	pthread_mutex_unlock(&dev->event_lock);
	erdma_ring_free(dev, &cq->memory);
	return 0;
}

/* Under the EQ's lock. */
static int
arm(struct erdma_cq *cq, uint32_t flags)
{
	struct erdma_eq *eq = cq->eq;
	const uint32_t ci = cq->ci + (flags & PLV_ARM_PAST_OLDEST && erdma_cq_has_entry(cq));

	/*
	 * Each armed CQ is owed one place in the EQ, which nothing else keeps from overflowing.
	 * Draining also brings the sequence number up to date.
	 */
	erdma_drain_ceq_locked(cq->dev, eq);
	if (!cq->armed && eq->armed_cqs == ERDMA_EQ_DEPTH - 1)
		return plv_fail(ENOSPC,
				"%u CQs are armed on this poller's event queue: use more "
				"pollers, or fewer CQs",
				eq->armed_cqs);
	eq->armed_cqs += !cq->armed;
	/* A second arming never narrows the first. */
	cq->solicited_only = flags & PLV_ARM_SOLICITED && (!cq->armed || cq->solicited_only);
	cq->armed = true;
	erdma_ring_doorbell(&cq->doorbell,
			    ERDMA_PUT(ERDMA_CQ_DB_COUNTER, cq->arm_count++) |
				    ERDMA_PUT(ERDMA_CQ_DB_CQN, cq->number) | ERDMA_CQ_DB_ARM |
				    ERDMA_PUT(ERDMA_CQ_DB_SOLICITED, cq->solicited_only) |
				    ERDMA_PUT(ERDMA_CQ_DB_SEQUENCE, cq->event_count) |
				    ERDMA_PUT(ERDMA_CQ_DB_CI, ci));
	return 0;
}

int
erdma_cq_arm(struct plv_cq *base, uint32_t flags)
{
	struct erdma_cq *cq = erdma_cq_of(base);

	pthread_mutex_lock(&cq->eq->lock);

	int err = arm(cq, flags);

	pthread_mutex_unlock(&cq->eq->lock);
	return err;
}
