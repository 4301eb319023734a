/* SPDX-License-Identifier: BSD-3-Clause */
/* The ibv_wr_* calls, which gather requests under the QP's mutex and post them at the end. */
#include "compat/verbs/objects.h"

#define SENDS (IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM)
#define WRITES (IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM)
#define ATOMICS (IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD)
#define INVALIDATIONS (IBV_QP_EX_WITH_LOCAL_INV | IBV_QP_EX_WITH_SEND_WITH_INV)
#define WINDOWS (IBV_QP_EX_WITH_BIND_MW | IBV_QP_EX_WITH_LOCAL_INV)

/* The arrays follow it, with one more entry than the queue has: that takes what does not fit. */
struct batch {
	uint32_t count;
	int error;   /* the first */
	size_t room; /* for each request's pieces, or for one piece and its inline data */
	char *data;
	bool *is_atomic_write;
	struct plv_send_wr *last;
	struct plv_send_wr wrs[];
};

static struct batch *
batch_of(struct ibv_qp_ex *ex)
{
	return ((struct qp *)ex)->batch;
}

static void
spoil(struct batch *batch, int code, const char *cause)
{
	batch->error = batch->error ?: refuse(code, "%s", cause);
}

static struct plv_send_wr *
add(struct ibv_qp_ex *ex, enum plv_wr_opcode opcode, uint32_t rkey, uint64_t remote_addr)
{
	struct batch *batch = batch_of(ex);
	struct plv_send_wr *wr = batch->last = &batch->wrs[batch->count];

	batch->is_atomic_write[batch->count] = false;
	if (batch->count == ((struct qp *)ex)->cap.max_send_wr)
		spoil(batch, ENOMEM, "the batch is longer than the send queue");
	else
		batch->count++;
	/* Here the setter that follows decides whether the data is inline. */
	send_start(wr, ex->wr_id, opcode, ex->wr_flags & ~IBV_SEND_INLINE);
	wr->rkey = rkey;
	wr->remote_addr = remote_addr;
	return wr;
}

static struct plv_sge *
pieces_of_last(struct batch *batch, uint8_t count)
{
	struct plv_sge *pieces = (void *)(batch->data + (batch->last - batch->wrs) * batch->room);

	batch->last->sg_list = pieces;
	batch->last->num_sge = count;
	return pieces;
}

static void
set_sge_list(struct ibv_qp_ex *ex, size_t count, const struct ibv_sge *list)
{
	if (count > ((struct qp *)ex)->cap.max_send_sge)
		spoil(batch_of(ex), EINVAL, "the request has more pieces than max_send_sge");
	else if (count)
		memcpy(pieces_of_last(batch_of(ex), count), list, count * sizeof(*list));
}

static void
set_sge(struct ibv_qp_ex *ex, uint32_t lkey, uint64_t addr, uint32_t length)
{
	set_sge_list(ex, 1, &(struct ibv_sge){ .addr = addr, .length = length, .lkey = lkey });
}

static void
set_inline_data_list(struct ibv_qp_ex *ex, size_t count, const struct ibv_data_buf *list)
{
	struct batch *batch = batch_of(ex);
	struct plv_sge *piece = pieces_of_last(batch, 1);
	char *copy = (char *)(piece + 1);

	*piece = (struct plv_sge){ .addr = (uintptr_t)copy };
	batch->last->flags |= PLV_SEND_INLINE;
	for (size_t i = 0; i < count; i++) {
		if (list[i].length > ((struct qp *)ex)->cap.max_inline_data - piece->length) {
			spoil(batch, ENOMEM, "the request has more data than max_inline_data");
			return;
		}
		if (list[i].length)
			memcpy(copy + piece->length, list[i].addr, list[i].length);
		piece->length += list[i].length;
	}
}

static void
set_inline_data(struct ibv_qp_ex *ex, void *addr, size_t length)
{
	set_inline_data_list(ex, 1, &(struct ibv_data_buf){ .addr = addr, .length = length });
}

static void
set_ud_addr(struct ibv_qp_ex *ex, struct ibv_ah *ah, uint32_t qp_num, uint32_t qkey)
{
	send_to(batch_of(ex)->last, ah, qp_num, qkey);
}

static void
add_send(struct ibv_qp_ex *ex)
{
	add(ex, PLV_WR_SEND, 0, 0);
}

static void
add_send_imm(struct ibv_qp_ex *ex, __be32 imm)
{
	add(ex, PLV_WR_SEND_IMM, 0, 0)->imm = ntohl(imm);
}

static void
add_send_inv(struct ibv_qp_ex *ex, uint32_t key)
{
	add(ex, PLV_WR_SEND_INV, 0, 0)->invalidate_key = key;
}

static void
add_local_inv(struct ibv_qp_ex *ex, uint32_t key)
{
	add(ex, PLV_WR_LOCAL_INV, 0, 0)->invalidate_key = key;
}

static void
add_bind(struct ibv_qp_ex *ex, struct ibv_mw *mw, uint32_t rkey,
	 const struct ibv_mw_bind_info *info)
{
	const int err = bind_type_2(add(ex, PLV_WR_BIND_MW, 0, 0), mw, rkey, info);

	batch_of(ex)->error = batch_of(ex)->error ?: err;
}

static void
add_read(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t addr)
{
	add(ex, PLV_WR_READ, rkey, addr);
}

static void
add_write(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t addr)
{
	add(ex, PLV_WR_WRITE, rkey, addr);
}

static void
add_write_imm(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t addr, __be32 imm)
{
	add(ex, PLV_WR_WRITE_IMM, rkey, addr)->imm = ntohl(imm);
}

static void
add_fetch_add(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t addr, uint64_t addend)
{
	add(ex, PLV_WR_FETCH_ADD, rkey, addr)->compare_add = addend;
}

static void
add_compare_swap(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t addr, uint64_t compare,
		 uint64_t swap)
{
	struct plv_send_wr *wr = add(ex, PLV_WR_COMPARE_SWAP, rkey, addr);

	wr->compare_add = compare;
	wr->swap = swap;
}

static void
add_atomic_write(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t addr, const void *value)
{
	struct batch *batch = batch_of(ex);

	batch->is_atomic_write[add(ex, PLV_WR_WRITE, rkey, addr) - batch->wrs] = true;
	set_inline_data(ex, (void *)value, sizeof(uint64_t));
	if (addr % sizeof(uint64_t))
		spoil(batch, EINVAL, "an atomic write needs an address that is a multiple of 8");
}

/* A thread domain's QPs need no mutex. */
static void
start_alone(struct ibv_qp_ex *ex)
{
	batch_of(ex)->count = 0;
	batch_of(ex)->error = 0;
}

static void
finish_alone(struct ibv_qp_ex *ex __rte_unused)
{
}

static int
complete_alone(struct ibv_qp_ex *ex)
{
	struct batch *batch = batch_of(ex);

	return batch->error
		       ?: submit_all((struct qp *)ex, batch->wrs, batch->is_atomic_write,
				     batch->count);
}

static void
start(struct ibv_qp_ex *ex)
{
	pthread_mutex_lock(&ex->qp_base.mutex);
	start_alone(ex);
}

static void
finish(struct ibv_qp_ex *ex)
{
	pthread_mutex_unlock(&ex->qp_base.mutex);
}

static int
complete(struct ibv_qp_ex *ex)
{
	const int err = complete_alone(ex);

	finish(ex);
	return err;
}

static uint64_t
supported_ops(const struct qp *qp)
{
	const uint64_t connected = WRITES | (adapter_can(qp->adapter, PLV_CAP_MW) ? WINDOWS : 0);

	if (qp->ibv.qp_type != IBV_QPT_RC)
		return SENDS | (qp->ibv.qp_type == IBV_QPT_UC ? connected : 0);
	return SENDS | connected | IBV_QP_EX_WITH_RDMA_READ |
	       (adapter_can(qp->adapter, PLV_CAP_ATOMIC) ? ATOMICS : 0) |
	       (adapter_can(qp->adapter, PLV_CAP_FAST_REG) ? INVALIDATIONS : 0) |
	       (adapter_can(qp->adapter, PLV_CAP_IN_ORDER) ? IBV_QP_EX_WITH_ATOMIC_WRITE : 0);
}

static void
extend(struct ibv_qp_ex *ex)
{
	const bool is_alone = td_of(ex->qp_base.pd);

	ex->wr_start = is_alone ? start_alone : start;
	ex->wr_complete = is_alone ? complete_alone : complete;
	ex->wr_abort = is_alone ? finish_alone : finish;
	ex->wr_bind_mw = add_bind;
	ex->wr_send = add_send;
	ex->wr_send_imm = add_send_imm;
	ex->wr_send_inv = add_send_inv;
	ex->wr_local_inv = add_local_inv;
	ex->wr_rdma_read = add_read;
	ex->wr_rdma_write = add_write;
	ex->wr_rdma_write_imm = add_write_imm;
	ex->wr_atomic_fetch_add = add_fetch_add;
	ex->wr_atomic_cmp_swp = add_compare_swap;
	ex->wr_atomic_write = add_atomic_write;
	ex->wr_set_ud_addr = set_ud_addr;
	ex->wr_set_sge = set_sge;
	ex->wr_set_sge_list = set_sge_list;
	ex->wr_set_inline_data = set_inline_data;
	ex->wr_set_inline_data_list = set_inline_data_list;
}

int
batch_create(struct qp *qp, uint64_t ops)
{
	const size_t entries = qp->cap.max_send_wr + 1ul, piece = sizeof(struct plv_sge);
	const size_t room = RTE_ALIGN_CEIL(
		RTE_MAX(qp->cap.max_send_sge * piece, piece + qp->cap.max_inline_data), piece);

	if (ops & ~supported_ops(qp))
		return refuse(EOPNOTSUPP, "this QP cannot have the send operations %#llx",
			      (unsigned long long)(ops & ~supported_ops(qp)));

	struct batch *batch =
		calloc(1, sizeof(*batch) + entries * (sizeof(*batch->wrs) + room + sizeof(bool)));

	if (!batch)
		return ENOMEM;
	batch->room = room;
	batch->last = batch->wrs;
	batch->data = (char *)&batch->wrs[entries];
	batch->is_atomic_write = (bool *)(batch->data + entries * room);
	qp->batch = batch;
	extend(&qp->ex);
	return ops & IBV_QP_EX_WITH_ATOMIC_WRITE ? atomic_writes_create(qp) : 0;
}

struct ibv_qp_ex *
ibv_qp_to_qp_ex(struct ibv_qp *ibv)
{
	struct qp *qp = (struct qp *)ibv;

	return qp->batch ? &qp->ex : NULL;
}
