/* SPDX-License-Identifier: BSD-3-Clause */
/* The objects behind end.h on libibverbs, for a program that posts by itself. */
#ifndef VM_END_VERBS_H
#define VM_END_VERBS_H

#include <infiniband/verbs.h>

#include "end.h"

struct ibv_qp *end_verbs_qp(void);

#endif
