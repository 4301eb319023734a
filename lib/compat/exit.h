/* SPDX-License-Identifier: BSD-3-Clause */
#ifndef PLV_COMPAT_EXIT_H
#define PLV_COMPAT_EXIT_H

/* If set, _exit() calls it, as no destructor will run. That may be in a signal handler. */
__attribute__((visibility("hidden"))) extern void (*before_abrupt_exit)(void);

#endif
