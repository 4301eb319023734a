/* SPDX-License-Identifier: BSD-3-Clause */
#include "soft/roce/udp/neighbour.h"

#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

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

int
udp_neighbours_init(struct udp_neighbours *neighbours, const struct udp_link *link, int socket_fd)
{
	socklen_t size = sizeof(neighbours->buffer_size);

	*neighbours = (struct udp_neighbours){ .link = link, .netlink.fd = -1 };
	if (plv_gid_is_loopback(&link->base.gid))
		return 0;
	if (getsockopt(socket_fd, SOL_SOCKET, SO_SNDBUF, &neighbours->buffer_size, &size) < 0)
		return plv_fail_errno("cannot query the UDP socket");
	neighbours->table = calloc(WAYS << SET_BITS, sizeof(*neighbours->table));
	if (!neighbours->table)
		return plv_fail(ENOMEM, "out of memory");
	neighbours->netlink.fd = plv_netlink_socket();
	return neighbours->netlink.fd < 0 ? plv_fail_errno("cannot make a netlink socket") : 0;
}

void
udp_neighbours_fini(struct udp_neighbours *neighbours)
{
	if (neighbours->netlink.fd >= 0)
		close(neighbours->netlink.fd);
	free(neighbours->table);
}

static void
measure(struct udp_send_buffer *buffer)
{
	int queued = 0;

	ioctl(buffer->socket, SIOCOUTQ, &queued);
	buffer->queued = queued;
}

static bool
is_below(const struct udp_neighbours *neighbours, const struct udp_send_buffer *buffer,
	 uint32_t sixteenths)
{
	return buffer->queued < neighbours->buffer_size / 16 * sixteenths;
}

void
udp_neighbours_review(const struct udp_neighbours *neighbours, struct udp_send_buffer *buffer)
{
	/* A loopback address has no neighbours. */
	if (!neighbours->table) {
		buffer->credit = INT64_MAX;
		return;
	}
	measure(buffer);
	buffer->credit = neighbours->buffer_size / 16;
	buffer->is_filling = !is_below(neighbours, buffer, FILLING_FROM);
	if (!buffer->is_filling)
		return;

	const uint64_t now = plv_now_ns();

	/* If it goes on filling, a host that was there has gone. */
	if (buffer->queued > buffer->peak + neighbours->buffer_size / 32 ||
	    now - buffer->peak_at > FRESH_NS) {
		buffer->peak = buffer->queued;
		buffer->peak_at = now;
	}
}

/* False if that cannot be told: the packet is then sent, and fares as it may. */
static bool
kernel_would_hold(struct udp_neighbours *neighbours, const struct plv_gid *host)
{
	const struct udp_link *link = neighbours->link;
	struct plv_neighbour neighbour;
	struct plv_route route;

	if (plv_netlink_route(&neighbours->netlink, &link->base.gid, host,
			      plv_gid_is_link_local(host) ? link->interface : 0, &route) ||
	    route.type != RTN_UNICAST)
		return false;

	const int err = plv_netlink_neighbour(&neighbours->netlink, &route, &neighbour);

	return err ? err == -ENOENT && link->has_neighbours : !plv_neighbour_is_known(&neighbour);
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
solicit(struct udp_neighbours *neighbours, struct udp_send_buffer *buffer,
	struct udp_neighbour *entry, uint64_t now)
{
	union udp_address address;

	if (entry->solicited_at && now - entry->solicited_at < SOLICIT_GAP_NS)
		return;
	measure(buffer);
	if (is_below(neighbours, buffer, entry->solicited_at ? RETRIES_UP_TO : SOLICIT_UP_TO) &&
	    syscall(SYS_sendto, buffer->socket, "", 0, 0, &address,
		    udp_address_of(neighbours->link, &entry->host, &address)) == 0)
		entry->solicited_at = now;
}

enum roce_tx
udp_neighbour_admit(struct udp_neighbours *neighbours, struct udp_send_buffer *buffer,
		    const struct plv_gid *host)
{
	struct udp_neighbour *entry = entry_of(neighbours, host);
	const uint64_t now = plv_now_ns(),
		       absence = entry->absent_since ? now - entry->absent_since : 0;

	if (entry->absent_since
		    ? now - entry->checked_at >= RTE_MIN(FIRST_GAP_NS + absence / 4, LONGEST_GAP_NS)
		    : entry->checked_at < buffer->peak_at) {
		entry->checked_at = now;
		if (kernel_would_hold(neighbours, host)) {
			entry->absent_since = entry->absent_since ?: now;
			solicit(neighbours, buffer, entry, now);
		} else {
			entry->absent_since = entry->solicited_at = 0;
		}
	}
	return !entry->absent_since ? ROCE_TX_OK
	       : absence < WAIT_NS  ? ROCE_TX_RESOLVING
				    : ROCE_TX_UNREACHABLE;
}
