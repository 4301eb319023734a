/* SPDX-License-Identifier: BSD-3-Clause */
#include "options.h"

#include <getopt.h>
#include <sched.h>
#include <stdio.h>

#include "base/util.h"

#define MAX_QPS 65536
#define MAX_DEPTH 65536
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
	"      --read-data         read every cache line of each SEND that arrives\n"
	"      --rate COUNT        messages a second; a late one's wait counts (latency)\n"
	"      --gap TIME          idle this long before each message, as in 50us (latency)\n"
	"Queues:\n"
	"  -c, --connection TYPE   RC (default), UC, UD or DC\n"
	"  -q, --qp COUNT          active QPs; for DC, targets of one DCI (bandwidth; 1)\n"
	"      --streams COUNT     streams of the DCI, which share out the targets\n"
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

/* What an option's value is. */
enum kind {
	FLAG,
	TEXT,
	COUNT, /* a uint32_t, in which 1k is 1000 */
	SIZE,  /* and in which it is 1024 */
	SECONDS,
	PERCENT,
	ITERATIONS,
	CPU,
	CPU_PAIR,
	RATE,
	GAP,
	ATOMIC_TYPE,
	CONNECTION,
	POLLER,
	HELP,
	VERSION,
};

#define FIELD(name) offsetof(struct options, name)

static const struct spec {
	const char *name;
	char letter;
	enum kind kind;
	size_t field;
	double min, max;
} specs[] = {
	{ "ib-dev", 'd', TEXT, .field = FIELD(device) },
	{ "pair", 0, FLAG, .field = FIELD(pair) },
	{ "cpus", 0, CPU_PAIR, .field = FIELD(cpus) },
	{ "port", 'p', COUNT, FIELD(port), 1, UINT16_MAX },
	{ "rdma_cm", 'R', FLAG, .field = FIELD(rdma_cm) },
	{ "bind", 0, TEXT, .field = FIELD(bind) },
	{ "loss", 0, PERCENT, FIELD(loss), 0, 100 },
	{ "timeout", 0, SECONDS, FIELD(timeout), 0.1, MAX_SECONDS },
	{ "size", 's', SIZE, FIELD(size), 1, MAX_SIZE },
	{ "all", 'a', FLAG, .field = FIELD(all_sizes) },
	{ "iters", 'n', ITERATIONS, FIELD(iterations), 1, 1e12 },
	{ "duration", 'D', SECONDS, FIELD(duration), 0.001, MAX_SECONDS },
	{ "bidirectional", 'b', FLAG, .field = FIELD(bidirectional) },
	{ "post_list", 'l', SIZE, FIELD(post_list), 1, MAX_DEPTH },
	{ "cq-mod", 'Q', SIZE, FIELD(cq_mod), 1, MAX_DEPTH },
	{ "inline_size", 'I', SIZE, FIELD(inline_size), 0, MAX_SIZE },
	{ "atomic_type", 'A', ATOMIC_TYPE, .field = FIELD(compare_swap) },
	{ "verify", 0, FLAG, .field = FIELD(verify) },
	{ "read-data", 0, FLAG, .field = FIELD(read_data) },
	{ "rate", 0, RATE, FIELD(interval), 1, 1e9 },
	{ "gap", 0, GAP, .field = FIELD(gap) },
	{ "connection", 'c', CONNECTION, .field = FIELD(qp_type) },
	{ "qp", 'q', COUNT, FIELD(qps), 1, MAX_QPS },
	{ "streams", 0, COUNT, FIELD(streams), 1, MAX_QPS },
	{ "idle-qps", 0, COUNT, FIELD(idle_qps), 0, MAX_QPS },
	{ "tx-depth", 't', SIZE, FIELD(tx_depth), 1, MAX_DEPTH },
	{ "rx-depth", 'r', SIZE, FIELD(rx_depth), 1, MAX_DEPTH },
	{ "mtu", 'm', SIZE, FIELD(mtu), 256, 4096 },
	{ "use-srq", 0, FLAG, .field = FIELD(srq) },
	{ "tid", 0, FLAG, .field = FIELD(tid) },
	{ "malloc", 0, FLAG, .field = FIELD(malloc) },
	{ "events", 'e', FLAG, .field = FIELD(events) },
	{ "poller", 0, POLLER, .field = FIELD(poller_mode) },
	{ "poller-cpu", 0, CPU, .field = FIELD(poller_cpu) },
	{ "interactive", 'i', FLAG, .field = FIELD(interactive) },
	{ "cmdline-file", 0, TEXT, .field = FIELD(cmdline_file) },
	{ "stats-period", 0, SECONDS, FIELD(stats_period), 0, MAX_SECONDS },
	{ "json", 0, FLAG, .field = FIELD(json) },
	{ "histogram", 0, FLAG, .field = FIELD(histogram) },
	{ "percentiles", 0, TEXT, .field = FIELD(percentile_file) },
	{ "help", 'h', .kind = HELP },
	{ "version", 'V', .kind = VERSION },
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
static const char *const poller_names[] = { "caller", "core", "assisted", NULL };
static const enum plv_poller_mode poller_modes[] = { PLV_POLLER_CALLER, PLV_POLLER_CORE,
						     PLV_POLLER_ASSISTED };

static int
parse_cpus(const char *what, const char *text, bool may_be_two, int *cpus)
{
	const char *comma = may_be_two ? strchr(text, ',') : NULL;
	const char *texts[] = { comma ? strndupa(text, comma - text) : text,
				comma ? comma + 1 : NULL };
	uint64_t value;

	for (size_t i = 0; i < RTE_DIM(texts) && texts[i]; i++) {
		if (app_parse_amount(what, texts[i], 1000, 0, CPU_SETSIZE - 1, &value) < 0)
			return -1;
		cpus[i] = (int)value;
	}
	return 0;
}

/* A bare number is in microseconds, as the results are. */
static int
parse_gap(struct options *o, const char *text)
{
	static const struct {
		const char *name;
		double seconds;
	} units[] = { { "us", 1e-6 }, { "ns", 1e-9 }, { "ms", 1e-3 }, { "s", 1 } };

	for (size_t i = 0; i < RTE_DIM(units); i++) {
		if (app_parse_real("--gap", text, units[i].name, 0, 1e12, &o->gap) == 0) {
			o->gap *= units[i].seconds;
			return 0;
		}
	}
	return app_fail("--gap: '%s' is not a time such as 500ns, 50us, 2ms or 1s", text);
}

/* Returns 1 if it has printed the help or the version. After a failure the field is spoilt. */
static int
parse_value(struct options *o, const struct spec *spec, const char *what, const char *text)
{
	const uint64_t min = (uint64_t)spec->min, max = (uint64_t)spec->max;
	void *field = (char *)o + spec->field;
	uint64_t value = 1;
	int result = 0;

	switch (spec->kind) {
	case FLAG:
		*(bool *)field = true;
		break;
	case TEXT:
		*(const char **)field = text;
		break;
	case COUNT:
	case SIZE:
		result = app_parse_amount(what, text, spec->kind == SIZE ? 1024 : 1000, min, max,
					  &value);
		*(uint32_t *)field = (uint32_t)value;
		break;
	case SECONDS:
	case PERCENT:
		return app_parse_real(what, text, spec->kind == SECONDS ? "s" : "%", spec->min,
				      spec->max, field);
	case ITERATIONS:
		return app_parse_amount(what, text, 1000, min, max, field);
	case CPU:
	case CPU_PAIR:
		return parse_cpus(what, text, spec->kind == CPU_PAIR, field);
	case RATE:
		result = app_parse_amount(what, text, 1000, min, max, &value);
		o->interval = 1 / (double)value;
		break;
	case GAP:
		return parse_gap(o, text);
	case ATOMIC_TYPE:
		result = app_parse_choice(what, text, atomic_types);
		o->compare_swap = result == 1;
		break;
	case CONNECTION:
		result = app_parse_choice(what, text, connection_names);
		o->qp_type = connection_types[RTE_MAX(result, 0)];
		break;
	case POLLER:
		result = app_parse_choice(what, text, poller_names);
		o->poller_mode = poller_modes[RTE_MAX(result, 0)];
		break;
	case HELP:
		fputs(help, stdout);
		return 1;
	case VERSION:
		printf("plv-bench %s\n", plv_version());
		return 1;
	}
	return RTE_MIN(result, 0);
}

int
options_set(struct options *o, const void *field, const char *what, const char *text)
{
	const struct spec *spec = specs;

	while ((char *)o + spec->field != field)
		spec++;
	return parse_value(o, spec, what, text);
}

/* For getopt, an option without a letter is a number above them all. */
static int
key_of(const struct spec *spec)
{
	return spec->letter ?: UINT8_MAX + 1 + (int)(spec - specs);
}

static int
parse_flags(struct options *o, int argc, char **argv)
{
	struct option longs[RTE_DIM(specs) + 1] = { 0 };
	char shorts[2 * RTE_DIM(specs) + 2] = ":", what[32];
	const struct spec *spec;
	int result = 0;

	for (spec = specs; spec < specs + RTE_DIM(specs); spec++) {
		const bool has_value = spec->kind != FLAG && spec->kind < HELP;

		longs[spec - specs] = (struct option){ spec->name, has_value, NULL, key_of(spec) };
		if (spec->letter)
			snprintf(strchr(shorts, '\0'), 3, "%c%s", spec->letter,
				 has_value ? ":" : "");
	}
	for (int key; !result && (key = getopt_long(argc, argv, shorts, longs, NULL)) != -1;) {
		if (key == ':' || key == '?')
			return app_bad_option(key, argv);
		for (spec = specs; key_of(spec) != key;)
			spec++;
		snprintf(what, sizeof(what), "--%s", spec->name);
		result = parse_value(
			o, spec, spec->letter ? (char[]){ '-', spec->letter, 0 } : what, optarg);
	}
	o->interactive |= o->cmdline_file != NULL;
	return result;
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
		{ o->read_data && o->op != OP_SEND, "--read-data is for send_lat and send_bw" },
		{ o->streams && (!options_dc(o) || o->qps % o->streams),
		  "--streams needs -c DC, and a multiple of its count for -q" },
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

int
options_finish(struct options *o)
{
	if (check_combinations(o) < 0)
		return -1;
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
	return 0;
}

int
options_parse(struct options *o, int argc, char **argv)
{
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

	const int result = parse_flags(o, argc, argv), count = argc - optind;
	char **words = argv + optind;

	if (result != 0)
		return result;
	if (count == 0 && !o->interactive)
		return app_fail("name a test, as in: plv-bench send_lat -d shm --pair");
	if (options_set_test(o, count ? words[0] : "send_bw") < 0)
		return -1;
	if (count > 2)
		return app_fail("unexpected '%s' after the server '%s'", words[2], words[1]);
	o->server = count == 2 ? words[1] : NULL;
	return o->interactive ? 0 : options_finish(o);
}

json_t *
options_shared(const struct options *o)
{
	return json_pack("{ss sb sI sI sf sb ss ss si si si sb sb sb so*}", "TEST", o->test, "-a",
			 o->all_sizes, "-s", (json_int_t)o->size, "-n", (json_int_t)o->iterations,
			 "-D", o->duration, "-b", o->bidirectional, "-A",
			 atomic_types[o->compare_swap], "-c", options_qp_type_name(o), "-q",
			 (int)o->qps, "--idle-qps", (int)o->idle_qps, "-m", (int)o->mtu, "--verify",
			 o->verify, "-R", o->rdma_cm, "--tid", o->tid, "--streams",
			 o->streams ? json_integer(o->streams) : NULL);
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
	return options_dc(o) ? "DC" : plv_qp_type_name(o->qp_type);
}
