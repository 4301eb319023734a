/* SPDX-License-Identifier: BSD-3-Clause */
/* Packets between the processes of one address: a ring in their memory for each pair of slots. */
#ifndef PLV_ROCE_UDP_LOCAL_H
#define PLV_ROCE_UDP_LOCAL_H

#include "soft/roce/udp/group.h"

struct udp_local;

int udp_local_open(struct udp_group *group, struct soft_poller *poller, struct udp_local **local);
void udp_local_close(struct udp_local *local);

/* These are as in struct roce_link_ops. For `begin`, packet->ip is set already. */
enum roce_tx udp_local_begin(struct udp_local *local, uint32_t dest_qpn,
			     struct roce_packet *packet);
void udp_local_commit(struct udp_local *local, const struct roce_packet *packet);
void udp_local_flush(struct udp_local *local);
unsigned int udp_local_receive(struct udp_local *local, struct roce_packet *packets,
			       unsigned int room);
bool udp_local_prepare_sleep(struct udp_local *local);
void udp_local_wake(struct udp_local *local);

#endif
