/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The ICRC covers addresses and ports, so no packet survives NAT, and its sender sees only a
 * timeout. A connected QP knows its peer's address, and a CM request names both. If the ICRC is
 * right for those, the packet was translated: the log says so here, and a notice says so there.
 */
#include "soft/roce/internal.h"
#include "soft/roce/wire/cm_packet.h"
#include "soft/roce/wire/notice.h"

#define WARNING_GAP (10 * PLV_SECOND)
#define NOTICE_GAP PLV_MS
#define ERRORS_TO_SUSPECT 8
#define REMEDY "RoCEv2 cannot cross NAT: use addresses that are routed as they are, or a tunnel"

/* A packet as it left its sender. */
struct origin {
	struct plv_gid source, destination;
	uint32_t qpn; /* any of the sending process's */
};

static bool
is_due(struct roce_poller *poller, uint64_t *next, uint64_t gap)
{
	const uint64_t now = soft_now(&poller->soft);

	if (now < *next)
		return false;
	*next = now + gap;
	return true;
}

static bool
find_origin(struct roce_poller *poller, const struct roce_packet *packet, struct origin *origin)
{
	const struct roce_cm_packet *cm = (const struct roce_cm_packet *)packet->data;
	const uint32_t qpn = roce_bth_qpn(packet->bth);
	const struct roce_qp *qp = (struct roce_qp *)soft_qp_find(&poller->soft, qpn);

	if (qpn == PLV_GSI_QPN && packet->length >= sizeof(*cm) && cm->class == ROCE_CM_CLASS &&
	    be16toh(cm->attribute) == ROCE_CM_REQ)
		*origin =
			(struct origin){ cm->sender, cm->receiver,
					 be32toh(cm->first_id) >>
						 PLV_CM_ID_PROCESS_SHIFT << ROCE_QPN_POLLER_SHIFT };
	else if (qp && plv_qp_is_connected(&qp->soft.base) && soft_qp_can_receive(&qp->soft))
		*origin = (struct origin){ qp->path.av.dgid, roce_destination_of(packet),
					   qp->path.dest_qpn };
	else
		return false;
	return plv_gid_is_ipv4(&origin->source) == roce_is_ipv4(packet->ip) &&
	       plv_gid_is_ipv4(&origin->destination) == roce_is_ipv4(packet->ip);
}

static bool
came_from(const struct roce_packet *packet, const struct origin *origin, uint16_t port)
{
	uint8_t ip[ROCE_IPV6_HEADERS];
	struct roce_packet original = *packet;

	original.ip = ip;
	roce_headers_build(ip, &origin->source,
			   &(struct roce_path){ .av.dgid = origin->destination, .src_port = port });
	roce_headers_set_length(ip, packet->length);
	if (roce_is_ipv4(ip))
		original.ipv4->id = packet->ipv4->id;
	return roce_icrc_check(&original);
}

static uint16_t
source_port_of(const struct roce_packet *packet)
{
	return be16toh((roce_is_ipv4(packet->ip) ? packet->ipv4->udp : packet->ipv6->udp).src_port);
}

/* Its ICRC is for the headers that it will have once they are translated back. */
static void
send_notice(struct roce_poller *poller, const struct roce_packet *packet,
	    const struct origin *origin)
{
	struct roce_queue *queue = poller->queue;
	struct roce_path path = { .av = { .dgid = origin->source,
					  .hop_limit = PLV_DEFAULT_HOP_LIMIT },
				  .dest_qpn = origin->qpn,
				  .src_port = ROCE_UDP_PORT };
	const struct roce_packet returned = { .ip = packet->ip,
					      .data = packet->data,
					      .length = ROCE_BTH,
					      .returned = ROCE_TRANSLATED };
	struct roce_notice notice;
	struct roce_packet answer = { .length = roce_notice_build(&notice, &origin->destination,
								  &path, &returned) };

	path.av.dgid = roce_source_of(packet);
	path.av.sgid_index = roce_answering_gid(poller->soft.dev, packet);
	path.dst_port = source_port_of(packet);
	/* In a batch it would have another IPv4 identification. */
	queue->ops->flush(queue);
	if (plv_gid_is_multicast(&path.av.dgid) || queue->ops->begin(queue, &path, &answer))
		return;
	memcpy(answer.data, &notice, answer.length);
	queue->ops->commit(queue, &path, &answer);
}

/* Without the addresses that the sender used there is no proof, but noise spares most packets. */
static void
suspect(struct roce_poller *poller, const struct plv_gid *source)
{
	struct roce_nat_watch *watch = &poller->nat;
	const _Atomic uint64_t *counters = poller->soft.counters;
	const uint64_t good_packets = plv_load(&counters[SOFT_RX_PACKETS]) +
				      plv_load(&counters[SOFT_RX_DROPS]) -
				      plv_load(&counters[ROCE_ICRC_ERRORS]);
	char text[PLV_GID_TEXT_SIZE];

	if (good_packets != watch->good_packets || !plv_gid_equal(source, &watch->source))
		watch->errors = 0;
	watch->source = *source;
	watch->good_packets = good_packets;
	if (++watch->errors >= ERRORS_TO_SUSPECT &&
	    is_due(poller, &watch->next_suspicion, WARNING_GAP))
		plv_log(PLV_LOG_WARNING,
			"every packet from %s fails its ICRC, as it would behind NAT. " REMEDY,
			plv_gid_format(source, text));
}

__attribute__((cold)) void
roce_on_icrc_error(struct roce_poller *poller, const struct roce_packet *packet)
{
	const struct plv_gid source = roce_source_of(packet),
			     destination = roce_destination_of(packet);
	char texts[4][PLV_GID_TEXT_SIZE];
	struct origin origin;
	const bool differs = find_origin(poller, packet, &origin) &&
			     !(plv_gid_equal(&origin.source, &source) &&
			       plv_gid_equal(&origin.destination, &destination));
	/* Only there does the sender receive. The CM sends from it, and a silent QP tries it. */
	const bool is_from_4791 = differs && came_from(packet, &origin, ROCE_UDP_PORT);

	if (!is_from_4791 && !(differs && came_from(packet, &origin, source_port_of(packet)))) {
		suspect(poller, &source);
		return;
	}
	soft_count(&poller->soft, ROCE_NAT_PACKETS, 1);
	if (is_due(poller, &poller->nat.next_warning, WARNING_GAP))
		plv_log(PLV_LOG_WARNING,
			"NAT has rewritten a packet from %s to %s: it arrived from %s to "
			"%s. " REMEDY,
			plv_gid_format(&origin.source, texts[0]),
			plv_gid_format(&origin.destination, texts[1]),
			plv_gid_format(&source, texts[2]), plv_gid_format(&destination, texts[3]));
	if (is_from_4791 && packet->bth->opcode != ROCE_NOTICE &&
	    is_due(poller, &poller->nat.next_notice, NOTICE_GAP))
		send_notice(poller, packet, &origin);
}

/* It ends nothing, so a forged one can do no more than write a line. */
bool
roce_take_nat_notice(struct roce_poller *poller, const struct roce_packet *packet)
{
	const struct roce_notice *notice = (const struct roce_notice *)packet->data;
	char texts[2][PLV_GID_TEXT_SIZE];

	if (packet->length != offsetof(struct roce_notice, quote) + ROCE_BTH + ROCE_ICRC ||
	    notice->version != ROCE_NOTICE_VERSION || notice->cause != ROCE_TRANSLATED)
		return false;

	const struct plv_gid peer = roce_source_of(packet), seen_as = notice->host;

	soft_count(&poller->soft, ROCE_NAT_PACKETS, 1);
	if (is_due(poller, &poller->nat.next_warning, WARNING_GAP))
		plv_log(PLV_LOG_WARNING,
			"%s says that NAT rewrites our packets, which reach it from %s. " REMEDY,
			plv_gid_format(&peer, texts[0]), plv_gid_format(&seen_as, texts[1]));
	return true;
}
