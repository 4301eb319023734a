/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The command queue, and the commands that start the function and make its RDMA objects.
 * A command's input and its output each start in the slot, and go on in a chain of mailboxes.
 */
#ifndef PLV_MLX5_HW_COMMANDS_H
#define PLV_MLX5_HW_COMMANDS_H

#include "field.h"

#define CX_SLOT_DATA 16u
#define CX_MAILBOX_DATA 512u
#define CX_MAILBOX_ALIGNMENT 1024u

struct cx_slot {
	uint8_t type; /* CX_SLOT_TYPE */
	uint8_t reserved0[3];
	rte_be32_t in_length;
	rte_be64_t in_mailbox;
	uint8_t in[CX_SLOT_DATA];
	uint8_t out[CX_SLOT_DATA];
	rte_be64_t out_mailbox;
	rte_be32_t out_length;
	uint8_t token;
	uint8_t signature;
	uint8_t reserved1;
	uint8_t status_owner; /* 7:1 enum cx_delivery, and CX_SLOT_BUSY */
};
CX_SIZE(cx_slot, 64);

#define CX_SLOT_TYPE 7
#define CX_SLOT_BUSY 1u /* the driver sets it, and the adapter clears it last */

struct cx_mailbox {
	uint8_t data[CX_MAILBOX_DATA];
	uint8_t reserved0[48];
	rte_be64_t next;
	rte_be32_t number; /* from 0 in each chain */
	uint8_t reserved1;
	uint8_t token; /* the slot's */
	uint8_t signatures[2];
};
CX_SIZE(cx_mailbox, 576);

enum cx_delivery {
	CX_DELIVERED = 0x00,
	CX_BAD_TOKEN = 0x02,
	CX_BAD_MAILBOX_NUMBER = 0x03,
	CX_BAD_OUT_POINTER = 0x04,
	CX_BAD_IN_POINTER = 0x05,
	CX_BAD_IN_LENGTH = 0x07,
	CX_BAD_OUT_LENGTH = 0x08,
	CX_RESERVED_NOT_ZERO = 0x09,
	CX_BAD_SLOT_TYPE = 0x10,
};

enum cx_status {
	CX_OK = 0x00,
	CX_INTERNAL_ERROR = 0x01,
	CX_BAD_OPCODE = 0x02,
	CX_BAD_PARAMETER = 0x03,
	CX_BAD_SYSTEM_STATE = 0x04,
	CX_BAD_RESOURCE = 0x05,
	CX_RESOURCE_BUSY = 0x06,
	CX_LIMIT_EXCEEDED = 0x08,
	CX_BAD_RESOURCE_STATE = 0x09,
	CX_NO_RESOURCES = 0x0f,
	CX_BAD_QP_STATE = 0x10,
	CX_BAD_INPUT_LENGTH = 0x50,
	CX_BAD_OUTPUT_LENGTH = 0x51,
};

enum cx_command {
	CX_CMD_QUERY_HCA_CAP = 0x100,
	CX_CMD_QUERY_ADAPTER = 0x101,
	CX_CMD_INIT_HCA = 0x102,
	CX_CMD_TEARDOWN_HCA = 0x103,
	CX_CMD_ENABLE_HCA = 0x104,
	CX_CMD_DISABLE_HCA = 0x105,
	CX_CMD_QUERY_PAGES = 0x107,
	CX_CMD_MANAGE_PAGES = 0x108,
	CX_CMD_SET_HCA_CAP = 0x109,
	CX_CMD_QUERY_ISSI = 0x10a,
	CX_CMD_SET_ISSI = 0x10b,
	CX_CMD_CREATE_MKEY = 0x200,
	CX_CMD_DESTROY_MKEY = 0x202,
	CX_CMD_CREATE_EQ = 0x301,
	CX_CMD_DESTROY_EQ = 0x302,
	CX_CMD_CREATE_CQ = 0x400,
	CX_CMD_DESTROY_CQ = 0x401,
	CX_CMD_MODIFY_CQ = 0x403,
	CX_CMD_CREATE_QP = 0x500,
	CX_CMD_DESTROY_QP = 0x501,
	CX_CMD_RST2INIT_QP = 0x502,
	CX_CMD_INIT2RTR_QP = 0x503,
	CX_CMD_RTR2RTS_QP = 0x504,
	CX_CMD_RTS2RTS_QP = 0x505,
	CX_CMD_2ERR_QP = 0x507,
	CX_CMD_2RST_QP = 0x50a,
	CX_CMD_QUERY_QP = 0x50b,
	CX_CMD_INIT2INIT_QP = 0x50e,
	CX_CMD_CREATE_DCT = 0x710,
	CX_CMD_DESTROY_DCT = 0x711,
	CX_CMD_DRAIN_DCT = 0x712,
	CX_CMD_QUERY_DCT = 0x713,
	CX_CMD_QUERY_VPORT_STATE = 0x750,
	CX_CMD_QUERY_NIC_VPORT_CONTEXT = 0x754,
	CX_CMD_MODIFY_NIC_VPORT_CONTEXT = 0x755,
	CX_CMD_SET_ROCE_ADDRESS = 0x761,
	CX_CMD_QUERY_HCA_VPORT_PKEY = 0x765,
	CX_CMD_QUERY_VPORT_COUNTER = 0x770,
	CX_CMD_ALLOC_Q_COUNTER = 0x771,
	CX_CMD_DEALLOC_Q_COUNTER = 0x772,
	CX_CMD_QUERY_Q_COUNTER = 0x773,
	CX_CMD_ALLOC_PD = 0x800,
	CX_CMD_DEALLOC_PD = 0x801,
	CX_CMD_ALLOC_UAR = 0x802,
	CX_CMD_DEALLOC_UAR = 0x803,
	CX_CMD_ACCESS_REG = 0x805,
	CX_CMD_ALLOC_TRANSPORT_DOMAIN = 0x816,
	CX_CMD_DEALLOC_TRANSPORT_DOMAIN = 0x817,
	CX_CMD_CREATE_TIR = 0x900,
	CX_CMD_MODIFY_TIR = 0x901,
	CX_CMD_DESTROY_TIR = 0x902,
	CX_CMD_CREATE_SQ = 0x904,
	CX_CMD_MODIFY_SQ = 0x905,
	CX_CMD_DESTROY_SQ = 0x906,
	CX_CMD_CREATE_RQ = 0x908,
	CX_CMD_MODIFY_RQ = 0x909,
	CX_CMD_DESTROY_RQ = 0x90a,
	CX_CMD_CREATE_RMP = 0x90c, /* an RMP is an SRQ */
	CX_CMD_MODIFY_RMP = 0x90d,
	CX_CMD_DESTROY_RMP = 0x90e,
	CX_CMD_QUERY_RMP = 0x90f,
	CX_CMD_CREATE_TIS = 0x912,
	CX_CMD_DESTROY_TIS = 0x914,
	CX_CMD_CREATE_RQT = 0x916,
	CX_CMD_MODIFY_RQT = 0x917,
	CX_CMD_DESTROY_RQT = 0x918,
	CX_CMD_SET_FLOW_TABLE_ROOT = 0x92f,
	CX_CMD_CREATE_FLOW_TABLE = 0x930,
	CX_CMD_DESTROY_FLOW_TABLE = 0x931,
	CX_CMD_CREATE_FLOW_GROUP = 0x933,
	CX_CMD_DESTROY_FLOW_GROUP = 0x934,
	CX_CMD_SET_FLOW_TABLE_ENTRY = 0x936,
	CX_CMD_DELETE_FLOW_TABLE_ENTRY = 0x938,
	CX_CMD_MODIFY_FLOW_TABLE = 0x93c,
	CX_CMD_CREATE_UCTX = 0xa04,
	CX_CMD_DESTROY_UCTX = 0xa06,
};

/* Sizes in bytes. Page addresses or other entries follow the input of a CREATE. */
#define CX_SHORT_SIZE 0x10
#define CX_LONG_SIZE 0x110

enum {
	CX_IN_OPCODE = CX_FIELD(0x00, 16),
	CX_IN_USER = CX_FIELD(0x10, 16), /* a UCTX; 0 is the kernel */
	CX_IN_MODIFIER = CX_FIELD(0x30, 16),
	CX_OUT_STATUS = CX_FIELD(0x00, 8),
	CX_OUT_SYNDROME = CX_FIELD(0x20, 32),
	CX_NUMBER = CX_FIELD(0x48, 24), /* of the object: in a CREATE's output, or in an input */
};

#define CX_SHARED_USER 0xffff

/* The first bit of a context or other data in a command. */
#define CX_DATA 0x80	 /* capabilities, registers, lists, keys, EQs, CQs and DCTs */
#define CX_QP_DATA 0xc0	 /* QPs and flow tables */
#define CX_WQ_DATA 0x100 /* SRQs, and the Ethernet objects */

/* The ISSI is the version of the commands. */
#define CX_ISSI 1
#define CX_QUERY_ISSI_OUT_SIZE 0x70
enum {
	CX_ISSI_CURRENT = CX_FIELD(0x50, 16),
	CX_ISSI_SUPPORTED = CX_FIELD(0x360, 32), /* a bit for each */
};

/* The firmware keeps its state in pages that the driver lends it. */
enum {
	CX_BOOT_PAGES = 1,
	CX_INIT_PAGES = 2
}; /* modifiers of QUERY_PAGES */
enum {
	CX_CANNOT_GIVE_PAGES = 0,
	CX_GIVE_PAGES = 1,
	CX_TAKE_PAGES = 2
}; /* of MANAGE_PAGES */
enum {
	CX_PAGES_COUNT = CX_FIELD(0x60, 32),
	CX_PAGES_RETURNED = CX_FIELD(0x40, 32),
};

#define CX_INIT_HCA_SIZE 0x20
#define CX_CREATE_UCTX_SIZE 0x40
enum {
	CX_ADAPTER_VENDOR = CX_FIELD(0x148, 24),
	CX_ADAPTER_BOARD = CX_FIELD(0x800, 128),
	CX_UCTX_NUMBER = CX_FIELD(0x50, 16),
	CX_MKEY_ENTRIES = CX_FIELD(0x300, 32), /* segments that follow CREATE_MKEY */
	CX_EQ_EVENTS = CX_FIELD(0x2c0, 64),    /* a bit for each enum cx_event */
	CX_CQ_CHANGES = CX_FIELD(0x7e, 2),     /* the period, and the count */
	CX_WQ_OLD_STATE = CX_FIELD(0x40, 4),   /* in MODIFY_RMP, MODIFY_SQ and MODIFY_RQ */
	CX_SRQ_CHANGE_LIMIT = CX_FIELD(0xbf, 1),
	CX_QP_OPTIONS = CX_FIELD(0x80, 32), /* CX_OPTION_* */
	/* A longer RTS2RTS_QP lets a DCI's failed stream send again. */
	CX_QP_EXTENDED = CX_FIELD(0x40, 1),
	CX_QP_RESET_STREAM = CX_FIELD(0x87f, 1),
	CX_QP_STREAM = CX_FIELD(0x890, 16),
};

#define CX_EXTENDED_QP_SIZE 0x1d0
#define CX_DCT_COMMAND_SIZE 0x80

/* Fields that a transition sets beyond those that it must. */
#define CX_OPTION_REMOTE_READ (1u << 1)
#define CX_OPTION_ATOMIC (1u << 2)
#define CX_OPTION_REMOTE_WRITE (1u << 3)
#define CX_OPTION_PKEY_INDEX (1u << 4)
#define CX_OPTION_QKEY (1u << 5)
#define CX_OPTION_RNR_TIMER (1u << 6)
#define CX_OPTION_MIGRATION (1u << 10)
#define CX_OPTION_PORT (1u << 16)

#endif
