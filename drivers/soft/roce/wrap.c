/* SPDX-License-Identifier: BSD-3-Clause */
#include "soft/roce/wrap.h"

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
wrap_link_init(struct wrap_link *wrap, const struct roce_link_ops *ops, struct roce_link **link)
{
	wrap->below = *link;
	wrap->base = **link;
	wrap->base.ops = ops;
	*link = &wrap->base;
}

void
wrap_close(struct roce_link *link)
{
	link_below(link)->ops->close(link_below(link));
	free(link);
}

void
wrap_refresh(struct roce_link *link, struct plv_port_info *port)
{
	struct roce_link *below = link_below(link);

	if (below->ops->refresh)
		below->ops->refresh(below, port);
	link->link_mtu = below->link_mtu;
}

int
wrap_set_mtu(struct roce_link *link, uint32_t link_mtu)
{
	struct roce_link *below = link_below(link);

	if (!below->ops->set_mtu)
		return plv_fail(ENOTSUP, "%s has no link MTU to set", link->name);

	int err = below->ops->set_mtu(below, link_mtu);

	link->link_mtu = below->link_mtu;
	return err;
}

void
wrap_steer_gsi(struct roce_link *link, uint32_t poller_index)
{
	struct roce_link *below = link_below(link);

	if (below->ops->steer_gsi)
		below->ops->steer_gsi(below, poller_index);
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

enum roce_tx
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

void
wrap_wake(struct roce_queue *queue)
{
	struct roce_queue *below = queue_below(queue);

	if (below->ops->wake)
		below->ops->wake(below);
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
