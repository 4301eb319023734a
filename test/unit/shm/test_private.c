/* SPDX-License-Identifier: BSD-3-Clause */
/* Large messages from a sender's private memory, which the receiver reads by a system call. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "ends.h"

#define LENGTH ((5u << 20) + 3) /* two pieces */

static struct end ends[2], *const sender = &ends[0], *const receiver = &ends[1];
static uint8_t *source;
static struct plv_mr *source_mr;

static int
connect_ends(void **state __rte_unused)
{
	struct plv_endpoint records[2];

	/* Only the receiver must not run by itself. */
	end_open(sender, "shm", NULL);
	end_open(receiver, "shm", STEPPED_POLLER);
	require(!plv_qp_destroy(receiver->qp));
	require(!plv_qp_create(receiver->pd,
			       PLV_SIZED(plv_qp_init, .send_cq = receiver->cq, .max_recv_sge = 2),
			       &receiver->qp));
	for (int i = 0; i < 2; i++)
		require(!plv_qp_export(ends[i].qp, &records[i]));
	for (int i = 0; i < 2; i++)
		require(!plv_qp_connect(ends[i].qp, &records[!i]));
	source = malloc(LENGTH);
	for (uint32_t at = 0; at < LENGTH; at++)
		source[at] = 1 + at % 251;
	require(!plv_mr_reg(sender->pd, source, LENGTH, 0, &source_mr));
	return 0;
}

static int
close_ends(void **state __rte_unused)
{
	require(!source_mr || !plv_mr_dereg(source_mr));
	free(source);
	end_close(sender);
	end_close(receiver);
	return 0;
}

static void
post_source(uint8_t opcode)
{
	struct plv_sge sge = { (uintptr_t)source, LENGTH, plv_mr_lkey(source_mr) };
	const struct plv_send_wr wr = { .sg_list = &sge,
					.num_sge = 1,
					.opcode = opcode,
					.flags = PLV_SEND_SIGNALED,
					.remote_addr = (uintptr_t)receiver->buffer,
					.rkey = plv_mr_rkey(receiver->mr) };

	assert_int_equal(plv_post_send(sender->qp, &wr, 1), 1);
}

static enum plv_wc_status
senders_status(void)
{
	const uint64_t deadline = plv_now_ns() + DEADLINE_NS;
	struct plv_wc wc;

	while (!plv_cq_poll(sender->cq, &wc, 1)) {
		require(plv_now_ns() < deadline);
		plv_poller_progress(receiver->poller);
	}
	return wc.status;
}

static void
check_arrival(uint8_t opcode)
{
	post_source(opcode);
	assert_int_equal(senders_status(), PLV_WC_SUCCESS);
	assert_int_equal(next_completion(receiver).byte_len, LENGTH);
	assert_int_equal(memcmp(receiver->buffer, source, LENGTH), 0);
	assert_int_equal(receiver->buffer[LENGTH], 0);
	memset(receiver->buffer, 0, LENGTH);
}

static void
test_send_and_write_are_copied_once(void **state __rte_unused)
{
	post_receive(receiver, LENGTH);
	check_arrival(PLV_WR_SEND);
	post_receive(receiver, 0);
	check_arrival(PLV_WR_WRITE_IMM);
	assert_int_equal(counter(receiver, "pulls"), 4);
}

static void
test_send_is_scattered_over_a_receive(void **state __rte_unused)
{
	const uintptr_t start = (uintptr_t)receiver->buffer;
	const uint32_t key = plv_mr_lkey(receiver->mr);
	struct plv_sge sges[] = { { start, 100001, key }, { start + 100001, LENGTH, key } };

	assert_int_equal(plv_post_recv(receiver->qp,
				       &(struct plv_recv_wr){ .sg_list = sges, .num_sge = 2 }, 1),
			 1);
	check_arrival(PLV_WR_SEND);
	assert_int_equal(counter(receiver, "pulls"), 2);
}

static void
test_short_receive_fails_and_is_not_overrun(void **state __rte_unused)
{
	post_receive(receiver, LENGTH - 1);
	post_source(PLV_WR_SEND);
	assert_int_equal(senders_status(), PLV_WC_REM_INV_REQ_ERR);
	assert_int_equal(next_completion(receiver).status, PLV_WC_LOC_LEN_ERR);
	assert_int_equal(receiver->buffer[LENGTH - 1], 0);
}

static void
test_deregistered_source_is_not_read(void **state __rte_unused)
{
	post_receive(receiver, LENGTH);
	post_source(PLV_WR_SEND);
	assert_int_equal(plv_mr_dereg(source_mr), 0);
	source_mr = NULL;
	assert_int_equal(senders_status(), PLV_WC_LOC_PROT_ERR);
	assert_int_equal(receiver->buffer[0], 0);
}

/* As under Yama or in a container. The filter stays, so this comes last. */
static void
test_receiver_that_may_not_read_gets_the_data_through_the_lane(void **state __rte_unused)
{
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};

	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
	    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
		  &(struct sock_fprog){ RTE_DIM(filter), filter }))
		skip_because("seccomp filters are not allowed here");
	for (int i = 0; i < 2; i++) {
		post_receive(receiver, LENGTH);
		check_arrival(PLV_WR_SEND);
	}
	assert_int_equal(counter(receiver, "pulls"), 0);
}

#define CONNECTED(test) cmocka_unit_test_setup_teardown(test, connect_ends, close_ends)

int
main(void)
{
	const struct CMUnitTest tests[] = {
		CONNECTED(test_send_and_write_are_copied_once),
		CONNECTED(test_send_is_scattered_over_a_receive),
		CONNECTED(test_short_receive_fails_and_is_not_overrun),
		CONNECTED(test_deregistered_source_is_not_read),
		CONNECTED(test_receiver_that_may_not_read_gets_the_data_through_the_lane),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
