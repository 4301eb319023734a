/* SPDX-License-Identifier: BSD-3-Clause */
/* The lifetime, depth and arming of completion queues. */
#include <inttypes.h>

#include "base/thread.h"
#include "verbs/internal.h"

#define DEFAULT_DEPTH 1024

static int
check_attr(const struct plv_device *dev, const struct plv_cq_attr *attr)
{
	if (attr->flags & ~(PLV_CQ_F_TIMESTAMP | PLV_CQ_F_WALL_CLOCK))
		return plv_fail(EINVAL, "CQ flags %#x have unknown bits", attr->flags);
	return plv_check_limit(dev, "the CQ's depth (max_cq_depth)", attr->depth, dev->info.max_cq_depth)
		?: plv_check_capability(dev, attr->flags ? PLV_CAP_TIMESTAMP : 0, "timestamps")
		?: plv_check_zero("reserved", &attr->reserved, sizeof(attr->reserved)) ?: plv_check_allocator(dev, attr->allocator);
}

static int
create(struct plv_poller *poller, const struct plv_cq_attr *attr, bool detached, struct plv_cq **cq)
{
	struct plv_cq_attr a;

	PLV_REQUIRE(poller);
	PLV_REQUIRE(cq);
	PLV_REQUIRE_OWNER(poller->dev);

	struct plv_device *dev = poller->dev;
	int err = plv_sized_in(&a, sizeof(a), attr, "plv_cq_attr") ?: check_attr(dev, &a);

	if (err)
		return err;

	struct plv_cq *c = plv_object_alloc(dev->ops->cq_size, sizeof(*c));

	if (!c)
		return -ENOMEM;
	c->poller = poller;
	c->context = a.context;
	c->on_fire = a.on_fire;
	c->flags = a.flags;
	c->allocator = a.allocator;
	c->detached = detached;
	c->grows = !a.depth && dev->ops->cq_resize;
	c->depth = a.depth ?: RTE_MIN((uint32_t)DEFAULT_DEPTH, dev->info.max_cq_depth);
	GUARD_POLLER(poller);
	err = plv_check_room(dev, "max_cq", dev->count.cqs, dev->info.max_cq)
		      ?: dev->ops->cq_create(c);
	if (!err) {
		plv_wrap_cq(c);
		LIST_INSERT_HEAD(&dev->cqs, c, link);
		dev->count.cqs++;
		poller->users++;
		*cq = c;
	}
	if (err)
		free(c);
	return err;
}

int
plv_cq_create(struct plv_poller *poller, const struct plv_cq_attr *attr, struct plv_cq **cq)
{
	return create(poller, attr, false, cq);
}

static int
ensure_runner(struct plv_poller *poller)
{
	GUARD_POLLER(poller);
	return poller->runner || plv_poller_is_remote(poller)
		       ? 0
		       : plv_runner_start(poller, PLV_ANY_CPU);
}

/* Somebody must take an adapter's interrupts for it, so there the poller gets its thread now. */
int
plv_cq_create_detached(struct plv_poller *poller, const struct plv_cq_attr *attr,
		       struct plv_cq **cq)
{
	PLV_REQUIRE_OWNER(poller->dev);
	return ensure_runner(poller) ?: create(poller, attr, true, cq);
}

int
plv_cq_destroy(struct plv_cq *cq)
{
	if (!cq)
		return 0;
	PLV_REQUIRE_OWNER(cq->poller->dev);

	struct plv_poller *poller = cq->poller;
	struct plv_device *dev = poller->dev;
	GUARD_POLLER(poller);
	int err = cq->users ? plv_fail(EBUSY, "a QP still uses the CQ: destroy it first")
			    : dev->ops->cq_destroy(cq);

	if (!err) {
		plv_forget_events(dev, &cq->own_events);
		plv_forget_firing(cq);
		LIST_REMOVE(cq, link);
		dev->count.cqs--;
		poller->users--;
		free(cq);
	}
	return err;
}

int
plv_cq_resize(struct plv_cq *cq, uint32_t depth)
{
	PLV_REQUIRE(cq);
	PLV_REQUIRE_OWNER(cq->poller->dev);

	struct plv_device *dev = cq->poller->dev;

	if (!dev->ops->cq_resize)
		return plv_fail(ENOTSUP, "%s cannot resize a CQ", dev->info.name);
	if (!depth)
		return plv_fail(EINVAL, "a CQ's depth cannot be 0");
	GUARD_POLLER(cq->poller);
	plv_cq_sweep(cq);

	int err =
		plv_check_limit(dev, "the CQ's depth (max_cq_depth)", depth, dev->info.max_cq_depth)
			?: dev->ops->cq_resize(cq, depth);

	cq->grows &= err != 0;
	return err;
}

/* An SRQ's places count once in a CQ, however many QPs join the two. */
struct plv_srq_use {
	const struct plv_srq *srq;
	uint32_t qps;
	LIST_ENTRY(plv_srq_use) link;
};

static struct plv_srq_use *
use_of(const struct plv_cq *cq, const struct plv_srq *srq)
{
	struct plv_srq_use *use;

	LIST_FOREACH(use, &cq->srqs, link)
		if (use->srq == srq)
			break;
	return use;
}

static int
make_room(struct plv_cq *cq)
{
	const struct plv_device *dev = cq->poller->dev;
	const uint64_t needed = cq->reserved + cq->leftover_cqes;

	if (needed <= cq->depth)
		return 0;
	if (cq->grows && needed <= dev->info.max_cq_depth)
		return dev->ops->cq_resize(cq, rte_align32pow2(needed));
	if (cq->grows)
		return plv_fail(ENOSPC,
				"the CQ's QPs could make %" PRIu64
				" completions, above max_cq_depth (%u): use another CQ",
				needed, dev->info.max_cq_depth);
	if (dev->info.capabilities & PLV_CAP_CQ_OVERFLOW)
		return 0;
	return plv_fail(ENOSPC,
			"%s cannot detect CQ overflow, so the CQ needs a depth of %" PRIu64
			" for its QPs' requests, but has %u",
			dev->info.name, needed, cq->depth);
}

static uint64_t
send_places(const struct plv_qp_init *init)
{
	return (uint64_t)init->max_send_wr * (init->dci_streams ?: 1);
}

int
plv_cqs_reserve(const struct plv_qp_init *init)
{
	struct plv_cq *recv_cq = init->recv_cq;
	struct plv_srq_use *use = use_of(recv_cq, init->srq);

	if (init->srq && !use) {
		use = plv_object_alloc(0, sizeof(*use));
		if (!use)
			return -ENOMEM;
		use->srq = init->srq;
		LIST_INSERT_HEAD(&recv_cq->srqs, use, link);
	}
	if (init->srq && !use->qps++)
		recv_cq->reserved += init->srq->attr.max_wr;
	recv_cq->reserved += init->max_recv_wr;
	init->send_cq->reserved += send_places(init);

	const int err = make_room(init->send_cq) ?: make_room(recv_cq);

	if (err)
		plv_cqs_release(init);
	return err;
}

void
plv_cqs_release(const struct plv_qp_init *init)
{
	struct plv_srq_use *use = use_of(init->recv_cq, init->srq);

	init->send_cq->reserved -= send_places(init);
	init->recv_cq->reserved -= init->max_recv_wr;
	if (init->srq && use && !--use->qps) {
		init->recv_cq->reserved -= init->srq->attr.max_wr;
		LIST_REMOVE(use, link);
		free(use);
	}
}

static void
count_srq_places(const struct plv_srq *srq, int64_t change)
{
	struct plv_cq *cq;

	LIST_FOREACH(cq, &srq->pd->dev->cqs, link)
		if (use_of(cq, srq))
			cq->reserved += change;
}

int
plv_cqs_follow_srq(const struct plv_srq *srq, int64_t change)
{
	struct plv_cq *cq;

	count_srq_places(srq, change);
	LIST_FOREACH(cq, &srq->pd->dev->cqs, link) {
		const int err = change > 0 && use_of(cq, srq) ? make_room(cq) : 0;

		if (err) {
			count_srq_places(srq, -change);
			return err;
		}
	}
	return 0;
}

uint32_t
plv_cq_depth(const struct plv_cq *cq)
{
	return cq->depth;
}

void *
plv_cq_context(const struct plv_cq *cq)
{
	return cq->context;
}

int
plv_cq_arm_driver(struct plv_cq *cq, uint32_t flags)
{
	NO_CANCEL;
	struct plv_poller *poller = cq->poller;
	const struct plv_ops *ops = poller->dev->ops;
	_Atomic bool *mark = cq->detached ? NULL : plv_poller_lock(poller);

	plv_cq_exclude_engine(cq);
	plv_cq_sweep(cq);
	if (ops->flush)
		ops->flush(poller);

	const int err = plv_check_alive(poller->dev) ?: ops->cq_arm(cq, flags);

	plv_cq_admit_engine(cq);
	if (!cq->detached) {
		plv_store(&poller->empty_polls, 0);
		plv_runner_delegate(poller);
	}
	plv_poller_unlock(mark);
	return err;
}

int
plv_cq_arm(struct plv_cq *cq, uint32_t flags)
{
	PLV_REQUIRE(cq);
	PLV_REQUIRE_OWNER(cq->poller->dev);
	if (flags & ~(PLV_ARM_SOLICITED | PLV_ARM_PAST_OLDEST))
		return plv_fail(EINVAL, "arming flags %#x have unknown bits", flags);
	pthread_mutex_lock(&cq->poller->fired_lock);
	cq->armed = true;
	pthread_mutex_unlock(&cq->poller->fired_lock);
	return plv_cq_arm_driver(cq, flags);
}
