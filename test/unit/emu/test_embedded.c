/* SPDX-License-Identifier: BSD-3-Clause */
/* Device strings, and the model on its own thread under the real driver. */
#include "support/test.h"

#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "emu/embedded.h"
#include "erdma/erdma.h"

#define DEADLINE (30 * PLV_SECOND)
#define assert_ok(call)                                                                            \
	do {                                                                                       \
		if ((call) != 0)                                                                   \
			fail_msg("%s: %s", #call, plv_last_error());                               \
	} while (0)

struct end {
	struct plv_device *dev;
	struct plv_poller *poller;
	struct plv_pd *pd;
	struct plv_cq *cq;
	struct plv_qp *qp;
	struct plv_endpoint endpoint;
};

static void
open_end(struct end *end, const char *name)
{
	struct plv_qp_init init = { .size = sizeof(init) };

	assert_ok(plv_device_open(name, &end->dev));
	assert_ok(plv_poller_create(end->dev, NULL, &end->poller));
	assert_ok(plv_pd_create(end->dev, &end->pd));
	assert_ok(plv_cq_create(end->poller, NULL, &end->cq));
	init.send_cq = end->cq;
	assert_ok(plv_qp_create(end->pd, &init, &end->qp));
	assert_ok(plv_qp_export(end->qp, &end->endpoint));
}

static void
close_end(struct end *end)
{
	struct emu_stats stats;

	assert_ok(plv_qp_destroy(end->qp));
	assert_ok(plv_cq_destroy(end->cq));
	assert_ok(plv_pd_destroy(end->pd));
	assert_ok(plv_poller_destroy(end->poller));
	emu_embedded_stats(erdma_pci(end->dev), &stats);
	assert_string_equal(stats.first_fault, "");
	assert_ok(plv_device_close(end->dev));
}

/* It never yields, like an application that believes that it has a card. */
static void
spin_for_success(struct end *end)
{
	uint64_t deadline = plv_now_ns() + DEADLINE;
	struct plv_wc wc;

	while (plv_cq_poll(end->cq, &wc, 1) == 0)
		assert_true(plv_now_ns() < deadline);
	assert_int_equal(wc.status, PLV_WC_SUCCESS);
}

static void
exchange(const char *name, uint32_t messages)
{
	struct end from, to;

	open_end(&from, name);
	open_end(&to, name);
	assert_ptr_not_equal(from.dev, to.dev);
	assert_ok(plv_qp_connect(from.qp, &to.endpoint));
	assert_ok(plv_qp_connect(to.qp, &from.endpoint));
	for (uint32_t i = 0; i < messages; i++) {
		struct plv_send_wr send = { .opcode = PLV_WR_SEND, .flags = PLV_SEND_SIGNALED };
		struct plv_recv_wr receive = { 0 };

		assert_int_equal(plv_post_recv(to.qp, &receive, 1), 1);
		assert_int_equal(plv_post_send(from.qp, &send, 1), 1);
		spin_for_success(&to);
		spin_for_success(&from);
	}
	close_end(&from);
	close_end(&to);
}

static void
test_two_models_reach_each_other(void **state __rte_unused)
{
	exchange("emu", 10);
	exchange(" EMU , Personality=RoCE, vectors=2, extend_db=off\r\n", 10);
}

static void
test_models_make_progress_on_the_pollers_only_core(void **state __rte_unused)
{
	cpu_set_t all, one;

	CPU_ZERO(&one);
	CPU_SET(sched_getcpu(), &one);
	assert_int_equal(sched_getaffinity(0, sizeof(all), &all), 0);
	assert_int_equal(sched_setaffinity(0, sizeof(one), &one), 0);
	exchange("emu", 200);
	assert_int_equal(sched_setaffinity(0, sizeof(all), &all), 0);
}

static void
test_memory_that_the_model_cannot_use_is_refused(void **state __rte_unused)
{
	size_t size = getpagesize();
	char *memory = mmap(NULL, 3 * size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct plv_mr *mr;
	struct end end;

	open_end(&end, "emu");
	assert_int_equal(plv_mr_reg(end.pd, memory, size, PLV_ACCESS_LOCAL_WRITE, &mr), -EFAULT);
	assert_ok(plv_mr_reg(end.pd, memory, size, PLV_ACCESS_REMOTE_READ, &mr));
	assert_ok(plv_mr_dereg(mr));
	munmap(memory + size, size);
	assert_int_equal(plv_mr_reg(end.pd, memory, 3 * size, 0, &mr), -EFAULT);
	munmap(memory, 3 * size);
	close_end(&end);
}

static void
test_bad_string_names_its_cause(void **state __rte_unused)
{
	static const struct {
		const char *name;
		int err;
		const char *text;
	} cases[] = {
		{ "mlx5_0", ENODEV, "shm, udp" },
		{ "", ENODEV, "PCI address" },
		{ "emu,colour=red", EINVAL, "personality" },
		{ "emu,personality=ib", EINVAL, "iwarp, roce" },
		{ "emu,via=emu", EINVAL, "shm, udp" },
		{ "emu,vectors=33", EINVAL, "1 to 32" },
		{ "emu,atomics=maybe", EINVAL, "off, on" },
		{ "emu,mac=52:54", EINVAL, "mac=52:54" },
		{ "emu,ip=10.0.0", EINVAL, "10.0.0" },
		{ "emu,cpu=1023", EINVAL, "cpu=1023" },
		{ "emu,version=0", EINVAL, "version" },
		{ "ffff:FF:1F.7", ENODEV, "ffff:ff:1f.7" },
		{ "ffff:FF:1F.7,ip=10.0.0.1", ENODEV, "ffff:ff:1f.7" },
		{ "emu,stall_after=0,cmd_timeout_ms=50", ETIMEDOUT, "" },
		{ "emu,stall_after=1,cmd_timeout_ms=500", ETIMEDOUT, "" },
	};
	struct plv_device *dev;

	for (size_t i = 0; i < RTE_DIM(cases); i++)
		if (plv_device_open(cases[i].name, &dev) != -cases[i].err ||
		    !strstr(plv_last_error(), cases[i].text))
			fail_msg("\"%s\": %s", cases[i].name, plv_last_error());
}

static void
test_opening_an_address_again_shares_its_device(void **state __rte_unused)
{
	static const char *const kinds[] = { "shm", "emu" };

	for (size_t i = 0; i < RTE_DIM(kinds); i++) {
		struct plv_device *first, *second;
		struct plv_pd *pd;

		assert_ok(plv_device_open(kinds[i], &first));
		assert_ok(plv_pd_create(first, &pd));
		assert_ok(plv_device_open(first->info.name, &second));
		assert_ptr_equal(first, second);
		assert_ok(plv_device_close(second));
		assert_int_equal(plv_device_close(first), -EBUSY);
		assert_ok(plv_pd_destroy(pd));
		assert_ok(plv_device_close(first));
	}
}

static void
test_address_is_not_shared_with_a_model_or_a_child(void **state __rte_unused)
{
	char name[sizeof(((struct plv_device_info *)NULL)->name) + sizeof("emu")];
	struct plv_device *dev, *other;
	int status;
	pid_t child;

	assert_ok(plv_device_open("shm", &dev));
	snprintf(name, sizeof(name), "emu%s", strchr(dev->info.name, ','));
	assert_int_equal(plv_device_open(name, &other), -EADDRINUSE);
	child = fork();
	if (child == 0)
		_exit(plv_device_open(dev->info.name, &other) != -EADDRINUSE);
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
	assert_ok(plv_device_close(dev));
}

static pthread_t commander;
static _Atomic bool was_stopped;

static void
stay_stopped(int signal __rte_unused)
{
	nanosleep(&(struct timespec){ .tv_sec = 2, .tv_nsec = 100 * PLV_MS }, NULL);
	was_stopped = true;
}

/* As after SIGSTOP and SIGCONT, when the model's thread is the later to get a CPU. */
static void *
stop_and_continue(void *pci)
{
	usleep(20000);
	pthread_kill(commander, SIGUSR1);
	while (!was_stopped)
		usleep(1000);
	usleep(20000);
	emu_embedded_stall(pci, false);
	return NULL;
}

static void
test_time_stopped_does_not_count_against_a_command(void **state __rte_unused)
{
	struct plv_device *dev;
	pthread_t stopper;

	assert_ok(plv_device_open("emu,cmd_timeout_ms=2000", &dev));
	commander = pthread_self();
	sigaction(SIGUSR1,
		  &(struct sigaction){ .sa_handler = stay_stopped, .sa_flags = SA_RESTART }, NULL);
	emu_embedded_stall(erdma_pci(dev), true);
	assert_int_equal(pthread_create(&stopper, NULL, stop_and_continue, erdma_pci(dev)), 0);

	int err = plv_port_set_mtu(dev, 9000);

	pthread_join(stopper, NULL);
	assert_ok(err);
	assert_ok(plv_device_close(dev));
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_two_models_reach_each_other),
		cmocka_unit_test(test_models_make_progress_on_the_pollers_only_core),
		cmocka_unit_test(test_memory_that_the_model_cannot_use_is_refused),
		cmocka_unit_test(test_bad_string_names_its_cause),
		cmocka_unit_test(test_opening_an_address_again_shares_its_device),
		cmocka_unit_test(test_address_is_not_shared_with_a_model_or_a_child),
		cmocka_unit_test(test_time_stopped_does_not_count_against_a_command),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
