/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Who has joined which multicast group. Senders read that from one table, at each datagram.
 *
 * The table has no owner: every device that uses multicast holds its memfd, and an abstract socket
 * that stands for one of its entries. A newcomer gets the table from any of those. The socket of a
 * dead device vanishes, and the next newcomer takes its entry over.
 */
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "soft/shm/shm.h"

#define NAME_SIZE 64
#define ENTRIES (1u << SHM_GROUP_BITS)
#define LOCK_TIMEOUT_NS (5 * PLV_SECOND)
#define LOCK_NAP_US 500
#define THE_TABLE (-1)

static_assert(SOFT_MAX_MCAST_GROUPS <= ENTRIES / 4, "probes stay short");

/* Of a member's socket; or of the table's memfd, and of the socket that is its lock. */
static const char *
name_of(int member, char name[NAME_SIZE])
{
	snprintf(name, NAME_SIZE, "pollverbs-groups%u:%u:%d", SHM_VERSION, geteuid(), member);
	return name;
}

/* So that two newcomers do not make a table each. Returns the descriptor that holds it. */
static int
lock_table(void)
{
	const uint64_t deadline = plv_now_ns() + LOCK_TIMEOUT_NS;
	char name[NAME_SIZE];
	int fd;

	while ((fd = shm_claim_name(name_of(THE_TABLE, name), name)) == -EADDRINUSE) {
		if (plv_now_ns() > deadline)
			return plv_fail(
				EBUSY,
				"another process has stopped while it holds the socket @%s: "
				"try again when it runs or has ended",
				name);
		usleep(LOCK_NAP_US);
	}
	return fd;
}

/* Returns its descriptor. There may be a new table only if no other device has one. */
static int
find_table(struct shm_group_table **table)
{
	char name[NAME_SIZE], file[NAME_SIZE];

	name_of(THE_TABLE, file);
	for (int i = 0; i < (int)SHM_GROUP_DEVICES; i++) {
		pid_t pid;
		const int fd =
			shm_find_listener(name_of(i, name), name, &pid)
				?: shm_file_share(pid, file, sizeof(**table), (void **)table);

		if (fd != -EHOSTUNREACH)
			return fd;
	}
	return shm_file_share(0, file, sizeof(**table), (void **)table);
}

static void
store_gid(_Atomic uint64_t to[2], const struct plv_gid *gid)
{
	uint64_t halves[2];

	memcpy(halves, gid, sizeof(halves));
	plv_store(&to[0], halves[0]);
	plv_store(&to[1], halves[1]);
}

static int
take_entry(struct shm_device *dev)
{
	struct shm_group_table *table = dev->group_table;
	char name[NAME_SIZE];
	uint32_t i = 0;
	int fd;

	while ((fd = shm_claim_name(name_of((int)i, name), name)) == -EADDRINUSE)
		if (++i == SHM_GROUP_DEVICES)
			return plv_fail(ENOSPC, "%u shm devices use multicast, which is the limit",
					SHM_GROUP_DEVICES);
	if (fd < 0)
		return fd;
	plv_store(&dev->member_listener, fd);
	if (listen(fd, SOMAXCONN) < 0)
		return plv_fail_errno("cannot listen for shm peers");

	struct shm_member *member = &table->members[i];

	/* Only a device that died in a group leaves anything behind. */
	if (atomic_exchange(&member->directory_id, 0))
		for (uint32_t n = 0; n < ENTRIES; n++)
			plv_store(&member->groups[n].pollers, 0);
	plv_store(&member->longest_probe, 0);
	store_gid(member->address, &dev->soft.base.port.gids[0]);
	if (plv_load(&table->members_used) <= i)
		plv_store(&table->members_used, i + 1);
	dev->member = member;
	return 0;
}

void
shm_groups_close(struct shm_device *dev)
{
	if (!dev->group_table)
		return;
	/* The socket first: a newcomer that it has answered expects the table. */
	plv_close_withheld(atomic_exchange(&dev->member_listener, -1));
	plv_close_withheld(dev->group_table_fd);
	munmap(dev->group_table, sizeof(*dev->group_table));
	dev->group_table = NULL;
	dev->member = NULL;
}

int
shm_groups_open(struct shm_device *dev)
{
	const struct plv_poller *poller;

	if (dev->member)
		return 0;

	const int lock = lock_table();

	if (lock < 0)
		return lock;
	dev->group_table_fd = find_table(&dev->group_table);

	int err = dev->group_table_fd < 0 ? dev->group_table_fd : take_entry(dev);

	LIST_FOREACH(poller, &dev->soft.base.pollers, link)
		err = err ?: shm_watch_listener(poller, dev->member_listener);
	if (err)
		shm_groups_close(dev);
	plv_close_withheld(lock);
	return err;
}

static uint32_t
index_of(const struct plv_gid *gid, uint32_t probe)
{
	return ((plv_gid_hash(gid) >> (32 - SHM_GROUP_BITS)) + probe) % ENTRIES;
}

/* The group's entry, or -1. If that is being reused, a datagram may go to a non-member in vain. */
static int
find_group(const struct shm_member *member, const struct plv_gid *gid)
{
	const uint32_t longest = RTE_MIN(plv_load(&member->longest_probe), ENTRIES - 1);

	for (uint32_t probe = 0; probe <= longest; probe++) {
		const struct shm_group_entry *entry = &member->groups[index_of(gid, probe)];

		if (!plv_load_acquire(&entry->pollers))
			continue;

		const struct plv_gid found = shm_load_gid(entry->gid);

		if (plv_gid_equal(&found, gid))
			return (int)index_of(gid, probe);
	}
	return -1;
}

uint64_t
shm_group_pollers(const struct shm_member *member, const struct plv_gid *gid)
{
	const int index = find_group(member, gid);

	return index < 0 ? 0 : plv_load(&member->groups[index].pollers);
}

static int
add_group(struct shm_member *member, const struct plv_gid *gid)
{
	for (uint32_t probe = 0; probe < ENTRIES; probe++) {
		struct shm_group_entry *entry = &member->groups[index_of(gid, probe)];

		if (plv_load(&entry->pollers))
			continue;
		store_gid(entry->gid, gid);
		if (probe > plv_load(&member->longest_probe))
			plv_store(&member->longest_probe, probe);
		return (int)index_of(gid, probe);
	}
	return plv_fail(EPROTO, "another process has overwritten the table of shm groups");
}

int
shm_group_join(struct plv_group *group)
{
	struct shm_device *dev = (struct shm_device *)group->poller->dev;
	const int err = shm_groups_open(dev);

	if (err)
		return err;
	group->handle = find_group(dev->member, &group->gid);
	if (group->handle < 0)
		group->handle = add_group(dev->member, &group->gid);
	if (group->handle < 0)
		return group->handle;
	dev->member->groups[group->handle].pollers |= UINT64_C(1) << group->poller->index;
	dev->member->directory_id = dev->dir->id;
	return 0;
}

void
shm_group_leave(struct plv_group *group)
{
	struct shm_device *dev = (struct shm_device *)group->poller->dev;

	dev->member->groups[group->handle].pollers &= ~(UINT64_C(1) << group->poller->index);
	if (!dev->soft.base.count.groups)
		dev->member->directory_id = 0;
}
