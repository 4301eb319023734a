/* SPDX-License-Identifier: BSD-3-Clause */
/* Shared by the udp link's control path, link.c, and its data path, queue.c. */
#ifndef PLV_ROCE_UDP_SOCKET_H
#define PLV_ROCE_UDP_SOCKET_H

#include <netinet/in.h>

#include "soft/roce/roce.h"

/* What the sockets send unless a message says otherwise. */
#define UDP_USUAL_CLASS ROCE_ECN_CAPABLE
#define UDP_USUAL_HOP_LIMIT PLV_DEFAULT_HOP_LIMIT

union udp_address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

struct udp_link {
	struct roce_link base;
	bool is_ipv4;
	bool has_neighbours; /* the interface resolves next hops, as a tunnel does not */
	uint32_t interface;
	uint32_t interface_mtu;
	/* By poller. The kernel knows them by their order, so they stay until the link closes. */
	int sockets[SOFT_MAX_POLLERS];
	uint32_t socket_count;
	uint32_t gsi_poller;
};

/* Port 4791 of `gid`. Returns the address's size. */
static inline socklen_t
udp_address_of(const struct udp_link *link, const struct plv_gid *gid, union udp_address *address)
{
	const socklen_t size = plv_gid_to_socket(gid, ROCE_UDP_PORT, address);

	/* It counts only for a link-local IPv6 address. */
	address->v6.sin6_scope_id = link->interface;
	return size;
}

int udp_queue_open(struct udp_link *link, struct soft_poller *poller, int fd,
		   struct roce_queue **queue);
void udp_queue_close(struct roce_queue *queue);
enum roce_tx udp_begin(struct roce_queue *queue, struct roce_path *path,
		       struct roce_packet *packet);
void udp_commit(struct roce_queue *queue, struct roce_path *path, const struct roce_packet *packet);
void udp_flush(struct roce_queue *queue);
unsigned int udp_receive(struct roce_queue *queue, struct roce_packet *packets);
bool udp_prepare_sleep(struct roce_queue *queue);

#endif
