/* SPDX-License-Identifier: BSD-3-Clause */
/* The udp link, and its sockets. */
#ifndef PLV_ROCE_UDP_SOCKET_H
#define PLV_ROCE_UDP_SOCKET_H

#include <netinet/in.h>
#include <netinet/udp.h>

#include "soft/roce/roce.h"
#include "verbs/gid_table.h"

/* What the sockets send unless a message says otherwise. */
#define UDP_USUAL_CLASS ROCE_ECN_CAPABLE
#define UDP_USUAL_HOP_LIMIT PLV_DEFAULT_HOP_LIMIT

union udp_address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

struct udp_link {
	struct roce_link base;
	bool is_ipv4;
	bool is_wildcard; /* it answers at all of the host's addresses; base.gid is the main one */
	/* It has a wildcard device's sockets, where each packet comes and goes with its address. */
	bool binds_all;
	bool has_neighbours; /* all of its interfaces resolve next hops, as a tunnel does not */
	bool merges;	     /* one of them has GRO on */
	uint32_t interface;
	uint32_t interface_mtu; /* the smallest */
	/* By poller. The kernel knows them by their order, so they stay until the link closes. */
	int sockets[SOFT_MAX_POLLERS];
	uint32_t socket_count;
	uint32_t gsi_poller;
	uint32_t source_ports;	 /* of each poller; 0 unless the user has chosen */
	struct udp_group *group; /* NULL unless processes share the address */
	/* The sockets are bound. Until then they only keep their descriptors' numbers. */
	_Atomic bool is_online;
};

static inline bool
udp_is_loopback(const struct udp_link *link)
{
	return plv_gid_stays_on_host(&link->base.gid);
}

static inline struct plv_gid
udp_bound_gid(const struct udp_link *link)
{
	return link->binds_all ? plv_gid_any(link->is_ipv4) : link->base.gid;
}

/* At which the processes that have these sockets all hear each other. */
static inline struct plv_gid
udp_common_gid(const struct udp_link *link)
{
	return link->binds_all ? plv_gid_localhost(link->is_ipv4) : link->base.gid;
}

/* Port 4791 of `gid`. Returns the address's size. */
static inline socklen_t
udp_address_of(const struct udp_link *link, const struct plv_gid *gid, union udp_address *address)
{
	const socklen_t size = plv_gid_to_socket(gid, ROCE_UDP_PORT, address);

	/* It counts only for a link-local IPv6 address. */
	address->v6.sin6_scope_id = link->interface;
	return size;
}

/* An unbound socket for the link's family, or a negative errno. */
int udp_socket_new(const struct udp_link *link);
/*
 * Bind it beside the address's `first` socket, which may be itself. With -1 it binds without
 * sharing, and so fails if somebody else has the address.
 */
int udp_socket_bind(const struct udp_link *link, int fd, int first);

/* Let other sockets of this user bind the port too. */
int udp_socket_share_port(int fd);

/*
 * For both the first socket of an address and each later one, before that is bound. GRO merges
 * packets whose addresses, ports and length agree, and hands all to the first one's socket. It
 * asks any of an address's sockets whether it may.
 */
int udp_socket_keep_apart(const struct udp_link *link, int fd);

/* Room for a segment size, a traffic class, a hop limit and the local address. */
union udp_controls {
	size_t alignment;
	uint8_t bytes[3 * CMSG_SPACE(sizeof(int)) + CMSG_SPACE(sizeof(struct in6_pktinfo))];
};

static inline void
udp_add_control(struct msghdr *message, int level, int type, const void *value, size_t size)
{
	struct cmsghdr *header =
		(struct cmsghdr *)((uint8_t *)message->msg_control + message->msg_controllen);

	memset(header, 0, CMSG_SPACE(size));
	header->cmsg_level = level;
	header->cmsg_type = type;
	header->cmsg_len = CMSG_LEN(size);
	memcpy(CMSG_DATA(header), value, size);
	message->msg_controllen += CMSG_SPACE(size);
}

/* On a link that binds all: have the message leave from this address. */
void udp_add_source(const struct udp_link *link, struct msghdr *message,
		    const struct plv_gid *source);
/* The address that a message came to. For a broadcast, it is 0.0.0.0. */
struct plv_gid udp_destination_of(const struct udp_link *link, struct msghdr *message);

/* Set the traffic class and hop limit that a message came with. Returns its segment size, or 0. */
static inline uint32_t
udp_read_controls(struct msghdr *message, struct plv_av *av)
{
	uint32_t segment = 0;

	for (struct cmsghdr *c = CMSG_FIRSTHDR(message); c; c = CMSG_NXTHDR(message, c)) {
		int value = *CMSG_DATA(c);

		if (c->cmsg_len == CMSG_LEN(sizeof(value)))
			memcpy(&value, CMSG_DATA(c), sizeof(value));
		if (c->cmsg_level == SOL_UDP)
			segment = value;
		else if (c->cmsg_type == IP_TOS || c->cmsg_type == IPV6_TCLASS)
			av->traffic_class = value;
		else if (c->cmsg_type == IP_TTL || c->cmsg_type == IPV6_HOPLIMIT)
			av->hop_limit = value;
	}
	return segment;
}

struct udp_error {
	struct roce_packet packet;
	uint8_t ip[ROCE_IPV6_HEADERS];
	uint8_t quoted[512];
	uint32_t mtu; /* that the packet exceeded, or 0 if it found no receiver */
	bool is_icmp; /* else the kernel has refused a packet */
};

/* Take one from the error queue: 1 for a returned packet, 0 for another, or a negative errno. */
int udp_socket_read_error(const struct udp_link *link, int fd, struct udp_error *error);

#endif
