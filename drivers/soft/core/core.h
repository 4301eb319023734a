/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The software adapter's core: queues, keys, placement, completions, errors and
 * flush. A transport moves requests between cores, and holds no verbs rule.
 *
 * "The engine" is whichever thread runs a poller's data path, inside its gate.
 * Everything here that is not marked as the application's belongs to the engine.
 * Control operations pause it, and so may touch both sides. A pointer into a
 * region is good only until the engine leaves the gate.
 *
 * A transport includes requester.h and responder.h.
 */
#ifndef PLV_SOFT_CORE_H
#define PLV_SOFT_CORE_H

#include "config/limits.h"
#include "soft/core/speck.h"
#include "soft/core/timer.h"
#include "soft/soft.h"
#include "verbs/check.h"
#include "verbs/notifier.h"

struct soft_device;
struct soft_poller;
struct soft_qp;
struct soft_mr;

enum soft_counter {
	SOFT_TX_PACKETS,
	SOFT_TX_BYTES, /* of payload, as is rx_bytes */
	SOFT_RX_PACKETS,
	SOFT_RX_BYTES,
	SOFT_RX_DROPS,
	SOFT_RNR_NAKS_SENT,
	SOFT_RNR_NAKS_RECEIVED,
	SOFT_RETRANSMITS,
	SOFT_ACCESS_VIOLATIONS,
	SOFT_QKEY_VIOLATIONS,
	SOFT_QP_ERRORS,
	SOFT_CQ_OVERFLOWS,
	SOFT_GENERAL_ERRORS,
	SOFT_DC_RETARGETS,
	SOFT_DC_CONNECTS,
	SOFT_DC_KEY_VIOLATIONS,
	SOFT_DC_THROTTLED,
	SOFT_DC_RECLAIMS,
	SOFT_CORE_COUNTERS, /* a transport's own start here */
	SOFT_MAX_COUNTERS = 96,
};

/* Those marked "optional" may be NULL. */
struct soft_transport {
	size_t poller_size, qp_size;	  /* of structs that start with soft_poller and soft_qp */
	const char *const *counter_names; /* NULL-terminated */

	/* Release the transport's part; the core then frees the device. */
	void (*close)(struct soft_device *dev);
	void (*leave)(struct soft_device *dev);			    /* optional; as plv_ops.leave */
	void (*port_refresh)(struct soft_device *dev);		    /* optional */
	int (*set_mtu)(struct soft_device *dev, uint32_t link_mtu); /* optional */

	int (*prepare_route)(struct soft_device *dev,
			     const struct plv_av *av); /* optional; for an AH */

	/* Adds what should wake a sleeper to the epoll set poller->base.engine_fd. */
	int (*poller_create)(struct soft_poller *poller);
	void (*poller_destroy)(struct soft_poller *poller);
	/* Receive a bounded batch. Returns above zero if there was work. */
	int (*receive)(struct soft_poller *poller);
	/* Send what soft_sq_peek() offers. Without room, soft_qp_wait() or set a timer. */
	void (*transmit)(struct soft_qp *qp);
	/* Optional: the post of a connected QP whose caller is the engine. See post.h. */
	plv_post_send_fn *post_send;
	plv_post_send_fn *dci_post_send; /* optional: the same for a DCI */
	/* Optional: ends each post and progress, so that what they made can leave in one burst. */
	void (*end_burst)(struct soft_poller *poller);
	/* Optional: send at once what is being held back. As plv_ops.flush. */
	void (*send_deferred)(struct soft_poller *poller);
	/* As plv_ops.prepare_sleep. The core sees to timers. */
	bool (*prepare_sleep)(struct soft_poller *poller);
	/* Optional: starts the first progress after prepare_sleep. */
	void (*wake)(struct soft_poller *poller);

	/* Optional: may refuse a change, or acquire what it needs. Nothing is stored yet. */
	int (*qp_prepare)(struct soft_qp *qp, const struct plv_qp_attr *attr, uint64_t mask);
	/* qp->base or qp->admits has changed; `mask` is what was set. Not for ERR or RESET. */
	void (*qp_changed)(struct soft_qp *qp, uint64_t mask);
	/* The PSN that the QP expects, and that of its next new packet. */
	void (*qp_psns)(const struct soft_qp *qp, uint32_t *rq_psn, uint32_t *sq_psn);
	/*
	 * The QP enters ERR or RESET, or is destroyed: forget what is in flight and
	 * cancel its timers. May come again, and from within any call to the core
	 * that can fail a QP. Never waits.
	 */
	void (*qp_stop)(struct soft_qp *qp);
	/* Optional, before qp_stop in a control operation: finish what needs no waiting. */
	void (*qp_collect)(struct soft_qp *qp);
	/* Optional, after qp_stop in a control operation: wait until no peer uses the QP. */
	int (*qp_quiesce)(struct soft_qp *qp);
	/* Optional, after those, on RESET and destroy: release what the QP has acquired. */
	void (*qp_release)(struct soft_qp *qp);

	/*
	 * Tell the QP's peer, which was refused for lack of a receive, to send again: there is one
	 * now, or the QP is stopping. It may come from within soft_respond() for another QP.
	 */
	void (*notify_ready)(struct soft_qp *qp);

	/* Optional, and what gives PLV_CAP_DC: a DCI has a new target. See dc.h. */
	void (*retarget)(struct soft_qp *qp);

	/* Optional: offer a new contiguous region to peers, and take it back. */
	void (*mr_publish)(struct soft_device *dev, struct soft_mr *mr);
	int (*mr_revoke)(struct soft_device *dev, struct soft_mr *mr);
	/* With those: stop offering it, but wait for nobody. As struct plv_notifier_ops. */
	void (*mr_hide)(struct soft_device *dev, struct soft_mr *mr);
	/*
	 * Optional: let go of a region that is being deregistered; true if that leaves work. The
	 * gate is closed, but the application may be polling, so nothing may be completed.
	 */
	bool (*mr_forget)(struct soft_poller *poller, const struct soft_mr *mr);
};

struct soft_device {
	struct plv_device base;
	const struct soft_transport *transport;
	struct plv_ops ops;
	uint64_t (*clock)(struct soft_device *dev); /* nanoseconds; CLOCK_MONOTONIC by default */

	_Atomic(struct soft_mr *) *mrs; /* by soft_key_slot() */
	struct soft_qp **qps;		/* by soft_qp_slot(); read only by the owner */
	_Atomic uint8_t *qp_owners;	/* by the same: the poller's index + 1, or 0 */
	uint32_t next_qp_slot;
	uint64_t last_qp_serial;
	/* An atomic on such a region takes two steps, so while there are any, all take the lock. */
	_Atomic uint32_t on_demand_regions;
	struct plv_lock atomic_lock;
	struct soft_speck keys;
	uint64_t past_counters[SOFT_MAX_COUNTERS]; /* of pollers that are gone */
};

/* QPs that wait for something, first come, first served. A QP is in at most one. */
TAILQ_HEAD(soft_waitq, soft_qp);

#define SOFT_DOORBELLS 1024u

/* How a post tells an engine on another thread which QP has work. */
struct soft_doorbells {
	/* The application's. */
	_Atomic uint32_t produced;
	_Atomic uint32_t overflows; /* rises when the ring is full: look at every QP */
	uint32_t known_consumed;
	/* The engine's. */
	_Alignas(PLV_CACHE_LINE) _Atomic uint32_t consumed;
	uint32_t known_overflows;
	_Alignas(PLV_CACHE_LINE) struct soft_qp *ring[SOFT_DOORBELLS];
};

#define SOFT_KEY_LIVE (UINT64_C(1) << 32)

struct soft_mr {
	struct plv_mr base;
	_Atomic uint64_t live_key; /* key | SOFT_KEY_LIVE while valid, else 0 */
	const struct plv_pd *pd;   /* NULL: any, or one that soft_key_resolve() checks */
	uint64_t iova, length;
	uint8_t *_Atomic memory; /* the byte at iova; NULL where `translate` finds the bytes */
	uint32_t access;
	bool published; /* the transport's */
	soft_translate_fn *translate;
	void *context;
	void **pages;
	uint64_t page_count;
	uint32_t page_size;
	_Atomic uint32_t mapped_key; /* base.lkey, for the engine */
	bool tracks_pollers;	     /* plv_mr_map() may change it */
	_Atomic uint64_t used_by;    /* bit n: poller n has used it since then */
	/* For a window or an on-demand region, whose bytes nobody may point at; else NULL. */
	const struct soft_indirect *indirect;
	_Atomic uint32_t windows; /* bound to it; see window.h */
	struct plv_notifier notifier;
};

/* A window as one key check has found it. */
struct soft_window_view {
	struct soft_mr mr;
	uint64_t binding;
};

#define SOFT_BOUNCE_BYTES (32u << 10)

struct soft_poller {
	struct plv_poller base;
	_Alignas(PLV_CACHE_LINE) struct soft_device *dev;
	const struct soft_transport *transport;
	struct soft_doorbells *doorbells; /* only where the engine is on another thread */
	_Alignas(PLV_CACHE_LINE) struct soft_waitq ready;
	uint32_t qpn_prefix; /* of its QPs' numbers: its index, unless the transport chooses */
	uint32_t busy_rounds, idle_rounds;
	bool spins; /* idle rounds have been following each other closely */
	uint64_t clocked_at;
	const struct plv_cq *polled;	 /* last, by the application; only to be compared */
	struct soft_qp *awaiting_answer; /* to its next request; see turns.c */
	bool slept;
	bool cq_overflowed;
	int timer_fd;
	uint64_t timer_fd_deadline;
	uint32_t last_generation;
	LIST_HEAD(, soft_qp) qps;
	struct plv_memory_user memory_user;
	_Atomic uint64_t counters[SOFT_MAX_COUNTERS];
	struct soft_timers timers;
	struct soft_window_view window_view; /* good until the next check of a window's key */
	uint8_t *bounce; /* SOFT_BOUNCE_BYTES, for sending from an on-demand region */
};

/* The start of struct plv_wc, and what polling it frees. */
struct soft_cqe {
	uint64_t wr_id;
	void *qp_context;
	uint8_t status, opcode;
	uint16_t flags;
	uint32_t byte_len, imm, qp_num, src_qp, vendor_err;
	uint16_t pkey_index;
	uint8_t sl;
	uint8_t zero[5];
	uint32_t *freed; /* a queue's counter, raised by `frees` */
	uint32_t frees;
	uint32_t generation; /* its QP's */
};

enum soft_arming {
	SOFT_UNARMED,
	SOFT_ARMED_SOLICITED,
	SOFT_ARMED,
};

/* The end of struct plv_wc. */
struct soft_stamp {
	uint64_t timestamp, wall_clock;
};

struct soft_cq {
	struct plv_cq base;
	struct soft_cqe *ring;
	struct soft_stamp *stamps; /* beside the ring, if the CQ has flags; else NULL */
	uint32_t mask;
	uint32_t quick_depth; /* the depth; or 0, so that soft_cq_prepare() stamps every completion
			       */
	_Atomic bool overflowed;
	/* The engine's. */
	_Alignas(PLV_CACHE_LINE) _Atomic uint32_t produced;
	uint32_t known_consumed;
	uint8_t arming;
	/* The application's. */
	_Alignas(PLV_CACHE_LINE) _Atomic uint32_t consumed;
	uint32_t polls;
	uint32_t unchecked; /* so many of the oldest may be orphans */
	uint32_t counted;   /* and so many of those are in their QPs' unpolled_receives */
};

/* In a WQE's flags: its DC target, in the extras, differs from that of the request before. */
#define SOFT_WQE_RETARGET 0x8000u

/* How a transport has cut a request into packets. */
struct soft_sizes {
	uint16_t payload;  /* of each but the first and the last */
	uint8_t shortfall; /* of the first, for its longer headers */
	bool is_fitted;	   /* to the path, whatever the QP's path MTU says */
};

/* A queued send request. The first line of its slot holds one piece, or 16 inline bytes. */
struct soft_wqe {
	uint64_t wr_id;
	uint8_t opcode, num_sge;
	uint16_t flags;
	uint32_t imm; /* or invalidate_key, or access */
	uint64_t remote_addr;
	uint32_t rkey; /* PLV_WR_REG_MR, PLV_WR_BIND_MW: the new key */
	uint32_t length;
	uint8_t status; /* of a local failure that awaits its turn */
	uint8_t fault;
	/* These four are the transport's, and not initialised. */
	uint16_t read_piece;
	struct soft_sizes sizes;
	uint32_t first_psn, last_psn;
	struct plv_sge sges[]; /* or the inline data */
};

/* What only atomics, binds, datagrams and DC need, in an array beside the WQEs. */
struct soft_wqe_extra {
	union {
		struct {
			uint64_t compare_add, swap;
		};
		struct {
			uint64_t bind_length;
			uint32_t region_key;
		};
	};
	uint64_t dc_key;
	struct plv_av av;
	uint32_t remote_qpn, qkey;
	uint16_t pkey_index; /* the QP's own, but for the GSI QP */
};

/* A loop does well to copy this: its stores could alias the QP's own. */
struct soft_sq_ring {
	uint8_t *slots;
	uint32_t mask, stride;
};

/* Indices run freely: freed <= done <= next <= started <= posted. */
struct soft_sq {
	struct soft_sq_ring ring;
	struct soft_wqe_extra *extras;
	/* The application's. */
	_Atomic uint32_t posted;
	uint32_t freed; /* by polling */
	/* The engine's. */
	uint32_t done;	      /* the oldest that is not complete */
	uint32_t next;	      /* to transmit; a transport may move it back as far as `done` */
	uint32_t started;     /* the first that soft_sq_peek() has not yet offered */
	uint32_t reported;    /* the first that no completion covers */
	uint16_t fetching;    /* READs and atomics that are started but not done */
	uint8_t forced_flags; /* that every request counts as having */
	bool held;	      /* something waits for earlier requests to complete */
};

struct soft_rqe {
	uint64_t wr_id;
	uint32_t num_sge;
	uint32_t length; /* of all pieces, up to UINT32_MAX */
	struct plv_sge sges[];
};

struct soft_rq {
	uint8_t *ring;
	const struct plv_pd *pd;
	uint32_t mask, stride, depth, max_sge;
	/* The application's. */
	_Atomic uint32_t posted;
	uint32_t freed;
	/* The engine's. */
	uint32_t taken;
	uint32_t limit;	   /* an SRQ's; 0 when not armed */
	uint32_t waiters;  /* the QPs in the queues below; see rnr.c */
	uint32_t reserved; /* receives, for those of them that have been notified */
	/* While there are any: a QP whose doorbell a post rings. */
	_Atomic(struct soft_qp *) doorbell_qp;
	uint32_t kept; /* of the reserved, for those that are overdue */
	struct soft_waitq refused, notified, overdue;
	struct soft_timer recheck;
};

/* A QP's wait for receives, after it has answered its peer with an RNR NAK. */
struct soft_rnr_wait {
	struct soft_waitq *queue; /* of its RQ that it is in, or NULL */
	TAILQ_ENTRY(soft_qp) link;
	struct soft_timer lease;
	uint32_t receives; /* reserved for it */
	uint8_t expiries;  /* reservations that its peer came too late for */
	bool was_used, is_kept;
};

struct soft_srq {
	struct plv_srq base;
	struct soft_rq rq;
};

/* A leaky bucket for wrong keys that do not fail a QP: a few at once, then few a second. */
struct soft_throttle {
	uint64_t empty_at;
};

/* The message that is arriving. */
struct soft_inbound {
	const struct soft_rqe *rqe; /* the receive in use, if any */
	uint32_t open; /* PLV_OPS_SEND or PLV_OPS_WRITE between first and last, else 0 */
	uint32_t offset;
	uint64_t addr;
	uint32_t key, total;
};

/* See turns.c. */
struct soft_turns {
	uint32_t answered; /* sq.posted when the last plain WRITE arrived */
	uint16_t misses;   /* a bit for each stay in a row that has run out */
	uint16_t to_skip;
};

struct soft_qp {
	struct plv_qp base;
	struct soft_device *dev;
	bool runs_engine; /* a post does; see plv_cq_runs_engine() */
	struct soft_waitq *waiting_in;
	struct soft_sq sq;
	struct soft_rq *rq; /* own_rq, or the SRQ's */
	struct soft_rq own_rq;
	struct soft_inbound in;
	struct soft_rqe *srq_rqe; /* a copy, as an SRQ's slots are freed out of order */
	void (*refill)(void *qp_context);
	uint32_t admits;	       /* see soft_qp_admits() */
	struct soft_throttle throttle; /* of a UC QP's peer */
	bool established;	       /* PLV_EVENT_COMM_EST has been raised */
	bool draining;		       /* PLV_EVENT_SQ_DRAINED is owed */
	uint32_t completes_as;	       /* the QP number in its send completions */
	uint32_t generation;	       /* marks its completions; see orphans.c */
	uint32_t unpolled_receives;    /* of those that its CQ has counted */
	uint32_t lost_receives;	       /* to a CQ overflow; a reset frees their places */
	uint64_t last_mask;
	struct soft_rnr_wait rnr_wait;
	struct soft_turns turns;
	/* The application's: where the last request of a DCI or of a datagram QP goes. */
	struct {
		struct plv_gid host;
		uint64_t ah_serial, key;
		uint32_t qpn;
	} posted_target;
	_Atomic uint32_t
		host_changed_at; /* the last datagram for another host than the one before it */
	uint64_t dc_key;	 /* of a DCI's current target */
	/* A DCT's sessions, or a session's DCT. */
	struct soft_waitq sessions;
	uint32_t session_count, waiting_sessions;
	bool is_closing;     /* see soft_session_close() */
	bool uses_throttles; /* a DCT has met a wrong key */
	uint32_t repeats;    /* what it admitted until then */
	uint8_t *session_room;
	struct soft_throttle *host_throttles; /* by soft_host_hash() */
	struct soft_qp *dct;
	TAILQ_ENTRY(soft_qp) session_link;
	TAILQ_ENTRY(soft_qp) wait_link;
	LIST_ENTRY(soft_qp) link;
	uint64_t serial; /* never reused in its device; 0 for a session */
};

/*
 * Allocate a device of `size` bytes that starts with struct soft_device, with
 * the core's limits and capabilities, and the P_Key table { 0xffff }. The
 * transport then fills in info.name, info.protocol and the port.
 */
int soft_device_create(const struct soft_transport *transport, size_t size,
		       struct soft_device **dev);
/* Undo that, when opening fails later. */
void soft_device_free(struct soft_device *dev);
/* Add PLV_CAP_MULTICAST, with the transport's plv_ops.group_join and group_leave. */
void soft_device_add_multicast(struct soft_device *dev, int (*join)(struct plv_group *group),
			       void (*leave)(struct plv_group *group));

static inline struct soft_poller *
soft_poller_of(const struct soft_qp *qp)
{
	return (struct soft_poller *)qp->base.poller;
}

static inline void
soft_count(struct soft_poller *poller, unsigned int counter, uint64_t amount)
{
	plv_tally(&poller->counters[counter], amount);
}

static inline void
soft_count_retransmit(const struct soft_qp *qp)
{
	soft_count(soft_poller_of(qp), SOFT_RETRANSMITS, 1);
	plv_qp_note_retransmit(&qp->base);
}

static inline void
soft_count_rnr_nak_sent(const struct soft_qp *qp)
{
	soft_count(soft_poller_of(qp), SOFT_RNR_NAKS_SENT, 1);
	plv_qp_count(&qp->base, PLV_STAT_RNR_NAKS_SENT, 1);
}

static inline void
soft_count_rnr_nak_received(const struct soft_qp *qp)
{
	soft_count(soft_poller_of(qp), SOFT_RNR_NAKS_RECEIVED, 1);
	plv_qp_note_rnr_wait(&qp->base);
}

static inline uint64_t
soft_now(struct soft_poller *poller)
{
	return poller->timers.now = poller->dev->clock(poller->dev);
}

/* Putting off a timer that is set costs a store. It is unset when it expires. */
static inline void
soft_timer_set(struct soft_poller *poller, struct soft_timer *timer, uint64_t deadline)
{
	if (timer->deadline && deadline >= timer->deadline) {
		timer->deadline = deadline;
		return;
	}
	soft_timer_cancel(timer);
	soft_timers_file(&poller->timers, timer, deadline ?: 1);
}

static inline void
soft_qp_stop_waiting(struct soft_qp *qp)
{
	if (qp->waiting_in)
		TAILQ_REMOVE(qp->waiting_in, qp, wait_link);
	qp->waiting_in = NULL;
}

/* Join a queue, unless the QP is in one. Posts do not call `transmit` for a QP that waits. */
static inline void
soft_qp_wait(struct soft_qp *qp, struct soft_waitq *queue)
{
	if (qp->waiting_in)
		return;
	qp->waiting_in = queue;
	TAILQ_INSERT_TAIL(queue, qp, wait_link);
}

/* Have `transmit` called at the end of this progress, or in the next. */
static inline void
soft_qp_schedule(struct soft_qp *qp)
{
	soft_qp_wait(qp, &soft_poller_of(qp)->ready);
}

static inline struct soft_qp *
soft_waitq_pop(struct soft_waitq *queue)
{
	struct soft_qp *qp = TAILQ_FIRST(queue);

	if (qp)
		soft_qp_stop_waiting(qp);
	return qp;
}

static inline struct soft_rqe *
soft_rqe_at(const struct soft_rq *rq, uint32_t index)
{
	return (struct soft_rqe *)(rq->ring + (size_t)(index & rq->mask) * rq->stride);
}

static inline bool
soft_rq_is_empty(const struct soft_rq *rq)
{
	return rq->taken == plv_load_acquire(&rq->posted);
}

static inline uint32_t
soft_qp_slot(uint32_t qpn)
{
	return qpn & (SOFT_MAX_QP - 1);
}

/* The index of the poller that would own this QP number, or -1. From any thread. */
static inline int
soft_qp_owner(const struct soft_device *dev, uint32_t qpn)
{
	return plv_load(&dev->qp_owners[soft_qp_slot(qpn)]) - 1;
}

/* This poller's QP of that number, or NULL. */
static inline struct soft_qp *
soft_qp_find(const struct soft_poller *poller, uint32_t qpn)
{
	if (unlikely(soft_qp_owner(poller->dev, qpn) != (int)poller->base.index))
		return NULL;

	struct soft_qp *qp = poller->dev->qps[soft_qp_slot(qpn)];

	return likely(qp->base.num == qpn) ? qp : NULL;
}

static inline bool
soft_qp_can_receive(const struct soft_qp *qp)
{
	return plv_load(&qp->base.state) - PLV_QPS_RTR <= PLV_QPS_SQD - PLV_QPS_RTR;
}

/* What a SEND needs in soft_qp.admits, beside the remote bits of enum plv_access. */
#define SOFT_ADMIT_SEND PLV_ACCESS_LOCAL_WRITE

/*
 * The one rule of admission, for every path: whether a new request that needs `rights` of the QP
 * may run with no more ado. If not, the core's responder must see it, and decides.
 */
static inline bool
soft_qp_admits(const struct soft_qp *qp, uint32_t rights)
{
	return qp->admits & rights && !qp->in.open;
}

/* Why a QP fails, when no request explains it. */
enum soft_fatality {
	SOFT_CQ_LOST,
	SOFT_PEER_STUCK,
	SOFT_PEER_ENDED,
	SOFT_LINK_BROKEN,
};

/* As plv_failure.why. */
const char *soft_why(enum soft_fatality cause);

/* Raise PLV_EVENT_QP_FATAL, and flush. */
void soft_qp_fatal(struct soft_qp *qp, enum soft_fatality cause);

#endif
