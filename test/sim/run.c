/* SPDX-License-Identifier: BSD-3-Clause */
/* One seed's story: work in a storm, work in the calm that follows, and the audit. */
#include <inttypes.h>

#include "sim.h"

#define STORM_REQUESTS 300
#define MAX_MENDS 40
#define LIVENESS_LIMIT (20 * PLV_SECOND)

struct world world;
struct totals totals;

static struct host *
any_host(void)
{
	return &world.hosts[below(world.host_count)];
}

static struct channel *
any_channel(void)
{
	return &world.channels[below(world.channel_count)];
}

static void
build(void)
{
	unsigned int targets = ONE_OF(0, 1, 2, 3), tid = ONE_OF(0, 0, 0, 0, 0, 1, 1, 2);
	bool incast = one_in(3), targets_share_a_host = one_in(2);

	world.host_count = one_in(16) ? MAX_HOSTS : ONE_OF(2, 2, 2, 3, 3, 4, 6);
	world.source = arena_take(tid ? MAX_LENGTH : SMALL_SOURCE, true);
	world.large_left = between(2, 8);
	world.max_message = ONE_OF(200, 1500, 1500, 5000);
	world.mistakes = ONE_OF(0, 0, 5, 20);
	weather_start();
	EACH(host, world.hosts, world.host_count)
		host_open(host);
	for (unsigned int i = 0; i < targets; i++)
		channel_open(KIND_DCT, targets_share_a_host ? world.hosts : any_host(), NULL);
	for (unsigned int i = 0, count = tid + between(1, world.host_count + 1); i < count; i++) {
		enum kind kind = i < tid ? KIND_TID
				 : targets && one_in(2)
					 ? KIND_DCI
					 : ONE_OF(KIND_RC, KIND_RC, KIND_RC, KIND_UC, KIND_UD);
		struct host *from = any_host();

		channel_open(kind, from, incast ? world.hosts : any_host());
	}
}

static void
run_for(uint64_t duration)
{
	for (uint64_t end = net.now + duration; net.now < end;)
		hosts_step(end);
}

static void
starve(struct host *host)
{
	host->dry_until = net.now + between(50, 1000) * PLV_US;
	host->wake_at = net.now;
}

static void
storm(void)
{
	unsigned int breaks = ONE_OF(0, 1, 2, 6), strikes = ONE_OF(0, 0, 1, 3), mends = 0;
	unsigned int pace = ONE_OF(10, 50, 200), naps = ONE_OF(0, 0, 0, 2);
	const unsigned int turns = 160;

	for (unsigned int turn = 0; turn < turns && world.request_count < STORM_REQUESTS; turn++) {
		struct channel *channel = any_channel();
		struct end *end = channel->sockets[below(channel->socket_count)].end;

		if (mends < MAX_MENDS && channel_is_damaged(channel) && one_in(2)) {
			channel_mend(channel);
			mends++;
		} else if (!end->failed || one_in(4)) {
			post_requests(end, one_in(80) ? MAX_BURST : ONE_OF(1, 1, 1, 2, 4, 16));
		}
		run_for(one_in(2) ? below(2 * pace) * PLV_US : 0);
		if (below(turns) < 2 * breaks)
			channel_break(one_in(2) ? channel : any_channel());
		if (below(turns) < 2 * strikes)
			weather_strike();
		if (below(turns) < 2 * naps)
			run_for(ONE_OF(20, 130, 300, 600) * PLV_MS);
		end_drain(end, one_in(30));
		if (one_in(40))
			starve(any_host());
	}
}

/* The oldest request whose completion is owed, or NULL. */
static const struct request *
awaited(const struct end *end)
{
	for (unsigned int i = end->retired; i < end->posted; i++) {
		const struct request *request = end->requests[i];

		/* With a timeout of 0 it may wait for ever for a peer that has gone. */
		if (!end->failed && !end->attr.timeout && request->target && is_reliable(end) &&
		    peer_is_lost(request))
			return NULL;
		if (end->flushing || request->flags & PLV_SEND_SIGNALED)
			return request;
	}
	return NULL;
}

/* Every QP posts a little more, and everything must then complete. */
static void
finish_work(unsigned int most)
{
	uint64_t deadline = net.now + LIVENESS_LIMIT;
	const struct request *request;

	EACH(end, ends, world.end_count)
		post_requests(end, between(1, most));
	EACH(end, ends, world.end_count)
		while ((request = awaited(end)))
			require(hosts_step(SOFT_NEVER) && net.now < deadline,
				"request %td never completes", request - requests);
}

static void
await_silence(void)
{
	uint64_t deadline = net.now + LIVENESS_LIMIT;

	do {
		require(net.now < deadline, "the network never falls silent");
		/* Even in the calm a peer may run out of RNR retries. */
		EACH(end, ends, world.end_count)
			if (end->kind <= KIND_TID && !end->gone && !end->failed &&
			    !end->attr.timeout && end->targets[0].end->failed)
				end_fail(end);
	} while (hosts_step(SOFT_NEVER));
}

static void
calm(void)
{
	weather_heal();
	world.calm = true;
	EACH(end, ends, world.end_count)
		end_drain(end, false);
	finish_work(1);
	/* DCTs come first, so the initiators find them mended. */
	EACH(channel, world.channels, world.channel_count)
		while (channel_is_damaged(channel))
			channel_mend(channel);
	finish_work(4);
	await_silence();
}

uint64_t
sim_run(uint64_t seed)
{
	uint64_t successes = totals.outcomes[CAUSE_NONE];

	memset(&world, 0, sizeof(world));
	world.seed = seed;
	chance_seed(seed);
	net_setup(NULL);
	build();
	storm();
	calm();
	EACH(channel, world.channels, world.channel_count)
		channel_close(channel);
	model_audit();
	EACH(end, ends, world.end_count) {
		must(end->exposed.mr ? plv_mr_dereg(end->exposed.mr) : 0);
		must(end->borrowed.mr ? plv_mr_dereg(end->borrowed.mr) : 0);
	}
	EACH(host, world.hosts, world.host_count)
		host_close(host);
	totals.seeds++;
	totals.good_seeds += 2 * (totals.outcomes[CAUSE_NONE] - successes) > world.request_count;
	return world.trace;
}

static void
print_row(const char *title, const char *const *names, const uint64_t *values, size_t count)
{
	printf("%s:", title);
	for (size_t i = 0; i < count; i++)
		printf("%s %s %" PRIu64, i ? "," : "", names[i], values[i]);
	printf("\n");
}

void
totals_print(void)
{
	static const char *const outcomes[CAUSES] = {
		"success",   "flushed", "bad request", "injected",    "key revoked",
		"peer gone", "outage",	"no receive",  "crowded DCT",
	};
	static const char *const opcodes[] = { "WRITE",	 "WRITE_IMM",	 "SEND",      "SEND_IMM",
					       "READ",	 "COMPARE_SWAP", "FETCH_ADD", "LOCAL_INV",
					       "REG_MR", "SEND_INV" };
	static const char *const mishaps[MISHAPS] = {
		"lost",	       "duplicated",	  "delayed",	     "corrupted",
		"partitioned", "queue overflows", "deregistrations", "resets",
		"destroys",    "PSN wraps",	  "stream resets",
	};

	printf("%" PRIu64 " seeds; most requests succeeded in %" PRIu64 "\n", totals.seeds,
	       totals.good_seeds);
	printf("%" PRIu64 " requests: %.1f%% succeeded, with %" PRIu64 " bytes; %" PRIu64
	       " were discarded with their QP; %" PRIu64 " packets\n",
	       totals.posted, 100.0 * (double)totals.outcomes[CAUSE_NONE] / (double)totals.posted,
	       totals.bytes, totals.discarded, totals.packets);
	print_row("outcomes", outcomes, totals.outcomes, CAUSES);
	print_row("successes by QP", kind_names, totals.by_kind, RTE_DIM(totals.by_kind));
	print_row("successes by opcode", opcodes, totals.by_opcode, RTE_DIM(totals.by_opcode));
	print_row("faults", mishaps, totals.mishaps, MISHAPS);
	printf("counters:");
	EACH(counter, totals.counters, SOFT_MAX_COUNTERS)
		if (counter->value)
			printf(" %s=%" PRIu64, counter->name, counter->value);
	printf("\n");
}
