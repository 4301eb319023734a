/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A poller's sinks take turns, first at flows and then at the budget: the data
 * that all its peers together may have on the way. A single limit at the
 * receiver is what keeps many senders from overrunning the last switch.
 */
#include "soft/roce/tid/tid.h"

#define MIN_BUDGET (32u * 1024)
#define GRANTS_PER_BUDGET 2
#define GROWTH_DIVISOR 64

static void
join(struct tid_queue *queue, struct tid_waiter *waiter)
{
	if (!waiter->queued)
		TAILQ_INSERT_TAIL(queue, waiter, link);
	waiter->queued = true;
}

static void
leave(struct tid_queue *queue, struct tid_waiter *waiter)
{
	if (waiter->queued)
		TAILQ_REMOVE(queue, waiter, link);
	waiter->queued = false;
}

void
tid_leave_queues(struct tid_sink *sink)
{
	struct tid_pool *pool = tid_pool_of(sink->qp);

	leave(&pool->flow_queue, &sink->flow_waiter);
	leave(&pool->budget_queue, &sink->budget_waiter);
}

void
tid_set_asked(struct tid_sink *sink, struct tid_inbound *segment, uint64_t asked)
{
	sink->asked += __builtin_popcountll(asked) - __builtin_popcountll(segment->asked);
	segment->asked = asked;

	uint32_t load =
		sink->backoff < TID_SILENT ? sink->asked * tid_of(sink->qp)->packet_cost : 0;

	tid_pool_of(sink->qp)->load += load - sink->load;
	sink->load = load;
}

/* The budget doubles each round trip until the first loss, and then grows slowly. */
void
tid_budget_grow(const struct roce_qp *qp)
{
	struct tid_pool *pool = tid_pool_of(qp);

	pool->arrived += tid_of(qp)->packet_cost;
	if (pool->arrived < pool->budget)
		return;
	pool->arrived = 0;
	if (!pool->just_cut)
		pool->budget += pool->was_cut ? pool->budget / GROWTH_DIVISOR : pool->budget;
	pool->budget = RTE_MIN(pool->budget, pool->max_budget);
	pool->just_cut = false;
}

/* Once for all that was on the way together. */
void
tid_budget_cut(const struct roce_qp *qp)
{
	struct tid_pool *pool = tid_pool_of(qp);

	if (pool->just_cut)
		return;
	pool->was_cut = pool->just_cut = true;
	pool->arrived = 0;
	pool->budget = RTE_MIN(RTE_MAX(pool->budget - pool->budget / 4, MIN_BUDGET), pool->budget);
}

/* The first segment with packets to ask for, and those. After a loss, none that would be early. */
static uint64_t
find_wanted(struct tid_sink *sink, uint32_t *number)
{
	for (*number = sink->done; *number != sink->mapped; ++*number) {
		const struct tid_inbound *segment = tid_inbound_at(sink, *number);
		uint64_t wanted = segment->missing & ~segment->asked;
		uint64_t final = tid_final_packet(sink->qp, &segment->range);

		if (sink->recovering && final)
			return *number == sink->done && segment->missing == final ? wanted
										  : wanted & ~final;
		if (wanted)
			return wanted;
	}
	return 0;
}

static bool
send_grant(struct tid_sink *sink, uint32_t number, uint64_t packets)
{
	struct roce_qp *qp = sink->qp;
	const struct tid_pool *pool = tid_pool_of(qp);
	const struct tid_inbound *segment = tid_inbound_at(sink, number);
	const struct tid_flow *flow = segment->flow;
	uint8_t opcode = sink->dir == TID_READS ? ROCE_TID_READ_REQUEST
			 : sink->backoff	? ROCE_TID_RESYNC
						: ROCE_TID_GRANT;
	struct roce_packet packet;
	struct tid_grant_header *grant =
		tid_begin(qp, &packet, opcode, sink->serial + 1, sizeof(*grant),
			  flow->entry_count * sizeof(*grant->entries));

	if (!grant)
		return false;
	sink->serial++;
	tid_request_put(&grant->request, number, &segment->range);
	grant->done = htobe32(sink->done);
	grant->generation = htobe32(flow->generation);
	grant->flow = htobe32(flow - pool->flows);
	grant->packets = htobe64(packets);
	for (size_t i = 0; i < flow->entry_count; i++) {
		grant->entries[i].index = htobe16(flow->entries[i]);
		grant->entries[i].pages =
			htobe16(pool->entries[flow->entries[i]].length / TID_PAGE);
	}
	roce_commit(qp, &packet, 0);
	return true;
}

/* Ask for up to `count` packets of one segment. If the link is busy, `transmit` comes back. */
static bool
grant(struct tid_sink *sink, uint32_t count)
{
	uint32_t number;
	uint64_t wanted = find_wanted(sink, &number), beyond = wanted;
	struct tid_inbound *segment = tid_inbound_at(sink, number);

	for (; count && beyond; count--)
		beyond &= beyond - 1;
	wanted &= ~beyond;
	if (!wanted || !send_grant(sink, number, wanted))
		return false;
	if (!sink->asked)
		tid_sink_set_timer(sink);
	if (!sink->timed_at) {
		sink->timed_at = roce_now(sink->qp);
		sink->timed_segment = number;
		sink->timed_packet = UINT64_C(1) << (63 - __builtin_clzll(wanted));
	}
	tid_set_asked(sink, segment, segment->asked | wanted);
	return true;
}

static void
seek_budget(struct tid_sink *sink)
{
	uint32_t number;

	if (sink->backoff >= TID_SILENT) {
		if (!sink->asked)
			grant(sink, 1);
	} else if (!sink->budget_waiter.queued && find_wanted(sink, &number)) {
		join(&tid_pool_of(sink->qp)->budget_queue, &sink->budget_waiter);
	}
}

/* A fault waits until its segment is the oldest, so that the requests before it complete. */
static bool
survives(struct tid_sink *sink, enum soft_fault fault)
{
	if (!fault || sink->mapped != sink->done)
		return true;
	tid_sink_fail(sink, fault);
	return false;
}

void
tid_advance(struct tid_sink *sink)
{
	struct tid_pool *pool = tid_pool_of(sink->qp);
	enum soft_fault fault = SOFT_FAULT_NONE;

	/* Without a timer it is idle, or has let go of a silent peer. */
	if (!sink->timer.deadline)
		return;
	while (sink->mapped != sink->opened && !sink->flow_waiter.queued && !fault) {
		if ((TAILQ_EMPTY(&pool->flow_queue) && tid_map(sink, &fault)) || fault)
			continue;
		join(&pool->flow_queue, &sink->flow_waiter);
		tid_count(sink->qp, TID_COUNT_WAIT);
	}
	if (survives(sink, fault))
		seek_budget(sink);
}

static void
serve_flows(struct tid_pool *pool)
{
	struct tid_waiter *waiter;
	enum soft_fault fault;

	while ((waiter = TAILQ_FIRST(&pool->flow_queue))) {
		struct tid_sink *sink = container_of(waiter, struct tid_sink, flow_waiter);

		if (!tid_map(sink, &fault) && !fault)
			return;
		leave(&pool->flow_queue, waiter);
		if (!fault)
			tid_advance(sink);
		else
			survives(sink, fault);
	}
}

void
tid_serve(struct roce_extension_poller *state)
{
	struct tid_pool *pool = (struct tid_pool *)state;
	struct tid_waiter *waiter;

	serve_flows(pool);

	uint32_t share = pool->budget / GRANTS_PER_BUDGET;

	while ((waiter = TAILQ_FIRST(&pool->budget_queue)) && pool->load + share <= pool->budget) {
		struct tid_sink *sink = container_of(waiter, struct tid_sink, budget_waiter);
		/* Whole fractions of a segment leave no remainders, which would cost a grant each.
		 */
		uint32_t count = rte_align32prevpow2(share / tid_of(sink->qp)->packet_cost ?: 1);

		leave(&pool->budget_queue, waiter);
		if (sink->backoff >= TID_SILENT || grant(sink, count))
			seek_budget(sink);
	}
}
