/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What a default poller costs, with both ends in one thread. It runs on every release's library.
 *
 *   caller DEVICE send|write COUNT   that many 8 B messages inside `messages`, for callgrind
 *   caller DEVICE idle SECONDS       the CPU's share that one end of an idle CM connection takes
 *   caller DEVICE rate THREADS       the rate of 1 or 2 threads, each with a poller at both ends
 *   caller DEVICE trace COUNT        that many messages for each phase that sharing.py follows
 */
#include <err.h>
#include <pthread.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include <pollverbs.h>

#define PORT 7471
#define DEADLINE_MS 10000
#define RATE_SECONDS 0.25
#define BATCH 64

struct end {
	struct plv_device *device;
	struct plv_pd *pd;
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

/* Another poller, and all that goes with it, in the device and the PD of `end`. */
static struct end
end_beside(struct end end, uint32_t flags)
{
	struct plv_mr *mr;
	void *memory;

	check(plv_poller_create(end.device, PLV_SIZED(plv_poller_attr, .flags = flags),
				&end.poller));
	check(plv_cq_create(end.poller, NULL, &end.cq));
	check(plv_qp_create(end.pd, PLV_SIZED(plv_qp_init, .send_cq = end.cq), &end.qp));
	check(plv_mem_alloc(end.device, 8, &memory));
	check(plv_mr_reg(end.pd, memory, 8, PLV_ACCESS_LOCAL_WRITE | PLV_ACCESS_REMOTE_WRITE, &mr));
	end.buffer = (struct plv_sge){ (uintptr_t)memory, 8, plv_mr_rkey(mr) };
	return end;
}

/* The two ends on eth are joined by memif, with a queue for each poller. */
static struct end
open_end(const char *device, int index, uint32_t flags)
{
	struct end end = { 0 };
	char memif[128];

	snprintf(memif, sizeof(memif),
		 "eth,ip=192.0.2.%d/24,queues=2,port=net_memif%d,role=%s,socket=/plv-caller-%d",
		 index + 1, index, index ? "client" : "server", getpid());
	check(plv_device_open(strcmp(device, "eth") ? device : memif, &end.device));
	check(plv_pd_create(end.device, &end.pd));
	return end_beside(end, flags);
}

static void
join(const struct end ends[2])
{
	struct plv_endpoint records[2];

	for (int i = 0; i < 2; i++)
		check(plv_qp_export(ends[i].qp, &records[i]));
	for (int i = 0; i < 2; i++)
		check(plv_qp_connect(ends[i].qp, &records[!i]));
}

/* The other end may have no thread to serve it. */
static void
complete(const struct end *end, const struct end *other)
{
	struct plv_wc wc;
	time_t deadline = 0;

	while (!check(plv_cq_poll(end->cq, &wc, 1))) {
		check(plv_poller_progress(other->poller));
		deadline = deadline ?: time(NULL) + DEADLINE_MS / 1000;
		if (time(NULL) > deadline)
			errx(1, "no completion came");
	}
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
			complete(to, from);
		else
			check(plv_poller_progress(to->poller));
		check(plv_poller_progress(to->poller));
		complete(from, to);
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

/* A SEND and a WRITE each way, so many times. The first also waits for a link or a neighbour. */
static void
converse(const struct end ends[2], long count)
{
	for (int i = 0; i < 2; i++) {
		messages(&ends[i], &ends[!i], PLV_WR_SEND, count);
		messages(&ends[i], &ends[!i], PLV_WR_WRITE, count);
	}
}

static void
add_pair(const struct end first[2], struct end second[2], uint32_t flags)
{
	for (int i = 0; i < 2; i++)
		second[i] = end_beside(first[i], flags);
	join(second);
}

struct worker {
	struct end ends[2];
	int cpu;
	double rate;
};

static void *
work(void *argument)
{
	struct worker *worker = argument;
	long done = 0;
	double elapsed;
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET(worker->cpu, &set);
	if (sched_setaffinity(0, sizeof(set), &set) < 0)
		err(1, "cannot run on CPU %d", worker->cpu);
	for (const double start = seconds_on(CLOCK_MONOTONIC);
	     (elapsed = seconds_on(CLOCK_MONOTONIC) - start) < RATE_SECONDS; done += 4L * BATCH)
		converse(worker->ends, BATCH);
	worker->rate = (double)done / elapsed;
	return NULL;
}

static void
rate(const struct end ends[2], int threads)
{
	struct worker workers[2] = { { .ends = { ends[0], ends[1] } } };
	pthread_t ids[2];
	cpu_set_t allowed;
	double sum = 0;

	if (sched_getaffinity(0, sizeof(allowed), &allowed) < 0 || threads > 2 ||
	    CPU_COUNT(&allowed) < threads)
		errx(2, "rate takes 1 or 2 threads, and a CPU for each");
	if (threads == 2)
		add_pair(ends, workers[1].ends, 0);
	for (int i = 0, cpu = 0; i < threads; i++) {
		while (!CPU_ISSET(cpu, &allowed))
			cpu++;
		workers[i].cpu = cpu++;
		converse(workers[i].ends, BATCH);
	}
	for (int i = 0; i < threads; i++)
		if (pthread_create(&ids[i], NULL, work, &workers[i]))
			errx(1, "cannot start a thread");
	for (int i = 0; i < threads; i++) {
		pthread_join(ids[i], NULL);
		sum += workers[i].rate;
	}
	printf("{\"msg_per_s\": %f}\n", sum);
}

static volatile int marker;

struct phase {
	struct end ends[2];
	long count;
};

/* A store to the marker starts a phase in the trace, and another ends it. */
static void *
run_phase(void *argument)
{
	const struct phase *phase = argument;

	converse(phase->ends, phase->count / 4);
	marker = 1;
	converse(phase->ends, phase->count / 4);
	marker = 0;
	return NULL;
}

/* One pair of pollers alone; then it, and another thread's. Prints what the addresses mean. */
static void
trace(const struct end ends[2], long count)
{
	struct phase first = { { ends[0], ends[1] }, count }, second = { .count = count };
	pthread_t thread;

	run_phase(&first);
	add_pair(ends, second.ends, PLV_POLLER_F_NO_THREAD);
	converse(second.ends, 1);
	run_phase(&first);
	if (pthread_create(&thread, NULL, run_phase, &second) || pthread_join(thread, NULL))
		errx(1, "cannot run a thread");

	FILE *maps = fopen("/proc/self/maps", "re");

	if (!maps)
		err(1, "cannot read /proc/self/maps");
	printf("%p\n", (volatile void *)&marker);
	for (int c; (c = getc(maps)) != EOF;)
		putchar(c);
	fclose(maps);
}

int
main(int argc, char **argv)
{
	const long amount = argc == 4 ? strtol(argv[3], NULL, 10) : 0;

	if (amount <= 0)
		errx(2, "usage: caller DEVICE send|write|idle|rate|trace AMOUNT");

	const bool traces = strcmp(argv[2], "trace") == 0;
	const uint32_t flags = traces ? PLV_POLLER_F_NO_THREAD : 0;
	struct end ends[2];

	for (int i = 0; i < 2; i++)
		ends[i] = open_end(argv[1], i, flags);
	if (strcmp(argv[2], "idle") == 0) {
		idle(ends, amount);
		return 0;
	}
	join(ends);
	if (traces)
		trace(ends, amount);
	else if (strcmp(argv[2], "rate") == 0)
		rate(ends, (int)amount);
	else
		messages(&ends[0], &ends[1], strcmp(argv[2], "send") ? PLV_WR_WRITE : PLV_WR_SEND,
			 amount);
	return 0;
}
