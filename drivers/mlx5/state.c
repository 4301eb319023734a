/* SPDX-License-Identifier: BSD-3-Clause */
/* The transitions of QPs. */
#include "card/next_hop.h"
#include "mlx5/hca.h"

#define LOG_ACK_INTERVAL 8 /* packets, as Linux has it */
#define DSCP_SHIFT 2
#define GSI_MTU 256u
#define DATAGRAM_MTU 4096u

#define CHANGES_RIGHTS (PLV_QP_ACCESS | PLV_QP_MAX_DEST_RD_ATOMIC)

static int
set_path(struct hca *hca, const struct plv_qp *qp, const struct plv_qp_attr *attr, uint8_t *context)
{
	struct cx_av av;
	const int err =
		hca_fill_av(hca, &attr->av, plv_flow_label_of(qp->num, attr->dest_qpn), &av);

	memcpy(cx_at(context, CX_QPC_REMOTE_GID), av.gid, sizeof(av.gid));
	memcpy(cx_at(context, CX_QPC_REMOTE_MAC), av.mac, sizeof(av.mac));
	cx_set(context, CX_QPC_UDP_SOURCE_PORT, rte_be_to_cpu_16(av.udp_source_port));
	cx_set(context, CX_QPC_HOP_LIMIT, attr->av.hop_limit);
	cx_set(context, CX_QPC_TRAFFIC_CLASS, attr->av.traffic_class);
	cx_set(context, CX_QPC_DSCP, attr->av.traffic_class >> DSCP_SHIFT);
	cx_set(context, CX_QPC_FLOW_LABEL, attr->av.flow_label);
	cx_set(context, CX_QPC_PRIORITY, attr->av.sl);
	return err;
}

/* A QP that may have no READ or atomic in progress has neither right. */
static void
set_rights(const struct plv_qp_attr *attr, uint8_t *context)
{
	const uint32_t access = attr->access & (attr->max_dest_rd_atomic ? PLV_ACCESS_REMOTE
									 : PLV_ACCESS_REMOTE_WRITE);

	cx_set(context, CX_QPC_REMOTE_WRITE, !!(access & PLV_ACCESS_REMOTE_WRITE));
	cx_set(context, CX_QPC_REMOTE_READ, !!(access & PLV_ACCESS_REMOTE_READ));
	cx_set(context, CX_QPC_ATOMIC, !!(access & PLV_ACCESS_REMOTE_ATOMIC));
	cx_set(context, CX_QPC_ATOMIC_MODE,
	       access & PLV_ACCESS_REMOTE_ATOMIC ? CX_STANDARD_ATOMICS : 0);
}

static void
set_sizes(const struct hca *hca, const struct plv_qp *qp, const struct plv_qp_attr *attr,
	  uint8_t *context)
{
	const uint32_t mtu = qp->init.type == PLV_QPT_GSI  ? GSI_MTU
			     : qp->init.type == PLV_QPT_UD ? DATAGRAM_MTU
							   : attr->path_mtu;

	cx_set(context, CX_QPC_MTU, cx_mtu_code(mtu));
	cx_set(context, CX_QPC_LOG_MAX_MESSAGE,
	       plv_qp_is_datagram(qp) ? rte_log2_u32(mtu) : hca->log_max_message);
}

static void
set_numbers(const struct plv_qp_attr *attr, uint64_t mask, uint8_t *context)
{
	const struct {
		uint64_t bit;
		uint32_t field, value;
	} numbers[] = {
		{ PLV_QP_PKEY_INDEX, CX_QPC_PKEY_INDEX, attr->pkey_index },
		{ PLV_QP_QKEY, CX_QPC_QKEY, attr->qkey },
		{ PLV_QP_DEST_QPN, CX_QPC_REMOTE_QPN, attr->dest_qpn },
		{ PLV_QP_RQ_PSN, CX_QPC_RECEIVE_PSN, attr->rq_psn },
		{ PLV_QP_SQ_PSN, CX_QPC_SEND_PSN, attr->sq_psn },
		{ PLV_QP_SQ_PSN, CX_QPC_LOG_ACK_INTERVAL, LOG_ACK_INTERVAL },
		{ PLV_QP_MIN_RNR_TIMER, CX_QPC_RNR_TIMER, attr->min_rnr_timer },
		{ PLV_QP_TIMEOUT, CX_QPC_ACK_TIMEOUT, attr->timeout },
		{ PLV_QP_RETRY_COUNT, CX_QPC_RETRY_COUNT, attr->retry_count },
		{ PLV_QP_RNR_RETRY, CX_QPC_RNR_RETRY, attr->rnr_retry },
		/* The adapter has powers of two: it asks for no more, and takes no fewer. */
		{ PLV_QP_MAX_RD_ATOMIC, CX_QPC_LOG_READS_OUT,
		  rte_fls_u32(attr->max_rd_atomic | 1u) - 1 },
		{ PLV_QP_MAX_DEST_RD_ATOMIC, CX_QPC_LOG_READS_IN,
		  rte_log2_u32(attr->max_dest_rd_atomic) },
	};

	for (size_t i = 0; i < RTE_DIM(numbers); i++)
		if (mask & numbers[i].bit)
			cx_set(context, numbers[i].field, numbers[i].value);
}

/* What a transition sets only when it is told to. */
static uint32_t
options_of(const struct plv_qp *qp, uint32_t from, uint64_t mask)
{
	const uint32_t rights =
		CX_OPTION_REMOTE_WRITE |
		(qp->init.type == PLV_QPT_RC ? CX_OPTION_REMOTE_READ | CX_OPTION_ATOMIC : 0);

	if (from == PLV_QPS_RESET)
		return 0;
	return (mask & CHANGES_RIGHTS ? rights : 0) |
	       (mask & PLV_QP_PKEY_INDEX ? CX_OPTION_PKEY_INDEX : 0) |
	       (mask & PLV_QP_QKEY ? CX_OPTION_QKEY : 0) |
	       (mask & PLV_QP_MIN_RNR_TIMER && from > PLV_QPS_INIT && qp->init.type == PLV_QPT_RC
			? CX_OPTION_RNR_TIMER
			: 0);
}

static int
advance(struct hca *hca, struct hca_qp *qp, const struct plv_qp_attr *attr, uint64_t mask)
{
	static const uint16_t commands[][PLV_QPS_RTS + 1] = {
		[PLV_QPS_RESET] = { [PLV_QPS_INIT] = CX_CMD_RST2INIT_QP },
		[PLV_QPS_INIT] = { [PLV_QPS_INIT] = CX_CMD_INIT2INIT_QP,
				   [PLV_QPS_RTR] = CX_CMD_INIT2RTR_QP },
		[PLV_QPS_RTR] = { [PLV_QPS_RTS] = CX_CMD_RTR2RTS_QP },
		[PLV_QPS_RTS] = { [PLV_QPS_RTS] = CX_CMD_RTS2RTS_QP },
	};
	const struct plv_qp *base = &qp->base.base;
	const uint32_t from = plv_load(&base->state);
	uint8_t in[CX_LONG_SIZE] = { 0 }, *context = cx_at(in, CX_QP_DATA);

	if (from > PLV_QPS_RTS)
		return plv_fail(EINVAL, "QP %u has just failed, and is in state ERR", base->num);
	cx_set(in, CX_IN_OPCODE, commands[from][attr->state]);
	cx_set(in, CX_NUMBER, qp->base.number);
	cx_set(in, CX_QP_OPTIONS, options_of(base, from, mask));
	hca_describe_qp(qp, context);
	cx_set(context, CX_QPC_PORT, 1);
	set_numbers(attr, mask, context);
	if (mask & CHANGES_RIGHTS)
		set_rights(attr, context);
	if (attr->state == PLV_QPS_RTR)
		set_sizes(hca, base, attr, context);

	const int err = mask & PLV_QP_AV && plv_qp_is_connected(base)
				? set_path(hca, base, attr, context)
				: 0;

	return err ?: hca_command(hca, in, sizeof(in), NULL);
}

/* No event of the old connection may be acted on after this. */
static int
reset(struct hca *hca, const struct cx_qp *qp)
{
	GUARD_MUTEX(&hca->event_lock);
	const int err = hca_released(hca_command_on(hca, CX_CMD_2RST_QP, qp->number, NULL));

	hca_drain(hca, &hca->async_eq);
	return err;
}

/* Many QPs may fail while nobody asks for events, so the EQ is emptied, unless that is under way.
 */
static int
stop(struct hca *hca, const struct cx_qp *qp)
{
	const int err = hca_command_on(hca, CX_CMD_2ERR_QP, qp->number, NULL);

	if (pthread_mutex_trylock(&hca->event_lock) == 0) {
		hca_drain(hca, &hca->async_eq);
		pthread_mutex_unlock(&hca->event_lock);
	}
	return err;
}

int
hca_qp_modify(struct cx_qp *base, const struct plv_qp_attr *attr, uint64_t mask)
{
	struct hca *hca = hca_of(base->base.pd->dev);

	if (base->base.init.type == PLV_QPT_DCT)
		return attr->state == PLV_QPS_RTR ? hca_dct_create(HCA_OF(qp, base), attr) : 0;
	if (attr->state == PLV_QPS_ERR)
		return stop(hca, base);
	return attr->state == PLV_QPS_RESET ? reset(hca, base)
					    : advance(hca, HCA_OF(qp, base), attr, mask);
}

static int
query(const struct cx_qp *qp, uint8_t out[CX_LONG_SIZE])
{
	HCA_INPUT(in, CX_SHORT_SIZE, QUERY_QP);

	cx_set(in, CX_NUMBER, qp->number);
	return hca_execute(hca_of(qp->base.pd->dev), in, sizeof(in), out, CX_LONG_SIZE);
}

bool
hca_qp_has_failed(struct cx_qp *base)
{
	uint8_t out[CX_LONG_SIZE];
	const int err = query(base, out);

	return err ? err == -ETIMEDOUT : cx_get(out, CX_QP_DATA + CX_QPC_STATE) >= CX_QP_SEND_ERROR;
}

void
hca_qp_observe(struct plv_qp *base, struct plv_qp_attr *attr)
{
	uint8_t out[CX_LONG_SIZE];

	if (base->init.type == PLV_QPT_DCT || query(CX_OF(qp, base), out) != 0)
		return;
	attr->next_sq_psn = cx_get(out, CX_QP_DATA + CX_QPC_SEND_PSN);
	attr->next_rq_psn = cx_get(out, CX_QP_DATA + CX_QPC_RECEIVE_PSN);
}
