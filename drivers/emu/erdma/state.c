/* SPDX-License-Identifier: BSD-3-Clause */
/* A QP's producer indices, and its states, of both personalities, in terms of the software QP's. */
#include "emu/erdma/internal.h"

#define RETRIES 7
#define RNR_RETRY_FOR_EVER 7 /* the adapter has no status for giving up */
#define RNR_TIMER_120_US 7

/* What a connected QP must be told on its way to RTR and RTS, and the driver does not say. */
#define IMPLIED_FOR_RTR (PLV_QP_PATH_MTU | PLV_QP_MAX_DEST_RD_ATOMIC | PLV_QP_MIN_RNR_TIMER)
#define IMPLIED_FOR_RTS                                                                            \
	(PLV_QP_TIMEOUT | PLV_QP_RETRY_COUNT | PLV_QP_RNR_RETRY | PLV_QP_MAX_RD_ATOMIC)

static_assert((int)ERDMA_ROCE_RTS == PLV_QPS_RTS && (int)ERDMA_ROCE_ERROR == PLV_QPS_ERR,
	      "RoCEv2 states have the standard's numbers");

static struct plv_qp_attr
implied_attributes(const struct emu *emu)
{
	return (struct plv_qp_attr){
		.size = sizeof(struct plv_qp_attr),
		.access = PLV_ACCESS_REMOTE,
		.path_mtu = emu_erdma(emu)->now.path_mtu,
		.port = 1,
		.timeout = emu->config.timeout,
		.retry_count = RETRIES,
		.rnr_retry = RNR_RETRY_FOR_EVER,
		.min_rnr_timer = RNR_TIMER_120_US,
		.max_rd_atomic = ERDMA_MAX_RD_ATOMIC,
		.max_dest_rd_atomic = ERDMA_MAX_RD_ATOMIC,
		.sqd_notify = 1,
	};
}

static uint64_t
implied_mask(const struct emu_qp *qp, uint32_t next)
{
	if (qp->state == PLV_QPS_RESET && next == PLV_QPS_INIT) {
		if (!qp->datagram)
			return PLV_QP_PKEY_INDEX | PLV_QP_PORT | PLV_QP_ACCESS;
		return PLV_QP_PKEY_INDEX | PLV_QP_QKEY | (qp->num == PLV_GSI_QPN ? 0 : PLV_QP_PORT);
	}
	if (qp->state == PLV_QPS_RTS && next == PLV_QPS_SQD)
		return PLV_QP_SQD_NOTIFY;
	if (!qp->datagram && qp->state == PLV_QPS_INIT && next == PLV_QPS_RTR)
		return IMPLIED_FOR_RTR;
	if (!qp->datagram && qp->state == PLV_QPS_RTR && next == PLV_QPS_RTS)
		return IMPLIED_FOR_RTS;
	return 0;
}

static int
move(struct emu_qp *qp, struct plv_qp_attr *attr, uint32_t next, uint64_t mask)
{
	int err;

	attr->state = next;
	err = plv_qp_modify(qp->soft, attr, mask | PLV_QP_STATE | implied_mask(qp, next));
	if (err)
		return err;
	qp->draining = next == PLV_QPS_SQD && (qp->state == PLV_QPS_RTS || qp->draining);
	qp->state = next;
	return 0;
}

int
emu_qp_init(struct emu_qp *qp, uint32_t qkey)
{
	struct plv_qp_attr attr = implied_attributes(qp->emu);

	attr.qkey = qkey;
	return move(qp, &attr, PLV_QPS_INIT, 0);
}

static void
halt(struct emu_qp *qp)
{
	struct plv_qp_attr attr = implied_attributes(qp->emu);

	qp->stopped = true;
	emu_flow_close(qp);
	/* Linux stops a QP in any state before destroying it; the standard has no such way. */
	if (qp->state == PLV_QPS_RESET)
		emu_qp_init(qp, 0);
	move(qp, &attr, PLV_QPS_ERR, 0);
}

bool
emu_queue_advance(struct emu *emu, struct emu_queue *queue, uint16_t pi)
{
	uint16_t used = pi - queue->done;

	if (unlikely(used > queue->ring.depth || used < (uint16_t)(queue->pi - queue->done))) {
		emu_report_fault(emu, EMU_FAULT_DOORBELL,
				 "%s %u: index %u after %u, with depth %u and work done up to %u",
				 queue->ring.name, queue->ring.number, pi, queue->pi,
				 queue->ring.depth, queue->done);
		return false;
	}
	queue->pi = pi;
	return true;
}

void
emu_queue_rung(struct emu_qp *qp, struct emu_queue *queue, uint64_t value)
{
	const uint16_t before = queue->pi;
	struct emu *emu = qp->emu;

	emu->stats.doorbells++;
	queue->last_record = value;
	emu_qp_activate(qp);
	if (qp->stopped)
		return;
	/* The SQ's and the RQ's values differ only in bits that must be zero or are ignored. */
	if (unlikely(ERDMA_GET(ERDMA_RQ_DB_QPN, value) != qp->num)) {
		emu_report_fault(emu, EMU_FAULT_DOORBELL, "%s %u: %#" PRIx64 " names another QP",
				 queue->record.name, qp->num, value);
		emu_qp_break(qp);
	} else if (!emu_queue_advance(emu, queue, ERDMA_GET(ERDMA_RQ_DB_PI, value))) {
		emu_qp_break(qp);
	} else if (queue == &qp->rq && emu->host->traps && (uint16_t)(queue->pi - before) > 1) {
		emu_report_fault(emu, EMU_FAULT_DOORBELL,
				 "RQ %u: one doorbell for entries %u to %u; drivers ring for each",
				 qp->num, before, (uint16_t)(queue->pi - 1));
	}
}

void
emu_qp_stop(struct emu_qp *qp)
{
	emu_queue_scan(qp, &qp->sq);
	emu_queue_scan(qp, &qp->rq);
	if (!qp->stopped)
		halt(qp);
}

void
emu_qp_break(struct emu_qp *qp)
{
	if (qp->stopped)
		return;
	halt(qp);
	emu_qp_event(qp, ERDMA_EVENT_QP_FATAL);
}

static void
forward_failure(struct emu_qp *qp, enum erdma_event_type type)
{
	emu_qp_stop(qp);
	emu_qp_event(qp, type);
}

bool
emu_forward_events(struct emu *emu)
{
	struct plv_event event;
	bool any = false;

	while (plv_device_next_event(emu->soft, &event) > 0) {
		any = true;
		if (event.type == PLV_EVENT_QP_FATAL)
			forward_failure(event.context, ERDMA_EVENT_QP_FATAL);
		else if (event.type == PLV_EVENT_QP_REQ_ERR)
			forward_failure(event.context, ERDMA_EVENT_QP_ERQ);
		else if (event.type == PLV_EVENT_QP_ACCESS_ERR)
			forward_failure(event.context, ERDMA_EVENT_ACCESS);
		else if (event.type == PLV_EVENT_SQ_DRAINED)
			((struct emu_qp *)event.context)->draining = false;
	}
	return any;
}

/* The driver may not know yet that the QP has failed. Any other bad request is its fault. */
static int
report_refusal(struct emu_qp *qp, int err)
{
	struct plv_qp_attr attr = { .size = sizeof(attr) };

	if (!err || (plv_qp_query(qp->soft, &attr, NULL) == 0 && attr.state == PLV_QPS_ERR))
		return err;
	if (err == -EINVAL)
		return emu_bad_command(qp->emu, "QP %u: %s", qp->num, plv_last_error());
	plv_log(PLV_LOG_WARNING, "emu: cannot change QP %u: %s", qp->num, plv_last_error());
	return err;
}

static int
connect_iwarp(struct emu_qp *qp, const struct erdma_cmd_modify_iwarp *in)
{
	struct plv_qp_attr attr = implied_attributes(qp->emu);
	int err = emu_flow_open(qp, in, &attr);

	if (err)
		return err;
	err = move(qp, &attr, PLV_QPS_RTR, PLV_QP_AV | PLV_QP_DEST_QPN | PLV_QP_RQ_PSN);
	err = err ?: move(qp, &attr, PLV_QPS_RTS, PLV_QP_SQ_PSN);
	if (err)
		emu_flow_close(qp);
	return report_refusal(qp, err);
}

static int
modify_iwarp(struct emu_qp *qp, const struct erdma_cmd_modify_iwarp *in, uint32_t state)
{
	if (state < ERDMA_IWARP_RTS || state > ERDMA_IWARP_ERROR)
		return emu_bad_command(qp->emu, "QP %u: no driver sets iWARP state %u", qp->num,
				       state);
	if (state == ERDMA_IWARP_RTS)
		return connect_iwarp(qp, in);
	emu_qp_stop(qp);
	return 0;
}

static void
restart_queue(struct emu *emu, struct emu_queue *queue)
{
	queue->pi = queue->head = queue->done = 0;
	queue->last_record = 0;
	if (!emu->host->traps) {
		/* A driver may leave the record as it is, and an old PI there would run again. */
		_Atomic uint64_t *record = emu_ring_entry(emu, &queue->record, 0);

		if (record)
			plv_store(record, 0);
	}
}

static int
reset(struct emu_qp *qp)
{
	struct plv_qp_attr attr = implied_attributes(qp->emu);
	int err = move(qp, &attr, PLV_QPS_RESET, 0);

	if (err)
		return err;
	restart_queue(qp->emu, &qp->sq);
	restart_queue(qp->emu, &qp->rq);
	qp->sent = qp->reaped = 0;
	qp->stopped = qp->failed_read = qp->event_pending = false;
	return 0;
}

static int
modify_roce(struct emu_qp *qp, const struct erdma_cmd_modify_roce *in, uint32_t state)
{
	uint32_t present = rte_le_to_cpu_32(in->present);
	struct plv_qp_attr attr = implied_attributes(qp->emu);
	uint64_t mask = (present & ERDMA_HAS_QKEY ? PLV_QP_QKEY : 0) |
			(present & ERDMA_HAS_AV ? PLV_QP_AV : 0) |
			(present & ERDMA_HAS_SEND_PSN ? PLV_QP_SQ_PSN : 0) |
			(present & ERDMA_HAS_RECV_PSN ? PLV_QP_RQ_PSN : 0) |
			(present & ERDMA_HAS_PEER ? PLV_QP_DEST_QPN : 0);

	if (!(present & ERDMA_HAS_STATE))
		return emu_bad_command(qp->emu, "QP %u: MODIFY_QP has no state", qp->num);
	/* What the old state has produced must not be mistaken for the new one's. */
	emu_forward_events(qp->emu);
	if (state == ERDMA_ROCE_RESET)
		return reset(qp);
	if (state == ERDMA_ROCE_ERROR) {
		emu_qp_stop(qp);
		return 0;
	}
	if ((mask & PLV_QP_AV) && emu_av_decode(qp->emu, &in->av, &attr.av))
		return -EINVAL;
	attr.qkey = rte_le_to_cpu_32(in->qkey);
	attr.sq_psn = rte_le_to_cpu_32(in->send_psn);
	attr.rq_psn = rte_le_to_cpu_32(in->recv_psn);
	attr.dest_qpn = EMU_GET(ERDMA_PEER_QPN, in->peer);
	return report_refusal(qp, move(qp, &attr, state, mask));
}

int
emu_cmd_modify_qp(struct emu *emu, const union erdma_cmd *cmd, uint64_t result[2] __rte_unused)
{
	uint32_t qpn = EMU_GET(ERDMA_MODIFY_QPN, cmd->modify_roce.target);
	uint32_t state = EMU_GET(ERDMA_MODIFY_STATE, cmd->modify_roce.target);
	struct emu_qp *qp = emu_find_qp(emu, qpn);

	if (!qp)
		return emu_bad_command(emu, "there is no QP %u", qpn);
	return emu_is_roce(emu) ? modify_roce(qp, &cmd->modify_roce, state)
				: modify_iwarp(qp, &cmd->modify_iwarp, state);
}

int
emu_cmd_query_qp(struct emu *emu, const union erdma_cmd *cmd, uint64_t result[2])
{
	struct emu_qp *qp = emu_find_qp(emu, rte_le_to_cpu_32(cmd->word.value));
	struct plv_qp_attr attr = { .size = sizeof(attr) };
	int err;

	if (!qp)
		return emu_bad_command(emu, "there is no QP %u", rte_le_to_cpu_32(cmd->word.value));
	err = plv_qp_query(qp->soft, &attr, NULL);
	/* A driver that is told of an error may send REFLUSH at once. */
	emu_forward_events(emu);
	if (attr.state == PLV_QPS_ERR)
		emu_qp_stop(qp);
	result[0] = ERDMA_PUT(ERDMA_QUERY_SEND_PSN, attr.next_sq_psn) |
		    ERDMA_PUT(ERDMA_QUERY_RECV_PSN, attr.next_rq_psn) |
		    ERDMA_PUT(ERDMA_QUERY_STATE, attr.state) |
		    ERDMA_PUT(ERDMA_QUERY_DRAINING, qp->draining);
	return err;
}
