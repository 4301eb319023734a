/* SPDX-License-Identifier: BSD-3-Clause */
/* Claiming an address, and a socket on it for each poller. */
#include <ifaddrs.h>
#include <net/if.h>
#include <stdio.h>
#include <strings.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <linux/ethtool.h>
#include <linux/sockios.h>

#include "base/route.h"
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

static bool
has_address(const struct ifaddrs *entry, const struct plv_gid *gid)
{
	const struct sockaddr *address = entry->ifa_addr;

	if (!address || address->sa_family != (plv_gid_is_ipv4(gid) ? AF_INET : AF_INET6))
		return false;

	const struct plv_gid own = plv_gid_of_socket(address, &(uint16_t){ 0 });

	return plv_gid_is_loopback(gid) ? entry->ifa_flags & IFF_LOOPBACK
					: plv_gid_equal(&own, gid);
}

static int
find_interface(struct udp_link *link, char name[IFNAMSIZ])
{
	const struct plv_gid *gid = &link->base.gid;
	char text[PLV_GID_TEXT_SIZE];
	struct ifaddrs *all, *entry;

	if (getifaddrs(&all) < 0)
		return plv_fail_errno("cannot list the network interfaces");
	for (entry = all; entry && !has_address(entry, gid);)
		entry = entry->ifa_next;
	if (entry) {
		snprintf(name, IFNAMSIZ, "%s", entry->ifa_name);
		link->has_neighbours = !(entry->ifa_flags & (IFF_NOARP | IFF_POINTOPOINT));
	}
	freeifaddrs(all);
	return entry ? 0
		     : plv_fail(EADDRNOTAVAIL,
				"no network interface that is up has the address %s: see `ip "
				"address`",
				plv_gid_format(gid, text));
}

/* Yes, if it will not tell. */
static bool
has_gro(const struct ifreq *interface)
{
	const int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	struct ethtool_value gro = { .cmd = ETHTOOL_GGRO };
	struct ifreq question = *interface;

	question.ifr_data = (void *)&gro;

	const bool is_on = fd < 0 || ioctl(fd, SIOCETHTOOL, &question) < 0 || gro.data;

	if (fd >= 0)
		close(fd);
	return is_on;
}

/* The source that the default route would give a packet for `beyond`. Nothing is sent. */
static bool
find_routed_source(const char *beyond, struct plv_gid *source)
{
	struct plv_gid gid;

	plv_gid_parse(beyond, &gid);
	return plv_route_source(&gid, ROCE_UDP_PORT, source) && !plv_gid_is_any(source) &&
	       !plv_gid_is_loopback(source);
}

static bool
find_first_address(int family, struct plv_gid *found)
{
	struct ifaddrs *all, *entry;

	if (getifaddrs(&all) < 0)
		return false;
	for (entry = all; entry; entry = entry->ifa_next) {
		const union udp_address *address = (const union udp_address *)entry->ifa_addr;

		if (address && address->any.sa_family == family &&
		    (entry->ifa_flags & (IFF_UP | IFF_LOOPBACK)) == IFF_UP &&
		    (family == AF_INET || !address->v6.sin6_scope_id)) {
			*found = plv_gid_of_socket(address, &(uint16_t){ 0 });
			break;
		}
	}
	freeifaddrs(all);
	return entry;
}

/* The host's own address. The one that a route is asked for is reserved for documentation. */
static struct plv_gid
automatic_address(void)
{
	struct plv_gid gid;

	return find_routed_source("203.0.113.255", &gid) || find_first_address(AF_INET, &gid) ||
			       find_first_address(AF_INET6, &gid)
		       ? gid
		       : plv_gid_loopback(0);
}

static void
name_link(struct udp_link *link, bool is_automatic)
{
	char text[PLV_GID_TEXT_SIZE];

	snprintf(link->base.name, sizeof(link->base.name), "udp,ip=%s",
		 is_automatic ? "auto" : plv_gid_format(&link->base.gid, text));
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
			"as the kernel's soft-RoCE, has it on every address",
			ROCE_UDP_PORT, LOOPBACK_ATTEMPTS);
}

static int
describe(struct udp_link *link, struct ifreq *interface)
{
	struct roce_link *base = &link->base;
	uint32_t buffer;
	socklen_t size = sizeof(buffer);

	if (ioctl(link->sockets[0], SIOCGIFMTU, interface) < 0 ||
	    getsockopt(link->sockets[0], SOL_SOCKET, SO_RCVBUF, &buffer, &size) < 0)
		return plv_fail_errno("cannot query %s", interface->ifr_name);
	base->link_mtu = link->interface_mtu = RTE_MIN(interface->ifr_mtu, UINT16_MAX);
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
claim(struct udp_link *link, const struct plv_devargs *args)
{
	const char *ip = plv_devargs_get(args, "ip");
	const bool is_automatic = ip && strcasecmp(ip, "auto") == 0;
	struct ifreq interface = { 0 };
	bool is_shared = ip;
	uint64_t source_ports = 0;

	link->base.gid = is_automatic ? automatic_address() : plv_gid_loopback(0);
	if ((!is_automatic && plv_devargs_gid(args, "ip", &link->base.gid) < 0) ||
	    plv_devargs_switch(args, "share", &is_shared) < 0 ||
	    plv_devargs_uint(args, "source_ports", 1, UDP_MAX_SOURCES, &source_ports) < 0)
		return -EINVAL;
	link->source_ports = source_ports;
	if (is_shared && !ip)
		return plv_fail(EINVAL, "share=on needs the address to share: ip=ADDR, or ip=auto");

	int err = find_interface(link, interface.ifr_name);

	if (err)
		return err;
	name_link(link, is_automatic);
	link->is_online = true;
	link->is_ipv4 = plv_gid_is_ipv4(&link->base.gid);
	link->interface = if_nametoindex(interface.ifr_name);
	if (!link->interface)
		return plv_fail_errno("cannot query %s", interface.ifr_name);
	link->merges = !udp_is_loopback(link) && has_gro(&interface);
	err = is_shared ? share(link, is_automatic) : ip ? add_socket(link) : claim_loopback(link);
	return err ?: describe(link, &interface);
}

static int
open_udp(const struct plv_devargs *args, struct plv_device **dev)
{
	struct udp_link *link = plv_zalloc(sizeof(*link));

	if (!link)
		return plv_fail(ENOMEM, "out of memory");
	link->base.ops = &udp_ops;

	int err = claim(link, args);

	if (err) {
		close_link(&link->base);
		return err;
	}

	struct udp_group *group = link->group;

	err = roce_device_open(&link->base, args, dev);
	if (!err && group)
		(*dev)->shared_address = &group->address;
	return err;
}

static const char *const keys[] = { "ip", "share", "source_ports", ROCE_COMMON_KEYS, NULL };
PLV_DRIVER(udp, .keys = keys, .open = open_udp);
