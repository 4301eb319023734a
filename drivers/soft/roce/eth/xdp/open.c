/* SPDX-License-Identifier: BSD-3-Clause */
/* The device string, taking our place on the interface, and the link's control operations. */
#include <net/if_arp.h>
#include <netinet/udp.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "soft/roce/common/interface.h"
#include "soft/roce/eth/xdp/internal.h"
#include "soft/roce/eth/xdp/xdp.h"

/* Solicitations for absent hosts wait in the socket, and must not keep others out. */
#define SEND_BUFFER (4 << 20)

static const char *const counter_names[] = {
	"eth_rx_malformed", "eth_rx_overruns",	      "eth_rx_strays",
	"eth_unreachable",  "eth_neighbour_requests", NULL,
};

static void
close_link(struct roce_link *base)
{
	struct xdp_link *link = (struct xdp_link *)base;

	xdp_program_close(&link->program);
	for (uint32_t i = 0; i < plv_load(&link->channel_count); i++)
		xdp_channel_close(link->channels[i]);
	plv_close_withheld(link->news);
	plv_close_withheld(link->changes);
	plv_close_withheld(link->netlink.fd);
	plv_close_withheld(link->socket);
	pthread_mutex_destroy(&link->lock);
	free(link);
}

static void
refresh(struct roce_link *base, struct plv_port_info *info)
{
	struct xdp_link *link = (struct xdp_link *)base;

	GUARD_MUTEX(&link->lock);
	xdp_sense(link);
	info->link_up = link->is_up;
	info->link_mtu = base->link_mtu = plv_load(&link->mtu);
	memcpy(info->mac, &link->mac, sizeof(info->mac));
}

/* The interface is the host's, so this only limits what we send. */
static int
set_mtu(struct roce_link *base, uint32_t link_mtu)
{
	struct xdp_link *link = (struct xdp_link *)base;

	GUARD_MUTEX(&link->lock);
	xdp_sense(link);
	if (link_mtu > XDP_MAX_MTU)
		return plv_fail(EINVAL, "AF_XDP carries an MTU of at most %u", XDP_MAX_MTU);
	if (link_mtu > link->interface_mtu)
		return plv_fail(EINVAL, "the MTU of %s is %u: raise it with `ip link set`",
				link->name, link->interface_mtu);
	link->mtu_limit = link_mtu == link->interface_mtu ? XDP_MAX_MTU : link_mtu;
	return 0;
}

static void
list_queue(struct xdp_link *link, uint32_t index, struct xdp_queue *q)
{
	GUARD_MUTEX(&link->lock);
	if (q)
		q->tx = link->channels[index % link->tx_channels];
	link->queues[index] = q;
	link->queue_count += q ? 1 : -1;
	xdp_channels_assign(link);
}

static int
open_queue(struct roce_link *base, struct soft_poller *poller, struct roce_queue **queue)
{
	struct xdp_link *link = (struct xdp_link *)base;
	struct xdp_queue *q = plv_zalloc(sizeof(*q));
	const int engine_fd = poller->base.engine_fd;

	if (!q)
		return plv_fail(ENOMEM, "out of memory");
	q->base = (struct roce_queue){ .ops = base->ops, .link = base, .poller = poller };
	q->link = link;
	q->loop = q->loops;
	plv_store(&q->share, (struct xdp_share){ .first = XDP_MAX_CHANNELS });
	q->nap_fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);

	int err = q->nap_fd < 0 ? plv_fail_errno("cannot make the poller's timer") : 0;

	/* Not `news` itself: the kernel limits how deep and wide epoll sets nest. */
	err = err ?: plv_watch(engine_fd, q->nap_fd) ?: plv_watch(engine_fd, link->changes);
	err = err ?: plv_watch(engine_fd, link->socket);
	if (err) {
		close(q->nap_fd);
		free(q);
		return err;
	}
	list_queue(link, poller->base.index, q);
	*queue = &q->base;
	return 0;
}

static void
close_queue(struct roce_queue *queue)
{
	struct xdp_queue *q = (struct xdp_queue *)queue;

	xdp_flush(queue);
	if (q->in_count)
		xdp_channel_give_back(q->lender, q->in, q->in_count);
	plv_lock(&q->tx->tx_lock);
	while (q->spare_count)
		q->tx->free[q->tx->free_count++] = q->spare[--q->spare_count];
	plv_unlock(&q->tx->tx_lock);
	list_queue(q->link, queue->poller->base.index, NULL);
	close(q->nap_fd);
	free(q);
}

static int
udp_socket(const struct xdp_link *link)
{
	return plv_withhold(socket(link->ipv4 ? AF_INET : AF_INET6,
				   SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

static int
count_member(struct xdp_link *link, const struct plv_gid *group, int change)
{
	GUARD_MUTEX(&link->lock);
	const int err = xdp_program_count_member(&link->program, group, change);

	link->group_count += err ? 0 : change;
	return err;
}

/* A socket that is never bound has the kernel report the group, and open the interface to it. */
static int
join_group(struct roce_queue *queue, struct plv_group *group)
{
	struct xdp_link *link = (struct xdp_link *)queue->link;
	struct group_req request = { .gr_interface = link->interface };
	char text[PLV_GID_TEXT_SIZE];

	plv_gid_to_socket(&group->gid, 0, &request.gr_group);
	plv_gid_format(&group->gid, text);
	group->handle = udp_socket(link);

	const int err =
		group->handle < 0 || setsockopt(group->handle, link->ipv4 ? SOL_IP : SOL_IPV6,
						MCAST_JOIN_GROUP, &request, sizeof(request))
			? plv_fail_errno("%s cannot join %s", link->base.name, text)
			: count_member(link, &group->gid, 1);

	if (err)
		plv_close_withheld(group->handle);
	return err;
}

static void
leave_group(struct roce_queue *queue, struct plv_group *group)
{
	count_member((struct xdp_link *)queue->link, &group->gid, -1);
	plv_close_withheld(group->handle);
}

static const struct roce_link_ops xdp_ops = {
	.close = close_link,
	.refresh = refresh,
	.set_mtu = set_mtu,
	.queue_open = open_queue,
	.queue_close = close_queue,
	.group_join = join_group,
	.group_leave = leave_group,
	.begin = xdp_begin,
	.commit = xdp_commit,
	.flush = xdp_flush,
	.receive = xdp_receive,
	.prepare_sleep = xdp_prepare_sleep,
};

static int
find_interface(struct xdp_link *link, const struct plv_devargs *args, enum xdp_mode *mode)
{
	const char *name = plv_devargs_get(args, "iface"), *ip = plv_devargs_get(args, "ip");
	struct roce_survey survey;
	struct plv_gid wanted;

	if (plv_devargs_gid(args, "ip", &wanted) < 0)
		return -EINVAL;

	const int err = roce_survey_interface(name, ip ? &wanted : NULL, &survey);

	if ((!err || err == -EADDRNOTAVAIL) && survey.type != ARPHRD_ETHER)
		return plv_fail(EINVAL, "%s is not an Ethernet interface: use the udp device",
				name);
	if (err)
		return err;
	link->interface = survey.index;
	memcpy(link->name, survey.name, sizeof(link->name));
	/* A bond's driver would run the program on its members, whose queues have no socket. */
	if (survey.flags & IFF_MASTER && *mode == XDP_MODE_NATIVE)
		return plv_fail(EINVAL, "%s is a bond, which needs xdp=generic", name);
	*mode = survey.flags & IFF_MASTER ? XDP_MODE_GENERIC : *mode;
	link->base.gid = survey.address;
	link->ipv4 = plv_gid_is_ipv4(&survey.address);
	snprintf(link->base.name, sizeof(link->base.name), "eth,iface=%s%s%s", name,
		 ip ? ",ip=" : "", ip ?: "");
	return 0;
}

/* So we take no packets from another program, and the kernel refuses none that miss ours. */
static int
claim_port(struct xdp_link *link)
{
	struct sockaddr_in6 address;
	const socklen_t size = plv_gid_to_socket(&link->base.gid, ROCE_UDP_PORT, &address);
	const uint32_t interface = htonl(link->interface);
	char text[PLV_GID_TEXT_SIZE];

	address.sin6_scope_id = link->interface;
	plv_gid_format(&link->base.gid, text);
	link->socket = udp_socket(link);
	if (link->socket < 0 ||
	    setsockopt(link->socket, link->ipv4 ? SOL_IP : SOL_IPV6,
		       link->ipv4 ? IP_UNICAST_IF : IPV6_UNICAST_IF, &interface, sizeof(interface)))
		return plv_fail_errno("cannot make a UDP socket");
	/* What lacks the privilege for this is refused later, with a better message. */
	setsockopt(link->socket, SOL_SOCKET, SO_SNDBUFFORCE, &(int){ SEND_BUFFER }, sizeof(int));
	if (!link->ipv4)
		setsockopt(link->socket, SOL_UDP, UDP_NO_CHECK6_RX, &(int){ 1 }, sizeof(int));
	if (bind(link->socket, (struct sockaddr *)&address, size) == 0)
		return 0;
	if (errno == EADDRINUSE)
		return plv_fail(EADDRINUSE,
				"UDP port %d of %s belongs to another process, or to the kernel's "
				"soft-RoCE: only udp,ip=%s lets processes share an address",
				ROCE_UDP_PORT, text, text);
	return plv_fail_errno("cannot bind UDP port %d of %s", ROCE_UDP_PORT, text);
}

static int
listen_to_kernel(struct xdp_link *link)
{
	link->netlink.fd = plv_withhold(plv_netlink_socket());
	link->changes = plv_withhold(plv_netlink_socket());
	link->news = plv_withhold(epoll_create1(EPOLL_CLOEXEC));
	if (link->netlink.fd < 0 || link->changes < 0 || link->news < 0 ||
	    plv_netlink_subscribe(link->changes, &link->base.gid))
		return plv_fail_errno("cannot listen for changes of %s", link->name);

	const int err = xdp_sense(link);

	if (err)
		return plv_fail(-err, "cannot query %s: %s", link->name, strerror(-err));
	return plv_watch(link->news, link->changes) ?: plv_watch(link->news, link->socket);
}

static int
read_mode(const struct plv_devargs *args, enum xdp_mode *mode)
{
	static const char *const keys[] = { XDP_KEYS, "ip", ROCE_COMMON_KEYS, NULL };
	static const char *const modes[] = { "auto", "native", "generic", NULL };
	unsigned int choice = XDP_MODE_AUTO;

	if (plv_devargs_check(args, keys))
		return plv_fail(EINVAL, "with iface=, the kernel has the network's settings: %s",
				plv_last_error());
	if (plv_devargs_choice(args, "xdp", modes, &choice) < 0)
		return -EINVAL;
	*mode = choice;
	return 0;
}

static void
describe(struct xdp_link *link)
{
	struct roce_link *base = &link->base;

	base->ops = &xdp_ops;
	base->link_mtu = plv_load(&link->mtu);
	base->max_queues = SOFT_MAX_POLLERS;
	base->buffer_packets = link->rx_frames / 2;
	base->buffer_bytes = base->buffer_packets * XDP_FRAME_SIZE;
	base->delays_acks = base->needs_credits = true;
	base->numa_node = -1;
	base->counter_names = counter_names;
}

int
xdp_open(const struct plv_devargs *args, struct plv_device **dev)
{
	struct xdp_link *link = plv_zalloc(sizeof(*link));
	enum xdp_mode mode;

	if (!link)
		return plv_fail(ENOMEM, "out of memory");
	link->program = XDP_NO_PROGRAM;
	link->socket = link->changes = link->news = link->netlink.fd = -1;
	link->mtu_limit = XDP_MAX_MTU;
	link->generation = 1;
	pthread_mutex_init(&link->lock, NULL);

	int err = read_mode(args, &mode) ?: find_interface(link, args, &mode);

	err = err ?: claim_port(link) ?: listen_to_kernel(link);
	err = err ?: xdp_program_load(&link->program, &link->base.gid);
	err = err ?: xdp_program_check_vacancy(link->name, link->interface) ?: xdp_channels_add(link);
	/* Last, as some drivers restart their queues for it. */
	err = err ?: xdp_program_attach(&link->program, link->name, link->interface, mode);
	if (err) {
		close_link(&link->base);
		return err;
	}
	describe(link);
	err = roce_device_open(&link->base, args, dev);
	if (!err)
		link->dev = *dev;
	return err;
}
