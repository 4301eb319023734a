/* SPDX-License-Identifier: BSD-3-Clause */
/* Object numbers. */
#include "erdma/device.h"

int
erdma_table_init(struct erdma_table *table, uint32_t first, uint32_t limit)
{
	*table = (struct erdma_table){ .first = first, .limit = limit, .next = first };
	table->objects = calloc(limit, sizeof(*table->objects));
	return table->objects ? 0 : plv_fail(ENOMEM, "no memory for a table of %u objects", limit);
}

void
erdma_table_fini(struct erdma_table *table)
{
	free((void *)table->objects);
}

void
erdma_table_set(struct erdma_table *table, uint32_t number, void *object)
{
	plv_store_release(&table->objects[number], object);
}

int
erdma_table_add(struct erdma_table *table, void *object, uint32_t *number)
{
	for (uint32_t tried = table->first; tried < table->limit; tried++) {
		if (table->next == table->limit) {
			table->next = table->first;
			table->laps++;
		}
		*number = table->next++;
		if (!erdma_table_get(table, *number)) {
			erdma_table_set(table, *number, object);
			return 0;
		}
	}
	return plv_fail(ENOSPC, "the adapter has no free number for the object: destroy some");
}
