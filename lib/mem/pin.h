/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Keeping pages at their physical addresses where no IOMMU driver does it. mlock() does not:
 * it lets the kernel move a page, and fork() replace it. A fixed buffer of io_uring is pinned as
 * an RDMA driver's memory is, so rings are made to hold such buffers, and never do any I/O.
 */
#ifndef PLV_MEM_PIN_H
#define PLV_MEM_PIN_H

#include <stddef.h>
#include <stdint.h>
#include <sys/queue.h>

#define PLV_PIN_MAX_LENGTH ((size_t)1 << 30)

/* All zero at first. For one thread at a time. */
struct plv_pins {
	LIST_HEAD(, plv_pin_ring) rings;
};

struct plv_pin {
	struct plv_pin_ring *ring; /* NULL if it holds nothing */
	uint32_t slot;
};

/* The memory must be writable. Its pages stay even if the process unmaps them. */
int plv_pin(struct plv_pins *pins, void *addr, size_t length, struct plv_pin *pin);
void plv_unpin(const struct plv_pin *pin);
/* Every pin must have been released. */
void plv_pins_close(struct plv_pins *pins);

#endif
