/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The least that a driver can be, to copy from: it opens, and has PDs and regions. It reports
 * no room for pollers, so the verbs layer asks it for no queues.
 */
#include <stdio.h>

#include "verbs/driver_list.h"
#include "verbs/gid.h"

#define MAX_OBJECTS 16

struct skeleton_device {
	struct plv_device base;
	uint32_t next_key;
	uint64_t deregistrations;
};

static struct skeleton_device *
device_of(struct plv_device *base)
{
	return container_of(base, struct skeleton_device, base);
}

static int
mr_reg(struct plv_mr *mr, const struct plv_mr_layout *layout __rte_unused)
{
	struct skeleton_device *dev = device_of(mr->pd->dev);

	mr->lkey = ++dev->next_key;
	mr->rkey = ++dev->next_key;
	return 0;
}

static int
mr_dereg(struct plv_mr *mr)
{
	device_of(mr->pd->dev)->deregistrations++;
	return 0;
}

static int
counters(struct plv_device *base, struct plv_counters *list)
{
	plv_counters_add(list, "deregistrations", device_of(base)->deregistrations);
	return 0;
}

static void
close_device(struct plv_device *base)
{
	plv_device_fini(base);
	free(device_of(base));
}

static const struct plv_ops ops = {
	.close = close_device,
	.counters = counters,
	.mr_reg = mr_reg,
	.mr_dereg = mr_dereg,
};

static int
open_device(const struct plv_devargs *args, struct plv_device **device)
{
	struct plv_gid ip = plv_gid_loopback(0);
	char text[PLV_GID_TEXT_SIZE];

	if (plv_devargs_gid(args, "ip", &ip) < 0)
		return -EINVAL;

	struct skeleton_device *dev = plv_zalloc(sizeof(*dev));
	const int err = dev ? plv_device_init(&dev->base, &ops) : plv_fail(ENOMEM, "out of memory");

	if (err) {
		free(dev);
		return err;
	}
	dev->base.info = (struct plv_device_info){ .driver = "skeleton",
						   .max_pd = MAX_OBJECTS,
						   .max_mr = MAX_OBJECTS,
						   .max_mr_size = UINT32_MAX };
	dev->base.port = (struct plv_port_info){ .gid_count = 1, .gids = { ip } };
	/* Opening this name again gives the same device. */
	snprintf(dev->base.info.name, sizeof(dev->base.info.name), "skeleton,ip=%s",
		 plv_gid_format(&ip, text));
	*device = &dev->base;
	return 0;
}

static const char *const keys[] = { "ip", NULL };
PLV_DRIVER(skeleton, .keys = keys, .open = open_device);
