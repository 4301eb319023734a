/* SPDX-License-Identifier: BSD-3-Clause */
/* Packets that arrive at another poller than their QP's: a ring for each pair of pollers. */
#include <sys/eventfd.h>
#include <unistd.h>

#include "soft/roce/internal.h"

#define RING_BYTES (1u << 20)

struct record {
	uint8_t ip[ROCE_IPV6_HEADERS];
	uint16_t length;
	uint8_t sl, returned;
	bool id_unknown;
	uint8_t data[];
};

/* The counts of bytes run freely. A record never wraps: it may run on past RING_BYTES. */
struct ring {
	_Atomic uint32_t written;
	uint32_t known_read;
	_Alignas(PLV_CACHE_LINE) _Atomic uint32_t read;
	_Alignas(
		PLV_CACHE_LINE) uint8_t bytes[RING_BYTES + sizeof(struct record) + ROCE_MAX_PACKET];
};

struct roce_inbox {
	_Atomic bool asleep;
	int signal;
	struct ring *from[SOFT_MAX_POLLERS];
};

static struct roce_device *
device_of(const struct roce_poller *poller)
{
	return (struct roce_device *)poller->soft.dev;
}

static struct roce_inbox *
inbox_of(const struct roce_poller *poller)
{
	return device_of(poller)->inboxes[poller->soft.base.index];
}

static uint32_t
record_size(uint32_t length)
{
	return RTE_ALIGN_CEIL(sizeof(struct record) + length, PLV_CACHE_LINE);
}

static bool
make_ring(struct ring **ring)
{
	if (!*ring) {
		*ring = aligned_alloc(PLV_CACHE_LINE, sizeof(**ring));
		if (*ring)
			memset(*ring, 0, offsetof(struct ring, bytes));
	}
	return *ring;
}

/* Make the inbox after the last, and its rings to and from the others. */
static int
add_inbox(struct roce_device *dev, uint32_t index)
{
	struct roce_inbox *inbox = dev->inboxes[index];

	if (!inbox) {
		inbox = plv_zalloc(sizeof(*inbox));
		if (!inbox)
			return plv_fail(ENOMEM, "out of memory");
		inbox->signal = -1;
		dev->inboxes[index] = inbox;
	}
	if (inbox->signal < 0)
		inbox->signal = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	if (inbox->signal < 0)
		return plv_fail_errno("cannot make the poller's descriptors");
	for (uint32_t other = 0; other < index; other++)
		if (!make_ring(&inbox->from[other]) ||
		    !make_ring(&dev->inboxes[other]->from[index]))
			return plv_fail(ENOMEM, "no memory for the rings between pollers");
	plv_store_release(&dev->inbox_count, index + 1);
	return 0;
}

int
roce_inbox_open(struct roce_poller *poller)
{
	struct roce_device *dev = device_of(poller);
	uint32_t index = poller->soft.base.index;
	int err = index == plv_load(&dev->inbox_count) ? add_inbox(dev, index) : 0;

	return err ?: plv_watch(poller->soft.base.engine_fd, inbox_of(poller)->signal);
}

void
roce_inboxes_free(struct roce_device *dev)
{
	for (uint32_t i = 0; i < SOFT_MAX_POLLERS && dev->inboxes[i]; i++) {
		for (uint32_t other = 0; other < SOFT_MAX_POLLERS; other++)
			free(dev->inboxes[i]->from[other]);
		close(dev->inboxes[i]->signal);
		free(dev->inboxes[i]);
	}
}

void
roce_forward(struct roce_poller *poller, unsigned int owner, const struct roce_packet *packet)
{
	struct roce_device *dev = device_of(poller);

	if (owner >= plv_load_acquire(&dev->inbox_count)) {
		roce_drop(&poller->soft, ROCE_UNKNOWN_QP);
		return;
	}

	struct ring *ring = dev->inboxes[owner]->from[poller->soft.base.index];
	uint32_t at = plv_load(&ring->written), end = at + record_size(packet->length);
	struct record *record = (struct record *)(ring->bytes + at % RING_BYTES);

	if (end - ring->known_read > RING_BYTES)
		ring->known_read = plv_load_acquire(&ring->read);
	if (end - ring->known_read > RING_BYTES) {
		roce_drop(&poller->soft, ROCE_FORWARD_DROPS);
		return;
	}
	memcpy(record->ip, packet->ip, roce_headers_size(packet->ip));
	record->length = packet->length;
	record->sl = packet->sl;
	record->id_unknown = packet->id_unknown;
	record->returned = packet->returned;
	memcpy(record->data, packet->data, packet->length);
	plv_store_release(&ring->written, end);
	poller->forwarded_to |= UINT64_C(1) << owner;
	soft_count(&poller->soft, ROCE_FORWARDED, 1);
}

void
roce_forward_finish(struct roce_poller *poller)
{
	/* Either this sees `asleep`, or the sleeper sees `written`: it pays for the fence. */
	atomic_signal_fence(memory_order_seq_cst);
	for (; poller->forwarded_to; poller->forwarded_to &= poller->forwarded_to - 1) {
		struct roce_inbox *inbox =
			device_of(poller)->inboxes[__builtin_ctzll(poller->forwarded_to)];

		if (plv_load(&inbox->asleep))
			eventfd_write(inbox->signal, 1);
	}
}

static int
drain(struct roce_poller *poller, struct ring *ring, roce_accept_fn *accept)
{
	uint32_t at = plv_load(&ring->read), end = plv_load_acquire(&ring->written);
	int count = 0;

	poller->arrival = 0;
	for (; at != end && count < ROCE_BURST; count++) {
		struct record *record = (struct record *)(ring->bytes + at % RING_BYTES);

		accept(poller, &(struct roce_packet){ .ip = record->ip,
						      .data = record->data,
						      .length = record->length,
						      .sl = record->sl,
						      .id_unknown = record->id_unknown,
						      .returned = record->returned });
		at += record_size(record->length);
	}
	if (count)
		plv_store_release(&ring->read, at);
	return count;
}

int
roce_inbox_receive(struct roce_poller *poller, roce_accept_fn *accept)
{
	uint32_t count = plv_load_acquire(&device_of(poller)->inbox_count);
	int work = 0;

	for (uint32_t other = 0; other < count; other++)
		if (other != poller->soft.base.index)
			work += drain(poller, inbox_of(poller)->from[other], accept);
	return work;
}

bool
roce_inbox_prepare_sleep(struct roce_poller *poller)
{
	struct roce_inbox *inbox = inbox_of(poller);
	eventfd_t ignored;

	/* Set even for a lone poller: a second may come while it sleeps. */
	plv_store(&inbox->asleep, true);
	if (plv_load(&device_of(poller)->inbox_count) == 1)
		return true;
	eventfd_read(inbox->signal, &ignored);
	plv_fence_threads();

	uint32_t count = plv_load_acquire(&device_of(poller)->inbox_count);

	for (uint32_t other = 0; other < count; other++)
		if (other != poller->soft.base.index &&
		    plv_load(&inbox->from[other]->written) != plv_load(&inbox->from[other]->read))
			return false;
	return true;
}

void
roce_inbox_wake(struct roce_poller *poller)
{
	plv_store(&inbox_of(poller)->asleep, false);
}
