/* SPDX-License-Identifier: BSD-3-Clause */
/* The public part of a device, and its queries. */
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "verbs/connector.h"
#include "verbs/gid_table.h"
#include "verbs/internal.h"

int
plv_watch(int epoll_fd, int fd)
{
	struct epoll_event event = { .events = EPOLLIN, .data.u64 = (unsigned int)fd };

	if (epoll_ctl(epoll_fd, EPOLL_CTL_ADD, fd, &event) < 0)
		return plv_fail_errno("cannot watch a descriptor");
	return 0;
}

int
plv_device_init(struct plv_device *dev, const struct plv_ops *ops)
{
	dev->ops = ops;
	pthread_mutex_init(&dev->lock, NULL);
	pthread_mutex_init(&dev->event_lock, NULL);
	LIST_INIT(&dev->pollers);
	LIST_INIT(&dev->qps);
	TAILQ_INIT(&dev->events);
	plv_device_own(dev);
	dev->event_signal = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	dev->event_fd = epoll_create1(EPOLL_CLOEXEC);

	int err = dev->event_signal < 0 || dev->event_fd < 0
		? plv_fail_errno("cannot make the device's event descriptor")
		: plv_watch(dev->event_fd, dev->event_signal) ?: plv_fence_init();

	if (err)
		plv_device_fini(dev);
	return err;
}

void
plv_device_fini(struct plv_device *dev)
{
	plv_device_disown(dev);
	plv_table_close(dev);
	plv_forget_events(dev, &dev->own_events);
	free(dev->host_gids);
	close(dev->event_fd);
	close(dev->event_signal);
	pthread_mutex_destroy(&dev->event_lock);
	pthread_mutex_destroy(&dev->lock);
}

int
plv_device_check_unused(struct plv_device *dev)
{
	GUARD_DEVICE(dev);
	if (dev->count.pollers || dev->count.pds)
		return plv_fail(EBUSY, "%s still has %u pollers and %u PDs: destroy them first",
				dev->info.name, dev->count.pollers, dev->count.pds);
	if (dev->allocations)
		return plv_fail(EBUSY, "%s still has memory from plv_mem_alloc: free it first",
				dev->info.name);
	return 0;
}

int
plv_device_leave(struct plv_device *device)
{
	PLV_REQUIRE(device);
	PLV_REQUIRE_OWNER(device);
	if (device->ops->leave)
		device->ops->leave(device);
	return 0;
}

int
plv_device_query(struct plv_device *device, struct plv_device_info *info)
{
	PLV_REQUIRE(device);
	PLV_REQUIRE(info);
	return plv_sized_out(info, &device->info, sizeof(*info), "plv_device_info");
}

int
plv_port_query(struct plv_device *device, struct plv_port_info *info)
{
	PLV_REQUIRE(device);
	PLV_REQUIRE(info);
	PLV_REQUIRE_OWNER(device);
	GUARD_DEVICE(device);
	if (device->ops->port_refresh)
		device->ops->port_refresh(device);
	plv_store(&device->path_mtu, device->port.path_mtu);

	struct plv_port_info port = device->port;

	for (; port.gid_count < RTE_MIN(plv_gid_count(device), (uint32_t)PLV_MAX_GIDS);
	     port.gid_count++)
		port.gids[port.gid_count] = *plv_gid_at(device, port.gid_count);
	return plv_sized_out(info, &port, sizeof(*info), "plv_port_info");
}

int
plv_device_clock(struct plv_device *device, uint64_t *ns)
{
	PLV_REQUIRE(device);
	PLV_REQUIRE(ns);

	const int err = plv_check_capability(device, PLV_CAP_TIMESTAMP, "timestamps");

	if (!err)
		*ns = device->ops->clock(device);
	return err;
}

int
plv_port_set_mtu(struct plv_device *device, uint32_t link_mtu)
{
	PLV_REQUIRE(device);
	PLV_REQUIRE_OWNER(device);
	if (!device->ops->set_mtu || !device->port.link_mtu)
		return plv_fail(ENOTSUP, "%s has no link MTU to set", device->info.name);
	if (!plv_path_mtu_of_link(link_mtu) || link_mtu > UINT16_MAX)
		return plv_fail(EINVAL, "link MTU %u is outside 336 to 65535", link_mtu);
	GUARD_DEVICE(device);

	int err = device->ops->set_mtu(device, link_mtu);

	plv_store(&device->path_mtu, device->port.path_mtu);
	return err;
}

void
plv_counters_add(struct plv_counters *counters, const char *name, uint64_t value)
{
	if (counters->count >= counters->skip &&
	    counters->count - counters->skip < counters->capacity) {
		struct plv_counter *counter = &counters->out[counters->count - counters->skip];

		*counter = (struct plv_counter){ .value = value };
		snprintf(counter->name, sizeof(counter->name), "%s", name);
	}
	counters->count++;
}

int
plv_device_counters(struct plv_device *device, struct plv_counter *counters, unsigned int capacity)
{
	struct plv_counters list = { .out = counters, .capacity = capacity };

	PLV_REQUIRE(device);
	PLV_REQUIRE_OWNER(device);
	if (capacity)
		PLV_REQUIRE(counters);
	GUARD_DEVICE(device);
	return device->ops->counters(device, &list) ?: (int)list.count;
}

struct plv_shared_address *
plv_device_shared_address(const struct plv_device *device)
{
	return device->shared_address;
}

const struct plv_connector_ops *
plv_device_connector(const struct plv_device *device)
{
	return device->connector;
}

bool
plv_device_is_bare(const struct plv_device *device)
{
	return device->is_bare;
}

void
plv_device_await_peers(const struct plv_device *device)
{
	struct plv_shared_address *address = device->shared_address;

	if (address && address->go_online(address) < 0)
		plv_log(PLV_LOG_WARNING, "only this host can reach %s: %s", device->info.name,
			plv_last_error());
}
