/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * When a message or a hang-up arrives on its control socket, DPDK's memif driver may unmap its
 * rings under any burst that is running, and it has no callback for that. So we take its end of
 * each connection, leave it a socket of ours under the same number, and pass the messages on
 * once the pollers are out. That also tells when it opens descriptors.
 *
 * All of this runs on EAL's interrupt thread, and so never at the same time as the driver's
 * handlers.
 */
#include "soft/roce/eth/memif.h"

#include <fcntl.h>
#include <linux/sockios.h>
#include <poll.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <rte_ethdev.h>

#include "base/fork.h"
#include "base/util.h"
#include "dpdk/descriptors.h"
#include "dpdk/eal.h"
#include "mem/mappings.h"

#define DEFAULT_SOCKET "/run/memif.sock"
#define REGION_PATH "/memfd:memif_region_"
#define MOST_POPULATED ((size_t)64 << 20) /* a client chooses how large its regions are */
#define HANDBACK_NS (5 * PLV_SECOND)
#define HANDBACK_RETRY_US 200
#define MESSAGE_ROOM 256 /* the protocol's have 128 bytes */
/* The driver's sockets block. It must not, if EAL calls it for the socket that was there. */
#define SOCKET_TYPE (SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK)

/* A control connection that runs through us. */
struct relay {
	LIST_ENTRY(relay) link;
	struct plv_eal_source source; /* an epoll set of these two: */
	int to_peer, to_driver;
	int drivers_end;     /* the other end of `to_driver` */
	int listener_number; /* where the driver accepts it; -1 if it was made otherwise */
	ino_t inode;	     /* of that; 0 until it is known */
	uint16_t port_id;    /* that it was taken for */
	bool registered;     /* EAL has called for it, and so no longer watches the old socket */
	bool hung_up;	     /* the driver has been told that the peer is gone */
};

/* A server's listening socket, which several ports may share. */
struct eth_listener {
	LIST_ENTRY(eth_listener) link;
	struct plv_eal_source socket; /* the socket itself */
	struct plv_eal_source driver; /* its old number, where the driver accepts */
	int silent;		      /* what has that number between connections */
	struct sockaddr_un offer;     /* the address of what has it during one */
	struct relay *offered;	      /* that connection's; else NULL */
	unsigned int users;
	bool is_closing;
};

enum transfer {
	PASSED,
	NOTHING,
	DROPPED, /* the receiver is gone, or does not read */
	ENDED,	 /* the sender is gone */
};

/* One of the driver's sockets, as a port's arguments describe it. */
struct search {
	char name[sizeof(((struct sockaddr_un *)NULL)->sun_path)];
	bool is_server, listening;
	int found;
};

static LIST_HEAD(, relay) relays = LIST_HEAD_INITIALIZER(relays);
static LIST_HEAD(, eth_listener) listeners = LIST_HEAD_INITIALIZER(listeners);
static struct plv_fd_snapshot snapshot; /* from before the driver was last given something to do */
static void (*exclude_pollers)(void), (*review_ports)(void); /* NULL until a port is watched */

void
eth_memif_set_callbacks(void (*exclude)(void), void (*review)(void))
{
	exclude_pollers = exclude;
	review_ports = review;
}

static void
close_if_open(int fd)
{
	if (fd >= 0)
		close(fd);
}

static int
withheld(int fd)
{
	if (fd >= 0)
		plv_withhold_foreign(fd);
	return fd;
}

static void
before_driver_acts(void)
{
	static const char *const kinds[] = { "anon_inode:[eventfd]", "/memfd:memif", NULL };

	if (!snapshot.taken)
		plv_fd_snapshot_take(&snapshot, kinds);
	if (exclude_pollers)
		exclude_pollers();
}

static bool
populate_region(const struct plv_mapping *mapping, void *context)
{
	const size_t size = mapping->end - mapping->start;
	size_t *left = context;

	if (size <= *left && strncmp(mapping->path, REGION_PATH, strlen(REGION_PATH)) == 0 &&
	    madvise((void *)mapping->start, size, MADV_POPULATE_WRITE) == 0)
		*left -= size;
	return true;
}

/* The driver does not tell where they are. A failure only leaves the faults for later. */
void
eth_memif_populate(void)
{
	plv_each_mapping(populate_region, &(size_t){ MOST_POPULATED });
}

bool
eth_memif_is_quiet(void)
{
	struct relay *relay;
	int unread;

	LIST_FOREACH(relay, &relays, link)
		if (!relay->registered || relay->hung_up ||
		    ioctl(relay->to_driver, SIOCOUTQ, &unread) < 0 || unread)
			return false;
	return true;
}

bool
eth_memif_has_relay(uint16_t port_id)
{
	struct relay *relay;

	LIST_FOREACH(relay, &relays, link)
		if (relay->port_id == port_id)
			return true;
	return false;
}

/* Move a message, with its descriptor. */
static enum transfer
pass(int from, int to, void (*before)(void))
{
	_Alignas(struct cmsghdr) char
		control[CMSG_SPACE(sizeof(struct ucred)) + CMSG_SPACE(sizeof(int))] = { 0 };
	char bytes[MESSAGE_ROOM];
	struct iovec data = { bytes, sizeof(bytes) };
	struct msghdr message = { .msg_iov = &data,
				  .msg_iovlen = 1,
				  .msg_control = control,
				  .msg_controllen = sizeof(control) };
	const ssize_t size = recvmsg(from, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);

	if (size < 0)
		return errno == EAGAIN ? NOTHING : ENDED;

	struct cmsghdr *rights = CMSG_FIRSTHDR(&message);

	while (rights && rights->cmsg_type != SCM_RIGHTS)
		rights = CMSG_NXTHDR(&message, rights);
	data.iov_len = size;
	message.msg_control = rights;
	message.msg_controllen = rights ? rights->cmsg_len : 0;
	if (size && before)
		before();

	const bool sent = size && sendmsg(to, &message, MSG_DONTWAIT | MSG_NOSIGNAL) == size;

	for (size_t i = 0; rights && CMSG_LEN((i + 1) * sizeof(int)) <= rights->cmsg_len; i++)
		close(((int *)CMSG_DATA(rights))[i]);
	return sent ? PASSED : size ? DROPPED : ENDED;
}

static void
free_relay(void *argument)
{
	struct relay *relay = argument;

	close_if_open(relay->source.fd);
	free(relay);
}

static void
end_relay(struct relay *relay)
{
	struct eth_listener *listener;

	LIST_FOREACH(listener, &listeners, link)
		if (listener->offered == relay)
			listener->offered = NULL;
	/* The host may have stopped its port, and may start it again. */
	if (exclude_pollers)
		exclude_pollers();
	LIST_REMOVE(relay, link);
	shutdown(relay->to_peer, SHUT_RDWR);
	close(relay->to_peer);
	close(relay->to_driver);
	plv_eal_forget(&relay->source, free_relay);
}

static void
note_drivers_end(struct relay *relay, int fd)
{
	struct stat status;

	fcntl(withheld(fd), F_SETFD, FD_CLOEXEC);
	relay->drivers_end = fd;
	relay->inode = fstat(fd, &status) == 0 ? status.st_ino : 0;
}

/* No hang-up shows this if a child was forked just as the driver accepted, and has a copy. */
static bool
driver_has_closed(const struct relay *relay)
{
	struct stat status;

	if (!relay->inode)
		return false;
	return fstat(relay->drivers_end, &status) < 0 ? errno == EBADF
						      : status.st_ino != relay->inode;
}

/*
 * A relay lasts until the driver has closed its end. If that could not greet a client, it would
 * close the socket but leave it with EAL, which then aborts the process.
 */
static void
forward(struct relay *relay)
{
	enum transfer in = NOTHING, out;
	const bool closed = driver_has_closed(relay);
	bool dropped = false;

	while (!relay->hung_up &&
	       (in = pass(relay->to_peer, relay->to_driver, before_driver_acts)) == PASSED)
		continue;
	while ((out = pass(relay->to_driver, relay->to_peer, NULL)) == PASSED || out == DROPPED)
		dropped |= out == DROPPED;
	if (out == ENDED || closed) {
		end_relay(relay);
	} else if (!relay->hung_up && (in != NOTHING || dropped)) {
		before_driver_acts();
		relay->hung_up = true;
		/* An empty message reads as a hang-up too, and we hear when it has been read. */
		sendmsg(relay->to_driver, &(struct msghdr){ 0 }, MSG_DONTWAIT | MSG_NOSIGNAL);
		shutdown(relay->to_driver, SHUT_WR);
	}
}

static void
after_driver_acts(void)
{
	if (snapshot.taken && eth_memif_is_quiet())
		plv_cloexec_new(&snapshot);
}

static void
relay_is_ready(void *argument)
{
	struct relay *relay = argument;
	struct epoll_event events[2];

	epoll_wait(relay->source.fd, events, RTE_DIM(events), 0);
	relay->registered = true;
	forward(relay);
	after_driver_acts();
	if (review_ports)
		review_ports();
}

void
eth_memif_flush(void)
{
	struct relay *next;

	for (struct relay *relay = LIST_FIRST(&relays); relay; relay = next) {
		next = LIST_NEXT(relay, link);
		forward(relay);
	}
	after_driver_acts();
}

/*
 * Put `stand_in` at the driver's number, and forward between the other two. This takes all three,
 * of which any may be -1. EAL makes its epoll set anew for the relay, and so sees the stand-in.
 */
static struct relay *
begin_relay(uint16_t port_id, int to_peer, int to_driver, int stand_in, int number)
{
	/* EPOLLOUT comes once at first, and then whenever the driver has read a message. */
	struct epoll_event in = { .events = EPOLLIN | EPOLLET },
			   both = { .events = EPOLLIN | EPOLLOUT | EPOLLET };
	struct relay *relay = to_peer < 0 || to_driver < 0 ? NULL : malloc(sizeof(*relay));
	bool begun = false;

	if (relay) {
		*relay = (struct relay){
			.source = { .fd = epoll_create1(EPOLL_CLOEXEC),
				    .ready = relay_is_ready,
				    .context = relay },
			.to_peer = withheld(to_peer),
			.to_driver = withheld(to_driver),
			.listener_number = port_id == RTE_MAX_ETHPORTS ? number : -1,
			.port_id = port_id,
		};
		if (epoll_ctl(relay->source.fd, EPOLL_CTL_ADD, to_peer, &in) < 0 ||
		    epoll_ctl(relay->source.fd, EPOLL_CTL_ADD, to_driver, &both) < 0 ||
		    plv_eal_listen(&relay->source) < 0)
			free_relay(relay);
		else if (dup3(stand_in, number, O_CLOEXEC) < 0)
			plv_eal_forget(&relay->source, free_relay);
		else
			begun = true;
	}
	close_if_open(stand_in);
	if (begun) {
		LIST_INSERT_HEAD(&relays, relay, link);
	} else {
		close_if_open(to_peer);
		close_if_open(to_driver);
	}
	return begun ? relay : NULL;
}

static struct search
search_for(uint16_t port_id, bool listening)
{
	struct search search = { .name = DEFAULT_SOCKET, .listening = listening };
	struct rte_eth_dev_info info;

	if (rte_eth_dev_info_get(port_id, &info) != 0)
		return search;
	for (const char *arg = plv_eal_arguments(info.device); arg; arg = strchr(arg, ',')) {
		arg += *arg == ',';
		if (strncmp(arg, "socket=", strlen("socket=")) == 0) {
			arg += strlen("socket=");
			snprintf(search.name, sizeof(search.name), "%.*s", (int)strcspn(arg, ","),
				 arg);
		}
		if (strncmp(arg, "role=", strlen("role=")) == 0)
			search.is_server = strstr(arg, "role=server") == arg ||
					   strstr(arg, "role=master") == arg;
	}
	return search;
}

static int
socket_option(int fd, int option)
{
	int value;

	return getsockopt(fd, SOL_SOCKET, option, &value, &(socklen_t){ sizeof(value) }) < 0
		       ? -1
		       : value;
}

static bool
fits(const struct search *search, int fd)
{
	struct sockaddr_un address = { 0 };
	socklen_t size = sizeof(address) - 1;

	if (socket_option(fd, SO_TYPE) != SOCK_SEQPACKET ||
	    socket_option(fd, SO_ACCEPTCONN) != search->listening ||
	    (search->is_server ? getsockname(fd, &address, &size)
			       : getpeername(fd, &address, &size)) < 0 ||
	    address.sun_family != AF_UNIX)
		return false;
	/* The first byte of an abstract name is zero. A server may spell a path another way. */
	if (!address.sun_path[0])
		return strcmp(address.sun_path + 1, search->name) == 0;
	return !search->is_server || strcmp(address.sun_path, search->name) == 0;
}

static bool
is_ours(int fd)
{
	struct relay *relay;

	LIST_FOREACH(relay, &relays, link)
		if (relay->to_peer == fd)
			return true;
	return false;
}

static void
note_if_drivers(int fd, void *argument)
{
	struct search *search = argument;

	if (search->found < 0 && fits(search, fd) && !is_ours(fd) && plv_eal_may_watch(fd))
		search->found = fd;
}

static int
find(struct search *search)
{
	search->found = -1;
	plv_each_descriptor(note_if_drivers, search);
	return search->found;
}

bool
eth_memif_take_relays(uint16_t port_id)
{
	struct search search = search_for(port_id, false);
	int number, pair[2];

	while ((number = find(&search)) >= 0) {
		if (socketpair(AF_UNIX, SOCKET_TYPE, 0, pair) < 0)
			return false;

		struct relay *relay = begin_relay(port_id, fcntl(number, F_DUPFD_CLOEXEC, 0),
						  pair[0], pair[1], number);

		if (!relay)
			return false;
		note_drivers_end(relay, number);
	}
	return true;
}

static void
close_socket(void *argument)
{
	struct eth_listener *listener = argument;

	close(listener->socket.fd);
	listener->socket.fd = -1;
}

/*
 * Accept a client, and connect to the driver in its place: on a socket that lasts for one accept(),
 * and has room for no connection but ours. If that fails, the client is turned away and connects
 * again.
 */
static void
accept_client(void *argument)
{
	struct eth_listener *listener = argument;
	struct sockaddr_un offer = { .sun_family = AF_UNIX };
	socklen_t size = sizeof(offer);

	/* Anywhere else, EAL could have an event left for the number, and give it to its next user.
	 */
	if (listener->is_closing) {
		plv_eal_forget(&listener->socket, close_socket);
		return;
	}
	if (listener->offered ||
	    poll(&(struct pollfd){ listener->socket.fd, POLLIN, 0 }, 1, 0) != 1)
		return;

	const int to_peer = accept4(listener->socket.fd, NULL, NULL, SOCK_CLOEXEC);
	const int stand_in = socket(AF_UNIX, SOCKET_TYPE, 0);
	int to_driver = socket(AF_UNIX, SOCKET_TYPE, 0);

	/* Given only a family, the kernel chooses a name. */
	if (bind(stand_in, &offer, sizeof(offer.sun_family)) < 0 || listen(stand_in, 0) < 0 ||
	    getsockname(stand_in, &offer, &size) < 0 || connect(to_driver, &offer, size) < 0) {
		close_if_open(to_driver);
		to_driver = -1;
	}
	listener->offer = offer;
	listener->offered =
		begin_relay(RTE_MAX_ETHPORTS, to_peer, to_driver, stand_in, listener->driver.fd);
}

static void
note_if_accepted(int fd, void *argument)
{
	struct eth_listener *listener = argument;
	struct sockaddr_un address = { 0 };

	if (getsockname(fd, &address, &(socklen_t){ sizeof(address) }) == 0 &&
	    memcmp(&address, &listener->offer, sizeof(address)) == 0)
		note_drivers_end(listener->offered, fd);
}

/* EAL calls this straight after the driver's handler. */
static void
after_accept(void *argument)
{
	struct eth_listener *listener = argument;

	dup3(listener->silent, listener->driver.fd, O_CLOEXEC);
	if (listener->offered)
		plv_each_descriptor(note_if_accepted, listener);
	listener->offered = NULL;
}

static void
free_listener(struct eth_listener *listener)
{
	plv_eal_forget(&listener->socket, NULL);
	plv_eal_forget(&listener->driver, NULL);
	close_if_open(listener->socket.fd);
	close_if_open(listener->silent);
	free(listener);
}

static struct eth_listener *
new_listener(int number)
{
	struct eth_listener *listener = malloc(sizeof(*listener));

	if (!listener)
		return NULL;
	*listener = (struct eth_listener){
		.socket = { .fd = withheld(fcntl(number, F_DUPFD_CLOEXEC, 0)),
			    .ready = accept_client,
			    .context = listener },
		.driver = { .fd = number, .ready = after_accept, .context = listener },
		.silent = eventfd(0, EFD_CLOEXEC),
	};
	if (listener->socket.fd < 0 || listener->silent < 0 ||
	    plv_eal_listen(&listener->socket) < 0 || plv_eal_listen(&listener->driver) < 0 ||
	    dup3(listener->silent, number, O_CLOEXEC) < 0) {
		free_listener(listener);
		return NULL;
	}
	LIST_INSERT_HEAD(&listeners, listener, link);
	/* EAL may be about to call the driver for a client that is waiting. */
	accept_client(listener);
	return listener;
}

struct takeover {
	uint16_t port_id;
	struct eth_listener **listener;
	int err;
};

static void
take_listener(void *argument)
{
	struct takeover *takeover = argument;
	struct search search = search_for(takeover->port_id, true);
	struct eth_listener *listener;

	if (!search.is_server)
		return;
	LIST_FOREACH(listener, &listeners, link)
		if (!listener->is_closing && fits(&search, listener->socket.fd))
			break;
	if (!listener && find(&search) >= 0) {
		listener = new_listener(search.found);
		takeover->err = listener ? 0 : errno;
	}
	if (listener)
		listener->users++;
	*takeover->listener = listener;
}

int
eth_memif_take_listener(uint16_t port_id, struct eth_listener **listener)
{
	struct takeover takeover = { port_id, listener, 0 };
	int err = plv_eal_call(take_listener, &takeover);

	if (err || !takeover.err)
		return err;
	errno = takeover.err;
	return plv_fail_errno("cannot take over the memif port's socket");
}

struct handback {
	struct eth_listener *listener; /* NULL once it is done */
	uint16_t leaving_port;
};

static bool
serves_another_port(const struct handback *handback)
{
	for (uint16_t id = 0; id < RTE_MAX_ETHPORTS; id++) {
		if (id == handback->leaving_port || !rte_eth_dev_is_valid_port(id))
			continue;

		const struct search search = search_for(id, true);

		if (search.is_server && fits(&search, handback->listener->socket.fd))
			return true;
	}
	return false;
}

/*
 * With its last port the driver frees what its handlers for the socket use, but leaves them with
 * EAL. So it must never hear of a client again. False until it has let go of those that it has.
 */
static bool
silence(struct eth_listener *listener)
{
	struct relay *relay;
	bool is_silent = listener->socket.fd < 0;

	/* That refuses clients, and has accept_client() called. */
	if (!listener->is_closing)
		shutdown(listener->socket.fd, SHUT_RDWR);
	listener->is_closing = true;
	LIST_FOREACH(relay, &relays, link)
		if (relay->listener_number == listener->driver.fd) {
			shutdown(relay->to_peer, SHUT_RDWR);
			is_silent = false;
		}
	return is_silent;
}

static void
return_listener(void *argument)
{
	struct handback *handback = argument;
	struct eth_listener *listener = handback->listener;

	if (listener->is_closing || (listener->users == 1 && !serves_another_port(handback))) {
		if (!silence(listener))
			return;
	} else if (--listener->users ||
		   dup3(listener->socket.fd, listener->driver.fd, O_CLOEXEC) < 0) {
		handback->listener = NULL;
		return;
	}
	handback->listener = NULL;
	withheld(listener->driver.fd);
	LIST_REMOVE(listener, link);
	free_listener(listener);
}

/* If that fails, the listener stays ours. */
void
eth_memif_return_listener(struct eth_listener *listener, uint16_t leaving_port)
{
	struct handback handback = { listener, leaving_port };
	const uint64_t deadline = plv_now_ns() + HANDBACK_NS;

	while (handback.listener && plv_eal_call(return_listener, &handback) == 0 &&
	       handback.listener && plv_now_ns() < deadline)
		usleep(HANDBACK_RETRY_US);
}
