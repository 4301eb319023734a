/* SPDX-License-Identifier: BSD-3-Clause */
/* Binding, listening, and resolving addresses and routes. */
#include <netinet/ip.h>
#include <stdio.h>
#include <unistd.h>

#include "base/route.h"
#include "compat/cm/id.h"

#define DEFAULT_PKEY 0xffff
#define MOST_BACKLOG 1024 /* as Linux's net.rdma_ucm.max_backlog */
#define PORT_TRIES 100
#define EXACTLY 2	   /* a path record's selector */
#define PACKET_LIFETIME 16 /* 0.27 s, which Linux assumes for RoCE */

static const struct plv_gid any_v6, any_v4 = { { [10] = 0xff, 0xff } };
static const struct plv_gid localhost_v6 = { { [15] = 1 } };

bool
is_localhost(const struct plv_gid *ip)
{
	return plv_gid_is_any(ip) || plv_gid_is_localhost(ip);
}

int
addr_from_socket(const struct sockaddr *socket, struct plv_cm_addr *addr)
{
	*addr = (struct plv_cm_addr){ .ip = any_v4 };
	if (!socket || (socket->sa_family != AF_INET && socket->sa_family != AF_INET6))
		return refuse(EINVAL, "the address is not IPv4 or IPv6");
	addr->ip = plv_gid_of_socket(socket, &addr->port);
	return 0;
}

__be16
rdma_get_src_port(struct rdma_cm_id *id)
{
	return id->route.addr.src_sin.sin_port;
}

__be16
rdma_get_dst_port(struct rdma_cm_id *id)
{
	return id->route.addr.dst_sin.sin_port;
}

static void
attach_to_device(struct id *id)
{
	struct rdma_ib_addr *gids = &id->rdma.route.addr.addr.ibaddr;

	id->rdma.verbs = id->manager->context;
	id->rdma.pd = id->rdma.pd ?: id->manager->pd;
	id->rdma.port_num = PORT_NUMBER;
	memcpy(&gids->sgid, &id->manager->adapter->address, sizeof(gids->sgid));
	gids->pkey = htons(DEFAULT_PKEY);
}

void
route_set_peer(struct id *id, const struct plv_gid *peer)
{
	memcpy(&id->path.dgid, peer, sizeof(*peer));
	id->rdma.route.addr.addr.ibaddr.dgid = id->path.dgid;
}

static int
make_path(struct id *id)
{
	struct rdma_route *route = &id->rdma.route;
	struct ibv_port_attr port = { 0 };
	int err = query_port(id->rdma.verbs, PORT_NUMBER, &port, sizeof(port));

	id->path =
		(struct ibv_sa_path_rec){ .dgid = route->addr.addr.ibaddr.dgid,
					  .sgid = route->addr.addr.ibaddr.sgid,
					  .hop_limit = IPDEFTTL,
					  .traffic_class = id->traffic_class,
					  .reversible = 1,
					  .numb_path = 1,
					  .pkey = route->addr.addr.ibaddr.pkey,
					  .mtu_selector = EXACTLY,
					  .mtu = port.active_mtu,
					  .rate_selector = EXACTLY,
					  .packet_life_time_selector = EXACTLY,
					  .packet_life_time = id->ack_timeout ? id->ack_timeout - 1
									      : PACKET_LIFETIME };
	route->path_rec = &id->path;
	route->num_paths = 1;
	return err;
}

void
route_from_request(struct id *id, const struct plv_cm_info *info)
{
	plv_gid_to_socket(&info->local.ip, info->local.port, &id->rdma.route.addr.src_storage);
	plv_gid_to_socket(&info->peer.ip, info->peer.port, &id->rdma.route.addr.dst_storage);
	attach_to_device(id);
	memcpy(&id->rdma.route.addr.addr.ibaddr.sgid, &info->local.ip, sizeof(info->local.ip));
	route_set_peer(id, &info->av.dgid);
	id->traffic_class = info->av.traffic_class;
	make_path(id);
}

static bool
has_localhost(const struct adapter *adapter, const struct plv_gid *ip)
{
	return adapter->is_wildcard && plv_gid_is_ipv4(ip) == plv_gid_is_ipv4(&adapter->address);
}

/* Of the addresses that can be bound, only localhost may be another's. */
static bool
answers_at(const struct adapter *adapter, const struct plv_gid *bound)
{
	return plv_gid_is_any(bound) || plv_gid_equal(bound, &adapter->address) ||
	       has_localhost(adapter, bound) || !is_localhost(bound) || localhost_covers(adapter) ||
	       adapter->is_the_host;
}

int
take_port(struct id *id, const struct plv_cm_addr *asked)
{
	NO_CANCEL;
	struct plv_cm_addr local = *asked;

	/* As in the kernel. libfabric binds to 127.0.0.1 just to learn whether there is a device.
	 */
	if (is_localhost(&local.ip) && !id->manager->adapter->is_the_host &&
	    !has_localhost(id->manager->adapter, &local.ip))
		local.ip = any_v6;
	GUARD_MUTEX(&id->manager->lock);
	if (reuse_port(id, &local))
		return passed(plv_cm_set_context(id->plv, id));
	if (grace_pass_port(id, &local))
		return 0;
	return passed(plv_cm_bind(id->manager->cm, space_of(id), &local, &id->plv)
			      ?: plv_cm_set_context(id->plv, id));
}

void
release_port(struct id *id)
{
	NO_CANCEL;

	localhost_release(id);
	GUARD_MUTEX(&id->manager->lock);
	/* As in the kernel, an undecided request is the program's to refuse, listener or not. */
	if (id->is_passive)
		plv_cm_reject(id->plv, NULL, 0);
	if (!grace_keep_listener(id))
		plv_cm_close(id->plv);
	id->plv = NULL;
	id->is_connected = false;
}

static void
set_source(struct id *id, const struct plv_gid *ip, uint16_t port)
{
	plv_gid_to_socket(ip, port, &id->rdma.route.addr.src_storage);
	if (!plv_gid_is_any(ip) && answers_at(id->manager->adapter, ip))
		attach_to_device(id);
}

static int
bind_id(struct id *id, const struct plv_cm_addr *asked)
{
	int err = id->plv || id->other_family ? refuse(EINVAL, "the id is bound already")
					      : take_port(id, asked);

	if (err)
		return err;

	const struct adapter *adapter = id->manager->adapter;
	const uint16_t port = asked->port ?: info_of(id).local.port;

	/*
	 * Programs ask for port 0 of localhost as a default address, and would give that out to
	 * their peers. As in the kernel it chooses no device, unless each process has a loopback
	 * address, which it then stands for.
	 */
	if (asked->port || !is_localhost(&asked->ip) ||
	    plv_gid_equal(&asked->ip, &adapter->address))
		set_source(id, &asked->ip, port);
	else if (localhost_covers(adapter) && plv_gid_is_loopback(&asked->ip))
		set_source(id, &adapter->address, port);
	else
		plv_gid_to_socket(&asked->ip, port, &id->rdma.route.addr.src_storage);
	return 0;
}

/* A free port must be free in the other processes that answer to localhost, too. */
static int
bind_for_listening(struct id *id, const struct plv_cm_addr *asked)
{
	NO_CANCEL;
	struct adapter *adapter = id->manager->adapter;
	int err = bind_id(id, asked);

	if (err == EADDRINUSE && dual_stack_join(id, asked)) {
		set_source(id, &asked->ip, asked->port);
		return 0;
	}
	if (err || asked->port || !localhost_covers(adapter) || !is_localhost(&asked->ip))
		return err;
	for (int tries = 1;; tries++) {
		err = localhost_claim(id, info_of(id).local.port);
		/* Any other failure shows if the id goes on to listen. */
		if (err != EADDRINUSE || tries == PORT_TRIES)
			return 0;
		release_port(id);
		err = bind_id(id, asked);
		if (err)
			return err;
	}
}

int
rdma_bind_addr(struct rdma_cm_id *rdma, struct sockaddr *addr)
{
	struct plv_cm_addr local;

	return minus_one_if(addr_from_socket(addr, &local)
				    ?: bind_for_listening(id_of(rdma), &local));
}

int
start_listening(struct id *id)
{
	NO_CANCEL;
	struct adapter *adapter = id->manager->adapter;
	struct plv_cm_addr local;

	if (!id->plv && id->other_family && id->other_family->is_listening) {
		id->is_listening = true;
		return 0;
	}

	int err = 0;

	if (!id->plv)
		err = id->other_family
			      ? dual_stack_take_over(id)
			      : bind_for_listening(id, &(struct plv_cm_addr){ .ip = any_v4 });
	err = err ?: addr_from_socket(&id->rdma.route.addr.src_addr, &local);
	if (err)
		return err;
	if (!answers_at(adapter, &local.ip))
		return refuse(EADDRNOTAVAIL, "%s does not answer to localhost", adapter->info.name);
	/* The lock holds back the request of a caller that has seen the claim. */
	pthread_mutex_lock(&id->manager->lock);
	if (!id->has_claim && localhost_covers(adapter) && is_localhost(&local.ip))
		err = localhost_claim(id, local.port);
	if (!err)
		grace_pass_request(id);
	err = err ?: passed(apply_backlog(id));
	id->is_listening |= !err;
	pthread_mutex_unlock(&id->manager->lock);
	if (!err && is_verbose() && adapter->is_the_host && plv_gid_is_any(&local.ip))
		fprintf(stderr,
			"pollverbs: other hosts must call %s; -d udp,ip=ADDRESS chooses another, "
			"and ip=any all\n",
			plv_gid_format(&adapter->address, (char[PLV_GID_TEXT_SIZE]){ 0 }));
	if (!err && is_verbose())
		fprintf(stderr, "pollverbs: listening on RDMA-CM port %u\n", local.port);
	return err;
}

static int
check_unused(const struct id *id)
{
	if (id->is_listening || id->rdma.route.addr.dst_addr.sa_family)
		return refuse(EINVAL, "the id already listens, or has a peer");
	return 0;
}

int
rdma_listen(struct rdma_cm_id *rdma, int backlog)
{
	struct id *id = id_of(rdma);

	if (check_unused(id))
		return -1;
	id->backlog = backlog > 0 ? RTE_MIN(backlog, MOST_BACKLOG) : MOST_BACKLOG;
	return minus_one_if(start_listening(id));
}

bool
is_this_host(const struct adapter *adapter, const struct plv_gid *ip)
{
	struct plv_gid source;

	return is_localhost(ip) || (adapter->is_the_host && plv_route_source(ip, 1, &source) &&
				    plv_gid_equal(&source, ip));
}

/* A host may have several addresses, of which the device has taken one without being told. */
static int
check_chosen_address(const struct adapter *adapter, const struct plv_gid *peer)
{
	static atomic_flag has_warned;
	char ours[PLV_GID_TEXT_SIZE], better[PLV_GID_TEXT_SIZE], theirs[PLV_GID_TEXT_SIZE];
	struct plv_gid source;

	if (!plv_route_source(peer, 1, &source) || plv_gid_is_loopback(&source) ||
	    plv_gid_equal(&source, &adapter->address))
		return 0;
	if (!atomic_flag_test_and_set(&has_warned))
		fprintf(stderr,
			"pollverbs: the device has the address %s, but the route to %s starts at "
			"%s; if that host cannot answer, use plv-run -d udp,ip=%s\n",
			plv_gid_format(&adapter->address, ours), plv_gid_format(peer, theirs),
			plv_gid_format(&source, better), better);
	return plv_gid_is_ipv4(peer) == plv_gid_is_ipv4(&adapter->address)
		       ? 0
		       : refuse(ENETUNREACH, "the device's address is of the other family");
}

static int
check_host_route(const struct plv_gid *own, const struct plv_gid *peer)
{
	NO_CANCEL;
	struct sockaddr_storage from, to;
	char text[PLV_GID_TEXT_SIZE];

	plv_gid_to_socket(own, 0, &from);
	plv_gid_to_socket(peer, 1, &to);

	const int fd = socket(to.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	if (fd < 0)
		return 0;

	/* The source matters to routing rules. Whatever else is wrong shows at rdma_connect(). */
	const bool has_no_route = bind(fd, (struct sockaddr *)&from, sizeof(from)) == 0 &&
				  connect(fd, (struct sockaddr *)&to, sizeof(to)) < 0 &&
				  (errno == ENETUNREACH || errno == EHOSTUNREACH);
	const int code = errno;

	close(fd);
	return has_no_route ? refuse(code, "there is no route to %s", plv_gid_format(peer, text))
			    : 0;
}

static int
resolve_addr(struct id *id, const struct sockaddr *source, const struct sockaddr *destination)
{
	struct plv_gid chosen = id->manager->adapter->address, *own = &chosen;
	struct rdma_addr *addrs = &id->rdma.route.addr;
	struct plv_cm_addr local = { .ip = any_v4 }, peer;
	int err = addr_from_socket(destination, &peer) ?: check_unused(id);

	if (!err && source && source->sa_family)
		err = addr_from_socket(source, &local);
	if (!err && !id->plv)
		err = bind_id(id, &local);
	err = err ?: addr_from_socket(&addrs->src_addr, &local);
	if (err)
		return err;
	/* As the CM will. */
	if (id->manager->adapter->is_wildcard && !plv_gid_is_any(&local.ip))
		chosen = local.ip;
	else if (id->manager->adapter->is_wildcard && !is_localhost(&peer.ip))
		plv_route_source(&peer.ip, 1, &chosen);
	if (plv_gid_is_loopback(own) && !plv_gid_is_loopback(&peer.ip) &&
	    !plv_gid_is_multicast(&peer.ip) && !is_localhost(&peer.ip) &&
	    id->manager->adapter->info.protocol != PLV_PROTOCOL_SHM &&
	    !adapter_can(id->manager->adapter, PLV_CAP_OFFLOAD))
		return refuse(ENETUNREACH,
			      "%s reaches only loopback addresses: give the device ip=ADDRESS",
			      id->manager->adapter->info.name);
	if (strncmp(id->manager->adapter->info.name, "udp,", strlen("udp,")) == 0 &&
	    !is_this_host(id->manager->adapter, &peer.ip) && !plv_gid_is_multicast(&peer.ip) &&
	    ((id->manager->adapter->is_the_host &&
	      check_chosen_address(id->manager->adapter, &peer.ip)) ||
	     check_host_route(own, &peer.ip)))
		return errno;
	/* It will not listen, and many callers must not take a descriptor each. */
	localhost_release(id);
	pthread_mutex_lock(&id->manager->lock);
	grace_cancel(id);
	pthread_mutex_unlock(&id->manager->lock);
	if (plv_gid_is_any(&local.ip))
		plv_gid_to_socket(plv_gid_equal(&peer.ip, &localhost_v6) ? &peer.ip : own,
				  local.port, &addrs->src_storage);
	plv_gid_to_socket(&peer.ip, peer.port, &addrs->dst_storage);
	attach_to_device(id);
	memcpy(&addrs->addr.ibaddr.sgid, own, sizeof(*own));
	route_set_peer(id, &peer.ip);
	return post_local_event(id, RDMA_CM_EVENT_ADDR_RESOLVED);
}

/* The device finds the next hop when it sends, so neither of these has anything to wait for. */
int
rdma_resolve_addr(struct rdma_cm_id *id, struct sockaddr *source, struct sockaddr *destination,
		  int timeout_ms __rte_unused)
{
	return minus_one_if(resolve_addr(id_of(id), source, destination));
}

int
rdma_resolve_route(struct rdma_cm_id *id, int timeout_ms __rte_unused)
{
	if (!id->route.addr.dst_addr.sa_family || id->route.num_paths)
		return minus_one_if(refuse(EINVAL, "resolve the address, and then the route once"));
	return minus_one_if(make_path(id_of(id))
				    ?: post_local_event(id_of(id), RDMA_CM_EVENT_ROUTE_RESOLVED));
}
