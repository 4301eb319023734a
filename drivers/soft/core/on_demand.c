/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * On-demand regions. Their pages may go, or turn read-only, at any moment and by any means, and a
 * library cannot take over SIGSEGV. So the kernel moves their bytes, and reports a fault as EFAULT.
 */
#include <linux/futex.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "soft/core/internal.h"
#include "soft/core/keys.h"

static char *
address_of(const struct soft_mr *mr, uint64_t addr)
{
	return (char *)(mr->base.on_demand_start + (uintptr_t)(addr - mr->iova));
}

/*
 * The region is the call's local side, which the kernel touches as this thread would. The last
 * `tail` bytes are a piece of their own, and land last. The thread's id works even if the process's
 * first thread has ended.
 */
static enum soft_fault
copy(long call, char *paged, char *other, size_t length, size_t tail)
{
	const size_t head = length - tail;
	const struct iovec local[] = { { paged, head }, { paged + head, tail } };
	const struct iovec remote[] = { { other, head }, { other + head, tail } };
	const int saved = errno;

	/* The call moves less than 2 GiB. */
	if (length > SOFT_MAX_MESSAGE / 2)
		return copy(call, paged, other, length / 2, 0)
			       ?: copy(call, paged + length / 2, other + length / 2,
				       length - length / 2, tail);

	const size_t done =
		syscall(call, gettid(), local, RTE_DIM(local), remote, RTE_DIM(remote), 0ul);

	errno = saved;
	return done == length ? SOFT_FAULT_NONE : SOFT_FAULT_TRANSLATION;
}

static enum soft_fault
read_pages(const struct soft_mr *mr, uint64_t addr, void *to, uint32_t length)
{
	return copy(SYS_process_vm_writev, address_of(mr, addr), to, length, 0);
}

static enum soft_fault
write_pages(const struct soft_mr *mr, uint64_t addr, const void *from, uint32_t length)
{
	char *to = address_of(mr, addr);
	const bool is_word = length == sizeof(uint64_t) && (uintptr_t)to % sizeof(uint64_t) == 0;

	return copy(SYS_process_vm_readv, to, (char *)from, length, length && !is_word);
}

/* Writing the old value back could undo a store by the program. This atomically ORs in 0. */
static bool
is_writable(void *word)
{
	uint32_t nobody = 0;

	return syscall(SYS_futex, &nobody, FUTEX_WAKE_OP_PRIVATE, 0, 0ul, word,
		       FUTEX_OP(FUTEX_OP_OR, 0, FUTEX_OP_CMP_EQ, 1)) >= 0;
}

/* Under the device's atomic_lock. */
static enum soft_fault
change_word(const struct soft_mr *mr, uint64_t addr, const struct soft_atomic *atomic,
	    uint64_t *old_value)
{
	uint64_t word = 0;

	if ((uintptr_t)address_of(mr, addr) % sizeof(word) ||
	    read_pages(mr, addr, &word, sizeof(word)))
		return SOFT_FAULT_TRANSLATION;
	*old_value = soft_atomic_apply(&word, atomic->opcode, atomic->compare_add, atomic->swap);
	if (word != *old_value)
		return write_pages(mr, addr, &word, sizeof(word));
	return is_writable(address_of(mr, addr)) ? SOFT_FAULT_NONE : SOFT_FAULT_TRANSLATION;
}

int
soft_on_demand_init(struct soft_mr *mr)
{
	static const struct soft_indirect by_kernel = { NULL, read_pages, write_pages,
							change_word };
	char bytes[2] = { 0 };

	if (copy(SYS_process_vm_readv, bytes, bytes + 1, 1, 0) ||
	    copy(SYS_process_vm_writev, bytes, bytes + 1, 1, 0))
		return plv_fail(ENOTSUP, "on-demand paging needs the system calls process_vm_readv "
					 "and process_vm_writev, which this process may not make");
	mr->indirect = &by_kernel;
	mr->iova = mr->base.info.iova;
	mr->length = mr->base.info.length;
	return 0;
}
