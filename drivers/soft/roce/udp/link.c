/* SPDX-License-Identifier: BSD-3-Clause */
/* Claiming an address, and a socket on it for each poller. */
#include <stdio.h>

#include "soft/roce/udp/address.h"
#include "soft/roce/udp/group.h"
#include "soft/roce/udp/queue.h"
#include "soft/roce/udp/source.h"
#include "verbs/driver_list.h"

#define LOOPBACK_ATTEMPTS 4096
#define SHORT_DATAGRAM_COST 1024u /* what the kernel charges a socket's buffer for one */
#define MAX_BYTES_IN_FLIGHT (1u << 20)

static int
bind_socket(struct udp_link *link, uint32_t index)
{
	const int fd = link->sockets[index], first = link->sockets[0];

	if (!index)
		return udp_socket_bind(link, fd, -1);
	return udp_socket_keep_apart(link, first) ?: udp_socket_keep_apart(link, fd) ?: udp_socket_bind(link, fd, first);
}

static int
add_socket(struct udp_link *link)
{
	const uint32_t index = link->socket_count;
	const int fd = udp_socket_new(link);

	if (fd < 0)
		return fd;
	link->sockets[index] = fd;

	const int err = link->group ? udp_slot_take(link->group, index) : bind_socket(link, index);

	/* In a group the count rises under its lock, and an error may follow that. */
	if (!err && !link->group)
		link->socket_count++;
	if (link->socket_count == index)
		plv_close_withheld(fd);
	return err;
}

/* If this fails, another poller passes QP1's packets on. A listener tries again. */
static void
steer_gsi(struct roce_link *base, uint32_t poller_index)
{
	struct udp_link *link = (struct udp_link *)base;
	struct udp_group *group = link->group;

	if (!group) {
		link->gsi_poller = poller_index;
		udp_steer(link);
		return;
	}
	if (poller_index != ROCE_NO_POLLER)
		group->address.gsi_process = group->slots[poller_index];
	group->table->slots[group->address.gsi_process].has_gsi = poller_index != ROCE_NO_POLLER;
	if (udp_group_lock(group, UDP_GROUP_WAIT_NS) == 0) {
		udp_steer(link);
		udp_group_unlock(group);
	}
}

static int
open_queue(struct roce_link *base, struct soft_poller *poller, struct roce_queue **queue)
{
	struct udp_link *link = (struct udp_link *)base;
	uint32_t index = poller->base.index;
	int err = index == link->socket_count ? add_socket(link) : 0;

	if (!err && !link->group)
		err = udp_steer(link);
	return err ?: udp_queue_open(link, poller, link->sockets[index], queue);
}

static void
close_link(struct roce_link *base)
{
	struct udp_link *link = (struct udp_link *)base;

	if (link->group)
		udp_service_close(link->group);
	for (uint32_t i = 0; i < link->socket_count; i++)
		plv_close_withheld(link->sockets[i]);
	if (link->group)
		udp_group_leave(link->group);
	free(link->group);
	free(link);
}

/* The interface is the system's, so this only limits what new QPs use. */
static int
set_mtu(struct roce_link *base, uint32_t link_mtu)
{
	const struct udp_link *link = (const struct udp_link *)base;

	if (link_mtu > link->interface_mtu)
		return plv_fail(EINVAL, "the interface's MTU is %u: raise it with `ip link set`",
				link->interface_mtu);
	return 0;
}

static const struct roce_link_ops udp_ops = {
	.close = close_link,
	.set_mtu = set_mtu,
	.steer_gsi = steer_gsi,
	.relay = udp_relay,
	.queue_open = open_queue,
	.queue_close = udp_queue_close,
	.group_join = udp_queue_join,
	.group_leave = udp_queue_leave,
	.begin = udp_begin,
	.commit = udp_commit,
	.flush = udp_flush,
	.receive = udp_receive,
	.prepare_sleep = udp_prepare_sleep,
	.wake = udp_wake,
};

static void
name_link(struct udp_link *link, bool is_automatic)
{
	const struct plv_gid gid = link->is_wildcard ? udp_bound_gid(link) : link->base.gid;
	char text[PLV_GID_TEXT_SIZE];

	snprintf(link->base.name, sizeof(link->base.name), "udp,ip=%s",
		 is_automatic ? "auto" : plv_gid_format(&gid, text));
}

static int
share(struct udp_link *link, bool is_on_demand)
{
	struct udp_group *group = link->group = plv_zalloc(sizeof(*group));

	if (!group)
		return plv_fail(ENOMEM, "out of memory");
	group->link = link;
	group->address.is_on_demand = is_on_demand;
	group->epoll_fd = group->stop_signal = -1;
	memset(group->adopted, -1, sizeof(group->adopted));
	udp_ports_init(group);
	link->is_online = false;

	const int err = udp_group_enter(group) ?: udp_service_open(group) ?: add_socket(link);

	return err || is_on_demand ? err : group->address.go_online(&group->address);
}

static int
claim_loopback(struct udp_link *link)
{
	for (uint32_t attempt = 0; attempt < LOOPBACK_ATTEMPTS; attempt++) {
		link->base.gid = plv_gid_loopback(attempt);
		name_link(link, false);

		int err = add_socket(link);

		if (err != -EADDRINUSE)
			return err;
	}
	return plv_fail(EADDRINUSE,
			"UDP port %d is taken on the first %d loopback addresses: something, such "
			"as the kernel's soft-RoCE or another user's udp,ip=any, has it on every "
			"address",
			ROCE_UDP_PORT, LOOPBACK_ATTEMPTS);
}

static int
describe(struct udp_link *link)
{
	struct roce_link *base = &link->base;
	uint32_t buffer;
	socklen_t size = sizeof(buffer);

	if (getsockopt(link->sockets[0], SOL_SOCKET, SO_RCVBUF, &buffer, &size) < 0)
		return plv_fail_errno("cannot query the UDP socket");
	base->link_mtu = link->interface_mtu;
	base->max_queues = SOFT_MAX_POLLERS;
	base->buffer_packets = buffer / SHORT_DATAGRAM_COST;
	base->buffer_bytes = RTE_MIN(buffer / 2, MAX_BYTES_IN_FLIGHT);
	base->batch_bytes = UDP_MAX_BATCH;
	base->delays_acks = base->needs_credits = base->copies_to_queues = true;
	/* Linux routes no IPv6 group over its loopback interface. */
	base->lacks_groups = !link->is_ipv4 && plv_gid_is_localhost(&base->gid);
	base->numa_node = -1;
	return 0;
}

static int
choose_address(struct udp_link *link, const struct plv_devargs *args,
	       struct plv_named_address *named)
{
	*named = args->address;

	const int err = named->is_known ? 0 : udp_find_address(args, named);

	if (err)
		return err;
	link->is_wildcard = named->is_known && plv_gid_is_any(&named->gid);
	if (link->is_wildcard)
		link->base.gid =
			udp_main_address(plv_gid_is_ipv4(&named->gid) ? AF_INET : AF_INET6);
	else if (named->is_known)
		link->base.gid = named->gid;
	else
		link->base.gid =
			udp_is_automatic(args) ? udp_main_address(AF_UNSPEC) : plv_gid_loopback(0);
	link->is_ipv4 = plv_gid_is_ipv4(&link->base.gid);
	return 0;
}

static int
claim(struct udp_link *link, const struct plv_devargs *args)
{
	struct plv_named_address named;
	int err = choose_address(link, args, &named);
	const bool is_automatic = !named.is_known && udp_is_automatic(args);
	const bool is_bare = !named.is_known && !is_automatic;
	uint64_t source_ports = 0;
	bool may_share = true;

	if (err)
		return err;
	if (plv_devargs_switch(args, "share", &may_share) < 0 ||
	    plv_devargs_uint(args, "source_ports", 1, UDP_MAX_SOURCES, &source_ports) < 0)
		return -EINVAL;
	if (is_bare && may_share && plv_devargs_get(args, "share"))
		return plv_fail(EINVAL, "share=on needs the address to share: ip=ADDR, or ip=auto");
	link->source_ports = source_ports;
	link->is_online = true;
	/* Beside a wildcard device no address is free, but its sockets can serve this one too. */
	link->binds_all = link->is_wildcard || (may_share && udp_wildcard_group_exists(link));
	name_link(link, is_automatic);
	err = udp_survey(link, named.interface);
	if (err)
		return err;
	if (is_bare && !link->binds_all)
		err = claim_loopback(link);
	else
		err = may_share ? share(link, is_automatic) : add_socket(link);
	return err ?: describe(link);
}

static int
open_udp(const struct plv_devargs *args, struct plv_device **dev)
{
	struct udp_link *link = plv_zalloc(sizeof(*link));

	if (!link)
		return plv_fail(ENOMEM, "out of memory");
	link->base.ops = &udp_ops;

	struct plv_host_gids *host_gids = NULL;
	int err = claim(link, args);

	if (!err && link->is_wildcard)
		err = udp_list_addresses(link, &host_gids);
	if (err) {
		close_link(&link->base);
		return err;
	}

	struct udp_group *group = link->group;

	err = roce_device_open(&link->base, args, dev);
	if (err) {
		free(host_gids);
		return err;
	}
	(*dev)->host_gids = host_gids;
	(*dev)->shared_address = group ? &group->address : NULL;
	return 0;
}

static const char *const keys[] = {
	"ip", "iface", "share", "source_ports", ROCE_COMMON_KEYS, NULL
};
PLV_DRIVER(udp, .keys = keys, .find_address = udp_find_address, .open = open_udp);
