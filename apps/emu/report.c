/* SPDX-License-Identifier: BSD-3-Clause */
/* What the models have seen, as a JSON file. */
#include <limits.h>
#include <stdio.h>

#include <jansson.h>

#include "app.h"

static json_t *
describe(const struct adapter *adapter)
{
	const struct emu_stats *stats = emu_stats(adapter->emu);
	json_t *kinds = json_object();
	json_t *levels = json_array();

	for (int kind = 0; kind < EMU_FAULT_KINDS; kind++)
		json_object_set_new(kinds, emu_fault_names[kind],
				    json_integer((json_int_t)stats->faults_by_kind[kind]));
	for (size_t level = 0; level < RTE_DIM(stats->regions_by_level); level++)
		json_array_append_new(levels,
				      json_integer((json_int_t)stats->regions_by_level[level]));
	return json_pack("{si sI so ss sI sI sI so sI}", "slot", (int)adapter->slot, "faults",
			 (json_int_t)stats->faults, "faults_by_kind", kinds, "first_fault",
			 stats->first_fault, "interrupts", (json_int_t)stats->interrupts,
			 "doorbells", (json_int_t)stats->doorbells, "commands",
			 (json_int_t)stats->commands, "regions_by_level", levels, "iommu_walks",
			 (json_int_t)adapter->guest.walks);
}

/* Through a second file, so that a reader never finds half a report. */
int
report_write(const char *path, const struct adapter *adapters, unsigned int count)
{
	json_t *list = json_array();
	json_auto_t *report = json_pack("{so}", "adapters", list);
	char draft[PATH_MAX + sizeof(".new")];

	for (unsigned int i = 0; i < count; i++)
		json_array_append_new(list, describe(&adapters[i]));
	snprintf(draft, sizeof(draft), "%s.new", path);
	if (json_dump_file(report, draft, 0) < 0 || rename(draft, path) < 0)
		return plv_fail_errno("cannot write the report %s", path);
	return 0;
}
