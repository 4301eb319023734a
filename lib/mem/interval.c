/* SPDX-License-Identifier: BSD-3-Clause */
/* A treap, ordered by start. The C library's trees cannot carry `furthest`. */
#include "mem/interval.h"

#include <stdbool.h>
#include <stddef.h>

/* A hash of the node's address stands in for a random number. */
static uint64_t
priority(const struct plv_interval *item)
{
	uint64_t hash = (uintptr_t)item * UINT64_C(0x9e3779b97f4a7c15);

	return (hash ^ (hash >> 32)) * UINT64_C(0xd6e8feb86659fd93);
}

static bool
precedes(const struct plv_interval *a, const struct plv_interval *b)
{
	return a->start != b->start ? a->start < b->start : (uintptr_t)a < (uintptr_t)b;
}

static struct plv_interval *
further(struct plv_interval *best, const struct plv_interval *subtree)
{
	return subtree && subtree->furthest->end > best->end ? subtree->furthest : best;
}

static struct plv_interval *
refresh(struct plv_interval *node)
{
	node->furthest = further(further(node, node->left), node->right);
	return node;
}

/* NOLINTBEGIN(misc-no-recursion): the depth is logarithmic. */

static void
split(struct plv_interval *node, const struct plv_interval *pivot, struct plv_interval **before,
      struct plv_interval **after)
{
	if (!node) {
		*before = *after = NULL;
	} else if (precedes(node, pivot)) {
		split(node->right, pivot, &node->right, after);
		*before = refresh(node);
	} else {
		split(node->left, pivot, before, &node->left);
		*after = refresh(node);
	}
}

static struct plv_interval *
join(struct plv_interval *before, struct plv_interval *after)
{
	if (!before || !after)
		return before ? before : after;
	if (priority(before) > priority(after)) {
		before->right = join(before->right, after);
		return refresh(before);
	}
	after->left = join(before, after->left);
	return refresh(after);
}

void
plv_interval_insert(struct plv_interval **set, struct plv_interval *item)
{
	struct plv_interval *node = *set;

	if (!node || priority(item) > priority(node)) {
		split(node, item, &item->left, &item->right);
		*set = refresh(item);
		return;
	}
	plv_interval_insert(precedes(item, node) ? &node->left : &node->right, item);
	refresh(node);
}

void
plv_interval_remove(struct plv_interval **set, struct plv_interval *item)
{
	struct plv_interval *node = *set;

	if (node == item) {
		*set = join(item->left, item->right);
		return;
	}
	plv_interval_remove(precedes(item, node) ? &node->left : &node->right, item);
	refresh(node);
}

/* NOLINTEND(misc-no-recursion) */

struct plv_interval *
plv_interval_find(struct plv_interval *set, uint64_t start, uint64_t end)
{
	struct plv_interval *best = NULL;

	while (set) {
		if (set->start >= end) {
			set = set->left;
			continue;
		}
		best = further(best && best->end > set->end ? best : set, set->left);
		set = set->right;
	}
	return best && best->end > start ? best : NULL;
}

uint64_t
plv_interval_next_start(const struct plv_interval *set, uint64_t point)
{
	uint64_t next = UINT64_MAX;

	while (set) {
		if (set->start > point)
			next = set->start;
		set = set->start > point ? set->left : set->right;
	}
	return next;
}

/* NOLINTBEGIN(misc-no-recursion) */
void
plv_interval_each(struct plv_interval *set, uint64_t start, uint64_t end,
		  void (*visit)(struct plv_interval *item, void *context), void *context)
{
	for (; set && set->furthest->end > start; set = set->start < end ? set->right : NULL) {
		plv_interval_each(set->left, start, end, visit, context);
		if (set->start < end && set->end > start)
			visit(set, context);
	}
}
/* NOLINTEND(misc-no-recursion) */
