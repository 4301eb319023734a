/* SPDX-License-Identifier: BSD-3-Clause */
#include "strict_nic.h"

#include <semaphore.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <rte_alarm.h>
#include <rte_ethdev.h>

#include "base/util.h"

#define NICS 2
#define MAX_DESCRIPTORS 1024
#define TX_FREE_THRESHOLD 32
#define DESCRIPTORS_PER_LINE 4
#define VLAN_ALLOWANCE (2 * RTE_VLAN_HLEN)
#define L2_OVERHEAD (RTE_ETHER_HDR_LEN + RTE_ETHER_CRC_LEN)
#define INTERRUPT_THREAD_SECONDS 20

struct frame {
	uint8_t *bytes;
	uint32_t length;
};

/* What a reset clears. */
struct settings {
	bool is_configured, has_interrupt, is_masked, takes_all_groups;
	uint16_t mtu, rx_size, tx_size;
	struct rte_mempool *pool;
	unsigned int group_count;
	struct rte_ether_addr groups[STRICT_NIC_GROUPS];
};

struct nic {
	struct settings set;
	struct strict_counts counts;
	struct rte_ether_addr mac;
	bool is_broken, is_half_reset, changes_mac, fails_to_start, chains;
	unsigned int failures;
	uint32_t buffer_size;

	struct rte_mbuf *posted[2 * MAX_DESCRIPTORS], *sent[MAX_DESCRIPTORS];
	unsigned int posted_count, sent_count;
	struct frame ring[MAX_DESCRIPTORS];
	unsigned int arrived, written_back, taken;

	struct rte_epoll_event event;
	int event_fd;
	rte_eth_dev_cb_fn listener;
	void *listener_argument;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct strict_model model;
static struct nic nics[NICS];

static bool
require(struct nic *nic, bool holds, const char *rule)
{
	if (!holds && !nic->counts.violations++)
		fprintf(stderr, "ERROR: strict NIC %td: %s\n", nic - nics, rule);
	return holds;
}

static struct nic *
controlled(uint16_t id)
{
	require(&nics[id], !nics[id].is_half_reset,
		"only a reset or a close follows a failed reset");
	return &nics[id];
}

static bool
passes_filter(const struct nic *nic, const struct rte_ether_addr *to)
{
	bool passes = rte_is_same_ether_addr(to, &nic->mac) || rte_is_broadcast_ether_addr(to) ||
		      (rte_is_multicast_ether_addr(to) && nic->set.takes_all_groups);

	for (unsigned int i = 0; i < nic->set.group_count; i++)
		passes |= rte_is_same_ether_addr(to, &nic->set.groups[i]);
	return passes;
}

static void
store(struct nic *nic, const uint8_t *bytes, uint32_t length)
{
	if (nic->arrived - nic->taken == nic->set.rx_size)
		return;
	nic->ring[nic->arrived++ % MAX_DESCRIPTORS] =
		(struct frame){ memcpy(malloc(length), bytes, length), length };
	if (!model.writes_back_late || !nic->set.is_masked ||
	    nic->arrived % DESCRIPTORS_PER_LINE == 0)
		nic->written_back = nic->arrived;
	if (nic->set.has_interrupt && !nic->set.is_masked) {
		nic->counts.interrupts++;
		eventfd_write(nic->event_fd, 1);
	}
}

/* Without chaining, each buffer of a long frame looks like a frame. */
static void
arrive(struct nic *nic, const uint8_t *bytes, uint32_t length)
{
	const uint32_t piece = nic->chains ? length : nic->buffer_size;

	if (!nic->counts.is_started || nic->is_broken ||
	    length > nic->set.mtu + RTE_ETHER_HDR_LEN + (uint32_t)VLAN_ALLOWANCE ||
	    !passes_filter(nic, (const struct rte_ether_addr *)bytes))
		return;
	for (uint32_t at = 0; at < length; at += piece)
		store(nic, bytes + at, RTE_MIN(piece, length - at));
}

static struct rte_mbuf *
to_mbufs(struct nic *nic, const struct frame *frame)
{
	const unsigned int count = (frame->length - 1) / nic->buffer_size + 1;
	struct rte_mbuf *pieces[count];

	if (rte_pktmbuf_alloc_bulk(nic->set.pool, pieces, count) < 0)
		return NULL;
	for (uint32_t i = 0, at = 0; i < count; i++, at += nic->buffer_size) {
		const uint16_t size = RTE_MIN(nic->buffer_size, frame->length - at);

		memcpy(rte_pktmbuf_append(pieces[i], size), frame->bytes + at, size);
		if (i)
			rte_pktmbuf_chain(pieces[0], pieces[i]);
	}
	nic->counts.chained_frames += count > 1;
	return pieces[0];
}

static uint16_t
receive(void *queue, struct rte_mbuf **frames, uint16_t room)
{
	struct nic *nic = queue;
	uint16_t count = 0;

	GUARD_MUTEX(&lock);
	require(nic, nic->counts.is_started, "a stopped port has no receive burst");
	while (count < RTE_ALIGN_FLOOR(room, 8) && nic->taken != nic->written_back) {
		const struct frame *frame = &nic->ring[nic->taken % MAX_DESCRIPTORS];

		frames[count] = to_mbufs(nic, frame);
		if (!frames[count])
			break;
		free(frame->bytes);
		nic->taken++;
		count++;
	}
	return count;
}

static uint16_t
transmit(void *queue, struct rte_mbuf **frames, uint16_t count)
{
	struct nic *nic = queue;

	GUARD_MUTEX(&lock);
	if (!require(nic, nic->counts.is_started, "a stopped port has no transmit burst"))
		return 0;
	if (!nic->is_broken && nic->set.tx_size - nic->sent_count < TX_FREE_THRESHOLD) {
		nic->sent_count -= TX_FREE_THRESHOLD;
		rte_pktmbuf_free_bulk(nic->sent + nic->sent_count, TX_FREE_THRESHOLD);
	}
	count = RTE_MIN(count, nic->set.tx_size - nic->sent_count);
	for (uint16_t i = 0; i < count; i++) {
		if (!nic->is_broken)
			arrive(&nics[nic == nics], rte_pktmbuf_mtod(frames[i], uint8_t *),
			       frames[i]->data_len);
		nic->sent[nic->sent_count++] = frames[i];
	}
	return count;
}

void
strict_nics_plug_in(const struct strict_model *chosen)
{
	static void *queues[NICS] = { &nics[0], &nics[1] }, *no_callbacks[1];

	GUARD_MUTEX(&lock);
	model = *chosen;
	for (uint8_t id = 0; id < NICS; id++) {
		const struct rte_ethdev_qdata data = { &queues[id], no_callbacks };

		nics[id] =
			(struct nic){ .mac = { { 2, 0, 0, 0, 0, id } },
				      .event_fd = nics[id].event_fd ?: eventfd(0, EFD_NONBLOCK) };
		rte_eth_fp_ops[id] = (struct rte_eth_fp_ops){
			.rx_pkt_burst = receive, .rxq = data, .tx_pkt_burst = transmit, .txq = data
		};
	}
}

struct strict_counts
strict_nic_counts(unsigned int nic)
{
	GUARD_MUTEX(&lock);
	return nics[nic].counts;
}

void
strict_nic_break(unsigned int id, unsigned int failures, bool changes_mac)
{
	struct nic *nic = &nics[id];

	GUARD_MUTEX(&lock);
	nic->is_broken = true;
	nic->failures = failures;
	nic->changes_mac = changes_mac;
	if (nic->listener)
		nic->listener(id, RTE_ETH_EVENT_INTR_RESET, nic->listener_argument, NULL);
}

void
strict_nic_fail_next_start(unsigned int nic)
{
	GUARD_MUTEX(&lock);
	nics[nic].fails_to_start = true;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses) */
#define ETHDEV(name, ...)                                                                          \
	typeof(rte_eth_##name) __wrap_rte_eth_##name;                                              \
	int __wrap_rte_eth_##name(__VA_ARGS__)

ETHDEV(dev_get_name_by_port, uint16_t id, char *name)
{
	sprintf(name, STRICT_NIC_NAME, id);
	return 0;
}

ETHDEV(dev_get_port_by_name, const char *name, uint16_t *id)
{
	char known[RTE_ETH_NAME_MAX_LEN];

	for (*id = 0; *id < NICS; ++*id)
		if (__wrap_rte_eth_dev_get_name_by_port(*id, known) == 0 &&
		    strcmp(name, known) == 0)
			return 0;
	return -ENODEV;
}

ETHDEV(dev_owner_set, uint16_t id __rte_unused, const struct rte_eth_dev_owner *owner __rte_unused)
{
	return 0;
}

ETHDEV(dev_owner_unset, uint16_t id __rte_unused, uint64_t owner __rte_unused)
{
	return 0;
}

ETHDEV(dev_socket_id, uint16_t id __rte_unused)
{
	return SOCKET_ID_ANY;
}

ETHDEV(dev_info_get, uint16_t id, struct rte_eth_dev_info *info)
{
	GUARD_MUTEX(&lock);
	controlled(id);
	*info = (struct rte_eth_dev_info){
		.driver_name = model.driver,
		.max_mtu = model.max_mtu,
		.max_rx_pktlen =
			model.max_mtu + (model.limit_omits_crc ? RTE_ETHER_HDR_LEN : L2_OVERHEAD),
		.max_rx_queues = 1,
		.max_tx_queues = 1,
	};
	return 0;
}

ETHDEV(macaddr_get, uint16_t id, struct rte_ether_addr *mac)
{
	GUARD_MUTEX(&lock);
	*mac = controlled(id)->mac;
	return 0;
}

/* A broken VF goes on reporting what it last heard. */
ETHDEV(link_get_nowait, uint16_t id, struct rte_eth_link *link)
{
	GUARD_MUTEX(&lock);
	*link = (struct rte_eth_link){ .link_status = controlled(id)->counts.is_started };
	return 0;
}

ETHDEV(dev_configure, uint16_t id, uint16_t rx_queues __rte_unused, uint16_t tx_queues __rte_unused,
       const struct rte_eth_conf *conf)
{
	const uint16_t mtu = conf->rxmode.mtu ?: RTE_ETHER_MTU;

	GUARD_MUTEX(&lock);
	struct nic *nic = controlled(id);

	if (nic->counts.is_started)
		return -EBUSY;
	if (mtu > model.max_mtu)
		return -EINVAL;
	/* As on gve and ENA, only rte_eth_dev_set_mtu() tells the device of a larger one. */
	nic->set.mtu = RTE_MIN(mtu, RTE_ETHER_MTU);
	nic->set.has_interrupt = conf->intr_conf.rxq;
	nic->set.is_configured = true;
	return 0;
}

ETHDEV(dev_adjust_nb_rx_tx_desc, uint16_t id __rte_unused, uint16_t *rx, uint16_t *tx)
{
	*rx = RTE_MIN(*rx, MAX_DESCRIPTORS);
	*tx = RTE_MIN(*tx, MAX_DESCRIPTORS);
	return 0;
}

ETHDEV(rx_queue_setup, uint16_t id, uint16_t queue __rte_unused, uint16_t size,
       unsigned int node __rte_unused, const struct rte_eth_rxconf *conf __rte_unused,
       struct rte_mempool *pool)
{
	GUARD_MUTEX(&lock);
	controlled(id)->set.rx_size = size;
	nics[id].set.pool = pool;
	return nics[id].set.is_configured ? 0 : -EINVAL;
}

ETHDEV(tx_queue_setup, uint16_t id, uint16_t queue __rte_unused, uint16_t size,
       unsigned int node __rte_unused, const struct rte_eth_txconf *conf __rte_unused)
{
	GUARD_MUTEX(&lock);
	controlled(id)->set.tx_size = size;
	return nics[id].set.is_configured ? 0 : -EINVAL;
}

/* As ixgbe and e1000, a running port compares the MTU with the mbuf, not with what it uses of it.
 */
ETHDEV(dev_set_mtu, uint16_t id, uint16_t mtu)
{
	GUARD_MUTEX(&lock);
	struct nic *nic = controlled(id);

	if (!nic->set.is_configured || mtu > model.max_mtu ||
	    (nic->counts.is_started && !nic->chains &&
	     mtu + L2_OVERHEAD + VLAN_ALLOWANCE + RTE_PKTMBUF_HEADROOM >
		     rte_pktmbuf_data_room_size(nic->set.pool)))
		return -EINVAL;
	nic->set.mtu = mtu;
	return 0;
}

ETHDEV(dev_start, uint16_t id)
{
	GUARD_MUTEX(&lock);
	struct nic *nic = controlled(id);

	if (!require(nic, nic->set.rx_size && nic->set.tx_size,
		     "a port starts with its queues set up"))
		return -EINVAL;
	if (nic->fails_to_start) {
		nic->fails_to_start = false;
		return -EIO;
	}

	const uint32_t room = rte_pktmbuf_data_room_size(nic->set.pool) - RTE_PKTMBUF_HEADROOM;
	const unsigned int count = nic->set.rx_size << model.has_two_rx_rings;

	nic->buffer_size = model.buffers == BUFFERS_OF_WHOLE_KIB ? RTE_ALIGN_FLOOR(room, 1024)
			   : model.buffers == BUFFERS_OF_A_POWER_OF_TWO ? rte_align32prevpow2(room)
									: RTE_MIN(room, 4094u);
	nic->chains = model.buffers != BUFFERS_OF_4094_UNCHAINED &&
		      nic->set.mtu + (uint32_t)(L2_OVERHEAD + VLAN_ALLOWANCE) > nic->buffer_size;
	if (rte_pktmbuf_alloc_bulk(nic->set.pool, nic->posted, count) < 0)
		return -ENOMEM;
	nic->posted_count = count;
	nic->set.is_masked = false;
	nic->counts.is_started = true;
	return 0;
}

ETHDEV(dev_stop, uint16_t id)
{
	struct nic *nic = &nics[id];

	GUARD_MUTEX(&lock);
	rte_pktmbuf_free_bulk(nic->posted, nic->posted_count);
	rte_pktmbuf_free_bulk(nic->sent, nic->sent_count);
	while (nic->taken != nic->arrived)
		free(nic->ring[nic->taken++ % MAX_DESCRIPTORS].bytes);
	nic->posted_count = nic->sent_count = nic->arrived = nic->written_back = nic->taken = 0;
	nic->counts.is_started = false;
	return 0;
}

static void
post(void *semaphore)
{
	sem_post(semaphore);
}

/* ENA's commands complete on that thread. */
static bool
interrupt_thread_runs(void)
{
	struct timespec deadline;
	sem_t done;

	clock_gettime(CLOCK_REALTIME, &deadline);
	deadline.tv_sec += INTERRUPT_THREAD_SECONDS;
	sem_init(&done, 0, 0);
	rte_eal_alarm_set(1, post, &done);

	const bool runs = sem_timedwait(&done, &deadline) == 0;

	rte_eal_alarm_cancel(post, &done);
	sem_destroy(&done);
	return runs;
}

ETHDEV(dev_reset, uint16_t id)
{
	const bool is_answered = interrupt_thread_runs();
	struct nic *nic = &nics[id];

	__wrap_rte_eth_dev_stop(id);
	GUARD_MUTEX(&lock);
	require(nic, is_answered, "a reset leaves the interrupt thread free");
	nic->counts.resets++;
	nic->set = (struct settings){ 0 };
	nic->is_broken = nic->is_half_reset = nic->failures != 0;
	if (nic->failures) {
		nic->failures--;
		return -EAGAIN;
	}
	nic->mac.addr_bytes[4] += nic->changes_mac;
	return 0;
}

ETHDEV(dev_callback_register, uint16_t id, enum rte_eth_event_type event,
       rte_eth_dev_cb_fn listener, void *argument)
{
	GUARD_MUTEX(&lock);
	if (event == RTE_ETH_EVENT_INTR_RESET) {
		nics[id].listener = listener;
		nics[id].listener_argument = argument;
		nics[id].counts.has_listener = true;
	}
	return 0;
}

ETHDEV(dev_callback_unregister, uint16_t id, enum rte_eth_event_type event,
       rte_eth_dev_cb_fn listener __rte_unused, void *argument __rte_unused)
{
	GUARD_MUTEX(&lock);
	if (event == RTE_ETH_EVENT_INTR_RESET) {
		nics[id].listener = NULL;
		nics[id].counts.has_listener = false;
	}
	return 0;
}

static int
set_mask(uint16_t id, bool is_masked)
{
	GUARD_MUTEX(&lock);
	struct nic *nic = controlled(id);

	nic->set.is_masked = is_masked;
	if (!is_masked)
		nic->written_back = nic->arrived;
	return 0;
}

ETHDEV(dev_rx_intr_enable, uint16_t id, uint16_t queue __rte_unused)
{
	return set_mask(id, false);
}

ETHDEV(dev_rx_intr_disable, uint16_t id, uint16_t queue __rte_unused)
{
	return set_mask(id, true);
}

static void
clear_event(int fd, void *argument __rte_unused)
{
	eventfd_read(fd, &(eventfd_t){ 0 });
}

ETHDEV(dev_rx_intr_ctl_q, uint16_t id, uint16_t queue __rte_unused, int epoll_fd, int operation,
       void *data __rte_unused)
{
	GUARD_MUTEX(&lock);
	struct nic *nic = controlled(id);

	if (!nic->set.has_interrupt)
		return -ENOTSUP;
	nic->event.epdata =
		(struct rte_epoll_data){ .event = EPOLLIN | EPOLLET, .cb_fun = clear_event };
	return rte_epoll_ctl(epoll_fd,
			     operation == RTE_INTR_EVENT_ADD ? EPOLL_CTL_ADD : EPOLL_CTL_DEL,
			     nic->event_fd, &nic->event);
}

ETHDEV(dev_set_mc_addr_list, uint16_t id, struct rte_ether_addr *groups, uint32_t count)
{
	GUARD_MUTEX(&lock);
	struct nic *nic = controlled(id);

	if (count > STRICT_NIC_GROUPS)
		return -ENOSPC;
	memcpy(nic->set.groups, groups, count * sizeof(*groups));
	nic->set.group_count = count;
	return 0;
}

ETHDEV(allmulticast_enable, uint16_t id)
{
	GUARD_MUTEX(&lock);
	controlled(id)->set.takes_all_groups = model.all_multicast == ALL_MULTICAST_WORKS;
	return model.all_multicast == ALL_MULTICAST_REFUSED ? -EPERM : 0;
}
/* NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses) */
