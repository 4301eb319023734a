/* SPDX-License-Identifier: BSD-3-Clause */
/* Reach the device by each of libc's routes. Built with and without fortification and LFS. */
#define _GNU_SOURCE
#include <assert.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define CLASS "/sys/class/infiniband"
#define TYPE CLASS "/plv0/node_type"

/* Unknown to the compiler, which then calls the checking variants. */
static volatile int read_only = O_RDONLY;

static void
expect_type(int fd)
{
	char text[16] = "";

	assert(read(fd, text, sizeof(text) - 1) > 0 && strcmp(text, "1: CA\n") == 0);
	close(fd);
}

static void
opening(void)
{
	const int classes = open("/sys/class", O_PATH), class = open(CLASS, O_RDONLY);
	FILE *file = fopen(TYPE, "r");

	expect_type(open(TYPE, O_RDONLY));
	expect_type(open("//sys/./class/../class//infiniband/plv0/node_type", read_only));
	expect_type(openat(classes, "infiniband/plv0/node_type", read_only));
	expect_type(openat(class, "plv0/node_type", O_RDONLY));
	assert(file && fgetc(file) == '1');
	assert(open(CLASS "/mlx5_0", O_RDONLY) == -1 && errno == ENOENT);
	assert(open(CLASS "s", O_RDONLY) == -1 && errno == ENOENT);

	/* The program's own files stay its own, whatever they are called. */
	struct stat status;

	umask(0);
	assert(open("infiniband", O_CREAT | O_WRONLY, 0640) >= 0);
	assert(stat("infiniband", &status) == 0 && status.st_mode == (S_IFREG | 0640));
	assert(chdir("/sys/class") == 0 && chdir("infiniband/plv0") == 0);
	expect_type(open("node_type", O_RDONLY));
}

static void
examining(const struct ibv_device *device)
{
	char path[PATH_MAX];
	struct statx extended;
	struct stat status;

	assert(stat(device->ibdev_path, &status) == 0 && S_ISDIR(status.st_mode));
	assert(stat(device->dev_path, &status) == 0 && S_ISDIR(status.st_mode));
	assert(lstat(CLASS "/plv0", &status) == 0 && S_ISLNK(status.st_mode));
	assert(fstatat(AT_FDCWD, TYPE, &status, 0) == 0 && S_ISREG(status.st_mode));
	assert(statx(AT_FDCWD, TYPE, 0, STATX_TYPE, &extended) == 0 && S_ISREG(extended.stx_mode));
	snprintf(path, sizeof(path), "/dev/infiniband/%s", device->dev_name);
	assert(lstat(path, &status) == 0 && S_ISCHR(status.st_mode));
	assert(access(path, R_OK | W_OK) == 0 && faccessat(AT_FDCWD, TYPE, R_OK, 0) == 0);
	assert(write(open(path, O_RDWR), "command", 7) == -1);
	assert(strcmp(realpath(path, NULL), path) == 0);
	assert(realpath(TYPE, path));
	assert(strcmp(path, "/sys/devices/virtual/infiniband/plv0/node_type") == 0);
	expect_type(open(path, O_RDONLY));
	memset(path, 0, sizeof(path));
	assert(readlink(CLASS "/plv0", path, sizeof(path) - 1 - read_only) > 0);
	assert(strcmp(path, "../../devices/virtual/infiniband/plv0") == 0);
}

static void
listing(void)
{
	DIR *folder = opendir(CLASS);
	struct dirent *entry, **entries;
	glob_t found;

	while ((entry = readdir(folder)) && entry->d_name[0] == '.')
		;
	assert(entry && strcmp(entry->d_name, "plv0") == 0);
	assert(scandir("/dev/infiniband", &entries, NULL, alphasort) == 5);
	assert(strcmp(entries[3]->d_name, "rdma_cm") == 0);
	assert(glob(CLASS "_verbs/uverbs*/ibdev", 0, NULL, &found) == 0 && found.gl_pathc == 1);
	assert(strcmp(found.gl_pathv[0], CLASS "_verbs/uverbs0/ibdev") == 0);
}

/* Print each interface but lo whose address leads to the device. */
static void
walking(void)
{
	struct ifaddrs *list;

	assert(getifaddrs(&list) == 0);
	for (const struct ifaddrs *each = list; each; each = each->ifa_next) {
		struct rdma_cm_id *id;

		if (!each->ifa_addr || each->ifa_addr->sa_family != AF_INET ||
		    each->ifa_flags & IFF_LOOPBACK)
			continue;
		assert(if_nametoindex(each->ifa_name) && each->ifa_flags & IFF_UP);
		assert(rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP) == 0);
		if (rdma_bind_addr(id, each->ifa_addr) == 0 && id->verbs)
			puts(each->ifa_name);
		rdma_destroy_id(id);
	}
	freeifaddrs(list);
}

int
main(void)
{
	walking();
	listing();
	examining(ibv_get_device_list(NULL)[0]);
	opening();
	return 0;
}
