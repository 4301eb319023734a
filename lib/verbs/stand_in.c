/* SPDX-License-Identifier: BSD-3-Clause */
/* A software device whose GSI QP stands in for one that an adapter lacks. */
#include "verbs/internal.h"

/* As a GSI QP would, it excludes a second, and keeps the poller from being destroyed. */
static int
count(struct plv_poller *poller, int change)
{
	struct plv_device *dev = poller->dev;

	GUARD_DEVICE(dev);
	if (change > 0 && dev->has_gsi)
		return plv_fail(EBUSY, "%s already has its GSI QP", dev->info.name);
	dev->has_gsi = change > 0;
	poller->users += change;
	return 0;
}

int
plv_stand_in_open(struct plv_poller *adapters, struct plv_stand_in *stand_in)
{
	const struct plv_poller_attr attr = { .size = sizeof(attr),
					      .flags = PLV_POLLER_F_NO_THREAD };
	struct plv_device *dev = adapters->dev;

	PLV_REQUIRE_OWNER(dev);
	if (!dev->ops->open_stand_in || dev->info.capabilities & PLV_CAP_GSI)
		return 0;

	const int err = count(adapters, 1);

	if (err)
		return err;
	stand_in->adapters = adapters;
	return dev->ops->open_stand_in(dev, &stand_in->device)
		       ?: plv_poller_create(stand_in->device, &attr, &stand_in->poller);
}

void
plv_stand_in_close(struct plv_stand_in *stand_in)
{
	plv_poller_destroy(stand_in->poller);
	if (stand_in->device)
		stand_in->device->ops->close(stand_in->device);
	if (stand_in->adapters)
		count(stand_in->adapters, -1);
}
