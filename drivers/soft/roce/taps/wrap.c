/* SPDX-License-Identifier: BSD-3-Clause */
#include "soft/roce/taps/wrap.h"

static struct roce_link *
link_below(struct roce_link *link)
{
	return ((struct wrap_link *)link)->below;
}

static struct roce_queue *
queue_below(struct roce_queue *queue)
{
	return ((struct wrap_queue *)queue)->below;
}

void
wrap_close(struct roce_link *link)
{
	link_below(link)->ops->close(link_below(link));
	free(link);
}

static void
wrap_refresh(struct roce_link *link, struct plv_port_info *port)
{
	link_below(link)->ops->refresh(link_below(link), port);
	link->link_mtu = link_below(link)->link_mtu;
}

static int
wrap_set_mtu(struct roce_link *link, uint32_t link_mtu)
{
	int err = link_below(link)->ops->set_mtu(link_below(link), link_mtu);

	link->link_mtu = link_below(link)->link_mtu;
	return err;
}

static void
wrap_steer_gsi(struct roce_link *link, uint32_t poller_index)
{
	link_below(link)->ops->steer_gsi(link_below(link), poller_index);
}

static void
wrap_relay(struct roce_link *link, const struct roce_packet *returned)
{
	link_below(link)->ops->relay(link_below(link), returned);
}

int
wrap_queue_open(struct roce_link *link, struct soft_poller *poller, size_t size,
		struct roce_queue **queue)
{
	struct wrap_queue *wrap = plv_zalloc(size);
	struct roce_link *below = link_below(link);

	if (!wrap)
		return plv_fail(ENOMEM, "out of memory");

	int err = below->ops->queue_open(below, poller, &wrap->below);

	if (err) {
		free(wrap);
		return err;
	}
	wrap->base = (struct roce_queue){ .ops = link->ops, .link = link, .poller = poller };
	*queue = &wrap->base;
	return 0;
}

void
wrap_queue_close(struct roce_queue *queue)
{
	queue_below(queue)->ops->queue_close(queue_below(queue));
	free(queue);
}

static int
wrap_group_join(struct roce_queue *queue, struct plv_group *group)
{
	return queue_below(queue)->ops->group_join(queue_below(queue), group);
}

static void
wrap_group_leave(struct roce_queue *queue, struct plv_group *group)
{
	queue_below(queue)->ops->group_leave(queue_below(queue), group);
}

static enum roce_tx
wrap_begin(struct roce_queue *queue, struct roce_path *path, struct roce_packet *packet)
{
	return queue_below(queue)->ops->begin(queue_below(queue), path, packet);
}

void
wrap_commit(struct roce_queue *queue, struct roce_path *path, const struct roce_packet *packet)
{
	queue_below(queue)->ops->commit(queue_below(queue), path, packet);
}

void
wrap_flush(struct roce_queue *queue)
{
	queue_below(queue)->ops->flush(queue_below(queue));
}

unsigned int
wrap_receive(struct roce_queue *queue, struct roce_packet *packets)
{
	return queue_below(queue)->ops->receive(queue_below(queue), packets);
}

bool
wrap_prepare_sleep(struct roce_queue *queue)
{
	return queue_below(queue)->ops->prepare_sleep(queue_below(queue));
}

static void
wrap_wake(struct roce_queue *queue)
{
	queue_below(queue)->ops->wake(queue_below(queue));
}

void
wrap_link_init(struct wrap_link *wrap, struct roce_link **link)
{
	const struct roce_link_ops *below = (*link)->ops;

	wrap->below = *link;
	wrap->base = **link;
	wrap->base.ops = &wrap->ops;
	wrap->ops = (struct roce_link_ops){
		.close = wrap_close,
		.refresh = below->refresh ? wrap_refresh : NULL,
		.set_mtu = below->set_mtu ? wrap_set_mtu : NULL,
		.steer_gsi = below->steer_gsi ? wrap_steer_gsi : NULL,
		.relay = below->relay ? wrap_relay : NULL,
		.queue_close = wrap_queue_close,
		.group_join = below->group_join ? wrap_group_join : NULL,
		.group_leave = wrap_group_leave,
		.begin = wrap_begin,
		.commit = wrap_commit,
		.flush = wrap_flush,
		.receive = wrap_receive,
		.prepare_sleep = wrap_prepare_sleep,
		.wake = below->wake ? wrap_wake : NULL,
	};
	*link = &wrap->base;
}

struct roce_packet
wrap_copy_packet(uint8_t *memory, const struct roce_packet *packet)
{
	uint32_t headers = roce_headers_size(packet->ip);
	struct roce_packet copy = *packet;

	copy.ip = memcpy(memory, packet->ip, headers);
	copy.data = memcpy(memory + headers, packet->data, packet->length);
	return copy;
}
