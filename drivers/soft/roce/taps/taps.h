/* SPDX-License-Identifier: BSD-3-Clause */
/* If `args` ask for it, these replace *link by a tap on it. A failure leaves *link alone. */
#ifndef PLV_ROCE_TAPS_H
#define PLV_ROCE_TAPS_H

#include "soft/roce/wire/link.h"

int roce_capture_wrap(const struct plv_devargs *args, struct roce_link **link);
int roce_fault_wrap(const struct plv_devargs *args, struct roce_link **link);

#endif
