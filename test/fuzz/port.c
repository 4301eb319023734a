/* SPDX-License-Identifier: BSD-3-Clause */
#include "port.h"

#include <stdio.h>

#include "fuzz.h"
#include "soft/roce/eth/port.h"

struct port ports[PORT_COUNT];
void (*port_on_send)(unsigned int from, const uint8_t *bytes, size_t length);
static struct rte_mempool pool;

static struct rte_mbuf *
new_mbuf(size_t room)
{
	struct rte_mbuf *mbuf = plv_zalloc(sizeof(*mbuf));

	check(mbuf);
	mbuf->buf_addr = malloc(room);
	mbuf->buf_len = room;
	mbuf->pool = &pool;
	mbuf->nb_segs = 1;
	rte_mbuf_refcnt_set(mbuf, 1);
	return mbuf;
}

static int
pool_get(struct rte_mempool *unused __rte_unused, void **mbufs, unsigned int count)
{
	while (count--)
		mbufs[count] = new_mbuf(RTE_PKTMBUF_HEADROOM + PORT_ROOM);
	return 0;
}

static int
pool_put(struct rte_mempool *unused __rte_unused, void *const *mbufs, unsigned int count)
{
	while (count--) {
		free(((struct rte_mbuf *)mbufs[count])->buf_addr);
		free(mbufs[count]);
	}
	return 0;
}

/* DPDK demands these two of a pool's driver. */
static int
pool_alloc(struct rte_mempool *unused __rte_unused)
{
	return 0;
}

static unsigned int
pool_count(const struct rte_mempool *unused __rte_unused)
{
	return 0;
}

void
port_insert(struct port *port, unsigned int index, const void *bytes, size_t length)
{
	if (port->count == PORT_FRAMES)
		return;

	struct rte_mbuf *mbuf = new_mbuf(length);

	memcpy(mbuf->buf_addr, bytes, length);
	mbuf->pkt_len = mbuf->data_len = length;
	memmove(port->frames + index + 1, port->frames + index,
		(port->count++ - index) * sizeof(port->frames[0]));
	port->frames[index] = mbuf;
}

static struct rte_mbuf *
take(struct port *port, unsigned int index)
{
	struct rte_mbuf *mbuf = port->frames[index];

	memmove(port->frames + index, port->frames + index + 1,
		(--port->count - index) * sizeof(port->frames[0]));
	return mbuf;
}

void
port_remove(struct port *port, unsigned int index)
{
	rte_pktmbuf_free(take(port, index));
}

static uint16_t
receive(void *queue, struct rte_mbuf **frames, uint16_t room)
{
	struct port *port = queue;
	uint16_t count = 0;

	while (count < room && port->count)
		frames[count++] = take(port, 0);
	return count;
}

static uint16_t
transmit(void *queue, struct rte_mbuf **frames, uint16_t count)
{
	unsigned int from = (struct port *)queue - ports;

	for (uint16_t i = 0; i < count; i++) {
		const uint8_t *bytes = rte_pktmbuf_mtod(frames[i], uint8_t *);

		if (port_on_send) {
			port_on_send(from, bytes, frames[i]->data_len);
			port_insert(&ports[from ^ 1], ports[from ^ 1].count, bytes,
				    frames[i]->data_len);
		}
		rte_pktmbuf_free(frames[i]);
	}
	return count;
}

static void
plug_in(uint16_t id)
{
	static const struct rte_mempool_ops ops = { .name = "fuzz",
						    .alloc = pool_alloc,
						    .enqueue = pool_put,
						    .dequeue = pool_get,
						    .get_count = pool_count };
	static void *queues[PORT_COUNT][ETH_MAX_CHANNELS], *no_callbacks[ETH_MAX_CHANNELS];

	if (!pool.size) {
		pool.size = 1;
		must(pool.ops_index = rte_mempool_register_ops(&ops));
	}
	for (size_t i = 0; i < ETH_MAX_CHANNELS; i++)
		queues[id][i] = &ports[id];
	rte_eth_fp_ops[id].rx_pkt_burst = receive;
	rte_eth_fp_ops[id].tx_pkt_burst = transmit;
	rte_eth_fp_ops[id].rxq = rte_eth_fp_ops[id].txq =
		(struct rte_ethdev_qdata){ queues[id], no_callbacks };
	ports[id].is_open = true;
}

WRAP(int, eth_port_open,
     (const char *devargs __rte_unused, unsigned int channels, uint32_t mtu,
      struct eth_port **opened))
{
	struct eth_port *port = plv_zalloc(sizeof(*port) + channels * sizeof(port->channels[0]));
	uint16_t id = 0;

	check(port && channels && channels <= ETH_MAX_CHANNELS);
	while (ports[id].is_open)
		check(++id < PORT_COUNT);
	plug_in(id);
	*port = (struct eth_port){ .id = id,
				   .mac = { { 2, 0, 0, 0, 0, id } },
				   .quirks = eth_quirks_of("list"),
				   .numa_node = -1,
				   .room = PORT_ROOM,
				   .rx_depth = PORT_FRAMES,
				   .mtu = RTE_MIN(mtu ?: UINT32_MAX, (uint32_t)RTE_ETHER_MTU),
				   .link_up = true,
				   .channel_count = channels };
	for (unsigned int i = 0; i < channels; i++)
		port->channels[i] = (struct eth_channel){ .running = true,
							  .port_id = id,
							  .rx_queue = i,
							  .tx_queue = i,
							  .pool = &pool,
							  .interrupt_fd = -1 };
	*opened = port;
	return 0;
}

WRAP(void, eth_port_close, (struct eth_port * port))
{
	ports[port->id].is_open = false;
	free(port);
}

/* The carrier never changes. */
WRAP(int, eth_watch_start,
     (struct eth_port * port __rte_unused, struct eth_watcher *watcher __rte_unused))
{
	return 0;
}

WRAP(bool, eth_watch_stop, (struct eth_port * port __rte_unused))
{
	return true;
}

WRAP(void, eth_watch_look, (struct eth_port * port __rte_unused))
{
}

WRAP(int, rte_eth_dev_get_name_by_port, (uint16_t id, char *name))
{
	snprintf(name, RTE_ETH_NAME_MAX_LEN, "list%u", id);
	return 0;
}
