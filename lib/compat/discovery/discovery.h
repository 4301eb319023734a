/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What the kernel shows of a card: its folders in /sys and /dev, and a network interface.
 *
 * Nothing can be mounted without privilege. So a process that names one of those folders gets a
 * temporary tree of ordinary files, and libc's calls are pointed at it. Being real, the tree also
 * serves what follows: readdir(), openat(), fchdir() and the rest.
 */
#ifndef PLV_COMPAT_DISCOVERY_H
#define PLV_COMPAT_DISCOVERY_H

#include <net/if.h>

#include "compat/verbs/objects.h"

#pragma GCC visibility push(hidden)

/* Stands for each node in /dev/infiniband: a character device that takes no command. */
#define STAND_IN_NODE "/dev/full"

/* Longer paths are not ours. Every open() has this on its stack, so it is less than PATH_MAX. */
#define PATH_ROOM 512

/* Compared as bytes. */
struct description {
	bool is_known; /* or else the rest is zero */
	struct ibv_device_attr device;
	struct ibv_port_attr port;
	struct plv_gid gids[PLV_MAX_GIDS];
	__be16 pkey;
	char interfaces[PLV_MAX_GIDS][IF_NAMESIZE]; /* the kernel's, of each GID */
};

/* description.c */
void describe_device(struct description *description);

/* interfaces.c: the kernel's interface with that address, or else on its subnet, or else lo. */
void interface_of(const struct plv_gid *address, char name[IF_NAMESIZE]);

/* sysfs.c: fill the empty folder `root`. Returns 0 or a positive errno. */
int sysfs_write(int root, const struct description *description);
/* Whether this absolute, plain path is one of the tree's top folders, or a device node. */
bool sysfs_is_top(const char *path);
bool sysfs_is_node(const char *path);

/* tree.c: make the tree or bring it up to date, and store its path. Returns 0 or an errno. */
int tree_provide(char path[PATH_ROOM]);
/* If `path` is in a tree, the part that programs know it by; else NULL. */
const char *tree_strip(const char *path);

/*
 * redirect.c: the path to use for `path`, which is relative to `folder`. That is `path`, or `room`,
 * or STAND_IN_NODE with the node's plain path in `room`. Keeps errno.
 */
const char *redirect(int folder, const char *path, char room[PATH_ROOM]);
/* A quick test that is false for nearly all other paths. */
bool may_be_ours(const char *path);

#pragma GCC visibility pop

#endif
