/* SPDX-License-Identifier: BSD-3-Clause */
#include "soft/roce/udp/multicast.h"

#include <netinet/udp.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MCAST_BURST 32
#define GROUPS_PER_POLL 8

struct slot {
	union udp_address source;
	size_t control[2 * CMSG_SPACE(sizeof(int)) / sizeof(size_t)];
	struct iovec vector;
	uint8_t ip[ROCE_IPV6_HEADERS];
	uint8_t data[ROCE_MAX_PACKET + 4]; /* one that is cut short shows as too long */
};

struct udp_mcast {
	struct soft_poller *poller;
	int epoll_fd; /* their sockets; it is in the poller's set */
	bool has_had_turn;
	struct mmsghdr messages[MCAST_BURST];
	struct slot slots[MCAST_BURST];
};

/* The kernel changes the lengths. */
static void
reset_slot(struct udp_mcast *mcast, unsigned int i)
{
	struct slot *slot = &mcast->slots[i];

	slot->vector = (struct iovec){ slot->data, sizeof(slot->data) };
	mcast->messages[i].msg_hdr = (struct msghdr){ .msg_name = &slot->source,
						      .msg_namelen = sizeof(slot->source),
						      .msg_iov = &slot->vector,
						      .msg_iovlen = 1,
						      .msg_control = &slot->control,
						      .msg_controllen = sizeof(slot->control) };
}

static void
free_mcast(struct udp_mcast **mcast)
{
	plv_close_withheld((*mcast)->epoll_fd);
	free(*mcast);
	*mcast = NULL;
}

static int
make_mcast(struct udp_mcast **made, struct plv_poller *poller)
{
	struct udp_mcast *mcast = malloc(sizeof(*mcast));

	if (!mcast)
		return plv_fail(ENOMEM, "no memory for the poller's multicast buffers");
	*made = mcast;
	mcast->has_had_turn = false;
	mcast->poller = (struct soft_poller *)poller;
	for (unsigned int i = 0; i < MCAST_BURST; i++)
		reset_slot(mcast, i);
	mcast->epoll_fd = plv_withhold(epoll_create1(EPOLL_CLOEXEC));
	if (mcast->epoll_fd < 0)
		return plv_fail_errno("cannot make the poller's descriptors");
	return plv_watch(poller->engine_fd, mcast->epoll_fd);
}

static bool
set_option(int fd, int level, int name, int value)
{
	return setsockopt(fd, level, name, &value, sizeof(value)) == 0;
}

static int
subscribe(const struct udp_link *link, int fd, const struct plv_gid *gid)
{
	const int level = link->is_ipv4 ? SOL_IP : SOL_IPV6;
	struct group_req request = { .gr_interface = link->interface };
	union udp_address address;
	const socklen_t size = udp_address_of(link, gid, &address);
	char text[PLV_GID_TEXT_SIZE];

	memcpy(&request.gr_group, &address, size);
	plv_gid_format(gid, text);
	/* Unless it is bound to ours, it would also get the group from other interfaces. */
	if (!set_option(fd, SOL_SOCKET, SO_BINDTOIFINDEX, (int)link->interface) ||
	    !set_option(fd, SOL_SOCKET, SO_REUSEADDR, true) ||
	    !set_option(fd, SOL_UDP, UDP_GRO, false))
		return plv_fail_errno("cannot set the options of a group's socket");
	/* A wildcard device's sockets have the port on this address too. */
	if (link->binds_all &&
	    (udp_socket_share_port(link->sockets[0]) || udp_socket_share_port(fd)))
		return plv_negative_errno();
	if (bind(fd, &address.any, size) < 0)
		return plv_fail_errno("cannot bind UDP port %d of %s", ROCE_UDP_PORT, text);
	if (setsockopt(fd, level, MCAST_JOIN_GROUP, &request, sizeof(request)) < 0)
		return plv_fail_errno("%s cannot join %s", link->base.name, text);
	return 0;
}

static int
add_socket(struct udp_mcast *mcast, const struct udp_link *link, struct plv_group *group)
{
	struct epoll_event event = { .events = EPOLLIN, .data.ptr = group };
	const int fd = udp_socket_new(link);

	if (fd < 0)
		return fd;

	int err = subscribe(link, fd, &group->gid);

	if (!err && epoll_ctl(mcast->epoll_fd, EPOLL_CTL_ADD, fd, &event) < 0)
		err = plv_fail_errno("cannot watch a group's socket");
	if (err)
		plv_close_withheld(fd);
	group->handle = fd;
	return err;
}

int
udp_mcast_join(struct udp_mcast **mcast, const struct udp_link *link, struct plv_group *group)
{
	const bool is_first = !*mcast;
	int err = is_first ? make_mcast(mcast, group->poller) : 0;

	err = err ?: add_socket(*mcast, link, group);
	if (err && is_first && *mcast)
		free_mcast(mcast);
	return err;
}

void
udp_mcast_leave(struct udp_mcast **mcast, struct plv_group *group)
{
	/* Closing alone would leave it in the set while a child that has yet to exec has it. */
	epoll_ctl((*mcast)->epoll_fd, EPOLL_CTL_DEL, group->handle, NULL);
	plv_close_withheld(group->handle);
	if (!group->poller->groups->count)
		free_mcast(mcast);
}

/* False if it is to be dropped. */
static bool
take_packet(struct udp_mcast *mcast, unsigned int i, const struct plv_gid *gid,
	    struct roce_packet *packet)
{
	struct slot *slot = &mcast->slots[i];
	struct msghdr *message = &mcast->messages[i].msg_hdr;
	const uint32_t length = mcast->messages[i].msg_len;
	struct roce_path path = { .av.dgid = *gid };
	const struct plv_gid source = plv_gid_of_socket(&slot->source, &path.src_port);

	udp_read_controls(message, &path.av);
	roce_headers_build(slot->ip, &source, &path);
	roce_headers_set_length(slot->ip, length);
	reset_slot(mcast, i);
	*packet = (struct roce_packet){ .ip = slot->ip,
					.data = slot->data,
					.length = length,
					.id_unknown = roce_is_ipv4(slot->ip) };
	if (roce_is_multicast(packet))
		return true;
	soft_count(mcast->poller, ROCE_MALFORMED, 1);
	soft_count(mcast->poller, SOFT_RX_DROPS, 1);
	return false;
}

/* The kernel names the sockets that stay readable in turn, and each gets an equal share. */
unsigned int
udp_mcast_receive(struct udp_mcast *mcast, struct roce_packet *packets)
{
	struct epoll_event events[GROUPS_PER_POLL];

	if (mcast->has_had_turn) {
		mcast->has_had_turn = false;
		return 0;
	}

	const long ready =
		syscall(SYS_epoll_pwait, mcast->epoll_fd, events, GROUPS_PER_POLL, 0, NULL, 0);
	unsigned int used = 0, count = 0;

	for (long n = 0; n < ready; n++) {
		const struct plv_group *group = events[n].data.ptr;

		for (long got = syscall(SYS_recvmmsg, group->handle, mcast->messages + used,
					MCAST_BURST / ready, 0, NULL);
		     got > 0; got--)
			count += take_packet(mcast, used++, &group->gid, &packets[count]);
	}
	mcast->has_had_turn = count;
	return count;
}
