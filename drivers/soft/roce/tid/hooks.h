/* SPDX-License-Identifier: BSD-3-Clause */
/* What the RoCE transport calls of TID RDMA. Unless noted, only for a QP whose `tid` is set. */
#ifndef PLV_ROCE_TID_HOOKS_H
#define PLV_ROCE_TID_HOOKS_H

#include "soft/roce/transport.h"

enum tid_choice {
	TID_PLAIN, /* send the request as RC does */
	TID_TAKEN, /* sq.next has passed it */
	TID_LATER, /* the QP will be scheduled */
};

/* For any QP that is about to enter RTR. */
int tid_qp_prepare(struct roce_qp *qp);
void tid_qp_changed(struct roce_qp *qp, uint64_t mask);
void tid_qp_stop(struct roce_qp *qp);

/* A standard packet with ROCE_BTH_TID has come. */
void tid_on_advert(struct roce_qp *qp);
/* One of ours has come from the peer, in any state of the QP. */
void tid_on_packet(struct roce_qp *qp, const struct roce_frame *frame, bool congested);

/* Decide on the request at sq.next, of which RC has sent nothing. */
enum tid_choice tid_offer(struct roce_qp *qp, const struct soft_wqe *wqe);
/* Whether part of that request has been taken. */
bool tid_is_midway(const struct roce_qp *qp);
/* Whether requests of this QP are under way, so that RC has none. */
bool tid_is_busy(const struct roce_qp *qp);
void tid_transmit(struct roce_qp *qp);
/* Hand out what has become free, on a poller whose `tid` is set. */
void tid_serve(struct tid_pool *pool);
/* The mr_forget of any poller. */
bool tid_forget_region(struct soft_poller *poller, const struct soft_mr *mr);

#endif
