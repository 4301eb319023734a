/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * erdma-costs DEVICE [MIB]
 *
 * Prints, as JSON, the doorbells of a burst, and the table size and registration time of
 * regions of MIB (1024) and ten times that. Give DEVICE max_page_shift=12 for the largest tables.
 */
#include <stdio.h>
#include <sys/mman.h>

#include "base/util.h"
#include "rig.h"
#include "trap.h"

#define BURST 32
#define TRIALS 9
#define FACTOR 10

static unsigned int
doorbells_per_burst(struct rig *rig)
{
	const struct plv_sge sge = rig_sge(rig, 0, 8);
	struct plv_send_wr wrs[BURST];
	struct plv_wc wcs[BURST];

	rig_pair(rig, BURST);
	for (size_t i = 0; i < BURST; i++) {
		wrs[i] = rig_write(rig, &sge, 8);
		wrs[i].flags |= PLV_SEND_INLINE;
	}

	const unsigned int doorbells = post_counting_doorbells(rig->a.qp, wrs, BURST);

	rig_reap(rig->a.cq, wcs, BURST);
	return doorbells;
}

struct cost {
	double seconds; /* the least of the trials */
	double bytes_per_page;
};

static struct cost
registration_cost(struct rig *rig, size_t length)
{
	uint8_t *memory = rig_sparse(length);
	struct plv_mr_info info = { .size = sizeof(info) };
	uint64_t best = UINT64_MAX;

	for (int trial = 0; trial < TRIALS; trial++) {
		const uint64_t start = plv_now_ns();
		struct plv_mr *mr;

		OK(plv_mr_reg(rig->pd, memory, length, RIG_RIGHTS, &mr));
		best = RTE_MIN(best, plv_now_ns() - start);
		OK(plv_mr_query(mr, &info));
		OK(plv_mr_dereg(mr));
	}
	munmap(memory, length);
	return (struct cost){ (double)best / (double)PLV_SECOND,
			      (double)info.table_bytes * (double)info.page_size / (double)length };
}

int
main(int argc, char **argv)
{
	const size_t length = (argc == 3 ? strtoul(argv[2], NULL, 10) : 1024) << 20;
	struct rig rig;

	if (argc < 2 || argc > 3 || !length) {
		fputs("Usage: erdma-costs DEVICE [MIB]\n", stderr);
		return 2;
	}
	rig_open(&rig, argv[1]);

	const unsigned int doorbells = doorbells_per_burst(&rig);
	const struct cost small = registration_cost(&rig, length);
	const struct cost large = registration_cost(&rig, FACTOR * length);

	rig_close(&rig);
	printf("{\"doorbells_per_burst\": %u, \"table_bytes_per_page\": %.3f, "
	       "\"registration_ratio\": %.3f, \"registration_ms\": [%.3f, %.3f]}\n",
	       doorbells, RTE_MAX(small.bytes_per_page, large.bytes_per_page),
	       large.seconds / FACTOR / small.seconds, small.seconds * 1e3, large.seconds * 1e3);
	return 0;
}
