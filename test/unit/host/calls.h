/* SPDX-License-Identifier: BSD-3-Clause */
/* The calls that the library makes to libc and DPDK, which the linker sends through calls.c. */
#ifndef TEST_HOST_CALLS_H
#define TEST_HOST_CALLS_H

#include "base/util.h"

struct call {
	const char *name;
	int error;		   /* what it fails with */
	bool polled;		   /* in a loop, as often as timing or the system has it */
	_Atomic unsigned int made; /* on any thread, while calls were watched */
};

extern struct call calls[];
extern const size_t call_count;

/* Count from zero, and make the nth watched `call` fail. NULL: none fails. */
void calls_plan(struct call *call, unsigned int nth);
void calls_watch(bool on);

enum strike {
	NOT_STRUCK,
	STRUCK_HERE,
	STRUCK_ELSEWHERE, /* on a thread of the library */
};

/* Whether the planned failure has happened since this was last asked. */
enum strike calls_take_strike(void);

/* What the library and the test have taken and not given back. */
long blocks_held(void);
long bytes_mapped(void);

/* All but the first are pretended, and leave the system's pool alone. */
enum hugepages {
	HUGEPAGES_AS_THEY_ARE,
	HUGEPAGES_ABSENT,    /* the kernel has none of that size */
	HUGEPAGES_EXHAUSTED, /* none can be reserved */
	HUGEPAGES_FORBIDDEN, /* by a cgroup: they can be mapped, and touching one is SIGBUS */
};

void pretend_hugepages(enum hugepages state);

#endif
