/* SPDX-License-Identifier: BSD-3-Clause */
/* What the parts of the harness share, and tests do not use. */
#ifndef PLV_CONFORMANCE_RUNNER_H
#define PLV_CONFORMANCE_RUNNER_H

#include "harness.h"

/* When the ends differ, the later one here stands. ABANDONED: the other end stopped first. */
enum outcome {
	PASSED,
	ABANDONED,
	SKIPPED,
	FAILED,
};

struct verdict {
	enum outcome outcome;
	char text[1000];
};

/* verdict.c */

/* Run a step of `test`, and merge how it ended into `verdict`. */
void attempt(const struct test *test, void (*step)(void), struct verdict *verdict);
void verdict_merge(struct verdict *verdict, const struct verdict *other);
_Noreturn void abandon_test(void);

/* peer.c */

void peer_attach(int socket);
/* Outside a test: block without serving. False if the other end is gone. */
bool peer_send(const void *data, size_t size);
bool peer_receive(void *data, size_t size);
/* Say that this end's body has ended, and serve the peer until its own has. */
void peer_finish(bool passed);

/* end.c */

void watch_log(void);
void device_open(void);
void device_close(void);
/* Run a test at this end. The requester gets the verdict of both. False if the peer is gone. */
bool run_at_this_end(const struct test *test, struct verdict *verdict);
/* Make progress, if that is this thread's job. True if there was work. */
bool serve(void);
void show_order_to_sanitizer(void);

/* objects.c, data.c and completions.c */

void destroy_all(void);
void patterns_init(void);
void forget_events(const void *object);

#endif
