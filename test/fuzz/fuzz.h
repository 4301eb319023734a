/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What the libFuzzer targets share; docs/internals/testing.md describes them.
 *
 * Most inputs are scripts. Real peers make the traffic and the script's steps spoil it on its
 * way, so that keys, numbers and checksums are right wherever the input leaves them alone.
 */
#ifndef PLV_TEST_FUZZ_H
#define PLV_TEST_FUZZ_H

#include <pollverbs.h>

#include "base/util.h"

#define FUZZ_MAX_INPUT 2048

struct fuzz_target {
	size_t unit;	     /* an input is one or more things of this size */
	void (*start)(void); /* set up what outlives an input, and make the seeds */
	/* Returns whether all went as it does without an adversary, which a seed must. */
	bool (*run)(const void *input, size_t count);
};

extern const struct fuzz_target fuzz_target;

/* `op` is taken modulo the number of the target's operations, which give the rest its meaning. */
struct fuzz_step {
	uint8_t op, a, b, c;
	uint32_t x;
	uint64_t y;
};

void fuzz_append(const void *bytes, size_t size);
void fuzz_end_seed(void);
#define SEED_STEP(...)                                                                             \
	fuzz_append(&(struct fuzz_step){ .op = __VA_ARGS__ }, sizeof(struct fuzz_step))

/* The bits of an editing step's `b`, above the logarithm of its width. */
enum fuzz_edit {
	FUZZ_SET = 1 << 2, /* without this or the next, XOR */
	FUZZ_ADD = 1 << 3,
	FUZZ_LITTLE_ENDIAN = 1 << 4,
	FUZZ_FROM_END = 1 << 5,
};

/* Change the field at offset `c` by `y`, as `b` says. A step of zeroes changes nothing. */
void fuzz_edit(void *bytes, size_t size, const struct fuzz_step *step);

#define check(condition) ((condition) ? (void)0 : fuzz_fail(#condition, __FILE__, __LINE__))
#define must(call) check((call) >= 0)
_Noreturn void fuzz_fail(const char *text, const char *file, int line);

/* For a call that may refuse: a refusal must leave a text of its own. Yields the result. */
#define explained(call) (fuzz_forget_error(), fuzz_check_error(call))
void fuzz_forget_error(void);
int fuzz_check_error(int result);

/* Fill bytes that nothing may touch with a pattern, and make ASan watch them. */
void fuzz_guard(void *bytes, size_t size);
void fuzz_check_guard(const void *bytes, size_t size);

/* Start the function that the library calls in place of `name`, which meson.build must list. */
#define WRAP(type, name, parameters)                                                               \
	__typeof__(name) __real_##name, __wrap_##name;                                             \
	type __wrap_##name parameters

/* sandbox.c */
extern uint64_t fuzz_now;	    /* what every clock reads; each reading adds a little */
extern void (*fuzz_on_clock)(void); /* runs whenever the library looks at the time */
/* Restart the random numbers that the library gets. */
void fuzz_rewind(void);
uint64_t fuzz_random(uint64_t *state);

#endif
