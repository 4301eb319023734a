/* SPDX-License-Identifier: BSD-3-Clause */
/* plv-emu: the adapter model as a PCI device of a QEMU guest. One thread does everything. */
#ifndef PLV_APPS_EMU_APP_H
#define PLV_APPS_EMU_APP_H

#include <linux/pci_regs.h>

#include <rte_bitops.h>

#include "emu/config.h"

#define MAX_MEMORY_REGIONS 8
#define MSIX_BAR_SIZE 4096u

/* QEMU's test protocol, which reaches what the device protocol cannot: the APIC and the IOMMU. */
struct qtest {
	int fd;
	unsigned int unanswered;
	char line[128];
	size_t line_length;
	uint64_t value; /* of the last answer */
};

struct memory_region {
	uint64_t address; /* guest-physical */
	uint64_t size;
	uint8_t *memory;
};

/* Guest memory as one function sees it. */
struct guest {
	struct memory_region regions[MAX_MEMORY_REGIONS];
	unsigned int region_count;
	bool translated; /* by a VT-d unit, whose root table is at `root` */
	uint64_t root;
	uint64_t walks;
};

struct adapter {
	struct emu_host host;
	const struct emu_model *model;
	struct emu *emu;
	struct plv_device *soft;
	struct qtest *qtest;
	struct guest guest;
	int proxy_fd;
	unsigned int slot; /* on bus 0 */
	bool starting;	   /* its start register has been written since the last run */
	uint8_t config[PCI_CFG_SPACE_SIZE];
	uint8_t writable[PCI_CFG_SPACE_SIZE]; /* bits of `config` */
	uint8_t msix[MSIX_BAR_SIZE];
	unsigned int vectors;
};

/* qtest.c */

/* Does not wait for the answer. */
void qtest_write32(struct qtest *qtest, uint64_t address, uint32_t value);
int qtest_read64(struct qtest *qtest, uint64_t address, uint64_t *value);
/* Take the answers that have come. -EPIPE once QEMU has gone. */
int qtest_receive(struct qtest *qtest);

/* guest.c */

/* Takes `fd` over. */
int guest_add_region(struct guest *guest, int fd, uint64_t address, uint64_t size, uint64_t offset);
void guest_drop_regions(struct guest *guest);
int guest_find_iommu(struct guest *guest, struct qtest *qtest);
/* As map() of struct emu_host, for function 0 in a slot of bus 0. */
void *guest_map(struct guest *guest, unsigned int slot, uint64_t iova, bool write, uint64_t *run);

/* function.c */

/* `name` is a device string. The caller has set qtest, and the slot that `name` may override. */
int adapter_open(struct adapter *adapter, const char *name);
void adapter_close(struct adapter *adapter);
void adapter_reset(struct adapter *adapter);
uint32_t adapter_config_read(struct adapter *adapter, uint32_t offset, uint32_t size);
void adapter_config_write(struct adapter *adapter, uint32_t offset, uint32_t value, uint32_t size);
/* By bus address. */
uint64_t adapter_read(struct adapter *adapter, uint64_t address, uint32_t size);
void adapter_write(struct adapter *adapter, uint64_t address, uint64_t value, uint32_t size);
/* Work for a while. Returns 1 if there is more, or 0 with *fd as emu_prepare_sleep() sets it. */
int adapter_run(struct adapter *adapter, int *fd);

/* proxy.c */

/* Write the value of QEMU's -device option for an adapter whose socket QEMU has as `fd`. */
void proxy_describe(const struct adapter *adapter, int fd, char *text, size_t size);
/* Serve one message. -EPIPE once QEMU has gone. */
int proxy_serve(struct adapter *adapter);

/* report.c */

int report_write(const char *path, const struct adapter *adapters, unsigned int count);

#endif
