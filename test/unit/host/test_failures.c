/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Each allocation and system call of a set-up fails in turn. A scene builds all that it
 * needs from nothing, checks that it carries data, and takes it down. It runs once to
 * count its calls, and then once for each of them.
 */
#include <dirent.h>
#include <sched.h>
#include <sys/mman.h>

#include <rte_ethdev.h>

#include "base/error.h"
#include "calls.h"
#include "dpdk/eal.h"
#include "host.h"

#define POLLS_TO_FAIL 2
#define STALE "the text of an earlier failure"

struct holdings {
	long blocks, mapped, descriptors, threads, pools;
};

static const struct call *failing;
static unsigned int refusals;
static _Atomic unsigned int complaints;
static struct peer peer;

static void
count_complaint(void *context __rte_unused, enum plv_log_level level, const char *text __rte_unused)
{
	complaints += level <= PLV_LOG_WARNING;
}

static void
begin_step(void)
{
	plv_set_error(STALE);
	calls_watch(true);
}

static bool
names_the_cause(int result, enum strike strike)
{
	const char *text = plv_last_error();

	/* The model can only tell the driver that a command has failed. */
	if (strike == STRUCK_ELSEWHERE && result == -EIO)
		return strstr(text, "refused") && complaints;
	if (result == -ECONNREFUSED)
		return strstr(text, "lacks resources");
	return result == -failing->error && (strstr(text, strerror(failing->error)) ||
					     (result == -ENOMEM && strstr(text, "memory")));
}

/* Whether the step has failed, as it may only because of the planned failure. */
static bool
end_step(const char *step, int result)
{
	calls_watch(false);
	if (result >= 0)
		return false;

	const enum strike strike = calls_take_strike();

	require_that(strike, "%s failed by itself: %s", step, plv_last_error());
	require_that(names_the_cause(result, strike), "%s gave %d, \"%s\"", step, result,
		     plv_last_error());
	refusals++;
	return true;
}

/* The second attempt must work. */
#define STEP(call)                                                                                 \
	do                                                                                         \
		begin_step();                                                                      \
	while (end_step(#call, call))

static long
count_entries(const char *path)
{
	DIR *directory = opendir(path);
	long count = 0;

	require(directory);
	while (readdir(directory))
		count++;
	closedir(directory);
	return count;
}

static void
count_pool(struct rte_mempool *pool __rte_unused, void *count)
{
	++*(long *)count;
}

/* Not the whole of DPDK's heap: its drivers lose a little of that with each port. */
static struct holdings
holdings(void)
{
	struct holdings now = { blocks_held(), bytes_mapped(), count_entries("/proc/self/fd"),
				count_entries("/proc/self/task"), 0 };

	if (plv_eal_is_running())
		rte_mempool_walk(count_pool, &now.pools);
	return now;
}

/* A thread that has been joined stays in /proc a little longer. */
static void
check_nothing_leaked(const struct holdings *before)
{
	const uint64_t deadline = plv_now_ns() + DEADLINE_MS * PLV_MS / 4;
	struct holdings now;

	while (now = holdings(), now.blocks != before->blocks || now.mapped != before->mapped ||
					 now.descriptors != before->descriptors ||
					 now.threads > before->threads ||
					 now.pools != before->pools) {
		require_that(plv_now_ns() < deadline,
			     "leaked %ld blocks, %ld mapped bytes, %ld descriptors, %ld threads "
			     "and %ld mbuf pools",
			     now.blocks - before->blocks, now.mapped - before->mapped,
			     now.descriptors - before->descriptors, now.threads - before->threads,
			     now.pools - before->pools);
		usleep(100);
	}
}

static void
do_nothing(void *context __rte_unused)
{
}

static void
fail_each_call(void (*scene)(void))
{
	const long threads = count_entries("/proc/self/task");
	unsigned int made[call_count], trials = 0;
	struct holdings before;

	plv_log_set_sink(count_complaint, NULL);
	/* EAL, which stays, starts in the first run. Two calls see its thread remake its epoll set.
	 */
	if (is_eth()) {
		scene();
		require_ok(plv_eal_call(do_nothing, NULL) ?: plv_eal_call(do_nothing, NULL));
	}
	before = holdings();
	before.threads = is_eth() ? before.threads : threads;
	calls_plan(NULL, 0);
	scene();
	check_nothing_leaked(&before);
	for (size_t i = 0; i < call_count; i++)
		made[i] = calls[i].polled ? RTE_MIN(calls[i].made + 0, (unsigned int)POLLS_TO_FAIL)
					  : calls[i].made;
	for (size_t i = 0; i < call_count; i++) {
		failing = &calls[i];
		for (unsigned int nth = 1; nth <= made[i]; nth++, trials++) {
			snprintf(situation, sizeof(situation), "%s number %u fails", failing->name,
				 nth);
			complaints = 0;
			calls_plan(&calls[i], nth);
			scene();
			check_nothing_leaked(&before);
		}
	}
	printf("%u calls failed in turn, and %u of them failed a step\n", trials, refusals);
	require(refusals > 0);
}

/* On eth this shows that the port still gets its carrier. */
static void
opening(void)
{
	struct end end = { 0 };

	STEP(plv_device_open(our_device, &end.dev));
	check_other_threads_block_signals();
	await(end_port(&end).link_up);
	require_ok(plv_poller_create(end.dev, NULL, &end.poller));
	require_ok(plv_pd_create(end.dev, &end.pd) ?: plv_cq_create(end.poller, NULL, &end.cq));
	require_ok(plv_mem_alloc(end.dev, BUFFER_BYTES, (void **)&end.buffer));
	require_ok(plv_mr_reg(end.pd, end.buffer, BUFFER_BYTES, 0, &end.mr));
	require_ok(check_loopback(&end));
	end_close(&end);
}

static void
test_each_failure_in_opening_is_reported_and_undone(void)
{
	pretend_hugepages(HUGEPAGES_ABSENT);
	peer_start(&peer, their_device);
	fail_each_call(opening);
	peer_stop(&peer);
}

static void
test_each_failure_in_opening_with_loss_and_capture_is_reported_and_undone(void)
{
	const int file = memfd_create("capture", MFD_CLOEXEC);

	sprintf(strchr(our_device, '\0'), ",loss=0.0001,capture=/proc/self/fd/%d", file);
	fail_each_call(opening);
}

static void
making_pollers(void)
{
	static const struct plv_poller_attr kinds[] = {
		{ .mode = PLV_POLLER_CALLER, .flags = PLV_POLLER_F_THREAD_SAFE },
		{ .mode = PLV_POLLER_CORE },
		{ .mode = PLV_POLLER_EXTERNAL },
		{ .mode = PLV_POLLER_CORE, .flags = PLV_POLLER_F_PINNED },
		{ .mode = PLV_POLLER_ASSISTED },
	};
	struct plv_poller *poller = NULL;
	struct end end;

	require_ok(end_open(&end, our_device, PLV_POLLER_CALLER));
	for (size_t i = 0; i < RTE_DIM(kinds); i++) {
		struct plv_poller_attr attr = kinds[i];

		attr.size = sizeof(attr);
		attr.cpu = sched_getcpu();
		require_ok(plv_poller_destroy(poller));
		STEP(plv_poller_create(end.dev, &attr, &poller));
		check_other_threads_block_signals();
	}

	struct end last = { .pd = end.pd, .mr = end.mr, .buffer = end.buffer };

	require_ok(plv_cq_create(poller, NULL, &last.cq));
	require_ok(check_loopback(&last));
	require_ok(plv_cq_destroy(last.cq) ?: plv_poller_destroy(poller));
	end_close(&end);
}

static void
test_each_failure_in_making_pollers_is_reported_and_undone(void)
{
	pretend_hugepages(HUGEPAGES_ABSENT);
	fail_each_call(making_pollers);
}

static void
make_other_regions(struct end *end)
{
	static _Alignas(4096) uint8_t foreign[8 * 4096];
	void *pages[] = {
		foreign + 4096 * 7, foreign + 4096 * 5, foreign + 4096 * 3, foreign + 4096, foreign,
		end->buffer
	};
	const struct plv_mr_layout list = { .size = sizeof(list),
					    .length = RTE_DIM(pages) * 4096,
					    .pages = pages,
					    .page_count = RTE_DIM(pages) };
	struct plv_mr *mrs[3] = { NULL };

	STEP(plv_mr_reg(end->pd, foreign, sizeof(foreign), ALL_RIGHTS, &mrs[0]));
	STEP(plv_mr_reg_layout(end->pd, &list, ALL_RIGHTS, &mrs[1]));
	if (end_has(end, PLV_CAP_FAST_REG)) {
		STEP(plv_mr_alloc(end->pd, 8, &mrs[2]));
		STEP(plv_mr_map(mrs[2], &list));
	}
	for (size_t i = 0; i < RTE_DIM(mrs); i++)
		require_ok(plv_mr_dereg(mrs[i]));
}

static void
making_memory(void)
{
	struct end end = { 0 };
	void *large;

	require_ok(plv_device_open(our_device, &end.dev));
	require_ok(plv_poller_create(end.dev, NULL, &end.poller));
	require_ok(plv_cq_create(end.poller, NULL, &end.cq));
	STEP(plv_pd_create(end.dev, &end.pd));
	STEP(plv_mem_alloc(end.dev, BUFFER_BYTES, (void **)&end.buffer));
	STEP(plv_mem_alloc(end.dev, 2 << 20, &large));
	STEP(plv_mr_reg(end.pd, end.buffer, BUFFER_BYTES, ALL_RIGHTS, &end.mr));
	make_other_regions(&end);
	fill_afresh(large);
	require_ok(plv_mem_free(end.dev, large) ?: check_loopback(&end));
	end_close(&end);
}

static void
test_each_failure_in_making_memory_and_regions_is_reported_and_undone(void)
{
	pretend_hugepages(HUGEPAGES_ABSENT);
	fail_each_call(making_memory);
	/* With hugepages, most failures only make it fall back on ordinary ones. */
	pretend_hugepages(HUGEPAGES_AS_THEY_ARE);
	if (strncmp(our_device, "shm", 3) == 0)
		fail_each_call(making_memory);
}

static void
make_each_qp(struct end *end, struct plv_srq *srq)
{
	static const struct {
		uint64_t needs;
		uint32_t type, flags;
	} kinds[] = {
		{ UINT64_MAX, PLV_QPT_RC, 0 },
		{ PLV_CAP_TID_RDMA, PLV_QPT_RC, PLV_QP_F_TID_RDMA },
		{ PLV_CAP_UC, PLV_QPT_UC, 0 },
		{ PLV_CAP_UD, PLV_QPT_UD, 0 },
		{ PLV_CAP_GSI, PLV_QPT_GSI, 0 },
		{ PLV_CAP_DC, PLV_QPT_DCI, 0 },
		{ PLV_CAP_DC, PLV_QPT_DCT, 0 },
	};

	for (size_t i = 0; i < RTE_DIM(kinds); i++) {
		const struct plv_qp_init init = { .size = sizeof(init),
						  .type = kinds[i].type,
						  .flags = kinds[i].flags,
						  .send_cq = end->cq,
						  .srq = kinds[i].type == PLV_QPT_DCT ? srq
										      : NULL };
		struct plv_endpoint record;
		struct plv_qp *qp;

		if (!end_has(end, kinds[i].needs))
			continue;
		STEP(plv_qp_create(end->pd, &init, &qp));
		if (init.type == PLV_QPT_DCT)
			STEP(plv_qp_connect(qp, NULL));
		STEP(plv_qp_export(qp, &record));
		/* An adapter under iWARP cannot connect a QP to itself. */
		if (i && init.type != PLV_QPT_DCT)
			STEP(plv_qp_connect(qp, &record));
		require_ok(plv_qp_destroy(qp));
	}
}

static void
making_queues(void)
{
	struct plv_srq *srq = NULL;
	struct plv_ah *ah = NULL;
	struct end end;

	require_ok(end_open(&end, our_device, PLV_POLLER_CALLER));
	require_ok(plv_qp_destroy(end.qp) ?: plv_cq_destroy(end.cq));
	end.qp = NULL;
	STEP(plv_cq_create(end.poller, NULL, &end.cq));
	if (!end_has(&end, PLV_CAP_OFFLOAD))
		STEP(plv_cq_resize(end.cq, 2048));
	if (end_has(&end, PLV_CAP_SRQ))
		STEP(plv_srq_create(end.pd, end.poller, NULL, &srq));

	const struct plv_av av = { .dgid = end_port(&end).gids[0] };

	if (end_has(&end, PLV_CAP_UD))
		STEP(plv_ah_create(end.pd, &av, &ah));
	make_each_qp(&end, srq);
	require_ok(check_loopback(&end) ?: plv_ah_destroy(ah) ?: plv_srq_destroy(srq));
	end_close(&end);
}

static void
test_each_failure_in_making_queues_is_reported_and_undone(void)
{
	pretend_hugepages(HUGEPAGES_ABSENT);
	fail_each_call(making_queues);
}

static void
connecting(void)
{
	struct plv_endpoint record;
	struct end end;

	require_ok(end_open(&end, our_device, PLV_POLLER_CALLER));
	await(end_port(&end).link_up);
	STEP(plv_qp_export(end.qp, &record));
	record = peer_connect(&peer, &record);
	STEP(plv_qp_connect(end.qp, &record));

	/* Some set-up waits for the first request, which may fail only with a cause in the log. */
	calls_watch(true);

	const int status = end_write(&end, end.qp, end.mr, peer.addr, peer.key);

	calls_watch(false);

	const enum strike strike = calls_take_strike();

	require_that(status == PLV_WC_SUCCESS || (strike && complaints),
		     "the first WRITE has status %d, and no cause is in the log", status);
	if (strike)
		peer_join(&peer, &end);
	check_round_trip(&peer, &end, end.buffer, end.mr);
	end_close(&end);
}

static void
test_each_failure_in_connecting_to_another_process_is_reported_and_undone(void)
{
	peer_start(&peer, their_device);
	fail_each_call(connecting);
	peer_stop(&peer);
}

static void
using_the_cm(void)
{
	struct plv_cm_id *listener;
	struct call_home call;
	struct plv_cm *cm;
	struct end end;

	require_ok(end_open(&end, our_device, PLV_POLLER_CALLER));
	if (!end_has(&end, PLV_CAP_CM))
		skip_test("the device has no CM");
	STEP(plv_cm_create(end.dev, end.poller, &cm));
	STEP(plv_cm_bind(cm, PLV_CM_TCP, NULL, &listener));
	STEP(plv_cm_listen(listener, 0));
	STEP(call_home(&end, cm, listener, &call));
	check_own_write(&end, call.qps[0]);
	hang_up(&call);
	require_ok(plv_cm_close(listener) ?: plv_cm_destroy(cm));
	end_close(&end);
}

static void
test_each_failure_in_listening_and_dialling_is_reported_and_undone(void)
{
	pretend_hugepages(HUGEPAGES_ABSENT);
	fail_each_call(using_the_cm);
}

static void
using_a_hub(void)
{
	struct plv_channel *channel;
	struct plv_hub *hub;

	STEP(plv_hub_open(our_device, 7471, NULL, &hub));
	STEP(plv_channel_dial(hub, "localhost:7472", NULL, &channel));
	require_ok(plv_hub_close(hub, 0));
}

static void
test_each_failure_in_opening_a_hub_and_dialling_a_name_is_reported_and_undone(void)
{
	pretend_hugepages(HUGEPAGES_ABSENT);
	fail_each_call(using_a_hub);
}

static struct call *
call_named(const char *name)
{
	struct call *call = calls;

	while (strcmp(call->name, name) != 0)
		call++;
	return call;
}

/* EAL starts once, so these failures come one after the other, before it has. */
static void
test_eal_starts_after_each_failure_to_start_it(void)
{
	static const char *const names[] = { "fopencookie", "pthread_attr_setsigmask_np",
					     "pthread_create" };
	struct end end;

	for (size_t i = 0; i < RTE_DIM(names); i++) {
		failing = call_named(names[i]);
		calls_plan(call_named(names[i]), 1);
		begin_step();
		require(end_step(names[i], plv_device_open(our_device, &end.dev)));
	}
	require_ok(end_open(&end, our_device, PLV_POLLER_CALLER) ?: check_loopback(&end));
	end_close(&end);
}

static void
test_port_that_the_host_probed_leaks_nothing_however_often_it_opens(void)
{
	require_ok(plv_eal_join(false));
	require(!rte_dev_probe("net_ring0"));
	snprintf(our_device, sizeof(our_device), "eth,ip=10.0.0.1/24,port=net_ring0");
	fail_each_call(opening);
}

int
main(int argc, char **argv)
{
	static const struct host_test tests[] = {
		HOST_TEST(test_each_failure_in_opening_is_reported_and_undone, NULL),
		HOST_TEST(test_each_failure_in_making_pollers_is_reported_and_undone, NULL),
		HOST_TEST(test_each_failure_in_making_memory_and_regions_is_reported_and_undone,
			  NULL),
		HOST_TEST(test_each_failure_in_making_queues_is_reported_and_undone, NULL),
		HOST_TEST(test_each_failure_in_connecting_to_another_process_is_reported_and_undone,
			  NULL),
		HOST_TEST(test_each_failure_in_listening_and_dialling_is_reported_and_undone, NULL),
		HOST_TEST(test_each_failure_in_opening_with_loss_and_capture_is_reported_and_undone,
			  "udp"),
		HOST_TEST(
			test_each_failure_in_opening_a_hub_and_dialling_a_name_is_reported_and_undone,
			"shm"),
		HOST_TEST(test_eal_starts_after_each_failure_to_start_it, "eth"),
		HOST_TEST(test_port_that_the_host_probed_leaks_nothing_however_often_it_opens,
			  "eth"),
	};

	return host_main(argc, argv, tests, RTE_DIM(tests));
}
