/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Keeping packets for absent hosts out of the socket. The kernel holds those for seconds while it
 * asks for the next hop, and they would fill the buffer that all hosts share. So once the buffer
 * starts to fill, a packet is sent only if the kernel knows its next hop.
 */
#ifndef PLV_ROCE_UDP_NEIGHBOUR_H
#define PLV_ROCE_UDP_NEIGHBOUR_H

#include "base/netlink.h"
#include "soft/roce/udp/socket.h"

struct udp_neighbour;

/* One socket's. */
struct udp_send_buffer {
	int socket;
	bool is_filling;
	int64_t credit;	 /* bytes that may be sent before the next look at it */
	uint32_t queued; /* in it, at the last look */
	uint32_t peak;	 /* answers are from since it was this full */
	uint64_t peak_at;
};

struct udp_neighbours {
	const struct udp_link *link;
	struct plv_netlink netlink;
	uint32_t buffer_size; /* of each socket */
	struct udp_neighbour *table;
};

int udp_neighbours_init(struct udp_neighbours *neighbours, const struct udp_link *link, int socket);
void udp_neighbours_fini(struct udp_neighbours *neighbours);
/* Call it when `credit` has run out. */
void udp_neighbours_review(const struct udp_neighbours *neighbours, struct udp_send_buffer *buffer);
/* While `is_filling`: whether a packet for this host may be sent. */
enum roce_tx udp_neighbour_admit(struct udp_neighbours *neighbours, struct udp_send_buffer *buffer,
				 const struct plv_gid *host);

#endif
