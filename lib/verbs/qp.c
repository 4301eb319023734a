/* SPDX-License-Identifier: BSD-3-Clause */
/* The lifetime of queue pairs. */
#include "verbs/check.h"
#include "verbs/internal.h"

#define DEFAULT_INLINE 64u

static const struct {
	const char *name;
	uint64_t capability;
	uint32_t opcodes;
} types[] = {
	[PLV_QPT_RC] = { "RC QPs", 0,
			 PLV_OPS_SEND | PLV_OPS_WRITE | PLV_OPS_FETCH | PLV_OPS_LOCAL },
	[PLV_QPT_UC] = { "UC QPs", PLV_CAP_UC,
			 1u << PLV_WR_SEND | 1u << PLV_WR_SEND_IMM | PLV_OPS_WRITE |
				 1u << PLV_WR_BIND_MW | 1u << PLV_WR_LOCAL_INV },
	[PLV_QPT_UD] = { "UD QPs", PLV_CAP_UD, 1u << PLV_WR_SEND | 1u << PLV_WR_SEND_IMM },
	[PLV_QPT_GSI] = { "the GSI QP", PLV_CAP_GSI, 1u << PLV_WR_SEND | 1u << PLV_WR_SEND_IMM },
	[PLV_QPT_DCI] = { "DC QPs", PLV_CAP_DC,
			  PLV_OPS_SEND | PLV_OPS_WRITE | PLV_OPS_FETCH | 1u << PLV_WR_REG_MR |
				  1u << PLV_WR_LOCAL_INV },
	[PLV_QPT_DCT] = { "DC QPs", PLV_CAP_DC, 0 },
};

static uint32_t
opcodes_of(const struct plv_device *dev, uint32_t type)
{
	uint32_t opcodes = types[type].opcodes;

	if (!(dev->info.capabilities & PLV_CAP_ATOMIC))
		opcodes &= ~PLV_OPS_ATOMIC;
	if (!(dev->info.capabilities & PLV_CAP_FAST_REG))
		opcodes &= ~(1u << PLV_WR_REG_MR);
	if (!(dev->info.capabilities & (PLV_CAP_FAST_REG | PLV_CAP_MW)))
		opcodes &= ~(1u << PLV_WR_LOCAL_INV | 1u << PLV_WR_SEND_INV);
	if (dev->info.capabilities & PLV_CAP_NO_IMMEDIATE)
		opcodes &= ~PLV_OPS_IMMEDIATE;
	if (!(dev->info.capabilities & PLV_CAP_MW))
		opcodes &= ~(1u << PLV_WR_BIND_MW);
	return opcodes;
}

/* What only some types of QP may, or must, have. */
static int
check_type(const struct plv_device *dev, const struct plv_qp_init *init)
{
	int err = plv_check_capability(dev, types[init->type].capability, types[init->type].name);

	if (err)
		return err;
	if (init->type == PLV_QPT_RC && dev->info.capabilities & PLV_CAP_UD_ONLY)
		return plv_fail(ENOTSUP, "%s does not support RC QPs: use UD", dev->info.name);
	if (init->type == PLV_QPT_DCI && (init->max_recv_wr || init->max_recv_sge || init->srq))
		return plv_fail(EINVAL,
				"a DCI only sends: it takes no max_recv_wr, max_recv_sge or srq");
	if (init->type != PLV_QPT_DCI && init->dci_streams)
		return plv_fail(EINVAL, "only a DCI takes dci_streams");
	if (init->type == PLV_QPT_DCT && !init->srq)
		return plv_fail(EINVAL, "a DCT needs an SRQ");
	if (init->type == PLV_QPT_DCT &&
	    (init->max_send_wr || init->max_send_sge || init->max_inline || init->flags))
		return plv_fail(EINVAL, "a DCT only responds: it takes no max_send_wr, "
					"max_send_sge, max_inline or flags");
	if (!(init->flags & PLV_QP_F_TID_RDMA))
		return 0;
	if (init->type != PLV_QPT_RC)
		return plv_fail(EINVAL, "PLV_QP_F_TID_RDMA needs an RC QP");
	return plv_check_capability(dev, PLV_CAP_TID_RDMA, "TID RDMA");
}

static void
fill_defaults(const struct plv_device *dev, struct plv_qp_init *init)
{
	bool receives = !init->srq && init->type != PLV_QPT_DCI;

	init->max_recv_wr = receives ? init->max_recv_wr ?: PLV_DEFAULT_QUEUE_DEPTH : 0;
	init->max_recv_sge = receives ? init->max_recv_sge ?: 1 : 0;
	if (init->type == PLV_QPT_DCT)
		return;
	init->max_send_wr = init->max_send_wr ?: PLV_DEFAULT_QUEUE_DEPTH;
	init->max_send_sge = init->max_send_sge ?: 1;
	init->max_inline = init->max_inline ?: RTE_MIN(DEFAULT_INLINE, dev->info.max_inline);
}

static int
read_init(const struct plv_device *dev, const struct plv_qp_init *theirs, struct plv_qp_init *init)
{
	int err = plv_sized_in(init, sizeof(*init), theirs, "plv_qp_init");

	if (err)
		return err;
	if (init->type >= RTE_DIM(types))
		return plv_fail(EINVAL, "QP type %u is unknown", init->type);
	if (init->flags & ~(PLV_QP_F_SIGNAL_ALL | PLV_QP_F_TID_RDMA | PLV_QP_F_ACK_FIRST))
		return plv_fail(EINVAL, "QP flags %#x have unknown bits", init->flags);
	err = plv_check_zero("reserved", &init->reserved, sizeof(init->reserved))
		?: check_type(dev, init) ?: plv_check_allocator(dev, init->allocator);
	if (err)
		return err;
	if (init->type == PLV_QPT_DCT && init->recv_cq)
		init->send_cq = init->recv_cq;
	if (!init->send_cq)
		return plv_fail(EINVAL, "a QP needs a send_cq");
	init->recv_cq = init->recv_cq ?: init->send_cq;

	struct plv_poller *poller = init->send_cq->poller;

	if (poller->dev != dev)
		return plv_fail(EINVAL, "the QP's PD and CQ belong to different devices");
	if (init->recv_cq->poller != poller || (init->srq && init->srq->poller != poller))
		return plv_fail(EINVAL, "a QP's CQs and SRQ must belong to one poller");
	fill_defaults(dev, init);
	return plv_check_limit(dev, "max_send_wr", init->max_send_wr, dev->info.max_send_wr)
		?: plv_check_limit(dev, "max_recv_wr", init->max_recv_wr, dev->info.max_recv_wr)
		?: plv_check_limit(dev, "max_send_sge", init->max_send_sge, dev->info.max_send_sge)
		?: plv_check_limit(dev, "max_recv_sge", init->max_recv_sge, dev->info.max_recv_sge)
		?: plv_check_limit(dev, "max_inline", init->max_inline, dev->info.max_inline)
		?: plv_check_limit(dev, "dci_streams", init->dci_streams, dev->info.max_qp - 1);
}

/* Count the QP in, with `sign` 1, or out, with -1. */
static void
account(struct plv_qp *qp, int sign)
{
	struct plv_qp_init *init = &qp->init;

	if (sign > 0)
		LIST_INSERT_HEAD(&qp->pd->dev->qps, qp, link);
	else
		LIST_REMOVE(qp, link);
	qp->pd->dev->count.qps += sign * (1 + init->dci_streams);
	qp->pd->users += sign;
	init->send_cq->users += sign;
	init->recv_cq->users += sign;
	if (init->srq)
		init->srq->users += sign;
	if (init->type == PLV_QPT_GSI)
		qp->pd->dev->has_gsi = sign > 0;
}

static int
create_in_driver(struct plv_qp *qp)
{
	struct plv_device *dev = qp->pd->dev;
	int err = plv_check_room(dev, "max_qp", dev->count.qps + qp->init.dci_streams,
				 dev->info.max_qp);

	if (err)
		return err;
	if (qp->init.type == PLV_QPT_GSI && dev->has_gsi)
		return plv_fail(EBUSY, "%s already has its GSI QP", dev->info.name);
	qp->max_message = plv_qp_is_datagram(qp) ? dev->port.path_mtu : dev->info.max_message_size;
	err = plv_cqs_reserve(&qp->init);
	if (err)
		return err;
	err = dev->ops->qp_create(qp);
	if (!err && qp->init.dci_streams) {
		err = plv_streams_create(qp);
		if (err)
			dev->ops->qp_destroy(qp);
	}
	if (err) {
		plv_cqs_release(&qp->init);
		return err;
	}
	plv_wrap_qp(qp);
	account(qp, 1);
	return 0;
}

static int
create_with_row(struct plv_qp *qp)
{
	int err = plv_row_take(qp->pd->dev, &qp->row);

	if (err)
		return err;
	err = create_in_driver(qp);
	if (err)
		plv_row_release(qp->pd->dev, qp->row);
	else
		plv_qp_publish(qp, false);
	return err;
}

int
plv_qp_create_numbered(struct plv_pd *pd, const struct plv_qp_init *init, uint32_t num,
		       struct plv_qp **qp)
{
	struct plv_qp_init i;
	int err = read_init(pd->dev, init, &i);

	if (err)
		return err;

	struct plv_qp *q = plv_object_alloc(pd->dev->ops->qp_size, sizeof(*q));

	if (!q)
		return -ENOMEM;
	q->poller = i.send_cq->poller;
	q->pd = pd;
	q->num = i.type == PLV_QPT_GSI ? PLV_GSI_QPN : num;
	q->init = i;
	q->opcodes = opcodes_of(pd->dev, i.type);
	GUARD_POLLER(q->poller);
	err = create_with_row(q);
	if (err)
		free(q);
	else
		*qp = q;
	return err;
}

int
plv_qp_create(struct plv_pd *pd, const struct plv_qp_init *init, struct plv_qp **qp)
{
	PLV_REQUIRE(pd);
	PLV_REQUIRE(init);
	PLV_REQUIRE(qp);
	PLV_REQUIRE_OWNER(pd->dev);
	return plv_qp_create_numbered(pd, init, 0, qp);
}

int
plv_qp_destroy(struct plv_qp *qp)
{
	if (!qp)
		return 0;
	PLV_REQUIRE_OWNER(qp->pd->dev);
	if (plv_load_acquire(&qp->holders))
		return plv_fail(EBUSY, "a CM id still uses QP %u: disconnect or close it first",
				qp->num);

	struct plv_poller *poller = qp->poller;
	GUARD_POLLER(poller);
	if (qp->groups)
		return plv_fail(EBUSY,
				"QP %u is still attached to a multicast group: detach it first",
				qp->num);

	const struct plv_qp_attr reset = { .state = PLV_QPS_RESET };
	int err = qp->streams ? plv_streams_change(qp, &reset, PLV_QP_STATE) : 0;

	err = err ?: poller->dev->ops->qp_destroy(qp);
	if (!err) {
		plv_streams_destroy(qp);
		plv_forget_events(poller->dev, &qp->own_events);
		account(qp, -1);
		plv_cqs_release(&qp->init);
		plv_row_release(poller->dev, qp->row);
		free(qp);
	}
	return err;
}

void
plv_qp_hold(struct plv_qp *qp, int change)
{
	qp->holders += change;
}

void
plv_qp_watch(struct plv_qp *qp, struct plv_qp_watcher *watcher)
{
	GUARD_MUTEX(&qp->pd->dev->event_lock);
	qp->watcher = watcher;
}

uint32_t
plv_qp_num(const struct plv_qp *qp)
{
	return qp->num;
}
