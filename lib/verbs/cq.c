/* SPDX-License-Identifier: BSD-3-Clause */
/* The lifetime and arming of completion queues. */
#include "verbs/internal.h"

#define DEFAULT_DEPTH 1024

int
plv_cq_create(struct plv_poller *poller, const struct plv_cq_attr *attr, struct plv_cq **cq)
{
	struct plv_cq_attr a;

	PLV_REQUIRE(poller);
	PLV_REQUIRE(cq);
	PLV_REQUIRE_OWNER(poller->dev);

	struct plv_device *dev = poller->dev;
	int err = plv_sized_in(&a, sizeof(a), attr, "plv_cq_attr")
			  ?: plv_check_limit(dev, "the CQ's depth (max_cq_depth)", a.depth,
					     dev->info.max_cq_depth);

	if (err)
		return err;

	struct plv_cq *c = plv_object_alloc(dev->ops->cq_size, sizeof(*c));

	if (!c)
		return -ENOMEM;
	c->poller = poller;
	c->context = a.context;
	c->on_fire = a.on_fire;
	c->depth = a.depth ?: RTE_MIN((uint32_t)DEFAULT_DEPTH, dev->info.max_cq_depth);
	plv_control_begin(poller);
	err = plv_check_room(dev, "max_cq", dev->count.cqs, dev->info.max_cq)
		      ?: dev->ops->cq_create(c);
	if (!err) {
		plv_wrap_cq(c);
		LIST_INSERT_HEAD(&dev->cqs, c, link);
		dev->count.cqs++;
		poller->users++;
		*cq = c;
	}
	plv_control_end(poller);
	if (err)
		free(c);
	return err;
}

int
plv_cq_destroy(struct plv_cq *cq)
{
	if (!cq)
		return 0;
	PLV_REQUIRE_OWNER(cq->poller->dev);

	struct plv_poller *poller = cq->poller;
	struct plv_device *dev = poller->dev;

	plv_control_begin(poller);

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
	plv_control_end(poller);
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
	plv_control_begin(cq->poller);
	plv_cq_sweep(cq);

	int err =
		plv_check_limit(dev, "the CQ's depth (max_cq_depth)", depth, dev->info.max_cq_depth)
			?: dev->ops->cq_resize(cq, depth);

	plv_control_end(cq->poller);
	return err;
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

	plv_poller_pause(poller);
	plv_cq_sweep(cq);

	int err = poller->dev->ops->cq_arm(cq, flags);

	if (poller->mode == PLV_POLLER_ASSISTED && !plv_load(&poller->handed_over)) {
		plv_store(&poller->handed_over, true);
		plv_poller_kick(poller);
	}
	poller->empty_polls = 0;
	plv_poller_resume(poller);
	return err;
}
