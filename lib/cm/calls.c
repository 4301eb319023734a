/* SPDX-License-Identifier: BSD-3-Clause */
/* What the application does with an id. */
#include "base/flow.h"
#include "cm/internal.h"

#define FIRST_FREE_PORT 32768u
#define FREE_PORTS (UINT16_MAX + 1 - FIRST_FREE_PORT)
#define DEFAULT_BACKLOG 1024
#define MAX_BACKLOG 65536

static int
refuse_state(const struct plv_cm_id *id, const char *action)
{
	static const char *const texts[] = {
		[CM_BOUND] = "is only bound",	     [CM_LISTENING] = "is listening",
		[CM_REQ_SENT] = "is connecting",     [CM_REQ_RCVD] = "is an undecided request",
		[CM_REP_SENT] = "has been accepted", [CM_REP_RCVD] = "waits for plv_cm_establish",
		[CM_ESTABLISHED] = "is connected",   [CM_DREQ_SENT] = "is disconnecting",
		[CM_TIMEWAIT] = "has ended",
	};

	if (id->failure)
		return plv_fail(-id->status, "cannot %s: %s", action, id->failure);
	return plv_fail(EINVAL, "cannot %s: the id %s", action, texts[id->state]);
}

static int
bind_in_protocol(struct plv_cm_id *id, uint16_t port)
{
	return id->cm->protocol->bind ? id->cm->protocol->bind(id, port) : 0;
}

/* Give the id this port, unless an id here or another process has it. */
static int
take_port(struct plv_cm_id *id, uint16_t port)
{
	struct plv_cm *cm = id->cm;
	const uint32_t service = cm_service_of(id->info.space, port);

	if (cm_find(cm, CM_BY_PORT, id->info.space, port, NULL))
		return plv_fail(EADDRINUSE, "port %u of %s is taken", port, cm->device.name);

	int err = cm->shared ? cm->shared->claim(cm->shared, service) : bind_in_protocol(id, port);

	if (err)
		return err;
	id->info.local.port = port;
	err = cm_index(id, CM_BY_PORT, port, NULL);
	if (err && cm->shared)
		cm->shared->release(cm->shared, service);
	return err;
}

static int
take_free_port(struct plv_cm_id *id)
{
	for (uint32_t i = 0, start = arc4random_uniform(FREE_PORTS); i < FREE_PORTS; i++) {
		const int err = take_port(id, FIRST_FREE_PORT + (start + i) % FREE_PORTS);

		if (err != -EADDRINUSE)
			return err;
	}
	return plv_fail(EADDRINUSE, "%s has no free port from %u up", id->cm->device.name,
			FIRST_FREE_PORT);
}

/* An id with that address, and no port yet. */
static int
make_id(struct plv_cm *cm, uint32_t space, const struct plv_gid *ip, struct plv_cm_id **id)
{
	const bool is_local = cm->shared && cm->shared->is_on_demand && plv_gid_is_localhost(ip);
	const bool is_any = is_local || plv_gid_is_any(ip) ||
			    (plv_gid_is_localhost(ip) && plv_device_is_bare(cm->dev) &&
			     !plv_gid_equal(ip, &cm->port.gids[0]));
	const int index = is_any ? 0 : plv_gid_index(cm->dev, ip);

	if (index < 0)
		return index;

	struct plv_cm_id *made = cm_id_new(cm, space);

	if (!made)
		return -ENOMEM;
	made->is_local = is_local;
	if (!is_any)
		made->info.local.ip = *ip;
	*id = made;
	return 0;
}

int
plv_cm_bind(struct plv_cm *cm, uint32_t space, const struct plv_cm_addr *asked,
	    struct plv_cm_id **id)
{
	const struct plv_cm_addr local = asked ? *asked : (struct plv_cm_addr){ 0 };
	struct plv_cm_id *bound = NULL;

	PLV_REQUIRE(cm);
	PLV_REQUIRE(id);
	PLV_REQUIRE_OWNER(cm);
	if (space != PLV_CM_TCP && space != PLV_CM_UDP)
		return plv_fail(EINVAL, "port space %u is unknown", space);
	CM_ENTERED(cm);

	int err = make_id(cm, space, &local.ip, &bound);

	if (!bound)
		return err;
	err = local.port ? take_port(bound, local.port) : take_free_port(bound);
	if (err)
		cm_id_release(bound);
	else
		*id = bound;
	return err;
}

int
plv_cm_share_port(struct plv_cm_id *bound, const struct plv_gid *ip, struct plv_cm_id **id)
{
	PLV_REQUIRE(bound);
	PLV_REQUIRE(id);
	PLV_REQUIRE_OWNER(bound->cm);
	if (bound->passive)
		return plv_fail(EINVAL, "the id came with a request, and has no port of its own");
	CM_ENTERED(bound->cm);

	struct plv_cm_id *made = NULL;
	int err = make_id(bound->cm, bound->info.space, ip ?: &bound->info.local.ip, &made);

	if (!made)
		return err;
	err = bind_in_protocol(made, bound->info.local.port);
	if (err) {
		cm_id_release(made);
		return err;
	}
	made->is_local |= !ip && bound->is_local;
	cm_join_port(made, bound);
	*id = made;
	return 0;
}

/* Requests that the application has seen are its own, and stay. */
static void
stop_listening(struct plv_cm_id *listener)
{
	struct plv_cm_id *next;

	for (struct plv_cm_id *id = TAILQ_FIRST(&listener->requests); id; id = next) {
		next = TAILQ_NEXT(id, request_link);
		id->listener = NULL;
		if (cm_is_unseen(id)) {
			id->cm->protocol->reject(id, CM_REJ_NO_LISTENER, NULL, 0);
			cm_id_release(id);
		}
	}
}

int
plv_cm_close(struct plv_cm_id *id)
{
	if (!id)
		return 0;
	PLV_REQUIRE_OWNER(id->cm);
	CM_ENTERED(id->cm);
	if (id->state == CM_LISTENING)
		stop_listening(id);
	else if (id->state == CM_REQ_SENT)
		id->cm->protocol->reject(id, CM_REJ_TIMEOUT, NULL, 0);
	else if (id->state == CM_REQ_RCVD && !id->listener)
		id->cm->protocol->reject(id, CM_REJ_NO_LISTENER, NULL, 0);
	else if (id->state == CM_REQ_RCVD || id->state == CM_REP_RCVD)
		id->cm->protocol->reject(id, CM_REJ_CONSUMER, NULL, 0);
	else if (id->state == CM_REP_SENT || id->state == CM_ESTABLISHED)
		id->cm->protocol->disconnect(id);
	cm_id_release(id);
	return 0;
}

int
plv_cm_set_context(struct plv_cm_id *id, void *context)
{
	PLV_REQUIRE(id);
	CM_ENTERED(id->cm);
	id->context = context;
	return 0;
}

int
plv_cm_query(struct plv_cm_id *id, struct plv_cm_info *info)
{
	PLV_REQUIRE(id);
	PLV_REQUIRE(info);
	CM_ENTERED(id->cm);
	return plv_sized_out(info, &id->info, sizeof(id->info), "plv_cm_info");
}

int
plv_cm_listen(struct plv_cm_id *id, unsigned int backlog)
{
	PLV_REQUIRE(id);
	PLV_REQUIRE_OWNER(id->cm);
	if (backlog > MAX_BACKLOG)
		return plv_fail(EINVAL, "backlog is %u, above the limit of %u", backlog,
				MAX_BACKLOG);
	CM_ENTERED(id->cm);
	if (id->state != CM_BOUND && id->state != CM_LISTENING)
		return refuse_state(id, "listen");
	if (id->state == CM_BOUND && id->next_on_port != id)
		return plv_fail(EADDRINUSE, "cannot listen: other ids share port %u",
				id->info.local.port);

	struct plv_shared_address *shared = id->cm->shared;
	int err = 0;

	backlog = backlog ?: DEFAULT_BACKLOG;
	if (shared)
		err = shared->listen(shared, cm_service_of(id->info.space, id->info.local.port));
	else if (id->cm->protocol->listen)
		err = id->cm->protocol->listen(id, backlog);
	err = err ?: cm_announce(id);
	if (err)
		return err;
	if (!id->is_local)
		plv_device_await_peers(id->cm->dev);
	id->backlog = backlog;
	cm_set_state(id, CM_LISTENING);
	return 0;
}

static bool
is_unicast(const struct plv_gid *ip)
{
	return !plv_gid_is_any(ip) &&
	       (plv_gid_is_ipv4(ip) ? ip->raw[12] < 224 : ip->raw[0] != 0xff);
}

/* Where neither end need be at 127.0.0.1, it means this host. */
static int
find_peer(struct plv_cm_id *id, struct plv_cm_addr *peer)
{
	const struct plv_cm *cm = id->cm;
	int found = 1;

	if (plv_gid_is_localhost(&peer->ip) && cm->shared && cm->shared->is_on_demand)
		peer->ip = cm->port.gids[0];
	else if (plv_gid_is_localhost(&peer->ip) && plv_device_is_bare(cm->dev))
		found = cm_find_localhost(id, peer);
	id->seeks_localhost = !found;
	return RTE_MIN(found, 0);
}

/* The index of the address to call from, or a negative number if there is none of that family. */
static int
find_source(const struct plv_cm_id *id, const struct plv_gid *peer, struct plv_gid *source)
{
	struct plv_device *device = id->cm->dev;
	const bool is_bound = !plv_gid_is_any(&id->info.local.ip);
	const int first = is_bound ? plv_gid_index(device, &id->info.local.ip)
				   : plv_gid_index_towards(device, peer);

	for (int i = first; plv_gid_query(device, i, source) == 0 && (i == first || !is_bound); i++)
		if (plv_gid_is_ipv4(source) == plv_gid_is_ipv4(peer))
			return i;
	return -1;
}

static int
route(struct plv_cm_id *id, struct plv_cm_addr peer)
{
	struct plv_cm_info *info = &id->info;
	char text[CM_ADDR_TEXT_SIZE];
	struct plv_gid local;

	if (!peer.port || !is_unicast(&peer.ip))
		return plv_fail(EINVAL, "cannot connect to %s: name one host, and a port",
				cm_addr_format(&peer, text));

	const int err = find_peer(id, &peer);

	if (err)
		return err;

	const int source = find_source(id, &peer.ip, &local);

	if (source < 0)
		return plv_fail(ENETUNREACH, "cannot reach %s: the id has no IPv%d address on %s",
				cm_addr_format(&peer, text), plv_gid_is_ipv4(&peer.ip) ? 4 : 6,
				id->cm->device.name);
	info->local.ip = local;
	info->peer = peer;
	info->av = (struct plv_av){
		.dgid = peer.ip,
		.sgid_index = source,
		.flow_label = (31u * info->local.port + peer.port) & PLV_FLOW_LABEL_MASK,
	};
	return 0;
}

int
plv_cm_connect(struct plv_cm_id *id, const struct plv_cm_addr *peer,
	       const struct plv_cm_param *param)
{
	struct plv_cm_param p;

	PLV_REQUIRE(id);
	PLV_REQUIRE(peer);
	PLV_REQUIRE(param);
	PLV_REQUIRE_OWNER(id->cm);
	CM_ENTERED(id->cm);

	int err = plv_sized_in(&p, sizeof(p), param, "plv_cm_param");

	if (err)
		return err;
	if (id->state != CM_BOUND)
		return refuse_state(id, "connect");

	const struct plv_cm_info before = id->info;

	err = plv_port_query(id->cm->dev, &id->cm->port) ?: route(id, *peer);

	err = err ?: cm_take_param(id, &p, id->info.space == PLV_CM_UDP ? CM_SIDR_REQ : CM_REQ);
	err = err ?: id->cm->protocol->connect(id, &p);
	if (err) {
		id->info = before;
		id->timeout = 0;
		cm_flush_qp(id);
		cm_peer_leave(id);
	}
	return err;
}

int
plv_cm_accept(struct plv_cm_id *id, const struct plv_cm_param *param)
{
	struct plv_cm_param p;

	PLV_REQUIRE(id);
	PLV_REQUIRE(param);
	PLV_REQUIRE_OWNER(id->cm);
	CM_ENTERED(id->cm);

	int err = plv_sized_in(&p, sizeof(p), param, "plv_cm_param");

	if (err)
		return err;
	if (id->state != CM_REQ_RCVD)
		return refuse_state(id, "accept");
	err = cm_take_param(id, &p, id->info.space == PLV_CM_UDP ? CM_SIDR_REP : CM_REP);
	err = err ?: id->cm->protocol->accept(id, &p);
	if (err)
		cm_flush_qp(id);
	return err;
}

int
plv_cm_reject(struct plv_cm_id *id, const void *private_data, size_t length)
{
	PLV_REQUIRE(id);
	PLV_REQUIRE_OWNER(id->cm);
	CM_ENTERED(id->cm);

	int err = cm_check_data(id->info.space == PLV_CM_UDP ? CM_SIDR_REP : CM_REJ, private_data,
				length);

	if (id->state != CM_REQ_RCVD && id->state != CM_REP_RCVD)
		err = refuse_state(id, "reject");
	if (!err)
		id->cm->protocol->reject(id, CM_REJ_CONSUMER, private_data, length);
	return err;
}

int
plv_cm_establish(struct plv_cm_id *id)
{
	PLV_REQUIRE(id);
	PLV_REQUIRE_OWNER(id->cm);
	CM_ENTERED(id->cm);
	if (id->state == CM_REP_RCVD)
		id->cm->protocol->confirm(id);
	else if (id->state == CM_REP_SENT)
		cm_established(id);
	else if (id->state != CM_ESTABLISHED)
		return refuse_state(id, "establish");
	return 0;
}

int
plv_cm_disconnect(struct plv_cm_id *id)
{
	PLV_REQUIRE(id);
	PLV_REQUIRE_OWNER(id->cm);
	CM_ENTERED(id->cm);
	if (id->state == CM_REP_SENT || id->state == CM_ESTABLISHED)
		id->cm->protocol->disconnect(id);
	else if (id->state < CM_DREQ_SENT)
		return refuse_state(id, "disconnect");
	return 0;
}
