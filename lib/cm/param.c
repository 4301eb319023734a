/* SPDX-License-Identifier: BSD-3-Clause */
/* The parameters of a connection, and the QP attributes that follow from them. */
#include "base/mtu.h"
#include "base/route.h"
#include "cm/internal.h"

#define PARTITION_BITS 0x7fff

#define PATH (PLV_QP_AV | PLV_QP_PATH_MTU | PLV_QP_DEST_QPN | PLV_QP_RQ_PSN | PLV_QP_PKEY_INDEX)
#define RESPONDER (PLV_QP_MAX_DEST_RD_ATOMIC | PLV_QP_MIN_RNR_TIMER)
#define REQUESTER (PLV_QP_TIMEOUT | PLV_QP_RETRY_COUNT | PLV_QP_RNR_RETRY | PLV_QP_MAX_RD_ATOMIC)

uint8_t
cm_max_rd_atomic(const struct plv_cm *cm)
{
	return RTE_MIN(cm->device.max_rd_atomic, (uint32_t)UINT8_MAX);
}

int
cm_find_pkey(const struct plv_cm *cm, uint32_t pkey)
{
	for (uint32_t i = 0; i < cm->port.pkey_count && pkey & PARTITION_BITS; i++)
		if (!((cm->port.pkeys[i] ^ pkey) & PARTITION_BITS))
			return (int)i;
	return -1;
}

static uint64_t
mask_for(uint32_t type, uint32_t state)
{
	const uint64_t rights = type == PLV_QPT_UD ? PLV_QP_QKEY : PLV_QP_ACCESS;

	if (state == PLV_QPS_INIT)
		return PLV_QP_PKEY_INDEX | PLV_QP_PORT | rights;
	if (state == PLV_QPS_RTS)
		return PLV_QP_SQ_PSN | (type == PLV_QPT_RC ? REQUESTER : 0);
	if (type == PLV_QPT_UD)
		return PLV_QP_PKEY_INDEX | PLV_QP_QKEY;
	return PATH | (type == PLV_QPT_RC ? RESPONDER : 0);
}

static int
fill_attr(const struct plv_cm_id *id, uint32_t state, struct plv_qp_attr *attr, uint64_t *mask)
{
	const struct plv_cm_info *info = &id->info;
	const bool atomics = id->cm->device.capabilities & PLV_CAP_ATOMIC;
	/* A few retries at the short timer would be over before a receive could be posted. */
	const bool few_retries = id->given_rnr_retry && id->given_rnr_retry < PLV_MAX_RETRIES;

	*attr = (struct plv_qp_attr){
		.size = sizeof(*attr),
		.state = state,
		.port = 1,
		.pkey_index = id->pkey_index,
		.access = PLV_ACCESS_REMOTE_WRITE | PLV_ACCESS_REMOTE_READ |
			  (atomics ? PLV_ACCESS_REMOTE_ATOMIC : 0),
		.qkey = PLV_CM_UDP_QKEY,
		.av = info->av,
		.path_mtu = info->path_mtu,
		.dest_qpn = info->peer_qpn,
		.rq_psn = id->psn,
		.sq_psn = id->peer_psn,
		.max_dest_rd_atomic = info->responder_resources,
		.max_rd_atomic = info->initiator_depth,
		.min_rnr_timer = few_retries ? PLV_LONG_RNR_TIMER : PLV_SHORT_RNR_TIMER,
		.timeout = id->ack_timeout,
		.retry_count = info->retry_count,
		.rnr_retry = info->rnr_retry,
	};
	*mask = PLV_QP_STATE | mask_for(info->qp_type, state);
	if (!id->link || !id->cm->ops->qp_attr || state == PLV_QPS_INIT ||
	    info->space == PLV_CM_UDP)
		return 0;
	return id->cm->ops->qp_attr(id->link, attr);
}

static int
move_qp(const struct plv_cm_id *id, uint32_t state)
{
	struct plv_qp_attr attr;
	uint64_t mask;

	return fill_attr(id, state, &attr, &mask) ?: plv_qp_modify(id->qp, &attr, mask);
}

static void
set_qp(struct plv_cm_id *id, struct plv_qp *qp)
{
	if (id->qp)
		plv_qp_hold(id->qp, -1);
	if (qp)
		plv_qp_hold(qp, 1);
	id->qp = qp;
}

int
cm_start_qp(struct plv_cm_id *id)
{
	int err = move_qp(id, PLV_QPS_RTR);

	id->owns_qp = !err && id->info.space == PLV_CM_TCP;
	if (id->owns_qp)
		cm_watch_qp(id, true);
	return err ?: move_qp(id, PLV_QPS_RTS);
}

void
cm_flush_qp(struct plv_cm_id *id)
{
	const struct plv_qp_attr attr = { .size = sizeof(attr), .state = PLV_QPS_ERR };

	if (id->owns_qp) {
		cm_watch_qp(id, false);
		plv_qp_modify(id->qp, &attr, PLV_QP_STATE);
	}
	id->owns_qp = false;
	set_qp(id, NULL);
}

int
plv_cm_qp_attr(struct plv_cm_id *id, struct plv_qp_attr *attr, uint64_t *mask)
{
	PLV_REQUIRE(id);
	PLV_REQUIRE(attr);
	PLV_REQUIRE(mask);
	CM_ENTERED(id->cm);

	struct plv_qp_attr ours;
	int err = plv_sized_in(&ours, sizeof(ours), attr, "plv_qp_attr");

	if (err)
		return err;
	if (ours.state < PLV_QPS_INIT || ours.state > PLV_QPS_RTS)
		return plv_fail(EINVAL, "the CM has attributes for INIT, RTR and RTS, not for %s",
				plv_qp_state_name(ours.state));
	if (ours.state != PLV_QPS_INIT && id->info.space == PLV_CM_TCP && !id->knows_peer)
		return plv_fail(ENOTCONN, "%s needs the peer's request or reply",
				plv_qp_state_name(ours.state));
	return fill_attr(id, ours.state, &ours, mask)
		       ?: plv_sized_out(attr, &ours, sizeof(ours), "plv_qp_attr");
}

int
cm_check_data(enum cm_type type, const void *data, size_t length)
{
	if (length > cm_data_limit(type))
		return plv_fail(EMSGSIZE, "%zu bytes of private data do not fit: the limit is %u",
				length, cm_data_limit(type));
	if (length && !data)
		return plv_fail(EINVAL, "the private data has a length of %zu, but is NULL",
				length);
	return 0;
}

static int
check_limit(const char *name, uint32_t value, uint32_t limit)
{
	return value > limit
		       ? plv_fail(EINVAL, "%s is %u, above the limit of %u", name, value, limit)
		       : 0;
}

static int
check_numbers(const struct plv_cm *cm, const struct plv_cm_param *p)
{
	static const uint8_t zeroes[sizeof(p->reserved)];

	if (p->flags & ~(PLV_CM_F_EXACT | PLV_CM_F_SRQ | PLV_CM_F_FLOW_CONTROL) ||
	    memcmp(p->reserved, zeroes, sizeof(zeroes)) != 0)
		return plv_fail(EINVAL, "struct plv_cm_param has unknown flags or reserved bytes");
	if (p->path_mtu && (p->path_mtu < 256 || !rte_is_power_of_2(p->path_mtu)))
		return plv_fail(EINVAL, "path_mtu %u is not a power of two from 256", p->path_mtu);
	if (!p->qp && p->qp_num < 2)
		return plv_fail(EINVAL, "struct plv_cm_param needs a qp, or a qp_num above 1");
	return check_limit("qp_num", p->qp_num, CM_24_BITS - 1)
		?: check_limit("qp_type", p->qp_type, PLV_QPT_UD)
		?: check_limit("responder_resources", p->responder_resources, cm_max_rd_atomic(cm))
		?: check_limit("initiator_depth", p->initiator_depth, cm_max_rd_atomic(cm))
		?: check_limit("retry_count", p->retry_count, PLV_MAX_RETRIES)
		?: check_limit("rnr_retry", p->rnr_retry, PLV_MAX_RETRIES)
		?: check_limit("ack_timeout", p->ack_timeout, PLV_MAX_ACK_TIMEOUT);
}

static int
check_qp(const struct plv_cm_id *id, uint32_t type, uint32_t state)
{
	const bool is_free = !id->passive && id->info.space == PLV_CM_TCP;

	if (is_free ? type > PLV_QPT_UC : type != id->info.qp_type)
		return plv_fail(EINVAL, "the QP has type %s, but this id needs %s",
				plv_qp_type_name(type),
				is_free ? "RC or UC" : plv_qp_type_name(id->info.qp_type));
	if (state > PLV_QPS_INIT && (type != PLV_QPT_UD || state != PLV_QPS_RTS))
		return plv_fail(EISCONN, "the QP is in state %s: reset it before connecting again",
				plv_qp_state_name(state));
	return 0;
}

static uint8_t
count_or(const struct plv_cm_param *p, uint8_t count, uint8_t otherwise)
{
	return count || p->flags & PLV_CM_F_EXACT ? count : otherwise;
}

/* A peer that is not pollverbs needs full packets of the path MTU to pass. */
static uint32_t
path_mtu_of_route(const struct plv_cm_id *id)
{
	const struct plv_port_info *port = &id->cm->port;

	if (!port->link_mtu)
		return UINT32_MAX;
	return plv_path_mtu_of_link(plv_route_mtu(&id->info.local.ip, &id->info.av.dgid))
		       ?: UINT32_MAX;
}

static void
note_numbers(struct plv_cm_id *id, const struct plv_cm_param *p)
{
	struct plv_cm_info *info = &id->info;

	id->flags = p->flags;
	/* As with librdmacm, an exact acceptor may go above what was asked for. */
	if (!id->passive || id->flags & PLV_CM_F_EXACT)
		info->responder_resources = info->initiator_depth = cm_max_rd_atomic(id->cm);
	if (!id->passive) {
		info->retry_count = count_or(p, p->retry_count, PLV_MAX_RETRIES);
		info->path_mtu =
			RTE_MIN(p->path_mtu ?: path_mtu_of_route(id), id->cm->port.path_mtu);
		info->av.traffic_class = p->traffic_class;
		id->ack_timeout = PLV_DEFAULT_ACK_TIMEOUT;
		id->offered_resources = count_or(p, p->responder_resources, CM_COMMON_DEPTH);
		id->offered_depth = count_or(p, p->initiator_depth, CM_COMMON_DEPTH);
	}
	info->responder_resources =
		RTE_MIN(info->responder_resources, count_or(p, p->responder_resources, UINT8_MAX));
	info->initiator_depth =
		RTE_MIN(info->initiator_depth, count_or(p, p->initiator_depth, UINT8_MAX));
	id->given_rnr_retry = count_or(p, p->rnr_retry, PLV_MAX_RETRIES);
	id->ack_timeout = p->ack_timeout ?: id->ack_timeout;
	id->keep_alive = RTE_MIN(p->keep_alive_ms, UINT64_MAX / PLV_MS) * PLV_MS;
	id->awaits_until = plv_now_ns() + RTE_MIN(p->await_listener_ms, UINT32_MAX) * PLV_MS;
	id->timeout = RTE_MAX(id->timeout, (p->timeout_ms ?: CM_DEFAULT_TIMEOUT_MS) * PLV_MS);
}

int
cm_take_param(struct plv_cm_id *id, const struct plv_cm_param *param, enum cm_type type)
{
	struct plv_qp_attr attr = { .size = sizeof(attr) };
	struct plv_qp_init init = { .size = sizeof(init) };
	int err = cm_check_data(type, param->private_data, param->private_data_len)
			  ?: check_numbers(id->cm, param);

	init.type = type == CM_REQ ? param->qp_type : id->info.qp_type;
	if (!err && param->qp)
		err = plv_qp_query(param->qp, &attr, &init);
	err = err ?: check_qp(id, init.type, attr.state);
	if (!err && !id->peer && id->info.space == PLV_CM_TCP && !id->cm->connector)
		err = cm_peer_join(id);
	if (err)
		return err;
	note_numbers(id, param);
	id->info.qp_type = init.type;
	id->flags |= init.srq ? PLV_CM_F_SRQ : 0;
	set_qp(id, param->qp);
	id->qp_num = id->qp ? plv_qp_num(id->qp) : param->qp_num;
	id->qkey = attr.state == PLV_QPS_RTS ? attr.qkey : PLV_CM_UDP_QKEY;
	if (!id->passive)
		id->pkey_index = attr.pkey_index;
	if (!id->qp || attr.state == PLV_QPS_RTS)
		return 0;
	err = attr.state == PLV_QPS_RESET ? move_qp(id, PLV_QPS_INIT) : 0;
	return err || type == CM_REQ ? err : cm_start_qp(id);
}

void
cm_take_peer(struct plv_cm_id *id, const struct cm_message *message)
{
	struct plv_cm_info *info = &id->info;

	info->private_data_len = cm_data_limit(message->type);
	memcpy(info->private_data, message->data, sizeof(info->private_data));
	if (message->type == CM_REJ)
		return;
	id->knows_peer = true;
	id->peer_id = message->sender_id;
	id->peer_psn = message->psn;
	info->peer_qpn = message->qp_num;
	info->peer_qkey = message->qkey;
	info->rnr_retry = message->rnr_retry;
	info->peer_flags = (message->srq ? PLV_CM_F_SRQ : 0) |
			   (message->flow_control ? PLV_CM_F_FLOW_CONTROL : 0);
	/* What one end may send is what the other must serve. */
	info->responder_resources = RTE_MIN(message->initiator_depth, cm_max_rd_atomic(id->cm));
	info->initiator_depth =
		RTE_MIN(message->responder_resources, id->passive || id->flags & PLV_CM_F_EXACT
							      ? cm_max_rd_atomic(id->cm)
							      : info->initiator_depth);
}

void
cm_take_request(struct plv_cm_id *id, const struct cm_message *request)
{
	struct plv_cm_info *info = &id->info;

	cm_take_peer(id, request);
	if (request->depths_version == CM_DEPTHS_VERSION) {
		info->responder_resources =
			RTE_MIN(request->full_initiator_depth, cm_max_rd_atomic(id->cm));
		info->initiator_depth =
			RTE_MIN(request->full_responder_resources, cm_max_rd_atomic(id->cm));
	}
	id->transaction = request->transaction;
	id->pkey_index = cm_find_pkey(id->cm, request->pkey);
	info->path_mtu = id->cm->port.path_mtu;
	if (request->type == CM_SIDR_REQ)
		return;
	id->ack_timeout = request->ack_timeout;
	id->timeout = RTE_MIN(cm_time_ns(request->response_time) * (request->cm_retries + 1),
			      CM_LONGEST_WAIT_NS);
	info->qp_type = request->qp_type;
	info->path_mtu = 128u << request->mtu_code;
	info->retry_count = request->retry_count;
	info->av.flow_label = request->flow_label;
	info->av.traffic_class = request->traffic_class;
	info->av.sl = request->sl;
}
