/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What each call of libibverbs and librdmacm answers. The same program runs under plv-run and on
 * Linux's soft-RoCE, which shows that the expected answers are Linux's.
 */
#ifndef PLV_TEST_COMPAT_ANSWERS_H
#define PLV_TEST_COMPAT_ANSWERS_H

#include <errno.h>
#include <string.h>

#include <rdma/rdma_cma.h>

#include "../behaviour.h"

/* The device's address, with port 0, and its index among the GIDs. */
extern struct sockaddr_in here;
extern int gid_index;
extern struct ibv_context *context;
/* Where soft-RoCE and cards differ, the drop-in follows cards, and a test says so with this. */
extern bool is_soft_roce;

#define assert_fails(call, code)                                                                   \
	do {                                                                                       \
		errno = 0;                                                                         \
		assert_int_equal(call, -1);                                                        \
		assert_int_equal(errno, code);                                                     \
	} while (0)

#define assert_refused(call, code)                                                                 \
	do {                                                                                       \
		errno = 0;                                                                         \
		assert_null(call);                                                                 \
		assert_int_equal(errno, code);                                                     \
	} while (0)

#define CASE(name) static void name(void **state __attribute__((unused)))

/* These return how many failed. */
int run_verbs_answers(void);
int run_cm_answers(void);

#endif
