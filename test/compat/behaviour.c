/* SPDX-License-Identifier: BSD-3-Clause */
/* What programs expect of a card, and no stock program checks. Run it under plv-run. */
#include "behaviour.h"

#include <fcntl.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define DEPTH 256
#define THREADS 4
#define RIGHTS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ)

struct address {
	union ibv_gid gid;
	uint64_t addr;
	uint32_t qp_num, rkey;
};

/* Teardown closes only the context, which must take all the rest with it. */
static struct end {
	struct ibv_context *context;
	struct ibv_comp_channel *channel;
	struct ibv_pd *pd;
	struct ibv_mr *mr;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct address address;
	uint64_t words[DEPTH];
} a, b;

static double
seconds(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

#define AWAIT(condition)                                                                           \
	for (double end = seconds(CLOCK_MONOTONIC) + PATIENCE_MS / 1e3; !(condition);              \
	     sched_yield())                                                                        \
	assert_true(seconds(CLOCK_MONOTONIC) < end)

static void
open_end(struct end *e, uint64_t extra_ops)
{
	struct ibv_device **list = ibv_get_device_list(NULL);

	*e = (struct end){ .context = ibv_open_device(list[0]) };
	ibv_free_device_list(list);
	assert_non_null(e->context);
	e->pd = ibv_alloc_pd(e->context);
	e->mr = ibv_reg_mr(e->pd, e->words, sizeof(e->words), RIGHTS);
	e->channel = ibv_create_comp_channel(e->context);
	e->cq = ibv_create_cq(e->context, DEPTH, e, e->channel, 0);

	struct ibv_qp_init_attr_ex init = {
		.send_cq = e->cq,
		.recv_cq = e->cq,
		.cap = { DEPTH, DEPTH, 1, 1, 16 },
		.qp_type = IBV_QPT_RC,
		.sq_sig_all = 1,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = e->pd,
		.send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE | extra_ops,
	};

	e->qp = ibv_create_qp_ex(e->context, &init);
	assert_non_null(e->qp);
	e->address = (struct address){ { { 0 } }, (uintptr_t)e->words, e->qp->qp_num, e->mr->rkey };
	assert_ok(ibv_query_gid(e->context, 1, 0, &e->address.gid));
}

static void
connect_end(struct end *e, const struct address *peer)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT,
		.qp_access_flags = RIGHTS,
		.port_num = 1,
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = peer->qp_num,
		.ah_attr = { .is_global = 1, .grh.dgid = peer->gid, .port_num = 1 },
		.min_rnr_timer = 1,
		.timeout = 18,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};

	assert_ok(ibv_modify_qp(e->qp, &attr,
				IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
					IBV_QP_ACCESS_FLAGS));
	attr.qp_state = IBV_QPS_RTR;
	assert_ok(ibv_modify_qp(e->qp, &attr,
				IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
					IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
					IBV_QP_MIN_RNR_TIMER));
	attr.qp_state = IBV_QPS_RTS;
	assert_ok(ibv_modify_qp(e->qp, &attr,
				IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
					IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
					IBV_QP_MAX_QP_RD_ATOMIC));
}

static void
open_pair(uint64_t extra_ops)
{
	open_end(&a, extra_ops);
	open_end(&b, 0);
	connect_end(&a, &b.address);
	connect_end(&b, &a.address);
}

static int
set_up(void **state)
{
	(void)state;
	open_pair(0);
	return 0;
}

static int
tear_down(void **state)
{
	(void)state;
	return ibv_close_device(a.context) || ibv_close_device(b.context) ||
	       ibv_destroy_comp_channel(a.channel) || ibv_destroy_comp_channel(b.channel);
}

/* Send or write the value `id`, to the peer's word of that index. */
static int
post(struct end *e, enum ibv_wr_opcode opcode, const struct address *peer, uint64_t id)
{
	struct ibv_sge sge = { (uintptr_t)&id, sizeof(id), 0 };
	struct ibv_send_wr *bad, wr = { .wr_id = id,
					.sg_list = &sge,
					.num_sge = 1,
					.opcode = opcode,
					.send_flags = IBV_SEND_INLINE,
					.wr.rdma = { peer->addr + id * sizeof(id), peer->rkey } };

	return ibv_post_send(e->qp, &wr, &bad);
}

static struct ibv_wc
completion(struct end *e)
{
	struct ibv_wc wc;

	AWAIT(ibv_poll_cq(e->cq, 1, &wc) == 1);
	return wc;
}

static uint64_t
word(const struct end *e, int index)
{
	return __atomic_load_n(&e->words[index], __ATOMIC_ACQUIRE);
}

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

static void (*ending)(int status);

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
		struct address peer;
		int link;

		ending = round % 2 ? exit : _exit;

		const pid_t pid = fork_peer(receive_and_end, &link, &peer);

		usleep(5000);
		assert_ok(post(&a, IBV_WR_SEND, &peer, 1));
		assert_ok(completion(&a).status);
		reap(pid, link);
	}
}

static void
test_idle_program_uses_under_two_percent_of_a_core(void **state)
{
	(void)state;
	assert_ok(post(&a, IBV_WR_RDMA_WRITE, &b.address, 1));
	assert_ok(completion(&a).status);
	assert_ok(ibv_req_notify_cq(a.cq, 0));
	usleep(100000);

	const double before = seconds(CLOCK_PROCESS_CPUTIME_ID);

	sleep(1);
	assert_in_range((seconds(CLOCK_PROCESS_CPUTIME_ID) - before) * 1e6, 0, 20000);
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
		assert_int_equal(epoll_wait(epoll, &ready, 1, PATIENCE_MS), 1);
		assert_ok(ibv_get_cq_event(a.channel, &cq, &context));
		assert_ptr_equal(cq, a.cq);
		assert_ptr_equal(context, &a);
		ibv_ack_cq_events(cq, 1);
		assert_int_equal(completion(&a).wr_id, id);
	}
	close(epoll);
}

static void
test_destroying_a_cq_withdraws_its_unread_event(void **state)
{
	(void)state;
	assert_ok(ibv_req_notify_cq(a.cq, 0));
	assert_ok(post(&a, IBV_WR_RDMA_WRITE, &b.address, 1));
	assert_true(is_readable(a.channel->fd, PATIENCE_MS));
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
	assert_true(is_readable(b.context->async_fd, PATIENCE_MS));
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
	const double end = seconds(CLOCK_MONOTONIC) + PATIENCE_MS / 1e3;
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
	const double end = seconds(CLOCK_MONOTONIC) + PATIENCE_MS / 1e3;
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

static void
test_post_names_the_first_request_that_it_did_not_take(void **state)
{
	static struct ibv_send_wr wrs[DEPTH + 2];
	struct ibv_send_wr *bad;

	(void)state;
	for (int i = 0; i <= DEPTH; i++)
		wrs[i] = (struct ibv_send_wr){ .wr_id = i, .next = &wrs[i + 1] };
	wrs[70].opcode = IBV_WR_BIND_MW;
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
	assert_null_with(EOPNOTSUPP, ibv_alloc_mw(a.pd, IBV_MW_TYPE_2));
	assert_null_with(EOPNOTSUPP, ibv_open_xrcd(a.context, &(struct ibv_xrcd_init_attr){ 0 }));
	assert_null_with(EOPNOTSUPP, ibv_create_qp(a.pd, &xrc));
	assert_null_with(EOPNOTSUPP, ibv_reg_mr(a.pd, a.words, 8, IBV_ACCESS_ON_DEMAND));
	assert_int_equal(ibv_attach_mcast(a.qp, &a.address.gid, 0), EOPNOTSUPP);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int
main(void)
{
	const struct CMUnitTest anywhere[] = {
		TEST(test_channel_works_with_epoll_and_nonblock),
		TEST(test_destroying_a_cq_withdraws_its_unread_event),
		TEST(test_threads_share_a_qp_and_a_cq),
		TEST(test_cancelling_a_polling_thread_leaves_no_lock_held),
		TEST(test_post_and_poll_are_not_cancellation_points),
		TEST(test_post_names_the_first_request_that_it_did_not_take),
		TEST(test_resized_cq_keeps_its_completions_and_takes_more),
		TEST(test_regions_may_be_empty_or_changed_but_not_unmapped),
		TEST(test_what_is_lacking_fails_with_eopnotsupp),
	};
	/* These need exact errors, atomic writes, fork(), or no thread of the model's. */
	const struct CMUnitTest in_software[] = {
		TEST(test_idle_program_uses_under_two_percent_of_a_core),
		TEST(test_writes_land_while_the_target_spins_or_sleeps),
		TEST(test_ack_leaves_when_the_receiver_exits_at_once),
		TEST(test_async_event_goes_to_its_own_context),
		TEST(test_atomic_write_has_its_own_opcode_among_plain_writes),
	};
	const bool is_card = strncmp(getenv("PLV_RUN_DEVICE") ?: "", "emu", 3) == 0;

	return cmocka_run_group_tests(anywhere, NULL, NULL) ||
	       (!is_card && (cmocka_run_group_tests(in_software, NULL, NULL) || run_cm_tests()));
}
