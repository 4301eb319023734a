/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The life of the temporary tree. Its process holds a lock on it, which the kernel drops however
 * that ends. Any process of the user that makes a tree or exits removes those without a lock.
 */
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "compat/discovery/discovery.h"
#include "compat/exit.h"

#define PREFIX "pollverbs-sysfs-"
#define UNIQUE "XXXXXX"
#define FOLDER_FLAGS (O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)
#define MOST_DEPTH 12
#define TRIES 16
#define LOWEST_FD 100 /* above those that scripts choose for themselves */

static const char *const homes[] = { "/dev/shm", "/tmp" };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
	int fd; /* has the lock. The program may close it, and reuse the number */
	struct stat identity;
	const char *home;
	char path[64];
	struct description description;
} tree = { .fd = -1 };

/* Without allocating, unlike readdir(). */
static void
for_each_entry(int folder, void (*visit)(int folder, const char *name, int depth), int depth)
{
	struct dirent64 entries[2];
	ssize_t length;

	while ((length = getdents64(folder, entries, sizeof(entries))) > 0) {
		const char *end = (char *)entries + length;

		for (const char *at = (char *)entries; at < end;) {
			const struct dirent64 *entry = (const void *)at;

			if (entry->d_name[0] != '.')
				visit(folder, entry->d_name, depth);
			at += entry->d_reclen;
		}
	}
}

/* It follows no link. */
static void
remove_entry(int parent, const char *name, int depth)
{
	if (unlinkat(parent, name, 0) == 0 || depth == MOST_DEPTH)
		return;

	const int folder = openat(parent, name, FOLDER_FLAGS);

	if (folder < 0)
		return;
	for_each_entry(folder, remove_entry, depth + 1);
	close(folder);
	unlinkat(parent, name, AT_REMOVEDIR);
}

static void
remove_if_abandoned(int home, const char *name, int depth)
{
	struct stat status;

	if (strncmp(name, PREFIX, strlen(PREFIX)) != 0 || strlen(name) != strlen(PREFIX UNIQUE))
		return;

	const int folder = openat(home, name, FOLDER_FLAGS);

	if (folder < 0)
		return;
	if (fstat(folder, &status) == 0 && status.st_uid == geteuid() &&
	    flock(folder, LOCK_EX | LOCK_NB) == 0) {
		for_each_entry(folder, remove_entry, depth);
		unlinkat(home, name, AT_REMOVEDIR);
	}
	close(folder);
}

static void
sweep(const char *home)
{
	const int folder = open(home, FOLDER_FLAGS & ~O_NOFOLLOW);

	if (folder < 0)
		return;
	for_each_entry(folder, remove_if_abandoned, 0);
	close(folder);
}

static bool
is_tree(const struct stat *status)
{
	return status->st_dev == tree.identity.st_dev && status->st_ino == tree.identity.st_ino;
}

static bool
holds_tree(void)
{
	struct stat status;

	return tree.fd >= 0 && fstat(tree.fd, &status) == 0 && is_tree(&status);
}

static bool
is_in_place(void)
{
	struct stat status;

	/* A daemon may have become another user. */
	return holds_tree() && lstat(tree.path, &status) == 0 && is_tree(&status) &&
	       status.st_uid == geteuid();
}

/* Another process may sweep the folder away before it is locked. */
static int
make_locked_folder(const char *home)
{
	for (int tries = 0; tries < TRIES; tries++) {
		snprintf(tree.path, sizeof(tree.path), "%s/" PREFIX UNIQUE, home);
		if (!mkdtemp(tree.path))
			return errno;

		const int fd = open(tree.path, FOLDER_FLAGS);

		if (fd < 0 && errno != ENOENT)
			return errno;
		if (fd < 0)
			continue;
		tree.fd = fcntl(fd, F_DUPFD_CLOEXEC, LOWEST_FD);
		if (tree.fd < 0)
			tree.fd = fd;
		else
			close(fd);
		if (flock(tree.fd, LOCK_SH | LOCK_NB) == 0 && fstat(tree.fd, &tree.identity) == 0 &&
		    is_in_place())
			return 0;
		close(tree.fd);
		tree.fd = -1;
	}
	return EAGAIN;
}

static void
let_go(void)
{
	if (holds_tree())
		close(tree.fd);
	tree.fd = -1;
}

static int
make_tree(void)
{
	int err = 0;

	for (size_t i = 0; i < RTE_DIM(homes); i++) {
		let_go();
		tree.home = homes[i];
		sweep(tree.home);
		err = make_locked_folder(tree.home) ?: sysfs_write(tree.fd, &tree.description);
		if (!err)
			return 0;
		let_go();
		sweep(tree.home);
	}
	return refuse(err, "cannot show /sys/class/infiniband: neither %s nor %s takes files: %s",
		      homes[0], homes[1], strerror(err));
}

int
tree_provide(char path[PATH_ROOM])
{
	NO_CANCEL;
	struct description now;
	int err = 0;

	describe_device(&now);
	GUARD_MUTEX(&lock);
	/* NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): its padding is zeroed */
	if (!is_in_place() || memcmp(&now, &tree.description, sizeof(now)) != 0) {
		memcpy(&tree.description, &now, sizeof(now));
		err = make_tree();
	}
	memcpy(path, tree.path, sizeof(tree.path));
	return err;
}

const char *
tree_strip(const char *path)
{
	const char *name = strstr(path, "/" PREFIX);

	return name ? strchr(name + 1, '/') : NULL;
}

/*
 * Also without a tree: the program that this one replaced by exec() may have had one. This is safe
 * in a signal handler, and after vfork().
 */
__attribute__((destructor)) static void
leave(void)
{
	NO_CANCEL;

	if (holds_tree())
		close(tree.fd);
	sweep(tree.home ?: homes[0]);
}

/* The child shares its parent's lock on the tree, so the last of them removes it. */
static void
reset_lock(void)
{
	pthread_mutex_init(&lock, NULL);
}

__attribute__((constructor)) static void
watch_process(void)
{
	before_abrupt_exit = leave;
	at_quick_exit(leave);
	pthread_atfork(NULL, NULL, reset_lock);
}
