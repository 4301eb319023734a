/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The reference model. A reliable QP's requests run once each, whole and in order, on the
 * model's copy of memory. Each requester has its own window at each target, so no other order
 * matters; only the counters are shared, and their results must all differ.
 */
#include <inttypes.h>

#include "sim.h"

static uint8_t bytes[MAX_LENGTH];

static bool
is_write(const struct request *request)
{
	return plv_op_in(request->opcode, PLV_OPS_WRITE);
}

static bool
counts(const struct request *request)
{
	return request->target && request->remote.region == request->target->end->host->counter;
}

static void
apply(const struct request *request)
{
	struct pieces remote = pieces_of(request->remote);
	uint64_t word;

	if (is_write(request)) {
		load(MODEL, &request->local, bytes);
		store(MODEL, &remote, bytes);
	} else if (plv_op_in(request->opcode, PLV_OPS_FETCH) && !counts(request)) {
		load(MODEL, &remote, bytes);
		if (!request->retired)
			store(MODEL, &request->local, bytes);
		if (request->opcode == PLV_WR_READ)
			return;
		memcpy(&word, bytes, sizeof(word));
		if (request->opcode == PLV_WR_FETCH_ADD)
			word += request->compare_add;
		else if (word == request->compare_add)
			word = request->swap;
		store(MODEL, &remote, (const uint8_t *)&word);
	}
}

/* Two keys of one window order its pages differently, so any of their ranges may overlap. */
static bool
may_be_overwritten(const struct request *request)
{
	const struct range *ours = &request->remote;

	for (unsigned int i = request->index + 1; i < request->end->posted; i++) {
		const struct request *later = request->end->requests[i];
		const struct range *theirs = &later->remote;

		if (later->target == request->target && !counts(later) &&
		    plv_op_in(later->opcode, PLV_OPS_WRITE | PLV_OPS_ATOMIC) &&
		    (theirs->region != ours->region || theirs->at - ours->at < ours->length ||
		     ours->at - theirs->at < theirs->length))
			return true;
	}
	return false;
}

void
model_land(const struct request *request)
{
	struct pieces remote = pieces_of(request->remote);

	apply(request);
	if (plv_op_in(request->opcode, PLV_OPS_WRITE | PLV_OPS_ATOMIC) && !counts(request))
		require(may_be_overwritten(request) || agree(&remote),
			"memory is wrong where request %td has run", request - requests);
}

void
model_execute(struct end *end, unsigned int count)
{
	for (; end->executed < count; end->executed++) {
		const struct request *request = end->requests[end->executed];

		if (request->doom == PLV_WC_GENERAL_ERR)
			continue;
		require(!request->doom, "request %td is bad, but has been passed",
			request - requests);
		require(!is_message(request) || request->received,
			"request %td has been passed, but its receive has not completed",
			request - requests);
		model_land(request);
	}
}

void
model_check_result(const struct request *request)
{
	struct host *host = request->target->end->host;
	uint64_t value;

	if (!counts(request)) {
		require(agree(&request->local), "request %td has fetched the wrong bytes",
			request - requests);
		return;
	}
	load(REAL, &request->local, (uint8_t *)&value);
	require(value < MAX_REQUESTS && !host->count_seen[value],
		"request %td has fetched the wrong count: %" PRIu64, request - requests, value);
	host->count_seen[value] = true;
	host->counted++;
	adopt(&request->local);
}

void
model_abandon(struct request *request)
{
	request->retired = true;
	if (plv_op_in(request->opcode, PLV_OPS_FETCH)) {
		adopt(&request->local);
		request->end->fetching--;
	}
}

/* Let any bytes of a WRITE have landed, but for its last: with that it would be whole. */
static void
land_in_part(const struct request *request)
{
	static uint8_t real[MAX_LENGTH], model[MAX_LENGTH];
	struct pieces remote = pieces_of(request->remote);

	if (agree(&remote))
		return;
	load(MODEL, &request->local, bytes);
	load(REAL, &remote, real);
	load(MODEL, &remote, model);
	for (uint32_t i = 0; i + 1 < request->length; i++)
		model[i] = real[i] == bytes[i] ? real[i] : model[i];
	store(MODEL, &remote, model);
}

static bool
windows_agree(const struct end *end)
{
	EACH(target, end->targets, end->target_count) {
		struct pieces all =
			pieces_of((struct range){ target->window, 0, target->window->length });

		if (!agree(&all))
			return false;
	}
	return true;
}

/*
 * Of the requests that never succeeded, the first few may have run, and one more in part.
 * If no such count explains the windows, arena_audit() says where they differ.
 */
static void
settle_reliable(const struct end *end)
{
	for (unsigned int i = end->executed; i < end->posted; i++) {
		const struct request *request = end->requests[i];

		if (request->doom == PLV_WC_GENERAL_ERR)
			continue;
		if (request->doom)
			return;
		if (is_write(request))
			land_in_part(request);
		if (windows_agree(end) || is_message(request))
			return;
		apply(request);
	}
}

static void
settle_unreliable(const struct request *request)
{
	struct pieces remote = pieces_of(request->remote);

	if (request->doom)
		return;
	require(!is_message(request) || request->received || !had_clear_path(request),
		"request %td had nothing in its way, but has not arrived", request - requests);
	if (!is_write(request))
		return;
	land_in_part(request);
	if (had_clear_path(request) || (request->opcode == PLV_WR_WRITE && !agree(&remote)))
		apply(request);
}

/* Every addition that succeeded is there once, and each that failed at most once. */
static void
audit_counter(struct host *host)
{
	struct pieces word = pieces_of((struct range){ host->counter, 0, 8 });
	uint64_t value, most = 0, seen = 0;

	load(REAL, &word, (uint8_t *)&value);
	EACH(request, requests, world.request_count)
		most += request->remote.region == host->counter && !request->doom;
	for (uint64_t i = 0; i < RTE_MIN(value, most); i++)
		seen += host->count_seen[i];
	require(value <= most && seen == host->counted,
		"the counter of host %u is %" PRIu64 " after %u to %" PRIu64 " additions",
		host->index, value, host->counted, most);
	adopt(&word);
}

void
model_audit(void)
{
	EACH(end, ends, world.end_count)
		if (is_reliable(end))
			settle_reliable(end);
	EACH(request, requests, world.request_count)
		if (!is_reliable(request->end))
			settle_unreliable(request);
	EACH(region, regions, world.region_count)
		region_audit(region);
	EACH(host, world.hosts, world.host_count) {
		audit_counter(host);
		/* A message that was cut short may have left bytes in an SRQ's receive. */
		EACH(core, host->cores, host->core_count)
			EACH(slot, core->shared.slots, core->shared.depth)
				adopt(slot);
	}
	arena_audit();
}
