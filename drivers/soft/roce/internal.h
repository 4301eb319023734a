/* SPDX-License-Identifier: BSD-3-Clause */
/* What the files of this folder call in one another. */
#ifndef PLV_ROCE_INTERNAL_H
#define PLV_ROCE_INTERNAL_H

#include "soft/roce/rc/rc.h"
#include "soft/roce/roce.h"

/* Those that the build chose, by their service; NULL where there is none. */
extern const struct roce_extension *const roce_extensions[ROCE_EXTENSIONS];

/* Send all that an RC QP has, as requester and as responder. */
static inline void
roce_transmit_rc(struct roce_qp *qp)
{
	if (unlikely(qp->resp.reply.packets))
		roce_resume_reply(qp);
	if (unlikely(qp->offers_requests))
		qp->extension->transmit(qp);
	/* A NAK is urgent. An ACK goes last if it may: a link can join it to longer packets. */
	if (qp->resp.pending && unlikely(qp->resp.pending > ROCE_SYNDROME_ACK ||
					 qp->soft.base.init.flags & PLV_QP_F_ACK_FIRST))
		roce_send_ack(qp);
	if (likely(plv_load(&qp->soft.base.state) != PLV_QPS_ERR))
		roce_rc_send(qp);
	if (qp->resp.pending)
		roce_send_ack(qp);
}

/* device.c */
/* Their state on a poller that has no QP, and still its queue. */
void roce_extensions_free(struct roce_poller *poller);

/* receive.c */
int roce_receive(struct soft_poller *poller);

/* coalesce.c */
/* For a post to an RC QP, while run.may_hold. If true, the QP is not to transmit now. */
bool roce_hold_post(struct roce_qp *qp);
void roce_stop_holding(struct roce_qp *qp);
/* At the end of a post that was not held, if others are. The link's flush follows. */
void roce_send_held(struct roce_poller *poller);
/* After that flush, if run.is_learning. */
void roce_time_post(struct roce_poller *poller);
/* At the start of a progress, if there have been run.posts. */
void roce_end_run(struct roce_poller *poller);

/* icmp.c */
void roce_on_notice(struct roce_poller *poller, const struct roce_packet *packet);
void roce_accept_returned(struct roce_poller *poller, const struct roce_packet *packet);

/* nat.c */
/* If address translation explains why the packet has failed its ICRC, say so at both ends. */
void roce_on_icrc_error(struct roce_poller *poller, const struct roce_packet *packet);
/* False if the notice is of another kind. */
bool roce_take_nat_notice(struct roce_poller *poller, const struct roce_packet *packet);

/* multicast.c */
int roce_group_join(struct plv_group *group);
void roce_group_leave(struct plv_group *group);
/* For a packet from the link: pass it to the other pollers that need it, and accept it. */
void roce_route_multicast(struct roce_poller *poller, struct roce_packet *packet);
void roce_accept_multicast(struct roce_poller *poller, struct roce_packet *packet);

/* forward.c */
typedef void roce_accept_fn(struct roce_poller *poller, struct roce_packet *packet);

int roce_inbox_open(struct roce_poller *poller);
void roce_inboxes_free(struct roce_device *dev);
void roce_forward(struct roce_poller *poller, unsigned int owner, const struct roce_packet *packet);
void roce_forward_finish(struct roce_poller *poller);
int roce_inbox_receive(struct roce_poller *poller, roce_accept_fn *accept);
bool roce_inbox_prepare_sleep(struct roce_poller *poller);
void roce_inbox_wake(struct roce_poller *poller);

/* unreliable.c */
void roce_send_unreliable(struct roce_qp *qp);
void roce_on_datagram(struct roce_qp *qp, const struct roce_packet *packet,
		      const struct roce_frame *frame);

/* credit.c */
/* A poller's `windows`. Released by free(). */
struct roce_window *roce_windows_new(void);
/* Whether the QP may send its next packet there now. If not, it is scheduled when it may. */
bool roce_credit_allows(struct roce_qp *qp, const struct plv_gid *host, uint32_t dest_qpn);
/* It has done so, with this PSN and so many bytes of data. */
void roce_credit_spend(struct roce_qp *qp, uint32_t psn, uint32_t length);
void roce_credit_stop_waiting(struct roce_qp *qp);
/* Answer a packet that has ROCE_BTH_CREDIT_REQ, before its QP takes it. */
void roce_credit_grant(struct roce_qp *qp, const struct roce_packet *packet,
		       const struct roce_frame *frame, uint32_t src_qpn);
void roce_on_credit(struct roce_poller *poller, const struct roce_packet *packet);

static inline bool
roce_asks_for_credit(const struct roce_frame *frame)
{
	return frame->bth->psn & htobe32(ROCE_BTH_CREDIT_REQ);
}

/* unresolved.c */
/* Released by free(). */
struct roce_unresolved *roce_unresolved_new(void);
/* Keep the datagram that has been built in poller->scratch, and send it when the link can. */
void roce_unresolved_add(struct roce_qp *qp, const struct roce_packet *packet);
/* Send what is kept for the QP's host, which must go first. */
void roce_unresolved_send(struct roce_qp *qp);

#endif
