/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The only file that calls VFIO. DPDK's wrappers would start EAL, allow 256 mappings,
 * and report success for one that overlaps another without making it.
 */
#include "pci/vfio.h"

#include <endian.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/pci_regs.h>
#include <linux/vfio.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/error.h"
#include "base/fork.h"
#include "base/util.h"
#include "pci/physical.h"

#define IOMMU_INFO_BYTES 4096

struct vfio {
	struct plv_pci pci;
	struct plv_pci_info info;
	int container;
	int group;
	int device;
	bool has_physical;
	struct plv_physical physical;
};

static uint64_t
locked_kib(void)
{
	FILE *status = fopen("/proc/thread-self/status", "re");
	static const char key[] = "VmLck:";
	uint64_t kib = 0;
	char line[128];

	if (!status)
		return 0;
	while (fgets(line, sizeof(line), status))
		if (!strncmp(line, key, strlen(key)))
			kib = strtoull(line + strlen(key), NULL, 10);
	fclose(status);
	return kib;
}

static int
explain_pin_failure(const struct vfio *vfio, size_t length)
{
	uint64_t needed = locked_kib() + length / 1024;
	struct rlimit limit;

	if (getrlimit(RLIMIT_MEMLOCK, &limit) || needed <= limit.rlim_cur / 1024)
		return plv_fail(ENOMEM, "%s: cannot pin %zu KiB: out of memory", vfio->pci.name,
				length / 1024);
	return plv_fail(ENOMEM,
			"%s: cannot pin %zu KiB: the locked-memory limit is %" PRIu64
			" KiB and at least %" PRIu64
			" KiB is needed; raise it with ulimit -l or in /etc/security/limits.d",
			vfio->pci.name, length / 1024, (uint64_t)limit.rlim_cur / 1024, needed);
}

static int
map_dma(void *context, void *addr, uint64_t iova, size_t length, bool writable)
{
	const struct vfio *vfio = context;
	struct vfio_iommu_type1_dma_map map = {
		.argsz = sizeof(map),
		.flags = VFIO_DMA_MAP_FLAG_READ | (writable ? VFIO_DMA_MAP_FLAG_WRITE : 0),
		.vaddr = (uintptr_t)addr,
		.iova = iova,
		.size = length,
	};

	if (!ioctl(vfio->container, VFIO_IOMMU_MAP_DMA, &map))
		return 0;
	if (errno == ENOMEM)
		return explain_pin_failure(vfio, length);
	if (errno == EFAULT)
		return plv_fail(EFAULT, "%s: some of the %zu bytes at %p are not mapped%s",
				vfio->pci.name, length, addr,
				writable ? ", are read-only, or are shared with a disk file" : "");
	return plv_fail_errno("%s: cannot map %zu bytes at %p for DMA", vfio->pci.name, length,
			      addr);
}

static void
unmap_dma(void *context, uint64_t iova, size_t length)
{
	const struct vfio *vfio = context;
	struct vfio_iommu_type1_dma_unmap unmap = { .argsz = sizeof(unmap),
						    .iova = iova,
						    .size = length };

	if (ioctl(vfio->container, VFIO_IOMMU_UNMAP_DMA, &unmap) || unmap.size != length)
		plv_log(PLV_LOG_WARNING, "%s: %zu bytes at IOVA 0x%" PRIx64 " stay mapped for DMA",
			vfio->pci.name, length, iova);
}

static int
check_binding(const struct plv_pci_info *info, bool allow_noiommu)
{
	if (strcmp(info->driver, "vfio-pci") != 0)
		return plv_fail(ENODEV,
				"%s is not bound to vfio-pci but to %s; run `plv-setup bind %s` as "
				"root",
				info->name, info->driver[0] ? info->driver : "no driver",
				info->name);
	if (info->noiommu && !allow_noiommu)
		return plv_fail(EPERM,
				"%s has no IOMMU, so nothing limits what memory it can write; to "
				"accept that, add noiommu=1 to the device string",
				info->name);
	return 0;
}

static int
explain_open_failure(const struct plv_pci_info *info, const char *path)
{
	int error = errno;

	if (error == EBUSY)
		return plv_fail(EBUSY,
				"%s is in use: a process has %s open; stop it (`plv-setup status` "
				"names it)",
				info->name, path);
	if ((error == EACCES || error == EPERM) && info->noiommu)
		return plv_fail(error,
				"%s: no permission to open %s; without an IOMMU, run as root",
				info->name, path);
	if (error == EACCES || error == EPERM)
		return plv_fail(
			error,
			"%s: no permission to open %s; run `plv-setup bind %s --user %u` as "
			"root",
			info->name, path, info->name, (unsigned int)geteuid());
	return plv_fail_errno("%s: cannot open %s (a container must be given it)", info->name,
			      path);
}

static int
open_group(struct vfio *vfio)
{
	struct vfio_group_status status = { .argsz = sizeof(status) };
	const struct plv_pci_info *info = &vfio->info;
	char text[256];

	snprintf(text, sizeof(text), "/dev/vfio/%s%d", info->noiommu ? "noiommu-" : "",
		 info->group);
	vfio->group = plv_withhold(open(text, O_RDWR | O_CLOEXEC));
	if (vfio->group < 0)
		return explain_open_failure(info, text);
	if (ioctl(vfio->group, VFIO_GROUP_GET_STATUS, &status))
		return plv_fail_errno("%s: cannot query %s", info->name, text);
	if (status.flags & VFIO_GROUP_FLAGS_VIABLE)
		return 0;
	plv_pci_list_conflicts(info, text, sizeof(text));
	return plv_fail(EBUSY,
			"%s: IOMMU group %d is not viable: other drivers hold %s; give those to "
			"vfio-pci too, with `plv-setup bind`, or unbind them",
			info->name, info->group, text);
}

static int
open_container(struct vfio *vfio)
{
	unsigned long type = vfio->info.noiommu ? VFIO_NOIOMMU_IOMMU : VFIO_TYPE1v2_IOMMU;

	vfio->container = plv_withhold(open("/dev/vfio/vfio", O_RDWR | O_CLOEXEC));
	if (vfio->container < 0)
		return plv_fail_errno("%s: cannot open /dev/vfio/vfio, which should have mode 0666",
				      vfio->pci.name);
	if (ioctl(vfio->group, VFIO_GROUP_SET_CONTAINER, &vfio->container))
		return plv_fail_errno("%s: cannot claim IOMMU group %d", vfio->pci.name,
				      vfio->info.group);
	if (!ioctl(vfio->container, VFIO_SET_IOMMU, type))
		return 0;
	if (errno == EPERM)
		return plv_fail(EPERM,
				"%s: the IOMMU does not remap interrupts; enable that, or set "
				"allow_unsafe_interrupts=1 for the vfio_iommu_type1 module",
				vfio->pci.name);
	return plv_fail_errno("%s: cannot use the IOMMU (is vfio_iommu_type1 loaded?)",
			      vfio->pci.name);
}

/* Capabilities are only 4-byte aligned on some kernels, so they are copied out. */
static void
read_iova_ranges(const char *capability, struct plv_dma_backend *backend)
{
	struct vfio_iommu_type1_info_cap_iova_range list;
	struct vfio_iova_range range;

	memcpy(&list, capability, sizeof(list));
	backend->iova_range_count = RTE_MIN(list.nr_iovas, (uint32_t)PLV_DMA_MAX_IOVA_RANGES);
	for (uint32_t i = 0; i < backend->iova_range_count; i++) {
		memcpy(&range, capability + sizeof(list) + i * sizeof(range), sizeof(range));
		backend->iova_ranges[i] = (struct plv_iova_range){ range.start, range.end };
	}
}

static int
read_iommu_limits(const struct vfio *vfio, struct plv_dma_backend *backend)
{
	union {
		char bytes[IOMMU_INFO_BYTES];
		struct vfio_iommu_type1_info info;
	} reply = { { 0 } };
	struct vfio_iommu_type1_info_dma_avail available;
	struct vfio_info_cap_header header;

	reply.info.argsz = sizeof(reply);
	if (ioctl(vfio->container, VFIO_IOMMU_GET_INFO, &reply))
		return plv_fail_errno("%s: cannot query the IOMMU", vfio->pci.name);
	for (uint32_t at = reply.info.cap_offset; at; at = header.next) {
		memcpy(&header, reply.bytes + at, sizeof(header));
		if (header.id == VFIO_IOMMU_TYPE1_INFO_CAP_IOVA_RANGE) {
			read_iova_ranges(reply.bytes + at, backend);
		} else if (header.id == VFIO_IOMMU_TYPE1_INFO_DMA_AVAIL) {
			memcpy(&available, reply.bytes + at, sizeof(available));
			backend->max_mappings = available.avail;
		}
	}
	return 0;
}

static int
create_dma_space(struct vfio *vfio)
{
	struct plv_dma_backend backend = { .node = vfio->pci.node };
	int rc;

	if (vfio->info.noiommu) {
		rc = plv_physical_open(&vfio->physical, &backend);
		vfio->has_physical = !rc;
	} else {
		backend.map = map_dma;
		backend.unmap = unmap_dma;
		backend.context = vfio;
		rc = read_iommu_limits(vfio, &backend);
	}
	return rc ? rc : plv_dma_space_create(&backend, &vfio->pci.dma);
}

static int
open_device(struct vfio *vfio)
{
	struct vfio_device_info info = { .argsz = sizeof(info) };

	vfio->device = plv_withhold(ioctl(vfio->group, VFIO_GROUP_GET_DEVICE_FD, vfio->pci.name));
	if (vfio->device < 0 || ioctl(vfio->device, VFIO_DEVICE_GET_INFO, &info))
		return plv_fail_errno("%s: vfio-pci does not hand the device over (see dmesg)",
				      vfio->pci.name);
	if ((info.flags & VFIO_DEVICE_FLAGS_RESET) && ioctl(vfio->device, VFIO_DEVICE_RESET))
		return plv_fail_errno("%s: cannot reset the device (see dmesg)", vfio->pci.name);
	return 0;
}

static int
map_bar(struct vfio *vfio, unsigned int n)
{
	struct vfio_region_info region = { .argsz = sizeof(region),
					   .index = VFIO_PCI_BAR0_REGION_INDEX + n };
	void *bar;

	if (ioctl(vfio->device, VFIO_DEVICE_GET_REGION_INFO, &region))
		return plv_fail_errno("%s: cannot query BAR%u", vfio->pci.name, n);
	bar = mmap(NULL, region.size, PROT_READ | PROT_WRITE, MAP_SHARED, vfio->device,
		   (off_t)region.offset);
	if (bar == MAP_FAILED)
		return plv_fail_errno("%s: cannot map BAR%u (see dmesg)", vfio->pci.name, n);
	vfio->pci.bars[n] = (struct plv_pci_bar){ bar, region.size };
	/* A child's copy of the mapping would hold the device, as a descriptor does. */
	if (madvise(bar, region.size, MADV_DONTFORK))
		return plv_fail_errno("%s: cannot keep BAR%u from children", vfio->pci.name, n);
	return 0;
}

/* Returns 0, or -1 with errno set. */
static int
update_command(const struct vfio *vfio, uint16_t set, uint16_t clear)
{
	struct vfio_region_info config = { .argsz = sizeof(config),
					   .index = VFIO_PCI_CONFIG_REGION_INDEX };
	uint16_t command;
	off_t at;

	if (ioctl(vfio->device, VFIO_DEVICE_GET_REGION_INFO, &config))
		return -1;
	at = (off_t)config.offset + PCI_COMMAND;
	if (pread(vfio->device, &command, sizeof(command), at) != sizeof(command))
		return -1;
	command = htole16((le16toh(command) | set) & ~clear);
	return pwrite(vfio->device, &command, sizeof(command), at) == sizeof(command) ? 0 : -1;
}

static int
enable_bus_master(struct vfio *vfio)
{
	if (update_command(vfio, PCI_COMMAND_MEMORY | PCI_COMMAND_MASTER, 0))
		return plv_fail_errno("%s: cannot enable bus mastering", vfio->pci.name);
	return 0;
}

/* A positive result is the smaller number of vectors that the system could spare. */
static int
route_vectors(const struct vfio *vfio)
{
	union {
		struct vfio_irq_set set;
		char bytes[sizeof(struct vfio_irq_set) + sizeof(vfio->pci.vector_fds)];
	} request = { .set = {
			      .argsz = sizeof(request),
			      .flags = VFIO_IRQ_SET_DATA_EVENTFD | VFIO_IRQ_SET_ACTION_TRIGGER,
			      .index = VFIO_PCI_MSIX_IRQ_INDEX,
			      .count = vfio->pci.vector_count,
		      } };

	memcpy(request.bytes + sizeof(request.set), vfio->pci.vector_fds,
	       sizeof(vfio->pci.vector_fds));
	return ioctl(vfio->device, VFIO_DEVICE_SET_IRQS, &request);
}

static void
keep_vectors(struct plv_pci *pci, uint32_t count)
{
	while (pci->vector_count > count)
		close(pci->vector_fds[--pci->vector_count]);
}

static int
enable_msix(struct vfio *vfio)
{
	struct vfio_irq_info irq = { .argsz = sizeof(irq), .index = VFIO_PCI_MSIX_IRQ_INDEX };
	struct plv_pci *pci = &vfio->pci;
	int rc;

	if (ioctl(vfio->device, VFIO_DEVICE_GET_IRQ_INFO, &irq) || !irq.count)
		return plv_fail(ENOTSUP, "%s has no MSI-X interrupts", pci->name);
	while (pci->vector_count < irq.count && pci->vector_count < PLV_PCI_MAX_VECTORS) {
		int fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);

		if (fd < 0)
			return plv_fail_errno("%s: cannot create an eventfd", pci->name);
		pci->vector_fds[pci->vector_count++] = fd;
	}
	while ((rc = route_vectors(vfio)) > 0 && (uint32_t)rc < pci->vector_count)
		keep_vectors(pci, (uint32_t)rc);
	return rc ? plv_fail_errno("%s: cannot enable MSI-X", pci->name) : 0;
}

static void
stop_dma(struct plv_pci *pci)
{
	update_command(container_of(pci, struct vfio, pci), 0, PCI_COMMAND_MASTER);
}

static void
close_vfio(struct plv_pci *pci)
{
	struct vfio *vfio = container_of(pci, struct vfio, pci);

	for (unsigned int n = 0; n < PLV_PCI_MAX_BARS; n++)
		if (pci->bars[n].size)
			munmap(pci->bars[n].addr, pci->bars[n].size);
	if (vfio->device >= 0) {
		/* The last close does this too, but a child that is being made may hold a copy. */
		stop_dma(pci);
		plv_close_withheld(vfio->device);
	}
	keep_vectors(pci, 0);
	plv_dma_space_destroy(pci->dma);
	if (vfio->has_physical)
		plv_physical_close(&vfio->physical);
	plv_close_withheld(vfio->group);
	plv_close_withheld(vfio->container);
	free(vfio);
}

int
plv_vfio_open(const char *address, unsigned int bars, bool allow_noiommu, struct plv_pci **pci)
{
	struct vfio *vfio = calloc(1, sizeof(*vfio));
	int rc;

	if (!vfio)
		return plv_fail(ENOMEM, "out of memory");
	vfio->container = vfio->group = vfio->device = -1;
	rc = plv_pci_find(address, &vfio->info) ?: check_binding(&vfio->info, allow_noiommu);
	memcpy(vfio->pci.name, vfio->info.name, sizeof(vfio->pci.name));
	vfio->pci.node = vfio->info.node;
	vfio->pci.stop = stop_dma;
	vfio->pci.close = close_vfio;
	rc = rc ?: open_group(vfio) ?: open_container(vfio);
	/* Where iommufd serves /dev/vfio/vfio, the IOMMU's limits come only with the device. */
	rc = rc ?: open_device(vfio) ?: create_dma_space(vfio);
	for (unsigned int n = 0; n < PLV_PCI_MAX_BARS && !rc; n++)
		if (bars >> n & 1)
			rc = map_bar(vfio, n);
	rc = rc ?: enable_bus_master(vfio) ?: enable_msix(vfio);
	if (rc)
		close_vfio(&vfio->pci);
	else
		*pci = &vfio->pci;
	return rc;
}
