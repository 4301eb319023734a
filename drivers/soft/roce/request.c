/* SPDX-License-Identifier: BSD-3-Clause */
/* Turning requests into packets. Any packet can be made again from its request and its PSN. */
#include "soft/roce/tid/hooks.h"
#include "soft/roce/transport.h"
#include "verbs/gid.h"

#define MAX_OVERHEAD (ROCE_MAX_PACKET - 4096)

static inline uint8_t
data_opcode(const struct soft_wqe *wqe, bool first, bool last)
{
	/* By the request's opcode: middle, first, last, only. */
	static const uint8_t opcodes[][4] = {
		[PLV_WR_WRITE] = { ROCE_WRITE_MIDDLE, ROCE_WRITE_FIRST, ROCE_WRITE_LAST,
				   ROCE_WRITE_ONLY },
		[PLV_WR_WRITE_IMM] = { ROCE_WRITE_MIDDLE, ROCE_WRITE_FIRST, ROCE_WRITE_LAST_IMM,
				       ROCE_WRITE_ONLY_IMM },
		[PLV_WR_SEND] = { ROCE_SEND_MIDDLE, ROCE_SEND_FIRST, ROCE_SEND_LAST,
				  ROCE_SEND_ONLY },
		[PLV_WR_SEND_IMM] = { ROCE_SEND_MIDDLE, ROCE_SEND_FIRST, ROCE_SEND_LAST_IMM,
				      ROCE_SEND_ONLY_IMM },
		[PLV_WR_SEND_INV] = { ROCE_SEND_MIDDLE, ROCE_SEND_FIRST, ROCE_SEND_LAST_INV,
				      ROCE_SEND_ONLY_INV },
	};

	return opcodes[wqe->opcode][first | last << 1];
}

static inline void
put_reth(uint8_t *reth, uint64_t addr, uint32_t key, uint32_t length)
{
	roce_put64(reth, addr);
	roce_put32(reth + 8, key);
	roce_put32(reth + 12, length);
}

/* Add what a SEND or WRITE has in its headers. Returns where the data goes. */
static __rte_always_inline uint8_t *
put_request(const struct soft_wqe *wqe, uint8_t opcode, uint8_t *bth)
{
	struct roce_format format = roce_formats[opcode];
	uint8_t *payload = bth + format.size;

	if (format.traits & ROCE_HAS_RETH)
		put_reth(bth + ROCE_BTH, wqe->remote_addr, wqe->rkey, wqe->length);
	if (format.traits & ROCE_HAS_IMM)
		roce_put32(payload - ROCE_IMM, wqe->imm);
	if (unlikely(wqe->flags & PLV_SEND_SOLICITED) && format.traits & ROCE_LAST &&
	    wqe->opcode != PLV_WR_WRITE)
		bth[1] |= ROCE_BTH_SOLICITED;
	return payload;
}

/* Fill a packet that has been begun, and send it. */
static inline bool
finish_data(struct roce_qp *qp, struct soft_wqe *wqe, struct roce_packet *packet, uint32_t offset,
	    uint32_t length)
{
	uint8_t *payload = put_request(wqe, packet->data[0], packet->data);

	if (unlikely(!soft_wqe_gather(&qp->soft, wqe, offset, payload, length)))
		return false;
	roce_commit(qp, packet, length);
	return true;
}

/* The senders return how many PSNs they covered: 0 if the link is busy or the request failed. */
static inline uint32_t
send_data(struct roce_qp *qp, struct soft_wqe *wqe, uint32_t psn, bool ack_req)
{
	uint32_t offset = (psn - wqe->first_psn) << qp->mtu_shift;
	uint32_t length = RTE_MIN(wqe->length - offset, qp->mtu);
	uint8_t opcode = qp->service | data_opcode(wqe, !offset, psn == wqe->last_psn);
	struct roce_packet packet;

	if (unlikely(!roce_begin(qp, &packet, opcode,
				 (psn & PLV_PSN_MASK) | (ack_req ? ROCE_BTH_ACK_REQ : 0), length)))
		return 0;
	return finish_data(qp, wqe, &packet, offset, length);
}

/*
 * Nothing paces a READ's reply, so a long one is asked for in pieces that fit the
 * window. A repeat ends where its piece did, for a responder may insist on that.
 */
static uint32_t
send_read(struct roce_qp *qp, const struct soft_wqe *wqe, uint32_t psn)
{
	uint32_t index = psn - wqe->first_psn, offset = index << qp->mtu_shift;
	uint32_t packets =
		RTE_MIN(qp->read_piece - (index & (qp->read_piece - 1)), wqe->last_psn - psn + 1);
	struct roce_packet packet;

	if (!roce_begin(qp, &packet, ROCE_READ_REQUEST, (psn & PLV_PSN_MASK) | ROCE_BTH_ACK_REQ, 0))
		return 0;
	put_reth(packet.data + ROCE_BTH, wqe->remote_addr + offset, wqe->rkey,
		 RTE_MIN(wqe->length - offset, packets << qp->mtu_shift));
	roce_commit(qp, &packet, 0);
	return packets;
}

static uint32_t
send_atomic(struct roce_qp *qp, uint32_t index)
{
	const struct soft_wqe *wqe = soft_wqe_at(&qp->soft, index);
	const struct soft_wqe_extra *extra = soft_wqe_extra_at(&qp->soft, index);
	bool swaps = wqe->opcode == PLV_WR_COMPARE_SWAP;
	struct roce_packet packet;

	if (!roce_begin(qp, &packet, swaps ? ROCE_COMPARE_SWAP : ROCE_FETCH_ADD,
			(wqe->first_psn & PLV_PSN_MASK) | ROCE_BTH_ACK_REQ, 0))
		return 0;

	uint8_t *eth = packet.data + ROCE_BTH;

	roce_put64(eth, wqe->remote_addr);
	roce_put32(eth + 8, wqe->rkey);
	roce_put64(eth + 12, swaps ? extra->swap : extra->compare_add);
	roce_put64(eth + 20, swaps ? extra->compare_add : 0);
	roce_commit(qp, &packet, 0);
	return 1;
}

static uint32_t
send_fetch(struct roce_qp *qp, uint32_t index, uint32_t psn)
{
	const struct soft_wqe *wqe = soft_wqe_at(&qp->soft, index);

	return wqe->opcode == PLV_WR_READ ? send_read(qp, wqe, psn) : send_atomic(qp, index);
}

static inline uint32_t
window_for(const struct roce_qp *qp, const struct soft_wqe *wqe)
{
	return wqe->length <= ROCE_SHORT_REQUEST ? qp->req.window
						 : RTE_MIN(qp->req.window, qp->long_window);
}

/* At the end of the window, and about four times within it. */
static inline bool
is_due_for_ack(const struct roce_qp *qp, uint32_t psn, uint32_t window)
{
	uint32_t period = 1u << (31 - __builtin_clz(window / 4 | 1));

	return psn + 1 - qp->req.unacked >= window || !((psn + 1) & (period - 1));
}

static inline bool
wants_ack(const struct roce_qp *qp, const struct soft_wqe *wqe, uint32_t psn, uint32_t window)
{
	return psn == wqe->last_psn || is_due_for_ack(qp, psn, window);
}

/* Move *index on to the request that has this PSN, which has been sent. */
static struct soft_wqe *
seek(const struct roce_qp *qp, uint32_t *index, uint32_t psn)
{
	while (roce_psn_before(soft_wqe_at(&qp->soft, *index)->last_psn, psn))
		++*index;
	return soft_wqe_at(&qp->soft, *index);
}

static uint32_t
resend(struct roce_qp *qp, uint32_t index, uint32_t psn, bool ack_req)
{
	struct soft_wqe *wqe = soft_wqe_at(&qp->soft, index);
	uint32_t psns = plv_op_in(wqe->opcode, PLV_OPS_FETCH) ? send_fetch(qp, index, psn)
							      : send_data(qp, wqe, psn, ack_req);

	if (psns)
		roce_count(qp, SOFT_RETRANSMITS);
	return psns;
}

/*
 * After silence, the oldest packet fills a gap whose NAK or repair was lost, and
 * the newest reveals any other. If nothing was lost, they are two duplicates.
 */
static __rte_noinline bool
send_probes(struct roce_qp *qp)
{
	struct roce_requester *req = &qp->req;
	uint32_t index = qp->soft.sq.done, psns = resend(qp, index, req->unacked, true);

	if (!psns)
		return false;
	req->probes_due = false;
	if (req->unacked + psns == req->next || req->repair_next != req->repair_end)
		return true;

	const struct soft_wqe *wqe = seek(qp, &index, req->next - 1);
	uint32_t psn = req->next - 1;

	/* Once soft-RoCE has repeated a READ from some byte on, it refuses all before that byte. */
	if (wqe->opcode == PLV_WR_READ)
		psn -= (psn - wqe->first_psn) & (qp->read_piece - 1);
	return resend(qp, index, psn, true);
}

static __rte_noinline bool
send_repairs(struct roce_qp *qp)
{
	struct roce_requester *req = &qp->req;
	uint32_t index = qp->soft.sq.done;

	while (req->repair_next != req->repair_end) {
		uint32_t psn = req->repair_next;
		const struct soft_wqe *wqe = seek(qp, &index, psn);
		uint32_t window = window_for(qp, wqe);

		if (psn - req->unacked >= window)
			return false;

		uint32_t psns =
			resend(qp, index, psn,
			       psn + 1 == req->repair_end || wants_ack(qp, wqe, psn, window));

		if (!psns)
			return false;
		req->repair_next += RTE_MIN(psns, req->repair_end - psn);
	}
	return true;
}

/*
 * A READ whose reply is lost reads memory again, so it would see what a later
 * request has changed. Such a request waits, unless it is clear of them all.
 */
static bool
could_disturb_a_read(const struct roce_qp *qp, const struct soft_wqe *wqe)
{
	const struct soft_sq *sq = &qp->soft.sq;
	bool has_target = plv_op_in(wqe->opcode, 1u << PLV_WR_WRITE | PLV_OPS_ATOMIC);

	if (wqe->opcode == PLV_WR_READ || qp->req.reads == 0)
		return false;
	for (uint32_t i = sq->done; i != sq->next; i++) {
		const struct soft_wqe *read = soft_wqe_at(&qp->soft, i);

		if (read->opcode == PLV_WR_READ &&
		    (!has_target || read->rkey != wqe->rkey ||
		     read->remote_addr - wqe->remote_addr < wqe->length ||
		     wqe->remote_addr - read->remote_addr < read->length))
			return true;
	}
	return false;
}

/* The longest packet that a request sends, or gets in reply. */
static uint32_t
longest_packet(const struct roce_qp *qp, const struct soft_wqe *wqe)
{
	uint32_t data = RTE_ALIGN_CEIL(RTE_MIN(wqe->length, qp->mtu), 4);
	uint32_t size = ROCE_BTH + ROCE_ATOMIC_ETH;

	if (wqe->opcode == PLV_WR_READ) {
		size = ROCE_BTH + ROCE_AETH + data;
	} else if (!plv_op_in(wqe->opcode, PLV_OPS_ATOMIC)) {
		bool only = wqe->length <= qp->mtu;
		uint32_t tail = RTE_ALIGN_CEIL(((wqe->length - 1) & (qp->mtu - 1)) + 1, 4);

		size = roce_formats[qp->service | data_opcode(wqe, true, only)].size + data;
		if (!only)
			size = RTE_MAX(size,
				       roce_formats[data_opcode(wqe, false, true)].size + tail);
	}
	return size + qp->trailer + ROCE_ICRC;
}

static inline uint32_t
link_room(const struct roce_qp *qp)
{
	return plv_load(&((struct roce_device *)qp->soft.dev)->max_packet);
}

/* A QP keeps its path MTU when the link's is lowered. What no longer fits fails alone. */
static inline bool
fits_link(struct roce_qp *qp, struct soft_wqe *wqe)
{
	uint32_t room = link_room(qp);

	if (likely(RTE_MIN(wqe->length, qp->mtu) + MAX_OVERHEAD <= room) ||
	    longest_packet(qp, wqe) <= room)
		return true;
	soft_sq_abort(&qp->soft, wqe, PLV_WC_GENERAL_ERR, PLV_VENDOR_FRAME_REFUSED);
	return false;
}

static inline void
number(struct roce_qp *qp, struct soft_wqe *wqe)
{
	wqe->first_psn = qp->req.next;
	wqe->last_psn = qp->req.next + roce_packets_of(qp, wqe->length) - 1;
}

static inline void
advance(struct roce_qp *qp, const struct soft_wqe *wqe, uint32_t psns)
{
	qp->req.next += psns;
	qp->req.midway = qp->req.next != wqe->last_psn + 1;
	qp->soft.sq.next += !qp->req.midway;
}

/* For the last packet of a new request. */
static __rte_always_inline bool
ends_with_ack(struct roce_qp *qp, const struct soft_wqe *wqe, uint32_t window)
{
	return qp->req.heard_msn == roce_heard(qp) || is_due_for_ack(qp, qp->req.next, window) ||
	       !roce_can_spare_ack(qp, wqe);
}

/* The packet at req.next has asked for an answer. */
static inline void
time_answer(struct roce_qp *qp)
{
	if (unlikely(!qp->req.timed_at)) {
		qp->req.timed_psn = qp->req.next;
		qp->req.timed_at = soft_now(soft_poller_of(&qp->soft));
	}
}

static inline uint32_t
send_new(struct roce_qp *qp, struct soft_wqe *wqe)
{
	struct roce_requester *req = &qp->req;
	uint32_t window = window_for(qp, wqe), psns;
	bool ack_req = true;

	if (req->next - req->unacked >= window)
		return 0;
	if (!req->midway) {
		if (unlikely(req->fetches) && could_disturb_a_read(qp, wqe))
			return 0;
		if (!fits_link(qp, wqe))
			return 0;
		number(qp, wqe);
	}
	if (unlikely(plv_op_in(wqe->opcode, PLV_OPS_FETCH))) {
		if (req->fetches >= (qp->soft.base.attr.max_rd_atomic ?: 1u))
			return 0;
		psns = send_fetch(qp, qp->soft.sq.next, req->next);
		req->fetches += !!psns;
		req->reads += psns && wqe->opcode == PLV_WR_READ;
	} else {
		ack_req = req->next == wqe->last_psn ? ends_with_ack(qp, wqe, window)
						     : is_due_for_ack(qp, req->next, window);
		psns = send_data(qp, wqe, req->next, ack_req);
	}
	if (psns && ack_req)
		time_answer(qp);
	return psns;
}

/* False means only that send_new() must decide. */
static __rte_always_inline bool
send_short(struct roce_qp *qp, struct soft_wqe *wqe)
{
	const uint32_t length = wqe->length, psn = qp->req.next;
	struct roce_packet packet;
	const void *data;

	if (!plv_op_in(wqe->opcode, PLV_OPS_SEND | PLV_OPS_WRITE) || length > ROCE_SHORT_REQUEST ||
	    !(data = soft_wqe_plain_data(&qp->soft, wqe)))
		return false;

	uint8_t opcode = data_opcode(wqe, true, true);
	bool ack_req = ends_with_ack(qp, wqe, qp->req.window);

	if (unlikely(!roce_begin(qp, &packet, opcode,
				 (psn & PLV_PSN_MASK) | (ack_req ? ROCE_BTH_ACK_REQ : 0), length)))
		return false;
	soft_copy(put_request(wqe, opcode, packet.data), data, length);
	roce_commit(qp, &packet, length);
	if (ack_req)
		time_answer(qp);
	wqe->first_psn = wqe->last_psn = psn;
	qp->req.next = psn + 1;
	soft_sq_sent(&qp->soft, 1);
	return true;
}

/* Short requests are one packet each, so what could hold them back is asked once for a run. */
static inline void
send_short_run(struct roce_qp *qp)
{
	struct roce_requester *req = &qp->req;
	uint32_t in_flight = req->next - req->unacked;

	if (unlikely(req->fetches || qp->tid || in_flight >= req->window ||
		     link_room(qp) < ROCE_SHORT_REQUEST + MAX_OVERHEAD))
		return;

	uint32_t allowed = RTE_MIN(req->window - in_flight, (uint32_t)ROCE_TURN);

	for (uint32_t left = RTE_MIN(soft_sq_fresh(&qp->soft), allowed);
	     left && send_short(qp, soft_wqe_at(&qp->soft, qp->soft.sq.next)); left--)
		req->weight = 1;
}

/* The QP's turn began at PSN `first`. */
static __rte_noinline void
send_any_run(struct roce_qp *qp, uint32_t first)
{
	struct soft_wqe *wqe;

	while ((wqe = soft_sq_peek(&qp->soft))) {
		if (unlikely(qp->req.next - first >= ROCE_TURN)) {
			soft_qp_schedule(&qp->soft);
			return;
		}

		if (unlikely(qp->tid) && !qp->req.midway) {
			enum tid_choice choice = tid_is_midway(qp) || fits_link(qp, wqe)
							 ? tid_offer(qp, wqe)
							 : TID_LATER;

			if (choice == TID_LATER)
				return;
			if (choice == TID_TAKEN)
				continue;
		}

		uint32_t psns = send_new(qp, wqe);

		if (!psns)
			return;
		advance(qp, wqe, psns);
		qp->req.weight = wqe->length <= ROCE_SHORT_REQUEST ? 1 : qp->long_weight;
	}
}

static inline void
send_all_new(struct roce_qp *qp)
{
	const struct roce_poller *poller = roce_poller_of(qp);
	uint32_t first = qp->req.next;

	if (unlikely(poller->load >= poller->max_load || !TAILQ_EMPTY(&poller->line)) &&
	    !roce_share_ask(qp))
		return;
	send_short_run(qp);
	if (qp->soft.sq.next != plv_load(&qp->soft.sq.posted))
		send_any_run(qp, first);
}

void
roce_send_reliable(struct roce_qp *qp)
{
	struct roce_requester *req = &qp->req;
	const struct soft_sq *sq = &qp->soft.sq;

	if (unlikely(req->awaits_receive))
		return;
	if ((likely(!req->probes_due) || send_probes(qp)) &&
	    (likely(req->repair_next == req->repair_end) || send_repairs(qp)))
		send_all_new(qp);
	roce_share_update(qp);
	/* A link that takes nothing must time out too. A failed QP has nothing started. */
	if (!req->timer.deadline && sq->done != sq->started &&
	    (!req->in_line || req->unacked != req->next) && !(qp->tid && tid_is_busy(qp)))
		roce_await_answer(qp);
}

/*
 * QP1 answers anybody, so a host that is slow to be found must not hold up the
 * messages for others. Their protocols repeat what is dropped.
 */
static __attribute__((cold)) bool
gives_way(struct roce_qp *qp, const struct plv_av *av)
{
	struct soft_qp *soft = &qp->soft;
	const struct plv_av *newest =
		&soft_wqe_extra_at(soft, plv_load_acquire(&soft->sq.posted) - 1)->av;

	if (soft->base.init.type != PLV_QP_GSI || soft->waiting_in != &roce_poller_of(qp)->parked ||
	    plv_gid_equal(&av->dgid, &newest->dgid))
		return false;
	soft_qp_stop_waiting(soft);
	roce_count(qp, ROCE_UNREACHABLE);
	return true;
}

static uint32_t
send_datagram(struct roce_qp *qp, struct soft_wqe *wqe)
{
	const struct soft_wqe_extra *extra = soft_wqe_extra_at(&qp->soft, qp->soft.sq.next);
	const struct plv_port_info *port = &qp->soft.dev->base.port;
	struct roce_packet packet;

	if (plv_gid_is_ipv4(&extra->av.dgid) != plv_gid_is_ipv4(&port->gids[0])) {
		roce_count(qp, ROCE_UNREACHABLE);
		return 1;
	}
	if (extra->remote_qpn != qp->path.dest_qpn ||
	    memcmp(&extra->av, &qp->path.av, sizeof(extra->av)) != 0)
		roce_path_set(qp, &extra->av, extra->remote_qpn);
	if (!roce_begin(qp, &packet, ROCE_UD | data_opcode(wqe, true, true),
			qp->req.next & PLV_PSN_MASK, wqe->length))
		return gives_way(qp, &extra->av);
	packet.data[2] = port->pkeys[extra->pkey_index] >> 8;
	packet.data[3] = port->pkeys[extra->pkey_index] & 0xff;
	roce_put32(packet.data + ROCE_BTH, extra->qkey);
	roce_put32(packet.data + ROCE_BTH + 4, qp->soft.base.num);
	return finish_data(qp, wqe, &packet, 0, wqe->length);
}

void
roce_send_unreliable(struct roce_qp *qp)
{
	struct soft_wqe *wqe;

	for (unsigned int budget = ROCE_TURN; (wqe = soft_sq_peek(&qp->soft)); budget--) {
		if (!budget) {
			soft_qp_schedule(&qp->soft);
			return;
		}
		if (!qp->req.midway) {
			if (!fits_link(qp, wqe))
				return;
			number(qp, wqe);
		}
		if (!(qp->service == ROCE_UD ? send_datagram(qp, wqe)
					     : send_data(qp, wqe, qp->req.next, false)))
			return;
		advance(qp, wqe, 1);
		if (!qp->req.midway)
			soft_sq_retire(&qp->soft);
	}
}
