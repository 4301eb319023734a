/* SPDX-License-Identifier: BSD-3-Clause */
/* Test data. Filling and checking are memcpy and memcmp, which stay fast in an emulated guest. */
#include "objects.h"
#include "runner.h"

#define SEEDS 4096
#define SEED_STRIDE 37

static uint64_t pool[(MAX_PATTERN + (size_t)SEEDS * SEED_STRIDE) / sizeof(uint64_t)];

void
patterns_init(void)
{
	uint64_t state = 0x9e3779b97f4a7c15;

	for (size_t i = 0; i < COUNT(pool); i++) {
		state ^= state << 13;
		state ^= state >> 7;
		state ^= state << 17;
		pool[i] = state;
	}
}

const uint8_t *
pattern(unsigned int seed)
{
	return (const uint8_t *)pool + (size_t)(seed % SEEDS) * SEED_STRIDE;
}

void
compare_bytes(const void *actual, const void *expected, size_t length)
{
	const uint8_t *got = actual, *wanted = expected;
	size_t at = 0;

	for (struct wait wait = { 0 };
	     is_standard_iwarp() && memcmp(actual, expected, length) != 0;)
		keep_waiting(&wait, "TCP to deliver the right bytes");
	if (!memcmp(actual, expected, length))
		return;
	while (at + 1 < length && got[at] == wanted[at])
		at++;
	fail_test("byte %zu of %zu is %#x, not %#x", at, length, got[at], wanted[at]);
}

void
compare_blank(const void *actual, size_t length)
{
	const uint8_t *got = actual;
	size_t at = 0;

	if (!length || (got[0] == BLANK && !memcmp(got, got + 1, length - 1)))
		return;
	while (at + 1 < length && got[at] == BLANK)
		at++;
	fail_test("byte %zu of %zu that must stay untouched is now %#x", at, length, got[at]);
}

void
compare_buffer(const struct buffer *buffer, size_t offset, const void *expected, size_t length)
{
	compare_bytes(buffer->data + offset, expected, length);
	compare_blank(buffer->data - PAGE, PAGE + offset);
	compare_blank(buffer->data + offset + length, buffer->length - offset - length + PAGE);
}
