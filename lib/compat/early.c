/* SPDX-License-Identifier: BSD-3-Clause */
#include "compat/early.h"

#include <dlfcn.h>
#include <stdbool.h>

static _Atomic bool has_started;

__attribute__((constructor)) static void
note_start(void)
{
	has_started = true;
}

/* dlopen() starts a library that is loaded but has not started, and those that it needs. */
void
run_constructors(void)
{
	Dl_info self;

	if (!has_started && dladdr(&has_started, &self))
		dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
}
