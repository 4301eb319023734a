/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The speed and size of channels, between two processes, as JSON.
 *
 * Usage: channel lat|bw DEVICE BYTES copy|claim CPU CPU
 *        channel idle DEVICE CHANNELS
 *
 * As plv-bench does, it writes no message that it has claimed. A stream's receiver reads the first
 * byte of each.
 */
#include <err.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <pollverbs.h>

#include "app.h"
#include "base/util.h"

#define SERVER "127.20.0.1"
#define PORT 7471
#define WARM_UP_NS (50 * PLV_MS)
#define RUN_NS (250 * PLV_MS)
#define WAIT_MS 20000
#define DEADLINE_SECONDS 120
#define DIALS_AT_ONCE 256
#define MOST_SAMPLES (4 << 20)

static struct plv_hub *hub;
static struct plv_channel_event event;
static uint8_t *message;
static size_t size;
static bool claims;

static inline int
check(int result)
{
	if (unlikely(result < 0))
		errx(1, "%s", plv_last_error());
	return result;
}

static inline int
try_send(struct plv_channel *channel)
{
	void *data = message;

	return (claims ? plv_channel_claim(channel, size, 0, &data) : 0)
		       ?: plv_channel_send(channel, data, size, 0);
}

static inline bool
poll_once(int timeout_ms)
{
	if (!check(plv_hub_poll(hub, &event, timeout_ms)))
		return false;
	if (unlikely(event.type == PLV_CHANNEL_END))
		errx(1, "%s", (const char *)event.data);
	return true;
}

static void
await(enum plv_channel_event_type type, int timeout_ms)
{
	while (!poll_once(timeout_ms) || event.type != type)
		continue;
}

static _Noreturn void
serve(bool echoes, int timeout_ms)
{
	for (;;) {
		await(PLV_CHANNEL_MESSAGE, timeout_ms);
		if (echoes)
			check(try_send(event.channel));
		else if (event.length)
			(void)*(const volatile uint8_t *)event.data;
	}
}

static int
compare(const void *a, const void *b)
{
	return (*(const uint32_t *)a > *(const uint32_t *)b) -
	       (*(const uint32_t *)a < *(const uint32_t *)b);
}

static void
measure_latency(struct plv_channel *channel)
{
	static uint32_t samples[MOST_SAMPLES];
	const uint64_t start = plv_now_ns() + WARM_UP_NS;
	size_t count = 0;

	for (uint64_t before = 0; before < start + RUN_NS && count < MOST_SAMPLES;) {
		check(try_send(channel));

		const uint64_t now = plv_now_ns();

		if (before > start)
			samples[count++] = now - before;
		before = now;
		await(PLV_CHANNEL_MESSAGE, 0);
	}
	qsort(samples, count, sizeof(*samples), compare);

	const uint32_t round_trip_ns = samples[count / 2];

	printf("{\"p50_us\": %g}\n", round_trip_ns / 2000.0);
}

/* Messages a second, until the last has been taken. */
static double
stream(struct plv_channel *channel, uint64_t ns)
{
	const uint64_t start = plv_now_ns(), before = event.taken;
	uint64_t sent = 0;

	while (plv_now_ns() < start + ns) {
		for (int i = 0; i < 256; i++) {
			const int result = try_send(channel);

			if (result == -EAGAIN) {
				await(PLV_CHANNEL_READY, 0);
				break;
			}
			sent += check(result) == 0;
		}
	}
	while (event.taken < before + sent)
		await(PLV_CHANNEL_READY, 0);
	return (double)sent * PLV_SECOND / (double)(plv_now_ns() - start);
}

static void
measure_rate(struct plv_channel *channel)
{
	stream(channel, WARM_UP_NS);

	const double rate = stream(channel, RUN_NS);

	printf("{\"msg_per_s\": %g, \"gbit_per_s\": %g}\n", rate, rate * (double)size * 8 / 1e9);
}

/* All that the process has, as VmRSS leaves hugepages out. */
static double
megabytes_of(pid_t pid)
{
	char line[128];
	double kib = 0;

	snprintf(line, sizeof(line), "/proc/%d/status", pid);

	FILE *status = fopen(line, "r");

	if (!status)
		err(1, "%s", line);
	while (fgets(line, sizeof(line), status))
		if (!strncmp(line, "VmRSS:", 6) || !strncmp(line, "HugetlbPages:", 13))
			kib += strtod(strchr(line, ':') + 1, NULL);
	fclose(status);
	return kib * 1024 / 1e6;
}

/* Each channel has carried a message both ways. */
static void
measure_memory(size_t count, pid_t server)
{
	struct plv_channel *channel;

	for (size_t dialled = 0, done = 0; done < count;) {
		for (; dialled < RTE_MIN(count, done + DIALS_AT_ONCE); dialled++)
			check(plv_channel_dial(hub, SERVER ":" RTE_STR(PORT), NULL, &channel));
		if (!poll_once(WAIT_MS))
			errx(1, "only %zu channels have opened", done);
		if (event.type == PLV_CHANNEL_OPEN)
			check(try_send(event.channel));
		done += event.type == PLV_CHANNEL_MESSAGE;
	}
	printf("{\"megabytes\": %g}\n", RTE_MAX(megabytes_of(getpid()), megabytes_of(server)));
}

int
main(int argc, char **argv)
{
	const bool is_idle = argc == 4 && !strcmp(argv[1], "idle");
	struct plv_channel *channel;
	char device[256], byte = 0;
	int ready[2];

	if (argc != 7 && !is_idle)
		errx(2,
		     "usage: channel lat|bw DEVICE BYTES copy|claim CPU CPU, or idle DEVICE COUNT");
	size = is_idle ? 1000 : strtoul(argv[3], NULL, 10);
	claims = !is_idle && !strcmp(argv[4], "claim");
	message = calloc(1, size + 1);
	if (!message || pipe(ready) < 0)
		err(1, "cannot start");

	const bool is_rate = !strcmp(argv[1], "bw");
	const pid_t server = fork();

	if (server < 0)
		err(1, "fork");
	alarm(DEADLINE_SECONDS);
	snprintf(device, sizeof(device), "%s,ip=%s", argv[2], server ? "127.20.0.2" : SERVER);
	check(plv_hub_open(device, server ? 0 : PORT, NULL, &hub));
	/* After the hub has opened, so that its threads do not share the CPU. */
	if (!is_idle && app_pin((int)strtol(argv[server ? 5 : 6], NULL, 10)) < 0)
		return app_complain(APP_FAILED);
	if (!server) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		if (write(ready[1], &byte, 1) == 1)
			serve(!is_rate, is_idle ? WAIT_MS : 0);
		return 1;
	}
	close(ready[1]);
	if (read(ready[0], &byte, 1) != 1)
		errx(1, "the server did not start");
	if (is_idle) {
		measure_memory(strtoul(argv[3], NULL, 10), server);
	} else {
		check(plv_channel_dial(hub, SERVER ":" RTE_STR(PORT), NULL, &channel));
		await(PLV_CHANNEL_OPEN, WAIT_MS);
		(is_rate ? measure_rate : measure_latency)(channel);
	}
	kill(server, SIGKILL);
	waitpid(server, NULL, 0);
	return 0;
}
