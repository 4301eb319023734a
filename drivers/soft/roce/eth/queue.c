/* SPDX-License-Identifier: BSD-3-Clause */
/* Which poller uses which of the port's channels, and how a poller sleeps. */
#include <sys/timerfd.h>
#include <unistd.h>

#include "soft/roce/eth/internal.h"

/* Without an interrupt, a sleeper looks at the port after an eighth of the time it was idle. */
#define NAP_DIVISOR 8
#define MIN_NAP_NS (50 * PLV_US)
#define MAX_NAP_NS (10 * PLV_MS)
/* With one, it still wakes for chores, and in case its channel has become shared. */
#define INTERRUPT_NAP_NS (100 * PLV_MS)

/*
 * Pollers take the channels in turn, and share them if they are more. The lowest
 * poller reads those that are left over, as the port may spread frames over all.
 */
static void
deal_channels(struct eth_link *link)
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
			plv_store_release(&link->queues[i]->adopted, unused);
			unused = 0;
		}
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
	deal_channels(link);
	/* The others must have seen the new deal before this poller runs. */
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

	bool locked = eth_channel_enter(q->channel);

	rte_pktmbuf_free_bulk(q->spare, q->spare_count);
	rte_pktmbuf_free_bulk(q->out, q->out_count);
	rte_pktmbuf_free_bulk(q->lent, q->lent_count);
	rte_pktmbuf_free_bulk(q->inbox, q->inbox_count);
	eth_channel_leave(q->channel, locked);
	q->link->queues[queue->poller->base.index] = NULL;
	deal_channels(q->link);
	close(q->nap_fd);
	free(q);
}

/* False if a frame is waiting. One that came before the interrupt was enabled raises none. */
static bool
listen_for_frames(struct eth_queue *q)
{
	struct eth_channel *channel = q->channel;
	bool locked = eth_channel_enter(channel);
	struct rte_epoll_event event;

	if (channel->has_interrupt) {
		rte_epoll_wait(channel->interrupt_fd, &event, 1, 0);
		q->interrupt_armed =
			!locked && !plv_load(&q->adopted) &&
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
