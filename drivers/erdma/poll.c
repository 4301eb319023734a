/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Reading completions. Nothing that the device wrote is trusted: a CQE must name
 * a QP of this CQ and a request that is outstanding there. Beyond that it is as lenient as the
 * adapter's other drivers, since a card may use whatever they allow.
 *
 * A WRITE's CQE goes from erdma_poll() through poll_entries() to decode(), the only decoder. That
 * is compiled for a run of successful sends, for a run of successful receives, and for any CQE.
 */
#include "erdma/objects.h"
#include "verbs/failure.h"

/* Added to a status that has no vendor code of its own. */
#define VENDOR_RAW_STATUS 0x100
#define VENDOR_BAD_OPCODE 0x200
#define VENDOR_BAD_LENGTH 0x300

#define WHY_BAD_COMPLETION                                                                         \
	"the adapter wrote a completion that makes no sense; run plv-info --selftest"
#define WHY_RECV_BOUNDS                                                                            \
	"the message is longer than the receive, or the receive overruns its region; post larger " \
	"receives, or register more"

/* The vendor codes are those that the adapter's other drivers report. */
static const struct {
	uint8_t status;
	uint8_t vendor_err;
	uint8_t key_fault;
} errors[ERDMA_WC_COUNT] = {
	[ERDMA_WC_GENERAL] = { PLV_WC_GENERAL_ERR, 0, PLV_KEY_GOOD },
	[ERDMA_WC_RECV_MALFORMED] = { PLV_WC_GENERAL_ERR, 1, PLV_KEY_GOOD },
	[ERDMA_WC_RECV_BAD_KEY] = { PLV_WC_REM_ACCESS_ERR, 2, PLV_KEY_UNKNOWN },
	[ERDMA_WC_RECV_BOUNDS] = { PLV_WC_REM_ACCESS_ERR, 3, PLV_KEY_BOUNDS },
	[ERDMA_WC_RECV_NO_RIGHT] = { PLV_WC_REM_ACCESS_ERR, 4, PLV_KEY_RIGHTS },
	[ERDMA_WC_RECV_WRONG_PD] = { PLV_WC_REM_ACCESS_ERR, 5, PLV_KEY_PD },
	[ERDMA_WC_RECV_WRAP] = { PLV_WC_REM_ACCESS_ERR, 6, PLV_KEY_BOUNDS },
	[ERDMA_WC_SEND_MALFORMED] = { PLV_WC_LOC_QP_OP_ERR, 0x20, PLV_KEY_GOOD },
	[ERDMA_WC_SEND_READ_DEPTH] = { PLV_WC_GENERAL_ERR, 0x21, PLV_KEY_GOOD },
	[ERDMA_WC_SEND_BAD_KEY] = { PLV_WC_LOC_ACCESS_ERR, 0x30, PLV_KEY_UNKNOWN },
	[ERDMA_WC_SEND_BOUNDS] = { PLV_WC_LOC_ACCESS_ERR, 0x31, PLV_KEY_BOUNDS },
	[ERDMA_WC_SEND_NO_RIGHT] = { PLV_WC_LOC_ACCESS_ERR, 0x32, PLV_KEY_RIGHTS },
	[ERDMA_WC_SEND_WRONG_PD] = { PLV_WC_LOC_ACCESS_ERR, 0x33, PLV_KEY_PD },
	[ERDMA_WC_SEND_WRAP] = { PLV_WC_LOC_ACCESS_ERR, 0x34, PLV_KEY_BOUNDS },
	[ERDMA_WC_FLUSHED] = { PLV_WC_WR_FLUSH_ERR, 0, PLV_KEY_GOOD },
	[ERDMA_WC_RETRY_EXCEEDED] = { PLV_WC_RETRY_EXC_ERR, 0, PLV_KEY_GOOD },
};

/* What turns the owner bit of the entry at index `ci` into ERDMA_TAG_NEW. */
static inline uint64_t
lap_of(const struct erdma_cq *cq, uint32_t ci)
{
	return ci & (cq->mask + 1) ? ERDMA_TAG_NEW : 0;
}

static inline uint64_t
load_tag(const struct erdma_cqe *cqe, uint64_t lap)
{
	const uint64_t tag = rte_be_to_cpu_64(plv_load_acquire((const _Atomic uint64_t *)cqe));

	/* The entry's other words, and the data that it announces, are read after the owner bit. */
	rte_io_rmb();
	return tag ^ lap;
}

/*
 * What a QP's completions share, in a form that stays in registers. Copying a whole
 * struct plv_wc goes through the stack, and stalls on store forwarding.
 */
typedef uint32_t four_words __attribute__((vector_size(16)));

struct blank {
	void *context;
	four_words from_imm;
};
static_assert(offsetof(struct plv_wc, qp_num) == offsetof(struct plv_wc, imm) + 4, "word 1");

static inline struct blank
blank_of(const struct erdma_qp *qp)
{
	return (struct blank){ qp->base.init.context, { 0, qp->base.num, 0, 0 } };
}

/* Set every byte of a completion. */
static inline void
start_wc(struct plv_wc *wc, struct blank blank, uint64_t wr_id, uint64_t outcome)
{
	const size_t rest = offsetof(struct plv_wc, imm) + sizeof(four_words);

	wc->wr_id = wr_id;
	wc->qp_context = blank.context;
	memcpy((char *)wc + offsetof(struct plv_wc, status), &outcome, sizeof(outcome));
	memcpy((char *)wc + offsetof(struct plv_wc, imm), &blank.from_imm, sizeof(four_words));
	memset((char *)wc + rest, 0, sizeof(*wc) - rest);
}

/* Describe a successful receive. False if there is no such opcode. */
static inline bool
describe_recv(const struct erdma_qp *qp, const struct erdma_cqe *cqe, uint64_t tag,
	      struct plv_wc *wc)
{
	const uint64_t opcode = ERDMA_GET(ERDMA_TAG_OPCODE, tag);

	wc->opcode = PLV_WC_RECV;
	wc->byte_len = rte_be_to_cpu_32(cqe->length);
	if (unlikely(plv_qp_is_datagram(&qp->base))) {
		const uint32_t word = rte_be_to_cpu_32(cqe->datagram);

		wc->flags = PLV_WC_GRH;
		wc->src_qp = ERDMA_GET(ERDMA_CQE_UD_SOURCE_QPN, word);
		wc->sl = ERDMA_GET(ERDMA_CQE_UD_SERVICE_LEVEL, word);
	}
	if (likely(opcode == ERDMA_OP_RECV))
		return true;
	if (opcode == ERDMA_OP_RECV_INV) {
		wc->flags |= PLV_WC_WITH_INV;
		wc->invalidated_key = rte_be_to_cpu_32(cqe->invalidated_key);
		return true;
	}
	if (opcode == ERDMA_OP_RECV_WRITE_IMM)
		wc->opcode = PLV_WC_RECV_WRITE_IMM;
	else if (opcode != ERDMA_OP_RECV_SEND_IMM)
		return opcode < ERDMA_OP_COUNT;
	wc->flags |= PLV_WC_WITH_IMM;
	wc->imm = rte_le_to_cpu_32(cqe->imm);
	return true;
}

/* Applications read byte_len bytes of the buffer, and subtract the GRH's size from that. */
static inline bool
fits_buffer(const struct erdma_rq *rq, uint16_t index, const struct plv_wc *wc)
{
	if (unlikely(wc->flags & PLV_WC_GRH) && wc->byte_len < PLV_GRH_SIZE)
		return false;
	return likely(wc->byte_len <= rte_le_to_cpu_32(rq->ring[index & rq->mask].sge.length)) ||
	       (wc->opcode == PLV_WC_RECV_WRITE_IMM && !(wc->flags & PLV_WC_GRH));
}

enum verdict {
	VERDICT_VALID,
	VERDICT_BAD_OPCODE, /* it names a request, which has therefore completed */
	VERDICT_BAD_LENGTH, /* likewise */
	VERDICT_STRAY,
};

/* Whether a CQE other than that of its success names the request in `slot`. */
static bool
names_request(const struct erdma_sq *sq, const struct erdma_send_slot *slot, uint64_t tag)
{
	const uint16_t index = slot->tag - !!(slot->tag & ERDMA_TAG_QUEUE);

	return index == ERDMA_GET(ERDMA_TAG_INDEX, tag) &&
	       slot->number - sq->completed - 1 < sq->posted - sq->completed;
}

static __rte_always_inline enum verdict
match_send(const struct erdma_sq *sq, struct erdma_send_slot *slot, uint64_t tag,
	   struct blank blank, struct plv_wc *wc, bool only_successes)
{
	const uint64_t difference = tag ^ slot->tag;

	if (difference) {
		if (only_successes || !names_request(sq, slot, tag))
			return VERDICT_STRAY;
		slot->tag = ERDMA_GET(ERDMA_TAG_INDEX, tag);
	}
	/* As erdma_tag_of_none(). The barrier makes it one instruction. */
	rte_compiler_barrier();
	slot->tag ^= 1;
	start_wc(wc, blank, slot->wr_id, slot->outcome.word);
	/* The request's own opcode is reported, whichever the CQE has. */
	return difference && ERDMA_GET(ERDMA_TAG_OPCODE, tag) >= ERDMA_OP_COUNT ? VERDICT_BAD_OPCODE
										: VERDICT_VALID;
}

/* `ci` is the index of the oldest receive. */
static __rte_always_inline enum verdict
match_recv(const struct erdma_qp *qp, uint16_t ci, const struct erdma_cqe *cqe, uint64_t tag,
	   struct blank blank, struct plv_wc *wc, bool only_successes)
{
	const uint64_t success = ERDMA_TAG_NEW | ERDMA_PUT(ERDMA_TAG_QUEUE, ERDMA_QUEUE_RQ) | ci;
	const uint64_t checked = only_successes ? ~ERDMA_TAG_OPCODE : ERDMA_TAG_INDEX;

	if ((tag & checked) != (success & checked))
		return VERDICT_STRAY;
	start_wc(wc, blank, qp->rq.wr_ids[ci & qp->rq.mask], 0);
	if (unlikely(!describe_recv(qp, cqe, tag, wc)))
		return VERDICT_BAD_OPCODE;
	return likely(fits_buffer(&qp->rq, ci, wc)) ? VERDICT_VALID : VERDICT_BAD_LENGTH;
}

/* `raise` is for a failure that no completion reports. */
static void
stop(struct erdma_device *dev, struct erdma_qp *qp, bool raise)
{
	if (plv_load(&qp->failed))
		return;
	if (raise)
		plv_qp_note_failure(&qp->base, &(struct plv_failure){ .subject = PLV_FAILED_QP,
								      .why = WHY_BAD_COMPLETION });
	pthread_mutex_lock(&dev->event_lock);
	erdma_qp_fail(qp);
	pthread_mutex_unlock(&dev->event_lock);
	if (raise)
		plv_raise_event(&dev->base, PLV_EVENT_QP_FATAL, &qp->base, 0);
}

/* The opcode of a failed request's CQE may be anything, so its status comes before the verdict. */
static void
report_error(struct erdma_qp *qp, uint64_t tag, enum verdict verdict, struct plv_wc *wc)
{
	struct erdma_device *dev = erdma_device_of(qp->base.poller->dev);
	const uint32_t status = ERDMA_GET(ERDMA_TAG_STATUS, tag);
	const bool is_known = status != ERDMA_WC_SUCCESS && status < ERDMA_WC_COUNT;

	if (is_known) {
		wc->status = errors[status].status;
		wc->vendor_err = errors[status].vendor_err;
	} else {
		erdma_count(dev, ERDMA_COUNT_BAD_COMPLETIONS);
		wc->status = PLV_WC_GENERAL_ERR;
		wc->vendor_err = status ? VENDOR_RAW_STATUS + status
				 : verdict == VERDICT_BAD_LENGTH
					 ? VENDOR_BAD_LENGTH
					 : VENDOR_BAD_OPCODE + ERDMA_GET(ERDMA_TAG_OPCODE, tag);
	}
	wc->byte_len = 0;
	wc->flags = plv_failure_spares_qp(wc->status, wc->vendor_err) ? PLV_WC_QP_SURVIVED : 0;

	struct plv_failure failure = plv_failure_of(wc);

	/* A request with a receive's status was refused by the peer, which does not say why. */
	if (!is_known)
		failure.why = WHY_BAD_COMPLETION;
	else if (failure.subject == PLV_FAILED_RECEIVE && status == ERDMA_WC_RECV_BOUNDS)
		failure.why = WHY_RECV_BOUNDS;
	else if (failure.subject == PLV_FAILED_RECEIVE || wc->status != PLV_WC_REM_ACCESS_ERR)
		failure.access.fault = errors[status].key_fault;
	plv_qp_note_failure(&qp->base, &failure);
	if (!wc->flags)
		stop(dev, qp, false);
}

/*
 * Make completions of the leading CQEs that are for one queue of `qp`, and return how many.
 * `count` is at least 1, and stops at the ring's end.
 */
static __rte_always_inline size_t
decode(struct erdma_qp *qp, const struct erdma_cqe *cqe, uint64_t lap, struct plv_wc *wcs,
       size_t count, bool is_send, bool only_successes)
{
	struct erdma_sq *sq = &qp->sq;
	struct erdma_send_slot *const slots = sq->slots;
	const struct blank blank = blank_of(qp);
	const rte_be32_t qpn = cqe->qpn;
	const uint32_t mask = sq->mask;
	uint16_t ci = qp->rq.ci;
	uint64_t bytes = 0;

	if (!is_send) {
		count = RTE_MIN(count, (uint16_t)(qp->rq.pi - ci));
		if (count == 0)
			return 0;
	}

	struct plv_wc *wc = wcs, *const end = wcs + count;

	do {
		const uint64_t tag = load_tag(cqe, lap);

		if (cqe->qpn != qpn)
			break;

		const enum verdict verdict =
			is_send ? match_send(sq, &slots[tag & mask], tag, blank, wc, only_successes)
				: match_recv(qp, ci, cqe, tag, blank, wc, only_successes);

		if (only_successes ? verdict != VERDICT_VALID : verdict == VERDICT_STRAY)
			break;
		if (!only_successes && (verdict != VERDICT_VALID || tag & ERDMA_TAG_STATUS))
			report_error(qp, tag, verdict, wc);
		bytes += wc->byte_len;
		cqe++;
		ci++;
	} while (++wc != end);
	if (!is_send) {
		/* Without `only_successes` there is one CQE at most. */
		if (!only_successes && wc != wcs && wcs->status)
			plv_qp_count(&qp->base, PLV_STAT_RECVS_FAILED, 1);
		else
			plv_qp_count_traffic(&qp->base, PLV_STAT_RX_MESSAGES, wc - wcs, bytes);
		qp->rq.ci = ci;
	} else if (likely(wc != wcs)) {
		const uint32_t number = slots[rte_be_to_cpu_32(cqe[-1].index) & mask].number;

		/* Even a device that reports out of order must not take back places in the queue.
		 */
		if (likely((int32_t)(number - sq->completed) > 0)) {
			plv_qp_count(&qp->base, PLV_STAT_SENDS_ENDED, number - sq->completed);
			sq->completed = number;
		}
	}
	return (size_t)(wc - wcs);
}

/* Each loop is a function of its own, so that it has all the registers. */
static __rte_noinline size_t
take_sends(struct erdma_qp *qp, const struct erdma_cqe *cqe, uint64_t lap, struct plv_wc *wcs,
	   size_t count)
{
	return decode(qp, cqe, lap, wcs, count, true, true);
}

static __rte_noinline size_t
take_recvs(struct erdma_qp *qp, const struct erdma_cqe *cqe, uint64_t lap, struct plv_wc *wcs,
	   size_t count)
{
	return decode(qp, cqe, lap, wcs, count, false, true);
}

/* Whether a CQE that completes nothing shows that the QP has failed, or has lost a message. */
static bool
is_fatal(const struct erdma_qp *qp, uint64_t tag)
{
	const uint16_t skipped = (uint16_t)tag - qp->rq.ci;

	return tag & ERDMA_TAG_STATUS ||
	       (tag & ERDMA_TAG_QUEUE && skipped < (uint16_t)(qp->rq.pi - qp->rq.ci));
}

/* Take any CQE; `qp` may be NULL. Returns how many completions it gives: 0 or 1. */
static __rte_noinline __rte_cold size_t
take_other(struct erdma_cq *cq, struct erdma_qp *qp, const struct erdma_cqe *cqe, uint64_t lap,
	   struct plv_wc *wc)
{
	const uint64_t tag = load_tag(cqe, lap);
	const bool is_send = !(tag & ERDMA_TAG_QUEUE);
	const bool has_sends = qp && qp->base.init.send_cq == &cq->base;
	const bool has_recvs = qp && qp->base.init.recv_cq == &cq->base;

	if ((is_send ? has_sends : has_recvs) && decode(qp, cqe, lap, wc, 1, is_send, false))
		return 1;
	erdma_count(cq->dev, ERDMA_COUNT_BAD_COMPLETIONS);
	if ((has_sends || has_recvs) && plv_load(&qp->base.state) != PLV_QPS_RESET &&
	    is_fatal(qp, tag))
		stop(cq->dev, qp, true);
	return 0;
}

/*
 * An empty CQ. A QP that fails as a responder may have nothing to complete, and then only
 * the AEQ tells that its later requests need flushing, so that is looked at here.
 */
static inline int
poll_empty(struct erdma_cq *cq)
{
	if (unlikely(erdma_eq_has_entry(&cq->dev->aeq)))
		erdma_drain_aeq(cq->dev);
	if (unlikely(plv_load(&cq->broken)))
		return plv_fail(EOVERFLOW, "the adapter has reported an error on CQ %u",
				cq->number);
	return plv_check_alive(&cq->dev->base);
}

/* The CQ's next entry is new. */
static __rte_noinline int
poll_entries(struct erdma_cq *cq, struct plv_wc *wcs, size_t count)
{
	size_t done = 0;

	while (done < count) {
		const struct erdma_cqe *cqe = &cq->ring[cq->ci & cq->mask];
		const uint64_t lap = lap_of(cq, cq->ci);
		const uint64_t tag = load_tag(cqe, lap);

		if (!(tag & ERDMA_TAG_NEW))
			break;

		struct erdma_qp *qp = erdma_table_get(&cq->dev->qps, rte_be_to_cpu_32(cqe->qpn));
		const size_t limit = RTE_MIN(count - done, (size_t)(~cq->ci & cq->mask) + 1);
		size_t taken = 0;

		if (likely(qp != NULL)) {
			if (tag & ERDMA_TAG_QUEUE) {
				if (likely(qp->base.init.recv_cq == &cq->base))
					taken = take_recvs(qp, cqe, lap, wcs + done, limit);
			} else if (likely(qp->base.init.send_cq == &cq->base)) {
				taken = take_sends(qp, cqe, lap, wcs + done, limit);
			}
		}
		if (likely(taken)) {
			cq->ci += (uint32_t)taken;
			done += taken;
		} else {
			cq->ci++;
			done += take_other(cq, qp, cqe, lap, wcs + done);
		}
	}
	/* Other QPs may keep the CQ from ever being empty. */
	if (unlikely(erdma_eq_has_entry(&cq->dev->aeq)))
		erdma_drain_aeq(cq->dev);
	return (int)done;
}

static inline bool
is_new(const struct erdma_cq *cq, uint32_t ci)
{
	return load_tag(&cq->ring[ci & cq->mask], lap_of(cq, ci)) & ERDMA_TAG_NEW;
}

bool
erdma_cq_has_entry(const struct erdma_cq *cq)
{
	return is_new(cq, cq->ci);
}

/* The CQ's next entry is new. A send's that is alone needs no loop, and latency counts those. */
static __rte_noinline int
poll_first(struct erdma_cq *cq, struct plv_wc *wcs, size_t count, const struct erdma_cqe *cqe)
{
	const uint32_t ci = cq->ci;
	struct erdma_qp *qp = erdma_table_get(&cq->dev->qps, rte_be_to_cpu_32(cqe->qpn));

	if (is_new(cq, ci + 1) || unlikely(!count || !qp || qp->base.init.send_cq != &cq->base ||
					   erdma_eq_has_entry(&cq->dev->aeq) ||
					   !decode(qp, cqe, lap_of(cq, ci), wcs, 1, true, true)))
		return poll_entries(cq, wcs, count);
	cq->ci = ci + 1;
	return 1;
}

int
erdma_poll(struct plv_cq *base, struct plv_wc *wcs, unsigned int count)
{
	struct erdma_cq *cq = erdma_cq_of(base);
	const struct erdma_cqe *cqe = &cq->ring[cq->ci & cq->mask];
	const uint64_t tag = load_tag(cqe, lap_of(cq, cq->ci));

	if (!(tag & ERDMA_TAG_NEW))
		return poll_empty(cq);
	return tag & ERDMA_TAG_QUEUE ? poll_entries(cq, wcs, count)
				     : poll_first(cq, wcs, count, cqe);
}

/* Entries that stay move toward the newest, since the device may be writing beyond it. */
void
erdma_cq_sweep(struct plv_cq *base)
{
	struct erdma_cq *cq = erdma_cq_of(base);
	const rte_be32_t owner = rte_cpu_to_be_32(ERDMA_CQE_OWNER);
	uint32_t pending = 0, removed = 0;

	while (pending <= cq->mask && is_new(cq, cq->ci + pending))
		pending++;
	/* An orphan's number may have passed to a QP that another thread is destroying. */
	pthread_mutex_lock(&cq->dev->event_lock);
	while (pending--) {
		struct erdma_cqe entry = cq->ring[(cq->ci + pending) & cq->mask];
		struct erdma_cqe *to = &cq->ring[(cq->ci + pending + removed) & cq->mask];

		if (plv_is_orphan(base,
				  erdma_table_get(&cq->dev->qps, rte_be_to_cpu_32(entry.qpn)))) {
			removed++;
		} else if (removed) {
			entry.header = (entry.header & ~owner) | (to->header & owner);
			*to = entry;
		}
	}
	pthread_mutex_unlock(&cq->dev->event_lock);
	cq->ci += removed;
}
