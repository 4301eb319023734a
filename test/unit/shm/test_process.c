/* SPDX-License-Identifier: BSD-3-Clause */
/* A process and its device do not always end together, and its descriptors can run out. */
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#include "ends.h"

static void
become_another_program(int signal __rte_unused)
{
	execl("/bin/sleep", "sleep", "60", NULL);
	_exit(1);
}

static void
write_until_told_to_exec(struct end *end)
{
	signal(SIGUSR1, become_another_program);
	write_for_ever(end);
}

/* The signal arrives before the child can take another step. */
static void
exec_in_a_copy(struct end *end)
{
	start_child(end, "shm", write_until_told_to_exec);
	stop_child_in_a_copy(end);
	assert_int_equal(kill(end->child, SIGUSR1) | kill(end->child, SIGCONT), 0);
}

static void
test_exec_fails_the_partner_and_wakes_it(void **state __rte_unused)
{
	struct end end;

	end_open(&end, "shm", NULL);
	exec_in_a_copy(&end);
	post_receive(&end, 1);
	assert_int_equal(plv_cq_arm(end.cq, 0), 0);
	assert_int_equal(plv_poller_wait(end.poller, NULL, DEADLINE_NS / PLV_MS), 0);
	assert_int_equal(next_completion(&end).status, PLV_WC_WR_FLUSH_ERR);
	assert_int_equal(counter(&end, "dead_peers"), 1);
	end_close(&end);
}

static void
test_exec_in_a_copy_does_not_hold_up_deregistration(void **state __rte_unused)
{
	struct end end;

	end_open(&end, "shm", NULL);
	exec_in_a_copy(&end);
	for (uint64_t deadline = plv_now_ns() + DEADLINE_NS; plv_mr_dereg(end.mr);)
		assert_true(plv_now_ns() < deadline);
	assert_int_equal(plv_mr_reg(end.pd, end.buffer, 1, 0, &end.mr), 0);
	end_close(&end);
}

static void *
send_without_a_main_thread(void *context)
{
	struct end *end = context;
	const uint64_t deadline = plv_now_ns() + DEADLINE_NS;
	const size_t length = 1 << 20;
	struct plv_mr *ordinary;

	while (access("/proc/self/exe", F_OK) == 0)
		require(plv_now_ns() < deadline && !sched_yield());
	require(!plv_mr_reg(end->pd, malloc(length), length, PLV_ACCESS_LOCAL_WRITE, &ordinary));
	memset(end->buffer, 5, BUFFER_SIZE);
	require(post(end, PLV_WR_SEND, BUFFER_SIZE, 0) == 1);
	require(!next_completion(end).status);
	sleep_for_ever(end);
	return NULL;
}

static void
leave_main_thread(struct end *end)
{
	static struct end kept;
	pthread_t thread;

	kept = *end;
	require(!pthread_create(&thread, NULL, send_without_a_main_thread, &kept));
	pthread_exit(NULL);
}

static void
test_process_goes_on_after_its_main_thread_has_ended(void **state __rte_unused)
{
	struct end end;

	end_open(&end, "shm", NULL);
	start_child(&end, "shm", leave_main_thread);
	post_receive(&end, BUFFER_SIZE);
	assert_int_equal(next_completion(&end).status, PLV_WC_SUCCESS);
	assert_int_equal(end.buffer[BUFFER_SIZE - 1], 5);
	assert_int_not_equal(counter(&end, "pulls"), 0);
	end_close(&end);
}

static void
offer_a_dct(struct end *end)
{
	struct plv_endpoint endpoint;
	struct plv_srq *srq;
	struct plv_qp *dct;

	require(!plv_srq_create(end->pd, end->poller, NULL, &srq));
	require(!plv_qp_create(
		end->pd,
		PLV_SIZED(plv_qp_init, .type = PLV_QPT_DCT, .send_cq = end->cq, .srq = srq), &dct));
	require(!plv_qp_connect(dct, NULL) && !plv_qp_export(dct, &endpoint));
	send_bytes(end, &endpoint, sizeof(endpoint));
	for (;; sched_yield())
		plv_poller_progress(end->poller);
}

static struct plv_qp *
dci_new(struct end *end)
{
	struct plv_qp *dci;

	require(!plv_qp_create(
		end->pd, PLV_SIZED(plv_qp_init, .type = PLV_QPT_DCI, .send_cq = end->cq), &dci));
	require(!plv_qp_connect(dci, NULL));
	return dci;
}

/* The caller does not poll between one target's death and its WRITE to the next. */
static void
test_dci_reaches_a_target_that_has_just_been_restarted(void **state __rte_unused)
{
	struct end caller, launcher;
	struct plv_qp *dcis[3];
	char address[32];

	snprintf(address, sizeof(address), "shm,ip=127.79.%d.%d", getpid() >> 8 & 255,
		 getpid() & 255);
	end_open(&caller, "shm", NULL);
	dcis[0] = dci_new(&caller);
	dcis[2] = dci_new(&caller);
	for (int round = 0; round < 3; round++) {
		struct plv_endpoint_info target = { .size = sizeof(target) };
		struct plv_sge sge = { (uintptr_t)caller.buffer, 8, plv_mr_lkey(caller.mr) };
		struct plv_send_wr wr = { .sg_list = &sge,
					  .num_sge = 1,
					  .opcode = PLV_WR_WRITE,
					  .flags = PLV_SEND_SIGNALED };
		struct plv_endpoint endpoint;

		end_open(&launcher, "shm", NULL);
		start_child(&launcher, address, offer_a_dct);
		receive_bytes(&launcher, &endpoint, sizeof(endpoint));
		/* One DCI is younger than its target, and two are older. */
		if (round == 1)
			dcis[1] = dci_new(&caller);
		assert_int_equal(plv_endpoint_parse(&endpoint, &target), 0);
		assert_int_equal(plv_ah_create(caller.pd, &target.av, &wr.ah), 0);
		wr.remote_qpn = target.qp_num;
		wr.remote_addr = launcher.peer.addr;
		wr.rkey = launcher.peer.key;
		assert_int_equal(plv_post_send(dcis[round], &wr, 1), 1);
		assert_int_equal(next_completion(&caller).status, PLV_WC_SUCCESS);
		assert_int_equal(plv_ah_destroy(wr.ah), 0);
		end_close(&launcher);
	}
	for (int i = 0; i < 3; i++)
		assert_int_equal(plv_qp_destroy(dcis[i]), 0);
	end_close(&caller);
}

static void
send_small_then_large(struct end *end)
{
	require(post(end, PLV_WR_SEND, 8, 0) == 1 && !next_completion(end).status);
	receive_bytes(end, &(char){ 0 }, 1);
	require(post(end, PLV_WR_SEND, 1 << 16, 0) == 1);

	const uint32_t status = next_completion(end).status;

	send_bytes(end, &status, sizeof(status));
	sleep_for_ever(end);
}

static void
test_receiver_without_a_free_descriptor_gets_a_first_large_message(void **state __rte_unused)
{
	struct rlimit limit;
	uint32_t status;
	struct end end;

	end_open(&end, "shm", NULL);
	start_child(&end, "shm", send_small_then_large);
	post_receive(&end, 8);
	assert_int_equal(next_completion(&end).status, PLV_WC_SUCCESS);
	post_receive(&end, 1 << 16);
	assert_int_equal(getrlimit(RLIMIT_NOFILE, &limit), 0);
	assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 3, limit.rlim_max }), 0);
	send_bytes(&end, "", 1);

	const struct plv_wc wc = next_completion(&end);

	assert_int_equal(setrlimit(RLIMIT_NOFILE, &limit), 0);
	assert_true(wc.status == PLV_WC_SUCCESS && wc.byte_len == 1 << 16);
	receive_bytes(&end, &status, sizeof(status));
	assert_int_equal(status, PLV_WC_SUCCESS);
	end_close(&end);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_exec_fails_the_partner_and_wakes_it),
		cmocka_unit_test(test_exec_in_a_copy_does_not_hold_up_deregistration),
		cmocka_unit_test(test_process_goes_on_after_its_main_thread_has_ended),
		cmocka_unit_test(test_dci_reaches_a_target_that_has_just_been_restarted),
		cmocka_unit_test(
			test_receiver_without_a_free_descriptor_gets_a_first_large_message),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
