/* SPDX-License-Identifier: BSD-3-Clause */
/* UMRs, the WQEs that change a memory key: fast registration, binds and local invalidation. */
#include <inttypes.h>

#include "mlx5/queues/queues.h"

#define CHANGE_VALIDITY (CX_CHANGE_FREE | CX_CHANGE_KEY_BYTE)
#define CHANGE_MEMORY                                                                              \
	(CHANGE_VALIDITY | CX_CHANGE_START | CX_CHANGE_LENGTH | CX_CHANGE_LOCAL_WRITE |            \
	 CX_CHANGE_REMOTE_READ | CX_CHANGE_REMOTE_WRITE)

struct umr_wqe {
	struct cx_control control;
	struct cx_umr umr;
	uint8_t context[CX_MKC_SIZE];
	union {
		uint8_t entries[CX_INLINE_TABLE_SIZE];
		struct cx_pointer pointer;
	};
};

static void
set_changes(struct umr_wqe *wqe, uint32_t key, uint8_t flags, uint64_t changes,
	    uint32_t entry_bytes)
{
	wqe->control.imm = rte_cpu_to_be_32(key);
	wqe->umr = (struct cx_umr){ .flags = flags,
				    .length = rte_cpu_to_be_16(entry_bytes / CX_SEGMENT_SIZE),
				    .changes = rte_cpu_to_be_64(changes) };
	memset(wqe->context, 0, sizeof(wqe->context));
	cx_set(wqe->context, CX_MKC_QPN, CX_ANY_QP);
}

static void
set_memory(struct umr_wqe *wqe, uint32_t key, uint64_t start, uint64_t length, uint32_t access)
{
	cx_set(wqe->context, CX_MKC_KEY_BYTE, key);
	cx_set64(wqe->context, CX_MKC_START, start);
	cx_set64(wqe->context, CX_MKC_LENGTH, length);
	cx_set_rights(wqe->context, access);
}

static int
write_registration(struct umr_wqe *wqe, const struct cx_fast_mr *mr, uint32_t access)
{
	const bool is_inline = mr->entries.length <= sizeof(wqe->entries);

	set_changes(wqe, mr->base.lkey, CX_UMR_MUST_BE_FREE | (is_inline ? CX_UMR_INLINE : 0),
		    CHANGE_MEMORY, mr->entries.length);
	set_memory(wqe, mr->base.lkey, mr->base.info.iova, mr->base.info.length, access);
	if (is_inline) {
		memcpy(wqe->entries, mr->table, sizeof(wqe->entries));
		return sizeof(*wqe);
	}
	cx_put_pointer(&wqe->pointer, &mr->entries);
	return offsetof(struct umr_wqe, entries) + sizeof(wqe->pointer);
}

/* A window of type 2 belongs to the QP that binds it, and only that QP may free it. */
static int
write_invalidation(struct umr_wqe *wqe, uint32_t key, uint8_t next_byte, bool checks_qp)
{
	set_changes(wqe, key,
		    CX_UMR_HAS_OFFSET | CX_UMR_INLINE | (checks_qp ? CX_UMR_CHECK_QPN : 0),
		    CHANGE_VALIDITY | (checks_qp ? CX_CHANGE_QPN : 0), 0);
	cx_set(wqe->context, CX_MKC_KEY_BYTE, next_byte);
	cx_set(wqe->context, CX_MKC_FREE, 1);
	return offsetof(struct umr_wqe, entries);
}

/* A window is an indirect key with one entry. */
static int
write_bind(struct umr_wqe *wqe, const struct cx_qp *qp, const struct plv_send_wr *wr)
{
	const bool is_type_2 = wr->mw->mr.window_type == PLV_MW_TYPE_2;

	if (!wr->bind_length)
		return write_invalidation(wqe, wr->mw->mr.rkey, (uint8_t)wr->rkey, is_type_2);
	if (wr->bind_length > CX_LONGEST_POINTER)
		return plv_fail(EINVAL,
				"bind_length is %" PRIu64
				", but a window of a ConnectX has at most 2 GiB",
				wr->bind_length);
	set_changes(wqe, wr->mw->mr.rkey,
		    CX_UMR_HAS_OFFSET | CX_UMR_INLINE | (is_type_2 ? CX_UMR_MUST_BE_FREE : 0),
		    CHANGE_MEMORY | CX_CHANGE_ATOMIC | (is_type_2 ? CX_CHANGE_QPN : 0),
		    sizeof(wqe->entries));
	set_memory(wqe, wr->rkey, wr->access & PLV_ACCESS_ZERO_BASED ? 0 : wr->remote_addr,
		   wr->bind_length, wr->access);
	if (is_type_2)
		cx_set(wqe->context, CX_MKC_QPN, qp->number);
	memset(wqe->entries, 0, sizeof(wqe->entries));
	cx_put_pointer(&wqe->pointer, &(struct plv_sge){ wr->remote_addr, (uint32_t)wr->bind_length,
							 wr->mr->lkey });
	return sizeof(*wqe);
}

int
cx_write_umr(const struct cx_qp *qp, const struct plv_send_wr *wr, uint8_t *wqe)
{
	struct umr_wqe *umr = (struct umr_wqe *)wqe;

	if (wr->opcode == PLV_WR_REG_MR)
		return write_registration(umr, CX_OF(fast_mr, wr->mr), wr->access);
	return wr->opcode == PLV_WR_BIND_MW ? write_bind(umr, qp, wr)
					    : write_invalidation(umr, wr->invalidate_key, 0, true);
}

void
cx_set_rights(uint8_t *key_context, uint32_t access)
{
	cx_set(key_context, CX_MKC_LOCAL_WRITE, !!(access & PLV_ACCESS_LOCAL_WRITE));
	cx_set(key_context, CX_MKC_REMOTE_WRITE, !!(access & PLV_ACCESS_REMOTE_WRITE));
	cx_set(key_context, CX_MKC_REMOTE_READ, !!(access & PLV_ACCESS_REMOTE_READ));
	cx_set(key_context, CX_MKC_ATOMIC, !!(access & PLV_ACCESS_REMOTE_ATOMIC));
}

void
cx_fast_mr_mapped(struct cx_fast_mr *mr, uint32_t bytes)
{
	const uint32_t key = mr->base.lkey;

	mr->entries.length = RTE_ALIGN_CEIL(bytes, CX_BLOCK_SIZE);
	memset(mr->table + bytes, 0, mr->entries.length - bytes);
	mr->base.lkey = mr->base.rkey = (key & ~PLV_KEY_BYTE) | ((key + 1) & PLV_KEY_BYTE);
}
