/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What a default poller costs, with both ends in one thread. It runs on every release's library.
 *
 *   caller DEVICE send|write COUNT   that many 8 B messages inside `messages`, for callgrind
 *   caller DEVICE idle SECONDS       the CPU's share that one end of an idle CM connection takes
 */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include <pollverbs.h>

#define PORT 7471
#define DEADLINE_MS 10000

struct end {
	struct plv_device *device;
	struct plv_poller *poller;
	struct plv_cq *cq;
	struct plv_qp *qp;
	struct plv_sge buffer;
};

static int
check(int result)
{
	if (result < 0)
		errx(1, "%s", plv_last_error());
	return result;
}

static struct end
open_end(const char *device)
{
	struct plv_pd *pd;
	struct plv_mr *mr;
	struct end end;
	void *memory;

	check(plv_device_open(device, &end.device));
	check(plv_poller_create(end.device, NULL, &end.poller));
	check(plv_cq_create(end.poller, NULL, &end.cq));
	check(plv_pd_create(end.device, &pd));
	check(plv_qp_create(pd, PLV_SIZED(plv_qp_init, .send_cq = end.cq), &end.qp));
	check(plv_mem_alloc(end.device, 8, &memory));
	check(plv_mr_reg(pd, memory, 8, PLV_ACCESS_LOCAL_WRITE | PLV_ACCESS_REMOTE_WRITE, &mr));
	end.buffer = (struct plv_sge){ (uintptr_t)memory, 8, plv_mr_rkey(mr) };
	return end;
}

static void
complete(const struct end *end)
{
	struct plv_wc wc;

	if (!check(plv_cq_poll(end->cq, &wc, 1)))
		check(plv_cq_wait(end->cq, &wc, 1, DEADLINE_MS));
	if (wc.status)
		errx(1, "%s", plv_wc_status_name(wc.status));
}

static __attribute__((noinline)) void
messages(const struct end *from, const struct end *to, uint8_t opcode, long count)
{
	const struct plv_recv_wr receive = { .sg_list = &to->buffer, .num_sge = 1 };
	const struct plv_send_wr request = { .opcode = opcode,
					     .flags = PLV_SEND_INLINE | PLV_SEND_SIGNALED,
					     .sg_list = &from->buffer,
					     .num_sge = 1,
					     .remote_addr = to->buffer.addr,
					     .rkey = to->buffer.lkey };

	while (count--) {
		if (opcode == PLV_WR_SEND)
			check(plv_post_recv(to->qp, &receive, 1));
		check(plv_post_send(from->qp, &request, 1));
		if (opcode == PLV_WR_SEND)
			complete(to);
		else
			check(plv_poller_progress(to->poller));
		check(plv_poller_progress(to->poller));
		complete(from);
	}
}

static double
seconds_on(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static void
await_event(struct plv_cm *cm, struct plv_cm_event *event, uint32_t type)
{
	check(plv_cm_wait(cm, NULL, event, DEADLINE_MS));
	if (event->type != type)
		errx(1, "event %u instead of %u", event->type, type);
}

static void
idle(const struct end ends[2], unsigned int seconds)
{
	struct plv_port_info port = { .size = sizeof(port) };
	struct plv_cm_event event;
	struct plv_cm_id *ids[2];
	struct plv_cm *cms[2];

	for (int i = 0; i < 2; i++) {
		check(plv_cm_create(ends[i].device, ends[i].poller, &cms[i]));
		check(plv_cm_bind(cms[i], PLV_CM_TCP, &(struct plv_cm_addr){ .port = PORT },
				  &ids[i]));
	}
	check(plv_cm_listen(ids[1], 0));
	check(plv_port_query(ends[1].device, &port));
	check(plv_cm_connect(ids[0], &(struct plv_cm_addr){ port.gids[0], PORT },
			     PLV_SIZED(plv_cm_param, .qp = ends[0].qp)));
	await_event(cms[1], &event, PLV_CM_EVENT_REQUEST);
	check(plv_cm_accept(event.id, PLV_SIZED(plv_cm_param, .qp = ends[1].qp)));
	for (int i = 0; i < 2; i++)
		await_event(cms[i], &event, PLV_CM_EVENT_ESTABLISHED);
	messages(&ends[0], &ends[1], PLV_WR_SEND, 1000);

	const double before = seconds_on(CLOCK_PROCESS_CPUTIME_ID);

	sleep(seconds);
	printf("{\"cpu_percent\": %f}\n",
	       100 * (seconds_on(CLOCK_PROCESS_CPUTIME_ID) - before) / seconds / 2);
}

int
main(int argc, char **argv)
{
	const long amount = argc == 4 ? strtol(argv[3], NULL, 10) : 0;
	struct plv_endpoint records[2];

	if (amount <= 0)
		errx(2, "usage: caller DEVICE send|write|idle AMOUNT");

	const struct end ends[] = { open_end(argv[1]), open_end(argv[1]) };

	if (strcmp(argv[2], "idle") == 0) {
		idle(ends, amount);
		return 0;
	}
	for (int i = 0; i < 2; i++)
		check(plv_qp_export(ends[i].qp, &records[i]));
	for (int i = 0; i < 2; i++)
		check(plv_qp_connect(ends[i].qp, &records[!i]));
	messages(&ends[0], &ends[1], strcmp(argv[2], "send") ? PLV_WR_WRITE : PLV_WR_SEND, amount);
	return 0;
}
