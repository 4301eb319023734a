/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Connecting iWARP QPs by their records, which the kernel does only through its CM.
 *
 * The device listens on one port, which its records name. Of two QPs in RTS, the one with the
 * lower address, port and number dials. A failed attempt ruins a QP, so the two first greet each
 * other by UDP, at the same port. The acceptor must not send before its reply has been read, so it
 * is greeted again then. Until that a QP keeps its sends. One thread does all this.
 */
#include <poll.h>
#include <search.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <rte_byteorder.h>

#include "base/thread.h"
#include "queues.h"

#define MAGIC "PLR1"
#define FIRST_PORT 32768u
#define PORT_TRIES 64
#define BACKLOG 1024
#define FIRST_INTERVAL_NS (4 * PLV_MS)
#define LONGEST_INTERVAL_NS (250 * PLV_MS)
#define GREETINGS_AT_ONCE 256
#define RESOLVE_MS 10000
/* Once the peer has been heard, a QP's timeout that is shorter gives way to this. */
#define HANDSHAKE_NS (3 * PLV_SECOND)
/* Nothing depends on this wake-up: it only bounds the wait. */
#define LONGEST_SLEEP_NS (10 * PLV_SECOND)

/* Also a request's private data. Only a peer that has the records knows the PSNs. */
struct greeting {
	char magic[4];
	rte_be32_t to_qp, from_qp;
	rte_be32_t to_psn, from_psn;
	rte_be32_t is_connected;
};

enum stage {
	WAITING,
	CONNECTING,
	CONNECTED,
	OVER,
};

struct verbs_meeting {
	uint32_t qp_num; /* first: it is the key */
	struct verbs_qp *qp;
	struct plv_cm_addr peer;
	struct greeting greeting;
	struct plv_cm_param terms;
	bool dials;
	enum stage stage;
	struct plv_cm_link *link;
	uint64_t patience, interval, greet_at;
	LIST_ENTRY(verbs_meeting) unfinished; /* before CONNECTED */
};

struct verbs_rendezvous {
	struct verbs_device *dev;
	struct plv_connector *connector;
	struct plv_cm_link *listener;
	uint16_t port;
	int socket, signal;
	pthread_t thread;
	bool has_thread;

	pthread_mutex_t lock;
	bool stopping;
	void *meetings; /* a tree */
	LIST_HEAD(, verbs_meeting) unfinished;
};

static const struct plv_connector_ops *const cm = &verbs_connector_ops;

static int
compare_numbers(const void *a, const void *b)
{
	const uint32_t left = *(const uint32_t *)a, right = *(const uint32_t *)b;

	return (left > right) - (left < right);
}

static struct verbs_meeting *
meeting_of(const struct plv_cm_link *link)
{
	return VERBS_OF(link, link)->meeting;
}

static struct verbs_meeting *
find(struct verbs_rendezvous *r, const struct greeting *theirs, const struct plv_gid *from)
{
	const uint32_t num = rte_be_to_cpu_32(theirs->to_qp);
	struct verbs_meeting **found = tfind(&num, &r->meetings, compare_numbers);
	const struct greeting *ours = found ? &(*found)->greeting : NULL;

	return ours && !memcmp(theirs->magic, MAGIC, sizeof(theirs->magic)) &&
			       plv_gid_equal(from, &(*found)->peer.ip) &&
			       theirs->from_qp == ours->to_qp && theirs->from_psn == ours->to_psn &&
			       theirs->to_psn == ours->from_psn
		       ? *found
		       : NULL;
}

static void
greet(const struct verbs_rendezvous *r, const struct verbs_meeting *m)
{
	struct sockaddr_in6 to;
	const socklen_t size = plv_gid_to_socket(&m->peer.ip, m->peer.port, &to);

	sendto(r->socket, &m->greeting, sizeof(m->greeting), 0, (struct sockaddr *)&to, size);
}

static void
finish(struct verbs_meeting *m, enum stage stage)
{
	if (m->stage < CONNECTED)
		LIST_REMOVE(m, unfinished);
	m->stage = stage;
	if (stage == OVER && m->link) {
		cm->release(m->link);
		m->link = NULL;
	}
}

static void
fail(struct verbs_meeting *m)
{
	verbs_qp_fail(m->qp, PLV_WC_RETRY_EXC_ERR);
	finish(m, OVER);
}

static void
succeed(struct verbs_meeting *m)
{
	m->greeting.is_connected = rte_cpu_to_be_32(true);
	finish(m, CONNECTED);
	verbs_open_sends(m->qp);
}

static int
bind_free_port(struct verbs_rendezvous *r, struct plv_cm_addr *local, struct plv_cm_link **link)
{
	int err = -EADDRINUSE;

	for (int i = 0; i < PORT_TRIES && err == -EADDRINUSE; i++) {
		local->port = FIRST_PORT + arc4random_uniform(UINT16_MAX + 1 - FIRST_PORT);
		err = cm->bind(r->connector, PLV_CM_TCP, local, link);
	}
	return err;
}

static void
dial(struct verbs_rendezvous *r, struct verbs_meeting *m)
{
	struct plv_cm_addr local = { .ip = r->dev->ip };

	m->stage = CONNECTING;
	if (bind_free_port(r, &local, &m->link) < 0 ||
	    cm->connect(m->link, &local, &m->peer, &m->terms) < 0)
		fail(m);
	else
		VERBS_OF(link, m->link)->meeting = m;
}

static void
read_greetings(struct verbs_rendezvous *r)
{
	for (int i = 0; i < GREETINGS_AT_ONCE; i++) {
		struct sockaddr_in6 from = { 0 };
		struct greeting theirs;
		const ssize_t length =
			recvfrom(r->socket, &theirs, sizeof(theirs), 0, (struct sockaddr *)&from,
				 &(socklen_t){ sizeof(from) });

		if (length < 0)
			return;

		const struct plv_gid ip = plv_gid_of_socket(&from, &(uint16_t){ 0 });
		struct verbs_meeting *m = length == sizeof(theirs) ? find(r, &theirs, &ip) : NULL;

		if (!m)
			continue;
		m->patience = m->patience ? RTE_MAX(m->patience, HANDSHAKE_NS) : 0;
		if (m->dials && m->stage == WAITING)
			dial(r, m);
		else if (m->stage == (m->dials ? CONNECTED : WAITING))
			greet(r, m);
		else if (!m->dials && m->stage == CONNECTING && theirs.is_connected)
			succeed(m);
	}
}

static void
answer(struct verbs_rendezvous *r, const struct plv_cm_news *news)
{
	struct greeting theirs;

	memcpy(&theirs, news->info.private_data, sizeof(theirs));

	struct verbs_meeting *m = find(r, &theirs, &news->info.peer.ip);

	if (!m || m->dials || m->stage != WAITING) {
		cm->reject(news->link, NULL, 0);
		cm->release(news->link);
		return;
	}
	m->stage = CONNECTING;
	m->link = news->link;
	VERBS_OF(link, m->link)->meeting = m;
	if (cm->accept(m->link, &m->terms) < 0)
		fail(m);
}

static void
read_news(struct verbs_rendezvous *r)
{
	struct plv_cm_news news;

	while (cm->next(r->connector, &news) == 1) {
		struct verbs_meeting *m = meeting_of(news.link);

		if (news.type == PLV_CM_EVENT_REQUEST) {
			answer(r, &news);
		} else if (m && news.type == PLV_CM_EVENT_RESPONSE) {
			succeed(m);
			greet(r, m);
		} else if (m && news.type != PLV_CM_EVENT_ESTABLISHED) {
			fail(m);
		}
	}
}

/* As on RoCE, it is a request that runs out of time, not an idle QP. */
static bool
has_waited_too_long(const struct verbs_meeting *m, uint64_t now)
{
	GUARD_MUTEX(&VERBS_OF(poller, m->qp->base.poller)->lock);
	return m->patience && m->qp->sender.held_since &&
	       now > m->qp->sender.held_since + m->patience;
}

/* Returns when to call it again. */
static uint64_t
run_timers(struct verbs_rendezvous *r)
{
	const uint64_t now = plv_now_ns();
	uint64_t wake = now + LONGEST_SLEEP_NS;

	for (struct verbs_meeting *m = LIST_FIRST(&r->unfinished), *next; m; m = next) {
		next = LIST_NEXT(m, unfinished);
		if (now >= m->greet_at && has_waited_too_long(m, now)) {
			fail(m);
			continue;
		}
		if (now >= m->greet_at) {
			greet(r, m);
			m->greet_at = now + m->interval;
			m->interval = RTE_MIN(2 * m->interval, LONGEST_INTERVAL_NS);
		}
		wake = RTE_MIN(wake, m->greet_at);
	}
	return wake;
}

static void *
run_thread(void *argument)
{
	struct verbs_rendezvous *r = argument;
	struct pollfd fds[] = { { .fd = r->signal, .events = POLLIN },
				{ .fd = r->socket, .events = POLLIN },
				{ .fd = r->connector->fd, .events = POLLIN } };

	pthread_mutex_lock(&r->lock);
	while (!r->stopping) {
		if (fds[0].revents)
			eventfd_read(r->signal, &(eventfd_t){ 0 });
		if (fds[1].revents)
			read_greetings(r);
		if (fds[2].revents)
			read_news(r);

		const uint64_t wake = run_timers(r);

		pthread_mutex_unlock(&r->lock);
		poll(fds, RTE_DIM(fds), plv_ms_until(wake));
		pthread_mutex_lock(&r->lock);
	}
	pthread_mutex_unlock(&r->lock);
	return NULL;
}

void
verbs_rendezvous_close(struct verbs_device *dev)
{
	struct verbs_rendezvous *r = dev->rendezvous;

	if (!r)
		return;
	if (r->has_thread) {
		pthread_mutex_lock(&r->lock);
		r->stopping = true;
		pthread_mutex_unlock(&r->lock);
		eventfd_write(r->signal, 1);
		pthread_join(r->thread, NULL);
	}
	if (r->connector)
		cm->close(r->connector);
	close(r->socket);
	close(r->signal);
	pthread_mutex_destroy(&r->lock);
	free(r);
	dev->rendezvous = NULL;
}

static int
take_port(struct verbs_rendezvous *r)
{
	struct plv_cm_addr local = { .ip = r->dev->ip };
	struct sockaddr_in6 address;
	int err = bind_free_port(r, &local, &r->listener);

	if (err)
		return err;

	const socklen_t size = plv_gid_to_socket(&local.ip, local.port, &address);

	if (plv_gid_is_link_local(&local.ip))
		address.sin6_scope_id = r->dev->interface;
	if (bind(r->socket, (struct sockaddr *)&address, size) < 0) {
		err = plv_fail_errno("cannot bind UDP port %u", local.port);
		cm->release(r->listener);
		return err;
	}
	r->port = local.port;
	return cm->listen(r->listener, BACKLOG);
}

static int
start(struct verbs_rendezvous *r)
{
	r->signal = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	r->socket = socket(plv_gid_is_ipv4(&r->dev->ip) ? AF_INET : AF_INET6,
			   SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (r->signal < 0 || r->socket < 0)
		return plv_fail_errno("cannot make the descriptors for iWARP's connections");

	int err = cm->open(&r->dev->base, &r->connector) ?: take_port(r);

	for (int i = 0; i < PORT_TRIES && err == -EADDRINUSE && !r->port; i++)
		err = take_port(r);
	err = err
		      ?: plv_thread_start(&r->thread, "iWARP's connections", PLV_ANY_CPU,
					  run_thread, r);
	r->has_thread = !err;
	if (!err)
		pthread_setname_np(r->thread, "plv-iwarp");
	return err;
}

int
verbs_qp_listen(struct plv_qp *base, uint16_t *tcp_port)
{
	struct verbs_device *dev = VERBS_OF(device, base->pd->dev);

	if (!verbs_is_iwarp(&dev->base))
		return 0;
	if (!plv_poller_allows_threads(base->poller))
		return plv_fail(ENOTSUP,
				"connecting iWARP QPs by their records takes a thread, which "
				"PLV_POLLER_F_NO_THREAD forbids: use the CM");
	if (!dev->rendezvous) {
		dev->rendezvous = calloc(1, sizeof(*dev->rendezvous));
		if (!dev->rendezvous)
			return plv_fail(ENOMEM, "out of memory");
		dev->rendezvous->dev = dev;
		pthread_mutex_init(&dev->rendezvous->lock, NULL);

		const int err = start(dev->rendezvous);

		if (err) {
			verbs_rendezvous_close(dev);
			return err;
		}
	}
	*tcp_port = dev->rendezvous->port;
	return 0;
}

static void
describe(struct verbs_meeting *m, struct verbs_qp *qp, const struct plv_qp_attr *attr)
{
	*m = (struct verbs_meeting){
		.qp_num = qp->base.num,
		.qp = qp,
		.peer = { attr->av.dgid, attr->av.tcp_port },
		.greeting = { .magic = MAGIC,
			      .to_qp = rte_cpu_to_be_32(attr->dest_qpn),
			      .from_qp = rte_cpu_to_be_32(qp->base.num),
			      .to_psn = rte_cpu_to_be_32(attr->rq_psn),
			      .from_psn = rte_cpu_to_be_32(attr->sq_psn) },
		.terms = { .qp_num = qp->base.num,
			   .private_data = &m->greeting,
			   .private_data_len = sizeof(m->greeting),
			   .timeout_ms = RESOLVE_MS,
			   .responder_resources = attr->max_dest_rd_atomic,
			   .initiator_depth = attr->max_rd_atomic,
			   .traffic_class = attr->av.traffic_class },
		.patience = attr->timeout
				    ? (UINT64_C(4096) << attr->timeout) * (attr->retry_count + 1)
				    : 0,
		.interval = FIRST_INTERVAL_NS,
	};
}

int
verbs_meeting_start(struct verbs_qp *qp, const struct plv_qp_attr *attr)
{
	const struct verbs_device *dev = VERBS_OF(device, qp->base.pd->dev);
	uint16_t port = 0;
	const int err = verbs_qp_listen(&qp->base, &port);
	const int order = memcmp(&dev->ip, &attr->av.dgid, sizeof(dev->ip))
				  ?: port - attr->av.tcp_port
				  ?: compare_numbers(&qp->base.num, &attr->dest_qpn);

	if (err)
		return err;
	if (!order)
		return plv_fail(ENOTSUP, "an iWARP QP cannot be connected to itself");

	struct verbs_rendezvous *r = dev->rendezvous;
	struct verbs_meeting *m = malloc(sizeof(*m));

	GUARD_MUTEX(&r->lock);
	if (m)
		describe(m, qp, attr);
	if (!m || !tsearch(m, &r->meetings, compare_numbers)) {
		free(m);
		return plv_fail(ENOMEM, "out of memory");
	}
	m->dials = order < 0;
	LIST_INSERT_HEAD(&r->unfinished, m, unfinished);
	qp->meeting = m;
	eventfd_write(r->signal, 1);
	return 0;
}

void
verbs_meeting_end(struct verbs_qp *qp)
{
	struct verbs_rendezvous *r = VERBS_OF(device, qp->base.pd->dev)->rendezvous;

	if (!qp->meeting)
		return;
	GUARD_MUTEX(&r->lock);
	if (qp->meeting->stage == CONNECTED)
		cm->disconnect(qp->meeting->link);
	finish(qp->meeting, OVER);
	tdelete(qp->meeting, &r->meetings, compare_numbers);
	free(qp->meeting);
	qp->meeting = NULL;
}
