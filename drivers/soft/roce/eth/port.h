/* SPDX-License-Identifier: BSD-3-Clause */
/* A DPDK port: its set-up, its queues, its carrier and its MTU. */
#ifndef PLV_ETH_PORT_H
#define PLV_ETH_PORT_H

#include <net/if.h>

#include <pollverbs/dpdk.h>
#include <rte_ethdev.h>

#include "config/limits.h"
#include "soft/roce/eth/quirks.h"
#include "verbs/driver.h"

#define ETH_MAX_CHANNELS SOFT_MAX_POLLERS
/* Those joined, that of all hosts, and for IPv6 that of neighbour discovery. */
#define ETH_MAX_GROUP_MACS (SOFT_MAX_MCAST_GROUPS + 2)
#define ETH_MAX_L2_HEADER (RTE_ETHER_HDR_LEN + RTE_VLAN_HLEN)

/*
 * A receive queue, a transmit queue and their mbufs. Nothing here is thread-safe:
 * it is used between eth_channel_enter() and eth_channel_leave(), or with the
 * port held.
 */
struct eth_channel {
	_Alignas(PLV_CACHE_LINE) struct plv_gate gate;
	struct plv_lock lock;
	_Atomic bool shared; /* by several pollers, which then take the lock */
	bool running;	     /* bursts are allowed: on memif, while watch.c says so */
	bool has_interrupt;
	uint16_t port_id, rx_queue, tx_queue;
	struct rte_mempool *pool;
	int interrupt_fd; /* an epoll set */
};

/* Two virtual drivers report less than they can do, and are asked by other means. */
enum eth_driver {
	ETH_DRIVER_PLAIN,
	ETH_DRIVER_MEMIF,
	ETH_DRIVER_AF_PACKET,
};

/* See reset.c. */
struct eth_reset {
	_Atomic bool is_due; /* until then the driver must not be asked anything else */
	/* Under the port's lock. */
	bool has_thread;
	pthread_t thread;
	uint64_t retry_at, backoff_ns;
};

struct eth_port {
	uint16_t id;
	enum eth_driver driver;
	const struct eth_quirks *quirks;
	char *devargs; /* NULL for the host application's port */
	bool probed;   /* by us, so closing removes it */
	struct rte_device *device;
	bool started;
	bool is_client; /* of memif */
	bool keeps_listening;
	bool checksum_offload;
	bool wants_interrupts;
	bool admits_groups;
	struct rte_ether_addr mac;
	int32_t numa_node;
	uint32_t room;	  /* for a frame in an mbuf */
	uint32_t max_mtu; /* that the driver's own buffers allow */
	uint16_t nic_mtu; /* as set in the driver; 0 if it never was */
	uint32_t rx_depth;
	uint64_t owner;
	int kernel_socket; /* af_packet: for asking about `interface` */
	char interface[IF_NAMESIZE];

	pthread_mutex_t lock; /* of the port's configuration, and of these: */
	_Atomic uint32_t mtu; /* a RoCEv2 packet within it fits an mbuf */
	_Atomic bool link_up;
	struct eth_reset reset;
	unsigned int group_count;
	struct rte_ether_addr groups[ETH_MAX_GROUP_MACS];

	/* The interrupt thread's; see watch.c. */
	struct eth_watcher *watcher;
	struct eth_listener *listener; /* of a memif server */
	uint64_t reconnect_at, backoff_ns;
	_Atomic uint64_t
		handshake_deadline; /* of a handshake that the server has not ended; else 0 */
	LIST_ENTRY(eth_port) watched;

	LIST_ENTRY(eth_port) parked;
	unsigned int channel_count;
	struct eth_channel channels[];
};

/* Probe, configure and start a port. `mtu` may be 0. */
int eth_port_open(const char *devargs, unsigned int channels, uint32_t mtu, struct eth_port **port);
int eth_port_attach(const struct plv_dpdk_port *host, struct eth_port **port);
void eth_port_close(struct eth_port *port);

/* From now on, take at least these groups' frames. A host's port is left as it is. */
int eth_port_admit_groups(struct eth_port *port, const struct rte_ether_addr *groups,
			  unsigned int count);

/* Keep every poller off the port, until the same thread releases it. */
void eth_port_hold(struct eth_port *port);
void eth_port_release(struct eth_port *port);

/* These need the port's lock. The first also needs the port held. */
int eth_port_restart(struct eth_port *port);
int eth_port_set_mtu(struct eth_port *port, uint32_t mtu);
/* Reset the NIC and set it up as it was. Its MAC address may change. */
int eth_port_reset(struct eth_port *port);
/* Read the carrier, and the MTU where others can change it. */
bool eth_port_sense(struct eth_port *port);

/* Begin a reset if one is due. Needs the port's lock. */
void eth_reset_tend(struct eth_port *port);
/* Wait for one that has begun, once nothing tends the port. */
void eth_reset_finish(struct eth_port *port);

/* Both are called with the port's lock, on any thread. */
struct eth_watcher {
	void (*carrier_changed)(struct eth_watcher *watcher, bool up);
	void (*tick)(struct eth_watcher *watcher); /* ten times a second, or more */
};

int eth_watch_start(struct eth_port *port, struct eth_watcher *watcher);
/*
 * Once this returns, the watcher is not called again. A memif port hangs up.
 * False: the interrupt thread could not be reached and still has the port, which must stay open.
 */
bool eth_watch_stop(struct eth_port *port);
/* Look at the carrier now. Needs the port's lock. */
void eth_watch_look(struct eth_port *port);

/* Returns what eth_channel_leave() needs. */
static inline bool
eth_channel_enter(struct eth_channel *channel)
{
	bool locked = plv_load_acquire(&channel->shared);

	if (unlikely(locked))
		plv_lock(&channel->lock);
	plv_gate_enter(&channel->gate);
	return locked;
}

static inline void
eth_channel_leave(struct eth_channel *channel, bool locked)
{
	plv_gate_leave(&channel->gate);
	if (unlikely(locked))
		plv_unlock(&channel->lock);
}

static inline unsigned int
eth_channel_receive(struct eth_channel *channel, struct rte_mbuf **frames, unsigned int count)
{
	return likely(channel->running)
		       ? rte_eth_rx_burst(channel->port_id, channel->rx_queue, frames, count)
		       : 0;
}

#endif
