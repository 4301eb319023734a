/* SPDX-License-Identifier: BSD-3-Clause */
/* RoCEv2 through kernel UDP sockets. */
#ifndef PLV_ROCE_UDP_H
#define PLV_ROCE_UDP_H

#include "verbs/devargs.h"

extern const char *const roce_udp_keys[];
plv_open_fn roce_udp_open;

#endif
