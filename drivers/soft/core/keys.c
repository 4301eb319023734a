/* SPDX-License-Identifier: BSD-3-Clause */
#include "soft/core/keys.h"

/* No packet or piece of a ring is longer. */
#define LONGEST_PIECE (32u << 10)

/*
 * Above SOFT_COPY_STEP glibc copies with a string instruction. On AMD's Zen 3 that often fetches
 * another core's lines at half the speed of its vector loop; on Intel's Ice Lake it is the faster.
 */
static inline bool
prefers_steps(void)
{
#ifdef RTE_ARCH_X86
	return !__builtin_cpu_is("intel");
#else
	return true;
#endif
}

void
soft_copy_in_steps(void *to, const void *from, size_t length)
{
	const bool overlaps_ahead = (uintptr_t)to - (uintptr_t)from < length;
	const size_t step = length > LONGEST_PIECE || overlaps_ahead || !prefers_steps()
				    ? length
				    : SOFT_COPY_STEP;

	for (size_t done = 0; done < length; done += step)
		memmove((char *)to + done, (const char *)from + done, RTE_MIN(step, length - done));
}

static enum soft_fault
check_pd(const struct soft_qp *qp, const struct plv_pd *pd, struct soft_mr *mr, uint32_t key)
{
	if (!mr->tracks_pollers)
		return mr->pd ? SOFT_FAULT_PD : SOFT_FAULT_NONE;
	if (mr->base.pd != pd)
		return SOFT_FAULT_PD;
	/* A full barrier: either plv_mr_map() sees this poller at work, or this sees the key dead.
	 */
	atomic_fetch_or(&mr->used_by, UINT64_C(1) << qp->base.poller->index);
	return atomic_load(&mr->live_key) == (key | SOFT_KEY_LIVE) ? SOFT_FAULT_NONE
								   : SOFT_FAULT_KEY;
}

struct soft_resolved
soft_key_resolve(const struct soft_qp *qp, const struct plv_pd *pd, struct soft_mr *mr,
		 uint32_t key, uint32_t rights)
{
	if (mr->indirect && !mr->pd)
		return mr->indirect->resolve(qp, mr, key, rights);
	return (struct soft_resolved){ mr, check_pd(qp, pd, mr, key) };
}

enum soft_fault
soft_mr_read(const struct soft_mr *mr, uint64_t addr, void *to, uint32_t length)
{
	/* After an earlier READ's loads, or a flag that it saw could come with older data. */
	rte_smp_rmb();
	if (unlikely(mr->indirect))
		return mr->indirect->read(mr, addr, to, length);
	for (uint32_t done = 0, run; done < length; done += run) {
		run = length - done;

		const uint8_t *bytes = soft_mr_run(mr, addr + done, false, &run);

		if (unlikely(!bytes))
			return SOFT_FAULT_TRANSLATION;
		soft_copy((uint8_t *)to + done, bytes, run);
	}
	return SOFT_FAULT_NONE;
}

enum soft_fault
soft_mr_write(const struct soft_mr *mr, uint64_t addr, const void *from, uint32_t length)
{
	/* After an earlier request's stores, as in soft_copy_in_order(). */
	rte_smp_wmb();
	if (unlikely(mr->indirect))
		return mr->indirect->write(mr, addr, from, length);
	for (uint32_t done = 0, run; done < length; done += run) {
		run = length - done;

		uint8_t *bytes = soft_mr_run(mr, addr + done, true, &run);

		if (unlikely(!bytes))
			return SOFT_FAULT_TRANSLATION;

		const uint8_t *source = (const uint8_t *)from + done;

		if (run <= SOFT_COPY_STEP) {
			soft_copy_in_order(bytes, source, run);
			continue;
		}

		/* Loaded first, as the buffers may overlap. */
		const uint8_t last = source[run - 1];

		soft_copy_arrival(bytes, source, run - 1);
		soft_copy_in_order(bytes + run - 1, &last, 1);
	}
	return SOFT_FAULT_NONE;
}

enum soft_fault
soft_mr_atomic(const struct soft_mr *mr, uint64_t addr, const struct soft_atomic *atomic,
	       uint64_t *old_value)
{
	uint32_t length = sizeof(*old_value);

	if (unlikely(mr->indirect))
		return mr->indirect->atomic(mr, addr, atomic, old_value);

	uint8_t *word = soft_mr_run(mr, addr, true, &length);

	if (!word || length < sizeof(*old_value) || (uintptr_t)word % sizeof(*old_value))
		return SOFT_FAULT_TRANSLATION;
	*old_value = soft_atomic_apply(word, atomic->opcode, atomic->compare_add, atomic->swap);
	return SOFT_FAULT_NONE;
}

enum soft_fault
soft_sges_check(const struct soft_qp *qp, const struct plv_pd *pd, const struct plv_sge *sges,
		uint32_t count, uint32_t rights)
{
	enum soft_fault fault = SOFT_FAULT_NONE;
	const struct soft_mr *mr;

	for (uint32_t i = 0; i < count && !fault; i++)
		if (sges[i].length)
			fault = soft_key_check(qp, pd, sges[i].lkey, sges[i].addr, sges[i].length,
					       rights, &mr);
	return fault;
}

enum soft_fault
soft_sges_write(const struct soft_qp *qp, const struct plv_pd *pd, const struct plv_sge *sges,
		uint32_t offset, const void *from, uint32_t length)
{
	for (uint32_t done = 0, run; done < length; done += run, offset += run) {
		const struct soft_mr *mr;

		sges = soft_sges_seek(sges, &offset);
		run = RTE_MIN(length - done, sges->length - offset);

		enum soft_fault fault = soft_key_check(qp, pd, sges->lkey, sges->addr, sges->length,
						       PLV_ACCESS_LOCAL_WRITE, &mr)
						?: soft_mr_write(mr, sges->addr + offset,
								 (const uint8_t *)from + done, run);

		if (unlikely(fault))
			return fault;
	}
	return SOFT_FAULT_NONE;
}

enum soft_fault
soft_fast_mr_find(const struct soft_qp *qp, uint32_t key, struct soft_mr **found)
{
	struct soft_mr *mr = plv_load_acquire(&qp->dev->mrs[soft_key_slot(key)]);

	if (!mr || !mr->base.max_pages || plv_load_acquire(&mr->mapped_key) != key)
		return SOFT_FAULT_KEY;
	if ((mr->pd || mr->tracks_pollers) && mr->base.pd != qp->base.pd)
		return SOFT_FAULT_PD;
	*found = mr;
	return SOFT_FAULT_NONE;
}
