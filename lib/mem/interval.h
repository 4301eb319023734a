/* SPDX-License-Identifier: BSD-3-Clause */
/* A set of intervals, which may overlap. Every operation takes logarithmic time. */
#ifndef PLV_MEM_INTERVAL_H
#define PLV_MEM_INTERVAL_H

#include <stdint.h>

/* [start, end), embedded in its owner. A set is a pointer to its root, NULL when empty. */
struct plv_interval {
	uint64_t start;
	uint64_t end;
	struct plv_interval *left;
	struct plv_interval *right;
	struct plv_interval *furthest; /* the one that ends last in this subtree */
};

void plv_interval_insert(struct plv_interval **set, struct plv_interval *item);
void plv_interval_remove(struct plv_interval **set, struct plv_interval *item);

/* Of those that overlap [start, end), the one that ends last, or NULL. */
struct plv_interval *plv_interval_find(struct plv_interval *set, uint64_t start, uint64_t end);

/* Visit each that overlaps [start, end). That takes logarithmic time for each. */
void plv_interval_each(struct plv_interval *set, uint64_t start, uint64_t end,
		       void (*visit)(struct plv_interval *item, void *context), void *context);

/* The lowest start above `point`, or UINT64_MAX. */
uint64_t plv_interval_next_start(const struct plv_interval *set, uint64_t point);

#endif
