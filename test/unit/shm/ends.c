/* SPDX-License-Identifier: BSD-3-Clause */
#include "ends.h"

#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHILD_LIFE_S 60

static bool in_child;

void
require_at(bool holds, const char *text, const char *file, int line)
{
	if (holds)
		return;
	fprintf(stderr, "%s:%d: %s does not hold (last error: %s)\n", file, line, text,
		plv_last_error());
	if (in_child)
		_exit(1);
	fail();
	abort();
}

void
end_open(struct end *end, const char *device, const struct plv_poller_attr *attr)
{
	void *memory;

	*end = (struct end){ .socket = -1 };
	require(!plv_device_open(device, &end->dev));
	require(!plv_poller_create(end->dev, attr, &end->poller));
	require(!plv_pd_create(end->dev, &end->pd));
	require(!plv_cq_create(end->poller, NULL, &end->cq));
	require(!plv_qp_create(
		end->pd,
		&(struct plv_qp_init){ .size = sizeof(struct plv_qp_init), .send_cq = end->cq },
		&end->qp));
	require(!plv_mem_alloc(end->dev, BUFFER_SIZE, &memory));
	end->buffer = memory;
	require(!plv_mr_reg(end->pd, memory, BUFFER_SIZE,
			    PLV_ACCESS_LOCAL_WRITE | PLV_ACCESS_REMOTE, &end->mr));
}

void
end_close(struct end *end)
{
	kill_child(end);
	require(!plv_qp_destroy(end->qp));
	require(!plv_mr_dereg(end->mr));
	require(!plv_mem_free(end->dev, end->buffer));
	require(!plv_cq_destroy(end->cq));
	require(!plv_pd_destroy(end->pd));
	require(!plv_poller_destroy(end->poller));
	require(!plv_device_close(end->dev));
}

void
send_bytes(struct end *end, const void *bytes, size_t length)
{
	require(send(end->socket, bytes, length, MSG_NOSIGNAL) == (ssize_t)length);
}

void
receive_bytes(struct end *end, void *bytes, size_t length)
{
	ssize_t got;

	do
		got = recv(end->socket, bytes, length, MSG_WAITALL);
	while (got < 0 && errno == EINTR);
	require(got == (ssize_t)length);
}

static void
connect_over(struct end *end, int socket)
{
	struct card ours = { .addr = (uintptr_t)end->buffer, .key = plv_mr_rkey(end->mr) };
	struct timeval deadline = { .tv_sec = DEADLINE_NS / PLV_SECOND };
	char ready = 0;

	end->socket = socket;
	require(!setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &deadline, sizeof(deadline)));
	require(!plv_qp_export(end->qp, &ours.endpoint));
	send_bytes(end, &ours, sizeof(ours));
	receive_bytes(end, &end->peer, sizeof(end->peer));
	require(!plv_qp_connect(end->qp, &end->peer.endpoint));
	send_bytes(end, &ready, 1);
	receive_bytes(end, &ready, 1);
}

void
start_child(struct end *end, const char *device, void (*body)(struct end *child))
{
	int sockets[2];

	require(!socketpair(AF_UNIX, SOCK_STREAM, 0, sockets));
	end->child = fork();
	require(end->child >= 0);
	if (!end->child) {
		struct end child;

		in_child = true;
		signal(SIGSEGV, SIG_DFL);
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		alarm(CHILD_LIFE_S);
		close(sockets[0]);
		end_open(&child, device, NULL);
		connect_over(&child, sockets[1]);
		body(&child);
		_exit(0);
	}
	close(sockets[1]);
	connect_over(end, sockets[0]);
}

void
kill_child(struct end *end)
{
	int status;

	if (end->child <= 0)
		return;
	kill(end->child, SIGKILL);
	require(waitpid(end->child, &status, 0) == end->child);
	close(end->socket);
	end->child = 0;
	require(WIFSIGNALED(status) ? WTERMSIG(status) == SIGKILL : WEXITSTATUS(status) == 0);
}

void
stop_child(struct end *end)
{
	int status;

	require(!kill(end->child, SIGSTOP));
	require(waitpid(end->child, &status, WUNTRACED) == end->child && WIFSTOPPED(status));
}

void
stop_child_in_a_copy(struct end *end)
{
	const struct shm_client *client = ((struct shm_device *)end->dev)->dir->clients;
	const uint64_t deadline = plv_now_ns() + DEADLINE_NS;

	for (stop_child(end); !plv_load(&client->busy); stop_child(end)) {
		require(plv_now_ns() < deadline);
		kill(end->child, SIGCONT);
		usleep(1000);
	}
}

int
post(struct end *end, unsigned int opcode, uint32_t length, uint64_t offset)
{
	struct plv_sge sge = { (uintptr_t)end->buffer, length, plv_mr_lkey(end->mr) };
	struct plv_send_wr wr = { .sg_list = &sge,
				  .num_sge = 1,
				  .opcode = opcode,
				  .flags = PLV_SEND_SIGNALED,
				  .remote_addr = end->peer.addr + offset,
				  .rkey = end->peer.key,
				  .compare_add = 1 };

	return plv_post_send(end->qp, &wr, 1);
}

void
post_receive(struct end *end, uint32_t length)
{
	struct plv_sge sge = { (uintptr_t)end->buffer, length, plv_mr_lkey(end->mr) };

	require(plv_post_recv(end->qp, &(struct plv_recv_wr){ .sg_list = &sge, .num_sge = 1 }, 1) ==
		1);
}

struct plv_wc
next_completion(struct end *end)
{
	uint64_t deadline = plv_now_ns() + DEADLINE_NS;
	struct plv_wc wc;
	int polled;

	while (!(polled = plv_cq_poll(end->cq, &wc, 1))) {
		require(plv_now_ns() < deadline);
		sched_yield();
	}
	require(polled == 1);
	return wc;
}

uint64_t
counter(struct end *end, const char *name)
{
	struct plv_counter counters[SOFT_MAX_COUNTERS];
	int count = plv_device_counters(end->dev, counters, RTE_DIM(counters));

	while (count > 0 && strcmp(counters[count - 1].name, name) != 0)
		count--;
	require(count > 0);
	return counters[count - 1].value;
}

void
sleep_for_ever(struct end *end __rte_unused)
{
	for (;;)
		pause();
}

/* Each WRITE fills the peer's whole buffer with a new value, until one fails. */
void
write_for_ever(struct end *end)
{
	for (unsigned int round = 0;; round++) {
		end->buffer[0] = end->buffer[BUFFER_SIZE - 1] = 1 + round % 255;
		require(post(end, PLV_WR_WRITE, BUFFER_SIZE, 0) == 1);
		if (next_completion(end).status)
			sleep_for_ever(end);
	}
}
