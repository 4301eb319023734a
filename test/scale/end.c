/* SPDX-License-Identifier: BSD-3-Clause */
#include "end.h"

#include <dirent.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define PATIENT_TIMEOUT 22 /* 17 s for each of 8 tries */

const char *const resource_names[RESOURCES] = {
	"resident_kib", "heap_kib", "descriptors", "mappings", "threads",
};

void
fail_on_complaint(void *context __attribute__((unused)), enum plv_log_level level, const char *text)
{
	/* memif complains when a handshake on a busy machine has to start again. */
	require(level > PLV_LOG_WARNING || strstr(text, "DPDK: memif"), "the library logged: %s",
		text);
}

bool
device_is(const char *device, const char *driver)
{
	size_t length = strcspn(device, ", ");

	return length == strlen(driver) && strncasecmp(device, driver, length) == 0;
}

void
end_open(struct end *end, const char *device, int side, pid_t pair_id, uint32_t cq_depth)
{
	char name[512];

	if (device_is(device, "eth"))
		snprintf(name, sizeof(name),
			 "%s,ip=192.0.2.%d/24,port=net_memif%d,role=%s,socket=/plv-scale-%d,"
			 "bsize=4352",
			 device, 1 + side, side, side ? "client" : "server", (int)pair_id);
	else if (device_is(device, "emu"))
		snprintf(name, sizeof(name), "%s,timeout=%d", device, PATIENT_TIMEOUT);
	else
		snprintf(name, sizeof(name), "%s", device);
	*end = (struct end){ .info.size = sizeof(end->info) };
	must(plv_device_open(name, &end->device));
	must(plv_device_query(end->device, &end->info));
	must(plv_poller_create(end->device, NULL, &end->poller));
	must(plv_pd_create(end->device, &end->pd));
	must(plv_cq_create(end->poller, PLV_SIZED(plv_cq_attr, .depth = cq_depth), &end->cq));
}

void
end_await_link(struct end *end)
{
	struct plv_port_info port = { .size = sizeof(port) };
	double deadline = seconds_on(CLOCK_MONOTONIC) + LONGEST_WAIT_SECONDS;

	for (;;) {
		must(plv_port_query(end->device, &port));
		if (port.link_up)
			return;
		require(seconds_on(CLOCK_MONOTONIC) < deadline, "the link did not come up");
		usleep(200);
	}
}

void
end_close(struct end *end)
{
	must(plv_cq_destroy(end->cq));
	must(plv_pd_destroy(end->pd));
	must(plv_poller_destroy(end->poller));
	must(plv_device_close(end->device));
}

void
connect_patiently(struct plv_qp *qp, const struct plv_endpoint *peer)
{
	must(plv_qp_connect_with(
		qp, peer, PLV_SIZED(plv_connect_attr, .timeout_ms = LONGEST_WAIT_SECONDS * 1000)));
}

double
seconds_on(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

long
proc_number(const char *path, const char *field)
{
	FILE *file = fopen(path, "re");
	char line[256];
	long number = -1;

	require(file, "cannot read %s: %m", path);
	while (number < 0 && fgets(line, sizeof(line), file))
		if (strncmp(line, field, strlen(field)) == 0)
			number = strtol(line + strlen(field), NULL, 10);
	fclose(file);
	require(number >= 0, "%s has no %s", path, field);
	return number;
}

static long
count_descriptors(void)
{
	DIR *folder = opendir("/proc/self/fd");
	long count = -3; /* ".", ".." and the folder's own */

	require(folder, "cannot list the descriptors: %m");
	while (readdir(folder))
		count++;
	closedir(folder);
	return count;
}

static long
count_mappings(void)
{
	FILE *file = fopen("/proc/self/maps", "re");
	long count = 0;

	require(file, "cannot list the mappings: %m");
	for (int c; (c = getc_unlocked(file)) != EOF;)
		count += c == '\n';
	fclose(file);
	return count;
}

struct usage
usage_now(void)
{
	const char *status = "/proc/self/status";
	struct mallinfo2 heap = mallinfo2();

	return (struct usage){ {
		[RESIDENT_KIB] =
			proc_number(status, "VmRSS:") + proc_number(status, "HugetlbPages:"),
		[HEAP_KIB] = (long)((heap.uordblks + heap.hblkhd) / KIB),
		[DESCRIPTORS] = count_descriptors(),
		[MAPPINGS] = count_mappings(),
		[THREADS] = proc_number(status, "Threads:"),
	} };
}
