/* SPDX-License-Identifier: BSD-3-Clause */
/* What UC, UD and GSI QPs send. */
#include "soft/roce/request.h"
#include "verbs/gid.h"

/* Time for a host that is there to answer, and how many requests may queue for that. */
#define FIRST_WAIT (2 * PLV_MS)
#define PATIENT_BACKLOG 64u

static bool
others_wait(struct soft_qp *soft, uint32_t backlog, const struct plv_gid *dgid)
{
	while (--backlog)
		if (!plv_gid_equal(dgid,
				   &soft_wqe_extra_at(soft, soft->sq.next + backlog)->av.dgid))
			return true;
	return false;
}

/*
 * QP1 answers anybody, so a host that is slow to be found must not hold up the
 * messages for others, nor keep them out of the queue. Their protocols repeat what
 * is dropped. Consecutive messages for one host share their first wait.
 */
static __attribute__((cold)) bool
gives_way(struct roce_qp *qp, const struct plv_av *av)
{
	struct soft_qp *soft = &qp->soft;
	struct roce_poller *poller = roce_poller_of(qp);

	if (soft->base.init.type != PLV_QPT_GSI || soft->waiting_in != &poller->parked)
		return false;

	const uint64_t now = soft_now(&poller->soft);
	const uint32_t backlog = plv_load_acquire(&soft->sq.posted) - soft->sq.next;
	const bool in_the_way = others_wait(soft, backlog, &av->dgid);

	qp->first_wait_end = qp->first_wait_end ?: now + FIRST_WAIT;
	if (now < qp->first_wait_end ? !in_the_way || backlog <= PATIENT_BACKLOG
				     : !in_the_way && backlog < soft->base.init.max_send_wr)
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
	    memcmp(&extra->av, &qp->path.av, sizeof(extra->av)) != 0) {
		roce_path_set(qp, &extra->av, extra->remote_qpn);
		qp->first_wait_end = 0;
	}
	if (!roce_begin(qp, &packet, ROCE_UD | data_opcode(wqe, true, true),
			qp->req.next & PLV_PSN_MASK, wqe->length))
		return gives_way(qp, &extra->av);
	qp->first_wait_end = 0;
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
