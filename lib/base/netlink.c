/* SPDX-License-Identifier: BSD-3-Clause */
#include "base/netlink.h"

#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <linux/neighbour.h>
#include <linux/rtnetlink.h>

#include "base/util.h"

struct message {
	struct nlmsghdr header;
	union {
		struct rtmsg route;
		struct ndmsg neighbour;
		int error;
	};
	uint8_t attributes[512];
};
static_assert(sizeof(struct rtmsg) == sizeof(struct ndmsg), "attributes follow either");

static void
add(struct message *message, uint16_t type, const void *value, uint16_t size)
{
	const struct rtattr attribute = { .rta_len = RTA_LENGTH(size), .rta_type = type };
	uint8_t *at = (uint8_t *)message + message->header.nlmsg_len;

	memcpy(at, &attribute, sizeof(attribute));
	memcpy(at + sizeof(attribute), value, size);
	message->header.nlmsg_len += RTA_SPACE(size);
}

/* Returns its length in bits. */
static uint8_t
add_address(struct message *message, uint16_t type, const struct plv_gid *address)
{
	const uint16_t offset = plv_gid_is_ipv4(address) ? PLV_GID_IPV4_OFFSET : 0;

	add(message, type, address->raw + offset, sizeof(*address) - offset);
	return 8 * (sizeof(*address) - offset);
}

/* Leaves `value` alone unless the message has that attribute in that size. */
static bool
take(struct message *message, uint16_t type, void *value, uint16_t size)
{
	int rest = (int)(RTE_MIN(message->header.nlmsg_len, sizeof(*message)) -
			 offsetof(struct message, attributes));

	for (struct rtattr *at = (void *)message->attributes; RTA_OK(at, rest);
	     at = RTA_NEXT(at, rest))
		if (at->rta_type == type && RTA_PAYLOAD(at) == size) {
			memcpy(value, RTA_DATA(at), size);
			return true;
		}
	return false;
}

static void
take_address(struct message *message, uint16_t type, struct plv_gid *address)
{
	struct in_addr v4;

	if (take(message, type, &v4, sizeof(v4)))
		*address = plv_gid_of_ipv4(&v4);
	else
		take(message, type, address, sizeof(*address));
}

static struct message
question(struct plv_netlink *netlink, uint16_t type, const struct plv_gid *about)
{
	return (struct message){ .header = { .nlmsg_len = offsetof(struct message, attributes),
					     .nlmsg_type = type,
					     .nlmsg_flags = NLM_F_REQUEST,
					     .nlmsg_seq = ++netlink->sequence },
				 .route.rtm_family = plv_gid_is_ipv4(about) ? AF_INET : AF_INET6 };
}

/* A longer one is cut short. */
static bool
receive(int fd, struct message *message)
{
	return syscall(SYS_recvfrom, fd, message, sizeof(*message), 0, NULL, NULL) >= 0;
}

/* The kernel has answered by the time that the question is sent. */
static int
ask(const struct plv_netlink *netlink, struct message *message)
{
	if (syscall(SYS_sendto, netlink->fd, message, message->header.nlmsg_len, 0, NULL, 0) < 0)
		return -errno;
	do
		if (!receive(netlink->fd, message))
			return -errno;
	while (message->header.nlmsg_seq != netlink->sequence);
	return message->header.nlmsg_type == NLMSG_ERROR ? message->error : 0;
}

int
plv_netlink_socket(void)
{
	return socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_ROUTE);
}

int
plv_netlink_route(struct plv_netlink *netlink, const struct plv_gid *source,
		  const struct plv_gid *host, uint32_t interface, struct plv_route *route)
{
	struct message message = question(netlink, RTM_GETROUTE, source);
	struct {
		uint16_t family;
		uint8_t address[sizeof(struct plv_gid)];
	} via;

	message.route.rtm_dst_len = add_address(&message, RTA_DST, host);
	message.route.rtm_src_len = add_address(&message, RTA_SRC, source);
	if (interface)
		add(&message, RTA_OIF, &interface, sizeof(interface));

	const int err = ask(netlink, &message);

	*route = (struct plv_route){ .type = message.route.rtm_type, .hop = *host };
	if (err)
		return err;
	take(&message, RTA_OIF, &route->interface, sizeof(route->interface));
	take_address(&message, RTA_GATEWAY, &route->hop);
	/* An IPv4 route may have an IPv6 gateway. */
	if (take(&message, RTA_VIA, &via, sizeof(via)))
		memcpy(&route->hop, via.address, sizeof(route->hop));
	return 0;
}

int
plv_netlink_neighbour(struct plv_netlink *netlink, const struct plv_route *route,
		      struct plv_neighbour *neighbour)
{
	struct message message = question(netlink, RTM_GETNEIGH, &route->hop);

	message.neighbour.ndm_ifindex = (int)route->interface;
	add_address(&message, NDA_DST, &route->hop);

	const int err = ask(netlink, &message);

	*neighbour =
		(struct plv_neighbour){ .state = err ? NUD_NONE : message.neighbour.ndm_state };
	if (!err)
		take(&message, NDA_LLADDR, neighbour->mac, sizeof(neighbour->mac));
	return err;
}

bool
plv_neighbour_is_known(const struct plv_neighbour *neighbour)
{
	return neighbour->state & ~(NUD_INCOMPLETE | NUD_FAILED);
}

int
plv_netlink_subscribe(int fd, const struct plv_gid *own)
{
#define GROUP(name) (1u << (RTNLGRP_##name - 1))
	const struct sockaddr_nl address = {
		.nl_family = AF_NETLINK,
		.nl_groups = GROUP(LINK) | GROUP(NEIGH) | GROUP(NEXTHOP) |
			     (plv_gid_is_ipv4(own)
				      ? GROUP(IPV4_IFADDR) | GROUP(IPV4_ROUTE) | GROUP(IPV4_RULE)
				      : GROUP(IPV6_IFADDR) | GROUP(IPV6_ROUTE) | GROUP(IPV6_RULE)),
	};

	return bind(fd, (const struct sockaddr *)&address, sizeof(address)) < 0 ? -errno : 0;
}

bool
plv_netlink_next_change(int fd, struct plv_net_change *change)
{
	struct message message = { 0 };

	*change = (struct plv_net_change){ .kind = PLV_NET_ANYTHING };
	if (!receive(fd, &message))
		return errno == ENOBUFS;
	change->kind = PLV_NET_ROUTING;
	if (message.header.nlmsg_type == RTM_NEWNEIGH ||
	    message.header.nlmsg_type == RTM_DELNEIGH) {
		change->kind = PLV_NET_NEIGHBOUR;
		change->interface = message.neighbour.ndm_ifindex;
		take_address(&message, NDA_DST, &change->neighbour);
	}
	return true;
}
