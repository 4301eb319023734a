/* SPDX-License-Identifier: BSD-3-Clause */
/* Send requests of every kind. rdma-core's ring starts as zeros, and ours as junk. */
#include "compare.h"
#include "verbs/check.h"

#define HANDLES 4
#define KEY_ENTRIES 4 /* rdma-core writes only tables that are inline */

static const char *const names[] = { "WRITE",  "WRITE_IMM",    "SEND",	    "SEND_IMM",
				     "READ",   "COMPARE_SWAP", "FETCH_ADD", "LOCAL_INV",
				     "REG_MR", "SEND_INV",     "BIND_MW" };

struct request {
	struct plv_send_wr wr;
	struct plv_sge pieces[MAX_PIECES];
	uint32_t length, handle;
	struct cx_ah ah;
	struct cx_fast_mr mr;
	struct plv_mw mw;
	struct cx_pointer table[KEY_ENTRIES];
};

static uint8_t data[4096];
static struct ibv_ah *handles[HANDLES];
static struct ibv_mr *region;
static struct mlx5dv_mkey *key;

void
prepare_sends(void)
{
	struct mlx5dv_mkey_init_attr attr = { provider.pd,
					      MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT |
						      MLX5DV_MKEY_INIT_ATTR_FLAGS_UPDATE_TAG,
					      KEY_ENTRIES };

	for (size_t i = 0; i < sizeof(data); i++)
		data[i] = (uint8_t)draw();
	for (size_t i = 0; i < HANDLES; i++) {
		struct ibv_ah_attr path = provider_path(&provider.gid);

		path.sl = (uint8_t)below(8);
		path.grh.traffic_class = (uint8_t)draw();
		path.grh.flow_label = below(1u << 20);
		MUST(handles[i] = ibv_create_ah(provider.pd, &path));
	}
	MUST(region = ibv_reg_mr(provider.pd, data, sizeof(data), IBV_ACCESS_LOCAL_WRITE));
	MUST(key = mlx5dv_create_mkey(&attr));
}

static uint8_t
draw_opcode(const struct plv_qp *qp)
{
	/* rdma-core registers only on RC. */
	const uint32_t allowed =
		qp->opcodes & ~(qp->init.type == PLV_QPT_RC ? 0 : 1u << PLV_WR_REG_MR);
	uint8_t opcode;

	do
		opcode = (uint8_t)below(RTE_DIM(names));
	while (!plv_op_in(opcode, allowed));
	return opcode;
}

/* Often as the last request was, so that runs form; and often at the limits of the short path. */
static void
draw_pieces(struct request *request, const struct request *model)
{
	struct plv_send_wr *wr = &request->wr;
	const bool is_atomic = plv_op_in(wr->opcode, PLV_OPS_ATOMIC),
		   is_inline = wr->flags & PLV_SEND_INLINE;

	wr->sg_list = request->pieces;
	wr->num_sge = model		      ? model->wr.num_sge
		      : is_atomic || below(2) ? 1
					      : (uint8_t)below(MAX_PIECES + 1);
	for (size_t i = 0; i < wr->num_sge; i++) {
		uint32_t length =
			!below(8)  ? 0
			: below(2) ? 6 + below(13)
				   : below(is_inline ? MAX_INLINE / wr->num_sge + 1 : 1u << 27);

		if (is_atomic || (model && below(4)))
			length = is_atomic ? sizeof(uint64_t) : model->pieces[i].length;
		request->pieces[i] = (struct plv_sge){
			is_inline ? (uintptr_t)data + below(sizeof(data) - MAX_INLINE) : draw(),
			length, (uint32_t)draw()
		};
		request->length += length;
	}
}

static void
draw_registration(struct twins *twins, struct request *request)
{
	struct plv_mr *mr = &request->mr.base;

	*mr = (struct plv_mr){ .pd = &twins->ours->pd,
			       .lkey = (key->lkey & ~PLV_KEY_BYTE) | below(256),
			       .max_pages = KEY_ENTRIES,
			       .info.iova = draw() };
	request->mr.table = (uint8_t *)request->table;
	request->length = 1 + below(KEY_ENTRIES);
	for (size_t i = 0; i < request->length; i++) {
		request->pieces[i] =
			(struct plv_sge){ draw(), 1 + below(1u << 20), (uint32_t)draw() };
		cx_put_pointer(&request->table[i], &request->pieces[i]);
		mr->info.length += request->pieces[i].length;
	}
	cx_fast_mr_mapped(&request->mr, request->length * sizeof(struct cx_pointer));
	request->wr.mr = mr;
	request->wr.access =
		below(4) ? PLV_ACCESS_LOCAL_WRITE | below(4) << 1 : PLV_ACCESS_REMOTE_READ;
}

/* ibv_bind_mw() takes the key that follows the window's, and ends a list. */
static void
draw_bind(struct twins *twins, struct request *request, bool is_alone)
{
	struct plv_send_wr *wr = &request->wr;
	const bool is_type_1 = is_alone && below(2);

	request->mw.mr =
		(struct plv_mr){ .pd = &twins->ours->pd,
				 .rkey = (uint32_t)draw(),
				 .window_type = is_type_1 ? PLV_MW_TYPE_1 : PLV_MW_TYPE_2 };
	request->mr.base = (struct plv_mr){ .pd = &twins->ours->pd, .lkey = region->lkey };
	wr->mw = &request->mw;
	wr->mr = &request->mr.base;
	wr->rkey = ibv_inc_rkey(request->mw.mr.rkey);
	wr->bind_length = below(6) ? 1 + below(CX_LONGEST_POINTER) : 0;
	wr->access = below(8) << 1 | (!is_type_1 && below(2) ? PLV_ACCESS_ZERO_BASED : 0);
}

/* Fields that the opcode does not use are random too. */
static void
draw_request(struct twins *twins, struct request *request, const struct request *last,
	     bool is_alone)
{
	const struct request *model = last && below(2) ? last : NULL;
	struct plv_send_wr *wr = &request->wr;

	*request = (struct request){ .handle = below(HANDLES) };
	*wr = (struct plv_send_wr){
		.wr_id = draw(),
		.opcode = model ? model->wr.opcode : draw_opcode(&twins->ours->qp.base),
		.flags = (uint16_t)(model ? model->wr.flags : below(PLV_SEND_FLAGS + 1)),
		.imm = (uint32_t)draw(),
		.remote_addr = draw(),
		.rkey = (uint32_t)draw(),
		.remote_qpn = below(1u << 24),
		.compare_add = draw(),
		.swap = draw(),
		.ah = &request->ah.base,
		.dc_key = draw(),
		.remote_qkey = (uint32_t)draw()
	};
	if (!plv_op_in(wr->opcode, PLV_OPS_SEND | PLV_OPS_WRITE))
		wr->flags &= ~PLV_SEND_INLINE;
	if (wr->opcode == PLV_WR_REG_MR)
		draw_registration(twins, request);
	else if (wr->opcode == PLV_WR_BIND_MW)
		draw_bind(twins, request, is_alone);
	else if (wr->opcode != PLV_WR_LOCAL_INV)
		draw_pieces(request, model);

	struct mlx5dv_ah layout = { 0 };

	MUST(mlx5dv_init_obj(&(struct mlx5dv_obj){ .ah = { handles[request->handle], &layout } },
			     MLX5DV_OBJ_AH) == 0);
	request->ah.base.pd = &twins->ours->pd;
	memcpy(&request->ah.av, layout.av, sizeof(request->ah.av));
}

static struct ibv_mw
window_of(const struct request *request, struct ibv_mw_bind_info *info)
{
	const struct plv_send_wr *wr = &request->wr;

	*info = (struct ibv_mw_bind_info){ region, wr->remote_addr, wr->bind_length, wr->access };
	return (struct ibv_mw){ .context = provider.context,
				.pd = provider.pd,
				.rkey = request->mw.mr.rkey,
				.type = request->mw.mr.window_type };
}

static void
begin_theirs(struct ibv_qp_ex *qp, struct request *request)
{
	const struct plv_send_wr *wr = &request->wr;
	struct ibv_mw_bind_info info;
	struct ibv_mw window;

	qp->wr_id = wr->wr_id;
	qp->wr_flags = wr->flags;
	switch (wr->opcode) {
	case PLV_WR_WRITE:
		return ibv_wr_rdma_write(qp, wr->rkey, wr->remote_addr);
	case PLV_WR_WRITE_IMM:
		return ibv_wr_rdma_write_imm(qp, wr->rkey, wr->remote_addr, htobe32(wr->imm));
	case PLV_WR_SEND:
		return ibv_wr_send(qp);
	case PLV_WR_SEND_IMM:
		return ibv_wr_send_imm(qp, htobe32(wr->imm));
	case PLV_WR_SEND_INV:
		return ibv_wr_send_inv(qp, wr->invalidate_key);
	case PLV_WR_READ:
		return ibv_wr_rdma_read(qp, wr->rkey, wr->remote_addr);
	case PLV_WR_COMPARE_SWAP:
		return ibv_wr_atomic_cmp_swp(qp, wr->rkey, wr->remote_addr, wr->compare_add,
					     wr->swap);
	case PLV_WR_FETCH_ADD:
		return ibv_wr_atomic_fetch_add(qp, wr->rkey, wr->remote_addr, wr->compare_add);
	case PLV_WR_LOCAL_INV:
		return ibv_wr_local_inv(qp, wr->invalidate_key);
	case PLV_WR_REG_MR:
		qp->wr_flags |= IBV_SEND_INLINE;
		key->lkey = key->rkey = request->mr.base.lkey;
		return mlx5dv_wr_mr_list(mlx5dv_qp_ex_from_ibv_qp_ex(qp), key, wr->access,
					 (uint16_t)request->length,
					 (struct ibv_sge *)request->pieces);
	default:
		window = window_of(request, &info);
		return ibv_wr_bind_mw(qp, &window, wr->rkey, &info);
	}
}

static void
finish_theirs(struct ibv_qp_ex *qp, const struct request *request)
{
	const struct plv_send_wr *wr = &request->wr;
	struct ibv_data_buf buffers[MAX_PIECES];

	if (plv_op_in(wr->opcode, PLV_OPS_LOCAL))
		return;
	if (qp->qp_base.qp_type == IBV_QPT_UD)
		ibv_wr_set_ud_addr(qp, handles[request->handle], wr->remote_qpn, wr->remote_qkey);
	if (qp->qp_base.qp_type == IBV_QPT_DRIVER)
		mlx5dv_wr_set_dc_addr(mlx5dv_qp_ex_from_ibv_qp_ex(qp), handles[request->handle],
				      wr->remote_qpn, wr->dc_key);
	for (size_t i = 0; i < wr->num_sge; i++)
		buffers[i] = (struct ibv_data_buf){ (void *)(uintptr_t)wr->sg_list[i].addr,
						    wr->sg_list[i].length };
	if (wr->flags & PLV_SEND_INLINE)
		ibv_wr_set_inline_data_list(qp, wr->num_sge, buffers);
	else
		ibv_wr_set_sge_list(qp, wr->num_sge, (const struct ibv_sge *)wr->sg_list);
}

static void
post_theirs(struct twins *twins, struct request *requests, uint32_t count)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(twins->qp);
	const struct plv_send_wr *first = &requests->wr;

	if (first->opcode == PLV_WR_BIND_MW && requests->mw.mr.window_type == PLV_MW_TYPE_1) {
		struct ibv_mw_bind bind = { .wr_id = first->wr_id, .send_flags = first->flags };
		struct ibv_mw window = window_of(requests, &bind.bind_info);

		tally("BIND_MW of type 1");
		MUST(ibv_bind_mw(twins->qp, &window, &bind) == 0);
		return;
	}
	ibv_wr_start(qp);
	for (uint32_t i = 0; i < count; i++) {
		begin_theirs(qp, &requests[i]);
		finish_theirs(qp, &requests[i]);
	}
	MUST((errno = ibv_wr_complete(qp)) == 0);
}

/* Returns its bytes. */
static size_t
copy_wqe(uint8_t *wqe, const uint8_t *ring, uint32_t blocks, uint32_t index)
{
	size_t size = CX_BLOCK_SIZE;

	for (size_t at = 0; at < size; at += CX_BLOCK_SIZE, index++) {
		memcpy(wqe + at, ring + (size_t)(index % blocks) * CX_BLOCK_SIZE, CX_BLOCK_SIZE);
		size = (size_t)(rte_be_to_cpu_32(((struct cx_control *)wqe)->qpn_size) &
				CX_MAX_SEGMENTS) *
		       CX_SEGMENT_SIZE;
	}
	return size;
}

/* Change rdma-core's WQE by the listed differences. Returns how many bytes at its end do not count.
 */
static size_t
allow_for(const struct request *request, uint8_t *wqe)
{
	struct cx_umr *umr = (struct cx_umr *)(wqe + sizeof(struct cx_control));

	if (request->wr.opcode == PLV_WR_REG_MR) {
		umr->flags |= CX_UMR_MUST_BE_FREE;
		umr->changes ^= RTE_BE64(CX_CHANGE_START | CX_CHANGE_ATOMIC);
		cx_set64(umr + 1, CX_MKC_START, request->mr.base.info.iova);
		differences[REGISTRATION]++;
	}

	const size_t padding = request->wr.flags & PLV_SEND_INLINE && request->length
				       ? -(sizeof(rte_be32_t) + request->length) % CX_SEGMENT_SIZE
				       : 0;

	differences[INLINE_PADDING] += padding > 0;
	return padding;
}

void
compare_sends(struct twins *twins)
{
	const uint32_t count = below(3) ? 1 + below(MAX_LIST) : 1, blocks = twins->rings.sq.wqe_cnt;
	struct cx_qp *qp = &twins->ours->qp;
	struct request requests[MAX_LIST];
	struct plv_send_wr wrs[MAX_LIST];
	uint32_t index = qp->sq.pi;
	int completions = 0;

	for (uint32_t i = 0; i < count; i++) {
		draw_request(twins, &requests[i], i ? &requests[i - 1] : NULL, count == 1);
		wrs[i] = requests[i].wr;
	}
	memset(twins->rings.sq.buf, 0, (size_t)blocks * CX_BLOCK_SIZE);
	memset(qp->sq.ring, BARE_JUNK, (size_t)blocks * CX_BLOCK_SIZE);
	post_theirs(twins, requests, count);
	if (plv_post_send(&qp->base, wrs, count) != (int)count)
		errx(1, "a request was refused: %s", plv_last_error());
	for (uint32_t i = 0; i < count; i++) {
		_Alignas(CX_BLOCK_SIZE) uint8_t ours[(CX_MAX_SEGMENTS + 1) * CX_SEGMENT_SIZE],
			theirs[sizeof(ours)];
		const size_t size = copy_wqe(theirs, twins->rings.sq.buf, blocks, index);
		const struct cx_control *control = (const struct cx_control *)theirs;
		struct cx_cqe cqe = draw_cqe(twins, CX_CQE_SENT, CX_CQE_SEND_ERROR,
					     (uint8_t)rte_be_to_cpu_32(control->index_opcode));

		copy_wqe(ours, qp->sq.ring, blocks, index);
		must_equal(ours, theirs, size - allow_for(&requests[i], theirs),
			   names[wrs[i].opcode]);
		tally(names[wrs[i].opcode]);
		cqe.length = rte_cpu_to_be_32(requests[i].length);
		if (control->flags & RTE_BE32(CX_WQE_SIGNALED) || i + 1 == count) {
			complete_both(twins, cqe, index, index);
			completions++;
		}
		index += (size + CX_BLOCK_SIZE - 1) / CX_BLOCK_SIZE;
	}
	must_equal(&twins->ours->record, twins->rings.dbrec, sizeof(twins->ours->record),
		   "a QP's record");
	compare_completions(twins, completions);
	MUST(cx_send_room(&qp->base) == qp->base.init.max_send_wr);
}
