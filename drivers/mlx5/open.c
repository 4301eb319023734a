/* SPDX-License-Identifier: BSD-3-Clause */
/* Opening and closing the function. */
#include <stdio.h>

#include "card/card.h"
#include "card/next_hop.h"
#include "mlx5/hca.h"
#include "mlx5/hw/registers.h"
#include "mlx5/mlx5.h"
#include "verbs/driver_list.h"

#define DEFAULT_TIMEOUT_MS 60000 /* as Linux's */
#define MAX_TIMEOUT_MS 3600000
#define DEFAULT_MTU 1500
#define MIN_MTU 336

static void
close_device(struct plv_device *base)
{
	struct hca *hca = hca_of(base);

	hca_stop(hca);
	plv_pci_close(hca->pci);
	pthread_mutex_destroy(&hca->command_lock);
	pthread_mutex_destroy(&hca->event_lock);
	plv_device_fini(base);
	free(hca);
}

static int
add_counters(struct plv_device *base, struct plv_counters *counters)
{
	struct hca *hca = hca_of(base);

	cx_add_counters(&hca->route, counters);
	plv_counters_add(counters, "commands", plv_load(&hca->commands));
	return 0;
}

static const struct cx_route_ops route_ops = { .modify = hca_qp_modify,
					       .destroy = hca_qp_destroy,
					       .has_failed = hca_qp_has_failed };

static const struct plv_ops ops = {
	.poller_size = sizeof(struct hca_poller),
	.pd_size = sizeof(struct hca_pd),
	.mr_size = sizeof(struct hca_mr),
	.cq_size = sizeof(struct hca_cq),
	.qp_size = sizeof(struct hca_qp),
	.srq_size = sizeof(struct hca_srq),
	.ah_size = sizeof(struct cx_ah),

	.close = close_device,
	.port_refresh = hca_port_refresh,
	.set_mtu = hca_set_mtu,
	.counters = add_counters,
	.collect_events = hca_port_refresh,
	.poller_create = hca_poller_create,
	.poller_destroy = hca_poller_destroy,
	.progress = hca_progress,
	.prepare_sleep = hca_prepare_sleep,
	.pd_create = hca_pd_create,
	.pd_destroy = hca_pd_destroy,
	.mr_reg = hca_mr_reg,
	.mr_alloc = hca_mr_alloc,
	.mr_map = hca_mr_map,
	.mr_dereg = hca_mr_dereg,
	.cq_create = hca_cq_create,
	.cq_destroy = hca_cq_destroy,
	.cq_sweep = cx_cq_sweep,
	.cq_arm = hca_cq_arm,
	.qp_create = hca_qp_create,
	.qp_destroy = cx_qp_destroy,
	.qp_modify = cx_qp_modify,
	.qp_modified = cx_qp_modified,
	.qp_refresh = cx_qp_refresh,
	.qp_observe = hca_qp_observe,
	.send_room = cx_send_room,
	.srq_create = hca_srq_create,
	.srq_destroy = hca_srq_destroy,
	.srq_arm = hca_srq_arm,
	.ah_create = hca_ah_create,
};

static int
read_interface(struct hca *hca, const char *name)
{
	if (!name)
		return 0;
	if (strlen(name) >= sizeof(hca->interface) || !if_nametoindex(name))
		return plv_fail(ENODEV, "iface=%s: there is no such interface", name);
	snprintf(hca->interface, sizeof(hca->interface), "%s", name);
	return 0;
}

static int
bring_up(struct hca *hca, const struct plv_gid *ip, const struct plv_devargs *args)
{
	const char *name = hca->base.info.name;
	uint64_t mtu = DEFAULT_MTU;

	if (plv_devargs_uint(args, "cmd_timeout_ms", 1, MAX_TIMEOUT_MS, &hca->timeout_ms) < 0 ||
	    plv_devargs_uint(args, "mtu", MIN_MTU, UINT16_MAX, &mtu) < 0)
		return -EINVAL;
	if (hca->pci->bars[0].size < CX_REG_HEARTBEAT)
		return plv_fail(ENODEV, "%s has a BAR0 of %zu bytes, too small for its registers",
				name, hca->pci->bars[0].size);
	if (hca->pci->vector_count < 2)
		return plv_fail(ENODEV, "%s has %u MSI-X vectors, but completion queues need 2",
				name, hca->pci->vector_count);
	return plv_read_next_hop(args, hca->next_hop) ?: read_interface(hca, plv_devargs_get(args, "iface"))
		?: hca_start(hca) ?: hca_port_start(hca, ip, (uint32_t)mtu);
}

int
hca_open(struct plv_pci *pci, const struct plv_gid *ip, const uint8_t gateway[6], const char *name,
	 const struct plv_devargs *args, struct plv_device **dev)
{
	struct plv_device *base;
	const int err = plv_card_alloc(pci, sizeof(struct hca), &ops, name, "mlx5", &base);

	if (err)
		return err;

	struct hca *hca = hca_of(base);

	hca->pci = pci;
	hca->route.ops = &route_ops;
	hca->timeout_ms = DEFAULT_TIMEOUT_MS;
	hca->key_byte = (uint8_t)arc4random();
	if (gateway)
		memcpy(hca->next_hop, gateway, sizeof(hca->next_hop));
	pthread_mutex_init(&hca->command_lock, NULL);
	pthread_mutex_init(&hca->event_lock, NULL);
	return plv_card_finish_opening(&hca->base, bring_up(hca, ip, args), dev);
}

struct plv_pci *
hca_pci(struct plv_device *dev)
{
	return dev->ops == &ops ? hca_of(dev)->pci : NULL;
}

static int
open_card(const struct plv_devargs *args, struct plv_device **dev)
{
	return plv_card_open(args, hca_open, dev);
}

/* Virtual functions only: a physical one also has to manage the card. */
static const struct plv_pci_id pci_ids[] = {
	{ CX_PCI_VENDOR, CX_PCI_CONNECTX4_VF },
	{ CX_PCI_VENDOR, CX_PCI_CONNECTX4_LX_VF },
	{ CX_PCI_VENDOR, CX_PCI_CONNECTX5_VF },
	{ CX_PCI_VENDOR, CX_PCI_CONNECTX5_EX_VF },
	{ CX_PCI_VENDOR, CX_PCI_CONNECTX6_VF },
	{ CX_PCI_VENDOR, CX_PCI_LATER_VF },
	{ 0 },
};
static const char *const keys[] = { "ip", "noiommu", "iface", HCA_KEYS, NULL };
PLV_DRIVER(mlx5, .pci_ids = pci_ids, .keys = keys, .open = open_card);
