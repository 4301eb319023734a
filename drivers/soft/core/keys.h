/* SPDX-License-Identifier: BSD-3-Clause */
/* Checking keys, and moving bytes to and from regions. */
#ifndef PLV_SOFT_KEYS_H
#define PLV_SOFT_KEYS_H

#include <rte_atomic.h>

#include "soft/core/core.h"

static inline uint32_t
soft_key_slot(uint32_t key)
{
	return key >> 8 & (SOFT_MAX_MR - 1);
}

/* The region or window whose key is this one, but for PLV_KEY_BYTE; or NULL. */
static inline struct soft_mr *
soft_key_owner(const struct soft_device *dev, uint32_t key)
{
	struct soft_mr *mr = plv_load_acquire(&dev->mrs[soft_key_slot(key)]);

	return mr && (plv_load(&mr->mapped_key) ^ key) <= PLV_KEY_BYTE ? mr : NULL;
}

struct soft_atomic {
	uint8_t opcode;
	uint32_t key;
	uint64_t addr, compare_add, swap;
};

/* A region to go on checking, or a fault. */
struct soft_resolved {
	const struct soft_mr *mr;
	enum soft_fault fault;
};

/* What stands in for soft_key_resolve(), soft_mr_read(), soft_mr_write() and soft_mr_atomic(). */
struct soft_indirect {
	/* Only for one whose `pd` is NULL. */
	struct soft_resolved (*resolve)(const struct soft_qp *qp, const struct soft_mr *mr,
					uint32_t key, uint32_t rights);
	enum soft_fault (*read)(const struct soft_mr *mr, uint64_t addr, void *to, uint32_t length);
	enum soft_fault (*write)(const struct soft_mr *mr, uint64_t addr, const void *from,
				 uint32_t length);
	enum soft_fault (*atomic)(const struct soft_mr *mr, uint64_t addr,
				  const struct soft_atomic *atomic, uint64_t *old_value);
};

/*
 * The middle of the check for a region that is not plainly in `pd`. If plv_mr_map() may change it,
 * this notes the QP's poller as one to wait for then. A window, which takes only remote `rights`,
 * gives the poller's view of it.
 */
struct soft_resolved soft_key_resolve(const struct soft_qp *qp, const struct plv_pd *pd,
				      struct soft_mr *mr, uint32_t key, uint32_t rights);

/* The one key check. `rights` are all needed. */
static __rte_always_inline enum soft_fault
soft_key_check(const struct soft_qp *qp, const struct plv_pd *pd, uint32_t key, uint64_t addr,
	       uint64_t length, uint32_t rights, const struct soft_mr **found)
{
	struct soft_mr *owner = plv_load_acquire(&qp->dev->mrs[soft_key_slot(key)]);
	const struct soft_mr *mr = owner;

	if (unlikely(!mr || plv_load_acquire(&mr->live_key) != (key | SOFT_KEY_LIVE)))
		return SOFT_FAULT_KEY;
	if (unlikely(mr->pd != pd)) {
		const struct soft_resolved resolved = soft_key_resolve(qp, pd, owner, key, rights);

		if (resolved.fault)
			return resolved.fault;
		if (rights & PLV_ACCESS_REMOTE)
			mr = resolved.mr;
	}
	if (unlikely((mr->access & rights) != rights))
		return SOFT_FAULT_RIGHTS;
	if (unlikely(!plv_in_range(addr, length, mr->iova, mr->length)))
		return SOFT_FAULT_BOUNDS;
	*found = mr;
	return SOFT_FAULT_NONE;
}

/* A checked byte of a region that is contiguous and all mapped; else NULL. */
static __rte_always_inline uint8_t *
soft_mr_plain(const struct soft_mr *mr, uint64_t addr)
{
	uint8_t *memory = plv_load(&mr->memory);

	return likely(PLV_FAST_PATHS && memory) ? memory + (addr - mr->iova) : NULL;
}

/* A checked byte of a region that is not indirect, or NULL. Lowers *length to what is contiguous
 * from there. */
static inline uint8_t *
soft_mr_run(const struct soft_mr *mr, uint64_t addr, bool write, uint32_t *length)
{
	uint8_t *memory = plv_load_acquire(&mr->memory);

	if (likely(memory))
		return memory + (addr - mr->iova);

	uint64_t run = 0;
	uint8_t *bytes = mr->translate(mr->context, addr, write, &run);

	*length = RTE_MIN((uint64_t)*length, run);
	return bytes;
}

/* memmove() of from `half` to twice as many bytes. `half` is a constant, at most 16. */
static __rte_always_inline void
soft_copy_ends(void *to, const void *from, size_t length, size_t half)
{
	uint8_t head[16], tail[16];

	memcpy(head, from, half);
	memcpy(tail, (const char *)from + length - half, half);
	memcpy(to, head, half);
	memcpy((char *)to + length - half, tail, half);
}

/* The same for 32 to 64 bytes. */
static __rte_always_inline void
soft_copy_two_ends(void *to, const void *from, size_t length)
{
	typedef uint8_t bytes __attribute__((vector_size(16), aligned(1), may_alias));
	const bytes *head = from, *tail = (const void *)((const char *)from + length - 32);
	const bytes a = head[0], b = head[1], c = tail[0], d = tail[1];
	bytes *to_tail = (void *)((char *)to + length - 32);

	((bytes *)to)[0] = a;
	((bytes *)to)[1] = b;
	to_tail[0] = c;
	to_tail[1] = d;
}

/* memmove(), without the call for up to 64 bytes. */
static __rte_always_inline void
soft_copy(void *to, const void *from, size_t length)
{
	if (likely(length - 8 <= 8))
		soft_copy_ends(to, from, length, 8);
	else if (length > 64)
		memmove(to, from, length);
	else if (length > 32)
		soft_copy_two_ends(to, from, length);
	else if (length > 16)
		soft_copy_ends(to, from, length, 16);
	else if (length >= 4)
		soft_copy_ends(to, from, length, 4);
	else if (length >= 2)
		soft_copy_ends(to, from, length, 2);
	else if (length)
		*(uint8_t *)to = *(const uint8_t *)from;
}

#define SOFT_COPY_STEP 2048u

void soft_copy_in_steps(void *to, const void *from, size_t length);

/* soft_copy() from a packet or a ring, which another core has just written. */
static inline void
soft_copy_arrival(void *to, const void *from, size_t length)
{
	if (length > SOFT_COPY_STEP)
		soft_copy_in_steps(to, from, length);
	else
		soft_copy(to, from, length);
}

/*
 * Copy at least one byte. Whoever sees any of them sees earlier requests' bytes, and whoever sees
 * the last sees all.
 */
static inline void
soft_copy_in_order(void *to, const void *from, size_t length)
{
	if (length == 8 && (uintptr_t)to % 8 == 0) {
		uint64_t word;

		memcpy(&word, from, 8);
		__atomic_store_n((uint64_t *)to, word, __ATOMIC_RELEASE);
		return;
	}

	uint8_t last = ((const uint8_t *)from)[length - 1];

	rte_smp_wmb();
	soft_copy(to, from, length - 1);
	__atomic_store_n((uint8_t *)to + length - 1, last, __ATOMIC_RELEASE);
}

/* Copy a checked range. A write is in order. These fail only if the bytes have gone. */
enum soft_fault soft_mr_read(const struct soft_mr *mr, uint64_t addr, void *to, uint32_t length);
enum soft_fault soft_mr_write(const struct soft_mr *mr, uint64_t addr, const void *from,
			      uint32_t length);

enum soft_fault soft_mr_atomic(const struct soft_mr *mr, uint64_t addr,
			       const struct soft_atomic *atomic, uint64_t *old_value);

/* Check every piece of a list. Empty pieces name no memory, and pass. */
enum soft_fault soft_sges_check(const struct soft_qp *qp, const struct plv_pd *pd,
				const struct plv_sge *sges, uint32_t count, uint32_t rights);

/* The piece that holds byte *offset of a list that is long enough; *offset becomes relative to it.
 */
static inline const struct plv_sge *
soft_sges_seek(const struct plv_sge *sge, uint32_t *offset)
{
	for (; *offset >= sge->length; sge++)
		*offset -= sge->length;
	return sge;
}

/* Copy to bytes [offset, offset + length) of a list that is long enough, checking keys. */
enum soft_fault soft_sges_write(const struct soft_qp *qp, const struct plv_pd *pd,
				const struct plv_sge *sges, uint32_t offset, const void *from,
				uint32_t length);

/* Perform PLV_WR_COMPARE_SWAP or PLV_WR_FETCH_ADD on an aligned word; returns its old value. */
static inline uint64_t
soft_atomic_apply(void *word, unsigned int opcode, uint64_t compare_add, uint64_t swap)
{
	if (opcode == PLV_WR_FETCH_ADD)
		return __atomic_fetch_add((uint64_t *)word, compare_add, __ATOMIC_SEQ_CST);
	__atomic_compare_exchange_n((uint64_t *)word, &compare_add, swap, false, __ATOMIC_SEQ_CST,
				    __ATOMIC_SEQ_CST);
	return compare_add;
}

/* The fast-registration region that has this key, valid or not. */
enum soft_fault soft_fast_mr_find(const struct soft_qp *qp, uint32_t key, struct soft_mr **found);

#endif
