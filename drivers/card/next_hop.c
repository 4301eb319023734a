/* SPDX-License-Identifier: BSD-3-Clause */
#include "card/next_hop.h"

#include <netinet/ether.h>
#include <unistd.h>

#include <linux/neighbour.h>
#include <linux/rtnetlink.h>

#include "base/netlink.h"

#define DISCARD_PORT 9
#define PATIENCE_NS PLV_SECOND /* as Linux's */
/* For a host that has already failed to answer, so that the CM is not held up at each retry. */
#define SHORT_PATIENCE_NS (50 * PLV_MS)
#define NAP_US 500

int
plv_read_next_hop(const struct plv_devargs *args, uint8_t fixed[ETHER_ADDR_LEN])
{
	const char *text = plv_devargs_get(args, "next_hop");
	struct ether_addr mac;

	if (!text)
		return 0;
	if (strlen(text) >= sizeof("00:00:00:00:00:00") || !ether_aton_r(text, &mac) ||
	    memcmp(&mac, &(struct ether_addr){ { 0 } }, sizeof(mac)) == 0)
		return plv_fail(EINVAL, "next_hop=%s is not a MAC address like ee:ff:ff:ff:ff:ff",
				text);
	memcpy(fixed, &mac, sizeof(mac));
	return 0;
}

int
plv_check_family(const struct plv_device *dev, const struct plv_gid *peer)
{
	char ours[PLV_GID_TEXT_SIZE], theirs[PLV_GID_TEXT_SIZE];

	if (plv_gid_is_ipv4(peer) == plv_gid_is_ipv4(&dev->port.gids[0]))
		return 0;
	return plv_fail(EINVAL, "cannot reach %s from %s: both must be IPv4, or both IPv6",
			plv_gid_format(peer, theirs), plv_gid_format(&dev->port.gids[0], ours));
}

/* Have the kernel ask for a neighbour. Telling it to over netlink would need a privilege. */
static void
solicit(const struct plv_route *route)
{
	struct sockaddr_in6 to;
	const socklen_t length = plv_gid_to_socket(&route->hop, DISCARD_PORT, &to);
	const int fd = socket(to.sin6_family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	const uint32_t index = htonl(route->interface);

	if (fd < 0)
		return;
	if (plv_gid_is_ipv4(&route->hop)) {
		setsockopt(fd, IPPROTO_IP, IP_UNICAST_IF, &index, sizeof(index));
	} else {
		setsockopt(fd, IPPROTO_IPV6, IPV6_UNICAST_IF, &index, sizeof(index));
		to.sin6_scope_id = route->interface;
	}
	sendto(fd, "", 0, 0, (const struct sockaddr *)&to, length);
	close(fd);
}

static bool
await_neighbour(struct plv_netlink *netlink, const struct plv_route *route,
		struct plv_neighbour *neighbour)
{
	plv_netlink_neighbour(netlink, route, neighbour);
	if (plv_neighbour_is_known(neighbour))
		return true;

	const uint64_t patience = neighbour->state == NUD_NONE ? PATIENCE_NS : SHORT_PATIENCE_NS;

	solicit(route);

	const uint64_t deadline = plv_now_ns() + patience;

	for (bool is_last = false; !is_last && !plv_neighbour_is_known(neighbour);) {
		is_last = plv_now_ns() > deadline;
		usleep(NAP_US);
		plv_netlink_neighbour(netlink, route, neighbour);
	}
	return plv_neighbour_is_known(neighbour);
}

static int
ask_kernel(const struct plv_hop_rules *rules, struct plv_netlink *netlink,
	   const struct plv_gid *peer, uint8_t mac[ETHER_ADDR_LEN])
{
	char host[PLV_GID_TEXT_SIZE], other[PLV_GID_TEXT_SIZE];
	struct plv_neighbour neighbour;
	struct plv_route route;
	const int err = plv_netlink_route(netlink, &rules->source, peer, rules->interface, &route);

	plv_gid_format(peer, host);
	if (err || (route.type != RTN_UNICAST && route.type != RTN_LOCAL))
		return plv_fail(ENETUNREACH, "the kernel has no route from %s to %s through %s",
				plv_gid_format(&rules->source, other), host, rules->name);
	if (route.type == RTN_UNICAST && !await_neighbour(netlink, &route, &neighbour))
		return plv_fail(EHOSTUNREACH, "cannot reach %s: its next hop, %s, is silent on %s",
				host, plv_gid_format(&route.hop, other), rules->name);
	memcpy(mac, route.type == RTN_LOCAL ? rules->local_mac : neighbour.mac, ETHER_ADDR_LEN);
	return 0;
}

static int
look_up(const struct plv_device *dev, const struct plv_hop_rules *rules, const struct plv_gid *peer,
	uint8_t mac[ETHER_ADDR_LEN])
{
	NO_CANCEL;
	char text[PLV_GID_TEXT_SIZE];

	if (!rules->interface)
		return plv_fail(ENETUNREACH, "%s cannot find the next hop to %s, as %s",
				dev->info.name, plv_gid_format(peer, text), rules->lack);

	struct plv_netlink netlink = { .fd = plv_netlink_socket() };

	if (netlink.fd < 0)
		return plv_fail_errno("cannot make a netlink socket");

	const int err = ask_kernel(rules, &netlink, peer, mac);

	close(netlink.fd);
	return err;
}

static bool
take(uint8_t mac[ETHER_ADDR_LEN], const uint8_t from[ETHER_ADDR_LEN])
{
	static const uint8_t none[ETHER_ADDR_LEN];

	memcpy(mac, from, ETHER_ADDR_LEN);
	return memcmp(from, none, ETHER_ADDR_LEN) != 0;
}

/* The vector's own MAC address comes last: it is the peer's, which is wrong beyond a router. */
int
plv_next_hop(const struct plv_device *dev, const struct plv_hop_rules *rules,
	     const struct plv_av *av, uint8_t mac[ETHER_ADDR_LEN])
{
	const struct plv_port_info *port = &dev->port;

	if (take(mac, rules->fixed) ||
	    (plv_gid_equal(&av->dgid, &port->gids[0]) && take(mac, port->mac)))
		return 0;

	const int err = look_up(dev, rules, &av->dgid, mac);

	return err && take(mac, av->dmac) ? 0 : err;
}
