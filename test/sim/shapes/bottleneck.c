/* SPDX-License-Identifier: BSD-3-Clause */
/* A router's port, which sends in order and drops what its buffer cannot hold. */
#include "shapes.h"

struct bottleneck bottleneck;

/* Knuth's linear congruential generator, of which the high bits are good. */
uint32_t
random_below(uint32_t limit)
{
	bottleneck.random = bottleneck.random * UINT64_C(6364136223846793005) + 1;
	return (bottleneck.random >> 32) * limit >> 32;
}

bool
is_lost_at_random(void)
{
	return random_below(1000000) < bottleneck.shape->loss_ppm;
}

static bool
holds_more_than(uint32_t kib)
{
	return bottleneck.free_at >
	       net.now + time_on_link((uint64_t)kib * 1024, bottleneck.shape->mbit);
}

bool
bottleneck_marks(void)
{
	return bottleneck.shape->mark_kib && holds_more_than(bottleneck.shape->mark_kib);
}

uint64_t
bottleneck_pass(uint32_t bytes)
{
	const uint64_t start = RTE_MAX(bottleneck.free_at, net.now);

	if (is_lost_at_random())
		return 0;
	bottleneck.packets++;
	if (holds_more_than(bottleneck.shape->buffer_kib)) {
		bottleneck.overflows++;
		return 0;
	}
	bottleneck.waited += start - net.now;
	return bottleneck.free_at = start + time_on_link(bytes, bottleneck.shape->mbit);
}
