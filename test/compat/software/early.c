/* SPDX-License-Identifier: BSD-3-Clause */
/* A library that uses verbs in its constructor, before a preloaded library's have run. */
#include <infiniband/verbs.h>
#include <stdio.h>

__attribute__((constructor)) static void
open_early(void)
{
	puts(ibv_open_device(ibv_get_device_list(NULL)[0]) ? "opened" : "failed");
}
