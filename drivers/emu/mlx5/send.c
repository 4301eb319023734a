/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Send queues. Each WQE becomes a request of the software QP, or is carried out here. Whichever
 * finishes first, as a DCI's streams may, completions are written in the order of the ring.
 */
#include "emu/mlx5/internal.h"

/* Sends wait in the driver's ring, so the software QP need hold only those in flight. */
#define QUEUE_DEPTH 64u
#define STREAM_DEPTH 16u

/* In place of a syndrome: */
#define NOT_YET (-1)
#define IN_FLIGHT (-2)

int
vf_sends_init(struct vf_qp *qp)
{
	struct vf_sends *sends = &qp->sends;

	sends->lane_count = 1u << cx_get(qp->context, CX_QPC_LOG_STREAMS);
	sends->failed_limit = 1u << cx_get(qp->context, CX_QPC_LOG_FAILED_STREAMS);
	sends->has_streams = sends->lane_count > 1 || sends->failed_limit > 1;
	sends->lane_depth = (uint16_t)RTE_MIN(sends->ring.depth,
					      sends->has_streams ? STREAM_DEPTH : QUEUE_DEPTH);
	sends->requests = calloc(sends->ring.depth, sizeof(*sends->requests));
	return sends->requests ? CX_OK : vf_out_of_memory();
}

static struct vf_request *
request_at(const struct vf_sends *sends, uint16_t index)
{
	return &sends->requests[index & (sends->ring.depth - 1)];
}

static void
path_put(struct vf_path *path)
{
	if (!path || --path->users)
		return;
	plv_ah_destroy(path->soft);
	free(path);
}

static struct vf_path *
path_get(struct vf_qp *qp, const struct plv_av *av)
{
	struct vf_path *path = qp->sends.last_path;

	if (!path || memcmp(&path->av, av, sizeof(*av)) != 0) {
		path = calloc(1, sizeof(*path));
		if (!path || plv_ah_create(qp->pd->soft, av, &path->soft)) {
			free(path);
			return NULL;
		}
		path->av = *av;
		path->users = 1;
		path_put(qp->sends.last_path);
		qp->sends.last_path = path;
	}
	path->users++;
	return path;
}

void
vf_sends_reset(struct vf_qp *qp)
{
	struct vf_sends *sends = &qp->sends;

	for (; sends->done != sends->head; sends->done += request_at(sends, sends->done)->blocks)
		path_put(request_at(sends, sends->done)->path);
	sends->pi = sends->head = sends->done = 0;
	sends->failing = false;
	sends->failed_count = 0;
	memset(sends->lanes, 0, sizeof(sends->lanes));
}

void
vf_sends_fini(struct vf_qp *qp)
{
	vf_sends_reset(qp);
	path_put(qp->sends.last_path);
	free(qp->sends.requests);
	free(qp->sends.ring.list);
}

bool
vf_sends_rung(struct vf_qp *qp)
{
	struct emu *emu = &qp->object.vf->emu;
	struct vf_sends *sends = &qp->sends;
	const struct cx_queue_record *record = emu_ring_entry(emu, &sends->record, 0);
	uint16_t pi, used;

	if (!record) {
		vf_qp_break(qp);
		return false;
	}
	pi = (uint16_t)vf_load_be32(&record->sends);
	used = pi - sends->done;
	if (used > sends->ring.depth || used < (uint16_t)(sends->pi - sends->done)) {
		if (qp->state != CX_QP_ERROR)
			emu_report_fault(emu, EMU_FAULT_DOORBELL,
					 "SQ %#x: index %u after %u, with depth %u and work done "
					 "up to %u",
					 qp->object.number, pi, sends->pi, sends->ring.depth,
					 sends->done);
		vf_qp_break(qp);
		return false;
	}
	emu->stats.doorbells += pi != sends->pi;
	sends->pi = pi;
	return true;
}

static void
retire(struct vf_qp *qp)
{
	struct vf_sends *sends = &qp->sends;

	while (sends->done != sends->head) {
		const struct vf_request *request = request_at(sends, sends->done);

		if (!request->finished)
			return;
		if (request->signaled || request->syndrome)
			vf_report_send(qp, sends->done, request);
		path_put(request->path);
		sends->done += request->blocks;
	}
	if (sends->failing)
		vf_qp_fail(qp);
}

static uint16_t *
find_failed(struct vf_sends *sends, uint16_t stream)
{
	for (uint32_t i = 0; i < sends->failed_count; i++)
		if (sends->failed_streams[i] == stream)
			return &sends->failed_streams[i];
	return NULL;
}

bool
vf_stream_reset(struct vf_qp *qp, uint16_t stream)
{
	uint16_t *failed = find_failed(&qp->sends, stream);

	if (failed)
		*failed = qp->sends.failed_streams[--qp->sends.failed_count];
	return failed;
}

static void
fail_stream(struct vf_qp *qp, struct vf_lane *lane)
{
	struct vf_sends *sends = &qp->sends;

	lane->failed = true;
	sends->failed_streams[sends->failed_count++] = lane->stream;
	if (sends->failed_count == sends->failed_limit)
		vf_qp_fail(qp);
}

void
vf_send_finished(struct vf_qp *qp, const struct plv_wc *wc)
{
	struct vf_sends *sends = &qp->sends;
	struct vf_request *request = request_at(sends, (uint16_t)wc->wr_id);
	uint32_t number = request->stream % sends->lane_count;
	struct vf_lane *lane = &sends->lanes[number];

	request->finished = true;
	request->length = wc->byte_len;
	if (wc->status != PLV_WC_SUCCESS) {
		request->syndrome = vf_syndrome_of(wc);
		request->vendor_syndrome = (uint8_t)wc->vendor_err;
		/* Without streams there is one lane, and a limit of one failure. */
		if (!lane->failed && qp->state != CX_QP_ERROR)
			fail_stream(qp, lane);
	}
	if (--lane->in_flight == 0 && lane->failed && qp->state != CX_QP_ERROR) {
		lane->failed = false;
		if (plv_qp_reset_stream(qp->soft, number))
			vf_qp_break(qp);
	}
	retire(qp);
}

/* The software QP's verdict on a request that it has refused. */
static int
refusal(struct vf_qp *qp, int err)
{
	return err == -EMSGSIZE ? CX_ERR_LOCAL_LENGTH : vf_malformed(qp, "%s", plv_last_error());
}

static int
post(struct vf_qp *qp, const struct vf_wqe *wqe, struct vf_request *request)
{
	uint16_t number = (uint16_t)(request->stream % qp->sends.lane_count);
	struct vf_lane *lane = &qp->sends.lanes[number];
	struct plv_sge sges[VF_MAX_SGE];
	struct plv_send_wr wr;
	struct plv_av av;
	int result;

	/* A failure flushes its whole lane, so two streams are never in one together. */
	if (lane->failed || lane->in_flight == qp->sends.lane_depth ||
	    (lane->in_flight && lane->stream != request->stream))
		return NOT_YET;
	result = vf_wqe_decode(qp, wqe, &wr, sges, &av);
	if (result)
		return result;
	if (!vf_qp_is_connected(qp)) {
		request->path = path_get(qp, &av);
		if (!request->path)
			return CX_ERR_LOCAL_QP_OP;
		wr.ah = request->path->soft;
	}
	wr.wr_id = qp->sends.head;
	wr.flags |= PLV_SEND_SIGNALED;
	wr.stream = number;
	result = plv_post_send(qp->soft, &wr, 1);
	if (result < 1)
		return refusal(qp, result);
	lane->stream = request->stream;
	lane->in_flight++;
	return IN_FLIGHT;
}

/* Returns NOT_YET, IN_FLIGHT, or the syndrome with which it has finished. */
static int
start(struct vf_qp *qp, const struct vf_wqe *wqe, struct vf_request *request)
{
	int syndrome = vf_wqe_check(qp, wqe);

	if (syndrome || request->opcode == CX_OP_NOP)
		return syndrome;
	/* There is no wire for frames, so they are dropped. */
	if (qp->type == CX_QP_ETHERNET &&
	    (request->opcode == CX_OP_SEND || request->opcode == CX_OP_LSO))
		return 0;
	if (request->opcode == CX_OP_UMR && qp->type != CX_QP_ETHERNET) {
		retire(qp);
		return qp->sends.done == qp->sends.head ? vf_umr(qp, wqe->bytes, wqe->length)
							: NOT_YET;
	}
	return qp->soft ? post(qp, wqe, request)
			: vf_malformed(qp, "opcode %#x on this type of queue", request->opcode);
}

/* False if the WQE at the head must wait. */
static bool
feed_one(struct vf_qp *qp, const struct vf_wqe *wqe)
{
	struct vf_sends *sends = &qp->sends;
	struct vf_request *request = request_at(sends, sends->head);
	uint32_t flags = rte_be_to_cpu_32(wqe->control.flags);
	int result = CX_ERR_FLUSHED;

	*request = (struct vf_request){
		.stream = sends->has_streams ? (uint16_t)(flags >> CX_CONTROL_SHIFT) : 0,
		.opcode = (uint8_t)rte_be_to_cpu_32(wqe->control.index_opcode),
		.blocks = (uint8_t)wqe->blocks,
		.signaled = flags & CX_WQE_SIGNALED,
	};
	if (qp->state != CX_QP_ERROR && !find_failed(sends, request->stream)) {
		result = start(qp, wqe, request);
		sends->failing = result > 0;
	}
	if (result == NOT_YET)
		return false;
	if (result != IN_FLIGHT) {
		request->finished = true;
		request->syndrome = (uint8_t)result;
	}
	sends->head += request->blocks;
	return true;
}

bool
vf_feed_sends(struct vf_qp *qp)
{
	struct vf_sends *sends = &qp->sends;
	uint16_t first = sends->head;
	struct vf_wqe wqe;

	while (qp->state >= CX_QP_RTS && sends->head != sends->pi && !sends->failing) {
		if (!vf_wqe_fetch(qp, sends->head, (uint16_t)(sends->pi - sends->head), &wqe)) {
			vf_qp_break(qp);
			break;
		}
		if (!feed_one(qp, &wqe))
			break;
	}
	retire(qp);
	return sends->head != first;
}
