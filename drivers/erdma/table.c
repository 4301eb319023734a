/* SPDX-License-Identifier: BSD-3-Clause */
/* Object numbers. */
#include "erdma/device.h"

#define WORD_BITS 64u
#define GROUP_WORDS 64u
/* A number waits until at least this part of the table, and at most twice that, has been freed. */
#define QUARANTINE_PART 8

/* A bit for each number. */
struct word {
	uint64_t free;
	uint64_t quarantined[2]; /* freed lately, in two generations */
};

/* Counts by group find the nth free number in a few hundred steps, however few there are. */
struct group {
	uint32_t free_count;
	struct word words[GROUP_WORDS];
};

struct erdma_pool {
	uint32_t free_count;
	uint32_t young; /* the generation that freed numbers join */
	uint32_t young_count;
	uint32_t group_count;
	struct group groups[];
};

static void
make_free(struct erdma_pool *pool, struct group *group, struct word *word, uint64_t bits)
{
	word->free |= bits;
	group->free_count += __builtin_popcountll(bits);
	pool->free_count += __builtin_popcountll(bits);
}

static struct group *
group_of(struct erdma_pool *pool, uint32_t number)
{
	return &pool->groups[number / WORD_BITS / GROUP_WORDS];
}

static struct word *
word_of(struct erdma_pool *pool, uint32_t number)
{
	return &group_of(pool, number)->words[number / WORD_BITS % GROUP_WORDS];
}

/* The old generation becomes free, and the young one old. */
static void
age(struct erdma_pool *pool)
{
	pool->young ^= 1;
	pool->young_count = 0;
	for (struct group *group = pool->groups; group < pool->groups + pool->group_count; group++)
		for (struct word *word = group->words; word < group->words + GROUP_WORDS; word++)
			if (word->quarantined[pool->young]) {
				make_free(pool, group, word, word->quarantined[pool->young]);
				word->quarantined[pool->young] = 0;
			}
}

static bool
draw(struct erdma_pool *pool, uint32_t *number)
{
	/* Rather than fail, end a quarantine early. */
	for (int generation = 0; generation < 2 && !pool->free_count; generation++)
		age(pool);
	if (!pool->free_count)
		return false;

	uint32_t nth = arc4random_uniform(pool->free_count), group = 0, word = 0;

	while (nth >= pool->groups[group].free_count)
		nth -= pool->groups[group++].free_count;

	const struct word *words = pool->groups[group].words;

	while (nth >= (uint32_t)__builtin_popcountll(words[word].free))
		nth -= __builtin_popcountll(words[word++].free);

	uint64_t bits = words[word].free;

	while (nth--)
		bits &= bits - 1;
	*number = (group * GROUP_WORDS + word) * WORD_BITS + __builtin_ctzll(bits);
	return true;
}

static void
quarantine(struct erdma_table *table, uint32_t number)
{
	struct erdma_pool *pool = table->pool;

	word_of(pool, number)->quarantined[pool->young] |= ERDMA_BIT(number % WORD_BITS);
	if (++pool->young_count >= table->limit / QUARANTINE_PART)
		age(pool);
}

int
erdma_table_init(struct erdma_table *table, uint32_t first, uint32_t limit)
{
	*table = (struct erdma_table){ .first = first, .limit = limit, .next = first };
	table->objects = calloc(limit, sizeof(*table->objects));
	return table->objects ? 0 : plv_fail(ENOMEM, "no memory for a table of %u objects", limit);
}

int
erdma_table_randomize(struct erdma_table *table)
{
	const uint32_t groups = (table->limit - 1) / WORD_BITS / GROUP_WORDS + 1;
	struct erdma_pool *pool = calloc(1, sizeof(*pool) + groups * sizeof(pool->groups[0]));

	if (!pool)
		return plv_fail(ENOMEM, "no memory for a table of %u objects", table->limit);
	pool->group_count = groups;
	table->pool = pool;
	for (uint32_t number = 0; number < table->limit; number += WORD_BITS)
		make_free(pool, group_of(pool, number), word_of(pool, number),
			  UINT64_MAX >> (WORD_BITS - RTE_MIN(table->limit - number, WORD_BITS)));
	for (uint32_t number = 0; number < table->first; number++)
		erdma_table_reserve(table, number);
	return 0;
}

bool
erdma_table_reserve(struct erdma_table *table, uint32_t number)
{
	struct erdma_pool *pool = table->pool;
	const uint64_t bit = ERDMA_BIT(number % WORD_BITS);

	if (number >= table->limit || !(word_of(pool, number)->free & bit))
		return false;
	word_of(pool, number)->free &= ~bit;
	group_of(pool, number)->free_count--;
	pool->free_count--;
	return true;
}

void
erdma_table_fini(struct erdma_table *table)
{
	free((void *)table->objects);
	free(table->pool);
}

void
erdma_table_set(struct erdma_table *table, uint32_t number, void *object)
{
	if (table->pool && object)
		erdma_table_reserve(table, number);
	else if (table->pool && number >= table->first && erdma_table_get(table, number))
		quarantine(table, number);
	plv_store_release(&table->objects[number], object);
}

static bool
take_next(struct erdma_table *table, uint32_t *number)
{
	for (uint32_t tried = table->first; tried < table->limit; tried++) {
		if (table->next == table->limit)
			table->next = table->first;
		*number = table->next++;
		if (!erdma_table_get(table, *number))
			return true;
	}
	return false;
}

int
erdma_table_add(struct erdma_table *table, void *object, uint32_t *number)
{
	if (!(table->pool ? draw(table->pool, number) : take_next(table, number)))
		return plv_fail(ENOSPC,
				"the adapter has no free number for the object: destroy some");
	erdma_table_set(table, *number, object);
	return 0;
}
