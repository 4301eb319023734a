/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Drives lib/pci and lib/mem on a guest's e1000e, which like ERDMA has registers in BAR0
 * and MSI-X. It stops at the first step that fails, and prints the error.
 *
 *   pci_probe STEP...   open ADDR | open-noiommu ADDR | alloc KIB | malloc KIB |
 *                       read-only KIB | region KIB | hold SECONDS
 */
#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/error.h"
#include "base/util.h"
#include "mem/region.h"
#include "pci/vfio.h"

#define E1000E_MAC_LOW 0x5400

static struct plv_pci *pci;

static void
count_e1000e(const struct plv_pci_info *info, void *count)
{
	*(unsigned int *)count += info->id.vendor == 0x8086 && info->id.device == 0x10d3;
}

static int
open_function(const char *address, bool noiommu)
{
	int rc = plv_vfio_open(address, 1u << 0, noiommu, &pci);
	unsigned int count = 0;

	plv_pci_scan(count_e1000e, &count);
	if (!rc)
		printf("%s of %u: %u vectors, MAC %08x\n", pci->name, count, pci->vector_count,
		       ((volatile uint32_t *)pci->bars[0].addr)[E1000E_MAC_LOW / 4]);
	return rc;
}

static int
touch_region(size_t length)
{
	struct plv_backing backing;
	void *addr;
	int rc = plv_region_alloc(length, 0, &addr);

	if (!rc && plv_region_find(addr, length, &backing)) {
		for (size_t at = 0; at < length; at += backing.page_size)
			((volatile char *)addr)[at] = 1;
		printf("pages of %zu KiB\n", backing.page_size >> 10);
	}
	return rc;
}

/* Mappings are kept until exit, so that they add up. */
static int
map_anonymous(size_t length, bool writable)
{
	void *addr = mmap(NULL, length, PROT_READ | (writable ? PROT_WRITE : 0),
			  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct plv_dma_range *range;
	int rc = plv_dma_map(pci->dma, addr, length, writable, &range);

	if (!rc)
		printf("IOVA %s VA\n", plv_dma_run(range, 0).iova == (uintptr_t)addr ? "=" : "!=");
	return rc;
}

static int
step(const char *name, const char *value)
{
	size_t number = strtoul(value, NULL, 10);
	struct plv_dma_buffer buffer;
	int rc;

	if (!strncmp(name, "open", 4))
		return open_function(value, !strcmp(name, "open-noiommu"));
	if (!strcmp(name, "region"))
		return touch_region(number << 10);
	if (!pci)
		return plv_fail(EINVAL, "open a device first");
	if (!strcmp(name, "hold"))
		return (int)sleep((unsigned int)number);
	if (strcmp(name, "alloc") != 0)
		return map_anonymous(number << 10, !strcmp(name, "malloc"));
	rc = plv_dma_alloc(pci->dma, number << 10, false, &buffer);
	if (!rc)
		plv_dma_free(pci->dma, &buffer);
	return rc;
}

int
main(int argc, char **argv)
{
	setlinebuf(stdout);
	for (int i = 1; i + 1 < argc; i += 2) {
		if (step(argv[i], argv[i + 1])) {
			fprintf(stderr, "%s\n", plv_last_error());
			return 1;
		}
	}
	if (pci)
		plv_pci_close(pci);
	return 0;
}
