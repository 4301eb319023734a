/* SPDX-License-Identifier: BSD-3-Clause */
#ifndef PLV_TEST_POLLER_H
#define PLV_TEST_POLLER_H

#include <pollverbs.h>

/* For a test that decides when each end runs, or that gives the library a virtual clock. */
#define STEPPED_POLLER PLV_SIZED(plv_poller_attr, .flags = PLV_POLLER_F_NO_THREAD)

#endif
