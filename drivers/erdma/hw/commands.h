/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The command queue. The driver chooses every object's number. Other drivers
 * leave unused fields, and the bytes past a request, uninitialised.
 */
#ifndef PLV_ERDMA_HW_COMMANDS_H
#define PLV_ERDMA_HW_COMMANDS_H

#include "field.h"

#define ERDMA_CMD_DEPTH 512 /* blocks of the SQ, and entries of the CQ */
#define ERDMA_CMD_EQ_DEPTH 128
#define ERDMA_CMD_BLOCKS 4 /* of every command, whatever its length */
#define ERDMA_CMD_SIZE 128

#define ERDMA_CMD_HDR_BLOCKS ERDMA_BITS(54, 52) /* minus 1 */
#define ERDMA_CMD_HDR_TAG ERDMA_BITS(47, 32)
#define ERDMA_CMD_HDR_COMMAND ERDMA_BITS(25, 16) /* enum erdma_command */
#define ERDMA_CMD_HDR_PI ERDMA_BITS(15, 0)	 /* after this command */

/* The module (0 RDMA, 1 common) above the 8-bit opcode. */
enum erdma_command {
	ERDMA_CMD_QUERY_DEVICE = 0x000,
	ERDMA_CMD_CREATE_QP = 0x001, /* iWARP: result 0 is the connection cookie */
	ERDMA_CMD_DESTROY_QP = 0x002,
	ERDMA_CMD_MODIFY_QP = 0x003,
	ERDMA_CMD_CREATE_CQ = 0x004,
	ERDMA_CMD_DESTROY_CQ = 0x005,
	ERDMA_CMD_REFLUSH = 0x006,
	ERDMA_CMD_REG_MR = 0x008,
	ERDMA_CMD_DEREG_MR = 0x009,
	ERDMA_CMD_SET_GID = 0x00e, /* this and the next three: RoCEv2 only */
	ERDMA_CMD_CREATE_AH = 0x00f,
	ERDMA_CMD_DESTROY_AH = 0x010,
	ERDMA_CMD_QUERY_QP = 0x011,

	ERDMA_CMD_CREATE_EQ = 0x100,
	ERDMA_CMD_DESTROY_EQ = 0x101,
	ERDMA_CMD_QUERY_FW_INFO = 0x102,
	ERDMA_CMD_CONF_MTU = 0x103,
	ERDMA_CMD_GET_STATS = 0x104,
	ERDMA_CMD_CONF_DEVICE = 0x105,
	ERDMA_CMD_SET_RETRANS_NUM = 0x107,
	ERDMA_CMD_ALLOC_DB = 0x108,
	ERDMA_CMD_FREE_DB = 0x109,
	ERDMA_CMD_SET_EXT_ATTR = 0x10a,
	ERDMA_CMD_GET_EXT_ATTR = 0x10b,
};

struct erdma_cmd_cqe {
	rte_be32_t header;    /* as in a CQE; status 0 is success */
	rte_be32_t index;     /* of the command's first block */
	rte_be32_t result[4]; /* two 64-bit results, each with its low word first */
	rte_be32_t reserved[2];
};
ERDMA_SIZE(erdma_cmd_cqe, 32);

/* QUERY_DEVICE, result 0. Sizes are log2. */
#define ERDMA_DEV0_MR_SIZE ERDMA_BITS(7, 0)
#define ERDMA_DEV0_AH_COUNT ERDMA_BITS(15, 8)
#define ERDMA_DEV0_RQ_DEPTH ERDMA_BITS(23, 16)
#define ERDMA_DEV0_FLAGS ERDMA_BITS(31, 24) /* ERDMA_CAP_* */
#define ERDMA_DEV0_CQ_DEPTH ERDMA_BITS(47, 40)
#define ERDMA_DEV0_GID_COUNT ERDMA_BITS(51, 48)
/* Result 1. */
#define ERDMA_DEV1_MW_COUNT ERDMA_BITS(7, 0)
#define ERDMA_DEV1_QP_BLOCKS ERDMA_BITS(27, 16) /* a plain count; twice as many CQs and MRs */
#define ERDMA_DEV1_CONGESTION ERDMA_BITS(31, 28)
#define ERDMA_DEV1_DMA_KEY ERDMA_BITS(63, 32)
#define ERDMA_QPS_PER_BLOCK 1024
#define ERDMA_EQS_PER_BLOCK 8

#define ERDMA_CAP_ATOMIC 0x80u
#define ERDMA_CAP_MTT_VA 0x20u /* tables of several levels, in scattered pages */
#define ERDMA_CAP_IWARP_IPV6 0x10u
#define ERDMA_CAP_EXTEND_DB 0x08u

enum erdma_congestion {
	ERDMA_CC_NEWRENO = 0,
	ERDMA_CC_CUBIC = 1,
	ERDMA_CC_HPCC_RTT = 2,
	ERDMA_CC_HPCC_ECN = 3,
	ERDMA_CC_HPCC_INT = 4,
};

/* QUERY_FW_INFO, result 0. */
#define ERDMA_FW_MAJOR ERDMA_BITS(23, 16)
#define ERDMA_FW_MIDDLE ERDMA_BITS(15, 8)
#define ERDMA_FW_MINOR ERDMA_BITS(7, 0)

/*
 * One argument: the number for DESTROY_QP, DESTROY_CQ and QUERY_QP; bytes for CONF_MTU; 1 to
 * 255 for SET_RETRANS_NUM; or the fields of DEREG_MR, CONF_DEVICE or ALLOC_DB.
 */
struct erdma_cmd_word {
	rte_le64_t header;
	rte_le32_t value;
};

#define ERDMA_CONF_PAGE_VALID ERDMA_BIT(31)
#define ERDMA_CONF_PAGE_SHIFT ERDMA_BITS(4, 0) /* the host's */

/* CREATE_EQ. DESTROY_EQ sets only vector, eqn and type. */
struct erdma_cmd_eq {
	rte_le64_t header;
	rte_le64_t ring; /* contiguous */
	uint8_t vector;
	uint8_t eqn; /* the same as the vector */
	uint8_t log_depth;
	uint8_t type;
	rte_le32_t record_low;
	rte_le32_t record_high;
};
ERDMA_AT(erdma_cmd_eq, record_high, 24);

#define ERDMA_EQ_TYPE_CEQ 1

/*
 * ALLOC_DB takes ERDMA_DB_ALL and returns pages, counted in host pages from the
 * start of BAR0. Linux rings RQs on the "CQ" page and CQs on the "RQ" page, but
 * names them uncrossed in commands.
 */
#define ERDMA_DB_ALL 7u
#define ERDMA_DB_SQ_PAGE ERDMA_BITS(15, 0)
#define ERDMA_DB_CQ_PAGE ERDMA_BITS(47, 32)
#define ERDMA_DB_RQ_PAGE ERDMA_BITS(63, 48)

struct erdma_cmd_free_db {
	rte_le64_t header;
	rte_le32_t which; /* ERDMA_DB_ALL */
	rte_le16_t rq_page;
	rte_le16_t sq_page;
	rte_le16_t reserved;
	rte_le16_t cq_page;
};
ERDMA_AT(erdma_cmd_free_db, cq_page, 18);

struct erdma_cmd_ext_attr {
	rte_le64_t header;
	rte_le32_t mask; /* ERDMA_EXT_* */
	uint8_t delayed_acks;
	uint8_t legacy_mode;
};

#define ERDMA_EXT_DELAYED_ACKS ERDMA_BIT(0)
#define ERDMA_EXT_LEGACY_MODE ERDMA_BIT(2)

/* A command that answers into a buffer: GET_STATS or GET_EXT_ATTR. */
struct erdma_cmd_query {
	rte_le64_t header;
	rte_le32_t reserved;
	rte_le32_t index;
	rte_le64_t buffer; /* zeroed, and aligned to its size */
	rte_le32_t length; /* ERDMA_RESPONSE_SIZE */
};
ERDMA_AT(erdma_cmd_query, length, 24);

#define ERDMA_RESPONSE_SIZE 256
#define ERDMA_RESPONSE_MAGIC 0x5566

struct erdma_response {
	rte_le16_t magic;
	uint8_t version;
	uint8_t length;
	rte_le32_t index;
	rte_le64_t reserved;
};
ERDMA_SIZE(erdma_response, 16);

enum erdma_statistic {
	ERDMA_STAT_TX_REQUESTS,
	ERDMA_STAT_TX_PACKETS,
	ERDMA_STAT_TX_BYTES,
	ERDMA_STAT_TX_DROPS,
	ERDMA_STAT_TX_BYTE_RATE_DROPS,
	ERDMA_STAT_TX_PACKET_RATE_DROPS,
	ERDMA_STAT_RX_PACKETS,
	ERDMA_STAT_RX_BYTES,
	ERDMA_STAT_RX_DROPS,
	ERDMA_STAT_RX_BYTE_RATE_DROPS,
	ERDMA_STAT_RX_PACKET_RATE_DROPS,
	ERDMA_STAT_COUNT
};

struct erdma_response_stats {
	struct erdma_response head;
	rte_le64_t values[ERDMA_STAT_COUNT];
};

/*
 * A ring's pages are given inline (level 0) or by a contiguous table (level 1).
 * Its address need not be aligned to the declared page size: offsets are added.
 */
struct erdma_cmd_create_cq {
	rte_le64_t header;
	rte_le32_t queue;    /* ERDMA_CQ_LOG_DEPTH, _PAGE_SHIFT, _CQN */
	rte_le32_t addr_low; /* the only page, or the table */
	rte_le32_t addr_high;
	rte_le32_t table; /* ERDMA_CQ_PAGES, _LEVEL, _EXTENDED_DB, _EQN */
	rte_le64_t record;
	rte_le32_t first_offset;  /* bytes */
	rte_le32_t doorbell_page; /* ERDMA_CQ_DB_PAGE, with ERDMA_CQ_EXTENDED_DB */
};
ERDMA_SIZE(erdma_cmd_create_cq, 40);

#define ERDMA_CQ_LOG_DEPTH ERDMA_BITS(31, 24)
#define ERDMA_CQ_PAGE_SHIFT ERDMA_BITS(23, 20) /* minus 12; pages are at most 32 MiB */
#define ERDMA_CQ_CQN ERDMA_BITS(19, 0)
#define ERDMA_CQ_PAGES ERDMA_BITS(31, 16)
#define ERDMA_CQ_LEVEL ERDMA_BIT(15)
#define ERDMA_CQ_EXTENDED_DB ERDMA_BIT(11)
#define ERDMA_CQ_EQN ERDMA_BITS(9, 0) /* never 0 */
#define ERDMA_CQ_DB_PAGE ERDMA_BITS(15, 0)
#define ERDMA_CQ_MAX_PAGE_SHIFT 25

/* Pairs are indexed by ERDMA_QUEUE_SQ and ERDMA_QUEUE_RQ. */
struct erdma_cmd_create_qp {
	rte_le64_t header;
	rte_le32_t size[2];  /* ERDMA_QP_LOG_DEPTH; with the QPN for the SQ, the PD for the RQ */
	rte_le32_t cq[2];    /* ERDMA_QP_PAGE_SHIFT, _CQN; _EXTENDED_DB in the SQ's, for both */
	rte_le64_t addr[2];  /* the first page, or the table */
	rte_le32_t table[2]; /* ERDMA_QP_FIRST_OFFSET, _PAGES, _LEVEL */
	rte_le64_t record[2];
	rte_le64_t more_pages[2][3];
	rte_le32_t doorbell_pages; /* ERDMA_QP_SQ_PAGE, _RQ_PAGE, with ERDMA_QP_EXTENDED_DB */
	rte_le32_t type;	   /* ERDMA_QP_TYPE, under RoCEv2 only */
};
ERDMA_SIZE(erdma_cmd_create_qp, 120);

#define ERDMA_QP_LOG_DEPTH ERDMA_BITS(31, 20) /* the SQ's in blocks */
#define ERDMA_QP_QPN ERDMA_BITS(19, 0)
#define ERDMA_QP_PD ERDMA_BITS(19, 0)
#define ERDMA_QP_PAGE_SHIFT ERDMA_BITS(31, 28) /* minus 12; pages are at most 1 MiB */
#define ERDMA_QP_EXTENDED_DB ERDMA_BIT(25)
#define ERDMA_QP_CQN ERDMA_BITS(23, 0)
#define ERDMA_QP_FIRST_OFFSET ERDMA_BITS(31, 12) /* in units of 4 KiB */
#define ERDMA_QP_PAGES ERDMA_BITS(11, 1)
#define ERDMA_QP_LEVEL ERDMA_BIT(0)
#define ERDMA_QP_SQ_PAGE ERDMA_BITS(31, 16)
#define ERDMA_QP_RQ_PAGE ERDMA_BITS(15, 0)
#define ERDMA_QP_TYPE ERDMA_BITS(3, 0)
#define ERDMA_QP_MAX_PAGE_SHIFT 20

enum erdma_qp_type {
	ERDMA_QP_RC = 0,
	ERDMA_QP_UD = 1, /* also GSI, as QPN 1 */
};

/* A key, which serves as both lkey and rkey. */
#define ERDMA_KEY_INDEX ERDMA_BITS(27, 8)
#define ERDMA_KEY_BYTE ERDMA_BITS(7, 0)

#define ERDMA_INLINE_PAGES 4
#define ERDMA_MR_MAX_PAGE_SHIFT 30

/*
 * Version 0 serves levels 0 and 1, and has only 32 bits of length and 20 of
 * page count. Version 1 serves levels 2 and 3.
 */
struct erdma_cmd_reg_mr {
	rte_le64_t header;
	rte_le32_t key; /* ERDMA_MR_VALID, _VERSION, _KEY_BYTE, _INDEX; DEREG_MR has the last two */
	rte_le32_t access; /* ERDMA_MR_PD, _TYPE, _RIGHTS */
	rte_le64_t start;  /* virtual */
	rte_le32_t length_low;
	rte_le32_t layout; /* ERDMA_MR_PAGE_SHIFT, _TABLE_SHIFT, _LEVEL, _PAGES */
	union {
		rte_le64_t pages[ERDMA_INLINE_PAGES]; /* level 0 */
		struct {
			rte_le64_t table;
			rte_le32_t length_high; /* version 1 */
			rte_le32_t pages_high;	/* version 1: the count's bits from 20 up */
		};
	};
};
ERDMA_SIZE(erdma_cmd_reg_mr, 64);
ERDMA_AT(erdma_cmd_reg_mr, pages_high, 44);

#define ERDMA_MR_VALID ERDMA_BIT(31)
#define ERDMA_MR_VERSION ERDMA_BITS(30, 28)
#define ERDMA_MR_KEY_BYTE ERDMA_BITS(27, 20)
#define ERDMA_MR_INDEX ERDMA_BITS(19, 0)
#define ERDMA_MR_PD ERDMA_BITS(31, 12)
#define ERDMA_MR_TYPE ERDMA_BITS(7, 6)
#define ERDMA_MR_RIGHTS ERDMA_BITS(5, 1)
#define ERDMA_MR_PAGE_SHIFT ERDMA_BITS(31, 27)	/* not minus 12 */
#define ERDMA_MR_TABLE_SHIFT ERDMA_BITS(26, 24) /* minus 12; version 1 */
#define ERDMA_MR_LEVEL ERDMA_BITS(21, 20)
#define ERDMA_MR_PAGES ERDMA_BITS(19, 0)

enum erdma_mr_type {
	ERDMA_MR_NORMAL = 0,
	ERDMA_MR_FAST = 1, /* not valid yet: level 1, 4 KiB pages, and the count is a capacity */
	ERDMA_MR_DMA = 2,  /* marked not valid, yet usable: addresses are bus addresses */
};

/* The `target` word of both kinds of MODIFY_QP. */
#define ERDMA_MODIFY_STATE ERDMA_BITS(31, 24)
#define ERDMA_MODIFY_CONGESTION ERDMA_BITS(23, 20) /* iWARP */
#define ERDMA_MODIFY_QPN ERDMA_BITS(19, 0)
/* Their `peer` word. */
#define ERDMA_PEER_IPV6 ERDMA_BIT(31)		/* iWARP */
#define ERDMA_PEER_WRITE_IMM_HINT ERDMA_BIT(30) /* iWARP */
#define ERDMA_PEER_QPN ERDMA_BITS(19, 0)

/* Only RTS and later are ever sent; after RTS, with `target` alone. */
enum erdma_iwarp_state {
	ERDMA_IWARP_IDLE = 0,
	ERDMA_IWARP_RTR = 1,
	ERDMA_IWARP_RTS = 2,
	ERDMA_IWARP_CLOSING = 3,
	ERDMA_IWARP_TERMINATE = 4,
	ERDMA_IWARP_ERROR = 5,
};

struct erdma_cmd_modify_iwarp {
	rte_le64_t header;
	rte_le32_t target;
	rte_le32_t peer;
	rte_be32_t remote_ipv4;
	rte_be32_t local_ipv4;
	rte_be16_t local_port;
	rte_be16_t remote_port;
	rte_le32_t send_next; /* TCP sequence numbers */
	rte_le32_t recv_next;
	rte_le32_t reserved[2];
	rte_be32_t flow_label; /* from here on, with ERDMA_PEER_IPV6 */
	uint8_t remote_ipv6[16];
	uint8_t local_ipv6[16];
};
ERDMA_SIZE(erdma_cmd_modify_iwarp, 80);
ERDMA_AT(erdma_cmd_modify_iwarp, flow_label, 44);

/* The first of the 16 TCP ports that the vendor's driver uses to connect without a handshake. */
#define ERDMA_IWARP_PORT_BASE 0x7790

enum erdma_roce_state {
	ERDMA_ROCE_RESET = 0,
	ERDMA_ROCE_INIT = 1,
	ERDMA_ROCE_RTR = 2,
	ERDMA_ROCE_RTS = 3,
	ERDMA_ROCE_SQ_DRAINED = 4,
	ERDMA_ROCE_SQ_ERROR = 5,
	ERDMA_ROCE_ERROR = 6,
};

struct erdma_av {
	rte_le32_t flow; /* ERDMA_AV_* */
	uint8_t traffic_class;
	uint8_t hop_limit;
	uint8_t service_level;
	uint8_t reserved;
	rte_le16_t udp_source_port;
	rte_le16_t source_gid_index;
	uint8_t dest_mac[6];
	uint8_t padding[2];
	uint8_t dest_gid[16];
};
ERDMA_SIZE(erdma_av, 36);

#define ERDMA_AV_IPV6 ERDMA_BIT(20)
#define ERDMA_AV_FLOW_LABEL ERDMA_BITS(19, 0)

struct erdma_cmd_modify_roce {
	rte_le64_t header;
	rte_le32_t target;
	rte_le32_t peer;
	rte_le32_t present; /* ERDMA_HAS_* */
	rte_le32_t qkey;
	rte_le32_t recv_psn;
	rte_le32_t send_psn;
	struct erdma_av av;
};
ERDMA_AT(erdma_cmd_modify_roce, av, 32);

#define ERDMA_HAS_STATE 0x01u /* always */
#define ERDMA_HAS_QKEY 0x02u
#define ERDMA_HAS_AV 0x04u
#define ERDMA_HAS_SEND_PSN 0x08u
#define ERDMA_HAS_RECV_PSN 0x10u
#define ERDMA_HAS_PEER 0x20u

/* QUERY_QP, result 0. */
#define ERDMA_QUERY_SEND_PSN ERDMA_BITS(23, 0)
#define ERDMA_QUERY_RECV_PSN ERDMA_BITS(47, 24)
#define ERDMA_QUERY_STATE ERDMA_BITS(55, 48)
#define ERDMA_QUERY_DRAINING ERDMA_BIT(56)

/* A stopped QP flushes up to these indices. It does not notice later posts by itself. */
struct erdma_cmd_reflush {
	rte_le64_t header;
	rte_le32_t qpn;
	rte_le32_t sq_pi;
	rte_le32_t rq_pi;
};

struct erdma_cmd_set_gid {
	rte_le64_t header;
	rte_le32_t entry; /* ERDMA_GID_* */
	uint8_t gid[16];
};

#define ERDMA_GID_DELETE ERDMA_BIT(31)
#define ERDMA_GID_IPV6 ERDMA_BIT(16)
#define ERDMA_GID_INDEX ERDMA_BITS(15, 0)

/* CREATE_AH, and DESTROY_AH without `av`. */
struct erdma_cmd_ah {
	rte_le64_t header;
	rte_le32_t pd;
	rte_le32_t number;
	struct erdma_av av;
};
ERDMA_AT(erdma_cmd_ah, av, 16);

union erdma_cmd {
	rte_le64_t header;
	struct erdma_cmd_word word;
	struct erdma_cmd_eq eq;
	struct erdma_cmd_free_db free_db;
	struct erdma_cmd_ext_attr ext_attr;
	struct erdma_cmd_query query;
	struct erdma_cmd_create_cq create_cq;
	struct erdma_cmd_create_qp create_qp;
	struct erdma_cmd_reg_mr reg_mr;
	struct erdma_cmd_modify_iwarp modify_iwarp;
	struct erdma_cmd_modify_roce modify_roce;
	struct erdma_cmd_reflush reflush;
	struct erdma_cmd_set_gid set_gid;
	struct erdma_cmd_ah ah;
	uint8_t bytes[ERDMA_CMD_SIZE];
};
static_assert(sizeof(union erdma_cmd) == ERDMA_CMD_SIZE, "a command is four blocks");

#endif
