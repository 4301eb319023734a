/* SPDX-License-Identifier: BSD-3-Clause */
/* Limits of the software devices. docs/reference/devices.md lists them for users. */
#ifndef PLV_CONFIG_LIMITS_H
#define PLV_CONFIG_LIMITS_H

#define SOFT_MAX_POLLERS 64
#define SOFT_MAX_QP (1u << 16) /* a power of two */
#define SOFT_MAX_MR (1u << 18) /* a power of two */
#define SOFT_MAX_PD (1u << 18)
#define SOFT_MAX_CQ (1u << 17)
#define SOFT_MAX_SRQ (1u << 16)
#define SOFT_MAX_AH (1u << 20)
#define SOFT_MAX_CQ_DEPTH (1u << 24)
#define SOFT_MAX_WR (1u << 15)
#define SOFT_MAX_SGE 32
#define SOFT_MAX_INLINE 1024
#define SOFT_MAX_RD_ATOMIC 128
#define SOFT_MAX_FAST_REG_PAGES (1u << 19)
#define SOFT_MAX_DC_SESSIONS 1024 /* initiators that one DCT serves at a time */
#define SOFT_MAX_MCAST_GROUPS 1024
#define SOFT_MAX_MCAST_QPS 256 /* in one group */
#define SOFT_MAX_MESSAGE (1u << 31)

/* The tests also build with 0 here, to hold the general paths to the same rules. */
#ifndef PLV_FAST_PATHS
#define PLV_FAST_PATHS 1
#endif

/* A benchmark also builds with 0 here, to measure what each QP's counters cost. */
#ifndef PLV_QP_COUNTERS
#define PLV_QP_COUNTERS 1
#endif

#endif
