/* SPDX-License-Identifier: BSD-3-Clause */
/* The files, laid out and worded as Linux's are for a software RoCE device. */
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "compat/discovery/discovery.h"

#define DEVICE "sys/devices/virtual/infiniband/" DEVICE_NAME
#define PORT DEVICE "/ports/1"
#define VERBS_NODE "sys/devices/virtual/infiniband_verbs/" VERBS_NODE_NAME
#define UVERBS_ABI_VERSION 6
#define GROUP_TEXT sizeof("ffff:")

static const char *const tops[] = {
	"/dev/infiniband",
	"/sys/class/infiniband",
	"/sys/class/infiniband_verbs",
	"/sys/devices/virtual/infiniband",
	"/sys/devices/virtual/infiniband_verbs",
};
static const char *const nodes[] = {
	"/dev/infiniband/" VERBS_NODE_NAME,
	"/dev/infiniband/" DEVICE_NAME,
	"/dev/infiniband/rdma_cm",
};

struct writer {
	int root;
	int err; /* the first */
};

static bool
is_among(const char *path, const char *const *paths, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (strcmp(path, paths[i]) == 0)
			return true;
	return false;
}

bool
sysfs_is_top(const char *path)
{
	return is_among(path, tops, RTE_DIM(tops));
}

bool
sysfs_is_node(const char *path)
{
	return is_among(path, nodes, RTE_DIM(nodes));
}

static void
check(struct writer *writer, int result)
{
	if (result < 0 && !writer->err)
		writer->err = errno;
}

/* A failure shows when the file is made. */
static void
make_parents(const struct writer *writer, const char *path)
{
	char parent[PATH_ROOM];

	for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
		snprintf(parent, sizeof(parent), "%.*s", (int)(slash - path), path);
		mkdirat(writer->root, parent, 0755);
	}
}

static void
put_link(struct writer *writer, const char *path, const char *target)
{
	make_parents(writer, path);
	check(writer, symlinkat(target, writer->root, path));
}

__attribute__((format(printf, 3, 4))) static void
put(struct writer *writer, const char *path, const char *format, ...)
{
	const int flags = O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC;
	int fd = openat(writer->root, path, flags, 0444);
	va_list args;

	if (fd < 0) {
		make_parents(writer, path);
		fd = openat(writer->root, path, flags, 0444);
	}
	check(writer, fd);
	if (fd < 0)
		return;
	va_start(args, format);
	check(writer, vdprintf(fd, format, args));
	va_end(args);
	close(fd);
}

/* A GUID or a GID, in groups of two bytes. */
static void
put_groups(struct writer *writer, const char *path, const void *value, size_t size)
{
	const uint8_t *bytes = value;
	char text[sizeof(struct plv_gid) / 2 * GROUP_TEXT], *end = text;

	for (size_t i = 0; i < size; i += 2)
		end += snprintf(end, GROUP_TEXT, ":%02x%02x", bytes[i], bytes[i + 1]);
	put(writer, path, "%s\n", text + 1);
}

static void
put_constants(struct writer *writer)
{
	for (size_t i = 0; i < RTE_DIM(nodes); i++)
		put_link(writer, nodes[i] + 1, STAND_IN_NODE);
	put_link(writer, &DEVICE_PATH[1], "../../devices/virtual/infiniband/" DEVICE_NAME);
	put_link(writer, &VERBS_NODE_PATH[1],
		 "../../devices/virtual/infiniband_verbs/" VERBS_NODE_NAME);
	put(writer, "sys/class/infiniband_verbs/abi_version", "%d\n", UVERBS_ABI_VERSION);
	put(writer, VERBS_NODE "/abi_version", "1\n");
	put(writer, VERBS_NODE "/ibdev", DEVICE_NAME "\n");
	put(writer, DEVICE "/node_type", "%d: CA\n", IBV_NODE_CA);
	put(writer, DEVICE "/node_desc", "pollverbs\n");
	put(writer, DEVICE "/uevent", "NAME=" DEVICE_NAME "\n");
	put(writer, PORT "/link_layer", "Ethernet\n");
}

/* An empty entry has no attributes, where Linux has files that cannot be read. */
static void
put_gid(struct writer *writer, const struct description *description, int index)
{
	char path[PATH_ROOM];

	snprintf(path, sizeof(path), PORT "/gids/%d", index);
	put_groups(writer, path, &description->gids[index], sizeof(struct plv_gid));
	if (!*description->interfaces[index])
		return;
	snprintf(path, sizeof(path), PORT "/gid_attrs/types/%d", index);
	put(writer, path, "RoCE v2\n");
	snprintf(path, sizeof(path), PORT "/gid_attrs/ndevs/%d", index);
	put(writer, path, "%s\n", description->interfaces[index]);
}

static void
put_port(struct writer *writer, const struct description *description)
{
	const struct ibv_port_attr *port = &description->port;
	const bool is_up = port->state == IBV_PORT_ACTIVE;

	put(writer, PORT "/state", "%d: %s\n", port->state, is_up ? "ACTIVE" : "DOWN");
	put(writer, PORT "/phys_state", "%d: %s\n", port->phys_state,
	    is_up ? "LinkUp" : "Disabled");
	put(writer, PORT "/rate", "%d Gb/sec (1X EDR)\n", NOMINAL_GBITS);
	put(writer, PORT "/cap_mask", "0x%08x\n", port->port_cap_flags);
	put(writer, PORT "/lid", "0x%x\n", port->lid);
	put(writer, PORT "/lid_mask_count", "%d\n", port->lmc);
	put(writer, PORT "/sm_lid", "0x%x\n", port->sm_lid);
	put(writer, PORT "/sm_sl", "%d\n", port->sm_sl);
	put(writer, PORT "/pkeys/0", "0x%04x\n", ntohs(description->pkey));
	for (int i = 0; i < PLV_MAX_GIDS; i++)
		put_gid(writer, description, i);
}

static void
put_device(struct writer *writer, const struct description *description)
{
	const struct ibv_device_attr *device = &description->device;
	const char *interface = description->interfaces[0];
	char path[PATH_ROOM], target[PATH_ROOM];

	put_groups(writer, DEVICE "/node_guid", &device->node_guid, sizeof(__be64));
	put_groups(writer, DEVICE "/sys_image_guid", &device->sys_image_guid, sizeof(__be64));
	put(writer, DEVICE "/fw_ver", "%s\n", device->fw_ver);
	put(writer, DEVICE "/parent", "%s\n", interface);
	snprintf(path, sizeof(path), DEVICE "/device/net/%s", interface);
	snprintf(target, sizeof(target), "/sys/class/net/%s", interface);
	put_link(writer, path, target);
}

int
sysfs_write(int root, const struct description *description)
{
	struct writer writer = { .root = root };

	put_constants(&writer);
	if (description->is_known) {
		put_device(&writer, description);
		put_port(&writer, description);
	}
	return writer.err;
}
