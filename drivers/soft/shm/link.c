/* SPDX-License-Identifier: BSD-3-Clause */
/* Links between pollers: offering and accepting lanes, and ending them. */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "soft/shm/shm.h"

static void
raise_link_event(struct shm_link *link)
{
	atomic_fetch_add(&link->their_poller->link_events, 1);
	if (plv_load(&link->their_poller->sleeping))
		shm_link_wake_sleeper(link);
}

/* Take a free entry, or else one whose process has ended. */
static struct shm_client *
allocate_client(struct shm_directory *dir)
{
	int32_t self = getpid();

	for (uint32_t n = 0; n < 2 * SHM_CLIENTS; n++) {
		uint32_t i = n % SHM_CLIENTS;
		struct shm_client *client = &dir->clients[i];
		int32_t owner = plv_load(&client->pid);

		if ((owner && (n == i || !shm_process_is_gone(owner))) ||
		    !atomic_compare_exchange_strong(&client->pid, &owner, self))
			continue;
		plv_store(&client->offer, 0);
		plv_store(&client->busy, 0);
		plv_store(&client->refused, 0);
		for (uint32_t used = 0;
		     used <= i && !atomic_compare_exchange_weak(&dir->clients_used, &used, i + 1);)
			;
		return client;
	}
	return NULL;
}

static int
open_wake_pipe(const struct shm_peer *peer, uint32_t index, uint32_t generation)
{
	const struct shm_poller_entry *entry = &peer->dir->pollers[index];
	/* Being a reader too, we can never get SIGPIPE. */
	int fd = shm_open_theirs(peer->pid, entry->wake_fd, O_RDWR);
	struct stat st;
	int err;

	if (fd < 0)
		return fd;
	if (fstat(fd, &st) < 0)
		err = plv_fail_errno("cannot examine the peer's pipe");
	else if (!S_ISFIFO(st.st_mode) || plv_load_acquire(&entry->generation) != generation)
		err = plv_fail(EHOSTUNREACH, "the peer's poller has gone");
	else
		return fd;
	close(fd);
	return err;
}

static int
create_link(struct shm_poller *poller, struct shm_peer *peer, uint32_t index, uint32_t generation)
{
	NO_CANCEL;
	int wake_fd = open_wake_pipe(peer, index, generation);

	if (wake_fd < 0)
		return wake_fd;

	struct shm_link *link = plv_zalloc(sizeof(*link));
	void *room = link ? shm_reserve_space(sizeof(*link->in)) : NULL;
	struct shm_client *client = room ? allocate_client(peer->dir) : NULL;

	if (!client) {
		int err = link ? -ENOMEM : plv_fail(ENOMEM, "out of memory");

		if (room) {
			err = plv_fail(
				ENOSPC,
				"the peer has reached its limit of %u links to other pollers",
				SHM_CLIENTS);
			munmap(room, sizeof(*link->in));
		}
		close(wake_fd);
		free(link);
		return err;
	}
	client->liveness_pipe = shm_device_of(poller)->liveness_pipe;
	link->poller = poller;
	link->peer = peer;
	link->their_poller = &peer->dir->pollers[index];
	link->client = client;
	link->index = index;
	link->generation = generation;
	link->wake_fd = wake_fd;
	link->out_fd = -1;
	link->room = room;
	TAILQ_INIT(&link->blocked);
	link->doorbell = poller->last_doorbell++ % SHM_DOORBELLS;
	LIST_INSERT_HEAD(&poller->links, link, link);
	LIST_INSERT_HEAD(&poller->doorbells[link->doorbell], link, doorbell_link);
	LIST_INSERT_HEAD(&peer->all_links, link, peer_link);
	if (peer->links[index])
		shm_peer_schedule_check(peer);
	peer->links[index] = link;
	return 0;
}

static int
get_link(struct shm_poller *poller, struct shm_peer *peer, uint32_t index, struct shm_link **found)
{
	uint32_t generation =
		index < SHM_POLLERS ? plv_load_acquire(&peer->dir->pollers[index].generation) : 0;

	if (!generation)
		return plv_fail(EHOSTUNREACH, "the peer's poller has gone");

	const struct shm_link *link = peer->links[index];
	/* Housekeeping ends the link that this replaces. */
	const int err =
		link && !shm_link_is_over(link) ? 0 : create_link(poller, peer, index, generation);

	*found = peer->links[index];
	return err;
}

static void
populate_lane(const struct shm_lane *lane)
{
	shm_populate(lane, offsetof(struct shm_lane, requests.bulk) + SHM_BULK_RESIDENT);
	shm_populate(&lane->responses, offsetof(struct shm_ring, bulk) + SHM_BULK_RESIDENT);
}

static int
open_lane(struct shm_link *link)
{
	const struct shm_poller *poller = link->poller;
	const struct shm_device *dev = shm_device_of(poller);
	struct shm_client *client = link->client;

	if (link->out)
		return 0;
	/* One that has left may still be polling, and a second lane would break its first link. */
	if (shm_peer_is_gone(link->peer))
		return plv_fail(EHOSTUNREACH, "the peer has gone");

	NO_CANCEL;

	link->out_fd = shm_file_create("pollverbs-lane", sizeof(*link->out), (void **)&link->out);
	if (link->out_fd < 0)
		return link->out_fd;
	populate_lane(link->out);
	arc4random_buf(&link->out_id, sizeof(link->out_id));
	link->out->id = link->out_id |= 1;
	plv_store(&link->out->opposite, link->in ? link->in->id : 0);
	shm_ring_format(&link->out->requests);
	shm_ring_format(&link->out->responses);
	link->requests.ring = &link->out->requests;
	shm_link_set_armed(link, false);

	client->lane_fd = link->out_fd;
	client->directory_id = dev->dir->id;
	client->gid = dev->soft.base.port.gids[0];
	client->from_poller = poller->soft.base.index;
	client->from_generation = plv_load(&poller->entry->generation);
	plv_store(&client->to_poller, link->index);
	plv_store_release(&client->offer, link->out_id);
	raise_link_event(link);
	return 0;
}

int
shm_link_to_poller(struct shm_poller *poller, struct shm_peer *peer, uint32_t index,
		   struct shm_link **link)
{
	return get_link(poller, peer, index, link) ?: open_lane(*link);
}

int
shm_link_to_qp(struct shm_poller *poller, struct shm_peer *peer, uint32_t qpn,
	       struct shm_link **link)
{
	const struct shm_qp_entry *entry = shm_qp_entry(peer->dir, qpn);

	if (!qpn || plv_load_acquire(&entry->qpn) != qpn)
		return plv_fail(EHOSTUNREACH, "the peer has no QP %u", qpn);
	return shm_link_to_poller(poller, peer, plv_load(&entry->poller), link);
}

int
shm_qp_resolve(struct shm_qp *qp, const struct plv_qp_attr *attr)
{
	struct shm_poller *poller = shm_poller_of(qp);
	struct shm_peer *peer = NULL;
	struct shm_link *link;

	if (qp->link)
		return open_lane(qp->link);

	int err = shm_peer_get(poller, &attr->av.dgid, &peer);

	/* The target may be the successor of a device whose end we have yet to notice. */
	if (!err && qp->soft.base.init.type == PLV_QPT_DCI && !shm_accepts(peer, qp)) {
		shm_peer_check_alive(peer);
		err = shm_peer_get(poller, &attr->av.dgid, &peer);
	}
	err = err ?: shm_link_to_qp(poller, peer, attr->dest_qpn, &link);
	shm_qp_attach(qp, peer ?: qp->peer, err ? NULL : link);
	return err;
}

int
shm_link_ahead(struct shm_poller *poller, const struct plv_gid *gid)
{
	struct shm_peer *peer;
	struct shm_link *link;
	int err = shm_peer_get(poller, gid, &peer);

	for (uint32_t i = 0; !err && i < SHM_POLLERS; i++)
		if (plv_load_acquire(&peer->dir->pollers[i].generation) &&
		    plv_load(&peer->dir->pollers[i].receives_unconnected))
			err = shm_link_to_poller(poller, peer, i, &link);
	return err;
}

static int
map_lane(struct shm_link *link, int their_fd, uint64_t id)
{
	size_t size = sizeof(*link->in);
	const int err =
		shm_map_theirs(link->poller, link->peer->pid, their_fd, 0, &size, &link->room);

	if (err == -EPROTO || (!err && ((const struct shm_lane *)link->room)->id != id))
		return plv_fail(EHOSTUNREACH, "the peer has withdrawn its lane");
	return err;
}

static int
accept_lane(struct shm_poller *poller, const struct shm_client *client, uint64_t id)
{
	struct shm_peer *peer;
	struct shm_link *link;
	uint32_t index = client->from_poller;
	const struct plv_gid gid = client->gid;
	int err = shm_peer_get_exactly(poller, &gid, client->directory_id, &peer)
			  ?: get_link(poller, peer, index, &link);

	if (err)
		return err;
	if (link->generation != client->from_generation)
		return plv_fail(EHOSTUNREACH, "the peer's poller has gone");
	if (link->in) {
		/* They have started afresh, so the old link is over for them. */
		shm_link_break(link);
		err = get_link(poller, peer, index, &link);
	}
	err = err ?: map_lane(link, client->lane_fd, id);
	if (err)
		return err;
	link->in = link->room;
	populate_lane(link->in);
	link->responses.ring = &link->in->responses;
	shm_link_set_armed(link, false);
	/* Requests that we have sent so far carry an `ack` of 0, which is true of any lane. */
	if (link->out)
		plv_store_release(&link->out->opposite, id);
	return 0;
}

void
shm_accept_lanes(struct shm_poller *poller)
{
	NO_CANCEL;
	struct shm_directory *dir = shm_device_of(poller)->dir;
	uint32_t used = RTE_MIN(plv_load_acquire(&dir->clients_used), SHM_CLIENTS);

	for (struct shm_client *client = dir->clients; client < dir->clients + used; client++) {
		uint64_t id = plv_load_acquire(&client->offer);

		if (!id || plv_load(&client->to_poller) != poller->soft.base.index)
			continue;

		int err = accept_lane(poller, client, id);

		if (err == -EMFILE || err == -ENFILE || err == -ENOMEM || err == -EAGAIN) {
			soft_timer_set(&poller->soft, &poller->retry_offers,
				       soft_now(&poller->soft) + SHM_HOUSEKEEPING_NS);
			continue;
		}
		if (err && err != -EHOSTUNREACH)
			plv_log(PLV_LOG_ERROR, "shm: cannot accept process %d: %s",
				plv_load(&client->pid), plv_last_error());
		/* A sender that is still there must not be left waiting. */
		if (atomic_compare_exchange_strong(&client->offer, &id, 0) && err)
			plv_store(&client->refused, 1);
	}
}

void
shm_void_requests(struct shm_qp *qp)
{
	struct shm_poller *poller = shm_poller_of(qp);
	struct shm_link *link;
	struct shm_body body;

	shm_accept_lanes(poller);

	const struct shm_peer *peer = shm_peer_find(poller, &qp->soft.base.attr.av.dgid);

	if (!peer)
		return;
	LIST_FOREACH(link, &peer->all_links, peer_link) {
		for (uint32_t at = link->requests_taken;
		     link->in && at - link->requests_taken < SHM_SLOTS &&
		     shm_peek(&link->in->requests, at, &body) == SHM_READY;
		     at++)
			if (body.dest_qpn == qp->soft.base.num)
				link->in->requests.slots[at % SHM_SLOTS].body.dest_qpn = 0;
	}
}

void
shm_link_break(struct shm_link *link)
{
	link->broken = true;
	shm_peer_schedule_check(link->peer);
	if (link->in)
		plv_store(&link->in->broken, 1);
	if (link->out)
		plv_store(&link->out->broken, 1);
}

bool
shm_link_is_broken(const struct shm_link *link)
{
	return link->broken || plv_load(&link->client->refused) ||
	       (link->in && plv_load(&link->in->broken)) ||
	       (link->out && plv_load(&link->out->broken));
}

bool
shm_link_is_over(const struct shm_link *link)
{
	return shm_link_is_broken(link) ||
	       plv_load_acquire(&link->their_poller->generation) != link->generation;
}

void
shm_link_free(struct shm_link *link)
{
	plv_store(&link->client->offer, 0);
	plv_store_release(&link->client->pid, 0);
	if (link->out)
		shm_link_ring(link, &link->out->responder);
	if (link->in)
		shm_link_ring(link, &link->in->requester);
	raise_link_event(link);
	close(link->wake_fd);
	munmap(link->room, sizeof(*link->in));
	if (link->out)
		munmap(link->out, sizeof(*link->out));
	if (link->out_fd >= 0)
		close(link->out_fd);
	if (link->peer->links[link->index] == link)
		link->peer->links[link->index] = NULL;
	if (!link->armed)
		LIST_REMOVE(link, link);
	LIST_REMOVE(link, doorbell_link);
	LIST_REMOVE(link, peer_link);
	free(link);
}

void
shm_peer_close(struct shm_peer *peer)
{
	for (struct shm_link *link = LIST_FIRST(&peer->all_links), *next; link; link = next) {
		next = LIST_NEXT(link, peer_link);
		shm_link_free(link);
	}
	shm_peer_free(peer);
}
