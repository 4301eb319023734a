/* SPDX-License-Identifier: BSD-3-Clause */
/* Packets that come back from a host where no process has the port: evidence of a peer's death. */
#include "soft/roce/internal.h"

/* A request has no source QP, but its PSN is hard to guess. */
static bool
is_outstanding(const struct roce_qp *qp, const struct roce_bth *bth)
{
	const struct roce_requester *req = &qp->req;
	const uint32_t psn = roce_psn_near(be32toh(bth->psn) & PLV_PSN_MASK, req->unacked);

	return qp->path.dest_qpn == roce_bth_qpn(bth) &&
	       (psn - req->unacked < req->next - req->unacked ||
		(req->paused && psn + 1 == req->unacked));
}

/* Hosts limit such errors to a few a second, so one must do for all QPs to that address. */
static void
on_request(struct roce_poller *poller, const struct plv_gid *gid, const struct roce_bth *bth)
{
	struct roce_host *host = roce_host_of(poller, gid);
	const uint64_t now = soft_now(&poller->soft);
	struct roce_qp *qp;

	if (now < host->notified_until)
		return;
	LIST_FOREACH(qp, &host->qps, host_link)
		if (plv_gid_equal(&qp->path.av.dgid, gid) && is_outstanding(qp, bth))
			break;
	if (!qp)
		return;
	host->notified_until = now + ROCE_DRAIN_NS;
	LIST_FOREACH(qp, &host->qps, host_link)
		if (plv_gid_equal(&qp->path.av.dgid, gid))
			roce_on_peer_death(qp);
}

void
roce_accept_returned(struct roce_poller *poller, const struct roce_packet *packet)
{
	const struct plv_gid gid = roce_source_of(packet);
	const uint32_t headers = ROCE_BTH + ROCE_DETH;
	const uint8_t service = packet->bth->opcode & ROCE_SERVICE_MASK;
	const struct roce_deth *deth = roce_next_header(packet->bth);
	struct soft_qp *gsi = soft_qp_find(&poller->soft, PLV_GSI_QPN);

	if (service == ROCE_RC || service >= ROCE_VENDOR)
		on_request(poller, &gid, packet->bth);
	else if (service == ROCE_UD && packet->length > headers && gsi && soft_takes_returns(gsi) &&
		 (be32toh(deth->src_qpn) & ROCE_QPN_MASK) == PLV_GSI_QPN)
		soft_return_datagram(gsi, &gid, packet->data + headers, packet->length - headers);
}

void
roce_on_port_unreachable(struct soft_poller *soft, const struct roce_packet *packet)
{
	struct roce_poller *poller = (struct roce_poller *)soft;
	const uint32_t pollers = plv_load_acquire(&((struct roce_device *)soft->dev)->inbox_count);

	if (packet->length < ROCE_BTH)
		return;
	soft_count(soft, ROCE_RETURNED, 1);
	for (uint32_t index = 0; index < pollers; index++)
		if (index != soft->base.index)
			roce_forward(poller, index, packet);
	roce_accept_returned(poller, packet);
}
