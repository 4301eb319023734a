/* SPDX-License-Identifier: BSD-3-Clause */
/* All randomness, and the trace. The linker sends the library's calls here: see meson.build. */
#include <inttypes.h>
#include <time.h>
#include <unistd.h>

#include "sim.h"

bool verbose;
static uint64_t states[DICE];

/* The finaliser of SplitMix64. */
uint64_t
mix(uint64_t hash, uint64_t value)
{
	hash = (hash ^ value) + UINT64_C(0x9e3779b97f4a7c15);
	hash = (hash ^ hash >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
	hash = (hash ^ hash >> 27) * UINT64_C(0x94d049bb133111eb);
	return hash ^ hash >> 31;
}

void
chance_seed(uint64_t seed)
{
	for (int dice = 0; dice < DICE; dice++)
		states[dice] = mix(mix(0, seed), dice);
}

uint64_t
roll(enum dice dice)
{
	return mix(0, states[dice]++);
}

uint32_t
below(uint32_t limit)
{
	return (roll(STORY) >> 32) * limit >> 32;
}

uint32_t
between(uint32_t low, uint32_t high)
{
	return low + below(high - low + 1);
}

bool
one_in(uint32_t count)
{
	return below(count) == 0;
}

void
trace(uint64_t value)
{
	world.trace = mix(world.trace, value);
}

static void
print_line(FILE *file, const char *format, va_list args)
{
	fprintf(file, "seed %" PRIu64 " at %.3f us: ", world.seed,
		(double)(net.now - PLV_SECOND) / PLV_US);
	vfprintf(file, format, args);
	fputc('\n', file);
}

void
say(const char *format, ...)
{
	va_list args;

	if (!verbose)
		return;
	va_start(args, format);
	print_line(stdout, format, args);
	va_end(args);
}

void
violation(const char *format, ...)
{
	va_list args;

	fflush(stdout);
	va_start(args, format);
	print_line(stderr, format, args);
	va_end(args);
	fprintf(stderr, "replay it with: build/test/sim/sim -v %" PRIu64 "\n", world.seed);
	_exit(EXIT_FAILURE);
}

void
__wrap_arc4random_buf(void *buffer, size_t length)
{
	for (size_t i = 0; i < length; i++)
		((uint8_t *)buffer)[i] = roll(LIBRARY);
}

ssize_t
__wrap_getrandom(void *buffer, size_t length, unsigned int flags __rte_unused)
{
	__wrap_arc4random_buf(buffer, length);
	return (ssize_t)length;
}

uint32_t
__wrap_arc4random(void)
{
	return roll(LIBRARY);
}

uint32_t
__wrap_arc4random_uniform(uint32_t limit)
{
	return limit ? roll(LIBRARY) % limit : 0;
}

/* DC reads the time of day once for each poller, so hosts disagree on it by up to a minute. */
int
__wrap_clock_gettime(clockid_t clock, struct timespec *time)
{
	uint64_t now = net.now;

	if (clock == CLOCK_REALTIME)
		now += 1700000000 * PLV_SECOND + roll(LIBRARY) % (60 * PLV_SECOND);
	*time = (struct timespec){ .tv_sec = (time_t)(now / PLV_SECOND),
				   .tv_nsec = (long)(now % PLV_SECOND) };
	return 0;
}
