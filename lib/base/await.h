/* SPDX-License-Identifier: BSD-3-Clause */
/* Waiting for an adapter, which has nothing to wake its driver with. */
#ifndef PLV_BASE_AWAIT_H
#define PLV_BASE_AWAIT_H

#include <stdbool.h>
#include <stdint.h>

/* Poll `done`. The last look comes after the deadline, in case this process was stopped. */
bool plv_await(uint64_t timeout_ms, bool (*done)(const void *), const void *context);

#endif
