/* SPDX-License-Identifier: BSD-3-Clause */
/* The PCI function, and the big-endian 32-bit registers at the start of BAR0. */
#ifndef PLV_MLX5_HW_REGISTERS_H
#define PLV_MLX5_HW_REGISTERS_H

#define CX_PCI_VENDOR 0x15b3
#define CX_PCI_CONNECTX4_VF 0x1014
#define CX_PCI_CONNECTX4_LX_VF 0x1016
#define CX_PCI_CONNECTX5_VF 0x1018
#define CX_PCI_CONNECTX5_EX_VF 0x101a
#define CX_PCI_CONNECTX6_VF 0x101c
#define CX_PCI_LATER_VF 0x101e
#define CX_IEEE_VENDOR 0x0002c9

#define CX_REG_FIRMWARE 0x00  /* 31:16 minor, 15:0 major */
#define CX_REG_INTERFACE 0x04 /* 31:16 CX_COMMAND_INTERFACE */
#define CX_REG_QUEUE_HIGH 0x10
/* Written last, with the command queue's page. Its low byte reads as the queue's shape. */
#define CX_REG_QUEUE_LOW 0x14
#define CX_REG_COMMAND_DOORBELL 0x18 /* a bit for each slot */
#define CX_REG_INITIALIZING 0x1fc    /* bit 31 */
#define CX_REG_HEALTH 0x200	     /* a report, all zero while the firmware is well */
#define CX_HEALTH_SIZE 0x40
#define CX_REG_COMMAND_TIMEOUT 0xff8 /* 0 leaves it to the driver */
#define CX_REG_START_TIMEOUT 0xffc
#define CX_REG_CLOCK_HIGH 0x1000
#define CX_REG_CLOCK_LOW 0x1004
#define CX_REG_HEARTBEAT 0x1010

#define CX_COMMAND_INTERFACE 5
#define CX_QUEUE_LOG_SLOTS_SHIFT 4 /* below it is the log of a slot's size */
#define CX_QUEUE_LOG_MASK 0xfu

#endif
