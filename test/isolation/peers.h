/* SPDX-License-Identifier: BSD-3-Clause */
/* Peers as processes of their own, with default attributes. */
#ifndef PLV_TEST_ISOLATION_PEERS_H
#define PLV_TEST_ISOLATION_PEERS_H

#include "scale/end.h"

#define MESSAGE_SIZE (64 * KIB)
#define DC_KEY 7

/* An end with a registered buffer of MESSAGE_SIZE. */
struct host {
	struct end end;
	struct plv_sge buffer;
};

struct peer {
	pid_t pid;
	int socket;
};

/* Host n has the address 192.0.2.n. On eth, only 1 and 2 can exist. */
void host_open(struct host *host, const char *device, int number);
struct plv_av route_to(int number);

/* Returns twice: in the child, with a pid of 0. The child dies with its parent. */
struct peer peer_fork(void);
void peer_kill(struct peer peer);
void tell(struct peer peer, const void *bytes, size_t length);
void hear(struct peer peer, void *bytes, size_t length);

struct plv_qp *qp_new(const struct host *host, struct plv_qp_init init);
/* Swap records with the peer, which does the same, and connect. Returns the peer's. */
struct plv_endpoint_info join(struct plv_qp *qp, struct peer peer);
/* A signalled SEND of the host's buffer. `to` is for a datagram or a DCI. */
struct plv_send_wr message_for(const struct host *host, const struct plv_endpoint_info *to);
struct plv_recv_wr receive_into(const struct host *host);

#endif
