/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A death notice does for a shared address what ICMP's "port unreachable" does for a whole one:
 * it quotes a packet whose receiver has gone. docs/internals/protocols.md has the format.
 */
#ifndef PLV_ROCE_NOTICE_H
#define PLV_ROCE_NOTICE_H

#include "soft/roce/wire/packet.h"

#define ROCE_NOTICE 0xff /* the opcode */
#define ROCE_NOTICE_VERSION 1
#define ROCE_MAX_QUOTE (ROCE_BTH + ROCE_DETH + 256) /* a whole CM message */

struct ROCE_LAYOUT roce_notice {
	struct roce_bth bth;
	uint8_t version, cause; /* enum roce_return */
	uint8_t reserved[2];
	struct plv_gid host; /* that the packet was for */
	uint8_t quote[ROCE_MAX_QUOTE + ROCE_ICRC];
};

/* Whether the sender of this packet would await an answer, so that a notice is of use to it. */
bool roce_deserves_notice(const struct roce_packet *packet);

/*
 * Write a notice from `source` along `path`. `returned` has the host that it was for as its
 * source. Returns the notice's length.
 */
uint32_t roce_notice_build(struct roce_notice *notice, const struct plv_gid *source,
			   const struct roce_path *path, const struct roce_packet *returned);

/*
 * Describe the quoted packet as `returned`, with its IP header in `ip`. Only a host's own
 * processes may speak of another host than the sender. False if the notice is malformed.
 */
bool roce_notice_parse(const struct roce_packet *packet, const struct plv_gid *own,
		       uint8_t ip[ROCE_IPV6_HEADERS], struct roce_packet *returned);

#endif
