/* SPDX-License-Identifier: BSD-3-Clause */
#include "adapter.h"
#include "base/thread.h"

#include <unistd.h>

#include "fuzz.h"

#define MAX_MODELS 4

struct emu *adapter_latest;
static struct emu *models[MAX_MODELS];
static bool has_worked;

static void
run_models(void)
{
	for (size_t i = 0; i < MAX_MODELS; i++)
		has_worked |= models[i] && emu_run(models[i]);
}

/* The library's exit handler reads the clock inside a model's poller. This one runs before it. */
static void
stop_models(void)
{
	fuzz_on_clock = NULL;
}

bool
adapter_run(void)
{
	has_worked = false;
	usleep(1);
	return has_worked;
}

static void
replace(const struct emu *old, struct emu *new)
{
	size_t i = 0;

	while (models[i] != old)
		check(++i < MAX_MODELS);
	models[i] = new;
}

WRAP(int, emu_create,
     (const struct emu_config *config, struct emu_host *host, struct plv_device *soft,
      struct emu **result))
{
	int err = __real_emu_create(config, host, soft, result);

	if (!err)
		replace(NULL, adapter_latest = *result);
	if (!fuzz_on_clock)
		atexit(stop_models);
	fuzz_on_clock = run_models;
	return err;
}

WRAP(void, emu_destroy, (struct emu * emu))
{
	replace(emu, NULL);
	__real_emu_destroy(emu);
}

/* It looks for the driver's mistakes, and would take most of an input's time. */
WRAP(void, emu_audit_doorbells, (struct emu * emu __rte_unused))
{
}

WRAP(int, plv_thread_start,
     (pthread_t * thread __rte_unused, const char *role __rte_unused, long cpu __rte_unused,
      void *(*body)(void *)__rte_unused, void *context __rte_unused))
{
	return 0;
}

WRAP(int, pthread_join, (pthread_t thread __rte_unused, void **result __rte_unused))
{
	return 0;
}
