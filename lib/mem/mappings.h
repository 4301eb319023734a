/* SPDX-License-Identifier: BSD-3-Clause */
/* The process's mappings, as the kernel lists them. */
#ifndef PLV_MEM_MAPPINGS_H
#define PLV_MEM_MAPPINGS_H

#include <stdbool.h>
#include <stdint.h>

struct plv_mapping {
	uintptr_t start, end;
	bool readable, writable;
	const char *path; /* and a newline; empty if no file is mapped */
};

/* Call `visit` for each, in order, until it returns false. */
int plv_each_mapping(bool (*visit)(const struct plv_mapping *mapping, void *context),
		     void *context);

#endif
