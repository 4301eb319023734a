/* SPDX-License-Identifier: BSD-3-Clause */
#include "bare.h"

#include <err.h>

#include "verbs/check.h"
#include "verbs/internal.h"

static int
modify(struct cx_qp *qp __rte_unused, const struct plv_qp_attr *attr __rte_unused,
       uint64_t mask __rte_unused)
{
	return 0;
}

static int
destroy(struct cx_qp *qp __rte_unused)
{
	return 0;
}

static void *
junk(size_t bytes)
{
	return memset(aligned_alloc(CX_BLOCK_SIZE, bytes + CX_BLOCK_SIZE - bytes % CX_BLOCK_SIZE),
		      BARE_JUNK, bytes);
}

static void
must(int err)
{
	if (err)
		errx(1, "%s", plv_last_error());
}

static uint32_t
opcodes_of(uint32_t type)
{
	const uint32_t sends = 1u << PLV_WR_SEND | 1u << PLV_WR_SEND_IMM;
	const uint32_t all = PLV_OPS_SEND | PLV_OPS_WRITE | PLV_OPS_FETCH | PLV_OPS_LOCAL;

	if (type == PLV_QPT_UC)
		return sends | PLV_OPS_WRITE | 1u << PLV_WR_BIND_MW | 1u << PLV_WR_LOCAL_INV;
	return type == PLV_QPT_RC    ? all
	       : type == PLV_QPT_DCI ? all & ~(1u << PLV_WR_BIND_MW)
				     : sends;
}

static void
add_srq(struct bare *bare, const struct bare_shape *shape)
{
	bare->srq = (struct cx_srq){
		.base = { .poller = &bare->poller,
			  .pd = &bare->pd,
			  .attr = { .max_wr = shape->max_recv_wr, .max_sge = shape->max_sge } },
		.ring = junk((size_t)shape->srq_size * shape->segments * CX_SEGMENT_SIZE),
		.size = shape->srq_size,
		.stride = shape->segments * CX_SEGMENT_SIZE,
		.record = (_Atomic rte_be32_t *)&bare->srq_record.receives,
	};
	must(cx_srq_start(&bare->srq));
}

static void
add_qp(struct bare *bare, const struct bare_shape *shape)
{
	struct cx_qp *qp = &bare->qp;

	qp->base = (struct plv_qp){
		.poller = &bare->poller,
		.pd = &bare->pd,
		.row = &bare->row,
		.opcodes = opcodes_of(shape->type),
		.max_message = CX_LONGEST_POINTER / 2,
		.init = { .type = shape->type,
			  .flags = shape->flags,
			  .send_cq = &bare->cq.base,
			  .recv_cq = &bare->cq.base,
			  .srq = shape->srq_size ? &bare->srq.base : NULL,
			  .context = bare,
			  .max_send_wr = shape->max_send_wr,
			  .max_send_sge = shape->max_sge,
			  .max_inline = shape->max_inline,
			  .max_recv_wr = shape->rq_size ? shape->max_recv_wr : 0,
			  .max_recv_sge = shape->rq_size ? shape->max_sge : 0 },
	};
	qp->sq = (struct cx_sq){ .ring = junk((size_t)shape->sq_blocks * CX_BLOCK_SIZE),
				 .mask = shape->sq_blocks - 1,
				 .record = (_Atomic rte_be32_t *)&bare->record.sends,
				 .doorbell = &bare->doorbell };
	qp->rq = (struct cx_rq){ .ring = junk((size_t)shape->rq_size * shape->segments *
					      CX_SEGMENT_SIZE),
				 .mask = (shape->rq_size ?: 1) - 1,
				 .segments = shape->segments,
				 .record = (_Atomic rte_be32_t *)&bare->record.receives };
	must(cx_qp_start(qp, &bare->route, shape->number));
	if (shape->type == PLV_QPT_DCT)
		must(cx_qp_modify(&qp->base, &(struct plv_qp_attr){ .state = PLV_QPS_RTR },
				  PLV_QP_STATE));
	plv_store(&qp->base.state, shape->type == PLV_QPT_DCT ? PLV_QPS_RTR : PLV_QPS_RTS);
}

struct bare *
bare_new(const struct bare_shape *shape)
{
	static const struct cx_route_ops route_ops = { .modify = modify, .destroy = destroy };
	static const struct plv_ops ops = { .cq_sweep = cx_cq_sweep };
	struct bare *bare = plv_zalloc(sizeof(*bare));

	must(plv_device_init(&bare->dev, &ops));
	bare->dev.info.capabilities = PLV_CAP_ATOMIC | PLV_CAP_MW | PLV_CAP_FAST_REG;
	cx_limit_device(&bare->dev);
	bare->poller.dev = bare->pd.dev = &bare->dev;
	bare->route.ops = &route_ops;
	bare->doorbell =
		(struct cx_doorbell){ .reg = bare->blueflame, .half = BARE_BLUEFLAME_HALF };
	bare->cq = (struct cx_cq){ .base.poller = &bare->poller,
				   .ring = junk(sizeof(struct cx_cqe) << shape->log_cq_size),
				   .log_size = shape->log_cq_size,
				   .record = &bare->cq_record,
				   .route = &bare->route };
	must(cx_cq_start(&bare->cq));
	bare->cq.base.driver_poll = bare->cq.base.poll;
	LIST_INSERT_HEAD(&bare->dev.cqs, &bare->cq.base, link);
	if (shape->srq_size)
		add_srq(bare, shape);
	add_qp(bare, shape);
	return bare;
}

void
bare_free(struct bare *bare)
{
	must(cx_qp_destroy(&bare->qp.base));
	plv_forget_events(&bare->dev, &bare->qp.base.own_events);
	if (bare->srq.slots)
		cx_srq_end(&bare->srq);
	cx_cq_end(&bare->cq);
	free(bare->qp.sq.ring);
	free(bare->qp.rq.ring);
	free(bare->srq.ring);
	free(bare->cq.ring);
	plv_device_fini(&bare->dev);
	free(bare);
}

void
bare_write_cqe(struct cx_cqe *ring, uint32_t log_size, uint32_t index, struct cx_cqe cqe)
{
	cqe.kind_owner |= index >> log_size & CX_OWNER;
	ring[index % (1u << log_size)] = cqe;
}

void
bare_complete(struct bare *bare, struct cx_cqe cqe)
{
	bare_write_cqe(bare->cq.ring, bare->cq.log_size, bare->written++, cqe);
}
