/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * How a function fails when only its name is known. No one value is both a NULL pointer and an
 * error number, so this goes by rdma-core's habits of naming.
 */
#include <dlfcn.h>
#include <fnmatch.h>

#include "compat/adapter.h"
#include "compat/loader/takeover.h"

static void
refuse_call_from(const void *caller)
{
	Dl_info info;

	refuse(EOPNOTSUPP, "%s called a function of a newer rdma-core, which is not supported",
	       dladdr(caller, &info) ? info.dli_fname : "the program");
}

static void *
fail_with_null(void)
{
	refuse_call_from(__builtin_return_address(0));
	return NULL;
}

/* These two are long, so that they serve for ssize_t as well. */
static long
fail_with_minus_one(void)
{
	refuse_call_from(__builtin_return_address(0));
	return -1;
}

static long
fail_with_errno(void)
{
	refuse_call_from(__builtin_return_address(0));
	return EOPNOTSUPP;
}

void *
stand_in_for(const char *name)
{
	/* The first match counts. The rest are rsockets, which act only on what rsocket() made. */
	static const struct {
		const char *pattern;
		void *function;
	} habits[] = {
		/* These take no object. */
		{ "*_str", NULL },
		{ "@(ibv_rate_to_*|ibv_copy_*_kern|ibv_do?(nt)fork_range)", NULL },
		{ "ibv_@(get_sysfs_path|read_sysfs_file|register_driver)", NULL },

		{ "rdma_@(create_*channel|get_*devices|alloc_*|reg_*)", fail_with_null },
		{ "rdma_*", fail_with_minus_one },
		{ "?(_)ibv_*_fd", fail_with_minus_one },
		{ "?(_)ibv_?(*_)@(alloc|create|import|open|reg)?(_*)", fail_with_null },
		{ "?(_)ibv_@(get_*_list|get_*_name|*_to_*_ex)", fail_with_null },
		{ "?(_)ibv_@(get_*_index|get_*_event|query_*_table|poll_*)", fail_with_minus_one },
		{ "?(_)ibv_*", fail_with_errno },
	};

	for (size_t i = 0; i < RTE_DIM(habits); i++)
		if (fnmatch(habits[i].pattern, name, FNM_EXTMATCH) == 0)
			return habits[i].function;
	return NULL;
}
