/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A device's status table: a memfd that plv-info opens through /proc/PID/fd. It has a header, and
 * then a row for each poller and each QP. The QPs' counters live nowhere else.
 *
 * It must hold no key and no memory address. Any process of the user can write to it, so neither
 * the library nor a reader may trust what it finds there.
 */
#ifndef PLV_VERBS_TABLE_H
#define PLV_VERBS_TABLE_H

#include <pollverbs.h>

#include "base/util.h"

#define PLV_TABLE_NAME "pollverbs-table"
#define PLV_TABLE_MAGIC UINT64_C(0x706c767461626c65)
/* Raise it when a field moves or changes its meaning. */
#define PLV_TABLE_VERSION 1
#define PLV_ERROR_TEXT_SIZE 512

/* Each has one writer, and each writer has its own cache line. */
enum plv_stat {
	/* The application's. */
	PLV_STAT_TX_MESSAGES,
	PLV_STAT_TX_BYTES,
	PLV_STAT_READ_BYTES,
	PLV_STAT_RECVS_POSTED,
	PLV_STAT_BACKLOG,
	PLV_STAT_REFUSALS,
	/* The engine's. */
	PLV_STAT_SENDS_ENDED = 8, /* that a completion covers, or a reset has discarded */
	PLV_STAT_RX_MESSAGES,
	PLV_STAT_RX_BYTES,
	PLV_STAT_RECVS_FAILED, /* or discarded */
	PLV_STAT_RTT_NS,
	PLV_STAT_WINDOW,
	PLV_STAT_RETRANSMITS,
	PLV_STAT_RNR_WAITS,
	PLV_STAT_RNR_WAITING,
	PLV_STAT_RNR_NAKS_SENT,
	PLV_STAT_ERRORS, /* under the device's event_lock */
	PLV_STATS = 24,
	/* These are not stored, but follow from the others. */
	PLV_STAT_SEND_QUEUE = PLV_STATS,
	PLV_STAT_RECV_QUEUE,
};

/* What a driver counts for each QP. The rest is left out of every report. */
enum plv_stat_group {
	PLV_COUNTS_TRAFFIC = 1 << 0,
	PLV_COUNTS_RETRIES = 1 << 1,
	PLV_COUNTS_PATH = 1 << 2,
};

enum plv_row_kind {
	PLV_ROW_FREE,
	PLV_ROW_POLLER,
	PLV_ROW_QP,
};

struct plv_row {
	/* Odd while anything but `stats` changes, which is under the device's event_lock. */
	_Atomic uint32_t sequence;
	uint8_t kind;  /* enum plv_row_kind */
	uint8_t type;  /* enum plv_qp_type, or enum plv_poller_mode */
	uint8_t state; /* enum plv_qp_state */
	union {
		uint8_t has_srq;
		uint8_t is_thread_safe;
	};
	uint32_t num, poller;
	uint32_t max_send_wr, max_recv_wr; /* of all its streams together */
	uint32_t peer_qpn, path_mtu;	   /* 0 unless it is connected */
	struct plv_gid peer;
	uint64_t error_time; /* nanoseconds of CLOCK_REALTIME */
	_Alignas(PLV_CACHE_LINE) _Atomic uint64_t stats[PLV_STATS];
	char error[PLV_ERROR_TEXT_SIZE];
};
static_assert(sizeof(struct plv_row) == 768, "PLV_TABLE_VERSION fixes the layout");

/* In the place of row 0. */
struct plv_table_header {
	_Atomic uint64_t magic; /* stored last */
	uint32_t version;
	uint32_t groups;	   /* enum plv_stat_group */
	_Atomic uint32_t rows;	   /* that have ever been used, with this one */
	_Atomic uint32_t unlisted; /* pollers and QPs for which the table could not grow */
	struct plv_gid address;
	char name[128];
	char driver[16];
};

struct plv_qp_counter {
	const char *name;
	uint8_t stat;  /* enum plv_stat */
	uint8_t group; /* 0 if every device has it */
	bool is_gauge;
	const char *help;
};

/* What the API, DPDK's telemetry and plv-info report. */
static const struct plv_qp_counter plv_qp_counter_list[] = {
	{ "tx_messages", PLV_STAT_TX_MESSAGES, PLV_COUNTS_TRAFFIC, false, "Send requests posted" },
	{ "tx_bytes", PLV_STAT_TX_BYTES, PLV_COUNTS_TRAFFIC, false,
	  "Bytes of the SENDs and WRITEs posted" },
	{ "read_bytes", PLV_STAT_READ_BYTES, PLV_COUNTS_TRAFFIC, false,
	  "Bytes of the READs and atomics posted" },
	{ "rx_messages", PLV_STAT_RX_MESSAGES, PLV_COUNTS_TRAFFIC, false,
	  "Receives that succeeded" },
	{ "rx_bytes", PLV_STAT_RX_BYTES, PLV_COUNTS_TRAFFIC, false, "Bytes of those receives" },
	{ "send_queue", PLV_STAT_SEND_QUEUE, PLV_COUNTS_TRAFFIC, true,
	  "Send requests that no completion covers yet" },
	{ "recv_queue", PLV_STAT_RECV_QUEUE, PLV_COUNTS_TRAFFIC, true,
	  "Receives that wait for a message" },
	{ "retransmits", PLV_STAT_RETRANSMITS, PLV_COUNTS_RETRIES, false, "Packets sent again" },
	{ "rnr_waits", PLV_STAT_RNR_WAITS, PLV_COUNTS_RETRIES, false,
	  "Times that the peer had no receive" },
	{ "rnr_waiting", PLV_STAT_RNR_WAITING, PLV_COUNTS_RETRIES, true,
	  "1 while the QP waits for the peer to post a receive" },
	{ "rnr_naks_sent", PLV_STAT_RNR_NAKS_SENT, PLV_COUNTS_RETRIES, false,
	  "Times that the QP had no receive" },
	{ "rtt_ns", PLV_STAT_RTT_NS, PLV_COUNTS_PATH, true, "Smoothed round-trip time" },
	{ "window_packets", PLV_STAT_WINDOW, PLV_COUNTS_PATH, true, "Congestion window" },
	{ "backlog", PLV_STAT_BACKLOG, 0, true,
	  "Messages that a peer which has fallen behind has yet to take" },
	{ "refusals", PLV_STAT_REFUSALS, 0, false,
	  "Messages refused or skipped because the peer was behind" },
	{ "errors", PLV_STAT_ERRORS, 0, false, "Failures, not counting flushed requests" },
};

static inline bool
plv_counter_is_kept(const struct plv_qp_counter *counter, uint32_t groups)
{
	return !(counter->group & ~groups);
}

/* A queue's two ends are read at different times. */
static inline uint64_t
plv_queue_use(uint64_t posted, uint64_t ended, uint32_t depth)
{
	return posted > ended ? RTE_MIN(posted - ended, (uint64_t)depth) : 0;
}

static inline uint64_t
plv_row_stat(const struct plv_row *row, enum plv_stat stat)
{
	const _Atomic uint64_t *stats = row->stats;

	if (stat == PLV_STAT_SEND_QUEUE)
		return plv_queue_use(plv_load(&stats[PLV_STAT_TX_MESSAGES]),
				     plv_load(&stats[PLV_STAT_SENDS_ENDED]), row->max_send_wr);
	if (stat == PLV_STAT_RECV_QUEUE)
		return plv_queue_use(plv_load(&stats[PLV_STAT_RECVS_POSTED]),
				     plv_load(&stats[PLV_STAT_RX_MESSAGES]) +
					     plv_load(&stats[PLV_STAT_RECVS_FAILED]),
				     row->max_recv_wr);
	return plv_load(&stats[stat]);
}

static inline const char *
plv_poller_mode_name(uint32_t mode)
{
	static const char *const names[] = {
		[PLV_POLLER_CALLER] = "caller",
		[PLV_POLLER_CORE] = "core",
		[PLV_POLLER_EXTERNAL] = "external",
		[PLV_POLLER_ASSISTED] = "assisted",
	};

	return mode < RTE_DIM(names) ? names[mode] : "unknown";
}

#endif
