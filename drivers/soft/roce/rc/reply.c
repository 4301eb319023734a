/* SPDX-License-Identifier: BSD-3-Clause */
/* Sending the responses to a READ. */
#include "soft/roce/common/pieces.h"
#include "soft/roce/rc/responder.h"

/* False if the reply has ended with a NAK. */
static bool
read_piece(struct roce_qp *qp, uint8_t *to, uint32_t length)
{
	struct roce_reply *reply = &qp->resp.reply;

	if (likely(!reply->is_repeat)) {
		const enum soft_verdict verdict =
			soft_read(&qp->soft, reply->key, reply->addr, to, length);

		if (unlikely(verdict))
			roce_refuse(qp, verdict, reply->psn);
		return !verdict;
	}
	if (soft_read_again(&qp->soft, reply->key, reply->addr, to, length))
		return true;
	reply->packets = 0;
	roce_refuse_repeat(qp, reply->psn);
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
	roce_send_answer(qp, ROCE_SYNDROME_CHANGED, reply->psn, NULL);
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
		roce_put_aeth(qp, &packet, ROCE_SYNDROME_ACK);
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
		if (likely(!reply->pass)) {
			roce_commit_middle(qp, &packet, data, length);
			continue;
		}
		memcpy(roce_next_header(packet.bth), data, length);
		roce_pass_accepts(qp, reply->psn + sent, roce_next_header(packet.bth), length);
		roce_commit(qp, &packet, length);
	}
	reply->addr += (uint64_t)sent * length;
	reply->length -= sent * length;
	reply->psn += sent;
	reply->packets -= sent;
	return sent;
}

void
roce_send_reply(struct roce_qp *qp)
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

void
roce_start_reply(struct roce_qp *qp, const struct roce_reply *reply)
{
	qp->resp.reply = *reply;
	if (unlikely(reply->pass))
		roce_pass_enter(qp, &qp->resp.reply);
	roce_send_reply(qp);
}

struct roce_reply
roce_reply_to(const struct roce_qp *qp, const struct roce_frame *frame)
{
	const struct roce_reth *reth = roce_next_header(frame->bth);
	struct roce_reply reply = { .addr = be64toh(reth->addr),
				    .key = be32toh(reth->rkey),
				    .length = be32toh(reth->length),
				    .psn = frame->psn,
				    .pass = roce_pass_of(qp, frame),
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
