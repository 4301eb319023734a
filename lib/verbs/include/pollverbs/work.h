/* SPDX-License-Identifier: BSD-3-Clause */
/**
 * @file
 * Work requests.
 */
#ifndef POLLVERBS_WORK_H
#define POLLVERBS_WORK_H

#include <pollverbs/base.h>

#ifdef __cplusplus
extern "C" {
#endif

/** A piece of a region. Inline data needs no region, and its lkey is ignored. */
struct plv_sge {
	uint64_t addr;
	uint32_t length;
	uint32_t lkey;
};

enum plv_wr_opcode {
	PLV_WR_WRITE = 0,
	PLV_WR_WRITE_IMM = 1, /**< Also consumes a receive at the peer. */
	PLV_WR_SEND = 2,
	PLV_WR_SEND_IMM = 3,
	PLV_WR_READ = 4,
	/** Atomics act on an aligned host-order word. One 8-byte piece takes its old value. */
	PLV_WR_COMPARE_SWAP = 5,
	PLV_WR_FETCH_ADD = 6,
	PLV_WR_LOCAL_INV = 7, /**< Invalidate a key of PLV_WR_REG_MR, or of a window of type 2. */
	PLV_WR_REG_MR = 8,   /**< Expose what plv_mr_map() chose, under the region's current key. */
	PLV_WR_SEND_INV = 9, /**< SEND, and invalidate such a key of the peer's. */
	/**
	 * RC and UC: open `bind_length` bytes of `mr`, from `remote_addr`, through `mw`, with the
	 * rights `access` and the key `rkey`. The QP, the window and the region must share a PD.
	 * The region needs PLV_ACCESS_MW_BIND, and PLV_ACCESS_LOCAL_WRITE if peers may change it.
	 * A bind that breaks a rule completes with PLV_WC_MW_BIND_ERR, and changes nothing.
	 */
	PLV_WR_BIND_MW = 10,
};

enum plv_send_flag {
	PLV_SEND_FENCE = 1 << 0,     /**< Wait for earlier READs and atomics. */
	PLV_SEND_SIGNALED = 1 << 1,  /**< Complete even on success. */
	PLV_SEND_SOLICITED = 1 << 2, /**< Fire a CQ armed with PLV_ARM_SOLICITED. */
	PLV_SEND_INLINE = 1 << 3,    /**< Copy a SEND's or WRITE's data during the call. */
	/** For testing: do nothing, and complete with a PLV_WC_GENERAL_ERR that the QP survives. */
	PLV_SEND_INJECT_ERROR = 1 << 4,
};

/** A send request. Fields that its opcode and QP type do not use are ignored. */
struct plv_send_wr {
	uint64_t wr_id;
	const struct plv_sge *sg_list;
	uint8_t opcode; /**< enum plv_wr_opcode */
	uint8_t num_sge;
	uint16_t flags; /**< enum plv_send_flag */
	union {
		uint32_t imm; /**< In host order. */
		uint32_t invalidate_key;
		/**
		 * enum plv_access. PLV_WR_REG_MR takes the first three bits, and PLV_WR_BIND_MW the
		 * remote ones and PLV_ACCESS_ZERO_BASED.
		 */
		uint32_t access;
	};
	uint64_t remote_addr;
	uint32_t rkey;
	uint32_t remote_qpn;  /**< Datagrams and DC. */
	uint64_t compare_add; /**< The value to compare with, or to add. */
	uint64_t swap;
	union {
		struct plv_ah *ah; /**< Datagrams and DC. */
		struct plv_mr *mr; /**< PLV_WR_REG_MR and PLV_WR_BIND_MW. */
	};
	uint64_t dc_key;      /**< The access key of a dynamically connected target. */
	uint32_t remote_qkey; /**< Datagrams. With bit 31 set, the QP's own is sent. */
	uint16_t pkey_index;  /**< The GSI QP. */
	uint16_t stream;      /**< Of a DCI that was made with dci_streams; otherwise zero. */
	struct plv_mw *mw;    /**< PLV_WR_BIND_MW. */
	uint64_t bind_length; /**< PLV_WR_BIND_MW. With 0, `mr` may be NULL. */
};

struct plv_recv_wr {
	uint64_t wr_id;
	const struct plv_sge *sg_list;
	uint8_t num_sge;
	uint8_t reserved[15]; /**< Zero. Only a new flag of the queue will give it a meaning. */
};

/**
 * Queue send requests and notify the device once. It never blocks, but for one
 * command that has an ERDMA adapter flush a QP in PLV_QPS_ERR.
 *
 * The arrays may be reused on return. The buffers that they name, unless
 * inline, belong to the device until the request or a later one completes. Keys
 * and ranges are checked by the device, and a bad one gives an error completion.
 *
 * @return How many leading requests were queued. The post stops before a bad
 *         request or when the queue is full: poll, then post the rest.
 * @retval -ENOTCONN The QP has not reached RTS.
 * @retval -EINVAL, -EMSGSIZE, -ENOTSUP, -EFAULT The first request is bad.
 */
PLV_API int plv_post_send(struct plv_qp *qp, const struct plv_send_wr *wrs, unsigned int count);

/**
 * plv_post_send() that queues all of the requests, or none. They must be for one stream.
 *
 * @return @p count.
 * @retval -ENOBUFS They do not all fit yet; with more than max_send_wr it is -EINVAL. Other
 *                  errors are plv_post_send()'s, for any request.
 */
PLV_API int plv_post_send_bulk(struct plv_qp *qp, const struct plv_send_wr *wrs,
			       unsigned int count);

/** Queue receives, from INIT on. Results are as for plv_post_send(). */
PLV_API int plv_post_recv(struct plv_qp *qp, const struct plv_recv_wr *wrs, unsigned int count);

/** Queue receives for all the QPs of an SRQ. Results are as for plv_post_send(). */
PLV_API int plv_post_srq_recv(struct plv_srq *srq, const struct plv_recv_wr *wrs,
			      unsigned int count);

#ifdef __cplusplus
}
#endif

#endif
