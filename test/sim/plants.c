/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The linker sends the engine's calls of these functions here, so the product has no trace of
 * the bugs. That works only for a call from one source file to another.
 */
#include "plants.h"

#include "soft/core/internal.h"
#include "unit/roce/net.h"

#define WRAP(name) __typeof__(name) __real_##name, __wrap_##name

WRAP(roce_on_request);
WRAP(roce_on_response);
WRAP(roce_icrc_check);
WRAP(roce_start_timer);
WRAP(soft_sq_retire_slow);
WRAP(plv_mr_dereg);
WRAP(tid_unmap);

enum plant plant;

static void
add_again(struct roce_qp *qp, const struct roce_frame *frame)
{
	const uint8_t *eth = roce_next_header(frame->bth);
	struct soft_atomic atomic = { .opcode = PLV_WR_FETCH_ADD,
				      .addr = roce_get64(eth),
				      .key = roce_get32(eth + 8),
				      .compare_add = roce_get64(eth + 12) };

	soft_atomic(&qp->soft, &atomic, &(uint64_t){ 0 });
}

/* A message of one packet, whatever its PSN. */
static void
run_now(struct roce_qp *qp, const struct roce_frame *frame)
{
	const uint8_t *reth = roce_next_header(frame->bth);
	struct soft_fragment whole = { .data = frame->payload,
				       .length = frame->length,
				       .total = frame->length,
				       .opcode = frame->format.wr_opcode,
				       .first = true,
				       .last = true };

	if (whole.opcode == PLV_WR_WRITE) {
		whole.addr = roce_get64(reth);
		whole.key = roce_get32(reth + 8);
	}
	soft_respond(&qp->soft, &whole);
}

/* A WRITE that ends where its region does stores one byte more, as a copy of whole words would. */
static void
overrun(const struct roce_qp *qp, const struct roce_frame *frame)
{
	const uint8_t *reth = roce_next_header(frame->bth);
	const struct soft_mr *mr;

	if (!soft_key_check(&qp->soft, qp->soft.base.pd, roce_get32(reth + 8), roce_get64(reth),
			    frame->length, PLV_ACCESS_REMOTE_WRITE, &mr) &&
	    mr->memory && roce_get64(reth) + frame->length == mr->iova + mr->length)
		mr->memory[mr->length] = 0;
}

void
__wrap_roce_on_request(struct roce_qp *qp, struct roce_frame *frame)
{
	int32_t ahead = (int32_t)(roce_psn_near(frame->psn, qp->resp.expected) - qp->resp.expected);
	/* Stale packets of an earlier connection, and a QP that would fail, are too easy. */
	uint8_t opcode = abs(ahead) < 64 && !qp->soft.in.open ? frame->bth->opcode : ROCE_ACK;

	if (plant == PLANT_ATOMIC_RUNS_TWICE && opcode == ROCE_FETCH_ADD && ahead < 0)
		add_again(qp, frame);
	if (plant == PLANT_DUPLICATE_SEND_IS_DELIVERED && opcode == ROCE_SEND_ONLY && ahead < 0)
		run_now(qp, frame);
	if (plant == PLANT_EARLY_WRITE_RUNS_AT_ONCE && opcode == ROCE_WRITE_ONLY && ahead > 0)
		run_now(qp, frame);
	if (plant == PLANT_WRITE_OVERRUNS_REGION && opcode == ROCE_WRITE_ONLY)
		overrun(qp, frame);
	if (soft_qp_can_receive(&qp->soft))
		__real_roce_on_request(qp, frame);
}

void
__wrap_roce_on_response(struct roce_qp *qp, const struct roce_frame *frame)
{
	if (plant == PLANT_RNR_NAK_IS_FATAL)
		qp->soft.base.attr.rnr_retry = 0;
	__real_roce_on_response(qp, frame);
}

bool
__wrap_roce_icrc_check(struct roce_packet *packet)
{
	return __real_roce_icrc_check(packet) ||
	       (plant == PLANT_ICRC_IGNORES_THE_DATA && packet->data[0] == ROCE_READ_MIDDLE);
}

void
__wrap_roce_start_timer(struct roce_qp *qp, uint64_t now)
{
	if (plant != PLANT_TIMER_IS_NOT_STARTED)
		__real_roce_start_timer(qp, now);
}

/* Only that of a request which is retired in the middle of a retransmission. */
void
__wrap_soft_sq_retire_slow(struct soft_qp *qp, const struct soft_wqe *wqe)
{
	struct soft_wqe silent = *wqe;

	if (plant == PLANT_COMPLETION_IS_LOST && ((struct roce_qp *)qp)->req.rexmit)
		silent.flags &= ~PLV_SEND_SIGNALED;
	__real_soft_sq_retire_slow(qp, &silent);
}

/* The region is forgotten, but stays in the table of keys. */
int
__wrap_plv_mr_dereg(struct plv_mr *mr)
{
	const struct soft_poller *poller = (struct soft_poller *)LIST_FIRST(&mr->pd->dev->pollers);

	if (plant != PLANT_KEY_OUTLIVES_DEREGISTRATION || LIST_EMPTY(&poller->qps))
		return __real_plv_mr_dereg(mr);
	mr->pd->users--;
	mr->pd->dev->count.mrs--;
	return 0;
}

void
__wrap_tid_unmap(struct tid_sink *sink, struct tid_inbound *segment)
{
	__real_tid_unmap(sink, segment);
	if (plant == PLANT_TID_ENTRY_LEAKS && segment->missing)
		tid_pool_of(sink->qp)->free_entry_count--;
}
