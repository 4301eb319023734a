/* SPDX-License-Identifier: BSD-3-Clause */
/* Verified traffic for a long time, while QPs and regions come and go, with memory watched. */
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "app.h"
#include "traffic.h"

#define CONNECTIONS 8
#define LASTING 2	 /* connections that are never replaced, so that their counters wrap */
#define QUARTER_ROUNDS 8 /* at least, however slow the machine */
#define CHURN_PERIOD 4	 /* rounds */

static const char usage_text[] =
	"Usage: ./run soak [DEVICE...] [OPTIONS]\n\n"
	"Runs two processes on each DEVICE at once: shm, udp, eth and emu by default. A DEVICE\n"
	"may have options, but no address or port: eth is a memif pair.\n\n"
	"  --minutes N     how long (20)\n"
	"  --load PERCENT  each process sleeps to stay within this share of a CPU (100)\n"
	"  --loss PERCENT  of packets, on udp and eth (1)\n"
	"  --seed N        of the traffic (1)\n\n"
	"Exit status: 0; 1 after an error, wrong data or growth; 2 on bad usage.\n";

/*
 * Rings and tables of a fixed size become resident bit by bit; the heap shows small leaks.
 * Any caller on EAL's telemetry socket leaves a thread's stack and arena mapped.
 */
static const struct usage allowance = {
	{ [RESIDENT_KIB] = 4096, [HEAP_KIB] = 64, [MAPPINGS] = 16 }
};

static struct {
	double minutes, load, loss;
	uint64_t seed;
} options = { 20, 100, 1, 1 };

static struct {
	const char *device;
	int side;
	int socket; /* to the other end */
	struct end end;
	struct connection connections[CONNECTIONS];
	uint64_t round, replaced;
	unsigned int awaited; /* completions */
	struct totals totals;
	double start;
} self;

void
give_up(const char *format, ...)
{
	char text[512];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	fprintf(stderr, "soak: %s, end %d, round %" PRIu64 ": %s\n", self.device, self.side,
		self.round, text);
	_exit(APP_FAILED);
}

static double
elapsed(void)
{
	return seconds_on(CLOCK_MONOTONIC) - self.start;
}

/* Take completions, or sleep until there is work, @fd is readable or the time is @until. */
static void
serve(int fd, double until)
{
	struct pollfd fds[] = { { plv_poller_fd(self.end.poller), POLLIN, 0 }, { fd, POLLIN, 0 } };
	struct plv_wc wcs[64];
	struct plv_cq *fired;
	int count = plv_cq_poll(self.end.cq, wcs, 64);

	must(count);
	for (int i = 0; i < count; i++)
		traffic_complete(&wcs[i]);
	self.awaited -= count;
	if (count)
		return;
	must(plv_cq_arm(self.end.cq, 0));

	double left = until - elapsed();

	if (plv_poller_arm(self.end.poller) == 0 && left > 0)
		poll(fds, 2, 1 + (int)(1000 * left));
	plv_poller_next_cq(self.end.poller, &fired);
}

/* Swap @size bytes with the other end, which makes this a barrier. */
static void
exchange(void *data, size_t size)
{
	double deadline = elapsed() + LONGEST_WAIT_SECONDS;
	ssize_t got;

	require(send(self.socket, data, size, MSG_NOSIGNAL) > 0, "the other end has gone");
	while ((got = recv(self.socket, data, size, MSG_DONTWAIT)) < 0 && errno == EAGAIN) {
		require(elapsed() < deadline, "the other end is silent");
		serve(self.socket, deadline);
	}
	require(got == (ssize_t)size, "the other end has gone");
}

/* A barrier. True at both ends if @wish is at both. */
static bool
agree(bool wish)
{
	bool other = wish;

	exchange(&other, sizeof(other));
	return wish && other;
}

/* The two ends' kinds of memory meet in all four ways. */
static bool
has_fast_memory(const struct connection *c)
{
	return (c - self.connections) >> self.side & 1;
}

static void
connection_open(struct connection *c)
{
	struct plv_qp_init init = { .size = sizeof(init),
				    .send_cq = self.end.cq,
				    .context = c,
				    .max_send_wr = MAX_STEPS,
				    .max_recv_wr = MAX_STEPS,
				    .max_send_sge = 2 };
	void *memory = MAP_FAILED;

	if (has_fast_memory(c))
		must(plv_mem_alloc(self.end.device, 2 * HALF, &memory));
	else
		memory = mmap(NULL, 2 * HALF, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
			      -1, 0);
	require(memory != MAP_FAILED, "cannot map memory: %m");
	/* All resident from the start, or the traffic would look like growth. */
	c->memory = memset(memory, 0, 2 * HALF);
	must(plv_mr_reg(self.end.pd, memory, 2 * HALF, ALL_RIGHTS, &c->mr));
	must(plv_qp_create(self.end.pd, &init, &c->qp));

	c->peer = (struct greeting){ .addr = (uintptr_t)memory, .rkey = plv_mr_rkey(c->mr) };
	must(plv_qp_export(c->qp, &c->peer.endpoint));
	exchange(&c->peer, sizeof(c->peer));
	connect_patiently(c->qp, &c->peer.endpoint);
}

static void
connection_close(struct connection *c)
{
	must(plv_qp_destroy(c->qp));
	must(plv_mr_dereg(c->mr));
	if (has_fast_memory(c))
		must(plv_mem_free(self.end.device, c->memory));
	else
		munmap(c->memory, 2 * HALF);
}

/* Now and then a connection is replaced, while the others have requests in flight. */
static void
run_round(void)
{
	uint64_t state = options.seed << 40 ^ self.round;
	struct connection *idle = NULL, *c, *last = &self.connections[CONNECTIONS - 1];

	if (self.round % CHURN_PERIOD == 0)
		idle = &self.connections[LASTING + draw(&state) % (CONNECTIONS - LASTING)];
	for (c = self.connections; c <= last; c++) {
		uint64_t seeds[2];

		seeds[0] = draw(&state);
		seeds[1] = draw(&state);
		if (c != idle)
			self.awaited += traffic_prepare(c, seeds[self.side], seeds[!self.side]);
	}
	agree(true);
	for (c = self.connections; c <= last; c++)
		if (c != idle)
			traffic_post(c);
	if (idle) {
		connection_close(idle);
		connection_open(idle);
		self.replaced++;
	}
	for (double deadline = elapsed() + LONGEST_WAIT_SECONDS; self.awaited; serve(-1, deadline))
		require(elapsed() < deadline, "%u completions never came", self.awaited);
	agree(true);
	for (c = self.connections; c <= last; c++)
		if (c != idle)
			traffic_verify(c, &self.totals);
	self.round++;
}

/* Sleep off the CPU time used since the last call, so that no credit builds up. */
static void
pace(void)
{
	static double cpu_before, before;
	double cpu = seconds_on(CLOCK_PROCESS_CPUTIME_ID);
	double until = before + MIN((cpu - cpu_before) * 100 / options.load, 1);

	while (options.load < 100 && elapsed() < until)
		serve(-1, until);
	cpu_before = cpu;
	before = elapsed();
}

/* Run to the end of the @quarter'th quarter, noting the least and the most in use. */
static void
run_quarter(int quarter, struct usage *least, struct usage *most)
{
	double until = options.minutes * 60 * quarter / 4;

	*least = *most = usage_now();
	for (int rounds = 0; !agree(rounds >= QUARTER_ROUNDS && elapsed() >= until); rounds++) {
		run_round();

		struct usage now = usage_now();

		for (int r = 0; r < RESOURCES; r++) {
			least->of[r] = MIN(least->of[r], now.of[r]);
			most->of[r] = MAX(most->of[r], now.of[r]);
		}
		pace();
	}
	printf("%s, end %d, %.0f s: %" PRIu64 " messages, %.2f GB, %" PRIu64 " new QPs and regions",
	       self.device, self.side, elapsed(), self.totals.messages,
	       (double)self.totals.bytes / 1e9, self.replaced);
	for (int r = 0; r < RESOURCES; r++)
		printf("; %s %ld-%ld", resource_names[r], least->of[r], most->of[r]);
	printf("\n");
	fflush(stdout);
}

/*
 * An shm directory has a fixed size, but random keys take minutes to touch all its
 * pages. Touching them now keeps that from looking like growth, or hiding it.
 */
static void
touch_directories(void)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	char line[512], *rest;

	require(maps, "cannot list the mappings: %m");
	while (fgets(line, sizeof(line), maps)) {
		uintptr_t start = strtoull(line, &rest, 16);

		if (strstr(line, "/memfd:pollverbs-shm:"))
			madvise((void *)start, strtoull(rest + 1, NULL, 16) - start,
				MADV_POPULATE_READ);
	}
	fclose(maps);
}

/* Growth is when a later quarter's least is above the first quarter's most. */
static void
run_end(pid_t pair_id)
{
	struct usage least, most, warm;
	char device[256];
	bool lossy = (device_is(self.device, "udp") || device_is(self.device, "eth")) &&
		     !strcasestr(self.device, "loss");

	snprintf(device, sizeof(device), lossy ? "%s,loss=%f" : "%s", self.device, options.loss);
	self.start = seconds_on(CLOCK_MONOTONIC);
	plv_log_set_sink(fail_on_complaint, NULL);
	end_open(&self.end, device, self.side, pair_id, 4 * CONNECTIONS * MAX_STEPS);
	end_await_link(&self.end);
	for (int i = 0; i < CONNECTIONS; i++)
		connection_open(&self.connections[i]);
	touch_directories();
	run_quarter(1, &least, &warm);
	for (int quarter = 2; quarter <= 4; quarter++) {
		run_quarter(quarter, &least, &most);
		for (int r = 0; r < RESOURCES; r++)
			require(least.of[r] <= warm.of[r] + allowance.of[r],
				"%s grew from %ld to %ld", resource_names[r], warm.of[r],
				least.of[r]);
	}
	for (int i = 0; i < CONNECTIONS; i++)
		connection_close(&self.connections[i]);
	agree(true);
	end_close(&self.end);
}

static void
start_pair(const char *device)
{
	pid_t pair_id = 0;
	int sockets[2];

	self.device = device;
	require(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets) == 0, "no socket: %m");
	for (self.side = 0; self.side < 2; self.side++) {
		pid_t child = fork();

		require(child >= 0, "cannot fork: %m");
		if (child == 0) {
			prctl(PR_SET_PDEATHSIG, SIGKILL);
			self.socket = sockets[self.side];
			close(sockets[!self.side]);
			run_end(pair_id ? pair_id : getpid());
			exit(APP_OK);
		}
		pair_id = child;
	}
	close(sockets[0]);
	close(sockets[1]);
}

static int
parse_options(int argc, char **argv)
{
	static const struct option known[] = {
		{ "minutes", required_argument, NULL, 'm' },
		{ "load", required_argument, NULL, 'c' },
		{ "loss", required_argument, NULL, 'l' },
		{ "seed", required_argument, NULL, 's' },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};
	int letter, err = 0;

	while (!err && (letter = getopt_long(argc, argv, ":h", known, NULL)) != -1) {
		if (letter == 'm')
			err = app_parse_real("--minutes", optarg, "min", 0, 1e6, &options.minutes);
		else if (letter == 'c')
			err = app_parse_real("--load", optarg, "%", 1, 100, &options.load);
		else if (letter == 'l')
			err = app_parse_real("--loss", optarg, "%", 0, 50, &options.loss);
		else if (letter == 's')
			err = app_parse_amount("--seed", optarg, 1000, 0, 1 << 24, &options.seed);
		else if (letter == 'h')
			exit(fputs(usage_text, stdout) < 0);
		else
			err = app_bad_option(letter, argv);
	}
	return err;
}

int
main(int argc, char **argv)
{
	static char *all[] = { "shm", "udp", "eth", "emu", NULL };
	int status, failed = 0;

	if (parse_options(argc, argv))
		return app_complain(APP_USAGE);
	traffic_init();
	for (char **device = optind < argc ? argv + optind : all; *device; device++)
		start_pair(*device);
	while (wait(&status) > 0) {
		if (WIFSIGNALED(status))
			fprintf(stderr, "soak: an end died: %s\n", strsignal(WTERMSIG(status)));
		failed += status != 0;
	}
	puts(failed ? "The soak failed." : "The soak passed.");
	return failed ? APP_FAILED : APP_OK;
}
