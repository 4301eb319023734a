/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * All hosts' memory is one arena, of which the model keeps a copy. Regions are cut from it
 * with guards between them, and are named by addresses that do not depend on where it is.
 */
#include <malloc.h>

#include "sim.h"

#define ARENA_SIZE (128u << 20)
#define NOISE_SIZE (1u << 20)
#define GUARD 64
#define MAX_PAGES (2 * MAX_LENGTH / PAGE)

struct region regions[MAX_REGIONS];

/* Kept from seed to seed, for page faults would cost more than all the rest. */
static uint8_t *real, *model;
static uint64_t noise[NOISE_SIZE / 8];

static void
arena_open(void)
{
	/* Fresh pages spare each device the clearing of its large, nearly empty tables. */
	mallopt(M_MMAP_THRESHOLD, 60 << 10);
	real = aligned_alloc(PAGE, ARENA_SIZE);
	model = malloc(ARENA_SIZE);
	require(real && model, "out of memory");
	for (size_t i = 0; i < RTE_DIM(noise); i++)
		noise[i] = mix(0, i);
}

uint32_t
arena_take(uint32_t length, bool random)
{
	const uint32_t used = world.arena_used;
	uint32_t offset = RTE_ALIGN_CEIL(used + GUARD, length % PAGE ? 8 : PAGE);
	uint32_t fresh = offset + length + GUARD - used, choice = below(NOISE_SIZE - fresh);

	if (!real)
		arena_open();
	require(used + fresh <= ARENA_SIZE, "the simulation's arena is too small");
	if (random) {
		memcpy(real + used, (uint8_t *)noise + choice, fresh);
		memcpy(model + used, (uint8_t *)noise + choice, fresh);
	} else {
		memset(real + used, (uint8_t)choice, fresh);
		memset(model + used, (uint8_t)choice, fresh);
	}
	world.arena_used += fresh;
	return offset;
}

void
arena_audit(void)
{
	uint32_t at = 0;

	if (memcmp(real, model, world.arena_used) == 0)
		return;
	while (real[at] == model[at])
		at++;
	EACH(region, regions, world.region_count)
		require(at - region->offset >= region->length,
			"memory is wrong at byte %u of region %td", at - region->offset,
			region - regions);
	violation("byte %u of the arena has changed, outside every region", at);
}

static uint32_t
offset_of(const struct region *region, uint32_t at)
{
	return region->offset + (at + region->turn) % region->length;
}

static struct region *
describe(struct host *host, uint32_t offset, uint32_t length, struct plv_mr_layout *layout)
{
	static void *pages[MAX_PAGES];
	struct region *region = &regions[world.region_count++];

	require(world.region_count < MAX_REGIONS, "the simulation has too many regions");
	*region = (struct region){ .host = host,
				   .offset = offset,
				   .length = length,
				   .iova = (uint64_t)world.region_count << 32 | offset };
	*layout = (struct plv_mr_layout){ .size = sizeof(*layout),
					  .iova = region->iova,
					  .length = length };
	if (length % PAGE || one_in(2)) {
		layout->addr = real + offset;
		return region;
	}
	region->turn = below(length / PAGE) * PAGE;
	for (; layout->page_count < length / PAGE; layout->page_count++)
		pages[layout->page_count] = real + offset_of(region, layout->page_count * PAGE);
	layout->pages = pages;
	return region;
}

struct region *
region_over(struct host *host, uint32_t offset, uint32_t length, uint32_t access)
{
	struct plv_mr_layout layout;
	struct region *region = describe(host, offset, length, &layout);

	must(plv_mr_reg_layout(host->pd, &layout, access, &region->mr));
	region->key = plv_mr_rkey(region->mr);
	return region;
}

struct region *
region_new(struct host *host, uint32_t length, uint32_t access)
{
	return region_over(host, arena_take(length, access & PLV_ACCESS_REMOTE_READ), length,
			   access);
}

void
region_map(struct fast *fast, const struct region *pages)
{
	struct plv_mr_layout layout;

	if (!fast->mr)
		must(plv_mr_alloc(pages->host->pd, MAX_PAGES, &fast->mr));
	fast->region = describe(pages->host, pages->offset, pages->length, &layout);
	must(plv_mr_map(fast->mr, &layout));
	fast->region->key = plv_mr_rkey(fast->mr);
}

static uint64_t
digest(const struct region *region)
{
	uint64_t hash = 0;

	for (uint32_t at = 0; at < region->length; at += 8) {
		uint64_t word;

		/* The last word may end in the guard, which must not change either. */
		memcpy(&word, real + region->offset + at, 8);
		hash = (hash << 1 | hash >> 63) + word;
	}
	return hash;
}

void
region_deregister(struct region *region)
{
	if (!region->mr)
		return;
	say("deregister region %td", region - regions);
	must(plv_mr_dereg(region->mr));
	totals.mishaps[MISHAP_DEREGISTRATION]++;
	region->mr = NULL;
	region->revoked = region->dead = region->frozen = true;
	region->digest = digest(region);
}

void
region_audit(const struct region *region)
{
	require(!region->frozen || digest(region) == region->digest,
		"region %td has changed after its deregistration", region - regions);
}

struct pieces
pieces_of(struct range range)
{
	return (struct pieces){ .count = 1, .ranges = { range } };
}

void
pieces_to_sges(const struct pieces *pieces, struct plv_sge *sges)
{
	EACH(range, pieces->ranges, pieces->count)
		*sges++ = (struct plv_sge){ .addr = range->region->iova + range->at,
					    .length = range->length,
					    .lkey = range->region->key };
}

struct run {
	uint8_t *sides[2];
	uint32_t length;
};

/* A range is contiguous but for where its region's pages turn over. */
static unsigned int
runs_of(const struct pieces *pieces, struct run runs[2 * MAX_PIECES])
{
	unsigned int count = 0;

	EACH(range, pieces->ranges, pieces->count) {
		const struct region *region = range->region;

		for (uint32_t done = 0; done < range->length; done += runs[count++].length) {
			uint32_t offset = offset_of(region, range->at + done);

			runs[count] = (struct run){
				.sides = { [REAL] = real + offset, [MODEL] = model + offset },
				.length = RTE_MIN(range->length - done,
						  region->offset + region->length - offset),
			};
		}
	}
	return count;
}

uint32_t
load(enum side side, const struct pieces *pieces, uint8_t *bytes)
{
	struct run runs[2 * MAX_PIECES];
	uint32_t count = runs_of(pieces, runs), done = 0;

	EACH(run, runs, count) {
		memcpy(bytes + done, run->sides[side], run->length);
		done += run->length;
	}
	return done;
}

void
store(enum side side, const struct pieces *pieces, const uint8_t *bytes)
{
	struct run runs[2 * MAX_PIECES];
	unsigned int count = runs_of(pieces, runs);

	EACH(run, runs, count) {
		memcpy(run->sides[side], bytes, run->length);
		bytes += run->length;
	}
}

bool
agree(const struct pieces *pieces)
{
	struct run runs[2 * MAX_PIECES];
	unsigned int count = runs_of(pieces, runs);

	EACH(run, runs, count)
		if (memcmp(run->sides[REAL], run->sides[MODEL], run->length) != 0)
			return false;
	return true;
}

void
adopt(const struct pieces *pieces)
{
	struct run runs[2 * MAX_PIECES];
	unsigned int count = runs_of(pieces, runs);

	EACH(run, runs, count)
		memcpy(run->sides[MODEL], run->sides[REAL], run->length);
}
