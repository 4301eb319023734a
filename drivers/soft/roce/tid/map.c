/* SPDX-License-Identifier: BSD-3-Clause */
/* A poller's flows and TID entries, and the mapping of a segment's pages into them. */
#include "soft/roce/tid/tid.h"

#define FIRST_BUDGET (64u * 1024)

struct page_sets {
	uint32_t count, length;
	struct tid_entry sets[TID_SEGMENT_PAGES];
};

int
tid_pool_init(struct roce_extension_poller *state, struct roce_poller *poller)
{
	struct tid_pool *pool = (struct tid_pool *)state;

	TAILQ_INIT(&pool->flow_queue);
	TAILQ_INIT(&pool->budget_queue);
	pool->max_budget = poller->queue->link->buffer_bytes;
	pool->budget = RTE_MIN(FIRST_BUDGET, pool->max_budget);
	for (uint32_t i = 0; i < TID_FLOWS; i++) {
		pool->flows[i].generation = arc4random();
		pool->free_flows[pool->free_flow_count++] = i;
	}
	for (uint32_t i = 0; i < TID_ENTRIES; i++)
		pool->free_entries[pool->free_entry_count++] = i;
	return 0;
}

/* Add whole pages of a region whose key has been checked. */
static enum soft_fault
collect(struct page_sets *found, const struct soft_mr *mr, uint32_t key, uint64_t addr,
	uint32_t length)
{
	for (uint32_t done = 0, run; done < length; done += run, found->length += run) {
		struct tid_entry *last = found->count ? &found->sets[found->count - 1] : NULL;

		run = length - done;

		uint8_t *memory = mr->indirect ? NULL : soft_mr_run(mr, addr + done, true, &run);

		if ((!memory && !mr->indirect) || run % TID_PAGE)
			return SOFT_FAULT_TRANSLATION;
		if (memory && last && last->mr == mr && last->memory + last->length == memory)
			last->length += run;
		else
			found->sets[found->count++] = (struct tid_entry){ .memory = memory,
									  .mr = mr,
									  .addr = addr + done,
									  .key = key,
									  .start = found->length,
									  .length = run };
	}
	return SOFT_FAULT_NONE;
}

static enum soft_fault
collect_for_write(const struct roce_qp *qp, const struct tid_range *range, struct page_sets *found)
{
	const struct soft_mr *mr;

	return tid_check(qp, TID_WRITES, range, &mr)
		       ?: collect(found, mr, range->key, range->addr, tid_length_of(qp, range));
}

static enum soft_fault
collect_for_read(const struct roce_qp *qp, const struct tid_inbound *segment,
		 struct page_sets *found)
{
	const struct soft_wqe *wqe = soft_wqe_at(&qp->soft, segment->wqe);
	uint32_t length = tid_length_of(qp, &segment->range);
	enum soft_fault fault = SOFT_FAULT_NONE;

	while (found->length < length && !fault) {
		uint32_t offset = wqe->length - segment->range.rest + found->length;
		const struct plv_sge *sge = soft_sges_seek(wqe->sges, &offset);
		const struct soft_mr *mr;

		fault = soft_key_check(&qp->soft, qp->soft.base.pd, sge->lkey, sge->addr,
				       sge->length, PLV_ACCESS_LOCAL_WRITE, &mr)
				?: collect(found, mr, sge->lkey, sge->addr + offset,
					   RTE_MIN(length - found->length, sge->length - offset));
	}
	return fault;
}

bool
tid_map(struct tid_sink *sink, enum soft_fault *fault)
{
	struct tid_pool *pool = tid_pool_of(sink->qp);
	struct tid_inbound *segment = tid_inbound_at(sink, sink->mapped);
	struct page_sets found;

	*fault = SOFT_FAULT_NONE;
	if (!pool->free_flow_count || pool->free_entry_count < sink->entries_needed)
		return false;
	found.count = found.length = 0;
	*fault = sink->dir == TID_WRITES ? collect_for_write(sink->qp, &segment->range, &found)
					 : collect_for_read(sink->qp, segment, &found);
	sink->entries_needed = *fault || found.count <= pool->free_entry_count ? 0 : found.count;
	if (*fault || sink->entries_needed)
		return false;

	struct tid_flow *flow = &pool->flows[pool->free_flows[--pool->free_flow_count]];

	flow->sink = sink;
	flow->segment = sink->mapped++;
	flow->entry_count = found.count;
	for (uint32_t i = 0; i < found.count; i++) {
		flow->entries[i] = pool->free_entries[--pool->free_entry_count];
		found.sets[i].flow = flow;
		pool->entries[flow->entries[i]] = found.sets[i];
	}
	segment->flow = flow;
	return true;
}

void
tid_unmap(struct tid_sink *sink, struct tid_inbound *segment)
{
	struct tid_pool *pool = tid_pool_of(sink->qp);
	struct tid_flow *flow = segment->flow;

	for (uint32_t i = 0; i < flow->entry_count; i++) {
		pool->entries[flow->entries[i]].flow = NULL;
		pool->free_entries[pool->free_entry_count++] = flow->entries[i];
	}
	flow->sink = NULL;
	flow->generation++;
	pool->free_flows[pool->free_flow_count++] = flow - pool->flows;
	segment->flow = NULL;
}
