/* SPDX-License-Identifier: BSD-3-Clause */
/* Relaying the control connections of DPDK's memif driver. */
#ifndef PLV_ETH_MEMIF_H
#define PLV_ETH_MEMIF_H

#include <stdbool.h>
#include <stdint.h>

struct eth_listener;

/* Have a server's connections come through us, and no longer. A client's listener is NULL. */
int eth_memif_take_listener(uint16_t port_id, struct eth_listener **listener);
/* `leaving_port` is about to be removed; RTE_MAX_ETHPORTS if none is. */
void eth_memif_return_listener(struct eth_listener *listener, uint16_t leaving_port);

/* The rest is for the interrupt thread. */

/* `exclude` must keep pollers off every memif port; `review` may let them back where it is safe. */
void eth_memif_set_callbacks(void (*exclude)(void), void (*review)(void));
/* Have the port's control connection run through us, if it has one. False: it does not. */
bool eth_memif_take_relays(uint16_t port_id);
bool eth_memif_has_relay(uint16_t port_id);
/* The driver has acted on all that was passed to it. */
bool eth_memif_is_quiet(void);
/* Map the pages of the connections' rings now, or a ring's first lap would fault them in. */
void eth_memif_populate(void);
/* Relay what is waiting, and end the connections that the driver has closed. */
void eth_memif_flush(void);

#endif
