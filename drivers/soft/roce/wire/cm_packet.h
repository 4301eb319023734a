/* SPDX-License-Identifier: BSD-3-Clause */
/* The start of a packet that holds a CM message: InfiniBand Architecture, 13.4 and 12.6. */
#ifndef PLV_ROCE_CM_PACKET_H
#define PLV_ROCE_CM_PACKET_H

#include "soft/roce/wire/packet.h"

#define ROCE_CM_CLASS 7
#define ROCE_CM_REQ 0x10
#define ROCE_CM_SIDR_REQ 0x17
#define ROCE_CM_SIDR_REP 0x18 /* its first id is the receiver's */

struct ROCE_LAYOUT roce_cm_packet {
	struct roce_bth bth;
	struct roce_deth deth;
	uint8_t base_version, class, unused[14];
	rte_be16_t attribute;
	uint8_t rest_of_header[6];
	rte_be32_t first_id, receiver_id;
	rte_be32_t service_id_high, service; /* of either request */
	uint8_t rest_of_request[40];
	struct plv_gid sender, receiver; /* of a REQ */
};

#endif
