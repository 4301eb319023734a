/* SPDX-License-Identifier: BSD-3-Clause */
/* What the kernel knows: the interface's state, routes and next hops, and their changes. */
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <linux/rtnetlink.h>

#include "base/cancel.h"
#include "soft/roce/eth/xdp/internal.h"

#define NEWS_PER_LOOK 64
/* Paths look their neighbour up this often, which is when an old answer is noticed. */
#define RENEW_NS PLV_SECOND
#define GROW_GAP_NS (100 * PLV_MS)
#define GROW_RETRY_NS (60 * PLV_SECOND)

static int
ask_route(struct xdp_link *link, const struct plv_gid *host, bool must_use_interface,
	  struct plv_route *route)
{
	return plv_netlink_route(
		&link->netlink, &link->base.gid, host,
		must_use_interface || plv_gid_is_link_local(host) ? link->interface : 0, route);
}

static int
read_interface(struct xdp_link *link, bool *is_running)
{
	struct ifreq name = { .ifr_ifindex = (int)link->interface };

	if (ioctl(link->socket, SIOCGIFNAME, &name) < 0)
		return plv_negative_errno();

	struct ifreq mtu = name, mac = name, flags = name;

	if (ioctl(link->socket, SIOCGIFMTU, &mtu) < 0 ||
	    ioctl(link->socket, SIOCGIFHWADDR, &mac) < 0 ||
	    ioctl(link->socket, SIOCGIFFLAGS, &flags) < 0)
		return plv_negative_errno();
	memcpy(link->name, name.ifr_name, sizeof(link->name));
	memcpy(&link->mac, mac.ifr_hwaddr.sa_data, sizeof(link->mac));
	link->interface_mtu = RTE_MIN((uint32_t)mtu.ifr_mtu, XDP_MAX_MTU);
	*is_running = flags.ifr_flags & IFF_RUNNING;
	return 0;
}

int
xdp_sense(struct xdp_link *link)
{
	const bool was_up = link->is_up, had_address = link->has_address;
	char text[PLV_GID_TEXT_SIZE];
	struct plv_route route;
	bool is_running = false;
	int err = read_interface(link, &is_running);

	err = err ?: ask_route(link, &link->base.gid, false, &route);
	/* A lack of memory says nothing of the interface. */
	if (err == -ENOMEM || err == -ENOBUFS)
		return err;
	link->has_address = !err && route.type == RTN_LOCAL;
	link->is_up = is_running && link->has_address;
	plv_store(&link->mtu, RTE_MIN(link->interface_mtu, link->mtu_limit));
	if (had_address && !link->has_address)
		plv_log(PLV_LOG_WARNING,
			"%s has lost the address %s: restore it, or open the device again",
			link->name, plv_gid_format(&link->base.gid, text));
	if (link->dev && link->is_up != was_up)
		plv_raise_event(link->dev, link->is_up ? PLV_EVENT_PORT_ACTIVE : PLV_EVENT_PORT_ERR,
				NULL, 0);
	return 0;
}

static void
read_changes(struct xdp_link *link)
{
	struct plv_net_change change;
	bool has_changed = false;

	for (int i = 0; i < NEWS_PER_LOOK && plv_netlink_next_change(link->changes, &change); i++)
		if (change.kind == PLV_NET_NEIGHBOUR) {
			if (change.interface == link->interface)
				eth_neighbour_forget(&link->neighbours, &change.neighbour);
		} else {
			eth_neighbours_renew(&link->neighbours, change.kind == PLV_NET_ANYTHING);
			has_changed = true;
		}
	if (has_changed) {
		link->generation++;
		xdp_sense(link);
	}
}

/* They came by another interface, or by a queue that has been added since we last looked. */
static void
drop_strays(struct xdp_queue *q, uint64_t now)
{
	struct xdp_link *link = q->link;
	const uint32_t channels = plv_load(&link->channel_count);
	int count = 0;

	while (count < NEWS_PER_LOOK &&
	       syscall(SYS_recvfrom, link->socket, NULL, 0, 0, NULL, NULL) >= 0)
		count++;
	soft_count(q->base.poller, XDP_RX_STRAYS, count);
	if (now < link->grow_at)
		return;
	link->grow_at = now + GROW_GAP_NS;
	if (xdp_channels_add(link)) {
		plv_log(PLV_LOG_WARNING, "packets on a new queue are lost: %s", plv_last_error());
		link->grow_at = now + GROW_RETRY_NS;
	}
	if (plv_load(&link->channel_count) != channels)
		xdp_channels_assign(link);
}

void
xdp_read_news(struct xdp_queue *q)
{
	struct xdp_link *link = q->link;
	struct epoll_event events[2];
	const long ready =
		syscall(SYS_epoll_pwait, link->news, events, RTE_DIM(events), 0, NULL, 0);
	const uint64_t now = plv_clock_ns(CLOCK_MONOTONIC_COARSE);

	if (ready <= 0 && now < plv_load(&link->renew_at))
		return;

	NO_CANCEL;
	GUARD_MUTEX(&link->lock);

	for (long i = 0; i < ready; i++)
		if ((int)events[i].data.u64 == link->changes)
			read_changes(link);
		else
			drop_strays(q, now);
	if (now >= plv_load(&link->renew_at)) {
		plv_store(&link->renew_at, now + RENEW_NS);
		eth_neighbours_renew(&link->neighbours, false);
	}
}

static const struct xdp_route *
find_route(struct xdp_link *link, const struct plv_gid *host)
{
	struct xdp_route *known = &link->routes[plv_gid_hash(host) >> (32 - XDP_ROUTE_BITS)];
	struct plv_route route;

	if (known->generation == link->generation && plv_gid_equal(&known->host, host))
		return known;

	int err = ask_route(link, host, false, &route);

	/* Two interfaces may lead there. Asked this way at first, IPv4 would invent a route. */
	if (!err && route.type == RTN_UNICAST && route.interface != link->interface)
		err = ask_route(link, host, true, &route);
	*known = (struct xdp_route){
		.host = *host,
		.hop = route.hop,
		.generation = err == -ENOMEM || err == -ENOBUFS ? 0 : link->generation,
		.exists = !err && route.type == RTN_UNICAST && route.interface == link->interface
	};
	return known;
}

/*
 * The kernel sees none of our packets, so it would neither look for their next hop nor check an
 * old answer. An empty datagram makes it do both, and needs no privilege.
 */
static void
solicit(struct xdp_queue *q, const struct xdp_route *route)
{
	const struct xdp_link *link = q->link;
	struct sockaddr_in6 address;
	const socklen_t size = plv_gid_to_socket(
		plv_gid_is_ipv4(&route->hop) == link->ipv4 ? &route->hop : &route->host,
		ROCE_UDP_PORT, &address);

	address.sin6_scope_id = link->interface;
	syscall(SYS_sendto, link->socket, "", 0, 0, &address, size);
	soft_count(q->base.poller, XDP_NEIGHBOUR_REQUESTS, 1);
}

enum roce_tx
xdp_find_next_hop(struct xdp_queue *q, const struct plv_gid *host, struct rte_ether_addr *mac)
{
	struct xdp_link *link = q->link;

	if (!link->has_address || plv_gid_is_ipv4(host) != link->ipv4)
		return ROCE_TX_UNREACHABLE;

	const struct xdp_route *route = find_route(link, host);
	const uint64_t now = plv_clock_ns(CLOCK_MONOTONIC_COARSE);
	struct plv_neighbour neighbour;
	bool ask;

	if (!route->exists)
		return ROCE_TX_UNREACHABLE;

	const enum roce_tx result =
		eth_neighbour_find(&link->neighbours, &route->hop, now, mac, &ask);

	if (!ask)
		return result;
	plv_netlink_neighbour(
		&link->netlink,
		&(struct plv_route){ .interface = link->interface, .hop = route->hop }, &neighbour);
	if (neighbour.state == NUD_NONE || neighbour.state & (NUD_STALE | NUD_FAILED))
		solicit(q, route);
	if (!plv_neighbour_is_known(&neighbour))
		return result;
	memcpy(mac, neighbour.mac, sizeof(*mac));
	eth_neighbour_learn(&link->neighbours, &route->hop, mac, false, now);
	return ROCE_TX_OK;
}
