/* SPDX-License-Identifier: BSD-3-Clause */
/* The socket between the two ends, and waits that serve the peer and watch it. */
#include <sched.h>
#include <sys/socket.h>
#include <time.h>

#include "runner.h"

#define LINGER_MS 4
#define YIELDING_ROUNDS 20 /* idle rounds of a wait before it starts to sleep */

/* The first byte of each packet. */
enum kind {
	KIND_NONE,
	KIND_DATA,
	KIND_PASSED,
	KIND_STOPPED,
	KIND_GONE, /* never sent: the socket has closed */
};

static _Thread_local int peer_socket;

void
peer_attach(int socket)
{
	peer_socket = socket;
}

static bool
send_packet(uint8_t kind, const void *data, size_t size)
{
	struct iovec parts[] = { { &kind, 1 }, { (void *)data, size } };
	struct msghdr packet = { .msg_iov = parts, .msg_iovlen = COUNT(parts) };

	return sendmsg(peer_socket, &packet, MSG_NOSIGNAL) == (ssize_t)size + 1;
}

bool
peer_send(const void *data, size_t size)
{
	return send_packet(KIND_DATA, data, size);
}

bool
peer_receive(void *data, size_t size)
{
	uint8_t kind;
	struct iovec parts[] = { { &kind, 1 }, { data, size } };
	struct msghdr packet = { .msg_iov = parts, .msg_iovlen = COUNT(parts) };

	return recvmsg(peer_socket, &packet, MSG_TRUNC) == (ssize_t)size + 1;
}

static enum kind
next_kind(void)
{
	uint8_t kind;
	ssize_t size = recv(peer_socket, &kind, 1, MSG_PEEK | MSG_DONTWAIT);

	if (size < 0 && errno == EAGAIN)
		return KIND_NONE;
	return size == 1 ? kind : KIND_GONE;
}

uint64_t
now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* Sleeping matters on a busy machine: there, each yield can cost a whole time slice. */
static void
serve_or_rest(struct wait *wait)
{
	if (serve())
		wait->idle_rounds = 0;
	else if (++wait->idle_rounds < YIELDING_ROUNDS)
		sched_yield();
	else
		nanosleep(&(struct timespec){ .tv_nsec = 10000 }, NULL);
}

void
keep_waiting(struct wait *wait, const char *what)
{
	if (!wait->deadline_ms)
		wait->deadline_ms = now_ms() + options.deadline_ms;
	if (now_ms() > wait->deadline_ms)
		fail_test("waited %u ms for %s", options.deadline_ms, what);
	if (wait->idle_rounds >= YIELDING_ROUNDS && next_kind() >= KIND_STOPPED)
		abandon_test();
	serve_or_rest(wait);
}

void
linger(void)
{
	struct wait wait = { 0 };
	uint64_t until = now_ms() + LINGER_MS;

	for (int round = 0; round < 2 * YIELDING_ROUNDS || now_ms() < until; round++)
		serve_or_rest(&wait);
}

void
exchange_bytes(void *data, size_t size)
{
	/* The other end may itself wait up to a deadline, and its report says more than ours. */
	struct wait wait = { .deadline_ms = now_ms() + 3 * (uint64_t)options.deadline_ms };
	enum kind kind;

	show_order_to_sanitizer();
	peer_send(data, size);
	while ((kind = next_kind()) == KIND_NONE)
		keep_waiting(&wait, "the other end");
	if (kind >= KIND_STOPPED)
		abandon_test();
	if (kind != KIND_DATA || !peer_receive(data, size))
		fail_test("the two ends are out of step");
	show_order_to_sanitizer();
}

/* This has no deadline of its own: each of the peer's waits has one. */
void
peer_finish(bool passed)
{
	struct wait wait = { 0 };
	enum kind kind;

	send_packet(passed ? KIND_PASSED : KIND_STOPPED, NULL, 0);
	do {
		while ((kind = next_kind()) == KIND_NONE)
			serve_or_rest(&wait);
		peer_receive(NULL, 0);
	} while (kind == KIND_DATA);
}
