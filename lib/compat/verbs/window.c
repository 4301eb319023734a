/* SPDX-License-Identifier: BSD-3-Clause */
/* Memory windows. */
#include "compat/verbs/objects.h"

#define KEY_BYTE 0xffu

int
dealloc_mw(struct ibv_mw *ibv)
{
	struct mw *mw = (struct mw *)ibv;

	return context_check_owner(ibv->context) ?: passed(plv_mw_destroy(mw->plv)) ?: context_free(ibv->context, &mw->member);
}

struct ibv_mw *
alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type)
{
	static_assert((int)IBV_MW_TYPE_1 == PLV_MW_TYPE_1 && (int)IBV_MW_TYPE_2 == PLV_MW_TYPE_2,
		      "the types pass as they are");
	struct mw *mw = context_check_owner(pd->context) ? NULL : calloc(1, sizeof(*mw));

	if (!mw)
		return NULL;

	const int err = passed(plv_mw_create(pd_of(pd), type, &mw->plv));

	if (err)
		return abandon(mw, err);
	mw->ibv = (struct ibv_mw){
		.context = pd->context, .pd = pd, .rkey = plv_mw_next_key(mw->plv), .type = type
	};
	mw->member.is_window = true;
	member_use_domain(&mw->member, pd);
	context_add(pd->context, &mw->member, mw, (destroy_fn *)dealloc_mw);
	return &mw->ibv;
}

/* Cards take only the new key's low byte, and ignore rights that mean nothing to a window. */
static void
fill_bind(struct plv_send_wr *wr, struct ibv_mw *mw, uint32_t rkey,
	  const struct ibv_mw_bind_info *info)
{
	wr->opcode = PLV_WR_BIND_MW;
	wr->mw = ((struct mw *)mw)->plv;
	wr->mr = mr_of(info->mr);
	wr->remote_addr = info->addr;
	wr->bind_length = info->length;
	wr->rkey = (mw->rkey & ~KEY_BYTE) | (rkey & KEY_BYTE);
	wr->access = (info->mw_access_flags & REMOTE_ACCESS) |
		     (info->mw_access_flags & IBV_ACCESS_ZERO_BASED ? PLV_ACCESS_ZERO_BASED : 0);
}

int
bind_mw(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind)
{
	const bool is_atomic_write = false;
	struct plv_send_wr wr;

	send_start(&wr, bind->wr_id, PLV_WR_BIND_MW, bind->send_flags);
	fill_bind(&wr, mw, ibv_inc_rkey(mw->rkey), &bind->bind_info);

	const int err = submit_all((struct qp *)qp, &wr, &is_atomic_write, 1);

	if (!err)
		mw->rkey = wr.rkey;
	return err;
}

int
bind_type_2(struct plv_send_wr *wr, struct ibv_mw *mw, uint32_t rkey,
	    const struct ibv_mw_bind_info *info)
{
	if (!mw || mw->type != IBV_MW_TYPE_2)
		return refuse(EINVAL,
			      "a request binds a window of type 2: use ibv_bind_mw for type 1");
	fill_bind(wr, mw, rkey, info);
	return 0;
}
