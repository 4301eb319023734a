/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * librdmacm on the library's CM. As with the kernel's, the CM is given only a QP's
 * number, and the QP changes state in the program's calls.
 */
#ifndef PLV_COMPAT_CM_ID_H
#define PLV_COMPAT_CM_ID_H

#include <infiniband/sa.h>
#include <rdma/rdma_cma.h>

#include <pollverbs/cm.h>

#include "base/retry.h"
#include "compat/verbs/objects.h"

#pragma GCC visibility push(hidden)

/* What all the ids of a process share. It starts with the first, and stays. */
struct manager {
	struct service service, timer;
	uint64_t timer_due; /* 0 while it is stopped */
	struct adapter *adapter;
	struct plv_cm *cm;
	struct ibv_context *context;
	struct ibv_pd *pd;
	/* Covers the list, each id's channel, and an event's way from the CM to its queue. */
	pthread_mutex_t lock;
	LIST_HEAD(, id) ids;
	_Atomic uint64_t answered_at; /* the last message that the peer does not confirm */
};

/* Under the manager's lock. */
struct timewait {
	unsigned int conditions; /* enum timewait_condition: those that are met */
	uint64_t ends;		 /* 0 unless it is running */
	TAILQ_ENTRY(id) link;
};

/* An id's membership of a multicast group. */
struct join {
	struct plv_cm_addr group;
	bool is_send_only;
	struct unacked events; /* its own, as leaving discards and awaits only those */
	LIST_ENTRY(join) link;
};

struct id {
	struct rdma_cm_id rdma;
	struct manager *manager;
	/*
	 * NULL until it is bound, and while `other_family` holds the port. grace.c may replace it,
	 * under the manager's lock, until the id listens or has had an answer.
	 */
	struct plv_cm_id *plv;
	struct id *other_family; /* bound to the same port: see dual_stack.c */
	int backlog, unread_requests;
	LIST_ENTRY(id) link;
	struct unacked events;
	bool has_claim; /* on its port of localhost: see localhost.c */
	int claim_fd;
	LIST_ENTRY(id) claim_link;
	LIST_HEAD(, join) joins; /* under the manager's lock */
	bool has_requested;	 /* rdma_connect() has sent something */
	struct ibv_sa_path_rec path;
	struct ibv_qp_init_attr request_qp;	/* for rdma_get_request(), if it has a type */
	struct rdma_addrinfo *_Atomic resolved; /* until rdma_query_addrinfo() takes it */
	bool is_synchronous;			/* then the channel is its own */
	bool is_passive;
	bool is_af_only;
	bool reuses_address;
	bool is_listening;
	bool is_connected; /* from the reply to the end; under the manager's lock */
	bool has_ended;	   /* the program has taken its last event */
	bool was_accepted;
	bool is_established; /* by the CM's last event; under the manager's lock */
	bool has_connect_error;
	struct timewait timewait;
	uint8_t traffic_class;
	uint8_t ack_timeout;
};

static inline struct id *
id_of(struct rdma_cm_id *rdma)
{
	return (struct id *)rdma;
}

static inline bool
is_datagram(const struct id *id)
{
	return id->rdma.ps == RDMA_PS_UDP;
}

static inline enum plv_cm_space
space_of(const struct id *id)
{
	return is_datagram(id) ? PLV_CM_UDP : PLV_CM_TCP;
}

static inline struct plv_cm_info
info_of(const struct id *id)
{
	struct plv_cm_info info = { .size = sizeof(info) };

	plv_cm_query(id->plv, &info);
	return info;
}

/* These return 0 or a positive errno. */

/* id.c */
struct id *id_new(struct manager *manager, struct rdma_event_channel *channel, void *context,
		  enum rdma_port_space space); /* under the lock */
/* Programs destroy a channel before its ids. Their events then go nowhere. */
void orphan_ids(const struct rdma_event_channel *channel);

/* Under the lock: have grace_expire() and timewait_expire() run no later than `time`. */
void timer_wake_by(struct manager *manager, uint64_t time);

/* events.c */
void serve_cm(struct service *service);
/* These six run under the lock. */
int apply_backlog(struct id *listener); /* returns as plv_cm_listen() */
int post_event(struct id *id, enum rdma_cm_event_type type);
int post_join_event(struct id *id, struct join *join, const struct rdma_ud_param *group);
void take_events(struct manager *manager);
void take_request(struct id *listener, struct plv_cm_id *plv);
int post_local_event(struct id *id, enum rdma_cm_event_type type);
int post_programs_event(const struct rdma_cm_event *event);
/* `owner` is the id's own, or that of one of its joins. */
void discard_cm_events(struct id *id, const struct unacked *owner);
void acknowledge_kept_event(struct id *id);
/* For a synchronous id, await the outcome of the call just made. */
int await_outcome(struct id *id);

/* route.c */
bool is_localhost(const struct plv_gid *ip);
/* Also any other address of the host, if the device stands for all of it. */
bool is_this_host(const struct adapter *adapter, const struct plv_gid *ip);
int addr_from_socket(const struct sockaddr *socket, struct plv_cm_addr *addr);
int take_port(struct id *id, const struct plv_cm_addr *asked);
void release_port(struct id *id);
int start_listening(struct id *id);
void route_from_request(struct id *id, const struct plv_cm_info *info);
void route_set_peer(struct id *id, const struct plv_gid *peer);

/* localhost.c */
/* Whether the device answers to localhost: it does unless the user chose its address. */
static inline bool
localhost_covers(const struct adapter *adapter)
{
	return !adapter->address_was_given && plv_gid_is_loopback(&adapter->address);
}

int localhost_claim(struct id *id, uint16_t port);
void localhost_release(struct id *id);

/* Store the address of the port's listener; if there is none, leave `ip` alone. */
bool localhost_find(const struct adapter *adapter, uint32_t space, uint16_t port,
		    struct plv_gid *ip);

/* reuse.c: under the lock. Bind the id to a port that is taken, if its holders allow that. */
bool reuse_port(struct id *id, const struct plv_cm_addr *local);

/* multicast.c */
/* The program is taking the join's event. */
void finish_join(const struct join *join, struct rdma_cm_event *event);
/* At the id's end. As with librdmacm, that detaches no QP. */
void forget_joins(struct id *id);

/* dual_stack.c */
/* Pair an unbound id with the one that holds that port, if they may share it. */
bool dual_stack_join(struct id *id, const struct plv_cm_addr *asked);
/* Take the port from the other id, which does not listen. */
int dual_stack_take_over(struct id *id);
/* After release_port(), at the id's end. */
void dual_stack_leave(struct id *id);

/* grace.c: all but the first run under the lock. */
void grace_start(struct manager *manager);
void grace_expire(void);
/* The process is ending. */
void grace_end(void);
/* A live connection through the listener's `port`, with `peer` unless that is NULL. */
const struct id *find_connection(bool passive, uint16_t port, const struct plv_gid *peer);
/* The id gives up its port. Returns true if id->plv lingers, and so must not be closed. */
bool grace_keep_listener(struct id *id);
/* Bind the id, if a listener lingers there. Then it either listens, or cancels the grace. */
bool grace_pass_port(struct id *id, const struct plv_cm_addr *local);
void grace_pass_request(struct id *id);
void grace_cancel(struct id *id);
/* An event without a context is a lingering listener's. */
void grace_take_event(const struct plv_cm_event *event, const struct plv_cm_info *info);
/* How long a request to `peer` is repeated while nothing listens. */
uint64_t grace_for_request_ms(const struct plv_cm_addr *peer);

/* timewait.c: all but the first run under the lock. */
enum timewait_condition {
	TIMEWAIT_DISCONNECT_CALLED = 1,
	TIMEWAIT_DISCONNECTED = 2
};
void timewait_start(void);
void timewait_meet(struct id *id, enum timewait_condition condition);
void timewait_cancel(struct id *id);
void timewait_expire(void);

/* connect.c */
/* `accepting` has the parameters that the CM does not know yet, or is NULL. */
int modify_qp(struct id *id, enum ibv_qp_state state, const struct plv_cm_param *accepting);
/* Take an active id's QP to RTS and confirm the peer's reply. */
int confirm_reply(struct id *id);

#pragma GCC visibility pop

#endif
