/* SPDX-License-Identifier: BSD-3-Clause */
/* How plv-run passes its options to the preloaded library. */
#ifndef PLV_COMPAT_ENVIRONMENT_H
#define PLV_COMPAT_ENVIRONMENT_H

#define COMPAT_DEVICE_VARIABLE "PLV_RUN_DEVICE"
#define COMPAT_VERBOSE_VARIABLE "PLV_RUN_VERBOSE"
#define COMPAT_DEFAULT_DEVICE "udp,ip=auto"

#endif
