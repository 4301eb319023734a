/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Device strings, and the addresses in them. Devices are really opened, within the sandbox: udp
 * gets no socket, and eth's port is a list. PCI addresses, interfaces and capture files are only
 * parsed.
 */
#include <ctype.h>

#include "erdma/device.h"
#include "fuzz.h"
#include "pci/scan.h"
#include "verbs/gid.h"

static bool
is_tidy(const char *text, bool is_lower)
{
	size_t length = strlen(text);

	for (size_t i = 0; i < length && is_lower; i++)
		if (isupper((unsigned char)text[i]))
			return false;
	return !length || (!strchr(" \t\r\n", text[0]) && !strchr(" \t\r\n", text[length - 1]));
}

static void
check_address(const char *text)
{
	char formatted[PLV_GID_TEXT_SIZE];
	struct plv_gid gid, again;
	struct plv_cm_addr addr;

	explained(plv_cm_addr_parse(text, &addr));
	if (explained(plv_gid_parse(text, &gid)) < 0)
		return;
	must(plv_gid_parse(plv_gid_format(&gid, formatted), &again));
	check(plv_gid_equal(&gid, &again));
}

/* Each pair is one that was typed, so none has been made up, merged or cut short. */
static void
check_parts(const char *text, const struct plv_devargs *args)
{
	check(is_tidy(args->kind, true) && !strchr(args->kind, ','));
	check(!args->port ||
	      (*args->port && is_tidy(args->port, false) && strstr(text, args->port)));
	for (unsigned int i = 0; i < args->count; i++) {
		const char *key = args->pairs[i].key, *value = args->pairs[i].value;

		check(*key && is_tidy(key, true) && strcasestr(text, key));
		check(value && *value && is_tidy(value, false) && strstr(text, value));
		check(!strchr(value, ',') && plv_devargs_get(args, key) == value);
		check_address(value);
	}
}

/* The name that a device gives itself must lead back to it. */
static bool
open_and_close(const char *text)
{
	struct plv_device_info info = { .size = sizeof(info) };
	struct plv_port_info port = { .size = sizeof(port) };
	struct plv_device *dev, *again;

	if (explained(plv_device_open(text, &dev)) < 0)
		return false;
	must(plv_device_query(dev, &info));
	must(plv_port_query(dev, &port));
	check(port.pkey_count >= 1 && port.pkey_count <= PLV_MAX_PKEYS);
	check(port.path_mtu >= 256 && port.path_mtu <= 4096 && rte_is_power_of_2(port.path_mtu));
	must(plv_device_open(info.name, &again));
	check(again == dev);
	must(plv_device_close(again));
	must(plv_device_close(dev));
	return true;
}

static bool
run(const void *input, size_t count)
{
	char *text = strndup(input, count);
	struct erdma_options options = { 0 };
	struct plv_devargs args;
	bool is_good = explained(plv_devargs_parse(text, &args)) == 0;

	check_address(text);
	if (is_good) {
		check_parts(text, &args);
		/* An adapter that never answers is waited for in virtual time, but 20 us at a step.
		 */
		bool is_slow = explained(erdma_read_options(&args, &options)) == 0 &&
			       options.timeout_ms > 10 && plv_devargs_get(&args, "stall_after");

		if (!plv_pci_is_address(args.kind) && !plv_devargs_get(&args, "capture") &&
		    !plv_devargs_get(&args, "iface") && !is_slow)
			is_good = open_and_close(text) ||
				  (strcmp(args.kind, "udp") == 0 && errno == EPERM);
		plv_devargs_free(&args);
	}
	free(text);
	return is_good;
}

static void
start(void)
{
	static const char *const texts[] = {
		"shm",
		" SHM , IP = 127.0.0.9 ,\r\n",
		"shm,ip=2001:db8::1",
		"udp,ip=127.0.0.2,loss=1",
		"udp,capture=%p.pcap",
		"eth,ip=192.0.2.1/"
		"24,gw=192.0.2.254,vlan=7,mtu=1500,queues=2,port=net_memif0,role=client",
		"eth,ip=2001:db8::1/64,gw=fe80::1,pkeys=ffff:0x8001,port=0000:00:06.0",
		"eth,ip=192.0.2.1/8,loss=0.5%,duplicate=1,reorder=2e1,corrupt=100,seed=0x10,port=a",
		"emu,personality=roce,mac=52:54:00:12:34:56,next_hop=ee:ff:ff:ff:ff:ff,mtu=9000,"
		"cpu=0",
		"emu,atomics=off,mtt_va=0,extend_db=on,ipv6=1,vectors=2,timeout=20,port_base=4000",
		"emu,via=eth,ip=192.0.2.1/"
		"24,stall_after=99,cmd_timeout_ms=1,read_sink=writable,port=a",
		"0000:00:05.0,ip=[2001:db8::1]:7471,noiommu=1,max_page_shift=21",
		"00:05.0,ip=192.0.2.1:7471",
	};

	for (size_t i = 0; i < RTE_DIM(texts); i++) {
		fuzz_append(texts[i], strlen(texts[i]));
		fuzz_end_seed();
	}
}

const struct fuzz_target fuzz_target = { 1, start, run };
