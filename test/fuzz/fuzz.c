/* SPDX-License-Identifier: BSD-3-Clause */
/* libFuzzer's entry points: seeds, mutation, and the checks that every target uses. */
#include "fuzz.h"

#include <signal.h>
#include <stdio.h>

#include <sanitizer/asan_interface.h>

#include "base/error.h"

#define MAX_SEEDS 128
#define MAX_SPLICE 12
#define GUARD_BYTE 0xa5
#define NO_ERROR "no error yet"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned int seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);

static struct seed {
	size_t size;
	_Alignas(8) uint8_t bytes[FUZZ_MAX_INPUT];
} seeds[MAX_SEEDS];
static size_t seed_count;

/* Inputs are then a fixed series, whatever the code under test does with them. */
static bool is_blind;
static uint64_t dice;

void
fuzz_fail(const char *text, const char *file, int line)
{
	fprintf(stderr, "%s:%d: %s does not hold (last error: %s)\n", file, line, text,
		plv_last_error());
	abort();
}

void
fuzz_forget_error(void)
{
	plv_set_error(NO_ERROR);
}

int
fuzz_check_error(int result)
{
	check(result >= 0 || (*plv_last_error() && strcmp(plv_last_error(), NO_ERROR) != 0));
	return result;
}

void
fuzz_guard(void *bytes, size_t size)
{
	memset(bytes, GUARD_BYTE, size);
	ASAN_POISON_MEMORY_REGION(bytes, size);
}

/* ASan does not see the stores of assembly code, of other libraries or through other mappings. */
void
fuzz_check_guard(const void *bytes, size_t size)
{
	const uint8_t *guard = bytes;

	ASAN_UNPOISON_MEMORY_REGION(bytes, size);
	check(guard[0] == GUARD_BYTE && memcmp(guard, guard + 1, size - 1) == 0);
	ASAN_POISON_MEMORY_REGION(bytes, size);
}

void
fuzz_edit(void *bytes, size_t size, const struct fuzz_step *step)
{
	size_t width = 1u << (step->b & 3);
	uint64_t value = 0;

	if (size < width)
		return;

	size_t offset = step->c % (size - width + 1);
	uint8_t *field =
		(uint8_t *)bytes + (step->b & FUZZ_FROM_END ? size - width - offset : offset);
	size_t flip = step->b & FUZZ_LITTLE_ENDIAN ? 0 : width - 1;

	for (size_t i = 0; i < width; i++)
		value |= (uint64_t)field[i ^ flip] << 8 * i;
	value = step->b & FUZZ_SET   ? step->y
		: step->b & FUZZ_ADD ? value + step->y
				     : value ^ step->y;
	for (size_t i = 0; i < width; i++)
		field[i ^ flip] = value >> 8 * i;
}

void
fuzz_append(const void *bytes, size_t size)
{
	struct seed *seed = &seeds[seed_count];

	check(seed_count < MAX_SEEDS && seed->size + size <= FUZZ_MAX_INPUT);
	memcpy(seed->bytes + seed->size, bytes, size);
	seed->size += size;
}

void
fuzz_end_seed(void)
{
	seed_count++;
}

static size_t
below(size_t limit)
{
	return fuzz_random(&dice) % limit;
}

/* Mostly small, or near a power of two. */
static uint64_t
notable_number(void)
{
	uint64_t near = below(5) - 2;

	switch (below(4)) {
	case 0:
		return below(32);
	case 1:
		return near;
	case 2:
		return (UINT64_C(1) << below(below(2) ? 33 : 64)) + (below(2) ? near : 0);
	default:
		return fuzz_random(&dice);
	}
}

static void
mutate_step(uint8_t *bytes)
{
	struct fuzz_step step;
	size_t fields = below(2) ? 1u << below(5) : below(32);

	memcpy(&step, bytes, sizeof(step));
	step.op = below(8) ? step.op : below(256);
	step.a = fields & 1 ? notable_number() : step.a;
	step.b = fields & 2 ? below(256) : step.b;
	step.c = fields & 4 ? below(16u << below(5)) : step.c;
	step.x = fields & 8 ? notable_number() : step.x;
	step.y = fields & 16 ? notable_number() : step.y;
	memcpy(bytes, &step, sizeof(step));
}

/* Change, remove or insert whole units, so that the steps behind keep their meaning. */
static size_t
mutate(uint8_t *data, size_t size, size_t room)
{
	const size_t unit = fuzz_target.unit, at = below(size / unit + 1) * unit;
	const struct seed *donor = &seeds[below(seed_count)];
	size_t choice = at == size ? 0 : below(8),
	       length = (1 + below(1 + below(MAX_SPLICE))) * unit;

	if (choice == 0) {
		size_t from = below(donor->size / unit) * unit;

		length = RTE_MIN(length, donor->size - from);
		if (size + length > room)
			return size;
		memmove(data + at + length, data + at, size - at);
		memcpy(data + at, donor->bytes + from, length);
		return size + length;
	}
	length = RTE_MIN(length, size - at);
	if (choice == 1 && length < size) {
		memmove(data + at, data + at + length, size - at - length);
		return size - length;
	}
	if (choice == 2 && size + length <= room) {
		memmove(data + at + length, data + at, size - at);
		size += length;
	}
	if (unit == sizeof(struct fuzz_step))
		mutate_step(data + at);
	else
		data[at] = below(2) ? notable_number() : data[at] ^ 1u << below(8);
	return size;
}

size_t
LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned int seed)
{
	const size_t unit = fuzz_target.unit;

	room = RTE_MIN(room, (size_t)FUZZ_MAX_INPUT);
	if (!is_blind)
		dice = seed;
	if (is_blind || size < unit) {
		const struct seed *origin = &seeds[below(seed_count)];

		size = RTE_MIN(origin->size, room);
		memcpy(data, origin->bytes, size);
	}
	size = RTE_MIN(size, room) / unit * unit;
	/* libFuzzer's own mutations know the values that the code has compared. */
	if (!is_blind && size && below(unit == 1 ? 2 : 4) == 0) {
		if (unit == 1)
			return LLVMFuzzerMutate(data, size, room);
		LLVMFuzzerMutate(data + below(size / unit) * unit, unit, unit);
		return size;
	}
	for (size_t count = 1 + below(is_blind ? 8 : 3); count; count--)
		size = mutate(data, size, room);
	return size;
}

static bool
run(const void *input, size_t size)
{
	fuzz_rewind();
	return fuzz_target.run(input, RTE_MIN(size, (size_t)FUZZ_MAX_INPUT) / fuzz_target.unit);
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	/* libFuzzer starts with an empty input, and gives up unless that reaches some code. */
	if (size < fuzz_target.unit)
		run(seeds[0].bytes, seeds[0].size);
	else
		run(data, size);
	return 0;
}

static void
save_seed(const char *folder, size_t index)
{
	char *path;

	must(asprintf(&path, "%s/seed-%zu", folder, index));

	FILE *file = fopen(path, "wb");

	check(file && fwrite(seeds[index].bytes, seeds[index].size, 1, file) == 1 && !fclose(file));
	free(path);
}

/* The limit on CPU time ends a long run, in the way that lets libFuzzer print its totals. */
static void
stop_gracefully(int number __rte_unused)
{
	raise(SIGUSR1);
}

static void
discard_log(void *context __rte_unused, enum plv_log_level level __rte_unused,
	    const char *text __rte_unused)
{
}

int
LLVMFuzzerInitialize(int *argc __rte_unused, char ***argv __rte_unused)
{
	const char *corpus = getenv("PLV_FUZZ_CORPUS");

	is_blind = getenv("PLV_FUZZ_BLIND") != NULL;
	/* The rigs check with cmocka, which would otherwise exit and leave the input unsaved. */
	setenv("CMOCKA_TEST_ABORT", "1", 1);
	signal(SIGXCPU, stop_gracefully);
	plv_log_set_sink(discard_log, NULL);
	fuzz_target.start();
	for (size_t i = 0; i < seed_count; i++) {
		if (corpus)
			save_seed(corpus, i);
		if (!run(seeds[i].bytes, seeds[i].size)) {
			fprintf(stderr, "seed %zu does not get through (last error: %s)\n", i,
				plv_last_error());
			abort();
		}
	}
	return 0;
}
