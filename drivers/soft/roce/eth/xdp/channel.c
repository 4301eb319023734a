/* SPDX-License-Identifier: BSD-3-Clause */
/* System calls of the data path bypass libc, whose wrappers are cancellation points. */
#include "soft/roce/eth/xdp/channel.h"

#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/fork.h"

/* The kernel frees the queue of a closed socket later, on a thread of its own. */
#define RELEASE_WAIT_NS (3 * PLV_SECOND)
#define RELEASE_NAP_US 2000

/* A child of fork() that had a ring would keep the socket open, and the queue taken. */
static void *
map(size_t size, int flags, int fd, off_t offset)
{
	plv_withhold_begin();

	void *start = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, fd, offset);

	if (start != MAP_FAILED && madvise(start, size, MADV_DONTFORK) < 0) {
		munmap(start, size);
		start = MAP_FAILED;
	}
	plv_withhold_end(-1);
	return start == MAP_FAILED ? NULL : start;
}

static int
register_frames(struct xdp_channel *channel)
{
	struct xdp_umem_reg memory;

	channel->frames = map(channel->size, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (!channel->frames)
		return plv_fail(ENOMEM, "no memory for a queue's frames");
	/* Each packet is on another page, and would miss the TLB. */
	madvise(channel->frames, channel->size, MADV_HUGEPAGE);
	/* Later kernels give a meaning to the padding. */
	memset(&memory, 0, sizeof(memory));
	memory.addr = (uintptr_t)channel->frames;
	memory.len = channel->size;
	memory.chunk_size = XDP_FRAME_SIZE;
	if (setsockopt(channel->fd, SOL_XDP, XDP_UMEM_REG, &memory, sizeof(memory)) == 0)
		return 0;
	if (errno == ENOBUFS)
		return plv_fail(ENOMEM,
				"cannot lock %zu KiB for each of the interface's queues: raise "
				"`ulimit -l`, or grant CAP_IPC_LOCK",
				channel->size >> 10);
	return plv_fail_errno("cannot register a queue's frames");
}

static int
make_rings(struct xdp_channel *channel, uint32_t rx_frames)
{
	struct xdp_mmap_offsets at;
	const struct {
		struct xdp_ring *ring;
		const struct xdp_ring_offset *at;
		int option;
		uint32_t slots;
		size_t slot_size;
		off_t page;
	} rings[] = {
		{ &channel->rx, &at.rx, XDP_RX_RING, rx_frames, sizeof(struct xdp_desc),
		  XDP_PGOFF_RX_RING },
		/* Were it full, we would write the cache line that the kernel reads next. */
		{ &channel->fill, &at.fr, XDP_UMEM_FILL_RING, 2 * rx_frames, sizeof(uint64_t),
		  XDP_UMEM_PGOFF_FILL_RING },
		{ &channel->tx, &at.tx, XDP_TX_RING, XDP_TX_FRAMES, sizeof(struct xdp_desc),
		  XDP_PGOFF_TX_RING },
		{ &channel->completion, &at.cr, XDP_UMEM_COMPLETION_RING, XDP_TX_FRAMES,
		  sizeof(uint64_t), XDP_UMEM_PGOFF_COMPLETION_RING },
	};

	if (getsockopt(channel->fd, SOL_XDP, XDP_MMAP_OFFSETS, &at, &(socklen_t){ sizeof(at) }) < 0)
		return plv_fail_errno("cannot query an AF_XDP socket");
	for (size_t i = 0; i < RTE_DIM(rings); i++) {
		struct xdp_ring *ring = rings[i].ring;

		ring->mask = rings[i].slots - 1;
		ring->size = rings[i].at->desc + rings[i].slots * rings[i].slot_size;
		if (setsockopt(channel->fd, SOL_XDP, rings[i].option, &rings[i].slots,
			       sizeof(uint32_t)) == 0)
			ring->mapping = map(ring->size, MAP_SHARED | MAP_POPULATE, channel->fd,
					    rings[i].page);
		if (!ring->mapping)
			return plv_fail_errno("cannot make the rings of an AF_XDP socket");
		ring->producer = RTE_PTR_ADD(ring->mapping, rings[i].at->producer);
		ring->consumer = RTE_PTR_ADD(ring->mapping, rings[i].at->consumer);
		ring->addresses = RTE_PTR_ADD(ring->mapping, rings[i].at->desc);
	}
	for (uint32_t i = 0; i < XDP_TX_FRAMES; i++)
		channel->free[channel->free_count++] = i * XDP_FRAME_SIZE;
	for (uint32_t i = 0; i < rx_frames; i++)
		channel->fill.addresses[i] = (uint64_t)(XDP_TX_FRAMES + i) * XDP_FRAME_SIZE;
	plv_store_release(channel->fill.producer, rx_frames);
	return 0;
}

static int
bind_queue(int fd, const char *name, uint32_t interface, uint32_t queue)
{
	const struct sockaddr_xdp address = { .sxdp_family = AF_XDP,
					      .sxdp_flags = XDP_COPY,
					      .sxdp_ifindex = interface,
					      .sxdp_queue_id = queue };
	const uint64_t deadline = plv_now_ns() + RELEASE_WAIT_NS;

	while (bind(fd, (const struct sockaddr *)&address, sizeof(address)) < 0) {
		if (errno != EBUSY)
			return plv_fail_errno("cannot bind an AF_XDP socket to queue %u of %s",
					      queue, name);
		if (plv_now_ns() > deadline)
			return plv_fail(EBUSY,
					"queue %u of %s has another AF_XDP socket, and can have "
					"only one: the udp device shares an interface",
					queue, name);
		usleep(RELEASE_NAP_US);
	}
	return 0;
}

int
xdp_channel_open(const char *name, uint32_t interface, uint32_t queue, uint32_t rx_frames,
		 struct xdp_channel **opened)
{
	struct xdp_channel *channel = plv_zalloc(sizeof(*channel));
	int err;

	if (!channel)
		return plv_fail(ENOMEM, "out of memory");
	channel->size = (size_t)(XDP_TX_FRAMES + rx_frames) * XDP_FRAME_SIZE;
	channel->fd = plv_withhold(socket(AF_XDP, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
	if (channel->fd >= 0)
		err = register_frames(channel) ?: make_rings(channel, rx_frames);
	else if (errno == EPERM)
		err = plv_fail(EPERM,
			       "an AF_XDP socket needs CAP_NET_RAW; the udp device does not");
	else
		err = plv_fail_errno("cannot make an AF_XDP socket");
	err = err ?: bind_queue(channel->fd, name, interface, queue);
	if (err)
		xdp_channel_close(channel);
	else
		*opened = channel;
	return err;
}

void
xdp_channel_close(struct xdp_channel *channel)
{
	const struct xdp_ring *rings[] = { &channel->rx, &channel->fill, &channel->tx,
					   &channel->completion };

	for (size_t i = 0; i < RTE_DIM(rings); i++)
		if (rings[i]->mapping)
			munmap(rings[i]->mapping, rings[i]->size);
	plv_close_withheld(channel->fd);
	if (channel->frames)
		munmap(channel->frames, channel->size);
	free(channel);
}

static __attribute__((cold)) uint64_t
new_overruns(struct xdp_channel *channel)
{
	const uint64_t known = channel->known_overruns;
	struct xdp_statistics counts;

	/* A frame for which no buffer is left counts as dropped, as does one that is too long. */
	if (getsockopt(channel->fd, SOL_XDP, XDP_STATISTICS, &counts,
		       &(socklen_t){ sizeof(counts) }) == 0)
		channel->known_overruns = counts.rx_dropped + counts.rx_ring_full;
	return channel->known_overruns - known;
}

unsigned int
xdp_channel_take(struct xdp_channel *channel, struct xdp_desc *frames, unsigned int most,
		 uint64_t *overruns)
{
	const struct xdp_ring *rx = &channel->rx;

	plv_lock(&channel->rx_lock);

	const uint32_t first = plv_load(rx->consumer),
		       waiting = plv_load_acquire(rx->producer) - first;
	const unsigned int count = RTE_MIN(waiting, most);
	/* Frames mostly come in the order of the fill ring, so this need not wait for the
	 * descriptor. */
	const uint8_t *next = channel->frames + channel->fill.addresses[first & channel->fill.mask];

	plv_prefetch(next);
	plv_prefetch(next + PLV_CACHE_LINE);
	for (unsigned int i = 0; i < count; i++)
		frames[i] = rx->descriptors[(first + i) & rx->mask];
	plv_store_release(rx->consumer, first + count);
	if (unlikely(waiting + 2 * most > rx->mask))
		*overruns += new_overruns(channel);
	plv_unlock(&channel->rx_lock);
	return count;
}

void
xdp_channel_give_back(struct xdp_channel *channel, const struct xdp_desc *frames,
		      unsigned int count)
{
	const struct xdp_ring *fill = &channel->fill;

	plv_lock(&channel->rx_lock);

	const uint32_t first = plv_load(fill->producer);

	/* The kernel rounds an address down to its frame. */
	for (unsigned int i = 0; i < count; i++)
		fill->addresses[(first + i) & fill->mask] = frames[i].addr;
	plv_store_release(fill->producer, first + count);
	plv_unlock(&channel->rx_lock);
}

unsigned int
xdp_channel_send(struct xdp_channel *channel, const struct xdp_desc *frames, unsigned int count)
{
	const struct xdp_ring *tx = &channel->tx, *completion = &channel->completion;
	uint32_t end = plv_load(tx->producer), dropped = 0;

	for (unsigned int i = 0; i < count; i++)
		tx->descriptors[end++ & tx->mask] = frames[i];
	plv_store_release(tx->producer, end);
	/* A call sends 32 at most, and stops at a frame that is dropped or for which there is no
	 * room. */
	for (uint32_t sent = plv_load(tx->consumer), before = sent - 1;
	     sent != end && sent != before; before = sent, sent = plv_load(tx->consumer))
		dropped += syscall(SYS_sendto, channel->fd, NULL, 0, MSG_DONTWAIT, NULL, 0) < 0 &&
			   errno == EBUSY;

	const uint32_t completed = plv_load_acquire(completion->producer);

	for (uint32_t i = plv_load(completion->consumer); i != completed; i++)
		channel->free[channel->free_count++] = completion->addresses[i & completion->mask];
	plv_store_release(completion->consumer, completed);
	return dropped;
}
