/* SPDX-License-Identifier: BSD-3-Clause */
/* RoCE devices on an in-memory network, in one thread and on a virtual clock. */
#ifndef PLV_TEST_ROCE_NET_H
#define PLV_TEST_ROCE_NET_H

#include "bytes.h"
#include "soft/roce/dc/dc.h"
#include "soft/roce/internal.h"
#include "soft/roce/tid/tid.h"
#include "support/test.h"

#define NET_LATENCY (5 * PLV_US)
#define NET_MEMORY (1u << 20)
#define NET_DEPTH 512

struct node;

struct flight {
	TAILQ_ENTRY(flight) link;
	struct node *from, *to; /* `to` is NULL if no node has the address */
	uint64_t arrival;
	unsigned int copies; /* 1 unless tampered with */
	uint32_t length;
	uint8_t ip[ROCE_IPV6_HEADERS];
	uint8_t data[ROCE_MAX_PACKET + 4];
};

struct node {
	struct roce_link link;
	struct roce_queue queue; /* every packet arrives at the first poller */
	TAILQ_HEAD(flights, flight) coming, held;
	struct flight draft;
	enum roce_tx refusal; /* what `begin` answers */
	bool stopped;	      /* its pollers do not run */
	unsigned int sent[256];

	struct plv_device *dev;
	struct plv_poller *poller;
	struct plv_pd *pd;
	struct plv_cq *cq, *recv_cq;
	struct plv_mr *mr;
	uint8_t *memory;
	struct plv_qp *qp; /* the latest made */
	struct plv_qp *qps[64];
	struct plv_ah *ah;
};

extern struct net {
	uint64_t now, latency;
	/* Sees each packet as it leaves, and may change it. */
	void (*tamper)(struct flight *packet);
	bool is_standard;	  /* QPs from net_connect_as() offer no features */
	bool needs_credits;	  /* for node_open() */
	uint32_t qp_flags;	  /* for node_add_qp() */
	struct node *nodes[1024]; /* ends with NULL */
} net;

int net_setup(void **state);
/* The same, with net.is_standard. */
int net_setup_standard(void **state);
int net_teardown(void **state);

/* `options` are a device string's, such as "loss=5". */
struct node *node_new(const char *address, uint32_t link_mtu, const char *options);
/* Only the link and the device, which the caller closes; it then frees the node. */
struct node *node_open(const char *address, uint32_t link_mtu, const char *options);
struct plv_qp *node_add_qp(struct node *node, enum plv_qp_type type);
uint64_t node_counter(const struct node *node, const char *name);
/* Make its responder drop early packets, as other implementations do. */
void node_keep_nothing(struct node *node);

/* Connect the latest QPs of two nodes, with the defaults. */
void net_connect(struct node *a, struct node *b);
/* Bring the latest RC QP to RTS by hand. `attr` has at least the PSNs and the timers. */
void net_connect_as(struct node *node, const struct node *peer, struct plv_qp_attr attr);
/* Bring the latest datagram QP to RTS, with an address handle for `peer`. */
void net_start_datagrams(struct node *node, const struct node *peer, uint16_t pkey_index);

/* The extension's state on a poller, or NULL if no QP has needed it. */
void *extension_state(const struct plv_poller *poller, uint64_t capability);

void net_step(void);
void net_run(uint64_t duration);
/* Run until the CQ has a completion; fails after ten virtual seconds. */
struct plv_wc net_await(struct plv_cq *cq);

/* Deliver bytes, from a BTH on, as if `from` had sent them; an ICRC is added. */
void net_inject(const struct node *from, struct node *to, const void *bytes, uint32_t length);
/* Deliver a copy of a packet at its time of arrival. */
void net_launch(struct node *to, const struct flight *packet);
void flight_reseal(struct flight *packet);
void net_free_flights(struct flights *list);

static inline uint32_t
flight_psn(const struct flight *packet)
{
	return roce_get32(packet->data + 8) & PLV_PSN_MASK;
}

/* A signalled request between these offsets of the two nodes' memory. An atomic adds 1. */
void net_post(struct node *from, const struct node *to, uint8_t opcode, uint32_t local,
	      uint32_t remote, uint32_t length);
void net_post_wr(struct node *from, const struct node *to, struct plv_send_wr wr, uint32_t local,
		 uint32_t length);
void net_post_receive(struct node *node, uint32_t offset, uint32_t length);

#endif
