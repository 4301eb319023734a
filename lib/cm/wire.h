/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * CM messages (InfiniBand Architecture, volume 1, chapter 12), with the service
 * ids and the IP header of the RDMA IP CM Service (annex A11).
 */
#ifndef PLV_CM_WIRE_H
#define PLV_CM_WIRE_H

#include <stdbool.h>

#include <pollverbs.h>

#include "base/gid.h"

#define CM_MAD_SIZE 256

/* A service id is a port space and a port. */
#define CM_SERVICE_TCP 0x0106
#define CM_SERVICE_UDP 0x0111

/* The READ depth that any card takes. librdmacm refuses to accept with more than its card's. */
#define CM_COMMON_DEPTH 16
#define CM_DEPTHS_VERSION 0x50

enum cm_type {
	CM_REQ = 0x10,
	CM_MRA,
	CM_REJ,
	CM_REP,
	CM_RTU,
	CM_DREQ,
	CM_DREP,
	CM_SIDR_REQ,
	CM_SIDR_REP,
};

/* What an MRA or a REJ answers. */
enum cm_subject {
	CM_ABOUT_REQ,
	CM_ABOUT_REP,
	CM_ABOUT_OTHER,
};

enum cm_reason {
	CM_REJ_NO_QP = 1,
	CM_REJ_NO_RESOURCES = 3,
	CM_REJ_TIMEOUT = 4,
	CM_REJ_UNSUPPORTED = 5,
	CM_REJ_BAD_ID = 6,
	CM_REJ_NO_LISTENER = 8,
	CM_REJ_BAD_TRANSPORT = 9,
	CM_REJ_STALE = 10,
	CM_REJ_BAD_GID = 12,
	CM_REJ_BAD_MTU = 26,
	CM_REJ_RESPONDER_RESOURCES = 27,
	CM_REJ_CONSUMER = 28,
};

enum cm_sidr_status {
	CM_SIDR_OK,
	CM_SIDR_UNSUPPORTED,
	CM_SIDR_REJECTED,
};

/* Any message, in host order. Fields that its type lacks are zero. Times are 4.096 us * 2^n. */
struct cm_message {
	uint32_t type; /* enum cm_type */
	uint64_t transaction;
	uint32_t sender_id;
	uint32_t receiver_id; /* of SIDR_REP: the request's id */
	uint64_t service_id;
	uint64_t guid; /* also the additional information of a REJ for a timeout */
	uint32_t qkey;
	uint32_t qp_num; /* the sender's, but for DREQ */
	uint32_t psn;	 /* the first that the sender expects to receive */
	uint32_t pkey;
	uint32_t responder_resources;
	uint32_t initiator_depth;
	/* Of a REQ, in reserved bytes: what to offer a pollverbs end in place of those two. */
	uint32_t depths_version; /* CM_DEPTHS_VERSION, or they are absent */
	uint32_t full_responder_resources;
	uint32_t full_initiator_depth;
	uint32_t qp_type; /* 0 RC, 1 UC */
	uint32_t extended_type;
	uint32_t srq;
	uint32_t flow_control;
	uint32_t retry_count;
	uint32_t rnr_retry;
	uint32_t mtu_code;	/* 1 to 5: 256 to 4096 */
	uint32_t ack_timeout;	/* of REP: the sender's ACK delay */
	uint32_t wait_time;	/* how long the sender waits for an answer */
	uint32_t response_time; /* how long the sender may take to answer */
	uint32_t cm_retries;
	uint32_t subject; /* enum cm_subject */
	uint32_t reason;  /* enum cm_reason, or enum cm_sidr_status */
	uint32_t info_length;

	/* A REQ's primary path. */
	uint32_t sender_lid;
	uint32_t receiver_lid;
	struct plv_gid sender_gid;
	struct plv_gid receiver_gid;
	uint32_t flow_label;
	uint32_t rate;
	uint32_t traffic_class;
	uint32_t hop_limit;
	uint32_t sl;

	/* The IP header that starts a request's private data. An IPv4 address has no ffff. */
	uint32_t header_version;
	uint32_t ip_version;
	uint32_t source_port;
	struct plv_gid source_ip;
	struct plv_gid destination_ip;

	uint8_t data[PLV_CM_MAX_DATA]; /* the application's: cm_data_limit() bytes */
};

/* The application's private data in a message of this type. */
uint32_t cm_data_limit(enum cm_type type);

void cm_encode(const struct cm_message *message, uint8_t mad[CM_MAD_SIZE]);

/* False if these bytes are not a CM message of a version and type that we know. */
bool cm_decode(const uint8_t *mad, size_t length, struct cm_message *message);

void cm_set_ip_header(struct cm_message *request, const struct plv_cm_addr *source,
		      const struct plv_gid *destination);

/* Whether the request's IP header is one that we know, and names these addresses. */
bool cm_ip_header_matches(const struct cm_message *request, const struct plv_gid *source,
			  const struct plv_gid *destination);

#endif
