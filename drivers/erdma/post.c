/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Posting requests. A WRITE goes from erdma_post_send() through post_run() to build_wqe(), and
 * then notify() rings the doorbell. Its completion is in poll.c.
 *
 * build_wqe() is the only builder. A burst mostly repeats one shape of request. Such a run is
 * checked once, and written by a loop that gives the builder that shape as constants. Other
 * requests, and a WQE that would wrap around the ring, are built one at a time.
 */
#include "erdma/sink.h"
#include "verbs/check.h"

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

/* What is known at compile time about a request and its data. */
enum payload {
	PAYLOAD_ANY,
	/* The others are of a connected QP, and have one piece. */
	PAYLOAD_SGE,
	PAYLOAD_WORDS, /* 8 to 16 bytes inline */
	PAYLOAD_BYTES, /* any other inline length */
};

/* Append a SEND's or WRITE's SGEs or inline data to `head` bytes. Returns the WQE's size. */
static __rte_always_inline size_t
put_payload(uint8_t *wqe, size_t head, const struct plv_send_wr *wr, uint32_t length,
	    enum payload payload)
{
	const bool is_any = payload == PAYLOAD_ANY;
	uint8_t *end = wqe + head;

	for (unsigned int i = 0; i < (is_any ? wr->num_sge : 1); i++) {
		const struct plv_sge *sge = &wr->sg_list[i];
		const uint8_t *data = (const uint8_t *)(uintptr_t)sge->addr;
		const uint32_t bytes = is_any ? sge->length : length;

		if (is_any ? !(wr->flags & PLV_SEND_INLINE) : payload == PAYLOAD_SGE) {
			put_sge((struct erdma_sge *)end, sge);
			end += sizeof(struct erdma_sge);
		} else if (payload == PAYLOAD_WORDS) {
			memcpy(end, data, 8);
			end = mempcpy(end + bytes - 8, data + bytes - 8, 8);
		} else if (bytes) {
			end = mempcpy(end, data, bytes);
		}
	}
	return (size_t)(end - wqe);
}

/* Write all of a WQE but its header, and return its size. `opcode` has the layout of wr->opcode. */
static __rte_always_inline size_t
build_wqe(const struct plv_qp *qp, union erdma_sqe *wqe, const struct plv_send_wr *wr,
	  uint32_t length, unsigned int opcode, enum payload payload)
{
	const struct plv_sge *local = wr->sg_list;

	switch (opcode) {
	case PLV_WR_WRITE:
	case PLV_WR_WRITE_IMM:
		wqe->write.imm = rte_cpu_to_be_32(wr->imm);
		wqe->write.length = rte_cpu_to_le_32(length);
		wqe->write.rkey = rte_cpu_to_le_32(wr->rkey);
		put_split(wqe, offsetof(struct erdma_sqe_write, remote_low), wr->remote_addr);
		return put_payload(wqe->bytes, sizeof(wqe->write), wr, length, payload);
	case PLV_WR_READ:
		wqe->read.invalidate_key = 0;
		wqe->read.length = rte_cpu_to_le_32(length);
		wqe->read.lkey = rte_cpu_to_le_32(wr->num_sge ? local->lkey : 0);
		put_split(wqe, offsetof(struct erdma_sqe_read, local_low),
			  wr->num_sge ? local->addr : 0);
		put_sge(&wqe->read.remote, &(struct plv_sge){ wr->remote_addr, length, wr->rkey });
		return sizeof(wqe->read);
	case PLV_WR_COMPARE_SWAP:
	case PLV_WR_FETCH_ADD: {
		const bool swaps = opcode == PLV_WR_COMPARE_SWAP;

		wqe->atomic.operand = rte_cpu_to_le_64(swaps ? wr->swap : wr->compare_add);
		wqe->atomic.compare = rte_cpu_to_le_64(swaps ? wr->compare_add : 0);
		put_sge(&wqe->atomic.remote, &(struct plv_sge){ wr->remote_addr, 8, wr->rkey });
		put_sge(&wqe->atomic.local, local);
		return sizeof(wqe->atomic);
	}
	case PLV_WR_REG_MR:
		return erdma_mr_describe(wr->mr, wr->access, &wqe->reg);
	case PLV_WR_LOCAL_INV:
		memset(wqe, 0, ERDMA_BLOCK_SIZE);
		wqe->reg.key = rte_cpu_to_le_32(wr->invalidate_key);
		return ERDMA_BLOCK_SIZE;
	default:
		wqe->send.imm = rte_cpu_to_be_32(wr->imm);
		wqe->send.length = rte_cpu_to_le_32(length);
		if (opcode == PLV_WR_SEND_INV)
			wqe->send.invalidate_key = rte_cpu_to_le_32(wr->invalidate_key);
		if (payload != PAYLOAD_ANY || !plv_qp_is_datagram(qp))
			return put_payload(wqe->bytes, sizeof(wqe->send), wr, length, payload);
		wqe->datagram.qkey = rte_cpu_to_le_32(plv_qkey_of(qp, wr));
		wqe->datagram.remote_qpn = rte_cpu_to_le_32(wr->remote_qpn);
		wqe->datagram.ah = rte_cpu_to_le_32(erdma_ah_of(wr->ah)->number);
		return put_payload(wqe->bytes, sizeof(wqe->datagram), wr, length, payload);
	}
}

/*
 * Write the leading requests that have the first one's shape, which is plain, and for
 * inline data its length. Returns how many: 0 if the first WQE would wrap.
 */
static __rte_always_inline unsigned int
post_run(struct erdma_qp *qp, const struct plv_send_wr *first, unsigned int count,
	 unsigned int opcode, enum payload payload)
{
	struct erdma_sq *sq = &qp->sq;
	const uint32_t shape = plv_shape_of(first);
	const uint32_t length = first->sg_list->length;
	const uint32_t limit = qp->base.max_message;
	const size_t head = opcode == PLV_WR_WRITE ? sizeof(struct erdma_sqe_write)
						   : sizeof(struct erdma_sqe_send);
	const uint32_t blocks = blocks_of(head + (payload == PAYLOAD_BYTES ? length : 16));
	/* Stopping short of 65536 keeps the additions below within their 16-bit fields. */
	const uint32_t room = RTE_MIN((sq->pi | sq->mask) + 1, (uint32_t)UINT16_MAX) - sq->pi;

	if (unlikely(count * blocks > room)) {
		count = room / blocks;
		if (count == 0)
			return 0;
	}

	const union erdma_outcome outcome = { .opcode = plv_wc_opcode_of(opcode) };
	const struct plv_send_wr *wr = first, *end = first + count;
	struct erdma_send_slot *slot = &sq->slots[sq->pi & sq->mask];
	uint8_t *wqe = sq->ring + (size_t)(sq->pi & sq->mask) * ERDMA_BLOCK_SIZE;
	uint64_t header = header_of(sq, first->opcode, first->flags,
				    payload == PAYLOAD_SGE ? 1 : length, blocks);
	uint64_t tag = tag_of(sq, header);
	uint32_t number = sq->posted;
	uint64_t total = 0;

	do {
		const uint32_t bytes = wr->sg_list->length;

		if (unlikely(payload == PAYLOAD_SGE ? bytes > limit : bytes != length))
			break;
		build_wqe(&qp->base, (union erdma_sqe *)wqe, wr,
			  payload == PAYLOAD_SGE ? bytes : length, opcode, payload);
		*(rte_le64_t *)wqe = rte_cpu_to_le_64(header);
		slot->wr_id = wr->wr_id;
		slot->tag = tag;
		slot->outcome.word = outcome.word;
		slot->number = ++number;
		total += bytes;
		header += blocks;
		tag += blocks;
		slot += blocks;
		wqe += (size_t)blocks * ERDMA_BLOCK_SIZE;
	} while (++wr != end && plv_shape_of(wr) == shape);

	count = number - sq->posted;
	plv_qp_count_traffic(&qp->base, PLV_STAT_TX_MESSAGES, count,
			     payload == PAYLOAD_SGE ? total : (uint64_t)count * length);
	sq->posted = number;
	sq->pi += count * blocks;
	return count;
}

/* Each loop is a function of its own, so that it has all the registers. */
#define DEFINE_RUN(name, opcode, payload)                                                          \
	static __rte_noinline unsigned int name(struct erdma_qp *qp, const struct plv_send_wr *wr, \
						unsigned int count)                                \
	{                                                                                          \
		return post_run(qp, wr, count, opcode, payload);                                   \
	}
DEFINE_RUN(run_write_sge, PLV_WR_WRITE, PAYLOAD_SGE)
DEFINE_RUN(run_write_words, PLV_WR_WRITE, PAYLOAD_WORDS)
DEFINE_RUN(run_write_bytes, PLV_WR_WRITE, PAYLOAD_BYTES)
DEFINE_RUN(run_send_sge, PLV_WR_SEND, PAYLOAD_SGE)
DEFINE_RUN(run_send_words, PLV_WR_SEND, PAYLOAD_WORDS)
DEFINE_RUN(run_send_bytes, PLV_WR_SEND, PAYLOAD_BYTES)

static inline bool
has_words(const struct plv_send_wr *wr)
{
	return wr->sg_list->length - 8 <= 8;
}

static inline unsigned int
post_plain(struct erdma_qp *qp, const struct plv_send_wr *wr, unsigned int count)
{
	const bool is_write = wr->opcode <= PLV_WR_WRITE_IMM;

	if (!(wr->flags & PLV_SEND_INLINE))
		return is_write ? run_write_sge(qp, wr, count) : run_send_sge(qp, wr, count);
	if (has_words(wr))
		return is_write ? run_write_words(qp, wr, count) : run_send_words(qp, wr, count);
	return is_write ? run_write_bytes(qp, wr, count) : run_send_bytes(qp, wr, count);
}

/* The same for one request, with no loop and no call. Returns 0 if it would need memcpy(). */
static __rte_always_inline unsigned int
post_alone(struct erdma_qp *qp, const struct plv_send_wr *wr)
{
	const bool is_write = wr->opcode <= PLV_WR_WRITE_IMM;

	if (!(wr->flags & PLV_SEND_INLINE))
		return is_write ? post_run(qp, wr, 1, PLV_WR_WRITE, PAYLOAD_SGE)
				: post_run(qp, wr, 1, PLV_WR_SEND, PAYLOAD_SGE);
	if (!has_words(wr))
		return 0;
	return is_write ? post_run(qp, wr, 1, PLV_WR_WRITE, PAYLOAD_WORDS)
			: post_run(qp, wr, 1, PLV_WR_SEND, PAYLOAD_WORDS);
}

/* Give a READ the key that its buffer needs, and note what changes that. */
static inline int
serve_sinks(const struct plv_qp *qp, const struct plv_send_wr *wr, union erdma_sqe *wqe)
{
	if (wr->opcode == PLV_WR_REG_MR)
		erdma_sink_grant(wr->mr, wr->access);
	if (wr->opcode == PLV_WR_LOCAL_INV)
		erdma_sink_invalidate(erdma_device_of(qp->pd->dev), wr->invalidate_key);
	if (wr->opcode != PLV_WR_READ || !wqe->read.length)
		return 0;

	const int64_t key = erdma_sink_key(qp->pd, wr->sg_list->lkey);

	wqe->read.lkey = rte_cpu_to_le_32((uint32_t)key);
	return key < 0 ? (int)key : 0;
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
	void *place = sq->ring + (size_t)start * ERDMA_BLOCK_SIZE;
	union erdma_sqe spare, *wqe = likely(room >= ERDMA_WQE_MAX_BLOCKS) ? place : &spare;

	const uint32_t blocks =
		blocks_of(build_wqe(&qp->base, wqe, wr, (uint32_t)length, wr->opcode, PAYLOAD_ANY));
	const int err = serve_sinks(&qp->base, wr, wqe);
	uint32_t count = 0;

	if (unlikely(err))
		return err;
	if (plv_op_in(wr->opcode, PLV_OPS_SEND | PLV_OPS_WRITE))
		count = wr->flags & PLV_SEND_INLINE ? (uint32_t)length : wr->num_sge;

	const uint64_t header = header_of(sq, wr->opcode, wr->flags, count, blocks);

	wqe->header = rte_cpu_to_le_64(header);
	if (unlikely(wqe == &spare)) {
		const size_t before = (size_t)RTE_MIN(blocks, room) * ERDMA_BLOCK_SIZE;

		memcpy(place, &spare, before);
		memcpy(sq->ring, spare.bytes + before, (size_t)blocks * ERDMA_BLOCK_SIZE - before);
	}
	sq->slots[start] = (struct erdma_send_slot){
		.wr_id = wr->wr_id,
		.tag = tag_of(sq, header),
		.outcome = { .opcode = plv_wc_opcode_of(wr->opcode), .byte_len = (uint32_t)length },
		.number = ++sq->posted,
	};
	sq->pi += blocks;
	plv_count_request(&qp->base, wr->opcode, (uint32_t)length);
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

static inline void
notify_sends(struct erdma_qp *qp)
{
	notify(qp, &qp->sq.doorbell, (qp->sq.header & ERDMA_SQ_DB_QPN) | qp->sq.pi);
}

uint32_t
erdma_send_room(struct plv_qp *base)
{
	const struct erdma_sq *sq = &erdma_qp_of(base)->sq;

	return base->init.max_send_wr - (sq->posted - sq->completed);
}

static __rte_noinline int
post_list(struct plv_qp *base, const struct plv_send_wr *wrs, unsigned int count)
{
	struct erdma_qp *qp = erdma_qp_of(base);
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
	notify_sends(qp);
	return (int)done;
}

int
erdma_post_send(struct plv_qp *base, const struct plv_send_wr *wrs, unsigned int count)
{
	struct erdma_qp *qp = erdma_qp_of(base);

	if (count != 1 ||
	    unlikely(!plv_can_send(plv_load(&base->state)) || !erdma_send_room(base) ||
		     !plv_send_is_plain(base, wrs) || !post_alone(qp, wrs)))
		return post_list(base, wrs, count);
	notify_sends(qp);
	return 1;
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
	/* Other drivers ring for each entry, with its header, so the adapter may need that. */
	for (uint16_t rung = rq->pi + 1; rung != pi && !rq->in_bursts; rung++)
		erdma_ring_doorbell(&rq->doorbell, qpn | rung);
	rq->pi = pi;
	plv_qp_count(base, PLV_STAT_RECVS_POSTED, done);
	notify(qp, &rq->doorbell, qpn | pi);
	return (int)done;
}
