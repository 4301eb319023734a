/* SPDX-License-Identifier: BSD-3-Clause */
/* Shared by plv-info's files. */
#ifndef PLV_INFO_H
#define PLV_INFO_H

#include <stdbool.h>

#include <pollverbs.h>

#include "app.h"

/* Print all that the device reports. */
int describe_device(struct plv_device *device, bool json);

/* --selftest: try, on a device, what the drivers assume of their adapters. */
#define TRIAL_PAGE ((size_t)4096)
#define TRIAL_BUFFER (16 * TRIAL_PAGE)
#define TRIAL_DEPTH 32
#define TRIAL_TIMEOUT_MS 5000
#define TRIAL_DC_KEY UINT64_C(0x0102030405060708)
#define TRIAL_RIGHTS (PLV_ACCESS_LOCAL_WRITE | PLV_ACCESS_REMOTE_WRITE | PLV_ACCESS_REMOTE_READ)

enum side {
	NEAR,
	FAR,
};

/* Two connected QPs on pollers of their own, made anew for each check. */
struct trial {
	struct plv_device *device;
	struct plv_pd *pd;
	uint8_t *buffer; /* its first half holds a pattern, and its second zeros */
	struct plv_mr *mr;
	struct plv_poller *pollers[2];
	struct plv_cq *cqs[2];
	struct plv_qp *qps[2];
	struct plv_srq *srq; /* of the far QP, if the check needs PLV_CAP_SRQ */
	struct plv_endpoint endpoints[2];
	/* A check may set these, and they are released with the rest. */
	struct plv_mr *extra_mr;
	struct plv_ah *ah;
	char note[100]; /* what a check that passed has seen */
};

struct check {
	const char *name;
	const char *claim;
	int (*run)(struct trial *trial);
	uint64_t capability; /* that it needs */
	uint32_t qp_type;    /* of the near QP */
	bool needs_page_lists;
};

/* checks.c. It ends with an entry that has no name. */
extern const struct check selftest_checks[];

/* Print a line for each check. Fails if one does. */
int selftest_run(struct plv_device *device, const struct check *checks, bool json);

int trial_connect(struct trial *trial);
/* Wait for one completion, of any status. */
int trial_reap(struct trial *trial, enum side side, struct plv_wc *wc);
/* The same, but fail unless it has `status`. */
int trial_expect(struct trial *trial, enum side side, enum plv_wc_status status, struct plv_wc *wc);

#endif
