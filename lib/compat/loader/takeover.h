/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Preloading catches only the functions that this library knows, and only where the loader searches
 * for them. dlsym() on a handle, and any function of a later rdma-core, would still reach the
 * system's libibverbs and librdmacm, which would read private fields that our objects lack.
 *
 * So when one of those is loaded, each of its public functions is rebound: to ours, or to one that
 * fails. Its symbol table is changed in memory for later lookups, and the bindings that were made
 * already are corrected. Private functions stay, as vendors' libraries need them to load.
 */
#ifndef PLV_COMPAT_LOADER_TAKEOVER_H
#define PLV_COMPAT_LOADER_TAKEOVER_H

#include <stdbool.h>

#pragma GCC visibility push(hidden)

/* Cheap if nothing has been loaded since the last time. */
void take_over_libraries(void);

/* Whether the process has loaded either library. */
bool has_loaded_verbs(void);

/* unknown.c: what stands for a public function that we lack; NULL if the system's is harmless. */
void *stand_in_for(const char *name);

#pragma GCC visibility pop

#endif
