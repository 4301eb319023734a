/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A channel is the AF_XDP socket on one of the interface's queues, and its frames. Any poller may
 * use it: each direction has a lock, which is taken once for a burst.
 *
 * The kernel copies. Without that, the host's own traffic on the queue would arrive in our frames,
 * and depend on this process.
 */
#ifndef PLV_XDP_CHANNEL_H
#define PLV_XDP_CHANNEL_H

#include <linux/if_xdp.h>

#include "base/gate.h"

#define XDP_FRAME_SIZE 4096u /* a page: the most that the kernel allows */
#define XDP_TX_FRAMES 256u

/* Shared with the kernel. Each has a slot for every frame of its direction, so none overflows. */
struct xdp_ring {
	_Atomic uint32_t *producer, *consumer;
	union {
		struct xdp_desc *descriptors;
		uint64_t *addresses;
	};
	uint32_t mask;
	void *mapping;
	size_t size;
};

struct xdp_channel {
	int fd;
	uint8_t *frames; /* a descriptor's address is an offset in these */
	size_t size;
	struct xdp_ring rx, fill, tx, completion;

	_Alignas(PLV_CACHE_LINE) struct plv_lock rx_lock;
	uint64_t known_overruns;

	_Alignas(PLV_CACHE_LINE) struct plv_lock tx_lock;
	uint32_t free_count;
	uint32_t free[XDP_TX_FRAMES];
};

/* `rx_frames` is a power of two. `name` is for messages. */
int xdp_channel_open(const char *name, uint32_t interface, uint32_t queue, uint32_t rx_frames,
		     struct xdp_channel **channel);
void xdp_channel_close(struct xdp_channel *channel);

/* Returns how many frames it took, and adds to *overruns those that found the ring full. */
unsigned int xdp_channel_take(struct xdp_channel *channel, struct xdp_desc *frames,
			      unsigned int most, uint64_t *overruns);
void xdp_channel_give_back(struct xdp_channel *channel, const struct xdp_desc *frames,
			   unsigned int count);

/*
 * With tx_lock: queue the frames, send all that is queued, and free what has been sent. Returns
 * how many frames the interface dropped.
 */
unsigned int xdp_channel_send(struct xdp_channel *channel, const struct xdp_desc *frames,
			      unsigned int count);

static inline bool
xdp_ring_is_empty(const struct xdp_ring *ring)
{
	return plv_load(ring->producer) == plv_load(ring->consumer);
}

#endif
