/* SPDX-License-Identifier: BSD-3-Clause */
/* The one thing that the connection manager needs beyond the public API. */
#ifndef PLV_VERBS_HOLD_H
#define PLV_VERBS_HOLD_H

struct plv_qp;

/* Count a CM id in, with `change` 1, or out, with -1. A QP that has one cannot be destroyed. */
void plv_qp_hold(struct plv_qp *qp, int change);

#endif
