/* SPDX-License-Identifier: BSD-3-Clause */
/* Other devices, and the parts of their memory that are mapped here. */
#include <poll.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <unistd.h>

#include "soft/shm/shm.h"

/* Memory of up to this size takes all its page faults when it is mapped. */
#define POPULATED_SEGMENT (8u << 20)

bool
shm_peer_is_gone(const struct shm_peer *peer)
{
	return peer->dead || plv_load(&peer->dir->liveness) & FUTEX_OWNER_DIED ||
	       plv_load_acquire(&peer->dir->closed);
}

void
shm_peer_schedule_check(struct shm_peer *peer)
{
	struct shm_poller *poller = peer->poller;

	TAILQ_REMOVE(&poller->peers, peer, link);
	TAILQ_INSERT_HEAD(&poller->peers, peer, link);
	poller->next_housekeeping = 0;
}

void
shm_peer_check_alive(struct shm_peer *peer)
{
	NO_CANCEL;

	peer->dead = peer->dead || poll(&(struct pollfd){ .fd = peer->liveness_pipe }, 1, 0) > 0;
	if (shm_peer_is_gone(peer))
		shm_peer_schedule_check(peer);
}

bool
shm_peer_seems_alive(struct shm_peer *peer)
{
	const uint64_t now = plv_clock_ns(CLOCK_MONOTONIC_COARSE);

	if (now >= peer->trusted_until) {
		shm_peer_check_alive(peer);
		peer->trusted_until = now + SHM_HOUSEKEEPING_NS;
	}
	if (!shm_peer_is_gone(peer))
		return true;
	shm_peer_schedule_check(peer);
	return false;
}

static int
watch_process(struct shm_poller *poller, struct shm_peer *peer)
{
	struct epoll_event event = { .events = EPOLLIN,
				     .data.u64 = SHM_PEER_EVENT | (uintptr_t)peer };

	if (peer->pid == getpid())
		return 0;
	peer->liveness_pipe = shm_liveness_pipe_open(peer->pid, peer->dir->liveness_pipe);
	if (peer->liveness_pipe < 0)
		return peer->liveness_pipe;
	if (epoll_ctl(poller->soft.base.engine_fd, EPOLL_CTL_ADD, peer->liveness_pipe, &event) < 0)
		return plv_fail_errno("cannot watch the peer's process");
	return 0;
}

static uint32_t
bucket_of(const struct plv_gid *gid)
{
	return plv_gid_hash(gid) >> (32 - SHM_ADDRESS_BITS);
}

struct shm_peer *
shm_peer_find(struct shm_poller *poller, const struct plv_gid *gid)
{
	struct shm_peer *peer;

	LIST_FOREACH(peer, &poller->addresses[bucket_of(gid)], address_link)
		if (plv_gid_equal(&peer->gid, gid) && !shm_peer_is_gone(peer))
			break;
	return peer;
}

int
shm_peer_get(struct shm_poller *poller, const struct plv_gid *gid, struct shm_peer **found)
{
	struct shm_peer *peer = shm_peer_find(poller, gid);

	if (peer) {
		*found = peer;
		return 0;
	}

	NO_CANCEL;

	peer = plv_zalloc(sizeof(*peer));
	if (!peer)
		return plv_fail(ENOMEM, "out of memory");
	peer->poller = poller;
	peer->gid = *gid;
	peer->liveness_pipe = -1;

	int err = shm_find_device(gid, &peer->pid, &peer->dir);

	if (err) {
		free(peer);
		return err;
	}
	peer->dir_id = peer->dir->id;
	peer->has_doorbells = peer->dir->has_doorbells;
	TAILQ_INSERT_TAIL(&poller->peers, peer, link);
	LIST_INSERT_HEAD(&poller->addresses[bucket_of(gid)], peer, address_link);
	err = watch_process(poller, peer);
	if (err)
		shm_peer_free(peer);
	else
		*found = peer;
	return err;
}

int
shm_peer_get_exactly(struct shm_poller *poller, const struct plv_gid *gid, uint64_t directory_id,
		     struct shm_peer **peer)
{
	int err = shm_peer_get(poller, gid, peer);

	if (!err && (*peer)->dir_id != directory_id) {
		shm_peer_check_alive(*peer);
		err = shm_peer_get(poller, gid, peer);
	}
	if (!err && (*peer)->dir_id != directory_id)
		return plv_fail(EHOSTUNREACH, "the peer has gone");
	return err;
}

static void
drop_segments(struct shm_peer *peer, bool all)
{
	struct shm_segment *next;

	for (struct shm_segment *segment = LIST_FIRST(&peer->segments); segment; segment = next) {
		next = LIST_NEXT(segment, link);
		if (!all && plv_load(&segment->entry->serial) == segment->serial)
			continue;
		memset(peer->remote_mrs, 0, sizeof(peer->remote_mrs));
		LIST_REMOVE(segment, link);
		munmap(segment->memory, segment->length);
		free(segment);
	}
}

void
shm_peer_drop_unused_memory(struct shm_peer *peer)
{
	uint32_t revocations = plv_load_acquire(&peer->dir->revocations);

	if (revocations != peer->revocations)
		drop_segments(peer, false);
	peer->revocations = revocations;
}

void
shm_peer_free(struct shm_peer *peer)
{
	struct shm_poller *poller = peer->poller;

	drop_segments(peer, true);
	if (peer->liveness_pipe >= 0) {
		/* Closing alone would leave it in the set if a forked child has it too. */
		epoll_ctl(poller->soft.base.engine_fd, EPOLL_CTL_DEL, peer->liveness_pipe, NULL);
		close(peer->liveness_pipe);
	}
	munmap(peer->dir, sizeof(*peer->dir));
	TAILQ_REMOVE(&poller->peers, peer, link);
	LIST_REMOVE(peer, address_link);
	free(peer);
}

static struct shm_segment *
get_segment(struct shm_peer *peer, const struct shm_key_attr *attr)
{
	struct shm_segment *segment;

	LIST_FOREACH(segment, &peer->segments, link)
		if (segment->inode == attr->inode && segment->page_size == attr->page_size)
			return segment;
	segment = calloc(1, sizeof(*segment));
	if (!segment || !attr->inode ||
	    shm_map_theirs(peer->poller, peer->pid, attr->fd, attr->inode, &segment->length,
			   (void **)&segment->memory) < 0) {
		free(segment);
		return NULL;
	}
	if (segment->length <= POPULATED_SEGMENT)
		shm_populate(segment->memory, segment->length);
	segment->inode = attr->inode;
	segment->page_size = attr->page_size;
	LIST_INSERT_HEAD(&peer->segments, segment, link);
	return segment;
}

bool
shm_peer_has_region(const struct shm_peer *peer, uint32_t key)
{
	const struct shm_key_entry *entry = &peer->dir->keys[soft_key_slot(key)];

	return plv_load_acquire(&entry->serial) && entry->attr.key == key;
}

const struct shm_remote_mr *
shm_remote_mr_map(struct shm_peer *peer, uint32_t key)
{
	const struct shm_key_entry *entry = &peer->dir->keys[soft_key_slot(key)];
	uint64_t serial = plv_load_acquire(&entry->serial);

	if (!serial)
		return NULL;

	/* Our busy word holds the entry still if it is for this key. */
	struct shm_key_attr attr = entry->attr;

	/* The copy precedes the second look at the serial, or it could mix two regions. */
	rte_smp_rmb();

	struct shm_segment *segment = attr.key == key && plv_load_acquire(&entry->serial) == serial
					      ? get_segment(peer, &attr)
					      : NULL;

	if (!segment)
		return NULL;
	segment->entry = entry;
	segment->serial = serial;
	if (!plv_in_range(attr.offset, attr.length, 0, segment->length))
		return NULL;

	struct shm_remote_mr *remote = &peer->remote_mrs[soft_key_slot(key) % SHM_REMOTE_MRS];

	*remote = (struct shm_remote_mr){
		.entry = entry,
		.serial = serial,
		.key = key,
		.pd = attr.pd,
		.access = attr.access,
		.iova = attr.iova,
		.length = attr.length,
		.memory = segment->memory + attr.offset,
	};
	return remote;
}
