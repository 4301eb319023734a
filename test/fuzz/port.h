/* SPDX-License-Identifier: BSD-3-Clause */
/* DPDK ports that are lists of frames, so that the eth link runs without EAL. */
#ifndef PLV_TEST_FUZZ_PORT_H
#define PLV_TEST_FUZZ_PORT_H

#include <rte_mbuf.h>

#define PORT_COUNT 8
#define PORT_FRAMES 128
#define PORT_ROOM 2048

/* By the order of opening. What one port sends waits at its neighbour: 0 and 1 are a pair. */
extern struct port {
	bool is_open;
	unsigned int count;
	struct rte_mbuf *frames[PORT_FRAMES];
} ports[PORT_COUNT];

extern void (*port_on_send)(unsigned int from, const uint8_t *bytes, size_t length);

/* Add a frame to those that wait, at `index`. Its buffer ends where it does. */
void port_insert(struct port *port, unsigned int index, const void *bytes, size_t length);
void port_remove(struct port *port, unsigned int index);

#endif
