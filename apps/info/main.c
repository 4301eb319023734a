/* SPDX-License-Identifier: BSD-3-Clause */
/* plv-info: list the devices of this machine, or describe one. */
#include <getopt.h>
#include <stdio.h>

#include "base/util.h"
#include "info.h"

#define MAX_ADAPTERS 256
#define NAME_SIZE 128

static const char help[] =
	"Usage: plv-info [EAL options --] [-d DEVICE] [--selftest [--noiommu]] [--json]\n"
	"List the devices of this machine, or describe one.\n"
	"\n"
	"  -d, --device DEVICE  open it, and show its capabilities, limits, port and counters\n"
	"      --selftest       also try on it what the ERDMA driver assumes of its adapter;\n"
	"                       without -d, on the first adapter that is bound to vfio-pci\n"
	"      --noiommu        accept that this adapter has no IOMMU\n"
	"      --json           one JSON object for each device\n"
	"  -h, --help           this text\n"
	"  -V, --version        the version\n"
	"\n"
	"Exit status: 0 success, 1 failure, 2 bad usage.\n";

struct request {
	const char *device;
	int json;
	int selftest;
	int noiommu;
};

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
		{ 0 },
	};

	for (int key; (key = getopt_long(argc, argv, ":d:hV", options, NULL)) != -1;) {
		switch (key) {
		case 0:
			break;
		case 'd':
			request->device = optarg;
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
		return app_fail("unexpected '%s': name a device with -d", argv[optind]);
	if (request->noiommu && (request->device || !request->selftest))
		return app_fail("--noiommu is for --selftest without -d; a device takes noiommu=1");
	return 0;
}

static int
list_one(const struct request *request, const char *device, const char *what)
{
	if (request->json)
		return app_print_json(json_pack("{ss ss}", "device", device, "description", what));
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
	};
	struct plv_adapter found[MAX_ADAPTERS];
	const size_t count = find_adapters(found);
	int result = 0;

	for (size_t i = 0; i < count; i++) {
		char device[NAME_SIZE];

		snprintf(device, sizeof(device), "%.31s", found[i].address);
		result |=
			list_one(request, device,
				 found[i].bound ? "ERDMA adapter, bound to vfio-pci"
						: "ERDMA adapter; plv-setup binds it to vfio-pci");
	}
	for (size_t i = 0; i < RTE_DIM(kinds); i++)
		if (kinds[i].built)
			result |= list_one(request, kinds[i].string, kinds[i].text);
	if (!request->json)
		puts("\nplv-info -d DEVICE opens one and describes it.");
	return result;
}

static int
choose_adapter(const struct request *request, char name[NAME_SIZE])
{
	struct plv_adapter found[MAX_ADAPTERS];
	const size_t count = find_adapters(found);
	size_t chosen = 0;

	if (!count)
		return app_fail("this machine has no ERDMA adapter; -d emu tries the model");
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
	if (app_call(plv_device_open(request->device ?: found, &device), "open the device") < 0)
		return !request->device && !request->noiommu && strstr(app_error(), "noiommu=1")
			       ? app_fail("%s, or give --noiommu", app_error())
			       : -1;

	int result = describe_device(device, request->json);

	if (result == 0 && request->selftest)
		result = selftest_run(device, selftest_checks, request->json);
	return app_call(plv_device_close(device), "close the device") < 0 ? -1 : result;
}

int
main(int argc, char **argv)
{
	struct request request = { 0 };
	int split = app_eal_split(argc, argv);
	int parsed = parse(&request, argc - split, argv + split);

	if (parsed != 0)
		return parsed < 0 ? app_complain(APP_USAGE) : APP_OK;
	if (app_eal_start(split, argv) < 0 ||
	    (request.device || request.selftest ? inspect : list_devices)(&request) < 0 ||
	    app_flush() < 0)
		return app_complain(APP_FAILED);
	return APP_OK;
}
