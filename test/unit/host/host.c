/* SPDX-License-Identifier: BSD-3-Clause */
#include "host.h"

#include <dirent.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "support/test.h"

#define MAX_TESTS 32

char situation[128], our_device[256], their_device[256];
static const char *kind;

void
give_up(const char *file, int line, const char *format, ...)
{
	va_list arguments;

	fprintf(stderr, "%s:%d: %s: ", file, line, situation);
	va_start(arguments, format);
	vfprintf(stderr, format, arguments);
	va_end(arguments);
	fputc('\n', stderr);
	_exit(1);
}

void
skip_test(const char *reason)
{
	printf("[  REASON  ] %s\n", reason);
	fflush(stdout);
	_exit(SKIPPED);
}

bool
is_eth(void)
{
	return strcmp(kind, "eth") == 0;
}

/* An address that "shm" or "udp" chose could pass to another program the moment that it is free. */
static void
name_device(char *name, int host, const char *role)
{
	const int pid = getpid();

	if (is_eth())
		sprintf(name, "eth,ip=10.0.0.%d/24,port=net_memif0,role=%s,socket=plv-host-%d",
			host, role, pid);
	else if (strcmp(kind, "iface") == 0)
		sprintf(name, "eth,iface=%s", host == 1 ? "l0" : "r0");
	else
		sprintf(name, "%.100s,ip=127.%d.%d.%d", kind, 64 + 64 * host + (pid >> 16),
			pid >> 8 & 255, pid & 255);
}

void
name_devices(void)
{
	name_device(our_device, 1, "client");
	name_device(their_device, 2, "server");
}

static void
run_in_child(void **state)
{
	const struct host_test *test = *state;
	int status;

	fflush(NULL);

	const pid_t child = fork();

	if (!child) {
		/* cmocka's handlers would resume the list of tests in this process. */
		for (int number = 1; number < SIGRTMIN; number++)
			signal(number, SIG_DFL);
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		name_devices();
		test->run();
		exit(0);
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	if (WIFSIGNALED(status))
		fail_msg("%s", strsignal(WTERMSIG(status)));
	if (WEXITSTATUS(status) == SKIPPED)
		skip();
	assert_int_equal(WEXITSTATUS(status), 0);
}

int
host_main(int argc, char **argv, const struct host_test *tests, size_t count)
{
	struct CMUnitTest units[MAX_TESTS];
	size_t chosen = 0;

	require_that(argc > 1 && count <= MAX_TESTS, "usage: %s DEVICE [PATTERN]", argv[0]);
	kind = argv[1];
	if (strcmp(argv[0], "peer") == 0)
		return peer_serve(argv[1]);
	for (size_t i = 0; i < count; i++)
		if (!tests[i].only_on || strcmp(tests[i].only_on, kind) == 0)
			units[chosen++] = (struct CMUnitTest){ .name = tests[i].name,
							       .test_func = run_in_child,
							       .initial_state = (void *)&tests[i] };
	if (argc > 2)
		cmocka_set_test_filter(argv[2]);
	return _cmocka_run_group_tests(kind, units, chosen, NULL, NULL);
}

void
check_other_threads_block_signals(void)
{
	const uint64_t hosts = 1u << (SIGINT - 1) | 1u << (SIGTERM - 1) | 1u << (SIGUSR1 - 1) |
			       1u << (SIGALRM - 1) | 1u << (SIGCHLD - 1);
	DIR *tasks = opendir("/proc/self/task");

	require(tasks);
	for (struct dirent *task; (task = readdir(tasks));) {
		const long id = strtol(task->d_name, NULL, 10);
		char path[64], status[4096] = "";

		snprintf(path, sizeof(path), "/proc/self/task/%ld/status", id);

		FILE *file = id == getpid() ? NULL : fopen(path, "re");
		const char *mask = file && fread(status, 1, sizeof(status) - 1, file)
					   ? strstr(status, "SigBlk:")
					   : NULL;

		if (file)
			fclose(file);
		/* A thread that is ending shows no threads and no mask. */
		if (mask && !strstr(status, "Threads:\t0"))
			require_that((strtoull(mask + strlen("SigBlk:"), NULL, 16) & hosts) ==
					     hosts,
				     "a thread takes the host's signals: %.24s", status);
	}
	closedir(tasks);
}

static void *
run_engine(void *argument)
{
	struct end *end = argument;

	while (!end->stopping)
		if (plv_poller_progress(end->poller) <= 0)
			usleep(50);
	return NULL;
}

int
end_make_qp(const struct end *end, struct plv_qp **qp)
{
	return plv_qp_create(
		end->pd, PLV_SIZED(plv_qp_init, .send_cq = end->cq, .flags = PLV_QP_F_SIGNAL_ALL),
		qp);
}

int
end_open(struct end *end, const char *device, uint32_t mode)
{
	*end = (struct end){ 0 };

	int err = plv_device_open(device, &end->dev);

	if (!err)
		err = plv_poller_create(end->dev, PLV_SIZED(plv_poller_attr, .mode = mode),
					&end->poller);
	if (err)
		return err;
	end->mode = mode;
	if (mode == PLV_POLLER_EXTERNAL)
		require(!pthread_create(&end->engine, NULL, run_engine, end));
	err = plv_pd_create(end->dev, &end->pd);
	err = err ?: plv_cq_create(end->poller, PLV_SIZED(plv_cq_attr, .depth = 2048), &end->cq);
	err = err ?: plv_mem_alloc(end->dev, BUFFER_BYTES, (void **)&end->buffer);
	err = err ?: plv_mr_reg(end->pd, end->buffer, BUFFER_BYTES, ALL_RIGHTS, &end->mr);
	return err ?: end_make_qp(end, &end->qp);
}

void
end_close(struct end *end)
{
	require_ok(plv_qp_destroy(end->qp) ?: plv_mr_dereg(end->mr));
	require_ok(end->buffer ? plv_mem_free(end->dev, end->buffer) : 0);
	require_ok(plv_cq_destroy(end->cq) ?: plv_pd_destroy(end->pd));
	end->stopping = true;
	if (end->mode == PLV_POLLER_EXTERNAL)
		pthread_join(end->engine, NULL);
	require_ok(plv_poller_destroy(end->poller) ?: plv_device_close(end->dev));
}

bool
end_has(const struct end *end, uint64_t capability)
{
	struct plv_device_info info = { .size = sizeof(info) };

	require_ok(plv_device_query(end->dev, &info));
	return info.capabilities & capability;
}

struct plv_port_info
end_port(const struct end *end)
{
	struct plv_port_info port = { .size = sizeof(port) };

	require_ok(plv_port_query(end->dev, &port));
	return port;
}

int
end_write(struct end *end, struct plv_qp *qp, struct plv_mr *mr, uint64_t addr, uint32_t key)
{
	struct plv_mr_info info = { .size = sizeof(info) };
	struct plv_wc wc;

	require_ok(plv_mr_query(mr, &info));

	const struct plv_sge sge = { info.iova, BUFFER_BYTES, plv_mr_lkey(mr) };
	const struct plv_send_wr wr = { .sg_list = &sge,
					.num_sge = 1,
					.opcode = PLV_WR_WRITE,
					.remote_addr = addr,
					.rkey = key };

	require_that(plv_post_send(qp, &wr, 1) == 1, "cannot post: %s", plv_last_error());
	await(plv_cq_poll(end->cq, &wc, 1) == 1);
	return wc.status;
}

void
fill_afresh(uint8_t *memory)
{
	static uint32_t round;

	round++;
	for (uint32_t i = 0; i < BUFFER_BYTES / sizeof(i); i++)
		((uint32_t *)memory)[i] = (i + round) * 2654435761u;
}

void
check_own_write(struct end *end, struct plv_qp *qp)
{
	static uint8_t target[BUFFER_BYTES];
	struct plv_mr *mr;

	fill_afresh(end->buffer);
	require_ok(plv_mr_reg(end->pd, target, sizeof(target), ALL_RIGHTS, &mr));
	require(end_write(end, qp, end->mr, (uintptr_t)target, plv_mr_rkey(mr)) == PLV_WC_SUCCESS);
	require_ok(plv_mr_dereg(mr));
	require(memcmp(target, end->buffer, sizeof(target)) == 0);
}

int
check_loopback(struct end *end)
{
	struct plv_qp *qps[2] = { NULL, NULL };
	struct plv_endpoint records[2];
	int err = 0;

	for (int i = 0; i < 2 && !err; i++)
		err = end_make_qp(end, &qps[i]) ?: plv_qp_export(qps[i], &records[i]);
	for (int i = 0; i < 2 && !err; i++)
		err = plv_qp_connect(qps[i], &records[!i]);
	if (!err)
		check_own_write(end, qps[0]);
	require_ok(plv_qp_destroy(qps[0]) ?: plv_qp_destroy(qps[1]));
	return err;
}

/* The request of a call that has failed may have been sent again, and come only now. */
static bool
is_of_call(struct plv_cm_id *request, const struct call_home *call)
{
	struct plv_cm_info asking = { .size = sizeof(asking) }, asked = asking;

	require_ok(plv_cm_query(call->ids[0], &asking) ?: plv_cm_query(request, &asked));
	return asked.peer.port == asking.local.port;
}

static int
await_connection(struct plv_cm *cm, struct call_home *call)
{
	int err = 0;

	for (int ready = 0; !err && ready < 2;) {
		struct plv_cm_event event;

		err = plv_cm_wait(cm, NULL, &event, DEADLINE_MS);
		if (!err && event.type == PLV_CM_EVENT_REQUEST && !is_of_call(event.id, call)) {
			err = plv_cm_close(event.id);
		} else if (!err && event.type == PLV_CM_EVENT_REQUEST) {
			call->ids[1] = event.id;
			err = plv_cm_accept(event.id, PLV_SIZED(plv_cm_param, .qp = call->qps[1]));
		} else if (!err) {
			require(event.type != PLV_CM_EVENT_DISCONNECTED);
			err = event.status;
			ready++;
		}
	}
	return err;
}

int
call_home(struct end *end, struct plv_cm *cm, struct plv_cm_id *listener, struct call_home *call)
{
	struct plv_cm_info info = { .size = sizeof(info) };

	*call = (struct call_home){ 0 };
	require_ok(plv_cm_query(listener, &info));
	info.local.ip = end_port(end).gids[0];

	int err = end_make_qp(end, &call->qps[0]) ?: end_make_qp(end, &call->qps[1]);

	err = err ?: plv_cm_bind(cm, PLV_CM_TCP, NULL, &call->ids[0]);
	if (!err)
		err = plv_cm_connect(call->ids[0], &info.local,
				     PLV_SIZED(plv_cm_param, .qp = call->qps[0]));
	err = err ?: await_connection(cm, call);
	if (err)
		hang_up(call);
	return err;
}

void
hang_up(struct call_home *call)
{
	for (int i = 0; i < 2; i++)
		require_ok(plv_cm_close(call->ids[i]) ?: plv_qp_destroy(call->qps[i]));
}
