/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * "localhost" for bare devices. Each takes the next free loopback address, so 127.0.0.1 belongs to
 * whichever process came first, and that may be the caller. A listener therefore announces its
 * port and its address in the name of a UNIX socket, which vanishes with it, and a bare caller of
 * localhost goes to the lowest address that has the port.
 */
#include <stdio.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/fork.h"
#include "cm/internal.h"

#define ADDRESSES 256	     /* that are searched, from 127.0.0.1 */
#define MAX_ANNOUNCEMENTS 64 /* of a CM, as each takes a descriptor */
#define ANY_SERVICE 0	     /* announced by a CM on 127.0.0.1 that has ever listened */

static int
new_socket(void)
{
	const int fd = plv_withhold(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));

	return fd < 0 ? plv_fail_errno("cannot make a socket for the ports of localhost") : fd;
}

/* Each user has an shm network of its own. */
static socklen_t
name_of(const struct plv_cm *cm, uint32_t service, const struct plv_gid *ip,
	struct sockaddr_un *name)
{
	char text[PLV_GID_TEXT_SIZE];

	*name = (struct sockaddr_un){ .sun_family = AF_UNIX };
	return offsetof(struct sockaddr_un, sun_path) + 1 +
	       snprintf(name->sun_path + 1, sizeof(name->sun_path) - 1,
			"pollverbs/listener/%s/%u/%x/%s", cm->device.driver,
			cm->device.protocol == PLV_PROTOCOL_SHM ? geteuid() : 0, service,
			plv_gid_format(ip, text));
}

/* Where processes share the address, one of them may have said so already. */
static int
announce(struct plv_cm *cm, uint32_t service, const struct plv_gid *ip, int *announcement)
{
	struct sockaddr_un name;
	const socklen_t size = name_of(cm, service, ip, &name);

	if (*announcement >= 0 || cm->announcement_count == MAX_ANNOUNCEMENTS)
		return 0;

	const int fd = new_socket();

	if (fd < 0)
		return fd;
	if (bind(fd, &name, size) == 0) {
		*announcement = fd;
		cm->announcement_count++;
		return 0;
	}

	const int err =
		errno == EADDRINUSE ? 0 : plv_fail_errno("cannot announce a port of localhost");

	plv_close_withheld(fd);
	return err;
}

static bool
is_announced(const struct plv_cm *cm, int fd, uint32_t service, const struct plv_gid *ip)
{
	struct sockaddr_un name;

	return connect(fd, &name, name_of(cm, service, ip, &name)) == 0;
}

int
cm_announce(struct plv_cm_id *listener)
{
	struct plv_cm *cm = listener->cm;
	const struct plv_gid localhost = plv_gid_localhost(true), *bound = &listener->info.local.ip;
	const uint32_t service = cm_service_of(listener->info.space, listener->info.local.port);

	if ((plv_gid_is_any(bound) || plv_gid_equal(bound, &localhost)) &&
	    plv_gid_index(cm->dev, &localhost) >= 0) {
		/* The port first: a caller that sees a server without its port gives up. */
		const int err = announce(cm, service, &localhost, &listener->announcement)
					?: announce(cm, ANY_SERVICE, &localhost, &cm->announcement);

		if (err)
			cm_withdraw(listener);
		return err;
	}
	if (plv_gid_is_any(bound) && plv_device_is_bare(cm->dev))
		return announce(cm, service, &cm->port.gids[0], &listener->announcement);
	return 0;
}

void
cm_withdraw(struct plv_cm_id *id)
{
	if (id->announcement < 0)
		return;
	plv_close_withheld(id->announcement);
	id->announcement = -1;
	id->cm->announcement_count--;
}

int
cm_find_localhost(const struct plv_cm_id *id, struct plv_cm_addr *peer)
{
	const uint32_t service = cm_service_of(id->info.space, peer->port);
	const int fd = new_socket();
	bool found = false;

	if (fd < 0)
		return fd;
	peer->ip = plv_gid_localhost(true);
	for (uint32_t i = 0; i < ADDRESSES && !found; i++) {
		const struct plv_gid ip =
			plv_gid_of_ipv4(&(uint32_t){ htonl(INADDR_LOOPBACK + i) });

		found = is_announced(id->cm, fd, service, &ip);
		if (found)
			peer->ip = ip;
	}
	plv_close_withheld(fd);
	return found;
}

bool
cm_awaits_server(struct plv_cm_id *id)
{
	struct plv_cm_addr peer = id->info.peer;

	/*
	 * A copy of this request may still reach a new listener, and would make another request for
	 * the same QP stale. So it is this one that is repeated.
	 */
	if (plv_now_ns() < id->awaits_until) {
		id->found_no_listener = true;
		return true;
	}
	/* librdmacm's callers expect the kernel's answer. */
	if (!id->seeks_localhost || id->flags & PLV_CM_F_EXACT)
		return false;

	const int fd = new_socket();
	const bool is_from_server = fd < 0 || is_announced(id->cm, fd, ANY_SERVICE, &peer.ip);

	plv_close_withheld(fd);
	id->found_no_listener = !is_from_server || cm_find_localhost(id, &peer) > 0;
	return id->found_no_listener;
}

void
cm_seek_localhost(struct plv_cm_id *id)
{
	const struct plv_cm_addr before = id->info.peer;
	struct plv_cm_addr peer = before;

	if (cm_find_localhost(id, &peer) <= 0)
		return;
	id->info.peer = peer;
	if (id->peer && cm_peer_join(id) < 0) {
		id->info.peer = before;
		return;
	}
	id->info.av.dgid = peer.ip;
	id->seeks_localhost = id->found_no_listener = false;
}
