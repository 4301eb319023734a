/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The link has no thread and no network stack. It asks the kernel for routes and next hops, and
 * the pollers read the kernel's notifications as they go.
 */
#ifndef PLV_XDP_INTERNAL_H
#define PLV_XDP_INTERNAL_H

#include <net/if.h>

#include "base/netlink.h"
#include "soft/roce/eth/common/neighbour.h"
#include "soft/roce/eth/xdp/channel.h"
#include "soft/roce/eth/xdp/program.h"
#include "soft/roce/roce.h"

#define XDP_BURST 32u
/* Drivers give XDP a frame in one buffer only up to about this. */
#define XDP_MAX_MTU 3000u
#define XDP_ROUTE_BITS 10

enum xdp_counter {
	XDP_RX_MALFORMED = ROCE_LINK_COUNTERS,
	XDP_RX_OVERRUNS,
	XDP_RX_STRAYS,
	XDP_UNREACHABLE,
	XDP_NEIGHBOUR_REQUESTS,
};

struct xdp_route {
	struct plv_gid host, hop;
	uint64_t generation;
	bool exists;
};

struct xdp_queue;

struct xdp_link {
	struct roce_link base;
	bool ipv4;
	uint32_t interface;
	uint32_t rx_frames; /* of each channel */
	struct xdp_program program;
	/* Port 4791 of the address. Only packets that the program has missed reach it. */
	int socket;
	int changes; /* a netlink socket */
	int news;    /* an epoll set of those two */
	_Atomic uint32_t mtu;
	_Atomic uint32_t group_count;
	_Atomic uint32_t channel_count; /* it only grows */
	struct xdp_channel *channels[XDP_MAX_CHANNELS];

	/* Of all that follows. Pollers take it inside their gates, so its holder waits for none. */
	_Alignas(PLV_CACHE_LINE) pthread_mutex_t lock;
	struct plv_device *dev;
	struct plv_netlink netlink;
	char name[IF_NAMESIZE];
	struct rte_ether_addr mac;
	bool has_address, is_up;
	uint32_t interface_mtu, mtu_limit;
	uint32_t tx_channels; /* the first so many can send */
	uint64_t grow_at;
	_Atomic uint64_t renew_at;
	_Atomic uint32_t queue_count;
	struct xdp_queue *queues[SOFT_MAX_POLLERS];
	uint64_t generation; /* of the routes that hold; from 1 */
	struct xdp_route routes[1 << XDP_ROUTE_BITS];
	struct eth_neighbours neighbours; /* its version stamps every path */
};

/* Frames for our own address, which never reach the interface. */
struct xdp_loop {
	unsigned int count;
	uint16_t sizes[XDP_BURST];
	uint8_t frames[XDP_BURST][ETHER_HDR_LEN + XDP_MAX_MTU];
};

/* A poller reads channels `first`, `first + stride` and so on. */
struct xdp_share {
	uint16_t first, stride;
};

struct xdp_queue {
	struct roce_queue base;
	struct xdp_link *link;

	struct xdp_channel *tx;
	unsigned int spare_count, out_count;
	bool has_backlog; /* the last flush left frames in the ring */
	uint64_t stalled_since;
	uint32_t spare[XDP_BURST]; /* empty frames; the last is the one on offer */
	struct xdp_desc out[XDP_BURST];

	_Alignas(uint32_t) _Atomic struct xdp_share share;
	unsigned int next_channel;
	struct xdp_channel *lender; /* of `in` */
	unsigned int in_count;
	struct xdp_desc in[XDP_BURST];
	uint64_t look_at; /* for the kernel's news */

	uint32_t watched_polls;	      /* left before its channels leave the epoll set */
	bool is_watching, is_napping; /* under the link's lock */
	int nap_fd;

	struct xdp_loop *loop; /* being filled; the other of `loops` may be being read */
	struct xdp_loop loops[2];
};

/* The files, from the bottom up: each calls only those before it. */

/* share.c: which poller reads which channel. These need the link's lock. */
/* Open a channel on each of the interface's queues that has none. */
int xdp_channels_add(struct xdp_link *link);
void xdp_channels_assign(struct xdp_link *link);
/* Put them into the poller's epoll set, or take them out. False if that fails. */
bool xdp_channels_watch(struct xdp_queue *q, bool on);
/* End the poller's sleep after this time; with 0, do not. */
void xdp_set_nap(struct xdp_queue *q, uint64_t ns);

/* kernel.c: the interface, routes and next hops. */
/* With the link's lock: read the interface's state, and report a change. Sets no error text. */
int xdp_sense(struct xdp_link *link);
/* Act on what the kernel has told us. */
void xdp_read_news(struct xdp_queue *q);
/* With the lock too. `host` is neither our address nor a group. */
enum roce_tx xdp_find_next_hop(struct xdp_queue *q, const struct plv_gid *host,
			       struct rte_ether_addr *mac);

/* send.c */
enum roce_tx xdp_begin(struct roce_queue *queue, struct roce_path *path,
		       struct roce_packet *packet);
void xdp_commit(struct roce_queue *queue, struct roce_path *path, const struct roce_packet *packet);
void xdp_flush(struct roce_queue *queue);

/* receive.c */
unsigned int xdp_receive(struct roce_queue *queue, struct roce_packet *packets);
bool xdp_prepare_sleep(struct roce_queue *queue);

#endif
