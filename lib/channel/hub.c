/* SPDX-License-Identifier: BSD-3-Clause */
/* Opening and closing a hub, and the application's say in a channel's state. */
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "base/cancel.h"
#include "base/gid.h"
#include "channel/internal.h"

#define DEFAULT_MAX_MESSAGE (64u << 20)
#define DEFAULT_MAX_CHANNELS 16384u
#define DEFAULT_TIMEOUT_MS 15000u

static int
read_attr(struct plv_hub_attr *a, const struct plv_hub_attr *attr)
{
	const int err = plv_sized_in(a, sizeof(*a), attr, "plv_hub_attr");

	if (err)
		return err;
	a->max_message = a->max_message ?: DEFAULT_MAX_MESSAGE;
	a->max_channels = a->max_channels ?: DEFAULT_MAX_CHANNELS;
	a->timeout_ms = a->timeout_ms ?: DEFAULT_TIMEOUT_MS;
	if (a->max_message < FRAME_SIZE || a->max_message > LARGEST_MESSAGE)
		return plv_fail(EINVAL, "max_message is %u: it must be from %u to %u",
				a->max_message, FRAME_SIZE, LARGEST_MESSAGE);
	return 0;
}

static int
make_queues(struct plv_hub *hub)
{
	struct plv_device_info info = { .size = sizeof(info) };
	int err = plv_device_query(hub->device, &info);

	if (err)
		return err;
	if (!(info.capabilities & PLV_CAP_CM))
		return plv_fail(
			ENOTSUP,
			"channels need the connection manager, which %s lacks as it speaks %s",
			info.name, plv_protocol_name(info.protocol));

	if (info.capabilities & PLV_CAP_NO_IMMEDIATE)
		return plv_fail(ENOTSUP, "channels need immediate data, which %s lacks", info.name);

	/* An adapter's CQ cannot grow. */
	const uint64_t all = (uint64_t)hub->attr.max_channels * (SQ_DEPTH + MOST_RECEIVES);
	const uint32_t depth = info.capabilities & PLV_CAP_OFFLOAD
				       ? RTE_MIN(all + SRQ_DEPTH, info.max_cq_depth)
				       : 0;

	hub->reads_at_once = info.protocol == PLV_PROTOCOL_SHM;
	err = plv_poller_create(hub->device, NULL, &hub->poller);
	err = err ?: plv_cq_create(hub->poller, PLV_SIZED(plv_cq_attr, .depth = depth), &hub->cq);
	err = err ?: plv_pd_create(hub->device, &hub->pd);
	memory_init(&hub->memory, hub->device, hub->pd);
	if (err || !(info.capabilities & PLV_CAP_SRQ))
		return err;
	return plv_srq_create(hub->pd, hub->poller, PLV_SIZED(plv_srq_attr, .max_wr = SRQ_DEPTH),
			      &hub->srq)
		       ?: inbound_fill_srq(hub);
}

static int
make_descriptors(struct plv_hub *hub)
{
	struct epoll_event readable = { .events = EPOLLIN };

	hub->fd = epoll_create1(EPOLL_CLOEXEC);
	hub->timer = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
	if (hub->fd < 0 || hub->timer < 0 ||
	    epoll_ctl(hub->fd, EPOLL_CTL_ADD, hub->timer, &readable) < 0 ||
	    epoll_ctl(hub->fd, EPOLL_CTL_ADD, plv_cm_fd(hub->cm), &readable) < 0)
		return plv_fail_errno("cannot make the hub's descriptors");
	return 0;
}

/* Until the CM is there, a caller tries again. From then until it listens, one is refused. */
static int
start_cm(struct plv_hub *hub, uint16_t port)
{
	const int err = plv_cm_create(hub->device, hub->poller, &hub->cm);

	if (err == -EBUSY)
		return plv_fail(EBUSY, "this process already has a hub or a CM on that address: "
				       "give each its own");
	if (err || !port)
		return err;
	return plv_cm_bind(hub->cm, PLV_CM_TCP, &(struct plv_cm_addr){ .port = port },
			   &hub->listener)
		       ?: plv_cm_listen(hub->listener, 0);
}

/*
 * A bare device takes the first free address, and a hub that only dials leaves 127.0.0.1 to a
 * server that may ask for it. If the string names that address, both openings are one device.
 */
static int
open_device(struct plv_hub *hub, const char *name, bool listens)
{
	struct plv_port_info port = { .size = sizeof(port) };
	struct plv_device *next;
	int err = plv_device_open(name, &hub->device) ?: plv_port_query(hub->device, &port);

	if (err || listens || !plv_gid_is_localhost(port.gids))
		return err;
	err = plv_device_open(name, &next);
	if (err)
		return err == -EADDRINUSE ? 0 : err;
	plv_device_close(hub->device);
	hub->device = next;
	return 0;
}

/* What a stopped peer is still using cannot be freed, and keeps the device open. */
static void
free_hub(struct plv_hub *hub)
{
	plv_cm_close(hub->listener);
	plv_cm_destroy(hub->cm);
	plv_srq_destroy(hub->srq);
	memory_fini(&hub->memory);
	plv_pd_destroy(hub->pd);
	plv_cq_destroy(hub->cq);
	plv_poller_destroy(hub->poller);
	plv_device_close(hub->device);
	close(hub->fd);
	close(hub->timer);
	free(hub);
}

int
plv_hub_open(const char *device, unsigned int port, const struct plv_hub_attr *attr,
	     struct plv_hub **hub)
{
	NO_CANCEL;

	PLV_REQUIRE(device);
	PLV_REQUIRE(hub);
	if (port > UINT16_MAX)
		return plv_fail(EINVAL, "port %u is above %u", port, UINT16_MAX);

	struct plv_hub *h = plv_zalloc(sizeof(*h));

	if (!h)
		return plv_fail(ENOMEM, "out of memory");
	h->fd = h->timer = -1;
	h->round = 1;
	for (int queue = 0; queue < QUEUES; queue++)
		TAILQ_INIT(&h->queues[queue]);
	TAILQ_INIT(&h->idle_blocks);

	int err = read_attr(&h->attr, attr) ?: open_device(h, device, port);

	err = err ?: make_queues(h) ?: start_cm(h, port) ?: make_descriptors(h);
	if (err) {
		free_hub(h);
		return err;
	}
	if (h->attr.fd) {
		*h->attr.fd = h->fd;
		h->is_armed = true;
		hub_wake(h);
	}
	*hub = h;
	return 0;
}

int
plv_channel_hold(struct plv_channel *ch, int hold)
{
	PLV_REQUIRE(ch);
	if (hold && ch->hub->current == ch)
		ch->hub->current = NULL;
	if (!hold && ch->is_held) {
		join(ch, QUEUE_WORK);
		join(ch, QUEUE_EVENTS);
		hub_wake(ch->hub);
	}
	ch->is_held = hold;
	return 0;
}

int
plv_channel_close(struct plv_channel *ch)
{
	if (!ch)
		return 0;
	ch->is_closed = true;
	ch->deadline = plv_now_ns() + ch->hub->attr.timeout_ms * PLV_MS;
	ch->taken_at_deadline = ch->flows.out.taken;
	outbound_drop_claim(ch);
	if (ch->state == CHANNEL_CONNECTING)
		connection_end(ch, -ECANCELED, "was closed");
	join(ch, QUEUE_CLOSED);
	join(ch, QUEUE_WORK);
	hub_wake(ch->hub);
	return 0;
}

static void
abandon(struct plv_channel *ch)
{
	ch->hub->undelivered += !ch->has_told_end && ch->flows.out.taken != ch->sent;
	plv_cm_close(ch->id);
	plv_qp_destroy(ch->qp);
	outbound_discard(ch);
	inbound_discard(ch);
	connection_free(ch);
}

int
plv_hub_close(struct plv_hub *hub, int timeout_ms)
{
	NO_CANCEL;
	struct plv_channel *ch;

	if (!hub)
		return 0;
	if (timeout_ms < 0)
		return plv_fail(EINVAL, "timeout_ms is %d: a wait needs a deadline", timeout_ms);

	const uint64_t deadline = plv_now_ns() + (uint64_t)timeout_ms * PLV_MS;

	plv_cm_close(hub->listener);
	hub->listener = NULL;
	hub->undelivered = 0;
	if (hub->current)
		inbound_take(hub);
	TAILQ_FOREACH(ch, &hub->queues[QUEUE_ALL], links[QUEUE_ALL])
		if (!ch->is_closed)
			plv_channel_close(ch);
	while (hub_run(hub, NULL, plv_ms_until(deadline)) == 0 && plv_now_ns() < deadline)
		continue;
	while ((ch = first_in(hub, QUEUE_ALL)))
		abandon(ch);

	const uint32_t undelivered = hub->undelivered;

	free_hub(hub);
	return undelivered
		       ? plv_fail(EPIPE, "the peers of %u channels may not have taken everything",
				  undelivered)
		       : 0;
}
