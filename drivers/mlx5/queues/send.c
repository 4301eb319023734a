/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Posting send requests. Both paths write their segments with the same put_ functions.
 *
 * The short path is for a connected QP's SENDs, WRITEs and READs of one piece, whose WQEs are one
 * block. A burst mostly repeats one shape of those, so it is checked once, and written by a loop
 * that has that shape as constants. write_any() takes every other request.
 */
#include <stdalign.h>

#include "mlx5/queues/queues.h"
#include "verbs/check.h"
#include "verbs/failure.h"

#define WORD 8u
#define SHORT_OPCODES (PLV_OPS_WRITE | PLV_OPS_IMMEDIATE | 1u << PLV_WR_SEND | 1u << PLV_WR_READ)
#define OPS_REMOTE (PLV_OPS_WRITE | PLV_OPS_FETCH)

static const struct operation {
	uint32_t opcode;   /* enum cx_opcode */
	uint32_t imm_mask; /* all ones if the control segment carries wr->imm */
	union cx_outcome outcome;
} operations[] = {
	[PLV_WR_WRITE] = { CX_OP_WRITE, 0, { .opcode = PLV_WC_WRITE } },
	[PLV_WR_WRITE_IMM] = { CX_OP_WRITE_IMM, UINT32_MAX, { .opcode = PLV_WC_WRITE } },
	[PLV_WR_SEND] = { CX_OP_SEND, 0, { .opcode = PLV_WC_SEND } },
	[PLV_WR_SEND_IMM] = { CX_OP_SEND_IMM, UINT32_MAX, { .opcode = PLV_WC_SEND } },
	[PLV_WR_SEND_INV] = { CX_OP_SEND_INV, UINT32_MAX, { .opcode = PLV_WC_SEND } },
	[PLV_WR_READ] = { CX_OP_READ, 0, { .opcode = PLV_WC_READ } },
	[PLV_WR_COMPARE_SWAP] = { CX_OP_COMPARE_SWAP, 0, { .opcode = PLV_WC_COMPARE_SWAP } },
	[PLV_WR_FETCH_ADD] = { CX_OP_FETCH_ADD, 0, { .opcode = PLV_WC_FETCH_ADD } },
	[PLV_WR_LOCAL_INV] = { CX_OP_UMR, 0, { .opcode = PLV_WC_LOCAL_INV } },
	[PLV_WR_REG_MR] = { CX_OP_UMR, 0, { .opcode = PLV_WC_REG_MR } },
	[PLV_WR_BIND_MW] = { CX_OP_UMR, 0, { .opcode = PLV_WC_BIND_MW } },
};

#define WQE_FLAGS(f)                                                                               \
	(((f)&PLV_SEND_FENCE ? CX_WQE_FENCE : 0) | ((f)&PLV_SEND_SIGNALED ? CX_WQE_SIGNALED : 0) | \
	 ((f)&PLV_SEND_SOLICITED ? CX_WQE_SOLICITED : 0))
#define WQE_FLAGS_4(f) WQE_FLAGS(f), WQE_FLAGS((f) + 1), WQE_FLAGS((f) + 2), WQE_FLAGS((f) + 3)

static const uint8_t wqe_flags[PLV_SEND_FLAGS + 1] = { WQE_FLAGS_4(0), WQE_FLAGS_4(4),
						       WQE_FLAGS_4(8), WQE_FLAGS_4(12) };

static inline void
put_word(uint8_t *at, uint64_t value)
{
	const rte_be64_t word = rte_cpu_to_be_64(value);

	memcpy(at, &word, sizeof(word));
}

/* The first word of the WQE at the PI. */
static inline uint64_t
head_of(const struct cx_sq *sq, uint32_t opcode, uint32_t segments)
{
	return (uint64_t)((uint16_t)sq->pi << CX_CONTROL_SHIFT | opcode) << 32 | sq->qpn_field |
	       segments;
}

/* Each of these returns where the next segment goes. */

static inline uint8_t *
put_control(uint8_t *wqe, uint64_t head, uint32_t flags, uint32_t imm)
{
	struct cx_control *control = (struct cx_control *)wqe;

	put_word(wqe, head);
	control->flags = rte_cpu_to_be_32(flags);
	control->imm = rte_cpu_to_be_32(imm);
	return wqe + sizeof(*control);
}

static inline uint8_t *
put_address(uint8_t *at, const struct plv_qp *qp, const struct plv_send_wr *wr)
{
	struct cx_av *av = memcpy(at, &CX_OF(ah, wr->ah)->av, sizeof(*av));

	/* The adapter itself puts the QP's Q_Key for one with bit 31. */
	put_word(at, qp->init.type == PLV_QPT_DCI ? wr->dc_key : (uint64_t)wr->remote_qkey << 32);
	av->remote_qpn = rte_cpu_to_be_32(wr->remote_qpn | CX_AV_EXTENDED);
	return at + sizeof(*av);
}

static inline uint8_t *
put_remote(uint8_t *at, const struct plv_send_wr *wr)
{
	const rte_le64_t key = rte_cpu_to_le_64(rte_bswap32(wr->rkey));

	put_word(at, wr->remote_addr);
	memcpy(at + offsetof(struct cx_remote, key), &key, sizeof(key));
	return at + sizeof(struct cx_remote);
}

static inline uint8_t *
put_operands(uint8_t *at, const struct plv_send_wr *wr)
{
	const bool swaps = wr->opcode == PLV_WR_COMPARE_SWAP;

	put_word(at + offsetof(struct cx_operands, swap_add), swaps ? wr->swap : wr->compare_add);
	put_word(at + offsetof(struct cx_operands, compare), swaps ? wr->compare_add : 0);
	return at + sizeof(struct cx_operands);
}

/* Returns where the data goes. */
static inline uint8_t *
put_inline_header(uint8_t *at, uint32_t length)
{
	const rte_be32_t header = rte_cpu_to_be_32(length | CX_INLINE);

	return mempcpy(at, &header, sizeof(header));
}

static inline uint32_t
inline_segments(uint32_t length)
{
	return (sizeof(rte_be32_t) + length + CX_SEGMENT_SIZE - 1) / CX_SEGMENT_SIZE;
}

/* To the adapter an empty piece would be the longest. */
static inline uint8_t *
put_data(uint8_t *at, const struct plv_send_wr *wr, uint32_t length)
{
	const struct plv_sge *sge = wr->sg_list;

	if (!length)
		return at;
	if (!(wr->flags & PLV_SEND_INLINE)) {
		for (unsigned int i = 0; i < wr->num_sge; i++) {
			if (!sge[i].length)
				continue;
			cx_put_pointer((struct cx_pointer *)at, &sge[i]);
			at += sizeof(struct cx_pointer);
		}
		return at;
	}

	uint8_t *data = put_inline_header(at, length);

	for (unsigned int i = 0; i < wr->num_sge; i++)
		if (sge[i].length)
			data = mempcpy(data, (const void *)(uintptr_t)sge[i].addr, sge[i].length);
	return at + (size_t)inline_segments(length) * CX_SEGMENT_SIZE;
}

static inline uint8_t *
block_at(const struct cx_sq *sq, uint32_t index)
{
	return sq->ring + (size_t)(index & sq->mask) * CX_BLOCK_SIZE;
}

static void
allow_short_path(struct cx_qp *qp)
{
	qp->sq.next_fence = 0;
	qp->sq.short_opcodes = PLV_FAST_PATHS && plv_qp_is_connected(&qp->base)
				       ? qp->base.opcodes & SHORT_OPCODES
				       : 0;
}

void
cx_sq_reset(struct cx_qp *qp)
{
	struct cx_sq *sq = &qp->sq;

	sq->pi = 0;
	sq->completed = sq->posted;
	sq->qpn_field = qp->number << CX_CONTROL_SHIFT;
	sq->added_flags = qp->base.init.flags & PLV_QP_F_SIGNAL_ALL ? CX_WQE_SIGNALED : 0;
	allow_short_path(qp);
}

static inline int64_t
check_request(const struct plv_qp *qp, const struct plv_send_wr *wr)
{
	const bool is_plain = PLV_FAST_PATHS && plv_op_in(wr->opcode, qp->opcodes) &&
			      plv_send_has_plain_shape(qp, wr) &&
			      (plv_qp_is_connected(qp) || plv_names_a_target(qp, wr));
	const int64_t length = is_plain ? wr->sg_list->length : plv_check_send(qp, wr);

	if (unlikely(qp->init.type == PLV_QPT_GSI) && length >= 0 &&
	    wr->pkey_index != qp->attr.pkey_index)
		return plv_fail(
			EINVAL,
			"pkey_index is %u, but on a ConnectX QP1 sends only with its own, %u",
			wr->pkey_index, qp->attr.pkey_index);
	return length;
}

/* Write what follows the control segment of a request that goes to a peer. Returns its size. */
static inline int
write_transfer(const struct plv_qp *qp, const struct plv_send_wr *wr, uint32_t length, uint8_t *wqe)
{
	uint8_t *at = wqe + sizeof(struct cx_control);

	if (!plv_qp_is_connected(qp))
		at = put_address(at, qp, wr);
	if (plv_op_in(wr->opcode, OPS_REMOTE))
		at = put_remote(at, wr);
	if (plv_op_in(wr->opcode, PLV_OPS_ATOMIC))
		at = put_operands(at, wr);
	return (int)(put_data(at, wr, length) - wqe);
}

static void
replace_fence(struct cx_control *control, uint32_t fence)
{
	control->flags = (control->flags & ~RTE_BE32(CX_WQE_FENCE_MASK)) | rte_cpu_to_be_32(fence);
}

/* Check and write any request. Returns its blocks, or a negative errno. */
static __rte_noinline int
write_any(struct cx_qp *qp, const struct plv_send_wr *wr)
{
	const int64_t length = check_request(&qp->base, wr);

	if (unlikely(length < 0))
		return (int)length;

	struct cx_sq *sq = &qp->sq;
	const struct operation *operation = &operations[wr->opcode];
	const bool is_local = operation->opcode == CX_OP_UMR;
	const size_t room = (size_t)((~sq->pi & sq->mask) + 1) * CX_BLOCK_SIZE;
	alignas(CX_BLOCK_SIZE) uint8_t spare[CX_MAX_WQE_SIZE];
	uint8_t *const place = block_at(sq, sq->pi),
		       *wqe = likely(room >= sizeof(spare)) ? place : spare;
	const int size = unlikely(is_local) ? cx_write_umr(qp, wr, wqe)
					    : write_transfer(&qp->base, wr, (uint32_t)length, wqe);

	if (unlikely(size < 0))
		return size;

	const uint32_t blocks = ((uint32_t)size + CX_BLOCK_SIZE - 1) / CX_BLOCK_SIZE;
	struct cx_send_slot *slot = &sq->slots[sq->pi & sq->mask];

	/* The full fence includes the small one. */
	put_control(wqe, head_of(sq, operation->opcode, (uint32_t)size / CX_SEGMENT_SIZE),
		    wqe_flags[wr->flags] | sq->added_flags |
			    (wr->flags & PLV_SEND_FENCE ? 0 : sq->next_fence),
		    is_local ? rte_be_to_cpu_32(((struct cx_control *)wqe)->imm)
			     : wr->imm & operation->imm_mask);
	if (unlikely(wqe == spare)) {
		const size_t before = RTE_MIN((size_t)size, room);

		memcpy(place, spare, before);
		memcpy(sq->ring, spare + before, (size_t)size - before);
	}
	if (unlikely(is_local)) {
		if (wr->opcode == PLV_WR_REG_MR && qp->route->orders_registrations)
			replace_fence((struct cx_control *)place, CX_WQE_STRONG_FENCE);
		sq->next_fence = CX_WQE_SMALL_FENCE;
		sq->short_opcodes = 0;
	} else if (unlikely(sq->next_fence)) {
		allow_short_path(qp);
	}
	*slot = (struct cx_send_slot){ wr->wr_id, operation->outcome, ++sq->posted };
	slot->outcome.byte_len = (uint32_t)length;
	sq->pi += blocks;
	plv_count_request(&qp->base, wr->opcode, (uint32_t)length);
	return (int)blocks;
}

/* Its data is behind a pointer, or from one to two words inline. */
static inline bool
is_short(const struct cx_qp *qp, const struct plv_send_wr *wr)
{
	if (!plv_op_in(wr->opcode, qp->sq.short_opcodes) || wr->num_sge != 1 ||
	    wr->flags > PLV_SEND_FLAGS)
		return false;

	const uint32_t length = wr->sg_list->length;

	if (!(wr->flags & PLV_SEND_INLINE))
		return length - 1 < qp->base.max_message;
	return length - WORD <= WORD && length <= qp->base.init.max_inline &&
	       wr->opcode != PLV_WR_READ;
}

/*
 * Write the leading requests that have the first one's shape, which is short, and for inline data
 * its length. `count` is at least 1, and stops at the ring's end. Returns how many.
 */
static __rte_always_inline unsigned int
write_run(struct cx_qp *qp, const struct plv_send_wr *first, unsigned int count, bool has_remote,
	  bool is_inline)
{
	struct cx_sq *sq = &qp->sq;
	const struct operation *operation = &operations[first->opcode];
	const uint32_t shape = plv_shape_of(first),
		       flags = wqe_flags[first->flags] | sq->added_flags;
	const uint32_t imm_mask = operation->imm_mask, limit = qp->base.max_message;
	const uint32_t first_length = first->sg_list->length;
	const struct plv_send_wr *wr = first, *const end = first + count;
	const enum plv_stat stat = !is_inline && has_remote && first->opcode == PLV_WR_READ
					   ? PLV_STAT_READ_BYTES
					   : PLV_STAT_TX_BYTES;
	struct cx_send_slot *slot = &sq->slots[sq->pi & sq->mask];
	uint8_t *wqe = block_at(sq, sq->pi);
	uint64_t head = head_of(sq, operation->opcode,
				1 + has_remote + (is_inline ? inline_segments(first_length) : 1));
	union cx_outcome outcome = operation->outcome;
	uint32_t number = sq->posted, length = first_length;
	uint64_t total = 0;

	for (;;) {
		const struct plv_sge *sge = wr->sg_list;
		uint8_t *at = put_control(wqe, head, flags, wr->imm & imm_mask);

		if (has_remote)
			at = put_remote(at, wr);
		if (is_inline) {
			const uint8_t *data = (const uint8_t *)(uintptr_t)sge->addr;

			at = put_inline_header(at, first_length);
			memcpy(at, data, WORD);
			memcpy(at + first_length - WORD, data + first_length - WORD, WORD);
		} else {
			cx_put_pointer((struct cx_pointer *)at, sge);
			total += length;
		}
		outcome.byte_len = length;
		slot->wr_id = wr->wr_id;
		slot->outcome.word = outcome.word;
		slot->number = ++number;
		if (++wr == end || plv_shape_of(wr) != shape)
			break;
		if (is_inline ? wr->sg_list->length != first_length
			      : wr->sg_list->length - 1 >= limit)
			break;
		if (!is_inline)
			length = wr->sg_list->length;
		head += UINT64_C(1) << (32 + CX_CONTROL_SHIFT);
		wqe += CX_BLOCK_SIZE;
		slot++;
	}
	count = number - sq->posted;
	sq->posted = number;
	sq->pi += count;
	plv_qp_count(&qp->base, PLV_STAT_TX_MESSAGES, count);
	plv_qp_count(&qp->base, stat, is_inline ? (uint64_t)count * first_length : total);
	return count;
}

static __rte_always_inline unsigned int
write_short(struct cx_qp *qp, const struct plv_send_wr *wr, unsigned int count)
{
	const bool has_remote = wr->opcode != PLV_WR_SEND && wr->opcode != PLV_WR_SEND_IMM;

	if (wr->flags & PLV_SEND_INLINE)
		return has_remote ? write_run(qp, wr, count, true, true)
				  : write_run(qp, wr, count, false, true);
	return has_remote ? write_run(qp, wr, count, true, false)
			  : write_run(qp, wr, count, false, false);
}

static __rte_noinline unsigned int
write_short_run(struct cx_qp *qp, const struct plv_send_wr *wr, unsigned int count)
{
	return write_short(qp, wr, count);
}

/* Stores of this width keep their order, which those of memcpy() need not. */
typedef uint64_t segment __attribute__((vector_size(CX_SEGMENT_SIZE), may_alias));

/*
 * The last WQE that has been written has so many blocks. If it came alone it goes with the
 * doorbell, by BlueFlame, and the adapter need not fetch it.
 */
static __rte_always_inline void
ring_doorbell(struct cx_sq *sq, uint32_t blocks, bool is_alone)
{
	struct cx_doorbell *doorbell = sq->doorbell;
	const uint32_t pi = sq->pi, half = doorbell->half, offset = doorbell->offset;
	uint8_t *reg = doorbell->reg + offset;
	const uint8_t *block = block_at(sq, pi - blocks);

	cx_set_record(sq->record, (uint16_t)pi);
	if (!is_alone || blocks * CX_BLOCK_SIZE > half) {
		rte_be64_t head;

		memcpy(&head, block, sizeof(head));
		cx_ring_uar(reg, head);
		return;
	}
	rte_wmb();
	for (;; reg += CX_BLOCK_SIZE, block = block_at(sq, pi - blocks)) {
		for (size_t i = 0; i < CX_BLOCK_SIZE / sizeof(segment); i++)
			((volatile segment *)reg)[i] = ((const segment *)block)[i];
		if (!--blocks)
			break;
	}
	rte_wmb();
	doorbell->offset = offset ^ half;
}

uint32_t
cx_send_room(struct plv_qp *base)
{
	const struct cx_sq *sq = &CX_OF(qp, base)->sq;

	return base->init.max_send_wr - (sq->posted - sq->completed);
}

static __rte_noinline int
post_list(struct cx_qp *qp, const struct plv_send_wr *wrs, unsigned int count)
{
	struct cx_sq *sq = &qp->sq;
	unsigned int done = 0;
	int last_blocks = 0;

	if (unlikely(!plv_can_send(plv_load(&qp->base.state))))
		return plv_refuse_state(&qp->base, "a send request");
	count = RTE_MIN(count, cx_send_room(&qp->base));
	while (done < count) {
		if (likely(is_short(qp, &wrs[done]))) {
			done += write_short_run(qp, &wrs[done],
						RTE_MIN(count - done, (~sq->pi & sq->mask) + 1));
			last_blocks = 1;
			continue;
		}

		const int blocks = write_any(qp, &wrs[done]);

		if (unlikely(blocks < 0)) {
			if (!done)
				return blocks;
			break;
		}
		last_blocks = blocks;
		done++;
	}
	if (likely(done))
		ring_doorbell(sq, (uint32_t)last_blocks, done == 1);
	return (int)done;
}

int
cx_post_send(struct plv_qp *base, const struct plv_send_wr *wrs, unsigned int count)
{
	struct cx_qp *qp = CX_OF(qp, base);

	if (count != 1 || unlikely(!plv_can_send(plv_load(&base->state)) || !cx_send_room(base) ||
				   !is_short(qp, wrs)))
		return post_list(qp, wrs, count);
	write_short(qp, wrs, 1);
	ring_doorbell(&qp->sq, 1, true);
	return 1;
}

void
cx_describe_request(const struct cx_qp *qp, uint32_t index, struct plv_failure *failure,
		    struct plv_gid *peer)
{
	static const char *const names[] = {
		[PLV_WC_SEND] = "SEND",
		[PLV_WC_WRITE] = "WRITE",
		[PLV_WC_READ] = "READ",
		[PLV_WC_COMPARE_SWAP] = "compare-and-swap",
		[PLV_WC_FETCH_ADD] = "fetch-and-add",
		[PLV_WC_REG_MR] = "registration or bind",
		[PLV_WC_LOCAL_INV] = "local invalidation",
	};
	const union cx_outcome outcome = qp->sq.slots[index & qp->sq.mask].outcome;
	const struct cx_av *av =
		(const void *)(block_at(&qp->sq, index) + sizeof(struct cx_control));

	failure->operation = names[outcome.opcode];
	failure->length = outcome.byte_len;
	if (outcome.opcode == PLV_WC_LOCAL_INV || outcome.opcode == PLV_WC_REG_MR) {
		failure->why = "the adapter refused to change the key; it must be a fast region's "
			       "or a window's, "
			       "of the QP's PD, and be invalidated before it is registered again";
	} else if (!plv_qp_is_connected(&qp->base)) {
		memcpy(peer, av->gid, sizeof(*peer));
		failure->peer = peer;
		failure->peer_qpn = rte_be_to_cpu_32(av->remote_qpn) & CX_INDEX_MASK;
	}
}
