/* SPDX-License-Identifier: BSD-3-Clause */
/* Reading and changing a QP's state and attributes. */
#include "verbs/internal.h"

#define FIELD(bit, name)                                                                           \
	{                                                                                          \
		bit, offsetof(struct plv_qp_attr, name),                                           \
			RTE_SIZEOF_FIELD(struct plv_qp_attr, name)                                 \
	}

static void
merge(struct plv_qp_attr *into, const struct plv_qp_attr *from, uint64_t mask)
{
	static const struct {
		uint64_t bit;
		size_t offset, size;
	} fields[] = {
		FIELD(PLV_QP_STATE, state),
		FIELD(PLV_QP_SQD_NOTIFY, sqd_notify),
		FIELD(PLV_QP_ACCESS, access),
		FIELD(PLV_QP_PKEY_INDEX, pkey_index),
		FIELD(PLV_QP_PORT, port),
		FIELD(PLV_QP_QKEY, qkey),
		FIELD(PLV_QP_AV, av),
		FIELD(PLV_QP_PATH_MTU, path_mtu),
		FIELD(PLV_QP_TIMEOUT, timeout),
		FIELD(PLV_QP_RETRY_COUNT, retry_count),
		FIELD(PLV_QP_RNR_RETRY, rnr_retry),
		FIELD(PLV_QP_RQ_PSN, rq_psn),
		FIELD(PLV_QP_MAX_RD_ATOMIC, max_rd_atomic),
		FIELD(PLV_QP_MIN_RNR_TIMER, min_rnr_timer),
		FIELD(PLV_QP_SQ_PSN, sq_psn),
		FIELD(PLV_QP_MAX_DEST_RD_ATOMIC, max_dest_rd_atomic),
		FIELD(PLV_QP_DEST_QPN, dest_qpn),
	};

	into->sqd_notify = 0;
	for (size_t i = 0; i < RTE_DIM(fields); i++)
		if (mask & fields[i].bit)
			memcpy((char *)into + fields[i].offset,
			       (const char *)from + fields[i].offset, fields[i].size);
	into->rq_psn &= PLV_PSN_MASK;
	into->sq_psn &= PLV_PSN_MASK;
	if (mask & PLV_QP_AV)
		into->av.hop_limit = into->av.hop_limit ?: PLV_DEFAULT_HOP_LIMIT;
}

static int
check_values(const struct plv_device *dev, const struct plv_qp_attr *attr, uint64_t mask)
{
	if (attr->access & ~(PLV_ACCESS_LOCAL_WRITE | PLV_ACCESS_REMOTE))
		return plv_fail(EINVAL, "access %#x has unknown bits", attr->access);
	if (mask & PLV_QP_PORT && attr->port != 1)
		return plv_fail(EINVAL, "there is no port %u: a device has only port 1",
				attr->port);
	if (mask & PLV_QP_PATH_MTU && (attr->path_mtu < 256 || !rte_is_power_of_2(attr->path_mtu) ||
				       attr->path_mtu > dev->port.path_mtu))
		return plv_fail(EINVAL,
				"path_mtu %u is not a power of two from 256 to the port's %u",
				attr->path_mtu, dev->port.path_mtu);
	return plv_check_av(dev, &attr->av)
		?: plv_check_limit(dev, "pkey_index", attr->pkey_index, dev->port.pkey_count - 1)
		?: plv_check_limit(dev, "dest_qpn", attr->dest_qpn, PLV_PSN_MASK)
		?: plv_check_limit(dev, "timeout", attr->timeout, 31)
		?: plv_check_limit(dev, "min_rnr_timer", attr->min_rnr_timer, 31)
		?: plv_check_limit(dev, "retry_count", attr->retry_count, 7)
		?: plv_check_limit(dev, "rnr_retry", attr->rnr_retry, 7)
		?: plv_check_limit(dev, "max_rd_atomic", attr->max_rd_atomic, dev->info.max_rd_atomic)
		?: plv_check_limit(dev, "max_dest_rd_atomic", attr->max_dest_rd_atomic, dev->info.max_rd_atomic);
}

static struct plv_qp_attr
current_attr(struct plv_qp *qp)
{
	struct plv_qp_attr attr = qp->attr;

	if (qp->pd->dev->ops->qp_refresh)
		qp->pd->dev->ops->qp_refresh(qp);
	attr.state = attr.cur_state = plv_load(&qp->state);
	return attr;
}

static int
modify(struct plv_qp *qp, const struct plv_qp_attr *wanted, uint64_t mask)
{
	struct plv_device *dev = qp->pd->dev;
	struct plv_qp_attr next = current_attr(qp);

	if (mask & PLV_QP_CUR_STATE && wanted->cur_state != next.cur_state)
		return plv_fail(EINVAL, "QP %u is in state %s, not %s", qp->num,
				plv_qp_state_name(next.cur_state),
				plv_qp_state_name(wanted->cur_state));
	merge(&next, wanted, mask);

	int err = plv_check_transition(qp, next.cur_state, next.state, mask)
			  ?: check_values(dev, &next, mask);

	if (!err && next.state == PLV_QPS_SQD)
		err = plv_check_capability(dev, PLV_CAP_SQ_DRAIN, "the SQD state");
	if (err)
		return err;
	/* From here on, they would pass for this QP's. */
	if (next.cur_state == PLV_QPS_RESET) {
		plv_cq_sweep(qp->init.send_cq);
		plv_cq_sweep(qp->init.recv_cq);
	}
	return (qp->streams ? plv_streams_change : plv_qp_change)(qp, &next, mask);
}

int
plv_qp_modify(struct plv_qp *qp, const struct plv_qp_attr *attr, uint64_t mask)
{
	struct plv_qp_attr wanted;

	PLV_REQUIRE(qp);
	PLV_REQUIRE(attr);
	PLV_REQUIRE_OWNER(qp->pd->dev);

	int err = plv_sized_in(&wanted, sizeof(wanted), attr, "plv_qp_attr")
			  ?: plv_check_zero("reserved", wanted.reserved, sizeof(wanted.reserved));

	if (err)
		return err;
	GUARD_POLLER(qp->poller);
	return modify(qp, &wanted, mask);
}

int
plv_qp_query(struct plv_qp *qp, struct plv_qp_attr *attr, struct plv_qp_init *init)
{
	PLV_REQUIRE(qp);
	PLV_REQUIRE_OWNER(qp->pd->dev);
	GUARD_POLLER(qp->poller);

	struct plv_qp_attr now = current_attr(qp);

	now.next_rq_psn = now.rq_psn;
	now.next_sq_psn = now.sq_psn;
	if (attr && now.state > PLV_QPS_INIT && qp->pd->dev->ops->qp_observe)
		qp->pd->dev->ops->qp_observe(qp, &now);

	int err = attr ? plv_sized_out(attr, &now, sizeof(now), "plv_qp_attr") : 0;

	return err || !init ? err : plv_sized_out(init, &qp->init, sizeof(*init), "plv_qp_init");
}
