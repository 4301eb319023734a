/* SPDX-License-Identifier: BSD-3-Clause */
/* Arming, sleeping, and sharing a poller between threads. */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <unistd.h>

#include "harness/objects.h"

static struct plv_qp *
qp_with_receives(int count)
{
	struct plv_qp *qp = connected_qp();

	for (int id = 0; id < count; id++)
		check_eq(plv_post_recv(qp, &(struct plv_recv_wr){ .wr_id = id }, 1), 1);
	return qp;
}

static void
send_empty(struct plv_qp *qp, uint16_t flags)
{
	struct plv_send_wr wr = request(0, PLV_WR_SEND, NULL, NOWHERE);

	wr.flags |= flags;
	post(qp, wr);
	expect_send(0, PLV_WC_SUCCESS);
}

/* Both ends: the requester sends, and the responder returns when that has completed. */
static void
pass_message(struct plv_qp *qp, uint16_t flags)
{
	barrier();
	if (self.is_requester)
		send_empty(qp, flags);
	barrier();
}

static void
expect_firing(struct plv_cq *expected)
{
	struct plv_cq *cq = NULL;

	if (expected) {
		check_ok(plv_poller_wait(self.poller, &cq, options.deadline_ms));
		check(cq == expected);
	}
	linger();
	check_eq(plv_poller_next_cq(self.poller, &cq), 0);
}

TEST(wait_times_out_when_nothing_fires, .alone = true)
{
	uint64_t start = now_ms();

	check_ok(plv_cq_arm(self.recv_cq, 0));
	check_fails(plv_poller_wait(self.poller, NULL, 0), ETIMEDOUT);
	check_fails(plv_poller_wait(self.poller, NULL, 20), ETIMEDOUT);
	check(now_ms() - start >= 20);
	check_fails(plv_poller_wait(self.poller, NULL, -1), EINVAL);
	check_fails(plv_cq_arm(self.recv_cq, 1u << 9), EINVAL);
}

TEST(cq_fires_once_for_each_arming_and_at_once_if_not_empty)
{
	struct plv_qp *qp = qp_with_receives(3);
	struct plv_cq *firing = self.is_requester ? NULL : self.recv_cq;

	check_ok(plv_cq_arm(self.recv_cq, 0));
	expect_firing(NULL);
	pass_message(qp, 0);
	HERE(expect_firing(firing));
	pass_message(qp, 0);
	HERE(expect_firing(NULL));
	check_ok(plv_cq_arm(self.recv_cq, 0));
	HERE(expect_firing(firing));
	for (int id = 0; firing && id < 2; id++)
		expect_receive(id, PLV_WC_SUCCESS);
	check_ok(plv_cq_arm(self.recv_cq, 0));
	HERE(expect_firing(NULL));
	pass_message(qp, 0);
	HERE(expect_firing(firing));
}

TEST(arming_past_the_oldest_completion_fires_for_any_other)
{
	struct plv_qp *qp = qp_with_receives(2);
	struct plv_cq *firing = self.is_requester ? NULL : self.recv_cq;

	/* An empty CQ has nothing to pass over. */
	check_ok(plv_cq_arm(self.recv_cq, PLV_ARM_PAST_OLDEST));
	pass_message(qp, 0);
	HERE(expect_firing(firing));
	check_ok(plv_cq_arm(self.recv_cq, PLV_ARM_PAST_OLDEST));
	HERE(expect_firing(NULL));
	pass_message(qp, 0);
	HERE(expect_firing(firing));
	check_ok(plv_cq_arm(self.recv_cq, PLV_ARM_PAST_OLDEST));
	HERE(expect_firing(firing));
	for (int id = 0; firing && id < 2; id++)
		expect_receive(id, PLV_WC_SUCCESS);
}

TEST(solicited_arming_fires_only_for_a_solicited_message_or_an_error)
{
	struct plv_qp *qp = qp_with_receives(3);
	struct plv_cq *firing = self.is_requester ? NULL : self.recv_cq;

	check_ok(plv_cq_arm(self.recv_cq, PLV_ARM_SOLICITED));
	pass_message(qp, 0);
	HERE(expect_firing(NULL));
	pass_message(qp, PLV_SEND_SOLICITED);
	HERE(expect_firing(firing));
	for (int id = 0; firing && id < 2; id++)
		expect_receive(id, PLV_WC_SUCCESS);
	check_ok(plv_cq_arm(self.recv_cq, PLV_ARM_SOLICITED));
	HERE(expect_firing(NULL));
	qp_move(qp, PLV_QPS_ERR);
	HERE(expect_firing(self.recv_cq));
}

/* An application's event loop. Nothing but the descriptor wakes it. */
static void
sleep_for_completion(struct plv_cq *cq, uint64_t id, int status)
{
	const uint64_t deadline = now_ms() + options.deadline_ms;
	struct plv_cq *fired;
	struct plv_wc wc;

	check_ok(plv_cq_arm(cq, 0));
	while (plv_poller_next_cq(self.poller, &fired) == 0) {
		int busy = plv_poller_arm(self.poller);

		check(busy >= 0 && now_ms() < deadline);
		check(busy || is_readable(plv_poller_fd(self.poller), options.deadline_ms));
	}
	check(fired == cq);
	check_eq(plv_cq_poll(cq, &wc, 1), 1);
	check_completion(&wc, id, status);
}

TEST(sleepers_miss_no_wake_up_in_a_ping_pong)
{
	struct plv_qp *qp = qp_with_receives(100);
	struct plv_send_wr wr = request(0, PLV_WR_SEND, NULL, NOWHERE);

	wr.flags = 0;
	barrier();
	for (int id = 0; id < 100; id++) {
		note("round %d", id);
		if (self.is_requester)
			post(qp, wr);
		sleep_for_completion(self.recv_cq, id, PLV_WC_SUCCESS);
		if (!self.is_requester)
			post(qp, wr);
	}
}

TEST(sleeper_serves_its_peer)
{
	struct plv_qp *qp = qp_with_receives(1);
	struct buffer buffer = buffer_new(MIB);
	struct remote peer = share(&buffer);

	if (!self.is_requester) {
		sleep_for_completion(self.recv_cq, 0, PLV_WC_SUCCESS);
		return;
	}
	for (int id = 0; id < 2; id++) {
		post_one(qp, id, id ? PLV_WR_READ : PLV_WR_WRITE, whole(&buffer), peer);
		sleep_for_completion(self.send_cq, id, PLV_WC_SUCCESS);
	}
	send_empty(qp, 0);
}

TEST(descriptor_wakes_a_sleeper_for_its_timers)
{
	struct plv_qp *qp = qp_new();
	struct plv_qp_attr attr = attributes_for_peer(qp);

	attr.timeout = 11;
	attr.retry_count = 1;
	if (!self.is_requester) {
		barrier(); /* and never connect */
		return;
	}
	qp_start(qp, attr);
	post(qp, request(1, PLV_WR_SEND, NULL, NOWHERE));
	sleep_for_completion(self.send_cq, 1, PLV_WC_RETRY_EXC_ERR);
}

TEST(idle_poller_lets_its_owner_sleep)
{
	struct plv_qp *qp = connected_qp();

	check_traffic_flows(qp);
	check_ok(plv_cq_arm(self.recv_cq, 0));
	wait_until(plv_poller_arm(self.poller) == 0 && !is_readable(plv_poller_fd(self.poller), 5));
}

static uint64_t
cpu_ms(void)
{
	struct timespec spent;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &spent);
	return spent.tv_sec * 1000 + spent.tv_nsec / 1000000;
}

static bool
sleeps_through_a_wait(struct plv_cq *cq)
{
	const uint64_t before = cpu_ms();
	struct plv_wc wc;

	check_fails(plv_cq_wait(cq, &wc, 1, 100), ETIMEDOUT);
	return cpu_ms() - before < 80;
}

TEST(wait_on_one_cq_sleeps_and_leaves_the_firing_of_another)
{
	struct plv_qp *qp = connected_qp();

	check_ok(plv_cq_arm(self.send_cq, 0));
	post(qp, request(1, PLV_WR_WRITE, NULL, NOWHERE));
	wait_until(plv_poller_arm(self.poller) == PLV_READY_FIRED);
	barrier();
	/* In a virtual machine, a thread is also charged for the time that the host takes away. */
	check(sleeps_through_a_wait(self.recv_cq) || sleeps_through_a_wait(self.recv_cq));
	HERE(expect_firing(self.send_cq));
}

static void
wait_for_a_late_message(struct plv_qp *qp)
{
	struct plv_wc wc;

	barrier();
	if (self.is_requester) {
		linger();
		send_empty(qp, 0);
	} else {
		check_eq(plv_cq_wait(self.recv_cq, &wc, 1, options.deadline_ms), 1);
	}
}

TEST(wait_on_a_cq_causes_no_firing)
{
	wait_for_a_late_message(qp_with_receives(1));
	check_eq(plv_poller_next_cq(self.poller, NULL), 0);
}

TEST(wait_on_a_cq_neither_leaves_an_arming_nor_uses_one_up)
{
	struct plv_qp *qp = qp_with_receives(2);
	struct plv_cq *firing = self.is_requester ? NULL : self.recv_cq;
	struct plv_wc wc;

	check_fails(plv_cq_wait(self.recv_cq, &wc, 1, 2), ETIMEDOUT);
	pass_message(qp, 0);
	HERE(expect_firing(NULL));
	if (firing)
		expect_receive(0, PLV_WC_SUCCESS);
	check_ok(plv_cq_arm(self.recv_cq, 0));
	wait_for_a_late_message(qp);
	HERE(expect_firing(firing));
}

TEST(destroyed_cq_is_not_reported_as_fired)
{
	struct plv_cq *cq = cq_new(0);
	struct plv_qp *qp = connected_qp(.send_cq = cq);

	check_ok(plv_cq_arm(cq, 0));
	post(qp, request(1, PLV_WR_WRITE, NULL, NOWHERE));
	expect_on(cq, 1, PLV_WC_SUCCESS);
	barrier();
	destroy(qp);
	destroy(cq);
	expect_firing(NULL);
}

TEST(objects_of_two_pollers_cannot_be_mixed, .alone = true)
{
	struct plv_qp_init init = { .size = sizeof(init), .recv_cq = self.recv_cq };
	struct plv_qp *qp;

	if (self.info.max_pollers < 2)
		skip_test("the device has one poller");
	init.send_cq = cq_new_on(poller_new(NULL), (struct plv_cq_attr){ 0 });
	check_fails(plv_qp_create(self.pd, &init, &qp), EINVAL);
	init.recv_cq = NULL;
	if (has(PLV_CAP_SRQ)) {
		init.srq = srq_new((struct plv_srq_attr){ 0 });
		check_fails(plv_qp_create(self.pd, &init, &qp), EINVAL);
	}
}

static void
use_another_poller(struct plv_poller_attr attr)
{
	struct buffer buffer = buffer_new(100 * KIB);
	struct plv_cq *cq;
	struct plv_qp *qp;

	if (self.info.max_pollers < (options.shared ? 4 : 2))
		skip_test("the device has too few pollers");
	attr.size = sizeof(attr);
	self.second_poller = poller_new(&attr);
	cq = cq_new_on(self.second_poller, (struct plv_cq_attr){ 0 });
	qp = connected_qp(.send_cq = cq);
	if (!self.is_requester)
		post_receive(qp, 1, whole(&buffer));
	barrier();
	if (self.is_requester) {
		memcpy(buffer.data, pattern(1), buffer.length);
		post_one(qp, 1, PLV_WR_SEND, whole(&buffer), NOWHERE);
	}
	expect_on(cq, 1, PLV_WC_SUCCESS);
	check_holds_only(&buffer, 0, pattern(1), buffer.length);
	check_traffic_flows(connected_qp());
}

TEST(second_poller_carries_traffic_beside_the_first)
{
	use_another_poller((struct plv_poller_attr){ .mode = PLV_POLLER_CALLER });
}

TEST(pinned_polling_core_carries_traffic_and_leaves_the_callers_affinity_alone, .may_log = true)
{
	cpu_set_t before, after;

	check_ok(sched_getaffinity(0, sizeof(before), &before));
	use_another_poller((struct plv_poller_attr){
		.mode = PLV_POLLER_CORE, .flags = PLV_POLLER_F_PINNED, .cpu = sched_getcpu() });
	check_ok(sched_getaffinity(0, sizeof(after), &after));
	check(CPU_EQUAL(&before, &after));
}

TEST(unknown_poller_mode_or_flag_is_refused, .alone = true)
{
	struct plv_poller_attr attr = { .size = sizeof(attr), .mode = 99 };
	struct plv_poller *poller;

	check_fails(plv_poller_create(self.dev, &attr, &poller), EINVAL);
	attr.mode = PLV_POLLER_CALLER;
	attr.flags = 1u << 30;
	check_fails(plv_poller_create(self.dev, &attr, &poller), EINVAL);
}

enum {
	WORKERS = 3,
	EACH = 500
};

struct crew {
	struct plv_qp *qp;
	struct plv_cq *cq;
	uint64_t deadline_ms;
	atomic_int next_id, completed;
	atomic_int successes[WORKERS * EACH];
};

/* Post EACH requests and poll for anyone's. */
static void *
work(void *argument)
{
	struct crew *crew = argument;
	int id = atomic_fetch_add(&crew->next_id, EACH);
	const int end = id + EACH;

	while (crew->completed < WORKERS * EACH && now_ms() < crew->deadline_ms) {
		struct plv_send_wr wr = request(id, PLV_WR_WRITE, NULL, NOWHERE);
		bool posted = id < end && plv_post_send(crew->qp, &wr, 1) == 1;
		struct plv_wc wc;

		id += posted;
		if (plv_cq_poll(crew->cq, &wc, 1) == 1) {
			crew->successes[wc.wr_id % COUNT(crew->successes)] += !wc.status;
			crew->completed++;
		} else if (!posted) {
			usleep(10);
		}
	}
	return NULL;
}

TEST(threads_share_a_thread_safe_poller, .poller_flags = PLV_POLLER_F_THREAD_SAFE)
{
	struct crew crew = { .qp = connected_qp(),
			     .cq = self.send_cq,
			     .deadline_ms = now_ms() + options.deadline_ms };
	pthread_t threads[WORKERS];
	int started = 0;

	while (started < WORKERS && !pthread_create(&threads[started], NULL, work, &crew))
		started++;
	for (int i = 0; i < started; i++)
		pthread_join(threads[i], NULL);
	for (size_t id = 0; id < COUNT(crew.successes); id++)
		check_eq(crew.successes[id], 1);
}

TEST(poller_reports_the_mode_that_is_in_effect)
{
	struct plv_poller_attr attr = { .size = sizeof(attr) };

	check_ok(plv_poller_query(poller_new(PLV_SIZED(plv_poller_attr, .mode = PLV_POLLER_EXTERNAL,
						       .flags = PLV_POLLER_F_NO_THREAD, .cpu = 7)),
				  &attr));
	check_eq(attr.mode, has(PLV_CAP_OFFLOAD) ? PLV_POLLER_CALLER : PLV_POLLER_EXTERNAL);
	check_eq(attr.flags,
		 PLV_POLLER_F_NO_THREAD | (has(PLV_CAP_OFFLOAD) ? PLV_POLLER_F_THREAD_SAFE : 0));
	check_eq(attr.cpu, 0);
}
