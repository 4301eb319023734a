/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A run, as one process sees it: one end or both. Where both are here, one
 * thread runs them, so each exchange has every side send before any side waits.
 *
 * The ends exchange "hello", then an "endpoint" for each QP. For each round the
 * client sends "round" and the server "ready"; an end whose requests have all
 * completed sends "done", and both end with a "tally". The client sends each
 * size's "row" of results, and both say "bye".
 *
 * Ends that both give an address in "hello" follow it with a "verdict" on the other's. Unless
 * both are satisfied, they then exchange "endpoint", "ready" and "proof" for a probe.
 */
#ifndef BENCH_SESSION_H
#define BENCH_SESSION_H

#include "address.h"
#include "control.h"
#include "traffic.h"

/* What is known of the other end of the control connection. */
struct peer {
	bool trusted; /* it is this program's own other end, or shares all its memory on shm */
	bool known;   /* `av` is shown to be its own */
	bool probed;
	struct plv_av av;
	struct plv_gid control; /* where the connection comes from */
	uid_t user;		/* NO_OWNER unless it is a process of this host */
};

struct side {
	struct traffic traffic;
	struct end end;
	struct control control;
	struct peer peer;
	bool said_done;
	bool peer_done;
	bool gave_up; /* on messages that an unreliable QP has lost */
};

struct result;

struct session {
	struct side sides[2]; /* the client first, if it is here */
	unsigned int side_count;
	const struct options *options;
	bool crowded; /* a thread that must answer shares this CPU: yield whenever idle */

	/* With -R. Two ends in one process share the device, and so the CM. */
	struct plv_cm *cm;
	struct plv_cm_id *listener;

	/* What both ends can do. */
	uint32_t max_size;
	uint32_t peer_credits; /* the most messages for each QP that the peer takes in a round */

	/* For progress reports. */
	uint64_t size_started;
	uint64_t last_report;
	uint64_t measured; /* messages in this size's earlier rounds */
	uint64_t rounds;

	/* For session_stream(). */
	void (*on_round)(struct session *session, const struct result *result);
	const atomic_bool *stopping;
	_Atomic uint64_t moved; /* when a message last completed or arrived, in cycles */
	bool peer_stopping;
};

#define FOR_EACH_SIDE(each, session)                                                               \
	for (struct side * (each) = (session)->sides;                                              \
	     (each) < (session)->sides + (session)->side_count; (each)++)

/* Each of these files calls only those that follow it. */

/* rounds.c: connect, then measure every size, or serve a client that does. */
int session_run(struct session *session);

/* rounds.c: on connected QPs, run rounds until either end is stopping. */
int session_stream(struct session *session);

/* connect.c: compare options and learn the peer's buffers. */
int session_greet(struct session *session);

/* connect.c: make new QPs, and connect them to the peer's. */
int session_connect(struct session *session);

/* cm.c: connect every QP through the CM. The ends exchange "listening" and "connected". */
int cm_connect(struct session *session);

/* cm.c: close the CM's ids, if there are any. This must come before their QPs go. */
void cm_disconnect(struct session *session);

/* peer.c: the address for "hello", which offers a probe; NULL where none is ever needed. */
json_t *peer_offer(const struct side *side);

/* peer.c: after "hello", find out which address is the peer's own. @offer may be NULL. */
int peer_identify(struct session *session, struct side *side, const json_t *offer);

/* peer.c: fail unless traffic may go to an address that the peer has named. @mac may be NULL. */
int peer_check(struct side *side, const struct plv_gid *ip, const uint8_t *mac);

/* probe.c: have the peer prove that it receives at side->peer.av.dgid, and prove the same. */
int probe_peer(struct session *session, struct side *side);

/* drive.c: serve the pollers until waiter->control.message is set. */
int session_await(struct session *session, struct side *waiter);

/* Await a message, and then control_take() it. */
#define session_take(session, side, ...)                                                           \
	(session_await(session, side) < 0 ? -1 : control_take(&(side)->control, __VA_ARGS__))

/* drive.c: run the prepared round until both ends have finished it. */
int session_drive(struct session *session);

#endif
