/* SPDX-License-Identifier: BSD-3-Clause */
/* The port's addresses, MTU and link, and the way from it to a peer. */
#include "mlx5/hw/port.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include "base/netlink.h"
#include "card/next_hop.h"
#include "mlx5/hca.h"

#define FRAME_OVERHEAD 22 /* the header, a VLAN tag and the checksum */
#define LIST_ENTRY_SIZE 8
#define UNIVERSAL_BIT 2

static int
read_mac(struct hca *hca)
{
	static const uint8_t none[ETHER_ADDR_LEN];
	HCA_INPUT(in, CX_SHORT_SIZE, QUERY_NIC_VPORT_CONTEXT);
	uint8_t out[CX_LONG_SIZE], *mac = hca->base.port.mac;
	const int err = hca_execute(hca, in, sizeof(in), out, sizeof(out));

	if (err)
		return err;
	memcpy(mac, cx_at(out, CX_DATA + CX_VPORT_MAC), ETHER_ADDR_LEN);
	if (memcmp(mac, none, ETHER_ADDR_LEN) != 0)
		return 0;
	return plv_fail(EADDRNOTAVAIL,
			"%s has no MAC address: on its host, run ip link set PF vf N mac MAC",
			hca->base.info.name);
}

static struct plv_gid
link_local_of(const uint8_t *mac)
{
	return (struct plv_gid){ { 0xfe, 0x80, [8] = mac[0] ^ UNIVERSAL_BIT, mac[1], mac[2], 0xff,
				   0xfe, mac[3], mac[4], mac[5] } };
}

/* The card's switch gives a function the frames for the addresses in its list. */
static int
enable_roce(struct hca *hca)
{
	HCA_INPUT(roce, CX_MODIFY_VPORT_SIZE, MODIFY_NIC_VPORT_CONTEXT);
	HCA_INPUT(list, CX_MODIFY_VPORT_SIZE + LIST_ENTRY_SIZE, MODIFY_NIC_VPORT_CONTEXT);

	cx_set(roce, CX_VPORT_CHANGE_ROCE, 1);
	cx_set(roce, CX_MODIFY_VPORT_DATA + CX_VPORT_ROCE, 1);
	cx_set(list, CX_VPORT_CHANGE_LIST, 1);
	cx_set(list, CX_MODIFY_VPORT_DATA + CX_VPORT_LIST_SIZE, 1);
	memcpy(list + sizeof(list) - ETHER_ADDR_LEN, hca->base.port.mac, ETHER_ADDR_LEN);
	return hca_command(hca, roce, sizeof(roce), NULL)
		       ?: hca_command(hca, list, sizeof(list), NULL);
}

static int
set_gid(struct hca *hca)
{
	const struct plv_port_info *port = &hca->base.port;
	HCA_INPUT(in, CX_SET_GID_SIZE, SET_ROCE_ADDRESS);

	memcpy(cx_at(in, CX_GID), port->gids, sizeof(port->gids[0]));
	memcpy(cx_at(in, CX_GID_MAC), port->mac, sizeof(port->mac));
	cx_set(in, CX_GID_IPV6, !plv_gid_is_ipv4(port->gids));
	cx_set(in, CX_GID_VERSION, CX_ROCE_V2);
	return hca_command(hca, in, sizeof(in), NULL);
}

/* The table ends at its first empty entry. */
static int
read_pkeys(struct hca *hca)
{
	struct plv_port_info *port = &hca->base.port;
	HCA_INPUT(in, CX_SHORT_SIZE, QUERY_HCA_VPORT_PKEY);
	uint8_t out[CX_SHORT_SIZE + sizeof(uint32_t)];
	int err = 0;

	for (; port->pkey_count < PLV_MAX_PKEYS; port->pkey_count++) {
		cx_set(in, CX_PKEY_INDEX, port->pkey_count);
		err = hca_execute(hca, in, sizeof(in), out, sizeof(out));
		if (err || !cx_get(out, CX_PKEY))
			break;
		port->pkeys[port->pkey_count] = (uint16_t)cx_get(out, CX_PKEY);
	}
	if (port->pkey_count)
		return err == -EIO ? 0 : err;
	return err ?: plv_fail(EIO, "%s has no P_Key", hca->base.info.name);
}

static int
read_link(struct hca *hca, uint32_t *is_up)
{
	HCA_INPUT(in, CX_SHORT_SIZE, QUERY_VPORT_STATE);
	uint8_t out[CX_SHORT_SIZE];
	const int err = hca_execute(hca, in, sizeof(in), out, sizeof(out));

	if (!err)
		*is_up = cx_get(out, CX_VPORT_STATE) == CX_PORT_UP;
	return err;
}

int
hca_set_mtu(struct plv_device *base, uint32_t link_mtu)
{
	HCA_INPUT(in, CX_MODIFY_VPORT_SIZE, MODIFY_NIC_VPORT_CONTEXT);
	HCA_INPUT(query, CX_SHORT_SIZE + CX_PMTU_SIZE, ACCESS_REG);
	uint8_t out[sizeof(query)];

	cx_set(query, CX_IN_MODIFIER, CX_READ_REGISTER);
	cx_set(query, CX_REGISTER_ID, CX_PMTU);
	cx_set(query, CX_DATA + CX_LOCAL_PORT, 1);

	int err = hca_execute(hca_of(base), query, sizeof(query), out, sizeof(out));

	if (err)
		return err;
	if (link_mtu + FRAME_OVERHEAD > cx_get(out, CX_DATA + CX_PMTU_MOST))
		return plv_fail(EINVAL, "the MTU is %u, but %s takes at most %u", link_mtu,
				base->info.name,
				cx_get(out, CX_DATA + CX_PMTU_MOST) - FRAME_OVERHEAD);
	cx_set(in, CX_VPORT_CHANGE_MTU, 1);
	cx_set(in, CX_MODIFY_VPORT_DATA + CX_VPORT_MTU, link_mtu + FRAME_OVERHEAD);
	err = hca_command(hca_of(base), in, sizeof(in), NULL);
	if (!err) {
		base->port.link_mtu = link_mtu;
		base->port.path_mtu = plv_path_mtu_of_link(link_mtu);
	}
	return err;
}

int
hca_port_start(struct hca *hca, const struct plv_gid *ip, uint32_t link_mtu)
{
	struct plv_port_info *port = &hca->base.port;
	const int err = read_mac(hca);

	if (err)
		return err;
	port->gids[0] = ip ? *ip : link_local_of(port->mac);
	port->gid_count = 1;
	return read_link(hca, &port->link_up) ?: enable_roce(hca) ?: set_gid(hca) ?: read_pkeys(hca) ?: hca_set_mtu(&hca->base, link_mtu);
}

void
hca_port_refresh(struct plv_device *base)
{
	struct hca *hca = hca_of(base);
	const uint32_t was_up = base->port.link_up;

	hca_collect_events(hca);
	if (!atomic_exchange(&hca->link_may_have_changed, false))
		return;
	if (read_link(hca, &base->port.link_up) < 0)
		plv_store(&hca->link_may_have_changed, true);
	if (base->port.link_up == was_up)
		return;
	plv_raise_event(base, base->port.link_up ? PLV_EVENT_PORT_ACTIVE : PLV_EVENT_PORT_ERR, NULL,
			0);
}

/* The interface may come and go while the device is open. */
static int
find_next_hop(const struct hca *hca, const struct plv_av *av, uint8_t mac[ETHER_ADDR_LEN])
{
	NO_CANCEL;
	struct ifreq request = { 0 };
	const int fd = *hca->interface ? plv_netlink_socket() : -1;

	memcpy(request.ifr_name, hca->interface, sizeof(hca->interface));

	const bool has_interface = fd >= 0 && ioctl(fd, SIOCGIFINDEX, &request) == 0;
	const struct plv_hop_rules rules = {
		.fixed = hca->next_hop,
		.interface = has_interface ? (uint32_t)request.ifr_ifindex : 0,
		.name = hca->interface,
		.source = plv_gid_any(plv_gid_is_ipv4(&av->dgid)),
		.local_mac = (const uint8_t *)request.ifr_hwaddr.sa_data,
		.lack = *hca->interface ? "the interface that iface= names is not there"
					: "the kernel does not have the function; add iface=NAME, "
					  "an interface on the same network, or next_hop=MAC to "
					  "the device string",
	};

	if (has_interface)
		ioctl(fd, SIOCGIFHWADDR, &request);
	if (fd >= 0)
		close(fd);
	return plv_next_hop(&hca->base, &rules, av, mac);
}

int
hca_fill_av(struct hca *hca, const struct plv_av *from, uint32_t entropy, struct cx_av *av)
{
	*av = (struct cx_av){
		.rate_priority = (from->sl & CX_AV_PRIORITY_MASK) << CX_AV_PRIORITY_SHIFT,
		.udp_source_port = rte_cpu_to_be_16(plv_source_port(from->flow_label ?: entropy)),
		.traffic_class = from->traffic_class,
		.hop_limit = from->hop_limit,
		.gid_flow = rte_cpu_to_be_32(from->flow_label & CX_AV_FLOW_MASK),
	};
	memcpy(av->gid, &from->dgid, sizeof(av->gid));
	return plv_check_family(&hca->base, &from->dgid) ?: find_next_hop(hca, from, av->mac);
}

int
hca_ah_create(struct plv_ah *base)
{
	return hca_fill_av(hca_of(base->pd->dev), &base->av,
			   (uint32_t)base->pd->dev->last_ah_serial, &CX_OF(ah, base)->av);
}
