/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The RC and UC responders: sequence, duplicates and answers.
 *
 * Requests are executed strictly in order. Those that come early, or while a
 * READ is being answered, wait in the reorder queue. A gap gets one NAK, as the standard
 * says; when it is filled, the next gap gets its own. A peer that takes SACKs gets one for each
 * burst instead, which lists all that waits.
 */
#include "soft/roce/common/pieces.h"
#include "soft/roce/rc/rc.h"

/* A duplicate may be a probe after a lost NAK. More repeats could use up a peer's retries. */
#define MAX_NAKS_PER_GAP 2

static inline struct roce_aeth *
put_aeth(const struct roce_qp *qp, const struct roce_packet *packet, uint8_t syndrome)
{
	struct roce_aeth *aeth = roce_next_header(packet->bth);

	aeth->syndrome_msn = htobe32((uint32_t)syndrome << 24 | (qp->resp.msn & 0xffffff));
	return aeth;
}

static bool
send_answer(struct roce_qp *qp, uint8_t syndrome, uint32_t psn, const uint64_t *old_value)
{
	struct roce_packet packet;

	if (!roce_begin(qp, &packet, old_value ? ROCE_ATOMIC_ACK : ROCE_ACK,
			roce_psn_in_pass(
				psn, syndrome == ROCE_SYNDROME_CHANGED ? qp->resp.reply.pass : 0),
			0))
		return false;

	struct roce_aeth *aeth = put_aeth(qp, &packet, syndrome);

	if (old_value)
		aeth->old_value = htobe64(*old_value);
	roce_commit(qp, &packet, 0);
	return true;
}

static inline bool
takes_sacks(const struct roce_qp *qp)
{
	return qp->peer.features & ROCE_FEATURE_SACK;
}

/* A peer whose requests have not been kept must go back, as the standard's NAK has it. */
static __rte_noinline bool
send_gap_report(struct roce_qp *qp)
{
	struct roce_sack_run runs[ROCE_MAX_SACK_RUNS];
	const uint32_t length =
		takes_sacks(qp) ? roce_reorder_describe(qp, runs) * sizeof(*runs) : 0;
	struct roce_packet packet;

	if (!length) {
		if (!send_answer(qp, ROCE_SYNDROME_SEQUENCE, qp->resp.expected, NULL))
			return false;
		roce_count(qp, ROCE_SEQUENCE_NAKS_SENT);
		return true;
	}
	if (!roce_begin(qp, &packet, ROCE_SACK, qp->resp.expected & PLV_PSN_MASK, length))
		return false;
	memcpy(roce_next_header(packet.bth), runs, length);
	roce_commit(qp, &packet, 0);
	roce_count(qp, ROCE_SACKS_SENT);
	return true;
}

void
roce_send_ack(struct roce_qp *qp)
{
	struct roce_responder *resp = &qp->resp;

	/* An ACK that overtook a READ's reply would tell the peer that the reply was lost. */
	if (!resp->pending || resp->reply.packets)
		return;
	if (unlikely(resp->pending == ROCE_SYNDROME_SEQUENCE)
		    ? send_gap_report(qp)
		    : send_answer(qp, resp->pending,
				  resp->expected - (resp->pending == ROCE_SYNDROME_ACK), NULL))
		resp->pending = 0;
}

static void
unlist(struct roce_qp *qp)
{
	if (qp->resp.listed)
		LIST_REMOVE(qp, resp.ack_link);
	qp->resp.listed = false;
}

void
roce_send_acks(struct roce_poller *poller)
{
	struct roce_qp *qp;

	while ((qp = LIST_FIRST(&poller->pending_acks))) {
		unlist(qp);
		roce_send_ack(qp);
	}
}

/* One answer covers a whole burst. */
static inline void
queue_ack(struct roce_qp *qp)
{
	qp->resp.pending = qp->resp.pending ?: ROCE_SYNDROME_ACK;
	if (!qp->resp.listed)
		LIST_INSERT_HEAD(&roce_poller_of(qp)->pending_acks, qp, resp.ack_link);
	qp->resp.listed = true;
}

/* A NAK is never held back: `transmit` sends it in this progress. */
static void
queue_nak(struct roce_qp *qp, uint8_t syndrome)
{
	qp->resp.pending = syndrome;
	qp->resp.naks++;
	soft_qp_schedule(&qp->soft);
}

/* False if the peer has been told of the gap so many times, and there is no more to tell. */
static bool
report_gap(struct roce_qp *qp, uint8_t times)
{
	struct roce_responder *resp = &qp->resp;

	if (takes_sacks(qp) && !TAILQ_EMPTY(&resp->reorder) && resp->naks < MAX_NAKS_PER_GAP)
		resp->naks = 0;
	if (resp->naks >= times)
		return false;
	queue_nak(qp, ROCE_SYNDROME_SEQUENCE);
	return true;
}

static void
queue_rnr_nak(struct roce_qp *qp)
{
	queue_nak(qp, ROCE_SYNDROME_RNR | qp->soft.base.attr.min_rnr_timer);
	qp->resp.naks = MAX_NAKS_PER_GAP;
}

/* A NAK that has not left yet goes first. */
void
roce_repeat_ack(struct roce_qp *qp)
{
	roce_send_ack(qp);
	queue_ack(qp);
}

/* The core has failed the QP over the request at `psn`. */
static __attribute__((cold)) void
refuse(struct roce_qp *qp, enum soft_verdict verdict, uint32_t psn)
{
	qp->resp.expected = psn;
	qp->resp.fatal_syndrome = verdict == SOFT_INVALID_REQUEST ? ROCE_SYNDROME_INVALID
				  : verdict == SOFT_ACCESS_ERROR  ? ROCE_SYNDROME_ACCESS
								  : ROCE_SYNDROME_OPERATION;
	roce_on_request_after_failure(qp);
}

/* Were a lost NAK not repeated, the peer would report a timeout instead of the cause. */
void
roce_on_request_after_failure(struct roce_qp *qp)
{
	send_answer(qp, qp->resp.fatal_syndrome, qp->resp.expected, NULL);
}

void
roce_responder_stop(struct roce_qp *qp)
{
	struct roce_queue *queue = roce_poller_of(qp)->queue;

	unlist(qp);
	if (qp->resp.pending) {
		roce_send_ack(qp);
		queue->ops->flush(queue);
	}
	qp->resp.pending = 0;
	qp->resp.reply.packets = 0;
	soft_timer_cancel(&qp->resp.ready_timer);
	roce_reorder_clear(qp);
}

static inline bool
has_valid_length(const struct roce_qp *qp, const struct roce_frame *frame)
{
	const uint8_t traits = frame->format.traits;

	if (roce_is_fitted(frame->bth) && qp->service == ROCE_RC && frame->length)
		return frame->length <= ROCE_MAX_PAYLOAD;
	return traits & ROCE_LAST
		       ? frame->length <= qp->mtu && (frame->length || traits & ROCE_FIRST)
		       : frame->length == qp->mtu;
}

static __rte_noinline enum soft_verdict
place_fragment(struct roce_qp *qp, const struct roce_frame *frame)
{
	const struct roce_reth *reth = roce_next_header(frame->bth);
	uint8_t traits = frame->format.traits;
	struct soft_fragment fragment = {
		.data = frame->payload,
		.length = frame->length,
		.opcode = frame->format.wr_opcode,
		.first = traits & ROCE_FIRST,
		.last = traits & ROCE_LAST,
		.solicited = frame->bth->flags & ROCE_BTH_SOLICITED,
	};

	if (unlikely(!has_valid_length(qp, frame)))
		return soft_reject(&qp->soft, SOFT_INVALID_REQUEST, 0);
	if (traits & ROCE_HAS_RETH) {
		fragment.addr = be64toh(reth->addr);
		fragment.key = be32toh(reth->rkey);
		fragment.total = be32toh(reth->length);
	}
	if (traits & ROCE_HAS_IMM)
		fragment.imm = be32toh(roce_imm_before(frame->payload)->value);
	return soft_respond(&qp->soft, &fragment);
}

/* The two commonest whole messages have quicker ways into the core. */
static __rte_always_inline enum soft_verdict
place(struct roce_qp *qp, const struct roce_frame *frame)
{
	const struct roce_bth *bth = frame->bth;
	const struct roce_reth *reth = roce_next_header(bth);

	if (unlikely(!PLV_FAST_PATHS || frame->length > qp->mtu))
		return place_fragment(qp, frame);
	if (bth->opcode == ROCE_WRITE_ONLY && likely(be32toh(reth->length) == frame->length))
		return soft_respond_to_write(&qp->soft, be32toh(reth->rkey), be64toh(reth->addr),
					     frame->payload, frame->length);
	if (bth->opcode == ROCE_SEND_ONLY && soft_can_respond_fast(&qp->soft) &&
	    soft_respond_fast(&qp->soft, frame->payload, frame->length,
			      bth->flags & ROCE_BTH_SOLICITED ? PLV_WC_SOLICITED : 0, 0))
		return SOFT_OK;
	return place_fragment(qp, frame);
}

/* A stray copy of a READ may outlive its memory. Only a peer that still waits heeds this NAK. */
static __attribute__((cold)) void
refuse_repeat(struct roce_qp *qp, uint32_t psn)
{
	soft_count_violation(&qp->soft);
	send_answer(qp, ROCE_SYNDROME_ACCESS, psn, NULL);
}

/* False if the reply has ended with a NAK. */
static bool
read_piece(struct roce_qp *qp, uint8_t *to, uint32_t length)
{
	struct roce_reply *reply = &qp->resp.reply;

	if (likely(!reply->is_repeat)) {
		const enum soft_verdict verdict =
			soft_read(&qp->soft, reply->key, reply->addr, to, length);

		if (unlikely(verdict))
			refuse(qp, verdict, reply->psn);
		return !verdict;
	}
	if (soft_read_again(&qp->soft, reply->key, reply->addr, to, length))
		return true;
	reply->packets = 0;
	refuse_repeat(qp, reply->psn);
	return false;
}

static bool
read_in_pass(struct roce_qp *qp, uint8_t *to, uint32_t length)
{
	struct roce_reply *reply = &qp->resp.reply;

	if (unlikely(!read_piece(qp, to, length)))
		return false;
	if (likely(!reply->pass) || roce_pass_accepts(qp, reply->psn, to, length))
		return true;
	reply->packets = 0;
	send_answer(qp, ROCE_SYNDROME_CHANGED, reply->psn, NULL);
	return false;
}

static __attribute__((cold, noinline)) bool
respond_in_pieces(struct roce_qp *qp, uint32_t length)
{
	const struct roce_reply *reply = &qp->resp.reply;
	struct roce_whole whole;

	roce_begin_whole(qp, &whole, ROCE_READ_MIDDLE, roce_psn_in_pass(reply->psn, reply->pass),
			 length);
	return read_in_pass(qp, roce_next_header(whole.packet.bth), length) &&
	       roce_commit_pieces(qp, &whole, length, reply->limit);
}

/* Send the reply's next packet. False if the link is busy, or the reply has ended with a NAK. */
static inline bool
respond(struct roce_qp *qp, uint32_t length)
{
	static const uint8_t opcodes[2][2] = { { ROCE_READ_FIRST, ROCE_READ_ONLY },
					       { ROCE_READ_MIDDLE, ROCE_READ_LAST } };
	const struct roce_reply *reply = &qp->resp.reply;
	/* Without an AETH all are equally long, so that a link can send them as one. */
	const uint8_t opcode =
		reply->is_fitted ? ROCE_READ_MIDDLE : opcodes[reply->begun][reply->packets == 1];
	struct roce_packet packet;

	if (unlikely(ROCE_BTH + length + ROCE_ICRC > reply->limit))
		return respond_in_pieces(qp, length);
	if (!roce_begin(qp, &packet, opcode, roce_psn_in_pass(reply->psn, reply->pass), length))
		return false;
	if (opcode != ROCE_READ_MIDDLE)
		put_aeth(qp, &packet, ROCE_SYNDROME_ACK);
	if (unlikely(!read_in_pass(qp, packet.data + roce_formats[opcode].size, length)))
		return false;
	roce_commit(qp, &packet, length);
	return true;
}

/* Send up to `most` of a begun reply's packets, but not its last, with one check of its key. */
static __rte_noinline uint32_t
respond_in_run(struct roce_qp *qp, uint32_t most)
{
	struct roce_reply *reply = &qp->resp.reply;
	const uint32_t length = reply->payload, count = RTE_MIN(most, reply->packets - 1);
	struct roce_packet packet;
	uint32_t sent = 0;

	if (reply->must_match || reply->is_repeat || qp->extension ||
	    ROCE_BTH + length + ROCE_ICRC > reply->limit)
		return 0;

	const uint8_t *data = soft_plain_source(&qp->soft, reply->key, reply->addr, count * length);

	for (; data && sent < count &&
	       roce_begin_sized(qp, &packet, ROCE_READ_MIDDLE,
				roce_psn_in_pass(reply->psn + sent, reply->pass), ROCE_BTH, length);
	     sent++, data += length) {
		memcpy(roce_next_header(packet.bth), data, length);
		if (unlikely(reply->pass))
			roce_pass_accepts(qp, reply->psn + sent, roce_next_header(packet.bth),
					  length);
		roce_commit(qp, &packet, length);
	}
	reply->addr += (uint64_t)sent * length;
	reply->length -= sent * length;
	reply->psn += sent;
	reply->packets -= sent;
	return sent;
}

static void
send_reply(struct roce_qp *qp)
{
	struct roce_reply *reply = &qp->resp.reply;

	for (unsigned int budget = ROCE_QUANTUM; reply->packets; budget--) {
		uint32_t length = RTE_MIN(reply->length, (uint32_t)reply->payload);

		if (!budget) {
			soft_qp_schedule(&qp->soft);
			return;
		}
		if (!respond(qp, length))
			return;
		reply->addr += length;
		reply->length -= length;
		reply->psn++;
		reply->packets--;
		reply->begun = true;
		if (PLV_FAST_PATHS && reply->packets > 1 && budget > 1)
			budget -= respond_in_run(qp, budget - 1);
	}
}

static void
start_reply(struct roce_qp *qp, const struct roce_reply *reply)
{
	qp->resp.reply = *reply;
	if (unlikely(reply->pass))
		roce_pass_enter(qp, &qp->resp.reply);
	send_reply(qp);
}

static uint8_t
pass_of(const struct roce_qp *qp, const struct roce_frame *frame)
{
	return takes_sacks(qp) ? roce_bth_pass(frame->bth) : 0;
}

static struct roce_reply
reply_to(const struct roce_qp *qp, const struct roce_frame *frame)
{
	const struct roce_reth *reth = roce_next_header(frame->bth);
	struct roce_reply reply = { .addr = be64toh(reth->addr),
				    .key = be32toh(reth->rkey),
				    .length = be32toh(reth->length),
				    .psn = frame->psn,
				    .pass = pass_of(qp, frame),
				    .payload = qp->mtu,
				    .limit = ROCE_NO_LIMIT };

	/* The requester has probed both directions, and says what passes. */
	if (frame->length && !qp->extension) {
		const struct roce_read_sizes *sizes = roce_read_sizes_of(frame->bth);

		reply.is_fitted = true;
		reply.payload = be16toh(sizes->payload);
		reply.limit = RTE_MIN((uint32_t)be16toh(sizes->limit), roce_link_room(qp) & ~3u);
	}
	reply.packets = roce_packets_of(reply.length, reply.payload);
	return reply;
}

/* A new READ's or atomic's reply also acknowledges all before it. */
static void
pass_fetch(struct roce_responder *resp, uint32_t psns)
{
	resp->expected += psns;
	resp->msn++;
	resp->pending = resp->naks = 0;
}

static __rte_noinline enum soft_verdict
execute_read(struct roce_qp *qp, const struct roce_frame *frame)
{
	struct roce_reply reply = reply_to(qp, frame);
	enum soft_verdict verdict =
		reply.length > SOFT_MAX_MESSAGE
			? soft_reject(&qp->soft, SOFT_INVALID_REQUEST, 0)
			: soft_read_begin(&qp->soft, reply.key, reply.addr, reply.length);

	if (likely(!verdict)) {
		pass_fetch(&qp->resp, reply.packets);
		start_reply(qp, &reply);
	}
	return verdict;
}

static __rte_noinline enum soft_verdict
execute_atomic(struct roce_qp *qp, const struct roce_frame *frame)
{
	struct roce_responder *resp = &qp->resp;
	const struct roce_atomic_eth *eth = roce_next_header(frame->bth);
	uint32_t slot = resp->atomics % SOFT_MAX_RD_ATOMIC;
	bool swaps = frame->format.wr_opcode == PLV_WR_COMPARE_SWAP;
	struct soft_atomic atomic = { .opcode = frame->format.wr_opcode,
				      .addr = be64toh(eth->addr),
				      .key = be32toh(eth->rkey),
				      .swap = be64toh(eth->swap_add),
				      .compare_add =
					      be64toh(swaps ? eth->compare : eth->swap_add) };
	enum soft_verdict verdict = soft_atomic(&qp->soft, &atomic, &resp->atomic_values[slot]);

	if (likely(!verdict)) {
		resp->atomic_psns[slot] = frame->psn;
		resp->atomics++;
		pass_fetch(resp, 1);
		send_answer(qp, ROCE_SYNDROME_ACK, frame->psn, &resp->atomic_values[slot]);
	}
	return verdict;
}

static __rte_always_inline enum soft_verdict
execute_data(struct roce_qp *qp, const struct roce_frame *frame)
{
	struct roce_responder *resp = &qp->resp;
	enum soft_verdict verdict = place(qp, frame);

	if (unlikely(verdict))
		return verdict;
	resp->expected++;
	resp->msn += !!(frame->format.traits & ROCE_LAST);
	if (unlikely(resp->naks)) {
		/* A NAK that has not left yet is out of date, and the peer awaits news. */
		resp->naks = resp->pending = 0;
		queue_ack(qp);
	} else if (frame->ack_req) {
		queue_ack(qp);
	}
	return SOFT_OK;
}

static __rte_always_inline void
execute(struct roce_qp *qp, const struct roce_frame *frame)
{
	enum soft_verdict verdict;

	if (likely(frame->format.traits & ROCE_HAS_DATA))
		verdict = execute_data(qp, frame);
	else if (!frame->format.size)
		verdict = soft_reject(&qp->soft, SOFT_INVALID_REQUEST, 0);
	else if (frame->format.wr_opcode == PLV_WR_READ)
		verdict = execute_read(qp, frame);
	else
		verdict = execute_atomic(qp, frame);
	if (likely(!verdict))
		return;
	if (verdict != SOFT_NOT_READY) {
		refuse(qp, verdict, frame->psn);
		return;
	}
	queue_rnr_nak(qp);
	if (qp->extension && qp->extension->on_not_ready)
		qp->extension->on_not_ready(qp);
}

static void
repeat_read(struct roce_qp *qp, const struct roce_frame *frame)
{
	struct roce_reply reply = reply_to(qp, frame);
	const struct soft_qp *soft = &qp->soft;
	const struct soft_mr *mr;

	if (reply.packets > qp->resp.expected - reply.psn) {
		roce_drop(soft_poller_of(soft), ROCE_MALFORMED);
		return;
	}
	if (!soft_qp_may_repeat_reads(soft) ||
	    (reply.length && soft_key_check(soft, soft->base.pd, reply.key, reply.addr,
					    reply.length, PLV_ACCESS_REMOTE_READ, &mr))) {
		refuse_repeat(qp, reply.psn);
		return;
	}
	reply.is_repeat = true;
	start_reply(qp, &reply);
}

static void
repeat_atomic(struct roce_qp *qp, uint32_t psn)
{
	struct roce_responder *resp = &qp->resp;

	for (uint32_t age = 1; age <= RTE_MIN(resp->atomics, (uint32_t)SOFT_MAX_RD_ATOMIC); age++) {
		uint32_t slot = (resp->atomics - age) % SOFT_MAX_RD_ATOMIC;

		if (resp->atomic_psns[slot] == psn) {
			send_answer(qp, ROCE_SYNDROME_ACK, psn, &resp->atomic_values[slot]);
			return;
		}
	}
}

static void
refuse_again(struct roce_qp *qp)
{
	roce_count(qp, SOFT_RNR_NAKS_SENT);
	queue_rnr_nak(qp);
}

static __rte_noinline void
repeat(struct roce_qp *qp, const struct roce_frame *frame)
{
	struct roce_responder *resp = &qp->resp;

	roce_count(qp, ROCE_DUPLICATES);
	roce_path_on_duplicate(qp, frame->psn);
	if (frame->format.wr_opcode == PLV_WR_READ)
		repeat_read(qp, frame);
	else if (frame->format.traits & ROCE_IS_FETCH)
		repeat_atomic(qp, frame->psn);
	else if (soft_qp_awaits_receive(&qp->soft) || resp->never_ready)
		refuse_again(qp);
	else if (!frame->ack_req || !resp->naks || resp->pending ||
		 !report_gap(qp, MAX_NAKS_PER_GAP))
		queue_ack(qp);
}

/* Execute what has waited, up to the next gap. */
static __rte_noinline void
catch_up(struct roce_qp *qp)
{
	struct roce_responder *resp = &qp->resp;
	struct roce_reorder_entry *entry;
	struct roce_frame frame;

	while (!resp->reply.packets && (entry = TAILQ_FIRST(&resp->reorder))) {
		if (roce_psn_before(resp->expected, entry->psn)) {
			report_gap(qp, 1);
			return;
		}
		roce_reorder_take(&resp->reorder, entry, &frame);
		if (frame.psn == resp->expected)
			execute(qp, &frame);
		else
			repeat(qp, &frame);
		roce_reorder_release(qp, entry);
	}
}

void
roce_resume_reply(struct roce_qp *qp)
{
	send_reply(qp);
	catch_up(qp);
}

/* Whether a READ asks again for the reply that is being sent, from a packet that has left, and for
 * all after that. */
static bool
restarts_reply(const struct roce_qp *qp, const struct roce_frame *frame)
{
	return frame->format.wr_opcode == PLV_WR_READ &&
	       roce_psn_before(frame->psn, qp->resp.reply.psn) &&
	       (!qp->resp.reply.pass || pass_of(qp, frame) != qp->resp.reply.pass);
}

static __rte_noinline void
keep(struct roce_qp *qp, const struct roce_frame *frame)
{
	const bool is_read = frame->format.size && frame->format.wr_opcode == PLV_WR_READ;

	roce_reorder_add(qp, &qp->resp.reorder, frame,
			 is_read ? RTE_MIN(reply_to(qp, frame).packets, ROCE_MAX_CWND) : 1);
}

void
roce_on_request(struct roce_qp *qp, struct roce_frame *frame)
{
	struct roce_responder *resp = &qp->resp;

	frame->psn = roce_psn_near(frame->psn, resp->expected);
	if (unlikely(frame->psn != resp->expected) && roce_on_offer(qp, frame))
		return;
	if (unlikely(resp->reply.packets) && !restarts_reply(qp, frame)) {
		keep(qp, frame);
		return;
	}
	if (likely(frame->psn == resp->expected)) {
		execute(qp, frame);
	} else if (roce_psn_before(frame->psn, resp->expected)) {
		repeat(qp, frame);
	} else {
		roce_count(qp, ROCE_OUT_OF_ORDER);
		keep(qp, frame);
		report_gap(qp, 1);
		return;
	}
	if (unlikely(!TAILQ_EMPTY(&resp->reorder)))
		catch_up(qp);
}

void
roce_on_uc_request(struct roce_qp *qp, const struct roce_frame *frame)
{
	bool in_sequence = frame->psn == (qp->resp.expected & PLV_PSN_MASK);

	if (frame->format.traits & ROCE_FIRST || !in_sequence)
		soft_abandon_message(&qp->soft);
	if (!in_sequence)
		roce_count(qp, ROCE_OUT_OF_ORDER);
	qp->resp.expected = frame->psn + 1;
	place_fragment(qp, frame);
}
