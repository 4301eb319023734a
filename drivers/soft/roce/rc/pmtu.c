/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The longest packet that passes between two pollverbs ends, found as in RFC 8899, without ICMP.
 *
 * A padded probe has an echo of its own length, so one answer vouches for both directions. A
 * marker, the shortest probe, follows it: a length fails only when markers return without it.
 * Sizes here are from BTH to ICRC.
 */
#include "soft/roce/rc/rc.h"

#define MARKER_SIZE ((uint32_t)(ROCE_BTH + sizeof(struct roce_mtu_probe) + ROCE_ICRC))
#define BARE_HEADERS (ROCE_BTH + ROCE_ICRC)
#define MAX_MISSES 3 /* the RFC's MAX_PROBES */
/* Payloads are multiples of this, so that no aligned word is split between packets. */
#define STEP 16u
/* A link that leaves no more than this beside a path MTU was set for that path MTU. */
#define LEAST_GAIN 128u
#define REORDER_NS (100 * PLV_US)
#define SILENCE_NS (10 * PLV_MS)
#define FIRST_RAISE_DELAY (100 * PLV_MS)
#define MAX_RAISE_BACKOFF 7

static uint32_t
payload_within(uint32_t size)
{
	return RTE_MIN(RTE_ALIGN_FLOOR(size - BARE_HEADERS, STEP), (uint32_t)ROCE_MAX_PAYLOAD);
}

static uint32_t
standard_size(const struct roce_qp *qp)
{
	return qp->mtu + BARE_HEADERS + ROCE_RETH + ROCE_IMM;
}

/* What both ends' links take; or less, for a path MTU that the user chose below theirs. */
static uint32_t
ceiling_of(const struct roce_qp *qp)
{
	const uint32_t room = RTE_MAX(
		RTE_ALIGN_FLOOR(RTE_MIN(roce_link_room(qp), (uint32_t)qp->peer.max_packet), 4),
		(uint32_t)ROCE_MIN_LIMIT);
	const uint32_t payload = payload_within(room);
	const bool is_chosen = qp->mtu < plv_path_mtu_of_link(room + roce_ip_headers_of(qp)) &&
			       !qp->pmtu.follows_route;

	if (is_chosen || payload <= qp->mtu + LEAST_GAIN)
		return RTE_MIN(room, standard_size(qp));
	return payload + BARE_HEADERS;
}

/* The longest packet that the QP now sends. */
static uint32_t
size_in_use(const struct roce_qp *qp)
{
	return qp->pmtu.limit == ROCE_NO_LIMIT ? standard_size(qp) : qp->pmtu.limit;
}

static void
set_limit(struct roce_qp *qp, uint32_t limit)
{
	struct roce_pmtu *pmtu = &qp->pmtu;
	const bool is_ample = limit > standard_size(qp);
	const bool is_tight = limit < standard_size(qp) - ROCE_IMM;

	pmtu->limit = limit;
	pmtu->payload = is_ample || is_tight ? payload_within(limit) : qp->mtu;
	pmtu->fit_above = is_ample   ? qp->mtu
			  : is_tight ? limit - (standard_size(qp) - qp->mtu)
				     : UINT32_MAX;
	roce_size_window(qp, pmtu->payload);
}

static void
send_alone(struct roce_qp *qp, uint8_t opcode, uint32_t serial, uint32_t size)
{
	struct roce_packet packet;

	roce_flush(qp);
	if (!roce_begin_sized(qp, &packet, opcode, serial & PLV_PSN_MASK, size - ROCE_ICRC, 0))
		return;

	struct roce_mtu_probe *probe = memset(roce_next_header(packet.bth), 0, size - BARE_HEADERS);

	probe->version = ROCE_FIT_VERSION;
	roce_commit(qp, &packet, 0);
	roce_flush(qp);
}

static void expire(struct soft_timer *timer);

static void
wait_for(struct roce_qp *qp, uint64_t delay)
{
	qp->pmtu.timer.expire = expire;
	roce_timer_set(qp, &qp->pmtu.timer, roce_now(qp) + delay);
}

static void
send_trial(struct roce_qp *qp)
{
	struct roce_pmtu *pmtu = &qp->pmtu;

	pmtu->serial++;
	pmtu->has_marker = false;
	roce_count(qp, ROCE_MTU_PROBES);
	send_alone(qp, ROCE_MTU_PROBE, pmtu->serial, pmtu->trial);
	send_alone(qp, ROCE_MTU_PROBE, pmtu->serial, MARKER_SIZE);
	wait_for(qp, 4 * qp->req.srtt + SILENCE_NS);
}

static void
start_trial(struct roce_qp *qp, uint32_t size)
{
	struct roce_pmtu *pmtu = &qp->pmtu;

	/* Serial numbers start at a PSN, which is hard to guess. */
	pmtu->serial = pmtu->serial ?: qp->req.next;
	pmtu->serial_before = pmtu->last_marker = pmtu->serial;
	pmtu->trial = size;
	pmtu->misses = 0;
	send_trial(qp);
}

/* Look for the limit between a size that passes and `longest`, which is the likeliest. */
static void
start_search(struct roce_qp *qp, uint32_t good, uint32_t longest)
{
	qp->pmtu.is_raising = longest > size_in_use(qp);
	qp->pmtu.good = good;
	qp->pmtu.bad = longest + 1;
	start_trial(qp, longest);
}

static void
end_search(struct roce_qp *qp)
{
	struct roce_pmtu *pmtu = &qp->pmtu;
	const uint64_t now = roce_now(qp);

	pmtu->trial = 0;
	soft_timer_cancel(&pmtu->timer);
	if (size_in_use(qp) >= ceiling_of(qp))
		return;
	if (pmtu->is_raising) {
		pmtu->raise_at = now + (FIRST_RAISE_DELAY << pmtu->raise_backoff);
		pmtu->raise_backoff += pmtu->raise_backoff < MAX_RAISE_BACKOFF;
	}
	wait_for(qp, RTE_MAX(pmtu->raise_at, now) - now);
}

static void
leave_black_hole(struct roce_qp *qp, uint32_t limit)
{
	set_limit(qp, limit);
	qp->pmtu.is_raising = true;
	qp->pmtu.raise_backoff = 0;
	roce_count(qp, ROCE_MTU_REDUCTIONS);
	if (qp->req.unacked == qp->req.next || qp->req.paused)
		return;
	/* The peer has answered, and the silence was not its fault. */
	qp->req.waited = 0;
	roce_sched_on_answer(qp, roce_now(qp));
	roce_go_back(qp);
}

/* A trial has moved `good` or `bad`. */
static void
search_on(struct roce_qp *qp)
{
	const struct roce_pmtu *pmtu = &qp->pmtu;
	const uint32_t middle = RTE_ALIGN_CEIL((pmtu->good + pmtu->bad) / 2u - STEP / 2 + 1, STEP);
	const bool is_over = middle <= pmtu->good || middle >= pmtu->bad;

	if (pmtu->good > size_in_use(qp))
		set_limit(qp, pmtu->good);
	else if (pmtu->bad <= size_in_use(qp) && (is_over || pmtu->good > ROCE_MIN_LIMIT))
		leave_black_hole(qp, pmtu->good);
	if (is_over)
		end_search(qp);
	else
		start_trial(qp, middle);
}

/* Whether the size in use is on trial, or has failed and has no successor yet. */
static bool
is_in_doubt(const struct roce_qp *qp)
{
	return qp->pmtu.trial && qp->pmtu.good < size_in_use(qp);
}

static void
expire(struct soft_timer *timer)
{
	struct roce_qp *qp = container_of(timer, struct roce_qp, pmtu.timer);
	struct roce_pmtu *pmtu = &qp->pmtu;

	if (!pmtu->trial || !pmtu->has_marker) {
		/* An idle QP sends nothing: its next long request or timeout goes on from here. */
		pmtu->reviewed_room = 0;
	} else if (pmtu->trial == size_in_use(qp) && qp->req.unacked != pmtu->stalled_psn) {
		/* Data passes again, so a full queue took the probes. */
		end_search(qp);
	} else if (++pmtu->misses < MAX_MISSES) {
		send_trial(qp);
	} else {
		pmtu->bad = pmtu->trial;
		search_on(qp);
	}
}

static void
on_echo(struct roce_qp *qp, const struct roce_packet *packet)
{
	struct roce_pmtu *pmtu = &qp->pmtu;
	const uint32_t serial =
		roce_psn_near(be32toh(packet->bth->psn) & PLV_PSN_MASK, pmtu->serial);

	if (!pmtu->trial || pmtu->serial - serial >= pmtu->serial - pmtu->serial_before)
		return;
	if (packet->length == pmtu->trial) {
		pmtu->good = pmtu->trial;
		search_on(qp);
	} else if (packet->length == MARKER_SIZE && roce_psn_before(pmtu->last_marker, serial)) {
		pmtu->last_marker = serial;
		if (!pmtu->has_marker)
			wait_for(qp, qp->req.srtt / 4 + REORDER_NS);
		pmtu->has_marker = true;
	}
}

void
roce_on_mtu_probe(struct roce_qp *qp, const struct roce_packet *packet)
{
	const struct roce_mtu_probe *probe = roce_next_header(packet->bth);

	if (qp->extension || probe->version != ROCE_FIT_VERSION)
		roce_qp_drop(qp, ROCE_MALFORMED);
	else if (packet->bth->opcode == ROCE_MTU_ECHO)
		on_echo(qp, packet);
	else if (packet->length <= roce_link_room(qp))
		send_alone(qp, ROCE_MTU_ECHO, be32toh(packet->bth->psn), packet->length);
}

void
roce_pmtu_review(struct roce_qp *qp)
{
	struct roce_pmtu *pmtu = &qp->pmtu;
	const uint32_t ceiling = ceiling_of(qp);

	pmtu->reviewed_room = roce_link_room(qp);
	if (size_in_use(qp) > ceiling || pmtu->trial > ceiling) {
		set_limit(qp, RTE_MIN(size_in_use(qp), ceiling));
		end_search(qp);
	} else if (pmtu->trial) {
		if (!pmtu->timer.deadline)
			send_trial(qp);
	} else if (size_in_use(qp) < ceiling) {
		start_search(qp, size_in_use(qp), ceiling);
	}
}

void
roce_pmtu_on_stall(struct roce_qp *qp)
{
	const uint32_t ceiling = ceiling_of(qp);

	if (size_in_use(qp) > ceiling) {
		leave_black_hole(qp, ceiling);
		end_search(qp);
	} else if (!is_in_doubt(qp)) {
		if (size_in_use(qp) > ROCE_MIN_LIMIT)
			start_search(qp, ROCE_MIN_LIMIT, size_in_use(qp));
	} else if (!qp->pmtu.has_marker) {
		send_trial(qp);
	}
}

void
roce_pmtu_fit(const struct roce_qp *qp, struct soft_wqe *wqe)
{
	const bool has_imm = plv_op_in(wqe->opcode, 1u << PLV_WR_WRITE_IMM | 1u << PLV_WR_SEND_IMM |
							    1u << PLV_WR_SEND_INV);
	/* All packets but the last are equally long, so that a link can send them as one. */
	const struct soft_sizes sizes = {
		.payload = has_imm ? payload_within(qp->pmtu.limit - ROCE_IMM) : qp->pmtu.payload,
		.shortfall = plv_op_in(wqe->opcode, PLV_OPS_WRITE) ? ROCE_RETH : 0,
		.is_fitted = true,
	};

	wqe->sizes = sizes;
	wqe->last_psn =
		wqe->first_psn + roce_packets_of(wqe->length + sizes.shortfall, sizes.payload) - 1;
}
