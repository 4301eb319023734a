/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The memory of a device's status table. It grows by chunks that double, and a row never moves.
 * A program must not fail for want of being watched, so without a table rows come from the heap.
 */
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>

#include "mem/region.h"
#include "verbs/internal.h"

#define FIRST_CHUNK_ROWS 256u
#define MAX_CHUNKS 16

static_assert(FIRST_CHUNK_ROWS * sizeof(struct plv_row) % (64 << 10) == 0, "whole pages anywhere");
static_assert(sizeof(struct plv_table_header) <= sizeof(struct plv_row), "it replaces a row");

struct plv_table {
	int fd;
	uint32_t chunk_count;
	uint32_t used; /* rows from here on have never been touched */
	uint32_t free_count;
	struct plv_row **free_rows;
	struct plv_row *chunks[MAX_CHUNKS];
};

static size_t
rows_before(uint32_t chunk)
{
	return ((size_t)FIRST_CHUNK_ROWS << chunk) - FIRST_CHUNK_ROWS;
}

static size_t
chunk_bytes(uint32_t chunk)
{
	return sizeof(struct plv_row) * FIRST_CHUNK_ROWS << chunk;
}

static struct plv_table_header *
header_of(const struct plv_table *table)
{
	return (struct plv_table_header *)table->chunks[0];
}

static bool
grow(struct plv_table *table)
{
	const uint32_t next = table->chunk_count;
	const size_t start = rows_before(next) * sizeof(struct plv_row);

	if (next == MAX_CHUNKS || plv_size_file(table->fd, start + chunk_bytes(next)))
		return false;

	void *free_rows =
		reallocarray((void *)table->free_rows, rows_before(next + 1), sizeof(void *));

	if (!free_rows)
		return false;
	table->free_rows = (struct plv_row **)free_rows;

	void *chunk = mmap(NULL, chunk_bytes(next), PROT_READ | PROT_WRITE, MAP_SHARED, table->fd,
			   (off_t)start);

	if (chunk == MAP_FAILED)
		return false;
	table->chunks[table->chunk_count++] = chunk;
	return true;
}

void
plv_table_close(struct plv_device *dev)
{
	struct plv_table *table = dev->table;

	if (!table)
		return;
	for (uint32_t i = 0; i < table->chunk_count; i++)
		munmap(table->chunks[i], chunk_bytes(i));
	plv_close_withheld(table->fd);
	free((void *)table->free_rows);
	free(table);
	dev->table = NULL;
}

static bool
open_table(struct plv_device *dev)
{
	struct plv_table *table = dev->table = calloc(1, sizeof(*table));

	if (!table)
		return false;
	table->used = 1;
	table->fd = plv_withhold(memfd_create(PLV_TABLE_NAME, MFD_CLOEXEC | MFD_ALLOW_SEALING));
	return table->fd >= 0 && !fcntl(table->fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL) &&
	       grow(table);
}

void
plv_device_publish(struct plv_device *dev)
{
	GUARD_DEVICE(dev);
	dev->logs_failures = true;
	if (!open_table(dev)) {
		plv_log(PLV_LOG_WARNING, "plv-info cannot show %s, as it has no status table: %m%s",
			dev->info.name, plv_limit_remedy(errno));
		plv_table_close(dev);
		return;
	}

	struct plv_table_header *header = header_of(dev->table);

	header->version = PLV_TABLE_VERSION;
	header->groups = dev->qp_counts;
	header->address = dev->port.gids[0];
	snprintf(header->name, sizeof(header->name), "%s", dev->info.name);
	snprintf(header->driver, sizeof(header->driver), "%s", dev->info.driver);
	plv_store(&header->rows, dev->table->used);
	plv_store_release(&header->magic, PLV_TABLE_MAGIC);
}

static struct plv_row *
take_listed(struct plv_table *table)
{
	if (table->free_count)
		return table->free_rows[--table->free_count];
	if (table->used == rows_before(table->chunk_count) && !grow(table))
		return NULL;

	const uint32_t last = table->chunk_count - 1;
	struct plv_row *row = &table->chunks[last][table->used++ - rows_before(last)];

	/* Touched first: a reader takes no more rows than the file has pages for. */
	memset(row, 0, sizeof(*row));
	plv_store_release(&header_of(table)->rows, table->used);
	return row;
}

int
plv_row_take(struct plv_device *dev, struct plv_row **row)
{
	*row = dev->table ? take_listed(dev->table) : NULL;
	if (*row)
		return 0;
	*row = plv_object_alloc(0, sizeof(**row));
	if (*row && dev->table)
		header_of(dev->table)->unlisted++;
	return *row ? 0 : -ENOMEM;
}

static bool
is_listed(const struct plv_table *table, const struct plv_row *row)
{
	for (uint32_t i = 0; i < table->chunk_count; i++)
		if ((uintptr_t)row - (uintptr_t)table->chunks[i] < chunk_bytes(i))
			return true;
	return false;
}

void
plv_row_release(struct plv_device *dev, struct plv_row *row)
{
	struct plv_table *table = dev->table;
	const size_t kept = offsetof(struct plv_row, kind);

	if (!table || !is_listed(table, row)) {
		if (table)
			header_of(table)->unlisted--;
		free(row);
		return;
	}
	GUARD_ROW(dev, row);
	memset((char *)row + kept, 0, sizeof(*row) - kept);
	table->free_rows[table->free_count++] = row;
}

struct plv_row *
plv_row_begin(struct plv_row *row)
{
	atomic_fetch_or(&row->sequence, 1);
	return row;
}

void
plv_row_end(struct plv_row *const *row)
{
	atomic_fetch_add(&(*row)->sequence, 1);
}
