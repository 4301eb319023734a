/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Counting doorbells where BAR0 is plain memory. A doorbell is a store to a record and then one
 * to a register. Each is put on a page of its own, and a fault on one protects the other.
 */
#include "trap.h"

#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include "erdma/objects.h"
#include "rig.h"

static uint8_t *record, *reg;
static size_t page_size;
static volatile sig_atomic_t doorbells;

static void
on_fault(int number __rte_unused, siginfo_t *info, void *context __rte_unused)
{
	const bool rings = info->si_addr == reg;

	if (!rings && info->si_addr != record)
		abort();
	doorbells += rings;
	mprotect(rings ? reg : record, page_size, PROT_READ | PROT_WRITE);
	mprotect(rings ? record : reg, page_size, PROT_READ);
}

static unsigned int
count_doorbells(struct plv_qp *qp, bool sends, const void *wrs, unsigned int count)
{
	struct erdma_doorbell *doorbell =
		sends ? &erdma_qp_of(qp)->sq.doorbell : &erdma_qp_of(qp)->rq.doorbell;
	const struct erdma_doorbell real = *doorbell;
	struct sigaction action = { .sa_sigaction = on_fault, .sa_flags = SA_SIGINFO }, old;

	page_size = (size_t)getpagesize();
	record = rig_sparse(2 * page_size);
	reg = record + page_size;
	doorbells = 0;
	*doorbell = (struct erdma_doorbell){ .record = (void *)record, .reg = (void *)reg };
	assert_int_equal(sigaction(SIGSEGV, &action, &old), 0);
	assert_int_equal(mprotect(record, 2 * page_size, PROT_READ), 0);
	assert_int_equal(sends ? plv_post_send(qp, wrs, count) : plv_post_recv(qp, wrs, count),
			 count);
	assert_int_equal(sigaction(SIGSEGV, &old, NULL), 0);

	erdma_ring_doorbell(&real, rte_le_to_cpu_64(plv_load(doorbell->reg)));
	*doorbell = real;
	munmap(record, 2 * page_size);
	return (unsigned int)doorbells;
}

unsigned int
post_counting_doorbells(struct plv_qp *qp, const struct plv_send_wr *wrs, unsigned int count)
{
	return count_doorbells(qp, true, wrs, count);
}

unsigned int
receive_counting_doorbells(struct plv_qp *qp, const struct plv_recv_wr *wrs, unsigned int count)
{
	return count_doorbells(qp, false, wrs, count);
}
