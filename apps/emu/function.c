/* SPDX-License-Identifier: BSD-3-Clause */
/* The PCI function around the model: configuration space, BARs, MSI-X and resets. */
#include "app.h"

#define MAX_SLOT 30 /* q35 has 0 and 31 */
#define ROUNDS_PER_TURN 16

#define REGISTER_BAR 0
#define MSIX_CAPABILITY 0x40
#define RESET_CAPABILITY 0x50 /* "advanced features": function-level reset without PCI Express */
#define MSIX_PENDING_BITS 0x800
#define BAR_REGISTER(n) (PCI_BASE_ADDRESS_0 + 4 * (n))

static uint64_t
get(const uint8_t *bytes, uint32_t offset, uint32_t size)
{
	uint64_t value = 0;

	for (uint32_t i = 0; i < size; i++)
		value |= (uint64_t)bytes[offset + i] << 8 * i;
	return value;
}

static void
put(uint8_t *bytes, uint32_t offset, uint64_t value, uint32_t size)
{
	for (uint32_t i = 0; i < size; i++)
		bytes[offset + i] = (uint8_t)(value >> 8 * i);
}

static bool
is_master(const struct adapter *adapter)
{
	return adapter->config[PCI_COMMAND] & PCI_COMMAND_MASTER;
}

static void
describe_function(struct adapter *adapter)
{
	const struct emu_model *model = adapter->model;
	const struct {
		uint8_t offset, size;
		uint32_t value, writable;
	} fields[] = {
		{ PCI_VENDOR_ID, 2, model->vendor, 0 },
		{ PCI_DEVICE_ID, 2, model->device, 0 },
		{ PCI_COMMAND, 2, 0,
		  PCI_COMMAND_MEMORY | PCI_COMMAND_MASTER | PCI_COMMAND_INTX_DISABLE },
		{ PCI_STATUS, 2, PCI_STATUS_CAP_LIST, 0 },
		{ PCI_CLASS_DEVICE, 2, model->class_code, 0 },
		{ PCI_CACHE_LINE_SIZE, 2, 0, UINT16_MAX },
		/* 32-bit BARs, because QEMU sizes each register on its own. */
		{ BAR_REGISTER(REGISTER_BAR), 4, 0, ~(model->bar_size - 1) },
		{ BAR_REGISTER(model->msix_bar), 4, 0, ~(MSIX_BAR_SIZE - 1) },
		{ PCI_CAPABILITY_LIST, 1, MSIX_CAPABILITY, 0 },
		{ PCI_INTERRUPT_LINE, 1, 0, UINT8_MAX },
		{ MSIX_CAPABILITY, 2, RESET_CAPABILITY << 8 | PCI_CAP_ID_MSIX, 0 },
		{ MSIX_CAPABILITY + PCI_MSIX_FLAGS, 2, adapter->vectors - 1,
		  PCI_MSIX_FLAGS_ENABLE | PCI_MSIX_FLAGS_MASKALL },
		{ MSIX_CAPABILITY + PCI_MSIX_TABLE, 4, model->msix_bar, 0 },
		{ MSIX_CAPABILITY + PCI_MSIX_PBA, 4, MSIX_PENDING_BITS | model->msix_bar, 0 },
		{ RESET_CAPABILITY, 2, PCI_CAP_ID_AF, 0 },
		{ RESET_CAPABILITY + PCI_AF_LENGTH, 1, PCI_CAP_AF_SIZEOF, 0 },
		{ RESET_CAPABILITY + PCI_AF_CAP, 1, PCI_AF_CAP_TP | PCI_AF_CAP_FLR, 0 },
	};

	for (size_t i = 0; i < RTE_DIM(fields); i++) {
		put(adapter->config, fields[i].offset, fields[i].value, fields[i].size);
		put(adapter->writable, fields[i].offset, fields[i].writable, fields[i].size);
	}
}

void
adapter_reset(struct adapter *adapter)
{
	emu_reset(adapter->emu);
	describe_function(adapter);
	memset(adapter->msix, 0, sizeof(adapter->msix));
	for (unsigned int vector = 0; vector < adapter->vectors; vector++)
		adapter->msix[vector * PCI_MSIX_ENTRY_SIZE + PCI_MSIX_ENTRY_VECTOR_CTRL] =
			PCI_MSIX_ENTRY_CTRL_MASKBIT;
}

/* Send each pending vector that is not masked. */
static void
deliver_interrupts(struct adapter *adapter)
{
	uint64_t flags = get(adapter->config, MSIX_CAPABILITY + PCI_MSIX_FLAGS, 2);
	uint64_t pending = get(adapter->msix, MSIX_PENDING_BITS, 8);

	if (!(flags & PCI_MSIX_FLAGS_ENABLE) || (flags & PCI_MSIX_FLAGS_MASKALL) ||
	    !is_master(adapter))
		return;
	for (size_t vector = 0; vector < adapter->vectors; vector++) {
		const uint8_t *entry = adapter->msix + vector * PCI_MSIX_ENTRY_SIZE;

		if (!(pending >> vector & 1) ||
		    (entry[PCI_MSIX_ENTRY_VECTOR_CTRL] & PCI_MSIX_ENTRY_CTRL_MASKBIT))
			continue;
		pending &= ~RTE_BIT64(vector);
		qtest_write32(adapter->qtest, get(entry, PCI_MSIX_ENTRY_LOWER_ADDR, 8),
			      (uint32_t)get(entry, PCI_MSIX_ENTRY_DATA, 4));
	}
	put(adapter->msix, MSIX_PENDING_BITS, pending, 8);
}

static void
host_interrupt(struct emu_host *host, unsigned int vector)
{
	struct adapter *adapter = container_of(host, struct adapter, host);

	adapter->msix[MSIX_PENDING_BITS + vector / 8] |= 1u << vector % 8;
}

static void *
host_map(struct emu_host *host, uint64_t iova, bool write, uint64_t *run)
{
	struct adapter *adapter = container_of(host, struct adapter, host);

	return is_master(adapter) ? guest_map(&adapter->guest, adapter->slot, iova, write, run)
				  : NULL;
}

static bool
fits(uint64_t offset, uint32_t size, uint64_t space)
{
	return size <= sizeof(uint64_t) && offset <= space - size;
}

uint32_t
adapter_config_read(struct adapter *adapter, uint32_t offset, uint32_t size)
{
	return fits(offset, size, PCI_CFG_SPACE_SIZE) ? get(adapter->config, offset, size) : 0;
}

void
adapter_config_write(struct adapter *adapter, uint32_t offset, uint32_t value, uint32_t size)
{
	bool was_master = is_master(adapter);
	uint64_t mask;

	if (!fits(offset, size, PCI_CFG_SPACE_SIZE))
		return;
	mask = get(adapter->writable, offset, size);
	put(adapter->config, offset, (get(adapter->config, offset, size) & ~mask) | (value & mask),
	    size);
	if (offset == RESET_CAPABILITY + PCI_AF_CTRL && (value & PCI_AF_CTRL_FLR))
		adapter_reset(adapter);
	/* This is how VFIO stops a function whose owner has died, before it unmaps the memory. */
	else if (was_master && !is_master(adapter))
		emu_reset(adapter->emu);
}

static uint64_t
offset_in_bar(const struct adapter *adapter, unsigned int bar, uint64_t address)
{
	return address - get(adapter->config, BAR_REGISTER(bar), 4);
}

uint64_t
adapter_read(struct adapter *adapter, uint64_t address, uint32_t size)
{
	uint64_t offset = offset_in_bar(adapter, adapter->model->msix_bar, address);

	if (fits(offset, size, MSIX_BAR_SIZE))
		return get(adapter->msix, (uint32_t)offset, size);
	return emu_bar_read(adapter->emu, offset_in_bar(adapter, REGISTER_BAR, address), size);
}

void
adapter_write(struct adapter *adapter, uint64_t address, uint64_t value, uint32_t size)
{
	uint64_t offset = offset_in_bar(adapter, adapter->model->msix_bar, address);

	if (offset < MSIX_BAR_SIZE) {
		if (fits(offset, size, MSIX_PENDING_BITS))
			put(adapter->msix, (uint32_t)offset, value, size);
		return;
	}
	offset = offset_in_bar(adapter, REGISTER_BAR, address);
	adapter->starting |= offset == adapter->model->start_register;
	emu_forget_mappings(adapter->emu);
	emu_bar_write(adapter->emu, offset, value, size);
}

/* The guest's IOTLB flushes cannot be seen from here, so no translation outlives a round. */
int
adapter_run(struct adapter *adapter, int *fd)
{
	bool busy = true;

	if (adapter->starting) {
		int err = guest_find_iommu(&adapter->guest, adapter->qtest);

		if (err)
			return err;
		adapter->starting = false;
	}
	*fd = -1;
	for (int round = 0; round < ROUNDS_PER_TURN && busy; round++) {
		emu_forget_mappings(adapter->emu);
		busy = emu_run(adapter->emu) || !emu_prepare_sleep(adapter->emu, fd);
	}
	deliver_interrupts(adapter);
	return busy;
}

int
adapter_open(struct adapter *adapter, const char *name)
{
	static const char *const keys[] = { EMU_KEYS, "slot", NULL };
	uint64_t slot = adapter->slot;
	struct emu_config config;
	char *soft_name;
	PLV_DEVARGS(args);
	int err = plv_devargs_parse(name, &args);

	if (err)
		return err;
	if (strcmp(args.kind, "emu") != 0)
		return plv_fail(EINVAL, "an adapter's string starts with \"emu\", not \"%s\"",
				args.kind);
	if (plv_devargs_check(&args, keys) || emu_config_parse(&args, &config) ||
	    plv_devargs_uint(&args, "slot", 1, MAX_SLOT, &slot) < 0)
		return -EINVAL;
	adapter->slot = (unsigned int)slot;
	adapter->model = config.model;
	adapter->vectors = config.vectors;
	err = emu_soft_name(&args, &soft_name);
	if (err)
		return err;
	err = plv_device_open(soft_name, &adapter->soft);
	free(soft_name);
	if (!err && adapter->soft->openings > 1)
		return plv_fail(EINVAL, "two adapters have the address %s",
				plv_devargs_get(&args, "ip"));
	adapter->host = (struct emu_host){ host_map, host_interrupt, .traps = true };
	err = err ?: emu_create(&config, &adapter->host, adapter->soft, &adapter->emu);
	if (!err)
		adapter_reset(adapter);
	return err;
}

void
adapter_close(struct adapter *adapter)
{
	if (adapter->emu)
		emu_destroy(adapter->emu);
	plv_device_close(adapter->soft);
	guest_drop_regions(&adapter->guest);
}
