/* SPDX-License-Identifier: BSD-3-Clause */
/* What a child of fork() must neither use nor keep. Thread-safe. */
#ifndef PLV_BASE_FORK_H
#define PLV_BASE_FORK_H

#include <sys/types.h>

#include "base/error.h"

/* getpid(), without the system call. */
extern pid_t plv_pid;

int plv_refuse_child(pid_t owner) __attribute__((cold));

/* Refuse an object that another process made: its rings and descriptors are still that one's. */
#define PLV_REQUIRE_OWNER(object)                                                                  \
	do {                                                                                       \
		if ((object)->owner != plv_pid)                                                    \
			return plv_refuse_child((object)->owner);                                  \
	} while (0)

/*
 * Evaluate `make`, which gives a descriptor or -1 and errno, and have every child of fork()
 * close that descriptor. It is for those that hold an address or a device: a child would
 * keep it taken, and hide the end of its parent.
 */
#define plv_withhold(make) (plv_withhold_begin(), plv_withhold_end(make))
void plv_withhold_begin(void);
int plv_withhold_end(int fd);

/* Close it, and wait up to a second for children that have yet to close theirs. -1 is allowed. */
void plv_close_withheld(int fd);

/* The same for a socket that others close, without telling us. Up to 256 are open at once. */
void plv_withhold_foreign(int fd);

#endif
