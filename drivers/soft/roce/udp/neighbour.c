/* SPDX-License-Identifier: BSD-3-Clause */
#include "soft/roce/udp/neighbour.h"

#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <linux/neighbour.h>
#include <linux/rtnetlink.h>
#include <linux/sockios.h>

#include "verbs/gid.h"

#define SET_BITS 12
#define WAYS 4

/* In sixteenths of the socket's buffer. */
#define FILLING_FROM 2
#define RETRIES_UP_TO 7 /* soliciting hosts that have not answered before */
#define SOLICIT_UP_TO 11

#define WAIT_NS PLV_SECOND		/* packets wait this long for an answer */
#define SOLICIT_GAP_NS (3 * PLV_SECOND) /* the kernel keeps asking for this long */
#define FIRST_GAP_NS (50 * PLV_US)
#define LONGEST_GAP_NS (250 * PLV_MS)
#define FRESH_NS PLV_SECOND

struct udp_neighbour {
	struct plv_gid host;
	uint64_t checked_at;
	uint64_t absent_since; /* 0 while its next hop is known */
	uint64_t solicited_at;
};

struct message {
	struct nlmsghdr header;
	union {
		struct rtmsg route;
		struct ndmsg neighbour;
	};
	uint8_t attributes[512];
};
static_assert(sizeof(struct rtmsg) == sizeof(struct ndmsg), "attributes follow either");

int
udp_neighbours_init(struct udp_neighbours *neighbours, const struct udp_link *link, int socket_fd)
{
	socklen_t size = sizeof(neighbours->buffer);

	*neighbours = (struct udp_neighbours){ .link = link, .socket = socket_fd, .netlink = -1 };
	if (plv_gid_is_loopback(&link->base.gid)) {
		neighbours->credit = INT64_MAX;
		return 0;
	}
	if (getsockopt(socket_fd, SOL_SOCKET, SO_SNDBUF, &neighbours->buffer, &size) < 0)
		return plv_fail_errno("cannot query the UDP socket");
	neighbours->table = calloc(WAYS << SET_BITS, sizeof(*neighbours->table));
	if (!neighbours->table)
		return plv_fail(ENOMEM, "out of memory");
	neighbours->netlink =
		socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_ROUTE);
	return neighbours->netlink < 0 ? plv_fail_errno("cannot make a netlink socket") : 0;
}

void
udp_neighbours_fini(struct udp_neighbours *neighbours)
{
	if (neighbours->netlink >= 0)
		close(neighbours->netlink);
	free(neighbours->table);
}

static void
measure(struct udp_neighbours *neighbours)
{
	int queued = 0;

	ioctl(neighbours->socket, SIOCOUTQ, &queued);
	neighbours->queued = queued;
}

static bool
is_below(const struct udp_neighbours *neighbours, uint32_t sixteenths)
{
	return neighbours->queued < neighbours->buffer / 16 * sixteenths;
}

void
udp_neighbours_review(struct udp_neighbours *neighbours)
{
	measure(neighbours);
	neighbours->credit = neighbours->buffer / 16;
	neighbours->is_filling = !is_below(neighbours, FILLING_FROM);
	if (!neighbours->is_filling)
		return;

	const uint64_t now = plv_now_ns();

	/* If it goes on filling, a host that was there has gone. */
	if (neighbours->queued > neighbours->peak + neighbours->buffer / 32 ||
	    now - neighbours->peak_at > FRESH_NS) {
		neighbours->peak = neighbours->queued;
		neighbours->peak_at = now;
	}
}

static void
add(struct message *message, uint16_t type, const void *value, uint16_t size)
{
	const struct rtattr attribute = { .rta_len = RTA_LENGTH(size), .rta_type = type };
	uint8_t *at = (uint8_t *)message + message->header.nlmsg_len;

	memcpy(at, &attribute, sizeof(attribute));
	memcpy(at + sizeof(attribute), value, size);
	message->header.nlmsg_len += RTA_SPACE(size);
}

static void
take(struct message *message, uint16_t type, void *value, uint16_t size)
{
	int rest = (int)(RTE_MIN(message->header.nlmsg_len, sizeof(*message)) -
			 offsetof(struct message, attributes));

	for (struct rtattr *at = (void *)message->attributes; RTA_OK(at, rest);
	     at = RTA_NEXT(at, rest))
		if (at->rta_type == type && RTA_PAYLOAD(at) == size)
			memcpy(value, RTA_DATA(at), size);
}

static struct message
question(struct udp_neighbours *neighbours, uint16_t type)
{
	return (struct message){ .header = { .nlmsg_len = offsetof(struct message, attributes),
					     .nlmsg_type = type,
					     .nlmsg_flags = NLM_F_REQUEST,
					     .nlmsg_seq = ++neighbours->sequence },
				 .route.rtm_family =
					 neighbours->link->is_ipv4 ? AF_INET : AF_INET6 };
}

/* The kernel has answered by the time that the question is sent. Returns its errno, or 0. */
static int
ask(const struct udp_neighbours *neighbours, struct message *message)
{
	int error;

	if (syscall(SYS_sendto, neighbours->netlink, message, message->header.nlmsg_len, 0, NULL,
		    0) < 0)
		return errno;
	do
		if (syscall(SYS_recvfrom, neighbours->netlink, message, sizeof(*message), 0, NULL,
			    NULL) < 0)
			return errno;
	while (message->header.nlmsg_seq != neighbours->sequence);
	memcpy(&error, &message->route, sizeof(error));
	return message->header.nlmsg_type == NLMSG_ERROR ? -error : 0;
}

/* False if that cannot be told: the packet is then sent, and fares as it may. */
static bool
kernel_would_hold(struct udp_neighbours *neighbours, const struct plv_gid *host)
{
	const struct udp_link *link = neighbours->link;
	const uint16_t offset = link->is_ipv4 ? PLV_GID_IPV4_OFFSET : 0,
		       size = sizeof(*host) - offset;
	struct message message = question(neighbours, RTM_GETROUTE);
	struct plv_gid hop = *host;
	int interface = 0;

	message.route.rtm_dst_len = message.route.rtm_src_len = 8 * size;
	add(&message, RTA_DST, host->raw + offset, size);
	add(&message, RTA_SRC, link->base.gid.raw + offset, size);
	if (!link->is_ipv4 && IN6_IS_ADDR_LINKLOCAL((const struct in6_addr *)hop.raw))
		add(&message, RTA_OIF, &link->interface, sizeof(link->interface));
	if (ask(neighbours, &message) || message.route.rtm_type != RTN_UNICAST)
		return false;
	take(&message, RTA_GATEWAY, hop.raw + offset, size);
	take(&message, RTA_OIF, &interface, sizeof(interface));

	message = question(neighbours, RTM_GETNEIGH);
	message.neighbour.ndm_ifindex = interface;
	add(&message, NDA_DST, hop.raw + offset, size);

	const int error = ask(neighbours, &message);

	if (error)
		return error == ENOENT && link->has_neighbours;
	return !(message.neighbour.ndm_state & ~(NUD_INCOMPLETE | NUD_FAILED));
}

static struct udp_neighbour *
entry_of(const struct udp_neighbours *neighbours, const struct plv_gid *host)
{
	struct udp_neighbour *set =
		&neighbours->table[(size_t)WAYS * (plv_gid_hash(host) >> (32 - SET_BITS))];
	struct udp_neighbour *oldest = set;

	for (struct udp_neighbour *entry = set; entry < set + WAYS; entry++) {
		if (plv_gid_equal(&entry->host, host))
			return entry;
		if (entry->checked_at < oldest->checked_at)
			oldest = entry;
	}
	*oldest = (struct udp_neighbour){ .host = *host };
	return oldest;
}

/* An empty datagram makes the kernel ask, and takes the least room meanwhile. */
static void
solicit(struct udp_neighbours *neighbours, struct udp_neighbour *entry, uint64_t now)
{
	union udp_address address;

	if (entry->solicited_at && now - entry->solicited_at < SOLICIT_GAP_NS)
		return;
	measure(neighbours);
	if (is_below(neighbours, entry->solicited_at ? RETRIES_UP_TO : SOLICIT_UP_TO) &&
	    syscall(SYS_sendto, neighbours->socket, "", 0, 0, &address,
		    udp_address_of(neighbours->link, &entry->host, &address)) == 0)
		entry->solicited_at = now;
}

enum roce_tx
udp_neighbour_admit(struct udp_neighbours *neighbours, const struct plv_gid *host)
{
	struct udp_neighbour *entry = entry_of(neighbours, host);
	const uint64_t now = plv_now_ns(),
		       absence = entry->absent_since ? now - entry->absent_since : 0;

	if (entry->absent_since
		    ? now - entry->checked_at >= RTE_MIN(FIRST_GAP_NS + absence / 4, LONGEST_GAP_NS)
		    : entry->checked_at < neighbours->peak_at) {
		entry->checked_at = now;
		if (kernel_would_hold(neighbours, host)) {
			entry->absent_since = entry->absent_since ?: now;
			solicit(neighbours, entry, now);
		} else {
			entry->absent_since = entry->solicited_at = 0;
		}
	}
	return !entry->absent_since ? ROCE_TX_OK
	       : absence < WAIT_NS  ? ROCE_TX_RESOLVING
				    : ROCE_TX_UNREACHABLE;
}
