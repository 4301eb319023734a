/* SPDX-License-Identifier: BSD-3-Clause */
/* The adapter knows nothing of its link, so the port has the state of the paired interface. */
#include <net/if.h>
#include <sys/ioctl.h>

#include <linux/rtnetlink.h>

#include "base/netlink.h"
#include "erdma/device.h"

#define CHANGES_PER_LOOK 64

/* It may have been renamed. One that has gone is down. */
static bool
is_running(const struct erdma_device *dev)
{
	struct ifreq request = { .ifr_ifindex = (int)dev->interface.index };

	return ioctl(dev->link_changes, SIOCGIFNAME, &request) == 0 &&
	       ioctl(dev->link_changes, SIOCGIFFLAGS, &request) == 0 &&
	       request.ifr_flags & IFF_RUNNING;
}

int
erdma_watch_link(struct erdma_device *dev)
{
	const struct sockaddr_nl links = { .nl_family = AF_NETLINK, .nl_groups = RTMGRP_LINK };

	if (!dev->interface.index)
		return 0;
	dev->link_changes = plv_netlink_socket();
	if (dev->link_changes < 0 ||
	    bind(dev->link_changes, (const struct sockaddr *)&links, sizeof(links)))
		return plv_fail_errno("cannot watch the link of %s", dev->interface.name);
	dev->base.port.link_up = is_running(dev);
	return plv_watch(dev->base.event_fd, dev->link_changes);
}

void
erdma_refresh_link(struct plv_device *base)
{
	const struct erdma_device *dev = erdma_device_of(base);
	struct plv_net_change change;
	int changes = 0;

	if (dev->link_changes < 0)
		return;
	while (changes < CHANGES_PER_LOOK && plv_netlink_next_change(dev->link_changes, &change))
		changes++;
	if (!changes || is_running(dev) == base->port.link_up)
		return;
	base->port.link_up = !base->port.link_up;
	plv_raise_event(base, base->port.link_up ? PLV_EVENT_PORT_ACTIVE : PLV_EVENT_PORT_ERR, NULL,
			0);
}
