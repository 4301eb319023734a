/* SPDX-License-Identifier: BSD-3-Clause */
/* What must not be part of a round trip on memif: a page fault, a system call or a timer. */
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "node.h"
#include "soft/core/core.h"

#define ROUND_TRIPS 3000 /* more than a lap of every ring */
#define POLLS_PER_MESSAGE 100
#define TRIALS 5

static volatile char selector;
static volatile sig_atomic_t system_call;
static uint64_t now = PLV_SECOND;

static void
note_system_call(int signal __rte_unused, siginfo_t *info, void *context __rte_unused)
{
	selector = SYSCALL_DISPATCH_FILTER_ALLOW;
	system_call = info->si_syscall;
}

static uint64_t
virtual_clock(struct soft_device *dev __rte_unused)
{
	return now;
}

static void
open_node(struct node *node, unsigned int trial, unsigned int is_client)
{
	struct plv_device *dev;
	char name[160];

	snprintf(name, sizeof(name),
		 "eth,ip=10.0.0.%u/24,port=net_memif%u,role=%s,socket=/plv-test-%d-%u",
		 1 + is_client, 2 * trial + is_client, is_client ? "client" : "server", getpid(),
		 trial);
	assert_ok(plv_device_open(name, &dev));
	((struct soft_device *)dev)->clock = virtual_clock;
	node_open_with(node, dev, PLV_POLLER_CALLER, PLV_POLLER_F_NO_THREAD);
	memset(node->buffer, 1, NODE_BUFFER);
}

static void
pass_message(const struct node *from, const struct node *to)
{
	const struct plv_sge source = { (uintptr_t)from->buffer, 64, plv_mr_lkey(from->mr) };
	const struct plv_sge sink = { (uintptr_t)to->buffer, 64, plv_mr_lkey(to->mr) };
	const struct plv_recv_wr receive = { .sg_list = &sink, .num_sge = 1 };
	const struct plv_send_wr send = { .opcode = PLV_WR_SEND, .sg_list = &source, .num_sge = 1 };
	struct plv_wc wc = { 0 };

	assert_int_equal(plv_post_recv(to->qp, &receive, 1), 1);
	assert_int_equal(plv_post_send(from->qp, &send, 1), 1);
	for (int polls = 0; wc.opcode != PLV_WC_RECV; polls++, now += PLV_US) {
		assert_true(polls < POLLS_PER_MESSAGE);
		assert_ok(plv_cq_poll(to->cq, &wc, 1));
		assert_int_equal(wc.status, PLV_WC_SUCCESS);
	}
}

static long
page_faults(void)
{
	struct rusage usage;

	assert_int_equal(getrusage(RUSAGE_THREAD, &usage), 0);
	return usage.ru_minflt + usage.ru_majflt;
}

static uint64_t
timeouts(const struct node ends[2])
{
	return device_counter(ends[0].dev, "loss_probes") +
	       device_counter(ends[1].dev, "loss_probes");
}

/* Of a new pair of ports, once they know each other's addresses. */
static long
faults_in_round_trips(unsigned int trial)
{
	struct node ends[2];
	struct plv_wc wc;

	open_node(&ends[0], trial, false);
	open_node(&ends[1], trial, true);
	wait_until(device_port(ends[0].dev).link_up && device_port(ends[1].dev).link_up);
	node_connect(&ends[0], &ends[1]);
	for (int i = 0; i < 2; i++) {
		assert_int_equal(plv_post_send(ends[i].qp, &(struct plv_send_wr){ 0 }, 1), 1);
		wait_until((now += 10 * PLV_US, plv_poller_progress(ends[!i].poller),
			    plv_cq_poll(ends[i].cq, &wc, 1) == 1));
	}

	const uint64_t timeouts_before = timeouts(ends);
	const long before = page_faults();

	system_call = -1;
	selector = SYSCALL_DISPATCH_FILTER_BLOCK;
	for (int i = 0; i < 2 * ROUND_TRIPS; i++)
		pass_message(&ends[i % 2], &ends[!(i % 2)]);
	selector = SYSCALL_DISPATCH_FILTER_ALLOW;

	const long faults = page_faults() - before;

	assert_int_equal(system_call, -1);
	assert_int_equal(timeouts(ends), timeouts_before);
	for (int i = 0; i < 2; i++) {
		node_close(&ends[i]);
		assert_ok(plv_device_close(ends[i].dev));
	}
	return faults;
}

/* The first trial pages in code, and the kernel may move a page at any time. That only adds. */
static void
test_round_trips_take_no_fault_system_call_or_timeout(void **state __rte_unused)
{
	const struct sigaction action = { .sa_sigaction = note_system_call,
					  .sa_flags = SA_SIGINFO };
	long faults = -1;

	assert_int_equal(sigaction(SIGSYS, &action, NULL), 0);
	if (prctl(PR_SET_SYSCALL_USER_DISPATCH, PR_SYS_DISPATCH_ON, 0, 0, &selector) < 0)
		skip_because("this kernel cannot trap a thread's system calls");
	for (unsigned int trial = 0; trial < TRIALS && faults; trial++)
		faults = faults_in_round_trips(trial);
	assert_int_equal(faults, 0);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_round_trips_take_no_fault_system_call_or_timeout),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
