/* SPDX-License-Identifier: BSD-3-Clause */
/**
 * @file
 * The connection manager: connecting by IP address and port, as RDMA-CM does.
 *
 * A thread of the library answers peers, repeats lost messages, probes idle connections, and
 * changes the states of the QPs that the CM was given. On a poller with PLV_POLLER_F_NO_THREAD all
 * that happens inside plv_cm_next_event() and the calls that block. A CM's calls count as calls on
 * its poller and on those QPs, so they are thread-safe if their pollers are.
 */
#ifndef POLLVERBS_CM_H
#define POLLVERBS_CM_H

#include <pollverbs/qp.h>

#ifdef __cplusplus
extern "C" {
#endif

struct plv_cm;	  /**< A device's connection manager. It owns the GSI QP, if there is one. */
struct plv_cm_id; /**< Like a socket: a listener, or one end of a connection. */

/** Each space has its own ports. */
enum plv_cm_space {
	PLV_CM_TCP = 0, /**< Connects RC and UC QPs. */
	PLV_CM_UDP = 1, /**< Looks up a UD QP. There is no connection to end. */
};

#define PLV_CM_UDP_QKEY 0x01234567u

/** The most private data of any message. Each call states its own limit. */
#define PLV_CM_MAX_DATA 196

struct plv_cm_addr {
	struct plv_gid ip;
	uint16_t port; /**< In host order. */
};

enum plv_cm_flag {
	/**
	 * As librdmacm: zero means zero in responder_resources, initiator_depth, retry_count
	 * and rnr_retry, and the reply's depths hold even if they are above the request's.
	 */
	PLV_CM_F_EXACT = 1 << 0,
	/** These two only inform the peer. The CM sets the first for a `qp` that has an SRQ. */
	PLV_CM_F_SRQ = 1 << 1,
	PLV_CM_F_FLOW_CONTROL = 1 << 2,
};

/** One end's connection parameters. */
struct plv_cm_param {
	uint32_t size;
	uint32_t flags; /**< enum plv_cm_flag */
	/**
	 * A QP in RESET or INIT (or RTS, if UD). The CM takes it to RTS, and to ERR when a
	 * connection ends or fails; one that never left INIT stays there. Until then, or until
	 * the id is closed, destroying the QP is -EBUSY.
	 * With NULL that is your job: see plv_cm_qp_attr().
	 */
	struct plv_qp *qp;
	uint32_t qp_num;  /**< Without `qp`. */
	uint32_t qp_type; /**< Without `qp`, to connect in PLV_CM_TCP: enum plv_qp_type. */
	const void *private_data;
	uint32_t private_data_len;
	uint32_t timeout_ms; /**< Give up on a peer that stays silent; 0 means 10 s. */
	uint32_t path_mtu;   /**< To connect: the most to ask for; 0 means the route's. */
	/** READs and atomics served at once; 0 means the most, but offers other RDMA stacks 16. */
	uint8_t responder_resources;
	uint8_t initiator_depth; /**< READs and atomics sent at once; 0 as above. */
	uint8_t retry_count;	 /**< To connect: for both QPs; 0 means 7. */
	uint8_t rnr_retry;	 /**< For the peer's QP; 0 means 7, which is no limit. */
	uint8_t ack_timeout;	 /**< The QP's `timeout`; 0 means 19, or the requester's. */
	uint8_t traffic_class;	 /**< To connect. */
	uint8_t reserved[6];
	/** End the connection when the peer has been silent for this long; 0 means never. */
	uint64_t keep_alive_ms;
	/** To connect: repeat the request for this long while the peer says that nothing listens.
	 */
	uint64_t await_listener_ms;
};

/** What is known of an id so far. */
struct plv_cm_info {
	uint32_t size;
	uint32_t space; /**< enum plv_cm_space */
	struct plv_cm_addr local;
	struct plv_cm_addr peer;
	struct plv_av av; /**< Ready for plv_ah_create(). */
	uint32_t qp_type; /**< enum plv_qp_type */
	uint32_t peer_qpn;
	uint32_t peer_qkey;
	uint32_t path_mtu;
	/** The standard's code, such as 8 (no listener) or 28 (refused); in PLV_CM_UDP, 1 or 2. */
	uint32_t reject_reason;
	uint8_t responder_resources; /**< This end's. For a request, the most that make sense. */
	uint8_t initiator_depth;
	uint8_t retry_count;
	uint8_t rnr_retry; /**< What the peer chose for this end's QP. */
	/** Of the peer's request, reply or rejection: always that message's limit, zero-padded. */
	uint32_t private_data_len;
	uint8_t private_data[PLV_CM_MAX_DATA];
	uint32_t
		peer_flags; /**< PLV_CM_F_SRQ and PLV_CM_F_FLOW_CONTROL, of its request or reply. */
};

enum plv_cm_event_type {
	PLV_CM_EVENT_REQUEST = 0,  /**< `id` is new and yours: accept, reject or close it. */
	PLV_CM_EVENT_RESPONSE = 1, /**< A connect without a QP was accepted: establish or reject. */
	PLV_CM_EVENT_ESTABLISHED = 2,  /**< The QPs are ready. */
	PLV_CM_EVENT_FAILED = 3,       /**< No connection was made; plv_last_error() says why. */
	PLV_CM_EVENT_DISCONNECTED = 4, /**< Either end has ended it, or its QP has failed. */
};

struct plv_cm_event {
	uint32_t type; /**< enum plv_cm_event_type */
	/** PLV_CM_EVENT_FAILED: -ECONNREFUSED (see reject_reason), -ETIMEDOUT or the QP's error. */
	int32_t status;
	struct plv_cm_id *id;
	void *context; /**< The id's. A request starts with its listener's. */
	uint64_t reserved[2];
};

/**
 * Start a device's CM on one of its pollers, of any mode.
 *
 * @retval -EBUSY The device's GSI QP is taken.
 */
PLV_API int plv_cm_create(struct plv_device *device, struct plv_poller *poller, struct plv_cm **cm);

/** Destroy a CM whose ids are closed. Waits up to 0.2 s for peers to confirm disconnections. */
PLV_API int plv_cm_destroy(struct plv_cm *cm);

/** Read "192.0.2.1:7471", "[2001:db8::1]:7471" or ":7471", which means any address. */
PLV_API int plv_cm_addr_parse(const char *text, struct plv_cm_addr *addr);

/**
 * Make an id that owns a port.
 *
 * @param space  enum plv_cm_space
 * @param local  An address of zeroes or 0.0.0.0 means all of the device's, and port 0
 *               picks a free port. NULL means both.
 * @retval -EADDRINUSE, -EADDRNOTAVAIL
 */
PLV_API int plv_cm_bind(struct plv_cm *cm, uint32_t space, const struct plv_cm_addr *local,
			struct plv_cm_id **id);

/**
 * Make an id with the port of @p bound, so that several can connect from one port.
 * The port is free when all of them are closed. Until one is left, plv_cm_listen() is -EADDRINUSE.
 *
 * @param ip  As for plv_cm_bind(); NULL means that of @p bound.
 * @retval -EINVAL @p bound came with a request, and so has no port of its own.
 */
PLV_API int plv_cm_share_port(struct plv_cm_id *bound, const struct plv_gid *ip,
			      struct plv_cm_id **id);

/**
 * Free an id in any state, with its events. It disconnects, rejects or stops listening first.
 * An undecided request whose listener has been closed is told that nothing listens.
 */
PLV_API int plv_cm_close(struct plv_cm_id *id);

PLV_API int plv_cm_set_context(struct plv_cm_id *id, void *context);
PLV_API int plv_cm_query(struct plv_cm_id *id, struct plv_cm_info *info);

/** @param backlog Undecided requests, up to 65536; 0 means 1024. Others wait at their senders. */
PLV_API int plv_cm_listen(struct plv_cm_id *id, unsigned int backlog);

/**
 * Start to connect; an event gives the result. The QP takes receives on return.
 * Private data: 56 bytes, or 180 in PLV_CM_UDP.
 */
PLV_API int plv_cm_connect(struct plv_cm_id *id, const struct plv_cm_addr *peer,
			   const struct plv_cm_param *param);

/**
 * Accept a request; an event gives the result. The QP is in RTS on return, and data may
 * arrive before the event. Private data: 196 bytes, or 136 in PLV_CM_UDP.
 */
PLV_API int plv_cm_accept(struct plv_cm_id *id, const struct plv_cm_param *param);

/** Refuse a request or a response. Private data: 148 bytes, or 136 in PLV_CM_UDP. */
PLV_API int plv_cm_reject(struct plv_cm_id *id, const void *private_data, size_t length);

/** Confirm a PLV_CM_EVENT_RESPONSE; or, after accepting, report that data has arrived. */
PLV_API int plv_cm_establish(struct plv_cm_id *id);

/** Flush the QP and tell the peer; an event follows. Succeeds if the connection has ended. */
PLV_API int plv_cm_disconnect(struct plv_cm_id *id);

/**
 * Fill in the arguments of the plv_qp_modify() that takes a QP to attr->state: INIT at any
 * time; RTR and RTS once the peer's request or reply has arrived.
 */
PLV_API int plv_cm_qp_attr(struct plv_cm_id *id, struct plv_qp_attr *attr, uint64_t *mask);

/**
 * Serve peers and timers, and take an event. Never blocks.
 *
 * @return 1, or 0 if there is none.
 */
PLV_API int plv_cm_next_event(struct plv_cm *cm, struct plv_cm_event *event);

/** Read the counters of messages that the CM dropped or refused, as plv_device_counters() does. */
PLV_API int plv_cm_counters(struct plv_cm *cm, struct plv_counter *counters, unsigned int capacity);

/** The one descriptor to sleep on: it covers the CM's timers and its poller. The CM owns it. */
PLV_API int plv_cm_fd(struct plv_cm *cm);

/**
 * Call this before each sleep, in place of plv_poller_arm().
 *
 * @return 0 to sleep. Above 0, call plv_cm_next_event() and plv_poller_next_cq(), and try again.
 *         Below 0, an error, as after PLV_EVENT_DEVICE_FATAL.
 */
PLV_API int plv_cm_arm(struct plv_cm *cm);

/**
 * Sleep, serving the CM and its poller, until there is an event, and take it.
 *
 * @param id          Only this id's events, or this listener's requests; NULL for any.
 * @param timeout_ms  The deadline; must not be negative.
 * @retval -ETIMEDOUT
 */
PLV_API int plv_cm_wait(struct plv_cm *cm, struct plv_cm_id *id, struct plv_cm_event *event,
			int timeout_ms);

/**
 * Bind, connect param->qp and wait: for param->timeout_ms at most, or by default for up to 70 s
 * if the peer says that it is deciding. A UD QP uses PLV_CM_UDP.
 *
 * @param peer  As for plv_cm_addr_parse().
 */
PLV_API int plv_cm_dial(struct plv_cm *cm, const char *peer, const struct plv_cm_param *param,
			struct plv_cm_id **id);

/** Wait for a request, accept it with param->qp, and wait again; each for param->timeout_ms. */
PLV_API int plv_cm_answer(struct plv_cm_id *listener, const struct plv_cm_param *param,
			  struct plv_cm_id **id);

#ifdef __cplusplus
}
#endif

#endif
