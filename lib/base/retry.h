/* SPDX-License-Identifier: BSD-3-Clause */
/* A QP's retry attributes, as the InfiniBand specification encodes them. */
#ifndef PLV_BASE_RETRY_H
#define PLV_BASE_RETRY_H

#define PLV_MAX_RETRIES 7 /* as rnr_retry, it means no limit */
#define PLV_MAX_ACK_TIMEOUT 31
/* 2 s, so 17 s with the retries: longer than a route takes to change, or a VM to move. */
#define PLV_DEFAULT_ACK_TIMEOUT 19
#define PLV_SHORT_RNR_TIMER 4 /* 40 us */
#define PLV_LONG_RNR_TIMER 0  /* 655 ms */

#endif
