/* SPDX-License-Identifier: BSD-3-Clause */
#include "mem/pin.h"

#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <linux/io_uring.h>

#include "base/fork.h"
#include "base/util.h"

/* Few, as the kernel searches all of a ring's buffers for each hugepage that it pins. */
#define SLOTS 256
#define REMEDY "; or take the memory from plv_mem_alloc(), with hugepages reserved"

struct plv_pin_ring {
	LIST_ENTRY(plv_pin_ring) link;
	int fd;
	/* Before Linux 5.13 buffers cannot be changed, so each has a ring to itself. */
	bool is_single;
	uint32_t free_count;
	uint16_t free_slots[SLOTS];
};

/* Returns 0, or -1 with errno set. */
static int
register_with(int fd, unsigned int opcode, const void *argument, unsigned int size)
{
	long result;

	do
		result = syscall(SYS_io_uring_register, fd, opcode, argument, size);
	while (result < 0 && errno == EINTR);
	return result < 0 ? -1 : 0;
}

static int
set_slot(const struct plv_pin_ring *ring, uint32_t slot, const struct iovec *buffer)
{
	const struct io_uring_rsrc_update2 update = { .offset = slot,
						      .data = (uintptr_t)buffer,
						      .nr = 1 };

	if (ring->is_single)
		return register_with(ring->fd, IORING_REGISTER_BUFFERS, buffer, 1);
	return register_with(ring->fd, IORING_REGISTER_BUFFERS_UPDATE, &update, sizeof(update));
}

static void
close_ring(struct plv_pin_ring *ring)
{
	LIST_REMOVE(ring, link);
	plv_close_withheld(ring->fd);
	free(ring);
}

static int
set_up(struct plv_pin_ring *ring)
{
	const struct iovec empty[SLOTS] = { 0 };
	struct io_uring_params params = { 0 };

	/* A child's copy would keep every page pinned. */
	ring->fd = plv_withhold((int)syscall(SYS_io_uring_setup, 1, &params));
	if (ring->fd < 0 && (errno == ENOSYS || errno == EPERM || errno == EACCES))
		return plv_fail(ENOTSUP,
				"without an IOMMU memory is pinned through io_uring, which this "
				"system lacks or forbids; see the sysctl kernel.io_uring_disabled "
				"and a container's seccomp profile" REMEDY);
	if (ring->fd < 0)
		return plv_fail_errno("cannot make an io_uring to pin memory");
	/* The feature itself is of no use here. It came with the release that mended fork(). */
	if (!(params.features & IORING_FEAT_POLL_32BITS))
		return plv_fail(ENOTSUP, "before Linux 5.9, fork() can take a pinned page from its "
					 "process; use a newer kernel or an IOMMU" REMEDY);
	ring->is_single = register_with(ring->fd, IORING_REGISTER_BUFFERS, empty, SLOTS) != 0;
	for (; ring->free_count < (ring->is_single ? 1 : SLOTS); ring->free_count++)
		ring->free_slots[ring->free_count] = (uint16_t)ring->free_count;
	return 0;
}

static int
find_room(struct plv_pins *pins, struct plv_pin_ring **result)
{
	LIST_FOREACH(*result, &pins->rings, link)
		if ((*result)->free_count)
			return 0;

	struct plv_pin_ring *ring = calloc(1, sizeof(*ring));

	if (!ring)
		return plv_fail(ENOMEM, "out of memory");
	LIST_INSERT_HEAD(&pins->rings, ring, link);

	const int err = set_up(ring);

	if (err)
		close_ring(ring);
	else
		*result = ring;
	return err;
}

static int
explain_refusal(const void *addr, size_t length)
{
	if (errno == EFAULT)
		return plv_fail(
			EFAULT,
			"cannot pin %zu bytes at %p: some are not mapped, are shared with a "
			"disk file, or are read-only, which needs an IOMMU",
			length, addr);
	if (errno == EOPNOTSUPP)
		return plv_fail(
			ENOTSUP,
			"cannot pin %zu bytes at %p: this kernel pins no mapping of a file, "
			"which a program's static data can be; use the heap" REMEDY,
			length, addr);
	return plv_fail_errno("cannot pin %zu bytes at %p", length, addr);
}

int
plv_pin(struct plv_pins *pins, void *addr, size_t length, struct plv_pin *pin)
{
	struct plv_pin_ring *ring;
	const int err = find_room(pins, &ring);

	if (err)
		return err;
	if (set_slot(ring, ring->free_slots[ring->free_count - 1], &(struct iovec){ addr, length }))
		return explain_refusal(addr, length);
	*pin = (struct plv_pin){ ring, ring->free_slots[--ring->free_count] };
	return 0;
}

void
plv_unpin(const struct plv_pin *pin)
{
	struct plv_pin_ring *ring = pin->ring;

	if (!ring)
		return;
	if (ring->is_single) {
		close_ring(ring);
		return;
	}
	/* If this fails, the pages go when the slot is used again. */
	set_slot(ring, pin->slot, &(struct iovec){ 0 });
	ring->free_slots[ring->free_count++] = (uint16_t)pin->slot;
}

void
plv_pins_close(struct plv_pins *pins)
{
	for (struct plv_pin_ring *ring = LIST_FIRST(&pins->rings), *next; ring; ring = next) {
		next = LIST_NEXT(ring, link);
		close_ring(ring);
	}
}
