/* SPDX-License-Identifier: BSD-3-Clause */
/* What UC, UD and GSI QPs send. */
#include "soft/roce/request.h"
#include "verbs/gid.h"

static uint32_t
send_datagram(struct roce_qp *qp, struct soft_wqe *wqe)
{
	const struct soft_wqe_extra *extra = soft_wqe_extra_at(&qp->soft, qp->soft.sq.next);
	const struct plv_port_info *port = &qp->soft.dev->base.port;
	struct roce_poller *poller = roce_poller_of(qp);
	struct roce_packet packet;

	if (plv_gid_is_ipv4(&extra->av.dgid) != plv_gid_is_ipv4(&port->gids[0])) {
		roce_count(qp, ROCE_UNREACHABLE);
		return 1;
	}
	if (extra->remote_qpn != qp->path.dest_qpn ||
	    memcmp(&extra->av, &qp->path.av, sizeof(extra->av)) != 0)
		roce_path_set(qp, &extra->av, extra->remote_qpn);
	if (unlikely(poller->held))
		roce_hold_release(qp);
	poller->is_to_be_held = false;
	if (!roce_begin(qp, &packet, ROCE_UD | data_opcode(wqe, true, true),
			qp->req.next & PLV_PSN_MASK, wqe->length))
		return 0;
	packet.data[2] = port->pkeys[extra->pkey_index] >> 8;
	packet.data[3] = port->pkeys[extra->pkey_index] & 0xff;
	roce_put32(packet.data + ROCE_BTH, extra->qkey);
	roce_put32(packet.data + ROCE_BTH + 4, qp->soft.base.num);
	if (!finish_data(qp, wqe, &packet, 0, wqe->length))
		return 0;
	if (unlikely(poller->is_to_be_held))
		roce_hold_add(qp, &packet);
	return 1;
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
