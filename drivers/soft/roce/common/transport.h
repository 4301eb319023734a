/* SPDX-License-Identifier: BSD-3-Clause */
/* The state of a RoCEv2 device, of its pollers and of their QPs. */
#ifndef PLV_ROCE_TRANSPORT_H
#define PLV_ROCE_TRANSPORT_H

#include "soft/core/requester.h"
#include "soft/core/responder.h"
#include "soft/roce/common/extension.h"

#define ROCE_MAX_CWND 8192u	  /* PSNs in flight on a QP */
#define ROCE_REORDER_PACKETS 8192 /* that a poller keeps until their turn */
#define ROCE_REORDER_SHARE 4096u  /* how far beyond its turn a QP keeps one */
#define ROCE_QUANTUM 64		  /* packets that a QP sends before the next has its turn */

/* A poller's other QPs wait in its queues, where no timer runs, however large the link's buffer. */
#define ROCE_MAX_BUSY_QPS 256

/* Requests up to this size may fill the whole window; a link takes fewer long packets. */
#define ROCE_SHORT_REQUEST 256
#define ROCE_MAX_PROBE_GAP (32 * PLV_MS)

struct roce_inbox;

struct roce_device {
	struct soft_device soft;
	struct soft_transport transport; /* a copy, for it varies with the link and the build */
	struct roce_link *link;
	const char *counter_names[SOFT_MAX_COUNTERS - SOFT_CORE_COUNTERS + 1];
	uint32_t first_counters[ROCE_EXTENSIONS];
	struct roce_inbox *inboxes[SOFT_MAX_POLLERS]; /* by poller; they outlive it */
	_Atomic uint32_t inbox_count;
	_Atomic uint32_t max_packet; /* that the link now takes, BTH to ICRC */
	/* By plv_group_bucket(). Bit n: poller n has such a group. */
	_Atomic uint64_t group_pollers[1 << PLV_GROUP_BUCKET_BITS];
};

/* A packet that waits for its turn. Its bytes are apart, so that a search touches few lines. */
struct roce_reorder_entry {
	TAILQ_ENTRY(roce_reorder_entry) link;
	struct roce_bth *bth;
	struct roce_reorder_entry *other_end; /* in the first and last of a run without a gap */
	uint32_t psn;
	uint16_t size; /* 0 for the middle of a WRITE, whose data is in place already */
	uint16_t psns; /* that it stands for: a READ has those of its reply */
};
TAILQ_HEAD(roce_reorder_queue, roce_reorder_entry);

struct roce_reorder_pool {
	struct roce_reorder_queue free;
	struct roce_reorder_entry *entries;
	uint8_t *bytes;
	TAILQ_HEAD(, roce_qp) holders; /* by when they last added one */
	uint32_t used;		       /* entries from here on have never been touched */
};

enum roce_hole_state {
	ROCE_HOLE_RECENT, /* it may only be late */
	ROCE_HOLE_DUE,
	ROCE_HOLE_RESENT,
	ROCE_HOLE_STATES,
};

struct roce_hole {
	TAILQ_ENTRY(roce_hole) link, turn;
	uint64_t resent_at; /* first, or 0 */
	uint32_t psn;
	uint32_t next_when_sent; /* req.next, when it was last sent again */
	uint8_t state;		 /* enum roce_hole_state */
};
TAILQ_HEAD(roce_holes, roce_hole);

struct roce_hole_pool {
	struct roce_holes free;
	struct roce_hole *holes;
	uint32_t used; /* those from here on have never been touched */
};

/* From `low` up to `high`, every PSN but the holes has arrived. See rc/scoreboard.c. */
struct roce_scoreboard {
	uint32_t low, high, count, due_count;
	bool is_cut_short;	 /* the last SACK had no room for what lies beyond `high` */
	struct roce_holes holes; /* by PSN */
	struct roce_holes in_state[ROCE_HOLE_STATES]; /* in order of time */
};

/* How long a hole waits for its packet. See rc/scoreboard.c. */
struct roce_reordering {
	uint8_t quarters;    /* of the congestion window */
	uint8_t losses_left; /* with no late packet, until that is 0 again */
	uint64_t raised_at;
};

#define ROCE_HOST_BITS 12

/* What a poller knows of the peers whose addresses have one hash. */
struct roce_host {
	LIST_HEAD(, roce_qp) qps;    /* the reliable requesters */
	LIST_HEAD(, roce_qp) silent; /* those of them that have had no answer for long */
	LIST_HEAD(, roce_next_hop) next_hops;
	uint64_t srtt;		 /* the latest that any of them measured */
	uint64_t notified_until; /* the QPs of a dead one have been told */
};

TAILQ_HEAD(roce_waitq, roce_qp);

/* The RC posts since the last progress: see coalesce.c. */
struct roce_run {
	bool may_hold;			 /* the poller has an alarm, and no progress is under way */
	bool has_held_post, is_learning; /* of the post that is under way */
	bool was_long;			 /* the run before */
	uint32_t posts;
	uint32_t unjudged; /* posts since timed_at */
	uint32_t streak;   /* of posts that the next call followed at once */
	struct roce_waitq held;
	uint64_t timed_at, alarm_set_at;
	struct soft_timer alarm; /* cancels the poller's */
};

/* See nat.c. */
struct roce_nat_watch {
	uint64_t next_warning, next_suspicion, next_notice;
	struct plv_gid source; /* of the last packet that failed its ICRC */
	uint64_t good_packets; /* before that */
	uint32_t errors;       /* in a row from there */
};

/* Who has lately asked a poller for credits, a bit for each hash: see credit.c. */
struct roce_senders {
	uint64_t recent[4], earlier[4];
	uint64_t began;
};

struct roce_poller {
	struct soft_poller soft;
	struct roce_queue *queue;
	LIST_HEAD(, roce_qp) pending_acks; /* QPs that have an ACK or NAK to send */
	bool delaying_acks;		   /* until the next post or progress */
	bool coalesces;
	struct roce_run run;
	struct roce_qp *replier; /* has replied to its peer since the last flush */
	uint64_t forwarded_to;	 /* bit n: poller n may need waking */
	uint64_t arrival;	 /* see roce_arrival_time() */
	SLIST_HEAD(, roce_extension_poller) extensions;
	/* The scheduler's. */
	uint32_t load, max_load; /* in flight on all QPs, in short packets */
	uint32_t busy_qps;	 /* that count towards it */
	uint32_t tested_qps;	 /* in ROCE_PEER_TESTED */
	uint32_t waiting;	 /* QPs in the two queues */
	struct roce_waitq waitq; /* for the load to fall */
	struct roce_waitq test_queue;
	uint32_t tests_sent;
	uint64_t last_silence; /* when a QP's peer last became ROCE_PEER_SILENT */

	uint64_t srtt; /* the latest that any QP measured */
	struct roce_nat_watch nat;
	struct roce_reorder_pool pool;
	struct roce_assemblies *assemblies; /* see pieces.c */
	uint64_t next_mtu_report;
	bool has_warned_of_mtu;
	struct roce_hole_pool hole_pool;
	uint64_t *digests; /* see rc/passes.c */
	struct roce_host *hosts;
	struct roce_window *windows; /* NULL unless the link needs credits */
	struct roce_senders senders;
	struct roce_unresolved *unresolved;
	uint32_t unresolved_count;	  /* datagrams in it */
	bool is_unresolved;		  /* the packet in `scratch` is for it */
	uint8_t scratch[ROCE_MAX_PACKET]; /* where a packet without a route is built */
};

enum roce_retransmit {
	ROCE_RETRANSMIT_NONE,
	ROCE_RETRANSMIT_SELECTIVE, /* only what the peer asked for */
	ROCE_RETRANSMIT_ALL,	   /* go-back-N */
};

/* Only a QP whose peer is responsive adds to what it has in flight. */
enum roce_peer_state {
	ROCE_PEER_RESPONSIVE,
	ROCE_PEER_TESTED, /* one packet is to show whether the peer is there */
	ROCE_PEER_SILENT,
};

/* The test of whether a long queue is the QP's own. */
struct roce_drain {
	uint64_t rtt; /* before the latest cut, or 0 before the first */
	float window, threshold;
	uint8_t samples_left; /* before the next step; 0 if there is no test */
};

/* See rc/congestion.c. Windows are in packets. */
struct roce_congestion {
	bool has_sent_bulk;
	bool is_limited, was_limited; /* by the window, in this round trip and the last */
	bool has_new_rtt;	      /* since a loss was last weighed */
	bool is_plateau_sure;	      /* it is not from the end of slow start */
	uint8_t rounds_since_cut;
	uint8_t silences;	  /* timeouts that may yet prove to be losses */
	uint32_t delivered, lost; /* since episode_at */
	uint32_t uncounted;	  /* delivered, and the window has yet to grow for them */
	float window, threshold;  /* slow start ends there */
	float growth, step;
	float plateau, time_to_plateau; /* CUBIC's W_max, and K in seconds */
	float loss_window;		/* at the last episode */
	uint16_t evidence;		/* that losses are noise */
	uint16_t noisy_rounds;		/* for which they are taken to be */
	uint64_t elapsed;		/* on CUBIC's curve */
	uint64_t round_end, cut_at, episode_at;
	uint64_t rtts[2];		 /* the latest samples, newest first */
	uint64_t base_rtt, base_seen_at; /* without a queue of ours */
	uint64_t loss_rtt;		 /* the longest at recent losses */
	struct roce_drain drain;
};

#define ROCE_STAMPS 8

/* On a long path, more packets are timed than the one in each round trip. See rc/timer.c. */
struct roce_stamps {
	uint8_t made, used; /* these run freely */
	uint32_t psns[ROCE_STAMPS];
	uint64_t times[ROCE_STAMPS];
	uint64_t latest;
	uint64_t least; /* round trip since the last sample, or 0 */
};

struct roce_pacer {
	uint64_t gap; /* between packets, or 0 */
	uint64_t due; /* the next packet's time */
	struct soft_timer timer;
};

/* See rc/bundle.c. */
struct roce_bundling {
	uint32_t paused_at, pause; /* in PSNs */
	bool has_sent;		   /* since then */
};

/* In PSNs: unacked <= next, and what is to be resent lies between them. */
struct roce_requester {
	uint32_t unacked, next;
	bool mid_message; /* part of the request at sq.next has been sent */
	uint32_t fetches; /* READ and atomic packets that await their answers */
	uint32_t reads;	  /* the READs among them */

	uint8_t rexmit; /* enum roce_retransmit */
	uint32_t rexmit_start, rexmit_next, rexmit_end;
	uint32_t rexmit_high;  /* `next` when the retransmission began */
	uint8_t go_backs_left; /* before trying again whether the peer keeps early packets */
	bool repeats_singly; /* in this retransmission, each request waits for the last's answer */
	bool probes_due;
	/* See rc/selective.c. */
	bool is_repairing;	  /* a scoreboard is not empty */
	uint8_t pass;		  /* of its READs */
	uint32_t left_out;	  /* outstanding PSNs that have arrived, or are lost */
	uint32_t delivered_early; /* those for which the window has grown already */

	uint32_t cwnd;	      /* the congestion window, in whole packets */
	uint32_t recover_psn; /* it has been cut for the losses before this PSN */
	uint8_t reach;	      /* the path holds 2^this times what the link's buffer does */
	struct roce_bundling bundling;
	struct roce_pacer pacer;
	struct roce_congestion cc;
	struct roce_stamps stamps;

	uint32_t load;	    /* its part of the poller's */
	uint32_t weight;    /* of a PSN in that */
	uint8_t peer_state; /* enum roce_peer_state */
	bool has_turn, is_listed_silent;
	struct roce_waitq *waitq; /* that it is in, or NULL */
	TAILQ_ENTRY(roce_qp) wait_link;
	LIST_ENTRY(roce_qp) silent_link;
	uint64_t answered_at;

	struct soft_timer timer;
	uint64_t interval; /* that the timer was set for */
	uint64_t probed_at;
	uint64_t waited;    /* without an answer */
	uint64_t srtt;	    /* the smoothed round-trip time */
	uint64_t rtt_start; /* when rtt_psn left, or 0 */
	uint32_t rtt_psn;
	uint32_t peer_msn;   /* the peer's messages so far, when we last replied to one */
	uint64_t replied_at; /* and when that was */
	bool pingpong;	     /* that was soon after the time before */
	uint8_t backoff;
	uint8_t spoilt_samples; /* in a row, by a timeout */
	uint8_t rnr_naks;
	bool peer_is_dead; /* and has not answered since that was learnt */
	bool paused;	   /* all in flight has been refused, and the timer ends the pause */
	struct {
		uint64_t since; /* the first RNR NAK for this request, or 0 */
		bool probed;	/* and the peer has yet to answer */
		bool got_ready_ack;
		bool peer_sends_ready_acks;
	} rnr;
	uint32_t last_lost_reply;
	struct roce_scoreboard requests, replies;
	struct roce_reordering reordering;
	struct roce_reorder_queue early_replies;
	uint64_t rtt_bound; /* until `srtt` is known: how long the last answer took, probes included
			     */
};

/* The part of a READ that is still to be sent. */
struct roce_reply {
	uint64_t addr;
	uint32_t key, length;
	uint32_t psn, packets;
	uint16_t payload, limit; /* as in struct roce_read_sizes */
	uint8_t pass;
	bool must_match; /* what that pass has read already */
	bool begun, is_repeat, is_fitted;
};

struct roce_responder {
	uint32_t expected; /* PSN */
	uint32_t msn;
	uint8_t pending;	/* the syndrome to send, or 0 */
	uint8_t naks;		/* sent for `expected` */
	uint8_t fatal_syndrome; /* with which the QP failed, or 0 */
	bool listed;		/* in the poller's pending_acks */
	bool never_ready;	/* every request gets an RNR NAK */
	uint16_t middle_length; /* of each middle packet of the WRITE that is arriving */
	LIST_ENTRY(roce_qp) ack_link;
	struct roce_reorder_queue reorder; /* by PSN */
	TAILQ_ENTRY(roce_qp) holder_link;
	uint64_t reordered_at; /* last; 0 unless it is among the pool's holders */
	struct roce_reply reply;
	struct soft_timer ready_timer; /* repeats a ready ACK; see rc/rnr.c */
	uint32_t ready_psn;
	uint8_t ready_acks;
	uint64_t next_cnp;
	uint32_t pass_ends[1 + ROCE_PASSES]; /* how far each has read */
	uint32_t atomics; /* executed so far; the latest are kept for their duplicates */
	uint32_t atomic_psns[SOFT_MAX_RD_ATOMIC];
	uint64_t atomic_values[SOFT_MAX_RD_ATOMIC];
};

/* What the peer has announced; see rc/features.c. */
struct roce_peer {
	uint32_t features;
	uint16_t max_packet;
	uint8_t offers;	   /* that we have made */
	bool has_answered; /* one of them, and so knows our features */
	uint64_t next_offer;
};

#define ROCE_NO_LIMIT UINT16_MAX

/* What is known of the path's MTU. Sizes are from BTH to ICRC. */
struct roce_pmtu {
	uint16_t limit;		/* a longer packet is cut; ROCE_NO_LIMIT until a probe has told */
	uint16_t payload;	/* that fills it */
	uint32_t fit_above;	/* a longer request gets that payload instead of the path MTU */
	uint32_t reviewed_room; /* the link's at the last review; 0 when one is due */
	uint32_t packets_cut;
	bool follows_route; /* the path MTU is below the link's only because the route's is */

	/* The search: see rc/pmtu.c. */
	uint16_t good, bad; /* the longest size that has passed, and the shortest that has failed */
	uint16_t trial;	    /* between them, or 0 if there is no search */
	uint8_t misses, raise_backoff;
	uint32_t serial, serial_before; /* of the latest probe, and of the last before this trial */
	uint32_t last_marker;
	bool has_marker; /* since the latest probe */
	bool is_raising; /* and not only checking the size in use */
	uint64_t raise_at;
	struct soft_timer timer;

	/* The evidence: see rc/black_hole.c. */
	uint32_t stalled_psn; /* req.unacked at the last timeout */
	bool is_stalled, has_answer, has_warned;
	uint8_t answers;
	uint32_t reported_mtu; /* by ICMP, or 0 */
	uint64_t reported_at;  /* first */
};

struct roce_qp {
	struct soft_qp soft;
	/* All below is zero in RESET. */
	uint8_t service;
	uint8_t mtu_shift;
	uint16_t pkey;
	uint32_t mtu;
	uint32_t mtu_window; /* the most full packets that the link takes */
	uint32_t mtu_weight; /* one of them, in short packets */
	uint32_t mtu_turn;   /* so many make a turn: up to ROCE_QUANTUM, in whole batches */
	uint32_t read_piece; /* packets that one READ request asks for on a short path */

	const struct roce_extension *extension; /* or NULL */
	struct roce_extension_poller *extension_poller;
	/* The extension sets these three, and credit.c the first on UC and UD. */
	uint32_t bth_reserved; /* bits beside the PSN of every packet */
	uint8_t trailer;       /* bytes before its ICRC */
	bool offers_requests;

	/* See coalesce.c. */
	bool is_held;
	uint32_t posted_before; /* sq.posted, at the last post */
	TAILQ_ENTRY(roce_qp) held_link;

	struct roce_peer peer;
	struct roce_path path;
	uint64_t moves_after;	   /* it keeps its source port until then */
	uint32_t newest_duplicate; /* PSN */
	struct roce_host *host;	   /* that it is listed with, or NULL */
	LIST_ENTRY(roce_qp) host_link;
	struct roce_requester req;
	struct roce_responder resp;
	struct roce_pmtu pmtu;
	struct soft_timer next_hop; /* while that is being resolved */
	uint64_t resolving_since, resolve_at;
	uint32_t resolving_reply; /* resp.reply.psn, when it last had to wait */
	/* UC and UD; see credit.c. */
	struct roce_window *window;  /* of its latest packet, or NULL */
	struct roce_window *awaited; /* in whose queue it is, or NULL */
	TAILQ_ENTRY(roce_qp) window_link;
};

static inline struct roce_poller *
roce_poller_of(const struct roce_qp *qp)
{
	return (struct roce_poller *)qp->soft.base.poller;
}

static inline uint64_t
roce_now(const struct roce_qp *qp)
{
	return soft_now(soft_poller_of(&qp->soft));
}

static inline void
roce_timer_set(const struct roce_qp *qp, struct soft_timer *timer, uint64_t deadline)
{
	soft_timer_set(soft_poller_of(&qp->soft), timer, deadline);
}

/* A time after the packets in hand arrived: one reading of the clock serves a burst. */
static inline uint64_t
roce_arrival_time(const struct roce_qp *qp)
{
	struct roce_poller *poller = roce_poller_of(qp);

	if (!poller->arrival)
		poller->arrival = soft_now(&poller->soft);
	return poller->arrival;
}

static inline void
roce_count(const struct roce_qp *qp, unsigned int counter)
{
	soft_count(soft_poller_of(&qp->soft), counter, 1);
}

/* The counter that has this index in the counter_names of the QP's extension. */
static inline unsigned int
roce_extension_counter(const struct roce_qp *qp, unsigned int index)
{
	return qp->extension_poller->first_counter + index;
}

static inline void
roce_drop(struct soft_poller *poller, unsigned int reason)
{
	soft_count(poller, reason, 1);
	soft_count(poller, SOFT_RX_DROPS, 1);
}

static inline void
roce_qp_drop(const struct roce_qp *qp, unsigned int reason)
{
	roce_drop(soft_poller_of(&qp->soft), reason);
}

static inline uint32_t
roce_packets_of(uint32_t length, uint32_t payload)
{
	return length > payload ? (length - 1) / payload + 1 : 1;
}

/* Where in a numbered request its packet of this index starts. After the last, its length. */
static inline uint32_t
roce_offset_of(const struct soft_wqe *wqe, uint32_t index)
{
	return index ? RTE_MIN(index * wqe->sizes.payload - wqe->sizes.shortfall, wqe->length) : 0;
}

/* The data in so many packets from there on. */
static inline uint32_t
roce_length_of(const struct soft_wqe *wqe, uint32_t index, uint32_t packets)
{
	return roce_offset_of(wqe, index + packets) - roce_offset_of(wqe, index);
}

static inline uint32_t
roce_in_flight(const struct roce_qp *qp)
{
	return qp->req.next - qp->req.unacked - qp->req.left_out;
}

/* Move *index on to the request that has this PSN, which has been sent. */
static inline struct soft_wqe *
roce_seek(const struct roce_qp *qp, uint32_t *index, uint32_t psn)
{
	while (roce_psn_before(soft_wqe_at(&qp->soft, *index)->last_psn, psn))
		++*index;
	return soft_wqe_at(&qp->soft, *index);
}

/* The longest packet that the link now takes, BTH to ICRC. */
static inline uint32_t
roce_link_room(const struct roce_qp *qp)
{
	return plv_load(&((struct roce_device *)qp->soft.dev)->max_packet);
}

static inline uint32_t
roce_ip_headers_of(const struct roce_qp *qp)
{
	return plv_gid_is_ipv4(&qp->path.av.dgid) ? ROCE_IPV4_HEADERS : ROCE_IPV6_HEADERS;
}

static inline struct roce_host *
roce_host_of(const struct roce_poller *poller, const struct plv_gid *gid)
{
	return &poller->hosts[plv_gid_hash(gid) >> (32 - ROCE_HOST_BITS)];
}

static inline bool
roce_is_from_peer(struct roce_qp *qp, const struct roce_packet *packet)
{
	unsigned int reason;

	if (unlikely(!roce_comes_from(packet, &qp->path.av.dgid)))
		reason = ROCE_WRONG_SOURCE;
	else if (unlikely(!roce_pkeys_match(qp->pkey, be16toh(packet->bth->pkey))))
		reason = ROCE_PKEY_VIOLATIONS;
	else
		return true;
	roce_qp_drop(qp, reason);
	return false;
}

#endif
