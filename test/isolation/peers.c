/* SPDX-License-Identifier: BSD-3-Clause */
#include "peers.h"

#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

static pid_t first_process;

void
give_up(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vfprintf(stderr, format, arguments);
	va_end(arguments);
	fputc('\n', stderr);
	_exit(1);
}

void
host_open(struct host *host, const char *device, int number)
{
	void *memory = calloc(1, MESSAGE_SIZE);
	struct plv_mr *mr;
	char name[64];

	snprintf(name, sizeof(name), "%s,ip=192.0.2.%d", device, number);
	end_open(&host->end, device_is(device, "eth") ? device : name, number - 1,
		 first_process ?: getpid(), 0);
	must(plv_mr_reg(host->end.pd, memory, MESSAGE_SIZE, PLV_ACCESS_LOCAL_WRITE, &mr));
	host->buffer = (struct plv_sge){ (uintptr_t)memory, MESSAGE_SIZE, plv_mr_lkey(mr) };
	end_await_link(&host->end);
}

struct plv_av
route_to(int number)
{
	struct plv_av av = { 0 };
	char text[32];

	snprintf(text, sizeof(text), "192.0.2.%d", number);
	must(plv_gid_parse(text, &av.dgid));
	return av;
}

struct peer
peer_fork(void)
{
	const struct timeval retry_timeout = { .tv_sec = LONGEST_WAIT_SECONDS };
	int sockets[2];

	first_process = first_process ?: getpid();
	require(!socketpair(AF_UNIX, SOCK_STREAM, 0, sockets), "no sockets: %m");

	const pid_t pid = fork();

	require(pid >= 0, "cannot fork: %m");
	if (!pid)
		prctl(PR_SET_PDEATHSIG, SIGKILL);
	close(sockets[!!pid]);
	setsockopt(sockets[!pid], SOL_SOCKET, SO_RCVTIMEO, &retry_timeout, sizeof(retry_timeout));
	return (struct peer){ pid, sockets[!pid] };
}

void
peer_kill(struct peer peer)
{
	kill(peer.pid, SIGKILL);
	waitpid(peer.pid, NULL, 0);
	close(peer.socket);
}

void
tell(struct peer peer, const void *bytes, size_t length)
{
	require(send(peer.socket, bytes, length, MSG_NOSIGNAL) == (ssize_t)length,
		"a peer has gone");
}

void
hear(struct peer peer, void *bytes, size_t length)
{
	require(recv(peer.socket, bytes, length, MSG_WAITALL) == (ssize_t)length,
		"a peer is silent");
}

struct plv_qp *
qp_new(const struct host *host, struct plv_qp_init init)
{
	struct plv_qp *qp;

	init.size = sizeof(init);
	if (init.type == PLV_QPT_DCT) {
		init.recv_cq = host->end.cq;
		init.dc_key = DC_KEY;
	} else if (!init.send_cq) {
		init.send_cq = host->end.cq;
	}
	must(plv_qp_create(host->end.pd, &init, &qp));
	return qp;
}

struct plv_endpoint_info
join(struct plv_qp *qp, struct peer peer)
{
	struct plv_endpoint_info info = { .size = sizeof(info) };
	struct plv_endpoint ours, theirs;

	must(plv_qp_export(qp, &ours));
	tell(peer, &ours, sizeof(ours));
	hear(peer, &theirs, sizeof(theirs));
	must(plv_endpoint_parse(&theirs, &info));
	must(plv_qp_connect(qp, info.qp_type == PLV_QPT_RC ? &theirs : NULL));
	return info;
}

struct plv_send_wr
message_for(const struct host *host, const struct plv_endpoint_info *to)
{
	struct plv_send_wr wr = { .opcode = PLV_WR_SEND,
				  .flags = PLV_SEND_SIGNALED,
				  .sg_list = &host->buffer,
				  .num_sge = 1,
				  .remote_qpn = to->qp_num };

	if (to->qp_type == PLV_QPT_UD)
		wr.remote_qkey = to->qkey;
	else
		wr.dc_key = DC_KEY;
	if (to->qp_type != PLV_QPT_RC)
		must(plv_ah_create(host->end.pd, &to->av, &wr.ah));
	return wr;
}

struct plv_recv_wr
receive_into(const struct host *host)
{
	return (struct plv_recv_wr){ .sg_list = &host->buffer, .num_sge = 1 };
}
