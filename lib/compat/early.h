/* SPDX-License-Identifier: BSD-3-Clause */
#ifndef PLV_COMPAT_EARLY_H
#define PLV_COMPAT_EARLY_H

/*
 * The loader starts a program's own libraries before preloaded ones, so their constructors may call
 * before ours have registered the drivers. This runs ours now, if they have not run.
 */
__attribute__((visibility("hidden"))) void run_constructors(void);

#endif
