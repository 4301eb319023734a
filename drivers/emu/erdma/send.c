/* SPDX-License-Identifier: BSD-3-Clause */
/* Send queues: each WQE is checked, and becomes a request of the software QP. */
#include "emu/erdma/internal.h"

/* The ring's lines come from the driver's core, so they are asked for well ahead. */
#define PREFETCH_BLOCKS ((size_t)16)

struct request {
	union erdma_sqe wqe; /* a private copy, in one piece, which the driver cannot change */
	uint64_t header;
	uint32_t blocks;
	struct plv_sge sges[ERDMA_MAX_SEND_SGE];
};

#define malformed(qp, format, ...)                                                                 \
	(emu_report_fault((qp)->emu, EMU_FAULT_DESCRIPTOR, "SQ %u at index %u: " format,           \
			  (qp)->num, (qp)->sq.head, ##__VA_ARGS__),                                \
	 ERDMA_WC_SEND_MALFORMED)

static inline struct plv_sge
sge_of(const struct erdma_sge *sge)
{
	return (struct plv_sge){ rte_le_to_cpu_64(sge->addr), rte_le_to_cpu_32(sge->length),
				 rte_le_to_cpu_32(sge->key) };
}

static inline int
check_size(struct emu_qp *qp, const struct request *request, size_t bytes)
{
	if (likely((bytes + ERDMA_BLOCK_SIZE - 1) / ERDMA_BLOCK_SIZE == request->blocks))
		return ERDMA_WC_SUCCESS;
	return malformed(qp, "%zu bytes in %u blocks", bytes, request->blocks);
}

/* The SGEs or inline data that follow `offset` bytes of a send or write. */
static __rte_always_inline int
decode_payload(struct emu_qp *qp, struct request *request, size_t offset, struct plv_send_wr *wr)
{
	uint32_t count = ERDMA_GET(ERDMA_SQE_COUNT, request->header);
	const uint8_t *payload = request->wqe.bytes + offset;
	uint64_t length = 0;

	if (request->header & ERDMA_SQE_INLINE) {
		if (unlikely(count > ERDMA_MAX_INLINE))
			return malformed(qp, "%u bytes inline", count);
		if (check_size(qp, request, offset + count))
			return ERDMA_WC_SEND_MALFORMED;
		request->sges[0] = (struct plv_sge){ .addr = (uintptr_t)payload, .length = count };
		wr->flags |= PLV_SEND_INLINE;
		length = count;
	} else {
		if (unlikely(count > ERDMA_MAX_SEND_SGE))
			return malformed(qp, "%u SGEs", count);
		if (check_size(qp, request, offset + count * sizeof(struct erdma_sge)))
			return ERDMA_WC_SEND_MALFORMED;
		for (uint32_t i = 0; i < count; i++) {
			struct erdma_sge sge;

			memcpy(&sge, payload + i * sizeof(sge), sizeof(sge));
			request->sges[i] = sge_of(&sge);
			length += request->sges[i].length;
		}
		wr->num_sge = (uint8_t)count;
	}
	if (unlikely(length != rte_le_to_cpu_32(request->wqe.send.length)))
		return malformed(qp, "a length of %u, but %" PRIu64 " bytes of data",
				 rte_le_to_cpu_32(request->wqe.send.length), length);
	wr->imm = rte_be_to_cpu_32(request->wqe.send.imm);
	return ERDMA_WC_SUCCESS;
}

static int
decode_datagram(struct emu_qp *qp, struct request *request, struct plv_send_wr *wr)
{
	const struct erdma_sqe_datagram *sqe = &request->wqe.datagram;
	uint32_t number = rte_le_to_cpu_32(sqe->ah);
	struct emu *emu = qp->emu;

	wr->ah = number < RTE_DIM(emu_erdma(emu)->objects->ahs)
			 ? emu_erdma(emu)->objects->ahs[number].soft
			 : NULL;
	if (!wr->ah)
		return malformed(qp, "there is no AH %u", number);
	/* Linux leaves this to the adapter, so it is the application's error and no fault. */
	if (rte_le_to_cpu_32(sqe->length) > emu_erdma(emu)->now.path_mtu)
		return ERDMA_WC_SEND_MALFORMED;
	wr->remote_qkey = rte_le_to_cpu_32(sqe->qkey);
	wr->remote_qpn = rte_le_to_cpu_32(sqe->remote_qpn);
	return decode_payload(qp, request, sizeof(*sqe), wr);
}

static inline int
decode_send(struct emu_qp *qp, struct request *request, struct plv_send_wr *wr)
{
	if (qp->datagram)
		return decode_datagram(qp, request, wr);
	return decode_payload(qp, request, sizeof(struct erdma_sqe_send), wr);
}

static inline int
decode_write(struct emu_qp *qp, struct request *request, struct plv_send_wr *wr)
{
	const struct erdma_sqe_write *sqe = &request->wqe.write;

	wr->remote_addr = emu_join(sqe->remote_low, sqe->remote_high);
	wr->rkey = rte_le_to_cpu_32(sqe->rkey);
	return decode_payload(qp, request, sizeof(*sqe), wr);
}

static int
decode_read(struct emu_qp *qp, struct request *request, struct plv_send_wr *wr)
{
	const struct erdma_sqe_read *sqe = &request->wqe.read;

	if (check_size(qp, request, sizeof(*sqe)))
		return ERDMA_WC_SEND_MALFORMED;
	if (sqe->length != sqe->remote.length)
		return malformed(qp, "the two lengths of a READ differ");
	/* The response is a tagged write. Linux and the vendor both give its buffer this right. */
	if (!emu_is_roce(qp->emu) && sqe->length &&
	    emu_lacks_remote_write(qp->emu, rte_le_to_cpu_32(sqe->lkey)))
		return ERDMA_WC_SEND_NO_RIGHT;
	request->sges[0] =
		(struct plv_sge){ emu_join(sqe->local_low, sqe->local_high),
				  rte_le_to_cpu_32(sqe->length), rte_le_to_cpu_32(sqe->lkey) };
	wr->remote_addr = rte_le_to_cpu_64(sqe->remote.addr);
	wr->rkey = rte_le_to_cpu_32(sqe->remote.key);
	return ERDMA_WC_SUCCESS;
}

static int
decode_atomic(struct emu_qp *qp, struct request *request, struct plv_send_wr *wr)
{
	const struct erdma_sqe_atomic *sqe = &request->wqe.atomic;

	if (!(qp->emu->config.capabilities & ERDMA_CAP_ATOMIC))
		return malformed(qp, "this adapter has no atomics");
	if (check_size(qp, request, sizeof(*sqe)))
		return ERDMA_WC_SEND_MALFORMED;
	request->sges[0] = sge_of(&sqe->local);
	/* The buffer may be longer than the result, which takes its first word. */
	request->sges[0].length = RTE_MIN(request->sges[0].length, (uint32_t)sizeof(uint64_t));
	wr->remote_addr = rte_le_to_cpu_64(sqe->remote.addr);
	wr->rkey = rte_le_to_cpu_32(sqe->remote.key);
	wr->swap = rte_le_to_cpu_64(sqe->operand);
	wr->compare_add =
		wr->opcode == PLV_WR_FETCH_ADD ? wr->swap : rte_le_to_cpu_64(sqe->compare);
	return ERDMA_WC_SUCCESS;
}

static void
make_invalidation(struct plv_send_wr *wr, rte_le32_t key)
{
	wr->opcode = PLV_WR_LOCAL_INV;
	wr->num_sge = 0;
	wr->invalidate_key = rte_le_to_cpu_32(key);
}

/* Fill in `wr`. Returns the enum erdma_status with which the request must fail, if any. */
static inline int
decode(struct emu_qp *qp, struct request *request, struct plv_send_wr *wr)
{
	uint32_t opcode = ERDMA_GET(ERDMA_SQE_OPCODE, request->header);
	int status;

	switch (opcode) {
	case ERDMA_OP_WRITE:
	case ERDMA_OP_WRITE_IMM:
		wr->opcode = opcode == ERDMA_OP_WRITE ? PLV_WR_WRITE : PLV_WR_WRITE_IMM;
		return decode_write(qp, request, wr);
	case ERDMA_OP_SEND:
	case ERDMA_OP_SEND_IMM:
		wr->opcode = opcode == ERDMA_OP_SEND ? PLV_WR_SEND : PLV_WR_SEND_IMM;
		return decode_send(qp, request, wr);
	case ERDMA_OP_SEND_INV:
		wr->opcode = PLV_WR_SEND_INV;
		status = decode_payload(qp, request, sizeof(struct erdma_sqe_send), wr);
		wr->invalidate_key = rte_le_to_cpu_32(request->wqe.send.invalidate_key);
		return status;
	case ERDMA_OP_READ:
	case ERDMA_OP_READ_INV:
		wr->opcode = PLV_WR_READ;
		return decode_read(qp, request, wr);
	case ERDMA_OP_COMPARE_SWAP:
	case ERDMA_OP_FETCH_ADD:
		wr->opcode = opcode == ERDMA_OP_FETCH_ADD ? PLV_WR_FETCH_ADD : PLV_WR_COMPARE_SWAP;
		return decode_atomic(qp, request, wr);
	case ERDMA_OP_FAST_REG:
		return emu_fast_register(qp->emu, &request->wqe.reg, request->blocks, wr);
	case ERDMA_OP_LOCAL_INV:
		make_invalidation(wr, request->wqe.reg.key);
		return check_size(qp, request, ERDMA_BLOCK_SIZE);
	default:
		return malformed(qp, "opcode %u", opcode);
	}
}

/*
 * Replace a request with one that the software QP is sure to fail. It then
 * completes in its turn, fails the QP and flushes the rest, like any other error.
 */
static void
make_failure(const struct emu_qp *qp, struct plv_send_wr *wr, int status)
{
	static const struct plv_sge dead = { .length = 1, .lkey = EMU_DEAD_KEY };

	*wr = (struct plv_send_wr){
		.wr_id = wr->wr_id | ERDMA_PUT(EMU_WR_STATUS, status),
		.sg_list = &dead,
		.opcode = PLV_WR_SEND,
		.num_sge = 1,
		.flags = PLV_SEND_SIGNALED,
		.ah = qp->own_ah,
	};
}

static inline int
check_header(struct emu_qp *qp, const struct request *request)
{
	uint64_t expected = ERDMA_PUT(ERDMA_SQE_BLOCKS, request->blocks - 1) |
			    ERDMA_PUT(ERDMA_SQE_QPN, qp->num) |
			    ERDMA_PUT(ERDMA_SQE_PI, qp->sq.head + request->blocks);

	if (likely((request->header & (ERDMA_SQE_BLOCKS | ERDMA_SQE_QPN | ERDMA_SQE_PI |
				       ERDMA_SQE_DIRECT)) == expected))
		return ERDMA_WC_SUCCESS;
	return malformed(qp, "header %#" PRIx64 " has the wrong size, QPN, index or direct bit",
			 request->header);
}

/* Copy the WQE at the head, but no block that has not been rung. False after a fault. */
static inline bool
fetch(struct emu_qp *qp, struct request *request)
{
	struct emu_queue *sq = &qp->sq;
	uint32_t head = sq->head, rung = (uint16_t)(sq->pi - head), blocks;
	const uint8_t *block = emu_ring_entry(qp->emu, &sq->ring, head);

	if (unlikely(!block))
		return false;
	if (rung > PREFETCH_BLOCKS)
		plv_prefetch(block + PREFETCH_BLOCKS * ERDMA_BLOCK_SIZE);
	memcpy(request->wqe.bytes, block, ERDMA_BLOCK_SIZE);
	request->header = rte_le_to_cpu_64(request->wqe.header);
	blocks = RTE_MIN((uint32_t)ERDMA_GET(ERDMA_SQE_BLOCKS, request->header) + 1, rung);
	blocks = RTE_MIN(blocks, (uint32_t)ERDMA_WQE_MAX_BLOCKS);
	request->blocks = blocks;
	for (size_t i = 1; i < blocks; i++) {
		block = emu_ring_entry(qp->emu, &sq->ring, head + i);
		if (unlikely(!block))
			return false;
		memcpy(request->wqe.bytes + i * ERDMA_BLOCK_SIZE, block, ERDMA_BLOCK_SIZE);
	}
	return true;
}

/* Make the software requests of the WQE at the head, and return how many: one or two. */
static inline unsigned int
convert(struct emu_qp *qp, struct request *request, struct plv_send_wr *wr)
{
	uint64_t header = request->header;
	uint32_t opcode = ERDMA_GET(ERDMA_SQE_OPCODE, header);
	int status = ERDMA_WC_FLUSHED;

	wr->wr_id = ERDMA_PUT(EMU_WR_INDEX, qp->sq.head) |
		    ERDMA_PUT(EMU_WR_BLOCKS, request->blocks) | ERDMA_PUT(EMU_WR_OPCODE, opcode) |
		    ERDMA_PUT(EMU_WR_SEQUENCE, ++qp->sent) |
		    (header & ERDMA_SQE_SIGNALED ? EMU_WR_REPORT : 0);
	wr->sg_list = request->sges;
	wr->num_sge = 1;
	wr->flags = (header & ERDMA_SQE_SIGNALED ? PLV_SEND_SIGNALED : 0) |
		    (header & ERDMA_SQE_FENCE ? PLV_SEND_FENCE : 0) |
		    (header & ERDMA_SQE_SOLICITED ? PLV_SEND_SOLICITED : 0);
	if (likely(!qp->stopped))
		status = check_header(qp, request) ?: decode(qp, request, wr);
	if (unlikely(status)) {
		make_failure(qp, wr, status);
		return 1;
	}
	if (likely(opcode != ERDMA_OP_READ_INV))
		return 1;
	wr[1] = wr[0];
	wr[0].wr_id = (wr[0].wr_id & ~EMU_WR_REPORT) | EMU_WR_FIRST_HALF;
	wr[1].wr_id = (wr[1].wr_id & ~EMU_WR_SEQUENCE) | ERDMA_PUT(EMU_WR_SEQUENCE, ++qp->sent) |
		      EMU_WR_SECOND_HALF;
	wr[1].flags |= PLV_SEND_FENCE;
	make_invalidation(&wr[1], request->wqe.read.invalidate_key);
	return 2;
}

/* The software QP has room for all of them, so a post stops short only at a bad request. */
static void
post(struct emu_qp *qp, struct plv_send_wr *wrs, unsigned int count)
{
	wrs[count - 1].flags |= PLV_SEND_SIGNALED;
	while (count) {
		int posted = plv_post_send(qp->soft, wrs, count);

		if (posted > 0) {
			wrs += posted;
			count -= posted;
		} else if (posted < 0 && !(wrs->wr_id & EMU_WR_STATUS)) {
			if (posted != -EMSGSIZE)
				emu_report_fault(qp->emu, EMU_FAULT_DESCRIPTOR,
						 "SQ %u at index %u: %s", qp->num,
						 (uint16_t)wrs->wr_id, plv_last_error());
			make_failure(qp, wrs, ERDMA_WC_SEND_MALFORMED);
		} else {
			emu_qp_break(qp);
			return;
		}
	}
}

/*
 * A fast registration gives its region new pages as it is decoded, so every
 * earlier request, among them the last invalidation, must have finished.
 */
static inline bool
must_wait(const struct emu_qp *qp, const struct request *request)
{
	return unlikely(ERDMA_GET(ERDMA_SQE_OPCODE, request->header) == ERDMA_OP_FAST_REG) &&
	       !qp->stopped && (qp->sent != qp->reaped || qp->state != PLV_QPS_RTS);
}

bool
emu_feed_sends(struct emu_qp *qp)
{
	/* A WQE may take two places. */
	unsigned int room = RTE_MIN(
		(unsigned int)qp->send_depth - (uint16_t)(qp->sent - qp->reaped), EMU_BATCH + 1);
	struct request requests[EMU_BATCH];
	struct plv_send_wr *wrs = emu_erdma(qp->emu)->sends;
	unsigned int count = 0;
	bool readable = true;

	if (qp->state < PLV_QPS_RTS)
		return false;
	while (qp->sq.head != qp->sq.pi && count + 1 < room) {
		struct request *request = &requests[count];

		readable = fetch(qp, request);
		if (!readable || must_wait(qp, request))
			break;
		count += convert(qp, request, &wrs[count]);
		qp->sq.head += request->blocks;
		emu_erdma(qp->emu)->requests++;
	}
	if (count)
		post(qp, wrs, count);
	if (unlikely(!readable))
		emu_qp_break(qp);
	return count > 0;
}
