/* SPDX-License-Identifier: BSD-3-Clause */
/* The lifetime of shared receive queues. */
#include "verbs/internal.h"

int
plv_srq_create(struct plv_pd *pd, struct plv_poller *poller, const struct plv_srq_attr *attr,
	       struct plv_srq **srq)
{
	struct plv_srq_attr a;

	PLV_REQUIRE(pd);
	PLV_REQUIRE(poller);
	PLV_REQUIRE(srq);
	PLV_REQUIRE_OWNER(pd->dev);

	struct plv_device *dev = pd->dev;

	if (poller->dev != dev)
		return plv_fail(EINVAL, "the SRQ's PD and poller belong to different devices");

	int err = plv_check_capability(dev, PLV_CAP_SRQ, "shared receive queues")
		?: plv_sized_in(&a, sizeof(a), attr, "plv_srq_attr")
		?: plv_check_zero("reserved", &a.reserved, sizeof(a.reserved))
		?: plv_check_limit(dev, "max_wr", a.max_wr, dev->info.max_recv_wr)
		?: plv_check_limit(dev, "max_sge", a.max_sge, dev->info.max_recv_sge)
		?: plv_check_allocator(dev, a.allocator);

	if (err)
		return err;

	struct plv_srq *s = plv_object_alloc(dev->ops->srq_size, sizeof(*s));

	if (!s)
		return -ENOMEM;
	s->poller = poller;
	s->pd = pd;
	s->attr = a;
	s->attr.max_wr = a.max_wr ?: PLV_DEFAULT_QUEUE_DEPTH;
	s->attr.max_sge = a.max_sge ?: 1;
	GUARD_POLLER(poller);
	err = plv_check_room(dev, "max_srq", dev->count.srqs, dev->info.max_srq)
		      ?: dev->ops->srq_create(s);
	if (!err) {
		plv_wrap_srq(s);
		LIST_INSERT_HEAD(&dev->srqs, s, link);
		dev->count.srqs++;
		poller->users++;
		pd->users++;
		*srq = s;
	}
	if (err)
		free(s);
	return err;
}

int
plv_srq_destroy(struct plv_srq *srq)
{
	if (!srq)
		return 0;
	PLV_REQUIRE_OWNER(srq->pd->dev);

	struct plv_poller *poller = srq->poller;
	struct plv_device *dev = poller->dev;

	GUARD_POLLER(poller);
	if (srq->users)
		return plv_fail(EBUSY, "%u QPs still use the SRQ: destroy them first", srq->users);
	dev->ops->srq_destroy(srq);
	plv_forget_events(dev, &srq->own_events);
	LIST_REMOVE(srq, link);
	dev->count.srqs--;
	poller->users--;
	srq->pd->users--;
	free(srq);
	return 0;
}

int
plv_srq_resize(struct plv_srq *srq, uint32_t max_wr)
{
	PLV_REQUIRE(srq);
	PLV_REQUIRE_OWNER(srq->pd->dev);

	struct plv_device *dev = srq->pd->dev;

	if (!max_wr)
		return plv_fail(EINVAL, "an SRQ's max_wr cannot be 0");
	GUARD_POLLER(srq->poller);

	const int64_t growth = RTE_MAX((int64_t)max_wr - srq->attr.max_wr, (int64_t)0);
	int err = plv_check_capability(dev, PLV_CAP_SRQ_RESIZE, "resizing an SRQ")
		?: plv_check_limit(dev, "max_wr", max_wr, dev->info.max_recv_wr)
		?: plv_cqs_follow_srq(srq, growth);

	if (err)
		return err;

	const int64_t counted = srq->attr.max_wr + growth;

	err = dev->ops->srq_resize(srq, max_wr);
	if (!err)
		srq->attr.max_wr = max_wr;
	plv_cqs_follow_srq(srq, srq->attr.max_wr - counted);
	return err;
}

int
plv_srq_arm(struct plv_srq *srq, uint32_t limit)
{
	PLV_REQUIRE(srq);
	PLV_REQUIRE_OWNER(srq->pd->dev);
	if (limit > srq->attr.max_wr)
		return plv_fail(EINVAL, "limit %u is above the SRQ's max_wr of %u", limit,
				srq->attr.max_wr);
	GUARD_POLLER(srq->poller);
	return srq->poller->dev->ops->srq_arm(srq, limit);
}
