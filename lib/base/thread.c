/* SPDX-License-Identifier: BSD-3-Clause */
#include "base/thread.h"

#include <sched.h>
#include <string.h>

#include "base/error.h"

int
plv_thread_start(pthread_t *thread, const char *role, long cpu, void *(*run)(void *argument),
		 void *argument)
{
	pthread_attr_t attr;
	sigset_t blocked;
	cpu_set_t cpus;
	int err;

	plv_thread_mask(&blocked);
	pthread_attr_init(&attr);
	err = pthread_attr_setsigmask_np(&attr, &blocked);
	if (!err && cpu != PLV_ANY_CPU) {
		CPU_ZERO(&cpus);
		CPU_SET(cpu, &cpus);
		err = pthread_attr_setaffinity_np(&attr, sizeof(cpus), &cpus);
	}
	err = err ?: pthread_create(thread, &attr, run, argument);
	pthread_attr_destroy(&attr);
	if (err == EINVAL && cpu != PLV_ANY_CPU)
		return plv_fail(EINVAL, "cannot run %s on CPU %ld: this process has no such CPU",
				role, cpu);
	return err ? plv_fail(err, "cannot start a thread for %s: %s", role, strerror(err)) : 0;
}
