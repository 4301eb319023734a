/* SPDX-License-Identifier: BSD-3-Clause */
/* The eth device string, attaching to a host's port, and the link's control operations. */
#include <ctype.h>
#include <stdio.h>

#include "base/args.h"
#include "dpdk/eal.h"
#include "soft/roce/eth/internal.h"
#include "soft/roce/eth/xdp/xdp.h"
#include "soft/roce/roce.h"
#include "verbs/driver_list.h"

#define MAX_VLAN 4094
#define MIN_MTU 336
#define GID_BITS 128u
#define IPV4_BITS 32u
/* Paths look their neighbour up this often, which is when an old answer is noticed. */
#define RENEW_NS PLV_SECOND

#define ADDRESS_KEYS "ip", "gw", "vlan", "mtu", ROCE_COMMON_KEYS

static const char *const counter_names[] = {
	"eth_rx_foreign",	  "eth_rx_malformed",	   "eth_no_mbuf",      "eth_unreachable",
	"eth_neighbour_requests", "eth_neighbour_replies", "eth_ping_replies", NULL,
};

static void
carrier_changed(struct eth_watcher *watcher, bool up)
{
	struct eth_link *link = container_of(watcher, struct eth_link, watcher);

	/* After a reset. A poller that reads it half changed makes a route, which is dropped below.
	 */
	if (!rte_is_same_ether_addr(&link->mac, &link->port->mac))
		link->mac = link->port->mac;
	/* The cable may now lead elsewhere. */
	eth_neighbours_renew(&link->neighbours, true);
	plv_store(&link->announce, up);
	if (link->dev)
		plv_raise_event(link->dev, up ? PLV_EVENT_PORT_ACTIVE : PLV_EVENT_PORT_ERR, NULL,
				0);
}

static void
tick(struct eth_watcher *watcher)
{
	struct eth_link *link = container_of(watcher, struct eth_link, watcher);
	uint64_t now = plv_now_ns();

	if (now >= link->renew_at) {
		link->renew_at = now + RENEW_NS;
		eth_neighbours_renew(&link->neighbours, false);
	}
}

static void
eth_close(struct roce_link *base)
{
	struct eth_link *link = (struct eth_link *)base;

	if (eth_watch_stop(link->port))
		eth_port_close(link->port);
	free(link);
}

static void
eth_refresh(struct roce_link *base, struct plv_port_info *info)
{
	struct eth_port *port = ((struct eth_link *)base)->port;

	GUARD_MUTEX(&port->lock);
	eth_watch_look(port);
	info->link_up = plv_load(&port->link_up);
	info->link_mtu = base->link_mtu = port->mtu;
	memcpy(info->mac, &port->mac, sizeof(info->mac));
}

static int
eth_set_mtu(struct roce_link *base, uint32_t link_mtu)
{
	struct eth_port *port = ((struct eth_link *)base)->port;
	GUARD_MUTEX(&port->lock);
	int err = eth_port_set_mtu(port, link_mtu);

	base->link_mtu = port->mtu;
	return err;
}

static const struct roce_link_ops eth_ops = {
	.close = eth_close,
	.refresh = eth_refresh,
	.set_mtu = eth_set_mtu,
	.queue_open = eth_queue_open,
	.queue_close = eth_queue_close,
	.group_join = eth_group_join,
	.group_leave = eth_group_leave,
	.begin = eth_begin,
	.commit = eth_commit,
	.flush = eth_flush,
	.receive = eth_receive,
	.prepare_sleep = eth_prepare_sleep,
	.wake = eth_wake,
};

static bool
is_unicast(const struct plv_gid *gid)
{
	static const struct plv_gid zero;
	uint8_t first = gid->raw[PLV_GID_IPV4_OFFSET];

	return plv_gid_is_ipv4(gid) ? first != 0 && first < 224
				    : gid->raw[0] != 0xff && !plv_gid_equal(gid, &zero);
}

static int
read_address(struct eth_link *link, const char *text)
{
	const char *slash = text ? strchr(text, '/') : NULL;
	char address[PLV_GID_TEXT_SIZE + 1], *end;

	if (!slash)
		return plv_fail(EINVAL,
				"eth needs an interface of the kernel's, as in iface=eth0, or "
				"for a DPDK port its address and prefix length, as in "
				"ip=192.0.2.1/24 or ip=2001:db8::1/64");
	snprintf(address, sizeof(address), "%.*s", (int)(slash - text), text);
	if (plv_gid_parse(address, &link->base.gid) < 0)
		return plv_fail(EINVAL, "ip: %s", plv_last_error());
	if (!is_unicast(&link->base.gid))
		return plv_fail(EINVAL, "ip: %s is not the address of one host", address);
	link->ipv4 = plv_gid_is_ipv4(&link->base.gid);

	unsigned long length = strtoul(slash + 1, &end, 10);
	unsigned int most = link->ipv4 ? IPV4_BITS : GID_BITS;

	if (!isdigit((unsigned char)slash[1]) || *end || length > most)
		return plv_fail(EINVAL, "ip: \"%s\" is not a prefix length from 0 to %u", slash + 1,
				most);
	link->prefix = GID_BITS - most + length;
	return 0;
}

static int
read_network(struct eth_link *link, const struct plv_devargs *args, uint64_t *mtu)
{
	uint64_t vlan = 0;
	int found = read_address(link, plv_devargs_get(args, "ip"))
			    ?: plv_devargs_gid(args, "gw", &link->gateway);

	if (found < 0 || plv_devargs_uint(args, "vlan", 1, MAX_VLAN, &vlan) < 0 ||
	    plv_devargs_uint(args, "mtu", MIN_MTU, UINT16_MAX, mtu) < 0)
		return -EINVAL;
	link->vlan = vlan;
	link->has_gateway = found;
	/* A host that is alone in its subnet, as in Google Cloud, has its router outside. */
	if (found &&
	    (plv_gid_is_ipv4(&link->gateway) != link->ipv4 || !is_unicast(&link->gateway) ||
	     (link->prefix < GID_BITS && !eth_is_on_link(link, &link->gateway)) ||
	     plv_gid_equal(&link->gateway, &link->base.gid)))
		return plv_fail(EINVAL, "gw: %s is not another host in the subnet of %s",
				plv_devargs_get(args, "gw"), plv_devargs_get(args, "ip"));
	return 0;
}

static int
open_port(struct eth_link *link, const struct plv_devargs *args, uint32_t mtu)
{
	uint64_t queues = 1;

	if (!args->port)
		return plv_fail(EINVAL, "eth needs a DPDK port at the end of its string, as in "
					"port=0000:00:06.0 or port=net_af_packet0,iface=eth1");
	if (plv_devargs_uint(args, "queues", 1, ETH_MAX_CHANNELS, &queues) < 0)
		return -EINVAL;
	return eth_port_open(args->port, queues, mtu, &link->port);
}

static int
attach_port(struct eth_link *link, const struct plv_dpdk_port *host, uint32_t mtu)
{
	int err = eth_port_attach(host, &link->port);

	link->other_frame = host->other_frame;
	link->context = host->context;
	if (err || !mtu)
		return err;
	err = eth_port_set_mtu(link->port, mtu);
	if (err)
		eth_port_close(link->port);
	return err;
}

static void
describe(struct eth_link *link, const struct plv_devargs *args)
{
	struct roce_link *base = &link->base;
	struct eth_port *port = link->port;
	char name[RTE_ETH_NAME_MAX_LEN] = "";

	rte_eth_dev_get_name_by_port(port->id, name);
	snprintf(base->name, sizeof(base->name), "eth,ip=%.50s,port=%s",
		 plv_devargs_get(args, "ip"), name);
	base->ops = &eth_ops;
	base->max_queues = SOFT_MAX_POLLERS;
	base->buffer_packets = RTE_MAX(port->rx_depth / 2, 1u);
	base->buffer_bytes = base->buffer_packets * 4096;
	base->delays_acks = port->driver == ETH_DRIVER_AF_PACKET;
	/* A full memif ring holds its sender back. Any other port drops. */
	base->needs_credits = port->driver != ETH_DRIVER_MEMIF;
	base->numa_node = port->numa_node;
	base->counter_names = counter_names;
	link->mac = port->mac;
	link->watcher = (struct eth_watcher){ .carrier_changed = carrier_changed, .tick = tick };
	link->announce = true;
}

static int
open_link(const struct plv_devargs *args, const struct plv_dpdk_port *host, struct plv_device **dev)
{
	struct eth_link *link = plv_zalloc(sizeof(*link));
	struct plv_port_info info;
	uint64_t mtu = 0;
	int err;

	if (!link)
		return plv_fail(ENOMEM, "out of memory");
	err = read_network(link, args, &mtu) ?: plv_fence_init();
	err = err ?: host ? attach_port(link, host, mtu) : open_port(link, args, mtu);
	if (err) {
		free(link);
		return err;
	}
	describe(link, args);
	eth_groups_open(link);
	eth_refresh(&link->base, &info);
	err = plv_path_mtu_of_link(info.link_mtu)
		      ? eth_watch_start(link->port, &link->watcher)
		      : plv_fail(EINVAL, "the port's MTU of %u is below %u", info.link_mtu,
				 MIN_MTU);
	if (err) {
		eth_close(&link->base);
		return err;
	}
	err = roce_device_open(&link->base, args, dev);
	if (err)
		return err;
	GUARD_MUTEX(&link->port->lock);
	link->dev = *dev;
	return 0;
}

static int
open_eth(const struct plv_devargs *args, struct plv_device **dev)
{
	if (plv_devargs_get(args, "iface"))
		return xdp_open(args, dev);
	if (plv_devargs_get(args, "xdp"))
		return plv_fail(EINVAL,
				"xdp= needs an interface of the kernel's, as in iface=eth0");
	return open_link(args, NULL, dev);
}

static int
attach_eth(const struct plv_devargs *args, const struct plv_dpdk_port *port,
	   struct plv_device **dev)
{
	static const char *const keys[] = { ADDRESS_KEYS, NULL };
	struct plv_dpdk_port host;
	int err = plv_sized_in(&host, sizeof(host), port, "plv_dpdk_port");

	if (err)
		return err;
	if (strcmp(args->kind, "eth") != 0)
		return plv_fail(EINVAL, "attaching needs a string such as \"eth,ip=192.0.2.1/24\"");
	if (host.reserved)
		return plv_fail(EINVAL, "plv_dpdk_port.reserved must be zero");
	return plv_devargs_check(args, keys) ?: open_link(args, &host, dev);
}

static const char *const port_keys[] = { ADDRESS_KEYS, XDP_KEYS, "queues", "port", NULL };
PLV_DRIVER(eth, .keys = port_keys, .open = open_eth, .attach = attach_eth);
