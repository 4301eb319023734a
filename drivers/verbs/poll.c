/* SPDX-License-Identifier: BSD-3-Clause */
/* Completions: the card's, and the flushes that it does not make. */
#include <rte_byteorder.h>

#include "queues.h"
#include "verbs/failure.h"

#define BATCH 64u
/* Of an ibv_wc's status and opcode, read as one word: an error, or a receive. */
#define NEEDS_MORE (UINT32_MAX | (uint64_t)IBV_WC_RECV << 32)

static_assert(RTE_BYTE_ORDER == RTE_LITTLE_ENDIAN, "copy_common() moves fields as bytes");
static_assert(offsetof(struct ibv_wc, qp_num) - offsetof(struct ibv_wc, vendor_err) ==
			      offsetof(struct plv_wc, qp_num) - offsetof(struct plv_wc, status) &&
		      offsetof(struct ibv_wc, opcode) == offsetof(struct ibv_wc, status) + 4,
	      "and needs them in these places");

static inline struct verbs_slot *
slot_of(const struct ibv_wc *raw)
{
	return (struct verbs_slot *)(uintptr_t)raw->wr_id;
}

/* All of a send's success. The numbers of opcodes and statuses are the standard's in both. */
static __rte_always_inline void
copy_common(struct plv_wc *wc, const struct ibv_wc *raw, const struct verbs_slot *slot)
{
	verbs_words middle;
	uint32_t outcome;

	/* byte_len and qp_num are in place. Before them go a status of 0, the opcode and no flags.
	 */
	memcpy(&middle, (const char *)raw + offsetof(struct ibv_wc, vendor_err), sizeof(middle));
	memcpy(&outcome, (const char *)raw + offsetof(struct ibv_wc, opcode) - 1, sizeof(outcome));
	middle[0] = outcome;
	memcpy(wc, slot, offsetof(struct plv_wc, status));
	memcpy((char *)wc + offsetof(struct plv_wc, status), &middle, sizeof(middle));
	memset((char *)wc + offsetof(struct plv_wc, src_qp), 0,
	       sizeof(*wc) - offsetof(struct plv_wc, src_qp));
}

/* A HiSilicon card has general errors of both kinds. Its provider has failed the QP by now. */
static bool
has_survived(struct verbs_qp *qp, const struct ibv_wc *raw)
{
	if (raw->status != IBV_WC_GENERAL_ERR ||
	    !(VERBS_OF(device, qp->base.pd->dev)->traits & VERBS_GENERAL_ERR_SPARES))
		return false;
	verbs_qp_refresh(&qp->base);
	return !plv_load(&qp->failed_at);
}

static __rte_noinline void
add_error(struct plv_wc *wc, const struct ibv_wc *raw, struct verbs_qp *qp)
{
	wc->status = raw->status;
	wc->opcode = qp && slot_of(raw)->ring == &qp->sq ? PLV_WC_SEND : PLV_WC_RECV;
	wc->flags = 0;
	wc->vendor_err = raw->vendor_err;
	if (!qp)
		return;
	wc->qp_num = qp->base.num;
	VERBS_OF(device, qp->base.pd->dev)->route.error_completions++;
	wc->flags = has_survived(qp, raw) ? PLV_WC_QP_SURVIVED : 0;

	const struct plv_failure failure = plv_failure_of(wc);

	plv_qp_note_failure(&qp->base, &failure);
	if (!wc->flags)
		verbs_qp_fail(qp, PLV_WC_WR_FLUSH_ERR);
}

static inline void
add_the_rest(const struct verbs_cq *cq, struct plv_wc *wc, const struct ibv_wc *raw)
{
	struct verbs_qp *qp = slot_of(raw)->ring->qp;

	if (!qp) {
		qp = verbs_find_qp(cq->base.poller, raw->qp_num);
		wc->qp_context = qp ? qp->base.init.context : NULL;
	}
	if (unlikely(raw->status != IBV_WC_SUCCESS)) {
		add_error(wc, raw, qp);
		return;
	}
	if (!(raw->opcode & IBV_WC_RECV))
		return;
	wc->flags = (raw->wc_flags & (IBV_WC_GRH | IBV_WC_WITH_IMM)) |
		    (raw->wc_flags & IBV_WC_WITH_INV ? PLV_WC_WITH_INV : 0);
	if (raw->wc_flags & IBV_WC_WITH_IMM)
		wc->imm = rte_be_to_cpu_32(raw->imm_data);
	if (!qp || qp->base.init.type != PLV_QPT_UD) {
		wc->flags &= ~PLV_WC_GRH;
		return;
	}
	wc->src_qp = raw->src_qp;
	wc->sl = raw->sl;
	if (cq->base.poller->dev->info.protocol == PLV_PROTOCOL_INFINIBAND)
		wc->slid = raw->slid;
}

static struct verbs_completion *
append(struct verbs_backlog *backlog, struct verbs_slot *slot)
{
	struct verbs_completion *entry =
		&backlog->entries[(backlog->first + backlog->count++) % backlog->size];

	entry->slot = slot;
	entry->pool = slot->ring->pool;
	slot->ring->backlogged++;
	slot->ring->reached = slot;
	return entry;
}

/* 1 if the card may have more, 0 if it has none, or its error. */
static int
take_from_card(struct verbs_cq *cq, uint32_t most)
{
	struct ibv_wc raws[BATCH];
	const int polled = ibv_poll_cq(cq->ibv, (int)RTE_MIN(most, BATCH), raws);

	for (int i = 0; i < polled; i++) {
		struct verbs_slot *slot = slot_of(&raws[i]);

		if (slot->ring->is_cut_off)
			continue;

		struct plv_wc *wc = &append(&cq->backlog, slot)->wc;

		copy_common(wc, &raws[i], slot);
		add_the_rest(cq, wc, &raws[i]);
	}
	return RTE_MIN(polled, 1);
}

static bool
is_unsignalled(const struct verbs_ring *ring, const void *slot)
{
	return ring == &ring->qp->sq &&
	       !(((const struct verbs_send *)slot)->wr.send_flags & IBV_SEND_SIGNALED);
}

/* True once every request of the ring has its completion. */
static bool
flush(struct verbs_ring *ring, uint32_t wanted, uint64_t polled_at)
{
	struct verbs_backlog *backlog = &ring->cq->backlog;

	while (backlog->count < wanted) {
		struct verbs_slot *slot =
			verbs_slot_after(ring, ring->backlogged ? ring->reached : ring->done);
		const uint32_t open = verbs_ring_distance(ring, slot, ring->head);
		const bool is_the_cards = open > ring->kept;

		if (!open)
			return true;
		if (is_the_cards && !ring->is_cut_off) {
			if (polled_at < plv_load(&ring->qp->failed_at) + VERBS_FLUSH_GRACE_NS)
				return false;
			ring->is_cut_off = true;
			backlog->cut_off_rings++;
		}
		/* It has succeeded, or the card would have flushed it. */
		if (is_the_cards && is_unsignalled(ring, slot)) {
			*(ring->backlogged ? &ring->reached : &ring->done) = slot;
			continue;
		}
		append(backlog, slot)->wc = (struct plv_wc){
			.wr_id = slot->wr_id,
			.qp_context = slot->context,
			.status = ring->flush_status,
			.opcode = ring == &ring->qp->sq ? PLV_WC_SEND : PLV_WC_RECV,
			.qp_num = ring->qp->base.num,
		};
		ring->kept -= !is_the_cards;
		ring->flush_status = PLV_WC_WR_FLUSH_ERR;
	}
	return false;
}

static int
fill(struct verbs_cq *cq, uint32_t wanted)
{
	struct verbs_backlog *backlog = &cq->backlog;
	const uint64_t now = plv_now_ns();
	const uint32_t before = backlog->count;
	int more = 1;

	wanted = RTE_MIN(wanted, backlog->size);
	while (more > 0 && backlog->count < wanted)
		more = take_from_card(cq, wanted - backlog->count);
	GUARD_MUTEX(&VERBS_OF(poller, cq->base.poller)->lock);
	for (struct verbs_ring *ring = LIST_FIRST(&backlog->flushing), *next; ring && more <= 0;
	     ring = next) {
		next = LIST_NEXT(ring, flush_link);
		if (flush(ring, wanted, now)) {
			LIST_REMOVE(ring, flush_link);
			ring->is_flushing = false;
		}
	}
	cq->has_news |= backlog->count > before;
	plv_store(&backlog->needs_care, backlog->cut_off_rings || !LIST_EMPTY(&backlog->flushing));
	return RTE_MIN(more, 0);
}

uint32_t
verbs_fill_backlog(struct verbs_cq *cq, uint32_t wanted)
{
	fill(cq, wanted);
	return cq->backlog.count;
}

bool
verbs_may_have_news(struct verbs_cq *cq)
{
	plv_cq_sweep(&cq->base);
	return cq->has_news || cq->backlog.count == cq->backlog.size ||
	       fill(cq, cq->backlog.count + 1) < 0 || cq->has_news;
}

static __attribute__((cold)) int
report_failure(const struct verbs_cq *cq)
{
	return plv_fail(EIO, "%s cannot poll a CQ: the kernel's log may say why",
			cq->base.poller->dev->info.name);
}

static __rte_noinline int
poll_with_care(struct verbs_cq *cq, struct plv_wc *wcs, unsigned int count)
{
	struct verbs_backlog *backlog = &cq->backlog;
	/* What arming has put here comes alone, so that the card's take the quick way after it. */
	const int err = backlog->count ? 0 : fill(cq, count);

	count = RTE_MIN(count, backlog->count);
	for (unsigned int i = 0; i < count; i++) {
		const struct verbs_completion *entry = &backlog->entries[backlog->first];
		struct verbs_ring *ring = entry->slot->ring;

		wcs[i] = entry->wc;
		ring->done = --ring->backlogged ? entry->slot : ring->reached;
		if (entry->pool)
			verbs_pool_put(entry->pool, entry->slot);
		backlog->first = (backlog->first + 1) % backlog->size;
	}
	backlog->count -= count;
	return count ? (int)count
	       : err ? report_failure(cq)
		     : plv_check_alive(cq->base.poller->dev);
}

static __rte_noinline int
finish_batch(struct verbs_cq *cq, struct plv_wc *wcs, const struct ibv_wc *raws, int count)
{
	for (int i = 0; i < count; i++) {
		struct verbs_slot *slot = slot_of(&raws[i]);

		slot->ring->done = slot;
		add_the_rest(cq, &wcs[i], &raws[i]);
		if (slot->ring->pool)
			verbs_pool_put(slot->ring->pool, slot);
	}
	return count;
}

/* Returns the completion's status and opcode. */
static __rte_always_inline uint64_t
take_common(struct plv_wc *wc, const struct ibv_wc *raw)
{
	uint64_t outcome;

	memcpy(&outcome, &raw->status, sizeof(outcome));
	copy_common(wc, raw, slot_of(raw));
	return outcome;
}

static __rte_always_inline int
take_batch(struct verbs_cq *cq, struct plv_wc *wcs, const struct ibv_wc *raws, int polled)
{
	const struct ibv_wc *raw = raws, *const end = raws + polled;
	uint64_t outcomes = 0;
	struct plv_wc *wc = wcs;

	for (; end - raw >= VERBS_UNROLL; raw += VERBS_UNROLL, wc += VERBS_UNROLL) {
#pragma GCC unroll 16
		for (int i = 0; i < VERBS_UNROLL; i++)
			outcomes |= take_common(wc + i, raw + i);
	}
	while (raw != end)
		outcomes |= take_common(wc++, raw++);
	if (outcomes & NEEDS_MORE)
		return finish_batch(cq, wcs, raws, polled);
	/* They are all of sends, and one QP's last frees all before it. */
	raw = cq->senders == 1 ? end - 1 : raws;
	do
		slot_of(raw)->ring->done = slot_of(raw);
	while (++raw != end);
	return polled;
}

static __rte_always_inline int
poll_batch(struct verbs_cq *cq, struct plv_wc *wcs, unsigned int count)
{
	struct ibv_wc raws[BATCH];
	const int polled = ibv_poll_cq(cq->ibv, (int)count, raws);

	if (polled == 1) {
		struct verbs_slot *slot = slot_of(raws);

		cq->has_news = true;
		if (take_common(wcs, raws) & NEEDS_MORE)
			return finish_batch(cq, wcs, raws, 1);
		slot->ring->done = slot;
		return 1;
	}
	if (polled <= 0)
		return likely(!polled) ? plv_check_alive(cq->base.poller->dev) : report_failure(cq);
	cq->has_news = true;
	return take_batch(cq, wcs, raws, polled);
}

static inline bool
needs_care(const struct verbs_cq *cq)
{
	return cq->backlog.count || plv_load(&cq->backlog.needs_care);
}

static __rte_noinline int
poll_batches(struct verbs_cq *cq, struct plv_wc *wcs, unsigned int count)
{
	unsigned int taken = 0;
	int polled;

	do {
		polled = needs_care(cq)
				 ? poll_with_care(cq, wcs + taken, count - taken)
				 : poll_batch(cq, wcs + taken, RTE_MIN(count - taken, BATCH));
		taken += RTE_MAX(polled, 0);
	} while (polled > 0 && taken < count);
	return taken ? (int)taken : polled;
}

int
verbs_poll(struct plv_cq *base, struct plv_wc *wcs, unsigned int count)
{
	struct verbs_cq *cq = VERBS_OF(cq, base);

	return likely(count <= BATCH && !needs_care(cq)) ? poll_batch(cq, wcs, count)
							 : poll_batches(cq, wcs, count);
}

void
verbs_cq_sweep(struct plv_cq *base)
{
	struct verbs_backlog *backlog = &VERBS_OF(cq, base)->backlog;
	uint32_t kept = 0;

	for (uint32_t i = 0; i < backlog->count; i++) {
		const struct verbs_completion *entry =
			&backlog->entries[(backlog->first + i) % backlog->size];
		const struct verbs_qp *qp = verbs_find_qp(base->poller, entry->wc.qp_num);

		if (!plv_is_orphan(base, qp ? &qp->base : NULL))
			backlog->entries[(backlog->first + kept++) % backlog->size] = *entry;
		else if (entry->pool)
			verbs_pool_put(entry->pool, entry->slot);
	}
	backlog->count = kept;
}

void
verbs_fire_if_flushed(struct verbs_cq *cq)
{
	if (!cq->arming.is_armed || !plv_load(&cq->backlog.needs_care))
		return;
	plv_cq_sweep(&cq->base);

	const uint32_t before = cq->backlog.count;

	if (verbs_fill_backlog(cq, UINT32_MAX) > before &&
	    cq->backlog.entries[(cq->backlog.first + cq->backlog.count - 1) % cq->backlog.size]
		    .wc.status) {
		cq->arming.is_armed = false;
		plv_cq_fire(&cq->base);
	}
}
