/* SPDX-License-Identifier: BSD-3-Clause */
/* The way to a peer: address vectors under RoCEv2, and TCP flows under iWARP. */
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include "card/next_hop.h"
#include "erdma/objects.h"
#include "verbs/gid.h"

static int
fill_av(const struct erdma_device *dev, const struct plv_av *from, uint32_t entropy,
	struct erdma_av *av)
{
	*av = (struct erdma_av){
		.flow = rte_cpu_to_le_32(ERDMA_PUT(ERDMA_AV_FLOW_LABEL, from->flow_label) |
					 ERDMA_PUT(ERDMA_AV_IPV6, !plv_gid_is_ipv4(&from->dgid))),
		.traffic_class = from->traffic_class,
		.hop_limit = from->hop_limit,
		.service_level = from->sl,
		.udp_source_port = rte_cpu_to_le_16(plv_source_port(from->flow_label ?: entropy)),
		.source_gid_index = rte_cpu_to_le_16(from->sgid_index),
	};
	memcpy(av->dest_gid, from->dgid.raw, sizeof(av->dest_gid));
	return plv_check_family(&dev->base, &from->dgid) ?: erdma_next_hop(dev, from, av->dest_mac);
}

int
erdma_route_roce(const struct plv_qp *qp, const struct plv_qp_attr *attr, struct erdma_av *av)
{
	return fill_av(erdma_device_of(qp->pd->dev), &attr->av,
		       plv_flow_label_of(qp->num, attr->dest_qpn), av);
}

static union erdma_cmd
ah_command(const struct erdma_ah *ah)
{
	union erdma_cmd cmd = ERDMA_BLANK_CMD;

	cmd.ah.pd = rte_cpu_to_le_32(erdma_pd_of(ah->base.pd)->number);
	cmd.ah.number = rte_cpu_to_le_32(ah->number);
	return cmd;
}

int
erdma_ah_create(struct plv_ah *base)
{
	struct erdma_device *dev = erdma_device_of(base->pd->dev);
	struct erdma_ah *ah = erdma_ah_of(base);
	int err = erdma_table_add(&dev->ahs, NULL, &ah->number);

	if (err)
		return err;

	union erdma_cmd cmd = ah_command(ah);

	err = fill_av(dev, &base->av, ah->number, &cmd.ah.av);
	if (!err)
		err = erdma_command(dev, ERDMA_CMD_CREATE_AH, &cmd, NULL);
	if (!err)
		erdma_table_set(&dev->ahs, ah->number, ah);
	return err;
}

int
erdma_ah_destroy(struct plv_ah *base)
{
	struct erdma_device *dev = erdma_device_of(base->pd->dev);
	struct erdma_ah *ah = erdma_ah_of(base);
	union erdma_cmd cmd = ah_command(ah);
	int err = erdma_released(erdma_command(dev, ERDMA_CMD_DESTROY_AH, &cmd, NULL));

	if (!err)
		erdma_table_set(&dev->ahs, ah->number, NULL);
	return err;
}

/* The last byte is the most significant: the vendor's driver compares little-endian words. */
static int
compare_addresses(const struct plv_gid *a, const struct plv_gid *b)
{
	for (size_t i = sizeof(a->raw); i--;)
		if (a->raw[i] != b->raw[i])
			return a->raw[i] - b->raw[i];
	return 0;
}

/*
 * The rule is that of the vendor's driver in its "compat mode", so that the peer may use that
 * driver. The end with the greater address, or else the smaller QPN, owns the flow, and its
 * QPN gives both ports. Sequence numbers follow from the ports.
 */
void
erdma_iwarp_flow(struct erdma_cmd_modify_iwarp *cmd, const struct plv_gid *local,
		 uint32_t local_qpn, const struct plv_gid *remote, uint32_t remote_qpn,
		 uint16_t port_base)
{
	const int order = compare_addresses(local, remote) ?: (int)remote_qpn - (int)local_qpn;
	const uint32_t owner = order > 0 ? local_qpn : remote_qpn;
	const uint16_t owners_port = (uint16_t)owner;
	const uint16_t others_port = (uint16_t)(port_base + (owner >> 16));
	/* A QP that is connected to itself is the owner at both ends. */
	const uint16_t local_port = order >= 0 ? owners_port : others_port;
	const uint16_t remote_port = order <= 0 ? owners_port : others_port;

	cmd->local_port = rte_cpu_to_be_16(local_port);
	cmd->remote_port = rte_cpu_to_be_16(remote_port);
	cmd->send_next = rte_cpu_to_le_32(4 * (uint32_t)rte_bswap16(local_port));
	cmd->recv_next = rte_cpu_to_le_32(4 * (uint32_t)rte_bswap16(remote_port));
	if (plv_gid_is_ipv4(local)) {
		cmd->peer = rte_cpu_to_le_32(remote_qpn);
		memcpy(&cmd->local_ipv4, local->raw + PLV_GID_IPV4_OFFSET, sizeof(rte_be32_t));
		memcpy(&cmd->remote_ipv4, remote->raw + PLV_GID_IPV4_OFFSET, sizeof(rte_be32_t));
	} else {
		cmd->peer = rte_cpu_to_le_32(remote_qpn | ERDMA_PEER_IPV6);
		memcpy(cmd->local_ipv6, local->raw, sizeof(local->raw));
		memcpy(cmd->remote_ipv6, remote->raw, sizeof(remote->raw));
	}
}

int
erdma_route_iwarp(const struct plv_qp *qp, const struct plv_qp_attr *attr,
		  struct erdma_cmd_modify_iwarp *cmd)
{
	const struct erdma_device *dev = erdma_device_of(qp->pd->dev);

	erdma_iwarp_flow(cmd, &dev->base.port.gids[0], qp->num, &attr->av.dgid, attr->dest_qpn,
			 (uint16_t)dev->options.port_base);
	return plv_check_family(&dev->base, &attr->av.dgid);
}

/* A bound socket, which never listens, or -1. */
static int
hold_port(const struct plv_gid *ip, uint16_t port)
{
	struct sockaddr_in v4 = { .sin_family = AF_INET, .sin_port = htons(port) };
	struct sockaddr_in6 v6 = { .sin6_family = AF_INET6, .sin6_port = htons(port) };
	const bool ipv4 = plv_gid_is_ipv4(ip);
	const int fd = socket(ipv4 ? AF_INET : AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0);

	memcpy(&v4.sin_addr, ip->raw + PLV_GID_IPV4_OFFSET, sizeof(v4.sin_addr));
	memcpy(&v6.sin6_addr, ip->raw, sizeof(v6.sin6_addr));
	if (fd < 0 || !(ipv4 ? bind(fd, &v4, sizeof(v4)) : bind(fd, &v6, sizeof(v6))))
		return fd;
	close(fd);
	return -1;
}

/* Failure is no error: the host may lack the address, or the vendor's driver hold the ports. */
void
erdma_reserve_ports(struct erdma_device *dev)
{
	for (uint16_t i = 0; i < ERDMA_IWARP_PORTS; i++) {
		const int fd = hold_port(&dev->base.port.gids[0], dev->options.port_base + i);

		if (fd >= 0)
			dev->port_sockets[dev->port_socket_count++] = fd;
	}
	if (dev->port_socket_count < ERDMA_IWARP_PORTS)
		plv_log(PLV_LOG_INFO, "%s: reserved only %u of %u TCP ports from %u",
			dev->base.info.name, dev->port_socket_count, ERDMA_IWARP_PORTS,
			(unsigned int)dev->options.port_base);
}

void
erdma_release_ports(struct erdma_device *dev)
{
	while (dev->port_socket_count)
		close(dev->port_sockets[--dev->port_socket_count]);
}
