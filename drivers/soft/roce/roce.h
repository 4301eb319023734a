/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The RoCEv2 transport, as its links see it. Each line uses only those below it:
 *
 *   udp/ eth/   the links
 *   here        opening, pollers and QPs; receiving; UC and UD
 *   dc/ tid/    extensions of RC, behind common/extension.h
 *   rc/         requester, responder, completer, recovery, timer, congestion
 *   common/     the state of pollers and QPs, and building a packet
 *   taps/       links that stand on another: faults and capture
 *   wire/       headers, the ICRC, and what a link implements
 */
#ifndef PLV_ROCE_H
#define PLV_ROCE_H

#include "soft/roce/wire/link.h"

/* The keys that every link's list includes. */
#define ROCE_COMMON_KEYS "pkeys", "loss", "duplicate", "reorder", "corrupt", "seed", "capture"

/*
 * Open a device on `link`, which it then owns, even if this fails. Reads the
 * common keys. The link reports carrier changes on *dev with plv_raise_event().
 */
int roce_device_open(struct roce_link *link, const struct plv_devargs *args,
		     struct plv_device **dev);

/*
 * A link calls this, inside `receive`, when a packet that any poller or process of the address has
 * sent finds no receiver. It may be cut short, and its `ip` has that receiver's host as the source.
 */
void roce_on_port_unreachable(struct soft_poller *poller, const struct roce_packet *packet);

/* Likewise, when a router says that the packet was longer than `mtu` bytes of IP. */
void roce_on_packet_too_big(struct soft_poller *poller, const struct roce_packet *packet,
			    uint32_t mtu);

#endif
