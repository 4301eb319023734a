/* SPDX-License-Identifier: BSD-3-Clause */
/* "emu" devices without their threads: each model runs whenever the driver waits. */
#ifndef PLV_TEST_FUZZ_ADAPTER_H
#define PLV_TEST_FUZZ_ADAPTER_H

#include "emu/erdma/internal.h"

/* The model that was made last. */
extern struct emu *adapter_latest;

/* Run the models once. Returns whether there was work. */
bool adapter_run(void);

#endif
