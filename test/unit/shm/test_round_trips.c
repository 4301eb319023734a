/* SPDX-License-Identifier: BSD-3-Clause */
/* Ping-pongs of single requests: what they carry, and that they never enter the kernel. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "ends.h"
#include "verbs/internal.h"

#define LONGEST 8192u
#define MAX_INLINE 64u
#define SKIPPED 77

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define IS_SANITIZED true
#else
#define IS_SANITIZED false
#endif

/* An outbox and an inbox. */
struct boxes {
	uint8_t *out, *in;
	struct plv_mr *mr;
};

static struct end ends[2];
static struct boxes heap[2], shared[2];
static uint8_t serial;

static void
open_ends(const struct plv_poller_attr *attr)
{
	struct plv_endpoint records[2];

	for (int i = 0; i < 2; i++) {
		struct end *end = &ends[i];
		uint8_t *memory = plv_zalloc(2 * LONGEST);

		end_open(end, "shm", attr);
		require(!plv_qp_destroy(end->qp));
		require(!plv_qp_create(
			end->pd,
			PLV_SIZED(plv_qp_init, .send_cq = end->cq, .max_inline = MAX_INLINE),
			&end->qp));
		require(!plv_qp_export(end->qp, &records[i]));
		require(!plv_mr_reg(end->pd, memory, 2 * LONGEST,
				    PLV_ACCESS_LOCAL_WRITE | PLV_ACCESS_REMOTE, &heap[i].mr));
		heap[i].out = memory;
		heap[i].in = memory + LONGEST;
		shared[i] = (struct boxes){ memset(end->buffer, 0, 2 * LONGEST),
					    end->buffer + LONGEST, end->mr };
	}
	for (int i = 0; i < 2; i++)
		require(!plv_qp_connect(ends[i].qp, &records[!i]));
	/* Accept the lanes, and close their descriptors. */
	for (int i = 0; i < 4; i++) {
		const struct plv_pause pause = plv_poller_pause(ends[i % 2].poller);

		shm_housekeep((struct shm_poller *)ends[i % 2].poller);
		plv_poller_resume(&pause);
	}
}

static void
close_ends(void)
{
	for (int i = 0; i < 2; i++) {
		require(!plv_mr_dereg(heap[i].mr));
		free(heap[i].out);
		end_close(&ends[i]);
	}
}

static void
expect(int to, const struct boxes *boxes)
{
	struct plv_sge sge = { (uintptr_t)boxes[to].in, LONGEST, plv_mr_lkey(boxes[to].mr) };

	require(plv_post_recv(ends[to].qp, &(struct plv_recv_wr){ .sg_list = &sge, .num_sge = 1 },
			      1) == 1);
}

static void
send_from(int from, const struct boxes *boxes, uint8_t opcode, uint32_t length)
{
	struct plv_sge sge = { (uintptr_t)boxes[from].out, length, plv_mr_lkey(boxes[from].mr) };
	const struct plv_send_wr wr = {
		.sg_list = &sge,
		.num_sge = 1,
		.opcode = opcode,
		.flags = PLV_SEND_SIGNALED |
			 (length <= MAX_INLINE && serial & 4 ? PLV_SEND_INLINE : 0),
		.imm = length,
		.remote_addr = (uintptr_t)boxes[!from].in,
		.rkey = plv_mr_rkey(boxes[!from].mr),
	};

	serial++;
	for (uint32_t at = 0; at < length; at++)
		boxes[from].out[at] = serial + at;
	memset(boxes[!from].in, 0, RTE_MIN(length + 1, LONGEST));
	require(plv_post_send(ends[from].qp, &wr, 1) == 1);
}

/* Returns whether a receive has completed. */
static bool
poll_end(int at, uint8_t opcode, uint32_t length)
{
	struct plv_wc wcs[4];
	const int count = plv_cq_poll(ends[at].cq, wcs, RTE_DIM(wcs));
	bool received = false;

	for (const struct plv_wc *wc = wcs; wc < wcs + count; wc++) {
		require(wc->status == PLV_WC_SUCCESS);
		if (!(wc->opcode & PLV_WC_RECV))
			continue;
		require(wc->byte_len == length && wc->imm == (opcode == PLV_WR_SEND ? 0 : length));
		received = true;
	}
	return received;
}

static void
await_arrival(int to, const struct boxes *boxes, uint8_t opcode, uint32_t length)
{
	const uint64_t deadline = plv_now_ns() + DEADLINE_NS;

	for (bool arrived = false; !arrived;) {
		require(plv_now_ns() < deadline);
		require(!poll_end(!to, opcode, length));
		arrived = poll_end(to, opcode, length) || opcode == PLV_WR_WRITE;
	}
	require(!memcmp(boxes[to].in, boxes[!to].out, length));
	require(length == LONGEST || !boxes[to].in[length]);
}

/* A WRITE goes straight to its target only when nothing is in the lane. */
static void
drain(void)
{
	const uint64_t deadline = plv_now_ns() + DEADLINE_NS;

	for (int i = 0; i < 2; i++)
		for (const struct soft_sq *sq = &((struct soft_qp *)ends[i].qp)->sq;
		     sq->done != sq->next;)
			require(!poll_end(i, PLV_WR_WRITE, 0) && plv_now_ns() < deadline);
}

static void
ping_pong(const struct boxes *boxes, uint8_t opcode, uint32_t length, uint32_t trips)
{
	if (opcode == PLV_WR_WRITE)
		drain();
	for (uint32_t turn = 0; turn < 2 * trips; turn++) {
		const int from = turn % 2;

		if (opcode != PLV_WR_WRITE)
			expect(!from, boxes);
		send_from(from, boxes, opcode, length);
		await_arrival(!from, boxes, opcode, length);
	}
}

static void
test_every_length_arrives_whole(void **state __rte_unused)
{
	open_ends(STEPPED_POLLER);
	for (unsigned int opcode = PLV_WR_WRITE; opcode <= PLV_WR_SEND_IMM; opcode++)
		for (uint32_t length = 0; length < 2200; length += length < 140 ? 1 : 17) {
			ping_pong(heap, opcode, length, 4);
			ping_pong(shared, opcode, length, 4);
		}
	close_ends();
}

static void
test_send_in_two_slots_waits_for_a_receive(void **state __rte_unused)
{
	const uint64_t deadline = plv_now_ns() + DEADLINE_NS;
	uint64_t slots;

	open_ends(STEPPED_POLLER);
	/* One slot is used in slow start, and after a tick of the clock has ended the ping-pong. */
	do {
		require(plv_now_ns() < deadline);
		ping_pong(heap, PLV_WR_SEND, 50, 2 * SHM_BURST);
		slots = counter(&ends[0], "tx_packets");
		send_from(0, heap, PLV_WR_SEND, 50);
		slots = counter(&ends[0], "tx_packets") - slots;
		for (int i = 0; i < 1000; i++)
			require(!poll_end(i % 2, PLV_WR_SEND, 50));
		expect(1, heap);
		await_arrival(1, heap, PLV_WR_SEND, 50);
	} while (slots != 2);
	assert_true(counter(&ends[0], "rnr_naks_received") > 0);
	ping_pong(heap, PLV_WR_SEND, 50, 2 * SHM_BURST);
	close_ends();
}

static long
page_faults(void)
{
	struct rusage usage;

	require(!getrusage(RUSAGE_THREAD, &usage));
	return usage.ru_minflt + usage.ru_majflt;
}

/* More than a lap of the slots, and enough data for a lap of the bulk area. */
static void
send_every_kind(const struct boxes *boxes)
{
	static const uint32_t lengths[] = { 8, 64, 256, 1024, 4096, LONGEST };

	for (size_t i = 0; i < RTE_DIM(lengths); i++)
		ping_pong(boxes, PLV_WR_SEND, lengths[i], SHM_SLOTS / 4);
}

/* The first use of a peer's region maps it. */
static void
map_regions(void)
{
	ping_pong(shared, PLV_WR_WRITE, 8, 1);
}

static long
faults_of_a_new_connection(void)
{
	open_ends(STEPPED_POLLER);

	long faults = -page_faults();

	send_every_kind(heap);
	faults += page_faults();
	map_regions();
	faults -= page_faults();
	send_every_kind(shared);
	ping_pong(shared, PLV_WR_WRITE, LONGEST, SHM_SLOTS / 4);
	faults += page_faults();
	close_ends();
	return faults;
}

static void
test_round_trips_take_no_page_fault(void **state __rte_unused)
{
	long faults = 1;

	if (IS_SANITIZED)
		skip_because("a sanitizer's shadow memory has faults of its own");
	/* The first time loads the code, and the kernel may move a page at any time. */
	for (int attempt = 0; faults && attempt < 5; attempt++)
		faults = faults_of_a_new_connection();
	assert_int_equal(faults, 0);
}

/* From here on, any system call of this thread but these kills the process. */
static bool
forbid_system_calls(void)
{
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 2, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_clock_gettime, 1, 0), /* without a vDSO */
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};

	return !prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) &&
	       !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
		      &(struct sock_fprog){ RTE_DIM(filter), filter });
}

/*
 * A default poller's thread would take over if this one lost its CPU, and waking it is a system
 * call. So these pollers have none, and get what it gives: see the next test.
 */
static int
run_without_system_calls(void)
{
	open_ends(STEPPED_POLLER);
	for (int i = 0; i < 2; i++) {
		require(!shm_liveness_start((struct shm_device *)ends[i].dev));
		plv_store(&ends[i].poller->fd_quiet_until, UINT64_MAX);
	}
	map_regions();
	if (!forbid_system_calls())
		return SKIPPED;
	for (uint64_t end = plv_now_ns() + 3 * SHM_HOUSEKEEPING_NS; plv_now_ns() < end;) {
		send_every_kind(heap);
		send_every_kind(shared);
		ping_pong(heap, PLV_WR_WRITE, 8, 100);
		ping_pong(shared, PLV_WR_WRITE, 8, 100);
	}
	return 0;
}

static void
test_round_trips_make_no_system_call(void **state __rte_unused)
{
	int status;

	if (IS_SANITIZED)
		skip_because("a sanitizer makes system calls of its own");

	const pid_t child = fork();

	if (!child)
		_exit(run_without_system_calls());
	require(waitpid(child, &status, 0) == child);
	if (WIFEXITED(status) && WEXITSTATUS(status) == SKIPPED)
		skip_because("seccomp filters are not allowed here");
	assert_int_equal(status, 0);
}

static void
poll_until_fd_is_quiet(bool is_quiet)
{
	const uint64_t deadline = plv_now_ns() + DEADLINE_NS;

	while ((plv_load(&ends[0].poller->fd_quiet_until) > plv_now_ns()) != is_quiet) {
		require(plv_now_ns() < deadline);
		plv_poller_progress(ends[0].poller);
	}
}

static void
test_default_pollers_thread_watches_the_descriptors(void **state __rte_unused)
{
	end_open(&ends[0], "shm", NULL);
	poll_until_fd_is_quiet(true);

	/* Nothing reads this one, so the engine must go on asking the kernel itself. */
	const int readable = eventfd(1, 0);

	require(!plv_watch(ends[0].poller->engine_fd, readable));
	poll_until_fd_is_quiet(false);
	close(readable);
	poll_until_fd_is_quiet(true);
	end_close(&ends[0]);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_every_length_arrives_whole),
		cmocka_unit_test(test_send_in_two_slots_waits_for_a_receive),
		cmocka_unit_test(test_round_trips_take_no_page_fault),
		cmocka_unit_test(test_round_trips_make_no_system_call),
		cmocka_unit_test(test_default_pollers_thread_watches_the_descriptors),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
