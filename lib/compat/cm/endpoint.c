/* SPDX-License-Identifier: BSD-3-Clause */
/* An id's QP, SRQ and CQs, and the calls that set up a whole endpoint. */
#include <rdma/rdma_verbs.h>

#include "compat/cm/id.h"

static void
destroy_cq(struct ibv_cq **cq, struct ibv_comp_channel **channel)
{
	if (*cq)
		ibv_destroy_cq(*cq);
	if (*channel)
		ibv_destroy_comp_channel(*channel);
	*cq = NULL;
	*channel = NULL;
}

/* The QP and the SRQ share the receive CQ. */
static void
destroy_unused_cqs(struct rdma_cm_id *id)
{
	const int saved = errno;

	if (!id->qp)
		destroy_cq(&id->send_cq, &id->send_cq_channel);
	if (!id->qp && !id->srq)
		destroy_cq(&id->recv_cq, &id->recv_cq_channel);
	errno = saved;
}

static struct ibv_cq *
provide_cq(struct rdma_cm_id *id, uint32_t depth, struct ibv_cq **cq,
	   struct ibv_comp_channel **channel)
{
	*channel = *channel ?: ibv_create_comp_channel(id->verbs);
	if (*channel && !*cq)
		*cq = ibv_create_cq(id->verbs, (int)(depth ?: 1), id, *channel, 0);
	return *cq;
}

static int
choose_pd(struct rdma_cm_id *id, bool is_given, struct ibv_pd **pd)
{
	if (!is_given || !*pd)
		*pd = id->pd;
	if (!id->verbs || (*pd)->context != id->verbs)
		return refuse(EINVAL, "the id has no device yet, or the PD is of another context");
	return 0;
}

int
rdma_create_qp_ex(struct rdma_cm_id *id, struct ibv_qp_init_attr_ex *attr)
{
	if (id->qp)
		return minus_one_if(refuse(EINVAL, "the id has a QP already"));
	if (choose_pd(id, attr->comp_mask & IBV_QP_INIT_ATTR_PD, &attr->pd))
		return -1;
	attr->comp_mask |= IBV_QP_INIT_ATTR_PD;
	attr->srq = attr->srq ?: id->srq;

	const uint32_t receives =
		attr->srq ? ((struct srq *)attr->srq)->attr.max_wr : attr->cap.max_recv_wr;

	if (!attr->send_cq)
		attr->send_cq =
			provide_cq(id, attr->cap.max_send_wr, &id->send_cq, &id->send_cq_channel);
	if (!attr->recv_cq)
		attr->recv_cq = provide_cq(id, receives, &id->recv_cq, &id->recv_cq_channel);
	if (attr->send_cq && attr->recv_cq)
		id->qp = create_qp_ex(id->verbs, attr);

	const enum ibv_qp_state last = is_datagram(id_of(id)) ? IBV_QPS_RTS : IBV_QPS_INIT;
	int err = id->qp ? 0 : errno;

	for (enum ibv_qp_state state = IBV_QPS_INIT; !err && state <= last; state++)
		err = modify_qp(id_of(id), state, NULL);
	if (err)
		rdma_destroy_qp(id);
	else
		id->pd = attr->pd;
	return minus_one_if(err);
}

int
rdma_create_qp(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	const size_t shared = offsetof(struct ibv_qp_init_attr_ex, comp_mask);
	struct ibv_qp_init_attr_ex ex = { .comp_mask = IBV_QP_INIT_ATTR_PD, .pd = pd };

	memcpy(&ex, attr, shared);
	if (rdma_create_qp_ex(id, &ex))
		return -1;
	memcpy(attr, &ex, shared);
	return 0;
}

void
rdma_destroy_qp(struct rdma_cm_id *id)
{
	if (id->qp)
		ibv_destroy_qp(id->qp);
	id->qp = NULL;
	destroy_unused_cqs(id);
}

int
rdma_create_srq(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_srq_init_attr *attr)
{
	if (id->srq)
		return minus_one_if(refuse(EINVAL, "the id has an SRQ already"));
	if (choose_pd(id, true, &pd))
		return -1;
	id->srq = ibv_create_srq(pd, attr);
	if (!id->srq)
		return -1;
	id->pd = pd;
	return 0;
}

int
rdma_create_srq_ex(struct rdma_cm_id *id, struct ibv_srq_init_attr_ex *attr)
{
	if (attr->comp_mask & IBV_SRQ_INIT_ATTR_TYPE && attr->srq_type != IBV_SRQT_BASIC)
		return minus_one_if(refuse(EOPNOTSUPP, "XRC and tag matching are not supported"));
	return rdma_create_srq(id, attr->comp_mask & IBV_SRQ_INIT_ATTR_PD ? attr->pd : NULL,
			       (struct ibv_srq_init_attr *)attr);
}

void
rdma_destroy_srq(struct rdma_cm_id *id)
{
	if (id->srq)
		ibv_destroy_srq(id->srq);
	id->srq = NULL;
	destroy_unused_cqs(id);
}

static bool
prepare_ep(struct rdma_cm_id *id, const struct rdma_addrinfo *info, struct ibv_pd *pd,
	   struct ibv_qp_init_attr *attr)
{
	if (!(info->ai_flags & RAI_PASSIVE))
		return !rdma_resolve_addr(id, info->ai_src_addr, info->ai_dst_addr, 0) &&
		       !rdma_resolve_route(id, 0) && !(attr && rdma_create_qp(id, pd, attr));
	id->pd = pd;
	if (attr)
		id_of(id)->request_qp = *attr;
	return !rdma_bind_addr(id, info->ai_src_addr);
}

int
rdma_create_ep(struct rdma_cm_id **made, struct rdma_addrinfo *info, struct ibv_pd *pd,
	       struct ibv_qp_init_attr *attr)
{
	struct rdma_cm_id *id;

	if (rdma_create_id(NULL, &id, NULL, info->ai_port_space))
		return -1;
	id->qp_type = info->ai_qp_type ? (enum ibv_qp_type)info->ai_qp_type : id->qp_type;
	if (attr)
		attr->qp_type = id->qp_type;
	if (!prepare_ep(id, info, pd, attr)) {
		const int err = errno;

		rdma_destroy_ep(id);
		return minus_one_if(err);
	}
	*made = id;
	return 0;
}

void
rdma_destroy_ep(struct rdma_cm_id *id)
{
	rdma_destroy_qp(id);
	rdma_destroy_srq(id);
	rdma_destroy_id(id);
}

int
rdma_get_request(struct rdma_cm_id *listener, struct rdma_cm_id **made)
{
	if (!id_of(listener)->is_synchronous)
		return minus_one_if(refuse(EINVAL, "the listener has an event channel: use that"));

	int err = await_outcome(id_of(listener));

	if (!listener->event || listener->event->event != RDMA_CM_EVENT_CONNECT_REQUEST)
		return minus_one_if(err ?: EINVAL);

	struct rdma_cm_id *id = listener->event->id;
	struct ibv_qp_init_attr attr = id_of(listener)->request_qp;

	id->event = listener->event;
	listener->event = NULL;
	if (!err && attr.qp_type && rdma_create_qp(id, listener->pd, &attr))
		err = errno;
	if (err)
		rdma_destroy_id(id);
	else
		*made = id;
	return minus_one_if(err);
}
