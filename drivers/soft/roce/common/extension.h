/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The seam between RC and its extensions. An extension owns one of the two vendor services
 * of opcodes, and keeps its own state: for a poller, and behind struct roce_qp for a QP.
 * It may call common/ and rc/, which know it only by this struct.
 */
#ifndef PLV_ROCE_EXTENSION_H
#define PLV_ROCE_EXTENSION_H

#include "soft/roce/wire/link.h"

struct roce_poller;
struct roce_qp;

enum roce_offer {
	ROCE_OFFER_DECLINED, /* RC sends the request */
	ROCE_OFFER_TAKEN,    /* sq.next has passed it */
	ROCE_OFFER_LATER,    /* the QP will be scheduled */
};

/* An extension's state on a poller starts with this. It is made for the first QP that needs it. */
struct roce_extension_poller {
	const struct roce_extension *extension;
	SLIST_ENTRY(roce_extension_poller) link;
	uint32_t first_counter;
};

/* All from `qp_stop` on are optional. */
struct roce_extension {
	uint64_t capability;
	const char *const *counter_names; /* NULL-terminated */
	size_t poller_size, qp_size;

	/* Whether a QP uses it, from INIT until RESET. A QP has one extension at most. */
	bool (*applies_to)(const struct plv_qp_init *init);
	/* The state is zero, and is released by free(). */
	int (*poller_init)(struct roce_extension_poller *state, struct roce_poller *poller);
	/* These are as in struct soft_transport, and follow RC's part. */
	int (*qp_prepare)(struct roce_qp *qp);
	void (*qp_changed)(struct roce_qp *qp, uint64_t mask);
	void (*qp_release)(struct roce_qp *qp);

	/* A packet of its service has come, with the right ICRC. */
	void (*receive)(struct roce_poller *poller, struct roce_packet *packet);
	/* A standard packet has come for one of its QPs. False if it has been dropped. */
	bool (*admit)(struct roce_qp *qp, const struct roce_packet *packet);

	void (*poller_fini)(struct roce_extension_poller *state);
	void (*qp_stop)(struct roce_qp *qp);
	void (*retarget)(struct soft_qp *qp);
	void (*end_burst)(struct roce_extension_poller *state);
	bool (*mr_forget)(struct roce_extension_poller *state, const struct soft_mr *mr);

	/* With qp->trailer: fill that in a finished packet. False if the packet must not leave. */
	bool (*seal)(struct roce_qp *qp, const struct roce_packet *packet);
	/* With qp->trailer: whether new requests now leave by `send_short`, and not by RC. */
	bool (*takes_turn)(struct roce_qp *qp);
	/* As roce_send_bundle(), but also for a single request. */
	uint32_t (*send_short)(struct roce_qp *qp, uint32_t most);
	/* A request that came early is about to be executed. */
	void (*on_kept_request)(struct roce_qp *qp, const struct roce_frame *frame);

	/* With qp->offers_requests: decide on the one at sq.next, of which RC has sent nothing. */
	enum roce_offer (*offer)(struct roce_qp *qp, struct soft_wqe *wqe);
	/* Whether requests that it took are under way, so that RC has none. */
	bool (*is_busy)(const struct roce_qp *qp);
	/* Send its own packets, before RC does. */
	void (*transmit)(struct roce_qp *qp);

	/* In place of the responder's MSN: a count that changes when the peer has sent a message.
	 */
	uint32_t (*peer_msn)(const struct roce_qp *qp);
	/* The responder has found no receive; later, it tells the peer that there is one. */
	void (*on_not_ready)(struct roce_qp *qp);
	void (*on_ready)(struct roce_qp *qp);
	/* The longest that a requester may be silent after an RNR NAK. */
	uint64_t max_rnr_pause;
};

#define ROCE_EXTENSIONS 2
#define ROCE_EXTENSION_SLOT(opcode) ((opcode) >> 5 & 1)

#endif
