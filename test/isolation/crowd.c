/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * One poller with a healthy peer beside many that are in trouble. Run it through ./network.
 *
 *   crowd measure|endure DEVICE rc|dc|ud slow|starved|stopped|killed|absent COUNT
 *
 * `measure` times round trips of 8 B to the healthy peer, alone and then beside the others.
 * `endure` keeps making them, gently, until those that should fail have done so.
 */
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

#include "app.h"
#include "peers.h"

#define MAX_PROCESSES 100
#define FIRST_ABSENT (3 + MAX_PROCESSES)
#define ABSENT_HOSTS 150
#define SLOW_GAP_US 500000
#define PAUSE_US 10000
#define DATAGRAM_SIZE 900
#define DATAGRAM_ROUNDS 30000
/* The kernel gives up on an absent host after 3 s, with an ICMP error for each packet held. */
#define RESOLVING_SECONDS 3.5
#define MAX_SAMPLES 4000000
#define SETTLING_SECONDS(count) (0.1 + (double)(count) / 4000)
#define MEASURING_SECONDS 0.25
#define DEFAULT_TIMEOUT_SECONDS (8 * 4.096e-6 * (1 << 19))

enum kind {
	RC,
	DC,
	UD
};
enum trouble {
	SLOW,
	STARVED,
	STOPPED,
	KILLED,
	ABSENT
};

static const char *device;
static enum kind kind;
static enum trouble trouble;
static bool is_gentle;
static size_t count, processes;

static struct host host;
static struct plv_cq *crowd_cq;
static struct member {
	struct plv_qp *qp;
	struct plv_send_wr wr;
} * crowd;
static size_t failures;
static double last_failure;

static double
now(void)
{
	return seconds_on(CLOCK_MONOTONIC);
}

/* Two threads that spin on one CPU would measure the scheduler. The others run anywhere. */
static void
take_cpu(int nth)
{
	cpu_set_t allowed, one;

	if (is_gentle)
		return;
	require(!sched_getaffinity(0, sizeof(allowed), &allowed), "no CPUs: %m");
	CPU_ZERO(&one);
	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
		if (CPU_ISSET(cpu, &allowed) && nth-- == 0)
			CPU_SET(cpu, &one);
	require(!sched_setaffinity(0, sizeof(one), &one), "measuring needs two CPUs");
}

static void
await_message(void)
{
	const double deadline = is_gentle ? 0 : now() + LONGEST_WAIT_SECONDS;
	struct plv_wc wc = { 0 };

	for (unsigned int polls = 1; wc.opcode != PLV_WC_RECV; polls++) {
		if (is_gentle)
			require(plv_cq_wait(host.end.cq, &wc, 1, 1000 * LONGEST_WAIT_SECONDS) == 1,
				"a healthy peer's message is lost");
		else
			must(plv_cq_poll(host.end.cq, &wc, 1));
		require(!wc.status, "a healthy QP has failed with %s",
			plv_wc_status_name(wc.status));
		require(polls % 4096 || !deadline || now() < deadline,
			"the healthy peer is silent");
	}
}

/* The two ends of the healthy connection. */
static struct member
meet(struct peer peer)
{
	static struct plv_sge small;
	struct plv_qp *qp =
		qp_new(&host, (struct plv_qp_init){ .type = kind == UD ? PLV_QPT_UD : PLV_QPT_RC });
	const struct plv_endpoint_info info = join(qp, peer);
	struct member member = { qp, message_for(&host, &info) };
	const struct plv_recv_wr receive = receive_into(&host);

	small = (struct plv_sge){ host.buffer.addr, 8, host.buffer.lkey };
	member.wr.sg_list = &small;
	member.wr.flags |= PLV_SEND_INLINE;
	for (int i = 0; i < 16; i++)
		must(plv_post_recv(qp, &receive, 1));
	tell(peer, "", 1);
	hear(peer, &(char){ 0 }, 1);
	return member;
}

static void
speak(const struct member *member)
{
	const struct plv_recv_wr receive = receive_into(&host);

	require(plv_post_send(member->qp, &member->wr, 1) == 1, "a healthy QP is full");
	must(plv_post_recv(member->qp, &receive, 1));
}

static void
be_healthy(struct peer parent)
{
	host_open(&host, device, 2);

	const struct member member = meet(parent);

	take_cpu(1);
	for (;;) {
		await_message();
		speak(&member);
	}
}

static void
be_in_trouble(struct peer parent, size_t index)
{
	static const enum plv_qp_type types[] = { PLV_QPT_RC, PLV_QPT_DCT, PLV_QPT_UD };
	const size_t own = (count - index + processes - 1) / processes;
	struct plv_qp **qps = calloc(own, sizeof(struct plv_qp *));
	struct plv_srq *srq = NULL;
	struct plv_wc wc;

	hear(parent, &(char){ 0 }, 1);
	host_open(&host, device, 3 + (int)index);
	if (kind == DC)
		must(plv_srq_create(host.end.pd, host.end.poller, NULL, &srq));
	for (size_t i = 0; i < own; i++)
		join(qps[i] =
			     qp_new(&host, (struct plv_qp_init){ .type = types[kind], .srq = srq }),
		     parent);
	tell(parent, "", 1);

	const struct plv_recv_wr receive = receive_into(&host);

	while (trouble != SLOW)
		pause();
	usleep(SLOW_GAP_US / processes * index);
	for (size_t turn = 0;; turn++) {
		usleep(SLOW_GAP_US);
		must(plv_cq_poll(host.end.cq, &wc, 1));
		must(srq ? plv_post_srq_recv(srq, &receive, 1)
			 : plv_post_recv(qps[turn % own], &receive, 1));
	}
}

/* As plv_qp_connect() would with a record from a host that has since gone. */
static struct plv_endpoint_info
join_nobody(struct plv_qp *qp, size_t index)
{
	static const enum plv_qp_type types[] = { PLV_QPT_RC, PLV_QPT_DCT, PLV_QPT_UD };
	const struct plv_endpoint_info info = { .qp_type = types[kind],
						.qp_num = 2 + index,
						.av = route_to(FIRST_ABSENT +
							       (int)(index % ABSENT_HOSTS)) };
	struct plv_qp_attr attr = { .size = sizeof(attr),
				    .state = PLV_QPS_RTR,
				    .av = info.av,
				    .dest_qpn = info.qp_num,
				    .path_mtu = 1024,
				    .timeout = 19,
				    .retry_count = 7,
				    .rnr_retry = 7 };

	if (kind != RC) {
		must(plv_qp_connect(qp, NULL));
		return info;
	}
	must(plv_qp_export(qp, &(struct plv_endpoint){ 0 }));
	must(plv_qp_modify(qp, &attr,
			   PLV_QP_STATE | PLV_QP_AV | PLV_QP_PATH_MTU | PLV_QP_DEST_QPN |
				   PLV_QP_RQ_PSN | PLV_QP_MAX_DEST_RD_ATOMIC |
				   PLV_QP_MIN_RNR_TIMER));
	attr.state = PLV_QPS_RTS;
	must(plv_qp_modify(qp, &attr,
			   PLV_QP_STATE | PLV_QP_SQ_PSN | PLV_QP_TIMEOUT | PLV_QP_RETRY_COUNT |
				   PLV_QP_RNR_RETRY | PLV_QP_MAX_RD_ATOMIC));
	return info;
}

static void
gather(const struct peer *peers)
{
	static const enum plv_qp_type types[] = { PLV_QPT_RC, PLV_QPT_DCI, PLV_QPT_UD };

	crowd = calloc(count, sizeof(*crowd));
	must(plv_cq_create(host.end.poller, NULL, &crowd_cq));
	for (size_t i = 0; i < processes; i++)
		tell(peers[i], "", 1);
	for (size_t i = 0; i < count; i++) {
		struct plv_qp *qp = qp_new(
			&host, (struct plv_qp_init){ .type = types[kind], .send_cq = crowd_cq });
		const struct plv_endpoint_info info =
			processes ? join(qp, peers[i % processes]) : join_nobody(qp, i);

		crowd[i] = (struct member){ qp, message_for(&host, &info) };
		crowd[i].wr.wr_id = i;
	}
	for (size_t i = 0; i < processes; i++) {
		hear(peers[i], &(char){ 0 }, 1);
		if (trouble == KILLED)
			peer_kill(peers[i]);
		else if (trouble == STOPPED)
			kill(peers[i].pid, SIGSTOP);
	}
}

/* Each of the crowd always has a message on its way. */
static void
tend_crowd(void)
{
	struct plv_wc wc;

	while (crowd_cq && plv_cq_poll(crowd_cq, &wc, 1) == 1) {
		if (wc.status) {
			failures++;
			last_failure = now();
		} else {
			must(plv_post_send(crowd[wc.wr_id].qp, &crowd[wc.wr_id].wr, 1));
		}
	}
}

/* The healthy QP sends the crowd's datagrams too, as a feed does. */
static void
round_trip(const struct member *healthy, size_t round)
{
	if (kind == UD && crowd && count) {
		struct plv_send_wr wr = crowd[round % count].wr;

		wr.sg_list = &(struct plv_sge){ host.buffer.addr, DATAGRAM_SIZE, host.buffer.lkey };
		require(plv_post_send(healthy->qp, &wr, 1) == 1, "a healthy QP is full");
	}
	speak(healthy);
	await_message();
	if (is_gentle || round % 256 == 0)
		tend_crowd();
}

static int
compare_floats(const void *a, const void *b)
{
	return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

static void
measure(const struct member *healthy, double settling, const char *prefix)
{
	static float times[MAX_SAMPLES];
	size_t rounds = 0;

	for (const double end = now() + settling; now() < end;)
		round_trip(healthy, rounds++);

	const double start = now();
	double last = start;

	for (rounds = 0; last < start + MEASURING_SECONDS && rounds < MAX_SAMPLES; rounds++) {
		const double before = last;

		round_trip(healthy, rounds);
		last = now();
		times[rounds] = (float)(last - before);
	}
	qsort(times, rounds, sizeof(*times), compare_floats);
	printf("\"%smsg_per_s\": %.0f, \"%sp99_us\": %.3f", prefix, (double)rounds / (last - start),
	       prefix, 1e6 * times[rounds * 99 / 100]);
}

static void
endure(const struct member *healthy, double start)
{
	/* A process that is stopped keeps what shm has given it. */
	const bool should_fail =
		kind != UD && trouble >= (device_is(device, "shm") ? KILLED : STOPPED);
	const double seconds = should_fail ? 2 * DEFAULT_TIMEOUT_SECONDS : RESOLVING_SECONDS;
	/* A QP's timeout leaves out the time by which its poller is late, and so does this. */
	const size_t pauses = (size_t)(seconds * 1e6 / PAUSE_US);
	const bool awaits_errors = trouble == ABSENT && device_is(device, "udp");

	for (size_t round = 0;
	     kind == UD ? round < DATAGRAM_ROUNDS || (awaits_errors && now() < start + seconds)
			: round < pauses && failures < count;
	     round++) {
		round_trip(healthy, round);
		if (kind != UD)
			usleep(PAUSE_US);
	}
	require(failures == (should_fail ? count : 0), "%zu of the %zu have failed", failures,
		count);
	printf("\"last_failure_seconds\": %.2f", failures ? last_failure - start : 0);
}

int
main(int argc, char **argv)
{
	static const char *const modes[] = { "measure", "endure", NULL };
	static const char *const kinds[] = { "rc", "dc", "ud", NULL };
	static const char *const troubles[] = { "slow",	  "starved", "stopped",
						"killed", "absent",  NULL };
	struct peer peers[MAX_PROCESSES];

	require(argc == 6, "Usage: crowd MODE DEVICE TYPE TROUBLE COUNT");

	const int chosen[] = { app_parse_choice("the mode", argv[1], modes),
			       app_parse_choice("the type", argv[3], kinds),
			       app_parse_choice("the trouble", argv[4], troubles) };

	count = strtoul(argv[5], NULL, 10);
	require(chosen[0] >= 0 && chosen[1] >= 0 && chosen[2] >= 0 && count, "bad usage");
	is_gentle = chosen[0];
	device = argv[2];
	kind = chosen[1];
	trouble = chosen[2];
	processes =
		trouble == ABSENT ? 0 : MIN(count, is_gentle ? MAX_PROCESSES / 5 : MAX_PROCESSES);
	for (size_t i = 0; i < processes; i++)
		if (!(peers[i] = peer_fork()).pid)
			be_in_trouble(peers[i], i);

	const struct peer echo = peer_fork();

	if (!echo.pid)
		be_healthy(echo);
	host_open(&host, device, 1);

	const struct member healthy = meet(echo);

	take_cpu(0);
	printf("{");
	if (!is_gentle) {
		measure(&healthy, SETTLING_SECONDS(0), "alone_");
		printf(", ");
	}
	gather(peers);

	const double start = now();

	for (size_t i = 0; i < count && kind != UD; i++)
		require(plv_post_send(crowd[i].qp, &crowd[i].wr, 1) == 1, "cannot post: %s",
			plv_last_error());
	if (is_gentle)
		endure(&healthy, start);
	else
		measure(&healthy, SETTLING_SECONDS(count), "");
	printf("}\n");
	fflush(stdout);
	_exit(0);
}
