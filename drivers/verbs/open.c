/* SPDX-License-Identifier: BSD-3-Clause */
/* The `verbs` device: a port of any card that Linux drives, through the system's libibverbs. */
#include <stdio.h>

#include "direct.h"

struct choice {
	const char *name; /* or NULL */
	uint64_t port;	  /* or 0 */
	const struct plv_gid *ip;
	bool may_be_direct;
};

/* Under the registry's lock. */
static LIST_HEAD(, verbs_device) devices;

static void
free_device(struct verbs_device *dev)
{
	verbs_rendezvous_close(dev);
	plv_device_fini(&dev->base);
	if (dev->context)
		CALL(ibv_close_device, dev->context);
	pthread_mutex_destroy(&dev->regions_lock);
	free(dev->first_counts);
	free(dev);
}

static void
close_device(struct plv_device *base)
{
	LIST_REMOVE(VERBS_OF(device, base), link);
	free_device(VERBS_OF(device, base));
}

static const struct plv_ops ops = {
	.poller_size = sizeof(struct verbs_poller),
	.pd_size = sizeof(struct verbs_pd),
	.mr_size = sizeof(struct verbs_mr),
	.cq_size = sizeof(struct verbs_cq),
	.qp_size = sizeof(struct verbs_qp),
	.srq_size = sizeof(struct verbs_srq),
	.ah_size = sizeof(struct verbs_ah),
	.close = close_device,
	.port_refresh = verbs_port_refresh,
	.counters = verbs_counters,
	.collect_events = verbs_collect_events,
	.poller_create = verbs_poller_create,
	.poller_destroy = verbs_poller_destroy,
	.progress = verbs_progress,
	.prepare_sleep = verbs_prepare_sleep,
	.pd_create = verbs_pd_create,
	.pd_destroy = verbs_pd_destroy,
	.mr_reg = verbs_mr_reg,
	.mw_create = verbs_mw_create,
	.mr_find = verbs_mr_find,
	.mr_prefetch = verbs_mr_prefetch,
	.mr_dereg = verbs_mr_dereg,
	.cq_create = verbs_cq_create,
	.cq_resize = verbs_cq_resize,
	.cq_destroy = verbs_cq_destroy,
	.cq_sweep = verbs_cq_sweep,
	.cq_arm = verbs_cq_arm,
	.qp_create = verbs_qp_create,
	.qp_destroy = verbs_qp_destroy,
	.qp_modify = verbs_qp_modify,
	.qp_modified = verbs_qp_modified,
	.qp_listen = verbs_qp_listen,
	.qp_refresh = verbs_qp_refresh,
	.qp_observe = verbs_qp_observe,
	.send_room = verbs_send_room,
	.srq_create = verbs_srq_create,
	.srq_destroy = verbs_srq_destroy,
	.srq_resize = verbs_srq_resize,
	.srq_arm = verbs_srq_arm,
	.ah_create = verbs_ah_create,
	.ah_destroy = verbs_ah_destroy,
	.group_join = verbs_group_join,
	.group_leave = verbs_group_leave,
	.qp_attach = verbs_qp_attach,
	.qp_detach = verbs_qp_detach,
};

static int
try_port(struct verbs_device *dev, uint8_t port, const struct plv_gid *ip)
{
	struct plv_device_info *info = &dev->base.info;
	char text[PLV_GID_TEXT_SIZE];
	const size_t length = snprintf(info->name, sizeof(info->name), "verbs,dev=%.63s,port=%u",
				       dev->context->device->name, port);

	dev->port = port;
	dev->ip = (struct plv_gid){ 0 };

	const int err = verbs_choose_address(dev, ip);

	if (!err && !plv_gid_is_any(&dev->ip))
		snprintf(info->name + length, sizeof(info->name) - length, ",ip=%s",
			 plv_gid_format(&dev->ip, text));
	return err;
}

/* The port that was named; or else the one with that address, the first that is up, or port 1. */
static int
choose_port(struct verbs_device *dev, const struct choice *choice)
{
	struct ibv_device_attr attr;
	struct ibv_port_attr port;
	const int err = verbs_check(&dev->base, CALL(ibv_query_device, dev->context, &attr),
				    "describe itself");

	if (err)
		return err;
	if (choice->port > attr.phys_port_cnt)
		return plv_fail(ENODEV, "%s has no port %u: it has %u", dev->base.info.name,
				(unsigned int)choice->port, attr.phys_port_cnt);
	for (unsigned int n = 1; !choice->port && n <= attr.phys_port_cnt; n++)
		if ((choice->ip || (verbs_query_port(dev->context, n, &port) == 0 &&
				    port.state == IBV_PORT_ACTIVE)) &&
		    try_port(dev, n, choice->ip) == 0)
			return 0;
	return try_port(dev, choice->port ?: 1, choice->ip);
}

static struct verbs_device *
find_twin(const struct verbs_device *dev)
{
	struct verbs_device *other;

	LIST_FOREACH(other, &devices, link)
		if (other->base.owner == plv_pid &&
		    strcmp(other->base.info.name, dev->base.info.name) == 0)
			break;
	return other;
}

static int
start(struct verbs_device *dev, const struct choice *choice)
{
	const int err = verbs_describe(dev) ?: (choice->may_be_direct ? direct_adopt(dev) : 0) ?: verbs_counters_start(dev)
				?: verbs_stop_blocking(dev->context->async_fd)
				?: plv_watch(dev->base.event_fd, dev->context->async_fd);

	if (err)
		return err;
	verbs_port_refresh(&dev->base);
	LIST_INSERT_HEAD(&devices, dev, link);
	return 0;
}

static int
open_card(struct ibv_device *card, const struct choice *choice, struct plv_device **opened)
{
	struct verbs_device *dev = plv_zalloc(sizeof(*dev)), *twin = NULL;

	if (!dev)
		return plv_fail(ENOMEM, "out of memory");
	dev->ops = ops;

	int err = plv_device_init(&dev->base, &dev->ops);

	if (err) {
		free(dev);
		return err;
	}
	pthread_mutex_init(&dev->regions_lock, NULL);
	snprintf(dev->base.info.name, sizeof(dev->base.info.name), "verbs,dev=%.63s", card->name);
	dev->context = CALL(ibv_open_device, card);
	err = dev->context ? choose_port(dev, choice)
			   : plv_fail_errno("cannot open /dev/infiniband/%s, for %s",
					    card->dev_name, card->name);
	if (!err) {
		twin = find_twin(dev);
		err = twin ? 0 : start(dev, choice);
	}
	if (!err)
		*opened = &(twin ?: dev)->base;
	if (err || twin)
		free_device(dev);
	return err;
}

static int
refuse_name(struct ibv_device **cards, const char *name)
{
	char list[256] = "";

	if (!cards || !*cards)
		return plv_fail(ENODEV,
				"libibverbs finds no RDMA device: the card's kernel driver, the "
				"module ib_uverbs and its provider (on Debian: ibverbs-providers) "
				"are all needed");
	for (; *cards; cards++)
		snprintf(list + strlen(list), sizeof(list) - strlen(list), "%s%s",
			 *list ? ", " : "", (*cards)->name);
	if (!name)
		return plv_fail(EINVAL, "name a card with dev=: libibverbs has %s", list);
	return plv_fail(ENODEV, "libibverbs has no device \"%s\", only %s", name, list);
}

static int
open_verbs(const struct plv_devargs *args, struct plv_device **opened)
{
	struct choice choice = { .name = plv_devargs_get(args, "dev"), .may_be_direct = true };
	struct plv_gid ip;
	const int has_ip = plv_devargs_gid(args, "ip", &ip);
	int err = RTE_MIN(has_ip, 0)
			  ?: RTE_MIN(plv_devargs_uint(args, "port", 1, UINT8_MAX, &choice.port), 0)
			  ?: RTE_MIN(plv_devargs_switch(args, "direct", &choice.may_be_direct), 0)
			  ?: verbs_load_ibverbs();

	if (err)
		return err;
	choice.ip = has_ip ? &ip : NULL;

	struct ibv_device **cards = CALL(ibv_get_device_list, NULL), **card = cards;

	/* A machine's only card needs no name. */
	while (card && *card &&
	       (choice.name ? strcmp((*card)->name, choice.name) != 0 : !!cards[1]))
		card++;
	err = card && *card ? open_card(*card, &choice, opened) : refuse_name(cards, choice.name);
	if (cards)
		CALL(ibv_free_device_list, cards);
	return err;
}

static const char *const keys[] = { "dev", "port", "ip", "direct", NULL };

PLV_DRIVER(verbs, .keys = keys, .open = open_verbs);
