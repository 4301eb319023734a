/* SPDX-License-Identifier: BSD-3-Clause */
/* Each completion must be the next one, say the truth, and have a cause if it is an error. */
#include <inttypes.h>

#include "sim.h"

static bool
is_revoked(const struct region *region)
{
	return region && region->revoked;
}

bool
provokes(const struct end *end, const struct end *responder)
{
	for (unsigned int i = 0; i < end->posted && is_reliable(end); i++) {
		const struct request *request = end->requests[i];

		if (request->target && request->target->end == responder &&
		    (request->doom == PLV_WC_REM_ACCESS_ERR ||
		     request->doom == PLV_WC_REM_INV_REQ_ERR || is_revoked(request->remote.region)))
			return true;
	}
	return false;
}

static bool
is_provoked(const struct end *responder)
{
	EACH(end, ends, world.end_count)
		if (provokes(end, responder))
			return true;
	return false;
}

void
judge_state(struct end *end)
{
	if (end->failed || plv_load(&sender_of(end->socket)->state) != PLV_QPS_ERR)
		return;
	require(end->kind != KIND_DCT && is_provoked(end), "QP %u has failed without a cause",
		end->qpn);
	end->failed = true;
}

bool
peer_is_lost(const struct request *request)
{
	const struct end *peer = request->target->end;

	/* A DCT's session fails alone, and nothing shows it. */
	return !peer->up || peer->gone || peer->failed ||
	       (peer->kind == KIND_DCT && provokes(request->end, peer));
}

static bool
found_no_receive(const struct request *request)
{
	const struct pool *pool = request->target->end->pool;

	return is_message(request) && (pool_is_low(pool) || pool->starved_at >= request->posted_at);
}

bool
had_clear_path(const struct request *request)
{
	const struct end *peer = request->target->end;

	return request->succeeded && !route_of(request->end->host, peer->host)->lossy && peer->up &&
	       peer->up_at < request->posted_at && !peer->failed && !peer->cut_short &&
	       !found_no_receive(request) && !is_revoked(request->remote.region);
}

/* Retries are used up no sooner than was agreed, and only while the trouble lasts. */
static enum cause
cause_of_timeout(const struct request *request)
{
	const struct end *end = request->end, *peer = request->target->end;
	uint64_t retry_timeout =
		(UINT64_C(4096) << end->attr.timeout) * (end->attr.retry_count + 1);
	uint64_t harmed_at = RTE_MAX(route_of(end->host, peer->host)->harmed_at,
				     route_of(peer->host, end->host)->harmed_at);

	if (peer->crowded && net.now - end->up_at >= ROCE_DC_LEASE * 7 / 8)
		return CAUSE_CROWDED;
	/* A DCI counts its pauses after a refusal before they have passed. */
	if (!end->attr.timeout ||
	    net.now - request->posted_at < (peer->crowded ? retry_timeout * 3 / 4 : retry_timeout))
		return CAUSE_NONE;
	if (peer->crowded)
		return CAUSE_CROWDED;
	if (peer_is_lost(request))
		return CAUSE_PEER_GONE;
	return RTE_MAX(harmed_at, peer->up_at) + retry_timeout * 3 / 4 >= net.now ? CAUSE_OUTAGE
										  : CAUSE_NONE;
}

static bool
lost_its_buffer(const struct request *request)
{
	EACH(range, request->local.ranges, request->local.count)
		if (range->region->revoked)
			return !(request->flags & PLV_SEND_INLINE);
	/* One that was made too long for its receive names the source instead. */
	return request->doom == PLV_WC_REM_INV_REQ_ERR && request->end->source->revoked;
}

static enum cause
cause_of(const struct request *request, enum plv_wc_status status)
{
	if (status == PLV_WC_WR_FLUSH_ERR)
		return request->end->failed ? CAUSE_FLUSH : CAUSE_NONE;
	if (request->end->failed || !request->target)
		return CAUSE_NONE;
	if (status == request->doom)
		return status == PLV_WC_GENERAL_ERR ? CAUSE_INJECTED : CAUSE_BAD_REQUEST;
	switch (status) {
	case PLV_WC_LOC_PROT_ERR:
		return lost_its_buffer(request) ? CAUSE_REVOKED : CAUSE_NONE;
	case PLV_WC_REM_ACCESS_ERR:
		return is_revoked(request->remote.region) ? CAUSE_REVOKED : CAUSE_NONE;
	case PLV_WC_REM_OP_ERR:
		return is_message(request) && request->target->end->pool->region->revoked
			       ? CAUSE_REVOKED
			       : CAUSE_NONE;
	case PLV_WC_RNR_RETRY_EXC_ERR:
		return request->end->attr.rnr_retry != 7 && found_no_receive(request)
			       ? CAUSE_NO_RECEIVE
			       : CAUSE_NONE;
	case PLV_WC_RETRY_EXC_ERR:
		return cause_of_timeout(request);
	default:
		return CAUSE_NONE;
	}
}

static void
succeed(struct request *request)
{
	struct end *end = request->end;

	require(!request->doom, "request %td is bad, but has succeeded", request - requests);
	if (is_reliable(end))
		model_execute(end, request->index + 1);
	if (plv_op_in(request->opcode, PLV_OPS_FETCH)) {
		model_check_result(request);
		end->fetching--;
	} else if (request->opcode == PLV_WR_REG_MR) {
		request->fast->state = FAST_VALID;
	} else if (request->opcode == PLV_WR_LOCAL_INV) {
		request->fast->state = FAST_FREE;
		request->fast->region->dead = true;
	}
	request->retired = request->succeeded = true;
	totals.outcomes[CAUSE_NONE]++;
	totals.by_kind[end->kind]++;
	totals.by_opcode[request->opcode]++;
	totals.bytes += request->length;
}

/* Only a request that is unsignalled and succeeds may do without a completion. */
static void
pass_silently(struct end *end, unsigned int count)
{
	for (; end->retired < count; end->retired++) {
		struct request *request = end->requests[end->retired];

		require(!(request->flags & PLV_SEND_SIGNALED) && !end->flushing,
			"the completion of request %td is missing", request - requests);
		succeed(request);
	}
}

void
judge_flushed(struct end *end)
{
	pass_silently(end, end->posted);
	require(!end->own.waiting, "QP %u has failed, but keeps a receive", end->qpn);
}

static void
judge_failure(struct request *request, const struct plv_wc *wc)
{
	enum cause cause = cause_of(request, wc->status);
	bool survives = cause == CAUSE_INJECTED;

	require(cause, "request %td has failed without a cause: %s", request - requests,
		plv_wc_status_name(wc->status));
	require(survives == !!(wc->flags & PLV_WC_QP_SURVIVED),
		"request %td is wrong about its QP's survival", request - requests);
	totals.outcomes[cause]++;
	request->end->failed |= !survives;
	model_abandon(request);
}

static void
judge_send(struct end *end, const struct plv_wc *wc)
{
	require(wc->wr_id < world.request_count && requests[wc->wr_id].end == end,
		"QP %u completes a request that is not its own", end->qpn);

	struct request *request = &requests[wc->wr_id];

	require(!request->retired, "request %" PRIu64 " completes twice", wc->wr_id);
	pass_silently(end, request->index);
	end->retired++;
	if (wc->status) {
		judge_failure(request, wc);
		end->flushing = end->failed;
		return;
	}
	require(!end->failed, "request %" PRIu64 " succeeds on a failed QP", wc->wr_id);
	require(request->flags & PLV_SEND_SIGNALED &&
			wc->opcode == plv_wc_opcode_of(request->opcode) &&
			(!plv_op_in(request->opcode, PLV_OPS_FETCH) ||
			 wc->byte_len == request->length),
		"the completion of request %" PRIu64 " has wrong fields", wc->wr_id);
	succeed(request);
}

static bool
names_sender(const uint8_t *grh, const struct request *request)
{
	struct plv_av av;

	return !plv_av_from_grh(request->target->end->host->node->dev, grh, &av) &&
	       plv_gid_equal(&av.dgid, &request->end->host->node->link.gid);
}

/* Whether a completion, and the bytes that came with it, are those of this request. */
static bool
matches(const struct request *request, const struct plv_wc *wc, const uint8_t *data)
{
	static uint8_t sent[SMALL_SOURCE];
	bool writes = request->opcode == PLV_WR_WRITE_IMM;
	uint32_t header = request->end->kind == KIND_UD ? PLV_GRH_SIZE : 0;
	uint32_t flags = (header ? PLV_WC_GRH : 0) |
			 (request->flags & PLV_SEND_SOLICITED ? PLV_WC_SOLICITED : 0) |
			 (request->opcode == PLV_WR_SEND       ? 0
			  : request->opcode == PLV_WR_SEND_INV ? PLV_WC_WITH_INV
							       : PLV_WC_WITH_IMM);

	if (request->doom || (header && !names_sender(data, request)) || wc->flags != flags ||
	    wc->byte_len != header + request->length ||
	    wc->opcode != (writes ? PLV_WC_RECV_WRITE_IMM : PLV_WC_RECV) ||
	    (request->opcode != PLV_WR_SEND && wc->imm != request->imm))
		return false;
	return writes || memcmp(sent, data + header, load(MODEL, &request->local, sent)) == 0;
}

/* A reliable QP may deliver only its next message. */
static struct request *
find_reliable(const struct end *sender, const struct end *receiver, const struct plv_wc *wc,
	      const uint8_t *data)
{
	for (unsigned int i = sender->executed; i < sender->posted; i++) {
		struct request *request = sender->requests[i];

		if (is_message(request) && request->doom != PLV_WC_GENERAL_ERR)
			return request->target->end == receiver && matches(request, wc, data)
				       ? request
				       : NULL;
	}
	return NULL;
}

/*
 * The others may skip messages, and repeat or reorder them as the network has. One that was
 * meant for the QP before its reset may arrive too.
 */
static struct request *
find_unreliable(struct end *sender, const struct end *receiver, const struct plv_wc *wc,
		const uint8_t *data)
{
	const struct route *route = route_of(sender->host, receiver->host);
	struct request *found = NULL;

	for (unsigned int i = sender->posted; i-- > 0;) {
		struct request *request = sender->requests[i];
		const struct end *meant = request->target->end;

		if (meant->socket != receiver->socket || meant->qpn != receiver->qpn ||
		    !is_message(request))
			continue;
		if ((!request->received || route->duplicating) && matches(request, wc, data) &&
		    (!found || !request->received))
			found = request;
		if (request->received && !route->disorderly)
			break;
	}
	return found;
}

static struct request *
find_message(const struct end *receiver, const struct plv_wc *wc, const uint8_t *data)
{
	EACH(sender, ends, world.end_count) {
		struct request *request = NULL;

		if (sender->src_qpn == wc->src_qp || receiver->kind == KIND_UC)
			request = is_reliable(sender) ? find_reliable(sender, receiver, wc, data)
						      : find_unreliable(sender, receiver, wc, data);
		if (request)
			return request;
	}
	violation("QP %u has received %u bytes that are nobody's next message", receiver->qpn,
		  wc->byte_len);
}

static void
judge_message(const struct end *end, const struct pieces *slot, const struct plv_wc *wc)
{
	static uint8_t data[SMALL_SOURCE], before[SMALL_SOURCE];
	uint32_t capacity = load(REAL, slot, data);
	uint32_t used = wc->opcode == PLV_WC_RECV ? wc->byte_len : 0;
	struct request *request = find_message(end, wc, data);

	require(!end->failed, "QP %u receives although it has failed", end->qpn);
	/* On UC and from a DCT's SRQ, a receive may have held part of an abandoned message. */
	load(MODEL, slot, before);
	require(end->kind == KIND_UC || end->pool->srq ||
			memcmp(data + used, before + used, capacity - used) == 0,
		"a receive of QP %u has changed beyond its message", end->qpn);
	request->received = true;
	if (is_reliable(request->end))
		model_execute(request->end, request->index + 1);
	else
		model_land(request);
	if (request->fast)
		request->fast->state = FAST_FREE;
}

static void
judge_receive(struct end *end, const struct plv_wc *wc)
{
	struct pool *pool = end->pool;

	require(pool && wc->wr_id < pool->depth && pool->is_posted[wc->wr_id] &&
			(pool->srq || wc->wr_id == pool->completed++ % pool->depth),
		"a receive of QP %u completes twice or out of order", end->qpn);
	pool->is_posted[wc->wr_id] = false;
	pool->waiting--;
	if (!wc->status) {
		judge_message(end, &pool->slots[wc->wr_id], wc);
	} else {
		require(wc->status == PLV_WC_WR_FLUSH_ERR   ? end->failed || is_provoked(end)
			: wc->status == PLV_WC_LOC_PROT_ERR ? pool->region->revoked
							    : is_provoked(end),
			"a receive of QP %u has failed without a cause: %s", end->qpn,
			plv_wc_status_name(wc->status));
		end->failed |= end->kind != KIND_DCT;
	}
	adopt(&pool->slots[wc->wr_id]);
}

void
judge(const struct plv_wc *wc)
{
	const struct socket *socket = wc->qp_context;
	const bool is_twins = socket->twin && wc->wr_id < world.request_count &&
			      requests[wc->wr_id].end->socket == socket->twin;
	struct end *end = is_twins ? socket->twin->end : socket->end;

	say("QP %u completes %s %" PRIu64 ": %s, %u bytes", wc->qp_num,
	    wc->opcode & PLV_WC_RECV ? "receive" : "request", wc->wr_id,
	    plv_wc_status_name(wc->status), wc->byte_len);
	trace(mix(net.now, wc->wr_id << 40 | (uint64_t)wc->qp_num << 8 | wc->status));
	require(!end->gone && wc->qp_num == end->qpn, "QP %u completes after its reset",
		wc->qp_num);
	if (wc->status == PLV_WC_WR_FLUSH_ERR)
		judge_state(end);
	if (wc->opcode & PLV_WC_RECV)
		judge_receive(end, wc);
	else
		judge_send(end, wc);
}
