/* SPDX-License-Identifier: BSD-3-Clause */
/* A second process, which does as it is told over a socket and sleeps in between. */
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "host.h"

enum order {
	INTRODUCE,
	CONNECT,
	WRITE_BACK,
	FORK,
};

struct message {
	enum order order;
	uint32_t key;
	uint64_t addr;
	struct plv_endpoint endpoint;
};

/* Returns once the child runs. Without events, only the other end's closing ends its wait. */
static void
fork_idler(void)
{
	int started[2];
	char byte;

	require(!pipe2(started, O_CLOEXEC));
	if (!fork())
		_exit(close(started[1]) ||
		      poll(&(struct pollfd){ .fd = STDIN_FILENO }, 1, 2 * DEADLINE_MS) != 1);
	require(!close(started[1]) && read(started[0], &byte, 1) == 0 && !close(started[0]));
}

static void
obey(struct end *end, struct message *message)
{
	const struct plv_endpoint theirs = message->endpoint;

	switch (message->order) {
	case INTRODUCE:
		message->addr = (uintptr_t)end->buffer;
		message->key = plv_mr_rkey(end->mr);
		break;
	case CONNECT:
		require_ok(plv_qp_destroy(end->qp) ?: end_make_qp(end, &end->qp));
		require_ok(plv_qp_export(end->qp, &message->endpoint));
		await(end_port(end).link_up);
		require_ok(plv_qp_connect(end->qp, &theirs));
		break;
	case WRITE_BACK:
		require(end_write(end, end->qp, end->mr, message->addr, message->key) ==
			PLV_WC_SUCCESS);
		break;
	case FORK:
		fork_idler();
		break;
	}
}

int
peer_serve(const char *device)
{
	struct message message;
	struct end end;

	snprintf(situation, sizeof(situation), "in the peer");
	/* test/network/test_iface.py has put this interface into another namespace. */
	if (strcmp(device, "eth,iface=r0") == 0)
		require(!setns(open(getenv("PEER_NETNS") ?: "", O_RDONLY | O_CLOEXEC),
			       CLONE_NEWNET));
	require_ok(end_open(&end, device, PLV_POLLER_CORE));
	while (recv(STDIN_FILENO, &message, sizeof(message), 0) == sizeof(message)) {
		obey(&end, &message);
		require(send(STDIN_FILENO, &message, sizeof(message), 0) == sizeof(message));
	}
	end_close(&end);
	return 0;
}

static void
tell(const struct peer *peer, const struct message *message)
{
	require(send(peer->socket, message, sizeof(*message), MSG_NOSIGNAL) == sizeof(*message));
}

static struct message
ask(const struct peer *peer, struct message message)
{
	tell(peer, &message);
	require(TEMP_FAILURE_RETRY(recv(peer->socket, &message, sizeof(message), 0)) ==
		sizeof(message));
	return message;
}

void
peer_start(struct peer *peer, const char *device)
{
	const struct timeval timeout = { .tv_sec = 2 * DEADLINE_MS / 1000 };
	char *argv[] = { "peer", (char *)device, NULL };
	posix_spawn_file_actions_t actions;
	int sockets[2];

	require(!socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets));
	require(!setsockopt(sockets[0], SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout)));
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, sockets[1], STDIN_FILENO);
	require(!posix_spawn(&peer->pid, "/proc/self/exe", &actions, NULL, argv, environ));
	posix_spawn_file_actions_destroy(&actions);
	close(sockets[1]);
	peer->socket = sockets[0];

	const struct message answer = ask(peer, (struct message){ .order = INTRODUCE });

	peer->addr = answer.addr;
	peer->key = answer.key;
}

void
peer_stop(struct peer *peer)
{
	int status = 0;

	close(peer->socket);
	require(!peer->pid || waitpid(peer->pid, &status, 0) == peer->pid);
	require_that(!status, "the peer ended with status %#x", status);
}

struct plv_endpoint
peer_connect(struct peer *peer, const struct plv_endpoint *ours)
{
	return ask(peer, (struct message){ .order = CONNECT, .endpoint = *ours }).endpoint;
}

void
peer_join(struct peer *peer, struct end *end)
{
	struct plv_endpoint record;

	await(end_port(end).link_up);
	require_ok(plv_qp_destroy(end->qp) ?: end_make_qp(end, &end->qp));
	require_ok(plv_qp_export(end->qp, &record));
	record = peer_connect(peer, &record);
	/* Only silence shows a death on eth and emu. */
	require_ok(plv_qp_connect_with(end->qp, &record,
				       PLV_SIZED(plv_connect_attr, .timeout_ms = 2000)));
}

void
peer_fork(struct peer *peer)
{
	ask(peer, (struct message){ .order = FORK });
}

static bool
has_answered(const struct peer *peer, struct end *end)
{
	struct message answer;
	struct plv_wc wc;

	require(plv_cq_poll(end->cq, &wc, 1) == 0);

	const ssize_t length = recv(peer->socket, &answer, sizeof(answer), MSG_DONTWAIT);

	require_that(length, "the peer has ended");
	return length > 0;
}

void
check_round_trip(struct peer *peer, struct end *end, uint8_t *memory, struct plv_mr *mr)
{
	static uint8_t sent[BUFFER_BYTES];
	int status;

	fill_afresh(memory);
	memcpy(sent, memory, sizeof(sent));
	status = end_write(end, end->qp, mr, peer->addr, peer->key);
	require_that(status == PLV_WC_SUCCESS, "a WRITE ended in %s", plv_wc_status_name(status));
	memset(memory, 0, sizeof(sent));
	tell(peer, &(struct message){ .order = WRITE_BACK,
				      .addr = (uintptr_t)memory,
				      .key = plv_mr_rkey(mr) });
	await(has_answered(peer, end));
	require(memcmp(memory, sent, sizeof(sent)) == 0);
}
