/* SPDX-License-Identifier: BSD-3-Clause */
/* Making and ending connections. */
#include "compat/cm/id.h"

#define FIRST_ORDINARY_QP 2
#define NO_QP_OF_CALLER 0xfd0000
#define NO_QP_OF_LISTENER 0xfe0000

int
rdma_init_qp_attr(struct rdma_cm_id *rdma, struct ibv_qp_attr *attr, int *mask)
{
	struct plv_qp_attr ours = { .size = sizeof(ours), .state = attr->qp_state };
	uint64_t our_mask;

	GUARD_MUTEX(&id_of(rdma)->manager->lock);
	if (passed(plv_cm_qp_attr(id_of(rdma)->plv, &ours, &our_mask)))
		return minus_one_if(EINVAL);
	qp_attr_to_ibv(&ours, attr);
	*mask = (int)our_mask;
	return 0;
}

int
modify_qp(struct id *id, enum ibv_qp_state state, const struct plv_cm_param *accepting)
{
	struct ibv_qp_attr attr = { .qp_state = state };
	int mask = IBV_QP_STATE;

	if (!id->rdma.qp)
		return 0;
	if (state != IBV_QPS_ERR && rdma_init_qp_attr(&id->rdma, &attr, &mask))
		return errno;
	if (accepting) {
		attr.max_dest_rd_atomic = accepting->responder_resources;
		attr.max_rd_atomic = accepting->initiator_depth;
		attr.timeout = accepting->ack_timeout ?: attr.timeout;
		/* A few retries at the short timer would be over before a receive could be posted.
		 */
		if (accepting->rnr_retry < PLV_MAX_RETRIES)
			attr.min_rnr_timer = PLV_LONG_RNR_TIMER;
	}
	return ibv_modify_qp(id->rdma.qp, &attr, mask);
}

/* If the peer has disconnected since its reply, the next event says so. */
static int
establish(struct plv_cm_id *plv)
{
	const int err = plv_cm_establish(plv);

	return err == -ECONNRESET ? 0 : err;
}

int
confirm_reply(struct id *id)
{
	int err = modify_qp(id, IBV_QPS_RTR, NULL) ?: modify_qp(id, IBV_QPS_RTS, NULL);

	err = err ?: passed(establish(id->plv));
	if (err) {
		plv_cm_reject(id->plv, NULL, 0);
		modify_qp(id, IBV_QPS_ERR, NULL);
	}
	return err;
}

/*
 * A lookup needs no QP, and some programs connect only for the private data. The CM tells
 * connections apart by their QPs, so those get a number that stands for none.
 */
static uint32_t
qp_num_of(const struct id *id, const struct rdma_conn_param *param)
{
	const struct rdma_addr *addrs = &id->rdma.route.addr;
	const uint32_t given = id->rdma.qp ? id->rdma.qp->qp_num : param->qp_num & QP_NUM_BITS;

	if (given >= FIRST_ORDINARY_QP)
		return given;
	return id->is_passive ? NO_QP_OF_LISTENER | ntohs(addrs->dst_sin.sin_port)
			      : NO_QP_OF_CALLER | ntohs(addrs->src_sin.sin_port);
}

static int
check_param(const struct id *id, const struct rdma_conn_param *param)
{
	const uint32_t most = id->manager->adapter->info.max_rd_atomic;

	if (is_datagram(id))
		return 0;
	if (!param)
		return id->rdma.qp ? 0 : refuse(EINVAL, "an id without a QP needs parameters");
	if ((param->responder_resources > most &&
	     param->responder_resources != RDMA_MAX_RESP_RES) ||
	    (param->initiator_depth > most && param->initiator_depth != RDMA_MAX_INIT_DEPTH))
		return refuse(EINVAL, "responder_resources and initiator_depth go up to %u", most);
	return 0;
}

static struct plv_cm_param
cm_param_of(const struct id *id, const struct rdma_conn_param *given)
{
	static const struct rdma_conn_param defaults = {
		.responder_resources = RDMA_MAX_RESP_RES,
		.initiator_depth = RDMA_MAX_INIT_DEPTH,
		.retry_count = PLV_MAX_RETRIES,
		.rnr_retry_count = PLV_MAX_RETRIES,
	};
	const struct rdma_conn_param *param = given ?: &defaults;
	const uint32_t max_depth = id->manager->adapter->info.max_rd_atomic;
	const struct ibv_qp *qp = id->rdma.qp;
	uint8_t served = param->responder_resources, issued = param->initiator_depth;

	/* To accept, "the most" is what the request asked for. */
	if (id->is_passive && served == RDMA_MAX_RESP_RES)
		served = info_of(id).responder_resources;
	if (id->is_passive && issued == RDMA_MAX_INIT_DEPTH)
		issued = info_of(id).initiator_depth;
	return (struct plv_cm_param){
		.size = sizeof(struct plv_cm_param),
		.flags = PLV_CM_F_EXACT | ((qp ? qp->srq != NULL : param->srq) ? PLV_CM_F_SRQ : 0) |
			 (param->flow_control ? PLV_CM_F_FLOW_CONTROL : 0),
		.qp_num = qp_num_of(id, param),
		.qp_type = (qp ? qp->qp_type : id->rdma.qp_type) - IBV_QPT_RC,
		.private_data = param->private_data,
		.private_data_len = param->private_data ? param->private_data_len : 0,
		.responder_resources = RTE_MIN(served, max_depth),
		.initiator_depth = RTE_MIN(issued, max_depth),
		.retry_count = RTE_MIN(param->retry_count, PLV_MAX_RETRIES),
		.rnr_retry = RTE_MIN(param->rnr_retry_count, PLV_MAX_RETRIES),
		.ack_timeout = id->ack_timeout,
		.traffic_class = id->traffic_class,
	};
}

/* The kernel says EINVAL for too much private data, and for an id whose attempt has failed. */
static int
sent(int result)
{
	const bool has_failed =
		result == -ECONNREFUSED || result == -ECONNRESET || result == -ETIMEDOUT;

	return passed(result == -EMSGSIZE || has_failed ? -EINVAL : result);
}

/*
 * If no process has claimed the port, 127.0.0.1 may still be a program on the library's own
 * API. Any other spelling of localhost is then this device, whose CM sends the rejection.
 */
static void
find_localhost(const struct id *id, struct plv_cm_addr *peer)
{
	const struct adapter *adapter = id->manager->adapter;

	if (!plv_gid_is_loopback(&peer->ip) || adapter->is_the_host)
		peer->ip = adapter->address;
	if (!plv_gid_is_loopback(&adapter->address) || adapter->is_the_host ||
	    localhost_find(adapter, id->rdma.ps, peer->port, &peer->ip))
		return;
	/* A server that has stopped listening may start again: see grace.c. */
	GUARD_MUTEX(&id->manager->lock);

	const struct id *earlier = find_connection(false, peer->port, NULL);
	const struct plv_cm_addr server = earlier ? info_of(earlier).peer : *peer;

	if (plv_gid_is_loopback(&server.ip))
		*peer = server;
}

static int
send_request(struct id *id, const struct rdma_conn_param *param)
{
	NO_CANCEL;
	struct plv_cm_param ours = cm_param_of(id, param);
	struct plv_cm_addr peer;

	if (!id->rdma.route.num_paths)
		return refuse(EINVAL, "resolve the route before connecting");

	int err = check_param(id, param) ?: addr_from_socket(&id->rdma.route.addr.dst_addr, &peer);

	if (err)
		return err;
	if (is_this_host(id->manager->adapter, &peer.ip))
		find_localhost(id, &peer);
	route_set_peer(id, &peer.ip);
	GUARD_MUTEX(&id->manager->lock);
	ours.await_listener_ms = grace_for_request_ms(&peer);
	err = sent(plv_cm_connect(id->plv, &peer, &ours));
	id->has_requested |= !err;
	return err;
}

int
rdma_connect(struct rdma_cm_id *id, struct rdma_conn_param *param)
{
	return minus_one_if(send_request(id_of(id), param) ?: await_outcome(id_of(id)));
}

static int
send_reply(struct id *id, const struct rdma_conn_param *param)
{
	NO_CANCEL;
	const struct plv_cm_param ours = cm_param_of(id, param);

	if (!id->is_passive)
		return refuse(EINVAL, "the id is not from a request");
	if (check_param(id, param))
		return errno;
	if (id->was_accepted)
		return refuse(EINVAL, "the request has been accepted already");
	if (is_datagram(id)) {
		id->manager->answered_at = plv_now_ns();
		return sent(plv_cm_accept(id->plv, &ours));
	}

	int err = modify_qp(id, IBV_QPS_RTR, &ours) ?: modify_qp(id, IBV_QPS_RTS, &ours);

	if (err)
		return err;
	pthread_mutex_lock(&id->manager->lock);
	err = sent(plv_cm_accept(id->plv, &ours));
	id->is_connected = id->was_accepted = !err;
	if (err)
		plv_cm_reject(id->plv, NULL, 0);
	pthread_mutex_unlock(&id->manager->lock);
	if (err)
		modify_qp(id, IBV_QPS_ERR, NULL);
	return err;
}

int
rdma_accept(struct rdma_cm_id *rdma, struct rdma_conn_param *param)
{
	struct id *id = id_of(rdma);
	int err = send_reply(id, param);

	if (!err && is_datagram(id))
		acknowledge_kept_event(id);
	return minus_one_if(err || is_datagram(id) ? err : await_outcome(id));
}

int
rdma_reject(struct rdma_cm_id *id, const void *private_data, uint8_t length)
{
	NO_CANCEL;

	if (!id_of(id)->is_passive && !id_of(id)->is_connected)
		return minus_one_if(refuse(EINVAL, "the id has no request or reply to reject"));
	id_of(id)->manager->answered_at = plv_now_ns();
	return minus_one_if(sent(plv_cm_reject(id_of(id)->plv, private_data, length)));
}

int
rdma_reject_ece(struct rdma_cm_id *id, const void *private_data, uint8_t length)
{
	return rdma_reject(id, private_data, length);
}

/* No option is offered or agreed to, as with a card that has none. */
int
rdma_set_local_ece(struct rdma_cm_id *id, struct ibv_ece *ece)
{
	if (!id || id->qp || !ece || !ece->vendor_id || ece->comp_mask)
		return minus_one_if(refuse(EINVAL, "ECE needs a vendor, and an id without a QP"));
	return 0;
}

int
rdma_get_remote_ece(struct rdma_cm_id *id, struct ibv_ece *ece)
{
	if (!id || id->qp || !ece)
		return minus_one_if(refuse(EINVAL, "ECE needs an id without a QP"));
	*ece = (struct ibv_ece){ 0 };
	return 0;
}

int
rdma_establish(struct rdma_cm_id *rdma)
{
	NO_CANCEL;
	struct id *id = id_of(rdma);

	if (rdma->qp || id->is_passive)
		return minus_one_if(
			refuse(EINVAL, "only a caller without a QP establishes itself"));
	GUARD_MUTEX(&id->manager->lock);
	return minus_one_if(sent(establish(id->plv)));
}

int
rdma_notify(struct rdma_cm_id *rdma, enum ibv_event_type event)
{
	NO_CANCEL;
	struct id *id = id_of(rdma);

	GUARD_MUTEX(&id->manager->lock);
	take_events(id->manager);
	if (event == IBV_EVENT_COMM_EST && id->is_established && !is_datagram(id))
		return minus_one_if(refuse(EISCONN, "the connection is established already"));
	if (event != IBV_EVENT_COMM_EST || !id->was_accepted)
		return minus_one_if(
			refuse(EINVAL, "only an accepted id takes an event: IBV_EVENT_COMM_EST"));
	return minus_one_if(sent(plv_cm_establish(id->plv)));
}

/* Returns whether an event will follow. As on Linux, it is no error if nothing is connected yet. */
static bool
send_disconnect(struct id *id)
{
	NO_CANCEL;

	GUARD_MUTEX(&id->manager->lock);
	if (is_datagram(id) || plv_cm_disconnect(id->plv))
		return false;
	timewait_meet(id, TIMEWAIT_DISCONNECT_CALLED);
	return !id->has_ended;
}

int
rdma_disconnect(struct rdma_cm_id *rdma)
{
	struct id *id = id_of(rdma);
	const int err = modify_qp(id, IBV_QPS_ERR, NULL);

	if (!id->is_passive && !id->has_requested)
		return minus_one_if(refuse(EINVAL, "the id has never tried to connect"));
	return minus_one_if(err || !send_disconnect(id) ? err : await_outcome(id));
}
