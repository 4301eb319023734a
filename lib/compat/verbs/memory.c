/* SPDX-License-Identifier: BSD-3-Clause */
/* Memory regions. */
#include <sys/mman.h>
#include <unistd.h>

#include "compat/verbs/objects.h"

#define RIGHTS (IBV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS)
#define HINTS (IBV_ACCESS_OPTIONAL_RANGE | IBV_ACCESS_HUGETLB | IBV_ACCESS_MW_BIND)

struct registration {
	struct ibv_pd *pd;
	void *addr;
	size_t length;
	uint64_t iova;
	unsigned int access;
};

struct mr {
	struct ibv_mr ibv;
	struct plv_mr *plv;
	struct registration args;
	struct member member;
};

/* The kernel fails to pin such memory. */
static int
check_mapped(void *addr, size_t length)
{
	const size_t offset = (uintptr_t)addr % getpagesize();

	if (length + offset < length || msync((char *)addr - offset, length + offset, MS_ASYNC) < 0)
		return refuse(EFAULT, "the %zu bytes at %p are not all mapped", length, addr);
	return 0;
}

/* Programs ask for windows whether they use them or not. None may lie on a zero-based region. */
static uint32_t
access_of(const struct registration *args)
{
	const bool takes_windows = args->access & IBV_ACCESS_MW_BIND &&
				   !(args->access & IBV_ACCESS_ZERO_BASED) &&
				   adapter_can(adapter_of(args->pd->context), PLV_CAP_MW);

	return (args->access & RIGHTS) | (takes_windows ? PLV_ACCESS_MW_BIND : 0) |
	       (args->access & IBV_ACCESS_ON_DEMAND ? PLV_ACCESS_ON_DEMAND : 0);
}

static int
register_memory(const struct registration *args, struct plv_mr **mr)
{
	static char nothing;
	const struct plv_mr_layout layout = {
		.size = sizeof(layout),
		.iova = args->access & IBV_ACCESS_ZERO_BASED ? 0 : args->iova,
		.length = args->length,
		.addr = args->addr,
	};
	const bool on_demand = args->access & IBV_ACCESS_ON_DEMAND;

	if (args->access & ~(RIGHTS | HINTS | IBV_ACCESS_ZERO_BASED | IBV_ACCESS_ON_DEMAND))
		return refuse(EINVAL, "access flags %#x have unknown bits", args->access);
	/* An empty region needs a key, and nothing that the key opens. */
	if (!args->length)
		return passed(plv_mr_reg(pd_of(args->pd), &nothing, 1, 0, mr));
	return (on_demand ? 0 : check_mapped(args->addr, args->length))
		       ?: passed(plv_mr_reg_layout(pd_of(args->pd), &layout, access_of(args), mr));
}

int
ibv_dereg_mr(struct ibv_mr *ibv)
{
	struct mr *mr = (struct mr *)ibv;

	return context_check_owner(ibv->context) ?: passed(plv_mr_dereg(mr->plv)) ?: context_free(ibv->context, &mr->member);
}

static void
publish(struct mr *mr, struct plv_mr *plv, const struct registration *args)
{
	mr->plv = plv;
	mr->args = *args;
	mr->ibv = (struct ibv_mr){ .context = args->pd->context,
				   .pd = args->pd,
				   .addr = args->addr,
				   .length = args->length,
				   .lkey = plv_mr_lkey(plv),
				   .rkey = plv_mr_rkey(plv) };
	member_use_domain(&mr->member, args->pd);
	context_add(mr->ibv.context, &mr->member, mr, (destroy_fn *)ibv_dereg_mr);
}

struct ibv_mr *
ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova, unsigned int access)
{
	const struct registration args = { pd, addr, length, iova, access };
	struct mr *mr = calloc(1, sizeof(*mr));
	struct plv_mr *plv = NULL;

	if (!mr)
		return NULL;

	int err = context_check_owner(pd->context) ?: register_memory(&args, &plv);

	if (err)
		return abandon(mr, err);
	publish(mr, plv, &args);
	return &mr->ibv;
}

struct ibv_mr *
ibv_reg_mr_iova(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova, int access)
{
	return ibv_reg_mr_iova2(pd, addr, length, iova, access);
}

struct ibv_mr *
ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
	return ibv_reg_mr_iova2(pd, addr, length, (uintptr_t)addr, access);
}

/* The region gets new keys, which the standard allows. */
int
ibv_rereg_mr(struct ibv_mr *ibv, int flags, struct ibv_pd *pd, void *addr, size_t length,
	     int access)
{
	struct mr *mr = (struct mr *)ibv;
	struct registration args = mr->args;
	struct plv_mr *plv = NULL;

	if (flags & ~IBV_REREG_MR_FLAGS_SUPPORTED ||
	    (access && !(flags & IBV_REREG_MR_CHANGE_ACCESS)) ||
	    (flags & IBV_REREG_MR_CHANGE_TRANSLATION && (!addr || !length))) {
		refuse(EINVAL, "flags %#x have unknown bits, or do not match the arguments", flags);
		return IBV_REREG_MR_ERR_INPUT;
	}
	if (flags & IBV_REREG_MR_CHANGE_TRANSLATION)
		args = (struct registration){ args.pd, addr, length, (uintptr_t)addr, args.access };
	if (flags & IBV_REREG_MR_CHANGE_PD)
		args.pd = pd;
	if (flags & IBV_REREG_MR_CHANGE_ACCESS)
		args.access = access;
	if (context_check_owner(ibv->context) || register_memory(&args, &plv))
		return IBV_REREG_MR_ERR_INPUT;
	if (passed(plv_mr_dereg(mr->plv))) {
		plv_mr_dereg(plv);
		return IBV_REREG_MR_ERR_CMD;
	}
	context_remove(ibv->context, &mr->member);
	publish(mr, plv, &args);
	return 0;
}

struct plv_mr *
mr_of(struct ibv_mr *mr)
{
	return mr ? ((struct mr *)mr)->plv : NULL;
}

/* Without FLUSH a card works on it later, and so does not tell of pages that are missing. */
int
advise_mr(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags, struct ibv_sge *sges,
	  uint32_t count)
{
	const struct plv_sge *pieces = (const struct plv_sge *)sges;
	const uint32_t ours = advice == IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE ? PLV_PREFETCH_WRITE
			      : advice == IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT
				      ? PLV_PREFETCH_NO_FAULT
				      : 0;

	if ((unsigned int)advice > IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT)
		return refuse(EOPNOTSUPP, "advice %d is unknown", advice);
	if (flags & ~IBV_ADVISE_MR_FLAG_FLUSH)
		return refuse(EINVAL, "flags %#x have unknown bits", flags);

	const int err = context_check_owner(pd->context)
				?: passed(plv_mr_prefetch(pd_of(pd), pieces, count,
							  ours | PLV_PREFETCH_NO_FAULT));
	const int result = err ? 0 : plv_mr_prefetch(pd_of(pd), pieces, count, ours);

	return err ?: flags ? passed(result) : 0;
}
