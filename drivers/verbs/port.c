/* SPDX-License-Identifier: BSD-3-Clause */
/* The port's addresses and state, and paths from it. */
#include <fcntl.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <netpacket/packet.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <rte_byteorder.h>

#include "card.h"

/* The kernel fills less than 64 KiB. */
#define MAX_GID_ENTRIES 2000
#define SUBNET_PREFIX_SIZE 8
/* An IP-over-InfiniBand interface's address is a QP number and then the port's GID. */
#define IPOIB_GUID_AT 12
#define IPOIB_ADDRESS_SIZE 20

int
verbs_check(const struct plv_device *dev, int result, const char *what)
{
	if (!result)
		return 0;
	errno = verbs_errno(result);
	return plv_fail_errno("%s cannot %s", dev->info.name, what);
}

int
verbs_stop_blocking(int fd)
{
	return fcntl(fd, F_SETFL, O_NONBLOCK) < 0 ? plv_fail_errno("cannot set up a descriptor")
						  : 0;
}

/* The exported function fills the struct as far as `flags`. */
int
verbs_query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr)
{
	memset(attr, 0, sizeof(*attr));
	return CALL(ibv_query_port, context, port, (struct _compat_ibv_port_attr *)attr);
}

/* How widely an address reaches. Above 0. */
static int
reach_of(const struct plv_gid *ip)
{
	return plv_gid_is_ipv4(ip) ? 3 : plv_gid_is_link_local(ip) ? 1 : 2;
}

static struct plv_gid
gid_of(const union ibv_gid *theirs)
{
	struct plv_gid gid;

	memcpy(&gid, theirs, sizeof(gid));
	return gid;
}

/* The port's best entry, or the best that is `wanted`. RoCEv2 comes before version 1. */
static int
find_gid(const struct verbs_device *dev, const struct plv_gid *wanted, struct ibv_gid_entry *best)
{
	struct ibv_gid_entry *entries = malloc(MAX_GID_ENTRIES * sizeof(*entries));
	int best_rank = 0;

	if (!entries)
		return plv_fail(ENOMEM, "out of memory");

	const ssize_t count = CALL(_ibv_query_gid_table, dev->context, entries, MAX_GID_ENTRIES, 0,
				   sizeof(*entries));

	for (ssize_t i = 0; i < count; i++) {
		const struct plv_gid gid = gid_of(&entries[i].gid);
		const int rank = entries[i].gid_type == IBV_GID_TYPE_IB
					 ? 1
					 : reach_of(&gid) + 4 * (entries[i].gid_type ==
								 IBV_GID_TYPE_ROCE_V2);

		if (entries[i].port_num == dev->port && entries[i].gid_index <= UINT8_MAX &&
		    rank > best_rank && (!wanted || plv_gid_equal(wanted, &gid))) {
			*best = entries[i];
			best_rank = rank;
		}
	}
	free(entries);
	if (count < 0)
		return verbs_check(&dev->base, (int)count, "list its GIDs");
	return best_rank ? 0 : plv_fail(EADDRNOTAVAIL, "%s has no address", dev->base.info.name);
}

static bool
is_own_link(const struct verbs_device *dev, const struct sockaddr_ll *link)
{
	const uint8_t *address = (const uint8_t *)link + offsetof(struct sockaddr_ll, sll_addr);

	if (dev->base.info.protocol != PLV_PROTOCOL_INFINIBAND)
		return (uint32_t)link->sll_ifindex == dev->interface;
	return link->sll_hatype == ARPHRD_INFINIBAND && link->sll_halen == IPOIB_ADDRESS_SIZE &&
	       !memcmp(address + IPOIB_GUID_AT, dev->base.port.gids[0].raw + SUBNET_PREFIX_SIZE,
		       IPOIB_ADDRESS_SIZE - IPOIB_GUID_AT);
}

/* An address may have a label such as eth0:1. */
static void
consider_addresses(struct verbs_device *dev, const struct ifaddrs *all, const char *name,
		   const struct plv_gid *wanted)
{
	for (const struct ifaddrs *each = all; each; each = each->ifa_next) {
		const int family = each->ifa_addr ? each->ifa_addr->sa_family : AF_UNSPEC;

		if ((family != AF_INET && family != AF_INET6) ||
		    strcspn(each->ifa_name, ":") != strlen(name) ||
		    strncmp(each->ifa_name, name, strlen(name)) != 0)
			continue;

		const struct plv_gid ip = plv_gid_of_socket(each->ifa_addr, &(uint16_t){ 0 });

		if (wanted ? plv_gid_equal(wanted, &ip)
			   : plv_gid_is_any(&dev->ip) || reach_of(&ip) > reach_of(&dev->ip))
			dev->ip = ip;
	}
}

/* Note the MAC address of the port's interface, and unless it has one, choose its IP address. */
static int
read_interface(struct verbs_device *dev, const struct plv_gid *wanted)
{
	const bool has_ip = !plv_gid_is_any(&dev->ip);
	struct ifaddrs *all;

	if (getifaddrs(&all) < 0)
		return plv_fail_errno("cannot list the network interfaces");
	for (const struct ifaddrs *each = all; each; each = each->ifa_next) {
		const struct sockaddr_ll *link = (const void *)each->ifa_addr;

		if (!link || link->sll_family != AF_PACKET || !is_own_link(dev, link))
			continue;
		if (link->sll_halen == sizeof(dev->base.port.mac))
			memcpy(dev->base.port.mac, link->sll_addr, link->sll_halen);
		if (!has_ip)
			consider_addresses(dev, all, each->ifa_name, wanted);
	}
	freeifaddrs(all);
	return 0;
}

static uint32_t
protocol_of(const struct verbs_device *dev, const struct ibv_port_attr *attr)
{
	if (dev->context->device->transport_type == IBV_TRANSPORT_IWARP)
		return PLV_PROTOCOL_IWARP;
	if (dev->context->device->transport_type != IBV_TRANSPORT_IB)
		return PLV_PROTOCOL_EFA;
	return attr->link_layer == IBV_LINK_LAYER_ETHERNET ? PLV_PROTOCOL_ROCE_V2
							   : PLV_PROTOCOL_INFINIBAND;
}

int
verbs_choose_address(struct verbs_device *dev, const struct plv_gid *ip)
{
	struct plv_device_info *info = &dev->base.info;
	struct plv_port_info *port = &dev->base.port;
	struct ibv_gid_entry entry = { 0 };
	char text[PLV_GID_TEXT_SIZE];
	struct ibv_port_attr attr;
	int err = verbs_check(&dev->base, verbs_query_port(dev->context, dev->port, &attr),
			      "describe its port");

	if (err)
		return err;
	info->protocol = protocol_of(dev, &attr);

	const bool is_roce = info->protocol == PLV_PROTOCOL_ROCE_V2;

	err = find_gid(dev, is_roce ? ip : NULL, &entry);
	port->gids[0] = gid_of(&entry.gid);
	port->gid_count = 1;
	dev->interface = entry.ndev_ifindex;
	plv_store(&dev->gid_index, entry.gid_index);
	if (is_roce)
		dev->ip = port->gids[0];
	err = err ?: read_interface(dev, ip);
	if (ip && (!err || err == -EADDRNOTAVAIL) && !plv_gid_equal(ip, &dev->ip))
		return plv_fail(EADDRNOTAVAIL, "%s is not an address of the interface of %s",
				plv_gid_format(ip, text), info->name);
	if (err)
		return err;
	if (is_roce && entry.gid_type != IBV_GID_TYPE_ROCE_V2)
		info->protocol = PLV_PROTOCOL_ROCE_V1;
	if (info->protocol == PLV_PROTOCOL_IWARP && plv_gid_is_any(&dev->ip))
		return plv_fail(EADDRNOTAVAIL, "the interface of %s has no IP address", info->name);
	/* iWARP's own GID is only a MAC address. On InfiniBand the CM needs an IP address too. */
	if (!is_roce && !plv_gid_is_any(&dev->ip))
		port->gids[info->protocol == PLV_PROTOCOL_IWARP ? 0 : port->gid_count++] = dev->ip;
	return 0;
}

static uint32_t
link_mtu_of(uint32_t interface)
{
	struct ifreq request = { .ifr_ifindex = (int)interface };
	const int fd = interface ? socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0) : -1;
	const bool is_known = fd >= 0 && ioctl(fd, SIOCGIFNAME, &request) == 0 &&
			      ioctl(fd, SIOCGIFMTU, &request) == 0;

	if (fd >= 0)
		close(fd);
	return is_known ? request.ifr_mtu : 0;
}

void
verbs_port_refresh(struct plv_device *base)
{
	struct verbs_device *dev = VERBS_OF(device, base);
	struct plv_port_info *port = &base->port;
	struct ibv_gid_entry entry;
	struct ibv_port_attr attr;

	port->link_up = false;
	if (verbs_query_port(dev->context, dev->port, &attr) != 0)
		return;
	port->link_up = attr.state == IBV_PORT_ACTIVE;
	port->link_mtu = link_mtu_of(dev->interface);
	/* hfi1 uses TID RDMA only at 4096. */
	port->path_mtu = 128u << RTE_MAX(RTE_MIN(attr.active_mtu, IBV_MTU_4096), IBV_MTU_256);
	port->lid = base->info.protocol == PLV_PROTOCOL_INFINIBAND ? attr.lid : 0;
	dev->needs_grh = attr.flags & IBV_QPF_GRH_REQUIRED;
	port->pkeys[0] = UINT16_MAX;
	port->pkey_count = 1;
	for (int i = 0; i < RTE_MIN((int)attr.pkey_tbl_len, PLV_MAX_PKEYS); i++) {
		rte_be16_t pkey;

		if (CALL(ibv_query_pkey, dev->context, dev->port, i, &pkey) != 0)
			break;
		port->pkeys[i] = rte_be_to_cpu_16(pkey);
		port->pkey_count = pkey ? (uint32_t)i + 1 : port->pkey_count;
	}
	/* An address that is removed and added again may get another place. */
	if (base->info.protocol == PLV_PROTOCOL_ROCE_V2 &&
	    find_gid(dev, &port->gids[0], &entry) == 0 && entry.gid_type == IBV_GID_TYPE_ROCE_V2)
		plv_store(&dev->gid_index, entry.gid_index);
}

int
verbs_path_to(const struct verbs_device *dev, const struct plv_av *av, bool is_datagram,
	      struct ibv_ah_attr *path)
{
	const bool has_lids = dev->base.info.protocol == PLV_PROTOCOL_INFINIBAND;
	const bool has_gid = !plv_gid_is_any(&av->dgid);
	const bool is_near = !memcmp(&av->dgid, dev->base.port.gids, SUBNET_PREFIX_SIZE);

	if (has_lids && !av->dlid)
		return plv_fail(EINVAL, "on InfiniBand av.dlid must be the peer's LID, from its "
					"record or from plv_wc.slid");
	/* A datagram always has a GRH, as that is where its receiver finds the sender. */
	*path = (struct ibv_ah_attr){
		.grh = { .flow_label = av->flow_label,
			 .sgid_index = plv_load(&dev->gid_index),
			 .hop_limit = av->hop_limit,
			 .traffic_class = av->traffic_class },
		.dlid = has_lids ? av->dlid : 0,
		.sl = av->sl,
		.is_global = !has_lids || (has_gid && (is_datagram || dev->needs_grh || !is_near)),
		.port_num = dev->port,
	};
	memcpy(&path->grh.dgid, &av->dgid, sizeof(av->dgid));
	return 0;
}

struct plv_av
verbs_av_of(const struct ibv_ah_attr *path)
{
	return (struct plv_av){
		.dgid = gid_of(&path->grh.dgid),
		.flow_label = path->grh.flow_label,
		.traffic_class = path->grh.traffic_class,
		.hop_limit = path->grh.hop_limit,
		.sl = path->sl,
		.dlid = path->dlid,
	};
}

/* The kernel tells the network of the membership, for as long as this socket is open. */
int
verbs_group_join(struct plv_group *group)
{
	struct group_req request = { .gr_interface =
					     VERBS_OF(device, group->poller->dev)->interface };
	const bool is_v4 = plv_gid_is_ipv4(&group->gid);

	plv_gid_to_socket(&group->gid, 0, &request.gr_group);
	group->handle = socket(is_v4 ? AF_INET : AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	if (group->handle >= 0 && setsockopt(group->handle, is_v4 ? SOL_IP : SOL_IPV6,
					     MCAST_JOIN_GROUP, &request, sizeof(request)) == 0)
		return 0;

	const int err = plv_fail_errno("cannot join the group");

	close(group->handle);
	return err;
}

void
verbs_group_leave(struct plv_group *group)
{
	close(group->handle);
}
