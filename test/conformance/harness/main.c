/* SPDX-License-Identifier: BSD-3-Clause */
/* The command line, the second end, and the bridge to cmocka, which runs at the requester. */
#include <err.h>
#include <fcntl.h>
#include <getopt.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runner.h"
#include "support/lacks.h"
#include "support/test.h"

#define MAX_TESTS 1024

struct options options = { .deadline_ms = 20000, .filter = "", .left_out = "" };

static const struct test *tests[MAX_TESTS];
static size_t test_count;
static const struct test harness = { .name = "harness", .file = __FILE__ };
static const int crashes[] = { SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGSYS };
static struct sigaction crash_actions[COUNT(crashes)]; /* the default, or a sanitizer's */

static const char usage[] =
	"Usage: conformance [OPTIONS] DEVICE [SECOND-DEVICE]\n"
	"Each end is a process that opens its own device; both open DEVICE if there is one.\n"
	"  --shared           the ends are two threads that share one device\n"
	"  --malloc           buffers from malloc instead of plv_mem_alloc\n"
	"  --poller MODE      caller (the default), core, external or assisted\n"
	"  --thread-safe      set PLV_POLLER_F_THREAD_SAFE\n"
	"  --no-thread        set PLV_POLLER_F_NO_THREAD\n"
	"  --lossy            the link may drop packets\n"
	"  --peer-netns FILE  the second end enters this network namespace\n"
	"  --filter TEXT      only the tests whose name or file has TEXT in it\n"
	"  --except NAMES     not these tests; commas separate their whole names\n"
	"  --deadline SECONDS of each wait (20)\n";

void
test_register(const struct test *test)
{
	if (test_count == MAX_TESTS)
		errx(2, "more than %d tests: raise MAX_TESTS", MAX_TESTS);
	tests[test_count++] = test;
}

static uint32_t
parse_mode(const char *text)
{
	static const char *const modes[] = {
		[PLV_POLLER_CALLER] = "caller",
		[PLV_POLLER_CORE] = "core",
		[PLV_POLLER_EXTERNAL] = "external",
		[PLV_POLLER_ASSISTED] = "assisted",
	};

	for (uint32_t mode = 0; mode < COUNT(modes); mode++)
		if (!strcasecmp(text, modes[mode]))
			return mode;
	errx(2, "no poller mode '%s': use caller, core, external or assisted", text);
}

static unsigned int
parse_deadline(const char *text)
{
	char *rest;
	long seconds = strtol(text, &rest, 10);

	if (*rest || seconds < 1 || seconds > 3600)
		errx(2, "--deadline takes 1 to 3600 seconds, not '%s'", text);
	return seconds * 1000;
}

static void
parse_options(int argc, char **argv)
{
	static const struct option known[] = {
		{ "shared", no_argument, NULL, 's' },
		{ "malloc", no_argument, NULL, 'm' },
		{ "poller", required_argument, NULL, 'p' },
		{ "thread-safe", no_argument, NULL, 't' },
		{ "no-thread", no_argument, NULL, 'N' },
		{ "lossy", no_argument, NULL, 'l' },
		{ "peer-netns", required_argument, NULL, 'n' },
		{ "filter", required_argument, NULL, 'f' },
		{ "except", required_argument, NULL, 'x' },
		{ "deadline", required_argument, NULL, 'd' },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};

	for (int letter; (letter = getopt_long(argc, argv, "h", known, NULL)) != -1;) {
		if (letter == 's')
			options.shared = true;
		else if (letter == 'm')
			options.use_malloc = true;
		else if (letter == 'p')
			options.poller_mode = parse_mode(optarg);
		else if (letter == 't')
			options.poller_flags |= PLV_POLLER_F_THREAD_SAFE;
		else if (letter == 'N')
			options.poller_flags |= PLV_POLLER_F_NO_THREAD;
		else if (letter == 'l')
			options.lossy = true;
		else if (letter == 'n')
			options.peer_netns = optarg;
		else if (letter == 'f')
			options.filter = optarg;
		else if (letter == 'x')
			options.left_out = optarg;
		else if (letter == 'd')
			options.deadline_ms = parse_deadline(optarg);
		else {
			fputs(usage, letter == 'h' ? stdout : stderr);
			exit(letter == 'h' ? 0 : 2);
		}
	}
	if (argc == optind || argc - optind > (options.shared ? 1 : 2))
		errx(2, "name one device, or two without --shared\n%s", usage);
	options.devices[0] = argv[optind];
	options.devices[1] = argv[argc - 1];
}

/* A step outside the tests, without which the run is pointless. */
static void
must(void (*step)(void))
{
	struct verdict verdict = { .outcome = PASSED };

	attempt(&harness, step, &verdict);
	if (verdict.outcome != PASSED)
		errx(1, "%s",
		     verdict.outcome == FAILED ? verdict.text : "the other end has stopped");
}

static void *
run_responder(void *socket)
{
	const struct test *test; /* valid at both ends, as one is a fork or thread of the other */
	struct verdict verdict;

	if (options.peer_netns &&
	    setns(open(options.peer_netns, O_RDONLY | O_CLOEXEC), CLONE_NEWNET) != 0)
		err(1, "cannot enter the network namespace %s", options.peer_netns);
	peer_attach(*(int *)socket);
	must(device_open);
	while (peer_receive(&test, sizeof(test)) && run_at_this_end(test, &verdict))
		continue;
	must(device_close);
	return NULL;
}

static void
run_case(void **state)
{
	const struct test *test = *state;
	struct verdict verdict;

	/* cmocka would catch a crash and go on, with the two ends out of step. */
	for (size_t i = 0; i < COUNT(crashes); i++)
		sigaction(crashes[i], &crash_actions[i], NULL);
	if (!peer_send(&test, sizeof(test)) || !run_at_this_end(test, &verdict))
		errx(1, "the responder has died in %s", test->name);
	if (verdict.outcome == SKIPPED)
		skip_because("%s", verdict.text);
	if (verdict.outcome != PASSED)
		fail_msg("%s", verdict.text);
}

static bool
is_chosen(const struct test *test)
{
	for (const char *name = options.left_out; *name; name += strspn(name, ",")) {
		const size_t length = strcspn(name, ",");

		if (length == strlen(test->name) && !strncmp(name, test->name, length))
			return false;
		name += length;
	}
	return strstr(test->name, options.filter) || strstr(basename(test->file), options.filter);
}

/* Returns the number of failures. */
static int
run_requester(int socket)
{
	static struct CMUnitTest cases[MAX_TESTS];
	size_t count = 0;
	int failures;

	for (size_t i = 0; i < test_count; i++)
		if (is_chosen(tests[i]))
			cases[count++] = (struct CMUnitTest){ .name = tests[i]->name,
							      .test_func = run_case,
							      .initial_state = (void *)tests[i] };
	if (!count)
		errx(2, "no test matches '%s'", options.filter);

	for (size_t i = 0; i < COUNT(crashes); i++)
		sigaction(crashes[i], NULL, &crash_actions[i]);
	self.is_requester = true;
	peer_attach(socket);
	must(device_open);
	failures = _cmocka_run_group_tests("conformance", cases, count, NULL, NULL);
	shutdown(socket, SHUT_WR);
	return failures;
}

static int
run_as_threads(int sockets[2])
{
	pthread_t responder;
	int failures;

	if (pthread_create(&responder, NULL, run_responder, &sockets[1]) != 0)
		errx(1, "cannot start the responder");
	failures = run_requester(sockets[0]);
	pthread_join(responder, NULL);
	return failures;
}

static int
run_as_processes(int sockets[2])
{
	pid_t responder = fork();
	int failures, status;

	if (responder < 0)
		err(1, "cannot start the responder");
	close(sockets[responder ? 1 : 0]);
	if (responder == 0) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		run_responder(&sockets[1]);
		exit(0);
	}
	failures = run_requester(sockets[0]);
	if (waitpid(responder, &status, 0) < 0 || status != 0)
		errx(1, "the responder did not exit cleanly");
	return failures;
}

static bool
ends_share_a_udp_address(void)
{
	const char *device = options.devices[0];

	return is_udp() &&
	       (options.shared || (device == options.devices[1] && strstr(device, "ip=")));
}

int
main(int argc, char **argv)
{
	int sockets[2], failures;

	parse_options(argc, argv);
	setlinebuf(stdout);
	if (ends_share_a_udp_address() && lacks_steering()) {
		puts(lacks_steering());
		return EXIT_SKIPPED;
	}
	patterns_init();
	watch_log();
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets) != 0)
		err(1, "socketpair");
	failures = options.shared ? run_as_threads(sockets) : run_as_processes(sockets);
	must(device_close);
	return failures != 0;
}
