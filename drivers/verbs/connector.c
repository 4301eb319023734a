/* SPDX-License-Identifier: BSD-3-Clause */
/* The CM's handshake through librdmacm. Its ids are given only the numbers of QPs. */
#include <unistd.h>

#include "card.h"

struct connector {
	struct plv_connector base;
	struct verbs_device *dev;
	struct rdma_event_channel *channel;
	LIST_HEAD(, link) links;
};

struct link {
	struct verbs_link common;
	struct connector *connector;
	struct rdma_cm_id *id;
	uint16_t port; /* that it was bound to; 0 if it came with a request */
	/* An iWARP connect cannot be cancelled, and destroying its id would wait for the peer. */
	bool awaits_reply;
	bool is_listening, is_abandoned, is_released;
	struct plv_cm_param terms; /* of a connect, kept until its route is known */
	uint8_t data[PLV_CM_MAX_DATA];
	LIST_ENTRY(link) in_connector;
};

static struct link *
link_of(struct plv_cm_link *base)
{
	return (struct link *)base;
}

static int
check(const struct link *link, int result, const char *what)
{
	return verbs_check(&link->connector->dev->base, result, what);
}

static bool
is_iwarp(const struct link *link)
{
	return verbs_is_iwarp(&link->connector->dev->base);
}

static void
free_link(struct link *link)
{
	if (link->id)
		CALL(rdma_destroy_id, link->id);
	LIST_REMOVE(link, in_connector);
	free(link);
}

static void
release(struct plv_cm_link *base)
{
	struct link *link = link_of(base);

	link->is_abandoned = link->is_released = true;
	if (!link->awaits_reply)
		free_link(link);
}

static void
close_connector(struct plv_connector *base)
{
	struct connector *connector = (struct connector *)base;

	for (struct link *link = LIST_FIRST(&connector->links), *next; link; link = next) {
		next = LIST_NEXT(link, in_connector);
		free_link(link);
	}
	if (connector->channel)
		CALL(rdma_destroy_event_channel, connector->channel);
	free(connector);
}

static int
open_connector(struct plv_device *base, struct plv_connector **opened)
{
	struct verbs_device *dev = VERBS_OF(device, base);

	if (plv_gid_is_any(&dev->ip))
		return plv_fail(ENOTSUP, "%s has no IP address: give its IPoIB interface one",
				base->info.name);
	if (!(base->info.capabilities & PLV_CAP_CM))
		return plv_fail(ENOTSUP,
				"%s needs librdmacm.so.1 to connect (on Debian: librdmacm1)",
				base->info.name);

	struct connector *connector = calloc(1, sizeof(*connector));

	if (!connector)
		return plv_fail(ENOMEM, "out of memory");
	connector->dev = dev;
	connector->channel = CALL(rdma_create_event_channel);

	const int err = connector->channel
				? verbs_stop_blocking(connector->channel->fd)
				: plv_fail_errno("cannot open /dev/infiniband/rdma_cm, of the "
						 "module rdma_ucm");

	if (err || !connector->channel) {
		close_connector(&connector->base);
		return err;
	}
	connector->base.fd = connector->channel->fd;
	*opened = &connector->base;
	return 0;
}

static struct link *
link_new(struct connector *connector)
{
	struct link *link = calloc(1, sizeof(*link));

	if (link) {
		link->connector = connector;
		LIST_INSERT_HEAD(&connector->links, link, in_connector);
	}
	return link;
}

static socklen_t
to_socket(const struct verbs_device *dev, const struct plv_gid *ip, uint16_t port,
	  struct sockaddr_in6 *address)
{
	const socklen_t size = plv_gid_to_socket(ip, port, address);

	if (plv_gid_is_link_local(ip))
		address->sin6_scope_id = dev->interface;
	return size;
}

static int
allow_sharing(struct rdma_cm_id *id)
{
	return CALL(rdma_set_option, id, RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, &(int){ 1 },
		    sizeof(int));
}

/* iWARP's ports are TCP's, which the kernel's CM would find out only later. */
static int
try_tcp_port(const struct sockaddr *address, socklen_t size)
{
	const int fd = socket(address->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
	const bool is_free =
		fd >= 0 &&
		setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) == 0 &&
		bind(fd, address, size) == 0;
	const int result = is_free ? 0 : errno;

	close(fd);
	return result;
}

/* Always to the device's own address, which is what ties an id to a card. */
static int
bind_id(struct link *link, uint16_t port)
{
	const struct verbs_device *dev = link->connector->dev;
	struct sockaddr_in6 storage;
	struct sockaddr *address = (struct sockaddr *)&storage;
	const socklen_t size = to_socket(dev, &dev->ip, port, &storage);
	int result = is_iwarp(link) ? try_tcp_port(address, size) : 0;
	const struct link *other;

	result = verbs_errno(result ?: CALL(rdma_bind_addr, link->id, address));
	/* The CM asks for the port of another of its ids only to share it. */
	for (other = LIST_FIRST(&link->connector->links); result == EADDRINUSE && other;
	     other = LIST_NEXT(other, in_connector))
		if (other->port == port && other->id->ps == link->id->ps && other->common.base.id &&
		    !other->is_released && !allow_sharing(other->id) && !allow_sharing(link->id))
			result = verbs_errno(CALL(rdma_bind_addr, link->id, address));
	if (result == EADDRINUSE)
		return plv_fail(EADDRINUSE, "port %u of %s is taken", port, dev->base.info.name);
	if (!result && link->id->verbs &&
	    strcmp(link->id->verbs->device->name, dev->context->device->name) != 0)
		return plv_fail(EADDRNOTAVAIL, "the kernel's CM gives the address of %s to %s",
				dev->base.info.name, link->id->verbs->device->name);
	link->port = port;
	return check(link, result, "bind to its address");
}

static int
bind_link(struct plv_connector *base, enum plv_cm_space space, const struct plv_cm_addr *local,
	  struct plv_cm_link **bound)
{
	struct connector *connector = (struct connector *)base;

	if (space == PLV_CM_UDP && !(connector->dev->base.info.capabilities & PLV_CAP_UD))
		return plv_fail(ENOTSUP, "%s does not support datagrams",
				connector->dev->base.info.name);

	struct link *link = link_new(connector);

	if (!link)
		return plv_fail(ENOMEM, "out of memory");

	const int err = check(link,
			      CALL(rdma_create_id, connector->channel, &link->id, link,
				   space == PLV_CM_UDP ? RDMA_PS_UDP : RDMA_PS_TCP),
			      "make a CM id")
				?: bind_id(link, local->port);

	if (err)
		free_link(link);
	else
		*bound = &link->common.base;
	return err;
}

static int
listen_link(struct plv_cm_link *base, unsigned int backlog)
{
	struct link *link = link_of(base);

	/* The kernel takes a backlog only once; the CM above has its own. */
	if (link->is_listening)
		return 0;

	const int err =
		check(link, CALL(rdma_listen, link->id, (int)RTE_MAX(backlog, 1024u)), "listen");

	link->is_listening = !err;
	return err;
}

static struct rdma_conn_param
conn_param_of(const struct plv_cm_param *terms)
{
	return (struct rdma_conn_param){
		.private_data = terms->private_data,
		.private_data_len = terms->private_data_len,
		.responder_resources = terms->responder_resources,
		.initiator_depth = terms->initiator_depth,
		.flow_control = !!(terms->flags & PLV_CM_F_FLOW_CONTROL),
		.retry_count = terms->retry_count,
		.rnr_retry_count = terms->rnr_retry,
		.srq = !!(terms->flags & PLV_CM_F_SRQ),
		.qp_num = terms->qp_num,
	};
}

static int
set_byte(struct link *link, int option, uint8_t value)
{
	return CALL(rdma_set_option, link->id, RDMA_OPTION_ID, option, &value, sizeof(value));
}

static int
connect_link(struct plv_cm_link *base, const struct plv_cm_addr *local __rte_unused,
	     const struct plv_cm_addr *peer, const struct plv_cm_param *terms)
{
	struct link *link = link_of(base);
	struct sockaddr_in6 address;

	if (terms->qp_type == PLV_QPT_UC)
		return plv_fail(ENOTSUP, "Linux's CM connects no UC QPs: use plv_qp_connect");
	link->terms = *terms;
	link->terms.private_data = link->data;
	if (terms->private_data_len)
		memcpy(link->data, terms->private_data, terms->private_data_len);
	to_socket(link->connector->dev, &peer->ip, peer->port, &address);
	/* It is told to the peer. The QP itself gets ours in any case. */
	if (terms->qp_type == PLV_QPT_RC)
		set_byte(link, RDMA_OPTION_ID_ACK_TIMEOUT, terms->ack_timeout);
	return check(link,
		     (terms->traffic_class
			      ? set_byte(link, RDMA_OPTION_ID_TOS, terms->traffic_class)
			      : 0)
			     ?: CALL(rdma_resolve_addr, link->id, NULL, (struct sockaddr *)&address,
				     (int)RTE_MIN(terms->timeout_ms, (uint32_t)INT32_MAX)),
		     "reach that address");
}

static int
accept_link(struct plv_cm_link *base, const struct plv_cm_param *terms)
{
	struct rdma_conn_param param = conn_param_of(terms);
	struct link *link = link_of(base);

	if (terms->qp && terms->qp_type == PLV_QPT_UD && terms->qp->attr.qkey != PLV_CM_UDP_QKEY)
		return plv_fail(ENOTSUP, "Linux's CM tells peers only the Q_Key PLV_CM_UDP_QKEY");
	return check(link, CALL(rdma_accept, link->id, &param), "accept the request");
}

static int
confirm(struct plv_cm_link *base)
{
	struct link *link = link_of(base);

	return is_iwarp(link)
		       ? 0
		       : check(link, CALL(rdma_establish, link->id), "confirm the connection");
}

static void
disconnect(struct plv_cm_link *base)
{
	CALL(rdma_disconnect, link_of(base)->id);
}

static void
reject(struct plv_cm_link *base, const void *data, size_t length)
{
	struct link *link = link_of(base);

	link->is_abandoned = true;
	/* Only an undecided request or reply can be rejected. */
	if (!link->awaits_reply && CALL(rdma_reject, link->id, data, length) != 0 &&
	    link->id->verbs)
		disconnect(base);
}

static int
read_attr(struct link *link, enum ibv_qp_state state, struct ibv_qp_attr *attr)
{
	*attr = (struct ibv_qp_attr){ .qp_state = state };
	return check(link, CALL(rdma_init_qp_attr, link->id, attr, &(int){ 0 }),
		     "learn the connection's attributes");
}

static int
qp_attr(struct plv_cm_link *base, struct plv_qp_attr *attr)
{
	struct link *link = link_of(base);
	struct ibv_qp_attr theirs;

	if (is_iwarp(link))
		return 0;

	const int err = read_attr(link, attr->state, &theirs);

	attr->rq_psn = theirs.rq_psn;
	attr->sq_psn = theirs.sq_psn;
	if (!err && attr->state == PLV_QPS_RTR) {
		const int missing = read_attr(link, IBV_QPS_INIT, &theirs);

		attr->pkey_index = theirs.pkey_index;
		return missing;
	}
	return err;
}

static void
take_data(struct plv_cm_info *info, const struct rdma_cm_event *event)
{
	const struct rdma_conn_param *param = &event->param.conn;

	if (param->private_data)
		memcpy(info->private_data, param->private_data,
		       RTE_MIN((size_t)param->private_data_len, sizeof(info->private_data)));
}

static int
take_peer(struct link *link, const struct rdma_cm_event *event, struct plv_cm_info *info)
{
	const struct rdma_conn_param *param = &event->param.conn;
	const struct ibv_sa_path_rec *path = link->id->route.path_rec;
	struct ibv_qp_attr attr;

	take_data(info, event);
	info->local.ip = plv_gid_of_socket(&link->id->route.addr.src_addr, &info->local.port);
	info->peer.ip = plv_gid_of_socket(&link->id->route.addr.dst_addr, &info->peer.port);
	info->av.dgid = info->peer.ip;
	if (link->id->ps == RDMA_PS_UDP) {
		info->qp_type = PLV_QPT_UD;
		info->peer_qpn = event->param.ud.qp_num;
		info->peer_qkey = event->param.ud.qkey;
		if (event->event == RDMA_CM_EVENT_ESTABLISHED)
			info->av = verbs_av_of(&event->param.ud.ah_attr);
		else if (path && link->connector->dev->base.port.lid)
			info->av = verbs_av_of(&(struct ibv_ah_attr){ .grh.dgid = path->dgid,
								      .dlid = be16toh(path->dlid),
								      .sl = path->sl });
		return 0;
	}
	info->responder_resources = param->responder_resources;
	info->initiator_depth = param->initiator_depth;
	info->retry_count = param->retry_count;
	info->rnr_retry = param->rnr_retry_count;
	info->peer_flags =
		(param->srq ? PLV_CM_F_SRQ : 0) | (param->flow_control ? PLV_CM_F_FLOW_CONTROL : 0);
	if (is_iwarp(link))
		return 0;

	const int err = read_attr(link, IBV_QPS_RTR, &attr);

	if (!err) {
		info->av = verbs_av_of(&attr.ah_attr);
		info->peer_qpn = attr.dest_qp_num;
		info->path_mtu = RTE_MIN(128u << attr.path_mtu, 4096u);
	}
	return err;
}

static int
fail(struct plv_cm_news *news, int status)
{
	news->type = PLV_CM_EVENT_FAILED;
	news->status = status;
	return 1;
}

static int
on_refusal(struct link *link, const struct rdma_cm_event *event, struct plv_cm_news *news)
{
	take_data(&news->info, event);
	news->info.reject_reason = event->status;
	/* TCP's refusal, or MPA's. */
	if (is_iwarp(link))
		news->info.reject_reason = event->status == -ECONNREFUSED
						   ? PLV_CM_REASON_NO_LISTENER
						   : PLV_CM_REASON_REFUSED;
	return fail(news, plv_fail(ECONNREFUSED, "the peer rejected the connection"));
}

static int
on_route(struct link *link, struct plv_cm_news *news)
{
	struct rdma_conn_param param = conn_param_of(&link->terms);
	const int err = check(link, CALL(rdma_connect, link->id, &param), "connect");

	link->awaits_reply = !err && is_iwarp(link);
	if (err == -ECONNREFUSED)
		news->info.reject_reason = PLV_CM_REASON_NO_LISTENER;
	return err ? fail(news, err) : 0;
}

/* 1 if the event is news. */
static int
on_event(struct link *link, const struct rdma_cm_event *event, struct plv_cm_news *news)
{
	const bool is_lookup = link->id->ps == RDMA_PS_UDP;
	int err;

	switch (event->event) {
	case RDMA_CM_EVENT_ADDR_RESOLVED:
		err = check(link,
			    CALL(rdma_resolve_route, link->id,
				 (int)RTE_MIN(link->terms.timeout_ms, (uint32_t)INT32_MAX)),
			    "find a route");
		return err ? fail(news, err) : 0;
	case RDMA_CM_EVENT_ROUTE_RESOLVED:
		return on_route(link, news);
	case RDMA_CM_EVENT_CONNECT_RESPONSE:
	case RDMA_CM_EVENT_ESTABLISHED:
		news->type =
			link->port && !is_lookup ? PLV_CM_EVENT_RESPONSE : PLV_CM_EVENT_ESTABLISHED;
		err = link->port ? take_peer(link, event, &news->info) : 0;
		return err ? fail(news, err) : 1;
	case RDMA_CM_EVENT_REJECTED:
		return on_refusal(link, event, news);
	case RDMA_CM_EVENT_DISCONNECTED:
		/* This confirms it to the peer. */
		disconnect(&link->common.base);
		news->type = PLV_CM_EVENT_DISCONNECTED;
		return 1;
	case RDMA_CM_EVENT_UNREACHABLE:
		if (is_lookup && event->status > 0)
			return on_refusal(link, event, news);
		/* fallthrough */
	case RDMA_CM_EVENT_ADDR_ERROR:
	case RDMA_CM_EVENT_ROUTE_ERROR:
	case RDMA_CM_EVENT_CONNECT_ERROR:
		return fail(news, check(link, event->status < 0 ? -event->status : EHOSTUNREACH,
					"reach the peer"));
	case RDMA_CM_EVENT_DEVICE_REMOVAL:
		return fail(news, check(link, ENODEV, "go on"));
	default:
		return 0;
	}
}

static int
on_request(struct connector *connector, struct rdma_cm_event *event, struct plv_cm_news *news)
{
	struct rdma_cm_id *id = event->id;
	struct link *link = link_new(connector);

	if (link) {
		link->id = id;
		id->context = link;
		news->type = PLV_CM_EVENT_REQUEST;
		news->link = &link->common.base;
		news->listener = event->listen_id->context;
	}

	const bool is_sound = link && take_peer(link, event, &news->info) == 0;

	CALL(rdma_ack_cm_event, event);
	if (!link)
		CALL(rdma_destroy_id, id);
	else if (!is_sound)
		free_link(link);
	return is_sound;
}

static int
next(struct plv_connector *base, struct plv_cm_news *news)
{
	struct connector *connector = (struct connector *)base;
	struct rdma_cm_event *event;
	int found = 0;

	while (!found && CALL(rdma_get_cm_event, connector->channel, &event) == 0) {
		*news = (struct plv_cm_news){ 0 };
		if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
			found = on_request(connector, event, news);
			continue;
		}

		struct link *link = event->id->context;

		link->awaits_reply &= event->event == RDMA_CM_EVENT_ADDR_CHANGE;
		news->link = &link->common.base;
		if (!link->is_abandoned)
			found = on_event(link, event, news);
		else if (event->event == RDMA_CM_EVENT_ESTABLISHED)
			disconnect(&link->common.base);
		CALL(rdma_ack_cm_event, event);
		if (link->is_released)
			release(&link->common.base);
	}
	return found;
}

const struct plv_connector_ops verbs_connector_ops = {
	.open = open_connector,
	.close = close_connector,
	.next = next,
	.bind = bind_link,
	.release = release,
	.listen = listen_link,
	.connect = connect_link,
	.accept = accept_link,
	.confirm = confirm,
	.reject = reject,
	.disconnect = disconnect,
	.qp_attr = qp_attr,
};
