/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The data path of a ConnectX, and the verbs rules that go with it.
 *
 * It does not make the queues. A route does: Linux's driver under the `verbs` device, or our own
 * commands on vfio-pci. The route embeds these objects in its own, and says where their rings are.
 */
#ifndef PLV_MLX5_QUEUES_H
#define PLV_MLX5_QUEUES_H

#include <rte_io.h>

#include "mlx5/hw/completions.h"
#include "mlx5/hw/descriptors.h"
#include "mlx5/hw/doorbells.h"
#include "verbs/driver.h"

#define CX_OF(type, object) ((struct cx_##type *)(object))

#define CX_MAX_WQE_SIZE 512u	     /* every ConnectX takes this much */
#define CX_MAX_RING_DEPTH 32768u     /* indices have 16 bits */
#define CX_MAX_FAST_REG_PAGES 32768u /* each may need a segment, which a UMR counts in 16 bits */
#define CX_INLINE_TABLE_SIZE 64u     /* of a fast region: a longer one stays in memory */

struct cx_qp;
struct plv_failure;

/* A failing operation sets the last-error text. */
struct cx_route_ops {
	/* Sets qp->number when a DCT reaches RTR. To ERR, it runs on any thread and without a lock.
	 */
	int (*modify)(struct cx_qp *qp, const struct plv_qp_attr *attr, uint64_t mask);
	/* Take the QP out of the adapter, and free its rings. For a DCT it may run twice. */
	int (*destroy)(struct cx_qp *qp);
	/* Ask the adapter, from any thread. */
	bool (*has_failed)(struct cx_qp *qp);
};

struct cx_route {
	const struct cx_route_ops *ops;
	bool orders_registrations; /* each has the strong fence */
	_Atomic uint64_t qp_errors, error_completions, bad_completions;
};

/* A send register. The QPs of one poller share it, so one thread at a time writes BlueFlame. */
struct cx_doorbell {
	uint8_t *reg;
	uint32_t half;	 /* its bytes, or 0 if it does not combine writes */
	uint32_t offset; /* of the half that is next */
};

/* The fields of struct plv_wc from `status` to `byte_len`, to be copied as one word. */
union cx_outcome {
	struct {
		uint8_t status, opcode;
		uint16_t flags;
		uint32_t byte_len;
	};
	uint64_t word;
};

/* A posted request, at the index of its WQE's first block. The adapter never sees it. */
struct cx_send_slot {
	uint64_t wr_id;
	union cx_outcome outcome; /* of its success */
	uint32_t number;	  /* the queue's `posted`, counting this request */
};

/* The limit is in requests. The ring has room for as many of the QP's longest WQE. */
struct cx_sq {
	uint8_t *ring;
	uint32_t mask; /* of a block's index */
	_Atomic rte_be32_t *record;
	struct cx_doorbell *doorbell;

	struct cx_send_slot *slots;
	uint32_t pi; /* blocks */
	uint32_t posted, completed;
	uint32_t qpn_field;	/* of cx_control.qpn_size */
	uint32_t added_flags;	/* CX_WQE_*, for every request */
	uint32_t next_fence;	/* CX_WQE_*, for the request after a UMR */
	uint32_t short_opcodes; /* bit n: enum plv_wr_opcode n may take the short path now */
};

struct cx_rq {
	struct cx_pointer *ring;
	uint32_t mask;
	uint32_t segments; /* of each WQE */
	_Atomic rte_be32_t *record;

	uint64_t *wr_ids;
	uint32_t pi, ci;
};

/* A QP's place in the table of one CQ. */
struct cx_member {
	uint32_t number;
	struct cx_qp *qp; /* NULL while it is in none */
	struct cx_member *next;
};

struct cx_qp {
	struct plv_qp base;
	struct cx_sq sq;
	struct cx_rq rq;
	struct cx_member
		members[2]; /* for its send CQ, and for its receive CQ if that is another */
	struct cx_route *route;
	uint32_t number; /* the adapter's, which for QP1 is not 1. A DCT has one only in RTR */
	_Atomic bool has_failed; /* since its last reset */
};

struct cx_cq {
	struct plv_cq base;
	struct cx_cqe *ring;
	uint32_t log_size;
	struct cx_cq_record *record;
	uint8_t *uar;
	uint32_t number;
	struct cx_route *route;

	uint32_t mask, ci;
	struct cx_member **members; /* chains, by the low bits of a QP's number */
	uint32_t member_mask, member_count;
	_Atomic bool is_broken; /* the adapter has reported an error */
};

struct cx_srq_slot {
	uint64_t wr_id;
	uint16_t next;
	bool is_posted;
};

/* Its WQEs complete in any order, so they are a linked list. The last of those is never posted. */
struct cx_srq {
	struct plv_srq base;
	uint8_t *ring;
	uint32_t size, stride;
	_Atomic rte_be32_t *record;

	struct cx_srq_slot *slots;
	uint32_t head, tail; /* of the free ones */
	uint32_t used;
	uint16_t pi;
};

struct cx_ah {
	struct plv_ah base;
	struct cx_av av; /* without a key or a QP's number */
};

/* A region of plv_mr_alloc(). Its key is of pages or indirect, as the route chooses. */
struct cx_fast_mr {
	struct plv_mr base;
	uint8_t *table;
	/* Where the adapter finds it, and the length of its entries, padded to CX_BLOCK_SIZE. */
	struct plv_sge entries;
};

/*
 * A DCT's completion that has outlived it: see cx_cq_keep(). This lies over the start of the CQE,
 * which has the kind CX_CQE_KEPT and its former kind in `signature`.
 */
struct cx_kept {
	uint64_t wr_id;
	void *context;
	struct cx_srq *srq; /* or NULL, once that has gone too */
};
static_assert(sizeof(struct cx_kept) <= offsetof(struct cx_cqe, source), "it spares what is read");

/* In a vendor_err: bits 15:8 are a syndrome that has no status. */
#define CX_VENDOR_UNKNOWN 0x10000u

#define CX_CQE_KEPT 11 /* no adapter writes this kind */

static inline struct cx_cqe *
cx_cqe_at(const struct cx_cq *cq, uint32_t index)
{
	return &cq->ring[index & cq->mask];
}

/* The last byte of a CQE, in which CX_OWNER is clear if it is new. */
static inline uint32_t
cx_cqe_tag(const struct cx_cqe *cqe, uint32_t lap)
{
	const uint32_t tag = plv_load_acquire((const _Atomic uint8_t *)&cqe->kind_owner);

	/* The rest of the entry, and the data that it announces, are read after this. */
	rte_io_rmb();
	return tag ^ lap;
}

static inline uint32_t
cx_lap_of(const struct cx_cq *cq, uint32_t index)
{
	return index >> cq->log_size & CX_OWNER;
}

static inline bool
cx_cqe_is_new(const struct cx_cq *cq, uint32_t index)
{
	return !(cx_cqe_tag(cx_cqe_at(cq, index), cx_lap_of(cq, index)) & CX_OWNER);
}

static inline uint32_t
cx_cqe_qpn(const struct cx_cqe *cqe)
{
	return rte_be_to_cpu_32(cqe->opcode_qpn) & CX_INDEX_MASK;
}

static inline bool
cx_kind_is_receive(uint32_t kind)
{
	return kind - CX_CQE_GOT_WRITE_IMM <= CX_CQE_GOT_SEND_INV - CX_CQE_GOT_WRITE_IMM ||
	       kind == CX_CQE_RECEIVE_ERROR;
}

static inline struct cx_qp *
cx_cq_find(const struct cx_cq *cq, uint32_t number)
{
	for (const struct cx_member *each = cq->members[number & cq->member_mask]; likely(each);
	     each = each->next)
		if (likely(each->number == number))
			return each->qp;
	return NULL;
}

/* Hand the adapter what has been written to a ring, or read from one. */
static inline void
cx_set_record(_Atomic rte_be32_t *record, uint32_t index)
{
	rte_io_wmb();
	plv_store_release(record, rte_cpu_to_be_32(index));
}

static inline void
cx_cq_consume(struct cx_cq *cq, uint32_t ci)
{
	cq->ci = ci;
	/* An entry must have been read before the adapter may write its place again. */
	rte_io_rmb();
	plv_store_release((_Atomic rte_be32_t *)&cq->record->consumed,
			  rte_cpu_to_be_32(ci & CX_INDEX_MASK));
}

/* A UAR may be mapped write-combining, so a store to it needs a fence on each side. */
static inline void
cx_ring_uar(uint8_t *reg, rte_be64_t value)
{
	rte_wmb();
	plv_store((volatile _Atomic uint64_t *)reg, value);
	rte_wmb();
}

/* The piece is not empty, and shorter than CX_LONGEST_POINTER. */
static inline void
cx_put_pointer(struct cx_pointer *to, const struct plv_sge *from)
{
	const rte_be64_t length_key = rte_cpu_to_be_64((uint64_t)from->length << 32 | from->lkey);

	memcpy(to, &length_key, sizeof(length_key));
	to->addr = rte_cpu_to_be_64(from->addr);
}

/* qp.c */
/* Lower a device's limits to those of this data path. */
void cx_limit_device(struct plv_device *dev);
void cx_add_counters(const struct cx_route *route, struct plv_counters *counters);
/* The size of a QP's send ring in blocks, or a negative errno. */
int cx_sq_size(const struct plv_qp *qp);
/*
 * The route has made the QP, and filled in the first group of fields of `sq` and `rq`, or of one
 * that it lacks only the record. On failure the QP has been destroyed.
 */
int cx_qp_start(struct cx_qp *qp, struct cx_route *route, uint32_t number);
/* Put the QP in ERR. From any thread. */
void cx_qp_fail(struct cx_qp *qp);
/* These are operations of struct plv_ops. */
int cx_qp_destroy(struct plv_qp *base);
int cx_qp_modify(struct plv_qp *base, const struct plv_qp_attr *attr, uint64_t mask);
void cx_qp_modified(struct plv_qp *base);
void cx_qp_refresh(struct plv_qp *base);

/* cq.c */
/* The log of the size of ring that a CQ needs. */
uint32_t cx_cq_log_size(const struct plv_cq *cq);
/* The route has filled in the first group of fields. No QP uses the CQ yet. */
int cx_cq_start(struct cx_cq *cq);
void cx_cq_end(struct cx_cq *cq);
void cx_cq_add(struct cx_cq *cq, struct cx_member *member, struct cx_qp *qp);
void cx_cq_remove(struct cx_cq *cq, struct cx_member *member);
/* Make a stopped DCT's completions independent of it. */
void cx_cq_keep(struct cx_cq *cq, const struct cx_qp *dct);
/* An SRQ is going: completions that have been kept may no longer name it. */
void cx_cq_forget_srq(struct cx_cq *cq, const struct cx_srq *srq);
void cx_cq_sweep(struct plv_cq *base);
/* `events` is how many of its firings the route has taken. Takes enum plv_arm_flag. */
void cx_cq_arm(struct cx_cq *cq, uint32_t events, uint32_t flags);

/* send.c */
plv_post_send_fn cx_post_send;
uint32_t cx_send_room(struct plv_qp *base);
void cx_sq_reset(struct cx_qp *qp);
/* Add what the WQE at that index tells of its request. `peer` is room for its target. */
void cx_describe_request(const struct cx_qp *qp, uint32_t index, struct plv_failure *failure,
			 struct plv_gid *peer);

/* umr.c */
/* Write a local request but for the first 12 bytes. Returns its size, or a negative errno. */
int cx_write_umr(const struct cx_qp *qp, const struct plv_send_wr *wr, uint8_t *wqe);
/* From enum plv_access. */
void cx_set_rights(uint8_t *key_context, uint32_t access);
/* The route has written so many bytes of the table. This gives the region its next key. */
void cx_fast_mr_mapped(struct cx_fast_mr *mr, uint32_t bytes);

/* receive.c */
plv_post_recv_fn cx_post_recv;
/* The route has filled in the first group of fields. `size` is above max_wr. */
int cx_srq_start(struct cx_srq *srq);
void cx_srq_end(struct cx_srq *srq);
/* Post a receive again, which the adapter has given back unused. */
void cx_srq_repost(struct cx_srq *srq, uint32_t slot);

static inline bool
cx_srq_holds(const struct cx_srq *srq, uint32_t slot)
{
	return slot < srq->size && srq->slots[slot].is_posted;
}

/* Its receive has completed. */
static inline void
cx_srq_release(struct cx_srq *srq, uint32_t slot)
{
	struct cx_srq_link *last = (void *)(srq->ring + (size_t)srq->tail * srq->stride);

	last->next = rte_cpu_to_be_16((uint16_t)slot);
	srq->slots[srq->tail].next = (uint16_t)slot;
	srq->slots[slot].is_posted = false;
	srq->tail = slot;
	srq->used--;
}

/* poll.c */
plv_poll_fn cx_poll;

#endif
