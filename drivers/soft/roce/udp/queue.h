/* SPDX-License-Identifier: BSD-3-Clause */
/* The udp link's data path. */
#ifndef PLV_ROCE_UDP_QUEUE_H
#define PLV_ROCE_UDP_QUEUE_H

#include "soft/roce/udp/socket.h"

#define UDP_MAX_BATCH 65000u /* bytes; with its headers a batch is one IP packet */

int udp_queue_open(struct udp_link *link, struct soft_poller *poller, int fd,
		   struct roce_queue **queue);
void udp_queue_close(struct roce_queue *queue);
int udp_queue_join(struct roce_queue *queue, struct plv_group *group);
void udp_queue_leave(struct roce_queue *queue, struct plv_group *group);
enum roce_tx udp_begin(struct roce_queue *queue, struct roce_path *path,
		       struct roce_packet *packet);
void udp_commit(struct roce_queue *queue, struct roce_path *path, const struct roce_packet *packet);
void udp_flush(struct roce_queue *queue);
unsigned int udp_receive(struct roce_queue *queue, struct roce_packet *packets);
bool udp_prepare_sleep(struct roce_queue *queue);
void udp_wake(struct roce_queue *queue);

#endif
