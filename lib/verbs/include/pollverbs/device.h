/* SPDX-License-Identifier: BSD-3-Clause */
/**
 * @file
 * Devices: opening, capabilities, asynchronous events and counters.
 */
#ifndef POLLVERBS_DEVICE_H
#define POLLVERBS_DEVICE_H

#include <pollverbs/base.h>

#ifdef __cplusplus
extern "C" {
#endif

/** A port's address: an IPv6 address, or an IPv4-mapped one. */
struct plv_gid {
	uint8_t raw[16];
};

#define PLV_GID_TEXT_SIZE 46

/** Read an IPv4 or IPv6 address. */
PLV_API int plv_gid_parse(const char *text, struct plv_gid *gid);

/** Write @p gid as an IPv4 or IPv6 address. Returns @p text. */
PLV_API const char *plv_gid_format(const struct plv_gid *gid, char text[PLV_GID_TEXT_SIZE]);

/** Two QPs can connect only if their devices speak the same protocol. */
enum plv_protocol {
	PLV_PROTOCOL_SHM = 1,
	PLV_PROTOCOL_ROCE_V2 = 2,
	PLV_PROTOCOL_IWARP = 3,
	PLV_PROTOCOL_INFINIBAND = 4, /**< Also Omni-Path. */
	PLV_PROTOCOL_ROCE_V1 = 5,
	PLV_PROTOCOL_EFA = 6,
};

/** Such as "shm", "RoCEv2" or "iWARP". */
PLV_API const char *plv_protocol_name(uint32_t protocol);

/** What a device can do. RC with SEND, WRITE and READ is there unless it has PLV_CAP_UD_ONLY. */
enum plv_capability {
	PLV_CAP_ATOMIC = 1 << 0,
	PLV_CAP_UC = 1 << 1,
	PLV_CAP_UD = 1 << 2,
	PLV_CAP_GSI = 1 << 3,
	PLV_CAP_SRQ = 1 << 4,
	PLV_CAP_FAST_REG = 1 << 5, /**< Also local invalidate and send with invalidate. */
	PLV_CAP_SQ_DRAIN = 1 << 6, /**< The SQD state, and its event. */
	/** A QP's requests take effect in order, and a WRITE's last byte lands last. */
	PLV_CAP_IN_ORDER = 1 << 7,
	/**
	 * CQ overflow is detected. Without this, creating a QP reserves room for all
	 * its requests in its CQs, and fails with -ENOSPC if they are too small.
	 */
	PLV_CAP_CQ_OVERFLOW = 1 << 8,
	/** Failures have the standard's statuses. Without this they are coarser. */
	PLV_CAP_EXACT_STATUS = 1 << 9,
	/** The adapter works by itself: peers are served without any call. */
	PLV_CAP_OFFLOAD = 1 << 10,
	PLV_CAP_QP_REUSE =
		1 << 11,      /**< A QP that was connected can be reset and connected again. */
	PLV_CAP_DC = 1 << 12, /**< PLV_QPT_DCI and PLV_QPT_DCT. */
	PLV_CAP_TID_RDMA = 1 << 13, /**< PLV_QP_F_TID_RDMA. */
	PLV_CAP_GENERAL_ERR =
		1 << 14, /**< Errors with PLV_WC_QP_SURVIVED, and PLV_SEND_INJECT_ERROR. */
	PLV_CAP_MULTICAST = 1 << 15,	/**< See multicast.h. */
	PLV_CAP_MW = 1 << 16,		/**< Memory windows of both types. */
	PLV_CAP_ON_DEMAND = 1 << 17,	/**< PLV_ACCESS_ON_DEMAND. */
	PLV_CAP_TIMESTAMP = 1 << 18,	/**< enum plv_cq_flag, and plv_device_clock(). */
	PLV_CAP_SRQ_RESIZE = 1 << 19,	/**< plv_srq_resize(). */
	PLV_CAP_ALLOCATOR = 1 << 20,	/**< struct plv_allocator. */
	PLV_CAP_CM = 1 << 21,		/**< The connection manager, and so channels. */
	PLV_CAP_UD_ONLY = 1 << 22,	/**< The card has no RC QPs, as EFA has none. */
	PLV_CAP_NO_IMMEDIATE = 1 << 23, /**< Nor immediate data, as standard iWARP has none. */
};

struct plv_device_info {
	uint32_t size;
	uint32_t protocol; /**< enum plv_protocol */
	char name[128];	   /**< Its kind and address, as in a device string. */
	char driver[16];
	char firmware[32];
	uint64_t capabilities; /**< enum plv_capability */
	/** Bits of enum plv_qp_attr_mask that the device accepts but cannot enforce. */
	uint64_t unenforced_attrs;
	uint64_t max_mr_size;
	uint64_t page_sizes; /**< Bit n: a page list may have pages of 2^n bytes. 0: no lists. */
	uint32_t max_message_size;
	uint32_t max_pollers;
	uint32_t max_pd;
	uint32_t max_mr;
	uint32_t max_cq;
	uint32_t max_qp;
	uint32_t max_srq;
	uint32_t max_ah;
	uint32_t max_cq_depth;
	uint32_t max_send_wr;
	uint32_t max_recv_wr;
	uint32_t max_send_sge;
	uint32_t max_read_sge;
	uint32_t max_recv_sge;
	uint32_t max_inline;
	uint32_t max_rd_atomic; /**< READs and atomics in flight, each way. */
	uint32_t max_fast_reg_pages;
	int32_t numa_node; /**< -1 if it has none. */
	uint32_t max_mcast_groups;
	uint32_t max_mcast_qps; /**< Of this device, in one group. */
};

#define PLV_MAX_GIDS 4
#define PLV_MAX_PKEYS 16

/** A device has one port, whose number is 1. */
struct plv_port_info {
	uint32_t size;
	uint32_t link_up;
	uint32_t link_mtu; /**< Bytes of an IP packet; 0 where there is no link. */
	uint32_t path_mtu; /**< The largest payload of a packet, and of a datagram: 256 to 4096. */
	uint32_t gid_count;
	uint32_t pkey_count;
	struct plv_gid gids[PLV_MAX_GIDS];
	uint16_t pkeys[PLV_MAX_PKEYS];
	uint8_t mac[6];
	uint16_t lid; /**< On InfiniBand; otherwise 0. */
};

/** An adapter of this machine that has a poll-mode driver. */
struct plv_adapter {
	char address[32];  /**< Its PCI address, with which its device string starts. */
	uint32_t bound;	   /**< 1 if vfio-pci has it, as opening it needs. */
	int32_t numa_node; /**< -1 if it has none. */
	char driver[8];	   /**< "erdma" or "mlx5". */
	uint64_t reserved[2];
};

/**
 * Describe up to @p capacity adapters, without opening any. Software devices are always there.
 *
 * @return How many the machine has, which may exceed @p capacity.
 */
PLV_API int plv_adapter_list(struct plv_adapter *adapters, unsigned int capacity);

/**
 * Open the device that a string such as "shm" or "emu,personality=roce" names.
 *
 * Opening an address that this process already has shares that device, with
 * the options of the first opening; each opening needs its own close.
 */
PLV_API int plv_device_open(const char *name, struct plv_device **device);

/** Close a device whose pollers, PDs and allocations are all gone. */
PLV_API int plv_device_close(struct plv_device *device);

/**
 * For a process that is about to end without destroying its objects: its peers take that for a
 * close, which only a QP with work to do notices, and not for a crash. Nothing more can be sent.
 * Any thread may call it, also in a signal handler.
 */
PLV_API int plv_device_leave(struct plv_device *device);

PLV_API int plv_device_query(struct plv_device *device, struct plv_device_info *info);
PLV_API int plv_port_query(struct plv_device *device, struct plv_port_info *info);

/**
 * The address that has this plv_av.sgid_index. plv_port_info lists the first PLV_MAX_GIDS. A
 * wildcard device numbers up to 256, each when it is first used, and a number never changes.
 *
 * @retval -ENOENT The device has no more.
 */
PLV_API int plv_gid_query(struct plv_device *device, unsigned int index, struct plv_gid *gid);

/**
 * The plv_av.sgid_index with which packets leave from @p gid.
 *
 * @retval -EADDRNOTAVAIL It is not an address of the device.
 */
PLV_API int plv_gid_index(struct plv_device *device, const struct plv_gid *gid);

/** Read the clock of plv_wc.timestamp, in nanoseconds. In software it is CLOCK_MONOTONIC. */
PLV_API int plv_device_clock(struct plv_device *device, uint64_t *ns);

/** Set the link's MTU in bytes. Connected QPs keep their path MTU. */
PLV_API int plv_port_set_mtu(struct plv_device *device, uint32_t link_mtu);

enum plv_event_type {
	PLV_EVENT_CQ_ERR = 0,
	PLV_EVENT_QP_FATAL = 1,
	PLV_EVENT_QP_REQ_ERR = 2,
	PLV_EVENT_QP_ACCESS_ERR = 3,
	PLV_EVENT_COMM_EST = 4,
	PLV_EVENT_SQ_DRAINED = 5,
	PLV_EVENT_DEVICE_FATAL = 8,
	PLV_EVENT_PORT_ACTIVE = 9,
	PLV_EVENT_PORT_ERR = 10,
	PLV_EVENT_SRQ_LIMIT_REACHED = 15,
	PLV_EVENT_QP_LAST_WQE_REACHED = 16,
};

struct plv_event {
	uint32_t type; /**< enum plv_event_type */
	uint32_t vendor_err;
	/** The object that the type names. */
	union {
		void *object;
		struct plv_qp *qp;
		struct plv_cq *cq;
		struct plv_srq *srq;
	};
	void *context; /**< That object's context. */
	uint64_t reserved[2];
};

/**
 * Take the oldest asynchronous event. It never waits for one, but on an adapter it waits
 * for another thread's control call.
 *
 * Events need no acknowledgement: destroying an object discards those that
 * wait. One that is already waiting is not queued twice.
 *
 * @return 1, or 0 if there is none.
 */
PLV_API int plv_device_next_event(struct plv_device *device, struct plv_event *event);

/** A descriptor that is readable while an event may wait. The device owns it. */
PLV_API int plv_device_event_fd(struct plv_device *device);

/** Such as "QP_FATAL". These names are static, and "UNKNOWN" for any other number. */
PLV_API const char *plv_event_name(uint32_t type);

struct plv_counter {
	char name[56];
	uint64_t value;
};

/**
 * Read up to @p capacity named counters, totals since the device was opened.
 *
 * @return How many the device has, which may exceed @p capacity.
 */
PLV_API int plv_device_counters(struct plv_device *device, struct plv_counter *counters,
				unsigned int capacity);

#ifdef __cplusplus
}
#endif

#endif
