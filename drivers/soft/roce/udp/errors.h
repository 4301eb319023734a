/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * ICMP errors. The kernel queues each on the socket that sent the packet, and fails that socket's
 * calls, wherever they send, until the queue is empty. So they are taken out at once, and wait here
 * for the next poll, as the transport cannot hear of them while it sends.
 */
#ifndef PLV_ROCE_UDP_ERRORS_H
#define PLV_ROCE_UDP_ERRORS_H

#include "soft/roce/udp/socket.h"

#define UDP_HELD_ERRORS 32 /* more between two polls are dropped */

struct udp_errors {
	uint32_t count;
	struct udp_error held[UDP_HELD_ERRORS];
};

/* Take up to UDP_HELD_ERRORS from a socket. False if ICMP had reported none. */
bool udp_errors_collect(struct udp_errors *errors, const struct udp_link *link, int fd);
void udp_errors_deliver(struct udp_errors *errors, struct soft_poller *poller);

#endif
