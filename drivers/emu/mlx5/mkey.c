/* SPDX-License-Identifier: BSD-3-Clause */
/* Memory keys, their translation tables, and the UMRs that change them. */
#include "emu/mlx5/internal.h"
#include "soft/soft.h"

#define TABLE_ALIGNMENT 4u /* segments */

struct vf_mkey {
	struct vf_object object;
	uint8_t context[CX_MKC_SIZE];
	struct vf_pd *pd;
	uint8_t *table;
	size_t table_size;   /* bytes */
	struct plv_mr *soft; /* while it is valid */
	uint64_t start, length;
};

/* The key through which `pd` may reach that byte locally, if there is one. */
static const struct vf_mkey *
find_local(const struct vf_pd *pd, uint32_t key, uint64_t addr, bool write)
{
	const struct vf_mkey *mkey = vf_find(pd->object.vf, VF_MKEY, key >> 8);

	if (!mkey || !mkey->soft || mkey->pd != pd ||
	    cx_get(mkey->context, CX_MKC_KEY_BYTE) != (uint8_t)key ||
	    (write && !cx_get(mkey->context, CX_MKC_LOCAL_WRITE)))
		return NULL;
	return addr - mkey->start < mkey->length ? mkey : NULL;
}

/* Each of these two moves *addr one step towards the bus, and shortens *run to what adjoins. */
static const struct vf_mkey *
follow_pointer(const struct vf_mkey *mkey, uint64_t *addr, bool write, uint64_t *run)
{
	uint64_t offset = *addr - mkey->start;

	for (size_t at = 0; at < mkey->table_size; at += sizeof(struct cx_pointer)) {
		const struct cx_pointer *pointer = (const void *)(mkey->table + at);
		uint32_t length = rte_be_to_cpu_32(pointer->length);

		if (pointer->key == RTE_BE32(CX_REPEAT_KEY)) {
			emu_report_fault(&mkey->object.vf->emu, EMU_FAULT_TABLE,
					 "memory key %#x is interleaved", mkey->object.number);
			return NULL;
		}
		if (offset < length) {
			*addr = rte_be_to_cpu_64(pointer->addr) + offset;
			*run = RTE_MIN(*run, length - offset);
			return find_local(mkey->pd, rte_be_to_cpu_32(pointer->key), *addr, write);
		}
		offset -= length;
	}
	return NULL;
}

static bool
follow_page(const struct vf_mkey *mkey, uint64_t *addr, uint64_t *run)
{
	uint32_t shift = cx_get(mkey->context, CX_MKC_PAGE_SHIFT);
	uint64_t size = UINT64_C(1) << shift;
	uint64_t index = (*addr >> shift) - (mkey->start >> shift);
	uint64_t page = cx_get64(mkey->table + index * sizeof(page), 0) & ~(uint64_t)CX_PAGE_RIGHTS;

	if (page % size) {
		emu_report_fault(&mkey->object.vf->emu, EMU_FAULT_TABLE,
				 "memory key %#x: page %#" PRIx64 " is not aligned to 2^%u bytes",
				 mkey->object.number, page, shift);
		return false;
	}
	*run = RTE_MIN(*run, size - *addr % size);
	*addr = page + *addr % size;
	return true;
}

static void *
translate(void *context, uint64_t addr, bool write, uint64_t *run)
{
	const struct vf_mkey *mkey = context;
	uint64_t most = UINT64_MAX;
	void *memory;

	for (int depth = 0; cx_get(mkey->context, CX_MKC_MODE) == CX_KEY_INDIRECT; depth++) {
		mkey = depth < VF_MAX_INDIRECTION ? follow_pointer(mkey, &addr, write, &most)
						  : NULL;
		if (!mkey)
			return NULL;
	}
	most = RTE_MIN(most, mkey->length - (addr - mkey->start));
	if (cx_get(mkey->context, CX_MKC_MODE) == CX_KEY_PAGES && !follow_page(mkey, &addr, &most))
		return NULL;
	memory = emu_map(&mkey->object.vf->emu, addr, write, 1, run, "memory key",
			 mkey->object.number);
	if (memory)
		*run = RTE_MIN(*run, most);
	return memory;
}

static void
withdraw(struct vf_mkey *mkey)
{
	plv_mr_dereg(mkey->soft);
	mkey->soft = NULL;
}

/* `entries` is how many bytes of the table can have been filled in. */
static bool
table_covers(const struct vf_mkey *mkey, size_t entries)
{
	uint32_t shift = cx_get(mkey->context, CX_MKC_PAGE_SHIFT);
	uint64_t reach = (uint64_t)(entries / sizeof(uint64_t)) << shift;

	if (cx_get(mkey->context, CX_MKC_MODE) != CX_KEY_PAGES ||
	    (shift >= CX_PAGE_SHIFT && mkey->length <= UINT64_MAX - mkey->start &&
	     plv_in_range(mkey->start % (UINT64_C(1) << shift), mkey->length, 0, reach)))
		return true;
	emu_report_fault(&mkey->object.vf->emu, EMU_FAULT_TABLE,
			 "memory key %#x: %" PRIu64 " bytes cannot lie in %zu pages of 2^%u bytes",
			 mkey->object.number, mkey->length, entries / sizeof(uint64_t), shift);
	return false;
}

/* Give the software device the key as its context now describes it, unless it is free. */
static int
expose(struct vf_mkey *mkey, size_t entries)
{
	const uint8_t *context = mkey->context;
	struct soft_region region = {
		.key = mkey->object.number << 8 | cx_get(context, CX_MKC_KEY_BYTE),
		.access = (cx_get(context, CX_MKC_LOCAL_WRITE) ? PLV_ACCESS_LOCAL_WRITE : 0) |
			  (cx_get(context, CX_MKC_REMOTE_WRITE) ? PLV_ACCESS_REMOTE_WRITE : 0) |
			  (cx_get(context, CX_MKC_REMOTE_READ) ? PLV_ACCESS_REMOTE_READ : 0) |
			  (cx_get(context, CX_MKC_ATOMIC) ? PLV_ACCESS_REMOTE_ATOMIC : 0),
		.iova = cx_get64(context, CX_MKC_START),
		.length = cx_get(context, CX_MKC_WHOLE_SPACE) ? UINT64_MAX
							      : cx_get64(context, CX_MKC_LENGTH),
		.translate = translate,
		.context = mkey,
		.can_be_invalidated = cx_get(context, CX_MKC_REMOTE_INVALIDATE),
	};

	mkey->start = region.iova;
	mkey->length = region.length;
	if (cx_get(context, CX_MKC_FREE))
		return CX_OK;
	if (!table_covers(mkey, entries))
		return CX_BAD_PARAMETER;

	const int err = soft_mr_adopt(mkey->pd->soft, &region, &mkey->soft);

	return err == -ENOMEM ? vf_out_of_memory() : err ? CX_BAD_PARAMETER : CX_OK;
}

static void
release(struct vf_object *object)
{
	struct vf_mkey *mkey = (struct vf_mkey *)object;

	withdraw(mkey);
	free(mkey->table);
}

static int
create(const struct vf_call *call)
{
	uint32_t mode = cx_get(call->context, CX_MKC_MODE);
	uint32_t segments = cx_get(call->context, CX_MKC_TABLE_SIZE);
	size_t given = (size_t)cx_get(call->in, CX_MKEY_ENTRIES) * CX_SEGMENT_SIZE;
	struct vf_mkey *mkey = call->object;

	mkey->object.release = release;
	memcpy(mkey->context, call->context, sizeof(mkey->context));
	if (mode > CX_KEY_INDIRECT || cx_get(call->context, CX_MKC_QPN) != CX_ANY_QP)
		return vf_bad_parameter(call->vf, "mode %u, or a key for one QP", mode);
	if (segments > 1u << VF_LOG_KEY_TABLE)
		return CX_LIMIT_EXCEEDED;
	mkey->table_size = (size_t)RTE_ALIGN_CEIL(segments, TABLE_ALIGNMENT) * CX_SEGMENT_SIZE;
	if (given > mkey->table_size || given > call->tail_length)
		return vf_bad_parameter(call->vf,
					"%zu bytes of entries, for a table of %zu, in %zu", given,
					mkey->table_size, call->tail_length);
	mkey->pd = vf_use(&mkey->object, VF_PD, cx_get(call->context, CX_MKC_PD));
	if (!mkey->pd)
		return CX_BAD_RESOURCE;
	mkey->table = calloc(1, mkey->table_size + 1);
	if (!mkey->table)
		return vf_out_of_memory();
	memcpy(mkey->table, call->tail, given);
	return expose(mkey, given);
}

void
vf_mkey_invalidated(struct vf *vf, uint32_t key)
{
	struct vf_mkey *mkey = vf_find(vf, VF_MKEY, key >> 8);

	if (!mkey)
		return;
	withdraw(mkey);
	cx_set(mkey->context, CX_MKC_FREE, 1);
}

static bool
read_local(const struct vf_pd *pd, struct plv_sge from, uint8_t *to)
{
	for (uint64_t done = 0, run; done < from.length; done += run) {
		const struct vf_mkey *mkey = find_local(pd, from.lkey, from.addr + done, false);
		const void *memory =
			mkey ? translate((void *)mkey, from.addr + done, false, &run) : NULL;

		if (!memory)
			return false;
		run = RTE_MIN(run, from.length - done);
		memmove(to + done, memory, run);
	}
	return true;
}

/* `data` is what follows the key context in the WQE. */
static int
load_entries(struct vf_qp *qp, struct vf_mkey *mkey, const struct cx_umr *umr, const uint8_t *data,
	     size_t data_length)
{
	size_t length = (size_t)rte_be_to_cpu_16(umr->length) * CX_SEGMENT_SIZE;
	size_t offset = umr->flags & CX_UMR_HAS_OFFSET
				? (size_t)rte_be_to_cpu_16(umr->offset) * CX_SEGMENT_SIZE
				: 0;
	struct cx_pointer pointer;

	if (!length)
		return 0;
	if ((length | offset) % ((size_t)TABLE_ALIGNMENT * CX_SEGMENT_SIZE) ||
	    !plv_in_range(offset, length, 0, mkey->table_size))
		return vf_malformed(qp, "%zu bytes of entries at %zu, for a table of %zu", length,
				    offset, mkey->table_size);
	if (cx_get(mkey->context, CX_MKC_MODE) == CX_KEY_PAGES &&
	    !cx_get(qp->context, CX_QPC_FAST_REGISTRATION))
		return vf_malformed(qp, "this QP may not give page addresses");
	if (data_length != (umr->flags & CX_UMR_INLINE ? length : sizeof(pointer)))
		return vf_malformed(qp, "%zu bytes stand for %zu of entries", data_length, length);
	if (umr->flags & CX_UMR_INLINE) {
		memcpy(mkey->table + offset, data, length);
		return 0;
	}
	memcpy(&pointer, data, sizeof(pointer));
	if (vf_sge_of(&pointer).length != length)
		return vf_malformed(qp, "its pointer is not to %zu bytes of entries", length);
	if (vf_sge_of(&pointer).addr % CX_TABLE_ALIGNMENT)
		return vf_malformed(qp, "its entries are not aligned to %u bytes",
				    CX_TABLE_ALIGNMENT);
	return read_local(qp->pd, vf_sge_of(&pointer), mkey->table + offset)
		       ? 0
		       : CX_ERR_LOCAL_PROTECTION;
}

static const struct {
	uint32_t change, field;
} changeable[] = {
	{ CX_CHANGE_LENGTH, CX_MKC_LENGTH },
	{ CX_CHANGE_LENGTH, CX_MKC_WHOLE_SPACE },
	{ CX_CHANGE_PAGE_SIZE, CX_MKC_PAGE_SHIFT },
	{ CX_CHANGE_START, CX_MKC_START },
	{ CX_CHANGE_PD, CX_MKC_PD },
	{ CX_CHANGE_REMOTE_INVALIDATE, CX_MKC_REMOTE_INVALIDATE },
	{ CX_CHANGE_KEY_BYTE, CX_MKC_KEY_BYTE },
	{ CX_CHANGE_QPN, CX_MKC_QPN },
	{ CX_CHANGE_LOCAL_READ, CX_MKC_LOCAL_READ },
	{ CX_CHANGE_LOCAL_WRITE, CX_MKC_LOCAL_WRITE },
	{ CX_CHANGE_REMOTE_READ, CX_MKC_REMOTE_READ },
	{ CX_CHANGE_REMOTE_WRITE, CX_MKC_REMOTE_WRITE },
	{ CX_CHANGE_ATOMIC, CX_MKC_ATOMIC },
	{ CX_CHANGE_SMALL_FENCE, CX_MKC_SMALL_FENCE },
	{ CX_CHANGE_FREE, CX_MKC_FREE },
};

/* Make the context that a UMR asks for, in `next`. */
static int
merge(struct vf_qp *qp, uint64_t changes, const uint8_t *wanted, uint8_t *next)
{
	uint64_t unknown = changes;

	for (size_t i = 0; i < RTE_DIM(changeable); i++) {
		if (changes & changeable[i].change)
			cx_copy(next, wanted, changeable[i].field);
		unknown &= ~(uint64_t)changeable[i].change;
	}
	if (unknown || ((changes & CX_CHANGE_PD) && qp->type != CX_QP_UMR))
		return vf_malformed(qp, "it cannot make the changes %#" PRIx64, changes);
	if (cx_get(next, CX_MKC_QPN) != CX_ANY_QP ||
	    !vf_find(qp->object.vf, VF_PD, cx_get(next, CX_MKC_PD)))
		return vf_malformed(qp, "it binds a key to one QP, or to no PD");
	return 0;
}

/* Applications name keys as they please, so a wrong one is no fault. */
static bool
may_change(const struct vf_qp *qp, const struct vf_mkey *mkey, uint8_t flags)
{
	return mkey && cx_get(mkey->context, CX_MKC_UMR_ENABLED) &&
	       (qp->type == CX_QP_UMR || mkey->pd == qp->pd) &&
	       !(flags & (mkey->soft ? CX_UMR_MUST_BE_FREE : CX_UMR_MUST_BE_VALID));
}

int
vf_umr(struct vf_qp *qp, const uint8_t *wqe, uint32_t length)
{
	const uint8_t known_flags = CX_UMR_CHECK_QPN | CX_UMR_HAS_OFFSET | CX_UMR_MUST_BE_FREE |
				    CX_UMR_MUST_BE_VALID | CX_UMR_INLINE;
	struct {
		struct cx_control control;
		struct cx_umr umr;
		uint8_t context[CX_MKC_SIZE];
	} in;
	uint8_t next[CX_MKC_SIZE];
	struct vf_mkey *mkey;
	int syndrome;

	if (length < sizeof(in))
		return vf_malformed(qp, "a UMR of %u bytes", length);
	memcpy(&in, wqe, sizeof(in));
	if (in.umr.flags & ~known_flags)
		return vf_malformed(qp, "UMR flags %#x have reserved bits", in.umr.flags);
	mkey = vf_find(qp->object.vf, VF_MKEY, rte_be_to_cpu_32(in.control.imm) >> 8);
	if (!may_change(qp, mkey, in.umr.flags))
		return CX_ERR_BIND;
	memcpy(next, mkey->context, sizeof(next));
	syndrome =
		merge(qp, rte_be_to_cpu_64(in.umr.changes), in.context, next)
			?: load_entries(qp, mkey, &in.umr, wqe + sizeof(in), length - sizeof(in));
	if (syndrome || !in.umr.changes)
		return syndrome;
	withdraw(mkey);
	memcpy(mkey->context, next, sizeof(next));
	vf_drop_uses(&mkey->object);
	mkey->pd = vf_use(&mkey->object, VF_PD, cx_get(next, CX_MKC_PD));
	return expose(mkey, mkey->table_size) ? CX_ERR_BIND : 0;
}

const struct vf_command vf_mkey_commands[] = {
	VF_COMMAND(CREATE_MKEY, create, VF_MAKES(VF_MKEY, vf_mkey), .in_size = CX_LONG_SIZE,
		   .has_tail = true, .fields = VF_FIELDS(CX_MKEY_ENTRIES), .context = CX_DATA,
		   .context_fields = VF_FIELDS(
			   CX_MKC_FREE, CX_MKC_UMR_ENABLED, CX_MKC_ATOMIC, CX_MKC_REMOTE_WRITE,
			   CX_MKC_REMOTE_READ, CX_MKC_LOCAL_WRITE, CX_MKC_LOCAL_READ, CX_MKC_MODE,
			   CX_MKC_QPN, CX_MKC_KEY_BYTE, CX_MKC_WHOLE_SPACE,
			   CX_MKC_REMOTE_INVALIDATE, CX_MKC_PD, CX_MKC_START, CX_MKC_LENGTH,
			   CX_MKC_TABLE_SIZE, CX_MKC_PAGE_SHIFT)),
	VF_COMMAND(DESTROY_MKEY, vf_destroy, VF_NAMES(VF_MKEY)),
	{ 0 },
};
