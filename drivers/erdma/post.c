/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Posting requests.
 *
 * A burst mostly repeats one shape of request. Such a run is checked once and
 * written by a loop that has everything else in registers. Other requests, and
 * a WQE that would wrap around the ring, are built one at a time.
 */
#include "erdma/objects.h"
#include "verbs/check.h"

#define WQE_MAX_SIZE (ERDMA_WQE_MAX_BLOCKS * ERDMA_BLOCK_SIZE)

static_assert(offsetof(struct plv_send_wr, flags) - offsetof(struct plv_send_wr, opcode) == 2,
	      "opcode, num_sge and flags make one word");

static const uint8_t hw_opcodes[] = {
	[PLV_WR_WRITE] = ERDMA_OP_WRITE,	 [PLV_WR_WRITE_IMM] = ERDMA_OP_WRITE_IMM,
	[PLV_WR_SEND] = ERDMA_OP_SEND,		 [PLV_WR_SEND_IMM] = ERDMA_OP_SEND_IMM,
	[PLV_WR_READ] = ERDMA_OP_READ,		 [PLV_WR_COMPARE_SWAP] = ERDMA_OP_COMPARE_SWAP,
	[PLV_WR_FETCH_ADD] = ERDMA_OP_FETCH_ADD, [PLV_WR_LOCAL_INV] = ERDMA_OP_LOCAL_INV,
	[PLV_WR_REG_MR] = ERDMA_OP_FAST_REG,	 [PLV_WR_SEND_INV] = ERDMA_OP_SEND_INV,
};

#define HW_FLAGS(f)                                                                                \
	(((f)&PLV_SEND_FENCE ? ERDMA_SQE_FENCE : 0) |                                              \
	 ((f)&PLV_SEND_SIGNALED ? ERDMA_SQE_SIGNALED : 0) |                                        \
	 ((f)&PLV_SEND_SOLICITED ? ERDMA_SQE_SOLICITED : 0) |                                      \
	 ((f)&PLV_SEND_INLINE ? ERDMA_SQE_INLINE : 0))
#define HW_FLAGS_4(f) HW_FLAGS(f), HW_FLAGS((f) + 1), HW_FLAGS((f) + 2), HW_FLAGS((f) + 3)

static const uint32_t hw_flags[PLV_SEND_FLAGS + 1] = { HW_FLAGS_4(0), HW_FLAGS_4(4), HW_FLAGS_4(8),
						       HW_FLAGS_4(12) };

static inline uint32_t
shape_of(const struct plv_send_wr *wr)
{
	uint32_t shape;

	memcpy(&shape, (const char *)wr + offsetof(struct plv_send_wr, opcode), sizeof(shape));
	return shape;
}

static inline uint32_t
blocks_of(size_t bytes)
{
	return (uint32_t)(bytes + ERDMA_BLOCK_SIZE - 1) / ERDMA_BLOCK_SIZE;
}

/* The header of a WQE of `blocks` that starts at the PI; `count` is its ERDMA_SQE_COUNT. */
static inline uint64_t
header_of(const struct erdma_sq *sq, unsigned int opcode, unsigned int flags, uint32_t count,
	  uint32_t blocks)
{
	return sq->header | hw_flags[flags] | ERDMA_PUT(ERDMA_SQE_OPCODE, hw_opcodes[opcode]) |
	       ERDMA_PUT(ERDMA_SQE_COUNT, count) | ERDMA_PUT(ERDMA_SQE_BLOCKS, blocks - 1) |
	       (uint16_t)(sq->pi + blocks);
}

static inline uint64_t
tag_of(const struct erdma_sq *sq, uint64_t header)
{
	return ERDMA_TAG_NEW | ERDMA_PUT(ERDMA_TAG_OPCODE, ERDMA_GET(ERDMA_SQE_OPCODE, header)) |
	       (header & ERDMA_SQE_SIGNALED ? sq->pi : ERDMA_TAG_QUEUE | (uint16_t)(sq->pi + 1));
}

static inline void
put_sge(struct erdma_sge *to, const struct plv_sge *from)
{
#if RTE_BYTE_ORDER == RTE_LITTLE_ENDIAN
	static_assert(offsetof(struct plv_sge, lkey) == offsetof(struct erdma_sge, key),
		      "one layout");
	memcpy(to, from, sizeof(*to));
#else
	to->addr = rte_cpu_to_le_64(from->addr);
	to->length = rte_cpu_to_le_32(from->length);
	to->key = rte_cpu_to_le_32(from->lkey);
#endif
}

/* An address that the hardware splits into a low and a high word, four bytes off alignment. */
static inline void
put_split(void *wqe, size_t offset, uint64_t address)
{
	rte_le64_t value = rte_cpu_to_le_64(address);

	memcpy((char *)wqe + offset, &value, sizeof(value));
}

static inline void
put_write(struct erdma_sqe_write *wqe, const struct plv_send_wr *wr, uint32_t length)
{
	wqe->imm = rte_cpu_to_be_32(wr->imm);
	wqe->length = rte_cpu_to_le_32(length);
	wqe->rkey = rte_cpu_to_le_32(wr->rkey);
	put_split(wqe, offsetof(struct erdma_sqe_write, remote_low), wr->remote_addr);
}

static inline void
put_send(struct erdma_sqe_send *wqe, const struct plv_send_wr *wr, uint32_t length)
{
	wqe->imm = rte_cpu_to_be_32(wr->imm);
	wqe->length = rte_cpu_to_le_32(length);
}

static inline const void *
data_of(const struct plv_sge *sge)
{
	return (const void *)(uintptr_t)sge->addr;
}

enum payload {
	PAYLOAD_SGE,
	PAYLOAD_WORDS, /* 8 to 16 bytes inline */
	PAYLOAD_BYTES, /* any other inline length */
};

/*
 * Write the leading requests that have the first one's shape, which is plain, and for
 * inline data its length. Returns how many: 0 if the first WQE would wrap.
 */
static __rte_always_inline unsigned int
post_run(struct erdma_qp *qp, const struct plv_send_wr *first, unsigned int count, bool is_write,
	 enum payload payload)
{
	struct erdma_sq *sq = &qp->sq;
	const uint32_t shape = shape_of(first);
	const uint32_t length = first->sg_list->length;
	const uint32_t limit = qp->base.max_message;
	const size_t head =
		is_write ? sizeof(struct erdma_sqe_write) : sizeof(struct erdma_sqe_send);
	const uint32_t blocks = blocks_of(head + (payload == PAYLOAD_BYTES ? length : 16));
	/* Stopping short of 65536 keeps the additions below within their 16-bit fields. */
	const uint32_t room = RTE_MIN((sq->pi | sq->mask) + 1, (uint32_t)UINT16_MAX) - sq->pi;

	if (unlikely(count * blocks > room)) {
		count = room / blocks;
		if (count == 0)
			return 0;
	}

	const union erdma_outcome outcome = { .opcode = is_write ? PLV_WC_WRITE : PLV_WC_SEND };
	const struct plv_send_wr *wr = first, *end = first + count;
	struct erdma_send_slot *slot = &sq->slots[sq->pi & sq->mask];
	uint8_t *wqe = sq->ring + (size_t)(sq->pi & sq->mask) * ERDMA_BLOCK_SIZE;
	uint64_t header = header_of(sq, first->opcode, first->flags,
				    payload == PAYLOAD_SGE ? 1 : length, blocks);
	uint64_t tag = tag_of(sq, header);
	uint32_t number = sq->posted;

	do {
		const struct plv_sge *sge = wr->sg_list;
		const uint32_t bytes = sge->length;

		if (unlikely(payload == PAYLOAD_SGE ? bytes > limit : bytes != length))
			break;
		if (payload == PAYLOAD_SGE) {
			put_sge((struct erdma_sge *)(wqe + head), sge);
		} else if (payload == PAYLOAD_WORDS) {
			const uint8_t *data = data_of(sge);

			memcpy(wqe + head, data, 8);
			memcpy(wqe + head + length - 8, data + length - 8, 8);
		} else if (length) {
			memcpy(wqe + head, data_of(sge), length);
		}
		*(rte_le64_t *)wqe = rte_cpu_to_le_64(header);
		if (is_write)
			put_write((struct erdma_sqe_write *)wqe, wr, bytes);
		else
			put_send((struct erdma_sqe_send *)wqe, wr, bytes);
		slot->wr_id = wr->wr_id;
		slot->tag = tag;
		slot->outcome.word = outcome.word;
		slot->number = ++number;
		header += blocks;
		tag += blocks;
		slot += blocks;
		wqe += (size_t)blocks * ERDMA_BLOCK_SIZE;
	} while (++wr != end && shape_of(wr) == shape);

	count = number - sq->posted;
	sq->posted = number;
	sq->pi += count * blocks;
	return count;
}

/* Each loop is a function of its own, so that it has all the registers. */
#define DEFINE_RUN(name, is_write, payload)                                                        \
	static __rte_noinline unsigned int name(struct erdma_qp *qp, const struct plv_send_wr *wr, \
						unsigned int count)                                \
	{                                                                                          \
		return post_run(qp, wr, count, is_write, payload);                                 \
	}
DEFINE_RUN(run_write_sge, true, PAYLOAD_SGE)
DEFINE_RUN(run_write_words, true, PAYLOAD_WORDS)
DEFINE_RUN(run_write_bytes, true, PAYLOAD_BYTES)
DEFINE_RUN(run_send_sge, false, PAYLOAD_SGE)
DEFINE_RUN(run_send_words, false, PAYLOAD_WORDS)
DEFINE_RUN(run_send_bytes, false, PAYLOAD_BYTES)

static inline unsigned int
post_plain(struct erdma_qp *qp, const struct plv_send_wr *wr, unsigned int count)
{
	const bool is_write = wr->opcode <= PLV_WR_WRITE_IMM;

	if (!(wr->flags & PLV_SEND_INLINE))
		return is_write ? run_write_sge(qp, wr, count) : run_send_sge(qp, wr, count);
	if (wr->sg_list->length - 8 <= 8)
		return is_write ? run_write_words(qp, wr, count) : run_send_words(qp, wr, count);
	return is_write ? run_write_bytes(qp, wr, count) : run_send_bytes(qp, wr, count);
}

/* Append a SEND's or WRITE's SGEs or inline data to `head` bytes. Returns the WQE's size. */
static size_t
build_payload(uint8_t *wqe, size_t head, const struct plv_send_wr *wr)
{
	uint8_t *end = wqe + head;

	for (unsigned int i = 0; i < wr->num_sge; i++) {
		const struct plv_sge *sge = &wr->sg_list[i];

		if (!(wr->flags & PLV_SEND_INLINE)) {
			put_sge((struct erdma_sge *)end, sge);
			end += sizeof(struct erdma_sge);
		} else if (sge->length) {
			end = mempcpy(end, data_of(sge), sge->length);
		}
	}
	return (size_t)(end - wqe);
}

static size_t
build_send(const struct plv_qp *qp, void *wqe, const struct plv_send_wr *wr, uint32_t length)
{
	struct erdma_sqe_datagram *datagram = wqe;
	struct erdma_sqe_send *send = wqe;

	put_send(send, wr, length);
	if (wr->opcode == PLV_WR_SEND_INV)
		send->invalidate_key = rte_cpu_to_le_32(wr->invalidate_key);
	if (!plv_qp_is_datagram(qp))
		return build_payload(wqe, sizeof(*send), wr);
	datagram->qkey = rte_cpu_to_le_32(plv_qkey_of(qp, wr));
	datagram->remote_qpn = rte_cpu_to_le_32(wr->remote_qpn);
	datagram->ah = rte_cpu_to_le_32(erdma_ah_of(wr->ah)->number);
	return build_payload(wqe, sizeof(*datagram), wr);
}

static size_t
build_read(struct erdma_sqe_read *wqe, const struct plv_send_wr *wr, uint32_t length)
{
	const struct plv_sge local = wr->num_sge ? wr->sg_list[0] : (struct plv_sge){ 0 };

	wqe->invalidate_key = 0;
	wqe->length = rte_cpu_to_le_32(length);
	wqe->lkey = rte_cpu_to_le_32(local.lkey);
	put_split(wqe, offsetof(struct erdma_sqe_read, local_low), local.addr);
	put_sge(&wqe->remote, &(struct plv_sge){ wr->remote_addr, length, wr->rkey });
	return sizeof(*wqe);
}

static size_t
build_atomic(struct erdma_sqe_atomic *wqe, const struct plv_send_wr *wr)
{
	const bool swaps = wr->opcode == PLV_WR_COMPARE_SWAP;

	wqe->operand = rte_cpu_to_le_64(swaps ? wr->swap : wr->compare_add);
	wqe->compare = rte_cpu_to_le_64(swaps ? wr->compare_add : 0);
	put_sge(&wqe->remote, &(struct plv_sge){ wr->remote_addr, sizeof(uint64_t), wr->rkey });
	put_sge(&wqe->local, wr->sg_list);
	return sizeof(*wqe);
}

/* Write all of a WQE but its header. Returns its size in bytes. */
static size_t
build_body(const struct plv_qp *qp, void *wqe, const struct plv_send_wr *wr, uint32_t length)
{
	switch (wr->opcode) {
	case PLV_WR_WRITE:
	case PLV_WR_WRITE_IMM:
		put_write(wqe, wr, length);
		return build_payload(wqe, sizeof(struct erdma_sqe_write), wr);
	case PLV_WR_READ:
		return build_read(wqe, wr, length);
	case PLV_WR_COMPARE_SWAP:
	case PLV_WR_FETCH_ADD:
		return build_atomic(wqe, wr);
	case PLV_WR_REG_MR:
		return erdma_mr_describe(wr->mr, wr->access, wqe);
	case PLV_WR_LOCAL_INV:
		memset(wqe, 0, ERDMA_BLOCK_SIZE);
		((struct erdma_sqe_reg *)wqe)->key = rte_cpu_to_le_32(wr->invalidate_key);
		return ERDMA_BLOCK_SIZE;
	default:
		return build_send(qp, wqe, wr, length);
	}
}

/* Check and write any request. Returns 1, or a negative errno. */
static __rte_noinline int
post_one(struct erdma_qp *qp, const struct plv_send_wr *wr)
{
	const int64_t length = plv_check_send(&qp->base, wr);

	if (unlikely(length < 0))
		return (int)length;

	struct erdma_sq *sq = &qp->sq;
	const uint32_t start = sq->pi & sq->mask;
	const uint32_t room = sq->mask + 1 - start;
	uint8_t *place = sq->ring + (size_t)start * ERDMA_BLOCK_SIZE;
	uint8_t spare[WQE_MAX_SIZE] __rte_aligned(8);
	uint8_t *wqe = likely(room >= ERDMA_WQE_MAX_BLOCKS) ? place : spare;

	const uint32_t blocks = blocks_of(build_body(&qp->base, wqe, wr, (uint32_t)length));
	uint32_t count = 0;

	if (plv_op_in(wr->opcode, PLV_OPS_SEND | PLV_OPS_WRITE))
		count = wr->flags & PLV_SEND_INLINE ? (uint32_t)length : wr->num_sge;

	const uint64_t header = header_of(sq, wr->opcode, wr->flags, count, blocks);

	*(rte_le64_t *)wqe = rte_cpu_to_le_64(header);
	if (unlikely(wqe == spare)) {
		const size_t before = (size_t)RTE_MIN(blocks, room) * ERDMA_BLOCK_SIZE;

		memcpy(place, spare, before);
		memcpy(sq->ring, spare + before, (size_t)blocks * ERDMA_BLOCK_SIZE - before);
	}
	sq->slots[start] = (struct erdma_send_slot){
		.wr_id = wr->wr_id,
		.tag = tag_of(sq, header),
		.outcome = { .opcode = plv_wc_opcode_of(wr->opcode), .byte_len = (uint32_t)length },
		.number = ++sq->posted,
	};
	sq->pi += blocks;
	return 1;
}

/*
 * A stopped QP does not notice a doorbell. The record's store precedes the load of `failed`,
 * and erdma_qp_fail() does the reverse with a fence in every thread, so one of the two
 * flushes these requests.
 */
static inline void
notify(struct erdma_qp *qp, const struct erdma_doorbell *doorbell, uint64_t value)
{
	erdma_ring_doorbell(doorbell, value);
	atomic_signal_fence(memory_order_seq_cst);
	if (unlikely(plv_load(&qp->failed)))
		erdma_qp_reflush(qp);
}

uint32_t
erdma_send_room(struct plv_qp *base)
{
	const struct erdma_sq *sq = &erdma_qp_of(base)->sq;

	return base->init.max_send_wr - (sq->posted - sq->completed);
}

int
erdma_post_send(struct plv_qp *base, const struct plv_send_wr *wrs, unsigned int count)
{
	struct erdma_qp *qp = erdma_qp_of(base);
	struct erdma_sq *sq = &qp->sq;
	unsigned int done = 0;

	if (unlikely(!plv_can_send(plv_load(&base->state))))
		return plv_refuse_state(base, "a send");
	count = RTE_MIN(count, erdma_send_room(base));
	if (unlikely(count == 0))
		return 0;
	do {
		const struct plv_send_wr *wr = &wrs[done];
		int written = 0;

		if (likely(plv_send_is_plain(base, wr)))
			written = (int)post_plain(qp, wr, count - done);
		if (unlikely(written == 0))
			written = post_one(qp, wr);
		if (unlikely(written < 0)) {
			if (done == 0)
				return written;
			break;
		}
		done += (unsigned int)written;
	} while (done < count);
	notify(qp, &sq->doorbell, (sq->header & ERDMA_SQ_DB_QPN) | sq->pi);
	return (int)done;
}

int
erdma_post_recv(struct plv_qp *base, const struct plv_recv_wr *wrs, unsigned int count)
{
	struct erdma_qp *qp = erdma_qp_of(base);
	struct erdma_rq *rq = &qp->rq;
	struct erdma_rqe *const ring = rq->ring;
	uint64_t *const wr_ids = rq->wr_ids;
	const uint64_t qpn = ERDMA_PUT(ERDMA_RQ_DB_QPN, base->num);
	const uint32_t mask = rq->mask;
	uint16_t pi = rq->pi;
	unsigned int done;

	if (unlikely(plv_load(&base->state) == PLV_QPS_RESET))
		return plv_refuse_state(base, "a receive");
	count = RTE_MIN(count, base->init.max_recv_wr - (uint16_t)(pi - rq->ci));
	for (done = 0; done < count; done++) {
		const struct plv_recv_wr *wr = &wrs[done];
		struct erdma_rqe *rqe = &ring[pi & mask];

		if (likely(wr->num_sge == 1))
			put_sge(&rqe->sge, wr->sg_list);
		else if (wr->num_sge == 0)
			rqe->sge = (struct erdma_sge){ 0 };
		else
			break;
		wr_ids[pi & mask] = wr->wr_id;
		rqe->header = rte_cpu_to_le_64(qpn | ++pi);
	}
	if (unlikely(done == 0))
		return count ? plv_refuse_recv_sges(wrs, base->init.max_recv_sge) : 0;
	rq->pi = pi;
	notify(qp, &rq->doorbell, qpn | pi);
	return (int)done;
}
