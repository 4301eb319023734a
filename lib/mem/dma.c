/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A range is a list of pieces, and a piece holds a count on one mapping. Pieces in
 * regions are indexed by address, so that later ranges can share their mappings. It
 * is the pieces, not the mappings: only they prove that the memory is still in use.
 */
#include "mem/dma.h"

#include <sys/queue.h>
#include <unistd.h>

#include <pollverbs/memory.h>

#include "base/error.h"
#include "base/util.h"
#include "mem/interval.h"
#include "mem/region.h"

#define ADDRESS_LIMIT (UINT64_C(1) << 57)
#define FIRST_ALIAS (UINT64_C(1) << 32)
#define SLAB_BYTES 4096u
#define MIN_SLOT_SHIFT 6 /* a cache line, so that two pollers' records never share one */
#define SLAB_CLASSES 7	 /* 64 to 4096 bytes */

struct plv_dma_space {
	struct plv_dma_backend backend;
	const struct plv_heap *heap;

	pthread_mutex_t lock;
	struct plv_interval *pieces;   /* of ranges in regions, by virtual address */
	struct plv_interval *mappings; /* by IOVA; empty without an IOMMU */
	uint32_t mapping_count;
	uint64_t next_alias; /* where the search for a free IOVA resumes */

	pthread_mutex_t slab_lock;			    /* taken before `lock` */
	LIST_HEAD(, plv_dma_slab) open_slabs[SLAB_CLASSES]; /* those with a free slot */
};

struct mapping {
	struct plv_interval iovas; /* with an IOMMU */
	void *pin;		   /* without one */
	char *addr;
	size_t length;
	uint64_t file; /* the inode of the region under it, or 0 for other memory */
	size_t users;
};

struct piece {
	struct plv_interval pages; /* virtual addresses */
	struct mapping *mapping;
	uint64_t iova;	/* of the first of the range's bytes here */
	size_t offset;	/* of that byte in the range */
	size_t run_end; /* the offset at which IOVAs stop being contiguous */
};

struct plv_dma_range {
	struct plv_dma_space *space;
	size_t length;
	size_t count;
	size_t capacity;
	struct piece **pieces;
};

/* Contiguous memory on its way into a range. */
struct request {
	char *addr;
	size_t length;
	size_t unit; /* mappings are multiples of this */
	uint64_t file;
	bool writable;
	struct mapping *last; /* that it has made */
};

int
plv_dma_space_create(const struct plv_dma_backend *backend, struct plv_dma_space **result)
{
	struct plv_dma_space *space = calloc(1, sizeof(*space));

	if (!space)
		return plv_fail(ENOMEM, "out of memory");
	space->backend = *backend;
	if (!backend->iova_range_count) {
		space->backend.iova_range_count = 1;
		space->backend.iova_ranges[0].first = (uint64_t)getpagesize();
		space->backend.iova_ranges[0].last = ADDRESS_LIMIT - 1;
	}
	space->next_alias = FIRST_ALIAS;
	pthread_mutex_init(&space->lock, NULL);
	pthread_mutex_init(&space->slab_lock, NULL);
	*result = space;
	return 0;
}

void
plv_dma_use_heap(struct plv_dma_space *space, const struct plv_heap *heap)
{
	space->heap = heap;
}

void
plv_dma_space_destroy(struct plv_dma_space *space)
{
	if (!space)
		return;
	pthread_mutex_destroy(&space->lock);
	pthread_mutex_destroy(&space->slab_lock);
	free(space);
}

/* The first free IOVA in [from, until] that equals `addr` modulo `align`; 0 if none. */
static uint64_t
search_iova(const struct plv_dma_space *space, uint64_t from, uint64_t until, uint64_t addr,
	    uint64_t length, uint64_t align)
{
	for (uint32_t i = 0; i < space->backend.iova_range_count; i++) {
		const struct plv_iova_range *range = &space->backend.iova_ranges[i];
		uint64_t end = RTE_MIN(range->last, ADDRESS_LIMIT - 1) + 1;
		uint64_t iova = RTE_MAX(from, range->first);

		while (iova < end) {
			const struct plv_interval *used;

			iova += (addr - iova) & (align - 1);
			if (iova > until || iova + length > end)
				break;
			used = plv_interval_find(space->mappings, iova, iova + length);
			if (!used)
				return iova;
			iova = used->end;
		}
	}
	return 0;
}

/* The address itself if possible; else one aligned alike, so that large pages still fit. */
static uint64_t
choose_iova(struct plv_dma_space *space, uint64_t addr, uint64_t length)
{
	uint64_t page = (uint64_t)getpagesize();
	uint64_t align = RTE_MIN(rte_align64prevpow2(length), PLV_HUGEPAGE_1G);
	uint64_t iova = search_iova(space, addr, addr, addr, length, page);

	if (iova)
		return iova;
	iova = search_iova(space, space->next_alias, UINT64_MAX, addr, length, align);
	if (!iova)
		iova = search_iova(space, page, UINT64_MAX, addr, length, page);
	space->next_alias = iova ? iova + length : FIRST_ALIAS;
	return iova;
}

static int
map_through_iommu(struct plv_dma_space *space, struct mapping *mapping, bool writable)
{
	const size_t length = mapping->length;
	const struct plv_dma_backend *backend = &space->backend;
	uint64_t iova;
	int rc;

	if (backend->max_mappings && space->mapping_count >= backend->max_mappings)
		return plv_fail(
			ENOSPC,
			"all %u DMA mappings are in use; register fewer, larger regions, or "
			"raise dma_entry_limit of the vfio_iommu_type1 module",
			backend->max_mappings);
	iova = choose_iova(space, (uintptr_t)mapping->addr, length);
	if (!iova)
		return plv_fail(ENOSPC, "the IOMMU has no free range of %zu bytes", length);

	/* Writable if it can be: a later range may share it, or a fast registration grant that. */
	rc = backend->map(backend->context, mapping->addr, iova, length, true);
	if (rc == -EFAULT && !writable && !mapping->file)
		rc = backend->map(backend->context, mapping->addr, iova, length, false);
	if (rc)
		return rc;
	mapping->iovas.start = iova;
	mapping->iovas.end = iova + length;
	plv_interval_insert(&space->mappings, &mapping->iovas);
	space->mapping_count++;
	return 0;
}

/* Maps at least one unit of [addr, addr + length). */
static int
create_mapping(struct plv_dma_space *space, const struct request *request, char *addr,
	       size_t length, struct mapping **result)
{
	const struct plv_dma_backend *backend = &space->backend;
	struct mapping *mapping = calloc(1, sizeof(*mapping));
	int rc;

	if (!mapping)
		return plv_fail(ENOMEM, "out of memory");
	mapping->addr = addr;
	mapping->file = request->file;
	mapping->length = length;
	rc = backend->pin ? backend->pin(backend->context, addr, &mapping->length,
					 request->writable, &mapping->pin)
			  : map_through_iommu(space, mapping, request->writable);
	if (rc) {
		free(mapping);
		return rc;
	}
	*result = mapping;
	return 0;
}

/* Where a page of a mapping is. Cuts *length to what is contiguous there. */
static uint64_t
iova_of(const struct plv_dma_space *space, const struct mapping *mapping, const char *page,
	size_t *length)
{
	const size_t offset = (size_t)(page - mapping->addr);

	*length = RTE_MIN(*length, mapping->length - offset);
	return space->backend.pin ? space->backend.resolve(mapping->pin, page, length)
				  : mapping->iovas.start + offset;
}

static void
drop_piece(struct plv_dma_space *space, struct piece *piece)
{
	struct mapping *mapping = piece->mapping;

	if (mapping->file)
		plv_interval_remove(&space->pieces, &piece->pages);
	free(piece);
	if (--mapping->users)
		return;
	if (space->backend.pin) {
		space->backend.unpin(mapping->pin);
	} else {
		space->backend.unmap(space->backend.context, mapping->iovas.start, mapping->length);
		plv_interval_remove(&space->mappings, &mapping->iovas);
		space->mapping_count--;
	}
	free(mapping);
}

/* Comparing files keeps rings clear of memory that was freed while still registered. */
static const struct piece *
piece_to_share(const struct plv_dma_space *space, uint64_t addr, uint64_t file)
{
	struct plv_interval *pages = plv_interval_find(space->pieces, addr, addr + 1);
	const struct piece *piece = pages ? container_of(pages, struct piece, pages) : NULL;

	return piece && piece->mapping->file == file ? piece : NULL;
}

/* Give a piece the request's first contiguous pages: from a mapping that has them, or a new one. */
static int
cover(struct plv_dma_space *space, struct request *request, struct piece *piece)
{
	char *base = request->addr - (uintptr_t)request->addr % request->unit;
	uint64_t start = (uintptr_t)base;
	uint64_t end = RTE_ALIGN_CEIL((uintptr_t)request->addr + request->length, request->unit);
	const struct piece *other = piece_to_share(space, start, request->file);

	if (other) {
		piece->mapping = other->mapping;
		end = RTE_MIN(end, other->pages.end);
	} else if (request->last && base < request->last->addr + request->last->length) {
		piece->mapping = request->last;
	} else {
		uint64_t next = plv_interval_next_start(space->pieces, start);
		int rc;

		if (request->file && next < end)
			end = RTE_ALIGN_CEIL(next, request->unit);
		rc = create_mapping(space, request, base, end - start, &piece->mapping);
		if (rc)
			return rc;
		request->last = piece->mapping;
	}

	size_t length = end - start;

	piece->mapping->users++;
	piece->iova =
		iova_of(space, piece->mapping, base, &length) + (size_t)(request->addr - base);
	piece->pages.start = start;
	piece->pages.end = start + length;
	if (request->file)
		plv_interval_insert(&space->pieces, &piece->pages);
	return 0;
}

static struct piece *
new_piece(struct plv_dma_range *range)
{
	if (range->count == range->capacity) {
		size_t capacity = 2 * range->capacity + 1;
		struct piece **pieces = reallocarray(range->pieces, capacity, sizeof(void *));

		if (!pieces)
			return NULL;
		range->pieces = pieces;
		range->capacity = capacity;
	}
	return calloc(1, sizeof(struct piece));
}

static int
append(struct plv_dma_range *range, void *addr, size_t length, bool writable)
{
	struct request request = { addr, length, (size_t)getpagesize(), 0, writable, NULL };
	struct plv_backing backing;

	if (length > ADDRESS_LIMIT || (uintptr_t)addr > ADDRESS_LIMIT - length)
		return plv_fail(EFAULT, "%zu bytes at %p are outside the address space", length,
				addr);
	/* A hugepage stays or goes as a whole, so all that is in it can share one mapping. */
	if (plv_region_find(addr, length, &backing)) {
		request.unit = RTE_MIN(backing.page_size, PLV_HUGEPAGE_2M);
		request.file = backing.inode;
	}
	while (request.length) {
		struct piece *piece = new_piece(range);
		size_t done;
		int rc = piece ? cover(range->space, &request, piece)
			       : plv_fail(ENOMEM, "out of memory");

		if (rc) {
			free(piece);
			return rc;
		}
		done = RTE_MIN(request.length, piece->pages.end - (uintptr_t)request.addr);
		piece->offset = range->length;
		range->pieces[range->count++] = piece;
		range->length += done;
		request.addr += done;
		request.length -= done;
	}
	return 0;
}

/* Pages that follow each other in memory go in together, and so take one mapping. */
static int
append_pages(struct plv_dma_range *range, void *const *pages, size_t page_size, size_t offset,
	     size_t length, bool writable)
{
	int rc = 0;

	for (; length && !rc; offset = 0) {
		char *base = *pages++;
		size_t part = page_size - offset;

		for (; part < length && (uintptr_t)*pages == (uintptr_t)base + offset + part;
		     pages++)
			part += page_size;
		part = RTE_MIN(part, length);
		rc = append(range, base + offset, part, writable);
		length -= part;
	}
	return rc;
}

static void
merge_runs(struct plv_dma_range *range)
{
	const struct piece *next = NULL;

	for (size_t i = range->count; i--; next = range->pieces[i]) {
		struct piece *piece = range->pieces[i];

		if (!next)
			piece->run_end = range->length;
		else if (next->iova - piece->iova == next->offset - piece->offset)
			piece->run_end = next->run_end;
		else
			piece->run_end = next->offset;
	}
}

int
plv_dma_map_pages(struct plv_dma_space *space, void *const *pages, size_t page_size, size_t offset,
		  size_t length, bool writable, struct plv_dma_range **result)
{
	struct plv_dma_range *range;
	int rc;

	if (!length)
		return plv_fail(EINVAL, "cannot map 0 bytes");
	if (offset >= page_size)
		return plv_fail(EINVAL, "offset %zu is outside a page of %zu bytes", offset,
				page_size);
	range = calloc(1, sizeof(*range));
	if (!range)
		return plv_fail(ENOMEM, "out of memory");
	range->space = space;
	pthread_mutex_lock(&space->lock);
	rc = append_pages(range, pages, page_size, offset, length, writable);
	pthread_mutex_unlock(&space->lock);
	if (rc) {
		plv_dma_unmap(range);
		return rc;
	}
	merge_runs(range);
	*result = range;
	return 0;
}

int
plv_dma_map(struct plv_dma_space *space, void *addr, size_t length, bool writable,
	    struct plv_dma_range **range)
{
	return plv_dma_map_pages(space, &addr, length, 0, length, writable, range);
}

int
plv_dma_map_layout(struct plv_dma_space *space, const struct plv_mr_layout *layout, bool writable,
		   struct plv_dma_range **range)
{
	if (!layout->pages)
		return plv_dma_map(space, layout->addr, layout->length, writable, range);
	return plv_dma_map_pages(space, layout->pages, layout->page_size,
				 layout->iova % layout->page_size, layout->length, writable, range);
}

void
plv_dma_unmap(struct plv_dma_range *range)
{
	if (!range)
		return;
	pthread_mutex_lock(&range->space->lock);
	for (size_t i = 0; i < range->count; i++)
		drop_piece(range->space, range->pieces[i]);
	pthread_mutex_unlock(&range->space->lock);
	free(range->pieces);
	free(range);
}

size_t
plv_dma_length(const struct plv_dma_range *range)
{
	return range->length;
}

struct plv_dma_run
plv_dma_run(const struct plv_dma_range *range, size_t offset)
{
	const struct piece *piece;
	size_t low = 0;

	for (size_t high = range->count; high - low > 1;) {
		size_t middle = (low + high) / 2;

		if (range->pieces[middle]->offset <= offset)
			low = middle;
		else
			high = middle;
	}
	piece = range->pieces[low];
	return (struct plv_dma_run){ piece->iova + (offset - piece->offset),
				     piece->run_end - offset };
}

/* Buffers for a driver are regions that are mapped. The small ones are cut from shared pages. */
struct plv_dma_slab {
	LIST_ENTRY(plv_dma_slab) link;
	struct plv_dma_buffer page;
	uint64_t free_slots; /* a bit each */
	unsigned int slot_shift;
};

static void
free_pages(const struct plv_dma_buffer *buffer)
{
	plv_dma_unmap(buffer->range);
	plv_region_free(buffer->addr);
}

static int
refuse_scattered(const struct plv_dma_buffer *buffer)
{
	struct plv_backing backing;
	const bool is_huge = plv_region_find(buffer->addr, buffer->length, &backing) &&
			     backing.page_size > (size_t)getpagesize();

	return plv_fail(ENOMEM, "cannot find %zu physically contiguous bytes; %s", buffer->length,
			is_huge ? "ask for a smaller queue or region, or use an IOMMU"
				: "without an IOMMU they come from hugepages, and none are free: "
				  "reserve more, as in `plv-setup hugepages 1G`");
}

static int
alloc_pages(struct plv_dma_space *space, size_t length, bool contiguous,
	    struct plv_dma_buffer *result)
{
	struct plv_dma_buffer buffer = { .length = length };
	int rc = plv_region_alloc_from(space->heap, length, space->backend.node, &buffer.addr);

	if (rc)
		return rc;
	rc = plv_dma_map(space, buffer.addr, length, true, &buffer.range);
	if (!rc && contiguous && plv_dma_run(buffer.range, 0).length < length)
		rc = refuse_scattered(&buffer);
	if (rc) {
		free_pages(&buffer);
		return rc;
	}
	buffer.iova = plv_dma_run(buffer.range, 0).iova;
	*result = buffer;
	return 0;
}

static uint64_t
all_slots(unsigned int slot_shift)
{
	return UINT64_MAX >> (64 - (SLAB_BYTES >> slot_shift));
}

static int
open_slab(struct plv_dma_space *space, unsigned int slot_shift, struct plv_dma_slab **result)
{
	struct plv_dma_slab *slab = LIST_FIRST(&space->open_slabs[slot_shift - MIN_SLOT_SHIFT]);
	int rc;

	if (!slab) {
		slab = calloc(1, sizeof(*slab));
		if (!slab)
			return plv_fail(ENOMEM, "out of memory");
		rc = alloc_pages(space, SLAB_BYTES, true, &slab->page);
		if (rc) {
			free(slab);
			return rc;
		}
		slab->slot_shift = slot_shift;
		slab->free_slots = all_slots(slot_shift);
		LIST_INSERT_HEAD(&space->open_slabs[slot_shift - MIN_SLOT_SHIFT], slab, link);
	}
	*result = slab;
	return 0;
}

static void
take_slot(struct plv_dma_slab *slab, size_t length, struct plv_dma_buffer *buffer)
{
	size_t offset = (size_t)rte_bsf64(slab->free_slots) << slab->slot_shift;

	slab->free_slots &= slab->free_slots - 1;
	if (!slab->free_slots)
		LIST_REMOVE(slab, link);
	*buffer = (struct plv_dma_buffer){ .addr = (char *)slab->page.addr + offset,
					   .iova = slab->page.iova + offset,
					   .length = length,
					   .slab = slab };
	memset(buffer->addr, 0, (size_t)1 << slab->slot_shift);
}

static void
return_slot(struct plv_dma_space *space, const struct plv_dma_buffer *buffer)
{
	struct plv_dma_slab *slab = buffer->slab;

	if (!slab->free_slots)
		LIST_INSERT_HEAD(&space->open_slabs[slab->slot_shift - MIN_SLOT_SHIFT], slab, link);
	slab->free_slots |= UINT64_C(1) << ((buffer->iova - slab->page.iova) >> slab->slot_shift);
	if (slab->free_slots == all_slots(slab->slot_shift)) {
		LIST_REMOVE(slab, link);
		free_pages(&slab->page);
		free(slab);
	}
}

int
plv_dma_alloc(struct plv_dma_space *space, size_t length, bool contiguous,
	      struct plv_dma_buffer *buffer)
{
	unsigned int slot_shift = MIN_SLOT_SHIFT;
	struct plv_dma_slab *slab;
	int rc;

	if (!length || length >= SLAB_BYTES)
		return alloc_pages(space, length, contiguous, buffer);
	while ((size_t)1 << slot_shift < length)
		slot_shift++;
	GUARD_MUTEX(&space->slab_lock);
	rc = open_slab(space, slot_shift, &slab);
	if (!rc)
		take_slot(slab, length, buffer);
	return rc;
}

void
plv_dma_free(struct plv_dma_space *space, struct plv_dma_buffer *buffer)
{
	if (buffer->slab) {
		pthread_mutex_lock(&space->slab_lock);
		return_slot(space, buffer);
		pthread_mutex_unlock(&space->slab_lock);
	} else if (buffer->addr) {
		free_pages(buffer);
	}
	memset(buffer, 0, sizeof(*buffer));
}
