/* SPDX-License-Identifier: BSD-3-Clause */
/* Steps that post and poll. */
#include <inttypes.h>
#include <sched.h>
#include <time.h>

#include "actor.h"

#define STREAM_DEPTH 8

static uint64_t
now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static bool
poll_until(uint64_t deadline, struct completion *completion)
{
	while (!poll_once(completion)) {
		if (now_ms() >= deadline)
			return false;
		sched_yield();
	}
	return true;
}

static struct request
read_request(void)
{
	struct request request;

	request.id = number();
	request.opcode = number();
	request.local = address();
	request.length = number();
	request.lkey = number();
	request.remote = number();
	request.rkey = number();
	return request;
}

static void
step_post(void)
{
	const struct request request = read_request();

	post(&request);
}

static void
step_poll(void)
{
	struct completion done;

	if (poll_until(now_ms() + number(), &done))
		say("%" PRIu64 " %u %u", done.id, done.status, done.length);
}

/* Even requests WRITE the first piece of the local buffer, and odd ones READ into their own. */
static struct request
nth_of_stream(struct request request, uint64_t id)
{
	request.id = id;
	request.opcode = id % 2 ? OP_READ : OP_WRITE;
	if (id % 2)
		request.local = (char *)request.local + id % STREAM_DEPTH * request.length;
	return request;
}

/*
 * WRITE and READ until a request fails. An extra line says when the stream flows. The answer is the
 * first error, and how many bytes of a forbidden pattern were read.
 */
static void
step_stream(void)
{
	const struct request first = read_request();
	const uint8_t forbidden = number();
	const uint64_t deadline = now_ms() + LONGEST_WAIT_MS;
	uint64_t posted = 0, reaped = 0;
	uint32_t error = 0;
	size_t disclosed = 0;

	while (!error || reaped < posted) {
		struct completion done;
		struct request request;

		while (!error && posted - reaped < STREAM_DEPTH) {
			request = nth_of_stream(first, posted++);
			post(&request);
		}
		require(now_ms() < deadline && poll_until(deadline, &done));
		require(done.id == reaped && (done.status || !error));
		error = error ?: done.status;
		request = nth_of_stream(first, reaped++);
		if (request.opcode == OP_READ)
			disclosed += traces_of(forbidden, request.local, request.length);
		if (reaped == 2 * STREAM_DEPTH) {
			puts("flowing");
			fflush(stdout);
		}
	}
	say("%u %zu", error, disclosed);
}

const struct step traffic_steps[] = {
	{ "post", step_post },
	{ "poll", step_poll },
	{ "stream", step_stream },
	{ 0 },
};
