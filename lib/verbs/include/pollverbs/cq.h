/* SPDX-License-Identifier: BSD-3-Clause */
/**
 * @file
 * Completion queues and completions.
 */
#ifndef POLLVERBS_CQ_H
#define POLLVERBS_CQ_H

#include <pollverbs/base.h>

#ifdef __cplusplus
extern "C" {
#endif

/** The numbers are those of the verbs standard. */
enum plv_wc_status {
	PLV_WC_SUCCESS = 0,
	PLV_WC_LOC_LEN_ERR = 1,
	PLV_WC_LOC_QP_OP_ERR = 2,
	PLV_WC_LOC_PROT_ERR = 4,
	PLV_WC_WR_FLUSH_ERR = 5,
	PLV_WC_MW_BIND_ERR = 6,
	PLV_WC_BAD_RESP_ERR = 7,
	PLV_WC_LOC_ACCESS_ERR = 8,
	PLV_WC_REM_INV_REQ_ERR = 9,
	PLV_WC_REM_ACCESS_ERR = 10,
	PLV_WC_REM_OP_ERR = 11,
	PLV_WC_RETRY_EXC_ERR = 12,
	PLV_WC_RNR_RETRY_EXC_ERR = 13,
	PLV_WC_GENERAL_ERR = 21,
};

enum plv_wc_opcode {
	PLV_WC_SEND = 0,
	PLV_WC_WRITE = 1,
	PLV_WC_READ = 2,
	PLV_WC_COMPARE_SWAP = 3,
	PLV_WC_FETCH_ADD = 4,
	PLV_WC_REG_MR = 5,
	PLV_WC_BIND_MW = 5, /**< As PLV_WC_REG_MR: a key has been given its memory. */
	PLV_WC_LOCAL_INV = 6,
	PLV_WC_RECV = 128, /**< Also the bit that marks every receive. */
	PLV_WC_RECV_WRITE_IMM = 129,
};

enum plv_wc_flag {
	PLV_WC_GRH = 1 << 0, /**< The buffer starts with PLV_GRH_SIZE bytes of IP header. */
	PLV_WC_WITH_IMM = 1 << 1,
	PLV_WC_WITH_INV = 1 << 2,
	PLV_WC_QP_SURVIVED = 1 << 3, /**< This error has left the QP ready, and flushes nothing. */
	PLV_WC_SOLICITED = 1 << 4, /**< The sender set PLV_SEND_SOLICITED. Software devices only. */
};

/** A vendor_err. The first two are of a PLV_WC_GENERAL_ERR that has PLV_WC_QP_SURVIVED. */
enum plv_vendor_code {
	PLV_VENDOR_FRAME_REFUSED = 0x80, /**< Its packets are larger than the link now takes. */
	PLV_VENDOR_INJECTED = 0x81,	 /**< PLV_SEND_INJECT_ERROR */
	/** Of PLV_WC_RETRY_EXC_ERR: the network's MTU is too small for the QP's path_mtu. */
	PLV_VENDOR_PATH_MTU = 0x83,
};

/** A datagram's data starts here in its receive buffer, and byte_len includes it. */
#define PLV_GRH_SIZE 40

/**
 * A completion. After an error only wr_id, qp_context, qp_num, status, flags,
 * vendor_err, the two times and the PLV_WC_RECV bit of opcode are valid.
 */
struct plv_wc {
	uint64_t wr_id;
	void *qp_context;
	uint8_t status;	   /**< enum plv_wc_status */
	uint8_t opcode;	   /**< enum plv_wc_opcode */
	uint16_t flags;	   /**< enum plv_wc_flag */
	uint32_t byte_len; /**< Of receives, READs and atomics. */
	union {
		uint32_t imm; /**< In host order. */
		uint32_t invalidated_key;
	};
	uint32_t qp_num;
	uint32_t src_qp; /**< The sender of a datagram. */
	uint32_t vendor_err;
	uint16_t pkey_index; /**< Of a GSI receive; otherwise 0. */
	uint8_t sl;
	uint8_t reserved[3]; /**< Zero. */
	uint16_t slid;	     /**< The sender of a datagram on InfiniBand; otherwise 0. */
	uint64_t timestamp;  /**< With PLV_CQ_F_TIMESTAMP; otherwise 0. */
	uint64_t wall_clock; /**< With PLV_CQ_F_WALL_CLOCK; otherwise 0. */
};

/** Each records, in nanoseconds, when the device made a completion. */
enum plv_cq_flag {
	PLV_CQ_F_TIMESTAMP = 1 << 0,  /**< By plv_device_clock(). */
	PLV_CQ_F_WALL_CLOCK = 1 << 1, /**< By CLOCK_REALTIME. */
};

struct plv_cq_attr {
	uint32_t size;
	/**
	 * At least this many completions fit. With 0 the CQ never overflows: it starts at 1024, and
	 * plv_qp_create() makes it grow, or on an adapter refuses a QP that would not fit.
	 */
	uint32_t depth;
	void *context;
	/**
	 * If set, a firing calls this with `context`, and the poller does not report it.
	 * It runs on any thread, and must not block or call the library.
	 */
	void (*on_fire)(void *context);
	uint32_t reserved;		       /**< Zero. */
	uint32_t flags;			       /**< enum plv_cq_flag */
	const struct plv_allocator *allocator; /**< NULL for the library's. */
};

/** @param attr NULL for the defaults. */
PLV_API int plv_cq_create(struct plv_poller *poller, const struct plv_cq_attr *attr,
			  struct plv_cq **cq);
PLV_API int plv_cq_destroy(struct plv_cq *cq);

/**
 * Make at least @p depth completions fit, keeping those that wait. Not on ERDMA or a ConnectX.
 *
 * @retval -EINVAL    More than @p depth completions wait.
 * @retval -EOVERFLOW The CQ has overflowed.
 */
PLV_API int plv_cq_resize(struct plv_cq *cq, uint32_t depth);

/** How many completions really fit. */
PLV_API uint32_t plv_cq_depth(const struct plv_cq *cq);
PLV_API void *plv_cq_context(const struct plv_cq *cq);

/**
 * Take up to @p count completions, oldest first. It never waits for one. It takes a
 * command when it finds that a QP of an adapter has failed, and a poll for completions
 * that are older than a QP's reset or destruction waits for the end of a polling core's round.
 *
 * Polling a completion frees its request's place in the work queue, and the
 * places of the unsignalled requests before it.
 *
 * @return How many were stored in @p wcs.
 * @retval -EOVERFLOW The CQ has overflowed, and all that fitted has been polled. It
 *                    is of no more use: destroy it.
 */
PLV_API int plv_cq_poll(struct plv_cq *cq, struct plv_wc *wcs, unsigned int count);

/**
 * plv_cq_poll() that waits for at least one completion: it polls for a few
 * microseconds, then sleeps, serving the poller's peers and timers. It neither
 * causes nor takes a firing, but the present or next PLV_ARM_SOLICITED arming may then fire
 * for any completion, and on an adapter the next arming may fire early.
 *
 * @param timeout_ms  The deadline; must not be negative.
 * @retval -ETIMEDOUT
 */
PLV_API int plv_cq_wait(struct plv_cq *cq, struct plv_wc *wcs, unsigned int count, int timeout_ms);

enum plv_arm_flag {
	PLV_ARM_SOLICITED = 1 << 0, /**< Fire only for a solicited receive or an error. */
	/** The oldest completion that waits now, if any, is known already and causes no firing. */
	PLV_ARM_PAST_OLDEST = 1 << 1,
};

/**
 * Make the CQ fire once, at its next completion; see plv_poller_wait(). Without flags it
 * fires at once if it is not empty, so that none is missed. On an adapter it can fire early, if an
 * earlier arming or plv_cq_wait() was still waiting for its interrupt.
 */
PLV_API int plv_cq_arm(struct plv_cq *cq, uint32_t flags);

PLV_API const char *plv_wc_status_name(uint32_t status);

/**
 * A completion's error as a sentence, with the cause and the remedy. For a flushed request it is
 * that of the QP's failure. It holds no key or memory address.
 *
 * @param qp  The completion's QP. With NULL, or after a later failure, the sentence is less exact.
 * @return This thread's plv_last_error(), which now has the text.
 */
PLV_API const char *plv_wc_explain(struct plv_qp *qp, const struct plv_wc *wc);

#ifdef __cplusplus
}
#endif

#endif
