/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Traffic goes only to an address that is shown to be the control peer's own: by comparing it
 * with what the kernel knows of the control connection, or else by a probe.
 */
#include <sys/socket.h>
#include <unistd.h>

#include "session.h"

#define ROCE_PORT 4791

/* A wildcard device's sockets have this end's own address, as they have all of the host's. */
static uid_t
owner_of_port(const struct end *end, const struct plv_gid *ip)
{
	const struct plv_cm_addr any = { plv_gid_any(plv_gid_is_ipv4(ip)), ROCE_PORT };
	const uid_t owner = socket_owner("udp", &(struct plv_cm_addr){ *ip, ROCE_PORT }, NULL);

	return owner == NO_OWNER && plv_gid_equal(ip, end->port.gids)
		       ? socket_owner("udp", &any, NULL)
		       : owner;
}

static bool
comparison_shows(const struct side *side, const struct plv_gid *ip)
{
	const struct end *end = &side->end;
	const struct peer *peer = &side->peer;
	const enum medium medium = medium_of(&end->info);

	/* Linux lets processes share a card. This user could send to its address without us. */
	if (strcmp(end->info.driver, "verbs") == 0 && peer->user == geteuid() &&
	    plv_gid_equal(ip, end->port.gids))
		return true;
	/* A DPDK port has a network of its own, and a RoCEv2 adapter takes the peer's MAC too. */
	if (medium == MEDIUM_ETH ||
	    (medium == MEDIUM_ADAPTER && end->info.protocol != PLV_PROTOCOL_IWARP))
		return false;
	if (peer->user == NO_OWNER)
		return plv_gid_equal(ip, &peer->control) && !address_is_loopback(ip);
	/* A process may connect from any address of its host, so here the owners must match. */
	return medium == MEDIUM_UDP &&
	       (address_is_loopback(ip) || !address_is_loopback(end->port.gids)) &&
	       owner_of_port(end, ip) == peer->user;
}

static int
check_plausible(const struct peer *peer, const struct plv_gid *ip)
{
	char text[PLV_GID_TEXT_SIZE], from[PLV_GID_TEXT_SIZE];

	if (!address_is_unicast(ip))
		return app_fail("the peer names %s, which is not the address of one host",
				plv_gid_format(ip, text));
	if (address_is_loopback(ip) && peer->user == NO_OWNER)
		return app_fail("the peer at %s names the loopback address %s, but is not on this "
				"host; give its device an address, as in -d udp,ip=%s",
				plv_gid_format(&peer->control, from), plv_gid_format(ip, text),
				from);
	return 0;
}

/* Learn where the control connection comes from, and whether the device can get there at all. */
static int
locate(struct side *side)
{
	union socket_address near = { 0 }, far = { 0 };
	socklen_t near_length = sizeof(near), far_length = sizeof(far);
	const struct end *end = &side->end;
	const enum medium medium = medium_of(&end->info);
	struct peer *peer = &side->peer;
	struct plv_cm_addr here, there;
	char from[PLV_GID_TEXT_SIZE];

	if (getsockname(side->control.fd, &near.any, &near_length) < 0 ||
	    getpeername(side->control.fd, &far.any, &far_length) < 0)
		return app_fail("the peer has gone: the control connection closed");
	*peer = (struct peer){ .trusted = near.any.sa_family == AF_UNIX };
	if (peer->trusted)
		return 0;
	here.ip = plv_gid_of_socket(&near, &here.port);
	there.ip = plv_gid_of_socket(&far, &there.port);
	peer->control = there.ip;
	peer->user = socket_owner("tcp", &there, &here);
	peer->trusted = medium == MEDIUM_SHM && peer->user == geteuid();
	plv_gid_format(&there.ip, from);
	if (peer->user == NO_OWNER &&
	    (medium == MEDIUM_SHM || (medium == MEDIUM_UDP && address_is_loopback(end->port.gids))))
		return app_fail("%s reaches only this host, and the peer at %s is no process of "
				"it; between hosts, use -d udp,ip=ADDRESS",
				end->info.name, from);
	if (medium == MEDIUM_SHM && !peer->trusted)
		return app_fail("%s reaches only processes of user %u, and the peer is one of user "
				"%u; run both ends as one user, or use -d udp",
				end->info.name, geteuid(), peer->user);
	return 0;
}

json_t *
peer_offer(const struct side *side)
{
	char text[PLV_GID_TEXT_SIZE];

	if (medium_of(&side->end.info) == MEDIUM_SHM)
		return NULL;
	return json_string(plv_gid_format(side->end.port.gids, text));
}

int
peer_identify(struct session *session, struct side *side, const json_t *offer)
{
	struct peer *peer = &side->peer;
	struct plv_gid ip;
	int satisfied;

	if (locate(side) < 0)
		return -1;
	if (peer->trusted || !offer)
		return 0;
	if (plv_gid_parse(json_string_value(offer) ?: "", &ip) < 0)
		return app_fail("the peer's address is not an IP address");
	/* No probe could tell such a peer from this end. peer_check() is left to judge it. */
	if (plv_gid_equal(&ip, side->end.port.gids))
		return 0;
	if (check_plausible(peer, &ip) < 0)
		return -1;

	const bool shown = comparison_shows(side, &ip);

	peer->av.dgid = ip;
	if (control_send(&side->control, "verdict", json_pack("{sb}", "shown", shown)) < 0 ||
	    session_take(session, side, "verdict", "{sb}", "shown", &satisfied) < 0)
		return -1;
	peer->probed = !shown || !satisfied;
	if (peer->probed && probe_peer(session, side) < 0)
		return -1;
	peer->known = true;
	return 0;
}

int
peer_check(struct side *side, const struct plv_gid *ip, const uint8_t *mac)
{
	char text[PLV_GID_TEXT_SIZE], other[PLV_GID_TEXT_SIZE];
	struct peer *peer = &side->peer;

	if (peer->trusted)
		return 0;
	plv_gid_format(ip, text);
	if (!peer->known) {
		if (check_plausible(peer, ip) < 0)
			return -1;
		if (!comparison_shows(side, ip))
			return app_fail(
				"the peer at %s names %s, which is not shown to be its own, "
				"and it offers no probe; run this version of plv-bench at "
				"both ends, each with an address of its own, or on udp "
				"make the control connection between the devices' addresses",
				plv_gid_format(&peer->control, other), text);
		peer->av.dgid = *ip;
		peer->known = true;
	}
	if (!plv_gid_equal(ip, &peer->av.dgid))
		return app_fail("the peer names %s, but only %s is shown to be its own", text,
				plv_gid_format(&peer->av.dgid, other));
	if (peer->probed && mac && memcmp(mac, peer->av.dmac, sizeof(peer->av.dmac)) != 0)
		return app_fail("the peer names another MAC address than the probe went to");
	return 0;
}
