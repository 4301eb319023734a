/* SPDX-License-Identifier: BSD-3-Clause */
/**
 * @file
 * Connecting in one call.
 */
#ifndef POLLVERBS_CONNECT_H
#define POLLVERBS_CONNECT_H

#include <pollverbs/qp.h>

#ifdef __cplusplus
extern "C" {
#endif

/** All that a peer needs to reach a QP. Versioned and portable: send the bytes by any means. */
struct plv_endpoint {
	uint8_t bytes[128];
};

/**
 * Describe a QP for its peer. It is then in INIT, and takes receives. A DCT may be
 * described at any time, and stays in RTR.
 *
 * @retval -EISCONN The QP is beyond INIT, here and in plv_qp_connect().
 */
PLV_API int plv_qp_export(struct plv_qp *qp, struct plv_endpoint *endpoint);

/**
 * The same, where the peer is to use @p local, one of a wildcard device's addresses, instead of
 * the first. A good choice is the local address of the socket that carries the record.
 */
PLV_API int plv_qp_export_at(struct plv_qp *qp, const struct plv_gid *local,
			     struct plv_endpoint *endpoint);

/**
 * Take an exported QP to RTS. Address, MTU, sequence numbers and timers are
 * chosen for you. The peer gets every remote right that its keys give it, unless
 * plv_qp_modify() took the QP to INIT with fewer.
 *
 * Requests sent before the peer has connected too are retried for 17 s. An adapter that refuses the
 * last step leaves the QP in RTR: reset it.
 *
 * @param peer  The peer's record. UD, GSI and DC QPs need none: it may be NULL. A DCT stops at RTR.
 */
PLV_API int plv_qp_connect(struct plv_qp *qp, const struct plv_endpoint *peer);

/** What plv_qp_connect() would choose for you. Only RC and UC QPs have a path. */
struct plv_connect_attr {
	uint32_t size;
	/** Fail a request after at least this much silence; 0 means 15 s. For shm see plv_qp_attr.
	 */
	uint32_t timeout_ms;
	uint32_t flow_label;
	uint8_t traffic_class; /**< DSCP and ECN: a lossless fabric picks its queue by this. */
	uint8_t sl;
	uint8_t reserved[2];
};

/** plv_qp_connect() with choices of your own, or NULL. The two ends' need not be the same. */
PLV_API int plv_qp_connect_with(struct plv_qp *qp, const struct plv_endpoint *peer,
				const struct plv_connect_attr *attr);

struct plv_endpoint_info {
	uint32_t size;
	uint32_t protocol; /**< enum plv_protocol */
	uint32_t qp_type;  /**< enum plv_qp_type */
	uint32_t qp_num;
	uint32_t qkey;
	uint32_t psn; /**< The first that it sends. */
	uint32_t path_mtu;
	uint32_t max_rd_atomic;
	struct plv_av av; /**< Ready for plv_ah_create(). */
};

/** Read a record, as the sender on a UD QP or a DCI must. */
PLV_API int plv_endpoint_parse(const struct plv_endpoint *endpoint, struct plv_endpoint_info *info);

#ifdef __cplusplus
}
#endif

#endif
