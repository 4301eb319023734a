/* SPDX-License-Identifier: BSD-3-Clause */
/**
 * @file
 * Queue pairs and their states, shared receive queues and address handles.
 */
#ifndef POLLVERBS_QP_H
#define POLLVERBS_QP_H

#include <pollverbs/device.h>

#ifdef __cplusplus
extern "C" {
#endif

enum plv_qp_type {
	PLV_QPT_RC = 0,	 /**< Reliable, connected. */
	PLV_QPT_UC = 1,	 /**< Unreliable, connected: SEND and WRITE. */
	PLV_QPT_UD = 2,	 /**< Datagrams: SEND, up to the path MTU. */
	PLV_QPT_GSI = 3, /**< QP1: management datagrams. A device's second is -EBUSY. */
	PLV_QPT_DCI = 4, /**< Reliable, to the DCT that each request names. It takes no receives. */
	PLV_QPT_DCT = 5, /**< Serves any number of DCIs from an SRQ. It sends nothing. */
};

enum plv_qp_flag {
	PLV_QP_F_SIGNAL_ALL = 1 << 0, /**< Every send request acts as if PLV_SEND_SIGNALED. */
	/** RC: large READs and WRITEs move in segments that the receiver grants, if the peer
	 * agrees. */
	PLV_QP_F_TID_RDMA = 1 << 1,
	/** RC, on both QPs: a SEND completes before the peer's reply to it is received, unless
	 * packets are lost or queue up. Adapters do so anyway; in software it slows the reply.
	 * While the two take turns to WRITE, a poll that finds a completion also stays for up to
	 * 50 us to place the answer, unless the poller has PLV_POLLER_F_NO_THREAD. */
	PLV_QP_F_ACK_FIRST = 1 << 2,
};

struct plv_qp_init {
	uint32_t size;
	uint32_t type;		/**< enum plv_qp_type */
	struct plv_cq *send_cq; /**< Its poller is the QP's. A DCT needs only recv_cq. */
	struct plv_cq *recv_cq; /**< NULL means send_cq. */
	struct plv_srq *srq;	/**< Take receives from here; the QP then has none of its own. */
	void *context;		/**< Returned in completions and events. */
	uint32_t flags;		/**< enum plv_qp_flag */
	uint32_t max_send_wr;	/**< 0 means 128. */
	uint32_t max_recv_wr;	/**< 0 means 128. */
	uint32_t max_send_sge;	/**< 0 means 1. */
	uint32_t max_recv_sge;	/**< 0 means 1. */
	uint32_t max_inline;	/**< Bytes; 0 means 64. */
	uint64_t dc_key;	/**< A DCT's access key; other types ignore it. */
	const struct plv_allocator *allocator; /**< NULL for the library's. */
	/**
	 * A DCI's streams, or 0 for none. Each has a queue of max_send_wr, counts towards max_qp,
	 * and proceeds, completes and fails by itself.
	 */
	uint32_t dci_streams;
	uint32_t reserved;
};

enum plv_qp_state {
	PLV_QPS_RESET = 0,
	PLV_QPS_INIT = 1, /**< Receives may be posted. */
	PLV_QPS_RTR = 2,  /**< Ready to receive. */
	PLV_QPS_RTS = 3,  /**< Ready to send. */
	PLV_QPS_SQD = 4,  /**< Sends that have started finish; the others wait. */
	PLV_QPS_SQE = 5,  /**< Never entered: a send error takes every QP type to PLV_QPS_ERR. */
	PLV_QPS_ERR = 6,  /**< Every request, queued or posted later, is flushed in order. */
};

/** The way to a peer. */
struct plv_av {
	struct plv_gid dgid;
	uint32_t flow_label;
	uint8_t sgid_index;
	uint8_t traffic_class;
	uint8_t hop_limit; /**< 0 means 64. */
	uint8_t sl;
	uint8_t dmac[6];   /**< The next hop, for an adapter that cannot look it up. */
	uint16_t dlid;	   /**< On InfiniBand: from the peer's record, or plv_wc.slid. */
	uint16_t tcp_port; /**< On iWARP through Linux: from the peer's record. */
	uint8_t reserved[14];
};

/** Which fields plv_qp_modify() sets. The bits are those of the verbs standard. */
enum plv_qp_attr_mask {
	PLV_QP_STATE = 1 << 0,
	PLV_QP_CUR_STATE = 1 << 1,
	PLV_QP_SQD_NOTIFY = 1 << 2,
	PLV_QP_ACCESS = 1 << 3,
	PLV_QP_PKEY_INDEX = 1 << 4,
	PLV_QP_PORT = 1 << 5,
	PLV_QP_QKEY = 1 << 6,
	PLV_QP_AV = 1 << 7,
	PLV_QP_PATH_MTU = 1 << 8,
	PLV_QP_TIMEOUT = 1 << 9,
	PLV_QP_RETRY_COUNT = 1 << 10,
	PLV_QP_RNR_RETRY = 1 << 11,
	PLV_QP_RQ_PSN = 1 << 12,
	PLV_QP_MAX_RD_ATOMIC = 1 << 13,
	PLV_QP_MIN_RNR_TIMER = 1 << 15,
	PLV_QP_SQ_PSN = 1 << 16,
	PLV_QP_MAX_DEST_RD_ATOMIC = 1 << 17,
	PLV_QP_DEST_QPN = 1 << 20,
};

struct plv_qp_attr {
	uint32_t size;
	uint32_t state;	    /**< enum plv_qp_state */
	uint32_t cur_state; /**< The call fails unless the QP is in this state. */
	uint32_t access;    /**< What the peer may do: the remote bits of enum plv_access. */
	uint32_t qkey;
	uint32_t path_mtu; /**< Bytes: 256, 512, 1024, 2048 or 4096. */
	uint32_t dest_qpn;
	uint32_t rq_psn; /**< The low 24 bits count. */
	uint32_t sq_psn; /**< The low 24 bits count. */
	struct plv_av av;
	uint16_t pkey_index;
	uint8_t port; /**< 1 */
	/**
	 * Wait 4.096 us * 2^timeout for an answer; 0 means for ever. Nothing is lost on shm, so
	 * there a connected peer that is stopped is awaited without limit.
	 */
	uint8_t timeout;
	uint8_t retry_count;   /**< 0 to 7. */
	uint8_t rnr_retry;     /**< 0 to 6, or 7 for no limit. */
	uint8_t min_rnr_timer; /**< The standard's code: 1 is 10 us, 31 is 492 ms, 0 is 655 ms. */
	uint8_t max_rd_atomic;
	uint8_t max_dest_rd_atomic;
	uint8_t sqd_notify; /**< Raise PLV_EVENT_SQ_DRAINED. */
	uint8_t reserved[2];
	/** Only plv_qp_query() sets these. On shm a PSN counts a slot of a ring, not a packet. */
	uint32_t next_rq_psn; /**< That the QP expects now. */
	uint32_t next_sq_psn; /**< Of its next new packet. */
	uint32_t sq_draining; /**< In PLV_QPS_SQD: requests that had started have yet to finish. */
};

/**
 * Create a QP in PLV_QPS_RESET. Its queues hold exactly the number of requests asked for.
 *
 * @retval -EOVERFLOW One of its CQs has overflowed. Software devices only.
 */
PLV_API int plv_qp_create(struct plv_pd *pd, const struct plv_qp_init *init, struct plv_qp **qp);

/**
 * Destroy a QP in any state, with its unpolled completions. Those of a DCT stay in its CQ.
 *
 * @retval -EBUSY A CM id still uses it, or it is attached to a group. Or a stopped peer is in the
 *                middle of an access: the QP is then in PLV_QPS_ERR; call again later.
 */
PLV_API int plv_qp_destroy(struct plv_qp *qp);

/**
 * Change state and attributes by the standard's tables. plv_qp_connect() is the
 * easy way. PLV_QPS_RESET discards requests and unpolled completions. A DCT leaves
 * RTR only for ERR.
 *
 * @retval -EINVAL No such transition, or a bit is missing or not allowed. Nothing changed.
 * @retval -EBUSY  To RESET or ERR: a stopped peer, as for plv_qp_destroy().
 */
PLV_API int plv_qp_modify(struct plv_qp *qp, const struct plv_qp_attr *attr, uint64_t mask);

/**
 * Let a DCI's stream send again after a failure. Until then its requests are flushed, while the
 * DCI stays in PLV_QPS_RTS. A stream that has not failed is left as it is.
 *
 * @retval -EBUSY  Not all of its completions have been polled; or a stopped peer, as for
 *                 plv_qp_destroy().
 * @retval -EINVAL There is no such stream, or the DCI is not in PLV_QPS_RTS.
 */
PLV_API int plv_qp_reset_stream(struct plv_qp *qp, uint32_t stream);

/** Read the state, the attributes as last set, and the sizes. Either pointer may be NULL. */
PLV_API int plv_qp_query(struct plv_qp *qp, struct plv_qp_attr *attr, struct plv_qp_init *init);

/**
 * As plv_device_counters(), for one QP since it was made. Any thread may call it, and it pauses no
 * poller. A counter that the device cannot keep is left out. See docs/reference/counters.md.
 */
PLV_API int plv_qp_counters(struct plv_qp *qp, struct plv_counter *counters, unsigned int capacity);

/**
 * The QP's last failure as a sentence, such as that behind PLV_EVENT_QP_ACCESS_ERR; or "" if it
 * has had none. The text is this thread's plv_last_error().
 */
PLV_API const char *plv_qp_last_error(struct plv_qp *qp);

/**
 * For a protocol with its own credits, as channels are: have plv-info show that the peer is slow.
 *
 * @param backlog   Messages that the peer has yet to take; 0 once it has caught up.
 * @param refusals  So many more messages had to wait or be dropped for that.
 */
PLV_API void plv_qp_report_backlog(struct plv_qp *qp, uint64_t backlog, uint64_t refusals);

PLV_API uint32_t plv_qp_num(const struct plv_qp *qp);
PLV_API const char *plv_qp_type_name(uint32_t type);
PLV_API const char *plv_qp_state_name(uint32_t state);

struct plv_srq_attr {
	uint32_t size;
	uint32_t max_wr;  /**< 0 means 128. */
	uint32_t max_sge; /**< 0 means 1. */
	uint32_t reserved;
	void *context;
	const struct plv_allocator *allocator; /**< NULL for the library's. */
};

/** @param attr NULL for the defaults. */
PLV_API int plv_srq_create(struct plv_pd *pd, struct plv_poller *poller,
			   const struct plv_srq_attr *attr, struct plv_srq **srq);
PLV_API int plv_srq_destroy(struct plv_srq *srq);

/**
 * Make the SRQ hold @p max_wr receives, keeping those that it has, in their order. Its CQs of the
 * default depth grow with it.
 *
 * @retval -EINVAL It has more than that, counting those whose completions are not yet polled; or
 *                 it is armed with a higher limit.
 */
PLV_API int plv_srq_resize(struct plv_srq *srq, uint32_t max_wr);

/** Raise PLV_EVENT_SRQ_LIMIT_REACHED once, when a message leaves fewer than @p limit receives. */
PLV_API int plv_srq_arm(struct plv_srq *srq, uint32_t limit);

PLV_API int plv_ah_create(struct plv_pd *pd, const struct plv_av *av, struct plv_ah **ah);

/** The requests that name @p ah must have completed. */
PLV_API int plv_ah_destroy(struct plv_ah *ah);

/**
 * The way back to a datagram's sender, from the PLV_GRH_SIZE bytes before its data. It starts at
 * the address that the datagram came to.
 */
PLV_API int plv_av_from_grh(struct plv_device *device, const void *grh, struct plv_av *av);

#ifdef __cplusplus
}
#endif

#endif
