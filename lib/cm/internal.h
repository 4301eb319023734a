/* SPDX-License-Identifier: BSD-3-Clause */
/* Shared by the files of the CM. Everything here runs under the CM's lock. */
#ifndef PLV_CM_INTERNAL_H
#define PLV_CM_INTERNAL_H

#include <pthread.h>
#include <sys/queue.h>

#include "base/args.h"
#include "base/cancel.h"
#include "base/fork.h"
#include "base/retry.h"
#include "base/util.h"
#include "base/waiter.h"
#include "cm/gsi.h"
#include "verbs/connector.h"
#include "verbs/hold.h"

#define CM_DEFAULT_TIMEOUT_MS 10000
/* Linux tries for 69 s. No peer is waited for, or remembered, for longer than this. */
#define CM_LONGEST_WAIT_NS (70 * PLV_SECOND)
#define CM_ADDR_TEXT_SIZE (PLV_GID_TEXT_SIZE + sizeof("[]:65535"))
#define CM_24_BITS 0xffffffu

/* PLV_CM_UDP uses REQ_SENT and REQ_RCVD for its own request, and then ends. */
enum cm_state {
	CM_BOUND,
	CM_LISTENING,
	CM_REQ_SENT,
	CM_REQ_RCVD,
	CM_REP_SENT,
	CM_REP_RCVD,
	CM_ESTABLISHED,
	CM_DREQ_SENT,
	CM_TIMEWAIT, /* it has ended, but still knows its peer's duplicates */
};

/* The ways to find an id. */
enum cm_index {
	CM_BY_PORT,
	CM_BY_LOCAL_ID,
	CM_BY_REQUEST, /* the peer's address and id; passive ends only */
	CM_BY_PEER_QP, /* the peer's address, partition and QP; live connections only */
	CM_INDEXES,
};

enum cm_counter {
	CM_MALFORMED,
	CM_WRONG_SOURCE,
	CM_PKEY_VIOLATIONS,
	CM_UNKNOWN_ID,
	CM_REFUSED_REQUESTS,
	CM_BACKLOG_DROPS,
	CM_COUNTERS,
};

struct cm_key {
	uint16_t index; /* enum cm_index */
	uint16_t space;
	uint32_t number;
	struct plv_gid ip;
	struct plv_cm_id *owner; /* last: it is no part of the key */
};

TAILQ_HEAD(cm_ids, plv_cm_id);

/* A process that ids connect to. One probe serves all of them. */
struct cm_peer {
	/* These two are the key. */
	struct plv_gid ip;
	uint32_t process; /* the top byte of its QPs' numbers */
	uint32_t users;
	struct cm_ids connections;     /* established, oldest first */
	struct plv_cm_id *next_probed; /* among them, to be probed beside the oldest */
	uint64_t keep_alive;	       /* the shortest of any; 0 if none has one */
	uint64_t silence;	       /* for which it has been probed in vain */
	uint8_t moves;		       /* of its pings to another path, after silence */
	uint64_t probe_at, probed_at;
	struct cm_peers *queue; /* that it is in while it has connections */
	TAILQ_ENTRY(cm_peer) link;
};

TAILQ_HEAD(cm_peers, cm_peer);

struct plv_cm_id {
	struct plv_cm *cm;
	void *context;
	enum cm_state state;
	bool passive;
	bool closed;	   /* the application has let go of it */
	bool owns_qp;	   /* the CM has connected `qp`, and so must flush it */
	uint8_t copies;	   /* of `sent` that have left */
	bool mra_received; /* an MRA has extended `deadline` */
	bool reply_was_returned;
	bool raised_disconnected;
	bool knows_peer; /* its request or reply has come */
	struct plv_cm_info info;
	struct plv_cm_link *link; /* the connector's part */

	struct cm_key keys[CM_INDEXES]; /* those with an owner are in the CM's tree */
	/* A ring of the ids that have one port. The tree has one of them. */
	struct plv_cm_id *next_on_port, *previous_on_port;

	struct plv_qp *qp;
	uint32_t qp_num, qkey;
	uint32_t local_id, peer_id;
	uint32_t psn, peer_psn;
	uint64_t transaction;
	uint16_t pkey_index;
	uint8_t ack_timeout;
	uint8_t given_rnr_retry;
	uint8_t offered_resources, offered_depth; /* the most that a REQ offers any peer */
	uint8_t stale_tries;
	bool is_local;	/* bound to localhost, on an address that is online on demand */
	uint32_t flags; /* enum plv_cm_flag */

	/* See localhost.c. */
	int announcement;	/* of a listener, or -1 */
	bool seeks_localhost;	/* a bare device has called it, and no listener was announced */
	bool found_no_listener; /* the peer has said so, and the id still waits */

	struct cm_message sent; /* the last but for MRAs and DREPs; duplicates get it again */
	uint64_t awaits_until;	/* till then, the lack of a listener is not final */
	uint64_t timeout;	/* nanoseconds of silence before giving up */
	uint64_t interval, resend_at, deadline; /* resend_at is 0 without a timer */
	uint64_t timewait_ends;

	struct cm_peer *peer; /* of a connection by the GSI QP, until its end */
	uint64_t keep_alive, established_at, probed_at;
	struct plv_qp_watcher watcher;
	bool qp_has_failed; /* under failed_lock: it is in `failed` */

	uint32_t events; /* bit n: enum plv_cm_event_type n waits; they happen in that order */
	int status;
	char *failure;

	struct plv_cm_id *listener; /* of an undecided request */
	struct cm_ids requests;	    /* of a listener */
	uint32_t backlog, request_count;

	TAILQ_ENTRY(plv_cm_id)
	request_link, timer_link, event_link, closed_link, peer_link, failed_link;
};

/* How ids reach their peers. An operation on an id moves it to the state that follows. */
struct cm_protocol {
	/* Sets cm->signal and cm->work_fd. After a failure too, call close(). */
	int (*open)(struct plv_cm *cm);
	void (*close)(struct plv_cm *cm);
	/* Act on what peers have sent. */
	int (*receive)(struct plv_cm *cm);
	/* Keep cm->work_fd unreadable until there is more. */
	int (*arm)(struct plv_cm *cm);
	/* How many messages have not left yet. */
	uint32_t (*reap)(struct plv_cm *cm);
	/* These two change no state, and may be NULL. */
	int (*bind)(struct plv_cm_id *id, uint16_t port);
	int (*listen)(struct plv_cm_id *id, unsigned int backlog);
	int (*connect)(struct plv_cm_id *id, const struct plv_cm_param *param);
	int (*accept)(struct plv_cm_id *id, const struct plv_cm_param *param);
	void (*reject)(struct plv_cm_id *id, enum cm_reason reason, const void *data,
		       size_t length);
	void (*confirm)(struct plv_cm_id *id);
	void (*disconnect)(struct plv_cm_id *id);
	/* The application has let go of the id. Whether it must stay for the time-wait. */
	bool (*release)(struct plv_cm_id *id);
};

extern const struct cm_protocol cm_mad_protocol, cm_connector_protocol;

struct plv_cm {
	pid_t owner;
	pthread_mutex_t lock;
	int cancel_state; /* what the holder of `lock` had before */
	struct plv_device *dev;
	const struct cm_protocol *protocol;
	struct gsi gsi;			     /* of cm_mad_protocol */
	const struct plv_connector_ops *ops; /* NULL with that protocol */
	struct plv_connector *connector;
	struct plv_poller *poller;
	struct plv_shared_address *shared; /* NULL if the device has its address to itself */
	struct plv_device_info device;
	struct plv_port_info port;
	uint64_t guid;
	uint64_t counters[CM_COUNTERS];

	void *tree; /* of struct cm_key */
	uint32_t open_count, closed_count;
	struct cm_ids timed, with_events;
	struct cm_ids closed; /* oldest first */
	uint64_t next_timer;  /* no later than any resend_at; 0 if there is none */
	uint64_t timer_fd_at;

	void *peers;		   /* a tree of struct cm_peer */
	struct cm_peers probed[2]; /* slowly and quickly; each in order of probe_at */
	pthread_mutex_t failed_lock;
	struct cm_ids failed;

	bool has_thread;
	_Atomic bool stopping;
	pthread_t thread;

	int announcement; /* see localhost.c; or -1 */
	uint32_t announcement_count;
	int fd, timer_fd;
	int work_fd;		    /* readable when the protocol has work */
	int signal;		    /* an eventfd that makes it readable */
	int event_signal;	    /* readable while `with_events` is not empty */
	struct plv_waiters waiters; /* in plv_cm_wait() */
};

/* cm.c: every call of the API lies between these two, and cannot be cancelled there. */
void cm_enter(struct plv_cm *cm);
int cm_leave(struct plv_cm *cm, int result);

static inline void
cm_leave_scope(struct plv_cm *const *cm)
{
	cm_leave(*cm, 0);
}

/* Enter the CM until the end of the block. */
#define CM_ENTERED(cm)                                                                             \
	__attribute__((cleanup(cm_leave_scope))) struct plv_cm *const entered = (cm);              \
	cm_enter(entered)

/* ids.c */
struct plv_cm_id *cm_id_new(struct plv_cm *cm, enum plv_cm_space space);
/* Give up an id that has ended, or is disconnecting. It may be freed at once. */
void cm_id_release(struct plv_cm_id *id);
/* Free the closed ids whose time-wait is over at `now`. */
void cm_expire_timewait(struct plv_cm *cm, uint64_t now);
/* `ip` may be NULL. */
struct plv_cm_id *cm_find(struct plv_cm *cm, enum cm_index index, uint32_t space, uint32_t number,
			  const struct plv_gid *ip);
int cm_index(struct plv_cm_id *id, enum cm_index index, uint32_t number, const struct plv_gid *ip);
/* The port space and the port, as the low half of a service id has them. */
uint32_t cm_service_of(uint32_t space, uint16_t port);
void cm_join_port(struct plv_cm_id *id, struct plv_cm_id *bound);
int cm_choose_local_id(struct plv_cm_id *id);
/* This stops the id's timer, and flushes its QP if the connection is over. */
void cm_set_state(struct plv_cm_id *id, enum cm_state state);
void cm_raise(struct plv_cm_id *id, enum plv_cm_event_type type);
/* Give a listener a new request. */
void cm_admit(struct plv_cm_id *listener, struct plv_cm_id *id);
/* The peer has accepted the id's request: go on, unless `err` says why not. */
void cm_accepted(struct plv_cm_id *id, int err);
void cm_established(struct plv_cm_id *id);
void cm_disconnected(struct plv_cm_id *id);
/* End an established connection, and tell the application without waiting for the peer. */
void cm_abort(struct plv_cm_id *id);
/* Whether the application has yet to hear of this request. */
bool cm_is_unseen(const struct plv_cm_id *id);
/* End an attempt with `status` and the last-error text. An unseen request just goes. */
void cm_fail(struct plv_cm_id *id, int status);
/* The same, with a text that follows the peer's address. */
#define cm_fail_by_peer(id, code, format, ...)                                                     \
	cm_fail(id, plv_fail(code, "%s " format,                                                   \
			     cm_addr_format(&(id)->info.peer, (char[CM_ADDR_TEXT_SIZE]){ 0 }),     \
			     ##__VA_ARGS__))
/* The same for info.reject_reason. */
void cm_fail_rejected(struct plv_cm_id *id);
bool cm_take_event(struct plv_cm *cm, struct plv_cm_id *only, struct plv_cm_event *event);
const char *cm_addr_format(const struct plv_cm_addr *addr, char text[CM_ADDR_TEXT_SIZE]);

/* param.c */
uint8_t cm_max_rd_atomic(const struct plv_cm *cm);
int cm_check_data(enum cm_type type, const void *data, size_t length);
/* Check an application's parameters for a message of `type`, note them, and prepare its QP. */
int cm_take_param(struct plv_cm_id *id, const struct plv_cm_param *param, enum cm_type type);
void cm_take_request(struct plv_cm_id *id, const struct cm_message *request);
/* Note the peer's QP and private data. */
void cm_take_peer(struct plv_cm_id *id, const struct cm_message *message);
int cm_start_qp(struct plv_cm_id *id);
void cm_flush_qp(struct plv_cm_id *id);
/* The index of a P_Key's partition in the port's table, or -1. */
int cm_find_pkey(const struct plv_cm *cm, uint32_t pkey);

/* send.c: each of these moves the id to the state that follows. */
int cm_send_request(struct plv_cm_id *id, const void *data, size_t length);
void cm_send_reply(struct plv_cm_id *id, const void *data, size_t length);
void cm_send_rejection(struct plv_cm_id *id, enum cm_reason reason, const void *data,
		       size_t length);
void cm_send_rtu(struct plv_cm_id *id);
void cm_send_dreq(struct plv_cm_id *id);
/* And these do not. */
void cm_send_mra(struct plv_cm_id *id);
int cm_resend(struct plv_cm_id *id);
/* The same, but always by the usual path, as an ICMP error for that one is seen at once. */
void cm_send_probe(struct plv_cm_id *id);
/* Ask for an answer that any CM gives: a DREP, to a DREQ for a connection that it cannot have. */
void cm_send_ping(struct plv_cm_id *id);
/* Answer a message for which nothing is kept. */
void cm_refuse(struct plv_cm *cm, const struct gsi_route *from, const struct cm_message *message,
	       enum cm_reason reason);
uint64_t cm_time_ns(uint32_t code);
/* Enter a state that waits for the peer. id->sent is repeated if `interval` is below the timeout.
 */
void cm_await(struct plv_cm_id *id, enum cm_state state, uint64_t interval);
void cm_stop_timer(struct plv_cm_id *id);
void cm_run_timers(struct plv_cm *cm, uint64_t now);

/* liveness.c */
/* Again when the peer's QP number becomes known. */
int cm_peer_join(struct plv_cm_id *id);
void cm_peer_leave(struct plv_cm_id *id);
/* The id has become established: probe it from now on. */
void cm_watch(struct plv_cm_id *id);
/* There is reason to think that the process of the id's peer may be a new one. */
void cm_probe_oldest(const struct plv_cm_id *id);
/* The peer no longer knows this connection, so its others are in doubt. */
void cm_on_stale(struct plv_cm_id *id);
/* One of our messages has found no process. */
void cm_on_returned(struct plv_cm *cm, const struct gsi_route *from,
		    const struct cm_message *message);
/* Hear of the failure of the id's QP, or stop that. */
void cm_watch_qp(struct plv_cm_id *id, bool watch);
/* End the connections whose QPs have failed, and send the probes that are due. */
void cm_check_connections(struct plv_cm *cm, uint64_t now);
/* When that or cm_run_timers() must next be called; 0 for never. */
uint64_t cm_next_wake(const struct plv_cm *cm);

/* localhost.c */
/* Let bare devices find a listener, if it answers to localhost. */
int cm_announce(struct plv_cm_id *listener);
void cm_withdraw(struct plv_cm_id *id);
/* Set the address of the port's listener and return 1; or 127.0.0.1, and 0. */
int cm_find_localhost(const struct plv_cm_id *id, struct plv_cm_addr *peer);
/* The request has met no listener. True if that means only that its server has yet to start. */
bool cm_awaits_server(struct plv_cm_id *id);
/* Before a repeat: turn to the listener, if there is one by now. */
void cm_seek_localhost(struct plv_cm_id *id);

/* receive.c */
void cm_receive(struct plv_cm *cm, const struct gsi_route *from, const struct cm_message *message);

#endif
