/* SPDX-License-Identifier: BSD-3-Clause */
/* plv-info: list the devices of this machine, or describe one. */
#include <errno.h>
#include <getopt.h>
#include <glob.h>
#include <stdio.h>

#include "base/util.h"
#include "info.h"
#include "process.h"

#define MAX_ADAPTERS 256
#define NAME_SIZE 128
#define KERNEL_CARDS "/sys/class/infiniband/"

static const char help[] =
	"Usage: plv-info [EAL options --] [-d DEVICE] [--selftest [--noiommu]] [--json]\n"
	"  or:  plv-info --pid PID [--watch [SECONDS]] [--json | --prometheus]\n"
	"List the devices of this machine and the processes that use them, or describe one.\n"
	"\n"
	"  -d, --device DEVICE  open it, and show its capabilities, limits, port and counters\n"
	"      --selftest       also try on it what the drivers assume of their adapters;\n"
	"                       without -d, on the first adapter that is bound to vfio-pci\n"
	"      --noiommu        accept that this adapter has no IOMMU\n"
	"  -p, --pid PID        show a running process's devices, pollers and QPs\n"
	"  -w, --watch          refresh that every second, or as often as given, with rates\n"
	"      --json           one JSON object for each device, or for the process\n"
	"      --prometheus     Prometheus's text format; without --pid, of every process\n"
	"  -h, --help           this text\n"
	"  -V, --version        the version\n"
	"\n"
	"Exit status: 0 success, 1 failure, 2 bad usage.\n";

struct request {
	const char *device;
	int json;
	int selftest;
	int noiommu;
	int prometheus;
	uint64_t pid;
	double watch;		    /* seconds */
	struct processes processes; /* for the list */
};

static int
parse_watch(struct request *request, int argc, char **argv)
{
	const char *seconds = optarg
				      ?: optind < argc && argv[optind][0] != '-' ? argv[optind++]
										 : "1";

	return app_parse_real("--watch", seconds, "s", 0.01, 86400, &request->watch);
}

static int
check_request(const struct request *request)
{
	if (request->noiommu && (request->device || !request->selftest))
		return app_fail("--noiommu is for --selftest without -d; a device takes noiommu=1");
	if ((request->pid || request->prometheus) && (request->device || request->selftest))
		return app_fail("look at running processes or open a device, not both");
	if (request->prometheus && (request->json || request->watch > 0))
		return app_fail("--prometheus goes with neither --json nor --watch");
	if (request->watch > 0 && !request->pid)
		return app_fail("--watch needs --pid; plv-info alone lists the processes");
	return 0;
}

/* Returns 1 if it has printed the help or the version. */
static int
parse(struct request *request, int argc, char **argv)
{
	const struct option options[] = {
		{ "device", required_argument, NULL, 'd' },
		{ "json", no_argument, &request->json, true },
		{ "selftest", no_argument, &request->selftest, true },
		{ "help", no_argument, NULL, 'h' },
		{ "version", no_argument, NULL, 'V' },
		{ "noiommu", no_argument, &request->noiommu, true },
		{ "pid", required_argument, NULL, 'p' },
		{ "watch", optional_argument, NULL, 'w' },
		{ "prometheus", no_argument, &request->prometheus, true },
		{ 0 },
	};

	for (int key; (key = getopt_long(argc, argv, ":d:hp:Vw::", options, NULL)) != -1;) {
		switch (key) {
		case 0:
			break;
		case 'd':
			request->device = optarg;
			break;
		case 'p':
			if (app_parse_amount("--pid", optarg, 1000, 1, INT32_MAX, &request->pid) <
			    0)
				return -1;
			break;
		case 'w':
			if (parse_watch(request, argc, argv) < 0)
				return -1;
			break;
		case 'h':
			fputs(help, stdout);
			return 1;
		case 'V':
			printf("plv-info %s\n", plv_version());
			return 1;
		default:
			return app_bad_option(key, argv);
		}
	}
	if (optind < argc)
		return app_fail("unexpected '%s': name a device with -d, or a process with --pid",
				argv[optind]);
	return check_request(request);
}

static int
list_one(const struct request *request, const char *device, const char *what)
{
	if (request->json)
		return app_print_json(json_pack("{ss ss so}", "device", device, "description", what,
						"processes",
						holders_of_kind(&request->processes, device)));
	printf("%-32s %s\n", device, what);
	return 0;
}

static size_t
find_adapters(struct plv_adapter found[MAX_ADAPTERS])
{
	int count = plv_adapter_list(found, MAX_ADAPTERS);

	if (app_call(count, "list the adapters") < 0)
		exit(app_complain(APP_FAILED));
	return RTE_MIN(count, MAX_ADAPTERS);
}

/* Each port of a card that Linux drives has a folder, /sys/class/infiniband/NAME/ports/N. */
static int
list_kernel_ports(const struct request *request)
{
	glob_t found;
	int result = 0;

	if (!PLV_WITH_VERBS || glob(KERNEL_CARDS "*/ports/*", 0, NULL, &found) != 0)
		return 0;
	for (size_t i = 0; i < found.gl_pathc; i++) {
		const char *name = found.gl_pathv[i] + strlen(KERNEL_CARDS);
		char device[NAME_SIZE];

		snprintf(device, sizeof(device), "verbs,dev=%.*s,port=%s", (int)strcspn(name, "/"),
			 name, strrchr(name, '/') + 1);
		result |= list_one(request, device, "a card that Linux drives, through libibverbs");
	}
	globfree(&found);
	return result;
}

/* Nothing is opened: opening an adapter resets it, and needs its address. */
static int
list_devices(const struct request *request)
{
	static const struct {
		const char *string, *text;
		bool built;
	} kinds[] = {
		{ "shm", "shared memory between the processes of one user", PLV_WITH_SHM },
		{ "udp[,ip=ADDR]", "RoCEv2 through a UDP socket", PLV_WITH_UDP },
		{ "eth,iface=NAME", "RoCEv2 by AF_XDP, beside the kernel", PLV_WITH_ETH },
		{ "eth,ip=ADDR/LEN,port=DEVARGS", "RoCEv2 on a DPDK port", PLV_WITH_ETH },
		{ "emu[,personality=iwarp|roce]", "the ERDMA driver on a software model",
		  PLV_WITH_EMU },
		{ "emu,model=mlx5", "the ConnectX driver on a software model", PLV_WITH_EMU },
	};
	struct plv_adapter found[MAX_ADAPTERS];
	const size_t count = find_adapters(found);
	int result = 0;

	for (size_t i = 0; i < count; i++) {
		char what[NAME_SIZE];

		snprintf(what, sizeof(what), "%s adapter%s",
			 strcmp(found[i].driver, "mlx5") == 0 ? "ConnectX" : "ERDMA",
			 found[i].bound ? ", bound to vfio-pci"
					: "; plv-setup binds it to vfio-pci");
		result |= list_one(request, found[i].address, what);
	}
	result |= list_kernel_ports(request);
	for (size_t i = 0; i < RTE_DIM(kinds); i++)
		if (kinds[i].built)
			result |= list_one(request, kinds[i].string, kinds[i].text);
	if (request->json)
		return result;
	puts("\nplv-info -d DEVICE opens one and describes it.");
	print_holders(&request->processes);
	return result;
}

static int
choose_adapter(const struct request *request, char name[NAME_SIZE])
{
	struct plv_adapter found[MAX_ADAPTERS];
	const size_t count = find_adapters(found);
	size_t chosen = 0;

	if (!count)
		return app_fail("this machine has no ERDMA adapter and no virtual function of a "
				"ConnectX; -d emu tries a model");
	while (chosen < count && !found[chosen].bound)
		chosen++;
	/* If none is bound, opening one says how to bind it. */
	snprintf(name, NAME_SIZE, "%.31s%s", found[chosen % count].address,
		 request->noiommu ? ",noiommu=1" : "");
	return 0;
}

static int
inspect(const struct request *request)
{
	struct plv_device *device;
	char found[NAME_SIZE];

	if (!request->device && choose_adapter(request, found) < 0)
		return -1;

	const int err = plv_device_open(request->device ?: found, &device);

	if (app_call(err, "open the device") < 0) {
		if (err == -EADDRINUSE || err == -EBUSY)
			blame_holder(request->device ?: found);
		return !request->device && !request->noiommu && strstr(app_error(), "noiommu=1")
			       ? app_fail("%s, or give --noiommu", app_error())
			       : -1;
	}

	int result = describe_device(device, request->json);

	if (result == 0 && request->selftest)
		result = selftest_run(device, selftest_checks, request->json);
	return app_call(plv_device_close(device), "close the device") < 0 ? -1 : result;
}

static int
serve(struct request *request)
{
	if (request->pid)
		return show_process((pid_t)request->pid,
				    request->json	  ? FORMAT_JSON
				    : request->prometheus ? FORMAT_PROMETHEUS
							  : FORMAT_TEXT,
				    request->watch);
	if (request->device || request->selftest)
		return inspect(request);

	int result = processes_read(&request->processes);

	if (result == 0 && request->prometheus)
		report_prometheus(&request->processes);
	else if (result == 0)
		result = list_devices(request);
	processes_free(&request->processes);
	return result;
}

int
main(int argc, char **argv)
{
	struct request request = { 0 };
	int split = app_eal_split(argc, argv);
	int parsed = parse(&request, argc - split, argv + split);

	if (parsed != 0)
		return parsed < 0 ? app_complain(APP_USAGE) : APP_OK;
	if (app_eal_start(split, argv) < 0 || serve(&request) < 0 || app_flush() < 0)
		return app_complain(APP_FAILED);
	return APP_OK;
}
