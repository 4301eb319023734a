/* SPDX-License-Identifier: BSD-3-Clause */
/* Hosts: a device each, whose pollers run only when a sleeping one would be woken. */
#include "sim.h"
#include "soft/roce/tid/tid.h"

#define CQ_DEPTH 1024

void
pool_init(struct pool *pool, struct host *host, unsigned int depth)
{
	const uint32_t capacity = world.max_message + PLV_GRH_SIZE, gap = 8;
	uint32_t at = 0;

	pool->depth = depth;
	pool->region =
		region_new(host, depth * (capacity + MAX_PIECES * gap), PLV_ACCESS_LOCAL_WRITE);
	EACH(slot, pool->slots, depth) {
		uint32_t rest = capacity;

		slot->count = ONE_OF(1, 1, 2, MAX_PIECES);
		for (unsigned int i = 0; i < slot->count; i++) {
			uint32_t length = i + 1 == slot->count ? rest : below(rest);

			slot->ranges[i] = (struct range){ pool->region, at, length };
			at += length + gap;
			rest -= length;
		}
	}
}

/* Whether a message could find no receive. QPs and sessions may each hold one of an SRQ's. */
bool
pool_is_low(const struct pool *pool)
{
	return pool->waiting <= (pool->srq ? SRQ_DEPTH / 2 : 0);
}

void
pool_fill(struct pool *pool, struct plv_qp *qp)
{
	struct plv_sge sges[MAX_PIECES];

	for (; pool->waiting < pool->depth; pool->waiting++) {
		while (pool->is_posted[pool->next_post])
			pool->next_post = (pool->next_post + 1) % pool->depth;

		struct plv_recv_wr wr = { .wr_id = pool->next_post,
					  .sg_list = sges,
					  .num_sge = pool->slots[pool->next_post].count };

		pieces_to_sges(&pool->slots[pool->next_post], sges);
		require((pool->srq ? plv_post_srq_recv(pool->srq, &wr, 1)
				   : plv_post_recv(qp, &wr, 1)) == 1,
			"a receive queue with room refuses a receive");
		pool->is_posted[pool->next_post] = true;
		pool->next_post = (pool->next_post + 1) % pool->depth;
	}
}

static void
open_core(struct host *host, struct core *core)
{
	struct plv_poller_attr poller = { .size = sizeof(poller),
					  .mode = ONE_OF(PLV_POLLER_CALLER, PLV_POLLER_CALLER,
							 PLV_POLLER_EXTERNAL),
					  .flags = PLV_POLLER_F_NO_THREAD };
	struct plv_cq_attr cq = { .size = sizeof(cq), .depth = CQ_DEPTH };

	must(plv_poller_create(host->node->dev, &poller, &core->poller));
	must(plv_cq_create(core->poller, &cq, &core->cq));
}

void
host_open(struct host *host)
{
	char address[32];

	host->index = host - world.hosts;
	snprintf(address, sizeof(address), world.seed % 4 ? "192.0.2.%u" : "2001:db8::%u",
		 host->index + 1);
	host->node = node_open(address, 9000, "");
	host->node->link.buffer_packets = ONE_OF(16, 64, 256, 1024);
	host->node->link.buffer_bytes = host->node->link.buffer_packets * 1024;
	host->node->link.delays_acks = one_in(2);
	must(plv_pd_create(host->node->dev, &host->pd));
	host->core_count = ONE_OF(1, 1, 1, MAX_POLLERS);
	EACH(core, host->cores, host->core_count)
		open_core(host, core);
	host->node->poller = host->cores[0].poller;
	if (one_in(5))
		node_keep_nothing(host->node);

	host->counter = region_new(host, 8, PLV_ACCESS_LOCAL_WRITE | PLV_ACCESS_REMOTE_ATOMIC);

	struct pieces word = pieces_of((struct range){ host->counter, 0, 8 });

	store(REAL, &word, (const uint8_t[8]){ 0 });
}

struct plv_ah *
host_ah(struct host *host, const struct host *to)
{
	struct plv_ah **ah = &host->ahs[to->index];

	if (!*ah)
		must(plv_ah_create(host->pd, &(struct plv_av){ .dgid = to->node->link.gid }, ah));
	return *ah;
}

/* With every QP gone, all that they borrowed from the poller must be back. */
static void
audit_core(const struct core *core)
{
	const struct roce_poller *poller = (struct roce_poller *)core->poller;
	const struct tid_pool *tid = extension_state(core->poller, PLV_CAP_TID_RDMA);

	require(!poller->load && TAILQ_EMPTY(&poller->waitq), "a poller without QPs has a load");
	require(!tid || (tid->free_flow_count == core->flows && !tid->load &&
			 tid->free_entry_count == TID_ENTRIES),
		"TID flows, entries or budget have leaked");
}

static void
add_counters(const struct host *host)
{
	struct plv_counter counters[SOFT_MAX_COUNTERS];
	int count = plv_device_counters(host->node->dev, counters, RTE_DIM(counters));

	for (int i = 0; i < count; i++) {
		counters[i].value += totals.counters[i].value;
		totals.counters[i] = counters[i];
	}
}

void
host_close(struct host *host)
{
	add_counters(host);
	EACH(ah, host->ahs, MAX_HOSTS)
		must(*ah ? plv_ah_destroy(*ah) : 0);
	EACH(region, regions, world.region_count)
		must(region->host == host && region->mr ? plv_mr_dereg(region->mr) : 0);
	EACH(core, host->cores, host->core_count) {
		audit_core(core);
		must(core->shared.srq ? plv_srq_destroy(core->shared.srq) : 0);
		must(plv_cq_destroy(core->cq) ?: plv_poller_destroy(core->poller));
	}
	must(plv_pd_destroy(host->pd) ?: plv_device_close(host->node->dev));
	free(host->node);
}

/* Returns whether it should run again soon. */
static bool
serve_core(struct core *core)
{
	const struct roce_poller *poller = (struct roce_poller *)core->poller;
	bool busy = plv_poller_progress(core->poller) > 0;
	struct plv_wc wcs[16];
	int count;

	while ((count = plv_cq_poll(core->cq, wcs, RTE_DIM(wcs)))) {
		require(count > 0, "plv_cq_poll: %s", plv_last_error());
		EACH(wc, wcs, count)
			judge(wc);
		busy = true;
	}
	return busy || !TAILQ_EMPTY(&poller->soft.ready) || !LIST_EMPTY(&poller->pending_acks);
}

static void
feed(const struct host *host, struct pool *pool, struct plv_qp *qp)
{
	/* While an SRQ has reservations, a QP that has spent its own waits for the others'. */
	if (pool_is_low(pool) || (pool->srq && ((struct soft_srq *)pool->srq)->rq.reserved))
		pool->starved_at = net.now;
	if (net.now >= host->dry_until)
		pool_fill(pool, qp);
}

void
host_serve(struct host *host)
{
	bool busy = false;

	host->node->refusal = ROCE_TX_OK;
	EACH(core, host->cores, host->core_count) {
		busy |= serve_core(core);
		if (core->shared.srq)
			feed(host, &core->shared, NULL);
	}
	EACH(end, ends, world.end_count) {
		if (end->host != host || end->gone)
			continue;
		judge_state(end);
		if (end->pool == &end->own && !end->failed)
			feed(host, end->pool, end->socket->qp);
	}
	host->wake_at = busy			    ? net.now + PLV_US
			: host->dry_until > net.now ? host->dry_until
						    : SOFT_NEVER;
}

static uint64_t
next_work(const struct host *host)
{
	const struct flight *packet = TAILQ_FIRST(&host->node->coming);
	uint64_t at = RTE_MIN(host->wake_at, packet ? packet->arrival : SOFT_NEVER);

	EACH(core, host->cores, host->core_count)
		at = RTE_MIN(at, ((struct soft_poller *)core->poller)->timers.next);
	/* Whole microseconds, so that packets come in bursts. */
	return at == SOFT_NEVER ? at : RTE_ALIGN_MUL_CEIL(RTE_MAX(at, host->stalled_until), PLV_US);
}

bool
hosts_step(uint64_t limit)
{
	uint64_t times[MAX_HOSTS], next = limit;

	EACH(host, world.hosts, world.host_count) {
		times[host->index] = next_work(host);
		next = RTE_MIN(next, times[host->index]);
	}
	if (next == SOFT_NEVER)
		return false;
	net.now = RTE_MAX(next, net.now + PLV_US);
	EACH(host, world.hosts, world.host_count)
		if (times[host->index] <= net.now)
			host_serve(host);
	return true;
}
