/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The host interface of the Alibaba ERDMA adapter. There is no data sheet: this
 * is what the drivers of Linux, rdma-core and the vendor agree on.
 *
 * Addresses are bus addresses (IOVAs) unless called virtual. A block is 32 bytes
 * of a send or command ring. PI and CI are producer and consumer indices: they
 * run freely from 0, and a slot is an index modulo the depth, a power of two.
 */
#ifndef PLV_ERDMA_HW_H
#define PLV_ERDMA_HW_H

#include "hw/commands.h"
#include "hw/queues.h"
#include "hw/registers.h"

#endif
