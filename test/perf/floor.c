/* SPDX-License-Identifier: BSD-3-Clause */
/* What the machine itself allows: "floor line CPU CPU" and "floor memcpy CPU" print one JSON line.
 */
#include <err.h>
#include <pthread.h>
#include <stdio.h>

#include <pollverbs.h>

#include "app.h"
#include "base/util.h"

#define BATCHES 101
#define TRIPS 200 /* in a batch, so that reading the clock costs nothing */
#define COPY_BYTES ((size_t)1 << 20)
#define COPY_NS (200 * PLV_MS)

/* A line each way, far enough apart that no prefetcher pairs them. */
static _Alignas(4096) _Atomic uint64_t ping;
static _Alignas(4096) _Atomic uint64_t pong;

static void
pin(const char *cpu)
{
	if (app_pin((int)strtol(cpu, NULL, 10)) < 0)
		exit(app_complain(APP_FAILED));
}

static void *
echo(void *cpu)
{
	pin(cpu);
	for (uint64_t trip = 1; trip <= (uint64_t)BATCHES * TRIPS; trip++) {
		while (plv_load_acquire(&ping) != trip)
			continue;
		plv_store_release(&pong, trip);
	}
	return NULL;
}

static int
compare(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) -
	       (*(const double *)a < *(const double *)b);
}

static void
measure_line(char *other_cpu)
{
	double us[BATCHES];
	uint64_t trip = 0;
	pthread_t thread;

	if (pthread_create(&thread, NULL, echo, other_cpu))
		errx(1, "cannot start a thread");
	for (int batch = 0; batch < BATCHES; batch++) {
		uint64_t start = plv_now_ns();

		for (int i = 0; i < TRIPS; i++) {
			plv_store_release(&ping, ++trip);
			while (plv_load_acquire(&pong) != trip)
				continue;
		}
		us[batch] = (double)(plv_now_ns() - start) / 1e3 / TRIPS / 2;
	}
	pthread_join(thread, NULL);
	qsort(us, BATCHES, sizeof(us[0]), compare);
	printf("{\"p50_us\": %g}\n", us[BATCHES / 2]);
}

/* In the same kind of memory as plv-bench uses. */
static void
measure_memcpy(void)
{
	void *(*volatile copy)(void *, const void *, size_t) = memcpy;
	struct plv_device *device;
	uint64_t copies = 0, elapsed;
	void *from, *to;

	if (plv_device_open("shm", &device) < 0 || plv_mem_alloc(device, COPY_BYTES, &from) < 0 ||
	    plv_mem_alloc(device, COPY_BYTES, &to) < 0)
		errx(1, "%s", plv_last_error());
	copy(to, memset(from, 0x5a, COPY_BYTES), COPY_BYTES);

	uint64_t start = plv_now_ns();

	for (; (elapsed = plv_now_ns() - start) < COPY_NS; copies++)
		copy(to, from, COPY_BYTES);
	printf("{\"gbit_per_s\": %g, \"page_kib\": %zu}\n",
	       (double)(copies * COPY_BYTES * 8) / (double)elapsed, plv_mem_page_size(to) / 1024);
	plv_mem_free(device, from);
	plv_mem_free(device, to);
	plv_device_close(device);
}

int
main(int argc, char **argv)
{
	bool line = argc == 4 && strcmp(argv[1], "line") == 0 && strcmp(argv[2], argv[3]) != 0;

	if (!line && (argc != 3 || strcmp(argv[1], "memcpy") != 0))
		errx(2, "usage: floor line CPU OTHER-CPU | floor memcpy CPU");
	pin(argv[2]);
	if (line)
		measure_line(argv[3]);
	else
		measure_memcpy();
	return 0;
}
