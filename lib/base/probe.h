/* SPDX-License-Identifier: BSD-3-Clause */
/* USDT probes of the provider "pollverbs". docs/guides/inspecting.md lists them. */
#ifndef PLV_BASE_PROBE_H
#define PLV_BASE_PROBE_H

#if __has_include(<sys/sdt.h>)
#define SDT_USE_VARIADIC
#include <sys/sdt.h>

/* Its arguments are computed even when nobody traces, so keep it off the hot path. */
#define PLV_PROBE(name, ...) STAP_PROBEV(pollverbs, name, __VA_ARGS__)
#else
static inline void
plv_no_probe(int none __attribute__((unused)), ...)
{
}

#define PLV_PROBE(name, ...) plv_no_probe(0, __VA_ARGS__)
#endif

#endif
