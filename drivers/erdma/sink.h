/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The key of a READ's buffer. Under iWARP the response is a tagged write, which needs the remote
 * write right, and verbs programs do not give it. So the first READ into a region that lacks it
 * registers the same pages again, with that right, under a second key: the alias. Only peers that
 * are read from see it, and no other region is opened to them.
 *
 * dev->sinks has a word for each key index, so that the data path needs neither a lock nor the
 * region, which a wrong key might name while it is being freed. It is 0 unless an alias is needed.
 */
#ifndef PLV_ERDMA_SINK_H
#define PLV_ERDMA_SINK_H

#include "erdma/objects.h"

#define ERDMA_SINK_KEY ERDMA_BITS(63, 32)
#define ERDMA_SINK_FAST ERDMA_BIT(31)	   /* the key can be invalidated */
#define ERDMA_SINK_ALIAS ERDMA_BITS(30, 0) /* 0 until a READ has asked for it */

/* The word about `key`, or 0. */
static inline uint64_t
erdma_sink_of(const struct erdma_device *dev, uint32_t key)
{
	const uint32_t index = ERDMA_GET(ERDMA_KEY_INDEX, key);
	const uint64_t word =
		dev->sinks && index < dev->mrs.limit ? plv_load_acquire(&dev->sinks[index]) : 0;

	return ERDMA_GET(ERDMA_SINK_KEY, word) == key ? word : 0;
}

static inline void
erdma_sink_set(const struct erdma_device *dev, uint32_t key, uint64_t word)
{
	if (dev->sinks)
		plv_store_release(&dev->sinks[ERDMA_GET(ERDMA_KEY_INDEX, key)], word);
}

/* Note the rights that a region's key has from now on. */
static inline void
erdma_sink_grant(const struct plv_mr *mr, uint32_t access)
{
	const bool needs_alias =
		access & PLV_ACCESS_LOCAL_WRITE && !(access & PLV_ACCESS_REMOTE_WRITE);

	erdma_sink_set(erdma_device_of(mr->pd->dev), mr->lkey,
		       needs_alias ? ERDMA_PUT(ERDMA_SINK_KEY, mr->lkey) |
					     (mr->max_pages ? ERDMA_SINK_FAST : 0)
				   : 0);
}

/* Later READs name the key itself, and so fail as they must. */
static inline void
erdma_sink_invalidate(const struct erdma_device *dev, uint32_t key)
{
	if (erdma_sink_of(dev, key) & ERDMA_SINK_FAST)
		erdma_sink_set(dev, key, 0);
}

/* The key for a READ into `key`, or a negative errno. A wrong key is left to the adapter. */
static inline int64_t
erdma_sink_key(const struct plv_pd *pd, uint32_t key)
{
	const uint64_t word = erdma_sink_of(erdma_device_of(pd->dev), key);

	if (!word)
		return key;
	return (int64_t)ERDMA_GET(ERDMA_SINK_ALIAS, word) ?: erdma_mr_alias(pd, key);
}

#endif
