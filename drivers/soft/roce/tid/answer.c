/* SPDX-License-Identifier: BSD-3-Clause */
/* Checking and answering the peer's requests, and how long to wait for the peer. */
#include "soft/roce/tid/tid.h"

#define FIRST_TIMEOUT PLV_MS
#define TIMEOUT_SLACK (100 * PLV_US)
#define MAX_DOUBLINGS 10

uint64_t
tid_interval(const struct roce_qp *qp, uint64_t first, uint8_t backoff, uint64_t silence)
{
	uint64_t interval = RTE_MIN(first << RTE_MIN(backoff, MAX_DOUBLINGS), ROCE_MAX_PROBE_GAP);

	return soft_timers_pace(&roce_poller_of(qp)->soft.timers, silence, RTE_MAX(interval, first),
				soft_ack_timeout_ns(qp->soft.base.attr.timeout));
}

void
tid_sink_set_timer(struct tid_sink *sink)
{
	uint64_t first = sink->srtt ? 2 * sink->srtt + TIMEOUT_SLACK : FIRST_TIMEOUT;

	sink->interval = tid_interval(sink->qp, first, sink->backoff,
				      sink->mapped == sink->done ? sink->waited : 0);
	sink->heard = false;
	roce_timer_set(sink->qp, &sink->timer, roce_now(sink->qp) + sink->interval);
}

bool
tid_send_ack(struct roce_qp *qp, enum tid_direction dir, uint8_t syndrome)
{
	const struct tid_sink *writes = &tid_of(qp)->sinks[TID_WRITES];
	struct roce_packet packet;
	struct tid_ack_header *ack = tid_begin(qp, &packet, ROCE_TID_ACK, 0, sizeof(*ack), 0);

	if (!ack)
		return false;
	ack->done = htobe32(dir == TID_WRITES ? writes->done : tid_of(qp)->sources[dir].done);
	ack->syndrome = syndrome;
	ack->stalled =
		writes->backoff && (writes->mapped != writes->done || !writes->flow_waiter.queued);
	ack->dir = dir;
	ack->reserved = 0;
	roce_commit(qp, &packet, 0);
	return true;
}

static uint32_t
right_for(enum tid_direction dir)
{
	return dir == TID_WRITES ? PLV_ACCESS_REMOTE_WRITE : PLV_ACCESS_REMOTE_READ;
}

static bool
qp_allows(const struct roce_qp *qp, enum tid_direction dir)
{
	const struct plv_qp_attr *attr = &qp->soft.base.attr;

	return attr->access & right_for(dir) && (dir == TID_WRITES || attr->max_dest_rd_atomic);
}

enum soft_fault
tid_check(const struct roce_qp *qp, enum tid_direction dir, const struct tid_range *range,
	  const struct soft_mr **mr)
{
	if (unlikely(!qp_allows(qp, dir)))
		return SOFT_FAULT_RIGHTS;
	return soft_key_check(&qp->soft, qp->soft.base.pd, range->key, range->addr, range->rest,
			      right_for(dir), mr);
}

static void
fail_with(struct roce_qp *qp, enum tid_direction dir, uint8_t syndrome)
{
	tid_of(qp)->fatal_syndrome = syndrome;
	tid_of(qp)->failed_direction = dir;
	tid_send_ack(qp, dir, syndrome);
}

/* An empty request passes the same rules, and raises the same events, as a whole one. */
bool
tid_admit(struct roce_qp *qp, enum tid_direction dir)
{
	const struct soft_fragment empty = { .opcode = PLV_WR_WRITE, .first = true, .last = true };

	if (dir == TID_WRITES ? !soft_respond(&qp->soft, &empty)
			      : !soft_read_begin(&qp->soft, 0, 0, 0))
		return true;
	fail_with(qp, dir, ROCE_SYNDROME_INVALID);
	return false;
}

void
tid_refuse(struct roce_qp *qp, enum tid_direction dir, enum soft_fault fault, bool fatal)
{
	bool allowed = qp_allows(qp, dir);
	uint8_t syndrome = allowed ? ROCE_SYNDROME_ACCESS : ROCE_SYNDROME_INVALID;

	if (!fatal) {
		tid_send_ack(qp, dir, syndrome);
		return;
	}
	soft_reject(&qp->soft, allowed ? SOFT_ACCESS_ERROR : SOFT_INVALID_REQUEST, fault);
	fail_with(qp, dir, syndrome);
}

void
tid_sink_fail(struct tid_sink *sink, enum soft_fault fault)
{
	struct soft_qp *soft = &sink->qp->soft;

	if (sink->dir == TID_WRITES)
		tid_refuse(sink->qp, TID_WRITES, fault, true);
	else
		soft_sq_abort(soft, soft_wqe_at(soft, soft->sq.done), PLV_WC_LOC_PROT_ERR, fault);
}
