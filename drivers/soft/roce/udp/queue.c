/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A poller's sockets. A socket's consecutive packets of one size to one place leave as one
 * message, a batch, which the kernel cuts up (GSO) or hands over whole (GRO).
 *
 * The system calls bypass libc's wrappers. Those are cancellation points, and a thread that ended
 * there would leave the poller locked; they also cost more once a process has a second thread.
 */
#include "soft/roce/udp/queue.h"

#include <netinet/udp.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "soft/roce/udp/errors.h"
#include "soft/roce/udp/local.h"
#include "soft/roce/udp/multicast.h"
#include "soft/roce/udp/source.h"
#include "verbs/gid.h"

#define MAX_SEGMENTS 64
#define TX_BATCHES 32
#define TX_BYTES (2 * UDP_MAX_BATCH)
#define RX_BATCHES 8
#define RX_BATCH_BYTES 65536
#define POLLS_WHILE_WATCHED 1024
#define LOCAL_BURSTS_PER_CALL 4
#define REST_NS 1500
#define ACK_BYTES (ROCE_BTH + ROCE_AETH + ROCE_ICRC) /* a message often follows one */
#define SEND_TRIES 3	/* with no ICMP error to explain their failure */
#define ICMP_ROUNDS 16	/* of errors in one flush; its packets then wait for the next */
#define BATCH_COST 1024 /* that the kernel charges the socket, beside the bytes */

/* What packets must share to be in one batch. */
struct destination {
	struct plv_gid gid;
	uint8_t traffic_class, hop_limit;
	uint16_t from;	 /* 1 + the source's sgid_index; 0 if the socket is bound to it */
	uint16_t poller; /* a batch goes to one socket */
	rte_be16_t port;
};

/* In roce_path.cache. */
struct route {
	uint8_t ip[ROCE_IPV6_HEADERS];
	struct destination to;
	uint8_t source;
	bool is_local; /* to a process of the same address */
};
static_assert(sizeof(struct route) <= sizeof(((struct roce_path *)NULL)->cache), "it must fit");

struct batch {
	struct destination to;
	uint32_t bytes;
	uint16_t segment;
	uint8_t segments, source;
	uint32_t piece_count;
	struct iovec pieces[MAX_SEGMENTS]; /* other sockets' packets lie between them */
};

/* What the kernel says of a batch beside its bytes. */
struct arrival {
	union udp_address source;
	union udp_controls control;
};

struct udp_queue {
	struct roce_queue base;
	int fd;
	struct udp_local *local; /* NULL unless processes share the address */
	struct udp_mcast *mcast;
	bool has_errors;  /* a call has failed, so an error queue may hold something */
	uint32_t watched; /* polls left before the socket leaves the epoll set; 0 when it is out */

	uint32_t local_bursts;
	struct udp_neighbours neighbours;
	struct udp_sources sources;

	uint32_t max_segments;
	uint32_t tx_count, tx_sent;	       /* batches */
	uint32_t tx_used;		       /* bytes */
	struct batch *joined;		       /* by the packet begun, or NULL */
	uint8_t last_batches[UDP_MAX_SOURCES]; /* by source: from 1, or 0 for none */

	uint32_t rx_count, rx_next; /* batches */
	uint64_t rests_until;	    /* or 0 */
	uint32_t rx_offset, rx_segment, rx_id;
	/* These are of the batch last opened. The next mostly has the same. */
	struct arrival rx_last;
	uint32_t rx_last_controls, rx_last_segment;
	uint8_t rx_template[ROCE_IPV6_HEADERS];
	struct mmsghdr rx[RX_BATCHES];
	struct iovec rx_vectors[RX_BATCHES];
	struct arrival rx_arrivals[RX_BATCHES];
	uint8_t rx_headers[ROCE_BURST][ROCE_IPV6_HEADERS];

	struct udp_errors errors;

	struct batch batches[TX_BATCHES];
	_Alignas(PLV_CACHE_LINE) uint8_t tx_bytes[TX_BYTES];
	_Alignas(PLV_CACHE_LINE) uint8_t rx_bytes[RX_BATCHES][RX_BATCH_BYTES];
};

static const struct udp_link *
link_of(const struct udp_queue *queue)
{
	return (const struct udp_link *)queue->base.link;
}

/* The kernel has changed these two. */
static void
reset_rx(struct udp_queue *queue, uint32_t i)
{
	queue->rx[i].msg_hdr.msg_namelen = sizeof(union udp_address);
	queue->rx[i].msg_hdr.msg_controllen = sizeof(union udp_controls);
}

void
udp_queue_close(struct roce_queue *base)
{
	udp_neighbours_fini(&((struct udp_queue *)base)->neighbours);
	udp_sources_close(&((struct udp_queue *)base)->sources);
	udp_local_close(((struct udp_queue *)base)->local);
	free(base);
}

int
udp_queue_open(struct udp_link *link, struct soft_poller *poller, int fd,
	       struct roce_queue **opened)
{
	struct udp_queue *queue = aligned_alloc(PLV_CACHE_LINE, sizeof(*queue));

	if (!queue)
		return plv_fail(ENOMEM, "no memory for the poller's packet buffers");
	memset(queue, 0, offsetof(struct udp_queue, batches));
	queue->base =
		(struct roce_queue){ .ops = link->base.ops, .link = &link->base, .poller = poller };
	queue->fd = fd;
	queue->max_segments = MAX_SEGMENTS;
	for (uint32_t i = 0; i < RX_BATCHES; i++) {
		queue->rx_vectors[i] = (struct iovec){ queue->rx_bytes[i], RX_BATCH_BYTES };
		queue->rx[i].msg_hdr =
			(struct msghdr){ .msg_name = &queue->rx_arrivals[i].source,
					 .msg_iov = &queue->rx_vectors[i],
					 .msg_iovlen = 1,
					 .msg_control = &queue->rx_arrivals[i].control };
		reset_rx(queue, i);
	}

	const int err = udp_neighbours_init(&queue->neighbours, link, fd) ?: udp_sources_open(&queue->sources, link, poller->base.index, fd)
				?: link->group ? udp_local_open(link->group, poller, &queue->local)
					       : 0;

	if (err)
		udp_queue_close(&queue->base);
	else
		*opened = &queue->base;
	return err;
}

int
udp_queue_join(struct roce_queue *base, struct plv_group *group)
{
	struct udp_queue *queue = (struct udp_queue *)base;

	return udp_mcast_join(&queue->mcast, link_of(queue), group);
}

void
udp_queue_leave(struct roce_queue *base, struct plv_group *group)
{
	udp_mcast_leave(&((struct udp_queue *)base)->mcast, group);
}

static void
add_controls(const struct udp_queue *queue, struct msghdr *message, const struct batch *batch)
{
	const bool v4 = link_of(queue)->is_ipv4;
	int level = v4 ? SOL_IP : SOL_IPV6;
	int traffic_class = batch->to.traffic_class, hop_limit = batch->to.hop_limit;

	if (batch->segments > 1)
		udp_add_control(message, SOL_UDP, UDP_SEGMENT, &batch->segment,
				sizeof(batch->segment));
	if (traffic_class != UDP_USUAL_CLASS)
		udp_add_control(message, level, v4 ? IP_TOS : IPV6_TCLASS, &traffic_class,
				sizeof(int));
	if (hop_limit != UDP_USUAL_HOP_LIMIT)
		udp_add_control(message, level, v4 ? IP_TTL : IPV6_HOPLIMIT, &hop_limit,
				sizeof(int));
	if (batch->to.from)
		udp_add_source(link_of(queue), message,
			       plv_gid_at(queue->base.poller->base.dev, batch->to.from - 1));
}

static inline socklen_t
address_of(const struct udp_queue *queue, const struct batch *batch, union udp_address *address)
{
	const socklen_t size = udp_address_of(link_of(queue), &batch->to.gid, address);

	address->v4.sin_port = batch->to.port; /* IPv6's is in the same place */
	return size;
}

/* Returns how many were sent, or -1. The simpler call is measurably quicker. */
static int
send_messages(int fd, struct mmsghdr *messages, unsigned int count)
{
	if (count > 1)
		return (int)syscall(SYS_sendmmsg, fd, messages, count, 0);
	return syscall(SYS_sendmsg, fd, &messages->msg_hdr, 0) < 0 ? -1 : 1;
}

static inline void
note_sent(struct udp_queue *queue, const struct batch *batch)
{
	struct udp_send_buffer *buffer = &queue->sources.all[batch->source].buffer;

	queue->last_batches[batch->source] = 0;
	buffer->credit -= batch->bytes + BATCH_COST;
	if (unlikely(buffer->credit < 0))
		udp_neighbours_review(&queue->neighbours, buffer);
}

/* How many of the next batches are of one source. */
static uint32_t
run_length(const struct udp_queue *queue)
{
	uint32_t end = queue->tx_sent + 1;

	while (end < queue->tx_count &&
	       queue->batches[end].source == queue->batches[end - 1].source)
		end++;
	return end - queue->tx_sent;
}

static __attribute__((noinline)) void
send_batches(struct udp_queue *queue)
{
	struct mmsghdr messages[TX_BATCHES];
	union udp_address addresses[TX_BATCHES];
	union udp_controls controls[TX_BATCHES];

	for (uint32_t i = queue->tx_sent; i < queue->tx_count; i++) {
		struct batch *batch = &queue->batches[i];

		messages[i].msg_hdr = (struct msghdr){
			.msg_name = &addresses[i],
			.msg_namelen = address_of(queue, batch, &addresses[i]),
			.msg_iov = batch->pieces,
			.msg_iovlen = batch->piece_count,
			.msg_control = &controls[i],
		};
		add_controls(queue, &messages[i].msg_hdr, batch);
	}
	for (int tries = 0, rounds = 0; queue->tx_sent < queue->tx_count;) {
		struct udp_source *source =
			&queue->sources.all[queue->batches[queue->tx_sent].source];
		const uint32_t count = run_length(queue);
		const int sent =
			send_messages(source->buffer.socket, messages + queue->tx_sent, count);

		if (likely(sent > 0)) {
			for (int i = 0; i < sent; i++)
				note_sent(queue, &queue->batches[queue->tx_sent++]);
			queue->has_errors |= (uint32_t)sent < count;
			tries = 0;
			continue;
		}
		if (errno == EAGAIN)
			return;

		const int error = errno;

		queue->has_errors = true;
		if (udp_errors_collect(&queue->errors, link_of(queue), source->buffer.socket)) {
			if (++rounds == ICMP_ROUNDS)
				return;
			tries = 0;
			continue;
		}
		if (++tries < SEND_TRIES)
			continue;
		tries = 0;
		/* Before Linux 6.11, an interface without checksum offload refuses batches. */
		if (error == EIO)
			queue->max_segments = 1;
		soft_count(queue->base.poller, ROCE_LINK_TX_ERRORS,
			   queue->batches[queue->tx_sent].segments);
		note_sent(queue, &queue->batches[queue->tx_sent++]);
	}
	queue->tx_count = queue->tx_sent = queue->tx_used = 0;
}

/* A lone packet that needs no control message has the quickest call. */
static __attribute__((noinline)) void
send_all(struct udp_queue *queue)
{
	const struct batch *batch = queue->batches;
	struct udp_source *source = &queue->sources.all[batch->source];
	union udp_address address;

	if (queue->tx_count > 1 || batch->segments > 1 ||
	    batch->to.traffic_class != UDP_USUAL_CLASS ||
	    batch->to.hop_limit != UDP_USUAL_HOP_LIMIT || batch->to.from) {
		send_batches(queue);
	} else if (likely(syscall(SYS_sendto, source->buffer.socket, queue->tx_bytes, batch->bytes,
				  0, &address, address_of(queue, batch, &address)) >= 0)) {
		queue->tx_count = queue->tx_used = 0;
		note_sent(queue, batch);
	} else if (errno != EAGAIN) {
		queue->has_errors = true;
		send_batches(queue);
	}
}

/* Apart, so that an idle flush saves no register. */
static __rte_noinline void
flush_shared(struct udp_queue *queue)
{
	udp_local_flush(queue->local);
	if (queue->tx_count)
		send_all(queue);
}

void
udp_flush(struct roce_queue *base)
{
	struct udp_queue *queue = (struct udp_queue *)base;

	if (queue->local)
		flush_shared(queue);
	else if (queue->tx_count)
		send_all(queue);
}

static __attribute__((noinline)) void
find_route(struct udp_queue *queue, struct roce_path *path)
{
	struct route *route = (struct route *)path->cache;
	const struct udp_link *link = link_of(queue);
	const struct plv_gid *own = plv_gid_at(queue->base.poller->base.dev, path->av.sgid_index);
	struct roce_path from_our_port = *path;
	/* The CM must hear of an ICMP error at once, and only the first socket is watched. */
	const bool is_usual_cm_path = path->dest_qpn == PLV_GSI_QPN && !path->av.flow_label;

	route->is_local =
		queue->local && (plv_gid_equal(&path->av.dgid, own) ||
				 (link->binds_all && plv_gid_stays_on_host(&path->av.dgid)));
	route->source = route->is_local || is_usual_cm_path || path->dest_qpn == PLV_MULTICAST_QPN
				? 0
				: udp_source_for(&queue->sources, link, path->src_port);
	/* On the others an error fails the next probe, unless that leaves from another. */
	queue->has_errors |= path->moves && queue->sources.count > 1;
	from_our_port.src_port = queue->sources.all[route->source].port;
	roce_headers_build(route->ip, own, &from_our_port);
	route->to = (struct destination){ .gid = path->av.dgid,
					  .traffic_class = path->av.traffic_class,
					  .hop_limit = path->av.hop_limit,
					  .from = link->binds_all ? 1 + path->av.sgid_index : 0,
					  .poller = path->dest_qpn >> ROCE_QPN_POLLER_SHIFT,
					  .port = htobe16(path->dst_port ?: ROCE_UDP_PORT) };
	/* Whose QP1 it is cannot be told from here. */
	if (path->dest_qpn == PLV_GSI_QPN)
		route->to.poller = UINT16_MAX;
}

/* Only a batch's last packet may be shorter than the others. */
static inline bool
can_join(const struct udp_queue *queue, const struct batch *last, const struct destination *to,
	 uint32_t length)
{
	return length <= last->segment && last->bytes == (uint32_t)last->segment * last->segments &&
	       last->segments < queue->max_segments && last->bytes + length <= UDP_MAX_BATCH &&
	       queue->tx_used + length <= TX_BYTES && memcmp(&last->to, to, sizeof(*to)) == 0;
}

static inline enum roce_tx
start_batch(struct udp_queue *queue, const struct route *route)
{
	struct udp_send_buffer *buffer = &queue->sources.all[route->source].buffer;

	if (unlikely(!plv_load_acquire(&link_of(queue)->is_online)))
		return ROCE_TX_UNREACHABLE;
	/* A long batch leaves at once, so that the peer works while the next is built. */
	if (queue->tx_count == TX_BATCHES || queue->tx_used > UDP_MAX_BATCH / 2) {
		send_batches(queue);
		if (queue->tx_count)
			return ROCE_TX_FULL;
	}
	return unlikely(buffer->is_filling)
		       ? udp_neighbour_admit(&queue->neighbours, buffer, &route->to.gid)
		       : ROCE_TX_OK;
}

enum roce_tx
udp_begin(struct roce_queue *base, struct roce_path *path, struct roce_packet *packet)
{
	struct udp_queue *queue = (struct udp_queue *)base;
	struct route *route = (struct route *)path->cache;

	if (unlikely(!*route->ip))
		find_route(queue, path);
	packet->ip = route->ip;
	roce_headers_set_length(route->ip, packet->length);
	if (route->is_local)
		return udp_local_begin(queue->local, path->dest_qpn, packet);

	const uint32_t last = queue->last_batches[route->source];

	queue->joined =
		last && can_join(queue, &queue->batches[last - 1], &route->to, packet->length)
			? &queue->batches[last - 1]
			: NULL;
	if (!queue->joined) {
		const enum roce_tx status = start_batch(queue, route);

		if (unlikely(status))
			return status;
	}
	packet->data = queue->tx_bytes + queue->tx_used;
	if (link_of(queue)->is_ipv4)
		packet->ipv4->id = htobe16(queue->joined ? queue->joined->segments : 0);
	return ROCE_TX_OK;
}

void
udp_commit(struct roce_queue *base, struct roce_path *path, const struct roce_packet *packet)
{
	struct udp_queue *queue = (struct udp_queue *)base;
	const struct route *route = (const struct route *)path->cache;
	struct batch *batch = queue->joined;

	if (route->is_local) {
		udp_local_commit(queue->local, packet);
		return;
	}
	if (!batch) {
		batch = &queue->batches[queue->tx_count++];
		batch->to = route->to;
		batch->source = route->source;
		batch->segment = packet->length;
		batch->bytes = batch->segments = 0;
		batch->piece_count = 1;
		batch->pieces[0] = (struct iovec){ packet->data, 0 };
		queue->last_batches[route->source] = queue->tx_count;
	}

	struct iovec *piece = &batch->pieces[batch->piece_count - 1];

	if (likely((uint8_t *)piece->iov_base + piece->iov_len == packet->data))
		piece->iov_len += packet->length;
	else
		batch->pieces[batch->piece_count++] =
			(struct iovec){ packet->data, packet->length };
	batch->bytes += packet->length;
	batch->segments++;
	queue->tx_used += packet->length;
}

static __attribute__((cold, noinline)) void
read_errors(struct udp_queue *queue)
{
	const uint32_t found = udp_sources_with_errors(&queue->sources);

	queue->has_errors = false;
	udp_errors_deliver(&queue->errors, queue->base.poller);
	for (uint32_t i = 0; i < queue->sources.count; i++) {
		if (!(found >> i & 1))
			continue;
		if (udp_errors_collect(&queue->errors, link_of(queue),
				       queue->sources.all[i].buffer.socket))
			queue->has_errors = true;
		udp_errors_deliver(&queue->errors, queue->base.poller);
	}
}

static bool
answers_at(const struct udp_link *link, const struct plv_gid *gid)
{
	return plv_gid_equal(gid, &link->base.gid) || plv_gid_is_localhost(gid) ||
	       (link->is_wildcard && !plv_gid_is_any(gid) && !plv_gid_is_link_local(gid));
}

static __rte_noinline void
read_arrival(struct udp_queue *queue, struct mmsghdr *batch)
{
	const struct udp_link *link = link_of(queue);
	struct msghdr *message = &batch->msg_hdr;
	struct roce_path path;
	const struct plv_gid source = plv_gid_of_socket(message->msg_name, &path.src_port);

	path.av = (struct plv_av){ .dgid = link->binds_all ? udp_destination_of(link, message)
							   : link->base.gid };
	path.dst_port = 0;
	queue->rx_last_segment = udp_read_controls(message, &path.av);
	roce_headers_build(queue->rx_template, &source, &path);
	queue->rx_last = queue->rx_arrivals[queue->rx_next];
	queue->rx_last_controls = message->msg_controllen;
	/* It becomes an empty datagram, and one like it will come here again. */
	if (link->binds_all && !answers_at(link, &path.av.dgid)) {
		soft_count(queue->base.poller, SOFT_RX_DROPS, 1);
		batch->msg_len = queue->rx_last_controls = 0;
	}
}

/* Work out the segment size and the headers of the batch at rx_next. */
static inline void
open_batch(struct udp_queue *queue)
{
	struct mmsghdr *message = &queue->rx[queue->rx_next];

	if (message->msg_hdr.msg_controllen != queue->rx_last_controls ||
	    memcmp((const char *)&queue->rx_arrivals[queue->rx_next], (const char *)&queue->rx_last,
		   offsetof(struct arrival, control) + queue->rx_last_controls) != 0)
		read_arrival(queue, message);
	queue->rx_segment = queue->rx_last_segment ?: message->msg_len;
	queue->rx_id = 0;
	reset_rx(queue, queue->rx_next);
}

/*
 * A program written for cards polls each of its CQs before it answers a message, and each poll
 * would be a system call. So a message that ends a wait is followed by a moment without any.
 */
static __rte_noinline bool
is_resting(struct udp_queue *queue)
{
	if (plv_now_ns() >= queue->rests_until)
		queue->rests_until = 0;
	return queue->rests_until;
}

static void
read_batches(struct udp_queue *queue)
{
	ssize_t result;

	if (unlikely(queue->rests_until) && is_resting(queue))
		return;
	if (queue->rx_count) {
		result = syscall(SYS_recvmmsg, queue->fd, queue->rx, RX_BATCHES, 0, NULL);
		queue->rx_count = RTE_MAX(result, 0);
	} else {
		/* After an empty poll, looking for a second batch would only delay the first. */
		result = syscall(SYS_recvmsg, queue->fd, &queue->rx[0].msg_hdr, 0);
		queue->rx[0].msg_len = result;
		queue->rx_count = result >= 0;
		if (result > ACK_BYTES && plv_poller_is_thread_safe(&queue->base.poller->base))
			queue->rests_until = plv_now_ns() + REST_NS;
	}
	queue->has_errors |= result < 0 && errno != EAGAIN;
	queue->rx_next = 0;
}

/*
 * A socket in an epoll set runs a callback for every packet, so a poller that
 * has stopped sleeping takes it out. With several threads, another may be asleep.
 */
static void
count_poll(struct udp_queue *queue)
{
	const struct plv_poller *poller = &queue->base.poller->base;

	if (!plv_poller_is_thread_safe(poller) && --queue->watched == 0)
		epoll_ctl(poller->engine_fd, EPOLL_CTL_DEL, queue->fd, NULL);
}

/* Add packets to the `count` that there are. Returns how many there are then. */
static __rte_noinline unsigned int
split_batches(struct udp_queue *queue, struct roce_packet *packets, unsigned int count)
{
	const bool v4 = link_of(queue)->is_ipv4;

	for (; count < ROCE_BURST && queue->rx_next < queue->rx_count; count++) {
		if (!queue->rx_offset)
			open_batch(queue);

		uint32_t rest = queue->rx[queue->rx_next].msg_len - queue->rx_offset;
		uint32_t length = RTE_MIN(rest, queue->rx_segment);
		uint8_t *ip =
			memcpy(queue->rx_headers[count], queue->rx_template, ROCE_IPV6_HEADERS);

		roce_headers_set_length(ip, length);
		if (v4)
			((struct roce_ipv4 *)ip)->id = htobe16(queue->rx_id++);
		packets[count] = (struct roce_packet){
			.ip = ip,
			.data = queue->rx_bytes[queue->rx_next] + queue->rx_offset,
			.length = length,
			.id_unknown = v4,
		};
		queue->rx_offset = length == rest ? 0 : queue->rx_offset + length;
		queue->rx_next += length == rest;
	}
	return count;
}

unsigned int
udp_receive(struct roce_queue *base, struct roce_packet *packets)
{
	struct udp_queue *queue = (struct udp_queue *)base;
	unsigned int count = unlikely(queue->mcast) ? udp_mcast_receive(queue->mcast, packets) : 0;

	if (unlikely(count))
		return count;
	/* Local peers have half of a burst, so that neither kind can shut the other out. */
	if (queue->local) {
		const bool is_online = plv_load_acquire(&link_of(queue)->is_online);

		count = udp_local_receive(queue->local, packets, ROCE_BURST >> is_online);
		/* What has arrived need not wait for a system call, unless that goes on. */
		if (!is_online || (count && ++queue->local_bursts % LOCAL_BURSTS_PER_CALL))
			return count;
	}
	if (unlikely(queue->watched))
		count_poll(queue);
	if (queue->rx_next == queue->rx_count)
		read_batches(queue);
	if (unlikely(queue->has_errors))
		read_errors(queue);
	return queue->rx_next == queue->rx_count ? count : split_batches(queue, packets, count);
}

bool
udp_prepare_sleep(struct roce_queue *base)
{
	struct udp_queue *queue = (struct udp_queue *)base;

	if (queue->local && !udp_local_prepare_sleep(queue->local))
		return false;
	if (!plv_load_acquire(&link_of(queue)->is_online))
		return true;
	if (!queue->watched && plv_watch(base->poller->base.engine_fd, queue->fd) < 0)
		return false;
	queue->watched = POLLS_WHILE_WATCHED;
	return !queue->has_errors && !queue->tx_count && queue->rx_next == queue->rx_count;
}

void
udp_wake(struct roce_queue *base)
{
	struct udp_queue *queue = (struct udp_queue *)base;

	if (queue->local)
		udp_local_wake(queue->local);
}
