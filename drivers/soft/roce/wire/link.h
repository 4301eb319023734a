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

#include "soft/core/core.h"
#include "soft/roce/wire/packet.h"
#include "verbs/multicast.h"

#define ROCE_BURST 64 /* the most that one `receive` returns */

/* A QP that the device numbered belongs to the poller whose qpn_prefix is its number >> this. */
#define ROCE_QPN_POLLER_SHIFT PLV_QPN_PROCESS_SHIFT
#define ROCE_NO_POLLER UINT32_MAX

/* A link's own counters start at ROCE_LINK_COUNTERS, and the extensions' follow those. */
enum roce_counter {
	ROCE_LINK_TX_ERRORS = SOFT_CORE_COUNTERS,
	ROCE_FAULT_DROPS,
	ROCE_FAULT_DUPLICATES,
	ROCE_FAULT_REORDERS,
	ROCE_FAULT_CORRUPTIONS,
	ROCE_CAPTURE_DROPS,
	ROCE_ICRC_ERRORS,
	ROCE_MALFORMED,
	ROCE_UNKNOWN_QP,
	ROCE_WRONG_SOURCE,
	ROCE_PKEY_VIOLATIONS,
	ROCE_DUPLICATES,
	ROCE_OUT_OF_ORDER,
	ROCE_OUT_OF_ORDER_DROPS,
	ROCE_SEQUENCE_NAKS_SENT,
	ROCE_SEQUENCE_NAKS_RECEIVED,
	ROCE_SACKS_SENT,
	ROCE_SACKS_RECEIVED,
	ROCE_PROBES,
	ROCE_GO_BACK_N,
	ROCE_ECN_MARKS,
	ROCE_CNPS_SENT,
	ROCE_CNPS_RECEIVED,
	ROCE_UNREACHABLE,
	ROCE_RETURNED,
	ROCE_FORWARDED,
	ROCE_FORWARD_DROPS,
	ROCE_CREDIT_WAITS,
	ROCE_CREDIT_TIMEOUTS,
	ROCE_MTU_PROBES,
	ROCE_MTU_REDUCTIONS,
	ROCE_PACKETS_CUT,
	ROCE_TOO_BIG,
	ROCE_PATH_MOVES,
	ROCE_NAT_PACKETS,
	ROCE_BUNDLES_SENT,
	ROCE_LINK_COUNTERS,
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
	/* Optional: QP1 now belongs to the poller of this index, or to ROCE_NO_POLLER. */
	void (*steer_gsi)(struct roce_link *link, uint32_t poller_index);
	/* Optional, on the data path: tell the address's other processes of a returned packet. */
	void (*relay)(struct roce_link *link, const struct roce_packet *returned);

	/*
	 * Make the poller's queue, with all its public fields set, and plv_watch()
	 * what should wake a sleeper in poller->base.engine_fd.
	 */
	int (*queue_open)(struct roce_link *link, struct soft_poller *poller,
			  struct roce_queue **queue);
	void (*queue_close)(struct roce_queue *queue);

	/*
	 * Optional, and what gives PLV_CAP_MULTICAST: as plv_ops.group_join and group_leave. The
	 * link then also receives those packets to the group that are for PLV_MULTICAST_QPN, its
	 * own included.
	 */
	int (*group_join)(struct roce_queue *queue, struct plv_group *group);
	void (*group_leave)(struct roce_queue *queue, struct plv_group *group);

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
	uint32_t buffer_packets, buffer_bytes;
	/* Packets of one size cost least if they leave together, up to so many bytes; or 0. */
	uint32_t batch_bytes;
	/* Sending costs a system call, so an ACK waits for the next post or poll. */
	bool delays_acks;
	/* It sends faster than one like it receives, so UC and UD are to ask for credits. */
	bool needs_credits;
	bool lacks_groups; /* although its kind has group_join */
	/* Each queue that has joined a group gets its packets. Otherwise any one queue does. */
	bool copies_to_queues;
	int32_t numa_node;
	const char *const *counter_names; /* from ROCE_LINK_COUNTERS; NULL-terminated, or NULL */
};

/* A poller's share of a link. A queue's struct starts with this. */
struct roce_queue {
	const struct roce_link_ops *ops;
	struct roce_link *link;
	struct soft_poller *poller;
};

#endif
