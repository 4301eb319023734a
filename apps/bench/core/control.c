/* SPDX-License-Identifier: BSD-3-Clause */
#include "control.h"

#include <ctype.h>
#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <unistd.h>

#include "address.h"
#include "base/util.h"
#include "cycles.h"

#define HEADER sizeof(uint32_t)
#define ACCEPT_SECONDS 3600
#define DIAL_SECONDS 5.0     /* of retries: a script may start both ends at once */
#define MESSAGES_PER_POLL 64 /* a stream of "alive" must not keep the caller from its deadlines */
#define NOT_OURS "the peer is not a plv-bench of this version"

atomic_int interrupted;

static void
set_option(int fd, int level, int option, int value)
{
	setsockopt(fd, level, option, &value, sizeof(value));
}

static int
resolve(const char *host, uint32_t port, struct addrinfo **list)
{
	const struct addrinfo hints = { .ai_socktype = SOCK_STREAM, .ai_flags = AI_PASSIVE };
	char service[16];

	snprintf(service, sizeof(service), "%u", port);

	int error = getaddrinfo(host, service, &hints, list);

	return error ? app_fail("cannot resolve '%s': %s", host ? host : "*", gai_strerror(error))
		     : 0;
}

/* Returns 0, or an errno. */
static int
await_sockets(struct pollfd *waiters, nfds_t count, double seconds)
{
	uint64_t start = cycles_now();

	while (poll(waiters, count, 100) <= 0) {
		if (interrupted)
			return EINTR;
		if (seconds_since(start) > seconds)
			return ETIMEDOUT;
	}
	return 0;
}

static int
start_listening(int fd, const struct addrinfo *address, double seconds __rte_unused)
{
	set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
	if (address->ai_family == AF_INET6)
		set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
	return bind(fd, address->ai_addr, address->ai_addrlen) || listen(fd, 1) ? errno : 0;
}

static int
reach(int fd, const struct addrinfo *address, double seconds)
{
	if (connect(fd, address->ai_addr, address->ai_addrlen) < 0 && errno != EINPROGRESS)
		return errno;

	int error = await_sockets(&(struct pollfd){ .fd = fd, .events = POLLOUT }, 1, seconds);
	socklen_t length = sizeof(error);

	if (!error)
		getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &length);
	return error;
}

/* A socket on the first address of @family that @use accepts, or a negative errno. */
static int
open_first(const struct addrinfo *list, int family, double seconds,
	   int (*use)(int fd, const struct addrinfo *address, double seconds))
{
	int error = EAFNOSUPPORT;

	for (; list; list = list->ai_next) {
		if (family != AF_UNSPEC && list->ai_family != family)
			continue;

		int fd = socket(list->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

		if (fd < 0)
			continue;
		set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
		error = use(fd, list, seconds);
		if (!error)
			return fd;
		close(fd);
	}
	return -error;
}

static void
add_socket(struct listener *listener, int fd, const char *name)
{
	size_t used = strlen(listener->where);

	listener->fds[listener->count++] = (struct pollfd){ .fd = fd, .events = POLLIN };
	snprintf(listener->where + used, sizeof(listener->where) - used, "%s%s", used ? ", " : "",
		 name);
}

/* At --bind, or without it at every address. */
static int
listen_by_name(struct listener *listener, const struct options *options)
{
	struct addrinfo *list;

	if (resolve(options->bind, options->port, &list) < 0)
		return -1;

	/* An IPv6 socket serves both families. */
	int fd = open_first(list, AF_INET6, 0, start_listening);

	if (fd == -EAFNOSUPPORT)
		fd = open_first(list, AF_INET, 0, start_listening);
	freeaddrinfo(list);
	if (fd < 0)
		return app_fail("cannot listen on port %u: %s", options->port, strerror(-fd));
	add_socket(listener, fd, options->bind ?: "every address");
	return 0;
}

/* Returns 0 too if this host lacks the address. */
static int
listen_at(struct listener *listener, const struct plv_gid *ip, uint32_t port)
{
	union socket_address address;
	const socklen_t length = address_for_bind(ip, (uint16_t)port, &address);
	const struct addrinfo entry = { .ai_family = address.any.sa_family,
					.ai_addr = &address.any,
					.ai_addrlen = length };
	int fd = open_first(&entry, AF_UNSPEC, 0, start_listening);
	char text[PLV_GID_TEXT_SIZE];

	plv_gid_format(ip, text);
	if (fd >= 0)
		add_socket(listener, fd, text);
	else if (fd != -EADDRNOTAVAIL && fd != -EAFNOSUPPORT)
		return app_fail(
			"cannot listen on port %u of %s: %s; choose another with -p or --bind",
			port, text, strerror(-fd));
	return 0;
}

/* These DPDK ports end in a process of this host. */
static bool
port_is_local(const struct options *options)
{
	const char *port = strcasestr(options->device, "port=");

	return port && (strstr(port, "net_memif") || strstr(port, "net_ring"));
}

static int
listen_near(struct listener *listener, const struct options *options, struct plv_device *device)
{
	static const struct plv_gid loopbacks[] = {
		{ { [10] = 0xff, [11] = 0xff, [12] = 127, [15] = 1 } },
		{ { [15] = 1 } },
	};
	struct plv_device_info info = { .size = sizeof(info) };
	struct plv_port_info port = { .size = sizeof(port) };

	if (app_call(plv_device_query(device, &info), "query the device") < 0 ||
	    app_call(plv_port_query(device, &port), "query the port") < 0)
		return -1;

	const enum medium medium = medium_of(&info);
	const bool has_own =
		medium == MEDIUM_UDP || medium == MEDIUM_ADAPTER || address_is_loopback(port.gids);

	if (has_own && listen_at(listener, port.gids, options->port) < 0)
		return -1;
	/* The kernel is not on this device's network, so any interface may lead to the peer. */
	if (!listener->count &&
	    (medium == MEDIUM_ADAPTER || (medium == MEDIUM_ETH && !port_is_local(options))))
		return listen_by_name(listener, options);
	for (size_t i = 0; i < RTE_DIM(loopbacks); i++)
		if (!plv_gid_equal(&loopbacks[i], port.gids) &&
		    listen_at(listener, &loopbacks[i], options->port) < 0)
			return -1;
	if (!listener->count)
		return app_fail("cannot listen: there is no loopback address; run 'ip link set lo "
				"up', or use --bind");
	return 0;
}

int
control_listen(struct listener *listener, const struct options *options, struct plv_device *device)
{
	*listener = (struct listener){ 0 };

	int result = options->bind ? listen_by_name(listener, options)
				   : listen_near(listener, options, device);

	if (result < 0)
		control_unlisten(listener);
	return result;
}

int
control_admit(struct listener *listener)
{
	const int error = await_sockets(listener->fds, listener->count, ACCEPT_SECONDS);
	unsigned int ready = 0;

	while (ready + 1 < listener->count && !listener->fds[ready].revents)
		ready++;

	int fd = error ? -1 : accept4(listener->fds[ready].fd, NULL, NULL, SOCK_CLOEXEC);

	if (fd < 0)
		app_set_error("no client came: %s",
			      interrupted ? "interrupted" : strerror(error ? error : errno));
	return fd;
}

void
control_shut(const struct listener *listener)
{
	for (unsigned int i = 0; i < listener->count; i++)
		shutdown(listener->fds[i].fd, SHUT_RDWR);
}

void
control_unlisten(struct listener *listener)
{
	while (listener->count)
		close(listener->fds[--listener->count].fd);
}

int
control_accept(const struct options *options, struct plv_device *device)
{
	struct listener listener;

	if (control_listen(&listener, options, device) < 0)
		return -1;
	fprintf(stderr, "Waiting for a client on port %u of %s (--pair runs both ends here).\n",
		options->port, listener.where);

	int fd = control_admit(&listener);

	control_unlisten(&listener);
	return fd;
}

int
control_dial(const struct options *options)
{
	uint64_t start = cycles_now();
	struct addrinfo *list;
	int fd;

	if (resolve(options->server, options->port, &list) < 0)
		return -1;
	while ((fd = open_first(list, AF_UNSPEC, options->timeout, reach)) == -ECONNREFUSED &&
	       !interrupted && seconds_since(start) < RTE_MIN(DIAL_SECONDS, options->timeout))
		usleep(20000);
	freeaddrinfo(list);
	if (fd < 0)
		return app_fail(
			"cannot reach %s on port %u: %s; start the same command there first, "
			"without SERVER, and name an address at which it listens",
			options->server, options->port, strerror(-fd));
	return fd;
}

static void
drop_message(struct control *control)
{
	json_decref(control->message);
	control->message = NULL;
}

void
control_close(struct control *control)
{
	drop_message(control);
	if (control->fd >= 0)
		close(control->fd);
	control->fd = -1;
}

int
control_send(struct control *control, const char *type, json_t *body)
{
	char frame[sizeof(control->buffer)];
	size_t length = 0;

	if (json_object_set_new(body, "type", json_string(type)) == 0)
		length = json_dumpb(body, frame + HEADER, CONTROL_MAX_MESSAGE, JSON_COMPACT);
	json_decref(body);
	if (length == 0 || length > CONTROL_MAX_MESSAGE)
		return app_fail("cannot encode a '%s' message", type);

	uint32_t header = htonl((uint32_t)length);

	memcpy(frame, &header, HEADER);
	length += HEADER;
	/* The ends take turns, so the socket is full only if the peer has long stopped reading. */
	if (send(control->fd, frame, length, MSG_NOSIGNAL | MSG_DONTWAIT) != (ssize_t)length)
		return app_fail("the peer has gone: cannot write to the control connection");
	return 0;
}

/* Returns 1 once the buffer holds @length bytes. */
static int
fill(struct control *control, size_t length)
{
	if (control->filled >= length)
		return 1;

	ssize_t got = recv(control->fd, control->buffer + control->filled, length - control->filled,
			   MSG_DONTWAIT);

	if (got < 0 && (errno == EAGAIN || errno == EINTR))
		return 0;
	if (got <= 0)
		return app_fail("the peer has gone: the control connection closed");
	control->filled += (uint32_t)got;
	return control->filled == length;
}

/* Returns 1 once control->message is set. */
static int
read_message(struct control *control)
{
	uint32_t length;
	int result = fill(control, HEADER);

	if (result <= 0)
		return result;
	memcpy(&length, control->buffer, HEADER);
	length = ntohl(length);
	if (length > CONTROL_MAX_MESSAGE)
		return app_fail(NOT_OURS ": it announced a message of %u bytes", length);
	result = fill(control, HEADER + length);
	if (result <= 0)
		return result;
	control->filled = 0;
	control->heard = cycles_now();
	control->message = json_loadb(control->buffer + HEADER, length, 0, NULL);
	return control->message ? 1 : app_fail(NOT_OURS ": it sent a message that is not JSON");
}

int
control_poll(struct control *control)
{
	for (int budget = MESSAGES_PER_POLL; !control->message; budget--) {
		int result = budget ? read_message(control) : 0;

		if (result <= 0)
			return result;
		if (control->greeted && control_has(control, "alive"))
			drop_message(control);
	}
	if (!control_has(control, "error"))
		return 0;

	const char *text = json_string_value(json_object_get(control->message, "text"));
	char shown[512];

	/* It goes to a terminal, which would obey control characters. */
	snprintf(shown, sizeof(shown), "%s", text ? text : "no reason given");
	for (char *c = shown; *c; c++)
		if (!isascii(*c) || iscntrl(*c))
			*c = '?';
	control->peer_failed = true;
	return app_fail("at the other end: %s", shown);
}

bool
control_has(const struct control *control, const char *type)
{
	const char *actual = json_string_value(json_object_get(control->message, "type"));

	return actual && strcmp(actual, type) == 0;
}

int
control_take(struct control *control, const char *type, const char *format, ...)
{
	json_error_t error;
	va_list args;

	if (!control_has(control, type))
		return app_fail(NOT_OURS ": it sent no '%s' message when one was due", type);
	va_start(args, format);

	int result = json_vunpack_ex(control->message, &error, 0, format, args);

	va_end(args);
	drop_message(control);
	control->greeted = true;
	return result < 0 ? app_fail(NOT_OURS ": in its '%s' message: %s", type, error.text) : 0;
}

int
control_check(const char *name, json_int_t value, json_int_t min, json_int_t max)
{
	if (value < min || value > max)
		return app_fail("the peer's %s is %lld, not from %lld to %lld", name, value, min,
				max);
	return 0;
}

int
control_send_endpoint(struct control *control, struct plv_qp *qp)
{
	struct plv_endpoint endpoint = { 0 };

	if (qp && app_call(plv_qp_export(qp, &endpoint), "export a QP") < 0)
		return -1;

	json_t *bytes = json_array();

	for (size_t i = 0; i < sizeof(endpoint.bytes); i++)
		json_array_append_new(bytes, json_integer(endpoint.bytes[i]));
	return control_send(control, "endpoint", json_pack("{so}", "bytes", bytes));
}

int
control_take_endpoint(struct control *control, struct plv_endpoint *endpoint)
{
	json_auto_t *bytes = NULL;

	if (control_take(control, "endpoint", "{sO}", "bytes", &bytes) < 0)
		return -1;
	if (json_array_size(bytes) != sizeof(endpoint->bytes))
		return app_fail("the peer's endpoint record has %zu bytes, not %zu",
				json_array_size(bytes), sizeof(endpoint->bytes));
	for (size_t i = 0; i < sizeof(endpoint->bytes); i++) {
		const json_t *byte = json_array_get(bytes, i);

		endpoint->bytes[i] = (uint8_t)json_integer_value(byte);
		if (!json_is_integer(byte) || json_integer_value(byte) != endpoint->bytes[i])
			return app_fail("entry %zu of the peer's endpoint record is not a byte", i);
	}
	return 0;
}

void
control_share_error(struct control *control)
{
	char own[512];

	if (control->peer_failed)
		return;
	snprintf(own, sizeof(own), "%s", app_error());
	control_send(control, "error", json_pack("{so}", "text", app_json_text(own)));

	/* What failed here may only follow from what failed there. A few messages may precede it.
	 */
	for (int i = 0; i < 4 && control_poll(control) == 0; i++)
		drop_message(control);
	if (control->peer_failed && !strstr(app_error(), own))
		app_set_error("%s; %s", own, app_error());
	else
		app_set_error("%s", own);
}
