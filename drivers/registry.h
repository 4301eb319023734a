/* SPDX-License-Identifier: BSD-3-Clause */
/* The devices that this process has open. */
#ifndef PLV_REGISTRY_H
#define PLV_REGISTRY_H

struct plv_device;

/* Call `visit` for each of them. None can be closed meanwhile. */
void plv_each_device(void (*visit)(struct plv_device *dev, void *context), void *context);

#endif
