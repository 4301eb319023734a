/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Protection domains, parent domains and thread domains.
 *
 * One thread at a time uses a thread domain's objects, so it can have a poller without a lock. But
 * a QP and its queues must share a poller, and what a CQ will serve shows only when its first QP is
 * made. So every CQ starts on the adapter's poller, and moves then, while it is still empty.
 */
#include <search.h>

#include "compat/verbs/objects.h"

#define PARENT_FIELDS                                                                              \
	(IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT)
/* The upper half is the driver's id, and we have none: RDMA_DRIVER_UNKNOWN. */
#define RESOURCE_QUEUE 1

struct td {
	struct ibv_td ibv;
	struct plv_poller *poller; /* NULL until a QP can use it */
	bool has_srq;		   /* which holds receives before it has a QP, and so cannot move */
	_Atomic uint32_t users;
	struct member member;
};

struct parent_domain {
	struct pd pd;
	struct ibv_parent_domain_init_attr attr;
	struct plv_allocator allocator;
	pthread_mutex_t lock;
	void *own_blocks; /* a tsearch() tree of those that the program has left to us */
};

static int
check_unused(struct pd *pd)
{
	if (pd->users)
		return refuse(EBUSY, "%u objects still use the domain: destroy them first",
			      pd->users);
	return context_check_owner(pd->ibv.context);
}

int
ibv_dealloc_pd(struct ibv_pd *ibv)
{
	struct pd *pd = (struct pd *)ibv;
	const bool is_parent = pd->member.domain;
	const int err = check_unused(pd) ?: is_parent ? 0 : passed(plv_pd_destroy(pd->plv));

	if (err)
		return err;
	if (pd->td)
		pd->td->users--;
	return context_free(ibv->context, &pd->member);
}

struct ibv_pd *
ibv_alloc_pd(struct ibv_context *context)
{
	struct pd *pd = context_check_owner(context) ? NULL : calloc(1, sizeof(*pd));

	if (!pd)
		return NULL;

	int err = passed(plv_pd_create(adapter_of(context)->device, &pd->plv));

	if (err)
		return abandon(pd, err);
	pd->ibv.context = context;
	context_add(context, &pd->member, pd, (destroy_fn *)ibv_dealloc_pd);
	return &pd->ibv;
}

static int
compare_addresses(const void *left, const void *right)
{
	return ((uintptr_t)left > (uintptr_t)right) - ((uintptr_t)left < (uintptr_t)right);
}

static void *
allocate(void *context, size_t size, size_t alignment)
{
	struct parent_domain *domain = context;
	void *block = domain->attr.alloc(&domain->pd.ibv, domain->attr.pd_context, size, alignment,
					 RESOURCE_QUEUE);

	if (block != IBV_ALLOCATOR_USE_DEFAULT)
		return block;
	GUARD_MUTEX(&domain->lock);
	block = aligned_alloc(alignment, size);
	if (block && tsearch(block, &domain->own_blocks, compare_addresses))
		return block;
	free(block);
	return NULL;
}

static bool
forget_own_block(struct parent_domain *domain, void *block)
{
	GUARD_MUTEX(&domain->lock);
	return tdelete(block, &domain->own_blocks, compare_addresses);
}

static void
release(void *context, void *block)
{
	struct parent_domain *domain = context;

	if (forget_own_block(domain, block))
		free(block);
	else
		domain->attr.free(&domain->pd.ibv, domain->attr.pd_context, block, RESOURCE_QUEUE);
}

static int
check_parent(struct ibv_context *context, const struct ibv_parent_domain_init_attr *attr)
{
	const bool has_allocators = attr->comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS;

	if (!attr->pd || attr->pd->context != context || (attr->td && attr->td->context != context))
		return refuse(
			EINVAL,
			"a parent domain needs a PD, and both domains must be of its context");
	if (attr->comp_mask & ~PARENT_FIELDS)
		return refuse(EINVAL, "comp_mask %#x has unknown bits", attr->comp_mask);
	if (has_allocators && (!attr->alloc || !attr->free))
		return refuse(EINVAL, "a parent domain needs both allocators, or neither");
	if (has_allocators && !adapter_can(adapter_of(context), PLV_CAP_ALLOCATOR))
		return refuse(EOPNOTSUPP, "this device takes no allocators for its queues");
	return context_check_owner(context);
}

struct ibv_pd *
alloc_parent_domain(struct ibv_context *context, struct ibv_parent_domain_init_attr *attr)
{
	struct parent_domain *domain =
		check_parent(context, attr) ? NULL : calloc(1, sizeof(*domain));

	if (!domain)
		return NULL;

	struct pd *pd = &domain->pd;

	pd->ibv = *attr->pd;
	pd->plv = pd_of(attr->pd);
	pd->td = (struct td *)attr->td;
	if (pd->td)
		pd->td->users++;
	/* An older program's struct ends with comp_mask. */
	if (attr->comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT)
		domain->attr.pd_context = attr->pd_context;
	if (attr->comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS) {
		domain->attr.alloc = attr->alloc;
		domain->attr.free = attr->free;
		domain->allocator = (struct plv_allocator){ allocate, release, domain };
		pthread_mutex_init(&domain->lock, NULL);
		pd->allocator = &domain->allocator;
	}
	member_use_domain(&pd->member, attr->pd);
	context_add(context, &pd->member, pd, (destroy_fn *)ibv_dealloc_pd);
	return &pd->ibv;
}

int
dealloc_td(struct ibv_td *ibv)
{
	struct td *td = (struct td *)ibv;

	if (td->users)
		return refuse(EBUSY, "%u parent domains still use the thread domain", td->users);
	return context_check_owner(ibv->context) ?: passed(plv_poller_destroy(td->poller)) ?: context_free(ibv->context, &td->member);
}

struct ibv_td *
alloc_td(struct ibv_context *context, struct ibv_td_init_attr *attr)
{
	if (attr->comp_mask)
		return refuse_null(EINVAL, "comp_mask %#x has unknown bits", attr->comp_mask);

	struct td *td = context_check_owner(context) ? NULL : calloc(1, sizeof(*td));

	if (!td)
		return NULL;
	td->ibv.context = context;
	context_add(context, &td->member, td, (destroy_fn *)dealloc_td);
	return &td->ibv;
}

void
td_note_srq(struct td *td)
{
	if (td)
		td->has_srq = true;
}

/* A CQ with a channel stays, as only a thread-safe poller hands its work over when it is armed. */
static bool
may_join(const struct cq *cq, const struct td *td)
{
	return td_of((struct ibv_pd *)cq->member.domain) == td && !cq->ibv.channel &&
	       (cq->qps ? cq->poller == td->poller : !td->has_srq);
}

static int
move_cq(struct cq *cq, struct plv_poller *poller)
{
	struct plv_cq *moved;

	if (cq->poller == poller)
		return 0;
	if (cq->qps)
		return refuse(EINVAL, "a CQ that runs without a lock, for the QPs of a thread "
				      "domain, cannot also serve "
				      "a QP with an SRQ, a completion channel, or a PD or CQ "
				      "outside that domain");
	cq->attr.depth = plv_cq_depth(cq->plv);

	const int err = passed(plv_cq_create(poller, &cq->attr, &moved));

	if (err)
		return err;
	plv_cq_destroy(cq->plv);
	cq->plv = moved;
	cq->poller = poller;
	return 0;
}

/* When the device has no more pollers, the domain's objects work all the same, with the lock. */
int
place_queues(const struct ibv_qp_init_attr_ex *attr)
{
	struct cq *send_cq = (struct cq *)attr->send_cq, *recv_cq = (struct cq *)attr->recv_cq;
	struct plv_poller *poller = send_cq->adapter->poller;
	struct td *td = td_of(attr->pd);

	if (td && !attr->srq && may_join(send_cq, td) && may_join(recv_cq, td) &&
	    (td->poller || plv_poller_create(send_cq->adapter->device, NULL, &td->poller) == 0))
		poller = td->poller;
	return move_cq(send_cq, poller) ?: move_cq(recv_cq, poller);
}
