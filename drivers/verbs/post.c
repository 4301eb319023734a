/* SPDX-License-Identifier: BSD-3-Clause */
/* Requests, from our form to libibverbs'. Pieces, opcodes and flags are the same in both. */
#include <rte_byteorder.h>

#include "queues.h"
#include "verbs/check.h"

static_assert(sizeof(struct plv_sge) == sizeof(struct ibv_sge) &&
		      offsetof(struct plv_sge, lkey) == offsetof(struct ibv_sge, lkey),
	      "lists of pieces are passed on as they are");
static_assert((int)PLV_WR_SEND_INV == IBV_WR_SEND_WITH_INV &&
		      (int)PLV_WR_LOCAL_INV == IBV_WR_LOCAL_INV &&
		      (int)PLV_SEND_INLINE == IBV_SEND_INLINE,
	      "the numbers are the standard's");

/* Some providers read the first piece of a request that has none. */
static struct ibv_sge no_piece;

static uint32_t
plain_opcodes_of(const struct verbs_qp *qp)
{
	const uint32_t traits = VERBS_OF(device, qp->base.pd->dev)->traits;
	const bool reads = !(traits & (VERBS_SINK_IS_REMOTE | VERBS_READS_FALL_BEHIND));

	if (!PLV_FAST_PATHS || !plv_qp_is_connected(&qp->base) || qp->sender.follows_read)
		return 0;
	return qp->base.opcodes &
	       (1u << PLV_WR_WRITE | PLV_OPS_IMMEDIATE | 1u << PLV_WR_SEND | reads << PLV_WR_READ);
}

/* Give the request a list of its own, without empty pieces: soft-iWARP's kernel crashes on those.
 */
static void
own_pieces(struct verbs_qp *qp, struct verbs_send *send)
{
	struct ibv_sge *own = qp->sender.pieces + (send - (struct verbs_send *)qp->sq.first) *
							  qp->base.init.max_send_sge;
	int count = 0;

	for (int i = 0; i < send->wr.num_sge; i++)
		if (send->wr.sg_list[i].length)
			own[count++] = send->wr.sg_list[i];
	send->wr.sg_list = count ? own : &no_piece;
	send->wr.num_sge = count;
}

static int
translate_read(struct verbs_qp *qp, struct verbs_send *send)
{
	struct verbs_device *dev = VERBS_OF(device, qp->base.pd->dev);
	typeof(qp->sender.last_sink) *last = &qp->sender.last_sink;
	/* Never 0, as that of a QP that has made no READ is. */
	const uint64_t departed = plv_load_acquire(&dev->departed) + 1;

	if (!(dev->traits & VERBS_SINK_IS_REMOTE))
		return 0;
	own_pieces(qp, send);
	if (!send->wr.num_sge)
		return 0;

	struct ibv_sge *sink = send->wr.sg_list;

	if (last->from != sink->lkey || last->departed != departed) {
		uint32_t key = sink->lkey;
		const int err = verbs_sink_key(qp->base.pd, &key);

		if (err)
			return err;
		/* An unknown key may yet become a region's. */
		*last = (typeof(*last)){ sink->lkey, key, key == sink->lkey ? 0 : departed };
	}
	sink->lkey = last->to;
	return 0;
}

static void
translate_bind(struct ibv_send_wr *to, const struct plv_send_wr *wr)
{
	to->opcode = IBV_WR_BIND_MW;
	to->bind_mw.mw = VERBS_OF(mr, wr->mw)->window;
	to->bind_mw.rkey = wr->rkey;
	to->bind_mw.bind_info = (struct ibv_mw_bind_info){
		.mr = wr->bind_length ? VERBS_OF(mr, wr->mr)->ibv : NULL,
		.addr = wr->remote_addr,
		.length = wr->bind_length,
		.mw_access_flags = wr->access,
	};
}

/* Completions must keep their order, so there the request after a READ waits for it. */
static void
keep_order(struct verbs_qp *qp, struct ibv_send_wr *to)
{
	const bool is_read = to->opcode == IBV_WR_RDMA_READ;

	/* Nor does it take a fence on a READ, which keeps its place behind the others anyway. */
	if (is_read)
		to->send_flags &= ~IBV_SEND_FENCE;
	else if (qp->sender.follows_read)
		to->send_flags |= IBV_SEND_FENCE;
	qp->sender.follows_read = is_read;
	qp->sender.bound = 0;
	qp->sender.plain_opcodes = plain_opcodes_of(qp);
}

/* Check and translate any request. */
static __rte_noinline int
translate(struct verbs_qp *qp, struct verbs_send *send, const struct plv_send_wr *wr)
{
	const struct plv_qp *base = &qp->base;
	const bool is_datagram = plv_qp_is_datagram(base);
	const bool is_sound = PLV_FAST_PATHS && is_datagram &&
			      plv_op_in(wr->opcode, base->opcodes) &&
			      plv_send_has_plain_shape(base, wr) && plv_names_a_target(base, wr);
	const int64_t length = is_sound ? 0 : plv_check_send(base, wr);
	struct ibv_send_wr *to = &send->wr;

	if (length < 0)
		return (int)length;
	send->slot.wr_id = wr->wr_id;
	to->num_sge = plv_op_in(wr->opcode, PLV_OPS_LOCAL) ? 0 : wr->num_sge;
	to->sg_list = to->num_sge ? (struct ibv_sge *)wr->sg_list : &no_piece;
	if (to->num_sge > 1)
		own_pieces(qp, send);
	to->opcode = wr->opcode;
	to->send_flags = wr->flags | qp->sender.added_flags;
	to->imm_data = plv_op_in(wr->opcode, PLV_OPS_IMMEDIATE) ? rte_cpu_to_be_32(wr->imm) : 0;
	if (wr->opcode == PLV_WR_LOCAL_INV || wr->opcode == PLV_WR_SEND_INV)
		to->invalidate_rkey = wr->invalidate_key;
	if (is_datagram)
		to->wr.ud = (typeof(to->wr.ud)){ VERBS_OF(ah, wr->ah)->ibv, wr->remote_qpn,
						 plv_qkey_of(base, wr) };
	else if (plv_op_in(wr->opcode, PLV_OPS_ATOMIC))
		to->wr.atomic = (typeof(to->wr.atomic)){ wr->remote_addr, wr->compare_add, wr->swap,
							 wr->rkey };
	else if (wr->opcode == PLV_WR_BIND_MW)
		translate_bind(to, wr);
	else
		to->wr.rdma = (typeof(to->wr.rdma)){ wr->remote_addr, wr->rkey };
	if (VERBS_OF(device, base->pd->dev)->traits & VERBS_READS_FALL_BEHIND)
		keep_order(qp, to);
	return wr->opcode == PLV_WR_READ ? translate_read(qp, send) : 0;
}

static void
remember_shape(struct verbs_qp *qp, const struct plv_send_wr *wr)
{
	struct verbs_sender *sender = &qp->sender;

	sender->form = (verbs_words){ 1, wr->opcode, wr->flags | sender->added_flags, 0 };
	sender->shape = plv_shape_of(wr);
	sender->bound =
		(wr->flags & PLV_SEND_INLINE ? qp->base.init.max_inline : qp->base.max_message) + 1;
	sender->with_immediate = plv_op_in(wr->opcode, PLV_OPS_IMMEDIATE);
}

/* False, with nothing done, unless the request is like the last plain one, and within limits. */
static __rte_always_inline bool
translate_like(struct verbs_send *send, const struct plv_send_wr *wr, verbs_words form,
	       uint32_t shape, uint32_t bound, bool with_immediate)
{
	const struct plv_sge *piece = wr->sg_list;

	if (unlikely(plv_shape_of(wr) != shape || piece->length >= bound))
		return false;
	send->slot.wr_id = wr->wr_id;
	send->wr.sg_list = (struct ibv_sge *)piece;
	memcpy((char *)&send->wr + offsetof(struct ibv_send_wr, num_sge), &form, sizeof(form));
	if (with_immediate)
		send->wr.imm_data = rte_cpu_to_be_32(wr->imm);
	memcpy(&send->wr.wr, (const char *)wr + offsetof(struct plv_send_wr, remote_addr),
	       sizeof(send->wr.wr.rdma));
	return true;
}

/* Fill slots up to `end` for as long as that works. Returns the first that is not filled. */
static __rte_always_inline struct verbs_send *
translate_run(const struct verbs_sender *sender, struct verbs_send *send, struct verbs_send *end,
	      const struct plv_send_wr *wr)
{
	const verbs_words form = sender->form;
	const uint32_t shape = sender->shape, bound = sender->bound;

	if (unlikely(sender->with_immediate)) {
		while (send != end && translate_like(send, wr++, form, shape, bound, true))
			send++;
		return send;
	}
	for (; send + VERBS_UNROLL <= end; send += VERBS_UNROLL, wr += VERBS_UNROLL) {
#pragma GCC unroll 16
		for (int i = 0; i < VERBS_UNROLL; i++) {
			if (translate_like(send + i, wr + i, form, shape, bound, false))
				continue;
			/* Or the compiler would work out this result for every request. */
			__asm__ volatile("" : "+r"(send));
			return send + i;
		}
	}
	while (send != end && translate_like(send, wr++, form, shape, bound, false))
		send++;
	return send;
}

static inline bool
is_plain(const struct verbs_qp *qp, const struct plv_send_wr *wr)
{
	const uint32_t flags =
		wr->opcode == PLV_WR_READ ? PLV_SEND_FLAGS & ~PLV_SEND_INLINE : PLV_SEND_FLAGS;

	return plv_op_in(wr->opcode, qp->sender.plain_opcodes) && wr->num_sge == 1 &&
	       wr->flags <= flags;
}

static bool
is_type_1_bind(const struct ibv_send_wr *wr)
{
	return wr->opcode == IBV_WR_BIND_MW && wr->bind_mw.mw->type == IBV_MW_TYPE_1;
}

/* As ibv_post_send(), which does not take binds of type 1. */
static int
post_singly(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	for (; wr; wr = wr->next) {
		struct ibv_send_wr alone = *wr, *refused = NULL;
		struct ibv_mw_bind bind = { wr->wr_id, wr->send_flags, wr->bind_mw.bind_info };
		int err;

		alone.next = NULL;
		if (is_type_1_bind(wr)) {
			/* The call takes the key that follows the window's. */
			wr->bind_mw.mw->rkey = (wr->bind_mw.rkey & ~PLV_KEY_BYTE) |
					       ((wr->bind_mw.rkey - 1) & PLV_KEY_BYTE);
			err = ibv_bind_mw(qp, wr->bind_mw.mw, &bind);
			refused = wr;
		} else {
			err = ibv_post_send(qp, &alone, &refused);
		}
		if (err) {
			*bad = refused ? wr : wr->next;
			return err;
		}
	}
	return 0;
}

/* The newest `count` requests are for polls to flush. */
static void
keep_for_flush(struct verbs_ring *ring, uint32_t count)
{
	pthread_mutex_lock(&VERBS_OF(poller, ring->qp->base.poller)->lock);
	ring->kept += count;
	verbs_await_flush(ring);
	pthread_mutex_unlock(&VERBS_OF(poller, ring->qp->base.poller)->lock);
	verbs_fire_if_flushed(ring->cq);
}

/* Of the ring's newest `count` requests, the card has not taken those from `bad`, if any, on. */
static __attribute__((cold, noinline)) int
after_refusal(struct verbs_ring *ring, unsigned int count, void *bad_wr, int result)
{
	void *bad = bad_wr ? (char *)bad_wr - sizeof(struct verbs_slot) : ring->head;
	const uint32_t refused = verbs_ring_distance(ring, bad, ring->head);
	const int err = verbs_errno(result);

	verbs_qp_refresh(&ring->qp->base);
	if (plv_load(&ring->qp->failed_at)) {
		keep_for_flush(ring, refused);
		return (int)count;
	}
	ring->head = bad;
	if (refused < count || err == ENOMEM)
		return (int)(count - refused);
	return verbs_check(ring->qp->base.pd->dev, err, "take the request");
}

/* The application may reuse its pieces and inline data, so a send that waits needs its own. */
static int
copy_pieces(struct verbs_qp *qp, struct ibv_send_wr *wr)
{
	const bool is_inline = wr->send_flags & IBV_SEND_INLINE;
	const size_t list = wr->num_sge * sizeof(struct ibv_sge);
	struct verbs_block *block =
		malloc(sizeof(*block) + list + (is_inline ? qp->base.init.max_inline : 0));

	if (!block)
		return plv_fail(ENOMEM, "out of memory");
	SLIST_INSERT_HEAD(&qp->sender.copies, block, link);
	if (list)
		wr->sg_list = memcpy(block->data, wr->sg_list, list);

	char *data = (char *)block->data + list;

	for (int i = 0; is_inline && i < wr->num_sge; data += wr->sg_list[i++].length) {
		if (wr->sg_list[i].length)
			memcpy(data, (void *)(uintptr_t)wr->sg_list[i].addr, wr->sg_list[i].length);
		wr->sg_list[i].addr = (uintptr_t)data;
	}
	return 0;
}

/* Under the poller's lock, for a QP that has failed or is still connecting. */
static int
keep_sends(struct verbs_qp *qp, const struct plv_send_wr *wrs, unsigned int count)
{
	const bool has_failed = plv_load(&qp->failed_at);
	unsigned int kept = 0;
	int err = 0;

	for (; kept < count && qp->sq.head != qp->sq.done; kept++) {
		struct verbs_send *send = qp->sq.head;

		err = translate(qp, send, &wrs[kept])
			      ?: has_failed ? 0
					    : copy_pieces(qp, &send->wr);
		if (err)
			break;
		qp->sq.head = verbs_slot_after(&qp->sq, send);
	}
	qp->sq.kept += kept;
	if (has_failed)
		verbs_await_flush(&qp->sq);
	else if (kept && !qp->sender.held_since)
		qp->sender.held_since = plv_now_ns();
	return plv_post_result(kept, err);
}

/* False if the QP has opened after all. */
static __rte_noinline bool
post_while_closed(struct verbs_qp *qp, const struct plv_send_wr *wrs, unsigned int count,
		  int *result)
{
	pthread_mutex_t *lock = &VERBS_OF(poller, qp->base.poller)->lock;

	if (!plv_can_send(plv_load_acquire(&qp->base.state))) {
		*result = plv_refuse_state(&qp->base, "a send request");
		return true;
	}
	pthread_mutex_lock(lock);

	const bool is_closed = !plv_load(&qp->is_open);

	if (is_closed)
		*result = keep_sends(qp, wrs, count);
	pthread_mutex_unlock(lock);
	verbs_fire_if_flushed(qp->sq.cq);
	return is_closed;
}

/* Give the card the requests from the head to `last`. `count` is their number. */
static __rte_always_inline int
submit(struct verbs_qp *qp, struct verbs_send *last, unsigned int count, bool has_binds)
{
	struct ibv_send_wr *first = &((struct verbs_send *)qp->sq.head)->wr, *next = last->wr.next;
	struct ibv_send_wr *bad = NULL;

	qp->sq.head = container_of(next, struct verbs_send, wr);
	last->wr.next = NULL;

	const int err =
		has_binds ? post_singly(qp->ibv, first, &bad) : ibv_post_send(qp->ibv, first, &bad);

	last->wr.next = next;
	return unlikely(err) ? after_refusal(&qp->sq, count, bad, err) : (int)count;
}

/* The slots from the head up to `send` have been filled already. */
static __rte_noinline int
post_the_rest(struct verbs_qp *qp, const struct plv_send_wr *wrs, unsigned int count,
	      struct verbs_send *send)
{
	struct verbs_send *const done = qp->sq.done, *last = send - 1;
	unsigned int filled = send - (struct verbs_send *)qp->sq.head;
	bool has_binds = false;
	int err = 0;

	while (filled < count && send != done) {
		const size_t room = (done > send ? done : (struct verbs_send *)qp->sq.end) - send;
		const struct plv_send_wr *wr = &wrs[filled];
		struct verbs_send *next = send;

		if (likely(is_plain(qp, wr))) {
			remember_shape(qp, wr);
			next = translate_run(&qp->sender, send,
					     send + RTE_MIN(room, (size_t)count - filled), wr);
		}
		if (unlikely(next == send)) {
			err = translate(qp, next++, wr);
			if (err)
				break;
			has_binds |= is_type_1_bind(&send->wr);
		}
		filled += next - send;
		last = next - 1;
		send = next == qp->sq.end ? qp->sq.first : next;
	}
	return filled ? submit(qp, last, filled, has_binds) : err;
}

static __rte_noinline int
post_slowly(struct verbs_qp *qp, const struct plv_send_wr *wrs, unsigned int count)
{
	int result;

	if (unlikely(!plv_load_acquire(&qp->is_open)) && post_while_closed(qp, wrs, count, &result))
		return result;
	return post_the_rest(qp, wrs, count, qp->sq.head);
}

/* False for 0 bytes too. An empty ring starts again at its first slot, rather than wrap. */
static inline bool
has_room_in_a_row(struct verbs_ring *ring, size_t bytes)
{
	const uintptr_t head = (uintptr_t)ring->head, done = (uintptr_t)ring->done;

	if (likely(head + bytes <= (uintptr_t)ring->end))
		return done - head > bytes - 1;
	if (done + ring->stride != head || (uintptr_t)ring->first + bytes >= (uintptr_t)ring->end)
		return false;
	ring->head = ring->first;
	ring->done = (char *)ring->end - ring->stride;
	return true;
}

static __rte_noinline int
post_list(struct verbs_qp *qp, const struct plv_send_wr *wrs, unsigned int count)
{
	const size_t bytes = count * sizeof(struct verbs_send);

	if (unlikely(!plv_load_acquire(&qp->is_open) || !has_room_in_a_row(&qp->sq, bytes)))
		return post_slowly(qp, wrs, count);

	struct verbs_send *const end = (struct verbs_send *)qp->sq.head + count;
	struct verbs_send *send = translate_run(&qp->sender, qp->sq.head, end, wrs);

	return likely(send == end) ? submit(qp, end - 1, count, false)
				   : post_the_rest(qp, wrs, count, send);
}

/* A lone request needs no slots in a row, and should not pay for the loops' registers. */
static __rte_noinline int
post_one(struct verbs_qp *qp, const struct plv_send_wr *wr)
{
	const struct verbs_sender *sender = &qp->sender;

	if (unlikely(!plv_load_acquire(&qp->is_open) || qp->sq.head == qp->sq.done ||
		     !translate_like(qp->sq.head, wr, sender->form, sender->shape, sender->bound,
				     sender->with_immediate)))
		return post_slowly(qp, wr, 1);
	return submit(qp, qp->sq.head, 1, false);
}

static int
post_send(struct plv_qp *base, const struct plv_send_wr *wrs, unsigned int count)
{
	struct verbs_qp *qp = VERBS_OF(qp, base);

	return count == 1 ? post_one(qp, wrs) : post_list(qp, wrs, count);
}

void
verbs_open_sends(struct verbs_qp *qp)
{
	pthread_mutex_t *lock = &VERBS_OF(poller, qp->base.poller)->lock;
	struct verbs_ring *sq = &qp->sq;
	int err = 0;

	pthread_mutex_lock(lock);
	/* None has been given to the card, so none has completed. */
	for (struct verbs_send *send = sq->kept ? verbs_slot_after(sq, sq->done) : NULL;
	     sq->kept && !err && !plv_load(&qp->failed_at); send = verbs_slot_after(sq, send)) {
		struct ibv_send_wr alone = send->wr, *bad = NULL;

		alone.next = NULL;
		err = post_singly(qp->ibv, &alone, &bad);
		sq->kept -= !bad;
	}
	verbs_free_blocks(&SLIST_FIRST(&qp->sender.copies));
	plv_store_release(&qp->is_open, !err && !plv_load(&qp->failed_at));
	pthread_mutex_unlock(lock);
	if (err)
		verbs_qp_fail(qp, PLV_WC_LOC_QP_OP_ERR);
}

uint32_t
verbs_send_room(struct plv_qp *base)
{
	const struct verbs_ring *sq = &VERBS_OF(qp, base)->sq;

	return verbs_ring_distance(sq, sq->head, sq->done);
}

static inline void
translate_recv(struct verbs_recv *recv, const struct plv_recv_wr *wr, const struct plv_pd *pd)
{
	recv->slot.wr_id = wr->wr_id;
	recv->wr.sg_list = (struct ibv_sge *)wr->sg_list;
	recv->wr.num_sge = wr->num_sge;
	if (likely(wr->num_sge))
		return;
	recv->wr.sg_list = &no_piece;
	recv->wr.num_sge = !!(VERBS_OF(device, pd->dev)->traits & VERBS_RECEIVE_NEEDS_PIECE);
}

static int
post_recv(struct plv_qp *base, const struct plv_recv_wr *wrs, unsigned int count)
{
	struct verbs_qp *qp = VERBS_OF(qp, base);
	struct verbs_recv *const first = qp->rq.head, *const done = qp->rq.done;
	struct verbs_recv *head = first, *last = NULL;
	const uint32_t max_sge = base->init.max_recv_sge;
	struct ibv_recv_wr *bad = NULL;
	unsigned int filled = 0;

	if (unlikely(plv_load(&base->state) == PLV_QPS_RESET))
		return plv_refuse_state(base, "a receive");
	for (; filled < count && head != done && wrs[filled].num_sge <= max_sge; filled++) {
		translate_recv(head, &wrs[filled], base->pd);
		last = head;
		head = container_of(head->wr.next, struct verbs_recv, wr);
	}
	if (unlikely(!last))
		return count && wrs->num_sge > max_sge ? plv_refuse_recv_sges(wrs, max_sge) : 0;
	qp->rq.head = head;
	if (unlikely(plv_load(&qp->failed_at))) {
		keep_for_flush(&qp->rq, filled);
		return (int)filled;
	}
	last->wr.next = NULL;

	const int err = ibv_post_recv(qp->ibv, &first->wr, &bad);

	last->wr.next = &head->wr;
	return unlikely(err) ? after_refusal(&qp->rq, filled, bad, err) : (int)filled;
}

static int
refuse_recv(struct plv_qp *base, const struct plv_recv_wr *wrs __rte_unused,
	    unsigned int count __rte_unused)
{
	return plv_fail(EINVAL, "QP %u takes its receives from an SRQ: post them there", base->num);
}

void
verbs_choose_posts(struct verbs_qp *qp)
{
	qp->base.post_send = post_send;
	qp->sender.shape = plv_shape_of(&(struct plv_send_wr){ .num_sge = 1 });
	qp->base.post_recv = qp->base.init.srq ? refuse_recv : post_recv;
	qp->sender.added_flags = qp->base.init.flags & PLV_QP_F_SIGNAL_ALL ? IBV_SEND_SIGNALED : 0;
	qp->sender.plain_opcodes = plain_opcodes_of(qp);
}

int
verbs_post_srq(struct plv_srq *base, const struct plv_recv_wr *wrs, unsigned int count)
{
	struct verbs_srq *srq = VERBS_OF(srq, base);
	struct verbs_pool *pool = &srq->pool;
	const unsigned int most = RTE_MIN(count, base->attr.max_wr - pool->used);
	struct ibv_recv_wr *next = pool->free ? &pool->free->wr : NULL, *last = NULL, *bad = NULL;
	unsigned int filled = 0;

	for (; filled < most && next && wrs[filled].num_sge <= base->attr.max_sge; filled++) {
		translate_recv(container_of(next, struct verbs_recv, wr), &wrs[filled], base->pd);
		last = next;
		next = next->next;
	}
	if (unlikely(!last))
		return count && wrs->num_sge > base->attr.max_sge
			       ? plv_refuse_recv_sges(wrs, base->attr.max_sge)
			       : 0;
	last->next = NULL;

	const int err = ibv_post_srq_recv(srq->ibv, &pool->free->wr, &bad);

	if (unlikely(err && bad)) {
		for (const struct ibv_recv_wr *wr = bad; wr; wr = wr->next)
			filled--;
		last->next = next;
		next = bad;
	}
	pool->free = next ? container_of(next, struct verbs_recv, wr) : NULL;
	pool->used += filled;
	return likely(filled) || verbs_errno(err) == ENOMEM
		       ? (int)filled
		       : verbs_check(base->pd->dev, err, "take the receive");
}
