/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The sockets that a poller sends from. A socket has one source port, and networks choose a path,
 * a bond's link and a receive queue by that. The first is the poller's own, on port 4791; the
 * others receive nothing but ICMP errors.
 */
#ifndef PLV_ROCE_UDP_SOURCE_H
#define PLV_ROCE_UDP_SOURCE_H

#include "soft/roce/udp/neighbour.h"

#define UDP_MAX_SOURCES 16

struct udp_source {
	struct udp_send_buffer buffer; /* has the socket */
	uint16_t port;		       /* 0 until it is bound */
};

struct udp_sources {
	uint32_t count;
	struct udp_source all[UDP_MAX_SOURCES];
};

/* `first` stays the caller's. udp_sources_close() follows in any case. */
int udp_sources_open(struct udp_sources *sources, const struct udp_link *link,
		     uint32_t poller_index, int first);
void udp_sources_close(struct udp_sources *sources);
/* The index of the one that stands for a path's wish. It is bound. */
uint32_t udp_source_for(struct udp_sources *sources, const struct udp_link *link, uint16_t wish);
/* Bit n: source n may have something in its error queue. */
uint32_t udp_sources_with_errors(const struct udp_sources *sources);

#endif
