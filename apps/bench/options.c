/* SPDX-License-Identifier: BSD-3-Clause */
#include "options.h"

#include <getopt.h>
#include <sched.h>
#include <stdio.h>

#include "base/util.h"

#define MAX_ITERATIONS UINT64_C(1000000000000)
#define MAX_SECONDS 1e6

static const char help[] =
	"Usage: plv-bench [EAL options --] TEST [options] [SERVER]\n"
	"       plv-bench [EAL options --] -i [TEST] [options]\n"
	"Measure RDMA latency or bandwidth. Without SERVER or --pair, wait for a client.\n"
	"\n"
	"TEST is send_lat, write_lat, read_lat, atomic_lat, send_bw, write_bw, read_bw or\n"
	"atomic_bw. Example: plv-bench send_lat -d shm --pair\n"
	"\n"
	"Ends:\n"
	"  -d, --ib-dev DEVICE     shm (default), emu, udp, eth,... or a PCI address\n"
	"      --pair              run both ends here, on two cores\n"
	"      --cpus A[,B]        pin this end to A, and with --pair the other to B\n"
	"  -p, --port PORT         TCP port of the control connection (18515)\n"
	"  -R, --rdma_cm           connect the QPs through the connection manager\n"
	"      --bind ADDRESS      listen here, not where the device can be reached\n"
	"      --loss PERCENT      drop this share of packets (udp, eth)\n"
	"      --timeout SECONDS   give up when nothing happens for this long (30)\n"
	"Traffic:\n"
	"  -s, --size BYTES        such as 8, 64k or 1MiB (latency 2, bandwidth 64k)\n"
	"  -a, --all               every power of two from 2 B to 8 MiB\n"
	"  -n, --iters COUNT       messages for each QP and size\n"
	"  -D, --duration SECONDS  time for each size (1; with -a 0.1)\n"
	"  -b, --bidirectional     both ends send (bandwidth)\n"
	"  -l, --post_list COUNT   requests in one post (bandwidth; 1)\n"
	"  -Q, --cq-mod COUNT      requests for one completion (as -l, else up to 16)\n"
	"  -I, --inline_size BYTES send messages up to this size inline (64)\n"
	"  -A, --atomic_type TYPE  FETCH_AND_ADD (default) or CMP_AND_SWAP\n"
	"      --verify            send changing data, and check all of it where it lands\n"
	"      --rate COUNT        messages a second; a late one's wait counts (latency)\n"
	"      --gap TIME          idle this long before each message, as in 50us (latency)\n"
	"Queues:\n"
	"  -c, --connection TYPE   RC (default), UC, UD or DC\n"
	"  -q, --qp COUNT          active QPs; for DC, targets of one DCI (bandwidth; 1)\n"
	"      --idle-qps COUNT    further connected QPs that carry nothing (0)\n"
	"  -t, --tx-depth COUNT    send queue depth (128)\n"
	"  -r, --rx-depth COUNT    receive queue depth (512)\n"
	"  -m, --mtu BYTES         path MTU: 256, 512, 1024, 2048 or 4096\n"
	"      --use-srq           receive through a shared receive queue\n"
	"      --tid               use TID RDMA for READs and WRITEs from 256k (udp, eth)\n"
	"      --malloc            take buffers from malloc, not plv_mem_alloc\n"
	"  -e, --events            sleep until there is work, instead of polling\n"
	"      --poller MODE       caller (default), core or assisted\n"
	"      --poller-cpu CPU    give the polling core this CPU (not with --pair)\n"
	"Shell:\n"
	"  -i, --interactive       take commands as testpmd does; 'help' lists them\n"
	"      --cmdline-file FILE run these commands first\n"
	"      --stats-period TIME show the port's statistics every so many seconds\n"
	"Output:\n"
	"      --json              one JSON object for each size\n"
	"      --histogram         draw the distribution of latencies\n"
	"      --percentiles FILE  write it as CSV, for plotting\n"
	"  -h, --help              this text\n"
	"  -V, --version           the version\n"
	"\n"
	"Exit status: 0 success, 1 a failed or interrupted run, 2 bad usage.\n";

enum {
	OPT_PAIR = UINT8_MAX + 1,
	OPT_CPUS,
	OPT_BIND,
	OPT_LOSS,
	OPT_TIMEOUT,
	OPT_VERIFY,
	OPT_IDLE_QPS,
	OPT_SRQ,
	OPT_TID,
	OPT_MALLOC,
	OPT_POLLER,
	OPT_POLLER_CPU,
	OPT_JSON,
	OPT_CMDLINE_FILE,
	OPT_STATS_PERIOD,
	OPT_RATE,
	OPT_GAP,
	OPT_HISTOGRAM,
	OPT_PERCENTILES,
};

static const char short_options[] = ":d:p:s:an:D:bl:Q:I:A:c:q:t:r:m:eRihV";
static const struct option long_options[] = {
	{ "ib-dev", required_argument, NULL, 'd' },
	{ "pair", no_argument, NULL, OPT_PAIR },
	{ "cpus", required_argument, NULL, OPT_CPUS },
	{ "port", required_argument, NULL, 'p' },
	{ "bind", required_argument, NULL, OPT_BIND },
	{ "loss", required_argument, NULL, OPT_LOSS },
	{ "timeout", required_argument, NULL, OPT_TIMEOUT },
	{ "size", required_argument, NULL, 's' },
	{ "all", no_argument, NULL, 'a' },
	{ "iters", required_argument, NULL, 'n' },
	{ "duration", required_argument, NULL, 'D' },
	{ "rdma_cm", no_argument, NULL, 'R' },
	{ "bidirectional", no_argument, NULL, 'b' },
	{ "post_list", required_argument, NULL, 'l' },
	{ "cq-mod", required_argument, NULL, 'Q' },
	{ "inline_size", required_argument, NULL, 'I' },
	{ "atomic_type", required_argument, NULL, 'A' },
	{ "verify", no_argument, NULL, OPT_VERIFY },
	{ "connection", required_argument, NULL, 'c' },
	{ "qp", required_argument, NULL, 'q' },
	{ "idle-qps", required_argument, NULL, OPT_IDLE_QPS },
	{ "tx-depth", required_argument, NULL, 't' },
	{ "rx-depth", required_argument, NULL, 'r' },
	{ "mtu", required_argument, NULL, 'm' },
	{ "use-srq", no_argument, NULL, OPT_SRQ },
	{ "tid", no_argument, NULL, OPT_TID },
	{ "malloc", no_argument, NULL, OPT_MALLOC },
	{ "events", no_argument, NULL, 'e' },
	{ "poller", required_argument, NULL, OPT_POLLER },
	{ "poller-cpu", required_argument, NULL, OPT_POLLER_CPU },
	{ "json", no_argument, NULL, OPT_JSON },
	{ "rate", required_argument, NULL, OPT_RATE },
	{ "gap", required_argument, NULL, OPT_GAP },
	{ "histogram", no_argument, NULL, OPT_HISTOGRAM },
	{ "percentiles", required_argument, NULL, OPT_PERCENTILES },
	{ "interactive", no_argument, NULL, 'i' },
	{ "cmdline-file", required_argument, NULL, OPT_CMDLINE_FILE },
	{ "stats-period", required_argument, NULL, OPT_STATS_PERIOD },
	{ "help", no_argument, NULL, 'h' },
	{ "version", no_argument, NULL, 'V' },
	{ 0 },
};

/* Two for each enum operation: latency, then bandwidth. */
static const char *const tests[] = {
	"send_lat", "send_bw",	  "write_lat", "write_bw", "read_lat",
	"read_bw",  "atomic_lat", "atomic_bw", NULL,
};
static const char *const connection_names[] = { "RC", "UC", "UD", "DC", NULL };
static const enum plv_qp_type connection_types[] = { PLV_QPT_RC, PLV_QPT_UC, PLV_QPT_UD,
						     PLV_QPT_DCI };
static const char *const atomic_types[] = { "FETCH_AND_ADD", "CMP_AND_SWAP", NULL };

static int
parse_u32(const char *what, unsigned int kilo, uint32_t min, uint32_t max, uint32_t *field)
{
	uint64_t value;

	if (app_parse_amount(what, optarg, kilo, min, max, &value) < 0)
		return -1;
	*field = (uint32_t)value;
	return 0;
}

static int
parse_cpu(const char *what, const char *text, int *cpu)
{
	uint64_t value;

	if (app_parse_amount(what, text, 1000, 0, CPU_SETSIZE - 1, &value) < 0)
		return -1;
	*cpu = (int)value;
	return 0;
}

static int
parse_cpus(struct options *o)
{
	char *second = optarg;

	if (parse_cpu("--cpus", strsep(&second, ","), &o->cpus[0]) < 0)
		return -1;
	return second ? parse_cpu("--cpus", second, &o->cpus[1]) : 0;
}

static int
parse_choice(struct options *o, int key)
{
	static const char *const poller_names[] = { "caller", "core", "assisted", NULL };
	static const enum plv_poller_mode poller_modes[] = { PLV_POLLER_CALLER, PLV_POLLER_CORE,
							     PLV_POLLER_ASSISTED };
	int choice;

	if (key == 'A') {
		choice = app_parse_choice("-A", optarg, atomic_types);
		o->compare_swap = choice == 1;
	} else if (key == 'c') {
		choice = app_parse_choice("-c", optarg, connection_names);
		o->qp_type = connection_types[RTE_MAX(choice, 0)];
	} else {
		choice = app_parse_choice("--poller", optarg, poller_names);
		o->poller_mode = poller_modes[RTE_MAX(choice, 0)];
	}
	return choice < 0 ? -1 : 0;
}

static int
parse_rate(struct options *o)
{
	uint64_t rate;

	if (app_parse_amount("--rate", optarg, 1000, 1, 1000000000, &rate) < 0)
		return -1;
	o->interval = 1 / (double)rate;
	return 0;
}

/* A bare number is in microseconds, as the results are. */
static int
parse_gap(struct options *o)
{
	static const struct {
		const char *name;
		double seconds;
	} units[] = { { "us", 1e-6 }, { "ns", 1e-9 }, { "ms", 1e-3 }, { "s", 1 } };

	for (size_t i = 0; i < RTE_DIM(units); i++) {
		if (app_parse_real("--gap", optarg, units[i].name, 0, 1e12, &o->gap) == 0) {
			o->gap *= units[i].seconds;
			return 0;
		}
	}
	return app_fail("--gap: '%s' is not a time such as 500ns, 50us, 2ms or 1s", optarg);
}

static bool *
flag_of(struct options *o, int key)
{
	switch (key) {
	case 'a':
		return &o->all_sizes;
	case 'b':
		return &o->bidirectional;
	case 'e':
		return &o->events;
	case 'R':
		return &o->rdma_cm;
	case OPT_PAIR:
		return &o->pair;
	case OPT_VERIFY:
		return &o->verify;
	case OPT_SRQ:
		return &o->srq;
	case OPT_TID:
		return &o->tid;
	case OPT_MALLOC:
		return &o->malloc;
	case 'i':
		return &o->interactive;
	case OPT_HISTOGRAM:
		return &o->histogram;
	case OPT_JSON:
		return &o->json;
	default:
		return NULL;
	}
}

static int
parse_value(struct options *o, int key, char **argv)
{
	switch (key) {
	case 'd':
		o->device = optarg;
		return 0;
	case OPT_BIND:
		o->bind = optarg;
		return 0;
	case 'p':
		return parse_u32("-p", 1000, 1, UINT16_MAX, &o->port);
	case 's':
		return parse_u32("-s", 1024, 1, MAX_SIZE, &o->size);
	case 'n':
		return app_parse_amount("-n", optarg, 1000, 1, MAX_ITERATIONS, &o->iterations);
	case 'D':
		return app_parse_real("-D", optarg, "s", 0.001, MAX_SECONDS, &o->duration);
	case 'l':
		return parse_u32("-l", 1024, 1, MAX_DEPTH, &o->post_list);
	case 'Q':
		return parse_u32("-Q", 1024, 1, MAX_DEPTH, &o->cq_mod);
	case 'I':
		return parse_u32("-I", 1024, 0, MAX_SIZE, &o->inline_size);
	case 'q':
		return parse_u32("-q", 1000, 1, MAX_QPS, &o->qps);
	case 't':
		return parse_u32("-t", 1024, 1, MAX_DEPTH, &o->tx_depth);
	case 'r':
		return parse_u32("-r", 1024, 1, MAX_DEPTH, &o->rx_depth);
	case 'm':
		return parse_u32("-m", 1024, 256, 4096, &o->mtu);
	case 'A':
	case 'c':
	case OPT_POLLER:
		return parse_choice(o, key);
	case OPT_IDLE_QPS:
		return parse_u32("--idle-qps", 1000, 0, MAX_QPS, &o->idle_qps);
	case OPT_CPUS:
		return parse_cpus(o);
	case OPT_POLLER_CPU:
		return parse_cpu("--poller-cpu", optarg, &o->poller_cpu);
	case OPT_CMDLINE_FILE:
		o->cmdline_file = optarg;
		o->interactive = true;
		return 0;
	case OPT_STATS_PERIOD:
		return app_parse_real("--stats-period", optarg, "s", 0, MAX_SECONDS,
				      &o->stats_period);
	case OPT_RATE:
		return parse_rate(o);
	case OPT_GAP:
		return parse_gap(o);
	case OPT_PERCENTILES:
		o->percentile_file = optarg;
		return 0;
	case OPT_LOSS:
		return app_parse_real("--loss", optarg, "%", 0, 100, &o->loss);
	case OPT_TIMEOUT:
		return app_parse_real("--timeout", optarg, "s", 0.1, MAX_SECONDS, &o->timeout);
	case 'h':
		fputs(help, stdout);
		return 1;
	case 'V':
		printf("plv-bench %s\n", plv_version());
		return 1;
	default:
		return app_bad_option(key, argv);
	}
}

int
options_set_test(struct options *o, const char *name)
{
	int test = app_parse_choice("TEST", name, tests);

	if (test < 0)
		return -1;
	o->test = tests[test];
	o->op = (enum operation)(test / 2);
	o->latency = test % 2 == 0;
	return 0;
}

static int
parse_operands(struct options *o, int count, char **words)
{
	if (count == 0 && o->interactive)
		return options_set_test(o, "send_bw");
	if (count == 0)
		return app_fail("name a test, as in: plv-bench send_lat -d shm --pair");
	if (options_set_test(o, words[0]) < 0)
		return -1;
	if (count > 2)
		return app_fail("unexpected '%s' after the server '%s'", words[2], words[1]);
	o->server = count == 2 ? words[1] : NULL;
	return 0;
}

static int
check_combinations(const struct options *o)
{
	bool send_bw = o->op == OP_SEND && !o->latency;
	const struct {
		bool broken;
		const char *text;
	} rules[] = {
		{ o->interactive && (o->server || o->pair || o->rdma_cm || o->cpus[0] >= 0),
		  "-i takes no SERVER, --pair, -R or --cpus: it has 'connect', and EAL's lcores" },
		{ o->interactive && (o->all_sizes || o->iterations || o->duration > 0),
		  "-i runs one size until 'stop', so it takes no -a, -n or -D" },
		{ o->interactive && (o->json || o->histogram || o->percentile_file),
		  "-i takes no --json, --histogram or --percentiles; it has 'show latency'" },
		{ !o->interactive && o->stats_period > 0, "--stats-period needs -i" },
		{ o->pair && o->server, "--pair runs both ends, so it takes no SERVER" },
		{ o->bind && (o->pair || o->server), "--bind is for the end that listens" },
		{ o->pair && o->cpus[0] >= 0 && o->cpus[1] < 0,
		  "with --pair, --cpus takes two CPUs" },
		{ !o->pair && o->cpus[1] >= 0, "without --pair, --cpus takes one CPU" },
		{ o->poller_cpu >= 0 && (o->pair || o->poller_mode != PLV_POLLER_CORE),
		  "--poller-cpu needs --poller core, and one end: no --pair" },
		{ o->iterations && o->duration > 0, "give -n or -D, not both" },
		{ o->size && o->all_sizes, "give -s or -a, not both" },
		{ o->op == OP_ATOMIC && o->size && o->size != 8, "an atomic is always 8 bytes" },
		{ o->mtu & (o->mtu - 1), "-m takes 256, 512, 1024, 2048 or 4096" },
		{ o->post_list > o->tx_depth, "-l cannot exceed the send queue's depth, -t" },
		{ o->cq_mod > o->tx_depth, "-Q cannot exceed the send queue's depth, -t" },
		{ o->latency && (o->qps > 1 || o->post_list > 1 || o->bidirectional),
		  "-q, -l and -b are for bandwidth tests" },
		{ o->latency && o->op == OP_WRITE && o->events,
		  "write_lat watches memory, so -e has no completion to sleep on" },
		{ !o->latency &&
			  (o->interval > 0 || o->gap > 0 || o->histogram || o->percentile_file),
		  "--rate, --gap, --histogram and --percentiles are for latency tests" },
		{ o->interval > 0 && o->gap > 0, "give --rate or --gap, not both" },
		{ 2 * (o->interval + o->gap) > o->timeout,
		  "--timeout must be at least twice the time between two messages" },
		{ o->tid && (o->qp_type != PLV_QPT_RC || (o->op != OP_READ && o->op != OP_WRITE)),
		  "--tid is for READ and WRITE tests on RC" },
		{ o->srq && o->op != OP_SEND, "--use-srq is for send_lat and send_bw" },
		{ options_dc(o) && o->rdma_cm, "DC connects by itself, so it takes no -R" },
		{ o->qp_type == PLV_QPT_UD && o->op != OP_SEND, "UD carries only SEND" },
		{ o->qp_type == PLV_QPT_UC && o->op > OP_WRITE, "UC carries only SEND and WRITE" },
		{ o->loss > 0 && !options_device_is(o, "udp") && !options_device_is(o, "eth"),
		  "--loss needs a udp or eth device" },
		{ o->loss > 0 && !options_reliable(o) && !send_bw,
		  "on UC and UD, only send_bw can count what --loss drops" },
	};

	for (size_t i = 0; i < RTE_DIM(rules); i++)
		if (rules[i].broken)
			return app_fail("%s", rules[i].text);
	return 0;
}

static void
fill_defaults(struct options *o)
{
	if (o->op == OP_ATOMIC) {
		o->size = 8;
		o->all_sizes = false;
	}
	o->srq |= options_dc(o);
	if (!o->size && !o->all_sizes)
		o->size = o->latency ? 2 : 65536;
	if (!o->iterations && o->duration == 0)
		o->duration = o->all_sizes ? 0.1 : 1;
	if (!o->cq_mod)
		o->cq_mod = o->post_list > 1 ? o->post_list : RTE_MIN(16u, (o->tx_depth + 1) / 2);
	/* The completion is what a READ's or an atomic's latency waits for. */
	if (o->latency && o->op > OP_WRITE)
		o->cq_mod = 1;
}

int
options_finish(struct options *o)
{
	if (check_combinations(o) < 0)
		return -1;
	fill_defaults(o);
	return 0;
}

int
options_parse(struct options *o, int argc, char **argv)
{
	int key;

	*o = (struct options){
		.device = "shm",
		.port = 18515,
		.cpus = { -1, -1 },
		.timeout = 30,
		.poller_cpu = -1,
		.qps = 1,
		.tx_depth = 128,
		.inline_size = INLINE_DEFAULT,
		.post_list = 1,
	};
	while ((key = getopt_long(argc, argv, short_options, long_options, NULL)) != -1) {
		bool *flag = flag_of(o, key);
		int result = flag ? 0 : parse_value(o, key, argv);

		if (result != 0)
			return result;
		if (flag)
			*flag = true;
	}
	if (parse_operands(o, argc - optind, argv + optind) < 0)
		return -1;
	return o->interactive ? 0 : options_finish(o);
}

json_t *
options_shared(const struct options *o)
{
	return json_pack("{ss sb sI sI sf sb ss ss si si si sb sb sb}", "TEST", o->test, "-a",
			 o->all_sizes, "-s", (json_int_t)o->size, "-n", (json_int_t)o->iterations,
			 "-D", o->duration, "-b", o->bidirectional, "-A",
			 atomic_types[o->compare_swap], "-c", options_qp_type_name(o), "-q",
			 (int)o->qps, "--idle-qps", (int)o->idle_qps, "-m", (int)o->mtu, "--verify",
			 o->verify, "-R", o->rdma_cm, "--tid", o->tid);
}

bool
options_device_is(const struct options *o, const char *driver)
{
	const char *name = o->device + strspn(o->device, " \t");
	size_t length = strcspn(name, ", \t\r\n");

	return length == strlen(driver) && strncasecmp(name, driver, length) == 0;
}

const char *
options_qp_type_name(const struct options *o)
{
	size_t i = 0;

	while (connection_types[i] != o->qp_type)
		i++;
	return connection_names[i];
}
