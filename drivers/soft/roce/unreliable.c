/* SPDX-License-Identifier: BSD-3-Clause */
/* What UC, UD and GSI QPs send, and the delivery of datagrams. */
#include "soft/roce/common/segment.h"
#include "soft/roce/internal.h"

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
	if (unlikely(poller->unresolved_count))
		roce_unresolved_send(qp);
	poller->is_unresolved = false;
	if (!roce_begin(qp, &packet, ROCE_UD | data_opcode(wqe, true, true),
			qp->req.next & PLV_PSN_MASK, wqe->length))
		return 0;
	packet.bth->pkey = htobe16(port->pkeys[extra->pkey_index]);
	*(struct roce_deth *)roce_next_header(packet.bth) =
		(struct roce_deth){ htobe32(extra->qkey), htobe32(qp->soft.base.num) };
	if (!finish_data(qp, wqe, &packet, 0, wqe->length))
		return 0;
	if (unlikely(poller->is_unresolved))
		roce_unresolved_add(qp, &packet);
	return 1;
}

static bool
has_credit(struct roce_qp *qp)
{
	const struct soft_wqe_extra *extra = soft_wqe_extra_at(&qp->soft, qp->soft.sq.next);

	if (!roce_poller_of(qp)->windows)
		return true;
	return qp->service == ROCE_UD
		       ? roce_credit_allows(qp, &extra->av.dgid, extra->remote_qpn)
		       : roce_credit_allows(qp, &qp->path.av.dgid, qp->path.dest_qpn);
}

void
roce_send_unreliable(struct roce_qp *qp)
{
	struct soft_wqe *wqe;

	for (unsigned int budget = ROCE_QUANTUM; (wqe = soft_sq_peek(&qp->soft)); budget--) {
		if (!budget) {
			soft_qp_schedule(&qp->soft);
			return;
		}
		if (!qp->req.mid_message) {
			if (!fits_link(qp, wqe))
				return;
			number(qp, wqe);
		}
		if (!has_credit(qp) ||
		    !(qp->service == ROCE_UD ? send_datagram(qp, wqe)
					     : send_data(qp, wqe, qp->req.next, false)))
			return;
		if (qp->window)
			roce_credit_spend(qp, qp->req.next,
					  roce_length_of(wqe, qp->req.next - wqe->first_psn, 1));
		advance(qp, wqe, 1);
		if (!qp->req.mid_message)
			soft_sq_retire(&qp->soft);
	}
}

/* The entry that is the packet's P_Key, or else the first that admits it, or -1. */
static int
find_pkey(const struct plv_port_info *port, uint16_t pkey)
{
	int found = -1;

	for (int i = (int)port->pkey_count - 1; i >= 0; i--)
		if (roce_pkeys_match(port->pkeys[i], pkey) &&
		    (found < 0 || port->pkeys[found] != pkey || port->pkeys[i] == pkey))
			found = i;
	return found;
}

void
roce_on_datagram(struct roce_qp *qp, const struct roce_packet *packet,
		 const struct roce_frame *frame)
{
	const struct plv_port_info *port = &qp->soft.dev->base.port;
	const struct roce_deth *deth = roce_next_header(frame->bth);
	uint16_t pkey = be16toh(frame->bth->pkey);
	bool with_imm = frame->format.traits & ROCE_HAS_IMM;
	uint8_t grh[PLV_GRH_SIZE] = { 0 };
	int index = qp->soft.base.init.type == PLV_QPT_GSI ? find_pkey(port, pkey)
		    : roce_pkeys_match(qp->pkey, pkey)	   ? 0
							   : -1;

	if (unlikely(index < 0)) {
		roce_qp_drop(qp, ROCE_PKEY_VIOLATIONS);
		return;
	}
	/* An IPv4 header takes the GRH's second half. Readers tell it by its checksum. */
	if (roce_is_ipv4(packet->ip))
		roce_ipv4_copy_with_checksum(grh + PLV_GRH_SIZE / 2, packet->ipv4);
	else
		memcpy(grh, packet->ip, PLV_GRH_SIZE);

	struct soft_datagram datagram = {
		.grh = grh,
		.data = frame->payload,
		.length = frame->length,
		.qkey = be32toh(deth->qkey),
		.src_qp = be32toh(deth->src_qpn) & ROCE_QPN_MASK,
		.imm = with_imm ? be32toh(roce_imm_before(frame->payload)->value) : 0,
		.flags = (with_imm ? PLV_WC_WITH_IMM : 0) |
			 (frame->bth->flags & ROCE_BTH_SOLICITED ? PLV_WC_SOLICITED : 0),
		.pkey_index = index,
		.sl = packet->sl,
	};

	if (unlikely(roce_asks_for_credit(frame)) && !roce_is_multicast(packet))
		roce_credit_grant(qp, packet, frame, datagram.src_qp);
	soft_deliver(&qp->soft, &datagram);
}
