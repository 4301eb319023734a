/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * An RC responder's ACKs and NAKs. A gap gets one NAK, as the standard says; when it is filled, the
 * next gap gets its own. A peer that takes SACKs gets one for each burst instead.
 */
#include "soft/roce/rc/responder.h"

bool
roce_send_answer(struct roce_qp *qp, uint8_t syndrome, uint32_t psn, const uint64_t *old_value)
{
	struct roce_packet packet;

	if (!roce_begin(qp, &packet, old_value ? ROCE_ATOMIC_ACK : ROCE_ACK,
			roce_psn_in_pass(
				psn, syndrome == ROCE_SYNDROME_CHANGED ? qp->resp.reply.pass : 0),
			0))
		return false;

	struct roce_aeth *aeth = roce_put_aeth(qp, &packet, syndrome);

	if (old_value)
		aeth->old_value = htobe64(*old_value);
	roce_commit(qp, &packet, 0);
	return true;
}

/* A peer whose requests have not been kept must go back, as the standard's NAK has it. */
static __rte_noinline bool
send_gap_report(struct roce_qp *qp)
{
	struct roce_sack_run runs[ROCE_MAX_SACK_RUNS];
	const uint32_t length =
		roce_takes_sacks(qp) ? roce_reorder_describe(qp, runs) * sizeof(*runs) : 0;
	struct roce_packet packet;

	if (!length) {
		if (!roce_send_answer(qp, ROCE_SYNDROME_SEQUENCE, qp->resp.expected, NULL))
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
		    : roce_send_answer(qp, resp->pending,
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

/* A NAK is never held back: `transmit` sends it in this progress. */
static void
queue_nak(struct roce_qp *qp, uint8_t syndrome)
{
	qp->resp.pending = syndrome;
	qp->resp.naks++;
	soft_qp_schedule(&qp->soft);
}

bool
roce_report_gap(struct roce_qp *qp, uint8_t times)
{
	struct roce_responder *resp = &qp->resp;

	if (roce_takes_sacks(qp) && !TAILQ_EMPTY(&resp->reorder) &&
	    resp->naks < ROCE_MAX_NAKS_PER_GAP)
		resp->naks = 0;
	if (resp->naks >= times)
		return false;
	queue_nak(qp, ROCE_SYNDROME_SEQUENCE);
	return true;
}

void
roce_queue_rnr_nak(struct roce_qp *qp)
{
	queue_nak(qp, ROCE_SYNDROME_RNR | qp->soft.base.attr.min_rnr_timer);
	qp->resp.naks = ROCE_MAX_NAKS_PER_GAP;
}

/* A NAK that has not left yet goes first. */
void
roce_repeat_ack(struct roce_qp *qp)
{
	roce_send_ack(qp);
	roce_queue_ack(qp);
}

void
roce_refuse(struct roce_qp *qp, enum soft_verdict verdict, uint32_t psn)
{
	qp->resp.expected = psn;
	qp->resp.fatal_syndrome = verdict == SOFT_INVALID_REQUEST ? ROCE_SYNDROME_INVALID
				  : verdict == SOFT_ACCESS_ERROR  ? ROCE_SYNDROME_ACCESS
								  : ROCE_SYNDROME_OPERATION;
	roce_on_request_after_failure(qp);
}

void
roce_refuse_repeat(struct roce_qp *qp, uint32_t psn)
{
	soft_count_violation(&qp->soft);
	roce_send_answer(qp, ROCE_SYNDROME_ACCESS, psn, NULL);
}

/* Were a lost NAK not repeated, the peer would report a timeout instead of the cause. */
void
roce_on_request_after_failure(struct roce_qp *qp)
{
	roce_send_answer(qp, qp->resp.fatal_syndrome, qp->resp.expected, NULL);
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
