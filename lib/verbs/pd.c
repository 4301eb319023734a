/* SPDX-License-Identifier: BSD-3-Clause */
/* Protection domains and address handles. */
#include "verbs/internal.h"

int
plv_pd_create(struct plv_device *device, struct plv_pd **pd)
{
	PLV_REQUIRE(device);
	PLV_REQUIRE(pd);
	PLV_REQUIRE_OWNER(device);

	struct plv_pd *p = plv_object_alloc(device->ops->pd_size, sizeof(*p));

	if (!p)
		return -ENOMEM;
	p->dev = device;
	GUARD_DEVICE(device);
	p->id = ++device->last_pd_id ?: ++device->last_pd_id;

	int err = plv_check_room(device, "max_pd", device->count.pds, device->info.max_pd);

	if (!err && device->ops->pd_create)
		err = device->ops->pd_create(p);
	if (!err) {
		device->count.pds++;
		*pd = p;
	}
	if (err)
		free(p);
	return err;
}

int
plv_pd_destroy(struct plv_pd *pd)
{
	if (!pd)
		return 0;
	PLV_REQUIRE_OWNER(pd->dev);

	struct plv_device *dev = pd->dev;

	GUARD_DEVICE(dev);
	if (pd->users)
		return plv_fail(EBUSY,
				"the PD still has %u regions, windows, QPs, SRQs or AHs: destroy "
				"them first",
				pd->users);
	if (dev->ops->pd_destroy)
		dev->ops->pd_destroy(pd);
	dev->count.pds--;
	free(pd);
	return 0;
}

int
plv_ah_create(struct plv_pd *pd, const struct plv_av *av, struct plv_ah **ah)
{
	PLV_REQUIRE(pd);
	PLV_REQUIRE(av);
	PLV_REQUIRE(ah);
	PLV_REQUIRE_OWNER(pd->dev);

	struct plv_device *dev = pd->dev;
	int err = plv_check_capability(dev, PLV_CAP_UD, "datagrams") ?: plv_check_av(dev, av);

	if (err)
		return err;

	struct plv_ah *a = plv_object_alloc(dev->ops->ah_size, sizeof(*a));

	if (!a)
		return -ENOMEM;
	a->pd = pd;
	a->av = *av;
	a->av.hop_limit = av->hop_limit ?: PLV_DEFAULT_HOP_LIMIT;
	GUARD_DEVICE(dev);
	err = plv_check_room(dev, "max_ah", dev->count.ahs, dev->info.max_ah);
	if (!err && dev->ops->ah_create)
		err = dev->ops->ah_create(a);
	if (!err) {
		a->serial = ++dev->last_ah_serial;
		dev->count.ahs++;
		pd->users++;
		*ah = a;
	}
	if (err)
		free(a);
	return err;
}

int
plv_ah_destroy(struct plv_ah *ah)
{
	if (!ah)
		return 0;
	PLV_REQUIRE_OWNER(ah->pd->dev);

	struct plv_device *dev = ah->pd->dev;
	GUARD_DEVICE(dev);
	int err = dev->ops->ah_destroy ? dev->ops->ah_destroy(ah) : 0;

	if (!err) {
		dev->count.ahs--;
		ah->pd->users--;
		free(ah);
	}
	return err;
}
