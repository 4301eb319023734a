/* SPDX-License-Identifier: BSD-3-Clause */
/* plv-emu: start QEMU with model adapters plugged in, and serve them until it ends. */
#include <err.h>
#include <fcntl.h>
#include <getopt.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "app.h"

#define MAX_ADAPTERS 8
#define FIRST_SLOT 5
#define OPTION_SIZE 64
/* After a fault the report is written at most this often. */
#define WATCH_MS 1
#define REPORT_GAP_MS 100

enum {
	EXIT_USAGE = 2,
	EXIT_FAULTS = 3
};

static const char usage[] =
	"Usage: plv-emu [--report FILE] -d ADAPTER [-d ADAPTER]... -- QEMU [ARGUMENT]...\n"
	"Run QEMU with models of ERDMA and ConnectX adapters as PCI devices.\n"
	"\n"
	"  -d, --device ADAPTER  emu,ip=ADDR[,model=erdma|mlx5][,mac=MAC][,slot=N]\n"
	"                        [,via=shm|udp|eth][,vectors=N][,stall_after=N]\n"
	"                        For erdma also [,personality=iwarp|roce][,timeout=N]\n"
	"                        [,atomics|mtt_va|extend_db|ipv6=off]\n"
	"  -r, --report FILE     keep counts of faults and activity there, as JSON;\n"
	"                        SIGUSR1 brings it up to date\n"
	"  -h, --help\n"
	"\n"
	"The machine needs one CPU and shared memory: -smp 1 -machine q35,memory-backend=m\n"
	"-object memory-backend-memfd,id=m,size=1G,share=on\n"
	"Exit status: 0, 1 if QEMU or plv-emu failed, 2 for bad usage, 3 if a driver\n"
	"made a model fault.\n";

struct session {
	struct adapter adapters[MAX_ADAPTERS];
	unsigned int count;
	struct qtest qtest;
	const char *report;
	uint64_t reported_faults;
	uint64_t reported_at;
	char **command;
	int signals;
	pid_t qemu;
	bool ended;
	int status; /* as waitpid() gives it */
};

static int
add_adapter(struct session *session, const char *name)
{
	struct adapter *adapter = &session->adapters[session->count];
	int err;

	if (session->count == MAX_ADAPTERS)
		return plv_fail(EINVAL, "there can be at most %d adapters", MAX_ADAPTERS);
	adapter->slot = FIRST_SLOT + session->count++;
	adapter->qtest = &session->qtest;
	err = adapter_open(adapter, name);
	for (const struct adapter *other = session->adapters; !err && other < adapter; other++)
		if (other->slot == adapter->slot)
			err = plv_fail(EINVAL, "two adapters are in slot %u", adapter->slot);
	return err;
}

static int
parse(struct session *session, int argc, char **argv)
{
	static const struct option options[] = {
		{ "device", required_argument, NULL, 'd' },
		{ "report", required_argument, NULL, 'r' },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};
	int option, err = 0;

	while (!err && (option = getopt_long(argc, argv, "+d:r:h", options, NULL)) != -1) {
		if (option == 'h') {
			fputs(usage, stdout);
			exit(EXIT_SUCCESS);
		}
		if (option == 'r')
			session->report = optarg;
		else if (option == 'd')
			err = add_adapter(session, optarg);
		else
			err = plv_fail(EINVAL, "see plv-emu --help");
	}
	session->command = argv + optind;
	if (!err && (!session->count || optind == argc))
		return plv_fail(EINVAL, "give an adapter and a QEMU command; see plv-emu --help");
	return err;
}

/* `ours` closes on exec. The end that is returned is for QEMU to inherit. */
static int
make_socket(int *ours)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) < 0)
		err(EXIT_FAILURE, "cannot make a socket pair");
	fcntl(ends[0], F_SETFD, FD_CLOEXEC);
	*ours = ends[0];
	return ends[1];
}

/* In the child. `ends` has the adapters' sockets, then qtest's. */
static void
become_qemu(const struct session *session, const int *ends, const sigset_t *signals)
{
	char values[MAX_ADAPTERS + 1][OPTION_SIZE];
	char *qtest[] = { "-chardev",	   values[session->count], "-qtest",
			  "chardev:qtest", "-qtest-log",	   "/dev/null" };
	size_t argc = 0;
	char **argv;

	while (session->command[argc])
		argc++;
	argv = calloc(argc + RTE_DIM(qtest) + 2 * RTE_DIM(values), sizeof(*argv));
	if (!argv)
		_exit(EXIT_FAILURE);
	memcpy(argv, session->command, argc * sizeof(*argv));
	for (unsigned int i = 0; i < session->count; i++) {
		proxy_describe(&session->adapters[i], ends[i], values[i], OPTION_SIZE);
		argv[argc++] = "-device";
		argv[argc++] = values[i];
	}
	snprintf(values[session->count], OPTION_SIZE, "socket,id=qtest,fd=%d",
		 ends[session->count]);
	memcpy(argv + argc, qtest, sizeof(qtest));
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	sigprocmask(SIG_UNBLOCK, signals, NULL);
	execvp(argv[0], argv);
	warn("cannot run %s", argv[0]);
	_exit(EXIT_FAILURE);
}

static int
start_qemu(struct session *session)
{
	static const int watched[] = { SIGCHLD, SIGHUP, SIGINT, SIGPIPE, SIGTERM, SIGUSR1 };
	int ends[MAX_ADAPTERS + 1];
	sigset_t signals;

	sigemptyset(&signals);
	for (size_t i = 0; i < RTE_DIM(watched); i++)
		sigaddset(&signals, watched[i]);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	session->signals = signalfd(-1, &signals, SFD_CLOEXEC);
	if (session->signals < 0)
		return plv_fail_errno("cannot watch signals");
	for (unsigned int i = 0; i < session->count; i++)
		ends[i] = make_socket(&session->adapters[i].proxy_fd);
	ends[session->count] = make_socket(&session->qtest.fd);
	session->qemu = fork();
	if (session->qemu < 0)
		return plv_fail_errno("cannot start QEMU");
	if (session->qemu == 0)
		become_qemu(session, ends, &signals);
	for (unsigned int i = 0; i <= session->count; i++)
		close(ends[i]);
	return 0;
}

static uint64_t
count_faults(const struct session *session)
{
	uint64_t faults = 0;

	for (unsigned int i = 0; i < session->count; i++)
		faults += emu_stats(session->adapters[i].emu)->faults;
	return faults;
}

static int
report(struct session *session)
{
	session->reported_faults = count_faults(session);
	session->reported_at = plv_now_ns();
	return session->report ? report_write(session->report, session->adapters, session->count)
			       : 0;
}

static int
take_signal(struct session *session)
{
	struct signalfd_siginfo info;

	if (read(session->signals, &info, sizeof(info)) != sizeof(info))
		return plv_fail_errno("cannot read a signal");
	if (info.ssi_signo == SIGUSR1)
		return report(session);
	if (info.ssi_signo == SIGCHLD)
		session->ended = waitpid(session->qemu, &session->status, WNOHANG) > 0;
	else if (info.ssi_signo != SIGPIPE)
		kill(session->qemu, (int)info.ssi_signo);
	return 0;
}

/* QEMU closes its sockets on its way out, and its exit status then tells why. */
static int
unless_gone(int err, int *fd)
{
	if (err != -EPIPE)
		return err;
	close(*fd);
	*fd = -1;
	return 0;
}

static int
serve_once(struct session *session)
{
	struct {
		struct pollfd signals, qtest;
		struct {
			struct pollfd proxy, peers;
		} adapters[MAX_ADAPTERS];
	} watch = { .signals = { session->signals, POLLIN, 0 },
		    .qtest = { session->qtest.fd, POLLIN, 0 } };
	int timeout = -1, err = 0;

	for (unsigned int i = 0; i < session->count; i++) {
		int peers = -1;
		int more = adapter_run(&session->adapters[i], &peers);

		if (more < 0 && more != -EPIPE)
			return more;
		if (more > 0)
			timeout = 0;
		else if (timeout && emu_watches_memory(session->adapters[i].emu))
			timeout = WATCH_MS;
		watch.adapters[i].proxy =
			(struct pollfd){ session->adapters[i].proxy_fd, POLLIN, 0 };
		watch.adapters[i].peers = (struct pollfd){ peers, POLLIN, 0 };
	}
	if (count_faults(session) != session->reported_faults) {
		if (plv_now_ns() - session->reported_at >= REPORT_GAP_MS * PLV_MS)
			err = report(session);
		else if (timeout < 0)
			timeout = REPORT_GAP_MS;
	}
	poll((struct pollfd *)&watch, 2 + 2 * session->count, timeout);
	if (!err && watch.qtest.revents)
		err = unless_gone(qtest_receive(&session->qtest), &session->qtest.fd);
	for (unsigned int i = 0; i < session->count && !err; i++)
		if (watch.adapters[i].proxy.revents)
			err = unless_gone(proxy_serve(&session->adapters[i]),
					  &session->adapters[i].proxy_fd);
	return !err && watch.signals.revents ? take_signal(session) : err;
}

static int
run(struct session *session)
{
	int err = report(session) ?: start_qemu(session);

	while (!err && !session->ended)
		err = serve_once(session);
	if (session->qemu > 0 && !session->ended) {
		kill(session->qemu, SIGKILL);
		waitpid(session->qemu, NULL, 0);
	}
	if (err || report(session)) {
		warnx("%s", plv_last_error());
		return EXIT_FAILURE;
	}
	if (session->reported_faults)
		warnx("faults in all: %llu", (unsigned long long)session->reported_faults);
	if (WIFSIGNALED(session->status))
		warnx("QEMU was ended by a signal: %s", strsignal(WTERMSIG(session->status)));
	if (session->status)
		return EXIT_FAILURE;
	return session->reported_faults ? EXIT_FAULTS : EXIT_SUCCESS;
}

int
main(int argc, char **argv)
{
	static struct session session;
	int err = parse(&session, argc, argv);
	int status = err == -EINVAL ? EXIT_USAGE : EXIT_FAILURE;

	if (err)
		warnx("%s", plv_last_error());
	else
		status = run(&session);
	for (unsigned int i = 0; i < session.count; i++)
		adapter_close(&session.adapters[i]);
	return status;
}
