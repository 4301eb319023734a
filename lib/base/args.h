/* SPDX-License-Identifier: BSD-3-Clause */
/* The conventions for the arguments of public functions. */
#ifndef PLV_BASE_ARGS_H
#define PLV_BASE_ARGS_H

#include "base/error.h"

/* Refuse a NULL argument by name. */
#define PLV_REQUIRE(pointer)                                                                       \
	do {                                                                                       \
		if (!(pointer))                                                                    \
			return plv_fail(EINVAL, "%s: %s is NULL", __func__, #pointer);             \
	} while (0)

/*
 * Copy a caller's sized struct into ours, or ours into the caller's. The two may
 * come from different releases. A NULL input gives all zeroes.
 */
int plv_sized_in(void *ours, size_t our_size, const void *theirs, const char *type);
int plv_sized_out(void *theirs, const void *ours, size_t our_size, const char *type);

#endif
