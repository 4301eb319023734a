/* SPDX-License-Identifier: BSD-3-Clause */
/* The eth link: an IP host with one address, on a DPDK port. */
#ifndef PLV_ETH_INTERNAL_H
#define PLV_ETH_INTERNAL_H

#include <rte_ip.h>

#include "soft/roce/eth/common/neighbour.h"
#include "soft/roce/eth/port.h"
#include "verbs/gid.h"

#define ETH_BURST 32u
/* Vector receive routines round a burst down to a multiple of this. */
#define ETH_BURST_UNIT 8u
/* Ethernet to UDP, in whole words. The shortest packet makes a frame longer than this. */
#define ETH_IPV4_HEADERS 48u
#define ETH_MAX_HEADERS 72u
#define ETH_MIN_FRAME (RTE_ETHER_MIN_LEN - RTE_ETHER_CRC_LEN)
#define ETH_VLAN_ID_MASK 0xfffu
#define ETH_VLAN_PRIORITY_SHIFT 13

enum eth_counter {
	ETH_RX_FOREIGN = ROCE_LINK_COUNTERS,
	ETH_RX_MALFORMED,
	ETH_NO_MBUF,
	ETH_UNREACHABLE,
	ETH_NEIGHBOUR_REQUESTS,
	ETH_NEIGHBOUR_REPLIES,
	ETH_PING_REPLIES,
};

struct eth_queue;

/* A group that switches are told of. */
struct eth_group {
	struct plv_gid gid;
	uint64_t report_at; /* SOFT_NEVER if no report is owed */
};

struct eth_link {
	struct roce_link base;
	struct eth_port *port;
	bool ipv4;
	bool has_gateway;
	uint16_t vlan;	 /* 0: untagged */
	uint32_t prefix; /* bits of the GID that neighbours share */
	struct plv_gid gateway;
	struct rte_ether_addr mac;
	_Atomic bool announce; /* the next poller to see this tells the network our MAC */
	plv_dpdk_frame_fn *other_frame;
	void *context;

	struct eth_queue *queues[SOFT_MAX_POLLERS]; /* under the device's lock */

	/* Under the port's lock. */
	struct eth_watcher watcher;
	struct plv_device *dev;
	uint64_t renew_at;

	struct eth_neighbours neighbours;

	/* Any poller may get a query, so these have a lock. */
	struct plv_lock group_lock;
	uint32_t own_groups;	      /* the first entries: for IPv6, that of neighbour discovery */
	_Atomic uint32_t group_count; /* those that follow, which pollers have joined */
	uint64_t igmp_v1_until;
	struct eth_group groups[1 + SOFT_MAX_MCAST_GROUPS];
};

/* Header prediction: the last frame that held a packet, and what parsing it gave. */
struct eth_prediction {
	uint64_t headers[ETH_MAX_HEADERS / 8];
	uint64_t ol_flags;
	uint32_t data_len; /* plus 1, so that none matches at first */
	uint16_t vlan_tci;
	uint16_t length;
	uint8_t ip_at, data_at;
	uint8_t sl;
};

/* Every mbuf here may be freed only inside `channel`. */
struct eth_queue {
	struct roce_queue base;
	struct eth_link *link;
	struct eth_channel *channel;
	_Atomic uint64_t unowned; /* bit n: it also reads channel n, which has no poller */
	unsigned int next_unowned;
	unsigned int next_burst; /* how many frames to ask for */
	unsigned int long_burst; /* the same, after a long one */

	unsigned int spare_count, out_count, in_count, inbox_count;
	uint32_t out_bytes;
	uint64_t stalled_since; /* the port has taken nothing since then; else 0 */

	bool was_active; /* since the last sleep */
	bool interrupt_armed;
	int nap_fd;
	uint64_t active_at;

	struct eth_prediction prediction;
	struct soft_timer report_timer; /* see multicast.c */

	struct rte_mbuf *spare[ETH_BURST];  /* empty; the last is the one on offer */
	struct rte_mbuf *out[ETH_BURST];    /* committed */
	struct rte_mbuf *in[2 * ETH_BURST]; /* received; in use until the next burst */
	struct rte_mbuf *inbox[ETH_BURST];  /* received early, or sent to our own address */
};

/* A received frame whose Ethernet header has been read. */
struct eth_frame {
	const struct rte_ether_addr *source;
	uint8_t *payload;
	uint32_t length; /* of the payload, padding included */
	uint16_t type;
	uint8_t priority;
};

enum eth_verdict {
	ETH_PACKET, /* for the transport */
	ETH_HANDLED,
	ETH_FOREIGN,
	ETH_MALFORMED,
};

/* The files, from the bottom up: each calls only those before it. */

/* queue.c */
int eth_queue_open(struct roce_link *link, struct soft_poller *poller, struct roce_queue **queue);
void eth_queue_close(struct roce_queue *queue);
bool eth_prepare_sleep(struct roce_queue *queue);
void eth_wake(struct roce_queue *queue);
void eth_flush(struct roce_queue *queue);
/* Try to make eth_has_room() true. */
bool eth_make_room(struct eth_queue *q);
/* Returns the header's size. */
uint32_t eth_put_header(const struct eth_link *link, uint8_t *frame,
			const struct rte_ether_addr *to, uint16_t type, uint8_t priority);

/* Queue a frame, and return its `length` bytes of payload to fill at once; NULL without room. */
uint8_t *eth_control_frame(struct eth_queue *q, const struct rte_ether_addr *to, uint16_t type,
			   uint32_t length);

/* multicast.c: IGMP and MLD. */
void eth_groups_open(struct eth_link *link);
int eth_group_join(struct roce_queue *queue, struct plv_group *group);
void eth_group_leave(struct roce_queue *queue, struct plv_group *group);
/* If the frame is a query, have it answered. */
void eth_groups_hear(struct eth_queue *q, const struct eth_frame *frame);
/* Report every group soon. */
void eth_groups_announce(struct eth_queue *q);

/* control.c: ARP, neighbour discovery and ping. */
enum eth_verdict eth_control_receive(struct eth_queue *q, const struct eth_frame *frame);
/* Ask who has `address`. Asking for our own announces it. */
void eth_solicit(struct eth_queue *q, const struct plv_gid *address);
bool eth_is_on_link(const struct eth_link *link, const struct plv_gid *address);

/* send.c and receive.c */
enum roce_tx eth_begin(struct roce_queue *queue, struct roce_path *path,
		       struct roce_packet *packet);
void eth_commit(struct roce_queue *queue, struct roce_path *path, const struct roce_packet *packet);
unsigned int eth_receive(struct roce_queue *queue, struct roce_packet *packets);

static inline bool
eth_has_room(const struct eth_queue *q)
{
	return q->spare_count && q->out_count < ETH_BURST;
}

/* Some ports fill a short frame up with whatever follows it in its mbuf. */
static inline void
eth_set_frame_size(struct rte_mbuf *mbuf, uint32_t size)
{
	if (unlikely(size < ETH_MIN_FRAME)) {
		memset(rte_pktmbuf_mtod(mbuf, uint8_t *) + size, 0, ETH_MIN_FRAME - size);
		size = ETH_MIN_FRAME;
	}
	mbuf->pkt_len = mbuf->data_len = size;
}

/* Headers in a frame have no alignment. */
static inline uint16_t
eth_get16(const uint8_t *field)
{
	rte_be16_t value;

	memcpy(&value, field, sizeof(value));
	return rte_be_to_cpu_16(value);
}

static inline void
eth_put16(uint8_t *field, uint16_t value)
{
	rte_be16_t wire = rte_cpu_to_be_16(value);

	memcpy(field, &wire, sizeof(wire));
}

#define IPV4(field) offsetof(struct rte_ipv4_hdr, field)
#define IPV6(field) offsetof(struct rte_ipv6_hdr, field)
#define IPV4_SIZE 20u
#define IPV6_SIZE 40u
#define IPV4_PLAIN 0x45 /* version 4, no options */

/* `start` is a sum of other words. The field must be zero. */
static inline void
eth_put_checksum(uint8_t *field, const uint8_t *data, uint32_t length, uint32_t start)
{
	uint32_t sum = start + rte_raw_cksum(data, length);
	uint16_t checksum = ~rte_raw_cksum(&sum, sizeof(sum));

	memcpy(field, &checksum, sizeof(checksum));
}

/* Of ICMPv6. */
static inline uint32_t
eth_pseudo_header_sum(const uint8_t *ip, uint16_t length)
{
	return rte_raw_cksum(ip + IPV6(src_addr), 2 * sizeof(struct plv_gid)) +
	       rte_cpu_to_be_16(length) + rte_cpu_to_be_16(IPPROTO_ICMPV6);
}

/* The group in which an IPv6 address is asked for (RFC 4291, section 2.7.1). */
static inline struct plv_gid
eth_solicited_node(const struct plv_gid *address)
{
	const uint8_t *end = address->raw + 13;

	return (struct plv_gid){ { 0xff, 0x02, [11] = 1, 0xff, end[0], end[1], end[2] } };
}

#endif
