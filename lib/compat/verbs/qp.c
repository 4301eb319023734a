/* SPDX-License-Identifier: BSD-3-Clause */
/* Queue pairs and shared receive queues. */
#include "base/retry.h"
#include "compat/verbs/objects.h"

#define TIMER_BITS 0x1f
#define INIT_FIELDS                                                                                \
	(IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)

static int
check_init(struct ibv_context *context, const struct ibv_qp_init_attr_ex *attr)
{
	if (attr->qp_type != IBV_QPT_RC && attr->qp_type != IBV_QPT_UC &&
	    attr->qp_type != IBV_QPT_UD)
		return refuse(EOPNOTSUPP, "QP type %d is none of RC, UC and UD", attr->qp_type);
	if (attr->comp_mask & ~INIT_FIELDS ||
	    (attr->comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS && attr->create_flags))
		return refuse(EOPNOTSUPP, "a QP takes no creation flags, XRC domain, TSO or RSS");
	if (!(attr->comp_mask & IBV_QP_INIT_ATTR_PD) || !attr->pd || !attr->send_cq ||
	    !attr->recv_cq)
		return refuse(EINVAL, "a QP needs a PD and both CQs");
	return context_check_owner(context);
}

static void
count_in_cqs(const struct qp *qp, int change)
{
	((struct cq *)qp->ibv.send_cq)->qps += change;
	((struct cq *)qp->ibv.recv_cq)->qps += change;
}

/* Cards round a queue up, and programs have come to lean on the slack. */
static uint32_t
queue_depth(const struct adapter *adapter, uint32_t asked, uint32_t limit)
{
	if (asked > limit || adapter_can(adapter, PLV_CAP_OFFLOAD))
		return asked ?: 1;
	return RTE_MIN(rte_align32pow2(asked ?: 1), limit);
}

/* To the library a size of 0 means a default; to verbs, that the queue is not wanted. */
static int
make_qp(struct qp *qp, const struct ibv_qp_init_attr_ex *attr)
{
	static_assert(IBV_QPT_UC - IBV_QPT_RC == PLV_QPT_UC &&
			      IBV_QPT_UD - IBV_QPT_RC == PLV_QPT_UD,
		      "the types are in the same order");
	struct plv_qp_init init = {
		.size = sizeof(init),
		.type = attr->qp_type - IBV_QPT_RC,
		.send_cq = ((struct cq *)attr->send_cq)->plv,
		.recv_cq = ((struct cq *)attr->recv_cq)->plv,
		.srq = attr->srq ? ((struct srq *)attr->srq)->plv : NULL,
		.context = qp,
		.flags = PLV_QP_F_ACK_FIRST | (attr->sq_sig_all ? PLV_QP_F_SIGNAL_ALL : 0),
		.max_send_wr = queue_depth(qp->adapter, attr->cap.max_send_wr,
					   qp->adapter->info.max_send_wr),
		.max_recv_wr = queue_depth(qp->adapter, attr->cap.max_recv_wr,
					   qp->adapter->info.max_recv_wr),
		.max_send_sge = attr->cap.max_send_sge,
		.max_recv_sge = attr->cap.max_recv_sge,
		.max_inline = attr->cap.max_inline_data,
		.allocator = allocator_of(attr->pd),
	};
	int err = passed(plv_qp_create(pd_of(attr->pd), &init, &qp->plv));

	err = err ?: passed(plv_qp_query(qp->plv, NULL, &init));
	qp->cap = (struct ibv_qp_cap){ .max_send_wr = init.max_send_wr,
				       .max_recv_wr = init.max_recv_wr,
				       .max_send_sge = init.max_send_sge,
				       .max_recv_sge = init.max_recv_sge,
				       .max_inline_data = init.max_inline };
	return err;
}

int
ibv_destroy_qp(struct ibv_qp *ibv)
{
	struct qp *qp = (struct qp *)ibv;
	int err = context_check_owner(qp->ibv.context) ?: passed(plv_qp_destroy(qp->plv));

	if (err)
		return err;
	atomic_writes_reset(qp);
	count_in_cqs(qp, -1);
	context_remove(qp->ibv.context, &qp->member);
	free(qp->atomic_writes);
	free(qp->batch);
	free(qp);
	return 0;
}

struct ibv_qp *
create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
	struct qp *qp = check_init(context, attr) ? NULL : plv_zalloc(sizeof(*qp));

	if (!qp)
		return NULL;
	qp->ibv = (struct ibv_qp){ .context = context,
				   .qp_context = attr->qp_context,
				   .pd = attr->pd,
				   .send_cq = attr->send_cq,
				   .recv_cq = attr->recv_cq,
				   .srq = attr->srq,
				   .state = IBV_QPS_RESET,
				   .qp_type = attr->qp_type,
				   .mutex = PTHREAD_MUTEX_INITIALIZER };
	qp->adapter = adapter_of(context);
	qp->signals_all = attr->sq_sig_all;

	int err = place_queues(attr) ?: make_qp(qp, attr);

	if (!err && attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)
		err = batch_create(qp, attr->send_ops_flags);
	if (err) {
		plv_qp_destroy(qp->plv);
		free(qp->batch);
		return abandon(qp, err);
	}
	qp->ibv.qp_num = plv_qp_num(qp->plv);
	attr->cap = qp->cap;
	count_in_cqs(qp, 1);
	member_use_domain(&qp->member, attr->pd);
	context_add(context, &qp->member, qp, (destroy_fn *)ibv_destroy_qp);
	return &qp->ibv;
}

struct ibv_qp *
ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	struct ibv_qp_init_attr_ex ex = { .comp_mask = IBV_QP_INIT_ATTR_PD, .pd = pd };

	memcpy(&ex, attr, offsetof(struct ibv_qp_init_attr_ex, comp_mask));

	struct ibv_qp *qp = create_qp_ex(pd->context, &ex);

	attr->cap = ex.cap;
	return qp;
}

static struct plv_qp_attr
attr_from_ibv(const struct adapter *adapter, const struct ibv_qp_attr *attr)
{
	/* Programs pass a region's flags here, and ask for atomics whether they need them or not.
	 */
	const uint32_t unwanted =
		adapter_can(adapter, PLV_CAP_ATOMIC) ? 0 : IBV_ACCESS_REMOTE_ATOMIC;

	return (struct plv_qp_attr){
		.size = sizeof(struct plv_qp_attr),
		.state = attr->qp_state,
		.cur_state = attr->cur_qp_state,
		.access = attr->qp_access_flags & REMOTE_ACCESS & ~unwanted,
		.qkey = attr->qkey,
		.path_mtu =
			(unsigned int)attr->path_mtu <= IBV_MTU_4096 ? 128u << attr->path_mtu : 0,
		.dest_qpn = attr->dest_qp_num & QP_NUM_BITS,
		.rq_psn = attr->rq_psn,
		.sq_psn = attr->sq_psn,
		.pkey_index = attr->pkey_index,
		.port = attr->port_num,
		.timeout = attr->timeout & TIMER_BITS,
		.retry_count = RTE_MIN(attr->retry_cnt, PLV_MAX_RETRIES),
		.rnr_retry = RTE_MIN(attr->rnr_retry, PLV_MAX_RETRIES),
		.min_rnr_timer = attr->min_rnr_timer & TIMER_BITS,
		.max_rd_atomic = attr->max_rd_atomic,
		.max_dest_rd_atomic = attr->max_dest_rd_atomic,
		.sqd_notify = attr->en_sqd_async_notify,
	};
}

void
qp_attr_to_ibv(const struct plv_qp_attr *ours, struct ibv_qp_attr *attr)
{
	*attr = (struct ibv_qp_attr){
		.qp_state = ours->state,
		.cur_qp_state = ours->state,
		.path_mtu = mtu_code(ours->path_mtu),
		.qkey = ours->qkey,
		.rq_psn = ours->rq_psn,
		.sq_psn = ours->sq_psn,
		.dest_qp_num = ours->dest_qpn,
		.qp_access_flags = ours->access,
		.ah_attr = plv_gid_is_any(&ours->av.dgid) ? (struct ibv_ah_attr){ .is_global = 0 }
							  : av_to_ibv(&ours->av),
		.pkey_index = ours->pkey_index,
		.en_sqd_async_notify = ours->sqd_notify,
		.max_rd_atomic = ours->max_rd_atomic,
		.max_dest_rd_atomic = ours->max_dest_rd_atomic,
		.min_rnr_timer = ours->min_rnr_timer,
		.port_num = PORT_NUMBER,
		.timeout = ours->timeout,
		.retry_cnt = ours->retry_count,
		.rnr_retry = ours->rnr_retry,
	};
}

/* A card takes any MTU, and works until a packet is too long for its link. */
static int
fit_mtu(const struct adapter *adapter, uint32_t *mtu)
{
	struct plv_port_info port = { .size = sizeof(port) };
	const int err = passed(plv_port_query(adapter->device, &port));

	*mtu = RTE_MIN(*mtu, port.path_mtu);
	return err;
}

int
ibv_modify_qp(struct ibv_qp *ibv, struct ibv_qp_attr *attr, int mask)
{
	NO_CANCEL;
	struct qp *qp = (struct qp *)ibv;
	struct plv_qp_attr ours = attr_from_ibv(qp->adapter, attr);
	int err = context_check_owner(ibv->context);

	if (mask & IBV_QP_PATH_MIG_STATE && attr->path_mig_state == IBV_MIG_MIGRATED)
		mask &= ~IBV_QP_PATH_MIG_STATE;
	if (mask & IBV_QP_CAP)
		return refuse(EINVAL, "a QP cannot be resized");
	if (mask & (IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE | IBV_QP_RATE_LIMIT))
		return refuse(EOPNOTSUPP, "a QP has no alternate path or rate limit");
	if (!err && mask & IBV_QP_PATH_MTU)
		err = fit_mtu(qp->adapter, &ours.path_mtu);
	if (!err && mask & IBV_QP_AV)
		err = av_from_ibv(qp->adapter, &attr->ah_attr, &ours.av);
	err = err ?: passed(plv_qp_modify(qp->plv, &ours, (unsigned int)mask));
	if (err || !(mask & IBV_QP_STATE))
		return err;
	ibv->state = attr->qp_state;
	if (ibv->state == IBV_QPS_RESET)
		atomic_writes_reset(qp);
	return 0;
}

int
ibv_query_qp(struct ibv_qp *ibv, struct ibv_qp_attr *attr, int mask, struct ibv_qp_init_attr *init)
{
	NO_CANCEL;
	struct qp *qp = (struct qp *)ibv;
	struct plv_qp_attr ours = { .size = sizeof(ours) };
	int err = passed(plv_qp_query(qp->plv, &ours, NULL));

	if (err)
		return err;
	qp_attr_to_ibv(&ours, attr);
	attr->rq_psn = ours.next_rq_psn;
	attr->sq_psn = ours.next_sq_psn;
	attr->sq_draining = ours.sq_draining;
	attr->cap = qp->cap;
	if (mask & IBV_QP_STATE)
		ibv->state = attr->qp_state;
	*init = (struct ibv_qp_init_attr){ .qp_context = ibv->qp_context,
					   .send_cq = ibv->send_cq,
					   .recv_cq = ibv->recv_cq,
					   .srq = ibv->srq,
					   .cap = qp->cap,
					   .qp_type = ibv->qp_type,
					   .sq_sig_all = qp->signals_all };
	return 0;
}

/* Only a WRITE's last byte is sure to land last, and this asks about every byte. */
int
ibv_query_qp_data_in_order(struct ibv_qp *qp __rte_unused, enum ibv_wr_opcode opcode __rte_unused,
			   uint32_t flags __rte_unused)
{
	return 0;
}

int
ibv_destroy_srq(struct ibv_srq *ibv)
{
	struct srq *srq = (struct srq *)ibv;

	return context_check_owner(ibv->context) ?: passed(plv_srq_destroy(srq->plv)) ?: context_free(ibv->context, &srq->member);
}

struct ibv_srq *
ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *init)
{
	struct srq *srq = context_check_owner(pd->context) ? NULL : calloc(1, sizeof(*srq));

	if (!srq)
		return NULL;

	const struct plv_srq_attr attr = { .size = sizeof(attr),
					   .max_wr = init->attr.max_wr ?: 1,
					   .max_sge = init->attr.max_sge ?: 1,
					   .context = srq,
					   .allocator = allocator_of(pd) };
	int err = passed(
		plv_srq_create(pd_of(pd), adapter_of(pd->context)->poller, &attr, &srq->plv));

	if (err)
		return abandon(srq, err);
	srq->ibv = (struct ibv_srq){ .context = pd->context,
				     .srq_context = init->srq_context,
				     .pd = pd };
	srq->attr.max_wr = init->attr.max_wr = attr.max_wr;
	srq->attr.max_sge = init->attr.max_sge = attr.max_sge;
	td_note_srq(td_of(pd));
	member_use_domain(&srq->member, pd);
	context_add(pd->context, &srq->member, srq, (destroy_fn *)ibv_destroy_srq);
	return &srq->ibv;
}

static int
arm_srq(struct srq *srq, uint32_t limit)
{
	const uint32_t before = srq->attr.srq_limit;

	/* First, because the event clears it. */
	srq->attr.srq_limit = limit;

	const int err = passed(plv_srq_arm(srq->plv, limit));

	if (err)
		srq->attr.srq_limit = before;
	return err;
}

/* All or nothing. The old limit must not stand in the way of a smaller size that comes with its
 * own. */
static int
resize_and_arm_srq(struct srq *srq, const struct ibv_srq_attr *attr, bool arms)
{
	const uint32_t before = srq->attr.srq_limit;
	const bool disarms = arms && before > attr->max_wr;

	if (arms && attr->srq_limit > attr->max_wr)
		return refuse(EINVAL, "a limit of %u is above a max_wr of %u", attr->srq_limit,
			      attr->max_wr);

	const int err =
		(disarms ? arm_srq(srq, 0) : 0) ?: passed(plv_srq_resize(srq->plv, attr->max_wr));

	if (err && disarms)
		arm_srq(srq, before);
	if (err)
		return err;
	srq->attr.max_wr = attr->max_wr;
	return arms ? arm_srq(srq, attr->srq_limit) : 0;
}

int
ibv_modify_srq(struct ibv_srq *ibv, struct ibv_srq_attr *attr, int mask)
{
	struct srq *srq = (struct srq *)ibv;

	if (mask & ~(IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT))
		return refuse(EINVAL, "mask %#x has unknown bits", mask);
	if (mask & IBV_SRQ_MAX_WR)
		return resize_and_arm_srq(srq, attr, mask & IBV_SRQ_LIMIT);
	return mask ? arm_srq(srq, attr->srq_limit) : 0;
}

int
ibv_query_srq(struct ibv_srq *srq, struct ibv_srq_attr *attr)
{
	*attr = ((struct srq *)srq)->attr;
	return 0;
}
