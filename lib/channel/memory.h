/* SPDX-License-Identifier: BSD-3-Clause */
/* A hub's registered memory: buffers for frames, and blocks for large messages. */
#ifndef PLV_CHANNEL_MEMORY_H
#define PLV_CHANNEL_MEMORY_H

#include <sys/queue.h>

#include <pollverbs.h>

#include "channel/wire.h"

/* An shm peer reads frames where they are. Receiving there would take its cache lines away. */
enum pool {
	POOL_SEND,
	POOL_RECEIVE,
	POOLS,
};

/* One frame. `bytes` is aligned to a cache line, and a record's header fits before it. */
struct buffer {
	STAILQ_ENTRY(buffer) link;
	uint8_t *bytes;
	uint32_t lkey;
	uint32_t pool; /* enum pool */
	uint32_t length;
	uint32_t kind;	   /* enum frame_kind */
	uint32_t messages; /* in a frame that is being sent */
	uint32_t request;  /* the number of its SEND, or of its block's READ */
	struct block *block;
};

STAILQ_HEAD(buffers, buffer);
TAILQ_HEAD(blocks, block);

/*
 * One large message. Only a block that is sent from has a remote right, and all its life it serves
 * one channel. So no peer has a key to anything but its own messages.
 */
struct block {
	TAILQ_ENTRY(block) link; /* in `home` while idle, and otherwise its user's */
	TAILQ_ENTRY(block) idle_link;
	struct blocks *home;
	uint8_t *bytes;
	struct plv_mr *mr;
	uint32_t size;
	union {
		uint64_t message; /* sent from: how many were sent before it */
		uint64_t second;  /* fetched into, or idle: since when */
	};
};

struct memory {
	struct buffer *free[POOLS];
	struct plv_device *device;
	struct plv_pd *pd;
	SLIST_HEAD(, slab) slabs;
	struct blocks idle; /* the oldest first */
	struct blocks stuck;
	size_t idle_bytes;
	uint64_t second;
};

void memory_init(struct memory *memory, struct plv_device *device, struct plv_pd *pd);
/* Once every QP is gone, and every block has been put back. */
void memory_fini(struct memory *memory);
/* A second has passed: free the blocks that have been idle for long. */
void memory_age(struct memory *memory);

int memory_add_buffers(struct memory *memory, enum pool pool);

static inline int
buffer_get(struct memory *memory, enum pool pool, struct buffer **buffer)
{
	const int err = likely(memory->free[pool]) ? 0 : memory_add_buffers(memory, pool);

	if (unlikely(err))
		return err;
	*buffer = memory->free[pool];
	memory->free[pool] = STAILQ_NEXT(*buffer, link);
	return 0;
}

static inline void
buffer_put(struct memory *memory, struct buffer *buffer)
{
	STAILQ_NEXT(buffer, link) = memory->free[buffer->pool];
	memory->free[buffer->pool] = buffer;
}

static inline struct buffer *
buffers_pop(struct buffers *list)
{
	struct buffer *first = STAILQ_FIRST(list);

	STAILQ_REMOVE_HEAD(list, link);
	return first;
}

void buffers_put(struct memory *memory, struct buffers *list);

/* An idle block of `home`, or else a new one with these rights, which will return there. */
int block_get(struct memory *memory, struct blocks *home, uint32_t length, uint32_t access,
	      struct block **block);
void block_put(struct memory *memory, struct block *block);
void blocks_free(struct memory *memory, struct blocks *home);

#endif
