/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * An actor is an ordinary program that takes its steps from standard input, one a line, and answers
 * each with a line. Between steps it sleeps in read(), so the library gets no help from it.
 */
#ifndef PLV_TEST_DEFAULTS_ACTOR_H
#define PLV_TEST_DEFAULTS_ACTOR_H

#include <errno.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LONGEST_WAIT_MS 30000
#define MAX_OBJECTS 16 /* of each kind */

extern uint16_t cm_port; /* to listen on, or to dial */

/* Returns when it has answered. A table ends with a NULL name. */
struct step {
	const char *name;
	void (*take)(void);
};

extern const struct step library_steps[], traffic_steps[], memory_steps[], process_steps[];

/* The step's next argument. */
const char *word(void);
uint64_t number(void);
void *address(void);

/* Add to the answer. */
#define say(...) ((void)printf(__VA_ARGS__))

#define require(condition) ((condition) ? (void)0 : give_up(__FILE__, __LINE__, #condition))
_Noreturn void give_up(const char *file, int line, const char *condition);

/* How many bytes come from a pattern of that seed, at any offset. */
size_t traces_of(uint8_t seed, const uint8_t *bytes, size_t length);

/* The rest is what native.c and verbs.c each provide. Both libraries use the standard's numbers. */

enum {
	OP_WRITE = 0,
	OP_READ = 4,
	OP_RECEIVE = 128
};

struct request {
	uint64_t id;
	uint32_t opcode;
	void *local;
	uint32_t length, lkey;
	uint64_t remote;
	uint32_t rkey;
};

struct completion {
	uint64_t id;
	uint32_t status, length;
};

/* Post to the newest QP. */
void post(const struct request *request);
bool poll_once(struct completion *completion);
const char *last_error(void);
/* In a child: drop what belongs to the parent, without a call. */
void forget_objects(void);

#endif
