/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What shm devices share, version 1. docs/internals/protocols.md tells how it is used.
 *
 * Another process can write all of it at any time: copy, check, then use.
 */
#ifndef PLV_SHM_LAYOUT_H
#define PLV_SHM_LAYOUT_H

#include <pollverbs.h>

#include "base/util.h"

#define SHM_VERSION 1u

/* The sizes of the format, which are at least the limits of any device that uses it. */
#define SHM_POLLERS 64u
#define SHM_CLIENTS 4096u
#define SHM_QPS (1u << 16)
#define SHM_KEYS (1u << 18)
#define SHM_DOORBELLS 256u

#define SHM_SLOTS 1024u
/* Above a core's own cache, which is slower to read from than the shared one. */
#define SHM_BULK_SIZE (1u << 20)
#define SHM_FRAGMENT (32u << 10) /* the most that one slot moves through the bulk area */

struct shm_poller_entry {
	_Alignas(PLV_CACHE_LINE) _Atomic uint32_t generation; /* 0: there is no such poller */
	int32_t wake_fd;				      /* a pipe, in its process */
	_Atomic uint32_t sleeping;
	_Atomic uint32_t link_events;	       /* rises when a lane is offered, or a link ends */
	_Atomic uint32_t doorbell_pending;     /* set after a bit of `doorbells` */
	_Atomic uint32_t receives_unconnected; /* it has had a UD QP or a DCT */
	_Atomic uint64_t doorbells[SHM_DOORBELLS / 64];
};
static_assert(sizeof(struct shm_poller_entry) == PLV_CACHE_LINE, "the layout is frozen");

/* The write end of a pipe that only a device's process holds, and only until the device ends. */
struct shm_liveness_pipe {
	uint64_t inode;
	int32_t fd;
	uint32_t reserved;
};

/* A peer's poller that talks to one of ours. The peer allocates and writes it. */
struct shm_client {
	/* QP number << 32 | key while it may be touching that region through that QP, else 0. */
	_Alignas(PLV_CACHE_LINE) _Atomic uint64_t busy;
	_Atomic int32_t pid; /* 0: free */
	int32_t lane_fd;
	_Atomic uint64_t offer; /* the lane's id, until the host takes it */
	uint64_t directory_id;
	struct plv_gid gid;
	uint32_t from_poller, from_generation;
	_Atomic uint16_t to_poller;
	_Atomic uint16_t refused;		/* the host could not take the lane */
	struct shm_liveness_pipe liveness_pipe; /* set before `busy` first is */
};

struct shm_qp_entry {
	_Atomic uint64_t connection; /* shm_connection_id() while it can receive, else 0 */
	_Atomic uint32_t qpn;	     /* 0 in RESET and ERR */
	_Atomic uint32_t poller, pd;
	_Atomic uint32_t admits; /* the remote bits of enum plv_access that need no word with it */
	_Atomic uint32_t incarnation; /* changes when its send buffers go back to the user */
	uint32_t reserved;
};

struct shm_key_attr {
	uint32_t key, pd, access;
	int32_t fd; /* the memfd under the region, in its process */
	uint64_t inode, page_size;
	uint64_t iova, length;
	uint64_t offset; /* of the region in that file */
};

/* A region in plv_mem_alloc() memory, or a large one in private memory. */
struct shm_key_entry {
	_Atomic uint64_t serial; /* never repeats; 0: there is no such region */
	union {
		struct shm_key_attr attr;
		/* With no serial: shm_private_mark(), while peers may read a private region. */
		_Atomic uint64_t private_mark;
	};
};

static inline uint64_t
shm_private_mark(uint32_t key)
{
	return (uint64_t)UINT32_MAX << 32 | key;
}

/* One sparse memfd for each device. */
struct shm_directory {
	uint32_t version;
	_Atomic uint32_t closed;
	uint64_t id;		       /* random */
	_Atomic uint32_t clients_used; /* no later entry has ever been allocated */
	_Atomic uint32_t revocations;
	struct shm_liveness_pipe liveness_pipe;
	/* A robust futex: a thread's id, until the kernel marks its end. 0 if there is no thread.
	 */
	_Atomic uint32_t liveness;
	uint32_t has_doorbells; /* it rings them, and knows SHM_READY_NOTICE; 0.1.0 does neither */
	uint32_t reads_private; /* it knows SHM_PRIVATE; 0.1.0 does not */
	struct shm_poller_entry pollers[SHM_POLLERS];
	struct shm_client clients[SHM_CLIENTS];
	struct shm_qp_entry qps[SHM_QPS];
	struct shm_key_entry keys[SHM_KEYS];
};

#define SHM_GROUP_DEVICES 1024u
#define SHM_GROUP_BITS 12

/* It is free while it has no poller. */
struct shm_group_entry {
	_Atomic uint64_t pollers; /* bit n: poller n has joined */
	_Atomic uint64_t gid[2];
};

/* The groups of one device, which alone writes this. */
struct shm_member {
	_Alignas(PLV_CACHE_LINE) _Atomic uint64_t directory_id; /* 0 while it has none */
	_Atomic uint64_t address[2];
	/* A group is at most this far behind the entry that its hash names. */
	_Atomic uint32_t longest_probe;
	struct shm_group_entry groups[1u << SHM_GROUP_BITS];
};

/* One sparse memfd, which all the devices that use multicast hold. */
struct shm_group_table {
	_Atomic uint32_t members_used; /* no later entry has ever been taken */
	struct shm_member members[SHM_GROUP_DEVICES];
};

/* A request's opcode is an enum plv_wr_opcode, or this: a DCI connects, with its key in `addr`. */
#define SHM_CONNECT 16u

/* The responses' opcodes. */
enum shm_response {
	SHM_DATA = 0x40,    /* of a READ or an atomic */
	SHM_NAK_RNR,	    /* `imm` is the timer's code */
	SHM_NAK_UNEXPECTED, /* no QP expects this request now; or see SHM_CANNOT_PULL */
	SHM_NAK_SOURCE,	    /* the data to pull has gone */
	SHM_NAK_FATAL,	    /* `imm` is an enum soft_verdict */
	SHM_READY_NOTICE,   /* answers no slot: `dest_qpn`, which got SHM_NAK_RNR, may send again */
};

/* Beside the code in the `imm` of SHM_NAK_RNR: no ready notice will follow. */
#define SHM_WILL_NOT_NOTIFY 0x20u

/* The `imm` of SHM_NAK_UNEXPECTED: send the request with this `psn` again, with its data in the
 * lane. */
#define SHM_CANNOT_PULL 1u
#define SHM_CANNOT_READ 2u /* the same, for SHM_PRIVATE */

enum shm_flag {
	SHM_FIRST = 1 << 0,
	SHM_LAST = 1 << 1,
	SHM_WHOLE = SHM_FIRST | SHM_LAST,
	SHM_SOLICITED = 1 << 2,
	SHM_BULK = 1 << 3, /* the data is at `bulk` in the ring's bulk area */
	SHM_PULL = 1 << 4, /* the data is in the sender's region */
	SHM_DATAGRAM = 1 << 5,
	SHM_PRIVATE = 1 << 6, /* with SHM_PULL: `pull_addr` is an address in the sender's process */
};

#define SHM_INLINE_PLAIN 32u
#define SHM_INLINE_ADDRESSED 16u

struct shm_body {
	/*
	 * A request: how many of the opposite lane's requests its sender has taken.
	 * A response: the position of its request.
	 */
	uint32_t ack;
	uint32_t dest_qpn, src_qpn;
	uint32_t psn; /* one for each slot; a datagram's Q_Key */
	uint32_t imm;
	uint32_t rest; /* of a WRITE or READ, from this piece on. Of a SEND: how many slots are
			  known to follow */
	uint8_t opcode, flags;
	uint16_t length;
	union __attribute__((packed, aligned(4))) {
		uint8_t plain[SHM_INLINE_PLAIN]; /* a connected SEND's data, or a response's */
		struct __attribute__((packed)) {
			uint64_t addr; /* a datagram's flow label, class, hop limit and SL */
			uint32_t key;
			uint32_t bulk; /* with SHM_PULL: the sending QP's incarnation */
			union __attribute__((packed)) {
				uint8_t addressed[SHM_INLINE_ADDRESSED];
				struct plv_gid group; /* of a datagram for PLV_MULTICAST_QPN */
				struct __attribute__((packed)) {
					uint64_t compare_add, swap;
				};
				struct __attribute__((packed)) {
					uint64_t pull_addr;
					uint32_t pull_key, pull_length;
				};
			};
		};
	};
};

static inline uint64_t
shm_pack_route(const struct plv_av *av)
{
	return (uint64_t)av->flow_label << 24 | av->traffic_class << 16 | av->hop_limit << 8 |
	       av->sl;
}

static inline struct plv_av
shm_unpack_route(uint64_t route)
{
	return (struct plv_av){ .flow_label = route >> 24 & 0xfffff,
				.traffic_class = route >> 16,
				.hop_limit = route >> 8,
				.sl = route & 15 };
}

struct shm_slot {
	_Alignas(PLV_CACHE_LINE) _Atomic uint32_t stamp; /* its position + 1, stored last */
	struct shm_body body;
};
static_assert(sizeof(struct shm_slot) == PLV_CACHE_LINE, "a small message moves one cache line");

/* One producer, one consumer. Positions run freely. */
struct shm_ring {
	/* Apart by two lines, as CPUs fetch them in pairs. */
	_Alignas(2 * PLV_CACHE_LINE) _Atomic uint32_t consumed;
	_Alignas(2 * PLV_CACHE_LINE) struct shm_slot slots[SHM_SLOTS];
	uint8_t bulk[SHM_BULK_SIZE];
};

/* How to get the attention of one end of a lane. That end writes it. */
struct shm_doorbell_arm {
	_Atomic uint32_t armed; /* it looks at the lane only when its doorbell is rung */
	_Atomic uint32_t doorbell;
};

/* One memfd for all the requests from one poller to another. Taking a request acknowledges it. */
struct shm_lane {
	uint64_t id;		   /* random, not 0 */
	_Atomic uint64_t opposite; /* the lane that requests' `ack` counts in, once there is one */
	_Atomic uint32_t broken;
	struct shm_doorbell_arm requester, responder;
	_Atomic uint32_t lost_ready_notices; /* set when one finds no room: all count as notified */
	struct shm_ring requests, responses;
};

#endif
