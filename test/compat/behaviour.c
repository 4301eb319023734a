/* SPDX-License-Identifier: BSD-3-Clause */
/* What programs expect of a card, and no stock program checks. Run it under plv-run. */
#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "pair.h"

#define THREADS 4

/* A child opens `b` anew and runs `body`; `a` is opened anew and connected to it. */
static pid_t
fork_peer(void (*body)(int link), int *link, struct address *peer)
{
	int ends[2];

	assert_ok(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends));
	assert_ok(ibv_close_device(a.context) || ibv_destroy_comp_channel(a.channel));
	fflush(NULL);

	const pid_t pid = fork();
	struct end *own = pid ? &a : &b;

	if (!pid)
		setenv("CMOCKA_TEST_ABORT", "1", 1);
	*link = ends[!pid];
	close(ends[!!pid]);
	open_end(own, 0);
	assert_int_equal(write(*link, &own->address, sizeof(*peer)), sizeof(*peer));
	assert_int_equal(read(*link, peer, sizeof(*peer)), sizeof(*peer));
	connect_end(own, peer);
	assert_int_equal(write(*link, "", 1), 1);
	assert_int_equal(read(*link, &(char){ 0 }, 1), 1);
	if (!pid)
		body(*link);
	return pid;
}

static void
reap(pid_t pid, int link)
{
	int status;

	close(link);
	assert_int_equal(waitpid(pid, &status, 0), pid);
	assert_int_equal(status, 0);
}

static void
spin_then_sleep(int link)
{
	AWAIT(word(&b, 1) == 1);
	exit(read(link, &(char){ 0 }, 1) != 0 || word(&b, 2) != 2);
}

static void
test_writes_land_while_the_target_spins_or_sleeps(void **state)
{
	struct address peer;
	int link;
	const pid_t pid = fork_peer(spin_then_sleep, &link, &peer);

	(void)state;
	for (uint64_t id = 1; id <= 2; id++) {
		usleep(50000);
		assert_ok(post(&a, IBV_WR_RDMA_WRITE, &peer, id));
		assert_ok(completion(&a).status);
	}
	reap(pid, link);
}

/* On udp such a run waits to leave together, and here no poll comes to send it. */
static void
test_run_of_posts_lands_with_no_further_call(void **state)
{
	const int count = DEPTH / 3;
	struct ibv_wc wc;

	(void)state;
	assert_int_equal(ibv_poll_cq(a.cq, 1, &wc), 0);
	for (int id = 1; id <= count; id++)
		assert_ok(post(&a, IBV_WR_RDMA_WRITE, &b.address, id));
	AWAIT(word(&b, count) == (uint64_t)count);
	for (int id = 1; id <= count; id++) {
		assert_int_equal(word(&b, id), id);
		assert_int_equal(completion(&a).wr_id, id);
	}
}

static void (*ending)(int status);

static void
end_main_thread(int status)
{
	assert_ok(status);
	pthread_exit(NULL);
}

static void
receive_and_end(int link)
{
	struct ibv_sge sge = { (uintptr_t)b.words, sizeof(b.words), b.mr->lkey };
	struct ibv_recv_wr *bad, wr = { .sg_list = &sge, .num_sge = 1 };

	(void)link;
	assert_ok(ibv_post_recv(b.qp, &wr, &bad));
	ending((int)completion(&b).status);
}

static void
test_ack_leaves_when_the_receiver_exits_at_once(void **state)
{
	(void)state;
	for (int round = 0; round < 10; round++) {
		void (*const endings[])(int) = { exit, _exit, _Exit, quick_exit, end_main_thread };
		struct address peer;
		int link;

		ending = endings[round % 5];

		const pid_t pid = fork_peer(receive_and_end, &link, &peer);

		usleep(5000);
		assert_ok(post(&a, IBV_WR_SEND, &peer, 1));
		assert_ok(completion(&a).status);
		reap(pid, link);
	}
}

#define LAST_TURN UINT64_MAX

static void
write_value(struct end *e, const struct address *peer, uint64_t value)
{
	/* post() adds the value to the address, in words. */
	const struct address first_word = { .addr = peer->addr - value * sizeof(value),
					    .rkey = peer->rkey };

	assert_ok(post(e, IBV_WR_RDMA_WRITE, &first_word, value) || completion(e).status);
}

static void
answer_writes(int link)
{
	struct address peer;

	assert_int_equal(read(link, &peer, sizeof(peer)), sizeof(peer));
	for (uint64_t turn = 1;; turn++) {
		AWAIT(word(&b, 0) >= turn);
		if (word(&b, 0) == LAST_TURN)
			exit(0);
		write_value(&b, &peer, turn);
	}
}

/* As ib_write_lat. Otherwise the library's thread would have to take a spinning program's core. */
static void
test_answer_to_a_write_is_there_when_the_write_has_completed(void **state)
{
	const double deadline = seconds(CLOCK_MONOTONIC) + TIMEOUT_MS / 1e3;
	struct address peer;
	cpu_set_t cpus;
	int link;
	const pid_t pid = fork_peer(answer_writes, &link, &peer);

	(void)state;
	assert_ok(sched_getaffinity(0, sizeof(cpus), &cpus));
	assert_int_equal(write(link, &a.address, sizeof(peer)), sizeof(peer));
	/* On one CPU the peer cannot answer in the meantime. */
	for (uint64_t turn = 1, in_a_row = 0; CPU_COUNT(&cpus) > 1 ? in_a_row < 20 : turn < 20;
	     turn++) {
		assert_true(seconds(CLOCK_MONOTONIC) < deadline);
		write_value(&a, &peer, turn);
		in_a_row = word(&a, 0) == turn ? in_a_row + 1 : 0;
		AWAIT(word(&a, 0) == turn);
	}
	write_value(&a, &peer, LAST_TURN);
	reap(pid, link);
}

static void
exit_with_the_context_open(int link)
{
	(void)link;
	exit(0);
}

static void
test_idle_qp_does_not_notice_that_its_peer_has_exited(void **state)
{
	struct address peer;
	int link;
	const pid_t pid = fork_peer(exit_with_the_context_open, &link, &peer);

	(void)state;
	reap(pid, link);
	assert_false(is_readable(a.context->async_fd, 200));
}

static long
sleeps(void)
{
	struct rusage usage;

	assert_ok(getrusage(RUSAGE_SELF, &usage));
	return usage.ru_nvcsw;
}

static void
test_idle_program_uses_under_two_percent_of_a_core(void **state)
{
	(void)state;
	assert_ok(post(&a, IBV_WR_RDMA_WRITE, &b.address, 1));
	assert_ok(completion(&a).status);
	assert_ok(ibv_req_notify_cq(a.cq, 0));
	usleep(100000);

	const double start = seconds(CLOCK_MONOTONIC), before = seconds(CLOCK_PROCESS_CPUTIME_ID);
	const long sleeps_before = sleeps();

	usleep(500000);

	const double used = seconds(CLOCK_PROCESS_CPUTIME_ID) - before;
	const long slept = sleeps() - sleeps_before;
	const double passed = seconds(CLOCK_MONOTONIC) - start;

	/*
	 * The model wakes to look for work. What that costs depends on the machine's load, so its
	 * wake-ups are counted instead: at some 20 us each, 1000 a second would be 2%.
	 */
	assert_in_range(slept / passed, 0, 300);
	assert_in_range(used / passed * 1000, 0, is_card() ? 200 : 20);
}

static void
test_channel_works_with_epoll_and_nonblock(void **state)
{
	const int epoll = epoll_create1(0);
	struct epoll_event ready = { .events = EPOLLIN };
	struct ibv_cq *cq;
	void *context;

	(void)state;
	assert_ok(fcntl(a.channel->fd, F_SETFL, O_NONBLOCK));
	assert_ok(epoll_ctl(epoll, EPOLL_CTL_ADD, a.channel->fd, &ready));
	for (uint64_t id = 0; id < 3; id++) {
		assert_ok(ibv_req_notify_cq(a.cq, 0));
		assert_false(is_readable(a.channel->fd, 0));
		assert_int_equal(ibv_get_cq_event(a.channel, &cq, &context), -1);
		assert_int_equal(errno, EAGAIN);
		assert_ok(post(&a, IBV_WR_RDMA_WRITE, &b.address, id));
		assert_int_equal(epoll_wait(epoll, &ready, 1, TIMEOUT_MS), 1);
		assert_ok(ibv_get_cq_event(a.channel, &cq, &context));
		assert_ptr_equal(cq, a.cq);
		assert_ptr_equal(context, &a);
		ibv_ack_cq_events(cq, 1);
		assert_int_equal(completion(&a).wr_id, id);
	}
	close(epoll);
}

static void
test_each_event_is_an_edge_for_epoll(void **state)
{
	const int epoll = epoll_create1(0);
	struct epoll_event ready = { .events = EPOLLIN | EPOLLET };

	(void)state;
	assert_ok(epoll_ctl(epoll, EPOLL_CTL_ADD, a.channel->fd, &ready));
	for (uint64_t id = 0; id < 2; id++) {
		assert_ok(ibv_req_notify_cq(a.cq, 0));
		assert_ok(post(&a, IBV_WR_RDMA_WRITE, &b.address, id));
		assert_int_equal(epoll_wait(epoll, &ready, 1, TIMEOUT_MS), 1);
		assert_int_equal(completion(&a).wr_id, id);
	}
	close(epoll);
}

static void
test_arming_before_polling_gives_one_event_for_each_completion(void **state)
{
	struct ibv_cq *cq;
	void *context;

	(void)state;
	assert_ok(ibv_req_notify_cq(a.cq, 0));
	for (uint64_t id = 0; id < 3; id++) {
		assert_ok(post(&a, IBV_WR_RDMA_WRITE, &b.address, id));
		assert_true(is_readable(a.channel->fd, TIMEOUT_MS));
		assert_ok(ibv_get_cq_event(a.channel, &cq, &context));
		ibv_ack_cq_events(cq, 1);
		assert_ok(ibv_req_notify_cq(a.cq, 0));
		assert_false(is_readable(a.channel->fd, 10));
		assert_int_equal(completion(&a).wr_id, id);
	}
}

static void
test_event_whose_completion_was_polled_covers_no_later_one(void **state)
{
	struct ibv_cq *cq;
	void *context;

	(void)state;
	/* The completion is made before the poll that takes it, or by that poll. */
	for (int waits = 0; waits < 2; waits++) {
		assert_ok(ibv_req_notify_cq(a.cq, 0));
		assert_ok(post(&a, IBV_WR_RDMA_WRITE, &b.address, 1));
		assert_true(!waits || is_readable(a.channel->fd, TIMEOUT_MS));
		completion(&a);
		assert_true(is_readable(a.channel->fd, TIMEOUT_MS));
		assert_ok(post(&a, IBV_WR_RDMA_WRITE, &b.address, 2));
		usleep(20 * 1000);
		assert_ok(ibv_get_cq_event(a.channel, &cq, &context));
		assert_ok(ibv_req_notify_cq(a.cq, 0));
		assert_true(is_readable(a.channel->fd, TIMEOUT_MS));
		assert_ok(ibv_get_cq_event(a.channel, &cq, &context));
		ibv_ack_cq_events(cq, 2);
		completion(&a);
	}
}

static void
test_destroying_a_cq_withdraws_its_unread_event(void **state)
{
	(void)state;
	assert_ok(ibv_req_notify_cq(a.cq, 0));
	assert_ok(post(&a, IBV_WR_RDMA_WRITE, &b.address, 1));
	assert_true(is_readable(a.channel->fd, TIMEOUT_MS));
	assert_int_equal(ibv_destroy_comp_channel(a.channel), EBUSY);
	assert_int_equal(ibv_destroy_cq(a.cq), EBUSY);
	assert_ok(ibv_destroy_qp(a.qp) || ibv_destroy_cq(a.cq));
	assert_false(is_readable(a.channel->fd, 0));
}

static void
test_async_event_goes_to_its_own_context(void **state)
{
	struct ibv_async_event event;

	(void)state;
	b.address.rkey++;
	assert_ok(post(&a, IBV_WR_RDMA_WRITE, &b.address, 1));
	assert_int_equal(completion(&a).status, IBV_WC_REM_ACCESS_ERR);
	assert_true(is_readable(b.context->async_fd, TIMEOUT_MS));
	assert_ok(ibv_get_async_event(b.context, &event));
	assert_int_equal(event.event_type, IBV_EVENT_QP_ACCESS_ERR);
	assert_ptr_equal(event.element.qp, b.qp);
	ibv_ack_async_event(&event);
	assert_false(is_readable(a.context->async_fd, 0));
	assert_ok(ibv_destroy_qp(b.qp));
}

static _Atomic int times_seen[DEPTH], seen;

static void *
post_and_poll(void *first)
{
	const double end = seconds(CLOCK_MONOTONIC) + TIMEOUT_MS / 1e3;
	struct ibv_wc wc;

	for (uintptr_t id = (uintptr_t)first; seen < DEPTH && seconds(CLOCK_MONOTONIC) < end;) {
		if (id < DEPTH && post(&a, IBV_WR_RDMA_WRITE, &b.address, id) == 0)
			id += THREADS;
		if (ibv_poll_cq(a.cq, 1, &wc) == 1) {
			times_seen[wc.wr_id] += !wc.status;
			seen++;
		}
		sched_yield();
	}
	return NULL;
}

static void
test_threads_share_a_qp_and_a_cq(void **state)
{
	pthread_t threads[THREADS];

	(void)state;
	for (uintptr_t i = 0; i < THREADS; i++)
		assert_ok(pthread_create(&threads[i], NULL, post_and_poll, (void *)i));
	for (int i = 0; i < THREADS; i++)
		assert_ok(pthread_join(threads[i], NULL));
	for (int id = 0; id < DEPTH; id++) {
		assert_int_equal(times_seen[id], 1);
		assert_int_equal(word(&b, id), id);
	}
}

static void *
poll_until_cancelled(void *cq)
{
	for (struct ibv_wc wc; ibv_poll_cq(cq, 1, &wc) >= 0;)
		pthread_testcancel();
	return NULL;
}

static void
test_cancelling_a_polling_thread_leaves_no_lock_held(void **state)
{
	pthread_t thread;

	(void)state;
	for (uint64_t id = 0; id < 10; id++) {
		assert_ok(pthread_create(&thread, NULL, poll_until_cancelled, a.cq));
		usleep(1000);
		assert_ok(pthread_cancel(thread) || pthread_join(thread, NULL));
		assert_ok(post(&a, IBV_WR_RDMA_WRITE, &b.address, id));
		assert_int_equal(completion(&a).wr_id, id);
	}
}

/* The first request, an event, a wake-up, housekeeping and an error all enter the kernel. */
static void *
work_while_cancelled(void *statuses)
{
	const double end = seconds(CLOCK_MONOTONIC) + TIMEOUT_MS / 1e3;
	const double housekeeping = seconds(CLOCK_MONOTONIC) + 0.12;
	struct ibv_wc wc;

	pthread_cancel(pthread_self());
	for (int i = 0; i < 2 && !post(&a, IBV_WR_RDMA_WRITE, &b.address, 1); i++) {
		while (ibv_poll_cq(a.cq, 1, &wc) == 0 && seconds(CLOCK_MONOTONIC) < end)
			sched_yield();
		((int *)statuses)[i] = (int)wc.status;
		while (ibv_poll_cq(a.cq, 1, &wc) == 0 && seconds(CLOCK_MONOTONIC) < housekeeping)
			sched_yield();
		b.address.rkey++;
	}
	pthread_testcancel();
	return NULL;
}

static void
test_post_and_poll_are_not_cancellation_points(void **state)
{
	int statuses[2] = { -1, -1 };
	pthread_t thread;
	void *result;

	(void)state;
	assert_ok(ibv_req_notify_cq(a.cq, 0));
	assert_ok(pthread_create(&thread, NULL, work_while_cancelled, statuses));
	assert_ok(pthread_join(thread, &result));
	assert_ptr_equal(result, PTHREAD_CANCELED);
	assert_int_equal(statuses[0], IBV_WC_SUCCESS);
	assert_in_range(statuses[1], 1, IBV_WC_GENERAL_ERR);
}

/* Under plv-run -v, the refusal is printed. */
static void *
destroy_while_cancelled(void *finished)
{
	pthread_cancel(pthread_self());
	*(bool *)finished =
		ibv_destroy_cq(b.cq) == EBUSY && !ibv_destroy_qp(b.qp) && !ibv_destroy_cq(b.cq);
	pthread_testcancel();
	return NULL;
}

static void
test_destroying_and_refusing_are_not_cancellation_points(void **state)
{
	bool finished = false;
	pthread_t thread;
	void *result;

	(void)state;
	assert_ok(post(&a, IBV_WR_RDMA_WRITE, &b.address, 1));
	assert_ok(completion(&a).status);
	assert_ok(pthread_create(&thread, NULL, destroy_while_cancelled, &finished));
	assert_ok(pthread_join(thread, &result));
	assert_ptr_equal(result, PTHREAD_CANCELED);
	assert_true(finished);
}

static void
test_post_names_the_first_request_that_it_did_not_take(void **state)
{
	static struct ibv_send_wr wrs[DEPTH + 2];
	struct ibv_send_wr *bad;

	(void)state;
	for (int i = 0; i <= DEPTH; i++)
		wrs[i] = (struct ibv_send_wr){ .wr_id = i, .next = &wrs[i + 1] };
	wrs[70].opcode = IBV_WR_TSO;
	assert_int_equal(ibv_post_send(a.qp, wrs, &bad), EOPNOTSUPP);
	assert_ptr_equal(bad, &wrs[70]);
	wrs[70].opcode = IBV_WR_RDMA_WRITE;
	wrs[200].num_sge = 257;
	assert_int_equal(ibv_post_send(a.qp, bad, &bad), EINVAL);
	assert_ptr_equal(bad, &wrs[200]);
	wrs[200].num_sge = 0;
	assert_int_equal(ibv_post_send(a.qp, bad, &bad), ENOMEM);
	assert_ptr_equal(bad, &wrs[DEPTH]);
	for (int i = 0; i < DEPTH; i++)
		assert_int_equal(completion(&a).wr_id, i);
}

/* Empty WRITEs with the ids from `first` on, of which the last has `last_length`. */
static int
post_batch(uint64_t first, int count, uint32_t last_length)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(a.qp);

	ibv_wr_start(qp);
	for (int i = 0; i < count; i++) {
		qp->wr_id = first + i;
		ibv_wr_rdma_write(qp, b.address.rkey, b.address.addr);
		ibv_wr_set_sge(qp, a.mr->lkey, a.address.addr, i == count - 1 ? last_length : 0);
	}
	return ibv_wr_complete(qp);
}

static void
test_batch_that_fails_posts_nothing(void **state)
{
	(void)state;
	assert_int_equal(post_batch(1000, 3, UINT32_MAX), EINVAL);
	assert_ok(post_batch(0, DEPTH - 2, 8));
	assert_int_equal(post_batch(1000, 3, 8), ENOMEM);
	assert_ok(post_batch(DEPTH - 2, 2, 8));
	for (int i = 0; i < DEPTH; i++)
		assert_int_equal(completion(&a).wr_id, i);
}

static void
test_resized_cq_keeps_its_completions_and_takes_more(void **state)
{
	(void)state;
	assert_ok(ibv_resize_cq(a.cq, 4));
	for (uint64_t id = 0; id < 100; id++) {
		if (id == 3) {
			AWAIT(word(&b, 2) == 2);
			assert_ok(ibv_resize_cq(a.cq, 100));
		}
		assert_ok(post(&a, IBV_WR_RDMA_WRITE, &b.address, id));
	}
	assert_int_equal(a.cq->cqe, 100);
	for (uint64_t id = 0; id < 100; id++)
		assert_int_equal(completion(&a).wr_id, id);
}

static void
test_atomic_write_has_its_own_opcode_among_plain_writes(void **state)
{
	assert_ok(tear_down(state));
	open_pair(IBV_QP_EX_WITH_ATOMIC_WRITE);

	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(a.qp);

	for (uint64_t value = 1; value < 2ul * DEPTH; value++) {
		assert_ok(post(&a, IBV_WR_RDMA_WRITE, &b.address, 1));
		ibv_wr_start(qp);
		ibv_wr_atomic_write(qp, b.address.rkey, b.address.addr, &value);
		assert_ok(ibv_wr_complete(qp));
		assert_int_equal(completion(&a).opcode, IBV_WC_RDMA_WRITE);
		assert_int_equal(completion(&a).opcode, IBV_WC_ATOMIC_WRITE);
		assert_int_equal(word(&b, 0), value);
	}
	test_batch_that_fails_posts_nothing(state);
}

#define assert_null_with(code, call)                                                               \
	do {                                                                                       \
		errno = 0;                                                                         \
		assert_null(call);                                                                 \
		assert_int_equal(errno, code);                                                     \
	} while (0)

static void
test_regions_may_be_empty_or_changed_but_not_unmapped(void **state)
{
	(void)state;
	assert_non_null(ibv_reg_mr(a.pd, NULL, 0, RIGHTS));
	assert_null_with(EFAULT, ibv_reg_mr(a.pd, (void *)4096, 64, RIGHTS));
	assert_ok(ibv_rereg_mr(b.mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, &b.words[8], 64, 0));
	b.address.rkey = b.mr->rkey;
	assert_ok(post(&a, IBV_WR_RDMA_WRITE, &b.address, 8));
	assert_ok(completion(&a).status);
	assert_ok(post(&a, IBV_WR_RDMA_WRITE, &b.address, 7));
	assert_int_not_equal(completion(&a).status, IBV_WC_SUCCESS);
	assert_int_equal(word(&b, 7) + word(&b, 8), 8);
}

static void
test_what_is_lacking_fails_with_eopnotsupp(void **state)
{
	struct ibv_qp_init_attr xrc = { .send_cq = a.cq,
					.recv_cq = a.cq,
					.qp_type = IBV_QPT_XRC_SEND };

	(void)state;
	assert_null_with(EOPNOTSUPP, ibv_open_xrcd(a.context, &(struct ibv_xrcd_init_attr){ 0 }));
	assert_null_with(EOPNOTSUPP, ibv_create_qp(a.pd, &xrc));
}

#ifdef __SANITIZE_ADDRESS__
/* Children set this variable. They end without tidying up, and lack their parent's threads. */
int
__lsan_is_turned_off(void)
{
	return getenv("CMOCKA_TEST_ABORT") != NULL;
}
#endif

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

/* It has the name of one of EAL's threads, and gives all the others one that says nothing. */
static void *
outlast_main_thread(void *argument)
{
	glob_t names;

	assert_ok(glob("/proc/self/task/*/comm", 0, NULL, &names));
	for (size_t i = 0; i < names.gl_pathc; i++) {
		const int fd = open(names.gl_pathv[i], O_WRONLY);

		(void)!write(fd, "State: Z", 8);
		close(fd);
	}
	globfree(&names);
	pthread_setname_np(pthread_self(), "eal-intr-thread");
	usleep(400000);
	puts("last thread");
	return argument;
}

/* The process must end with that thread, though it blocks all signals but faults as ours do. */
static void
leave_main_thread(void)
{
	pthread_t thread;
	sigset_t blocked;

	assert_non_null(ibv_open_device(ibv_get_device_list(NULL)[0]));
	sigfillset(&blocked);
	sigdelset(&blocked, SIGBUS);
	sigdelset(&blocked, SIGSEGV);
	pthread_sigmask(SIG_SETMASK, &blocked, NULL);
	assert_ok(pthread_create(&thread, NULL, outlast_main_thread, NULL));
	pthread_exit(NULL);
}

int
main(int argc, char **argv)
{
	const struct CMUnitTest anywhere[] = {
		TEST(test_idle_program_uses_under_two_percent_of_a_core),
		TEST(test_channel_works_with_epoll_and_nonblock),
		TEST(test_each_event_is_an_edge_for_epoll),
		TEST(test_arming_before_polling_gives_one_event_for_each_completion),
		TEST(test_event_whose_completion_was_polled_covers_no_later_one),
		TEST(test_destroying_a_cq_withdraws_its_unread_event),
		TEST(test_threads_share_a_qp_and_a_cq),
		TEST(test_run_of_posts_lands_with_no_further_call),
		TEST(test_cancelling_a_polling_thread_leaves_no_lock_held),
		TEST(test_post_and_poll_are_not_cancellation_points),
		TEST(test_destroying_and_refusing_are_not_cancellation_points),
		TEST(test_post_names_the_first_request_that_it_did_not_take),
		TEST(test_batch_that_fails_posts_nothing),
		TEST(test_resized_cq_keeps_its_completions_and_takes_more),
		TEST(test_regions_may_be_empty_or_changed_but_not_unmapped),
		TEST(test_what_is_lacking_fails_with_eopnotsupp),
	};
	/* These need exact errors, atomic writes or fork(). */
	const struct CMUnitTest in_software[] = {
		TEST(test_async_event_goes_to_its_own_context),
		TEST(test_atomic_write_has_its_own_opcode_among_plain_writes),
	};
	const struct CMUnitTest forking[] = {
		TEST(test_writes_land_while_the_target_spins_or_sleeps),
		TEST(test_ack_leaves_when_the_receiver_exits_at_once),
		TEST(test_answer_to_a_write_is_there_when_the_write_has_completed),
		TEST(test_idle_qp_does_not_notice_that_its_peer_has_exited),
	};

	if (argc > 1 && strcmp(argv[1], "pthread_exit") == 0)
		leave_main_thread();
	if (argc > 1 && strcmp(argv[1], "slow") == 0)
		return run_slow_cm_tests();

	const int failed = cmocka_run_group_tests(anywhere, NULL, NULL) + run_optional_tests();

	if (failed || is_card())
		return failed;
	return cmocka_run_group_tests(in_software, NULL, NULL) ||
	       (CAN_FORK && cmocka_run_group_tests(forking, NULL, NULL)) || run_cm_tests();
}
