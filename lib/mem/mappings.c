/* SPDX-License-Identifier: BSD-3-Clause */
#include "mem/mappings.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"

int
plv_each_mapping(bool (*visit)(const struct plv_mapping *mapping, void *context), void *context)
{
	FILE *maps = fopen("/proc/thread-self/maps", "re");
	char *line = NULL, *rest;
	bool more = true;
	size_t size = 0;

	if (!maps)
		return plv_fail_errno(
			"cannot check the process's memory in /proc/thread-self/maps");
	/* Such as "7f10-7f30 rw-p ...". */
	while (errno = 0, more && getline(&line, &size, maps) > 0) {
		const uintptr_t start = strtoul(line, &rest, 16),
				end = strtoul(rest + 1, &rest, 16);

		more = visit(&(struct plv_mapping){ start, end, rest[1] == 'r', rest[2] == 'w',
						    strchrnul(rest, '/') },
			     context);
	}

	int err = more && errno ? plv_fail_errno("cannot read /proc/thread-self/maps") : 0;

	free(line);
	fclose(maps);
	return err;
}
