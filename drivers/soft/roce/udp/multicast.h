/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A poller's multicast groups. Each is a socket that is bound to the group, so the kernel reports
 * the membership, and gives every poller of every process a copy in a buffer of its own.
 */
#ifndef PLV_ROCE_UDP_MULTICAST_H
#define PLV_ROCE_UDP_MULTICAST_H

#include "soft/roce/udp/socket.h"

struct udp_mcast;

/* *mcast is NULL while the poller has no group. */
int udp_mcast_join(struct udp_mcast **mcast, const struct udp_link *link, struct plv_group *group);
void udp_mcast_leave(struct udp_mcast **mcast, struct plv_group *group);

/* As roce_link_ops.receive. After each burst it returns 0, which gives other packets a turn. */
unsigned int udp_mcast_receive(struct udp_mcast *mcast, struct roce_packet *packets);

#endif
