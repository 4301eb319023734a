/* SPDX-License-Identifier: BSD-3-Clause */
#include "channel/memory.h"

#include "base/error.h"

#define SLAB_SIZE (1u << 20)
/* The extra line has the next buffer's first record header, and spreads buffers over the cache. */
#define BUFFER_STRIDE (FRAME_SIZE + PLV_CACHE_LINE)
#define SLAB_BUFFERS (SLAB_SIZE / BUFFER_STRIDE)

#define MOST_IDLE_BYTES (64u << 20)
#define IDLE_SECONDS 2
#define BLOCKS_SEARCHED 16
/* Each try to take memory from a stopped peer blocks for a second. */
#define STUCK_SECONDS 60

struct slab {
	SLIST_ENTRY(slab) link;
	uint8_t *bytes;
	struct plv_mr *mr;
	struct buffer buffers[SLAB_BUFFERS];
};

static int
allocate(struct memory *memory, size_t size, uint32_t access, uint8_t **bytes, struct plv_mr **mr)
{
	void *start;
	int err = plv_mem_alloc(memory->device, size, &start);

	if (err)
		return err;
	err = plv_mr_reg(memory->pd, start, size, access, mr);
	if (err)
		plv_mem_free(memory->device, start);
	else
		*bytes = start;
	return err;
}

static int
release(struct memory *memory, uint8_t *bytes, struct plv_mr *mr)
{
	return plv_mr_dereg(mr) ?: plv_mem_free(memory->device, bytes);
}

int
memory_add_buffers(struct memory *memory, enum pool pool)
{
	struct slab *slab = calloc(1, sizeof(*slab));
	const int err =
		slab ? allocate(memory, SLAB_SIZE, PLV_ACCESS_LOCAL_WRITE, &slab->bytes, &slab->mr)
		     : plv_fail(ENOMEM, "out of memory");

	if (err) {
		free(slab);
		return err;
	}
	SLIST_INSERT_HEAD(&memory->slabs, slab, link);
	for (size_t i = SLAB_BUFFERS; i--;) {
		slab->buffers[i].bytes = slab->bytes + i * BUFFER_STRIDE + PLV_CACHE_LINE;
		slab->buffers[i].lkey = plv_mr_lkey(slab->mr);
		slab->buffers[i].pool = pool;
		buffer_put(memory, &slab->buffers[i]);
	}
	return 0;
}

void
buffers_put(struct memory *memory, struct buffers *list)
{
	while (!STAILQ_EMPTY(list))
		buffer_put(memory, buffers_pop(list));
}

static void
end_idleness(struct memory *memory, struct block *block)
{
	TAILQ_REMOVE(block->home, block, link);
	TAILQ_REMOVE(&memory->idle, block, idle_link);
	memory->idle_bytes -= block->size;
}

static void
destroy_block(struct memory *memory, struct block *block)
{
	if (release(memory, block->bytes, block->mr) == -EBUSY)
		TAILQ_INSERT_TAIL(&memory->stuck, block, link);
	else
		free(block);
}

static void
free_idle(struct memory *memory, struct block *block)
{
	end_idleness(memory, block);
	destroy_block(memory, block);
}

int
block_get(struct memory *memory, struct blocks *home, uint32_t length, uint32_t access,
	  struct block **block)
{
	/* Four sizes for each power of two, so that messages of about one length share blocks. */
	const uint32_t size =
		RTE_ALIGN_CEIL(length, RTE_MAX(rte_align32prevpow2(length) / 4, 4096u));
	struct block *b = TAILQ_FIRST(home);

	for (int n = 0; b && n < BLOCKS_SEARCHED; n++, b = TAILQ_NEXT(b, link)) {
		if (b->size >= size && b->size / 2 <= size) {
			end_idleness(memory, b);
			*block = b;
			return 0;
		}
	}
	while (memory->idle_bytes > MOST_IDLE_BYTES)
		free_idle(memory, TAILQ_FIRST(&memory->idle));
	b = calloc(1, sizeof(*b));

	const int err = b ? allocate(memory, size, access, &b->bytes, &b->mr)
			  : plv_fail(ENOMEM, "out of memory");

	if (err) {
		free(b);
		return err;
	}
	b->home = home;
	b->size = size;
	*block = b;
	return 0;
}

void
block_put(struct memory *memory, struct block *block)
{
	TAILQ_INSERT_HEAD(block->home, block, link);
	TAILQ_INSERT_TAIL(&memory->idle, block, idle_link);
	memory->idle_bytes += block->size;
	block->second = memory->second;
}

void
blocks_free(struct memory *memory, struct blocks *home)
{
	for (struct block *block = TAILQ_FIRST(home), *next; block; block = next) {
		next = TAILQ_NEXT(block, link);
		free_idle(memory, block);
	}
}

static void
retry_stuck(struct memory *memory)
{
	struct block *block = TAILQ_FIRST(&memory->stuck), *next;

	TAILQ_INIT(&memory->stuck);
	for (; block; block = next) {
		next = TAILQ_NEXT(block, link);
		destroy_block(memory, block);
	}
}

static void
free_older(struct memory *memory, uint64_t seconds)
{
	for (struct block *block = TAILQ_FIRST(&memory->idle), *next;
	     block && memory->second - block->second >= seconds; block = next) {
		next = TAILQ_NEXT(block, idle_link);
		free_idle(memory, block);
	}
}

void
memory_age(struct memory *memory)
{
	if (++memory->second % STUCK_SECONDS == 0)
		retry_stuck(memory);
	free_older(memory, IDLE_SECONDS);
}

void
memory_init(struct memory *memory, struct plv_device *device, struct plv_pd *pd)
{
	*memory = (struct memory){ .device = device, .pd = pd };
	TAILQ_INIT(&memory->idle);
	TAILQ_INIT(&memory->stuck);
}

void
memory_fini(struct memory *memory)
{
	retry_stuck(memory);
	free_older(memory, 0);
	for (struct slab *slab = SLIST_FIRST(&memory->slabs), *next; slab; slab = next) {
		next = SLIST_NEXT(slab, link);
		release(memory, slab->bytes, slab->mr);
		free(slab);
	}
}
