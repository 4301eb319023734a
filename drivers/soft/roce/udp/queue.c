/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A poller's socket. Consecutive packets of one size to one place leave as one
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

#include "soft/roce/udp/local.h"
#include "soft/roce/udp/multicast.h"
#include "soft/roce/udp/neighbour.h"
#include "verbs/gid.h"

#define MAX_SEGMENTS 64
#define MAX_BATCH 65000u /* bytes; with its headers a batch is one IP packet */
#define TX_BATCHES 32
#define TX_BYTES (2 * MAX_BATCH)
#define RX_BATCHES 8
#define RX_BATCH_BYTES 65536
#define POLLS_WHILE_WATCHED 1024
#define LOCAL_BURSTS_PER_CALL 4
#define REST_NS 1500
#define ACK_BYTES (ROCE_BTH + ROCE_AETH + ROCE_ICRC) /* a message often follows one */
#define SEND_TRIES 3
#define ERRORS_PER_POLL 16
#define UNREAD_ERRORS 32 /* beyond these they are dropped, as they take room from packets */
#define BATCH_COST 1024	 /* that the kernel charges the socket, beside the bytes */

/* Room for a segment size, a traffic class and a hop limit. */
union control {
	size_t alignment;
	uint8_t bytes[3 * CMSG_SPACE(sizeof(int))];
};

/* What packets must share to be in one batch. */
struct destination {
	struct plv_gid gid;
	uint8_t traffic_class, hop_limit;
	uint16_t poller; /* a batch goes to one socket */
};

/* In roce_path.cache. */
struct route {
	uint8_t ip[ROCE_IPV6_HEADERS];
	struct destination to;
	bool is_local; /* to a process of the same address */
};
static_assert(sizeof(struct route) <= sizeof(((struct roce_path *)NULL)->cache), "it must fit");

struct batch {
	struct destination to;
	uint32_t start, bytes;
	uint16_t segment, segments;
};

struct udp_queue {
	struct roce_queue base;
	int fd;
	struct udp_local *local; /* NULL unless processes share the address */
	struct udp_mcast *mcast;
	bool has_errors;  /* a call has failed, so the error queue may hold something */
	uint32_t watched; /* polls left before the socket leaves the epoll set; 0 when it is out */

	uint32_t local_bursts;
	uint32_t failed_sends; /* since the error queue was last empty */
	struct udp_neighbours neighbours;

	uint32_t max_segments;
	uint32_t tx_count, tx_sent; /* batches */
	uint32_t tx_used;	    /* bytes */
	bool joins;		    /* the packet begun joins the last batch */
	struct batch batches[TX_BATCHES];

	uint32_t rx_count, rx_next; /* batches */
	uint64_t rests_until;	    /* or 0 */
	uint32_t rx_offset, rx_segment, rx_id;
	uint8_t rx_template[ROCE_IPV6_HEADERS];
	struct mmsghdr rx[RX_BATCHES];
	struct iovec rx_vectors[RX_BATCHES];
	union udp_address rx_sources[RX_BATCHES];
	union control rx_controls[RX_BATCHES];
	uint8_t rx_headers[ROCE_BURST][ROCE_IPV6_HEADERS];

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
	queue->rx[i].msg_hdr.msg_namelen = sizeof(queue->rx_sources[i]);
	queue->rx[i].msg_hdr.msg_controllen = sizeof(queue->rx_controls[i]);
}

void
udp_queue_close(struct roce_queue *base)
{
	udp_neighbours_fini(&((struct udp_queue *)base)->neighbours);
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
	memset(queue, 0, offsetof(struct udp_queue, tx_bytes));
	queue->base =
		(struct roce_queue){ .ops = link->base.ops, .link = &link->base, .poller = poller };
	queue->fd = fd;
	queue->max_segments = MAX_SEGMENTS;
	for (uint32_t i = 0; i < RX_BATCHES; i++) {
		queue->rx_vectors[i] = (struct iovec){ queue->rx_bytes[i], RX_BATCH_BYTES };
		queue->rx[i].msg_hdr = (struct msghdr){ .msg_name = &queue->rx_sources[i],
							.msg_iov = &queue->rx_vectors[i],
							.msg_iovlen = 1,
							.msg_control = &queue->rx_controls[i] };
		reset_rx(queue, i);
	}

	const int err = udp_neighbours_init(&queue->neighbours, link, fd)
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
add_control(struct msghdr *message, int level, int type, const void *value, size_t size)
{
	struct cmsghdr *header =
		(struct cmsghdr *)((uint8_t *)message->msg_control + message->msg_controllen);

	memset(header, 0, CMSG_SPACE(size));
	header->cmsg_level = level;
	header->cmsg_type = type;
	header->cmsg_len = CMSG_LEN(size);
	memcpy(CMSG_DATA(header), value, size);
	message->msg_controllen += CMSG_SPACE(size);
}

static void
add_controls(struct msghdr *message, const struct batch *batch, bool v4)
{
	int level = v4 ? SOL_IP : SOL_IPV6;
	int traffic_class = batch->to.traffic_class, hop_limit = batch->to.hop_limit;

	if (batch->segments > 1)
		add_control(message, SOL_UDP, UDP_SEGMENT, &batch->segment, sizeof(batch->segment));
	if (traffic_class != UDP_USUAL_CLASS)
		add_control(message, level, v4 ? IP_TOS : IPV6_TCLASS, &traffic_class, sizeof(int));
	if (hop_limit != UDP_USUAL_HOP_LIMIT)
		add_control(message, level, v4 ? IP_TTL : IPV6_HOPLIMIT, &hop_limit, sizeof(int));
}

/* Returns how many were sent, or -1. The simpler call is measurably quicker. */
static int
send_messages(int fd, struct mmsghdr *messages, unsigned int count)
{
	if (count > 1)
		return (int)syscall(SYS_sendmmsg, fd, messages, count, 0);
	return syscall(SYS_sendmsg, fd, &messages->msg_hdr, 0) < 0 ? -1 : 1;
}

static __attribute__((cold)) void
note_error(struct udp_queue *queue)
{
	queue->has_errors = true;
	if (queue->failed_sends < UNREAD_ERRORS)
		queue->failed_sends++;
	else
		syscall(SYS_recvmsg, queue->fd, &(struct msghdr){ 0 }, MSG_ERRQUEUE);
}

static inline void
note_all_sent(struct udp_queue *queue)
{
	queue->neighbours.credit -= queue->tx_used + queue->tx_count * BATCH_COST;
	queue->tx_count = queue->tx_sent = queue->tx_used = 0;
	if (unlikely(queue->neighbours.credit < 0))
		udp_neighbours_review(&queue->neighbours);
}

static __attribute__((noinline)) void
send_batches(struct udp_queue *queue)
{
	struct mmsghdr messages[TX_BATCHES];
	struct iovec vectors[TX_BATCHES];
	union udp_address addresses[TX_BATCHES];
	union control controls[TX_BATCHES];

	for (uint32_t i = queue->tx_sent; i < queue->tx_count; i++) {
		const struct batch *batch = &queue->batches[i];

		vectors[i] = (struct iovec){ queue->tx_bytes + batch->start, batch->bytes };
		messages[i].msg_hdr = (struct msghdr){
			.msg_name = &addresses[i],
			.msg_namelen =
				udp_address_of(link_of(queue), &batch->to.gid, &addresses[i]),
			.msg_iov = &vectors[i],
			.msg_iovlen = 1,
			.msg_control = &controls[i],
		};
		add_controls(&messages[i].msg_hdr, batch, link_of(queue)->is_ipv4);
	}
	for (int tries = 0; queue->tx_sent < queue->tx_count;) {
		int sent = send_messages(queue->fd, messages + queue->tx_sent,
					 queue->tx_count - queue->tx_sent);

		if (likely(sent > 0)) {
			queue->tx_sent += sent;
			if (unlikely(queue->tx_sent < queue->tx_count))
				note_error(queue);
			tries = 0;
			continue;
		}
		if (errno == EAGAIN)
			return;
		/* An ICMP error fails the next call, wherever that one sends. */
		const int error = errno;

		note_error(queue);
		if (++tries < SEND_TRIES)
			continue;
		tries = 0;
		/* Before Linux 6.11, an interface without checksum offload refuses batches. */
		if (error == EIO)
			queue->max_segments = 1;
		soft_count(queue->base.poller, ROCE_LINK_TX_ERRORS,
			   queue->batches[queue->tx_sent++].segments);
	}
	note_all_sent(queue);
}

/* A lone packet that needs no control message has the quickest call. */
static __attribute__((noinline)) void
send_all(struct udp_queue *queue)
{
	const struct batch *batch = queue->batches;
	union udp_address address;

	if (queue->tx_count > 1 || batch->segments > 1 ||
	    batch->to.traffic_class != UDP_USUAL_CLASS ||
	    batch->to.hop_limit != UDP_USUAL_HOP_LIMIT) {
		send_batches(queue);
	} else if (likely(syscall(SYS_sendto, queue->fd, queue->tx_bytes, batch->bytes, 0, &address,
				  udp_address_of(link_of(queue), &batch->to.gid, &address)) >= 0)) {
		note_all_sent(queue);
	} else if (errno != EAGAIN) {
		note_error(queue);
		send_batches(queue);
	}
}

void
udp_flush(struct roce_queue *base)
{
	struct udp_queue *queue = (struct udp_queue *)base;

	if (queue->local)
		udp_local_flush(queue->local);
	if (queue->tx_count)
		send_all(queue);
}

static __attribute__((noinline)) void
find_route(const struct udp_queue *queue, struct roce_path *path)
{
	struct route *route = (struct route *)path->cache;
	struct roce_path from_our_port = *path;

	from_our_port.src_port = ROCE_UDP_PORT;
	roce_headers_build(route->ip, &queue->base.link->gid, &from_our_port);
	route->to = (struct destination){ .gid = path->av.dgid,
					  .traffic_class = path->av.traffic_class,
					  .hop_limit = path->av.hop_limit,
					  .poller = path->dest_qpn >> ROCE_QPN_POLLER_SHIFT };
	route->is_local = queue->local && plv_gid_equal(&path->av.dgid, &queue->base.link->gid);
	/* Whose QP1 it is cannot be told from here. */
	if (path->dest_qpn == PLV_GSI_QPN)
		route->to.poller = UINT16_MAX;
}

/* Only a batch's last packet may be shorter than the others. */
static inline bool
can_join(const struct udp_queue *queue, const struct destination *to, uint32_t length)
{
	const struct batch *last = &queue->batches[queue->tx_count - 1];

	return length <= last->segment && last->bytes == (uint32_t)last->segment * last->segments &&
	       last->segments < queue->max_segments && last->bytes + length <= MAX_BATCH &&
	       memcmp(&last->to, to, sizeof(*to)) == 0;
}

static inline enum roce_tx
start_batch(struct udp_queue *queue, const struct plv_gid *host)
{
	if (unlikely(!plv_load_acquire(&link_of(queue)->is_online)))
		return ROCE_TX_UNREACHABLE;
	/* A long batch leaves at once, so that the peer works while the next is built. */
	if (queue->tx_count == TX_BATCHES || queue->tx_used > MAX_BATCH / 2) {
		send_batches(queue);
		if (queue->tx_count)
			return ROCE_TX_FULL;
	}
	return unlikely(queue->neighbours.is_filling)
		       ? udp_neighbour_admit(&queue->neighbours, host)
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
	queue->joins = queue->tx_count && can_join(queue, &route->to, packet->length);
	if (!queue->joins) {
		const enum roce_tx status = start_batch(queue, &route->to.gid);

		if (unlikely(status))
			return status;
	}
	packet->data = queue->tx_bytes + queue->tx_used;
	if (link_of(queue)->is_ipv4)
		packet->ipv4->id =
			htobe16(queue->joins ? queue->batches[queue->tx_count - 1].segments : 0);
	return ROCE_TX_OK;
}

void
udp_commit(struct roce_queue *base, struct roce_path *path, const struct roce_packet *packet)
{
	struct udp_queue *queue = (struct udp_queue *)base;

	if (((const struct route *)path->cache)->is_local) {
		udp_local_commit(queue->local, packet);
		return;
	}
	if (!queue->joins)
		queue->batches[queue->tx_count++] =
			(struct batch){ .to = ((const struct route *)path->cache)->to,
					.start = queue->tx_used,
					.segment = packet->length };

	struct batch *batch = &queue->batches[queue->tx_count - 1];

	batch->bytes += packet->length;
	batch->segments++;
	queue->tx_used += packet->length;
}

static __attribute__((cold, noinline)) void
read_errors(struct udp_queue *queue)
{
	struct udp_error error;

	for (int i = 0; i < ERRORS_PER_POLL; i++) {
		const int result = udp_socket_read_error(link_of(queue), queue->fd, &error);

		queue->has_errors = result != -EAGAIN;
		queue->failed_sends =
			queue->has_errors ? queue->failed_sends - !!queue->failed_sends : 0;
		if (result < 0)
			return;
		if (result && error.mtu)
			roce_on_packet_too_big(queue->base.poller, &error.packet, error.mtu);
		else if (result)
			roce_on_port_unreachable(queue->base.poller, &error.packet);
	}
}

/* Work out the segment size and the headers of the batch at rx_next. */
static void
open_batch(struct udp_queue *queue)
{
	struct msghdr *message = &queue->rx[queue->rx_next].msg_hdr;
	struct roce_path path;
	const struct plv_gid source = plv_gid_of_socket(message->msg_name, &path.src_port);

	path.av = (struct plv_av){ .dgid = queue->base.link->gid };
	queue->rx_segment =
		udp_read_controls(message, &path.av) ?: queue->rx[queue->rx_next].msg_len;
	queue->rx_id = 0;
	roce_headers_build(queue->rx_template, &source, &path);
	reset_rx(queue, queue->rx_next);
}

/*
 * A program written for cards polls each of its CQs before it answers a message, and each poll
 * would be a system call. So a message that ends a wait is followed by a moment without any.
 */
static bool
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

unsigned int
udp_receive(struct roce_queue *base, struct roce_packet *packets)
{
	struct udp_queue *queue = (struct udp_queue *)base;
	bool v4 = link_of(queue)->is_ipv4;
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
