/* SPDX-License-Identifier: BSD-3-Clause */
/* Packets that come back, by ICMP or in a death notice: a peer's death, or a small MTU. */
#include "soft/roce/internal.h"
#include "soft/roce/wire/notice.h"

#define MTU_REPORT_GAP PLV_MS /* between searches for the QP */

/* A request has no source QP, but its PSN is hard to guess. */
static bool
is_outstanding(const struct roce_qp *qp, const struct roce_bth *bth)
{
	const struct roce_requester *req = &qp->req;
	const uint32_t psn = roce_psn_near(be32toh(bth->psn) & PLV_PSN_MASK, req->unacked);
	/* A DCI's requests may be for several QPs of one poller. */
	const unsigned int shift =
		qp->soft.base.init.type == PLV_QPT_DCI ? ROCE_QPN_POLLER_SHIFT : 0;

	return !((qp->path.dest_qpn ^ roce_bth_qpn(bth)) >> shift) &&
	       (psn - req->unacked < req->next - req->unacked ||
		(req->paused && psn + 1 == req->unacked));
}

static bool
has_gone(const struct roce_qp *qp, const struct plv_gid *gid, const struct roce_packet *returned)
{
	return plv_gid_equal(&qp->path.av.dgid, gid) &&
	       (returned->returned == ROCE_HOST_HAS_GONE ||
		!((qp->path.dest_qpn ^ roce_bth_qpn(returned->bth)) >> PLV_QPN_PROCESS_SHIFT));
}

/* Hosts limit such errors to a few a second, so one must do for all QPs to that receiver. */
static void
on_request(struct roce_poller *poller, const struct plv_gid *gid, const struct roce_packet *packet)
{
	struct roce_host *host = roce_host_of(poller, gid);
	const uint64_t now = soft_now(&poller->soft);
	struct roce_qp *qp;

	if (now < host->notified_until)
		return;
	LIST_FOREACH(qp, &host->qps, host_link)
		if (plv_gid_equal(&qp->path.av.dgid, gid) && is_outstanding(qp, packet->bth))
			break;
	if (!qp)
		return;
	host->notified_until = now + ROCE_DRAIN_NS;
	LIST_FOREACH(qp, &host->qps, host_link)
		if (has_gone(qp, gid, packet))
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
		on_request(poller, &gid, packet);
	else if (service == ROCE_UD && packet->length > headers && gsi && soft_takes_returns(gsi) &&
		 (be32toh(deth->src_qpn) & ROCE_QPN_MASK) == PLV_GSI_QPN)
		soft_return_datagram(gsi, &gid, packet->data + headers, packet->length - headers,
				     PLV_WC_RETURNED | (packet->returned == ROCE_PROCESS_HAS_GONE
								? PLV_WC_RETURNED_BY_SIBLING
								: 0));
}

/* Any poller may have sent it. */
static void
tell_pollers(struct roce_poller *poller, const struct roce_packet *packet)
{
	const struct roce_device *dev = (struct roce_device *)poller->soft.dev;
	const uint32_t pollers = plv_load_acquire(&dev->inbox_count);

	soft_count(&poller->soft, ROCE_RETURNED, 1);
	for (uint32_t index = 0; index < pollers; index++)
		if (index != poller->soft.base.index)
			roce_forward(poller, index, packet);
	roce_accept_returned(poller, packet);
}

void
roce_on_port_unreachable(struct soft_poller *soft, const struct roce_packet *packet)
{
	struct roce_link *link = ((struct roce_device *)soft->dev)->link;
	const struct plv_gid host = roce_source_of(packet);

	if (packet->length < ROCE_BTH)
		return;
	if (link->ops->relay && !plv_gid_equal(&host, &link->gid))
		link->ops->relay(link, packet);
	tell_pollers((struct roce_poller *)soft, packet);
}

void
roce_on_notice(struct roce_poller *poller, const struct roce_packet *packet)
{
	const struct plv_gid own = roce_destination_of(packet);
	uint8_t ip[ROCE_IPV6_HEADERS];
	struct roce_packet returned;

	if (roce_take_nat_notice(poller, packet))
		return;
	if (!roce_notice_parse(packet, &own, ip, &returned))
		roce_drop(&poller->soft, ROCE_MALFORMED);
	else if (roce_comes_from(packet, &own))
		tell_pollers(poller, &returned); /* it has been relayed already */
	else
		roce_on_port_unreachable(&poller->soft, &returned);
}

/* Anybody can forge this, and many networks drop it, so it only serves to tell the user. */
void
roce_on_packet_too_big(struct soft_poller *soft, const struct roce_packet *packet, uint32_t mtu)
{
	struct roce_poller *poller = (struct roce_poller *)soft;
	const struct plv_gid gid = roce_source_of(packet);
	const uint64_t now = soft_now(soft);
	char peer[PLV_GID_TEXT_SIZE];
	struct roce_qp *qp;

	soft_count(soft, ROCE_TOO_BIG, 1);
	if (packet->length < ROCE_BTH || packet->bth->opcode == ROCE_MTU_PROBE ||
	    packet->bth->opcode == ROCE_MTU_ECHO || now < poller->next_mtu_report)
		return;
	poller->next_mtu_report = now + MTU_REPORT_GAP;

	const uint8_t service = packet->bth->opcode & ROCE_SERVICE_MASK;

	if (service != ROCE_UC && service != ROCE_UD) {
		LIST_FOREACH(qp, &roce_host_of(poller, &gid)->qps, host_link)
			if (qp->path.dest_qpn == roce_bth_qpn(packet->bth) &&
			    plv_gid_equal(&qp->path.av.dgid, &gid))
				roce_on_mtu_report(qp, mtu, now);
	} else if (!poller->has_warned_of_mtu) {
		poller->has_warned_of_mtu = true;
		plv_log(PLV_LOG_WARNING,
			"a router drops UC or UD packets, as the path to %s has an MTU of %u; "
			"use a smaller path_mtu, or shorter datagrams",
			plv_gid_format(&gid, peer), mtu);
	}
}
