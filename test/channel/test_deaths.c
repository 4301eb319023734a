/* SPDX-License-Identifier: BSD-3-Clause */
/* Peers that are killed or stopped in the middle of their traffic. */
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "ends.h"

#define KILLS 5

/* What outlives a victim, as a file would. */
struct ledger {
	_Atomic uint64_t received;
};

static struct ledger *ledger;
static int ledger_fd;

static void
map_ledger(int fd)
{
	ledger = mmap(NULL, sizeof(*ledger), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	assert_true(ledger != MAP_FAILED);
}

/* It goes on with the stream where the last victim stopped, and sends its own from the start. */
int
be_victim(const char *fd)
{
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	map_ledger((int)strtol(fd, NULL, 10));
	open_hub(CLIENT, (struct plv_hub_attr){ 0 });

	struct end *end = dial(CLIENT, address_of(SERVER));

	end->received = ledger->received;
	end->out_stream = 1;
	end->to_send = UINT64_MAX;
	while (!end->has_ended) {
		pump(plv_now_ns() + PATIENCE_MS * PLV_MS);
		ledger->received = end->received;
	}
	return 1;
}

static struct end *
start_victim(pid_t *pid)
{
	char fd[16];
	char *const argv[] = {
		"victim", (char *)device_kind, (char *)network, "--victim", fd, NULL
	};

	snprintf(fd, sizeof(fd), "%d", ledger_fd);
	last_accepted = NULL;
	assert_int_equal(posix_spawn(pid, "/proc/self/exe", NULL, NULL, argv, environ), 0);
	pump_until(last_accepted);
	last_accepted->in_stream = 1;
	/* The harness counts what was skipped as not sent on this channel. */
	last_accepted->offered = last_accepted->skipped = ledger->received;
	last_accepted->to_send = UINT64_MAX;
	return last_accepted;
}

static void
kill_victim(pid_t pid)
{
	int status;

	kill(pid, SIGKILL);
	assert_int_equal(waitpid(pid, &status, 0), pid);
	assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
}

static void
test_stream_resumes_after_each_kill_without_loss_or_repeat(void **state)
{
	(void)state;
	close_hub(CLIENT, 0);
	for (int i = 0; i < KILLS; i++) {
		const uint64_t first = ledger->received, goal = arc4random_uniform(3000);
		pid_t pid;
		struct end *end = start_victim(&pid);

		pump_until(end->taken >= goal || end->has_ended);
		usleep(arc4random_uniform(300));
		kill_victim(pid);
		pump_until(end->has_ended);
		assert_int_equal(end->status, -ECONNRESET);
		assert_in_range(ledger->received, first + end->taken, end->offered);
		assert_int_equal(offer(end, 0), -EPIPE);
		close_end(end);
	}
	open_hub(CLIENT, (struct plv_hub_attr){ 0 });
	check_hubs_work();
}

static void
test_stopped_peer_ends_in_time(void **state)
{
	pid_t pid;

	(void)state;
	close_hubs(NULL);
	open_hub(SERVER, (struct plv_hub_attr){ .timeout_ms = 2000 });

	struct end *end = start_victim(&pid);

	end->to_send = 0;
	kill(pid, SIGSTOP);
	pump_until(end->has_ended);
	assert_int_equal(end->status, -ECONNRESET);
	kill_victim(pid);
}

static void
test_closed_channel_gives_up_on_a_peer_that_takes_nothing_in_time(void **state)
{
	struct end *client, *server;

	(void)state;
	close_hub(CLIENT, 0);
	open_hub(CLIENT, (struct plv_hub_attr){ .timeout_ms = 2000 });
	connect_ends(&client, &server);
	server->hold_at = 0;
	must(offer(client, 0));
	close_end(client);
	pump_until(server->has_ended);
	assert_int_equal(server->status, -ECONNRESET);
}

int
run_deaths(void)
{
	const struct CMUnitTest tests[] = {
		CASE(test_stream_resumes_after_each_kill_without_loss_or_repeat),
		CASE(test_stopped_peer_ends_in_time),
		CASE(test_closed_channel_gives_up_on_a_peer_that_takes_nothing_in_time),
	};

	ledger_fd = memfd_create("ledger", 0);
	if (ftruncate(ledger_fd, sizeof(*ledger)) < 0)
		return 1;
	map_ledger(ledger_fd);
	return cmocka_run_group_tests_name("deaths", tests, NULL, NULL);
}
