/* SPDX-License-Identifier: BSD-3-Clause */
/* What the three files of the RC responder share. */
#ifndef PLV_ROCE_RESPONDER_H
#define PLV_ROCE_RESPONDER_H

#include "soft/roce/rc/rc.h"

/* A duplicate may be a probe after a lost NAK. More repeats could use up a peer's retries. */
#define ROCE_MAX_NAKS_PER_GAP 2

static inline struct roce_aeth *
roce_put_aeth(const struct roce_qp *qp, const struct roce_packet *packet, uint8_t syndrome)
{
	struct roce_aeth *aeth = roce_next_header(packet->bth);

	aeth->syndrome_msn = htobe32((uint32_t)syndrome << 24 | (qp->resp.msn & 0xffffff));
	return aeth;
}

static inline bool
roce_takes_sacks(const struct roce_qp *qp)
{
	return qp->peer.features & ROCE_FEATURE_SACK;
}

/* One answer covers a whole burst. */
static inline void
roce_queue_ack(struct roce_qp *qp)
{
	qp->resp.pending = qp->resp.pending ?: ROCE_SYNDROME_ACK;
	if (!qp->resp.listed)
		LIST_INSERT_HEAD(&roce_poller_of(qp)->pending_acks, qp, resp.ack_link);
	qp->resp.listed = true;
}

static inline uint8_t
roce_pass_of(const struct roce_qp *qp, const struct roce_frame *frame)
{
	return roce_takes_sacks(qp) ? roce_bth_pass(frame->bth) : 0;
}

/* answers.c */
bool roce_send_answer(struct roce_qp *qp, uint8_t syndrome, uint32_t psn,
		      const uint64_t *old_value);
/* False if the peer has been told of the gap so many times, and there is no more to tell. */
bool roce_report_gap(struct roce_qp *qp, uint8_t times);
void roce_queue_rnr_nak(struct roce_qp *qp);
/* The core has failed the QP over the request at `psn`. */
__attribute__((cold)) void roce_refuse(struct roce_qp *qp, enum soft_verdict verdict, uint32_t psn);
/* A stray copy of a READ may outlive its memory. Only a peer that still waits heeds this NAK. */
__attribute__((cold)) void roce_refuse_repeat(struct roce_qp *qp, uint32_t psn);

/* reply.c */
void roce_send_reply(struct roce_qp *qp);
void roce_start_reply(struct roce_qp *qp, const struct roce_reply *reply);
struct roce_reply roce_reply_to(const struct roce_qp *qp, const struct roce_frame *frame);

#endif
