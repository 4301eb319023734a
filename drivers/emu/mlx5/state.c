/* SPDX-License-Identifier: BSD-3-Clause */
/* The transitions of QPs, in terms of the software QP's. */
#include "emu/mlx5/internal.h"

#define MTU_UNIT 128u

static_assert((int)CX_QP_RTS == PLV_QPS_RTS && (int)CX_QP_ERROR == PLV_QPS_ERR,
	      "states have the standard's numbers");

#define RIGHTS_FIELDS CX_QPC_REMOTE_READ, CX_QPC_REMOTE_WRITE, CX_QPC_ATOMIC, CX_QPC_ATOMIC_MODE
#define INIT_FIELDS CX_QPC_PKEY_INDEX, CX_QPC_PORT, CX_QPC_QKEY, RIGHTS_FIELDS
#define RTR_FIELDS                                                                                 \
	CX_QPC_MTU, CX_QPC_LOG_MAX_MESSAGE, CX_QPC_REMOTE_QPN, CX_QPC_GID_INDEX, CX_QPC_HOP_LIMIT, \
		CX_QPC_TRAFFIC_CLASS, CX_QPC_FLOW_LABEL, CX_QPC_REMOTE_GID, CX_QPC_DSCP,           \
		CX_QPC_UDP_SOURCE_PORT, CX_QPC_PRIORITY, CX_QPC_REMOTE_MAC, CX_QPC_LOG_READS_IN,   \
		CX_QPC_RNR_TIMER, CX_QPC_RECEIVE_PSN
#define RTS_FIELDS                                                                                 \
	CX_QPC_ACK_TIMEOUT, CX_QPC_LOG_ACK_INTERVAL, CX_QPC_LOG_READS_OUT, CX_QPC_RETRY_COUNT,     \
		CX_QPC_RNR_RETRY, CX_QPC_SEND_PSN
/* Linux repeats these from CREATE_QP. */
#define REPEATED_FIELDS                                                                            \
	CX_QPC_TYPE, CX_QPC_MIGRATION, CX_QPC_PD, CX_QPC_RESERVED_LKEY, CX_QPC_SEND_CQ,            \
		CX_QPC_RECEIVE_CQ, CX_QPC_RECORD

#define RIGHTS_OPTIONS (CX_OPTION_REMOTE_READ | CX_OPTION_REMOTE_WRITE | CX_OPTION_ATOMIC)
#define INIT_OPTIONS (RIGHTS_OPTIONS | CX_OPTION_PKEY_INDEX | CX_OPTION_QKEY)
#define RTS_OPTIONS (RIGHTS_OPTIONS | CX_OPTION_QKEY | CX_OPTION_RNR_TIMER | CX_OPTION_MIGRATION)

#define PARTITION (PLV_QP_PKEY_INDEX | PLV_QP_PORT)
#define PEER (PLV_QP_AV | PLV_QP_PATH_MTU | PLV_QP_RQ_PSN | PLV_QP_DEST_QPN)
#define RESPONDER (PLV_QP_ACCESS | PLV_QP_MIN_RNR_TIMER)
#define REQUESTER                                                                                  \
	(PLV_QP_SQ_PSN | PLV_QP_TIMEOUT | PLV_QP_RETRY_COUNT | PLV_QP_RNR_RETRY |                  \
	 PLV_QP_MAX_RD_ATOMIC)
#define RELIABILITY                                                                                \
	((REQUESTER & ~PLV_QP_SQ_PSN) | PLV_QP_MIN_RNR_TIMER | PLV_QP_MAX_DEST_RD_ATOMIC)

static const struct transition {
	enum cx_command opcode;
	enum cx_qp_state from, to;
	const uint32_t *fields; /* that it always sets */
	uint32_t options;
	uint32_t rc, datagram, dci; /* what the software QP is told */
} transitions[] = {
	{ CX_CMD_RST2INIT_QP, CX_QP_RESET, CX_QP_INIT, VF_FIELDS(INIT_FIELDS), 0,
	  PARTITION | PLV_QP_ACCESS, PARTITION | PLV_QP_QKEY, PARTITION },
	{ CX_CMD_INIT2INIT_QP, CX_QP_INIT, CX_QP_INIT, VF_FIELDS(0), INIT_OPTIONS | CX_OPTION_PORT,
	  PARTITION | PLV_QP_ACCESS, PARTITION | PLV_QP_QKEY, PARTITION },
	{ CX_CMD_INIT2RTR_QP, CX_QP_INIT, CX_QP_RTR, VF_FIELDS(RTR_FIELDS), INIT_OPTIONS,
	  PEER | RESPONDER | PLV_QP_MAX_DEST_RD_ATOMIC | PLV_QP_PKEY_INDEX,
	  PLV_QP_PKEY_INDEX | PLV_QP_QKEY, PLV_QP_PATH_MTU | PLV_QP_PKEY_INDEX },
	{ CX_CMD_RTR2RTS_QP, CX_QP_RTR, CX_QP_RTS, VF_FIELDS(RTS_FIELDS), RTS_OPTIONS,
	  REQUESTER | RESPONDER, PLV_QP_SQ_PSN | PLV_QP_QKEY, REQUESTER },
	{ CX_CMD_RTS2RTS_QP, CX_QP_RTS, CX_QP_RTS, VF_FIELDS(0), RTS_OPTIONS, RESPONDER,
	  PLV_QP_QKEY, 0 },
};

static void
merge(uint8_t *context, const uint8_t *wanted, const struct transition *transition,
      uint32_t options)
{
	static const struct {
		uint32_t option, field;
	} optional[] = {
		{ CX_OPTION_REMOTE_READ, CX_QPC_REMOTE_READ },
		{ CX_OPTION_REMOTE_WRITE, CX_QPC_REMOTE_WRITE },
		{ CX_OPTION_ATOMIC, CX_QPC_ATOMIC },
		{ CX_OPTION_ATOMIC, CX_QPC_ATOMIC_MODE },
		{ CX_OPTION_PKEY_INDEX, CX_QPC_PKEY_INDEX },
		{ CX_OPTION_QKEY, CX_QPC_QKEY },
		{ CX_OPTION_RNR_TIMER, CX_QPC_RNR_TIMER },
		{ CX_OPTION_PORT, CX_QPC_PORT },
	};

	for (const uint32_t *field = transition->fields; *field; field++)
		cx_copy(context, wanted, *field);
	for (size_t i = 0; i < RTE_DIM(optional); i++)
		if (options & optional[i].option)
			cx_copy(context, wanted, optional[i].field);
}

static uint32_t
access_of(bool read, bool write, bool atomic)
{
	return (read ? PLV_ACCESS_REMOTE_READ : 0) | (write ? PLV_ACCESS_REMOTE_WRITE : 0) |
	       (atomic ? PLV_ACCESS_REMOTE_ATOMIC : 0);
}

static struct plv_qp_attr
attributes_of(const struct vf *vf, const uint8_t *context)
{
	return (struct plv_qp_attr){
		.size = sizeof(struct plv_qp_attr),
		.access = access_of(cx_get(context, CX_QPC_REMOTE_READ),
				    cx_get(context, CX_QPC_REMOTE_WRITE),
				    cx_get(context, CX_QPC_ATOMIC)),
		.qkey = cx_get(context, CX_QPC_QKEY),
		.path_mtu = MTU_UNIT << cx_get(context, CX_QPC_MTU),
		.dest_qpn = cx_get(context, CX_QPC_REMOTE_QPN),
		.rq_psn = cx_get(context, CX_QPC_RECEIVE_PSN),
		.sq_psn = cx_get(context, CX_QPC_SEND_PSN),
		.av = {
			.dgid = vf_destination(vf, cx_at(context, CX_QPC_REMOTE_GID)),
			.flow_label = cx_get(context, CX_QPC_FLOW_LABEL),
			.traffic_class = (uint8_t)cx_get(context, CX_QPC_TRAFFIC_CLASS),
			.hop_limit = (uint8_t)cx_get(context, CX_QPC_HOP_LIMIT),
			.sl = (uint8_t)cx_get(context, CX_QPC_PRIORITY),
		},
		.pkey_index = (uint16_t)cx_get(context, CX_QPC_PKEY_INDEX),
		.port = (uint8_t)cx_get(context, CX_QPC_PORT),
		.timeout = (uint8_t)cx_get(context, CX_QPC_ACK_TIMEOUT),
		.retry_count = (uint8_t)cx_get(context, CX_QPC_RETRY_COUNT),
		.rnr_retry = (uint8_t)cx_get(context, CX_QPC_RNR_RETRY),
		.min_rnr_timer = (uint8_t)cx_get(context, CX_QPC_RNR_TIMER),
		.max_rd_atomic = (uint8_t)(1u << cx_get(context, CX_QPC_LOG_READS_OUT)),
		.max_dest_rd_atomic = (uint8_t)(1u << cx_get(context, CX_QPC_LOG_READS_IN)),
	};
}

static int
move_soft(struct vf_qp *qp, const uint8_t *context, const struct transition *transition)
{
	uint64_t mask = vf_qp_is_connected(qp)	? transition->rc
			: qp->type == CX_QP_DCI ? transition->dci
						: transition->datagram;
	struct vf *vf = qp->object.vf;
	struct plv_qp_attr attr = attributes_of(vf, context);

	if (qp->type == CX_QP_UC)
		mask &= ~(uint64_t)RELIABILITY;
	if (qp->type == CX_QP_GSI)
		mask &= ~(uint64_t)PLV_QP_PORT;
	if ((mask & PLV_QP_AV) && !vf_gid_is_set(vf, cx_get(context, CX_QPC_GID_INDEX)))
		return vf_bad_parameter(vf, "source GID %u has not been set",
					cx_get(context, CX_QPC_GID_INDEX));
	if (RTE_MAX(attr.max_rd_atomic, attr.max_dest_rd_atomic) > 1 << VF_LOG_READS ||
	    cx_get(context, CX_QPC_ATOMIC) >
		    (cx_get(context, CX_QPC_ATOMIC_MODE) == CX_STANDARD_ATOMICS))
		return vf_bad_parameter(vf, "too many READs in flight, or atomics of another kind");
	attr.state = transition->to;
	return vf_status_of(vf, plv_qp_modify(qp->soft, &attr, mask | PLV_QP_STATE));
}

/* An application may name any stream, so one that has not failed is no fault. */
static int
reset_stream(const struct vf_call *call, struct vf_qp *qp)
{
	const uint32_t first = 8 * CX_LONG_SIZE;
	uint8_t rest[CX_EXTENDED_QP_SIZE - CX_LONG_SIZE];
	int status;

	if (call->tail_length != sizeof(rest) || !cx_get(call->in, CX_QP_EXTENDED) ||
	    !cx_get(call->in, CX_QP_RESET_STREAM))
		return vf_bad_parameter(call->vf, "its extension does not reset a stream");
	memcpy(rest, call->tail, sizeof(rest));
	cx_set(rest, CX_QP_STREAM - first, 0);
	status = vf_check_zero(call->vf, rest, sizeof(rest), "of the extension is reserved");
	if (status)
		return status;
	return vf_stream_reset(qp, (uint16_t)cx_get(call->in, CX_QP_STREAM)) ? CX_OK
									     : CX_BAD_PARAMETER;
}

static int
modify(const struct vf_call *call)
{
	uint32_t options = cx_get(call->in, CX_QP_OPTIONS);
	const struct transition *transition = transitions;
	struct vf_qp *qp = call->object;
	uint8_t next[CX_QPC_SIZE];
	int status;

	while (transition->opcode != cx_get(call->in, CX_IN_OPCODE))
		transition++;
	/* The driver may not know yet that the QP has failed. */
	if (qp->state == CX_QP_ERROR)
		return CX_BAD_QP_STATE;
	if (qp->state != transition->from)
		return vf_refuse(call->vf, CX_BAD_QP_STATE, "QP %#x is in %s", qp->object.number,
				 plv_qp_state_name(qp->state));
	if (options & ~transition->options)
		return vf_bad_parameter(call->vf, "options %#x", options);
	if (call->tail_length || cx_get(call->in, CX_QP_EXTENDED) ||
	    cx_get(call->in, CX_QP_RESET_STREAM))
		return reset_stream(call, qp);
	if (!qp->pd)
		qp->pd = vf_use(&qp->object, VF_PD, cx_get(call->context, CX_QPC_PD));
	if (!qp->pd)
		return CX_BAD_RESOURCE;
	memcpy(next, qp->context, sizeof(next));
	merge(next, call->context, transition, options);
	status = qp->soft ? move_soft(qp, next, transition) : CX_OK;
	if (status)
		return status;
	memcpy(qp->context, next, sizeof(next));
	qp->state = transition->to;
	return CX_OK;
}

static int
to_error(const struct vf_call *call)
{
	vf_qp_fail(call->object);
	return CX_OK;
}

static int
to_reset(const struct vf_call *call)
{
	const struct plv_qp_attr attr = { .size = sizeof(attr), .state = PLV_QPS_RESET };
	struct vf_qp *qp = call->object;
	int err = qp->soft ? plv_qp_modify(qp->soft, &attr, PLV_QP_STATE) : 0;

	if (err)
		return vf_status_of(call->vf, err);
	qp->state = CX_QP_RESET;
	vf_sends_reset(qp);
	qp->receives.head = qp->receives.done = 0;
	qp->receives.ring.broken = false;
	vf_clear_fields(qp->context, 0, VF_FIELDS(INIT_FIELDS, RTR_FIELDS, RTS_FIELDS));
	return CX_OK;
}

static int
query(const struct vf_call *call)
{
	struct plv_qp_attr attr = { .size = sizeof(attr) };
	uint8_t *context = cx_at(call->out, CX_QP_DATA);
	const struct vf_qp *qp = call->object;

	memcpy(context, qp->context, sizeof(qp->context));
	cx_set(context, CX_QPC_STATE, qp->state);
	if (qp->soft && plv_qp_query(qp->soft, &attr, NULL) == 0) {
		cx_set(context, CX_QPC_SEND_PSN, attr.next_sq_psn);
		cx_set(context, CX_QPC_RECEIVE_PSN, attr.next_rq_psn);
	}
	return CX_OK;
}

int
vf_dct_start(struct vf_qp *dct)
{
	const uint8_t *context = dct->context;
	struct plv_qp_attr attr = {
		.size = sizeof(attr),
		.state = PLV_QPS_INIT,
		.access = access_of(cx_get(context, CX_DCTC_REMOTE_READ),
				    cx_get(context, CX_DCTC_REMOTE_WRITE),
				    cx_get(context, CX_DCTC_ATOMIC)),
		.path_mtu = MTU_UNIT << cx_get(context, CX_DCTC_MTU),
		.av = {
			.flow_label = cx_get(context, CX_DCTC_FLOW_LABEL),
			.traffic_class = (uint8_t)cx_get(context, CX_DCTC_TRAFFIC_CLASS),
			.hop_limit = (uint8_t)cx_get(context, CX_DCTC_HOP_LIMIT),
			.sl = (uint8_t)cx_get(context, CX_DCTC_PRIORITY),
		},
		.pkey_index = (uint16_t)cx_get(context, CX_DCTC_PKEY_INDEX),
		.port = (uint8_t)cx_get(context, CX_DCTC_PORT),
		.min_rnr_timer = (uint8_t)cx_get(context, CX_DCTC_RNR_TIMER),
	};
	int err = plv_qp_modify(dct->soft, &attr, PLV_QP_STATE | PARTITION | PLV_QP_ACCESS);

	attr.state = PLV_QPS_RTR;
	err = err
		      ?: plv_qp_modify(dct->soft, &attr,
				       PLV_QP_STATE | PLV_QP_MIN_RNR_TIMER | PLV_QP_PATH_MTU |
					       PLV_QP_AV);
	dct->state = CX_QP_RTR;
	return vf_status_of(dct->object.vf, err);
}

static const uint32_t all_fields[] = { INIT_FIELDS, RTR_FIELDS, RTS_FIELDS, REPEATED_FIELDS, 0 };

#define TRANSITION(id, ...)                                                                        \
	VF_COMMAND(id, modify, VF_NAMES(VF_QP), .in_size = CX_LONG_SIZE, .context = CX_QP_DATA,    \
		   .context_fields = all_fields, __VA_ARGS__)

const struct vf_command vf_state_commands[] = {
	TRANSITION(RST2INIT_QP),
	TRANSITION(INIT2INIT_QP, .fields = VF_FIELDS(CX_QP_OPTIONS)),
	TRANSITION(INIT2RTR_QP, .fields = VF_FIELDS(CX_QP_OPTIONS)),
	TRANSITION(RTR2RTS_QP, .fields = VF_FIELDS(CX_QP_OPTIONS)),
	TRANSITION(RTS2RTS_QP, .has_tail = true,
		   .fields = VF_FIELDS(CX_QP_OPTIONS, CX_QP_EXTENDED, CX_QP_RESET_STREAM)),
	VF_COMMAND(2ERR_QP, to_error, VF_NAMES(VF_QP)),
	VF_COMMAND(2RST_QP, to_reset, VF_NAMES(VF_QP)),
	VF_COMMAND(QUERY_QP, query, VF_NAMES(VF_QP), .out_size = CX_LONG_SIZE),
	{ 0 },
};
