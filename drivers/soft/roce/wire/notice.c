/* SPDX-License-Identifier: BSD-3-Clause */
#include "soft/roce/wire/notice.h"

#define QUOTE_AT offsetof(struct roce_notice, quote)

bool
roce_deserves_notice(const struct roce_packet *packet)
{
	if (packet->length < ROCE_BTH + ROCE_ICRC || packet->bth->opcode == ROCE_NOTICE ||
	    packet->bth->opcode == ROCE_CREDIT)
		return false;

	const uint8_t opcode = packet->bth->opcode, service = opcode & ROCE_SERVICE_MASK;

	if (service == ROCE_UD)
		return roce_bth_qpn(packet->bth) == PLV_GSI_QPN;
	return service >= ROCE_VENDOR ||
	       (service == ROCE_RC && !(roce_formats[opcode].traits & ROCE_IS_RESPONSE));
}

uint32_t
roce_notice_build(struct roce_notice *notice, const struct plv_gid *source,
		  const struct roce_path *path, const struct roce_packet *returned)
{
	const bool is_datagram = (returned->bth->opcode & ROCE_SERVICE_MASK) == ROCE_UD;
	const uint32_t quoted = RTE_MIN(returned->length & ~3u,
					(uint32_t)(is_datagram ? ROCE_MAX_QUOTE : ROCE_BTH));
	uint8_t ip[ROCE_IPV6_HEADERS];
	const struct roce_packet packet = { .ip = ip,
					    .bth = &notice->bth,
					    .length = QUOTE_AT + quoted + ROCE_ICRC };

	*notice = (struct roce_notice){ .bth = { .opcode = ROCE_NOTICE,
						 .pkey = UINT16_MAX,
						 .qpn = htobe32(path->dest_qpn) },
					.version = ROCE_NOTICE_VERSION,
					.cause = returned->returned,
					.host = roce_source_of(returned) };
	memcpy(notice->quote, returned->data, quoted);
	roce_headers_build(ip, source, path);
	roce_headers_set_length(ip, packet.length);
	roce_icrc_seal(&packet);
	return packet.length;
}

bool
roce_notice_parse(const struct roce_packet *packet, const struct plv_gid *own,
		  uint8_t ip[ROCE_IPV6_HEADERS], struct roce_packet *returned)
{
	struct roce_notice *notice = (struct roce_notice *)packet->data;

	if (packet->length < QUOTE_AT + ROCE_BTH + ROCE_ICRC || packet->length > sizeof(*notice) ||
	    notice->version != ROCE_NOTICE_VERSION ||
	    (notice->cause != ROCE_HOST_HAS_GONE && notice->cause != ROCE_PROCESS_HAS_GONE))
		return false;

	const struct plv_gid host = notice->host;

	if (plv_gid_is_ipv4(&host) != plv_gid_is_ipv4(own) ||
	    (!roce_comes_from(packet, &host) && !roce_comes_from(packet, own)))
		return false;
	roce_headers_build(ip, &host, &(struct roce_path){ .av.dgid = *own });
	*returned = (struct roce_packet){ .ip = ip,
					  .data = notice->quote,
					  .length = packet->length - QUOTE_AT - ROCE_ICRC,
					  .returned = notice->cause };
	return true;
}
