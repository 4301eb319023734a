/* SPDX-License-Identifier: BSD-3-Clause */
#ifndef PLV_TEST_ERDMA_TRAP_H
#define PLV_TEST_ERDMA_TRAP_H

#include <pollverbs.h>

/* Post all of `wrs`, and return how many times that wrote the SQ's doorbell register. */
unsigned int post_counting_doorbells(struct plv_qp *qp, const struct plv_send_wr *wrs,
				     unsigned int count);

/* The same for receives. */
unsigned int receive_counting_doorbells(struct plv_qp *qp, const struct plv_recv_wr *wrs,
					unsigned int count);

#endif
