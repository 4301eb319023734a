/* SPDX-License-Identifier: BSD-3-Clause */
/* The driver's part of each verbs object. */
#ifndef PLV_ERDMA_OBJECTS_H
#define PLV_ERDMA_OBJECTS_H

#include "erdma/device.h"

/* The fields of struct plv_wc from `status` to `byte_len`, to be copied as one word. */
union erdma_outcome {
	struct {
		uint8_t status;
		uint8_t opcode;
		uint16_t flags;
		uint32_t byte_len;
	};
	uint64_t word;
};
static_assert(offsetof(struct plv_wc, byte_len) - offsetof(struct plv_wc, status) ==
		      offsetof(union erdma_outcome, byte_len),
	      "an outcome is a slice of a completion");

/* The first 8 bytes of a CQE, read as one big-endian word. */
#define ERDMA_TAG_NEW (ERDMA_CQE_OWNER << 32) /* once the lap is taken out */
#define ERDMA_TAG_OPCODE (ERDMA_CQE_OPCODE << 32)
#define ERDMA_TAG_QUEUE (ERDMA_CQE_QUEUE << 32)
#define ERDMA_TAG_STATUS (ERDMA_CQE_STATUS << 32)
#define ERDMA_TAG_INDEX ERDMA_BITS(15, 0)

/* For the slot of `index` when it holds no request: that of its neighbour. */
static inline uint64_t
erdma_tag_of_none(uint64_t index)
{
	return (index & ERDMA_TAG_INDEX) ^ 1;
}

/* A posted send request, kept beside its WQE's first block. The device never sees it. */
struct erdma_send_slot {
	uint64_t wr_id;
	/*
	 * The tag of its CQE on success, so that one comparison validates owner, queue, status,
	 * opcode and index. Where none is due it has another slot's index, which no CQE that
	 * leads here can equal. An unsignalled request's is 1 higher, and has ERDMA_TAG_QUEUE.
	 */
	uint64_t tag;
	union erdma_outcome outcome;
	uint32_t number; /* the queue's `posted`, counting this request */
};
static_assert(sizeof(struct erdma_send_slot) == ERDMA_BLOCK_SIZE, "one offset serves both arrays");

/* Limits are kept in requests. A send ring has room for four blocks for each. */
struct erdma_sq {
	uint8_t *ring;
	struct erdma_send_slot *slots;
	uint64_t header; /* what all WQEs share: the QPN, and perhaps ERDMA_SQE_SIGNALED */
	uint32_t mask;	 /* of a block index */
	uint32_t posted;
	uint32_t completed;
	uint16_t pi;
	struct erdma_doorbell doorbell;
};

struct erdma_rq {
	struct erdma_rqe *ring;
	uint64_t *wr_ids;
	uint32_t mask;
	uint16_t pi;
	uint16_t ci;
	bool in_bursts; /* one doorbell announces many entries */
	struct erdma_doorbell doorbell;
};

struct erdma_qp {
	struct plv_qp base;
	struct erdma_sq sq;
	struct erdma_rq rq;
	_Atomic bool failed;	     /* stopped in the device; written under event_lock */
	bool exists;		     /* in the device */
	struct erdma_ring memory[2]; /* by enum erdma_queue_type */
};

struct erdma_cq {
	struct plv_cq base;
	struct erdma_device *dev;
	struct erdma_cqe *ring;
	uint32_t mask;
	uint32_t ci;
	_Atomic bool broken; /* the device has reported a CQ error */

	uint32_t number;
	uint8_t arm_count;
	/* These three are under the lock of `eq`. */
	uint8_t event_count;
	bool armed;
	bool solicited_only;
	struct erdma_eq *eq;
	struct erdma_doorbell doorbell;
	struct erdma_ring memory;
};

struct erdma_pd {
	struct plv_pd base;
	uint32_t number;
};

struct erdma_ah {
	struct plv_ah base;
	uint32_t number;
};

struct erdma_mr {
	struct plv_mr base;
	struct plv_dma_range *range;
	struct plv_mtt mtt;
	uint32_t alias;			      /* see sink.h; 0 if it has none */
	uint64_t key_count;		      /* of those that it has had */
	uint8_t key_bytes[ERDMA_RECENT_KEYS]; /* of the last of them */
};

#define erdma_qp_of(qp) container_of(qp, struct erdma_qp, base)
#define erdma_cq_of(cq) container_of(cq, struct erdma_cq, base)
#define erdma_pd_of(pd) container_of(pd, struct erdma_pd, base)
#define erdma_ah_of(ah) container_of(ah, struct erdma_ah, base)
#define erdma_mr_of(mr) container_of(mr, struct erdma_mr, base)

/* post.c */
plv_post_send_fn erdma_post_send;
uint32_t erdma_send_room(struct plv_qp *qp);
plv_post_recv_fn erdma_post_recv;

/* poll.c */
plv_poll_fn erdma_poll;
bool erdma_cq_has_entry(const struct erdma_cq *cq);
void erdma_cq_sweep(struct plv_cq *base);

/* cq.c */
int erdma_cq_create(struct plv_cq *base);
int erdma_cq_destroy(struct plv_cq *base);
int erdma_cq_arm(struct plv_cq *base, uint32_t flags);

/* qp.c */
int erdma_qp_create(struct plv_qp *base);
int erdma_qp_destroy(struct plv_qp *base);
int erdma_qp_modify(struct plv_qp *base, const struct plv_qp_attr *attr, uint64_t mask);
void erdma_qp_modified(struct plv_qp *base);
void erdma_qp_refresh(struct plv_qp *base);
void erdma_qp_observe(struct plv_qp *base, struct plv_qp_attr *attr);
/* Stop a QP, once, and flush what it holds. From any thread, under event_lock. */
int erdma_qp_fail(struct erdma_qp *qp);
/* Flush what has been posted to a failed QP. Takes event_lock. */
void erdma_qp_reflush(struct erdma_qp *qp) __attribute__((cold));

/* route.c */
int erdma_ah_create(struct plv_ah *base);
int erdma_ah_destroy(struct plv_ah *base);
/* Keep the host's TCP off the ports that iWARP connections use. */
void erdma_reserve_ports(struct erdma_device *dev);
void erdma_release_ports(struct erdma_device *dev);
int erdma_route_roce(const struct plv_qp *qp, const struct plv_qp_attr *attr, struct erdma_av *av);
int erdma_route_iwarp(const struct plv_qp *qp, const struct plv_qp_attr *attr,
		      struct erdma_cmd_modify_iwarp *cmd);
/* Fill the addresses, ports and sequence numbers on which two ends agree without talking. */
void erdma_iwarp_flow(struct erdma_cmd_modify_iwarp *cmd, const struct plv_gid *local,
		      uint32_t local_qpn, const struct plv_gid *remote, uint32_t remote_qpn,
		      uint16_t port_base);

/* mr.c */
int erdma_pd_create(struct plv_pd *base);
void erdma_pd_destroy(struct plv_pd *base);
int erdma_mr_reg(struct plv_mr *base, const struct plv_mr_layout *layout);
int erdma_mr_alloc(struct plv_mr *base);
int erdma_mr_map(struct plv_mr *base, const struct plv_mr_layout *layout);
int erdma_mr_dereg(struct plv_mr *base);
/* The slow path of erdma_sink_key(). It sends a command, once for each region. */
int64_t erdma_mr_alias(const struct plv_pd *pd, uint32_t key) __attribute__((cold));
/* Write the body of a PLV_WR_REG_MR request. Returns the WQE's size in bytes. */
size_t erdma_mr_describe(const struct plv_mr *base, uint32_t access, struct erdma_sqe_reg *wqe);

#endif
