/* SPDX-License-Identifier: BSD-3-Clause */
/* Random requests, a few of them wrong on purpose. */
#include "sim.h"

struct request requests[MAX_REQUESTS];

/* A request as the library sees it. */
struct draft {
	struct plv_send_wr *wr;
	struct plv_sge sges[MAX_PIECES];
	uint8_t bytes[MAX_INLINE];
};

/* The engine has fast paths for runs of like requests: these copy the first of their burst. */
static const struct request *leader;
static bool is_terse;

static uint32_t
choose_length(const struct end *end, uint32_t limit)
{
	uint32_t length;

	if (leader)
		return RTE_MIN(RTE_MIN(leader->length, limit), 300u);
	if (is_terse)
		return RTE_MIN(below(ROCE_SHORT_REQUEST + 1), limit);
	switch (below(8)) {
	case 0:
		length = one_in(3) ? 0 : 8;
		break;
	case 1:
	case 2:
		length = between(1, 4) * end->attr.path_mtu - 1;
		length += below(3);
		break;
	case 3:
		length = below(RTE_MIN(limit, SMALL_SOURCE / 2) + 1);
		break;
	default:
		length = between(1, 300);
	}
	return RTE_MIN(length, limit);
}

/* Ranges crowd at the two ends of a region, so that they overlap and touch its bounds. */
static struct range
choose_range(struct region *region, uint32_t length, uint32_t unit)
{
	uint32_t room = (region->length - length) / unit;
	uint32_t at = one_in(6) ? room : below(1 + (one_in(2) ? room : RTE_MIN(room, 64 / unit)));

	return (struct range){ region, at * unit, length };
}

static uint32_t
piece_length(const struct request *request, unsigned int index, uint32_t rest, uint32_t unit)
{
	return index + 1 == request->local.count ? rest : below(rest / unit + 1) * unit;
}

static void
choose_source(struct request *request)
{
	const struct end *end = request->end;
	bool can_borrow = end->borrowed.state == FAST_COMING || end->borrowed.state == FAST_VALID;
	uint32_t rest = request->length;

	request->local.count = leader || is_terse   ? 1
			       : !rest && one_in(2) ? 0
						    : ONE_OF(1, 1, 2, MAX_PIECES);
	for (unsigned int i = 0; i < request->local.count; i++) {
		struct region *region =
			can_borrow && one_in(2) ? end->borrowed.region : end->source;
		uint32_t length = piece_length(request, i, rest, 1);

		request->local.ranges[i] =
			(struct range){ region, below(region->length - length + 1), length };
		rest -= length;
	}
	if (request->length <= MAX_INLINE && one_in(2))
		request->flags |= PLV_SEND_INLINE;
}

/* No two fetches in flight share a byte. False if there is no room. */
static bool
choose_sink(struct request *request, uint32_t unit)
{
	struct end *end = request->end;
	uint32_t rest = request->length, at = end->fetching ? end->sink_used : 0;

	at = RTE_ALIGN_CEIL(at, unit);
	if (at + rest + MAX_PIECES * unit > end->sink->length)
		return false;
	request->local.count = request->opcode == PLV_WR_READ ? ONE_OF(1, 1, 2, MAX_PIECES) : 1;
	for (unsigned int i = 0; i < request->local.count; i++) {
		uint32_t length = piece_length(request, i, rest, unit);

		request->local.ranges[i] = (struct range){ end->sink, at, length };
		at += length + unit;
		rest -= length;
	}
	end->sink_used = at;
	end->fetching++;
	return true;
}

static bool
plan_message(struct request *request)
{
	struct end *end = request->end;
	struct fast *fast = &request->target->end->exposed;

	request->length = choose_length(
		end, end->kind == KIND_UD ? RTE_MIN(world.max_message, 4096u) : world.max_message);
	/* Only on RC does the order of arrival tell which message is which. */
	if (end->kind != KIND_RC && end->kind != KIND_TID && request->opcode == PLV_WR_SEND)
		request->length = RTE_MAX(request->length, 8u);
	if (request->opcode == PLV_WR_SEND_INV) {
		if (fast->state != FAST_VALID)
			return false;
		fast->state = FAST_GOING;
		fast->region->dead = true;
		request->fast = fast;
		request->imm = fast->region->key;
	}
	choose_source(request);
	return true;
}

static bool
plan_transfer(struct request *request)
{
	struct end *end = request->end;
	struct target *target = request->target;
	const struct fast *fast = &target->end->exposed;
	bool is_large = end->kind == KIND_TID && world.large_left && one_in(2) &&
			request->opcode != PLV_WR_WRITE_IMM;
	bool is_known =
		fast->state == FAST_VALID || (fast->region && fast->state != FAST_COMING &&
					      !world.calm && below(1000) < 10 * world.mistakes);
	struct region *region = is_known && one_in(2) ? fast->region : target->window;
	uint32_t unit = is_large && !one_in(16) ? PAGE : 1;

	world.large_left -= is_large;
	request->length = is_large ? LARGE + below((MAX_LENGTH - LARGE) / PAGE + 1) * PAGE
				   : choose_length(end, region->length);
	request->remote = choose_range(region, request->length, unit);
	if (end->kind == KIND_UC) {
		if (target->unused + request->length > region->length)
			return false;
		request->remote.at = target->unused;
		target->unused += request->length;
	}
	if (request->opcode == PLV_WR_READ)
		return choose_sink(request, unit);
	choose_source(request);
	return true;
}

static bool
plan_atomic(struct request *request)
{
	struct host *host = request->target->end->host;
	bool counts = request->opcode == PLV_WR_FETCH_ADD && one_in(2);

	request->length = 8;
	request->remote = choose_range(counts ? host->counter : request->target->window, 8, 8);
	request->compare_add = counts ? 1 : roll(STORY);
	request->swap = roll(STORY);
	if (request->opcode == PLV_WR_COMPARE_SWAP && !one_in(4)) {
		struct pieces word = pieces_of(request->remote);

		load(MODEL, &word, (uint8_t *)&request->compare_add);
	}
	return choose_sink(request, 1);
}

/* Expose the peer's window under a second key, or the source; or end that. */
static bool
plan_local(struct request *request)
{
	struct end *end = request->end;
	const struct region *window =
		end->kind == KIND_DCI ? NULL : end->targets[0].end->targets[0].window;
	bool exposes = window && window->length % PAGE == 0 && !window->dead && !one_in(3);
	struct fast *fast = request->fast = exposes ? &end->exposed : &end->borrowed;

	request->target = NULL;
	if (fast->state == FAST_FREE) {
		request->opcode = PLV_WR_REG_MR;
		request->imm = exposes ? PLV_ACCESS_LOCAL_WRITE | PLV_ACCESS_REMOTE_WRITE |
						 PLV_ACCESS_REMOTE_READ
				       : 0;
		region_map(fast, exposes ? window : end->source);
		fast->state = FAST_COMING;
		return true;
	}
	/* Unless it has waited for its own requests, that pulls a key from under the peer's. */
	if (fast->state != FAST_VALID || (exposes && (world.calm || !one_in(4))))
		return false;
	request->opcode = PLV_WR_LOCAL_INV;
	request->imm = fast->region->key;
	fast->region->revoked = exposes;
	fast->state = FAST_GOING;
	return true;
}

static bool
plan(struct request *request, bool follows)
{
	enum kind kind = request->end->kind;

	request->opcode =
		follows		  ? leader->opcode
		: kind == KIND_UD ? ONE_OF(PLV_WR_SEND, PLV_WR_SEND_IMM)
		: kind == KIND_UC || is_terse
			? ONE_OF(PLV_WR_SEND, PLV_WR_SEND_IMM, PLV_WR_WRITE, PLV_WR_WRITE_IMM)
			: ONE_OF(PLV_WR_SEND, PLV_WR_SEND, PLV_WR_SEND_IMM, PLV_WR_SEND_INV,
				 PLV_WR_WRITE, PLV_WR_WRITE, PLV_WR_WRITE, PLV_WR_WRITE_IMM,
				 PLV_WR_READ, PLV_WR_READ, PLV_WR_READ, PLV_WR_FETCH_ADD,
				 PLV_WR_FETCH_ADD, PLV_WR_COMPARE_SWAP, PLV_WR_REG_MR);
	if (plv_op_in(request->opcode, PLV_OPS_SEND))
		return plan_message(request);
	if (plv_op_in(request->opcode, PLV_OPS_ATOMIC))
		return plan_atomic(request);
	return request->opcode == PLV_WR_REG_MR ? plan_local(request) : plan_transfer(request);
}

static void
write_out(const struct request *request, struct draft *draft)
{
	const struct region *region = request->remote.region;
	struct plv_send_wr *wr = draft->wr;

	*wr = (struct plv_send_wr){ .wr_id = request - requests,
				    .sg_list = draft->sges,
				    .num_sge = request->local.count,
				    .opcode = request->opcode,
				    .flags = request->flags,
				    .imm = request->imm,
				    .remote_addr = region ? region->iova + request->remote.at : 0,
				    .rkey = region ? region->key : 0,
				    .compare_add = request->compare_add,
				    .swap = request->swap,
				    .remote_qkey = QKEY,
				    .stream = request->end->socket->stream };
	pieces_to_sges(&request->local, draft->sges);
	if (request->flags & PLV_SEND_INLINE) {
		uint8_t *at = draft->bytes;

		load(MODEL, &request->local, at);
		EACH(sge, draft->sges, wr->num_sge) {
			sge->addr = (uintptr_t)at;
			at += sge->length;
		}
	}
	if (!request->target) {
		wr->mr = request->fast->mr;
		return;
	}
	wr->ah = host_ah(request->end->host, request->target->end->host);
	wr->remote_qpn = request->target->end->qpn;
	wr->dc_key = request->target->end->dc_key;
}

/* Make it wrong, if it is of the sort that can have the chosen fault. Returns what it deserves. */
static enum plv_wc_status
spoil(const struct request *request, struct draft *draft)
{
	const struct region *remote = request->length ? request->remote.region : NULL;
	bool has_key = request->length && !(request->flags & PLV_SEND_INLINE);
	bool reliable = is_reliable(request->end);
	struct plv_send_wr *wr = draft->wr;
	unsigned int fault = below(8);

	if (fault == 0 && remote && reliable) {
		wr->rkey ^= 1u << below(32);
		return PLV_WC_REM_ACCESS_ERR;
	}
	if (fault == 1 && remote && reliable) {
		wr->remote_addr =
			remote->iova + RTE_ALIGN_FLOOR(remote->length + 8 - request->length, 8);
		return PLV_WC_REM_ACCESS_ERR;
	}
	if (fault == 2 && has_key && draft->sges[0].length) {
		draft->sges[0].lkey ^= 1u << below(32);
		return PLV_WC_LOC_PROT_ERR;
	}
	if (fault == 3 && plv_op_in(wr->opcode, PLV_OPS_ATOMIC)) {
		wr->remote_addr += between(1, 7);
		return PLV_WC_REM_INV_REQ_ERR;
	}
	if (fault == 4 && request->end->kind == KIND_DCI) {
		wr->dc_key++;
		return PLV_WC_REM_ACCESS_ERR;
	}
	if (fault == 5 && reliable && has_key && wr->opcode == PLV_WR_SEND) {
		const struct region *source = request->end->source;

		wr->num_sge = 1;
		draft->sges[0] = (struct plv_sge){ .addr = source->iova,
						   .length = world.max_message + PLV_GRH_SIZE + 1,
						   .lkey = source->key };
		return PLV_WC_REM_INV_REQ_ERR;
	}
	wr->flags |= PLV_SEND_INJECT_ERROR;
	return PLV_WC_GENERAL_ERR;
}

/* A key that is dead already leaves the request no chance. */
static enum plv_wc_status
fate_of(const struct request *request)
{
	EACH(range, request->local.ranges, request->local.count)
		if (range->length && range->region->dead && !(request->flags & PLV_SEND_INLINE))
			return PLV_WC_LOC_PROT_ERR;
	if (request->remote.length && request->remote.region->dead && is_reliable(request->end))
		return PLV_WC_REM_ACCESS_ERR;
	return PLV_WC_SUCCESS;
}

/* So that a result which never lands cannot pass for one that did. */
static void
wipe_sink(const struct request *request)
{
	static uint8_t bytes[MAX_LENGTH];

	if (!plv_op_in(request->opcode, PLV_OPS_FETCH) || request->end->sink->dead)
		return;
	memset(bytes, (int)(request - requests) | 0x80, request->length);
	store(REAL, &request->local, bytes);
	store(MODEL, &request->local, bytes);
}

static void
add_request(struct end *end, struct draft *draft, bool must_signal)
{
	struct request *request = &requests[world.request_count++];
	unsigned int tries = 0;

	is_terse = end->terse && !one_in(16);
	if (is_terse || (!leader && one_in(4)))
		end->aim = below(end->target_count);
	do
		*request = (struct request){ .end = end,
					     .target = &end->targets[end->aim],
					     .index = end->posted,
					     .imm = roll(STORY),
					     .posted_at = net.now };
	while (!plan(request, leader && !tries++));
	if (must_signal || !request->target || !one_in(3))
		request->flags |= PLV_SEND_SIGNALED;
	request->flags |= !leader && one_in(8) ? PLV_SEND_FENCE : 0;
	request->flags |= !leader && is_message(request) && one_in(4) ? PLV_SEND_SOLICITED : 0;
	write_out(request, draft);
	request->flags |= end->socket->signals_all ? PLV_SEND_SIGNALED : 0;
	request->doom = fate_of(request);
	if (!request->doom && !request->fast && !world.calm && below(1000) < world.mistakes)
		request->doom = spoil(request, draft);
	wipe_sink(request);
	end->requests[end->posted++] = request;
	say("post request %td to QP %u: opcode %u, flags %#x, %u bytes, region %td at %u, doom %u",
	    request - requests, end->qpn, request->opcode, request->flags, request->length,
	    request->remote.region ? request->remote.region - regions : -1, request->remote.at,
	    request->doom);
}

void
post_requests(struct end *end, unsigned int count)
{
	unsigned int room = end->socket->depth - (end->posted - end->retired);
	struct plv_send_wr wrs[MAX_BURST];
	struct draft drafts[MAX_BURST];
	bool alike = count == MAX_BURST || one_in(3);

	count = RTE_MIN(RTE_MIN(count, room), (unsigned int)MAX_BURST);
	if (!count || !end->up || end->gone || !end->target_count)
		return;
	require(world.request_count + count <= MAX_REQUESTS,
		"the simulation has too many requests");
	for (unsigned int i = 0; i < count; i++) {
		drafts[i].wr = &wrs[i];
		/* Only a completion frees places, and shows that the last requests are done. */
		add_request(end, &drafts[i], i + 1 == room || (world.calm && i + 1 == count));
		if (alike && !i && requests[world.request_count - 1].target)
			leader = &requests[world.request_count - 1];
	}
	leader = NULL;
	require(plv_post_send(end->socket->qp, wrs, count) == (int)count,
		"QP %u has room, but refuses a request: %s", end->qpn, plv_last_error());
	/* Nothing of this belongs to the library any more, inline data included. */
	explicit_bzero(drafts, count * sizeof(*drafts));
	totals.posted += count;
	end->host->wake_at = net.now;
}
