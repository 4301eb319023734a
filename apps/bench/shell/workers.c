/* SPDX-License-Identifier: BSD-3-Clause */
/* Sessions on worker lcores. A client's "start" message, with its settings, precedes each. */
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <rte_launch.h>

#include "../core/cycles.h"
#include "base/cancel.h"
#include "base/util.h"
#include "shell.h"

#define STOP_SECONDS 3.0 /* without progress, for the round under way to end by itself */
#define LOOK_MS 20

static struct control *
peer_control(struct shell *shell)
{
	return &shell->workers->session.sides->control;
}

static int
add_side(struct shell *shell, struct worker *worker, bool client)
{
	struct session *session = &worker->session;
	struct side *side = &session->sides[session->side_count++];

	worker->shell = shell;
	session->options = &shell->run;
	session->crowded = shell->run.poller_mode == PLV_POLLER_CORE;
	session->on_round = publish_round;
	session->stopping = &shell->stopping;
	if (end_open(&side->end, &shell->run, shell->device, client) < 0)
		return -1;
	return traffic_open(&side->traffic, &side->end);
}

/* The ends outlive a run, so that telemetry and "show" still find them after it. */
int
workers_close_ends(struct shell *shell)
{
	int result = 0;

	for (size_t i = 0; i < RTE_DIM(shell->workers); i++) {
		struct session *session = &shell->workers[i].session;

		FOR_EACH_SIDE(side, session) {
			traffic_close(&side->traffic);
			side->traffic = (struct traffic){ 0 };
			result |= end_close(&side->end);
		}
		session->side_count = 0;
	}
	GUARD_MUTEX(&shell->lock);
	for (size_t i = 0; i < RTE_DIM(shell->qp_rows); i++) {
		free(shell->qp_rows[i]);
		free(shell->mr_rows[i]);
		shell->qp_rows[i] = shell->mr_rows[i] = NULL;
	}
	memset(&shell->latency, 0, sizeof(shell->latency));
	return result;
}

static int
run_session(struct worker *worker)
{
	struct session *session = &worker->session;
	int result = session_greet(session) < 0 ? -1 : session_connect(session);

	if (result < 0)
		return -1;
	publish_objects(session);
	worker->shell->connected++;
	result = session_stream(session);
	publish_objects(session);
	return result;
}

/* Returns 1 once the client has sent a message, and 0 if it has left or "stop" has come. */
static int
await_client(struct shell *shell, struct control *control)
{
	struct pollfd waiter = { .fd = control->fd, .events = POLLIN | POLLRDHUP };

	while (!shell->stopping && !(waiter.revents & POLLRDHUP)) {
		if (control_poll(control) < 0)
			return poll(&waiter, 1, 0) > 0 && waiter.revents & POLLRDHUP ? 0 : -1;
		if (control->message)
			return 1;
		poll(&waiter, 1, LOOK_MS);
	}
	return 0;
}

static int
take_settings(struct shell *shell, struct control *control)
{
	struct options settings = shell->settings, run;
	json_auto_t *values = NULL;

	if (control_has(control, "hello"))
		return app_fail(
			"a shell serves only another shell: run plv-bench -i and 'connect'");
	if (control_take(control, "start", "{sO}", "settings", &values) < 0 ||
	    settings_import(&settings, values) < 0 || settings_resolve(&settings, &run) < 0 ||
	    workers_close_ends(shell) < 0)
		return -1;
	GUARD_MUTEX(&shell->lock);
	shell->run = run;
	return 0;
}

static int
serve(struct worker *worker)
{
	struct shell *shell = worker->shell;
	struct control *control = peer_control(shell);
	int result;

	control->fd = control_admit(&shell->listener);
	if (control->fd < 0)
		return shell->stopping ? 0 : -1;
	while ((result = await_client(shell, control)) > 0)
		if (take_settings(shell, control) < 0 || add_side(shell, worker, false) < 0 ||
		    run_session(worker) < 0)
			return -1;
	return result;
}

static int
work(void *argument)
{
	struct worker *worker = argument;
	struct shell *shell = worker->shell;
	struct control *control = &worker->session.sides->control;

	if ((shell->role == ROLE_SERVER ? serve(worker) : run_session(worker)) < 0) {
		GUARD_MUTEX(&shell->lock);
		if (control->fd >= 0)
			control_share_error(control);
		if (!*shell->error)
			snprintf(shell->error, sizeof(shell->error), "%s", app_error());
	}
	shell->running--;
	return 0;
}

static int
launch(struct shell *shell, struct worker *worker, unsigned int lcore)
{
	worker->shell = shell;
	worker->lcore = lcore;
	shell->running++;
	worker->launched = rte_eal_remote_launch(work, worker, lcore) == 0;
	if (worker->launched)
		return 0;
	shell->running--;
	return app_fail("lcore %u is busy", lcore);
}

void
workers_disconnect(struct shell *shell)
{
	for (size_t i = 0; i < RTE_DIM(shell->workers); i++) {
		struct side *sides = shell->workers[i].session.sides;

		for (size_t j = 0; j < RTE_DIM(shell->workers[i].session.sides); j++) {
			control_close(&sides[j].control);
			sides[j].control = (struct control){ .fd = -1 };
		}
	}
	shell->role = ROLE_ALONE;
}

static bool
peer_has_left(struct shell *shell)
{
	if (shell->role != ROLE_CLIENT || workers_launched(shell) ||
	    control_poll(peer_control(shell)) == 0)
		return false;
	workers_disconnect(shell);
	return true;
}

int
workers_connect(struct shell *shell, const struct options *address)
{
	int fd = control_dial(address);

	if (fd < 0)
		return app_fail("%.*s; run 'listen' there first, and name an address that it shows",
				(int)strcspn(app_error(), ";"), app_error());
	workers_disconnect(shell);
	peer_control(shell)->fd = fd;
	shell->role = ROLE_CLIENT;
	printf("Connected to %s, port %u.\n", address->server, address->port);
	return 0;
}

/* It takes the last lcore and a client the first, so that two shells on one host do not meet. */
int
workers_listen(struct shell *shell)
{
	workers_disconnect(shell);
	shell->role = ROLE_SERVER;
	return launch(shell, shell->workers, shell->lcores[shell->lcore_count - 1]);
}

/* An adapter's model needs a CPU too, so there one lcore runs both ends. */
static int
add_own_server(struct shell *shell)
{
	bool apart = shell->lcore_count > 1 &&
		     !(shell->workers->session.sides->end.info.capabilities & PLV_CAP_OFFLOAD);
	struct worker *worker = &shell->workers[apart];
	int fds[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds) < 0)
		return app_fail("cannot make a socket pair: %m");
	peer_control(shell)->fd = fds[0];
	worker->session.sides[!apart].control.fd = fds[1];
	return add_side(shell, worker, false);
}

static int
prepare(struct shell *shell)
{
	struct options run;

	if (settings_resolve(&shell->settings, &run) < 0 || workers_close_ends(shell) < 0)
		return -1;
	shell->run = run;
	if (add_side(shell, shell->workers, true) < 0)
		return -1;
	if (shell->role == ROLE_CLIENT)
		return control_send(peer_control(shell), "start",
				    json_pack("{so}", "settings", settings_export(&run)));
	workers_disconnect(shell);
	return add_own_server(shell);
}

int
workers_start(struct shell *shell, const struct words *words __rte_unused)
{
	unsigned int count = 0;

	if (prepare(shell) < 0)
		return -1;
	shell->connected = 0;
	for (; count < RTE_DIM(shell->workers) && shell->workers[count].session.side_count; count++)
		if (launch(shell, &shell->workers[count], shell->lcores[count]) < 0)
			return -1;
	while (shell->connected < count && shell->running == count && !shell->signalled)
		usleep(1000);
	if (shell->connected < count)
		return workers_stop(shell);
	printf("Started %s: %u B, %u QP%s, %s, on %u worker lcore%s.\n", shell->run.test,
	       shell->run.size, shell->run.qps, shell->run.qps == 1 ? "" : "s",
	       shell->role == ROLE_ALONE ? "both ends here" : "to the peer", count,
	       count == 1 ? "" : "s");
	return 0;
}

/* A round that ends by itself leaves nothing in flight, so both ends' totals are exact. */
static void
join(struct shell *shell)
{
	uint64_t moved = cycles_now();
	double timeout = STOP_SECONDS + 2 * (shell->settings.interval + shell->settings.gap);

	shell->stopping = true;
	if (shell->role == ROLE_SERVER)
		control_shut(&shell->listener);
	/* A round was sized by the rate before it, so it is long if the CPUs have become busy. */
	for (; shell->running; usleep(1000)) {
		for (size_t i = 0; i < RTE_DIM(shell->workers); i++)
			moved = RTE_MAX(moved, plv_load(&shell->workers[i].session.moved));
		if (seconds_since(moved) > timeout)
			interrupted = 1;
	}
	for (size_t i = 0; i < RTE_DIM(shell->workers); i++) {
		if (shell->workers[i].launched)
			rte_eal_wait_lcore(shell->workers[i].lcore);
		shell->workers[i].launched = false;
	}
	if (interrupted && *shell->error)
		snprintf(shell->error, sizeof(shell->error),
			 "the requests in flight did not complete within %g s", timeout);
	shell->stopping = false;
	interrupted = 0;
	if (shell->role == ROLE_SERVER)
		control_unlisten(&shell->listener);
}

int
workers_stop(struct shell *shell)
{
	if (!workers_launched(shell))
		return 0;
	join(shell);

	bool failed = *shell->error;

	shell->failed |= failed;
	shell->port.errors += failed;
	shell->total.errors += failed;
	show_totals(shell);
	shell->total = (struct totals){ 0 };
	/* After a failure, the ends no longer agree on whose turn it is. */
	if (failed || shell->role != ROLE_CLIENT)
		workers_disconnect(shell);
	if (!failed)
		return 0;
	app_set_error("the traffic failed: %s", shell->error);
	*shell->error = '\0';
	return -1;
}

bool
workers_report(struct shell *shell, const char *first)
{
	double period = shell->settings.stats_period;
	bool ended = workers_launched(shell) && !shell->running;
	bool left = peer_has_left(shell);

	if (!workers_launched(shell))
		shell->last_stats = cycles_now();

	bool due = period > 0 && seconds_since(shell->last_stats) >= period;

	if (!ended && !left && !due)
		return false;
	fputs(first, stdout);
	if (due) {
		shell->last_stats = cycles_now();
		show_port_stats(shell, NULL);
	}
	if (ended && workers_stop(shell) < 0)
		printf("Error: %s\n", app_error());
	else if (ended && shell->role != ROLE_CLIENT)
		left = true;
	if (left)
		puts("The peer has left.");
	fflush(stdout);
	return true;
}

bool
workers_idle(struct shell *shell)
{
	workers_report(shell, "");
	poll(NULL, 0, IDLE_MS);
	return !shell->signalled;
}
