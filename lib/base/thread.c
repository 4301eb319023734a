/* SPDX-License-Identifier: BSD-3-Clause */
#include "base/thread.h"

#include <string.h>

#include "base/error.h"

int
plv_thread_start(pthread_t *thread, const char *role, long cpu, void *(*run)(void *argument),
		 void *argument)
{
	const int err = plv_thread_create(thread, cpu, run, argument);

	if (err == EINVAL && cpu != PLV_ANY_CPU)
		return plv_fail(EINVAL, "cannot run %s on CPU %ld: this process has no such CPU",
				role, cpu);
	return err ? plv_fail(err, "cannot start a thread for %s: %s", role, strerror(err)) : 0;
}
