/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A link carries the RoCEv2 transport's packets. It owns everything up to and
 * including the UDP header; the transport owns the BTH to the ICRC.
 *
 * Links stack: one that injects faults or captures packets holds the link below
 * it and passes each call on. Operations on a link are control operations. Those
 * on a queue are the data path of its poller, and count with soft_count().
 */
#ifndef PLV_ROCE_LINK_H
#define PLV_ROCE_LINK_H

#include <rte_byteorder.h>

#include "soft/core/core.h"

#define ROCE_UDP_PORT 4791
#define ROCE_IPV4_HEADERS 28 /* IP, without options, and UDP */
#define ROCE_IPV6_HEADERS 48
#define ROCE_MAX_PACKET (12 + 20 + 4096 + 28 + 4) /* BTH to ICRC */
#define ROCE_BURST 64				  /* the most that one `receive` returns */

#define ROCE_ECN_MASK 3u /* of the traffic class */
#define ROCE_ECN_CAPABLE 2u
#define ROCE_ECN_CONGESTED 3u

/* A QP that the device numbered belongs to the poller whose index is its number >> this. */
#define ROCE_QPN_POLLER_SHIFT 16

/* Counters that any link may raise. Its own start at ROCE_LINK_COUNTERS. */
enum roce_shared_counter {
	ROCE_LINK_TX_ERRORS = SOFT_CORE_COUNTERS,
	ROCE_FAULT_DROPS,
	ROCE_FAULT_DUPLICATES,
	ROCE_FAULT_REORDERS,
	ROCE_FAULT_CORRUPTIONS,
	ROCE_CAPTURE_DROPS,
	ROCE_TRANSPORT_COUNTERS,
	ROCE_LINK_COUNTERS = ROCE_TRANSPORT_COUNTERS + 28,
};

struct roce_packet {
	/*
	 * The IP and UDP headers as they are on the wire, for the ICRC covers them:
	 * roce_headers_size() bytes. They may, but need not, directly precede `data`.
	 */
	uint8_t *ip;
	uint8_t *data;	 /* the BTH; need not be aligned */
	uint16_t length; /* BTH to ICRC, by the UDP length; any value may be received */
	uint8_t sl;	 /* received: the VLAN priority */
	bool id_unknown; /* received: the IPv4 identification is only a guess */
	bool returned;	 /* see roce_on_returned() */
};

static inline uint32_t
roce_headers_size(const uint8_t *ip)
{
	return ip[0] >> 4 == 4 ? ROCE_IPV4_HEADERS : ROCE_IPV6_HEADERS;
}

/* Where packets go. The transport keeps one for each QP, and changes it only as a whole. */
struct roce_path {
	struct plv_av av; /* the traffic class has its ECN bits; hop_limit is never 0 */
	uint32_t dest_qpn;
	uint16_t src_port; /* a wish, in host order */
	/* The bottom link's, for a header template, say. Zero in a new path; never released. */
	_Alignas(16) uint8_t cache[96];
};

enum roce_tx {
	ROCE_TX_OK,
	ROCE_TX_FULL,	    /* no buffer now: ask again in the next progress */
	ROCE_TX_RESOLVING,  /* the next hop is being looked for: ask again shortly */
	ROCE_TX_UNREACHABLE /* no route, no answer or no carrier: the packet counts as lost */
};

struct roce_link;
struct roce_queue;

/* Those marked "optional" may be NULL. */
struct roce_link_ops {
	/* Release everything, the link's own memory and the links below included. */
	void (*close)(struct roce_link *link);
	/* Optional: bring link_up, link_mtu and mac up to date. The transport derives path_mtu. */
	void (*refresh)(struct roce_link *link, struct plv_port_info *port);
	/* Optional. The transport has checked that a path MTU fits, and refreshes afterwards. */
	int (*set_mtu)(struct roce_link *link, uint32_t link_mtu);
	/* Optional: QP1 now belongs to the poller of this index. */
	void (*steer_gsi)(struct roce_link *link, uint32_t poller_index);

	/*
	 * Make the poller's queue, with all its public fields set, and plv_watch()
	 * what should wake a sleeper in poller->base.engine_fd.
	 */
	int (*queue_open)(struct roce_link *link, struct soft_poller *poller,
			  struct roce_queue **queue);
	void (*queue_close)(struct roce_queue *queue);

	/*
	 * Offer a buffer for a packet of packet->length bytes, a multiple of 4 that
	 * the link's MTU allows: set packet->data, and packet->ip to the finished
	 * headers. If no `commit` follows, the next `begin` takes the offer back.
	 */
	enum roce_tx (*begin)(struct roce_queue *queue, struct roce_path *path,
			      struct roce_packet *packet);
	/* The packet last begun is complete, ICRC included. It may wait for `flush`. */
	void (*commit)(struct roce_queue *queue, struct roce_path *path,
		       const struct roce_packet *packet);
	/* Send what is committed. Ends every post and progress, so it is cheap when idle. */
	void (*flush)(struct roce_queue *queue);

	/*
	 * Return up to ROCE_BURST packets that came to this address and UDP port, for
	 * any QP: the transport passes on those of other pollers. They stay valid and
	 * writable until the next `receive`. Called in every progress, so it also
	 * does the link's housekeeping.
	 */
	unsigned int (*receive)(struct roce_queue *queue, struct roce_packet *packets);

	/* After `flush`. False if there is work; else the next packet must wake the sleeper. */
	bool (*prepare_sleep)(struct roce_queue *queue);
	/* Optional: starts the first progress after prepare_sleep. */
	void (*wake)(struct roce_queue *queue);
};

/* A link's struct starts with this. One that wraps another copies it and replaces `ops`. */
struct roce_link {
	const struct roce_link_ops *ops;
	char name[128]; /* for plv_device_info.name */
	struct plv_gid gid;
	uint32_t link_mtu;
	uint32_t max_queues;
	/* What a queue like this one's can hold unread: it caps the congestion window. */
	uint32_t window_packets, window_bytes;
	/* Sending costs a system call, so an ACK waits for the next post or poll. */
	bool delays_acks;
	/* A packet, and a shorter one sent straight after it, reach a loopback peer in one burst.
	 */
	bool keeps_pairs;
	int32_t numa_node;
	const char *const *counter_names; /* from ROCE_LINK_COUNTERS; NULL-terminated, or NULL */
};

/* A poller's share of a link. A queue's struct starts with this. */
struct roce_queue {
	const struct roce_link_ops *ops;
	struct roce_link *link;
	struct soft_poller *poller;
};

/* The keys that every link's list includes. */
#define ROCE_COMMON_KEYS "pkeys", "loss", "duplicate", "reorder", "corrupt", "seed", "capture"

/*
 * Open a device on `link`, which it then owns, even if this fails. Reads the
 * common keys. The link reports carrier changes on *dev with plv_raise_event().
 */
int roce_device_open(struct roce_link *link, const struct plv_devargs *args,
		     struct plv_device **dev);

/*
 * A link calls this, inside `receive`, when a host says that no process has its port. The packet
 * is the start of one that was sent there, by any poller; its `ip` has that host as the source.
 */
void roce_on_returned(struct soft_poller *poller, const struct roce_packet *packet);

/* If `args` ask for it, replace *link by one that wraps it. A failure leaves *link alone. */
int roce_capture_wrap(const struct plv_devargs *args, struct roce_link **link);
int roce_fault_wrap(const struct plv_devargs *args, struct roce_link **link);

/*
 * Write the IP and UDP headers of packets from `source` along `path`, and return
 * their size. IPv4 has DF set. Lengths, identification and checksums are zero.
 */
uint32_t roce_headers_build(uint8_t *ip, const struct plv_gid *source,
			    const struct roce_path *path);

/* Set both lengths in such headers, for a packet of `length` bytes from BTH to ICRC. */
static inline void
roce_headers_set_length(uint8_t *ip, uint32_t length)
{
	bool v4 = ip[0] >> 4 == 4;
	rte_be16_t udp = rte_cpu_to_be_16(length + 8), total = rte_cpu_to_be_16(length + 28);

	memcpy(v4 ? ip + 2 : ip + 4, v4 ? &total : &udp, 2);
	memcpy(ip + (v4 ? ROCE_IPV4_HEADERS : ROCE_IPV6_HEADERS) - 4, &udp, 2);
}

/* Compute the ICRC into the packet's last four bytes. */
void roce_icrc_seal(const struct roce_packet *packet);
/* Whether a packet of 16 bytes or more has the right ICRC. Corrects an unknown identification. */
bool roce_icrc_check(struct roce_packet *packet);

#endif
