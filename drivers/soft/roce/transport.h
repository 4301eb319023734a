/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The RoCEv2 transport's state. docs/internals/protocols.md explains how it recovers from loss.
 *
 *   device.c     opening, pollers and QPs
 *   receive.c    checks each packet and finds its QP; forward.c takes it to that poller
 *   request.c    turns RC requests into packets; unreliable.c has the others
 *   held.c       datagrams whose next hop is being sought
 *   recovery.c   the RC requester's answers, timer and congestion window
 *   starved.c    its wait for a peer that has no receive
 *   share.c      the limit on all of a poller's QPs together
 *   respond.c    the RC and UC responders; stash.c keeps what came early
 *   returned.c   what ICMP says of peers
 *   dc.c         DC initiators; dc_target.c has the targets
 */
#ifndef PLV_ROCE_TRANSPORT_H
#define PLV_ROCE_TRANSPORT_H

#include "soft/core/requester.h"
#include "soft/core/responder.h"
#include "soft/roce/dc.h"
#include "soft/roce/wire.h"
#include "verbs/gid.h"

#define ROCE_MAX_WINDOW 1024u	/* PSNs in flight on a QP */
#define ROCE_STASH_PACKETS 4096 /* that a poller keeps until their turn */
#define ROCE_TURN 64		/* packets that a QP sends before the next has its turn */

/* A poller's other QPs wait in line, where no timer runs, however large the link's buffer. */
#define ROCE_MAX_BUSY_QPS 256

/* Requests up to this size may fill the whole window; a link takes fewer long packets. */
#define ROCE_SHORT_REQUEST 256
#define ROCE_CNP_GAP (50 * PLV_US)

enum roce_counter {
	ROCE_ICRC_ERRORS = ROCE_TRANSPORT_COUNTERS,
	ROCE_MALFORMED,
	ROCE_UNKNOWN_QP,
	ROCE_WRONG_SOURCE,
	ROCE_PKEY_VIOLATIONS,
	ROCE_DUPLICATES,
	ROCE_OUT_OF_ORDER,
	ROCE_STASH_OVERFLOWS,
	ROCE_SEQUENCE_NAKS_SENT,
	ROCE_SEQUENCE_NAKS_RECEIVED,
	ROCE_PROBES,
	ROCE_REWINDS,
	ROCE_ECN_MARKS,
	ROCE_CNPS_SENT,
	ROCE_CNPS_RECEIVED,
	ROCE_UNREACHABLE,
	ROCE_RETURNED,
	ROCE_FORWARDED,
	ROCE_FORWARD_DROPS,
	ROCE_DC_REFUSALS,
	ROCE_DC_STALE,
	ROCE_TID_NEGOTIATIONS,
	ROCE_TID_REQUESTS,
	ROCE_TID_SEGMENTS,
	ROCE_TID_WAIT,
	ROCE_TID_GAPS,
	ROCE_TID_RESYNCS,
	ROCE_TID_STALE,
	ROCE_COUNTERS_END,
};
static_assert((int)ROCE_COUNTERS_END == (int)ROCE_LINK_COUNTERS, "the link's counters follow");

struct roce_inbox;
struct roce_qp;

struct roce_device {
	struct soft_device soft;
	struct soft_transport transport; /* a copy, for the counters' names vary with the link */
	struct roce_link *link;
	const char *counter_names[SOFT_MAX_COUNTERS - SOFT_CORE_COUNTERS + 1];
	struct roce_inbox *inboxes[SOFT_MAX_POLLERS]; /* by poller; they outlive it */
	_Atomic uint32_t inbox_count;
	_Atomic uint32_t max_packet; /* that the link now takes, BTH to ICRC */
};

/* A request that waits for its turn. Its bytes are apart, so that a search touches few lines. */
struct roce_stashed {
	TAILQ_ENTRY(roce_stashed) link;
	uint8_t *bytes;
	uint32_t psn;
	uint32_t size;
};
TAILQ_HEAD(roce_stash, roce_stashed);

struct roce_stash_pool {
	struct roce_stash free;
	struct roce_stashed *entries;
	uint8_t *bytes;
	TAILQ_HEAD(, roce_qp) holders; /* by when they last added one */
	uint32_t used;		       /* entries from here on have never been touched */
};

#define ROCE_HOST_BITS 12

/* The reliable QPs whose peers' addresses have one hash. */
struct roce_host {
	LIST_HEAD(, roce_qp) qps;
	LIST_HEAD(, roce_qp) silent; /* those of them that have had no answer for long */
	LIST_HEAD(, roce_sought) sought;
	uint64_t mourned_until; /* those of a dead one have been told */
};

TAILQ_HEAD(roce_line, roce_qp);

struct roce_poller {
	struct soft_poller soft;
	struct roce_queue *queue;
	LIST_HEAD(, roce_qp) owing; /* QPs that owe an ACK or NAK */
	bool holding_acks;	    /* until the next post or progress */
	struct roce_qp *speaker;    /* has answered its peer since the last flush */
	uint64_t forwarded_to;	    /* bit n: poller n may need waking */
	uint32_t load, max_load;    /* in flight on all QPs, in short packets */
	uint32_t busy_qps;	    /* that count towards it */
	uint32_t scouts;	    /* QPs in ROCE_SCOUTING */
	uint32_t in_lines;	    /* QPs in the two lines */
	struct roce_line line;	    /* QPs that wait for the load to fall */
	struct roce_line scout_line;
	uint32_t scouts_sent;
	uint64_t last_silence; /* when a QP last became ROCE_SILENT */
	uint64_t round_trip;   /* the latest that any QP measured */
	struct roce_dc_poller dc;
	struct roce_stash_pool pool;
	struct roce_host *hosts;
	struct roce_hold *hold;
	uint32_t held;			  /* datagrams in it */
	struct tid_pool *tid;		  /* once a QP has asked for TID RDMA */
	bool is_to_be_held;		  /* the packet in `nowhere` */
	uint8_t nowhere[ROCE_MAX_PACKET]; /* where a packet without a route is built */
};

enum roce_repair {
	ROCE_REPAIR_NONE,
	ROCE_REPAIR_HOLE, /* resending only what the peer asked for */
	ROCE_REPAIR_ALL,  /* go-back-N */
};

/* What the poller expects of a QP's peer. Only a trusted QP adds to what it has in flight. */
enum roce_standing {
	ROCE_TRUSTED,
	ROCE_SCOUTING, /* one packet is to show whether the peer is there */
	ROCE_SILENT,
};

/* In PSNs: unacked <= next, and what is to be resent lies between them. */
struct roce_requester {
	uint32_t unacked, next;
	bool midway;	  /* part of the request at sq.next has been sent */
	uint32_t fetches; /* READ and atomic packets that await their answers */
	uint32_t reads;	  /* the READs among them */

	uint8_t repair; /* enum roce_repair */
	uint32_t repair_start, repair_next, repair_end;
	uint32_t repair_horizon; /* `next` when the repair began */
	uint8_t rewinds_left;	 /* before trying again whether the peer keeps early packets */
	bool probes_due;

	uint32_t window, threshold; /* the congestion window, and where slow start ends */
	uint32_t growth;	    /* PSNs acknowledged since it last grew */
	uint32_t calm_from;	    /* losses before this PSN have been answered */
	uint32_t holes;		    /* since then */
	bool halved;
	uint64_t grow_from; /* a time */

	uint32_t load;	  /* its part of the poller's */
	uint32_t weight;  /* of a PSN in that */
	uint8_t standing; /* enum roce_standing */
	bool has_turn, is_listed_silent;
	struct roce_line *line; /* that it waits in, or NULL */
	TAILQ_ENTRY(roce_qp) line_link;
	LIST_ENTRY(roce_qp) silent_link;
	uint64_t heard_at;

	struct soft_timer timer;
	uint64_t interval; /* that the timer was set for */
	uint64_t waited;   /* without an answer */
	uint64_t round_trip;
	uint64_t timed_at; /* when timed_psn left, or 0 */
	uint32_t timed_psn;
	uint32_t heard_msn; /* the peer's messages so far, when we last answered one */
	uint64_t spoke_at;  /* and when that was */
	bool is_quick;	    /* that was soon after the time before */
	uint8_t backoff;
	uint8_t rnr_naks;
	bool peer_is_dead; /* and has not answered since that was learnt */
	bool paused;	   /* all in flight has been refused, and the timer ends the pause */
	struct {
		uint64_t since; /* the first RNR NAK for this request, or 0 */
		bool asked;	/* and the peer has yet to answer */
		bool was_invited;
		bool peer_invites;
	} starved;
};

/* The part of a READ that is still to be sent. */
struct roce_reply {
	uint64_t addr;
	uint32_t key, length;
	uint32_t psn, packets;
	bool begun, is_repeat;
};

struct roce_responder {
	uint32_t expected; /* PSN */
	uint32_t msn;
	uint8_t owed;	   /* a syndrome, or 0 */
	uint8_t naks;	   /* sent for `expected` */
	uint8_t last_word; /* the syndrome with which the QP failed, or 0 */
	bool listed;	   /* in the poller's `owing` */
	LIST_ENTRY(roce_qp) owing_link;
	struct roce_stash stash; /* by PSN */
	TAILQ_ENTRY(roce_qp) holder_link;
	uint64_t stashed_at; /* last; 0 unless it is among the pool's holders */
	struct roce_reply reply;
	struct soft_timer reminder; /* of an invitation */
	uint32_t invited_psn;
	uint8_t reminders;
	uint64_t next_cnp;
	uint32_t atomics; /* executed so far; the latest are kept for their duplicates */
	uint32_t atomic_psns[SOFT_MAX_RD_ATOMIC];
	uint64_t atomic_values[SOFT_MAX_RD_ATOMIC];
};

struct roce_qp {
	struct soft_qp soft;
	/* All below is zero in RESET. */
	uint8_t service;
	uint8_t mtu_shift;
	uint8_t trailer; /* its size: only DC has one */
	uint16_t pkey;
	uint32_t mtu;
	uint32_t long_window; /* the most full packets that the link takes */
	uint32_t long_weight; /* one of them, in short packets */
	uint32_t read_piece;  /* packets that one READ request asks for; a power of two */
	uint32_t advert;      /* ROCE_BTH_TID, or 0 */
	struct tid_qp *tid;   /* with PLV_QP_F_TID_RDMA */
	struct roce_path path;
	struct roce_host *host; /* that it is listed with, or NULL */
	LIST_ENTRY(roce_qp) host_link;
	struct roce_dc dc;
	struct roce_requester req;
	struct roce_responder resp;
	struct soft_timer next_hop; /* while that is being sought */
	uint64_t seeking_since, sought_at;
};

static inline struct roce_poller *
roce_poller_of(const struct roce_qp *qp)
{
	return (struct roce_poller *)qp->soft.base.poller;
}

static inline void
roce_count(const struct roce_qp *qp, unsigned int counter)
{
	soft_count(soft_poller_of(&qp->soft), counter, 1);
}

static inline void
roce_drop(struct soft_poller *poller, unsigned int reason)
{
	soft_count(poller, reason, 1);
	soft_count(poller, SOFT_RX_DROPS, 1);
}

static inline uint32_t
roce_packets_of(const struct roce_qp *qp, uint32_t length)
{
	return length ? ((length - 1) >> qp->mtu_shift) + 1 : 1;
}

static inline bool
roce_is_ipv4(const uint8_t *ip)
{
	return roce_headers_size(ip) == ROCE_IPV4_HEADERS;
}

static inline bool
roce_comes_from(const uint8_t *ip, const struct plv_gid *gid)
{
	return roce_is_ipv4(ip) ? memcmp(ip + 12, gid->raw + PLV_GID_IPV4_OFFSET, 4) == 0
				: memcmp(ip + 8, gid, sizeof(*gid)) == 0;
}

static inline struct plv_gid
roce_source_of(const uint8_t *ip)
{
	struct plv_gid gid;

	if (roce_is_ipv4(ip))
		return plv_gid_of_ipv4(ip + 12);
	memcpy(&gid, ip + 8, sizeof(gid));
	return gid;
}

static inline struct roce_host *
roce_host_of(const struct roce_poller *poller, const struct plv_gid *gid)
{
	return &poller->hosts[plv_gid_hash(gid) >> (32 - ROCE_HOST_BITS)];
}

static inline bool
roce_met_congestion(const uint8_t *ip)
{
	return ((roce_is_ipv4(ip) ? ip[1] : ip[1] >> 4) & ROCE_ECN_MASK) == ROCE_ECN_CONGESTED;
}

static inline bool
roce_is_from_peer(struct roce_qp *qp, const struct roce_packet *packet)
{
	unsigned int reason;

	if (unlikely(!roce_comes_from(packet->ip, &qp->path.av.dgid)))
		reason = ROCE_WRONG_SOURCE;
	else if (unlikely(!roce_pkeys_match(qp->pkey, roce_get16(packet->data + 2))))
		reason = ROCE_PKEY_VIOLATIONS;
	else
		return true;
	roce_drop(soft_poller_of(&qp->soft), reason);
	return false;
}

/*
 * Changes when the peer has spoken. A DCI's peer speaks to a DCT beside it; that counts only
 * once the DCI has stayed with one target, as a spared ACK would delay turning to the next.
 */
static inline uint32_t
roce_heard(const struct roce_qp *qp)
{
	if (!qp->trailer)
		return qp->resp.msn;
	return qp->dc.open && qp->req.next - qp->dc.id.first_psn >= ROCE_TURN
		       ? roce_poller_of(qp)->dc.requests
		       : qp->req.heard_msn;
}

/* device.c */
void roce_mtu_set(struct roce_qp *qp, uint32_t mtu);
void roce_path_set(struct roce_qp *qp, const struct plv_av *av, uint32_t dest_qpn);
/* How long to pause before asking the link again for a next hop that has been sought for `waited`.
 */
uint64_t roce_seeking_pause(struct roce_poller *poller, uint64_t waited);
bool roce_begin_failed(struct roce_qp *qp, enum roce_tx status, struct roce_packet *packet);

/*
 * Start a packet along the QP's path, with its BTH and pad. `psn` may include
 * ROCE_BTH_ACK_REQ. False if the link cannot take it now: `transmit` is called when it may.
 */
static inline bool
roce_begin(struct roce_qp *qp, struct roce_packet *packet, uint8_t opcode, uint32_t psn,
	   uint32_t length)
{
	struct roce_queue *queue = roce_poller_of(qp)->queue;
	uint32_t pad = -length & 3;

	packet->length = roce_formats[opcode].size + length + pad + qp->trailer + ROCE_ICRC;

	enum roce_tx status = queue->ops->begin(queue, &qp->path, packet);

	if (unlikely(status) && !roce_begin_failed(qp, status, packet))
		return false;

	uint8_t *bth = packet->data;
	uint32_t word = (uint32_t)opcode << 24 | pad << (16 + ROCE_BTH_PAD_SHIFT) | qp->pkey;

	if (pad)
		roce_put32(bth + packet->length - ROCE_ICRC - qp->trailer - 4, 0);
	roce_put64(bth, (uint64_t)word << 32 | qp->path.dest_qpn);
	roce_put32(bth + 8, psn | qp->advert);
	return true;
}

static inline void
roce_commit(struct roce_qp *qp, const struct roce_packet *packet, uint32_t length)
{
	struct roce_poller *poller = roce_poller_of(qp);

	if ((qp->trailer && !roce_dc_seal(qp, packet)) || unlikely(packet->data == poller->nowhere))
		return;
	roce_icrc_seal(packet);
	poller->queue->ops->commit(poller->queue, &qp->path, packet);
	soft_count(&poller->soft, SOFT_TX_PACKETS, 1);
	soft_count(&poller->soft, SOFT_TX_BYTES, length);
}

/* receive.c */
int roce_receive(struct soft_poller *poller);
/* Handle a packet for one of this poller's QPs. Its length is within bounds. */
void roce_accept(struct roce_poller *poller, struct roce_packet *packet);

/* forward.c */
int roce_inbox_open(struct roce_poller *poller);
void roce_inboxes_free(struct roce_device *dev);
void roce_forward(struct roce_poller *poller, unsigned int owner, const struct roce_packet *packet);
void roce_forward_finish(struct roce_poller *poller);
int roce_inbox_receive(struct roce_poller *poller);
bool roce_inbox_prepare_sleep(struct roce_poller *poller);
void roce_inbox_wake(struct roce_poller *poller);

/* request.c */
void roce_send_reliable(struct roce_qp *qp);

/* An empty copy of a request that is complete, to which the peer says whether it has a receive. */
void roce_send_question(struct roce_qp *qp);

/* held.c */
/* Released by free(). */
struct roce_hold *roce_hold_new(void);
/* Keep the datagram that has been built in poller->nowhere, and send it when the link can. */
void roce_hold_add(struct roce_qp *qp, const struct roce_packet *packet);
/* Send what is held for the QP's host, which must go first. */
void roce_hold_release(struct roce_qp *qp);

/* starved.c */
void roce_on_rnr_nak(struct roce_qp *qp, uint8_t code);
/* An ACK of nothing new. */
void roce_on_invitation(struct roce_qp *qp);
/* The peer has forgotten a paused QP, which must ask nothing, but send all again in its turn. */
void roce_await_no_invitation(struct roce_qp *qp);
/* The pause has run out. False if it goes on. */
bool roce_pause_is_over(struct roce_qp *qp);
void roce_invite(struct soft_qp *qp);

/* unreliable.c */
void roce_send_unreliable(struct roce_qp *qp);

/* recovery.c */
void roce_requester_start(struct roce_qp *qp);
/* The QP has sent something, or could not: make sure that its timer runs. */
void roce_await_answer(struct roce_qp *qp);
/* Whether a message that follows one of the peer's may end without AckReq. */
bool roce_can_spare_ack(struct roce_qp *qp, const struct soft_wqe *wqe);
/* Note the time for poller->speaker, and clear that. */
void roce_time_exchange(struct roce_poller *poller);
void roce_on_response(struct roce_qp *qp, const struct roce_frame *frame);
void roce_on_cnp(struct roce_qp *qp);
/* How long the peer may be silent before a request fails. */
uint64_t roce_patience(const struct roce_qp *qp);
#define ROCE_MAX_PROBE_GAP (32 * PLV_MS)
/* All in flight has been refused: send nothing until that time, or roce_resume(). */
void roce_pause(struct roce_qp *qp, uint64_t now, uint64_t delay);
void roce_resume(struct roce_qp *qp);
/* The peer has dropped all that is in flight: send it again after a pause, if patience lasts. */
void roce_start_over(struct roce_qp *qp);
/* No process has the peer's address. Its last answers may still be on their way, for this long. */
#define ROCE_LAST_CHANCE (10 * PLV_MS)
void roce_on_peer_death(struct roce_qp *qp);
/* An idle QP turns to another host. */
void roce_forget_path(struct roce_qp *qp);

/* returned.c */
void roce_accept_returned(struct roce_poller *poller, const struct roce_packet *packet);

/* share.c */
/* Whether the QP may send although roce_share_is_tight(). If not, it is called in its turn. */
bool roce_share_ask(struct roce_qp *qp);
void roce_share_serve(struct roce_poller *poller);
/* Whether roce_share_serve() has more to do now. */
bool roce_share_has_work(const struct roce_poller *poller);
void roce_share_on_silence(struct roce_qp *qp, uint64_t now);
/* A QP that was not trusted has had an answer. */
void roce_share_trust(struct roce_qp *qp);
void roce_share_stop(struct roce_qp *qp);

static inline bool
roce_share_is_tight(const struct roce_qp *qp)
{
	const struct roce_poller *poller = roce_poller_of(qp);

	return poller->load >= poller->max_load || poller->in_lines | qp->req.standing;
}

static inline void
roce_share_update(struct roce_qp *qp)
{
	struct roce_poller *poller = roce_poller_of(qp);
	struct roce_requester *req = &qp->req;
	uint32_t load = req->standing ? 0 : (req->next - req->unacked) * req->weight;

	poller->busy_qps += (load != 0) - (req->load != 0);
	if (load)
		load = RTE_MAX(load, poller->max_load / ROCE_MAX_BUSY_QPS);
	poller->load += load - req->load;
	req->load = load;
}

static inline void
roce_share_on_answer(struct roce_qp *qp, uint64_t now)
{
	qp->req.heard_at = now;
	if (unlikely(qp->req.standing))
		roce_share_trust(qp);
	roce_share_update(qp);
}

/* respond.c */
void roce_on_request(struct roce_qp *qp, struct roce_frame *frame);
void roce_on_uc_request(struct roce_qp *qp, const struct roce_frame *frame);
void roce_on_request_after_failure(struct roce_qp *qp);
void roce_on_congestion(struct roce_qp *qp);
/* Go on with a READ's reply, and then with the requests that waited for it. */
void roce_resume_reply(struct roce_qp *qp);
void roce_send_ack(struct roce_qp *qp);
void roce_send_acks(struct roce_poller *poller);
void roce_repeat_ack(struct roce_qp *qp);
void roce_responder_stop(struct roce_qp *qp);

/* stash.c */
int roce_stash_pool_init(struct roce_stash_pool *pool);
void roce_stash_pool_fini(struct roce_stash_pool *pool);
/* Keep a copy, unless there is one already or no room. */
void roce_stash_add(struct roce_qp *qp, const struct roce_frame *frame);
/* Return an entry that has been taken off its list. */
void roce_stash_release(struct roce_qp *qp, struct roce_stashed *entry);
void roce_stash_clear(struct roce_qp *qp);

#endif
