/* SPDX-License-Identifier: BSD-3-Clause */
/* A rig on the adapter model, which must see no fault from opening to closing. */
#ifndef PLV_TEST_ERDMA_MODEL_H
#define PLV_TEST_ERDMA_MODEL_H

#include "emu/embedded.h"
#include "erdma/erdma.h"
#include "erdma/objects.h"
#include "rig.h"

/* A test whose state is a rig on "emu," and `options`. */
#define ON(options, test)                                                                          \
	{                                                                                          \
#test " on " options, test, model_setup, model_teardown, "emu," options            \
	}
#define ON_BOTH(test) ON("personality=iwarp", test), ON("personality=roce", test)

int model_setup(void **state);
int model_teardown(void **state);

#endif
