/* SPDX-License-Identifier: BSD-3-Clause */
#include "model.h"

static _Atomic unsigned int errors;

/* The model logs each fault, also those of the final reset, when it can no longer be asked. */
static void
count_errors(void *context __rte_unused, enum plv_log_level level, const char *text)
{
	if (level == PLV_LOG_ERROR) {
		print_error("%s\n", text);
		errors++;
	}
}

int
model_setup(void **state)
{
	static struct rig rig;

	errors = 0;
	plv_log_set_sink(count_errors, NULL);
	rig_open(&rig, *state);
	*state = &rig;
	return 0;
}

int
model_teardown(void **state)
{
	struct rig *rig = *state;
	struct emu_stats stats;

	emu_embedded_stats(erdma_pci(rig->dev), &stats);
	rig_close(rig);
	return stats.faults || errors ? -1 : 0;
}
