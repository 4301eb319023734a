/* SPDX-License-Identifier: BSD-3-Clause */
/* eth,iface=NAME: a link on AF_XDP, beside the kernel on one of its interfaces. */
#ifndef PLV_XDP_H
#define PLV_XDP_H

#include "verbs/devargs.h"

#define XDP_KEYS "iface", "xdp"

int xdp_open(const struct plv_devargs *args, struct plv_device **dev);

#endif
