/* SPDX-License-Identifier: BSD-3-Clause */
/* Opening and closing the adapter. */
#include <unistd.h>

#include "card/card.h"
#include "erdma/erdma.h"
#include "erdma/objects.h"
#include "verbs/driver_list.h"
#include "verbs/gid.h"

static void
close_device(struct plv_device *base)
{
	struct erdma_device *dev = erdma_device_of(base);
	struct erdma_table *tables[] = { &dev->qps, &dev->cqs, &dev->pds, &dev->mrs, &dev->ahs };

	erdma_ceqs_destroy(dev);
	erdma_stop(dev);
	plv_pci_close(dev->pci);
	erdma_release_ports(dev);
	if (dev->link_changes >= 0)
		close(dev->link_changes);
	for (size_t i = 0; i < RTE_DIM(tables); i++)
		erdma_table_fini(tables[i]);
	free((void *)dev->sinks);
	pthread_mutex_destroy(&dev->keys.lock);
	pthread_mutex_destroy(&dev->cmdq.lock);
	pthread_mutex_destroy(&dev->event_lock);
	plv_device_fini(base);
	free(dev);
}

static const struct plv_ops ops = {
	.poller_size = sizeof(struct erdma_poller),
	.pd_size = sizeof(struct erdma_pd),
	.mr_size = sizeof(struct erdma_mr),
	.cq_size = sizeof(struct erdma_cq),
	.qp_size = sizeof(struct erdma_qp),
	.ah_size = sizeof(struct erdma_ah),

	.close = close_device,
	.open_stand_in = erdma_open_stand_in,
	.port_refresh = erdma_refresh_link,
	.set_mtu = erdma_set_mtu,
	.counters = erdma_counters,
	.collect_events = erdma_collect_events,
	.poller_create = erdma_poller_create,
	.poller_destroy = erdma_poller_destroy,
	.progress = erdma_progress,
	.prepare_sleep = erdma_prepare_sleep,
	.pd_create = erdma_pd_create,
	.pd_destroy = erdma_pd_destroy,
	.mr_reg = erdma_mr_reg,
	.mr_alloc = erdma_mr_alloc,
	.mr_map = erdma_mr_map,
	.mr_dereg = erdma_mr_dereg,
	.cq_create = erdma_cq_create,
	.cq_sweep = erdma_cq_sweep,
	.cq_destroy = erdma_cq_destroy,
	.cq_arm = erdma_cq_arm,
	.qp_create = erdma_qp_create,
	.qp_destroy = erdma_qp_destroy,
	.qp_modify = erdma_qp_modify,
	.qp_modified = erdma_qp_modified,
	.qp_refresh = erdma_qp_refresh,
	.qp_observe = erdma_qp_observe,
	.send_room = erdma_send_room,
	.ah_create = erdma_ah_create,
	.ah_destroy = erdma_ah_destroy,
};

static int
identify(struct erdma_device *dev)
{
	const char *name = dev->base.info.name;

	if (dev->pci->bars[ERDMA_BAR].size < ERDMA_BAR_MIN_SIZE)
		return plv_fail(ENODEV, "%s has a BAR0 of %zu bytes, too small for the doorbells",
				name, dev->pci->bars[ERDMA_BAR].size);
	if (dev->pci->vector_count < 2)
		return plv_fail(ENODEV, "%s has %u MSI-X vectors, but completion queues need 2",
				name, dev->pci->vector_count);

	const uint32_t version = erdma_read32(dev, ERDMA_REG_VERSION);

	if (version == 0 || version == UINT32_MAX)
		return plv_fail(ENODEV, "%s is not working: its VERSION register reads %#x", name,
				version);
	dev->confirms_reset = rte_bswap32(version) == ERDMA_VERSION_RESET_HANDSHAKE;
	/* Firmware that predates this register speaks iWARP. */
	dev->roce = erdma_read32(dev, ERDMA_REG_PROTO) == ERDMA_PROTO_ROCE;
	return 0;
}

static int
bring_up(struct erdma_device *dev, const struct plv_gid *ip, const uint8_t *gateway,
	 const struct plv_devargs *args)
{
	int err = erdma_read_options(args, &dev->options) ?: identify(dev);

	err = err ?: erdma_find_port(dev, ip) ?: erdma_watch_link(dev);
	if (gateway && !dev->interface.index && !plv_devargs_get(args, "next_hop"))
		memcpy(dev->options.next_hop, gateway, sizeof(dev->options.next_hop));
	if (!err)
		err = erdma_start(dev) ?: erdma_configure(dev);
	err = err ?: erdma_choose_congestion(dev, args);
	return err ?: plv_watch(dev->base.event_fd, dev->aeq.fd);
}

int
erdma_open(struct plv_pci *pci, const struct plv_gid *ip, const uint8_t gateway[6],
	   const char *name, const struct plv_devargs *args, struct plv_device **device)
{
	struct plv_device *base;
	const int err =
		plv_card_alloc(pci, sizeof(struct erdma_device), &ops, name, "erdma", &base);

	if (err)
		return err;

	struct erdma_device *dev = erdma_device_of(base);

	dev->base.qp_counts = PLV_COUNTS_TRAFFIC;
	dev->pci = pci;
	dev->link_changes = -1;
	pthread_mutex_init(&dev->event_lock, NULL);
	pthread_mutex_init(&dev->cmdq.lock, NULL);
	pthread_mutex_init(&dev->keys.lock, NULL);
	return plv_card_finish_opening(base, bring_up(dev, ip, gateway, args), device);
}

struct plv_pci *
erdma_pci(struct plv_device *dev)
{
	return dev->ops == &ops ? erdma_device_of(dev)->pci : NULL;
}

static int
open_card(const struct plv_devargs *args, struct plv_device **dev)
{
	static_assert(ERDMA_BAR == 0, "that is the one which is mapped");
	return plv_card_open(args, erdma_open, dev);
}

static const struct plv_pci_id pci_ids[] = { { ERDMA_PCI_VENDOR, ERDMA_PCI_DEVICE }, { 0 } };
static const char *const keys[] = { "ip", "noiommu", ERDMA_KEYS, NULL };
PLV_DRIVER(erdma, .pci_ids = pci_ids, .keys = keys, .open = open_card);
