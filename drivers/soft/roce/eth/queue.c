/* SPDX-License-Identifier: BSD-3-Clause */
/* A poller's queue: which of the port's channels it uses, its transmit burst, and its sleep. */
#include <sys/timerfd.h>
#include <unistd.h>

#include "dpdk/eal.h"
#include "soft/roce/eth/internal.h"

/* A port that takes nothing for this long loses frames, so that the QPs' timers can decide. */
#define STALL_NS (100 * PLV_MS)
/* Without an interrupt, a sleeper looks at the port after an eighth of the time it was idle. */
#define NAP_DIVISOR 8
#define MIN_NAP_NS (50 * PLV_US)
#define MAX_NAP_NS (10 * PLV_MS)
/* With one, it still wakes for housekeeping, and in case its channel has become shared. */
#define INTERRUPT_NAP_NS (100 * PLV_MS)
#define MEMIF_LONG_BURST 4 /* it takes any number */

/*
 * Pollers take the channels in turn, and share them if they are more. The lowest
 * poller reads those that are left over, as the port may spread frames over all.
 */
static void
assign_channels(struct eth_link *link)
{
	struct eth_port *port = link->port;
	unsigned int users[ETH_MAX_CHANNELS] = { 0 };
	uint64_t unused = 0;

	for (unsigned int i = 0; i < SOFT_MAX_POLLERS; i++)
		users[i % port->channel_count] += link->queues[i] != NULL;
	for (unsigned int i = 0; i < port->channel_count; i++) {
		plv_store_release(&port->channels[i].shared, users[i] > 1);
		unused |= (uint64_t)!users[i] << i;
	}
	for (unsigned int i = 0; i < SOFT_MAX_POLLERS; i++)
		if (link->queues[i]) {
			plv_store_release(&link->queues[i]->unowned, unused);
			unused = 0;
		}
}

static void
drop_backlog(struct eth_queue *q)
{
	uint64_t now = plv_now_ns();

	q->stalled_since = q->stalled_since ?: now;
	if (now - q->stalled_since < STALL_NS && plv_load(&q->link->port->link_up))
		return;
	soft_count(q->base.poller, ROCE_LINK_TX_ERRORS, q->out_count);
	rte_pktmbuf_free_bulk(q->out, q->out_count);
	q->out_count = 0;
}

void
eth_flush(struct roce_queue *queue)
{
	struct eth_queue *q = (struct eth_queue *)queue;

	if (!q->out_count)
		return;

	struct eth_channel *channel = q->channel;
	bool locked = eth_channel_enter(channel);
	unsigned int sent = likely(channel->running)
				    ? rte_eth_tx_burst(channel->port_id, channel->tx_queue, q->out,
						       q->out_count)
				    : 0;

	q->out_count -= sent;
	q->out_bytes = 0;
	if (likely(sent)) {
		q->stalled_since = 0;
		q->was_active = true;
		if (unlikely(q->out_count))
			memmove(q->out, q->out + sent, q->out_count * sizeof(q->out[0]));
	} else {
		drop_backlog(q);
	}
	eth_channel_leave(channel, locked);
}

bool
eth_make_room(struct eth_queue *q)
{
	if (q->out_count == ETH_BURST)
		eth_flush(&q->base);
	if (!q->spare_count) {
		bool locked = eth_channel_enter(q->channel);

		if (rte_pktmbuf_alloc_bulk(q->channel->pool, q->spare, ETH_BURST) == 0)
			q->spare_count = ETH_BURST;
		else
			soft_count(q->base.poller, ETH_NO_MBUF, 1);
		eth_channel_leave(q->channel, locked);
	}
	return eth_has_room(q);
}

uint32_t
eth_put_header(const struct eth_link *link, uint8_t *frame, const struct rte_ether_addr *to,
	       uint16_t type, uint8_t priority)
{
	uint32_t size = link->vlan ? ETH_MAX_L2_HEADER : RTE_ETHER_HDR_LEN;

	memcpy(frame, to, RTE_ETHER_ADDR_LEN);
	memcpy(frame + RTE_ETHER_ADDR_LEN, &link->mac, RTE_ETHER_ADDR_LEN);
	eth_put16(frame + 2 * RTE_ETHER_ADDR_LEN, RTE_ETHER_TYPE_VLAN);
	eth_put16(frame + RTE_ETHER_HDR_LEN, link->vlan | priority << ETH_VLAN_PRIORITY_SHIFT);
	eth_put16(frame + size - RTE_ETHER_TYPE_LEN, type);
	return size;
}

uint8_t *
eth_control_frame(struct eth_queue *q, const struct rte_ether_addr *to, uint16_t type,
		  uint32_t length)
{
	if (length + ETH_MAX_L2_HEADER > q->link->port->room || !eth_make_room(q))
		return NULL;

	struct rte_mbuf *mbuf = q->spare[--q->spare_count];
	uint8_t *frame = rte_pktmbuf_mtod(mbuf, uint8_t *);
	uint32_t l2_size = eth_put_header(q->link, frame, to, type, 0);

	eth_set_frame_size(mbuf, l2_size + length);
	q->out[q->out_count++] = mbuf;
	return frame + l2_size;
}

int
eth_queue_open(struct roce_link *base, struct soft_poller *poller, struct roce_queue **queue)
{
	struct eth_link *link = (struct eth_link *)base;
	struct eth_queue *q = plv_zalloc(sizeof(*q));
	int engine_fd = poller->base.engine_fd, err;

	if (!q)
		return plv_fail(ENOMEM, "out of memory");
	q->base = (struct roce_queue){ .ops = base->ops, .link = base, .poller = poller };
	q->link = link;
	q->channel = &link->port->channels[poller->base.index % link->port->channel_count];
	q->was_active = true;
	q->next_burst = ETH_BURST;
	q->long_burst = link->port->driver == ETH_DRIVER_MEMIF ? MEMIF_LONG_BURST : ETH_BURST_UNIT;
	q->nap_fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
	err = q->nap_fd < 0 ? plv_fail_errno("cannot make the poller's timer")
			    : plv_watch(engine_fd, q->nap_fd);
	if (!err && q->channel->interrupt_fd >= 0)
		err = plv_watch(engine_fd, q->channel->interrupt_fd);
	if (err) {
		close(q->nap_fd);
		free(q);
		return err;
	}
	link->queues[poller->base.index] = q;
	assign_channels(link);
	/* The others must have seen the new assignment before this poller runs. */
	plv_device_quiesce(poller->base.dev);
	*queue = &q->base;
	return 0;
}

void
eth_queue_close(struct roce_queue *queue)
{
	struct eth_queue *q = (struct eth_queue *)queue;

	eth_flush(queue);
	eth_wake(queue);
	soft_timer_cancel(&q->report_timer);

	bool locked = eth_channel_enter(q->channel);

	rte_pktmbuf_free_bulk(q->spare, q->spare_count);
	rte_pktmbuf_free_bulk(q->out, q->out_count);
	rte_pktmbuf_free_bulk(q->in, q->in_count);
	rte_pktmbuf_free_bulk(q->inbox, q->inbox_count);
	eth_channel_leave(q->channel, locked);
	q->link->queues[queue->poller->base.index] = NULL;
	assign_channels(q->link);
	close(q->nap_fd);
	free(q);
}

/* False if a frame is waiting. One that came before the interrupt was enabled raises none. */
static bool
listen_for_frames(struct eth_queue *q)
{
	struct eth_channel *channel = q->channel;
	bool locked = eth_channel_enter(channel);

	if (channel->has_interrupt) {
		plv_eal_clear_interrupt(channel->interrupt_fd);
		q->interrupt_armed =
			!locked && !plv_load(&q->unowned) &&
			rte_eth_dev_rx_intr_enable(channel->port_id, channel->rx_queue) == 0;
	}
	q->inbox_count = eth_channel_receive(channel, q->inbox, ETH_BURST);
	eth_channel_leave(channel, locked);
	return q->inbox_count == 0;
}

bool
eth_prepare_sleep(struct roce_queue *queue)
{
	struct eth_queue *q = (struct eth_queue *)queue;
	uint64_t now = plv_now_ns(), nap;

	if (q->inbox_count || !listen_for_frames(q))
		return false;
	if (q->was_active)
		q->active_at = now;
	q->was_active = false;
	nap = RTE_MIN(MIN_NAP_NS + (now - q->active_at) / NAP_DIVISOR, MAX_NAP_NS);
	if (q->interrupt_armed && !q->out_count)
		nap = INTERRUPT_NAP_NS;

	/* Setting it also clears it. */
	struct itimerspec when = { .it_value.tv_nsec = (long)nap };

	timerfd_settime(q->nap_fd, 0, &when, NULL);
	return true;
}

void
eth_wake(struct roce_queue *queue)
{
	struct eth_queue *q = (struct eth_queue *)queue;

	if (!q->interrupt_armed)
		return;

	bool locked = eth_channel_enter(q->channel);

	if (q->channel->has_interrupt)
		rte_eth_dev_rx_intr_disable(q->channel->port_id, q->channel->rx_queue);
	eth_channel_leave(q->channel, locked);
	q->interrupt_armed = false;
}
