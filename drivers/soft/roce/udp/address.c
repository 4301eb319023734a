/* SPDX-License-Identifier: BSD-3-Clause */
#include "soft/roce/udp/address.h"

#include <ifaddrs.h>
#include <netdb.h>
#include <stdio.h>
#include <strings.h>
#include <sys/ioctl.h>

#include <linux/ethtool.h>
#include <linux/sockios.h>

#include "base/names.h"
#include "base/route.h"
#include "soft/roce/common/interface.h"

#define MAX_ADDRESSES_OF_NAME 32
#define ETHERNET_MTU 1500
#define SEE_ADDRESSES "see `ip address`"

#define FREED_AT_END __attribute__((cleanup(free_interfaces)))

static void
free_interfaces(struct ifaddrs **all)
{
	if (*all)
		freeifaddrs(*all);
}

static int
list_interfaces(struct ifaddrs **all)
{
	return getifaddrs(all) < 0 ? plv_fail_errno("cannot list the network interfaces") : 0;
}

static int
family_of(const struct plv_gid *gid)
{
	return plv_gid_is_ipv4(gid) ? AF_INET : AF_INET6;
}

static bool
read_address(const struct ifaddrs *entry, int family, struct plv_gid *gid)
{
	if (!entry->ifa_addr || entry->ifa_addr->sa_family != family)
		return false;
	*gid = plv_gid_of_socket(entry->ifa_addr, &(uint16_t){ 0 });
	return true;
}

/* One that other hosts can call without naming an interface of their own. */
static bool
read_routable(const struct ifaddrs *entry, int family, struct plv_gid *gid)
{
	return (entry->ifa_flags & (IFF_UP | IFF_LOOPBACK)) == IFF_UP &&
	       read_address(entry, family, gid) && !plv_gid_is_link_local(gid);
}

static const struct ifaddrs *
holder_of(const struct ifaddrs *entry, const struct plv_gid *gid)
{
	for (struct plv_gid own; entry; entry = entry->ifa_next)
		if (read_address(entry, family_of(gid), &own) &&
		    (plv_gid_is_loopback(gid) ? entry->ifa_flags & IFF_LOOPBACK
					      : plv_gid_equal(&own, gid)))
			break;
	return entry;
}

/* The addresses that routes are asked for are reserved for documentation. Nothing is sent. */
static bool
find_main_address(int family, struct plv_gid *gid)
{
	FREED_AT_END struct ifaddrs *all = NULL;
	struct plv_gid beyond;

	plv_gid_parse(family == AF_INET ? "203.0.113.255" : "2001:db8:ffff::ffff", &beyond);
	if (plv_route_source(&beyond, ROCE_UDP_PORT, gid) && !plv_gid_is_any(gid) &&
	    !plv_gid_stays_on_host(gid) && !plv_gid_is_link_local(gid))
		return true;
	if (getifaddrs(&all) < 0)
		return false;
	for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next)
		if (read_routable(entry, family, gid))
			return true;
	return false;
}

struct plv_gid
udp_main_address(int family)
{
	struct plv_gid gid;

	return (family != AF_INET6 && find_main_address(AF_INET, &gid)) ||
			       (family != AF_INET && find_main_address(AF_INET6, &gid))
		       ? gid
		       : plv_gid_localhost(family != AF_INET6);
}

/* Debian gives the host's own name a loopback address, which is the last choice. */
static int
find_own_by_name(const char *name, struct plv_gid *own)
{
	FREED_AT_END struct ifaddrs *all = NULL;
	struct plv_gid gids[MAX_ADDRESSES_OF_NAME];
	char text[PLV_GID_TEXT_SIZE];
	const int count = plv_look_up(name, AF_UNSPEC, gids, RTE_DIM(gids));
	int best = 0;

	if (count == -EHOSTUNREACH)
		return plv_fail(EADDRNOTAVAIL, "ip: %s", plv_last_error());

	const int err = count < 0 ? count : list_interfaces(&all);

	if (err)
		return err;
	for (int i = 0; i < count; i++) {
		const int rank =
			1 + plv_gid_is_ipv4(&gids[i]) + 2 * !plv_gid_stays_on_host(&gids[i]);

		if (rank > best && holder_of(all, &gids[i])) {
			best = rank;
			*own = gids[i];
		}
	}
	if (!best)
		return plv_fail(
			EADDRNOTAVAIL,
			"ip: %s is %s, which no interface of this host has: name this host, "
			"not the peer, and " SEE_ADDRESSES,
			name, plv_gid_format(gids, text));
	if (plv_gid_stays_on_host(own) && !strstr(name, "localhost"))
		plv_log(PLV_LOG_WARNING,
			"%s is %s here, which no other host can reach; for those, give an address, "
			"iface=NAME or ip=any",
			name, plv_gid_format(own, text));
	return 0;
}

static int
name_interface(struct plv_named_address *address, const char *name, size_t length)
{
	if (*address->interface &&
	    (strlen(address->interface) != length || memcmp(address->interface, name, length) != 0))
		return plv_fail(EINVAL, "the device string names two interfaces");
	if (!length || length >= sizeof(address->interface))
		return plv_fail(ENODEV, "there is no interface \"%.*s\": see `ip link`",
				(int)length, name);
	memcpy(address->interface, name, length);
	return 0;
}

/* An address may be as in a URL, [fe80::1%eth0], or as `ip address` shows it, 192.0.2.1/24. */
static int
read_ip(const char *ip, struct plv_named_address *address)
{
	const char *start = ip + (ip[0] == '[' && ip[strlen(ip) - 1] == ']');
	const size_t length = strcspn(start, "%/]"), zoned = strcspn(start, "/]");
	const char *rest = start + zoned;
	char text[PLV_GID_TEXT_SIZE + 1];

	if (strcasecmp(ip, "any") == 0 || strcmp(ip, "*") == 0) {
		address->gid = plv_gid_any(true);
		return 0;
	}
	snprintf(text, sizeof(text), "%.*s", (int)length, start);
	if (*rest == '/' && strspn(rest + 1, "0123456789"))
		rest += 1 + strspn(rest + 1, "0123456789");
	if (strcmp(rest, start == ip ? "" : "]") == 0 && plv_gid_parse(text, &address->gid) == 0)
		return zoned > length
			       ? name_interface(address, start + length + 1, zoned - length - 1)
			       : 0;
	if (!plv_is_host_name(ip, strlen(ip)))
		return plv_fail(
			EINVAL,
			"ip: \"%s\" is not an IPv4 or IPv6 address, a host name, auto or any", ip);
	if (if_nametoindex(ip))
		return plv_fail(EINVAL, "ip: %s is an interface: write iface=%s", ip, ip);
	return find_own_by_name(ip, &address->gid);
}

bool
udp_is_automatic(const struct plv_devargs *args)
{
	return strcasecmp(plv_devargs_get(args, "ip") ?: "", "auto") == 0;
}

int
udp_find_address(const struct plv_devargs *args, struct plv_named_address *address)
{
	const char *ip = plv_devargs_get(args, "ip"), *interface = plv_devargs_get(args, "iface");
	struct roce_survey survey;

	*address = (struct plv_named_address){ 0 };
	if (udp_is_automatic(args))
		ip = NULL;

	int err = interface ? name_interface(address, interface, strlen(interface)) : 0;

	if (!err && ip)
		err = read_ip(ip, address);
	address->is_known = ip || interface;
	if (err || !*address->interface)
		return err;
	if (ip && plv_gid_is_any(&address->gid))
		return plv_fail(EINVAL, "ip=%s means every interface: give that or iface=%s", ip,
				address->interface);
	err = roce_survey_interface(address->interface, ip ? &address->gid : NULL, &survey);
	address->gid = survey.address;
	return err;
}

/* Yes, if it will not tell. */
static bool
has_gro(int fd, struct ifreq *question)
{
	struct ethtool_value gro = { .cmd = ETHTOOL_GGRO };

	question->ifr_data = (void *)&gro;
	return ioctl(fd, SIOCETHTOOL, question) < 0 || gro.data;
}

/* Packets may come by this interface. If they may leave by it too, it limits them. */
static int
add_interface(struct udp_link *link, int fd, const struct ifaddrs *entry, bool sends)
{
	struct ifreq question = { 0 };

	snprintf(question.ifr_name, IFNAMSIZ, "%s", entry->ifa_name);
	link->merges |= !(entry->ifa_flags & IFF_LOOPBACK) && has_gro(fd, &question);
	if (!sends)
		return 0;
	if (ioctl(fd, SIOCGIFMTU, &question) < 0)
		return plv_fail_errno("cannot query %s", entry->ifa_name);
	link->interface_mtu = RTE_MIN(link->interface_mtu, (uint32_t)question.ifr_mtu);
	link->has_neighbours &= !(entry->ifa_flags & (IFF_NOARP | IFF_POINTOPOINT));
	return 0;
}

static int
add_interfaces(struct udp_link *link, int fd, const struct ifaddrs *all, const struct ifaddrs *own)
{
	struct plv_gid gid;

	/* Any that come later are likely to be Ethernet. */
	link->interface_mtu =
		link->is_wildcard && udp_is_loopback(link) ? ETHERNET_MTU : UINT16_MAX;
	link->has_neighbours = true;

	int err = add_interface(link, fd, own, true);

	for (; all && link->binds_all && !err; all = all->ifa_next)
		if (read_routable(all, family_of(&link->base.gid), &gid))
			err = add_interface(link, fd, all, link->is_wildcard);
	return err;
}

int
udp_survey(struct udp_link *link, const char *interface)
{
	FREED_AT_END struct ifaddrs *all = NULL;
	const struct plv_gid *gid = &link->base.gid;
	char text[PLV_GID_TEXT_SIZE];
	int err = list_interfaces(&all);

	if (err)
		return err;

	const struct ifaddrs *own = holder_of(all, gid);

	if (!own)
		return plv_fail(
			EADDRNOTAVAIL,
			"no network interface that is up has the address %s: " SEE_ADDRESSES,
			plv_gid_format(gid, text));
	/* Several may have one link-local address. */
	link->interface = if_nametoindex(*interface ? interface : own->ifa_name);
	if (!link->interface)
		return plv_fail_errno("cannot query %s", own->ifa_name);
	for (const struct ifaddrs *other = own; *interface && other;
	     other = holder_of(other->ifa_next, gid))
		if (strcmp(other->ifa_name, interface) == 0)
			own = other;

	const int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	if (fd < 0)
		return plv_fail_errno("cannot make a UDP socket");
	err = add_interfaces(link, fd, all, own);
	close(fd);
	return err;
}

/* As many as the port can show. */
int
udp_list_addresses(const struct udp_link *link, struct plv_host_gids **table)
{
	FREED_AT_END struct ifaddrs *all = NULL;
	struct plv_gid gids[PLV_MAX_GIDS] = { link->base.gid };
	const int err = list_interfaces(&all);
	uint32_t count = 1;

	if (err)
		return err;
	for (const struct ifaddrs *entry = all; entry && count < PLV_MAX_GIDS;
	     entry = entry->ifa_next)
		count += read_routable(entry, family_of(gids), &gids[count]) &&
			 !memmem(gids, count * sizeof(*gids), &gids[count], sizeof(*gids));
	*table = plv_host_gids_new(gids, count);
	return *table ? 0 : plv_fail(ENOMEM, "out of memory");
}
