/* SPDX-License-Identifier: BSD-3-Clause */
#include "soft/roce/eth/port.h"

#include <netpacket/packet.h>
#include <sched.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <rte_pci.h>

#include "dpdk/descriptors.h"
#include "dpdk/eal.h"
#include "dpdk/pool.h"
#include "soft/roce/eth/memif.h"

#define DESCRIPTORS 512
#define SPARE_MBUFS 512 /* for the pollers' own bursts */
#define MIN_ROOM 4352	/* holds any RoCEv2 frame */
#define NIC_ROOM 5120	/* also where the NIC is given whole KiB, as by ixgbe, igb and igc */
#define MAX_ROOM (UINT16_MAX - RTE_PKTMBUF_HEADROOM)

/* The two virtual drivers' defaults, and what af_packet keeps of a slot for itself. */
#define MEMIF_LOG2_SLOTS 10
#define AF_PACKET_SLOTS 512
#define AF_PACKET_SLOT_SIZE 2048
#define AF_PACKET_SLOT_HEADER 66

/*
 * DPDK never closes a memif server's listening socket, so an abstract name could
 * not be used again. Such a port stays here when its device closes.
 */
static LIST_HEAD(, eth_port) parked_ports = LIST_HEAD_INITIALIZER(parked_ports);
static pthread_mutex_t parking_lock = PTHREAD_MUTEX_INITIALIZER;

void
eth_port_hold(struct eth_port *port)
{
	for (unsigned int i = 0; i < port->channel_count; i++)
		plv_gate_lock(&port->channels[i].gate);
}

void
eth_port_release(struct eth_port *port)
{
	for (unsigned int i = 0; i < port->channel_count; i++)
		plv_gate_unlock(&port->channels[i].gate);
}

static int
refused(const struct eth_port *port, const char *action, int err)
{
	return plv_fail(err == -1 ? EIO : -err, "cannot %s DPDK port %s: %s", action, port->devargs,
			plv_eal_caught(err == -1 ? -EIO : err));
}

static struct eth_port *
port_new(unsigned int channels)
{
	struct eth_port *port = plv_zalloc(sizeof(*port) + channels * sizeof(port->channels[0]));

	if (!port)
		return NULL;
	port->id = RTE_MAX_ETHPORTS;
	port->kernel_socket = -1;
	port->channel_count = channels;
	pthread_mutex_init(&port->lock, NULL);
	for (unsigned int i = 0; i < channels; i++) {
		plv_gate_init(&port->channels[i].gate);
		port->channels[i].rx_queue = port->channels[i].tx_queue = i;
		port->channels[i].interrupt_fd = -1;
	}
	return port;
}

static void
stop(struct eth_port *port)
{
	for (unsigned int i = 0; i < port->channel_count; i++) {
		struct eth_channel *channel = &port->channels[i];

		if (channel->has_interrupt)
			rte_eth_dev_rx_intr_ctl_q(port->id, i, channel->interrupt_fd,
						  RTE_INTR_EVENT_DEL, NULL);
		channel->running = channel->has_interrupt = false;
	}
	port->started = false;
	rte_eth_dev_stop(port->id);
}

/*
 * An untrusted VF is denied all-multicast, with or without an error, and any NIC's list can be
 * too short. So both are asked for. A port that knows neither filters nothing.
 */
static int
set_filter(struct eth_port *port)
{
	const int listed = rte_eth_dev_set_mc_addr_list(port->id, port->groups, port->group_count);
	const int all = rte_eth_allmulticast_enable(port->id);

	if (!listed || !all)
		return 0;
	return listed != -ENOTSUP ? listed : all != -ENOTSUP ? all : 0;
}

static int
start(struct eth_port *port)
{
	int err = rte_eth_dev_start(port->id);

	port->started = !err;
	for (unsigned int i = 0; !err && i < port->channel_count; i++) {
		struct eth_channel *channel = &port->channels[i];

		channel->running = port->driver != ETH_DRIVER_MEMIF;
		channel->has_interrupt =
			port->wants_interrupts && rte_eth_dev_rx_intr_disable(port->id, i) == 0 &&
			rte_eth_dev_rx_intr_ctl_q(port->id, i, channel->interrupt_fd,
						  RTE_INTR_EVENT_ADD, NULL) == 0;
	}
	/* ethdev restores all-multicast, but not the list. */
	if (!err && port->group_count)
		set_filter(port);
	return err;
}

int
eth_port_restart(struct eth_port *port)
{
	stop(port);
	return start(port);
}

static int
note_reset(uint16_t id __rte_unused, enum rte_eth_event_type event __rte_unused, void *argument,
	   void *result __rte_unused)
{
	struct eth_port *port = argument;

	plv_store(&port->reset.is_due, true);
	return 0;
}

static int
listen_for_resets(struct eth_port *port)
{
	if (rte_eth_dev_callback_register(port->id, RTE_ETH_EVENT_INTR_RESET, note_reset, port))
		return plv_fail(ENOMEM, "out of memory");
	return 0;
}

static void
ignore_resets(struct eth_port *port)
{
	/* It is refused only during note_reset(). */
	while (rte_eth_dev_callback_unregister(port->id, RTE_ETH_EVENT_INTR_RESET, note_reset,
					       port) == -EAGAIN)
		sched_yield();
}

/* Give a port that we drove back to DPDK. One that the host probed stays, stopped. */
static void
give_up(struct eth_port *port)
{
	if (port->id == RTE_MAX_ETHPORTS)
		return;
	ignore_resets(port);
	if (port->started)
		stop(port);
	rte_eth_dev_owner_unset(port->id, port->owner);
	if (port->probed && port->device) {
		rte_eth_dev_close(port->id);
		plv_eal_remove(port->device);
	}
}

static void
port_free(struct eth_port *port)
{
	eth_memif_return_listener(port->listener, port->probed ? port->id : RTE_MAX_ETHPORTS);
	if (port->devargs) {
		plv_eal_catch_errors();
		give_up(port);
		plv_eal_caught(0);
	}
	for (unsigned int i = 0; i < port->channel_count; i++) {
		/* The queues of a port that stays may still hold mbufs. */
		if (port->probed)
			rte_mempool_free(port->channels[i].pool);
		if (port->channels[i].interrupt_fd >= 0)
			close(port->channels[i].interrupt_fd);
	}
	if (port->kernel_socket >= 0)
		close(port->kernel_socket);
	free(port->devargs);
	free(port);
}

void
eth_port_close(struct eth_port *port)
{
	if (!port->keeps_listening) {
		port_free(port);
		return;
	}
	GUARD_MUTEX(&parking_lock);
	LIST_INSERT_HEAD(&parked_ports, port, parked);
}

static struct eth_port *
unpark(const char *devargs, unsigned int channels)
{
	struct eth_port *port;

	GUARD_MUTEX(&parking_lock);
	LIST_FOREACH(port, &parked_ports, parked)
		if (strcmp(port->devargs, devargs) == 0 && port->channel_count == channels)
			break;
	if (port)
		LIST_REMOVE(port, parked);
	return port;
}

/* `key` is of the form ",name=". */
static uint32_t
driver_number(const char *args, const char *key, uint32_t fallback)
{
	const char *found = strstr(args, key);

	return found ? (uint32_t)strtoul(found + strlen(key), NULL, 10) : fallback;
}

static int
ask_kernel(const struct eth_port *port, unsigned long what, struct ifreq *request)
{
	memcpy(request->ifr_name, port->interface, sizeof(request->ifr_name));
	return ioctl(port->kernel_socket, what, request);
}

int
eth_port_admit_groups(struct eth_port *port, const struct rte_ether_addr *groups,
		      unsigned int count)
{
	GUARD_MUTEX(&port->lock);
	if (!port->devargs)
		return 0;
	/* af_packet leaves filtering to its interface. */
	if (port->driver == ETH_DRIVER_AF_PACKET) {
		const struct packet_mreq all = { .mr_ifindex = (int)if_nametoindex(port->interface),
						 .mr_type = PACKET_MR_ALLMULTI };

		if (!port->admits_groups &&
		    setsockopt(port->kernel_socket, SOL_PACKET, PACKET_ADD_MEMBERSHIP, &all,
			       sizeof(all)) < 0)
			return plv_fail_errno("cannot receive multicast on %s", port->interface);
		port->admits_groups = true;
		return 0;
	}
	memcpy(port->groups, groups, count * sizeof(*groups));
	port->group_count = count;
	if (plv_load(&port->reset.is_due))
		return 0;
	plv_eal_catch_errors();

	const int err = set_filter(port);

	return err ? refused(port, "receive these multicast groups on", err)
		   : (plv_eal_caught(0), 0);
}

bool
eth_port_sense(struct eth_port *port)
{
	struct rte_eth_link link;
	struct ifreq request;

	if (plv_load(&port->reset.is_due))
		return false;
	if (port->driver != ETH_DRIVER_AF_PACKET)
		return rte_eth_link_get_nowait(port->id, &link) == 0 && link.link_status;
	if (port->devargs && ask_kernel(port, SIOCGIFMTU, &request) == 0)
		port->mtu = RTE_MIN((uint32_t)request.ifr_mtu, port->max_mtu);
	return ask_kernel(port, SIOCGIFFLAGS, &request) == 0 && (request.ifr_flags & IFF_RUNNING);
}

static void
read_mac(struct eth_port *port)
{
	struct rte_ether_addr mac;

	/* Some virtual ports have no address, and filter by none. */
	if (rte_eth_macaddr_get(port->id, &mac) == 0 && !rte_is_zero_ether_addr(&mac))
		port->mac = mac;
	else if (rte_is_zero_ether_addr(&port->mac))
		rte_eth_random_addr(port->mac.addr_bytes);
}

static int
identify(struct eth_port *port, const struct rte_eth_dev_info *info)
{
	port->numa_node = rte_eth_dev_socket_id(port->id);
	port->rx_depth = DESCRIPTORS;
	port->quirks = eth_quirks_of(info->driver_name);
	if (strcmp(info->driver_name, "net_memif") == 0)
		port->driver = ETH_DRIVER_MEMIF;
	if (strcmp(info->driver_name, "net_af_packet") == 0) {
		port->driver = ETH_DRIVER_AF_PACKET;
		port->kernel_socket = socket(AF_PACKET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
		if (port->kernel_socket < 0 || !if_indextoname(info->if_index, port->interface))
			return plv_fail_errno("cannot find the af_packet port's interface");
	}
	for (unsigned int i = 0; i < port->channel_count; i++)
		port->channels[i].port_id = port->id;
	read_mac(port);
	return port->driver == ETH_DRIVER_MEMIF ? eth_memif_take_listener(port->id, &port->listener)
						: 0;
}

/* As ethdev checks it: a driver that states both limits has counted its own headers. */
static uint32_t
highest_mtu(const struct rte_eth_dev_info *info)
{
	if (info->max_mtu != UINT16_MAX && info->max_rx_pktlen > info->max_mtu)
		return info->max_mtu;
	return RTE_MIN((uint32_t)info->max_mtu,
		       info->max_rx_pktlen - RTE_ETHER_HDR_LEN - RTE_ETHER_CRC_LEN);
}

static uint32_t
usable_mtu(const struct eth_port *port, uint32_t mtu)
{
	return RTE_MIN(mtu, (port->quirks->longest_frame ?: UINT32_MAX) - ETH_MAX_L2_HEADER);
}

/* memif and af_packet claim 1500 bytes, but carry whatever their slots hold. */
static void
size_buffers(struct eth_port *port, const struct rte_eth_dev_info *info)
{
	const char *args = port->devargs;
	uint32_t slot = NIC_ROOM;

	port->max_mtu = highest_mtu(info);
	port->mtu = RTE_MIN(port->max_mtu, (uint32_t)RTE_ETHER_MTU);
	if (port->driver == ETH_DRIVER_MEMIF) {
		slot = driver_number(args, ",bsize=", RTE_ETHER_MTU + ETH_MAX_L2_HEADER);
		port->mtu = port->max_mtu = RTE_MAX(slot, 64u) - ETH_MAX_L2_HEADER;
		port->rx_depth = 1u << driver_number(args, ",rsize=", MEMIF_LOG2_SLOTS) % 16;
		port->is_client = !strstr(args, ",role=server") && !strstr(args, ",role=master");
	} else if (port->driver == ETH_DRIVER_AF_PACKET) {
		slot = driver_number(args, ",framesz=", AF_PACKET_SLOT_SIZE);
		port->max_mtu = RTE_MAX(slot, 128u) - AF_PACKET_SLOT_HEADER - ETH_MAX_L2_HEADER;
		port->rx_depth = driver_number(args, ",framecnt=", AF_PACKET_SLOTS);
	}
	port->room = RTE_MIN(RTE_MAX(slot, (uint32_t)MIN_ROOM), (uint32_t)MAX_ROOM);
	if (port->quirks->needs_page_pool)
		port->room = PLV_PAGE_POOL_ROOM;
}

/* The queues of a port that the host probed keep their pools when we leave, so names find them. */
static int
get_pool(struct eth_port *port, uint16_t channel, unsigned int count)
{
	struct rte_mempool **pool = &port->channels[channel].pool;
	char name[RTE_MEMPOOL_NAMESIZE];

	snprintf(name, sizeof(name), "p%x-%x-%x-%x-%x", getpid() & 0x3fffff, port->id & 0xfff,
		 channel & 0xff, count & 0xffff, port->room & 0xffff);
	if (port->quirks->needs_page_pool)
		return plv_page_pool_get(name, count, port->numa_node, pool);
	return plv_pool_get(name, count, port->room, port->numa_node, pool);
}

static int
configure(struct eth_port *port, const struct rte_eth_dev_info *info)
{
	uint16_t count = port->channel_count, rx = DESCRIPTORS, tx = DESCRIPTORS;
	uint64_t spread = info->flow_type_rss_offloads & (RTE_ETH_RSS_IP | RTE_ETH_RSS_UDP);
	struct rte_eth_conf conf = {
		/* ethdev's default is 1500, which a NIC on a network of smaller frames refuses. */
		.rxmode.mtu = port->nic_mtu ?: RTE_MIN(highest_mtu(info), (uint32_t)RTE_ETHER_MTU),
		.rxmode.offloads = info->rx_offload_capa & RTE_ETH_RX_OFFLOAD_IPV4_CKSUM,
		.txmode.offloads = info->tx_offload_capa & RTE_ETH_TX_OFFLOAD_IPV4_CKSUM,
		.intr_conf.rxq = port->wants_interrupts,
	};

	if (count > 1 && spread) {
		conf.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS;
		conf.rx_adv_conf.rss_conf.rss_hf = spread;
	}
	port->checksum_offload = conf.txmode.offloads != 0;

	int err = rte_eth_dev_configure(port->id, count, count, &conf)
			  ?: rte_eth_dev_adjust_nb_rx_tx_desc(port->id, &rx, &tx);

	for (uint16_t i = 0; !err && i < count; i++) {
		struct eth_channel *channel = &port->channels[i];
		uint32_t held = port->driver == ETH_DRIVER_PLAIN ? rx + tx : 0;

		if (!channel->pool)
			err = get_pool(port, i, held + port->quirks->extra_mbufs + SPARE_MBUFS);
		if (!err && port->wants_interrupts && channel->interrupt_fd < 0)
			channel->interrupt_fd = epoll_create1(EPOLL_CLOEXEC);
		err = err
			      ?: rte_eth_rx_queue_setup(port->id, i, rx, SOCKET_ID_ANY, NULL,
							channel->pool);
		err = err ?: rte_eth_tx_queue_setup(port->id, i, tx, SOCKET_ID_ANY, NULL);
	}
	return err;
}

/* A driver shows that it lacks receive interrupts only by failing to start with them. */
static int
bring_up(struct eth_port *port, const struct rte_eth_dev_info *info)
{
	int err;

	plv_eal_catch_errors();
	err = configure(port, info);
	/* A memif client is started by its watcher, again and again until its server is there. */
	if (!err && !port->is_client)
		err = start(port);
	if (err && err != -EBUSY && port->wants_interrupts) {
		port->wants_interrupts = false;
		return bring_up(port, info);
	}
	return err ? refused(port, "start", err) : (plv_eal_caught(0), 0);
}

int
eth_port_reset(struct eth_port *port)
{
	struct rte_eth_dev_info info;
	int err;

	plv_eal_catch_errors();
	/* Throughout, as the driver empties and fills its queues from the pollers' pools. */
	eth_port_hold(port);
	stop(port);
	err = rte_eth_dev_reset(port->id);
	if (!err || err == -ENOTSUP)
		err = rte_eth_dev_info_get(port->id, &info) ?: configure(port, &info);
	if (!err && port->nic_mtu)
		err = rte_eth_dev_set_mtu(port->id, port->nic_mtu);
	err = err ?: start(port);
	eth_port_release(port);
	if (err)
		return refused(port, "reset", err);
	plv_eal_caught(0);
	read_mac(port);
	return 0;
}

static int
claim(struct eth_port *port, const char *name)
{
	struct rte_eth_dev_owner owner = { .name = "pollverbs" };
	const bool is_memif = strncmp(name, "net_memif", strlen("net_memif")) == 0;
	uint16_t id;
	int err;

	plv_eal_catch_errors();
	if (rte_eth_dev_get_port_by_name(name, &id) < 0) {
		err = plv_eal_probe(port->devargs) ?: rte_eth_dev_get_port_by_name(name, &id);
		if (err)
			return refused(port, "open", err);
		port->probed = true;
	}
	err = rte_eth_dev_owner_new(&owner.id) ?: rte_eth_dev_owner_set(id, &owner);
	plv_eal_caught(0);
	if (err)
		return plv_fail(
			EBUSY, "DPDK port %s is in use in this process%s", name,
			is_memif ? ", or was a server with other options: choose another name"
				 : "");
	port->id = id;
	port->owner = owner.id;
	return 0;
}

static int
set_up(struct eth_port *port)
{
	char name[RTE_ETH_NAME_MAX_LEN];
	struct rte_eth_dev_info info;
	struct rte_pci_addr address;
	int err;

	snprintf(name, sizeof(name), "%.*s", (int)strcspn(port->devargs, ","), port->devargs);

	bool is_pci = rte_pci_addr_parse(name, &address) == 0;

	if (is_pci)
		rte_pci_device_name(&address, name, sizeof(name));
	err = plv_eal_join(is_pci) ?: claim(port, name);
	if (err && is_pci && err != -EBUSY)
		return plv_fail(-err, "%s; %s", plv_last_error(), plv_eal_pci_remedy(name));
	if (err)
		return err;
	if (rte_eth_dev_info_get(port->id, &info) < 0)
		return plv_fail(EIO, "DPDK port %s does not describe itself", name);
	port->device = info.device;
	if (port->channel_count > info.max_rx_queues || port->channel_count > info.max_tx_queues)
		return plv_fail(EINVAL, "queues: DPDK port %s has only %u", name,
				RTE_MIN(info.max_rx_queues, info.max_tx_queues));
	err = identify(port, &info) ?: listen_for_resets(port);
	if (err)
		return err;
	size_buffers(port, &info);
	port->wants_interrupts = is_pci && !port->quirks->masking_delays_frames;
	port->keeps_listening = port->driver == ETH_DRIVER_MEMIF && !port->is_client &&
				!strstr(port->devargs, ",socket-abstract=no");
	err = bring_up(port, &info);
	if (err == -EBUSY)
		return plv_fail(EBUSY, "DPDK port %s is running: use plv_dpdk_attach()", name);
	return err;
}

int
eth_port_open(const char *devargs, unsigned int channels, uint32_t mtu, struct eth_port **result)
{
	/* This also refuses a child of fork(), whose parked ports are its parent's. */
	int err = plv_eal_is_running() ? plv_eal_join(false) : 0;
	struct eth_port *port = err ? NULL : unpark(devargs, channels);

	if (err)
		return err;
	if (port) {
		port->mtu = port->max_mtu;
	} else {
		port = port_new(channels);
		if (!port)
			return plv_fail(ENOMEM, "out of memory");

		struct plv_fd_snapshot snapshot;

		port->devargs = strdup(devargs);
		plv_fd_snapshot_take(&snapshot, plv_dpdk_fd_kinds);
		err = port->devargs ? set_up(port) : plv_fail(ENOMEM, "out of memory");
		plv_cloexec_new(&snapshot);
		if (err) {
			port_free(port);
			return err;
		}
	}
	err = mtu ? eth_port_set_mtu(port, mtu) : 0;
	if (err)
		eth_port_close(port);
	else
		*result = port;
	return err;
}

static int
check_host_port(const struct plv_dpdk_port *host, unsigned int count, struct rte_eth_dev_info *info)
{
	if (!plv_eal_is_running() || !rte_eth_dev_is_valid_port(host->port_id) ||
	    rte_eth_dev_info_get(host->port_id, info) < 0)
		return plv_fail(ENODEV, "there is no DPDK port %u", host->port_id);
	if (count > ETH_MAX_CHANNELS)
		return plv_fail(EINVAL, "a device can use at most %u queues", ETH_MAX_CHANNELS);
	if (host->first_rx_queue + count > info->nb_rx_queues ||
	    host->first_tx_queue + count > info->nb_tx_queues)
		return plv_fail(EINVAL, "DPDK port %u has only %u receive and %u transmit queues",
				host->port_id, info->nb_rx_queues, info->nb_tx_queues);
	if (!host->pool || rte_pktmbuf_data_room_size(host->pool) < RTE_PKTMBUF_HEADROOM + 512)
		return plv_fail(EINVAL,
				"attaching needs a pool of mbufs that hold 512 bytes or more");
	return plv_eal_join(false);
}

int
eth_port_attach(const struct plv_dpdk_port *host, struct eth_port **result)
{
	unsigned int count = host->queue_count ?: 1;
	struct rte_eth_dev_info info;
	struct rte_eth_txq_info queue;
	uint16_t mtu = RTE_ETHER_MTU;
	struct eth_port *port;
	int err = check_host_port(host, count, &info);

	if (err)
		return err;
	port = port_new(count);
	if (!port)
		return plv_fail(ENOMEM, "out of memory");
	port->id = host->port_id;
	port->checksum_offload = true;
	for (unsigned int i = 0; i < count; i++) {
		port->checksum_offload &=
			rte_eth_tx_queue_info_get(port->id, host->first_tx_queue + i, &queue) ==
				0 &&
			(queue.conf.offloads & RTE_ETH_TX_OFFLOAD_IPV4_CKSUM);
		port->channels[i].rx_queue += host->first_rx_queue;
		port->channels[i].tx_queue += host->first_tx_queue;
		port->channels[i].pool = host->pool;
	}
	rte_eth_dev_get_mtu(port->id, &mtu);
	port->room = rte_pktmbuf_data_room_size(host->pool) - RTE_PKTMBUF_HEADROOM;
	port->mtu = port->max_mtu = RTE_MIN((uint32_t)mtu, port->room - ETH_MAX_L2_HEADER);
	err = identify(port, &info);
	port->mtu = usable_mtu(port, port->mtu);
	for (unsigned int i = 0; i < count; i++)
		port->channels[i].running = port->driver != ETH_DRIVER_MEMIF;
	if (err)
		port_free(port);
	else
		*result = port;
	return err;
}

/* No RoCEv2 frame is longer than an mbuf, so the hardware need not take one that is. */
static int
set_hardware_mtu(struct eth_port *port, uint32_t mtu)
{
	const uint32_t overhead = ETH_MAX_L2_HEADER + RTE_VLAN_HLEN + RTE_ETHER_CRC_LEN;
	uint16_t capped = RTE_MIN(mtu, port->room - overhead);
	/* Drivers decide as they start whether to chain buffers, and not all then refuse more. */
	const bool outgrows = capped > RTE_MAX(port->nic_mtu, (uint16_t)RTE_ETHER_MTU);
	int err;

	plv_eal_catch_errors();
	eth_port_hold(port);
	err = outgrows ? -EBUSY : rte_eth_dev_set_mtu(port->id, capped);
	if (err == -EBUSY) {
		stop(port);
		err = rte_eth_dev_set_mtu(port->id, capped);
		err = start(port) ?: err;
		if (!port->started)
			plv_store(&port->reset.is_due, true);
	}
	eth_port_release(port);
	if (!err)
		port->nic_mtu = capped;
	if (err == -ENOTSUP && mtu <= RTE_ETHER_MTU)
		err = 0;
	return err ? refused(port, "set the MTU of", err) : (plv_eal_caught(0), 0);
}

int
eth_port_set_mtu(struct eth_port *port, uint32_t mtu)
{
	static const char *const remedies[] = {
		[ETH_DRIVER_PLAIN] = "",
		[ETH_DRIVER_MEMIF] = ": raise bsize=",
		[ETH_DRIVER_AF_PACKET] = ": raise framesz= and blocksz=",
	};
	struct ifreq request = { .ifr_mtu = (int)mtu };
	int err = 0;

	if (mtu > port->max_mtu)
		return plv_fail(EINVAL, "MTU %u is above the port's limit of %u%s", mtu,
				port->max_mtu, port->devargs ? remedies[port->driver] : "");
	if (plv_load(&port->reset.is_due))
		return plv_fail(EAGAIN, "DPDK port %s is being reset: wait for its carrier",
				port->devargs);
	if (port->devargs && port->driver == ETH_DRIVER_PLAIN)
		err = set_hardware_mtu(port, mtu);
	if (port->devargs && port->driver == ETH_DRIVER_AF_PACKET &&
	    ask_kernel(port, SIOCSIFMTU, &request) < 0)
		err = plv_fail_errno("cannot set the MTU of %s", port->interface);
	if (!err)
		port->mtu = usable_mtu(port, mtu);
	return err;
}
