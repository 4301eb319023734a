/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The interface may spread packets over all its receive queues, so each has a channel. One poller
 * reads each, which keeps a flow in order, and the transport passes packets on to their QPs.
 */
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/timerfd.h>

#include <linux/ethtool.h>
#include <linux/sockios.h>

#include "soft/roce/eth/xdp/internal.h"

/* With more queues than these each gets half the frames, as they are locked memory. */
#define FEW_QUEUES 8
#define RX_FRAMES 1024

int
xdp_channels_add(struct xdp_link *link)
{
	struct ethtool_channels counts = { .cmd = ETHTOOL_GCHANNELS };
	struct ifreq request = { .ifr_data = (void *)&counts };

	memcpy(request.ifr_name, link->name, sizeof(link->name));
	/* A driver that does not say has one queue. */
	if (ioctl(link->socket, SIOCETHTOOL, &request) < 0 && errno != EOPNOTSUPP)
		return plv_fail_errno("cannot count the queues of %s", link->name);

	const uint32_t wanted = RTE_MAX(counts.rx_count + counts.combined_count, 1u);
	const uint32_t senders = RTE_MAX(counts.tx_count + counts.combined_count, 1u);

	if (wanted > XDP_MAX_CHANNELS)
		return plv_fail(ENOSPC,
				"%s has %u receive queues, and the limit is %u: see `ethtool -L`",
				link->name, wanted, XDP_MAX_CHANNELS);
	link->rx_frames = link->rx_frames ?: wanted > FEW_QUEUES ? RX_FRAMES / 2 : RX_FRAMES;
	for (uint32_t i = plv_load(&link->channel_count); i < wanted; i++) {
		int err = xdp_channel_open(link->name, link->interface, i, link->rx_frames,
					   &link->channels[i]);

		if (err)
			return err;
		err = xdp_program_add_socket(&link->program, i, link->channels[i]->fd);
		if (err) {
			xdp_channel_close(link->channels[i]);
			return err;
		}
		plv_store_release(&link->channel_count, i + 1);
		link->tx_channels = RTE_MIN(i + 1, senders);
	}
	return 0;
}

void
xdp_set_nap(struct xdp_queue *q, uint64_t ns)
{
	/* Setting it also clears it. */
	timerfd_settime(q->nap_fd, 0, &(struct itimerspec){ .it_value = plv_timespec(ns) }, NULL);
	q->is_napping = ns;
}

static bool
set_watches(const struct xdp_queue *q, int operation)
{
	const struct xdp_share share = plv_load(&q->share);
	bool is_done = true;

	for (uint32_t i = share.first; i < plv_load(&q->link->channel_count); i += share.stride) {
		const int fd = q->link->channels[i]->fd;
		struct epoll_event event = { .events = EPOLLIN, .data.u64 = (unsigned int)fd };

		is_done &= !epoll_ctl(q->base.poller->base.engine_fd, operation, fd, &event) ||
			   errno == EEXIST;
	}
	return is_done;
}

bool
xdp_channels_watch(struct xdp_queue *q, bool on)
{
	const bool is_done = set_watches(q, on ? EPOLL_CTL_ADD : EPOLL_CTL_DEL);

	q->is_watching = on && is_done;
	return is_done;
}

/* A sleeper wakes, and watches its new channels as it next prepares to sleep. */
static void
give_share(struct xdp_queue *q, struct xdp_share share)
{
	const bool may_sleep = q->is_watching;

	xdp_channels_watch(q, false);
	plv_store(&q->share, share);
	if (may_sleep)
		xdp_set_nap(q, 1);
}

void
xdp_channels_assign(struct xdp_link *link)
{
	struct xdp_share share = { .stride = plv_load(&link->queue_count) };

	for (unsigned int i = 0; i < SOFT_MAX_POLLERS; i++)
		if (link->queues[i]) {
			give_share(link->queues[i], share);
			share.first++;
		}
}
